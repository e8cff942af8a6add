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
// stay apart from zero and each other (to avoid kinks), and l for labels.
struct op_case {
    const op *op;
    const char *inputs;
    tk_shape shapes[MOST_INPUTS];
    int options[8];
};

int64_t count_of(tk_shape shape);
array new_array(tk_shape shape); // of zeros

// The options of each op are listed where it is defined.
extern const op arithmetic_op, scale_op, activation_op, softmax_op, reduce_op, reshape_op,
    permute_op;
extern const op matmul_op, linear_op, conv_op, pool_op, batch_norm_op, cross_entropy_op, mse_op;
