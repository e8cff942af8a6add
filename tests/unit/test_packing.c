// Skipping padding, and all but the first token in the last block, changes nothing but the work.
// The reference is the same model while it is observed, since it then works on every position.
#include "op_checks.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    TEXTS = 4,
    VOCABULARY = 24,
    MOST_VALUES = 12000
};

#define BLOCKS "num_hidden_layers=2,num_attention_heads=2,hidden_size=8,intermediate_size=12"
#define WORDS "vocab_size=24,max_position_embeddings=140,initializer_range=0.3,"
#define SOUNDS                                                                                     \
    BLOCKS ",conv_dim=[4],conv_kernel=[1],conv_stride=[1],num_conv_pos_embeddings=3,"              \
           "num_conv_pos_embedding_groups=2,classifier_proj_size=8,mask_time_prob=0,layerdrop=0"

typedef struct network {
    const char *family;
    tk_head head;
    const char *overrides; // all have dropout
    const char *parts[2];  // to be recomputed
} network;

// clang-format off
static const network networks[] = {
    {"distilbert", TK_HEAD_SEQUENCE_CLASSIFICATION, WORDS "n_layers=2,n_heads=2,dim=8,hidden_dim=12", {"blocks.0", "blocks.1"}},
    {"bert", TK_HEAD_MASKED_LM, WORDS BLOCKS, {"blocks.0", "blocks.1"}},
    {"t5", TK_HEAD_SEQ2SEQ_LM, "vocab_size=24,num_layers=2,num_heads=2,d_model=8,d_kv=4,d_ff=12", {"encoder", "decoder.blocks.1.cross_attention"}},
    {"bart", TK_HEAD_SEQ2SEQ_LM, WORDS "d_model=8,encoder_layers=2,decoder_layers=2,encoder_attention_heads=2,decoder_attention_heads=2,"
     "encoder_ffn_dim=8,decoder_ffn_dim=8,attention_dropout=0.1,activation_dropout=0.1,init_std=0.3,encoder_layerdrop=0.3", {"encoder.blocks.0", "decoder"}},
    {"bert", TK_HEAD_MULTIPLE_CHOICE, WORDS BLOCKS, {"blocks.0", "blocks.1"}},
    {"roberta", TK_HEAD_TOKEN_CLASSIFICATION, WORDS BLOCKS, {"blocks.0", "blocks.1"}},
    {"gpt2", TK_HEAD_CAUSAL_LM, WORDS "n_layer=2,n_head=2,n_embd=8,n_inner=12", {"blocks.0", "blocks.1"}},
    {"llama", TK_HEAD_CAUSAL_LM, WORDS BLOCKS ",num_key_value_heads=1,attention_dropout=0.2", {"blocks.0", "blocks.1"}},
    {"vit", TK_HEAD_IMAGE_CLASSIFICATION, BLOCKS ",image_size=8,patch_size=4,initializer_range=0.3,hidden_dropout_prob=0.1,attention_probs_dropout_prob=0.1", {"blocks.0", "blocks.1"}},
    {"wav2vec2", TK_HEAD_AUDIO_CLASSIFICATION, SOUNDS, {"blocks.0", "blocks.1"}},
    {"wav2vec2", TK_HEAD_CTC, SOUNDS ",ctc_zero_infinity=true", {"blocks.0", "blocks.1"}},
};
// clang-format on
static const network *const classifier = &networks[0];
static const network *const masked_words = &networks[1];
static const network *const translator = &networks[2];

typedef struct plan {
    const network *network;
    int seed;
    int length;
    int threads;
    tk_isa isa;
    bool is_observed;
    bool recomputes;
    bool has_lora;
} plan;

// The loss, and then all gradients.
typedef struct outcome {
    float values[MOST_VALUES];
    int count;
    double flops;
} outcome;

// In turn, a seed's masks pad on the right, pad on both sides, and also have holes and empty texts.
// The second text is always short.
static void fill_mask(uint64_t *state, int32_t *mask, int length, int kind, bool is_short) {
    int end = pick(state, kind < 2, is_short ? length / 2 : length);
    int first = kind == 0 || end == 0 ? 0 : pick(state, 0, end - 1);
    for (int t = 0; t < length; t++)
        mask[t] = t >= first && t < end && (kind < 2 || pick(state, 0, 3) > 0);
}

