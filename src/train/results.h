// Logging: records go to the loggers, and the last value of each metric stays in a table.
#pragma once

#include "base/bytes.h"
#include "base/secrets.h"
#include "train/events.h"

typedef struct tk__result_mark {
    uint32_t hash; // of the name; monitors log hundreds of them at every step
    bool is_fresh; // logged since the batch began
} tk__result_mark;

// Checkpoints hold this of an offline log's run name, so it must not change.
TK__PRIVATE uint32_t tk__name_hash(const char *name) {
    uint32_t hash = 0;
    for (; *name; name++)
        hash = hash * 31 + (unsigned char)*name;
    return hash;
}

// The index of the result, or -1.
TK__PRIVATE int tk__find_result(const tk__result_table *table, const char *name) {
    uint32_t hash = tk__name_hash(name);
    for (int i = 0; i < table->count; i++) {
        if (table->marks[i].hash == hash && strcmp(table->items[i].name, name) == 0)
            return i;
    }
    return -1;
}

TK__PRIVATE int tk__add_result(tk_context *tk, tk__result_table *table, const char *name) {
    tk_result *items = (tk_result *)tk__grow(tk, table->items, table->count, sizeof *items);
    table->items = items ? items : table->items;
    tk__result_mark *marks =
        (tk__result_mark *)tk__grow(tk, table->marks, table->count, sizeof *marks);
    table->marks = marks ? marks : table->marks;
    const char *copy = items && marks ? tk__copy_text(tk, name) : NULL;
    if (!copy)
        return -1;
    items[table->count].name = copy;
    marks[table->count].hash = tk__name_hash(name);
    return table->count++;
}

TK__PRIVATE void tk__set_result(tk_context *tk, tk__result_table *table, const char *name,
                                double value) {
    int index = tk__find_result(table, name);
    if (index < 0)
        index = tk__add_result(tk, table, name);
    if (index < 0)
        return;
    table->items[index].value = value;
    table->marks[index].is_fresh = true;
}

TK__PRIVATE void tk__age_results(tk__result_table *table) {
    for (int i = 0; i < table->count; i++)
        table->marks[i].is_fresh = false;
}

TK__PRIVATE void tk__free_results(tk_context *tk, tk__result_table *table) {
    for (int i = 0; i < table->count; i++)
        tk__free(tk, table->items[i].name);
    tk__free(tk, table->items);
    tk__free(tk, table->marks);
}

TK__PRIVATE void tk__hide_secret_setting(tk_record *record) {
    if (record->kind == TK_RECORD_HYPERPARAMETER &&
        (record->text || tk__is_secret_name(record->name)))
        record->text = tk__unless_secret(record->name, tk__text_or(record->text, ""));
}

TK__PRIVATE void tk__send_record(tk_trainer *trainer, tk_record record) {
    tk_context *tk = trainer->object.tk;
    const char *call = tk->call;
    record.step = TK_SET(tk__optional_or(record.step, (double)trainer->state.time.batch));
    tk__hide_secret_setting(&record);
    for (tk_callback *logger = trainer->first_logger; logger; logger = logger->next) {
        if (logger->is_initialized && !logger->is_closed && !logger->is_muted &&
            tk__enter(tk, logger->name))
            logger->desc.on_record(&trainer->state, &record, logger->desc.user);
    }
    tk__enter(tk, call);
}

// To the loggers only, not to the table.
TK__PRIVATE void tk__send_value(tk_trainer *trainer, tk_record_kind kind, const char *name,
                                double value, const char *text) {
    if (!trainer->first_logger)
        return;
    tk_record record = TK__ZERO;
    record.kind = kind;
    record.name = name;
    record.value = value;
    record.text = text;
    tk__send_record(trainer, record);
}

TK__PRIVATE bool tk__check_text_table(tk_context *tk, const tk_text_table *table) {
    bool is_whole = table->columns > 0 && table->rows >= 0 && table->headings &&
                    (table->cells || table->rows == 0);
    for (int i = 0; is_whole && i < table->columns; i++)
        is_whole = table->headings[i] != NULL;
    for (int64_t i = 0; is_whole && i < (int64_t)table->rows * table->columns; i++)
        is_whole = table->cells[i] != NULL;
    return tk__check(tk, is_whole, TK_ERR_ARGUMENT,
                     "a table needs columns, and a text for each heading and cell");
}

TK__PRIVATE bool tk__check_logged_images(tk_context *tk, const tk_record *record) {
    const tk__tensor *x = tk__float_argument(tk, record->images, "the images");
    if (!x ||
        !tk__check_form(tk, x,
                        x->shape.rank == 4 && (x->shape.dims[1] == 1 || x->shape.dims[1] == 3),
                        "the batch of images", "[N, 1 or 3, H, W]") ||
        (record->masks && !tk__check_batch(tk, record->masks)))
        return false;
    tk_shape pixels = tk__remove_axis(x->shape, 1);
    for (int i = 0; record->masks && i < record->masks->count; i++) {
        const tk__tensor *mask =
            tk__typed_argument(tk, record->masks->tensors[i], TK_DTYPE_I32, "a mask");
        if (!mask || !tk__check_has_shape(tk, mask, &pixels, "a mask"))
            return false;
    }
    return true;
}

