#include "op_checks.h"

// tk_check_gradients runs the op twice for each element, so it gets the small cases only.
enum {
    MOST_ELEMENTS_FOR_FULL_CHECK = 450,
    MOST_CONTEXTS = 8
};

static double uniform(uint64_t *state) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (double)(*state >> 11) / 9007199254740992.0;
}

int pick(uint64_t *state, int low, int high) {
    return low + (int)(uniform(state) * (high - low + 1));
}

static array random_array(uint64_t *state, char kind, tk_shape shape, int classes) {
    array x = new_array(shape);
    int64_t count = count_of(shape);
    for (int64_t i = 0; i < count; i++) {
        double bell = 2 * (uniform(state) + uniform(state) + uniform(state) - 1.5);
        int64_t rank = i - count / 2;
        x.values[i] = (float)(kind == 'n'   ? bell
                              : kind == 'p' ? 0.5 + fabs(bell)
                                            : 0.05 * ((double)rank + 0.5));
        if (kind == 'l')
            x.values[i] = i == 0 ? classes - 1 : pick(state, 0, classes - 1);
        int64_t other = kind == 's' ? pick(state, 0, (int)i) : i;
        double moved = x.values[other];
        x.values[other] = x.values[i];
        x.values[i] = moved;
    }
    return x;
}

static tk_tensor to_tensor(tk_context *tk, array x, bool holds_ints) {
    int64_t count = count_of(x.shape);
    float *floats = malloc((size_t)(count + 1) * sizeof *floats);
    int32_t *ints = malloc((size_t)(count + 1) * sizeof *ints);
    for (int64_t i = 0; i < count; i++) {
        floats[i] = (float)x.values[i];
        ints[i] = (int32_t)x.values[i];
    }
    tk_tensor tensor =
        holds_ints ? tk_from_ints(tk, ints, x.shape) : tk_from_floats(tk, floats, x.shape);
    free(floats);
    free(ints);
    return tensor;
}

// A case with its data, and what the reference says of it.
typedef struct trial {
    const op_case *test;
    char name[200];
    int count;
    array inputs[MOST_INPUTS];
    array output;
    array output_grad;
    array directions[MOST_INPUTS];
    double slopes[MOST_INPUTS]; // of output . output_grad, along each direction
    bool uses_other_layout;
} trial;

static double projected_reference(const trial *t, int input, double step) {
    array inputs[MOST_INPUTS];
    memcpy(inputs, t->inputs, sizeof inputs);
    inputs[input] = new_array(t->inputs[input].shape);
    for (int64_t i = count_of(inputs[input].shape); i-- > 0;)
        inputs[input].values[i] =
            t->inputs[input].values[i] + step * t->directions[input].values[i];
    array output = t->test->op->reference(inputs, t->test);
    double sum = 0;
    for (int64_t i = count_of(output.shape); i-- > 0;)
        sum += (output.values[i] - t->output.values[i]) * t->output_grad.values[i];
    free(output.values);
    free(inputs[input].values);
    return sum;
}

static trial prepare(const op_case *test, int number) {
    trial t = {.test = test, .count = (int)strlen(test->inputs)};
    uint64_t state = (uint64_t)number + 1;
    snprintf(t.name, sizeof t.name, "%s case %d", test->op->name, number);
    for (int i = 0; i < t.count; i++) {
        t.inputs[i] =
            random_array(&state, test->inputs[i], test->shapes[i], (int)test->shapes[0].dims[1]);
        t.directions[i] = random_array(&state, 'n', test->shapes[i], 0);
    }
    t.output = test->op->reference(t.inputs, test);
    t.output_grad = random_array(&state, 'n', t.output.shape, 0);
    for (int i = 0; i < t.count; i++)
        t.slopes[i] = test->inputs[i] == 'l' ? 0 : projected_reference(&t, i, 1e-7) / 1e-7;
    return t;
}

static void discard(trial *t) {
    for (int i = 0; i < t->count; i++) {
        free(t->inputs[i].values);
        free(t->directions[i].values);
    }
    free(t->output.values);
    free(t->output_grad.values);
}

// Pooling with a 1 x 1 window changes nothing but the way that images are stored. A sum with the
// zeroed filters of a 1-D convolution is stored as they are.
static tk_tensor in_other_layout(tk_context *tk, tk_tensor x) {
    tk_shape shape = tk_shape_of(tk, x);
    if (shape.rank == 4)
        return tk_avg_pool2d(tk, x, &(tk_pool2d_desc){.kernel = {1}});
    if (tk_dtype_of(tk, x) != TK_DTYPE_F32)
        return x;
    tk_conv1d_layer_desc smallest = {.inputs = 1, .outputs = 1, .kernel = 1};
    tk_module *layer = tk_conv1d_layer(tk, &smallest);
    tk_tensor zero = tk_scale(tk, tk_detach(tk, tk_weight(layer, "weight")), 0);
    tk_release(layer);
    return tk_add(tk, zero, x);
}

static tk_tensor run_op(tk_context *tk, const tk_tensor *inputs, void *user) {
    const trial *t = user;
    tk_tensor arguments[MOST_INPUTS];
    memcpy(arguments, inputs, sizeof arguments);
    if (t->uses_other_layout)
        arguments[0] = in_other_layout(tk, inputs[0]);
    for (int i = 1; t->uses_other_layout && i < t->count; i++)
        arguments[i] = t->inputs[i].shape.rank == 3 ? in_other_layout(tk, inputs[i]) : inputs[i];
    return t->test->op->run(tk, arguments, t->test);
}

