// The algorithms that change batches and their loss: label smoothing, MixUp, CutMix and CutOut.
#include "tiny_run.h"

#define SIDE 8
#define PIXELS (SIDE * SIDE)

// Image i holds i + 1 in all of its two channels, and has the label i. So do its pixels.
static void get_flat_image(tk_context *tk, int64_t index, tk_batch *sample, void *per_pixel) {
    int32_t labels[PIXELS];
    for (int i = 0; i < PIXELS; i++)
        labels[i] = (int32_t)index;
    tk_put(tk, sample, "input", tk_full(tk, TK_SHAPE(2, SIDE, SIDE), (float)index + 1));
    tk_put(tk, sample, "target",
           tk_from_ints(tk, labels, per_pixel ? TK_SHAPE(SIDE, SIDE) : (tk_shape){0}));
}

// Linear in the labels: it is their mean, plus one. Blended rightly it is the images' mean.
static void mean_label(tk_context *tk, const tk_batch *batch, const tk_batch *outputs,
                       tk_loss_terms *terms, void *user) {
    (void)user;
    tk_tensor target = tk_get(tk, batch, "target");
    const int32_t *labels = tk_ints(tk, target);
    int64_t count = tk_numel(tk, target);
    float total = 0;
    for (int64_t i = 0; labels && i < count; i++)
        total += (float)labels[i] + 1;
    tk_tensor nothing = tk_scale(tk, tk_sum(tk, tk_get(tk, outputs, "output"), NULL), 0);
    tk_add_loss_term(tk, terms, "label", tk_add(tk, nothing, tk_full(tk, (tk_shape){0}, total)),
                     (double)count, 1);
}

static tk_trainer *flat_image_run(tk_context *tk, const char *duration, void *per_pixel) {
    tk_dataset *data =
        tk_function_dataset(tk, &(tk_function_dataset_desc){4, get_flat_image, per_pixel});
    return tk_trainer_create(
        tk,
        &(tk_trainer_desc){.model = tk_mlp(tk, &(tk_mlp_desc){.inputs = 2 * PIXELS, .outputs = 4}),
                           .train = {.dataset = data, .batch_size = 4},
                           .eval = {.dataset = data, .batch_size = 1},
                           .eval_interval = "5ep",
                           .loss = {mean_label, NULL},
                           .microbatch_size = 1,
                           .duration = duration,
                           .progress = TK_PROGRESS_NONE});
}

static void compare_loss_with_image(tk_state *state, tk_event event, void *user) {
    if (event != TK_EVENT_AFTER_LOSS && event != TK_EVENT_EVAL_BATCH_END)
        return;
    tk_context *tk = state->tk;
    double mean = tk_item(tk, tk_mean(tk, tk_get(tk, &state->batch, "input"), NULL));
    CHECK_NEAR(tk_item(tk, state->loss), mean, 1e-5);
    if (event == TK_EVENT_AFTER_LOSS)
        *(int *)user += fabs(mean - (state->microbatch + 1)) > 0.01;
    else
        CHECK(mean == (double)state->eval_time.batch);
}

TEST(mixing_blends_the_loss_as_it_does_the_images) {
    // U is MixUp, C is CutMix, and a p in front gives each pixel a label.
    static const char *const ways[] = {"U", "C", "UC", "CUU", "pC", "pUCU"};
    for (int way = 0; way < COUNT_OF(ways); way++) {
        int changed = 0;
        tk_trainer *trainer = flat_image_run(tk, "10ep", ways[way][0] == 'p' ? &changed : NULL);
        for (const char *letter = ways[way]; *letter; letter++) {
            if (*letter == 'U')
                tk_add_callback(trainer, tk_mixup(tk, &(tk_mixup_desc){.alpha = 2}));
            if (*letter == 'C')
                tk_add_callback(trainer, tk_cutmix(tk, NULL));
        }
        add_hook(tk, trainer, compare_loss_with_image, &changed);
        tk_fit(trainer);
        CHECK(changed > 30);
        CHECK_NEAR(tk_latest(trainer, "train/epoch_loss"), 2.5, 1e-5);
    }
}

static void add_moments(tk_state *state, tk_event event, void *user) {
    if (event != TK_EVENT_BATCH_END)
        return;
    double offset = tk_latest(state->trainer, "mixup/weight") - 0.5;
    ((double *)user)[0] += pow(offset, 2) / (double)state->total_batches;
    ((double *)user)[1] += pow(offset, 4) / (double)state->total_batches;
}

// Folding at a half keeps the even central moments. The tolerances are four standard errors.
TEST(mixup_weights_have_the_moments_of_the_beta_distribution) {
    const double alphas[] = {0.001, 0.2, 1, 8};
    for (int i = 0; i < COUNT_OF(alphas); i++) {
        tk_trainer_desc desc = tiny_run(tk, "3000ba");
        desc.eval_interval = "0ep";
        desc.progress = TK_PROGRESS_NONE;
        tk_trainer *trainer = tk_trainer_create(tk, &desc);
        double moments[2] = {0};
        tk_add_callback(trainer, tk_mixup(tk, &(tk_mixup_desc){alphas[i]}));
        add_hook(tk, trainer, add_moments, moments);
        tk_fit(trainer);
        double exact[5] = {1}; // of the orders 0, 2, 4, 6 and 8
        for (int k = 1; k < 5; k++)
            exact[k] = exact[k - 1] * (2 * k - 1) / (4 * (2 * alphas[i] + 2 * k - 1));
        CHECK(fabs(moments[0] - exact[1]) < 4 * sqrt((exact[2] - exact[1] * exact[1]) / 3000));
        CHECK(fabs(moments[1] - exact[2]) < 4 * sqrt((exact[4] - exact[2] * exact[2]) / 3000));
    }
}

