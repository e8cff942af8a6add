// Metrics on their own. The trainer's tests cover their logging.
#include "check.h"

static void update(tk_context *tk, tk_metric *metric, tk_tensor output, tk_tensor target) {
    tk_batch batch = {0};
    tk_batch outputs = {0};
    tk_put(tk, &batch, "target", target);
    tk_put(tk, &outputs, "output", output);
    tk_metric_update(metric, &batch, &outputs);
}

TEST(accuracy_pools_samples_and_skips_the_ignored_label) {
    tk_metric *accuracy = tk_accuracy(tk);
    CHECK(isnan(tk_metric_value(accuracy, NULL)));
    update(tk, accuracy, FLOATS(tk, TK_SHAPE(4, 2), 1, 0, 0, 1, 0, 1, 0, 1),
           INTS(tk, TK_SHAPE(4), 0, 1, 0, -100));
    CHECK_NEAR(tk_metric_value(accuracy, NULL), 2 / 3.0, 1e-12);
    update(tk, accuracy, FLOATS(tk, TK_SHAPE(1, 2), 1, 0), INTS(tk, TK_SHAPE(1), 1));
    CHECK(tk_metric_value(accuracy, NULL) == 0.5);
    tk_metric_reset(accuracy);
    CHECK(isnan(tk_metric_value(accuracy, NULL)));
}

TEST(accuracy_counts_pixels_in_either_layout) {
    tk_tensor logits = FLOATS(tk, TK_SHAPE(1, 2, 2, 2), 1, 0, 0, 0, 0, 1, 1, 1);
    tk_tensor channels_last = tk_max_pool2d(tk, logits, &(tk_pool2d_desc){.kernel = {1, 1}});
    tk_metric *accuracy = tk_accuracy(tk);
    update(tk, accuracy, logits, INTS(tk, TK_SHAPE(1, 2, 2), 0, 1, 0, 1));
    CHECK(tk_metric_value(accuracy, NULL) == 0.75);
    update(tk, accuracy, channels_last, INTS(tk, TK_SHAPE(1, 2, 2), 0, 1, 0, 1));
    CHECK(tk_metric_value(accuracy, NULL) == 0.75);
}

TEST(accuracy_refuses_labels_that_do_not_fit) {
    tk_metric *accuracy = tk_accuracy(tk);
    tk_tensor logits = FLOATS(tk, TK_SHAPE(1, 2), 1, 0);
    update(tk, accuracy, logits, INTS(tk, TK_SHAPE(1), 2));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "label 2 at position 0 is out of range");
    update(tk, accuracy, logits, INTS(tk, TK_SHAPE(2), 0, 0));
    CHECK_ERROR(tk, TK_ERR_SHAPE, "the labels are [2]");
    update(tk, accuracy, logits, FLOATS(tk, TK_SHAPE(1), 0));
    CHECK_ERROR(tk, TK_ERR_SHAPE, "(in the metric \"accuracy\")");
    CHECK(isnan(tk_metric_value(accuracy, NULL)));
}

TEST(mean_absolute_error_pools_elements) {
    tk_metric *error = tk_mean_absolute_error(tk);
    update(tk, error, FLOATS(tk, TK_SHAPE(2, 2), 1, 2, 3, 4),
           FLOATS(tk, TK_SHAPE(2, 2), 2, 0, 3, 5));
    CHECK(tk_metric_value(error, NULL) == 1);
    update(tk, error, FLOATS(tk, TK_SHAPE(2, 1), 1, 2), FLOATS(tk, TK_SHAPE(2), 6, -1));
    CHECK(tk_metric_value(error, NULL) == 2);
    update(tk, error, FLOATS(tk, TK_SHAPE(2), 1, 2), FLOATS(tk, TK_SHAPE(1), 6));
    CHECK_ERROR(tk, TK_ERR_SHAPE, "(in the metric \"mae\")");
}

static void add_output(tk_context *tk, const tk_batch *batch, const tk_batch *outputs,
                       double *counts, void *user) {
    (void)batch;
    (void)user;
    counts[0] += tk_item(tk, tk_sum(tk, tk_get(tk, outputs, "output"), NULL));
}

static double scaled_count(const double *counts, void *user) {
    return counts[0] * *(double *)user;
}

TEST(own_metrics_keep_counts_and_no_tensors) {
    double factor = 10;
    tk_metric *metric =
        tk_metric_create(tk, &(tk_metric_desc){"total", 1, add_output, scaled_count, &factor});
    tk_tensor x = FLOATS(tk, TK_SHAPE(2), 1, 2);
    update(tk, metric, x, x);
    size_t in_use = tk_memory(tk).in_use;
    update(tk, metric, x, x);
    CHECK(tk_metric_value(metric, NULL) == 60 && tk_memory(tk).in_use == in_use);

    CHECK(!tk_metric_create(tk, &(tk_metric_desc){.name = "total"}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the update function is missing");
    tk_metric_create(tk, &(tk_metric_desc){.update = add_output});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the name is missing");
    tk_metric_create(tk, &(tk_metric_desc){.name = "total", .counts = 1, .update = add_output});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "counts is 1");
}
