// Transformers, residual networks, Winograd convolution and batched products under strain: without
// memory, on any number of threads, and with empty batches.
#include "check.h"

// A model, and how to run it on `samples` random samples.
typedef struct subject {
    const char *name;
    tk_module *(*make)(tk_context *tk);
    tk_tensor (*run)(tk_context *tk, tk_module *model, int samples);
    int few;  // the samples that reach each of its kernels
    int many; // the samples that give several threads work
} subject;

enum {
    VOCABULARY = 11,
    WIDTH = 16,
    LENGTH = 9,
    MEMORY_LENGTH = 5,
    MOST_SAMPLES = 128
};

// Integers [samples, length] below `limit`. Zeros come often, for masks.
static tk_tensor some_ints(tk_context *tk, int samples, int length, int limit) {
    int32_t values[MOST_SAMPLES * LENGTH] = {0};
    for (int i = 0; i < samples * length; i++)
        values[i] = (i * i / 3 + i / 7) % limit;
    return tk_from_ints(tk, values, TK_SHAPE(samples, length));
}

static tk_tensor noise(tk_context *tk, tk_shape shape) {
    return tk_require_grad(tk, tk_uniform(tk, shape, -1, 1));
}

static tk_module *make_gpt(tk_context *tk) {
    return tk_gpt(tk, &(tk_gpt_desc){VOCABULARY, LENGTH, 1, WIDTH, 2, 0.1f});
}

static tk_tensor run_gpt(tk_context *tk, tk_module *model, int samples) {
    return tk_forward(model, some_ints(tk, samples, LENGTH, VOCABULARY));
}

static tk_module *make_block(tk_context *tk) {
    return tk_transformer_block(tk, &(tk_transformer_block_desc){.width = WIDTH,
                                                                 .heads = 4,
                                                                 .key_heads = 2,
                                                                 .hidden = 20,
                                                                 .gated = true,
                                                                 .causal = true,
                                                                 .rotary_base = 100,
                                                                 .cross_attention = true,
                                                                 .dropout = 0.1f,
                                                                 .attention_dropout = 0.1f,
                                                                 .hidden_dropout = 0.1f});
}

static tk_module *make_checkpointed_block(tk_context *tk) {
    tk_module *block = make_block(tk);
    tk_set_activation_checkpointing(block, true);
    return block;
}

static tk_tensor run_block(tk_context *tk, tk_module *model, int samples) {
    tk_batch batch = {0};
    tk_batch outputs = {0};
    tk_put(tk, &batch, "input", noise(tk, TK_SHAPE(samples, LENGTH, WIDTH)));
    tk_put(tk, &batch, "mask", some_ints(tk, samples, LENGTH, 3));
    tk_put(tk, &batch, "bias", noise(tk, TK_SHAPE(4, LENGTH, LENGTH)));
    tk_put(tk, &batch, "memory", noise(tk, TK_SHAPE(samples, MEMORY_LENGTH, WIDTH)));
    tk_put(tk, &batch, "memory_mask", some_ints(tk, samples, MEMORY_LENGTH, 2));
    tk_forward_batch(model, &batch, &outputs);
    return tk_get(tk, &outputs, "output");
}

static tk_module *make_resnet(tk_context *tk) {
    return tk_resnet(tk, &(tk_resnet_desc){.channels = 1, .width = 1, .outputs = 3});
}

static tk_tensor run_resnet(tk_context *tk, tk_module *model, int samples) {
    int side = samples > 2 ? 32 : 6;
    return tk_forward(model, noise(tk, TK_SHAPE(samples, 1, side, side)));
}

// Two, so that the input gradient of one reaches the weights of the other.
static tk_module *make_winograd(tk_context *tk) {
    tk_conv2d_layer_desc conv = {.inputs = 32, .outputs = 32, .padding = {1}};
    tk_module *layers[2];
    for (int i = 0; i < COUNT_OF(layers); i++)
        layers[i] = tk_conv2d_layer(tk, &conv);
    return tk_sequential(tk, layers, COUNT_OF(layers));
}

static tk_tensor run_winograd(tk_context *tk, tk_module *model, int samples) {
    return tk_forward(model, noise(tk, TK_SHAPE(samples, 32, 9, 11)));
}

// Depthwise convolutions at both strides, and one in groups, each with its norm and ReLU.
static tk_module *make_separable(tk_context *tk) {
    tk_module *layers[9];
    for (int i = 0; i < 3; i++) {
        tk_conv2d_layer_desc conv = {.inputs = 32,
                                     .outputs = 32,
                                     .stride = {1 + i % 2},
                                     .padding = {1},
                                     .groups = i < 2 ? 32 : 4};
        layers[3 * i] = tk_conv2d_layer(tk, &conv);
        layers[3 * i + 1] = tk_batch_norm_layer(tk, &(tk_batch_norm_layer_desc){.channels = 32});
        layers[3 * i + 2] = tk_activation_layer(tk, TK_ACTIVATION_RELU);
    }
    return tk_sequential(tk, layers, COUNT_OF(layers));
}

