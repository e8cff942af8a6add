#include "arguments.h"

// A function with these answers, of which only the chosen one is worked out.
#define ANY(type, maker) type maker(trial *t, const char *name __attribute__((unused)))
#define ANY_HANDLE(type, live)                                                                     \
    ANY(type *, any_##type##_pointer) {                                                            \
        tk_context *tk = t->tk;                                                                    \
        return choose(t, 2) == 0 ? (live) : NULL;                                                  \
    }

enum {
    ITEMS = 4 // no count or shape here asks for more
};

static const float numbers[16] = {1, 2, 3, 4, 1, 2, 3, 4, 1, 2, 3, 4, 1, 2, 3, 4};
static const int32_t labels[ITEMS] = {0, 1, 1, 0};
static const char csv[] = "input,label\n1,a\n2,b\n3,a\n5,b\n";
static const char *const words[] = {"a", "b", NULL};

// Lasts until the trial ends. There is one for each choice.
static void *zeros(trial *t, size_t item_size) {
    return t->blocks[t->count - 1] = calloc(ITEMS, item_size);
}

void *zeros_or_null(trial *t, size_t item_size) {
    return choose(t, 2) == 0 ? zeros(t, item_size) : NULL;
}

int some_integer(trial *t, bool may_be_negative) {
    return 1 - choose(t, may_be_negative ? 3 : 2);
}

double some_number(trial *t) {
    return (double[]){0.5, 0, NAN}[choose(t, 3)];
}

ANY(void *, any_void_pointer) {
    return strcmp(name, "object") == 0 ? any_tk_trainer_pointer(t, name) : zeros_or_null(t, 1);
}

ANY(char *, any_char_pointer) {
    bool is_path = strcmp(name, "path") == 0 || strcmp(name, "folder") == 0;
    return (char *[]){is_path ? "place" : "input", NULL, "", "weight"}[choose(t, is_path ? 3 : 4)];
}

ANY(void *, any_char_pointer_pointer) {
    int choice = choose(t, 3);
    const char **list = choice == 1 ? NULL : zeros(t, sizeof *list);
    if (choice == 0)
        memcpy(list, words, sizeof words);
    return list;
}

ANY(tk_shape, any_tk_shape) {
    return (tk_shape[]){{2, {2, 2}}, {0}, {1, {0}}, {2, {0, -1}}, {-1, {0}}}[choose(t, 5)];
}

ANY(tk_axes, any_tk_axes) {
    return (tk_axes[]){{2, {1, 0}}, {0}, {1, {0}}, {-1, {0}}}[choose(t, 4)];
}

ANY(tk_source, any_tk_source) {
    const tk_source sources[] = {
        {NULL, csv, sizeof csv - 1}, {0}, {NULL, csv, 0}, {NULL, NULL, 1}, {"", NULL, 0}};
    return sources[choose(t, COUNT_OF(sources))];
}

static tk_tensor floats(tk_context *tk, tk_shape shape) {
    return tk_require_grad(tk, tk_from_floats(tk, numbers, shape));
}

// Floats of each rank, whole and with each axis empty; a few integers; and two that do not exist.
// A third tensor is a bias or the like, and gets only the first few.
ANY(tk_tensor, any_tk_tensor) {
    static const tk_shape shapes[] = {{2, {2, 2}},
                                      {0},
                                      {1, {2}},
                                      {1, {0}},
                                      {3, {2, 2, 2}},
                                      {3, {2, 0, 2}},
                                      {3, {2, 2, 0}},
                                      {3, {0, 2, 2}},
                                      {2, {0, 2}},
                                      {2, {2, 0}},
                                      {0},
                                      {4, {2, 2, 2, 2}},
                                      {4, {0, 2, 2, 2}},
                                      {4, {2, 0, 2, 2}},
                                      {4, {2, 2, 0, 2}},
                                      {4, {2, 2, 2, 0}},
                                      {1, {2}},
                                      {1, {0}},
                                      {2, {2, 0}},
                                      {2, {0, 2}},
                                      {0}};
    int choice = choose(t, ++t->tensors > 2 ? 8 : COUNT_OF(shapes));
    if (choice == 1)
        return TK_NO_TENSOR;
    if (choice < 16)
        return floats(t->tk, shapes[choice]);
    tk_tensor integers = tk_from_ints(t->tk, labels, shapes[choice]);
    if (choice == COUNT_OF(shapes) - 1)
        tk_drop(t->tk, integers);
    return integers;
}

ANY(tk_tensor *, any_tk_tensor_pointer) {
    int choice = choose(t, 4);
    tk_tensor *list = choice == 1 ? NULL : zeros(t, sizeof *list);
    if (choice == 0 || choice == 2)
        list[0] = tk_from_ints(t->tk, labels, TK_SHAPE(choice == 0 ? 2 : 0));
    return list;
}

// Two samples, NULL, no samples, or no fields.
ANY(tk_batch *, any_tk_batch_pointer) {
    int choice = choose(t, 4);
    tk_batch *batch = choice == 1 ? NULL : zeros(t, sizeof *batch);
    if (choice == 0 || choice == 2) {
        int samples = 2 - choice;
        tk_put(t->tk, batch, "input", floats(t->tk, TK_SHAPE(samples, 2)));
        tk_put(t->tk, batch, "output", floats(t->tk, TK_SHAPE(samples, 2)));
        tk_put(t->tk, batch, "target", tk_from_ints(t->tk, labels, TK_SHAPE(samples)));
    }
    return batch;
}

ANY(tk_audio, any_tk_audio) {
    tk_tensor samples = any_tk_tensor(t, name);
    return (tk_audio){samples, 8 * some_integer(t, true)};
}

