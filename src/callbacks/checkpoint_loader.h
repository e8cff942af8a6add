// Loading a checkpoint at an event.
#pragma once

#include "train/checkpoint_loading.h"
#include "train/run_files.h"

typedef struct tk__checkpoint_loader {
    tk_callback base;
    tk_checkpoint_loader_desc desc; // with copies of the texts
    bool has_loaded;
} tk__checkpoint_loader;

TK__PRIVATE void tk__checkpoint_loader_event(tk_state *state, tk_event event, void *user) {
    tk__checkpoint_loader *self = (tk__checkpoint_loader *)user;
    if (event != self->desc.event || self->has_loaded)
        return;
    tk_checkpoint_desc load = self->desc.load;
    char *path = load.source.path ? tk__file_name(state, load.source.path) : NULL;
    load.source.path = path;
    bool is_overridden = state->trainer->will_resume && event <= TK_EVENT_FIT_START;
    if (!is_overridden && !tk_failed(state->tk))
        tk__load_checkpoint(state->tk, state->trainer, &load);
    self->has_loaded = !tk_failed(state->tk);
    tk__free(state->tk, path);
}

TK__PRIVATE void tk__checkpoint_loader_persist(tk_archive *archive, void *user) {
    tk__archive_flag(archive, "has_loaded", &((tk__checkpoint_loader *)user)->has_loaded);
}

TK__PRIVATE void tk__checkpoint_loader_destroy(tk_context *tk, void *user) {
    const tk__checkpoint_loader *self = (const tk__checkpoint_loader *)user;
    tk__free(tk, self->desc.load.source.path);
    tk__free(tk, self->desc.load.ignore_keys);
}

TK_API tk_callback *tk_checkpoint_loader(tk_context *tk, const tk_checkpoint_loader_desc *desc) {
    TK__OPTIONS(tk_checkpoint_loader_desc, options, desc);
    options.event = options.event == TK_EVENT_NONE ? TK_EVENT_BEFORE_LOAD : options.event;
    if (!tk__enter(tk, __func__) ||
        !tk__check_given(tk, options.load.source.path || options.load.source.data,
                         "the path or the data") ||
        !tk__check_range(tk, "the event", options.event, 1, TK__COUNT_OF(tk__event_names) - 1) ||
        !tk__check(tk, options.event != TK_EVENT_INIT, TK_ERR_ARGUMENT,
                   "nothing can be loaded at init: the earliest event is before_load") ||
        !tk__check(tk, options.load.weights_only || options.event <= TK_EVENT_FIT_START,
                   TK_ERR_ARGUMENT, "at %s only weights can be loaded: set weights_only",
                   tk_event_name(options.event)))
        return NULL;
    tk__checkpoint_loader *self = TK__NEW_CALLBACK(tk, tk__checkpoint_loader, "LoadCheckpoint",
                                                   TK__TURN_LOADER, tk__checkpoint_loader_event);
    if (!self)
        return NULL;
    self->base.desc.persist = tk__checkpoint_loader_persist;
    self->base.destroy = tk__checkpoint_loader_destroy;
    self->desc = options;
    self->desc.load.source.path = tk__copy_text(tk, options.load.source.path);
    self->desc.load.ignore_keys = tk__copy_text(tk, options.load.ignore_keys);
    return (tk_callback *)tk__finish_object(tk, self);
}
