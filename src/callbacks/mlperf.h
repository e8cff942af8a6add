// Times a run to a target accuracy, for an MLPerf training submission.
//
// The log grows in memory and goes into checkpoints, so a resumed run leaves one log without gaps
// or repeats. The file is replaced after each epoch and each evaluation.
#pragma once

#include "api/system_reports.h"
#include "formats/mlperf.h"
#include "train/archive.h"
#include "train/run_files.h"
#include "train/watch.h"

typedef struct tk__mlperf {
    tk_callback base;
    char *root_folder;
    tk__mlperf_system system; // it owns the submitter and the name
    const char *benchmark;
    int index;
    double target;
    tk__watch accuracy;
    bool cache_cleared;
    bool exit_at_target;

    tk__bytes log;
    bool has_started;
    bool has_succeeded; // the log is closed
    bool owns_file;
} tk__mlperf;

// Adds a line that says when it happened: in epochs, or for BERT in samples.
TK__PRIVATE void tk__mlperf_mark(tk__mlperf *self, const tk_state *state, const char *key,
                                 const char *value) {
    int64_t now = strcmp(self->benchmark, "bert") == 0 ? state->time.sample : state->time.epoch;
    tk__text metadata = tk__format(
        "\"%s\": %lld%s", tk__starts_with(key, "block") ? "first_epoch_num" : "epoch_num",
        (long long)now, strcmp(key, "block_start") == 0 ? ", \"epoch_count\": 1" : "");
    tk__add_mllog(state->tk, &self->log, key, value, metadata.text);
}

TK__PRIVATE void tk__mlperf_init(tk_context *tk, tk__mlperf *self) {
    if (self->cache_cleared)
        tk__add_mllog(tk, &self->log, "cache_clear", "true", "");
    tk__add_mllog(tk, &self->log, "init_start", "null", "");
    tk__add_mllog_text(tk, &self->log, "submission_benchmark", self->benchmark);
    tk__add_mllog_text(tk, &self->log, "submission_division", self->system.division);
    tk__add_mllog_text(tk, &self->log, "submission_org", self->system.submitter);
    tk__add_mllog_text(tk, &self->log, "submission_platform", self->system.name);
    tk__add_mllog_text(tk, &self->log, "submission_status", self->system.status);
}

TK__PRIVATE void tk__write_mlperf_system(const tk__mlperf *self, const tk_state *state) {
    tk_context *tk = state->tk;
    tk__bytes json = TK__ZERO;
    tk__describe_mlperf_system(tk, &self->system, &json);
    char *path = tk__file_path(state, self->root_folder,
                               tk__format("systems/%s", self->system.name).text, ".json");
    // The runs of a submission share it, and the submitter may have filled in the blanks.
    if (path && !tk__file_exists(tk, path))
        tk__write_file(tk, path, &json);
    tk__free(tk, path);
    tk__bytes_free(tk, &json);
}

// A run that was loaded from a checkpoint knows its file by the first line, which has a time.
TK__PRIVATE bool tk__is_own_mlperf_log(const tk__mlperf *self, const char *path) {
    tk__text line = tk__system_line(path, "");
    size_t length = strlen(line.text);
    return self->has_started && length > 0 && length <= self->log.size &&
           memcmp(line.text, self->log.data, length) == 0;
}

TK__PRIVATE void tk__write_mlperf_log(tk__mlperf *self, const tk_state *state) {
    tk_context *tk = state->tk;
    if (tk->rank > 0)
        return;
    tk__text name =
        tk__format("results/%s/%s/result_%d", self->system.name, self->benchmark, self->index);
    char *path = tk__file_path(state, self->root_folder, name.text, ".txt");
    if (path && !self->owns_file && !state->trainer->may_resume && tk__file_exists(tk, path) &&
        !tk__is_own_mlperf_log(self, path))
        tk__raise(tk, TK_ERR_FILE, "\"%s\" exists already: choose another index", path);
    tk__write_file(tk, path, &self->log);
    self->owns_file = self->owns_file || !tk_failed(tk);
    tk__free(tk, path);
}

