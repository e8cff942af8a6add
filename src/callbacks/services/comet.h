// An offline experiment of Comet: a ZIP archive. Its first member, messages.json, is stored as it
// is and has its size after it, so it can grow. The tail holds the rest of the archive.
#pragma once

#include "callbacks/services/offline_logger.h"
#include "formats/zip_write.h"

#define TK__COMET_HEAD_SIZE 63 // the ZIP header of messages.json
#define TK__ZIP_SIZE_FOLLOWS 8

TK__PRIVATE tk__text tk__comet_id(const tk__offline_log *log) {
    return tk__format("%016llx%016llx", (unsigned long long)log->place.id[0],
                      (unsigned long long)log->place.id[1]);
}

TK__PRIVATE tk__text tk__comet_path(const tk__offline_log *log) {
    return tk__format("%s-%lld.zip", tk__comet_id(log).text, (long long)log->place.stamp);
}

// The uploader refuses a name with a newline, and then sends no more metrics. So a newline becomes
// the two characters \n.
TK__PRIVATE void tk__add_comet_name(tk_context *tk, tk__bytes *json, const char *name) {
    tk__bytes line = TK__ZERO;
    for (; *name; name++)
        tk__bytes_add(tk, &line, *name == '\n' ? "\\n" : name, *name == '\n' ? 2 : 1);
    tk__bytes_add(tk, &line, "", 1);
    tk__json_add_quoted(tk, json, tk_failed(tk) ? "" : (const char *)line.data);
    tk__bytes_free(tk, &line);
}

// `start` is how the payload goes on after its time.
TK__PRIVATE void tk__begin_comet_message(tk_context *tk, tk__bytes *out, const char *type,
                                         double time, const char *start) {
    tk__bytes_add_text(tk, out,
                       tk__format("{\"type\":\"%s\",\"payload\":{\"local_timestamp\":%lld,%s", type,
                                  (long long)(time * 1000), start)
                           .text);
}

TK__PRIVATE void tk__add_comet_start(tk_context *tk, tk__offline_log *log) {
    char name[] = "messages.json";
    tk__zip_member messages = {name, TK__ZIP_SIZE_FOLLOWS, 0, 0, 0, 0, 0};
    tk__output output = TK__ZERO;
    output.copy = &log->file.waiting;
    tk__write_zip_header(tk, &output, &messages, false);
    tk__bytes_add_text(tk, output.copy,
                       "{\"type\":\"log_other\",\"payload\":{\"key\":\"Name\",\"value\":");
    tk__json_add_quoted(tk, output.copy, tk__offline_run_name(log));
    tk__bytes_add_text(tk, output.copy, "}}\n");
}

TK__PRIVATE void tk__add_comet_row(tk_context *tk, tk__offline_log *log) {
    tk__bytes *out = &log->file.waiting;
    for (int i = 0; i < log->columns.count; i++) {
        const tk__metric_column *column = &log->columns.items[i];
        if (!column->is_set)
            continue;
        tk__begin_comet_message(tk, out, "metric_msg", log->place.row_time,
                                "\"metric\":{\"metricName\":");
        tk__add_comet_name(tk, out, column->name);
        tk__bytes_add_text(tk, out,
                           tk__format(",\"metricValue\":%s,\"step\":%lld,\"epoch\":%lld}}}\n",
                                      tk__exact_number(column->value, "\"").text,
                                      (long long)log->place.step, (long long)log->place.epoch)
                               .text);
    }
}

// A file would be another member, and only one can grow. So a table goes to the run's output.
TK__PRIVATE void tk__add_comet_record(tk_context *tk, tk__offline_log *log,
                                      const tk_record *record) {
    tk__bytes *out = &log->file.waiting;
    if (record->kind == TK_RECORD_HYPERPARAMETER) {
        tk__begin_comet_message(tk, out, "parameter_msg", tk__unix_seconds(),
                                "\"param\":{\"step\":null,\"paramName\":");
        tk__add_comet_name(tk, out, record->name);
        tk__bytes_add_text(tk, out, ",\"paramValue\":");
        if (record->text)
            tk__json_add_quoted(tk, out, record->text);
        else
            tk__bytes_add_text(tk, out, tk__exact_number(record->value, "\"").text);
        tk__bytes_add_text(tk, out, "}}}\n");
    } else if (record->kind == TK_RECORD_TABLE) {
        log->scratch.size = 0;
        tk__add_tagged_record(tk, &log->scratch, record);
        tk__bytes_add(tk, &log->scratch, "\n", 2);
        tk__begin_comet_message(tk, out, "standard_output", tk__unix_seconds(),
                                "\"stderr\":false,\"output\":");
        tk__json_add_quoted(tk, out, tk_failed(tk) ? "" : (const char *)log->scratch.data);
        tk__bytes_add_text(tk, out, "}}\n");
    }
}

