// What the families of transformers have in common: embeddings, and a stack of transformer blocks.
#pragma once

#include "models/families/skipping.h"
#include "tensor/access.h"

// `positions` is the longest length, or zero for any.
TK__PRIVATE bool tk__check_token_ids(tk_context *tk, tk_tensor ids, const char *what,
                                     int positions) {
    const tk__tensor *x = tk__typed_argument(tk, ids, TK_DTYPE_I32, what);
    return x &&
           tk__check_form(tk, x, x->shape.rank == 2 && x->shape.dims[1] > 0, what,
                          "ids [batch, length]") &&
           tk__check(tk, positions == 0 || x->shape.dims[1] <= positions, TK_ERR_SHAPE,
                     "%s has %lld tokens, but the model has %d positions", what,
                     (long long)x->shape.dims[1], positions);
}

// `padding_id` may be NULL. A negative one counts from the end, as in PyTorch.
TK__PRIVATE void tk__add_embedding(tk_context *tk, tk_module *module, const char *name, int count,
                                   int width, const tk_optional *padding_id) {
    tk_embedding_layer_desc embedding = {count, width, TK__ZERO, 0};
    if (padding_id && padding_id->set)
        embedding.padding_id = TK_SET(padding_id->value + (padding_id->value < 0 ? count : 0));
    tk__add_part(module, name, tk_embedding_layer(tk, &embedding));
}

// Takes x [B, T, width] through the child "blocks". Each also gets the `fields`, such as "mask".
// Positions that are not `read` may come out as zeros. In training, each block is skipped with the
// probability `layerdrop`. All else that was made since `scope` began is dropped, so that it does
// not travel between the stages of a pipeline.
TK__PRIVATE tk_tensor tk__run_blocks(tk_context *tk, tk_module *self, tk_scope scope, tk_tensor x,
                                     tk_batch *fields, tk__positions_read read, float layerdrop) {
    const tk_module *blocks = tk_child(self, "blocks");
    bool may_skip = layerdrop > 0 && tk_is_training(self);
    uint64_t key = may_skip ? tk__next_key(tk, TK__STREAM_OPS) : 0;
    int64_t texts = tk_shape_of(tk, x).dims[0];
    tk_put(tk, fields, "input", x);
    tk__packings plan = tk__plan_packings(tk, self, fields, read);
    tk__packings packed = {plan.input, plan.input, plan.memory};
    if (plan.memory)
        tk_put(tk, fields, "memory",
               tk__repack(tk, tk_get(tk, fields, "memory"), NULL, plan.memory));
    x = tk__repack(tk, x, NULL, plan.input);
    for (int i = 0; blocks && i < blocks->member_count; i++) {
        tk_put(tk, fields, "input", x);
        tk__drop_temporaries(tk, scope, fields->tensors, fields->count);
        if (may_skip && tk__random_uniform(key, i) < layerdrop)
            continue;
        if (i == blocks->member_count - 1)
            packed.rows = plan.rows;
        tk_batch outputs;
        tk->packed = packed;
        tk_forward_batch(blocks->members[i].child, fields, &outputs);
        memset(&tk->packed, 0, sizeof tk->packed);
        x = tk_get(tk, &outputs, "output");
    }
    x = packed.rows == plan.input ? tk__repack(tk, x, plan.input, NULL)
                                  : tk_reshape(tk, x, TK_SHAPE(texts, 1, -1));
    tk__free_packings(tk, &plan);
    tk_put(tk, fields, "input", x);
    tk__drop_temporaries(tk, scope, fields->tensors, fields->count);
    return x;
}

// Puts a field of `batch` into `fields` under a new name, if it is there.
TK__PRIVATE void tk__pass_field(tk_context *tk, const tk_batch *batch, const char *name,
                                tk_batch *fields, const char *new_name) {
    if (tk__find_field(batch, name) >= 0)
        tk_put(tk, fields, new_name, tk_get(tk, batch, name));
}

// The fields for the blocks of a model that takes "attention_mask", and whose "target" has a label
// for each token. Returns what will be read of their output.
TK__PRIVATE tk__positions_read tk__token_fields(tk_context *tk, const tk_module *model,
                                                const tk_batch *batch, tk_batch *fields) {
    tk__positions_read read = tk__read_by_caller(tk, model);
    tk__pass_field(tk, batch, "attention_mask", fields, "mask");
    if (read == TK__READS_TOKENS)
        tk__pass_field(tk, batch, "target", fields, "target");
    return read;
}
