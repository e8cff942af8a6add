// Winograd convolution, for 3 x 3 filters at stride 1. Tiles of the image and the filters are
// transformed so that their convolution becomes a product place by place; summed over the
// channels, that is one small GEMM for each place. A tile of 4 x 4 outputs needs 36 products
// instead of 144.
//
// The smaller operand is transformed once, for all tasks: the filters in a network's early layers,
// and the images in its late ones. Each task transforms its own part of the other, a block at a
// time, and uses it while it is in the cache.
#pragma once

#include "kernels/winograd_planes.h"

#define TK__WINOGRAD_TILES 18        // that a task transforms at a time
#define TK__WINOGRAD_DEPTH 32        // the same for the filters' gradient, which sums over them
#define TK__WINOGRAD_SHARED_TILES 96 // that a task takes, if they are transformed already

// The transforms pay off with enough channels and pixels. They work in whole vectors.
TK__PRIVATE bool tk__suits_winograd(const tk__window *window, int64_t outputs) {
    const tk__slide *y = &window->y;
    const tk__slide *x = &window->x;
    bool is_plain_3x3 = y->kernel == 3 && x->kernel == 3 && y->stride == 1 && x->stride == 1;
    return is_plain_3x3 && window->channels % 16 == 0 && outputs % 16 == 0 &&
           window->channels * outputs >= 1024 && tk__min(y->output, x->output) >= 4 &&
           window->images * y->output * x->output >= 192;
}

// Of the three planes, two are multiplied to give the third. Those without data are a task's own.
typedef struct tk__winograd_job {
    const tk_context *tk;
    tk__tiling x;
    tk__tiling y;
    tk__filter_bank filters; // for their gradient, one copy for each piece of the tiles
    const tk__conv_output *out;
    tk__planes x_planes;
    tk__planes y_planes;
    tk__planes filter_planes;
    int64_t tiles;
    int64_t task_tiles;
    int64_t task_inputs; // at a time
    int64_t task_outputs;
} tk__winograd_job;

TK__PRIVATE tk__winograd_job tk__winograd_job_of(const tk_context *tk, const tk__window *window,
                                                 const float *x, const float *y,
                                                 const float *filters, int64_t outputs) {
    int64_t down = tk__ceil_div(window->y.output, TK__WINOGRAD_TILE);
    int64_t across = tk__ceil_div(window->x.output, TK__WINOGRAD_TILE);
    tk__tiling inputs = {(float *)(uintptr_t)x,
                         window->y.input,
                         window->x.input,
                         window->channels,
                         window->y.padding,
                         window->x.padding,
                         down,
                         across};
    tk__tiling results = {
        (float *)(uintptr_t)y, window->y.output, window->x.output, outputs, 0, 0, down, across};
    tk__filter_bank bank = {(float *)(uintptr_t)filters, window->channels, outputs, false};
    tk__winograd_job job = TK__ZERO;
    job.tk = tk;
    job.x = inputs;
    job.y = results;
    job.filters = bank;
    job.tiles = window->images * down * across;
    return job;
}

// A task's scratch memory holds its own planes, then the turned filters, then a panel's a_depth.
// Gives those planes their data, unless `scratch` is NULL, and returns the floats that they take.
TK__PRIVATE int64_t tk__place_own_planes(tk__winograd_job *job, float *scratch) {
    tk__planes *all[] = {&job->x_planes, &job->y_planes, &job->filter_planes};
    int64_t taken = 0;
    for (int i = 0; i < TK__COUNT_OF(all); i++) {
        if (all[i]->data)
            continue;
        all[i]->data = scratch ? scratch + taken : NULL;
        taken += all[i]->size;
    }
    return taken;
}

TK__PRIVATE bool tk__reserve_own_planes(tk_context *tk, tk__winograd_job *job, int64_t depth) {
    int64_t floats = tk__place_own_planes(job, NULL) + TK__TURNED_FLOATS + 2 * depth;
    return !tk_failed(tk) && tk__reserve_scratch(tk, (uint64_t)floats * sizeof(float));
}

typedef struct tk__shared_tiles_job {
    const tk_context *tk;
    tk__winograd_transform transform;
    const tk__tiling *images;
    tk__planes planes;
} tk__shared_tiles_job;

TK__TASK(tk__shared_tiles_task, tk__shared_tiles_job) {
    tk__range tiles = {begin, end};
    tk__range channels = {0, job->images->channels};
    tk__transform_tiles(job->tk, job->transform, job->images, tiles, channels,
                        tk__planes_from(job->planes, begin, 0));
}

