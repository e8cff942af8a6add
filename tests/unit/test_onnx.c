// The ONNX export's refusals, and what it leaves behind. Its numbers are in the interop tests.
#define _XOPEN_SOURCE 700
#include "files.h"

typedef tk_tensor (*forward_function)(tk_context *tk, tk_module *self, tk_tensor x);

static tk_batch sample_of(tk_context *tk, tk_shape shape) {
    tk_batch sample = {0};
    tk_put(tk, &sample, "input", tk_full(tk, shape, 0.5f));
    return sample;
}

// A linear layer, and then a user's module as layer "1".
static tk_module *ending_in(tk_context *tk, forward_function forward) {
    tk_module *layers[] = {tk_linear_layer(tk, &(tk_linear_layer_desc){3, 4, false}),
                           tk_module_create(tk, &(tk_module_desc){"Own", .forward = forward})};
    tk_add_buffer(layers[1], "buffer", tk_full(tk, TK_SHAPE(4), 2));
    return tk_sequential(tk, layers, 2);
}

static void fill_with_zeros(const tk_op_call *call) {
    memset(call->output, 0, (size_t)call->output_count * sizeof(float));
}

static int misdeed; // the place in the list below

static const char *const refusals[] = {
    "tk_custom_op: this op cannot be exported",
    "tk_dropout: this op cannot be exported",
    "tk_normal: this op cannot be exported",
    "tk_uniform: this op cannot be exported",
    "tk_sample_normal: this op cannot be exported",
    "tk_sample_categorical: this op cannot be exported",
    "tk_batch_norm: this op cannot be exported",
    "tk_attention: this op cannot be exported",
    "tk_ctc_loss: this op cannot be exported",
    "tk_item: a forward function that reads values",
    "tk_floats: a forward function that reads values",
    "tk_ints: a forward function that reads values",
    "tk_assign: a change in place cannot be exported",
    "tk_relu: the tensor [4] was made in a way that cannot be exported"};

static tk_tensor misbehave(tk_context *tk, tk_module *self, tk_tensor x) {
    tk_shape shape = tk_shape_of(tk, x);
    tk_tensor steps = tk_reshape(tk, x, TK_SHAPE(-1, 1, 4));
    tk_tensor buffer = tk_weight(self, "buffer");
    switch (misdeed) {
    case 0:
        return tk_custom_op(tk, &(tk_op_desc){"zeros", {x}, shape, .forward = fill_with_zeros});
    case 1:
        return tk_dropout(tk, x, 0.5f);
    case 2:
        return tk_add(tk, x, tk_normal(tk, shape, 0, 1));
    case 3:
        return tk_add(tk, x, tk_uniform(tk, shape, 0, 1));
    case 4:
        return tk_sample_normal(tk, x, buffer);
    case 5:
        return tk_sample_categorical(tk, x);
    case 6:
        return tk_batch_norm(tk, x, NULL);
    case 7:
        return tk_attention(tk, steps, steps, steps, &(tk_attention_desc){.dropout = 0.1f});
    case 8:
        return tk_ctc_loss(tk, steps, INTS(tk, TK_SHAPE(1, 1), 1), NULL);
    case 9:
        return tk_scale(tk, x, (float)tk_item(tk, tk_sum(tk, x, NULL)));
    case 10:
        return tk_from_floats(tk, tk_floats(tk, tk_detach(tk, x)), shape);
    case 11:
        return tk_ints(tk, tk_keep(tk, tk_argmax(tk, x, 1))) ? x : TK_NO_TENSOR;
    case 12:
        tk_assign(tk, buffer, tk_sum(tk, x, &(tk_reduce_desc){TK_AXES(0), false}));
        return x;
    default:
        tk_set_grad_enabled(tk, true);
        tk_backward(tk, tk_sum(tk, tk_mul(tk, x, tk_require_grad(tk, buffer)), NULL));
        return tk_relu(tk, tk_grad(tk, buffer));
    }
}

