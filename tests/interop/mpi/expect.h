// A check that ends the whole job if it fails.
#pragma once

#include <stdio.h>
#include <stdlib.h>

#define EXPECT(condition) expect(condition, #condition, __LINE__)

static void expect(int holds, const char *condition, int line) {
    if (holds)
        return;
    fprintf(stderr, "line %d: %s\n", line, condition);
    _Exit(99);
}
