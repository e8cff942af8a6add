// From a task's flags to its model and tokenizer.
#pragma once

#include "api/lora.h"
#include "api/tasks.h"
#include "config/tasks/adapter.h"
#include "config/pretrained/new_preprocessors.h"

#define TK__TOKENIZER_FILE_NAMES                                                                   \
    "tokenizer.json|tokenizer_config.json|vocab.txt|vocab.json|merges.txt|added_tokens.json|"      \
    "special_tokens_map.json|chat_template.jinja"

TK__PRIVATE bool tk__check_model_flags(tk_context *tk, const tk_task_flags *task) {
    const char *name = task->model_name_or_path;
    if (name)
        return tk__check(tk, !task->config_name || strcmp(task->config_name, name) == 0,
                         TK_ERR_ARGUMENT,
                         "--config_name cannot replace the config of --model_name_or_path: change "
                         "that with --config_overrides");
    return task->config_name ||
           tk__check(tk, task->model_type && tk__find_family(task->model_type), TK_ERR_ARGUMENT,
                     "give --model_name_or_path, or as --model_type one of these: %s",
                     tk__list_of_families().text);
}

TK__PRIVATE tk_pretrained tk__load_task_model(tk_context *tk, const tk_task_flags *task,
                                              tk_head head, int labels) {
    const char *name = tk__text_or(task->model_name_or_path, task->config_name);
    tk__text vocabulary = TK__ZERO;
    if (head == TK_HEAD_CTC && labels > 0)
        vocabulary = tk__format("vocab_size=%d,pad_token_id=%d", labels, labels - 1);
    char *overrides =
        tk__concatenate(tk, tk__text_or(task->config_overrides, ""), ",", vocabulary.text);
    tk_pretrained_desc desc = {head,
                               head == TK_HEAD_CTC ? 0 : labels,
                               task->ignore_mismatched_sizes,
                               overrides,
                               task->model_revision,
                               !task->model_name_or_path};
    tk_pretrained made = TK__ZERO;
    tk__task_checkpoint checkpoint = TK__ZERO;
    if (task->model_name_or_path)
        tk__open_task_checkpoint(tk, task, &checkpoint);
    if (checkpoint.base_name)
        made = tk__load_adapted(tk, &checkpoint, desc);
    else if (name)
        made = tk_from_pretrained(tk, name, &desc);
    else if (overrides) // a folder that happens to have the family's name is not meant
        made.model = tk__new_of_family(tk, task->model_type, &desc);
    tk__close_task_checkpoint(tk, &checkpoint);
    tk__free(tk, overrides);
    if (tk_error_code_of(tk) == TK_ERR_ARGUMENT && name)
        tk__extend_error(tk, " (the model is \"%s\")", name);
    if (tk_failed(tk) || !task->model_type)
        return made;
    const char *family =
        ((const tk__pretrained_settings *)made.model->settings)->family->model_type;
    if (strcmp(family, task->model_type) != 0)
        tk__raise(tk, TK_ERR_ARGUMENT, "--model_type is %s, but \"%s\" is of the family %s",
                  task->model_type, name, family);
    return made;
}

// Its files go too, or they would be saved with the model.
TK__PRIVATE void tk__drop_tokenizer(tk_context *tk, tk_pretrained *made) {
    const uint8_t *files = made->model->kept_files;
    tk__input file = TK__ZERO;
    made->model->kept_files = NULL;
    for (const uint8_t *at = files; tk__next_kept_file(&at, &file);) {
        if (!tk__is_among(file.name, TK__TOKENIZER_FILE_NAMES))
            tk__keep_file(tk, made->model, &file);
    }
    tk__free(tk, files);
    tk_release(made->tokenizer);
    made->tokenizer = NULL;
}

TK__PRIVATE void tk__take_named_tokenizer(tk_context *tk, const tk_task_flags *task,
                                          tk_pretrained *made) {
    const char *name = task->tokenizer_name;
    bool is_models = strcmp(name, tk__text_or(task->model_name_or_path, "")) == 0;
    tk__repository repository = TK__ZERO;
    if (tk__open_repository(tk, name, is_models ? task->model_revision : NULL, &repository))
        made->tokenizer = tk__repository_tokenizer(tk, &repository, made->model);
    if (!made->tokenizer)
        tk__raise(tk, TK_ERR_FILE, "--tokenizer_name \"%s\" has no tokenizer", name);
    tk__close_repository(tk, &repository);
}

