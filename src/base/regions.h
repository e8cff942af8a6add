// Large stretches from malloc, out of which tensors' values are carved. Each is filled from the
// front like a fixed buffer, so freed blocks join and serve any size. A system gives a page only
// when it is first touched, and so only the granules that blocks have reached count as held.
#pragma once

#include "base/buffer.h"
#include "base/system/pages.h"

#define TK__SMALLEST_REGION ((size_t)64 << 20)

// A flag for each granule follows it, which says whether that is held; and then the granules.
typedef struct tk__region {
    struct tk__region *next; // a newer one
    tk__buffer space;
} tk__region;

// What to allocate for a region of `size` bytes, which are whole granules.
TK__PRIVATE size_t tk__region_footprint(size_t size) {
    return sizeof(tk__region) + size / TK__GRANULE + TK__GRANULE + size;
}

TK__PRIVATE tk__region *tk__region_within(void *allocation, size_t size) {
    size_t header = sizeof(tk__region) + size / TK__GRANULE;
    tk__region *region = (tk__region *)memset(allocation, 0, header);
    char *start = (char *)allocation + header;
    region->space.start = start + (0 - (uintptr_t)start) % TK__GRANULE;
    region->space.size = size;
    tk__ask_for_huge_pages(region->space.start, size);
    return region;
}

// The region with the tightest hole for `size` bytes, or else the oldest with room behind its
// blocks, or NULL.
TK__PRIVATE tk__region *tk__choose_region(tk__region *regions, size_t size) {
    tk__region *chosen = NULL;
    size_t tightest = SIZE_MAX;
    for (tk__region *region = regions; region; region = region->next) {
        tk__hole **hole = tk__tightest_hole(&region->space, TK__RECORDS, size);
        if (hole && (*hole)->size < tightest) {
            tightest = (*hole)->size;
            chosen = region;
        } else if (!chosen && region->space.ends[TK__RECORDS].reach + size <= region->space.size) {
            chosen = region;
        }
    }
    return chosen;
}

// Returns the bytes in the granules from `first` up to `end` whose flag is not `is_held`. With
// `changes`, it then is.
TK__PRIVATE size_t tk__flag_granules(tk__region *region, size_t first, size_t end, bool is_held,
                                     bool changes) {
    bool *flags = (bool *)(region + 1);
    size_t count = 0;
    for (size_t i = first; i < end; i++)
        count += flags[i] != is_held;
    if (changes && count > 0)
        memset(flags + first, is_held, end - first);
    return count * TK__GRANULE;
}

// The bytes by which a block makes the region hold more.
TK__PRIVATE size_t tk__reach_granules(tk__region *region, const char *memory, size_t size,
                                      bool changes) {
    size_t offset = (size_t)(memory - region->space.start);
    return tk__flag_granules(region, offset / TK__GRANULE, (offset + size - 1) / TK__GRANULE + 1,
                             true, changes);
}

TK__PRIVATE size_t tk__release_between(tk__region *region, size_t offset, size_t stop) {
    size_t first = (offset + TK__GRANULE - 1) / TK__GRANULE;
    size_t end = stop / TK__GRANULE;
    size_t released = tk__flag_granules(region, first, end, false, true);
    if (released > 0)
        tk__release_pages(region->space.start + first * TK__GRANULE, (end - first) * TK__GRANULE);
    return released;
}

// Gives the system the granules that are wholly free, and returns their bytes. The first line of a
// hole describes it, and so stays.
TK__PRIVATE size_t tk__release_free_granules(tk__region *region) {
    const tk__buffer_end *front = &region->space.ends[TK__RECORDS];
    size_t released = tk__release_between(region, front->reach, region->space.size);
    for (const tk__hole *hole = front->holes; hole; hole = hole->next)
        released +=
            tk__release_between(region, hole->offset + TK__CACHE_LINE, hole->offset + hole->size);
    return released;
}
