// Profiles without a trainer: flops, the table, slow paths, the report and the trace.
#define _XOPEN_SOURCE 700
#include "files.h"
#include "tiny_run.h"

static tk_tensor ones(tk_context *tk, tk_shape shape) {
    return tk_require_grad(tk, tk_full(tk, shape, 1));
}

static tk_op_stats op_named(tk_profile *profile, const char *name) {
    tk_op_table table = tk_profile_ops(profile);
    for (int i = 0; i < table.count; i++) {
        if (strcmp(table.ops[i].name, name) == 0)
            return table.ops[i];
    }
    return (tk_op_stats){0};
}

// -1 if there is none.
static double tag_named(tk_profile *profile, const char *name) {
    tk_results tags = tk_profile_tags(profile);
    for (int i = 0; i < tags.count; i++) {
        if (strcmp(tags.items[i].name, name) == 0)
            return tags.items[i].value;
    }
    return -1;
}

// Checks the counters of the reasons, as "layout_change::reshape=1 ", and releases the profile.
static void check_slow_paths(tk_context *tk, tk_profile *profile, const char *expected) {
    char found[1000] = "";
    bool is_scalar = strcmp(tk_isa_name(tk), "scalar") == 0;
    tk_results tags = tk_profile_tags(profile);
    for (int i = 0; i < tags.count; i++) {
        const char *name = tags.items[i].name;
        if (!strstr(name, "::") || strstr(name, "aten::") ||
            (is_scalar && strstr(name, "plain_c") && !strstr(expected, "plain_c")))
            continue;
        char item[100];
        snprintf(item, sizeof item, "%.*s=%g ", (int)(strlen(name) - strlen("__Value")), name,
                 tags.items[i].value);
        append(found, sizeof found, item);
    }
    CHECK_TEXT(found, expected);
    tk_release(profile);
}

TEST(profile_counts_the_flops_of_wanted_gradients_only) {
    tk_tensor y =
        tk_linear(tk, tk_full(tk, TK_SHAPE(2, 3), 1), ones(tk, TK_SHAPE(5, 3)), TK_NO_TENSOR);
    CHECK(tk_flops(tk) == 60);
    tk_backward(tk, tk_sum(tk, y, NULL));
    CHECK(tk_flops(tk) == 120);
    // 4 x 4 pixels x 9 taps x 2 inputs x 3 outputs, three times.
    y = tk_conv2d(tk, ones(tk, TK_SHAPE(1, 2, 6, 6)), ones(tk, TK_SHAPE(3, 2, 3, 3)), TK_NO_TENSOR,
                  NULL);
    tk_backward(tk, tk_sum(tk, y, NULL));
    CHECK(tk_flops(tk) == 120 + 3 * 2 * 864);
    CHECK(tk_flops(NULL) == 0);
}

TEST(profile_table_counts_nested_ops_once) {
    tk_module *model = tk_mlp(tk, &(tk_mlp_desc){4, {8}, .outputs = 2});
    tk_optimizer *optimizer = tk_sgd(tk, NULL);
    tk_optimize(optimizer, model, NULL);
    tk_set_activation_checkpointing(model, true);
    tk_profile *profile = tk_profile_create(tk, NULL);
    tk_backward(tk, tk_sum(tk, tk_forward(model, ones(tk, TK_SHAPE(3, 4))), NULL));
    tk_step(optimizer);
    tk_set_profiling(profile, false);
    const double pass = 2 * 3 * (4 * 8 + 8 * 2);
    CHECK(op_named(profile, "linear").calls == 4 && op_named(profile, "linear").flops == 2 * pass);
    CHECK(op_named(profile, "linear_backward").flops == 2 * pass);
    CHECK(op_named(profile, "forward_backward").calls == 1);
    CHECK(op_named(profile, "forward_backward").flops == 0);
    CHECK(op_named(profile, "optimizer_step").calls == 1);
    tk_op_table table = tk_profile_ops(profile);
    double seconds = 0;
    for (int i = 0; i < table.count; i++) {
        CHECK(table.ops[i].seconds > 0 &&
              (i == 0 || table.ops[i].seconds <= table.ops[i - 1].seconds));
        seconds += table.ops[i].seconds;
    }
    CHECK(seconds < table.seconds);
    tk_print_profile(profile);
    CHECK(strstr(printed(), "GFLOP/s\n") && strstr(printed(), "\nlinear_backward ") &&
          strstr(printed(), "100.0%"));
}

