// Advice on pages of memory that we own. Only Linux takes any. Addresses and sizes are multiples of
// TK__GRANULE, which no page is larger than.
#pragma once

#include "base/platform.h"

#define TK__GRANULE 65536
#define TK__HUGE_PAGE (2 << 20)

#if defined(TK__POSIX) && defined(__linux__) && (defined(__x86_64__) || defined(__aarch64__))

#include <sys/mman.h>

#ifndef MADV_NORMAL // strict C11 hides the call and its constants
TK__EXTERN_C int madvise(void *, size_t, int);
#endif

#define TK__CAN_RELEASE_PAGES true

// Their contents are lost, and they take no memory until they are touched again.
#define tk__release_pages(pages, size) ((void)madvise(pages, size, 4)) // MADV_DONTNEED

// One fault then brings 2 MiB, in a fraction of the time that small pages take.
#define tk__ask_for_huge_pages(pages, size) ((void)madvise(pages, size, 14)) // MADV_HUGEPAGE

#else

#define TK__CAN_RELEASE_PAGES false
#define tk__release_pages(pages, size) ((void)(pages), (void)(size))
#define tk__ask_for_huge_pages(pages, size) ((void)(pages), (void)(size))

#endif
