// The append-only file behind the text, CSV and JSON-lines loggers.
//
// Finished lines gather in memory, and go to the file at each flush. A line that may still grow is
// written after them, so that readers see it, and is cut off again at the next flush. Any other
// change goes through a copy that replaces the file atomically.
//
// The file is not touched before a fit or an evaluation starts, since a checkpoint may yet be
// loaded.
#pragma once

#include "api/loggers.h"
#include "callbacks/logger_state.h"
#include "train/run_files.h"

#define TK__MOST_UNWRITTEN_LOG (1 << 20)

typedef struct tk__log_file tk__log_file;

typedef struct tk__log_format {
    const char *name;
    const char *default_filename;
    size_t logger_size; // of a struct that starts with a tk__log_file
    void (*on_record)(tk_state *state, const tk_record *record, void *user);
    void (*pack)(tk_context *tk, const tk__log_file *log, tk__bytes *state);
    void (*unpack)(tk_context *tk, tk__log_file *log, tk__state_reader state);
    // Writes what a new file starts with: all that is to stay of `old`, which may be NULL.
    // Returns the `width`.
    int (*copy)(tk_context *tk, tk__log_file *log, FILE *old, tk__output *output);
    void (*add_open_line)(tk_context *tk, tk__log_file *log); // to `lines`; optional
    void (*destroy)(tk_context *tk, tk__log_file *log);       // optional
} tk__log_format;

struct tk__log_file {
    tk_callback base;
    const tk__log_format *format;
    tk_log_file_desc options;
    char *path; // from INIT on
    FILE *file; // once started
    tk__logger_state *loaded;
    tk__bytes lines; // that are finished, but not written
    int64_t size;    // of the finished lines in the file
    int width;       // the metrics in its header, if it has one
    bool is_ours;    // the file at the path is this run's
    bool can_cut;    // it is no pipe or device
    bool has_tail;   // it may hold more than `size`
    bool has_news;   // since the last flush
    bool has_metrics;
    bool needs_sync;
};

// Reads a line with its newline. One that lacks it is torn, and does not count. In CSV a newline
// within quotes ends no line.
TK__PRIVATE bool tk__read_log_line(tk_context *tk, FILE *file, bool is_csv, tk__bytes *line) {
    bool is_quoted = false;
    line->size = 0;
    while (file && !tk_failed(tk) && tk__bytes_reserve(tk, line, 2)) {
        int byte = tk__getc(file);
        if (byte == EOF)
            return false;
        line->data[line->size++] = (uint8_t)byte;
        line->data[line->size] = 0;
        is_quoted ^= is_csv && byte == '"';
        if (byte == '\n' && !is_quoted)
            return true;
    }
    return false;
}

TK__PRIVATE bool tk__is_log_in_the_way(tk_context *tk, const tk__log_file *log) {
    if (!tk__is_plain_or_absent(tk, log->path))
        return false;
    FILE *file = tk__open_optional(tk, log->path);
    if (!file)
        return errno == EACCES;
    bool has_contents = tk__getc(file) != EOF;
    tk__close_optional(tk, file, log->path);
    return has_contents;
}

// The stream has no buffer, so that a write that failed leaves nothing behind to come out later.
TK__PRIVATE void tk__append_to_log_from(tk_context *tk, tk__log_file *log, FILE *file, size_t size,
                                        int width) {
    if (log->file)
        tk__fclose(log->file);
    log->file = file;
    log->size = (int64_t)size;
    log->width = width;
    log->is_ours = true;
    log->has_tail = false;
    log->has_news = true;
    if (file)
        tk__unbuffer(file);
    else
        tk__file_error(tk, "write", log->path);
}

