// What the loops of norms work on.
#pragma once

#include "api/ops.h"
#include "base/platform.h"

// y = (x - mean) * scale + bias for each channel, and then perhaps ReLU.
typedef struct tk__channel_map {
    int64_t channels;
    const float *mean;
    const float *scale;
    const float *bias;
    bool relu;
} tk__channel_map;

// The part of a batch norm's dx that every input has: line[0] + line[1] * (x - mean).
typedef struct tk__gradient_line {
    const float *x;
    const float *mean;
    const float *line; // [2, channels]
} tk__gradient_line;

// Layer norm, or RMS norm if it does not centre.
typedef struct tk__row_norm {
    int64_t width;
    const float *weight; // optional
    const float *bias;   // optional
    float epsilon;
    bool centres;
} tk__row_norm;
