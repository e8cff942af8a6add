// Modules, layers and the ready-made models.
#include "check.h"

#define S TK_SHAPE

// gain * (x + inner(x)) + offset
static tk_tensor residual_forward(tk_context *tk, tk_module *self, tk_tensor x) {
    tk_tensor sum = tk_add(tk, x, tk_forward(tk_child(self, "inner"), x));
    return tk_add(tk, tk_scale(tk, sum, *(float *)tk_module_settings(self)),
                  tk_weight(self, "offset"));
}

static tk_module *residual(tk_context *tk) {
    float gain = 2;
    tk_module *module = tk_module_create(tk, &(tk_module_desc){.type = "Residual",
                                                               .forward = residual_forward,
                                                               .settings = &gain,
                                                               .settings_size = sizeof gain});
    tk_add_child(module, "inner",
                 tk_linear_layer(tk, &(tk_linear_layer_desc){.inputs = 2, .outputs = 2}));
    tk_add_parameter(module, "offset", tk_full(tk, S(1), 0.5f));
    tk_add_buffer(module, "calls", INTS(tk, S(1), 0));
    return module;
}

static void list_name(tk_context *tk, const char *name, tk_tensor weight, bool is_parameter,
                      void *user) {
    char *list = user;
    snprintf(list + strlen(list), 100, "%s%s:%lld ", name, is_parameter ? "" : "*",
             (long long)tk_numel(tk, weight));
}

TEST(own_modules_have_named_weights_that_outlive_scopes) {
    tk_scope scope = tk_scope_begin(tk);
    tk_module *model = residual(tk);
    tk_assign(tk, tk_weight(model, "inner.weight"), FLOATS(tk, S(2, 2), 1, 2, 3, 4));
    tk_assign(tk, tk_weight(model, "inner.bias"), FLOATS(tk, S(2), 0, 1));
    tk_scope_end(tk, scope);
    tk_tensor y = tk_forward(model, FLOATS(tk, S(1, 2), 1, 10));
    CHECK_VALUES(tk, y, 0, 44.5, 108.5);
    tk_backward(tk, tk_sum(tk, y, NULL));
    CHECK_VALUES(tk, tk_grad(tk, tk_weight(model, "inner.weight")), 0, 2, 20, 2, 20);
    char names[500] = "";
    tk_visit_weights(model, list_name, names);
    CHECK(strcmp(names, "offset:1 calls*:1 inner.weight:4 inner.bias:2 ") == 0);
    CHECK(tk_parameter_count(model) == 7);
}

static void double_and_negate(tk_context *tk, tk_module *self, const tk_batch *batch,
                              tk_batch *outputs) {
    (void)self;
    tk_put(tk, outputs, "negated", tk_scale(tk, tk_get(tk, batch, "input"), -1));
    tk_put(tk, outputs, "output", tk_scale(tk, tk_get(tk, batch, "input"), 2));
}

TEST(own_modules_need_only_one_forward_function) {
    tk_module *layer = tk_module_create(tk, &(tk_module_desc){.forward_batch = double_and_negate});
    tk_module *model = tk_sequential(tk, &layer, 1);
    for (int checkpointed = 0; checkpointed < 2; checkpointed++) {
        tk_set_activation_checkpointing(layer, checkpointed);
        tk_tensor x = tk_require_grad(tk, FLOATS(tk, S(2), 1, 3));
        tk_tensor y = tk_forward(model, x);
        CHECK_VALUES(tk, y, 0, 2, 6);
        tk_backward(tk, tk_sum(tk, y, NULL));
        CHECK_VALUES(tk, tk_grad(tk, x), 0, 2, 2);
    }
    tk_forward(tk_module_create(tk, NULL), FLOATS(tk, S(1), 1));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "Module has no forward function");
}

TEST(mistakes_with_modules_are_named) {
    tk_module *model = tk_sequential(tk, (tk_module *[]){residual(tk)}, 1);
    tk_weight(model, "0.inner.wieght");
    CHECK_ERROR(tk, TK_ERR_ARGUMENT,
                "no weight \"0.inner.wieght\"; Linear has: 0.inner.weight, 0.inner.bias");
    tk_child(model, "0.offset");
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "no child \"0.offset\"");
    tk_add_child(tk_child(model, "0"), "loop", model);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "a part of itself");
    tk_add_buffer(model, "0", tk_full(tk, S(1), 0));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "has a \"0\" already");
    tk_add_parameter(model, "a.b", tk_full(tk, S(1), 0));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "has a dot");
    tk_forward(model, tk_full(tk, S(4, 3), 0));
    CHECK_ERROR(tk, TK_ERR_SHAPE, "takes 2 (in layer \"0.inner\", Linear)");
    tk_drop(tk, tk_weight(model, "0.offset"));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "is a weight");
    tk_linear_layer(tk, &(tk_linear_layer_desc){.inputs = 3});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "outputs is 0, but must be at least 1");
    tk_cnn(tk, &(tk_cnn_desc){.image = S(1, 3, 3), .outputs = 2});
    CHECK_ERROR(tk, TK_ERR_SHAPE, "the stages leave [64, 0, 0] of the image [1, 3, 3]");
}

