// Makes the calls of chip.c on the host, and prints the size of the buffer that they need.
#define TRAINKIT_IMPLEMENTATION
#include "../exchange.h"

#include <stdio.h>

int main(void) {
    static char roomy[1 << 24];
    static char checkpoint[LARGEST_FILE];
    size_t size = 0;
    size_t needed = 0;
    for (int loads = 0; loads < 2; loads++) {
        tk_context *tk = tk_create(&(tk_context_desc){
            .threads = 1, .max_isa = TK_ISA_SCALAR, .buffer = roomy, .buffer_size = sizeof roomy});
        if (loads) {
            load_and_finish(tk, NULL, checkpoint, size);
        } else {
            tk_trainer *trainer = start_training(tk);
            size = tk_save_checkpoint_to_memory(trainer, checkpoint, sizeof checkpoint);
            finish_training(tk, trainer);
        }
        if (tk_failed(tk))
            return tk_exit_status(tk);
        needed = tk_memory(tk).buffer_needed > needed ? tk_memory(tk).buffer_needed : needed;
        tk_destroy(tk);
    }
    printf("%zu\n", needed);
    return 0;
}