static void get_sample(tk_context *tk, int64_t index, tk_batch *sample, void *user) {
    const plan *run = user;
    tk_head head = run->network->head;
    uint64_t state = (uint64_t)(run->seed * 100 + index + 1);
    int kind = head == TK_HEAD_CTC ? 0 : run->seed % 3;
    int length = run->length;
    int32_t ids[280], mask[280], labels[140];
    for (int t = 0; t < 2 * length; t++)
        ids[t] = pick(&state, 3, VOCABULARY - 1);
    fill_mask(&state, mask, length, kind, index == 1);
    fill_mask(&state, mask + length, length, kind, index == 1);
    // A decoder has its own length. With holes, a label may also lie outside the mask.
    const int32_t *labelled = head == TK_HEAD_SEQ2SEQ_LM || kind == 2 ? mask + length : mask;
    for (int t = 0; t < length; t++)
        labels[t] = labelled[t] || (index == 0 && t == 0) ? pick(&state, 0, 1) : -100;

    tk_shape shape = head == TK_HEAD_MULTIPLE_CHOICE ? TK_SHAPE(2, length) : TK_SHAPE(length);
    tk_tensor input = tk_from_ints(tk, ids, shape);
    if (head == TK_HEAD_IMAGE_CLASSIFICATION)
        input = tk_normal(tk, TK_SHAPE(3, 8, 8), 0, 1);
    if (head == TK_HEAD_AUDIO_CLASSIFICATION || head == TK_HEAD_CTC)
        input = tk_normal(tk, shape, 0, 1);
    tk_tensor target = INTS(tk, (tk_shape){0}, (int32_t)index % 2);
    if (head == TK_HEAD_MASKED_LM || head == TK_HEAD_CAUSAL_LM || head == TK_HEAD_SEQ2SEQ_LM ||
        head == TK_HEAD_TOKEN_CLASSIFICATION)
        target =
            tk_from_ints(tk, labels, head == TK_HEAD_SEQ2SEQ_LM ? TK_SHAPE(length - 1) : shape);
    if (head == TK_HEAD_CTC)
        target = INTS(tk, TK_SHAPE(1), 5);
    if (head == TK_HEAD_QUESTION_ANSWERING)
        target = INTS(tk, TK_SHAPE(2), 0, 0);
    tk_put(tk, sample, "input", input);
    tk_put(tk, sample, "target", target);
    tk_put(tk, sample, "attention_mask", tk_from_ints(tk, mask, shape));
    if (head == TK_HEAD_SEQ2SEQ_LM && kind == 1)
        tk_put(tk, sample, "decoder_attention_mask",
               tk_from_ints(tk, labelled, TK_SHAPE(length - 1)));
}

// An adapter starts as zeros, which would hide its dropout.
static void fill_adapter(tk_context *tk, const char *name, tk_tensor weight, bool is_parameter,
                         void *user) {
    (void)is_parameter;
    (void)user;
    if (strstr(name, "lora_B"))
        tk_assign(tk, weight, tk_normal(tk, tk_shape_of(tk, weight), 0, 0.1f));
}

static tk_trainer_desc describe_run(tk_context *tk, plan *run) {
    const network *net = run->network;
    tk_pretrained_desc desc = {net->head, .config_overrides = net->overrides, .from_scratch = true};
    tk_module *model = tk_from_pretrained(tk, net->family, &desc).model;
    if (run->has_lora)
        tk_add_lora(model, &(tk_lora_desc){.rank = 2, .dropout = 0.2f, .targets = "all-linear"});
    tk_visit_weights(model, fill_adapter, NULL);
    for (int i = 0; run->recomputes && i < 2; i++)
        tk_set_activation_checkpointing(tk_child(model, net->parts[i]), true);
    tk_set_observed(model, run->is_observed);
    tk_dataset *data = tk_function_dataset(tk, &(tk_function_dataset_desc){TEXTS, get_sample, run});
    return (tk_trainer_desc){.model = model,
                             .train = {.dataset = data, .batch_size = TEXTS},
                             .optimizer = tk_sgd(tk, &(tk_sgd_desc){.lr = 0.1}),
                             .duration = "1ba"};
}

static void note_values(tk_context *tk, tk_tensor x, outcome *result) {
    const float *values = tk_exists(tk, x) ? tk_floats(tk, x) : NULL;
    for (int64_t i = 0; values && i < tk_numel(tk, x) && CHECK(result->count < MOST_VALUES); i++)
        result->values[result->count++] = values[i];
}

