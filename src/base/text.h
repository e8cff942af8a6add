// Short texts in fixed buffers, and numbers that read the same in every locale.
#pragma once

#include "base/decimal.h"
#include "base/system/all.h"

// Returned by value, so that it can be an argument: printf("%s", tk__number(x).text).
typedef struct tk__text {
    char text[400];
} tk__text;

// Appends what fits. A text that was cut ends in dots.
TK__PRIVATE void tk__append_list(tk__text *line, const char *format, va_list arguments) {
    size_t used = strlen(line->text);
    size_t room = sizeof line->text - used;
    int wanted = tk__vsnprintf(line->text + used, room, format, arguments);
    if (wanted > 0 && (size_t)wanted >= room)
        memcpy(line->text + sizeof line->text - 4, "...", 4);
}

TK__PRIVATE TK__PRINTF(2, 3) void tk__append(tk__text *line, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    tk__append_list(line, format, arguments);
    va_end(arguments);
}

#ifdef __TINYC__
// In a function that returns a large struct, tcc's va_start begins one argument too early.
#define tk__format(...) (*tk__format_into(&(tk__text){{0}}, __VA_ARGS__))

TK__PRIVATE tk__text *tk__format_into(tk__text *line, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    tk__append_list(line, format, arguments);
    va_end(arguments);
    return line;
}
#else
TK__PRIVATE TK__PRINTF(1, 2) tk__text tk__format(const char *format, ...) {
    tk__text line;
    line.text[0] = 0;
    va_list arguments;
    va_start(arguments, format);
    tk__append_list(&line, format, arguments);
    va_end(arguments);
    return line;
}
#endif

// Appends to a list of the form "a, b, c".
TK__PRIVATE void tk__append_item(tk__text *list, const char *item) {
    tk__append(list, "%s%s", list->text[0] ? ", " : "", item);
}

// Names from users and files must not steer the terminal that shows them.
TK__PRIVATE void tk__blank_control_bytes(char *text) {
    for (; *text; text++) {
        if ((unsigned char)*text < ' ' || *text == 0x7f)
            *text = ' ';
    }
}

TK__PRIVATE tk__text tk__lowercase(const char *text) {
    tk__text lower = tk__format("%s", text);
    for (char *at = lower.text; *at; at++) {
        if (*at >= 'A' && *at <= 'Z')
            *at = (char)(*at - 'A' + 'a');
    }
    return lower;
}

TK__PRIVATE tk__text tk__decimal_point(void) {
    tk__text half = tk__format("%.1f", 0.5);
    return tk__format("%.*s", (int)strlen(half.text) - 2, half.text + 1);
}

TK__PRIVATE tk__text tk__replace_first(const char *text, const char *from, const char *to) {
    const char *found = strstr(text, from);
    if (!found)
        return tk__format("%s", text);
    return tk__format("%.*s%s%s", (int)(found - text), text, to, found + strlen(from));
}

// A number from printf, with a point whatever the locale.
TK__PRIVATE tk__text tk__with_point(tk__text digits) {
    return tk__replace_first(digits.text, tk__decimal_point().text, ".");
}

// Reads a finite decimal number with a point that fills all `length` bytes.
TK__PRIVATE bool tk__parse_number(const char *text, size_t length, double *value) {
    return length > 0 && tk__parse_decimal(text, text + length, '.', value);
}

// The shortest text, with a point, that reads back as `value`.
TK__PRIVATE tk__text tk__number(double value) {
    tk__text local = tk__format("%.15g", value);
    for (int digits = 16; digits <= 17 && tk__strtod(local.text, NULL) != value; digits++)
        local = tk__format("%.*g", digits, value);
    return tk__with_point(local);
}

TK__PRIVATE bool tk__starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}
