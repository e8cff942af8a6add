// The loop over time of an LSTM or a GRU. Sequences do not depend on each other, so each thread
// takes its share of the batch through all the steps, and never waits for another. The recurrent
// weight is packed for the GEMM tile once, before the loop.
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

// C (+)= A x the packed weight, in blocks that stay in the cache while the rows cross them.
TK__PRIVATE void tk__times_recurrent_weight(const tk__recurrent_job *job, int64_t rows,
                                            const float *a, int64_t a_stride, float *c) {
    const tk__panel *whole = &job->weight;
    int64_t tile = whole->b_depth_stride;
    tk__panel block = *whole;
    for (int64_t column = 0; column < whole->columns; column += tile) {
        block.columns = tk__min(tile, whole->columns - column);
        for (int64_t k = 0; k < whole->depth; k += TK__BLOCK_DEPTH) {
            block.depth = tk__min(TK__BLOCK_DEPTH, whole->depth - k);
            block.b = whole->b + column * whole->depth + k * tile;
            block.accumulate = whole->accumulate || k > 0;
            block.bias = job->bias && k == 0 ? job->bias + column : NULL;
            tk__run_strips(job->tk, &block, rows, a + k, a_stride, c + column, whole->columns);
        }
    }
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

TK__TASK(tk__recurrent_task, tk__recurrent_job) {
    const tk__recurrence *plan = &job->plan;
    int64_t first = plan->batch * begin / job->groups;
    int64_t stop = plan->batch * end / job->groups;
    for (int64_t step = 0; step < plan->steps; step++) {
        tk__times_recurrent_weight(job, stop - first, job->hidden + first * plan->width,
                                   plan->width, job->from_hidden + first * tk__gates_width(plan));
        for (int64_t sequence = first; sequence < stop; sequence++)
            tk__advance_sequence(job, sequence, plan->is_reversed ? plan->steps - 1 - step : step);
    }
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

TK__TASK(tk__recurrent_backward_task, tk__recurrent_job) {
    const tk__recurrence *plan = &job->plan;
    int64_t gates = tk__gates_width(plan);
    int64_t first = plan->batch * begin / job->groups;
    int64_t stop = plan->batch * end / job->groups;
    for (int64_t step = plan->steps; step-- > 0;) {
        int64_t time = plan->is_reversed ? plan->steps - 1 - step : step;
        for (int64_t sequence = first; sequence < stop; sequence++)
            tk__rewind_sequence(job, sequence, time);
        if (step > 0 || job->wants_d_hidden)
            tk__times_recurrent_weight(job, stop - first,
                                       job->d_from_hidden + (first * plan->steps + time) * gates,
                                       plan->steps * gates, job->hidden + first * plan->width);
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
    float *packed = tk__new_zeros(tk, tk__round_up(panel.columns, tile) * panel.depth);
    int64_t *offsets = TK__NEW(tk, int64_t, panel.depth);
    panel.b = packed;
    panel.a_depth = offsets;
    if (!packed || !offsets)
        return panel;
    if (is_backward) {
        tk__fill_offsets(offsets, panel.depth, plan->width);
        tk__simd(tk, pack_rows)(packed, weight, offsets, panel.depth, panel.columns);
    }
    for (int64_t column = 0; !is_backward && column < panel.columns; column += tile) {
        int64_t count = tk__min(tile, panel.columns - column);
        int64_t at = column * panel.depth;
        tk__simd(tk, transpose)(packed + at, tile, weight + at, panel.depth, count, panel.depth);
    }
    tk__fill_offsets(offsets, panel.depth, 1);
    return panel;
}

TK__PRIVATE void tk__recurrent_kernel(tk_context *tk, tk__recurrent_job *job, const float *weight,
                                      bool is_backward) {
    job->tk = tk;
    job->weight = tk__pack_recurrent_weight(tk, &job->plan, weight, is_backward);
    job->groups = tk__min(job->plan.batch, tk->threads);
    if (job->groups < tk->threads)
        tk__take_slow_path(tk, TK__SLOW_IDLE_THREADS);
    // Backward, the first step's product is only for the gradient of the first state.
    int64_t products = tk__max(job->plan.steps - (is_backward && !job->wants_d_hidden), 0);
    tk->flops += 2 * (double)(products * job->plan.batch) * (double)job->plan.width *
                 (double)tk__gates_width(&job->plan);
    if (!tk_failed(tk))
        tk__parallel(tk, job->groups, 1,
                     is_backward ? tk__recurrent_backward_task : tk__recurrent_task, job);
    tk__free(tk, job->weight.b);
    tk__free(tk, job->weight.a_depth);
}
