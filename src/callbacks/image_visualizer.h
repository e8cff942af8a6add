// Logs the images that the model sees, and the classes that it gives their pixels.
#pragma once

#include "api/samples.h"
#include "callbacks/stretch.h"
#include "tensor/reduce.h"
#include "tensor/slicing.h"
#include "train/archive.h"
#include "train/results.h"

typedef struct tk__image_visualizer {
    tk_callback base;
    tk__time interval;
    bool adds_masks;
    int num_images;
    bool channels_last;
    char input_key[TK_MAX_NAME];
    char target_key[TK_MAX_NAME];
    char output_key[TK_MAX_NAME];
    double shown_period; // the last interval whose images were logged, or -1
} tk__image_visualizer;

// The first images of `x` [N, H, W], or of `x` with channels, as row-major [N, C, H, W].
TK__PRIVATE const tk__tensor *tk__visualizer_planes(tk_context *tk,
                                                    const tk__image_visualizer *self, tk_tensor x,
                                                    const char *what) {
    const tk__tensor *all = tk__enter(tk, self->base.name) ? tk__argument(tk, x, what) : NULL;
    if (!all || !tk__check_form(tk, all, all->shape.rank == 3 || all->shape.rank == 4, what,
                                "[N, H, W], with or without channels"))
        return NULL;
    tk_tensor first = tk_slice(tk, tk_detach(tk, x), 0, 0, self->num_images, 1);
    if (all->shape.rank == 3)
        first = tk_reshape(tk, first, tk__insert_axis(tk_shape_of(tk, first), 1, 1));
    else if (self->channels_last)
        first = tk_permute(tk, first, TK_AXES(0, 3, 1, 2));
    return tk__snapshot(tk, tk__argument(tk, first, what));
}

// Floats from 0 to 1, in the first three channels or else the first. If any value lies outside,
// all are mapped from their joint range, so that the images stay comparable.
TK__PRIVATE tk_tensor tk__displayable_images(tk_context *tk, const tk__tensor *planes) {
    if (!planes)
        return TK_NO_TENSOR;
    tk_tensor shown = tk_slice(tk, planes->handle, 1, 0, planes->shape.dims[1] < 3 ? 1 : 3, 1);
    const tk__tensor *x = tk__snapshot(tk, tk__argument(tk, shown, "the images"));
    const tk__tensor *y = x ? tk__new_tensor(tk, TK_DTYPE_F32, x->shape, TK__ROW_MAJOR) : NULL;
    if (!y)
        return TK_NO_TENSOR;
    int64_t count = tk__numel(x);
    double low = DBL_MAX;
    double high = -DBL_MAX;
    for (int64_t i = 0; i < count; i++) {
        double value = tk__element(x, i);
        low = tk__is_finite(value) ? fmin(low, value) : low;
        high = tk__is_finite(value) ? fmax(high, value) : high;
    }
    bool rescales = high > low && (low < 0 || high > 1);
    for (int64_t i = 0; i < count; i++) {
        double value = rescales ? (tk__element(x, i) - low) / (high - low) : tk__element(x, i);
        tk__values(y)[i] = tk__is_nan((float)value) ? 0 : (float)fmin(fmax(value, 0), 1);
    }
    return y->handle;
}

// Class numbers [N, H, W]: the largest of several channels, or whether a lone channel of floats is
// above `threshold`. Integers are labels already, and the ignored ones become `ignored`.
TK__PRIVATE tk_tensor tk__pixel_classes(tk_context *tk, const tk__tensor *planes, double threshold,
                                        int32_t ignored) {
    if (planes->shape.dims[1] != 1)
        return tk_argmax(tk, planes->handle, 1);
    const tk__tensor *mask =
        tk__new_tensor(tk, TK_DTYPE_I32, tk__remove_axis(planes->shape, 1), TK__ROW_MAJOR);
    for (int64_t i = mask ? tk__numel(mask) : 0; i-- > 0;) {
        double value = tk__element(planes, i);
        if (planes->dtype == TK_DTYPE_F32)
            value = value > threshold;
        ((int32_t *)mask->data)[i] = value < 0 ? ignored : (int32_t)value;
    }
    return tk__handle(mask);
}

