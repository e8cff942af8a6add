// What the table of cases cannot say: extreme values, random ops, and refusals.
#include "op_checks.h"

#define S TK_SHAPE

static void check_extremes(tk_context *tk) {
    tk_tensor x = FLOATS(tk, S(5), -1e30f, -200, 1e-20f, 200, NAN);
    CHECK_VALUES(tk, tk_relu(tk, x), 1e-26, 0, 0, 1e-20, 200, NAN);
    CHECK_VALUES(tk, tk_sigmoid(tk, x), 0, 0, 0, 0.5, 1, NAN);
    CHECK_VALUES(tk, tk_tanh(tk, x), 1e-26, -1, -1, 1e-20, 1, NAN);
    CHECK_VALUES(tk, tk_gelu(tk, x), 1e-26, 0, 0, 0.5e-20, 200, NAN);
    CHECK_VALUES(tk, tk_gelu_tanh(tk, x), 1e-26, 0, 0, 0.5e-20, 200, NAN);
    CHECK_VALUES(tk, tk_silu(tk, x), 1e-26, 0, 0, 0.5e-20, 200, NAN);
    CHECK_VALUES(tk, tk_softmax(tk, FLOATS(tk, S(3), 1e30f, 1e30f, -INFINITY), 0), 0, 0.5, 0.5, 0);
    CHECK_VALUES(tk, tk_max_pool2d(tk, FLOATS(tk, S(1, 1, 2, 2), 1, NAN, 3, 2), NULL), 0, NAN);
    CHECK_VALUES(tk, tk_argmax(tk, FLOATS(tk, S(2, 3), 1, 5, 5, 9, NAN, 10), -1), 0, 1, 1);
    CHECK_VALUES(tk, tk_argmax(tk, FLOATS(tk, S(2, 3), 1, 5, 5, 9, 0, 10), 0), 0, 1, 0, 1);

    tk_tensor logits = tk_require_grad(tk, FLOATS(tk, S(2, 2), 1e8f, 1e8f, -3e4f, 3e4f));
    tk_tensor losses = tk_cross_entropy(tk, logits, INTS(tk, S(2), 0, 0),
                                        &(tk_cross_entropy_desc){.reduction = TK_REDUCE_NONE});
    CHECK_VALUES(tk, losses, 1e-6, log(2), 6e4);
    tk_backward(tk, tk_sum(tk, losses, NULL));
    CHECK_VALUES(tk, tk_grad(tk, logits), 1e-6, -0.5, 0.5, -1, 1);
}

TEST(extreme_values_stay_right) {
    on_each_isa(check_extremes);
}

static void check_relative_errors(tk_context *tk) {
    tk_tensor x = tk_uniform(tk, S(4000), -5, 5);
    const float *inputs = tk_floats(tk, x);
    const float *sigmoids = tk_floats(tk, tk_sigmoid(tk, tk_scale(tk, x, 16)));
    const float *tangents = tk_floats(tk, tk_tanh(tk, x));
    const float *gelus = tk_floats(tk, tk_gelu(tk, x));
    for (int i = 0; i < 4000; i++) {
        double value = inputs[i];
        CHECK_NEAR(sigmoids[i] * (1 + exp(-16 * value)), 1, 3e-7);
        CHECK_NEAR(tangents[i] / tanh(value), 1, 5e-7);
        CHECK_NEAR(gelus[i] / (value * erfc(-value / sqrt(2)) / 2), 1, 3e-6);
    }
}

TEST(vector_maths_is_accurate_in_relative_terms) {
    on_each_isa(check_relative_errors);
}

TEST(a_batch_of_ignored_labels_has_no_gradient) {
    tk_tensor logits = tk_require_grad(tk, FLOATS(tk, S(1, 2), 1, 2));
    tk_tensor loss = tk_cross_entropy(tk, logits, INTS(tk, S(1), -100), NULL);
    CHECK(isnan(tk_item(tk, loss))); // as in PyTorch
    tk_backward(tk, loss);
    CHECK_VALUES(tk, tk_grad(tk, logits), 0, 0, 0);
}

TEST(batch_norm_survives_a_large_mean_and_tracks_statistics) {
    tk_tensor mean = tk_full(tk, S(1), 0);
    tk_tensor variance = tk_full(tk, S(1), 1);
    tk_tensor x = FLOATS(tk, S(4, 1), 1e6f - 1, 1e6f + 1, 1e6f - 1, 1e6f + 1);
    tk_batch_norm_desc desc = {
        .running_mean = mean, .running_var = variance, .momentum = TK_SET(0.25)};
    CHECK_VALUES(tk, tk_batch_norm(tk, x, &desc), 1e-5, -1, 1, -1, 1);
    CHECK_VALUES(tk, mean, 0, 2.5e5);
    CHECK_VALUES(tk, variance, 1e-6, 0.75 + 0.25 * 4 / 3);
}

static tk_tensor drop_a_third(tk_context *tk, const tk_tensor *inputs, void *user) {
    (void)user;
    return tk_dropout(tk, inputs[0], 1 / 3.0f);
}

