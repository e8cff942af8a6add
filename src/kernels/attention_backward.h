// The gradients of attention. With the weights P and delta = the sum of output * its gradient:
// dV = P' dO, dP = dO V', dS = P * (dP - delta), dQ = dS K and dK = dS' Q.
#pragma once

#include "kernels/attention.h"

#define TK__ATTENTION_TASKS 64 // what the backward pass is cut into, if that takes copies

TK__PRIVATE void tk__load_output_gradient(const tk__attender *a) {
    const tk__attention *job = a->job;
    int64_t width = job->value_width;
    const float *stats = tk__query_stats(a);
    float *outputs = a->sum_columns; // which is free until the first tile
    const float one = 1;
    tk__load_queries(a, a->grad_rows, a->grad_columns, job->d_output, width, 1);
    tk__simd(job->tk, scale_rows)(outputs, a->row_stride, job->output + tk__query_at(a, width),
                                  job->heads * width, a->queries, width, &one, 0);
    for (int64_t q = 0; q < a->queries; q++) {
        int64_t at = q * a->row_stride;
        a->deltas[q] = tk__simd(job->tk, dot)(outputs + at, a->grad_rows + at, width);
        a->largest[q] = stats[q];
        a->sums[q] = stats[job->queries + q];
    }
}

TK__PRIVATE void tk__add_to_bias(const tk__attender *a) {
    for (int64_t q = 0; q < a->queries; q++) {
        float *row = a->d_bias + tk__bias_at(a) + q * a->job->bias_strides[2];
        for (int64_t k = 0; k < a->keys; k++)
            row[k] += a->d_scores[k * a->stride + q];
    }
}

TK__PRIVATE void tk__tile_backward(const tk__attender *a) {
    const tk__attention *job = a->job;
    tk__compute_scores(a);
    tk__keys_times_columns(a, a->d_scores, job->value, job->value_width, a->grad_columns);
    tk__simd(job->tk, score_gradients)(a->scores, a->d_scores, a->keys, a->queries, a->stride,
                                       a->largest, a->sums, a->deltas, tk__dropout_of_tile(a));
    if (a->d_value)
        tk__add_to_keys(a, a->d_value, job->value_width, a->scores, a->grad_rows);
    if (a->d_key)
        tk__add_to_keys(a, a->d_key, job->width, a->d_scores, a->query_rows);
    if (job->d_query)
        tk__add_weighted_keys(a, job->key, a->key_offsets, job->width, a->d_scores);
    if (a->d_bias)
        tk__add_to_bias(a);
}

// Zeroes this head's gradients of the keys and values, from the key `first` on.
TK__PRIVATE void tk__zero_keys(tk__attender *a, int64_t first) {
    tk__text_span span = tk__key_span(a);
    for (a->first_key = tk__max(first, span.first); a->first_key < span.end; a->first_key++) {
        int64_t at = tk__key_at(a, 1);
        if (a->d_key)
            memset(a->d_key + at * a->job->width, 0, (size_t)a->job->width * sizeof(float));
        if (a->d_value)
            memset(a->d_value + at * a->job->value_width, 0,
                   (size_t)a->job->value_width * sizeof(float));
    }
}

// The blocks of queries are dealt to the groups in turn, from the last. That one sees the most
// keys, so it writes their gradients, and the others add to them.
TK__PRIVATE void tk__head_backward(tk__attender *a, int64_t group) {
    const tk__attention *job = a->job;
    tk__text_span span = tk__query_span(a);
    a->adds_to_keys = a->head % (job->heads / job->key_heads) != 0;
    for (int64_t block = tk__ceil_div(span.end - span.first, a->stride) - 1 - group; block >= 0;
         block -= job->query_groups) {
        tk__start_queries(a, span.first + block * a->stride);
        tk__load_output_gradient(a);
        if (!a->adds_to_keys)
            tk__zero_keys(a, tk__end_of_keys(a));
        tk__visit_keys(a, tk__tile_backward);
        a->adds_to_keys = true;
        if (job->d_query)
            tk__store_sums(a, job->d_query, job->width, &job->scale, 0);
    }
    if (!a->adds_to_keys)
        tk__zero_keys(a, 0);
}

