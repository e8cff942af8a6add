// What every entry of the registry must do. A new one is tested here without being listed.
#define _XOPEN_SOURCE 700
#include "recordings.h"

#include <sys/stat.h>

typedef const tk_registration *entry;

// A trainer of four samples in batches of two, with a context and a folder of its own.
typedef struct trial {
    counted_heap heap;
    tk_context *tk;
    tk_registry *registry;
    tk_module *model;
    tk_trainer *trainer;
    char run_name[32];
    char about[120];
} trial;

typedef struct trial_desc {
    entry subject;
    int microbatch_size;
    const char *run_name; // default: a new one
} trial_desc;

static bool is_callback(entry subject) {
    return !strcmp(subject->kind, "schedule") || !strcmp(subject->kind, "algorithm") ||
           !strcmp(subject->kind, "callback") || !strcmp(subject->kind, "logger");
}

static void *build_example(const tk_registry *registry, entry subject) {
    char type[120];
    snprintf(type, sizeof type, "{\"type\": \"%.*s\"}", (int)strcspn(subject->name, "|"),
             subject->name);
    return tk_build(registry, subject->kind, type, subject->example);
}

// Not through tk_save_checkpoint, since waiting for the disk a thousand times is slow. Saving
// sends INIT, so it takes a trainer of its own.
static void save_start(const trial *run, tk_trainer_desc desc) {
    static char bytes[1 << 16];
    char path[80];
    tk_trainer *saver = tk_trainer_create(run->tk, &desc);
    size_t size = tk_save_checkpoint_to_memory(saver, bytes, sizeof bytes);
    tk_release(saver);
    snprintf(path, sizeof path, "%s/start.safetensors", run->run_name);
    mkdir(run->run_name, 0700);
    FILE *file = fopen(path, "wb");
    CHECK(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
}

// The subject is not added yet.
static void start_trial(trial *run, trial_desc desc) {
    static int count;
    *run = (trial){0};
    snprintf(run->run_name, sizeof run->run_name, "run%d", count++);
    if (desc.run_name)
        snprintf(run->run_name, sizeof run->run_name, "%s", desc.run_name);
    snprintf(run->about, sizeof run->about, "%s", desc.subject->name);
    tk_context *tk = tk_create(&(tk_context_desc){
        .threads = 1, .allocator = counting_allocator(&run->heap), .print = print_nothing});
    bool is_text = desc.subject->example && strstr(desc.subject->example, "\"prompts\"");
    tk_dataset *data =
        is_text
            ? tk_random_text_dataset(tk, &(tk_random_dataset_desc){.size = 4})
            : tk_random_image_dataset(tk, &(tk_random_dataset_desc){4, TK_SHAPE(3, 4, 4), 2, 0});
    run->tk = tk;
    run->registry = tk_registry_create(tk);
    run->model = is_text ? tk_gpt(tk, &(tk_gpt_desc){256, 32, 1, 4, 1, 0.1f})
                         : tk_cnn(tk, &(tk_cnn_desc){TK_SHAPE(3, 4, 4), {2}, 8, 2, 0.1f});
    tk_trainer_desc trainer = {
        .model = run->model,
        .train = {data, .batch_size = 2, .shuffle = true},
        .eval = {.dataset = data},
        .optimizer = tk_adamw(tk, NULL),
        .duration = "2ep",
        .run_name = run->run_name,
        .microbatch_size = desc.microbatch_size,
    };
    save_start(run, trainer);
    run->trainer = tk_trainer_create(tk, &trainer);
}

static void add_example(trial *run, entry subject) {
    tk_add_callback(run->trainer, build_example(run->registry, subject));
}

static void start_with(trial *run, trial_desc desc) {
    start_trial(run, desc);
    add_example(run, desc.subject);
}

static void end_trial(trial *run) {
    tk_close(run->trainer);
    CHECK_THAT(!tk_failed(run->tk), "%s: %s", run->about, tk_error(run->tk));
    tk_destroy(run->tk);
    CHECK_THAT(run->heap.live_bytes == 0, "%s leaks", run->about);
}

static int64_t batches_done(const trial *run) {
    return tk_trainer_state(run->trainer)->time.batch;
}

// Runs `test` on the entries that are callbacks, or on the others, in an empty working folder.
static void walk_registry(tk_context *tk, bool callbacks,
                          void (*test)(entry, const tk_registry *)) {
    char folder[2048];
    snprintf(folder, sizeof folder, "%s", scratch_path("conformance-XXXXXX"));
    char home[4096];
    if (!CHECK(getcwd(home, sizeof home)))
        return;
    const tk_registry *registry = tk_registry_create(tk);
    bool is_inside = CHECK(mkdtemp(folder) && chdir(folder) == 0);
    for (int i = 0; is_inside && tk_registry_entry(registry, i); i++) {
        if (is_callback(tk_registry_entry(registry, i)) == callbacks)
            test(tk_registry_entry(registry, i), registry);
    }
    CHECK(chdir(home) == 0);
}

static void check_fields(entry subject, const tk_field *fields, size_t desc_size) {
    static const size_t sizes[] = {
        [TK_FIELD_BOOL] = sizeof(bool),      [TK_FIELD_INT] = sizeof(int),
        [TK_FIELD_INT64] = sizeof(int64_t),  [TK_FIELD_UINT64] = sizeof(uint64_t),
        [TK_FIELD_FLOAT] = sizeof(float),    [TK_FIELD_DOUBLE] = sizeof(double),
        [TK_FIELD_TEXT] = sizeof(char *),    [TK_FIELD_OPTIONAL] = sizeof(tk_optional),
        [TK_FIELD_SHAPE] = sizeof(tk_shape), [TK_FIELD_CHOICE] = sizeof(int),
        [TK_FIELD_OBJECT] = sizeof(void *)};
    for (const tk_field *field = fields; field && field->name; field++) {
        size_t size = field->type < TK_FIELD_GROUP ? sizes[field->type] : field->size;
        bool needs_choices = field->type == TK_FIELD_CHOICE || field->type == TK_FIELD_OBJECT;
        // An int64_t that is declared as INT would pass for a pair.
        bool is_suspect = field->size == 2 * size && strcmp(subject->kind, "layer") != 0;
        CHECK_THAT(field->offset + field->size <= desc_size && field->size % size == 0 &&
                       !is_suspect,
                   "%s: %s does not fit", subject->name, field->name);
        CHECK_THAT(field->help && field->help[0] && (field->choices || !needs_choices) &&
                       strcmp(field->name, "type") != 0,
                   "%s: %s lacks help or choices, or has a reserved name", subject->name,
                   field->name);
        check_fields(subject, field->fields, field->size);
    }
}

TEST(conformance_of_fields_and_names) {
    const tk_registry *registry = tk_registry_create(tk);
    tk_registry *copies = tk_registry_create(tk);
    for (int i = 0; tk_registry_entry(registry, i); i++) {
        entry subject = tk_registry_entry(registry, i);
        CHECK_THAT(subject->help && subject->help[0], "%s lacks help", subject->name);
        check_fields(subject, subject->fields, subject->desc_size);
        // Unlike the built-in tables, tk_register refuses a name that is taken.
        if (subject->create)
            tk_register(copies, subject, &(tk_register_desc){.scope = "copy"});
    }
}

static void write_here(const char *name, const void *data, size_t size) {
    FILE *file = fopen(name, "wb");
    CHECK(file && fwrite(data, size, 1, file) == 1 && fclose(file) == 0);
}

// The files that the examples name.
static void write_example_files(void) {
    static const unsigned char one_image[] = {0, 0, 8, 2, 0, 0, 0, 1, 0, 0, 0, 1, 7};
    char book[200];
    memset(book, 'a', sizeof book);
    write_here("book.txt", book, sizeof book);
    write_here("vocab.txt", "[UNK]\n", 6);
    write_here("images.idx", one_image, sizeof one_image);
    mkdir("images", 0777);
    mkdir("images/cat", 0777);
    write_here("images/cat/one.pgm", "P2 1 1 9 7\n", 11);
    write_ramp("recordings/yes/one.wav", 10);
    tk_context *writer = tk_create(&(tk_context_desc){.threads = 1});
    tk_save_npy(writer, (tk_array){.data = &(float){1}, .shape = TK_SHAPE(1)}, "inputs.npy");
    tk_destroy(writer);
}

static void build_alone(entry subject, const tk_registry *registry) {
    write_example_files();
    void *object = subject->create ? build_example(registry, subject) : NULL;
    CHECK_THAT(object || !subject->create, "%s cannot be built", subject->name);
    tk_release(object);
}

TEST(conformance_of_models_datasets_optimizers_and_metrics) {
    walk_registry(tk, false, build_alone);
}

static void fit_twice(entry subject, const tk_registry *registry) {
    (void)registry;
    for (int microbatch_size = 1; microbatch_size <= 2; microbatch_size++) {
        trial run;
        start_with(&run, (trial_desc){subject, microbatch_size, NULL});
        tk_fit(run.trainer);
        int64_t first = batches_done(&run);
        tk_set_duration(run.trainer, "4ep");
        tk_fit(run.trainer);
        CHECK_THAT(first > 0 && batches_done(&run) > first, "%s does not train", subject->name);
        tk_close(run.trainer);
        end_trial(&run);
    }
}

TEST(conformance_in_two_fits_and_two_closes) {
    walk_registry(tk, true, fit_twice);
}

static void close_unused(entry subject, const tk_registry *registry) {
    trial run;
    tk_release(build_example(registry, subject));
    start_trial(&run, (trial_desc){.subject = subject});
    tk_callback *callback = build_example(run.registry, subject);
    tk_add_callback(run.trainer, callback);
    tk_add_callback(tk_trainer_create(run.tk, &(tk_trainer_desc){.model = run.model}), callback);
    CHECK_ERROR(run.tk, TK_ERR_STATE, "belongs to a trainer already");
    tk_close(run.trainer);
    end_trial(&run);
}

TEST(conformance_without_init_and_with_a_second_trainer) {
    walk_registry(tk, true, close_unused);
}

typedef struct snapshot {
    size_t size;
    char bytes[1 << 16];
} snapshot;

// Finishes the run, and compares its weights with those of the unbroken one.
static void check_same_end(trial *run, const snapshot *unbroken, const char *how) {
    static snapshot weights;
    tk_fit(run->trainer);
    weights.size = tk_save_weights_to_memory(run->model, weights.bytes, sizeof weights.bytes);
    CHECK_THAT(weights.size == unbroken->size &&
                   memcmp(weights.bytes, unbroken->bytes, weights.size) == 0,
               "%s ends with other weights after %s", run->about, how);
    end_trial(run);
}

static void add_resumer(trial *run) {
    tk_checkpoint_saver_desc desc = {
        .folder = "{run_name}/resume", .interval = "3ba", .auto_resume = true};
    tk_add_callback(run->trainer, tk_checkpoint_saver(run->tk, &desc));
}

static void note_start(tk_state *state, void *user) {
    *(int64_t *)user = state->time.batch;
}

static void resume(entry subject, const tk_registry *registry) {
    static snapshot unbroken;
    static snapshot checkpoint;
    trial first;
    trial second;
    (void)registry;
    start_with(&first, (trial_desc){.subject = subject});
    tk_fit(first.trainer);
    unbroken.size = tk_save_weights_to_memory(first.model, unbroken.bytes, sizeof unbroken.bytes);
    end_trial(&first);

    start_with(&first, (trial_desc){.subject = subject});
    add_resumer(&first);
    for (int batch = 1; batch <= 3 && tk_advance(first.trainer); batch++) {
        checkpoint.size =
            tk_save_checkpoint_to_memory(first.trainer, checkpoint.bytes, sizeof checkpoint.bytes);
        start_with(&second, (trial_desc){.subject = subject});
        tk_load_checkpoint(
            second.trainer,
            &(tk_checkpoint_desc){.source = {.data = checkpoint.bytes, .size = checkpoint.size}});
        check_same_end(&second, &unbroken, "tk_load_checkpoint");
    }
    end_trial(&first);
    start_with(&second, (trial_desc){.subject = subject, .run_name = first.run_name});
    add_resumer(&second);
    int64_t start = 0;
    tk_add_hook(
        second.trainer,
        &(tk_hook_desc){.event = TK_EVENT_FIT_START, .function = note_start, .user = &start});
    check_same_end(&second, &unbroken, "auto_resume among its own files");
    CHECK_THAT(start == 3, "%s resumes at batch %d", subject->name, (int)start);
}

TEST(conformance_in_resuming_exactly) {
    walk_registry(tk, true, resume);
}

static void pair_with_loggers(entry subject, const tk_registry *registry) {
    for (int i = 0; tk_registry_entry(registry, i); i++) {
        entry logger = tk_registry_entry(registry, i);
        if (strcmp(logger->kind, "logger") != 0 || logger == subject)
            continue;
        trial run;
        start_with(&run, (trial_desc){.subject = subject});
        snprintf(run.about, sizeof run.about, "%s with %s", subject->name, logger->name);
        add_example(&run, logger);
        tk_fit(run.trainer);
        end_trial(&run);
    }
}

TEST(conformance_with_every_logger) {
    walk_registry(tk, true, pair_with_loggers);
}

// Refuses each request to the allocator in turn, from the subject's constructor on.
static void starve(entry subject, const tk_registry *registry) {
    (void)registry;
    bool was_refused = true;
    for (int64_t refused = 1; was_refused && CHECK(refused < 2000); refused++) {
        trial run;
        start_trial(&run, (trial_desc){.subject = subject});
        run.heap.fail_from = run.heap.requests + refused;
        add_example(&run, subject);
        tk_fit(run.trainer);
        tk_close(run.trainer);
        was_refused = run.heap.requests >= run.heap.fail_from;
        if (tk_error_code_of(run.tk) == TK_ERR_MEMORY)
            tk_clear_error(run.tk);
        end_trial(&run);
    }
}

TEST(conformance_when_any_allocation_fails) {
    walk_registry(tk, true, starve);
}
