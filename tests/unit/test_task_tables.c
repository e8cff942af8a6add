// A task's files as tables, the lists in their cells, and texts that belong to a scope.
#define _XOPEN_SOURCE 700
#include "files.h"

static tk_table *table_of(tk_context *tk, const char *name, const char *text) {
    tk_task_flags task = {.train_file = write_file(name, text, strlen(text))};
    return tk_task_table(tk, &task, TK_TASK_TRAIN);
}

// Whether these are the items, each followed by a bar.
static bool are(tk_texts texts, const char *expected) {
    char joined[600] = "";
    for (int i = 0; i < texts.count; i++)
        snprintf(joined + strlen(joined), sizeof joined - strlen(joined), "%s|", texts.items[i]);
    return CHECK_THAT(!texts.items[texts.count] && !strcmp(joined, expected), "%s is not %s",
                      joined, expected);
}

static bool is(const char *text, const char *expected) {
    return CHECK_THAT(text && !strcmp(text, expected), "<%s> is not <%s>", text ? text : "",
                      expected);
}

static tk_texts list_in(tk_context *tk, const char *cell, tk_cell_list_desc desc) {
    const char *file = tk_format_text(tk, "n,cell\n1,%s\n", tk_quote(tk, cell, TK_QUOTE_CELL));
    return tk_cell_list(table_of(tk, "list.csv", file), 0, 1, &desc);
}

TEST(texts_are_formatted_and_quoted_within_a_scope) {
    is(tk_format_text(tk, "%s %d", "a", 7), "a 7");
    size_t before = tk_memory(tk).in_use;
    tk_scope scope = tk_scope_begin(tk);
    CHECK(strlen(tk_format_text(tk, "%5000d", 1)) == 5000);
    tk_scope_end(tk, scope);
    CHECK(tk_memory(tk).in_use == before);
    is(tk_quote(tk, "a\"b\\\n\x01é", TK_QUOTE_JSON), "\"a\\\"b\\\\\\n\\u0001é\"");
    is(tk_quote(tk, "a\"b", TK_QUOTE_CELL), "\"a\"\"b\"");
    is(tk_quote(tk, "a\tb", TK_QUOTE_CELL), "\"a\tb\"");
    is(tk_quote(tk, " a", TK_QUOTE_CELL), "\" a\"");
    is(tk_quote(tk, "plain", TK_QUOTE_CELL), "plain");
    is(tk_quote(tk, "a\r\nb\n\nc\r", TK_QUOTE_LINE), "a b  c ");
    is(tk_quote(tk, NULL, TK_QUOTE_JSON), "\"\"");
    is(tk_quote(tk, "a", (tk_quoting)9), "");
    is(tk_format_text(tk, "a"), "");
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "quoting");
}

TEST(task_files_follow_the_work_that_is_asked_for) {
    tk_task_flags task = {.train_file = "a", .validation_file = "b", .test_file = "c"};
    is(tk_task_file(tk, &task, TK_TASK_TRAIN), "a");
    CHECK(!tk_task_file(tk, &task, TK_TASK_VALIDATION) && !tk_task_table(tk, &task, TK_TASK_TEST));
    task.do_eval = task.do_predict = true;
    is(tk_task_file(tk, &task, TK_TASK_VALIDATION), "b");
    is(tk_task_file(tk, &task, TK_TASK_TEST), "c");
    task.validation_file = NULL; // the training set may be split
    CHECK(!tk_task_file(tk, &task, TK_TASK_VALIDATION) && !tk_failed(tk));
    task.test_file = NULL;
    CHECK(!tk_task_file(tk, &task, TK_TASK_TRAIN));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "--do_predict needs --test_file");
    task.train_file = NULL;
    tk_task_file(tk, &task, TK_TASK_VALIDATION);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "--do_eval needs --validation_file");
    task.do_train = true;
    tk_task_table(tk, &task, TK_TASK_TRAIN);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "--do_train needs --train_file");
}

TEST(task_tables_keep_cells_as_they_are_written) {
    tk_table *table =
        table_of(tk, "a.csv", " Text , label\n  a ,NA\n \n\" b\n\", None\n,null\ntotal,007\n");
    CHECK(tk_row_count(table) == 4 && tk_find_column(table, "sentence|text|label") == 0);
    CHECK(tk_find_column(table, "a|b") == -1 && tk_find_column(NULL, "a") == -1);
    is(tk_cell_text(table, 0, 0), "  a ");
    is(tk_cell_text(table, 1, 0), " b\n");
    CHECK(!tk_cell_text(table, 2, 0));
    are(tk_column_classes(table, 1, NULL), "007|NA|None|null|");

    table = table_of(tk, "a.json", "{\"c\": \" x \", \"d\": \"\", \"e\": 1.50, \"f\": null}");
    is(tk_cell_text(table, 0, 0), " x ");
    is(tk_cell_text(table, 0, 2), "1.50");
    CHECK(!tk_cell_text(table, 0, 1) && !tk_cell_text(table, 0, 3));
    table = table_of(tk, "a.json", "{\"tokens\": [\"a\"], \"pair\": {\"en\": \"b\"}}\n");
    CHECK(tk_row_count(table) == 1 && tk_column_count(table) == 2);
    CHECK(!table_of(tk, "a.json", "{\"text\":{\"0\":\"a\",\"1\":\"b\"},\"y\":{\"0\":1,\"1\":0}}"));
    CHECK_ERROR(tk, TK_ERR_FORMAT, "orient=\"records\"");
    table_of(tk, "a.csv", "text,label\n");
    CHECK_ERROR(tk, TK_ERR_FORMAT, "no rows");
}

