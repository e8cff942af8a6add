// Sizes that follow the dynamic axes, as ONNX nodes that work them out.
#pragma once

#include "models/export/onnx_probes.h"

// An axis whose size the ONNX graph can look up.
typedef struct tk__known_axis {
    int id;
    int axis;
    tk__sizes sizes;
} tk__known_axis;

typedef struct tk__translation {
    tk_context *tk;
    tk__onnx onnx;
    tk__probes probes;
    const tk__graph *graph;     // the sample's
    const tk__graph_node *node; // of it, the one in hand; NULL for the outputs
    int *ids;                   // each value's ONNX tensor, or TK__ONNX_NONE so far
    tk__known_axis *axes;       // the first with each run of sizes
    int axis_count;
} tk__translation;

TK__PRIVATE tk__sizes tk__sizes_of(const tk__translation *t, int value, int axis) {
    tk__sizes sizes = TK__ZERO;
    for (int probe = 0; probe < t->probes.count; probe++)
        sizes.at[probe] = t->probes.graphs[probe].values[value].shape.dims[axis];
    return sizes;
}

TK__PRIVATE bool tk__same_sizes(const tk__sizes *a, const tk__sizes *b) {
    return memcmp(a->at, b->at, sizeof a->at) == 0;
}

// Whether it changes within the first `count` probes.
TK__PRIVATE bool tk__size_changes(const tk__sizes *sizes, int count) {
    for (int probe = 1; probe < count; probe++) {
        if (sizes->at[probe] != sizes->at[0])
            return true;
    }
    return false;
}

TK__PRIVATE bool tk__is_dynamic(const tk__translation *t, int value, int axis) {
    tk__sizes sizes = tk__sizes_of(t, value, axis);
    return tk__size_changes(&sizes, t->probes.count);
}

TK__PRIVATE int tk__cannot_follow(const tk__translation *t, const char *what) {
    tk__raise(t->tk, TK_ERR_ARGUMENT,
              "%s of %s changes with the input's shape, or from run to run, in a way that "
              "cannot be exported",
              what, t->node ? tk__node_text(t->node).text : "an output");
    return TK__ONNX_NONE;
}

TK__PRIVATE int64_t tk__fixed_size(const tk__translation *t, int value, int axis) {
    if (tk__is_dynamic(t, value, axis))
        tk__cannot_follow(t, tk__format("axis %d", axis).text);
    return t->graph->values[value].shape.dims[axis];
}

// Gives a value its ONNX tensor.
TK__PRIVATE void tk__bind_value(tk__translation *t, int value, int id) {
    t->ids[value] = id;
    for (int axis = 0; axis < t->graph->values[value].shape.rank; axis++) {
        tk__known_axis known = {id, axis, tk__sizes_of(t, value, axis)};
        bool is_new = tk__is_dynamic(t, value, axis);
        for (int i = 0; is_new && i < t->axis_count; i++)
            is_new = !tk__same_sizes(&t->axes[i].sizes, &known.sizes);
        tk__known_axis *axes =
            is_new ? (tk__known_axis *)tk__grow(t->tk, t->axes, t->axis_count, sizeof known) : NULL;
        if (axes) {
            axes[t->axis_count++] = known;
            t->axes = axes;
        }
    }
}

// A size, here and below, is an ONNX vector of one integer.
TK__PRIVATE int tk__onnx_size_of(tk__onnx *onnx, int x, int axis) {
    int size = tk__onnx_op1(onnx, "Shape", x);
    tk__onnx_set_int(onnx, "start", axis);
    tk__onnx_set_int(onnx, "end", axis + 1);
    return size;
}

// x * factor + offset, for integers.
TK__PRIVATE int tk__onnx_line(tk__onnx *onnx, int x, int64_t factor, int64_t offset) {
    if (factor != 1)
        x = tk__onnx_op2(onnx, "Mul", x, tk__onnx_int(onnx, factor));
    return offset != 0 ? tk__onnx_op2(onnx, "Add", x, tk__onnx_int(onnx, offset)) : x;
}

