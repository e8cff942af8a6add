// Saving checkpoints as a run goes, and resuming from them.
#pragma once

#include "base/signals.h"
#include "callbacks/ema.h"
#include "train/checkpoint_folder.h"
#include "train/checkpoint_writer.h"
#include "train/rotation.h"
#include "train/staged_folder.h"

#define TK__SAVER_NAME "CheckpointSaver"
#define TK__LATEST_CHECKPOINT "latest-rank{rank}.safetensors"

typedef struct tk__saver {
    tk_callback base;
    tk_checkpoint_saver_desc desc; // with copies of the texts that are still read
    tk__time interval;
    char *folder; // filled in, from INIT on
    tk__rotation rotation;
    bool has_monitor;
    double value; // the monitor's, if it was read at this batch count
    int64_t value_at;
    int64_t next_sequence;
    int64_t first_sequence; // checkpoints before it are another run's, and never resumed
    bool has_tried_resuming;
    int resumed_parts; // see tk__count_stateful_parts; zero once a fit has started
    tk__checkpoint_writer writer;
    tk__signal_catcher signals;
    // Writes the other files of a checkpoint that is a folder; see train/staged_folder.h. Optional.
    void (*fill)(tk_state *state, const char *folder, void *user);
    void *fill_user;
} tk__saver;

TK__PRIVATE tk__kept_checkpoint *tk__newest_kept(const tk__saver *self) {
    return self->rotation.count > 0 ? &self->rotation.items[self->rotation.count - 1] : NULL;
}

// NULL for any other callback. The turn alone does not tell: an exporter has a saver's too.
TK__PRIVATE const tk__saver *tk__as_saver(const tk_callback *callback) {
    bool is_saver = callback->turn == TK__TURN_SAVER && strcmp(callback->name, TK__SAVER_NAME) == 0;
    return is_saver ? (const tk__saver *)callback->desc.user : NULL;
}

// The saver whose newest checkpoint this is, or NULL.
TK__PRIVATE const tk__saver *tk__saver_of(const tk_state *state, const tk_record *record) {
    TK__FOR_CALLBACKS (callback, state->trainer) {
        const tk__saver *saver = tk__as_saver(callback);
        if (saver && tk__newest_kept(saver) && tk__newest_kept(saver)->name == record->name)
            return saver;
    }
    return NULL;
}

TK__PRIVATE void tk__link_latest(tk__saver *self, const tk_state *state) {
    const tk__kept_checkpoint *newest = tk__newest_kept(self);
    char *name =
        self->desc.latest_filename[0] ? tk__file_name(state, self->desc.latest_filename) : NULL;
    char *path = name ? tk__concatenate(state->tk, self->folder, "/", name) : NULL;
    if (path && newest)
        tk__replace_link(state->tk, path, newest->name);
    else if (path)
        remove(path);
    tk__free(state->tk, path);
    tk__free(state->tk, name);
}

// The newest may yet get a value, or be needed for resuming.
TK__PRIVATE void tk__rotate_checkpoints(tk__saver *self, const tk_state *state,
                                        bool spares_newest) {
    tk_context *tk = state->tk;
    tk__rotation *rotation = &self->rotation;
    for (int64_t i = 0; i < rotation->count - spares_newest && !tk_failed(tk); i++) {
        if (tk__stays(rotation, i))
            continue;
        tk__delete_checkpoint(tk, self->folder, rotation->items[i].name, self->fill != NULL);
        if (!tk_failed(tk))
            tk__forget_kept(rotation, i--);
    }
}

// Writes the folder's other files, and returns the path for the checkpoint's own.
TK__PRIVATE char *tk__stage_checkpoint(const tk__saver *self, tk_state *state, const char *name) {
    tk_context *tk = state->tk;
    char *stage = tk__concatenate(tk, self->folder, "/", TK__STAGE);
    if (stage)
        tk__clear_stage(tk, stage);
    if (!tk_failed(tk))
        self->fill(state, stage, self->fill_user);
    char *path =
        tk__enter(tk, self->base.name) ? tk__concatenate(tk, stage, strchr(name, '/'), "") : NULL;
    tk__free(tk, stage);
    return path;
}

