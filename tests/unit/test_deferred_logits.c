// Logits over a large vocabulary, which the loss and the metrics take in tiles. Reading their
// values first gives the plain ops, for comparison.
#include "check.h"
#include "thread_ranks.h"

enum {
    CLASSES = 4099,
    WIDTH = 6,
    MOST_TOKENS = 600,
    IGNORED = -100
};

static tk_module *small_gpt(tk_context *tk) {
    tk_module *model = tk_gpt(tk, &(tk_gpt_desc){CLASSES, 5, 1, WIDTH, .heads = 1});
    tk_assign(tk, tk_weight(model, "token.weight"), tk_normal(tk, TK_SHAPE(CLASSES, WIDTH), 0, 1));
    return model;
}

// Texts of 5 tokens, of which every `stride`th has a label. They include the first and last class.
static void fill_tokens(int32_t *ids, int32_t *labels, int texts, int stride) {
    for (int i = 0; i < 5 * texts; i++) {
        ids[i] = (i * 577 + 3) % CLASSES;
        labels[i] = i % stride != 0 ? IGNORED : i == stride ? CLASSES - 1 : i * 1291 % CLASSES;
        if (i % (3 * stride) == 2 * stride)
            labels[i] = ids[i]; // which tied weights tend to guess
    }
}

static tk_batch token_batch(tk_context *tk, int texts, int stride) {
    int32_t ids[MOST_TOKENS];
    int32_t labels[MOST_TOKENS];
    fill_tokens(ids, labels, texts, stride);
    tk_batch batch = {0};
    tk_put(tk, &batch, "input", tk_from_ints(tk, ids, TK_SHAPE(texts, 5)));
    tk_put(tk, &batch, "target", tk_from_ints(tk, labels, TK_SHAPE(texts, 5)));
    return batch;
}

static tk_tensor logits_for(tk_context *tk, tk_module *model, const tk_batch *batch, bool reads) {
    tk_batch outputs;
    tk_forward_batch(model, batch, &outputs);
    if (reads)
        tk_floats(tk, tk_get(tk, &outputs, "output"));
    return tk_get(tk, &outputs, "output");
}

static tk_tensor entropy_of(tk_context *tk, tk_tensor logits, const tk_batch *batch,
                            const tk_cross_entropy_desc *desc) {
    return tk_cross_entropy(tk, tk_reshape(tk, logits, TK_SHAPE(-1, CLASSES)),
                            tk_reshape(tk, tk_get(tk, batch, "target"), TK_SHAPE(-1)), desc);
}

static double norm_of(tk_context *tk, tk_tensor x) {
    return sqrt(tk_item(tk, tk_sum(tk, tk_mul(tk, x, x), NULL)));
}

static bool is_close(tk_context *tk, tk_tensor x, tk_tensor expected) {
    return norm_of(tk, tk_sub(tk, x, expected)) <= 1e-4 * norm_of(tk, expected) + 1e-6;
}

static void compare_gradient(tk_context *tk, const char *name, tk_tensor weight, bool is_parameter,
                             void *other) {
    (void)is_parameter;
    tk_tensor grad = tk_grad(tk, weight);
    tk_tensor expected = tk_grad(tk, tk_weight(other, name));
    CHECK_THAT(tk_exists(tk, grad) == tk_exists(tk, expected), "%s has a gradient or not", name);
    if (tk_exists(tk, grad))
        CHECK_THAT(is_close(tk, grad, expected), "the gradient of %s", name);
}

// Backward passes of a scaled loss, each adding to the one before, against the plain ops.
static void compare_with_plain(tk_context *tk, tk_module *model, const tk_batch *batch,
                               const tk_cross_entropy_desc *desc, int passes) {
    tk_module *models[] = {model, tk_clone(model)};
    size_t whole = (size_t)tk_numel(tk, tk_get(tk, batch, "target")) * CLASSES * sizeof(float);
    for (int pass = 0; pass < passes; pass++) {
        tk_tensor losses[2];
        for (int reads = 0; reads < 2; reads++) {
            size_t before = tk_memory(tk).in_use;
            losses[reads] =
                entropy_of(tk, logits_for(tk, models[reads], batch, reads), batch, desc);
            CHECK((tk_memory(tk).in_use - before >= whole) == reads);
            tk_backward(tk, tk_scale(tk, losses[reads], 0.3f + (float)pass));
        }
        CHECK(is_close(tk, losses[0], losses[1]));
    }
    tk_visit_weights(models[0], compare_gradient, models[1]);
}

