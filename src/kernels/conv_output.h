// Where a convolution goes, and what is done to it while it is in the cache.
#pragma once

#include "kernels/gemm.h"

typedef struct tk__conv_output {
    tk__product_output product; // [pixels, channels]
    int64_t channels;
    bool accumulates;            // adds to what is there; then nothing follows
    const tk__channel_map *norm; // optional, and not with an activation: a batch norm, in place
    const float *shortcut;       // optional, for the norm
} tk__conv_output;

TK__PRIVATE tk__conv_output tk__bare_output(float *c) {
    tk__conv_output out = TK__ZERO;
    out.product.c = c;
    return out;
}

// The kernels apply the bias and a ReLU themselves, in registers.
TK__PRIVATE bool tk__ends_in_relu(const tk__conv_output *out) {
    return out->product.activated && out->product.activation == TK_ACTIVATION_RELU;
}

// Does the rest to `columns` channels of neighbouring pixels, from `values` on. `job` is the
// tk__conv_output.
TK__PRIVATE void tk__finish_pixels(const tk_context *tk, const void *job, float *values,
                                   int64_t pixels, int64_t columns) {
    const tk__conv_output *out = (const tk__conv_output *)job;
    const tk__product_output *product = &out->product;
    int64_t at = values - product->c;
    if (out->norm) {
        int64_t column = at % out->channels;
        tk__channel_map part = {columns, out->norm->mean + column, out->norm->scale + column,
                                out->norm->bias + column, out->norm->relu};
        tk__simd(tk, map_channels)(&part, values, values, out->shortcut ? out->shortcut + at : NULL,
                                   pixels, out->channels);
    }
    if (!product->activated || tk__ends_in_relu(out))
        return;
    for (int64_t end = at + pixels * out->channels; at < end; at += out->channels)
        tk__simd(tk, activate)(product->activation, product->activated + at, product->c + at,
                               columns);
}
