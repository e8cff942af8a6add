// Attention.
#pragma once

#include "api/matrix.h"
#include "kernels/attention_backward.h"
#include "tensor/rearrange.h"

enum {
    TK__QUERY,
    TK__KEY,
    TK__VALUE,
    TK__SCORE_BIAS,
    TK__ATTENTION_INPUTS
};

// Counts products with an entry for every score, seen or masked, whose depths add up to `depth`.
TK__PRIVATE void tk__count_attention(tk_context *tk, const tk__attention *job, int64_t depth) {
    for (int64_t text = 0; text < job->batches; text++) {
        tk__text_span queries = tk__span_of_text(job->query_packing, text, job->queries);
        tk__text_span keys = tk__span_of_text(job->key_packing, text, job->keys);
        tk->flops += 2 * (double)(job->heads * (queries.end - queries.first)) *
                     (double)(keys.end - keys.first) * (double)depth;
    }
}

TK__PRIVATE void tk__attention_backward(tk_context *tk, tk__node *node) {
    tk__attention job = *TK__SETTINGS(tk__attention, node);
    job.d_output = node->grad;
    job.d_query = tk__new_gradient(tk, node, TK__QUERY);
    job.d_key = tk__new_gradient(tk, node, TK__KEY);
    job.d_value = tk__new_gradient(tk, node, TK__VALUE);
    if (node->wants_grad[TK__SCORE_BIAS])
        job.d_bias = tk__new_zeros(tk, tk__numel(node->inputs[TK__SCORE_BIAS]));
    // The scores again, dQ and dK; then dP and dV.
    tk__count_attention(tk, &job, 3 * job.width + 2 * job.value_width);
    if (!tk_failed(tk))
        tk__attention_backward_kernel(tk, job);
    float *grads[] = {job.d_query, job.d_key, job.d_value, job.d_bias};
    for (int input = 0; input < TK__ATTENTION_INPUTS; input++)
        tk__give_gradient(tk, node, input, grads[input]);
}

// A tensor [B, T, heads * D].
TK__PRIVATE tk__tensor *tk__heads_argument(tk_context *tk, tk_tensor handle, const char *what) {
    tk__tensor *x = tk__row_major(tk, tk__float_argument(tk, handle, what));
    return x && tk__check_form(tk, x, x->shape.rank == 3 && x->shape.dims[2] > 0, what,
                               "[batch, length, heads * width]")
               ? x
               : NULL;
}

TK__PRIVATE bool tk__size_attention(tk_context *tk, tk__attention *job, tk__tensor *const *inputs,
                                    int heads) {
    const int64_t *query = inputs[TK__QUERY]->shape.dims;
    const int64_t *key = inputs[TK__KEY]->shape.dims;
    const int64_t *value = inputs[TK__VALUE]->shape.dims;
    job->batches = job->query_packing ? job->query_packing->texts : query[0];
    job->queries = job->query_packing ? job->query_packing->length : query[1];
    job->keys = job->key_packing ? job->key_packing->length : key[1];
    job->heads = heads;
    job->width = tk__max(query[2] / heads, 1);
    job->key_heads = tk__max(key[2] / job->width, 1);
    job->value_width = value[2] / job->key_heads;
    bool fits = (job->key_packing ? job->key_packing->texts : key[0]) == job->batches &&
                value[0] == key[0] && value[1] == key[1] && query[2] % heads == 0 &&
                key[2] % job->width == 0 && heads % job->key_heads == 0 &&
                value[2] % job->key_heads == 0;
    return tk__check(tk, fits, TK_ERR_SHAPE,
                     "the query %s with %d heads does not fit the key %s and the value %s",
                     tk__shape_of(inputs[TK__QUERY]).text, heads,
                     tk__shape_of(inputs[TK__KEY]).text, tk__shape_of(inputs[TK__VALUE]).text);
}

TK__PRIVATE tk__tensor *tk__attach_score_bias(tk_context *tk, tk__attention *job,
                                              tk_tensor handle) {
    tk__tensor *bias = handle.generation != 0
                           ? tk__row_major(tk, tk__float_argument(tk, handle, "the bias"))
                           : NULL;
    if (!bias)
        return NULL;
    tk_shape scores = TK_SHAPE(job->batches, job->heads, job->queries, job->keys);
    tk_shape shape = tk__with_rank(bias->shape, 4);
    bool fits = shape.rank == 4 && shape.dims[3] == job->keys;
    for (int axis = 0; axis < 3; axis++) {
        fits = fits && (shape.dims[axis] == 1 || shape.dims[axis] == scores.dims[axis]);
        job->bias_strides[axis] = tk__strides(&shape).dims[axis];
    }
    job->bias = tk__values(bias);
    return tk__check(tk, fits, TK_ERR_SHAPE, "the bias %s does not broadcast to the scores %s",
                     tk__shape_of(bias).text, tk__shape_text(&scores).text)
               ? bias
               : NULL;
}

