// Token classification: a tag for each word, such as B-PER for the beginning of a person's name.
//     cc -O2 -I../.. run_ner.c -o run_ner -lm -pthread
//     ./run_ner --model_name_or_path distilbert/distilbert-base-uncased --train_file train.jsonl
//               --validation_file validation.jsonl --do_train --do_eval --output_dir runs/ner
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include "columns.h"
#include "words.h"
#include <stdio.h>

#define MOST_TAG_NAMES 256

typedef struct options {
    const char *task_name, *text_column_name, *label_column_name, *tag_names[MOST_TAG_NAMES];
    int max_seq_length;
    bool pad_to_max_length, label_all_tokens, return_entity_level_metrics;
} options;

static const tk_field option_fields[] = {
    TK_FIELD(options, task_name, TEXT, "the tags are in the column NAME_tags"),
    TK_FIELD(options, text_column_name, TEXT, "the lists of words; default: tokens"),
    TK_FIELD(options, label_column_name, TEXT, "the lists of tags"),
    TK_FIELD(options, tag_names, TEXT, "what the tags 0, 1, 2... stand for, as O B-PER I-PER"),
    TK_RANGE_FIELD(options, max_seq_length, INT, 0, 1 << 20, "in tokens; default: the model's"),
    TK_FIELD(options, pad_to_max_length, BOOL, "pad to that, and not to a batch's longest"),
    TK_FIELD(options, label_all_tokens, BOOL, "tag every token of a word, not just its first"),
    TK_FIELD(options, return_entity_level_metrics, BOOL, "also score each type of entity"),
    TK_END_FIELDS,
};

typedef struct job {
    options given;
    tk_pretrained pretrained;
    tk_texts tags;  // the model's
    int limit, cut; // in tokens, and the sentences that had more
    int written;    // the tags so far on the line of predictions
    bool has_warned;
} job;

static const tk_cell_list_desc lists = {.separators = " "}; // for a cell that is no list

// The first file decides which columns are meant. A test file may have no tags.
static tk_table *read_set(tk_context *tk, options *given, const tk_task_flags *task,
                          tk_task_set set) {
    tk_table *table = tk_task_table(tk, task, set);
    if (!table)
        return NULL;
    int first = tk_content_column(table, 0);
    int second = tk_content_column(table, 1);
    bool takes_first = first >= 0 && tk_find_column(table, "tokens") < 0;
    if (!given->text_column_name)
        given->text_column_name = takes_first ? tk_column_at(table, first).name : "tokens";
    int words = tk_column_index(table, given->text_column_name);
    if (!given->label_column_name) {
        const char *name = tk_format_text(tk, "%s_tags", given->task_name);
        bool takes_second = set != TK_TASK_TEST && second >= 0 && second != words &&
                            tk_find_column(table, name) < 0;
        given->label_column_name = takes_second ? tk_column_at(table, second).name : name;
    }
    if (set != TK_TASK_TEST)
        tk_column_index(table, given->label_column_name);
    return table;
}

// The class of a word's tag. Only its first token can begin an entity: after it, B-X becomes I-X.
static int32_t class_of(tk_context *tk, job *self, const char *tag, bool is_first) {
    char *end;
    unsigned long number = strtoul(tag, &end, 10);
    bool is_numbered = *tag && !*end && number < MOST_TAG_NAMES && self->given.tag_names[number];
    int own =
        tk_label_index(self->pretrained.model, is_numbered ? self->given.tag_names[number] : tag);
    if (own >= 0 && !*end && !is_numbered && strcmp(tag, self->tags.items[own]) != 0 &&
        !self->has_warned) {
        tk_print_line(
            tk,
            "Tags are read as the checkpoint numbers them, such as %s for %s. --tag_names "
            "changes that.",
            tag, self->tags.items[own]);
        self->has_warned = true;
    }
    if (is_first || own < 0 || strncmp(self->tags.items[own], "B-", 2) != 0)
        return own;
    const char *inside = tk_format_text(tk, "I%s", self->tags.items[own] + 1);
    for (int i = 0; i < self->tags.count; i++) {
        if (strcmp(self->tags.items[i], inside) == 0)
            return i;
    }
    return own;
}