TEST(profile_pauses_and_leaves_out_failed_ops) {
    tk_tensor x = ones(tk, TK_SHAPE(2, 3));
    tk_profile *profile = tk_profile_create(tk, NULL);
    CHECK(!tk_profile_create(tk, NULL));
    CHECK_ERROR(tk, TK_ERR_STATE, "another profile is recording");
    tk_reshape(tk, x, TK_SHAPE(7)); // it returns early
    CHECK(!tk_profile_report(profile)[0] && !tk_profile_trace(profile)[0]);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "do not fit");
    tk_relu(tk, x);
    tk_set_profiling(profile, false);
    tk_relu(tk, x);
    tk_set_profiling(profile, true);
    tk_relu(tk, x);
    CHECK(tk_profile_ops(profile).count == 1 && op_named(profile, "relu").calls == 2);
    tk_release(profile);
    CHECK(tk_exists(tk, tk_relu(tk, x)));
    CHECK(!tk_profile_create(tk, &(tk_profile_desc){-1}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "max_spans");
    CHECK(tk_profile_ops(NULL).count == 0 && tk_profile_tags(NULL).count == 0);
}

static void write_zero(const tk_op_call *call) {
    call->output[0] = 0;
}

TEST(profile_has_bounds_and_allocates_nothing_while_it_records) {
    tk_profile *profile = tk_profile_create(tk, &(tk_profile_desc){.max_spans = 2});
    uint64_t calls = 0;
    for (int i = 0; i < 300; i++) {
        char name[20];
        snprintf(name, sizeof name, "\"op\" %d", i);
        tk_drop(tk,
                tk_custom_op(
                    tk, &(tk_op_desc){.name = name, .shape = TK_SHAPE(1), .forward = write_zero}));
        calls = i == 0 ? tk_memory(tk).allocator_calls : calls;
    }
    CHECK(tk_memory(tk).allocator_calls == calls);
    CHECK(tk_profile_ops(profile).count == 199 && op_named(profile, "other").calls == 102);
    CHECK(tag_named(profile, "DroppedSpans__Value") >= 298);
    tk_save_trace(profile, scratch_path("profile.json"));
    contents file = read_file(scratch_path("profile.json"));
    CHECK(strstr(file.bytes, "\"op/\\u0022op\\u0022 0\"") && !strstr(file.bytes, "\\u0022 2\""));
    CHECK(strstr(tk_profile_trace(profile), "\"ph\": \"X\""));
}

TEST(profile_report_has_percentiles_of_sizes) {
    tk_profile *profile = tk_profile_create(tk, NULL);
    double megabytes[10];
    for (int i = 0; i < 10; i++) {
        tk_full(tk, TK_SHAPE(1000), 0);
        megabytes[i] = (double)tk_memory(tk).in_use / (1 << 20);
    }
    CHECK(tag_named(profile, "MemoryInUse__Percentile_5_mb") == megabytes[0]);
    CHECK(tag_named(profile, "MemoryInUse__Percentile_50_mb") == megabytes[5]);
    CHECK(tag_named(profile, "MemoryInUse__Percentile_99_mb") == megabytes[9]);
    CHECK(tag_named(profile, "op/full__TotalSamples") == 10);
    CHECK_NEAR(tag_named(profile, "op/full__Accumulator_sec"), op_named(profile, "full").seconds,
               1e-12);
    CHECK(tag_named(profile, "aten_ops_sum") == 0);
    char median[40];
    snprintf(median, sizeof median, "; 50%%=%.2fMB; 80%%=", megabytes[5] + 1e-9);
    CHECK(strstr(tk_profile_report(profile), median));
    CHECK(
        strstr(tk_profile_report(profile), "Metric: op/full\n  TotalSamples: 10\n  Accumulator: "));
}

static void check_step(tk_context *tk, tk_module *model, tk_tensor x, const char *slow_paths) {
    tk_optimizer *optimizer = tk_adamw(tk, NULL);
    tk_optimize(optimizer, model, NULL);
    static const int32_t labels[64];
    tk_profile *profile = tk_profile_create(tk, NULL);
    tk_tensor logits = tk_reshape(tk, tk_forward(model, x), TK_SHAPE(-1, 10));
    tk_tensor target = tk_from_ints(tk, labels, TK_SHAPE(tk_numel(tk, logits) / 10));
    tk_backward(tk, tk_cross_entropy(tk, logits, target, NULL));
    tk_step(optimizer);
    CHECK(op_named(profile, "linear_backward").calls > 0);
    check_slow_paths(tk, profile, slow_paths);
}

