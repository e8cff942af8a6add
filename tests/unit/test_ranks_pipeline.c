// Models that are split into stages learn what one process learns, whatever their structure.
#include "thread_ranks.h"
#include "tiny_run.h"

enum {
    SAMPLES = 14, // so that the last batch is short
    VOCABULARY = 24,
    MOST_WEIGHTS = 160
};

typedef enum sample_kind {
    VECTORS,
    IMAGES,
    TOKENS,
    LABELLED_TOKENS,
    SOUNDS
} sample_kind;

static tk_tensor some_tokens(tk_context *tk, int64_t index, int length) {
    int32_t ids[8];
    for (int t = 0; t < length; t++)
        ids[t] = (int32_t)(3 + (index * 7 + (int64_t)t * (t + 2)) % (VOCABULARY - 3));
    return tk_from_ints(tk, ids, TK_SHAPE(length));
}

static void get_sample(tk_context *tk, int64_t index, tk_batch *sample, void *user) {
    sample_kind kind = *(const sample_kind *)user;
    tk_shape shapes[] = {[VECTORS] = TK_SHAPE(6), TK_SHAPE(3, 8, 8), [SOUNDS] = TK_SHAPE(64)};
    bool is_text = kind == TOKENS || kind == LABELLED_TOKENS;
    int32_t label = (int32_t)(index % 2);
    tk_put(tk, sample, "input",
           is_text ? some_tokens(tk, index, 4) : tk_normal(tk, shapes[kind], 0, 1));
    tk_put(tk, sample, "target",
           kind == TOKENS ? some_tokens(tk, index + 1, 4)
                          : tk_from_ints(tk, &label, (tk_shape){0}));
    if (is_text)
        tk_put(tk, sample, "attention_mask", INTS(tk, TK_SHAPE(4), 1, 1, 1, label));
}

// ----- Models

static tk_module *linear(tk_context *tk, int inputs, int outputs) {
    return tk_linear_layer(tk, &(tk_linear_layer_desc){inputs, outputs, false});
}

// Its layers are 0 to 4: three linear ones, with activations between.
static tk_module *make_mlp(tk_context *tk) {
    return tk_mlp(tk, &(tk_mlp_desc){.inputs = 6, .hidden = {8, 8}, .outputs = 2});
}

static tk_module *make_cnn(tk_context *tk) {
    return tk_cnn(tk, &(tk_cnn_desc){TK_SHAPE(3, 8, 8), {4, 4}, .hidden = 8, .outputs = 2});
}

static tk_module *make_gpt(tk_context *tk) {
    return tk_gpt(tk, &(tk_gpt_desc){VOCABULARY, 16, .layers = 3, .width = 8, .heads = 2});
}

static tk_tensor run_child(tk_module *self, const char *name, tk_tensor x) {
    return tk_forward(tk_child(self, name), x);
}

static tk_tensor tangle_forward(tk_context *tk, tk_module *self, tk_tensor x) {
    tk_tensor skip = tk_mul(tk, run_child(self, "first", x), tk_weight(self, "gain"));
    x = tk_tanh(tk, run_child(self, "shared", skip));
    x = tk_tanh(tk, run_child(self, "second", x));
    if (tk_is_training(self))
        x = run_child(self, "in_training", x);
    x = tk_tanh(tk, run_child(self, "again", run_child(self, "third", x)));
    return run_child(self, "last", tk_add(tk, x, skip));
}

// A skip over all stages, a child with two names, a weight of its own, and a layer for training.
static tk_module *make_tangle(tk_context *tk) {
    tk_module *model = tk_module_create(tk, &(tk_module_desc){.forward = tangle_forward});
    tk_add_parameter(model, "gain", tk_uniform(tk, TK_SHAPE(8), 1, 2));
    tk_add_child(model, "first", linear(tk, 6, 8));
    tk_add_child(model, "again", tk_add_child(model, "shared", linear(tk, 8, 8)));
    tk_add_child(model, "second", linear(tk, 8, 8));
    tk_add_child(model, "in_training", linear(tk, 8, 8));
    tk_add_child(model, "third", linear(tk, 8, 8));
    tk_add_child(model, "last", linear(tk, 8, 2));
    return model;
}

