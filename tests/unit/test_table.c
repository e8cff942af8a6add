// Reading tables.
#define _XOPEN_SOURCE 700
#include "files.h"

#include <locale.h>

static tk_table *read_bytes(tk_context *tk, const void *data, size_t size, tk_table_format format) {
    return tk_read_table(tk, &(tk_table_desc){.source = {NULL, data, size}, .format = format});
}

static tk_table *read_as(tk_context *tk, const char *text, tk_table_format format) {
    return read_bytes(tk, text, strlen(text), format);
}

static tk_table *read_text(tk_context *tk, const char *text) {
    return read_as(tk, text, (tk_table_format){0});
}

// `expected` is "name=cell,cell;" for each column, with words in <> and ~ for a missing value.
static void check_table(tk_context *tk, tk_table *table, const char *expected) {
    char found[2000] = "";
    char *end = found;
    for (int column = 0; column < tk_column_count(table); column++) {
        end += sprintf(end, "%s=", tk_column_at(table, column).name);
        for (int64_t row = 0; row < tk_row_count(table); row++) {
            const char *text = tk_cell_text(table, row, column);
            double number = tk_cell_number(table, row, column);
            if (text)
                end += sprintf(end, "<%s>,", text);
            else
                end += isnan(number) ? sprintf(end, "~,") : sprintf(end, "%.10g,", number);
        }
        end[-1] = ';';
    }
    CHECK_THAT(strcmp(found, expected) == 0, "%s, not %s %s", found, expected, tk_error(tk));
    tk_clear_error(tk);
    tk_release(table);
}

TEST(table_dialects_read_alike) {
    static const char *const texts[] = {
        "a,b\n1234.5,é\n-2,y\n",
        "\xef\xbb\xbf\"a\",\"b\"\r\n\"1234.5\",\"é\"\r\n\"-2\",\"y\"",
        "a\tb\r1.2345e3\té\r\r-2\ty\r",
        "a;b\n1.234,5;\xe9\n-2;y\n;\n",
        "a|b|\n1 234,5|é|\n−2|y|\n",
        "a,b\n\"1,234.5\",é,\n-2,y,\n",
        "a,b,\n1234.5,é\n-2,y\n",
        "sep=:\na:b\n1234.5:é\n-2:y\n",
        "Sales by shop\n\n a , b \n 1234.5 , \"é\" \n   \n-2,y\n",
        "Export: a, b\nDate: 2024\n\na;b\n1234,5;é\n-2;y\n",
        "Report,\n,\na,b\n-,-\n1234.5,é\n-2,y\n",
        "# made by, for, and with us\na,b\n1234.5,é\n-2,y\n",
        "{\"a\":1234.5,\"b\":\"\\u00e9\"}\n\n{\"b\":\"y\",\"a\":\"-2\"}",
        " [\n {\"a\": 1234.5,\n \"b\": \"é\"},\n {\"a\": -2, \"b\": \"y\"}\n]\n",
    };
    for (int i = 0; i < COUNT_OF(texts); i++)
        check_table(tk, read_text(tk, texts[i]), "a=1234.5,-2;b=<é>,<y>;");
    static const char little[] = "\xff\xfex\0\n\0\x3d\xd8\x00\xde";
    static const char big[] = "\0x\0\n\xd8\x3d\xde\x00";
    check_table(tk, read_bytes(tk, little, sizeof little - 1, (tk_table_format){0}), "x=<😀>;");
    check_table(tk, read_bytes(tk, big, sizeof big - 1, (tk_table_format){0}), "x=<😀>;");
}

