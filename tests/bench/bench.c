// The workloads of peer_torch.py through the public API, with its arguments and its output.
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include "logging.h"
#include "overhead.h"
#include "peak.h"
#include "workloads.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

enum {
    MOST_TIMINGS = 1 << 18
};

static void make_denormal(tk_context *tk, const char *name, tk_tensor weight, bool is_parameter,
                          void *user) {
    (void)name;
    (void)user;
    tk_scope scope = tk_scope_begin(tk);
    if (is_parameter)
        tk_assign(tk, weight, tk_full(tk, tk_shape_of(tk, weight), 1e-40f));
    tk_scope_end(tk, scope);
}

static void train_step(const workload *work) {
    tk_context *tk = work->tk;
    tk_zero_grad(work->optimizer);
    tk_tensor outputs = tk_forward(work->model, work->a);
    tk_tensor logits = tk_reshape(tk, outputs, TK_SHAPE(tk_numel(tk, work->b), -1));
    tk_backward(tk, tk_cross_entropy(tk, logits, work->b, NULL));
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
    if (work->denormal)
        tk_visit_weights(work->model, make_denormal, NULL);
    work->optimizer = tk_adamw(work->tk, &(tk_adamw_desc){.lr = 1e-5, .weight_decay = 0.01});
    tk_optimize(work->optimizer, work->model, NULL);
    double time = median_seconds(train_step, work, seconds);
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    if (!tk_failed(work->tk))
        printf("%s params=%lld step_ms=%.3f peak_mb=%ld\n", name,
               (long long)tk_parameter_count(work->model), 1e3 * time, usage.ru_maxrss / 1024);
}

static void time_trainer(workload *work, double seconds) {
    make_workload(work, "mlp-small");
    time_overhead(work->tk, work->model, or_else(work->batch, 32), seconds);
}

static void time_loggers(workload *work, double seconds) {
    make_workload(work, "cnn");
    time_logging(work->tk, work->model, or_else(work->batch, 64), seconds);
}

static bool run(workload work, const char *name, int threads, double seconds) {
    work.tk = tk_create(&(tk_context_desc){.threads = threads});
    if (strcmp(name, "peak") == 0)
        printf("peak gflops=%.1f\n", peak_gflops(tk_isa_name(work.tk), threads, seconds));
    else if (strcmp(name, "trainer") == 0)
        time_trainer(&work, seconds);
    else if (strcmp(name, "logging") == 0)
        time_loggers(&work, seconds);
    else if (strncmp(name, "gemm:", 5) == 0)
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

typedef struct options {
    int threads;
    double seconds;
    bool compile;
    workload work;
} options;

static const tk_field option_fields[] = {
    TK_POSITIVE_FIELD(options, threads, INT, "threads to use"),
    TK_NAMED_FIELD("batch", options, work.batch, INT, "another batch size"),
    TK_NAMED_FIELD("denormal", options, work.denormal, BOOL, "start from denormal weights"),
    TK_FIELD(options, seconds, DOUBLE, "how long to time each workload"),
    TK_FIELD(options, compile, BOOL, "the peer's flag; it has no effect here"),
    TK_END_FIELDS,
};

int main(int argc, char **argv) {
    options options = {.threads = 2, .seconds = 3};
    tk_flags_desc flags = {
        .about = "Times workloads: mlp-small, mlp-wide, cnn, resnet18, "
                 "gpt-tiny,\n"
                 "gpt2; mlp:WIDTH, cnn:CHANNELS, gpt:LENGTH; gemm:MxNxK; peak; trainer; logging.",
        .usage = "WORKLOAD...",
        .fields = option_fields,
        .values = &options,
    };
    int status;
    if (!tk_parse_flags(argc, argv, &flags, &status))
        return status;
    if (!flags.words[0]) {
        fprintf(stderr, "name a workload (see --help)\n");
        return 2;
    }
    for (const char *const *name = flags.words; *name; name++) {
        if (!run(options.work, *name, options.threads, options.seconds))
            return 1;
    }
    return 0;
}
