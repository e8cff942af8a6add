// The C export's text, errors and files, and the callback that exports. The interop tests compile
// and run what it writes.
#define _XOPEN_SOURCE 700
#include "files.h"
#include "tiny_run.h"

#include <locale.h>

static tk_batch sample_of(tk_context *tk, tk_tensor input) {
    tk_batch sample = {0};
    tk_put(tk, &sample, "input", input);
    return sample;
}

// Valid until the next call. Empty after a failure.
static const char *text_of(tk_context *tk, tk_module *model, tk_shape shape,
                           tk_c_export_desc desc) {
    static char text[1 << 16];
    tk_batch sample = sample_of(tk, tk_full(tk, shape, 1));
    text[tk_export_c_to_memory(model, &sample, text, sizeof text - 1, &desc)] = 0;
    return text;
}

static void export_to(tk_context *tk, tk_module *model, const char *name) {
    tk_batch sample = sample_of(tk, tk_full(tk, TK_SHAPE(2, 1), 1));
    tk_export_c(model, &sample, scratch_path(name), NULL);
}

static tk_module *small_mlp(tk_context *tk, int hidden) {
    return tk_mlp(tk, &(tk_mlp_desc){.inputs = 1, .hidden = {hidden}, .outputs = 1});
}

static tk_tensor upsampled(tk_context *tk, tk_module *self, tk_tensor x) {
    (void)self;
    x = tk_upsample2d(tk, tk_reshape(tk, x, TK_SHAPE(-1, 1, 1, 1)), NULL);
    return tk_reshape(tk, tk_max_pool2d(tk, x, NULL), TK_SHAPE(-1, 1));
}

static tk_module *model_that_c_lacks(tk_context *tk) {
    tk_module *layers[] = {small_mlp(tk, 2),
                           tk_module_create(tk, &(tk_module_desc){.forward = upsampled})};
    return tk_sequential(tk, layers, 2);
}

static tk_encoder *encoder_of(tk_context *tk, const char *csv) {
    tk_table *table = tk_read_table(tk, &(tk_table_desc){.source = {NULL, csv, strlen(csv)}});
    return tk_fit_encoder(table, (tk_rows){0}, &(tk_encoder_desc){.label = "y"});
}

TEST(c_export_has_only_the_kernels_it_needs_and_reuses_its_buffer) {
    tk_module *model =
        tk_mlp(tk, &(tk_mlp_desc){4, {10, 10, 10, 10, 10}, 2, TK_ACTIVATION_RELU, 0.5f});
    const char *text = text_of(tk, model, TK_SHAPE(7, 4), (tk_c_export_desc){.name = "Net_2"});
    CHECK(strstr(text, "#define NET_2_INPUT_SIZE 4\n#define NET_2_OUTPUT_SIZE 2\n"));
    CHECK(strstr(text, "#define NET_2_WORK_SIZE 20\n") && strstr(text, "void Net_2_run("));
    CHECK(strstr(text, "void linear(") && !strstr(text, "conv") && !strstr(text, "sigmoid"));
    CHECK(tk_is_training(model));

    model = tk_cnn(tk, &(tk_cnn_desc){TK_SHAPE(1, 8, 8), {2, 2}, 4, 2, 0});
    text = text_of(tk, model, TK_SHAPE(1, 1, 8, 8), (tk_c_export_desc){0});
    CHECK(strstr(text, "folded0_weight[18]") && !strstr(text, "running_mean"));
    CHECK(strstr(text, "#define MODEL_WORK_SIZE 160\n")); // 2 x 8 x 8, and that pooled
}

