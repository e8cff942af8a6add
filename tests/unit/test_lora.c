// LoRA. tests/interop/test_lora.py compares it with PEFT.
#define _POSIX_C_SOURCE 200809L
#include "check.h"
#include "files.h"

static tk_module *small_gpt2(tk_context *tk) {
    tk_pretrained_desc desc = {.head = TK_HEAD_CAUSAL_LM,
                               .from_scratch = true,
                               .config_overrides =
                                   "n_layer=1,n_embd=8,n_head=2,vocab_size=11,n_positions=4"};
    return tk_from_pretrained(tk, "gpt2", &desc).model;
}

static tk_module *small_mlp(tk_context *tk) {
    return tk_mlp(tk, &(tk_mlp_desc){.inputs = 4, .hidden = {6}, .outputs = 4});
}

static tk_tensor logits_of(tk_context *tk, tk_module *model) {
    tk_batch batch = {0};
    tk_batch outputs;
    tk_put(tk, &batch, "input", INTS(tk, TK_SHAPE(1, 3), 1, 2, 3));
    tk_forward_batch(model, &batch, &outputs);
    return tk_get(tk, &outputs, "output");
}

static double distance(tk_context *tk, tk_tensor a, tk_tensor b) {
    tk_tensor difference = tk_sub(tk, a, b);
    return sqrt(tk_item(tk, tk_sum(tk, tk_mul(tk, difference, difference), NULL)));
}

static void shake(tk_context *tk, const char *name, tk_tensor weight, bool is_parameter,
                  void *user) {
    (void)is_parameter;
    (void)user;
    if (strstr(name, "lora_B"))
        tk_assign(tk, weight, tk_normal(tk, tk_shape_of(tk, weight), 0, 1));
}

TEST(lora_starts_as_the_base_and_merges_into_it) {
    tk_module *model = small_gpt2(tk);
    tk_module *base = tk_clone(model);
    int64_t count = tk_parameter_count(model);
    tk_add_lora(model, &(tk_lora_desc){.rank = 2, .targets = "c_attn, blocks.*.mlp.up"});
    CHECK(tk_parameter_count(model) == count + 2 * (8 + 3 * 8) + 2 * (8 + 32));
    CHECK(distance(tk, logits_of(tk, model), logits_of(tk, base)) < 1e-6);
    tk_visit_weights(model, shake, NULL);
    tk_tensor adapted = logits_of(tk, model);
    CHECK(distance(tk, adapted, logits_of(tk, base)) > 1e-3);
    tk_module *clone = tk_clone(model);
    tk_save_model(clone, scratch_path("adapter"));
    CHECK(count_files(scratch_path("adapter")) == 2);
    tk_load_lora(base, scratch_path("adapter"), NULL);
    CHECK(same_bits(tk, adapted, logits_of(tk, base)));
    tk_merge_lora(model);
    CHECK(tk_parameter_count(model) == count);
    CHECK(distance(tk, adapted, logits_of(tk, model)) < 1e-5);
    CHECK(same_bits(tk, adapted, logits_of(tk, clone)));
}

// y = x W' + b + 1.5 dropout(x) A' B', on two rows of `length`. Returns the output, and leaves
// gradients in x and the model. With `by_hand`, plain ops stand in for the layer.
static tk_tensor run_adapter(tk_context *tk, int length, bool by_hand, tk_tensor gradients[3]) {
    tk_module *model = tk_mlp(tk, &(tk_mlp_desc){.inputs = 19, .outputs = 37});
    tk_add_lora(model, &(tk_lora_desc){.rank = 4, .alpha = 6, .dropout = 0.2f});
    tk_visit_weights(model, shake, NULL);
    tk_tensor x = tk_require_grad(tk, tk_normal(tk, TK_SHAPE(2, length, 19), 0, 1));
    tk_tensor a = tk_weight(model, "0.lora_A");
    tk_tensor b = tk_weight(model, "0.lora_B");
    tk_tensor y = by_hand
                      ? tk_linear(tk, x, tk_weight(model, "0.weight"), tk_weight(model, "0.bias"))
                      : tk_forward(tk_child(model, "0"), x);
    if (by_hand) {
        tk_tensor low = tk_linear(tk, tk_dropout(tk, x, 0.2f), a, TK_NO_TENSOR);
        y = tk_add(tk, y, tk_scale(tk, tk_linear(tk, low, b, TK_NO_TENSOR), 1.5f));
    }
    tk_backward(tk, tk_mean(tk, tk_mul(tk, y, y), NULL));
    tk_tensor inputs[] = {x, a, b};
    for (int i = 0; i < 3; i++)
        gradients[i] = tk_grad(tk, inputs[i]);
    CHECK(!tk_exists(tk, tk_grad(tk, tk_weight(model, "0.weight"))));
    return y;
}

