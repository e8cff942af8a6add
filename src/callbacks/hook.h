// A plain function on one event, with a filter.
#pragma once

#include "train/archive.h"
#include "train/events.h"

typedef struct tk__hook {
    tk_callback base;
    tk_hook_desc desc;
    int64_t count;
} tk__hook;

TK__PRIVATE void tk__hook_event(tk_state *state, tk_event event, void *user) {
    tk__hook *self = (tk__hook *)user;
    const tk_hook_desc *desc = &self->desc;
    if (event != desc->event)
        return;
    self->count++;
    bool passes = desc->when   ? desc->when(state, self->count, desc->user)
                  : desc->once ? self->count == desc->once
                               : self->count % tk__max(desc->every, 1) == 0;
    if (passes)
        desc->function(state, desc->user);
}

TK__PRIVATE void tk__hook_persist(tk_archive *archive, void *user) {
    tk_archive_integers(archive, "count", &((tk__hook *)user)->count, 1);
}

TK_API void tk_add_hook(tk_trainer *trainer, const tk_hook_desc *desc) {
    tk_context *tk = tk__enter_object(trainer, __func__);
    if (!tk || !tk__check_given(tk, desc && desc->function, "the function") ||
        !tk__check_given(tk, desc->event != TK_EVENT_NONE, "the event") ||
        !tk__check_range(tk, "the event", desc->event, 1, TK__COUNT_OF(tk__event_names) - 1) ||
        !tk__check_range(tk, "every", (double)desc->every, 0, DBL_MAX) ||
        !tk__check_range(tk, "once", (double)desc->once, 0, DBL_MAX) ||
        !tk__check(tk, (desc->every > 0) + (desc->once > 0) + (desc->when != NULL) <= 1,
                   TK_ERR_ARGUMENT, "a hook takes only one of every, once and when"))
        return;
    tk__hook *self = TK__NEW_CALLBACK(tk, tk__hook, "Hook", TK__TURN_CALLBACK, tk__hook_event);
    if (!self)
        return;
    self->desc = *desc;
    self->base.is_own = true;
    self->base.may_read_outputs =
        desc->event == TK_EVENT_AFTER_TRAIN_BATCH || desc->event == TK_EVENT_BATCH_END;
    self->base.desc.persist = tk__hook_persist;
    tk_add_callback(trainer, &self->base);
    tk_release(self);
}
