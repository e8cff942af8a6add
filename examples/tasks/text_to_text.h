// What run_summarization.c and run_translation.c share. Both teach a model with an encoder and a
// decoder to answer one text, the source, with another, the target.
//
// In training the decoder sees the true target so far, so one pass gives the loss at every token.
// That loss is quick, but says little about what the model writes when it has only its own words to
// go on from. For that it must generate, one token at a time, and the texts are compared.
#pragma once

#include "text_pairs.h"

#include <stdlib.h>

// One row of ids [batch, length] without its padding, which is where `marks` has `padding`.
static tk_tensor unpadded_row(tk_context *tk, tk_tensor ids, int row, tk_tensor marks,
                              int32_t padding) {
    int64_t width = tk_shape_of(tk, ids).dims[1];
    const int32_t *values = tk_ints(tk, ids);
    const int32_t *mark = tk_ints(tk, marks);
    if (tk_failed(tk))
        return TK_NO_TENSOR;
    int64_t length = width;
    while (length > 0 && mark[row * width + length - 1] == padding)
        length--;
    return tk_from_ints(tk, values + row * width, TK_SHAPE(length));
}

// "gen_len" counts all that the decoder holds but padding: its start token, which for T5 is the
// pad token, the new tokens, and the end token, unless the limit came first.
static void count_tokens(text_task *task, tk_tensor written) {
    int64_t length = tk_numel(task->tk, written);
    const int32_t *ids = tk_ints(task->tk, written);
    for (int64_t i = 0; ids && i < length; i++)
        task->generated_tokens += ids[i] != task->pad;
    task->generated_tokens += task->start_tokens + (length < task->search.max_new_tokens);
    task->generated_texts++;
}

// Answers all sources of a batch at once. The reference is the target as the model could know it:
// cut to its limit, and without the characters that the tokenizer lacks.
static void generate_batch(tk_task_pass *pass, const tk_batch *batch, const tk_batch *outputs,
                           void *user) {
    (void)outputs; // they come from a decoder that saw the target
    text_task *task = user;
    tk_context *tk = pass->tk;
    if (pass->set != TK_TASK_TEST && !task->options.predict_with_generate)
        return;
    tk_tensor sources = tk_get(tk, batch, "input"); // [batch, length]
    int count = (int)tk_shape_of(tk, sources).dims[0];
    tk_tensor *texts = calloc((size_t)count + 1, sizeof *texts);
    if (!texts) {
        tk_fail(tk, "out of memory");
        return;
    }
    for (int row = 0; row < count; row++)
        texts[row] = unpadded_row(tk, sources, row, tk_get(tk, batch, "attention_mask"), 0);
    tk_generate(task->pretrained.model, texts, count, texts, &task->search);
    const tk_decode_desc as_scored = {.skip_special_tokens = true, .clean_up = true};
    for (int row = 0; row < count && !tk_failed(tk); row++) {
        count_tokens(task, texts[row]);
        const char *prediction = tk_decode(tk, task->pretrained.tokenizer, texts[row], &as_scored);
        if (pass->set == TK_TASK_TEST)
            tk_pass_print(pass, "generated_predictions.txt", "%s\n",
                          tk_quote(tk, prediction, TK_QUOTE_LINE));
        if (!has_target(batch))
            continue;
        tk_tensor targets = tk_get(tk, batch, "target");
        tk_tensor target = unpadded_row(tk, targets, row, targets, task->target_pad);
        task->score(pass, prediction,
                    tk_decode(tk, task->pretrained.tokenizer, target, &as_scored));
    }
    free(texts);
}

static void log_length(tk_task_pass *pass, void *user) {
    text_task *task = user;
    if (task->generated_texts > 0)
        tk_log_metric(pass->trainer, tk_format_text(pass->tk, "%s/gen_len", pass->name),
                      task->generated_tokens / task->generated_texts);
    task->generated_tokens = 0;
    task->generated_texts = 0;
}

// Each length follows the one before unless it was given, and none passes the model's positions.
static void settle_lengths(text_options *given, tk_pretrained pretrained) {
    given->max_source_length =
        tk_token_limit(pretrained, given->max_source_length, "--max_source_length");
    given->max_target_length =
        tk_token_limit(pretrained, given->max_target_length, "--max_target_length");
    int length = given->val_max_target_length;
    given->val_max_target_length = tk_token_limit(
        pretrained, length ? length : given->max_target_length, "--val_max_target_length");
    length = given->generation_max_length;
    given->generation_max_length = tk_token_limit(
        pretrained, length ? length : given->val_max_target_length, "--generation_max_length");
}

// What stays zero here, such as a length penalty, comes from the model's generation_config.json.
static void plan_search(text_task *task) {
    const text_options *given = &task->options;
    task->search.max_new_tokens = given->generation_max_length - 1; // the start token is not new
    task->search.num_beams = given->num_beams ? given->num_beams : given->generation_num_beams;
    if (given->forced_bos_token) {
        int32_t id = tk_token_id(task->pretrained.tokenizer, given->forced_bos_token);
        if (id < 0)
            tk_fail(task->tk, "--forced_bos_token is \"%s\", but the tokenizer has no such token",
                    given->forced_bos_token);
        task->search.forced_first_token = TK_SET(id);
    }
    if (given->predict_with_generate || task->flags->do_predict) {
        tk_generate_desc complete = tk_generate_options(task->pretrained.model, &task->search);
        task->start_tokens = complete.start_token.value != task->pad;
    }
}

// The original T5 checkpoints learnt many tasks at once, and tell them apart by a prefix.
static void warn_without_prefix(const text_task *task) {
    const char *name = task->flags->model_name_or_path;
    const char *slash = name ? strrchr(name, '/') : NULL;
    if (name && strncmp(slash ? slash + 1 : name, "t5-", 3) == 0 && !task->options.source_prefix)
        tk_print_line(task->tk, "%s expects to be told its task, as with --source_prefix \"%s\"",
                      name, task->t5_prefix);
}

static void run_text_task(text_task *task, const tk_flags_desc *flags) {
    tk_context *tk = task->tk;
    row_counts counts[TK_TASK_SETS] = {{0}}; // first, so that a bad row fails before a download
    for (tk_task_set set = 0; set < TK_TASK_SETS; set++) {
        if (task->tables[set])
            counts[set] = count_rows(task, set);
    }
    task->pretrained = tk_pretrained_from_flags(tk, task->flags, TK_HEAD_SEQ2SEQ_LM, 0);
    task->pad = tk_tokenizer_info_of(task->pretrained.tokenizer).pad;
    if (task->pad < 0)
        tk_fail(tk, "the tokenizer has no pad token");
    if (tk_failed(tk))
        return;
    task->target_pad = task->options.pads_are_ignored ? -100 : task->pad; // losses skip -100
    warn_without_prefix(task);
    settle_lengths(&task->options, task->pretrained);
    plan_search(task);

    tk_task_desc desc = {
        .pretrained = task->pretrained,
        .batches = {.collate = collate, .collate_user = task},
        .text_metric = task->metric,
        .on_batch = generate_batch,
        .on_end = log_length,
        .user = task,
    };
    for (tk_task_set set = 0; set < TK_TASK_SETS; set++) {
        if (task->tables[set])
            desc.sets[set] = make_samples(task, set, counts[set]);
    }
    tk_run_task(tk, flags, &desc);
}
