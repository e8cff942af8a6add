// Norms, convolution, pooling and upsampling in ONNX.
#pragma once

#include "kernels/resample.h"
#include "models/export/onnx_ops.h"

TK__PRIVATE int tk__onnx_filled(tk__onnx *onnx, int64_t length, double value) {
    return tk__onnx_on_axes(onnx, "Expand", tk__onnx_float(onnx, value), TK_SHAPE(length));
}

// An optional operand, or else a vector of `value` as long as an axis of the first.
TK__PRIVATE int tk__operand_or(tk__translation *t, int input, int axis, double value) {
    if (tk__operand(t, input) != TK__ONNX_NONE)
        return tk__operand(t, input);
    int length = tk__follow_size(t, tk__sizes_of(t, t->node->inputs[0], axis));
    return tk__onnx_op2(&t->onnx, "Expand", tk__onnx_float(&t->onnx, value), length);
}

TK__PRIVATE int tk__translate_batch_norm(tk__translation *t) {
    int inputs[] = {tk__operand(t, 0), tk__operand_or(t, 1, 1, 1), 0, tk__operand(t, 3),
                    tk__operand(t, 4)};
    inputs[2] = tk__operand_or(t, 2, 1, 0);
    int y = tk__onnx_node(&t->onnx, "BatchNormalization", inputs, TK__COUNT_OF(inputs));
    tk__onnx_set_float(&t->onnx, "epsilon", t->node->settings.norm.epsilon);
    return y;
}

TK__PRIVATE int tk__translate_layer_norm(tk__translation *t) {
    int weight = tk__operand_or(t, 1, tk__operand_rank(t, 0) - 1, 1);
    int y =
        tk__onnx_op3(&t->onnx, "LayerNormalization", tk__operand(t, 0), weight, tk__operand(t, 2));
    tk__onnx_set_float(&t->onnx, "epsilon", t->node->settings.norm.epsilon);
    return y;
}

TK__PRIVATE int tk__translate_rms_norm(tk__translation *t) {
    tk__onnx *onnx = &t->onnx;
    int x = tk__operand(t, 0);
    int y = tk__onnx_reduce(onnx, "ReduceMean", tk__onnx_op2(onnx, "Mul", x, x), TK_AXES(-1), true);
    y = tk__onnx_op1(onnx, "Sqrt", tk__onnx_with(onnx, "Add", y, t->node->settings.norm.epsilon));
    y = tk__onnx_maybe(onnx, "Mul", tk__onnx_op2(onnx, "Div", x, y), tk__operand(t, 1));
    return tk__onnx_maybe(onnx, "Add", y, tk__operand(t, 2));
}

// Instance norm, with each group as one channel.
TK__PRIVATE int tk__translate_group_norm(tk__translation *t) {
    tk__onnx *onnx = &t->onnx;
    const tk__norm_settings *norm = &t->node->settings.norm;
    int rank = tk__operand_rank(t, 0);
    int ones = tk__onnx_filled(onnx, norm->groups, 1);
    int y = tk__onnx_reshape(onnx, tk__operand(t, 0), TK_SHAPE(0, norm->groups, -1));
    y = tk__onnx_op3(onnx, "InstanceNormalization", y, ones,
                     tk__onnx_filled(onnx, norm->groups, 0));
    tk__onnx_set_float(onnx, "epsilon", norm->epsilon);
    y = tk__onnx_op2(onnx, "Reshape", y, tk__onnx_op1(onnx, "Shape", tk__operand(t, 0)));
    y = tk__onnx_maybe(onnx, "Mul", y, tk__onnx_per_channel(onnx, tk__operand(t, 1), rank));
    return tk__onnx_maybe(onnx, "Add", y, tk__onnx_per_channel(onnx, tk__operand(t, 2), rank));
}

// The attributes that convolution and pooling share, for the last `axes` of {height, width}.
TK__PRIVATE void tk__onnx_set_window(tk__onnx *onnx, const tk__window_settings *window, int axes) {
    int first = 2 - axes;
    const int64_t pads[] = {window->padding[first], window->padding[1], window->padding[0],
                            window->padding[1]};
    tk__onnx_set_ints(onnx, "kernel_shape", window->kernel + first, axes);
    tk__onnx_set_ints(onnx, "strides", window->stride + first, axes);
    tk__onnx_set_ints(onnx, "pads", pads, 2 * axes);
}

TK__PRIVATE int tk__translate_conv(tk__translation *t, bool is_transposed) {
    tk__onnx *onnx = &t->onnx;
    const tk__window_settings *window = &t->node->settings.window;
    int axes = tk__operand_rank(t, 0) - 2;
    int y = tk__onnx_op3(onnx, is_transposed ? "ConvTranspose" : "Conv", tk__operand(t, 0),
                         tk__operand(t, 1), tk__operand(t, 2));
    tk__onnx_set_window(onnx, window, axes);
    tk__onnx_set_ints(onnx, "dilations", window->dilation + 2 - axes, axes);
    tk__onnx_set_int(onnx, "group", window->groups);
    if (is_transposed)
        tk__onnx_set_ints(onnx, "output_padding", window->output_padding + 2 - axes, axes);
    return y;
}

