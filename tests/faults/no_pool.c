// The pool serves most requests from freed blocks, and an allocator cannot refuse those.
#define TRAINKIT_STATIC
#define TRAINKIT_IMPLEMENTATION
#include "faults.h"

// Nobody asks for a block of the largest class, so there it waits until the pool is trimmed.
static void park(void *user, tk__memory_change change, const tk__block *block, size_t size) {
    (void)user;
    (void)size;
    if (change == TK__BLOCK_FREED)
        tk__block_of(block + 1)->size_class = TK__SIZE_CLASSES - 1;
}

void bypass_pool(tk_context *tk) {
    static tk__memory_watcher watcher = {.notice = park};
    if (tk)
        tk__set_memory_watcher(tk, &watcher, true);
}

size_t take_over_courier(void *courier, tk_allocator allocator, bool bypasses_pool) {
    tk_context *tk = ((tk__courier *)courier)->tk;
    tk->heap->allocator = allocator;
    if (bypasses_pool)
        bypass_pool(tk);
    return tk->heap->reserved;
}