static tk_module *make_product(tk_context *tk) {
    tk_module *model = tk_module_create(tk, NULL);
    tk_add_parameter(model, "left", tk_uniform(tk, TK_SHAPE(1, 13, 17), -1, 1));
    tk_add_parameter(model, "right", tk_uniform(tk, TK_SHAPE(3, 19, 13), -1, 1));
    return model;
}

// Both operands are broadcast, each along another axis.
static tk_tensor run_product(tk_context *tk, tk_module *model, int samples) {
    tk_tensor x = noise(tk, TK_SHAPE(samples, 1, 13, 17));
    x = tk_mul(tk, x, tk_weight(model, "left"));
    return tk_matmul(tk, x, tk_weight(model, "right"), &(tk_matmul_desc){true, true});
}

static const subject subjects[] = {
    {"gpt", make_gpt, run_gpt, 1, MOST_SAMPLES},
    {"block", make_block, run_block, 1, MOST_SAMPLES},
    {"checkpointed block", make_checkpointed_block, run_block, 1, 32},
    {"resnet", make_resnet, run_resnet, 2, 64},
    {"winograd", make_winograd, run_winograd, 2, 12},
    {"separable", make_separable, run_winograd, 1, 12},
    {"product", make_product, run_product, 2, 48},
};

typedef struct training {
    const subject *subject;
    tk_context *tk;
    tk_module *model;
    tk_optimizer *optimizer;
} training;

static training start(const subject *subject, tk_context_desc desc) {
    training run = {subject, tk_create(&desc), NULL, NULL};
    run.model = subject->make(run.tk);
    run.optimizer = tk_sgd(run.tk, &(tk_sgd_desc){.lr = 1e-5, .momentum = 0.5});
    tk_optimize(run.optimizer, run.model, NULL);
    return run;
}

static void step(const training *run, int samples) {
    tk_context *tk = run->tk;
    tk_scope scope = tk_scope_begin(tk);
    tk_zero_grad(run->optimizer);
    tk_tensor y = run->subject->run(tk, run->model, samples);
    tk_backward(tk, tk_sum(tk, tk_mul(tk, y, y), NULL));
    tk_step(run->optimizer);
    tk_scope_end(tk, scope);
}

static void finish(const training *run) {
    CHECK_THAT(!tk_failed(run->tk), "%s: %s", run->subject->name, tk_error(run->tk));
    tk_destroy(run->tk);
}

typedef struct weights {
    size_t size;
    void *bytes; // for free()
} weights;

static weights weights_of(const training *run) {
    size_t size = tk_save_weights_to_memory(run->model, NULL, 0);
    weights saved = {size, calloc(size + 1, 1)};
    tk_save_weights_to_memory(run->model, saved.bytes, size);
    return saved;
}

static bool same_weights(weights a, weights b) {
    return a.size == b.size && memcmp(a.bytes, b.bytes, a.size) == 0;
}

