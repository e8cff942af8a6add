// The matrix product C = A x B, which also does convolutions.
//
// The element A[m][k] is at a[offset of row m + offset of depth k], and each offset comes from up
// to three nested loops. A plain matrix, a transposed one and the patches of an image are all of
// that form, so none is copied to make it so. Each task keeps a block of B in the L2 cache,
// packed tile by tile, and runs strips of six rows of A across it.
#pragma once

#include "kernels/reduce.h"

#define TK__BLOCK_ROWS (8 * TK__TILE_ROWS)
#define TK__BLOCK_COLUMNS 128
#define TK__BLOCK_DEPTH 512
#define TK__TASK_ROWS 1536
#define TK__TASK_PRODUCTS 65536 // multiply-adds that are worth another thread

// A block of an operand that spans no more than this stays in the L2 cache without packing.
#define TK__COMPACT_FLOATS 36864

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
    int64_t task_rows;
    int64_t task_columns;
    bool packs_a;
    bool packs_b;
} tk__gemm_plan;

// A task's scratch memory.
typedef struct tk__gemm_buffers {
    float *b;
    float *a;
    int64_t *a_depth;
    int64_t *b_depth;
    int64_t *packed_depth; // the offsets within a packed strip of A
} tk__gemm_buffers;

// Lays the buffers out in `scratch`, unless that is NULL. Returns the bytes that they take.
TK__PRIVATE size_t tk__gemm_lay_out(const tk__gemm_plan *plan, void *scratch,
                                    tk__gemm_buffers *buffers) {
    int64_t b_size = plan->packs_b ? plan->block_depth * plan->task_columns : 0;
    int64_t a_size = plan->packs_a ? plan->block_depth * TK__BLOCK_ROWS : 0;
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

// Copies a block of A as [strip][k][TK__TILE_ROWS], and redirects `rows` to the copy. Without
// this, an A with strided depth would cost a cache line at every k, again for every tile.
TK__PRIVATE void tk__pack_a(const tk__gemm_buffers *buffers, const float *a, int64_t *rows,
                            int64_t count, int64_t depth) {
    bool is_dense[TK__BLOCK_ROWS / TK__TILE_ROWS];
    int64_t strips = tk__ceil_div(count, TK__TILE_ROWS);
    for (int64_t strip = 0; strip < strips; strip++) {
        int64_t first = strip * TK__TILE_ROWS;
        is_dense[strip] = first + TK__TILE_ROWS <= count;
        for (int64_t r = 1; is_dense[strip] && r < TK__TILE_ROWS; r++)
            is_dense[strip] = rows[first + r] == rows[first] + r;
    }
    // With k outermost, each cache line of A is fetched once.
    for (int64_t k = 0; k < depth; k++) {
        const float *source = a + buffers->a_depth[k];
        const float *ahead = a + buffers->a_depth[tk__min(k + 8, depth - 1)];
        for (int64_t strip = 0; strip < strips; strip++) {
            int64_t first = strip * TK__TILE_ROWS;
            float *target = buffers->a + first * depth + k * TK__TILE_ROWS;
            tk__prefetch(ahead + rows[first]);
            if (is_dense[strip]) {
                memcpy(target, source + rows[first], TK__TILE_ROWS * sizeof(float));
                continue;
            }
            for (int64_t r = first; r < tk__min(first + TK__TILE_ROWS, count); r++)
                target[r - first] = source[rows[r]];
        }
    }
    for (int64_t r = 0; r < count; r++)
        rows[r] = (r - r % TK__TILE_ROWS) * depth + r % TK__TILE_ROWS;
}

// Runs `count` rows from `first` across the block of B that the panel holds. `c` points at the
// panel's first column.
TK__PRIVATE void tk__gemm_rows(const tk__gemm_plan *plan, const tk__gemm_buffers *buffers,
                               tk__panel *panel, float *c, int64_t first, int64_t count,
                               bool activates) {
    const tk__gemm *gemm = &plan->gemm;
    int64_t a_rows[TK__BLOCK_ROWS];
    int64_t c_rows[TK__BLOCK_ROWS];
    tk__axis_offsets(&gemm->a_rows, first, count, a_rows);
    tk__axis_offsets(&gemm->c_rows, first, count, c_rows);
    if (plan->packs_a)
        tk__pack_a(buffers, gemm->a, a_rows, count, panel->depth);
    const float *a = plan->packs_a ? buffers->a : gemm->a;
    panel->relu = activates && gemm->out.activation == TK_ACT_RELU;
    for (int64_t row = 0; row < count; row += TK__TILE_ROWS) {
        panel->rows = tk__min(TK__TILE_ROWS, count - row);
        for (int64_t r = 0; r < TK__TILE_ROWS; r++) {
            panel->a[r] = a + a_rows[tk__min(row + r, count - 1)];
            panel->c[r] = c + c_rows[tk__min(row + r, count - 1)];
        }
        tk__simd(plan->tk, gemm_panel)(panel);
        for (int64_t r = 0; activates && !panel->relu && r < panel->rows; r++)
            tk__simd(plan->tk, activate)(gemm->out.activation,
                                         gemm->out.activated + (panel->c[r] - gemm->out.c),
                                         panel->c[r], panel->columns);
    }
}

TK__PRIVATE void tk__gemm_block(const tk__gemm_plan *plan, const tk__gemm_buffers *buffers,
                                int64_t piece, int64_t first_row, int64_t column) {
    const tk__gemm *gemm = &plan->gemm;
    float *c = gemm->out.c + piece * plan->rows * gemm->columns + column;
    int64_t end_row = tk__min(first_row + plan->task_rows, plan->rows);
    int64_t start = piece * plan->piece_depth;
    int64_t end = tk__min(start + plan->piece_depth, plan->depth);
    tk__panel panel;
    panel.columns = tk__min(plan->task_columns, gemm->columns - column);
    panel.a_depth = plan->packs_a ? buffers->packed_depth : buffers->a_depth;
    for (int64_t k = start; k < end; k += plan->block_depth) {
        panel.depth = tk__min(plan->block_depth, end - k);
        panel.accumulate = k > start || gemm->accumulates;
        panel.bias = gemm->out.bias && k == 0 ? gemm->out.bias + column : NULL;
        tk__axis_offsets(&gemm->a_depth, k, panel.depth, buffers->a_depth);
        tk__gemm_load_b(plan, buffers, &panel, k, column);
        bool activates = gemm->out.activated && k + panel.depth == end;
        for (int64_t row = first_row; row < end_row; row += TK__BLOCK_ROWS)
            tk__gemm_rows(plan, buffers, &panel, c, row, tk__min(TK__BLOCK_ROWS, end_row - row),
                          activates);
    }
}

TK__TASK(tk__gemm_task, tk__gemm_plan) {
    tk__gemm_buffers buffers = TK__ZERO;
    tk__gemm_lay_out(job, tk__scratch(job->tk, thread), &buffers);
    if (job->packs_a)
        tk__fill_offsets(buffers.packed_depth, job->block_depth, TK__TILE_ROWS);
    int64_t row_blocks = tk__ceil_div(job->rows, job->task_rows);
    int64_t column_blocks = tk__ceil_div(job->gemm.columns, job->task_columns);
    int64_t blocks = row_blocks * column_blocks;
    tk__gemm_plan plan = *job;
    for (int64_t item = begin; item < end; item++) {
        int64_t batch = item / blocks / job->pieces;
        plan.gemm.a = job->gemm.a + batch * job->gemm.batch_strides[0];
        plan.gemm.b = job->gemm.b + batch * job->gemm.batch_strides[1];
        plan.gemm.out.c = job->gemm.out.c + batch * job->gemm.batch_strides[2];
        int64_t row = item % blocks / column_blocks * job->task_rows;
        tk__gemm_block(&plan, &buffers, item / blocks % job->pieces, row,
                       item % column_blocks * job->task_columns);
    }
}

// A small C with a long depth, as in a convolution's weight gradient, offers few tasks. It is
// summed in pieces instead.
TK__PRIVATE void tk__gemm_cut_depth(tk__gemm_plan *plan) {
    const tk__gemm *gemm = &plan->gemm;
    bool is_plain = tk__is_line(&gemm->c_rows) && gemm->c_rows.strides[2] == gemm->columns &&
                    !gemm->out.activated && gemm->extra_batches == 0;
    int64_t most =
        is_plain ? tk__min(plan->depth / 1024, (1 << 18) / (plan->rows * gemm->columns)) : 1;
    int64_t pieces = 1;
    while (2 * pieces <= tk__min(most, 64))
        pieces *= 2;
    plan->piece_depth = tk__ceil_div(plan->depth, pieces);
    plan->pieces = tk__ceil_div(plan->depth, plan->piece_depth);
    int64_t even =
        tk__ceil_div(plan->piece_depth, tk__ceil_div(plan->piece_depth, TK__BLOCK_DEPTH));
    plan->block_depth = tk__min(tk__round_up(even, 8), plan->piece_depth);
}

// Reading B where it lies saves a copy, if it is compact or few strips will cross it.
TK__PRIVATE bool tk__gemm_needs_packed_b(const tk__gemm_plan *plan) {
    const tk__gemm *gemm = &plan->gemm;
    if (gemm->b_column_stride != 1 || !tk__is_line(&gemm->b_depth) ||
        gemm->columns % tk__simd(plan->tk, lanes) != 0)
        return true;
    bool is_compact = plan->block_depth * gemm->b_depth.strides[2] <= TK__COMPACT_FLOATS;
    return !is_compact && plan->rows > 2 * TK__TILE_ROWS;
}

// Cuts C into blocks until every thread has an equal number. Another cut of the rows packs B once
// more, and one of the columns reads A once more, so the longer side is cut.
TK__PRIVATE int64_t tk__gemm_cut_c(tk__gemm_plan *plan, int64_t threads) {
    int64_t width = tk__simd(plan->tk, tile_columns);
    int64_t strips = tk__ceil_div(plan->rows, TK__TILE_ROWS);
    int64_t tiles = tk__ceil_div(plan->gemm.columns, width);
    int64_t row_cuts = tk__ceil_div(plan->rows, TK__TASK_ROWS);
    int64_t column_cuts = tk__ceil_div(plan->gemm.columns, TK__BLOCK_COLUMNS);
    for (;;) {
        plan->task_rows = tk__ceil_div(strips, row_cuts) * TK__TILE_ROWS;
        plan->task_columns = tk__ceil_div(tiles, column_cuts) * width;
        int64_t tasks = (plan->gemm.extra_batches + 1) * plan->pieces *
                        tk__ceil_div(plan->rows, plan->task_rows) *
                        tk__ceil_div(plan->gemm.columns, plan->task_columns);
        bool can_cut_rows = row_cuts < strips;
        bool can_cut_columns = column_cuts < tiles;
        if (tasks % threads == 0 || tasks >= TK__TASKS_PER_THREAD * threads ||
            (!can_cut_rows && !can_cut_columns))
            return tasks;
        bool prefers_rows = !plan->packs_b || plan->task_rows > 2 * plan->task_columns;
        if (can_cut_rows && (prefers_rows || !can_cut_columns))
            row_cuts++;
        else
            column_cuts++;
    }
}

// With no depth to sum over, C is its bias.
TK__PRIVATE void tk__gemm_without_depth(tk__gemm *gemm) {
    static const float zero = 0;
    gemm->a = &zero;
    gemm->a_rows = tk__line(tk__axis_length(&gemm->a_rows), 0);
    gemm->a_depth = tk__line(1, 1);
    gemm->b = &zero;
    gemm->b_depth = tk__line(1, 1);
    gemm->b_column_stride = 0;
    gemm->batch_strides[0] = 0;
    gemm->batch_strides[1] = 0;
}

TK__PRIVATE void tk__gemm_kernel(tk_context *tk, const tk__gemm *gemm) {
    tk__gemm_plan plan = TK__ZERO;
    plan.tk = tk;
    plan.gemm = *gemm;
    plan.rows = tk__axis_length(&gemm->a_rows);
    if (plan.rows == 0 || gemm->columns == 0 || gemm->extra_batches < 0)
        return;
    if (tk__axis_length(&gemm->a_depth) == 0)
        tk__gemm_without_depth(&plan.gemm);
    plan.depth = tk__axis_length(&plan.gemm.a_depth);
    tk__gemm_cut_depth(&plan);
    plan.packs_b = tk__gemm_needs_packed_b(&plan);
    double worth = (double)plan.rows * (double)gemm->columns * (double)plan.depth *
                   (double)(gemm->extra_batches + 1) / TK__TASK_PRODUCTS;
    int64_t threads = worth < tk->threads ? tk__max((int64_t)worth, 1) : tk->threads;
    int64_t tasks = tk__gemm_cut_c(&plan, threads);
    plan.packs_a = plan.block_depth * gemm->a_depth.strides[2] > TK__COMPACT_FLOATS / 4;
    if (!tk__reserve_scratch(tk, tk__gemm_lay_out(&plan, NULL, NULL)))
        return;

    int64_t grain = threads > 1 ? 1 : tasks;
    if (plan.pieces == 1) {
        tk__parallel(tk, tasks, grain, tk__gemm_task, &plan);
        return;
    }
    // What C holds already is one more piece of the sum.
    int64_t size = plan.rows * gemm->columns;
    float *pieces = tk__new_floats(tk, (plan.pieces + gemm->accumulates) * size);
    if (!pieces)
        return;
    if (gemm->accumulates)
        memcpy(pieces + plan.pieces * size, gemm->out.c, (size_t)size * sizeof(float));
    plan.gemm.out.c = pieces;
    plan.gemm.accumulates = false;
    tk__parallel(tk, tasks, grain, tk__gemm_task, &plan);
    tk__sum_kernel(tk, gemm->out.c, pieces, 1, plan.pieces + gemm->accumulates, size);
    tk__free(tk, pieces);
}

// For a product that is just what the op asks for. Convolutions count their own.
TK__PRIVATE void tk__counted_gemm(tk_context *tk, const tk__gemm *gemm) {
    tk->flops += 2 * (double)tk__axis_length(&gemm->a_rows) * (double)gemm->columns *
                 (double)tk__axis_length(&gemm->a_depth) * (double)(gemm->extra_batches + 1);
    tk__gemm_kernel(tk, gemm);
}
