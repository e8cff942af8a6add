// Freezing, tying, groups, clipping, cloning, blending, observing and activation checkpointing.
#include "check.h"

#define S TK_SHAPE
#define SEQUENCE(tk, ...)                                                                          \
    tk_sequential(tk, (tk_module *[]){__VA_ARGS__}, COUNT_OF(((tk_module *[]){__VA_ARGS__})))

static tk_module *linear(tk_context *tk, int inputs, int outputs) {
    return tk_linear_layer(tk, &(tk_linear_layer_desc){.inputs = inputs, .outputs = outputs});
}

// x * weight + bias, with a weight of `gain` and a bias of 0.
static tk_module *amplifier(tk_context *tk, float gain) {
    tk_module *layer = linear(tk, 1, 1);
    tk_assign(tk, tk_weight(layer, "weight"), tk_full(tk, S(1, 1), gain));
    tk_assign(tk, tk_weight(layer, "bias"), tk_full(tk, S(1), 0));
    return layer;
}

static tk_optimizer *sgd_for(tk_context *tk, tk_module *model) {
    tk_optimizer *optimizer = tk_sgd(tk, &(tk_sgd_desc){.lr = 1, .momentum = 0.5});
    tk_optimize(optimizer, model, NULL);
    return optimizer;
}

static void backward_from_one(tk_context *tk, tk_module *model) {
    tk_backward(tk, tk_forward(model, tk_full(tk, S(1, 1), 1)));
}

static tk_tensor grad_of(tk_context *tk, tk_module *model, const char *name) {
    return tk_grad(tk, tk_weight(model, name));
}

TEST(frozen_parameters_get_no_gradient_and_no_step) {
    tk_module *model = SEQUENCE(tk, amplifier(tk, 2), amplifier(tk, 3));
    tk_optimizer *optimizer = sgd_for(tk, model);
    size_t size = tk_save_weights_to_memory(model, NULL, 0);
    tk_set_frozen(model, "0", true);
    tk_tensor y = tk_forward(model, tk_full(tk, S(1, 1), 1));
    tk_set_frozen(model, "*bias", true);
    tk_backward(tk, y);
    tk_step(optimizer);
    CHECK(!tk_exists(tk, grad_of(tk, model, "0.weight")));
    CHECK_VALUES(tk, tk_weight(model, "1.weight"), 0, 1);
    CHECK_VALUES(tk, tk_weight(model, "1.bias"), 0, 0);
    CHECK(tk_parameter_count(model) == 4 && tk_save_weights_to_memory(model, NULL, 0) == size);
    tk_print_summary(model);
    CHECK(strstr(printed(), "weight [1, 1], bias [1] frozen") != NULL);
    tk_set_frozen(model, NULL, false);
    backward_from_one(tk, model);
    CHECK_VALUES(tk, grad_of(tk, model, "0.weight"), 0, 1);
    tk_set_frozen(model, "0.w", true);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "no parameter of Sequential matches \"0.w\"");
}

TEST(tied_weights_are_one_in_training_and_in_files) {
    char once[1000], twice[1000];
    tk_module *model = SEQUENCE(tk, amplifier(tk, 2), amplifier(tk, 5));
    size_t twice_size = tk_save_weights_to_memory(model, twice, sizeof twice);
    tk_tie_weights(model, "1.weight", "0.weight");
    CHECK(tk_parameter_count(model) == 3);
    size_t once_size = tk_save_weights_to_memory(model, once, sizeof once);
    CHECK(once_size < twice_size);
    backward_from_one(tk, model);
    tk_step(sgd_for(tk, model));
    tk_load_weights(model, TK_MEMORY(twice, twice_size), NULL);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "\"1.weight\" is tied to \"0.weight\", but the file");
    CHECK_VALUES(tk, tk_weight(model, "1.weight"), 0, -2);
    tk_load_weights(model, TK_MEMORY(once, once_size), NULL);
    CHECK_VALUES(tk, tk_weight(model, "1.weight"), 0, 2);
    twice_size = tk_save_weights_to_memory(SEQUENCE(tk, amplifier(tk, 7), amplifier(tk, 7)), twice,
                                           sizeof twice);
    tk_load_weights(model, TK_MEMORY(twice, twice_size), NULL);
    CHECK_VALUES(tk, tk_weight(model, "0.weight"), 0, 7);
    tk_tie_weights(model, "1.bias", "0.weight");
    CHECK_ERROR(tk, TK_ERR_SHAPE, "\"1.bias\" is [1], but \"0.weight\" is [1, 1]");
}

