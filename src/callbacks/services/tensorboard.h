// The TensorBoard logger.
//
// Each try at a run writes a file of its own, and a resumed one has readers purge all from the
// checkpoint's step on. That step has events on both sides of the checkpoint (see step_log.h), so
// the checkpoint holds those before it, and they are written again after the purge.
#pragma once

#include "callbacks/logger_state.h"
#include "callbacks/profiler.h"
#include "callbacks/services/summary_writer.h"
#include "train/run_files.h"

#define TK__LOGGER_FILE_ENDING ".logger"

// The values of SessionEndInfo's status.
enum {
    TK__SESSION_RUNS,
    TK__SESSION_SUCCEEDED,
    TK__SESSION_FAILED
};

typedef struct tk__tensorboard_logger {
    tk_callback base;
    tk_tensorboard_logger_desc options;
    char *folder;              // from INIT on
    tk_summary_writer *writer; // from INIT to the close
    tk__logger_state *loaded;
    bool is_training;  // it has been, since INIT or the last load
    bool has_own_step; // a checkpoint brought the events of its step
    bool awaits_profile;
    uint8_t status; // of the last fit
} tk__tensorboard_logger;

// Takes up a loaded checkpoint, and forgets the events of past steps. Returns NULL if there is
// nothing to write to.
TK__PRIVATE tk__event_file *tk__catch_up_tensorboard(tk_context *tk, tk__tensorboard_logger *self) {
    if (!self->writer)
        return NULL;
    tk__event_file *events = &self->writer->events;
    int64_t step = self->base.trainer->state.time.batch;
    if (self->loaded || events->keep_from != step)
        events->kept.size = 0;
    events->keep_from = step;
    if (self->loaded) {
        tk__state_reader state = tk__read_logger_state(self->loaded);
        int64_t saved_step = -1;
        tk__take_state_value(&state, &saved_step, sizeof saved_step);
        self->has_own_step = saved_step == step;
        self->is_training = false;
        if (self->has_own_step)
            tk__bytes_add(tk, &events->kept, state.at, state.left);
        tk__drop_logger_state(tk, &self->loaded);
    }
    return tk_failed(tk) ? NULL : events;
}

// Removes the files of earlier loggers, if it may. Returns whether any are left.
TK__PRIVATE bool tk__clear_earlier_events(tk_context *tk, const tk__tensorboard_logger *self) {
    bool may_remove = self->options.overwrite || self->base.trainer->may_resume;
    bool are_left = false;
    tk__bytes names = TK__ZERO;
    if (!tk__list_folder(tk, self->folder, &names) && tk->error == TK_ERR_FILE &&
        !tk__is_system_trouble(errno))
        tk_clear_error(tk); // writing will say what is wrong
    TK__FOR_TEXTS (name, &names) {
        bool is_a_loggers = tk__starts_with(name, TK__EVENT_FILE_START) &&
                            strcmp(strrchr(name, '.'), TK__LOGGER_FILE_ENDING) == 0;
        char *path = is_a_loggers ? tk__concatenate(tk, self->folder, "/", name) : NULL;
        if (path && strcmp(path, self->writer->events.path) != 0)
            are_left |= !may_remove || tk__remove(path) != 0;
        tk__free(tk, path);
    }
    tk__bytes_free(tk, &names);
    if (are_left)
        tk__print_line(tk, tk__format("warning: TensorBoard will mix this run with an earlier one: "
                                      "set overwrite, or choose another folder than \"%s\"",
                                      self->folder));
    return are_left;
}

// Only training goes back in time: to evaluate an old checkpoint hides nothing. If the events of
// the checkpoint's step are not at hand, that step is spared.
TK__PRIVATE void tk__start_tensorboard_curves(tk_context *tk, tk__tensorboard_logger *self) {
    tk__event_file *events = &self->writer->events;
    int64_t step = events->keep_from;
    bool replays = self->has_own_step || (step == 0 && tk__clear_earlier_events(tk, self));
    events->keep_from = INT64_MAX;
    if (replays || step > 0)
        tk__purge_summaries(tk, events, replays ? step : step + 1);
    events->keep_from = step;
    if (replays && events->kept.size > 0)
        tk__bytes_add(tk, &events->waiting, events->kept.data, events->kept.size);
    self->is_training = !tk_failed(tk);
}