TK__PRIVATE void tk__attach_key_mask(tk_context *tk, tk__attention *job, tk_tensor handle) {
    const tk__tensor *mask =
        handle.generation != 0 ? tk__typed_argument(tk, handle, TK_DTYPE_I32, "the mask") : NULL;
    tk_shape shape = TK_SHAPE(job->batches, job->keys);
    if (mask && tk__check_has_shape(tk, mask, &shape, "the mask"))
        job->mask = (const int32_t *)mask->data;
}

TK__PRIVATE tk__tensor *tk__run_attention(tk_context *tk, tk__attention *job,
                                          tk__tensor *const *inputs) {
    tk_shape shape = inputs[TK__QUERY]->shape;
    shape.dims[2] = job->heads * job->value_width;
    tk__tensor *y = tk__new_tensor(tk, TK_DTYPE_F32, shape, TK__ROW_MAJOR);
    job->stats = y ? tk__new_floats(tk, 2 * job->batches * job->heads * job->queries) : NULL;
    if (!job->stats)
        return NULL;
    job->tk = tk;
    job->query = tk__values(inputs[TK__QUERY]);
    job->key = tk__values(inputs[TK__KEY]);
    job->value = tk__values(inputs[TK__VALUE]);
    job->output = tk__values(y);
    if (job->dropout > 0)
        job->dropout_key = tk__next_key(tk, TK__STREAM_OPS);
    tk__count_attention(tk, job, job->width + job->value_width);
    tk__attention_kernel(tk, job);
    tk__node *node =
        tk__record(tk, tk__attention_backward, y, inputs, TK__ATTENTION_INPUTS, job, sizeof *job);
    const void *blocks[] = {job->query,  job->key,   job->value,         job->mask,       job->bias,
                            job->output, job->stats, job->query_packing, job->key_packing};
    for (int i = 0; node && i < TK__COUNT_OF(blocks); i++)
        node->saved[i] = tk__share(blocks[i]);
    tk__free(tk, job->stats);
    return y;
}

// The packings are optional. The output has that of the queries, and the values that of the keys.
TK__PRIVATE tk_tensor tk__packed_attention(tk_context *tk, tk_tensor query, tk_tensor key,
                                           tk_tensor value, const tk_attention_desc *desc,
                                           const tk__packing *query_packing,
                                           const tk__packing *key_packing) {
    TK__OPTIONS(tk_attention_desc, options, desc);
    tk_scope op = tk__op_begin(tk, "tk_attention");
    tk__tensor *inputs[TK__ATTENTION_INPUTS] = {tk__heads_argument(tk, query, "the query")};
    inputs[TK__KEY] = tk__heads_argument(tk, key, "the key");
    inputs[TK__VALUE] = tk__heads_argument(tk, value, "the value");
    int heads = tk__int_or(options.heads, 1);
    tk__attention job = TK__ZERO;
    job.query_packing = query_packing;
    job.key_packing = key_packing;
    if (!inputs[TK__QUERY] || !inputs[TK__KEY] || !inputs[TK__VALUE] ||
        !tk__check_positive(tk, "heads", heads) ||
        !tk__check_range(tk, "dropout", options.dropout, 0, 1) ||
        !tk__check_range(tk, "scale", options.scale, -FLT_MAX, FLT_MAX) ||
        !tk__check_range(tk, "query_offset", options.query_offset, 0, INT_MAX) ||
        !tk__size_attention(tk, &job, inputs, heads))
        return TK_NO_TENSOR;
    job.causal = options.causal;
    job.query_offset = options.query_offset;
    job.scale = (float)tk__double_or(options.scale, 1 / sqrt((double)job.width));
    job.dropout = options.dropout;
    inputs[TK__SCORE_BIAS] = tk__attach_score_bias(tk, &job, options.bias);
    tk__attach_key_mask(tk, &job, options.mask);
    tk__attention_settings traced = {heads, options.causal, options.query_offset, job.scale};
    if (options.dropout == 0)
        TK__TRACE(tk, TK__OP_ATTENTION, traced, query, key, value, options.bias, options.mask);
    return tk__op_end(tk, op, tk__run_attention(tk, &job, inputs));
}

TK_API tk_tensor tk_attention(tk_context *tk, tk_tensor query, tk_tensor key, tk_tensor value,
                              const tk_attention_desc *desc) {
    return tk__packed_attention(tk, query, key, value, desc, NULL, NULL);
}
