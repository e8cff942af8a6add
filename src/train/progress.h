// The progress display.
#pragma once

#include "api/progress.h"
#include "base/clock.h"
#include "base/object.h"
#include "base/print.h"
#include "base/utf8.h"

#define TK__WIDEST_BAR 25
#define TK__NARROWEST_BAR 5
#define TK__PLAIN_INTERVAL 10.0

struct tk_progress {
    tk__object object; // only its context is used by the trainer's own displays
    char label[100];
    char unit[TK_MAX_NAME];
    int64_t total;
    int64_t first; // done before the display started
    int64_t done;
    // For work that is not measured in what is counted, such as a run of an hour.
    bool has_fraction;
    double first_fraction;
    double fraction;
    bool on_terminal;
    double interval;
    double start;
    double next_update;
};

TK__PRIVATE void tk__start_progress(tk_progress *progress, const tk_progress_desc *desc,
                                    int64_t done, bool is_plain) {
    tk__snprintf(progress->label, sizeof progress->label, "%.99s", tk__text_or(desc->label, ""));
    tk__snprintf(progress->unit, sizeof progress->unit, "%.47s", tk__text_or(desc->unit, "it"));
    progress->total = desc->total;
    progress->first = done;
    progress->done = done;
    progress->has_fraction = false;
    progress->on_terminal = !is_plain && tk__terminal_width(progress->object.tk) > 0;
    progress->interval =
        tk__double_or(desc->interval, progress->on_terminal ? 0.1 : TK__PLAIN_INTERVAL);
    progress->start = tk_seconds();
    progress->next_update =
        progress->on_terminal ? progress->start : progress->start + progress->interval;
}

TK__PRIVATE bool tk__progress_has_end(const tk_progress *progress) {
    return progress->has_fraction || progress->total > 0;
}

TK__PRIVATE double tk__progress_share(const tk_progress *progress) {
    return progress->has_fraction ? progress->fraction
                                  : fmin((double)progress->done / (double)progress->total, 1);
}

// The part of the whole that was done since the display started: a resumed run's past is not.
TK__PRIVATE double tk__progress_gain(const tk_progress *progress) {
    return progress->has_fraction
               ? progress->fraction - progress->first_fraction
               : (double)(progress->done - progress->first) / (double)progress->total;
}

TK__PRIVATE tk__text tk__duration_text(double seconds) {
    if (seconds < 59.95)
        return tk__with_point(tk__format("%.1fs", seconds));
    long long whole = llround(fmin(seconds, 1e12));
    if (whole < 3600)
        return tk__format("%lld:%02lld", whole / 60, whole % 60);
    return tk__format("%lld:%02lld:%02lld", whole / 3600, whole / 60 % 60, whole % 60);
}

// Cuts `text` to at most `width` cells, and returns those that it takes. Characters of three or
// four bytes count as wide, which may leave the line short but never lets it wrap.
TK__PRIVATE int tk__cut_to_width(char *text, int width) {
    int cells = 0;
    while (*text) {
        size_t length = tk__utf8_length(text);
        int wider = cells + (length > 2 ? 2 : 1);
        if (wider > width)
            break;
        cells = wider;
        text += length > 0 ? length : 1;
    }
    *text = 0;
    return cells;
}

TK__PRIVATE bool tk__has_variable(const char *name) {
    return tk__text_or(tk__getenv(name), "")[0] != 0;
}

TK__PRIVATE bool tk__terminal_takes_utf8(void) {
    const char *variable = tk__has_variable("LC_ALL")     ? "LC_ALL"
                           : tk__has_variable("LC_CTYPE") ? "LC_CTYPE"
                                                          : "LANG";
    return strstr(tk__lowercase(tk__text_or(tk__getenv(variable), "")).text, "utf") != NULL;
}

TK__PRIVATE tk__text tk__bar_text(const tk_progress *progress, int cells) {
    bool has_color = !tk__has_variable("NO_COLOR");
    bool has_lines = tk__terminal_takes_utf8();
    int filled = (int)(cells * tk__progress_share(progress));
    tk__text bar = tk__format("  %s", has_color ? "\033[32m" : "");
    for (int cell = 0; cell < filled; cell++)
        tk__append(&bar, "%s", has_lines ? "\xe2\x94\x81" : "#");
    tk__append(&bar, "%s", has_color ? "\033[0;2m" : "");
    for (int cell = filled; cell < cells; cell++)
        tk__append(&bar, "%s", has_lines ? "\xe2\x94\x80" : "-");
    tk__append(&bar, "%s", has_color ? "\033[0m" : "");
    return bar;
}