// Returns whether the run got as far as the refusal.
static bool run_until_refused(const subject *subject, int64_t refused) {
    counted_heap heap = {.fail_from = refused};
    training run =
        start(subject, (tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
    step(&run, subject->few);
    bool was_refused = heap.requests >= refused;
    CHECK_THAT(tk_error_code_of(run.tk) == (was_refused ? TK_ERR_MEMORY : TK_ERR_NONE),
               "%s, request %lld: \"%s\"", subject->name, (long long)refused, tk_error(run.tk));
    tk_destroy(run.tk);
    CHECK_THAT(heap.live_bytes == 0, "%s leaks at request %lld", subject->name, (long long)refused);
    return was_refused;
}

TEST(robust_models_survive_the_refusal_of_any_allocation) {
    for (int i = 0; i < COUNT_OF(subjects); i++) {
        int64_t refused = 1;
        while (run_until_refused(&subjects[i], refused))
            refused++;
        CHECK_THAT(refused > 20, "%s", subjects[i].name);
    }
}

TEST(robust_models_leave_the_allocator_alone_in_a_steady_step) {
    for (int i = 0; i < COUNT_OF(subjects); i++) {
        training run = start(&subjects[i], (tk_context_desc){.threads = 2});
        // The second step is the first that begins with the optimizer's state in place.
        step(&run, subjects[i].few);
        step(&run, subjects[i].few);
        uint64_t calls = tk_memory(run.tk).allocator_calls;
        for (int again = 0; again < 3; again++)
            step(&run, subjects[i].few);
        CHECK_THAT(calls > 0 && tk_memory(run.tk).allocator_calls == calls, "%s", subjects[i].name);
        finish(&run);
    }
}

static void check_finite(tk_context *tk, const char *name, tk_tensor weight, bool is_parameter,
                         void *user) {
    (void)is_parameter;
    (void)user;
    if (tk_dtype_of(tk, weight) == TK_DTYPE_F32)
        CHECK_THAT(isfinite(tk_item(tk, tk_sum(tk, weight, NULL))), "%s", name);
}

static weights train_on_threads(const subject *subject, int threads, int steps) {
    training run = start(subject, (tk_context_desc){.threads = threads, .seed = 7});
    for (int i = 0; i < steps; i++)
        step(&run, subject->many);
    tk_visit_weights(run.model, check_finite, NULL); // NaNs would all be alike
    weights saved = weights_of(&run);
    finish(&run);
    return saved;
}

TEST(robust_models_train_to_the_same_bytes_on_any_threads) {
    const int threads[] = {2, 5};
    for (int i = 0; i < COUNT_OF(subjects); i++) {
        weights untrained = train_on_threads(&subjects[i], 1, 0);
        weights expected = train_on_threads(&subjects[i], 1, 3);
        CHECK_THAT(!same_weights(untrained, expected), "%s", subjects[i].name);
        for (int t = 0; t < COUNT_OF(threads); t++) {
            weights saved = train_on_threads(&subjects[i], threads[t], 3);
            CHECK_THAT(same_weights(saved, expected), "%s on %d", subjects[i].name, threads[t]);
            free(saved.bytes);
        }
        free(expected.bytes);
        free(untrained.bytes);
    }
}

static void check_zero_gradient(tk_context *tk, const char *name, tk_tensor weight,
                                bool is_parameter, void *user) {
    (void)user;
    if (!is_parameter)
        return;
    tk_tensor grad = tk_grad(tk, weight);
    CHECK_THAT(tk_item(tk, tk_sum(tk, tk_mul(tk, grad, grad), NULL)) == 0, "%s", name);
}

TEST(robust_models_give_zero_gradients_for_an_empty_batch) {
    for (int i = 0; i < 2 * COUNT_OF(subjects); i++) {
        training run = start(&subjects[i / 2], (tk_context_desc){.threads = 2});
        step(&run, run.subject->few); // leaves stale numbers in the pool
        tk_set_training(run.model, i % 2 == 0);
        step(&run, 0);
        tk_visit_weights(run.model, check_zero_gradient, NULL);
        tk_visit_weights(run.model, check_finite, NULL);
        finish(&run);
    }
}

TEST(robust_batch_norm_learns_nothing_from_an_empty_batch) {
    tk_module *norm = tk_batch_norm_layer(tk, &(tk_batch_norm_layer_desc){.channels = 2});
    CHECK(has_shape(tk, tk_forward(norm, noise(tk, TK_SHAPE(0, 2, 3))), TK_SHAPE(0, 2, 3)));
    CHECK_VALUES(tk, tk_weight(norm, "running_mean"), 0, 0, 0);
    CHECK_VALUES(tk, tk_weight(norm, "running_var"), 0, 1, 1);
}

static void get_misshapen_sample(tk_context *tk, int64_t index, tk_batch *sample, void *user) {
    (void)index;
    (void)user;
    tk_put(tk, sample, "input", INTS(tk, TK_SHAPE(4), 1, 2, 3, 4));
    tk_put(tk, sample, "target", INTS(tk, TK_SHAPE(2, 2), 2, 3, 4, 5));
}

TEST(robust_gpt_refuses_a_target_of_another_shape) {
    tk_dataset *data =
        tk_function_dataset(tk, &(tk_function_dataset_desc){3, get_misshapen_sample, NULL});
    tk_fit(tk_trainer_create(tk, &(tk_trainer_desc){.model = make_gpt(tk),
                                                    .train = {data, 3},
                                                    .progress = TK_PROGRESS_NONE}));
    CHECK_ERROR(tk, TK_ERR_SHAPE, "the target is [3, 2, 2], but must be [3, 4]");
}

TEST(robust_transformers_name_a_bad_option_when_they_are_made) {
    tk_transformer_block(tk, &(tk_transformer_block_desc){.width = 4, .hidden = -1});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "tk_transformer_block: hidden is -1");
    tk_transformer_block(tk, &(tk_transformer_block_desc){.width = 4, .rotary_base = -1});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "rotary_base is -1");
    tk_transformer_block(tk, &(tk_transformer_block_desc){.width = 3, .rotary_base = 100});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "an even head_width, not 3");
    tk_transformer_block(tk, &(tk_transformer_block_desc){.width = 4, .attention_scale = NAN});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "attention_scale is");
    tk_gpt(tk, &(tk_gpt_desc){.vocabulary = 2, .positions = 2, .layers = 1});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "tk_gpt: width is 0");
    tk_embedding_layer(tk, &(tk_embedding_layer_desc){.count = 2, .width = 2, .deviation = NAN});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "deviation is");
    tk_resnet(tk, &(tk_resnet_desc){.channels = -1, .outputs = 2});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "tk_resnet: channels is -1");
    tk_tensor x = tk_full(tk, TK_SHAPE(1, 2, 2), 1);
    tk_attention(tk, x, x, x, &(tk_attention_desc){.scale = INFINITY});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "scale is inf");
}
