// Teaches a model such as T5 or BART to summarize texts, and scores its summaries by ROUGE.
//
//     cc -O2 -I../.. run_summarization.c -o run_summarization -lm -pthread
//     ./run_summarization --model_name_or_path google-t5/t5-small --source_prefix "summarize: "
//         --train_file train.jsonl --validation_file validation.jsonl --do_train --do_eval
//         --predict_with_generate --output_dir runs/summaries
//
// This file says where the texts are and what makes a summary good. text_to_text.h does the rest.
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include "text_to_text.h"

typedef struct options {
    const char *text_column;
    const char *summary_column;
    text_options text;
} options;

static const tk_field option_fields[] = {
    TK_FIELD(options, text_column, TEXT, "the long texts; default: the first column that is no id"),
    TK_FIELD(options, summary_column, TEXT, "their summaries; default: the second"),
    TEXT_FLAGS,
    TK_END_FIELDS,
};

typedef struct columns {
    int text;
    int summary; // -1 in a test file without them
} columns;

// The first file names the columns that no flag does, so the others may have them in any order.
static columns find_columns(tk_context *tk, const tk_table *table, tk_task_set set,
                            options *given) {
    int first = tk_content_column(table, 0);
    int second = tk_content_column(table, 1);
    bool is_guess = !given->text_column || !given->summary_column;
    if (!given->text_column)
        given->text_column = first < 0 ? "text" : tk_column_at(table, first).name;
    if (!given->summary_column && second >= 0)
        given->summary_column = tk_column_at(table, second).name;
    if (is_guess && tk_content_column(table, 2) >= 0)
        tk_print_line(tk, "The texts are in \"%s\", and their summaries in \"%s\".",
                      given->text_column, given->summary_column);
    columns found = {tk_column_index(table, given->text_column), -1};
    if (given->summary_column)
        found.summary = set == TK_TASK_TEST ? tk_find_column(table, given->summary_column)
                                            : tk_column_index(table, given->summary_column);
    if (found.summary == found.text && set == TK_TASK_TEST)
        found.summary = -1;
    if (found.summary == found.text || (found.summary < 0 && set != TK_TASK_TEST))
        tk_fail(tk,
                "the summaries need a column of their own, besides \"%s\": see --summary_column",
                given->text_column);
    if (tk_failed(tk))
        tk_fail_at_row(table, 0, "a column is missing");
    return found;
}

static text_pair read_pair(const tk_table *table, int64_t row, tk_task_set set, void *user) {
    columns at = ((const columns *)user)[set];
    return (text_pair){tk_cell_text(table, row, at.text),
                       at.summary < 0 ? NULL : tk_cell_text(table, row, at.summary)};
}

// ROUGE asks how much a summary shares with its reference: words (rouge1), pairs of words (rouge2),
// or the longest run of words in the same order, with gaps allowed (rougeL). rougeLsum looks for
// such runs sentence by sentence, and so does not mind their order. It needs a line for each.
static void score_summary(tk_task_pass *pass, const char *summary, const char *reference) {
    const char *sentences = tk_split_sentences(pass->tk, reference);
    tk_tally_text(pass->tk, &pass->tally, tk_split_sentences(pass->tk, summary), &sentences, 1);
}

int main(int argc, char **argv) {
    options given = {.text = default_text_options(128)};
    tk_run_flags run;
    tk_task_flags common;
    tk_flags_desc flags = {.about = "Trains, evaluates and runs a model that summarizes texts.",
                           .run = &run,
                           .fields = option_fields,
                           .values = &given};
    tk_add_task_flags(&flags, &common);
    int status;
    if (!tk_parse_flags(argc, argv, &flags, &status))
        return status;
    tk_context *tk = tk_create(&(tk_context_desc){.threads = run.threads, .seed = run.seed});

    columns found[TK_TASK_SETS] = {{0}};
    text_task task = {
        .tk = tk,
        .flags = &common,
        .options = given.text,
        .read_pair = read_pair,
        .user = found,
        .metric = TK_METRIC_ROUGE,
        .score = score_summary,
        .t5_prefix = "summarize: ",
    };
    read_tables(&task);
    for (tk_task_set set = 0; set < TK_TASK_SETS && !tk_failed(tk); set++) {
        if (task.tables[set])
            found[set] = find_columns(tk, task.tables[set], set, &given);
    }
    run_text_task(&task, &flags);

    status = tk_exit_status(tk);
    tk_destroy(tk);
    return status;
}
