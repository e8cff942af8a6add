// A ledger of a context's live blocks, each with what it is for, and of the latest allocations and
// frees. It keeps all this in a context of its own: see tk__new_side_context. So it
// leaves the run's pool alone, and still works once the run's context has failed.
#pragma once

#include "base/context.h"
#include "train/results.h"

#define TK__LEDGER_BUCKETS 8191

typedef enum tk__purpose {
    TK__FOR_OTHER,
    TK__FOR_WEIGHTS,
    TK__FOR_OPTIMIZER,
    TK__FOR_FORWARD,
    TK__FOR_BACKWARD,
    TK__PURPOSES
} tk__purpose;

static const char *const tk__purpose_names[] = {"other", "weights", "optimizer", "forward",
                                                "backward"};

// What blocks are made for. The two texts follow it in memory.
typedef struct tk__origin {
    tk__purpose purpose;
    const char *module;
    const char *op; // or a weight's own name
    int number;     // its place in the ledger's list
    int64_t bytes;  // in live blocks
    struct tk__origin *next_in_bucket;
} tk__origin;

typedef struct tk__live_block {
    const tk__block *block;
    tk__origin *origin;
    int64_t entry; // the number of its allocation in the trace, or -1
    struct tk__live_block *next_in_bucket;
} tk__live_block;

typedef struct tk__ledger_entry {
    tk__origin *origin;
    int64_t change; // in bytes; negative for a free
} tk__ledger_entry;

typedef struct tk__ledger {
    const tk_state *state;
    tk_context *own; // NULL while the ledger is closed
    tk__memory_watcher watcher;
    bool is_in_loss; // which is a part of the forward pass, though of no module

    tk__origin **origins;
    int origin_count;
    tk__origin **origin_buckets;
    tk__origin *earlier; // of all that was there before the ledger, and has not been found
    tk__live_block **block_buckets;

    tk__ledger_entry *trace; // a ring
    int64_t max_entries;
    int64_t entry_count; // of all time
    int64_t trace_start; // entries before this one are of no interest
} tk__ledger;

TK__PRIVATE size_t tk__bucket_of_block(const tk__block *block) {
    return (uintptr_t)block % TK__LEDGER_BUCKETS;
}

// Visits the live blocks in no set order, from NULL to NULL.
TK__PRIVATE const tk__live_block *tk__next_live(const tk__ledger *ledger,
                                                const tk__live_block *live) {
    const tk__live_block *next = live ? live->next_in_bucket : NULL;
    size_t bucket = live ? tk__bucket_of_block(live->block) + 1 : 0;
    while (!next && bucket < TK__LEDGER_BUCKETS)
        next = ledger->block_buckets[bucket++];
    return next;
}

// The number of the oldest entry that is still there.
TK__PRIVATE int64_t tk__oldest_entry(const tk__ledger *ledger) {
    return tk__max(ledger->trace_start, ledger->entry_count - ledger->max_entries);
}

TK__PRIVATE tk__ledger_entry *tk__entry_at(const tk__ledger *ledger, int64_t number) {
    return &ledger->trace[number % ledger->max_entries];
}

// Finds or adds an origin. If the ledger's own memory is out, it gives `earlier`.
TK__PRIVATE tk__origin *tk__origin_of(tk__ledger *ledger, tk__purpose purpose, const char *module,
                                      const char *op) {
    uint32_t hash = tk__name_hash(module) * 61 + tk__name_hash(op);
    tk__origin **bucket = &ledger->origin_buckets[hash % TK__LEDGER_BUCKETS];
    for (tk__origin *known = *bucket; known; known = known->next_in_bucket) {
        if (known->purpose == purpose && strcmp(known->module, module) == 0 &&
            strcmp(known->op, op) == 0)
            return known;
    }
    tk__origin **origins = (tk__origin **)tk__grow(ledger->own, ledger->origins,
                                                   ledger->origin_count, sizeof *origins);
    if (!origins)
        return ledger->earlier;
    ledger->origins = origins;
    size_t module_size = strlen(module) + 1;
    size_t op_size = strlen(op) + 1;
    tk__origin *origin =
        (tk__origin *)tk__allocate_zeroed(ledger->own, 1, sizeof *origin + module_size + op_size);
    if (!origin)
        return ledger->earlier;
    char *texts = (char *)(origin + 1);
    origin->purpose = purpose;
    origin->module = (const char *)memcpy(texts, module, module_size);
    origin->op = (const char *)memcpy(texts + module_size, op, op_size);
    origin->number = ledger->origin_count;
    origin->next_in_bucket = *bucket;
    origins[ledger->origin_count++] = origin;
    *bucket = origin;
    return origin;
}

