// The trainer's progress: a display for each epoch, or one for the run if its duration is not in
// epochs, and one for each evaluation.
#pragma once

#include "train/trainer.h"

// A log shows this many rounds whatever the duration, since a stopper may end the run soon.
#define TK__FIRST_ROUNDS 20

enum {
    TK__TRAIN_DISPLAY,
    TK__EVAL_DISPLAY
};

// Labels of one width keep the bars in line.
TK__PRIVATE int tk__longest_evaluator_name(const tk_trainer *trainer) {
    int64_t width = 0;
    for (int i = 0; i < trainer->evaluator_count; i++)
        width = tk__max(width, (int64_t)strlen(trainer->evaluators[i]->name));
    return (int)width;
}

TK__PRIVATE void tk__open_display(tk_trainer *trainer, int which, const char *label, int64_t done,
                                  int64_t total) {
    tk__report *report = &trainer->report;
    int width = which == TK__EVAL_DISPLAY ? (int)strlen(report->displays[TK__TRAIN_DISPLAY].label)
                                          : tk__longest_evaluator_name(trainer);
    tk__text padded = tk__format("%-*s", width, label);
    tk_progress_desc desc = {padded.text, total, "batches", 0};
    report->displays[which].object.tk = trainer->object.tk;
    tk__start_progress(&report->displays[which], &desc, done,
                       trainer->desc.progress != TK_PROGRESS_BAR);
    report->is_open[which] = true;
}

// The epoch of the last batch, counted from 1; or 0 before the first.
TK__PRIVATE int64_t tk__shown_epoch(const tk_timestamp *time) {
    return time->epoch + (time->batch_in_epoch > 0);
}

TK__PRIVATE double tk__training_clock(void *trainer) {
    return ((const tk_trainer *)trainer)->state.time.seconds;
}

// The global rate is the whole run's, and so reaches back past a resume.
TK__PRIVATE void tk__start_training_rates(tk_trainer *trainer) {
    tk__report *report = &trainer->report;
    tk_rate_tracker_desc desc = {TK__ZERO, tk__training_clock, trainer};
    if (!tk__enter(trainer->object.tk, "tk_fit"))
        return;
    tk__start_rates(trainer->object.tk, &report->rates, &desc);
    report->rates.start = 0;
    report->rates.samples = (double)trainer->state.time.sample;
    report->rated_samples = trainer->state.time.sample;
}

TK__PRIVATE tk_optional tk__device_ordinal(const tk_context *tk) {
    tk_optional ordinal = {NULL, tk->job != NULL, (double)tk->rank};
    return ordinal;
}

TK__PRIVATE tk__text tk__trainer_training_line(tk_trainer *trainer, const tk__tally *tally) {
    tk__report *report = &trainer->report;
    const tk_timestamp *time = &trainer->state.time;
    tk__count_for_rates(&report->rates, time->sample - report->rated_samples);
    report->rated_samples = time->sample;
    tk_training_update update = TK__ZERO;
    update.step = time->batch;
    update.loss = tk__mean_loss(tally);
    update.rate = tk__smoothed_rate(&report->rates);
    update.global_rate = tk__global_rate(&report->rates);
    update.epoch = TK_SET((double)tk__shown_epoch(time));
    update.ordinal = tk__device_ordinal(trainer->object.tk);
    return tk__xla_training_line(&update);
}

// The evaluator's name comes last, where it is in the way of no script that reads such lines.
TK__PRIVATE tk__text tk__trainer_test_line(const tk_trainer *trainer, const tk__tally *tally,
                                           bool is_final) {
    tk_test_update update = TK__ZERO;
    update.step = TK_SET((double)trainer->state.time.batch);
    update.epoch = TK_SET((double)tk__shown_epoch(&trainer->state.time));
    for (int i = 0; is_final && tally->has_metrics && i < tally->metric_count; i++) {
        if (strcmp(tally->metrics[i]->name, "accuracy") == 0)
            update.accuracy = TK_SET(100 * tk__metric_value_in(tally, i));
    }
    update.ordinal = tk__device_ordinal(trainer->object.tk);
    tk__text line = tk__xla_test_line(&update);
    if (trainer->evaluator_count > 1)
        tk__append(&line, " Evaluator=%s", trainer->state.label);
    return line;
}

