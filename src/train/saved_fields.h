// Structs in checkpoints. None is stored as it lies in memory: a table gives each member's name and
// type in the file, so the struct may change while the format stays.
#pragma once

#include "api/callback.h"
#include "train/archive.h"

typedef struct tk__saved_field {
    const char *name; // NULL ends a table
    tk_dtype dtype;
    size_t offset;
} tk__saved_field;

#define TK__END_SAVED_FIELDS                                                                       \
    { NULL, TK_DTYPE_U8, 0 }

static TK__UNUSED const tk__saved_field tk__saved_timestamp[] = {
    {"iteration", TK_DTYPE_I64, offsetof(tk_timestamp, iteration)},
    {"epoch", TK_DTYPE_I64, offsetof(tk_timestamp, epoch)},
    {"batch", TK_DTYPE_I64, offsetof(tk_timestamp, batch)},
    {"sample", TK_DTYPE_I64, offsetof(tk_timestamp, sample)},
    {"token", TK_DTYPE_I64, offsetof(tk_timestamp, token)},
    {"batch_in_epoch", TK_DTYPE_I64, offsetof(tk_timestamp, batch_in_epoch)},
    {"sample_in_epoch", TK_DTYPE_I64, offsetof(tk_timestamp, sample_in_epoch)},
    {"token_in_epoch", TK_DTYPE_I64, offsetof(tk_timestamp, token_in_epoch)},
    {"seconds", TK_DTYPE_F64, offsetof(tk_timestamp, seconds)},
    TK__END_SAVED_FIELDS,
};

// One struct, as an entry for each field.
TK__PRIVATE void tk__archive_struct(tk_archive *archive, const tk__saved_field *fields,
                                    void *values) {
    for (const tk__saved_field *field = fields; field->name; field++)
        tk__archive_array(archive, field->name, field->dtype, (char *)values + field->offset, 1);
}

TK__PRIVATE void tk__save_column(tk_archive *archive, const tk__saved_field *field,
                                 const tk__bytes *rows, size_t row_size) {
    size_t count = rows->size / row_size;
    size_t size = tk__dtypes[field->dtype].size;
    uint8_t *column = (uint8_t *)tk__allocate(archive->tk, (int64_t)count, size);
    for (size_t i = 0; column && i < count; i++)
        memcpy(column + i * size, rows->data + i * row_size + field->offset, size);
    tk__add_entry(archive, field->name, field->dtype, TK_SHAPE((int64_t)count), column);
}

TK__PRIVATE void tk__load_column(const tk_archive *archive, const tk__saved_field *field,
                                 const tk__bytes *rows, size_t row_size) {
    size_t count = rows->size / row_size;
    size_t size = tk__dtypes[field->dtype].size;
    const tk__stored_tensor *entry = tk__find_entry(archive, field->name);
    if (!entry || !tk__check_entry(archive, entry, field->dtype, TK_SHAPE((int64_t)count)))
        return;
    const uint8_t *column = (const uint8_t *)tk__read_entry(archive, entry);
    for (size_t i = 0; !tk_failed(archive->tk) && i < count; i++)
        memcpy(rows->data + i * row_size + field->offset, column + i * size, size);
    tk__free(archive->tk, column);
}

// An array of structs, as a column for each field. Loading replaces `rows` at once, if the first
// column is there, and leaves zeros in all that has no column.
TK__PRIVATE bool tk__archive_rows(tk_archive *archive, const tk__saved_field *fields,
                                  tk__bytes *rows, size_t row_size) {
    tk_context *tk = archive->tk;
    if (!archive->file) {
        for (const tk__saved_field *field = fields; field->name; field++)
            tk__save_column(archive, field, rows, row_size);
        return !tk_failed(tk);
    }
    const tk__stored_tensor *first = tk__find_entry(archive, fields->name);
    if (!first)
        return false;
    int64_t count = tk__count(&first->shape);
    size_t size = (size_t)count * row_size;
    tk__bytes loaded = {(uint8_t *)tk__allocate_zeroed(tk, count, row_size), size, size};
    for (const tk__saved_field *field = fields; field->name; field++)
        tk__load_column(archive, field, &loaded, row_size);
    tk__bytes_free(tk, tk_failed(tk) ? &loaded : rows);
    if (!tk_failed(tk))
        *rows = loaded;
    return !tk_failed(tk);
}
