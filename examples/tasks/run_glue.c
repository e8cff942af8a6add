// Text classification: a class, several classes or a number for each text or pair of texts.
//     cc -O2 -I../.. run_glue.c -o run_glue -lm -pthread
//     ./run_glue --model_name_or_path distilbert/distilbert-base-uncased --train_file reviews.csv
//                --do_train --do_eval --output_dir runs/reviews
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include "columns.h"
#include "glue.h"

typedef struct options {
    const char *task_name, *text_column_names, *text_column_delimiter, *pair_column_name;
    const char *label_column_name, *label_separator, *id_column_name, *metric_name, *class_weights;
    int max_seq_length, validation_split_percentage;
    bool pad_to_max_length;
    tk_optional do_regression;
} options;

static const tk_field option_fields[] = {
    TK_FIELD(options, task_name, TEXT, "a task of GLUE, for its columns, classes and metrics"),
    TK_FIELD(options, text_column_names, TEXT, "the columns to join into the text, as title,body"),
    TK_FIELD(options, text_column_delimiter, TEXT, "goes between those"),
    TK_FIELD(options, pair_column_name, TEXT, "the second text of a pair"),
    TK_FIELD(options, label_column_name, TEXT, "the column to predict"),
    TK_FIELD(options, id_column_name, TEXT, "is kept with the predictions; default: id or idx"),
    TK_FIELD(options, label_separator, TEXT, "the character between a row's several labels"),
    TK_SWITCH_FIELD(options, do_regression, "predict a number; default: if the labels are floats"),
    TK_FIELD(options, metric_name, TEXT, "the scores to report, as accuracy,f1"),
    TK_FIELD(options, class_weights, TEXT, "for the loss: balanced, or as spam=5,ham=1"),
    TK_RANGE_FIELD(options, validation_split_percentage, INT, 1, 99, "without a validation file"),
    TK_RANGE_FIELD(options, max_seq_length, INT, 1, 1 << 20, "the most tokens of a row"),
    TK_FIELD(options, pad_to_max_length, BOOL, "pad to that, and not to a batch's longest"),
    TK_END_FIELDS,
};

typedef struct job {
    options given;
    glue_task glue; // all zero for a table of your own
    tk_label_desc labels;
    tk_table *tables[TK_TASK_SETS];
    tk_pretrained pretrained;
    int limit, cut; // in tokens, and the rows that had more
} job;

// A task of GLUE is a set of defaults for the other flags.
static void apply_glue_task(tk_context *tk, job *self) {
    options *given = &self->given;
    self->glue = find_glue_task(tk, given->task_name);
    self->labels = (tk_label_desc){given->label_separator, self->glue.classes};
    if (!given->text_column_names && !given->pair_column_name)
        given->pair_column_name = self->glue.pair;
    if (!given->text_column_names)
        given->text_column_names = self->glue.text;
    if (!given->metric_name)
        given->metric_name = self->glue.metrics;
    if (self->glue.name && !given->do_regression.set)
        given->do_regression = TK_SET(self->glue.classes.count == 0);
}

static int id_column(const options *given, const tk_table *table) {
    return tk_find_column(table, given->id_column_name ? given->id_column_name : "id|idx");
}

// Takes sentence1 and sentence2, or else the first one or two columns that have no other job.
static void choose_texts(tk_context *tk, options *given, const tk_table *table) {
    const char *found[2] = {NULL, given->pair_column_name};
    int label = tk_find_column(table, given->label_column_name);
    int pair = found[1] ? tk_column_index(table, found[1]) : -1;
    if (!found[1] && tk_find_column(table, "sentence1") >= 0 &&
        tk_find_column(table, "sentence2") >= 0)
        memcpy(found, (const char *[]){"sentence1", "sentence2"}, sizeof found);
    for (int place = 0, count = 0; count < 2 && !found[count]; place++) {
        int i = tk_content_column(table, place);
        if (i < 0)
            break;
        if (i != label && i != pair && i != id_column(given, table))
            found[count++] = tk_column_at(table, i).name;
    }
    given->text_column_names = found[0];
    given->pair_column_name = found[1];
    if (!found[0])
        tk_fail_at_row(table, 0, "no column is left for the text");
    else if (found[1])
        tk_print_line(tk, "The texts are pairs of \"%s\" and \"%s\".", found[0], found[1]);
}

