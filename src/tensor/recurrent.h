// One layer of an LSTM or a GRU in one direction, as one op. A node has one output, so the result
// is flat: the outputs [N, T, width], then the last hidden state and cell state, [N, width] each.
// Where nobody wants those two, the result is just the outputs, which saves cutting them out.
#pragma once

#include "kernels/recurrent.h"
#include "tensor/rearrange.h"

// The op's inputs. The first three are saved in their own places.
enum {
    TK__RNN_INPUT,
    TK__RNN_WEIGHT_IH,
    TK__RNN_WEIGHT_HH,
    TK__RNN_BIAS_IH,
    TK__RNN_BIAS_HH,
    TK__RNN_HIDDEN,
    TK__RNN_CELL,
    TK__RNN_INPUTS
};

// The other saved blocks.
enum {
    TK__RNN_GATES = TK__RNN_WEIGHT_HH + 1,
    TK__RNN_HIDDEN_BEFORE,
    TK__RNN_CELL_BEFORE,
    TK__RNN_LENGTHS
};

typedef struct tk__recurrent_op {
    tk__recurrence plan;
    int64_t index; // of this layer and direction, along the first axis of the states
    bool gives_states;
} tk__recurrent_op;

// The gradient of the node's input `weight`, for a projection [rows, gates] = x W' + b.
TK__PRIVATE void tk__projection_backward(tk_context *tk, const tk__node *node, int weight,
                                         const float *x, const float *d_projection) {
    const tk__recurrence *plan = &TK__SETTINGS(tk__recurrent_op, node)->plan;
    const int64_t *dims = node->inputs[weight]->shape.dims;
    float *d_weight = tk__new_gradient(tk, node, weight);
    tk__gemm gemm = tk__matrix_product(d_weight, d_projection, true, x, false, dims[0], dims[1],
                                       plan->batch * plan->steps);
    if (d_weight)
        tk__counted_gemm(tk, &gemm);
    tk__give_gradient(tk, node, weight, d_weight);
}

// An LSTM's two biases have the same gradient.
TK__PRIVATE void tk__give_bias_gradients(tk_context *tk, const tk__node *node,
                                         const tk__recurrent_job *job) {
    int64_t rows = job->plan.batch * job->plan.steps;
    int64_t gates = tk__gates_width(&job->plan);
    float *d_input_bias = tk__new_gradient(tk, node, TK__RNN_BIAS_IH);
    float *d_hidden_bias = tk__new_gradient(tk, node, TK__RNN_BIAS_HH);
    if (d_input_bias)
        tk__sum_kernel(tk, d_input_bias, job->d_from_input, 1, rows, gates);
    if (d_input_bias && job->plan.is_lstm)
        tk__set_row(d_hidden_bias, 0, d_input_bias, 0, gates);
    else if (d_hidden_bias)
        tk__sum_kernel(tk, d_hidden_bias, job->d_from_hidden, 1, rows, gates);
    tk__give_gradient(tk, node, TK__RNN_BIAS_IH, d_input_bias);
    tk__give_gradient(tk, node, TK__RNN_BIAS_HH, d_hidden_bias);
}

TK__PRIVATE void tk__give_state_gradient(tk_context *tk, const tk__node *node, int input,
                                         const float *d_state) {
    const tk__recurrent_op *op = TK__SETTINGS(tk__recurrent_op, node);
    float *grad =
        node->wants_grad[input] ? tk__new_zeros(tk, tk__numel(node->inputs[input])) : NULL;
    tk__set_row(grad, op->index, d_state, 0, op->plan.batch * op->plan.width);
    tk__give_gradient(tk, node, input, grad);
}

// What follows the loop over time: one product for each gradient, over all the steps.
TK__PRIVATE void tk__give_recurrent_gradients(tk_context *tk, const tk__node *node,
                                              const tk__recurrent_job *job) {
    float *dx = tk__new_gradient(tk, node, TK__RNN_INPUT);
    const int64_t *dims = node->inputs[TK__RNN_WEIGHT_IH]->shape.dims;
    tk__gemm gemm =
        tk__matrix_product(dx, job->d_from_input, false, tk__saved(node, TK__RNN_WEIGHT_IH), false,
                           job->plan.batch * job->plan.steps, dims[1], dims[0]);
    if (dx)
        tk__counted_gemm(tk, &gemm);
    tk__give_gradient(tk, node, TK__RNN_INPUT, dx);
    tk__projection_backward(tk, node, TK__RNN_WEIGHT_IH, tk__saved(node, TK__RNN_INPUT),
                            job->d_from_input);
    tk__projection_backward(tk, node, TK__RNN_WEIGHT_HH, job->hidden_before, job->d_from_hidden);
    tk__give_bias_gradients(tk, node, job);
    tk__give_state_gradient(tk, node, TK__RNN_HIDDEN, job->hidden);
    tk__give_state_gradient(tk, node, TK__RNN_CELL, job->cell);
}

