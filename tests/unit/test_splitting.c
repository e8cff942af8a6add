// Large ops have enough even tasks for 64 threads, and give the bits of one thread.
#include "check.h"

enum {
    THREADS = 64
};

typedef struct census {
    int wide_jobs; // with a task for each thread, and even
    int narrow_jobs;
} census;

static void count_and_run(void (*job)(void *, int), void *data, int count, void *user) {
    census *seen = user;
    double evenness;
    bool is_wide = count_tasks(data, &evenness) >= THREADS && evenness >= 0.75;
    seen->wide_jobs += is_wide;
    seen->narrow_jobs += !is_wide;
    while (count-- > 0)
        job(data, count);
}

static tk_tensor product(tk_context *tk, tk_tensor x) {
    return tk_linear(tk, x, tk_normal(tk, TK_SHAPE(256, 64), 0, 1), TK_NO_TENSOR);
}

static tk_tensor attention(tk_context *tk, tk_tensor x) {
    return tk_attention(tk, x, x, x, &(tk_attention_desc){.heads = 8});
}

static tk_tensor layer_norm(tk_context *tk, tk_tensor x) {
    return tk_layer_norm(tk, x, NULL);
}

static tk_tensor batch_norm(tk_context *tk, tk_tensor x) {
    return tk_batch_norm(tk, x, NULL);
}

static tk_tensor convolution(tk_context *tk, tk_tensor x) {
    tk_tensor filters = tk_normal(tk, TK_SHAPE(16, 16, 3, 3), 0, 1);
    return tk_conv2d(tk, x, filters, TK_NO_TENSOR, &(tk_conv2d_desc){.padding = {1}});
}

static tk_tensor winograd(tk_context *tk, tk_tensor x) {
    tk_tensor filters = tk_require_grad(tk, tk_normal(tk, TK_SHAPE(64, 32, 3, 3), 0, 1));
    return tk_conv2d(tk, x, filters, TK_NO_TENSOR, &(tk_conv2d_desc){.padding = {1}});
}

static tk_tensor overlapping_pool(tk_context *tk, tk_tensor x) {
    return tk_max_pool2d(tk, x, &(tk_pool2d_desc){.kernel = {3}, .stride = {2}, .padding = {1}});
}

static tk_tensor pool_with_gaps(tk_context *tk, tk_tensor x) {
    return tk_max_pool2d(tk, x, &(tk_pool2d_desc){.kernel = {2}, .stride = {3}});
}

// These three layers run as one op.
static tk_tensor norm_and_pool(tk_context *tk, tk_tensor x, tk_pool2d_desc pool) {
    tk_module *layers[] = {tk_batch_norm_layer(tk, &(tk_batch_norm_layer_desc){.channels = 64}),
                           tk_activation_layer(tk, TK_ACTIVATION_RELU),
                           tk_max_pool2d_layer(tk, &pool)};
    return tk_forward(tk_sequential(tk, layers, COUNT_OF(layers)), x);
}

static tk_tensor norm_and_overlapping_pool(tk_context *tk, tk_tensor x) {
    return norm_and_pool(tk, x, (tk_pool2d_desc){.kernel = {3}, .stride = {2}, .padding = {1}});
}

static tk_tensor norm_and_pool_with_gaps(tk_context *tk, tk_tensor x) {
    return norm_and_pool(tk, x, (tk_pool2d_desc){.kernel = {2}, .stride = {3}});
}

typedef struct large_op {
    const char *name;
    tk_tensor (*run)(tk_context *tk, tk_tensor x);
    tk_shape shape;
    int narrow_jobs; // those on weights, statistics and other small tensors
} large_op;

static tk_tensor loss_of(tk_context *tk, tk_tensor y) {
    return tk_sum(tk, tk_mul(tk, y, y), NULL);
}

// Returns the gradient of x. The loss's own jobs are counted alone first, and taken off.
static tk_tensor run_both_ways(tk_context *tk, const large_op *op, census *seen) {
    tk_tensor x = tk_require_grad(tk, tk_uniform(tk, op->shape, -1, 1));
    *seen = (census){0};
    tk_tensor y = op->run(tk, x);
    census forward = *seen;
    *seen = (census){0};
    tk_backward(tk, loss_of(tk, tk_require_grad(tk, tk_detach(tk, y))));
    *seen = (census){forward.wide_jobs - seen->wide_jobs, forward.narrow_jobs - seen->narrow_jobs};
    tk_backward(tk, loss_of(tk, y));
    return tk_grad(tk, x);
}

TEST(large_ops_split_among_64_threads) {
    const large_op ops[] = {
        {"a product", product, TK_SHAPE(768, 64), 1},
        {"attention", attention, TK_SHAPE(8, 64, 256), 2},
        {"layer norm", layer_norm, TK_SHAPE(2048, 256), 0},
        {"batch norm", batch_norm, TK_SHAPE(16384, 64), 1},
        {"convolution", convolution, TK_SHAPE(4, 16, 128, 128), 1},
        {"a convolution by Winograd", winograd, TK_SHAPE(72, 32, 14, 14), 8},
        {"an overlapping pool", overlapping_pool, TK_SHAPE(2, 64, 192, 64), 0},
        {"a pool with gaps", pool_with_gaps, TK_SHAPE(2, 64, 192, 64), 0},
        {"a norm and an overlapping pool", norm_and_overlapping_pool, TK_SHAPE(2, 64, 192, 64), 4},
        {"a norm and a pool with gaps", norm_and_pool_with_gaps, TK_SHAPE(2, 64, 192, 64), 4},
    };
    for (const large_op *op = ops; op < ops + COUNT_OF(ops); op++) {
        census seen;
        tk_context *one = tk_create(&(tk_context_desc){.threads = 1});
        tk_context *many =
            tk_create(&(tk_context_desc){.threads = THREADS, .job_system = {count_and_run, &seen}});
        const float *expected = tk_floats(one, run_both_ways(one, op, &seen));
        tk_tensor gradient = run_both_ways(many, op, &seen);
        CHECK_THAT(seen.wide_jobs >= 2 && seen.narrow_jobs <= op->narrow_jobs,
                   "%s has %d wide jobs and %d narrow ones", op->name, seen.wide_jobs,
                   seen.narrow_jobs);
        const float *values = tk_floats(many, gradient);
        size_t size = (size_t)tk_numel(many, gradient) * sizeof(float);
        CHECK_THAT(expected && values && memcmp(expected, values, size) == 0, "%s differs",
                   op->name);
        tk_destroy(many);
        tk_destroy(one);
    }
}