TEST(groups_keep_their_ratios_and_decays) {
    tk_module *model = SEQUENCE(tk, amplifier(tk, 1), amplifier(tk, 1));
    tk_optimizer *optimizer = tk_sgd(tk, &(tk_sgd_desc){.weight_decay = 1});
    tk_optimize(optimizer, model, &(tk_optimize_desc){"1", TK_SET(4), TK_SET(0)});
    tk_optimize(optimizer, model, NULL);
    tk_set_lr(optimizer, 0);
    tk_set_lr(optimizer, 0.125);
    backward_from_one(tk, model);
    tk_step(optimizer);
    CHECK_VALUES(tk, tk_weight(model, "0.weight"), 0, 0.75);
    CHECK_VALUES(tk, tk_weight(model, "1.weight"), 0, 0.5);
}

// Gives two parameters one and the same block as their gradient.
static tk_optimizer *with_gradient(tk_context *tk, tk_tensor gradient, tk_tensor *first) {
    tk_module *model = tk_module_create(tk, NULL);
    *first = tk_add_parameter(model, "a", tk_full(tk, tk_shape_of(tk, gradient), 0));
    tk_add_parameter(model, "unused", gradient);
    tk_tensor sum = tk_add(tk, *first, tk_add_parameter(model, "b", *first));
    tk_backward(tk, tk_sum(tk, tk_mul(tk, sum, gradient), NULL));
    return sgd_for(tk, model);
}

static double clip_a_long_gradient(tk_isa isa, int threads) {
    tk_context *tk = tk_create(&(tk_context_desc){.threads = threads, .max_isa = isa});
    tk_tensor weight;
    tk_tensor gradient = tk_uniform(tk, S(50001), -1, 1);
    tk_optimizer *optimizer = with_gradient(tk, gradient, &weight);
    const float *values = tk_floats(tk, gradient);
    double squares = 0;
    for (int64_t i = tk_numel(tk, gradient); i-- > 0;)
        squares += 2.0 * values[i] * values[i];
    double norm = tk_clip_grad_norm(optimizer, 3);
    CHECK_NEAR(norm / sqrt(squares), 1, 1e-6);
    CHECK_NEAR(tk_clip_grad_norm(optimizer, INFINITY), 3, 1e-5);
    tk_destroy(tk);
    return norm;
}

TEST(clipping_by_norm_and_by_value) {
    tk_isa isas[4];
    for (int i = available_isas(isas); i-- > 0;)
        CHECK(clip_a_long_gradient(isas[i], 1) == clip_a_long_gradient(isas[i], 3));
    tk_tensor weight;
    tk_optimizer *optimizer = with_gradient(tk, FLOATS(tk, S(3), 3e30f, -4e30f, 0), &weight);
    tk_tensor before = tk_grad(tk, weight);
    CHECK_NEAR(tk_clip_grad_norm(optimizer, sqrt(50)) / 1e30, sqrt(50), 1e-6);
    CHECK_VALUES(tk, tk_grad(tk, weight), 1e-6, 3, -4, 0);
    CHECK(tk_floats(tk, before)[0] == 3e30f);
    tk_clip_grad_value(optimizer, 3.5);
    CHECK_VALUES(tk, tk_grad(tk, weight), 1e-6, 3, -3.5, 0);
}

TEST(a_clone_keeps_its_sharing_and_is_independent) {
    tk_module *shared = amplifier(tk, 2);
    tk_module *model = SEQUENCE(tk, shared, shared, amplifier(tk, 9), tk_dropout_layer(tk, 1));
    tk_tie_weights(model, "2.weight", "0.weight");
    tk_set_frozen(model, "2.bias", true);
    tk_set_training(model, false);
    tk_module *clone = tk_clone(model);
    CHECK(tk_child(clone, "0") == tk_child(clone, "1") && tk_child(clone, "0") != shared);
    CHECK(tk_parameter_count(clone) == 3);
    backward_from_one(tk, clone);
    tk_step(sgd_for(tk, clone));
    CHECK(!tk_exists(tk, grad_of(tk, clone, "2.bias")));
    CHECK_VALUES(tk, tk_weight(clone, "2.weight"), 0, -10);
    CHECK_VALUES(tk, tk_weight(model, "2.weight"), 0, 2);
    tk_release(model);
    tk_set_training(clone, true);
    CHECK_VALUES(tk, tk_forward(clone, tk_full(tk, S(1, 1), 1)), 0, 0);
}

