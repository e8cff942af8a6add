// Help from a table of fields, for flags and for the registry's entries.
#pragma once

#include "base/print.h"
#include "config/fields.h"

#define TK__HELP_COLUMN 36

// What to write after a field's name.
TK__PRIVATE tk__text tk__field_syntax(const tk_field *field) {
    static const char *const words[] = {"",  "N",    "N",       "N", "X", "X",
                                        "X", "TEXT", "[N ...]", "",  "",  ""};
    tk__text item =
        tk__format("%s", field->type == TK__FIELD_SETTING ? "{...}" : words[field->type]);
    if (tk__is_switch(field))
        item = tk__format("true|false");
    else if (field->type == TK_FIELD_OBJECT)
        item = tk__format("{%s}", tk__text_or(field->choices, ""));
    else if (field->choices)
        tk__append(&item, "%s%s", item.text[0] ? "|" : "", field->choices);
    return tk__is_list_field(field) ? tk__format("[%s ...]", item.text) : item;
}

// As " (0.001)". It is empty for a value that stands for "not given".
TK__PRIVATE tk__text tk__field_default(const tk_field *field, const void *values) {
    const void *value = (const char *)values + field->offset;
    double number = (double)NAN;
    const char *text = NULL;
    if (field->type == TK_FIELD_BOOL && *(const bool *)value)
        text = "true";
    else if (field->type == TK_FIELD_TEXT)
        text = *(const char *const *)value;
    else if (tk__is_short_choice(field))
        number = *(const unsigned char *)value;
    else if (field->type == TK_FIELD_INT || field->type == TK_FIELD_CHOICE)
        number = *(const int *)value;
    else if (tk__is_whole_field(field))
        number = (double)*(const int64_t *)value;
    else if (field->type == TK_FIELD_FLOAT)
        number = tk__strtod(tk__format("%g", (double)*(const float *)value).text, NULL);
    else if (field->type == TK_FIELD_DOUBLE)
        number = *(const double *)value;
    else if (field->type == TK_FIELD_OPTIONAL)
        number = tk__optional_or(*(const tk_optional *)value, number);
    if (field->type == TK_FIELD_CHOICE) {
        const char *names = tk__names_from(field->choices, (int)number);
        return tk__format(" (%s)", tk__first_name(tk__text_or(names, "")).text);
    }
    if (tk__is_finite(number) && (field->low == field->high || number >= field->low))
        return tk__format(" (%s)", tk__number(number).text);
    return text ? tk__format(" (%s)", text) : tk__format("%s", "");
}

// A long name gets a line to itself.
TK__PRIVATE void tk__print_help_row(tk_context *tk, tk__text name, const char *help) {
    if (strlen(name.text) >= TK__HELP_COLUMN) {
        tk__print_line(tk, name);
        name.text[0] = 0;
    }
    tk__print_line(tk, tk__format("%-*s%s", TK__HELP_COLUMN, name.text, help));
}

// `values` holds the defaults to show, or is NULL.
TK__PRIVATE void tk__print_fields(tk_context *tk, const tk_field *fields, const void *values,
                                  const char *prefix) {
    for (const tk_field *field = fields; field && field->name; field++) {
        tk__text name = tk__format("%s%s", prefix, tk__first_name(field->name).text);
        tk__text help = tk__format("%s", tk__text_or(field->help, ""));
        if (tk__other_names(field->name))
            tk__append(&help, "; also called %s", tk__other_names(field->name));
        if (values && !tk__is_list_field(field))
            tk__append(&help, "%s", tk__field_default(field, values).text);
        tk__print_help_row(tk, tk__format("%s %s", name.text, tk__field_syntax(field).text),
                           help.text);
        if (field->type == TK_FIELD_GROUP)
            tk__print_fields(tk, field->fields, NULL, tk__format("%s.", name.text).text);
    }
}
