// The confusion matrix of a model on a dataset, and its printed form.
#pragma once

#include "api/confusion.h"
#include "base/bytes.h"
#include "base/print.h"
#include "data/classes.h"
#include "data/outputs.h"

#define TK__SHOWN_CLASSES 30

typedef struct tk__confusion {
    tk_context *tk;
    int64_t classes;
    int32_t *counts;
} tk__confusion;

TK__PRIVATE void tk__count_confusion(const float *outputs, const void *target, void *user) {
    tk__confusion *self = (tk__confusion *)user;
    int32_t label = *(const int32_t *)target;
    if (tk__check_range(self->tk, "a label", label, 0, (double)self->classes - 1))
        self->counts[label * self->classes + tk__index_of_largest(outputs, self->classes)]++;
}

TK_API tk_tensor tk_confusion_matrix(tk_module *model, tk_dataset *dataset) {
    tk_context *tk = tk__enter_object(model, __func__);
    int classes = tk_class_count(dataset);
    if (!tk || !tk__check(tk, classes > 0, TK_ERR_ARGUMENT,
                          "the dataset has no named classes: see tk_named_dataset"))
        return TK_NO_TENSOR;
    tk__confusion confusion = {tk, classes, TK__NEW(tk, int32_t, (int64_t)classes * classes)};
    tk__output_pass pass = {classes, true, TK_DTYPE_I32, tk__count_confusion, &confusion};
    if (confusion.counts)
        tk__visit_outputs(tk, &pass, model, dataset);
    tk_tensor matrix = tk_from_ints(tk, confusion.counts, TK_SHAPE(classes, classes));
    tk__free(tk, confusion.counts);
    return matrix;
}

TK__PRIVATE void tk__print_class_scores(tk_context *tk, const tk_dataset *dataset,
                                        const int32_t *counts, int64_t classes) {
    tk__print_line_to(tk, TK__STDOUT,
                      tk__format("      precision  recall      F1  samples  class"));
    for (int label = 0; label < classes; label++) {
        double right = counts[label * classes + label];
        double present = 0;
        double chosen = 0;
        for (int other = 0; other < classes; other++) {
            present += counts[label * classes + other];
            chosen += counts[other * classes + label];
        }
        tk__text line = tk__format("%4d     ", label);
        double scores[] = {right / fmax(chosen, 1), right / fmax(present, 1),
                           2 * right / fmax(chosen + present, 1)};
        for (int i = 0; i < TK__COUNT_OF(scores); i++)
            tk__append(&line, "%s  ", tk__with_point(tk__format("%.4f", scores[i])).text);
        tk__append(&line, "%7.0f  %s", present, tk_class_name(dataset, label));
        tk__print_line_to(tk, TK__STDOUT, line);
    }
}

TK__PRIVATE void tk__print_confusion_counts(tk_context *tk, const tk_dataset *dataset,
                                            const int32_t *counts, int classes) {
    int width = (int)strlen(tk__format("%lld", (long long)dataset->size).text) + 2;
    tk__print_line_to(tk, TK__STDOUT,
                      tk__format("confusion matrix: true classes down, predicted ones across"));
    tk__text line = tk__format("    ");
    for (int column = 0; column < classes; column++)
        tk__append(&line, "%*d", width, column);
    tk__print_line_to(tk, TK__STDOUT, line);
    for (int row = 0; row < classes; row++) {
        line = tk__format("%4d", row);
        for (int column = 0; column < classes; column++)
            tk__append(&line, "%*d", width, (int)counts[row * classes + column]);
        tk__append(&line, "  %s", tk_class_name(dataset, row));
        tk__print_line_to(tk, TK__STDOUT, line);
    }
}

TK_API void tk_print_confusion(const tk_dataset *dataset, tk_tensor matrix) {
    tk_context *tk = tk__enter_object(dataset, __func__);
    if (!tk)
        return;
    int classes = tk_class_count(dataset);
    tk_scope scope = tk_scope_begin(tk);
    tk_shape shape = tk_shape_of(tk, matrix);
    const int32_t *counts = tk_ints(tk, matrix);
    if (tk__enter(tk, __func__) &&
        tk__check(tk, shape.rank == 2 && shape.dims[0] == classes && shape.dims[1] == classes,
                  TK_ERR_SHAPE, "the matrix is %s, but the dataset has %d classes",
                  tk__shape_text(&shape).text, classes)) {
        tk__print_class_scores(tk, dataset, counts, classes);
        if (classes <= TK__SHOWN_CLASSES)
            tk__print_confusion_counts(tk, dataset, counts, classes);
    }
    tk_scope_end(tk, scope);
}