TEST(the_terms_of_a_loss_need_names_of_their_own) {
    tk_loss_terms terms = {0};
    tk_add_loss_term(tk, &terms, "error", tk_full(tk, S(1), 1), 1, 1);
    tk_add_loss_term(tk, &terms, "error", tk_full(tk, S(1), 2), 1, 1);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "two terms are called \"error\"");
    CHECK(terms.count == 1);
}

TEST(releasing_a_model_frees_it_once_nothing_uses_it) {
    tk_module *model = tk_mlp(tk, &(tk_mlp_desc){.inputs = 300, .hidden = {300}, .outputs = 2});
    tk_optimizer *optimizer = tk_sgd(tk, NULL);
    tk_optimize(optimizer, model, NULL);
    tk_tensor weight = tk_weight(model, "0.weight");
    tk_release(model);
    CHECK(tk_exists(tk, weight));
    tk_release(optimizer);
    CHECK(!tk_exists(tk, weight) && tk_memory(tk).in_use < 10000);
}

static void check_uniform_within(tk_context *tk, tk_tensor weight, double bound) {
    const float *values = tk_floats(tk, weight);
    double largest = 0;
    for (int64_t i = tk_numel(tk, weight); i-- > 0;)
        largest = fmax(largest, fabsf(values[i]));
    CHECK(largest <= bound * (1 + 1e-6) && largest > 0.97 * bound);
    CHECK_NEAR(tk_item(tk, tk_mean(tk, tk_mul(tk, weight, weight), NULL)) / (bound * bound),
               1.0 / 3, 0.05);
}

TEST(layers_start_as_in_pytorch) {
    tk_module *linear = tk_linear_layer(tk, &(tk_linear_layer_desc){.inputs = 25, .outputs = 400});
    check_uniform_within(tk, tk_weight(linear, "weight"), 0.2);
    check_uniform_within(tk, tk_weight(linear, "bias"), 0.2);
    tk_module *conv =
        tk_conv2d_layer(tk, &(tk_conv2d_layer_desc){.inputs = 2, .outputs = 400, .kernel = {4, 2}});
    CHECK(has_shape(tk, tk_weight(conv, "weight"), S(400, 2, 4, 2)));
    check_uniform_within(tk, tk_weight(conv, "weight"), 0.25);
    check_uniform_within(tk, tk_weight(conv, "bias"), 0.25);
    tk_module *norm = tk_batch_norm_layer(tk, &(tk_batch_norm_layer_desc){.channels = 1});
    CHECK_VALUES(tk, tk_weight(norm, "weight"), 0, 1);
    CHECK_VALUES(tk, tk_weight(norm, "bias"), 0, 0);
}

TEST(filters_are_set_and_read_in_logical_order) {
    tk_module *conv = tk_conv2d_layer(
        tk, &(tk_conv2d_layer_desc){.inputs = 2, .outputs = 2, .kernel = {1, 2}, .no_bias = true});
    tk_tensor weight = tk_weight(conv, "weight");
    tk_assign(tk, weight, FLOATS(tk, S(2, 2, 1, 2), 1, 2, 3, 4, 5, 6, 7, 8));
    CHECK_VALUES(tk, weight, 0, 1, 2, 3, 4, 5, 6, 7, 8);
    tk_tensor y = tk_forward(conv, FLOATS(tk, S(1, 2, 1, 2), 1000, 100, 10, 1));
    CHECK_VALUES(tk, y, 0, 1234, 5678);
    tk_backward(tk, tk_add(tk, tk_sum(tk, y, NULL), tk_sum(tk, tk_mul(tk, weight, weight), NULL)));
    CHECK_VALUES(tk, tk_grad(tk, weight), 0, 1002, 104, 16, 9, 1010, 112, 24, 17);
}

TEST(dropout_and_batch_norm_follow_the_mode) {
    tk_module *norm =
        tk_batch_norm_layer(tk, &(tk_batch_norm_layer_desc){.channels = 1, .momentum = TK_SET(1)});
    tk_module *model = tk_sequential(tk, (tk_module *[]){norm, tk_dropout_layer(tk, 1)}, 2);
    tk_tensor x = FLOATS(tk, S(3, 1), 0, 2, 4);
    CHECK(tk_is_training(norm));
    CHECK_VALUES(tk, tk_forward(model, x), 0, 0, 0, 0);
    tk_set_training(model, false);
    CHECK(!tk_is_training(norm));
    CHECK_VALUES(tk, tk_forward(model, x), 1e-5, -1, 0, 1);
    CHECK_VALUES(tk, tk_weight(norm, "num_batches_tracked"), 0, 1);
}

