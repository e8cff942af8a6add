// Kernels cut their work by the thread count, in ways that two or three threads never reach. Here a
// job system stands in for many cores. Each run has a new context, whose scratch memory is thus no
// larger than the op asked for.
#include "op_checks.h"

#define S TK_SHAPE

enum {
    OPERANDS = 3,
    ROUNDS = 6
};

// Draws a shape, fills `operands` and returns the op's result.
typedef tk_tensor (*random_op)(tk_context *tk, uint64_t *seed, tk_tensor *operands);

static void run_last_first(void (*job)(void *data, int index), void *data, int count, void *user) {
    (void)user;
    while (count-- > 0)
        job(data, count);
}

static tk_tensor operand(tk_context *tk, tk_shape shape) {
    return tk_require_grad(tk, tk_uniform(tk, shape, -1, 1));
}

// The result, and then its gradients.
static tk_context *run_on(int threads, random_op run, uint64_t seed, tk_tensor *results) {
    tk_context *tk =
        tk_create(&(tk_context_desc){.threads = threads, .job_system.run = run_last_first});
    results[0] = run(tk, &seed, results + 1);
    tk_tensor weights = tk_uniform(tk, tk_shape_of(tk, results[0]), -1, 1);
    tk_backward(tk, tk_sum(tk, tk_mul(tk, results[0], weights), NULL));
    for (int i = 1; i <= OPERANDS; i++)
        results[i] = tk_grad(tk, results[i]);
    CHECK_THAT(!tk_failed(tk), "%s", tk_error(tk));
    return tk;
}

static void check_thread_counts(random_op run) {
    static const int counts[] = {64, 5, 12};
    for (int round = 0; round < ROUNDS; round++) {
        int threads = counts[round % COUNT_OF(counts)];
        tk_tensor expected[1 + OPERANDS];
        tk_tensor found[1 + OPERANDS];
        tk_context *alone = run_on(1, run, (uint64_t)round + 1, expected);
        tk_context *many = run_on(threads, run, (uint64_t)round + 1, found);
        for (int i = 0; i <= OPERANDS; i++) {
            const float *a = tk_floats(alone, expected[i]);
            const float *b = tk_floats(many, found[i]);
            size_t size = (size_t)tk_numel(alone, expected[i]) * sizeof(float);
            CHECK_THAT(a && b && memcmp(a, b, size) == 0, "round %d on %d threads: tensor %d",
                       round, threads, i);
        }
        tk_destroy(alone);
        tk_destroy(many);
    }
}

static tk_tensor convolve(tk_context *tk, tk_shape images, tk_shape filters, tk_conv2d_desc desc,
                          tk_tensor *operands) {
    operands[0] = operand(tk, images);
    operands[1] = operand(tk, filters);
    operands[2] = operand(tk, S(filters.dims[0]));
    return tk_conv2d(tk, operands[0], operands[1], operands[2], &desc);
}

static tk_tensor winograd(tk_context *tk, uint64_t *seed, tk_tensor *operands) {
    int inputs = 16 * pick(seed, 2, 5);
    int outputs = 16 * pick(seed, 2, 5);
    int images = pick(seed, 1, 3);
    int height = pick(seed, 14, 19);
    int width = pick(seed, 14, 19);
    tk_conv2d_desc desc = {.padding = {1, pick(seed, 1, 3)}};
    return convolve(tk, S(images, inputs, height, width), S(outputs, inputs, 3, 3), desc, operands);
}

static tk_tensor depthwise(tk_context *tk, uint64_t *seed, tk_tensor *operands) {
    int channels = pick(seed, 2, 70);
    int width = pick(seed, 9, 300);
    int kernel = pick(seed, 1, 5);
    tk_conv2d_desc desc = {.groups = channels};
    desc.stride[0] = pick(seed, 1, 3);
    desc.padding[0] = pick(seed, 0, 3);
    desc.dilation[0] = pick(seed, 1, 2);
    return convolve(tk, S(2, channels, 9, width), S(channels, 1, 3, kernel), desc, operands);
}

static tk_tensor linear(tk_context *tk, uint64_t *seed, tk_tensor *operands) {
    int rows = pick(seed, 1, 1 << pick(seed, 2, 7));
    int inputs = pick(seed, 300, 600);
    int outputs = pick(seed, 300, 600);
    operands[0] = operand(tk, S(rows, inputs));
    operands[1] = operand(tk, S(outputs, inputs));
    operands[2] = operand(tk, S(outputs));
    return tk_linear(tk, operands[0], operands[1], operands[2]);
}

static tk_tensor attention(tk_context *tk, uint64_t *seed, tk_tensor *operands) {
    int queries = pick(seed, 1, 280);
    int width = pick(seed, 1, 20);
    int value_width = pick(seed, 1, 20);
    tk_attention_desc desc = {.heads = 2, .dropout = 0.1f};
    desc.causal = pick(seed, 0, 1);
    desc.query_offset = pick(seed, 0, 40);
    int key_heads = pick(seed, 1, 2);
    int keys = queries + desc.query_offset;
    operands[0] = operand(tk, S(2, queries, 2 * width));
    operands[1] = operand(tk, S(2, keys, key_heads * width));
    operands[2] = operand(tk, S(2, keys, key_heads * value_width));
    return tk_attention(tk, operands[0], operands[1], operands[2], &desc);
}

TEST(many_threads_change_no_bit_of_winograd_convolution) {
    check_thread_counts(winograd);
}

TEST(many_threads_change_no_bit_of_depthwise_convolution) {
    check_thread_counts(depthwise);
}

TEST(many_threads_change_no_bit_of_a_linear_layer) {
    check_thread_counts(linear);
}

TEST(many_threads_change_no_bit_of_attention) {
    check_thread_counts(attention);
}
