// An offline run of Weights & Biases: protocol buffers in the framing of LevelDB's log, with images
// and tables as files beside it.
#pragma once

#include "callbacks/services/offline_logger.h"
#include "formats/png_write.h"
#include "formats/protobuf.h"

// The fields of a Record, in wandb_internal.proto.
typedef enum tk__wandb_kind {
    TK__WANDB_HISTORY = 2,
    TK__WANDB_SUMMARY = 3,
    TK__WANDB_CONFIG = 5,
    TK__WANDB_FILES = 6,
    TK__WANDB_RUN = 17,
    TK__WANDB_EXIT = 18,
    TK__WANDB_FINAL = 20
} tk__wandb_kind;

TK__PRIVATE tk__text tk__wandb_id(const tk__offline_log *log) {
    return tk__format("%016llx", (unsigned long long)log->place.id[0]);
}

TK__PRIVATE tk__text tk__wandb_path(const tk__offline_log *log) {
    char date[32] = "";
    struct tm utc;
    if (tk__split_time((time_t)log->place.stamp, false, &utc))
        strftime(date, sizeof date, "%Y%m%d_%H%M%S", &utc);
    tk__text id = tk__wandb_id(log);
    return tk__format("offline-run-%s-%s/run-%s.wandb", date, id.text, id.text);
}

// Starts a record in `scratch`. Add its fields, then give the result to tk__end_wandb_record.
TK__PRIVATE size_t tk__begin_wandb_record(tk_context *tk, tk__offline_log *log,
                                          tk__wandb_kind kind) {
    log->scratch.size = 0;
    tk__proto_integer(tk, &log->scratch, 1, ++log->place.count);
    return tk__proto_begin(tk, &log->scratch, (int)kind);
}

// Cuts it into fragments that cross no block. Each has a checksum, a size and a type: 1 for a whole
// record, or 2, 3 and 4 for the first, a middle and the last part of one.
TK__PRIVATE void tk__end_wandb_record(tk_context *tk, tk__offline_log *log, size_t start) {
    const int64_t block_size = 32768;
    tk__bytes *out = &log->file.waiting;
    tk__proto_end(tk, &log->scratch, start);
    bool is_first = true; // the first part may be empty
    for (size_t at = 0; at < log->scratch.size && !tk_failed(tk);) {
        int64_t room = block_size - (log->file.size + (int64_t)out->size) % block_size;
        if (room < 7) {
            tk__bytes_add(tk, out, "\0\0\0\0\0\0", (size_t)room);
            room = block_size;
        }
        uint16_t size = (uint16_t)tk__min(room - 7, (int64_t)(log->scratch.size - at));
        bool is_last = at + size == log->scratch.size;
        uint8_t type = is_first ? (is_last ? 1 : 2) : (is_last ? 4 : 3);
        log->crc.value = 0;
        tk__crc_add(&log->crc, &type, 1);
        tk__crc_add(&log->crc, log->scratch.data + at, size);
        tk__bytes_add(tk, out, &log->crc.value, 4);
        tk__bytes_add(tk, out, &size, 2);
        tk__bytes_add(tk, out, &type, 1);
        tk__bytes_add(tk, out, log->scratch.data + at, size);
        at += size;
        is_first = false;
    }
}

// An item of a history, summary or config. Its value is `json`, or else `text` as a string.
TK__PRIVATE void tk__add_wandb_item(tk_context *tk, tk__bytes *out, const char *key,
                                    const char *json, const char *text) {
    size_t item = tk__proto_begin(tk, out, 1);
    tk__proto_text(tk, out, 1, key);
    size_t value = tk__proto_begin(tk, out, 16);
    if (json)
        tk__bytes_add_text(tk, out, json);
    else
        tk__json_add_quoted(tk, out, text);
    tk__proto_end(tk, out, value);
    tk__proto_end(tk, out, item);
}

// The service keeps some names for itself.
TK__PRIVATE const char *tk__wandb_key(const char *name) {
    static const char *const keys[] = {"user/_step", "user/_timestamp", "user/_runtime",
                                       "user/_wandb"};
    for (int i = 0; name[0] == '_' && i < TK__COUNT_OF(keys); i++) {
        if (strcmp(name, strchr(keys[i], '_')) == 0)
            return keys[i];
    }
    return name;
}

// `notes` has two texts for each name of images or a table: the name, and its last step and JSON.
TK__PRIVATE const char *tk__next_wandb_note(const char *name) {
    const char *value = name + strlen(name) + 1;
    return value + strlen(value) + 1;
}

#define TK__FOR_WANDB_NOTES(name, notes)                                                           \
    for (const char *name = (const char *)(notes)->data;                                           \
         name && name < (const char *)(notes)->data + (notes)->size;                               \
         name = tk__next_wandb_note(name))