TEST(profile_finds_only_the_flattening_in_the_usual_models) {
    static const int32_t ids[64];
    check_step(tk, tk_mlp(tk, &(tk_mlp_desc){128, {64, 32}, .outputs = 10}),
               tk_full(tk, TK_SHAPE(64, 128), 1), "");
    check_step(tk, tk_gpt(tk, &(tk_gpt_desc){10, 32, 1, 64, 2, 0.1f}),
               tk_from_ints(tk, ids, TK_SHAPE(2, 32)), "");
    check_step(tk, tk_cnn(tk, &(tk_cnn_desc){.image = TK_SHAPE(1, 16, 16), .outputs = 10}),
               tk_normal(tk, TK_SHAPE(4, 1, 16, 16), 0, 1),
               "layout_change::reshape=1 layout_change::reshape_backward=1 ");
}

// Images and filters that are in the layout which a convolution wants.
static void check_convolution(tk_context *tk, int inputs, int outputs, int groups,
                              const char *slow_paths) {
    tk_tensor x = tk_conv2d(tk, ones(tk, TK_SHAPE(1, 1, 16, 16)),
                            ones(tk, TK_SHAPE(inputs, 1, 1, 1)), TK_NO_TENSOR, NULL);
    tk_module *layer = tk_conv2d_layer(
        tk, &(tk_conv2d_layer_desc){
                .inputs = inputs, .outputs = outputs, .kernel = {3}, .groups = groups});
    tk_profile *profile = tk_profile_create(tk, NULL);
    tk_forward(layer, x);
    check_slow_paths(tk, profile, slow_paths);
}

TEST(profile_names_the_slow_paths_of_convolutions) {
    check_convolution(tk, 32, 32, 1, "");
    check_convolution(tk, 3, 32, 1, "");
    check_convolution(tk, 32, 32, 32, "");
    check_convolution(tk, 33, 32, 1, "no_winograd::conv2d=1 ");
    check_convolution(tk, 8, 8, 2, "group_by_group::conv2d=1 ");
    check_convolution(tk, 8, 16, 8, "repeated_operand::conv2d=1 ");
    tk_profile *profile = tk_profile_create(tk, NULL);
    tk_conv1d(tk, ones(tk, TK_SHAPE(1, 4, 8)), ones(tk, TK_SHAPE(4, 2, 3)), TK_NO_TENSOR,
              &(tk_conv1d_desc){.groups = 2});
    CHECK(strstr(tk_profile_report(profile), "Counter: aten::conv1d\n  Value: 1\n"));
    CHECK(tag_named(profile, "aten_ops_sum") == 1 && op_named(profile, "conv1d").slow_calls == 1);
    check_slow_paths(tk, profile, "layout_change::conv1d=1 group_by_group::conv1d=1 ");
}

TEST(profile_names_the_other_slow_paths) {
    tk_module *gru = tk_gru_layer(tk, &(tk_recurrent_layer_desc){.inputs = 2, .hidden = 2});
    tk_tensor narrow = ones(tk, TK_SHAPE(2048, 2));
    tk_profile *profile = tk_profile_create(tk, NULL);
    tk_add(tk, narrow, narrow);
    tk_add(tk, narrow, ones(tk, TK_SHAPE(2)));
    tk_softmax(tk, narrow, 1);
    tk_softmax(tk, narrow, 0);
    tk_matmul(tk, ones(tk, TK_SHAPE(2, 2)), ones(tk, TK_SHAPE(3, 2, 2)), NULL);
    check_slow_paths(tk, profile,
                     "short_runs::add=1 layout_change::softmax=1 repeated_operand::matmul=1 ");
    profile = tk_profile_create(tk, NULL);
    tk_argmax(tk, narrow, 1);
    tk_compare(tk, narrow, TK_COMPARE_LESS, narrow);
    check_slow_paths(tk, profile, "plain_c::argmax=1 plain_c::compare=1 ");
    profile = tk_profile_create(tk, NULL);
    tk_forward(gru, ones(tk, TK_SHAPE(2, 3, 2)));
    tk_backward(tk, tk_sum(tk, tk_forward(gru, ones(tk, TK_SHAPE(1, 3, 2))), NULL));
    check_slow_paths(tk, profile,
                     tk_threads(tk) > 1 ? "idle_threads::gru=1 idle_threads::gru_backward=1 " : "");

    tk_context *plain = tk_create(&(tk_context_desc){.threads = 1, .max_isa = TK_ISA_SCALAR});
    profile = tk_profile_create(plain, NULL);
    tk_matmul(plain, ones(plain, TK_SHAPE(2)), ones(plain, TK_SHAPE(2)), NULL);
    check_slow_paths(plain, profile, "plain_c::matmul=1 ");
    tk_destroy(plain);
}