// Starts a job on the op's result, or on its gradient. If the states are no part of that, they get
// a zeroed block. Returns the block that holds them, for tk__free, or NULL if memory runs out.
TK__PRIVATE float *tk__start_recurrent_job(tk_context *tk, tk__recurrent_job *job,
                                           const tk__recurrent_op *op, float *result) {
    int64_t state_size = op->plan.batch * op->plan.width;
    float *block =
        op->gives_states ? (float *)tk__share(result) : tk__new_zeros(tk, 2 * state_size);
    if (!block)
        return NULL;
    job->plan = op->plan;
    job->output = result;
    job->hidden = op->gives_states ? block + op->plan.steps * state_size : block;
    job->cell = job->hidden + state_size;
    return block;
}

TK__PRIVATE void tk__recurrent_backward(tk_context *tk, tk__node *node) {
    float *grad = (float *)tk__unshared(tk, node->grad, tk__numel(node->output));
    if (!grad)
        return;
    node->grad = grad;
    tk__recurrent_job job = TK__ZERO;
    float *states = tk__start_recurrent_job(tk, &job, TK__SETTINGS(tk__recurrent_op, node), grad);
    if (!states)
        return;
    job.lengths = (const int32_t *)node->saved[TK__RNN_LENGTHS];
    job.gates = (float *)tk__saved(node, TK__RNN_GATES);
    job.hidden_before = (float *)tk__saved(node, TK__RNN_HIDDEN_BEFORE);
    job.cell_before = (float *)tk__saved(node, TK__RNN_CELL_BEFORE);
    job.wants_d_hidden = node->wants_grad[TK__RNN_HIDDEN];
    int64_t size = job.plan.batch * job.plan.steps * tk__gates_width(&job.plan);
    // An LSTM's gates, which only this node holds, are replaced by their gradients.
    job.d_from_input = job.plan.is_lstm ? (float *)tk__share(job.gates) : tk__new_floats(tk, size);
    job.d_from_hidden = job.plan.is_lstm ? (float *)tk__share(job.gates) : tk__new_floats(tk, size);
    tk__recurrent_kernel(tk, &job, tk__saved(node, TK__RNN_WEIGHT_HH), true);
    if (!tk_failed(tk))
        tk__give_recurrent_gradients(tk, node, &job);
    tk__free(tk, job.d_from_hidden);
    tk__free(tk, job.d_from_input);
    tk__free(tk, states);
}

// The block of x [N, T, features] with zeros as padding. A NaN there would reach the gradient of
// the weight, even though it is multiplied by zero.
TK__PRIVATE const void *tk__with_zero_padding(tk_context *tk, const tk__tensor *x,
                                              const int32_t *lengths) {
    if (!lengths)
        return tk__share(x->data);
    float *copy = tk__new_floats(tk, tk__numel(x));
    int64_t steps = x->shape.dims[1];
    for (int64_t row = 0; row < x->shape.dims[0] * steps; row++) {
        bool is_padding = tk__is_padding(lengths, row / steps, row % steps);
        tk__set_row(copy, row, is_padding ? NULL : tk__values(x), row, x->shape.dims[2]);
    }
    return copy;
}

// Saves what the backward pass will read, and has the job fill in the states before each step.
TK__PRIVATE void tk__save_recurrence(tk_context *tk, tk__node *node, tk__recurrent_job *job) {
    int64_t size = job->plan.batch * job->plan.steps * job->plan.width;
    if (job->plan.is_lstm)
        job->cell_before = tk__new_floats(tk, size);
    if (!job->plan.is_lstm || node->wants_grad[TK__RNN_WEIGHT_HH])
        job->hidden_before = tk__new_floats(tk, size);
    if (node->wants_grad[TK__RNN_WEIGHT_IH])
        node->saved[TK__RNN_INPUT] =
            tk__with_zero_padding(tk, node->inputs[TK__RNN_INPUT], job->lengths);
    if (node->wants_grad[TK__RNN_INPUT])
        node->saved[TK__RNN_WEIGHT_IH] = tk__share(node->inputs[TK__RNN_WEIGHT_IH]->data);
    node->saved[TK__RNN_WEIGHT_HH] = tk__share(node->inputs[TK__RNN_WEIGHT_HH]->data);
    node->saved[TK__RNN_GATES] = tk__share(job->gates);
    node->saved[TK__RNN_HIDDEN_BEFORE] = job->hidden_before;
    node->saved[TK__RNN_CELL_BEFORE] = job->cell_before;
    node->saved[TK__RNN_LENGTHS] = tk__share(job->lengths);
}

