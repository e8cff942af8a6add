// Tools for finding out why a model does not learn.
#pragma once

#include "api/custom.h"

/// Prints the type, shape and values of `x`. Long axes show their first and last three entries.
TK_API void tk_print_tensor(tk_context *tk, tk_tensor x);

/// While on, the first op whose result or gradient holds a NaN fails the context with its name
/// (and, in the forward pass, its layer). This reads every result once more, so it is slow.
TK_API void tk_set_nan_detection(tk_context *tk, bool enabled);

typedef struct tk_gradient_check_desc {
    tk_tensor (*function)(tk_context *tk, const tk_tensor *inputs, void *user);
    void *user;
    tk_tensor inputs[TK_MAX_OP_INPUTS]; ///< integer ones are passed on, and not checked
    double step;                        ///< of the central differences; default 1e-2
    double tolerance;                   ///< default 1e-2
} tk_gradient_check_desc;

/// Compares the tape's gradients of `function` with finite differences, element by element.
/// Returns the largest error, as a share of that input's largest gradient (or of 0.01, if that
/// is more); past the tolerance it fails the context and names the element. Keep inputs small,
/// and a step away from kinks such as ReLU's.
TK_API double tk_check_gradients(tk_context *tk, const tk_gradient_check_desc *desc);
