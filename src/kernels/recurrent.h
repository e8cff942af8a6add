// The loop over time of an LSTM or a GRU. Sequences do not depend on each other, so each thread
// takes its share of the batch through all the steps, and never waits for another. If the shares
// would be too small, the threads share out each step instead. The recurrent weight is packed for
// the GEMM tile once, before the loop.
#pragma once

#include "kernels/gemm.h"

// One layer in one direction.
typedef struct tk__recurrence {
    int64_t batch;
    int64_t steps;
    int64_t width;
    bool is_lstm;
    bool is_reversed;
} tk__recurrence;

// The size of the projection of an input or a hidden state.
TK__PRIVATE int64_t tk__gates_width(const tk__recurrence *plan) {
    return (plan->is_lstm ? 4 : 3) * plan->width;
}

// The backward pass uses `output`, `hidden` and `cell` for their gradients, and only reads the
// first.
typedef struct tk__recurrent_job {
    const tk_context *tk;
    tk__recurrence plan;
    const int32_t *lengths; // [N]; optional
    float *gates;           // [N, T, TK__KEPT_GATES * width]
    float *hidden_before;   // each step, [N, T, width]; optional
    float *cell_before;     // likewise
    float *output;          // [N, T, width]
    float *hidden;          // [N, width], from the first state to the last
    float *cell;
    const float *bias;    // the recurrent one; optional
    float *from_hidden;   // [N, gates]: room for one step
    float *d_from_input;  // [N, T, gates]
    float *d_from_hidden; // the same block, for an LSTM
    bool wants_d_hidden;  // of the first state

    bool is_backward;
    tk__panel weight; // packed
    int64_t groups;   // of sequences, one for each thread
} tk__recurrent_job;

TK__PRIVATE bool tk__is_padding(const int32_t *lengths, int64_t sequence, int64_t time) {
    return lengths && time >= lengths[sequence];
}

// Copies row `from` of `source`, or zeros if that is NULL, to row `to` of an optional `target`.
TK__PRIVATE void tk__set_row(float *target, int64_t to, const float *source, int64_t from,
                             int64_t width) {
    if (target)
        tk__copy_or_zero(target + to * width, source ? source + from * width : NULL,
                         (size_t)width * sizeof(float));
}

TK__PRIVATE void tk__advance_sequence(const tk__recurrent_job *job, int64_t sequence,
                                      int64_t time) {
    int64_t width = job->plan.width;
    int64_t row = sequence * job->plan.steps + time;
    bool is_padding = tk__is_padding(job->lengths, sequence, time);
    tk__set_row(job->hidden_before, row, job->hidden, sequence, width);
    tk__set_row(job->cell_before, row, job->cell, sequence, width);
    tk__cell_step step = {width, job->gates + row * TK__KEPT_GATES * width,
                          job->from_hidden + sequence * tk__gates_width(&job->plan),
                          job->hidden + sequence * width, job->cell + sequence * width};
    if (!is_padding && job->plan.is_lstm)
        tk__simd(job->tk, lstm_step)(step);
    else if (!is_padding)
        tk__simd(job->tk, gru_step)(step);
    tk__set_row(job->output, row, is_padding ? NULL : job->hidden, sequence, width);
}

// Padding has gradients of zero, and lets those of the state pass.
TK__PRIVATE void tk__rewind_sequence(const tk__recurrent_job *job, int64_t sequence, int64_t time) {
    int64_t width = job->plan.width;
    int64_t gates = tk__gates_width(&job->plan);
    int64_t row = sequence * job->plan.steps + time;
    if (tk__is_padding(job->lengths, sequence, time)) {
        tk__set_row(job->d_from_input, row, NULL, 0, gates);
        tk__set_row(job->d_from_hidden, row, NULL, 0, gates);
        return;
    }
    const float *before = job->plan.is_lstm ? job->cell_before : job->hidden_before;
    tk__cell_gradients step = {width,
                               job->gates + row * TK__KEPT_GATES * width,
                               before + row * width,
                               job->output + row * width,
                               job->hidden + sequence * width,
                               job->cell + sequence * width,
                               job->d_from_input + row * gates,
                               job->d_from_hidden + row * gates};
    if (job->plan.is_lstm)
        tk__simd(job->tk, lstm_step_backward)(step);
    else
        tk__simd(job->tk, gru_step_backward)(step);
}

