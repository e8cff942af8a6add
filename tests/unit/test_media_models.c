// ViT, ResNet and wav2vec2, their preprocessors, and CTC decoding.
#define _XOPEN_SOURCE 700

#include "recordings.h"

#define SMALL_BLOCKS                                                                               \
    "hidden_size=16,num_hidden_layers=2,num_attention_heads=2,intermediate_size=16,"
#define SMALL_VIT SMALL_BLOCKS "image_size=8,patch_size=4"
#define SMALL_RESNET "embedding_size=8,hidden_sizes=[8 16],depths=[1 2]"
#define SMALL_WAV2VEC2                                                                             \
    SMALL_BLOCKS "conv_dim=[8 8],conv_kernel=[4 3],conv_stride=[2 2],num_conv_pos_embeddings=4,"   \
                 "num_conv_pos_embedding_groups=2,vocab_size=4,classifier_proj_size=8,"            \
                 "mask_time_length=2,mask_time_min_masks=1"
#define NO_DROPOUT                                                                                 \
    ",hidden_dropout=0,activation_dropout=0,attention_dropout=0,final_dropout=0,layerdrop=0"

static tk_module *new_model(tk_context *tk, const char *family, tk_head head, const char *config) {
    tk_pretrained_desc desc = {.head = head, .config_overrides = config, .from_scratch = true};
    return tk_from_pretrained(tk, family, &desc).model;
}

// Four samples of noise, each with a class or with two labels for CTC.
static tk_trainer *new_trainer(tk_context *tk, tk_module *model, tk_shape input, bool spells,
                               const char *duration) {
    static const int32_t classes[] = {0, 1, 1, 0};
    static const int32_t labels[] = {1, 2, 3, -100, 2, 2, 3, 1};
    static float noise[4 * 3 * 8 * 8];
    for (int i = 0; i < COUNT_OF(noise); i++)
        noise[i] = sinf((float)(i * i));
    tk_array_dataset_desc data = {.size = 4};
    data.arrays[0] = (tk_array){.data = noise, .shape = input};
    data.arrays[1] = (tk_array){.data = spells ? labels : classes,
                                .dtype = TK_DTYPE_I32,
                                .shape = spells ? TK_SHAPE(2) : (tk_shape){0}};
    return tk_trainer_create(
        tk, &(tk_trainer_desc){.model = model,
                               .train = {.dataset = tk_array_dataset(tk, &data), .batch_size = 4},
                               .optimizer = tk_adamw(tk, &(tk_adamw_desc){.lr = 1e-2}),
                               .duration = duration,
                               .progress = TK_PROGRESS_NONE});
}

static double loss_after(tk_context *tk, tk_module *model, tk_shape input, bool spells,
                         const char *duration) {
    tk_trainer *trainer = new_trainer(tk, model, input, spells, duration);
    tk_fit(trainer);
    return tk_latest(trainer, "train/loss");
}

static const struct {
    const char *family;
    tk_head head;
    const char *config;
    tk_shape input;
} small_models[] = {
    {"vit", TK_HEAD_IMAGE_CLASSIFICATION, SMALL_VIT, {3, {3, 8, 8}}},
    {"resnet", TK_HEAD_IMAGE_CLASSIFICATION, SMALL_RESNET, {3, {3, 8, 8}}},
    {"wav2vec2", TK_HEAD_CTC, SMALL_WAV2VEC2, {1, {48}}},
    {"wav2vec2",
     TK_HEAD_AUDIO_CLASSIFICATION,
     SMALL_WAV2VEC2
     ",feat_extract_norm=layer,do_stable_layer_norm=true,use_weighted_layer_sum=true,"
     "mask_feature_prob=0.1,mask_feature_length=2",
     {1, {48}}},
};

TEST(media_models_learn_from_scratch) {
    for (int i = 0; i < COUNT_OF(small_models); i++) {
        tk_module *original =
            new_model(tk, small_models[i].family, small_models[i].head, small_models[i].config);
        tk_module *model = tk_clone(original); // whose loss must not need the original
        tk_release(original);
        bool spells = small_models[i].head == TK_HEAD_CTC;
        double first = loss_after(tk, model, small_models[i].input, spells, "1ep");
        double last = loss_after(tk, model, small_models[i].input, spells, "60ep");
        CHECK_THAT(last < first / 3, "model %d went from %g to %g", i, first, last);
    }
}

