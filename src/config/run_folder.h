// A run's folder as transformers leaves it: checkpoint-N folders, and trainer_state.json.
#pragma once

#include "api/flags.h"
#include "callbacks/checkpoint_loader.h"
#include "callbacks/checkpoint_saver.h"
#include "config/save_model.h"
#include "config/trainer_state.h"
#include "train/results.h"

#define TK__FOLDER_CHECKPOINT "checkpoint.safetensors"
#define TK__FOLDER_PATTERN "checkpoint-{batch}/" TK__FOLDER_CHECKPOINT

// One line: the sequence number of the run's first checkpoint, and "started" or "ended". Lower
// numbers are of a run that this one has overwritten.
#define TK__RUN_MARK ".trainkit_run"

typedef struct tk__run_folder {
    tk_callback base;
    tk__saver *saver;
    tk__log_history history;
    bool overwrites; // until the first fit starts
    const tk_module *model;
    int64_t labels; // the digest of the names in the checkpoint last saved or loaded
    bool has_loaded;
} tk__run_folder;

TK__PRIVATE void tk__write_run_mark(const tk__run_folder *self, const tk_state *state,
                                    const char *word) {
    tk_context *tk = state->tk;
    if (tk->rank > 0)
        return;
    tk__bytes line = TK__ZERO;
    tk__bytes_add_text(tk, &line,
                       tk__format("%lld %s\n", (long long)self->saver->first_sequence, word).text);
    tk__write_file_in(tk, state->run_name, TK__RUN_MARK, &line);
    tk__bytes_free(tk, &line);
}

// Returns whether a run has started here and not ended.
TK__PRIVATE bool tk__read_run_mark(const tk_state *state, int64_t *first_sequence) {
    char line[40] = "";
    char *path = tk__concatenate(state->tk, state->run_name, "/", TK__RUN_MARK);
    FILE *file = path ? tk__open_optional(state->tk, path) : NULL;
    if (file && !tk__fgets(line, sizeof line, file))
        line[0] = 0;
    tk__close_optional(state->tk, file, path);
    tk__free(state->tk, path);
    *first_sequence = tk__min(strtoll(line, NULL, 10), INT64_MAX / 4);
    return strstr(line, " started") != NULL;
}

// Before any logger has written there.
TK__PRIVATE void tk__claim_run_folder(tk__run_folder *self, const tk_state *state) {
    tk_context *tk = state->tk;
    bool was_cut_short = tk__read_run_mark(state, &self->saver->first_sequence);
    if (self->overwrites)
        return;
    tk__checkpoint_list found = tk__find_resumable(self->saver, state, state->run_name);
    tk__bytes names = TK__ZERO;
    tk__list_folder(tk, state->run_name, &names);
    if (found.count == 0 && names.size > 0 && !was_cut_short)
        tk__raise(tk, TK_ERR_FILE,
                  "--output_dir \"%s\" is not empty, and has no checkpoint to resume from: choose "
                  "another, or give --overwrite_output_dir",
                  state->run_name);
    if (found.count == 0)
        tk__write_run_mark(self, state, "started");
    tk__bytes_free(tk, &names);
    tk__free_checkpoint_list(tk, &found);
}

TK__PRIVATE void tk__mark_run_started(tk__run_folder *self, const tk_state *state) {
    tk__saver *saver = self->saver;
    if (self->overwrites) {
        tk__checkpoint_list found = tk__find_resumable(saver, state, state->run_name);
        saver->first_sequence = tk__sequence_after(&found, saver->first_sequence);
        tk__free_checkpoint_list(state->tk, &found);
    }
    tk__write_run_mark(self, state, "started");
    self->overwrites = self->overwrites && tk_failed(state->tk);
}

TK__PRIVATE void tk__fill_checkpoint_folder(tk_state *state, const char *folder, void *user) {
    const tk__run_folder *self = (const tk__run_folder *)user;
    tk__save_model(state->tk, state->model, folder);
    if (state->tk->rank == 0)
        tk__write_trainer_state(&self->history, &self->saver->rotation, state, folder, false);
}

// Zero for a model without names for its classes.
TK__PRIVATE int64_t tk__label_digest(const tk_module *model) {
    int64_t digest = 0;
    for (int i = 0; i < model->label_count; i++)
        digest = (digest * 257 + tk__name_hash(model->labels[i])) % INT32_MAX;
    return digest;
}

// As many other classes would fit the weights, and be saved as if they had been learnt.
TK__PRIVATE void tk__check_resumed_labels(tk__run_folder *self, const tk_state *state) {
    int64_t labels = tk__label_digest(self->model);
    if (self->has_loaded && self->labels != 0 && labels != 0 && self->labels != labels)
        tk__raise(state->tk, TK_ERR_ARGUMENT,
                  "the checkpoint to resume from was trained on other labels: choose another "
                  "--output_dir, or give --overwrite_output_dir");
    else
        self->has_loaded = false;
}

