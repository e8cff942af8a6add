// The pooled allocator. A freed block waits on the list of its size class, so a step that
// repeats the one before never reaches the system's allocator. Blocks are aligned to a cache
// line and counted, so that tensors and the tape can share them. In a fixed buffer nothing waits,
// and nor do the large values of a large run: a freed block joins its free neighbours at once.
#pragma once

#include "base/error.h"
#include "base/heap.h"

#define TK__MAX_BYTES (SIZE_MAX / 4 < (1ull << 43) ? (uint64_t)(SIZE_MAX / 4) : 1ull << 43)

typedef enum tk__memory_change {
    TK__BLOCK_MADE,      // it came from the allocator, or a region
    TK__BLOCK_REUSED,    // it came from the pool
    TK__BLOCK_FREED,     // it goes to the pool
    TK__BLOCK_DISCARDED, // it goes to the allocator, or its region
    TK__POOL_TRIMMED,
    TK__REQUEST_RETRIED,
    TK__REQUEST_REFUSED // and that is the context's first error
} tk__memory_change;

struct tk_module;
struct tk_tensor;

// Follows a context's blocks, and the modules that they are made for. Each function is optional.
typedef struct tk__memory_watcher {
    // It runs within the allocator, so it must not allocate from the context that it watches.
    void (*notice)(void *user, tk__memory_change change, const tk__block *block, size_t size);
    // Returns a copy of a module's name, which lasts as long as the watcher.
    const char *(*keep_name)(void *user, const char *name);
    // Sees each module's "input" and "output" tensors. While it is there, no layers are fused.
    void (*inspect)(void *user, const struct tk_module *module, const char *side,
                    const struct tk_tensor *tensors, int count);
    void *user;
    struct tk__memory_watcher *next;
} tk__memory_watcher;

// Adds or removes a watcher, unless that has been done already.
TK__PRIVATE void tk__set_memory_watcher(tk_context *tk, tk__memory_watcher *watcher, bool watches) {
    tk__memory_watcher **link = &tk->memory_watcher;
    while (*link && *link != watcher)
        link = &(*link)->next;
    if (watches && !*link) {
        watcher->next = NULL;
        *link = watcher;
    } else if (!watches && *link) {
        *link = watcher->next;
    }
}

TK__PRIVATE void tk__tell_memory_watchers(const tk_context *tk, tk__memory_change change,
                                          const tk__block *block, size_t size) {
    for (const tk__memory_watcher *watcher = tk->memory_watcher; watcher; watcher = watcher->next) {
        if (watcher->notice)
            watcher->notice(watcher->user, change, block, size);
    }
}

// Eight classes to each doubling, so at most an eighth of a large block is unused.
TK__PRIVATE int tk__size_class(size_t size, size_t *capacity) {
    size_t last = size > 0 ? size - 1 : 0;
    int shift = 6;
    while (last >> shift >= 16)
        shift++;
    *capacity = ((last >> shift) + 1) << shift;
    return (shift - 6) * 8 + (int)(last >> shift);
}

// Gives every waiting block back to the allocator. Returns whether there were any.
TK__PRIVATE bool tk__trim(tk_context *tk) {
    bool trimmed = tk->own_heap.regions && tk__trim_regions(&tk->own_heap);
    for (int size_class = 0; size_class < TK__SIZE_CLASSES; size_class++) {
        while (tk->free_blocks[size_class]) {
            tk__block *block = tk->free_blocks[size_class];
            tk->free_blocks[size_class] = block->next_free;
            tk__heap_release(tk->heap, block, &tk->process);
            trimmed = true;
        }
    }
    tk__tell_memory_watchers(tk, TK__POOL_TRIMMED, NULL, 0);
    return trimmed;
}

