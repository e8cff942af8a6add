// All that a report knows of its run, and how that goes into a checkpoint and back.
#pragma once

#include "callbacks/logger_state.h"
#include "callbacks/report/curve.h"

#define TK__MOST_CURVES 1024
#define TK__MOST_CHARTED_CURVES 32
#define TK__MOST_SETTINGS 1024
#define TK__MOST_SAMPLES 16 // tables and sets of images

// The curves that the logger measures itself. They come first.
enum {
    TK__RATE_CURVE,
    TK__SPEED_CURVE,
    TK__IN_USE_CURVE,
    TK__RESERVED_CURVE,
    TK__OWN_CURVES
};

// The newest setting, table or set of images of one name. Its bytes are never markup.
typedef struct tk__exhibit {
    char *name;
    int64_t kind; // a tk_record_kind
    int64_t step;
    tk__bytes bytes; // they end in a zero
} tk__exhibit;

typedef struct tk__journal {
    tk__metric_columns names;
    tk__curve *curves; // one for each name
    tk__exhibit *exhibits;
    int exhibit_count;
    bool is_partial; // a name came after a limit was reached
} tk__journal;

TK__PRIVATE void tk__free_journal(tk_context *tk, tk__journal *journal) {
    for (int i = 0; i < journal->names.count; i++)
        tk__free(tk, journal->curves[i].buckets);
    for (int i = 0; i < journal->exhibit_count; i++) {
        tk__free(tk, journal->exhibits[i].name);
        tk__bytes_free(tk, &journal->exhibits[i].bytes);
    }
    tk__free(tk, journal->curves);
    tk__free(tk, journal->exhibits);
    tk__free_metric_columns(tk, &journal->names);
    memset(journal, 0, sizeof *journal);
}

// For a name that is new. Returns NULL past the limit, or if memory is out.
TK__PRIVATE tk__curve *tk__new_curve(tk_context *tk, tk__journal *journal, const char *name,
                                     bool wants_chart) {
    int count = journal->names.count;
    // The last places are kept for charts, so that no monitor can crowd out an evaluation.
    bool has_room = count < TK__MOST_CURVES - (wants_chart ? 0 : TK__MOST_CHARTED_CURVES);
    journal->is_partial |= !has_room;
    tk__curve *curves =
        has_room ? (tk__curve *)tk__grow(tk, journal->curves, count, sizeof *curves) : NULL;
    if (!curves)
        return NULL;
    journal->curves = curves;
    int charted = 0;
    for (int i = 0; i < count; i++)
        charted += curves[i].head.is_charted;
    memset(&curves[count], 0, sizeof *curves);
    curves[count].head.is_charted = wants_chart && charted < TK__MOST_CHARTED_CURVES;
    return tk__metric_column_for(tk, &journal->names, name) == count ? &curves[count] : NULL;
}

TK__PRIVATE bool tk__start_journal(tk_context *tk, tk__journal *journal) {
    static const char *const names[] = {"report/learning rate", "report/samples per second",
                                        "report/in use", "report/reserved"};
    while (journal->names.count < TK__OWN_CURVES && !tk_failed(tk))
        tk__new_curve(tk, journal, names[journal->names.count], true);
    return !tk_failed(tk);
}

// Takes the bytes over, in place of those of an exhibit with the same name and kind.
TK__PRIVATE void tk__put_exhibit(tk_context *tk, tk__journal *journal, const char *name,
                                 int64_t kind, int64_t step, tk__bytes bytes) {
    bool is_setting = kind == TK_RECORD_HYPERPARAMETER;
    int alike = 0;
    int place = 0;
    for (; place < journal->exhibit_count; place++) {
        const tk__exhibit *other = &journal->exhibits[place];
        if (other->kind == kind && strcmp(other->name, name) == 0)
            break;
        alike += (other->kind == TK_RECORD_HYPERPARAMETER) == is_setting;
    }
    tk__bytes_add(tk, &bytes, "", 1);
    bool has_room = alike < (is_setting ? TK__MOST_SETTINGS : TK__MOST_SAMPLES);
    journal->is_partial |= !has_room;
    if (place == journal->exhibit_count && has_room && !tk_failed(tk)) {
        tk__exhibit *items = (tk__exhibit *)tk__grow(tk, journal->exhibits, place, sizeof *items);
        tk__exhibit fresh = {items ? tk__copy_text(tk, name) : NULL, kind, step, TK__ZERO};
        journal->exhibits = items ? items : journal->exhibits;
        if (fresh.name)
            items[journal->exhibit_count++] = fresh;
    }
    if (place < journal->exhibit_count && !tk_failed(tk)) {
        tk__bytes old = journal->exhibits[place].bytes;
        journal->exhibits[place].bytes = bytes;
        journal->exhibits[place].step = step;
        bytes = old;
    }
    tk__bytes_free(tk, &bytes);
}

static const tk__saved_field tk__saved_curve_head[] = {
    {"latest", TK_DTYPE_F64, offsetof(tk__curve_head, latest)},
    {"count", TK_DTYPE_I32, offsetof(tk__curve_head, count)},
    {"shift", TK_DTYPE_I16, offsetof(tk__curve_head, shift)},
    {"is_charted", TK_DTYPE_I16, offsetof(tk__curve_head, is_charted)},
    TK__END_SAVED_FIELDS,
};

