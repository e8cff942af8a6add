// Learning-rate schedules. But for the plateau's drops, the rate follows from the time alone.
#pragma once

#include "api/schedules.h"
#include "callbacks/stretch.h"
#include "train/archive.h"
#include "train/watch.h"

typedef struct tk__plateau {
    tk__watch watch;
    double threshold;
    tk__time patience;
    tk__time cooldown;
    double best;
    double waits_since; // in the patience's unit; a cooldown puts it in the future
    double drops;
} tk__plateau;

typedef struct tk__schedule {
    tk_callback base;
    tk_schedule_kind kind;
    int optimizer; // or -1 for all
    bool has_warmup;
    tk__time warmup;
    tk__time length;
    double start_factor;
    double end_factor;
    double power;
    double drop_factor;
    tk__time period;
    tk__time milestones[TK_MAX_MILESTONES];
    int milestone_count;
    tk__plateau plateau;
    double warmed_at;                     // see tk__share_between
    double base_rates[TK_MAX_OPTIMIZERS]; // NaN until they are first needed
} tk__schedule;

// Half a cosine wave that rises from 0 to 1 as `share` does.
TK__PRIVATE double tk__cosine_rise(double share) {
    return (1 - cos(3.14159265358979323846 * share)) / 2;
}

TK__PRIVATE double tk__schedule_drops(const tk__schedule *self, const tk_trainer *trainer) {
    if (self->period.count > 0)
        return floor(tk__share_passed(trainer, self->period));
    double drops = self->plateau.drops;
    for (int i = 0; i < self->milestone_count; i++)
        drops += tk__share_passed(trainer, self->milestones[i]) >= 1;
    return drops;
}

// The share of the base rate that the next batch gets.
TK__PRIVATE double tk__schedule_factor(tk__schedule *self, const tk_trainer *trainer) {
    tk__time warmup = tk__finely(trainer, self->warmup);
    tk__time length = tk__finely(trainer, self->length);
    bool cycles = self->kind == TK_SCHEDULE_ONE_CYCLE;
    if (cycles) {
        if (!self->has_warmup) {
            warmup = length;
            warmup.count *= 0.3;
        }
        // As in PyTorch, each half reaches its end value in its last batch, not after it.
        warmup.count = fmax(warmup.count - (warmup.unit == TK__BATCHES), 0);
        length.count -= length.unit == TK__BATCHES;
    }
    double warmth = tk__share_passed(trainer, warmup);
    double done = tk__share_between(trainer, warmup, length, &self->warmed_at);
    if (warmth < 1)
        return self->start_factor +
               (1 - self->start_factor) * (cycles ? tk__cosine_rise(warmth) : warmth);
    if (self->kind == TK_SCHEDULE_CONSTANT)
        return 1;
    if (self->kind == TK_SCHEDULE_STEP || self->kind == TK_SCHEDULE_PLATEAU)
        return fmax(pow(self->drop_factor, tk__schedule_drops(self, trainer)), self->end_factor);
    double left = cycles || self->kind == TK_SCHEDULE_COSINE ? tk__cosine_rise(1 - done)
                                                             : pow(1 - done, self->power);
    return self->end_factor + (1 - self->end_factor) * left;
}

TK__PRIVATE void tk__schedule_persist(tk_archive *archive, void *user) {
    tk__schedule *self = (tk__schedule *)user;
    for (int i = 0; i < self->base.trainer->state.optimizer_count; i++)
        tk_archive_numbers(archive, tk__format("base_rate.%d", i).text, &self->base_rates[i], 1);
    tk_archive_numbers(archive, "warmed_at", &self->warmed_at, 1);
    if (self->kind != TK_SCHEDULE_PLATEAU)
        return;
    tk_archive_numbers(archive, "best", &self->plateau.best, 1);
    tk_archive_numbers(archive, "waits_since", &self->plateau.waits_since, 1);
    tk_archive_numbers(archive, "drops", &self->plateau.drops, 1);
}

