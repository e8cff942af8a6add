// Casts, extremes, absolute values and single random numbers.
#include "check.h"

TEST(small_ops_cast_both_ways) {
    tk_tensor x = FLOATS(tk, TK_SHAPE(2, 2), -1.9f, 0.9f, 7, -2147483648.0f);
    tk_tensor integers = tk_cast(tk, tk_require_grad(tk, x), TK_DTYPE_I32);
    CHECK(tk_dtype_of(tk, integers) == TK_DTYPE_I32 && has_shape(tk, integers, TK_SHAPE(2, 2)));
    CHECK_VALUES(tk, integers, 0, -1, 0, 7, INT32_MIN);
    tk_tensor floats = tk_cast(tk, integers, TK_DTYPE_F32);
    tk_backward(tk, tk_sum(tk, tk_mul(tk, floats, tk_cast(tk, x, TK_DTYPE_F32)), NULL));
    CHECK_VALUES(tk, tk_grad(tk, x), 0, -1, 0, 7, INT32_MIN);

    tk_tensor image = FLOATS(tk, TK_SHAPE(1, 2, 1, 2), 1, 2, 3, 4);
    image = tk_upsample2d(tk, image, &(tk_upsample2d_desc){.size = {1, 2}}); // now channels-last
    CHECK_VALUES(tk, tk_cast(tk, image, TK_DTYPE_I32), 0, 1, 2, 3, 4);

    tk_cast(tk, FLOATS(tk, TK_SHAPE(1), 2147483648.0f), TK_DTYPE_I32);
    CHECK_ERROR(tk, TK_ERR_NUMERIC, "which is no 32-bit integer");
    tk_cast(tk, FLOATS(tk, TK_SHAPE(1), NAN), TK_DTYPE_I32);
    CHECK_ERROR(tk, TK_ERR_NUMERIC, "which is no 32-bit integer");
    tk_cast(tk, x, TK_DTYPE_F64);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "must be TK_DTYPE_F32 or TK_DTYPE_I32");
}

TEST(small_ops_give_the_gradient_to_the_extreme_and_share_ties) {
    for (int smaller = 0; smaller < 2; smaller++) {
        tk_tensor a = tk_require_grad(tk, FLOATS(tk, TK_SHAPE(3), 1, 2, 3));
        tk_tensor b = tk_require_grad(tk, FLOATS(tk, TK_SHAPE(2, 1), 2, -INFINITY));
        tk_tensor y = smaller ? tk_minimum(tk, a, b) : tk_maximum(tk, a, b);
        tk_tensor weights = FLOATS(tk, TK_SHAPE(2, 3), 1, 2, 4, 8, 16, 32);
        tk_backward(tk, tk_sum(tk, tk_mul(tk, y, weights), NULL));
        if (smaller) {
            CHECK_VALUES(tk, y, 0, 1, 2, 2, -INFINITY, -INFINITY, -INFINITY);
            CHECK_VALUES(tk, tk_grad(tk, a), 0, 1, 1, 0);
            CHECK_VALUES(tk, tk_grad(tk, b), 0, 5, 56);
        } else {
            CHECK_VALUES(tk, y, 0, 2, 2, 3, 1, 2, 3);
            CHECK_VALUES(tk, tk_grad(tk, a), 0, 8, 17, 36);
            CHECK_VALUES(tk, tk_grad(tk, b), 0, 2, 0);
        }
    }
    tk_tensor left = FLOATS(tk, TK_SHAPE(2), NAN, 1);
    tk_tensor right = FLOATS(tk, TK_SHAPE(2), 1, NAN);
    CHECK_VALUES(tk, tk_maximum(tk, left, right), 0, NAN, NAN);
    CHECK_VALUES(tk, tk_minimum(tk, left, right), 0, NAN, NAN);
    tk_minimum(tk, left, tk_full(tk, TK_SHAPE(3), 0));
    CHECK_ERROR(tk, TK_ERR_SHAPE, "tk_minimum: the shapes [2] and [3] do not broadcast");
}

TEST(small_ops_abs_has_no_slope_at_zero) {
    tk_tensor x = tk_require_grad(tk, FLOATS(tk, TK_SHAPE(3), -2, 0, 3));
    tk_tensor y = tk_abs(tk, x);
    tk_backward(tk, tk_sum(tk, y, NULL));
    CHECK_VALUES(tk, y, 0, 2, 0, 3);
    CHECK_VALUES(tk, tk_grad(tk, x), 0, -1, 0, 1);
}

TEST(small_ops_random_numbers_are_uniform_and_follow_the_seed) {
    int tenths[10] = {0};
    size_t in_use = tk_memory(tk).in_use;
    for (int i = 0; i < 10000; i++)
        tenths[(int)(tk_random(tk) * 10)]++;
    for (int i = 0; i < 10; i++)
        CHECK_THAT(abs(tenths[i] - 1000) < 120, "tenth %d has %d", i, tenths[i]);
    CHECK(tk_memory(tk).in_use == in_use);

    double first[3];
    for (int i = 0; i < 3; i++) {
        tk_context *other = tk_create(&(tk_context_desc){.seed = i == 2, .print = print_nothing});
        first[i] = tk_random(other);
        tk_destroy(other);
    }
    CHECK(first[0] == first[1] && first[0] != first[2]);
}
