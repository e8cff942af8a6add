// How a matrix product is described.
//
// The element A[m][k] is at a[offset of row m + offset of depth k], and each offset comes from up
// to three nested loops. A plain matrix, a transposed one and the patches of an image are all of
// that form, so none is copied to make it so.
#pragma once

#include "kernels/dispatch.h"

// An index that runs over three nested loops, the outermost first.
typedef struct tk__axis {
    int64_t sizes[3];
    int64_t strides[3];
} tk__axis;

TK__PRIVATE tk__axis tk__line(int64_t size, int64_t stride) {
    tk__axis axis = {{1, 1, size}, {0, 0, stride}};
    return axis;
}

TK__PRIVATE int64_t tk__axis_length(const tk__axis *axis) {
    return axis->sizes[0] * axis->sizes[1] * axis->sizes[2];
}

TK__PRIVATE bool tk__is_line(const tk__axis *axis) {
    return axis->sizes[0] == 1 && axis->sizes[1] == 1;
}

TK__PRIVATE void tk__axis_offsets(const tk__axis *axis, int64_t first, int64_t count,
                                  int64_t *offsets) {
    int64_t inner = first % axis->sizes[2];
    int64_t middle = first / axis->sizes[2] % axis->sizes[1];
    int64_t outer = first / axis->sizes[2] / axis->sizes[1];
    int64_t stride = axis->strides[2];
    for (int64_t done = 0; done < count;) {
        int64_t offset = outer * axis->strides[0] + middle * axis->strides[1] + inner * stride;
        for (int64_t end = tk__min(done + axis->sizes[2] - inner, count); done < end;
             offset += stride)
            offsets[done++] = offset;
        inner = 0;
        if (++middle == axis->sizes[1]) {
            middle = 0;
            outer++;
        }
    }
}

// Where a product goes, and what follows it in the same pass.
typedef struct tk__product_output {
    float *c;
    const float *bias; // for each column; optional
    float *activated;  // if given, gets the activation of C; for ReLU it is C itself
    tk_activation activation;
} tk__product_output;

typedef struct tk__gemm {
    const float *a;
    tk__axis a_rows;
    tk__axis a_depth;
    const float *b;
    tk__axis b_depth;
    int64_t b_column_stride; // this or the innermost stride of b_depth is 1
    tk__product_output out;
    tk__axis c_rows;
    int64_t columns;
    bool accumulates;         // adds to C instead of replacing it; not with a bias
    int64_t extra_batches;    // further products of the same shape; not with an activation
    int64_t batch_strides[3]; // of A, B and C
    // Optional, for a dense C without an activation: gets each finished part while it is cached.
    void (*finish)(const tk_context *tk, const void *job, float *c, int64_t rows, int64_t columns);
    const void *finish_job;
} tk__gemm;

// The product of row-major matrices [rows, depth] and [depth, columns], either stored transposed.
TK__PRIVATE tk__gemm tk__matrix_product(float *c, const float *a, bool a_transposed, const float *b,
                                        bool b_transposed, int64_t rows, int64_t columns,
                                        int64_t depth) {
    tk__gemm gemm = TK__ZERO;
    gemm.a = a;
    gemm.a_rows = tk__line(rows, a_transposed ? 1 : depth);
    gemm.a_depth = tk__line(depth, a_transposed ? rows : 1);
    gemm.b = b;
    gemm.b_depth = tk__line(depth, b_transposed ? 1 : columns);
    gemm.b_column_stride = b_transposed ? depth : 1;
    gemm.out.c = c;
    gemm.c_rows = tk__line(rows, columns);
    gemm.columns = columns;
    gemm.batch_strides[0] = rows * depth;
    gemm.batch_strides[1] = depth * columns;
    gemm.batch_strides[2] = rows * columns;
    return gemm;
}

// Writes the offsets 0, stride, 2 * stride, ... to `memory`, for a panel's a_depth.
TK__PRIVATE const int64_t *tk__fill_offsets(void *memory, int64_t count, int64_t stride) {
    int64_t *offsets = (int64_t *)memory;
    for (int64_t k = 0; k < count; k++)
        offsets[k] = k * stride;
    return offsets;
}

// A whole product on this thread, for kernels whose operands are in the cache already. The panel
// has everything but the rows.
TK__PRIVATE void tk__run_strips(const tk_context *tk, tk__panel *panel, int64_t rows,
                                const float *a, int64_t a_stride, float *c, int64_t c_stride) {
    for (int64_t first = 0; first < rows; first += TK__TILE_ROWS) {
        panel->rows = tk__min(TK__TILE_ROWS, rows - first);
        for (int64_t r = 0; r < TK__TILE_ROWS; r++) {
            panel->a[r] = a + tk__min(first + r, rows - 1) * a_stride;
            panel->c[r] = c + tk__min(first + r, rows - 1) * c_stride;
        }
        tk__simd(tk, gemm_panel)(panel);
    }
}
