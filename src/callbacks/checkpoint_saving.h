// What a checkpoint saver holds, and how it takes one checkpoint from the trainer to its folder.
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
        tk__remove(path);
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
    TK__WITH_RANKS(state->tk, tk__join_entries(archive, tk__stages_of(state->model)));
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
    TK__WITH_RANKS(tk, tk__tell_stages(tk, tk__stages_of(state->model), 0));
    tk__collect_for_saver(self, state);
    writer->sequence = self->next_sequence++;
    if (tk__enter(tk, self->base.name))
        writer->path = self->fill ? tk__stage_checkpoint(self, state, kept->name)
                                  : tk__concatenate(tk, self->folder, "/", kept->name);
    if (writer->path) {
        tk__start_writing(tk, writer, self->desc.in_background && !writer->archive.stages);
    } else {
        tk__free_archive(&writer->archive);
        self->rotation.count--;
    }
}

#ifdef TRAINKIT_DISTRIBUTED
// A later stage hears from rank 0 whether there is a checkpoint now, and if so gives its part.
TK__PRIVATE void tk__serve_saver(tk__saver *self, tk_state *state) {
    const tk__group *stages = tk__saving_stages(state->model);
    if (!stages || tk__next_request(state->tk, stages, 1) == TK__DISMISSAL)
        return;
    tk__collect_for_saver(self, state);
    if (self->fill && !tk_failed(state->tk))
        self->fill(state, "", self->fill_user);
    tk__serve_entries(&self->writer.archive);
    tk__free_archive(&self->writer.archive);
}
#endif

// An evaluation may follow the checkpoint of its batch count, which then gets its value. A second
// one is of other weights, such as those of SWA.
TK__PRIVATE void tk__save_if_wanted(tk__saver *self, tk_state *state, bool is_periodic,
                                    bool may_rank) {
    if (state->tk->rank > 0) {
        TK__WITH_RANKS(state->tk, tk__serve_saver(self, state));
        return;
    }
    tk__kept_checkpoint *newest = tk__newest_kept(self);
    double value = self->value_at == state->time.batch ? self->value : (double)NAN;
    if (newest && newest->batch == state->time.batch) {
        newest->is_periodic |= is_periodic;
        newest->value = tk__is_finite(newest->value) ? newest->value : value;
    } else if (is_periodic || may_rank ||
               tk__rank_of(&self->rotation, value, INT64_MAX) < self->rotation.top_k) {
        tk__start_saving(self, state, is_periodic, value);
    }
    tk__dismiss_stages(state->model);
    if (self->writer.path && tk__atomic_load(&self->writer.is_done))
        tk__finish_saving(self, state);
}
