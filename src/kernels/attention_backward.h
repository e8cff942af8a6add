// The gradients of attention. With the weights P and delta = the sum of output * its gradient:
// dV = P' dO, dP = dO V', dS = P * (dP - delta), dQ = dS K and dK = dS' Q.
#pragma once

#include "kernels/attention.h"

TK__PRIVATE void tk__load_output_gradient(const tk__attender *a) {
    const tk__attention *job = a->job;
    const float *stats = tk__query_stats(a);
    tk__load_columns(a, a->grad_columns, job->d_output, job->value_width);
    for (int64_t q = 0; q < a->queries; q++) {
        int64_t at = tk__query_at(a, job->value_width) + q * job->heads * job->value_width;
        const float *query = job->query + tk__query_at(a, job->width) + q * job->heads * job->width;
        memcpy(a->grad_rows + q * a->row_stride, job->d_output + at,
               (size_t)job->value_width * sizeof(float));
        tk__scale_floats(a, a->query_rows + q * a->row_stride, query, job->scale, job->width);
        a->deltas[q] =
            tk__simd(job->tk, dot)(job->output + at, job->d_output + at, job->value_width);
        a->largest[q] = stats[q];
        a->sums[q] = stats[job->queries + q];
    }
}

TK__PRIVATE void tk__add_to_bias(const tk__attender *a) {
    for (int64_t q = 0; q < a->queries; q++) {
        float *row = a->job->d_bias + tk__bias_at(a) + q * a->job->bias_strides[2];
        for (int64_t k = 0; k < a->keys; k++)
            row[k] += a->d_scores[k * a->stride + q];
    }
}

TK__PRIVATE void tk__attend_backward(tk__attender *a) {
    const tk__attention *job = a->job;
    tk__load_output_gradient(a);
    for (int64_t key = tk__key_span(a).first; tk__move_to_keys(a, key); key += TK__KEY_BLOCK) {
        tk__compute_scores(a);
        tk__keys_times_columns(a, a->d_scores, job->value, job->value_width, a->grad_columns);
        tk__drop_weights(a, a->d_scores);
        tk__simd(job->tk, score_gradients)(a->scores, a->d_scores, a->keys, a->queries, a->stride,
                                           a->largest, a->sums, a->deltas);
        tk__drop_weights(a, a->scores);
        if (job->d_value)
            tk__add_to_keys(a, job->d_value, job->value_width, a->scores, a->grad_rows);
        if (job->d_key)
            tk__add_to_keys(a, job->d_key, job->width, a->d_scores, a->query_rows);
        if (job->d_query)
            tk__add_weighted_keys(a, job->key, a->key_offsets, job->width, a->d_scores);
        if (job->d_bias)
            tk__add_to_bias(a);
    }
    if (!job->d_query)
        return;
    tk__scale_floats(a, a->sum_columns, a->sum_columns, job->scale, job->width * a->stride);
    tk__store_columns(a, job->d_query, a->sum_columns, job->width);
}

TK__PRIVATE void tk__zero_key_head(tk__attender *a, float *d_keys, int64_t width) {
    tk__text_span span = tk__key_span(a);
    for (a->first_key = span.first; d_keys && a->first_key < span.end; a->first_key++)
        memset(d_keys + tk__key_at(a, width), 0, (size_t)width * sizeof(float));
}

// All that adds to one gradient must be in one task: the heads that share a key head, and the
// batches and heads that share a bias.
TK__PRIVATE int64_t tk__batches_per_task(const tk__attention *job) {
    return job->d_bias && job->bias_strides[0] == 0 ? job->batches : 1;
}

TK__PRIVATE int64_t tk__heads_per_task(const tk__attention *job) {
    return job->d_bias && job->bias_strides[1] == 0 ? job->heads : job->heads / job->key_heads;
}

TK__TASK(tk__attention_backward_task, tk__attention) {
    tk__attender a = tk__new_attender(job, thread);
    int64_t batches = tk__batches_per_task(job);
    int64_t heads = tk__heads_per_task(job);
    for (int64_t pair = begin * batches * heads; pair < end * batches * heads; pair++) {
        int64_t item = pair / (batches * heads);
        a.batch = item / (job->heads / heads) * batches + pair / heads % batches;
        a.head = item % (job->heads / heads) * heads + pair % heads;
        if (a.head % (job->heads / job->key_heads) == 0) {
            tk__zero_key_head(&a, job->d_key, job->width);
            tk__zero_key_head(&a, job->d_value, job->value_width);
        }
        tk__text_span span = tk__query_span(&a);
        for (int64_t first = span.first; first < span.end; first += a.stride) {
            tk__start_queries(&a, first);
            tk__attend_backward(&a);
        }
    }
}

// `d_bias` must start as zeros.
TK__PRIVATE void tk__attention_backward_kernel(tk_context *tk, const tk__attention *job) {
    if (job->batches == 0 || !tk__reserve_attention_scratch(tk, job))
        return;
    int64_t items =
        job->batches / tk__batches_per_task(job) * (job->heads / tk__heads_per_task(job));
    tk__parallel(tk, items, tk__grain(tk__min(job->queries, 64) * job->keys * job->width / 2),
                 tk__attention_backward_task, job);
}
