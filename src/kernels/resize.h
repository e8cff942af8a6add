// Antialiased resizing with Pillow's filters. Cropping, padding and mirroring come with it for
// free, since they only change which source pixels each pixel of the result takes.
#pragma once

#include "formats/picture.h"
#include "kernels/dispatch.h"

#define TK__STRIP_ROWS 32

// What becomes of one axis: `length` pixels from `start` are resized to `scaled`, and the result
// is `size` of those from `offset`, with zeros where that reaches past their ends.
typedef struct tk__axis_plan {
    int64_t start;
    int64_t length;
    int64_t scaled;
    int64_t offset;
    int64_t size;
    bool is_mirrored;
} tk__axis_plan;

// The source pixels that make one pixel of the result.
typedef struct tk__filter_window {
    int64_t first;
    int64_t count;
    const float *weights;
} tk__filter_window;

TK__PRIVATE double tk__filter_weight(tk_image_filter filter, double distance) {
    double x = fabs(distance);
    if (filter == TK_FILTER_BILINEAR)
        return x < 1 ? 1 - x : 0;
    if (x < 1) // Keys' cubic, with a = -1/2
        return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0;
}

// A window for each pixel of the result, and then their weights, in one block for tk__free.
TK__PRIVATE tk__filter_window *tk__filter_windows(tk_context *tk, const tk__axis_plan *plan,
                                                  tk_image_filter filter) {
    double scale = (double)plan->length / (double)plan->scaled;
    double stretch = scale > 1 ? scale : 1; // a wider filter is what prevents aliasing
    double reach = scale == 1 ? 0.5 : stretch * (filter == TK_FILTER_BICUBIC ? 2 : 1);
    uint64_t most = (uint64_t)(2 * reach) + 2;
    tk__filter_window *windows =
        (tk__filter_window *)tk__allocate(tk, plan->size, sizeof *windows + most * sizeof(float));
    for (int64_t i = 0; windows && i < plan->size; i++) {
        float *weights = (float *)(windows + plan->size) + (uint64_t)i * most;
        int64_t place = plan->offset + (plan->is_mirrored ? plan->size - 1 - i : i);
        int64_t nearest = tk__min(tk__max(place, 0), plan->scaled - 1);
        double center = ((double)nearest + 0.5) * scale;
        int64_t first = tk__max((int64_t)(center - reach + 0.5), 0);
        int64_t end = tk__min((int64_t)(center + reach + 0.5), plan->length);
        tk__filter_window window = {plan->start + first, place == nearest ? end - first : 0,
                                    weights};
        float total = 0;
        for (int64_t tap = 0; tap < window.count; tap++) {
            weights[tap] =
                (float)tk__filter_weight(filter, ((double)(first + tap) + 0.5 - center) / stretch);
            total += weights[tap];
        }
        for (int64_t tap = 0; tap < window.count; tap++)
            weights[tap] /= total;
        windows[i] = window;
    }
    return windows;
}

typedef struct tk__resize_job {
    const tk__picture *source;
    const tk__filter_window *rows;
    const tk__filter_window *columns;
    int64_t height; // of the result
    int64_t width;
    int64_t left; // the first source column that is used
    int64_t span; // how many are
    float *strip; // two buffers, each of TK__STRIP_ROWS lines
    float *turned;
    int64_t line; // the floats in one
} tk__resize_job;

// Resizes `count` rows from `top` down the columns, into lines of [span, C] or [C, span].
TK__PRIVATE void tk__resize_down(tk_context *tk, const tk__resize_job *job, int64_t top,
                                 int64_t count) {
    const tk__picture *source = job->source;
    for (int64_t y = 0; y < count; y++) {
        const tk__filter_window *window = &job->rows[top + y];
        int64_t corner = window->first * source->width + job->left;
        float *line = job->strip + y * job->line;
        if (!source->has_floats)
            tk__simd(tk, blend_byte_rows)(
                line, (const uint8_t *)source->values + corner * source->channels,
                source->width * source->channels, window->weights, window->count,
                job->span * source->channels);
        for (int64_t c = 0; source->has_floats && c < source->channels; c++)
            tk__simd(tk, blend_rows)(line + c * job->span,
                                     (const float *)source->values +
                                         c * source->height * source->width + corner,
                                     source->width, window->weights, window->count, job->span);
    }
}

// Resizes those lines along their length. Transposed, that is again a sum of rows.
TK__PRIVATE void tk__resize_across(tk_context *tk, const tk__resize_job *job, float *target,
                                   int64_t count) {
    int64_t channels = job->source->channels;
    int64_t pixel_step = (job->source->has_floats ? 1 : channels) * count;
    int64_t channel_step = (job->source->has_floats ? job->span : 1) * count;
    tk__simd(tk, transpose)(job->turned, count, job->strip, job->line, count, job->span * channels);
    for (int64_t c = 0; c < channels; c++) {
        for (int64_t x = 0; x < job->width; x++) {
            const tk__filter_window *window = &job->columns[x];
            const float *first =
                job->turned + c * channel_step + (window->first - job->left) * pixel_step;
            tk__simd(tk, blend_rows)(job->strip + x * count, first, pixel_step, window->weights,
                                     window->count, count);
        }
        tk__simd(tk, transpose)(target + c * job->height * job->width, job->width, job->strip,
                                count, job->width, count);
    }
}

// Fills `target` [C, down.size, across.size], in strips of rows that stay in the cache.
TK__PRIVATE void tk__resize_picture(tk_context *tk, float *target, const tk__picture *source,
                                    const tk__axis_plan *down, const tk__axis_plan *across,
                                    tk_image_filter filter) {
    tk__resize_job job = TK__ZERO;
    job.source = source;
    job.height = down->size;
    job.width = across->size;
    job.rows = tk__filter_windows(tk, down, filter);
    job.columns = tk__filter_windows(tk, across, filter);
    job.left = source->width;
    int64_t right = 0;
    for (int64_t x = 0; job.columns && x < job.width; x++) {
        job.left = tk__min(job.left, job.columns[x].first);
        right = tk__max(right, job.columns[x].first + job.columns[x].count);
    }
    job.span = right - job.left;
    job.line = tk__round_up(tk__max(job.span * source->channels, job.width), TK__PICTURE_SLACK);
    job.strip = job.rows && job.columns ? tk__new_floats(tk, 2 * TK__STRIP_ROWS * job.line) : NULL;
    for (int64_t top = 0; job.strip && top < job.height; top += TK__STRIP_ROWS) {
        int64_t count = tk__min(TK__STRIP_ROWS, job.height - top);
        job.turned = job.strip + TK__STRIP_ROWS * job.line;
        tk__resize_down(tk, &job, top, count);
        tk__resize_across(tk, &job, target + top * job.width, count);
    }
    tk__free(tk, job.strip);
    tk__free(tk, job.columns);
    tk__free(tk, job.rows);
}
