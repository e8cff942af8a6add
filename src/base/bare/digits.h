// Exact conversion between doubles and decimal digits, where the C library's would need a heap.
// Both ways only double or halve a long decimal number, which is slow but cannot be wrong.
#pragma once

#include "base/platform.h"

#ifdef TRAINKIT_NO_OS

// A double has at most 767 digits, and so has the midpoint of two. The rest is room to grow.
#define TK__MOST_DIGITS 790
#define TK__LONGEST_SHIFT 26 // ten times two to this power fits 32 bits, and it adds 8 digits

// The number 0.DIGITS times ten to the `point`. Neither the first digit nor the last is zero.
typedef struct tk__digits {
    uint8_t at[TK__MOST_DIGITS + 8];
    int count;
    int point;
    bool has_more; // digits other than zero were dropped from the end
} tk__digits;

TK__PRIVATE int tk__digit_at(const tk__digits *number, int place) {
    return place >= 0 && place < number->count ? number->at[place] : 0;
}

TK__PRIVATE void tk__tidy_digits(tk__digits *number) {
    int zeros = 0;
    while (zeros < number->count && number->at[zeros] == 0)
        zeros++;
    number->count -= zeros;
    number->point -= zeros;
    memmove(number->at, number->at + zeros, (size_t)number->count);
    while (number->count > TK__MOST_DIGITS || (number->count > 0 && !number->at[number->count - 1]))
        number->has_more |= number->at[--number->count] != 0;
}

TK__PRIVATE void tk__double_digits(tk__digits *number, int times) {
    uint32_t carry = 0;
    for (int place = number->count + 7; place >= 0; place--) {
        carry += (uint32_t)tk__digit_at(number, place - 8) << times;
        number->at[place] = (uint8_t)(carry % 10);
        carry /= 10;
    }
    number->count += 8;
    number->point += 8;
}

TK__PRIVATE void tk__halve_digits(tk__digits *number, int times) {
    uint32_t rest = 0;
    int place = 0;
    for (; place < number->count || (rest > 0 && place < TK__MOST_DIGITS + 8); place++) {
        rest = 10 * rest + (uint32_t)tk__digit_at(number, place);
        number->at[place] = (uint8_t)(rest >> times);
        rest &= (1u << times) - 1;
    }
    number->count = place;
    number->has_more |= rest > 0;
}

// Multiplies by two to the `power`.
TK__PRIVATE void tk__shift_digits(tk__digits *number, int power) {
    while (power != 0) {
        int times = (int)tk__min(power < 0 ? -power : power, TK__LONGEST_SHIFT);
        (power > 0 ? tk__double_digits : tk__halve_digits)(number, times);
        tk__tidy_digits(number);
        power += power > 0 ? -times : times;
    }
}

// Keeps `kept` digits, which may be fewer than none. A tie goes to the even digit.
TK__PRIVATE void tk__round_digits(tk__digits *number, int kept) {
    if (kept >= number->count)
        return;
    int next = tk__digit_at(number, kept);
    bool is_tie = next == 5 && kept + 1 == number->count && !number->has_more;
    bool goes_up = is_tie ? tk__digit_at(number, kept - 1) % 2 == 1 : next >= 5;
    number->count = kept > 0 ? kept : 0;
    while (goes_up && number->count > 0 && number->at[number->count - 1] == 9)
        number->count--;
    if (goes_up && number->count == 0) {
        number->at[number->count++] = 0;
        number->point++;
    }
    if (goes_up)
        number->at[number->count - 1]++;
    tk__tidy_digits(number);
}

// For a finite double without its sign. Zero has no digits, and its point is 1.
TK__PRIVATE void tk__digits_of(uint64_t bits, tk__digits *number) {
    int exponent = (int)(bits >> 52 & 0x7ff);
    uint64_t mantissa = (bits & ((1ull << 52) - 1)) | (uint64_t)(exponent > 0) << 52;
    number->count = 16;
    number->point = 16;
    number->has_more = false;
    for (int place = 15; place >= 0; place--, mantissa /= 10)
        number->at[place] = (uint8_t)(mantissa % 10);
    tk__tidy_digits(number);
    if (number->count == 0)
        number->point = 1;
    else
        tk__shift_digits(number, tk__int_or(exponent, 1) - 1075);
}

// The nearest double. It uses the digits up.
TK__PRIVATE double tk__value_of_digits(tk__digits *number) {
    if (number->count == 0 || number->point < -330)
        return 0;
    // Bring the number to between a half and one, and count the halvings.
    int exponent = 0;
    while (number->point <= 310 && (number->point != 0 || number->at[0] < 5)) {
        int power = number->point == 0 ? 1 : -3 * number->point;
        tk__shift_digits(number, power);
        exponent -= power;
    }
    uint64_t bits = 0x7ffull << 52;
    if (number->point == 0 && exponent <= 1024) {
        int lowest = (int)tk__max(exponent, -1021); // denormals have fewer bits
        tk__shift_digits(number, 53 - (lowest - exponent));
        tk__round_digits(number, number->point);
        uint64_t mantissa = 0;
        for (int place = 0; place < number->point; place++)
            mantissa = 10 * mantissa + (uint64_t)tk__digit_at(number, place);
        bits = ((uint64_t)(lowest + 1021) << 52) + mantissa; // its leading bit adds the last 1
    }
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

// Returns the place after an exponent such as "e-12", or `at` if there is none.
TK__PRIVATE const char *tk__read_exponent(const char *at, int *point) {
    if (*at != 'e' && *at != 'E')
        return at;
    const char *first = at + 1 + (at[1] == '-' || at[1] == '+');
    const char *end = first;
    int power = 0;
    for (; *end >= '0' && *end <= '9'; end++)
        power = (int)tk__min(10 * power + (*end - '0'), 100000000);
    *point += at[1] == '-' ? -power : power;
    return end > first ? end : at;
}

// Like strtod, for decimal numbers without leading spaces.
TK__PRIVATE double tk__strtod(const char *text, char **end) {
    tk__digits number = TK__ZERO;
    const char *first = text + (*text == '-' || *text == '+');
    const char *at = first;
    bool has_point = false;
    for (; (*at >= '0' && *at <= '9') || (*at == '.' && !has_point); at++) {
        if (*at == '.') {
            has_point = true;
        } else if (*at == '0' && number.count == 0) {
            number.point -= has_point;
        } else {
            number.point += !has_point;
            if (number.count < TK__MOST_DIGITS)
                number.at[number.count++] = (uint8_t)(*at - '0');
            else
                number.has_more |= *at != '0';
        }
    }
    at = at - first > has_point ? tk__read_exponent(at, &number.point) : text;
    if (end)
        *end = (char *)(uintptr_t)at;
    tk__tidy_digits(&number);
    double value = tk__value_of_digits(&number);
    return *text == '-' && at != text ? -value : value;
}

#endif
