// A metric's history in bounded memory. Steps fall into buckets that keep the mean and the
// extremes, so that a spike survives; when there are too many, their width doubles.
#pragma once

#include "base/memory.h"

#define TK__CHART_BUCKETS 256
#define TK__SPARKLINE_BUCKETS 48

typedef struct tk__curve_bucket {
    int64_t step; // its last
    double sum;   // this, the extremes and the count are of the finite values
    float low;
    float high;
    uint32_t count;
    uint32_t non_finite;
} tk__curve_bucket;

typedef struct tk__curve_head {
    double latest;
    int32_t count;
    int16_t shift;      // a bucket is 2^shift steps wide
    int16_t is_charted; // or else it gets a sparkline
} tk__curve_head;

typedef struct tk__curve {
    tk__curve_head head;
    tk__curve_bucket *buckets; // in the order of their steps
} tk__curve;

TK__PRIVATE double tk__bucket_mean(const tk__curve_bucket *bucket) {
    return bucket->count > 0 ? bucket->sum / bucket->count : (double)NAN;
}

TK__PRIVATE void tk__merge_bucket(tk__curve_bucket *into, const tk__curve_bucket *from) {
    into->step = tk__max(into->step, from->step);
    into->sum += from->sum;
    into->low = from->low < into->low ? from->low : into->low;
    into->high = from->high > into->high ? from->high : into->high;
    into->count += from->count;
    into->non_finite += from->non_finite;
}

// All of a curve as one bucket.
TK__PRIVATE tk__curve_bucket tk__curve_total(const tk__curve *curve) {
    tk__curve_bucket total = {0, 0, FLT_MAX, -FLT_MAX, 0, 0};
    for (int i = 0; i < curve->head.count; i++)
        tk__merge_bucket(&total, &curve->buckets[i]);
    return total;
}

TK__PRIVATE void tk__widen_buckets(tk__curve *curve) {
    tk__curve_bucket *buckets = curve->buckets;
    int shift = ++curve->head.shift;
    int last = 0;
    for (int i = 1; i < curve->head.count; i++) {
        if (buckets[i].step >> shift == buckets[last].step >> shift)
            tk__merge_bucket(&buckets[last], &buckets[i]);
        else
            buckets[++last] = buckets[i];
    }
    curve->head.count = last + 1;
}

// Steps may come in any order. A value beyond a float's range is drawn at the end of that.
TK__PRIVATE void tk__add_to_curve(tk_context *tk, tk__curve *curve, int64_t step, double value) {
    tk__curve_head *head = &curve->head;
    tk__curve_bucket added = {step, 0, FLT_MAX, -FLT_MAX, 0, 1};
    if (tk__is_finite(value)) {
        added.sum = fabs(value) > (double)FLT_MAX ? copysign((double)FLT_MAX, value) : value;
        added.low = added.high = (float)added.sum;
        added.count = 1;
        added.non_finite = 0;
    }
    head->latest = value;
    int place = head->count;
    while (place > 0 && curve->buckets[place - 1].step >> head->shift > step >> head->shift)
        place--;
    if (place > 0 && curve->buckets[place - 1].step >> head->shift == step >> head->shift) {
        tk__merge_bucket(&curve->buckets[place - 1], &added);
        return;
    }
    tk__curve_bucket *buckets =
        (tk__curve_bucket *)tk__grow(tk, curve->buckets, head->count, sizeof added);
    if (!buckets)
        return;
    memmove(buckets + place + 1, buckets + place, (size_t)(head->count++ - place) * sizeof added);
    buckets[place] = added;
    curve->buckets = buckets;
    while (head->count > (head->is_charted ? TK__CHART_BUCKETS : TK__SPARKLINE_BUCKETS))
        tk__widen_buckets(curve);
}