// Replaces the file with the format's copy of it. A failure leaves the old one whole.
TK__PRIVATE bool tk__rewrite_log(tk_context *tk, tk__log_file *log) {
    if (!log->file)
        tk__remove_leftovers(tk, log->path);
    bool is_regular = tk__is_plain_or_absent(tk, log->path);
    if (tk_failed(tk))
        return false;
    bool keeps = log->is_ours && is_regular;
    FILE *old = keeps ? tk__fopen(log->path, "rb") : NULL;
    if (keeps && !old && errno != ENOENT)
        return tk__file_error(tk, "read", log->path);
    // A pipe's reader would take the closing of the copy for the end, so a pipe is opened first.
    FILE *stream = is_regular ? NULL : tk__fopen(log->path, "ab");
    tk__output output = TK__ZERO;
    int width =
        tk__output_open(tk, log->path, &output) ? log->format->copy(tk, log, old, &output) : 0;
    if (old && tk__ferror(old))
        tk__file_error(tk, "read", log->path);
    if (old)
        tk__fclose(old);
    tk__output_close(tk, &output);
    if (!tk_failed(tk))
        tk__append_to_log_from(tk, log, stream ? stream : tk__fopen(log->path, "ab"), output.size,
                               width);
    else if (stream)
        tk__fclose(stream);
    log->can_cut = is_regular && TK__CAN_TRUNCATE;
    return !tk_failed(tk);
}

// Goes back to a checkpoint, if one has been loaded. Call it before the logger's state is used.
TK__PRIVATE bool tk__catch_up_log(tk_context *tk, tk__log_file *log) {
    if (!log->loaded)
        return true;
    log->lines.size = 0;
    log->is_ours = true;
    if (tk->rank > 0)
        log->loaded->size = 0; // the checkpoint knows only rank 0's file
    log->format->unpack(tk, log, tk__read_logger_state(log->loaded));
    return !tk_failed(tk) && tk__rewrite_log(tk, log) && tk__drop_logger_state(tk, &log->loaded);
}

TK__PRIVATE bool tk__start_log(tk_context *tk, tk__log_file *log) {
    if (!tk__catch_up_log(tk, log) || log->file)
        return !tk_failed(tk);
    bool may_replace = log->is_ours || log->options.overwrite || log->base.trainer->may_resume;
    return tk__check(tk, may_replace || !tk__is_log_in_the_way(tk, log), TK_ERR_FILE,
                     "the log \"%s\" exists: choose another name, or set overwrite", log->path) &&
           tk__rewrite_log(tk, log);
}

// Writes `lines`, of which the first `finished` bytes are there to stay. After a failure those are
// still waiting, and what was written of them counts as a tail.
TK__PRIVATE bool tk__write_log_lines(tk_context *tk, tk__log_file *log, size_t finished) {
    size_t size = log->lines.size;
    log->lines.size = finished;
    if (tk_failed(tk))
        return false;
    if (log->has_tail && log->can_cut && !tk__truncate(log->file, log->size))
        return tk__file_error(tk, "write", log->path);
    log->has_tail = true;
    log->needs_sync = true;
    if (size > 0 && tk__fwrite(log->lines.data, 1, size, log->file) != size)
        return tk__file_error(tk, "write", log->path);
    log->has_tail = size > finished;
    log->size += (int64_t)finished;
    log->lines.size = 0;
    return true;
}

TK__PRIVATE bool tk__flush_log(tk_context *tk, tk__log_file *log) {
    if (!tk__start_log(tk, log) || !log->has_news)
        return !tk_failed(tk);
    if (!tk__write_log_lines(tk, log, log->lines.size))
        return false;
    if (log->format->add_open_line && (log->can_cut || log->base.is_closed)) {
        log->format->add_open_line(tk, log);
        tk__write_log_lines(tk, log, 0);
    }
    log->has_news = tk_failed(tk);
    return !tk_failed(tk);
}

// Ends a format's handling of a record.
TK__PRIVATE void tk__note_log_record(tk_context *tk, tk__log_file *log, const tk_record *record) {
    log->has_news = true;
    log->has_metrics |= record->kind == TK_RECORD_METRIC;
    if (log->lines.size > TK__MOST_UNWRITTEN_LOG && !tk_failed(tk))
        tk__flush_log(tk, log);
}

TK__PRIVATE void tk__sync_log(tk_context *tk, tk__log_file *log) {
    if (!tk__flush_log(tk, log) || !log->needs_sync)
        return;
    if (tk__flush_to_disk(log->file))
        log->needs_sync = false;
    else
        tk__file_error(tk, "write", log->path);
}

// A logger that is added after a load has missed it. Only a load leaves the counters as they were
// before their last advance.
TK__PRIVATE void tk__initialize_log(const tk_state *state, tk__log_file *log) {
    const tk_timestamp *before = &state->trainer->previous;
    const tk_timestamp *now = &state->time;
    tk__free(state->tk, log->path);
    log->path = tk__file_name(state, log->options.filename);
    if (!log->loaded && now->batch > 0 && now->batch == before->batch &&
        now->epoch == before->epoch && now->iteration == before->iteration)
        log->loaded = TK__NEW(state->tk, tk__logger_state, 2); // the second is the closing zero
}

