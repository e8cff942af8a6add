// The offline queue of Neptune's 1.x client: numbered operations as lines of JSON, and two small
// files that say how many there are and how many have been sent.
#pragma once

#include "callbacks/services/offline_logger.h"
#include "formats/base64.h"
#include "formats/png_write.h"

// Its `settings` are two texts: the base namespace, and the tags as JSON.
typedef struct tk__neptune_log {
    tk__offline_log log;
    bool queues_files;
} tk__neptune_log;

// The client puts together the folders that share a UUID.
TK__PRIVATE tk__text tk__neptune_path(const tk__offline_log *log) {
    unsigned long long high = log->place.id[0];
    unsigned long long low = log->place.id[1];
    return tk__format("offline/run__%08llx-%04llx-4%03llx-8%03llx-%012llx__0__%lld/data-1.log",
                      high >> 32, high >> 16 & 0xffff, high & 0xfff, low >> 52,
                      low & 0xffffffffffff, (long long)log->place.stamp);
}

// Adds the parts between the slashes to a list of JSON that is still open. Empty ones drop out.
TK__PRIVATE void tk__add_neptune_path(tk_context *tk, tk__offline_log *log, const char *path) {
    tk__bytes *out = &log->file.waiting;
    log->scratch.size = 0;
    tk__json_add_escaped(tk, &log->scratch, path);
    tk__bytes_add(tk, &log->scratch, "", 1);
    for (const char *at = (const char *)log->scratch.data; !tk_failed(tk) && at[strspn(at, "/")];) {
        at += strspn(at, "/");
        tk__bytes_add_text(tk, out, out->data[out->size - 1] == '[' ? "\"" : ",\"");
        tk__bytes_add(tk, out, at, strcspn(at, "/"));
        tk__bytes_add_text(tk, out, "\"");
        at += strcspn(at, "/");
    }
}

// Starts an operation on BASE/group/name, or without a group on `name` alone. `start` is how it
// goes on after the path. End it with "}}\n".
TK__PRIVATE void tk__begin_neptune_operation(tk_context *tk, tk__offline_log *log, const char *type,
                                             const char *group, const char *name,
                                             const char *start) {
    tk__bytes *out = &log->file.waiting;
    tk__bytes_add_text(tk, out,
                       tk__format("{\"version\":%lld,\"obj\":{\"type\":\"%s\",\"path\":[",
                                  (long long)++log->place.count, type)
                           .text);
    if (group) {
        tk__add_neptune_path(tk, log, (const char *)log->settings.data);
        tk__add_neptune_path(tk, log, group);
    }
    tk__add_neptune_path(tk, log, name);
    tk__bytes_add_text(tk, out, "],");
    tk__bytes_add_text(tk, out, start);
}

// How an entry of a series starts, up to its value.
TK__PRIVATE tk__text tk__neptune_entry(int64_t step, double time) {
    return tk__format("\"values\":[{\"step\":%lld,\"ts\":%s,\"value\":", (long long)step,
                      tk__number(time).text);
}

TK__PRIVATE void tk__assign_neptune_text(tk_context *tk, tk__offline_log *log, const char *group,
                                         const char *name, const char *text) {
    tk__begin_neptune_operation(tk, log, "AssignString", group, name, "\"value\":");
    tk__json_add_quoted(tk, &log->file.waiting, text);
    tk__bytes_add_text(tk, &log->file.waiting, "}}\n");
}

TK__PRIVATE void tk__add_neptune_start(tk_context *tk, tk__offline_log *log) {
    const char *base = (const char *)log->settings.data;
    const char *tags = base + strlen(base) + 1;
    tk__assign_neptune_text(tk, log, NULL, "sys/name", tk__offline_run_name(log));
    if (strcmp(tags, "[]") == 0)
        return;
    tk__begin_neptune_operation(tk, log, "AddStrings", NULL, "sys/tags", "\"values\":");
    tk__bytes_add_text(tk, &log->file.waiting, tags);
    tk__bytes_add_text(tk, &log->file.waiting, "}}\n");
}

