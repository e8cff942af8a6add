// Optimizers, with PyTorch's update rules.
#pragma once

#include "api/module.h"

/// An update rule, with its parameters and their state.
typedef struct tk_optimizer tk_optimizer;

typedef struct tk_sgd_desc {
    double lr; ///< default 0.1
    double momentum;
    double weight_decay;
    bool nesterov; ///< needs momentum
} tk_sgd_desc;

/// Stochastic gradient descent.
TK_API tk_optimizer *tk_sgd(tk_context *tk, const tk_sgd_desc *desc);

typedef struct tk_adam_desc {
    double lr;                ///< default 1e-3
    tk_optional beta1;        ///< default 0.9
    tk_optional beta2;        ///< default 0.999
    double epsilon;           ///< default 1e-8
    double weight_decay;      ///< default 0, also for AdamW, where PyTorch has 0.01
    bool no_decay_on_vectors; ///< spares biases and the weights of norms, as is usual
} tk_adam_desc;

typedef tk_adam_desc tk_adamw_desc;

/// Adam. Weight decay is added to the gradient.
TK_API tk_optimizer *tk_adam(tk_context *tk, const tk_adam_desc *desc);

/// AdamW. Weight decay shrinks the weights directly.
TK_API tk_optimizer *tk_adamw(tk_context *tk, const tk_adamw_desc *desc);

typedef struct tk_rmsprop_desc {
    double lr;         ///< default 0.01
    tk_optional alpha; ///< the decay of the mean square; default 0.99
    double epsilon;    ///< default 1e-8
    double momentum;
    double weight_decay;
    bool centered; ///< divides by the gradient's deviation, not by its root mean square
} tk_rmsprop_desc;

/// RMSprop.
TK_API tk_optimizer *tk_rmsprop(tk_context *tk, const tk_rmsprop_desc *desc);

/// A group of parameters with a rate or a decay of their own.
typedef struct tk_optimize_desc {
    const char *names;        ///< as for tk_set_frozen; default: all
    tk_optional lr_scale;     ///< their rate is this times tk_lr; default 1
    tk_optional weight_decay; ///< default: the optimizer's; no_decay_on_vectors still holds
} tk_optimize_desc;

/// Puts parameters of `module` in the optimizer's care. Call it once for each group: a parameter
/// that is there already keeps its state, and takes those options that are set. A trainer calls
/// it for its whole model, if its optimizer has no parameters.
TK_API void tk_optimize(tk_optimizer *optimizer, tk_module *module, const tk_optimize_desc *desc);

/// Forgets the gradients of the optimizer's parameters.
TK_API void tk_zero_grad(tk_optimizer *optimizer);

/// Scales the gradients of the optimizer's parameters so that their joint 2-norm is at most
/// `max_norm`, which may be INFINITY. Returns the norm that they had, or NaN after a failure.
/// In a pipeline all stages call it together, at TK_EVENT_AFTER_TRAIN_BATCH.
TK_API double tk_clip_grad_norm(tk_optimizer *optimizer, double max_norm);

/// Clamps each element of those gradients to the range from -`limit` to `limit`.
TK_API void tk_clip_grad_value(tk_optimizer *optimizer, double limit);

/// Updates every parameter that has a gradient and is not frozen.
TK_API void tk_step(tk_optimizer *optimizer);

/// The learning rate.
TK_API double tk_lr(const tk_optimizer *optimizer);

/// Changes the learning rate, from the next step on. Groups keep their ratios to it.
TK_API void tk_set_lr(tk_optimizer *optimizer, double lr);