// Whether y = line[0] * x + line[1] in every probe. Any two points lie on a line, so it takes
// three.
TK__PRIVATE bool tk__fit_line(const tk__sizes *x, const tk__sizes *y, int count, int64_t line[2]) {
    int second = 0;
    bool has_third = false;
    for (int probe = 0; probe < count; probe++) {
        if (fabs((double)y->at[probe]) > (double)TK__MAX_ELEMENTS)
            return false;
        if (x->at[probe] != x->at[0] && second == 0)
            second = probe;
        has_third = has_third || (x->at[probe] != x->at[0] && x->at[probe] != x->at[second]);
    }
    if (!has_third)
        return false;
    line[0] = (y->at[second] - y->at[0]) / (x->at[second] - x->at[0]);
    for (int probe = 0; probe < count; probe++) {
        if ((double)line[0] * (double)(x->at[probe] - x->at[0]) !=
            (double)(y->at[probe] - y->at[0]))
            return false;
    }
    double offset = (double)y->at[0] - (double)line[0] * (double)x->at[0];
    line[1] = fabs(offset) < (double)(1LL << 53) ? (int64_t)offset : 0;
    return fabs(offset) < (double)(1LL << 53);
}

// Tries a line in the size of `a`, times that of `b` unless it is NULL, over `divisor`.
TK__PRIVATE int tk__try_formula(tk__translation *t, const tk__sizes *sizes, const tk__known_axis *a,
                                const tk__known_axis *b, int divisor) {
    tk__onnx *onnx = &t->onnx;
    tk__sizes base = TK__ZERO;
    int64_t line[2];
    for (int probe = 0; probe < t->probes.count; probe++) {
        double product = (double)a->sizes.at[probe] * (b ? (double)b->sizes.at[probe] : 1);
        base.at[probe] = (int64_t)fmin(product, (double)(1LL << 53)) / divisor;
    }
    if (!tk__fit_line(&base, sizes, t->probes.count, line))
        return TK__ONNX_NONE;
    int size = tk__onnx_size_of(onnx, a->id, a->axis);
    if (b)
        size = tk__onnx_op2(onnx, "Mul", size, tk__onnx_size_of(onnx, b->id, b->axis));
    if (divisor > 1)
        size = tk__onnx_op2(onnx, "Div", size, tk__onnx_int(onnx, divisor));
    return tk__onnx_line(onnx, size, line[0], line[1]);
}

// The plainest formula that gives `sizes`, or TK__ONNX_NONE.
TK__PRIVATE int tk__find_size(tk__translation *t, const tk__sizes *sizes) {
    if (!tk__size_changes(sizes, t->probes.count))
        return tk__onnx_list(&t->onnx, TK_SHAPE(sizes->at[0]));
    // Two axes can agree by chance, and then the op's own input is the likelier source.
    int own = t->node ? t->node->inputs[0] : TK__ABSENT;
    bool has_own = own != TK__ABSENT && t->ids[own] != TK__ONNX_NONE;
    for (int axis = 0; has_own && axis < t->graph->values[own].shape.rank; axis++) {
        tk__sizes found = tk__sizes_of(t, own, axis);
        if (tk__same_sizes(&found, sizes))
            return tk__onnx_size_of(&t->onnx, t->ids[own], axis);
    }
    int count = t->axis_count;
    for (int i = 0; i < count; i++) {
        if (tk__same_sizes(&t->axes[i].sizes, sizes))
            return tk__onnx_size_of(&t->onnx, t->axes[i].id, t->axes[i].axis);
    }
    int size = TK__ONNX_NONE;
    for (int i = 0; size == TK__ONNX_NONE && i < 4 * count; i++)
        size = tk__try_formula(t, sizes, &t->axes[i % count], NULL, 1 + i / count);
    for (int i = 0; size == TK__ONNX_NONE && i < count * count; i++)
        size = tk__try_formula(t, sizes, &t->axes[i % count], &t->axes[i / count], 1);
    return size;
}

