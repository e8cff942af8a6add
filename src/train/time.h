// Lengths of training time, such as "10ep", and the intervals that they mark.
#pragma once

#include "api/trainer.h"
#include "base/error.h"

typedef enum tk__unit {
    TK__EPOCHS,
    TK__BATCHES,
    TK__SAMPLES
} tk__unit;

static const char *const tk__unit_names[] = {"ep", "ba", "sp"};

typedef struct tk__time {
    int64_t count;
    tk__unit unit;
} tk__time;

// `what` is the option that holds the text. A bare number counts epochs.
TK__PRIVATE bool tk__parse_time(tk_context *tk, const char *what, const char *text,
                                tk__time *time) {
    tk__text lower = tk__lowercase(text);
    size_t length = strlen(lower.text);
    size_t digits = length;
    time->unit = TK__EPOCHS;
    for (int unit = 0; unit < TK__COUNT_OF(tk__unit_names) && length > 2; unit++) {
        if (strcmp(lower.text + length - 2, tk__unit_names[unit]) != 0)
            continue;
        time->unit = (tk__unit)unit;
        digits = length - 2;
    }
    double count = 0;
    if (!tk__parse_number(lower.text, digits, &count) || count != floor(count) || count < 0 ||
        count > 1e15)
        return tk__fail(tk, TK_ERR_ARGUMENT,
                        "%s is \"%s\", but must be a whole number of epochs, batches or samples, "
                        "as in \"10ep\", \"500ba\" or \"1e6sp\"",
                        what, text);
    time->count = (int64_t)count;
    return true;
}

TK__PRIVATE int64_t tk__elapsed(const tk_timestamp *now, tk__unit unit) {
    return unit == TK__EPOCHS ? now->epoch : unit == TK__BATCHES ? now->batch : now->sample;
}

// Whether a multiple of the interval lies between the two moments. A batch may jump over one.
TK__PRIVATE bool tk__crosses(tk__time interval, const tk_timestamp *before,
                             const tk_timestamp *now) {
    return interval.count > 0 && tk__elapsed(before, interval.unit) / interval.count !=
                                     tk__elapsed(now, interval.unit) / interval.count;
}

TK__PRIVATE void tk__count_batch(tk_timestamp *time, int64_t samples) {
    time->batch++;
    time->batch_in_epoch++;
    time->sample += samples;
    time->sample_in_epoch += samples;
}