TK__PRIVATE void tk__summarize_parameters(const tk_state *state, tk__event_file *events) {
    tk_context *tk = state->tk;
    tk__weight_list list = tk__choose_parameters(tk, state->model, NULL);
    tk__settle_gradients(tk);
    for (int i = 0; i < list.count; i++) {
        const tk__named_weight *parameter = &list.items[i];
        if (parameter->is_repeat || parameter->tensor->is_away)
            continue;
        tk__tensor view = *parameter->tensor;
        tk__summarize_values(tk, events, tk__format("weights/%s", parameter->name).text, &view,
                             state->time.batch);
        view.data = view.grad;
        if (view.data)
            tk__summarize_values(tk, events, tk__format("gradients/%s", parameter->name).text,
                                 &view, state->time.batch);
    }
    tk__free(tk, list.items);
}

TK__PRIVATE void tk__summarize_batch(const tk_state *state, const tk__tensorboard_logger *self) {
    tk__event_file *events = &self->writer->events;
    const tk_timestamp *now = &state->time;
    const tk_timestamp *before = &state->trainer->previous;
    double seconds = now->seconds - before->seconds;
    double rate = seconds > 0 ? (double)(now->sample - before->sample) / seconds : 0;
    double average = now->seconds > 0 ? (double)now->sample / now->seconds : 0;
    tk__summarize_rates(state->tk, events, rate, average, now->batch);
    if (self->options.histogram_interval > 0 && now->batch % self->options.histogram_interval == 0)
        tk__summarize_parameters(state, events);
    if (now->batch % self->options.flush_interval == 0)
        tk__write_events(state->tk, events);
}

// Writes the report of a profiler's cycle that has just ended. Its hundreds of values would bury
// the metrics, so they come only as records, with the profiler's `log_tags`.
TK__PRIVATE void tk__follow_profiler(tk__tensorboard_logger *self) {
    const tk_trainer *trainer = self->base.trainer;
    const tk__profiler *profiler = (const tk__profiler *)trainer->event_watcher.user;
    if (profiler && self->awaits_profile && !profiler->has_unsaved_batches)
        tk_write_text_summary(self->writer, "op_report", tk_profile_report(profiler->profile),
                              trainer->state.time.batch);
    self->awaits_profile = profiler && profiler->has_unsaved_batches;
}

TK__PRIVATE void tk__initialize_tensorboard(const tk_state *state, tk__tensorboard_logger *self) {
    tk__free(state->tk, self->folder);
    self->folder = tk__file_name(state, self->options.log_dir);
    if (!self->folder || !self->folder[0] || self->writer)
        return;
    self->writer = tk__new_summary_writer(state->tk, self->folder, TK__LOGGER_FILE_ENDING);
    tk__adopt(self->writer);
}

TK__PRIVATE void tk__tensorboard_event(tk_state *state, tk_event event, void *user) {
    tk_context *tk = state->tk;
    tk__tensorboard_logger *self = (tk__tensorboard_logger *)user;
    if (event == TK_EVENT_INIT)
        tk__initialize_tensorboard(state, self);
    tk__event_file *events = tk__catch_up_tensorboard(tk, self);
    if (!events)
        return;
    tk__follow_profiler(self);
    if (event == TK_EVENT_FIT_START || (event == TK_EVENT_BATCH_START && !self->is_training)) {
        if (!self->is_training)
            tk__start_tensorboard_curves(tk, self);
        self->status = TK__SESSION_RUNS;
        tk__flush_summaries(tk, self->writer); // by now the hyperparameters have all come
    }
    if (event == TK_EVENT_BATCH_END)
        tk__summarize_batch(state, self);
    if (event == TK_EVENT_AFTER_FIT)
        self->status = TK__SESSION_SUCCEEDED;
    if (event == TK_EVENT_FAILURE && state->trainer->is_fitting)
        self->status = TK__SESSION_FAILED;
    if (event == TK_EVENT_EPOCH_END || event == TK_EVENT_EVAL_END || event == TK_EVENT_AFTER_FIT ||
        event == TK_EVENT_EVAL_STANDALONE_END || event == TK_EVENT_FAILURE)
        tk__write_events(tk, events);
}