// Waits for the checkpoint being written. Older ones go only once it is whole.
TK__PRIVATE void tk__finish_saving(tk__saver *self, tk_state *state) {
    tk_context *tk = state->tk;
    if (!self->writer.path)
        return;
    char *path = (char *)tk__share(self->writer.path);
    bool is_whole = tk__finish_writing(tk, &self->writer);
    if (is_whole && self->fill) {
        tk__free(tk, path);
        path = tk__publish_checkpoint(tk, self->folder, tk__newest_kept(self)->name);
        is_whole = path != NULL;
    }
    if (!is_whole)
        self->rotation.count--;
    if (!tk_failed(tk)) {
        tk__link_latest(self, state);
        tk__send_value(state->trainer, TK_RECORD_FILE, tk__newest_kept(self)->name, 0, path);
        tk__rotate_checkpoints(self, state, true);
    }
    tk__free(tk, path);
}

// Enters the checkpoint in the list, in place of an older one of the same name.
TK__PRIVATE tk__kept_checkpoint *tk__list_checkpoint(tk__saver *self, const tk_state *state) {
    tk_context *tk = state->tk;
    char *name = tk__file_name(state, self->desc.filename);
    tk__kept_checkpoint *kept = NULL;
    if (name &&
        tk__check(tk,
                  strlen(name) < sizeof kept->name - 16 &&
                      tk__has_valid_folder(name, self->desc.filename),
                  TK_ERR_ARGUMENT,
                  "the filename \"%.100s\" must be FILE or FOLDER/FILE, in under 240 bytes", name))
        kept = tk__add_kept(tk, &self->rotation);
    if (kept) {
        memcpy(kept->name, name, strlen(name));
        kept->batch = state->time.batch;
    }
    for (int64_t i = self->rotation.count - 1; kept && i-- > 0;) {
        if (strcmp(self->rotation.items[i].name, name) == 0)
            tk__forget_kept(&self->rotation, i);
    }
    tk__free(tk, name);
    return kept ? tk__newest_kept(self) : NULL;
}

// A filename without the batch count comes again, and must not put a worse file in place of a best.
TK__PRIVATE bool tk__would_replace_best(const tk__saver *self, const tk_state *state,
                                        double value) {
    const tk__rotation *rotation = &self->rotation;
    char *name = tk__file_name(state, self->desc.filename);
    bool would = false;
    for (int64_t i = 0; name && i < rotation->count && !would; i++) {
        const tk__kept_checkpoint *kept = &rotation->items[i];
        would = strcmp(kept->name, name) == 0 && value != kept->value &&
                tk__rank_of(rotation, kept->value, i) < rotation->top_k &&
                !tk__is_better(&rotation->watch, value, kept->value, 0);
    }
    tk__free(state->tk, name);
    return would;
}

// A file of weights alone has no other place for the average, which is what evaluations rate.
TK__PRIVATE void tk__collect_for_saver(tk__saver *self, const tk_state *state) {
    tk_archive *archive = &self->writer.archive;
    archive->tk = state->tk;
    archive->ignored = self->desc.ignore_keys;
    if (self->desc.weights_only)
        tk__show_emas(state->trainer, true);
    tk__collect_checkpoint(archive, state->trainer, self->desc.weights_only);
    if (self->desc.weights_only)
        tk__show_emas(state->trainer, false);
}

TK__PRIVATE void tk__start_saving(tk__saver *self, tk_state *state, bool is_periodic,
                                  double value) {
    tk_context *tk = state->tk;
    tk__checkpoint_writer *writer = &self->writer;
    tk__finish_saving(self, state);
    if (tk__would_replace_best(self, state, value)) {
        if (is_periodic)
            tk__print_line(tk, tk__format("no checkpoint at batch %lld: it would replace one of "
                                          "the best; put {batch} in the filename",
                                          (long long)state->time.batch));
        return;
    }
    tk__kept_checkpoint *kept = tk_failed(tk) ? NULL : tk__list_checkpoint(self, state);
    if (!kept)
        return;
    kept->is_periodic = is_periodic;
    kept->value = value;
    tk__collect_for_saver(self, state);
    writer->sequence = self->next_sequence++;
    if (tk__enter(tk, self->base.name))
        writer->path = self->fill ? tk__stage_checkpoint(self, state, kept->name)
                                  : tk__concatenate(tk, self->folder, "/", kept->name);
    if (writer->path) {
        tk__start_writing(tk, writer, self->desc.in_background);
    } else {
        tk__free_archive(&writer->archive);
        self->rotation.count--;
    }
}

