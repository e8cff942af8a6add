// A logged value that a callback follows: to stop, to keep the best, or to lower the rate.
#pragma once

#include "api/stoppers.h"
#include "train/clock.h"
#include "train/ranks/results.h"
#include "train/report.h"

typedef struct tk__watch {
    tk__text name;
    double sign; // makes larger better
} tk__watch;

// "eval/wer" has the word "wer", and "eval/answers" does not.
TK__PRIVATE bool tk__has_word(const char *name, const char *word) {
    for (const char *at = strstr(name, word); at; at = strstr(at + 1, word)) {
        char before = at > name ? at[-1] : ' ';
        char after = at[strlen(word)];
        if ((before < 'a' || before > 'z') && (after < 'a' || after > 'z'))
            return true;
    }
    return false;
}

TK__PRIVATE bool tk__smaller_is_better(const char *name) {
    static const char *const words[] = {"loss", "error", "perplexity", "mae", "mse"};
    tk__text lower = tk__lowercase(name);
    for (int i = 0; i < TK__COUNT_OF(words); i++) {
        if (strstr(lower.text, words[i]))
            return true;
    }
    return tk__has_word(lower.text, "wer") || tk__has_word(lower.text, "cer");
}

// `monitor` may be NULL, for "eval/loss".
TK__PRIVATE bool tk__start_watch(tk_context *tk, tk__watch *watch, const char *monitor,
                                 tk_goal goal) {
    watch->name = tk__format("%s", tk__text_or(monitor, "eval/loss"));
    bool minimizes =
        goal == TK_GOAL_AUTO ? tk__smaller_is_better(watch->name.text) : goal == TK_GOAL_MINIMIZE;
    watch->sign = minimizes ? -1 : 1;
    return tk__check_range(tk, "the goal", goal, TK_GOAL_AUTO, TK_GOAL_MAXIMIZE);
}

// Whether `value` beats `best`, which is NaN while there is none, by more than `margin`.
TK__PRIVATE bool tk__is_better(const tk__watch *watch, double value, double best, double margin) {
    return tk__is_finite(value) && (!tk__is_finite(best) || watch->sign * (value - best) > margin);
}

// Call it at every event. It gives the value after each evaluation within a fit if it is an
// evaluator's, and otherwise after each epoch, and after each batch that logs it if `each_batch`.
TK__PRIVATE bool tk__watch_reads(const tk__watch *watch, const tk_state *state, tk_event event,
                                 bool each_batch, double *value) {
    if (event != TK_EVENT_FIT_START && event != TK_EVENT_EPOCH_END && event != TK_EVENT_EVAL_END &&
        !(event == TK_EVENT_BATCH_END && each_batch))
        return false;
    const tk_trainer *trainer = state->trainer;
    const char *name = watch->name.text;
    const tk__evaluator *evaluator = tk__find_evaluator(trainer, name, strcspn(name, "/"));
    if (evaluator ? evaluator->interval.count == 0
                  : trainer->evaluator_count == 0 && tk__starts_with(name, "eval/"))
        return tk__fail(state->tk, TK_ERR_ARGUMENT,
                        "it monitors \"%s\", but the trainer does not evaluate", name);
    bool reads = evaluator ? event == TK_EVENT_EVAL_END && trainer->is_scheduled &&
                                 state->label == evaluator->name
                           : event == TK_EVENT_EPOCH_END || event == TK_EVENT_BATCH_END;
    if (reads)
        TK__WITH_RANKS(state->tk, tk__agree_on_result(state->trainer, name));
    int index = tk__find_result(&trainer->results, name);
    if (event == TK_EVENT_BATCH_END)
        reads = reads && index >= 0 && trainer->results.marks[index].is_fresh;
    if (reads)
        *value = tk__latest(state->tk, trainer, name);
    return reads && !tk_failed(state->tk);
}

// Ends the run, and says why unless it is over anyway.
TK__PRIVATE void tk__stop_because(tk_trainer *trainer, tk__text reason) {
    if (!tk__has_time_left(trainer))
        return;
    tk_stop(trainer);
    tk__announce(trainer, tk__format("stopping early: %s", reason.text));
}
