// What run_clm and run_mlm share: from the files to lines of text, and from lines to blocks.
#pragma once

#include "trainkit.h"
#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

// Hugging Face's scripts join so many lines at a time, and drop the tokens that fill no block.
#define LINES_AT_ONCE 1000
#define DEFAULT_BLOCK_SIZE 1024

// The text of one set: some lines of a plain file, or some rows of a table.
typedef struct corpus {
    const char *name; // for messages; NULL if the run has no use for the set
    tk_texts lines;
    const tk_table *table;
    int column;
    int64_t first, end;
} corpus;

static const char *line_of(const corpus *text, int64_t index) {
    if (text->lines.items)
        return text->lines.items[index];
    const char *cell = tk_cell_text(text->table, index, text->column);
    return cell ? cell : "";
}

// Plain text may hold commas and braces, so only the name can tell: "a.csv", or "a.JSONL.gz".
static bool is_table(const char *path) {
    static const char *const endings[] = {".csv",    ".tsv",    ".json",    ".jsonl",
                                          ".csv.gz", ".tsv.gz", ".json.gz", ".jsonl.gz"};
    for (size_t i = 0; i < sizeof endings / sizeof *endings; i++) {
        size_t left = strlen(endings[i]);
        size_t at = strlen(path);
        while (left > 0 && at > 0 && tolower((unsigned char)path[--at]) == endings[i][left - 1])
            left--;
        if (left == 0)
            return true;
    }
    return false;
}

static corpus read_corpus(tk_context *tk, const tk_task_flags *task, tk_task_set set,
                          bool keep_linebreaks) {
    const char *path = tk_task_file(tk, task, set);
    corpus text = {.name = path ? tk_format_text(tk, "\"%s\"", path) : NULL};
    if (path && is_table(path)) {
        text.table = tk_task_table(tk, task, set);
        int first = tk_content_column(text.table, 0);
        bool takes_first = first >= 0 && tk_find_column(text.table, "text") < 0;
        text.column = takes_first ? first : tk_column_index(text.table, "text");
        if (takes_first && tk_content_column(text.table, 1) >= 0)
            tk_print_line(tk, "%s has no column \"text\", so \"%s\" is read.", text.name,
                          tk_column_at(text.table, first).name);
        text.end = tk_row_count(text.table);
    } else if (path) {
        text.lines = tk_read_lines(tk, TK_FILE(path), keep_linebreaks);
        text.end = text.lines.count;
    }
    return text;
}

// Without a validation file, the first `percentage` of the training file's lines stand in for one.
static void read_corpora(tk_context *tk, const tk_task_flags *task, int percentage,
                         bool keep_linebreaks, corpus texts[TK_TASK_SETS]) {
    corpus train = {0};
    if (task->do_train || (task->do_eval && !task->validation_file))
        train = read_corpus(tk, task, TK_TASK_TRAIN, keep_linebreaks);
    corpus validation = read_corpus(tk, task, TK_TASK_VALIDATION, keep_linebreaks);
    if (train.name && !task->validation_file) {
        validation = train;
        validation.end = train.first = llrint((double)train.end * percentage / 100);
        const char *why = tk_format_text(tk, "%s (--validation_split_percentage)", train.name);
        validation.name = tk_format_text(tk, "the first %d%% of %s", percentage, why);
        train.name = tk_format_text(tk, "the last %d%% of %s", 100 - percentage, why);
    }
    texts[TK_TASK_TRAIN] = task->do_train ? train : (corpus){0};
    texts[TK_TASK_VALIDATION] = task->do_eval ? validation : (corpus){0};
    texts[TK_TASK_TEST] = read_corpus(tk, task, TK_TASK_TEST, keep_linebreaks);
}

static int block_size_for(tk_pretrained pretrained, int given, const char *flag) {
    return tk_token_limit(pretrained, given ? given : DEFAULT_BLOCK_SIZE, given ? flag : NULL);
}

static void add_input(tk_context *tk, tk_dataset *samples, tk_tensor ids) {
    tk_batch sample = {0};
    tk_put(tk, &sample, "input", ids);
    tk_add_sample(samples, &sample);
}

// Samples with "input" [size]. Each line has its special tokens, and blocks run across line ends,
// so that no time goes into padding.
static tk_dataset *cut_blocks(tk_context *tk, const corpus *text, const tk_tokenizer *tokenizer,
                              int size) {
    tk_dataset *blocks = tk_list_dataset(tk, NULL);
    int64_t most = 0;
    for (int64_t next = text->first; next < text->end && !tk_failed(tk);) {
        tk_scope scope = tk_scope_begin(tk);
        tk_tensor lines[LINES_AT_ONCE];
        int count = 0;
        while (count < LINES_AT_ONCE && next < text->end)
            lines[count++] = tk_encode(tk, tokenizer, line_of(text, next++));
        tk_tensor ids = tk_concat(tk, lines, count, 0);
        int64_t tokens = tk_numel(tk, ids);
        for (int64_t at = 0; at + size <= tokens; at += size)
            add_input(tk, blocks, tk_slice(tk, ids, 0, at, at + size, 1));
        most = tokens > most ? tokens : most;
        tk_scope_end(tk, scope);
    }
    if (most < size)
        tk_fail(tk, "%s is too short for one block of %d tokens: it has %lld%s", text->name, size,
                (long long)most, text->end - text->first > LINES_AT_ONCE ? " in 1000 lines" : "");
    return blocks;
}
