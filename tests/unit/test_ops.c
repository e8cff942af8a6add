// The table of cases. Small ones have odd sizes; large ones cross the kernels' blocks and tasks.
#include "op_checks.h"

#define S TK_SHAPE
#define SCALAR ((tk_shape){0})

extern const op arithmetic_op, scale_op, activation_op, softmax_op, reduce_op, reshape_op;
extern const op permute_op, cross_entropy_op, mse_op;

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
    for (int kind = TK_ACTIVATION_RELU; kind <= TK_ACTIVATION_SILU; kind++) {
        CHECK_OP_CASES({&activation_op, "s", {S(401)}, {kind}},
                       {&activation_op, "s", {S(2, 3, 5, 1)}, {kind}},
                       {&activation_op, "n", {S(33001)}, {kind}});
    }
    for (int kind = TK_ACTIVATION_RELU6; kind <= TK_ACTIVATION_LEAKY_RELU; kind++)
        CHECK_OP_CASES({&activation_op, "s", {S(401)}, {kind}});
    CHECK_OP_CASES({&softmax_op, "n", {S(3, 37)}, {-1, true}},
                   {&softmax_op, "n", {S(2, 5, 3, 3)}, {1, true}},
                   {&softmax_op, "n", {S(90, 101)}, {0, true}});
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

TEST(op_maxima) {
    for (int axes = 0; axes < 16; axes += 3)
        CHECK_OP_CASES({&reduce_op, "s", {S(2, 3, 5, 3)}, {axes, REDUCE_MAX, axes % 2}});
    CHECK_OP_CASES({&reduce_op, "n", {S(9, 2051)}, {2, REDUCE_MAX}},
                   {&reduce_op, "n", {S(261, 67)}, {1, REDUCE_MAX}},
                   {&reduce_op, "n", {S(0, 3)}, {2, REDUCE_MAX}},
                   {&reduce_op, "n", {SCALAR}, {0, REDUCE_MAX}});
}

TEST(op_rearranging) {
    CHECK_OP_CASES({&reshape_op, "n", {S(2, 3, 5, 7)}, {6}},
                   {&permute_op, "n", {S(19, 11)}, {1, 0}},
                   {&permute_op, "n", {S(2, 3, 5, 7)}, {0, 2, 1, 3}},
                   {&permute_op, "n", {S(2, 3, 5, 7)}, {0, 2, 3, 1}},
                   {&permute_op, "n", {S(2, 1, 3, 2, 3, 2)}, {5, 3, 1, 0, 4, 2}},
                   {&permute_op, "n", {S(2, 261, 35)}, {0, 2, 1}},
                   {&permute_op, "n", {S(3, 77, 101)}, {2, 0, 1}});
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
