// Files that are mapped into memory, so that the system loads only the pages in use.
#pragma once

#include "base/file.h"

#ifndef TRAINKIT_NO_MMAP
#define TK__MMAP 1
#endif

// A process may have only so many mappings, and smaller files gain nothing from one.
#define TK__SMALLEST_MAPPED_FILE 65536

typedef struct tk__mapped_file {
    tk__input input;
    void *pages; // NULL if the contents were read or lent
    size_t size;
} tk__mapped_file;

// Leaves `file` alone if the path cannot be mapped. Reading it will then work, or say why not.
TK__PRIVATE void tk__try_to_map(const char *path, tk__mapped_file *file) {
#ifdef TK__MMAP
    tk__file_facts facts;
    // A pipe must be opened only once, so look before opening.
    bool is_regular = tk__inspect(path, &facts) && facts.is_regular;
    FILE *stream = is_regular ? tk__fopen(path, "rb") : NULL;
    if (!stream)
        return;
    if (tk__inspect_open(stream, &facts) && facts.size >= TK__SMALLEST_MAPPED_FILE &&
        (uint64_t)facts.size <= SIZE_MAX / 2) {
        file->size = (size_t)facts.size;
        file->pages = tk__map_pages(stream, file->size);
    }
    tk__fclose(stream);
#endif
    (void)path;
    (void)file;
}

// Like tk__input_open. Fills a zeroed file; unmap it afterwards, also after a failure.
TK__PRIVATE bool tk__map_source(tk_context *tk, tk_source source, tk__mapped_file *file) {
    if (source.path)
        tk__try_to_map(source.path, file);
    if (!file->pages)
        return tk__input_open(tk, source, &file->input);
    file->input.name = source.path;
    file->input.data = (const uint8_t *)file->pages;
    file->input.size = file->size;
    return true;
}

TK__PRIVATE void tk__unmap_source(tk_context *tk, tk__mapped_file *file) {
#ifdef TK__MMAP
    if (file->pages)
        tk__unmap_pages(file->pages, file->size);
#endif
    file->pages = NULL;
    tk__bytes_free(tk, &file->input.owned);
}