static const tk__saved_field tk__saved_curve_bucket[] = {
    {"step", TK_DTYPE_I64, offsetof(tk__curve_bucket, step)},
    {"sum", TK_DTYPE_F64, offsetof(tk__curve_bucket, sum)},
    {"low", TK_DTYPE_F32, offsetof(tk__curve_bucket, low)},
    {"high", TK_DTYPE_F32, offsetof(tk__curve_bucket, high)},
    {"count", TK_DTYPE_U32, offsetof(tk__curve_bucket, count)},
    {"non_finite", TK_DTYPE_U32, offsetof(tk__curve_bucket, non_finite)},
    TK__END_SAVED_FIELDS,
};

// Each part is a name, then its kind, step and size, then that many bytes.
TK__PRIVATE void tk__pack_journal_part(tk_context *tk, tk__bytes *state, const char *name,
                                       int64_t kind, int64_t step, size_t size) {
    int64_t head[] = {kind, step, (int64_t)size};
    tk__bytes_add(tk, state, name, strlen(name) + 1);
    tk__bytes_add(tk, state, head, sizeof head);
}

TK__PRIVATE void tk__pack_journal(tk_context *tk, const tk__journal *journal, tk__bytes *state) {
    for (int i = 0; i < journal->names.count; i++) {
        const tk__curve *curve = &journal->curves[i];
        size_t size = tk__packed_fields_size(tk__saved_curve_head) +
                      (size_t)curve->head.count * tk__packed_fields_size(tk__saved_curve_bucket);
        tk__pack_journal_part(tk, state, journal->names.items[i].name, TK_RECORD_METRIC, 0, size);
        tk__pack_fields(tk, state, tk__saved_curve_head, &curve->head);
        for (int bucket = 0; bucket < curve->head.count; bucket++)
            tk__pack_fields(tk, state, tk__saved_curve_bucket, &curve->buckets[bucket]);
    }
    for (int i = 0; i < journal->exhibit_count; i++) {
        const tk__exhibit *exhibit = &journal->exhibits[i];
        tk__pack_journal_part(tk, state, exhibit->name, exhibit->kind, exhibit->step,
                              exhibit->bytes.size - 1);
        tk__bytes_add(tk, state, exhibit->bytes.data, exhibit->bytes.size - 1);
    }
}

// A curve that makes no sense stays empty, or ends where it stops making sense.
TK__PRIVATE void tk__unpack_curve(tk_context *tk, tk__journal *journal, const char *name,
                                  tk__state_reader part) {
    tk__curve_head head = TK__ZERO;
    if (!tk__take_state_fields(&part, tk__saved_curve_head, &head) || head.shift < 0 ||
        head.shift > 53)
        return;
    int index = tk__find_metric_column(&journal->names, name);
    tk__curve *curve =
        index >= 0 ? &journal->curves[index] : tk__new_curve(tk, journal, name, head.is_charted);
    if (!curve || curve->buckets || head.count <= 0 || head.count > TK__CHART_BUCKETS)
        return;
    curve->buckets = TK__NEW(tk, tk__curve_bucket, head.count);
    curve->head.latest = head.latest;
    curve->head.shift = head.shift;
    int64_t before = -1;
    for (tk__curve_bucket *bucket = curve->buckets;
         bucket && curve->head.count < head.count &&
         tk__take_state_fields(&part, tk__saved_curve_bucket, bucket) && bucket->step > before &&
         bucket->step >> 53 == 0;
         curve->head.count++)
        before = bucket++->step;
}

// Goes back to a checkpoint. The settings that were logged in this process win over its own.
TK__PRIVATE void tk__unpack_journal(tk_context *tk, tk__journal *journal, tk__state_reader state) {
    tk__journal loaded = TK__ZERO;
    int64_t head[3];
    const char *name = NULL;
    tk__start_journal(tk, &loaded);
    while (!tk_failed(tk) && (name = tk__take_state_text(&state)) &&
           tk__take_state_value(&state, head, sizeof head) && (uint64_t)head[2] <= state.left) {
        tk__state_reader part = {state.at, (size_t)head[2]};
        tk__bytes bytes = TK__ZERO;
        state.at += part.left;
        state.left -= part.left;
        if (head[0] == TK_RECORD_METRIC) {
            tk__unpack_curve(tk, &loaded, name, part);
            continue;
        }
        tk__bytes_add(tk, &bytes, part.at, part.left);
        tk__put_exhibit(tk, &loaded, name, head[0], head[1], bytes);
    }
    for (int i = 0; i < journal->exhibit_count; i++) {
        const tk__exhibit *newer = &journal->exhibits[i];
        tk__bytes bytes = TK__ZERO;
        if (newer->kind != TK_RECORD_HYPERPARAMETER)
            continue;
        tk__bytes_add_text(tk, &bytes, (const char *)newer->bytes.data);
        tk__put_exhibit(tk, &loaded, newer->name, newer->kind, newer->step, bytes);
    }
    tk__free_journal(tk, tk_failed(tk) ? &loaded : journal);
    if (!tk_failed(tk))
        *journal = loaded;
}
