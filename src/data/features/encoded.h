// A dataset over a table and an encoder. A row is encoded when it is asked for, so wide inputs
// take no memory. Only a small table with narrow inputs is encoded ahead.
#pragma once

#include "data/dataset.h"
#include "data/features/encoder.h"
#include "data/table_read.h"
#include "kernels/vector/names.h"

#define TK__FORESEEN_CELLS 64 // of each row; more would push each other out of the cache
#define TK__MOST_READY_FLOATS (1 << 22)

typedef struct tk__encoded_table {
    tk_dataset base;
    tk_encoder *encoder;
    tk_table *table;
    tk_rows rows;
    int *columns; // the table's column for each feature, or -1
    int **levels; // for each feature, those of the column's categories, if it has any
    float *ready; // optional: each sample's inputs, and then its target's bits
} tk__encoded_table;

TK__PRIVATE void tk__destroy_encoded_table(void *object) {
    tk__encoded_table *self = (tk__encoded_table *)object;
    tk__free(self->base.object.tk, self->rows.numbers);
    tk__free(self->base.object.tk, self->columns);
    for (int i = 0; self->levels && i < self->encoder->count; i++)
        tk__free(self->base.object.tk, self->levels[i]);
    tk__free(self->base.object.tk, self->levels);
    tk__free(self->base.object.tk, self->ready);
    tk__stop_using(self->encoder);
    tk__stop_using(self->table);
}

static inline float *tk__ready_row(const tk__encoded_table *self, int64_t index) {
    return self->ready + index * (self->encoder->inputs + 1);
}

// Rows, columns and their types were checked when the dataset was made.
static inline tk__feature_cell tk__encoded_cell(const tk__encoded_table *self, int64_t index,
                                                int feature) {
    return tk__feature_cell_at(self->table, self->rows.numbers[index], self->columns[feature]);
}

// Negative if the cell is none of the feature's levels.
static inline int tk__encoded_level(const tk__encoded_table *self, int feature,
                                    tk__feature_cell cell) {
    return self->levels[feature] ? self->levels[feature][tk__word_tag(cell.text).number]
                                 : tk__find_level(&self->encoder->features[feature], cell);
}

TK__PRIVATE int32_t tk__encoded_label(const tk_dataset *dataset, int64_t index) {
    const tk__encoded_table *self = (const tk__encoded_table *)dataset;
    return tk__encoded_level(self, 0, tk__encoded_cell(self, index, 0));
}

// A table is stored by columns, so each cell of a shuffled row is a wait for memory.
TK__PRIVATE void tk__foresee_table_row(const tk_dataset *dataset, int64_t index) {
    const tk__encoded_table *self = (const tk__encoded_table *)dataset;
    for (int i = 0; i < tk__min(self->encoder->count, TK__FORESEEN_CELLS); i++) {
        if (self->columns[i] >= 0)
            tk__prefetch(
                tk__table_slot(&self->table->columns[self->columns[i]], self->rows.numbers[index]));
    }
}

TK__PRIVATE void tk__foresee_ready_row(const tk_dataset *dataset, int64_t index) {
    const tk__encoded_table *self = (const tk__encoded_table *)dataset;
    tk__prefetch(tk__ready_row(self, index));
    tk__prefetch(tk__ready_row(self, index + 1) - 1);
}

// `inputs` are zero to begin with, which for a number is the mean.
static inline void tk__encode_cell(const tk__encoded_table *self, int index, tk__feature_cell cell,
                                   float *inputs) {
    const tk__feature *feature = &self->encoder->features[index];
    if (cell.is_missing) {
        if (feature->has_indicator)
            inputs[feature->width] = 1;
    } else if (feature->kind == TK__FEATURE_NUMBER) {
        inputs[0] = (float)tk__standardised(feature, cell.number);
    } else if (feature->kind == TK__FEATURE_WORDS) {
        tk__encode_words(cell.text, inputs, feature->width);
    } else {
        int level = tk__encoded_level(self, index, cell);
        if (level >= 0)
            inputs[level] = 1;
    }
}

TK__PRIVATE void tk__fill_from_table(tk_context *tk, const tk_dataset *dataset, int64_t index,
                                     void *const *rows) {
    const tk__encoded_table *self = (const tk__encoded_table *)dataset;
    const tk__feature *features = self->encoder->features;
    float *inputs = (float *)rows[0];
    (void)tk;
    memset(inputs, 0, (size_t)self->encoder->inputs * sizeof *inputs);
    for (int i = 1; i < self->encoder->count; i++) {
        if (self->columns[i] >= 0)
            tk__encode_cell(self, i, tk__encoded_cell(self, index, i), inputs);
        inputs += features[i].width + features[i].has_indicator;
    }
    if (dataset->label_of)
        *(int32_t *)rows[1] = tk__encoded_label(dataset, index);
    else if (self->columns[0] >= 0)
        *(float *)rows[1] =
            (float)tk__standardised(features, tk__encoded_cell(self, index, 0).number);
}

