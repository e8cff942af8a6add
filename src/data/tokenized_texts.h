// Texts that are tokenized once and kept end to end, and samples made of them.
#pragma once

#include "api/tokenizers.h"
#include "base/bytes.h"
#include "data/tokenizer.h"
#include "tensor/access.h"
#include "tensor/batch.h"

typedef struct tk__tokenized_texts {
    tk__bytes ids;
    tk__bytes type_ids; // only for pairs
    tk__bytes starts;   // int64_t, in tokens: of each text, and then the end
    int32_t pad_id;
} tk__tokenized_texts;

TK__PRIVATE void tk__free_tokenized_texts(tk_context *tk, tk__tokenized_texts *texts) {
    tk__bytes_free(tk, &texts->ids);
    tk__bytes_free(tk, &texts->type_ids);
    tk__bytes_free(tk, &texts->starts);
}

// Either all texts have a `pair`, or none.
TK__PRIVATE void tk__add_tokenized_text(tk_context *tk, tk__tokenized_texts *texts,
                                        const tk_tokenizer *tokenizer, const char *text,
                                        const char *pair, int max_length) {
    int64_t end = 0;
    if (texts->starts.size == 0) {
        texts->pad_id = tk__padding_id(tokenizer);
        tk__bytes_add(tk, &texts->starts, &end, sizeof end);
    }
    const char *call = tk->call;
    tk_scope scope = tk_scope_begin(tk);
    tk_tokenize_desc options = TK__ZERO;
    options.pair = pair;
    options.max_length = max_length;
    tk_tokens tokens = tk_tokenize(tk, tokenizer, text, &options);
    size_t size = (size_t)tk_numel(tk, tokens.ids) * sizeof(int32_t);
    if (tk__enter(tk, call) && tk__check(tk, size > 0, TK_ERR_ARGUMENT, "the text has no tokens")) {
        tk__bytes_add(tk, &texts->ids, tk_ints(tk, tokens.ids), size);
        if (pair)
            tk__bytes_add(tk, &texts->type_ids, tk_ints(tk, tokens.type_ids), size);
    }
    end = (int64_t)(texts->ids.size / sizeof(int32_t));
    tk__bytes_add(tk, &texts->starts, &end, sizeof end);
    tk_scope_end(tk, scope);
    tk__enter(tk, call);
}

TK__PRIVATE int64_t tk__tokenized_length(const tk__tokenized_texts *texts, int64_t index) {
    const int64_t *starts = (const int64_t *)(const void *)texts->starts.data;
    return starts[index + 1] - starts[index];
}

TK__PRIVATE void tk__put_tokenized_text(tk_context *tk, const tk__tokenized_texts *texts,
                                        int64_t index, tk_batch *sample) {
    int64_t start = ((const int64_t *)(const void *)texts->starts.data)[index];
    tk_shape shape = TK_SHAPE(tk__tokenized_length(texts, index));
    const int32_t *ids = (const int32_t *)(const void *)texts->ids.data;
    const int32_t *types = (const int32_t *)(const void *)texts->type_ids.data;
    tk_put(tk, sample, "input", tk_from_ints(tk, ids + start, shape));
    if (types)
        tk_put(tk, sample, "token_type_ids", tk_from_ints(tk, types + start, shape));
}
