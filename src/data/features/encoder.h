// What an encoder knows of each column, and how it turns a cell into numbers.
#pragma once

#include "api/features.h"
#include "base/bytes.h"
#include "base/object.h"
#include "base/print.h"
#include "base/random.h"
#include "data/table.h"

#define TK__MAX_LABEL_CLASSES 4096
#define TK__MAX_ENCODED_INPUTS (1 << 24)

typedef enum tk__feature_kind {
    TK__FEATURE_NUMBER,
    TK__FEATURE_CATEGORIES,
    TK__FEATURE_WORDS,
    TK__FEATURE_NUMBERED_CLASSES, // for a label alone: 1 and 1.0 are one class
    TK__FEATURE_IGNORED,          // this and the rest give no inputs
    TK__FEATURE_EMPTY,
    TK__FEATURE_CONSTANT,
    TK__FEATURE_ID
} tk__feature_kind;

static const char *const tk__feature_kinds[] = {
    "number", "categories", "words", "numbered classes", "ignored", "empty", "constant", "id"};

typedef struct tk__feature {
    char *name;
    tk__feature_kind kind;
    int width;          // its inputs without the indicator, or its classes
    bool has_indicator; // one more input, which is 1 for a missing cell
    double mean;
    double deviation;
    char **levels;  // [width] categories or classes, rising
    double *values; // [width] of numbered classes, rising
} tk__feature;

struct tk_encoder {
    tk__object object;
    tk__feature *features; // the first is the label
    int count;
    int inputs;
};

TK__PRIVATE void tk__destroy_encoder(void *object) {
    tk_encoder *encoder = (tk_encoder *)object;
    tk_context *tk = encoder->object.tk;
    for (int i = 0; i < encoder->count; i++) {
        const tk__feature *feature = &encoder->features[i];
        for (int level = 0; feature->levels && level < feature->width; level++)
            tk__free(tk, feature->levels[level]);
        tk__free(tk, feature->levels);
        tk__free(tk, feature->values);
        tk__free(tk, feature->name);
    }
    tk__free(tk, encoder->features);
}

TK__PRIVATE tk_encoder *tk__new_encoder(tk_context *tk, int64_t room) {
    tk_encoder *encoder = TK__NEW_OBJECT(tk, tk_encoder, tk__destroy_encoder);
    if (encoder)
        encoder->features = TK__NEW(tk, tk__feature, room);
    return (tk_encoder *)tk__finish_object(tk, encoder);
}

TK__PRIVATE bool tk__is_feature_used(const tk__feature *feature) {
    return feature->kind < TK__FEATURE_IGNORED;
}

// The type that a file's column must be read as.
TK__PRIVATE tk_column_type tk__feature_type(const tk__feature *feature) {
    static const tk_column_type types[] = {TK_COLUMN_NUMERIC, TK_COLUMN_CATEGORICAL, TK_COLUMN_TEXT,
                                           TK_COLUMN_NUMERIC};
    return tk__is_feature_used(feature) ? types[feature->kind] : TK_COLUMN_IGNORED;
}

// Ends a fit or a load by adding the inputs up.
TK__PRIVATE tk_encoder *tk__finish_encoder(tk_context *tk, tk_encoder *encoder) {
    int64_t inputs = 0;
    tk__text unused = TK__ZERO;
    for (int i = 1; !tk_failed(tk) && i < encoder->count; i++) {
        const tk__feature *feature = &encoder->features[i];
        inputs += feature->width + feature->has_indicator;
        if (!tk__is_feature_used(feature))
            tk__append(&unused, "; \"%s\": %s", feature->name, tk__feature_kinds[feature->kind]);
    }
    if (!tk_failed(tk) &&
        tk__check(tk, inputs > 0, TK_ERR_ARGUMENT, "no column is left to learn \"%s\" from%s",
                  encoder->features->name, unused.text) &&
        tk__check_range(tk, "the number of inputs", (double)inputs, 1, TK__MAX_ENCODED_INPUTS))
        encoder->inputs = (int)inputs;
    return (tk_encoder *)tk__finish_object(tk, encoder);
}

// One cell. A numeric column gives no text.
typedef struct tk__feature_cell {
    const char *text;
    double number;
    bool is_missing;
} tk__feature_cell;

// The row must exist, and the column must not be ignored.
static inline tk__feature_cell tk__feature_cell_at(const tk_table *table, int64_t row, int column) {
    const tk__table_value *value = tk__table_slot(&table->columns[column], row);
    tk__feature_cell cell = TK__ZERO;
    if (table->columns[column].about.type == TK_COLUMN_NUMERIC) {
        cell.number = value->number;
        cell.is_missing = !tk__is_finite(cell.number);
    } else {
        cell.is_missing = value->bits == TK__MISSING_BITS;
        cell.text = cell.is_missing ? NULL : value->word;
    }
    return cell;
}

// The place of a cell among the feature's levels. If it is none of them, -1 minus the place that
// it would have.
TK__PRIVATE int tk__find_level(const tk__feature *feature, tk__feature_cell cell) {
    int low = 0;
    for (int high = feature->width; low < high;) {
        int middle = (low + high) / 2;
        int order = cell.text ? strcmp(cell.text, feature->levels[middle])
                              : (cell.number > feature->values[middle]) -
                                    (cell.number < feature->values[middle]);
        if (order == 0)
            return middle;
        if (order < 0)
            high = middle;
        else
            low = middle + 1;
    }
    return -1 - low;
}

