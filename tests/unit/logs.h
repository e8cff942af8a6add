// Runs with the three file loggers, in scratch folders. Define _XOPEN_SOURCE as for files.h.
#pragma once

#include "files.h"
#include "tiny_run.h"

enum {
    CSV,
    JSONL,
    TEXT,
    LOG_KINDS
};

static tk_callback *(*const log_makers[LOG_KINDS])(tk_context *, const tk_log_file_desc *) = {
    tk_csv_logger, tk_jsonl_logger, tk_file_logger};

// All tests share one scratch folder.
static inline const char *log_folder(const char *run) {
    char name[300];
    snprintf(name, sizeof name, "logs_%s", run);
    return scratch_path(name);
}

static inline tk_trainer *quiet_trainer(tk_context *tk, const char *run, const char *duration) {
    tk_trainer_desc desc = tiny_run(tk, duration);
    desc.run_name = log_folder(run);
    desc.progress = TK_PROGRESS_NONE;
    return tk_trainer_create(tk, &desc);
}

static inline tk_trainer *logged_trainer(tk_context *tk, const char *run, const char *duration,
                                         const tk_log_file_desc *desc) {
    tk_trainer *trainer = quiet_trainer(tk, run, duration);
    for (int kind = 0; kind < LOG_KINDS; kind++)
        tk_add_callback(trainer, log_makers[kind](tk, desc));
    return trainer;
}

static inline const char *log_path(const char *run, int kind) {
    static const char *const files[] = {"metrics.csv", "metrics.jsonl", "logs-rank0.txt"};
    char name[256];
    snprintf(name, sizeof name, "logs_%s/%s", run, files[kind]);
    return scratch_path(name);
}

static inline contents read_log(const char *run, int kind) {
    return read_file(log_path(run, kind));
}

#define CHECK_LOG(run, kind, expected) CHECK_TEXT(read_log(run, kind).bytes, expected)

// Whether the lines are `start` and a step, from `first` to `last`.
static inline bool counts_up(const char *text, const char *start, int first, int last) {
    for (int step = first; step <= last; step++) {
        char expected[64];
        snprintf(expected, sizeof expected, "%s%d,", start, step);
        if (strncmp(text, expected, strlen(expected)) != 0 || !strchr(text, '\n'))
            return false;
        text = strchr(text, '\n') + 1;
    }
    return *text == 0;
}

static inline bool has_steps(const char *run, int first, int last) {
    contents csv = read_log(run, CSV);
    const char *header_end = strchr(csv.bytes, '\n');
    return header_end && counts_up(header_end + 1, "", first, last) &&
           counts_up(read_log(run, JSONL).bytes, "{\"step\": ", first, last);
}
