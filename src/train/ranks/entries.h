// A pipeline's checkpoint. Each stage collects its own entries. The first takes the others' names
// into its archive, and fetches their values one at a time as it writes them.
#pragma once

#include "tensor/parcel.h"
#include "train/archive.h"

#ifdef TRAINKIT_DISTRIBUTED

// What the first stage holds in place of the values of another's entry.
typedef struct tk__entry_place {
    int stage;
    int64_t index; // in that stage's archive
} tk__entry_place;

TK__PRIVATE void tk__send_entry_list(const tk_archive *archive) {
    tk_context *tk = archive->tk;
    tk__bytes list = TK__ZERO;
    for (int64_t i = 0; i < archive->count; i++) {
        size_t size = strlen(archive->entries[i].name) + 1;
        TK__PACK(tk, &list, archive->entries[i].dtype);
        TK__PACK(tk, &list, archive->entries[i].shape);
        TK__PACK(tk, &list, size);
        tk__bytes_add(tk, &list, archive->entries[i].name, size);
    }
    tk__send_message(tk, archive->stages, &list, 0);
}

TK__PRIVATE void tk__remove_entry(tk_archive *archive, int64_t index) {
    tk__free(archive->tk, archive->entries[index].name);
    tk__free(archive->tk, archive->blocks[index]);
    archive->away_count -= index >= archive->count - archive->away_count;
    size_t later = (size_t)(--archive->count - index);
    memmove(&archive->entries[index], &archive->entries[index + 1],
            later * sizeof *archive->entries);
    memmove((void *)&archive->blocks[index], (const void *)&archive->blocks[index + 1],
            later * sizeof *archive->blocks);
}

// Of a callback's entries of one name the later stage's wins, since only the last sees the loss.
TK__PRIVATE void tk__merge_entry(tk_archive *archive, const tk__stored_tensor *entry,
                                 tk__entry_place place) {
    int64_t twin = 0;
    while (twin < archive->count && strcmp(archive->entries[twin].name, entry->name) != 0)
        twin++;
    if (twin < archive->count && !tk__starts_with(entry->name, "callback."))
        return;
    if (twin < archive->count)
        tk__remove_entry(archive, twin);
    int64_t count = archive->count;
    tk__add_entry(archive, entry->name, entry->dtype, entry->shape,
                  tk__duplicate(archive->tk, &place, sizeof place));
    archive->away_count += archive->count - count;
}

TK__PRIVATE void tk__merge_entry_list(tk_archive *archive, int stage) {
    tk_context *tk = archive->tk;
    tk__bytes list = TK__ZERO;
    tk__receive_message(tk, archive->stages, &list, stage);
    tk__parcel parcel = {list.data, list.size};
    for (tk__entry_place place = {stage, 0}; parcel.left > 0 && !tk_failed(tk); place.index++) {
        tk__stored_tensor entry = TK__ZERO;
        size_t size;
        TK__UNPACK(tk, &parcel, entry.dtype);
        TK__UNPACK(tk, &parcel, entry.shape);
        TK__UNPACK(tk, &parcel, size);
        entry.name = (const char *)tk__take_bytes(tk, &parcel, size);
        if (entry.name)
            tk__merge_entry(archive, &entry, place);
    }
    tk__bytes_free(tk, &list);
}

// All the stages call it, once each has collected its own entries. `stages` may be NULL.
TK__PRIVATE void tk__join_entries(tk_archive *archive, const tk__group *stages) {
    archive->stages = stages;
    archive->prefix.text[0] = 0;
    if (stages && stages->rank > 0)
        tk__send_entry_list(archive);
    for (int stage = 1; stages && stages->rank == 0 && stage < stages->size; stage++)
        tk__merge_entry_list(archive, stage);
}

TK__PRIVATE void tk__serve_entries(const tk_archive *archive) {
    tk_context *tk = archive->tk;
    for (int64_t i; (i = tk__next_request(tk, archive->stages, archive->count)) != TK__DISMISSAL;)
        tk__transfer_now(tk, TK__SEND, archive->stages, archive->blocks[i],
                         tk__entry_size(&archive->entries[i]), 0);
}

// `writer` may be another context than the archive's, but of the same thread.
TK__PRIVATE void tk__write_away_entry(tk_context *writer, const tk_archive *archive, int64_t index,
                                      tk__output *output) {
    tk_context *tk = archive->tk;
    const tk__entry_place *place = (const tk__entry_place *)archive->blocks[index];
    size_t size = tk__entry_size(&archive->entries[index]);
    void *block = tk__allocate(tk, 1, size);
    if (tk__fetch_block(tk, archive->stages, place->stage, place->index, block, size))
        tk__output_write(writer, output, block, size);
    else
        tk__raise(writer, tk->error, "a stage's part is missing");
    tk__discard(tk, block);
}

#endif
