// Random graphs against the reference, on every instruction set and at several thread counts.
// GRAPHS=n tries n times as many.
#include "random_graphs.h"

// The loss is the sum of each unused node times its `weights`. Its slope is taken along a
// direction that moves all the leaves at once, by their `weights`.
typedef struct trial {
    graph g;
    int seed;
    array weights[MOST_NODES];
    double slope;
    bool is_smooth; // no kink is so near that floats might lie on its other side
} trial;

static double moved_loss(const trial *t, double step) {
    array values[MOST_NODES];
    double loss = 0;
    for (int k = 0; k < t->g.count; k++) {
        const node *n = &t->g.nodes[k];
        values[k] = n->test.op ? evaluate_node(n, values) : new_array(n->value.shape);
        EACH (i, values[k]) {
            double weight = t->weights[k].values[i];
            if (!n->test.op)
                values[k].values[i] = n->value.values[i] + (n->is_frozen ? 0 : step * weight);
            if (!n->is_used)
                loss += (values[k].values[i] - n->value.values[i]) * weight;
        }
    }
    for (int k = 0; k < t->g.count; k++)
        free(values[k].values);
    return loss;
}

static double slope_over(const trial *t, double step) {
    return (moved_loss(t, step) - moved_loss(t, -step)) / (2 * step);
}

static void prepare(trial *t, int seed, bool is_large) {
    t->seed = seed;
    make_graph(&t->g, (uint64_t)seed, is_large);
    for (int k = 0; k < t->g.count; k++)
        t->weights[k] = random_values(&t->g.random, t->g.nodes[k].value.shape, 1);
    t->slope = slope_over(t, 1e-8);
    t->is_smooth = fabs(slope_over(t, 1e-5) - t->slope) < 1e-4 + 1e-6 * fabs(t->slope);
}

static tk_tensor to_tensor(tk_context *tk, array x) {
    float *values = calloc((size_t)count_of(x.shape) + 1, sizeof *values);
    EACH (i, x)
        values[i] = (float)x.values[i];
    tk_tensor tensor = tk_from_floats(tk, values, x.shape);
    free(values);
    return tensor;
}

static tk_module *to_layer(tk_context *tk, const op_case *test) {
    const int *o = test->options;
    int outputs = (int)test->shapes[1].dims[0];
    int inputs = (int)test->shapes[1].dims[1];
    int padding = o[2] > 0 ? o[2] : TK_NO_PADDING;
    if (test->op == &activation_op)
        return tk_activation_layer(tk, (tk_activation)o[0]);
    if (test->op == &pool_op)
        return tk_max_pool2d_layer(tk, &(tk_pool2d_desc){{o[4]}, {o[0]}, {padding}, false});
    if (test->op == &linear_op)
        return tk_linear_layer(tk, &(tk_linear_layer_desc){inputs, outputs, false});
    if (test->op == &batch_norm_op)
        return tk_batch_norm_layer(tk, &(tk_batch_norm_layer_desc){.channels = outputs});
    int kernel = (int)test->shapes[1].dims[2];
    return tk_conv2d_layer(
        tk, &(tk_conv2d_layer_desc){
                inputs * o[6], outputs, {kernel}, {o[0]}, {padding}, .groups = o[6]});
}

// The first layer's parameters take the place of the leaves that it was given.
static tk_module *to_sequence(tk_context *tk, const node *first, tk_tensor *tensors) {
    tk_module *layers[3] = {NULL};
    for (int i = 0; i < first->layers; i++)
        layers[i] = to_layer(tk, &first[i].test);
    for (int i = 1; i < 3; i++) {
        tk_tensor parameter = tk_weight(layers[0], i == 1 ? "weight" : "bias");
        tk_assign(tk, parameter, tensors[first->inputs[i]]);
        tensors[first->inputs[i]] = parameter;
    }
    return tk_sequential(tk, layers, first->layers);
}

static void run_forward(tk_context *tk, const graph *g, tk_tensor *tensors, tk_module **sequences) {
    for (int k = 0; k < g->count; k++) {
        const node *n = &g->nodes[k];
        tk_tensor inputs[MOST_INPUTS] = {{0}};
        for (int i = 0; i < n->input_count; i++)
            inputs[i] = tensors[n->inputs[i]];
        if (n->layers > 0) {
            k += n->layers - 1;
            sequences[k] = to_sequence(tk, n, tensors);
            tensors[k] = tk_forward(sequences[k], inputs[0]);
        } else if (n->test.op) {
            tensors[k] = n->test.op->run(tk, inputs, &n->test);
        } else {
            tensors[k] = to_tensor(tk, n->value);
            if (!n->is_frozen)
                tk_require_grad(tk, tensors[k]);
        }
    }
}

typedef struct outcome {
    double worst; // of the values' errors, each relative to the largest of its node
    double slope;
    double squares; // of the gradients
    uint64_t digest;
} outcome;

