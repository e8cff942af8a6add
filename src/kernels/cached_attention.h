// Attention of one new token in each row to the keys and values of earlier forward passes.
//
// Those stay in the blocks that their projections wrote, and a table says which of them a row sees.
// So nothing is copied when a token is added, a row ends, or several beams go on from one.
#pragma once

#include "kernels/attention.h"

#define TK__CACHED_ROWS 8 // that attend together, at most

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

// Some tokens that a row sees, which are read side by side.
typedef struct tk__cached_strip {
    const float
        *tokens[TK__TILE_ROWS]; // all heads of a key or a value; surplus ones repeat the first
    int64_t columns[TK__TILE_ROWS];
    int64_t count;
    int64_t next_column;
} tk__cached_strip;

// Moves on to the next tokens that are not padding. Returns whether there are any.
TK__PRIVATE bool tk__next_cached_strip(const tk__cached_attention *job, int64_t row,
                                       bool wants_values, tk__cached_strip *strip) {
    const tk__token_table *table = job->table;
    int64_t t = strip->next_column;
    for (strip->count = 0; t < table->length && strip->count < TK__TILE_ROWS; t++) {
        const tk__cached_pass *pass = job->passes + tk__max(t - table->first_length + 1, 0);
        int64_t place = table->places[row * table->length + t];
        if (place < 0)
            continue;
        strip->tokens[strip->count] = (wants_values ? pass->values : pass->keys) +
                                      place * job->attention.key_heads * job->attention.width;
        strip->columns[strip->count++] = t;
    }
    for (int64_t j = strip->count; j < TK__TILE_ROWS; j++)
        strip->tokens[j] = strip->tokens[0];
    strip->next_column = t;
    return strip->count > 0;
}

// Some heads of rows that see the same tokens, as the beams of a prompt do in its encoder's.
typedef struct tk__cached_queries {
    int64_t row;
    int64_t rows;
    int64_t first_head;
    int64_t end_head;
    float *scores; // [rows, heads, keys]
} tk__cached_queries;

// Here and in the values the tokens are the outer loop, so that each is read once, in one run.
TK__PRIVATE void tk__score_cached_keys(const tk__cached_attention *job,
                                       const tk__cached_queries *q) {
    const tk__attention *a = &job->attention;
    tk__cached_strip strip = TK__ZERO;
    while (tk__next_cached_strip(job, q->row, false, &strip)) {
        for (int64_t head = q->first_head; head < q->end_head; head++) {
            const float *keys[TK__TILE_ROWS];
            for (int64_t j = 0; j < TK__TILE_ROWS; j++)
                keys[j] = strip.tokens[j] + head * a->key_heads / a->heads * a->width;
            for (int64_t at = head; at < q->rows * a->heads; at += a->heads) {
                float dots[TK__TILE_ROWS];
                tk__simd(a->tk, dot_strip)(dots, a->query + (q->row * a->heads + at) * a->width,
                                           keys, 1, a->width);
                for (int64_t j = 0; j < strip.count; j++)
                    q->scores[at * a->keys + strip.columns[j]] = a->scale * dots[j];
            }
        }
    }
}

TK__PRIVATE void tk__cached_softmax(const tk__cached_attention *job, int64_t row, int64_t head,
                                    float *scores) {
    const tk__attention *a = &job->attention;
    const int32_t *places = job->table->places + row * a->keys;
    for (int64_t t = 0; t < a->keys; t++) {
        if (places[t] < 0)
            scores[t] = -INFINITY;
    }
    if (a->bias)
        tk__simd(a->tk, arithmetic)(TK__ADD, scores, scores, 1,
                                    a->bias + row * a->bias_strides[0] + head * a->bias_strides[1],
                                    1, a->keys);
    float largest = tk__simd(a->tk, largest)(scores, a->keys);
    float sum = tk__simd(a->tk, shifted_exp)(scores, scores, a->keys, largest, 1);
    tk__simd(a->tk, arithmetic)(TK__DIV, scores, scores, 1, &sum, 0, a->keys);
}

TK__PRIVATE void tk__attend_to_cache(const tk__cached_attention *job, const tk__cached_queries *q) {
    const tk__attention *a = &job->attention;
    float *output = a->output + q->row * a->heads * a->width;
    tk__score_cached_keys(job, q);
    for (int64_t r = 0; r < q->rows; r++) {
        for (int64_t head = q->first_head; head < q->end_head; head++) {
            tk__cached_softmax(job, q->row + r, head, q->scores + (r * a->heads + head) * a->keys);
            memset(output + (r * a->heads + head) * a->width, 0, (size_t)a->width * sizeof(float));
        }
    }
    tk__cached_strip strip = TK__ZERO;
    while (tk__next_cached_strip(job, q->row, true, &strip)) {
        for (int64_t head = q->first_head; head < q->end_head; head++) {
            int64_t offset = head * a->key_heads / a->heads * a->width;
            for (int64_t at = head; at < q->rows * a->heads; at += a->heads) {
                float shares[TK__TILE_ROWS] = {0};
                for (int64_t j = 0; j < strip.count; j++)
                    shares[j] = q->scores[at * a->keys + strip.columns[j]];
                tk__simd(a->tk, add_strip)(output + at * a->width, strip.tokens, offset, shares,
                                           a->width);
            }
        }
    }
}

// An item is one head of one row.
TK__TASK(tk__cached_attention_task, tk__cached_attention) {
    const tk__attention *a = &job->attention;
    tk__cached_queries q = {begin / a->heads, 1, 0, 0, (float *)tk__scratch(a->tk, thread)};
    for (; q.row * a->heads < end; q.row += q.rows) {
        q.first_head = tk__max(begin - q.row * a->heads, 0);
        q.end_head = tk__min(end - q.row * a->heads, a->heads);
        int64_t most = q.first_head == 0 ? tk__min(end / a->heads - q.row, TK__CACHED_ROWS) : 1;
        const int32_t *places = job->table->places + q.row * a->keys;
        q.rows = 1;
        while (q.rows < most &&
               memcmp(places, places + q.rows * a->keys, (size_t)a->keys * sizeof *places) == 0)
            q.rows++;
        tk__attend_to_cache(job, &q);
    }
}

TK__PRIVATE void tk__cached_attention_kernel(tk_context *tk, const tk__cached_attention *job) {
    const tk__attention *a = &job->attention;
    int64_t items = a->batches * a->heads;
    int64_t grain = tk__max(tk__grain(a->keys * a->width), items / tk->threads);
    int64_t scores = tk__min(a->batches, TK__CACHED_ROWS) * a->heads * tk__round_up(a->keys, 256);
    if (tk__reserve_scratch(tk, (uint64_t)scores * sizeof(float)))
        tk__parallel(tk, items, grain, tk__cached_attention_task, job);
}
