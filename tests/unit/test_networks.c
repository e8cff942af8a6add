// Embeddings, norms and attention at their edges; the transformer block, GPT and ResNet.
#include "check.h"

#define S TK_SHAPE

TEST(row_norms_survive_a_large_mean) {
    tk_tensor x = FLOATS(tk, S(4), 1e7f - 1, 1e7f + 2, 1e7f - 1, 1e7f + 2);
    CHECK_VALUES(tk, tk_forward(tk_layer_norm_layer(tk, &(tk_norm_layer_desc){.width = 4}), x),
                 1e-5, -1, 1, -1, 1);
    CHECK_VALUES(tk, tk_forward(tk_rms_norm_layer(tk, &(tk_norm_layer_desc){.width = 4}), x), 1e-5,
                 1, 1, 1, 1);
}

TEST(the_padding_row_of_an_embedding_stays_zero) {
    tk_module *layer = tk_embedding_layer(
        tk, &(tk_embedding_layer_desc){.count = 3, .width = 1, .padding_id = TK_SET(0)});
    CHECK_VALUES(tk, tk_forward(layer, INTS(tk, S(1), 0)), 0, 0);
    for (int twice = 0; twice < 2; twice++)
        tk_backward(tk, tk_sum(tk, tk_forward(layer, INTS(tk, S(4), 2, 0, 2, 1)), NULL));
    CHECK_VALUES(tk, tk_grad(tk, tk_weight(layer, "weight")), 0, 0, 2, 4);
    tk_forward(layer, INTS(tk, S(2), 1, 3));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "id 3 at position 1 is out of range: the table has 3 rows");
}

TEST(attention_survives_huge_scores_and_masked_rows) {
    tk_tensor query = tk_require_grad(tk, FLOATS(tk, S(2, 1, 1), 1e4f, 1e4f));
    tk_tensor key = FLOATS(tk, S(2, 3, 1), 1e4f, -1e4f, 1e4f, 1, 2, 3);
    tk_tensor value = tk_require_grad(tk, FLOATS(tk, S(2, 3, 1), 1, 2, 4, 5, 6, 7));
    tk_tensor y = tk_attention(tk, query, key, value,
                               &(tk_attention_desc){.mask = INTS(tk, S(2, 3), 1, 1, 1, 0, 0, 0)});
    CHECK_VALUES(tk, y, 0, 2.5, 0);
    tk_backward(tk, tk_sum(tk, y, NULL));
    CHECK_VALUES(tk, tk_grad(tk, value), 0, 0.5, 0, 0.5, 0, 0, 0);
    CHECK_VALUES(tk, tk_grad(tk, query), 0, 0, 0);
    CHECK_VALUES(tk,
                 tk_attention(tk, query, key, value,
                              &(tk_attention_desc){.bias = tk_full(tk, S(3), -INFINITY)}),
                 0, 0, 0);
    tk_attention(tk, query, key, value, &(tk_attention_desc){.heads = 2});
    CHECK_ERROR(tk, TK_ERR_SHAPE, "the query [2, 1, 1] with 2 heads does not fit");
    tk_attention(tk, query, key, value, &(tk_attention_desc){.bias = tk_full(tk, S(2, 3), 0)});
    CHECK_ERROR(tk, TK_ERR_SHAPE, "the bias [2, 3] does not broadcast to the scores [2, 1, 1, 3]");
}

TEST(attention_never_stores_its_scores) {
    tk_tensor x = tk_require_grad(tk, tk_normal(tk, S(1, 1000, 2), 0, 1));
    tk_backward(tk,
                tk_sum(tk, tk_attention(tk, x, x, x, &(tk_attention_desc){.causal = true}), NULL));
    CHECK(tk_memory(tk).peak_in_use < 1000 * 1000 * 4 / 10);
}

static tk_tensor attend_with_dropout(tk_context *tk, const tk_tensor *inputs, void *user) {
    (void)user;
    return tk_attention(tk, inputs[0], inputs[1], inputs[2],
                        &(tk_attention_desc){.heads = 2, .dropout = 0.4f});
}

TEST(attention_dropout_keeps_the_mean_and_has_its_gradient) {
    // With equal weights over 100 ones, an output is 2 * Binomial(100, 1/2) / 100.
    tk_tensor ones = tk_full(tk, S(4, 100, 2), 1);
    tk_tensor y =
        tk_attention(tk, ones, ones, ones, &(tk_attention_desc){.heads = 2, .dropout = 0.5f});
    CHECK_NEAR(tk_item(tk, tk_mean(tk, y, NULL)), 1, 0.015);
    CHECK_NEAR(tk_item(tk, tk_mse_loss(tk, y, ones, TK_REDUCE_MEAN)), 0.01, 0.002);
    tk_gradient_check_desc desc = {.function = attend_with_dropout};
    for (int i = 0; i < 3; i++)
        desc.inputs[i] = tk_normal(tk, S(1, i == 0 ? 35 : 5, 4), 0, 1);
    CHECK(tk_check_gradients(tk, &desc) < 2e-3);
}

