// Matrix products, embeddings and attention.
#pragma once

#include "api/ops.h"

typedef struct tk_matmul_desc {
    bool transpose_a; ///< `a` is stored as [..., K, M]
    bool transpose_b; ///< `b` is stored as [..., N, K]
} tk_matmul_desc;

/// The matrix product [..., M, K] x [..., K, N] -> [..., M, N]. The leading axes broadcast. A
/// vector counts as one row on the left and as one column on the right, and that axis is dropped.
TK_API tk_tensor tk_matmul(tk_context *tk, tk_tensor a, tk_tensor b, const tk_matmul_desc *desc);

/// x [..., in], weight [out, in] and an optional bias [out] -> [..., out].
TK_API tk_tensor tk_linear(tk_context *tk, tk_tensor x, tk_tensor weight, tk_tensor bias);

typedef struct tk_embedding_desc {
    tk_optional padding_id; ///< this row gets no gradient
} tk_embedding_desc;

/// The rows of weight [count, width] that the integers in `ids` [...] name: [..., width].
TK_API tk_tensor tk_embedding(tk_context *tk, tk_tensor ids, tk_tensor weight,
                              const tk_embedding_desc *desc);

typedef struct tk_attention_desc {
    int heads;   ///< of the query; default 1. Narrower keys have fewer, each shared by a group.
    bool causal; ///< query t sees the keys up to t + query_offset
    int query_offset; ///< the number of earlier keys, when they come from a cache
    tk_tensor mask;   ///< integers [B, S]: zero for the keys that are padding
    tk_tensor bias;   ///< added to the scores [B, heads, T, S]; all axes but the last broadcast
    double scale;     ///< of the scores; default 1 / sqrt(a head's width)
    float dropout;    ///< on the attention weights
} tk_attention_desc;

/// softmax(query x key' * scale + bias) x value for each head, in tiles, so that the scores are
/// never stored. The heads lie side by side, as a linear layer makes them: query [B, T, heads * D],
/// key [B, S, key heads * D] and value [B, S, key heads * E] -> [B, T, heads * E]. A query that may
/// see no key gives zeros.
TK_API tk_tensor tk_attention(tk_context *tk, tk_tensor query, tk_tensor key, tk_tensor value,
                              const tk_attention_desc *desc);

typedef struct tk_rotary_desc {
    int heads;   ///< default 1
    double base; ///< default 10000
    int offset;  ///< the position of the first token
} tk_rotary_desc;

/// Rotary positions for queries or keys [B, T, heads * D], as in Llama: within a head, the pair
/// (i, i + D / 2) turns by the angle position / base^(2i / D).
TK_API tk_tensor tk_rotary(tk_context *tk, tk_tensor x, const tk_rotary_desc *desc);