// What the context is doing now.
TK__PRIVATE tk__origin *tk__present_origin(tk__ledger *ledger) {
    const tk_context *tk = ledger->state->tk;
    const char *module = tk__text_or(tk->layer, "");
    // The node of a checkpointed module runs its forward pass again.
    if (tk->backward_op && strcmp(tk->backward_op, "tk_forward") != 0)
        return tk__origin_of(ledger, TK__FOR_BACKWARD, module, tk->backward_op);
    tk__purpose purpose = tk->layer || ledger->is_in_loss    ? TK__FOR_FORWARD
                          : strcmp(tk->call, "tk_step") == 0 ? TK__FOR_OPTIMIZER
                                                             : TK__FOR_OTHER;
    return tk__origin_of(ledger, purpose, module, tk->call);
}

// The link that leads to the block's record, or else the empty one where that belongs.
TK__PRIVATE tk__live_block **tk__link_to_block(const tk__ledger *ledger, const tk__block *block) {
    tk__live_block **link = &ledger->block_buckets[tk__bucket_of_block(block)];
    while (*link && (*link)->block != block)
        link = &(*link)->next_in_bucket;
    return link;
}

// The block's record. A new one counts as made earlier.
TK__PRIVATE tk__live_block *tk__record_of_block(tk__ledger *ledger, const tk__block *block) {
    tk__live_block **link = tk__link_to_block(ledger, block);
    tk__live_block live = {block, ledger->earlier, -1, NULL};
    if (!*link)
        *link = (tk__live_block *)tk__duplicate(ledger->own, &live, sizeof live);
    return *link;
}

TK__PRIVATE void tk__book_change(tk__ledger *ledger, tk__origin *origin, int64_t change) {
    tk__ledger_entry entry = {origin, change};
    *tk__entry_at(ledger, ledger->entry_count++) = entry;
    origin->bytes += change;
}

TK__PRIVATE void tk__ledger_notice(void *user, tk__memory_change change, const tk__block *block,
                                   size_t size) {
    tk__ledger *ledger = (tk__ledger *)user;
    tk__live_block *live = block ? tk__record_of_block(ledger, block) : NULL;
    if (!live)
        return;
    if (change == TK__BLOCK_MADE || change == TK__BLOCK_REUSED) {
        live->origin = tk__present_origin(ledger);
        live->entry = ledger->entry_count;
        tk__book_change(ledger, live->origin, (int64_t)size);
    } else {
        tk__book_change(ledger, live->origin, -(int64_t)size);
        *tk__link_to_block(ledger, block) = live->next_in_bucket;
        tk__free(ledger->own, live);
    }
}

TK__PRIVATE const char *tk__ledger_keep_name(void *user, const char *name) {
    return tk__origin_of((tk__ledger *)user, TK__FOR_FORWARD, name, "tk_forward")->module;
}

// Says what a live block, which may be NULL, has been for all along. `name` is a dotted one.
TK__PRIVATE void tk__name_block(tk__ledger *ledger, const void *memory, tk__purpose purpose,
                                const char *name, const char *ending) {
    tk__live_block *live = memory ? tk__record_of_block(ledger, tk__block_of(memory)) : NULL;
    if (!live)
        return;
    const char *dot = strrchr(name, '.');
    tk__text module = tk__format("%.*s", dot ? (int)(dot - name) : 0, name);
    tk__text op = tk__format("%s%s", dot ? dot + 1 : name, ending);
    live->origin->bytes -= (int64_t)live->block->capacity;
    live->origin = tk__origin_of(ledger, purpose, module.text, op.text);
    live->origin->bytes += (int64_t)live->block->capacity;
    if (live->entry >= tk__oldest_entry(ledger))
        tk__entry_at(ledger, live->entry)->origin = live->origin;
}

