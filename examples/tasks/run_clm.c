// Trains a causal language model, such as GPT-2, to predict each token from those before it.
//     cc -O2 -I../.. run_clm.c -o run_clm -lm -pthread
//     ./run_clm --model_name_or_path distilbert/distilgpt2 --train_file book.txt --block_size 128
//               --do_train --do_eval --output_dir runs/clm
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include "language.h"

typedef struct options {
    int block_size;
    int validation_split_percentage;
    bool keep_linebreaks;
} options;

static const tk_field option_fields[] = {
    TK_RANGE_FIELD(options, block_size, INT, 2, 1 << 30,
                   "tokens in a sample; default: the model's limit, up to 1024"),
    TK_RANGE_FIELD(options, validation_split_percentage, INT, 0, 100,
                   "of the training file's lines, if there is no validation file"),
    TK_FIELD(options, keep_linebreaks, BOOL, "keep the line ends of plain text"),
    TK_END_FIELDS,
};

// The text is its own label. The model sees no token to the right of the one that it is at, so one
// pass over a block of T tokens gives T - 1 predictions:
//     input   The  cat  sat  on
//     target  cat  sat  on   it
static void predict_next_tokens(tk_context *tk, tk_batch *sample, void *user) {
    (void)user;
    tk_tensor block = tk_get(tk, sample, "input");
    tk_put(tk, sample, "input", tk_slice(tk, block, 0, 0, -1, 1));
    tk_put(tk, sample, "target", tk_slice(tk, block, 0, 1, INT64_MAX, 1));
}

int main(int argc, char **argv) {
    options given = {.validation_split_percentage = 5, .keep_linebreaks = true};
    tk_run_flags run;
    tk_task_flags task;
    tk_flags_desc flags = {.about = "Trains a language model to predict the next token.",
                           .run = &run,
                           .fields = option_fields,
                           .values = &given};
    tk_add_task_flags(&flags, &task);
    int status;
    if (!tk_parse_flags(argc, argv, &flags, &status))
        return status;
    tk_context *tk = tk_create(&(tk_context_desc){.threads = run.threads, .seed = run.seed});

    corpus texts[TK_TASK_SETS];
    read_corpora(tk, &task, given.validation_split_percentage, given.keep_linebreaks, texts);
    tk_task_desc desc = {.pretrained = tk_pretrained_from_flags(tk, &task, TK_HEAD_CAUSAL_LM, 0)};
    int size = block_size_for(desc.pretrained, given.block_size, "--block_size");
    for (int set = 0; set < TK_TASK_SETS; set++) {
        if (!texts[set].name)
            continue;
        tk_dataset *blocks = cut_blocks(tk, &texts[set], desc.pretrained.tokenizer, size);
        desc.sets[set] = tk_mapped_dataset(blocks, predict_next_tokens, NULL);
    }

    // The loss is the cross-entropy of the logits [B, T - 1, vocabulary]. Perplexity is e to the
    // loss: the model is as unsure as if it chose among so many equally likely tokens.
    desc.metrics[0] = tk_accuracy(tk);
    tk_run_task(tk, &flags, &desc);
    status = tk_exit_status(tk);
    tk_destroy(tk);
    return status;
}
