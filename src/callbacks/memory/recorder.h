// What MemorySnapshot and OOMObserver share: a ledger, and a folder for its reports.
#pragma once

#include "callbacks/memory/pages.h"
#include "train/archive.h"
#include "train/run_files.h"

typedef struct tk__memory_file {
    const char *ending; // NULL ends a list of them
    void (*write)(tk__memory_report *report);
} tk__memory_file;

typedef struct tk__memory_recorder {
    tk_callback base;
    char *folder;
    char *filename;
    int max_entries;
    bool may_write; // the folder has been found empty, or need not be
    tk__ledger ledger;
} tk__memory_recorder;

TK__PRIVATE void tk__memory_recorder_destroy(tk_context *tk, void *user) {
    tk__memory_recorder *self = (tk__memory_recorder *)user;
    tk__free(tk, self->folder);
    tk__free(tk, self->filename);
}

// A run that goes on from a checkpoint expects its own earlier files.
TK__PRIVATE void tk__memory_recorder_persist(tk_archive *archive, void *user) {
    if (tk_is_loading(archive))
        ((tk__memory_recorder *)user)->may_write = true;
}

TK__PRIVATE void tk__set_up_memory_recorder(tk_context *tk, tk__memory_recorder *self,
                                            const char *folder, const char *filename,
                                            int max_entries, bool overwrite) {
    self->base.desc.persist = tk__memory_recorder_persist;
    self->base.destroy = tk__memory_recorder_destroy;
    self->max_entries = tk__int_or(max_entries, 100000);
    self->may_write = overwrite;
    self->base.is_muted = !tk__writes_own_files(tk, tk__text_or(folder, ""), filename);
    self->folder = tk__copy_text(tk, tk__text_or(folder, "{run_name}/torch_traces"));
    self->filename = tk__copy_text(tk, filename);
    tk__check_given(tk, !folder || folder[0], "the folder");
    tk__check_given(tk, filename[0] != 0, "the filename");
    tk__check_range(tk, "max_entries", self->max_entries, 1, 1e8);
}

TK__PRIVATE bool tk__claim_memory_folder(tk__memory_recorder *self, const tk_state *state) {
    self->may_write = self->may_write || state->trainer->may_resume ||
                      tk__check_empty_folder(state, self->folder);
    return self->may_write;
}

// Call it at every event. Returns whether the ledger is open.
TK__PRIVATE bool tk__keep_recording_memory(tk__memory_recorder *self, const tk_state *state,
                                           tk_event event) {
    if (event != TK_EVENT_FAILURE) {
        // Until the run starts, a checkpoint may yet be loaded that explains the folder's files.
        if (event > TK_EVENT_AFTER_LOAD && !tk__claim_memory_folder(self, state))
            return false;
        if (!self->ledger.own)
            tk__open_ledger(&self->ledger, state, self->max_entries);
    }
    self->ledger.is_in_loss = event == TK_EVENT_BEFORE_LOSS;
    return self->ledger.own != NULL;
}

// Writes the files with nothing but the ledger's context, which keeps any error. Returns the part
// of their paths before the endings, for tk__free there, or NULL after an error.
TK__PRIVATE char *tk__write_memory_files(tk__memory_recorder *self, tk__memory_report *report,
                                         const tk__memory_file *files) {
    tk_context *own = self->ledger.own;
    tk_state state = *self->ledger.state;
    state.tk = own;
    if (tk_failed(own) || !tk__claim_memory_folder(self, &state))
        return NULL;
    tk__name_weight_blocks(&self->ledger);
    char *stem = tk__file_path(&state, self->folder, self->filename, "");
    for (; stem && files->ending && !tk_failed(own); files++) {
        char *path = tk__concatenate(own, stem, files->ending, "");
        files->write(report);
        tk__write_file(own, path, &report->file);
        tk__bytes_free(own, &report->file);
        tk__free(own, path);
    }
    if (!tk_failed(own))
        return stem;
    tk__free(own, stem);
    return NULL;
}

// Tells the loggers of the files.
TK__PRIVATE void tk__log_memory_files(const tk__memory_recorder *self, const char *stem,
                                      const tk__memory_file *files) {
    for (; files->ending; files++) {
        char *path = tk__concatenate(self->ledger.own, stem, files->ending, "");
        if (path)
            tk__send_value(self->base.trainer, TK_RECORD_FILE, path, 0, path);
        tk__free(self->ledger.own, path);
    }
}
