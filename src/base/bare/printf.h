// The C library's conversions between numbers and text, or our own where there is no stdio. Ours
// know all flags, widths and lengths but L, and the conversions d i u o x X p c s f e g and %.
#pragma once

#include "base/bare/digits.h"

#ifndef TRAINKIT_NO_OS

#define tk__vsnprintf vsnprintf
#define tk__snprintf snprintf
#define tk__strtod strtod

#else

// What has been written, and the conversion that is being written.
typedef struct tk__printer {
    char *text;
    size_t room;
    size_t length; // also of what did not fit
    const char *flags;
    size_t flag_count;
    int width;     // negative pads on the right
    int precision; // negative for none
    char kind;
} tk__printer;

TK__PRIVATE bool tk__printer_has(const tk__printer *out, char flag) {
    return memchr(out->flags, flag, out->flag_count) != NULL;
}

TK__PRIVATE void tk__printer_repeat(tk__printer *out, int character, int times) {
    for (; times > 0; times--, out->length++) {
        if (out->length + 1 < out->room)
            out->text[out->length] = (char)character;
    }
}

TK__PRIVATE void tk__printer_add(tk__printer *out, const char *text, int length) {
    for (int i = 0; i < length; i++)
        tk__printer_repeat(out, text[i], 1);
}

// Writes the padding and the prefix that go before a body of this length.
TK__PRIVATE void tk__printer_lead(tk__printer *out, const char *prefix, int length,
                                  bool allows_zeros) {
    int padding = out->width - length - (int)strlen(prefix);
    bool has_zeros = allows_zeros && tk__printer_has(out, '0');
    tk__printer_repeat(out, ' ', has_zeros ? 0 : padding);
    tk__printer_add(out, prefix, (int)strlen(prefix));
    tk__printer_repeat(out, '0', has_zeros ? padding : 0);
}

TK__PRIVATE const char *tk__printer_sign(const tk__printer *out, bool is_negative) {
    const char *positive = tk__printer_has(out, '+') ? "+" : tk__printer_has(out, ' ') ? " " : "";
    return is_negative ? "-" : positive;
}

TK__PRIVATE void tk__printer_text(tk__printer *out, const char *prefix, const char *text,
                                  int most) {
    int length = 0;
    while (length != most && text[length])
        length++;
    tk__printer_lead(out, prefix, length, false);
    tk__printer_add(out, text, length);
}

TK__PRIVATE void tk__printer_integer(tk__printer *out, const char *prefix, uint64_t value) {
    const char *symbols = out->kind == 'X' ? "0123456789ABCDEF" : "0123456789abcdef";
    unsigned base = out->kind == 'o' ? 8 : strchr("xXp", out->kind) ? 16 : 10;
    bool marks_base = out->kind == 'p' || tk__printer_has(out, '#');
    if (marks_base && base == 16 && value > 0)
        prefix = out->kind == 'X' ? "0X" : "0x";
    char digits[24];
    int count = 0;
    for (; value > 0; value /= base)
        digits[23 - count++] = symbols[value % base];
    int zeros =
        (int)tk__max((out->precision < 0 ? 1 : out->precision) - count, marks_base && base == 8);
    tk__printer_lead(out, prefix, zeros + count, out->precision < 0);
    tk__printer_repeat(out, '0', zeros);
    tk__printer_add(out, digits + 24 - count, count);
}

// Writes digits that are rounded already, with `decimals` of them after the point.
TK__PRIVATE void tk__printer_digits(tk__printer *out, const char *sign, const tk__digits *number,
                                    int decimals, bool has_exponent) {
    int point = has_exponent ? 1 : number->point;
    int whole = (int)tk__max(point, 1);
    bool has_point = decimals > 0 || tk__printer_has(out, '#');
    int power = number->point > 0 ? number->point - 1 : 1 - number->point;
    int exponent_length = has_exponent ? 4 + (power >= 100) : 0;
    tk__printer_lead(out, sign, whole + has_point + decimals + exponent_length, true);
    for (int place = point - whole; place < point + decimals; place++) {
        tk__printer_repeat(out, '0' + tk__digit_at(number, place), 1);
        tk__printer_repeat(out, '.', has_point && place + 1 == point);
    }
    tk__printer_add(out, number->point > 0 ? "e+" : "e-", 2 * has_exponent);
    for (int unit = power >= 100 ? 100 : 10; has_exponent && unit > 0; unit /= 10)
        tk__printer_repeat(out, '0' + power / unit % 10, 1);
}