typedef struct network {
    tk_module *(*make)(tk_context *tk); // or else a family
    sample_kind kind;
    tk_head head;
    const char *family;
    const char *overrides;
    const char *no_dropout;
    const char *blocks[2]; // for activation checkpointing
} network;

#define BLOCKS "num_hidden_layers=2,num_attention_heads=2,hidden_size=8,intermediate_size=8"
#define WORDS "vocab_size=24,max_position_embeddings=16,"
#define NO_DROPOUT "hidden_dropout_prob=0,attention_probs_dropout_prob=0"

// clang-format off
static const network mlp = {.make = make_mlp, VECTORS};
static const network cnn = {.make = make_cnn, IMAGES};
static const network gpt = {.make = make_gpt, TOKENS, .blocks = {"blocks.0", "blocks.2"}};
static const network tangle = {.make = make_tangle, VECTORS};
static const network families[] = {
    {NULL, TOKENS, TK_HEAD_SEQ2SEQ_LM, "t5",
     "vocab_size=24,num_layers=2,num_heads=2,d_model=8,d_kv=4,d_ff=8,decoder_start_token_id=0",
     "dropout_rate=0", {"encoder.blocks.1", "decoder.blocks.0"}},
    {NULL, IMAGES, TK_HEAD_IMAGE_CLASSIFICATION, "resnet",
     "embedding_size=4,hidden_sizes=[8],depths=[2]", "layer_type=basic", {"stages.0.0", "stages.0.1"}},
    {NULL, TOKENS, TK_HEAD_SEQ2SEQ_LM, "bart",
     WORDS "d_model=8,encoder_layers=2,decoder_layers=2,encoder_attention_heads=2,"
           "decoder_attention_heads=2,encoder_ffn_dim=8,decoder_ffn_dim=8",
     "dropout=0", {"encoder.blocks.0", "decoder.blocks.1"}},
    {NULL, SOUNDS, TK_HEAD_AUDIO_CLASSIFICATION, "wav2vec2",
     BLOCKS ",conv_dim=[4 4],conv_kernel=[4 2],conv_stride=[4 2],num_conv_pos_embeddings=3,"
            "num_conv_pos_embedding_groups=2,classifier_proj_size=8,use_weighted_layer_sum=true,"
            "mask_time_length=2",
     "hidden_dropout=0,activation_dropout=0,attention_dropout=0,mask_time_prob=0,layerdrop=0",
     {"blocks.0", "blocks.1"}},
    {NULL, TOKENS, TK_HEAD_MASKED_LM, "bert", WORDS BLOCKS, NO_DROPOUT, {"blocks.0", "blocks.1"}},
    {NULL, LABELLED_TOKENS, TK_HEAD_SEQUENCE_CLASSIFICATION, "distilbert",
     WORDS "n_layers=2,n_heads=2,dim=8,hidden_dim=8",
     "dropout=0,attention_dropout=0,seq_classif_dropout=0", {"blocks.0", "blocks.1"}},
    {NULL, LABELLED_TOKENS, TK_HEAD_SEQUENCE_CLASSIFICATION, "roberta", WORDS BLOCKS, NO_DROPOUT,
     {"blocks.0", "blocks.1"}},
    {NULL, TOKENS, TK_HEAD_CAUSAL_LM, "gpt2", WORDS "n_layer=2,n_head=2,n_embd=8,n_inner=8",
     "resid_pdrop=0,embd_pdrop=0,attn_pdrop=0", {"blocks.0", "blocks.1"}},
    {NULL, TOKENS, TK_HEAD_CAUSAL_LM, "llama", WORDS BLOCKS, "attention_dropout=0",
     {"blocks.0", "blocks.1"}},
    {NULL, IMAGES, TK_HEAD_IMAGE_CLASSIFICATION, "vit", BLOCKS ",image_size=8,patch_size=4",
     NO_DROPOUT, {"blocks.0", "blocks.1"}},
};
// clang-format on

