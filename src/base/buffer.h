// One fixed buffer in the allocator's place. It fills from both ends: tensors' values from the
// back, and all else from the front. Values take the same room whatever a pointer's size, so their
// end is laid out alike on every target, and no small object that lives long splits their holes.
//
// A request takes the tightest hole at its own end, or else moves that end inwards. While there is
// room, the buffer's size has no say in this, and so a run in a roomy buffer measures any other.
#pragma once

#include "base/platform.h"

#if defined(__SANITIZE_ADDRESS__)
#define TK__ASAN 1
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define TK__ASAN 1
#endif
#endif

// AddressSanitizer cannot see into a pool unless it is told what is free.
#ifdef TK__ASAN
#include <sanitizer/asan_interface.h>
#define tk__forbid(memory, size) ASAN_POISON_MEMORY_REGION(memory, size)
#define tk__allow(memory, size) ASAN_UNPOISON_MEMORY_REGION(memory, size)
#else
#define tk__forbid(memory, size) ((void)0)
#define tk__allow(memory, size) ((void)0)
#endif

#define TK__CACHE_LINE 64

typedef enum tk__contents {
    TK__RECORDS, // anything whose size may depend on that of a pointer
    TK__VALUES
} tk__contents;

// Lies in the free lines that it describes. Offsets count inwards from the hole's own end.
typedef struct tk__hole {
    struct tk__hole *next; // further in
    size_t offset;
    size_t size;
} tk__hole;

typedef struct tk__buffer_end {
    tk__hole *holes;
    size_t reach; // where its innermost block stops
} tk__buffer_end;

typedef struct tk__buffer {
    char *start; // on a cache line; NULL if there is no buffer
    size_t size; // in whole lines, like all sizes here
    tk__buffer_end ends[2];
    size_t peak_reach; // of both ends together, with any request that found no room between them
    size_t peak_records_reach;
} tk__buffer;

TK__PRIVATE size_t tk__whole_lines(size_t size) {
    return (size + TK__CACHE_LINE - 1) / TK__CACHE_LINE * TK__CACHE_LINE;
}

TK__PRIVATE tk__buffer tk__buffer_within(void *memory, size_t size) {
    tk__buffer buffer = TK__ZERO;
    size_t skipped = (0 - (uintptr_t)memory) % TK__CACHE_LINE;
    if (memory && size >= skipped) {
        buffer.start = (char *)memory + skipped;
        buffer.size = (size - skipped) / TK__CACHE_LINE * TK__CACHE_LINE;
    }
    return buffer;
}

TK__PRIVATE char *tk__buffer_place(const tk__buffer *buffer, tk__contents end, size_t offset,
                                   size_t size) {
    return buffer->start + (end == TK__RECORDS ? offset : buffer->size - offset - size);
}

TK__PRIVATE void tk__add_hole(tk__buffer *buffer, tk__contents end, tk__hole **link, size_t offset,
                              size_t size) {
    tk__hole *hole = (tk__hole *)(void *)tk__buffer_place(buffer, end, offset, TK__CACHE_LINE);
    tk__allow(hole, sizeof *hole);
    hole->next = *link;
    hole->offset = offset;
    hole->size = size;
    *link = hole;
}

// The link that leads to it, or NULL if none is large enough.
TK__PRIVATE tk__hole **tk__tightest_hole(tk__buffer *buffer, tk__contents end, size_t size) {
    tk__hole **best = NULL;
    for (tk__hole **link = &buffer->ends[end].holes; *link; link = &(*link)->next) {
        if ((*link)->size >= size && (!best || (*link)->size < (*best)->size))
            best = link;
        if ((*link)->size == size)
            break;
    }
    return best;
}

TK__PRIVATE char *tk__take_from_hole(tk__buffer *buffer, tk__contents end, size_t size) {
    tk__hole **best = tk__tightest_hole(buffer, end, size);
    if (!best)
        return NULL;
    tk__hole hole = **best;
    *best = hole.next;
    if (hole.size > size)
        tk__add_hole(buffer, end, best, hole.offset + size, hole.size - size);
    return tk__buffer_place(buffer, end, hole.offset, size);
}

TK__PRIVATE char *tk__take_from_middle(tk__buffer *buffer, tk__contents end, size_t size) {
    size_t reach = buffer->ends[TK__RECORDS].reach + buffer->ends[TK__VALUES].reach + size;
    if (reach > buffer->peak_reach)
        buffer->peak_reach = reach;
    if (reach > buffer->size)
        return NULL;
    buffer->ends[end].reach += size;
    if (buffer->ends[TK__RECORDS].reach > buffer->peak_records_reach)
        buffer->peak_records_reach = buffer->ends[TK__RECORDS].reach;
    return tk__buffer_place(buffer, end, buffer->ends[end].reach - size, size);
}

// Returns NULL if no free stretch is long enough.
TK__PRIVATE void *tk__buffer_take(tk__buffer *buffer, size_t size, tk__contents contents) {
    size = tk__whole_lines(size);
    char *memory = tk__take_from_hole(buffer, contents, size);
    if (!memory)
        memory = tk__take_from_middle(buffer, contents, size);
    if (!memory)
        memory =
            tk__take_from_hole(buffer, contents == TK__RECORDS ? TK__VALUES : TK__RECORDS, size);
    if (memory)
        tk__allow(memory, size);
    return memory;
}

// Joins the lines to the holes on either side, or to the room between the ends.
TK__PRIVATE void tk__buffer_give_back(tk__buffer *buffer, void *memory, size_t size) {
    size = tk__whole_lines(size);
    size_t from_front = (size_t)((char *)memory - buffer->start);
    tk__contents end = from_front < buffer->ends[TK__RECORDS].reach ? TK__RECORDS : TK__VALUES;
    size_t offset = end == TK__RECORDS ? from_front : buffer->size - from_front - size;
    size_t stop = offset + size;
    tk__forbid(memory, size);
    tk__hole **link = &buffer->ends[end].holes;
    while (*link && (*link)->offset + (*link)->size < offset)
        link = &(*link)->next;
    while (*link && (*link)->offset <= stop) {
        if ((*link)->offset < offset)
            offset = (*link)->offset;
        else
            stop += (*link)->size;
        *link = (*link)->next;
    }
    if (stop == buffer->ends[end].reach)
        buffer->ends[end].reach = offset;
    else
        tk__add_hole(buffer, end, link, offset, stop - offset);
}

// Smaller pointers make every record smaller, but may leave other holes between them and make an
// array grow at another moment: hence an eighth more for those. One line is for any alignment.
TK__PRIVATE size_t tk__buffer_needed(const tk__buffer *buffer) {
    return buffer->start ? buffer->peak_reach + buffer->peak_records_reach / 8 + TK__CACHE_LINE : 0;
}
