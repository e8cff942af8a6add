// From a CTC model's frames to its labels.
#pragma once

#include "api/preprocessors.h"
#include "tensor/access.h"
#include "tensor/loss.h"
#include "tensor/slicing.h"

// Turns a row of classes into its labels and then padding, in place. Returns how many labels.
TK__PRIVATE int64_t tk__collapse_frames(int32_t *row, const int32_t *mask, int64_t frames,
                                        int32_t blank) {
    int64_t count = 0;
    int32_t previous = blank;
    for (int64_t t = 0; t < frames; t++) {
        int32_t best = !mask || mask[t] ? row[t] : blank;
        row[t] = TK__IGNORED_LABEL;
        if (best != blank && best != previous)
            row[count++] = best;
        previous = best;
    }
    return count;
}

TK_API tk_tensor tk_ctc_decode(tk_context *tk, tk_tensor logits, const tk_ctc_decode_desc *desc) {
    TK__OPTIONS(tk_ctc_decode_desc, options, desc);
    const tk__tensor *x =
        tk__enter(tk, __func__) ? tk__float_argument(tk, logits, "the logits") : NULL;
    if (!x ||
        !tk__check_form(tk, x, x->shape.rank == 2 || x->shape.rank == 3, "the logits",
                        "[frames, classes] or [N, frames, classes]") ||
        !tk__check_range(tk, "blank", options.blank, 0,
                         (double)x->shape.dims[x->shape.rank - 1] - 1))
        return TK_NO_TENSOR;
    tk_shape shape = tk__remove_axis(x->shape, x->shape.rank - 1);
    const tk__tensor *mask = options.mask.generation != 0
                                 ? tk__typed_argument(tk, options.mask, TK_DTYPE_I32, "the mask")
                                 : NULL;
    if (mask)
        tk__check_has_shape(tk, mask, &shape, "the mask");
    if (tk_failed(tk))
        return TK_NO_TENSOR;
    tk_scope scope = tk_scope_begin(tk);
    tk_tensor labels = tk_from_ints(tk, tk_ints(tk, tk_argmax(tk, logits, -1)), shape);
    const tk__tensor *best = tk__find(tk, labels);
    int64_t frames = shape.dims[shape.rank - 1];
    int64_t most = 0;
    for (int64_t at = 0; best && at < tk__numel(best); at += frames) {
        const int32_t *real = mask ? (const int32_t *)mask->data + at : NULL;
        most = tk__max(
            most, tk__collapse_frames((int32_t *)best->data + at, real, frames, options.blank));
    }
    labels = tk_slice(tk, labels, -1, 0, most, 1);
    tk__drop_temporaries(tk, scope, &labels, 1);
    return labels;
}