#define T5 (&families[0])
#define RESNET (&families[1])
#define BART (&families[2])
#define WAV2VEC2 (&families[3])

// ----- Runs, and their comparison

typedef struct plan {
    const network *network;
    int stages;
    int replicas; // default 1
    const char *edges;
    const char *dropout; // overrides that take the place of `no_dropout`
    tk_execution_strategy strategy;
    bool has_lora;
    bool recomputes;
    bool generates;
} plan;

// What one rank ended with.
typedef struct outcome {
    int count;
    char names[MOST_WEIGHTS][96];
    int64_t sizes[MOST_WEIGHTS];
    float *values[MOST_WEIGHTS]; // NULL for one that it does not hold
    int32_t generated[2][2][6];  // greedily and with beams, for two prompts
} outcome;

typedef struct job {
    plan plan;
    outcome ranks[4];
} job;

static tk_module *make_model(tk_context *tk, const plan *plan) {
    const network *net = plan->network;
    char overrides[600];
    if (!net->make)
        snprintf(overrides, sizeof overrides, "%s,%s", net->overrides,
                 plan->dropout ? plan->dropout : net->no_dropout);
    tk_pretrained_desc desc = {net->head, .config_overrides = overrides, .from_scratch = true};
    tk_module *model = net->make ? net->make(tk) : tk_from_pretrained(tk, net->family, &desc).model;
    if (plan->has_lora)
        tk_add_lora(model, &(tk_lora_desc){.rank = 2});
    for (int i = 0; plan->recomputes && i < 2; i++)
        tk_set_activation_checkpointing(tk_child(model, net->blocks[i]), true);
    return model;
}

static tk_trainer_desc describe_run(tk_context *tk, const plan *plan, tk_module *model) {
    tk_dataset *data = tk_function_dataset(
        tk, &(tk_function_dataset_desc){SAMPLES, get_sample, (void *)&plan->network->kind});
    bool has_replicas = plan->replicas > 1 && tk_world_size(tk) > 1;
    return (tk_trainer_desc){.model = model,
                             .train = {.dataset = data, .batch_size = has_replicas ? 4 : 8},
                             .optimizer = tk_sgd(tk, &(tk_sgd_desc){.lr = 0.1, .momentum = 0.5}),
                             .microbatch_size = 2,
                             .pipeline_stages = plan->stages,
                             .split_edges = plan->edges,
                             .execution_strategy = plan->strategy};
}

static void keep_weight(tk_context *tk, const char *name, tk_tensor weight, bool is_parameter,
                        void *user) {
    outcome *kept = user;
    (void)is_parameter;
    if (tk_dtype_of(tk, weight) != TK_DTYPE_F32 || !CHECK(kept->count < MOST_WEIGHTS))
        return;
    int i = kept->count++;
    snprintf(kept->names[i], sizeof kept->names[i], "%s", name);
    kept->sizes[i] = tk_numel(tk, weight);
    const float *values = tk_floats(tk, weight);
    if (tk_failed(tk)) {
        CHECK_ERROR(tk, TK_ERR_STATE, "on another stage");
        return;
    }
    size_t size = (size_t)kept->sizes[i] * sizeof(float);
    kept->values[i] = memcpy(malloc(size), values, size);
}

static void generate(tk_context *tk, tk_module *model, outcome *kept) {
    tk_tensor prompts[] = {some_tokens(tk, 1, 3), some_tokens(tk, 2, 5)};
    for (int beams = 0; beams < 2; beams++) {
        tk_tensor made[2];
        tk_generate(model, prompts, 2, made,
                    &(tk_generate_desc){.max_new_tokens = 6,
                                        .min_new_tokens = TK_SET(6),
                                        .repetition_penalty = 5,
                                        .num_beams = 1 + 2 * beams});
        for (int i = 0; i < 2 && !tk_failed(tk) && CHECK(tk_numel(tk, made[i]) == 6); i++)
            memcpy(kept->generated[beams][i], tk_ints(tk, made[i]), 6 * sizeof(int32_t));
    }
}

