// Trains under any TRAINKIT_NO_* switches, and sees that what they leave out is refused by name.
// Its arguments are the names in the registry of a build without switches; with none, it lists its
// own.
#define TRAINKIT_IMPLEMENTATION
#include "exchange.h"

#include <stdio.h>

static int failures;

static void print_nothing(const char *text, void *user) {
    (void)text;
    (void)user;
}

// With "" there must be no error.
static void expect(tk_context *tk, const char *words) {
    if (words[0] ? !strstr(tk_error(tk), words) : tk_failed(tk)) {
        fprintf(stderr, "expected \"%s\", but got \"%s\"\n", words, tk_error(tk));
        failures++;
    }
    tk_clear_error(tk);
}

static void check_registry(tk_context *tk, int count, char **names) {
    tk_registry *registry = tk_registry_create(tk);
    for (int i = 0; count == 0 && tk_registry_entry(registry, i); i++)
        puts(tk_registry_entry(registry, i)->name);
    for (int i = 0; i < count; i++) {
        tk_print_registry(registry, names[i]);
        expect(tk, tk_failed(tk) ? "leaves it out of this build" : "");
    }
#ifdef TRAINKIT_NO_SERVICES
    tk_build(registry, "logger", "{\"type\": \"MLFlow\"}", NULL);
    expect(tk, "TRAINKIT_NO_SERVICES");
#endif
#ifdef TRAINKIT_NO_PRETRAINED
    tk_build(registry, "model", "{\"type\": \"Pretrained\"}", NULL);
    expect(tk, "TRAINKIT_NO_PRETRAINED");
#endif
}

static void check_refusals(tk_context *tk, tk_trainer *trainer) {
#if defined(TRAINKIT_NO_SERVICES) && !defined(TRAINKIT_NO_OS)
    tk_trainer_from_flags(tk, &(tk_run_flags){.report_to = "csv,wandb"}, NULL);
    expect(tk, "has wandb, but TRAINKIT_NO_SERVICES");
    tk_trainer_from_flags(tk, &(tk_run_flags){.bucket_uri = "file://bucket"}, NULL);
    expect(tk, "--bucket_uri is given, but TRAINKIT_NO_SERVICES");
#endif
#if defined(TRAINKIT_NO_SERVICES) && !defined(TRAINKIT_NO_PRETRAINED)
    tk_load_tokenizer(tk, "nobody/nothing", NULL);
    expect(tk, "TRAINKIT_NO_SERVICES leaves downloads out");
#endif
#ifdef TRAINKIT_NO_FILES
    tk_save_checkpoint(trainer, "never.safetensors");
    expect(tk, "TRAINKIT_NO_FILES");
#endif
#ifdef TRAINKIT_NO_OS
    tk_set_duration(trainer, "5sec");
    expect(tk, "TRAINKIT_NO_OS has no clock");
    tk_context *homeless = tk_create(NULL);
    expect(homeless, "needs a buffer or an allocator");
#endif
#ifdef TRAINKIT_NO_SIMD
    failures += strcmp(tk_isa_name(tk), "scalar") != 0;
#endif
#ifdef TRAINKIT_NO_THREADS
    failures += tk_threads(tk) != 1;
#endif
    (void)trainer;
    expect(tk, "");
}

static void check_labels(tk_context *tk) {
    tk_module *model = tk_mlp(tk, &(tk_mlp_desc){.inputs = 1, .outputs = 2});
    tk_set_label_names(model, (tk_texts){2, (const char *[]){"cat", "dog"}});
    failures += tk_label_names(model).count != 2 || tk_label_index(model, "Dog") != 1;
    expect(tk, "");
}

int main(int argc, char **argv) {
    static char buffer[1 << 21];
    static char checkpoint[LARGEST_FILE];
    tk_context *tk = tk_create(&(tk_context_desc){
        .threads = 2, .print = print_nothing, .buffer = buffer, .buffer_size = sizeof buffer});
    tk_trainer *trainer = start_training(tk);
    size_t size = tk_save_checkpoint_to_memory(trainer, checkpoint, sizeof checkpoint);
    finish_training(tk, trainer);
    load_and_finish(tk, NULL, checkpoint, size);
    expect(tk, "");
    check_registry(tk, argc - 1, argv + 1);
    check_labels(tk);
    check_refusals(tk, trainer);
    tk_destroy(tk);
    return failures > 0;
}
