// What the families of transformers have in common: embeddings, and a stack of transformer blocks.
#pragma once

#include "models/families/family.h"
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
    tk_embedding_layer_desc embedding = {count, width, {false, 0}, 0};
    if (padding_id && padding_id->set)
        embedding.padding_id = TK_SET(padding_id->value + (padding_id->value < 0 ? count : 0));
    tk__add_part(module, name, tk_embedding_layer(tk, &embedding));
}

// Adds the child "blocks".
TK__PRIVATE void tk__add_blocks(tk_context *tk, tk_module *module,
                                const tk_transformer_block_desc *block, int count) {
    tk_module *blocks = tk_sequential(tk, NULL, 0);
    for (int i = 0; i < count && !tk_failed(tk); i++)
        tk__append_layer(blocks, tk_transformer_block(tk, block));
    tk__add_part(module, "blocks", blocks);
}

// Takes x through the child "blocks". Each also gets the `fields`, such as "mask". In training,
// each is skipped with the probability `layerdrop`. All else that was made since `scope` began is
// dropped, so that it does not travel between the stages of a pipeline.
TK__PRIVATE tk_tensor tk__run_blocks(tk_context *tk, tk_module *self, tk_scope scope, tk_tensor x,
                                     tk_batch *fields, float layerdrop) {
    const tk_module *blocks = tk_child(self, "blocks");
    bool may_skip = layerdrop > 0 && tk_is_training(self);
    tk_put(tk, fields, "input", x);
    tk__drop_temporaries(tk, scope, fields->tensors, fields->count);
    for (int i = 0; blocks && i < blocks->member_count; i++) {
        if (may_skip && tk_item(tk, tk_uniform(tk, TK_SHAPE(1), 0, 1)) < (double)layerdrop)
            continue;
        tk_batch outputs;
        tk_forward_batch(blocks->members[i].child, fields, &outputs);
        x = tk_get(tk, &outputs, "output");
        tk_put(tk, fields, "input", x);
        tk__drop_temporaries(tk, scope, fields->tensors, fields->count);
    }
    return x;
}

// Puts a field of `batch` into `fields` under a new name, if it is there.
TK__PRIVATE void tk__pass_field(tk_context *tk, const tk_batch *batch, const char *name,
                                tk_batch *fields, const char *new_name) {
    if (tk__find_field(batch, name) >= 0)
        tk_put(tk, fields, new_name, tk_get(tk, batch, name));
}
