// Loading a checkpoint. Its version and checksum are checked first, and the weights change last.
#pragma once

#include "base/print.h"
#include "train/checkpoint.h"

#define TK__CHECKED_AT_ONCE 16384
#define TK__OWN_PREFIX "own." // of what tk_save_archive is given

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

TK__PRIVATE bool tk__has_own_entries(const tk__safetensors *file) {
    for (size_t i = 0; i < file->count; i++) {
        if (tk__starts_with(file->tensors[i].name, TK__OWN_PREFIX))
            return true;
    }
    return false;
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
    if (is_checkpoint && tk__has_own_entries(archive->file))
        tk__raise(tk, TK_ERR_ARGUMENT, "\"%s\" is no trainer's: load it with tk_load_archive",
                  archive->input->name);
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