TK__PRIVATE void tk__printer_double(tk__printer *out, double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    const char *sign = tk__printer_sign(out, bits >> 63);
    if (!tk__is_finite(value)) {
        tk__printer_text(out, sign, bits << 12 ? "nan" : "inf", -1);
        return;
    }
    tk__digits number;
    tk__digits_of(bits, &number);
    int decimals = out->precision < 0 ? 6 : out->precision;
    bool has_exponent = out->kind == 'e';
    if (out->kind == 'g') {
        int kept = tk__int_or(decimals, 1);
        tk__round_digits(&number, kept);
        has_exponent = number.point < -3 || number.point > kept;
        int shown = tk__printer_has(out, '#') ? kept : number.count;
        decimals = (int)tk__max(shown - (has_exponent ? 1 : number.point), 0);
    } else {
        tk__round_digits(&number, decimals + (has_exponent ? 1 : number.point));
    }
    tk__printer_digits(out, sign, &number, decimals, has_exponent);
}

TK__PRIVATE int tk__read_width(const char **at, va_list *arguments) {
    if (**at == '*') {
        ++*at;
        return va_arg(*arguments, int);
    }
    int number = 0;
    for (; **at >= '0' && **at <= '9'; ++*at)
        number = (int)tk__min(10 * number + (**at - '0'), 100000000);
    return number;
}

// The size of the integer that a length such as "ll" announces.
TK__PRIVATE size_t tk__read_integer_size(const char **at) {
    const char *length = *at;
    *at += strspn(length, "hlztj");
    if (*length == 'h')
        return length[1] == 'h' ? 1 : sizeof(short);
    if (*length == 'z' || *length == 't')
        return sizeof(size_t);
    if (*length == 'l' && length[1] != 'l')
        return sizeof(long);
    return *at > length ? sizeof(long long) : sizeof(int);
}

// Returns false for a conversion that it does not know.
TK__PRIVATE bool tk__printer_convert(tk__printer *out, size_t size, va_list *arguments) {
    if (out->kind && strchr("diuoxX", out->kind)) {
        uint64_t mask = UINT64_MAX >> (64 - 8 * size);
        uint64_t value = size > sizeof(int) ? va_arg(*arguments, unsigned long long)
                                            : va_arg(*arguments, unsigned) & mask;
        bool is_signed = out->kind == 'd' || out->kind == 'i';
        bool is_negative = is_signed && value > mask / 2;
        tk__printer_integer(out, is_signed ? tk__printer_sign(out, is_negative) : "",
                            is_negative ? (0 - value) & mask : value);
    } else if (out->kind == 'p') {
        tk__printer_integer(out, "", (uintptr_t)va_arg(*arguments, void *));
    } else if (out->kind == 'f' || out->kind == 'e' || out->kind == 'g') {
        tk__printer_double(out, va_arg(*arguments, double));
    } else if (out->kind == 's') {
        const char *text = va_arg(*arguments, const char *);
        tk__printer_text(out, "", tk__text_or(text, "(null)"), out->precision);
    } else if (out->kind == 'c' || out->kind == '%') {
        tk__printer_lead(out, "", 1, false);
        tk__printer_repeat(out, out->kind == 'c' ? va_arg(*arguments, int) : '%', 1);
    } else {
        return false;
    }
    return true;
}

// Writes the conversion that starts at `percent`, and returns the place after it. After an unknown
// one the arguments cannot be told apart, and so the rest of the format is written as it is.
TK__PRIVATE const char *tk__printer_field(tk__printer *out, const char *percent,
                                          va_list *arguments) {
    out->flags = percent + 1;
    out->flag_count = strspn(out->flags, "-+ #0");
    const char *at = out->flags + out->flag_count;
    out->width = tk__read_width(&at, arguments);
    if (out->width > 0 && tk__printer_has(out, '-'))
        out->width = -out->width;
    bool has_precision = *at == '.';
    at += has_precision;
    out->precision = has_precision ? tk__read_width(&at, arguments) : -1;
    size_t size = tk__read_integer_size(&at);
    out->kind = *at;
    size_t start = out->length;
    if (!tk__printer_convert(out, size, arguments)) {
        tk__printer_add(out, percent, (int)strlen(percent));
        return percent + strlen(percent);
    }
    tk__printer_repeat(out, ' ', -out->width - (int)(out->length - start));
    return at + 1;
}

TK__PRIVATE int tk__vsnprintf(char *text, size_t room, const char *format, va_list given) {
    tk__printer out = {text, room, 0, NULL, 0, 0, 0, 0};
    va_list arguments;
    va_copy(arguments, given);
    while (*format) {
        if (*format == '%')
            format = tk__printer_field(&out, format, &arguments);
        else
            tk__printer_repeat(&out, *format++, 1);
    }
    va_end(arguments);
    if (room > 0)
        text[out.length < room ? out.length : room - 1] = 0;
    return (int)out.length;
}

TK__PRIVATE TK__PRINTF(3, 4) int tk__snprintf(char *text, size_t room, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = tk__vsnprintf(text, room, format, arguments);
    va_end(arguments);
    return length;
}

#endif