// The history has the open row, and the summary the last value of every name.
TK__PRIVATE void tk__add_wandb_values(tk_context *tk, tk__offline_log *log, tk__wandb_kind kind) {
    const tk__offline_place *place = &log->place;
    tk__bytes *out = &log->scratch;
    size_t record = tk__begin_wandb_record(tk, log, kind);
    for (int i = 0; i < log->columns.count; i++) {
        const tk__metric_column *column = &log->columns.items[i];
        if (column->is_set || kind == TK__WANDB_SUMMARY)
            tk__add_wandb_item(tk, out, tk__wandb_key(column->name),
                               tk__exact_number(column->value, "").text, NULL);
    }
    TK__FOR_WANDB_NOTES(name, &log->notes) {
        char *json;
        if (strtoll(name + strlen(name) + 1, &json, 10) == place->step || kind == TK__WANDB_SUMMARY)
            tk__add_wandb_item(tk, out, tk__wandb_key(name), json, NULL);
    }
    double runtime = fmax(place->row_time - place->start_time, 0);
    tk__add_wandb_item(tk, out, "_step", tk__format("%lld", (long long)place->step).text, NULL);
    tk__add_wandb_item(tk, out, "_timestamp", tk__number(place->row_time).text, NULL);
    tk__add_wandb_item(tk, out, "_runtime", tk__number(runtime).text, NULL);
    if (kind == TK__WANDB_HISTORY) {
        size_t step = tk__proto_begin(tk, out, 2);
        tk__proto_integer(tk, out, 1, place->step);
        tk__proto_end(tk, out, step);
    }
    tk__end_wandb_record(tk, log, record);
}

TK__PRIVATE void tk__add_wandb_row(tk_context *tk, tk__offline_log *log) {
    tk__add_wandb_values(tk, log, TK__WANDB_HISTORY);
}

TK__PRIVATE void tk__add_wandb_start(tk_context *tk, tk__offline_log *log) {
    tk__bytes *out = &log->scratch;
    log->notes.size = 0; // their files are in another folder
    tk__bytes_add(tk, &log->file.waiting, ":W&B\xe1\xbe", 7);
    size_t record = tk__begin_wandb_record(tk, log, TK__WANDB_RUN);
    tk__proto_text(tk, out, 1, tk__wandb_id(log).text);
    tk__proto_text(tk, out, 8, tk__offline_run_name(log));
    tk__bytes_add(tk, out, log->settings.data, log->settings.size);
    size_t start_time = tk__proto_begin(tk, out, 17);
    tk__proto_integer(tk, out, 1, (int64_t)log->place.start_time);
    tk__proto_end(tk, out, start_time);
    tk__end_wandb_record(tk, log, record);
}

// Writes a file under files/, names it in a record, and adds its path to `json`.
TK__PRIVATE void tk__add_wandb_file(tk_context *tk, tk__offline_log *log, const char *folder,
                                    const char *ending, const tk__bytes *contents,
                                    tk__bytes *json) {
    tk__text name = tk__format("files/media/%s/%lld_%lld%s", folder, (long long)log->place.step,
                               (long long)log->place.count, ending);
    const char *within_files = name.text + strlen("files/");
    char *path = tk__beside_offline_log(tk, log, name.text);
    tk__output output = TK__ZERO;
    output.skips_sync = true;
    if (!tk_failed(tk) && tk__output_open(tk, path, &output))
        tk__output_write(tk, &output, contents->data, contents->size);
    tk__output_close(tk, &output);
    tk__free(tk, path);
    tk__json_add_quoted(tk, json, within_files);
    size_t record = tk__begin_wandb_record(tk, log, TK__WANDB_FILES);
    size_t file = tk__proto_begin(tk, &log->scratch, 1);
    tk__proto_text(tk, &log->scratch, 1, within_files);
    tk__proto_end(tk, &log->scratch, file);
    tk__end_wandb_record(tk, log, record);
}

TK__PRIVATE void tk__add_wandb_images(tk_context *tk, tk__offline_log *log, tk_tensor images,
                                      tk__bytes *json) {
    tk_scope scope = tk_scope_begin(tk);
    tk_shape shape = tk_shape_of(tk, images);
    const int64_t *dims = shape.dims; // [N, C, H, W]
    const float *values = tk_floats(tk, images);
    tk__bytes png = TK__ZERO;
    tk__bytes_add_text(tk, json,
                       tk__format("{\"_type\":\"images/separated\",\"format\":\"png\",\"count\":"
                                  "%lld,\"height\":%lld,\"width\":%lld,\"filenames\":[",
                                  (long long)dims[0], (long long)dims[2], (long long)dims[3])
                           .text);
    for (int64_t i = 0; i < dims[0] && !tk_failed(tk); i++) {
        png.size = 0;
        tk__add_png(tk, &png, values + i * dims[1] * dims[2] * dims[3], dims[1], dims[2], dims[3]);
        tk__bytes_add_text(tk, json, i > 0 ? "," : "");
        tk__add_wandb_file(tk, log, "images", ".png", &png, json);
    }
    tk__bytes_add_text(tk, json, "]}");
    tk__bytes_free(tk, &png);
    tk_scope_end(tk, scope);
}