TEST(deferred_logits_give_the_gradients_of_plain_ones) {
    tk_batch batch = token_batch(tk, 10, 4);
    tk_tensor weights = tk_uniform(tk, TK_SHAPE(CLASSES), 0.5f, 2);
    tk_cross_entropy_desc descs[] = {{.reduction = TK_REDUCE_SUM},
                                     {.label_smoothing = 0.2f},
                                     {.class_weights = weights},
                                     {.class_weights = weights, .label_smoothing = 0.2f}};
    for (int i = 0; i < 2 * COUNT_OF(descs); i++) {
        tk_module *model = small_gpt(tk);
        tk_set_frozen(model, "token", i % 2);
        compare_with_plain(tk, model, &batch, &descs[i / 2], 2);
    }
}

TEST(deferred_logits_add_up_a_weights_gradient_over_several_tiles) {
    tk_batch batch = token_batch(tk, 103, 1);
    compare_with_plain(tk, small_gpt(tk), &batch, NULL, 1);
}

// A wide model's few rows take another kernel than the GEMM.
TEST(deferred_logits_of_a_wide_model_have_a_linear_layers_bits) {
    tk_module *model = tk_gpt(tk, &(tk_gpt_desc){CLASSES, 5, 1, 160, .heads = 1});
    tk_batch batch = token_batch(tk, 8, 5);
    tk_set_observed(tk_child(model, "norm"), true);
    tk_tensor logits = logits_for(tk, model, &batch, false);
    tk_tensor plain = tk_linear(tk, tk_observed_output(tk_child(model, "norm")),
                                tk_weight(model, "token.weight"), TK_NO_TENSOR);
    CHECK(is_close(tk, entropy_of(tk, logits, &batch, NULL), entropy_of(tk, plain, &batch, NULL)));
    CHECK(same_bits(tk, logits, plain));
}

static void shake_bias(tk_context *tk, const char *name, tk_tensor weight, bool is_parameter,
                       void *user) {
    (void)is_parameter;
    (void)user;
    if (strstr(name, "bias"))
        tk_assign(tk, weight, tk_normal(tk, tk_shape_of(tk, weight), 0, 1));
}

#define BERT "hidden_size=6,num_hidden_layers=1,num_attention_heads=1,intermediate_size=4"

static tk_module *family_model(tk_context *tk, const char *name, tk_head head, const char *sizes) {
    char overrides[300];
    snprintf(overrides, sizeof overrides, "vocab_size=%d,%s", CLASSES, sizes);
    tk_pretrained_desc desc = {.head = head, .config_overrides = overrides, .from_scratch = true};
    tk_module *model = tk_from_pretrained(tk, name, &desc).model;
    tk_visit_weights(model, shake_bias, NULL);
    return model;
}

TEST(deferred_logits_come_from_each_kind_of_language_head) {
    tk_module *models[] = {
        family_model(tk, "bert", TK_HEAD_MASKED_LM, BERT),
        family_model(tk, "bert", TK_HEAD_MASKED_LM, BERT ",tie_word_embeddings=false"),
        family_model(tk, "bert", TK_HEAD_MASKED_LM, BERT),
        family_model(tk, "gpt2", TK_HEAD_CAUSAL_LM, "n_layer=1,n_embd=6,n_head=1"),
        family_model(tk, "t5", TK_HEAD_SEQ2SEQ_LM,
                     "num_layers=1,num_heads=1,d_model=6,d_kv=6,d_ff=4"),
        family_model(tk, "bart", TK_HEAD_SEQ2SEQ_LM,
                     "d_model=6,encoder_layers=1,decoder_layers=1,encoder_attention_heads=1,"
                     "decoder_attention_heads=1,encoder_ffn_dim=4,decoder_ffn_dim=4")};
    tk_set_frozen(models[2], "token", true); // but not the bias
    tk_add_lora(models[3], NULL);
    tk_batch batch = token_batch(tk, 10, 4);
    for (int i = 0; i < COUNT_OF(models); i++)
        compare_with_plain(tk, models[i], &batch, NULL, 1);
}