ANY(tk_array, any_tk_array) {
    const float *data = zeros_or_null(t, sizeof *data);
    return (tk_array){.data = data, .shape = any_tk_shape(t, name)};
}

ANY(tk_texts, any_tk_texts) {
    const char **items = any_char_pointer_pointer(t, name);
    return (tk_texts){.items = items, .count = some_integer(t, true)};
}

ANY(tk_rows, any_tk_rows) {
    const int64_t *rows = zeros_or_null(t, sizeof *rows);
    return (tk_rows){rows, some_integer(t, true)};
}

ANY(tk_results, any_tk_results) {
    const tk_result *items = zeros_or_null(t, sizeof *items);
    return (tk_results){items, some_integer(t, true)};
}

ANY(tk_tokens, any_tk_tokens) {
    tk_tokenize_desc desc = {.pair = "input", .max_length = 8, .overflow = true};
    if (choose(t, 2) == 1)
        return (tk_tokens){0};
    return tk_tokenize(t->tk, tk_byte_tokenizer(t->tk), "a", &desc);
}

static tk_module *linear(tk_context *tk) {
    return tk_linear_layer(tk, &(tk_linear_layer_desc){.inputs = 2, .outputs = 2});
}

static tk_module *classifier(tk_context *tk) {
    tk_pretrained_desc desc = {
        .head = TK_HEAD_SEQUENCE_CLASSIFICATION,
        .config_overrides = "vocab_size=256,hidden_size=2,num_hidden_layers=1,intermediate_size=2,"
                            "num_attention_heads=1,max_position_embeddings=8",
        .from_scratch = true};
    return tk_from_pretrained(tk, "bert", &desc).model;
}

ANY(tk_module *, any_tk_module_pointer) {
    switch (choose(t, 5)) {
    case 0:
        return linear(t->tk);
    case 1:
        return NULL;
    case 2:
        return tk_gpt(t->tk, &(tk_gpt_desc){256, 8, 1, 2, 1, 0});
    case 3:
        return tk_lstm_layer(t->tk, &(tk_recurrent_layer_desc){.inputs = 2, .hidden = 2});
    default:
        return classifier(t->tk);
    }
}

ANY(tk_tokenizer *, any_tk_tokenizer_pointer) {
    int choice = choose(t, 3);
    if (choice == 1)
        return NULL;
    return choice == 0 ? tk_byte_tokenizer(t->tk) : t->lent_tokenizer;
}

ANY(tk_pretrained, any_tk_pretrained) {
    tk_module *model = any_tk_module_pointer(t, name);
    return (tk_pretrained){model, any_tk_tokenizer_pointer(t, name)};
}

ANY(tk_context *, any_tk_context_pointer) {
    if (choose(t, 2) == 0)
        return t->tk;
    t->is_hopeless = true;
    return NULL;
}

ANY(tk_archive *, any_tk_archive_pointer) {
    return choose(t, 2) == 0 ? t->archive : NULL;
}

ANY(tk_callback *, any_tk_callback_pointer) {
    int choice = choose(t, 3);
    if (choice == 1)
        return NULL;
    return choice == 0 ? tk_in_memory_logger(t->tk) : tk_profiler(t->tk, NULL);
}

static tk_dataset *samples(tk_context *tk) {
    tk_array_dataset_desc desc = {
        ITEMS, {{.data = numbers, .shape = TK_SHAPE(2)}, {.data = labels, .dtype = TK_DTYPE_I32}}};
    return tk_array_dataset(tk, &desc);
}

ANY(tk_dataset *, any_tk_dataset_pointer) {
    int choice = choose(t, 3);
    if (choice == 1)
        return NULL;
    return choice == 0 ? samples(t->tk) : tk_list_dataset(t->tk, NULL); // which is empty
}

static tk_table *table(tk_context *tk) {
    return tk_read_table(tk, &(tk_table_desc){.source = {NULL, csv, sizeof csv - 1}});
}

static tk_npy *npy(tk_context *tk) {
    static char file[256];
    size_t size = tk_save_npy_to_memory(tk, (tk_array){.data = numbers, .shape = TK_SHAPE(2)}, file,
                                        sizeof file);
    return tk_read_npy(tk, TK_MEMORY(file, size));
}

ANY_HANDLE(tk_config, tk_read_config(tk, (tk_source){NULL, "{}", 2}))
ANY_HANDLE(tk_encoder,
           tk_fit_encoder(table(tk), (tk_rows){0}, &(tk_encoder_desc){.label = "label"}))
ANY_HANDLE(tk_loader, tk_loader_create(tk, &(tk_loader_desc){.dataset = samples(tk)}))
ANY_HANDLE(tk_metric, tk_accuracy(tk))
ANY_HANDLE(tk_npy, npy(tk))
ANY_HANDLE(tk_optimizer, tk_adam(tk, NULL))
ANY_HANDLE(tk_profile, tk_profile_create(tk, &(tk_profile_desc){.max_spans = 8}))
ANY_HANDLE(tk_progress, tk_progress_create(tk, NULL))
ANY_HANDLE(tk_rate_tracker, tk_rate_tracker_create(tk, NULL))
ANY_HANDLE(tk_registry, tk_registry_create(tk))
ANY_HANDLE(tk_ring, tk_ring_create(tk, &(tk_ring_desc){2, {{.name = "input"}}}))
ANY_HANDLE(tk_summary_writer,
           tk_summary_writer_create(tk, &(tk_summary_writer_desc){.log_dir = "events"}))
ANY_HANDLE(tk_table, table(tk))
ANY_HANDLE(tk_trainer, tk_trainer_create(tk, &(tk_trainer_desc){.model = linear(tk),
                                                                .train = {.dataset = samples(tk)},
                                                                .eval = {.dataset = samples(tk)}}))
