// Attention in tiles: a block of queries meets the keys a block at a time, under a running
// softmax. The backward pass works the scores out again from two numbers saved for each query.
//
// Tiles are transposed, [keys, queries]. So the softmax needs no sums across lanes, and keys and
// values are the broadcast side of every product, which reads them where they lie.
#pragma once

#include "kernels/gemm.h"
#include "kernels/packing.h"

#define TK__KEY_BLOCK (16 * TK__TILE_ROWS)

typedef struct tk__attention {
    const tk_context *tk;
    int64_t batches;
    int64_t heads;
    int64_t key_heads;
    int64_t queries;
    int64_t keys;
    int64_t width; // of a head of the queries and keys
    int64_t value_width;
    bool causal;
    int64_t query_offset;
    float scale;
    float dropout;
    uint64_t dropout_key;
    int64_t bias_strides[3]; // for the batch, the head and the query; 0 where it broadcasts
    // Optional. Only the positions in their spans exist. All but the queries, keys, values, the
    // output and their gradients keep the padded form, and so does dropout's mask.
    const tk__packing *query_packing;
    const tk__packing *key_packing;

    const float *query;
    const float *key;
    const float *value;
    const int32_t *mask; // optional
    const float *bias;   // optional
    float *output;
    float *stats; // [B, heads, 2, T]: the largest score, and 1 / the sum of the weights

    // For the backward pass. The last four are optional.
    const float *d_output;
    float *d_query;
    float *d_key;
    float *d_value;
    float *d_bias;
} tk__attention;

// A task's place in the work, and its scratch memory.
typedef struct tk__attender {
    const tk__attention *job;
    int64_t batch;
    int64_t head;
    int64_t first_query;
    int64_t queries;
    int64_t first_key;
    int64_t keys;

    int64_t stride;       // of the rows of all that has a column for each query
    float *query_columns; // [width, queries], scaled
    float *grad_columns;  // [value_width, queries]: the output's gradient
    float *sum_columns;   // the output, or the queries' gradient, so far
    float *scores;        // [keys, queries]
    float *d_scores;
    float *largest;
    float *sums;
    float *deltas;
    int64_t row_stride; // of the next two, which have a row for each query
    float *query_rows;  // scaled
    float *grad_rows;
    const int64_t *unit_offsets;
    const int64_t *key_offsets;
    const int64_t *value_offsets;
} tk__attender;

TK__PRIVATE int64_t tk__query_block(const tk__attention *job) {
    return tk__max(tk__simd(job->tk, tile_columns), 32);
}

TK__PRIVATE int64_t tk__padded_head_width(const tk__attention *job) {
    return tk__round_up(tk__max(job->width, job->value_width), 16);
}

TK__PRIVATE bool tk__reserve_attention_scratch(tk_context *tk, const tk__attention *job) {
    int64_t width = tk__padded_head_width(job);
    int64_t floats = (5 * width + 2 * TK__KEY_BLOCK + 3) * tk__query_block(job);
    return tk__reserve_scratch(tk, (uint64_t)floats * sizeof(float) +
                                       (uint64_t)(width + 3 * TK__KEY_BLOCK) * sizeof(int64_t));
}

TK__PRIVATE tk__attender tk__new_attender(const tk__attention *job, int thread) {
    tk__attender a = TK__ZERO;
    a.job = job;
    a.stride = tk__query_block(job);
    a.row_stride = tk__padded_head_width(job);
    int64_t block = a.row_stride * a.stride;
    a.query_columns = (float *)tk__scratch(job->tk, thread);
    a.grad_columns = a.query_columns + block;
    a.sum_columns = a.grad_columns + block;
    a.query_rows = a.sum_columns + block;
    a.grad_rows = a.query_rows + block;
    a.scores = a.grad_rows + block;
    a.d_scores = a.scores + TK__KEY_BLOCK * a.stride;
    a.largest = a.d_scores + TK__KEY_BLOCK * a.stride;
    a.sums = a.largest + a.stride;
    a.deltas = a.sums + a.stride;
    int64_t *offsets = (int64_t *)(void *)(a.deltas + a.stride);
    memset(a.query_columns, 0,
           (size_t)((char *)offsets - (char *)a.query_columns)); // the padding stays finite
    a.key_offsets = tk__fill_offsets(offsets, TK__KEY_BLOCK, job->key_heads * job->width);
    a.value_offsets =
        tk__fill_offsets(offsets + TK__KEY_BLOCK, TK__KEY_BLOCK, job->key_heads * job->value_width);
    a.unit_offsets = tk__fill_offsets(offsets + 2 * TK__KEY_BLOCK, a.row_stride + TK__KEY_BLOCK, 1);
    return a;
}

TK__PRIVATE tk__text_span tk__query_span(const tk__attender *a) {
    return tk__span_of_text(a->job->query_packing, a->batch, a->job->queries);
}

