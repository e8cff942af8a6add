// Reads and writes every kind of text file, in the folder and the locale that are given. The
// clocks, the process's id and the addresses are fixed, so that two runs can be compared bytewise.
#define _XOPEN_SOURCE 700
#include "trainkit.h"

#include <locale.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t which, struct timespec *now) {
    static long long nanoseconds;
    (void)which;
    nanoseconds += 1234567;
    now->tv_sec = 1700000000 + nanoseconds / 1000000000;
    now->tv_nsec = nanoseconds % 1000000000;
    return 0;
}

int timespec_get(struct timespec *now, int base) {
    clock_gettime(CLOCK_REALTIME, now);
    return base;
}

time_t time(time_t *now) {
    return now ? *now = 1700000000 : 1700000000;
}

clock_t clock(void) {
    return 0;
}

pid_t getpid(void) {
    return 4321;
}

// A program that is not position-independent has this at one address.
static _Alignas(64) char arena[256 << 20];

static void *allocate(size_t size, void *user) {
    static size_t used;
    (void)user;
    used += (size + 63) / 64 * 64;
    return used <= sizeof arena ? arena + sizeof arena - used : NULL;
}

static void release(void *memory, size_t size, void *user) {
    (void)memory;
    (void)size;
    (void)user;
}

static void print(const char *text, void *user) {
    (void)user;
    fputs(text, stdout);
}

static void write_text(const char *path, const char *text) {
    FILE *file = fopen(path, "w");
    fputs(text, file);
    fclose(file);
}

static void write_tables(void) {
    FILE *points = fopen("points.csv", "w");
    FILE *commas = fopen("commas.csv", "w");
    FILE *lines = fopen("lines.jsonl", "w");
    fputs("width,kind,price\n", points);
    fputs("width;kind;price\n", commas);
    for (int i = 0; i < 40; i++) {
        fprintf(points, "%d.25,%c,%d.5e-1\n", i % 9, "aI"[i % 2], 1000 + i * i);
        fprintf(commas, "%d,25;%c;1.%03d,5\n", i % 9, "aI"[i % 2], i);
        fprintf(lines, "{\"width\": %d.75, \"kind\": \"a\", \"price\": %d.125}\n", i % 9, i);
    }
    fclose(points);
    fclose(commas);
    fclose(lines);
}

static void run_from_config(tk_context *tk) {
    write_text(
        "run.json",
        "{\"run_name\": \"config\", \"duration\": \"3ep\", \"eval_interval\": \"0.5dur\","
        "\"model\": {\"type\": \"MLP\", \"inputs\": 10, \"hidden\": [8], \"outputs\": 10, "
        "\"dropout\": 0.25},"
        "\"train\": {\"dataset\": \"ArgmaxDataset\"}, \"eval\": {\"dataset\": \"ArgmaxDataset\"},"
        "\"optimizer\": {\"type\": \"AdamW\", \"lr\": 0.0035},"
        "\"algorithms\": [{\"type\": \"LabelSmoothing\", \"smoothing\": 0.15}],"
        "\"callbacks\": [\"SpeedMonitor\", \"LRMonitor\", \"MemoryMonitor\", \"OptimizerMonitor\","
        "\"RuntimeEstimator\", \"MemorySnapshot\", \"Profiler\", \"ExportForInference\","
        "{\"type\": \"CheckpointSaver\", \"top_k\": 1}],"
        "\"loggers\": [\"FileLogger\", \"CSVLogger\", \"JSONLLogger\", \"TensorBoardLogger\","
        "\"HTMLLogger\", \"WandBLogger\", \"CometMLLogger\", \"NeptuneLogger\", "
        "\"MLFlowLogger\"]}");
    tk_trainer *trainer = NULL;
    for (int resumes = 0; resumes < 2; resumes++) {
        tk_release(trainer);
        tk_config *config = tk_read_config(tk, TK_FILE("run.json"));
        tk_override(config, "optimizer.weight_decay=0.125,callbacks.8.auto_resume=true");
        tk_override(config, resumes ? "duration=5ep" : "duration=3ep");
        trainer = tk_build_trainer(tk_registry_create(tk), config);
        tk_fit(trainer);
    }
    if (!trainer)
        return;
    tk_log_metric(trainer, "large", 1234567.25);
    tk_save_run(tk_trainer_state(trainer)->model, tk_all_results(trainer), "saved");
    tk_save_results(tk, tk_all_results(trainer), "results");
    tk_save_model(tk_load_model(tk, "saved", NULL), "saved-again");
}

