// Trains a masked language model, such as BERT, to restore hidden tokens from those on both sides.
//     cc -O2 -I../.. run_mlm.c -o run_mlm -lm -pthread
//     ./run_mlm --model_name_or_path distilbert/distilbert-base-uncased --train_file book.txt
//               --max_seq_length 128 --do_train --do_eval --output_dir runs/mlm
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include "language.h"
#include <stdio.h>

typedef struct options {
    int max_seq_length;
    int validation_split_percentage;
    float mlm_probability;
    bool line_by_line;
    bool pad_to_max_length;
} options;

static const tk_field option_fields[] = {
    TK_RANGE_FIELD(options, max_seq_length, INT, 3, 1 << 30,
                   "tokens in a sample; default: the model's limit, up to 1024"),
    TK_RANGE_FIELD(options, validation_split_percentage, INT, 0, 100,
                   "of the training file's lines, if there is no validation file"),
    TK_RANGE_FIELD(options, mlm_probability, FLOAT, 1e-6, 1, "the share of tokens to predict"),
    TK_FIELD(options, line_by_line, BOOL, "make a sample of each line, in place of blocks"),
    TK_FIELD(options, pad_to_max_length, BOOL, "pad lines to max_seq_length, not to the longest"),
    TK_END_FIELDS,
};

// Suits texts whose lines have nothing to do with each other. Their lengths differ, so a list that
// knows the tokenizer has each batch padded.
static tk_dataset *cut_lines(tk_context *tk, const corpus *text, const tk_tokenizer *tokenizer,
                             int limit, bool pads_to_limit) {
    tk_list_dataset_desc padding = {.tokenizer = tokenizer, .pad_to = pads_to_limit ? limit : 0};
    tk_dataset *samples = tk_list_dataset(tk, &padding);
    long long too_long = 0;
    for (int64_t i = text->first; i < text->end && !tk_failed(tk); i++) {
        const char *line = line_of(text, i);
        if (!line[strspn(line, " \t\n\v\f\r")])
            continue;
        tk_scope scope = tk_scope_begin(tk);
        tk_tensor ids = tk_encode(tk, tokenizer, line);
        if (tk_numel(tk, ids) > limit) { // the closing special token must stay
            ids = tk_tokenize(tk, tokenizer, line, &(tk_tokenize_desc){.max_length = limit}).ids;
            too_long++;
        }
        add_input(tk, samples, ids);
        tk_scope_end(tk, scope);
    }
    if (tk_dataset_size(samples) == 0)
        tk_fail(tk, "%s has no line that is not blank", text->name);
    if (too_long > 0)
        tk_print_line(tk, "%lld lines of %s were cut to %d tokens", too_long, text->name, limit);
    return samples;
}

// Runs each time that a sample is loaded, so every epoch hides other tokens. Some of the chosen
// ones are swapped or left alone, since the model will meet no [MASK] in later use:
//     input   [CLS]  The   [MASK]  sat   blue  it   [SEP]
//     target  -100   -100  cat     -100  on    it   -100
static void hide_tokens(tk_context *tk, tk_batch *sample, void *masking) {
    tk_mask_tokens(tk, sample, masking);
}

int main(int argc, char **argv) {
    options given = {.validation_split_percentage = 5, .mlm_probability = 0.15f};
    tk_run_flags run;
    tk_task_flags task;
    tk_flags_desc flags = {.about = "Trains a language model to restore hidden tokens.",
                           .run = &run,
                           .fields = option_fields,
                           .values = &given};
    tk_add_task_flags(&flags, &task);
    int status;
    if (!tk_parse_flags(argc, argv, &flags, &status))
        return status;
    tk_context *tk = tk_create(&(tk_context_desc){.threads = run.threads, .seed = run.seed});

    corpus texts[TK_TASK_SETS];
    read_corpora(tk, &task, given.validation_split_percentage, false, texts);
    tk_task_desc desc = {.pretrained = tk_pretrained_from_flags(tk, &task, TK_HEAD_MASKED_LM, 0)};
    const tk_tokenizer *tokenizer = desc.pretrained.tokenizer;
    if (tk_tokenizer_info_of(tokenizer).mask < 0)
        tk_fail(tk, "the tokenizer has no mask token: give another --tokenizer_name");
    tk_masking_desc masking = {.tokenizer = tokenizer, .probability = given.mlm_probability};
    int size = block_size_for(desc.pretrained, given.max_seq_length, "--max_seq_length");
    for (int set = 0; set < TK_TASK_SETS; set++) {
        if (!texts[set].name)
            continue;
        tk_dataset *samples = given.line_by_line ? cut_lines(tk, &texts[set], tokenizer, size,
                                                             given.pad_to_max_length)
                                                 : cut_blocks(tk, &texts[set], tokenizer, size);
        desc.sets[set] = tk_mapped_dataset(samples, hide_tokens, &masking);
    }

    // The loss and the accuracy of the logits [B, T, vocabulary] count the chosen tokens alone.
    desc.metrics[0] = tk_accuracy(tk);
    tk_run_task(tk, &flags, &desc);
    status = tk_exit_status(tk);
    tk_destroy(tk);
    return status;
}
