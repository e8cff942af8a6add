// Forecasts one column of a table from its own past, and asks whether that beats doing nothing.
//
//     cc -O2 forecast.c -lm -pthread && ./a.out --train_file sales.csv --label_column units
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct options {
    tk_run_flags run;
    const char *train_file;
    const char *label_column;
    int window;
    int horizon;
    bool ignore_gaps;
} options;

static const tk_field option_fields[] = {
    TK_FIELD(options, train_file, TEXT, "a table with a row for each time; default: made-up data"),
    TK_FIELD(options, label_column, TEXT, "the column to forecast"),
    TK_POSITIVE_FIELD(options, window, INT, "the steps that the model sees"),
    TK_POSITIVE_FIELD(options, horizon, INT, "the steps that it predicts"),
    TK_FIELD(options, ignore_gaps, BOOL, "takes rows as consecutive, whatever time lies between"),
    TK_END_FIELDS,
};

// The time in days of "2024-03", "2024-03-09" or "2024-03-09 14:30:00". NaN for other texts.
static double parse_date(const char *text) {
    double part[6] = {0, 0, 1, 0, 0, 0}; // year, month, day, hour, minute, second
    int count = 0;
    for (char *end; text && count < 6 && *text >= '0' && *text <= '9'; text = end + (*end != 0))
        part[count++] = (double)strtol(text, &end, 10);
    if (count < 2 || part[0] < 1000 || part[1] < 1 || part[1] > 12 || part[2] > 31)
        return NAN;
    double year = part[0] - (part[1] < 3); // years that start in March end with their leap day
    double days = floor(365.25 * year) - floor(year / 100) + floor(year / 400);
    days += floor((153 * fmod(part[1] + 9, 12) + 2) / 5) + part[2];
    return days + (part[3] + (part[4] + part[5] / 60) / 60) / 24;
}

// Compares numbers, or rows by their first.
static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

// Sorts rows of (time, value) into `series`, with a NaN in each gap. Returns the number of steps.
static int64_t arrange(tk_context *tk, double (*rows)[2], int64_t count, double *series,
                       bool ignore_gaps) {
    int64_t late = 0;
    for (int64_t i = 1; i < count; i++)
        late += rows[i][0] < rows[i - 1][0];
    if (late > 0)
        printf("The dates go backwards %lld times, so the rows are sorted.\n", (long long)late);
    qsort(rows, (size_t)count, sizeof *rows, ascending);
    for (int64_t i = 1; i < count; i++) // for now, the series holds the distances
        series[i - 1] = rows[i][0] - rows[i - 1][0];
    qsort(series, (size_t)count - 1, sizeof *series, ascending);
    if (series[0] == 0)
        tk_fail(tk, "two rows have the same date: the file must hold just one series");
    double usual = series[(count - 1) / 2];
    int64_t steps = 0;
    for (int64_t i = 0; i < count; i++) {
        if (i > 0 && rows[i][0] - rows[i - 1][0] > 1.5 * usual)
            series[steps++] = NAN;
        series[steps++] = rows[i][1];
        series[i] = ignore_gaps ? rows[i][1] : series[i];
    }
    const char *remedy = ignore_gaps ? "ignored" : "kept out of windows (see --ignore_gaps)";
    if (steps > count && !tk_failed(tk))
        printf("%lld gaps in the %g-day step are %s.\n", (long long)steps - count, usual, remedy);
    return ignore_gaps ? count : steps;
}

static double *read_series(tk_context *tk, const options *options, int64_t *steps) {
    tk_column_rule rule = {options->label_column, TK_COLUMN_NUMERIC};
    tk_table *table = tk_read_table(
        tk, &(tk_table_desc){.source.path = options->train_file, .rules = &rule, .rule_count = 1});
    int label = tk_column_index(table, options->label_column);
    int dates = tk_column_count(table) - 1;
    while (dates >= 0 && (tk_column_at(table, dates).type == TK_COLUMN_NUMERIC ||
                          isnan(parse_date(tk_cell_text(table, 0, dates)))))
        dates--;
    if (dates < 0 && !tk_failed(tk))
        puts("No column has dates such as 2024-03-09, so the rows are taken in the file's order.");
    int64_t count = tk_row_count(table);
    double(*rows)[2] = calloc((size_t)count + 1, sizeof *rows);
    double *series = calloc((size_t)count + 1, 2 * sizeof *series);
    if (!rows || !series || count < 2)
        tk_fail(tk, "\"%s\" has too %s rows", options->train_file, count < 2 ? "few" : "many");
    for (int64_t i = 0; rows && i < count; i++) {
        rows[i][0] = dates < 0 ? (double)i : parse_date(tk_cell_text(table, i, dates));
        rows[i][1] = tk_cell_number(table, i, label);
        if (isnan(rows[i][0]))
            tk_fail(tk, "row %lld of \"%s\" has no date", (long long)i + 1, options->train_file);
    }
    if (rows && series && !tk_failed(tk))
        *steps = arrange(tk, rows, count, series, options->ignore_gaps);
    free(rows);
    return series;
}

// A daily and a weekly rhythm by the hour, with a trend and noise.
static double *make_series(tk_context *tk, int64_t *steps) {
    *steps = 4000;
    double *series = calloc((size_t)*steps, sizeof *series);
    const float *noise = tk_floats(tk, tk_normal(tk, TK_SHAPE(*steps), 0, 0.5f));
    for (int t = 0; series && noise && t < *steps; t++)
        series[t] = 50 + t / 500.0 + 8 * sin(t * 0.2618) + 3 * sin(t * 0.0374) + (double)noise[t];
    return series;
}

