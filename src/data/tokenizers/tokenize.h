// From the tokens of one or two texts to a model's input: windows, special tokens and padding.
#pragma once

#include "data/tokenizers/pipeline.h"

TK__PRIVATE const tk__token_template *tk__template_of(const tk_tokenizer *tokenizer, bool is_pair) {
    static const tk__token_template bare[2] = {{{{0, 0, 0}}, 1}, {{{0, 0, 0}, {1, 0, 1}}, 2}};
    const tk__text_pipeline *pipeline = tokenizer->pipeline;
    return pipeline && pipeline->templates[is_pair].count > 0 ? &pipeline->templates[is_pair]
                                                              : &bare[is_pair];
}

TK__PRIVATE tk_tensor tk__encode_by_pipeline(tk_context *tk, const tk_tokenizer *tokenizer,
                                             const char *text, bool is_plain) {
    const tk__token_template *form = tk__template_of(tokenizer, false);
    tk__token_run run = TK__ZERO;
    for (int i = 0; i < form->count; i++) {
        if (form->items[i].sequence == 0)
            tk__run_pipeline(tk, tokenizer->pipeline, &run, text);
        else if (!is_plain)
            tk__add_piece(tk, &run.tokens, form->items[i].id, 0, 0);
    }
    const tk__tensor *ids =
        tk_failed(tk) ? NULL
                      : tk__new_tensor(tk, TK_DTYPE_I32, TK_SHAPE(run.tokens.count), TK__ROW_MAJOR);
    for (int64_t i = 0; ids && i < run.tokens.count; i++)
        ((int32_t *)ids->data)[i] = run.tokens.items[i].value;
    tk__free_token_run(tk, &run);
    return ids ? ids->handle : TK_NO_TENSOR;
}

// Adds the tokens of `text` to the run's, for any kind of tokenizer.
TK__PRIVATE void tk__run_tokenizer(tk_context *tk, const tk_tokenizer *tokenizer,
                                   tk__token_run *run, const char *text) {
    run->needs_offsets = true;
    if (tokenizer->pipeline) {
        tk__run_pipeline(tk, tokenizer->pipeline, run, text);
        return;
    }
    tk_tensor handle = tk__encode_text(tk, tokenizer, text, true);
    const tk__tensor *ids = tk_failed(tk) ? NULL : tk__find(tk, handle);
    bool has_bytes = tokenizer->desc.encode == tk__encode_bytes;
    int32_t size = (int32_t)tk__min((int64_t)strlen(text), INT32_MAX);
    for (int32_t i = 0; ids && i < tk__numel(ids); i++)
        tk__add_piece(tk, &run->tokens, ((const int32_t *)ids->data)[i], has_bytes ? i : 0,
                      has_bytes ? i + 1 : size);
}

TK__PRIVATE void tk__run_on_words(tk_context *tk, const tk_tokenizer *tokenizer, tk__token_run *run,
                                  const char *const *words) {
    for (int32_t word = 0; words[word] && !tk_failed(tk); word++) {
        int64_t first = run->tokens.count;
        tk__run_tokenizer(tk, tokenizer, run, words[word]);
        for (int64_t i = first; i < run->tokens.count; i++)
            run->tokens.items[i].word = word;
    }
}

// How two texts, of which the second may be empty, are laid out in rows.
typedef struct tk__token_layout {
    const tk__token_template *form;
    const tk_tokenize_desc *desc;
    tk__token_run runs[2];
    int64_t kept[2];    // the most tokens of each text in a window
    int64_t windows[2]; // of each text; every one of the first meets every one of the second
    int64_t specials;
    int64_t length; // of a row, with its padding
    int32_t pad;
} tk__token_layout;

