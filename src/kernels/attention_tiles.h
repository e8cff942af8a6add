// Where a tile of attention lies, and its products.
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
    int64_t batch_groups; // each has its own d_bias, if the batches share a bias
    int64_t query_groups; // each has its own d_key and d_value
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
    float *d_key; // the job's, or a copy of this task's own
    float *d_value;
    float *d_bias;
    bool adds_to_keys; // other queries have written their gradients already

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
    uint64_t *dropout_keys; // for each row of the tile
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
                                       (uint64_t)(width + 4 * TK__KEY_BLOCK) * sizeof(int64_t));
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
    // Lanes past the last query are worked on with whatever they hold, and never read.
    memset(a.query_columns, 0, (size_t)((char *)offsets - (char *)a.query_columns));
    a.key_offsets = tk__fill_offsets(offsets, TK__KEY_BLOCK, job->key_heads * job->width);
    a.value_offsets =
        tk__fill_offsets(offsets + TK__KEY_BLOCK, TK__KEY_BLOCK, job->key_heads * job->value_width);
    a.dropout_keys = (uint64_t *)(offsets + 2 * TK__KEY_BLOCK);
    a.unit_offsets = tk__fill_offsets(offsets + 3 * TK__KEY_BLOCK, a.row_stride + TK__KEY_BLOCK, 1);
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

// The block of queries sees no key from this one on.
TK__PRIVATE int64_t tk__end_of_keys(const tk__attender *a) {
    int64_t end = tk__key_span(a).end;
    return a->job->causal ? tk__min(end, a->first_query + a->queries + a->job->query_offset) : end;
}

TK__PRIVATE bool tk__at_first_keys(const tk__attender *a) {
    return a->first_key == tk__key_span(a).first;
}

TK__PRIVATE int64_t tk__padded_queries(const tk__attender *a) {
    return tk__round_up(a->queries, tk__simd(a->job->tk, lanes));
}

// Copies the block of queries of `source` [B, T, heads * width], times `factor`, to `rows`, and
// transposes that into `columns`. There both sides are padded, so there are no ragged edges.
TK__PRIVATE void tk__load_queries(const tk__attender *a, float *rows, float *columns,
                                  const float *source, int64_t width, float factor) {
    const tk_context *tk = a->job->tk;
    tk__simd(tk, scale_rows)(rows, a->row_stride, source + tk__query_at(a, width),
                             a->job->heads * width, a->queries, width, &factor, 0);
    tk__simd(tk, transpose)(columns, a->stride, rows, a->row_stride, tk__padded_queries(a),
                            tk__round_up(width, 8));
}

// The way back, from sum_columns. Query q is multiplied by factors[q * factor_step].
TK__PRIVATE void tk__store_sums(const tk__attender *a, float *target, int64_t width,
                                const float *factors, int64_t factor_step) {
    const tk_context *tk = a->job->tk;
    tk__simd(tk, transpose)(a->query_rows, a->row_stride, a->sum_columns, a->stride,
                            tk__round_up(width, 8), tk__padded_queries(a));
    tk__simd(tk, scale_rows)(target + tk__query_at(a, width), a->job->heads * width, a->query_rows,
                             a->row_stride, a->queries, width, factors, factor_step);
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
    tk__panel panel = tk__attention_panel(a, offsets, a->keys, tile, a->stride,
                                          tk__padded_queries(a), !tk__at_first_keys(a));
    tk__run_strips(a->job->tk, &panel, width, keys + tk__key_at(a, width), 1, a->sum_columns,
                   a->stride);
}

// The gradient of the keys or values [keys, width] += tile [keys, queries] x rows [queries, width].
TK__PRIVATE void tk__add_to_keys(const tk__attender *a, float *d_keys, int64_t width,
                                 const float *tile, const float *rows) {
    tk__panel panel = tk__attention_panel(a, a->unit_offsets, a->queries, rows, a->row_stride,
                                          width, a->adds_to_keys);
    tk__run_strips(a->job->tk, &panel, a->keys, tile, a->stride, d_keys + tk__key_at(a, width),
                   a->job->key_heads * width);
}