static tk_tensor run_block(tk_context *tk, const tk_tensor *inputs, void *block) {
    tk_batch batch = {0};
    tk_batch outputs;
    tk_put(tk, &batch, "input", inputs[0]);
    tk_put(tk, &batch, "memory", inputs[1]);
    tk_put(tk, &batch, "bias", inputs[2]);
    tk_put(tk, &batch, "memory_mask", INTS(tk, S(1, 2), 1, 1));
    tk_forward_batch(block, &batch, &outputs);
    return tk_get(tk, &outputs, "output");
}

TEST(a_block_with_every_option_has_its_gradient) {
    tk_transformer_block_desc options = {.width = 6,
                                         .heads = 2,
                                         .key_heads = 1,
                                         .head_width = 4,
                                         .hidden = 5,
                                         .activation = TK_ACTIVATION_SILU,
                                         .gated = true,
                                         .rms_norm = true,
                                         .post_norm = true,
                                         .causal = true,
                                         .rotary_base = 50,
                                         .cross_attention = true,
                                         .dropout = 0.1f,
                                         .attention_dropout = 0.1f,
                                         .hidden_dropout = 0.1f};
    tk_gradient_check_desc desc = {run_block, tk_transformer_block(tk, &options),
                                   .inputs = {tk_normal(tk, S(1, 3, 6), 0, 1),
                                              tk_normal(tk, S(1, 2, 6), 0, 1),
                                              tk_normal(tk, S(2, 3, 3), 0, 1)}};
    CHECK(tk_check_gradients(tk, &desc) < 1e-2);

    // Through named inputs too, checkpointing leaves one node, and the gradients stay right.
    tk_tensor longer[] = {tk_normal(tk, S(1, 200, 6), 0, 1), desc.inputs[1],
                          tk_full(tk, S(200), 0)};
    run_block(tk, longer, desc.user); // sets the scratch memory up
    size_t before = tk_memory(tk).in_use;
    run_block(tk, longer, desc.user);
    size_t whole_tape = tk_memory(tk).in_use - before;
    tk_set_activation_checkpointing(desc.user, true);
    run_block(tk, longer, desc.user);
    CHECK(tk_memory(tk).in_use - before - whole_tape < whole_tape / 3);
    CHECK(tk_check_gradients(tk, &desc) < 1e-2);
    tk_set_observed(tk_child(desc.user, "attention"), true);
    run_block(tk, desc.inputs, desc.user);
    CHECK(has_shape(tk, tk_observed_output(tk_child(desc.user, "attention")), S(1, 3, 6)));

    tk_forward(desc.user, desc.inputs[0]);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "no field \"memory\"");
    tk_transformer_block(tk, &(tk_transformer_block_desc){.width = 10, .heads = 4});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "a width of 10 does not split into 4 heads");
}

TEST(gpt_is_causal_and_has_gpt2s_size) {
    tk_module *gpt = tk_gpt(tk, &(tk_gpt_desc){256, 128, 4, 128, .heads = 4});
    CHECK(tk_parameter_count(gpt) == 842496);
    const float *logits = tk_floats(tk, tk_forward(gpt, INTS(tk, S(2, 3), 7, 8, 9, 7, 8, 200)));
    for (int i = 0; logits && i < 3 * 256; i++)
        CHECK((logits[i] == logits[3 * 256 + i]) == (i < 2 * 256));
    tk_forward(gpt, tk_argmax(tk, tk_full(tk, S(1, 129, 1), 0), 2));
    CHECK_ERROR(tk, TK_ERR_SHAPE, "the input has 129 tokens, but the model has 128 positions");
}

// The loss and the gradients of two weights far from it.
static void run_resnet(tk_context *tk, tk_module *model, tk_tensor images, tk_tensor results[3]) {
    tk_optimizer *optimizer = tk_sgd(tk, NULL);
    tk_optimize(optimizer, model, NULL);
    tk_zero_grad(optimizer);
    results[0] = tk_cross_entropy(tk, tk_forward(model, images), INTS(tk, S(3), 0, 1, 1), NULL);
    tk_backward(tk, results[0]);
    results[1] = tk_grad(tk, tk_weight(model, "conv1.weight"));
    results[2] = tk_grad(tk, tk_weight(model, "layer2.0.downsample.1.bias"));
}

TEST(resnets_fused_and_plain_ops_agree) {
    for (int depth = 18; depth <= 50; depth += 32) {
        tk_module *model =
            tk_resnet(tk, &(tk_resnet_desc){.depth = depth, .width = 2, .outputs = 2});
        tk_tensor images = tk_normal(tk, S(3, 3, 41, 37), 0, 1);
        tk_tensor fused[3];
        tk_tensor plain[3];
        run_resnet(tk, model, images, fused);
        tk_set_nan_detection(tk, true); // which runs every op on its own
        run_resnet(tk, model, images, plain);
        tk_set_nan_detection(tk, false);
        for (int i = 0; i < 3; i++)
            CHECK(tk_item(tk, tk_mse_loss(tk, fused[i], plain[i], TK_REDUCE_SUM)) <
                  1e-9 * tk_item(tk, tk_sum(tk, tk_mul(tk, plain[i], plain[i]), NULL)));
    }
    tk_resnet(tk, &(tk_resnet_desc){.depth = 20, .outputs = 2});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the depth is 20");
}
