// The cases of products and norms.
#include "op_checks.h"

#define S TK_SHAPE

extern const op matmul_op, linear_op, batch_norm_op;
extern const op batched_matmul_op, embedding_op, row_norm_op, rotary_op, attention_op;

TEST(op_matmul_in_every_transpose_form) {
    // M, N, K: single values, each edge of a tile, several blocks each way, a depth in pieces.
    static const int sizes[][3] = {{1, 1, 1},     {7, 17, 5},     {2, 33, 9},    {3, 49, 4},
                                   {5, 65, 3},    {4, 3, 0},      {0, 3, 2},     {13, 64, 40},
                                   {1, 300, 310}, {53, 149, 531}, {1601, 9, 17}, {11, 16, 4200}};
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
                   {&linear_op, "nn", {S(45), S(13, 45)}, {0}},
                   {&linear_op, "nnn", {S(7, 131), S(700, 131), S(700)}, {0}},
                   {&linear_op, "nnn", {S(31, 509), S(7, 509), S(7)}, {0}},
                   {&linear_op, "nnn", {S(9, 2100), S(10, 2100), S(10)}, {0}},
                   {&linear_op, "nnn", {S(37, 310), S(211, 310), S(211)}, {0}});
}

TEST(op_linear_on_few_rows_of_a_large_weight) {
    // Part of a vector, ragged tiles, a depth in two blocks, and streams of unequal lengths.
    CHECK_OP_CASES({&linear_op, "nnn", {S(7, 1031), S(131, 1031), S(131)}, {0}},
                   {&linear_op, "nn", {S(13, 67), S(1999, 67)}, {0}},
                   {&linear_op, "nnn", {S(67, 331), S(397, 331), S(397)}, {0}});
}

TEST(op_matmul_keeps_a_packed_operand_for_several_blocks) {
    CHECK_OP_CASES({&matmul_op, "nn", {S(25, 391), S(25, 530)}, {1, 0}},
                   {&matmul_op, "nn", {S(519, 37), S(530, 519)}, {1, 1}});
}

