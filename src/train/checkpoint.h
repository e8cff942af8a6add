// Checkpoint files: safetensors, with a version in the metadata and a CRC-32 as the last entry.
#pragma once

#include "base/print.h"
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
    tk__output output = TK__ZERO;
    output.buffer = (uint8_t *)buffer;
    output.capacity = capacity;
    tk_archive archive = tk__whole_checkpoint(tk, trainer);
    if (archive.stages)
        TK__WITH_RANKS(tk, tk__write_checkpoint_on_all_stages(&archive, &output));
    else
        tk__write_checkpoint(tk, &archive, 0, &output);
    tk__free_archive(&archive);
    if (buffer && output.size > capacity)
        tk__raise(tk, TK_ERR_ARGUMENT, "the checkpoint takes %zu bytes, but the buffer has %zu",
                  output.size, capacity);
    return tk_failed(tk) ? 0 : output.size;
}

#define TK__CHECKED_AT_ONCE 16384

// Whether the file's first `size` bytes are followed by their CRC.
TK__PRIVATE bool tk__matches_checksum(tk_context *tk, const tk__safetensors *file, size_t size) {
    uint8_t *piece = (uint8_t *)tk__allocate(tk, 1, TK__CHECKED_AT_ONCE);
    tk__crc crc;
    tk__crc_start(&crc, TK__CRC32);
    for (size_t at = 0, count; at < size; at += count) {
        count = (size_t)tk__min((int64_t)(size - at), TK__CHECKED_AT_ONCE);
        if (!tk__read_stored_bytes(tk, file, at, piece, count))
            break;
        tk__crc_add(&crc, piece, count);
    }
    bool matches =
        tk__read_stored_bytes(tk, file, size, piece, 4) && crc.value == tk__little_endian(piece, 4);
    tk__free(tk, piece);
    return matches;
}

// Whether a file is a checkpoint, not just weights. If it is, its version and checksum are checked.
// The version comes first: a later one may be summed otherwise, and a resume skips what is damaged.
TK__PRIVATE bool tk__is_checkpoint(tk_context *tk, const tk__input *input,
                                   const tk__safetensors *file) {
    const tk__json *metadata =
        tk__json_member(file->header.values, "__metadata__", TK__JSON_OBJECT);
    const tk__json *text =
        metadata ? tk__json_member(metadata, "trainkit_checkpoint", TK__JSON_STRING) : NULL;
    if (!text && !tk__find_stored(file, "checksum"))
        return false;
    long long version = text ? strtoll(text->text, NULL, 10) : 0;
    if (version > TK__CHECKPOINT_VERSION)
        return tk__fail(tk, TK_ERR_STATE,
                        "\"%s\" has format version %lld, but trainkit %s reads up to %d: update it",
                        input->name, version, TRAINKIT_VERSION, TK__CHECKPOINT_VERSION);
    if (!tk__matches_checksum(tk, file, input->size - 4))
        return tk__bad_input(tk, input, "is damaged: %s",
                             "its checksum does not match its contents");
    return version >= 1 || tk__bad_input(tk, input, "is damaged: %s", "it has no format version");
}

// Whether the saved rates are the work of a schedule that does not come back. They may be zero.
TK__PRIVATE bool tk__loses_schedule(const tk_archive *archive, const tk_trainer *trainer) {
    const char *entry = "callback.Schedule.0.base_rate.0";
    bool has_schedule = false;
    TK__FOR_CALLBACKS (callback, trainer) {
        has_schedule = has_schedule || callback->turn == TK__TURN_SCHEDULE;
    }
    return tk__find_stored(archive->file, entry) &&
           (!has_schedule || tk__any_name_matches(archive->ignored, entry));
}

TK__PRIVATE void tk__commit_checkpoint(tk_archive *archive, const tk_trainer *trainer) {
    const tk_state *state = &trainer->state;
    int kept = !tk_failed(archive->tk) && tk__loses_schedule(archive, trainer)
                   ? state->optimizer_count
                   : 0;
    double rates[TK_MAX_OPTIMIZERS];
    for (int i = 0; i < kept; i++)
        rates[i] = state->optimizers[i]->settings.lr;
    tk__commit_changes(archive);
    for (int i = 0; i < kept; i++)
        state->optimizers[i]->settings.lr = rates[i];
}

TK__PRIVATE void tk__restore_checkpoint(tk_archive *archive, tk_trainer *trainer,
                                        const tk_checkpoint_desc *desc) {
    tk_context *tk = archive->tk;
    bool is_checkpoint = tk__is_checkpoint(tk, archive->input, archive->file);
    if (!desc->weights_only && !tk__find_stored(archive->file, "time.batch"))
        tk__raise(tk, TK_ERR_ARGUMENT, "\"%s\" holds only weights: load it with weights_only",
                  archive->input->name);
    archive->prefix = tk__format("%s", is_checkpoint ? "model." : "");
    archive->defers = true;
    tk__archive_weights(archive, trainer->state.model, desc->partial ? "*" : desc->ignore_keys,
                        true);
    if (!desc->weights_only && !tk_failed(tk))
        tk__restore_trainer(archive, trainer);
    tk__commit_checkpoint(archive, trainer);
}

TK__PRIVATE void tk__load_checkpoint(tk_context *tk, tk_trainer *trainer,
                                     const tk_checkpoint_desc *desc) {
    tk__input input = TK__ZERO;
    tk__safetensors file = TK__ZERO;
    tk_archive archive = TK__ZERO;
    archive.tk = tk;
    archive.ignored = desc->ignore_keys;
    archive.input = &input;
    archive.file = &file;
    if (tk__open_safetensors(tk, desc->source, &input, &file))
        tk__restore_checkpoint(&archive, trainer, desc);
    tk__free_archive(&archive);
    tk__safetensors_free(tk, &file);
    tk__bytes_free(tk, &input.owned);
    tk__trim(tk); // the old weights would otherwise wait in the pool for good
}

TK_API void tk_load_checkpoint(tk_trainer *trainer, const tk_checkpoint_desc *desc) {
    TK__OPTIONS(tk_checkpoint_desc, options, desc);
    tk_context *tk = tk__enter_object(trainer, __func__);
    if (!tk || !tk__check_open(tk, trainer) ||
        !tk__check(tk, !trainer->is_fitting || options.weights_only, TK_ERR_STATE,
                   "a fit is under way, so only weights can be loaded"))
        return;
    bool is_first_use = !trainer->is_initialized;
    tk__initialize(trainer);
    if (tk__enter(tk, __func__))
        tk__load_checkpoint(tk, trainer, &options);
    if (is_first_use && trainer->will_resume && !tk_failed(tk))
        tk__print_line(
            tk, tk__format("tk_load_checkpoint replaced the weights that the run had resumed with; "
                           "for weights to start from, use tk_checkpoint_loader"));
}