TEST(task_tables_take_their_separator_from_the_header) {
    is(tk_cell_text(table_of(tk, "a.csv", "text\na; b\nc; d\n\"e, f\"\n"), 0, 0), "a; b");
    is(tk_cell_text(table_of(tk, "a.tsv", "text\nWell, yes\nOh, no\n"), 0, 0), "Well, yes");
    is(tk_cell_text(table_of(tk, "a.csv", "text;y\na, b, c;1\nd, e, f;0\n"), 0, 0), "a, b, c");
    const char *cut[] = {"text\nWell, yes\nOh, no\nSo, so\n", "text\nWell,\n", "text\n\na, b, c\n"};
    for (int i = 0; i < COUNT_OF(cut); i++) {
        CHECK(!table_of(tk, "a.csv", cut[i]));
        CHECK_ERROR(tk, TK_ERR_FORMAT, "needs quotes");
    }
}

TEST(cells_hold_lists_in_json_or_as_python_prints_them) {
    static const char *const cases[][4] = {
        // the cell, its items, a key, separators
        {"[\"a\", \" b\",\"\", 1.50, true]", "a| b||1.50|true|"},
        {" ['it\\'s', \"o'c\", '\\xe9\\U0001f600\\ud83d\\ude00\\t'] ", "it's|o'c|é😀😀\t|"},
        {"['EU' ','\n ']']", "EU|,|]|"},
        {"[ 3  0 -7]", "3|0|-7|"},
        {"[np.str_('a)'), np.int64(3)]", "a)|3|"},
        {"[[1, 2], {\"a\": 1}]", "[1, 2]|{\"a\": 1}|"},
        {"[]", ""},
        {"", ""},
        {" a, b", " a, b|"},
        {"[music]", "[music]|"},
        {"[1] See, there", "[1] See, there|"},
        {" a, b;;é、ア ", "a|b|é|ア|", NULL, ",;、"},
        {"[\"a,b\"]", "a,b|", NULL, ","},
        {"{\"de\": \"en\", \"x\": {\"en\": 1}, \"en\": \"[a]\"}", "[a]|", "en"},
        {"{'text': array(['a', 'b'], dtype=object), 'at': array([5], dtype=int32)}", "5|", "at"},
        {"[{\"text\": \"a\"}, {\"text\": \"b\"}]", "a|b|", "text"},
        {"{\"text\": null}", "", "text"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        are(list_in(tk, cases[i][0], (tk_cell_list_desc){cases[i][2], cases[i][3]}), cases[i][1]);
    tk_table *numbers =
        tk_read_table(tk, &(tk_table_desc){.source = {NULL, "y\n10\n2.5\n10\n", 12}});
    are(tk_cell_list(numbers, 1, 0, NULL), "2.5|");
    are(tk_column_classes(numbers, 0, NULL), "2.5|10|");
}

TEST(broken_lists_are_refused_with_their_line) {
    static const char *const cases[][3] = {
        {"[\"a\", \"b", "no whole JSON list"},
        {"[1, 2", "no whole JSON list"},
        {"[1 2", "no whole JSON list"},
        {"[a, b]", "no whole JSON list"},
        {"[“a”]", "no whole JSON list"},
        {"[1 2 ... 8 9]", "no whole JSON list"},
        {"['a''b']", "no whole JSON list"},
        {"[\"a\", null]", "missing item"},
        {"['\\q']", "bad escape"},
        {"['\\ud83d']", "bad escape"},
        {"{\"de\": \"a\"}", "has no member \"en\"", "en"},
        {"{\"en\"}", "no JSON object", "en"},
        {"hello", "no JSON object", "en"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        are(list_in(tk, cases[i][0], (tk_cell_list_desc){.key = cases[i][2]}), "");
        CHECK_THAT(strstr(tk_error(tk), "list.csv\", line 2)"), "%s", cases[i][0]);
        CHECK_ERROR(tk, TK_ERR_FORMAT, cases[i][1]);
    }
}

TEST(any_texts_survive_as_a_list_and_damage_gives_an_error_at_most) {
    static const char *const pieces[] = {"[", "]",  "{", "}", "'",     "\"", "\\",  ",",   ":",
                                         " ", "\n", "é", "1", "np.a(", ")",  "\\u", "None"};
    uint64_t random = 1;
    for (int round = 0; round < 300; round++) {
        tk_scope scope = tk_scope_begin(tk);
        const char *text = "";
        for (int i = 0; i < round % 12; i++) {
            random = random * 6364136223846793005u + 1442695040888963407u;
            text = tk_format_text(tk, "%s%s", text, pieces[(random >> 33) % COUNT_OF(pieces)]);
        }
        const char *quoted = tk_quote(tk, text, TK_QUOTE_JSON);
        const char *object = tk_format_text(tk, "{%s: 1, \"k\": [%s, 2]}", quoted, quoted);
        are(list_in(tk, object, (tk_cell_list_desc){.key = "k"}),
            tk_format_text(tk, "%s|2|", text));
        list_in(tk, tk_format_text(tk, "[%s]", text),
                (tk_cell_list_desc){round % 2 ? "1" : NULL, ","});
        CHECK(!tk_failed(tk) || tk_error_code_of(tk) == TK_ERR_FORMAT);
        tk_clear_error(tk);
        tk_scope_end(tk, scope);
    }
}

TEST(classes_are_distinct_and_sorted_and_rows_take_the_blame) {
    tk_table *table = table_of(tk, "a.csv", "x,y\n1,\"['b', ' a']\"\n\n2,10; b\n3,\n4,9\n");
    are(tk_column_classes(table, 1, &(tk_cell_list_desc){.separators = ";"}), "9|10|a|b|");
    are(tk_column_classes(NULL, 0, NULL), "");
    tk_fail_at_row(table, 1, "bad %900d", 1);
    CHECK_ERROR(tk, TK_ERR_USER, "a.csv\", line 4)");
    tk_column_index(table, "z");
    tk_fail_at_row(table, 2, "not this");
    tk_fail_at_row(table, 3, NULL);
    CHECK(!strstr(tk_error(tk), "not this") && !strstr(tk_error(tk), "line 6"));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "line 5)");
    tk_column_classes(table, -1, NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "no column -1");
}

TEST(task_tables_survive_running_out_of_memory) {
    const char *text = "x,y\n1,\"{'a': 1, 'k': ['b', 'c']}\"\n2,{'k': 'a'}\n";
    bool has_failed = true;
    for (int64_t fail_from = 2; has_failed; fail_from++) {
        counted_heap heap = {.fail_from = fail_from};
        tk_context *small =
            tk_create(&(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
        tk_table *table = table_of(small, "a.csv", text);
        tk_texts classes = tk_column_classes(table, 1, &(tk_cell_list_desc){.key = "k"});
        tk_texts items = tk_cell_list(table, 0, 0, &(tk_cell_list_desc){.separators = " "});
        const char *last = tk_quote(small, tk_format_text(small, "%d", items.count), TK_QUOTE_JSON);
        has_failed = tk_failed(small);
        bool is_sound = has_failed ? tk_error_code_of(small) == TK_ERR_MEMORY && !last[0]
                                   : are(classes, "a|b|c|") && is(last, "\"1\"");
        has_failed = CHECK_THAT(is_sound, "%s", tk_error(small)) && has_failed;
        tk_destroy(small);
        CHECK(heap.live_bytes == 0);
    }
}

TEST(content_columns_pass_over_ids_and_row_numbers) {
    tk_table *table = table_of(tk, "a.csv", ",ID,text,idx,label\n0,r1,a,0,x\n7,r2,b,1,y\n");
    CHECK(tk_content_column(table, 0) == 2 && tk_content_column(table, 1) == 4);
    CHECK(tk_content_column(table, 2) == -1 && tk_content_column(table, -1) == -1);
    CHECK(tk_content_column(table_of(tk, "b.csv", "Unnamed: 0,text\n0,a\n"), 0) == 1);
    CHECK(tk_content_column(table_of(tk, "c.csv", "column_1,column_2\n1,a\nb,c\n"), 0) == 0);
    CHECK(tk_content_column(NULL, 0) == -1);
}

TEST(a_task_gets_advice_on_quotes_that_it_can_follow) {
    CHECK(!table_of(tk, "a.tsv", "text\tlabel\na\tx\n\"b\ty\n"));
    CHECK_ERROR(tk, TK_ERR_FORMAT, "put that cell in quotes");
}

TEST(json_rows_may_be_wrapped_in_data_with_a_version) {
    static const char *const texts[] = {
        "{\"data\":[{\"a\":1},{\"a\":2}]}",
        " {\n \"version\" : \"1.1\" ,\r\n \"data\" : [ {\"a\":1},{\"a\":2} ] }\n",
        "{\"data\": [{\"a\":1},{\"a\":2}], \"version\": 2 }",
        "{\"data\": [{\"a\":1},{\"a\":2}], \"version\": 2, \"b\": 3}"};
    for (int i = 0; i < COUNT_OF(texts); i++) {
        tk_table *table = table_of(tk, "rows.json", texts[i]);
        if (i < 3)
            CHECK(tk_row_count(table) == 2);
        else
            CHECK_ERROR(tk, TK_ERR_FORMAT, "a closing brace after the rows");
    }
}
