// Saving and loading weights.
#define _XOPEN_SOURCE 700
#include "files.h"

#include <sys/stat.h>

#define ENTRY(name, dtype, shape, offsets)                                                         \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":[" shape "],\"data_offsets\":[" offsets "]}"
#define W_ENTRY ENTRY("w", "F32", "2", "0,8")

static const float pair[] = {1.5f, -2};

static tk_module *holder(tk_context *tk, const char *name, tk_tensor values) {
    tk_module *module = tk_module_create(tk, NULL);
    tk_add_buffer(module, name, values);
    return module;
}

static tk_module *pair_holder(tk_context *tk) {
    return holder(tk, "w", FLOATS(tk, TK_SHAPE(2), 7, 8));
}

static tk_module *small_cnn(tk_context *tk) {
    return tk_cnn(
        tk, &(tk_cnn_desc){.image = TK_SHAPE(2, 4, 4), .channels = {3}, .hidden = 4, .outputs = 2});
}

static contents saved(tk_module *module) {
    contents file = {0};
    file.size = tk_save_weights_to_memory(module, file.bytes, sizeof file.bytes);
    return file;
}

static bool same_contents(contents a, contents b) {
    return a.size > 0 && a.size == b.size && memcmp(a.bytes, b.bytes, a.size) == 0;
}

static void load_parts(tk_module *module, const char *header, const void *data, size_t size) {
    uint64_t length = strlen(header);
    char *bytes = malloc(8 + length + size);
    memcpy(bytes, &length, 8);
    // NOLINTNEXTLINE(bugprone-not-null-terminated-result): the format has no closing zero
    memcpy(bytes + 8, header, length);
    memcpy(bytes + 8 + length, data, size);
    tk_load_weights(module, TK_MEMORY(bytes, 8 + length + size), NULL);
    free(bytes);
}

TEST(safetensors_has_the_published_layout) {
    contents file = saved(holder(tk, "w", tk_from_floats(tk, pair, TK_SHAPE(2))));
    const char header[] = "{\"__metadata__\":{\"format\":\"pt\"}," W_ENTRY "}   ";
    CHECK(file.size == 8 + 88 + 8);
    CHECK(memcmp(file.bytes, &(uint64_t){88}, 8) == 0);
    CHECK(memcmp(file.bytes + 8, header, 88) == 0);
    CHECK(memcmp(file.bytes + 96, (const char *)pair, 8) == 0);
}

TEST(safetensors_round_trips_a_cnn) {
    tk_module *model = small_cnn(tk);
    tk_tensor images = tk_normal(tk, TK_SHAPE(5, 2, 4, 4), 1, 2);
    tk_forward(model, images); // moves the running statistics
    tk_set_training(model, false);
    const char *path = scratch_path("new/folders/cnn.safetensors");
    tk_save_weights(model, path);
    contents file = saved(model);
    CHECK(same_contents(read_file(path), file));
    CHECK(tk_save_weights_to_memory(model, NULL, 0) == file.size);

    tk_module *copies[] = {small_cnn(tk), small_cnn(tk)};
    CHECK(!same_contents(saved(copies[0]), file));
    tk_load_weights(copies[0], TK_FILE(path), NULL);
    tk_load_weights(copies[1], TK_MEMORY(file.bytes, file.size), NULL);
    for (int i = 0; i < COUNT_OF(copies); i++) {
        tk_set_training(copies[i], false);
        CHECK(same_bits(tk, tk_forward(copies[i], images), tk_forward(model, images)));
        CHECK(same_contents(saved(copies[i]), file));
        CHECK_VALUES(tk, tk_weight(copies[i], "1.num_batches_tracked"), 0, 1);
    }
}

