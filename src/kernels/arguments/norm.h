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