TK__PRIVATE void tk__fill_from_ready(tk_context *tk, const tk_dataset *dataset, int64_t index,
                                     void *const *rows) {
    const tk__encoded_table *self = (const tk__encoded_table *)dataset;
    const float *row = tk__ready_row(self, index);
    (void)tk;
    memcpy(rows[0], row, (size_t)self->encoder->inputs * sizeof *row);
    memcpy(rows[1], row + self->encoder->inputs, sizeof *row);
}

// Rows with targets are read at every epoch. They are encoded once, if that takes no more than
// four times their memory in the table, and the context has no limit.
TK__PRIVATE void tk__encode_ahead(tk_context *tk, tk__encoded_table *self) {
    int64_t width = self->encoder->inputs + 1;
    if (tk_failed(tk) || self->columns[0] < 0 || tk->heap->limit != 0 || tk->heap->buffer.start ||
        width > 8 * (int64_t)self->encoder->count ||
        self->rows.count > TK__MOST_READY_FLOATS / width)
        return;
    self->ready = (float *)tk__allocate(tk, self->rows.count * width, sizeof(float));
    for (int64_t i = 0; self->ready && i < self->rows.count; i++) {
        void *rows[] = {tk__ready_row(self, i), tk__ready_row(self, i) + width - 1};
        tk__fill_from_table(tk, &self->base, i, rows);
    }
    self->base.fill = tk__fill_from_ready;
    self->base.foresee = tk__foresee_ready_row;
}

TK__PRIVATE int tk__column_for_feature(tk_context *tk, const tk_table *table,
                                       const tk__feature *feature) {
    int column = tk__needed_column(tk, table, feature->name);
    if (column < 0)
        return -1;
    tk_column_type type = tk_column_at(table, column).type;
    bool wants_numbers = tk__feature_type(feature) == TK_COLUMN_NUMERIC;
    if (type == TK_COLUMN_IGNORED || (type == TK_COLUMN_NUMERIC) != wants_numbers)
        tk__raise(tk, TK_ERR_ARGUMENT, "\"%s\" of \"%s\" must be read as %s, as it was in the fit",
                  feature->name, table->name, wants_numbers ? "numbers" : "texts");
    return column;
}

// Looks each of a column's categories up once, so that a row needs no comparing of texts.
TK__PRIVATE void tk__match_categories(tk_context *tk, tk__encoded_table *self, int index) {
    const tk__feature *feature = &self->encoder->features[index];
    int count = self->table->columns[self->columns[index]].about.categories;
    int *levels = feature->levels && count > 0 ? TK__NEW(tk, int, count) : NULL;
    self->levels[index] = levels;
    for (int i = 0; levels && i < count; i++)
        levels[i] = INT_MIN; // not met yet
    for (int64_t i = 0; levels && i < self->rows.count; i++) {
        tk__feature_cell cell = tk__encoded_cell(self, i, index);
        if (cell.text && levels[tk__word_tag(cell.text).number] == INT_MIN)
            levels[tk__word_tag(cell.text).number] = tk__find_level(feature, cell);
    }
}

// Goes over a column once, to refuse what cannot be encoded and to count what loses its meaning.
TK__PRIVATE void tk__review_feature(tk_context *tk, const tk__encoded_table *self, int index) {
    const tk__feature *feature = &self->encoder->features[index];
    const char *file = self->table->name;
    const char *example = NULL;
    long long unknown = 0;
    long long unmarked = 0;
    for (int64_t i = 0; i < self->rows.count && !tk_failed(tk); i++) {
        tk__feature_cell cell = tk__encoded_cell(self, i, index);
        int64_t row = self->rows.numbers[i];
        if (cell.is_missing) {
            unmarked += !feature->has_indicator;
        } else if (feature->kind == TK__FEATURE_NUMBER) {
            if (fabs(tk__standardised(feature, cell.number)) > 1e30)
                tk__raise(tk, TK_ERR_FORMAT, "\"%s\", line %lld: %s is far too large for \"%s\"",
                          file, (long long)tk_row_line(self->table, row),
                          tk__number(cell.number).text, feature->name);
        } else if (feature->levels && tk__encoded_level(self, index, cell) < 0) {
            if (index == 0)
                tk__raise(tk, TK_ERR_FORMAT,
                          "\"%s\", line %lld: no training row has the class \"%s\" in \"%s\"", file,
                          (long long)tk_row_line(self->table, row),
                          tk__text_or(cell.text, tk__number(cell.number).text), feature->name);
            example = unknown++ == 0 ? cell.text : example;
        }
    }
    if (unknown > 0 && !tk_failed(tk))
        tk__print_line(tk, tk__format("\"%.150s\": %lld of %lld rows have an unseen or rare "
                                      "\"%.60s\", such as \"%.60s\": encoded as no category",
                                      file, unknown, (long long)self->rows.count, feature->name,
                                      example));
    if (unmarked > 0 && !tk_failed(tk))
        tk__print_line(tk, tk__format("\"%.150s\": %lld of %lld rows lack \"%.60s\", which no "
                                      "training row did: encoded as %s",
                                      file, unmarked, (long long)self->rows.count, feature->name,
                                      feature->kind == TK__FEATURE_NUMBER ? "its mean" : "zeros"));
}

