// A model's outputs in the label's own terms: as errors, and as a CSV file.
#pragma once

#include "base/file.h"
#include "data/classes.h"
#include "data/confusion.h"
#include "data/features/encoder.h"
#include "data/outputs.h"
#include "formats/csv.h"

typedef struct tk__regression_sums {
    double count;
    double squared_errors;
    double absolute_errors;
    double mean; // of the targets
    double spread;
} tk__regression_sums;

TK__PRIVATE void tk__add_regression_error(const float *outputs, const void *target, void *user) {
    tk__regression_sums *sums = (tk__regression_sums *)user;
    double wanted = (double)*(const float *)target;
    double error = (double)outputs[0] - wanted;
    double step = wanted - sums->mean;
    sums->squared_errors += error * error;
    sums->absolute_errors += fabs(error);
    sums->mean += step / ++sums->count;
    sums->spread += step * (wanted - sums->mean);
}

TK_API tk_regression_scores tk_score_regression(const tk_encoder *encoder, tk_module *model,
                                                tk_dataset *dataset) {
    tk_context *tk = tk__enter_object(encoder, __func__);
    tk_regression_scores scores = {(double)NAN, (double)NAN, (double)NAN};
    if (!tk || !tk__check(tk, !encoder->features->levels, TK_ERR_ARGUMENT,
                          "\"%s\" has classes: see tk_confusion_matrix", encoder->features->name))
        return scores;
    tk__regression_sums sums = TK__ZERO;
    tk__output_pass pass = {1, true, TK_DTYPE_F32, tk__add_regression_error, &sums};
    tk__visit_outputs(tk, &pass, model, dataset);
    if (tk_failed(tk))
        return scores;
    double unit = encoder->features->deviation;
    scores.mse = sums.squared_errors / sums.count * unit * unit;
    scores.mae = sums.absolute_errors / sums.count * unit;
    if (sums.spread > 0)
        scores.r2 = 1 - sums.squared_errors / sums.spread;
    return scores;
}

typedef struct tk__prediction_file {
    tk_context *tk;
    const tk__feature *label;
    tk__output output;
    long long rows;
} tk__prediction_file;

TK__PRIVATE void tk__write_prediction_text(tk__prediction_file *file, const char *text) {
    tk__output_write(file->tk, &file->output, text, strlen(text));
}

TK__PRIVATE void tk__write_predicted_class(tk__prediction_file *file, const char *name) {
    tk__bytes cell = TK__ZERO;
    tk__add_csv_cell(file->tk, &cell, tk__text_or(name, ""));
    if (cell.data)
        tk__output_write(file->tk, &file->output, cell.data, cell.size);
    tk__bytes_free(file->tk, &cell);
}

TK__PRIVATE void tk__write_prediction(const float *outputs, const void *target, void *user) {
    tk__prediction_file *file = (tk__prediction_file *)user;
    const tk__feature *label = file->label;
    (void)target;
    tk__write_prediction_text(file, tk__format("%lld,", ++file->rows).text);
    if (!label->levels) {
        // A float's digits, and more for a label that is far from zero and varies little.
        int digits = 7 + (int)fmin(log10(1 + fabs(label->mean) / label->deviation), 10);
        double value = label->mean + label->deviation * (double)outputs[0];
        tk__write_prediction_text(file, tk__with_point(tk__format("%.*g\n", digits, value)).text);
        return;
    }
    int best = tk__index_of_largest(outputs, label->width);
    double odds = 0;
    for (int i = 0; i < label->width; i++)
        odds += exp((double)outputs[i] - (double)outputs[best]);
    tk__write_predicted_class(file, label->levels[best]);
    tk__write_prediction_text(file, ",");
    tk__write_prediction_text(file, tk__with_point(tk__format("%.4f\n", 1 / odds)).text);
}

TK_API void tk_save_predictions(const tk_encoder *encoder, tk_module *model, tk_dataset *dataset,
                                const char *path) {
    tk_context *tk = tk__enter_object(encoder, __func__);
    if (!tk)
        return;
    tk__prediction_file file = {tk, encoder->features, TK__ZERO, 0};
    tk__output_pass pass = {file.label->width, false, TK_DTYPE_F32, tk__write_prediction, &file};
    if (tk__output_open(tk, path, &file.output)) {
        tk__write_prediction_text(&file, file.label->levels ? "row,prediction,probability\n"
                                                            : "row,prediction\n");
        tk__visit_outputs(tk, &pass, model, dataset);
    }
    tk__output_close(tk, &file.output);
}
