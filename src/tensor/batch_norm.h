// Batch norm, alone or with what usually follows it.
#pragma once

#include "api/norms.h"
#include "kernels/norm_pool.h"
#include "tensor/activation.h"
#include "tensor/pooling.h"

// The rows of a block [4, channels]. The kernel leaves the variance in the second, which then
// becomes 1 / sqrt(variance + epsilon).
enum {
    TK__NORM_MEAN,
    TK__NORM_INVERSE,
    TK__NORM_SCALE,
    TK__NORM_BIAS,
    TK__NORM_ROWS
};

// What follows the norm in the same op. The last two come only with the ReLU, and not together.
typedef struct tk__norm_tail {
    bool relu;
    tk_tensor shortcut; // added before the ReLU
    // Max pooling after the ReLU, for positive weights only. Then the norm keeps the order of
    // values, so it is enough to pool first and to normalise the maxima.
    const tk_pool2d_desc *pool;
} tk__norm_tail;

// The inputs of a node, and its saved blocks.
enum {
    TK__NORM_X,
    TK__NORM_WEIGHT_INPUT,
    TK__NORM_BIAS_INPUT,
    TK__NORM_SHORTCUT,
    TK__NORM_INPUTS
};
enum {
    TK__NORM_TABLE = TK__NORM_X + 1,
    TK__NORM_MAXIMA,
    TK__NORM_OUTPUT,
    TK__NORM_WINNERS
};

typedef struct tk__batch_norm {
    int64_t rows;
    int64_t channels;
    bool eval;
    bool relu;
    bool pools;
    tk__window window;
} tk__batch_norm;

TK__PRIVATE tk__channel_map tk__batch_norm_map(const tk__batch_norm *norm, const float *table) {
    int64_t channels = norm->channels;
    tk__channel_map map = {channels, table + TK__NORM_MEAN * channels,
                           table + TK__NORM_SCALE * channels, table + TK__NORM_BIAS * channels,
                           norm->relu};
    return map;
}

// Gives the weight and the bias their gradients. Then it turns `sums` into the line of
// tk__channel_gradient_kernel: in training every input moved the mean and the variance, which
// takes the mean of dy and its part along (x - mean) out of dx.
TK__PRIVATE void tk__use_gradient_sums(tk_context *tk, const tk__node *node, const float *scale,
                                       float *sums) {
    const tk__batch_norm *norm = TK__SETTINGS(tk__batch_norm, node);
    int64_t channels = norm->channels;
    const float *inverse = tk__saved(node, TK__NORM_TABLE) + TK__NORM_INVERSE * channels;
    float *d_weight = tk__new_gradient(tk, node, TK__NORM_WEIGHT_INPUT);
    float *d_bias = tk__new_gradient(tk, node, TK__NORM_BIAS_INPUT);
    float share = norm->eval || norm->rows == 0 ? 0 : -1 / (float)norm->rows;
    for (int64_t c = 0; !tk_failed(tk) && c < channels; c++) {
        if (d_bias)
            d_bias[c] = sums[c];
        if (d_weight)
            d_weight[c] = sums[channels + c] * inverse[c];
        sums[c] *= share * scale[c];
        sums[channels + c] *= share * scale[c] * inverse[c] * inverse[c];
    }
    tk__give_gradient(tk, node, TK__NORM_WEIGHT_INPUT, d_weight);
    tk__give_gradient(tk, node, TK__NORM_BIAS_INPUT, d_bias);
}

// A block for dx. Writing over x or dy spares the cache the fetching of a third.
TK__PRIVATE float *tk__norm_gradient_block(tk_context *tk, tk__node *node) {
    const tk__batch_norm *norm = TK__SETTINGS(tk__batch_norm, node);
    const float *x = tk__saved(node, TK__NORM_X);
    if (!tk__is_shared(x) && !(norm->pools && tk__has_gaps(&norm->window)))
        return (float *)tk__share(x);
    return norm->pools ? tk__new_gradient(tk, node, TK__NORM_X) : tk__reuse_gradient(tk, node);
}

// What the norm was applied to: x, or its maxima.
TK__PRIVATE const float *tk__mapped_values(const tk__node *node) {
    return tk__saved(node,
                     TK__SETTINGS(tk__batch_norm, node)->pools ? (int)TK__NORM_MAXIMA : TK__NORM_X);
}

