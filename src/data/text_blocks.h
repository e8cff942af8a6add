// The dataset that cuts the tokens of files into blocks.
#pragma once

#include "data/sequence.h"
#include "data/token_files.h"

// The open files of a text dataset.
typedef struct tk__corpus {
    tk__object object;
    tk__token_file *files;
    int64_t file_count;
    int64_t tokens;
    tk_text_dataset_desc desc; // its pointers are good only while the files are being added
} tk__corpus;

TK__PRIVATE void tk__destroy_corpus(void *object) {
    tk__corpus *corpus = (tk__corpus *)object;
    for (int64_t i = 0; i < corpus->file_count; i++)
        tk__close_token_file(corpus->object.tk, &corpus->files[i]);
    tk__free(corpus->object.tk, corpus->files);
}

TK__PRIVATE void tk__collect_ids(tk_context *tk, int32_t *ids, int64_t count, void *bytes) {
    tk__bytes_add(tk, (tk__bytes *)bytes, ids, (size_t)count * sizeof *ids);
}

// Replaces a text with its ids.
TK__PRIVATE void tk__tokenize_file(tk_context *tk, tk__token_file *file,
                                   const tk_text_dataset_desc *desc) {
    tk__bytes ids = TK__ZERO;
    tk__stream_ids(tk, file, desc, tk__collect_ids, &ids);
    tk__unmap_source(tk, &file->contents);
    tk__input_own(tk, &file->contents.input, ids);
    file->ids = ids.data;
    file->width = sizeof(int32_t);
    file->count = (int64_t)(ids.size / file->width);
    if (file->count == 0)
        tk__raise(tk, TK_ERR_FORMAT, "the tokenizer found no token in \"%s\"",
                  file->contents.input.name);
}

TK__PRIVATE void tk__add_to_corpus(tk_context *tk, tk__token_file *file, void *user) {
    tk__corpus *corpus = (tk__corpus *)user;
    if (file->is_text && corpus->desc.tokenizer)
        tk__tokenize_file(tk, file, &corpus->desc);
    // Reading it all could take minutes, and a wrong format or vocabulary shows at once.
    int32_t ids[TK__TOKENS_CHECKED_FIRST];
    if (tk_failed(tk) || !tk__read_ids(tk, file, 0, tk__min(file->count, TK__COUNT_OF(ids)),
                                       corpus->desc.vocabulary, ids))
        return;
    tk__token_file *files =
        (tk__token_file *)tk__grow(tk, corpus->files, corpus->file_count, sizeof *files);
    if (!files)
        return;
    file->first = corpus->tokens;
    corpus->tokens += file->count;
    corpus->files = files;
    files[corpus->file_count++] = *file;
    memset(file, 0, sizeof *file);
}

TK__PRIVATE const tk__token_file *tk__file_of_token(const tk__corpus *corpus, int64_t token) {
    int64_t low = 0;
    int64_t high = corpus->file_count - 1;
    while (low < high) {
        int64_t middle = (low + high + 1) / 2;
        if (corpus->files[middle].first <= token)
            low = middle;
        else
            high = middle - 1;
    }
    return &corpus->files[low];
}

TK__PRIVATE void tk__read_corpus(tk_context *tk, const tk__corpus *corpus, int64_t start,
                                 int64_t count, int32_t *ids) {
    const tk__token_file *file = tk__file_of_token(corpus, start);
    for (int64_t done = 0; done < count && !tk_failed(tk); file++) {
        int64_t at = start + done - file->first;
        int64_t taken = tk__min(count - done, file->count - at);
        tk__read_ids(tk, file, at, taken, corpus->desc.vocabulary, ids + done);
        done += taken;
    }
}

TK__PRIVATE void tk__cut_block(tk_context *tk, const tk__sequence *self, int64_t start,
                               void *const *rows) {
    const tk__corpus *corpus = (const tk__corpus *)self->steps;
    int64_t size = corpus->desc.block_size;
    int32_t *input = (int32_t *)rows[0];
    int32_t *target = (int32_t *)rows[1];
    tk__read_corpus(tk, corpus, start, size, input);
    memcpy(target, input + 1, (size_t)(size - 1) * sizeof *target);
    tk__read_corpus(tk, corpus, start + size, 1, target + size - 1);
}

TK__PRIVATE const char *tk__name_of_block(const tk_dataset *dataset, int64_t index) {
    const tk__sequence *self = (const tk__sequence *)dataset;
    return tk__file_of_token((const tk__corpus *)self->steps, tk__first_step(self, index))
        ->contents.input.name;
}

TK__PRIVATE bool tk__check_corpus_fills_a_block(tk_context *tk, const tk__corpus *corpus) {
    const tk__token_file *file = corpus->files;
    int size = corpus->desc.block_size;
    return corpus->tokens > size ||
           tk__bad_input(tk, &file->contents.input, "%s %lld %s, but a block of %d needs %lld",
                         corpus->file_count > 1 ? "and the other files have" : "has",
                         (long long)corpus->tokens,
                         file->is_text && !corpus->desc.tokenizer ? "bytes" : "tokens", size,
                         size + 1LL);
}

TK_API tk_dataset *tk_text_dataset(tk_context *tk, const tk_text_dataset_desc *desc) {
    TK__OPTIONS(tk_text_dataset_desc, options, desc);
    int size = options.block_size = tk__int_or(options.block_size, 128);
    if (!tk__enter(tk, __func__) || !tk__check_positive(tk, "block_size", size))
        return NULL;
    tk__corpus *corpus = TK__NEW_OBJECT(tk, tk__corpus, tk__destroy_corpus);
    if (!corpus)
        return NULL;
    corpus->desc = options;
    tk__sequence *self = NULL;
    if (tk__visit_token_files(tk, &options, tk__add_to_corpus, corpus) &&
        tk__check_corpus_fills_a_block(tk, corpus))
        self = tk__new_sequence(tk, corpus, corpus->tokens, size + 1LL, size);
    if (self) {
        self->target_lag = 1;
        self->cut = tk__cut_block;
        self->base.name_of = tk__name_of_block;
        tk__set_most_shift(self, options.random_shift ? size - 1 : 0);
        tk__add_field(&self->base, "input", TK_DTYPE_I32, TK_SHAPE(size));
        tk__add_field(&self->base, "target", TK_DTYPE_I32, TK_SHAPE(size));
    }
    tk_release(corpus);
    return tk__finish_dataset(tk, (tk_dataset *)self);
}
