// Saving a checkpoint: safetensors, with a version in the metadata and a CRC-32 as the last entry.
#pragma once

#include "train/persist.h"
#include "train/ranks/entries.h"

// Every later release must read every earlier version. An entry may be added without a new one, if
// a file without it still loads; a change to the name, type or meaning of an entry needs one.
#define TK__CHECKPOINT_VERSION 1

// Writes the archive, which it only reads, so `tk` may be another thread's. `sequence` orders the
// checkpoints of one folder.
TK__PRIVATE void tk__write_checkpoint(tk_context *tk, const tk_archive *archive, int64_t sequence,
                                      tk__output *output) {
    tk__crc *crc = (tk__crc *)tk__allocate(tk, 1, sizeof *crc);
    tk__stored_tensor *entries = TK__NEW(tk, tk__stored_tensor, archive->count + 1);
    if (crc && entries) {
        tk__stored_tensor checksum = {"checksum", TK_DTYPE_U8, TK_SHAPE(4), 0, 0};
        tk__copy_or_zero(entries, archive->entries, (size_t)archive->count * sizeof *entries);
        entries[archive->count] = checksum;
        tk__crc_start(crc, TK__CRC32);
        output->checksum = crc;
        tk__write_safetensors_header(
            tk, output, entries, archive->count + 1,
            tk__format(",\"trainkit_checkpoint\":\"%d\",\"sequence\":\"%lld\"",
                       TK__CHECKPOINT_VERSION, (long long)sequence)
                .text);
        for (int64_t i = 0; i < archive->count && !tk_failed(tk); i++) {
            if (i < archive->count - archive->away_count)
                tk__output_write(tk, output, archive->blocks[i], tk__entry_size(&entries[i]));
            else
                TK__WITH_RANKS(archive->tk, tk__write_away_entry(tk, archive, i, output));
        }
        output->checksum = NULL;
        tk__output_write(tk, output, &crc->value, sizeof crc->value);
    }
    tk__free(tk, crc);
    tk__free(tk, entries);
}

TK__PRIVATE void tk__write_checkpoint_file(tk_context *tk, const tk_archive *archive,
                                           int64_t sequence, const char *path) {
    tk__output output = TK__ZERO;
    if (!tk_failed(tk) && tk__output_open(tk, path, &output))
        tk__write_checkpoint(tk, archive, sequence, &output);
    tk__output_close(tk, &output);
}

// Half a batch cannot be resumed.
TK__PRIVATE tk_archive tk__whole_checkpoint(tk_context *tk, tk_trainer *trainer) {
    const char *call = tk->call;
    tk_archive archive = TK__ZERO;
    archive.tk = tk;
    if (!tk__check(tk, !trainer->is_in_batch && !trainer->is_evaluating, TK_ERR_STATE,
                   "a batch or an evaluation is under way: save at a CHECKPOINT event"))
        return archive;
    if (!trainer->is_closed)
        tk__initialize(trainer);
    tk__collect_checkpoint(&archive, trainer, false);
    tk__enter(tk, call);
    TK__WITH_RANKS(tk, tk__join_entries(&archive, tk__stages_of(trainer->state.model)));
    return archive;
}

TK_API void tk_save_checkpoint(tk_trainer *trainer, const char *path) {
    tk_context *tk = tk__enter_object(trainer, __func__);
    if (!tk)
        return;
    if (tk->job && !trainer->is_closed)
        tk__initialize(trainer); // a first use takes all ranks, and may split the model
    if (!tk__enter(tk, __func__) || (tk->rank > 0 && !tk__saving_stages(trainer->state.model)))
        return;
    tk_archive archive = tk__whole_checkpoint(tk, trainer);
    if (tk->rank == 0)
        tk__write_checkpoint_file(tk, &archive, 0, path);
    else if (archive.stages)
        TK__WITH_RANKS(tk, tk__serve_entries(&archive));
    TK__WITH_RANKS(tk, tk__tell_stages(tk, archive.stages, TK__DISMISSAL));
    tk__free_archive(&archive);
}

#ifdef TRAINKIT_DISTRIBUTED
TK__PRIVATE void tk__write_checkpoint_on_all_stages(const tk_archive *archive, tk__output *output) {
    tk__bytes copy = TK__ZERO;
    output->copy = &copy;
    if (archive->stages->rank == 0)
        tk__write_checkpoint(archive->tk, archive, 0, output);
    else
        tk__serve_entries(archive);
    tk__tell_stages(archive->tk, archive->stages, TK__DISMISSAL);
    tk__spread_output(archive->tk, archive->stages, output);
}
#endif

TK_API size_t tk_save_checkpoint_to_memory(tk_trainer *trainer, void *buffer, size_t capacity) {
    tk_context *tk = tk__enter_object(trainer, __func__);
    if (!tk)
        return 0;
    tk__output output = tk__memory_output(buffer, capacity);
    tk_archive archive = tk__whole_checkpoint(tk, trainer);
    if (archive.stages)
        TK__WITH_RANKS(tk, tk__write_checkpoint_on_all_stages(&archive, &output));
    else
        tk__write_checkpoint(tk, &archive, 0, &output);
    tk__free_archive(&archive);
    return tk__finish_memory_output(tk, &output, "the checkpoint");
}