TEST(table_cells_names_and_headers) {
    static const char *const cases[][2] = {
        {"a,b\n\"x\n\"\"y\"\", z\",5\"\"\n", "a=<x\n\"y\", z>;b=<5\"\">;"},
        {"a\tb\n\"Hi\" he said\t1\n", "a=<\"Hi\" he said>;b=1;"},
        {"a,b\nNA,-\n-,+\n1,null\n", "a=~,~,1;b=<->,<+>,~;"},
        {"a\n1\n\"\"\n\n2\n", "a=1,~,2;"},
        {"x,,x,X\n1,2,3,4\n", "x=1;column_2=2;x_2=3;X=4;"},
        {",a\n0,1.5\n", "column_1=0;a=1.5;"},
        {"5.1,u\n4.9,v\n", "column_1=5.1,4.9;column_2=<u>,<v>;"},
        {"1.5  2\n  3 4 \n", "column_1=1.5,3;column_2=2,4;"},
        {"land,2019,2020\nPeru,1.5,2\n", "land=<Peru>;2019=1.5;2020=2;"},
        {"0,1,2\n0.5,2,3\n", "0=0.5;1=2;2=3;"},
        {"0.0,1.0\n0.5,2\n", "column_1=0,0.5;column_2=1,2;"},
        {"p,x\ne,x\np,b\n", "column_1=<p>,<e>,<p>;column_2=<x>,<x>,<b>;"},
        {"zip,id\n10,1\n02134,9007199254740993\n", "zip=<10>,<02134>;id=<1>,<9007199254740993>;"},
        {"day\n2024-01-31\n", "day=<2024-01-31>;"},
        {"a;b\n1.234;2.000\n0,5;3.000\n", "a=1234,0.5;b=2000,3000;"},
        {"a,b\n\"1,234\",0.5\n", "a=1234;b=0.5;"},
        {"a\n1.234\n", "a=1.234;"},
        {"Title\na,b,c\nx,y,z\n", "a=<x>;b=<y>;c=<z>;"},
        {"{\"a\":true,\"n\":[1, {\"k\":2}]}\n{\"a\":null,\"c\":1}\n{\"c\":NaN,\"a\":false}",
         "a=<true>,~,<false>;n=<[1, {\"k\":2}]>,~,~;c=~,1,~;"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        check_table(tk, read_text(tk, cases[i][0]), cases[i][1]);
}

TEST(table_options_override_guesses) {
    static const struct {
        const char *text;
        tk_table_format format;
        const char *expected;
    } cases[] = {
        {"a;b,c\nx;y,z\n", {.separator = ","}, "a;b=<x;y>;c=<z>;"},
        {"a\n1,5\n", {.separator = "none"}, "a=1.5;"},
        {"a\n\"x\n", {.quote = "none"}, "a=<\"x>;"},
        {"a\n'x,y'\n", {.quote = "'"}, "a=<x,y>;"},
        {"a,b\nNA,-999\n", {.missing = "-999"}, "a=<NA>;b=~;"},
        {"[1],b\nx,y\n", {.syntax = TK_SYNTAX_CSV}, "[1]=<x>;b=<y>;"},
        {"{\"a\":[]}", {.syntax = TK_SYNTAX_JSON}, "a=<[]>;"},
        {"x\ny\n", {.header = TK_HEADER_NO}, "column_1=<x>,<y>;"},
        {"7\n8\n", {.header = TK_HEADER_YES}, "7=8;"},
        {"a\né\n", {.encoding = TK_ENCODING_WINDOWS_1252}, "a=<Ã©>;"},
        {"a\r\nx\ny\r\n", {.line_end = TK_LINE_END_CRLF}, "a=<x\ny>;"},
        {"a\n1.234\n", {.decimal = TK_DECIMAL_COMMA}, "a=1234;"},
        {"x,y\na,b\n1,u\n2,Total\nend", {.first_line = 2, .last_line = 3}, "a=1;b=<u>;"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        check_table(tk, read_as(tk, cases[i].text, cases[i].format), cases[i].expected);
    CHECK(!read_as(tk, "a\n1\n", (tk_table_format){.separator = "::"}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "separator");
    CHECK(strcmp(tk_table_format_fields()[0].name, "separator") == 0);
}

TEST(table_refusals_name_the_place) {
    static const char *const cases[][2] = {
        {"", "is empty"},
        {"a,b\n", "no rows"},
        {"a,b\n1,2\n3\n4,5\n", "1 cells at line 3, not 2: column 2"},
        {"a,b\n1,2,3\n4,5,6\n", "3 cells at line 2"},
        {"a,b\nx,y,z\nu,v,w\n", "3 cells at line 2"},
        {"leaf size\n1,5\n2,5\n", "2 cells at line 2"},
        {"a,b\n\"x\ny\",1\nz,oops\nw,2\n", "\"oops\" at line 4, column 2 (b)"},
        {"a\noops\n1\n2\n", "\"oops\" at line 2"},
        {"a\n1\n1e999\n", "\"1e999\" at line 3"},
        {"a\n$1.50\n$2\n", "\"$1.50\" at line 2"},
        {"a\n1.5 kg\n2 kg\n", "\"1.5 kg\" at line 2"},
        {"a,b\n\"1,234\",5\n", "set decimal"},
        {"a;b\n1.234;5\n", "set decimal"},
        {"a;b\n1.5;1\n2,5;1\n", "decimal mark"},
        {"0,1,2\n5,3,4\n", "set header"},
        {"0,1\n0.1,0.995\n", "set header"},
        {"a,b\nx,1\nTotal,1\n", "totals"},
        {"a,b\n1,\"x\n2,y\n", "line 2, column 2 a quote that is never closed"},
        {"a,b\n1,\"x\"y\n", "ends within a cell"},
        {"a\né\n\xe9\n", "line 3 bytes of another encoding"},
        {"a\n\xcf\xf0\xe8\xe2\xe5\xf2\n", "another encoding"},
        {"PK\3\4", "workbook"},
        {"{\"a\":1}\n{\"a\":}\n", "bad JSON at line 2"},
        {"{\"a\":1,\"a\":2}", "twice"},
        {"[{\"a\":1}", "cut off"},
        {"[[1,2]]", "a JSON object for each row"},
        {"{\"a\":{\"0\":1},\"b\":{\"0\":2}}", "one object"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        CHECK_THAT(!read_text(tk, cases[i][0]), "%s", cases[i][0]);
        CHECK_ERROR(tk, TK_ERR_FORMAT, cases[i][1]);
    }
    CHECK(!tk_read_table(tk, &(tk_table_desc){.source.path = scratch_path("absent.csv")}));
    CHECK_ERROR(tk, TK_ERR_FILE, "absent.csv");
    CHECK(!tk_read_table(tk, NULL));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "missing");
}

TEST(table_rules_and_accessors) {
    const char *text = "Größe,kind,note,junk\n007,5,x,1\n\n8,3,x,oops\n9,5,,2\n";
    tk_column_rule rules[] = {{"GRÖßE", TK_COLUMN_NUMERIC},
                              {"kind", TK_COLUMN_CATEGORICAL},
                              {"note", TK_COLUMN_TEXT},
                              {"absent", TK_COLUMN_TEXT}};
    tk_table *table = tk_read_table(tk, &(tk_table_desc){.source = {NULL, text, strlen(text)},
                                                         .rules = rules,
                                                         .rule_count = COUNT_OF(rules),
                                                         .other_columns = TK_COLUMN_IGNORED});
    CHECK(tk_column_index(table, "KIND") == 1 && tk_column_at(table, 1).categories == 2);
    CHECK(tk_cell_number(table, 1, 1) == 1 && tk_cell_number(table, 2, 1) == 0);
    CHECK(tk_column_at(table, 2).missing == 1 && tk_column_at(table, 3).missing == 3);
    CHECK(tk_row_line(table, 0) == 2 && tk_row_line(table, 1) == 4 && tk_row_line(table, 2) == 5);
    tk_print_table(table);
    CHECK(strstr(printed(), "header at line 1, blank rows left out: 1, UTF-8\n3 rows, 4 columns"));
    CHECK(strstr(printed(), "min 7, mean 8, max 9, std 1\n") && strstr(printed(), "5 (2), 3 (1)"));
    CHECK(tk_column_index(table, "size") == -1);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "Größe, kind, note, junk");
    CHECK(isnan(tk_cell_number(table, 3, 0)));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "no row 3");
    check_table(tk, table, "Größe=7,8,9;kind=<5>,<3>,<5>;note=<x>,<x>,~;junk=~,~,~;");
    tk_print_table(read_text(tk, "a\nred\nblue\nRed.\n"));
    CHECK(strstr(printed(), "\"Red.\" at line 4 is much like \"red\""));
}

// `head`, then `count` times `piece`, then `tail`. For free().
static char *repeated(const char *head, const char *piece, int count, const char *tail) {
    char *text = malloc(strlen(head) + strlen(piece) * (size_t)count + strlen(tail) + 1);
    char *end = stpcpy(text, head);
    for (int i = 0; i < count; i++)
        end = stpcpy(end, piece);
    stpcpy(end, tail);
    return text;
}

static void check_refused(tk_context *tk, char *text, const char *words) {
    CHECK(!read_text(tk, text));
    CHECK_ERROR(tk, TK_ERR_FORMAT, words);
    free(text);
}

TEST(table_rows_cross_chunks_and_pages) {
    char *text = repeated("n,t\r\n", "12,\"é\r\n\"\"€\"\r\n", 50000, "012,x\r\n");
    const char *path = write_file("long.csv", text, strlen(text));
    tk_table *table = tk_read_table(tk, &(tk_table_desc){.source.path = path});
    CHECK(tk_row_count(table) == 50001 && tk_row_line(table, 50000) == 100002);
    CHECK(tk_column_at(table, 0).categories == 2 && tk_column_at(table, 1).categories == 2);
    free(text);
    check_refused(tk, repeated("n\n", "1.5\n", 100000, "oops\n"), "line 100002, column 1 (n)");
    check_refused(tk, repeated("n\n", "1\n", 200000, "é\n\xe9"), "line 200003");
}

TEST(table_limits) {
    check_refused(tk, repeated("a\n\"", "0123456789abcdef0123456789abcdef", 600000, ""), "16 MiB");
    check_refused(tk, repeated("a", ",", 100000, "\n1\n"), "more than 100000 columns");
    check_refused(tk, repeated("{\"a\":", "[", 1000, ""), "64 levels");
    char *sparse = malloc(200000);
    char *end = sparse;
    for (int key = 0; key < 6000; key++)
        end += sprintf(end, "{\"k%d\":1}\n", key);
    check_refused(tk, sparse, "too many different keys");
}

TEST(table_numbers_are_rounded_as_by_strtod) {
    enum {
        count = 20000
    };
    static const char *const edges[] = {"9007199254740993.0", "9007199254740993.0000000000001",
                                        "4.9e-324", "1.7976931348623157e308", "4503599627370497.5"};
    char *text = malloc(40 * (size_t)count);
    char *end = stpcpy(text, "x\n");
    uint64_t bits = 1;
    for (int i = 0; i < count; i++) {
        bits = bits * 6364136223846793005u + 1442695040888963407u;
        if (i < COUNT_OF(edges))
            end += sprintf(end, "%s\n", edges[i]);
        else
            end += sprintf(end, "%llue%d\n", (unsigned long long)(bits >> i % 23), i % 37 - 27);
    }
    setlocale(LC_NUMERIC, "de_DE.UTF-8"); // if there is one
    tk_table *table = read_text(tk, text);
    setlocale(LC_NUMERIC, "C");
    int wrong = 0;
    end = text + 2;
    for (int i = 0; i < count; i++)
        wrong += tk_cell_number(table, i, 0) != strtod(end, &end);
    CHECK(wrong == 0);
    free(text);
}

static const char *const samples[] = {
    "My title\n\na;b;c\r\n1.234,5;\"x\"\"\né\";007\r\n-2;NA;8\r\n3;y;9\r\n",
    "[{\"a\":1,\"b\":[1,{\"c\":\"\\u00e9\"}]},\n{\"b\":null,\"a\":\"07\",\"d\":true}]",
};

TEST(table_survives_damage) {
    int refused = 0;
    for (uint64_t seed = 0; seed < 1500; seed++) {
        const char *sample = samples[seed % 2];
        size_t size = seed < 120 ? seed / 2 % strlen(sample) : strlen(sample);
        unsigned char *bytes = exact_copy(sample, size);
        if (seed >= 120)
            flip_bytes(bytes, size, seed);
        tk_table *table = read_bytes(tk, bytes, size, (tk_table_format){0});
        CHECK(table ? tk_row_count(table) > 0 : tk_error_code_of(tk) == TK_ERR_FORMAT);
        refused += !table;
        tk_clear_error(tk);
        tk_release(table);
        free(bytes);
    }
    CHECK(refused > 100 && refused < 1500);
}

TEST(table_survives_running_out_of_memory) {
    for (int i = 0; i < COUNT_OF(samples); i++) {
        bool is_read = false;
        for (int64_t allowed = 1; !is_read && allowed < 500; allowed++) {
            counted_heap heap = {0};
            tk_context *own =
                tk_create(&(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
            heap.fail_from = heap.requests + allowed;
            is_read = read_text(own, samples[i]) != NULL;
            CHECK_THAT(is_read || tk_error_code_of(own) == TK_ERR_MEMORY, "%s", tk_error(own));
            tk_destroy(own);
            CHECK(heap.live_bytes == 0);
        }
        CHECK(is_read);
    }
}
