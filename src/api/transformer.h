// The layers of transformers.
#pragma once

#include "api/matrix.h"
#include "api/module.h"

typedef struct tk_embedding_layer_desc {
    int count; ///< of different ids
    int width;
    tk_optional padding_id; ///< this row starts as zeros, and is not trained
    float deviation;        ///< of the initial, normal values; default 1
} tk_embedding_layer_desc;

/// tk_embedding with the parameter "weight".
TK_API tk_module *tk_embedding_layer(tk_context *tk, const tk_embedding_layer_desc *desc);

typedef struct tk_transformer_block_desc {
    int width;
    int heads;      ///< default 1
    int key_heads;  ///< fewer make grouped attention; default: `heads`
    int head_width; ///< default: width / heads
    int hidden;     ///< the feed-forward width; default 4 * width
    tk_activation activation;
    bool gated;     ///< down(activation(gate(x)) * up(x)), as in Llama
    bool rms_norm;  ///< instead of layer norm
    bool post_norm; ///< norm(x + f(x)) as in BERT, instead of x + f(norm(x))
    double epsilon; ///< of the norms; default 1e-5
    bool no_bias;   ///< in the linear layers and the norms
    bool causal;
    double rotary_base;     ///< if not zero, turns on rotary positions
    double attention_scale; ///< default 1 / sqrt(head_width)
    bool cross_attention;   ///< also attends to "memory", after attending to itself
    float dropout;          ///< on what each part adds to x
    float attention_dropout;
    float hidden_dropout; ///< after the activation
} tk_transformer_block_desc;

/// Self-attention, perhaps cross-attention, and a feed-forward network, each with a norm and a
/// residual connection. tk_forward takes x [B, T, width]. tk_forward_batch takes it as "input",
/// with the optional fields "mask" [B, T] and "bias" of tk_attention_desc, and "memory"
/// [B, S, width] with its "memory_mask".
///
/// The children are "attention" and "cross_attention" (each with "query", "key", "value" and
/// "output"), "mlp" (with "gate", "up" and "down"), and for each of these its norm, such as
/// "attention_norm".
TK_API tk_module *tk_transformer_block(tk_context *tk, const tk_transformer_block_desc *desc);