TEST(safetensors_ignore_keys_keep_a_new_head) {
    tk_module *trained = tk_mlp(tk, &(tk_mlp_desc){.inputs = 4, .hidden = {3}, .outputs = 2});
    contents file = saved(trained);
    tk_source source = TK_MEMORY(file.bytes, file.size);
    for (int outputs = 2; outputs <= 3; outputs++) {
        tk_module *model =
            tk_mlp(tk, &(tk_mlp_desc){.inputs = 4, .hidden = {3}, .outputs = outputs});
        float head = tk_floats(tk, tk_weight(model, "2.weight"))[0];
        tk_load_weights(model, source, &(tk_weights_desc){.ignore_keys = "2.w*, 2.bias"});
        CHECK(same_bits(tk, tk_weight(model, "0.weight"), tk_weight(trained, "0.weight")));
        CHECK(tk_floats(tk, tk_weight(model, "2.weight"))[0] == head);
    }
}

static tk_module *tied_layers(tk_context *tk) {
    tk_module *model = tk_mlp(tk, &(tk_mlp_desc){.inputs = 2, .hidden = {2}, .outputs = 2});
    tk_tie_weights(model, "2.weight", "0.weight");
    return model;
}

TEST(safetensors_ignore_keys_need_all_names_of_a_tied_weight) {
    tk_module *trained = tied_layers(tk);
    tk_module *model = tied_layers(tk);
    contents file = saved(trained);
    tk_source source = TK_MEMORY(file.bytes, file.size);
    tk_load_weights(model, source, &(tk_weights_desc){.ignore_keys = "0.weight,2.weight"});
    CHECK(!same_bits(tk, tk_weight(model, "2.weight"), tk_weight(trained, "2.weight")));
    tk_load_weights(model, source, &(tk_weights_desc){.ignore_keys = "2.weight"});
    CHECK(same_bits(tk, tk_weight(model, "2.weight"), tk_weight(trained, "2.weight")));
}

TEST(safetensors_partial_load_takes_what_both_have) {
    tk_module *deep = tk_mlp(tk, &(tk_mlp_desc){.inputs = 4, .hidden = {3}, .outputs = 2});
    const tk_weights_desc partial = {.partial = true};
    for (int into_deep = 0; into_deep < 2; into_deep++) {
        tk_module *flat = tk_mlp(tk, &(tk_mlp_desc){.inputs = 4, .outputs = 3});
        tk_module *model = into_deep ? deep : flat;
        contents file = saved(into_deep ? flat : deep);
        tk_load_weights(model, TK_MEMORY(file.bytes, file.size), NULL);
        CHECK_ERROR(tk, TK_ERR_SHAPE, "is of another model");
        tk_load_weights(model, TK_MEMORY(file.bytes, file.size), &partial);
        CHECK(same_bits(tk, tk_weight(flat, "0.weight"), tk_weight(deep, "0.weight")));
    }
    contents file = saved(deep);
    tk_source source = TK_MEMORY(file.bytes, file.size);
    tk_load_weights(tk_mlp(tk, &(tk_mlp_desc){.inputs = 4, .outputs = 5}), source, &partial);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "but the model has it as");
    tk_load_weights(pair_holder(tk), source, &partial);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "is of another model");
}

