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
    LONGEST_CONTEXT = 1024,
    WARM_UP_BATCHES = 50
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

// The rate rises at first and then falls to zero. Clipping keeps one odd batch from doing harm.
static void steady_the_steps(tk_state *state, tk_event event, void *user) {
    const tk_run_flags *run = user;
    if (event != TK_EVENT_AFTER_TRAIN_BATCH)
        return;
    double batch = (double)state->time.batch;
    double share =
        fmin((batch + 1) / WARM_UP_BATCHES, 1) * (1 - batch / (double)state->total_batches);
    tk_set_lr(state->optimizers[0], run->learning_rate * share);
    tk_clip_grad_norm(state->optimizers[0], 1);
}

static void train(tk_context *tk, options *options, tk_module *model, text all) {
    text train_part = {all.bytes, all.size - all.size / 10, all.context, true};
    text eval_part = {all.bytes + train_part.size, all.size / 10, all.context, false};
    tk_trainer_desc desc = {
        .model = model,
        .train = {.dataset = windows(tk, &train_part), .shuffle = true},
        .eval = {.dataset = windows(tk, &eval_part)},
    };
    tk_apply_flags(tk, &options->run, &desc);
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_add_callback(trainer,
                    tk_callback_create(tk, &(tk_callback_desc){.on_event = steady_the_steps,
                                                               .user = &options->run}));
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

static void write_sample(tk_context *tk, const options *options, tk_module *model, text all) {
    // The model needs at least one byte to go on from.
    const char *prompt = options->prompt && options->prompt[0] ? options->prompt : "\n";
    int skipped = (int)fmax((double)strlen(prompt) - all.context, 0);
    int length = (int)strlen(prompt) - skipped;
    unsigned char recent[LONGEST_CONTEXT + 1];
    memcpy(recent, prompt + skipped, (size_t)length);
    fputs(prompt, stdout);
    tk_tensor penalties = unused_bytes(tk, all);
    tk_set_training(model, false);
    tk_set_grad_enabled(tk, false);
    for (int i = 0; i < options->max_new_tokens; i++) {
        tk_scope scope = tk_scope_begin(tk);
        tk_tensor ids = tk_reshape(tk, byte_ids(tk, recent, length), TK_SHAPE(1, length));
        tk_tensor last =
            tk_slice(tk, tk_forward(model, ids), 1, length - 1, length, 1); // [1, 1, 256]
        tk_tensor logits =
            tk_add(tk, tk_scale(tk, last, (float)(1 / options->temperature)), penalties);
        double next = tk_item(tk, tk_sample_categorical(tk, logits));
        tk_scope_end(tk, scope);
        if (tk_failed(tk))
            break;
        recent[length++] = (unsigned char)next;
        putchar(recent[length - 1]);
        fflush(stdout);
        if (length > all.context)
            memmove(recent, recent + 1, (size_t)--length);
    }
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
                .weight_decay = 0.1},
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
    bool failed = tk_failed(tk);
    if (failed)
        fprintf(stderr, "%s\n", tk_error(tk));
    tk_destroy(tk);
    return failed;
}
