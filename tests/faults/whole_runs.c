// Three tiny runs, which between them read and write most kinds of file; remote_run.c has a fourth.
// Each has been stopped after its first epoch, and goes on from there.
#define _XOPEN_SOURCE 700
#include "../unit/files.h"
#include "faults.h"

static void write_text(const char *name, const char *text) {
    write_file(name, text, strlen(text));
}

static void add_saver(tk_context *tk, tk_trainer *trainer, bool in_background) {
    tk_checkpoint_saver_desc desc = {
        .keep = TK_SET(1), .auto_resume = true, .in_background = in_background};
    tk_add_callback(trainer, tk_checkpoint_saver(tk, &desc));
}

static void learn_table(tk_context *tk, const char *duration) {
    tk_table_sets sets = tk_read_table_sets(
        tk, &(tk_table_sets_desc){
                .source = {.path = "in/rows.csv"}, .eval_fraction = 0.3, .encoder.label = "label"});
    tk_encoder_info sizes = tk_encoder_info_of(sets.encoder);
    tk_module *model =
        tk_mlp(tk, &(tk_mlp_desc){sizes.inputs, {3}, .outputs = sizes.outputs, .dropout = 0.25f});
    tk_trainer *trainer = tk_trainer_create(tk, &(tk_trainer_desc){.model = model,
                                                                   .train.dataset = sets.train,
                                                                   .train.shuffle = true,
                                                                   .eval.dataset = sets.eval,
                                                                   .optimizer = tk_adamw(tk, NULL),
                                                                   .duration = duration,
                                                                   .run_name = "out"});
    tk_add_callback(trainer, tk_csv_logger(tk, NULL));
    tk_add_callback(trainer, tk_jsonl_logger(tk, NULL));
    tk_add_callback(trainer, tk_file_logger(tk, NULL));
    tk_add_callback(trainer, tk_tensorboard_logger(tk, NULL));
    tk_add_callback(trainer, tk_html_logger(tk, NULL));
    tk_add_callback(trainer, tk_export_callback(tk, NULL));
    add_saver(tk, trainer, false);
    tk_fit(trainer);
    tk_close(trainer);
    tk_save_run(model, tk_all_results(trainer), "out");
    tk_save_encoder(sets.encoder, "out/encoder.json");
    tk_module *loaded = tk_load_model(tk, "out", NULL);
    tk_encoder *encoder = tk_load_encoder(tk, TK_FILE("out/encoder.json"));
    tk_save_predictions(encoder, loaded, sets.eval, "out/predictions.csv");
    tk_export_c(loaded, NULL, "out/net.c", &(tk_c_export_desc){.encoder = encoder});
}

static void prepare_table(tk_context *tk) {
    write_text("in/rows.csv", "size,colour,label\n1,red,a\n2,blue,b\n3,red,a\n,blue,b\n5,red,a\n"
                              "8,\"blue\",b\n2.5,red,a\n");
    learn_table(tk, "1ep");
}

static void finish_table(tk_context *tk) {
    learn_table(tk, "2ep");
}

// This one has threads, so the order of its operations varies.
static void learn_images(tk_context *tk, const char *duration) {
    tk_dataset *images =
        tk_image_folder_dataset(tk, &(tk_image_folder_dataset_desc){.folder = "in", .channels = 1});
    tk_module *model = tk_cnn(tk, &(tk_cnn_desc){TK_SHAPE(1, 4, 4), {2}, 2, 2, 0});
    tk_trainer *trainer = tk_trainer_create(
        tk, &(tk_trainer_desc){.model = model,
                               .train = {.dataset = images, .batch_size = 2, .workers = 1},
                               .duration = duration,
                               .run_name = "out"});
    add_saver(tk, trainer, true);
    tk_fit(trainer);
    tk_close(trainer);
    tk_batch sample = {0};
    tk_put(tk, &sample, "input", tk_full(tk, TK_SHAPE(2, 1, 4, 4), 1));
    tk_save_model(model, "out");
    tk_export_onnx(model, &sample, "out/model.onnx", NULL);
    tk_set_label_names(model, tk_class_names(tk_named_dataset(images, tk_class_names(images))));
    tk_export_c(model, &sample, "out/net.c", NULL);
    tk_array weight = tk_array_of_tensor(tk, "input", tk_get(tk, &sample, "input"));
    tk_save_npz(tk, &weight, 1, "out/sample.npz", &(tk_npz_desc){.compress = true});
    tk_tensor again = tk_read_npy_tensor(tk, TK_FILE("out/sample.npz"), "input");
    tk_save_npy(tk, tk_array_of_tensor(tk, NULL, again), "out/sample.npy");
}

static void prepare_images(tk_context *tk) {
    mkdir("in/dark", 0755);
    mkdir("in/light", 0755);
    write_text("in/dark/1.pgm", "P5 4 4 255\n0123012301230123");
    write_text("in/dark/2.pgm", "P5 4 4 255\n3210321032103210");
    write_text("in/light/1.pgm", "P5 4 4 255\nwxyzwxyzwxyzwxyz");
    write_text("in/light/2.pgm", "P5 4 4 255\nzyxwzyxwzyxwzyxw");
    learn_images(tk, "1ep");
}

static void finish_images(tk_context *tk) {
    learn_images(tk, "2ep");
}

static void learn_text(tk_context *tk, const char *duration) {
    tk_pretrained gpt = tk_from_pretrained(tk, "in/gpt", NULL);
    tk_text_dataset_desc text = {
        .source = {.path = "in/text.txt"}, .tokenizer = gpt.tokenizer, .block_size = 4};
    tk_trainer *trainer =
        tk_trainer_create(tk, &(tk_trainer_desc){.model = gpt.model,
                                                 .train.dataset = tk_text_dataset(tk, &text),
                                                 .duration = duration,
                                                 .run_name = "out"});
    add_saver(tk, trainer, false);
    tk_fit(trainer);
    tk_close(trainer);
    tk_save_model(gpt.model, "out/tuned");
    tk_save_tokens(tk, "out/tokens.bin", &text);
}

static void prepare_text(tk_context *tk) {
    write_text("in/text.txt", "abc cab bca abc");
    tk_pretrained_desc desc = {.head = TK_HEAD_CAUSAL_LM,
                               .config_overrides =
                                   "vocab_size=6,n_embd=2,n_layer=1,n_head=1,n_positions=4",
                               .from_scratch = true};
    tk_save_model(tk_from_pretrained(tk, "gpt2", &desc).model, "in/gpt");
    tk_save_tokenizer(tk, tk_ctc_tokenizer(tk, (const char *[]){"abc ", NULL}), "in/gpt");
    learn_text(tk, "1ep");
}

static void finish_text(tk_context *tk) {
    learn_text(tk, "2ep");
}

const whole_run whole_runs[] = {{"table", prepare_table, finish_table, false},
                                {"images", prepare_images, finish_images, false},
                                {"text", prepare_text, finish_text, false},
                                {"remote", prepare_remote, finish_remote, true}};