static void run_from_flags(tk_context *tk) {
    static tk_flags_desc desc;
    tk_run_flags flags = {0};
    desc.run = &flags;
    write_text(
        "flags.json",
        "{\"learning_rate\": 0.025, \"num_train_epochs\": 1.5, \"warmup_ratio\": 0.25,"
        "\"output_dir\": \"flags\", \"logging_steps\": 1, \"report_to\": \"csv,tensorboard\"}");
    if (!tk_parse_flags(3, (char *[]){"locale", "--learning_rate", "0.5"}, &desc, NULL) ||
        flags.learning_rate != 0.5 ||
        !tk_parse_flags(2, (char *[]){"locale", "flags.json"}, &desc, NULL))
        tk_fail(tk, "the flags were misread");
    write_tables();
    tk_table_sets sets = tk_read_table_sets(
        tk, &(tk_table_sets_desc){.source = {.path = "points.csv"}, .encoder = {.label = "price"}});
    tk_save_encoder(sets.encoder, "encoder.json");
    tk_encoder *encoder = tk_load_encoder(tk, TK_FILE("encoder.json"));
    int inputs = tk_encoder_info_of(encoder).inputs;
    tk_module *model = tk_mlp(tk, &(tk_mlp_desc){.inputs = inputs, .hidden = {4}, .outputs = 1});
    tk_fit(tk_trainer_from_flags(tk, &flags,
                                 &(tk_trainer_desc){.model = model,
                                                    .train = {.dataset = sets.train},
                                                    .eval = {.dataset = sets.eval}}));
    tk_save_predictions(encoder, model,
                        tk_encode_file(encoder, TK_FILE("commas.csv"),
                                       &(tk_encode_table_desc){.inputs_only = true}),
                        "from-commas.csv");
    tk_save_predictions(encoder, model,
                        tk_encode_file(encoder, TK_FILE("lines.jsonl"),
                                       &(tk_encode_table_desc){.inputs_only = true}),
                        "from-lines.csv");
    tk_export_c(model, NULL, "net.c", &(tk_c_export_desc){.encoder = encoder});
}

// A unigram model's scores are numbers with a point, and decide where a word is cut.
static void use_tokenizers(tk_context *tk) {
    write_text("unigram.json",
               "{\"model\": {\"type\": \"Unigram\", \"unk_id\": 0, \"vocab\": "
               "[[\"<unk>\", 0.0], [\"a\", -0.75], [\"b\", -0.75], [\"ab\", -1.25]]}}");
    tk_tokenizer *unigram = tk_read_tokenizer(tk, TK_FILE("unigram.json"));
    if (tk_numel(tk, tk_encode(tk, unigram, "ab")) != 1)
        tk_fail(tk, "the scores were misread");
    tk_save_tokenizer(tk, unigram, "unigram");
    tk_bpe_desc desc = {.files = (const char *[]){"points.csv", NULL}, .vocabulary = 280};
    tk_save_tokenizer(tk, tk_train_bpe(tk, &desc), "bpe");
    tk_save_tokenizer(tk, tk_load_tokenizer(tk, "./bpe", NULL), "bpe-again");
}

int main(int argc, char **argv) {
    if (argc != 3 || chdir(argv[1]) != 0 || !setlocale(LC_ALL, argv[2])) {
        fputs("usage: locale FOLDER LOCALE; both must exist\n", stderr);
        return 2;
    }
    tk_context *tk = tk_create(
        &(tk_context_desc){.threads = 1, .allocator = {allocate, release, NULL}, .print = print});
    run_from_config(tk);
    run_from_flags(tk);
    use_tokenizers(tk);
    int status = tk_exit_status(tk);
    tk_destroy(tk);
    return status;
}
