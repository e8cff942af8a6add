// Multiple choice: which of several endings goes on best from a text?
//     cc -O2 -I../.. run_swag.c -o run_swag -lm -pthread
//     ./run_swag --model_name_or_path distilbert/distilbert-base-uncased --train_file train.csv
//                --validation_file validation.csv --do_train --do_eval --output_dir runs/swag
//
// The model reads the text with each ending in turn, and gives each pair one score. A softmax over
// a question's scores makes them a choice, so the same head serves any number of endings.
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include "columns.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct options {
    int max_seq_length;
    bool pad_to_max_length;
} options;

static const tk_field option_fields[] = {
    TK_RANGE_FIELD(options, max_seq_length, INT, 0, 1 << 20, "in tokens; default: the model's"),
    TK_FIELD(options, pad_to_max_length, BOOL, "pad to that, and not to a batch's longest"),
    TK_END_FIELDS,
};

typedef struct questions {
    tk_table *table;
    int context, start, label; // the columns sent1, sent2 and label; the last two may be -1
    int choices;
} questions;

typedef struct encoder {
    const tk_tokenizer *tokenizer;
    int limit, pad_to;
    int cut; // the questions that had more tokens than the limit
} encoder;

static const char *ending_name(tk_context *tk, int choice) {
    return tk_format_text(tk, "ending%d", choice);
}

static questions read_questions(tk_context *tk, const tk_task_flags *task, tk_task_set set) {
    tk_table *table = tk_task_table(tk, task, set);
    questions file = {.table = table};
    if (!table)
        return file;
    file.context = tk_column_index(table, "sent1");
    file.start = tk_find_column(table, "sent2");
    file.label =
        set == TK_TASK_TEST ? tk_find_column(table, "label") : tk_column_index(table, "label");
    if (set == TK_TASK_TEST && !column_has_labels(table, file.label))
        file.label = -1;
    while (tk_find_column(table, ending_name(tk, file.choices)) >= 0)
        file.choices++;
    if (file.choices < 2)
        tk_column_index(table, ending_name(tk, file.choices)); // fails, and lists the columns
    return file;
}

static const char *needed_cell(tk_context *tk, const tk_table *table, int64_t row, int column) {
    const char *cell = tk_cell_text(table, row, column);
    if (!cell && !tk_failed(tk))
        tk_fail(tk, "\"%s\" is missing", tk_column_at(table, column).name);
    return cell ? cell : "";
}

// Each choice is a pair of texts: sent1, and sent2 with an ending. Padded alike, they make one
// sample [choices, T], so a batch is [B, choices, T] and the model's output [B, choices].
static void put_choices(tk_context *tk, encoder *text, const questions *file, int64_t row,
                        tk_batch *sample) {
    tk_batch *pairs = file->choices > 0 ? calloc((size_t)file->choices, sizeof *pairs) : NULL;
    if (!pairs) {
        tk_fail(tk, "out of memory");
        return;
    }
    const char *context = needed_cell(tk, file->table, row, file->context);
    const char *start = file->start < 0 ? NULL : tk_cell_text(file->table, row, file->start);
    bool is_cut = false;
    for (int i = 0; i < file->choices; i++) {
        int column = tk_column_index(file->table, ending_name(tk, i));
        const char *ending = needed_cell(tk, file->table, row, column);
        tk_tokenize_desc desc = {.pair = tk_format_text(tk, "%s %s", start ? start : "", ending)};
        is_cut |= tk_numel(tk, tk_tokenize(tk, text->tokenizer, context, &desc).ids) > text->limit;
        desc.max_length = text->limit;
        tk_tokens tokens = tk_tokenize(tk, text->tokenizer, context, &desc);
        tk_put(tk, &pairs[i], "input", tokens.ids);
        tk_put(tk, &pairs[i], "token_type_ids", tokens.type_ids);
    }
    text->cut += is_cut;
    int32_t pad = tk_tokenizer_info_of(text->tokenizer).pad;
    tk_padding_desc padding = {.fields = {"input"}, .values = {pad < 0 ? 0 : pad}};
    tk_pad_samples(tk, pairs, file->choices, sample, &padding); // adds the "attention_mask"
    free(pairs);
}

static tk_tensor right_choice(tk_context *tk, const questions *file, int64_t row) {
    const char *cell = needed_cell(tk, file->table, row, file->label);
    char *end;
    double number = strtod(cell, &end);
    int32_t choice = number >= 0 && number < file->choices ? (int32_t)number : -1;
    if (end == cell || end[strspn(end, " ")] || choice < 0 || choice != number)
        tk_fail(tk, "the label \"%.40s\" is no ending's number, from 0 to %d", cell,
                file->choices - 1);
    return tk_from_ints(tk, &choice, (tk_shape){0});
}

static tk_dataset *make_set(tk_context *tk, encoder *text, const questions *file) {
    tk_dataset *samples =
        tk_list_dataset(tk, &(tk_list_dataset_desc){text->tokenizer, text->pad_to});
    for (int64_t row = 0; row < tk_row_count(file->table) && !tk_failed(tk); row++) {
        tk_scope scope = tk_scope_begin(tk);
        tk_batch sample = {0};
        put_choices(tk, text, file, row, &sample);
        if (file->label >= 0)
            tk_put(tk, &sample, "target", right_choice(tk, file, row));
        tk_add_sample(samples, &sample);
        if (tk_failed(tk))
            tk_fail_at_row(file->table, row, NULL);
        tk_scope_end(tk, scope);
    }
    return samples;
}

int main(int argc, char **argv) {
    options given = {0};
    tk_run_flags run;
    tk_task_flags task;
    tk_flags_desc flags = {"Trains a model to choose an ending.", &run, option_fields,
                           .values = &given};
    tk_add_task_flags(&flags, &task);
    int status;
    if (!tk_parse_flags(argc, argv, &flags, &status))
        return status;
    tk_context *tk = tk_create(&(tk_context_desc){.threads = run.threads, .seed = run.seed});

    questions files[TK_TASK_SETS];
    for (tk_task_set set = 0; set < TK_TASK_SETS; set++)
        files[set] = read_questions(tk, &task, set);
    tk_task_desc desc = {0};
    desc.pretrained = tk_pretrained_from_flags(tk, &task, TK_HEAD_MULTIPLE_CHOICE, 0);
    encoder text = {.tokenizer = desc.pretrained.tokenizer};
    text.limit = tk_token_limit(desc.pretrained, given.max_seq_length, "--max_seq_length");
    text.pad_to = given.pad_to_max_length ? text.limit : 0;
    for (tk_task_set set = 0; set < TK_TASK_SETS; set++) {
        if (files[set].table && (set != TK_TASK_TRAIN || task.do_train))
            desc.sets[set] = make_set(tk, &text, &files[set]);
    }
    if (text.cut > 0)
        tk_print_line(tk, "Questions cut to %d tokens: %d.", text.limit, text.cut);
    desc.metrics[0] = tk_accuracy(tk);
    tk_run_task(tk, &flags, &desc);

    status = tk_exit_status(tk);
    tk_destroy(tk);
    return status;
}