// Only the first `known` steps decide the scale: the future must not leak into training.
static void standardise(double *series, int64_t steps, int64_t known, double *mean, double *scale) {
    double count = 0;
    double squares = 0;
    for (int64_t i = 0; i < known; i++) {
        if (isfinite(series[i])) { // Welford's running mean and sum of squares
            squares += pow(series[i] - *mean, 2) * count / (count + 1);
            *mean += (series[i] - *mean) / ++count;
        }
    }
    *scale = squares > 0 ? sqrt(squares / count) : 1;
    for (int64_t i = 0; i < steps; i++)
        series[i] = (series[i] - *mean) / *scale;
}

// [N, window, 1] -> [N, horizon, 1]. The network sees and predicts changes from the last value,
// so it also copes with levels that the series never had in training.
static tk_tensor predict(tk_context *tk, tk_module *self, tk_tensor past) {
    tk_tensor last = tk_slice(tk, past, 1, -1, INT64_MAX, 1);
    tk_tensor changes = tk_forward(tk_child(self, "mlp"), tk_sub(tk, past, last));
    return tk_add(tk, last, tk_reshape(tk, changes, TK_SHAPE(tk_numel(tk, last), -1, 1)));
}

// A metric: the absolute error of repeating the last value.
static void repeat_last(tk_context *tk, const tk_batch *batch, const tk_batch *outputs,
                        double *counts, void *user) {
    (void)outputs, (void)user;
    tk_tensor last = tk_slice(tk, tk_get(tk, batch, "input"), 1, -1, INT64_MAX, 1);
    tk_tensor errors = tk_sub(tk, tk_get(tk, batch, "target"), last);
    counts[0] += tk_item(tk, tk_sum(tk, tk_sqrt(tk, tk_mul(tk, errors, errors)), NULL));
    counts[1] += (double)tk_numel(tk, errors);
}

static void forecast(tk_context *tk, options *options, double *series, int64_t steps) {
    int window = options->window;
    tk_window_dataset_desc windows = {series,
                                      TK_DTYPE_F64,
                                      steps,
                                      .window = window,
                                      .horizon = options->horizon,
                                      .skip_missing = true};
    tk_split parts = tk_ordered_split(tk_window_dataset(tk, &windows), 0.2);
    tk_extent known = tk_extent_of(parts.train);
    if (tk_failed(tk))
        return;
    if (known.skipped > 0)
        printf("Skipping %lld windows with a gap or a missing value.\n", (long long)known.skipped);
    double mean = 0;
    double scale = 1;
    standardise(series, steps, known.end, &mean, &scale); // the datasets look at this very array

    tk_module *model = tk_module_create(tk, &(tk_module_desc){.forward = predict});
    tk_mlp_desc mlp = {.inputs = window, .hidden = {64}, .outputs = options->horizon};
    tk_add_child(model, "mlp", tk_mlp(tk, &mlp));
    tk_metric_desc baseline = {.name = "baseline_mae", .update = repeat_last};
    tk_trainer_desc desc = {model, .train = {parts.train, .shuffle = true}, .eval = {parts.eval}};
    desc.metrics[0] = tk_mean_absolute_error(tk);
    desc.metrics[1] = tk_metric_create(tk, &baseline);
    tk_trainer *trainer = tk_trainer_from_flags(tk, &options->run, &desc);
    tk_fit(trainer);
    // The trainer's figures are in standard deviations, and these in the data's own units.
    tk_log_metric(trainer, "mae", scale * tk_latest(trainer, "eval/mae"));
    tk_log_metric(trainer, "baseline_mae", scale * tk_latest(trainer, "eval/baseline_mae"));
    tk_save_run(model, tk_all_results(trainer), options->run.output_dir);

    tk_array end = {NULL, series + steps - window, TK_DTYPE_F64, .shape = TK_SHAPE(1, window, 1)};
    tk_batch latest = {0};
    tk_dataset_get(tk_array_dataset(tk, &(tk_array_dataset_desc){1, {end}}), 0, &latest);
    bool is_whole = isfinite(tk_item(tk, tk_sum(tk, latest.tensors[0], NULL)));
    const float *next = tk_floats(tk, tk_forward(model, latest.tensors[0]));
    if (tk_failed(tk))
        return;
    printf("Mean absolute error: %.4g. Repeating the last value: %.4g.\n",
           tk_latest(trainer, "mae"), tk_latest(trainer, "baseline_mae"));
    printf(is_whole ? "Forecast:" : "No forecast: the last window has a gap or a missing value.");
    for (int i = 0; is_whole && i < options->horizon; i++)
        printf(" %.7g", mean + scale * (double)next[i]);
    putchar('\n');
}

int main(int argc, char **argv) {
    options options = {.window = 48, .horizon = 12};
    options.run = (tk_run_flags){.output_dir = "runs/forecast",
                                 .num_train_epochs = 10,
                                 .learning_rate = 3e-3,
                                 .lr_scheduler_type = TK_LR_LINEAR,
                                 .save_total_limit = 2,
                                 .report_to = "html"};
    tk_flags_desc flags = {"Forecasts a series.", &options.run, option_fields, .values = &options};
    int status;
    if (!tk_parse_flags(argc, argv, &flags, &status))
        return status;
    if (!options.train_file != !options.label_column) {
        fprintf(stderr, "%s: --train_file and --label_column go together (see --help)\n", argv[0]);
        return 2;
    }
    tk_context *tk =
        tk_create(&(tk_context_desc){.threads = options.run.threads, .seed = options.run.seed});
    int64_t steps = 0;
    double *data = options.train_file ? read_series(tk, &options, &steps) : make_series(tk, &steps);
    forecast(tk, &options, data, steps);
    status = tk_exit_status(tk);
    tk_destroy(tk);
    free(data);
    return status;
}
