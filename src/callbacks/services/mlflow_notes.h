// What the MLflow logger leaves in its outbox, and names as MLflow takes them.
//
// A note is a row of texts, each with a closing zero: the fields below, and then entries. Each note
// names its run in full, so any of them can be sent on its own, by any later process.
#pragma once

#include "callbacks/logger_state.h"

#define TK__MLFLOW_FORMAT "trainkit mlflow 1"
#define TK__MLFLOW_KEY_TAG "trainkit.run_key"

typedef enum tk__mlflow_field {
    TK__MLFLOW_MARK,
    TK__MLFLOW_KEY, // our name for the run, which has no id before the server has heard of it
    TK__MLFLOW_EXPERIMENT,
    TK__MLFLOW_EXPERIMENT_ID, // or empty, like the next two
    TK__MLFLOW_RUN_ID,
    TK__MLFLOW_RESUMES,
    TK__MLFLOW_RUN_NAME,
    TK__MLFLOW_TIME, // of the note, in milliseconds
    // Says what the entries are. "metrics": a name and a tk__mlflow_point; "params" and "tags": a
    // name and a text; "status": its word; "artifact": the path that the item's file gets.
    TK__MLFLOW_KIND,
    TK__MLFLOW_FIELDS
} tk__mlflow_field;

// Raw, since printing numbers would be most of the training thread's work.
typedef struct tk__mlflow_point {
    double value;
    int64_t step;
    int64_t milliseconds;
} tk__mlflow_point;

// Adds a text as UTF-8, cut between characters to `limit` bytes, and its closing zero.
TK__PRIVATE void tk__add_note_text(tk_context *tk, tk__bytes *note, const char *text,
                                   size_t limit) {
    size_t end = note->size + limit;
    tk__bytes_add_utf8(tk, note, text);
    if (note->size > end) {
        while ((note->data[end] & 0xc0) == 0x80)
            end--;
        note->size = end;
    }
    tk__bytes_add(tk, note, "", 1);
}

TK__PRIVATE uint64_t tk__hash_text(uint64_t hash, const char *text) {
    for (; *text; text++)
        hash = tk__subkey(hash, (unsigned char)*text);
    return hash;
}

// MLflow takes every letter of Unicode. These are the common Latin, Greek, Cyrillic, Hebrew,
// Arabic, Japanese, Chinese and Korean ones.
TK__PRIVATE bool tk__is_mlflow_character(const char *at, size_t length) {
    static const int ranges[][2] = {
        {' ', ' '},       {'-', '9'},       {'A', 'Z'},       {'_', '_'},       {'a', 'z'},
        {0xc0, 0xd6},     {0xd8, 0xf6},     {0xf8, 0x24f},    {0x38e, 0x3a1},   {0x3a3, 0x3f5},
        {0x400, 0x481},   {0x48a, 0x523},   {0x5d0, 0x5ea},   {0x621, 0x64a},   {0x3041, 0x3096},
        {0x30a1, 0x30fa}, {0x30fc, 0x30fc}, {0x4e00, 0x9fa5}, {0xac00, 0xd7a3},
    };
    int code = length == 1 ? at[0] : at[0] & 0x7f >> length;
    for (size_t i = 1; i < length; i++)
        code = code << 6 | (at[i] & 0x3f);
    for (int i = 0; length > 0 && i < TK__COUNT_OF(ranges); i++) {
        if (code >= ranges[i][0] && code <= ranges[i][1])
            return true;
    }
    return false;
}

// MLflow wants a name to be a relative path in its shortest form.
TK__PRIVATE bool tk__upsets_path(const char *name, const char *at) {
    bool starts_part = at == name || at[-1] == '/';
    return (*at == '/' && (starts_part || !at[1])) ||
           (*at == '.' && starts_part && (!at[1] || at[1] == '.' || at[1] == '/'));
}

// What MLflow would refuse becomes "_". A name that had to change ends in a hash of the original,
// which keeps "top@1" and "top#1" apart, in every run.
TK__PRIVATE tk__text tk__mlflow_name(const char *name) {
    tk__text safe = TK__ZERO;
    size_t size = 0;
    const char *at = name;
    bool is_changed = !name[0];
    while (*at && size <= 250) {
        size_t length = tk__utf8_length(at);
        bool is_kept = tk__is_mlflow_character(at, length) && !tk__upsets_path(name, at);
        memcpy(safe.text + size, is_kept ? at : "_", is_kept ? length : 1);
        size += is_kept ? length : 1;
        at += length > 0 ? length : 1;
        is_changed |= !is_kept;
    }
    if (!is_changed && size <= 250)
        return safe;
    size = (size_t)tk__min((int64_t)size, 241); // with the hash, MLflow's 250
    while ((safe.text[size] & 0xc0) == 0x80)
        size--;
    return tk__format("%.*s-%08x", (int)size, safe.text, (unsigned)tk__hash_text(0, name));
}
