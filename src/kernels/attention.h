// Attention in tiles: a block of queries meets the keys a block at a time, under a running
// softmax. The backward pass works the scores out again from two numbers saved for each query.
#pragma once

#include "kernels/attention_tiles.h"

TK__PRIVATE void tk__compute_scores(const tk__attender *a) {
    const tk__attention *job = a->job;
    tk__keys_times_columns(a, a->scores, job->key, job->width, a->query_columns);
    if (job->bias) {
        tk__simd(job->tk, transpose)(a->d_scores, a->stride, job->bias + tk__bias_at(a),
                                     job->bias_strides[2], a->queries, a->keys);
        tk__simd(job->tk, arithmetic)(TK__ADD, a->scores, a->scores, 1, a->d_scores, 1,
                                      a->keys * a->stride);
    }
    const int32_t *mask = job->mask ? job->mask + a->batch * job->keys + a->first_key : NULL;
    // The first query sees up to this row of the tile, and each further query one more.
    int64_t diagonal = job->causal ? a->first_query + job->query_offset - a->first_key : a->keys;
    for (int64_t k = mask ? 0 : tk__max(diagonal + 1, 0); k < a->keys; k++) {
        float *row = a->scores + k * a->stride;
        int64_t blind = mask && !mask[k] ? a->queries : k - diagonal;
        for (int64_t q = 0; q < blind; q++)
            row[q] = -INFINITY;
    }
}

TK__PRIVATE tk__tile_dropout tk__dropout_of_tile(const tk__attender *a) {
    const tk__attention *job = a->job;
    uint64_t head_key =
        tk__subkey(tk__subkey(job->dropout_key, (uint64_t)a->batch), (uint64_t)a->head);
    for (int64_t k = 0; job->dropout > 0 && k < a->keys; k++)
        a->dropout_keys[k] = tk__subkey(head_key, (uint64_t)(a->first_key + k));
    tk__tile_dropout dropout = {job->dropout, a->dropout_keys, a->first_query};
    return dropout;
}

TK__PRIVATE void tk__start_queries(tk__attender *a, int64_t first) {
    const tk__attention *job = a->job;
    a->first_query = first;
    a->queries = tk__min(a->stride, tk__query_span(a).end - first);
    tk__load_queries(a, a->query_rows, a->query_columns, job->query, job->width, job->scale);
}

// The same block without its first `count` queries.
TK__PRIVATE tk__attender tk__later_queries(tk__attender a, int64_t count) {
    a.first_query += count;
    a.queries -= count;
    a.query_columns += count;
    a.grad_columns += count;
    a.sum_columns += count;
    a.largest += count;
    a.sums += count;
    a.deltas += count;
    a.query_rows += count * a.row_stride;
    a.grad_rows += count * a.row_stride;
    return a;
}

// Calls `visit` for each block of the keys that the queries see. Under a causal mask the last keys
// are hidden from half of the queries, and make a tile of half the width.
TK__PRIVATE void tk__visit_keys(tk__attender *a, void (*visit)(const tk__attender *)) {
    int64_t first = tk__key_span(a).first;
    int64_t end = tk__end_of_keys(a);
    int64_t half = a->stride / 2;
    int64_t late = a->first_query + half + a->job->query_offset;
    if (!a->job->causal || late <= first || late > end)
        late = end;
    if (first >= end)
        memset(a->sum_columns, 0, (size_t)(a->row_stride * a->stride) * sizeof(float));
    for (a->first_key = first; a->first_key < late; a->first_key += TK__KEY_BLOCK) {
        a->keys = tk__min(TK__KEY_BLOCK, late - a->first_key);
        visit(a);
    }
    if (late == end)
        return;
    tk__attender rest = tk__later_queries(*a, half);
    rest.first_key = late;
    rest.keys = end - late;
    visit(&rest);
}

TK__PRIVATE void tk__attend_to_tile(const tk__attender *a) {
    const tk__attention *job = a->job;
    tk__compute_scores(a);
    tk__simd(job->tk, running_softmax)(
        a->scores, a->keys, a->queries, a->stride, a->largest, a->sums, a->sum_columns,
        tk__at_first_keys(a) ? 0 : job->value_width, tk__dropout_of_tile(a));
    tk__add_weighted_keys(a, job->value, a->value_offsets, job->value_width, a->scores);
}

TK__PRIVATE void tk__attend(tk__attender *a) {
    const tk__attention *job = a->job;
    for (int64_t q = 0; q < a->stride; q++) {
        a->largest[q] = -FLT_MAX; // finite, so that a masked score minus it is no NaN
        a->sums[q] = 0;
    }
    tk__visit_keys(a, tk__attend_to_tile);
    float *stats = tk__query_stats(a);
    float *shares = stats + job->queries;
    for (int64_t q = 0; q < a->queries; q++) {
        stats[q] = a->largest[q];
        shares[q] = a->sums[q] == 0 ? 0 : 1 / a->sums[q];
    }
    tk__store_sums(a, job->output, job->value_width, shares, 1);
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
