// What convolutions do for the batch norms around them, and what they keep.
#include "op_checks.h"

#define S TK_SHAPE

static void scramble(tk_context *tk, const char *name, tk_tensor weight, bool is_parameter,
                     void *user) {
    (void)is_parameter;
    (void)user;
    tk_shape shape = tk_shape_of(tk, weight);
    if (shape.rank == 1)
        tk_assign(tk, weight, tk_uniform(tk, shape, strstr(name, "var") ? 0.5f : -1, 1));
    else if (shape.rank > 1)
        tk_assign(tk, weight, tk_uniform(tk, shape, -0.2f, 0.2f));
}

static tk_module *norm_layer(tk_context *tk, int channels) {
    return tk_batch_norm_layer(tk, &(tk_batch_norm_layer_desc){.channels = channels});
}

static tk_module *unit(tk_context *tk, tk_module *conv, int channels, tk_activation activation) {
    tk_module *layers[] = {conv, norm_layer(tk, channels), tk_activation_layer(tk, activation)};
    return tk_sequential(tk, layers, COUNT_OF(layers));
}

static bool profile_has(tk_module *model, tk_context *tk, tk_tensor x, const char *words) {
    tk_profile *profile = tk_profile_create(tk, NULL);
    tk_forward(model, x);
    bool has = strstr(tk_profile_report(profile), words) != NULL;
    tk_release(profile);
    return has;
}

// With gradients each norm is an op of its own. The second round has other weights and statistics.
static void check_folding(tk_context *tk, tk_module *model, tk_shape shape, bool folds_all) {
    tk_tensor x = tk_normal(tk, shape, 0, 1);
    tk_set_training(model, false);
    for (int round = 0; round < 2; round++) {
        tk_visit_weights(model, scramble, NULL);
        tk_set_grad_enabled(tk, true);
        tk_tensor expected = tk_forward(model, x);
        tk_set_grad_enabled(tk, false);
        CHECK(same_bits(tk, tk_forward(model, x), expected));
    }
    CHECK(profile_has(model, tk, x, "batch_norm") == !folds_all);
}

static void fold_each_kind(tk_context *tk) {
    const tk_conv2d_layer_desc convs[] = {
        {.inputs = 3, .outputs = 139, .stride = {2}},
        {.inputs = 32, .outputs = 80, .padding = {1}},
        {.inputs = 19, .outputs = 19, .padding = {1}, .groups = 19},
        {.inputs = 3, .outputs = 6, .groups = 3},
        {.inputs = 4, .outputs = 6, .groups = 2},
    };
    for (int i = 0; i < COUNT_OF(convs); i++) {
        tk_module *model = unit(tk, tk_conv2d_layer(tk, &convs[i]), convs[i].outputs,
                                i == 3 ? TK_ACTIVATION_SILU : TK_ACTIVATION_RELU);
        check_folding(tk, model, S(2, convs[i].inputs, 9, 11), convs[i].groups != 2);
    }
    tk_module *deep = tk_conv1d_layer(tk, &(tk_conv1d_layer_desc){.inputs = 300, .outputs = 5});
    check_folding(tk, unit(tk, deep, 5, TK_ACTIVATION_RELU), S(2, 300, 9), true);
}

TEST(convolutions_take_on_their_norms_in_evaluation) {
    on_each_isa(fold_each_kind);
}

TEST(residual_blocks_fold_their_shortcuts_too) {
    tk_module *basic = tk_resnet(tk, &(tk_resnet_desc){.width = 8, .outputs = 2});
    check_folding(tk, tk_child(basic, "layer3"), S(3, 16, 17, 15), true);
    tk_module *deep = tk_resnet(tk, &(tk_resnet_desc){.depth = 50, .width = 3, .outputs = 2});
    check_folding(tk, tk_child(deep, "layer1"), S(2, 3, 5, 7), true);
}