TEST(op_matmul_fetches_ahead_in_large_products) {
    // Wide blocks with a ragged last one and a short last strip; then a packed A in several blocks.
    CHECK_OP_CASES({&matmul_op, "nn", {S(523, 509), S(329, 509)}, {0, 1}},
                   {&matmul_op, "nn", {S(521, 389), S(521, 131)}, {1, 0}});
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

TEST(op_batched_matmul) {
    CHECK_OP_CASES({&batched_matmul_op, "nn", {S(3, 5, 7), S(3, 7, 9)}, {0}},
                   {&batched_matmul_op, "nn", {S(2, 1, 7, 5), S(1, 3, 9, 7)}, {1, 1}},
                   {&batched_matmul_op, "nn", {S(2, 3, 5, 7), S(1, 1, 9, 7)}, {0, 1}},
                   {&batched_matmul_op, "nn", {S(3, 7, 5), S(1, 7, 2)}, {1, 0}},
                   {&batched_matmul_op, "nn", {S(0, 2, 3), S(0, 3, 2)}, {0}},
                   {&batched_matmul_op, "nn", {S(2, 2, 0), S(2, 0, 2)}, {0}},
                   {&batched_matmul_op, "nn", {S(5, 31, 40), S(5, 40, 33)}, {0}});
    tk_tensor vector = FLOATS(tk, S(2), 1, 10);
    tk_tensor matrix = FLOATS(tk, S(2, 2), 1, 2, 3, 4);
    CHECK_VALUES(tk, tk_matmul(tk, vector, matrix, NULL), 0, 31, 42);
    CHECK_VALUES(tk, tk_matmul(tk, matrix, vector, NULL), 0, 21, 43);
    CHECK(has_shape(tk, tk_matmul(tk, vector, vector, NULL), (tk_shape){0}));
}

TEST(products_add_to_gradients_that_exist) {
    // The weight's gradient has a depth that is summed in pieces.
    tk_tensor x = tk_require_grad(tk, tk_full(tk, S(4100, 1), 1));
    tk_tensor weight = tk_require_grad(tk, FLOATS(tk, S(2, 1), 2, 3));
    for (int twice = 0; twice < 2; twice++)
        tk_backward(tk, tk_sum(tk, tk_linear(tk, x, weight, TK_NO_TENSOR), NULL));
    CHECK_VALUES(tk, tk_grad(tk, weight), 0, 8200, 8200);
    CHECK_VALUES(tk, tk_mean(tk, tk_grad(tk, x), NULL), 1e-5, 10);
}

TEST(holding_a_gradient_changes_no_bit_of_the_next) {
    tk_tensor x = tk_normal(tk, S(1100, 3), 0, 1); // several blocks deep, in the weight's gradient
    tk_tensor initial = tk_normal(tk, S(5, 3), 0, 1);
    tk_tensor sums[2];
    for (int holds = 0; holds < 2; holds++) {
        tk_tensor weight = tk_require_grad(tk, tk_detach(tk, initial));
        for (int pass = 0; pass < 2; pass++) {
            tk_backward(tk, tk_sum(tk, tk_tanh(tk, tk_linear(tk, x, weight, TK_NO_TENSOR)), NULL));
            if (holds || pass == 1)
                sums[holds] = tk_grad(tk, weight);
        }
    }
    CHECK(same_bits(tk, sums[0], sums[1]));
}

TEST(op_embedding) {
    CHECK_OP_CASES({&embedding_op, "nl", {S(9, 9), S(3, 7)}, {0}},
                   {&embedding_op, "nl", {S(3, 3), S(0)}, {0}},
                   {&embedding_op, "nl", {S(259, 259), S(301)}, {0}});
}

TEST(op_layer_and_rms_norm) {
    for (int is_rms = 0; is_rms < 2; is_rms++) {
        CHECK_OP_CASES({&row_norm_op, "nnn", {S(3, 19), S(19), S(19)}, {is_rms}},
                       {&row_norm_op, "n", {S(2, 3, 2, 7)}, {is_rms}},
                       {&row_norm_op, "nn", {S(0, 4), S(4)}, {is_rms}},
                       {&row_norm_op, "nnn", {S(131, 101), S(101), S(101)}, {is_rms}});
    }
}

TEST(op_rotary) {
    CHECK_OP_CASES({&rotary_op, "n", {S(2, 5, 38)}, {1}},
                   {&rotary_op, "n", {S(3, 170, 36)}, {3, 1000}});
}

TEST(op_attention) {
    CHECK_OP_CASES(
        {&attention_op, "nnn", {S(1, 1, 1), S(1, 1, 1), S(1, 1, 1)}, {1}},
        {&attention_op, "nnn", {S(2, 5, 6), S(2, 5, 6), S(2, 5, 6)}, {2, true, 0, true}},
        {&attention_op, "nnnn", {S(2, 3, 12), S(2, 7, 6), S(2, 7, 10), S(4, 3, 7)}, {4}},
        {&attention_op, "nnnn", {S(2, 3, 4), S(2, 7, 4), S(2, 7, 4), S(2, 1, 1, 7)}, {2, true, 4}},
        {&attention_op, "nnn", {S(1, 3, 2), S(1, 0, 2), S(1, 0, 2)}, {1}},
        {&attention_op, "nnn", {S(1, 0, 2), S(1, 3, 2), S(1, 3, 2)}, {1}},
        {&attention_op, "nnn", {S(2, 101, 38), S(2, 101, 38), S(2, 101, 38)}, {2, true}},
        {&attention_op,
         "nnnn",
         {S(2, 67, 32), S(2, 199, 16), S(2, 199, 10), S(1, 4, 67, 199)},
         {4, false, 0, true}});
}
