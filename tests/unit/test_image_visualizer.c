// The callback ImageVisualizer.
#include "tiny_run.h"

typedef struct gallery {
    char log[128]; // "T0 E3": training images at step 0, evaluation images at step 3
    tk_tensor images;
    tk_tensor prediction;
    tk_tensor ground_truth;
} gallery;

static void note_images(tk_state *state, const tk_record *record, void *user) {
    gallery *seen = user;
    if (record->kind != TK_RECORD_IMAGES)
        return;
    bool is_train = strcmp(record->name, "Images/Train") == 0;
    CHECK(is_train || strcmp(record->name, "Images/Eval") == 0);
    append(seen->log, sizeof seen->log,
           (char[]){is_train ? 'T' : 'E', (char)('0' + record->step.value), ' ', 0});
    seen->images = tk_keep(state->tk, record->images);
    if (!record->masks)
        return;
    seen->prediction = tk_keep(state->tk, tk_get(state->tk, record->masks, "prediction"));
    seen->ground_truth = tk_keep(state->tk, tk_get(state->tk, record->masks, "ground_truth"));
}

static tk_trainer *watched_run(tk_context *tk, tk_trainer_desc run, tk_image_visualizer_desc desc,
                               gallery *seen) {
    run.progress = TK_PROGRESS_NONE;
    tk_trainer *trainer = tk_trainer_create(tk, &run);
    tk_add_callback(trainer, tk_image_visualizer(tk, &desc));
    tk_add_callback(trainer, tk_callback_create(
                                 tk, &(tk_callback_desc){.on_record = note_images, .user = seen}));
    return trainer;
}

static tk_trainer_desc image_run(tk_context *tk, const char *duration) {
    tk_dataset *data = tk_random_image_dataset(
        tk, &(tk_random_dataset_desc){.size = 6, .shape = TK_SHAPE(3, 8, 8)});
    return (tk_trainer_desc){.model = tk_simple_conv_model(tk, NULL),
                             .train = {data, 2},
                             .eval = {data},
                             .microbatch_size = 1,
                             .duration = duration};
}

TEST(image_visualizer_logs_once_in_each_interval_and_evaluation) {
    const char *cases[][2] = {{"2", "T0 T2 E3 T4 E6 "}, {"1ep", "T0 E3 T3 E6 "},
                              {NULL, "T0 E3 E6 "},      {"0ba", "E3 E6 "},
                              {"7sp", "T0 E3 T4 E6 "},  {"0.5dur", "T0 E3 T3 E6 "}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        gallery seen = {0};
        tk_fit(watched_run(tk, image_run(tk, "2ep"),
                           (tk_image_visualizer_desc){.interval = cases[i][0]}, &seen));
        CHECK_TEXT(seen.log, cases[i][1]);
    }
    gallery seen = {0};
    tk_image_visualizer_desc desc = {.interval = "2"};
    tk_trainer *first = watched_run(tk, image_run(tk, "1ep"), desc, &seen);
    tk_trainer *second = watched_run(tk, image_run(tk, "2ep"), desc, &seen);
    tk_fit(first);
    carry_over(first, second);
    tk_fit(second);
    CHECK_TEXT(seen.log, cases[0][1]);
}

static void pass_on_scores(tk_context *tk, tk_module *self, const tk_batch *batch,
                           tk_batch *outputs) {
    tk_put(tk, outputs, "output", tk_get(tk, batch, "scores"));
    tk_put(tk, outputs, "loss", tk_sum(tk, tk_weight(self, "unused"), NULL));
}

// Trains on one batch of two samples, of a model whose output is the array `scores`.
static gallery show(tk_context *tk, tk_image_visualizer_desc desc, tk_array input, tk_array target,
                    tk_array scores) {
    gallery seen = {0};
    scores.name = "scores";
    tk_module *model = tk_module_create(tk, &(tk_module_desc){.forward_batch = pass_on_scores});
    tk_add_parameter(model, "unused", tk_full(tk, TK_SHAPE(1), 0));
    tk_dataset *data = tk_array_dataset(tk, &(tk_array_dataset_desc){2, {input, target, scores}});
    tk_fit(watched_run(tk, (tk_trainer_desc){.model = model, .train = {data}}, desc, &seen));
    return seen;
}

static tk_array floats(const float *values, tk_shape shape) {
    return (tk_array){.data = values, .shape = shape};
}

static tk_tensor shown(tk_context *tk, tk_image_visualizer_desc desc, tk_array input) {
    return show(tk, desc, input, input, input).images;
}