TK__PRIVATE int tk__follow_size(tk__translation *t, tk__sizes sizes) {
    int size = tk__find_size(t, &sizes);
    return size != TK__ONNX_NONE ? size : tk__cannot_follow(t, "a size");
}

// An integer among the settings of the node in hand. tk__fixed_settings lists those that may vary.
TK__PRIVATE int tk__follow_setting(tk__translation *t, size_t offset, size_t width) {
    tk__sizes sizes = TK__ZERO;
    for (int probe = 0; probe < t->probes.count; probe++) {
        const tk__graph_node *node = &t->probes.graphs[probe].nodes[t->node - t->graph->nodes];
        const void *setting = (const char *)&node->settings + offset;
        sizes.at[probe] = width == sizeof(int) ? *(const int *)setting : *(const int64_t *)setting;
    }
    return tk__follow_size(t, sizes);
}

#define TK__FOLLOW_SETTING(t, member)                                                              \
    tk__follow_setting(t, offsetof(tk__op_settings, member), sizeof(t)->node->settings.member)

TK__PRIVATE int tk__onnx_concat(tk__onnx *onnx, const int *parts, int count, int axis) {
    if (count == 1)
        return parts[0];
    int whole = tk__onnx_node(onnx, "Concat", parts, count);
    tk__onnx_set_int(onnx, "axis", axis);
    return whole;
}

// The shape of a value that is yet to be made. For a reshape, one size may be left open as -1.
TK__PRIVATE int tk__follow_shape(tk__translation *t, int value, bool may_leave_open) {
    tk_shape shape = t->graph->values[value].shape;
    int dynamic_axes = 0;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (tk__is_dynamic(t, value, axis)) {
            shape.dims[axis] = -1;
            dynamic_axes++;
        }
    }
    if (dynamic_axes <= (may_leave_open ? 1 : 0))
        return tk__onnx_list(&t->onnx, shape);
    int parts[TK_MAX_RANK] = {0};
    for (int axis = 0; axis < shape.rank; axis++) {
        tk__sizes sizes = tk__sizes_of(t, value, axis);
        parts[axis] = tk__find_size(t, &sizes);
        if (parts[axis] != TK__ONNX_NONE)
            continue;
        parts[axis] =
            may_leave_open ? tk__onnx_list(&t->onnx, TK_SHAPE(-1)) : tk__cannot_follow(t, "a size");
        may_leave_open = false;
    }
    return tk__onnx_concat(&t->onnx, parts, shape.rank, 0);
}

// In `shape`, a 0 keeps the size that the axis has.
TK__PRIVATE int tk__onnx_reshape(tk__onnx *onnx, int x, tk_shape shape) {
    return tk__onnx_op2(onnx, "Reshape", x, tk__onnx_list(onnx, shape));
}

TK__PRIVATE int tk__onnx_cast(tk__onnx *onnx, int x, tk__onnx_type type) {
    int y = tk__onnx_op1(onnx, "Cast", x);
    tk__onnx_set_int(onnx, "to", type);
    return y;
}

TK__PRIVATE int tk__onnx_gather(tk__onnx *onnx, int x, int indices, int axis) {
    int y = tk__onnx_op2(onnx, "Gather", x, indices);
    tk__onnx_set_int(onnx, "axis", axis);
    return y;
}

// 0, 1, ..., size - 1.
TK__PRIVATE int tk__onnx_range(tk__onnx *onnx, int size) {
    int end = tk__onnx_op1(onnx, "Squeeze", size);
    int zero = tk__onnx_int(onnx, 0);
    return tk__onnx_op3(onnx, "Range", zero, end, tk__onnx_int(onnx, 1));
}
