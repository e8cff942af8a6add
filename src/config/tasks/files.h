// From a task's flags to the files and tables of its sets.
#pragma once

#include "api/task_data.h"
#include "base/print.h"
#include "data/table_lists.h"
#include "data/table_read.h"

TK__PRIVATE const char *tk__task_file(tk_context *tk, const tk_task_flags *task, tk_task_set set) {
    if (!tk__check_given(tk, task != NULL, "the task's flags") ||
        !tk__check_range(tk, "the set", set, 0, TK_TASK_TEST))
        return NULL;
    // All are checked at the first call, so that no long file is read in vain.
    const char *lack = NULL;
    if (task->do_train && !task->train_file)
        lack = "--do_train needs --train_file";
    else if (task->do_eval && !task->validation_file && !task->train_file)
        lack = "--do_eval needs --validation_file";
    else if (task->do_predict && !task->test_file)
        lack = "--do_predict needs --test_file";
    if (!tk__check(tk, !lack, TK_ERR_ARGUMENT, "%s, or a --dataset_name with that set", lack))
        return NULL;
    if (set == TK_TASK_VALIDATION)
        return task->do_eval ? task->validation_file : NULL;
    if (set == TK_TASK_TEST)
        return task->do_predict ? task->test_file : NULL;
    return task->train_file;
}

TK_API const char *tk_task_file(tk_context *tk, const tk_task_flags *flags, tk_task_set set) {
    return tk__enter(tk, __func__) ? tk__task_file(tk, flags, set) : NULL;
}

// What pandas' to_json writes by default: for each column an object from row numbers to cells.
TK__PRIVATE bool tk__is_object_of_columns(const tk_table *table) {
    for (int i = 0; table->rows == 1 && i < table->column_count; i++) {
        const char *cell = tk__text_or(tk_cell_text(table, 0, i), "");
        const char *key = *cell == '{' ? tk__next_literal(cell + 1) : "";
        size_t digits = *key == '"' ? strspn(key + 1, "0123456789") : 0;
        if (digits == 0 || key[1 + digits] != '"')
            return false;
    }
    return table->rows == 1;
}

// Some files between tabs never quote, and there two quotes that start texts swallow the rows
// between them. Such a cell has both line ends and tabs.
TK__PRIVATE void tk__warn_of_swallowed_rows(tk_context *tk, const tk_table *table) {
    for (int64_t row = 0; strstr(table->how.text, "separator tab") && row < table->rows; row++) {
        for (int i = 0; i < table->column_count; i++) {
            const char *cell = tk__text_or(tk_cell_text(table, row, i), "");
            if (!strchr(cell, '\n') || !strchr(cell, '\t'))
                continue;
            tk__print_line(tk,
                           tk__format("warning: a quoted cell in \"%s\", line %lld, has tabs and "
                                      "line ends: a stray quote may have joined several rows",
                                      table->name, (long long)tk_row_line(table, row)));
            return;
        }
    }
}

TK_API tk_table *tk_task_table(tk_context *tk, const tk_task_flags *flags, tk_task_set set) {
    TK__OPTIONS(tk_table_desc, desc, NULL);
    desc.source.path = tk__enter(tk, __func__) ? tk__task_file(tk, flags, set) : NULL;
    if (!desc.source.path)
        return NULL;
    desc.format.header = TK_HEADER_YES;
    desc.format.first_line = 1;
    desc.format.missing = "";
    desc.other_columns = TK_COLUMN_TEXT;
    tk_table *table = tk__read_table(tk, &desc, true);
    if (table && tk__is_object_of_columns(table))
        (void)tk__bad_input(tk, table, "is one object of columns: in pandas, write it with %s",
                            "to_json(orient=\"records\", lines=True)");
    if (!tk_failed(tk))
        tk__warn_of_swallowed_rows(tk, table);
    return (tk_table *)tk__finish_object(tk, table);
}
