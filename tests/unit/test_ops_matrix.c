// The cases of products and norms.
#include "op_checks.h"

#define S TK_SHAPE

extern const op matmul_op, linear_op, batch_norm_op;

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

TEST(op_batch_norm) {
    for (int evaluates = 0; evaluates < 2; evaluates++) {
        CHECK_OP_CASES({&batch_norm_op, "nnn", {S(7, 19), S(19), S(19)}, {evaluates}},
                       {&batch_norm_op, "n", {S(3, 2, 5)}, {evaluates}},
                       {&batch_norm_op, "nnn", {S(2, 3, 5, 3), S(3), S(3)}, {evaluates}},
                       {&batch_norm_op, "nnn", {S(5, 35, 13, 11), S(35), S(35)}, {evaluates}},
                       {&batch_norm_op, "nnn", {S(203, 101), S(101), S(101)}, {evaluates}});
    }
}