// Tags belong to words, but the model sees tokens. A word's first token gets its tag, and the loss
// ignores the others, which get -100:   [CLS]  Ada    Love   ##lace  wrote  [SEP]
//                                       -100   B-PER  I-PER  -100    O      -100
// `word_ids` [length] has each token's word, or -1; `last_word` is that of the token before them.
static tk_tensor align_tags(tk_context *tk, job *self, tk_texts tags, const int32_t *word_ids,
                            int64_t length, int *last_word) {
    int32_t *classes = malloc((size_t)length * sizeof *classes);
    for (int64_t i = 0; classes && i < length; i++) {
        int word = word_ids[i];
        bool is_first = word > *last_word;
        bool has_tag = word >= 0 && (is_first || self->given.label_all_tokens);
        classes[i] = has_tag ? class_of(tk, self, tags.items[word], is_first) : -100;
        *last_word = is_first ? word : *last_word;
    }
    tk_tensor target = tk_from_ints(tk, classes, TK_SHAPE(length));
    free(classes);
    return target;
}

// A long sentence is cut, except in the test set: there the rest goes into further samples.
static void add_sentence(tk_context *tk, job *self, tk_dataset *samples, tk_task_set set,
                         int32_t row, tk_texts words, const tk_texts *tags) {
    tk_tokens windows = tokenize_words(tk, self->pretrained.tokenizer, words, self->limit);
    int64_t count = tk_shape_of(tk, windows.ids).dims[0];
    self->cut += count > 1 && set != TK_TASK_TEST;
    int last_word = -1;
    for (int64_t i = 0; i < count && (i == 0 || set == TK_TASK_TEST); i++) {
        tk_batch sample = {0};
        tk_tensor word_ids = window_of(tk, windows, windows.word_ids, i);
        tk_put(tk, &sample, "input", window_of(tk, windows, windows.ids, i));
        if (tags)
            tk_put(tk, &sample, "target",
                   align_tags(tk, self, *tags, tk_ints(tk, word_ids), tk_numel(tk, word_ids),
                              &last_word));
        if (set == TK_TASK_TEST) {
            int32_t line_end = i == count - 1 ? words.count : -1;
            tk_put(tk, &sample, "word_ids", word_ids);
            tk_put(tk, &sample, "line_end", tk_from_ints(tk, &line_end, (tk_shape){0}));
            tk_put(tk, &sample, "row", tk_from_ints(tk, &row, (tk_shape){0}));
        }
        tk_add_sample(samples, &sample);
    }
}

static tk_dataset *make_set(tk_context *tk, job *self, const tk_table *table, tk_task_set set) {
    int pad_to = self->given.pad_to_max_length ? self->limit : 0;
    tk_dataset *samples =
        tk_list_dataset(tk, &(tk_list_dataset_desc){self->pretrained.tokenizer, pad_to});
    int text = tk_column_index(table, self->given.text_column_name);
    int labels = tk_find_column(table, self->given.label_column_name);
    bool has_tags = set != TK_TASK_TEST || column_has_labels(table, labels);
    for (int32_t row = 0; row < tk_row_count(table) && !tk_failed(tk); row++) {
        tk_scope scope = tk_scope_begin(tk);
        tk_texts words = tk_cell_list(table, row, text, &lists);
        tk_texts tags = has_tags ? tk_cell_list(table, row, labels, &lists) : words;
        if (!tk_cell_text(table, row, text))
            tk_fail(tk, "\"%s\" is missing", self->given.text_column_name);
        if (tags.count != words.count)
            tk_fail(tk, "there are %d words, but %d tags", words.count, tags.count);
        add_sentence(tk, self, samples, set, row, words, has_tags ? &tags : NULL);
        if (tk_failed(tk))
            tk_fail_at_row(table, row, NULL);
        tk_scope_end(tk, scope);
    }
    return samples;
}

// Fills the line up to `count` tags, the last of which is `tag`. A word without tokens gets O.
static void write_up_to(tk_task_pass *pass, job *self, int count, const char *tag) {
    for (; self->written < count; self->written++)
        tk_pass_print(pass, "predictions.txt", "%s%s", self->written > 0 ? " " : "",
                      self->written == count - 1 ? tk_quote(pass->tk, tag, TK_QUOTE_LINE) : "O");
}