// The caller has checked all shapes. The biases, the states and `lengths` may be NULL.
TK__PRIVATE tk__tensor *tk__recur(tk_context *tk, const tk__recurrent_op *op,
                                  tk__tensor *const inputs[TK__RNN_INPUTS],
                                  const tk__tensor *lengths) {
    const tk__recurrence *plan = &op->plan;
    int64_t rows = plan->batch * plan->steps;
    int64_t state_size = plan->batch * plan->width;
    tk_shape shape = op->gives_states ? TK_SHAPE(plan->steps + 2, state_size)
                                      : TK_SHAPE(plan->batch, plan->steps, plan->width);
    tk__tensor *result = tk__new_tensor(tk, TK_DTYPE_F32, shape, TK__ROW_MAJOR);
    tk__recurrent_job job = TK__ZERO;
    float *states = result ? tk__start_recurrent_job(tk, &job, op, tk__values(result)) : NULL;
    if (!states)
        return NULL;
    const char *title = plan->is_lstm ? "lstm" : "gru";
    tk__stopwatch stopwatch = TK__ZERO;
    tk__start_stopwatch(tk, &stopwatch);
    tk__set_row(job.hidden, 0, tk__values(inputs[TK__RNN_HIDDEN]), op->index, state_size);
    tk__set_row(job.cell, 0, tk__values(inputs[TK__RNN_CELL]), op->index, state_size);
    job.lengths = lengths ? (const int32_t *)lengths->data : NULL;
    job.bias = tk__values(inputs[TK__RNN_BIAS_HH]);
    job.gates = tk__new_floats(tk, rows * TK__KEPT_GATES * plan->width);
    job.from_hidden = tk__new_floats(tk, plan->batch * tk__gates_width(plan));
    tk__node *node =
        tk__record(tk, tk__recurrent_backward, result, inputs, TK__RNN_INPUTS, op, sizeof *op);
    if (node) {
        node->title = title;
        tk__save_recurrence(tk, node, &job);
    }

    const tk__tensor *weight = inputs[TK__RNN_WEIGHT_IH];
    tk__gemm gemm =
        tk__matrix_product(job.gates, tk__values(inputs[TK__RNN_INPUT]), false, tk__values(weight),
                           true, rows, weight->shape.dims[0], weight->shape.dims[1]);
    gemm.c_rows = tk__line(rows, TK__KEPT_GATES * plan->width);
    gemm.out.bias = tk__values(inputs[TK__RNN_BIAS_IH]);
    if (!tk_failed(tk))
        tk__counted_gemm(tk, &gemm);
    tk__recurrent_kernel(tk, &job, tk__values(inputs[TK__RNN_WEIGHT_HH]), false);
    tk__free(tk, job.from_hidden);
    tk__free(tk, job.gates);
    tk__free(tk, states);
    tk__stop_stopwatch(tk, &stopwatch, title, false);
    return tk_failed(tk) ? NULL : result;
}

// Takes a matrix [rows, widths[i]] from offsets[i] within each of two tensors, and puts the two
// side by side. This cuts up the op's results, and joins those of directions and of layers.
typedef struct tk__splice {
    int64_t rows;
    int64_t offsets[2];
    int64_t widths[2];
} tk__splice;

TK__PRIVATE void tk__copy_spliced(const tk__splice *splice, int side, float *joined, float *source,
                                  bool is_backward) {
    int64_t width = splice->widths[side];
    for (int64_t row = 0; source && row < splice->rows; row++) {
        float *to =
            joined + row * (splice->widths[0] + splice->widths[1]) + side * splice->widths[0];
        float *from = source + splice->offsets[side] + row * width;
        memcpy(is_backward ? from : to, is_backward ? to : from, (size_t)width * sizeof(float));
    }
}

TK__PRIVATE void tk__splice_backward(tk_context *tk, tk__node *node) {
    for (int side = 0; side < 2; side++) {
        float *grad =
            node->wants_grad[side] ? tk__new_zeros(tk, tk__numel(node->inputs[side])) : NULL;
        tk__copy_spliced(TK__SETTINGS(tk__splice, node), side, node->grad, grad, true);
        tk__give_gradient(tk, node, side, grad);
    }
}

// A source of width 0 may be NULL.
TK__PRIVATE tk__tensor *tk__spliced(tk_context *tk, const tk__splice *splice,
                                    tk__tensor *const sources[2], tk_shape shape) {
    const char *title = "recurrent_splice";
    tk__stopwatch stopwatch = TK__ZERO;
    tk__start_stopwatch(tk, &stopwatch);
    tk__tensor *joined = tk__new_tensor(tk, TK_DTYPE_F32, shape, TK__ROW_MAJOR);
    for (int side = 0; joined && side < 2; side++)
        tk__copy_spliced(splice, side, tk__values(joined), tk__values(sources[side]), false);
    tk__node *node =
        tk__record(tk, tk__splice_backward, joined, sources, 2, splice, sizeof *splice);
    if (node)
        node->title = title;
    tk__stop_stopwatch(tk, &stopwatch, title, false);
    return joined;
}