// An evaluation may follow the checkpoint of its batch count, which then gets its value. A second
// one is of other weights, such as those of SWA.
TK__PRIVATE void tk__save_if_wanted(tk__saver *self, tk_state *state, bool is_periodic,
                                    bool may_rank) {
    tk__kept_checkpoint *newest = tk__newest_kept(self);
    double value = self->value_at == state->time.batch ? self->value : (double)NAN;
    if (newest && newest->batch == state->time.batch) {
        newest->is_periodic |= is_periodic;
        newest->value = tk__is_finite(newest->value) ? newest->value : value;
    } else if (is_periodic || may_rank ||
               tk__rank_of(&self->rotation, value, INT64_MAX) < self->rotation.top_k) {
        tk__start_saving(self, state, is_periodic, value);
    }
    if (self->writer.path && tk__atomic_load(&self->writer.is_done))
        tk__finish_saving(self, state);
}

TK__PRIVATE void tk__interrupt(const tk__saver *self, const tk_state *state) {
    const char *cause = tk__caught_signal == SIGINT ? "SIGINT" : "SIGTERM";
    const tk__kept_checkpoint *newest = tk__newest_kept(self);
    if (newest && newest->batch == state->time.batch)
        tk__raise(state->tk, TK_ERR_INTERRUPTED, "%s came; saved \"%s/%s\" and stopped", cause,
                  self->folder, newest->name);
    else
        tk__raise(state->tk, TK_ERR_INTERRUPTED, "%s came; stopped", cause);
}

TK__PRIVATE void tk__save_and_interrupt(tk__saver *self, tk_state *state) {
    tk__save_if_wanted(self, state, true, false);
    tk__finish_saving(self, state);
    tk__interrupt(self, state);
}

// The list may have come with a checkpoint from elsewhere, and must name nothing but our own files.
TK__PRIVATE void tk__forget_strangers(tk__saver *self, const tk_state *state,
                                      const tk__checkpoint_list *found) {
    for (int64_t i = self->rotation.count; i-- > 0;) {
        const tk__kept_checkpoint *kept = &self->rotation.items[i];
        bool is_there = false;
        for (int k = 0; k < found->count && !is_there; k++)
            is_there = strcmp(found->items[k].path + strlen(self->folder) + 1, kept->name) == 0;
        if (!is_there || kept->batch > state->time.batch)
            tk__forget_kept(&self->rotation, i);
    }
}

TK__PRIVATE int tk__count_stateful_parts(const tk_trainer *trainer) {
    int count = trainer->state.optimizer_count + trainer->evaluator_count;
    TK__FOR_CALLBACKS (callback, trainer) {
        count += callback->desc.persist != NULL;
    }
    return count;
}

// A run resumes at the trainer's first use. What was added since would start over unnoticed.
TK__PRIVATE bool tk__refuse_late_resume(const tk__saver *self, tk_context *tk) {
    return tk__fail(tk, TK_ERR_STATE,
                    "cannot resume from \"%s\": add all callbacks, optimizers and evaluators "
                    "before the trainer first logs, loads, evaluates or trains",
                    self->folder);
}

TK__PRIVATE bool tk__check_all_resumed(tk__saver *self, const tk_state *state) {
    if (self->resumed_parts > 0 && self->resumed_parts != tk__count_stateful_parts(state->trainer))
        return tk__refuse_late_resume(self, state->tk);
    self->resumed_parts = 0;
    return true;
}