TK__PRIVATE int tk__translate_pool(tk__translation *t, bool averages) {
    int y = tk__onnx_op1(&t->onnx, averages ? "AveragePool" : "MaxPool", tk__operand(t, 0));
    tk__onnx_set_window(&t->onnx, &t->node->settings.window, 2);
    if (averages)
        tk__onnx_set_int(&t->onnx, "count_include_pad", !t->node->settings.window.excludes_padding);
    return y;
}

// ONNX has neither PyTorch's adaptive windows nor its rounding to the nearest pixel. So each
// output gathers its inputs along a new axis after `axis`, and `type` reduces that. A short window
// repeats its last input, which a sum gives no weight.
TK__PRIVATE int tk__translate_windows(tk__translation *t, int x, int axis, tk__blend blend,
                                      const char *type) {
    tk__onnx *onnx = &t->onnx;
    int64_t inputs = tk__fixed_size(t, t->node->inputs[0], axis);
    int64_t outputs = tk__fixed_size(t, t->node->outputs[0], axis);
    int64_t taps =
        blend == TK__NEAREST ? 1 : tk__ceil_div(inputs, outputs) + (inputs % outputs != 0);
    tk__slide slide = {inputs, outputs, taps, 1, 0, 1, true};
    int64_t *sources = TK__NEW(t->tk, int64_t, outputs * taps);
    float *weights = TK__NEW(t->tk, float, outputs *taps);
    for (int64_t i = 0; sources && weights && i < outputs * taps; i++) {
        tk__mixture mixture = tk__mixture_of(blend, &slide, i / taps);
        int64_t source = mixture.inputs.begin + i % taps;
        sources[i] = tk__min(source, mixture.inputs.end - 1);
        weights[i] = source < mixture.inputs.end ? mixture.weight : 0;
    }
    int indices = tk__onnx_constant(onnx, TK__ONNX_INT64, TK_SHAPE(outputs, taps), sources);
    int y = tk__onnx_gather(onnx, x, indices, axis);
    tk_shape spread = axis == 2 ? TK_SHAPE(outputs, taps, 1) : TK_SHAPE(outputs, taps);
    if (strcmp(type, "ReduceSum") == 0)
        y = tk__onnx_op2(onnx, "Mul", y, tk__onnx_constant(onnx, TK__ONNX_FLOAT, spread, weights));
    tk__free(t->tk, weights);
    tk__free(t->tk, sources);
    return tk__onnx_reduce(onnx, type, y, TK_AXES(axis + 1), false);
}

TK__PRIVATE int tk__translate_adaptive_pool(tk__translation *t, bool averages) {
    int y = tk__operand(t, 0);
    for (int axis = 2; axis < 4; axis++) {
        if (tk__fixed_size(t, t->node->outputs[0], axis) == 1)
            y = tk__onnx_reduce(&t->onnx, averages ? "ReduceMean" : "ReduceMax", y, TK_AXES(axis),
                                true);
        else
            y = tk__translate_windows(t, y, axis, TK__MEAN_OF_INPUTS,
                                      averages ? "ReduceSum" : "ReduceMax");
    }
    return y;
}

// Whether each pixel becomes a block of pixels, of the same size in every probe.
TK__PRIVATE bool tk__has_whole_scales(const tk__translation *t, float scales[4]) {
    bool is_whole = true;
    for (int axis = 2; axis < 4; axis++) {
        tk__sizes inputs = tk__sizes_of(t, t->node->inputs[0], axis);
        tk__sizes outputs = tk__sizes_of(t, t->node->outputs[0], axis);
        int64_t scale = outputs.at[0] / inputs.at[0];
        for (int probe = 0; probe < t->probes.count; probe++)
            is_whole = is_whole && outputs.at[probe] == scale * inputs.at[probe];
        scales[axis] = (float)scale;
    }
    return is_whole;
}

TK__PRIVATE int tk__translate_upsample(tk__translation *t) {
    tk__onnx *onnx = &t->onnx;
    const tk__upsample_settings *upsample = &t->node->settings.upsample;
    bool is_nearest = upsample->mode == TK_UPSAMPLE_NEAREST;
    float scales[] = {1, 1, 1, 1};
    bool is_whole = tk__has_whole_scales(t, scales);
    int inputs[] = {tk__operand(t, 0), TK__ONNX_NONE, TK__ONNX_NONE, TK__ONNX_NONE};
    if (is_nearest && !is_whole) {
        int rows = tk__translate_windows(t, inputs[0], 2, TK__NEAREST, "ReduceMax");
        return tk__translate_windows(t, rows, 3, TK__NEAREST, "ReduceMax");
    }
    if (is_whole)
        inputs[2] = tk__onnx_constant(onnx, TK__ONNX_FLOAT, TK_SHAPE(4), scales);
    else
        inputs[3] = tk__follow_shape(t, t->node->outputs[0], false);
    int y = tk__onnx_node(onnx, "Resize", inputs, is_whole ? 3 : 4);
    const char *linear = upsample->align_corners ? "align_corners" : "half_pixel";
    tk__onnx_set_text(onnx, "mode", is_nearest ? "nearest" : "linear");
    tk__onnx_set_text(onnx, "nearest_mode", "floor");
    tk__onnx_set_text(onnx, "coordinate_transformation_mode", is_nearest ? "asymmetric" : linear);
    return y;
}
