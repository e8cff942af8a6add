// Checking an image transform, making its random choices, and applying it.
#pragma once

#include "kernels/color_jitter.h"
#include "kernels/resize.h"
#include "tensor/rearrange.h"

TK__PRIVATE bool tk__has_jitter(const tk_image_transform *t) {
    return t->brightness != 0 || t->contrast != 0 || t->saturation != 0 || t->hue != 0;
}

// The channels up to the last that has a mean or a deviation.
TK__PRIVATE int tk__normalized_channels(const tk_image_transform *t) {
    int count = TK__COUNT_OF(t->mean);
    while (count > 0 && t->mean[count - 1] == 0 && t->deviation[count - 1] == 0)
        count--;
    return count;
}

TK__PRIVATE bool tk__changes_images(const tk_image_transform *t) {
    return t->shorter_side || t->size || t->crop != TK_CROP_NONE || t->flip || tk__has_jitter(t) ||
           tk__normalized_channels(t) > 0;
}

// An option that would do nothing is a mistake, and so an error.
TK__PRIVATE bool tk__check_crop_options(tk_context *tk, const tk_image_transform *t) {
    bool is_resized = t->crop == TK_CROP_RANDOM_RESIZED;
    bool is_stretched = is_resized || (t->crop == TK_CROP_NONE && t->size);
    bool needs_size = t->width || (t->crop != TK_CROP_NONE && !t->padding);
    return tk__check(tk, t->size || !needs_size, TK_ERR_ARGUMENT,
                     "size is missing: a crop or a width needs it") &&
           tk__check(tk, !t->shorter_side || !is_stretched, TK_ERR_ARGUMENT,
                     "shorter_side goes with a size only if the crop is center or random") &&
           tk__check(tk, !t->padding || t->crop == TK_CROP_RANDOM, TK_ERR_ARGUMENT,
                     "padding is only for the random crop") &&
           tk__check(tk, is_resized || (t->min_area == 0 && t->max_area == 0 && t->max_aspect == 0),
                     TK_ERR_ARGUMENT,
                     "min_area, max_area and max_aspect are only for the random resized crop");
}

TK__PRIVATE bool tk__check_image_transform(tk_context *tk, const tk_image_transform *t) {
    for (int c = 0; c < TK__COUNT_OF(t->mean); c++) {
        tk__check_range(tk, "a mean", t->mean[c], -1e30, 1e30);
        tk__check_range(tk, "a deviation", tk__double_or(t->deviation[c], 1), 1e-30, 1e30);
    }
    double max_area = tk__double_or(t->max_area, 1);
    return !tk_failed(tk) &&
           tk__check_range(tk, "shorter_side", t->shorter_side, 0, TK_MAX_IMAGE_SIDE) &&
           tk__check_range(tk, "size", t->size, 0, TK_MAX_IMAGE_SIDE) &&
           tk__check_range(tk, "width", t->width, 0, TK_MAX_IMAGE_SIDE) &&
           tk__check_range(tk, "padding", t->padding, 0, TK_MAX_IMAGE_SIDE) &&
           tk__check_range(tk, "filter", t->filter, TK_FILTER_BILINEAR, TK_FILTER_BICUBIC) &&
           tk__check_range(tk, "crop", t->crop, TK_CROP_NONE, TK_CROP_RANDOM_RESIZED) &&
           tk__check_range(tk, "max_area", max_area, 0, 1) &&
           tk__check_range(tk, "min_area", tk__double_or(t->min_area, 0.08), 0, max_area) &&
           tk__check_range(tk, "max_aspect", tk__double_or(t->max_aspect, 1), 1, 1000) &&
           tk__check_range(tk, "brightness", t->brightness, 0, 1000) &&
           tk__check_range(tk, "contrast", t->contrast, 0, 1000) &&
           tk__check_range(tk, "saturation", t->saturation, 0, 1000) &&
           tk__check_range(tk, "hue", t->hue, 0, 0.5) && tk__check_crop_options(tk, t);
}

TK__PRIVATE bool tk__check_transform_channels(tk_context *tk, const tk_image_transform *t,
                                              int64_t channels) {
    int given = tk__normalized_channels(t);
    return tk__check(tk, given <= 1 || (given <= channels && channels <= 4), TK_ERR_SHAPE,
                     "mean and deviation are for %d channels, but the image has %lld", given,
                     (long long)channels) &&
           tk__check(tk, channels <= 4 || !tk__has_jitter(t), TK_ERR_SHAPE,
                     "colour jitter takes 1 to 4 channels, but the image has %lld",
                     (long long)channels);
}

