// Models that are saved with their architecture, and built again from the folder alone.
#define _XOPEN_SOURCE 700
#include "files.h"
#include "quoted_json.h"

#define SEQUENCE(...)                                                                              \
    tk_sequential(tk, (tk_module *[]){__VA_ARGS__}, COUNT_OF(((tk_module *[]){__VA_ARGS__})))
#define FOLDER scratch_path("saved")
#define CONFIG scratch_path("saved/config.json")

static tk_module *linear(tk_context *tk, int inputs, int outputs) {
    return tk_linear_layer(tk, &(tk_linear_layer_desc){inputs, outputs, false});
}

static tk_module *small_mlp(tk_context *tk) {
    return tk_mlp(tk, &(tk_mlp_desc){3, {3, 3}, 2, TK_ACTIVATION_TANH, 0.1f});
}

// Writes the config, with ' in place of ".
static void write_config(const char *text) {
    write_file("saved/config.json", quoted(text).text, strlen(text));
}

// A clone is saved, so that the recipe must outlive the module that it was made for.
static tk_module *round_trip(tk_context *tk, tk_module *model, tk_tensor x) {
    tk_forward(model, x); // moves the running statistics
    tk_set_training(model, false);
    tk_tensor expected = tk_forward(model, x);
    tk_module *clone = tk_clone(model);
    tk_release(model);
    tk_save_model(clone, FOLDER);
    contents first = read_file(CONFIG);
    tk_module *loaded = tk_load_model(tk, FOLDER, NULL);
    CHECK_THAT(loaded && !tk_is_training(loaded) && same_bits(tk, tk_forward(loaded, x), expected),
               "%s\n%s", tk_error(tk), first.bytes);
    CHECK(tk_parameter_count(loaded) == tk_parameter_count(clone));
    tk_save_model(loaded, FOLDER);
    CHECK(strcmp(read_file(CONFIG).bytes, first.bytes) == 0);
    return loaded;
}

TEST(saved_models_of_every_kind_give_the_same_bits) {
    tk_tensor images = tk_normal(tk, TK_SHAPE(2, 2, 8, 6), 0, 1);
    tk_module *models[] = {
        tk_mlp(tk, &(tk_mlp_desc){96, {5, 0, 7}, 3, TK_ACTIVATION_SILU, 0.25f}),
        tk_cnn(tk, &(tk_cnn_desc){TK_SHAPE(2, 8, 6), {3, 2}, 5, 3, 0.1f}),
        tk_simple_model(tk, &(tk_simple_model_desc){2, 3, 4}),
        tk_simple_conv_model(tk, &(tk_simple_conv_model_desc){2, 3}),
        tk_resnet(tk, &(tk_resnet_desc){34, 2, 1, 3}),
    };
    for (int i = 0; i < COUNT_OF(models); i++)
        round_trip(tk, models[i], images);
    tk_tensor ids = INTS(tk, TK_SHAPE(1, 3), 4, 0, 2);
    round_trip(tk, tk_gpt(tk, &(tk_gpt_desc){5, 4, 2, 4, 2, 0.1f}), ids);
    round_trip(tk, tk_embedding_layer(tk, &(tk_embedding_layer_desc){5, 3, TK_SET(0), 2}), ids);
    CHECK(strstr(read_file(CONFIG).bytes, "\"padding_id\": 0"));
}