TEST(layers_without_weights_are_their_ops) {
    tk_tensor x = FLOATS(tk, S(1, 2, 2, 2), 1, 2, 3, 4, 8, 7, 6, 5);
    CHECK_VALUES(tk, tk_forward(tk_max_pool2d_layer(tk, NULL), x), 0, 4, 8);
    tk_tensor rows = tk_forward(tk_avg_pool2d_layer(tk, &(tk_pool2d_desc){.kernel = {1, 2}}), x);
    tk_tensor flat = tk_forward(tk_flatten_layer(tk), rows);
    CHECK(has_shape(tk, flat, S(1, 4)));
    CHECK_VALUES(tk, flat, 0, 1.5, 3.5, 7.5, 5.5);
    tk_tensor means = tk_forward(tk_global_avg_pool_layer(tk), x);
    CHECK(has_shape(tk, means, S(1, 2)));
    CHECK_VALUES(tk, means, 0, 2.5, 6.5);
    CHECK_VALUES(tk, tk_forward(tk_softmax_layer(tk, 1), means), 1e-6, 1 / (1 + exp(4)),
                 1 / (1 + exp(-4)));
}

static void check_close(tk_context *tk, tk_tensor a, tk_tensor b) {
    CHECK(tk_item(tk, tk_mse_loss(tk, a, b, TK_REDUCE_SUM)) <=
          1e-11 * tk_item(tk, tk_sum(tk, tk_mul(tk, b, b), NULL)));
}

// The layers give the same output and gradients in a sequence as one by one.
static void check_fusion_on(tk_context *tk, tk_module *const *layers, int count, tk_module *biased,
                            tk_tensor input) {
    tk_module *sequence = tk_sequential(tk, layers, count);
    tk_optimizer *optimizer = tk_sgd(tk, NULL);
    tk_optimize(optimizer, sequence, NULL);
    tk_tensor results[2][3];
    tk_tensor weights = TK_NO_TENSOR;
    for (int fused = 0; fused < 2; fused++) {
        tk_tensor x = tk_require_grad(tk, tk_detach(tk, input));
        tk_tensor y = fused ? tk_forward(sequence, x) : x;
        for (int i = 0; !fused && i < count; i++)
            y = tk_forward(layers[i], y);
        if (!fused)
            weights = tk_normal(tk, tk_shape_of(tk, y), 0, 1);
        tk_zero_grad(optimizer);
        tk_backward(tk, tk_sum(tk, tk_mul(tk, y, weights), NULL));
        results[fused][0] = y;
        results[fused][1] = tk_grad(tk, x);
        results[fused][2] = tk_grad(tk, tk_weight(biased, "bias"));
    }
    for (int i = 0; i < 3; i++)
        check_close(tk, results[1][i], results[0][i]);
    tk_set_grad_enabled(tk, false);
    check_close(tk, tk_forward(sequence, input), results[0][0]);
    tk_set_grad_enabled(tk, true);
}

static void check_fusion(tk_context *tk, tk_module *const *layers, int count, tk_shape shape) {
    check_fusion_on(tk, layers, count, layers[0], tk_normal(tk, shape, 0, 1));
}

TEST(fused_layers_equal_separate_ones) {
    tk_isa isas[4];
    for (int i = available_isas(isas); i-- > 0;) {
        tk_context *own = tk_create(&(tk_context_desc){.threads = 2, .max_isa = isas[i]});
        for (int kind = TK_ACTIVATION_RELU; kind <= TK_ACTIVATION_SILU; kind++) {
            tk_module *activation = tk_activation_layer(own, (tk_activation)kind);
            tk_module *linear =
                tk_linear_layer(own, &(tk_linear_layer_desc){.inputs = 601, .outputs = 37});
            tk_module *conv = tk_conv2d_layer(
                own, &(tk_conv2d_layer_desc){.inputs = 3, .outputs = 19, .padding = {1}});
            tk_module *norm = tk_batch_norm_layer(own, &(tk_batch_norm_layer_desc){.channels = 19});
            check_fusion(own, (tk_module *[]){linear, activation}, 2, S(7, 601));
            check_fusion(own, (tk_module *[]){conv, activation}, 2, S(2, 3, 5, 7));
            check_fusion(own, (tk_module *[]){norm, activation, tk_max_pool2d_layer(own, NULL)}, 3,
                         S(3, 19, 5, 7));
        }
        CHECK_THAT(!tk_failed(own), "%s", tk_error(own));
        tk_destroy(own);
    }
}

