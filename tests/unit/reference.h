// Plain versions of the ops, in double precision and row-major order, for test_ops.c.
#pragma once

#include "check.h"

typedef struct array {
    tk_shape shape;
    double *values;
} array;

enum {
    MOST_INPUTS = 5
};

typedef struct op_case op_case;

// An op under test, beside its reference.
typedef struct op {
    const char *name;
    tk_tensor (*run)(tk_context *tk, const tk_tensor *in, const op_case *test);
    array (*reference)(const array *in, const op_case *test);
} op;

// `inputs` has a letter for each: n for normal values, p for positive ones, s for values that
// stay apart from zero and each other (to avoid kinks), and l for labels, which lie below the
// size of the first input's axis 1.
struct op_case {
    const op *op;
    const char *inputs;
    tk_shape shapes[MOST_INPUTS];
    int options[8];
};

int64_t count_of(tk_shape shape);
array new_array(tk_shape shape); // of zeros

// The index along each axis of element number `element`.
tk_shape index_of(tk_shape shape, int64_t element);

// The element at an index, which may have more axes; axes of size 1 broadcast.
double *at(array x, tk_shape index);

// The sums of exp(x) along an axis, which keeps a size of 1.
array sum_of_exp(array x, int axis);

// Applies a tk_reduction, whose mean divides by `count`. Takes `losses` over.
array reduce_losses(array losses, int reduction, double count);

// The kinds of the op `reduce`.
enum {
    REDUCE_SUM,
    REDUCE_MEAN,
    REDUCE_MAX
};

#define EACH(i, x) for (int64_t i = 0, i##_count = count_of((x).shape); i < i##_count; i++)

// An op is a RUN, a REFERENCE and an OP. The comment on its RUN lists its options.
#define OP(name) const op name##_op = {#name, run_##name, reference_##name}
#define RUN(name)                                                                                  \
    static tk_tensor run_##name(tk_context *tk, const tk_tensor *in,                               \
                                const op_case *test __attribute__((unused)))
#define REFERENCE(name)                                                                            \
    static array reference_##name(const array *in, const op_case *test __attribute__((unused)))
