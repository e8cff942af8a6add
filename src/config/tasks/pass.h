// A task's passes over its validation and test sets: the program's own scores, and its files.
#pragma once

#include "api/task_run.h"
#include "config/pretrained/adapters_names.h"
#include "data/text_metrics/scores.h"
#include "tensor/access.h"
#include "tensor/texts.h"
#include "train/results.h"
#include "train/run_files.h"

#define TK__MOST_PASS_FILES 8

typedef struct tk__pass_file {
    tk__text name;
    tk__bytes text;
} tk__pass_file;

typedef struct tk__task_passes {
    tk_callback base;
    tk_task_pass pass;
    tk_task_desc task;
    bool scores_only_loss;
    bool writes_nothing;
    bool has_targets;     // any in this pass that is not ignored
    int64_t evaluated_at; // the batch count at the last evaluation, or -1
    tk__pass_file files[TK__MOST_PASS_FILES];
    int file_count;
} tk__task_passes;

TK__PRIVATE tk_head tk__head_of(const tk_module *model) {
    const tk__pretrained_settings *settings = tk__settings_if_pretrained(model);
    return settings ? settings->head : TK_HEAD_NONE;
}

TK__PRIVATE void tk__drop_pass_files(tk_context *tk, void *user) {
    tk__task_passes *self = (tk__task_passes *)user;
    while (self->file_count > 0)
        tk__bytes_free(tk, &self->files[--self->file_count].text);
}

// The text so far of the file with this name, which is added if it is new. NULL after a failure.
TK__PRIVATE tk__bytes *tk__pass_file_named(tk_context *tk, tk__task_passes *self,
                                           const char *name) {
    for (int i = 0; i < self->file_count; i++) {
        if (strcmp(self->files[i].name.text, name) == 0)
            return &self->files[i].text;
    }
    if (!tk__check(tk, name[0] && name[0] != '.' && !strpbrk(name, "/\\") && strlen(name) <= 200,
                   TK_ERR_ARGUMENT, "\"%.200s\" is not a plain name of a file", name) ||
        !tk__check(tk, self->file_count < TK__MOST_PASS_FILES, TK_ERR_ARGUMENT,
                   "a pass writes at most %d files", TK__MOST_PASS_FILES))
        return NULL;
    tk__pass_file *file = &self->files[self->file_count++];
    memset(file, 0, sizeof *file);
    file->name = tk__format("%s", name);
    return &file->text;
}

TK_API void tk_pass_print(tk_task_pass *pass, const char *file_name, const char *format, ...) {
    tk_context *tk = pass ? pass->tk : NULL;
    if (!pass || !tk__enter(tk, __func__) ||
        !tk__check_given(tk, file_name && format, "the file's name or the format"))
        return;
    void *owner = (char *)pass - offsetof(tk__task_passes, pass);
    tk__bytes *text = tk__pass_file_named(tk, (tk__task_passes *)owner, file_name);
    va_list arguments;
    va_start(arguments, format);
    tk_scope scope = tk_scope_begin(tk);
    const char *more = tk__format_in_scope(tk, format, arguments);
    va_end(arguments);
    if (text)
        tk__bytes_add_text(tk, text, more);
    tk_scope_end(tk, scope);
}

// A line for each row of "output" [N, classes], with its file if the set is made of files.
TK__PRIVATE void tk__write_predicted_classes(tk__task_passes *self, const tk_batch *outputs) {
    tk_context *tk = self->pass.tk;
    const tk_module *model = self->task.pretrained.model;
    tk_task_pass *pass = &self->pass;
    const char *file = "predict_results.txt";
    bool has_names = tk__head_of(model) != TK_HEAD_MULTIPLE_CHOICE;
    tk_tensor classes = tk_argmax(tk, tk_get(tk, outputs, "output"), -1);
    const int32_t *chosen = tk_ints(tk, classes);
    for (int64_t i = 0; chosen && i < tk_numel(tk, classes); i++) {
        int64_t index = pass->first + i;
        const tk_dataset *origin = tk__origin_of_sample(self->task.sets[TK_TASK_TEST], &index);
        const char *label = has_names ? tk_label_name(model, chosen[i]) : NULL;
        if (pass->first + i == 0)
            tk_pass_print(pass, file, "index\t%sprediction\n", origin->name_of ? "file\t" : "");
        tk_pass_print(pass, file, "%lld\t", (long long)pass->first + i);
        if (origin->name_of)
            tk_pass_print(pass, file, "%s\t",
                          tk_quote(tk, origin->name_of(origin, index), TK_QUOTE_CELL));
        tk_pass_print(pass, file, "%s\n",
                      label ? tk_quote(tk, label, TK_QUOTE_CELL)
                            : tk__format("%d", chosen[i]).text);
    }
}

TK__PRIVATE void tk__start_task_pass(tk__task_passes *self, const tk_state *state,
                                     tk_task_set set) {
    tk__drop_pass_files(state->tk, self);
    memset(&self->pass, 0, sizeof self->pass);
    self->has_targets = false;
    self->pass.tk = state->tk;
    self->pass.trainer = state->trainer;
    self->pass.set = set;
    self->pass.name = state->label;
    self->pass.tally.metric = self->task.text_metric;
}

TK__PRIVATE bool tk__is_programs_pass(const tk__task_passes *self) {
    return self->pass.set == TK_TASK_TEST || !self->scores_only_loss;
}