TEST(batch_norm_takes_on_pooling_whatever_its_weights) {
    tk_module *norm = tk_batch_norm_layer(tk, &(tk_batch_norm_layer_desc){.channels = 3});
    tk_module *overlapping =
        tk_max_pool2d_layer(tk, &(tk_pool2d_desc){.kernel = {3}, .stride = {2}, .padding = {1}});
    tk_module *layers[] = {norm, tk_activation_layer(tk, TK_ACTIVATION_RELU), overlapping};
    tk_assign(tk, tk_weight(norm, "bias"), FLOATS(tk, S(3), -1, 0.5f, 0));
    for (int weight = -1; weight <= 1; weight++) {
        tk_assign(tk, tk_weight(norm, "weight"), FLOATS(tk, S(3), 2, (float)weight, 0.5f));
        check_fusion(tk, layers, 3, S(4, 3, 9, 8));
    }
}

// A convolution's output is the norm's alone, so its gradient is written over it. Equal pixels and
// filters of 1 x 1 give windows with several maxima.
TEST(batch_norm_takes_on_any_pooling_after_a_convolution) {
    const tk_pool2d_desc pools[] = {{.kernel = {2}},
                                    {.kernel = {3}, .stride = {2}, .padding = {1}},
                                    {.kernel = {2}, .stride = {3}}};
    tk_isa isas[4];
    for (int i = available_isas(isas); i-- > 0;) {
        tk_context *own = tk_create(&(tk_context_desc){.threads = 3, .max_isa = isas[i]});
        tk_tensor input = tk_normal(own, S(5, 2, 14, 10), 0, 1);
        for (int form = 0; form < 4 * COUNT_OF(pools); form++) {
            tk_module *layers[] = {
                tk_conv2d_layer(own,
                                &(tk_conv2d_layer_desc){.inputs = 2, .outputs = 19, .kernel = {1}}),
                tk_batch_norm_layer(own, &(tk_batch_norm_layer_desc){.channels = 19}),
                tk_activation_layer(own, TK_ACTIVATION_RELU),
                tk_max_pool2d_layer(own, &pools[form / 4])};
            tk_set_training(layers[1], form % 2);
            check_fusion_on(own, layers, COUNT_OF(layers), layers[1],
                            form / 2 % 2 ? tk_relu(own, input) : input);
        }
        CHECK_THAT(!tk_failed(own), "%s", tk_error(own));
        tk_destroy(own);
    }
}

TEST(ready_made_models_have_their_sizes) {
    tk_tensor images = tk_normal(tk, S(2, 1, 28, 28), 0, 1);
    tk_module *mlp = tk_mlp(tk, &(tk_mlp_desc){.inputs = 784, .hidden = {64, 32}, .outputs = 10});
    CHECK(tk_parameter_count(mlp) == 52650 && has_shape(tk, tk_forward(mlp, images), S(2, 10)));
    tk_module *cnn = tk_cnn(tk, &(tk_cnn_desc){.image = S(1, 28, 28), .outputs = 10});
    CHECK(tk_parameter_count(cnn) == 421738 && has_shape(tk, tk_forward(cnn, images), S(2, 10)));

    tk_module *simple = tk_simple_model(tk, NULL);
    CHECK(tk_parameter_count(simple) == 16 + 18);
    CHECK_VALUES(tk, tk_sum(tk, tk_forward(simple, images), &(tk_reduce_desc){.axes = TK_AXES(1)}),
                 1e-6, 1, 1);
    tk_module *simple_conv = tk_simple_conv_model(tk, NULL);
    CHECK(tk_parameter_count(simple_conv) == 224 + 292 + 80 + 34);
    tk_batch batch = {0};
    tk_batch outputs;
    tk_put(tk, &batch, "input", tk_normal(tk, S(5, 3, 32, 32), 0, 1));
    tk_forward_batch(simple_conv, &batch, &outputs);
    CHECK(has_shape(tk, tk_get(tk, &outputs, "output"), S(5, 2)));
}

TEST(the_summary_lists_layers_shapes_and_counts) {
    tk_print_summary(tk_mlp(tk, &(tk_mlp_desc){.inputs = 784, .hidden = {64}, .outputs = 10}));
    CHECK(strcmp(
              printed(),
              "layer                type               parameters  shapes\n"
              "(model)              MLP                    50,890\n"
              "  0                  Linear                 50,240  weight [64, 784], bias [64]\n"
              "  1                  ReLU\n"
              "  2                  Linear                    650  weight [10, 64], bias [10]\n") ==
          0);
}