TK__PRIVATE tk__text_span tk__key_span(const tk__attender *a) {
    return tk__span_of_text(a->job->key_packing, a->batch, a->job->keys);
}

// Where the block of queries starts in an array [B, T, heads * width].
TK__PRIVATE int64_t tk__query_at(const tk__attender *a, int64_t width) {
    return ((tk__query_span(a).origin + a->first_query) * a->job->heads + a->head) * width;
}

// Where the block of keys starts in an array [B, S, key_heads * width].
TK__PRIVATE int64_t tk__key_at(const tk__attender *a, int64_t width) {
    const tk__attention *job = a->job;
    return ((tk__key_span(a).origin + a->first_key) * job->key_heads +
            a->head / (job->heads / job->key_heads)) *
           width;
}

TK__PRIVATE int64_t tk__bias_at(const tk__attender *a) {
    const int64_t *strides = a->job->bias_strides;
    return a->batch * strides[0] + a->head * strides[1] + a->first_query * strides[2] +
           a->first_key;
}

TK__PRIVATE float *tk__query_stats(const tk__attender *a) {
    return a->job->stats + (a->batch * a->job->heads + a->head) * 2 * a->job->queries +
           a->first_query;
}

// Moves to the block of keys at `first`. Returns false if the queries can see none from there on.
TK__PRIVATE bool tk__move_to_keys(tk__attender *a, int64_t first) {
    const tk__attention *job = a->job;
    int64_t end = tk__key_span(a).end;
    if (job->causal)
        end = tk__min(end, a->first_query + a->queries + job->query_offset);
    a->first_key = first;
    a->keys = tk__min(TK__KEY_BLOCK, end - first);
    return a->keys > 0;
}

TK__PRIVATE void tk__scale_floats(const tk__attender *a, float *out, const float *x, float factor,
                                  int64_t count) {
    tk__simd(a->job->tk, arithmetic)(TK__MUL, out, x, 1, &factor, 0, count);
}

// Transposes the block of queries of `source` [B, T, heads * width] into `columns`.
TK__PRIVATE void tk__load_columns(const tk__attender *a, float *columns, const float *source,
                                  int64_t width) {
    if (a->queries < a->stride)
        memset(columns, 0, (size_t)(width * a->stride) * sizeof(float));
    tk__simd(a->job->tk, transpose)(columns, a->stride, source + tk__query_at(a, width),
                                    a->job->heads * width, a->queries, width);
}

TK__PRIVATE void tk__store_columns(const tk__attender *a, float *target, const float *columns,
                                   int64_t width) {
    tk__simd(a->job->tk, transpose)(target + tk__query_at(a, width), a->job->heads * width, columns,
                                    a->stride, width, a->queries);
}

TK__PRIVATE tk__panel tk__attention_panel(const tk__attender *a, const int64_t *offsets,
                                          int64_t depth, const float *b, int64_t b_stride,
                                          int64_t columns, bool accumulate) {
    tk__panel panel = TK__ZERO;
    panel.a_depth = offsets;
    panel.depth = depth;
    panel.b = b;
    panel.b_depth_stride = b_stride;
    panel.b_tile_stride = tk__simd(a->job->tk, tile_columns);
    panel.columns = columns;
    panel.accumulate = accumulate;
    return panel;
}

TK__PRIVATE int64_t tk__padded_queries(const tk__attender *a) {
    return tk__round_up(a->queries, tk__simd(a->job->tk, lanes));
}

// tile [keys, queries] = the keys or values [keys, width] x columns [width, queries].
TK__PRIVATE void tk__keys_times_columns(const tk__attender *a, float *tile, const float *keys,
                                        int64_t width, const float *columns) {
    tk__panel panel = tk__attention_panel(a, a->unit_offsets, width, columns, a->stride,
                                          tk__padded_queries(a), false);
    tk__run_strips(a->job->tk, &panel, a->keys, keys + tk__key_at(a, width),
                   a->job->key_heads * width, tile, a->stride);
}

// sum_columns [width, queries] += the transposed keys or values x tile [keys, queries].
TK__PRIVATE void tk__add_weighted_keys(const tk__attender *a, const float *keys,
                                       const int64_t *offsets, int64_t width, const float *tile) {
    tk__panel panel =
        tk__attention_panel(a, offsets, a->keys, tile, a->stride, tk__padded_queries(a), true);
    tk__run_strips(a->job->tk, &panel, width, keys + tk__key_at(a, width), 1, a->sum_columns,
                   a->stride);
}

// The gradient of the keys or values [keys, width] += tile [keys, queries] x rows [queries, width].
TK__PRIVATE void tk__add_to_keys(const tk__attender *a, float *d_keys, int64_t width,
                                 const float *tile, const float *rows) {
    tk__panel panel =
        tk__attention_panel(a, a->unit_offsets, a->queries, rows, a->row_stride, width, true);
    tk__run_strips(a->job->tk, &panel, a->keys, tile, a->stride, d_keys + tk__key_at(a, width),
                   a->job->key_heads * width);
}