TEST(saved_layers_keep_every_option) {
    tk_module *for_images = SEQUENCE(
        tk_conv2d_layer(
            tk, &(tk_conv2d_layer_desc){2, 4, {3, 2}, {1, 2}, {2, TK_NO_PADDING}, true, {2, 1}, 2}),
        tk_batch_norm_layer(tk, &(tk_batch_norm_layer_desc){4, TK_SET(0.5), 0.25}),
        tk_conv_transpose2d_layer(
            tk,
            &(tk_conv_transpose2d_layer_desc){4, 4, {2, 3}, {2}, {0, 1}, false, {1, 2}, 2, {1, 0}}),
        tk_group_norm_layer(tk, &(tk_group_norm_layer_desc){2, 4, 0.5}),
        tk_max_pool2d_layer(tk, &(tk_pool2d_desc){{3, 2}, {1}, {1}, false}),
        tk_avg_pool2d_layer(tk, &(tk_pool2d_desc){{3}, {2, 1}, {1}, true}),
        tk_upsample2d_layer(tk, &(tk_upsample2d_desc){{0}, {3, 2}, TK_UPSAMPLE_BILINEAR, true}),
        tk_upsample2d_layer(tk, &(tk_upsample2d_desc){.size = {9, 11}}),
        tk_max_pool2d_layer(tk, NULL), tk_softmax_layer(tk, 0),
        tk_adaptive_max_pool2d_layer(tk, &(tk_adaptive_pool2d_desc){{3, 4}}),
        tk_adaptive_avg_pool2d_layer(tk, &(tk_adaptive_pool2d_desc){{2, 3}}),
        SEQUENCE(tk_global_avg_pool_layer(tk), SEQUENCE(tk_flatten_layer(tk))),
        tk_sequential(tk, NULL, 0), tk_dropout_layer(tk, 0));
    for (int activation = TK_ACTIVATION_RELU; activation <= TK_ACTIVATION_LEAKY_RELU; activation++)
        tk_add_child(
            for_images, (char[]){(char)('a' + activation), '"', 0},
            SEQUENCE(linear(tk, 4, 4), tk_activation_layer(tk, (tk_activation)activation)));
    round_trip(tk, for_images, tk_normal(tk, TK_SHAPE(3, 2, 8, 10), 0, 1));
    CHECK(strstr(read_file(CONFIG).bytes, "\"probability\": 0}"));

    tk_module *for_sequences = SEQUENCE(
        tk_conv1d_layer(tk, &(tk_conv1d_layer_desc){2, 4, 2, 2, 1, true, 3, 2}),
        tk_conv_transpose1d_layer(tk,
                                  &(tk_conv_transpose1d_layer_desc){4, 4, 2, 2, 1, true, 3, 2, 1}),
        tk_lstm_layer(tk, &(tk_recurrent_layer_desc){9, 3, 2, 0.5f, true, false}),
        tk_gru_layer(tk, &(tk_recurrent_layer_desc){6, 4, 1, 0, false, true}),
        tk_layer_norm_layer(tk, &(tk_norm_layer_desc){4, 0.5, true}),
        tk_rms_norm_layer(tk, &(tk_norm_layer_desc){4, 0.25, false}),
        tk_transformer_block(tk, &(tk_transformer_block_desc){4, 4, 2, 6, 5, TK_ACTIVATION_SILU,
                                                              true, true, true, 0.5, true, true,
                                                              100, 0.7, false, 0.1f, 0.2f, 0.3f}));
    round_trip(tk, for_sequences, tk_normal(tk, TK_SHAPE(3, 2, 8), 0, 1));
    CHECK(strstr(read_file(CONFIG).bytes,
                 "\"dropout\": 0.1, \"attention_dropout\": 0.2, \"hidden_dropout\": 0.3"));
}

// Without this, a new model or layer could be registered and yet be refused at saving.
TEST(saved_is_every_model_and_layer_of_the_registry) {
    tk_registry *registry = tk_registry_create(tk);
    for (int i = 0; tk_registry_entry(registry, i); i++) {
        const tk_registration *entry = tk_registry_entry(registry, i);
        if (strcmp(entry->kind, "model") != 0 && strcmp(entry->kind, "layer") != 0)
            continue;
        char type[100];
        snprintf(type, sizeof type, "{\"type\": \"%.*s\"%s}", (int)strcspn(entry->name, "|"),
                 entry->name, strcmp(entry->name, "ResNet") == 0 ? ", \"width\": 1" : "");
        tk_save_model(tk_build(registry, entry->kind, type, entry->example), FOLDER);
        bool is_pretrained = strcmp(entry->name, "Pretrained") == 0;
        CHECK_THAT(is_pretrained ? tk_from_pretrained(tk, FOLDER, NULL).model
                                 : tk_load_model(tk, FOLDER, NULL),
                   "%s: %s", entry->name, tk_error(tk));
    }
}

TEST(saved_ties_frozen_flags_and_labels_come_back) {
    tk_module *twice = tk_batch_norm_layer(tk, &(tk_batch_norm_layer_desc){.channels = 3});
    tk_module *model = SEQUENCE(twice, twice, small_mlp(tk));
    tk_tie_weights(model, "2.0.weight", "2.3.weight");
    tk_set_frozen(model, "2.3", true);
    tk_set_label_names(model, (tk_texts){3, (const char *[]){"a \"b\"\n", "\xc3\xa9", ""}});
    tk_tensor x = tk_normal(tk, TK_SHAPE(4, 3), 0, 1);
    tk_module *loaded = round_trip(tk, model, x);
    CHECK(tk_weight(loaded, "2.0.weight").slot == tk_weight(loaded, "2.3.weight").slot);
    CHECK(tk_weight(loaded, "0.running_var").slot == tk_weight(loaded, "1.running_var").slot);
    CHECK(strstr(read_file(CONFIG).bytes, "[\"2.0.weight\", \"2.3.weight\", \"2.3.bias\"]"));
    CHECK(strcmp(tk_label_name(loaded, 0), "a \"b\"\n") == 0);
    CHECK(strcmp(tk_label_name(loaded, 1), "\xc3\xa9") == 0);
    CHECK(!tk_label_name(loaded, 3) && !tk_label_name(loaded, -1) && !tk_label_name(NULL, 0));
    tk_set_label_names(loaded, (tk_texts){2, (const char *[]){"a", NULL}});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "name 1 is missing");
    tk_set_label_names(loaded, (tk_texts){0, NULL});
    CHECK(!tk_label_name(loaded, 0));
}

