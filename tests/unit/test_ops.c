// The table of cases. Small ones have odd sizes; large ones cross the kernels' blocks and tasks.
#include "op_checks.h"

#define S TK_SHAPE
#define SCALAR ((tk_shape){0})

TEST(op_arithmetic) {
    for (const char *sign = "+-*/"; *sign; sign++) {
        CHECK_OP_CASES({&arithmetic_op, "np", {S(3, 19), S(3, 19)}, {*sign}},
                       {&arithmetic_op, "np", {S(5, 1, 7), S(3, 1)}, {*sign}},
                       {&arithmetic_op, "np", {SCALAR, S(9)}, {*sign}},
                       {&arithmetic_op, "np", {S(0, 3), S(3)}, {*sign}},
                       {&arithmetic_op, "np", {S(2, 5, 3, 3), S(5, 1, 1)}, {*sign}},
                       {&arithmetic_op, "np", {S(2, 3, 2, 5), S(2, 1, 3, 2, 1)}, {*sign}},
                       {&arithmetic_op, "np", {S(301, 131), S(131)}, {*sign}});
    }
    CHECK_OP_CASES({&scale_op, "n", {S(2, 3, 5, 7)}, {0}}, {&scale_op, "n", {SCALAR}, {0}});
}

TEST(op_activations) {
    for (int kind = TK_ACT_RELU; kind <= TK_ACT_SILU; kind++) {
        CHECK_OP_CASES({&activation_op, "s", {S(401)}, {kind}},
                       {&activation_op, "s", {S(2, 3, 5, 1)}, {kind}},
                       {&activation_op, "n", {S(33001)}, {kind}});
    }
    CHECK_OP_CASES({&softmax_op, "n", {S(3, 37)}, {-1}}, {&softmax_op, "n", {S(5, 1)}, {1}},
                   {&softmax_op, "n", {S(2, 5, 3, 3)}, {1}}, {&softmax_op, "n", {S(7, 2, 3)}, {0}},
                   {&softmax_op, "n", {S(90, 101)}, {1}});
}

TEST(op_reductions) {
    for (int axes = 0; axes < 16; axes++)
        CHECK_OP_CASES({&reduce_op, "n", {S(2, 3, 5, 3)}, {axes, axes % 3 == 0, axes % 5 < 2}});
    CHECK_OP_CASES({&reduce_op, "n", {S(40001)}, {0, true}}, {&reduce_op, "n", {S(131, 531)}, {1}},
                   {&reduce_op, "n", {S(3, 0, 2)}, {2}}, {&reduce_op, "n", {SCALAR}, {0}});
}

TEST(op_rearranging) {
    CHECK_OP_CASES({&reshape_op, "n", {S(2, 3, 5, 7)}, {6}},
                   {&permute_op, "n", {S(19, 11)}, {1, 0}},
                   {&permute_op, "n", {S(2, 3, 5, 7)}, {0, 2, 1, 3}},
                   {&permute_op, "n", {S(2, 3, 5, 7)}, {0, 2, 3, 1}},
                   {&permute_op, "n", {S(2, 1, 3, 2, 3, 2)}, {5, 3, 1, 0, 4, 2}},
                   {&permute_op, "n", {S(3, 77, 101)}, {2, 0, 1}});
}

TEST(op_matmul_in_every_transpose_form) {
    // M, N, K: single values, each edge of a tile, several blocks each way, a depth in pieces.
    static const int sizes[][3] = {{1, 1, 1},     {7, 17, 5},     {2, 33, 9},    {3, 49, 4},
                                   {5, 65, 3},    {4, 3, 0},      {0, 3, 2},     {13, 64, 40},
                                   {1, 300, 310}, {53, 209, 301}, {1601, 9, 17}, {11, 16, 4200}};
    for (int form = 0; form < 4; form++) {
        op_case cases[COUNT_OF(sizes)];
        for (int i = 0; i < COUNT_OF(sizes); i++) {
            int m = sizes[i][0];
            int n = sizes[i][1];
            int k = sizes[i][2];
            cases[i] = (op_case){&matmul_op,
                                 "nn",
                                 {form & 1 ? S(k, m) : S(m, k), form & 2 ? S(n, k) : S(k, n)},
                                 {form & 1, form >> 1}};
        }
        check_op_cases(cases, COUNT_OF(cases));
    }
}

TEST(op_linear) {
    CHECK_OP_CASES({&linear_op, "nnn", {S(5, 7), S(19, 7), S(19)}, {0}},
                   {&linear_op, "nn", {S(7), S(3, 7)}, {0}},
                   {&linear_op, "nnn", {S(2, 3, 2, 5), S(4, 5), S(4)}, {0}},
                   {&linear_op, "nnn", {S(3, 0), S(2, 0), S(2)}, {0}},
                   {&linear_op, "nnn", {S(9, 2100), S(10, 2100), S(10)}, {0}},
                   {&linear_op, "nnn", {S(37, 310), S(211, 310), S(211)}, {0}});
}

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
                   {&conv_op, "nn", {S(49, 32, 5, 5), S(32, 32, 3, 3)}, {1, 1, 1, 1}});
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

TEST(op_pooling) {
    for (int takes_max = 0; takes_max < 2; takes_max++) {
        const char *inputs = takes_max ? "s" : "n";
        CHECK_OP_CASES({&pool_op, inputs, {S(2, 3, 5, 7)}, {2, 2, 0, 0, 2, 2, takes_max}},
                       {&pool_op, inputs, {S(1, 19, 4, 5)}, {2, 2, 1, 1, 3, 3, takes_max}},
                       {&pool_op, inputs, {S(1, 2, 9, 6)}, {4, 1, 0, 1, 2, 3, takes_max}},
                       {&pool_op, "n", {S(5, 33, 13, 12)}, {2, 2, 0, 0, 2, 2, takes_max}},
                       {&pool_op, "n", {S(5, 33, 13, 12)}, {2, 2, 1, 1, 3, 3, takes_max}});
    }
}

TEST(op_batch_norm) {
    for (int evaluates = 0; evaluates < 2; evaluates++) {
        CHECK_OP_CASES({&batch_norm_op, "nnn", {S(7, 19), S(19), S(19)}, {evaluates}},
                       {&batch_norm_op, "n", {S(3, 2, 5)}, {evaluates}},
                       {&batch_norm_op, "nnn", {S(2, 3, 5, 3), S(3), S(3)}, {evaluates}},
                       {&batch_norm_op, "nnn", {S(5, 35, 13, 11), S(35), S(35)}, {evaluates}},
                       {&batch_norm_op, "nnn", {S(203, 101), S(101), S(101)}, {evaluates}});
    }
}

TEST(op_losses) {
    for (int reduction = TK_REDUCE_MEAN; reduction <= TK_REDUCE_NONE; reduction++) {
        CHECK_OP_CASES({&cross_entropy_op, "nl", {S(7, 19), S(7)}, {reduction}},
                       {&cross_entropy_op, "nl", {S(2, 3, 5), S(2, 5)}, {reduction}},
                       {&cross_entropy_op, "nl", {S(2, 4, 3, 5), S(2, 3, 5)}, {reduction}},
                       {&cross_entropy_op, "nl", {S(65, 257), S(65)}, {reduction}},
                       {&mse_op, "nn", {S(3, 7), S(3, 7)}, {reduction}},
                       {&mse_op, "nn", {S(2, 3, 2, 3), S(2, 3, 2, 3)}, {reduction}});
    }
}