TK__PRIVATE void tk__raise_out_of_memory(tk_context *tk, size_t size) {
    if (tk_failed(tk))
        return;
    size_t held = tk_memory(tk).reserved;
    size_t limit = tk->heap->limit;
    if (limit != 0 && (uint64_t)held + size > limit)
        tk__raise(
            tk, TK_ERR_MEMORY,
            "out of memory: %zu more bytes, with %zu held, would pass the memory limit of %zu",
            size, held, limit);
    else if (tk->heap->buffer.start)
        tk__raise(tk, TK_ERR_MEMORY,
                  "out of memory: the buffer has no %zu free bytes in a row, with %zu of %zu held",
                  size, held, tk->heap->buffer.size);
    else
        tk__raise(tk, TK_ERR_MEMORY,
                  "out of memory: the allocator refused %zu bytes, with %zu held", size, held);
    tk__tell_memory_watchers(tk, TK__REQUEST_REFUSED, NULL, size);
}

TK__PRIVATE tk__block *tk__new_block(tk_context *tk, size_t capacity, tk__contents contents) {
    size_t size = tk__footprint(tk->heap, capacity);
    char *allocation = (char *)tk__heap_allocate(tk->heap, size, contents, &tk->process);
    if (!allocation && tk__trim(tk)) {
        tk__tell_memory_watchers(tk, TK__REQUEST_RETRIED, NULL, size);
        allocation = (char *)tk__heap_allocate(tk->heap, size, contents, &tk->process);
    }
    if (!allocation) {
        tk__raise_out_of_memory(tk, size);
        return NULL;
    }
    char *memory = allocation + (size - capacity);
    tk__block *block = tk__block_of(memory - (uintptr_t)memory % TK__CACHE_LINE);
    block->allocation = allocation;
    block->capacity = capacity;
    block->is_carved = false;
    tk__forbid(block + 1, capacity);
    return block;
}

// Sizes stay 64 bits wide until they have come here, so that none wraps around in a 32-bit program.
TK__PRIVATE void *tk__allocate_for(tk_context *tk, tk__contents contents, int64_t count,
                                   uint64_t item_size) {
    if (count < 0 || (double)count * (double)item_size > (double)TK__MAX_BYTES) {
        tk__raise(tk, TK_ERR_MEMORY, "out of memory: %lld items of %llu bytes are too many",
                  (long long)count, (unsigned long long)item_size);
        return NULL;
    }
    size_t size = (size_t)((uint64_t)count * item_size);
    size_t capacity;
    int size_class = tk__size_class(size, &capacity);
    tk__block *block = tk->free_blocks[size_class];
    tk__memory_change change = block ? TK__BLOCK_REUSED : TK__BLOCK_MADE;
    if (block)
        tk->free_blocks[size_class] = block->next_free;
    else if (tk__will_carve(tk, contents, size))
        block = tk__carve_block(tk->heap, tk__whole_lines(size));
    if (!block)
        block = tk__new_block(tk, capacity, contents);
    if (!block)
        return NULL;
    block->size_class = (int16_t)size_class;
    block->references = 1;
    tk->in_use += block->capacity;
    if (tk->in_use > tk->peak_in_use)
        tk->peak_in_use = tk->in_use;
    if (tk->memory_watcher)
        tk__tell_memory_watchers(tk, change, block, block->capacity);
    tk__allow(block + 1, size);
    return block + 1;
}

// Uninitialised memory for `count` items. On failure it sets the error and returns NULL.
TK__PRIVATE void *tk__allocate(tk_context *tk, int64_t count, uint64_t item_size) {
    return tk__allocate_for(tk, TK__RECORDS, count, item_size);
}

TK__PRIVATE void *tk__allocate_zeroed(tk_context *tk, int64_t count, size_t item_size) {
    void *memory = tk__allocate(tk, count, item_size);
    if (memory)
        memset(memory, 0, (size_t)count * item_size);
    return memory;
}

#define TK__NEW(tk, type, count) ((type *)tk__allocate_zeroed(tk, count, sizeof(type)))

TK__PRIVATE float *tk__new_floats(tk_context *tk, int64_t count) {
    return (float *)tk__allocate_for(tk, TK__VALUES, count, sizeof(float));
}