TK__PRIVATE void tk__show_task_batch(tk_context *tk, const tk_batch *batch, const tk_batch *outputs,
                                     void *user) {
    tk__task_passes *self = (tk__task_passes *)user;
    self->pass.first = self->base.trainer->state.eval_time.sample;
    tk__enter(tk, self->base.name);
    if (self->task.on_batch)
        self->task.on_batch(&self->pass, batch, outputs, self->task.user);
    else
        tk__write_predicted_classes(self, outputs);
}

// NULL if nobody looks at the batches, so that replicas need not send them to each other.
TK__PRIVATE tk_prediction_visitor tk__task_visitor(const tk__task_passes *self, tk_task_set set) {
    tk_head head = tk__head_of(self->task.pretrained.model);
    bool gives_classes = head == TK_HEAD_SEQUENCE_CLASSIFICATION ||
                         head == TK_HEAD_MULTIPLE_CHOICE || head == TK_HEAD_IMAGE_CLASSIFICATION ||
                         head == TK_HEAD_AUDIO_CLASSIFICATION;
    bool looks = set == TK_TASK_TEST ? self->task.on_batch || gives_classes
                                     : self->task.on_batch && !self->scores_only_loss;
    return looks ? tk__show_task_batch : NULL;
}

TK__PRIVATE void tk__look_for_targets(tk__task_passes *self, const tk_state *state) {
    const tk__tensor *target = tk__peek(state->tk, &state->batch, "target");
    for (int64_t i = 0; target && !self->has_targets && i < tk__numel(target); i++)
        self->has_targets = tk__element(target, i) >= 0;
}

TK__PRIVATE void tk__log_task_scores(const tk__task_passes *self, const tk_state *state) {
    tk_trainer *trainer = state->trainer;
    tk_head head = tk__head_of(state->model);
    int loss = tk__find_result(&trainer->results, tk__format("%s/loss", state->label).text);
    bool is_language = loss >= 0 && (head == TK_HEAD_CAUSAL_LM || head == TK_HEAD_MASKED_LM);
    if (is_language && !self->has_targets &&
        !self->writes_nothing) // its loss of zero would pass for a perfect model's
        tk__print_line(
            state->tk,
            tk__format("the %s set is too small: no token was to be predicted", state->label));
    if (is_language)
        tk__log_under(trainer, state->label, "perplexity",
                      self->has_targets ? exp(trainer->results.items[loss].value) : (double)NAN);
    tk_results scores = tk_text_scores(state->tk, &self->pass.tally);
    for (int i = 0; i < scores.count; i++)
        tk__log_under(trainer, state->label, scores.items[i].name, scores.items[i].value);
}

TK__PRIVATE void tk__end_task_pass(tk__task_passes *self, const tk_state *state) {
    tk_context *tk = state->tk;
    double ranks_with_targets = self->has_targets;
    TK__WITH_RANKS(tk, tk_sum_over_ranks(tk, &ranks_with_targets, 1));
    self->has_targets = ranks_with_targets > 0;
    tk_scope scope = tk_scope_begin(tk);
    self->pass.first = state->eval_time.sample;
    if (self->task.on_end && tk__is_programs_pass(self))
        self->task.on_end(&self->pass, self->task.user);
    tk__log_task_scores(self, state);
    tk_scope_end(tk, scope);
    bool writes = !self->writes_nothing && tk->rank == 0;
    for (int i = 0; writes && i < self->file_count && tk__enter(tk, "tk_run_task"); i++)
        tk__write_file_in(tk, state->run_name, self->files[i].name.text, &self->files[i].text);
    if (self->pass.set == TK_TASK_VALIDATION)
        self->evaluated_at = state->time.batch;
}

TK__PRIVATE void tk__task_pass_event(tk_state *state, tk_event event, void *user) {
    tk__task_passes *self = (tk__task_passes *)user;
    if (state->is_sanity_check)
        return;
    if (event == TK_EVENT_EVAL_START || event == TK_EVENT_PREDICT_START)
        tk__start_task_pass(self, state,
                            event == TK_EVENT_EVAL_START ? TK_TASK_VALIDATION : TK_TASK_TEST);
    if (event == TK_EVENT_EVAL_AFTER_FORWARD || event == TK_EVENT_PREDICT_AFTER_FORWARD)
        tk__look_for_targets(self, state);
    if (event == TK_EVENT_EVAL_END || event == TK_EVENT_PREDICT_END)
        tk__end_task_pass(self, state);
}

// It takes an early turn, so that those who look for the best model see its scores.
TK__PRIVATE tk__task_passes *tk__add_task_passes(tk_context *tk, tk_trainer *trainer,
                                                 const tk_task_desc *task, bool scores_only_loss) {
    tk__task_passes *self = TK__NEW_CALLBACK(tk, tk__task_passes, "TaskPasses", TK__TURN_ALGORITHM,
                                             tk__task_pass_event);
    if (!self)
        return NULL;
    self->base.destroy = tk__drop_pass_files;
    self->task = *task;
    self->scores_only_loss = scores_only_loss;
    self->evaluated_at = -1;
    tk_add_callback(trainer, &self->base);
    for (int i = 0; !tk_failed(tk) && i < trainer->evaluator_count; i++) {
        trainer->evaluators[i]->visit = tk__task_visitor(self, TK_TASK_VALIDATION);
        trainer->evaluators[i]->user = self;
    }
    return (tk__task_passes *)tk__finish_object(tk, self);
}
