// Ops over images: convolution and pooling.
#pragma once

#include "api/ops.h"

/// Pairs are {height, width}. A zero width repeats the height, so {2} is 2 x 2; for padding
/// along one axis alone, write TK_NO_PADDING for the other.
#define TK_NO_PADDING (-1)

typedef struct tk_conv2d_desc {
    int stride[2]; ///< default 1
    int padding[2];
} tk_conv2d_desc;

/// x [N, in, H, W], weight [out, in, KH, KW] and an optional bias [out] -> [N, out, OH, OW].
TK_API tk_tensor tk_conv2d(tk_context *tk, tk_tensor x, tk_tensor weight, tk_tensor bias,
                           const tk_conv2d_desc *desc);

typedef struct tk_pool2d_desc {
    int kernel[2];  ///< default 2
    int stride[2];  ///< default: the kernel
    int padding[2]; ///< at most half the kernel
} tk_pool2d_desc;

/// The largest value in each window of x [N, C, H, W].
TK_API tk_tensor tk_max_pool2d(tk_context *tk, tk_tensor x, const tk_pool2d_desc *desc);

/// The mean of each window of x [N, C, H, W]. Padding counts as zeros.
TK_API tk_tensor tk_avg_pool2d(tk_context *tk, tk_tensor x, const tk_pool2d_desc *desc);