static void check_refused(tk_context *tk, tk_module *model, const char *words) {
    tk_save_model(small_mlp(tk), FOLDER);
    tk_save_model(model, FOLDER);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, words);
    CHECK(read_file(CONFIG).size == 0);
    tk_load_weights(model, TK_FILE(scratch_path("saved/model.safetensors")), NULL);
}

TEST(saved_is_no_architecture_that_would_come_back_wrong) {
    tk_module *longer = small_mlp(tk);
    tk_add_child(longer, "last", tk_softmax_layer(tk, 1));
    check_refused(tk, SEQUENCE(longer), "MLP (layer \"0\") was changed after it was built");
    tk_module *altered = small_mlp(tk);
    *(float *)tk_module_settings(tk_child(altered, "2")) = 0.5f;
    check_refused(tk, altered, "MLP was changed");
    tk_module *weighted = SEQUENCE(linear(tk, 1, 1));
    tk_add_buffer(weighted, "extra", tk_full(tk, TK_SHAPE(1), 0));
    check_refused(tk, weighted, "Sequential has a weight of its own");
    check_refused(tk, tk_module_create(tk, &(tk_module_desc){.type = "Flatten"}),
                  "only the weights are saved: Flatten is no built-in layer");
    tk_module *deep = small_mlp(tk);
    for (int depth = 0; depth < 30; depth++)
        deep = SEQUENCE(deep);
    deep = round_trip(tk, deep, tk_normal(tk, TK_SHAPE(1, 3), 0, 1));
    check_refused(tk, SEQUENCE(deep), "nested over 30 deep");
}

TEST(saved_runs_remove_a_stale_config_but_not_the_users) {
    tk_save_run(small_mlp(tk), (tk_results){0}, FOLDER);
    CHECK(tk_load_model(tk, FOLDER, NULL));
    tk_save_run(tk_module_create(tk, NULL), (tk_results){0}, FOLDER);
    CHECK(read_file(CONFIG).size == 0 && !printed()[0]);
    write_config("{'model': 'MLP'}");
    tk_save_run(small_mlp(tk), (tk_results){0}, FOLDER);
    CHECK(strstr(printed(), "config.json\" describes no model, and is left as it is"));
    tk_save_model(small_mlp(tk), FOLDER);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "describes no model");
    CHECK(strcmp(read_file(CONFIG).bytes, "{\"model\": \"MLP\"}") == 0);
    remove(CONFIG);
}

TEST(saved_model_stays_whole_when_the_disk_is_full) {
    tk_save_model(small_mlp(tk), FOLDER);
    tk_module *other = linear(tk, 20, 20);
    rlim_t limit = limit_file_size(1000);
    tk_save_model(other, FOLDER);
    limit_file_size(limit);
    CHECK_ERROR(tk, TK_ERR_FILE, "cannot write");
    CHECK(tk_parameter_count(tk_load_model(tk, FOLDER, NULL)) == 32);
}

typedef struct scaled_desc {
    float factor;
    tk_module *inner;
} scaled_desc;

static const tk_field scaled_fields[] = {
    TK_FIELD(scaled_desc, factor, FLOAT, "on the output"),
    TK_OBJECT_FIELD(scaled_desc, inner, "layer|model", "what is scaled"),
    TK_END_FIELDS,
};

static tk_tensor scaled_forward(tk_context *tk, tk_module *self, tk_tensor x) {
    const scaled_desc *settings = tk_module_settings(self);
    return tk_scale(tk, tk_forward(tk_child(self, "inner"), x), settings->factor);
}

static void *make_scaled(tk_context *tk, const void *desc, void *user) {
    (void)user;
    const scaled_desc *options = desc;
    tk_module *module =
        tk_module_create(tk, &(tk_module_desc){.type = "Scaled",
                                               .forward = scaled_forward,
                                               .settings = &(scaled_desc){options->factor, NULL},
                                               .settings_size = sizeof *options,
                                               .fields = scaled_fields});
    tk_add_child(module, "inner", options->inner);
    return module;
}

