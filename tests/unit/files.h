// Helpers for the tests that touch files. Define _XOPEN_SOURCE as 700 before any include.
#pragma once

#include "check.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

// A small file's bytes, with a zero after them.
typedef struct contents {
    size_t size;
    char bytes[16384];
} contents;

// A missing file reads as an empty one.
static inline contents read_file(const char *path) {
    contents result = {0};
    FILE *file = fopen(path, "rb");
    if (!file)
        return result;
    result.size = fread(result.bytes, 1, sizeof result.bytes - 1, file);
    fclose(file);
    return result;
}

// Writes a scratch file, and returns its path.
static inline const char *write_file(const char *name, const void *data, size_t size) {
    const char *path = scratch_path(name);
    FILE *file = fopen(path, "wb");
    CHECK(file && fwrite(data, 1, size, file) == size && fclose(file) == 0);
    return path;
}

static inline int count_files(const char *folder) {
    DIR *listing = opendir(folder);
    if (!listing)
        return 0;
    int count = 0;
    for (struct dirent *entry = readdir(listing); entry; entry = readdir(listing))
        count += strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
    closedir(listing);
    return count;
}

// A copy with nothing after it, so that a sanitizer sees any read past its end. For free().
static inline unsigned char *exact_copy(const void *data, size_t size) {
    return memcpy(malloc(size > 0 ? size : 1), data, size);
}

// Changes one to three bytes, in the same way on every machine.
static inline void flip_bytes(unsigned char *bytes, size_t size, uint64_t seed) {
    uint64_t bits = seed;
    for (uint64_t flip = 0; flip <= seed % 3; flip++) {
        bits = (bits + 1) * 6364136223846793005u;
        bits = (bits ^ bits >> 29) * 6364136223846793005u;
        bytes[(bits >> 40) % size] ^= (unsigned char)(1 + (bits >> 24 & 0xffff) % 255);
    }
}

// Points `descriptor` at `target`, and returns what restore_output needs.
static inline int redirect_output(int descriptor, int target) {
    fflush(NULL);
    int saved = dup(descriptor);
    dup2(target, descriptor);
    return saved;
}

static inline void restore_output(int descriptor, int saved) {
    fflush(NULL);
    dup2(saved, descriptor);
    close(saved);
}

// Root may write anywhere, so for a while it acts as nobody. Returns false if that is refused.
static inline bool drop_privileges(void) {
    return geteuid() != 0 || (chmod(scratch_path(".."), 0755) == 0 && seteuid(65534) == 0);
}

static inline void regain_privileges(void) {
    CHECK(seteuid(getuid()) == 0);
}

// Makes the disk seem full for files past `size` bytes. Returns the limit to put back.
static inline rlim_t limit_file_size(rlim_t size) {
    struct rlimit limit;
    getrlimit(RLIMIT_FSIZE, &limit);
    fflush(NULL);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){size, limit.rlim_max});
    return limit.rlim_cur;
}
