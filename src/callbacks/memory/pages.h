// HTML pages about a ledger. They need no script and no other file.
#pragma once

#include "callbacks/memory/flames.h"

#define TK__TRACE_COLUMNS 450
#define TK__LARGEST_BLOCKS 20

// Moves the origins' totals from the moment before entry `from` to that before entry `to`.
TK__PRIVATE void tk__move_ledger(const tk__ledger *ledger, int64_t from, int64_t to) {
    for (int64_t i = tk__min(from, to); i < tk__max(from, to); i++) {
        const tk__ledger_entry *entry = tk__entry_at(ledger, i);
        entry->origin->bytes += from < to ? entry->change : -entry->change;
    }
}

// The moment from `first` to `last` at which the most was in use.
TK__PRIVATE int64_t tk__peak_moment(const tk__ledger *ledger, int64_t first, int64_t last) {
    int64_t peak = first;
    int64_t since_peak = 0;
    for (int64_t i = first; i < last; i++) {
        since_peak += tk__entry_at(ledger, i)->change;
        if (since_peak <= 0)
            continue;
        peak = i + 1;
        since_peak = 0;
    }
    return peak;
}

// For each column, at its fullest moment, the bytes of each purpose and of those below it.
typedef struct tk__memory_stacks {
    int64_t tops[TK__TRACE_COLUMNS][TK__PURPOSES];
    int64_t peak;
} tk__memory_stacks;

TK__PRIVATE void tk__stack_memory_trace(const tk__ledger *ledger, tk__memory_stacks *stacks) {
    int64_t first = tk__oldest_entry(ledger);
    int64_t span = ledger->entry_count - first;
    int64_t now = ledger->entry_count;
    for (int column = 0; column < TK__TRACE_COLUMNS; column++) {
        int64_t moment = tk__peak_moment(ledger, first + span * column / TK__TRACE_COLUMNS,
                                         first + span * (column + 1) / TK__TRACE_COLUMNS);
        tk__move_ledger(ledger, now, moment);
        now = moment;
        int64_t *tops = stacks->tops[column];
        for (int i = 0; i < ledger->origin_count; i++)
            tops[ledger->origins[i]->purpose] += ledger->origins[i]->bytes;
        for (int purpose = 1; purpose < TK__PURPOSES; purpose++)
            tops[purpose] += tops[purpose - 1];
        stacks->peak = tk__max(stacks->peak, tops[TK__PURPOSES - 1]);
    }
    tk__move_ledger(ledger, now, ledger->entry_count);
}

TK__PRIVATE void tk__report_trace_plot(tk__memory_report *report) {
    const tk__ledger *ledger = report->ledger;
    const int left = 80;
    const int bottom = 280;
    const int height = 240;
    tk__memory_stacks stacks = TK__ZERO;
    tk__stack_memory_trace(ledger, &stacks);
    tk__report_text(report, "<h2>In use over time</h2>\n");
    tk__report_svg_start(report, bottom + 24);
    for (int tick = 0; tick <= 4; tick++) {
        int y = bottom - height * tick / 4;
        tk__report_format(report,
                          "<path d='M%d %dh%d' stroke='#ddd'/>"
                          "<text x='%d' y='%d' text-anchor='end'>%s</text>\n",
                          left, y, 2 * TK__TRACE_COLUMNS, left - 6, y + 4,
                          tk__bytes_in_words(stacks.peak * tick / 4).text);
    }
    // The tallest area comes first, and each lower one covers a part of it.
    for (int purpose = TK__PURPOSES; purpose-- > 0;) {
        int legend = left + 110 * purpose;
        tk__report_format(report, "<text x='%d' y='19'>%s</text>", legend + 18,
                          tk__purpose_names[purpose]);
        tk__report_format(report, "<path fill='%s' d='M%d 8h13v13h-13zM%d %d",
                          tk__purpose_colours[purpose], legend, left, bottom);
        for (int column = 0; column < TK__TRACE_COLUMNS; column++)
            tk__report_format(report, "V%dh2",
                              bottom -
                                  tk__pixels_of(stacks.tops[column][purpose], stacks.peak, height));
        tk__report_format(report, "V%dz'/>\n", bottom);
    }
    tk__report_format(report,
                      "<text x='%d' y='%d'>The last %lld of %lld allocations and frees, "
                      "from left to right</text></svg>\n",
                      left, bottom + 18,
                      (long long)(ledger->entry_count - tk__oldest_entry(ledger)),
                      (long long)(ledger->entry_count - ledger->trace_start));
}

