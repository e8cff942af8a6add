// What a trainer keeps for showing its progress.
#pragma once

#include "train/progress.h"
#include "train/rate_tracker.h"
#include "train/time.h"
#include "train/xla_lines.h"

// The trainer's progress displays, one for training and one for evaluating or predicting.
typedef struct tk__report {
    tk_progress displays[2];
    bool is_open[2];
    tk__time duration;     // that the training display was opened for
    tk_rate_tracker rates; // on the training clock
    int64_t rated_samples; // that `rates` has counted
    // In a log, the closing lines of one batch count are a round: all printed, or all held back.
    int64_t rounds;
    int64_t round_batch;
    double round_percent;
    bool shows_round;
    double last_shown;                    // seconds
    tk__text held[TK_MAX_EVALUATORS + 2]; // of training, each evaluator, and predicting
} tk__report;
