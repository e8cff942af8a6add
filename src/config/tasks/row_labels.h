// From a table's cells to a classifier's targets, and from its logits back to labels.
#pragma once

#include "api/row_labels.h"
#include "config/tasks/classifier.h"
#include "data/table.h"
#include "tensor/texts.h"

typedef enum tk__label_kind {
    TK__LABEL_ONE_CLASS,
    TK__LABEL_SEVERAL_CLASSES, // each is there or not, whatever the others are
    TK__LABEL_NUMBER           // regression
} tk__label_kind;

TK__PRIVATE bool tk__cell_as_number(const char *text, double *value) {
    tk__cell cell = tk__trim_cell(tk__cell_of(text));
    return tk__parse_number(cell.text, cell.length, value);
}

// Starts a public function of a classifier.
TK__PRIVATE tk_context *tk__enter_classifier(const tk_module *model, const char *call,
                                             tk__label_kind *kind) {
    tk_context *tk = tk__enter_object(model, call);
    *kind = TK__LABEL_ONE_CLASS;
    if (!tk)
        return NULL;
    const tk__pretrained_settings *settings = tk__settings_if_pretrained(model);
    if (!tk__check(tk,
                   settings && (settings->head == TK_HEAD_SEQUENCE_CLASSIFICATION ||
                                settings->head == TK_HEAD_IMAGE_CLASSIFICATION),
                   TK_ERR_ARGUMENT, "the model must be a pretrained classifier of texts or images"))
        return NULL;
    if (settings->problem_type == TK__PROBLEM_MULTI_LABEL)
        *kind = TK__LABEL_SEVERAL_CLASSES;
    else if (settings->problem_type == TK__PROBLEM_REGRESSION || settings->labels == 1)
        *kind = TK__LABEL_NUMBER;
    bool is_idle = settings->problem_type == TK__PROBLEM_SINGLE_LABEL && settings->labels == 1;
    return tk__check(tk, !is_idle, TK_ERR_ARGUMENT, "a classifier needs at least two classes") &&
                   tk__check(tk, *kind != TK__LABEL_NUMBER || settings->labels == 1,
                             TK_ERR_ARGUMENT, "the model predicts %d numbers, and not one",
                             settings->labels)
               ? tk
               : NULL;
}

TK__PRIVATE int32_t tk__class_of_label(const tk_module *model, const char *label,
                                       tk_texts numbered) {
    double number;
    bool is_numbered = tk__cell_as_number(label, &number) && number >= 0 &&
                       number < numbered.count && number == floor(number);
    return tk_label_index(model, is_numbered ? numbered.items[(int)number] : label);
}

// Floats [classes], with a one for each of the labels.
TK__PRIVATE tk_tensor tk__class_flags(tk_context *tk, const tk_module *model, tk_texts labels,
                                      tk_texts numbered) {
    tk_tensor flags = tk_full(tk, TK_SHAPE(tk__label_count(model)), 0);
    for (int i = 0; i < labels.count; i++) {
        int index = tk__class_of_label(model, labels.items[i], numbered);
        if (!tk_failed(tk))
            tk__values(tk__find(tk, flags))[index] = 1;
    }
    return tk_failed(tk) ? TK_NO_TENSOR : flags;
}

TK_API tk_tensor tk_cell_target(const tk_module *model, const tk_table *table, int64_t row,
                                int column, const tk_label_desc *desc) {
    TK__OPTIONS(tk_label_desc, options, desc);
    tk__label_kind kind;
    tk_context *tk = tk__enter_classifier(model, __func__, &kind);
    if (!tk || !tk__check_object(tk, table, "the table"))
        return TK_NO_TENSOR;
    tk_cell_list_desc list = {NULL, options.separators};
    if (kind == TK__LABEL_SEVERAL_CLASSES)
        return tk__class_flags(tk, model, tk_cell_list(table, row, column, &list),
                               options.numbered);
    const char *cell = tk_cell_text(table, row, column);
    if (!tk__enter(tk, __func__) || !tk__check(tk, cell, TK_ERR_FORMAT, "the label is missing"))
        return TK_NO_TENSOR;
    tk_shape scalar = TK__ZERO;
    if (kind == TK__LABEL_ONE_CLASS) {
        int32_t index = tk__class_of_label(model, cell, options.numbered);
        return tk_from_ints(tk, &index, scalar);
    }
    double number = 0;
    if (!tk__check(tk, tk__cell_as_number(cell, &number) && fabs(number) <= (double)FLT_MAX,
                   TK_ERR_FORMAT, "the label \"%.100s\" is no number", cell))
        return TK_NO_TENSOR;
    return tk_full(tk, scalar, (float)number);
}

// As the file spells it, which may be in another case than the model's.
TK__PRIVATE const char *tk__label_of_class(const tk_module *model, int index, tk_texts numbered) {
    for (int i = 0; i < numbered.count; i++) {
        if (tk_label_index(model, numbered.items[i]) == index)
            return numbered.items[i];
    }
    const char *name = tk_label_name(model, index);
    return name ? name : tk_format_text(model->object.tk, "%d", index);
}

TK__PRIVATE const char *tk__chosen_labels(tk_context *tk, const tk_module *model,
                                          const float *logits, const tk_label_desc *desc) {
    const char *text = "";
    const char *gap = "";
    for (int i = 0; i < tk__label_count(model); i++) {
        if (!(logits[i] > 0))
            continue;
        const char *name = tk__label_of_class(model, i, desc->numbered);
        text = tk_format_text(tk, "%s%s%s", text, gap,
                              desc->separators ? name : tk_quote(tk, name, TK_QUOTE_JSON));
        gap = desc->separators ? tk_format_text(tk, "%.1s", desc->separators) : ", ";
    }
    return desc->separators ? text : tk_format_text(tk, "[%s]", text);
}

TK_API const char *tk_predicted_label(const tk_module *model, tk_tensor logits, int64_t row,
                                      const tk_label_desc *desc) {
    TK__OPTIONS(tk_label_desc, options, desc);
    tk__label_kind kind;
    tk_context *tk = tk__enter_classifier(model, __func__, &kind);
    int classes = tk__label_count(model);
    const tk__tensor *x =
        tk__enter(tk, __func__) ? tk__float_argument(tk, logits, "the logits") : NULL;
    if (!x ||
        !tk__check_form(tk, x, x->shape.rank == 2 && x->shape.dims[1] == classes, "the logits",
                        "[N, the model's classes]") ||
        !tk__check_range(tk, "the row", (double)row, 0, (double)x->shape.dims[0] - 1))
        return "";
    const float *own = tk__values(x) + row * classes;
    if (kind == TK__LABEL_SEVERAL_CLASSES)
        return tk__chosen_labels(tk, model, own, &options);
    if (kind == TK__LABEL_NUMBER) {
        tk__text local = tk__format("%.3f", (double)own[0]);
        return tk_format_text(tk, "%s", tk__with_point(local).text);
    }
    double best = tk_item(tk, tk_argmax(tk, tk_from_floats(tk, own, TK_SHAPE(classes)), 0));
    return tk_failed(tk) ? "" : tk__label_of_class(model, (int)best, options.numbered);
}
