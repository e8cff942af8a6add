// Where blocks come from when none waits in the pool: the allocator, a fixed buffer, or a region.
#pragma once

#include "base/state.h"

// Stands just before the memory that it describes.
typedef struct tk__block {
    union {
        struct tk__block *next_free;
        tk__heap *lender;
    };
    void *allocation; // or its tk__region
    size_t capacity;
    int16_t size_class; // or TK__LENT
    bool is_carved;     // from a region
    int references;
} tk__block;

#define TK__LENT (-1) // several contexts may hold the block: see base/lending.h
#define TK__BLOCK_OVERHEAD (sizeof(tk__block) + TK__CACHE_LINE)

TK__PRIVATE tk__block *tk__block_of(const void *memory) {
    return (tk__block *)(uintptr_t)memory - 1;
}

// A fixed buffer's lines are aligned already, and so one is enough for the tk__block.
TK__PRIVATE size_t tk__footprint(const tk__heap *heap, size_t capacity) {
    return capacity + (heap->buffer.start ? TK__CACHE_LINE : TK__BLOCK_OVERHEAD);
}

TK__PRIVATE bool tk__is_within_limit(const tk__heap *heap, size_t more) {
    return heap->limit == 0 || (uint64_t)heap->reserved + more <= heap->limit;
}

TK__PRIVATE void tk__add_to_reserved(tk__heap *heap, size_t size) {
    heap->reserved += size;
    if (heap->reserved > heap->peak_reserved)
        heap->peak_reserved = heap->reserved;
}

TK__PRIVATE void *tk__heap_allocate(tk__heap *heap, size_t size, tk__contents contents,
                                    int *process) {
    void *memory = NULL;
    tk__take_guard_knowing(&heap->lock, process);
    if (tk__is_within_limit(heap, size)) {
        heap->calls++;
        memory = heap->buffer.start ? tk__buffer_take(&heap->buffer, size, contents)
                                    : heap->allocator.allocate(size, heap->allocator.user);
    }
    if (memory)
        tk__add_to_reserved(heap, size);
    tk__drop_guard(&heap->lock);
    return memory;
}

TK__PRIVATE void tk__heap_give_back(tk__heap *heap, void *allocation, size_t size, int *process) {
    tk__take_guard_knowing(&heap->lock, process);
    heap->reserved -= size;
    if (heap->buffer.start)
        tk__buffer_give_back(&heap->buffer, allocation, size);
    else
        heap->allocator.release(allocation, size, heap->allocator.user);
    tk__drop_guard(&heap->lock);
}

TK__PRIVATE void tk__heap_release(tk__heap *heap, tk__block *block, int *process) {
    tk__allow(block + 1, block->capacity);
    tk__heap_give_back(heap, block->allocation, tk__footprint(heap, block->capacity), process);
}

TK_API tk_memory_stats tk_memory(tk_context *tk) {
    tk_memory_stats stats = TK__ZERO;
    if (!tk)
        return stats;
    stats.in_use = tk->in_use;
    stats.peak_in_use = tk->peak_in_use;
    tk__take_guard(&tk->heap->lock);
    stats.reserved = tk->heap->reserved;
    stats.peak_reserved = tk->heap->peak_reserved;
    stats.allocator_calls = tk->heap->calls;
    stats.buffer_needed = tk__buffer_needed(&tk->heap->buffer);
    tk__drop_guard(&tk->heap->lock);
    return stats;
}

// A small run gains nothing from regions, whose huge pages would be a large part of it.
#define TK__SMALLEST_CARVED 16384
#define TK__SMALL_RUN ((size_t)16 << 20)

// Only the heap's own context carves, so regions need no lock, and no fork finds one in a change.
TK__PRIVATE bool tk__will_carve(tk_context *tk, tk__contents contents, size_t size) {
    tk__heap *heap = &tk->own_heap;
    if (size < TK__SMALLEST_CARVED || contents != TK__VALUES || !heap->may_carve ||
        (heap->limit > 0 && !TK__CAN_RELEASE_PAGES))
        return false;
    return heap->regions || tk_memory(tk).reserved + size > TK__SMALL_RUN;
}

TK__PRIVATE void tk__return_to_region(tk__heap *heap, tk__block *block) {
    size_t size = block->capacity + TK__CACHE_LINE;
    heap->idle += size;
    tk__buffer_give_back(&((tk__region *)block->allocation)->space,
                         (char *)(block + 1) - TK__CACHE_LINE, size);
}

