// The conversions of TRAINKIT_NO_OS against the C library's, on seeded formats and values.
#define TRAINKIT_NO_OS
#include "base/bare/printf.h"

#include <stdio.h>

static int checks;
static int failures;

static uint64_t draw(void) {
    static uint64_t state = 1;
    state ^= state << 13;
    state ^= state >> 7;
    state ^= state << 17;
    return state;
}

#define ONE_OF(...)                                                                                \
    ((const char *[]){__VA_ARGS__})[draw() % TK__COUNT_OF(((const char *[]){__VA_ARGS__}))]

static void expect(bool holds, const char *given, const char *ours, const char *theirs) {
    checks++;
    if (!holds && ++failures <= 20)
        printf("\"%s\" gives \"%s\", not \"%s\"\n", given, ours, theirs);
}

// Now and then the room is too small, or none.
static void compare(const char *format, ...) {
    char ours[1200] = "untouched";
    char theirs[1200] = "untouched";
    size_t room = draw() % 4 ? sizeof ours : draw() % 12;
    va_list arguments;
    va_start(arguments, format);
    int our_length = tk__vsnprintf(ours, room, format, arguments);
    va_end(arguments);
    va_start(arguments, format);
    int their_length = vsnprintf(theirs, room, format, arguments);
    va_end(arguments);
    expect(our_length == their_length && memcmp(ours, theirs, sizeof ours) == 0, format, ours,
           theirs);
}

static const char *any_format(const char *flags, const char *length, const char *kind) {
    static char format[64];
    snprintf(format, sizeof format, "<%%%s%s%s%s%s>%%%%", flags, ONE_OF("", "", "1", "7", "30"),
             ONE_OF("", "", ".", ".0", ".1", ".4", ".15", ".17", ".60"), length, kind);
    return format;
}

static double any_double(void) {
    static const double edges[] = {0,        -0.0,         0.5,      1.5,       2.5,  9.5,
                                   999999.5, 1e-4,         1e-5,     1e15,      1e23, DBL_MIN,
                                   DBL_MAX,  DBL_TRUE_MIN, INFINITY, -INFINITY, NAN};
    uint64_t bits = draw();
    double value;
    memcpy(&value, &bits, sizeof value);
    double choices[] = {value, edges[bits % TK__COUNT_OF(edges)], (double)(bits % 4000) / 16 - 99,
                        (double)(bits % 100000) / 1e4, ldexp((double)(bits % 99999), -1074)};
    return choices[draw() % TK__COUNT_OF(choices)];
}

static void compare_printing(void) {
    const char *flags = ONE_OF("", "", "-", "+", " ", "0", "-0", "+0");
    const char *kind = ONE_OF("d", "i", "u", "o", "x", "X");
    uint64_t integer = draw() % 8 ? draw() >> draw() % 64 : draw() << 63;
    compare(any_format(flags, ONE_OF("", "h", "hh"), kind), (int)integer);
    compare(any_format(flags, "l", kind), (long)integer);
    compare(any_format(flags, ONE_OF("ll", "j"), kind), (long long)integer);
    compare(any_format(flags, ONE_OF("z", "t"), kind), (size_t)integer);
    compare(any_format("#", "", ONE_OF("o", "x", "X")), (unsigned)integer);
    compare(any_format(flags, "", ONE_OF("f", "e", "g")), any_double());
    compare(any_format("#", "", ONE_OF("f", "e")), any_double());
    compare(any_format(ONE_OF("", "-"), "", "s"), ONE_OF("", "a", "some words, \xc3\xa9"));
    int width = (int)(draw() % 21) - 10;
    int precision = (int)(draw() % 9) - 2;
    compare("%*.*s|%-*c|%0*.*f|%p", width, precision, "words", width, 'c', width, precision,
            any_double(), (void *)&width);
}

static void compare_reading(const char *text) {
    char *our_end;
    char *their_end;
    char ours[64];
    char theirs[64];
    snprintf(ours, sizeof ours, "%a", tk__strtod(text, &our_end));
    snprintf(theirs, sizeof theirs, "%a", strtod(text, &their_end));
    expect(strcmp(ours, theirs) == 0 && our_end == their_end, text, ours, theirs);
}

// Midpoints between two doubles, and their close neighbours, need every digit.
static void compare_reading_near(double value) {
    char text[1200];
    snprintf(text, sizeof text, "%.*g", (int)(draw() % 20), value);
    compare_reading(text);
    snprintf(text, sizeof text, "%.900Le", ((long double)value + nextafter(value, 0)) / 2);
    compare_reading(text);
    strchr(text, 'e')[-1] = '1';
    compare_reading(text);
}

int main(void) {
    for (int round = 0; round < 10000; round++) {
        compare_printing();
        char text[64];
        snprintf(text, sizeof text, "%s%s%s%s%s", ONE_OF("", "-", "+"),
                 ONE_OF("", "0", "0012", "18"), ONE_OF("", ".", ".000", ".025", ".9.9"),
                 ONE_OF("", "e", "e+", "E5", "e307", "e-325", "e-400", "e99999999999"),
                 ONE_OF("", " 1"));
        if (text[0] != ' ')
            compare_reading(text);
        double value = any_double();
        if (round % 5 == 0 && isfinite(value))
            compare_reading_near(value);
    }
    compare("%#g %#.3g %.1074f", 1.0, 100.0, DBL_TRUE_MIN);
    char rest[32];
    tk__snprintf(rest, sizeof rest, "%d %a %s", 1, 2.0, "three");
    expect(strcmp(rest, "1 %a %s") == 0, "%d %a %s", rest, "1 %a %s");
    printf("%d comparisons, %d differ\n", checks, failures);
    return failures > 0;
}