TEST(media_models_survive_every_failed_allocation) {
    for (int i = 0; i < COUNT_OF(small_models); i++) {
        counted_heap heap = {0};
        bool has_failed = true;
        for (int allowed = 1; has_failed; allowed += 1 + allowed / 16) {
            heap.fail_from = 0;
            tk_context *poor =
                tk_create(&(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
            heap.fail_from = heap.requests + allowed;
            tk_module *model = new_model(poor, small_models[i].family, small_models[i].head,
                                         small_models[i].config);
            tk_shape shape =
                small_models[i].input.rank == 1 ? TK_SHAPE(2, 48) : TK_SHAPE(2, 3, 8, 8);
            tk_batch batch = {0};
            tk_batch outputs;
            tk_put(poor, &batch, "input", tk_normal(poor, shape, 0, 1));
            tk_put(poor, &batch, "attention_mask",
                   tk_pad(poor, INTS(poor, TK_SHAPE(2, 1), 1, 1), 1, 0, 47, 1));
            tk_set_training(model, true);
            tk_forward_batch(model, &batch, &outputs);
            has_failed = tk_failed(poor);
            CHECK_THAT(!has_failed || tk_error_code_of(poor) == TK_ERR_MEMORY, "%s",
                       tk_error(poor));
            tk_destroy(poor);
            CHECK(heap.live_bytes == 0);
        }
    }
}

TEST(wav2vec2_trains_around_a_frozen_feature_encoder) {
    tk_module *model = new_model(tk, "wav2vec2", TK_HEAD_CTC, SMALL_WAV2VEC2);
    tk_tensor filters = tk_keep(tk, tk_weight(model, "feature_encoder.1.conv.weight"));
    tk_tensor magnitude = tk_keep(tk, tk_weight(model, "positions.magnitude"));
    tk_set_frozen(model, "feature_encoder", true);
    loss_after(tk, model, TK_SHAPE(48), true, "2ep");
    CHECK(same_bits(tk, filters, tk_weight(model, "feature_encoder.1.conv.weight")));
    CHECK(!same_bits(tk, magnitude, tk_weight(model, "positions.magnitude")));
}

// A run of six steps with masking and layerdrop, or two runs of three.
static tk_tensor run_wav2vec2(tk_context *tk, const char *folder, bool is_interrupted) {
    float weights[4 * 16] = {0};
    for (int part = is_interrupted ? 0 : 1; part < 2; part++) {
        tk_context *run = tk_create(&(tk_context_desc){.threads = 1});
        tk_module *model = new_model(run, "wav2vec2", TK_HEAD_CTC,
                                     SMALL_WAV2VEC2 ",layerdrop=0.4,mask_time_prob=0.3");
        tk_trainer *trainer = new_trainer(run, model, TK_SHAPE(48), true, part ? "6ep" : "3ep");
        if (part && is_interrupted)
            tk_load_checkpoint(trainer, &(tk_checkpoint_desc){.source.path = folder});
        tk_fit(trainer);
        if (!part)
            tk_save_checkpoint(trainer, folder);
        const float *values = tk_floats(run, tk_weight(model, "ctc_head.weight"));
        if (CHECK_THAT(!tk_failed(run), "%s", tk_error(run)))
            memcpy(weights, values, sizeof weights);
        tk_destroy(run);
    }
    return tk_from_floats(tk, weights, TK_SHAPE(4, 16));
}

TEST(wav2vec2_resumes_exactly) {
    CHECK(
        same_bits(tk, run_wav2vec2(tk, NULL, false), run_wav2vec2(tk, scratch_path("run"), true)));
}

// No gradient reaches the projection through a masked frame.
TEST(wav2vec2_masks_spans_of_real_frames_in_training) {
    tk_module *model =
        new_model(tk, "wav2vec2", TK_HEAD_NONE,
                  SMALL_WAV2VEC2 NO_DROPOUT ",mask_time_prob=0.2,mask_time_length=4");
    tk_set_observed(tk_child(model, "projection"), true);
    tk_set_training(model, true);
    tk_batch batch = {0};
    tk_batch outputs;
    enum {
        rows = 40,
        frames = 100,
        real = 60
    };
    tk_put(tk, &batch, "input", tk_normal(tk, TK_SHAPE(rows, 4 * frames + 4), 0, 1));
    tk_tensor ones = tk_compare(tk, tk_full(tk, TK_SHAPE(rows, 4 * real + 4), 1), TK_COMPARE_EQUAL,
                                tk_full(tk, TK_SHAPE(1), 1));
    tk_put(tk, &batch, "attention_mask", tk_pad(tk, ones, 1, 0, 4 * (frames - real), 0));
    tk_forward_batch(model, &batch, &outputs);
    tk_tensor output = tk_get(tk, &outputs, "output");
    tk_backward(tk,
                tk_sum(tk, tk_mul(tk, output, tk_normal(tk, tk_shape_of(tk, output), 0, 1)), NULL));
    const float *grad =
        tk_floats(tk, tk_grad(tk, tk_observed_output(tk_child(model, "projection"))));
    if (!CHECK(grad && has_shape(tk, output, TK_SHAPE(rows, frames, 16))))
        return;
    int total = 0;
    for (int row = 0; row < rows; row++) {
        int masked = 0;
        for (int t = 0; t < real; t++)
            masked += grad[(row * frames + t) * 16] == 0;
        CHECK(masked >= 6 && masked <= 12); // three spans of 4, which start at different frames
        total += masked;
    }
    CHECK_NEAR(total / (double)(rows * real), 0.19, 0.015);
}

TEST(wav2vec2_drops_layers_only_in_training) {
    tk_module *model = new_model(tk, "wav2vec2", TK_HEAD_NONE, SMALL_WAV2VEC2 ",layerdrop=0.25");
    tk_module *block = tk_child(model, "blocks.1");
    tk_batch batch = {0};
    tk_batch outputs;
    tk_put(tk, &batch, "input", tk_normal(tk, TK_SHAPE(1, 16), 0, 1));
    for (int training = 0; training < 2; training++) {
        int dropped = 0;
        tk_set_training(model, training);
        for (int i = 0; i < 200; i++) {
            tk_scope scope = tk_scope_begin(tk);
            tk_set_observed(block, true);
            tk_forward_batch(model, &batch, &outputs);
            CHECK(!tk_failed(tk));
            dropped += !tk_exists(tk, tk_observed_output(block));
            tk_clear_error(tk);
            tk_scope_end(tk, scope);
        }
        CHECK_NEAR(dropped, training * 50, training * 20);
    }
}

TEST(media_models_name_what_is_wrong) {
    static const char *const configs[][3] = {
        {"vit", "qkv_bias=false", "qkv_bias"},
        {"vit", "image_size=8", "patch_size"},
        {"resnet", "hidden_act=gelu", "hidden_act"},
        {"resnet", "depths=[1 1]", "hidden_sizes and depths"},
        {"resnet", "hidden_sizes=[2],depths=[1]", "at least 4"},
        {"wav2vec2", "add_adapter=true", "add_adapter"},
        {"wav2vec2", "adapter_attn_dim=16", "adapter_attn_dim"},
        {"wav2vec2", "conv_dim=[8 8]", "conv_dim, conv_kernel and conv_stride"},
        {"wav2vec2", SMALL_WAV2VEC2 ",num_conv_pos_embedding_groups=3", "embedding_groups"},
    };
    for (int i = 0; i < COUNT_OF(configs); i++) {
        CHECK(!new_model(tk, configs[i][0], TK_HEAD_NONE, configs[i][1]));
        CHECK_ERROR(tk, tk_error_code_of(tk), configs[i][2]);
    }
    tk_batch batch = {0};
    tk_batch outputs;
    tk_put(tk, &batch, "input", tk_full(tk, TK_SHAPE(1, 7), 0));
    tk_forward_batch(new_model(tk, "vit", TK_HEAD_NONE, SMALL_VIT), &batch, &outputs);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "images [batch, 3, 8, 8]");
    tk_module *model = new_model(tk, "wav2vec2", TK_HEAD_CTC, SMALL_WAV2VEC2);
    tk_forward_batch(model, &batch, &outputs);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "at least 8 samples");
    tk_put(tk, &batch, "input", tk_full(tk, TK_SHAPE(1, 8), 0));
    tk_put(tk, &batch, "attention_mask", INTS(tk, TK_SHAPE(1, 1), 1));
    tk_forward_batch(model, &batch, &outputs);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "attention_mask");
}

