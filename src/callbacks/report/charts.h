// Curves as SVG: charts with axes, and sparklines.
//
// A curve is drawn in a square of 1000 units that stretches to fit. Labels and dots are placed
// outside it, in percent, so that they keep their size on any screen.
#pragma once

#include "callbacks/report/markup.h"

#define TK__CURVES_IN_CHART 6 // the style has as many colours

typedef struct tk__chart_axis {
    double low; // logarithms, if `is_log`
    double high;
    double tick;
    bool is_log;
} tk__chart_axis;

typedef struct tk__chart {
    const char *title;
    const char *unit;
    int curves[TK__CURVES_IN_CHART]; // indexes into the journal
    int count;
} tk__chart;

// From 0 to 1000.
TK__PRIVATE int tk__place_on_axis(const tk__chart_axis *axis, double value) {
    double span = axis->high - axis->low;
    double part = span > 0 ? ((axis->is_log ? log10(value) : value) - axis->low) / span : 0.5;
    return tk__is_finite(part) ? (int)lround(1000 * fmin(fmax(part, 0), 1)) : 0;
}

TK__PRIVATE tk__text tk__as_percent(int place) {
    return tk__format("%d.%d%%", place / 10, place % 10);
}

// 1, 2 or 5 times a power of ten, that cuts `span` into at most five parts.
TK__PRIVATE double tk__round_tick(double span) {
    double power = pow(10, floor(log10(span / 5)));
    double least = span / 5 / power - 1e-6;
    return power * (least <= 1 ? 1 : least <= 2 ? 2 : least <= 5 ? 5 : 10);
}

// The axis is logarithmic if the highest value is a hundred times the lowest mean, or a spike would
// flatten the rest. It then ends a little below that mean, since one batch's loss may be zero.
TK__PRIVATE tk__chart_axis tk__value_axis(double low, double high, double lowest_mean) {
    if (!tk__is_finite(high - low) || low > high)
        low = high = 0;
    bool is_log = low >= 0 && lowest_mean > 0 && high > 0 && high / 100 >= lowest_mean;
    low = is_log ? fmax(low, lowest_mean / 2) : low;
    if (high - low <= 1e-4 * fabs(high)) {
        double margin = high == 0 ? 1 : 0.01 * fabs(high);
        low -= high == 0 ? 0 : margin;
        high += margin;
    }
    low = is_log ? log10(low) : low;
    high = is_log ? log10(high) : high;
    double tick = is_log ? ceil((high - low) / 5) : tk__round_tick(high - low);
    tk__chart_axis axis = {floor(low / tick + 1e-6) * tick, ceil(high / tick - 1e-6) * tick, tick,
                           is_log};
    return axis;
}

TK__PRIVATE void tk__draw_chart_axes(tk__page *page, const tk__chart_axis *x,
                                     const tk__chart_axis *y, const char *unit) {
    for (int i = 0; i < 9 && y->low + (i - 0.01) * y->tick <= y->high; i++) {
        double value = (round(y->low / y->tick) + i) * y->tick;
        value = y->is_log ? pow(10, value) : value;
        tk__text at = tk__as_percent(1000 - tk__place_on_axis(y, value));
        tk__page_format(page, "<line x2='100%%' y1='%s' y2='%s'/><text x='-8' y='%s'>%s</text>",
                        at.text, at.text, at.text, tk__short_number(value, 6, unit).text);
    }
    for (int i = 0; i * x->tick <= x->high; i++)
        tk__page_format(page, "<text class='x' x='%s' y='100%%' dy='16'>%s</text>",
                        tk__as_percent(tk__place_on_axis(x, i * x->tick)).text,
                        tk__short_number(i * x->tick, 4, "").text);
}