TEST(lora_adds_to_the_base_as_plain_ops_do) {
    tk_isa isas[4];
    for (int i = 2 * available_isas(isas); i-- > 0;) {
        tk_context *own[2];
        tk_tensor results[2][4];
        for (int by_hand = 0; by_hand < 2; by_hand++) {
            own[by_hand] = tk_create(&(tk_context_desc){.threads = 2, .max_isa = isas[i / 2]});
            results[by_hand][3] =
                run_adapter(own[by_hand], i % 2 ? 1 : 29, by_hand, results[by_hand]);
        }
        for (int k = 0; k < 4; k++) {
            tk_tensor expected = tk_from_floats(own[0], tk_floats(own[1], results[1][k]),
                                                tk_shape_of(own[1], results[1][k]));
            CHECK(distance(own[0], results[0][k], expected) <
                  1e-5 * distance(own[0], expected, tk_scale(own[0], expected, 0)));
        }
        tk_destroy(own[0]);
        tk_destroy(own[1]);
    }
}

// The input of a wide layer comes from an activation, and is made again unless it is a plain copy.
TEST(lora_keeps_nothing_of_an_input_that_it_can_make_again) {
    tk_module *model = tk_mlp(tk, &(tk_mlp_desc){.inputs = 768, .outputs = 9});
    tk_add_lora(model, &(tk_lora_desc){.rank = 2});
    tk_visit_weights(model, shake, NULL);
    tk_tensor x = tk_require_grad(tk, tk_normal(tk, TK_SHAPE(16, 768), 0, 1));
    tk_tensor gradients[2];
    for (int copies = 0; copies < 2; copies++) {
        tk_module *twin = tk_clone(model);
        tk_tensor activated = tk_gelu(tk, x);
        tk_tensor input = copies ? tk_scale(tk, activated, 1) : activated;
        tk_tensor y = tk_forward(tk_child(twin, "0"), input);
        size_t before = tk_memory(tk).in_use;
        tk_drop(tk, input);
        CHECK((before - tk_memory(tk).in_use >= sizeof(float) * 16 * 768) == !copies);
        tk_backward(tk, tk_sum(tk, y, NULL));
        gradients[copies] = tk_grad(tk, tk_weight(twin, "0.lora_A"));
    }
    CHECK(same_bits(tk, gradients[0], gradients[1]));
}

TEST(lora_gradients_are_the_same_with_activation_checkpointing) {
    tk_module *models[2] = {small_gpt2(tk)};
    tk_add_lora(models[0], NULL);
    tk_visit_weights(models[0], shake, NULL);
    models[1] = tk_clone(models[0]);
    tk_set_activation_checkpointing(tk_child(models[1], "blocks.0"), true);
    tk_tensor gradients[2];
    for (int i = 0; i < 2; i++) {
        tk_backward(tk, tk_sum(tk, logits_of(tk, models[i]), NULL));
        gradients[i] = tk_grad(tk, tk_weight(models[i], "blocks.0.attention.key.lora_A"));
    }
    CHECK(same_bits(tk, gradients[0], gradients[1]));
    CHECK(distance(tk, gradients[0], tk_scale(tk, gradients[0], 0)) > 0);
}

static tk_trainer *lora_run(tk_context *tk, tk_module *model, const char *duration) {
    tk_add_lora(model, &(tk_lora_desc){.rank = 2, .dropout = 0.1f, .trained = "2"});
    tk_dataset *data = tk_argmax_dataset(tk, &(tk_argmax_desc){.size = 64, .classes = 4});
    return tk_trainer_create(
        tk, &(tk_trainer_desc){.model = model,
                               .train = {.dataset = data, .batch_size = 16},
                               .optimizer = tk_adamw(tk, &(tk_adamw_desc){.lr = 0.05}),
                               .duration = duration});
}

