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

TK__PRIVATE void tk__open_display(tk_trainer *trainer, int which, const char *label, int64_t done,
                                  int64_t total) {
    tk__report *report = &trainer->report;
    if (trainer->desc.progress == TK_PROGRESS_NONE)
        return;
    // Labels of one width keep the bars in line.
    int width = (int)strlen(report->displays[TK__TRAIN_DISPLAY].label);
    tk__text padded = tk__format("%-*s", which == TK__EVAL_DISPLAY ? width : 0, label);
    tk_progress_desc desc = {padded.text, total, "batches", 0};
    report->displays[which].object.tk = trainer->object.tk;
    tk__start_progress(&report->displays[which], &desc, done);
    report->is_open[which] = true;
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
    memset(report->held, 0, sizeof report->held);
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

TK__PRIVATE void tk__close_display(tk_trainer *trainer, int which, const tk__tally *tally) {
    tk__report *report = &trainer->report;
    tk_progress *display = &report->displays[which];
    bool was_open = report->is_open[which];
    report->is_open[which] = false;
    if (!was_open || tk_failed(trainer->object.tk))
        return;
    tk__text note = tk__tally_note(tally);
    if (display->on_terminal || !trainer->is_fitting || trainer->is_ending ||
        tk__shows_round(trainer))
        tk__show_progress(display, note.text, true);
    else
        report->held[which] = tk__plain_progress(display, note.text, true);
}

// Within an epoch no closing line stands above an evaluation to say when it was.
TK__PRIVATE void tk__open_pass_display(tk_trainer *trainer, const char *label, int64_t total) {
    tk__text text = tk__format("%s", label);
    if (trainer->report.is_open[TK__TRAIN_DISPLAY])
        tk__append(&text, " at %lldba", (long long)trainer->state.time.batch);
    tk__open_display(trainer, TK__EVAL_DISPLAY, text.text, 0, total);
}

TK__PRIVATE void tk__open_train_display(tk_trainer *trainer) {
    const tk_timestamp *time = &trainer->state.time;
    if (trainer->report.is_open[TK__TRAIN_DISPLAY] || trainer->desc.progress == TK_PROGRESS_NONE)
        return;
    if (trainer->duration.unit != TK__EPOCHS) {
        tk__open_display(trainer, TK__TRAIN_DISPLAY, "train", time->batch,
                         trainer->state.total_batches);
        return;
    }
    tk__text epochs = tk__format("%lld", (long long)trainer->duration.count);
    tk__text label = tk__format("epoch %*lld/%s", (int)strlen(epochs.text),
                                (long long)time->epoch + 1, epochs.text);
    tk__open_display(trainer, TK__TRAIN_DISPLAY, label.text, time->batch_in_epoch,
                     tk_batch_count(trainer->train_loader));
}

// The live loss is the mean so far, which is steadier to read than the last batch's.
TK__PRIVATE void tk__advance_display(tk_trainer *trainer, int which, const tk__tally *tally) {
    tk_progress *display = &trainer->report.displays[which];
    if (!trainer->report.is_open[which])
        return;
    if (tally)
        tk_progress_update(display, display->done + 1, "loss %.4f", tk__mean_loss(tally));
    else
        tk_progress_update(display, display->done + 1, NULL);
}

// A log always ends with the last lines, and a terminal with no half-drawn bar.
TK__PRIVATE void tk__flush_report(tk_trainer *trainer) {
    tk__erase_open_line(trainer->object.tk);
    tk__report *report = &trainer->report;
    for (int which = 0; which < 2; which++) {
        if (report->held[which].text[0])
            tk__print_line(trainer->object.tk, report->held[which]);
    }
    memset(report->held, 0, sizeof report->held);
    report->shows_round = true;
}

// A line of news, such as why the run stops, unless the trainer is to be silent.
TK__PRIVATE void tk__announce(tk_trainer *trainer, tk__text line) {
    if (trainer->desc.progress == TK_PROGRESS_NONE)
        return;
    tk__flush_report(trainer);
    tk__print_line(trainer->object.tk, line);
}