// The band goes out along the buckets' highs and back along their lows. The line joins their
// means, and breaks where no value was finite.
TK__PRIVATE void tk__draw_curve_paths(tk__page *page, const tk__curve *curve,
                                      const tk__chart_axis *x, const tk__chart_axis *y) {
    int count = curve->head.count;
    const char *move = "<path class='band' d='M";
    tk__page_markup(page, "<svg viewBox='0 0 1000 1000' preserveAspectRatio='none'>");
    for (int i = 0; curve->head.shift > 0 && i < 2 * count; i++) {
        const tk__curve_bucket *bucket = &curve->buckets[i < count ? i : 2 * count - 1 - i];
        if (bucket->count == 0)
            continue;
        double edge = (double)(i < count ? bucket->high : bucket->low);
        tk__page_format(page, "%s%d %d", move, tk__place_on_axis(x, (double)bucket->step),
                        1000 - tk__place_on_axis(y, edge));
        move = " ";
    }
    tk__page_markup(page, *move == ' ' ? "z'/><path d='" : "<path d='");
    for (int i = 0; i < count; i++) {
        const tk__curve_bucket *bucket = &curve->buckets[i];
        if (bucket->count == 0)
            continue;
        bool starts = i == 0 || bucket[-1].count == 0; // "h0" shows a point that stands alone
        tk__page_format(page, "%c%d %d%s", starts ? 'M' : 'L',
                        tk__place_on_axis(x, (double)bucket->step),
                        1000 - tk__place_on_axis(y, tk__bucket_mean(bucket)), starts ? "h0" : "");
    }
    tk__page_markup(page, "'/></svg>");
}

// Dots on a curve of few points, and a red mark above each bucket with a NaN or an infinity.
TK__PRIVATE void tk__draw_curve_marks(tk__page *page, const tk__curve *curve,
                                      const tk__chart_axis *x_axis, const tk__chart_axis *y_axis) {
    for (int i = 0; i < curve->head.count; i++) {
        const tk__curve_bucket *bucket = &curve->buckets[i];
        int x = tk__place_on_axis(x_axis, (double)bucket->step);
        int y = 1000 - tk__place_on_axis(y_axis, tk__bucket_mean(bucket));
        if (bucket->non_finite > 0)
            tk__page_format(page, "<circle class='bad' cx='%s' r='3'/>", tk__as_percent(x).text);
        if (bucket->count > 0 && curve->head.count <= 24)
            tk__page_format(page, "<circle cx='%s' cy='%s' r='3'/>", tk__as_percent(x).text,
                            tk__as_percent(y).text);
    }
}

// For the script: "step mean" or "step mean low high" for each bucket, with commas between.
TK__PRIVATE void tk__list_curve_points(tk__page *page, const tk__curve *curve) {
    for (int i = 0; i < curve->head.count; i++) {
        const tk__curve_bucket *bucket = &curve->buckets[i];
        tk__page_format(page, "%s%lld %s", i > 0 ? "," : "", (long long)bucket->step,
                        tk__in_digits(tk__bucket_mean(bucket), 5).text);
        if (bucket->low < bucket->high)
            tk__page_format(page, " %s %s", tk__in_digits((double)bucket->low, 5).text,
                            tk__in_digits((double)bucket->high, 5).text);
    }
}

// Charts leave out the "report/" of the logger's own curves.
TK__PRIVATE const char *tk__curve_label(const tk__journal *journal, int index) {
    return journal->names.items[index].name + (index < TK__OWN_CURVES ? strlen("report/") : 0);
}

TK__PRIVATE void tk__draw_chart_legend(tk__page *page, const tk__chart *chart, int colour) {
    const tk__journal *journal = page->journal;
    tk__page_markup(page, "<p class='legend'>");
    for (int i = 0; i < chart->count; i++) {
        double latest = journal->curves[chart->curves[i]].head.latest;
        tk__page_format(page, "<span><i class='c%d'></i>", (colour + i) % TK__CURVES_IN_CHART);
        tk__page_text(page, "", tk__curve_label(journal, chart->curves[i]), " <b>");
        tk__page_format(page, "%s</b></span>", tk__short_number(latest, 4, chart->unit).text);
    }
    tk__page_markup(page, "</p>");
}

