// The registry's entries for the schedules: one for each kind, with the options that it reads.
#pragma once

#include "callbacks/schedule.h"
#include "config/tables/entry.h"

#define TK__SCHEDULE_FIELDS                                                                        \
    TK_FIELD(tk_schedule_desc, warmup, TEXT, "how long the rate rises at the start"),              \
        TK_FIELD(tk_schedule_desc, start_factor, OPTIONAL, "the share of the rate to rise from"),  \
        TK_FIELD(tk_schedule_desc, optimizer, OPTIONAL, "which one, from 0; default: all")

#define TK__CURVE_FIELDS                                                                           \
    TK_FIELD(tk_schedule_desc, length, TEXT, "with the warm-up; default: the run's duration"),     \
        TK_FIELD(tk_schedule_desc, end_factor, OPTIONAL, "the share of the rate to end at")

#define TK__DROP_FIELDS                                                                            \
    TK_FIELD(tk_schedule_desc, factor, DOUBLE, "what a drop multiplies by; default 0.1"),          \
        TK_FIELD(tk_schedule_desc, end_factor, OPTIONAL, "the least share of the rate")

static const tk_field tk__constant_schedule_fields[] = {TK__SCHEDULE_FIELDS, TK_END_FIELDS};

static const tk_field tk__curve_schedule_fields[] = {TK__SCHEDULE_FIELDS, TK__CURVE_FIELDS,
                                                     TK_END_FIELDS};

static const tk_field tk__polynomial_schedule_fields[] = {
    TK__SCHEDULE_FIELDS,
    TK__CURVE_FIELDS,
    TK_FIELD(tk_schedule_desc, power, DOUBLE, "the exponent; default 1"),
    TK_END_FIELDS,
};

static const tk_field tk__step_schedule_fields[] = {
    TK__SCHEDULE_FIELDS,
    TK__DROP_FIELDS,
    TK_FIELD(tk_schedule_desc, period, TEXT, "the time between drops"),
    TK_FIELD(tk_schedule_desc, milestones, TEXT, "the times of the drops, in place of a period"),
    TK_END_FIELDS,
};

static const tk_field tk__plateau_schedule_fields[] = {
    TK__SCHEDULE_FIELDS,
    TK__DROP_FIELDS,
    TK__WATCH_FIELDS(tk_schedule_desc),
    TK_FIELD(tk_schedule_desc, threshold, OPTIONAL, "the relative gain to beat; default 1e-4"),
    TK_FIELD(tk_schedule_desc, patience, TEXT, "how long to wait for a gain; default 10ep"),
    TK_FIELD(tk_schedule_desc, cooldown, TEXT, "more patience after a drop"),
    TK_END_FIELDS,
};

// An entry's `user` is the kind.
TK__PRIVATE void *tk__make_schedule(tk_context *tk, const void *desc, void *user) {
    TK__OPTIONS(tk_schedule_desc, options, (const tk_schedule_desc *)desc);
    options.kind = (tk_schedule_kind)(uintptr_t)user;
    return tk_schedule(tk, &options);
}

// clang-format off
#define TK__SCHEDULE_ENTRY(title, kind, fields, help, example) \
    {"schedule", title, help, example, sizeof(tk_schedule_desc), fields, tk__make_schedule, \
     (void *)(uintptr_t)TK_SCHEDULE_##kind}
// clang-format on

static TK__UNUSED const tk_registration tk__schedules_entries[] = {
    TK__SCHEDULE_ENTRY("Constant", CONSTANT, tk__constant_schedule_fields,
                       "keeps the rate after the warm-up", NULL),
    TK__SCHEDULE_ENTRY("Linear", LINEAR, tk__curve_schedule_fields, "lowers the rate along a line",
                       NULL),
    TK__SCHEDULE_ENTRY("Cosine|CosineAnnealingLR", COSINE, tk__curve_schedule_fields,
                       "lowers the rate along half a cosine wave", NULL),
    TK__SCHEDULE_ENTRY("Polynomial|PolynomialLR", POLYNOMIAL, tk__polynomial_schedule_fields,
                       "lowers the rate as a power of the time left", NULL),
    TK__SCHEDULE_ENTRY("Step|StepLR|MultiStepLR", STEP, tk__step_schedule_fields,
                       "drops the rate after each period, or at milestones",
                       "{\"period\": \"1ep\"}"),
    TK__SCHEDULE_ENTRY("OneCycle|OneCycleLR", ONE_CYCLE, tk__curve_schedule_fields,
                       "rises to the optimizer's rate, and falls far below the start", NULL),
    TK__SCHEDULE_ENTRY("Plateau|ReduceLROnPlateau", PLATEAU, tk__plateau_schedule_fields,
                       "drops the rate when a metric no longer improves", NULL),
    TK__END_ENTRIES,
};
