// Learns one column of a table from the others: a class, or a number.
//
//     cc -O2 tabular.c -o tabular -lm -pthread
//     ./tabular --train_file penguins.csv --describe
//     ./tabular --train_file penguins.csv --label_column species --output_dir runs/penguins
//     ./tabular --model_name_or_path runs/penguins --test_file new_penguins.csv
//     ./tabular --model_name_or_path runs/penguins --export_c firmware/penguins.c
//
// A network takes only numbers, so an encoder stands between it and the table. The encoder learns
// its means and categories from the training rows, and is saved beside the weights: without it
// they mean nothing. docs/features.md has the details.
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum {
    PATH_SIZE = 4096,
    MOST_FLAGS = 40,
    EPOCHS = 20,
    FEWEST_STEPS = 500
};

typedef struct options {
    tk_table_sets_desc data;
    tk_problem task;
    bool describe;
    const char *test_file;
    const char *model_name_or_path;
    const char *export_c;
} options;

#define DATA_FLAG(name, member, type, help) TK_NAMED_FIELD(name, options, data.member, type, help)

static tk_field option_fields[MOST_FLAGS] = {
    DATA_FLAG("train_file", source.path, TEXT, "CSV, TSV, JSON lines or a JSON array; may be gzip"),
    DATA_FLAG("label_column", encoder.label, TEXT, "the column to predict"),
    DATA_FLAG("validation_file", eval_source.path, TEXT, "default: a fifth of the training file"),
    TK_FIELD(options, test_file, TEXT, "a table to write predictions.csv for; needs no label"),
    TK_FIELD(options, model_name_or_path, TEXT, "an earlier run's folder, to use without training"),
    TK_FIELD(options, export_c, TEXT, "write the model and its encoder to this .c file, and a .h"),
    TK_FIELD(options, describe, BOOL, "print what was read from the training file, and exit"),
    TK_CHOICE_FIELD(options, task, "auto|classification|regression",
                    "auto: classes, unless the label has many numbers"),
    DATA_FLAG("ignore_columns", ignore, TEXT, "columns to leave out"),
    DATA_FLAG("numeric_columns", numeric, TEXT, "columns to read as numbers"),
    DATA_FLAG("categorical_columns", categorical, TEXT, "columns to read as categories"),
    DATA_FLAG("text_columns", text, TEXT, "columns to read as words"),
};

// The reader has its own table of options, such as --separator. They fill in `data.format`.
static const tk_field *with_format_flags(tk_field *fields) {
    tk_field *next = fields;
    while (next->name)
        next++;
    for (const tk_field *field = tk_table_format_fields(); field->name; field++, next++) {
        *next = *field;
        next->offset += offsetof(options, data.format);
    }
    return fields;
}

static const char *in_folder(tk_context *tk, char *path, const char *folder, const char *name) {
    if (snprintf(path, PATH_SIZE, "%s/%s", folder, name) >= PATH_SIZE)
        tk_fail(tk, "the folder's name is too long");
    return path;
}

// The encoder decides the first and the last width.
static tk_module *make_model(tk_context *tk, const tk_encoder *encoder) {
    tk_encoder_info info = tk_encoder_info_of(encoder);
    tk_mlp_desc mlp = {
        .inputs = info.inputs, .hidden = {128, 64}, .outputs = info.outputs, .dropout = 0.1f};
    return tk_mlp(tk, &mlp);
}

