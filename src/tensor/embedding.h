// Embeddings.
#pragma once

#include "api/matrix.h"
#include "kernels/embedding.h"
#include "tensor/rearrange.h"

TK__PRIVATE void tk__embedding_backward(tk_context *tk, tk__node *node) {
    tk__embedding_job job = *TK__SETTINGS(tk__embedding_job, node);
    job.target = tk__gradient_to_add_to(tk, node, 0, &job.adds);
    job.source = node->grad;
    if (job.target)
        tk__embedding_backward_kernel(tk, &job, node->inputs[0]->shape.dims[0]);
    tk__finish_gradient(tk, node, 0, job.target, job.adds);
}

TK__PRIVATE bool tk__check_ids(tk_context *tk, const tk__tensor *ids, int64_t rows) {
    const int32_t *values = (const int32_t *)ids->data;
    for (int64_t i = 0, count = tk__numel(ids); i < count; i++) {
        if (values[i] < 0 || values[i] >= rows)
            return tk__fail(tk, TK_ERR_ARGUMENT,
                            "id %d at position %lld is out of range: the table has %lld rows",
                            (int)values[i], (long long)i, (long long)rows);
    }
    return true;
}

TK__PRIVATE bool tk__check_padding_id(tk_context *tk, tk_optional id, int64_t rows) {
    return !id.set || tk__check_range(tk, "padding_id", id.value, 0, (double)rows - 1);
}

TK_API tk_tensor tk_embedding(tk_context *tk, tk_tensor ids, tk_tensor weight,
                              const tk_embedding_desc *desc) {
    TK__OPTIONS(tk_embedding_desc, options, desc);
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *table = tk__float_argument(tk, weight, "the weight");
    tk__tensor *rows =
        tk__row_major(tk, tk__typed_argument(tk, ids, TK_DTYPE_I32, "the ids tensor"));
    if (!table || !rows ||
        !tk__check_form(tk, table, table->shape.rank == 2, "the weight", "[count, width]") ||
        !tk__check_rank(tk, rows->shape.rank + 1) ||
        !tk__check_padding_id(tk, options.padding_id, table->shape.dims[0]) ||
        !tk__check_ids(tk, rows, table->shape.dims[0]))
        return tk__op_end(tk, op, NULL);
    TK__TRACE(tk, TK__OP_EMBEDDING, tk__no_settings, ids, weight);
    int64_t width = table->shape.dims[1];
    tk__tensor *y = tk__new_tensor(
        tk, TK_DTYPE_F32, tk__insert_axis(rows->shape, rows->shape.rank, width), TK__ROW_MAJOR);
    tk__embedding_job job = {tk,
                             (const int32_t *)rows->data,
                             tk__numel(rows),
                             width,
                             (int64_t)tk__optional_or(options.padding_id, -1),
                             tk__values(y),
                             tk__values(table),
                             false};
    if (y)
        tk__embedding_kernel(tk, &job);
    tk__node *node = tk__record(tk, tk__embedding_backward, y, &table, 1, &job, sizeof job);
    if (node)
        node->saved[0] = tk__share(job.ids);
    return tk__op_end(tk, op, y);
}
