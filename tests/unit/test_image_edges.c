// Ops over images as layers, and with extreme values, wrong arguments and too little memory.
#include "check.h"

#define S TK_SHAPE

static tk_tensor ramp(tk_context *tk, tk_shape shape, float offset) {
    static float values[1024];
    for (int i = 0; i < COUNT_OF(values); i++)
        values[i] = offset + (float)(i * 7 % 11 - 5);
    return tk_require_grad(tk, tk_from_floats(tk, values, shape));
}

// Every kind of layer, and the shape that each makes of [2, 4, 6, 5] or [2, 4, 6].
enum {
    LAYER_KINDS = 9
};

static tk_module *new_layer(tk_context *tk, int kind, tk_shape *output) {
    const tk_shape shapes[LAYER_KINDS] = {S(2, 8, 2, 1), S(2, 6, 14, 12), S(2, 4, 1, 1),
                                          S(2, 4, 3, 2), S(2, 4, 12, 10), S(2, 4, 6, 5),
                                          S(2, 4, 4, 3), S(2, 6, 2),      S(2, 2, 14)};
    *output = shapes[kind];
    switch (kind) {
    case 0:
        return tk_conv2d_layer(tk, &(tk_conv2d_layer_desc){4, 8, .dilation = {2}, .groups = 4});
    case 1:
        return tk_conv_transpose2d_layer(
            tk, &(tk_conv_transpose2d_layer_desc){4, 6, .stride = {2}, .groups = 2,
                                                  .output_padding = {1}});
    case 2:
        return tk_adaptive_avg_pool2d_layer(tk, NULL);
    case 3:
        return tk_adaptive_max_pool2d_layer(tk, &(tk_adaptive_pool2d_desc){{3, 2}});
    case 4:
        return tk_upsample2d_layer(tk, NULL);
    case 5:
        return tk_group_norm_layer(tk, &(tk_group_norm_layer_desc){.groups = 2, .channels = 4});
    case 6:
        return tk_conv2d_layer(tk, &(tk_conv2d_layer_desc){4, 4, .groups = 2});
    case 7:
        return tk_conv1d_layer(tk, &(tk_conv1d_layer_desc){4, 6, .stride = 2});
    default:
        return tk_conv_transpose1d_layer(tk,
                                         &(tk_conv_transpose1d_layer_desc){4, 2, 4, .stride = 2});
    }
}

static tk_tensor input_for(tk_context *tk, tk_shape output) {
    return ramp(tk, output.rank == 4 ? S(2, 4, 6, 5) : S(2, 4, 6), 0);
}

TEST(image_layers_agree_with_and_without_a_fused_activation) {
    for (int kind = 0; kind < 2 * LAYER_KINDS; kind++) {
        bool is_relu = kind % 2;
        tk_shape shape;
        tk_module *layer = new_layer(tk, kind / 2, &shape);
        tk_tensor apart = input_for(tk, shape);
        tk_tensor fused = input_for(tk, shape);
        tk_tensor expected = (is_relu ? tk_relu : tk_silu)(tk, tk_forward(layer, apart));
        tk_module *both = tk_sequential(
            tk,
            (tk_module *[]){
                layer, tk_activation_layer(tk, is_relu ? TK_ACTIVATION_RELU : TK_ACTIVATION_SILU)},
            2);
        tk_tensor y = tk_forward(both, fused);
        CHECK_THAT(has_shape(tk, y, shape) && same_bits(tk, y, expected), "layer %d", kind / 2);
        tk_backward(tk, tk_add(tk, tk_sum(tk, y, NULL), tk_sum(tk, expected, NULL)));
        CHECK(same_bits(tk, tk_grad(tk, apart), tk_grad(tk, fused)));
    }
}

static void step(tk_context *tk, tk_module *layer, tk_shape output) {
    tk_scope scope = tk_scope_begin(tk);
    tk_backward(tk, tk_sum(tk, tk_forward(layer, input_for(tk, output)), NULL));
    tk_scope_end(tk, scope);
}