TK__PRIVATE void tk__add_wandb_table(tk_context *tk, tk__offline_log *log,
                                     const tk_text_table *table, tk__bytes *json) {
    tk__bytes file = TK__ZERO;
    tk__bytes_add_text(tk, &file, "{\"columns\":");
    tk__add_json_texts(tk, &file, table->headings, table->columns, tk__json_add_quoted);
    tk__bytes_add_text(tk, &file, ",\"data\":[");
    for (int64_t row = 0; row < table->rows; row++) {
        tk__bytes_add_text(tk, &file, row > 0 ? "," : "");
        tk__add_json_texts(tk, &file, table->cells + row * table->columns, table->columns,
                           tk__json_add_quoted);
    }
    tk__bytes_add_text(tk, &file, "]}");
    tk__bytes_add_text(
        tk, json,
        tk__format("{\"_type\":\"table-file\",\"ncols\":%d,\"nrows\":%d,\"size\":%zu,\"path\":",
                   table->columns, table->rows, file.size)
            .text);
    tk__add_wandb_file(tk, log, "table", ".table.json", &file, json);
    tk__bytes_add_text(tk, json, "}");
    tk__bytes_free(tk, &file);
}

// Replaces the note of the record's name.
TK__PRIVATE void tk__add_wandb_media(tk_context *tk, tk__offline_log *log,
                                     const tk_record *record) {
    tk__bytes notes = TK__ZERO;
    TK__FOR_WANDB_NOTES(name, &log->notes) {
        if (strcmp(name, record->name) != 0)
            tk__bytes_add(tk, &notes, name, (size_t)(tk__next_wandb_note(name) - name));
    }
    tk__bytes_add(tk, &notes, record->name, strlen(record->name) + 1);
    tk__bytes_add_text(tk, &notes, tk__format("%lld", (long long)log->place.step).text);
    if (record->kind == TK_RECORD_TABLE)
        tk__add_wandb_table(tk, log, &record->table, &notes);
    else
        tk__add_wandb_images(tk, log, record->images, &notes);
    tk__bytes_add(tk, &notes, "", 1);
    tk__bytes_free(tk, tk_failed(tk) ? &notes : &log->notes);
    if (!tk_failed(tk))
        log->notes = notes;
}

TK__PRIVATE void tk__add_wandb_record(tk_context *tk, tk__offline_log *log,
                                      const tk_record *record) {
    if (record->kind == TK_RECORD_HYPERPARAMETER) {
        tk__text number = tk__exact_number(record->value, "");
        size_t config = tk__begin_wandb_record(tk, log, TK__WANDB_CONFIG);
        tk__add_wandb_item(tk, &log->scratch, tk__wandb_key(record->name),
                           record->text ? NULL : number.text, record->text);
        tk__end_wandb_record(tk, log, config);
    } else if (record->kind != TK_RECORD_FILE) {
        tk__add_wandb_media(tk, log, record);
    }
}

// A run without an exit counts as crashed. `wandb sync` marks a run that it has sent, and would
// pass over what has been added since.
TK__PRIVATE void tk__add_wandb_end(tk_context *tk, tk__offline_log *log) {
    char *marker = tk__concatenate(tk, log->file.path, ".synced", "");
    if (marker)
        tk__remove(marker);
    tk__free(tk, marker);
    if (log->place.has_row)
        tk__add_wandb_values(tk, log, TK__WANDB_SUMMARY);
    if (log->outcome == TK__RUN_GOES_ON)
        return;
    size_t record = tk__begin_wandb_record(tk, log, TK__WANDB_EXIT);
    tk__proto_integer(tk, &log->scratch, 1, log->outcome == TK__RUN_FAILED);
    tk__proto_integer(tk, &log->scratch, 2, (int64_t)(tk__unix_seconds() - log->place.start_time));
    tk__end_wandb_record(tk, log, record);
    tk__end_wandb_record(tk, log, tk__begin_wandb_record(tk, log, TK__WANDB_FINAL));
}

TK_API tk_callback *tk_wandb_logger(tk_context *tk, const tk_wandb_logger_desc *desc) {
    static const tk__offline_format format = {
        "WandBLogger",
        "{run_name}/wandb",
        7,
        true,
        tk__wandb_path,
        tk__add_wandb_start,
        tk__add_wandb_row,
        tk__add_wandb_record,
        tk__add_wandb_end,
    };
    TK__OPTIONS(tk_wandb_logger_desc, options, desc);
    tk__enter(tk, __func__);
    tk__offline_log *log = tk__new_offline_log(tk, &format, sizeof *log, options.folder,
                                               options.name, options.flush_interval);
    if (!log)
        return NULL;
    tk__proto_text(tk, &log->settings, 2, tk__text_or(options.entity, ""));
    tk__proto_text(tk, &log->settings, 3, tk__text_or(options.project, "uncategorized"));
    tk__proto_text(tk, &log->settings, 6, tk__text_or(options.group, ""));
    for (int i = 0; i < TK_MAX_RUN_TAGS && options.tags[i]; i++)
        tk__proto_text(tk, &log->settings, 10, options.tags[i]);
    return (tk_callback *)tk__finish_object(tk, log);
}
