// The library's private table of families and heads, from which tests are made.
#define TRAINKIT_STATIC
#define TRAINKIT_IMPLEMENTATION
#include "check.h"

const char *architecture_at(int index, tk_head *head) {
    if (index >= COUNT_OF(tk__architectures))
        return NULL;
    *head = tk__architectures[index].head;
    return tk__architectures[index].family->model_type;
}