TK__PRIVATE void tk__check_task_tokenizer(tk_context *tk, const tk_pretrained *made) {
    const tk__pretrained_settings *settings =
        (const tk__pretrained_settings *)made->model->settings;
    const tk_field *key = tk__find_config_key(settings->family, "vocab_size");
    bool reads_text = settings->head >= TK_HEAD_CAUSAL_LM && settings->head <= TK_HEAD_SEQ2SEQ_LM;
    if (!reads_text || !key ||
        !tk__check(tk, made->tokenizer, TK_ERR_ARGUMENT,
                   "this %s comes without a tokenizer: give --tokenizer_name", made->model->type))
        return;
    int rows = *(const int *)((const char *)settings + key->offset);
    int tokens = made->tokenizer->info.vocabulary;
    if (tokens > rows)
        tk__raise(tk, TK_ERR_ARGUMENT,
                  "the tokenizer has %d tokens, but the model only %d: a new model takes "
                  "--config_overrides vocab_size=%d",
                  tokens, rows, tokens);
}

// Turns it on for each layer of every child called "blocks". Returns their number.
TK__PRIVATE int tk__checkpoint_blocks(tk_module *module, bool holds_blocks) {
    int count = 0;
    TK__FOR_MEMBERS (member, module) {
        if (member->child && holds_blocks) {
            tk_set_activation_checkpointing(member->child, true);
            count++;
        } else if (member->child) {
            count += tk__checkpoint_blocks(member->child, strcmp(member->name, "blocks") == 0);
        }
    }
    return count;
}

TK__PRIVATE void tk__adapt_task_model(tk_context *tk, const tk_task_flags *task, tk_module *model) {
    tk_lora_desc lora = {task->lora_rank, task->lora_alpha, task->lora_dropout, task->lora_targets,
                         NULL};
    if (task->gradient_checkpointing && tk__checkpoint_blocks(model, false) == 0)
        tk__raise(tk, TK_ERR_ARGUMENT, "--gradient_checkpointing is not implemented for a %s",
                  model->type);
    const tk__lora *loaded = tk__find_lora(model);
    if (!loaded && task->lora_rank != 0)
        tk_add_lora(model, &lora);
    else if (task->lora_rank != 0 &&
             tk__check(tk, task->lora_rank == loaded->rank, TK_ERR_ARGUMENT,
                       "--lora_rank is %d, but \"%s\" holds an adapter of rank %d", task->lora_rank,
                       task->model_name_or_path, loaded->rank))
        tk__print_line(tk, tk__format("the saved adapter keeps its alpha, dropout and targets"));
    if (model->save_adapter)
        model->save_adapter = tk__save_task_adapter;
    tk_set_training(model, false);
}

TK_API tk_pretrained tk_pretrained_from_flags(tk_context *tk, const tk_task_flags *flags,
                                              tk_head head, int labels) {
    TK__OPTIONS(tk_task_flags, task, flags);
    tk_pretrained made = TK__ZERO;
    if (!tk__enter(tk, __func__) || !tk__check_range(tk, "head", head, 0, TK_HEAD_CTC) ||
        !tk__check_range(tk, "labels", labels, 0, TK__MOST_LABELS) ||
        !tk__check_model_flags(tk, &task))
        return made;
    made = tk__load_task_model(tk, &task, head, labels);
    if (tk__enter(tk, __func__) && (task.tokenizer_name || (head == TK_HEAD_CTC && labels > 0)))
        tk__drop_tokenizer(tk, &made);
    if (!tk_failed(tk) && task.tokenizer_name)
        tk__take_named_tokenizer(tk, &task, &made);
    if (!tk_failed(tk))
        tk__check_task_tokenizer(tk, &made);
    if (!tk_failed(tk))
        tk__supply_preprocessor(tk, made.model, !task.model_name_or_path,
                                strstr(tk__text_or(task.config_overrides, ""), "image_size") !=
                                    NULL);
    if (!tk_failed(tk))
        tk__adapt_task_model(tk, &task, made.model);
    made.tokenizer = (tk_tokenizer *)tk__finish_object(tk, made.tokenizer);
    made.model = (tk_module *)tk__finish_object(tk, made.model);
    return made;
}