// One step of `count` sequences.
typedef struct tk__recurrent_step {
    const tk__recurrent_job *whole;
    int64_t time;
    int64_t first;
    int64_t count;
} tk__recurrent_step;

TK__TASK(tk__step_gates_task, tk__recurrent_step) {
    for (int64_t sequence = job->first + begin; sequence < job->first + end; sequence++) {
        if (job->whole->is_backward)
            tk__rewind_sequence(job->whole, sequence, job->time);
        else
            tk__advance_sequence(job->whole, sequence, job->time);
    }
}

// Forward, from_hidden = hidden W' + bias; backward, d_hidden += d_from_hidden W. An item is a
// strip of sequences by a tile of W, which stays in the cache while the strips cross it. Every
// other step takes the tiles in reverse, and so starts with those that are still there.
TK__TASK(tk__step_product_task, tk__recurrent_step) {
    const tk__recurrent_job *whole = job->whole;
    tk__panel tile = whole->weight;
    int64_t columns = tile.columns;
    bool is_backward = whole->is_backward;
    const float *a = is_backward ? whole->d_from_hidden + job->time * tile.depth : whole->hidden;
    int64_t a_stride = is_backward ? whole->plan.steps * tile.depth : tile.depth;
    float *c = is_backward ? whole->hidden : whole->from_hidden;
    int64_t strips = tk__ceil_div(job->count, TK__TILE_ROWS);
    for (int64_t turn = begin; turn < end; turn++) {
        int64_t item = job->time % 2 == 0 ? turn : begin + end - 1 - turn;
        int64_t column = item / strips * tile.b_depth_stride;
        int64_t row = job->first + item % strips * TK__TILE_ROWS;
        tile.columns = tk__min(tile.b_depth_stride, columns - column);
        tile.b = whole->weight.b + column * tile.depth;
        tile.bias = whole->bias ? whole->bias + column : NULL;
        tk__run_strips(whole->tk, &tile, tk__min(TK__TILE_ROWS, job->first + job->count - row),
                       a + row * a_stride, a_stride, c + row * columns + column, columns);
    }
}

// Without a context, on this thread alone.
TK__PRIVATE void tk__share_out_step(tk_context *tk, int64_t count, int64_t grain, tk__task task,
                                    const tk__recurrent_step *step) {
    if (tk)
        tk__parallel(tk, count, tk__max(grain, count / tk->threads), task, step);
    else
        task(step, 0, count, 0);
}

// Takes `count` sequences through all the steps, which the threads of an optional `tk` share out.
TK__PRIVATE void tk__run_steps(tk_context *tk, const tk__recurrent_job *job, int64_t first,
                               int64_t count) {
    const tk__recurrence *plan = &job->plan;
    int64_t tile = job->weight.b_depth_stride;
    int64_t tiles = tk__ceil_div(count, TK__TILE_ROWS) * tk__ceil_div(job->weight.columns, tile);
    int64_t tiles_grain = TK__TASK_PRODUCTS / (TK__TILE_ROWS * tile * job->weight.depth);
    int64_t gates_grain = tk__grain(4 * tk__gates_width(plan));
    for (int64_t done = 0; done < plan->steps; done++) {
        int64_t left = plan->steps - 1 - done;
        tk__recurrent_step step = {job, plan->is_reversed != job->is_backward ? left : done, first,
                                   count};
        if (job->is_backward)
            tk__share_out_step(tk, count, gates_grain, tk__step_gates_task, &step);
        if (!job->is_backward || left > 0 || job->wants_d_hidden)
            tk__share_out_step(tk, tiles, tiles_grain, tk__step_product_task, &step);
        if (!job->is_backward)
            tk__share_out_step(tk, count, gates_grain, tk__step_gates_task, &step);
    }
}

TK__TASK(tk__recurrent_task, tk__recurrent_job) {
    int64_t first = job->plan.batch * begin / job->groups;
    tk__run_steps(NULL, job, first, job->plan.batch * end / job->groups - first);
}

