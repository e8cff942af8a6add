// The search for the spans of a context that answer a question best.
#pragma once

#include "api/answers.h"
#include "tensor/access.h"
#include "tensor/texts.h"

#define TK__MOST_ANSWERS 1024

typedef struct tk__ranked_token {
    float logit;
    int64_t place;
} tk__ranked_token;

typedef struct tk__answer_search {
    tk_answers_desc options;
    const char *context;
    int64_t context_size;
    int64_t length;           // of a window
    const float *logits;      // [windows, length, 2]
    const int32_t *offsets;   // the same
    const int32_t *sequences; // [windows, length]
    const int32_t *mask;      // the same
    tk__ranked_token *ranked; // [2, length]: one window's starts, and its ends
    tk_answer *best;          // with room for one more than options.count
    int count;
    tk_answer none;
} tk__answer_search;

TK__PRIVATE int tk__compare_ranked_tokens(const void *first, const void *second) {
    const tk__ranked_token *a = (const tk__ranked_token *)first;
    const tk__ranked_token *b = (const tk__ranked_token *)second;
    return a->logit != b->logit ? (a->logit > b->logit ? -1 : 1) : a->place < b->place ? -1 : 1;
}

TK__PRIVATE double tk__answer_score(const tk_answer *answer) {
    return (double)answer->start_logit + (double)answer->end_logit;
}

// Keeps the list in order. Returns the answer's place, which is after those that are as good.
TK__PRIVATE int tk__insert_answer(tk__answer_search *search, tk_answer answer) {
    int at = search->count++;
    for (; at > 0 && tk__answer_score(&search->best[at - 1]) < tk__answer_score(&answer); at--)
        search->best[at] = search->best[at - 1];
    search->best[at] = answer;
    return at;
}

// `first` and `last` are tokens of one window, counted over all windows.
TK__PRIVATE void tk__try_answer(tk_context *tk, tk__answer_search *search, int64_t first,
                                int64_t last) {
    tk_answer answer = {"",
                        search->offsets[2 * first],
                        search->offsets[2 * last + 1],
                        search->logits[2 * first],
                        search->logits[2 * last + 1],
                        0};
    if (search->sequences[first] != 1 || search->sequences[last] != 1 || last < first ||
        last - first >= search->options.max_length || answer.end <= answer.start ||
        !tk__check(tk, answer.start >= 0 && answer.end <= search->context_size, TK_ERR_ARGUMENT,
                   "the offsets lie outside the context: are the windows of another text?"))
        return;
    tk__insert_answer(search, answer);
    search->count = (int)tk__min(search->count, search->options.count);
}

// As in transformers, the question's tokens take places among the best, though they never answer.
TK__PRIVATE void tk__search_window(tk_context *tk, tk__answer_search *search, int64_t window) {
    tk__ranked_token *starts = search->ranked;
    tk__ranked_token *ends = starts + search->length;
    int64_t count = 0;
    for (int64_t at = window * search->length; at < (window + 1) * search->length; at++) {
        if (!search->mask[at])
            continue;
        starts[count].logit = search->logits[2 * at];
        ends[count].logit = search->logits[2 * at + 1];
        starts[count].place = ends[count].place = at;
        if (!tk__check(tk, tk__is_finite((double)starts[count].logit + (double)ends[count].logit),
                       TK_ERR_NUMERIC, "the logits hold a NaN or infinity"))
            return;
        count++;
    }
    tk_answer none = {"", 0, 0, starts->logit, ends->logit, 0};
    if (window == 0 || tk__answer_score(&none) < tk__answer_score(&search->none))
        search->none = none;
    qsort(starts, (size_t)count, sizeof *starts, tk__compare_ranked_tokens);
    qsort(ends, (size_t)count, sizeof *ends, tk__compare_ranked_tokens);
    count = tk__min(count, search->options.count);
    for (int64_t i = 0; i < count * count; i++)
        tk__try_answer(tk, search, starts[i / count].place, ends[i % count].place);
}

// Gives the answers their texts, adds the empty one, and shares out the probability.
TK__PRIVATE tk_answers tk__finish_answers(tk_context *tk, tk__answer_search *search) {
    tk_answer *best = search->best;
    for (int i = 0; i < search->count; i++)
        best[i].text = tk_format_text(tk, "%.*s", (int)(best[i].end - best[i].start),
                                      search->context + best[i].start);
    tk_answers answers = {0, best, search->count > 0 ? best->text : "", 0};
    answers.null_odds =
        tk__answer_score(&search->none) - (search->count > 0 ? tk__answer_score(best) : 0);
    if (search->options.allow_none &&
        tk__insert_answer(search, search->none) < search->options.count)
        search->count = (int)tk__min(search->count, search->options.count);
    double sum = 0;
    for (int i = 0; i < search->count; i++)
        sum += exp(tk__answer_score(&best[i]) - tk__answer_score(best));
    for (int i = 0; i < search->count; i++)
        best[i].probability =
            (float)(exp(tk__answer_score(&best[i]) - tk__answer_score(best)) / sum);
    answers.count = search->count;
    return answers;
}

TK__PRIVATE const int32_t *tk__window_column(tk_context *tk, tk_tensor column, tk_shape shape,
                                             const char *what) {
    const tk__tensor *x = tk_failed(tk) ? NULL : tk__typed_argument(tk, column, TK_DTYPE_I32, what);
    bool fits = x && tk__check_has_shape(tk, x, &shape, what);
    return fits ? (const int32_t *)x->data : NULL;
}

TK_API tk_answers tk_best_answers(tk_context *tk, const char *context, tk_tokens windows,
                                  tk_tensor logits, const tk_answers_desc *desc) {
    TK__OPTIONS(tk_answers_desc, options, desc);
    options.count = tk__int_or(options.count, 20);
    options.max_length = tk__int_or(options.max_length, 30);
    tk_answers none = {0, NULL, "", 0};
    const tk__tensor *x =
        tk__enter(tk, __func__) ? tk__float_argument(tk, logits, "the logits tensor") : NULL;
    if (!x || !tk__check_given(tk, context != NULL, "the context") ||
        !tk__check_range(tk, "count", options.count, 1, TK__MOST_ANSWERS) ||
        !tk__check_positive(tk, "max_length", options.max_length) ||
        !tk__check_form(tk, x, x->shape.rank == 3 && x->shape.dims[2] == 2 && tk__numel(x) > 0,
                        "the logits tensor", "[windows, length, 2]"))
        return none;
    tk_shape rows = tk__remove_axis(x->shape, 2);
    tk__answer_search search = TK__ZERO;
    search.options = options;
    search.context = context;
    search.context_size = (int64_t)strlen(context);
    search.length = rows.dims[1];
    search.logits = tk__values(x);
    search.offsets = tk__window_column(tk, windows.offsets, x->shape, "offsets");
    search.sequences = tk__window_column(tk, windows.sequence_ids, rows, "sequence_ids");
    search.mask = tk__window_column(tk, windows.attention_mask, rows, "attention_mask");
    search.best =
        (tk_answer *)tk__allocate_in_scope(tk, (size_t)(options.count + 1) * sizeof(tk_answer));
    search.ranked = tk_failed(tk) ? NULL : TK__NEW(tk, tk__ranked_token, 2 * search.length);
    if (!search.ranked)
        return none;
    for (int64_t window = 0; window < rows.dims[0] && !tk_failed(tk); window++)
        tk__search_window(tk, &search, window);
    tk__free(tk, search.ranked);
    tk_answers answers = tk__finish_answers(tk, &search);
    return tk_failed(tk) ? none : answers;
}
