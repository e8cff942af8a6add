// Lists of samples, and how loaders pad them.
#define _XOPEN_SOURCE 700
#include "files.h"

#define PAD 3

// Its pad id is PAD.
static tk_tokenizer *padding_tokenizer(tk_context *tk) {
    const char *words = "[UNK]\n[CLS]\n[SEP]\n[PAD]\n[MASK]\na\n";
    write_file("vocab.txt", words, strlen(words));
    return tk_load_tokenizer(tk, scratch_path(""), NULL);
}

static tk_dataset *new_list(tk_context *tk, int pad_to) {
    return tk_list_dataset(tk, &(tk_list_dataset_desc){padding_tokenizer(tk), pad_to});
}

// The target comes first, so that nothing rests on the order of the fields.
static void add(tk_context *tk, tk_dataset *list, tk_tensor input, tk_tensor target) {
    tk_batch sample = {0};
    tk_put(tk, &sample, "target", target);
    tk_put(tk, &sample, "input", input);
    tk_add_sample(list, &sample);
}

static tk_batch first_batch(tk_context *tk, tk_loader_desc desc) {
    tk_batch batch = {0};
    tk_loader *loader = tk_loader_create(tk, &desc);
    tk_next_batch(loader, &batch);
    tk_release(loader);
    return batch;
}

#define FIELD(name) tk_get(tk, &batch, name)

TEST(sample_lists_pad_a_target_of_another_length_by_itself) {
    tk_dataset *list = new_list(tk, 4);
    tk_scope scope = tk_scope_begin(tk);
    add(tk, list, INTS(tk, TK_SHAPE(2), 5, 6), INTS(tk, TK_SHAPE(2), 7, 8));
    add(tk, list, INTS(tk, TK_SHAPE(1), 9), INTS(tk, TK_SHAPE(3), 1, 2, 4));
    tk_scope_end(tk, scope);
    tk_batch batch = first_batch(tk, (tk_loader_desc){.dataset = list, .workers = 2});
    CHECK_VALUES(tk, FIELD("input"), 0, 5, 6, PAD, PAD, 9, PAD, PAD, PAD);
    CHECK_VALUES(tk, FIELD("attention_mask"), 0, 1, 1, 0, 0, 1, 0, 0, 0);
    CHECK_VALUES(tk, FIELD("target"), 0, 7, 8, -100, 1, 2, 4);
    // Alone in a batch, the first target is as long as its input by chance, as an answer's two
    // positions or a row of scores may be.
    batch = first_batch(tk, (tk_loader_desc){.dataset = list, .batch_size = 1});
    CHECK_VALUES(tk, FIELD("target"), 0, 7, 8);
}

static void add_copy(tk_context *tk, tk_batch *sample, void *user) {
    (void)user;
    tk_put(tk, sample, "copy", tk_get(tk, sample, "input"));
}

TEST(sample_lists_pad_through_subsets_splits_and_maps) {
    tk_dataset *list = new_list(tk, 3);
    for (int i = 0; i < 2; i++)
        add(tk, list, INTS(tk, TK_SHAPE(2), 5, 6), INTS(tk, TK_SHAPE(2), 7, 8));
    tk_dataset *part = tk_subset(tk_random_split(list, 0.5, 1).eval, NULL, 1);
    tk_loader_desc desc = {.dataset = tk_mapped_dataset(part, add_copy, NULL)};
    tk_batch batch = first_batch(tk, desc);
    CHECK_VALUES(tk, FIELD("input"), 0, 5, 6, PAD);
    CHECK_VALUES(tk, FIELD("target"), 0, 7, 8, -100);
    CHECK_VALUES(tk, FIELD("copy"), 0, 5, 6, 0);
    desc.padding = (tk_padding_desc){.left = true, .multiple = 2};
    batch = first_batch(tk, desc);
    CHECK_VALUES(tk, FIELD("attention_mask"), 0, 0, 0, 1, 1);
    add(tk, list, FIELD("input"), FIELD("target"));
    CHECK_ERROR(tk, TK_ERR_STATE, "in use");
}

TEST(sample_lists_pad_choices_and_sound) {
    tk_dataset *list = new_list(tk, 0);
    add(tk, list, INTS(tk, TK_SHAPE(2, 2), 5, 6, 7, PAD), INTS(tk, (tk_shape){0}, 1));
    add(tk, list, INTS(tk, TK_SHAPE(2, 3), 1, PAD, 2, 4, 5, 6), INTS(tk, (tk_shape){0}, 0));
    tk_batch batch = first_batch(tk, (tk_loader_desc){.dataset = list});
    CHECK(has_shape(tk, FIELD("attention_mask"), TK_SHAPE(2, 2, 3)));
    CHECK_VALUES(tk, FIELD("input"), 0, 5, 6, PAD, 7, PAD, PAD, 1, PAD, 2, 4, 5, 6);
    CHECK_VALUES(tk, FIELD("attention_mask"), 0, 1, 1, 0, 1, 0, 0, 1, 1, 1, 1, 1, 1);
    CHECK_VALUES(tk, FIELD("target"), 0, 1, 0);
    list = new_list(tk, 2);
    add(tk, list, FLOATS(tk, TK_SHAPE(1), 0.5f), INTS(tk, TK_SHAPE(3), 1, 2, 4));
    batch = first_batch(tk, (tk_loader_desc){.dataset = list});
    CHECK_VALUES(tk, FIELD("input"), 0, 0.5, 0);
}

