// row_order ROWS SEED: prints the order in which a task program trains on its rows in the first
// epoch, so that a peer can make the same batches.
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include <stdio.h>
#include <stdlib.h>

static void give_index(tk_context *tk, int64_t index, tk_batch *sample, void *user) {
    (void)user;
    int32_t row = (int32_t)index;
    tk_put(tk, sample, "row", tk_from_ints(tk, &row, TK_SHAPE(1)));
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fputs("usage: row_order ROWS SEED\n", stderr);
        return 2;
    }
    int count = (int)strtol(argv[1], NULL, 10);
    tk_context_desc settings = {.threads = 1, .seed = strtoull(argv[2], NULL, 10)};
    tk_context *tk = tk_create(&settings);
    tk_function_dataset_desc indices = {.size = count, .get = give_index};
    tk_loader_desc all_at_once = {
        .dataset = tk_function_dataset(tk, &indices),
        .batch_size = count,
        .shuffle = true,
    };
    tk_batch batch;
    if (tk_next_batch(tk_loader_create(tk, &all_at_once), &batch)) {
        const int32_t *rows = tk_ints(tk, tk_get(tk, &batch, "row"));
        for (int i = 0; rows && i < count; i++)
            printf("%d\n", (int)rows[i]);
    }
    int status = tk_exit_status(tk);
    tk_destroy(tk);
    return status;
}
