// Loss functions.
#pragma once

#include "api/ops.h"

typedef enum tk_reduction {
    TK_REDUCE_MEAN,
    TK_REDUCE_SUM,
    TK_REDUCE_NONE
} tk_reduction;

typedef struct tk_cross_entropy_desc {
    tk_reduction reduction;
    tk_optional ignore_label; ///< default -100; such rows add nothing, and are not counted
    tk_tensor class_weights;  ///< [classes]; a mean over labels divides by the sum of their weights
    float label_smoothing;    ///< the share of each target that is spread evenly over the classes
} tk_cross_entropy_desc;

/// Softmax and the negative log-likelihood in one pass, for logits [N, classes, ...]. The labels
/// are integers [N, ...], or probabilities in the shape of the logits. If the logits are dropped
/// before tk_backward, their gradient can reuse their memory.
TK_API tk_tensor tk_cross_entropy(tk_context *tk, tk_tensor logits, tk_tensor labels,
                                  const tk_cross_entropy_desc *desc);

typedef struct tk_binary_cross_entropy_desc {
    tk_reduction reduction;
    tk_tensor pos_weight; ///< scales the loss of positive targets; broadcasts to the logits
} tk_binary_cross_entropy_desc;

/// The cross-entropy between sigmoid(logits) and a target of the same shape, with floats from 0
/// to 1. PyTorch calls it binary_cross_entropy_with_logits.
TK_API tk_tensor tk_binary_cross_entropy(tk_context *tk, tk_tensor logits, tk_tensor target,
                                         const tk_binary_cross_entropy_desc *desc);

/// The squared difference of two tensors of one shape.
TK_API tk_tensor tk_mse_loss(tk_context *tk, tk_tensor x, tk_tensor target, tk_reduction reduction);

/// The absolute difference of two tensors of one shape.
TK_API tk_tensor tk_l1_loss(tk_context *tk, tk_tensor x, tk_tensor target, tk_reduction reduction);

typedef struct tk_huber_loss_desc {
    tk_reduction reduction;
    float delta; ///< default 1
} tk_huber_loss_desc;

/// Half the squared difference up to a difference of delta, and a straight line beyond it.
TK_API tk_tensor tk_huber_loss(tk_context *tk, tk_tensor x, tk_tensor target,
                               const tk_huber_loss_desc *desc);

typedef struct tk_ctc_loss_desc {
    tk_reduction reduction;   ///< the mean divides each loss by its target's length first
    tk_tensor input_lengths;  ///< integers [N]; default: all are T
    tk_tensor target_lengths; ///< integers [N]; default: all are S
    int blank;                ///< the class that stands for no label
    bool zero_infinity; ///< a target that cannot be aligned gives 0, not infinity and NaN gradients
} tk_ctc_loss_desc;

/// Connectionist temporal classification: minus the log of the probability of all the ways in which
/// `log_probs` [T, N, classes] can spell the integer `targets` [N, S]. As in PyTorch, the gradient
/// takes for granted that `log_probs` comes from tk_log_softmax.
TK_API tk_tensor tk_ctc_loss(tk_context *tk, tk_tensor log_probs, tk_tensor targets,
                             const tk_ctc_loss_desc *desc);
