// The profiler: its schedule, the spans of a trainer's events, and the handing out of profiles.
#pragma once

#include "api/profiler.h"
#include "train/archive.h"
#include "train/profile_report.h"
#include "train/profile_table.h"
#include "train/results.h"
#include "train/trace_files.h"

#define TK__MAX_EVENT_DEPTH 16

typedef struct tk__profiler {
    tk_callback base;
    tk_profiler_desc desc; // with the schedule's defaults filled in, and without the texts
    tk_profile *profile;
    tk__trace_files files;
    tk_profiler_action action;
    bool has_unsaved_batches;
    int64_t batches_seen; // the trainer's count; if a fit starts from another, it was resumed
    tk_timestamp resumed_at;

    // Times on the profile's clock. One from before the recording began, such as 0, makes no span.
    int64_t starts[TK__MAX_EVENT_DEPTH]; // of the events and callbacks that are running
    int depth;
    int64_t last_event_end;
    int64_t batch_start;
} tk__profiler;

TK__PRIVATE tk_profiler_action tk__scheduled_action(const tk_profiler_schedule *schedule,
                                                    int64_t batch, bool ends_epoch) {
    int64_t idle = schedule->wait + (int64_t)schedule->warmup.value;
    int64_t cycle = idle + schedule->active;
    int64_t repeat = (int64_t)schedule->repeat.value;
    batch -= schedule->skip_first;
    if (batch < 0 || (repeat > 0 && batch / cycle >= repeat) || batch % cycle < schedule->wait)
        return TK_PROFILER_SKIP;
    if (batch % cycle < idle)
        return TK_PROFILER_WARMUP;
    return ends_epoch || batch % cycle == cycle - 1 ? TK_PROFILER_ACTIVE_AND_SAVE
                                                    : TK_PROFILER_ACTIVE;
}

TK__PRIVATE void tk__plan_profiled_batch(tk__profiler *self) {
    const tk_trainer *trainer = self->base.trainer;
    const tk_timestamp *time = &trainer->state.time;
    int64_t offset = time->epoch == self->resumed_at.epoch ? self->resumed_at.batch_in_epoch : 0;
    self->action =
        tk__scheduled_action(&self->desc.schedule, time->batch_in_epoch - offset,
                             time->batch_in_epoch + 1 == tk_batch_count(trainer->train_loader));
    self->profile->epoch = time->epoch;
    self->profile->batch = time->batch;
    // One that was added during a fit has not yet looked at its folder.
    if (!self->desc.no_files)
        tk__open_trace_files(&trainer->state, &self->files, self->profile);
    if (self->action == TK_PROFILER_SKIP || self->has_unsaved_batches ||
        tk_failed(trainer->object.tk))
        return;
    tk__empty_profile(self->profile);
    tk__start_recording(self->profile);
    self->has_unsaved_batches =
        self->action != TK_PROFILER_WARMUP && tk__is_recording(self->profile);
}

// What the trainer has done between the event before and this one, or NULL.
TK__PRIVATE const char *tk__phase_before(tk_event event) {
    switch (event) {
    case TK_EVENT_AFTER_DATALOADER:
        return "dataloader";
    case TK_EVENT_AFTER_FORWARD:
        return "forward";
    case TK_EVENT_AFTER_LOSS:
        return "loss";
    case TK_EVENT_AFTER_BACKWARD:
        return "backward";
    case TK_EVENT_EVAL_BATCH_START:
        return "eval_dataloader";
    case TK_EVENT_EVAL_AFTER_FORWARD:
        return "eval_forward";
    default:
        return NULL;
    }
}

TK__PRIVATE void tk__profile_phase(tk_profile *profile, const char *name, int64_t start) {
    if (!name || start < profile->watcher.since)
        return;
    int64_t end = tk__read_watcher_clock(&profile->watcher);
    tk__add_to_series(tk__series_named(profile, TK__SERIES_OF_PHASE, name, false),
                      (double)(end - start));
    tk__add_trace_span(profile, "phase", NULL, name, start, end, 0);
}

// Returns when it began, or 0 for no span. After a failure the trainer still goes through its
// events, but sends none.
TK__PRIVATE int64_t tk__profile_event_start(tk__profiler *self, const tk_callback *callback,
                                            tk_event event) {
    tk_context *tk = self->base.object.tk;
    tk_profile *profile = self->profile;
    bool starts_batch = !callback && event == TK_EVENT_BEFORE_DATALOADER;
    if (starts_batch && tk__enter(tk, self->base.name))
        tk__plan_profiled_batch(self);
    if (!tk__is_recording(profile) || tk_failed(tk))
        return 0;
    if (starts_batch)
        self->batch_start = tk__read_watcher_clock(&profile->watcher);
    if (!callback)
        tk__profile_phase(profile, tk__phase_before(event), self->last_event_end);
    return tk__read_watcher_clock(&profile->watcher);
}

