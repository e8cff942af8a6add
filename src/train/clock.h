// A trainer's own time: how far the run has come, and what is due.
#pragma once

#include "train/trainer.h"

// Zero where it cannot be known ahead: for tokens and seconds, and with a stream.
TK__PRIVATE double tk__batches_in(const tk_trainer *trainer, tk__time time) {
    const tk_loader *loader = trainer->train_loader;
    if (!loader || time.unit > TK__SAMPLES)
        return 0;
    double per_epoch = (double)tk_batch_count(loader);
    if (time.unit == TK__BATCHES)
        return time.count;
    if (per_epoch == 0)
        return 0;
    if (time.unit != TK__SAMPLES)
        return time.count * per_epoch *
               (time.unit == TK__ITERATIONS ? trainer->iteration_length.count : 1);
    double epoch_samples = (double)loader->recipe.epoch_samples;
    return floor(time.count / epoch_samples) * per_epoch +
           ceil(fmod(time.count, epoch_samples) /
                ((double)loader->recipe.desc.batch_size * trainer->team.replicas));
}

// The same time in a unit that advances with every batch.
TK__PRIVATE tk__time tk__finely(const tk_trainer *trainer, tk__time time) {
    if (time.count == 0 && tk__reads_stream(trainer->train_loader)) {
        time.unit = TK__BATCHES;
        return time;
    }
    if (time.unit == TK__FRACTION) {
        tk__time whole = tk__finely(trainer, trainer->duration);
        if (trainer->duration.unit < TK__BATCHES && whole.count > 0)
            whole.count = fmax(whole.count + trainer->extra_batches, 1);
        double count = time.count * whole.count;
        // 0.1 * 30 is just over 3.
        whole.count = whole.unit == TK__SECONDS ? count : ceil(count * (1 - 1e-14));
        return whole;
    }
    if (time.unit >= TK__BATCHES)
        return time;
    if (tk__reads_stream(trainer->train_loader))
        tk__raise(trainer->object.tk, TK_ERR_ARGUMENT,
                  "it needs the number of batches in \"%s\", but the length of a stream is "
                  "unknown: give times, and the duration, in batches, samples, tokens or seconds",
                  tk__time_text(time).text);
    tk__time batches = {tk__batches_in(trainer, time), TK__BATCHES};
    return batches;
}

// The same time in a unit that has a counter: only a fraction changes.
TK__PRIVATE tk__time tk__resolved(const tk_trainer *trainer, tk__time time) {
    return time.unit == TK__FRACTION ? tk__finely(trainer, time) : time;
}

// The time so far, as a multiple of `time`, which may be zero. It rises with every batch.
TK__PRIVATE double tk__share_passed(const tk_trainer *trainer, tk__time time) {
    tk__time fine = tk__finely(trainer, time);
    return fine.count > 0 ? tk__elapsed(&trainer->state.time, fine.unit) / fine.count : 1;
}

// Of a stream's epochs only the whole ones count.
TK__PRIVATE double tk__fractional_epoch(const tk_trainer *trainer) {
    const tk_timestamp *time = &trainer->state.time;
    double batches = (double)tk_batch_count(trainer->train_loader);
    return (double)time->epoch + (batches > 0 ? (double)time->batch_in_epoch / batches : 0);
}

// Whether the counters' last advance passed a multiple of the interval. Ask at BATCH_END,
// EPOCH_END and ITERATION_END, or at their CHECKPOINT events: the unit decides which one says yes.
TK__PRIVATE bool tk__is_due(const tk_trainer *trainer, tk__time interval) {
    return tk__crosses(tk__resolved(trainer, interval), &trainer->previous, &trainer->state.time);
}

TK__PRIVATE bool tk__is_checkpoint_event(tk_event event) {
    return event == TK_EVENT_BATCH_CHECKPOINT || event == TK_EVENT_EPOCH_CHECKPOINT ||
           event == TK_EVENT_ITERATION_CHECKPOINT;
}

// For work that is done at each interval and at the run's end, but once at most for a batch count.
// Call it at every event. `done_at` starts as -1, and belongs in checkpoints.
TK__PRIVATE bool tk__takes_turn(const tk_trainer *trainer, tk_event event, tk__time interval,
                                int64_t *done_at) {
    bool is_due = event == TK_EVENT_FIT_END
                      ? interval.count > 0
                      : tk__is_checkpoint_event(event) && tk__is_due(trainer, interval);
    if (!is_due || *done_at == trainer->state.time.batch)
        return false;
    *done_at = trainer->state.time.batch;
    return true;
}

TK__PRIVATE bool tk__has_time_left(const tk_trainer *trainer) {
    bool stops = trainer->object.tk->job ? trainer->team.stops : tk__atomic_load(&trainer->stops);
    return !stops &&
           tk__elapsed(&trainer->state.time, trainer->duration.unit) < trainer->duration.count;
}

// After the time or the duration has changed. Of a stream's epochs only the whole ones count.
TK__PRIVATE void tk__update_fraction_done(tk_trainer *trainer) {
    tk__time duration = trainer->duration;
    bool is_coarse = duration.unit < TK__BATCHES && duration.count > 0 &&
                     tk__reads_stream(trainer->train_loader);
    tk__time whole = {1, TK__FRACTION};
    double share = is_coarse
                       ? tk__elapsed(&trainer->state.time, duration.unit) / duration.count
                       : tk__share_passed(trainer, duration.unit < TK__BATCHES ? whole : duration);
    trainer->state.fraction_done = fmin(share, 1);
}

TK__PRIVATE void tk__measure_duration(tk_trainer *trainer) {
    double batches = tk__batches_in(trainer, trainer->duration);
    if (batches > 0 && trainer->duration.unit != TK__BATCHES)
        batches = fmax(batches + trainer->extra_batches, 1);
    trainer->state.total_batches = (int64_t)fmin(batches, 9e18);
    tk__update_fraction_done(trainer);
}

TK__PRIVATE bool tk__set_duration(tk_context *tk, tk_trainer *trainer, const char *text) {
    tk__time duration;
    if (!tk__parse_time(tk, "duration", text, &duration) ||
        !tk__check(tk, duration.unit != TK__FRACTION, TK_ERR_ARGUMENT,
                   "duration is \"%s\", but cannot be a fraction of itself", text) ||
        !tk__check(tk, duration.unit != TK__ITERATIONS || trainer->iteration_length.count > 0,
                   TK_ERR_ARGUMENT, "duration is \"%s\", but there is no iteration_length", text))
        return false;
    trainer->duration = duration;
    tk__measure_duration(trainer);
    return true;
}

TK_API void tk_set_duration(tk_trainer *trainer, const char *duration) {
    tk_context *tk = tk__enter_object(trainer, __func__);
    if (!tk || !tk__check_given(tk, duration != NULL, "the duration") ||
        !tk__set_duration(tk, trainer, duration))
        return;
    trainer->has_ended = false;
    trainer->team.stops = false;
    tk__atomic_store(&trainer->stops, 0);
}

TK_API void tk_stop(tk_trainer *trainer) {
    if (trainer)
        tk__atomic_store(&trainer->stops, 1);
}