TK__PRIVATE void tk__report_block_row(tk__memory_report *report, const tk__origin *origin,
                                      int64_t bytes, int64_t largest, bool is_refused) {
    tk__report_format(report,
                      "<tr><td>%s</td><td><div style='width:%dpx;background:%s'></div></td>"
                      "<td>%s%s</td><td>",
                      tk__bytes_in_words(bytes).text, tk__pixels_of(bytes, largest, 300),
                      is_refused ? "#c22" : tk__purpose_colours[origin->purpose],
                      tk__purpose_names[origin->purpose], is_refused ? ", <b>refused</b>" : "");
    tk__report_escaped(report, origin->module);
    tk__report_text(report, "</td><td>");
    tk__report_escaped(report, origin->op);
    tk__report_text(report, "</td></tr>\n");
}

// Equal sizes go by origin, so that the order does not depend on addresses.
TK__PRIVATE bool tk__is_larger_block(const tk__live_block *a, const tk__live_block *b) {
    if (a->block->capacity != b->block->capacity)
        return a->block->capacity > b->block->capacity;
    return a->origin->number < b->origin->number;
}

TK__PRIVATE void tk__report_segment_plot(tk__memory_report *report) {
    const tk__live_block *largest[TK__LARGEST_BLOCKS + 1] = {NULL}; // the last is spare
    for (const tk__live_block *live = NULL; (live = tk__next_live(report->ledger, live));) {
        int place = TK__LARGEST_BLOCKS;
        for (; place > 0 && (!largest[place - 1] || tk__is_larger_block(live, largest[place - 1]));
             place--)
            largest[place] = largest[place - 1];
        largest[place] = live;
    }
    int64_t most = tk__max(largest[0] ? (int64_t)largest[0]->block->capacity : 0, report->request);
    tk__report_text(report, "<h2>Held from the allocator at the end</h2>\n");
    tk__report_segment_flames(report);
    tk__report_text(report,
                    "<h2>The largest blocks at the end</h2>\n<table><tr><th>Size</th><th></th>"
                    "<th>Purpose</th><th>Module</th><th>Op or weight</th></tr>\n");
    if (report->requester)
        tk__report_block_row(report, report->requester, report->request, most, true);
    for (int i = 0; i < TK__LARGEST_BLOCKS && largest[i]; i++)
        tk__report_block_row(report, largest[i]->origin, (int64_t)largest[i]->block->capacity, most,
                             false);
    tk__report_text(report, "</table>\n");
}

TK__PRIVATE void tk__report_page_start(tk__memory_report *report) {
    const tk_state *state = report->ledger->state;
    const char *title = report->error ? "Out of memory" : "Memory snapshot";
    tk_memory_stats stats = tk_memory(state->tk);
    tk__report_format(
        report,
        "<!DOCTYPE html>\n<html lang='en'><meta charset='utf-8'><title>%s</title>\n"
        "<style>body{font:14px sans-serif;max-width:1000px;margin:2em auto}"
        "h2{font-size:17px;margin-top:1.6em}th,td{text-align:left;padding:1px 16px 1px 0}"
        "td div{height:12px}</style>\n<h1>%s</h1>\n<p>Run <b>",
        title, title);
    tk__report_escaped(report, state->run_name);
    tk__report_format(report, "</b> at batch %lld: %s in use, %s reserved.</p>\n",
                      (long long)state->time.batch, tk__bytes_in_words((int64_t)stats.in_use).text,
                      tk__bytes_in_words((int64_t)stats.reserved).text);
    if (!report->error)
        return;
    tk__report_text(report, "<p style='color:#c22'>");
    tk__report_escaped(report, report->error);
    tk__report_text(report, "</p>\n");
}

TK__PRIVATE void tk__report_trace_page(tk__memory_report *report) {
    const tk__ledger *ledger = report->ledger;
    int64_t end = ledger->entry_count;
    int64_t moment = report->error ? end : tk__peak_moment(ledger, tk__oldest_entry(ledger), end);
    tk__report_page_start(report);
    tk__report_trace_plot(report);
    tk__report_format(report, "<h2>In use at the %s</h2>\n", report->error ? "failure" : "peak");
    tk__move_ledger(ledger, end, moment);
    tk__report_memory_flames(report);
    tk__move_ledger(ledger, moment, end);
}

TK__PRIVATE void tk__report_segment_page(tk__memory_report *report) {
    tk__report_page_start(report);
    tk__report_segment_plot(report);
}

TK__PRIVATE void tk__report_whole_page(tk__memory_report *report) {
    tk__report_trace_page(report);
    tk__report_segment_plot(report);
}
