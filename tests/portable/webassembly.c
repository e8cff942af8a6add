// What the unit tests use and Emscripten only pretends to have. The linker's --wrap sends their
// calls here, so a test is checked up to that point, and then says why it is skipped.
#define _XOPEN_SOURCE 700
#include "../unit/check.h"

#include <pthread.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

// NOLINTBEGIN: the linker chooses the names, and the arguments are of no use.
int __wrap_setrlimit(int resource, const struct rlimit *limit) {
    abandon_test("WebAssembly has no limits on a process, to make a disk seem full");
}

pid_t __wrap_fork(void) {
    abandon_test("WebAssembly has no processes");
}

int __wrap_pipe(int ends[2]) {
    abandon_test("WebAssembly has no real pipes");
}

int __wrap_mkfifo(const char *path, mode_t mode) {
    abandon_test("WebAssembly has no real pipes");
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *settings, void *(*run)(void *),
                          void *argument) {
    abandon_test("this build has no threads");
}

int __real_truncate(const char *path, off_t size);

int __wrap_truncate(const char *path, off_t size) {
    if (size > 1 << 30)
        abandon_test("files in memory have no holes");
    return __real_truncate(path, size);
}
// NOLINTEND