// Applies all the schedules of one optimizer. The first of them keeps its base rate.
TK__PRIVATE void tk__set_scheduled_rate(const tk_state *state, int index) {
    double *base = NULL;
    double factor = 1;
    TK__FOR_CALLBACKS (callback, state->trainer) {
        if (callback->desc.persist != tk__schedule_persist)
            continue;
        tk__schedule *schedule = (tk__schedule *)callback->desc.user;
        if (schedule->optimizer >= 0 && schedule->optimizer != index)
            continue;
        base = base ? base : &schedule->base_rates[index];
        factor *= tk__schedule_factor(schedule, state->trainer);
    }
    if (!base)
        return;
    double rate = tk__is_finite(*base) ? *base : tk_lr(state->optimizers[index]);
    if (!tk__check(state->tk, rate > 0, TK_ERR_STATE,
                   "optimizer %d has a rate of 0, maybe from an earlier run: tk_set_lr gives it a "
                   "base rate",
                   index))
        return;
    *base = rate;
    tk_set_lr(state->optimizers[index], rate * factor);
}

// Call it at every event. Returns whether the rate drops now.
TK__PRIVATE bool tk__plateau_drops(tk__plateau *self, const tk_state *state, tk_event event,
                                   tk__time warmup) {
    double value;
    if (!tk__watch_reads(&self->watch, state, event, self->patience.unit > TK__EPOCHS, &value))
        return false;
    tk__time patience = tk__resolved(state->trainer, self->patience);
    double now = tk__elapsed(&state->time, patience.unit);
    bool improves =
        tk__is_better(&self->watch, value, self->best, self->threshold * fabs(self->best));
    if (improves)
        self->best = value;
    if (improves || tk__share_passed(state->trainer, warmup) < 1)
        self->waits_since = fmax(self->waits_since, now);
    if (now - self->waits_since <= patience.count)
        return false;
    self->waits_since = now + tk__resolved(state->trainer, self->cooldown).count;
    self->drops++;
    return true;
}

TK__PRIVATE void tk__check_schedule_fits(const tk__schedule *self, const tk_state *state) {
    tk__time times[4] = {self->warmup, self->length, self->period, self->plateau.patience};
    tk__check_countable(state->trainer, times, TK__COUNT_OF(times));
    tk__check_countable(state->trainer, self->milestones, self->milestone_count);
    if (self->optimizer >= state->optimizer_count)
        tk__raise(state->tk, TK_ERR_ARGUMENT,
                  "it is for optimizer %d, but the trainer's last is %d", self->optimizer,
                  state->optimizer_count - 1);
}

TK__PRIVATE void tk__schedule_event(tk_state *state, tk_event event, void *user) {
    tk__schedule *self = (tk__schedule *)user;
    if (event == TK_EVENT_FIT_START)
        tk__check_schedule_fits(self, state);
    bool drops = self->kind == TK_SCHEDULE_PLATEAU &&
                 tk__plateau_drops(&self->plateau, state, event, self->warmup);
    if (!drops && event != TK_EVENT_FIT_START && event != TK_EVENT_BATCH_END)
        return;
    for (int i = 0; i < state->optimizer_count && tk__enter(state->tk, self->base.name); i++)
        tk__set_scheduled_rate(state, i);
}

TK__PRIVATE void tk__read_schedule_curve(tk_context *tk, tk__schedule *self,
                                         const tk_schedule_desc *options) {
    bool cycles = options->kind == TK_SCHEDULE_ONE_CYCLE;
    self->has_warmup = options->warmup != NULL;
    self->start_factor = tk__optional_or(options->start_factor, cycles ? 1.0 / 25 : 0);
    self->end_factor = tk__optional_or(options->end_factor, cycles ? 1.0 / 250000 : 0);
    self->power = tk__double_or(options->power, 1);
    self->warmed_at = (double)NAN;
    tk__parse_time(tk, "warmup", tk__text_or(options->warmup, "0ba"), &self->warmup);
    tk__parse_stretch(tk, "length", tk__text_or(options->length, "1dur"), &self->length);
    tk__check_range(tk, "start_factor", self->start_factor, 0, DBL_MAX);
    tk__check_range(tk, "end_factor", self->end_factor, 0, DBL_MAX);
    tk__check_range(tk, "power", self->power, 0, DBL_MAX);
    if (options->power != 0 && options->kind != TK_SCHEDULE_POLYNOMIAL)
        tk__raise(tk, TK_ERR_ARGUMENT, "only a polynomial schedule takes a power");
}

