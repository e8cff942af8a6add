// Optimizers, with PyTorch's update rules.
#pragma once

#include "api/module.h"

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

/// Puts the parameters of `module` in the optimizer's care. A trainer does so for its model, if
/// its optimizer has none.
TK_API void tk_optimize(tk_optimizer *optimizer, tk_module *module);

/// Forgets the gradients of the optimizer's parameters.
TK_API void tk_zero_grad(tk_optimizer *optimizer);

/// Updates every parameter that has a gradient.
TK_API void tk_step(tk_optimizer *optimizer);

/// The learning rate.
TK_API double tk_lr(const tk_optimizer *optimizer);

/// Changes the learning rate, from the next step on.
TK_API void tk_set_lr(tk_optimizer *optimizer, double lr);