TK__PRIVATE void tk__mlperf_fit_start(tk__mlperf *self, const tk_state *state) {
    tk_context *tk = state->tk;
    const tk_trainer *trainer = state->trainer;
    const char *monitor = self->accuracy.name.text;
    if (!tk__check(tk, trainer->evaluator_count == 1, TK_ERR_ARGUMENT,
                   "it needs one evaluator, but the trainer has %d", trainer->evaluator_count) ||
        !tk__check(tk, tk__find_evaluator(trainer, monitor, strcspn(monitor, "/")), TK_ERR_ARGUMENT,
                   "it monitors \"%s\", which is no metric of the evaluator \"%s\"", monitor,
                   trainer->evaluators[0]->name) ||
        !tk__check(tk,
                   !tk__reads_stream(trainer->train_loader) &&
                       !tk__reads_stream(trainer->evaluators[0]->loader),
                   TK_ERR_ARGUMENT,
                   "it logs the sizes of the datasets, but the length of a stream is unknown"))
        return;
    if (!self->has_started) {
        const tk_loader_desc *train = &trainer->train_loader->recipe.desc;
        const tk_loader_desc *eval = &trainer->evaluators[0]->loader->recipe.desc;
        tk__bytes *log = &self->log;
        tk__add_mllog_count(tk, log, "seed", tk->random.seed);
        tk__add_mllog_count(tk, log, "global_batch_size",
                            (uint64_t)(train->batch_size / trainer->desc.device_iterations) *
                                (uint64_t)trainer->team.replicas);
        tk__add_mllog_count(tk, log, "device_train_microbatch_size",
                            (uint64_t)state->microbatch_size);
        tk__add_mllog_count(tk, log, "train_samples", (uint64_t)train->dataset->size);
        tk__add_mllog_count(tk, log, "eval_samples", (uint64_t)eval->dataset->size);
        tk__add_mllog(tk, log, "init_stop", "null", "");
        tk__add_mllog(tk, log, "run_start", "null", "");
    }
    if (tk->rank == 0)
        tk__write_mlperf_system(self, state);
    tk__write_mlperf_log(self, state);
    self->has_started = self->has_started || !tk_failed(tk);
}

TK__PRIVATE void tk__mlperf_eval_end(tk__mlperf *self, const tk_state *state, double accuracy) {
    bool succeeds = tk__is_finite(accuracy) && accuracy > self->target;
    tk__mlperf_mark(self, state, "eval_stop", "null");
    tk__mlperf_mark(self, state, "eval_accuracy",
                    tk__is_finite(accuracy) ? tk__number(accuracy).text : "null");
    tk__mlperf_mark(self, state, "block_stop", "null");
    if (succeeds)
        tk__add_mllog(state->tk, &self->log, "run_stop", "null", "\"status\": \"success\"");
    tk__write_mlperf_log(self, state);
    self->has_succeeded = succeeds && !tk_failed(state->tk);
    if (self->has_succeeded && self->exit_at_target)
        tk__stop_because(state->trainer,
                         tk__format("%s is above the target", self->accuracy.name.text));
}

TK__PRIVATE void tk__mlperf_progress(tk__mlperf *self, const tk_state *state, tk_event event) {
    double accuracy;
    if (event == TK_EVENT_EPOCH_START) {
        tk__mlperf_mark(self, state, "epoch_start", "null");
        tk__mlperf_mark(self, state, "block_start", "null");
    } else if (event == TK_EVENT_EPOCH_END) {
        tk__mlperf_mark(self, state, "epoch_stop", "null");
        tk__write_mlperf_log(self, state);
    } else if (event == TK_EVENT_EVAL_START && state->trainer->is_scheduled) {
        tk__mlperf_mark(self, state, "eval_start", "null");
    } else if (tk__watch_reads(&self->accuracy, state, event, false, &accuracy)) {
        tk__mlperf_eval_end(self, state, accuracy);
    }
}

TK__PRIVATE void tk__mlperf_event(tk_state *state, tk_event event, void *user) {
    tk__mlperf *self = (tk__mlperf *)user;
    size_t size_before = self->log.size;
    if (!self->has_succeeded)
        tk__mlperf_progress(self, state, event);
    if (event == TK_EVENT_INIT)
        tk__mlperf_init(state->tk, self);
    if (event == TK_EVENT_FIT_START)
        tk__mlperf_fit_start(self, state);
    if (tk_failed(state->tk))
        self->log.size = size_before; // no half line stays, should the run go on
}

