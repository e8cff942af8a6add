// What the forms of the system layer share: its types, and ISO C's functions on open files.
#pragma once

#include "base/platform.h"

#if defined(TK__POSIX) && !defined(TRAINKIT_NO_FILES)
#define TK__POSIX_FILES 1
#elif defined(TK__WINDOWS) && !defined(TRAINKIT_NO_FILES)
#define TK__WINDOWS_FILES 1
#endif

// What may stand between the parts of a path.
#ifdef TK__WINDOWS
#define TK__SEPARATORS "/\\"
#else
#define TK__SEPARATORS "/"
#endif

// The length of the folders in a path, with the separator or the drive's colon after them.
TK__PRIVATE size_t tk__folder_length(const char *path) {
    size_t length = strlen(path);
    while (length > 0 && !strchr(TK__SEPARATORS, path[length - 1]))
        length--;
#ifdef TK__WINDOWS
    if (length == 0 && path[0] && path[1] == ':')
        return 2;
#endif
    return length;
}

// Whether it starts at a root or a drive.
TK__PRIVATE bool tk__is_absolute(const char *path) {
#ifdef TK__WINDOWS
    if (path[0] && path[1] == ':')
        return true;
#endif
    return strspn(path, TK__SEPARATORS) > 0;
}

typedef struct tk__file_facts {
    bool is_regular;
    bool is_folder;
    int permissions;
    int name_count; // zero once it has been removed
    int64_t size;
    uint64_t device;
    uint64_t number; // on that device
} tk__file_facts;

// In bytes. What is reserved for the superuser counts as neither used nor available.
typedef struct tk__disk_space {
    double total;
    double used;
    double available;
} tk__disk_space;

typedef void (*tk__name_visitor)(const char *name, void *visitor);

#ifndef TRAINKIT_NO_FILES

#ifdef TK__WINDOWS
// Its older C runtime counts the bytes of one call in an int, so they go in pieces.
TK__PRIVATE size_t tk__pass_items(void *items, size_t size, size_t count, FILE *file, bool writes) {
    size_t done = 0;
    for (bool is_whole = true; is_whole && done < count;) {
        size_t wanted = (size_t)tk__min((int64_t)(count - done), 1 << 24);
        char *at = (char *)items + done * size;
        size_t passed = writes ? fwrite(at, size, wanted, file) : fread(at, size, wanted, file);
        is_whole = passed == wanted;
        done += passed;
    }
    return done;
}

#define tk__fread(items, size, count, file) tk__pass_items(items, size, count, file, false)
#define tk__fwrite(items, size, count, file)                                                       \
    tk__pass_items((void *)(items), size, count, file, true)
#else
#define tk__fread fread
#define tk__fwrite fwrite
#endif

#define tk__fclose fclose
#define tk__fflush fflush
#define tk__fgets fgets
#define tk__getc getc
#define tk__feof feof
#define tk__ferror ferror
#define tk__clearerr clearerr
#define tk__unbuffer(file) setvbuf(file, NULL, _IONBF, 0)
#define tk__strerror strerror

#else

// No file ever opens, so these only keep stdio out of the program.
TK__PRIVATE int tk__no_stream(FILE *file) {
    (void)file;
    return EOF;
}

TK__PRIVATE size_t tk__no_items(const void *items, size_t size, size_t count, FILE *file) {
    (void)items;
    (void)size;
    (void)count;
    (void)file;
    return 0;
}

#define tk__fclose tk__no_stream
#define tk__fread tk__no_items
#define tk__fwrite tk__no_items
#define tk__fflush tk__no_stream
#define tk__fgets(line, size, file) (tk__no_items(line, 1, size, file) > 0)
#define tk__getc tk__no_stream
#define tk__feof tk__no_stream
#define tk__ferror tk__no_stream
#define tk__clearerr tk__no_stream
#define tk__unbuffer tk__no_stream
#define tk__strerror(cause) ((void)(cause), "a build with TRAINKIT_NO_FILES has no files")

#endif
