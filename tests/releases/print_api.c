// Prints a release's api.txt.
#include "api.h"

#include <stdio.h>

static void print_line(const char *line, void *user) {
    fprintf(user, "%s\n", line);
}

int main(void) {
    tk_context *tk = tk_create(NULL);
    visit_api(tk, print_line, stdout);
    int status = tk_exit_status(tk);
    tk_destroy(tk);
    return status || fflush(stdout) != 0;
}