TEST(image_layers_survive_the_refusal_of_any_allocation) {
    for (int kind = 0; kind < LAYER_KINDS; kind++) {
        tk_shape shape;
        CHECK(new_layer(NULL, kind, &shape) == NULL);
        bool was_refused = true;
        for (int refused = 1; was_refused; refused++) {
            counted_heap heap = {0};
            tk_context *own =
                tk_create(&(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
            heap.fail_from = heap.requests + refused;
            step(own, new_layer(own, kind, &shape), shape);
            was_refused = tk_failed(own);
            if (was_refused)
                CHECK_ERROR(own, TK_ERR_MEMORY, "out of memory");
            tk_destroy(own);
            CHECK(heap.live_bytes == 0);
        }
    }
}

TEST(image_layers_need_no_allocator_in_a_steady_step) {
    counted_heap heap = {0};
    tk_context *own =
        tk_create(&(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
    for (int kind = 0; kind < LAYER_KINDS; kind++) {
        tk_shape shape;
        tk_module *layer = new_layer(own, kind, &shape);
        step(own, layer, shape);
        step(own, layer, shape);
        int64_t requests = heap.requests;
        step(own, layer, shape);
        CHECK(!tk_failed(own) && heap.requests == requests);
    }
    tk_destroy(own);
}

TEST(image_group_norm_ignores_a_large_mean) {
    tk_tensor results[2][2];
    for (int i = 0; i < 2; i++) {
        tk_tensor x = ramp(tk, S(1, 2, 300), i ? 4e6f : 0);
        results[i][0] = tk_group_norm(tk, x, NULL);
        tk_backward(tk, tk_sum(tk, tk_tanh(tk, results[i][0]), NULL));
        results[i][1] = tk_grad(tk, x);
    }
    for (int i = 0; i < 2 * 600; i++)
        CHECK_NEAR(tk_floats(tk, results[1][i % 2])[i / 2], tk_floats(tk, results[0][i % 2])[i / 2],
                   1e-6);
}

TEST(image_group_norm_of_nothing_and_of_frozen_inputs) {
    for (int length = 0; length <= 5; length += 5) {
        tk_tensor bias = ramp(tk, S(2), 0);
        tk_tensor y =
            tk_group_norm(tk, tk_full(tk, S(3, 2, length), 9), &(tk_group_norm_desc){.bias = bias});
        tk_backward(tk, tk_sum(tk, y, NULL));
        CHECK_VALUES(tk, tk_grad(tk, bias), 0, 3 * length, 3 * length);
    }
    tk_tensor weight = ramp(tk, S(2), 0);
    tk_tensor y =
        tk_group_norm(tk, ramp(tk, S(3, 2, 0), 0), &(tk_group_norm_desc){.weight = weight});
    tk_backward(tk, tk_sum(tk, y, NULL));
    CHECK_VALUES(tk, tk_grad(tk, weight), 0, 0, 0);
}

TEST(image_max_pooling_prefers_a_nan_and_then_the_first) {
    for (int channels = 1; channels <= 17; channels += 16) {
        tk_tensor plane = tk_require_grad(tk, FLOATS(tk, S(1, 1, 2, 6), 1, NAN, 2, 3, -INFINITY,
                                                     -INFINITY, 9, 0, 3, 3, -INFINITY, -INFINITY));
        tk_tensor y =
            tk_max_pool2d(tk, tk_add(tk, plane, tk_full(tk, S(1, channels, 1, 1), 0)), NULL);
        const float *values = tk_floats(tk, y);
        CHECK(isnan(values[0]) && values[1] == 3 && values[2] == -INFINITY);
        tk_backward(tk, tk_sum(tk, y, NULL));
        CHECK_VALUES(tk, tk_grad(tk, plane), 0, 0, channels, 0, channels, channels, 0, 0, 0, 0, 0,
                     0, 0);
    }
}

TEST(image_convolutions_name_wrong_arguments) {
    tk_tensor x = tk_full(tk, S(1, 4, 5, 5), 0);
    tk_tensor row = tk_full(tk, S(1, 4, 2), 0);
    tk_tensor w = tk_full(tk, S(4, 4, 3, 3), 0);
    tk_conv2d(tk, x, w, TK_NO_TENSOR, &(tk_conv2d_desc){.groups = 3});
    CHECK_ERROR(tk, TK_ERR_SHAPE, "[4, 4, 3, 3] does not divide into 3 groups");
    tk_conv2d(tk, x, w, TK_NO_TENSOR, &(tk_conv2d_desc){.groups = 2});
    CHECK_ERROR(tk, TK_ERR_SHAPE, "takes 8 in 2 groups");
    tk_conv2d(tk, x, w, TK_NO_TENSOR, &(tk_conv2d_desc){.dilation = {3}});
    CHECK_ERROR(tk, TK_ERR_SHAPE, "too small for a 7 x 7 kernel (after dilation)");
    tk_conv1d(tk, row, w, TK_NO_TENSOR, NULL);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "tk_conv1d: the weight is [4, 4, 3, 3], but must be");
    tk_conv1d(tk, row, tk_full(tk, S(1, 4, 3), 0), TK_NO_TENSOR, NULL);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "the input [1, 4, 2] is too small for a 3-wide kernel");
    tk_conv_transpose2d(tk, x, w, TK_NO_TENSOR, &(tk_conv_transpose2d_desc){.output_padding = {1}});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the output padding is 1");
    tk_conv_transpose2d(tk, x, w, TK_NO_TENSOR, &(tk_conv_transpose2d_desc){.padding = {4}});
    CHECK_ERROR(tk, TK_ERR_SHAPE, "leaves no output with the padding 4");
    tk_conv1d_layer(tk, &(tk_conv1d_layer_desc){4, 6, .groups = 4});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "tk_conv1d_layer: 4 inputs and 6 outputs do not divide");
    tk_conv2d_layer(tk, &(tk_conv2d_layer_desc){4, 6, .dilation = {-2}});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the dilation is -2");
}

TEST(image_resizing_and_norms_name_wrong_arguments) {
    tk_tensor x = tk_full(tk, S(1, 4, 5, 5), 0);
    tk_upsample2d(tk, x, &(tk_upsample2d_desc){.size = {4}, .scale = {2}});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "a size or a scale, not both");
    tk_upsample2d(tk, x, &(tk_upsample2d_desc){.align_corners = true});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "align_corners needs");
    tk_upsample2d(tk, x, &(tk_upsample2d_desc){.size = {INT32_MAX}});
    CHECK_ERROR(tk, TK_ERR_SHAPE, "more than 2^40 elements");
    tk_adaptive_avg_pool2d(tk, x, &(tk_adaptive_pool2d_desc){{-3}});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the output size is -3");
    tk_adaptive_max_pool2d(tk, tk_full(tk, S(1, 1, 0, 2), 0), NULL);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "the input is [1, 1, 0, 2]");
    tk_group_norm(tk, x, &(tk_group_norm_desc){.groups = 3});
    CHECK_ERROR(tk, TK_ERR_SHAPE, "tk_group_norm: 4 channels do not divide into 3 groups");
}

