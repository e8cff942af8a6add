// Writing C source: lines with the model's name in them, exact numbers, and users' texts.
#pragma once

#include "base/bytes.h"

#define TK__C_NAME_SIZE 64
#define TK__C_LONGEST_TEXT 4095 // that every C99 compiler must take as one literal

// One generated file, or a part of one.
typedef struct tk__c_text {
    tk_context *tk;
    const char *name; // an identifier
    tk__bytes bytes;
} tk__c_text;

TK__PRIVATE bool tk__is_c_letter(char byte) {
    return (byte | 32) >= 'a' && (byte | 32) <= 'z';
}

// The ASCII letters and digits among the first `length` bytes, with one _ for each gap between
// them.
TK__PRIVATE tk__text tk__c_identifier(const char *text, size_t length) {
    tk__text name = TK__ZERO;
    size_t used = 0;
    bool follows_gap = false;
    for (size_t i = 0; i < length && used + 2 < TK__C_NAME_SIZE; i++) {
        bool is_kept = tk__is_c_letter(text[i]) || tk__is_digit(text[i]);
        if (is_kept && follows_gap && used > 0)
            name.text[used++] = '_';
        if (is_kept)
            name.text[used++] = text[i];
        follows_gap = !is_kept;
    }
    return name;
}

TK__PRIVATE tk__text tk__c_capitals(const char *name) {
    tk__text capitals = tk__format("%s", name);
    for (char *at = capitals.text; *at; at++)
        *at = (char)(tk__is_c_letter(*at) ? *at & ~32 : *at);
    return capitals;
}

// Adds our own code, in which @ stands for the model's name and $ for that in capitals.
TK__PRIVATE void tk__c_add(tk__c_text *out, const char *code) {
    while (*code) {
        size_t plain = strcspn(code, "@$");
        tk__bytes_add(out->tk, &out->bytes, code, plain);
        code += plain;
        if (*code)
            tk__bytes_add_text(out->tk, &out->bytes,
                               *code++ == '@' ? out->name : tk__c_capitals(out->name).text);
    }
}

// The same with a format, for less than 400 bytes.
#define tk__c_print(out, ...) tk__c_add(out, tk__format(__VA_ARGS__).text)

TK__PRIVATE void tk__c_add_part(tk__c_text *out, const tk__c_text *part) {
    if (part->bytes.size > 0)
        tk__bytes_add(out->tk, &out->bytes, part->bytes.data, part->bytes.size);
}

// Adds a user's text as a literal in plain ASCII, which is also safe in a // comment. Two question
// marks could start a trigraph.
TK__PRIVATE void tk__c_add_string(tk__c_text *out, const char *text) {
    if (!tk__check(out->tk, strlen(text) <= TK__C_LONGEST_TEXT, TK_ERR_ARGUMENT,
                   "\"%.40s...\" is longer than the %d bytes of a text in C", text,
                   TK__C_LONGEST_TEXT))
        return;
    tk__c_add(out, "\"");
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        const char *format = *at < ' ' || *at > '~' ? "\\%03o"
                             : strchr("\"\\?", *at) ? "\\%c"
                                                    : "%c";
        tk__bytes_add_text(out->tk, &out->bytes, tk__format(format, *at).text);
    }
    tk__c_add(out, "\"");
}

// Nine digits tell any two floats apart.
TK__PRIVATE tk__text tk__c_float(float value) {
    if (!tk__is_finite((double)value))
        return tk__format("%s", tk__is_nan(value) ? "NAN" : value > 0 ? "INFINITY" : "-INFINITY");
    tk__text number = tk__format("%.9g", (double)value);
    if (number.text[strspn(number.text, "+-0123456789e")])
        number = tk__with_point(number);
    tk__append(&number, "%sf", strpbrk(number.text, ".e") ? "" : ".0");
    return number;
}

TK__PRIVATE tk__text tk__c_double(double value) {
    tk__text number = tk__number(value);
    tk__append(&number, "%s", strpbrk(number.text, ".e") ? "" : ".0");
    return number;
}

TK__PRIVATE void tk__c_add_floats(tk__c_text *out, const char *name, const float *values,
                                  int64_t count) {
    tk__c_print(out, "static const float %s[%lld] = {", name, (long long)count);
    for (int64_t i = 0; i < count && !tk_failed(out->tk); i++) {
        tk__c_add(out, i % 5 == 0 ? "\n    " : " ");
        tk__c_add(out, tk__c_float(values[i]).text);
        tk__c_add(out, ",");
    }
    tk__c_add(out, "\n};\n\n");
}

// Finishes a declaration such as "const char *const names[3]".
TK__PRIVATE void tk__c_add_strings(tk__c_text *out, const char *const *texts, int64_t count) {
    tk__c_add(out, " = {\n");
    for (int64_t i = 0; i < count; i++) {
        tk__c_add(out, "    ");
        tk__c_add_string(out, texts[i]);
        tk__c_add(out, ",\n");
    }
    tk__c_add(out, "};\n\n");
}
