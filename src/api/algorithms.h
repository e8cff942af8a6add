// Callbacks that change how a model is trained. Times may be in any unit.
#pragma once

#include "api/stoppers.h"

typedef struct tk_label_smoothing_desc {
    tk_optional smoothing; ///< the share of each label that all classes get; default 0.1
} tk_label_smoothing_desc;

/// Smooths the training labels of the default loss, or of tk_gpt's. With a loss that does not
/// smooth, the fit fails.
TK_API tk_callback *tk_label_smoothing(tk_context *tk, const tk_label_smoothing_desc *desc);

typedef struct tk_mixup_desc {
    double alpha; ///< weights come from Beta(alpha, alpha); default 0.2, for CutMix 1
} tk_mixup_desc;

typedef tk_mixup_desc tk_cutmix_desc;

/// Blends each training "input" with another of its batch, and the losses against both targets.
TK_API tk_callback *tk_mixup(tk_context *tk, const tk_mixup_desc *desc);

/// Pastes a box from another image of the batch, and blends the losses by area. A target with a
/// value for each pixel gets the same box instead.
TK_API tk_callback *tk_cutmix(tk_context *tk, const tk_cutmix_desc *desc);

typedef struct tk_cutout_desc {
    int holes;     ///< in each image; default 1
    double length; ///< of a hole, as a share of the height and of the width; default 0.5
} tk_cutout_desc;

/// Sets random boxes of the training images to zero.
TK_API tk_callback *tk_cutout(tk_context *tk, const tk_cutout_desc *desc);

/// What a clipping threshold limits.
typedef enum tk_clipping_kind {
    TK_CLIP_NORM,    ///< the joint 2-norm of all optimizers' gradients
    TK_CLIP_VALUE,   ///< each element
    TK_CLIP_ADAPTIVE ///< the norm of each unit's gradient, as a share of that of its weights
} tk_clipping_kind;

typedef struct tk_gradient_clipping_desc {
    tk_clipping_kind kind;
    double threshold; ///< default 1; if adaptive, 0.01
} tk_gradient_clipping_desc;

/// Clips the gradients before each step, and logs the norm that they had as "train/grad_norm".
TK_API tk_callback *tk_gradient_clipping(tk_context *tk, const tk_gradient_clipping_desc *desc);

typedef struct tk_ema_desc {
    const char *half_life; ///< default "1000ba"
    double decay;          ///< at each update, in place of a half-life
    const char *interval;  ///< between updates; default "1ba"
    const char *start;     ///< default: at once
} tk_ema_desc;

/// Keeps an exponential moving average of the weights. The model has it during evaluation and
/// prediction, and after the fit. Another fit goes on from the weights that were being trained.
TK_API tk_callback *tk_ema(tk_context *tk, const tk_ema_desc *desc);

typedef struct tk_swa_desc {
    const char *start;       ///< default "0.7dur"
    const char *end;         ///< default "0.97dur"
    const char *interval;    ///< between the weights that are averaged; default "1ep"
    bool average_statistics; ///< of batch norm, which spares a pass over the training set
} tk_swa_desc;

/// Stochastic weight averaging. At `end` the model takes the mean of its weights since `start`, and
/// its batch norm statistics are measured anew.
TK_API tk_callback *tk_swa(tk_context *tk, const tk_swa_desc *desc);

typedef struct tk_layer_freezing_desc {
    const char *start; ///< default "0.5dur"
    tk_optional level; ///< the share of the layers that is frozen by the run's end; default 1
} tk_layer_freezing_desc;

/// Stops training more and more layers, from the first on, but never the last. Between steps the
/// model has only what tk_set_frozen froze.
TK_API tk_callback *tk_layer_freezing(tk_context *tk, const tk_layer_freezing_desc *desc);
