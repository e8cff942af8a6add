// A small GPT learns to write like any text file, one byte at a time.
//
//     cc -O2 tiny_gpt.c -lm -pthread && ./a.out --train_file book.txt --prompt "Once"
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include <math.h>
#include <stdio.h>

enum {
    BYTE_VALUES = 256,
    LONGEST_CONTEXT = 1024
};

typedef struct options {
    tk_run_flags run;
    const char *train_file;
    const char *prompt;
    int block_size;
    int max_new_tokens;
    double temperature;
} options;

static const tk_field option_fields[] = {
    TK_FIELD(options, train_file, TEXT,
             "a text, or a folder of them; the last tenth is for evaluation"),
    TK_FIELD(options, prompt, TEXT, "how the sample starts"),
    TK_RANGE_FIELD(options, block_size, INT, 1, LONGEST_CONTEXT,
                   "the bytes that the model sees at once, up to 1024"),
    TK_FIELD(options, max_new_tokens, INT, "the bytes to write"),
    TK_POSITIVE_FIELD(options, temperature, DOUBLE, "lower is more cautious"),
    TK_END_FIELDS,
};

// Adding this to the logits rules out the bytes that the text does not use. A text may be huge,
// so this looks at blocks from all over it, or many times at all those of a small one.
static tk_tensor unused_bytes(tk_context *tk, tk_dataset *text) {
    float penalties[BYTE_VALUES];
    for (int byte = 0; byte < BYTE_VALUES; byte++)
        penalties[byte] = -INFINITY;
    tk_loader *loader = tk_loader_create(tk, &(tk_loader_desc){.dataset = text, .shuffle = true});
    for (int round = 0; round < 1000; round++) {
        tk_scope scope = tk_scope_begin(tk);
        tk_batch batch;
        if (tk_next_batch(loader, &batch)) {
            tk_tensor targets = tk_get(tk, &batch, "target");
            const int32_t *bytes = tk_ints(tk, targets);
            for (int64_t i = tk_numel(tk, targets) - 1; i >= 0; i--)
                penalties[bytes[i]] = 0;
        }
        tk_scope_end(tk, scope);
    }
    return tk_from_floats(tk, penalties, TK_SHAPE(BYTE_VALUES));
}

static void train(tk_context *tk, options *options, tk_module *model, tk_dataset *text,
                  tk_generate_desc sampling) {
    tk_split parts = tk_ordered_split(text, 0.1);
    tk_trainer_desc desc = {
        .model = model,
        .train = {.dataset = parts.train, .shuffle = true},
        .eval = {.dataset = parts.eval},
    };
    tk_trainer *trainer = tk_trainer_from_flags(tk, &options->run, &desc);
    // For report.html: what the model writes as it learns.
    tk_generate_callback_desc samples = {{options->prompt}, "500ba", .options = sampling};
    if (options->max_new_tokens > 0)
        tk_add_callback(trainer, tk_generate_callback(tk, &samples));
    tk_fit(trainer);
    tk_log_metric(trainer, "perplexity", exp(tk_latest(trainer, "eval/loss")));
    tk_save_run(model, tk_all_results(trainer), options->run.output_dir);
    tk_release(trainer);
}

static bool print_byte(tk_context *tk, int prompt, int32_t token, void *user) {
    (void)tk;
    (void)prompt;
    (void)user;
    putchar(token);
    fflush(stdout);
    return true;
}

static void write_sample(tk_context *tk, const options *options, tk_module *model,
                         tk_generate_desc sampling) {
    tk_tensor ids = tk_encode(tk, tk_byte_tokenizer(tk), options->prompt);
    sampling.on_token = print_byte;
    fputs(options->prompt, stdout);
    if (options->max_new_tokens > 0)
        tk_generate(model, &ids, 1, &ids, &sampling);
    putchar('\n');
}

static void learn_and_write(tk_context *tk, options *options) {
    // At each position the target is the next byte. Training blocks shift at random, so that no
    // two epochs cut the text in the same places.
    tk_text_dataset_desc blocks = {.source.path = options->train_file,
                                   .vocabulary = BYTE_VALUES,
                                   .block_size = options->block_size,
                                   .random_shift = true};
    tk_dataset *text = tk_text_dataset(tk, &blocks);
    if (tk_dataset_size(text) == 1)
        tk_fail(tk, "\"%s\" fills only one block, but needs two: lower --block_size",
                options->train_file);
    tk_gpt_desc gpt = {.vocabulary = BYTE_VALUES,
                       .positions = options->block_size,
                       .layers = 4,
                       .width = 128,
                       .heads = 4};
    tk_module *model = tk_gpt(tk, &gpt);
    tk_generate_desc sampling = {.max_new_tokens = options->max_new_tokens,
                                 .temperature = options->temperature,
                                 .seed = options->run.seed,
                                 .logit_bias = unused_bytes(tk, text)};
    train(tk, options, model, text, sampling);
    if (!tk_failed(tk))
        write_sample(tk, options, model, sampling);
}

int main(int argc, char **argv) {
    options options = {
        .run = {.output_dir = "runs/tiny_gpt",
                .per_device_train_batch_size = 16,
                .per_device_eval_batch_size = 16,
                .max_steps = 1500,
                .eval_steps = 500,
                .learning_rate = 3e-3,
                .lr_scheduler_type = TK_LR_LINEAR,
                .warmup_ratio = 0.1,
                .max_grad_norm = 1, // keeps one odd batch from doing harm
                .weight_decay = 0.1,
                .save_steps = 500,
                .save_total_limit = 2,
                .report_to = "csv,html"},
        .block_size = 64,
        .max_new_tokens = 400,
        .temperature = 0.8,
    };
    tk_flags_desc flags = {
        .about = "Trains a small GPT on the bytes of a text file, and then writes in its manner.",
        .run = &options.run,
        .fields = option_fields,
        .values = &options,
    };
    int status;
    if (!tk_parse_flags(argc, argv, &flags, &status))
        return status;
    if (!options.train_file) {
        fprintf(stderr, "%s: --train_file is needed (see --help)\n", argv[0]);
        return 2;
    }
    if (!options.prompt || !options.prompt[0]) // the model needs at least one byte to go on from
        options.prompt = "\n";

    tk_context *tk =
        tk_create(&(tk_context_desc){.threads = options.run.threads, .seed = options.run.seed});
    learn_and_write(tk, &options);
    status = tk_exit_status(tk);
    tk_destroy(tk);
    return status;
}
