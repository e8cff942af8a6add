// Workers that make batches ahead. Batches take turns in a ring of slots, each with a context of
// its own, which belongs to a worker until the batch is ready and then to the loader's caller.
// Workers never run ahead into the next epoch, so between epochs nobody reads the dataset.
#pragma once

#include "base/context.h"
#include "data/collate.h"

#define TK__MAX_WORKERS 64

typedef struct tk__prefetch_slot {
    tk_context context;
    tk_batch batch;
    tk__skips skips;
    bool is_ready;
} tk__prefetch_slot;

typedef struct tk__prefetcher {
    const tk__recipe *recipe;
    tk__prefetch_slot *slots;
    int slot_count;
    tk__thread threads[TK__MAX_WORKERS];
    int started;
    int process; // in which they run

    tk__monitor monitor;     // guards the rest, and the slots' is_ready
    tk_loader_position next; // of the batch to hand to a worker next
    int64_t issued;
    int64_t taken;
    bool stopping;
} tk__prefetcher;

TK__PRIVATE void *tk__prefetch_main(void *argument) {
    tk__prefetcher *self = (tk__prefetcher *)argument;
    tk__lock(&self->monitor);
    while (!self->stopping) {
        if (self->issued - self->taken == self->slot_count ||
            tk__samples_at(self->recipe, self->next) == 0) {
            tk__wait(&self->monitor);
            continue;
        }
        tk__prefetch_slot *slot = &self->slots[self->issued++ % self->slot_count];
        tk_loader_position position = self->next;
        self->next.sample += tk__samples_at(self->recipe, position);
        tk__unlock(&self->monitor);

        tk_scope everything = {1};
        tk_scope_end(&slot->context, everything);
        tk__clear_skips(&slot->skips);
        tk__make_batch(&slot->context, self->recipe, position, &slot->batch, &slot->skips);

        tk__lock(&self->monitor);
        slot->is_ready = true;
        tk__notify_all(&self->monitor);
    }
    tk__unlock(&self->monitor);
    return NULL;
}

// A fork may have stopped a worker anywhere, so the memory of a batch in the making is given up.
TK__PRIVATE void tk__abandon_workers(tk__prefetcher *self) {
    for (int64_t batch = self->taken; batch < self->issued; batch++) {
        tk__prefetch_slot *slot = &self->slots[batch % self->slot_count];
        if (!slot->is_ready)
            memset(&slot->context, 0, sizeof slot->context);
    }
}

TK__PRIVATE void tk__join_workers(tk__prefetcher *self) {
    tk__lock(&self->monitor);
    self->stopping = true;
    tk__notify_all(&self->monitor);
    tk__unlock(&self->monitor);
    for (int i = 0; i < self->started; i++)
        tk__thread_join(self->threads[i]);
    tk__monitor_destroy(&self->monitor);
}

TK__PRIVATE void tk__prefetcher_destroy(tk_context *tk, tk__prefetcher *self) {
    if (!self)
        return;
    if (tk__is_inherited(self->process))
        tk__abandon_workers(self);
    else
        tk__join_workers(self);
    for (int i = 0; i < self->slot_count; i++)
        tk__empty_context(&self->slots[i].context);
    tk__free(tk, self->slots);
    tk__free(tk, self);
}

TK__PRIVATE tk__prefetcher *tk__prefetcher_create(tk_context *tk, const tk__recipe *recipe,
                                                  tk_loader_position position) {
    int workers = recipe->desc.workers;
    tk__prefetcher *self = TK__NEW(tk, tk__prefetcher, 1);
    if (!self ||
        !tk__check(tk, tk__monitor_init(&self->monitor), TK_ERR_SYSTEM, "cannot make a lock")) {
        tk__free(tk, self);
        return NULL;
    }
    self->recipe = recipe;
    self->process = tk__this_process();
    self->next = position;
    self->slots = TK__NEW(tk, tk__prefetch_slot, 2 * (int64_t)workers);
    for (; self->slots && self->slot_count < 2 * workers; self->slot_count++)
        tk__init_worker_context(tk, &self->slots[self->slot_count].context);
    while (self->slots && self->started < workers &&
           tk__thread_start(&self->threads[self->started], tk__prefetch_main, self))
        self->started++;
    if (tk__check(tk, self->started == workers, TK_ERR_SYSTEM, "cannot start worker %d of %d",
                  self->started + 1, workers))
        return self;
    tk__prefetcher_destroy(tk, self);
    return NULL;
}

// Copies a worker's batch, or its error, into `tk`.
TK__PRIVATE void tk__copy_from_slot(tk_context *tk, const tk__prefetch_slot *slot,
                                    tk_batch *batch) {
    if (tk_failed(&slot->context)) {
        tk->error = slot->context.error;
        memcpy(tk->message, slot->context.message, sizeof tk->message);
        return;
    }
    *batch = slot->batch;
    for (int field = 0; field < batch->count; field++) {
        const tk__tensor *x = tk__find(&slot->context, batch->tensors[field]);
        void *copy = tk__duplicate_values(tk, x->data, (size_t)tk__numel(x) * sizeof(float));
        batch->tensors[field] = tk__handle(tk__wrap(tk, copy, x->dtype, x->shape, x->layout));
    }
}

// Waits for the batch at `position`, which follows the last one taken or starts the next epoch.
TK__PRIVATE void tk__prefetcher_take(tk_context *tk, tk__prefetcher *self,
                                     tk_loader_position position, tk_batch *batch,
                                     tk__skips *skips) {
    tk__lock(&self->monitor);
    tk__prefetch_slot *slot = &self->slots[self->taken % self->slot_count];
    if (self->next.epoch != position.epoch) {
        self->next = position;
        tk__notify_all(&self->monitor);
    }
    while (!slot->is_ready)
        tk__wait(&self->monitor);
    tk__unlock(&self->monitor);

    tk__copy_from_slot(tk, slot, batch);
    if (tk_failed(tk))
        return;
    if (skips)
        tk__add_skips(skips, &slot->skips);

    tk__lock(&self->monitor);
    slot->is_ready = false;
    self->taken++;
    tk__notify_all(&self->monitor);
    tk__unlock(&self->monitor);
}