TK__PRIVATE void tk__compute_scores(const tk__attender *a) {
    const tk__attention *job = a->job;
    tk__keys_times_columns(a, a->scores, job->key, job->width, a->query_columns);
    if (job->bias) {
        memset(a->d_scores, 0, (size_t)(a->keys * a->stride) * sizeof(float));
        tk__simd(job->tk, transpose)(a->d_scores, a->stride, job->bias + tk__bias_at(a),
                                     job->bias_strides[2], a->queries, a->keys);
        tk__simd(job->tk, arithmetic)(TK__ADD, a->scores, a->scores, 1, a->d_scores, 1,
                                      a->keys * a->stride);
    }
    for (int64_t k = 0; k < a->keys; k++) {
        int64_t key = a->first_key + k;
        int64_t blind = job->causal ? key - job->query_offset - a->first_query
                                    : 0; // the queries that must not see it
        if (job->mask && !job->mask[a->batch * job->keys + key])
            blind = a->queries;
        for (int64_t q = 0; q < blind; q++)
            a->scores[k * a->stride + q] = -INFINITY;
    }
}

TK__PRIVATE void tk__drop_weights(const tk__attender *a, float *tile) {
    const tk__attention *job = a->job;
    if (job->dropout == 0)
        return;
    uint64_t head_key =
        tk__subkey(tk__subkey(job->dropout_key, (uint64_t)a->batch), (uint64_t)a->head);
    for (int64_t k = 0; k < a->keys; k++) {
        float *row = tile + k * a->stride;
        tk__simd(job->tk, dropout)(row, row, a->queries,
                                   tk__subkey(head_key, (uint64_t)(a->first_key + k)),
                                   a->first_query, job->dropout);
    }
}

TK__PRIVATE void tk__start_queries(tk__attender *a, int64_t first) {
    const tk__attention *job = a->job;
    a->first_query = first;
    a->queries = tk__min(a->stride, tk__query_span(a).end - first);
    tk__load_columns(a, a->query_columns, job->query, job->width);
    tk__scale_floats(a, a->query_columns, a->query_columns, job->scale, job->width * a->stride);
    memset(a->sum_columns, 0, (size_t)(a->row_stride * a->stride) * sizeof(float));
    for (int64_t q = 0; q < a->stride; q++) {
        a->largest[q] = -FLT_MAX; // finite, so that a masked score minus it is no NaN
        a->sums[q] = 0;
    }
}

TK__PRIVATE void tk__attend(tk__attender *a) {
    const tk__attention *job = a->job;
    int64_t first = tk__key_span(a).first;
    for (int64_t key = first; tk__move_to_keys(a, key); key += TK__KEY_BLOCK) {
        tk__compute_scores(a);
        tk__simd(job->tk, running_softmax)(a->scores, a->keys, a->queries, a->stride, a->largest,
                                           a->sums, a->sum_columns,
                                           key > first ? job->value_width : 0);
        tk__drop_weights(a, a->scores);
        tk__add_weighted_keys(a, job->value, a->value_offsets, job->value_width, a->scores);
    }
    float *stats = tk__query_stats(a);
    float *shares = stats + job->queries;
    for (int64_t q = 0; q < a->queries; q++) {
        stats[q] = a->largest[q];
        shares[q] = a->sums[q] == 0 ? 0 : 1 / a->sums[q];
    }
    for (float *row = a->sum_columns; row < a->sum_columns + job->value_width * a->stride;
         row += a->stride)
        tk__simd(job->tk, arithmetic)(TK__MUL, row, row, 1, shares, 1, a->queries);
    tk__store_columns(a, job->output, a->sum_columns, job->value_width);
}

TK__TASK(tk__attention_task, tk__attention) {
    tk__attender a = tk__new_attender(job, thread);
    int64_t blocks = tk__ceil_div(job->queries, a.stride);
    for (int64_t item = begin; item < end; item++) {
        a.batch = item / blocks / job->heads;
        a.head = item / blocks % job->heads;
        int64_t first = tk__query_span(&a).first + item % blocks * a.stride;
        if (first >= tk__query_span(&a).end)
            continue;
        tk__start_queries(&a, first);
        tk__attend(&a);
    }
}

TK__PRIVATE void tk__attention_kernel(tk_context *tk, const tk__attention *job) {
    int64_t items = job->batches * job->heads * tk__ceil_div(job->queries, tk__query_block(job));
    if (tk__reserve_attention_scratch(tk, job))
        tk__parallel(tk, items, tk__grain(4 * job->keys * job->width), tk__attention_task, job);
}
