// Stands between the library and the C library's file functions, through the linker's --wrap. It
// also stops the clocks, so that two runs write the same bytes.
#define _XOPEN_SOURCE 700
#include "faults.h"

#include <dirent.h>
#include <errno.h>
#include <stdio_ext.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names

fault *file_fault;
atomic_int mapped_files;
atomic_int getpid_calls;
struct timespec stopped_clock = {1000000000, 0};
void (*after_rename)(const char *path);
void (*instead_of_thread)(void *argument);

static atomic_bool has_error[1024]; // what ferror says, by descriptor

static bool fails(const char *operation) {
    if (!file_fault || !strikes(file_fault, operation))
        return false;
    errno = EIO;
    return true;
}

static int spoil(FILE *file) {
    has_error[fileno(file)] = true;
    return EOF;
}

#define WRAP(type, name, parameters)                                                               \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters

#define FAILING(type, name, parameters, arguments, failure)                                        \
    WRAP(type, name, parameters) {                                                                 \
        return fails(#name) ? (failure) : __real_##name arguments;                                 \
    }

FAILING(FILE *, fopen, (const char *path, const char *mode), (path, mode), NULL)
FAILING(char *, fgets, (char *line, int size, FILE *file), (line, size, file), (spoil(file), NULL))
FAILING(int, fflush, (FILE * file), (file), (__fpurge(file), spoil(file)))
FAILING(int, fseek, (FILE * file, long offset, int origin), (file, offset, origin), -1)
FAILING(long, ftell, (FILE * file), (file), -1)
FAILING(int, ftruncate, (int file, off_t size), (file, size), -1)
FAILING(int, flock, (int file, int operation), (file, operation), -1)
FAILING(int, fstat, (int file, struct stat *status), (file, status), -1)
FAILING(int, stat, (const char *path, struct stat *status), (path, status), -1)
FAILING(int, chmod, (const char *path, mode_t mode), (path, mode), -1)
FAILING(int, mkdir, (const char *path, mode_t mode), (path, mode), -1)
FAILING(int, link, (const char *target, const char *path), (target, path), -1)
FAILING(int, symlink, (const char *target, const char *path), (target, path), -1)
FAILING(ssize_t, readlink, (const char *path, char *text, size_t size), (path, text, size), -1)
FAILING(char *, getcwd, (char *path, size_t size), (path, size), NULL)
FAILING(DIR *, opendir, (const char *path), (path), NULL)
FAILING(struct dirent *, readdir, (DIR * listing), (listing), NULL)

// Most bytes come from the stream's buffer, and cannot fail.
WRAP(int, getc, (FILE * file)) {
    return __real_ftell(file) % 128 == 0 && fails("getc") ? spoil(file) : __real_getc(file);
}

// These two get half way.
WRAP(size_t, fread, (void *items, size_t size, size_t count, FILE *file)) {
    if (!fails("fread"))
        return __real_fread(items, size, count, file);
    count = __real_fread(items, size, count / 2, file);
    spoil(file);
    errno = EIO;
    return count;
}

WRAP(size_t, fwrite, (const void *items, size_t size, size_t count, FILE *file)) {
    if (count == 0 || !fails("fwrite"))
        return __real_fwrite(items, size, count, file);
    count = __real_fwrite(items, size, count / 2, file);
    spoil(file);
    errno = EIO;
    return count;
}

WRAP(int, ferror, (FILE * file)) {
    return has_error[fileno(file)] || __real_ferror(file);
}

WRAP(void, clearerr, (FILE * file)) {
    has_error[fileno(file)] = false;
    __real_clearerr(file);
}

// The file is closed either way, but what waited in its buffer is lost.
WRAP(int, fclose, (FILE * file)) {
    has_error[fileno(file)] = false;
    if (!fails("fclose"))
        return __real_fclose(file);
    __fpurge(file);
    __real_fclose(file);
    errno = EIO;
    return EOF;
}

// No test outlives a power cut, so none waits for the disk.
WRAP(int, fsync, (int file)) {
    (void)file;
    return fails("fsync") ? -1 : 0;
}

WRAP(int, rename, (const char *from, const char *to)) {
    int result = fails("rename") ? -1 : __real_rename(from, to);
    if (result == 0 && after_rename)
        after_rename(to);
    return result;
}

// It works through a lasting fault, as on a full disk. Nothing could be cleared away otherwise.
WRAP(int, remove, (const char *path)) {
    return file_fault && !file_fault->lasts && fails("remove") ? -1 : __real_remove(path);
}

WRAP(void *, mmap, (void *place, size_t size, int access, int flags, int file, off_t offset)) {
    void *pages =
        fails("mmap") ? MAP_FAILED : __real_mmap(place, size, access, flags, file, offset);
    mapped_files += pages != MAP_FAILED;
    return pages;
}

WRAP(int, munmap, (void *pages, size_t size)) {
    mapped_files--;
    return __real_munmap(pages, size);
}

WRAP(int, pthread_create, (void *id, const void *how, void *(*run)(void *), void *user)) {
    if (!instead_of_thread)
        return __real_pthread_create(id, how, run, user);
    instead_of_thread(user);
    return EAGAIN;
}

WRAP(pid_t, getpid, (void)) {
    getpid_calls++;
    return __real_getpid();
}

WRAP(int, clock_gettime, (clockid_t clock, struct timespec *now)) {
    (void)clock;
    *now = stopped_clock;
    return 0;
}

WRAP(int, timespec_get, (struct timespec * now, int base)) {
    *now = stopped_clock;
    return base;
}

WRAP(time_t, time, (time_t * now)) {
    return now ? *now = stopped_clock.tv_sec : stopped_clock.tv_sec;
}

// NOLINTEND(bugprone-reserved-identifier)