TK__PRIVATE void tk__profile_event_end(tk__profiler *self, const tk_callback *callback,
                                       tk_event event, int64_t start) {
    tk_profile *profile = self->profile;
    if (!tk__is_recording(profile) || start < profile->watcher.since)
        return;
    const char *category = !callback                              ? "event"
                           : callback->turn <= TK__TURN_ALGORITHM ? "algorithm"
                                                                  : "callback";
    tk__add_trace_span(profile, category, callback ? callback->name : NULL, tk_event_name(event),
                       start, tk__read_watcher_clock(&profile->watcher), 0);
    if (!callback && event == TK_EVENT_BATCH_END)
        tk__profile_phase(profile, "batch", self->batch_start);
    tk__sample_cpu_use_if_due(profile);
    self->last_event_end = tk__read_watcher_clock(&profile->watcher);
}

TK__PRIVATE void tk__profiler_notice(void *user, const tk_callback *callback, tk_event event,
                                     bool begins) {
    tk__profiler *self = (tk__profiler *)user;
    if (callback == &self->base)
        return;
    if (begins) {
        int64_t start = tk__profile_event_start(self, callback, event);
        if (self->depth < TK__MAX_EVENT_DEPTH)
            self->starts[self->depth] = start;
        self->depth++;
    } else if (self->depth > 0 && --self->depth < TK__MAX_EVENT_DEPTH) {
        tk__profile_event_end(self, callback, event, self->starts[self->depth]);
    }
}

// Ends the recording, and gives the cycle to the handlers unless it was a warm-up.
TK__PRIVATE void tk__finish_profiled_cycle(tk__profiler *self, const char *file_prefix) {
    tk_profile *profile = self->profile;
    if (!self->has_unsaved_batches) {
        tk__stop_recording(profile);
        return;
    }
    tk__pause_profile(profile);
    self->has_unsaved_batches = false;
    tk_state *state = &self->base.trainer->state;
    if (!self->desc.no_files)
        tk__save_trace_files(state, &self->files, profile, file_prefix);
    if (self->desc.print_ops)
        tk_print_profile(profile);
    if (self->desc.print_report) {
        tk__erase_open_line(state->tk);
        tk__print_raw(state->tk, tk_profile_report(profile));
    }
    tk_results tags = tk_profile_tags(self->desc.log_tags ? profile : NULL);
    for (int i = 0; i < tags.count; i++)
        tk__send_value(state->trainer, TK_RECORD_METRIC, tags.items[i].name, tags.items[i].value,
                       NULL);
    if (self->desc.on_trace && tk__enter(state->tk, self->base.name))
        self->desc.on_trace(state, profile, self->desc.user);
}

TK__PRIVATE void tk__profiler_event(tk_state *state, tk_event event, void *user) {
    tk__profiler *self = (tk__profiler *)user;
    tk__event_watcher *watcher = &state->trainer->event_watcher;
    if (event == TK_EVENT_INIT && tk__check(state->tk, !watcher->notice || watcher->user == self,
                                            TK_ERR_STATE, "the trainer has a profiler already")) {
        watcher->notice = tk__profiler_notice;
        watcher->user = self;
    }
    if (event == TK_EVENT_FIT_START && state->time.batch != self->batches_seen)
        self->resumed_at = state->time;
    if (event == TK_EVENT_FIT_START && !self->desc.no_files)
        tk__open_trace_files(state, &self->files, self->profile);
    if (event == TK_EVENT_FIT_START || event == TK_EVENT_BATCH_END || event == TK_EVENT_FAILURE)
        self->batches_seen = state->time.batch;
    // That is after all of BATCH_END, and before a checkpoint, which must list the new trace.
    if ((event == TK_EVENT_BATCH_CHECKPOINT && self->action != TK_PROFILER_ACTIVE) ||
        event == TK_EVENT_FIT_END)
        tk__finish_profiled_cycle(self, "");
    // The batch count may still be that of the last trace, whose file must not be replaced.
    if (event == TK_EVENT_FAILURE)
        tk__finish_profiled_cycle(self, "failed-");
}

TK__PRIVATE void tk__profiler_persist(tk_archive *archive, void *user) {
    tk__trace_files *files = &((tk__profiler *)user)->files;
    if (!tk__archive_bytes(archive, "traces", &files->names) || !tk_is_loading(archive))
        return;
    files->is_restored = true;
    if (archive->tk->rank > 0)
        files->names.size = 0; // they are rank 0's
    if (files->names.size > 0)
        files->names.data[files->names.size - 1] = 0; // whatever the file held
}

