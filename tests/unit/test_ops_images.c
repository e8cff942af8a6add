// The cases of ops over images.
#include "op_checks.h"

#define S TK_SHAPE

extern const op conv_op, conv_transpose_op, conv1d_op, pool_op, adaptive_pool_op, upsample_op,
    group_norm_op;

TEST(op_conv) {
    CHECK_OP_CASES({&conv_op, "nnn", {S(2, 3, 5, 7), S(5, 3, 3, 3), S(5)}, {1, 1, 1, 1}},
                   {&conv_op, "nn", {S(1, 2, 7, 6), S(3, 2, 1, 1)}, {2, 3, 0, 0}},
                   {&conv_op, "nn", {S(1, 1, 3, 3), S(2, 1, 2, 2)}, {1, 1, 3, 0}},
                   {&conv_op, "nn", {S(0, 1, 3, 3), S(2, 1, 2, 2)}, {1, 1, 0, 0}},
                   {&conv_op, "nnn", {S(2, 3, 15, 15), S(17, 3, 7, 7), S(17)}, {2, 2, 3, 3}},
                   {&conv_op, "nn", {S(4, 1, 28, 28), S(16, 1, 3, 3)}, {1, 1, 1, 1}},
                   {&conv_op, "nnn", {S(2, 37, 7, 6), S(101, 37, 3, 3), S(101)}, {1, 1, 1, 1}});
}

TEST(op_conv_by_winograd) {
    CHECK_OP_CASES({&conv_op, "nnn", {S(5, 16, 7, 6), S(80, 16, 3, 3), S(80)}, {1, 1, 1, 1}},
                   {&conv_op, "nn", {S(1, 80, 14, 19), S(16, 80, 3, 3)}, {1, 1, 0, 3}},
                   {&conv_op, "nn", {S(49, 32, 5, 5), S(32, 32, 3, 3)}, {1, 1, 1, 1}},
                   // Fewer tiles than channels, and blocks of channels that are not whole.
                   {&conv_op, "nn", {S(3, 80, 8, 8), S(48, 80, 3, 3)}, {1, 1, 1, 1}},
                   // Enough outputs for each thread to take whole blocks.
                   {&conv_op, "nn", {S(3, 16, 8, 8), S(400, 16, 3, 3)}, {1, 1, 1, 1}});
}

TEST(op_conv_of_random_geometry) {
    uint64_t seed = 1;
    op_case cases[40];
    for (int i = 0; i < COUNT_OF(cases); i++) {
        int channels = pick(&seed, 1, 9);
        int height = pick(&seed, 1, 5);
        int width = pick(&seed, 1, 5);
        int rows = height + pick(&seed, 0, 6);
        int columns = width + pick(&seed, 0, 6);
        cases[i] = (op_case){
            &conv_op,
            "nn",
            {S(2, channels, rows, columns), S(pick(&seed, 1, 20), channels, height, width)},
            {0}};
        for (int option = 0; option < 4; option++)
            cases[i].options[option] = pick(&seed, 0, 3) + (option < 2);
    }
    check_op_cases(cases, COUNT_OF(cases));
}

TEST(op_conv_with_dilation_and_groups) {
    CHECK_OP_CASES({&conv_op, "nnn", {S(2, 4, 9, 8), S(6, 2, 3, 2), S(6)}, {2, 3, 1, 2, 2, 3, 2}},
                   {&conv_op, "nn", {S(1, 6, 17, 13), S(3, 2, 4, 3)}, {3, 4, 0, 1, 2, 2, 3}},
                   {&conv_op, "nn", {S(1, 32, 5, 5), S(32, 16, 1, 1)}, {2, 2, 0, 0, 1, 1, 2}},
                   // These two would suit Winograd's method, but for one option.
                   {&conv_op, "nn", {S(1, 32, 14, 14), S(32, 32, 3, 3)}, {1, 1, 1, 2, 1, 2, 1}},
                   {&conv_op, "nn", {S(1, 32, 14, 14), S(32, 4, 3, 3)}, {1, 1, 1, 1, 1, 1, 8}});
}

