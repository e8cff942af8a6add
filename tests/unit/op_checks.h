// What test_ops.c asks of every case, on every instruction set: the reference's values, the
// reference's slopes, a pass from tk_check_gradients, and the same bits at any thread count.
#pragma once

#include "reference.h"

void check_op_cases(const op_case *cases, int count);

#define CHECK_OP_CASES(...)                                                                        \
    check_op_cases((op_case[]){__VA_ARGS__}, COUNT_OF(((op_case[]){__VA_ARGS__})))

// Calls `run` with a new context for each instruction set, and checks that it leaves no error.
void on_each_isa(void (*run)(tk_context *tk));

// A seeded stream of whole numbers from `low` to `high`, for making cases.
int pick(uint64_t *state, int low, int high);