// The random choices for one image, one after another.
typedef struct tk__image_dice {
    uint64_t key;
    int64_t rolls;
} tk__image_dice;

TK__PRIVATE double tk__roll_between(tk__image_dice *dice, double low, double high) {
    return low + (high - low) * tk__random_uniform(dice->key, dice->rolls++);
}

TK__PRIVATE int64_t tk__roll_up_to(tk__image_dice *dice, int64_t most) {
    return (int64_t)(tk__subkey(dice->key, (uint64_t)dice->rolls++) % (uint64_t)(most + 1));
}

// As torchvision does: ten tries at a box that fits, and then the largest in the middle.
TK__PRIVATE void tk__choose_crop_box(const tk_image_transform *t, tk__image_dice *dice,
                                     tk__axis_plan *down, tk__axis_plan *across) {
    int64_t height = down->length;
    int64_t width = across->length;
    double max_aspect = tk__double_or(t->max_aspect, 4.0 / 3);
    for (int attempt = 0; attempt < 10; attempt++) {
        double area =
            (double)(height * width) *
            tk__roll_between(dice, tk__double_or(t->min_area, 0.08), tk__double_or(t->max_area, 1));
        double aspect = pow(max_aspect, tk__roll_between(dice, -1, 1));
        down->length = llround(sqrt(area / aspect));
        across->length = llround(sqrt(area * aspect));
        if (down->length > 0 && down->length <= height && across->length > 0 &&
            across->length <= width) {
            down->start = tk__roll_up_to(dice, height - down->length);
            across->start = tk__roll_up_to(dice, width - across->length);
            return;
        }
    }
    down->length = tk__min(height, llround((double)width * max_aspect));
    across->length = tk__min(width, llround((double)height * max_aspect));
    down->start = (height - down->length) / 2;
    across->start = (width - across->length) / 2;
}

// `size` is zero for an axis that keeps its length.
TK__PRIVATE tk__axis_plan tk__plan_image_axis(const tk_image_transform *t, tk__image_dice *dice,
                                              int64_t length, int64_t shorter, int64_t size) {
    int64_t scaled = t->shorter_side ? length * t->shorter_side / shorter : length;
    tk__axis_plan plan = {0, length, scaled, 0, size ? size : scaled, false};
    int64_t spare = scaled - plan.size;
    if (t->crop == TK_CROP_NONE || t->crop == TK_CROP_RANDOM_RESIZED)
        plan.scaled = plan.size;
    else if (t->crop == TK_CROP_RANDOM && spare + 2 * t->padding >= 0)
        plan.offset = tk__roll_up_to(dice, spare + 2 * t->padding) - t->padding;
    else // torchvision rounds half a pixel to even
        plan.offset = spare / 2 + (spare % 4 == 3);
    return plan;
}

// The four changes come in a random order. Alpha stays as it is.
TK__PRIVATE void tk__jitter_colors(tk_context *tk, const tk_image_transform *t,
                                   tk__image_dice *dice, float *image, int64_t colors,
                                   int64_t area) {
    enum {
        BRIGHTNESS,
        CONTRAST,
        SATURATION,
        HUE,
        CHANGES
    };
    float amounts[CHANGES] = {t->brightness, t->contrast, t->saturation, t->hue};
    int left[CHANGES] = {BRIGHTNESS, CONTRAST, SATURATION, HUE};
    for (int last = CHANGES - 1; last >= 0; last--) {
        int *drawn = &left[tk__roll_up_to(dice, last)];
        int change = *drawn;
        *drawn = left[last];
        if (amounts[change] == 0 || (change >= SATURATION && colors == 1))
            continue;
        float factor =
            (float)tk__roll_between(dice, fmaxf(0, 1 - amounts[change]), 1 + amounts[change]);
        if (change == BRIGHTNESS)
            tk__simd(tk, rescale_pixels)(image, colors * area, factor, 0, 0, 1);
        else if (change == CONTRAST)
            tk__scale_contrast(tk, image, colors, area, factor);
        else if (change == SATURATION)
            tk__scale_saturation(tk, image, area, factor);
        else
            tk__simd(tk, shift_hue)(image, area, factor - 1);
    }
}

