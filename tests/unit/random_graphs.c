#include "random_graphs.h"

#define S TK_SHAPE
#define NONE (-1)

array random_values(uint64_t *random, tk_shape shape, double scale) {
    array x = new_array(shape);
    EACH (i, x)
        x.values[i] = (float)(scale * pick(random, -17000000, 17000000) * 1e-7);
    return x;
}

array evaluate_node(const node *n, const array *values) {
    array inputs[MOST_INPUTS] = {0};
    for (int i = 0; i < n->input_count; i++)
        inputs[i] = values[n->inputs[i]];
    return n->test.op->reference(inputs, &n->test);
}

static int draw(graph *g, int low, int64_t high) {
    return pick(&g->random, low, (int)high);
}

static tk_shape shape_of(const graph *g, int x) {
    return g->nodes[x].value.shape;
}

static int add_leaf(graph *g, tk_shape shape, double scale) {
    bool is_frozen = g->count > 0 && draw(g, 0, 5) == 0;
    g->nodes[g->count] =
        (node){.value = random_values(&g->random, shape, scale), .is_frozen = is_frozen};
    return g->count++;
}

// Takes up to three inputs, and the op's options.
#define ADD(g, op, a, b, c, ...)                                                                   \
    add_node(g, (op_case){&op##_op, .options = {__VA_ARGS__}}, (int[]){a, b, c})

static int add_node(graph *g, op_case test, const int inputs[3]) {
    node *n = &g->nodes[g->count];
    *n = (node){.test = test};
    for (; n->input_count < 3 && inputs[n->input_count] != NONE; n->input_count++) {
        n->inputs[n->input_count] = inputs[n->input_count];
        n->test.shapes[n->input_count] = shape_of(g, inputs[n->input_count]);
        g->nodes[inputs[n->input_count]].is_used = true;
    }
    n->test.inputs = &"nnn"[3 - n->input_count];
    array values[MOST_NODES];
    for (int i = 0; i < g->count; i++)
        values[i] = g->nodes[i].value;
    n->value = evaluate_node(n, values);
    return g->count++;
}

// Mostly a node that is there already, if one has the shape. That may be the other operand itself.
static int some_node(graph *g, tk_shape shape, double scale) {
    int first = draw(g, 0, g->count - 1);
    for (int i = 0; i < g->count; i++) {
        int x = (first + i) % g->count;
        tk_shape found = shape_of(g, x);
        if (!g->nodes[x].is_hidden && found.rank == shape.rank &&
            memcmp(found.dims, shape.dims, (size_t)shape.rank * sizeof(int64_t)) == 0 &&
            draw(g, 0, 3) > 0)
            return x;
    }
    return add_leaf(g, shape, scale);
}

static int maybe_bias(graph *g, int64_t size) {
    return draw(g, 0, 2) > 0 ? some_node(g, S(size), 1) : NONE;
}

static void add_arithmetic(graph *g, int x) {
    tk_shape whole = shape_of(g, x);
    tk_shape shape = {0};
    bool broadcasts = draw(g, 0, 1);
    for (int axis = broadcasts ? draw(g, 0, whole.rank) : 0; axis < whole.rank; axis++) {
        int64_t other_size = whole.dims[axis] == 1 ? 3 : 1;
        shape.dims[shape.rank++] = broadcasts && draw(g, 0, 1) ? other_size : whole.dims[axis];
    }
    int other = some_node(g, shape, 1);
    char sign = "+-*/"[draw(g, 0, 3)];
    if (sign == '/') // by something that stays clear of zero
        other = ADD(g, activation, ADD(g, activation, other, NONE, NONE, TK_ACTIVATION_TANH), NONE,
                    NONE, TK_ACTIVATION_SIGMOID);
    bool swaps = sign != '/' && draw(g, 0, 1);
    ADD(g, arithmetic, swaps ? other : x, swaps ? x : other, NONE, sign);
}

static void add_rearranging(graph *g, int x) {
    tk_shape shape = shape_of(g, x);
    int axis = draw(g, 0, shape.rank - 1);
    int begin = draw(g, 0, shape.dims[axis] / 2);
    int o[4] = {0, 1, 2, 3};
    switch (draw(g, 0, 4)) {
    case 0:
        for (int i = 1; i < shape.rank; i++) {
            int other = draw(g, 0, i);
            o[i] = o[other];
            o[other] = i;
        }
        ADD(g, permute, x, NONE, NONE, o[0], o[1], o[2], o[3]);
        break;
    case 1:
        ADD(g, reshape, x, NONE, NONE, (int)shape.dims[axis]);
        break;
    case 2:
        ADD(g, slice, x, NONE, NONE, axis, begin, (int)shape.dims[axis], draw(g, 1, 2));
        break;
    case 3:
        ADD(g, pad, x, NONE, NONE, axis, begin, draw(g, 0, 2));
        break;
    default:
        shape.dims[axis] -= begin;
        ADD(g, concat, x, some_node(g, shape, 1), NONE, axis);
    }
}

static void add_along_axes(graph *g, int x) {
    tk_shape shape = shape_of(g, x);
    int64_t width = shape.dims[shape.rank - 1];
    int choice = draw(g, 0, 3);
    int first = draw(g, 0, choice == 0 ? (1 << shape.rank) - 1 : shape.rank - 1);
    int second = draw(g, 0, 1);
    if (choice == 0) {
        ADD(g, reduce, x, NONE, NONE, first, draw(g, REDUCE_SUM, REDUCE_MAX), second);
    } else if (choice == 1) {
        ADD(g, softmax, x, NONE, NONE, first, second);
    } else if (choice == 2 && width > 2) {
        int weight = some_node(g, S(width), 1);
        ADD(g, row_norm, x, weight, maybe_bias(g, width), second);
    } else {
        ADD(g, mse, x, some_node(g, shape, 1), NONE, draw(g, TK_REDUCE_MEAN, TK_REDUCE_NONE));
    }
}

// Makes the newest node the first of some layers that the sequential container may fuse.
static void add_layers_after(graph *g, int layer) {
    node *first = &g->nodes[layer];
    int kind =
        draw(g, 0, 1) ? TK_ACTIVATION_RELU : draw(g, TK_ACTIVATION_RELU, TK_ACTIVATION_LEAKY_RELU);
    int last = ADD(g, activation, layer, NONE, NONE, kind);
    tk_shape shape = shape_of(g, last);
    int window = draw(g, 2, 3);
    if (shape.rank == 4 && shape.dims[2] > 1 && shape.dims[3] > 1 && draw(g, 0, 1))
        last = ADD(g, pool, last, NONE, NONE, 2, 2, window - 2, window - 2, window, window, true);
    first->layers = last - layer + 1;
    for (int i = layer - 2; i < last; i++) {
        g->nodes[i].is_hidden = true;
        g->nodes[i].is_frozen = false;
    }
}

// A layer has a weight and a bias of its own, and an op may share them.
static void add_weighted(graph *g, op_case test, int x, tk_shape shape, bool may_be_layer) {
    bool is_layer = may_be_layer && draw(g, 0, 1);
    double scale = sqrt((double)shape.dims[0] / (double)count_of(shape));
    int weight = (is_layer ? add_leaf : some_node)(g, shape, scale);
    int bias = (is_layer ? add_leaf : some_node)(g, S(shape.dims[0]), 1);
    int y = add_node(g, test, (int[]){x, weight, bias});
    if (is_layer)
        add_layers_after(g, y);
}

static void add_product(graph *g, int x) {
    tk_shape shape = shape_of(g, x);
    int last = shape.rank - 1;
    int64_t outputs = draw(g, 0, 1) ? shape.dims[last] % 70 + 1 : draw(g, 1, 37);
    int choice = shape.rank == 1 ? 0 : draw(g, 0, shape.rank == 3 ? 2 : 1);
    if (choice == 0) {
        add_weighted(g, (op_case){.op = &linear_op}, x, S(outputs, shape.dims[last]), true);
    } else if (choice == 1) {
        int flips_a = draw(g, 0, 1);
        int flips_b = draw(g, 0, 1);
        int64_t depth = shape.dims[last - flips_a];
        for (int axis = 0; axis < last - 1; axis++)
            shape.dims[axis] = draw(g, 0, 2) ? shape.dims[axis] : 1;
        shape.dims[last - 1] = flips_b ? outputs : depth;
        shape.dims[last] = flips_b ? depth : outputs;
        int other = some_node(g, shape, 1 / sqrt((double)depth));
        op_case test = {last == 1 ? &matmul_op : &batched_matmul_op, .options = {flips_a, flips_b}};
        add_node(g, test, (int[]){x, other, NONE});
    } else if (shape.dims[1] < 200) {
        int key = some_node(g, shape, 1);
        int value = some_node(g, shape, 1);
        ADD(g, attention, x, key, value, shape.dims[2] % 3 == 0 ? 3 : 1, draw(g, 0, 1));
    }
}

static void add_convolution(graph *g, int x) {
    tk_shape shape = shape_of(g, x);
    int channels = (int)shape.dims[1];
    int kernel = draw(g, 0, 2) ? 3 : draw(g, 1, 2);
    int stride = draw(g, 0, 3) ? 1 : 2;
    int padding = kernel / 2;
    int groups = draw(g, 0, 4) ? 1 : channels;
    int outputs = groups > 1 || (channels <= 32 && draw(g, 0, 1)) ? channels : draw(g, 1, 19);
    op_case test = {&conv_op, .options = {stride, stride, padding, padding, 1, 1, groups}};
    if (kernel == 3 && draw(g, 0, 4) == 0) {
        test.op = &conv_transpose_op;
        int weight = some_node(g, S(channels, outputs / groups, 3, 3), 0.2);
        add_node(g, test, (int[]){x, weight, maybe_bias(g, outputs)});
    } else {
        add_weighted(g, test, x, S(outputs, channels / groups, kernel, kernel), true);
    }
}

static void add_image_op(graph *g, int x) {
    tk_shape shape = shape_of(g, x);
    int channels = (int)shape.dims[1];
    int rows = draw(g, 1, shape.dims[2] + 2);
    int columns = draw(g, 1, shape.dims[3] + 2);
    int kind = draw(g, 0, 1);
    int choice = draw(g, 0, shape.dims[2] * shape.dims[3] > 3 ? 8 : 5);
    if (choice < 3)
        add_convolution(g, x);
    else if (choice == 3)
        ADD(g, pool, x, NONE, NONE, 1 + rows % 2, 1 + columns % 2, 1, 1, 3, 2, kind, draw(g, 0, 1));
    else if (choice == 4)
        ADD(g, adaptive_pool, x, NONE, NONE, rows, columns, kind);
    else if (choice == 5)
        ADD(g, upsample, x, NONE, NONE, rows, columns, TK_UPSAMPLE_BILINEAR, kind);
    else if (choice == 6)
        ADD(g, group_norm, x, some_node(g, S(channels), 1), NONE, kind ? channels : 1);
    else
        add_weighted(g, (op_case){.op = &batch_norm_op}, x, S(channels), true);
}

static void add_step(graph *g, int x) {
    int rank = shape_of(g, x).rank;
    int choice = draw(g, 0, rank == 0 ? 2 : rank == 4 ? 11 : 6);
    if (choice == 0)
        ADD(g, activation, x, NONE, NONE, draw(g, TK_ACTIVATION_RELU, TK_ACTIVATION_LEAKY_RELU));
    else if (choice < 3)
        add_arithmetic(g, x);
    else
        (choice == 3   ? add_rearranging
         : choice == 4 ? add_along_axes
         : choice < 7  ? add_product
                       : add_image_op)(g, x);
}

// Nothing is built on values that would overflow an exponential, or on too many.
static bool is_usable(const node *n) {
    bool is_tame = true;
    EACH (i, n->value)
        is_tame = is_tame && fabs(n->value.values[i]) < 12;
    return is_tame && count_of(n->value.shape) < 150000;
}

void make_graph(graph *g, uint64_t seed, bool is_large) {
    *g = (graph){.random = seed * 0x9e3779b97f4a7c15u};
    static const tk_shape large[] = {
        {4, {3, 16, 37, 39}}, {3, {7, 97, 99}}, {4, {5, 7, 41, 47}}, {2, {523, 131}}};
    tk_shape shape = {draw(g, 0, 1) ? 4 : draw(g, 1, 3), {0}};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = draw(g, 1, axis == 0 && shape.rank > 2 ? 3 : draw(g, 0, 2) ? 7 : 19);
    add_leaf(g, is_large ? large[seed % COUNT_OF(large)] : shape, 1);
    for (int step = is_large ? 4 : draw(g, 2, 9); step > 0; step--) {
        int x = draw(g, 0, 3) ? g->count - 1 : draw(g, 0, g->count - 1);
        if (!g->nodes[x].is_hidden)
            add_step(g, x);
        node *newest = &g->nodes[g->count - 1];
        newest->is_hidden = !is_usable(newest);
    }
}

void free_graph(graph *g) {
    for (int i = 0; i < g->count; i++)
        free(g->nodes[i].value.values);
}