static const float *digest(tk_context *tk, tk_tensor x, tk_shape shape, outcome *result) {
    if (!CHECK_THAT(has_shape(tk, x, shape), "a wrong shape. %s", tk_error(tk)))
        return NULL;
    const float *values = tk_floats(tk, x);
    for (int64_t i = count_of(shape); i-- > 0;) {
        uint32_t bits;
        memcpy(&bits, &values[i], sizeof bits);
        result->digest = result->digest * 1099511628211u + bits;
    }
    return values;
}

static void measure_value(tk_context *tk, tk_tensor x, array expected, outcome *result) {
    const float *values = digest(tk, x, expected.shape, result);
    double largest = 1;
    EACH (i, expected)
        largest = fmax(largest, fabs(expected.values[i]));
    for (int64_t i = 0; values && i < count_of(expected.shape); i++) {
        double error = fabs(values[i] - expected.values[i]) / largest;
        result->worst = error > result->worst || isnan(error) ? error : result->worst;
    }
}

static void measure_gradient(tk_context *tk, tk_tensor grad, array direction, outcome *result) {
    const float *values = digest(tk, grad, direction.shape, result);
    for (int64_t i = 0; values && i < count_of(direction.shape); i++) {
        result->slope += values[i] * direction.values[i];
        result->squares += (double)values[i] * values[i];
    }
}

static outcome run_graph(tk_context *tk, const trial *t) {
    tk_scope scope = tk_scope_begin(tk);
    tk_tensor tensors[MOST_NODES] = {{0}};
    tk_module *sequences[MOST_NODES] = {NULL};
    run_forward(tk, &t->g, tensors, sequences);
    tk_tensor loss = tk_full(tk, (tk_shape){0}, 0);
    for (int k = 0; k < t->g.count; k++) {
        const node *n = &t->g.nodes[k];
        if (!n->is_used)
            loss = tk_add(tk, loss,
                          tk_sum(tk, tk_mul(tk, tensors[k], to_tensor(tk, t->weights[k])), NULL));
        else if (n->test.op && t->seed % 2 && tk_exists(tk, tensors[k]))
            tk_drop(tk, tensors[k]); // the tape then holds the only copy, and may reuse it
    }
    tk_backward(tk, loss);
    outcome result = {0};
    for (int k = 0; k < t->g.count; k++) {
        const node *n = &t->g.nodes[k];
        if (tk_exists(tk, tensors[k]))
            measure_value(tk, tensors[k], n->value, &result);
        if (!n->test.op && !n->is_frozen)
            measure_gradient(tk, tk_grad(tk, tensors[k]), t->weights[k], &result);
    }
    CHECK_THAT(!tk_failed(tk), "graph %d: %s", t->seed, tk_error(tk));
    tk_clear_error(tk);
    tk_scope_end(tk, scope);
    for (int k = 0; k < t->g.count; k++)
        tk_release(sequences[k]);
    return result;
}

static const int thread_counts[] = {1, 2, 3, 5};

// The contexts have one instruction set, and those thread counts.
static void check_graph(tk_context *const *contexts, const trial *t) {
    const char *isa = tk_isa_name(contexts[0]);
    outcome alone = run_graph(contexts[0], t);
    CHECK_THAT(alone.worst < 1e-4, "graph %d on %s is off by %g", t->seed, isa, alone.worst);
    CHECK_THAT(!t->is_smooth || fabs(alone.slope - t->slope) < 3e-4 * sqrt(1 + alone.squares),
               "graph %d on %s has the slope %.9g, not %.9g", t->seed, isa, alone.slope, t->slope);
    for (int i = 1; i < COUNT_OF(thread_counts); i++)
        CHECK_THAT(run_graph(contexts[i], t).digest == alone.digest,
                   "graph %d on %s has other bits on %d threads", t->seed, isa, thread_counts[i]);
}

// Returns the share of the graphs whose slopes could be compared.
static double check_graphs(int count, bool is_large) {
    const char *times = getenv("GRAPHS");
    count *= times ? (int)strtol(times, NULL, 10) : 1;
    tk_isa isas[4];
    int isa_count = available_isas(isas);
    counted_heap heap = {0};
    tk_context *contexts[4][COUNT_OF(thread_counts)] = {{NULL}};
    for (int i = 0; i < 4 * isa_count; i++)
        contexts[i / 4][i % 4] =
            tk_create(&(tk_context_desc){.threads = thread_counts[i % 4],
                                         .max_isa = isas[i / 4],
                                         .allocator = counting_allocator(&heap)});
    int smooth = 0;
    for (int seed = 1; seed <= count; seed++) {
        static trial t;
        prepare(&t, seed, is_large);
        for (int i = 0; i < isa_count; i++)
            check_graph(contexts[i], &t);
        smooth += t.is_smooth;
        for (int k = 0; k < t.g.count; k++)
            free(t.weights[k].values);
        free_graph(&t.g);
    }
    for (int i = 0; i < 4 * isa_count; i++)
        tk_destroy(contexts[i / 4][i % 4]);
    CHECK(heap.live_bytes == 0);
    return (double)smooth / count;
}

TEST(small_random_graphs_match_the_reference) {
    CHECK(check_graphs(200, false) > 0.9);
}

TEST(large_random_graphs_match_the_reference_on_any_threads) {
    CHECK(check_graphs(6, true) >= 0.3);
}