static void check_dropout(tk_context *tk) {
    enum {
        ROWS = 199,
        COLUMNS = 201,
        COUNT = ROWS * COLUMNS
    };
    tk_tensor ones = tk_full(tk, S(ROWS, COLUMNS), 1);
    const float *first = tk_floats(tk, tk_dropout(tk, ones, 0.25f));
    const float *second = tk_floats(tk, tk_dropout(tk, ones, 0.25f));
    // A quarter goes, and a sixteenth of the pairs in any direction: across, down, and in time.
    double shares[4] = {0};
    for (int i = 0; i < COUNT; i++) {
        CHECK(first[i] == 0 || first[i] == 1 / 0.75f);
        if (first[i] != 0)
            continue;
        shares[0] += 1.0 / COUNT;
        shares[1] += (first[(i + 1) % COUNT] == 0) / (double)COUNT;
        shares[2] += (first[(i + COLUMNS) % COUNT] == 0) / (double)COUNT;
        shares[3] += (second[i] == 0) / (double)COUNT;
    }
    for (int i = 0; i < 4; i++)
        CHECK_NEAR(shares[i], i == 0 ? 0.25 : 0.0625, 0.008);

    tk_context *plain = tk_create(&(tk_context_desc){.threads = 1, .max_isa = TK_ISA_SCALAR});
    const float *expected =
        tk_floats(plain, tk_dropout(plain, tk_full(plain, S(ROWS, COLUMNS), 1), 0.25f));
    for (int i = 0; i < COUNT; i++)
        CHECK(first[i] == expected[i]);
    tk_destroy(plain);

    CHECK_VALUES(tk, tk_dropout(tk, FLOATS(tk, S(2), 1, 2), 1), 0, 0, 0);
    CHECK_VALUES(tk, tk_dropout(tk, FLOATS(tk, S(2), 1, 2), 0), 0, 1, 2);
    CHECK(tk_check_gradients(
              tk, &(tk_gradient_check_desc){.function = drop_a_third,
                                            .inputs = {tk_normal(tk, S(3, 19), 0, 1)}}) < 1e-3);
}

TEST(dropout_is_even_independent_and_the_same_everywhere) {
    on_each_isa(check_dropout);
}

TEST(wrong_shapes_are_named) {
    tk_tensor matrix = tk_full(tk, S(32, 784), 0);
    tk_tensor weight = tk_full(tk, S(10, 768), 0);
    tk_tensor images = tk_full(tk, S(1, 3, 2, 2), 0);
    tk_linear(tk, matrix, weight, TK_NO_TENSOR);
    CHECK_ERROR(
        tk, TK_ERR_SHAPE,
        "tk_linear: the input [32, 784] has 784 features, but the weight [10, 768] takes 768");
    tk_linear(tk, weight, weight, matrix);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "the bias is [32, 784], but must be [10]");
    tk_matmul(tk, matrix, weight, NULL);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "tk_matmul: the inner sizes of [32, 784] x [10, 768] differ");
    tk_add(tk, matrix, weight);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "tk_add: the shapes [32, 784] and [10, 768] do not broadcast");
    tk_mse_loss(tk, tk_full(tk, S(4, 1), 0), tk_full(tk, S(4), 0), TK_REDUCE_MEAN);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "the prediction is [4, 1], but the target is [4]");
    tk_reshape(tk, matrix, S(5, -1));
    CHECK_ERROR(tk, TK_ERR_SHAPE, "do not fit the shape [5, -1]");
    tk_permute(tk, matrix, TK_AXES(1, -1));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "axis 1 is named twice");
    tk_softmax(tk, matrix, 2);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "has no axis 2");
    tk_conv2d(tk, matrix, images, TK_NO_TENSOR, NULL);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "must be [N, C, H, W]");
    tk_conv2d(tk, images, tk_full(tk, S(4, 1, 1, 1), 0), TK_NO_TENSOR, NULL);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "has 3 channels, but the weight [4, 1, 1, 1] takes 1");
    tk_max_pool2d(tk, images, &(tk_pool2d_desc){.kernel = {3}});
    CHECK_ERROR(tk, TK_ERR_SHAPE, "too small for a 3 x 3 kernel");
    tk_batch_norm(tk, tk_full(tk, S(1, 4), 0), NULL);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "more than one value for each channel");
}

TEST(wrong_values_are_named) {
    tk_tensor logits = tk_full(tk, S(2, 10), 0);
    tk_cross_entropy(tk, logits, INTS(tk, S(2), 3, 10), NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT,
                "label 10 at position 1 is out of range: the logits have 10 classes");
    tk_cross_entropy(tk, logits, INTS(tk, S(2), -1, 0), NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "label -1 at position 0");
    tk_cross_entropy(tk, logits, INTS(tk, S(1), 0), NULL);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "the labels are [1], but the logits [2, 10] need [2]");
    tk_relu(tk, INTS(tk, S(1), 0));
    CHECK_ERROR(tk, TK_ERR_SHAPE, "must hold floats, not integers");
    tk_dropout(tk, logits, 1.5f);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the probability is 1.5, but must be from 0 to 1");
    tk_batch_norm(tk, logits, &(tk_batch_norm_desc){.eval = true});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the running mean or variance is missing");
    tk_avg_pool2d(tk, tk_full(tk, S(1, 1, 4, 4), 0), &(tk_pool2d_desc){.padding = {2}});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "more than half the kernel");
}
