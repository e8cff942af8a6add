// The files of run_qa: rows with an id, a question, a context and answers, as in SQuAD.
#pragma once

#include "trainkit.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct question_file {
    const char *path;
    const tk_table *table;
    int id, question, context, answers; // columns; `id` and `answers` may be -1
    int moved;                          // answers that were not at their answer_start
} question_file;

typedef struct question {
    const char *id, *text, *context;
    tk_texts answers; // any of them is right, and the first is trained on
} question;

typedef struct span {
    int64_t start, end; // bytes within the context; -1 for no answer
} span;

static const char *needed_cell(const question_file *file, int64_t row, int column) {
    const char *text = tk_cell_text(file->table, row, column);
    if (text && text[strspn(text, " \t\r\n")])
        return text;
    tk_fail_at_row(file->table, row, "the %s is missing", tk_column_at(file->table, column).name);
    return "";
}

static tk_texts answer_list(const question_file *file, int64_t row, const char *key) {
    return file->answers < 0
               ? (tk_texts){0}
               : tk_cell_list(file->table, row, file->answers, &(tk_cell_list_desc){.key = key});
}

static question question_at(tk_context *tk, const question_file *file, int64_t row) {
    question asked = {.text = needed_cell(file, row, file->question)};
    asked.text += strspn(asked.text, " \t\r\n");
    asked.context = needed_cell(file, row, file->context);
    asked.id = file->id >= 0 ? needed_cell(file, row, file->id)
                             : tk_format_text(tk, "%lld", (long long)row);
    asked.answers = answer_list(file, row, "text");
    return asked;
}

// Files count characters, and tokenizers here count bytes. In UTF-8, a byte 10xxxxxx continues one.
static int64_t byte_of_character(const char *text, long long character) {
    int64_t at = 0;
    for (; text[at] && character > 0; character--) {
        at++;
        while ((text[at] & 0xc0) == 0x80)
            at++;
    }
    return at;
}

// Where the first answer is. Files often miscount, so the place nearest to answer_start is taken.
static span locate_answer(tk_context *tk, question_file *file, int64_t row, question asked) {
    tk_texts starts = answer_list(file, row, "answer_start");
    if (asked.answers.count == 0)
        return (span){-1, -1};
    const char *text = asked.answers.items[0];
    long long character = starts.count > 0 ? strtoll(starts.items[0], NULL, 10) : -1;
    int64_t claimed = byte_of_character(asked.context, character);
    int64_t start = -1;
    for (const char *at = asked.context; *text && (at = strstr(at, text)); at++) {
        if (start < 0 || llabs(at - asked.context - claimed) < llabs(start - claimed))
            start = at - asked.context;
    }
    if (start < 0)
        tk_fail(tk, "the answer \"%.100s\" is not in its context", text);
    file->moved += start != claimed || character < 0;
    // Blanks at the ends belong to no token.
    span answer = {start + (int64_t)strspn(text, " \t\r\n"), start + (int64_t)strlen(text)};
    while (answer.end > answer.start && strchr(" \t\r\n", text[answer.end - start - 1]))
        answer.end--;
    return answer;
}

// Whether the file has answers at all. Version 1 has no score for a question without one.
static bool check_answers(tk_context *tk, const question_file *file, tk_task_set set,
                          bool allows_none) {
    int64_t unanswered = -1;
    bool has_answers = set != TK_TASK_TEST;
    for (int64_t row = 0; row < tk_row_count(file->table) && !tk_failed(tk); row++) {
        tk_scope scope = tk_scope_begin(tk);
        if (question_at(tk, file, row).answers.count > 0)
            has_answers = true;
        else if (unanswered < 0)
            unanswered = row;
        tk_scope_end(tk, scope);
    }
    if (has_answers && unanswered >= 0 && !allows_none && !tk_failed(tk))
        tk_fail_at_row(file->table, unanswered,
                       "a question without an answer needs --version_2_with_negative");
    return has_answers;
}

typedef struct row_id {
    const char *id;
    int64_t row;
} row_id;

static int compare_ids(const void *first, const void *second) {
    const row_id *a = first;
    const row_id *b = second;
    int order = strcmp(a->id, b->id);
    return order != 0 ? order : (a->row > b->row) - (a->row < b->row);
}

// The predictions are filed under the ids, so a second use would hide the first.
static void check_ids(tk_context *tk, const question_file *file) {
    int64_t count = tk_row_count(file->table);
    row_id *ids = malloc((size_t)count * sizeof *ids);
    if (!ids) {
        tk_fail(tk, "out of memory");
        return;
    }
    for (int64_t row = 0; row < count; row++)
        ids[row] = (row_id){needed_cell(file, row, file->id), row};
    qsort(ids, (size_t)count, sizeof *ids, compare_ids);
    for (int64_t i = 1; i < count && !tk_failed(tk); i++) {
        if (strcmp(ids[i - 1].id, ids[i].id) == 0)
            tk_fail_at_row(file->table, ids[i].row, "the id \"%.100s\" comes twice", ids[i].id);
    }
    free(ids);
}

static question_file read_questions(tk_context *tk, const tk_task_flags *task, tk_task_set set,
                                    bool allows_none) {
    question_file file = {.path = tk_task_file(tk, task, set)};
    file.table = tk_task_table(tk, task, set);
    if (!file.table)
        return file;
    file.id = tk_find_column(file.table, "id");
    file.question = tk_column_index(file.table, "question");
    file.context = tk_column_index(file.table, "context");
    file.answers = set == TK_TASK_TEST ? tk_find_column(file.table, "answers")
                                       : tk_column_index(file.table, "answers");
    if (!check_answers(tk, &file, set, allows_none))
        file.answers = -1;
    if (set != TK_TASK_TRAIN && file.id >= 0 && !tk_failed(tk))
        check_ids(tk, &file);
    return file;
}
