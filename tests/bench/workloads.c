#include "workloads.h"

#include <stdlib.h>
#include <string.h>

static void make_classifier(workload *work, tk_module *model, tk_shape input, int classes) {
    tk_context *tk = work->tk;
    work->model = model;
    work->a = tk_normal(tk, input, 0, 1);
    work->b = tk_argmax(tk, tk_normal(tk, TK_SHAPE(input.dims[0], classes), 0, 1), 1);
}

static void make_mlp(workload *work, int first, int second, int batch) {
    tk_mlp_desc mlp = {.inputs = 784, .hidden = {first, second}, .outputs = 10};
    make_classifier(work, tk_mlp(work->tk, &mlp), TK_SHAPE(batch, 784), 10);
}

static void make_cnn(workload *work, int first, int second, int batch) {
    tk_cnn_desc cnn = {.image = TK_SHAPE(1, 28, 28), .channels = {first, second}, .outputs = 10};
    make_classifier(work, tk_cnn(work->tk, &cnn), TK_SHAPE(batch, 1, 28, 28), 10);
}

static tk_tensor random_ids(tk_context *tk, tk_shape shape, int vocabulary) {
    int64_t count = tk_numel(tk, tk_full(tk, shape, 0));
    const float *draws = tk_floats(tk, tk_uniform(tk, shape, 0, (float)vocabulary));
    int32_t *ids = calloc((size_t)count + 1, sizeof *ids);
    for (int64_t i = 0; ids && draws && i < count; i++)
        ids[i] = (int32_t)draws[i] % vocabulary;
    tk_tensor tensor = tk_from_ints(tk, ids, shape);
    free(ids);
    return tensor;
}

static void make_gpt(workload *work, tk_gpt_desc gpt, int batch, int length) {
    work->model = tk_gpt(work->tk, &gpt);
    work->a = random_ids(work->tk, TK_SHAPE(batch, length), gpt.vocabulary);
    work->b = random_ids(work->tk, TK_SHAPE((int64_t)batch * length), gpt.vocabulary);
}

// The number in a name such as "mlp:257", or 0 if the name has another form.
static int size_in(const char *name, const char *prefix) {
    return strncmp(name, prefix, strlen(prefix)) == 0 ? (int)strtol(name + strlen(prefix), NULL, 10)
                                                      : 0;
}

void make_workload(workload *work, const char *name) {
    int batch = work->batch;
    int width = size_in(name, "mlp:");
    int channels = size_in(name, "cnn:");
    int length = strcmp(name, "gpt-tiny") == 0 ? 128 : size_in(name, "gpt:");
    if (strcmp(name, "mlp-small") == 0)
        make_mlp(work, 64, 32, or_else(batch, 32));
    else if (strcmp(name, "mlp-wide") == 0)
        make_mlp(work, 1024, 512, or_else(batch, 256));
    else if (width > 0)
        make_mlp(work, width, width, or_else(batch, 256));
    else if (strcmp(name, "cnn") == 0 || channels > 0)
        make_cnn(work, or_else(channels, 32), or_else(channels, 64), or_else(batch, 64));
    else if (strcmp(name, "resnet18") == 0)
        make_classifier(work, tk_resnet(work->tk, &(tk_resnet_desc){.outputs = 10}),
                        TK_SHAPE(or_else(batch, 16), 3, 128, 128), 10);
    else if (length > 0)
        make_gpt(work, (tk_gpt_desc){256, length, 4, 128, .heads = 4}, or_else(batch, 16), length);
    else if (strcmp(name, "gpt2") == 0)
        make_gpt(work, (tk_gpt_desc){50257, 1024, 12, 768, .heads = 12}, or_else(batch, 4), 64);
    else
        tk_fail(work->tk, "there is no workload \"%s\"", name);
}
