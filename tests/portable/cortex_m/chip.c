// exchange.c for a chip: the same two commands, inside one static buffer of BUFFER_SIZE bytes.
#define TRAINKIT_NO_OS
#define TRAINKIT_IMPLEMENTATION
#include "../exchange.h"
#include "board.h"

#ifndef BUFFER_SIZE // the check gives what dry_run.c reports
#define BUFFER_SIZE 1
#endif

static char buffer[BUFFER_SIZE];
static char checkpoint[LARGEST_FILE];

static tk_context *new_context(uint64_t seed) {
    return tk_create(&(tk_context_desc){
        .seed = seed, .print = board_print, .buffer = buffer, .buffer_size = sizeof buffer});
}

static bool end_context(tk_context *tk, const char *job) {
    bool has_failed = tk_failed(tk);
    board_print(tk_error(tk), NULL);
    tk_print_line(tk, "%s: ok, needing %zu of %zu bytes of buffer, and %zu of stack", job,
                  tk_memory(tk).buffer_needed, sizeof buffer, board_stack_used());
    tk_destroy(tk);
    return !has_failed;
}

static bool has_error(tk_context *tk, const char *words) {
    bool has_words = strstr(tk_error(tk), words) != NULL;
    board_print(tk_error(tk), NULL);
    board_print("\n", NULL);
    tk_clear_error(tk);
    return has_words;
}

static bool explains_errors(void) {
    tk_context *tk = new_context(1);
    tk_adam(tk, &(tk_adam_desc){.lr = -0.025});
    bool explains = has_error(tk, "lr is -0.025, but");
    tk_full(tk, TK_SHAPE(1 << 20), 0);
    explains = has_error(tk, "the buffer has no 4194368 free bytes") && explains;
    tk_destroy(tk);
    return explains;
}

static bool save(const char *path) {
    tk_context *tk = new_context(1);
    tk_trainer *trainer = start_training(tk);
    size_t size = tk_save_checkpoint_to_memory(trainer, checkpoint, sizeof checkpoint);
    if (!board_write(path, checkpoint, size))
        tk_fail(tk, "the host did not take the checkpoint");
    tk_print_line(tk, "loss %.4f when saved", tk_latest(trainer, "eval/loss"));
    finish_training(tk, trainer);
    tk_print_line(tk, "loss %.4f at the end", tk_latest(trainer, "eval/loss"));
    return end_context(tk, path);
}

static bool load(const char *path) {
    tk_context *tk = new_context(2);
    load_and_finish(tk, NULL, checkpoint, board_read(path, checkpoint, sizeof checkpoint));
    return end_context(tk, path);
}

bool run(char *arguments) {
    if (strncmp(arguments, "save ", 5) == 0)
        return explains_errors() && save(arguments + 5);
    bool has_succeeded = strncmp(arguments, "load ", 5) == 0;
    for (char *path = arguments + 5; has_succeeded && path;) {
        char *space = strchr(path, ' ');
        if (space)
            *space = 0;
        has_succeeded = load(path);
        path = space ? space + 1 : NULL;
    }
    return has_succeeded;
}
