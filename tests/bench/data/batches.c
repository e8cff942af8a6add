// Prints how many shuffled batches come from arrays in memory in a second of CPU time.
// Usage: bench_batches floats|bytes SECONDS
#include "trainkit.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define SAMPLES 50000

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    bool has_bytes = strcmp(argv[1], "bytes") == 0;
    double seconds = strtod(argv[2], NULL);
    size_t size = SAMPLES * (has_bytes ? 3072 : 784 * sizeof(float));
    unsigned char *inputs = malloc(size);
    static int64_t labels[SAMPLES];
    if (!inputs)
        return 1;
    memset(inputs, 0x3c, size);

    tk_context *tk = tk_create(&(tk_context_desc){.threads = 1});
    tk_array floats = {.data = inputs, .shape = TK_SHAPE(784)};
    tk_array bytes = {"input", inputs, TK_DTYPE_U8, TK_SHAPE(3, 32, 32), 1 / 255.0f};
    tk_dataset *data = tk_array_dataset(
        tk, &(tk_array_dataset_desc){
                SAMPLES, {has_bytes ? bytes : floats, {.data = labels, .dtype = TK_DTYPE_I64}}});
    tk_loader *loader = tk_loader_create(
        tk, &(tk_loader_desc){.dataset = data, .batch_size = has_bytes ? 64 : 32, .shuffle = true});
    int64_t batches = 0;
    clock_t first_tick = clock();
    double start = tk_seconds();
    while (!tk_failed(tk) && tk_seconds() - start < seconds) {
        tk_scope scope = tk_scope_begin(tk);
        tk_batch batch;
        batches += tk_next_batch(loader, &batch);
        tk_scope_end(tk, scope);
    }
    printf("%.0f\n", (double)batches * CLOCKS_PER_SEC / (double)(clock() - first_tick));
    int status = tk_failed(tk);
    if (status)
        fprintf(stderr, "%s\n", tk_error(tk));
    tk_destroy(tk);
    free(inputs);
    return status;
}
