// Functions of one value, conditions and sampling.
#include "op_checks.h"

#define S TK_SHAPE
#define SCALAR ((tk_shape){0})

enum {
    EXP,
    LOG,
    SQRT,
    POW,
    CLAMP,
    LEAKY_RELU
};

// Options: the function, and twice its parameter.
RUN(function) {
    float parameter = (float)test->options[1] / 2;
    switch (test->options[0]) {
    case EXP:
        return tk_exp(tk, in[0]);
    case LOG:
        return tk_log(tk, in[0]);
    case SQRT:
        return tk_sqrt(tk, in[0]);
    case POW:
        return tk_pow(tk, in[0], parameter);
    case CLAMP:
        return tk_clamp(tk, in[0], &(tk_clamp_desc){TK_SET(-0.5), TK_SET(parameter)});
    default:
        return tk_leaky_relu(tk, in[0], parameter);
    }
}

static double evaluate(int function, double parameter, double x) {
    switch (function) {
    case EXP:
        return exp(x);
    case LOG:
        return log(x);
    case SQRT:
        return sqrt(x);
    case POW:
        return pow(x, parameter);
    case CLAMP:
        return fmin(fmax(x, -0.5), parameter);
    default:
        return x > 0 ? x : parameter * x;
    }
}

REFERENCE(function) {
    array y = new_array(in->shape);
    EACH (i, y)
        y.values[i] = evaluate(test->options[0], test->options[1] / 2.0, in->values[i]);
    return y;
}

// The first input has the shape of the result, and the last is the condition.
RUN(where) {
    return tk_where(tk, in[2], in[0], in[1]);
}

REFERENCE(where) {
    array y = new_array(in->shape);
    EACH (i, y) {
        tk_shape index = index_of(y.shape, i);
        y.values[i] = *at(in[*at(in[2], index) != 0 ? 0 : 1], index);
    }
    return y;
}

OP(function);
OP(where);

TEST(op_functions) {
    CHECK_OP_CASES({&function_op, "n", {S(2, 3, 5, 1)}, {EXP}}, {&function_op, "p", {S(37)}, {LOG}},
                   {&function_op, "p", {S(9001)}, {LOG}}, {&function_op, "p", {S(37)}, {SQRT}},
                   {&function_op, "n", {S(37)}, {POW, 6}}, {&function_op, "p", {S(37)}, {POW, -4}},
                   {&function_op, "p", {S(37)}, {POW, 3}}, {&function_op, "n", {SCALAR}, {POW, 0}},
                   {&function_op, "s", {S(77)}, {CLAMP, 2}}, {&function_op, "n", {S(0, 3)}, {EXP}},
                   {&function_op, "s", {S(37)}, {LEAKY_RELU, -1}});
    CHECK_OP_CASES({&where_op, "nnl", {S(19, 2), S(19, 2), S(19, 2)}, {0}},
                   {&where_op, "nnl", {S(2, 3, 5, 3), S(3, 1, 1), S(5, 3)}, {0}},
                   {&where_op, "nnl", {S(7, 2, 3), SCALAR, S(7, 1, 1)}, {0}});
}