TEST(onnx_refuses_by_name_what_it_cannot_follow_and_keeps_the_old_file) {
    tk_module *model = ending_in(tk, misbehave);
    tk_batch sample = sample_of(tk, TK_SHAPE(2, 3));
    const char *path = write_file("model.onnx", "old", 3);
    for (misdeed = 0; misdeed < COUNT_OF(refusals); misdeed++) {
        tk_export_onnx(model, &sample, path, NULL);
        CHECK_THAT(strstr(tk_error(tk), "(in layer \"1\", Own)") != NULL, "%s", tk_error(tk));
        CHECK_ERROR(tk, TK_ERR_ARGUMENT, refusals[misdeed]);
        CHECK(tk_is_training(model));
        CHECK(tk_exists(tk, tk_forward(model, sample.tensors[0])));
    }
    CHECK(strcmp(read_file(path).bytes, "old") == 0 && count_files(scratch_path("")) == 1);
}

static tk_tensor read_a_weight(tk_context *tk, tk_module *self, tk_tensor x) {
    return tk_scale(tk, x, (float)tk_item(tk, tk_sum(tk, tk_weight(self, "buffer"), NULL)));
}

TEST(onnx_is_the_same_in_a_file_and_in_memory) {
    tk_module *model = ending_in(tk, read_a_weight);
    tk_batch sample = sample_of(tk, TK_SHAPE(2, 3));
    tk_export_onnx(model, &sample, scratch_path("new/model.onnx"), NULL);
    contents file = read_file(scratch_path("new/model.onnx"));
    CHECK(file.size > 16 * sizeof(float));
    CHECK(tk_export_onnx_to_memory(model, &sample, NULL, 0, NULL) == file.size);
    // Neither the sample's size nor anyone who watches a layer makes a difference.
    sample = sample_of(tk, TK_SHAPE(5, 3));
    tk_set_observed(tk_child(model, "0"), true);
    tk_set_activation_checkpointing(tk_child(model, "1"), true);
    char bytes[sizeof file.bytes];
    CHECK(tk_export_onnx_to_memory(model, &sample, bytes, file.size, NULL) == file.size);
    CHECK(memcmp(bytes, file.bytes, file.size) == 0);
    CHECK(tk_export_onnx_to_memory(model, &sample, bytes, file.size - 1, NULL) == 0);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "but the buffer has");
}

// The first weight's gradient after a pass in training mode, with or without an export within it.
static float gradient_around(bool exports) {
    tk_context *tk = tk_create(NULL);
    tk_module *model = tk_cnn(tk, &(tk_cnn_desc){TK_SHAPE(1, 4, 4), {2}, 16, 3, 0.5f});
    tk_batch sample = {0};
    tk_put(tk, &sample, "input", tk_normal(tk, TK_SHAPE(4, 1, 4, 4), 0, 1));
    tk_tensor first = tk_forward(model, sample.tensors[0]);
    if (exports) {
        size_t in_use = tk_memory(tk).in_use;
        CHECK(tk_export_onnx_to_memory(model, &sample, NULL, 0, NULL) > 0);
        CHECK(tk_memory(tk).in_use < in_use + 32768); // the kernels' scratch memory may grow
    }
    tk_backward(tk, tk_mse_loss(tk, first, tk_forward(model, sample.tensors[0]), TK_REDUCE_SUM));
    CHECK(tk_item(tk, tk_weight(model, "1.num_batches_tracked")) == 2);
    double sum = tk_item(tk, tk_sum(tk, tk_grad(tk, tk_weight(model, "0.weight")), NULL));
    tk_destroy(tk);
    return (float)sum;
}

TEST(onnx_leaves_the_modes_the_tape_and_the_random_numbers_alone) {
    float expected = gradient_around(false);
    CHECK(expected != 0 && gradient_around(true) == expected);
}

