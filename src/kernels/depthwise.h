// Depthwise convolution and its gradients, a row at a time. In place of a padded copy of the image
// each row gets a table of pointers to pixels, in which the padding points at zeros.
#pragma once

#include "kernels/conv_output.h"

#define TK__DEPTHWISE_RUN 128 // the most targets of a row that share a table

// The sources are the inputs and the targets the outputs, or for dx the other way round.
typedef struct tk__depthwise_job {
    const tk_context *tk;
    tk__window window;
    bool is_reversed;
    const float *sources;
    const tk__conv_output *out;
    float *weights;
    int64_t runs;        // in a row
    int64_t items;       // images * rows * runs
    int64_t piece_items; // for the filters' gradient, of which each piece has its own copy
} tk__depthwise_job;

// How the targets of one phase meet the sources along an axis. The outputs are all of one phase.
TK__PRIVATE tk__phase tk__depthwise_phase(const tk__depthwise_job *job, const tk__slide *slide,
                                          int64_t phase) {
    tk__phase forward = {slide->output, slide->kernel, 0, 1, -slide->padding, -slide->dilation};
    return job->is_reversed ? tk__phase_of(slide, phase) : forward;
}

// Targets of one phase that lie in one row, from its target number `x` on.
typedef struct tk__depthwise_run {
    int64_t image;
    tk__phase down;
    int64_t y;
    tk__phase across;
    int64_t x;
    float *weights;
} tk__depthwise_run;

// Lists the row's taps from left to right, and its table of sources after them. `scratch` starts
// with a pixel of zeros. Returns the source that follows the last one needed.
TK__PRIVATE const float *tk__list_sources(const tk__depthwise_job *job, tk__depthwise_row *row,
                                          const tk__depthwise_run *run, float *scratch) {
    const tk__window *window = &job->window;
    const tk__phase *down = &run->down;
    const tk__phase *across = &run->across;
    int64_t channels = window->channels;
    int64_t height = job->is_reversed ? window->y.output : window->y.input;
    int64_t width = job->is_reversed ? window->x.output : window->x.input;
    int64_t top = down->first_output + run->y * (job->is_reversed ? 1 : window->y.stride);
    int64_t leftmost = job->is_reversed ? across->taps - 1 : 0; // among the taps
    int64_t turn = job->is_reversed ? -1 : 1;
    int64_t gap = -turn * across->output_step; // between the sources of neighbouring taps
    int64_t left = across->first_output + run->x * row->step - leftmost * gap;
    int64_t span = (row->count - 1) * row->step + (across->taps - 1) * gap + 1;
    tk__depthwise_tap *taps = (tk__depthwise_tap *)(void *)(scratch + tk__round_up(channels, 4));
    const float **table = (const float **)(void *)(taps + down->taps * across->taps);
    row->taps = taps;
    for (int64_t i = 0; i < down->taps; i++, table += span) {
        int64_t y = top - i * down->output_step;
        uint64_t real = y >= 0 && y < height ? (uint64_t)width : 0;
        int64_t at = ((run->image * height + y) * width + left) * channels;
        for (int64_t j = 0; j < span; j++, at += channels)
            table[j] = (uint64_t)(left + j) < real ? job->sources + at : scratch;
        int64_t tap = (down->first_tap + i * down->tap_step) * window->x.kernel + across->first_tap;
        for (int64_t j = 0; j < across->taps; j++, taps++) {
            taps->sources = table + j * gap;
            taps->weights =
                run->weights + (tap + (leftmost + turn * j) * across->tap_step) * channels;
        }
    }
    row->taps_end = taps;
    row->has_triples = row->step == 1 && gap == 1 && across->taps % 3 == 0;
    int64_t lowest = tk__max(top + (job->is_reversed ? 0 : tk__window_extent(&window->y) - 1), 0);
    return job->sources +
           ((run->image * height + lowest) * width + tk__min(left + span, width)) * channels;
}

// An item is a run of each phase of a row.
TK__PRIVATE void tk__depthwise_item(const tk__depthwise_job *job, int64_t item, float *weights,
                                    float *scratch) {
    const tk__window *window = &job->window;
    int64_t channels = window->channels;
    int64_t height = job->is_reversed ? window->y.input : window->y.output;
    int64_t width = job->is_reversed ? window->x.input : window->x.output;
    int64_t y_phases = job->is_reversed ? window->y.stride : 1;
    int64_t x_phases = job->is_reversed ? window->x.stride : 1;
    int64_t line = item / job->runs;
    tk__depthwise_run run = {line / height,
                             tk__depthwise_phase(job, &window->y, line % height % y_phases),
                             line % height / y_phases,
                             TK__ZERO,
                             item % job->runs * TK__DEPTHWISE_RUN,
                             weights};
    float *targets = job->out->product.c + (line * width + run.x * x_phases) * channels;
    tk__depthwise_row row = TK__ZERO;
    row.is_gradient = job->piece_items > 0;
    row.step = job->is_reversed ? 1 : window->x.stride;
    row.target_stride = x_phases * channels;
    row.channels = channels;
    row.bias = job->out->product.bias;
    row.relu = tk__ends_in_relu(job->out);
    row.ahead_count = row.step > 1 ? 5 : 2; // at stride 2, a target has four new sources
    for (int64_t phase = 0; phase < tk__min(x_phases, width - run.x * x_phases); phase++) {
        run.across = tk__depthwise_phase(job, &window->x, phase);
        row.targets = targets + phase * channels;
        row.count = tk__min(TK__DEPTHWISE_RUN, run.across.inputs - run.x);
        row.ahead[0] = targets + (x_phases + phase) * row.count * channels;
        row.ahead[1] = tk__list_sources(job, &row, &run, scratch);
        for (int i = 2; i < row.ahead_count; i++)
            row.ahead[i] = row.ahead[i - 1] + row.count * channels;
        tk__simd(job->tk, run_depthwise_row)(&row);
    }
    tk__finish_pixels(job->tk, job->out, targets, row.count, channels);
}