// Reads a set's file, and sees to its columns before any model is loaded.
static tk_table *read_set(tk_context *tk, options *given, const tk_task_flags *task,
                          tk_task_set set) {
    tk_table *table = tk_task_table(tk, task, set);
    if (table && set != TK_TASK_TEST)
        tk_column_index(table, given->label_column_name);
    if (table && given->id_column_name && (set == TK_TASK_TEST || !task->do_predict))
        tk_column_index(table, given->id_column_name);
    if (table && !given->text_column_names)
        choose_texts(tk, given, table);
    if (table)
        join_cells(tk, table, 0, given->text_column_names, "");
    if (table && given->pair_column_name)
        tk_column_index(table, given->pair_column_name);
    return table;
}

// The training labels decide the head: an output for each class, or a single one for a number.
// Without them, the checkpoint does. "problem_type" picks the loss, and is saved with the model.
static tk_pretrained load_model(tk_context *tk, const job *self, tk_task_flags task) {
    const options *given = &self->given;
    const tk_table *train = self->tables[TK_TASK_TRAIN];
    int column = train ? tk_column_index(train, given->label_column_name) : -1;
    label_kind kind = guess_label_kind(train, column);
    bool several = given->label_separator || kind == SEVERAL_CLASSES;
    bool regression = given->do_regression.set ? given->do_regression.value != 0
                                               : !several && kind == REAL_NUMBER;
    const char *problem = regression ? "regression"
                          : several  ? "multi_label_classification"
                                     : "single_label_classification";
    if (train || regression || several)
        task.config_overrides = tk_format_text(tk, "problem_type=%s,%s", problem,
                                               task.config_overrides ? task.config_overrides : "");
    if (regression && !given->do_regression.set)
        tk_print_line(tk, "The labels are floats, so this is regression. See --do_regression.");
    if (regression)
        return tk_pretrained_from_flags(tk, &task, TK_HEAD_SEQUENCE_CLASSIFICATION, 1);
    tk_cell_list_desc lists = {.separators = given->label_separator};
    tk_texts classes = self->glue.name ? self->glue.classes
                                       : tk_column_classes(train, column, several ? &lists : NULL);
    return tk_classifier_from_flags(tk, &task, TK_HEAD_SEQUENCE_CLASSIFICATION, classes);
}

// A pair is one sequence, "[CLS] text [SEP] pair [SEP]", so that attention can compare its parts.
static void put_tokens(tk_context *tk, job *self, const tk_table *table, int64_t row,
                       tk_batch *sample) {
    const options *given = &self->given;
    const char *text =
        join_cells(tk, table, row, given->text_column_names, given->text_column_delimiter);
    tk_tokenize_desc desc = {0};
    if (given->pair_column_name)
        desc.pair = join_cells(tk, table, row, given->pair_column_name, "");
    if (!*text && !(desc.pair && *desc.pair))
        tk_fail(tk, "the text in \"%s\" is missing", given->text_column_names);
    tk_tokens tokens = tk_tokenize(tk, self->pretrained.tokenizer, text, &desc);
    if (tk_numel(tk, tokens.ids) > self->limit) {
        desc.max_length = self->limit;
        tokens = tk_tokenize(tk, self->pretrained.tokenizer, text, &desc);
        self->cut++;
    }
    tk_put(tk, sample, "input", tokens.ids);               // [T]
    tk_put(tk, sample, "token_type_ids", tokens.type_ids); // [T]: which of the two a token is from
}

static tk_dataset *make_set(tk_context *tk, job *self, tk_task_set set) {
    const tk_table *table = self->tables[set];
    tk_list_dataset_desc padding = {self->pretrained.tokenizer,
                                    self->given.pad_to_max_length ? self->limit : 0};
    tk_dataset *samples = tk_list_dataset(tk, &padding);
    int labels = tk_find_column(table, self->given.label_column_name);
    bool has_labels = set != TK_TASK_TEST || column_has_labels(table, labels);
    for (int64_t row = 0; row < tk_row_count(table) && !tk_failed(tk); row++) {
        tk_scope scope = tk_scope_begin(tk);
        tk_batch sample = {0};
        put_tokens(tk, self, table, row, &sample);
        if (has_labels)
            tk_put(tk, &sample, "target",
                   tk_cell_target(self->pretrained.model, table, row, labels, &self->labels));
        tk_add_sample(samples, &sample);
        if (tk_failed(tk))
            tk_fail_at_row(table, row, NULL);
        tk_scope_end(tk, scope);
    }
    return samples;
}

