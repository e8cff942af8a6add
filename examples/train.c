// Trains whatever a JSON file describes, with no C to write. configs/ has some to start from.
//
//     cc -O2 train.c -lm -pthread && ./a.out configs/argmax.json optimizer.lr=0.01,duration=3ep
//
// With stb_image.h at hand, an ImageFolder reads JPEG and PNG too.
#ifndef __clang_analyzer__ // stb is not ours to lint
#define STB_IMAGE_IMPLEMENTATION
#if __has_include("stb_image.h")
#include "stb_image.h"
#elif __has_include(<stb/stb_image.h>)
#include <stb/stb_image.h>
#endif
#endif

#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include <stdio.h>
#include <string.h>

typedef struct options {
    const char *output_dir;
    int threads;
} options;

static const tk_field option_fields[] = {
    TK_FIELD(options, output_dir, TEXT, "the folder for all files; default: the run_name"),
    TK_RANGE_FIELD(options, threads, INT, 0, 1024, "threads to train with; 0 is one for each core"),
    TK_END_FIELDS,
};

static void print_to_stdout(const char *text, void *user) {
    (void)user;
    fputs(text, stdout);
}

// Prints the keys of one type, or with NULL the list of types.
static int show_registry(const char *name) {
    tk_context *tk = tk_create(&(tk_context_desc){.threads = 1, .print = print_to_stdout});
    if (!name)
        printf("\nWhat a config can hold. --help NAME shows the keys of each.\n\n");
    tk_print_registry(tk_registry_create(tk), name);
    bool failed = tk_failed(tk);
    if (failed)
        fprintf(stderr, "%s\n", tk_error(tk));
    tk_destroy(tk);
    return failed ? 2 : 0;
}

static tk_config *read_config(tk_context *tk, const char *const *words, const options *given) {
    tk_config *config = tk_read_config(tk, TK_FILE(words[0]));
    for (int i = 1; words[i]; i++)
        tk_override(config, words[i]);
    if (given->output_dir)
        tk_override_key(config, "run_name", given->output_dir);
    if (given->threads >= 0) {
        char number[16];
        snprintf(number, sizeof number, "%d", given->threads);
        tk_override_key(config, "threads", number);
    }
    return config;
}

static void train(tk_trainer *trainer) {
    const tk_state *state = tk_trainer_state(trainer);
    tk_fit(trainer);
    tk_close(trainer);
    tk_save_run(state->model, tk_all_results(trainer), state->run_name);
}

int main(int argc, char **argv) {
    if (argc == 3 && strcmp(argv[1], "--help") == 0)
        return show_registry(argv[2]);
    options given = {.threads = -1};
    tk_flags_desc flags = {
        .about = "Trains the run that a config describes, and saves its model and results.",
        .usage = "CONFIG.json [KEY=VALUE,...]",
        .fields = option_fields,
        .values = &given,
    };
    int status;
    if (!tk_parse_flags(argc, argv, &flags, &status))
        return status == 0 ? show_registry(NULL) : status;
    if (!flags.words[0]) {
        fprintf(stderr, "%s: name a config (see --help)\n", argv[0]);
        return 2;
    }

    tk_context *tk = tk_create(NULL);
    tk_registry *registry = tk_registry_create(tk); // add your own types with tk_register
    tk_config *config = read_config(tk, flags.words, &given);
    tk_trainer *trainer = tk_build_trainer(registry, config);
    if (trainer)
        train(trainer);
    status = tk_exit_status(tk);
    if (status != 0 && tk_override_failed(config))
        status = 2;
    tk_destroy(tk);
    return status;
}
