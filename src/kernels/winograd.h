// Winograd convolution, for 3 x 3 filters at stride 1. Tiles of the image and the filters are
// transformed so that their convolution becomes a product place by place; summed over the
// channels, that is one small GEMM for each place. Tiles of 2 x 2 outputs need 16 products
// instead of 36, and tiles of 4 x 4 need 36 instead of 144.
//
// The larger tiles have about ten times the rounding error. That is harmless in a gradient, but
// in the forward pass it would tip ReLUs and maxima, so that pass keeps to the smaller ones.
#pragma once

#include "kernels/gemm.h"
#include "kernels/strided.h"

#define TK__WINOGRAD_BLOCK 64 // channels that are transformed at a time
#define TK__WINOGRAD_TILES 48 // tiles that are multiplied at a time

// The transforms pay off with enough channels and pixels. They work in whole vectors.
TK__PRIVATE bool tk__suits_winograd(const tk__window *window, int64_t outputs) {
    const tk__slide *y = &window->y;
    const tk__slide *x = &window->x;
    bool is_plain_3x3 = y->kernel == 3 && x->kernel == 3 && y->stride == 1 && x->stride == 1;
    return is_plain_3x3 && window->channels % 16 == 0 && outputs % 16 == 0 &&
           window->channels * outputs >= 1024 && tk__min(y->output, x->output) >= 4 &&
           window->images * y->output * x->output >= 192;
}

// Images [N, H, W, C], cut into overlapping squares.
typedef struct tk__tiling {
    float *data; // only read, unless it is the output
    int64_t height;
    int64_t width;
    int64_t channels;
    int64_t top; // the first square starts this far above the image
    int64_t left;
} tk__tiling;

typedef struct tk__winograd_job {
    const tk_context *tk;
    tk__tiling x;
    tk__tiling y;
    float *filters; // [3, 3, in, out]; for their gradient, one copy for each piece
    bool is_flipped;
    int tile; // 2 or 4
    int64_t tiles_down;
    int64_t tiles_across;
    int64_t tiles;
    int64_t piece_tiles; // a task's
} tk__winograd_job;

// A task's tables of places [6][6], and the memory that a transform passes through.
typedef struct tk__transform_tables {
    const tk_context *tk;
    float *in[36];  // by column, then row
    float *out[36]; // by row, then column
    float *halfway_by_column[36];
    float *halfway_by_row[36];
    float *zeros; // stands for the padding
    float *sink;  // takes the outputs that fall outside the image
} tk__transform_tables;

#define TK__TRANSFORM_FLOATS (38 * TK__WINOGRAD_BLOCK)

// Returns the rest of the scratch memory.
TK__PRIVATE float *tk__init_tables(tk__transform_tables *t, const tk_context *tk, int thread) {
    float *scratch = (float *)tk__scratch(tk, thread);
    t->tk = tk;
    for (int place = 0; place < 36; place++) {
        t->halfway_by_column[place] = scratch + place * TK__WINOGRAD_BLOCK;
        t->halfway_by_row[place % 6 * 6 + place / 6] = t->halfway_by_column[place];
    }
    t->zeros = scratch + 36 * TK__WINOGRAD_BLOCK;
    t->sink = t->zeros + TK__WINOGRAD_BLOCK;
    memset(t->zeros, 0, TK__WINOGRAD_BLOCK * sizeof(float));
    return scratch + TK__TRANSFORM_FLOATS;
}

// From a square of side `inputs` to one of side `outputs`: down the columns, then along the rows.
TK__PRIVATE void tk__transform(tk__transform_tables *t, tk__winograd_matrix matrix, int inputs,
                               int outputs, int64_t channels) {
    tk__simd(t->tk, winograd_pass)(matrix, t->halfway_by_column, t->in, inputs, channels);
    tk__simd(t->tk, winograd_pass)(matrix, t->out, t->halfway_by_row, outputs, channels);
}

