// How images and filters get into the transformed space of Winograd convolution, and out of it.
#pragma once

#include "kernels/conv_output.h"

#define TK__WINOGRAD_BLOCK 64 // channels that are kept side by side

// Images [N, H, W, C], cut into squares that start TK__WINOGRAD_TILE apart.
typedef struct tk__tiling {
    float *data; // only read, unless it is the output
    int64_t height;
    int64_t width;
    int64_t channels;
    int64_t top; // the first square starts this far above the image
    int64_t left;
    int64_t down; // squares in an image
    int64_t across;
} tk__tiling;

// One matrix for each place of the transformed square, with a row for each tile, or for each
// input channel of the filters. They are stored as [blocks of columns][places][rows][width].
typedef struct tk__planes {
    float *data;
    int64_t width;
    int64_t stride; // the gap in it keeps the planes from sharing cache sets
    int64_t block_stride;
    int64_t size;
} tk__planes;

// Without its memory.
TK__PRIVATE tk__planes tk__plan_planes(int64_t rows, int64_t columns) {
    tk__planes planes = {NULL, tk__min(columns, TK__WINOGRAD_BLOCK), 0, 0, 0};
    planes.stride = rows * planes.width + 16;
    planes.block_stride = TK__WINOGRAD_PLANES * planes.stride;
    planes.size = tk__ceil_div(columns, planes.width) * planes.block_stride;
    return planes;
}

// The part of the planes that starts at a row and a column.
TK__PRIVATE tk__planes tk__planes_from(tk__planes planes, int64_t row, int64_t column) {
    planes.data +=
        column / planes.width * planes.block_stride + row * planes.width + column % planes.width;
    return planes;
}

TK__PRIVATE tk__range tk__range_from(int64_t first, int64_t size, int64_t limit) {
    tk__range range = {first, tk__min(first + size, limit)};
    return range;
}

TK__PRIVATE void tk__point_at_planes(tk__winograd_square *square, const tk__planes *planes,
                                     int64_t rows, int64_t columns) {
    square->planes = planes->data;
    square->plane_stride = planes->stride;
    square->plane_row_stride = planes->width;
    square->rows = rows;
    square->columns = columns;
}

// Points a square at the pixels of a tile, from `channel` on, and at `outside` where there are
// none. Returns how many of its columns come before the image's right edge.
TK__PRIVATE int64_t tk__point_at_tile(tk__winograd_square *square, int side,
                                      const tk__tiling *images, int64_t tile, int64_t channel,
                                      float *outside) {
    int64_t left = tile % images->across * TK__WINOGRAD_TILE - images->left;
    int64_t top = tile / images->across % images->down * TK__WINOGRAD_TILE - images->top;
    int64_t image = tile / images->across / images->down;
    int64_t channels = images->channels;
    int64_t row_stride = images->width * channels;
    int64_t at = (image * images->height + top) * row_stride + left * channels + channel;
    for (int y = 0; y < side; y++, at += row_stride) {
        int64_t width = top + y >= 0 && top + y < images->height ? images->width : 0;
        for (int x = 0; x < side; x++)
            square->places[y][x] = (uint64_t)(left + x) < (uint64_t)width
                                       ? images->data + (at + x * channels)
                                       : outside;
    }
    square->ahead = TK__WINOGRAD_TILE * channels;
    return tk__min(side, images->width - left);
}

// Transforms some channels of some tiles into the first rows and columns of `planes`.
TK__PRIVATE void tk__transform_tiles(const tk_context *tk, tk__winograd_transform transform,
                                     const tk__tiling *images, tk__range tiles, tk__range channels,
                                     tk__planes planes) {
    float zeros[TK__WINOGRAD_BLOCK] = {0};
    int side = transform == TK__FROM_INPUTS ? TK__WINOGRAD_SIDE : TK__WINOGRAD_TILE;
    tk__winograd_square square = TK__ZERO;
    for (int64_t c = channels.begin; c < channels.end; c += planes.width) {
        tk__point_at_planes(&square, &planes, 1, tk__min(planes.width, channels.end - c));
        for (int64_t tile = tiles.begin; tile < tiles.end; tile++) {
            tk__point_at_tile(&square, side, images, tile, c, zeros);
            tk__simd(tk, transform_square)(transform, &square);
            square.planes += planes.width;
        }
        planes.data += planes.block_stride;
    }
}

