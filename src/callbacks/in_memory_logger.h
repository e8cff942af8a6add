// A logger that keeps the history of each metric.
#pragma once

#include "api/loggers.h"
#include "callbacks/logger_state.h"

typedef struct tk__in_memory_logger {
    tk_callback base;
    tk__metric_columns columns; // for their names
    tk__bytes *histories;       // the tk_history_points of each column
    tk__logger_state *loaded;
} tk__in_memory_logger;

// In a checkpoint these follow the point's time.
static const tk__saved_field tk__saved_point[] = {
    {"step", TK_DTYPE_I64, offsetof(tk_history_point, step)},
    {"value", TK_DTYPE_F64, offsetof(tk_history_point, value)},
    TK__END_SAVED_FIELDS,
};

TK__PRIVATE void tk__forget_histories(tk_context *tk, tk__in_memory_logger *self) {
    for (int i = 0; i < self->columns.count; i++)
        tk__bytes_free(tk, &self->histories[i]);
    tk__free_metric_columns(tk, &self->columns);
}

TK__PRIVATE void tk__add_history_point(tk_context *tk, tk__in_memory_logger *self, const char *name,
                                       const tk_history_point *point) {
    int index = tk__find_metric_column(&self->columns, name);
    if (index < 0) {
        tk__bytes *histories =
            (tk__bytes *)tk__grow(tk, self->histories, self->columns.count, sizeof *histories);
        if (!histories)
            return;
        self->histories = histories;
        memset(&histories[self->columns.count], 0, sizeof *histories);
        index = tk__metric_column_for(tk, &self->columns, name);
    }
    if (index >= 0)
        tk__bytes_add(tk, &self->histories[index], point, sizeof *point);
}

TK__PRIVATE void tk__pack_histories(tk_context *tk, void *user, tk__bytes *state) {
    const tk__in_memory_logger *self = (const tk__in_memory_logger *)user;
    for (int i = 0; i < self->columns.count; i++) {
        const char *name = self->columns.items[i].name;
        const tk__bytes *history = &self->histories[i];
        uint64_t count = history->size / sizeof(tk_history_point);
        if (count == 0)
            continue;
        tk__bytes_add(tk, state, name, strlen(name) + 1);
        tk__bytes_add(tk, state, &count, sizeof count);
        const tk_history_point *points = (const tk_history_point *)(const void *)history->data;
        for (const tk_history_point *point = points; point < points + count; point++) {
            tk__pack_fields(tk, state, tk__saved_timestamp, &point->time);
            tk__pack_fields(tk, state, tk__saved_point, point);
        }
    }
}

// Takes the histories of a checkpoint, if one has been loaded.
TK__PRIVATE bool tk__catch_up_histories(tk_context *tk, tk__in_memory_logger *self) {
    if (!self->loaded)
        return true;
    tk__forget_histories(tk, self);
    tk__state_reader state = tk__read_logger_state(self->loaded);
    tk_history_point point = TK__ZERO;
    uint64_t count;
    for (const char *name = tk__take_state_text(&state);
         name && tk__take_state_value(&state, &count, sizeof count);
         name = tk__take_state_text(&state)) {
        while (count-- > 0 && tk__take_state_fields(&state, tk__saved_timestamp, &point.time) &&
               tk__take_state_fields(&state, tk__saved_point, &point))
            tk__add_history_point(tk, self, name, &point);
    }
    return tk__drop_logger_state(tk, &self->loaded);
}

TK__PRIVATE void tk__in_memory_record(tk_state *state, const tk_record *record, void *user) {
    tk__in_memory_logger *self = (tk__in_memory_logger *)user;
    tk_history_point point = {state->time, (int64_t)record->step.value, record->value};
    if (record->kind == TK_RECORD_METRIC && tk__catch_up_histories(state->tk, self))
        tk__add_history_point(state->tk, self, record->name, &point);
}

TK__PRIVATE void tk__in_memory_persist(tk_archive *archive, void *user) {
    tk__persist_logger(archive, &((tk__in_memory_logger *)user)->loaded, tk__pack_histories, user);
}

TK__PRIVATE void tk__in_memory_destroy(tk_context *tk, void *user) {
    tk__in_memory_logger *self = (tk__in_memory_logger *)user;
    tk__forget_histories(tk, self);
    tk__free(tk, self->histories);
    tk__free(tk, self->loaded);
}

TK_API tk_callback *tk_in_memory_logger(tk_context *tk) {
    tk__enter(tk, __func__);
    tk__in_memory_logger *self =
        TK__NEW_CALLBACK(tk, tk__in_memory_logger, "InMemoryLogger", TK__TURN_LOGGER, NULL);
    if (!self)
        return NULL;
    self->base.desc.on_record = tk__in_memory_record;
    self->base.desc.persist = tk__in_memory_persist;
    self->base.destroy = tk__in_memory_destroy;
    self->base.is_muted = false; // all ranks may ask it
    return &self->base;
}

TK_API tk_history tk_metric_history(tk_callback *logger, const char *name) {
    tk_history history = {NULL, 0};
    tk_context *tk = tk__enter_object(logger, __func__);
    tk__in_memory_logger *self = (tk__in_memory_logger *)logger;
    if (!tk || !tk__check_given(tk, name != NULL, "the name") ||
        !tk__check(tk, logger->desc.on_record == tk__in_memory_record, TK_ERR_ARGUMENT,
                   "the callback is a %s, not an InMemoryLogger", logger->name) ||
        !tk__catch_up_histories(tk, self))
        return history;
    int index = tk__find_metric_column(&self->columns, name);
    if (index >= 0 && self->histories[index].size > 0) {
        history.points = (const tk_history_point *)(const void *)self->histories[index].data;
        history.count = (int64_t)(self->histories[index].size / sizeof *history.points);
        return history;
    }
    tk__text known = TK__ZERO;
    for (int i = 0; i < self->columns.count; i++)
        tk__append_item(&known, self->columns.items[i].name);
    tk__raise(tk, TK_ERR_ARGUMENT, "\"%s\" has not been logged; the metrics are: %s", name,
              known.text[0] ? known.text : "none");
    return history;
}