TEST(image_visualizer_brings_inputs_into_the_form_of_a_record) {
    tk_image_visualizer_desc plain = {0};
    tk_tensor x = shown(tk, plain, floats((float[]){0.25f, 0.5f, 0.5f, 0.75f}, TK_SHAPE(1, 2)));
    CHECK(has_shape(tk, x, TK_SHAPE(2, 1, 1, 2)));
    CHECK_VALUES(tk, x, 0, 0.25, 0.5, 0.5, 0.75);
    x = shown(tk, plain, floats((float[]){-1, 0, NAN, INFINITY, 3, 1}, TK_SHAPE(1, 1, 3)));
    CHECK_VALUES(tk, x, 0, 0, 0.25, 0, 1, 1, 0.5);
    x = shown(tk, plain, floats((float[]){7, 7, 7, 7}, TK_SHAPE(1, 2)));
    CHECK_VALUES(tk, x, 0, 1, 1, 1, 1);
    x = shown(tk, plain,
              (tk_array){NULL, (uint8_t[]){0, 51, 102, 255}, TK_DTYPE_U8, TK_SHAPE(2, 1), 0});
    CHECK_VALUES(tk, x, 1e-7, 0, 0.2, 0.4, 1);

    const float pixels[16] = {0, 1, 2, 99, 4, 6, 8, 99};
    x = shown(tk, (tk_image_visualizer_desc){.num_images = 1, .channels_last = true},
              floats(pixels, TK_SHAPE(1, 2, 4)));
    CHECK(has_shape(tk, x, TK_SHAPE(1, 3, 1, 2)));
    CHECK_VALUES(tk, x, 0, 0, 0.5, 0.125, 0.75, 0.25, 1);

    CHECK(!tk_exists(tk, shown(tk, plain, floats(pixels, TK_SHAPE(8)))));
    CHECK(!tk_exists(tk, shown(tk, plain, floats(pixels, TK_SHAPE(1, 1, 1)))));
}

TEST(image_visualizer_adds_masks_for_segmentation) {
    tk_image_visualizer_desc desc = {.mode = TK_VISUALIZE_SEGMENTATION};
    tk_array input = floats((float[4]){0}, TK_SHAPE(1, 2));
    tk_array labels = {NULL, (int32_t[]){2, -100, 0, 1}, TK_DTYPE_I32, TK_SHAPE(1, 2), 0};
    const float scores[] = {9, 0, 1, 1, 2, 2, 0, 5, 4, 3, 3, 4};
    gallery seen = show(tk, desc, input, labels, floats(scores, TK_SHAPE(3, 1, 2)));
    CHECK_VALUES(tk, seen.prediction, 0, 0, 2, 1, 0);
    CHECK_VALUES(tk, seen.ground_truth, 0, 2, 3, 0, 1);

    desc.channels_last = true;
    tk_array one_hot = floats((float[]){0, 1, 1, 0, 1, 0, 0, 1}, TK_SHAPE(1, 2, 2));
    seen = show(tk, desc, input, one_hot, floats(scores, TK_SHAPE(1, 2, 3)));
    CHECK_VALUES(tk, seen.prediction, 0, 0, 1, 1, 2);
    CHECK_VALUES(tk, seen.ground_truth, 0, 1, 0, 0, 1);

    tk_array binary = floats((float[]){-2, 0.25f, 1, 0}, TK_SHAPE(1, 2));
    seen = show(tk, desc, input, binary, binary);
    CHECK_VALUES(tk, seen.prediction, 0, 0, 1, 1, 0);
    CHECK_VALUES(tk, seen.ground_truth, 0, 0, 0, 1, 0);

    show(tk, desc, input, labels, floats(scores, TK_SHAPE(3)));
    CHECK_ERROR(tk, TK_ERR_SHAPE, "ImageVisualizer: the output");
    show(tk, (tk_image_visualizer_desc){.input_key = "pixels"}, input, labels, binary);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "no field \"pixels\"");
    CHECK(!tk_image_visualizer(tk, &(tk_image_visualizer_desc){.num_images = -1}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "num_images is -1");
}

TEST(image_visualizer_survives_the_refusal_of_any_allocation) {
    tk_array planes = floats((float[8]){-1, 2}, TK_SHAPE(2, 1, 2));
    bool was_refused = true;
    for (int refused = 1; was_refused; refused++) {
        counted_heap heap = {.fail_from = refused};
        tk_context *own =
            tk_create(&(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
        gallery seen = show(own, (tk_image_visualizer_desc){.mode = TK_VISUALIZE_SEGMENTATION},
                            planes, planes, planes);
        was_refused = tk_failed(own);
        CHECK(was_refused ? tk_error_code_of(own) == TK_ERR_MEMORY : seen.log[0] == 'T');
        tk_destroy(own);
        CHECK(heap.live_bytes == 0);
    }
}