// The zeros must fill one box of at most 4 x 4, the same in both channels.
static void measure_hole(tk_state *state, tk_event event, void *user) {
    if (event != TK_EVENT_BEFORE_FORWARD && event != TK_EVENT_EVAL_BEFORE_FORWARD)
        return;
    const float *image = tk_floats(state->tk, tk_get(state->tk, &state->batch, "input"));
    int zeros = 0, first = 0, last = 0;
    for (int i = 0; i < PIXELS; i++) {
        CHECK(image[i] == image[PIXELS + i]);
        if (image[i] != 0)
            continue;
        first = zeros++ == 0 ? i : first;
        last = i;
    }
    int height = last / SIDE - first / SIDE + 1;
    int width = last % SIDE - first % SIDE + 1;
    CHECK(height <= 4 && width <= 4);
    CHECK(zeros == (event == TK_EVENT_BEFORE_FORWARD ? height * width : 0));
    *(int *)user += zeros;
}

TEST(cutout_blanks_a_box_in_each_training_image) {
    int zeros = 0;
    tk_trainer *trainer = flat_image_run(tk, "50ep", NULL);
    tk_add_callback(trainer, tk_cutout(tk, NULL));
    add_hook(tk, trainer, measure_hole, &zeros);
    tk_fit(trainer);
    // Over the eight centres a side is 2, 3, 4, 4, 4, 4, 4 and 3 pixels long.
    CHECK(fabs(zeros / 200.0 - 3.5 * 3.5) < 1);
}

// Logits of log(3) and 0 for three samples, of which the last is ignored.
static tk_trainer_desc two_class_run(tk_context *tk) {
    static const float inputs[] = {1, 1, 1};
    static const int32_t labels[] = {0, 0, -100};
    tk_trainer_desc desc = tiny_run(tk, "1ba");
    desc.train.dataset = desc.eval.dataset =
        tk_array_dataset(tk, &(tk_array_dataset_desc){3,
                                                      {{.data = inputs, .shape = TK_SHAPE(1)},
                                                       {.data = labels, .dtype = TK_DTYPE_I32}}});
    desc.train.batch_size = 3;
    desc.model = tk_linear_layer(tk, &(tk_linear_layer_desc){1, 2, true});
    tk_assign(tk, tk_weight(desc.model, "weight"), FLOATS(tk, TK_SHAPE(2, 1), logf(3), 0));
    return desc;
}

TEST(label_smoothing_changes_the_training_loss_alone) {
    for (int microbatch = 1; microbatch <= 3; microbatch++) {
        tk_trainer_desc desc = two_class_run(tk);
        desc.microbatch_size = microbatch;
        tk_trainer *trainer = tk_trainer_create(tk, &desc);
        tk_add_callback(trainer, tk_label_smoothing(tk, &(tk_label_smoothing_desc){TK_SET(0.5)}));
        if (microbatch == 2) // the inputs are all the same, so this changes nothing
            tk_add_callback(trainer, tk_mixup(tk, &(tk_mixup_desc){2}));
        tk_fit(trainer);
        // The smoothed target is the prediction, so the weights stay.
        CHECK_NEAR(tk_latest(trainer, "train/loss"), -0.75 * log(0.75) - 0.25 * log(0.25), 1e-6);
        CHECK_NEAR(tk_latest(trainer, "eval/loss"), -log(0.75), 1e-6);
    }
}

static void fit_with(tk_context *tk, tk_trainer_desc desc, tk_callback *algorithm) {
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_add_callback(trainer, algorithm);
    tk_fit(trainer);
}

TEST(augmentations_say_when_they_cannot_apply) {
    fit_with(tk, tiny_run(tk, "1ba"), tk_label_smoothing(tk, NULL));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "LabelSmoothing: it cannot smooth the loss \"mse\"");
    tk_trainer_desc desc = two_class_run(tk);
    desc.loss.function = mean_label;
    fit_with(tk, desc, tk_label_smoothing(tk, NULL));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "cannot smooth the loss \"label\"");
    fit_with(tk, tiny_run(tk, "1ba"), tk_cutmix(tk, NULL));
    CHECK_ERROR(tk, TK_ERR_SHAPE, "CutMix: the input is [2, 1], but must be images");
    fit_with(tk, tiny_run(tk, "1ba"), tk_cutout(tk, NULL));
    CHECK_ERROR(tk, TK_ERR_SHAPE, "CutOut: the input is [2, 1], but must be images");
    desc = tiny_run(tk, "1ba");
    desc.train.dataset = tk_random_text_dataset(tk, NULL);
    fit_with(tk, desc, tk_mixup(tk, NULL));
    CHECK_ERROR(tk, TK_ERR_SHAPE, "MixUp: the input [2, 8] must hold floats");
    desc = tiny_run(tk, "1ba");
    desc.train.batch_size = 1;
    desc.output_mapping.renames = "output=loss";
    fit_with(tk, desc, tk_mixup(tk, NULL));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "only one of the two targets");

    CHECK(!tk_label_smoothing(tk, &(tk_label_smoothing_desc){TK_SET(2)}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "smoothing is 2");
    CHECK(!tk_mixup(tk, &(tk_mixup_desc){-1}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "alpha is -1");
    CHECK(!tk_cutout(tk, &(tk_cutout_desc){.length = 8}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "length is 8");
}