// A word is a run of ASCII letters and digits and of other scripts' characters.
TK__PRIVATE bool tk__is_feature_word_byte(unsigned char byte) {
    return byte >= 0x80 || tk__is_digit(byte) || ((byte | 32) >= 'a' && (byte | 32) <= 'z');
}

// Hashes the next word, blind to ASCII case, and moves past it. Saved models rely on this hash.
TK__PRIVATE bool tk__hash_next_word(const char **text, uint64_t *hash) {
    const unsigned char *at = (const unsigned char *)*text;
    while (*at && !tk__is_feature_word_byte(*at))
        at++;
    bool has_word = *at != 0;
    for (*hash = 0; tk__is_feature_word_byte(*at); at++)
        *hash = tk__subkey(*hash, *at < 0x80 ? *at | 32u : *at);
    *text = (const char *)at;
    return has_word;
}

// Counts of words, scaled to one length so that a long text weighs no more than a short one. The
// length is small because words tell rows apart so well that a network would learn them by heart.
TK__PRIVATE void tk__encode_words(const char *text, float *buckets, int count) {
    float squares = 0;
    for (uint64_t hash; tk__hash_next_word(&text, &hash);) {
        float *bucket = &buckets[hash % (uint64_t)count];
        squares += 2 * *bucket + 1;
        *bucket += 1;
    }
    float scale = squares > 0 ? 0.25f / sqrtf(squares) : 0;
    for (int i = 0; i < count; i++)
        buckets[i] *= scale;
}

TK__PRIVATE double tk__standardised(const tk__feature *feature, double number) {
    return (number - feature->mean) / feature->deviation;
}

// tk_column_index, within another call.
TK__PRIVATE int tk__needed_column(tk_context *tk, const tk_table *table, const char *name) {
    const char *call = tk->call;
    int column = tk_column_index(table, name);
    return tk__enter(tk, call) ? column : -1;
}

TK__PRIVATE int64_t tk__count_of_rows(const tk_table *table, tk_rows rows) {
    return rows.numbers || rows.count != 0 ? rows.count : tk_row_count(table);
}

// A copy of the numbers of those `rows` that have a label, for tk__free. If `label` is negative,
// all count.
TK__PRIVATE tk_rows tk__labelled_rows(tk_context *tk, const tk_table *table, tk_rows rows,
                                      int label) {
    int64_t all = tk_row_count(table);
    int64_t count = tk__count_of_rows(table, rows);
    int64_t *kept = tk__check_positive(tk, "the number of rows", count) &&
                            tk__check(tk, rows.numbers || count <= all, TK_ERR_ARGUMENT,
                                      "the first %lld rows are asked for, but the table has %lld",
                                      (long long)count, (long long)all)
                        ? (int64_t *)tk__allocate(tk, count, sizeof *kept)
                        : NULL;
    tk_rows result = {kept, 0};
    for (int64_t i = 0; kept && i < count; i++) {
        int64_t row = rows.numbers ? rows.numbers[i] : i;
        if (!tk__check_range(tk, "a row's number", (double)row, 0, (double)all - 1))
            break;
        if (label < 0 || !tk__feature_cell_at(table, row, label).is_missing)
            kept[result.count++] = row;
    }
    if (result.count == 0 && !tk_failed(tk))
        tk__raise(tk, TK_ERR_FORMAT, "\"%s\" has no row with a value for \"%s\"", table->name,
                  tk_column_at(table, label).name);
    return result;
}

TK_API tk_encoder_info tk_encoder_info_of(const tk_encoder *encoder) {
    tk_encoder_info info = TK__ZERO;
    if (!encoder)
        return info;
    const tk__feature *label = encoder->features;
    info.inputs = encoder->inputs;
    info.outputs = label->width;
    info.problem = label->levels ? TK_PROBLEM_CLASSIFICATION : TK_PROBLEM_REGRESSION;
    info.label_mean = label->mean;
    info.label_deviation = label->deviation;
    return info;
}

TK__PRIVATE tk__text tk__describe_feature(const tk__feature *feature) {
    tk__text line = tk__format("  %-24.100s ", feature->name);
    if (feature->kind == TK__FEATURE_NUMBER)
        tk__append(&line, "a standardised number");
    else if (feature->kind == TK__FEATURE_CATEGORIES)
        tk__append(&line, "%d categories, one input each", feature->width);
    else if (feature->kind == TK__FEATURE_WORDS)
        tk__append(&line, "words, hashed into %d inputs", feature->width);
    else
        tk__append(&line, "left out: %s%s", tk__feature_kinds[feature->kind],
                   feature->kind == TK__FEATURE_ID ? " (give it a type to keep it)" : "");
    tk__append(&line, "%s", feature->has_indicator ? ", and a mark where it is missing" : "");
    return line;
}

TK_API void tk_print_encoder(const tk_encoder *encoder) {
    tk_context *tk = tk__enter_object(encoder, __func__);
    if (!tk)
        return;
    const tk__feature *label = encoder->features;
    tk__text task = label->levels ? tk__format("classification into %d classes", label->width)
                                  : tk__format("regression");
    tk__print_line(
        tk, tk__format("\"%.100s\": %s, from %d inputs", label->name, task.text, encoder->inputs));
    for (int i = 1; i < encoder->count; i++)
        tk__print_line(tk, tk__describe_feature(&encoder->features[i]));
}