static void train(tk_context *tk, void *user) {
    job *run = user;
    outcome *kept = &run->ranks[tk_rank(tk)];
    tk_module *model = make_model(tk, &run->plan);
    tk_trainer_desc desc = describe_run(tk, &run->plan, model);
    if (run->plan.stages > 0)
        tk_fit(tk_trainer_create(tk, &desc));
    if (run->plan.has_lora)
        tk_merge_lora(model);
    if (run->plan.generates)
        generate(tk, model, kept);
    tk_visit_weights(model, keep_weight, kept);
}

static void free_job(job *run) {
    for (int rank = 0; run && rank < COUNT_OF(run->ranks); rank++) {
        for (int i = 0; i < run->ranks[rank].count; i++)
            free(run->ranks[rank].values[i]);
    }
    free(run);
}

// With no stages the model is not trained. NULL if the test is skipped.
static job *run_job(plan plan, int ranks) {
    job *run = calloc(1, sizeof *run);
    run->plan = plan;
    if (run_ranks(ranks, train, run))
        return run;
    free_job(run);
    return NULL;
}

static const float *first_holders_values(const job *run, int weight) {
    for (int rank = 0; rank < COUNT_OF(run->ranks); rank++) {
        if (run->ranks[rank].values[weight])
            return run->ranks[rank].values[weight];
    }
    return NULL;
}

// The largest difference between two jobs' weights. All holders of one must have the same bits.
static double distance(const job *run, const job *other) {
    const outcome *all = &other->ranks[0];
    double largest = 0;
    CHECK(all->count > 0 && run->ranks[0].count == all->count);
    for (int i = 0; i < all->count; i++) {
        const float *values = first_holders_values(run, i);
        const float *others = first_holders_values(other, i);
        CHECK_THAT(values && others, "nobody holds %s", all->names[i]);
        if (!values || !others)
            continue;
        for (int64_t k = 0; k < all->sizes[i]; k++) {
            double difference = fabs((double)values[k] - others[k]);
            largest = fmax(largest, isnan(difference) ? INFINITY : difference);
        }
        for (int rank = 0; rank < COUNT_OF(run->ranks); rank++) {
            const float *copy = run->ranks[rank].values[i];
            CHECK_THAT(!copy || memcmp(copy, values, (size_t)all->sizes[i] * sizeof *copy) == 0,
                       "rank %d has another %s", rank, all->names[i]);
        }
    }
    return largest;
}

static void check_like_one_process(plan plan) {
    int ranks = plan.stages * (plan.replicas ? plan.replicas : 1);
    job *split = run_job(plan, ranks);
    job *whole = run_job(plan, 1);
    job *untrained = run_job((struct plan){plan.network, .has_lora = plan.has_lora}, 1);
    if (split && whole && untrained) {
        double error = distance(split, whole);
        double moved = distance(untrained, whole);
        CHECK_THAT(moved > 1e-6 && error < 1e-3 * moved && error < 1e-5,
                   "%s in %d stages at \"%s\" is off by %g, and has moved by %g",
                   plan.network->family ? plan.network->family : "the model", plan.stages,
                   plan.edges ? plan.edges : "", error, moved);
        for (int rank = 0; rank < ranks; rank++)
            CHECK(memcmp(split->ranks[rank].generated, whole->ranks[0].generated,
                         sizeof whole->ranks[0].generated) == 0);
    }
    free_job(split);
    free_job(whole);
    free_job(untrained);
}

