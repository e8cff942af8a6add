// Training inside one fixed buffer, as on a chip that has no heap. A dry run in a roomy buffer
// tells how many bytes the job needs. Firmware then declares `static char buffer[THAT_MANY]`,
// defines TRAINKIT_NO_OS, and makes the same calls.
//
//     cc -O2 fixed_buffer.c -lm -pthread && ./a.out
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include <stdio.h>

// The size depends on the threads and the instruction set, so these are a chip's.
static tk_context *context_within(void *buffer, size_t size) {
    return tk_create(&(tk_context_desc){
        .threads = 1, .max_isa = TK_ISA_SCALAR, .buffer = buffer, .buffer_size = size});
}

static double train(tk_context *tk) {
    tk_dataset *data = tk_argmax_dataset(tk, &(tk_argmax_desc){.size = 1000, .classes = 4});
    tk_split split = tk_random_split(data, 0.2, 1);
    tk_trainer_desc desc = {
        .model = tk_mlp(tk, &(tk_mlp_desc){.inputs = 4, .hidden = {16}, .outputs = 4}),
        .train = {.dataset = split.train, .batch_size = 8, .shuffle = true},
        .eval = {.dataset = split.eval},
        .duration = "10ep",
        .progress = TK_PROGRESS_NONE,
    };
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_fit(trainer);
    return tk_latest(trainer, "eval/accuracy");
}

int main(void) {
    static char memory[1 << 24];
    tk_context *tk = context_within(memory, sizeof memory);
    train(tk);
    if (tk_failed(tk))
        return tk_exit_status(tk);
    size_t needed = tk_memory(tk).buffer_needed;
    tk_destroy(tk);
    printf("the dry run asks for %zu bytes\n", needed);

    tk = context_within(memory, needed);
    double accuracy = train(tk);
    int status = tk_exit_status(tk); // prints the error, if there is one
    if (status == 0)
        printf("accuracy %.3f within them\n", accuracy);
    tk_destroy(tk);
    return status;
}
