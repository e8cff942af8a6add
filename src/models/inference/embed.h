// Sentence embeddings, as the files of sentence-transformers describe them.
#pragma once

#include "formats/json.h"
#include "models/inference/texts.h"

// Several are joined in this order.
typedef enum tk__token_pooling {
    TK__POOL_FIRST,
    TK__POOL_LARGEST,
    TK__POOL_MEAN,
    TK__POOL_SUM_OVER_ROOT,
    TK__POOL_WEIGHTED_MEAN, // the n-th token has the weight n
    TK__POOL_LAST,
    TK__TOKEN_POOLINGS
} tk__token_pooling;

typedef struct tk__sentence_embedder {
    tk_context *tk;
    bool pools[TK__TOKEN_POOLINGS];
    bool normalizes;
    int count;
    float *embeddings; // [count, size]; made once the width is known
    int64_t size;
} tk__sentence_embedder;

// The root of a kept file, or NULL if there is none. Free the document in either case.
TK__PRIVATE const tk__json *tk__kept_json(tk_context *tk, const tk_module *model, const char *name,
                                          tk__json_document *document) {
    tk__input file = TK__ZERO;
    bool is_read = !tk_failed(tk) && tk__find_kept_file(model, name, &file) &&
                   tk__json_parse(tk, &file, 0, file.size, document);
    return is_read ? document->values : NULL;
}

// A key of the older form, which is a switch, and the value of "pooling_mode" in the newer.
static const char *const tk__token_pooling_names[TK__TOKEN_POOLINGS][2] = {
    {"pooling_mode_cls_token", "cls"},
    {"pooling_mode_max_tokens", "max"},
    {"pooling_mode_mean_tokens", "mean"},
    {"pooling_mode_mean_sqrt_len_tokens", "mean_sqrt_len_tokens"},
    {"pooling_mode_weightedmean_tokens", "weightedmean"},
    {"pooling_mode_lasttoken", "lasttoken"},
};

TK__PRIVATE void tk__read_token_pooling(tk__sentence_embedder *embedder, const tk_module *model,
                                        const char *folder) {
    tk_context *tk = embedder->tk;
    tk__text name = tk__format("%.200s/config.json", folder);
    tk__json_document document = TK__ZERO;
    const tk__json *root = tk__kept_json(tk, model, name.text, &document);
    const tk__json *mode = root ? tk__json_member(root, "pooling_mode", TK__JSON_STRING) : NULL;
    bool pools = false;
    for (int i = 0; root && i < TK__TOKEN_POOLINGS; i++) {
        const tk__json *key =
            tk__json_member(root, tk__token_pooling_names[i][0], TK__JSON_BOOLEAN);
        embedder->pools[i] = mode  ? strcmp(mode->text, tk__token_pooling_names[i][1]) == 0
                             : key ? key->number != 0
                                   : i == TK__POOL_MEAN;
        pools = pools || embedder->pools[i];
    }
    if (!root)
        tk__raise(tk, TK_ERR_FORMAT, "modules.json asks for \"%s\", which the model lacks",
                  name.text);
    else if (!pools || tk__json_member(root, "pooling_mode", TK__JSON_ARRAY))
        tk__raise(tk, TK_ERR_FORMAT, "\"%s\" has a pooling mode that is not implemented: %.60s",
                  name.text,
                  mode    ? mode->text
                  : pools ? "a list"
                          : "none");
    tk__json_free(tk, &document);
}

// They must be a Transformer, a Pooling and perhaps a Normalize.
TK__PRIVATE void tk__read_sentence_modules(tk__sentence_embedder *embedder,
                                           const tk_module *model) {
    static const char *const expected[] = {".Transformer", ".Pooling", ".Normalize"};
    tk_context *tk = embedder->tk;
    tk__json_document document = TK__ZERO;
    const tk__json *root = tk__kept_json(tk, model, "modules.json", &document);
    if (root && tk__check(tk, root->kind == TK__JSON_ARRAY && root->count >= 2, TK_ERR_FORMAT,
                          "modules.json must list a Transformer and a Pooling")) {
        int place = 0;
        TK__FOR_ITEMS (item, root) {
            const tk__json *type = tk__json_member(item, "type", TK__JSON_STRING);
            const tk__json *path = tk__json_member(item, "path", TK__JSON_STRING);
            const char *name = type ? type->text : "";
            if (!tk__check(tk,
                           place < 3 && tk__starts_with(name, "sentence_transformers.") &&
                               strcmp(strrchr(name, '.'), expected[place]) == 0,
                           TK_ERR_FORMAT,
                           "modules.json has \"%.100s\" as module %d, which is not implemented",
                           name, place))
                break;
            if (place++ == 1)
                tk__read_token_pooling(embedder, model, path ? path->text : "");
        }
        embedder->normalizes = place == 3;
    }
    tk__json_free(tk, &document);
}