TK__PRIVATE void tk__tensorboard_record(tk_state *state, const tk_record *record, void *user) {
    tk__tensorboard_logger *self = (tk__tensorboard_logger *)user;
    if (tk__catch_up_tensorboard(state->tk, self))
        tk__summarize_record(state->tk, self->writer, record);
}

// A checkpoint should not be ahead of the log on the disk.
TK__PRIVATE void tk__pack_tensorboard(tk_context *tk, void *user, tk__bytes *state) {
    tk__tensorboard_logger *self = (tk__tensorboard_logger *)user;
    tk__event_file *events = tk__catch_up_tensorboard(tk, self);
    if (!events)
        return;
    tk__follow_profiler(self); // a saver's turn comes before a logger's
    tk__write_events(tk, events);
    if (events->file)
        tk__flush_to_disk(events->file);
    tk__bytes_add(tk, state, &events->keep_from, sizeof events->keep_from);
    if (events->kept.size > 0)
        tk__bytes_add(tk, state, events->kept.data, events->kept.size);
}

TK__PRIVATE void tk__tensorboard_persist(tk_archive *archive, void *user) {
    tk__persist_logger(archive, &((tk__tensorboard_logger *)user)->loaded, tk__pack_tensorboard,
                       user);
}

// The status waits until now, since readers keep the first, and a fit that failed may be retried.
TK__PRIVATE void tk__close_tensorboard(tk_context *tk, void *user) {
    tk__tensorboard_logger *self = (tk__tensorboard_logger *)user;
    if (!self->writer)
        return;
    uint8_t end_info[] = {0x08, self->status}; // {status: ...}
    if (self->status != TK__SESSION_RUNS)
        tk__add_session_event(tk, &self->writer->events, true, end_info, sizeof end_info);
    tk__flush_summaries(tk, self->writer);
    tk__stop_using(self->writer);
    self->writer = NULL;
}

TK__PRIVATE void tk__destroy_tensorboard(tk_context *tk, void *user) {
    const tk__tensorboard_logger *self = (const tk__tensorboard_logger *)user;
    tk__stop_using(self->writer);
    tk__free(tk, self->options.log_dir);
    tk__free(tk, self->folder);
    tk__free(tk, self->loaded);
}

TK_API tk_callback *tk_tensorboard_logger(tk_context *tk, const tk_tensorboard_logger_desc *desc) {
    TK__OPTIONS(tk_tensorboard_logger_desc, options, desc);
    options.flush_interval = tk__int_or(options.flush_interval, 100);
    if (!tk__enter(tk, __func__) ||
        !tk__check_positive(tk, "flush_interval", options.flush_interval) ||
        !tk__check_range(tk, "histogram_interval", options.histogram_interval, 0, DBL_MAX))
        return NULL;
    tk__tensorboard_logger *self = TK__NEW_CALLBACK(tk, tk__tensorboard_logger, "TensorBoardLogger",
                                                    TK__TURN_LOGGER, tk__tensorboard_event);
    if (!self)
        return NULL;
    self->base.desc.on_record = tk__tensorboard_record;
    self->base.desc.persist = tk__tensorboard_persist;
    self->base.desc.close = tk__close_tensorboard;
    self->base.destroy = tk__destroy_tensorboard;
    self->base.writes_files = true;
    tk__unmute_if_per_rank(&self->base, options.log_dir);
    self->options = options;
    self->options.log_dir =
        tk__copy_text(tk, tk__text_or(options.log_dir, "{run_name}/tensorboard"));
    return (tk_callback *)tk__finish_object(tk, self);
}