// Points a table at evenly spaced places.
TK__PRIVATE void tk__point_at_grid(float **table, float *first, int side, int64_t line_stride,
                                   int64_t stride) {
    for (int line = 0; line < side; line++) {
        for (int i = 0; i < side; i++)
            table[line * 6 + i] = first + line * line_stride + i * stride;
    }
}

// Points the input's or the output's table at the pixels of a tile, from `channel` on.
TK__PRIVATE void tk__point_at_tile(tk__transform_tables *t, bool is_input,
                                   const tk__winograd_job *job, const tk__tiling *images,
                                   int64_t tile, int side, int64_t channel) {
    int64_t left = tile % job->tiles_across * job->tile - images->left;
    int64_t top = tile / job->tiles_across % job->tiles_down * job->tile - images->top;
    int64_t image = tile / job->tiles_across / job->tiles_down;
    int64_t row_stride = images->width * images->channels;
    int64_t corner =
        (image * images->height + top) * row_stride + left * images->channels + channel;
    for (int row = 0; row < side; row++) {
        bool has_row = top + row >= 0 && top + row < images->height;
        for (int column = 0; column < side; column++) {
            bool exists = has_row && left + column >= 0 && left + column < images->width;
            float *pixel =
                exists     ? images->data + (corner + row * row_stride + column * images->channels)
                : is_input ? t->zeros
                           : t->sink;
            *(is_input ? &t->in[column * 6 + row] : &t->out[row * 6 + column]) = pixel;
        }
    }
}

// One matrix for each place of the transformed square. The gap keeps them from sharing cache sets.
typedef struct tk__planes {
    float *data;
    int64_t row_stride;
    int64_t stride;
} tk__planes;

TK__PRIVATE int64_t tk__plane_size(int64_t rows, int64_t columns) {
    return rows * columns + 16;
}

// Takes the planes' memory from `*scratch`.
TK__PRIVATE tk__planes tk__take_planes(float **scratch, int side, int64_t rows, int64_t columns) {
    tk__planes planes = {*scratch, columns, tk__plane_size(rows, columns)};
    *scratch += side * side * planes.stride;
    return planes;
}

// Transforms `count` tiles, and the channels in `range`, into the rows of `planes`.
TK__PRIVATE void tk__transform_tiles(tk__transform_tables *t, const tk__winograd_job *job,
                                     tk__winograd_matrix matrix, const tk__tiling *images,
                                     tk__range tiles, tk__range channels,
                                     const tk__planes *planes) {
    int side = job->tile + 2;
    int inputs = matrix == TK__OUTPUT_4_TRANSPOSED ? job->tile : side;
    for (int64_t tile = tiles.begin; tile < tiles.end; tile++) {
        for (int64_t c = channels.begin; c < channels.end; c += TK__WINOGRAD_BLOCK) {
            tk__point_at_tile(t, true, job, images, tile, inputs, c);
            float *row =
                planes->data + (tile - tiles.begin) * planes->row_stride + (c - channels.begin);
            tk__point_at_grid(t->out, row, side, side * planes->stride, planes->stride);
            tk__transform(t, matrix, inputs, side, tk__min(TK__WINOGRAD_BLOCK, channels.end - c));
        }
    }
}

// c (+)= a x b in every plane. `panel` has the sizes; row r of `a` starts at a[r * a_row_stride].
TK__PRIVATE void tk__multiply_planes(const tk__winograd_job *job, tk__panel *panel, int64_t rows,
                                     const tk__planes *a, int64_t a_row_stride, const tk__planes *b,
                                     const tk__planes *c) {
    panel->b_depth_stride = b->row_stride;
    panel->b_tile_stride = tk__simd(job->tk, tile_columns);
    for (int plane = 0; plane < (job->tile + 2) * (job->tile + 2); plane++) {
        panel->b = b->data + plane * b->stride;
        tk__run_strips(job->tk, panel, rows, a->data + plane * a->stride, a_row_stride,
                       c->data + plane * c->stride, c->row_stride);
    }
}

