// Records as text for people, for the console and the text file. Each takes one line, whatever its
// names and cells hold.
#pragma once

#include "formats/json_write.h"
#include "train/results.h"

// By its bits, like tk__is_finite.
TK__PRIVATE const char *tk__name_of_non_finite(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits << 12 != 0 ? "NaN" : bits >> 63 ? "-Infinity" : "Infinity";
}

// What is not finite is given by its name, between two `quote`s.
TK__PRIVATE tk__text tk__exact_number(double value, const char *quote) {
    if (!tk__is_finite(value))
        return tk__format("%s%s%s", quote, tk__name_of_non_finite(value), quote);
    return tk__number(value);
}

TK__PRIVATE bool tk__is_whole_number(double finite) {
    return fabs(finite) < 1e16 && finite == floor(finite);
}

// Four decimals, but counts have none, and a small rate must not read as zero.
TK__PRIVATE tk__text tk__readable_number(double value) {
    if (!tk__is_finite(value))
        return tk__format("%s", tk__name_of_non_finite(value));
    if (tk__is_whole_number(value))
        return tk__format("%lld", (long long)value);
    tk__text local = tk__format(fabs(value) < 1e-3 || fabs(value) >= 1e16 ? "%.4e" : "%.4f", value);
    return tk__with_point(local);
}

// As JSON: a list with an object for each row.
TK__PRIVATE void tk__add_table_text(tk_context *tk, tk__bytes *text, const tk_text_table *table) {
    const char *const *cell = table->cells;
    tk__bytes_add_text(tk, text, "[");
    for (int row = 0; row < table->rows; row++) {
        tk__bytes_add_text(tk, text, row > 0 ? ", {" : "{");
        for (int column = 0; column < table->columns; column++) {
            tk__bytes_add_text(tk, text, column > 0 ? ", " : "");
            tk__json_add_quoted(tk, text, table->headings[column]);
            tk__bytes_add_text(tk, text, ": ");
            tk__json_add_quoted(tk, text, *cell++);
        }
        tk__bytes_add_text(tk, text, "}");
    }
    tk__bytes_add_text(tk, text, "]");
}

// "name: value"
TK__PRIVATE void tk__add_record_text(tk_context *tk, tk__bytes *text, const tk_record *record) {
    tk__json_add_escaped(tk, text, record->name);
    tk__bytes_add_text(tk, text, ": ");
    if (record->kind == TK_RECORD_TABLE) {
        tk__add_table_text(tk, text, &record->table);
    } else if (record->kind == TK_RECORD_IMAGES) {
        const tk__tensor *images = tk__argument(tk, record->images, "the images");
        tk__bytes_add_text(tk, text, images ? tk__shape_of(images).text : "");
    } else if (record->kind != TK_RECORD_METRIC && record->text) {
        tk__json_add_quoted(tk, text, record->text);
    } else {
        tk__bytes_add_text(tk, text, tk__readable_number(record->value).text);
    }
}

// "[kind]: name: value", with the step too for a metric.
TK__PRIVATE void tk__add_tagged_record(tk_context *tk, tk__bytes *text, const tk_record *record) {
    static const char *const tags[] = {"[metric]", "[hyperparameter]", "[table]", "[images]",
                                       "[file]"};
    tk__bytes_add_text(tk, text, tags[record->kind]);
    if (record->kind == TK_RECORD_METRIC)
        tk__bytes_add_text(tk, text,
                           tk__format("[batch=%lld]", (long long)record->step.value).text);
    tk__bytes_add_text(tk, text, ": ");
    tk__add_record_text(tk, text, record);
}
