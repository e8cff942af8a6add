// A small GPT learns to write like any text file, one byte at a time.
//
//     cc -O2 tiny_gpt.c -lm -pthread && ./a.out --train_file book.txt --prompt "Once"
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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
    TK_FIELD(options, train_file, TEXT, "the text; its last tenth is for evaluation"),
    TK_FIELD(options, prompt, TEXT, "how the sample starts"),
    TK_RANGE_FIELD(options, block_size, INT, 1, LONGEST_CONTEXT,
                   "the bytes that the model sees at once, up to 1024"),
    TK_FIELD(options, max_new_tokens, INT, "the bytes to write"),
    TK_POSITIVE_FIELD(options, temperature, DOUBLE, "lower is more cautious"),
    TK_END_FIELDS,
};

typedef struct text {
    unsigned char *bytes;
    int64_t size;
    int context; // the bytes in one sample
    bool jitters;
} text;

static text read_text(tk_context *tk, const char *path) {
    text all = {0};
    FILE *file = fopen(path, "rb");
    for (size_t room = 1 << 16; file && !feof(file) && !ferror(file); room *= 2) {
        unsigned char *larger = realloc(all.bytes, room);
        if (!larger)
            break;
        all.bytes = larger;
        all.size += (int64_t)fread(larger + all.size, 1, room - (size_t)all.size, file);
    }
    if (!file || !feof(file))
        tk_fail(tk, "cannot read \"%s\": %s", path, strerror(errno));
    if (file)
        fclose(file);
    if (all.size < 100)
        tk_fail(tk, "\"%s\" has %lld bytes, but needs at least 100", path, (long long)all.size);
    return all;
}

static tk_tensor byte_ids(tk_context *tk, const unsigned char *bytes, int count) {
    int32_t ids[LONGEST_CONTEXT];
    for (int i = 0; i < count; i++)
        ids[i] = bytes[i];
    return tk_from_ints(tk, ids, TK_SHAPE(count));
}

// At each position the target is the next byte. Training windows shift at random, so that no
// two epochs cut the text in the same places.
static void get_window(tk_context *tk, int64_t index, tk_batch *sample, void *user) {
    const text *part = user;
    double shift =
        part->jitters ? tk_item(tk, tk_uniform(tk, TK_SHAPE(1), 0, (float)part->context)) : 0;
    if (tk_failed(tk))
        return;
    int64_t start = (index * part->context + (int64_t)shift) % (part->size - part->context);
    tk_put(tk, sample, "input", byte_ids(tk, part->bytes + start, part->context));
    tk_put(tk, sample, "target", byte_ids(tk, part->bytes + start + 1, part->context));
}

static tk_dataset *windows(tk_context *tk, text *part) {
    return tk_function_dataset(
        tk, &(tk_function_dataset_desc){(part->size - 1) / part->context, get_window, part});
}

static void train(tk_context *tk, options *options, tk_module *model, text all) {
    text train_part = {all.bytes, all.size - all.size / 10, all.context, true};
    text eval_part = {all.bytes + train_part.size, all.size / 10, all.context, false};
    tk_trainer_desc desc = {
        .model = model,
        .train = {.dataset = windows(tk, &train_part), .shuffle = true},
        .eval = {.dataset = windows(tk, &eval_part)},
    };
    tk_trainer *trainer = tk_trainer_from_flags(tk, &options->run, &desc);
    tk_fit(trainer);
    tk_log_metric(trainer, "perplexity", exp(tk_latest(trainer, "eval/loss")));
    tk_save_run(model, tk_all_results(trainer), options->run.output_dir);
    tk_release(trainer); // its datasets point at this function's variables
}

// Adding this to the logits rules out the bytes that the text never uses.
static tk_tensor unused_bytes(tk_context *tk, text all) {
    float penalties[BYTE_VALUES];
    for (int byte = 0; byte < BYTE_VALUES; byte++)
        penalties[byte] = memchr(all.bytes, byte, (size_t)all.size) ? 0 : -INFINITY;
    return tk_from_floats(tk, penalties, TK_SHAPE(BYTE_VALUES));
}

static void print_byte(tk_context *tk, int prompt, int32_t token, void *user) {
    (void)tk;
    (void)prompt;
    (void)user;
    putchar(token);
    fflush(stdout);
}

static void write_sample(tk_context *tk, const options *options, tk_module *model, text all) {
    // The model needs at least one byte to go on from.
    const char *prompt = options->prompt && options->prompt[0] ? options->prompt : "\n";
    tk_tensor ids = tk_encode(tk, tk_byte_tokenizer(tk), prompt);
    tk_generate_desc desc = {.max_new_tokens = options->max_new_tokens,
                             .temperature = options->temperature,
                             .seed = options->run.seed,
                             .logit_bias = unused_bytes(tk, all),
                             .on_token = print_byte};
    fputs(prompt, stdout);
    if (options->max_new_tokens > 0)
        tk_generate(model, &ids, 1, &ids, &desc);
    putchar('\n');
}

static void learn_and_write(tk_context *tk, options *options) {
    text all = read_text(tk, options->train_file);
    int64_t eval_size = all.size / 10;
    all.context = (int)fmin(options->block_size, (double)eval_size - 1);
    if (!tk_failed(tk)) {
        tk_gpt_desc gpt = {.vocabulary = BYTE_VALUES,
                           .positions = all.context,
                           .layers = 4,
                           .width = 128,
                           .heads = 4};
        tk_module *model = tk_gpt(tk, &gpt);
        train(tk, options, model, all);
        if (!tk_failed(tk))
            write_sample(tk, options, model, all);
    }
    free(all.bytes);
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
                .warmup_ratio = 0.03,
                .max_grad_norm = 1, // keeps one odd batch from doing harm
                .weight_decay = 0.1,
                .save_steps = 500,
                .save_total_limit = 2,
                .report_to = "csv"},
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

    tk_context *tk =
        tk_create(&(tk_context_desc){.threads = options.run.threads, .seed = options.run.seed});
    learn_and_write(tk, &options);
    status = tk_exit_status(tk);
    tk_destroy(tk);
    return status;
}