TK__PRIVATE tk__range tk__block_of_range(int64_t block, int64_t size, int64_t total) {
    tk__range range = {block * size, tk__min((block + 1) * size, total)};
    return range;
}

TK__PRIVATE void tk__transform_filters(tk__transform_tables *t, const tk__winograd_job *job,
                                       tk__range outputs, const tk__planes *planes) {
    int side = job->tile + 2;
    int64_t tap = job->x.channels * job->y.channels;
    int64_t step = job->is_flipped ? -tap : tap;
    for (int64_t c = 0; c < job->x.channels; c++) {
        float *first =
            job->filters + (job->is_flipped ? 8 * tap : 0) + c * job->y.channels + outputs.begin;
        tk__point_at_grid(t->in, first, 3, step, 3 * step);
        tk__point_at_grid(t->out, planes->data + c * planes->row_stride, side,
                          side * planes->stride, planes->stride);
        tk__transform(t, job->tile == 2 ? TK__FILTER_2 : TK__FILTER_4, 3, side,
                      outputs.end - outputs.begin);
    }
}

// A task makes a block of output channels for a piece of the tiles.
TK__TASK(tk__winograd_task, tk__winograd_job) {
    tk__transform_tables t;
    int side = job->tile + 2;
    tk__range inputs = {0, job->x.channels};
    float *scratch = tk__init_tables(&t, job->tk, thread);
    int64_t width = tk__min(TK__WINOGRAD_BLOCK, job->y.channels);
    tk__planes filters = tk__take_planes(&scratch, side, inputs.end, width);
    tk__planes x = tk__take_planes(&scratch, side, TK__WINOGRAD_TILES, inputs.end + 16);
    tk__planes y = tk__take_planes(&scratch, side, TK__WINOGRAD_TILES, width);
    tk__panel panel = TK__ZERO;
    panel.a_depth = tk__fill_offsets(scratch, inputs.end, 1);
    panel.depth = inputs.end;
    int64_t pieces = tk__ceil_div(job->tiles, job->piece_tiles);
    for (int64_t item = begin; item < end; item++) {
        tk__range outputs = tk__block_of_range(item / pieces, width, job->y.channels);
        tk__range piece = tk__block_of_range(item % pieces, job->piece_tiles, job->tiles);
        panel.columns = outputs.end - outputs.begin;
        if (item == begin || item % pieces == 0)
            tk__transform_filters(&t, job, outputs, &filters);
        for (int64_t first = piece.begin; first < piece.end; first += TK__WINOGRAD_TILES) {
            tk__range tiles = {first, tk__min(first + TK__WINOGRAD_TILES, piece.end)};
            tk__transform_tiles(&t, job, job->tile == 2 ? TK__INPUT_2 : TK__INPUT_4, &job->x, tiles,
                                inputs, &x);
            tk__multiply_planes(job, &panel, tiles.end - first, &x, x.row_stride, &filters, &y);
            for (int64_t tile = first; tile < tiles.end; tile++) {
                tk__point_at_grid(t.in, y.data + (tile - first) * y.row_stride, side, y.stride,
                                  side * y.stride);
                tk__point_at_tile(&t, false, job, &job->y, tile, job->tile, outputs.begin);
                tk__transform(&t, job->tile == 2 ? TK__OUTPUT_2 : TK__OUTPUT_4, side, job->tile,
                              panel.columns);
            }
        }
    }
}

TK__PRIVATE void tk__count_tiles(tk__winograd_job *job, int64_t images, int tile) {
    job->tile = tile;
    job->tiles_down = tk__ceil_div(job->y.height, tile);
    job->tiles_across = tk__ceil_div(job->y.width, tile);
    job->tiles = images * job->tiles_down * job->tiles_across;
}