// One row's loss, in double precision. `d_state` gets its gradient.
static double reference_loss(const float *state, const float *weight, int label, double *d_state) {
    double sum = 0;
    double own = 0;
    for (int c = 0; c < CLASSES; c++) {
        double logit = 0;
        for (int i = 0; i < WIDTH; i++)
            logit += (double)state[i] * (double)weight[c * WIDTH + i];
        own = c == label ? logit : own;
        sum += exp(logit);
        for (int i = 0; i < WIDTH; i++)
            d_state[i] += exp(logit) * (double)weight[c * WIDTH + i];
    }
    for (int i = 0; i < WIDTH; i++)
        d_state[i] = d_state[i] / sum - (double)weight[label * WIDTH + i];
    return log(sum) - own;
}

// Leaves the states' gradient in `bits`.
static void check_against_reference(tk_isa isa, int threads, bool is_frozen, float *bits) {
    tk_context *tk = tk_create(&(tk_context_desc){.threads = threads, .max_isa = isa});
    tk_module *model = small_gpt(tk);
    tk_set_frozen(model, "token", is_frozen);
    tk_set_observed(tk_child(model, "norm"), true);
    tk_batch batch = token_batch(tk, 9, 4);
    tk_tensor loss = entropy_of(tk, logits_for(tk, model, &batch, false), &batch,
                                &(tk_cross_entropy_desc){.reduction = TK_REDUCE_SUM});
    tk_backward(tk, loss);
    tk_tensor states = tk_observed_output(tk_child(model, "norm"));
    const int32_t *labels = tk_ints(tk, tk_get(tk, &batch, "target"));
    double d_states[45 * WIDTH] = {0};
    double sum = 0;
    for (int64_t row = 0; row < 45; row += 4)
        sum += reference_loss(tk_floats(tk, states) + row * WIDTH,
                              tk_floats(tk, tk_weight(model, "token.weight")), labels[row],
                              d_states + row * WIDTH);
    CHECK_NEAR(tk_item(tk, loss) / sum, 1, 1e-6);
    check_values(tk, tk_grad(tk, states), d_states, COUNT_OF(d_states), 2e-5, __FILE__, __LINE__);
    memcpy(bits, tk_floats(tk, tk_grad(tk, states)), COUNT_OF(d_states) * sizeof(float));
    tk_destroy(tk);
}

TEST(deferred_logits_match_the_reference_with_the_same_bits_on_any_threads) {
    tk_isa isas[4];
    for (int i = 2 * available_isas(isas); i-- > 0;) {
        float bits[2][45 * WIDTH];
        check_against_reference(isas[i / 2], 1, i % 2, bits[0]);
        check_against_reference(isas[i / 2], 3, i % 2, bits[1]);
        CHECK(memcmp((void *)bits[0], (void *)bits[1], sizeof bits[0]) == 0);
    }
}

TEST(deferred_logits_are_those_of_the_forward_pass_whenever_they_are_read) {
    tk_module *model = small_gpt(tk);
    tk_optimizer *optimizer = tk_sgd(tk, &(tk_sgd_desc){.lr = 1});
    tk_optimize(optimizer, model, NULL);
    tk_batch batch = token_batch(tk, 10, 4);
    tk_tensor expected = logits_for(tk, model, &batch, true);
    tk_tensor logits = logits_for(tk, model, &batch, false);
    tk_tensor flat = tk_reshape(tk, logits, TK_SHAPE(-1));
    tk_backward(tk, entropy_of(tk, logits, &batch, NULL));
    tk_step(optimizer);
    CHECK(same_bits(tk, logits, expected));
    CHECK(same_bits(tk, flat, tk_reshape(tk, expected, TK_SHAPE(-1))));
    CHECK(!same_bits(tk, logits_for(tk, model, &batch, false), expected));
}

// The second loss reads the values after the first has not, and at first without gradients.
TEST(deferred_logits_serve_several_losses_and_checkpointing) {
    tk_module *models[3] = {small_gpt(tk)};
    tk_batch batch = token_batch(tk, 10, 4);
    models[1] = tk_clone(models[0]);
    models[2] = tk_clone(models[0]);
    tk_set_activation_checkpointing(models[2], true);
    for (int i = 0; i < 3; i++) {
        tk_tensor logits = logits_for(tk, models[i], &batch, i == 0);
        tk_tensor loss = entropy_of(tk, logits, &batch, NULL);
        loss = tk_add(tk, loss, entropy_of(tk, logits, &batch, NULL));
        tk_set_grad_enabled(tk, false);
        tk_argmax(tk, logits, -1);
        tk_set_grad_enabled(tk, true);
        tk_tensor each =
            entropy_of(tk, logits, &batch, &(tk_cross_entropy_desc){.reduction = TK_REDUCE_NONE});
        tk_backward(tk, tk_add(tk, loss, tk_mean(tk, tk_mul(tk, each, each), NULL)));
        tk_visit_weights(models[i], compare_gradient, models[0]);
    }
}

