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
                               .metrics = {tk_roc_auc(tk)},
                               .train_metrics = true,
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

typedef struct own_loop {
    tk_module *model;
    tk_optimizer *optimizer;
    tk_ring *ring;
} own_loop;

static void persist_own_loop(tk_archive *archive, void *user) {
    own_loop *self = user;
    tk_archive_weights(archive, "model", self->model);
    tk_archive_optimizer(archive, "optimizer", self->optimizer, self->model);
    tk_archive_ring(archive, "ring", self->ring);
}

// One step, after loading a part of another model and then the archive `from`, if there is one.
static void learn_without_trainer(tk_context *tk, const char *from, const char *to) {
    tk_ring_desc steps = {.capacity = 2, .fields = {{.name = "input", .shape = TK_SHAPE(2)}}};
    own_loop self = {.model = tk_mlp(tk, &(tk_mlp_desc){.inputs = 2, .outputs = 2})};
    self.optimizer = tk_adam(tk, NULL);
    self.ring = tk_ring_create(tk, &steps);
    tk_optimize(self.optimizer, self.model, NULL);
    tk_archive_desc desc = {persist_own_loop, &self};
    tk_load_weights(self.model, TK_FILE("in/deeper.safetensors"),
                    &(tk_weights_desc){.partial = true, .ignore_keys = "0.bias"});
    if (from)
        tk_load_archive(tk, TK_FILE(from), &desc);
    tk_batch batch;
    tk_ring_add(self.ring, (const void *[]){(float[]){(float)tk_random(tk), 3}}, 1);
    tk_ring_sample(self.ring, 2, 0, &batch);
    tk_tensor x = tk_get(tk, &batch, "input");
    tk_tensor whole = tk_cast(tk, tk_cast(tk, x, TK_DTYPE_I32), TK_DTYPE_F32);
    tk_tensor smaller = tk_minimum(tk, tk_forward(self.model, x), whole);
    tk_backward(tk, tk_sum(tk, tk_abs(tk, smaller), NULL));
    tk_step(self.optimizer);
    tk_save_archive(tk, to, &desc);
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
    tk_save_weights(tk_mlp(tk, &(tk_mlp_desc){2, {2}, .outputs = 2}), "in/deeper.safetensors");
    learn_without_trainer(tk, NULL, "in/loop.safetensors");
}

static void finish_text(tk_context *tk) {
    learn_text(tk, "2ep");
    learn_without_trainer(tk, "in/loop.safetensors", "out/loop.safetensors");
}

const whole_run whole_runs[] = {{"table", prepare_table, finish_table, false},
                                {"images", prepare_images, finish_images, false},
                                {"text", prepare_text, finish_text, false},
                                {"remote", prepare_remote, finish_remote, true}};