// experiment.json, which must be one line. "get_or_create" lets several archives share an id.
TK__PRIVATE void tk__describe_comet_run(tk_context *tk, const tk__offline_log *log,
                                        tk__bytes *json) {
    bool has_failed = log->outcome == TK__RUN_FAILED;
    tk__text start = tk__format(
        "{\"offline_id\":\"%s\",\"start_time\":%lld,\"stop_time\":%lld,\"resume_strategy\":"
        "\"get_or_create\",\"customer_error_reported\":%s,\"customer_error_message\":%s",
        tk__comet_id(log).text, (long long)(log->place.start_time * 1000),
        (long long)(tk__unix_seconds() * 1000), has_failed ? "true" : "false",
        has_failed ? "\"the run failed\"" : "null");
    json->size = 0;
    tk__bytes_add_text(tk, json, start.text);
    tk__bytes_add(tk, json, log->settings.data, log->settings.size);
    tk__bytes_add_text(tk, json, "}");
}

TK__PRIVATE void tk__add_comet_end(tk_context *tk, tk__offline_log *log) {
    tk__bytes *json = &log->scratch;
    tk__describe_comet_run(tk, log, json);
    if (tk_failed(tk))
        return;
    tk__output output = TK__ZERO;
    output.copy = &log->file.waiting;
    output.size = (size_t)log->place.size;
    uint64_t size = output.size - TK__COMET_HEAD_SIZE;
    uint64_t sizes[] = {log->place.checksum, size, size};
    tk__output_write(tk, &output, "PK\7\10", 4);
    tk__write_zip_numbers(tk, &output, "488", sizes);
    char names[][16] = {"messages.json", "experiment.json"};
    tk__zip_member members[] = {
        {names[0], TK__ZIP_SIZE_FOLLOWS, 0, (uint32_t)log->place.checksum, size, size, 0},
        {names[1], 0, 0, tk__crc32(json->data, json->size), json->size, json->size, output.size},
    };
    tk__zip zip = {members, 2, 0};
    tk__write_zip_header(tk, &output, &members[1], false);
    tk__output_write(tk, &output, json->data, json->size);
    tk__write_zip_directory(tk, &output, &zip);
}

TK__PRIVATE void tk__add_comet_option(tk_context *tk, tk__bytes *json, const char *key,
                                      const char *text) {
    tk__bytes_add_text(tk, json, tk__format(",\"%s\":%s", key, text ? "" : "null").text);
    if (text)
        tk__json_add_quoted(tk, json, text);
}

TK_API tk_callback *tk_comet_logger(tk_context *tk, const tk_comet_logger_desc *desc) {
    static const tk__offline_format format = {
        "CometMLLogger",   "{run_name}/comet",  TK__COMET_HEAD_SIZE, false,
        tk__comet_path,    tk__add_comet_start, tk__add_comet_row,   tk__add_comet_record,
        tk__add_comet_end,
    };
    TK__OPTIONS(tk_comet_logger_desc, options, desc);
    tk__enter(tk, __func__);
    tk__offline_log *log = tk__new_offline_log(tk, &format, sizeof *log, options.folder,
                                               options.name, options.flush_interval);
    if (!log)
        return NULL;
    tk__add_comet_option(tk, &log->settings, "workspace", options.workspace);
    tk__add_comet_option(tk, &log->settings, "project_name", options.project_name);
    tk__bytes_add_text(tk, &log->settings, ",\"tags\":");
    tk__add_json_texts(tk, &log->settings, options.tags, TK_MAX_RUN_TAGS, tk__add_comet_name);
    return (tk_callback *)tk__finish_object(tk, log);
}