static tk_module *with_preprocessor(tk_context *tk, const char *json) {
    static const char config[] = "{\"model_type\": \"resnet\"}";
    write_file("config.json", config, strlen(config));
    write_file("preprocessor_config.json", json, strlen(json));
    return new_model(tk, scratch_path(""), TK_HEAD_NONE, SMALL_RESNET);
}

TEST(preprocessors_give_transforms_and_audio_options) {
    tk_module *model = with_preprocessor(tk, "{\"size\": 224, \"image_mean\": [0.1, 0, 0.3]}");
    tk_image_transform t = tk_pretrained_image_transform(model, false);
    CHECK(t.shorter_side == 256 && t.size == 224 && t.crop == TK_CROP_CENTER && !t.flip);
    CHECK(t.filter == TK_FILTER_BICUBIC && t.mean[2] == 0.3f && t.deviation[2] == 0.5f);
    t = tk_pretrained_image_transform(model, true);
    CHECK(t.crop == TK_CROP_RANDOM_RESIZED && t.flip && t.mean[0] == 0.1f);
    CHECK(has_shape(tk, tk_transform_image(tk, tk_full(tk, TK_SHAPE(3, 9, 9), 0), &t),
                    TK_SHAPE(3, 224, 224)));

    tk_audio_input input = tk_pretrained_audio_input(
        with_preprocessor(tk, "{\"sampling_rate\": 8000, \"return_attention_mask\": true}"));
    CHECK(input.sample_rate == 8000 && input.normalize && input.wants_attention_mask);
}

