// Your own ops.
#pragma once

#include "api/ops.h"

#define TK_MAX_OP_INPUTS 8

/// What the two functions of your own op see. All arrays are row-major. The functions work on
/// these arrays alone: of the library they may call tk_fail, and nothing else.
typedef struct tk_op_call {
    tk_context *tk;
    const void *settings;
    const float *inputs[TK_MAX_OP_INPUTS];     ///< NULL for an integer input
    const int32_t *integers[TK_MAX_OP_INPUTS]; ///< NULL for a float input
    tk_shape shapes[TK_MAX_OP_INPUTS];
    float *output; ///< forward fills it; backward may read it
    int64_t output_count;
    const float *output_grad;             ///< in backward
    float *input_grads[TK_MAX_OP_INPUTS]; ///< in backward: zeroed, or NULL where none is wanted
} tk_op_call;

typedef struct tk_op_desc {
    const char *name; ///< for error messages
    tk_tensor inputs[TK_MAX_OP_INPUTS];
    tk_shape shape; ///< of the output
    void (*forward)(const tk_op_call *call);
    void (*backward)(const tk_op_call *call); ///< without it the result is cut from the tape
    const void *settings;                     ///< copied, for both functions to read
    size_t settings_size;
} tk_op_desc;

/// Runs your own op, and records it on the tape. `backward` is called only if some input wants its
/// gradient, so an op with one input need not test `input_grads[0]`.
TK_API tk_tensor tk_custom_op(tk_context *tk, const tk_op_desc *desc);
