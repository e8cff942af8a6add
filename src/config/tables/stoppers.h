// The registry's entries for the stoppers.
#pragma once

#include "callbacks/early_stopper.h"
#include "callbacks/threshold_stopper.h"
#include "config/tables/entry.h"

static const tk_field tk__early_stopper_fields[] = {
    TK__WATCH_FIELDS(tk_early_stopper_desc),
    TK_FIELD(tk_early_stopper_desc, min_delta, DOUBLE, "a gain must be more than this to count"),
    TK_FIELD(tk_early_stopper_desc, patience, TEXT, "how long to wait for a gain; default 1ep"),
    TK_END_FIELDS,
};

static const tk_field tk__threshold_stopper_fields[] = {
    TK__WATCH_FIELDS(tk_threshold_stopper_desc),
    TK_FIELD(tk_threshold_stopper_desc, threshold, DOUBLE, "the value to get past"),
    TK_FIELD(tk_threshold_stopper_desc, stop_on_batch, BOOL, "also check after each batch"),
    TK_END_FIELDS,
};

TK__MAKER(early_stopper, tk_early_stopper_desc)
TK__MAKER(threshold_stopper, tk_threshold_stopper_desc)

static TK__UNUSED const tk_registration tk__stoppers_entries[] = {
    TK__ENTRY("callback", "EarlyStopper|EarlyStop", early_stopper, tk_early_stopper_desc,
              tk__early_stopper_fields, "stops when a metric no longer improves", NULL),
    TK__ENTRY("callback", "ThresholdStopper", threshold_stopper, tk_threshold_stopper_desc,
              tk__threshold_stopper_fields, "stops when a metric passes a goal", NULL),
    TK__END_ENTRIES,
};
