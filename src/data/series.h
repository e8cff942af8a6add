// Sliding windows over the user's time series.
#pragma once

#include "data/sequence.h"
#include "formats/dtype.h"

typedef struct tk__time_series {
    tk__object object;
    tk_window_dataset_desc desc; // with its defaults, and its own list of targets
} tk__time_series;

TK__PRIVATE void tk__destroy_time_series(void *object) {
    tk__time_series *series = (tk__time_series *)object;
    tk__free(series->object.tk, series->desc.targets);
}

TK__PRIVATE const uint8_t *tk__series_cell(const tk_window_dataset_desc *series, int64_t step,
                                           int feature) {
    size_t cell = (size_t)(step * series->features + feature);
    return (const uint8_t *)series->data + cell * tk__dtypes[series->dtype].size;
}

TK__PRIVATE float tk__series_value(const tk_window_dataset_desc *series, int64_t step,
                                   int feature) {
    return (float)tk__decode(tk__series_cell(series, step, feature), series->dtype);
}

// Moves `step` on to the first one before `end` that lacks a value: among the targets, or among
// all features. Returns that feature, or -1 if there is none.
TK__PRIVATE int tk__find_missing_step(const tk_window_dataset_desc *series, bool in_targets,
                                      int64_t *step, int64_t end) {
    int count = in_targets ? series->target_count : series->features;
    for (; *step < end; ++*step) {
        for (int i = 0; i < count; i++) {
            int feature = in_targets ? series->targets[i] : i;
            if (!tk__is_finite((double)tk__series_value(series, *step, feature)))
                return feature;
        }
    }
    return -1;
}

// Lists the starts of the whole windows in `starts`, if that is given, and returns their number.
TK__PRIVATE int64_t tk__find_whole_windows(tk_context *tk, const tk_window_dataset_desc *series,
                                           int64_t windows, int64_t *starts) {
    int64_t count = 0;
    int64_t steps[2] = {0, 0}; // how far the inputs and the targets have been searched
    for (int64_t i = 0; i < windows && !tk_failed(tk); i++) {
        int64_t start = i * series->stride;
        int64_t edges[3] = {start, start + series->window,
                            start + series->window + series->horizon};
        int feature = -1;
        for (int side = 0; side < 2 && feature < 0; side++) {
            steps[side] = tk__max(steps[side], edges[side]);
            feature = tk__find_missing_step(series, side == 1, &steps[side], edges[side + 1]);
            if (feature >= 0 && !series->skip_missing)
                tk__raise(tk, TK_ERR_ARGUMENT,
                          "feature %d is %g at step %lld; skip_missing leaves such windows out",
                          feature, (double)tk__series_value(series, steps[side], feature),
                          (long long)steps[side]);
        }
        if (feature < 0 && starts)
            starts[count] = start;
        count += feature < 0;
    }
    return count;
}

TK__PRIVATE void tk__drop_broken_windows(tk_context *tk, tk__sequence *self,
                                         const tk_window_dataset_desc *series) {
    int64_t all = self->base.size;
    int64_t whole = tk__find_whole_windows(tk, series, all, NULL);
    if (tk_failed(tk) || whole == all ||
        !tk__check(tk, whole > 0, TK_ERR_ARGUMENT,
                   "each of the %lld windows of %lld steps holds a missing value", (long long)all,
                   (long long)self->span))
        return;
    self->starts = TK__NEW(tk, int64_t, whole);
    self->base.size = tk__find_whole_windows(tk, series, all, self->starts);
    self->extent.skipped = all - whole;
}

