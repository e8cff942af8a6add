// Hiding tokens, for a masked language model to restore.
#pragma once

#include "api/language_data.h"
#include "data/tokenizers/pipeline.h"
#include "tensor/batch.h"
#include "tensor/loss.h"

TK__PRIVATE bool tk__is_special_token(const tk_tokenizer *tokenizer, int32_t id) {
    const tk__text_pipeline *pipeline = tokenizer->pipeline;
    const tk_tokenizer_info *info = &tokenizer->info;
    return (pipeline && id >= 0 && id < pipeline->added.count && pipeline->is_special[id]) ||
           id == info->pad || id == info->eos || id == info->bos || id == info->unk ||
           id == info->mask || id == info->cls || id == info->sep;
}

TK_API void tk_mask_tokens(tk_context *tk, tk_batch *sample, const tk_masking_desc *desc) {
    TK__OPTIONS(tk_masking_desc, options, desc);
    tk_tokenizer_info info = tk_tokenizer_info_of(options.tokenizer);
    tk_tensor given = tk_get(tk, sample, "input");
    if (!tk__enter(tk, __func__) ||
        !tk__check_given(tk, options.tokenizer != NULL, "the tokenizer") ||
        !tk__check(tk, info.mask >= 0, TK_ERR_ARGUMENT, "the tokenizer has no mask token") ||
        !tk__check_range(tk, "probability", (double)options.probability, 0, 1))
        return;
    const tk__tensor *ids = tk__typed_argument(tk, given, TK_DTYPE_I32, "the input");
    const tk__tensor *input =
        ids ? tk__new_tensor(tk, TK_DTYPE_I32, ids->shape, ids->layout) : NULL;
    const tk__tensor *target =
        input ? tk__new_tensor(tk, TK_DTYPE_I32, ids->shape, ids->layout) : NULL;
    if (!target)
        return;
    float probability = options.probability > 0 ? options.probability : 0.15f;
    uint64_t key = tk__next_key(tk, TK__STREAM_OPS);
    for (int64_t i = 0, count = tk__numel(ids); i < count; i++) {
        int32_t id = ((const int32_t *)ids->data)[i];
        bool is_chosen = tk__random_uniform(key, 3 * i) < probability &&
                         !tk__is_special_token(options.tokenizer, id);
        ((int32_t *)target->data)[i] = is_chosen ? id : TK__IGNORED_LABEL;
        int32_t tenth = tk__random_below(key, 3 * i + 1, 10);
        if (is_chosen && tenth < 9)
            id = tenth < 8 ? info.mask : tk__random_below(key, 3 * i + 2, info.vocabulary);
        ((int32_t *)input->data)[i] = id;
    }
    tk_put(tk, sample, "input", input->handle);
    tk_put(tk, sample, "target", target->handle);
}
