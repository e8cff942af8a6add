// A context whose printing goes to stdout, where an unoptimised build must say that it is slow.
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include <stdio.h>

static void print_to_stdout(const char *text, void *user) {
    (void)user;
    fputs(text, stdout);
}

int main(void) {
    tk_context *tk = tk_create(&(tk_context_desc){.threads = 2, .print = print_to_stdout});
    tk_print_line(tk, "the program's own line");
    bool has_failed = tk_failed(tk);
    tk_destroy(tk);
    return has_failed;
}
