// The trainer's progress: a display for each epoch, or one for the run if its duration is not in
// epochs, and one for each evaluation.
#pragma once

#include "train/results.h"

// In a log, closing lines after these come no more often than other plain lines.
#define TK__UNTHROTTLED_LINES 40

enum {
    TK__TRAIN_DISPLAY,
    TK__EVAL_DISPLAY
};

TK__PRIVATE void tk__open_display(tk_trainer *trainer, int which, const char *label, int64_t done,
                                  int64_t total) {
    tk__report *report = &trainer->report;
    if (!report->is_on)
        return;
    // Labels of one width keep the bars in line.
    int width = (int)strlen(report->displays[TK__TRAIN_DISPLAY].label);
    tk__text padded = tk__format("%-*s", which == TK__EVAL_DISPLAY ? width : 0, label);
    tk_progress_desc desc = {padded.text, total, "batches", 0};
    report->displays[which].object.tk = trainer->object.tk;
    tk__start_progress(&report->displays[which], &desc, done);
    report->is_open[which] = true;
}

// The line says how many steps there are; the note is the mean loss and metrics of `tally`.
TK__PRIVATE void tk__close_display(tk_trainer *trainer, int which, const tk__tally *tally) {
    tk__report *report = &trainer->report;
    tk_progress *display = &report->displays[which];
    bool was_open = report->is_open[which];
    report->is_open[which] = false;
    if (!was_open || tk_failed(trainer->object.tk))
        return;
    tk__text note = tally ? tk__format("loss %.4f", tk__mean_loss(tally)) : tk__format("%s", "");
    for (int i = 0; tally && tally->has_metrics && i < trainer->metric_count; i++)
        tk__append(&note, "  %s %.4f", trainer->metrics[i]->name,
                   tk__value_of_counts(trainer->metrics[i], tally->counts[i]));
    bool follows_training = which == TK__EVAL_DISPLAY &&
                            !report->skipped[TK__TRAIN_DISPLAY].text[0] &&
                            !report->is_open[TK__TRAIN_DISPLAY];
    bool is_due = report->lines < TK__UNTHROTTLED_LINES ||
                  tk_seconds() - report->last_line >= TK__PLAIN_INTERVAL;
    if (display->on_terminal || is_due || follows_training || !trainer->is_fitting) {
        tk__show_progress(display, note.text, true);
        report->skipped[which].text[0] = 0;
        report->lines++;
        report->last_line = tk_seconds();
    } else {
        report->skipped[which] = tk__plain_progress(display, note.text, true);
    }
}

TK__PRIVATE void tk__open_train_display(tk_trainer *trainer) {
    const tk_timestamp *time = &trainer->state.time;
    if (trainer->report.is_open[TK__TRAIN_DISPLAY] || !trainer->report.is_on)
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
    for (int which = 0; which < 2; which++) {
        if (trainer->report.skipped[which].text[0])
            tk__print_line(trainer->object.tk, trainer->report.skipped[which]);
        trainer->report.skipped[which].text[0] = 0;
    }
}