TEST(saved_types_of_users_load_through_their_registry) {
    tk_module *model = SEQUENCE(make_scaled(tk, &(scaled_desc){1.0f / 3, linear(tk, 2, 2)}, NULL));
    tk_save_model(model, FOLDER);
    CHECK(!tk_load_model(tk, FOLDER, NULL));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "is \"Scaled\", which is not a registered");
    tk_registry *registry = tk_registry_create(tk);
    tk_register(registry,
                &(tk_registration){"layer", "Scaled", .desc_size = sizeof(scaled_desc),
                                   .fields = scaled_fields, .create = make_scaled},
                NULL);
    tk_module *loaded = tk_load_model(tk, FOLDER, &(tk_load_model_desc){registry});
    tk_tensor x = tk_normal(tk, TK_SHAPE(3, 2), 0, 1);
    CHECK(same_bits(tk, tk_forward(loaded, x), tk_forward(model, x)));
}

// Keeps copies of its part's first weight, and of that of a layer which it makes and lets go.
static void *make_scaled_and_read(tk_context *tk, const void *desc, void *copies) {
    tk_module *passing = linear(tk, 2, 2);
    ((tk_tensor *)copies)[0] =
        tk_keep(tk, tk_weight(((const scaled_desc *)desc)->inner, "0.weight"));
    ((tk_tensor *)copies)[1] = tk_keep(tk, tk_weight(passing, "weight"));
    tk_release(passing);
    return make_scaled(tk, desc, NULL);
}

TEST(saved_types_of_users_are_built_from_layers_that_have_values) {
    tk_save_model(make_scaled(tk, &(scaled_desc){1, SEQUENCE(linear(tk, 2, 2))}, NULL), FOLDER);
    tk_tensor copies[2] = {0};
    tk_context *loader = tk_create(&(tk_context_desc){.threads = 1});
    tk_context *maker = tk_create(&(tk_context_desc){.threads = 1});
    tk_registry *registry = tk_registry_create(loader);
    tk_register(registry,
                &(tk_registration){"layer", "Scaled", .desc_size = sizeof(scaled_desc),
                                   .fields = scaled_fields, .create = make_scaled_and_read,
                                   .user = copies},
                NULL);
    CHECK(tk_load_model(loader, FOLDER, &(tk_load_model_desc){registry}));
    for (int i = 0; i < 2; i++) {
        const float *values = tk_floats(loader, copies[i]);
        const float *expected = tk_floats(maker, tk_weight(linear(maker, 2, 2), "weight"));
        CHECK(values && expected && values[0] == expected[0] && values[3] == expected[3]);
    }
    tk_destroy(loader);
    tk_destroy(maker);
}

// Never change this fixture: every release must open it.
TEST(saved_model_of_format_1_still_opens) {
    static const char header[] =
        "{\"0.weight\":{\"dtype\":\"F32\",\"shape\":[2,2],\"data_offsets\":[0,16]}}";
    static const float values[] = {1, -2, 3, 4};
    char file[8 + sizeof header - 1 + sizeof values] = {sizeof header - 1};
    memcpy(file + 8, header, sizeof header - 1);
    memcpy(file + 8 + sizeof header - 1, values, sizeof values);
    mkdir(FOLDER, 0777);
    write_file("saved/model.safetensors", file, sizeof file);
    write_config("{'trainkit_format': 1, 'trainkit_model': {'type': 'Sequential', 'layers': ["
                 "{'type': 'Linear', 'inputs': 2, 'outputs': 2, 'no_bias': true},"
                 "{'type': 'Activation', 'function': 'relu6'},"
                 "{'type': 'Dropout', 'probability': 0.5},"
                 "{'type': 'Linear', 'inputs': 2, 'outputs': 2, 'no_bias': true}]},"
                 "'tied': {'3.weight': '0.weight'}, 'frozen': ['0.weight', '3.weight'],"
                 "'labels': ['no', 'yes']}");
    tk_module *model = tk_load_model(tk, FOLDER, NULL);
    CHECK_VALUES(tk, tk_forward(model, FLOATS(tk, TK_SHAPE(1, 2), 1, 1)), 0, -12, 24);
    CHECK(model && strcmp(tk_label_name(model, 1), "yes") == 0);
}

#define MODEL(options) "{'trainkit_format': 1, 'trainkit_model': {'type': " options "}"
#define SOUND MODEL("'Linear', 'inputs': 2, 'outputs': 3")