TEST(safetensors_keeps_filters_in_pytorchs_order) {
    const float values[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
    tk_module *conv = tk_conv2d_layer(
        tk, &(tk_conv2d_layer_desc){.inputs = 2, .outputs = 3, .kernel = {1, 2}, .no_bias = true});
    load_parts(conv, "{" ENTRY("weight", "F32", "3,2,1,2", "0,48") "}", values, sizeof values);
    tk_tensor image = FLOATS(tk, TK_SHAPE(1, 2, 1, 2), 0, 1, 100, 0);
    CHECK_VALUES(tk, tk_forward(conv, image), 0, 201, 605, 1009);
    contents file = saved(conv);
    CHECK(memcmp(file.bytes + file.size - sizeof values, (const char *)values, sizeof values) == 0);
}

TEST(safetensors_converts_float_types) {
    tk_module *module = holder(tk, "w", tk_full(tk, TK_SHAPE(4), 0));
    load_parts(module, "{" ENTRY("w", "F16", "4", "0,8") "}",
               (uint16_t[]){0x3e00, 0xfbff, 0x0001, 0x7c00}, 8);
    CHECK_VALUES(tk, tk_weight(module, "w"), 0, 1.5, -65504, 0x1p-24, INFINITY);
    load_parts(module, "{" ENTRY("w", "BF16", "4", "0,8") "}",
               (uint16_t[]){0x3fc0, 0xc000, 0, 0x7fc0}, 8);
    CHECK_VALUES(tk, tk_weight(module, "w"), 0, 1.5, -2, 0, NAN);
    load_parts(module, "{" ENTRY("w", "F64", "4", "0,32") "}", (double[]){0.25, -3, 0, 1e9}, 32);
    CHECK_VALUES(tk, tk_weight(module, "w"), 0, 0.25, -3, 0, 1e9);
}

TEST(safetensors_converts_integer_types) {
    tk_module *module = holder(tk, "w", INTS(tk, TK_SHAPE(2), 0, 0));
    load_parts(module, "{" ENTRY("w", "I64", "2", "0,16") "}", (int64_t[]){-5, INT32_MAX}, 16);
    CHECK_VALUES(tk, tk_weight(module, "w"), 0, -5, INT32_MAX);
    load_parts(module, "{" ENTRY("w", "I16", "2", "0,4") "}", (int16_t[]){-300, 300}, 4);
    CHECK_VALUES(tk, tk_weight(module, "w"), 0, -300, 300);
    load_parts(module, "{" ENTRY("w", "I8", "2", "0,2") "}", "\xff\x01", 2);
    CHECK_VALUES(tk, tk_weight(module, "w"), 0, -1, 1);
    load_parts(module, "{" ENTRY("w", "U8", "2", "0,2") "}", "\xff\x01", 2);
    CHECK_VALUES(tk, tk_weight(module, "w"), 0, 255, 1);
}

TEST(safetensors_reads_any_spelling_of_json) {
    tk_module *module = holder(tk, "\xc3\xa9\"\xf0\x9f\x98\x80/", FLOATS(tk, TK_SHAPE(2), 7, 8));
    contents before = saved(module);
    load_parts(module,
               "{\r\n \"\\u00E9\\\"\\ud83d\\ude00\\/\" : { \"data_offsets\" : [ 0, 8 ],\t"
               "\"more\": [true, false, null, -1.5e+3, {}], \"shape\": [2], \"dtype\": \"F32\" },"
               "\"__metadata__\": {\"a\": \"b\\n\"} } ",
               pair, sizeof pair);
    CHECK_VALUES(tk, tk_weight(module, "\xc3\xa9\"\xf0\x9f\x98\x80/"), 0, 1.5, -2);
    tk_load_weights(module, TK_MEMORY(before.bytes, before.size), NULL);
    CHECK(same_contents(saved(module), before));
}

TEST(safetensors_names_what_is_wrong_with_a_header) {
    static const struct {
        const char *header;
        tk_error_code kind;
        const char *words;
    } cases[] = {
        {"{" ENTRY("v", "F32", "2", "0,8") "}", TK_ERR_SHAPE,
         "It lacks: \"w\". The model lacks: \"v\""},
        {"{" ENTRY("w", "F32", "1,2", "0,8") "}", TK_ERR_SHAPE,
         "[1, 2], but the model has it as [2]"},
        {"{" ENTRY("w", "I32", "2", "0,8") "}", TK_ERR_SHAPE, "I32, but the model has floats"},
        {"{" ENTRY("w", "F8_E4M3", "8", "0,8") "}", TK_ERR_FORMAT, "F8_E4M3, which cannot be read"},
        {"{" ENTRY("w", "F32", "3", "0,8") "}", TK_ERR_FORMAT, "has the data_offsets [0, 8]"},
        {"{" ENTRY("w", "F32", "2", "8,0") "}", TK_ERR_FORMAT, "has the data_offsets [8, 0]"},
        {"{" ENTRY("w", "F32", "-2", "0,8") "}", TK_ERR_FORMAT, "needs a dtype, a shape"},
        {"{" ENTRY("w", "F32", "1", "4,8") "}", TK_ERR_FORMAT, "leaves a gap"},
        {"{" ENTRY("w", "F32", "1", "0,4") "}", TK_ERR_FORMAT, "too long"},
        {"{" W_ENTRY "," ENTRY("v", "F32", "2", "0,8") "}", TK_ERR_FORMAT, "overlaps"},
        {"{" W_ENTRY "," ENTRY("w", "F32", "0", "8,8") "}", TK_ERR_FORMAT, "names \"w\" twice"},
        {"{\"w\":7}", TK_ERR_FORMAT, "needs a dtype"},
        {"{" W_ENTRY ",}", TK_ERR_FORMAT, "expected a key"},
        {"{" W_ENTRY "}x", TK_ERR_FORMAT, "expected the end"},
        {"{\"\\ud800\":1}", TK_ERR_FORMAT, "a valid escape"},
        {"[1]", TK_ERR_FORMAT, "not a safetensors file"},
    };
    tk_module *module = pair_holder(tk);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        load_parts(module, cases[i].header, pair, sizeof pair);
        CHECK_ERROR(tk, cases[i].kind, cases[i].words);
    }
    char nested[300] = "{\"w\":";
    memset(nested + 5, '[', 200);
    load_parts(module, nested, pair, sizeof pair);
    CHECK_ERROR(tk, TK_ERR_FORMAT, "levels of nesting");
    CHECK_VALUES(tk, tk_weight(module, "w"), 0, 7, 8);
}

