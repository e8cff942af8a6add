// The first half of text_to_text.h: its flags, and the way from pairs of texts to batches.
#pragma once

#include "trainkit.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

typedef struct text_options {
    const char *source_prefix;
    int max_source_length;
    int max_target_length;
    int val_max_target_length;
    bool pad_to_max_length;
    bool pads_are_ignored;
    bool predict_with_generate;
    int generation_max_length;
    int generation_num_beams;
    int num_beams;
    const char *forced_bos_token;
} text_options;

// For a program whose `options` have these as their member `text`.
// clang-format off
#define TEXT_FIELD(name, member, kind, lowest, highest, about) \
    {name, TK_FIELD_##kind, offsetof(options, text.member), sizeof(((text_options *)0)->member), \
     lowest, highest, about, NULL, NULL}
#define TEXT_FLAG(member, kind, about) TEXT_FIELD(#member, member, kind, 0, 0, about)
#define LENGTH_FLAG(member, about) TEXT_FIELD(#member, member, INT, 2, INT_MAX, about)
#define BEAMS_FLAG(member, about) TEXT_FIELD(#member, member, INT, 0, 1024, about)
#define TEXT_FLAGS \
    TEXT_FLAG(source_prefix, TEXT, "goes before each source; it tells T5 its task"), \
    LENGTH_FLAG(max_source_length, "the most tokens of a source"), \
    LENGTH_FLAG(max_target_length, "the most tokens of a target in training"), \
    LENGTH_FLAG(val_max_target_length, "and in the other sets; default: the same"), \
    TEXT_FLAG(pad_to_max_length, BOOL, "pad to those lengths, not to the batch's longest"), \
    TEXT_FIELD("ignore_pad_token_for_loss", pads_are_ignored, BOOL, 0, 0, \
               "leave a target's padding out of the loss"), \
    TEXT_FLAG(predict_with_generate, BOOL, "in evaluation, generate and score texts too"), \
    LENGTH_FLAG(generation_max_length, "with the start token; default: val_max_target_length"), \
    BEAMS_FLAG(generation_num_beams, "above 1, a beam search; 0 is the model's own number"), \
    BEAMS_FLAG(num_beams, "the same, and it goes first unless it is 0"), \
    TEXT_FLAG(forced_bos_token, TEXT, "the token that each generated text starts with")
// clang-format on

static text_options default_text_options(int max_target_length) {
    return (text_options){.max_source_length = 1024,
                          .max_target_length = max_target_length,
                          .pads_are_ignored = true,
                          .generation_num_beams = 1};
}

// Either is NULL if the row lacks it.
typedef struct text_pair {
    const char *source;
    const char *target;
} text_pair;

typedef struct text_task {
    tk_context *tk;
    const tk_task_flags *flags;
    text_options options;
    tk_table *tables[TK_TASK_SETS];
    // What tells the two programs apart:
    text_pair (*read_pair)(const tk_table *table, int64_t row, tk_task_set set, void *user);
    void *user;
    tk_text_metric metric;
    void (*score)(tk_task_pass *pass, const char *prediction, const char *reference);
    const char *t5_prefix; // an example, for the warning
    // run_text_task fills in the rest.
    tk_pretrained pretrained;
    int32_t pad;
    int32_t target_pad;
    tk_generate_desc search;
    int start_tokens; // 1 if the decoder's start token counts in "gen_len"
    double generated_tokens;
    double generated_texts;
} text_task;

// Reads the files that the run needs.
static void read_tables(text_task *task) {
    for (tk_task_set set = 0; set < TK_TASK_SETS; set++) {
        if (set != TK_TASK_TRAIN || task->flags->do_train)
            task->tables[set] = tk_task_table(task->tk, task->flags, set);
    }
}

// The rows of a set that are used, and how many of them lack a text.
typedef struct row_counts {
    int64_t rows;
    int64_t incomplete;
} row_counts;

static row_counts count_rows(const text_task *task, tk_task_set set) {
    const tk_task_flags *flags = task->flags;
    int limits[] = {flags->max_train_samples, flags->max_eval_samples, flags->max_predict_samples};
    row_counts counts = {tk_row_count(task->tables[set]), 0};
    if (limits[set] > 0 && limits[set] < counts.rows)
        counts.rows = limits[set];
    for (int64_t row = 0; row < counts.rows && !tk_failed(task->tk); row++) {
        tk_scope scope = tk_scope_begin(task->tk);
        text_pair pair = task->read_pair(task->tables[set], row, set, task->user);
        counts.incomplete += !pair.source || !pair.target;
        tk_scope_end(task->tk, scope);
    }
    if (set != TK_TASK_TEST && counts.incomplete == counts.rows)
        tk_fail_at_row(task->tables[set], 0, "no row has both its texts");
    return counts;
}