// All that adds to one gradient must be in one task: the heads that share a key head or a bias.
TK__PRIVATE int64_t tk__heads_per_task(const tk__attention *job) {
    return job->d_bias && job->bias_strides[1] == 0 ? job->heads : job->heads / job->key_heads;
}

// In the keys or the values.
TK__PRIVATE int64_t tk__key_floats(const tk__attention *job, int64_t width) {
    return (job->key_packing ? job->key_packing->rows : job->batches * job->keys) * job->key_heads *
           width;
}

// In a bias that the batches share, and otherwise 0.
TK__PRIVATE int64_t tk__shared_bias_floats(const tk__attention *job) {
    const int64_t *strides = job->bias_strides;
    if (!job->d_bias || strides[0] != 0)
        return 0;
    return (strides[1] ? job->heads : 1) * (strides[2] ? job->queries : 1) * job->keys;
}

TK__PRIVATE float *tk__copy_of_group(float *copies, int64_t group, int64_t floats) {
    return copies ? copies + group * floats : NULL;
}

TK__TASK(tk__attention_backward_task, tk__attention) {
    tk__attender a = tk__new_attender(job, thread);
    int64_t heads = tk__heads_per_task(job);
    int64_t head_groups = job->heads / heads;
    for (int64_t item = begin; item < end; item++) {
        int64_t query_group = item % job->query_groups;
        int64_t first_head = item / job->query_groups % head_groups * heads;
        int64_t batch_group = item / job->query_groups / head_groups;
        a.d_key = tk__copy_of_group(job->d_key, query_group, tk__key_floats(job, job->width));
        a.d_value =
            tk__copy_of_group(job->d_value, query_group, tk__key_floats(job, job->value_width));
        a.d_bias = tk__copy_of_group(job->d_bias, batch_group, tk__shared_bias_floats(job));
        for (a.batch = batch_group; a.batch < job->batches; a.batch += job->batch_groups) {
            for (a.head = first_head; a.head < first_head + heads; a.head++)
                tk__head_backward(&a, query_group);
        }
    }
}

// Cuts the work by its shape alone, and returns the number of tasks. Batches that share a bias, and
// the queries of a few long texts, make groups that each have a copy of what they would all add to.
TK__PRIVATE int64_t tk__group_attention(tk__attention *job) {
    int64_t head_groups = job->heads / tk__heads_per_task(job);
    job->batch_groups = tk__shared_bias_floats(job) > 0 ? tk__min(job->batches, 8) : job->batches;
    int64_t tasks = job->batch_groups * head_groups;
    bool queries_share_bias = job->d_bias && job->bias_strides[2] == 0;
    int64_t most = queries_share_bias ? 1 : tk__min(job->queries / 128, 8);
    job->query_groups = tk__max(tk__min(TK__ATTENTION_TASKS / tasks, most), 1);
    return tasks * job->query_groups;
}

// `d_bias` must start as zeros.
TK__PRIVATE void tk__attention_backward_kernel(tk_context *tk, tk__attention job) {
    if (job.batches == 0 || !tk__reserve_attention_scratch(tk, &job))
        return;
    int64_t tasks = tk__group_attention(&job);
    float *sums[] = {job.d_key, job.d_value, job.d_bias};
    float **copies[] = {&job.d_key, &job.d_value, &job.d_bias};
    int64_t counts[] = {job.query_groups, job.query_groups, job.batch_groups};
    int64_t sizes[] = {tk__key_floats(&job, job.width), tk__key_floats(&job, job.value_width),
                       tk__shared_bias_floats(&job)};
    for (int i = 0; i < 3; i++) {
        if (sums[i] && counts[i] > 1 && sizes[i] > 0)
            *copies[i] = (i < 2 ? tk__new_floats : tk__new_zeros)(tk, counts[i] * sizes[i]);
    }
    if (!tk_failed(tk))
        tk__parallel(tk, tasks, tk__grain(tk__min(job.queries, 64) * job.keys * job.width / 2),
                     tk__attention_backward_task, &job);
    for (int i = 0; i < 3; i++) {
        if (*copies[i] == sums[i])
            continue;
        if (!tk_failed(tk))
            tk__sum_kernel(tk, sums[i], *copies[i], 1, counts[i], sizes[i]);
        tk__free(tk, *copies[i]);
    }
}