TK__PRIVATE void tk__print_report_line(tk_trainer *trainer, tk__text line) {
    tk__print_line_to(trainer->object.tk,
                      trainer->desc.progress == TK_PROGRESS_XLA ? TK__STDOUT : TK__STDERR, line);
}

TK__PRIVATE void tk__drop_held_lines(tk__report *report) {
    for (int i = 0; i < TK__COUNT_OF(report->held); i++)
        report->held[i].text[0] = 0;
}

// Whether a log shows the closing lines of this moment: those of the first rounds, then one round
// for each percent of the run, and more if they are slow to come.
TK__PRIVATE bool tk__shows_round(tk_trainer *trainer) {
    tk__report *report = &trainer->report;
    int64_t batch = trainer->state.time.batch;
    double percent = floor(100 * trainer->state.fraction_done + 1e-9);
    if (report->rounds > 0 && batch == report->round_batch)
        return report->shows_round;
    report->shows_round = ++report->rounds <= TK__FIRST_ROUNDS || percent > report->round_percent ||
                          tk_seconds() - report->last_shown >= TK__PLAIN_INTERVAL;
    report->round_batch = batch;
    report->round_percent = percent;
    tk__drop_held_lines(report);
    if (report->shows_round)
        report->last_shown = tk_seconds();
    return report->shows_round;
}

TK__PRIVATE tk__text tk__tally_note(const tk__tally *tally) {
    tk__text note = TK__ZERO;
    if (!tally)
        return note;
    tk__append(&note, "loss %.4f", tk__mean_loss(tally));
    for (int i = 0; tally->has_metrics && i < tally->metric_count; i++)
        tk__append(&note, "  %s %.4f", tally->metrics[i]->name, tk__metric_value_in(tally, i));
    return note;
}

// What a display says now, in any style but the bar.
TK__PRIVATE tk__text tk__display_line(tk_trainer *trainer, int which, const tk__tally *tally,
                                      const char *note, bool is_final) {
    if (trainer->desc.progress != TK_PROGRESS_XLA)
        return tk__plain_progress(&trainer->report.displays[which], note, is_final);
    return which == TK__TRAIN_DISPLAY ? tk__trainer_training_line(trainer, tally)
                                      : tk__trainer_test_line(trainer, tally, is_final);
}

TK__PRIVATE tk__text *tk__held_line(tk_trainer *trainer, int which, const tk__tally *tally) {
    int evaluator = 0;
    while (evaluator < trainer->evaluator_count && &trainer->evaluators[evaluator]->tally != tally)
        evaluator++;
    return &trainer->report.held[which == TK__TRAIN_DISPLAY ? 0 : 1 + evaluator];
}

TK__PRIVATE void tk__close_display(tk_trainer *trainer, int which, const tk__tally *tally) {
    tk__report *report = &trainer->report;
    tk_progress *display = &report->displays[which];
    bool was_open = report->is_open[which];
    report->is_open[which] = false;
    if (!was_open || tk_failed(trainer->object.tk))
        return;
    tk__text note = tk__tally_note(tally);
    if (display->on_terminal) {
        tk__show_progress(display, note.text, true);
        return;
    }
    tk__text line = tk__display_line(trainer, which, tally, note.text, true);
    if (!trainer->is_fitting || trainer->is_ending || tk__shows_round(trainer))
        tk__print_report_line(trainer, line);
    else
        *tk__held_line(trainer, which, tally) = line;
}

// Within an epoch no closing line stands above an evaluation to say when it was.
TK__PRIVATE void tk__open_pass_display(tk_trainer *trainer, const char *label, int64_t total) {
    tk_progress_style style = trainer->desc.progress;
    if (style == TK_PROGRESS_NONE || (style == TK_PROGRESS_XLA && strcmp(label, "predict") == 0))
        return;
    tk__text text = tk__format("%-*s", tk__longest_evaluator_name(trainer), label);
    if (trainer->report.is_open[TK__TRAIN_DISPLAY])
        tk__append(&text, " at %lldba", (long long)trainer->state.time.batch);
    tk__open_display(trainer, TK__EVAL_DISPLAY, text.text, 0, total);
}

