// What the unit tests use of POSIX, for Windows. It is included before each of their files, but not
// before the implementation. A test that needs what Windows lacks ends there, and is skipped.
#pragma once

#ifdef _WIN32

#include <direct.h>
#include <errno.h>
#include <fcntl.h>
#include <io.h>
#include <limits.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

_Noreturn void abandon_test(const char *reason);

#define LACKS(what) (abandon_test("Windows has no " what), -1)

typedef long long rlim_t;
typedef int id_t;

typedef struct siginfo_t {
    int si_pid;
} siginfo_t;

struct rlimit {
    rlim_t rlim_cur, rlim_max;
};

#define fork() LACKS("fork")
#define waitpid(...) LACKS("fork")
#define waitid(...) LACKS("fork")
#define kill(...) LACKS("fork")
#define WIFEXITED(status) 0
#define WIFSIGNALED(status) 0
#define WEXITSTATUS(status) 0
#define WTERMSIG(status) 0
#define alarm(seconds) 0
#define getrlimit(...) LACKS("limit on the size of files")
#define setrlimit(...) LACKS("limit on the size of files")
#define SIGXFSZ 0
#define SIGKILL 9
#define mkfifo(...) LACKS("pipes in folders")
#define symlink(...) LACKS("symbolic links for plain users")
#define chmod(...) LACKS("permission bits")
#define geteuid() LACKS("permission bits")
#define getuid() LACKS("permission bits")
#define seteuid(user) LACKS("permission bits")
#define posix_openpt(flags) LACKS("pseudo-terminals of POSIX")
#define grantpt(screen) 0
#define unlockpt(screen) 0
#define ptsname(screen) ""
#define ioctl(...) 0
#define O_NOCTTY 0
#define O_NONBLOCK 0

#define mkdir(path, mode) _mkdir(path)
#define pipe(ends) _pipe(ends, 1 << 16, _O_BINARY)
#define poll(files, count, milliseconds) usleep(1000 * (milliseconds))
#define pwrite(file, bytes, size, at)                                                              \
    (_lseeki64(file, at, SEEK_SET) < 0 ? -1 : _write(file, bytes, size))
#define realpath(path, full) _fullpath(full, path, PATH_MAX)
#define truncate resize_file
#define setenv(name, value, replaces) set_environment(name, value)
#define unsetenv(name) set_environment(name, "")

int set_environment(const char *name, const char *value);
char *mkdtemp(char *pattern);
char *stpcpy(char *target, const char *text);
int resize_file(const char *path, long long size);

// Links are hard ones here, so this finds another name of the file in its folder.
int readlink(const char *path, char *target, size_t size);

#endif