// Its scratch memory holds a pixel of zeros, the taps and the table.
TK__TASK(tk__depthwise_task, tk__depthwise_job) {
    const tk__window *window = &job->window;
    float *scratch = (float *)tk__scratch(job->tk, thread);
    memset(scratch, 0, (size_t)window->channels * sizeof(float));
    if (job->piece_items == 0) {
        for (int64_t item = begin; item < end; item++)
            tk__depthwise_item(job, item, job->weights, scratch);
        return;
    }
    int64_t size = window->y.kernel * window->x.kernel * window->channels;
    memset(job->weights + begin * size, 0, (size_t)((end - begin) * size) * sizeof(float));
    int64_t last = tk__min(end * job->piece_items, job->items);
    for (int64_t item = begin * job->piece_items; item < last; item++)
        tk__depthwise_item(job, item, job->weights + item / job->piece_items * size, scratch);
}

// Reserves the scratch memory, too.
TK__PRIVATE tk__depthwise_job tk__depthwise_job_of(tk_context *tk, const tk__window *window,
                                                   bool is_reversed, const float *sources,
                                                   const tk__conv_output *out) {
    const tk__slide *x = &window->x;
    int64_t longest = is_reversed ? tk__ceil_div(x->input, x->stride) : x->output;
    tk__depthwise_job job = {tk, *window, is_reversed, sources, out, NULL, 0, 0, 0};
    job.runs = tk__ceil_div(longest, TK__DEPTHWISE_RUN);
    job.items = window->images * (is_reversed ? window->y.input : window->y.output) * job.runs;
    int64_t span = tk__min(longest, TK__DEPTHWISE_RUN) * x->stride + tk__window_extent(x);
    int64_t pointers = window->y.kernel * (2 * x->kernel + span);
    tk__reserve_scratch(tk, (uint64_t)tk__round_up(window->channels, 4) * sizeof(float) +
                                (uint64_t)pointers * sizeof(float *));
    return job;
}

// The output from x, or with `is_reversed` dx from dy. `out` must not accumulate.
TK__PRIVATE void tk__depthwise_kernel(tk_context *tk, const tk__window *window,
                                      const tk__conv_output *out, const float *sources,
                                      const float *filters, bool is_reversed) {
    tk__depthwise_job job = tk__depthwise_job_of(tk, window, is_reversed, sources, out);
    job.weights = (float *)(uintptr_t)filters;
    if (!tk_failed(tk))
        tk__parallel(tk, job.items, tk__grain(2 * window->x.input / job.runs * window->channels),
                     tk__depthwise_task, &job);
}

// It is summed in pieces, which depend on the shape alone: of 64 pixels or more, and 128 at most.
TK__PRIVATE void tk__depthwise_filter_gradient(tk_context *tk, const tk__window *window,
                                               float *d_filters, const float *x, const float *dy) {
    tk__conv_output targets = tk__bare_output((float *)(uintptr_t)dy);
    tk__depthwise_job job = tk__depthwise_job_of(tk, window, false, x, &targets);
    int64_t run = tk__min(window->x.output, TK__DEPTHWISE_RUN);
    job.piece_items = tk__max(tk__ceil_div(64, run), tk__ceil_div(job.items, 128));
    int64_t pieces = tk__ceil_div(job.items, job.piece_items);
    int64_t size = window->y.kernel * window->x.kernel * window->channels;
    job.weights = tk__new_floats(tk, pieces * size);
    if (!tk_failed(tk)) {
        tk__parallel(tk, pieces, tk__grain(2 * job.piece_items * run * window->channels),
                     tk__depthwise_task, &job);
        tk__sum_kernel(tk, d_filters, job.weights, 1, pieces, size);
    }
    tk__free(tk, job.weights);
}

typedef struct tk__repeat_job {
    float *target;
    const float *source;
    int64_t copies;
} tk__repeat_job;

// [count] -> [count, copies].
TK__TASK(tk__repeat_task, tk__repeat_job) {
    for (int64_t i = begin; i < end; i++) {
        for (int64_t copy = 0; copy < job->copies; copy++)
            job->target[i * job->copies + copy] = job->source[i];
    }
}

// [count, copies] -> [count].
TK__TASK(tk__sum_repeats_task, tk__repeat_job) {
    for (int64_t i = begin; i < end; i++) {
        float sum = 0;
        for (int64_t copy = 0; copy < job->copies; copy++)
            sum += job->source[i * job->copies + copy];
        job->target[i] = sum;
    }
}

// Runs one of the two tasks above.
TK__PRIVATE void tk__repeat_kernel(tk_context *tk, tk__task task, float *target,
                                   const float *source, int64_t count, int64_t copies) {
    tk__repeat_job job = {target, source, copies};
    tk__parallel(tk, count, tk__grain(copies), task, &job);
}