// The accuracy and the perplexity.
static void measure(tk_context *tk, tk_module *model, const tk_batch *batch, bool reads,
                    double values[2]) {
    tk_batch outputs = {0};
    tk_put(tk, &outputs, "output", logits_for(tk, model, batch, reads));
    for (int i = 0; i < 2; i++) {
        tk_metric *metric = i == 0 ? tk_accuracy(tk) : tk_perplexity(tk);
        tk_metric_update(metric, batch, &outputs);
        values[i] = tk_metric_value(metric, NULL);
    }
}

TEST(deferred_logits_treat_ties_infinities_and_nans_as_plain_ones_do) {
    tk_module *model = family_model(tk, "bert", TK_HEAD_MASKED_LM, BERT);
    tk_assign(tk, tk_weight(model, "token.weight"), tk_full(tk, TK_SHAPE(CLASSES, WIDTH), 0));
    tk_batch batch = token_batch(tk, 10, 4);
    tk_put(tk, &batch, "target",
           tk_pad(tk, tk_slice(tk, batch.tensors[1], 1, 0, 0, 1), 1, 5, 0, 2000));
    tk_set_grad_enabled(tk, false);
    const struct {
        float start, at_label, at_end; // the first 2000 logits, the label's, and the last
        double accuracy;
    } cases[] = {{-INFINITY, 9, 9, 1}, {9, 9, 0, 0},   {0, 9, 200, 0},
                 {0, NAN, NAN, 1},     {0, 9, NAN, 0}, {0, INFINITY, 0, 1}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        float bias[CLASSES] = {[2000] = cases[i].at_label, [CLASSES - 1] = cases[i].at_end};
        for (int c = 0; c < 2000; c++)
            bias[c] = cases[i].start;
        tk_assign(tk, tk_weight(model, "decoder_bias"),
                  tk_from_floats(tk, bias, TK_SHAPE(CLASSES)));
        double values[2][2];
        measure(tk, model, &batch, false, values[0]);
        measure(tk, model, &batch, true, values[1]);
        CHECK(values[0][0] == cases[i].accuracy && values[1][0] == cases[i].accuracy);
        CHECK(i < 3 ? fabs(values[0][1] / values[1][1] - 1) < 1e-4 : isnan(values[0][1]));
    }
}

TEST(deferred_logits_refuse_bad_labels_and_take_none) {
    tk_module *model = small_gpt(tk);
    tk_batch batch = token_batch(tk, 10, 4);
    tk_tensor logits = logits_for(tk, model, &batch, false);
    entropy_of(tk, logits, &batch, &(tk_cross_entropy_desc){.ignore_label = TK_SET(0)});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "label -100 at position 1 is out of range");
    tk_cross_entropy(tk, tk_reshape(tk, logits, TK_SHAPE(50, -1)), batch.tensors[1], NULL);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "the labels are [10, 5]");
    tk_put(tk, &batch, "target",
           tk_pad(tk, tk_slice(tk, batch.tensors[1], 1, 0, 0, 1), 1, 5, 0, IGNORED));
    CHECK(isnan(tk_item(tk, entropy_of(tk, logits, &batch, NULL))));
}

static void read_outputs(tk_state *state, tk_event event, void *user) {
    if (event == *(const tk_event *)user || event == TK_EVENT_EVAL_AFTER_FORWARD)
        CHECK(tk_floats(state->tk, tk_get(state->tk, &state->outputs, "output")) != NULL);
}

typedef struct outcome {
    double values[5];
    size_t peak;
} outcome;

// Two steps of 40 texts over all ranks. It fills and borrows the arrays.
static tk_trainer *token_trainer(tk_context *tk, int32_t *ids, int32_t *labels, int ranks,
                                 int microbatch) {
    fill_tokens(ids, labels, 40, 7);
    tk_dataset *data = tk_array_dataset(
        tk,
        &(tk_array_dataset_desc){40,
                                 {{.data = ids, .dtype = TK_DTYPE_I32, .shape = TK_SHAPE(5)},
                                  {.data = labels, .dtype = TK_DTYPE_I32, .shape = TK_SHAPE(5)}}});
    return tk_trainer_create(
        tk, &(tk_trainer_desc){.model = small_gpt(tk),
                               .train = {.dataset = data, .batch_size = 40 / ranks},
                               .eval = {.dataset = data, .batch_size = 40},
                               .optimizer = tk_sgd(tk, &(tk_sgd_desc){.lr = 0.1}),
                               .duration = "2ba",
                               .metrics = {tk_accuracy(tk), tk_perplexity(tk)},
                               .train_metrics = true,
                               .microbatch_size = microbatch});
}