TK__PRIVATE void tk__add_table_target(tk__encoded_table *self) {
    const tk__feature *label = self->encoder->features;
    tk_shape scalar = TK__ZERO;
    if (!label->levels) {
        tk__add_field(&self->base, "target", TK_DTYPE_F32, TK_SHAPE(1));
        return;
    }
    tk__add_field(&self->base, "target", TK_DTYPE_I32, scalar);
    self->base.label_of = tk__encoded_label;
    self->base.class_names = label->levels;
    self->base.class_count = label->width;
}

TK__PRIVATE tk_dataset *tk__encode_table(tk_context *tk, tk_encoder *encoder, tk_table *table,
                                         tk_rows rows, bool inputs_only) {
    if (tk_failed(tk) || !tk__check_object(tk, table, "the table"))
        return NULL;
    tk__encoded_table *self =
        (tk__encoded_table *)tk__new_dataset(tk, sizeof *self, tk__destroy_encoded_table, 1);
    if (!self)
        return NULL;
    self->base.fill = tk__fill_from_table;
    self->base.foresee = tk__foresee_table_row;
    self->encoder = encoder;
    self->table = table;
    tk__use(encoder);
    tk__use(table);
    self->columns = TK__NEW(tk, int, encoder->count);
    self->levels = TK__NEW(tk, int *, encoder->count);
    for (int i = 0; i < encoder->count && !tk_failed(tk); i++) {
        bool is_needed = i == 0 ? !inputs_only : tk__is_feature_used(&encoder->features[i]);
        self->columns[i] =
            is_needed ? tk__column_for_feature(tk, table, &encoder->features[i]) : -1;
    }
    if (!tk_failed(tk))
        self->rows = tk__labelled_rows(tk, table, rows, self->columns[0]);
    self->base.size = self->rows.count;
    long long offered = tk__count_of_rows(table, rows);
    if (!tk_failed(tk) && self->rows.count < offered)
        tk__print_line(tk, tk__format("\"%.200s\": %lld of %lld rows have no \"%.60s\", and are "
                                      "left out",
                                      table->name, offered - self->rows.count, offered,
                                      encoder->features->name));
    for (int i = 0; i < encoder->count && !tk_failed(tk); i++) {
        if (self->columns[i] < 0)
            continue;
        tk__match_categories(tk, self, i);
        tk__review_feature(tk, self, i);
    }
    tk__add_field(&self->base, "input", TK_DTYPE_F32, TK_SHAPE(tk__max(encoder->inputs, 1)));
    if (!inputs_only)
        tk__add_table_target(self);
    tk__encode_ahead(tk, self);
    return tk__finish_dataset(tk, &self->base);
}

TK_API tk_dataset *tk_encode_table(tk_encoder *encoder, tk_table *table, tk_rows rows,
                                   const tk_encode_table_desc *desc) {
    TK__OPTIONS(tk_encode_table_desc, options, desc);
    tk_context *tk = tk__enter_object(encoder, __func__);
    return tk ? tk__encode_table(tk, encoder, table, rows, options.inputs_only) : NULL;
}

TK_API tk_dataset *tk_encode_file(tk_encoder *encoder, tk_source source,
                                  const tk_encode_table_desc *desc) {
    TK__OPTIONS(tk_encode_table_desc, options, desc);
    tk_context *tk = tk__enter_object(encoder, __func__);
    tk_column_rule *rules = tk ? TK__NEW(tk, tk_column_rule, encoder->count) : NULL;
    if (!rules)
        return NULL;
    TK__OPTIONS(tk_table_desc, reading, NULL);
    reading.source = source;
    reading.format = options.format;
    reading.rules = rules;
    reading.other_columns = TK_COLUMN_IGNORED;
    for (int i = 0; i < encoder->count; i++) {
        tk_column_rule *rule = &rules[reading.rule_count++];
        rule->name = encoder->features[i].name;
        rule->type = i == 0 && options.inputs_only ? TK_COLUMN_IGNORED
                                                   : tk__feature_type(&encoder->features[i]);
    }
    tk_table *table = tk_read_table(tk, &reading);
    tk_rows all = TK__ZERO;
    tk_dataset *dataset = table && tk__enter(tk, __func__)
                              ? tk__encode_table(tk, encoder, table, all, options.inputs_only)
                              : NULL;
    tk_release(table);
    tk__free(tk, rules);
    return dataset;
}