TEST(pipelines_of_each_shape_train_as_one_process_does) {
    (void)tk;
    const network *networks[] = {&mlp, &cnn, &gpt, &tangle};
    for (int i = 0; i < COUNT_OF(networks); i++) {
        for (int stages = 2; stages <= 4; stages++)
            check_like_one_process((plan){networks[i], stages, .strategy = (stages + i) % 2});
        if (networks[i] != &cnn) // whose running statistics would be those of one replica
            check_like_one_process((plan){networks[i], 2, .replicas = 2, .strategy = i % 2});
    }
}

TEST(pipelines_can_be_cut_at_any_layer) {
    (void)tk;
    const plan plans[] = {
        {&mlp, 3, .edges = "3, #2"},
        {&mlp, 2, .edges = "#0,0=0,2=1,4 = 1"},
        {&cnn, 4, .edges = "1,2,3"},
        {&tangle, 4, .edges = "second,third,last"},
        {&tangle, 2, .edges = "again"},
        {&gpt, 4, .edges = "position,blocks.1.attention.value,norm"},
        {RESNET, 4, .edges = "stages.0.0.downsample.1,stages.0.0.bn1,stages.0.1.bn2"},
        {T5, 3, .edges = "encoder.blocks,decoder"},
    };
    for (int i = 0; i < COUNT_OF(plans); i++)
        check_like_one_process(plans[i]);
}

TEST(pipelines_train_every_pretrained_family) {
    (void)tk;
    for (int i = 0; i < COUNT_OF(families); i++) {
        check_like_one_process((plan){&families[i], .stages = 3});
        check_like_one_process((plan){&families[i], 2 + 2 * (i % 2),
                                      .has_lora = &families[i] != RESNET, .recomputes = true});
    }
}

TEST(split_models_generate_as_one_process_does) {
    (void)tk;
    check_like_one_process((plan){&gpt, 3, .recomputes = true, .generates = true});
    check_like_one_process((plan){T5, 2, .replicas = 2, .generates = true});
    check_like_one_process((plan){T5, 4, .edges = "encoder.blocks.1,encoder.norm,decoder.blocks.1",
                                  .generates = true});
}

static void generate_in_vain(tk_context *tk, void *user) {
    train(tk, user);
    CHECK_THAT(strstr(tk_error(tk), "cross-attention's key or value"), "got \"%s\"", tk_error(tk));
    tk_clear_error(tk);
}

// Only the first pass calls that layer, so the later ones would stay on a stage without the cache.
TEST(generation_refuses_an_edge_that_parts_attention_from_its_cache) {
    (void)tk;
    job run = {.plan = {T5, 2, .edges = "decoder.blocks.0.cross_attention.key", .generates = true}};
    run_ranks(2, generate_in_vain, &run);
}

// One process numbers its random draws in another way, so two splits are compared.
TEST(dropout_and_skipped_blocks_do_not_depend_on_the_edges) {
    (void)tk;
    const plan plans[] = {
        {BART, 4, .edges = "encoder.blocks.1,decoder.blocks.0,decoder.blocks.1",
         .dropout = "encoder_layerdrop=0.5,decoder_layerdrop=0.5"},
        {WAV2VEC2, 3, .edges = "blocks.0,blocks.1", .dropout = "layerdrop=0.5,mask_time_prob=0.3"}};
    for (int i = 0; i < COUNT_OF(plans); i++) {
        job *many = run_job(plans[i], plans[i].stages);
        job *two = run_job((plan){plans[i].network, 2, .dropout = plans[i].dropout}, 2);
        if (many && two)
            CHECK_NEAR(distance(many, two), 0, 1e-5);
        free_job(many);
        free_job(two);
    }
}

// ----- What each stage holds

// A digit for each rank that has the weight.
static void check_holders(const job *run, const char *name, const char *expected) {
    char holders[8] = "";
    for (int rank = 0; rank < COUNT_OF(run->ranks); rank++) {
        for (int i = 0; i < run->ranks[rank].count; i++) {
            if (strcmp(run->ranks[rank].names[i], name) == 0 && run->ranks[rank].values[i])
                holders[strlen(holders)] = (char)('0' + rank);
        }
    }
    CHECK_THAT(strcmp(holders, expected) == 0, "%s is on %s, not %s", name, holders, expected);
}

