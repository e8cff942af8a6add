// Running a model on strings, in batches of like length.
#pragma once

#include "api/inference.h"
#include "data/padding.h"
#include "data/tokenized_texts.h"
#include "data/tokenizers/unicode.h"
#include "models/families/family.h"

// Gets the part of "output" that belongs to text number `index`, which has `length` tokens.
typedef void (*tk__text_reader)(const float *output, int64_t length, int64_t width, int index,
                                void *user);

typedef struct tk__text_job {
    tk_pretrained pretrained;
    const char *const *texts;
    int count;
    tk_inference_desc options;
    bool lowercases;
    tk__text_reader read;
    void *user;
} tk__text_job;

typedef struct tk__text_length {
    int64_t length;
    int index;
} tk__text_length;

// The longest go first, so that later batches fit into their memory.
TK__PRIVATE int tk__compare_text_lengths(const void *first, const void *second) {
    const tk__text_length *a = (const tk__text_length *)first;
    const tk__text_length *b = (const tk__text_length *)second;
    return a->length != b->length ? (a->length > b->length ? -1 : 1) : a->index - b->index;
}

// Returns the settings of the job's model, which must have this head, or NULL. Only a pretrained
// model keeps a config.json.
TK__PRIVATE const tk__pretrained_settings *
tk__check_text_job(tk_context *tk, const tk__text_job *job, tk_head head, const char *head_name) {
    const tk_module *model = job->pretrained.model;
    tk__input config;
    bool is_sound = tk &&
                    tk__check(tk,
                              tk__find_kept_file(model, "config.json", &config) &&
                                  ((const tk__pretrained_settings *)model->settings)->head == head,
                              TK_ERR_ARGUMENT,
                              "the model must come from tk_from_pretrained, with %s", head_name) &&
                    tk__check_given(tk, job->pretrained.tokenizer != NULL, "the tokenizer") &&
                    tk__check_given(tk, job->texts != NULL, "the array of texts") &&
                    tk__check_positive(tk, "the count", job->count) &&
                    tk__check_range(tk, "batch_size", job->options.batch_size, 0, INT_MAX) &&
                    tk__check_range(tk, "max_length", job->options.max_length, 0, INT_MAX);
    return is_sound ? (const tk__pretrained_settings *)model->settings : NULL;
}

// A copy for tk__free, or NULL for NULL. Bytes that are no UTF-8 stay as they are.
TK__PRIVATE char *tk__in_small_letters(tk_context *tk, const char *text) {
    // A small letter takes at most half as many bytes again as its capital.
    char *copy = text ? TK__NEW(tk, char, 2 * (int64_t)strlen(text) + 1) : NULL;
    for (char *out = copy; out && *text;) {
        long code = tk__take_code(&text);
        if (tk__is_stray_byte(code))
            *out++ = text[-1];
        else
            out = tk__put_utf8(out, tk__small_letter(code));
        if (code == 0x130) // the dot of a Turkish capital I
            out = tk__put_utf8(out, 0x307);
    }
    return copy;
}

TK__PRIVATE void tk__tokenize_job(tk_context *tk, const tk__text_job *job,
                                  tk__tokenized_texts *tokens) {
    const tk_tokenizer *tokenizer = job->pretrained.tokenizer;
    int limit = tk__int_or(job->options.max_length, tk_tokenizer_info_of(tokenizer).max_length);
    int positions = job->pretrained.model->language.positions;
    if (positions > 0 && (limit == 0 || limit > positions))
        limit = positions;
    for (int i = 0; i < job->count && !tk_failed(tk); i++) {
        const char *pair = job->options.pairs ? job->options.pairs[i] : NULL;
        char *small_text = job->lowercases ? tk__in_small_letters(tk, job->texts[i]) : NULL;
        char *small_pair = job->lowercases ? tk__in_small_letters(tk, pair) : NULL;
        if (tk__check_given(tk, job->texts[i] != NULL, "the text") &&
            tk__check_given(tk, pair || !job->options.pairs, "the pair"))
            tk__add_tokenized_text(tk, tokens, tokenizer, tk__text_or(small_text, job->texts[i]),
                                   tk__text_or(small_pair, pair), limit);
        tk__free(tk, small_text);
        tk__free(tk, small_pair);
        if (tk_failed(tk))
            tk__extend_error(tk, " (in text %d)", i);
    }
}

TK__PRIVATE void tk__run_text_batch(tk_context *tk, const tk__text_job *job,
                                    const tk__tokenized_texts *tokens, const tk__text_length *order,
                                    int count) {
    tk_scope scope = tk_scope_begin(tk);
    tk_batch *samples = TK__NEW(tk, tk_batch, count);
    for (int i = 0; samples && i < count; i++)
        tk__put_tokenized_text(tk, tokens, order[i].index, &samples[i]);
    tk_padding_desc padding = TK__ZERO;
    padding.fields[0] = "input";
    padding.values[0] = tokens->pad_id;
    tk_batch batch;
    tk_batch outputs;
    tk_pad_samples(tk, samples, count, &batch, &padding);
    tk__free(tk, samples);
    tk_forward_batch(job->pretrained.model, &batch, &outputs);
    tk_tensor output = tk_get(tk, &outputs, "output");
    tk_shape shape = tk_shape_of(tk, output);
    const float *values = tk_floats(tk, output);
    for (int i = 0; !tk_failed(tk) && i < count; i++)
        job->read(values + i * tk__span(&shape, 1, shape.rank), order[i].length,
                  shape.dims[shape.rank - 1], order[i].index, job->user);
    tk_scope_end(tk, scope);
}

TK__PRIVATE void tk__run_on_texts(tk_context *tk, const tk__text_job *job) {
    int batch_size = tk__int_or(job->options.batch_size, 16);
    tk__tokenized_texts tokens = TK__ZERO;
    tk__tokenize_job(tk, job, &tokens);
    tk__text_length *order = tk_failed(tk) ? NULL : TK__NEW(tk, tk__text_length, job->count);
    for (int i = 0; order && i < job->count; i++) {
        order[i].length = tk__tokenized_length(&tokens, i);
        order[i].index = i;
    }
    if (order)
        qsort(order, (size_t)job->count, sizeof *order, tk__compare_text_lengths);

    bool was_enabled = tk_set_grad_enabled(tk, false);
    tk__count_evaluation(job->pretrained.model, 1);
    for (int64_t first = 0; first < job->count && !tk_failed(tk); first += batch_size)
        tk__run_text_batch(tk, job, &tokens, order + first,
                           (int)tk__min(batch_size, job->count - first));
    tk__count_evaluation(job->pretrained.model, -1);
    tk_set_grad_enabled(tk, was_enabled);
    tk__free(tk, order);
    tk__free_tokenized_texts(tk, &tokens);
}