TEST(blending_moves_parameters_once_and_copies_buffers) {
    tk_module *source = SEQUENCE(tk, amplifier(tk, 0), amplifier(tk, 0));
    tk_add_buffer(source, "count", INTS(tk, S(1), 0));
    tk_tie_weights(source, "1.weight", "0.weight");
    tk_module *target = tk_clone(source);
    tk_assign(tk, tk_weight(source, "0.weight"), tk_full(tk, S(1, 1), 8));
    tk_assign(tk, tk_weight(source, "count"), INTS(tk, S(1), 5));
    tk_blend_weights(target, source, 0.25);
    CHECK_VALUES(tk, tk_weight(target, "0.weight"), 0, 2);
    CHECK_VALUES(tk, tk_weight(target, "count"), 0, 5);
    tk_assign(tk, tk_weight(target, "0.weight"), tk_full(tk, S(1, 1), NAN));
    tk_blend_weights(target, source, 1);
    CHECK_VALUES(tk, tk_weight(target, "0.weight"), 0, 8);
    tk_blend_weights(linear(tk, 1, 2), linear(tk, 2, 1), 1);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "\"weight\" (floats [2, 1]) where the source has");
    tk_blend_weights(target, source, 2);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the share is 2");
}

TEST(an_observed_layer_shows_its_output_and_gradient) {
    for (int checkpoints = 0; checkpoints < 2; checkpoints++) {
        tk_module *block =
            SEQUENCE(tk, amplifier(tk, 2), tk_activation_layer(tk, TK_ACTIVATION_RELU));
        tk_module *model = SEQUENCE(tk, block, amplifier(tk, 3));
        tk_set_activation_checkpointing(block, checkpoints);
        tk_module *layer = tk_child(model, "0.0");
        tk_observed_output(layer);
        CHECK_ERROR(tk, TK_ERR_STATE, "has not run while observed");
        tk_set_observed(layer, true);
        tk_scope scope = tk_scope_begin(tk);
        tk_tensor y = tk_forward(model, FLOATS(tk, S(2, 1), -1, 4));
        tk_tensor inner = tk_observed_output(layer);
        tk_backward(tk, tk_sum(tk, tk_add(tk, y, inner), NULL));
        CHECK_VALUES(tk, inner, 0, -2, 8);
        CHECK_VALUES(tk, tk_grad(tk, inner), 0, 1, 4);
        CHECK_VALUES(tk, grad_of(tk, layer, "weight"), 0, 15);
        tk_scope_end(tk, scope);
        tk_observed_output(layer);
        CHECK_ERROR(tk, TK_ERR_STATE, "expired");
    }
}

static tk_module *noisy_block(tk_context *tk, int width) {
    return SEQUENCE(tk, linear(tk, width, 4 * width),
                    tk_batch_norm_layer(tk, &(tk_batch_norm_layer_desc){.channels = 4 * width}),
                    tk_activation_layer(tk, TK_ACTIVATION_GELU), tk_dropout_layer(tk, 0.3f),
                    linear(tk, 4 * width, width));
}

static void digest_weight(tk_context *tk, const char *name, tk_tensor weight, bool is_parameter,
                          void *user) {
    (void)name;
    tk_tensor x = is_parameter ? tk_grad(tk, weight) : weight;
    const void *values =
        tk_dtype_of(tk, x) == TK_DTYPE_F32 ? (const void *)tk_floats(tk, x) : tk_ints(tk, x);
    for (int64_t i = 4 * tk_numel(tk, x); i-- > 0;)
        *(uint64_t *)user = *(uint64_t *)user * 1099511628211u + ((const uint8_t *)values)[i];
}

typedef struct outcome {
    uint64_t digest; // of all gradients and buffers
    double next_random;
    size_t peak;
} outcome;