// A series of floats has no place for NaN or infinity, so those go to a series of texts.
TK__PRIVATE void tk__add_neptune_row(tk_context *tk, tk__offline_log *log) {
    tk__text entry = tk__neptune_entry(log->place.step, log->place.row_time);
    for (int i = 0; i < log->columns.count; i++) {
        const tk__metric_column *column = &log->columns.items[i];
        if (!column->is_set)
            continue;
        bool is_finite = tk__is_finite(column->value);
        tk__begin_neptune_operation(tk, log, is_finite ? "LogFloats" : "LogStrings",
                                    is_finite ? "metrics" : "not_finite", column->name, entry.text);
        tk__bytes_add_text(tk, &log->file.waiting, tk__exact_number(column->value, "\"").text);
        tk__bytes_add_text(tk, &log->file.waiting, "}]}}\n");
    }
}

// The steps of a series must rise, so each place in the batch has a series of its own.
TK__PRIVATE void tk__add_neptune_images(tk_context *tk, tk__offline_log *log,
                                        const tk_record *record) {
    tk__bytes *out = &log->file.waiting;
    tk_scope scope = tk_scope_begin(tk);
    tk_shape shape = tk_shape_of(tk, record->images);
    const int64_t *dims = shape.dims; // [N, C, H, W]
    const float *values = tk_floats(tk, record->images);
    tk__text entry = tk__neptune_entry((int64_t)record->step.value, tk__unix_seconds());
    tk__append(&entry, "{\"name\":null,\"description\":null,\"data\":\"");
    for (int64_t i = 0; i < dims[0] && !tk_failed(tk); i++) {
        char *name = tk__concatenate(tk, record->name, "/", tk__format("%lld", (long long)i).text);
        tk__begin_neptune_operation(tk, log, "LogImages", "images", name ? name : "", entry.text);
        tk__free(tk, name);
        log->scratch.size = 0;
        tk__add_png(tk, &log->scratch, values + i * dims[1] * dims[2] * dims[3], dims[1], dims[2],
                    dims[3]);
        tk__add_base64(tk, out, log->scratch.data, log->scratch.size);
        tk__bytes_add_text(tk, out, "\"}}]}}\n");
    }
    tk_scope_end(tk, scope);
}

TK__PRIVATE void tk__add_neptune_table(tk_context *tk, tk__offline_log *log,
                                       const tk_record *record) {
    char *name = tk__concatenate(tk, record->name, "/",
                                 tk__format("%lld", (long long)record->step.value).text);
    tk__begin_neptune_operation(tk, log, "UploadFileContent", "tables", name ? name : "",
                                "\"ext\":\"json\",\"file_content\":\"");
    tk__free(tk, name);
    log->scratch.size = 0;
    tk__add_table_text(tk, &log->scratch, &record->table);
    tk__add_base64(tk, &log->file.waiting, log->scratch.data, log->scratch.size);
    tk__bytes_add_text(tk, &log->file.waiting, "\"}}\n");
}

// Only its absolute path is queued, as by the client.
TK__PRIVATE void tk__add_neptune_file(tk_context *tk, tk__offline_log *log,
                                      const tk_record *record) {
    tk__bytes *out = &log->file.waiting;
    const char *dot = strrchr(record->text, '.');
    tk__begin_neptune_operation(tk, log, "UploadFile", "files", record->name, "\"ext\":");
    tk__json_add_quoted(tk, out, dot && !strpbrk(dot, TK__SEPARATORS) ? dot + 1 : "");
    tk__bytes_add_text(tk, out, ",\"file_path\":\"");
    char folder[4096];
    if (!tk__is_absolute(record->text) && tk__current_folder(folder, sizeof folder)) {
        tk__json_add_escaped(tk, out, folder);
        tk__bytes_add_text(tk, out, "/");
    }
    tk__json_add_escaped(tk, out, record->text);
    tk__bytes_add_text(tk, out, "\"}}\n");
}

