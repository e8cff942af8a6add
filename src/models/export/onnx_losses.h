// The losses in ONNX.
#pragma once

#include "models/export/onnx_ops.h"

TK__PRIVATE int tk__translate_reduction(tk__translation *t, int losses) {
    tk_reduction reduction = t->node->settings.loss.reduction;
    const char *type = reduction == TK_REDUCE_MEAN ? "ReduceMean" : "ReduceSum";
    return reduction == TK_REDUCE_NONE
               ? losses
               : tk__onnx_reduce(&t->onnx, type, losses, tk__scalar_shape(), false);
}

// Huber's loss is m * (d - m / 2), where d is the distance and m = min(d, delta).
TK__PRIVATE int tk__translate_distance(tk__translation *t) {
    tk__onnx *onnx = &t->onnx;
    int y = tk__onnx_op2(onnx, "Sub", tk__operand(t, 0), tk__operand(t, 1));
    y = t->node->kind == TK__OP_MSE ? tk__onnx_op2(onnx, "Mul", y, y)
                                    : tk__onnx_op1(onnx, "Abs", y);
    if (t->node->kind == TK__OP_HUBER) {
        int least = tk__onnx_with(onnx, "Min", y, (double)t->node->settings.loss.parameter);
        y = tk__onnx_op2(onnx, "Sub", y, tk__onnx_with(onnx, "Mul", least, 0.5));
        y = tk__onnx_op2(onnx, "Mul", y, least);
    }
    return tk__translate_reduction(t, y);
}

TK__PRIVATE int tk__translate_binary_entropy(tk__translation *t) {
    tk__onnx *onnx = &t->onnx;
    int x = tk__operand(t, 0);
    int yes = tk__onnx_maybe(onnx, "Mul", tk__operand(t, 1), tk__operand(t, 2));
    int no = tk__onnx_op2(onnx, "Sub", tk__onnx_float(onnx, 1), tk__operand(t, 1));
    yes = tk__onnx_op2(onnx, "Mul", yes,
                       tk__onnx_op1(onnx, "Softplus", tk__onnx_op1(onnx, "Neg", x)));
    no = tk__onnx_op2(onnx, "Mul", no, tk__onnx_op1(onnx, "Softplus", x));
    return tk__translate_reduction(t, tk__onnx_op2(onnx, "Add", yes, no));
}

// Mixes the losses [N, ...] with the mean over the classes of `costs` [N, classes, ...].
TK__PRIVATE int tk__translate_smoothing(tk__translation *t, int losses, int costs) {
    tk__onnx *onnx = &t->onnx;
    double share = (double)t->node->settings.loss.parameter;
    if (share == 0)
        return losses;
    int even = tk__onnx_reduce(onnx, "ReduceMean", costs, TK_AXES(1), false);
    even = tk__onnx_with(onnx, "Mul", even, share);
    return tk__onnx_op2(onnx, "Add", even, tk__onnx_with(onnx, "Mul", losses, 1 - share));
}

TK__PRIVATE int tk__translate_label_loss(tk__translation *t, int costs) {
    tk__onnx *onnx = &t->onnx;
    const tk__loss_settings *loss = &t->node->settings.loss;
    int zero = tk__onnx_float(onnx, 0);
    int ignored = tk__onnx_op2(onnx, "Equal", tk__operand(t, 1), tk__onnx_int(onnx, loss->ignored));
    int labels = tk__onnx_op3(onnx, "Where", ignored, tk__onnx_int(onnx, 0), tk__operand(t, 1));
    int y = tk__onnx_on_axes(onnx, "Unsqueeze", labels, TK_AXES(1));
    y = tk__onnx_along(onnx, "GatherElements", costs, y, 1);
    y = tk__translate_smoothing(t, tk__onnx_on_axes(onnx, "Squeeze", y, TK_AXES(1)), costs);
    y = tk__translate_reduction(t, tk__onnx_op3(onnx, "Where", ignored, zero, y));
    if (loss->reduction != TK_REDUCE_MEAN)
        return y;
    int weights = tk__operand(t, 2) != TK__ONNX_NONE
                      ? tk__onnx_gather(onnx, tk__operand(t, 2), labels, 0)
                      : tk__onnx_float(onnx, 1);
    weights = tk__onnx_op3(onnx, "Where", ignored, zero, weights);
    return tk__onnx_op2(onnx, "Div", y, tk__translate_reduction(t, weights));
}

TK__PRIVATE int tk__translate_cross_entropy(tk__translation *t) {
    tk__onnx *onnx = &t->onnx;
    int logs = tk__onnx_along(onnx, "LogSoftmax", tk__operand(t, 0), TK__ONNX_NONE, 1);
    int weights = tk__onnx_per_channel(onnx, tk__operand(t, 2), tk__operand_rank(t, 0));
    int costs = tk__onnx_maybe(onnx, "Mul", tk__onnx_op1(onnx, "Neg", logs), weights);
    if (tk__operand_value(t, 1)->dtype == TK_DTYPE_I32)
        return tk__translate_label_loss(t, costs);
    int y = tk__onnx_op2(onnx, "Mul", costs, tk__operand(t, 1));
    y = tk__onnx_reduce(onnx, "ReduceSum", y, TK_AXES(1), false);
    return tk__translate_reduction(t, tk__translate_smoothing(t, y, costs));
}
