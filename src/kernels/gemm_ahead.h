// What a strip of a product fetches for the strips after it. Each strip is the first to touch its
// rows of A and C, and a tile that waits for memory does no arithmetic.
#pragma once

#include "kernels/gemm_packing.h"

#define TK__CACHED_FLOATS (1 << 18) // operands smaller than this are likely to be in the L2 cache

// A strip's rows of C and of their activation, and its share of A in either form.
#define TK__MOST_RUNS                                                                              \
    (TK__TILE_ROWS * (4 * TK__BLOCK_COLUMNS + TK__BLOCK_DEPTH) / TK__RUN_FLOATS +                  \
     TK__BLOCK_DEPTH * TK__TILE_ROWS / TK__BLOCK_ROWS)

// Only AVX-512's tile is fast enough to gain from a list of runs.
TK__PRIVATE bool tk__gemm_fetches_ahead(const tk__gemm_plan *plan) {
    const tk__gemm *gemm = &plan->gemm;
    int64_t floats = (plan->rows + gemm->columns) * plan->depth + plan->rows * gemm->columns;
    return TK__MAY_FETCH_AHEAD && plan->tk->isa == TK_ISA_AVX512 && floats >= TK__CACHED_FLOATS &&
           tk__min(plan->block_depth, gemm->columns) >= TK__RUN_FLOATS &&
           tk__is_line(&gemm->a_rows) && tk__is_line(&gemm->a_depth) && tk__is_line(&gemm->c_rows);
}

// Lists the runs of `count` rows of `length` floats. Returns the new end of the list.
TK__PRIVATE const float **tk__list_runs(const float **runs, const float *first, int64_t count,
                                        int64_t length, int64_t stride) {
    for (int64_t i = 0; i < length; i += TK__RUN_FLOATS) {
        for (int64_t r = 0; r < count; r++)
            *runs++ = first + r * stride + i;
    }
    return runs;
}

// Lists all that the strip after the panel's will touch. That one has `rows` rows.
TK__PRIVATE const float **tk__list_next_strip(const float **runs, const tk__gemm *gemm,
                                              const tk__panel *panel, int64_t rows,
                                              bool activates) {
    int64_t stride = gemm->c_rows.strides[2];
    const float *c = panel->c[0] + TK__TILE_ROWS * stride;
    runs = tk__list_runs(runs, c, rows, panel->columns, stride);
    if (activates && gemm->out.activated != gemm->out.c)
        runs = tk__list_runs(runs, gemm->out.activated + (c - gemm->out.c), rows, panel->columns,
                             stride);
    if (gemm->a_depth.strides[2] != 1)
        return runs;
    stride = gemm->a_rows.strides[2];
    return tk__list_runs(runs, panel->a[0] + TK__TILE_ROWS * stride + panel->a_depth[0], rows,
                         panel->depth, stride);
}

// `block` is the next one of a transposed A to be packed. It has a run at each k, and the strips of
// this block take those in turn.
TK__PRIVATE const float **tk__list_next_block(const float **runs, const tk__gemm *gemm,
                                              const float *block, int64_t depth, int64_t strip) {
    const int64_t strips = TK__BLOCK_ROWS / TK__TILE_ROWS;
    for (int64_t k = strip; k < depth; k += strips)
        *runs++ = block + k * gemm->a_depth.strides[2];
    return runs;
}

// Without a list, the CPU fetches a run of memory ahead by itself, but only once it has missed the
// first lines. So those of the next strip's rows are asked for now.
TK__PRIVATE void tk__start_next_strip(const tk__panel *panel, int64_t row_stride) {
    for (int64_t k = 0; k < tk__min(panel->depth, 6 * TK__LINE_FLOATS); k += TK__LINE_FLOATS) {
        for (int64_t r = 0; r < TK__TILE_ROWS; r++)
            tk__prefetch(panel->a[r] + TK__TILE_ROWS * row_stride + panel->a_depth[k]);
    }
}