TEST(op_conv_depthwise) {
    CHECK_OP_CASES(
        {&conv_op, "nnn", {S(2, 3, 5, 7), S(3, 1, 3, 3), S(3)}, {1, 1, 1, 1, 1, 1, 3}},
        {&conv_op, "nnn", {S(1, 3, 8, 7), S(9, 1, 3, 2), S(9)}, {2, 3, 2, 0, 2, 1, 3}},
        {&conv_op, "nnn", {S(1, 17, 6, 7), S(17, 1, 7, 7), S(17)}, {1, 1, 3, 3, 1, 1, 17}},
        {&conv_op, "nn", {S(3, 19, 20, 21), S(19, 1, 3, 3)}, {1, 1, 1, 1, 1, 1, 19}},
        {&conv_op, "nn", {S(0, 2, 3, 3), S(4, 1, 2, 2)}, {1, 1, 0, 0, 1, 1, 2}});
}

TEST(op_conv_depthwise_of_random_geometry) {
    uint64_t seed = 2;
    op_case cases[30];
    for (int i = 0; i < COUNT_OF(cases); i++) {
        int channels = i % 3 == 0 ? pick(&seed, 32, 37) : pick(&seed, 2, 9);
        int height = pick(&seed, 1, 3);
        int width = i % 2 == 0 ? 3 : pick(&seed, 1, 6);
        int dilations[] = {pick(&seed, 1, 2), i % 4 == 0 ? 1 : pick(&seed, 1, 3)};
        int rows = (height - 1) * dilations[0] + pick(&seed, 1, 4);
        int columns = (width - 1) * dilations[1] + (i % 15 == 1 ? 400 : pick(&seed, 1, 12));
        cases[i] =
            (op_case){&conv_op,
                      "nnn",
                      {S(2, channels, rows, columns), S(channels, 1, height, width), S(channels)},
                      {pick(&seed, 1, 3), i % 4 == 0 ? 1 : pick(&seed, 1, 3), pick(&seed, 0, 3),
                       pick(&seed, 0, 3), dilations[0], dilations[1], channels}};
    }
    check_op_cases(cases, COUNT_OF(cases));
}

TEST(op_conv_transpose) {
    const op *up = &conv_transpose_op;
    CHECK_OP_CASES(
        {up, "nnn", {S(2, 3, 4, 3), S(3, 5, 3, 3), S(5)}, {2, 2, 1, 1, 1, 1, 1, 1}},
        {up, "nnn", {S(1, 4, 3, 5), S(4, 3, 1, 2), S(6)}, {3, 1, 0, 2, 1, 3, 2, 2}},
        {up, "nn", {S(2, 18, 3, 4), S(18, 1, 4, 4)}, {2, 2, 1, 1, 1, 1, 9, 0}},
        {up, "nn", {S(0, 2, 3, 4), S(2, 1, 2, 2)}, {2, 2, 0, 0, 1, 1, 1, 0}},
        {up, "nnn", {S(1, 32, 14, 14), S(32, 32, 3, 3), S(32)}, {1, 1, 1, 0, 1, 1, 1, 0}});
}

TEST(op_conv1d) {
    CHECK_OP_CASES({&conv1d_op, "nnn", {S(2, 3, 11), S(5, 3, 3), S(5)}, {1, 1, 1, 1}},
                   {&conv1d_op, "nn", {S(2, 6, 23), S(4, 3, 4)}, {3, 2, 2, 2}},
                   {&conv1d_op, "nnn", {S(1, 9, 40), S(9, 1, 31), S(9)}, {1, 15, 1, 9}},
                   {&conv1d_op, "nnn", {S(2, 4, 7), S(4, 3, 5), S(6)}, {3, 1, 2, 2, true, 2}});
}

TEST(op_pooling) {
    for (int takes_max = 0; takes_max < 2; takes_max++) {
        const char *inputs = takes_max ? "s" : "n";
        CHECK_OP_CASES({&pool_op, inputs, {S(2, 3, 5, 7)}, {2, 2, 0, 0, 2, 2, takes_max}},
                       {&pool_op, inputs, {S(1, 19, 4, 5)}, {2, 2, 1, 1, 3, 3, takes_max}},
                       {&pool_op, inputs, {S(1, 2, 9, 6)}, {4, 1, 0, 1, 2, 3, takes_max}},
                       {&pool_op, inputs, {S(1, 17, 4, 6)}, {2, 2, 0, 0, 2, 2, takes_max}},
                       {&pool_op, inputs, {S(1, 17, 4, 5)}, {1, 2, 1, 2, 2, 5, takes_max, true}},
                       {&pool_op, "n", {S(5, 33, 13, 12)}, {2, 2, 0, 0, 2, 2, takes_max}},
                       {&pool_op, "n", {S(5, 33, 13, 12)}, {2, 2, 1, 1, 3, 3, takes_max}});
    }
}

