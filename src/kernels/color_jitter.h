// Changing the contrast and the saturation of an image [C, area] from 0 to 1.
#pragma once

#include "kernels/dispatch.h"

TK__PRIVATE float tk__luma(float red, float green, float blue) {
    return 0.299f * red + 0.587f * green + 0.114f * blue;
}

// `colors` is 1 or 3: the channels without alpha.
TK__PRIVATE void tk__scale_contrast(tk_context *tk, float *image, int64_t colors, int64_t area,
                                    float factor) {
    float means[3] = {0};
    for (int64_t c = 0; c < colors; c++)
        means[c] = tk__simd(tk, sum)(image + c * area, area) / (float)area;
    float grey = colors == 3 ? tk__luma(means[0], means[1], means[2]) : means[0];
    tk__simd(tk, rescale_pixels)(image, colors * area, factor, (1 - factor) * grey, 0, 1);
}

TK__PRIVATE void tk__scale_saturation(tk_context *tk, float *image, int64_t area, float factor) {
    for (int64_t i = 0; i < area; i++) {
        float grey = tk__luma(image[i], image[area + i], image[2 * area + i]);
        for (int64_t at = i; at < 3 * area; at += area)
            image[at] = grey + factor * (image[at] - grey);
    }
    tk__simd(tk, rescale_pixels)(image, 3 * area, 1, 0, 0, 1);
}