TEST(a_stage_holds_the_weights_that_it_reads) {
    (void)tk;
    job *run = run_job((plan){&tangle, 4, .edges = "second,third,last"}, 4);
    if (!run)
        return;
    check_holders(run, "first.weight", "0");
    check_holders(run, "second.bias", "1");
    check_holders(run, "shared.weight", "02");
    check_holders(run, "gain", "0123");
    check_holders(run, "in_training.weight", "0123");
    free_job(run);
    run = run_job((plan){&gpt, .stages = 3}, 3);
    check_holders(run, "token.weight", "02");
    check_holders(run, "blocks.1.attention.key.weight", "1");
    CHECK(strstr(printed(), "split_edges \"blocks.1,blocks.2\": the stages hold 40%, 30%, 37% of"));
    free_job(run);
}

static void train_wide_layers(tk_context *tk, void *user) {
    enum {
        WIDTH = 256,
        BYTES = WIDTH * WIDTH * 4
    };
    (void)user;
    tk_module *model =
        tk_mlp(tk, &(tk_mlp_desc){.inputs = 6, {WIDTH, WIDTH, WIDTH, WIDTH}, .outputs = 2});
    tk_trainer_desc desc = describe_run(tk, &(plan){&mlp, .stages = 3}, model);
    desc.optimizer = tk_adam(tk, NULL);
    desc.duration = "1ba";
    tk_fit(tk_trainer_create(tk, &desc));
    // One of the three wide layers, with its two moments and at most its gradient.
    double layers = (double)tk_memory(tk).in_use / BYTES;
    CHECK_THAT(layers > 3 && layers < 4.9, "rank %d holds %g layers' worth", tk_rank(tk), layers);
}

TEST(a_stage_has_memory_only_for_its_own_layers) {
    (void)tk;
    run_ranks(3, train_wide_layers, NULL);
}

static void use_split_model(tk_context *tk, void *user) {
    (void)user;
    tk_module *model = make_mlp(tk);
    tk_module *whole = tk_clone(model);
    tk_trainer_desc desc = describe_run(tk, &(plan){&mlp, 2, .edges = "2"}, model);
    tk_fit(tk_trainer_create(tk, &desc));
    const char *own = tk_rank(tk) ? "2.weight" : "0.weight";
    CHECK(tk_parameter_count(model) == tk_parameter_count(whole));
    tk_print_summary(model);
    tk_module *clone = tk_clone(model);
    tk_blend_weights(clone, whole, 1);
    CHECK(same_bits(tk, tk_weight(clone, own), tk_weight(whole, own)));
    tk_set_frozen(model, "0", true);
    tk_set_frozen(model, "2", true);
    tk_tensor before = tk_keep(tk, tk_weight(model, own));
    desc.optimizer = NULL;
    tk_fit(tk_trainer_create(tk, &desc)); // with the same split again
    CHECK(same_bits(tk, tk_weight(model, own), before));
    tk_blend_weights(clone, model, 1);
    CHECK(same_bits(tk, tk_weight(clone, own), before));

    tk_batch sample = {1, {tk_full(tk, TK_SHAPE(1, 6), 1)}, {"input"}};
    tk_forward(clone, sample.tensors[0]);
    CHECK_ERROR(tk, TK_ERR_STATE, "on another stage");
    tk_blend_weights(whole, model, 1);
    CHECK_ERROR(tk, TK_ERR_STATE, "on another stage");
    tk_borrow_model(tk, model);
    CHECK_ERROR(tk, TK_ERR_STATE, "tk_borrow_model: the model is split");
    tk_tie_weights(model, "0.bias", "2.bias");
    CHECK_ERROR(tk, TK_ERR_STATE, "tk_tie_weights: the model is split");
    tk_add_lora(model, NULL);
    CHECK_ERROR(tk, TK_ERR_STATE, "tk_add_lora: the model is split");
    tk_export_onnx_to_memory(model, &sample, NULL, 0, NULL);
    CHECK_ERROR(tk, TK_ERR_STATE, "the model is split");
    tk_export_c_to_memory(model, &sample, NULL, 0, NULL);
    CHECK_ERROR(tk, TK_ERR_STATE, "the model is split");
    tk_set_activation_checkpointing(model, true);
    CHECK_ERROR(tk, TK_ERR_STATE, "spans several stages");

    desc.split_edges = "4";
    tk_fit(tk_trainer_create(tk, &desc));
    CHECK(strstr(tk_error(tk), "split already, with stage 1 from 2"));
    tk_clear_error(tk);
}