// The planes of all tiles, in a block for tk__free.
TK__PRIVATE tk__planes tk__share_tiles(tk_context *tk, tk__winograd_transform transform,
                                       const tk__tiling *images, int64_t tiles) {
    tk__shared_tiles_job job = {tk, transform, images, tk__plan_planes(tiles, images->channels)};
    job.planes.data = tk__new_floats(tk, job.planes.size);
    if (job.planes.data)
        tk__parallel(tk, tiles, tk__grain(TK__WINOGRAD_PLANES * images->channels),
                     tk__shared_tiles_task, &job);
    return job.planes;
}

// An item of the shared filters is 16 inputs by this many outputs.
TK__PRIVATE int64_t tk__filter_item_width(const tk_context *tk) {
    return tk->threads > 4 ? 16 : TK__WINOGRAD_BLOCK;
}

TK__TASK(tk__shared_filters_task, tk__winograd_job) {
    const tk__filter_bank *filters = &job->filters;
    int64_t down = filters->inputs / 16;
    int64_t width = tk__filter_item_width(job->tk);
    for (int64_t item = begin; item < end; item++) {
        tk__range inputs = tk__range_from(item % down * 16, 16, filters->inputs);
        tk__range outputs = tk__range_from(item / down * width, width, filters->outputs);
        tk__planes planes = tk__planes_from(job->filter_planes, inputs.begin, outputs.begin);
        tk__transform_filters(job->tk, filters, inputs, outputs, &planes,
                              (float *)tk__scratch(job->tk, thread));
    }
}

// An item is a piece of the tiles by a piece of the outputs.
TK__TASK(tk__winograd_task, tk__winograd_job) {
    const tk_context *tk = job->tk;
    tk__winograd_job own = *job;
    float *scratch = (float *)tk__scratch(tk, thread);
    float *turned = scratch + tk__place_own_planes(&own, scratch);
    int64_t *a_depth = (int64_t *)(void *)(turned + TK__TURNED_FLOATS);
    tk__range channels = {0, job->x.channels};
    for (int64_t k = 0; k < channels.end; k++)
        a_depth[k] = k / TK__WINOGRAD_BLOCK * own.x_planes.block_stride + k % TK__WINOGRAD_BLOCK;
    int64_t pieces = tk__ceil_div(job->tiles, job->task_tiles);
    tk__panel panel = TK__ZERO;
    for (int64_t item = begin; item < end; item++) {
        tk__range tiles =
            tk__range_from(item % pieces * job->task_tiles, job->task_tiles, job->tiles);
        tk__range all =
            tk__range_from(item / pieces * job->task_outputs, job->task_outputs, job->y.channels);
        tk__planes x = tk__planes_from(own.x_planes, job->x_planes.data ? tiles.begin : 0, 0);
        if (!job->x_planes.data)
            tk__transform_tiles(tk, TK__FROM_INPUTS, &job->x, tiles, channels, x);
        for (int64_t first = all.begin; first < all.end; first += own.y_planes.width) {
            tk__range outputs = tk__range_from(first, own.y_planes.width, all.end);
            tk__planes filters =
                tk__planes_from(own.filter_planes, 0, job->filter_planes.data ? first : 0);
            panel.columns = outputs.end - first;
            for (int64_t k = 0; k < channels.end; k += job->task_inputs) {
                tk__range inputs = tk__range_from(k, job->task_inputs, channels.end);
                if (!job->filter_planes.data)
                    tk__transform_filters(tk, &job->filters, inputs, outputs, &filters, turned);
                panel.a_depth = a_depth + k;
                panel.depth = inputs.end - k;
                panel.accumulate = k > 0;
                tk__multiply_planes(tk, &panel, tiles.end - tiles.begin, &x, x.width, &filters,
                                    &own.y_planes);
            }
            tk__restore_tiles(tk, job->out, &job->y, tiles, outputs, &own.y_planes);
        }
    }
}

// Cuts the tiles into even pieces of at most `most`, so that with `cuts` of the outputs each thread
// has as many tasks.
TK__PRIVATE int64_t tk__tiles_of_a_task(const tk__winograd_job *job, int64_t most, int64_t cuts) {
    int64_t pieces =
        tk__round_up(tk__ceil_div(job->tiles, most), tk__ceil_div(job->tk->threads, cuts));
    return tk__round_up(tk__ceil_div(job->tiles, pieces), TK__TILE_ROWS);
}

