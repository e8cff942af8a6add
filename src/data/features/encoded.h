// A dataset over a table and an encoder. A row is encoded when it is asked for, so wide inputs
// take no memory.
#pragma once

#include "data/dataset.h"
#include "data/features/encoder.h"
#include "data/table_read.h"

typedef struct tk__encoded_table {
    tk_dataset base;
    tk_encoder *encoder;
    tk_table *table;
    tk_rows rows;
    int *columns; // the table's column for each feature, or -1
} tk__encoded_table;

TK__PRIVATE void tk__destroy_encoded_table(void *object) {
    tk__encoded_table *self = (tk__encoded_table *)object;
    tk__free(self->base.object.tk, self->rows.numbers);
    tk__free(self->base.object.tk, self->columns);
    tk__stop_using(self->encoder);
    tk__stop_using(self->table);
}

TK__PRIVATE tk__feature_cell tk__encoded_cell(const tk__encoded_table *self, int64_t index,
                                              int feature) {
    bool is_numeric = tk__feature_type(&self->encoder->features[feature]) == TK_COLUMN_NUMERIC;
    return tk__read_feature_cell(self->table, self->rows.numbers[index], self->columns[feature],
                                 is_numeric);
}

TK__PRIVATE int32_t tk__encoded_label(const tk_dataset *dataset, int64_t index) {
    const tk__encoded_table *self = (const tk__encoded_table *)dataset;
    return tk__find_level(self->encoder->features, tk__encoded_cell(self, index, 0));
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
            tk__encode_cell(&features[i], tk__encoded_cell(self, index, i), inputs);
        inputs += features[i].width + features[i].has_indicator;
    }
    if (dataset->label_of)
        *(int32_t *)rows[1] = tk__encoded_label(dataset, index);
    else if (self->columns[0] >= 0)
        *(float *)rows[1] =
            (float)tk__standardised(features, tk__encoded_cell(self, index, 0).number);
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
        } else if (feature->levels && tk__find_level(feature, cell) < 0) {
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
    self->encoder = encoder;
    self->table = table;
    tk__use(encoder);
    tk__use(table);
    self->columns = TK__NEW(tk, int, encoder->count);
    for (int i = 0; i < encoder->count && !tk_failed(tk); i++) {
        bool is_needed = i == 0 ? !inputs_only : tk__is_feature_used(&encoder->features[i]);
        self->columns[i] =
            is_needed ? tk__column_for_feature(tk, table, &encoder->features[i]) : -1;
    }
    if (!tk_failed(tk))
        self->rows = tk__labelled_rows(tk, table, rows, self->columns[0]);
    self->base.size = self->rows.count;
    long long offered = rows.numbers ? rows.count : tk_row_count(table);
    if (!tk_failed(tk) && self->rows.count < offered)
        tk__print_line(tk, tk__format("\"%.200s\": %lld of %lld rows have no \"%.60s\", and are "
                                      "left out",
                                      table->name, offered - self->rows.count, offered,
                                      encoder->features->name));
    for (int i = 0; i < encoder->count && !tk_failed(tk); i++) {
        if (self->columns[i] >= 0)
            tk__review_feature(tk, self, i);
    }
    tk__add_field(&self->base, "input", TK_DTYPE_F32, TK_SHAPE(tk__max(encoder->inputs, 1)));
    if (!inputs_only)
        tk__add_table_target(self);
    return tk__finish_dataset(tk, &self->base);
}

TK_API tk_dataset *tk_encode_table(tk_encoder *encoder, tk_table *table, tk_rows rows,
                                   bool inputs_only) {
    tk_context *tk = tk__enter_object(encoder, __func__);
    return tk ? tk__encode_table(tk, encoder, table, rows, inputs_only) : NULL;
}

TK_API tk_dataset *tk_encode_file(tk_encoder *encoder, tk_source source,
                                  const tk_table_format *format, bool inputs_only) {
    tk_context *tk = tk__enter_object(encoder, __func__);
    tk_column_rule *rules = tk ? TK__NEW(tk, tk_column_rule, encoder->count) : NULL;
    if (!rules)
        return NULL;
    TK__OPTIONS(tk_table_desc, desc, NULL);
    desc.source = source;
    tk__copy_or_zero(&desc.format, format, sizeof desc.format);
    desc.rules = rules;
    desc.other_columns = TK_COLUMN_IGNORED;
    for (int i = 0; i < encoder->count; i++) {
        tk_column_rule *rule = &rules[desc.rule_count++];
        rule->name = encoder->features[i].name;
        rule->type =
            i == 0 && inputs_only ? TK_COLUMN_IGNORED : tk__feature_type(&encoder->features[i]);
    }
    tk_table *table = tk_read_table(tk, &desc);
    tk_rows all = TK__ZERO;
    tk_dataset *dataset = table && tk__enter(tk, __func__)
                              ? tk__encode_table(tk, encoder, table, all, inputs_only)
                              : NULL;
    tk_release(table);
    tk__free(tk, rules);
    return dataset;
}