TK__PRIVATE bool tk__check_record(tk_context *tk, const tk_record *record) {
    return tk__check_given(tk, record && record->name && record->name[0], "the name") &&
           tk__check_range(tk, "the kind", record->kind, TK_RECORD_METRIC, TK_RECORD_FILE) &&
           tk__check_range(tk, "the step", tk__optional_or(record->step, 0), 0, 9e15) &&
           (record->kind != TK_RECORD_TABLE || tk__check_text_table(tk, &record->table)) &&
           (record->kind != TK_RECORD_IMAGES || tk__check_logged_images(tk, record)) &&
           (record->kind != TK_RECORD_FILE ||
            tk__check_given(tk, record->text != NULL, "the path"));
}

TK_API void tk_log_record(tk_trainer *trainer, const tk_record *record) {
    tk_context *tk = tk__enter_object(trainer, __func__);
    if (!tk || !tk__check_record(tk, record))
        return;
    if (!trainer->is_advancing && !trainer->is_evaluating)
        tk__notice_fork(trainer);
    // What the program logs before the first fit must find the loggers ready.
    if (trainer->first_logger && !trainer->is_initialized && !trainer->is_closed)
        tk__initialize(trainer);
    if (record->kind == TK_RECORD_METRIC)
        tk__set_result(tk, &trainer->results, record->name, record->value);
    tk__send_record(trainer, *record);
}

TK_API void tk_log_metric(tk_trainer *trainer, const char *name, double value) {
    tk_record record = TK__ZERO;
    record.name = name;
    record.value = value;
    tk_log_record(trainer, &record);
}

// The names that have been logged, and those that the evaluators are sure to log.
TK__PRIVATE tk__text tk__known_names(const tk_trainer *trainer) {
    tk__text names = TK__ZERO;
    for (int i = 0; i < trainer->evaluator_count; i++) {
        const tk__evaluator *evaluator = trainer->evaluators[i];
        const tk__tally *tally = &evaluator->tally;
        tk__append_item(&names, tk__format("%s/loss", evaluator->name).text);
        for (int k = 0; k < tally->metric_count && (tally->has_metrics || !tally->guesses); k++) {
            for (int value = 0; value < tally->metrics[k]->value_count; value++) {
                const char *name = tk__metric_value_name(tally->metrics[k], value);
                tk__append_item(&names, tk__format("%s/%s", evaluator->name, name).text);
            }
        }
    }
    for (int i = 0; i < trainer->results.count; i++) {
        const char *name = trainer->results.items[i].name;
        if (!strstr(tk__format(" %s,", names.text).text, tk__format(" %s,", name).text))
            tk__append_item(&names, name);
    }
    return names.text[0] ? names : tk__format("none");
}

TK__PRIVATE double tk__latest(tk_context *tk, const tk_trainer *trainer, const char *name) {
    int index = tk__find_result(&trainer->results, name);
    if (index >= 0)
        return trainer->results.items[index].value;
    tk__raise(tk, TK_ERR_ARGUMENT, "\"%s\" has not been logged; the metrics are: %s", name,
              tk__known_names(trainer).text);
    return (double)NAN;
}

TK_API double tk_latest(tk_trainer *trainer, const char *name) {
    tk_context *tk = tk__enter_object(trainer, __func__);
    return tk && tk__check_given(tk, name != NULL, "the name") ? tk__latest(tk, trainer, name)
                                                               : (double)NAN;
}

TK_API tk_results tk_all_results(const tk_trainer *trainer) {
    tk_results results = {trainer ? trainer->results.items : NULL,
                          trainer ? trainer->results.count : 0};
    return results;
}

TK__PRIVATE void tk__log_under(tk_trainer *trainer, const char *label, const char *name,
                               double value) {
    tk_log_metric(trainer, tk__format("%s/%s", label, name).text, value);
}

TK__PRIVATE void tk__log_speed(tk_trainer *trainer, const char *label, const tk_timestamp *done) {
    tk__log_under(trainer, label, "runtime", done->seconds);
    tk__log_under(trainer, label, "samples_per_second", (double)done->sample / done->seconds);
    tk__log_under(trainer, label, "steps_per_second", (double)done->batch / done->seconds);
}

// Logs the mean loss as `name`, and each of several terms under that.
TK__PRIVATE void tk__log_losses(tk_trainer *trainer, const tk__tally *tally, const char *name) {
    tk_log_metric(trainer, name, tk__mean_loss(tally));
    for (int i = 0; tally->term_count > 1 && i < tally->term_count; i++)
        tk__log_under(trainer, name, tally->terms[i].name, tk__term_value(&tally->terms[i]));
}

TK__PRIVATE void tk__log_metrics(tk_trainer *trainer, const tk__tally *tally, const char *label) {
    for (int i = 0; tally->has_metrics && i < tally->metric_count; i++) {
        const tk_metric *metric = tally->metrics[i];
        for (int value = 0; value < metric->value_count; value++)
            tk__log_under(trainer, label, tk__metric_value_name(metric, value),
                          metric->read(metric, &tally->states[i], value));
    }
}
