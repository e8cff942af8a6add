// Tensors, scopes, the tape, users' ops and the debugging tools.
#include "check.h"

#define S TK_SHAPE

TEST(tensors_hold_their_values) {
    tk_tensor x = FLOATS(tk, S(2, 3), 1, 2, 3, 4, 5, 6);
    CHECK(has_shape(tk, x, S(2, 3)) && tk_numel(tk, x) == 6 && tk_dtype_of(tk, x) == TK_DTYPE_F32);
    tk_tensor ids = INTS(tk, S(2, 2), 1, -1, INT32_MAX, 0x7f800001);
    CHECK_VALUES(tk, tk_permute(tk, ids, TK_AXES(1, 0)), 0, 1, INT32_MAX, -1, 0x7f800001);
    CHECK(tk_item(tk, INTS(tk, S(1), 16777217)) == 16777217);
    tk_item(tk, x);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "tk_item: the tensor is [2, 3], but must be a single value");
    tk_full(tk, S(2, -3), 0);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "negative size");
    tk_full(tk, S(1LL << 40, 1LL << 40), 0);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "more than 2^40 elements");
}

TEST(writing_to_a_tensor_changes_no_other) {
    tk_tensor x = tk_require_grad(tk, FLOATS(tk, S(2), 1, 2));
    const float *before = tk_floats(tk, x);
    tk_tensor view = tk_reshape(tk, x, S(2));
    tk_tensor loss = tk_sum(tk, tk_mul(tk, x, x), NULL);
    tk_assign(tk, x, FLOATS(tk, S(2), 7, 8));
    tk_backward(tk, loss);
    CHECK(before[1] == 2);
    CHECK_VALUES(tk, x, 0, 7, 8);
    CHECK_VALUES(tk, view, 0, 1, 2);
    CHECK_VALUES(tk, tk_grad(tk, x), 0, 2, 4);
    tk_assign(tk, x, tk_full(tk, S(3), 0));
    CHECK_ERROR(tk, TK_ERR_SHAPE, "the source is [3], but must be [2]");
}

static double mean_power(tk_context *tk, tk_tensor x, int power) {
    const float *values = tk_floats(tk, x);
    double sum = 0;
    for (int64_t i = tk_numel(tk, x); i-- > 0;)
        sum += pow(values[i], power);
    return sum / (double)tk_numel(tk, x);
}

TEST(random_tensors_have_their_moments_and_follow_the_seed) {
    tk_tensor normal = tk_normal(tk, S(40000), 0, 2);
    CHECK_NEAR(mean_power(tk, normal, 1), 0, 0.04);
    CHECK_NEAR(mean_power(tk, normal, 2), 4, 0.12);
    CHECK_NEAR(mean_power(tk, normal, 4), 48, 3);
    tk_tensor uniform = tk_uniform(tk, S(40000), 1, 3);
    CHECK_NEAR(mean_power(tk, uniform, 1), 2, 0.012);
    CHECK_NEAR(mean_power(tk, uniform, 2), 13.0 / 3, 0.05);
    CHECK(!same_bits(tk, normal, tk_normal(tk, S(40000), 0, 2)));
    for (uint64_t seed = 0; seed < 2; seed++) {
        tk_context *other = tk_create(&(tk_context_desc){.threads = 5, .seed = seed});
        tk_tensor again =
            tk_from_floats(tk, tk_floats(other, tk_normal(other, S(40000), 0, 2)), S(40000));
        CHECK(same_bits(tk, normal, again) == (seed == 0));
        tk_destroy(other);
    }
}