TK__PRIVATE void tk__batch_norm_backward(tk_context *tk, tk__node *node) {
    const tk__batch_norm *norm = TK__SETTINGS(tk__batch_norm, node);
    const float *x = tk__saved(node, TK__NORM_X);
    const float *mapped = tk__mapped_values(node);
    tk__channel_map map = tk__batch_norm_map(norm, tk__saved(node, TK__NORM_TABLE));
    // With a shortcut, only the saved output tells where the ReLU was open.
    bool adds = node->inputs[TK__NORM_SHORTCUT] != NULL;
    float *gated = adds ? tk__reuse_gradient(tk, node) : NULL;
    float *sums = tk__new_floats(tk, 2 * norm->channels);
    map.relu = map.relu && !adds;
    if (!tk_failed(tk))
        tk__gradient_sums_kernel(tk, &map, sums, mapped, node->grad,
                                 adds ? tk__saved(node, TK__NORM_OUTPUT) : NULL, gated,
                                 tk__numel(node->output) / tk__max(norm->channels, 1));
    if (gated) {
        tk__free(tk, node->grad);
        node->grad = gated;
        tk__give_gradient(tk, node, TK__NORM_SHORTCUT, (float *)tk__share(gated));
    }
    tk__use_gradient_sums(tk, node, map.scale, sums);
    float *dx = NULL;
    if (node->wants_grad[TK__NORM_X] && !tk_failed(tk))
        dx = tk__norm_gradient_block(tk, node);
    if (dx && norm->pools)
        tk__norm_pool_gradient_kernel(tk, &norm->window, &map, sums, dx, x, mapped,
                                      tk__saved(node, TK__NORM_WINNERS), node->grad);
    else if (dx)
        tk__channel_gradient_kernel(tk, &map, sums, dx, x, node->grad, norm->rows);
    tk__free(tk, sums);
    tk__give_gradient(tk, node, TK__NORM_X, dx);
}

TK__PRIVATE float *tk__remake_batch_norm(tk_context *tk, const tk__node *node) {
    const tk__batch_norm *norm = TK__SETTINGS(tk__batch_norm, node);
    tk__channel_map map = tk__batch_norm_map(norm, tk__saved(node, TK__NORM_TABLE));
    float *y = tk__new_floats(tk, tk__numel(node->output));
    if (y)
        tk__map_channels_kernel(tk, &map, y, tk__mapped_values(node), NULL,
                                tk__numel(node->output) / tk__max(norm->channels, 1));
    return y;
}

TK__PRIVATE void tk__blend_into(tk__tensor *running, const float *batch, double batch_factor,
                                double momentum) {
    float *values = tk__values(running);
    for (int64_t c = 0; c < running->shape.dims[0]; c++)
        values[c] = (float)((1 - momentum) * (double)values[c] +
                            momentum * batch_factor * (double)batch[c]);
}

