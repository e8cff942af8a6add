// Decimal numbers to the nearest double, quickly and in any locale.
#pragma once

#include "base/bare/printf.h"

// No more digits than these can decide how a double rounds, but for whether the rest are zero.
#define TK__DECIDING_DIGITS 770

// The x87 rounds to its own precision first. tcc does not say how it rounds.
#ifdef FLT_EVAL_METHOD
#define TK__ROUNDS_ONCE (FLT_EVAL_METHOD != 2)
#else
#define TK__ROUNDS_ONCE 0
#endif

TK__PRIVATE bool tk__is_digit(int character) {
    return character >= '0' && character <= '9';
}

// `digits` times ten to the `exponent`, if integers or one exact operation can round it rightly.
static inline bool tk__scale_decimal(uint64_t digits, int64_t exponent, double *value) {
    static const double tens[23] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                    1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                    1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
    if (exponent < -22 || exponent > 22)
        return false;
    if (digits >> 53 == 0 && TK__ROUNDS_ONCE) {
        double exact = (double)(int64_t)digits;
        *value = exponent < 0 ? exact / tens[-exponent] : exact * tens[exponent];
        return true;
    }
#ifdef __SIZEOF_INT128__
    if (exponent <= 0 && digits != 0) {
        // Divide by the power of five, to 62 or 63 bits. A remainder sets the last bit, so that
        // the conversion cannot take the quotient for a tie. The power of two is exact.
        uint64_t fives = (uint64_t)(tens[-exponent] / (double)(1 << -exponent));
        int shift = 62 + __builtin_clzll(digits) - __builtin_clzll(fives);
        if (shift < 0)
            return false;
        __uint128_t wide = (__uint128_t)digits << shift;
        uint64_t quotient = (uint64_t)(wide / fives);
        quotient |= quotient * fives != (uint64_t)wide;
        uint64_t scale_bits = (uint64_t)(1023 + exponent - shift) << 52;
        memcpy(value, &scale_bits, sizeof *value);
        *value *= (double)(int64_t)quotient;
        return true;
    }
#endif
    return false;
}

// The slow way. strtod gets the digits without their mark, so the locale has no say.
TK__PRIVATE double tk__round_decimal(const char *at, const char *end, int64_t exponent) {
    char digits[TK__DECIDING_DIGITS + 32] = "0";
    size_t count = 1;
    for (; at < end; at++) {
        if (!tk__is_digit(*at) || (count == 1 && *at == '0'))
            continue;
        if (count <= TK__DECIDING_DIGITS) {
            digits[count++] = *at;
            continue;
        }
        exponent++;
        if (*at != '0')
            digits[count - 1] = '1';
    }
    tk__snprintf(digits + count, sizeof digits - count, "e%lld", (long long)exponent);
    return tk__strtod(digits, NULL);
}

// Appends digits to `*digits`, which may wrap round, and returns the place after them.
static inline const char *tk__take_digits(const char *at, const char *end, uint64_t *digits) {
    uint64_t sum = *digits;
    for (; at < end && tk__is_digit(*at); at++)
        sum = 10 * sum + (uint64_t)(*at - '0');
    *digits = sum;
    return at;
}

// Reads a finite number that fills `at` up to `end`, with `mark` before its fraction.
static inline bool tk__parse_decimal(const char *at, const char *end, char mark, double *value) {
    bool is_negative = at < end && *at == '-';
    at += is_negative || (at < end && *at == '+');
    const char *first = at;
    uint64_t digits = 0;
    at = tk__take_digits(at, end, &digits);
    int64_t count = at - first;
    int64_t exponent = 0;
    if (at < end && *at == mark) {
        const char *fraction = at + 1;
        at = tk__take_digits(fraction, end, &digits);
        exponent = fraction - at;
        count -= exponent;
    }
    const char *last = at;
    if (end - at >= 2 && (*at == 'e' || *at == 'E')) {
        const char *start = at + 1 + (at[1] == '-' || at[1] == '+');
        uint64_t power = 0;
        at = tk__take_digits(start, end, &power);
        if (at == start || at - start > 9)
            return false;
        exponent += last[1] == '-' ? -(int64_t)power : (int64_t)power;
    }
    if (count == 0 || at != end)
        return false;
    for (; count > 19 && (*first == '0' || *first == mark); first++)
        count -= *first == '0';
    if (count > 19 || !tk__scale_decimal(digits, exponent, value))
        *value = tk__round_decimal(first, last, exponent);
    *value = is_negative ? -*value : *value;
    return tk__is_finite(*value);
}