TK__PRIVATE tk__winograd_job tk__winograd_job_of(const tk_context *tk, const tk__window *window,
                                                 const float *x, const float *y, int64_t outputs) {
    tk__winograd_job job = TK__ZERO;
    tk__tiling inputs = {(float *)(uintptr_t)x, window->y.input,   window->x.input,
                         window->channels,      window->y.padding, window->x.padding};
    tk__tiling results = {(float *)(uintptr_t)y, window->y.output, window->x.output, outputs, 0, 0};
    job.tk = tk;
    job.x = inputs;
    job.y = results;
    return job;
}

TK__PRIVATE void tk__run_winograd(tk_context *tk, tk__winograd_job *job) {
    int64_t inputs = job->x.channels;
    int64_t width = tk__min(TK__WINOGRAD_BLOCK, job->y.channels);
    int64_t plane = tk__plane_size(inputs, width) +
                    tk__plane_size(TK__WINOGRAD_TILES, inputs + 16) +
                    tk__plane_size(TK__WINOGRAD_TILES, width);
    int64_t floats = TK__TRANSFORM_FLOATS + (job->tile + 2) * (job->tile + 2) * plane + 2 * inputs;
    if (!tk__reserve_scratch(tk, (uint64_t)floats * sizeof(float)))
        return;
    // Every piece transforms its filters anew, so there are no more than the threads need.
    int64_t blocks = tk__ceil_div(job->y.channels, width);
    int64_t pieces =
        tk__min(tk__ceil_div(4 * (int64_t)tk->threads, blocks),
                tk__max(job->tiles / (2 * TK__WINOGRAD_TILES), tk__ceil_div(tk->threads, blocks)));
    job->piece_tiles = tk__round_up(tk__ceil_div(job->tiles, pieces), TK__TILE_ROWS);
    tk__parallel(tk, blocks * tk__ceil_div(job->tiles, job->piece_tiles), 1, tk__winograd_task,
                 job);
}

TK__PRIVATE void tk__winograd_forward(tk_context *tk, const tk__window *window, float *y,
                                      const float *x, const float *filters, int64_t outputs) {
    tk__winograd_job job = tk__winograd_job_of(tk, window, x, y, outputs);
    job.filters = (float *)(uintptr_t)filters;
    tk__count_tiles(&job, window->images, 2);
    tk__run_winograd(tk, &job);
}

// dx is the convolution of dy with the filters, turned half round and with their channels swapped.
TK__PRIVATE void tk__winograd_input_gradient(tk_context *tk, const tk__window *window, float *dx,
                                             const float *filters, const float *dy,
                                             int64_t outputs) {
    tk__window back = {window->images, outputs, window->y, window->x, 1};
    tk__slide *slides[] = {&back.y, &back.x};
    for (int axis = 0; axis < 2; axis++) {
        tk__slide forward = *slides[axis];
        slides[axis]->input = forward.output;
        slides[axis]->output = forward.input;
        slides[axis]->padding = 2 - forward.padding;
    }
    tk__winograd_job job = tk__winograd_job_of(tk, &back, dy, dx, window->channels);
    tk_shape shape = TK_SHAPE(9, window->channels, outputs);
    tk_axes order = TK_AXES(0, 2, 1);
    tk__walk swap = tk__plan_permutation(&shape, &order);
    job.filters = tk__new_floats(tk, tk__count(&shape));
    if (!job.filters)
        return;
    tk__permute_kernel(tk, job.filters, filters, &swap);
    job.is_flipped = true;
    tk__count_tiles(&job, window->images, 4);
    if (job.tiles < TK__WINOGRAD_TILES)
        tk__count_tiles(&job, window->images, 2);
    tk__run_winograd(tk, &job);
    tk__free(tk, job.filters);
}

