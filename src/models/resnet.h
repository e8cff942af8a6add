// Residual networks.
#pragma once

#include "api/models.h"
#include "nn/image_layers.h"
#include "nn/norm_layers.h"
#include "nn/parts.h"
#include "tensor/arithmetic.h"

static const char *const tk__resnet_convs[] = {"conv1", "conv2", "conv3"};
static const char *const tk__resnet_norms[] = {"bn1", "bn2", "bn3"};

// A convolution, its norm, the shortcut if there is one, and a ReLU, in as few ops as can be.
TK__PRIVATE tk_tensor tk__run_residual_unit(tk_context *tk, tk_module *conv, tk_module *norm,
                                            tk_tensor x, tk_tensor shortcut) {
    if (!conv || !norm || conv->forward_normed(tk, conv, &x, norm, true, shortcut))
        return x;
    x = tk_forward(conv, x);
    if (!tk__is_unwatched(norm)) {
        x = tk_forward(norm, x);
        return tk_relu(tk, shortcut.generation != 0 ? tk_add(tk, x, shortcut) : x);
    }
    tk__norm_tail tail = {true, shortcut, NULL};
    const char *outer = tk__enter_module(tk, norm, &x, 1);
    x = tk__run_batch_norm(tk, norm, x, tail);
    tk__leave_module(tk, norm, outer, &x, 1);
    return x;
}

// The settings hold the number of convolutions. The last one's norm also adds the shortcut.
TK__PRIVATE tk_tensor tk__residual_block_forward(tk_context *tk, tk_module *self, tk_tensor x) {
    int convs = *(const int *)self->settings;
    tk_tensor shortcut = tk__find_member(self, "downsample", strlen("downsample"))
                             ? tk__forward_child(self, "downsample", x)
                             : x;
    tk_scope scope = tk_scope_begin(tk);
    for (int i = 0; i < convs; i++) {
        x = tk__run_residual_unit(tk, tk_child(self, tk__resnet_convs[i]),
                                  tk_child(self, tk__resnet_norms[i]), x,
                                  i == convs - 1 ? shortcut : TK_NO_TENSOR);
        tk__drop_temporaries(tk, scope, &x, 1);
    }
    return x;
}

TK__PRIVATE void tk__add_conv_and_norm(tk_context *tk, tk_module *module, const char *conv_name,
                                       const char *norm_name, int inputs, int outputs, int kernel,
                                       int stride) {
    tk_conv2d_layer_desc conv = TK__ZERO;
    conv.inputs = inputs;
    conv.outputs = outputs;
    conv.kernel[0] = kernel;
    conv.stride[0] = stride;
    conv.padding[0] = kernel / 2;
    conv.no_bias = true;
    tk_batch_norm_layer_desc norm = {outputs, TK__ZERO, 0};
    tk__add_part(module, conv_name, tk_conv2d_layer(tk, &conv));
    tk__add_part(module, norm_name, tk_batch_norm_layer(tk, &norm));
}

// Two 3 x 3 convolutions, or a bottleneck: 1 x 1 down to `width`, 3 x 3, and 1 x 1 up again. The
// first 3 x 3 has the stride, unless `strides_first` gives it to the 1 x 1 before it.
TK__PRIVATE tk_module *tk__new_residual_block(tk_context *tk, int inputs, int width, int outputs,
                                              int stride, bool strides_first) {
    bool is_bottleneck = outputs != width;
    int convs = is_bottleneck ? 3 : 2;
    tk_module *block = tk__new_layer(tk, is_bottleneck ? "Bottleneck" : "BasicBlock",
                                     tk__residual_block_forward, &convs, sizeof convs);
    for (int i = 0; i < convs; i++) {
        int kernel = is_bottleneck && i != 1 ? 1 : 3;
        tk__add_conv_and_norm(tk, block, tk__resnet_convs[i], tk__resnet_norms[i],
                              i == 0 ? inputs : width, i == convs - 1 ? outputs : width, kernel,
                              i == (strides_first ? 0 : convs - 2) ? stride : 1);
    }
    if (inputs != outputs || stride != 1) {
        tk_module *downsample = tk_sequential(tk, NULL, 0);
        tk__add_conv_and_norm(tk, downsample, "0", "1", inputs, outputs, 1, stride);
        tk__add_part(block, "downsample", downsample);
    }
    return tk__finish_module(tk, block);
}

// The first layers of a sequence, which leave a quarter of the height and of the width.
TK__PRIVATE void tk__add_resnet_stem(tk_context *tk, tk_module *sequence, int channels, int width) {
    tk_pool2d_desc pool = TK__ZERO;
    pool.kernel[0] = 3;
    pool.stride[0] = 2;
    pool.padding[0] = 1;
    tk__add_conv_and_norm(tk, sequence, "conv1", "bn1", channels, width, 7, 2);
    tk__add_part(sequence, "relu", tk_activation_layer(tk, TK_ACTIVATION_RELU));
    tk__add_part(sequence, "maxpool", tk_max_pool2d_layer(tk, &pool));
}

// Each row is a depth, and the blocks of its four stages.
static const int tk__resnet_plans[][5] = {
    {18, 2, 2, 2, 2}, {34, 3, 4, 6, 3}, {50, 3, 4, 6, 3}, {101, 3, 4, 23, 3}, {152, 3, 8, 36, 3}};

// Returns the channels that the last stage gives.
TK__PRIVATE int tk__add_resnet_stages(tk_context *tk, tk_module *model, const int *plan,
                                      int width) {
    int inputs = width;
    for (int number = 1; number <= 4; number++, width *= 2) {
        int outputs = plan[0] >= 50 ? 4 * width : width;
        tk_module *stage = tk_sequential(tk, NULL, 0);
        for (int i = 0; i < plan[number]; i++, inputs = outputs)
            tk__append_layer(stage, tk__new_residual_block(tk, inputs, width, outputs,
                                                           number > 1 && i == 0 ? 2 : 1, false));
        tk__add_part(model, tk__format("layer%d", number).text, stage);
    }
    return inputs;
}

TK_API tk_module *tk_resnet(tk_context *tk, const tk_resnet_desc *desc) {
    TK__OPTIONS(tk_resnet_desc, options, desc);
    int width = tk__int_or(options.width, 64);
    const int *plan = NULL;
    for (int i = 0; i < TK__COUNT_OF(tk__resnet_plans); i++)
        plan = tk__resnet_plans[i][0] == tk__int_or(options.depth, 18) ? tk__resnet_plans[i] : plan;
    if (!tk__enter(tk, __func__) ||
        !tk__check(tk, plan != NULL, TK_ERR_ARGUMENT,
                   "the depth is %d, but must be 18, 34, 50, 101 or 152", options.depth) ||
        !tk__check_range(tk, "width", width, 1, 65536) ||
        !tk__check_positive(tk, "channels", tk__int_or(options.channels, 3)) ||
        !tk__check_positive(tk, "outputs", options.outputs))
        return NULL;
    tk_module *model = tk__new_layer(tk, "ResNet", tk__sequential_forward, NULL, 0);
    tk__add_resnet_stem(tk, model, tk__int_or(options.channels, 3), width);
    int features = tk__add_resnet_stages(tk, model, plan, width);
    tk__add_part(model, "avgpool", tk_global_avg_pool_layer(tk));
    tk__add_projection(tk, model, "fc", features, options.outputs, false);
    return tk__seal(tk, model, &options, sizeof options);
}
