// Constants that a forward function makes to fit its input, such as zeros, positions or a mask.
//
// Such a constant is cut down to its core, which has size 1 on every axis along which it only
// repeats. A core that counts in even steps can be made in any length. Any other is a table, of
// which the graph takes the start.
#pragma once

#include "models/export/onnx_sizes.h"

// Whether `x` is the start of `core`, repeated along the axes on which that has size 1.
TK__PRIVATE bool tk__grows_from(const tk__graph_value *x, const tk__graph_value *core) {
    int64_t count = tk__count(&x->shape);
    for (int axis = 0; count > 0 && axis < x->shape.rank; axis++) {
        if (core->shape.dims[axis] != 1 && x->shape.dims[axis] > core->shape.dims[axis])
            return false;
    }
    for (int64_t i = 0; i < count; i++) {
        int64_t source = tk__wrapped_index(&x->shape, i, &core->shape);
        if (memcmp((const char *)x->data + 4 * i, (const char *)core->data + 4 * source, 4) != 0)
            return false;
    }
    return true;
}

// Its data is a new block.
TK__PRIVATE tk__graph_value tk__core_of(tk_context *tk, const tk__graph_value *x) {
    tk__graph_value core = *x;
    core.data = tk__share(x->data);
    for (int axis = 0; axis < x->shape.rank && tk__count(&x->shape) > 0; axis++) {
        tk__graph_value smaller = core;
        smaller.shape.dims[axis] = 1;
        smaller.data = tk__resized_block(tk, core.data, &core.shape, &smaller.shape);
        bool repeats = smaller.data && tk__grows_from(&core, &smaller);
        tk__free(tk, repeats ? core.data : smaller.data);
        if (repeats)
            core = smaller;
    }
    return core;
}

TK__PRIVATE double tk__graph_element(const tk__graph_value *x, int64_t index) {
    return x->dtype == TK_DTYPE_F32 ? (double)((const float *)x->data)[index]
                                    : (double)((const int32_t *)x->data)[index];
}

// Whether the core is whole numbers in even steps along `axis`, and has no other.
TK__PRIVATE bool tk__counts_along(const tk__graph_value *core, int axis) {
    int64_t count = tk__count(&core->shape);
    bool counts = count >= 3 && count == core->shape.dims[axis];
    for (int64_t i = 0; counts && i < count; i++) {
        double first = tk__graph_element(core, 0);
        double value = tk__graph_element(core, i);
        counts = fabs(value) <= INT32_MAX && value == floor(value) &&
                 value == first + (double)i * (tk__graph_element(core, 1) - first);
    }
    return counts;
}

TK__PRIVATE int tk__translate_count(tk__translation *t, int value, const tk__graph_value *core,
                                    int axis) {
    tk__onnx *onnx = &t->onnx;
    int64_t first = (int64_t)tk__graph_element(core, 0);
    int y = tk__onnx_range(onnx, tk__follow_size(t, tk__sizes_of(t, value, axis)));
    y = tk__onnx_line(onnx, y, (int64_t)tk__graph_element(core, 1) - first, first);
    tk_shape shape = core->shape;
    shape.dims[axis] = -1;
    y = tk__onnx_reshape(onnx, y, shape);
    return core->dtype == TK_DTYPE_F32 ? tk__onnx_cast(onnx, y, TK__ONNX_FLOAT) : y;
}

// Gather fails past the table's end, where Slice would stop short in silence. The batch must have
// no such limit.
TK__PRIVATE int tk__translate_core(tk__translation *t, int value, const tk__graph_value *core) {
    tk__onnx *onnx = &t->onnx;
    for (int axis = 0; axis < core->shape.rank; axis++) {
        if (tk__counts_along(core, axis))
            return tk__translate_count(t, value, core, axis);
    }
    int y = tk__onnx_add_array(onnx, onnx->tensor_count++, core->dtype, core->shape, core->data);
    for (int axis = 0; axis < core->shape.rank; axis++) {
        tk__sizes sizes = tk__sizes_of(t, value, axis);
        if (core->shape.dims[axis] == 1 || !tk__is_dynamic(t, value, axis))
            continue;
        if (tk__size_changes(&sizes, t->probes.batch_probes))
            return tk__cannot_follow(t, "a constant");
        y = tk__onnx_gather(onnx, y, tk__onnx_range(onnx, tk__follow_size(t, sizes)), axis);
    }
    return y;
}

TK__PRIVATE int tk__translate_constant(tk__translation *t, int value) {
    tk__onnx *onnx = &t->onnx;
    const tk__graph_value *own = &t->graph->values[value];
    const tk__graph_value *largest = own;
    bool is_fixed = true;
    for (int probe = 1; probe < t->probes.count; probe++) {
        const tk__graph_value *x = &t->probes.graphs[probe].values[value];
        is_fixed = is_fixed && tk__same_shape(&x->shape, &own->shape) &&
                   memcmp(x->data, own->data, (size_t)tk__count(&x->shape) * 4) == 0;
        if (tk__count(&x->shape) > tk__count(&largest->shape))
            largest = x;
    }
    if (is_fixed)
        return tk__onnx_add_array(onnx, onnx->tensor_count++, own->dtype, own->shape, own->data);
    tk__graph_value core = tk__core_of(t->tk, largest);
    for (int probe = 0; probe < t->probes.count; probe++) {
        if (!tk__grows_from(&t->probes.graphs[probe].values[value], &core))
            tk__cannot_follow(t, "a constant");
    }
    int y = tk__translate_core(t, value, &core);
    tk__free(t->tk, core.data);
    return tk__onnx_op2(onnx, "Expand", y, tk__follow_shape(t, value, false));
}

// The ONNX tensor of a value. A constant gets its own when it is first needed.
TK__PRIVATE int tk__translated(tk__translation *t, int value) {
    if (value == TK__ABSENT || tk_failed(t->tk))
        return TK__ONNX_NONE;
    if (t->ids[value] == TK__ONNX_NONE)
        t->ids[value] = tk__translate_constant(t, value);
    return t->ids[value];
}