// All that follows the bar. As `brevity` rises the count goes, which the bar shows too, and then
// the rate.
TK__PRIVATE tk__text tk__progress_figures(const tk_progress *progress, const char *note,
                                          bool is_final, int brevity) {
    double seconds = fmax(tk_seconds() - progress->start, 1e-9);
    double rate = (double)(progress->done - progress->first) / seconds;
    tk__text total = tk__format("%lld", (long long)progress->total);
    tk__text text = TK__ZERO;
    if (progress->total <= 0)
        tk__append(&text, "  %lld", (long long)progress->done);
    else if (brevity < 1)
        tk__append(&text, "  %*lld/%s", (int)strlen(total.text), (long long)progress->done,
                   total.text);
    if (progress->total <= 0 && progress->has_fraction)
        tk__append(&text, "  %3d%%", (int)(100 * progress->fraction + 1e-9));
    if (brevity < 2)
        tk__append(&text, "  %.*f %s/s", rate < 10 ? 2 : rate < 100 ? 1 : 0, rate, progress->unit);
    if (is_final || !tk__progress_has_end(progress))
        tk__append(&text, "  %s", tk__duration_text(seconds).text);
    else if (tk__progress_gain(progress) > 0)
        tk__append(&text, "  %s left",
                   tk__duration_text(seconds * (1 - tk__progress_share(progress)) /
                                     tk__progress_gain(progress))
                       .text);
    if (note[0])
        tk__append(&text, "  %s", note);
    tk__blank_control_bytes(text.text);
    return text;
}

TK__PRIVATE tk__text tk__plain_progress(const tk_progress *progress, const char *note,
                                        bool is_final) {
    tk__text figures = tk__progress_figures(progress, note, is_final, 0);
    return tk__format("%s%s", progress->label, figures.text + (progress->label[0] ? 0 : 2));
}

// Redraws the last line, and measures the terminal each time, since it may have been resized.
// The last column stays free, because some terminals wrap when it is written.
TK__PRIVATE void tk__draw_progress(const tk_progress *progress, const char *note, bool is_final) {
    tk_context *tk = progress->object.tk;
    int room = tk__terminal_width(tk) - 1;
    tk__text label = tk__format("%s", progress->label);
    tk__blank_control_bytes(label.text);
    room -= tk__cut_to_width(label.text, room);
    tk__text figures;
    int wanted = tk__progress_has_end(progress) ? TK__NARROWEST_BAR + 2 : 0;
    int spare = -1;
    for (int brevity = 0; brevity <= 2 && spare < wanted; brevity++) {
        figures = tk__progress_figures(progress, note, is_final, brevity);
        spare = room - tk__cut_to_width(figures.text, INT_MAX);
    }
    if (!is_final)
        tk__cut_to_width(figures.text, room); // the closing line may wrap, and so keeps its note
    int cells = tk__progress_has_end(progress) ? (int)tk__min(spare - 2, TK__WIDEST_BAR) : 0;
    char line[3 * sizeof(tk__text) + 8];
    tk__snprintf(line, sizeof line, "\r%s%s%s\033[K%s", label.text,
                 cells >= TK__NARROWEST_BAR ? tk__bar_text(progress, cells).text : "", figures.text,
                 is_final ? "\n" : "");
    tk__print_raw(tk, line);
    tk->line_is_open = !is_final;
}

TK__PRIVATE void tk__show_progress(tk_progress *progress, const char *note, bool is_final) {
    if (progress->on_terminal)
        tk__draw_progress(progress, note, is_final);
    else
        tk__print_line(progress->object.tk, tk__plain_progress(progress, note, is_final));
    progress->next_update = tk_seconds() + progress->interval;
}

TK__PRIVATE void tk__destroy_progress(void *object) {
    tk__erase_open_line(((tk_progress *)object)->object.tk);
}

TK_API tk_progress *tk_progress_create(tk_context *tk, const tk_progress_desc *desc) {
    TK__OPTIONS(tk_progress_desc, options, desc);
    tk_progress *progress =
        tk__enter(tk, __func__) ? TK__NEW_OBJECT(tk, tk_progress, tk__destroy_progress) : NULL;
    if (progress)
        tk__start_progress(progress, &options, 0, false);
    return progress;
}

TK_API void tk_progress_update(tk_progress *progress, int64_t done, const char *format, ...) {
    if (!tk__enter_object(progress, __func__))
        return;
    progress->done = tk__max(done, 0);
    if (tk_seconds() < progress->next_update)
        return;
    tk__text note = TK__ZERO;
    va_list arguments;
    va_start(arguments, format);
    tk__append_list(&note, tk__text_or(format, ""), arguments);
    va_end(arguments);
    tk__show_progress(progress, note.text, false);
}

TK_API void tk_progress_finish(tk_progress *progress, const char *format, ...) {
    tk__text note = TK__ZERO;
    va_list arguments;
    va_start(arguments, format);
    tk__append_list(&note, tk__text_or(format, ""), arguments);
    va_end(arguments);
    if (tk__enter_object(progress, __func__))
        tk__show_progress(progress, note.text, true);
    tk_release(progress);
}
