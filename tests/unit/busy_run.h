// A small run with every logger that writes a file, and what Linux says of this process.
// Define _XOPEN_SOURCE as 700 before any include.
#pragma once

#include "files.h"
#include "tiny_run.h"

#include <poll.h>

static inline tk_trainer_desc small_run(tk_context *tk, const char *name, const char *duration) {
    tk_dataset *data = tk_argmax_dataset(tk, &(tk_argmax_desc){.size = 64, .classes = 3});
    tk_module *model = tk_mlp(tk, &(tk_mlp_desc){.inputs = 3, .hidden = {4}, .outputs = 3});
    return (tk_trainer_desc){.model = model,
                             .train = {.dataset = data, .batch_size = 4, .shuffle = true},
                             .eval = {.dataset = data, .batch_size = 64},
                             .duration = duration,
                             .run_name = name,
                             .progress = TK_PROGRESS_NONE};
}

static inline void add_file_loggers(tk_context *tk, tk_trainer *trainer) {
    tk_callback *loggers[] = {tk_csv_logger(tk, NULL),   tk_jsonl_logger(tk, NULL),
                              tk_file_logger(tk, NULL),  tk_tensorboard_logger(tk, NULL),
                              tk_html_logger(tk, NULL),  tk_wandb_logger(tk, NULL),
                              tk_comet_logger(tk, NULL), tk_neptune_logger(tk, NULL)};
    for (int i = 0; i < COUNT_OF(loggers); i++)
        tk_add_callback(trainer, loggers[i]);
}

static inline void advance_by(tk_trainer *trainer, int64_t steps) {
    while (steps-- > 0 && tk_advance(trainer))
        continue;
}

// A sum that is large enough for all threads. Returns a hash of its bits.
static inline uint64_t threaded_work(tk_context *tk) {
    static float values[96 * 512];
    if (values[1] == 0) {
        for (int i = 0; i < COUNT_OF(values); i++)
            values[i] = i % 7 == 0 ? 1e-41f : sinf((float)i); // some are denormal
    }
    tk_scope scope = tk_scope_begin(tk);
    tk_tensor x = tk_from_floats(tk, values, TK_SHAPE(96, 512));
    const float *sums = tk_floats(tk, tk_add(tk, x, x));
    uint64_t hash = 0;
    for (int i = 0; sums && i < COUNT_OF(values); i += 5) {
        uint32_t bits;
        memcpy(&bits, &sums[i], sizeof bits);
        hash = hash * 31 + bits;
    }
    tk_scope_end(tk, scope);
    return hash;
}

// Skips the test unless /proc describes this very program, and not an emulator.
static inline bool needs_proc(void) {
    char program[512] = "";
    FILE *file = fopen("/proc/self/status", "r");
    bool is_ours = file && fgets(program, sizeof program, file) && !strstr(program, "qemu") &&
                   count_files("/proc/self/fd") > 0;
    if (file)
        fclose(file);
    if (!is_ours)
        skip_test("it reads Linux's /proc");
    return is_ours;
}

// A number from /proc/self/status, such as "Threads:" or "VmRSS:".
static inline long process_status(const char *key) {
    contents status = read_file("/proc/self/status");
    const char *line = strstr(status.bytes, key);
    return line ? strtol(line + strlen(key), NULL, 10) : -1;
}