static void check_output(tk_context *tk, const trial *t, tk_tensor y) {
    const float *values = tk_floats(tk, y);
    if (!CHECK_THAT(has_shape(tk, y, t->output.shape), "%s: wrong shape. %s", t->name,
                    tk_error(tk)))
        return;
    double largest = 1;
    double worst = 0;
    for (int64_t i = count_of(t->output.shape); i-- > 0;) {
        double error = fabs(values[i] - t->output.values[i]);
        largest = fmax(largest, fabs(t->output.values[i]));
        worst = error > worst || isnan(error) ? error : worst;
    }
    CHECK_THAT(worst <= 1e-5 * largest, "%s on %s: off by %g", t->name, tk_isa_name(tk), worst);
}

static void check_slope(tk_context *tk, const trial *t, int input, tk_tensor grad) {
    const float *values = tk_floats(tk, grad);
    if (!CHECK_THAT(has_shape(tk, grad, t->inputs[input].shape), "%s: no gradient. %s", t->name,
                    tk_error(tk)))
        return;
    double slope = 0;
    double squares = 1;
    for (int64_t i = count_of(t->inputs[input].shape); i-- > 0;) {
        slope += values[i] * t->directions[input].values[i];
        squares += values[i] * values[i];
    }
    CHECK_THAT(fabs(slope - t->slopes[input]) <= 3e-5 * sqrt(squares),
               "%s on %s: input %d has the slope %.9g, not %.9g", t->name, tk_isa_name(tk), input,
               slope, t->slopes[input]);
}

static uint64_t digest(tk_context *tk, tk_tensor x, uint64_t hash) {
    const unsigned char *bytes = (const unsigned char *)tk_floats(tk, x);
    for (int64_t i = 4 * tk_numel(tk, x); i-- > 0;)
        hash = hash * 1099511628211u + bytes[i];
    return hash;
}

// Returns a digest of the bits of the output and the gradients.
static uint64_t run_trial(tk_context *tk, trial *t) {
    tk_scope scope = tk_scope_begin(tk);
    tk_gradient_check_desc desc = {.function = run_op, .user = t};
    int64_t elements = 0;
    for (int i = 0; i < t->count; i++) {
        desc.inputs[i] = to_tensor(tk, t->inputs[i], t->test->inputs[i] == 'l');
        if (t->test->inputs[i] != 'l')
            tk_require_grad(tk, desc.inputs[i]);
        elements += count_of(t->inputs[i].shape);
    }
    tk_tensor y = run_op(tk, desc.inputs, t);
    check_output(tk, t, y);
    uint64_t hash = digest(tk, y, 0);
    tk_backward(tk, tk_sum(tk, tk_mul(tk, y, to_tensor(tk, t->output_grad, false)), NULL));
    for (int i = 0; i < t->count; i++) {
        if (t->test->inputs[i] == 'l')
            continue;
        check_slope(tk, t, i, tk_grad(tk, desc.inputs[i]));
        hash = digest(tk, tk_grad(tk, desc.inputs[i]), hash);
    }
    if (tk_threads(tk) == 1 && !t->uses_other_layout && elements <= MOST_ELEMENTS_FOR_FULL_CHECK)
        tk_check_gradients(tk, &desc);
    CHECK_THAT(!tk_failed(tk), "%s on %s: %s", t->name, tk_isa_name(tk), tk_error(tk));
    tk_clear_error(tk);
    tk_scope_end(tk, scope);
    return hash;
}

void check_op_cases(const op_case *cases, int count) {
    tk_isa isas[4];
    counted_heap heap = {0};
    tk_context *contexts[MOST_CONTEXTS] = {NULL};
    int context_count = 2 * available_isas(isas);
    for (int i = 0; i < context_count; i++)
        contexts[i] = tk_create(&(tk_context_desc){.threads = i % 2 ? 3 : 1,
                                                   .max_isa = isas[i / 2],
                                                   .allocator = counting_allocator(&heap)});
    for (int number = 0; number < count; number++) {
        trial t = prepare(&cases[number], number);
        for (int i = 0; i < context_count; i += 2) {
            t.uses_other_layout = false;
            CHECK_THAT(run_trial(contexts[i], &t) == run_trial(contexts[i + 1], &t),
                       "%s on %s: the bits depend on the threads", t.name,
                       tk_isa_name(contexts[i]));
            t.uses_other_layout =
                cases[number].shapes[0].rank == 3 || cases[number].shapes[0].rank == 4;
            if (t.uses_other_layout)
                run_trial(contexts[i], &t);
        }
        discard(&t);
    }
    for (int i = 0; i < context_count; i++)
        tk_destroy(contexts[i]);
    CHECK(heap.live_bytes == 0);
}

void on_each_isa(void (*run)(tk_context *tk)) {
    tk_isa isas[4];
    for (int i = available_isas(isas); i-- > 0;) {
        tk_context *tk = tk_create(&(tk_context_desc){.threads = 2, .max_isa = isas[i]});
        run(tk);
        CHECK_THAT(!tk_failed(tk), "on %s: %s", tk_isa_name(tk), tk_error(tk));
        tk_destroy(tk);
    }
}