static void write_tags(tk_task_pass *pass, const tk_batch *batch, const tk_batch *outputs,
                       void *user) {
    if (pass->set != TK_TASK_TEST)
        return;
    job *self = user;
    tk_context *tk = pass->tk;
    tk_tensor best = tk_argmax(tk, tk_get(tk, outputs, "output"), 2); // [B, T, tags] -> [B, T]
    tk_shape shape = tk_shape_of(tk, best);
    const int32_t *classes = tk_ints(tk, best);
    const int32_t *word_ids = tk_ints(tk, tk_get(tk, batch, "word_ids"));
    const int32_t *mask = tk_ints(tk, tk_get(tk, batch, "attention_mask"));
    const int32_t *line_ends = tk_ints(tk, tk_get(tk, batch, "line_end"));
    for (int64_t row = 0; row < shape.dims[0] && !tk_failed(tk); row++) {
        for (int64_t i = row * shape.dims[1]; i < (row + 1) * shape.dims[1] && mask[i]; i++)
            write_up_to(pass, self, word_ids[i] + 1, self->tags.items[classes[i]]);
        if (line_ends[row] >= 0) {
            write_up_to(pass, self, line_ends[row], "O");
            tk_pass_print(pass, "predictions.txt", "\n");
            self->written = 0;
        }
    }
}

// A checkpoint that knows all the tags keeps its head, and its own numbers for them.
static void load_model(tk_context *tk, job *self, const tk_task_flags *task,
                       const tk_table *train) {
    tk_texts tags = {0, self->given.tag_names};
    while (tags.count < MOST_TAG_NAMES && tags.items[tags.count])
        tags.count++;
    if (tags.count == 0 && train)
        tags =
            tk_column_classes(train, tk_column_index(train, self->given.label_column_name), &lists);
    self->pretrained = tk_classifier_from_flags(tk, task, TK_HEAD_TOKEN_CLASSIFICATION, tags);
    self->tags = tk_label_names(self->pretrained.model);
    self->limit = tk_token_limit(self->pretrained, self->given.max_seq_length, "--max_seq_length");
}

// Most words are O, so accuracy flatters. An entity counts only if its type and both ends are
// right.
static tk_metric *make_metric(tk_context *tk, const job *self) {
    if (tk_failed(tk))
        return NULL;
    bool by_type = self->given.return_entity_level_metrics;
    tk_entity_f1_desc desc = {self->tags.items, self->tags.count, by_type,
                              by_type ? "overall_" : ""};
    tk_metric *entities = tk_entity_f1(tk, &desc);
    if (by_type || tk_error_code_of(tk) != TK_ERR_ARGUMENT)
        return entities;
    tk_clear_error(tk);
    tk_print_line(tk, "The tags mark no entities, so only accuracy is scored. See --tag_names.");
    return tk_accuracy(tk);
}

int main(int argc, char **argv) {
    job self = {.given.task_name = "ner"};
    tk_run_flags run;
    tk_task_flags task;
    tk_flags_desc flags = {"Trains a model to tag words.", &run, option_fields,
                           .values = &self.given};
    tk_add_task_flags(&flags, &task);
    int status;
    if (!tk_parse_flags(argc, argv, &flags, &status))
        return status;
    tk_context *tk = tk_create(&(tk_context_desc){.threads = run.threads, .seed = run.seed});

    tk_table *tables[TK_TASK_SETS];
    for (tk_task_set set = 0; set < TK_TASK_SETS; set++)
        tables[set] = read_set(tk, &self.given, &task, set);
    load_model(tk, &self, &task, tables[TK_TASK_TRAIN]);
    tk_task_desc desc = {self.pretrained, .on_batch = write_tags, .user = &self};
    for (tk_task_set set = 0; set < TK_TASK_SETS; set++) {
        if (tables[set] && (set != TK_TASK_TRAIN || task.do_train))
            desc.sets[set] = make_set(tk, &self, tables[set], set);
    }
    if (self.cut > 0)
        tk_print_line(tk, "Sentences cut to %d tokens: %d.", self.limit, self.cut);
    desc.metrics[0] = make_metric(tk, &self);
    tk_run_task(tk, &flags, &desc);

    status = tk_exit_status(tk);
    tk_destroy(tk);
    return status;
}