static void note_gradient(tk_context *tk, const char *name, tk_tensor weight, bool is_parameter,
                          void *user) {
    (void)name;
    if (is_parameter)
        note_values(tk, tk_grad(tk, weight), user);
}

static void note_step(tk_state *state, void *user) {
    note_values(state->tk, state->loss, user);
    tk_visit_weights(state->model, note_gradient, user);
}

static void take_step(plan run, outcome *result) {
    tk_context *tk = tk_create(&(tk_context_desc){.threads = THREADS_FOR(run.threads),
                                                  .max_isa = run.isa,
                                                  .seed = (uint64_t)run.seed,
                                                  .print = print_nothing});
    tk_trainer_desc desc = describe_run(tk, &run);
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    result->count = 0;
    tk_add_hook(trainer, &(tk_hook_desc){.event = TK_EVENT_AFTER_BACKWARD, note_step, result});
    tk_fit(trainer);
    result->flops = tk_flops(tk);
    CHECK_THAT(!tk_failed(tk), "%s: %s", run.network->family, tk_error(tk));
    tk_destroy(tk);
}

static bool have_same_bits(const outcome *a, const outcome *b) {
    return a->count == b->count && !memcmp(a->values, b->values, (size_t)a->count * sizeof(float));
}

static void compare_with_dense(plan run) {
    static outcome packed, dense;
    take_step(run, &packed);
    run.is_observed = true;
    take_step(run, &dense);
    double largest = 0;
    for (int i = 1; i < dense.count; i++)
        largest = fmax(largest, fabsf(dense.values[i]));
    int misses = 0;
    for (int i = 0; i < dense.count; i++)
        misses +=
            !(fabsf(packed.values[i] - dense.values[i]) <= 2e-5 * (i ? largest : dense.values[0]));
    CHECK_THAT(packed.count == dense.count && largest > 0 && misses == 0 &&
                   packed.flops < 0.95 * dense.flops,
               "%s, head %d, seed %d: %d of %d values differ, with %g FLOPs for %g",
               run.network->family, (int)run.network->head, run.seed, misses, dense.count,
               packed.flops, dense.flops);
}

TEST(packed_steps_have_the_loss_and_gradients_of_dense_ones_for_less_work) {
    (void)tk;
    for (int i = 0; i < COUNT_OF(networks); i++) {
        for (int seed = 0; seed < 6; seed++)
            compare_with_dense((plan){&networks[i], seed, 7 + seed, 1, .has_lora = seed >= 4});
    }
}

TEST(packed_texts_may_span_several_tiles_of_attention) {
    (void)tk;
    tk_isa isas[4];
    for (int i = available_isas(isas); i-- > 0;) {
        compare_with_dense((plan){translator, 1 + i, 131, 1, .isa = isas[i]});
        compare_with_dense((plan){&networks[7], 4 + i, 131, 1, .isa = isas[i]});
    }
}

TEST(packed_steps_keep_their_bits_with_threads_and_recomputation) {
    (void)tk;
    static outcome plain, other;
    for (int i = 0; i < COUNT_OF(networks); i++) {
        plan run = {&networks[i], i, i < 3 ? 70 : 9, 1, .has_lora = i % 2};
        take_step(run, &plain);
        run.threads = 3;
        run.recomputes = true;
        take_step(run, &other);
        CHECK_THAT(have_same_bits(&plain, &other), "network %d", i);
    }
}

// The residual's gradient is then added in another order, so the bits may differ.
TEST(the_parts_of_a_packed_block_may_be_recomputed) {
    (void)tk;
    network parts = *classifier;
    parts.parts[0] = "blocks.1.attention";
    parts.parts[1] = "blocks.1.mlp";
    compare_with_dense((plan){&parts, 1, 9, 1, .recomputes = true, .has_lora = true});
}

TEST(the_loss_of_answers_sees_padding_so_it_is_worked_out) {
    (void)tk;
    static outcome plain, dense;
    const network answers = {"bert", TK_HEAD_QUESTION_ANSWERING, WORDS BLOCKS, {NULL, NULL}};
    take_step((plan){&answers, 0, 9, .threads = 1}, &plain);
    take_step((plan){&answers, 0, 9, 1, .is_observed = true}, &dense);
    CHECK(have_same_bits(&plain, &dense) && plain.flops == dense.flops);
}