static void refuse_to_load(tk_context *tk, tk_batch *sample, void *user) {
    (void)sample;
    (void)user;
    tk_fail(tk, "loaded");
}

TEST(sample_lists_know_labels_and_lengths_without_loading) {
    tk_dataset *list = new_list(tk, 0);
    int32_t ids[4] = {0};
    for (int i = 0; i < 8; i++)
        add(tk, list, tk_from_ints(tk, ids, TK_SHAPE(i % 2 ? 1 : 4)),
            INTS(tk, (tk_shape){0}, i < 4));
    tk_dataset *unloadable = tk_mapped_dataset(list, refuse_to_load, NULL);
    CHECK(tk_dataset_size(tk_stratified_split(unloadable, 0.25, 1).eval) == 2);
    CHECK(tk_loader_create(tk, &(tk_loader_desc){.dataset = unloadable, .group_by_length = true}));
    tk_batch batch =
        first_batch(tk, (tk_loader_desc){.dataset = tk_stratified_split(list, 0.25, 1).eval});
    CHECK(tk_ints(tk, FIELD("target"))[0] + tk_ints(tk, FIELD("target"))[1] == 1);
    batch = first_batch(tk, (tk_loader_desc){list, .batch_size = 4, .group_by_length = true});
    for (int64_t i = 0; i < tk_numel(tk, FIELD("attention_mask")); i++)
        CHECK(tk_ints(tk, FIELD("attention_mask"))[i] == 1);
}

TEST(sample_lists_refuse_what_cannot_be_batched) {
    tk_dataset *list = tk_list_dataset(tk, NULL);
    tk_loader_create(tk, &(tk_loader_desc){.dataset = list});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "empty");
    tk_cached_dataset(list, NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "empty");
    tk_tensor ids = INTS(tk, TK_SHAPE(2), 1, 2);
    add(tk, list, ids, ids);
    add(tk, list, ids, FLOATS(tk, TK_SHAPE(2), 1, 2));
    CHECK_ERROR(tk, TK_ERR_SHAPE, "\"target\" is missing, or differs");
    tk_batch batch = first_batch(tk, (tk_loader_desc){.dataset = list});
    CHECK(tk_dataset_size(list) == 1 && batch.count == 2); // no mask without a tokenizer
    tk_put(tk, &batch, "input", ids);
    tk_put(tk, &batch, "target", ids);
    tk_put(tk, &batch, "row", ids);
    tk_add_sample(list, &batch);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "more fields");
    tk_add_sample(tk_argmax_dataset(tk, NULL), &batch);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "no tk_list_dataset");
    add(tk, new_list(tk, 0), INTS(tk, (tk_shape){0}, 1), ids);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "needs an \"input\" with an axis");
    CHECK(tk_class_names(list).count == 0 && !tk_class_names(NULL).items[0]);
}

TEST(sample_lists_survive_running_out_of_memory) {
    const char *text = "text,label\nabc,yes\nd,no\n";
    bool has_failed = true;
    for (int64_t fail_from = 2; has_failed; fail_from++) {
        counted_heap heap = {.fail_from = fail_from};
        tk_context *small =
            tk_create(&(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
        tk_tokenized_dataset_desc table = {{NULL, text, strlen(text)},
                                           .tokenizer = tk_byte_tokenizer(small)};
        tk_texts names = tk_class_names(tk_subset(tk_tokenized_dataset(small, &table), NULL, 1));
        tk_dataset *list = tk_list_dataset(small, &(tk_list_dataset_desc){.pad_to = 3});
        for (int i = 0; i < 2; i++)
            add(small, list, INTS(small, TK_SHAPE(2, 1), 5, 6), INTS(small, TK_SHAPE(2), 7, 8));
        tk_batch batch = first_batch(small, (tk_loader_desc){.dataset = list});
        has_failed = tk_failed(small);
        bool is_sound = has_failed ? tk_error_code_of(small) == TK_ERR_MEMORY
                                   : batch.count == 3 && !strcmp(names.items[1], "yes");
        has_failed = CHECK_THAT(is_sound, "%s", tk_error(small)) && has_failed;
        tk_destroy(small);
        CHECK(heap.live_bytes == 0);
    }
}