TEST(image_padding_is_not_repeated_past_the_kernel) {
    const char *advice = "1 wide: for none along the width, write {1, TK_NO_PADDING}";
    tk_tensor x = tk_full(tk, S(1, 1, 5, 5), 0);
    tk_tensor w = tk_full(tk, S(1, 1, 3, 1), 0);
    tk_conv2d(tk, x, w, TK_NO_TENSOR, &(tk_conv2d_desc){.padding = {1, 0}});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, advice);
    tk_conv_transpose2d(tk, x, w, TK_NO_TENSOR, &(tk_conv_transpose2d_desc){.padding = {1, 0}});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, advice);
    tk_conv_transpose2d(tk, x, w, TK_NO_TENSOR,
                        &(tk_conv_transpose2d_desc){.stride = {2, 1}, .output_padding = {1, 0}});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, advice);
    tk_max_pool2d(tk, x, &(tk_pool2d_desc){.kernel = {3, 1}, .padding = {1, 0}});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, advice);
    tk_conv2d_layer(tk, &(tk_conv2d_layer_desc){1, 1, .kernel = {3, 1}, .padding = {1, 0}});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, advice);

    tk_tensor y = tk_conv2d(tk, x, w, TK_NO_TENSOR, &(tk_conv2d_desc){.padding = {1, 1}});
    CHECK(tk_shape_of(tk, y).dims[3] == 7);
    w = tk_full(tk, S(1, 1, 2, 2), 0);
    y = tk_conv2d(tk, x, w, TK_NO_TENSOR, &(tk_conv2d_desc){.padding = {2}, .dilation = {2}});
    CHECK(tk_shape_of(tk, y).dims[3] == 7);
}

TEST(image_padding_in_a_config_means_what_it_says) {
    const char *conv = "{\"type\": \"Conv2d\", \"inputs\": 1, \"outputs\": 1}";
    const char *options[] = {"{\"padding\": [1, 0]}", "{\"padding\": [1]}", "{\"padding\": 1}"};
    tk_tensor x = tk_full(tk, S(1, 1, 5, 5), 0);
    for (int i = 0; i < COUNT_OF(options); i++) {
        tk_module *layer = tk_build(tk_registry_create(tk), "layer", conv, options[i]);
        tk_shape shape = tk_shape_of(tk, tk_forward(layer, x));
        CHECK(shape.dims[2] == 5 && shape.dims[3] == (i == 0 ? 3 : 5));
    }
}