TEST(safetensors_names_what_is_wrong_with_a_file) {
    tk_module *module = pair_holder(tk);
    tk_load_weights(module, TK_FILE(scratch_path("absent")), NULL);
    CHECK_ERROR(tk, TK_ERR_FILE, "absent\": No such file");
    tk_load_weights(module, TK_FILE(write_file("empty", "", 0)), NULL);
    CHECK_ERROR(tk, TK_ERR_FORMAT, "empty\" is cut off");
    tk_load_weights(module, TK_FILE(write_file("model.pt", "PK\3\4 a zip archive", 18)), NULL);
    CHECK_ERROR(tk, TK_ERR_FORMAT, "torch.save");
    tk_load_weights(module, TK_FILE(NULL), NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "missing");
    char buffer[50];
    CHECK(tk_save_weights_to_memory(module, buffer, sizeof buffer) == 0);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "takes 104 bytes, but the buffer has 50");
}

TEST(safetensors_failing_at_the_last_weight_changes_none) {
    tk_module *module = pair_holder(tk);
    tk_add_buffer(module, "count", INTS(tk, TK_SHAPE(1), 3));
    load_parts(module, "{" W_ENTRY "," ENTRY("count", "I64", "1", "8,16") "}",
               (int64_t[]){0, INT64_C(1) << 40}, 16);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "\"count\" holds 1099511627776");
    CHECK_VALUES(tk, tk_weight(module, "w"), 0, 7, 8);
}

TEST(safetensors_calls_every_prefix_cut_off) {
    contents file = saved(small_cnn(tk));
    tk_module *model = small_cnn(tk);
    contents before = saved(model);
    for (size_t length = 0; length < file.size; length++) {
        unsigned char *prefix = exact_copy(file.bytes, length);
        tk_load_weights(model, TK_MEMORY(prefix, length), NULL);
        CHECK_ERROR(tk, TK_ERR_FORMAT, "is cut off");
        free(prefix);
    }
    CHECK(same_contents(saved(model), before));
}