TEST(a_norm_is_not_folded_if_it_trains_or_is_watched_or_does_not_fit) {
    tk_conv2d_layer_desc conv = {.inputs = 2, .outputs = 3};
    tk_module *model = unit(tk, tk_conv2d_layer(tk, &conv), 3, TK_ACTIVATION_RELU);
    tk_tensor x = tk_normal(tk, S(2, 2, 5, 5), 0, 1);
    tk_set_frozen(model, NULL, true);
    CHECK(profile_has(model, tk, x, "batch_norm"));
    tk_set_training(model, false);
    CHECK(!profile_has(model, tk, x, "batch_norm"));
    CHECK(profile_has(model, tk, tk_require_grad(tk, tk_detach(tk, x)), "batch_norm"));
    tk_set_observed(tk_child(model, "0"), true);
    CHECK(profile_has(model, tk, x, "batch_norm"));

    model = unit(tk, tk_conv2d_layer(tk, &conv), 4, TK_ACTIVATION_RELU);
    tk_set_training(model, false);
    tk_set_grad_enabled(tk, false);
    tk_forward(model, x);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "in layer \"1\"");
}

typedef struct pass {
    size_t kept;    // bytes, after the forward pass
    double squares; // of the last filters' gradient
} pass;

static pass train_two_units(size_t memory_limit, int64_t refused) {
    counted_heap heap = {.fail_from = refused};
    tk_context *tk = tk_create(&(tk_context_desc){
        .threads = 1, .memory_limit = memory_limit, .allocator = counting_allocator(&heap)});
    tk_conv2d_layer_desc conv = {.inputs = 8, .outputs = 8, .kernel = {1}};
    tk_module *first = unit(tk, tk_conv2d_layer(tk, &conv), 8, TK_ACTIVATION_RELU);
    tk_module *second = unit(tk, tk_conv2d_layer(tk, &conv), 8, TK_ACTIVATION_RELU);
    tk_module *model = tk_sequential(tk, (tk_module *[]){first, second}, 2);
    tk_tensor x = tk_normal(tk, S(4, 8, 16, 16), 0, 1);
    tk_tensor loss = tk_sum(tk, tk_forward(model, x), NULL);
    pass result = {tk_memory(tk).in_use, 0};
    tk_backward(tk, loss);
    tk_tensor grad = tk_grad(tk, tk_weight(second, "0.weight"));
    result.squares = tk_item(tk, tk_sum(tk, tk_mul(tk, grad, grad), NULL));
    tk_set_training(model, false);
    tk_set_grad_enabled(tk, false);
    tk_forward(model, x);
    bool was_refused = refused > 0 && heap.requests >= refused;
    CHECK(tk_error_code_of(tk) == (was_refused ? TK_ERR_MEMORY : TK_ERR_NONE));
    tk_destroy(tk);
    CHECK(heap.live_bytes == 0);
    result.kept = was_refused ? 0 : result.kept;
    return result;
}

TEST(under_a_memory_limit_a_norms_output_is_made_again) {
    pass plain = train_two_units(0, 0);
    pass sparing = train_two_units(1 << 28, 0);
    CHECK(plain.squares > 0 && sparing.squares == plain.squares);
    CHECK(sparing.kept + sizeof(float[4][8][16][16]) <= plain.kept);
    int64_t refused = 1;
    while (train_two_units(1 << 28, refused).kept == 0)
        refused++;
    CHECK(refused > 10);
}

// With one channel in and one position out, only the filters could need transposing.
TEST(a_layer_stores_its_filters_of_one_dimension_as_the_kernel_reads_them) {
    tk_module *layer = tk_conv1d_layer(tk, &(tk_conv1d_layer_desc){.inputs = 1, .outputs = 6});
    tk_tensor x = tk_normal(tk, S(2, 1, 3), 0, 1);
    CHECK(!profile_has(layer, tk, x, "layout_change"));
}

TEST(frozen_convolutions_keep_nothing_for_the_backward_pass) {
    tk_module *conv = tk_conv1d_layer(tk, &(tk_conv1d_layer_desc){.inputs = 1, .outputs = 64});
    tk_module *layers[] = {
        conv, tk_group_norm_layer(tk, &(tk_group_norm_layer_desc){.channels = 64}),
        tk_activation_layer(tk, TK_ACTIVATION_GELU), tk_global_avg_pool_layer(tk)};
    tk_module *model = tk_sequential(tk, layers, COUNT_OF(layers));
    tk_set_frozen(model, NULL, true);
    tk_tensor x = tk_normal(tk, S(1, 1, 500), 0, 1);
    tk_forward(model, x); // this makes the scratch memory
    size_t before = tk_memory(tk).in_use;
    tk_forward(model, x);
    CHECK(tk_memory(tk).in_use < before + 4096);
}
