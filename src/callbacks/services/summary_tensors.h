// Tensors as TensorBoard's histograms and pictures.
#pragma once

#include "api/records.h"
#include "formats/event_summaries.h"
#include "tensor/access.h"

#define TK__IMAGES_IN_A_ROW 8

TK__PRIVATE void tk__sum_up_finite(const tk__tensor *x, double totals[TK__HISTOGRAM_TOTALS]) {
    double low = DBL_MAX;
    double high = -DBL_MAX;
    for (int64_t i = 0, count = tk__numel(x); i < count; i++) {
        double value = tk__element(x, i);
        if (!tk__is_finite(value))
            continue;
        low = value < low ? value : low;
        high = value > high ? value : high;
        totals[TK__HISTOGRAM_COUNT]++;
        totals[TK__HISTOGRAM_SUM] += value;
        totals[TK__HISTOGRAM_SQUARES] += value * value;
    }
    totals[TK__HISTOGRAM_MIN] = low;
    totals[TK__HISTOGRAM_MAX] = high;
}

// Buckets of one width, from the least value to the greatest.
TK__PRIVATE void tk__fill_buckets(const tk__tensor *x, tk__histogram *histogram) {
    double low = histogram->totals[TK__HISTOGRAM_MIN];
    double high = histogram->totals[TK__HISTOGRAM_MAX];
    int buckets = high > low ? TK__HISTOGRAM_BUCKETS : 1;
    double width = high > low ? (high - low) / buckets : 1;
    histogram->buckets = buckets;
    for (int i = 0; i < buckets; i++)
        histogram->right_edges[i] = i + 1 < buckets ? low + (i + 1) * width : high;
    for (int64_t i = 0, count = tk__numel(x); i < count; i++) {
        double value = tk__element(x, i);
        if (tk__is_finite(value))
            histogram->counts[tk__min((int64_t)((value - low) / width), buckets - 1)]++;
    }
}

TK__PRIVATE void tk__summarize_values(tk_context *tk, tk__event_file *events, const char *name,
                                      const tk__tensor *x, int64_t step) {
    TK__OPTIONS(tk__histogram, histogram, NULL);
    tk__sum_up_finite(x, histogram.totals);
    double finite = histogram.totals[TK__HISTOGRAM_COUNT];
    if (finite < (double)tk__numel(x))
        tk__add_scalar_event(tk, events, name, "non_finite", (double)tk__numel(x) - finite, step);
    if (finite == 0)
        return;
    tk__fill_buckets(x, &histogram);
    tk__add_histogram_event(tk, events, name, &histogram, step);
}

// Half the pixel and half its class's colour. Each class's hue is a golden angle from the last.
TK__PRIVATE float tk__tinted_by_class(float pixel, int32_t label, int64_t channel) {
    double angle = 2.399963229728653 * label + 2.0943951023931953 * (double)channel;
    return label < 0 ? pixel : 0.5f * pixel + 0.25f * (1 - (float)cos(angle));
}

// One picture of `images` [N, C, H, W], which `labels` [N, H, W] tint unless they are NULL.
TK__PRIVATE void tk__add_image_grid(tk_context *tk, tk__event_file *events, const tk_record *record,
                                    const char *part, const tk__tensor *images,
                                    const int32_t *labels) {
    int64_t count = images->shape.dims[0];
    int64_t channels = images->shape.dims[1];
    int64_t height = images->shape.dims[2];
    int64_t width = images->shape.dims[3];
    int64_t across = tk__min(count, TK__IMAGES_IN_A_ROW);
    int64_t dims[] = {labels ? 3 : channels, (count + across - 1) / across * height,
                      across * width};
    float *grid = TK__NEW(tk, float, dims[0] * dims[1] * dims[2]);
    if (!grid)
        return;
    for (int64_t plane = 0; plane < count * dims[0]; plane++) {
        int64_t n = plane / dims[0];
        int64_t c = plane % dims[0];
        const float *pixels = tk__values(images) + (n * channels + c % channels) * height * width;
        float *corner = grid + (c * dims[1] + n / across * height) * dims[2] + n % across * width;
        for (int64_t i = 0; i < height * width; i++)
            corner[i / width * dims[2] + i % width] =
                tk__tinted_by_class(pixels[i], labels ? labels[n * height * width + i] : -1, c);
    }
    tk__add_image_event(tk, events, record->name, part, grid, dims, (int64_t)record->step.value);
    tk__free(tk, grid);
}

TK__PRIVATE void tk__summarize_images(tk_context *tk, tk__event_file *events,
                                      const tk_record *record) {
    tk_scope scope = tk_scope_begin(tk);
    const tk__tensor *images = tk__snapshot(tk, tk__argument(tk, record->images, "the images"));
    bool has_pixels = images && tk__numel(images) > 0;
    if (has_pixels)
        tk__add_image_grid(tk, events, record, NULL, images, NULL);
    for (int i = 0; has_pixels && record->masks && i < record->masks->count; i++) {
        const int32_t *labels = tk_ints(tk, record->masks->tensors[i]);
        if (labels)
            tk__add_image_grid(tk, events, record, record->masks->names[i], images, labels);
    }
    tk_scope_end(tk, scope);
}
