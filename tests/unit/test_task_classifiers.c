// A data set's classes against a checkpoint's, and the folder that a run with LoRA leaves.
#define _XOPEN_SOURCE 700
#include "files.h"

#define TINY                                                                                       \
    "vocab_size=8,max_position_embeddings=4,num_hidden_layers=1,num_attention_heads=1,"            \
    "hidden_size=4,intermediate_size=4,initializer_range=0.5"
#define HEAD TK_HEAD_SEQUENCE_CLASSIFICATION
#define NAMES(...)                                                                                 \
    (tk_texts) {                                                                                   \
        COUNT_OF(((const char *[]){__VA_ARGS__})), (const char *[]) {                              \
            __VA_ARGS__, NULL                                                                      \
        }                                                                                          \
    }
#define NO_NAMES                                                                                   \
    (tk_texts) {                                                                                   \
        0                                                                                          \
    }

// Saves a tiny BERT as "base".
static tk_module *save_base(tk_context *tk, tk_head head, int labels, tk_texts names) {
    const char *words = "[UNK]\n[CLS]\n[SEP]\n[PAD]\n[MASK]\na\n";
    write_file("vocab.txt", words, strlen(words));
    tk_task_flags task = {.model_type = "bert", .config_overrides = TINY};
    task.tokenizer_name = scratch_path("");
    tk_module *model = tk_pretrained_from_flags(tk, &task, head, labels).model;
    tk_set_label_names(model, names);
    tk_save_model(model, scratch_path("base"));
    return model;
}

static tk_pretrained load(tk_context *tk, const char *folder, tk_task_flags task, tk_texts names) {
    task.model_name_or_path = scratch_path(folder);
    return tk_classifier_from_flags(tk, &task, HEAD, names);
}

static tk_module *classifier(tk_context *tk, tk_texts names) {
    return load(tk, "base", (tk_task_flags){0}, names).model;
}

static bool has_names(const tk_module *model, tk_texts names) {
    bool same = tk_label_names(model).count == names.count;
    for (int i = 0; same && i < names.count; i++)
        same = tk_label_name(model, i) && !strcmp(tk_label_name(model, i), names.items[i]);
    return same;
}

static tk_tensor scores(tk_context *tk, tk_module *model) {
    return tk_forward(model, INTS(tk, TK_SHAPE(1, 3), 1, 5, 2));
}

TEST(labels_are_found_by_name_case_or_number) {
    tk_module *model = save_base(tk, HEAD, 3, NO_NAMES);
    CHECK(tk_label_names(model).count == 3 && tk_label_index(model, "2.0") == 2);
    const char *strays[] = {"3", "-1", "0.5", "", "yes"};
    for (int i = 0; i < COUNT_OF(strays); i++) {
        CHECK(tk_label_index(model, strays[i]) == -1);
        CHECK_ERROR(tk, TK_ERR_ARGUMENT, "is not among the model's 3 classes");
    }
    tk_set_label_names(model, (tk_texts){3, NAMES("us", "US", "Été").items});
    CHECK(tk_label_index(model, " US\t") == 1 && tk_label_index(model, "Us") == 0);
    CHECK(tk_label_index(model, "éTÉ") == 2 && tk_label_index(model, "1") == 1);
    tk_set_label_names(model, (tk_texts){3, NAMES("1", "2", "x").items});
    CHECK(tk_label_index(model, "2") == 1 && tk_label_index(model, "1.0") == 0);
    CHECK(tk_label_index(model, "0") == -1);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "\"0\" is not among the model's 3 classes: 1, 2, x");
    model = tk_mlp(tk, &(tk_mlp_desc){.inputs = 1, .outputs = 2});
    CHECK(tk_label_names(model).count == 0 && tk_label_names(NULL).count == 0);
    tk_set_label_names(model, (tk_texts){2, NAMES("a", "b").items});
    CHECK(tk_label_names(model).count == 2 && tk_label_index(model, "B") == 1);
}

TEST(a_checkpoint_that_knows_the_classes_keeps_its_head) {
    tk_texts own = NAMES("POS", "NEG", "MID");
    tk_tensor expected = scores(tk, save_base(tk, HEAD, 3, own));
    tk_texts known[] = {NO_NAMES, NAMES("mid", "neg", "pos"), NAMES("0", "1", "2"),
                        NAMES("NEG", "POS"), NAMES("neg")};
    for (int i = 0; i < COUNT_OF(known); i++) {
        tk_module *model = classifier(tk, known[i]);
        CHECK(has_names(model, own) && same_bits(tk, scores(tk, model), expected));
    }
    CHECK(!printed()[0]);
    tk_task_flags anew = {.ignore_mismatched_sizes = true};
    CHECK(has_names(load(tk, "base", anew, known[1]).model, own));
    CHECK(has_names(load(tk, "base", anew, known[3]).model, known[3]));
    CHECK(!classifier(tk, NAMES("0", "1")));
    CHECK_ERROR(tk, TK_ERR_SHAPE, "ignore_mismatched_sizes");
    CHECK(!classifier(tk, NAMES("other")));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the only label is \"other\"");
    CHECK(!strstr(printed(), "now called"));
    CHECK(has_names(classifier(tk, NAMES("1", "2", "3")), NAMES("1", "2", "3")));
    CHECK(strstr(printed(), "(POS, NEG, MID) are now called 1, 2, 3"));
}