TEST(onnx_checks_its_arguments) {
    tk_module *model = ending_in(tk, read_a_weight);
    tk_batch sample = sample_of(tk, TK_SHAPE(2, 8, 9, 3));
    const char *path = scratch_path("model.onnx");
    tk_export_onnx(NULL, &sample, path, NULL);
    tk_export_onnx(model, NULL, path, NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "tk_export_onnx: the batch is missing");
    tk_export_onnx(model, &sample, NULL, NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the path is missing");
    tk_export_onnx(model, &sample, "/dev/null/model.onnx", NULL);
    CHECK_ERROR(tk, TK_ERR_FILE, "tk_export_onnx: cannot create");
    tk_export_onnx(model, &sample, path, &(tk_onnx_desc){.outputs = "output, loss"});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "no output \"loss\"; it has: output");
    tk_export_onnx(model, &sample, path, &(tk_onnx_desc){.axes = {{"ids", 1, NULL}}});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "no field \"ids\"; it has: input");
    tk_export_onnx(model, &sample, path, &(tk_onnx_desc){.axes = {{"input", 4, NULL}}});
    CHECK_ERROR(tk, TK_ERR_SHAPE, "has no axis 4");
    tk_export_onnx(model, &sample, path, &(tk_onnx_desc){.axes = {{"input", -1, NULL}}});
    CHECK_ERROR(tk, TK_ERR_SHAPE, "needs at least 8");
    tk_export_onnx(model, &sample, path,
                   &(tk_onnx_desc){.axes = {{"input", 1, "a"}, {"input", 2, "a"}}});
    CHECK_ERROR(tk, TK_ERR_SHAPE, "have both 8 and 9 entries");
    sample = sample_of(tk, TK_SHAPE(0, 3));
    tk_export_onnx(model, &sample, path, NULL);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "the sample is empty");
    CHECK(count_files(scratch_path("")) == 0);
}

static void add_first_value(tk_context *tk, const char *name, tk_tensor weight, bool is_parameter,
                            void *sum) {
    (void)name;
    (void)is_parameter;
    *(tk_tensor *)sum = tk_add(tk, *(tk_tensor *)sum, tk_slice(tk, weight, 0, 0, 1, 1));
}

static tk_tensor add_first_values(tk_context *tk, tk_module *self, tk_tensor x) {
    (void)tk;
    tk_visit_weights(self, add_first_value, &x);
    return x;
}

// The weights share one block of 4 MiB.
TEST(onnx_refuses_two_gibibytes_without_building_them) {
    tk_module *model = tk_module_create(tk, &(tk_module_desc){.forward = add_first_values});
    tk_tensor values = tk_full(tk, TK_SHAPE(1 << 20), 0);
    for (int i = 0; i < 512; i++) {
        char name[16];
        snprintf(name, sizeof name, "w%d", i);
        tk_add_parameter(model, name, values);
    }
    tk_batch sample = sample_of(tk, TK_SHAPE(1));
    tk_export_onnx(model, &sample, scratch_path("model.onnx"), NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "must be under 2 GiB");
    CHECK(tk_memory(tk).peak_reserved < 64 << 20 && count_files(scratch_path("")) == 0);
}

static tk_tensor a_little_of_each(tk_context *tk, tk_module *self, tk_tensor x) {
    tk_shape shape = tk_shape_of(tk, x);
    x = tk_rotary(tk, tk_add(tk, x, tk_full(tk, shape, 1)), NULL);
    x = tk_forward(tk_child(self, "gru"), tk_concat(tk, (tk_tensor[]){x, x}, 2, 1));
    x = tk_reshape(tk, x, TK_SHAPE(shape.dims[0], 1, 2 * shape.dims[1], 2));
    return tk_adaptive_avg_pool2d(tk, x, &(tk_adaptive_pool2d_desc){{3, 1}});
}

TEST(onnx_survives_the_failure_of_every_allocation) {
    bool succeeded = false;
    int64_t allowed = 0;
    for (; !succeeded && allowed < 5000; allowed++) {
        counted_heap heap = {0};
        tk_context *own =
            tk_create(&(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
        tk_module *model = tk_module_create(own, &(tk_module_desc){.forward = a_little_of_each});
        tk_add_child(model, "gru",
                     tk_gru_layer(own, &(tk_recurrent_layer_desc){.inputs = 2, .hidden = 2}));
        tk_batch sample = sample_of(own, TK_SHAPE(2, 2, 2));
        heap.fail_from = heap.requests + allowed + 1;
        tk_export_onnx(model, &sample, scratch_path("model.onnx"), NULL);
        succeeded = !tk_failed(own);
        if (!succeeded)
            CHECK_ERROR(own, TK_ERR_MEMORY, "out of memory");
        CHECK(count_files(scratch_path("")) == succeeded && tk_is_training(model));
        tk_destroy(own);
        CHECK(heap.live_bytes == 0);
    }
    CHECK(succeeded && allowed > 100);
}