TEST(preprocessors_name_what_they_lack) {
    static const char *const cases[][2] = {
        {"{\"image_processor_type\": \"CLIPImageProcessor\"}", "CLIPImageProcessor"},
        {"{\"resample\": 1}", "resample"},
        {"{\"do_center_crop\": true}", "do_center_crop"},
        {"{\"size\": {\"shortest_edge\": 8, \"longest_edge\": 9}}", "longest_edge"},
        {"{\"size\": [8, 9]}", "shortest_edge"},
        {"{\"image_std\": [1, 0, 1]}", "image_std"},
        {"{\"image_std\": []}", "image_std"},
        {"{\"size\": ", "preprocessor_config.json"},
        {"[]", "preprocessor_config.json"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        CHECK(tk_pretrained_image_transform(with_preprocessor(tk, cases[i][0]), false).size == 0);
        CHECK_ERROR(tk, TK_ERR_FORMAT, cases[i][1]);
    }
    tk_pretrained_audio_input(with_preprocessor(tk, cases[0][0]));
    CHECK_ERROR(tk, TK_ERR_FORMAT, "Wav2Vec2");
    tk_pretrained_audio_input(tk_flatten_layer(tk));
    CHECK_ERROR(tk, TK_ERR_STATE, "without a preprocessor_config.json");
}

TEST(recordings_are_normalized_without_their_padding) {
    const char *path = scratch_path("sounds/a/ramp.wav");
    write_ramp(path, 3);
    double end = sqrt(1.5);
    tk_audio audio = tk_read_audio(tk, TK_FILE(path), &(tk_audio_desc){.normalize = true});
    CHECK_VALUES(tk, audio.samples, 1e-6, -end, 0, end);
    tk_audio_folder_dataset_desc desc = {
        .folder = scratch_path("sounds"), .sample_rate = 1000, .seconds = 0.005, .normalize = true};
    tk_batch sample;
    tk_dataset_get(tk_audio_folder_dataset(tk, &desc), 0, &sample);
    CHECK_VALUES(tk, tk_get(tk, &sample, "input"), 1e-6, -end, 0, end, 0, 0);
}

TEST(ctc_decoding_joins_repeats_and_drops_blanks) {
    tk_tensor best = INTS(tk, TK_SHAPE(2, 6), 1, 1, 0, 1, 2, 2, 0, 2, 2, 0, 1, 1);
    tk_tensor logits =
        tk_embedding(tk, best, FLOATS(tk, TK_SHAPE(3, 3), 1, 0, 0, 0, 1, 0, 0, 0, 1), NULL);
    CHECK_VALUES(tk, tk_ctc_decode(tk, logits, NULL), 0, 1, 1, 2, 2, 1, -100);
    tk_ctc_decode_desc desc = {.mask =
                                   INTS(tk, TK_SHAPE(2, 6), 1, 1, 1, 1, 0, 0, 1, 1, 1, 1, 0, 0)};
    CHECK_VALUES(tk, tk_ctc_decode(tk, logits, &desc), 0, 1, 1, 2, -100);
    tk_tensor joined = tk_reshape(tk, logits, TK_SHAPE(12, 3));
    CHECK_VALUES(tk, tk_ctc_decode(tk, joined, &(tk_ctc_decode_desc){.blank = 2}), 0, 1, 0, 1, 0, 0,
                 1);
    CHECK(has_shape(tk, tk_ctc_decode(tk, FLOATS(tk, TK_SHAPE(1, 2), 1, 0), NULL), TK_SHAPE(0)));
    tk_ctc_decode(tk, joined, &desc);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "the mask");
    tk_ctc_decode(tk, joined, &(tk_ctc_decode_desc){.blank = 3});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "blank");
}

TEST(image_classifiers_save_the_problem_type_of_their_targets) {
    for (int i = 0; i < 2; i++) {
        tk_module *model =
            new_model(tk, small_models[i].family, small_models[i].head, small_models[i].config);
        tk_batch batch = {0};
        tk_batch outputs;
        tk_put(tk, &batch, "input", tk_full(tk, TK_SHAPE(1, 3, 8, 8), 1));
        tk_put(tk, &batch, "target", tk_full(tk, TK_SHAPE(1, 2), 1));
        tk_forward_batch(model, &batch, &outputs);
        tk_save_model(model, scratch_path("saved"));
        CHECK(strstr(read_file(scratch_path("saved/config.json")).bytes, "multi_label"));
    }
}
