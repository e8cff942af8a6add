// Predicts with a saved MLP, one sample at a time, as a server would. The peer is
// peer_one_sample.py.
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include <stdio.h>

enum {
    INPUTS = 784,
    CLASSES = 10,
    SAMPLES = 100
};

typedef struct options {
    const char *weights;
    int first;
    int second;
    int threads;
    double seconds;
} options;

static const tk_field option_fields[] = {
    TK_FIELD(options, weights, TEXT, "a safetensors file"),
    TK_POSITIVE_FIELD(options, first, INT, "the width of the first hidden layer"),
    TK_POSITIVE_FIELD(options, second, INT, "and of the second"),
    TK_POSITIVE_FIELD(options, threads, INT, "threads to use"),
    TK_POSITIVE_FIELD(options, seconds, DOUBLE, "how long to go on"),
    TK_END_FIELDS,
};

// From the caller's floats to the best class's score.
static float predict(tk_context *tk, tk_module *model, const float *sample) {
    tk_scope scope = tk_scope_begin(tk);
    tk_tensor input = tk_from_floats(tk, sample, TK_SHAPE(1, INPUTS));
    const float *scores = tk_floats(tk, tk_forward(model, input));
    float best = scores ? scores[0] : 0;
    for (int label = 1; scores && label < CLASSES; label++)
        best = scores[label] > best ? scores[label] : best;
    tk_scope_end(tk, scope);
    return best;
}

static double mean_score(tk_context *tk, tk_module *model, const float *samples) {
    double sum = 0;
    for (int64_t i = 0; i < SAMPLES; i++)
        sum += (double)predict(tk, model, samples + i * INPUTS);
    return sum / SAMPLES;
}

int main(int argc, char **argv) {
    options given = {.first = 64, .second = 32, .threads = 2, .seconds = 2};
    tk_flags_desc flags = {.about = "Times predictions for single samples.",
                           .fields = option_fields,
                           .values = &given};
    int status;
    if (!tk_parse_flags(argc, argv, &flags, &status))
        return status;
    static float samples[SAMPLES * INPUTS];
    for (int i = 0; i < SAMPLES * INPUTS; i++)
        samples[i] = (float)(i % 251) / 25 - 5;

    tk_context *tk = tk_create(&(tk_context_desc){.threads = given.threads});
    tk_mlp_desc mlp = {.inputs = INPUTS, .hidden = {given.first, given.second}, .outputs = CLASSES};
    tk_module *model = tk_mlp(tk, &mlp);
    tk_load_weights(model, TK_FILE(given.weights), NULL);
    tk_set_training(model, false);
    tk_set_grad_enabled(tk, false);
    double score = mean_score(tk, model, samples); // this warms up, too
    double start = tk_seconds();
    double count = 0;
    while (tk_seconds() - start < given.seconds && !tk_failed(tk)) {
        score = mean_score(tk, model, samples);
        count += SAMPLES;
    }
    double rate = count / (tk_seconds() - start);
    status = tk_exit_status(tk);
    if (status == 0)
        printf("score=%.7f predictions_per_second=%.1f\n", score, rate);
    tk_destroy(tk);
    return status;
}
