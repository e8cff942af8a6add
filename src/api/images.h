// Ops over images: convolution, pooling and upsampling.
#pragma once

#include "api/ops.h"

/// Pairs are {height, width}. A zero width repeats the height, so {2} is 2 x 2; for padding
/// along one axis alone, write TK_NO_PADDING for the other. A repeated padding that is as wide as
/// the dilated kernel is an error: if you mean it, give both numbers.
#define TK_NO_PADDING (-1)

typedef struct tk_conv2d_desc {
    int stride[2]; ///< default 1
    int padding[2];
    int dilation[2]; ///< the distance between the filter's taps; default 1
    int groups;      ///< of channels, each convolved by itself; default 1; `in` is depthwise
} tk_conv2d_desc;

/// x [N, in, H, W], weight [out, in / groups, KH, KW] and an optional bias [out]
/// -> [N, out, OH, OW].
TK_API tk_tensor tk_conv2d(tk_context *tk, tk_tensor x, tk_tensor weight, tk_tensor bias,
                           const tk_conv2d_desc *desc);

typedef struct tk_conv1d_desc {
    int stride; ///< default 1
    int padding;
    int dilation; ///< default 1
    int groups;   ///< default 1
} tk_conv1d_desc;

/// x [N, in, L], weight [out, in / groups, K] and an optional bias [out] -> [N, out, OL].
TK_API tk_tensor tk_conv1d(tk_context *tk, tk_tensor x, tk_tensor weight, tk_tensor bias,
                           const tk_conv1d_desc *desc);

typedef struct tk_conv_transpose2d_desc {
    int stride[2];         ///< default 1
    int padding[2];        ///< cut from both ends of the output
    int dilation[2];       ///< default 1
    int groups;            ///< default 1
    int output_padding[2]; ///< added to its far end; less than the stride or the dilation
} tk_conv_transpose2d_desc;

/// x [N, in, H, W], weight [in, out / groups, KH, KW] and an optional bias [out]
/// -> [N, out, OH, OW], where
/// OH = (H - 1) * stride - 2 * padding + (KH - 1) * dilation + output_padding + 1.
TK_API tk_tensor tk_conv_transpose2d(tk_context *tk, tk_tensor x, tk_tensor weight, tk_tensor bias,
                                     const tk_conv_transpose2d_desc *desc);

/// As tk_conv_transpose2d_desc, for one axis.
typedef struct tk_conv_transpose1d_desc {
    int stride;
    int padding;
    int dilation;
    int groups;
    int output_padding;
} tk_conv_transpose1d_desc;

/// x [N, in, L], weight [in, out / groups, K] and an optional bias [out] -> [N, out, OL].
TK_API tk_tensor tk_conv_transpose1d(tk_context *tk, tk_tensor x, tk_tensor weight, tk_tensor bias,
                                     const tk_conv_transpose1d_desc *desc);

typedef struct tk_pool2d_desc {
    int kernel[2];        ///< default 2
    int stride[2];        ///< default: the kernel
    int padding[2];       ///< at most half the kernel
    bool exclude_padding; ///< from averages: PyTorch's count_include_pad=False
} tk_pool2d_desc;

/// The largest value in each window of x [N, C, H, W].
TK_API tk_tensor tk_max_pool2d(tk_context *tk, tk_tensor x, const tk_pool2d_desc *desc);

/// The mean of each window of x [N, C, H, W]. Padding counts as zeros, unless it is excluded.
TK_API tk_tensor tk_avg_pool2d(tk_context *tk, tk_tensor x, const tk_pool2d_desc *desc);

typedef struct tk_adaptive_pool2d_desc {
    int size[2]; ///< of the output; default 1
} tk_adaptive_pool2d_desc;

/// Max pooling of x [N, C, H, W], with the windows that give an output of the size asked for.
TK_API tk_tensor tk_adaptive_max_pool2d(tk_context *tk, tk_tensor x,
                                        const tk_adaptive_pool2d_desc *desc);

/// Average pooling of x [N, C, H, W], with the windows that give an output of the size asked for.
TK_API tk_tensor tk_adaptive_avg_pool2d(tk_context *tk, tk_tensor x,
                                        const tk_adaptive_pool2d_desc *desc);

typedef enum tk_upsample_mode {
    TK_UPSAMPLE_NEAREST,
    TK_UPSAMPLE_BILINEAR
} tk_upsample_mode;

/// Give a size or a scale, not both.
typedef struct tk_upsample2d_desc {
    int size[2];  ///< of the output, which may also be smaller than the input
    int scale[2]; ///< default 2
    tk_upsample_mode mode;
    bool align_corners; ///< bilinear only: lines up the corner pixels' centres, not their edges
} tk_upsample2d_desc;

/// Resizes x [N, C, H, W], as PyTorch's interpolate does.
TK_API tk_tensor tk_upsample2d(tk_context *tk, tk_tensor x, const tk_upsample2d_desc *desc);
