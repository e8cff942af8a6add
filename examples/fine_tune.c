// Fine-tunes a model from the Hugging Face hub on a table of texts and labels.
//     cc -O2 fine_tune.c -lm -pthread && ./a.out --train_file reviews.csv --text "A fine film."
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"
#include <stdio.h>

typedef struct options {
    const char *model_name_or_path, *train_file, *text;
} options;

int main(int argc, char **argv) {
    options given = {"distilbert/distilbert-base-uncased", "train.csv", "I loved every minute."};
    tk_field own[] = {TK_FIELD(options, model_name_or_path, TEXT, "a hub name or a folder"),
                      TK_FIELD(options, train_file, TEXT, "with the columns text and label"),
                      TK_FIELD(options, text, TEXT, "to classify at the end"), TK_END_FIELDS};
    tk_run_flags run = {.output_dir = "runs/fine_tune", .learning_rate = 5e-5};
    tk_flags_desc flags = {"Fine-tunes a text classifier.", &run, own, .values = &given};
    int status;
    if (!tk_parse_flags(argc, argv, &flags, &status))
        return status;
    tk_context *tk = tk_create(&(tk_context_desc){.threads = run.threads, .seed = run.seed});

    // The texts come first, since their labels decide the size of the model's new head.
    tk_tokenized_dataset_desc table = {.source = TK_FILE(given.train_file)};
    table.tokenizer = tk_load_tokenizer(tk, given.model_name_or_path, NULL);
    tk_split sets = tk_stratified_split(tk_tokenized_dataset(tk, &table), 0.1, run.seed);
    tk_pretrained_desc head = {.head = TK_HEAD_SEQUENCE_CLASSIFICATION};
    head.labels = tk_class_count(sets.train);
    tk_pretrained pretrained = tk_from_pretrained(tk, given.model_name_or_path, &head);
    tk_set_label_names(pretrained.model, tk_class_names(sets.train));

    // The flags give the batch size, the duration, the optimizer and the checkpoints.
    tk_trainer_desc desc = {.model = pretrained.model, .eval = {.dataset = sets.eval}};
    desc.train = (tk_loader_desc){.dataset = sets.train, .shuffle = true, .group_by_length = true};
    tk_trainer *trainer = tk_trainer_from_flags(tk, &run, &desc);
    tk_fit(trainer);
    tk_save_run(pretrained.model, tk_all_results(trainer), run.output_dir); // with its tokenizer

    const tk_classification *result = tk_classify(pretrained, &given.text, 1, NULL);
    if (result)
        printf("%s: %s (%.3f)\n", given.text, result->label, (double)result->probability);
    status = tk_exit_status(tk); // prints the error, if there is one
    tk_destroy(tk);
    return status;
}
