// Reads the table that is named, and prints its rows, the CPU seconds that took, and the most
// bytes that were held. csv_table.py runs it.
#include "trainkit.h"

#include <stdio.h>
#include <time.h>

int main(int argc, char **argv) {
    tk_context *tk = tk_create(&(tk_context_desc){.threads = 1});
    clock_t start = clock();
    tk_table *table = tk_read_table(tk, &(tk_table_desc){.source.path = argc > 1 ? argv[1] : NULL});
    double seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
    bool failed = tk_failed(tk);
    if (failed)
        fprintf(stderr, "%s\n", tk_error(tk));
    else
        printf("%lld %f %zu\n", (long long)tk_row_count(table), seconds,
               tk_memory(tk).peak_reserved);
    tk_destroy(tk);
    return failed;
}