// Puts the means and variances in `table`. In training it updates the running ones, and does the
// `pooling`, if given.
TK__PRIVATE bool tk__batch_statistics(tk_context *tk, const tk__batch_norm *norm,
                                      const tk_batch_norm_desc *options, const tk__tensor *x,
                                      float *table, const tk__pooling_job *pooling) {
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
    if (norm->rows == 0) {
        // An empty batch has no moments. These keep the table finite, and so the gradients zero.
        for (int64_t c = 0; c < channels; c++) {
            table[c] = 0;
            table[channels + c] = 1;
        }
        return true;
    }
    tk__moments_kernel(tk, table, tk__values(x), norm->rows, channels, pooling);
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

// Gives the norm's pooling new blocks: one for the maxima, and one for the winners if the node
// needs them.
TK__PRIVATE tk__pooling_job tk__plan_norm_pooling(tk_context *tk, const tk__batch_norm *norm,
                                                  tk__node *node, const tk__tensor *x,
                                                  int64_t outputs) {
    tk__pooling_job job = {tk, &norm->window, NULL, tk__values(x), NULL, NULL, TK__ZERO};
    if (norm->pools)
        job.target = tk__new_floats(tk, outputs);
    if (norm->pools && node && !tk__pools_squares(&norm->window)) {
        job.winners = tk__new_floats(tk, outputs);
        node->saved[TK__NORM_WINNERS] = job.winners;
    }
    return job;
}

TK__PRIVATE tk__tensor *tk__normalize_batch(tk_context *tk, const tk__batch_norm *norm,
                                            const tk_batch_norm_desc *options,
                                            tk__tensor *const *inputs) {
    const tk__tensor *x = inputs[TK__NORM_X];
    tk__tensor *y = norm->pools ? tk__new_window_output(tk, &norm->window, norm->channels)
                                : tk__new_like(tk, x);
    if (!x || !y)
        return NULL;
    tk__node *node =
        tk__record(tk, tk__batch_norm_backward, y, inputs, TK__NORM_INPUTS, norm, sizeof *norm);
    float *table = tk__new_floats(tk, TK__NORM_ROWS * norm->channels);
    tk__pooling_job pooling = tk__plan_norm_pooling(tk, norm, node, x, tk__numel(y));
    float *maxima = pooling.target;
    if (table && tk__batch_statistics(tk, norm, options, x, table, norm->pools ? &pooling : NULL)) {
        if (norm->pools && norm->eval)
            tk__pooling_kernel(tk, &norm->window, maxima, pooling.winners, tk__values(x));
        tk__complete_norm_table(table, norm->channels, tk__double_or(options->epsilon, 1e-5),
                                tk__values(inputs[TK__NORM_WEIGHT_INPUT]),
                                tk__values(inputs[TK__NORM_BIAS_INPUT]));
        tk__channel_map map = tk__batch_norm_map(norm, table);
        tk__map_channels_kernel(tk, &map, tk__values(y), norm->pools ? maxima : tk__values(x),
                                tk__values(inputs[TK__NORM_SHORTCUT]),
                                tk__numel(y) / tk__max(norm->channels, 1));
    }
    if (node) {
        node->saved[TK__NORM_X] = tk__share(x->data);
        node->saved[TK__NORM_TABLE] = tk__share(table);
        node->saved[TK__NORM_MAXIMA] = tk__share(maxima);
        node->saved[TK__NORM_OUTPUT] = inputs[TK__NORM_SHORTCUT] ? tk__share(y->data) : NULL;
    }
    if (!inputs[TK__NORM_SHORTCUT])
        tk__offer_remaking(node, tk__remake_batch_norm);
    tk__free(tk, maxima);
    tk__free(tk, table);
    return y;
}

TK__PRIVATE tk_tensor tk__fused_batch_norm(tk_context *tk, tk_tensor input,
                                           const tk_batch_norm_desc *desc, tk__norm_tail tail) {
    TK__OPTIONS(tk_batch_norm_desc, options, desc);
    tk_scope op = tk__op_begin(tk, "tk_batch_norm");
    tk__tensor *x = tk__float_argument(tk, input, "the input");
    if (!x || !tk__check_form(tk, x, x->shape.rank >= 2, "the input", "[N, C, ...]") ||
        !tk__check_batch_norm_options(tk, options.momentum, options.epsilon))
        return TK_NO_TENSOR;
    tk_shape shape = x->shape;
    tk__batch_norm norm = {shape.dims[0] * tk__span(&shape, 2, shape.rank),
                           shape.dims[1],
                           options.eval,
                           tail.relu,
                           tail.pool != NULL,
                           TK__ZERO};
    if (tail.pool && !tk__pooling_window(tk, x, tail.pool, &norm.window))
        return TK_NO_TENSOR;
    if (!tk__check(tk, norm.eval || norm.rows != 1, TK_ERR_SHAPE,
                   "training needs more than one value for each channel, but the input is %s "
                   "(drop_last leaves out a short last batch)",
                   tk__shape_of(x).text))
        return TK_NO_TENSOR;
    tk__tensor *inputs[TK__NORM_INPUTS] = {tk__channels_innermost(tk, x)};
    inputs[TK__NORM_WEIGHT_INPUT] =
        tk__optional_vector(tk, options.weight, norm.channels, "the weight");
    inputs[TK__NORM_BIAS_INPUT] = tk__optional_vector(tk, options.bias, norm.channels, "the bias");
    if (tk_failed(tk))
        tk__extend_error(tk, " for the input %s", tk__shape_of(x).text);
    tk__tensor *added = tail.shortcut.generation != 0
                            ? tk__float_argument(tk, tail.shortcut, "the shortcut")
                            : NULL;
    if (added && tk__check_has_shape(tk, added, &shape, "the shortcut"))
        inputs[TK__NORM_SHORTCUT] = tk__channels_innermost(tk, added);
    tk__norm_settings traced = {tk__double_or(options.epsilon, 1e-5), 0};
    if (norm.eval && !tail.relu)
        TK__TRACE(tk, TK__OP_BATCH_NORM, traced, input, options.weight, options.bias,
                  options.running_mean, options.running_var);
    tk__tensor *y = tk__normalize_batch(tk, &norm, &options, inputs);
    return tk__op_end(tk, op, tail.pool ? y : tk__reshape(tk, y, shape));
}

TK_API tk_tensor tk_batch_norm(tk_context *tk, tk_tensor x, const tk_batch_norm_desc *desc) {
    tk__norm_tail nothing = {false, TK_NO_TENSOR, NULL};
    return tk__fused_batch_norm(tk, x, desc, nothing);
}