// With `is_reversed`, the filters are those of the convolution whose input gradient this is.
TK__PRIVATE void tk__winograd_kernel(tk_context *tk, const tk__window *window,
                                     const tk__conv_output *out, const float *x,
                                     const float *filters, int64_t outputs, bool is_reversed) {
    tk__winograd_job job = tk__winograd_job_of(tk, window, x, out->product.c, filters, outputs);
    job.out = out;
    job.filters.is_reversed = is_reversed;
    int64_t inputs = window->channels;
    int64_t width = tk__min(outputs, TK__WINOGRAD_BLOCK);
    int64_t blocks = tk__ceil_div(outputs, width);
    bool shares_tiles = job.tiles < outputs;
    if (shares_tiles) {
        // Half a block keeps a task's filters small, but may not fill the register tile.
        if (tk__simd(tk, tile_columns) < TK__WINOGRAD_BLOCK || blocks < 2 * (int64_t)tk->threads)
            width = tk__min(width, TK__WINOGRAD_BLOCK / 2);
        job.task_tiles =
            tk__tiles_of_a_task(&job, TK__WINOGRAD_SHARED_TILES, tk__ceil_div(outputs, width));
        job.task_inputs = tk__min(inputs, TK__WINOGRAD_BLOCK);
        job.task_outputs = width;
        job.x_planes = tk__share_tiles(tk, TK__FROM_INPUTS, &job.x, job.tiles);
        job.filter_planes = tk__plan_planes(job.task_inputs, width);
    } else {
        // A cut of the outputs transforms the tiles once more, so it is the last resort.
        int64_t cuts = job.tiles < 2 * TK__TILE_ROWS * (int64_t)tk->threads ? blocks : 1;
        job.task_tiles = tk__tiles_of_a_task(&job, TK__WINOGRAD_TILES, cuts);
        job.task_inputs = inputs;
        job.task_outputs = cuts > 1 ? width : outputs;
        job.x_planes = tk__plan_planes(job.task_tiles, inputs);
        job.filter_planes = tk__plan_planes(inputs, outputs);
        job.filter_planes.data = tk__new_floats(tk, job.filter_planes.size);
    }
    job.y_planes = tk__plan_planes(job.task_tiles, width);
    if (tk__reserve_own_planes(tk, &job, inputs)) {
        if (!shares_tiles)
            tk__parallel(tk, inputs / 16 * tk__ceil_div(outputs, tk__filter_item_width(tk)), 1,
                         tk__shared_filters_task, &job);
        tk__parallel(
            tk, tk__ceil_div(job.tiles, job.task_tiles) * tk__ceil_div(outputs, job.task_outputs),
            1, tk__winograd_task, &job);
    }
    tk__free(tk, job.x_planes.data);
    tk__free(tk, job.filter_planes.data);
}

// dx is the convolution of dy with the filters, turned half round and with their channels swapped.
TK__PRIVATE void tk__winograd_input_gradient(tk_context *tk, const tk__window *window,
                                             const tk__conv_output *dx, const float *filters,
                                             const float *dy, int64_t outputs) {
    tk__window back = {window->images, outputs, window->y, window->x, 1};
    tk__slide *slides[] = {&back.y, &back.x};
    for (int axis = 0; axis < 2; axis++) {
        tk__slide forward = *slides[axis];
        slides[axis]->input = forward.output;
        slides[axis]->output = forward.input;
        slides[axis]->padding = 2 - forward.padding;
    }
    tk__winograd_kernel(tk, &back, dx, dy, filters, window->channels, true);
}

TK__PRIVATE int64_t tk__filter_blocks(const tk__winograd_job *job) {
    return tk__ceil_div(job->x.channels, job->task_inputs) *
           tk__ceil_div(job->y.channels, job->task_outputs);
}

// Halves the longer side of the blocks until there are enough, which changes no sum.
TK__PRIVATE void tk__shrink_filter_blocks(tk__winograd_job *job, int64_t enough) {
    while (tk__filter_blocks(job) < enough) {
        int64_t *side =
            job->task_inputs >= job->task_outputs ? &job->task_inputs : &job->task_outputs;
        if (*side == 16)
            return;
        *side = tk__round_up(*side / 2, 16);
    }
}