TEST(c_export_names_the_classes_as_the_encoder_or_the_model_does) {
    tk_module *model = tk_mlp(tk, &(tk_mlp_desc){.inputs = 1, .outputs = 2});
    tk_c_export_desc desc = {0};
    CHECK(!strstr(text_of(tk, model, TK_SHAPE(1, 1), desc), "model_class"));
    const char *names[] = {"cat", "dog", "eel"};
    tk_set_label_names(model, (tk_texts){3, names});
    CHECK(!strstr(text_of(tk, model, TK_SHAPE(1, 1), desc), "model_class"));
    tk_set_label_names(model, (tk_texts){2, names});
    CHECK(strstr(text_of(tk, model, TK_SHAPE(1, 1), desc), "{\n    \"cat\",\n    \"dog\",\n}"));
    desc.encoder = encoder_of(tk, "x,y\n1,ant\n2,bee\n");
    const char *text = text_of(tk, model, TK_SHAPE(1, 1), desc);
    CHECK(strstr(text, "\"bee\"") && !strstr(text, "\"dog\""));
}

TEST(c_export_is_the_same_under_a_comma_locale) {
    static char usual[1 << 16];
    tk_module *model = small_mlp(tk, 3);
    tk_c_export_desc desc = {.encoder = encoder_of(tk, "x,y\n1,0.5\n2,1.25\n4.5,7\n")};
    snprintf(usual, sizeof usual, "%s", text_of(tk, model, TK_SHAPE(1, 1), desc));
    CHECK(strstr(usual, "row[MODEL_COLUMN_X].number, 2.5, "));
    if (!setlocale(LC_NUMERIC, "de_DE.UTF-8") && !setlocale(LC_NUMERIC, "fr_FR.UTF-8")) {
        skip_test("no locale with a decimal comma is installed");
        return;
    }
    CHECK(strcmp(usual, text_of(tk, model, TK_SHAPE(1, 1), desc)) == 0);
    setlocale(LC_NUMERIC, "C");
}

TEST(c_export_names_what_it_refuses) {
    tk_module *model = small_mlp(tk, 2);
    tk_encoder *encoder = encoder_of(tk, "x,y\n1,a\n2,b\n");
    const struct {
        tk_c_export_desc desc;
        tk_error_code kind;
        const char *words;
    } cases[] = {
        {{.name = "2fast"}, TK_ERR_ARGUMENT, "a letter first"},
        {{.name = "a;b"}, TK_ERR_ARGUMENT, "a letter first"},
        {{.output = "logits"}, TK_ERR_ARGUMENT, "no output \"logits\""},
        {{.encoder = encoder}, TK_ERR_SHAPE, "1 inputs and 2 outputs, but the model has 1 and 1"},
        {{.mean = (float[]){1, 2}, .channels = 2}, TK_ERR_SHAPE, "for 2 channels"},
        {{.deviation = (float[]){-1}}, TK_ERR_ARGUMENT, "input_deviation is -1"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        text_of(tk, model, TK_SHAPE(1, 1), cases[i].desc);
        CHECK_ERROR(tk, cases[i].kind, cases[i].words);
    }
    text_of(tk, tk_mlp(tk, &(tk_mlp_desc){.inputs = 4, .outputs = 2}), TK_SHAPE(4),
            (tk_c_export_desc){0});
    CHECK_ERROR(tk, TK_ERR_SHAPE, "the sample is taken for a batch");
    tk_export_c(model, NULL, scratch_path("net"), NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "tk_export_c: the sample is missing");
    export_to(tk, model, "a\"b.c");
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "without quotes");

    tk_batch sample = sample_of(tk, tk_full(tk, TK_SHAPE(1, 1), 1));
    char small[10];
    CHECK(tk_export_c_to_memory(model, &sample, NULL, 0, NULL) > 1000);
    CHECK(tk_export_c_to_memory(model, &sample, small, sizeof small, NULL) == 0);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the buffer has 10");
    sample = sample_of(tk, tk_full(tk, TK_SHAPE(0, 1), 1));
    tk_export_c_to_memory(model, &sample, NULL, 0, NULL);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "a sample has 0 values");
    sample = sample_of(tk, INTS(tk, TK_SHAPE(1, 2), 1, 2));
    tk_export_c_to_memory(tk_gpt(tk, &(tk_gpt_desc){4, 2, 1, 4, 1, 0}), &sample, NULL, 0, NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "tk_embedding");
}

