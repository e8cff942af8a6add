// Batch norm, alone or with a ReLU after it, and perhaps a shortcut added in between.
#pragma once

#include "api/norms.h"
#include "kernels/batch_norm.h"
#include "tensor/activation.h"

// The rows of a block [4, channels]. The kernel leaves the variance in the second, which then
// becomes 1 / sqrt(variance + epsilon).
enum {
    TK__NORM_MEAN,
    TK__NORM_INVERSE,
    TK__NORM_SCALE,
    TK__NORM_BIAS,
    TK__NORM_ROWS
};

typedef struct tk__batch_norm {
    int64_t rows;
    int64_t channels;
    bool eval;
    bool relu;
} tk__batch_norm;

TK__PRIVATE tk__channel_map tk__batch_norm_map(const tk__batch_norm *norm, const float *table) {
    int64_t channels = norm->channels;
    tk__channel_map map = {channels, table, table + TK__NORM_SCALE * channels,
                           table + TK__NORM_BIAS * channels, norm->relu};
    return map;
}

// In training every input moved the mean and the variance, which takes the mean of dy and its
// part along (x - mean) out of dx.
TK__PRIVATE void tk__batch_norm_backward(tk_context *tk, tk__node *node) {
    const tk__batch_norm *norm = TK__SETTINGS(tk__batch_norm, node);
    int64_t channels = norm->channels;
    const float *x = tk__saved(node, 0);
    const float *inverse = tk__saved(node, 1) + TK__NORM_INVERSE * channels;
    tk__channel_map map = tk__batch_norm_map(norm, tk__saved(node, 1));
    // With a shortcut, only the saved output tells where the ReLU was open.
    if (node->inputs[3] && !tk__undo_activation(tk, node, TK_ACT_RELU, tk__saved(node, 2)))
        return;
    map.relu = map.relu && !node->inputs[3];
    tk__give_gradient(tk, node, 3, (float *)tk__share(node->grad));
    float *sums = tk__new_floats(tk, 2 * channels);
    if (sums)
        tk__gradient_sums_kernel(tk, &map, sums, x, node->grad, norm->rows);
    float *d_weight = tk__new_gradient(tk, node, 1);
    float *d_bias = tk__new_gradient(tk, node, 2);
    float share = norm->eval ? 0 : -1 / (float)norm->rows;
    for (int64_t c = 0; sums && !tk_failed(tk) && c < channels; c++) {
        if (d_bias)
            d_bias[c] = sums[c];
        if (d_weight)
            d_weight[c] = sums[channels + c] * inverse[c];
        sums[c] *= share * map.scale[c];
        sums[channels + c] *= share * map.scale[c] * inverse[c] * inverse[c];
    }
    float *dx = node->wants_grad[0] && !tk_failed(tk) ? tk__reuse_gradient(tk, node) : NULL;
    if (dx)
        tk__channel_gradient_kernel(tk, &map, sums, dx, x, node->grad, norm->rows);
    tk__free(tk, sums);
    tk__give_gradient(tk, node, 0, dx);
    tk__give_gradient(tk, node, 1, d_weight);
    tk__give_gradient(tk, node, 2, d_bias);
}

TK__PRIVATE void tk__blend_into(tk__tensor *running, const float *batch, double batch_factor,
                                double momentum) {
    float *values = tk__values(running);
    for (int64_t c = 0; c < running->shape.dims[0]; c++)
        values[c] = (float)((1 - momentum) * (double)values[c] +
                            momentum * batch_factor * (double)batch[c]);
}

// Puts the means and variances in `table`, and updates the running ones in training.
TK__PRIVATE bool tk__batch_statistics(tk_context *tk, const tk__batch_norm *norm,
                                      const tk_batch_norm_desc *options, const tk__tensor *x,
                                      float *table) {
    int64_t channels = norm->channels;
    tk__tensor *mean = tk__optional_vector(tk, options->running_mean, channels, "the running mean");
    tk__tensor *variance =
        tk__optional_vector(tk, options->running_var, channels, "the running variance");
    if (tk_failed(tk))
        return false;
    if ((norm->eval || mean || variance) &&
        !tk__check_given(tk, mean && variance, "the running mean or variance"))
        return false;
    if (norm->eval) {
        memcpy(table, mean->data, (size_t)channels * sizeof(float));
        memcpy(table + channels, variance->data, (size_t)channels * sizeof(float));
        return true;
    }
    tk__moments_kernel(tk, table, tk__values(x), norm->rows, channels);
    if (mean && !tk_failed(tk) && tk__make_writable(tk, mean) && tk__make_writable(tk, variance)) {
        double momentum = tk__optional_or(options->momentum, 0.1);
        tk__blend_into(mean, table, 1, momentum);
        tk__blend_into(variance, table + channels, (double)norm->rows / (double)(norm->rows - 1),
                       momentum);
    }
    return !tk_failed(tk);
}