// `last_step` ends the axis of steps, unless a curve goes further.
TK__PRIVATE void tk__draw_chart(tk__page *page, const tk__chart *chart, int64_t last_step) {
    const tk__journal *journal = page->journal;
    tk__curve_bucket all = {last_step, 0, FLT_MAX, -FLT_MAX, 0, 0};
    bool starts_at_zero = chart->curves[0] < TK__OWN_CURVES; // rates and sizes do
    double lowest_mean = starts_at_zero ? 0 : DBL_MAX;
    all.low = starts_at_zero ? 0 : FLT_MAX;
    for (int i = 0; i < chart->count; i++) {
        const tk__curve *curve = &journal->curves[chart->curves[i]];
        for (int k = 0; k < curve->head.count; k++) {
            tk__merge_bucket(&all, &curve->buckets[k]);
            if (curve->buckets[k].count > 0)
                lowest_mean = fmin(lowest_mean, tk__bucket_mean(&curve->buckets[k]));
        }
    }
    if (all.count == 0 && all.non_finite == 0)
        return;
    double steps = (double)tk__max(all.step, 1);
    tk__chart_axis x = {0, steps, fmax(tk__round_tick(steps), 1), false};
    tk__chart_axis y = tk__value_axis((double)all.low, (double)all.high, lowest_mean);
    tk__page_text(page, "<figure class='card'><figcaption><h3>", chart->title, "</h3>");
    tk__page_markup(page, y.is_log ? "<small>log scale</small>" : "");
    if (all.non_finite > 0)
        tk__page_format(page, "<small class='bad'>%u not finite</small>", (unsigned)all.non_finite);
    tk__page_format(page, "</figcaption>\n<svg class='plot' role='img' data-steps='%.0f'", steps);
    tk__page_text(page, " aria-label='", chart->title, " by step'>");
    // An evaluation has the second colour, also where there is no training curve beside it.
    int colour = tk__starts_with(tk__curve_label(journal, chart->curves[0]), "eval/");
    tk__draw_chart_axes(page, &x, &y, chart->unit);
    for (int i = 0; i < chart->count; i++) {
        const tk__curve *curve = &journal->curves[chart->curves[i]];
        tk__page_format(page, "\n<g class='c%d'", (colour + i) % TK__CURVES_IN_CHART);
        tk__page_text(page, " data-name='", tk__curve_label(journal, chart->curves[i]),
                      "' data-points='");
        tk__list_curve_points(page, curve);
        tk__page_markup(page, "'>");
        tk__draw_curve_paths(page, curve, &x, &y);
        tk__draw_curve_marks(page, curve, &x, &y);
        tk__page_markup(page, "</g>");
    }
    tk__page_markup(page, "<line class='cursor' y2='100%'/></svg>\n");
    tk__draw_chart_legend(page, chart, colour);
    tk__page_markup(page, "</figure>\n");
}

// A table's row, with a sparkline unless the metric never changed.
TK__PRIVATE void tk__draw_metric_row(tk__page *page, int index) {
    const tk__curve *curve = &page->journal->curves[index];
    tk__curve_bucket total = tk__curve_total(curve);
    tk__chart_axis x = {(double)curve->buckets[0].step, (double)total.step, 0, false};
    tk__chart_axis y = {(double)total.low, (double)total.high, 0, false};
    tk__page_text(page, "<tr><td>", tk__curve_label(page->journal, index), "");
    if (total.non_finite > 0)
        tk__page_format(page, " <small class='bad'>%u not finite</small>",
                        (unsigned)total.non_finite);
    tk__page_markup(page, "</td><td class='c0'>");
    if (y.low < y.high)
        tk__draw_curve_paths(page, curve, &x, &y);
    tk__page_format(page, "</td><td>%s</td><td>%s</td><td>%s</td></tr>\n",
                    tk__short_number(curve->head.latest, 4, "").text,
                    y.low < y.high ? tk__short_number(y.low, 4, "").text : "",
                    y.low < y.high ? tk__short_number(y.high, 4, "").text : "");
}