TEST(other_checkpoints_take_the_classes_of_the_data) {
    save_base(tk, TK_HEAD_TOKEN_CLASSIFICATION, 2, NAMES("b", "a"));
    CHECK(has_names(classifier(tk, NAMES("a", "b")), NAMES("a", "b")));
    tk_task_flags task = {.model_type = "bert", .config_overrides = TINY};
    task.tokenizer_name = scratch_path("base");
    CHECK(has_names(tk_classifier_from_flags(tk, &task, HEAD, NAMES("x", "y")).model,
                    NAMES("x", "y")));
    tk_classifier_from_flags(tk, &task, TK_HEAD_MASKED_LM, NO_NAMES);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "no classes");
    CHECK(!strstr(printed(), "now called"));
    save_base(tk, HEAD, 2, NO_NAMES);
    CHECK(has_names(classifier(tk, NAMES("0", "1")), NAMES("0", "1")));
    CHECK(strstr(printed(), "(LABEL_0, LABEL_1) are now called 0, 1"));
    CHECK(!strstr(printed(), "two classes"));
    classifier(tk, NAMES("Pos", "pos."));
    CHECK(strstr(printed(), "\"Pos\" and \"pos.\" count as two classes"));
}

static void train_a_little(tk_context *tk, tk_module *model) {
    tk_optimizer *optimizer = tk_sgd(tk, &(tk_sgd_desc){.lr = 0.5});
    tk_optimize(optimizer, model, NULL);
    tk_backward(tk, tk_cross_entropy(tk, scores(tk, model), INTS(tk, TK_SHAPE(1), 1), NULL));
    tk_step(optimizer);
}

TEST(a_saved_adapter_loads_with_its_labels_and_trains_on) {
    save_base(tk, HEAD, 2, NO_NAMES);
    tk_texts names = NAMES("z", "y", "x");
    tk_task_flags task = {.lora_rank = 2, .ignore_mismatched_sizes = true};
    task.config_overrides = "hidden_act=relu";
    tk_module *model = load(tk, "base", task, names).model;
    train_a_little(tk, model);
    tk_tensor first = scores(tk, model);
    tk_save_model(model, scratch_path("adapter"));

    tk_pretrained again = load(tk, "adapter", (tk_task_flags){0}, NAMES("x", "y"));
    CHECK(again.tokenizer && has_names(again.model, names));
    CHECK(same_bits(tk, scores(tk, again.model), first));
    train_a_little(tk, again.model);
    CHECK(!same_bits(tk, scores(tk, again.model), first));
    tk_save_model(again.model, scratch_path("adapter"));
    model = load(tk, "adapter", (tk_task_flags){.lora_rank = 2}, NO_NAMES).model;
    CHECK(has_names(model, names) && same_bits(tk, scores(tk, model), scores(tk, again.model)));
    CHECK(!load(tk, "adapter", (tk_task_flags){.lora_rank = 3}, NO_NAMES).model);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "holds an adapter of rank 2");
    rename(scratch_path("base"), scratch_path("moved"));
    load(tk, "adapter", (tk_task_flags){0}, names);
    CHECK_ERROR(tk, TK_ERR_FILE, "for the base model in");
}

TEST(a_bare_adapter_takes_the_rest_from_its_base) {
    save_base(tk, HEAD, 2, NAMES("no", "yes"));
    tk_module *model = tk_from_pretrained(tk, scratch_path("base"), NULL).model;
    tk_add_lora(model, NULL);
    train_a_little(tk, model);
    tk_save_model(model, scratch_path("adapter"));
    tk_pretrained again = load(tk, "adapter", (tk_task_flags){0}, NAMES("0", "1"));
    CHECK(again.tokenizer && has_names(again.model, NAMES("no", "yes")));
    CHECK(same_bits(tk, scores(tk, again.model), scores(tk, model)));
}

TEST(task_classifiers_survive_running_out_of_memory) {
    save_base(tk, HEAD, 2, NAMES("no", "yes"));
    tk_save_model(load(tk, "base", (tk_task_flags){.lora_rank = 1}, NO_NAMES).model,
                  scratch_path("adapter"));
    bool has_failed = true;
    for (int64_t fail_from = 2; has_failed; fail_from++) {
        counted_heap heap = {.fail_from = fail_from};
        tk_context *small = tk_create(&(tk_context_desc){
            .threads = 1, .allocator = counting_allocator(&heap), .print = print_nothing});
        tk_pretrained made = load(small, "adapter", (tk_task_flags){0}, NAMES("a", "b"));
        CHECK(!made.model == tk_failed(small) && !made.tokenizer == tk_failed(small));
        int label = tk_label_index(made.model, "B");
        tk_save_model(made.model, scratch_path("again"));
        has_failed = tk_failed(small);
        bool is_sound = has_failed ? tk_error_code_of(small) == TK_ERR_MEMORY : label == 1;
        has_failed = CHECK_THAT(is_sound, "%s", tk_error(small)) && has_failed;
        tk_destroy(small);
        CHECK(heap.live_bytes == 0);
    }
}