TK__PRIVATE void tk__mlperf_persist(tk_archive *archive, void *user) {
    tk__mlperf *self = (tk__mlperf *)user;
    tk__archive_bytes(archive, "log", &self->log);
    tk__archive_flag(archive, "has_started", &self->has_started);
    tk__archive_flag(archive, "has_succeeded", &self->has_succeeded);
}

TK__PRIVATE void tk__mlperf_destroy(tk_context *tk, void *user) {
    tk__mlperf *self = (tk__mlperf *)user;
    tk__free(tk, self->root_folder);
    tk__free(tk, self->system.submitter);
    tk__free(tk, self->system.name);
    tk__bytes_free(tk, &self->log);
}

// The one of `choices`, which end with NULL, that equals `given`. The first is the default.
TK__PRIVATE const char *tk__mlperf_choice(tk_context *tk, const char *what, const char *given,
                                          const char *const *choices) {
    tk__text known = TK__ZERO;
    for (; *choices; choices++) {
        if (!given || strcmp(given, *choices) == 0)
            return *choices;
        tk__append_item(&known, *choices);
    }
    tk__raise(tk, TK_ERR_ARGUMENT, "%s is \"%s\", but must be one of: %s", what, given, known.text);
    return NULL;
}

// It names a file and a folder.
TK__PRIVATE char *tk__mlperf_system_name(tk_context *tk, const char *given) {
    if (given) {
        bool is_plain =
            given[0] && given[0] != '.' && !strpbrk(given, "/{") && strlen(given) <= 200;
        return tk__check(tk, is_plain, TK_ERR_ARGUMENT,
                         "system_name is \"%s\", but must be a plain name for a file", given)
                   ? tk__copy_text(tk, given)
                   : NULL;
    }
    tk__text name = tk__format("%dx%.100s_trainkit", tk_world_size(tk), tk__cpu_model_name().text);
    for (char *at = strpbrk(name.text, " /{"); at; at = strpbrk(at, " /{"))
        *at = '_';
    return tk__copy_text(tk, name.text);
}

TK_API tk_callback *tk_mlperf_callback(tk_context *tk, const tk_mlperf_callback_desc *desc) {
    static const char *const benchmarks[] = {"resnet", "bert", NULL};
    static const char *const divisions[] = {"open", NULL};
    static const char *const statuses[] = {"onprem", "cloud", "preview", NULL};
    TK__OPTIONS(tk_mlperf_callback_desc, options, desc);
    tk__enter(tk, __func__);
    tk__mlperf *self =
        TK__NEW_CALLBACK(tk, tk__mlperf, "MLPerfCallback", TK__TURN_CALLBACK, tk__mlperf_event);
    if (!self)
        return NULL;
    const char *root_folder = tk__text_or(options.root_folder, "{run_name}/mlperf");
    const char *submitter = tk__text_or(options.submitter, "trainkit");
    self->base.desc.persist = tk__mlperf_persist;
    self->base.destroy = tk__mlperf_destroy;
    self->base.writes_files = true;
    self->root_folder = tk__copy_text(tk, root_folder);
    self->system.submitter = tk__copy_text(tk, submitter);
    self->system.name = tk__mlperf_system_name(tk, options.system_name);
    self->system.division = tk__mlperf_choice(tk, "division", options.division, divisions);
    self->system.status = tk__mlperf_choice(tk, "status", options.status, statuses);
    self->benchmark = tk__mlperf_choice(tk, "benchmark", options.benchmark, benchmarks);
    self->index = options.index;
    self->target = tk__optional_or(options.target, 0.759);
    self->cache_cleared = options.cache_cleared;
    self->exit_at_target = options.exit_at_target;
    tk__start_watch(tk, &self->accuracy, tk__text_or(options.monitor, "eval/accuracy"),
                    TK_GOAL_MAXIMIZE);
    tk__check_given(tk, root_folder[0], "root_folder");
    tk__check_given(tk, submitter[0], "submitter");
    tk__check_range(tk, "index", options.index, 0, DBL_MAX);
    tk__check_range(tk, "target", self->target, -DBL_MAX, DBL_MAX);
    return (tk_callback *)tk__finish_object(tk, self);
}