TK__PRIVATE void tk__close_profiler(tk_context *tk, void *user) {
    tk__profiler *self = (tk__profiler *)user;
    tk_trainer *trainer = self->base.trainer;
    (void)tk;
    if (!trainer || trainer->event_watcher.user != self)
        return;
    memset(&trainer->event_watcher, 0, sizeof trainer->event_watcher);
    tk__finish_profiled_cycle(self, "");
}

TK__PRIVATE void tk__profiler_after_fork(tk_context *tk, void *user) {
    (void)tk;
    ((tk__profiler *)user)->desc.no_files = true;
}

TK__PRIVATE void tk__destroy_profiler(tk_context *tk, void *user) {
    tk__profiler *self = (tk__profiler *)user;
    tk__stop_using(self->profile);
    tk__free_trace_files(tk, &self->files);
}

// Fills in the default, and checks that it is a whole number.
TK__PRIVATE bool tk__settle_profiler_count(tk_context *tk, const char *what, tk_optional *count,
                                           double fallback, double least) {
    count->value = tk__optional_or(*count, fallback);
    return tk__check_whole_number(tk, what, count->value, least, INT_MAX);
}

TK__PRIVATE bool tk__settle_profiler_desc(tk_context *tk, tk_profiler_desc *desc) {
    tk_profiler_schedule *schedule = &desc->schedule;
    schedule->active = tk__int_or(schedule->active, 4);
    desc->folder = tk__text_or(desc->folder, "{run_name}/traces");
    desc->filename = tk__text_or(desc->filename, "ep{epoch}-ba{batch}-rank{rank}.json");
    return tk__check_range(tk, "skip_first", schedule->skip_first, 0, DBL_MAX) &&
           tk__check_range(tk, "wait", schedule->wait, 0, DBL_MAX) &&
           tk__settle_profiler_count(tk, "warmup", &schedule->warmup, 1, 0) &&
           tk__check_positive(tk, "active", schedule->active) &&
           tk__settle_profiler_count(tk, "repeat", &schedule->repeat, 1, 0) &&
           tk__settle_profiler_count(tk, "num_traces_to_keep", &desc->num_traces_to_keep, -1, -1) &&
           tk__check_given(tk, desc->folder[0] != 0, "the folder") &&
           tk__check_given(tk, desc->filename[0] != 0, "the filename") &&
           tk__check(
               tk,
               tk__stays_inside(desc->filename) && strcmp(desc->filename, "merged_trace.json") != 0,
               TK_ERR_ARGUMENT,
               "the filename is \"%s\", but must be within the folder, and not the merged trace's",
               desc->filename);
}

TK_API tk_callback *tk_profiler(tk_context *tk, const tk_profiler_desc *desc) {
    TK__OPTIONS(tk_profiler_desc, options, desc);
    if (!tk__enter(tk, __func__) || !tk__settle_profiler_desc(tk, &options))
        return NULL;
    tk__profiler *self =
        TK__NEW_CALLBACK(tk, tk__profiler, "Profiler", TK__TURN_CALLBACK, tk__profiler_event);
    if (!self)
        return NULL;
    self->base.desc.persist = tk__profiler_persist;
    self->base.desc.close = tk__close_profiler;
    self->base.destroy = tk__destroy_profiler;
    self->base.after_fork = tk__profiler_after_fork;
    self->desc = options;
    self->desc.no_files |= !tk__writes_own_files(tk, options.folder, options.filename);
    self->desc.folder = NULL;
    self->desc.filename = NULL;
    self->files.folder_pattern = tk__copy_text(tk, options.folder);
    self->files.name_pattern = tk__copy_text(tk, options.filename);
    self->files.overwrite = options.overwrite;
    self->files.kept = options.num_traces_to_keep.value;
    self->profile = tk__new_profile(tk, options.max_spans);
    tk__adopt(self->profile);
    return (tk_callback *)tk__finish_object(tk, self);
}

TK__PRIVATE const tk__profiler *tk__as_profiler(const tk_callback *callback, const char *call) {
    if (callback && callback->desc.on_event == tk__profiler_event)
        return (const tk__profiler *)callback->desc.user;
    tk_context *tk = tk__enter_object(callback, call);
    if (tk)
        tk__raise(tk, TK_ERR_ARGUMENT, "the callback is a %s, but must be a Profiler",
                  callback->name);
    return NULL;
}

TK_API tk_profiler_action tk_profiler_action_of(tk_callback *profiler) {
    const tk__profiler *self = tk__as_profiler(profiler, __func__);
    return self ? self->action : TK_PROFILER_SKIP;
}

TK_API tk_profile *tk_profile_of(tk_callback *profiler) {
    const tk__profiler *self = tk__as_profiler(profiler, __func__);
    return self ? self->profile : NULL;
}
