// The blocks of a matrix product, and their copies in the order in which the tile reads them.
#pragma once

#include "kernels/gemm_operands.h"

#define TK__BLOCK_ROWS (8 * TK__TILE_ROWS)
#define TK__BLOCK_COLUMNS 128
#define TK__BLOCK_DEPTH 512

// How a product is cut. The cuts along the depth decide the order of the additions, so they
// depend on the shape alone; the cuts of rows and columns may follow the thread count.
typedef struct tk__gemm_plan {
    const tk_context *tk;
    tk__gemm gemm;
    int64_t rows;
    int64_t depth;
    int64_t pieces; // of the depth, each summed into its own copy of C
    int64_t piece_depth;
    int64_t block_depth;
    int64_t block_columns;
    int64_t task_rows;
    int64_t task_columns;
    bool packs_a;
    bool packs_b;
    bool fetches_ahead;
} tk__gemm_plan;

// A task's scratch memory.
typedef struct tk__gemm_buffers {
    float *b;
    float *a;
    int64_t *a_depth;
    int64_t *b_depth;
    int64_t *packed_depth; // the offsets within a packed strip of A
} tk__gemm_buffers;

// How many rows of A a task holds packed at a time.
TK__PRIVATE int64_t tk__packed_rows(const tk__gemm_plan *plan) {
    return plan->task_columns > plan->block_columns ? plan->task_rows : TK__BLOCK_ROWS;
}

// Lays the buffers out in `scratch`, unless that is NULL. Returns the bytes that they take.
TK__PRIVATE size_t tk__gemm_lay_out(const tk__gemm_plan *plan, void *scratch,
                                    tk__gemm_buffers *buffers) {
    int64_t b_size =
        plan->packs_b ? plan->block_depth * tk__min(plan->task_columns, plan->block_columns) : 0;
    int64_t a_size = plan->packs_a ? plan->block_depth * tk__packed_rows(plan) : 0;
    if (scratch) {
        buffers->b = (float *)scratch;
        buffers->a = buffers->b + b_size;
        buffers->a_depth = (int64_t *)(void *)(buffers->a + a_size);
        buffers->b_depth = buffers->a_depth + plan->block_depth;
        buffers->packed_depth = buffers->b_depth + plan->block_depth;
    }
    return (size_t)(b_size + a_size) * sizeof(float) +
           3 * (size_t)plan->block_depth * sizeof(int64_t);
}

// Packs a B whose depth is contiguous, one unbroken run of the depth at a time.
TK__PRIVATE void tk__pack_transposed(const tk__gemm_plan *plan, const tk__gemm_buffers *buffers,
                                     const float *b, int64_t first, int64_t depth,
                                     int64_t columns) {
    int64_t width = tk__simd(plan->tk, tile_columns);
    int64_t stride = plan->gemm.b_column_stride;
    int64_t run_length = plan->gemm.b_depth.sizes[2];
    for (int64_t column = 0; column < columns; column += width) {
        float *tile = buffers->b + column * depth;
        int64_t count = tk__min(width, columns - column);
        if (count < width)
            memset(tile, 0, (size_t)(depth * width) * sizeof(float));
        for (int64_t k = 0; k < depth;) {
            int64_t run = tk__min(run_length - (first + k) % run_length, depth - k);
            tk__simd(plan->tk, transpose)(tile + k * width, width,
                                          b + column * stride + buffers->b_depth[k], stride, count,
                                          run);
            k += run;
        }
    }
}

// Points the panel at the block of B that starts at depth `first` and at `column`.
TK__PRIVATE void tk__gemm_load_b(const tk__gemm_plan *plan, const tk__gemm_buffers *buffers,
                                 tk__panel *panel, int64_t first, int64_t column) {
    const tk__gemm *gemm = &plan->gemm;
    const float *b = gemm->b + column * gemm->b_column_stride;
    int64_t width = tk__simd(plan->tk, tile_columns);
    if (!plan->packs_b) {
        panel->b_depth_stride = gemm->b_depth.strides[2];
        panel->b_tile_stride = width;
        panel->b = b + first * panel->b_depth_stride;
        return;
    }
    tk__axis_offsets(&gemm->b_depth, first, panel->depth, buffers->b_depth);
    if (gemm->b_column_stride == 1)
        tk__simd(plan->tk, pack_rows)(buffers->b, b, buffers->b_depth, panel->depth,
                                      panel->columns);
    else
        tk__pack_transposed(plan, buffers, b, first, panel->depth, panel->columns);
    panel->b = buffers->b;
    panel->b_depth_stride = width;
    panel->b_tile_stride = width * panel->depth;
}

// Copies the rows of A from `first` on, TK__BLOCK_ROWS at most, as [strip][k][TK__TILE_ROWS].
// Without this, an A with strided depth would cost a cache line at every k, again for every tile.
TK__PRIVATE void tk__pack_a(const tk__gemm *gemm, const int64_t *a_depth, float *packed,
                            int64_t first, int64_t count, int64_t depth) {
    int64_t rows[TK__BLOCK_ROWS];
    bool is_dense[TK__BLOCK_ROWS / TK__TILE_ROWS];
    tk__axis_offsets(&gemm->a_rows, first, count, rows);
    for (int64_t row = 0, strip = 0; row < count; row += TK__TILE_ROWS, strip++) {
        is_dense[strip] = row + TK__TILE_ROWS <= count;
        for (int64_t r = 1; is_dense[strip] && r < TK__TILE_ROWS; r++)
            is_dense[strip] = rows[row + r] == rows[row] + r;
    }
    // With a few k outermost, each cache line of A is fetched once.
    for (int64_t start = 0; start < depth; start += 4) {
        int64_t end = tk__min(start + 4, depth);
        const int64_t *ahead = a_depth + tk__min(16, depth - end);
        for (int64_t row = 0, strip = 0; row < count; row += TK__TILE_ROWS, strip++) {
            const float *source = gemm->a + rows[row];
            float *target = packed + row * depth;
            for (int64_t k = start; is_dense[strip] && k < end; k++) {
                tk__prefetch(source + ahead[k]);
                memcpy(target + k * TK__TILE_ROWS, source + a_depth[k],
                       TK__TILE_ROWS * sizeof(float));
            }
            for (int64_t r = row; !is_dense[strip] && r < tk__min(row + TK__TILE_ROWS, count);
                 r++) {
                for (int64_t k = start; k < end; k++)
                    target[k * TK__TILE_ROWS + r - row] = gemm->a[rows[r] + a_depth[k]];
            }
        }
    }
}