// A callback reads the outputs at `event`, if that is given.
static outcome train(tk_context *tk, int ranks, int microbatch, tk_event *event) {
    int32_t ids[MOST_TOKENS];
    int32_t labels[MOST_TOKENS];
    tk_trainer *trainer = token_trainer(tk, ids, labels, ranks, microbatch);
    if (event)
        tk_add_callback(trainer,
                        tk_callback_create(tk, &(tk_callback_desc){read_outputs, .user = event}));
    tk_fit(trainer);
    const char *names[] = {"train/loss", "train/accuracy", "eval/loss", "eval/accuracy",
                           "eval/perplexity"};
    outcome result = {.peak = tk_memory(tk).peak_in_use};
    for (int i = 0; i < COUNT_OF(names); i++)
        result.values[i] = tk_latest(trainer, names[i]);
    tk_release(trainer);
    return result;
}

static outcome train_alone(int microbatch, tk_event *event) {
    tk_context *tk = tk_create(&(tk_context_desc){.threads = 2, .print = print_nothing});
    outcome result = train(tk, 1, microbatch, event);
    CHECK_THAT(!tk_failed(tk), "%s", tk_error(tk));
    tk_destroy(tk);
    return result;
}

static void compare_outcomes(outcome result, const outcome *expected) {
    for (int i = 0; i < COUNT_OF(result.values); i++)
        CHECK_NEAR(result.values[i] / expected->values[i], 1, 1e-4);
}

static void train_on_ranks(tk_context *tk, void *expected) {
    compare_outcomes(train(tk, 2, 0, NULL), expected);
}

TEST(deferred_logits_train_alike_in_less_memory) {
    outcome plain = train_alone(0, &(tk_event){TK_EVENT_AFTER_FORWARD});
    outcome tiled = train_alone(0, NULL);
    compare_outcomes(tiled, &plain);
    CHECK(tiled.peak < plain.peak / 4);
    compare_outcomes(train_alone(15, &(tk_event){TK_EVENT_BATCH_END}), &plain);
    run_ranks(2, train_on_ranks, &plain);
}

static void read_in_hook(tk_state *state, void *reads) {
    *(int *)reads += tk_floats(state->tk, tk_get(state->tk, &state->outputs, "output")) != NULL;
}

TEST(deferred_logits_stay_for_hooks) {
    static const tk_event events[] = {TK_EVENT_AFTER_TRAIN_BATCH, TK_EVENT_BATCH_END};
    int32_t ids[MOST_TOKENS];
    int32_t labels[MOST_TOKENS];
    for (int i = 0; i < COUNT_OF(events); i++) {
        int reads = 0;
        tk_trainer *trainer = token_trainer(tk, ids, labels, 1, 0);
        tk_add_hook(trainer, &(tk_hook_desc){events[i], read_in_hook, .user = &reads});
        tk_advance(trainer);
        CHECK_THAT(reads == 1, "at %s: %s", tk_event_name(events[i]), tk_error(tk));
        tk_release(trainer);
    }
}

TEST(deferred_logits_survive_any_memory_limit) {
    int failures = 0;
    bool has_failed = true;
    for (size_t limit = 200000; has_failed; limit += limit / 16) {
        counted_heap heap = {0};
        tk_context *own = tk_create(&(tk_context_desc){
            .threads = 1, .memory_limit = limit, .allocator = counting_allocator(&heap)});
        tk_batch batch = token_batch(own, 8, 8);
        tk_tensor logits = logits_for(own, small_gpt(own), &batch, false);
        tk_backward(own, entropy_of(own, logits, &batch,
                                    &(tk_cross_entropy_desc){.label_smoothing = 0.1f}));
        tk_floats(own, logits);
        has_failed = tk_failed(own);
        failures += has_failed;
        if (has_failed && !CHECK_ERROR(own, TK_ERR_MEMORY, "the memory limit"))
            has_failed = false;
        tk_destroy(own);
        CHECK(heap.live_bytes == 0);
    }
    CHECK(failures > 5);
}
