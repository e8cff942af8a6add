// The registry's entries for saving and loading.
#pragma once

#include "callbacks/checkpoint_loader.h"
#include "callbacks/checkpoint_saver.h"
#include "callbacks/best_model.h"
#include "config/tables/entry.h"

#define TK__DESC tk_checkpoint_saver_desc
static const tk_field tk__checkpoint_saver_fields[] = {
    TK_FIELD(TK__DESC, folder, TEXT, "default {run_name}/checkpoints"),
    TK_FIELD(TK__DESC, filename, TEXT, "default ep{epoch}-ba{batch}-rank{rank}.safetensors"),
    TK_FIELD(TK__DESC, latest_filename, TEXT, "a link to the newest; empty for none"),
    TK_FIELD(TK__DESC, interval, TEXT, "the time between checkpoints; default 1ep"),
    TK_FIELD(TK__DESC, keep, OPTIONAL, "how many stay, the best among them; default all"),
    TK_FIELD(TK__DESC, top_k, INT, "also save and keep this many best ones"),
    TK__WATCH_FIELDS(TK__DESC),
    TK_FIELD(TK__DESC, weights_only, BOOL, "save nothing but the model"),
    TK_FIELD(TK__DESC, ignore_keys, TEXT, "entries to leave out, separated by commas"),
    TK_FIELD(TK__DESC, overwrite, BOOL, "replace an earlier run's checkpoints"),
    TK_FIELD(TK__DESC, auto_resume, BOOL, "go on from the newest whole checkpoint"),
    TK_FIELD(TK__DESC, in_background, BOOL, "write on another thread"),
    TK_FIELD(TK__DESC, stop_on_signal, BOOL, "save and stop at SIGINT and SIGTERM"),
    TK_END_FIELDS,
};
#undef TK__DESC

// A config gives these members of the nested descs side by side.
#define TK__LOAD_FIELD(name, member, type, help)                                                   \
    TK__FIELD(name, tk_checkpoint_loader_desc, load.member, TK_FIELD_##type, help, NULL, NULL, 0, 0)

static const tk_field tk__checkpoint_loader_fields[] = {
    TK__LOAD_FIELD("path", source.path, TEXT, "the checkpoint"),
    TK__LOAD_FIELD("weights_only", weights_only, BOOL, "load nothing but the model"),
    TK__LOAD_FIELD("partial", partial, BOOL, "let weights be missing on either side"),
    TK__LOAD_FIELD("ignore_keys", ignore_keys, TEXT, "entries to leave out, separated by commas"),
    TK_CHOICE_FIELD(tk_checkpoint_loader_desc, event,
                    "default|init|before_load|after_load|fit_start", "when to load"),
    TK_END_FIELDS,
};

static const tk_field tk__best_model_callback_fields[] = {
    TK__WATCH_FIELDS(tk_best_model_callback_desc),
    TK_FIELD(tk_best_model_callback_desc, path, TEXT, "a file for the best weights so far"),
    TK_END_FIELDS,
};

TK__MAKER(checkpoint_saver, tk_checkpoint_saver_desc)
TK__MAKER(checkpoint_loader, tk_checkpoint_loader_desc)
TK__MAKER(best_model_callback, tk_best_model_callback_desc)

static TK__UNUSED const tk_registration tk__checkpoints_entries[] = {
    TK__ENTRY("callback", "CheckpointSaver|Checkpoint", checkpoint_saver, tk_checkpoint_saver_desc,
              tk__checkpoint_saver_fields, "saves checkpoints, and resumes from them", NULL),
    TK__ENTRY("callback", "LoadCheckpoint", checkpoint_loader, tk_checkpoint_loader_desc,
              tk__checkpoint_loader_fields, "starts from a checkpoint, or from its weights",
              "{\"path\": \"{run_name}/start.safetensors\"}"),
    TK__ENTRY("callback", "LoadBestModel", best_model_callback, tk_best_model_callback_desc,
              tk__best_model_callback_fields, "ends the fit with the weights that did best", NULL),
    TK__END_ENTRIES,
};
