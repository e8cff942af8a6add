// Metrics of predicted numbers that need only sums: the squared error and Pearson's correlation.
#pragma once

#include "nn/metric.h"

typedef struct tk__predicted_values {
    const float *outputs;
    const float *targets;
    int64_t count; // 0 after a failure
} tk__predicted_values;

TK__PRIVATE tk__predicted_values tk__read_predicted_values(tk_context *tk, const tk_batch *batch,
                                                           const tk_batch *outputs,
                                                           const char *call) {
    tk_tensor output = tk_get(tk, outputs, "output");
    tk_tensor target = tk__regression_target(tk, batch, output);
    tk__enter(tk, call);
    tk__tensor *x = tk__row_major(tk, tk__float_argument(tk, output, "the prediction"));
    tk__tensor *y = tk__row_major(tk, tk__target_argument(tk, target, x));
    tk__predicted_values values = TK__ZERO;
    if (x && y) {
        values.outputs = tk__values(x);
        values.targets = tk__values(y);
        values.count = tk__numel(x);
    }
    return values;
}

TK__PRIVATE void tk__update_squared_error(tk_context *tk, const tk_batch *batch,
                                          const tk_batch *outputs, double *counts, void *user) {
    (void)user;
    tk__predicted_values values =
        tk__read_predicted_values(tk, batch, outputs, "tk_mean_squared_error");
    for (int64_t i = 0; i < values.count; i++) {
        double residual = (double)values.outputs[i] - (double)values.targets[i];
        counts[0] += residual * residual;
    }
    counts[1] += (double)values.count;
}

TK_API tk_metric *tk_mean_squared_error(tk_context *tk) {
    tk_metric_desc desc = {"mse", 2, tk__update_squared_error, NULL, NULL};
    return tk_metric_create(tk, &desc);
}

enum {
    TK__SUM_1,
    TK__SUM_X,
    TK__SUM_Y,
    TK__SUM_XX,
    TK__SUM_YY,
    TK__SUM_XY,
    TK__CORRELATION_SUMS
};

TK__PRIVATE void tk__add_to_correlation(double *sums, double x, double y) {
    sums[TK__SUM_1]++;
    sums[TK__SUM_X] += x;
    sums[TK__SUM_Y] += y;
    sums[TK__SUM_XX] += x * x;
    sums[TK__SUM_YY] += y * y;
    sums[TK__SUM_XY] += x * y;
}

TK__PRIVATE double tk__correlation_of(const double *sums, void *user) {
    (void)user;
    double n = sums[TK__SUM_1];
    double xx = n * sums[TK__SUM_XX] - sums[TK__SUM_X] * sums[TK__SUM_X];
    double yy = n * sums[TK__SUM_YY] - sums[TK__SUM_Y] * sums[TK__SUM_Y];
    double xy = n * sums[TK__SUM_XY] - sums[TK__SUM_X] * sums[TK__SUM_Y];
    // Of a constant, the rounding of n additions may leave this much.
    double noise = n * n * DBL_EPSILON;
    if (xx > noise * sums[TK__SUM_XX] && yy > noise * sums[TK__SUM_YY])
        return fmax(-1, fmin(xy / sqrt(xx * yy), 1));
    return (double)NAN;
}

TK__PRIVATE void tk__update_pearson(tk_context *tk, const tk_batch *batch, const tk_batch *outputs,
                                    double *counts, void *user) {
    (void)user;
    tk__predicted_values values = tk__read_predicted_values(tk, batch, outputs, "tk_pearson");
    for (int64_t i = 0; i < values.count; i++)
        tk__add_to_correlation(counts, (double)values.outputs[i], (double)values.targets[i]);
}

TK_API tk_metric *tk_pearson(tk_context *tk) {
    tk_metric_desc desc = {"pearson", TK__CORRELATION_SUMS, tk__update_pearson, tk__correlation_of,
                           NULL};
    return tk_metric_create(tk, &desc);
}