TK__PRIVATE void tk__log_file_event(tk_state *state, tk_event event, void *user) {
    tk__log_file *log = (tk__log_file *)user;
    switch (event) {
    case TK_EVENT_INIT:
        tk__initialize_log(state, log);
        break;
    case TK_EVENT_BATCH_END:
        if (state->time.batch % log->options.flush_interval == 0)
            tk__flush_log(state->tk, log);
        break;
    case TK_EVENT_FIT_START:
    case TK_EVENT_EPOCH_END:
    case TK_EVENT_AFTER_FIT:
    case TK_EVENT_EVAL_STANDALONE_START:
    case TK_EVENT_EVAL_END:
    case TK_EVENT_EVAL_STANDALONE_END:
        tk__flush_log(state->tk, log);
        break;
    case TK_EVENT_PREDICT_END:
    case TK_EVENT_FAILURE: // it may be that of a resume, whose log must stay as it is
        if (log->file && !log->loaded)
            tk__flush_log(state->tk, log);
        break;
    default:
        break;
    }
}

// A checkpoint must never be ahead of the log on the disk.
TK__PRIVATE void tk__pack_log(tk_context *tk, void *user, tk__bytes *state) {
    tk__log_file *log = (tk__log_file *)user;
    if (log->file || log->lines.size > 0)
        tk__sync_log(tk, log);
    log->format->pack(tk, log, state);
}

TK__PRIVATE void tk__log_file_persist(tk_archive *archive, void *user) {
    tk__persist_logger(archive, &((tk__log_file *)user)->loaded, tk__pack_log, user);
}

// The few hyperparameters of a run that never started are no reason to replace a log.
TK__PRIVATE void tk__log_file_close(tk_context *tk, void *user) {
    tk__log_file *log = (tk__log_file *)user;
    if (!log->loaded &&
        (log->file || log->has_metrics || (log->has_news && !tk__is_log_in_the_way(tk, log)))) {
        log->has_news |= !log->can_cut; // its open line has been waiting
        tk__sync_log(tk, log);
    }
    if (log->file && tk__fclose(log->file) != 0)
        tk__file_error(tk, "write", log->path);
    log->file = NULL;
}

TK__PRIVATE void tk__log_file_after_fork(tk_context *tk, void *user) {
    tk__log_file *log = (tk__log_file *)user;
    (void)tk;
    if (log->file)
        tk__fclose(log->file);
    log->file = NULL;
}

TK__PRIVATE void tk__log_file_destroy(tk_context *tk, void *user) {
    tk__log_file *log = (tk__log_file *)user;
    if (log->format->destroy)
        log->format->destroy(tk, log);
    tk__free(tk, log->options.filename);
    tk__free(tk, log->path);
    tk__free(tk, log->loaded);
    tk__bytes_free(tk, &log->lines);
}

TK__PRIVATE tk_callback *tk__new_log_file(tk_context *tk, const tk__log_format *format,
                                          const tk_log_file_desc *desc) {
    TK__OPTIONS(tk_log_file_desc, options, desc);
    tk__log_file *log = (tk__log_file *)(void *)tk__new_callback(
        tk, format->logger_size, format->name, TK__TURN_LOGGER, tk__log_file_event);
    if (!log)
        return NULL;
    const char *filename = tk__text_or(options.filename, format->default_filename);
    log->base.desc.on_record = format->on_record;
    log->base.desc.persist = tk__log_file_persist;
    log->base.desc.close = tk__log_file_close;
    log->base.destroy = tk__log_file_destroy;
    log->base.after_fork = tk__log_file_after_fork;
    log->base.writes_files = true;
    tk__unmute_if_per_rank(&log->base, filename);
    log->format = format;
    log->options.filename = tk__copy_text(tk, filename);
    log->options.flush_interval = tk__int_or(options.flush_interval, 100);
    log->options.overwrite = options.overwrite;
    tk__check_given(tk, filename[0] != 0, "filename");
    tk__check_positive(tk, "flush_interval", log->options.flush_interval);
    return (tk_callback *)tk__finish_object(tk, log);
}
