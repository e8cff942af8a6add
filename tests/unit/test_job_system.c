// Ops on the host's job system, and without spinning.
#include "check.h"

#include <fenv.h>

#if defined(__linux__) && !defined(__TINYC__)
#include <pthread.h>
#define HAS_HOST_THREADS
#endif

typedef enum job_order {
    FORWARDS,
    BACKWARDS,
#ifdef HAS_HOST_THREADS
    AT_ONCE,
#endif
    JOB_ORDERS
} job_order;

typedef struct host {
    job_order order;
    int runs;
    bool rounds_up;
} host;

typedef struct host_job {
    void (*job)(void *data, int index);
    void *data;
    int index;
    bool rounds_up;
} host_job;

static bool keeps_denormals(void) {
    volatile float tiny = 1e-38f;
    volatile float smaller = tiny / 64;
    return smaller > 0;
}

static void *run_host_job(void *argument) {
    const host_job *work = argument;
    int before = fegetround();
#if (defined(__x86_64__) || defined(__aarch64__)) && defined(__GNUC__)
    if (work->rounds_up)
        fesetround(FE_UPWARD);
#endif
    int rounding = fegetround();
    bool had_denormals = keeps_denormals();
    work->job(work->data, work->index);
    CHECK(fegetround() == rounding && keeps_denormals() == had_denormals);
    fesetround(before);
    return NULL;
}

static void run_on_host(void (*job)(void *, int), void *data, int count, void *user) {
    host *self = user;
    host_job jobs[3];
    self->runs++;
    if (!CHECK(count == 3))
        return;
    for (int i = 0; i < count; i++)
        jobs[i] =
            (host_job){job, data, self->order == BACKWARDS ? count - 1 - i : i, self->rounds_up};
#ifdef HAS_HOST_THREADS
    pthread_t threads[3];
    for (int i = 0; self->order == AT_ONCE && i < count; i++)
        CHECK(pthread_create(&threads[i], NULL, run_host_job, &jobs[i]) == 0);
    for (int i = 0; self->order == AT_ONCE && i < count; i++)
        pthread_join(threads[i], NULL);
#endif
    for (int i = 0; self->order <= BACKWARDS && i < count; i++)
        run_host_job(&jobs[i]);
}

// Two steps of a network whose kernels use each thread's scratch memory. Returns outputs in `tk`.
static tk_tensor trained_outputs(tk_context *tk, const tk_context_desc *desc) {
    tk_context *own = tk_create(desc);
    tk_module *model = tk_mlp(own, &(tk_mlp_desc){.inputs = 32, .hidden = {512}, .outputs = 32});
    tk_dataset *data = tk_argmax_dataset(own, &(tk_argmax_desc){.size = 128, .classes = 32});
    tk_fit(tk_trainer_create(own, &(tk_trainer_desc){.model = model,
                                                     .train = {.dataset = data, .batch_size = 64},
                                                     .optimizer = tk_adamw(own, NULL),
                                                     .progress = TK_PROGRESS_NONE}));
    const float *outputs = tk_floats(own, tk_forward(model, tk_full(own, TK_SHAPE(1, 32), 1)));
    CHECK_THAT(!tk_failed(own), "%s", tk_error(own));
    tk_tensor copy = tk_from_floats(tk, outputs, TK_SHAPE(32));
    tk_destroy(own);
    return copy;
}

TEST(a_job_system_gives_the_same_bits_in_any_order) {
    tk_tensor expected = trained_outputs(tk, &(tk_context_desc){.threads = 1});
    // The host's threads round in a way of their own, where kernels can set theirs. A build with
    // only plain C, such as tcc's, cannot.
    tk_isa isas[4];
    bool rounds_up = available_isas(isas) > 1;
    for (job_order order = FORWARDS; order < JOB_ORDERS; order++) {
        host jobs = {order, 0, rounds_up};
        tk_context_desc desc = {.threads = 3, .job_system = {run_on_host, &jobs}};
        CHECK(same_bits(tk, trained_outputs(tk, &desc), expected) && jobs.runs > 4);
    }
}

TEST(threads_that_never_spin_give_the_same_bits) {
    tk_tensor expected = trained_outputs(tk, &(tk_context_desc){.threads = 1});
    for (int threads = 2; threads <= 5; threads += 3) {
        tk_context_desc desc = {.threads = threads, .no_spinning = true};
        CHECK(same_bits(tk, trained_outputs(tk, &desc), expected));
    }
}