TK__PRIVATE void tk__prepare_saving(tk__saver *self, tk_state *state) {
    tk_context *tk = state->tk;
    const tk__evaluator *evaluator = tk__find_evaluator(state->trainer, "eval", 4);
    self->has_monitor = self->has_monitor || (evaluator && evaluator->interval.count > 0);
    tk__checkpoint_list found =
        tk__find_checkpoints(state, self->folder, self->desc.filename, true);
    self->next_sequence =
        tk__sequence_after(&found, tk__max(self->next_sequence, self->first_sequence));
    for (int i = 0; i < found.count; i++) {
        const tk__found_checkpoint *file = &found.items[i];
        if (file->is_ahead && self->desc.auto_resume && !self->has_tried_resuming)
            tk__refuse_late_resume(self, tk);
        if (file->is_ahead && !self->desc.overwrite && !self->desc.auto_resume)
            tk__raise(
                tk, TK_ERR_FILE,
                "\"%s\" is from later in a run: set auto_resume to go on from it, or overwrite",
                file->path);
    }
    if (!tk_failed(tk))
        tk__forget_strangers(self, state, &found);
    tk__free_checkpoint_list(tk, &found);
    if (self->interval.count > 0 || self->rotation.top_k > 0)
        tk__check_can_write_in(tk, self->folder);
    if (self->desc.stop_on_signal)
        tk__catch_signals(&self->signals);
}

TK__PRIVATE void tk__end_saving(tk__saver *self, tk_state *state, bool went_well) {
    tk__finish_saving(self, state);
    if (went_well && self->rotation.count > 0 && !tk_failed(state->tk)) {
        tk__rotate_checkpoints(self, state, self->desc.auto_resume);
        tk__link_latest(self, state);
    }
    tk__release_signals(&self->signals);
    // It came after the last checkpoint event, and the program must still hear of it.
    if (went_well && self->desc.stop_on_signal && tk__caught_signal)
        tk__interrupt(self, state);
}

TK__PRIVATE tk__checkpoint_list tk__find_resumable(const tk__saver *self, const tk_state *state,
                                                   const char *folder) {
    tk__checkpoint_list found = tk__find_checkpoints(state, folder, self->desc.filename, false);
    while (found.count > 0 && found.items[found.count - 1].sequence < self->first_sequence)
        tk__free(state->tk, found.items[--found.count].path);
    return found;
}

TK__PRIVATE void tk__initialize_saver(tk__saver *self, tk_state *state) {
    tk__free(state->tk, self->folder);
    self->folder = tk__file_name(state, self->desc.folder);
    if (!self->folder || !self->desc.auto_resume)
        return;
    tk__checkpoint_list found = tk__find_resumable(self, state, self->folder);
    state->trainer->will_resume = state->trainer->will_resume || found.count > 0;
    tk__free_checkpoint_list(state->tk, &found);
}

TK__PRIVATE void tk__saver_event(tk_state *state, tk_event event, void *user) {
    tk__saver *self = (tk__saver *)user;
    if (event == TK_EVENT_INIT)
        tk__initialize_saver(self, state);
    if (event == TK_EVENT_FIT_START && tk__check_all_resumed(self, state))
        tk__prepare_saving(self, state);
    if (self->has_monitor &&
        tk__watch_reads(&self->rotation.watch, state, event, false, &self->value))
        self->value_at = state->time.batch;
    if (tk__is_checkpoint_event(event) && self->desc.stop_on_signal && tk__caught_signal)
        tk__save_and_interrupt(self, state);
    else if (tk__is_checkpoint_event(event))
        tk__save_if_wanted(self, state, tk__is_due(state->trainer, self->interval), false);
    // The last evaluation is still to come, and after it other callbacks may change the weights.
    if (event == TK_EVENT_FIT_END)
        tk__save_if_wanted(self, state, self->interval.count > 0, self->rotation.top_k > 0);
    if (event == TK_EVENT_EVAL_AFTER_ALL && state->trainer->is_scheduled &&
        state->trainer->is_ending)
        tk__save_if_wanted(self, state, false, false);
    if (event == TK_EVENT_AFTER_FIT || (event == TK_EVENT_FAILURE && state->trainer->is_ending))
        tk__end_saving(self, state, event == TK_EVENT_AFTER_FIT);
}