TK__PRIVATE void tk__read_schedule_steps(tk_context *tk, tk__schedule *self,
                                         const tk_schedule_desc *options) {
    self->drop_factor = tk__double_or(options->factor, 0.1);
    tk__check_range(tk, "factor", self->drop_factor, 0, 1);
    if (options->period)
        tk__parse_stretch(tk, "period", options->period, &self->period);
    for (int i = 0; i < TK_MAX_MILESTONES; i++) {
        if (options->milestones[i])
            tk__parse_time(tk, "a milestone", options->milestones[i],
                           &self->milestones[self->milestone_count++]);
    }
    int given = (options->period != NULL) + (self->milestone_count > 0);
    if (given != (options->kind == TK_SCHEDULE_STEP))
        tk__raise(tk, TK_ERR_ARGUMENT,
                  "a step schedule takes either a period or milestones, and other kinds neither");
}

TK__PRIVATE void tk__read_plateau(tk_context *tk, tk__plateau *self,
                                  const tk_schedule_desc *options) {
    self->best = (double)NAN;
    self->threshold = tk__optional_or(options->threshold, 1e-4);
    tk__start_watch(tk, &self->watch, options->monitor, options->goal);
    tk__check_range(tk, "threshold", self->threshold, 0, DBL_MAX);
    tk__parse_time(tk, "patience", tk__text_or(options->patience, "10ep"), &self->patience);
    tk__parse_time(tk, "cooldown", tk__text_or(options->cooldown, "0"), &self->cooldown);
    if (self->cooldown.count > 0 && self->cooldown.unit != self->patience.unit)
        tk__raise(tk, TK_ERR_ARGUMENT, "cooldown is \"%s\", but must be in the patience's unit, %s",
                  options->cooldown, tk__unit_names[self->patience.unit]);
    if (options->kind != TK_SCHEDULE_PLATEAU &&
        (options->monitor || options->patience || options->cooldown))
        tk__raise(tk, TK_ERR_ARGUMENT,
                  "only a plateau schedule takes a monitor, patience or cooldown");
}

TK_API tk_callback *tk_schedule(tk_context *tk, const tk_schedule_desc *desc) {
    TK__OPTIONS(tk_schedule_desc, options, desc);
    double index = tk__optional_or(options.optimizer, 0);
    if (!tk__enter(tk, __func__) ||
        !tk__check_range(tk, "the kind", options.kind, TK_SCHEDULE_CONSTANT, TK_SCHEDULE_PLATEAU) ||
        !tk__check_whole_number(tk, "optimizer", index, 0, TK_MAX_OPTIMIZERS - 1))
        return NULL;
    tk__schedule *self =
        TK__NEW_CALLBACK(tk, tk__schedule, "Schedule", TK__TURN_SCHEDULE, tk__schedule_event);
    if (!self)
        return NULL;
    self->base.desc.persist = tk__schedule_persist;
    self->kind = options.kind;
    self->optimizer = options.optimizer.set ? (int)index : -1;
    for (int i = 0; i < TK_MAX_OPTIMIZERS; i++)
        self->base_rates[i] = (double)NAN;
    tk__read_schedule_curve(tk, self, &options);
    tk__read_schedule_steps(tk, self, &options);
    tk__read_plateau(tk, &self->plateau, &options);
    return (tk_callback *)tk__finish_object(tk, self);
}
