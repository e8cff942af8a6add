// What a later stage must know of a layer's call in order to skip it: the shapes of the tensors
// that it left, which of them are its outputs, and the random numbers that it used up.
#pragma once

#include "nn/pipeline/handover.h"

#ifdef TRAINKIT_DISTRIBUTED

// Keeps what the call's own scope would keep, and makes each output one of that.
TK__PRIVATE void tk__settle_outputs(tk_context *tk, tk_scope call, tk_batch *outputs) {
    for (int i = 0; i < outputs->count; i++) {
        tk__tensor *y = tk__argument(tk, outputs->tensors[i], "the result of the forward function");
        if (y && y->serial < call.first)
            outputs->tensors[i] = tk__handle(tk__plain_view(tk, y));
    }
    tk__drop_temporaries(tk, call, outputs->tensors, outputs->count);
}

TK__PRIVATE void tk__record_call(tk_context *tk, tk__bytes *trail, tk_scope call,
                                 tk_batch *outputs) {
    tk__settle_outputs(tk, call, outputs);
    const tk__tensor *oldest = NULL;
    int count = 0;
    TK__FOR_TENSORS_SINCE (x, tk, call) {
        oldest = x;
        count++;
    }
    TK__PACK(tk, trail, tk->random);
    TK__PACK(tk, trail, outputs->count);
    for (int i = 0; i < outputs->count; i++)
        TK__PACK(tk, trail, outputs->names[i]);
    TK__PACK(tk, trail, count);
    for (const tk__tensor *x = oldest; x; x = x->newer) {
        uint64_t fields = 0; // a bit for each output that it is
        for (int i = 0; i < outputs->count; i++)
            fields |= (uint64_t)(tk__find(tk, outputs->tensors[i]) == x) << i;
        tk__pack_label(tk, trail, x);
        TK__PACK(tk, trail, x->keeps_grad);
        TK__PACK(tk, trail, fields);
    }
}

// NaNs, so that a value that is read from a placeholder cannot pass for a real one.
TK__PRIVATE tk__tensor *tk__unpack_placeholder(tk_context *tk, tk__parcel *trail) {
    tk__tensor *x = tk__unpack_label(tk, trail);
    if (!x)
        return NULL;
    memset(x->data, x->dtype == TK_DTYPE_F32 ? 0xff : 0, tk__bytes_of(x));
    TK__UNPACK(tk, trail, x->keeps_grad);
    return x;
}

TK__PRIVATE void tk__skip_call(tk_context *tk, tk__parcel *trail, tk_batch *outputs) {
    int count;
    tk__random_state random;
    TK__UNPACK(tk, trail, random);
    TK__UNPACK(tk, trail, outputs->count);
    for (int i = 0; i < outputs->count; i++)
        TK__UNPACK(tk, trail, outputs->names[i]);
    TK__UNPACK(tk, trail, count);
    while (count-- > 0) {
        const tk__tensor *x = tk__unpack_placeholder(tk, trail);
        uint64_t fields;
        TK__UNPACK(tk, trail, fields);
        for (int i = 0; i < outputs->count; i++)
            outputs->tensors[i] = fields >> i & 1 ? tk__handle(x) : outputs->tensors[i];
    }
    if (tk_failed(tk))
        outputs->count = 0;
    else
        tk->random = random;
}

#endif