TK__PRIVATE void tk__saver_resume(tk_state *state, void *user) {
    tk__saver *self = (tk__saver *)user;
    tk__checkpoint_list found = tk__find_resumable(self, state, self->folder);
    tk__resume_from_newest(state->trainer, &found);
    self->has_tried_resuming = true;
    self->resumed_parts = found.count > 0 ? tk__count_stateful_parts(state->trainer) : 0;
    tk__free_checkpoint_list(state->tk, &found);
}

TK__PRIVATE void tk__saver_persist(tk_archive *archive, void *user) {
    tk__persist_kept(archive, &((tk__saver *)user)->rotation);
}

TK__PRIVATE void tk__saver_close(tk_context *tk, void *user) {
    tk__saver *self = (tk__saver *)user;
    (void)tk;
    if (self->base.trainer)
        tk__end_saving(self, &self->base.trainer->state, false);
}

TK__PRIVATE void tk__saver_destroy(tk_context *tk, void *user) {
    const tk__saver *self = (const tk__saver *)user;
    tk__free(tk, self->desc.folder);
    tk__free(tk, self->desc.filename);
    tk__free(tk, self->desc.latest_filename);
    tk__free(tk, self->desc.ignore_keys);
    tk__free(tk, self->folder);
    tk__free(tk, self->rotation.items);
}

TK__PRIVATE void tk__set_up_saver(tk_context *tk, tk__saver *self,
                                  const tk_checkpoint_saver_desc *desc) {
    self->desc = *desc;
    self->desc.folder = tk__copy_text(tk, tk__text_or(desc->folder, "{run_name}/checkpoints"));
    self->desc.filename = tk__copy_text(
        tk, tk__text_or(desc->filename, "ep{epoch}-ba{batch}-rank{rank}.safetensors"));
    self->desc.latest_filename =
        tk__copy_text(tk, tk__text_or(desc->latest_filename, TK__LATEST_CHECKPOINT));
    self->desc.ignore_keys = tk__copy_text(tk, desc->ignore_keys);
    self->has_monitor = desc->monitor || desc->top_k != 0;
    self->value_at = -1;
    self->next_sequence = 1;
    double keep = tk__optional_or(desc->keep, -1);
    if (tk__check_range(tk, "keep", keep, -1, INT_MAX) &&
        tk__check_range(tk, "top_k", desc->top_k, -1, INT_MAX)) {
        self->rotation.keep = keep < 0 ? INT_MAX : (int64_t)keep;
        self->rotation.top_k = desc->top_k < 0 ? INT_MAX : desc->top_k;
    }
    tk__start_watch(tk, &self->rotation.watch, desc->monitor, desc->goal);
    tk__parse_time(tk, "interval", tk__text_or(desc->interval, "1ep"), &self->interval);
    tk__check_given(tk, tk__text_or(desc->folder, "-")[0], "the folder");
    tk__check_given(tk, tk__text_or(desc->filename, "-")[0], "the filename");
    if (desc->auto_resume && desc->weights_only)
        tk__raise(tk, TK_ERR_ARGUMENT, "auto_resume needs more than weights_only saves");
}

TK_API tk_callback *tk_checkpoint_saver(tk_context *tk, const tk_checkpoint_saver_desc *desc) {
    TK__OPTIONS(tk_checkpoint_saver_desc, options, desc);
    tk__enter(tk, __func__);
    tk__saver *self =
        TK__NEW_CALLBACK(tk, tk__saver, TK__SAVER_NAME, TK__TURN_SAVER, tk__saver_event);
    if (!self)
        return NULL;
    self->base.desc.persist = tk__saver_persist;
    self->base.desc.close = tk__saver_close;
    self->base.destroy = tk__saver_destroy;
    self->base.resume = options.auto_resume ? tk__saver_resume : NULL;
    tk__set_up_saver(tk, self, &options);
    return (tk_callback *)tk__finish_object(tk, self);
}