TEST(c_export_that_fails_leaves_both_older_files) {
    export_to(tk, small_mlp(tk, 2), "out/3 nets.c");
    contents header = read_file(scratch_path("out/3 nets.h"));
    contents source = read_file(scratch_path("out/3 nets.c"));
    CHECK(strstr(header.bytes, "model_3_nets_run") && strstr(source.bytes, "\"3 nets.h\""));

    export_to(tk, model_that_c_lacks(tk), "out/3 nets");
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "tk_upsample2d in layer \"1\" cannot be exported to C");
    rlim_t limit = limit_file_size(header.size + 100); // the header alone would fit
    export_to(tk, small_mlp(tk, 3), "out/3 nets.h");
    limit_file_size(limit);
    CHECK_ERROR(tk, TK_ERR_FILE, "3 nets.c");
    CHECK(strcmp(read_file(scratch_path("out/3 nets.h")).bytes, header.bytes) == 0);

    CHECK(remove(scratch_path("out/3 nets.h")) == 0);
    CHECK(mkdir(scratch_path("out/3 nets.h"), 0777) == 0);
    export_to(tk, small_mlp(tk, 3), "out/3 nets");
    CHECK_ERROR(tk, TK_ERR_FILE, "3 nets.h");
    CHECK(strcmp(read_file(scratch_path("out/3 nets.c")).bytes, source.bytes) == 0);
    CHECK(count_files(scratch_path("out")) == 2);
}

TEST(c_export_when_any_allocation_fails) {
    bool was_refused = true;
    for (int64_t refused = 1; was_refused && CHECK(refused < 1000); refused++) {
        counted_heap heap = {0};
        tk_context *own =
            tk_create(&(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
        tk_module *layers[] = {
            tk_gru_layer(own, &(tk_recurrent_layer_desc){3, 2, .layers = 2}), tk_flatten_layer(own),
            tk_linear_layer(own, &(tk_linear_layer_desc){2, 2, false}),
            tk_batch_norm_layer(own, &(tk_batch_norm_layer_desc){.channels = 2})};
        tk_module *model = tk_sequential(own, layers, COUNT_OF(layers));
        tk_batch sample = sample_of(own, tk_full(own, TK_SHAPE(1, 1, 3), 1));
        tk_c_export_desc desc = {.encoder = encoder_of(own, "x,k,y\n1,u,a\n2,v,b\n"),
                                 .mean = (float[]){1}};
        heap.fail_from = heap.requests + refused;
        tk_export_c(model, &sample, scratch_path("starved/net.c"), &desc);
        was_refused = tk_failed(own);
        CHECK_THAT(!was_refused || tk_error_code_of(own) == TK_ERR_MEMORY, "%s", tk_error(own));
        CHECK(count_files(scratch_path("starved")) == (was_refused ? 0 : 2));
        tk_destroy(own);
        CHECK(heap.live_bytes == 0);
    }
}

static tk_trainer *exporting_trainer(tk_context *tk, tk_trainer_desc run,
                                     tk_export_callback_desc desc) {
    tk_trainer *trainer = tk_trainer_create(tk, &run);
    tk_add_callback(trainer, tk_export_callback(tk, &desc));
    return trainer;
}

static bool same_files(const char *first, const char *second) {
    contents a = read_file(scratch_path(first));
    contents b = read_file(scratch_path(second));
    return a.size > 0 && a.size == b.size && memcmp(a.bytes, b.bytes, a.size) == 0;
}

// The callbacks that change the weights are added after the exporters, and still come first.
TEST(export_for_inference_writes_the_final_weights) {
    static const char *const files[] = {"fit/m.onnx", "fit/m.c", "fit/m.safetensors"};
    tk_callback *changers[] = {
        tk_ema(tk, &(tk_ema_desc){.decay = 0.9}),
        tk_swa(tk, &(tk_swa_desc){.start = "1ba", .end = "99ba", .interval = "1ba"}),
        tk_best_model_callback(
            tk, &(tk_best_model_callback_desc){"eval/loss", TK_GOAL_MAXIMIZE, NULL})};
    for (int i = 0; i < COUNT_OF(changers); i++) {
        tk_trainer_desc run = tiny_run(tk, "3ep");
        tk_trainer *trainer = tk_trainer_create(tk, &run);
        for (int file = 0; file < COUNT_OF(files); file++) {
            tk_export_callback_desc desc = {.path = scratch_path(files[file])};
            tk_add_callback(trainer, tk_export_callback(tk, &desc));
        }
        tk_add_callback(trainer, changers[i]);
        tk_fit(trainer);
        tk_batch sample = sample_of(tk, tk_full(tk, TK_SHAPE(2, 1), 1));
        tk_export_onnx(run.model, &sample, scratch_path("m.onnx"), NULL);
        tk_export_c(run.model, &sample, scratch_path("m.c"), NULL);
        tk_save_weights(run.model, scratch_path("m.safetensors"));
        for (int file = 0; file < COUNT_OF(files); file++)
            CHECK_THAT(same_files(files[file], files[file] + 4), "%d: %s", i, files[file]);
        CHECK(count_files(scratch_path("fit")) == 4);
    }
}

TEST(export_for_inference_fails_before_the_first_step) {
    tk_trainer_desc run = tiny_run(tk, "3ep");
    run.model = model_that_c_lacks(tk);
    tk_trainer *trainer =
        exporting_trainer(tk, run, (tk_export_callback_desc){.path = scratch_path("m.c")});
    tk_fit(trainer);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "ExportForInference: tk_upsample2d in layer \"1\"");
    CHECK(tk_trainer_state(trainer)->time.batch == 0 && count_files(scratch_path(".")) == 0);

    write_file("file", "x", 1);
    tk_export_callback_desc desc = {.path = scratch_path("file/m.safetensors")};
    trainer = exporting_trainer(tk, tiny_run(tk, "3ep"), desc);
    tk_fit(trainer);
    CHECK_ERROR(tk, TK_ERR_FILE, "cannot create");
    CHECK(tk_trainer_state(trainer)->time.batch == 0);

    tk_export_callback(tk, &(tk_export_callback_desc){.path = "model.pt"});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "give the format");
    tk_export_callback(tk, &(tk_export_callback_desc){.c = {.name = "net"}});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the format is onnx, but options for another");
}