// The way back, for one block of channels.
TK__PRIVATE void tk__restore_tiles(const tk_context *tk, const tk__conv_output *out,
                                   const tk__tiling *images, tk__range tiles, tk__range channels,
                                   const tk__planes *planes) {
    float sink[TK__WINOGRAD_BLOCK] = {0};
    tk__winograd_square square = TK__ZERO;
    tk__point_at_planes(&square, planes, 1, channels.end - channels.begin);
    square.bias = out->product.bias ? out->product.bias + channels.begin : NULL;
    square.accumulate = out->accumulates;
    square.relu = tk__ends_in_relu(out);
    for (int64_t tile = tiles.begin; tile < tiles.end; tile++) {
        int64_t pixels =
            tk__point_at_tile(&square, TK__WINOGRAD_TILE, images, tile, channels.begin, sink);
        tk__simd(tk, transform_square)(TK__TO_OUTPUTS, &square);
        for (int y = 0; y < TK__WINOGRAD_TILE && square.places[y][0] != sink; y++)
            tk__finish_pixels(tk, out, square.places[y][0], pixels, square.columns);
        square.planes += planes->width;
    }
}

// Filters [3, 3, inputs, outputs]. Those of an input gradient are stored [3, 3, outputs, inputs],
// and are turned half round.
typedef struct tk__filter_bank {
    float *data; // only read, unless it is a gradient
    int64_t inputs;
    int64_t outputs;
    bool is_reversed;
} tk__filter_bank;

// The same rows and columns of each of the nine taps, as they are stored.
typedef struct tk__filter_block {
    float *first;
    int64_t tap_stride;
    int64_t row_stride;
    int64_t rows;
    int64_t columns;
} tk__filter_block;

TK__PRIVATE tk__filter_block tk__filter_block_of(const tk__filter_bank *filters, tk__range inputs,
                                                 tk__range outputs) {
    tk__range rows = filters->is_reversed ? outputs : inputs;
    tk__range columns = filters->is_reversed ? inputs : outputs;
    int64_t row_stride = filters->is_reversed ? filters->inputs : filters->outputs;
    tk__filter_block block = {filters->data + rows.begin * row_stride + columns.begin,
                              filters->inputs * filters->outputs, row_stride, rows.end - rows.begin,
                              columns.end - columns.begin};
    return block;
}

TK__PRIVATE void tk__point_at_taps(tk__winograd_square *square, const tk__filter_block *block) {
    for (int tap = 0; tap < 9; tap++)
        square->places[tap / 3][tap % 3] = block->first + tap * block->tap_stride;
    square->place_row_stride = block->row_stride;
    square->ahead = 2 * block->row_stride;
}

#define TK__TURNED_FLOATS (9 * (TK__WINOGRAD_BLOCK * TK__WINOGRAD_BLOCK + 16))

// Transforms at most a block of inputs by a block of outputs. Reversed filters pass through
// `turned`.
TK__PRIVATE void tk__transform_filters(const tk_context *tk, const tk__filter_bank *filters,
                                       tk__range inputs, tk__range outputs,
                                       const tk__planes *planes, float *turned) {
    tk__filter_block block = tk__filter_block_of(filters, inputs, outputs);
    if (filters->is_reversed) {
        tk__filter_block copy = {turned, block.rows * block.columns + 16, block.rows, block.columns,
                                 block.rows};
        for (int tap = 0; tap < 9; tap++)
            tk__simd(tk, transpose)(turned + (8 - tap) * copy.tap_stride, copy.row_stride,
                                    block.first + tap * block.tap_stride, block.row_stride,
                                    block.rows, block.columns);
        block = copy;
    }
    tk__winograd_square square = TK__ZERO;
    tk__point_at_planes(&square, planes, block.rows, block.columns);
    tk__point_at_taps(&square, &block);
    tk__simd(tk, transform_square)(TK__FROM_FILTERS, &square);
}

// c (+)= a x b in every plane. `panel` has the sizes; the rows of `a` are `a_row_stride` apart.
TK__PRIVATE void tk__multiply_planes(const tk_context *tk, tk__panel *panel, int64_t rows,
                                     const tk__planes *a, int64_t a_row_stride, const tk__planes *b,
                                     const tk__planes *c) {
    panel->b_depth_stride = b->width;
    panel->b_tile_stride = tk__simd(tk, tile_columns);
    for (int plane = 0; plane < TK__WINOGRAD_PLANES; plane++) {
        panel->b = b->data + plane * b->stride;
        tk__run_strips(tk, panel, rows, a->data + plane * a->stride, a_row_stride,
                       c->data + plane * c->stride, c->width);
    }
}