TK__PRIVATE void tk__segmentation_masks(const tk__image_visualizer *self, const tk_state *state,
                                        tk_batch *masks) {
    tk_context *tk = state->tk;
    const tk__tensor *scores = tk__visualizer_planes(
        tk, self, tk_get(tk, &state->outputs, self->output_key), "the output");
    const tk__tensor *labels =
        tk__visualizer_planes(tk, self, tk_get(tk, &state->batch, self->target_key), "the target");
    if (!scores || !labels)
        return;
    int32_t classes = (int32_t)tk__max(scores->shape.dims[1], 2);
    tk_put(tk, masks, "prediction", tk__pixel_classes(tk, scores, 0, classes));
    tk_put(tk, masks, "ground_truth", tk__pixel_classes(tk, labels, 0.5, classes));
}

TK__PRIVATE void tk__visualize_batch(const tk__image_visualizer *self, const tk_state *state,
                                     const char *name) {
    tk_context *tk = state->tk;
    tk_tensor input = tk_get(tk, &state->batch, self->input_key);
    tk_shape shape = tk_shape_of(tk, input);
    if ((shape.rank == 3 || shape.rank == 4) && tk__count(&shape) > shape.dims[0]) {
        tk_scope scope = tk_scope_begin(tk);
        TK__OPTIONS(tk_batch, masks, NULL);
        TK__OPTIONS(tk_record, record, NULL);
        record.kind = TK_RECORD_IMAGES;
        record.name = name;
        record.images =
            tk__displayable_images(tk, tk__visualizer_planes(tk, self, input, "the input"));
        if (self->adds_masks) {
            tk__segmentation_masks(self, state, &masks);
            record.masks = &masks;
        }
        tk_log_record(state->trainer, &record);
        tk_scope_end(tk, scope);
    }
    if (tk_failed(tk))
        tk__extend_error(tk, " (in the callback ImageVisualizer)");
}

TK__PRIVATE void tk__image_visualizer_event(tk_state *state, tk_event event, void *user) {
    tk__image_visualizer *self = (tk__image_visualizer *)user;
    if (event == (self->adds_masks ? TK_EVENT_EVAL_AFTER_FORWARD : TK_EVENT_EVAL_BEFORE_FORWARD) &&
        state->eval_time.batch == 0 && !state->is_sanity_check)
        tk__visualize_batch(self, state, "Images/Eval");
    if (event != (self->adds_masks ? TK_EVENT_AFTER_FORWARD : TK_EVENT_BEFORE_FORWARD))
        return;
    double period = tk__current_period(state->trainer, self->interval);
    if (period < 0 || period == self->shown_period)
        return;
    tk__visualize_batch(self, state, "Images/Train");
    if (!tk_failed(state->tk))
        self->shown_period = period;
}

TK__PRIVATE void tk__image_visualizer_persist(tk_archive *archive, void *user) {
    tk_archive_numbers(archive, "shown_period", &((tk__image_visualizer *)user)->shown_period, 1);
}

TK_API tk_callback *tk_image_visualizer(tk_context *tk, const tk_image_visualizer_desc *desc) {
    TK__OPTIONS(tk_image_visualizer_desc, options, desc);
    tk__enter(tk, __func__);
    tk__image_visualizer *self = TK__NEW_CALLBACK(tk, tk__image_visualizer, "ImageVisualizer",
                                                  TK__TURN_CALLBACK, tk__image_visualizer_event);
    if (!self)
        return NULL;
    self->base.desc.persist = tk__image_visualizer_persist;
    self->adds_masks = options.mode == TK_VISUALIZE_SEGMENTATION;
    self->num_images = tk__int_or(options.num_images, 8);
    self->channels_last = options.channels_last;
    self->shown_period = -1;
    tk__parse_time_in(tk, "interval", tk__text_or(options.interval, "100ba"), TK__BATCHES,
                      &self->interval);
    tk__check_range(tk, "mode", options.mode, TK_VISUALIZE_INPUT, TK_VISUALIZE_SEGMENTATION);
    tk__check_positive(tk, "num_images", self->num_images);
    tk__copy_name(tk, self->input_key, tk__text_or(options.input_key, "input"));
    tk__copy_name(tk, self->target_key, tk__text_or(options.target_key, "target"));
    tk__copy_name(tk, self->output_key, tk__text_or(options.output_key, "output"));
    return (tk_callback *)tk__finish_object(tk, self);
}
