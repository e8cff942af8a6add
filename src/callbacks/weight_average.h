// An average of a model's weights, for EMA and SWA. Putting it in the model and taking it out only
// moves pointers, so neither can fail, not even after running out of memory.
#pragma once

#include "kernels/update.h"
#include "train/archive.h"
#include "train/events.h"

// Blocks in the layout of the weight, or NULL.
typedef struct tk__averaged {
    void *average;
    void *live; // what the model had, while it shows the average
} tk__averaged;

// The first member of either callback.
typedef struct tk__weight_average {
    tk_callback base;
    tk__weight_list weights; // without repeats
    tk__averaged *blocks;    // one for each
    int64_t updates;
    double updated_at; // in a unit of the owner's choice
    int64_t is_final;  // a flag: the model has been given the average as the result
} tk__weight_average;

TK__PRIVATE void tk__start_average(tk_context *tk, tk__weight_average *self,
                                   const tk_module *model) {
    tk__weight_list all = tk__list_weights(tk, model);
    self->blocks = tk_failed(tk) ? NULL : TK__NEW(tk, tk__averaged, all.count);
    if (!self->blocks) {
        tk__free(tk, all.items);
        return;
    }
    self->weights.items = all.items;
    for (int i = 0; i < all.count; i++) {
        if (all.items[i].is_repeat)
            continue;
        all.items[i].tensor->owners++;
        self->weights.items[self->weights.count++] = all.items[i];
    }
}

// Leaves the model with what it has now.
TK__PRIVATE void tk__forget_average(tk_context *tk, tk__weight_average *self) {
    for (int i = 0; i < self->weights.count; i++) {
        tk__free(tk, self->blocks[i].average);
        tk__free(tk, self->blocks[i].live);
        memset(&self->blocks[i], 0, sizeof self->blocks[i]);
    }
    self->updates = 0;
}

TK__PRIVATE bool tk__differs_from(const tk__tensor *weight, const void *average) {
    return average && average != weight->data &&
           memcmp(average, weight->data, (size_t)tk__numel(weight) * sizeof(float)) != 0;
}

// Integers are not averaged. Nor are values that have not changed: they may be a mask's infinities.
TK__PRIVATE bool tk__needs_blending(const tk__tensor *weight, const void *average) {
    return weight->dtype == TK_DTYPE_F32 && tk__differs_from(weight, average);
}

// Moves the average the part `share` of the way to the model's weights, or all the way if there is
// none yet. After a failure it is as it was.
TK__PRIVATE void tk__update_average(tk_context *tk, tk__weight_average *self, double share,
                                    double now) {
    tk__update *blends = TK__NEW(tk, tk__update, self->weights.count);
    for (int i = 0; blends && i < self->weights.count; i++) {
        const tk__tensor *weight = self->weights.items[i].tensor;
        if (share == 1 || !tk__needs_blending(weight, self->blocks[i].average))
            continue;
        blends[i].weights = (float *)tk__unshared(tk, self->blocks[i].average, tk__numel(weight));
        if (!blends[i].weights)
            break;
        self->blocks[i].average = blends[i].weights;
        blends[i].rule = TK__RULE_BLEND;
        blends[i].gradient = tk__values(weight);
        blends[i].count = tk__numel(weight);
        blends[i].rate = (float)share;
    }
    if (blends && !tk_failed(tk))
        tk__update_kernel(tk, blends, self->weights.count);
    for (int i = 0; blends && !tk_failed(tk) && i < self->weights.count; i++) {
        if (blends[i].weights)
            continue;
        tk__free(tk, self->blocks[i].average);
        self->blocks[i].average = tk__share(self->weights.items[i].tensor->data);
    }
    tk__free(tk, blends);
    if (tk_failed(tk))
        return;
    self->updates++;
    self->updated_at = now;
}

TK__PRIVATE void tk__show_average(tk__weight_average *self) {
    for (int i = 0; i < self->weights.count; i++) {
        tk__averaged *blocks = &self->blocks[i];
        if (!blocks->average || blocks->live)
            continue;
        blocks->live = self->weights.items[i].tensor->data;
        self->weights.items[i].tensor->data = tk__share(blocks->average);
    }
}

// A weight that was given other values meanwhile keeps those.
TK__PRIVATE void tk__restore_live_weights(tk_context *tk, tk__weight_average *self) {
    for (int i = 0; i < self->weights.count; i++) {
        tk__averaged *blocks = &self->blocks[i];
        tk__tensor *weight = self->weights.items[i].tensor;
        if (!blocks->live)
            continue;
        bool has_changed = tk__differs_from(weight, blocks->average);
        tk__free(tk, has_changed ? blocks->live : weight->data);
        weight->data = has_changed ? weight->data : blocks->live;
        blocks->live = NULL;
    }
}

TK__PRIVATE void tk__free_average(tk_context *tk, void *user) {
    tk__weight_average *self = (tk__weight_average *)user;
    if (!self->is_final)
        tk__restore_live_weights(tk, self);
    tk__forget_average(tk, self);
    for (int i = 0; i < self->weights.count; i++)
        tk__disown(tk, self->weights.items[i].tensor);
    tk__free(tk, self->weights.items);
    tk__free(tk, self->blocks);
}

// A load changes it together with the model's weights, so that one that fails cannot part the two.
TK__PRIVATE void tk__persist_average(tk_archive *archive, void *user) {
    tk__weight_average *self = (tk__weight_average *)user;
    bool deferred = archive->defers;
    archive->defers = true;
    tk_archive_integers(archive, "updates", &self->updates, 1);
    tk_archive_numbers(archive, "updated_at", &self->updated_at, 1);
    tk_archive_integers(archive, "is_final", &self->is_final, 1);
    for (int i = 0; i < self->weights.count; i++) {
        const tk__named_weight *weight = &self->weights.items[i];
        tk__archive_block(archive, tk__format("average.%s", weight->name).text, weight->tensor,
                          &self->blocks[i].average);
        tk__archive_block(archive, tk__format("live.%s", weight->name).text, weight->tensor,
                          &self->blocks[i].live);
    }
    archive->defers = deferred;
}

// `size` is that of a struct that starts with a tk__weight_average.
TK__PRIVATE void *tk__new_averager(tk_context *tk, size_t size, const char *name,
                                   void (*on_event)(tk_state *, tk_event, void *)) {
    tk_callback *callback = tk__new_callback(tk, size, name, TK__TURN_ALGORITHM, on_event);
    if (!callback)
        return NULL;
    callback->desc.persist = tk__persist_average;
    callback->destroy = tk__free_average;
    return callback;
}
