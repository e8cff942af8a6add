// Random boxes in a batch of images, for CutMix and CutOut.
#pragma once

#include "tensor/access.h"
#include "tensor/batch.h"

// The rows and the columns from `begin` up to `end`.
typedef struct tk__image_box {
    int64_t begin[2];
    int64_t end[2];
} tk__image_box;

// The batch's "input" [N, ..., H, W], in row-major order. NULL after a failure.
TK__PRIVATE tk__tensor *tk__input_images(tk_context *tk, const tk_batch *batch) {
    const char *call = tk->call;
    tk_tensor input = tk_get(tk, batch, "input");
    tk__enter(tk, call);
    const tk__tensor *x = tk__float_argument(tk, input, "the input");
    if (!x || !tk__check_form(tk, x, x->shape.rank >= 3 && tk__numel(x) > 0, "the input",
                              "images [N, ..., H, W]"))
        return NULL;
    return tk__snapshot(tk, x);
}

// Its sides are `length` times the image's. It is centred on any pixel, and cut at the border.
TK__PRIVATE tk__image_box tk__random_box(uint64_t key, const tk_shape *images, double length) {
    tk__image_box box;
    for (int axis = 0; axis < 2; axis++) {
        int64_t size = images->dims[images->rank - 2 + axis];
        int64_t side = (int64_t)(length * (double)size + 0.5);
        int64_t centre = (int64_t)(tk__subkey(key, (uint64_t)axis) % (uint64_t)size);
        box.begin[axis] = tk__max(centre - side / 2, 0);
        box.end[axis] = tk__min(centre - side / 2 + side, size);
    }
    return box;
}

// Fills the box in each channel of one image with the values of `source`, or with zeros if that is
// NULL. Both tensors are row-major, and of one shape and type.
TK__PRIVATE void tk__fill_box(tk__tensor *x, const tk__tensor *source, int64_t image,
                              const tk__image_box *box) {
    int64_t height = x->shape.dims[x->shape.rank - 2];
    int64_t width = x->shape.dims[x->shape.rank - 1];
    int64_t planes = tk__span(&x->shape, 1, x->shape.rank - 2);
    size_t size = (size_t)(box->end[1] - box->begin[1]) * sizeof(float);
    for (int64_t plane = image * planes; plane < (image + 1) * planes; plane++) {
        for (int64_t row = box->begin[0]; row < box->end[0]; row++) {
            int64_t at = (plane * height + row) * width + box->begin[1];
            tk__copy_or_zero(tk__values(x) + at, source ? tk__values(source) + at : NULL, size);
        }
    }
}
