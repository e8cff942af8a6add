// Which of a run's checkpoints stay: the last few, and the best.
#pragma once

#include "base/folder.h"
#include "train/saved_fields.h"
#include "train/watch.h"

typedef struct tk__kept_checkpoint {
    char name[256];
    int64_t batch;
    int64_t is_periodic; // otherwise it is there only for its value
    double value;        // of the monitor, or NaN
} tk__kept_checkpoint;

typedef struct tk__rotation {
    tk__kept_checkpoint *items; // the oldest first
    int64_t count;
    tk__watch watch;
    int64_t keep;
    int64_t top_k;
    bool older_wins_ties;
} tk__rotation;

TK__PRIVATE tk__kept_checkpoint *tk__add_kept(tk_context *tk, tk__rotation *rotation) {
    tk__kept_checkpoint *items =
        (tk__kept_checkpoint *)tk__grow(tk, rotation->items, rotation->count, sizeof *items);
    if (!items)
        return NULL;
    rotation->items = items;
    memset(&items[rotation->count], 0, sizeof *items);
    return &items[rotation->count++];
}

TK__PRIVATE void tk__forget_kept(tk__rotation *rotation, int64_t index) {
    rotation->count--;
    memmove(&rotation->items[index], &rotation->items[index + 1],
            (size_t)(rotation->count - index) * sizeof *rotation->items);
}

// How many rank above a checkpoint with this value and place.
TK__PRIVATE int64_t tk__rank_of(const tk__rotation *rotation, double value, int64_t index) {
    if (!tk__is_finite(value))
        return INT64_MAX;
    int64_t rank = 0;
    for (int64_t i = 0; i < rotation->count; i++) {
        double other = rotation->items[i].value;
        bool wins_tie = rotation->older_wins_ties ? i < index : i > index;
        rank += tk__is_better(&rotation->watch, other, value, 0) || (other == value && wins_tie);
    }
    return rank;
}

// Without top_k the best one takes a place among the last `keep`, but never the newest's.
TK__PRIVATE bool tk__stays(const tk__rotation *rotation, int64_t index) {
    const tk__kept_checkpoint *kept = &rotation->items[index];
    if (kept->is_periodic && rotation->keep >= rotation->count)
        return true;
    int64_t best_ones = rotation->top_k > 0 ? rotation->top_k : rotation->keep > 0;
    if (tk__rank_of(rotation, kept->value, index) < best_ones)
        return true;
    int64_t newer = 0;
    for (int64_t i = index + 1; i < rotation->count; i++)
        newer += rotation->items[i].is_periodic != 0;
    bool best_is_older = false;
    for (int64_t i = 0; i < index && rotation->top_k == 0 && newer > 0; i++)
        best_is_older = best_is_older || tk__rank_of(rotation, rotation->items[i].value, i) == 0;
    return kept->is_periodic && newer + best_is_older < rotation->keep;
}

// Takes the rows of a checkpoint, and gives each the next of its names.
TK__PRIVATE void tk__replace_kept(tk_context *tk, tk__rotation *rotation, const tk__bytes *rows,
                                  const tk__bytes *names) {
    size_t at = 0;
    rotation->count = 0;
    TK__FOR_TEXTS (name, names) {
        tk__kept_checkpoint *kept = at < rows->size ? tk__add_kept(tk, rotation) : NULL;
        if (!kept)
            break;
        memcpy(kept, rows->data + at, sizeof *kept);
        memcpy(kept->name, name, (size_t)tk__min((int64_t)strlen(name), sizeof kept->name - 1));
        at += sizeof *kept;
    }
}

TK__PRIVATE void tk__persist_kept(tk_archive *archive, tk__rotation *rotation) {
    static const tk__saved_field fields[] = {
        {"batches", TK_DTYPE_I64, offsetof(tk__kept_checkpoint, batch)},
        {"is_periodic", TK_DTYPE_I64, offsetof(tk__kept_checkpoint, is_periodic)},
        {"values", TK_DTYPE_F64, offsetof(tk__kept_checkpoint, value)},
        TK__END_SAVED_FIELDS,
    };
    tk_context *tk = archive->tk;
    tk__bytes rows = TK__ZERO;
    tk__bytes names = TK__ZERO;
    for (int64_t i = 0; !archive->file && i < rotation->count; i++) {
        const tk__kept_checkpoint *kept = &rotation->items[i];
        tk__bytes_add(tk, &rows, kept, sizeof *kept);
        tk__bytes_add(tk, &names, kept->name, strlen(kept->name) + 1);
    }
    bool has_names = tk__archive_bytes(archive, "names", &names);
    bool has_rows = tk__archive_rows(archive, fields, &rows, sizeof *rotation->items);
    if (has_names && has_rows && archive->file)
        tk__replace_kept(tk, rotation, &rows, &names);
    tk__bytes_free(tk, &rows);
    tk__bytes_free(tk, &names);
}
