// Learning-rate schedules.
//
// A schedule multiplies the base rate, which is what the optimizer has when the first fit starts.
// Several schedules on one optimizer multiply together. Times may be in any unit.
#pragma once

#include "api/stoppers.h"

#define TK_MAX_MILESTONES 16

/// What the rate does after the warm-up.
typedef enum tk_schedule_kind {
    TK_SCHEDULE_CONSTANT,
    TK_SCHEDULE_LINEAR,
    TK_SCHEDULE_COSINE,
    TK_SCHEDULE_POLYNOMIAL,
    TK_SCHEDULE_STEP,      ///< drops after each period, or at each milestone
    TK_SCHEDULE_ONE_CYCLE, ///< up and down along cosines; the base rate is the peak
    TK_SCHEDULE_PLATEAU    ///< drops when a metric no longer improves
} tk_schedule_kind;

typedef struct tk_schedule_desc {
    tk_schedule_kind kind;
    const char *warmup;       ///< default: none; for one-cycle, 0.3 of the length
    const char *length;       ///< of a curve, with its warm-up; default: the run's duration
    tk_optional start_factor; ///< where the warm-up starts; default 0, for one-cycle 1 / 25
    tk_optional end_factor;   ///< where curves and drops end; default 0, for one-cycle 1 / 250000
    tk_optional optimizer;    ///< its place among the trainer's, from 0; default: all of them
    double power;             ///< of the polynomial; default 1

    double factor;                             ///< of each drop; default 0.1
    const char *period;                        ///< for steps, give this
    const char *milestones[TK_MAX_MILESTONES]; ///< or these

    const char *monitor; ///< the plateau's metric; default "eval/loss"
    tk_goal goal;
    tk_optional threshold; ///< a gain must be more than this share of the best; default 1e-4
    const char *patience;  ///< default "10ep"
    const char *cooldown;  ///< more patience after a drop, in the same unit
} tk_schedule_desc;

/// Sets the rate when a fit starts and after each batch, before other callbacks hear of either.
TK_API tk_callback *tk_schedule(tk_context *tk, const tk_schedule_desc *desc);