// Shares `room` tokens between the texts.
TK__PRIVATE bool tk__truncate_texts(tk_context *tk, int64_t kept[2], int64_t room,
                                    tk_truncation truncation) {
    if (kept[0] + kept[1] <= room)
        return true;
    if (truncation == TK_TRUNCATE_LONGEST_FIRST) {
        int shorter = kept[0] > kept[1];
        kept[shorter] = tk__min(kept[shorter], room / 2);
        kept[1 - shorter] = room - kept[shorter];
        return true;
    }
    int cut = truncation == TK_TRUNCATE_ONLY_SECOND;
    kept[cut] = room - kept[1 - cut];
    return tk__check(tk, kept[cut] > 0, TK_ERR_ARGUMENT,
                     "max_length has room for %lld tokens, and the %s text, which may not be cut, "
                     "has %lld",
                     (long long)room, cut ? "first" : "second", (long long)kept[1 - cut]);
}

TK__PRIVATE bool tk__plan_token_windows(tk_context *tk, tk__token_layout *layout) {
    const tk_tokenize_desc *desc = layout->desc;
    for (int i = 0; i < layout->form->count; i++)
        layout->specials += layout->form->items[i].sequence < 0 && !desc->no_special_tokens;
    for (int i = 0; i < 2; i++)
        layout->kept[i] = layout->runs[i].tokens.count;
    int64_t room = desc->max_length - layout->specials;
    if (desc->max_length > 0 &&
        !(tk__check(tk, room >= 0, TK_ERR_ARGUMENT,
                    "max_length is %d, but the special tokens alone are %lld", desc->max_length,
                    (long long)layout->specials) &&
          tk__truncate_texts(tk, layout->kept, room, desc->truncation)))
        return false;
    for (int i = 0; i < 2; i++) {
        int64_t rest = desc->overflow ? layout->runs[i].tokens.count - layout->kept[i] : 0;
        int64_t step = layout->kept[i] - desc->stride;
        if (!tk__check(
                tk, rest == 0 || step > 0, TK_ERR_ARGUMENT,
                "stride is %d, but must be below the %lld tokens of a text that fit a window",
                desc->stride, (long long)layout->kept[i]))
            return false;
        layout->windows[i] = rest == 0 ? 1 : 1 + (rest + step - 1) / step;
    }
    layout->length =
        desc->pad ? desc->max_length : layout->specials + layout->kept[0] + layout->kept[1];
    return true;
}

// `columns` are the values of tk_tokens, in its order. Padding has the sequence -2.
static inline void tk__put_token(int32_t *const columns[7], int64_t at, tk__piece token,
                                 int sequence, int32_t type_id) {
    columns[0][at] = token.value;
    columns[1][at] = type_id;
    columns[2][at] = sequence != -2;
    columns[3][at] = sequence < 0;
    columns[4][at] = sequence < 0 ? -1 : sequence;
    columns[5][at] = token.word;
    columns[6][2 * at] = token.start;
    columns[6][2 * at + 1] = token.end;
}

TK__PRIVATE void tk__put_token_row(const tk__token_layout *layout, int32_t *const columns[7],
                                   int64_t row) {
    // Hugging Face's order: the first text's first window meets the second's others last.
    int64_t others = (layout->windows[0] - 1) * layout->windows[1];
    int64_t place = row == 0 ? 0 : row <= others ? row - 1 + layout->windows[1] : row - others;
    int64_t starts[2] = {place / layout->windows[1], place % layout->windows[1]};
    int64_t counts[2];
    for (int i = 0; i < 2; i++) {
        starts[i] *= layout->kept[i] - layout->desc->stride;
        counts[i] = tk__min(layout->kept[i], layout->runs[i].tokens.count - starts[i]);
    }
    int64_t used = layout->specials + counts[0] + counts[1];
    int64_t at = row * layout->length;
    tk__piece extra = {layout->pad, 0, 0, -1};
    for (int64_t i = 0; i < layout->length - used; i++)
        tk__put_token(columns, layout->desc->pad_left ? at++ : at + used + i, extra, -2, 0);
    for (int i = 0; i < layout->form->count; i++) {
        tk__template_item item = layout->form->items[i];
        extra.value = item.id;
        if (item.sequence < 0 && !layout->desc->no_special_tokens)
            tk__put_token(columns, at++, extra, -1, item.type_id);
        for (int64_t j = 0; item.sequence >= 0 && j < counts[item.sequence]; j++) {
            const tk__token_run *run = &layout->runs[item.sequence];
            int64_t index = starts[item.sequence] + j;
            bool opens = j == 0 && run->openers.count > 0;
            tk__piece token = (opens ? run->openers : run->tokens).items[index];
            token.word = run->tokens.items[index].word;
            tk__put_token(columns, at++, token, item.sequence, item.type_id);
        }
    }
}