TEST(a_direct_pass_has_the_dense_values_at_every_position_that_it_shows) {
    for (int i = 0; i < COUNT_OF(networks); i++) {
        plan run = {&networks[i], i, .length = 9};
        tk_trainer_desc desc = describe_run(tk, &run);
        tk_batch batch = {0}, plain, dense;
        tk_next_batch(tk_loader_create(tk, &desc.train), &batch);
        tk_forward_batch(desc.model, &batch, &plain);
        tk_set_observed(desc.model, true);
        tk_forward_batch(desc.model, &batch, &dense);
        for (int field = 0; field < dense.count; field++) {
            if (tk_dtype_of(tk, dense.tensors[field]) != TK_DTYPE_F32)
                continue;
            tk_tensor gap =
                tk_mse_loss(tk, plain.tensors[field], dense.tensors[field], TK_REDUCE_MEAN);
            CHECK_THAT(tk_item(tk, gap) < 1e-11, "network %d, %s", i, dense.names[field]);
        }
    }
}

static void count_nothing(tk_context *tk, const tk_batch *batch, const tk_batch *outputs,
                          double *counts, void *user) {
    (void)tk, (void)batch, (void)outputs, (void)counts, (void)user;
}

static void mean_output(tk_context *tk, const tk_batch *batch, const tk_batch *outputs,
                        tk_loss_terms *terms, void *user) {
    (void)batch, (void)user;
    tk_add_loss_term(tk, terms, "mean", tk_mean(tk, tk_get(tk, outputs, "output"), NULL), 1, 1);
}

static void map_nothing(tk_context *tk, tk_batch *fields, void *user) {
    (void)tk, (void)fields, (void)user;
}

static void visit_nothing(tk_context *tk, const tk_batch *batch, const tk_batch *outputs,
                          void *user) {
    (void)tk, (void)batch, (void)outputs, (void)user;
}

TEST(padding_is_worked_out_for_whoever_may_look_at_it) {
    enum {
        OBSERVER,
        LOSS,
        METRIC,
        MAPPING,
        VISITOR,
        NOBODY,
        ACCURACY,
        CASES
    };
    double flops[CASES];
    for (int i = 0; i < CASES; i++) {
        plan run = {&networks[5], 0, .length = 9};
        tk_trainer_desc made = describe_run(tk, &run);
        tk_trainer_desc desc = {.model = made.model, .eval = made.train};
        tk_set_observed(tk_child(desc.model, "blocks.1.mlp.up"), i == OBSERVER);
        desc.loss.function = i == LOSS ? mean_output : NULL;
        desc.output_mapping.function = i == MAPPING ? map_nothing : NULL;
        if (i == METRIC)
            desc.metrics[0] =
                tk_metric_create(tk, &(tk_metric_desc){"own", .update = count_nothing});
        if (i == ACCURACY)
            desc.metrics[0] = tk_accuracy(tk);
        tk_trainer *trainer = tk_trainer_create(tk, &desc);
        double before = tk_flops(tk);
        if (i == VISITOR)
            tk_predict(trainer, &desc.eval, visit_nothing, NULL);
        else
            tk_evaluate(trainer);
        flops[i] = tk_flops(tk) - before;
        CHECK_THAT(i < NOBODY ? flops[i] == flops[OBSERVER] : flops[i] < flops[OBSERVER], "case %d",
                   i);
    }
}

TEST(packed_steps_survive_every_failed_allocation) {
    (void)tk;
    const network *const chosen[] = {classifier, masked_words, translator};
    for (int i = 0; i < COUNT_OF(chosen); i++) {
        bool failed = true;
        for (int64_t limit = 1; failed; limit++) {
            counted_heap heap = {0};
            tk_context *own = tk_create(&(tk_context_desc){
                .threads = 1, .allocator = counting_allocator(&heap), .print = print_nothing});
            plan run = {chosen[i], 1, 5, .recomputes = true};
            tk_trainer_desc desc = describe_run(own, &run);
            tk_trainer *trainer = tk_trainer_create(own, &desc);
            heap.fail_from = heap.requests + limit;
            tk_fit(trainer);
            failed = tk_failed(own);
            bool is_sound = !failed || strstr(tk_error(own), "memory");
            CHECK_THAT(is_sound, "%s", tk_error(own));
            tk_destroy(own);
            if (!CHECK(heap.live_bytes == 0) || !is_sound)
                return;
        }
    }
}