TK__PRIVATE void tk__read_sentence_config(tk_context *tk, tk__text_job *job) {
    tk__json_document document = TK__ZERO;
    const tk__json *root =
        tk__kept_json(tk, job->pretrained.model, "sentence_bert_config.json", &document);
    const tk__json *limit = root ? tk__json_member(root, "max_seq_length", TK__JSON_NUMBER) : NULL;
    const tk__json *lower = root ? tk__json_member(root, "do_lower_case", TK__JSON_BOOLEAN) : NULL;
    if (limit && tk__check_range(tk, "max_seq_length", limit->number, 1, DBL_MAX))
        job->options.max_length =
            tk__int_or(job->options.max_length, (int)fmin(limit->number, INT_MAX));
    job->lowercases = lower && lower->number != 0;
    tk__json_free(tk, &document);
}

// One feature of `length` tokens, which lie `width` apart.
TK__PRIVATE float tk__pool_tokens(int pooling, const float *states, int64_t length, int64_t width) {
    if (pooling == TK__POOL_FIRST || pooling == TK__POOL_LAST)
        return states[pooling == TK__POOL_LAST ? (length - 1) * width : 0];
    float largest = states[0];
    double sum = 0;
    double weights = 0;
    for (int64_t t = 0; t < length; t++) {
        double weight = pooling == TK__POOL_WEIGHTED_MEAN ? (double)t + 1 : 1;
        largest = states[t * width] > largest ? states[t * width] : largest;
        sum += weight * (double)states[t * width];
        weights += weight;
    }
    if (pooling == TK__POOL_LARGEST)
        return largest;
    return (float)(sum / (pooling == TK__POOL_SUM_OVER_ROOT ? sqrt(weights) : weights));
}

TK__PRIVATE void tk__pool_sentence(const float *states, int64_t length, int64_t width, int index,
                                   void *user) {
    tk__sentence_embedder *embedder = (tk__sentence_embedder *)user;
    if (!embedder->embeddings) {
        for (int pooling = 0; pooling < TK__TOKEN_POOLINGS; pooling++)
            embedder->size += embedder->pools[pooling] ? width : 0;
        embedder->embeddings = tk__new_floats(embedder->tk, embedder->count * embedder->size);
        if (!embedder->embeddings)
            return;
    }
    float *row = embedder->embeddings + index * embedder->size;
    int64_t filled = 0;
    double squares = 0;
    for (int pooling = 0; pooling < TK__TOKEN_POOLINGS; pooling++) {
        for (int64_t i = 0; embedder->pools[pooling] && i < width; i++) {
            float value = tk__pool_tokens(pooling, states + i, length, width);
            row[filled++] = value;
            squares += (double)value * (double)value;
        }
    }
    for (int64_t i = 0; embedder->normalizes && i < filled; i++)
        row[i] /= (float)fmax(sqrt(squares), 1e-12);
}

TK_API tk_tensor tk_embed_texts(tk_pretrained pretrained, const char *const *texts, int count,
                                const tk_inference_desc *desc) {
    TK__OPTIONS(tk_inference_desc, options, desc);
    tk_context *tk = tk__enter_object(pretrained.model, __func__);
    tk__sentence_embedder embedder = TK__ZERO;
    tk__text_job job = {pretrained, texts, count, options, false, tk__pool_sentence, &embedder};
    if (!tk__check_text_job(tk, &job, TK_HEAD_NONE, "TK_HEAD_NONE"))
        return TK_NO_TENSOR;
    embedder.tk = tk;
    embedder.count = count;
    embedder.pools[TK__POOL_MEAN] = true;
    tk__read_sentence_modules(&embedder, pretrained.model);
    tk__read_sentence_config(tk, &job);
    tk__run_on_texts(tk, &job);
    return tk__handle(tk__wrap(tk, embedder.embeddings, TK_DTYPE_F32,
                               TK_SHAPE(count, embedder.size), TK__ROW_MAJOR));
}