TK__PRIVATE void tk__make_token_rows(tk_context *tk, const tk__token_layout *layout,
                                     tk_tensor handles[7]) {
    int64_t rows = layout->windows[0] * layout->windows[1];
    int32_t *columns[7];
    for (int i = 0; i < 7; i++) {
        tk_shape shape = layout->desc->overflow ? TK_SHAPE(rows, layout->length, 2)
                                                : TK_SHAPE(layout->length, 2);
        if (i < 6)
            shape.dims[--shape.rank] = 0;
        const tk__tensor *x = tk__new_tensor(tk, TK_DTYPE_I32, shape, TK__ROW_MAJOR);
        if (!x)
            return;
        columns[i] = (int32_t *)x->data;
        handles[i] = x->handle;
    }
    for (int64_t row = 0; row < rows; row++)
        tk__put_token_row(layout, columns, row);
}

TK__PRIVATE bool tk__check_tokenize_desc(tk_context *tk, const char *text,
                                         const tk_tokenize_desc *desc) {
    return tk__check(tk, !text != !desc->words, TK_ERR_ARGUMENT, "give either a text or words") &&
           tk__check_range(tk, "max_length", desc->max_length, 0, DBL_MAX) &&
           tk__check_range(tk, "stride", desc->stride, 0, DBL_MAX) &&
           tk__check_range(tk, "truncation", desc->truncation, 0, TK_TRUNCATE_ONLY_SECOND) &&
           tk__check(tk, !desc->pad || desc->max_length > 0, TK_ERR_ARGUMENT,
                     "pad needs a max_length");
}

TK_API tk_tokens tk_tokenize(tk_context *tk, const tk_tokenizer *tokenizer, const char *text,
                             const tk_tokenize_desc *desc) {
    tk_tokenize_desc defaults = TK__ZERO;
    tk_tokens none = TK__ZERO;
    desc = desc ? desc : &defaults;
    if (!tk__enter(tk, __func__) || !tk__check_given(tk, tokenizer != NULL, "the tokenizer") ||
        !tk__check_tokenize_desc(tk, text, desc))
        return none;
    tk__token_layout layout = TK__ZERO;
    layout.form = tk__template_of(tokenizer, desc->pair != NULL);
    layout.desc = desc;
    layout.pad = tk__padding_id(tokenizer);
    if (text)
        tk__run_tokenizer(tk, tokenizer, &layout.runs[0], text);
    else
        tk__run_on_words(tk, tokenizer, &layout.runs[0], desc->words);
    if (desc->pair && !tk_failed(tk))
        tk__run_tokenizer(tk, tokenizer, &layout.runs[1], desc->pair);
    tk_tensor x[7] = TK__ZERO;
    if (!tk_failed(tk) && tk__plan_token_windows(tk, &layout))
        tk__make_token_rows(tk, &layout, x);
    tk__free_token_run(tk, &layout.runs[0]);
    tk__free_token_run(tk, &layout.runs[1]);
    tk_tokens tokens = {x[0], x[1], x[2], x[3], x[4], x[5], x[6]};
    return tk_failed(tk) ? none : tokens;
}
