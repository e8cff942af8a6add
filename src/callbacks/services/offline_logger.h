// The callback that keeps an offline log: its records, flushes and checkpoints.
//
// A checkpoint holds the run's id, the open row, and the size and checksum of the records. A
// resumed run cuts the file back to those. If the file does not hold them, the run goes on in a new
// one, under the same id.
#pragma once

#include "callbacks/services/offline_log.h"

// Whether the file starts with the records that `place` tells of.
TK__PRIVATE bool tk__holds_offline_records(tk_context *tk, tk__offline_log *log) {
    FILE *file = tk__open_optional(tk, log->file.path);
    if (!file)
        return false;
    uint8_t block[4096];
    int64_t left = log->place.size - (int64_t)tk__fread(block, 1, log->format->head_size, file);
    log->crc.value = 0;
    for (size_t size = 1; left > 0 && size > 0; left -= (int64_t)size) {
        size = tk__fread(block, 1, (size_t)tk__min(left, sizeof block), file);
        tk__crc_add(&log->crc, block, size);
    }
    tk__close_optional(tk, file, log->file.path);
    return left == 0 && log->crc.value == log->place.checksum;
}

static const tk__saved_field tk__saved_offline_place[] = {
    {"id.0", TK_DTYPE_U64, offsetof(tk__offline_place, id[0])},
    {"id.1", TK_DTYPE_U64, offsetof(tk__offline_place, id[1])},
    {"run_name_hash", TK_DTYPE_U64, offsetof(tk__offline_place, run_name_hash)},
    {"stamp", TK_DTYPE_I64, offsetof(tk__offline_place, stamp)},
    {"start_time", TK_DTYPE_F64, offsetof(tk__offline_place, start_time)},
    {"size", TK_DTYPE_I64, offsetof(tk__offline_place, size)},
    {"checksum", TK_DTYPE_U64, offsetof(tk__offline_place, checksum)},
    {"count", TK_DTYPE_I64, offsetof(tk__offline_place, count)},
    {"step", TK_DTYPE_I64, offsetof(tk__offline_place, step)},
    {"epoch", TK_DTYPE_I64, offsetof(tk__offline_place, epoch)},
    {"row_time", TK_DTYPE_F64, offsetof(tk__offline_place, row_time)},
    {"has_row", TK_DTYPE_I64, offsetof(tk__offline_place, has_row)},
    TK__END_SAVED_FIELDS,
};

// Under another run_name the checkpoint is only where a new run starts from.
TK__PRIVATE void tk__unpack_offline_log(tk_context *tk, tk__offline_log *log) {
    tk__state_reader reader = tk__read_logger_state(log->loaded);
    const tk_state *state = &log->base.trainer->state;
    tk__offline_place place = TK__ZERO;
    tk__take_state_fields(&reader, tk__saved_offline_place, &place);
    bool is_ours = place.id[0] != 0 && place.run_name_hash == tk__name_hash(state->run_name);
    if (!is_ours && log->place.step <= state->time.batch)
        return;
    tk__free_service_file(tk, &log->file);
    tk__free_metric_columns(tk, &log->columns);
    memset(&log->place, 0, sizeof place);
    log->notes.size = 0;
    if (!is_ours)
        return;
    log->place = place;
    double cell[2]; // whether it is in the open row, and the value
    for (const char *name = tk__take_state_text(&reader);
         name && name[0] && tk__take_state_value(&reader, cell, sizeof cell);
         name = tk__take_state_text(&reader)) {
        int index = tk__metric_column_for(tk, &log->columns, name);
        if (index < 0)
            return;
        log->columns.items[index].is_set = cell[0] != 0;
        log->columns.items[index].value = cell[1];
    }
    tk__bytes_add(tk, &log->notes, reader.at, reader.left);
    if (tk__name_offline_file(tk, log) && tk__holds_offline_records(tk, log))
        log->file.size = place.size;
    else
        tk__free_service_file(tk, &log->file);
}

