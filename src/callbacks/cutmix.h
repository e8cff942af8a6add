// CutMix.
#pragma once

#include "callbacks/image_boxes.h"
#include "callbacks/mixer.h"

// Gives each sample of a field [N, ..., H, W] its partner's box.
TK__PRIVATE void tk__paste_boxes(tk_context *tk, tk_batch *batch, const char *name,
                                 const tk__tensor *partners, const tk__image_box *box) {
    tk__tensor *x = tk__snapshot(tk, tk__peek(tk, batch, name));
    const tk__tensor *others = tk__partner_rows(tk, x, partners);
    if (!others || !tk__make_writable(tk, x))
        return;
    for (int64_t image = 0; image < x->shape.dims[0]; image++)
        tk__fill_box(x, others, image, box);
    tk_drop(tk, others->handle);
    tk_put(tk, batch, name, x->handle);
}

// Mixers that came earlier in this step have kept targets of their own. Partners are rotations of
// the batch, whose order does not matter, so those targets can take the box in the same way.
TK__PRIVATE void tk__paste_target_boxes(tk_state *state, const tk__tensor *partners,
                                        const tk__image_box *box) {
    tk__paste_boxes(state->tk, &state->batch, "target", partners, box);
    for (tk_loss loss = state->trainer->desc.loss; loss.function == tk__mixed_loss;) {
        tk__mixer *mixer = (tk__mixer *)loss.user;
        if (tk__find_field(&state->batch, mixer->field) >= 0)
            tk__paste_boxes(state->tk, &mixer->unmixed, "target", partners, box);
        loss = mixer->inner;
    }
}

TK__PRIVATE bool tk__has_pixels_of(const tk__tensor *x, const tk_shape *images) {
    return x && x->shape.rank >= 3 && x->shape.dims[0] == images->dims[0] &&
           x->shape.dims[x->shape.rank - 2] == images->dims[images->rank - 2] &&
           x->shape.dims[x->shape.rank - 1] == images->dims[images->rank - 1];
}

TK__PRIVATE void tk__cutmix_event(tk_state *state, tk_event event, void *user) {
    tk__mixer *self = (tk__mixer *)user;
    tk_context *tk = state->tk;
    if (event != TK_EVENT_BEFORE_TRAIN_BATCH)
        return;
    const tk__tensor *images = tk__input_images(tk, &state->batch);
    if (!images)
        return;
    tk_shape shape = images->shape;
    double area = tk__random_beta(tk__next_key(tk, TK__STREAM_OPS), self->alpha);
    tk__image_box box = tk__random_box(tk__next_key(tk, TK__STREAM_OPS), &shape, sqrt(area));
    // The border and whole pixels have changed the area.
    int64_t pasted = (box.end[0] - box.begin[0]) * (box.end[1] - box.begin[1]);
    self->weight = 1 - (double)pasted / (double)tk__span(&shape, shape.rank - 2, shape.rank);
    const tk__tensor *partners = tk__draw_partners(tk, shape.dims[0]);
    tk_put(tk, &state->batch, "input", images->handle);
    tk__paste_boxes(tk, &state->batch, "input", partners, &box);
    if (tk__has_pixels_of(tk__peek(tk, &state->batch, "target"), &shape))
        tk__paste_target_boxes(state, partners, &box);
    else
        tk__mix_targets(self, state, partners);
    tk_log_metric(state->trainer, "cutmix/weight", self->weight);
}

TK_API tk_callback *tk_cutmix(tk_context *tk, const tk_cutmix_desc *desc) {
    TK__OPTIONS(tk_cutmix_desc, options, desc);
    tk__enter(tk, __func__);
    return tk__new_mixer(tk, "CutMix", tk__double_or(options.alpha, 1), tk__cutmix_event);
}
