// libFuzzer's entry points. FUZZ_TARGET names the target.
//
// confine.sh renames the library's calls to the system, so that they come here first. Whatever path
// a fuzzed flag or config holds, it opens nothing outside the working folder, and starts nothing.
#define _GNU_SOURCE
#include "fuzz.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

static const target *subject;

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc;
    (void)argv;
    const char *name = getenv("FUZZ_TARGET");
    for (int i = 0; name && target_at(i); i++)
        subject = strcmp(target_at(i)->name, name) == 0 ? target_at(i) : subject;
    require(subject, "FUZZ_TARGET names a target");
    enter_sandbox();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    run_input(subject, data, size);
    return 0;
}

// The empty path is one that does not exist and cannot be made.
static const char *inside(const char *path) {
    return path[0] == '/' || strstr(path, "..") ? "" : path;
}

FILE *confined_fopen(const char *path, const char *mode) {
    return fopen(inside(path), mode);
}

int confined_open(const char *path, int flags, mode_t mode) {
    return open(inside(path), flags, mode);
}

DIR *confined_opendir(const char *path) {
    return opendir(inside(path));
}

int confined_mkdir(const char *path, mode_t mode) {
    return mkdir(inside(path), mode);
}

int confined_remove(const char *path) {
    return remove(inside(path));
}

int confined_rename(const char *from, const char *to) {
    return rename(inside(from), inside(to));
}

int confined_symlink(const char *to, const char *path) {
    return symlink(inside(to), inside(path));
}

int confined_link(const char *to, const char *path) {
    return link(inside(to), inside(path));
}

int confined_chmod(const char *path, mode_t mode) {
    return chmod(inside(path), mode);
}

int refused_process(void) {
    return EPERM;
}

int refused_thread(void) {
    return EAGAIN;
}
