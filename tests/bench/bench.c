// The workloads of peer_torch.py through the public API, with its arguments and its output.
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

enum {
    MOST_TIMINGS = 1 << 18
};

typedef struct workload {
    tk_context *tk;
    tk_module *model;
    tk_optimizer *optimizer;
    tk_tensor a; // the input, or the left matrix
    tk_tensor b; // the labels, or the right matrix
} workload;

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

static void make_cnn(workload *work, int batch) {
    tk_cnn_desc cnn = {.image = TK_SHAPE(1, 28, 28), .outputs = 10};
    make_classifier(work, tk_cnn(work->tk, &cnn), TK_SHAPE(batch, 1, 28, 28), 10);
}

static void make_workload(workload *work, const char *name) {
    if (strcmp(name, "mlp-small") == 0)
        make_mlp(work, 64, 32, 32);
    else if (strcmp(name, "mlp-wide") == 0)
        make_mlp(work, 1024, 512, 256);
    else if (strcmp(name, "cnn") == 0)
        make_cnn(work, 64);
    else
        tk_fail(work->tk, "there is no workload \"%s\"", name);
}

static void train_step(const workload *work) {
    tk_zero_grad(work->optimizer);
    tk_backward(work->tk,
                tk_cross_entropy(work->tk, tk_forward(work->model, work->a), work->b, NULL));
    tk_step(work->optimizer);
}

static void multiply(const workload *work) {
    tk_matmul(work->tk, work->a, work->b, NULL);
}

static int by_value(const void *a, const void *b) {
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

static double median_seconds(void (*step)(const workload *), const workload *work, double seconds) {
    static float times[MOST_TIMINGS];
    int count = -2; // two steps to warm up
    double end = 0;
    while (count < 3 || (tk_seconds() < end && count < MOST_TIMINGS && !tk_failed(work->tk))) {
        double start = tk_seconds();
        tk_scope scope = tk_scope_begin(work->tk);
        step(work);
        tk_scope_end(work->tk, scope);
        if (count >= 0)
            times[count] = (float)(tk_seconds() - start);
        if (++count == 0)
            end = tk_seconds() + seconds;
    }
    qsort(times, (size_t)count, sizeof *times, by_value);
    return (times[count / 2] + times[(count - 1) / 2]) / 2;
}

static void time_gemm(workload *work, const char *name, double seconds) {
    long sizes[3]; // M, N, K
    char *end = strchr(name, ':');
    for (int i = 0; i < 3; i++)
        sizes[i] = *end == (i == 0 ? ':' : 'x') ? strtol(end + 1, &end, 10) : 0;
    if (*end || sizes[0] <= 0 || sizes[1] <= 0 || sizes[2] <= 0)
        tk_fail(work->tk, "\"%s\" must be gemm:MxNxK", name);
    work->a = tk_normal(work->tk, TK_SHAPE(sizes[0], sizes[2]), 0, 1);
    work->b = tk_normal(work->tk, TK_SHAPE(sizes[2], sizes[1]), 0, 1);
    double operations = 2.0 * (double)sizes[0] * (double)sizes[1] * (double)sizes[2];
    double time = median_seconds(multiply, work, seconds);
    if (!tk_failed(work->tk))
        printf("%s gflops=%.1f\n", name, 1e-9 * operations / time);
}

static void time_training(workload *work, const char *name, double seconds) {
    make_workload(work, name);
    work->optimizer = tk_adamw(work->tk, &(tk_adamw_desc){.lr = 1e-5, .weight_decay = 0.01});
    tk_optimize(work->optimizer, work->model);
    double time = median_seconds(train_step, work, seconds);
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    if (!tk_failed(work->tk))
        printf("%s params=%lld step_ms=%.3f peak_mb=%ld\n", name,
               (long long)tk_parameter_count(work->model), 1e3 * time, usage.ru_maxrss / 1024);
}

static bool run(const char *name, int threads, double seconds) {
    workload work = {.tk = tk_create(&(tk_context_desc){.threads = threads})};
    if (strncmp(name, "gemm:", 5) == 0)
        time_gemm(&work, name, seconds);
    else
        time_training(&work, name, seconds);
    fflush(stdout);
    bool failed = tk_failed(work.tk);
    if (failed)
        fprintf(stderr, "%s\n", tk_error(work.tk));
    tk_destroy(work.tk);
    return !failed;
}

// Moves the workloads' names behind the flags, and returns where they start.
static int separate_names(int argc, char **argv) {
    int flags_end = 1;
    for (int i = 1; i < argc; i++) {
        char *word = argv[i];
        if (word[0] >= 'a' && word[0] <= 'z')
            continue; // every flag's value is a number
        memmove(&argv[flags_end + 1], &argv[flags_end], (size_t)(i - flags_end) * sizeof *argv);
        argv[flags_end++] = word;
    }
    return flags_end;
}

int main(int argc, char **argv) {
    int threads = 2;
    double seconds = 3;
    bool compile = false;
    tk_flags_desc flags = {
        .about = "Times the workloads named after the flags: mlp-small, mlp-wide, cnn, gemm:MxNxK.",
        .flags = {{"threads", "threads to use", .integer = &threads, .positive = true},
                  {"seconds", "how long to time each workload", .number = &seconds},
                  {"compile", "the peer's flag; it has no effect here", .boolean = &compile}},
    };
    int first_name = separate_names(argc, argv);
    int status;
    if (!tk_parse_flags(first_name, argv, &flags, &status))
        return status;
    if (first_name == argc) {
        fprintf(stderr, "name a workload (see --help)\n");
        return 2;
    }
    for (int i = first_name; i < argc; i++) {
        if (!run(argv[i], threads, seconds))
            return 1;
    }
    return 0;
}
