// The system layer on Linux, macOS and their kin.
#pragma once

#include "base/bare/printf.h"
#include "base/system/streams.h"

#ifdef TK__POSIX_FILES

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/types.h>

#ifndef __cplusplus // strict C11 hides these declarations
extern int fileno(FILE *file);
#if defined(__GLIBC__) && defined(__USE_FILE_OFFSET64) && defined(__GNUC__)
extern int ftruncate(int, off_t) __asm__("ftruncate64"); // the plain symbol may take 32 bits
#else
extern int ftruncate(int, off_t);
#endif
extern int symlink(const char *target, const char *path);
extern ssize_t readlink(const char *path, char *target, size_t size);
#endif

// Apple hides these from a program that defines _POSIX_C_SOURCE or _XOPEN_SOURCE.
#ifdef LOCK_EX
#define TK__LOCK_AT_ONCE (LOCK_EX | LOCK_NB)
#else
#define TK__LOCK_AT_ONCE 6
TK__EXTERN_C int flock(int, int);
#endif

#ifdef __EMSCRIPTEN__ // its statvfs makes the numbers up
#define TK__CAN_MEASURE_DISKS false
#else
#define TK__CAN_MEASURE_DISKS true
#endif

#define TK__CAN_TRUNCATE true

#define tk__remove remove

TK__PRIVATE int tk__rename(const char *from, const char *to) {
#ifdef __EMSCRIPTEN__ // in its memory, device 1, a replaced file comes back when the new one goes
    struct stat status;
    if (stat(from, &status) == 0 && status.st_dev == 1 && !S_ISDIR(status.st_mode) &&
        strcmp(from, to) != 0)
        unlink(to);
#endif
    return rename(from, to);
}

TK__PRIVATE FILE *tk__fopen(const char *path, const char *mode) {
#ifdef __linux__
    char closing_mode[8]; // with "e" there is no moment at which another thread's child gets it
    tk__snprintf(closing_mode, sizeof closing_mode, "%se", mode);
    return fopen(path, closing_mode);
#else
    FILE *file = fopen(path, mode);
    if (file)
        fcntl(fileno(file), F_SETFD, FD_CLOEXEC);
    return file;
#endif
}

TK__PRIVATE int tk__seek(FILE *file, int64_t offset, int origin) {
    if ((long)offset == offset)
        return fseek(file, (long)offset, origin);
    errno = EOVERFLOW;
    return -1;
}

TK__PRIVATE int64_t tk__tell(FILE *file) {
    return ftell(file);
}

TK__PRIVATE bool tk__take_facts(const struct stat *status, tk__file_facts *facts) {
    facts->is_regular = S_ISREG(status->st_mode);
    facts->is_folder = S_ISDIR(status->st_mode);
    facts->permissions = (int)(status->st_mode & 0777);
    facts->name_count = (int)status->st_nlink;
    facts->size = status->st_size;
    facts->device = (uint64_t)status->st_dev;
    facts->number = status->st_ino;
    return true;
}

TK__PRIVATE bool tk__inspect(const char *path, tk__file_facts *facts) {
    struct stat status;
    return stat(path, &status) == 0 && tk__take_facts(&status, facts);
}

TK__PRIVATE bool tk__inspect_open(FILE *file, tk__file_facts *facts) {
    struct stat status;
    return fstat(fileno(file), &status) == 0 && tk__take_facts(&status, facts);
}

TK__PRIVATE bool tk__truncate(FILE *file, int64_t size) {
    return ftruncate(fileno(file), (off_t)size) == 0;
}

TK__PRIVATE bool tk__sync(FILE *file) {
#ifdef F_FULLFSYNC // on macOS, fsync stops at the drive's cache
    if (fcntl(fileno(file), F_FULLFSYNC) == 0)
        return true;
#endif
    return fsync(fileno(file)) == 0 || errno == EINVAL; // some file systems cannot sync
}

TK__PRIVATE void tk__sync_folder(const char *path) {
    FILE *folder = tk__fopen(path, "rb");
    if (folder) {
        tk__sync(folder);
        fclose(folder);
    }
}

// A file system without locks goes without.
TK__PRIVATE bool tk__is_locked_elsewhere(FILE *file) {
    return flock(fileno(file), TK__LOCK_AT_ONCE) != 0 && errno == EWOULDBLOCK;
}

TK__PRIVATE void tk__set_permissions(const char *path, int permissions) {
    chmod(path, (mode_t)permissions);
}

TK__PRIVATE bool tk__make_folder(const char *path) {
    return mkdir(path, 0777) == 0;
}

TK__PRIVATE bool tk__visit_folder(const char *path, tk__name_visitor visit, void *visitor) {
    DIR *listing = opendir(path);
    if (!listing)
        return false;
    errno = 0; // only this tells a failure from the end
    for (const struct dirent *entry; (entry = readdir(listing)); errno = 0)
        visit(entry->d_name, visitor);
    int cause = errno;
    closedir(listing);
    errno = cause;
    return cause == 0;
}

TK__PRIVATE bool tk__current_folder(char *path, size_t capacity) {
    return getcwd(path, capacity) != NULL;
}

TK__PRIVATE bool tk__measure_disk(const char *path, tk__disk_space *space) {
    struct statvfs disk;
    if (!TK__CAN_MEASURE_DISKS || statvfs(path, &disk) != 0)
        return false;
    double block = (double)disk.f_frsize;
    space->total = block * (double)disk.f_blocks;
    space->used = block * (double)(disk.f_blocks - disk.f_bfree);
    space->available = block * (double)disk.f_bavail;
    return true;
}

TK__PRIVATE bool tk__hard_link(const char *target, const char *path) {
    char byte;
    return readlink(target, &byte, 1) < 0 && link(target, path) == 0;
}

TK__PRIVATE bool tk__symbolic_link(const char *target, const char *path) {
    if (symlink(target, path) == 0)
        return true;
    if (errno == EPERM || errno == ENOTSUP)
        errno = ENOSYS;
    return false;
}

TK__PRIVATE void *tk__map_pages(FILE *file, size_t size) {
    void *pages = mmap(NULL, size, PROT_READ, MAP_SHARED, fileno(file), 0);
    return pages == MAP_FAILED ? NULL : pages;
}

TK__PRIVATE void tk__unmap_pages(void *pages, size_t size) {
    munmap(pages, size);
}

TK__PRIVATE bool tk__discard_stdout(void) {
    return freopen("/dev/null", "w", stdout) != NULL;
}

#endif
