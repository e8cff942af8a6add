// A report's page, from top to bottom.
#pragma once

#include "base/secrets.h"
#include "callbacks/report/charts.h"
#include "callbacks/report/samples.h"
#include "callbacks/report/style.h"
#include "train/progress.h"

#define TK__MOST_HEADLINES 6

// How the run stands. It is a copy, since the last page may be written as the trainer is freed.
typedef struct tk__run_status {
    const char *word; // such as "Running"; NULL until something has started
    char *run_name;
    char *error;
    tk_timestamp time;
    int64_t total_batches;
    double fraction_done;
} tk__run_status;

TK__PRIVATE bool tk__is_running(const tk__run_status *status) {
    return status->word && strcmp(status->word, "Running") == 0;
}

// The policy makes the browser refuse any request, whatever the page may hold.
TK__PRIVATE void tk__show_page_head(tk__page *page, const tk__run_status *status) {
    tk__page_markup(page,
                    "<!DOCTYPE html>\n<html lang='en'><head><meta charset='utf-8'>\n"
                    "<meta name='viewport' content='width=device-width,initial-scale=1'>\n"
                    "<meta http-equiv='Content-Security-Policy' content=\"default-src 'none';"
                    "img-src data:;style-src 'unsafe-inline';script-src 'unsafe-inline'\">\n");
    if (tk__is_running(status))
        tk__page_markup(page, "<meta http-equiv='refresh' content='5'>\n");
    tk__page_text(page, "<title>", tk__unless_secret("", status->run_name), "</title>\n<style>\n");
    tk__page_markup(page, tk__page_style);
    tk__page_markup(page, "</style></head><body>\n");
}

TK__PRIVATE void tk__show_run_status(tk__page *page, const tk__run_status *status) {
    const tk_timestamp *time = &status->time;
    double done = fmin(status->fraction_done, 1);
    tk__page_text(page, "<header><h1>", tk__unless_secret("", status->run_name), "</h1>");
    tk__page_format(page, "<b id='status' class='%s'>%s</b>\n<p>Step %s", status->word,
                    status->word, tk__grouped_count(time->batch).text);
    if (status->total_batches > time->batch)
        tk__page_format(page, " of %s", tk__grouped_count(status->total_batches).text);
    tk__page_format(page, " &middot; epoch %s &middot; %s samples &middot; %s of training",
                    tk__grouped_count(time->epoch + (time->batch_in_epoch > 0)).text,
                    tk__grouped_count(time->sample).text, tk__duration_text(time->seconds).text);
    if (tk__is_running(status) && done > 0)
        tk__page_format(page, " &middot; about %s left",
                        tk__duration_text(time->seconds * (1 - done) / done).text);
    tk__page_markup(page, "</p>");
    if (tk__is_running(status))
        tk__page_format(page, "<div class='bar'><div style='width:%d%%'></div></div>",
                        (int)(100 * done));
    tk__page_markup(page, "</header>\n");
    if (status->error)
        tk__page_text(page, "<p id='error' class='card'>", tk__unless_secret("", status->error),
                      "</p>\n");
}

TK__PRIVATE void tk__show_headline(tk__page *page, const char *name, double value,
                                   const char *unit) {
    tk__page_text(page, "<div class='card'><small>", name, "</small>");
    tk__page_format(page, "<b>%s</b></div>\n", tk__short_number(value, 4, unit).text);
}

TK__PRIVATE void tk__show_headlines(tk__page *page, const tk_timestamp *time) {
    const tk__journal *journal = page->journal;
    tk__curve_bucket reserved = tk__curve_total(&journal->curves[TK__RESERVED_CURVE]);
    tk__page_markup(page, "<div class='tiles'>");
    for (int i = TK__OWN_CURVES, shown = 0; i < journal->names.count; i++) {
        const tk__curve_head *head = &journal->curves[i].head;
        const char *name = tk__curve_label(journal, i);
        // Training logs first, and must leave room for the evaluations.
        bool is_minor = tk__starts_with(name, "train/") && strcmp(name, "train/loss") != 0;
        if (head->is_charted && !is_minor && shown++ < TK__MOST_HEADLINES)
            tk__show_headline(page, name, head->latest, "");
    }
    if (time->seconds > 0)
        tk__show_headline(page, "samples per second", (double)time->sample / time->seconds, "");
    if (reserved.count > 0)
        tk__show_headline(page, "peak memory", (double)reserved.high, "B");
    tk__page_markup(page, "</div>\n");
}

// "loss" for "train/loss" and "eval/loss", which so share a chart.
TK__PRIVATE const char *tk__quantity_of(const char *name) {
    const char *slash = strchr(name, '/');
    return slash ? slash + 1 : name;
}

// A lone value with no label, such as a final score, is a headline and a row but no curve.
TK__PRIVATE bool tk__has_chart(const tk__journal *journal, int index) {
    const tk__curve_head *head = &journal->curves[index].head;
    return head->is_charted &&
           head->count > (strchr(journal->names.items[index].name, '/') ? 0 : 1);
}