TEST(lora_trains_only_adapters_and_chosen_layers_and_resumes) {
    tk_module *base = small_mlp(tk);
    tk_module *model = tk_clone(base);
    tk_module *resumed = tk_clone(base);
    tk_trainer *trainer = lora_run(tk, model, "2ep");
    tk_fit(trainer);
    CHECK(same_bits(tk, tk_weight(model, "0.weight"), tk_weight(base, "0.weight")));
    CHECK(!same_bits(tk, tk_weight(model, "2.weight"), tk_weight(base, "2.weight")));
    tk_tensor b = tk_weight(model, "0.lora_B");
    CHECK(distance(tk, b, tk_scale(tk, b, 0)) > 0.1);
    tk_save_checkpoint(trainer, scratch_path("checkpoint"));
    tk_load_checkpoint(lora_run(tk, resumed, "3ep"),
                       &(tk_checkpoint_desc){.source.path = scratch_path("checkpoint")});
    CHECK(same_bits(tk, b, tk_weight(resumed, "0.lora_B")));

    tk_set_frozen(model, NULL, true); // what was trained is saved all the same
    tk_save_run(model, (tk_results){0}, scratch_path("run"));
    tk_load_lora(base, scratch_path("run"), NULL);
    tk_merge_lora(base);
    tk_save_model(base, scratch_path("merged"));
    tk_tensor x = tk_normal(tk, TK_SHAPE(5, 4), 0, 1);
    tk_set_training(model, false);
    CHECK(distance(tk, tk_forward(model, x),
                   tk_forward(tk_load_model(tk, scratch_path("merged"), NULL), x)) < 1e-5);
}

TEST(lora_refuses_what_it_cannot_do) {
    tk_module *model = small_gpt2(tk);
    int64_t count = tk_parameter_count(model);
    tk_add_lora(model, &(tk_lora_desc){.targets = "c_attn,q_proj"});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "matches \"q_proj\"");
    tk_add_lora(model, &(tk_lora_desc){.trained = "nothing"});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "matches \"nothing\"");
    tk_add_lora(model, &(tk_lora_desc){.rank = -1});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the rank is -1");
    tk_merge_lora(model);
    CHECK_ERROR(tk, TK_ERR_STATE, "has no adapters");

    tk_module *other = small_mlp(tk);
    tk_add_lora(other, NULL);
    tk_add_lora(other, NULL);
    CHECK_ERROR(tk, TK_ERR_STATE, "has adapters already");
    tk_save_model(other, scratch_path("other"));
    tk_load_lora(model, scratch_path("other"), NULL);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "\"base_model.model.0.lora_A.weight\"");
    tk_from_pretrained(tk, scratch_path("other"), NULL);
    CHECK_ERROR(tk, TK_ERR_FILE, "tk_load_lora");
    tk_load_lora(tk_mlp(tk, &(tk_mlp_desc){.inputs = 5, .hidden = {6}, .outputs = 4}),
                 scratch_path("other"), NULL);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "but the model needs floats [8, 5]");
    CHECK(tk_parameter_count(model) == count);

    tk_module *tied = tk_mlp(tk, &(tk_mlp_desc){.inputs = 4, .hidden = {4}, .outputs = 4});
    tk_tie_weights(tied, "2.weight", "0.weight");
    tk_add_lora(tied, &(tk_lora_desc){.targets = "2"});
    tk_merge_lora(tied);
    CHECK_ERROR(tk, TK_ERR_STATE, "is tied to \"0.weight\"");
}

TEST(lora_survives_every_failed_allocation) {
    bool succeeded = false;
    for (int64_t allowed = 1; !succeeded; allowed++) {
        counted_heap heap = {0};
        tk_context *own =
            tk_create(&(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
        tk_module *model = small_gpt2(own);
        tk_module *twin = tk_clone(model);
        int64_t count = tk_parameter_count(twin);
        heap.fail_from = heap.requests + allowed;
        tk_add_lora(model, &(tk_lora_desc){.trained = "ln_f"});
        tk_save_model(model, scratch_path("adapter"));
        tk_load_lora(twin, scratch_path("adapter"), NULL);
        bool is_loaded = !tk_failed(own);
        tk_merge_lora(twin);
        succeeded = !tk_failed(own);
        CHECK_THAT(succeeded || tk_error_code_of(own) == TK_ERR_MEMORY, "%s", tk_error(own));
        heap.fail_from = 0;
        tk_clear_error(own);
        CHECK((tk_parameter_count(twin) > count) == (is_loaded && !succeeded));
        tk_destroy(own);
        CHECK(heap.live_bytes == 0);
    }
}
