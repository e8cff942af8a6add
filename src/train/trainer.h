// What a trainer holds.
#pragma once

#include "data/loader.h"
#include "nn/optimizer.h"
#include "train/ranks/team.h"
#include "train/report_state.h"
#include "train/tally.h"
#include "train/time.h"

// The order in which callbacks get an event.
typedef enum tk__turn {
    TK__TURN_LOADER, // so that the others see what it loads
    TK__TURN_SCHEDULE,
    TK__TURN_ALGORITHM,
    TK__TURN_CALLBACK,
    TK__TURN_SAVER, // so that a checkpoint holds all that the others did
    TK__TURN_LOGGER
} tk__turn;

struct tk_callback {
    tk__object object;
    tk_callback_desc desc;
    char name[TK_MAX_NAME];
    tk__turn turn;
    void (*destroy)(tk_context *tk, void *user); // frees what a built-in one holds; optional
    void (*resume)(tk_state *state, void *user); // runs between BEFORE_LOAD and AFTER_LOAD
    // In the child of a fork, lets go of what is the parent's without writing anything; optional.
    void (*after_fork)(tk_context *tk, void *user);
    tk_trainer *trainer;
    bool writes_files;     // and so stays with the process in which it got INIT
    bool is_muted;         // it leaves its work to its twin on rank 0 or in the parent
    bool is_own;           // it runs the user's code
    bool may_read_outputs; // after the backward pass
    bool is_initialized;
    bool is_closed;
    bool awaits_post_close;
    tk_callback *next;
};

typedef struct tk__evaluator {
    char name[TK_MAX_NAME];
    tk_loader *loader;
    tk__time interval;
    tk__tally tally;
    int64_t evaluated_at;        // a batch count, or -1
    tk_prediction_visitor visit; // optional
    void *user;
} tk__evaluator;

typedef struct tk__result_table {
    tk_result *items;
    struct tk__result_mark *marks; // one for each item
    int count;
} tk__result_table;

// Is told when an event (`callback` is NULL) or a callback's part in it begins and ends.
typedef struct tk__event_watcher {
    void (*notice)(void *user, const tk_callback *callback, tk_event event, bool begins);
    void *user;
} tk__event_watcher;

struct tk_trainer {
    tk__object object;
    tk_state state;
    tk_trainer_desc desc; // with defaults filled in, and copies of the texts that are still read
    tk__team team;
    tk_loader *train_loader;
    tk__evaluator *evaluators[TK_MAX_EVALUATORS];
    int evaluator_count;
    tk__time duration;
    tk__time eval_interval;
    tk__time iteration_length;
    tk_callback *first_callback;
    tk_callback *first_logger; // they come last
    tk__event_watcher event_watcher;
    int process; // that of its callbacks; zero while none of them would mind a fork

    bool is_initialized;
    bool is_fitting;    // from FIT_START to AFTER_FIT
    bool is_advancing;  // within tk_advance
    bool is_in_batch;   // from BEFORE_DATALOADER to BATCH_END
    bool is_ending;     // from FIT_END on
    bool is_evaluating; // or predicting
    bool is_scheduled;  // the evaluation is one of the fit's own
    bool has_ended;     // a fit went all the way, and there is no new duration
    bool is_closed;
    bool is_interrupted; // at FAILURE: the cause is a signal
    bool may_resume;     // files of an earlier try at this run are expected, and no reason to fail
    bool will_resume;    // from INIT on: a checkpoint was found, which overrides any other to load
    int stops;           // atomic

    tk_event owed_event;   // the CHECKPOINT event that a failure cut short, or NONE
    tk_timestamp previous; // before the counters last advanced
    double clock_mark;     // the seconds since are training time that `state.time` lacks
    double unbooked_seconds;
    double extra_batches; // trained, less what that would have taken at this run's batch size
    double eval_seconds;  // of all evaluations within fits
    bool counts_first;    // see train/step.h
    // As of the last batch that was counted.
    int64_t skipped;     // bad training samples
    int64_t passed_over; // how far the loader's position is ahead of sample_in_epoch
    tk__tally step_tally;
    tk__tally epoch_tally;
    tk__tally default_metrics; // for evaluators; it never counts
    tk__result_table results;
    tk__report report;
};

#define TK__FOR_CALLBACKS(callback, trainer)                                                       \
    for (tk_callback *callback = (trainer)->first_callback; callback; callback = callback->next)

TK_API const tk_state *tk_trainer_state(const tk_trainer *trainer) {
    return trainer ? &trainer->state : NULL;
}

// The trainer's loaders take turns with those of the other replicas.
TK__PRIVATE tk_loader_desc tk__shard_for(const tk_trainer *trainer, tk_loader_desc desc) {
    desc.shards = trainer->team.replicas;
    desc.shard = trainer->team.replica;
    return desc;
}

// The evaluator whose name is the first `length` bytes of `name`, or NULL.
TK__PRIVATE tk__evaluator *tk__find_evaluator(const tk_trainer *trainer, const char *name,
                                              size_t length) {
    for (int i = 0; i < trainer->evaluator_count; i++) {
        tk__evaluator *evaluator = trainer->evaluators[i];
        if (strlen(evaluator->name) == length && strncmp(evaluator->name, name, length) == 0)
            return evaluator;
    }
    return NULL;
}
