// Reads a tokenizer.json, and tokenizes each line of a file with offsets and all. Prints the number
// of tokens, and the CPU seconds of the reading and of the tokenizing. tokenizing.py runs it.
#include "trainkit.h"

#include <stdio.h>
#include <string.h>
#include <time.h>

int main(int argc, char **argv) {
    static char line[1 << 16];
    FILE *file = argc == 3 ? fopen(argv[2], "rb") : NULL;
    if (!file) {
        fprintf(stderr, "usage: %s tokenizer.json TEXT_FILE\n", argv[0]);
        return 2;
    }
    tk_context *tk = tk_create(&(tk_context_desc){.threads = 1});
    clock_t start = clock();
    tk_tokenizer *tokenizer = tk_read_tokenizer(tk, TK_FILE(argv[1]));
    clock_t loaded = clock();
    long long count = 0;
    while (fgets(line, sizeof line, file)) {
        line[strcspn(line, "\n")] = 0;
        tk_scope scope = tk_scope_begin(tk);
        count += tk_numel(tk, tk_tokenize(tk, tokenizer, line, NULL).ids);
        tk_scope_end(tk, scope);
    }
    bool failed = tk_failed(tk);
    if (failed)
        fprintf(stderr, "%s\n", tk_error(tk));
    else
        printf("%lld %f %f\n", count, (double)(loaded - start) / CLOCKS_PER_SEC,
               (double)(clock() - loaded) / CLOCKS_PER_SEC);
    fclose(file);
    tk_destroy(tk);
    return failed;
}
