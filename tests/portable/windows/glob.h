// Of POSIX's glob, the count of the matches and the first of them.
#pragma once

#include <stddef.h>

typedef struct glob_t {
    size_t gl_pathc;
    char gl_pathv[1][1024];
} glob_t;

int glob(const char *pattern, int flags, void *on_error, glob_t *matches);

#define globfree(matches) ((void)(matches))