TEST(scopes_free_all_but_what_is_kept) {
    tk_tensor outer = tk_require_grad(tk, FLOATS(tk, S(1), 3));
    tk_scope scope = tk_scope_begin(tk);
    tk_tensor inner = tk_scale(tk, outer, 2);
    tk_tensor kept = tk_keep(tk, inner);
    tk_scope_begin(tk);
    tk_tensor innermost = tk_relu(tk, inner);
    tk_scope_end(tk, scope);
    tk_full(tk, S(1), 0); // takes a freed slot
    CHECK(tk_exists(tk, outer) && !tk_exists(tk, inner) && !tk_exists(tk, innermost));
    CHECK_VALUES(tk, kept, 0, 6);
    tk_relu(tk, inner);
    CHECK_ERROR(tk, TK_ERR_STATE, "tk_relu: the input has expired");
    tk_backward(tk, kept);
    CHECK_ERROR(tk, TK_ERR_STATE, "depends on no parameter");
    tk_drop(tk, kept);
    CHECK(!tk_exists(tk, kept));

    tk_context *other = tk_create(NULL);
    tk_full(other, S(1), 0);
    tk_relu(other, outer);
    CHECK_ERROR(other, TK_ERR_STATE, "another context's");
    tk_destroy(other);
}

TEST(gradients_add_up_and_stop_where_told) {
    tk_tensor x = tk_require_grad(tk, FLOATS(tk, S(1), 3));
    CHECK(!tk_exists(tk, tk_grad(tk, x)));
    tk_tensor doubled = tk_require_grad(tk, tk_add(tk, x, x));
    tk_tensor unrelated = tk_scale(tk, x, 10);
    CHECK(tk_set_grad_enabled(tk, false));
    tk_tensor unrecorded = tk_mul(tk, x, x);
    CHECK(!tk_set_grad_enabled(tk, true));
    tk_backward(tk, tk_add(tk, tk_mul(tk, doubled, tk_detach(tk, x)), unrecorded));
    tk_tensor first = tk_grad(tk, x);
    CHECK_VALUES(tk, tk_grad(tk, doubled), 0, 3);
    tk_backward(tk, unrelated);
    CHECK_VALUES(tk, first, 0, 6);
    CHECK_VALUES(tk, tk_grad(tk, x), 0, 16);
    tk_backward(tk, tk_relu(tk, unrelated));
    CHECK_ERROR(tk, TK_ERR_STATE, "used up this part of the tape");
    tk_backward(tk, tk_full(tk, S(2), 0));
    CHECK_ERROR(tk, TK_ERR_SHAPE, "the loss is [2], but must be a single value");
}

TEST(backward_frees_intermediates_as_it_passes) {
    tk_tensor x = tk_require_grad(tk, tk_normal(tk, S(1000, 100), 0, 1));
    tk_module *layers[10];
    for (int i = 0; i < COUNT_OF(layers); i++)
        layers[i] = tk_activation_layer(tk, TK_ACTIVATION_TANH);
    tk_module *model = tk_sequential(tk, layers, COUNT_OF(layers));
    const size_t tensor = 400000;
    tk_set_grad_enabled(tk, false);
    tk_drop(tk, tk_forward(model, x));
    CHECK(tk_memory(tk).peak_in_use < 4 * tensor);
    tk_set_grad_enabled(tk, true);
    tk_tensor loss = tk_sum(tk, tk_forward(model, x), NULL);
    CHECK(tk_memory(tk).in_use > 11 * tensor);
    tk_backward(tk, loss);
    CHECK(tk_memory(tk).in_use < 4 * tensor);
}

TEST(batches_name_their_tensors) {
    tk_batch batch = {0};
    tk_put(tk, &batch, "input", FLOATS(tk, S(1), 1));
    tk_put(tk, &batch, "mask", FLOATS(tk, S(1), 2));
    tk_put(tk, &batch, "input", FLOATS(tk, S(1), 3));
    CHECK(batch.count == 2 && tk_item(tk, tk_get(tk, &batch, "input")) == 3);
    tk_get(tk, &batch, "label");
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "no field \"label\"; it has: input, mask");
    for (char name[] = "a"; name[0] <= 'z'; name[0]++)
        tk_put(tk, &batch, name, batch.tensors[0]);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "at most 16 fields");
}

// y[i] = x[i] ^ (powers[i] + the setting), with a backward pass that can be made wrong.
typedef struct power_settings {
    int extra;
    float gradient_error;
} power_settings;

static void power_forward(const tk_op_call *call) {
    const power_settings *settings = call->settings;
    for (int64_t i = 0; i < call->output_count; i++)
        call->output[i] = powf(call->inputs[0][i], (float)(call->integers[1][i] + settings->extra));
}

