// The system layer where there is no system that we know. ISO C's files still work, and every
// folder seems empty. With TRAINKIT_NO_FILES, every call fails.
#pragma once

#include "base/system/streams.h"

#if !defined(TK__POSIX_FILES) && !defined(TK__WINDOWS_FILES)

#define TK__CAN_TRUNCATE false

// Takes the arguments of a call that cannot be made, so that they count as used.
TK__PRIVATE bool tk__lacks_call(const void *subject, ...) {
    (void)subject;
    errno = ENOSYS;
    return false;
}

#ifdef TRAINKIT_NO_FILES

TK__PRIVATE FILE *tk__fopen(const char *path, const char *mode) {
    tk__lacks_call(path, mode);
    return NULL;
}

TK__PRIVATE int tk__remove(const char *path) {
    tk__lacks_call(path);
    return -1;
}

#define tk__rename(from, to) tk__remove(((void)(to), from))
#define tk__seek(file, offset, origin) (tk__lacks_call(file, offset, origin) ? 0 : -1)
#define tk__tell(file) (tk__lacks_call(file) ? 0 : -1)
#define tk__visit_folder tk__lacks_call

#else

#define tk__fopen fopen
#define tk__remove remove
#define tk__rename rename
#define tk__seek(file, offset, origin)                                                             \
    ((int64_t)(long)(offset) == (int64_t)(offset) ? fseek(file, (long)(offset), origin) : -1)
#define tk__tell ftell
#define tk__visit_folder(path, visit, visitor) (!tk__lacks_call(path, visit, visitor))

#endif

// Whatever opens counts as a regular file, of unknown size.
TK__PRIVATE bool tk__inspect(const char *path, tk__file_facts *facts) {
    FILE *file = tk__fopen(path, "rb");
    memset(facts, 0, sizeof *facts);
    facts->is_regular = true;
    if (file)
        tk__fclose(file);
    return file != NULL;
}

#define tk__inspect_open tk__lacks_call
#define tk__truncate tk__lacks_call
#define tk__sync(file) ((void)(file), true)
#define tk__sync_folder tk__lacks_call
#define tk__is_locked_elsewhere tk__lacks_call
#define tk__set_permissions tk__lacks_call
#define tk__make_folder(path) ((void)(path), true)
#define tk__current_folder tk__lacks_call
#define tk__measure_disk tk__lacks_call
#define tk__hard_link tk__lacks_call
#define tk__symbolic_link tk__lacks_call
#define tk__map_pages(file, size) ((void)(file), (void)(size), (void *)NULL)
#define tk__unmap_pages tk__lacks_call
#define tk__discard_stdout() true

#endif
