// Slicing, joining, padding and gathering.
#include "op_checks.h"

#define S TK_SHAPE

extern const op slice_op, concat_op, pad_op, gather_op;

TEST(op_slicing) {
    for (int axis = 0; axis < 4; axis++) {
        tk_shape other = S(3, 3, 3, 3);
        other.dims[axis] = 2;
        CHECK_OP_CASES({&slice_op, "n", {S(3, 3, 3, 3)}, {axis, 1, 3, 1}},
                       {&slice_op, "n", {S(3, 3, 3, 3)}, {axis, 0, 3, 2}},
                       {&concat_op, "nn", {S(3, 3, 3, 3), other}, {axis}},
                       {&pad_op, "n", {other}, {axis, axis, 1}},
                       {&gather_op, "nl", {S(3, 3, 3, 3), other}, {axis}});
    }
    CHECK_OP_CASES(
        {&slice_op, "n", {S(5, 7)}, {1, 3, 3, 1}}, {&slice_op, "n", {S(181, 201)}, {1, 7, 200, 1}},
        {&concat_op, "nnn", {S(3, 1), S(3, 0), S(3, 19)}, {1}}, {&concat_op, "n", {S(5)}, {0}},
        {&pad_op, "n", {S(3, 5)}, {1, 0, 3001}}, {&pad_op, "n", {S(0, 5)}, {0, 1, 1}},
        {&gather_op, "nl", {S(5, 3, 4), S(2, 7, 3)}, {1}},
        {&gather_op, "nl", {S(3, 5, 131), S(3, 31, 131)}, {1}},
        {&gather_op, "nl", {S(3, 5), S(3, 0)}, {1}});
}

TEST(slicing_takes_integers_and_indices_from_the_end) {
    tk_tensor x = INTS(tk, S(5), 1, -1, 3, INT32_MAX, 5);
    CHECK_VALUES(tk, tk_slice(tk, x, -1, -4, -1, 2), 0, -1, INT32_MAX);
    CHECK_VALUES(tk, tk_slice(tk, x, 0, INT64_MIN, INT64_MAX, INT64_MAX), 0, 1);
    CHECK(has_shape(tk, tk_slice(tk, x, 0, 4, 2, 1), S(0)));
    CHECK_VALUES(tk, tk_pad(tk, x, 0, 1, 0, -100), 0, -100, 1, -1, 3, INT32_MAX, 5);
    CHECK_VALUES(tk, tk_gather(tk, x, 0, INTS(tk, S(3), 3, 1, 3)), 0, INT32_MAX, -1, INT32_MAX);
}

TEST(concat_takes_many_parts_and_skips_constant_ones) {
    tk_tensor x = tk_require_grad(tk, FLOATS(tk, S(1), 2));
    tk_tensor constant = FLOATS(tk, S(1), 3);
    tk_tensor parts[21];
    for (int i = 0; i < COUNT_OF(parts); i++)
        parts[i] = i % 2 ? x : constant;
    tk_backward(tk, tk_sum(tk, tk_concat(tk, parts, COUNT_OF(parts), 0), NULL));
    CHECK_VALUES(tk, tk_grad(tk, x), 0, 10);
    CHECK(!tk_exists(tk, tk_grad(tk, constant)));
}

TEST(slicing_names_wrong_arguments) {
    tk_tensor x = tk_full(tk, S(2, 3), 0);
    tk_slice(tk, x, 0, 0, 1, 0);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "tk_slice: the step is 0");
    tk_concat(tk, (tk_tensor[]){x, tk_full(tk, S(2, 4), 0)}, 2, 0);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "part 1 is [2, 4] and part 0 is [2, 3]");
    tk_concat(tk, (tk_tensor[]){x, INTS(tk, S(1, 3), 1, 2, 3)}, 2, 0);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "must hold floats");
    tk_concat(tk, NULL, 1, 0);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the array of parts is missing");
    tk_pad(tk, x, 0, -1, 0, 0);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the padding is -1");
    tk_pad(tk, x, 0, INT64_MAX, INT64_MAX, 0);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "more than 2^40 elements");
    tk_pad(tk, INTS(tk, S(1), 0), 0, 1, 1, 0.5);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the value is 0.5");
    tk_gather(tk, x, 1, INTS(tk, S(2, 1), 0, 3));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "index 3 at position 1 is out of range for axis 1 of [2, 3]");
    tk_gather(tk, x, 1, INTS(tk, S(3, 1), 0, 0, 0));
    CHECK_ERROR(tk, TK_ERR_SHAPE, "the indices [3, 1]");
}