TK__PRIVATE void tk__complete_norm_table(float *table, int64_t channels, double epsilon,
                                         const float *weight, const float *bias) {
    float *inverse = table + TK__NORM_INVERSE * channels;
    for (int64_t c = 0; c < channels; c++) {
        inverse[c] = (float)(1 / sqrt((double)inverse[c] + epsilon));
        table[TK__NORM_SCALE * channels + c] = weight ? weight[c] * inverse[c] : inverse[c];
        table[TK__NORM_BIAS * channels + c] = bias ? bias[c] : 0;
    }
}

TK__PRIVATE bool tk__check_batch_norm_options(tk_context *tk, tk_optional momentum,
                                              double epsilon) {
    return tk__check_range(tk, "momentum", tk__optional_or(momentum, 0), 0, 1) &&
           tk__check_range(tk, "epsilon", epsilon, 0, DBL_MAX);
}

// `inputs` are x, the weight, the bias and the shortcut.
TK__PRIVATE tk__tensor *tk__normalize_batch(tk_context *tk, const tk__batch_norm *norm,
                                            const tk_batch_norm_desc *options,
                                            tk__tensor *const *inputs) {
    tk__tensor *y = tk__new_like(tk, inputs[0]);
    float *table = y ? tk__new_floats(tk, TK__NORM_ROWS * norm->channels) : NULL;
    if (table && tk__batch_statistics(tk, norm, options, inputs[0], table)) {
        tk__complete_norm_table(table, norm->channels, tk__double_or(options->epsilon, 1e-5),
                                tk__values(inputs[1]), tk__values(inputs[2]));
        tk__channel_map map = tk__batch_norm_map(norm, table);
        tk__map_channels_kernel(tk, &map, tk__values(y), tk__values(inputs[0]),
                                tk__values(inputs[3]), norm->rows);
    }
    tk__node *node = tk__record(tk, tk__batch_norm_backward, y, inputs, 4, norm, sizeof *norm);
    if (node) {
        node->saved[0] = tk__share(inputs[0]->data);
        node->saved[1] = tk__share(table);
        node->saved[2] = inputs[3] ? tk__share(y->data) : NULL;
    }
    tk__free(tk, table);
    return y;
}

// A shortcut has the input's shape, and comes only with the ReLU.
TK__PRIVATE tk_tensor tk__fused_batch_norm(tk_context *tk, tk_tensor input,
                                           const tk_batch_norm_desc *desc, bool relu,
                                           tk_tensor shortcut) {
    TK__OPTIONS(tk_batch_norm_desc, options, desc);
    tk_scope op = tk__op_begin(tk, "tk_batch_norm");
    tk__tensor *x = tk__float_argument(tk, input, "the input");
    if (!x || !tk__check_form(tk, x, x->shape.rank >= 2, "the input", "[N, C, ...]") ||
        !tk__check_batch_norm_options(tk, options.momentum, options.epsilon))
        return TK_NO_TENSOR;
    tk_shape shape = x->shape;
    tk__batch_norm norm = {shape.dims[0] * tk__span(&shape, 2, shape.rank), shape.dims[1],
                           options.eval, relu};
    if (!tk__check(tk, norm.eval || norm.rows > 1, TK_ERR_SHAPE,
                   "training needs more than one value for each channel, but the input is %s "
                   "(drop_last leaves out a short last batch)",
                   tk__shape_of(x).text))
        return TK_NO_TENSOR;
    tk__tensor *inputs[4] = {tk__channels_innermost(tk, x)};
    inputs[1] = tk__optional_vector(tk, options.weight, norm.channels, "the weight");
    inputs[2] = tk__optional_vector(tk, options.bias, norm.channels, "the bias");
    if (tk_failed(tk))
        tk__extend_error(tk, " for the input %s", tk__shape_of(x).text);
    tk__tensor *added =
        shortcut.generation != 0 ? tk__float_argument(tk, shortcut, "the shortcut") : NULL;
    if (added && tk__check_form(tk, added, tk__same_shape(&added->shape, &shape), "the shortcut",
                                tk__shape_of(x).text))
        inputs[3] = tk__channels_innermost(tk, added);
    return tk__op_end(tk, op,
                      tk__reshape(tk, tk__normalize_batch(tk, &norm, &options, inputs), shape));
}

TK_API tk_tensor tk_batch_norm(tk_context *tk, tk_tensor x, const tk_batch_norm_desc *desc) {
    return tk__fused_batch_norm(tk, x, desc, false, TK_NO_TENSOR);
}
