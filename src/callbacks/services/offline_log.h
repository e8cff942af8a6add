// What the offline logs of Weights & Biases, Comet and Neptune share.
//
// Each is one file: a head, records, and a tail that makes it whole after every flush. A step's
// metrics stay in an open row until another step comes, so that each name has one value a step; the
// tail starts with that row.
#pragma once

#include "api/offline_logs.h"
#include "callbacks/logger_state.h"
#include "callbacks/services/service_file.h"
#include "callbacks/record_text.h"
#include "train/run_files.h"

typedef struct tk__offline_log tk__offline_log;

// The functions that add bytes add them to the file's `waiting`.
typedef struct tk__offline_format {
    const char *name;
    const char *default_folder;
    size_t head_size;                                        // the checksum leaves these bytes out
    bool needs_order;                                        // of the steps
    tk__text (*path)(const tk__offline_log *log);            // within the folder
    void (*add_start)(tk_context *tk, tk__offline_log *log); // the head and the first records
    void (*add_row)(tk_context *tk, tk__offline_log *log);
    void (*add_record)(tk_context *tk, tk__offline_log *log, const tk_record *record); // no metric
    void (*add_end)(tk_context *tk, tk__offline_log *log); // the tail, after the open row
} tk__offline_format;

// How far the log has come.
typedef struct tk__offline_place {
    uint64_t id[2];
    uint64_t run_name_hash;
    int64_t stamp; // in the file's name: the second when it began, or the next that was free
    double start_time;
    int64_t size;      // of the head and the records, written or waiting
    uint64_t checksum; // of the records
    int64_t count;     // for the format to number things with
    int64_t step;      // of the open row, like the next three
    int64_t epoch;
    double row_time;
    int64_t has_row;
} tk__offline_place;

typedef enum tk__run_outcome {
    TK__RUN_GOES_ON,
    TK__RUN_FINISHED,
    TK__RUN_FAILED
} tk__run_outcome;

struct tk__offline_log {
    tk_callback base;
    const tk__offline_format *format;
    char *folder;
    char *name;
    int flush_interval;
    tk__bytes settings; // the format's own options, ready to be written

    tk__offline_place place;
    tk__metric_columns columns; // those that are not in the open row keep their last values
    tk__bytes notes;            // the format's own state
    tk__logger_state *loaded;

    tk__service_file file; // it has a path once the log has started
    tk__bytes scratch;
    tk__crc crc;
    tk__run_outcome outcome;
    bool has_warned[2]; // of a record, and of a write
};

TK__PRIVATE const char *tk__offline_run_name(const tk__offline_log *log) {
    return tk__text_or(log->name, log->base.trainer->state.run_name);
}

// The path of a file in the log's own folder, for tk__free.
TK__PRIVATE char *tk__beside_offline_log(tk_context *tk, const tk__offline_log *log,
                                         const char *name) {
    char *path = tk_failed(tk) ? NULL : tk__concatenate(tk, log->file.path, name, "");
    if (path)
        memcpy(path + (strrchr(log->file.path, '/') + 1 - log->file.path), name, strlen(name) + 1);
    return path;
}

// A list of the first `count` texts, or of those before a NULL.
TK__PRIVATE void tk__add_json_texts(tk_context *tk, tk__bytes *json, const char *const *texts,
                                    int count,
                                    void (*add)(tk_context *, tk__bytes *, const char *)) {
    tk__bytes_add_text(tk, json, "[");
    for (int i = 0; i < count && texts[i]; i++) {
        tk__bytes_add_text(tk, json, i > 0 ? "," : "");
        add(tk, json, texts[i]);
    }
    tk__bytes_add_text(tk, json, "]");
}

// Makes records of the bytes that were added since the log was at `before`, or after a failure
// takes them back.
TK__PRIVATE void tk__commit_offline(tk_context *tk, tk__offline_log *log,
                                    const tk__offline_place *before) {
    tk__bytes *waiting = &log->file.waiting;
    size_t start = (size_t)(before->size - log->file.size);
    if (tk_failed(tk)) {
        waiting->size = start;
        log->place = *before;
        return;
    }
    start += before->size == 0 ? log->format->head_size : 0;
    log->crc.value = (uint32_t)before->checksum;
    if (waiting->size > start)
        tk__crc_add(&log->crc, waiting->data + start, waiting->size - start);
    log->place.checksum = log->crc.value;
    log->place.size = log->file.size + (int64_t)waiting->size;
}

TK__PRIVATE bool tk__name_offline_file(tk_context *tk, tk__offline_log *log) {
    tk__free_service_file(tk, &log->file);
    log->file.path =
        tk__file_path(&log->base.trainer->state, log->folder, log->format->path(log).text, "");
    return log->file.path != NULL;
}

// From the clocks, the process and an address: two runs with one seed must not share an id.
TK__PRIVATE void tk__choose_offline_id(tk__offline_log *log) {
    uint64_t key = tk__subkey((uintptr_t)log, (uint64_t)(tk__unix_seconds() * 1e9));
    key = tk__subkey(key, (uint64_t)tk__process_id());
    log->place.id[0] = key | 1; // zero stands for none
    log->place.id[1] = tk__subkey(key, (uint64_t)(tk_seconds() * 1e9));
    log->place.run_name_hash = tk__name_hash(log->base.trainer->state.run_name);
}

TK__PRIVATE void tk__start_offline_file(tk_context *tk, tk__offline_log *log) {
    tk__offline_place *place = &log->place;
    if (place->id[0] == 0)
        tk__choose_offline_id(log);
    place->start_time = tk__unix_seconds();
    place->stamp = (int64_t)place->start_time;
    place->size = 0;
    place->checksum = 0;
    place->count = 0;
    while (tk__name_offline_file(tk, log) && tk__file_exists(tk, log->file.path))
        place->stamp++;
    tk__offline_place before = *place;
    if (!tk_failed(tk))
        log->format->add_start(tk, log);
    tk__commit_offline(tk, log, &before);
    if (tk_failed(tk))
        tk__free_service_file(tk, &log->file);
}