TEST(export_for_inference_keeps_what_it_is_given) {
    char name[] = "net";
    float mean = 0.25f;
    tk_scope scope = tk_scope_begin(tk);
    tk_batch sample = sample_of(tk, tk_full(tk, TK_SHAPE(1, 1, 1), 1));
    tk_encoder *encoder = encoder_of(tk, "x,y\n1,0.5\n2,1.25\n4.5,7\n");
    tk_export_callback_desc desc = {TK_EXPORT_C, scratch_path("at{batch}"), &sample,
                                    .c = {.name = name, .encoder = encoder, .mean = &mean}};
    tk_callback *callback = tk_export_callback(tk, &desc);
    tk_scope_end(tk, scope);
    tk_release(encoder);
    memset(name, 0, sizeof name);
    memset(&mean, 0, sizeof mean);
    tk_trainer_desc run = tiny_run(tk, "1ep");
    tk_trainer *trainer = tk_trainer_create(tk, &run);
    tk_add_callback(trainer, callback);
    tk_fit(trainer);
    contents source = read_file(scratch_path("at3.c"));
    CHECK(strstr(source.bytes, "net_value(") && strstr(source.bytes, " 0.25f,"));
    CHECK(strstr(source.bytes, "-> [1, 1, 1]"));
}

TEST(export_for_inference_after_resuming_at_the_end) {
    tk_export_callback_desc desc = {.path = scratch_path("first/m.c")};
    tk_trainer *first = exporting_trainer(tk, tiny_run(tk, "1ep"), desc);
    tk_fit(first);
    desc.path = scratch_path("second/m.c");
    tk_trainer *second = exporting_trainer(tk, tiny_run(tk, "1ep"), desc);
    carry_over(first, second);
    tk_fit(second);
    CHECK(same_files("first/m.c", "second/m.c"));
}