TEST(a_split_model_works_on_its_own_weights_or_refuses) {
    (void)tk;
    run_ranks(2, use_split_model, NULL);
}

// ----- The order of the passes

typedef struct diary {
    tk_execution_strategy strategy;
    char passes[3][16]; // of each stage: F or B
} diary;

static void note_forward(const tk_op_call *call) {
    append(*(char *const *)call->settings, 16, "F");
    memcpy(call->output, call->inputs[0], (size_t)call->output_count * sizeof(float));
}

static void note_backward(const tk_op_call *call) {
    append(*(char *const *)call->settings, 16, "B");
    memcpy(call->input_grads[0], call->output_grad, (size_t)call->output_count * sizeof(float));
}

static tk_tensor noting_forward(tk_context *tk, tk_module *self, tk_tensor x) {
    x = run_child(self, "linear", x);
    if (!tk_is_training(self))
        return x;
    return tk_custom_op(tk, &(tk_op_desc){"note",
                                          {x},
                                          tk_shape_of(tk, x),
                                          note_forward,
                                          note_backward,
                                          tk_module_settings(self),
                                          sizeof(char *)});
}

static void train_noting_layers(tk_context *tk, void *user) {
    diary *notes = user;
    char *passes = notes->passes[tk_rank(tk)];
    tk_module *layers[3];
    for (int i = 0; i < 3; i++) {
        layers[i] = tk_module_create(tk, &(tk_module_desc){.forward = noting_forward,
                                                           .settings = &passes,
                                                           .settings_size = sizeof passes});
        tk_add_child(layers[i], "linear", linear(tk, 6, 6));
    }
    tk_trainer_desc desc = describe_run(tk, &(plan){&mlp, 3, .strategy = notes->strategy},
                                        tk_sequential(tk, layers, 3));
    desc.duration = "1ba";
    tk_fit(tk_trainer_create(tk, &desc));
}

TEST(stages_run_ahead_unless_they_are_sharded) {
    (void)tk;
    diary pipelined = {.strategy = TK_EXECUTION_PIPELINED};
    diary sharded = {.strategy = TK_EXECUTION_SHARDED};
    if (!run_ranks(3, train_noting_layers, &pipelined) ||
        !run_ranks(3, train_noting_layers, &sharded))
        return;
    CHECK_TEXT(pipelined.passes[0], "FFFBFBBB");
    CHECK_TEXT(pipelined.passes[1], "FFBFBFBB");
    CHECK_TEXT(pipelined.passes[2], "FBFBFBFB");
    for (int stage = 0; stage < 3; stage++)
        CHECK_TEXT(sharded.passes[stage], "FBFBFBFB");
}

// ----- Edges that are wrong

