// The matrix product C = A x B, which also does convolutions. Each task keeps a block of B in the
// L2 cache, packed tile by tile, and runs strips of six rows of A across it.
#pragma once

#include "kernels/gemm_ahead.h"
#include "kernels/reduce.h"

#define TK__TASK_ROWS 1536
#define TK__TASK_PRODUCTS 65536 // multiply-adds that are worth another thread

// Where A must be packed, a task is several blocks wide, so that they share the cost.
#define TK__WIDE_TASK_ROWS (8 * TK__BLOCK_ROWS)
#define TK__WIDE_TASK_COLUMNS (8 * TK__BLOCK_COLUMNS)

// A block of an operand that spans no more than this stays in the L2 cache without packing.
#define TK__COMPACT_FLOATS 36864

// Runs `count` rows from `first` across the block of B that the panel holds. `c` points at the
// panel's first column, and `packed` at the copy of these rows of A, if there is one.
// `next_block` is the part of A that will be packed next, if that should be fetched.
TK__PRIVATE void tk__gemm_rows(const tk__gemm_plan *plan, const float *packed,
                               const float *next_block, tk__panel *panel, float *c, int64_t first,
                               int64_t count, bool is_last) {
    const tk__gemm *gemm = &plan->gemm;
    bool activates = is_last && gemm->out.activated;
    int64_t a_rows[TK__BLOCK_ROWS];
    int64_t c_rows[TK__BLOCK_ROWS];
    tk__axis_offsets(&gemm->a_rows, first, count, a_rows);
    tk__axis_offsets(&gemm->c_rows, first, count, c_rows);
    panel->relu = activates && gemm->out.activation == TK_ACTIVATION_RELU;
    for (int64_t row = 0; row < count; row += TK__TILE_ROWS) {
        panel->rows = tk__min(TK__TILE_ROWS, count - row);
        for (int64_t r = 0; r < TK__TILE_ROWS; r++) {
            int64_t real = tk__min(r, panel->rows - 1);
            panel->a[r] =
                packed ? packed + row * panel->depth + real : gemm->a + a_rows[row + real];
            panel->c[r] = c + c_rows[row + real];
        }
        const float **listed = panel->ahead;
        int64_t next_rows = tk__min(TK__TILE_ROWS, plan->rows - first - row - TK__TILE_ROWS);
        if (plan->fetches_ahead && next_rows > 0)
            listed = tk__list_next_strip(listed, gemm, panel, next_rows, activates);
        else if (next_rows == TK__TILE_ROWS && !packed && tk__is_line(&gemm->a_rows))
            tk__start_next_strip(panel, gemm->a_rows.strides[2]);
        if (next_block)
            listed =
                tk__list_next_block(listed, gemm, next_block, panel->depth, row / TK__TILE_ROWS);
        panel->ahead_count = listed - panel->ahead;
        tk__simd(plan->tk, gemm_panel)(panel);
        if (is_last && gemm->finish)
            gemm->finish(plan->tk, gemm->finish_job, panel->c[0], panel->rows, panel->columns);
        for (int64_t r = 0; activates && !panel->relu && r < panel->rows; r++)
            tk__simd(plan->tk, activate)(gemm->out.activation,
                                         gemm->out.activated + (panel->c[r] - gemm->out.c),
                                         panel->c[r], panel->columns);
    }
}

// One task's part of C. If that is several blocks wide, the packed A is kept for all of them.
TK__PRIVATE void tk__gemm_block(const tk__gemm_plan *plan, const tk__gemm_buffers *buffers,
                                int64_t piece, int64_t first_row, int64_t first_column) {
    const tk__gemm *gemm = &plan->gemm;
    float *c = gemm->out.c + piece * plan->rows * gemm->columns;
    int64_t rows = tk__min(plan->task_rows, plan->rows - first_row);
    int64_t end_column = tk__min(first_column + plan->task_columns, gemm->columns);
    int64_t start = piece * plan->piece_depth;
    int64_t end = tk__min(start + plan->piece_depth, plan->depth);
    const float *runs[TK__MOST_RUNS];
    tk__panel panel = TK__ZERO;
    panel.ahead = runs;
    panel.a_depth = plan->packs_a ? buffers->packed_depth : buffers->a_depth;
    for (int64_t k = start; k < end; k += plan->block_depth) {
        panel.depth = tk__min(plan->block_depth, end - k);
        panel.accumulate = k > start || gemm->accumulates;
        tk__axis_offsets(&gemm->a_depth, k, panel.depth, buffers->a_depth);
        bool is_last = k + panel.depth == end;
        for (int64_t column = first_column; column < end_column; column += plan->block_columns) {
            panel.columns = tk__min(plan->block_columns, end_column - column);
            panel.bias = gemm->out.bias && k == 0 ? gemm->out.bias + column : NULL;
            tk__gemm_load_b(plan, buffers, &panel, k, column);
            for (int64_t row = 0; row < rows; row += TK__BLOCK_ROWS) {
                int64_t count = tk__min(TK__BLOCK_ROWS, rows - row);
                float *packed =
                    plan->packs_a ? buffers->a + row % tk__packed_rows(plan) * panel.depth : NULL;
                bool packs = packed && column == first_column;
                if (packs)
                    tk__pack_a(gemm, buffers->a_depth, packed, first_row + row, count, panel.depth);
                const float *next_block = NULL;
                if (packs && plan->fetches_ahead && row + count < rows)
                    next_block = gemm->a + buffers->a_depth[0] +
                                 (first_row + row + count) * gemm->a_rows.strides[2];
                tk__gemm_rows(plan, packed, next_block, &panel, c + column, first_row + row, count,
                              is_last);
            }
        }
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
                    !gemm->out.activated && !gemm->finish && gemm->extra_batches == 0;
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
    int64_t column_cuts = tk__ceil_div(plan->gemm.columns, plan->block_columns);
    if (plan->packs_a && column_cuts > 1) {
        row_cuts = tk__ceil_div(plan->rows, TK__WIDE_TASK_ROWS);
        column_cuts = tk__ceil_div(plan->gemm.columns, TK__WIDE_TASK_COLUMNS);
    }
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
    plan.packs_a = plan.block_depth * gemm->a_depth.strides[2] > TK__COMPACT_FLOATS / 4;
    plan.packs_b = tk__gemm_needs_packed_b(&plan);
    plan.fetches_ahead = tk__gemm_fetches_ahead(&plan);
    // An A that outgrows the cache comes from memory again for each block, so the blocks are wider.
    bool streams_a = !plan.packs_a && plan.rows * plan.block_depth > TK__CACHED_FLOATS;
    plan.block_columns = (plan.fetches_ahead && streams_a ? 2 : 1) * TK__BLOCK_COLUMNS;
    double worth = (double)plan.rows * (double)gemm->columns * (double)plan.depth *
                   (double)(gemm->extra_batches + 1) / TK__TASK_PRODUCTS;
    int64_t threads = worth < tk->threads ? tk__max((int64_t)worth, 1) : tk->threads;
    int64_t tasks = tk__gemm_cut_c(&plan, threads);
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
