// A logger's part of a checkpoint, as one run of bytes.
//
// A load can still fail after a logger's turn, and a log that has been cut cannot be made whole
// again. So loading only leaves the bytes with the logger, as one of the changes that are made once
// all has gone well, and the logger takes them up when it is next used.
#pragma once

#include "callbacks/metric_columns.h"
#include "train/saved_fields.h"

// The head of a block: `size` bytes and a zero follow. There are none if the checkpoint was saved
// without this logger.
typedef struct tk__logger_state {
    size_t size;
} tk__logger_state;

typedef struct tk__state_reader {
    const char *at;
    size_t left;
} tk__state_reader;

TK__PRIVATE tk__state_reader tk__read_logger_state(const tk__logger_state *state) {
    tk__state_reader reader = {(const char *)(state + 1), state->size};
    return reader;
}

// Leaves `value` alone if too little is left.
TK__PRIVATE bool tk__take_state_value(tk__state_reader *reader, void *value, size_t size) {
    if (size > reader->left)
        return false;
    memcpy(value, reader->at, size);
    reader->at += size;
    reader->left -= size;
    return true;
}

// A struct's fields lie back to back, in the order of their table.
TK__PRIVATE void tk__pack_fields(tk_context *tk, tk__bytes *state, const tk__saved_field *fields,
                                 const void *values) {
    for (const tk__saved_field *field = fields; field->name; field++)
        tk__bytes_add(tk, state, (const char *)values + field->offset,
                      tk__dtypes[field->dtype].size);
}

TK__PRIVATE size_t tk__packed_fields_size(const tk__saved_field *fields) {
    size_t size = 0;
    for (const tk__saved_field *field = fields; field->name; field++)
        size += tk__dtypes[field->dtype].size;
    return size;
}

// Leaves `values` alone if too little is left.
TK__PRIVATE bool tk__take_state_fields(tk__state_reader *reader, const tk__saved_field *fields,
                                       void *values) {
    if (tk__packed_fields_size(fields) > reader->left)
        return false;
    for (const tk__saved_field *field = fields; field->name; field++)
        tk__take_state_value(reader, (char *)values + field->offset, tk__dtypes[field->dtype].size);
    return true;
}

// NULL at the end.
TK__PRIVATE const char *tk__take_state_text(tk__state_reader *reader) {
    const char *text = reader->at;
    size_t size = strlen(text) + 1;
    if (size > reader->left)
        return NULL;
    reader->at += size;
    reader->left -= size;
    return text;
}

// For desc.persist. `pack` adds the logger's state to the bytes, unless one that was loaded still
// waits at `*loaded`: then that is saved as it came.
TK__PRIVATE void tk__persist_logger(tk_archive *archive, tk__logger_state **loaded,
                                    void (*pack)(tk_context *, void *, tk__bytes *), void *logger) {
    tk_context *tk = archive->tk;
    tk__bytes bytes = TK__ZERO;
    if (!tk_is_loading(archive) && *loaded)
        tk__bytes_add(tk, &bytes, *loaded + 1, (*loaded)->size);
    else if (!tk_is_loading(archive))
        pack(tk, logger, &bytes);
    tk__archive_bytes(archive, "state", &bytes);
    tk__logger_state *state =
        tk_is_loading(archive)
            ? (tk__logger_state *)tk__allocate_zeroed(tk, 1, sizeof *state + bytes.size + 1)
            : NULL;
    if (state) {
        state->size = bytes.size;
        tk__copy_or_zero(state + 1, bytes.data, bytes.size);
        archive->defers = true;
        tk__plan_change(archive, loaded, state, 0);
        archive->defers = false;
    }
    tk__bytes_free(tk, &bytes);
}

// Once it has been taken up. After a failure it stays, for another try.
TK__PRIVATE bool tk__drop_logger_state(tk_context *tk, tk__logger_state **loaded) {
    if (tk_failed(tk))
        return false;
    tk__free(tk, *loaded);
    *loaded = NULL;
    return true;
}

TK__PRIVATE void tk__pack_metric_columns(tk_context *tk, const tk__metric_columns *columns,
                                         tk__bytes *bytes) {
    for (int i = 0; i < columns->count; i++) {
        const tk__metric_column *column = &columns->items[i];
        double cell[2] = {(double)column->is_set, column->is_set ? column->value : 0};
        tk__bytes_add(tk, bytes, column->name, strlen(column->name) + 1);
        tk__bytes_add(tk, bytes, cell, sizeof cell);
    }
}

TK__PRIVATE void tk__unpack_metric_columns(tk_context *tk, tk__metric_columns *columns,
                                           tk__state_reader reader) {
    double cell[2];
    tk__free_metric_columns(tk, columns);
    for (const char *name = tk__take_state_text(&reader);
         name && tk__take_state_value(&reader, cell, sizeof cell);
         name = tk__take_state_text(&reader)) {
        if (cell[0] != 0)
            tk__set_metric_column(tk, columns, name, cell[1]);
        else
            tk__metric_column_for(tk, columns, name);
    }
}