static void make_sets(tk_context *tk, job *self, const tk_task_flags *task, int seed,
                      tk_dataset **sets) {
    bool splits = task->do_eval && !task->validation_file;
    bool needs_train = task->do_train || splits || self->given.class_weights;
    for (tk_task_set set = 0; set < TK_TASK_SETS; set++) {
        if (self->tables[set] && (set != TK_TASK_TRAIN || needs_train))
            sets[set] = make_set(tk, self, set);
    }
    if (self->cut > 0)
        tk_print_line(tk, "Rows cut to %d tokens: %d.", self->limit, self->cut);
    if (splits) { // if each row has one class, that keeps its share on both sides
        tk_batch first = {0};
        tk_dataset_get(sets[TK_TASK_TRAIN], 0, &first);
        bool has_strata = tk_dtype_of(tk, tk_get(tk, &first, "target")) == TK_DTYPE_I32;
        tk_split split = (has_strata ? tk_stratified_split : tk_random_split)(
            sets[TK_TASK_TRAIN], self->given.validation_split_percentage / 100.0, seed);
        sets[TK_TASK_TRAIN] = split.train;
        sets[TK_TASK_VALIDATION] = split.eval;
    }
}

static void write_predictions(tk_task_pass *pass, const tk_batch *batch, const tk_batch *outputs,
                              void *user) {
    (void)batch;
    const job *self = user;
    if (pass->set != TK_TASK_TEST)
        return;
    tk_context *tk = pass->tk;
    const tk_table *table = self->tables[TK_TASK_TEST];
    const char *file = self->glue.name
                           ? tk_format_text(tk, "predict_results_%s.txt", self->glue.name)
                           : "predict_results.txt";
    int ids = self->glue.name && !self->given.id_column_name ? -1 : id_column(&self->given, table);
    const char *heading = ids < 0 ? "index" : tk_column_at(table, ids).name;
    if (pass->first == 0)
        tk_pass_print(pass, file, "%s\tprediction\n", tk_quote(tk, heading, TK_QUOTE_CELL));
    tk_tensor logits = tk_get(tk, outputs, "output"); // [B, classes]
    for (int64_t i = 0, row = pass->first; i < tk_shape_of(tk, logits).dims[0]; i++, row++) {
        const char *id =
            ids < 0 ? tk_format_text(tk, "%lld", (long long)row) : tk_cell_text(table, row, ids);
        const char *label = tk_predicted_label(self->pretrained.model, logits, i, &self->labels);
        tk_pass_print(pass, file, "%s\t%s\n", tk_quote(tk, id ? id : "", TK_QUOTE_CELL),
                      tk_quote(tk, label, TK_QUOTE_CELL));
    }
}

int main(int argc, char **argv) {
    job self = {.given = {.text_column_delimiter = " ",
                          .label_column_name = "label",
                          .max_seq_length = 128,
                          .validation_split_percentage = 10}};
    options *given = &self.given;
    tk_run_flags run;
    tk_task_flags task;
    tk_flags_desc flags = {"Trains a text classifier.", &run, option_fields, .values = given};
    tk_add_task_flags(&flags, &task);
    int status;
    if (!tk_parse_flags(argc, argv, &flags, &status))
        return status;
    tk_context *tk = tk_create(&(tk_context_desc){.threads = run.threads, .seed = run.seed});

    apply_glue_task(tk, &self);
    for (tk_task_set set = 0; set < TK_TASK_SETS; set++)
        self.tables[set] = read_set(tk, given, &task, set);
    self.pretrained = load_model(tk, &self, task);
    self.limit = tk_token_limit(self.pretrained, given->max_seq_length, "--max_seq_length");
    tk_module *model = self.pretrained.model;
    tk_task_desc desc = {self.pretrained, .on_batch = write_predictions, .user = &self};
    make_sets(tk, &self, &task, run.seed, desc.sets);
    desc.loss = tk_weighted_loss(model, desc.sets[TK_TASK_TRAIN], given->class_weights);
    desc.metrics[0] = tk_named_metrics(model, given->metric_name);
    tk_run_task(tk, &flags, &desc);

    status = tk_exit_status(tk);
    tk_destroy(tk);
    return status;
}