// A thread with fewer than four sequences mostly waits for the weight, all of which it reads at
// every step. Meeting after each step pays if the step is large and the threads do not sleep.
TK__PRIVATE bool tk__shares_steps(const tk_context *tk, const tk__recurrent_job *job) {
    double products = (double)tk__max(job->plan.batch, 2) * (double)job->plan.width *
                      (double)tk__gates_width(&job->plan);
    return tk->threads > 1 && !tk->no_spinning && !tk->job_system.run &&
           job->plan.batch < 4 * (int64_t)tk->threads &&
           products > 2 * TK__TASK_PRODUCTS * (double)job->groups;
}

typedef struct tk__weight_packing {
    const tk_context *tk;
    const tk__panel *panel; // whose `a_depth` has the offsets of the weight's rows
    float *packed;
    const float *weight;
    bool is_backward;
} tk__weight_packing;

// An item is a tile.
TK__TASK(tk__pack_weight_task, tk__weight_packing) {
    int64_t tile = job->panel->b_depth_stride;
    int64_t depth = job->panel->depth;
    for (int64_t column = begin * tile; column < end * tile; column += tile) {
        int64_t count = tk__min(tile, job->panel->columns - column);
        float *packed = job->packed + column * depth;
        if (count < tile)
            memset(packed, 0, (size_t)(tile * depth) * sizeof(float));
        if (job->is_backward)
            tk__simd(job->tk, pack_rows)(packed, job->weight + column, job->panel->a_depth, depth,
                                         count);
        else
            tk__simd(job->tk, transpose)(packed, tile, job->weight + column * depth, depth, count,
                                         depth);
    }
}

// Packs `weight` [gates, width] as [tile][k][tile_columns], transposed for the forward pass. Free
// the panel's `b` and `a_depth`, also after a failure.
TK__PRIVATE tk__panel tk__pack_recurrent_weight(tk_context *tk, const tk__recurrence *plan,
                                                const float *weight, bool is_backward) {
    int64_t tile = tk__simd(tk, tile_columns);
    tk__panel panel = TK__ZERO;
    panel.depth = is_backward ? tk__gates_width(plan) : plan->width;
    panel.columns = is_backward ? plan->width : tk__gates_width(plan);
    panel.b_depth_stride = tile;
    panel.accumulate = is_backward;
    float *packed = tk__new_floats(tk, tk__round_up(panel.columns, tile) * panel.depth);
    int64_t *offsets = TK__NEW(tk, int64_t, panel.depth);
    panel.b = packed;
    panel.a_depth = offsets;
    if (!packed || !offsets)
        return panel;
    tk__fill_offsets(offsets, panel.depth, plan->width);
    tk__weight_packing job = {tk, &panel, packed, weight, is_backward};
    tk__parallel(tk, tk__ceil_div(panel.columns, tile), tk__grain(tile * panel.depth),
                 tk__pack_weight_task, &job);
    tk__fill_offsets(offsets, panel.depth, 1);
    return panel;
}

TK__PRIVATE void tk__recurrent_kernel(tk_context *tk, tk__recurrent_job *job, const float *weight,
                                      bool is_backward) {
    job->tk = tk;
    job->is_backward = is_backward;
    job->weight = tk__pack_recurrent_weight(tk, &job->plan, weight, is_backward);
    job->groups = tk__min(job->plan.batch, tk->threads);
    bool shares_steps = tk__shares_steps(tk, job);
    if (job->groups < tk->threads && !shares_steps)
        tk__take_slow_path(tk, TK__SLOW_IDLE_THREADS);
    // Backward, the first step's product is only for the gradient of the first state.
    int64_t products = tk__max(job->plan.steps - (is_backward && !job->wants_d_hidden), 0);
    tk->flops += 2 * (double)(products * job->plan.batch) * (double)job->plan.width *
                 (double)tk__gates_width(&job->plan);
    if (!tk_failed(tk) && shares_steps)
        tk__run_steps(tk, job, 0, job->plan.batch);
    else if (!tk_failed(tk))
        tk__parallel(tk, job->groups, 1, tk__recurrent_task, job);
    tk__free(tk, job->weight.b);
    tk__free(tk, job->weight.a_depth);
}
