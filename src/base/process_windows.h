// Child processes on Windows. Its pipes cannot be polled together, so neither is ever waited for.
#pragma once

#include "base/child_job.h"
#include "base/system/environment.h"

#ifdef TK__WINDOWS

#define TK__LONGEST_COMMAND 8192

// STARTUPINFOEXW
typedef struct tk__child_start {
    tk__dword size;
    void *texts[3];
    tk__dword window[7], flags;
    unsigned short show, reserved_size;
    void *reserved, *streams[3];
    struct _PROC_THREAD_ATTRIBUTE_LIST *attributes;
} tk__child_start;

// Quotes each argument as the C runtime reads it: backslashes are doubled only before a quote.
TK__PRIVATE bool tk__join_arguments(const char *const *arguments, wchar_t *command) {
    char line[TK__LONGEST_COMMAND];
    size_t used = 0;
    for (; *arguments; arguments++) {
        if (used + 2 * strlen(*arguments) + 3 > sizeof line)
            return false;
        line[used++] = '"';
        for (const char *at = *arguments; *at; at++) {
            char after_backslashes = at[strspn(at, "\\")];
            if (after_backslashes == '"' || after_backslashes == 0)
                line[used++] = '\\';
            line[used++] = *at;
        }
        line[used++] = '"';
        line[used++] = arguments[1] ? ' ' : '\0';
    }
    return used > 0 && tk__to_utf16(line, -1, command, TK__LONGEST_COMMAND) > 0;
}

// In PATH alone. Left to itself, Windows would first look in the current folder.
TK__PRIVATE bool tk__find_program(const char *name, wchar_t *program) {
    wchar_t wide[TK__LONGEST_PATH];
    wchar_t folders[32768];
    tk__dword length = GetEnvironmentVariableW(L"PATH", folders, TK__COUNT_OF(folders));
    if (length == 0 || length >= TK__COUNT_OF(folders) ||
        !tk__to_utf16(name, -1, wide, TK__LONGEST_PATH))
        return false;
    length = SearchPathW(folders, wide, L".exe", TK__LONGEST_PATH, program, NULL);
    return length > 0 && length < TK__LONGEST_PATH;
}

// The child inherits its three streams and nothing else. It is in a process group of its own, so
// that a Ctrl-C which ends a run spares its last upload. Returns its handle, or NULL.
TK__PRIVATE void *tk__start_child(const tk__child_job *job, void *streams[3]) {
    enum {
        uses_streams = 0x100,
        handle_list = 0x20002,
        inheritable = 1
    };
    enum {
        own_group = 0x200,
        has_attributes = 0x80000,
        no_window = 0x8000000
    };
    wchar_t program[TK__LONGEST_PATH];
    wchar_t command[TK__LONGEST_COMMAND];
    void *attributes[32];
    tk__pointer_bits size = sizeof attributes;
    struct {
        void *process, *thread;
        tk__dword ids[2];
    } child;
    TK__OPTIONS(tk__child_start, start, NULL);
    start.size = sizeof start;
    start.flags = uses_streams;
    start.attributes = (struct _PROC_THREAD_ATTRIBUTE_LIST *)attributes;
    for (int i = 0; i < 3; i++) {
        start.streams[i] = streams[i];
        SetHandleInformation(streams[i], inheritable, inheritable);
    }
    if (!tk__find_program(job->arguments[0], program) ||
        !tk__join_arguments(job->arguments, command) ||
        !InitializeProcThreadAttributeList(start.attributes, 1, 0, &size))
        return NULL;
    bool is_started =
        UpdateProcThreadAttribute(start.attributes, 0, handle_list, streams, sizeof start.streams,
                                  NULL, NULL) &&
        CreateProcessW(program, command, NULL, NULL, true, own_group | has_attributes | no_window,
                       NULL, NULL, (struct _STARTUPINFOW *)&start,
                       (struct _PROCESS_INFORMATION *)&child);
    DeleteProcThreadAttributeList(start.attributes);
    if (!is_started)
        return NULL;
    CloseHandle(child.thread);
    return child.process;
}

TK__PRIVATE void tk__close_pipe_end(void **end) {
    if (tk__is_handle(*end))
        CloseHandle(*end);
    *end = NULL;
}

// Returns whether the output came to its end. Closes `*input` once all is written.
TK__PRIVATE bool tk__talk_to_child(const tk__child_job *job, void *child, void **input,
                                   void *output) {
    const tk__dword broken_pipe = 109;
    char buffer[32768];
    for (size_t written = 0;;) {
        tk__dword sent = 0;
        tk__dword size = (tk__dword)tk__min((int64_t)(job->input_size - written), 512);
        if (*input && (size == 0 || !WriteFile(*input, job->input + written, size, &sent, NULL)))
            tk__close_pipe_end(input);
        written += sent;
        if (!PeekNamedPipe(output, NULL, 0, NULL, &size, NULL) ||
            (size > 0 && !ReadFile(output, buffer, sizeof buffer, &size, NULL)))
            return GetLastError() == broken_pipe;
        if (!job->receive(buffer, size, job->receiver))
            return false;
        if (size == 0 && sent == 0)
            WaitForSingleObject(child, 5);
    }
}

TK__PRIVATE int tk__wait_for_child(void *child, bool has_finished) {
    tk__dword status = 0;
    if (!has_finished)
        TerminateProcess(child, 1);
    WaitForSingleObject(child, TK__FOREVER);
    has_finished = has_finished && GetExitCodeProcess(child, &status);
    CloseHandle(child);
    return has_finished && status <= INT_MAX ? (int)status : TK__CHILD_STOPPED; // more is a crash
}

// Returns the exit status.
TK__PRIVATE int tk__run_child(const tk__child_job *job) {
    enum {
        writes = 0x40000000,
        shares_all = 7,
        existing = 3,
        pipe_size = 1 << 20
    };
    tk__dword never_waits = 1;
    void *input = NULL;
    void *output = NULL;
    void *streams[3] = {NULL, NULL,
                        CreateFileW(L"NUL", writes, shares_all, NULL, existing, 0, NULL)};
    bool has_pipes = CreatePipe(&streams[0], &input, NULL, pipe_size) &&
                     CreatePipe(&output, &streams[1], NULL, pipe_size) &&
                     SetNamedPipeHandleState(input, &never_waits, NULL, NULL);
    void *child = has_pipes ? tk__start_child(job, streams) : NULL;
    for (int i = 0; i < 3; i++)
        tk__close_pipe_end(&streams[i]);
    int status = child ? tk__wait_for_child(child, tk__talk_to_child(job, child, &input, output))
                       : TK__CHILD_NOT_STARTED;
    tk__close_pipe_end(&input);
    tk__close_pipe_end(&output);
    return status;
}

#endif
