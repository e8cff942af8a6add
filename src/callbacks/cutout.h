// CutOut.
#pragma once

#include "api/algorithms.h"
#include "callbacks/image_boxes.h"
#include "train/events.h"

typedef struct tk__cutout {
    tk_callback base;
    int holes;
    double length;
} tk__cutout;

TK__PRIVATE void tk__cutout_event(tk_state *state, tk_event event, void *user) {
    const tk__cutout *self = (const tk__cutout *)user;
    tk_context *tk = state->tk;
    if (event != TK_EVENT_BEFORE_TRAIN_BATCH)
        return;
    tk__tensor *images = tk__input_images(tk, &state->batch);
    if (!images || !tk__make_writable(tk, images))
        return;
    uint64_t key = tk__next_key(tk, TK__STREAM_OPS);
    for (int64_t hole = 0; hole < images->shape.dims[0] * self->holes; hole++) {
        tk__image_box box =
            tk__random_box(tk__subkey(key, (uint64_t)hole), &images->shape, self->length);
        tk__fill_box(images, NULL, hole / self->holes, &box);
    }
    tk_put(tk, &state->batch, "input", images->handle);
}

TK_API tk_callback *tk_cutout(tk_context *tk, const tk_cutout_desc *desc) {
    TK__OPTIONS(tk_cutout_desc, options, desc);
    tk__enter(tk, __func__);
    tk__cutout *self =
        TK__NEW_CALLBACK(tk, tk__cutout, "CutOut", TK__TURN_ALGORITHM, tk__cutout_event);
    if (!self)
        return NULL;
    self->holes = tk__int_or(options.holes, 1);
    self->length = tk__double_or(options.length, 0.5);
    tk__check_range(tk, "holes", self->holes, 1, 10000);
    tk__check_range(tk, "length", self->length, 0, 1);
    return (tk_callback *)tk__finish_object(tk, self);
}