TK__PRIVATE void *tk__duplicate(tk_context *tk, const void *source, size_t size) {
    void *copy = tk__allocate(tk, 1, size);
    if (copy)
        tk__copy_or_zero(copy, source, size);
    return copy;
}

TK__PRIVATE float *tk__new_zeros(tk_context *tk, int64_t count) {
    float *zeros = tk__new_floats(tk, count);
    return zeros ? (float *)memset(zeros, 0, (size_t)count * sizeof(float)) : NULL;
}

TK__PRIVATE void *tk__duplicate_values(tk_context *tk, const void *source, size_t size) {
    void *copy = tk__allocate_for(tk, TK__VALUES, 1, size);
    if (copy)
        tk__copy_or_zero(copy, source, size);
    return copy;
}

// Adds an owner. Each owner calls tk__free.
TK__PRIVATE void *tk__share(const void *memory) {
    if (!memory)
        return NULL;
    tk__block *block = tk__block_of(memory);
    if (block->size_class == TK__LENT)
        block->lender->count_lent(block, 1);
    else
        block->references++;
    return (void *)(uintptr_t)memory;
}

TK__PRIVATE bool tk__is_shared(const void *memory) {
    return tk__block_of(memory)->size_class == TK__LENT || tk__block_of(memory)->references > 1;
}

TK__PRIVATE void tk__free_past_pool(tk_context *tk, tk__block *block) {
    tk->in_use -= block->capacity;
    tk__tell_memory_watchers(tk, TK__BLOCK_DISCARDED, block, block->capacity);
    if (block->is_carved)
        tk__return_to_region(tk->heap, block);
    else
        tk__heap_release(tk->heap, block, &tk->process);
}

TK__PRIVATE void tk__free(tk_context *tk, const void *memory) {
    if (!memory)
        return;
    tk__block *block = tk__block_of(memory);
    if (block->size_class == TK__LENT) {
        block->lender->count_lent(block, -1);
        return;
    }
    if (--block->references > 0)
        return;
    if (block->is_carved || tk->heap->buffer.start) {
        tk__free_past_pool(tk, block);
        return;
    }
    tk->in_use -= block->capacity;
    if (tk->memory_watcher)
        tk__tell_memory_watchers(tk, TK__BLOCK_FREED, block, block->capacity);
    tk__forbid(memory, block->capacity);
    block->next_free = tk->free_blocks[block->size_class];
    tk->free_blocks[block->size_class] = block;
}

// Frees a block whose size will not be asked for again, such as a file's, past the pool.
TK__PRIVATE void tk__discard(tk_context *tk, const void *memory) {
    if (!memory || tk__is_shared(memory))
        tk__free(tk, memory);
    else
        tk__free_past_pool(tk, tk__block_of(memory));
}

// Makes room for item number `used` in a growing array. Returns the array, which may have moved,
// or NULL with the old one intact.
TK__PRIVATE void *tk__grow(tk_context *tk, void *items, int64_t used, size_t item_size) {
    size_t size = (size_t)used * item_size;
    if (items && size + item_size <= tk__block_of(items)->capacity) {
        tk__allow(items, size + item_size);
        return items;
    }
    void *larger = tk__allocate(tk, 2 * used + 4, item_size);
    if (larger && items) {
        memcpy(larger, items, size);
        tk__free(tk, items);
    }
    return larger;
}

// Makes sure that each thread has `size` bytes of scratch memory, which lasts for one kernel.
TK__PRIVATE bool tk__reserve_scratch(tk_context *tk, uint64_t size) {
    if (size <= tk->scratch_per_thread)
        return true;
    size = (uint64_t)tk__round_up((int64_t)size, TK__CACHE_LINE);
    tk__discard(tk, tk->scratch);
    tk->scratch = (char *)tk__allocate_for(tk, TK__VALUES, tk->threads, size);
    tk->scratch_per_thread = tk->scratch ? (size_t)size : 0;
    return tk->scratch != NULL;
}

TK__PRIVATE void *tk__scratch(const tk_context *tk, int thread) {
    return tk->scratch + (size_t)thread * tk->scratch_per_thread;
}