TEST(op_adaptive_pooling) {
    for (int takes_max = 0; takes_max < 2; takes_max++) {
        CHECK_OP_CASES({&adaptive_pool_op, "s", {S(2, 3, 5, 7)}, {3, 4, takes_max}},
                       {&adaptive_pool_op, "s", {S(1, 17, 2, 3)}, {5, 7, takes_max}},
                       {&adaptive_pool_op, "n", {S(5, 33, 13, 12)}, {1, 6, takes_max}},
                       {&adaptive_pool_op, "n", {S(0, 3, 2, 2)}, {1, 1, takes_max}});
    }
}

TEST(op_upsample) {
    for (int kind = 0; kind < 3; kind++) {
        CHECK_OP_CASES({&upsample_op, "n", {S(2, 3, 3, 4)}, {7, 9, kind > 0, kind > 1}},
                       {&upsample_op, "n", {S(1, 2, 7, 9)}, {1, 4, kind > 0, kind > 1}},
                       {&upsample_op, "n", {S(1, 2, 1, 2)}, {3, 2, kind > 0, kind > 1}},
                       {&upsample_op, "n", {S(3, 19, 9, 8)}, {18, 16, kind > 0, kind > 1}});
    }
}

TEST(op_group_norm) {
    CHECK_OP_CASES({&group_norm_op, "nnn", {S(2, 6, 3, 5), S(6), S(6)}, {3}},
                   {&group_norm_op, "nn", {S(3, 18, 7), S(18)}, {18}},
                   {&group_norm_op, "n", {S(3, 10)}, {2}},
                   {&group_norm_op, "nnn", {S(2, 4, 2, 3, 2), S(4), S(4)}, {1}},
                   {&group_norm_op, "nnn", {S(3, 21, 17, 19), S(21), S(21)}, {7}});
}

// The output and both gradients of a 3 x 3 convolution with 80 outputs, end to end.
static float *convolve_on_threads(int threads, tk_shape input, size_t *size) {
    tk_context *tk = tk_create(&(tk_context_desc){.threads = threads});
    tk_tensor x = tk_require_grad(tk, tk_normal(tk, input, 0, 1));
    tk_tensor w = tk_require_grad(tk, tk_normal(tk, S(80, input.dims[1], 3, 3), 0, 1));
    tk_tensor y = tk_conv2d(tk, x, w, TK_NO_TENSOR, &(tk_conv2d_desc){.padding = {1}});
    tk_backward(tk, tk_sum(tk, tk_mul(tk, y, y), NULL));
    tk_tensor parts[] = {y, tk_grad(tk, x), tk_grad(tk, w)};
    for (int i = 0; i < COUNT_OF(parts); i++)
        parts[i] = tk_reshape(tk, parts[i], S(-1));
    tk_tensor all = tk_concat(tk, parts, COUNT_OF(parts), 0);
    *size = (size_t)tk_numel(tk, all) * sizeof(float);
    float *values = malloc(*size + 1);
    if (CHECK_THAT(!tk_failed(tk), "%s", tk_error(tk)))
        memcpy(values, tk_floats(tk, all), *size);
    tk_destroy(tk);
    return values;
}

TEST(winograd_gives_the_same_bits_when_many_threads_cut_it_finely) {
    const tk_shape inputs[] = {S(3, 48, 8, 8), S(6, 16, 15, 14)};
    for (int i = 0; i < COUNT_OF(inputs); i++) {
        size_t size = 0;
        float *expected = convolve_on_threads(1, inputs[i], &size);
        float *values = convolve_on_threads(12, inputs[i], &size);
        CHECK(size > 0 && memcmp(values, expected, size) == 0);
        free(values);
        free(expected);
    }
}