TK__PRIVATE void tk__normalize_image(tk_context *tk, const tk_image_transform *t, float *image,
                                     int64_t channels, int64_t area) {
    int given = tk__normalized_channels(t);
    for (int64_t c = 0; given > 0 && c < channels; c++) {
        int64_t which = given == 1 ? 0 : c;
        float scale = 1 / (float)tk__double_or(t->deviation[which], 1);
        tk__simd(tk, rescale_pixels)(image + c * area, area, scale, -t->mean[which] * scale,
                                     -FLT_MAX, FLT_MAX);
    }
}

// Whether the values are from 0 to 1, give or take rounding.
TK__PRIVATE bool tk__is_unit_picture(const tk__picture *picture) {
    const float *values = (const float *)picture->values;
    int64_t count = picture->has_floats ? picture->channels * picture->height * picture->width : 0;
    for (int64_t i = 0; i < count; i++) {
        if (values[i] < -0.001f || values[i] > 1.001f)
            return false;
    }
    return true;
}

// The transform has been checked. Returns floats [C, H, W].
TK__PRIVATE tk__tensor *tk__transform_picture(tk_context *tk, const tk__picture *picture,
                                              const tk_image_transform *t) {
    int64_t channels = picture->channels;
    if (!picture->values || !tk__check_transform_channels(tk, t, channels) ||
        !tk__check(tk, !tk__has_jitter(t) || tk__is_unit_picture(picture), TK_ERR_ARGUMENT,
                   "colour jitter needs values from 0 to 1: normalise after it, and not before"))
        return NULL;
    bool is_random = t->crop >= TK_CROP_RANDOM || t->flip || tk__has_jitter(t);
    tk__image_dice dice = {is_random ? tk__next_key(tk, TK__STREAM_OPS) : 0, 0};
    int64_t shorter = tk__min(picture->height, picture->width);
    tk__axis_plan down = tk__plan_image_axis(t, &dice, picture->height, shorter, t->size);
    tk__axis_plan across =
        tk__plan_image_axis(t, &dice, picture->width, shorter, tk__int_or(t->width, t->size));
    if (t->crop == TK_CROP_RANDOM_RESIZED)
        tk__choose_crop_box(t, &dice, &down, &across);
    across.is_mirrored = t->flip && tk__roll_up_to(&dice, 1);
    if (!tk__check(tk, tk__is_within_image_limits(down.size, across.size), TK_ERR_SHAPE,
                   "the result would be %s", tk__past_image_limits(down.size, across.size).text))
        return NULL;
    tk__tensor *result =
        tk__new_tensor(tk, TK_DTYPE_F32, TK_SHAPE(channels, down.size, across.size), TK__ROW_MAJOR);
    if (result)
        tk__resize_picture(tk, tk__values(result), picture, &down, &across, t->filter);
    if (!result || tk_failed(tk))
        return NULL;
    float *image = tk__values(result);
    int64_t area = down.size * across.size;
    if (t->filter == TK_FILTER_BICUBIC && tk__is_unit_picture(picture)) // it overshoots at edges
        tk__simd(tk, rescale_pixels)(image, channels * area, 1, 0, 0, 1);
    tk__jitter_colors(tk, t, &dice, image, channels >= 3 ? 3 : 1, area);
    tk__normalize_image(tk, t, image, channels, area);
    return result;
}

// Messages call the image `what`. It leaves temporaries in the innermost scope.
TK__PRIVATE tk__tensor *tk__transform_tensor(tk_context *tk, tk_tensor image, const char *what,
                                             const tk_image_transform *t) {
    const tk__tensor *x = tk__row_major(tk, tk__detached(tk, tk__float_argument(tk, image, what)));
    if (!x || !tk__check_form(tk, x, x->shape.rank == 3 && tk__numel(x) > 0, what, "[C, H, W]"))
        return NULL;
    tk__picture picture = {x->shape.dims[0], x->shape.dims[1], x->shape.dims[2], true, x->data};
    return tk__transform_picture(tk, &picture, t);
}

TK_API tk_tensor tk_transform_image(tk_context *tk, tk_tensor image,
                                    const tk_image_transform *transform) {
    TK__OPTIONS(tk_image_transform, options, transform);
    tk_scope op = tk__op_begin(tk, __func__);
    bool is_valid = tk__check_image_transform(tk, &options);
    return tk__op_end(tk, op,
                      is_valid ? tk__transform_tensor(tk, image, "the image", &options) : NULL);
}