static void power_backward(const tk_op_call *call) {
    const power_settings *settings = call->settings;
    for (int64_t i = 0; i < call->shapes[0].dims[0]; i++) {
        float slope =
            (float)(call->integers[1][i] + settings->extra) * call->output[i] / call->inputs[0][i];
        call->input_grads[0][i] +=
            call->output_grad[i] * (slope + (i == 1 ? settings->gradient_error : 0));
    }
}

static tk_tensor power(tk_context *tk, const tk_tensor *inputs, void *gradient_error) {
    power_settings settings = {1, *(float *)gradient_error};
    return tk_custom_op(tk, &(tk_op_desc){"power",
                                          {inputs[0], inputs[1]},
                                          tk_shape_of(tk, inputs[0]),
                                          power_forward,
                                          power_backward,
                                          &settings,
                                          sizeof settings});
}

TEST(own_ops_join_the_tape_and_can_be_checked) {
    float error = 0;
    tk_gradient_check_desc desc = {
        power, &error,
        .inputs = {tk_require_grad(tk, FLOATS(tk, S(2), 2, 3)), INTS(tk, S(2), 2, 1)}};
    tk_tensor y = power(tk, desc.inputs, &error);
    CHECK_VALUES(tk, y, 1e-5, 8, 9);
    tk_backward(tk, tk_mean(tk, y, NULL));
    CHECK_VALUES(tk, tk_grad(tk, desc.inputs[0]), 1e-5, 6, 3);
    CHECK(tk_check_gradients(tk, &desc) < 1e-3);
    CHECK_VALUES(tk, desc.inputs[0], 0, 2, 3);
    error = 5;
    CHECK(tk_check_gradients(tk, &desc) > 1e-2);
    CHECK_ERROR(tk, TK_ERR_NUMERIC, "input 0, element 1: the tape gives");
}

TEST(the_first_op_to_make_a_nan_is_named) {
    tk_tensor zero = tk_require_grad(tk, FLOATS(tk, S(1), 0));
    CHECK(isnan(tk_item(tk, tk_div(tk, zero, zero))));
    tk_set_nan_detection(tk, true);
    tk_relu(tk, tk_div(tk, tk_relu(tk, zero), zero));
    CHECK_ERROR(tk, TK_ERR_NUMERIC, "tk_div: the result [1] holds a NaN");

    float error = 0;
    tk_backward(tk, power(tk, (tk_tensor[]){zero, INTS(tk, S(1), 1)}, &error));
    CHECK_ERROR(tk, TK_ERR_NUMERIC, "power made a NaN in the gradient of its input 0");

    tk_module *model = tk_mlp(tk, &(tk_mlp_desc){.inputs = 1, .hidden = {1, 1}, .outputs = 1});
    tk_assign(tk, tk_weight(model, "2.weight"), tk_full(tk, S(1, 1), INFINITY));
    tk_assign(tk, tk_weight(model, "0.bias"), tk_full(tk, S(1), -1));
    tk_forward(model, zero);
    CHECK_ERROR(tk, TK_ERR_NUMERIC,
                "tk_linear: the result [1] holds a NaN (in layer \"2\", Linear)");
}

TEST(tensors_print_in_logical_order_and_shorten) {
    tk_print_tensor(tk, INTS(tk, S(2, 2), 1, 2, 3, -4));
    CHECK(strcmp(printed(), "int32 [2, 2]\n[[     1,     2],\n [     3,    -4]]\n") == 0);
    tk_print_tensor(tk, FLOATS(tk, S(9), 0.5f, 2, 3, 4, 5, 6, 7, 8, 9));
    CHECK(strstr(
        printed(),
        "float32 [9]\n[       0.5,         2,         3, ...,         7,         8,         9]\n"));
    tk_print_tensor(tk, tk_avg_pool2d(tk, FLOATS(tk, S(1, 2, 1, 2), 1, 2, 3, 4),
                                      &(tk_pool2d_desc){.kernel = {1}}));
    CHECK(strstr(printed(), "[[[[         1,         2]],\n  [[         3,         4]]]]\n"));
}