// An item sums a block of inputs by outputs over a piece of the tiles, while still in the
// transformed space, and transforms only the sum back.
TK__TASK(tk__winograd_filter_task, tk__winograd_job) {
    const tk_context *tk = job->tk;
    tk__winograd_job own = *job;
    float *scratch = (float *)tk__scratch(tk, thread);
    scratch += tk__place_own_planes(&own, scratch);
    bool is_shared = job->x_planes.data != NULL;
    int64_t step = is_shared ? job->tiles : TK__WINOGRAD_DEPTH;
    tk__panel panel = TK__ZERO;
    panel.a_depth = tk__fill_offsets(scratch, step, own.x_planes.width);
    int64_t down = tk__ceil_div(job->x.channels, job->task_inputs);
    int64_t blocks = tk__filter_blocks(job);
    for (int64_t item = begin; item < end; item++) {
        tk__range inputs =
            tk__range_from(item % down * job->task_inputs, job->task_inputs, job->x.channels);
        tk__range outputs = tk__range_from(item % blocks / down * job->task_outputs,
                                           job->task_outputs, job->y.channels);
        tk__range piece =
            tk__range_from(item / blocks * job->task_tiles, job->task_tiles, job->tiles);
        tk__planes x = tk__planes_from(own.x_planes, 0, is_shared ? inputs.begin : 0);
        tk__planes dy = tk__planes_from(own.y_planes, 0, is_shared ? outputs.begin : 0);
        panel.columns = outputs.end - outputs.begin;
        for (int64_t first = piece.begin; first < piece.end; first += step) {
            tk__range tiles = tk__range_from(first, step, piece.end);
            if (!is_shared) {
                tk__transform_tiles(tk, TK__FROM_INPUTS, &job->x, tiles, inputs, x);
                tk__transform_tiles(tk, TK__FROM_OUTPUTS, &job->y, tiles, outputs, dy);
            }
            panel.depth = tiles.end - first;
            panel.accumulate = first > piece.begin;
            tk__multiply_planes(tk, &panel, inputs.end - inputs.begin, &x, 1, &dy,
                                &own.filter_planes);
        }
        tk__filter_block taps = tk__filter_block_of(&job->filters, inputs, outputs);
        taps.first += item / blocks * 9 * taps.tap_stride;
        tk__winograd_square square = TK__ZERO;
        tk__point_at_planes(&square, &own.filter_planes, inputs.end - inputs.begin, panel.columns);
        tk__point_at_taps(&square, &taps);
        tk__simd(tk, transform_square)(TK__TO_FILTERS, &square);
    }
}

TK__PRIVATE void tk__winograd_filter_gradient(tk_context *tk, const tk__window *window,
                                              float *d_filters, const float *x, const float *dy,
                                              int64_t outputs) {
    tk__winograd_job job = tk__winograd_job_of(tk, window, x, dy, d_filters, outputs);
    bool shares_tiles = job.tiles <= tk__min(window->channels, outputs);
    job.task_inputs = tk__min(window->channels, TK__WINOGRAD_BLOCK);
    job.task_outputs = tk__min(outputs, TK__WINOGRAD_BLOCK);
    int64_t blocks = tk__filter_blocks(&job);
    int64_t pieces = 1; // by the shape alone, since they are summed
    while (!shares_tiles && pieces * blocks < 64 && job.tiles / pieces >= 6 * TK__WINOGRAD_DEPTH)
        pieces *= 2;
    job.task_tiles = tk__ceil_div(job.tiles, pieces);
    pieces = tk__ceil_div(job.tiles, job.task_tiles);
    // Where the tiles are shared, smaller blocks cost little.
    int64_t tasks = shares_tiles ? 4 * (int64_t)tk->threads : tk->threads;
    tk__shrink_filter_blocks(&job, tk__ceil_div(tasks, pieces));
    job.filter_planes = tk__plan_planes(job.task_inputs, job.task_outputs);
    job.x_planes = shares_tiles ? tk__share_tiles(tk, TK__FROM_INPUTS, &job.x, job.tiles)
                                : tk__plan_planes(TK__WINOGRAD_DEPTH, job.task_inputs);
    job.y_planes = shares_tiles ? tk__share_tiles(tk, TK__FROM_OUTPUTS, &job.y, job.tiles)
                                : tk__plan_planes(TK__WINOGRAD_DEPTH, job.task_outputs);
    int64_t size = 9 * window->channels * outputs;
    float *copies = pieces > 1 ? tk__new_floats(tk, pieces * size) : NULL;
    job.filters.data = pieces > 1 ? copies : d_filters;
    if (tk__reserve_own_planes(tk, &job, shares_tiles ? job.tiles : TK__WINOGRAD_DEPTH)) {
        tk__parallel(tk, pieces * tk__filter_blocks(&job), 1, tk__winograd_filter_task, &job);
        if (copies)
            tk__sum_kernel(tk, d_filters, copies, 1, pieces, size);
    }
    tk__free(tk, copies);
    tk__free(tk, job.x_planes.data);
    tk__free(tk, job.y_planes.data);
}