// Takes up a checkpoint that has been loaded, or else starts the log if need be.
TK__PRIVATE bool tk__ready_offline_log(tk_context *tk, tk__offline_log *log) {
    if (log->loaded) {
        tk__unpack_offline_log(tk, log);
        tk__drop_logger_state(tk, &log->loaded);
    }
    if (!log->file.path && !tk_failed(tk))
        tk__start_offline_file(tk, log);
    return !tk_failed(tk);
}

TK__PRIVATE void tk__commit_offline_row(tk_context *tk, tk__offline_log *log) {
    tk__offline_place before = log->place;
    if (log->place.has_row)
        log->format->add_row(tk, log);
    tk__commit_offline(tk, log, &before);
}

TK__PRIVATE void tk__flush_offline_log(tk_context *tk, tk__offline_log *log) {
    if (tk__ready_offline_log(tk, log)) {
        tk__offline_place before_tail = log->place;
        size_t records_size = log->file.waiting.size;
        tk__commit_offline_row(tk, log);
        log->format->add_end(tk, log);
        log->place = before_tail;
        tk__flush_service_file(tk, &log->file, log->file.waiting.size - records_size);
    }
    tk__forgive_logger(tk, &log->has_warned[tk->error == TK_ERR_FILE]);
}

// Makes the record's step that of the open row.
TK__PRIVATE bool tk__open_offline_row(tk_context *tk, tk__offline_log *log,
                                      const tk_record *record) {
    tk__offline_place *place = &log->place;
    int64_t step = (int64_t)record->step.value;
    if (place->has_row && step == place->step)
        return true;
    if (tk__check(tk, step >= place->step || !log->format->needs_order, TK_ERR_ARGUMENT,
                  "\"%s\" is logged at step %lld, but the log has gone on to step %lld",
                  record->name, (long long)step, (long long)place->step))
        tk__commit_offline_row(tk, log);
    if (tk_failed(tk))
        return false;
    tk__clear_metric_columns(&log->columns);
    place->step = step;
    place->epoch = log->base.trainer->state.time.epoch;
    place->row_time = tk__unix_seconds();
    place->has_row = true;
    return true;
}

TK__PRIVATE void tk__offline_log_record(tk_state *state, const tk_record *record, void *user) {
    tk_context *tk = state->tk;
    tk__offline_log *log = (tk__offline_log *)user;
    if (!tk__ready_offline_log(tk, log) || tk__is_service_file_full(&log->file))
        return;
    bool is_media = record->kind == TK_RECORD_TABLE || record->kind == TK_RECORD_IMAGES;
    if (record->kind == TK_RECORD_METRIC) {
        if (tk__open_offline_row(tk, log, record))
            tk__set_metric_column(tk, &log->columns, record->name, record->value);
    } else if (!is_media || !log->format->needs_order || tk__open_offline_row(tk, log, record)) {
        tk__offline_place before = log->place;
        log->format->add_record(tk, log, record);
        tk__commit_offline(tk, log, &before);
    }
    tk__forgive_logger(tk, &log->has_warned[tk->error == TK_ERR_FILE]);
    if (tk__is_service_file_full(&log->file) && !tk_failed(tk))
        tk__flush_offline_log(tk, log);
}

// Whether there is anything to write. A load alone leaves the file as it is.
TK__PRIVATE bool tk__is_offline_log_in_use(const tk__offline_log *log) {
    return log->file.path && !log->loaded;
}

TK__PRIVATE void tk__offline_log_event(tk_state *state, tk_event event, void *user) {
    tk__offline_log *log = (tk__offline_log *)user;
    if (event == TK_EVENT_FIT_START || event == TK_EVENT_AFTER_FIT || event == TK_EVENT_FAILURE)
        log->outcome = event == TK_EVENT_FIT_START   ? TK__RUN_GOES_ON
                       : event == TK_EVENT_AFTER_FIT ? TK__RUN_FINISHED
                                                     : TK__RUN_FAILED;
    bool is_due = (event == TK_EVENT_BATCH_END && state->time.batch % log->flush_interval == 0) ||
                  event == TK_EVENT_EPOCH_END || event == TK_EVENT_EVAL_END ||
                  event == TK_EVENT_AFTER_FIT || event == TK_EVENT_EVAL_STANDALONE_END ||
                  event == TK_EVENT_PREDICT_END || event == TK_EVENT_FAILURE;
    if (event == TK_EVENT_FIT_START || (is_due && tk__is_offline_log_in_use(log)))
        tk__flush_offline_log(state->tk, log);
}

