// Attention of one new token in each row to the keys and values of earlier forward passes.
//
// Those stay in the blocks that their projections wrote, and a table says which of them a row sees.
// So nothing is copied when a token is added, a row ends, or several beams go on from one.
#pragma once

#include "kernels/attention.h"

// Of one layer: [tokens, key_heads * width] each.
typedef struct tk__cached_pass {
    const float *keys;
    const float *values;
} tk__cached_pass;

// The first `first_length` columns come from the first pass, and each other from a pass of its own.
typedef struct tk__token_table {
    int32_t *places; // [rows, length]: the token's index within its pass, or -1 for padding
    int64_t length;
    int64_t first_length;
} tk__token_table;

typedef struct tk__cached_attention {
    tk__attention attention; // for its sizes, scale, bias, query and output
    const tk__token_table *table;
    const tk__cached_pass *passes;
} tk__cached_attention;

// All heads of the key or the value in column `t`; NULL for padding.
TK__PRIVATE const float *tk__cached_token(const tk__cached_attention *job, int64_t row, int64_t t,
                                          bool wants_value) {
    const tk__cached_pass *pass = job->passes + tk__max(t - job->table->first_length + 1, 0);
    int64_t place = job->table->places[row * job->table->length + t];
    int64_t at = place * job->attention.key_heads * job->attention.width;
    return place < 0 ? NULL : (wants_value ? pass->values : pass->keys) + at;
}

// The heads are the inner loops, so that each token is read in one run. `scores` is [heads, keys].
TK__PRIVATE void tk__attend_to_cache(const tk__cached_attention *job, int64_t row, int64_t first,
                                     int64_t end, float *scores) {
    const tk__attention *a = &job->attention;
    int64_t group = a->heads / a->key_heads;
    const float *query = a->query + row * a->heads * a->width;
    float *output = a->output + row * a->heads * a->width;
    for (int64_t t = 0; t < a->keys; t++) {
        const float *key = tk__cached_token(job, row, t, false);
        for (int64_t head = first; head < end; head++) {
            float score =
                key ? a->scale * tk__simd(a->tk, dot)(query + head * a->width,
                                                      key + head / group * a->width, a->width)
                    : -INFINITY;
            if (a->bias)
                score += a->bias[row * a->bias_strides[0] + head * a->bias_strides[1] + t];
            scores[head * a->keys + t] = score;
        }
    }
    for (float *head = scores + first * a->keys; head < scores + end * a->keys; head += a->keys) {
        float largest = tk__simd(a->tk, largest)(head, a->keys);
        float sum = tk__simd(a->tk, shifted_exp)(head, head, a->keys, largest, 1);
        tk__simd(a->tk, arithmetic)(TK__DIV, head, head, 1, &sum, 0, a->keys);
    }
    memset(output + first * a->width, 0, (size_t)((end - first) * a->width) * sizeof(float));
    for (int64_t t = 0; t < a->keys; t++) {
        const float *value = tk__cached_token(job, row, t, true);
        for (int64_t head = first; value && head < end; head++)
            tk__simd(a->tk, add_scaled)(output + head * a->width, value + head / group * a->width,
                                        scores[head * a->keys + t], a->width);
    }
}

TK__TASK(tk__cached_attention_task, tk__cached_attention) {
    int64_t heads = job->attention.heads;
    for (int64_t row = begin / heads; row * heads < end; row++)
        tk__attend_to_cache(job, row, tk__max(begin - row * heads, 0),
                            tk__min(end - row * heads, heads),
                            (float *)tk__scratch(job->attention.tk, thread));
}

TK__PRIVATE void tk__cached_attention_kernel(tk_context *tk, const tk__cached_attention *job) {
    const tk__attention *a = &job->attention;
    int64_t items = a->batches * a->heads;
    int64_t grain = tk__max(tk__grain(a->keys * a->width), items / tk->threads);
    if (tk__reserve_scratch(tk, (uint64_t)(a->heads * tk__round_up(a->keys, 1024)) * sizeof(float)))
        tk__parallel(tk, items, grain, tk__cached_attention_task, job);
}
