// Printing tensors, and checking gradients against finite differences.
#pragma once

#include "base/print.h"
#include "tensor/access.h"

#define TK__PRINTED_EDGE 3

// The entry of an axis that is printed after `index`.
TK__PRIVATE int64_t tk__next_printed(int64_t index, int64_t size) {
    bool skips = size > 2 * TK__PRINTED_EDGE + 2 && index == TK__PRINTED_EDGE - 1;
    return skips ? size - TK__PRINTED_EDGE : index + 1;
}

// Adds the part of `x` from `axis` on that starts at element `first`. Full lines are printed, and
// the last stays in `line`.
TK__PRIVATE void tk__print_part(tk_context *tk, const tk__tensor *x, int axis, int64_t first,
                                tk__text *line) {
    if (axis == x->shape.rank) {
        tk__append(line, x->dtype == TK_DTYPE_F32 ? "%10.4g" : "%6.0f", tk__element(x, first));
        return;
    }
    int64_t size = x->shape.dims[axis];
    bool is_row = axis == x->shape.rank - 1;
    tk__append(line, "[");
    for (int64_t i = 0; i < size; i = tk__next_printed(i, size)) {
        tk__print_part(tk, x, axis + 1, first + i * tk__span(&x->shape, axis + 1, x->shape.rank),
                       line);
        if (i == size - 1)
            break;
        tk__append(line, tk__next_printed(i, size) > i + 1 ? ", ...," : ",");
        if (is_row)
            continue;
        tk__print_line(tk, *line);
        *line = tk__format("%*s", axis + 1, "");
    }
    tk__append(line, "]");
}

TK_API void tk_print_tensor(tk_context *tk, tk_tensor x) {
    tk_scope scope = tk_scope_begin(tk);
    const tk__tensor *tensor = tk__snapshot(tk, tk__enter_tensor(tk, x, __func__));
    if (tensor) {
        tk__print_line(tk, tk__format("%s %s", tensor->dtype == TK_DTYPE_F32 ? "float32" : "int32",
                                      tk__shape_of(tensor).text));
        tk__text line = TK__ZERO;
        tk__print_part(tk, tensor, 0, 0, &line);
        tk__print_line(tk, line);
    }
    tk_scope_end(tk, scope);
}

// The function's output is reduced to one number, its product with fixed random weights.
typedef struct tk__gradient_check {
    tk_gradient_check_desc options;
    tk__random_state random; // replayed for every run, so that dropout keeps its mask
} tk__gradient_check;

TK__PRIVATE float tk__probe_weight(int64_t element) {
    return tk__random_normal(0, element);
}

TK__PRIVATE tk__tensor *tk__run_checked_function(tk_context *tk, const tk__gradient_check *check) {
    if (tk_failed(tk))
        return NULL;
    tk->random = check->random;
    tk_tensor output = check->options.function(tk, check->options.inputs, check->options.user);
    tk__enter(tk, "tk_check_gradients");
    return tk__row_major(tk, tk__float_argument(tk, output, "the function's result"));
}

TK__PRIVATE double tk__probe(tk_context *tk, const tk__gradient_check *check, tk__tensor *x,
                             int64_t element, float value) {
    if (!tk__make_writable(tk, x))
        return 0;
    tk__values(x)[element] = value;
    tk_scope scope = tk_scope_begin(tk);
    const tk__tensor *y = tk__run_checked_function(tk, check);
    double sum = 0;
    for (int64_t i = y ? tk__numel(y) : 0; i-- > 0;)
        sum += tk__element(y, i) * (double)tk__probe_weight(i);
    tk_scope_end(tk, scope);
    return sum;
}

TK__PRIVATE double tk__check_input_gradient(tk_context *tk, const tk__gradient_check *check,
                                            tk__tensor *x, int input) {
    double largest = 0.01;
    double worst = 0;
    for (int64_t i = 0; x->grad && i < tk__numel(x); i++)
        largest = fmax(largest, fabs((double)x->grad[i]));
    for (int64_t i = 0; i < tk__numel(x) && !tk_failed(tk); i++) {
        float value = tk__values(x)[i];
        float above = value + (float)check->options.step;
        float below = value - (float)check->options.step;
        double rise = tk__probe(tk, check, x, i, above) - tk__probe(tk, check, x, i, below);
        tk__values(x)[i] = value;
        double measured = rise / ((double)above - (double)below);
        double claimed = x->grad ? (double)x->grad[i] : 0;
        double error = fabs(measured - claimed) / largest;
        worst = fmax(worst, error);
        if (!tk__is_finite(error) || error > check->options.tolerance)
            tk__raise(tk, TK_ERR_NUMERIC,
                      "input %d, element %lld: the tape gives %g, but finite differences give %g",
                      input, (long long)i, claimed, measured);
    }
    return worst;
}

// Runs the function and its backward pass. Parameters that it uses gain gradients too.
TK__PRIVATE void tk__fill_claimed_gradients(tk_context *tk, const tk__gradient_check *check) {
    tk_scope scope = tk_scope_begin(tk);
    tk__tensor *y = tk__run_checked_function(tk, check);
    float *seed = y && y->needs_grad ? tk__new_floats(tk, tk__numel(y)) : NULL;
    for (int64_t i = 0; seed && i < tk__numel(y); i++)
        seed[i] = tk__probe_weight(i);
    tk__run_backward(tk, scope, y, seed);
    tk_scope_end(tk, scope);
}

TK_API double tk_check_gradients(tk_context *tk, const tk_gradient_check_desc *desc) {
    TK__OPTIONS(tk_gradient_check_desc, options, desc);
    tk_scope scope = tk__op_begin(tk, __func__);
    if (tk_failed(tk) || !tk__check_given(tk, options.function != NULL, "the function"))
        return (double)NAN;
    options.step = tk__double_or(options.step, 1e-2);
    options.tolerance = tk__double_or(options.tolerance, 1e-2);
    tk__tensor *copies[TK_MAX_OP_INPUTS] = {NULL};
    bool has_floats = false;
    for (int i = 0; i < TK_MAX_OP_INPUTS; i++) {
        if (options.inputs[i].generation != 0)
            copies[i] = tk__snapshot(tk, tk__argument(tk, options.inputs[i], "an input"));
        options.inputs[i] = tk__handle(copies[i]);
        if (!copies[i] || copies[i]->dtype != TK_DTYPE_F32)
            continue;
        copies[i]->needs_grad = true;
        has_floats = true;
    }
    (void)tk__check_given(tk, has_floats, "a float input");
    tk__gradient_check check = {options, tk->random};
    bool was_enabled = tk_set_grad_enabled(tk, true);
    tk__fill_claimed_gradients(tk, &check);
    tk_set_grad_enabled(tk, false);
    double worst = 0;
    for (int i = 0; i < TK_MAX_OP_INPUTS; i++) {
        if (copies[i] && copies[i]->needs_grad)
            worst = fmax(worst, tk__check_input_gradient(tk, &check, copies[i], i));
    }
    tk_set_grad_enabled(tk, was_enabled);
    tk_scope_end(tk, scope);
    return worst;
}
