// Running another program, without a shell: text goes to its input, and its output comes back.
#pragma once

#include "base/process_windows.h"

#if defined(TK__POSIX) && !defined(__EMSCRIPTEN__)

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>

#ifdef __APPLE__ // where a shared library cannot link to the variable
#include <crt_externs.h>
#define TK__ENVIRONMENT (*_NSGetEnviron())
#else
TK__EXTERN_C char **environ;
#define TK__ENVIRONMENT environ
#endif

#ifdef POSIX_SPAWN_CLOEXEC_DEFAULT // Apple's way to close all other descriptors
#define TK__SPAWN_FLAGS (POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_CLOEXEC_DEFAULT)
#else
#define TK__SPAWN_FLAGS POSIX_SPAWN_SETPGROUP
#endif

#ifndef __cplusplus // strict C11 hides these declarations
extern int kill(pid_t, int);
extern int pipe2(int[2], int);
extern int posix_spawn_file_actions_addclosefrom_np(posix_spawn_file_actions_t *, int);
#endif

// A child that another thread starts meanwhile must not get its ends, and so keep it open.
TK__PRIVATE bool tk__open_pipe(int ends[2]) {
#if defined(__linux__) && defined(O_CLOEXEC)
    return pipe2(ends, O_CLOEXEC) == 0;
#elif defined(__linux__)
    return pipe2(ends, __O_CLOEXEC) == 0;
#else
    return pipe(ends) == 0 && fcntl(ends[0], F_SETFD, FD_CLOEXEC) == 0 &&
           fcntl(ends[1], F_SETFD, FD_CLOEXEC) == 0;
#endif
}

TK__PRIVATE void tk__close_pipe_end(int *end) {
    if (*end >= 0)
        close(*end);
    *end = -1;
}

TK__PRIVATE bool tk__plan_child_files(posix_spawn_file_actions_t *files, int input, int output) {
    bool is_planned = posix_spawn_file_actions_adddup2(files, input, 0) == 0 &&
                      posix_spawn_file_actions_adddup2(files, output, 1) == 0 &&
                      posix_spawn_file_actions_addopen(files, 2, "/dev/null", O_WRONLY, 0) == 0;
#if defined(__GLIBC__) && __GLIBC_MINOR__ >= 34
    is_planned = is_planned && posix_spawn_file_actions_addclosefrom_np(files, 3) == 0;
#elif !defined(POSIX_SPAWN_CLOEXEC_DEFAULT)
    int end = (int)tk__min(sysconf(_SC_OPEN_MAX), 65536); // the limit may be a billion
    for (int descriptor = 3; is_planned && descriptor < end; descriptor++) {
        if (fcntl(descriptor, F_GETFD) == 0)
            is_planned = posix_spawn_file_actions_addclose(files, descriptor) == 0;
    }
#endif
    return is_planned;
}

// In a process group of its own, so that a Ctrl-C which ends a run spares its last upload.
TK__PRIVATE bool tk__start_child(const tk__child_job *job, int input, int output, pid_t *child) {
    posix_spawn_file_actions_t files;
    posix_spawnattr_t settings;
    if (posix_spawn_file_actions_init(&files) != 0)
        return false;
    bool has_settings = posix_spawnattr_init(&settings) == 0;
    bool is_started = has_settings && tk__plan_child_files(&files, input, output) &&
                      posix_spawnattr_setflags(&settings, TK__SPAWN_FLAGS) == 0 &&
                      posix_spawnp(child, job->arguments[0], &files, &settings,
                                   (char *const *)job->arguments, TK__ENVIRONMENT) == 0;
    if (has_settings)
        posix_spawnattr_destroy(&settings);
    posix_spawn_file_actions_destroy(&files);
    return is_started;
}

// Returns whether the output came to its end. Closes `*input` once all is written.
TK__PRIVATE bool tk__talk_to_child(const tk__child_job *job, int *input, int output) {
    char buffer[32768];
    for (size_t written = 0;;) {
        if (written == job->input_size)
            tk__close_pipe_end(input);
        struct pollfd ends[] = {{output, POLLIN, 0}, {*input, POLLOUT, 0}};
        if (poll(ends, 2, 50) < 0 && errno != EINTR)
            return false;
        if (ends[1].revents & POLLOUT) { // then 512 bytes go in without waiting
            size_t size = (size_t)tk__min((int64_t)(job->input_size - written), 512);
            written += (size_t)tk__max(write(*input, job->input + written, size), 0);
        }
        int64_t size = ends[0].revents ? read(output, buffer, sizeof buffer) : 0;
        if (ends[0].revents && (size == 0 || (size < 0 && errno != EINTR)))
            return size == 0;
        if (!job->receive(buffer, (size_t)tk__max(size, 0), job->receiver))
            return false;
    }
}

// A host that ignores SIGCHLD leaves no status to read, and that counts as success.
TK__PRIVATE int tk__wait_for_child(pid_t child, bool has_finished) {
    int status = 0;
    if (!has_finished)
        kill(child, SIGKILL);
    while (waitpid(child, &status, 0) < 0 && errno == EINTR)
        continue;
    return has_finished && WIFEXITED(status) ? WEXITSTATUS(status) : TK__CHILD_STOPPED;
}

// Returns the exit status. We hold both ends of its input, so a write never raises SIGPIPE.
TK__PRIVATE int tk__run_child(const tk__child_job *job) {
    int input[2] = {-1, -1};
    int output[2] = {-1, -1};
    int status = TK__CHILD_NOT_STARTED;
    pid_t child;
    if (tk__open_pipe(input) && tk__open_pipe(output) &&
        tk__start_child(job, input[0], output[1], &child)) {
        tk__close_pipe_end(&output[1]);
        status = tk__wait_for_child(child, tk__talk_to_child(job, &input[1], output[0]));
    }
    for (int i = 0; i < 2; i++) {
        tk__close_pipe_end(&input[i]);
        tk__close_pipe_end(&output[i]);
    }
    return status;
}

#elif !defined(TK__WINDOWS)

TK__PRIVATE int tk__run_child(const tk__child_job *job) {
    (void)job;
    return TK__CHILD_NOT_STARTED;
}

#endif
