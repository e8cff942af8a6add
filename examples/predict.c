// Predicts with a model that another program trained. The folder is all that it needs:
//
//     ./quickstart --output_dir runs/quickstart
//     cc -O2 predict.c -lm -pthread
//     echo 0 0 0 3 0 0 0 0 0 0 | ./a.out --model_name_or_path runs/quickstart --shape 10
//
// It reads one sample after another, as numbers with spaces between them, scaled as in training.
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct options {
    const char *model_name_or_path;
    tk_shape shape;
} options;

static const tk_field option_fields[] = {
    TK_FIELD(options, model_name_or_path, TEXT, "the folder that a classifier was saved in"),
    TK_FIELD(options, shape, SHAPE, "of one sample, such as 10 or \"[1 28 28]\""),
    TK_END_FIELDS,
};

// Returns false at the end of the input.
static bool read_sample(tk_context *tk, float *values, int64_t count) {
    char word[64];
    int64_t done = 0;
    for (char *end; done < count && scanf("%63s", word) == 1; done++) {
        values[done] = strtof(word, &end);
        if (*end)
            tk_fail(tk, "\"%s\" is not a number", word);
    }
    if (done > 0 && done < count)
        tk_fail(tk, "the last sample has %lld of %lld numbers", (long long)done, (long long)count);
    return done > 0 && !tk_failed(tk);
}

static void predict(tk_context *tk, tk_module *model, tk_tensor batch) {
    tk_tensor scores = tk_softmax(tk, tk_forward(model, batch), -1);
    const float *chances = tk_floats(tk, scores);
    if (!chances)
        return;
    int best = 0;
    for (int label = 1; label < tk_numel(tk, scores); label++)
        best = chances[label] > chances[best] ? label : best;
    const char *name = tk_label_name(model, best);
    printf("%d\t%.4f\t%s\n", best, (double)chances[best], name ? name : "");
}

int main(int argc, char **argv) {
    options options = {0};
    tk_flags_desc flags = {
        .about = "Prints the class, its probability and its name for each sample on stdin.",
        .fields = option_fields,
        .values = &options,
    };
    int status;
    if (!tk_parse_flags(argc, argv, &flags, &status))
        return status;
    if (!options.model_name_or_path || options.shape.rank == 0 ||
        options.shape.rank == TK_MAX_RANK) {
        fprintf(stderr, "%s: give --model_name_or_path and --shape (see --help)\n", argv[0]);
        return 2;
    }
    tk_shape shape = {options.shape.rank + 1, {1}}; // a batch of one
    for (int axis = 0; axis < options.shape.rank; axis++)
        shape.dims[axis + 1] = options.shape.dims[axis];

    tk_context *tk = tk_create(NULL);
    tk_module *model = tk_load_model(tk, options.model_name_or_path, NULL);
    tk_set_grad_enabled(tk, false);
    int64_t count = tk_numel(tk, tk_full(tk, shape, 0));
    float *values = calloc((size_t)count + 1, sizeof *values);
    if (!values)
        tk_fail(tk, "out of memory");
    while (values && read_sample(tk, values, count)) {
        tk_scope scope = tk_scope_begin(tk);
        predict(tk, model, tk_from_floats(tk, values, shape));
        tk_scope_end(tk, scope);
    }
    free(values);
    status = tk_exit_status(tk); // prints the error, if there is one
    tk_destroy(tk);
    return status;
}