TK__PRIVATE void tk__run_folder_event(tk_state *state, tk_event event, void *user) {
    tk__run_folder *self = (tk__run_folder *)user;
    tk__follow_history(&self->history, state, event);
    if (event == TK_EVENT_FIT_START)
        tk__check_resumed_labels(self, state);
    if (event == TK_EVENT_FIT_START && !tk_failed(state->tk))
        tk__mark_run_started(self, state);
    if (event == TK_EVENT_PREDICT_END) {
        tk_log_metric(state->trainer, "predict/samples", (double)state->eval_time.sample);
        tk__log_speed(state->trainer, "predict", &state->eval_time);
    }
    if (event == TK_EVENT_AFTER_FIT && state->tk->rank == 0) {
        tk__write_trainer_state(&self->history, &self->saver->rotation, state, state->run_name,
                                true);
        tk__write_run_mark(self, state, "ended");
    }
}

TK__PRIVATE void tk__run_folder_persist(tk_archive *archive, void *user) {
    tk__run_folder *self = (tk__run_folder *)user;
    tk__persist_history(archive, &self->history);
    self->has_loaded = archive->file != NULL;
    self->labels = self->has_loaded ? 0 : tk__label_digest(self->model);
    tk_archive_integers(archive, "labels", &self->labels, 1);
}

TK__PRIVATE void tk__run_folder_destroy(tk_context *tk, void *user) {
    tk__bytes_free(tk, &((tk__run_folder *)user)->history.rows);
}

// Adds the saver of `desc`, with the names of this layout, and the callback that serves it.
TK__PRIVATE void tk__add_run_folder(tk_context *tk, tk_trainer *trainer, const tk_run_flags *run,
                                    tk_checkpoint_saver_desc desc, const char *logging_interval) {
    if (run->bucket_uri)
        tk__raise(tk, TK_ERR_ARGUMENT, "--bucket_uri cannot copy checkpoints that are folders");
    desc.folder = "{run_name}";
    desc.filename = TK__FOLDER_PATTERN;
    desc.latest_filename = "";
    tk_callback *saver = tk_checkpoint_saver(tk, &desc);
    tk_add_callback(trainer, saver);
    tk__run_folder *self =
        TK__NEW_CALLBACK(tk, tk__run_folder, "RunFolder", TK__TURN_CALLBACK, tk__run_folder_event);
    if (!self)
        return;
    self->base.desc.persist = tk__run_folder_persist;
    self->base.destroy = tk__run_folder_destroy;
    self->model = trainer->state.model;
    self->overwrites = run->overwrite_output_dir;
    self->saver = (tk__saver *)saver->desc.user;
    self->saver->fill = tk__fill_checkpoint_folder;
    self->saver->fill_user = self;
    self->saver->rotation.older_wins_ties = true; // as with tk_best_model_callback
    tk__parse_time(tk, "logging_steps", logging_interval, &self->history.interval);
    tk_add_callback(trainer, &self->base);
    if (tk__enter(tk, "tk_trainer_from_flags") && tk->rank == 0)
        tk__claim_run_folder(self, &trainer->state);
}

// The checkpoint file of a checkpoint-N folder, or the newest of a run's folder, for tk__free.
// NULL if `folder` is neither.
TK__PRIVATE char *tk__checkpoint_within(const tk_state *state, const char *folder) {
    tk_context *tk = state->tk;
    char *path = tk__concatenate(tk, folder, "/", TK__FOLDER_CHECKPOINT);
    if (!path || tk->rank > 0 || tk__file_exists(tk, path))
        return path;
    tk__free(tk, path);
    tk__checkpoint_list found = tk__find_checkpoints(state, folder, TK__FOLDER_PATTERN, false);
    path = found.count > 0 ? tk__copy_text(tk, found.items[0].path) : NULL;
    tk__free_checkpoint_list(tk, &found);
    return path;
}

TK__PRIVATE void tk__add_folder_loader(tk_context *tk, tk_trainer *trainer, const char *folder) {
    tk_checkpoint_loader_desc loader = TK__ZERO;
    loader.load.source.path = tk__checkpoint_within(&trainer->state, folder);
    if (!loader.load.source.path && tk__enter(tk, "tk_trainer_from_flags"))
        tk__raise(tk, TK_ERR_FILE, "--resume_from_checkpoint \"%s\" has no " TK__FOLDER_CHECKPOINT,
                  folder);
    tk_add_callback(trainer, tk_checkpoint_loader(tk, &loader));
    tk__free(tk, loader.load.source.path);
}