// It comes before each batch, and starts anew if tk_set_duration has moved the end.
TK__PRIVATE void tk__open_train_display(tk_trainer *trainer) {
    tk__report *report = &trainer->report;
    const tk_state *state = &trainer->state;
    if (trainer->desc.progress == TK_PROGRESS_NONE ||
        (report->is_open[TK__TRAIN_DISPLAY] && report->duration.unit == trainer->duration.unit &&
         report->duration.count == trainer->duration.count))
        return;
    report->duration = trainer->duration;
    if (trainer->desc.progress == TK_PROGRESS_XLA &&
        (!report->rates.clock || report->rated_samples != state->time.sample))
        tk__start_training_rates(trainer);
    if (trainer->duration.unit != TK__EPOCHS) {
        tk_progress *display = &report->displays[TK__TRAIN_DISPLAY];
        tk__open_display(trainer, TK__TRAIN_DISPLAY, "train", state->time.batch,
                         state->total_batches);
        display->has_fraction = true;
        display->first_fraction = state->fraction_done;
        display->fraction = state->fraction_done;
        return;
    }
    tk__text epochs = tk__format("%lld", (long long)trainer->duration.count);
    tk__text label = tk__format("epoch %*lld/%s", (int)strlen(epochs.text),
                                (long long)state->time.epoch + 1, epochs.text);
    tk__open_display(trainer, TK__TRAIN_DISPLAY, label.text, state->time.batch_in_epoch,
                     tk_batch_count(trainer->train_loader));
}

// The live loss is the mean so far, which is steadier to read than the last batch's.
TK__PRIVATE void tk__redraw_display(tk_trainer *trainer, int which, const tk__tally *tally) {
    tk_progress *display = &trainer->report.displays[which];
    tk__text note = TK__ZERO;
    if (tally)
        tk__append(&note, "loss %.4f", tk__mean_loss(tally));
    if (display->on_terminal)
        tk__draw_progress(display, note.text, false);
    else
        tk__print_report_line(trainer, tk__display_line(trainer, which, tally, note.text, false));
    display->next_update = tk_seconds() + display->interval;
}

// Training has just read the clock, to book its batch, so it need not be read again.
TK__PRIVATE void tk__advance_display(tk_trainer *trainer, int which, const tk__tally *tally) {
    tk_progress *display = &trainer->report.displays[which];
    if (!trainer->report.is_open[which] || tk_failed(trainer->object.tk))
        return;
    display->done++;
    display->fraction = trainer->state.fraction_done;
    if ((which == TK__TRAIN_DISPLAY ? trainer->clock_mark : tk_seconds()) >= display->next_update)
        tk__redraw_display(trainer, which, tally);
}

// A log always ends with the last lines, and a terminal with no half-drawn bar.
TK__PRIVATE void tk__flush_report(tk_trainer *trainer) {
    tk__erase_open_line(trainer->object.tk);
    tk__report *report = &trainer->report;
    for (int i = 0; i < TK__COUNT_OF(report->held); i++) {
        if (report->held[i].text[0])
            tk__print_report_line(trainer, report->held[i]);
    }
    tk__drop_held_lines(report);
    report->shows_round = true;
}

// A line of news, such as why the run stops, unless the trainer is to be silent.
TK__PRIVATE void tk__announce(tk_trainer *trainer, tk__text line) {
    if (trainer->desc.progress == TK_PROGRESS_NONE)
        return;
    tk__flush_report(trainer);
    tk__print_line(trainer->object.tk, line);
}

// For a run from flags or a config, which may have been written for more ranks.
TK__PRIVATE void tk__announce_turns(tk_trainer *trainer) {
    const tk_trainer_desc *desc = &trainer->desc;
    if (trainer->train_loader && desc->replication_factor > trainer->team.replicas)
        tk__announce(trainer,
                     tk__format("the %d replicas take turns, which makes %d gradient accumulation "
                                "steps",
                                desc->replication_factor, desc->accumulation_steps));
}