// Flips stay in the header, since the values have no checksum.
TEST(safetensors_refuses_or_survives_flipped_bytes) {
    tk_module *model = small_cnn(tk);
    contents file = saved(model);
    uint32_t header; // the low half of its length
    memcpy(&header, file.bytes, 4);
    for (uint64_t seed = 0; seed < 1500; seed++) {
        unsigned char *bytes = exact_copy(file.bytes, file.size);
        flip_bytes(bytes, 8 + header, seed);
        tk_load_weights(model, TK_MEMORY(bytes, file.size), NULL);
        tk_error_code kind = tk_error_code_of(tk);
        CHECK(kind == TK_ERR_NONE || kind == TK_ERR_FORMAT || kind == TK_ERR_SHAPE);
        tk_clear_error(tk);
        free(bytes);
    }
    CHECK(same_contents(saved(model), file));
}

static void save_on_a_full_disk(tk_module *model, const char *path) {
    rlim_t limit = limit_file_size(200);
    tk_save_weights(model, path);
    limit_file_size(limit);
}

TEST(safetensors_failing_to_save_leaves_only_the_old_file) {
    const char *path = scratch_path("kept/model");
    tk_module *old = pair_holder(tk);
    tk_save_weights(old, path);
    save_on_a_full_disk(small_cnn(tk), path);
    CHECK_ERROR(tk, TK_ERR_FILE, "model\": File too large");
    tk_save_weights(holder(tk, "\xff", FLOATS(tk, TK_SHAPE(1), 1)), path);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "not UTF-8");
    tk_save_weights(old, scratch_path("kept/model/within"));
    CHECK_ERROR(tk, TK_ERR_FILE, "Not a directory");
    tk_save_weights(old, scratch_path("kept"));
    CHECK_ERROR(tk, TK_ERR_FILE, "Is a directory");
    tk_save_weights(old, "");
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the path is missing");
    CHECK(same_contents(read_file(path), saved(old)));
    CHECK(count_files(scratch_path("kept")) == 1);
}

TEST(safetensors_says_why_a_folder_was_not_made) {
    mkdir(scratch_path("locked"), 0555);
    if (!drop_privileges()) {
        skip_test("root may write anywhere");
        return;
    }
    tk_save_weights(pair_holder(tk), scratch_path("locked/a/b/model"));
    regain_privileges();
    CHECK_ERROR(tk, TK_ERR_FILE, "Permission denied");
}

TEST(safetensors_replacing_a_file_keeps_its_permissions) {
    const char *path = write_file("private", "old", 3);
    chmod(path, 0600);
    tk_module *module = pair_holder(tk);
    tk_save_weights(module, path);
    struct stat status;
    CHECK(stat(path, &status) == 0 && (status.st_mode & 0777) == 0600);
    CHECK(same_contents(read_file(path), saved(module)));
}

TEST(safetensors_writes_into_a_pipe_without_replacing_it) {
    const char *path = scratch_path("pipe");
    CHECK(mkfifo(path, 0600) == 0);
    int reader = open(path, O_RDONLY | O_NONBLOCK);
    tk_module *module = pair_holder(tk);
    tk_save_weights(module, path);
    contents received = {0};
    received.size = (size_t)read(reader, received.bytes, sizeof received.bytes);
    CHECK(same_contents(received, saved(module)));
    close(reader);
}

#ifdef __linux__
TEST(safetensors_loads_from_a_pipe) {
    contents file = saved(holder(tk, "w", tk_from_floats(tk, pair, TK_SHAPE(2))));
    int ends[2];
    CHECK(pipe(ends) == 0 && write(ends[1], file.bytes, file.size) == (ssize_t)file.size);
    close(ends[1]);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", ends[0]);
    tk_module *module = pair_holder(tk);
    tk_load_weights(module, TK_FILE(path), NULL);
    CHECK(same_contents(saved(module), file));
    close(ends[0]);
}
#endif
