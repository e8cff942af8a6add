// From a task's flags to a CTC model, with a vocabulary that fits its head.
#pragma once

#include "api/task_data.h"
#include "config/pretrained/new_tokenizers.h"
#include "config/tasks/classifier.h"

// The tokenizer that the flags name or keep, or NULL if the vocabulary is to be new.
TK__PRIVATE tk_tokenizer *tk__given_ctc_tokenizer(tk_context *tk, const tk_task_flags *task) {
    const char *model = task->model_name_or_path;
    if (task->tokenizer_name && strcmp(task->tokenizer_name, tk__text_or(model, "")) != 0)
        return tk_load_tokenizer(tk, task->tokenizer_name, NULL);
    if (!model || (task->ignore_mismatched_sizes && !task->tokenizer_name))
        return NULL;
    // A checkpoint that was only pretrained may have a tokenizer too, but not its weights' own.
    if (!task->tokenizer_name && tk__peek_at_head(tk, task, TK_HEAD_CTC).count == 0)
        return NULL;
    tk__task_checkpoint checkpoint = TK__ZERO;
    tk__open_task_checkpoint(tk, task, &checkpoint);
    tk_tokenizer *tokenizer =
        tk_failed(tk) ? NULL : tk__repository_tokenizer(tk, &checkpoint.named, NULL);
    if (!tokenizer && checkpoint.base_name && !tk_failed(tk))
        tokenizer = tk__repository_tokenizer(tk, &checkpoint.base, NULL);
    tk__close_task_checkpoint(tk, &checkpoint);
    return tokenizer;
}

// Loads the model with the blank of a tokenizer that it comes with, or that is named.
TK__PRIVATE tk_pretrained tk__ctc_model_for(tk_context *tk, tk_task_flags task,
                                            tk_tokenizer_info info) {
    const char *name = task.tokenizer_name;
    tk__text keys = tk__format("pad_token_id=%d", info.pad);
    // A checkpoint's own head may lack tokens that were added to its tokenizer.
    if (name && strcmp(name, tk__text_or(task.model_name_or_path, "")) != 0)
        tk__append(&keys, ",vocab_size=%d", info.vocabulary);
    tk__check(tk, info.pad >= 0, TK_ERR_ARGUMENT, "the tokenizer has no padding, for CTC's blank");
    char *overrides = tk__concatenate(tk, keys.text, ",", tk__text_or(task.config_overrides, ""));
    task.config_overrides = overrides;
    tk_pretrained made = tk_pretrained_from_flags(tk, &task, TK_HEAD_CTC, 0);
    tk__free(tk, overrides);
    return made;
}

TK_API tk_pretrained tk_ctc_from_flags(tk_context *tk, const tk_task_flags *flags,
                                       const char *const *transcripts) {
    TK__OPTIONS(tk_task_flags, task, flags);
    tk_pretrained made = TK__ZERO;
    if (!tk__enter(tk, __func__) || !tk__check_model_flags(tk, &task))
        return made;
    tk_tokenizer *tokenizer = tk__given_ctc_tokenizer(tk, &task);
    if (tokenizer || task.tokenizer_name) {
        tk_tokenizer_info info = tk_tokenizer_info_of(tokenizer);
        tk_release(tokenizer);
        return tk__ctc_model_for(tk, task, info);
    }
    if (!tk__check(
            tk, transcripts && *transcripts, TK_ERR_ARGUMENT,
            "the model needs a new vocabulary, but there are no transcripts to make it from"))
        return made;
    tokenizer = tk_ctc_tokenizer(tk, transcripts);
    made = tk_pretrained_from_flags(tk, &task, TK_HEAD_CTC,
                                    tk_tokenizer_info_of(tokenizer).vocabulary);
    made.tokenizer = (tk_tokenizer *)tk__finish_object(tk, tokenizer);
    return made;
}