TK__PRIVATE void tk__collect_returned_blocks(tk__heap *heap) {
    if (!tk__atomic_load(&heap->has_returned))
        return;
    tk__take_guard(&heap->lock);
    while (heap->returned) {
        tk__block *block = heap->returned;
        heap->returned = block->next_free;
        tk__return_to_region(heap, block);
    }
    tk__atomic_store(&heap->has_returned, 0);
    tk__drop_guard(&heap->lock);
}

// Each is larger than all before it, so there are few; but a system may refuse that many addresses.
TK__PRIVATE tk__region *tk__add_region(tk__heap *heap, size_t request) {
    size_t least = (size_t)tk__round_up((int64_t)request, TK__SMALLEST_REGION);
    size_t size = least;
    tk__region **link = &heap->regions;
    for (; *link; link = &(*link)->next)
        size += 2 * (*link)->space.size;
    tk__take_guard(&heap->lock);
    for (; !*link && size >= least; size = size / 2 / TK__GRANULE * TK__GRANULE) {
        heap->calls++;
        void *memory = heap->allocator.allocate(tk__region_footprint(size), heap->allocator.user);
        *link = memory ? tk__region_within(memory, size) : NULL;
    }
    tk__drop_guard(&heap->lock);
    return *link;
}

// Counts the granules that a block is the first to reach, unless the limit forbids it.
TK__PRIVATE bool tk__hold_granules(tk__heap *heap, tk__region *region, const char *memory,
                                   size_t size) {
    size_t fresh = tk__reach_granules(region, memory, size, false);
    if (fresh == 0)
        return true;
    tk__take_guard(&heap->lock);
    bool fits = tk__is_within_limit(heap, fresh);
    if (fits) {
        heap->idle += tk__reach_granules(region, memory, size, true);
        tk__add_to_reserved(heap, fresh);
    }
    tk__drop_guard(&heap->lock);
    return fits;
}

// `capacity` is whole lines. Returns NULL if the allocator or the limit refuses.
TK__PRIVATE tk__block *tk__carve_block(tk__heap *heap, size_t capacity) {
    size_t size = capacity + TK__CACHE_LINE;
    tk__collect_returned_blocks(heap);
    tk__region *region = tk__choose_region(heap->regions, size);
    if (!region && (heap->limit == 0 || size <= heap->limit))
        region = tk__add_region(heap, size);
    if (!region)
        return NULL;
    char *memory = (char *)tk__buffer_take(&region->space, size, TK__RECORDS);
    if (!tk__hold_granules(heap, region, memory, size)) {
        tk__buffer_give_back(&region->space, memory, size);
        return NULL;
    }
    heap->idle -= size;
    tk__block *block = tk__block_of(memory + TK__CACHE_LINE);
    block->allocation = region;
    block->capacity = capacity;
    block->is_carved = true;
    tk__forbid(block + 1, capacity);
    return block;
}

// Gives back empty regions, and the free pages of the others. Returns whether any were held.
TK__PRIVATE bool tk__trim_regions(tk__heap *heap) {
    size_t released = 0;
    tk__collect_returned_blocks(heap);
    for (tk__region **link = &heap->regions; *link;) {
        tk__region *region = *link;
        bool is_empty = region->space.ends[TK__RECORDS].reach == 0;
        size_t size = is_empty || TK__CAN_RELEASE_PAGES ? tk__release_free_granules(region) : 0;
        tk__take_guard(&heap->lock);
        heap->reserved -= size;
        if (is_empty) {
            *link = region->next;
            heap->allocator.release(region, tk__region_footprint(region->space.size),
                                    heap->allocator.user);
        } else {
            link = &region->next;
        }
        tk__drop_guard(&heap->lock);
        released += size;
    }
    heap->idle -= released;
    return released > 0;
}

// The last user frees the context that holds the heap.
TK__PRIVATE void tk__leave_heap(tk__heap *heap) {
    tk__take_guard(&heap->lock);
    bool is_last = --heap->users == 0;
    tk__drop_guard(&heap->lock);
    if (!is_last)
        return;
    tk__trim_regions(heap);
    tk_allocator allocator = heap->allocator;
    tk__guard_destroy(&heap->lock);
    if (heap->buffer.start)
        tk__allow(heap->buffer.start, heap->buffer.size);
    else
        allocator.release((char *)heap - offsetof(tk_context, own_heap), sizeof(tk_context),
                          allocator.user);
}
