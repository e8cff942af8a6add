// The cases of ops over images.
#include "op_checks.h"

#define S TK_SHAPE

extern const op conv_op, pool_op;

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
