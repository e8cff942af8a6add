// The benchmark's two MLPs in FANN, with the output of peer_torch.py. A step is one pass over a
// batch. FANN has no ReLU, softmax, Adam or threads, so it gets its cheapest stand-ins: the
// stepwise sigmoid, the squared error against one-hot targets, and plain gradient descent, with an
// update after each sample or after the batch. trainkit only reads the flags and the clock here.
#include "trainkit.h"

#include <floatfann.h>
#include <stdio.h>
#include <string.h>

enum {
    INPUTS = 784,
    CLASSES = 10,
    MOST_TIMINGS = 1 << 16
};

typedef struct options {
    int threads;
    int batch;
    double seconds;
    enum {
        INCREMENTAL,
        BATCH
    } algorithm;
} options;

static const tk_field option_fields[] = {
    TK_FIELD(options, threads, INT, "the other programs' flag; it has no effect here"),
    TK_POSITIVE_FIELD(options, batch, INT, "samples in a step"),
    TK_FIELD(options, seconds, DOUBLE, "how long to time it"),
    TK_CHOICE_FIELD(options, algorithm, "incremental|batch", "when the weights change"),
    TK_END_FIELDS,
};

static void fill_sample(unsigned sample, unsigned inputs, unsigned outputs, fann_type *input,
                        fann_type *target) {
    for (unsigned i = 0; i < inputs; i++)
        input[i] = (float)((sample * inputs + i) % 251) / 125 - 1;
    for (unsigned i = 0; i < outputs; i++)
        target[i] = i == sample % outputs ? 1 : -1;
}

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median_seconds(struct fann *network, struct fann_train_data *batch, double seconds) {
    static double times[MOST_TIMINGS];
    fann_train_epoch(network, batch); // it allocates on first use
    int count = 0;
    double end = tk_seconds() + seconds;
    while (count < 3 || (tk_seconds() < end && count < MOST_TIMINGS)) {
        double start = tk_seconds();
        fann_train_epoch(network, batch);
        times[count++] = tk_seconds() - start;
    }
    qsort(times, (size_t)count, sizeof *times, by_value);
    return (times[count / 2] + times[(count - 1) / 2]) / 2;
}

int main(int argc, char **argv) {
    options given = {.batch = 32, .seconds = 3};
    tk_flags_desc flags = {.about = "Times FANN's training.",
                           .usage = "mlp-small|mlp-wide",
                           .fields = option_fields,
                           .values = &given};
    int status;
    if (!tk_parse_flags(argc, argv, &flags, &status))
        return status;
    const char *name = flags.words[0] ? flags.words[0] : "";
    bool is_wide = strcmp(name, "mlp-wide") == 0;
    if (!is_wide && strcmp(name, "mlp-small") != 0) {
        fprintf(stderr, "name mlp-small or mlp-wide\n");
        return 2;
    }
    unsigned widths[] = {INPUTS, is_wide ? 1024 : 64, is_wide ? 512 : 32, CLASSES};
    struct fann *network = fann_create_standard_array(4, widths);
    struct fann_train_data *batch =
        fann_create_train_from_callback((unsigned)given.batch, INPUTS, CLASSES, fill_sample);
    if (!network || !batch)
        return 1; // FANN has printed why
    fann_set_activation_function_hidden(network, FANN_SIGMOID_SYMMETRIC_STEPWISE);
    fann_set_activation_function_output(network, FANN_SIGMOID_SYMMETRIC_STEPWISE);
    fann_set_train_error_function(network, FANN_ERRORFUNC_LINEAR);
    fann_set_learning_rate(network, 1e-5f);
    fann_set_training_algorithm(network, given.algorithm == BATCH ? FANN_TRAIN_BATCH
                                                                  : FANN_TRAIN_INCREMENTAL);
    double seconds = median_seconds(network, batch, given.seconds);
    printf("%s params=%u step_ms=%.3f\n", name, fann_get_total_connections(network), 1e3 * seconds);
    fann_destroy_train(batch);
    fann_destroy(network);
    return 0;
}
