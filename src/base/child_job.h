// What a child process is to do, on any system.
#pragma once

#include "base/platform.h"

#define TK__CHILD_NOT_STARTED (-1)
#define TK__CHILD_STOPPED (-2) // by `receive`, or by a signal

typedef struct tk__child_job {
    const char *const *arguments; // up to a NULL; the first is looked up in PATH
    const char *input;
    size_t input_size;
    // Gets the output, and no bytes while there is none. False stops the child.
    bool (*receive)(const void *bytes, size_t size, void *receiver);
    void *receiver;
} tk__child_job;