TK__PRIVATE void tk__show_metric_charts(tk__page *page, int64_t last_step) {
    const tk__journal *journal = page->journal;
    bool is_drawn[TK__MOST_CURVES] = {false};
    for (int first = TK__OWN_CURVES; first < journal->names.count; first++) {
        if (is_drawn[first] || !tk__has_chart(journal, first))
            continue;
        tk__chart chart = TK__ZERO;
        chart.title = tk__quantity_of(tk__curve_label(journal, first));
        chart.unit = "";
        for (int i = first; i < journal->names.count && chart.count < TK__CURVES_IN_CHART; i++) {
            if (!tk__has_chart(journal, i) ||
                strcmp(tk__quantity_of(tk__curve_label(journal, i)), chart.title) != 0)
                continue;
            is_drawn[i] = true;
            chart.curves[chart.count++] = i;
        }
        tk__draw_chart(page, &chart, last_step);
    }
}

TK__PRIVATE void tk__show_charts(tk__page *page, int64_t last_step) {
    static const tk__chart own[] = {
        {"learning rate", "", {TK__RATE_CURVE}, 1},
        {"throughput", "", {TK__SPEED_CURVE}, 1},
        {"memory", "B", {TK__IN_USE_CURVE, TK__RESERVED_CURVE}, 2},
    };
    tk__page_markup(page, "<h2>Curves by step</h2><div class='stack'><div class='grid'>\n");
    tk__show_metric_charts(page, last_step);
    tk__page_markup(page, "</div><div class='grid'>\n");
    for (int i = 0; i < TK__COUNT_OF(own); i++)
        tk__draw_chart(page, &own[i], last_step);
    tk__page_markup(page, "</div></div>\n");
}

// Those without a slash come first. "flags/seed" is "seed" under the heading "flags".
TK__PRIVATE void tk__show_settings(tk__page *page) {
    const tk__journal *journal = page->journal;
    tk__text heading = TK__ZERO;
    tk__page_markup(page, "<h2>Settings</h2><div class='card'><h3>run</h3><dl>\n");
    for (int i = 0; i < 2 * journal->exhibit_count; i++) {
        const tk__exhibit *setting = &journal->exhibits[i % journal->exhibit_count];
        const char *name = tk__quantity_of(setting->name);
        if (setting->kind != TK_RECORD_HYPERPARAMETER ||
            (name == setting->name) != (i < journal->exhibit_count))
            continue;
        tk__text group = tk__format("%.*s", (int)strcspn(setting->name, "/"), setting->name);
        if (name != setting->name && strcmp(group.text, heading.text) != 0) {
            tk__page_text(page, "</dl><h3>", group.text, "</h3><dl>\n");
            heading = group;
        }
        tk__page_text(page, "<div><dt>", name, "</dt>");
        tk__page_text(page, "<dd>", (const char *)setting->bytes.data, "</dd></div>\n");
    }
    tk__page_markup(page, "</dl></div>\n");
}

TK__PRIVATE void tk__show_other_metrics(tk__page *page) {
    const char *start = "<h2>Other metrics</h2><div class='card scroll'><table class='metrics'>\n"
                        "<tr><th>Name</th><th>History</th><th>Latest</th><th>Lowest</th>"
                        "<th>Highest</th></tr>\n";
    for (int i = TK__OWN_CURVES; i < page->journal->names.count; i++) {
        if (tk__has_chart(page->journal, i) || page->journal->curves[i].head.count == 0)
            continue;
        tk__page_markup(page, start);
        start = "";
        tk__draw_metric_row(page, i);
    }
    tk__page_markup(page, *start ? "" : "</table></div>\n");
}

// The script gives the time in the reader's zone. It tells a live run from one that was killed.
TK__PRIVATE void tk__show_page_foot(tk__page *page) {
    tk__page_markup(page, "<footer>");
    if (page->journal->is_partial)
        tk__page_markup(page, "The run has more names than a report takes; some are left out. ");
    tk__page_markup(page, "Written by trainkit " TRAINKIT_VERSION "<span id='when'></span>."
                          "</footer>\n<script>\n");
    tk__page_format(page,
                    "document.getElementById('when').textContent = "
                    "', ' + new Date(%.0f).toLocaleString();\n",
                    1000 * tk__unix_seconds());
    tk__page_markup(page, tk__page_script);
    tk__page_markup(page, "</script></body></html>\n");
}

TK__PRIVATE void tk__show_run(tk__page *page, const tk__run_status *status) {
    tk__show_page_head(page, status);
    tk__show_run_status(page, status);
    tk__show_headlines(page, &status->time);
    tk__show_charts(page, status->time.batch);
    tk__show_samples(page, TK_RECORD_IMAGES, "<h2>Images</h2><div class='grid'>\n");
    tk__show_samples(page, TK_RECORD_TABLE, "<h2>Tables</h2><div class='stack'>\n");
    tk__show_settings(page);
    tk__show_other_metrics(page);
    tk__show_page_foot(page);
}