TK__PRIVATE void tk__add_neptune_record(tk_context *tk, tk__offline_log *log,
                                        const tk_record *record) {
    if (record->kind == TK_RECORD_IMAGES) {
        tk__add_neptune_images(tk, log, record);
    } else if (record->kind == TK_RECORD_TABLE) {
        tk__add_neptune_table(tk, log, record);
    } else if (record->kind == TK_RECORD_FILE) {
        if (((const tk__neptune_log *)log)->queues_files)
            tk__add_neptune_file(tk, log, record);
    } else if (record->text || !tk__is_finite(record->value)) {
        tk__assign_neptune_text(tk, log, "hyperparameters", record->name,
                                tk__text_or(record->text, tk__name_of_non_finite(record->value)));
    } else {
        tk__begin_neptune_operation(
            tk, log, "AssignFloat", "hyperparameters", record->name,
            tk__format("\"value\":%s}}\n", tk__number(record->value).text).text);
    }
}

// In place, and never empty: the client deletes a queue whose two numbers are equal.
TK__PRIVATE void tk__write_neptune_number(tk_context *tk, const tk__offline_log *log,
                                          const char *name, int64_t number) {
    tk__service_file file = TK__ZERO;
    file.path = tk__beside_offline_log(tk, log, name);
    tk__bytes_add_text(tk, &file.waiting, tk__format("%lld", (long long)number).text);
    if (!tk_failed(tk) && (file.stream = tk__fopen(file.path, "r+b")) != NULL)
        tk__unbuffer(file.stream);
    tk__flush_service_file(tk, &file, 0);
    tk__free_service_file(tk, &file);
}

// The count goes first, since one that is too high does no harm.
TK__PRIVATE void tk__add_neptune_end(tk_context *tk, tk__offline_log *log) {
    tk__begin_neptune_operation(tk, log, "AssignBool", NULL, "sys/failed",
                                log->outcome == TK__RUN_FAILED ? "\"value\":true}}\n"
                                                               : "\"value\":false}}\n");
    tk__write_neptune_number(tk, log, "last_put_version", log->place.count);
    if (!log->file.stream)
        tk__write_neptune_number(tk, log, "last_ack_version", 0);
}

TK__PRIVATE void tk__ignore_record(tk_state *state, const tk_record *record, void *user) {
    (void)state;
    (void)record;
    (void)user;
}

TK_API tk_callback *tk_neptune_logger(tk_context *tk, const tk_neptune_logger_desc *desc) {
    static const tk__offline_format format = {
        "NeptuneLogger",
        "{run_name}/.neptune",
        0,
        false,
        tk__neptune_path,
        tk__add_neptune_start,
        tk__add_neptune_row,
        tk__add_neptune_record,
        tk__add_neptune_end,
    };
    TK__OPTIONS(tk_neptune_logger_desc, options, desc);
    tk__enter(tk, __func__);
    tk__offline_log *log = tk__new_offline_log(tk, &format, sizeof(tk__neptune_log), options.folder,
                                               options.name, options.flush_interval);
    if (!log)
        return NULL;
    const char *base = tk__text_or(options.base_namespace, "training");
    tk__check_given(tk, base[strspn(base, "/")] != 0, "base_namespace");
    tk__check_range(tk, "mode", options.mode, TK_NEPTUNE_OFFLINE, TK_NEPTUNE_DEBUG);
    tk__bytes_add(tk, &log->settings, base, strlen(base) + 1);
    tk__add_json_texts(tk, &log->settings, options.tags, TK_MAX_RUN_TAGS, tk__json_add_quoted);
    tk__bytes_add(tk, &log->settings, "", 1);
    ((tk__neptune_log *)log)->queues_files = options.upload_checkpoints;
    if (options.mode == TK_NEPTUNE_DEBUG) {
        log->base.desc.on_record = tk__ignore_record;
        log->base.desc.on_event = NULL;
    }
    return (tk_callback *)tk__finish_object(tk, log);
}