// The ids [length] of a text, cut to `limit`. A cut text keeps the token that ends it.
static tk_tensor encode_text(const text_task *task, const char *text, int limit, int64_t *cut) {
    tk_tensor ids = tk_encode(task->tk, task->pretrained.tokenizer, text);
    if (tk_numel(task->tk, ids) <= limit)
        return ids;
    ++*cut;
    tk_tokenize_desc desc = {.max_length = limit};
    return tk_tokenize(task->tk, task->pretrained.tokenizer, text, &desc).ids;
}

// A sample has "input" [source length] and "target" [target length]. The model makes the decoder's
// input itself: its start token, and then the target, one step late.
static void add_pair(const text_task *task, tk_dataset *samples, text_pair pair, int target_limit,
                     int64_t cut[2]) {
    tk_context *tk = task->tk;
    const text_options *given = &task->options;
    const char *source =
        tk_format_text(tk, "%s%s", given->source_prefix ? given->source_prefix : "",
                       pair.source ? pair.source : "");
    tk_batch sample = {0};
    tk_put(tk, &sample, "input", encode_text(task, source, given->max_source_length, &cut[0]));
    if (pair.target) {
        tk_tensor ids = encode_text(task, pair.target, target_limit, &cut[1]);
        if (given->pad_to_max_length)
            ids = tk_pad(tk, ids, 0, 0, target_limit - tk_numel(tk, ids), task->target_pad);
        tk_put(tk, &sample, "target", ids);
    }
    tk_add_sample(samples, &sample);
}

// A row that lacks a text is left out. But every row of the test set gets its line of the
// predictions, and so that set is scored only if it is complete.
static tk_dataset *make_samples(const text_task *task, tk_task_set set, row_counts counts) {
    tk_context *tk = task->tk;
    int target_limit = set == TK_TASK_TRAIN ? task->options.max_target_length
                                            : task->options.val_max_target_length;
    tk_list_dataset_desc desc = {.tokenizer = task->pretrained.tokenizer};
    tk_dataset *samples = tk_list_dataset(tk, &desc);
    int64_t cut[2] = {0, 0}; // sources and targets
    for (int64_t row = 0; row < counts.rows && !tk_failed(tk); row++) {
        tk_scope scope = tk_scope_begin(tk);
        text_pair pair = task->read_pair(task->tables[set], row, set, task->user);
        if (set == TK_TASK_TEST && counts.incomplete > 0)
            pair.target = NULL;
        if (set == TK_TASK_TEST || (pair.source && pair.target))
            add_pair(task, samples, pair, target_limit, cut);
        tk_scope_end(tk, scope);
    }
    const char *file = tk_task_file(tk, task->flags, set);
    if (file && counts.incomplete > 0)
        tk_print_line(tk, "%s: %lld of %lld rows lack a text, so %s", file,
                      (long long)counts.incomplete, (long long)counts.rows,
                      set == TK_TASK_TEST ? "it is not scored" : "they are left out");
    if (file && cut[0] + cut[1] > 0)
        tk_print_line(tk, "%s: %lld sources were cut to %d tokens, and %lld targets to %d", file,
                      (long long)cut[0], task->options.max_source_length, (long long)cut[1],
                      target_limit);
    return samples;
}

static bool has_target(const tk_batch *batch) {
    for (int i = 0; i < batch->count; i++) {
        if (strcmp(batch->names[i], "target") == 0)
            return true;
    }
    return false;
}

static void lengthen(tk_context *tk, tk_batch *batch, const char *name, int length, int32_t value) {
    tk_tensor ids = tk_get(tk, batch, name);
    tk_put(tk, batch, name, tk_pad(tk, ids, 1, 0, length - tk_shape_of(tk, ids).dims[1], value));
}

// Pads each field to the longest in the batch, and adds the sources' "attention_mask".
static void collate(tk_context *tk, const tk_batch *samples, int count, tk_batch *batch,
                    void *user) {
    const text_task *task = user;
    tk_padding_desc padding = {.fields = {"input"}, .values = {task->pad}};
    if (has_target(samples)) {
        padding.fields[1] = "target";
        padding.values[1] = task->target_pad;
    }
    tk_pad_samples(tk, samples, count, batch, &padding);
    if (task->options.pad_to_max_length) {
        lengthen(tk, batch, "input", task->options.max_source_length, task->pad);
        lengthen(tk, batch, "attention_mask", task->options.max_source_length, 0);
    }
}