TK__PRIVATE void tk__cut_window(tk_context *tk, const tk__sequence *self, int64_t start,
                                void *const *rows) {
    const tk_window_dataset_desc *series = &((const tk__time_series *)self->steps)->desc;
    tk__decode_floats((float *)rows[0], tk__series_cell(series, start, 0), series->dtype,
                      (int64_t)series->window * series->features, 1);
    float *target = (float *)rows[1];
    for (int64_t step = start + series->window; step < start + self->span; step++) {
        for (int i = 0; i < series->target_count; i++)
            *target++ = tk__series_value(series, step, series->targets[i]);
    }
    // The array is the user's, who may have changed it since it was searched.
    bool has_nan = false;
    for (int field = 0; field < 2; field++) {
        int64_t count = tk__count(&self->base.fields[field].shape);
        for (int64_t i = 0; i < count; i++)
            has_nan |= tk__is_nan(((const float *)rows[field])[i]);
    }
    if (has_nan)
        tk__raise(tk, TK_ERR_ARGUMENT,
                  "the window at step %lld has gained a NaN since the dataset was made",
                  (long long)start);
}

TK__PRIVATE bool tk__check_series(tk_context *tk, const tk_window_dataset_desc *series) {
    int64_t span = (int64_t)series->window + series->horizon;
    return tk__check_given(tk, series->data != NULL, "the data") &&
           tk__check_range(tk, "the dtype", series->dtype, 0, TK__COUNT_OF(tk__dtypes) - 1) &&
           tk__check_positive(tk, "features", series->features) &&
           tk__check_positive(tk, "window", series->window) &&
           tk__check_positive(tk, "horizon", series->horizon) &&
           tk__check_positive(tk, "stride", series->stride) &&
           tk__check(tk, series->steps >= span, TK_ERR_ARGUMENT,
                     "the series has %lld steps, but a window of %d and a horizon of %d need %lld",
                     (long long)series->steps, series->window, series->horizon, (long long)span) &&
           tk__check_range(tk, "steps times features", (double)series->steps * series->features, 1,
                           (double)TK__MAX_ELEMENTS) &&
           (series->targets ? tk__check_positive(tk, "target_count", series->target_count)
                            : tk__check_given(tk, series->target_count == 0, "targets"));
}

TK__PRIVATE tk__time_series *tk__new_time_series(tk_context *tk,
                                                 const tk_window_dataset_desc *desc) {
    tk__time_series *series = TK__NEW_OBJECT(tk, tk__time_series, tk__destroy_time_series);
    if (!series)
        return NULL;
    series->desc = *desc;
    series->desc.target_count = tk__int_or(desc->target_count, desc->features);
    int *targets = TK__NEW(tk, int, series->desc.target_count);
    series->desc.targets = targets;
    for (int i = 0; targets && i < series->desc.target_count; i++) {
        targets[i] = desc->targets ? desc->targets[i] : i;
        tk__check_range(tk, "a target feature", targets[i], 0, desc->features - 1);
    }
    return (tk__time_series *)tk__finish_object(tk, series);
}

TK_API tk_dataset *tk_window_dataset(tk_context *tk, const tk_window_dataset_desc *desc) {
    TK__OPTIONS(tk_window_dataset_desc, options, desc);
    options.features = tk__int_or(options.features, 1);
    options.horizon = tk__int_or(options.horizon, 1);
    options.stride = tk__int_or(options.stride, 1);
    if (!tk__enter(tk, __func__) || !tk__check_series(tk, &options))
        return NULL;
    tk__time_series *series = tk__new_time_series(tk, &options);
    int64_t span = (int64_t)options.window + options.horizon;
    tk__sequence *self =
        series ? tk__new_sequence(tk, series, options.steps, span, options.stride) : NULL;
    if (self) {
        self->target_lag = options.window;
        self->cut = tk__cut_window;
        tk__add_field(&self->base, "input", TK_DTYPE_F32,
                      TK_SHAPE(options.window, options.features));
        tk__add_field(&self->base, "target", TK_DTYPE_F32,
                      TK_SHAPE(options.horizon, series->desc.target_count));
        tk__drop_broken_windows(tk, self, &series->desc);
    }
    tk_release(series);
    return tk__finish_dataset(tk, (tk_dataset *)self);
}