static void check_special_values(tk_context *tk) {
    tk_tensor x = FLOATS(tk, S(6), -INFINITY, -2, 0, 4, INFINITY, NAN);
    CHECK_VALUES(tk, tk_exp(tk, x), 1e-5, 0, exp(-2), 1, exp(4), INFINITY, NAN);
    CHECK_VALUES(tk, tk_log(tk, x), 1e-6, NAN, NAN, -INFINITY, log(4), INFINITY, NAN);
    CHECK_VALUES(tk, tk_sqrt(tk, x), 0, NAN, NAN, 0, 2, INFINITY, NAN);
    CHECK_VALUES(tk, tk_pow(tk, x, 0), 0, 1, 1, 1, 1, 1, 1);
    CHECK_VALUES(tk, tk_pow(tk, x, -1), 0, 0, -0.5, INFINITY, 0.25, 0, NAN);
    CHECK_VALUES(tk, tk_pow(tk, x, 0.5f), 1e-6, NAN, NAN, 0, 2, INFINITY, NAN);
    CHECK_VALUES(tk, tk_relu6(tk, x), 0, 0, 0, 0, 4, 6, NAN);
    CHECK_VALUES(tk, tk_leaky_relu(tk, x, 0.5f), 0, -INFINITY, -1, 0, 4, INFINITY, NAN);
    CHECK_VALUES(tk, tk_clamp(tk, x, &(tk_clamp_desc){.min = TK_SET(0)}), 0, 0, 0, 0, 4, INFINITY,
                 NAN);
    CHECK_VALUES(tk, tk_log_softmax(tk, FLOATS(tk, S(4), 1e8f, 1e8f, 0, -INFINITY), 0), 1e-6,
                 -log(2), -log(2), -1e8, -INFINITY);

    tk_tensor holes = FLOATS(tk, S(2, 3), NAN, 1, 2, 3, 4, -INFINITY);
    CHECK_VALUES(tk, tk_max(tk, holes, &(tk_reduce_desc){.axes = TK_AXES(0)}), 0, NAN, 4, 2);
    CHECK_VALUES(tk, tk_max(tk, holes, &(tk_reduce_desc){.axes = TK_AXES(1)}), 0, NAN, 4);
    tk_tensor ties = tk_require_grad(tk, FLOATS(tk, S(3), 5, 1, 5));
    tk_backward(tk, tk_max(tk, ties, NULL));
    CHECK_VALUES(tk, tk_grad(tk, ties), 0, 0.5, 0, 0.5);

    tk_tensor zero = tk_full(tk, SCALAR, 0);
    CHECK_VALUES(tk, tk_where(tk, INTS(tk, S(6), 0, -1, 1, INT32_MIN, 0, 0), x, zero), 0, 0, -2, 0,
                 4, 0, 0);
}

TEST(functions_are_right_at_special_values) {
    on_each_isa(check_special_values);
}

static void check_logarithms(tk_context *tk) {
    const float spans[] = {0.01f, 1, 86};
    for (int span = 0; span < COUNT_OF(spans); span++) {
        tk_tensor x = tk_exp(tk, tk_uniform(tk, S(1000), -spans[span], spans[span]));
        const float *inputs = tk_floats(tk, x);
        const float *logs = tk_floats(tk, tk_log(tk, x));
        for (int i = 0; i < 1000; i++) {
            double expected = log((double)inputs[i]);
            CHECK_NEAR(logs[i], expected, 3e-7 * fabs(expected));
        }
    }
}

TEST(logarithms_are_accurate_in_relative_terms) {
    on_each_isa(check_logarithms);
}

TEST(comparisons_broadcast_and_are_exact) {
    tk_tensor x = FLOATS(tk, S(4), 1, 2, 3, NAN);
    tk_tensor two = tk_full(tk, SCALAR, 2);
    CHECK_VALUES(tk, tk_compare(tk, x, TK_COMPARE_EQUAL, two), 0, 0, 1, 0, 0);
    CHECK_VALUES(tk, tk_compare(tk, x, TK_COMPARE_NOT_EQUAL, two), 0, 1, 0, 1, 1);
    CHECK_VALUES(tk, tk_compare(tk, x, TK_COMPARE_LESS, two), 0, 1, 0, 0, 0);
    CHECK_VALUES(tk, tk_compare(tk, x, TK_COMPARE_LESS_EQUAL, two), 0, 1, 1, 0, 0);
    CHECK_VALUES(tk, tk_compare(tk, x, TK_COMPARE_GREATER, two), 0, 0, 0, 1, 0);
    CHECK_VALUES(tk, tk_compare(tk, x, TK_COMPARE_GREATER_EQUAL, two), 0, 0, 1, 1, 0);
    tk_tensor large = INTS(tk, S(2), INT32_MAX - 1, INT32_MAX);
    CHECK_VALUES(tk, tk_compare(tk, tk_reshape(tk, large, S(2, 1)), TK_COMPARE_LESS, large), 0, 0,
                 1, 0, 0);
}