TEST(saved_configs_that_are_wrong_fail_early_and_by_name) {
    static const struct {
        const char *json;
        tk_error_code kind;
        const char *words;
    } cases[] = {
        {"", TK_ERR_FORMAT, "is empty"},
        {"[1]", TK_ERR_FORMAT, "no version"},
        {"{'trainkit_format': 2}", TK_ERR_FORMAT, "has format 2, but trainkit"},
        {"{'model_type': 'bert'}", TK_ERR_FORMAT, "Hugging Face"},
        {"{'trainkit_format': 1}", TK_ERR_FORMAT, "no object \"trainkit_model\""},
        {MODEL("'Linear', 'input': 2") "}", TK_ERR_FORMAT, "the nearest is \"inputs\""},
        {MODEL("'CSVLogger'") "}", TK_ERR_ARGUMENT, "not a registered"},
        {MODEL("'Linear', 'inputs': 3, 'outputs': 3") "}", TK_ERR_SHAPE, "has it as [3, 3]"},
        {MODEL("'Linear', 'inputs': 1e5, 'outputs': 1e4") "}", TK_ERR_SHAPE, "far larger"},
        {MODEL("'GPT', 'vocabulary': 1, 'positions': 1, 'width': 1, 'layers': 1000") "}",
         TK_ERR_SHAPE, "far larger"},
        {SOUND ", 'tied': {'bias': 'weight'}}", TK_ERR_SHAPE, "cannot be tied"},
        {SOUND ", 'tied': {'bias': 'other'}}", TK_ERR_FORMAT, "model.safetensors lacks"},
        {SOUND ", 'frozen': ['other']}", TK_ERR_ARGUMENT, "no weight \"other\""},
        {SOUND ", 'labels': [1]}", TK_ERR_FORMAT, "\"labels\" must be one list"},
    };
    tk_save_model(linear(tk, 2, 3), FOLDER);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        write_config(cases[i].json);
        CHECK(!tk_load_model(tk, FOLDER, NULL));
        CHECK_ERROR(tk, cases[i].kind, cases[i].words);
    }
    CHECK(truncate(CONFIG, 5 << 20) == 0 && !tk_load_model(tk, FOLDER, NULL));
    CHECK_ERROR(tk, TK_ERR_FORMAT, "at most 4 MiB");
    CHECK(tk_memory(tk).peak_reserved < 4000000);
    remove(CONFIG);
    tk_load_model(tk, FOLDER, NULL);
    CHECK_ERROR(tk, TK_ERR_FILE, "has no config.json beside it: build the model in code");
    remove(scratch_path("saved/model.safetensors"));
    tk_load_model(tk, FOLDER, NULL);
    CHECK_ERROR(tk, TK_ERR_FILE, "config.json\": No such file");
}

static tk_module *model_with_everything(tk_context *tk) {
    tk_module *model = SEQUENCE(small_mlp(tk), tk_softmax_layer(tk, -1));
    tk_tie_weights(model, "0.3.weight", "0.0.weight");
    tk_set_frozen(model, "0.6", true);
    tk_set_label_names(model, (tk_texts){2, (const char *[]){"no", "yes"}});
    return model;
}

TEST(saved_configs_with_flipped_bytes_load_or_fail_cleanly) {
    tk_save_model(model_with_everything(tk), FOLDER);
    contents sound = read_file(CONFIG);
    for (uint64_t seed = 0; sound.size > 0 && seed < 300; seed++) {
        contents damaged = sound;
        flip_bytes((unsigned char *)damaged.bytes, damaged.size, seed);
        write_file("saved/config.json", damaged.bytes, damaged.size);
        tk_module *model = tk_load_model(tk, FOLDER, NULL);
        CHECK(!model == tk_failed(tk) && tk_error_code_of(tk) != TK_ERR_MEMORY);
        tk_clear_error(tk);
        tk_release(model);
    }
    remove(CONFIG);
}

TEST(saved_models_survive_the_refusal_of_any_allocation) {
    bool was_refused = true;
    for (int refused = 1; was_refused; refused++) {
        counted_heap heap = {0};
        tk_context *own =
            tk_create(&(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
        heap.fail_from = heap.requests + refused;
        if (read_file(CONFIG).size == 0)
            tk_save_model(tk_clone(model_with_everything(own)), FOLDER);
        was_refused = !tk_load_model(own, FOLDER, NULL);
        if (was_refused)
            CHECK_ERROR(own, TK_ERR_MEMORY, "out of memory");
        tk_destroy(own);
        CHECK(heap.live_bytes == 0);
    }
}
