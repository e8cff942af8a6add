// Lengths of training time, such as "10ep", and the intervals that they mark.
#pragma once

#include "api/callback.h"
#include "base/error.h"

typedef enum tk__unit {
    TK__ITERATIONS,
    TK__EPOCHS,
    TK__BATCHES,
    TK__SAMPLES,
    TK__TOKENS,
    TK__SECONDS,
    TK__FRACTION // of the run's duration
} tk__unit;

static const char *const tk__unit_names[] = {"iter", "ep", "ba", "sp", "tok", "sec", "dur"};

typedef struct tk__time {
    double count;
    tk__unit unit;
} tk__time;

// Reads "1h20m30s", in which each part is optional.
TK__PRIVATE bool tk__parse_clock_time(const char *text, double *seconds) {
    static const double lengths[] = {3600, 60, 1};
    const char *at = text;
    *seconds = 0;
    for (int part = 0; part < 3; part++) {
        size_t digits = strspn(at, "0123456789");
        double count = 0;
        if (at[digits] != "hms"[part] || !tk__parse_number(at, digits, &count))
            continue;
        *seconds += count * lengths[part];
        at += digits + 1;
    }
    return at > text && *at == 0;
}

TK__PRIVATE bool tk__read_time(const char *text, tk__unit bare_unit, tk__time *time) {
    time->unit = TK__SECONDS;
    if (tk__parse_clock_time(text, &time->count))
        return true;
    size_t digits = strspn(text, "0123456789+-.e");
    if (digits > 0 && text[digits - 1] == 'e')
        digits--; // it starts "ep"
    time->unit = bare_unit;
    bool has_unit = text[digits] == 0;
    for (int unit = 0; unit < TK__COUNT_OF(tk__unit_names); unit++) {
        if (strcmp(text + digits, tk__unit_names[unit]) != 0)
            continue;
        time->unit = (tk__unit)unit;
        has_unit = true;
    }
    return has_unit && tk__parse_number(text, digits, &time->count);
}

// `what` is the option that holds the text. A bare number counts in `bare_unit`.
TK__PRIVATE bool tk__parse_time_in(tk_context *tk, const char *what, const char *text,
                                   tk__unit bare_unit, tk__time *time) {
    tk__time read = {0, bare_unit};
    if (!tk__read_time(tk__lowercase(text).text, bare_unit, &read) || read.count < 0 ||
        read.count > 1e15 || (read.unit != TK__FRACTION && read.count != floor(read.count)))
        return tk__fail(tk, TK_ERR_ARGUMENT,
                        "%s is \"%s\", but must be a whole number with a unit, as in 2iter, 10ep, "
                        "500ba, 1e6sp, 1e9tok, 90sec or 1h20m, or a fraction such as 0.1dur",
                        what, text);
#ifdef TRAINKIT_NO_OS
    if (read.unit == TK__SECONDS)
        return tk__fail(tk, TK_ERR_ARGUMENT,
                        "%s is \"%s\", but a build with TRAINKIT_NO_OS has no clock", what, text);
#endif
    *time = read;
    return true;
}

TK__PRIVATE bool tk__parse_time(tk_context *tk, const char *what, const char *text,
                                tk__time *time) {
    return tk__parse_time_in(tk, what, text, TK__EPOCHS, time);
}

TK__PRIVATE tk__text tk__time_text(tk__time time) {
    return tk__format("%s%s", tk__number(time.count).text, tk__unit_names[time.unit]);
}

// The counter for any unit but TK__FRACTION.
TK__PRIVATE double tk__elapsed(const tk_timestamp *now, tk__unit unit) {
    int64_t counters[] = {now->iteration, now->epoch, now->batch, now->sample, now->token};
    return unit < TK__SECONDS ? (double)counters[unit] : now->seconds;
}

// Whether a multiple of the interval lies between the two moments. A batch may jump over one.
TK__PRIVATE bool tk__crosses(tk__time interval, const tk_timestamp *before,
                             const tk_timestamp *now) {
    return interval.count > 0 && floor(tk__elapsed(before, interval.unit) / interval.count) !=
                                     floor(tk__elapsed(now, interval.unit) / interval.count);
}

TK__PRIVATE void tk__count_batch(tk_timestamp *time, int64_t samples, int64_t tokens) {
    time->batch++;
    time->batch_in_epoch++;
    time->sample += samples;
    time->sample_in_epoch += samples;
    time->token += tokens;
    time->token_in_epoch += tokens;
}