// Prints the scores, and logs them if there is a trainer.
static void score(tk_context *tk, const tk_encoder *encoder, tk_module *model, tk_dataset *set,
                  tk_trainer *trainer) {
    if (tk_encoder_info_of(encoder).problem == TK_PROBLEM_REGRESSION) {
        tk_regression_scores scores = tk_score_regression(encoder, model, set);
        tk_log_metric(trainer, "eval/mse", scores.mse);
        tk_log_metric(trainer, "eval/mae", scores.mae);
        tk_log_metric(trainer, "eval/r2", scores.r2);
        if (!tk_failed(tk))
            printf("mean absolute error %.5g, root mean squared error %.5g, R2 %.4f\n", scores.mae,
                   sqrt(scores.mse), scores.r2);
        return;
    }
    tk_tensor matrix = tk_confusion_matrix(model, set);
    tk_print_confusion(set, matrix);
    const int32_t *counts = tk_ints(tk, matrix);
    if (!counts)
        return;
    int64_t classes = tk_class_count(set);
    double right = 0;
    for (int64_t label = 0; label < classes; label++)
        right += counts[label * classes + label];
    double accuracy = right / (double)tk_dataset_size(set);
    tk_log_metric(trainer, "eval/accuracy", accuracy);
    printf("accuracy %.4f\n", accuracy);
}

// A folder's checkpoints are resumed, which is right only for the rows that they were trained on.
static void save_encoder(tk_context *tk, const tk_encoder *encoder, const tk_run_flags *run) {
    char path[PATH_SIZE];
    if (run->overwrite_output_dir && !tk_failed(tk)) // the old weights would not fit this encoder
        remove(in_folder(tk, path, run->output_dir, "model.safetensors"));
    in_folder(tk, path, run->output_dir, "encoder.json");
    FILE *older = run->overwrite_output_dir ? NULL : fopen(path, "rb");
    if (older) {
        fclose(older);
        if (!tk_same_encoder(encoder, tk_load_encoder(tk, TK_FILE(path))))
            tk_fail(tk,
                    "\"%s\" holds a run on other data: choose another folder, or add "
                    "--overwrite_output_dir",
                    run->output_dir);
    }
    tk_save_encoder(encoder, path);
}

// The model is the last epoch's, so the evaluation rows have decided nothing and score it fairly.
static tk_module *train(tk_context *tk, tk_table_sets sets, tk_run_flags run) {
    tk_print_encoder(sets.encoder);
    save_encoder(tk, sets.encoder, &run);
    // An epoch of a small table is only a few steps.
    double batches = ceil((double)tk_dataset_size(sets.train) / run.per_device_train_batch_size);
    if (run.max_steps < 0 && run.num_train_epochs == EPOCHS && batches * EPOCHS < FEWEST_STEPS)
        run.max_steps = FEWEST_STEPS;
    // It is also soon learnt by heart, so a short run gets as much decay in all as a long one.
    double steps = run.max_steps > 0 ? run.max_steps : batches * run.num_train_epochs;
    if (run.weight_decay < 0)
        run.weight_decay = 3 / (run.learning_rate * fmax(steps, FEWEST_STEPS));

    tk_module *model = make_model(tk, sets.encoder);
    tk_set_label_names(model, tk_class_names(sets.train)); // saved with the model
    tk_trainer_desc desc = {
        .model = model, // its loss is cross-entropy for classes, and the squared error for numbers
        .train = {.dataset = sets.train, .shuffle = true},
        .eval = {.dataset = sets.eval},
    };
    tk_trainer *trainer = tk_trainer_from_flags(tk, &run, &desc);
    tk_fit(trainer);
    score(tk, sets.encoder, model, sets.eval, trainer);
    if (run.load_best_model_at_end && !tk_failed(tk))
        printf("these rows also chose the best weights, so the score is optimistic\n");
    tk_save_run(model, tk_all_results(trainer), run.output_dir);
    tk_close(trainer);
    return model;
}

