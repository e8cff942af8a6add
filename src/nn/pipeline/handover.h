// What crosses the edge between two stages: on the way forward, every tensor that the forward pass
// has made and not yet dropped; on the way back, the gradients of those that want one.
#pragma once

#include "tensor/parcel.h"
#include "tensor/tape.h"

#ifdef TRAINKIT_DISTRIBUTED

// The tensors whose gradients will cross an edge. They outlive their handles, as those of a node
// do.
typedef struct tk__crossing {
    int stage; // on the other side, or -1 if the pass did not cross here
    tk__tensor **tensors;
    int count;
} tk__crossing;

#define TK__FOR_TENSORS_SINCE(x, tk, scope)                                                        \
    for (tk__tensor *x = (tk)->tape->newest_tensor; x && x->serial >= (scope).first; x = x->older)

TK__PRIVATE void tk__add_to_crossing(tk_context *tk, tk__crossing *crossing, tk__tensor *x) {
    void *tensors = tk__grow(tk, crossing->tensors, crossing->count, sizeof(tk__tensor *));
    if (!tensors)
        return;
    crossing->tensors = (tk__tensor **)tensors;
    crossing->tensors[crossing->count++] = x;
    x->references++;
}

TK__PRIVATE void tk__free_crossing(tk_context *tk, tk__crossing *crossing) {
    while (crossing->count > 0)
        tk__unreference(tk, crossing->tensors[--crossing->count]);
    tk__free(tk, crossing->tensors);
    crossing->tensors = NULL;
}

TK__PRIVATE void tk__pack_live_tensors(tk_context *tk, tk_scope scope, tk__bytes *message,
                                       tk__crossing *sent) {
    size_t size = 0;
    TK__FOR_TENSORS_SINCE (x, tk, scope) {
        size += sizeof(tk__tensor_label) + tk__bytes_of(x);
    }
    tk__bytes_reserve(tk, message, size);
    TK__FOR_TENSORS_SINCE (x, tk, scope) {
        tk__pack_label(tk, message, x);
        tk__bytes_add(tk, message, x->data, tk__bytes_of(x));
        if (x->needs_grad)
            tk__add_to_crossing(tk, sent, x);
    }
}

TK__PRIVATE bool tk__check_same_path(tk_context *tk, bool holds) {
    return tk__check(tk, holds, TK_ERR_STATE,
                     "the forward pass took another path than on the stage before: the code around "
                     "a pipeline's edges must not depend on the values that layers give");
}

// Gives the placeholders their real values, and makes them the start of the tape.
TK__PRIVATE void tk__unpack_live_tensors(tk_context *tk, tk_scope scope, tk__parcel *parcel,
                                         tk__crossing *received) {
    tk__free_nodes_since(tk, scope.first);
    TK__FOR_TENSORS_SINCE (x, tk, scope) {
        tk__tensor_label label;
        tk__check_same_path(tk, parcel->left > 0);
        TK__UNPACK(tk, parcel, label);
        tk__check_same_path(tk, label.dtype == x->dtype && tk__same_shape(&label.shape, &x->shape));
        const void *theirs = tk__take_bytes(tk, parcel, tk__bytes_of(x));
        void *values = theirs ? tk__duplicate(tk, theirs, tk__bytes_of(x)) : NULL;
        if (!values)
            return;
        tk__free(tk, x->data);
        x->data = values;
        x->layout = label.layout;
        x->needs_grad = label.needs_grad;
        if (x->needs_grad)
            tk__add_to_crossing(tk, received, x);
    }
    tk__check_same_path(tk, parcel->left == 0);
}

TK__PRIVATE void tk__send_gradients(tk_context *tk, const tk__group *stages,
                                    const tk__crossing *received) {
    tk__bytes message = TK__ZERO;
    if (received->stage < 0)
        return;
    for (int i = 0; i < received->count; i++) {
        const tk__tensor *x = received->tensors[i];
        bool is_present = x->grad != NULL;
        TK__PACK(tk, &message, is_present);
        if (is_present)
            tk__bytes_add(tk, &message, x->grad, tk__bytes_of(x));
    }
    tk__send_message(tk, stages, &message, received->stage);
}

// After this, the tape can be walked back from those tensors.
TK__PRIVATE void tk__receive_gradients(tk_context *tk, const tk__group *stages,
                                       const tk__crossing *sent) {
    tk__bytes message = TK__ZERO;
    if (sent->stage < 0)
        return;
    tk__receive_message(tk, stages, &message, sent->stage);
    tk__parcel parcel = {message.data, message.size};
    for (int i = 0; i < sent->count; i++) {
        tk__tensor *x = sent->tensors[i];
        bool is_present;
        TK__UNPACK(tk, &parcel, is_present);
        const void *theirs = is_present ? tk__take_bytes(tk, &parcel, tk__bytes_of(x)) : NULL;
        float *gradient = theirs ? (float *)tk__duplicate(tk, theirs, tk__bytes_of(x)) : NULL;
        if (gradient)
            tk__accumulate(tk, x, gradient);
    }
    tk__free(tk, message.data);
}

#endif
