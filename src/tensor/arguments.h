// From the handles that a call is given to its tensors, with errors that name the argument.
#pragma once

#include "tensor/tensor.h"

// Whether every op's result must have its values at once.
TK__PRIVATE bool tk__sees_each_op(const tk_context *tk) {
    return tk->tracer || tk->detect_nan;
}

// For calls that do not read the values.
TK__PRIVATE tk__tensor *tk__unread_argument(tk_context *tk, tk_tensor handle, const char *what) {
    if (tk_failed(tk) || !tk__check_given(tk, handle.generation != 0, what))
        return NULL;
    tk__tensor *x = tk__find_unread(tk, handle);
    if (!x)
        tk__raise(tk, TK_ERR_STATE,
                  "%s has expired: its scope ended, it was dropped, or it is another context's "
                  "(tk_keep makes a tensor outlive its scope)",
                  what);
    return x;
}

// Whether `x` has its values on this rank.
TK__PRIVATE bool tk__check_is_here(tk_context *tk, tk__tensor *x, const char *what) {
    return !x->is_away || (tk->reach_weight && tk->reach_weight(tk, x)) ||
           tk__fail(tk, TK_ERR_STATE, "%s %s is on another stage of the pipeline, not on rank %d",
                    what, tk__shape_of(x).text, tk->rank);
}

// For calls that only hand the values on, which may thus stay deferred.
TK__PRIVATE tk__tensor *tk__passed_argument(tk_context *tk, tk_tensor handle, const char *what) {
    tk__tensor *x = tk__unread_argument(tk, handle, what);
    if (!x || !tk__check_is_here(tk, x, what))
        return NULL;
    return tk__sees_each_op(tk) ? tk__computed(x) : x;
}

// The tensor behind an argument, which messages call `what`. NULL after any failure.
TK__PRIVATE tk__tensor *tk__argument(tk_context *tk, tk_tensor handle, const char *what) {
    return tk__computed(tk__passed_argument(tk, handle, what));
}

TK__PRIVATE const char *tk__kind_of_values(tk_dtype dtype) {
    return dtype == TK_DTYPE_F32 ? "floats" : "integers";
}

TK__PRIVATE tk__tensor *tk__typed_argument(tk_context *tk, tk_tensor handle, tk_dtype dtype,
                                           const char *what) {
    tk__tensor *x = tk__argument(tk, handle, what);
    if (!x || x->dtype == dtype)
        return x;
    tk__raise(tk, TK_ERR_SHAPE, "%s %s must hold %s, not %s", what, tk__shape_of(x).text,
              tk__kind_of_values(dtype), tk__kind_of_values(x->dtype));
    return NULL;
}

TK__PRIVATE tk__tensor *tk__float_argument(tk_context *tk, tk_tensor handle, const char *what) {
    return tk__typed_argument(tk, handle, TK_DTYPE_F32, what);
}

// An optional vector of `length` floats, such as a bias. Check tk_failed afterwards.
TK__PRIVATE tk__tensor *tk__optional_vector(tk_context *tk, tk_tensor handle, int64_t length,
                                            const char *what) {
    tk__tensor *x = handle.generation != 0 ? tk__float_argument(tk, handle, what) : NULL;
    if (x && (x->shape.rank != 1 || x->shape.dims[0] != length))
        tk__raise(tk, TK_ERR_SHAPE, "%s is %s, but must be [%lld]", what, tk__shape_of(x).text,
                  (long long)length);
    return x;
}

// `form` describes the expected shape, as "[N, C, H, W]".
TK__PRIVATE bool tk__check_form(tk_context *tk, const tk__tensor *x, bool fits, const char *what,
                                const char *form) {
    return tk__check(tk, fits, TK_ERR_SHAPE, "%s is %s, but must be %s", what, tk__shape_of(x).text,
                     form);
}

TK__PRIVATE bool tk__check_has_shape(tk_context *tk, const tk__tensor *x, const tk_shape *shape,
                                     const char *what) {
    return tk__same_shape(&x->shape, shape) ||
           tk__check_form(tk, x, false, what, tk__shape_text(shape).text);
}