TK__PRIVATE void tk__pack_offline_log(tk_context *tk, void *user, tk__bytes *state) {
    tk__offline_log *log = (tk__offline_log *)user;
    if (!log->file.path || tk_failed(tk))
        return;
    tk__flush_offline_log(tk, log);
    if (log->file.stream)
        tk__flush_to_disk(log->file.stream); // if it fails, the checksum will tell
    tk__pack_fields(tk, state, tk__saved_offline_place, &log->place);
    for (int i = 0; i < log->columns.count; i++) {
        const tk__metric_column *column = &log->columns.items[i];
        double cell[2] = {(double)column->is_set, column->value};
        tk__bytes_add(tk, state, column->name, strlen(column->name) + 1);
        tk__bytes_add(tk, state, cell, sizeof cell);
    }
    tk__bytes_add(tk, state, "", 1);
    if (log->notes.size > 0)
        tk__bytes_add(tk, state, log->notes.data, log->notes.size);
}

TK__PRIVATE void tk__offline_log_persist(tk_archive *archive, void *user) {
    tk__persist_logger(archive, &((tk__offline_log *)user)->loaded, tk__pack_offline_log, user);
}

TK__PRIVATE void tk__offline_log_close(tk_context *tk, void *user) {
    tk__offline_log *log = (tk__offline_log *)user;
    if (log->outcome == TK__RUN_GOES_ON)
        log->outcome = TK__RUN_FINISHED;
    if (tk__is_offline_log_in_use(log))
        tk__flush_offline_log(tk, log);
    tk__free_service_file(tk, &log->file);
}

TK__PRIVATE void tk__offline_log_after_fork(tk_context *tk, void *user) {
    tk__free_service_file(tk, &((tk__offline_log *)user)->file);
}

TK__PRIVATE void tk__offline_log_destroy(tk_context *tk, void *user) {
    tk__offline_log *log = (tk__offline_log *)user;
    tk__free(tk, log->folder);
    tk__free(tk, log->name);
    tk__free(tk, log->loaded);
    tk__free_metric_columns(tk, &log->columns);
    tk__bytes_free(tk, &log->settings);
    tk__bytes_free(tk, &log->notes);
    tk__bytes_free(tk, &log->scratch);
}

// Fill in `settings`, then call tk__finish_object.
TK__PRIVATE tk__offline_log *tk__new_offline_log(tk_context *tk, const tk__offline_format *format,
                                                 size_t size, const char *folder, const char *name,
                                                 int flush_interval) {
    tk__offline_log *log = (tk__offline_log *)(void *)tk__new_callback(
        tk, size, format->name, TK__TURN_LOGGER, tk__offline_log_event);
    if (!log)
        return NULL;
    log->base.desc.on_record = tk__offline_log_record;
    log->base.desc.persist = tk__offline_log_persist;
    log->base.desc.close = tk__offline_log_close;
    log->base.destroy = tk__offline_log_destroy;
    log->base.after_fork = tk__offline_log_after_fork;
    log->base.writes_files = true;
    log->format = format;
    log->folder = tk__copy_text(tk, tk__text_or(folder, format->default_folder));
    log->name = tk__copy_text(tk, name);
    log->flush_interval = tk__int_or(flush_interval, 100);
    tk__crc_start(&log->crc, TK__CRC32);
    tk__check_given(tk, !folder || folder[0], "folder");
    tk__check_positive(tk, "flush_interval", log->flush_interval);
    return log;
}