TK__PRIVATE void tk__name_moments(tk__ledger *ledger, const tk_optimizer *optimizer,
                                  const tk__named_weight *weight) {
    static const char *const endings[] = {" first moment", " second moment", " mean gradient"};
    for (int i = 0; i < optimizer->count; i++) {
        const tk__optimized *entry = &optimizer->parameters[i];
        for (int k = 0; entry->weight == weight->tensor && k < TK__COUNT_OF(endings); k++)
            tk__name_block(ledger, entry->moments[k], TK__FOR_OPTIMIZER, weight->name, endings[k]);
    }
}

// The op that made a weight or a moment says little, so these are named by where they are now.
TK__PRIVATE void tk__name_weight_blocks(tk__ledger *ledger) {
    const tk_state *state = ledger->state;
    tk__weight_list list = tk__list_weights(ledger->own, state->model);
    for (int i = 0; i < list.count; i++) {
        const tk__named_weight *weight = &list.items[i];
        const float *grad = weight->tensor->grad;
        if (weight->is_repeat)
            continue;
        tk__name_block(ledger, weight->tensor->data, TK__FOR_WEIGHTS, weight->name, "");
        if (grad && !*tk__link_to_block(ledger, tk__block_of(grad)))
            tk__name_block(ledger, grad, TK__FOR_BACKWARD, weight->name, " gradient");
        for (int k = 0; k < state->optimizer_count; k++)
            tk__name_moments(ledger, state->optimizers[k], weight);
    }
    tk__free(ledger->own, list.items);
}

TK__PRIVATE void tk__close_ledger(tk__ledger *ledger) {
    tk_context *own = ledger->own;
    if (!own)
        return;
    tk_context *tk = ledger->state->tk;
    tk__set_memory_watcher(tk, &ledger->watcher, false);
    // The names go with the ledger, but a pass of the host's own may still be on the tape.
    for (tk__node *node = tk->tape ? tk->tape->newest_node : NULL; node; node = node->older)
        node->layer = NULL;
    for (int i = 0; ledger->block_buckets && i < TK__LEDGER_BUCKETS; i++) {
        while (ledger->block_buckets[i]) {
            tk__live_block *live = ledger->block_buckets[i];
            ledger->block_buckets[i] = live->next_in_bucket;
            tk__free(own, live);
        }
    }
    for (int i = 0; i < ledger->origin_count; i++)
        tk__free(own, ledger->origins[i]);
    tk__free(own, ledger->origins);
    tk__free(own, ledger->origin_buckets);
    tk__free(own, ledger->block_buckets);
    tk__free(own, ledger->trace);
    tk_destroy(own);
    memset(ledger, 0, sizeof *ledger);
}

// Starts a zeroed ledger. After a failure it is still closed.
TK__PRIVATE bool tk__open_ledger(tk__ledger *ledger, const tk_state *state, int max_entries) {
    tk_context *tk = state->tk;
    tk_context *own = tk__new_side_context(tk);
    ledger->state = state;
    ledger->own = own;
    ledger->max_entries = max_entries;
    if (tk__enter(own, tk->call)) {
        own->rank = tk->rank; // for the names of its files
        ledger->origin_buckets = TK__NEW(own, tk__origin *, TK__LEDGER_BUCKETS);
        ledger->block_buckets = TK__NEW(own, tk__live_block *, TK__LEDGER_BUCKETS);
        ledger->trace = (tk__ledger_entry *)tk__allocate(own, max_entries, sizeof *ledger->trace);
    }
    if (!tk_failed(own))
        ledger->earlier = tk__origin_of(ledger, TK__FOR_OTHER, "", "made earlier");
    if (!ledger->earlier) {
        tk__close_ledger(ledger);
        return tk__fail(tk, TK_ERR_MEMORY, "out of memory for a trace of %d entries", max_entries);
    }
    ledger->earlier->bytes = (int64_t)tk->in_use;
    for (uint32_t slot = 0; tk->tape && slot < tk->tape->slot_count; slot++) {
        const tk__tensor *x = tk->tape->slots[slot].tensor;
        tk__name_block(ledger, x ? x->data : NULL, TK__FOR_OTHER, "tensor made earlier", "");
    }
    tk__name_weight_blocks(ledger);
    tk__memory_watcher watcher = {tk__ledger_notice, tk__ledger_keep_name, NULL, ledger, NULL};
    ledger->watcher = watcher;
    tk__set_memory_watcher(tk, &ledger->watcher, true);
    return true;
}
