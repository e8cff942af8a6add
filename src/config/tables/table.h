// The options of a table's file, for the datasets that read one and for flags.
#pragma once

#include "config/tables/entry.h"
#include "data/table_print.h"
#include "data/table_read.h"

static const tk_field tk__table_format_fields[] = {
    TK_FIELD(tk_table_format, separator, TEXT, "one character, tab, space or none"),
    TK_FIELD(tk_table_format, quote, TEXT, "one character, or none"),
    TK_FIELD(tk_table_format, missing, TEXT, "the spellings of a missing value, as NA|-999"),
    TK_CHOICE_FIELD(tk_table_format, syntax, "auto|csv|json", "the kind of file"),
    TK_CHOICE_FIELD(tk_table_format, header, "auto|yes|no", "whether the first row holds names"),
    TK_CHOICE_FIELD(tk_table_format, encoding, "auto|utf-8|utf-16le|utf-16be|windows-1252",
                    "of the text"),
    TK_CHOICE_FIELD(tk_table_format, line_end, "any|lf|crlf|cr", "what ends a row"),
    TK_CHOICE_FIELD(tk_table_format, decimal, "auto|point|comma", "the mark before a fraction"),
    TK_FIELD(tk_table_format, first_line, INT64, "where the table starts, with its header"),
    TK_FIELD(tk_table_format, last_line, INT64, "where it ends"),
    TK_END_FIELDS,
};

TK_API const tk_field *tk_table_format_fields(void) {
    return tk__table_format_fields;
}