TEST(one_process_checks_the_edges_too) {
    const struct {
        const char *edges;
        tk_error_code kind;
        const char *words;
    } cases[] = {
        {"2,#3", TK_ERR_ARGUMENT, "The same layer is referenced"},
        {"2=1,2=2", TK_ERR_ARGUMENT, "The same layer is referenced"},
        {"9,2,#6,0.weight,2.", TK_ERR_STATE,
         "split_edges: no layer of MLP matches: 9, #6, 0.weight, 2."},
        {"2,", TK_ERR_ARGUMENT, "is not LAYER"},
        {"2=", TK_ERR_ARGUMENT, "is not LAYER"},
        {"=1", TK_ERR_ARGUMENT, "is not LAYER"},
        {"2=-1", TK_ERR_ARGUMENT, "is not LAYER"},
        {"2=99999999999", TK_ERR_ARGUMENT, "is not LAYER"},
        {"2=64", TK_ERR_ARGUMENT, "at most 64 stages"},
        {"2=2", TK_ERR_ARGUMENT, "stage 1 has none"},
        {"2=1,4", TK_ERR_ARGUMENT, "for all edges, or for none"},
        {"#0=1", TK_ERR_ARGUMENT, "the model itself"},
    };
    tk_trainer_desc desc = describe_run(tk, &(plan){.network = &mlp}, make_mlp(tk));
    for (int i = 0; i < COUNT_OF(cases); i++) {
        desc.split_edges = cases[i].edges;
        tk_trainer_create(tk, &desc);
        CHECK_ERROR(tk, cases[i].kind, cases[i].words);
    }
    desc.split_edges = " #0 ";
    CHECK(tk_trainer_create(tk, &desc));
}

typedef struct refusal {
    plan plan;
    const char *words;
} refusal;

static void refuse_to_split(tk_context *tk, void *user) {
    const refusal *wanted = user;
    tk_module *model = make_model(tk, &wanted->plan);
    tk_trainer_desc desc = describe_run(tk, &wanted->plan, model);
    tk_fit(tk_trainer_create(tk, &desc));
    CHECK_THAT(strstr(tk_error(tk), wanted->words), "got \"%s\"", tk_error(tk));
    tk_clear_error(tk);
    CHECK(tk_borrow_model(tk, model)); // it is still whole
}

TEST(edges_must_fit_the_forward_pass) {
    (void)tk;
    refusal cases[] = {
        {{&tangle, 2, .edges = "in_training"}, "in_training does not run"},
        {{&mlp, 3, .edges = "2=2,4=1"}, "2 of stage 2 runs before 4 of stage 1"},
        {{&mlp, 2, .edges = "0"}, "stage 0 would be empty"},
        {{&gpt, 3, .edges = "blocks,blocks.0"}, "stage 1 would be empty"},
        {{T5, 3, .edges = "encoder.blocks,encoder.blocks.0"}, "stage 1 would be empty"},
        {{&gpt, 2, .edges = "blocks.2.mlp", .recomputes = true},
         "blocks.2, which has activation check"},
        {{&mlp, .stages = 6}, "too few whole layers and blocks for 6 stages, only 5"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        run_ranks(cases[i].plan.stages, refuse_to_split, &cases[i]);
}

static void split_without_memory(tk_context *tk, void *user) {
    tk_trainer_desc desc = describe_run(tk, &(plan){&tangle, .stages = 2}, make_tangle(tk));
    desc.duration = "1ba";
    tk_fit(tk_trainer_create(tk, &desc));
    ((bool *)user)[tk_rank(tk)] = strstr(tk_error(tk), "out of memory") != NULL;
    tk_clear_error(tk);
}

TEST(a_pipeline_ends_cleanly_if_any_allocation_fails) {
    (void)tk;
    for (int64_t first = 1;; first++) {
        bool ran_out[2] = {false, true}; // also if the context cannot be made
        counted_heap heap = {.fail_from = first};
        tk_context_desc descs[2] = {{.print = print_nothing},
                                    {.allocator = counting_allocator(&heap)}};
        if (!run_ranks_with(2, descs, split_without_memory, ran_out))
            return;
        CHECK_THAT(heap.live_bytes == 0, "a leak after allocation %d", (int)first);
        CHECK_THAT(ran_out[1] == (heap.requests >= first), "at allocation %d", (int)first);
        if (heap.requests < first) {
            CHECK(first > 30 && !ran_out[0]);
            return;
        }
    }
}
