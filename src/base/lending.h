// Blocks that contexts on several threads hold at once. A lent block belongs to no pool, always
// counts as shared and so is never written to, and its holders are counted atomically. The last
// gives it back to the heap that it came from, which waits for it if its context is gone.
#pragma once

#include "base/memory.h"

TK__PRIVATE void tk__count_lent(tk__block *block, int change) {
    tk__heap *heap = block->lender;
    if (tk__atomic_add(&block->references, change) > 0)
        return;
    if (block->is_carved) {
        tk__take_guard(&heap->lock);
        block->next_free = heap->returned;
        heap->returned = block;
        tk__atomic_store(&heap->has_returned, 1);
        tk__drop_guard(&heap->lock);
    } else {
        tk__heap_release(heap, block, NULL);
    }
    tk__leave_heap(heap);
}

// `memory` may be NULL, or lent already.
TK__PRIVATE void tk__lend(tk_context *owner, const void *memory) {
    tk__block *block = memory ? tk__block_of(memory) : NULL;
    if (!block || block->size_class == TK__LENT)
        return;
    owner->in_use -= block->capacity;
    tk__tell_memory_watchers(owner, TK__BLOCK_DISCARDED, block, block->capacity);
    tk__heap *heap = owner->heap;
    tk__share_guard(&heap->lock);
    tk__take_guard(&heap->lock);
    if (!heap->count_lent) // earlier borrowers may be reading it
        heap->count_lent = tk__count_lent;
    heap->users++;
    tk__drop_guard(&heap->lock);
    block->lender = heap;
    block->size_class = TK__LENT;
}