TEST(categorical_samples_follow_the_softmax) {
    enum {
        ROWS = 20000
    };
    tk_tensor samples[2];
    tk_context *contexts[] = {tk, tk_create(&(tk_context_desc){.threads = 1})};
    for (int i = 0; i < 2; i++) {
        tk_context *own = contexts[i];
        tk_tensor row = FLOATS(own, S(4), 1000, -INFINITY, 1000 + logf(3), -1e30f);
        samples[i] = tk_sample_categorical(own, tk_add(own, tk_full(own, S(ROWS, 1), 0), row));
    }
    const int32_t *choices = tk_ints(tk, samples[0]);
    CHECK(memcmp(choices, tk_ints(contexts[1], samples[1]), ROWS * sizeof *choices) == 0);
    tk_destroy(contexts[1]);
    int counts[4] = {0};
    for (int i = 0; i < ROWS; i++)
        counts[choices[i]]++;
    CHECK_NEAR(counts[0] / (double)ROWS, 0.25, 0.012);
    CHECK(counts[1] == 0 && counts[3] == 0);
    tk_tensor even = tk_full(tk, S(50, 9), 0);
    CHECK(!same_bits(tk, tk_sample_categorical(tk, even), tk_sample_categorical(tk, even)));
}

TEST(normal_samples_pass_gradients_to_the_mean_and_deviation) {
    tk_tensor mean = tk_require_grad(tk, tk_full(tk, S(20000), 3));
    tk_tensor deviation = tk_require_grad(tk, tk_full(tk, SCALAR, 2));
    tk_tensor offsets = tk_sub(tk, tk_sample_normal(tk, mean, deviation), tk_full(tk, SCALAR, 3));
    CHECK_NEAR(tk_item(tk, tk_mean(tk, offsets, NULL)), 0, 0.06);
    tk_tensor variance = tk_mean(tk, tk_pow(tk, offsets, 2), NULL);
    CHECK_NEAR(tk_item(tk, variance), 4, 0.16);
    tk_backward(tk, variance);
    CHECK_NEAR(tk_item(tk, tk_grad(tk, deviation)), tk_item(tk, variance), 1e-4);
    CHECK_NEAR(tk_floats(tk, tk_grad(tk, mean))[0], tk_floats(tk, offsets)[0] / 10000, 1e-9);
}

TEST(functions_name_wrong_arguments) {
    tk_tensor x = FLOATS(tk, S(2, 2), 1, -1, -INFINITY, -INFINITY);
    tk_pow(tk, x, NAN);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "tk_pow: the exponent is");
    tk_clamp(tk, x, &(tk_clamp_desc){TK_SET(2), TK_SET(1)});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "min is 2, but must be at most max, 1");
    tk_compare(tk, x, TK_COMPARE_LESS, INTS(tk, S(1), 0));
    CHECK_ERROR(tk, TK_ERR_SHAPE, "must hold floats, not integers");
    tk_compare(tk, x, (tk_comparison)6, x);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the comparison is 6");
    tk_where(tk, x, x, x);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "the condition [2, 2] must hold integers");
    tk_where(tk, INTS(tk, S(3), 0, 1, 0), x, x);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "do not broadcast");
    tk_max(tk, tk_full(tk, S(2, 0), 0), NULL);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "axis 1 of [2, 0] is empty");
    tk_sample_categorical(tk, x);
    CHECK_ERROR(tk, TK_ERR_NUMERIC, "row 1 of the logits [2, 2]");
    tk_sample_categorical(tk, tk_full(tk, SCALAR, 0));
    CHECK_ERROR(tk, TK_ERR_SHAPE, "must be [..., classes]");
    tk_sample_normal(tk, x, x);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "a deviation is -1");
}