static void work(tk_context *tk, const options *given, const tk_run_flags *run) {
    const tk_table_sets_desc *data = &given->data;
    const char *saved = given->model_name_or_path;
    char path[PATH_SIZE];
    tk_table_sets sets = {0};
    if (saved) {
        in_folder(tk, path, saved, "encoder.json");
        sets.encoder = tk_load_encoder(tk, TK_FILE(path));
        if (data->eval_source.path)
            sets.eval = tk_encode_file(sets.encoder, data->eval_source,
                                       &(tk_encode_table_desc){.format = data->format});
    } else {
        sets = tk_read_table_sets(tk, data);
    }
    tk_dataset *test_set = NULL; // read before training, so that a bad file costs no time
    tk_encode_table_desc unlabelled = {.inputs_only = true, .format = data->format};
    if (given->test_file)
        test_set = tk_encode_file(sets.encoder, TK_FILE(given->test_file), &unlabelled);

    tk_module *model = saved ? tk_load_model(tk, saved, NULL) : train(tk, sets, *run);
    if (saved && sets.eval)
        score(tk, sets.encoder, model, sets.eval, NULL);
    if (test_set)
        tk_save_predictions(sets.encoder, model, test_set,
                            in_folder(tk, path, run->output_dir, "predictions.csv"));
    if (!tk_failed(tk) && (test_set || !saved))
        printf("saved %s\n", test_set ? path : run->output_dir);
    if (given->export_c)
        tk_export_c(model, NULL, given->export_c, &(tk_c_export_desc){.encoder = sets.encoder});
    if (given->export_c && !tk_failed(tk))
        printf("exported %s and its header\n", given->export_c);
}

static const char *fault_in(const options *given) {
    const tk_table_sets_desc *data = &given->data;
    if (given->model_name_or_path && (data->source.path || given->describe))
        return "--model_name_or_path takes neither --train_file nor --describe";
    if (given->model_name_or_path)
        return given->test_file || data->eval_source.path || given->export_c
                   ? NULL
                   : "--model_name_or_path needs --test_file, --validation_file or --export_c";
    if (!data->source.path)
        return "--train_file is missing";
    return data->encoder.label || given->describe ? NULL : "--label_column is missing";
}

// What a table holds goes to stdout, and remarks on its file to stderr.
static void print_description(const char *line, void *user) {
    (void)user;
    bool is_remark = strncmp(line, "Read as ", 8) == 0 || strncmp(line, "Warning: ", 9) == 0;
    fputs(line, is_remark ? stderr : stdout);
}

int main(int argc, char **argv) {
    options given = {0};
    tk_run_flags run = {
        .per_device_train_batch_size = 64,
        .per_device_eval_batch_size = 256,
        .num_train_epochs = EPOCHS,
        .max_steps = -1,
        .learning_rate = 2e-3,
        .lr_scheduler_type = TK_LR_LINEAR,
        .weight_decay = -1, // like max_steps, left to train() unless it is given
        .eval_steps = 1000,
        .save_steps = 1000,
        .save_total_limit = 2,
        .report_to = "csv,html",
    };
    tk_flags_desc flags = {
        .about = "Learns one column of a table from the others, and predicts it for new rows.",
        .run = &run,
        .fields = with_format_flags(option_fields),
        .values = &given,
    };
    int status;
    if (!tk_parse_flags(argc, argv, &flags, &status))
        return status;
    if (fault_in(&given)) {
        fprintf(stderr, "%s: %s (see --help)\n", argv[0], fault_in(&given));
        return 2;
    }
    given.data.seed = (uint64_t)run.seed;
    given.data.encoder.problem = given.task;
    char folder[PATH_SIZE];
    if (!run.output_dir && given.data.source.path) { // named after the file, and never resumed
        const char *slash = strrchr(given.data.source.path, '/');
        const char *name = slash ? slash + 1 : given.data.source.path;
        snprintf(folder, sizeof folder, "runs/tabular_%.*s", (int)strcspn(name, "."), name);
        run.output_dir = folder;
        run.overwrite_output_dir = true;
    }
    run.output_dir = run.output_dir ? run.output_dir : given.model_name_or_path;

    tk_context *tk =
        tk_create(&(tk_context_desc){.threads = run.threads,
                                     .seed = given.data.seed,
                                     .print = given.describe ? print_description : NULL});
    if (given.describe)
        tk_print_table(tk_read_training_table(tk, &given.data));
    else
        work(tk, &given, &run);
    status = tk_exit_status(tk); // prints the error, if there is one
    tk_destroy(tk);
    return status;
}
