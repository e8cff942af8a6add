// Which positions a stack of blocks may leave out, since nobody will see them.
#pragma once

#include "models/families/family.h"
#include "nn/loss.h"

// What is read of a stack's output.
typedef enum tk__positions_read {
    TK__READS_ALL,
    TK__READS_TOKENS, // those of the mask, and those with a label
    TK__READS_FIRST   // the first of each text; the output may then be [B, 1, width]
} tk__positions_read;

TK__PRIVATE const tk_module *tk__outermost(const tk_module *module) {
    while (module->parent)
        module = module->parent;
    return module;
}

// Whether a layer's output is observed, or may travel between the stages of a pipeline.
TK__PRIVATE bool tk__shows_a_layer(const tk_module *module) {
    TK__FOR_MEMBERS (member, module) {
        if (member->child && tk__shows_a_layer(member->child))
            return true;
    }
    return module->observers > 0 || module->gate;
}

// Whether the child "blocks" may run on packed texts. A layer that the user added may not.
TK__PRIVATE bool tk__may_pack(tk_context *tk, tk_module *self) {
    const tk_module *blocks = tk_child(self, "blocks");
    if (!blocks || tk->decoding || tk__is_inspected(tk) || tk__shows_a_layer(tk__outermost(self)))
        return false;
    TK__FOR_MEMBERS (member, blocks) {
        if (!member->child || member->child->forward_batch != tk__block_forward_batch)
            return false;
    }
    return !blocks->forward_checkpointed;
}

// For a model whose loss is over tokens, or a stack within one. If that model is checkpointed as a
// whole, it will run again when nobody knows who called it.
TK__PRIVATE tk__positions_read tk__read_by_caller(const tk_context *tk, const tk_module *model) {
    return tk->unseen_padding == model && !model->forward_checkpointed ? TK__READS_TOKENS
                                                                       : TK__READS_ALL;
}

// The values of a field that has an integer for each position of `states` [B, T, width], or NULL.
TK__PRIVATE const int32_t *tk__position_values(const tk_context *tk, const tk_batch *fields,
                                               const char *name, const tk__tensor *states) {
    const tk__tensor *field = tk__peek(tk, fields, name);
    tk_shape shape = TK_SHAPE(states->shape.dims[0], states->shape.dims[1]);
    bool fits = field && field->dtype == TK_DTYPE_I32 && tk__same_shape(&field->shape, &shape);
    return fits ? (const int32_t *)field->data : NULL;
}

// Keeps each text from the first to the last position that is in the mask or has a label, or with
// `from_start` from its beginning. NULL if that saves too little to pay for two copies.
TK__PRIVATE tk__packing *tk__pack_texts(tk_context *tk, const tk__tensor *states,
                                        const int32_t *mask, const int32_t *labels,
                                        bool from_start) {
    int64_t texts = states->shape.dims[0];
    int64_t length = states->shape.dims[1];
    tk__packing *packing = mask || labels ? tk__new_packing(tk, texts, length) : NULL;
    for (int64_t text = 0; packing && text < texts; text++) {
        int64_t first = 0;
        int64_t end = from_start;
        for (int64_t t = 0, at = text * length; t < length; t++, at++) {
            if ((mask && mask[at]) || (labels && labels[at] != TK__IGNORED_LABEL)) {
                first = end > 0 ? first : t;
                end = t + 1;
            }
        }
        tk__add_span(packing, first, end);
    }
    if (packing && packing->rows > 0 && packing->rows < texts * length - texts * length / 32)
        return packing;
    tk__free(tk, packing);
    return NULL;
}

// The packing of the field "input", whose labels may be in "target". Without a mask all positions
// are keys, but in a causal stack only for those after them.
TK__PRIVATE tk__packing *tk__pack_input(tk_context *tk, const tk_batch *fields, bool causal,
                                        tk__positions_read read) {
    const tk__tensor *x = tk__peek(tk, fields, "input");
    const int32_t *mask = tk__position_values(tk, fields, "mask", x);
    const int32_t *labels = tk__position_values(tk, fields, "target", x);
    if (read == TK__READS_ALL || (!mask && !causal) ||
        (!labels && tk__find_field(fields, "target") >= 0))
        return NULL;
    return tk__pack_texts(tk, x, mask, labels, !mask || read == TK__READS_FIRST);
}

// The packing of the field "memory". What its mask hides is never seen.
TK__PRIVATE tk__packing *tk__pack_memory(tk_context *tk, const tk_batch *fields) {
    const tk__tensor *x = tk__peek(tk, fields, "input");
    const tk__tensor *memory = tk__peek(tk, fields, "memory");
    if (!memory || memory->shape.rank != 3 || memory->shape.dims[0] != x->shape.dims[0] ||
        memory->shape.dims[2] != x->shape.dims[2])
        return NULL;
    return tk__pack_texts(tk, memory, tk__position_values(tk, fields, "memory_mask", memory), NULL,
                          false);
}

TK__PRIVATE tk__packing *tk__pack_first_tokens(tk_context *tk, const tk__tensor *states) {
    tk__packing *packing = tk__new_packing(tk, states->shape.dims[0], states->shape.dims[1]);
    for (int64_t text = 0; packing && text < states->shape.dims[0]; text++)
        tk__add_span(packing, 0, 1);
    return packing;
}

// For a stack with these `fields`: `input` and `memory` for all its blocks, and `rows` for the
// last one's output. Call tk__free_packings afterwards.
TK__PRIVATE tk__packings tk__plan_packings(tk_context *tk, tk_module *self, const tk_batch *fields,
                                           tk__positions_read read) {
    tk__packings plan = TK__ZERO;
    const tk__tensor *x = tk__peek(tk, fields, "input");
    if (!x || x->shape.rank != 3 || tk__numel(x) == 0 || !tk__may_pack(tk, self))
        return plan;
    bool causal = tk__block_options(tk__layer_at(tk_child(self, "blocks"), 0))->causal;
    plan.input = tk__pack_input(tk, fields, causal, read);
    plan.memory = tk__pack_memory(tk, fields);
    plan.rows = read == TK__READS_FIRST ? tk__pack_first_tokens(tk, x)
                                        : (const tk__packing *)tk__share(plan.input);
    return plan;
}