// With `depth` 1 each block is checkpointed, and with 2 the model around them too.
static outcome run_blocks(int depth) {
    tk_context *tk = tk_create(&(tk_context_desc){.threads = 1});
    tk_module *model = tk_sequential(tk, NULL, 0);
    for (char name[] = "0"; name[0] < '8'; name[0]++)
        tk_set_activation_checkpointing(tk_add_child(model, name, noisy_block(tk, 8)), depth > 0);
    tk_set_activation_checkpointing(model, depth > 1);
    tk_tensor y = tk_forward(model, tk_normal(tk, S(512, 8), 0, 1));
    // Neither of these may change the gradients.
    tk_set_training(model, false);
    tk_assign(tk, tk_weight(model, "3.0.weight"), tk_full(tk, S(32, 8), 0));
    tk_backward(tk, tk_sum(tk, tk_mul(tk, y, y), NULL));
    outcome result = {0, tk_item(tk, tk_uniform(tk, S(1), 0, 1)), tk_memory(tk).peak_in_use};
    tk_visit_weights(model, digest_weight, &result.digest);
    CHECK(!tk_is_training(tk_child(model, "2.3")));
    CHECK(tk_floats(tk, tk_weight(model, "3.0.weight"))[0] == 0);
    CHECK_THAT(!tk_failed(tk), "%s", tk_error(tk));
    tk_destroy(tk);
    return result;
}

TEST(checkpointing_saves_memory_and_changes_no_bit) {
    outcome plain = run_blocks(0);
    for (int depth = 1; depth <= 2; depth++) {
        outcome checkpointed = run_blocks(depth);
        CHECK(checkpointed.digest == plain.digest && checkpointed.next_random == plain.next_random);
        CHECK_THAT(checkpointed.peak < plain.peak / 2, "%zu of %zu", checkpointed.peak, plain.peak);
    }
}

TEST(a_checkpointed_module_may_go_before_its_tape) {
    tk_module *layer = amplifier(tk, 3);
    tk_set_activation_checkpointing(layer, true);
    tk_tensor x = tk_require_grad(tk, tk_full(tk, S(1, 1), 1));
    tk_tensor y = tk_forward(layer, x);
    tk_forward(layer, x); // this one's node waits until the context goes
    tk_release(layer);
    tk_backward(tk, y);
    CHECK_VALUES(tk, tk_grad(tk, x), 0, 3);
}

// Returns whether the last step called the allocator.
static bool use_every_tool(tk_context *tk) {
    tk_module *gru = tk_gru_layer(tk, &(tk_recurrent_layer_desc){2, 3, 2, 0.5f, true, false});
    tk_module *lstm = tk_lstm_layer(tk, &(tk_recurrent_layer_desc){.inputs = 6, .hidden = 2});
    tk_module *model = SEQUENCE(tk, gru, lstm, linear(tk, 2, 2), linear(tk, 2, 2));
    tk_tie_weights(model, "3.weight", "2.weight");
    tk_set_frozen(model, "0.bias*", true);
    tk_set_activation_checkpointing(gru, true);
    tk_set_observed(lstm, true);
    tk_module *average = tk_clone(model);
    tk_optimizer *optimizer = tk_rmsprop(tk, &(tk_rmsprop_desc){.momentum = 0.5, .centered = true});
    tk_optimize(optimizer, model, NULL);
    uint64_t calls = 0;
    for (int step = 0; step < 4; step++) {
        calls = tk_memory(tk).allocator_calls;
        tk_scope scope = tk_scope_begin(tk);
        tk_recurrent_state state = {0};
        tk_forward_recurrent(lstm, tk_normal(tk, S(2, 9, 6), 0, 1), INTS(tk, S(2), 1, 9), &state);
        tk_tensor y = tk_forward(model, tk_normal(tk, S(2, 30, 2), 0, 1));
        tk_zero_grad(optimizer);
        tk_backward(tk, tk_add(tk, tk_sum(tk, y, NULL), tk_sum(tk, state.cell, NULL)));
        tk_clip_grad_norm(optimizer, 0.01);
        tk_step(optimizer);
        tk_blend_weights(average, model, 0.1);
        tk_scope_end(tk, scope);
    }
    return tk_memory(tk).allocator_calls > calls;
}

TEST(module_tools_reach_a_steady_step_and_survive_any_refusal) {
    CHECK(!use_every_tool(tk));
    use_every_tool(NULL);
    bool was_refused = true;
    for (int refused = 1; was_refused; refused++) {
        counted_heap heap = {.fail_from = refused};
        tk_context *own =
            tk_create(&(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
        use_every_tool(own);
        was_refused = tk_failed(own);
        if (was_refused)
            CHECK_ERROR(own, TK_ERR_MEMORY, "out of memory");
        tk_destroy(own);
        CHECK(heap.live_bytes == 0);
    }
}