// A task sums a block of input by output channels over a piece of the tiles, while still in the
// transformed space, and transforms only the sum back.
TK__TASK(tk__winograd_filter_task, tk__winograd_job) {
    tk__transform_tables t;
    float *scratch = tk__init_tables(&t, job->tk, thread);
    int64_t height = tk__min(TK__WINOGRAD_BLOCK, job->x.channels);
    int64_t width = tk__min(TK__WINOGRAD_BLOCK, job->y.channels);
    tk__planes sums = tk__take_planes(&scratch, 6, height, width);
    tk__planes x = tk__take_planes(&scratch, 6, TK__WINOGRAD_TILES, height);
    tk__planes dy = tk__take_planes(&scratch, 6, TK__WINOGRAD_TILES, width);
    tk__panel panel = TK__ZERO;
    panel.a_depth = tk__fill_offsets(scratch, TK__WINOGRAD_TILES, x.row_stride);
    int64_t across = tk__ceil_div(job->y.channels, width);
    int64_t blocks = tk__ceil_div(job->x.channels, height) * across;
    int64_t tap = job->x.channels * job->y.channels;
    for (int64_t item = begin; item < end; item++) {
        tk__range inputs = tk__block_of_range(item % blocks / across, height, job->x.channels);
        tk__range outputs = tk__block_of_range(item % across, width, job->y.channels);
        tk__range piece = tk__block_of_range(item / blocks, job->piece_tiles, job->tiles);
        panel.columns = outputs.end - outputs.begin;
        for (int64_t first = piece.begin; first < piece.end; first += TK__WINOGRAD_TILES) {
            tk__range tiles = {first, tk__min(first + TK__WINOGRAD_TILES, piece.end)};
            tk__transform_tiles(&t, job, TK__INPUT_4, &job->x, tiles, inputs, &x);
            tk__transform_tiles(&t, job, TK__OUTPUT_4_TRANSPOSED, &job->y, tiles, outputs, &dy);
            panel.depth = tiles.end - first;
            panel.accumulate = first > piece.begin;
            tk__multiply_planes(job, &panel, inputs.end - inputs.begin, &x, 1, &dy, &sums);
        }
        for (int64_t c = inputs.begin; c < inputs.end; c++) {
            tk__point_at_grid(t.in, sums.data + (c - inputs.begin) * width, 6, sums.stride,
                              6 * sums.stride);
            tk__point_at_grid(
                t.out, job->filters + item / blocks * 9 * tap + c * job->y.channels + outputs.begin,
                3, 3 * tap, tap);
            tk__transform(&t, TK__FILTER_4_TRANSPOSED, 6, 3, panel.columns);
        }
    }
}

TK__PRIVATE void tk__winograd_filter_gradient(tk_context *tk, const tk__window *window,
                                              float *d_filters, const float *x, const float *dy,
                                              int64_t outputs) {
    tk__winograd_job job = tk__winograd_job_of(tk, window, x, dy, outputs);
    tk__count_tiles(&job, window->images, 4);
    int64_t blocks = tk__ceil_div(window->channels, TK__WINOGRAD_BLOCK) *
                     tk__ceil_div(outputs, TK__WINOGRAD_BLOCK);
    int64_t pieces = 1; // by the shape alone, since they are summed
    while (pieces * blocks < 32 && job.tiles / pieces >= 4 * TK__WINOGRAD_TILES)
        pieces *= 2;
    job.piece_tiles = tk__ceil_div(job.tiles, pieces);
    pieces = tk__ceil_div(job.tiles, job.piece_tiles);
    int64_t size = 9 * window->channels * outputs;
    int64_t plane = tk__plane_size(TK__WINOGRAD_BLOCK, TK__WINOGRAD_BLOCK) +
                    2 * tk__plane_size(TK__WINOGRAD_TILES, TK__WINOGRAD_BLOCK);
    if (!tk__reserve_scratch(tk,
                             (size_t)(TK__TRANSFORM_FLOATS + 36 * plane + 2 * TK__WINOGRAD_TILES) *
                                 sizeof(float)))
        return;
    job.filters = pieces > 1 ? tk__new_floats(tk, pieces * size) : d_filters;
    if (!job.filters)
        return;
    tk__parallel(tk, pieces * blocks, 1, tk__winograd_filter_task, &job);
    if (pieces == 1)
        return;
    tk__sum_kernel(tk, d_filters, job.filters, 1, pieces, size);
    tk__free(tk, job.filters);
}
