// Datasets: over arrays, from a function, random, and parts of others.
#include "check.h"

static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9};

static tk_dataset *ten_numbers(tk_context *tk) {
    return tk_array_dataset(
        tk, &(tk_array_dataset_desc){10, {{.data = numbers, .dtype = TK_DTYPE_I32}}});
}

static tk_tensor field_of(tk_context *tk, tk_dataset *dataset, int64_t index, const char *name) {
    tk_batch sample;
    tk_dataset_get(dataset, index, &sample);
    return tk_get(tk, &sample, name);
}

static int number_at(tk_context *tk, tk_dataset *dataset, int64_t index) {
    double value = tk_item(tk, field_of(tk, dataset, index, "input"));
    return isnan(value) ? 0 : (int)value;
}

TEST(array_datasets_convert_scale_and_borrow) {
    float inputs[] = {1, 2, 3, 4};
    int64_t labels[] = {7, -8};
    uint8_t pixels[2][19] = {[1] = {2, [15] = 4, [16] = 6, [18] = 255}};
    tk_dataset *dataset = tk_array_dataset(
        tk, &(tk_array_dataset_desc){2,
                                     {{.data = inputs, .shape = TK_SHAPE(2)},
                                      {.data = labels, .dtype = TK_DTYPE_I64},
                                      {"pixels", pixels, TK_DTYPE_U8, TK_SHAPE(19), 0.5f}}});
    CHECK(tk_dataset_size(dataset) == 2);
    inputs[3] = 40;
    CHECK_VALUES(tk, field_of(tk, dataset, 1, "input"), 0, 3, 40);
    tk_tensor target = field_of(tk, dataset, 1, "target");
    CHECK(tk_dtype_of(tk, target) == TK_DTYPE_I32 && tk_shape_of(tk, target).rank == 0);
    CHECK_VALUES(tk, target, 0, -8);
    CHECK_VALUES(tk, field_of(tk, dataset, 1, "pixels"), 0, 1, [15] = 2, 3, 0, 127.5);
}

TEST(array_datasets_name_what_is_wrong) {
    tk_array array = {.data = numbers};
    CHECK(!tk_array_dataset(tk, &(tk_array_dataset_desc){0, {array}}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the dataset is empty");
    tk_array_dataset(tk, &(tk_array_dataset_desc){.size = 1});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "array 0 has no data");
    tk_array_dataset(tk, &(tk_array_dataset_desc){1, {array, array, array}});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "array 2 needs a name");
    tk_array_dataset(tk, &(tk_array_dataset_desc){1, {array, {.name = "input", .data = numbers}}});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "two fields are called \"input\"");
    tk_array_dataset(tk, &(tk_array_dataset_desc){1, {{.data = numbers, .dtype = 99}}});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the dtype is 99");
    tk_array_dataset(tk, &(tk_array_dataset_desc){1, {{.data = numbers, .shape = TK_SHAPE(-1)}}});
    CHECK_ERROR(tk, TK_ERR_SHAPE, "negative");
    field_of(tk, ten_numbers(tk), 10, "input");
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "index 10 is out of range: the dataset has 10 samples");
    field_of(tk, ten_numbers(tk), -1, "input");
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "index -1 is out of range");
}

static void get_multiple(tk_context *tk, int64_t index, tk_batch *sample, void *user) {
    if (index == 3)
        tk_fail(tk, "unreadable");
    if (index != 4)
        tk_put(tk, sample, "input", tk_full(tk, TK_SHAPE(2), (float)index * *(float *)user));
}

TEST(function_datasets_call_the_function) {
    float factor = 1.5f;
    tk_dataset *dataset =
        tk_function_dataset(tk, &(tk_function_dataset_desc){5, get_multiple, &factor});
    CHECK_VALUES(tk, field_of(tk, dataset, 2, "input"), 0, 3, 3);
    field_of(tk, dataset, 3, "input");
    CHECK_ERROR(tk, TK_ERR_USER, "unreadable (in sample 3)");
    field_of(tk, dataset, 4, "input");
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "must call tk_put (in sample 4)");
    tk_function_dataset(tk, &(tk_function_dataset_desc){.size = 5});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the get function is missing");
    tk_function_dataset(tk, &(tk_function_dataset_desc){.get = get_multiple});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the dataset is empty");
}

typedef struct statistics {
    double mean;
    double variance;
    double low;
    double high;
} statistics;

// Over one field of all samples, whose shape and type it checks.
static statistics measure(tk_context *tk, tk_dataset *dataset, const char *name, tk_dtype dtype,
                          tk_shape shape) {
    tk_batch batch;
    tk_next_batch(tk_loader_create(tk, &(tk_loader_desc){.dataset = dataset, .batch_size = 1000}),
                  &batch);
    tk_tensor x = tk_get(tk, &batch, name);
    statistics result = {0, 0, INFINITY, -INFINITY};
    if (!CHECK(has_shape(tk, x, shape) && tk_dtype_of(tk, x) == dtype))
        return result;
    const float *floats = dtype == TK_DTYPE_F32 ? tk_floats(tk, x) : NULL;
    const int32_t *ints = floats ? NULL : tk_ints(tk, x);
    int64_t count = tk_numel(tk, x);
    for (int64_t i = 0; i < count; i++) {
        double value = floats ? (double)floats[i] : (double)ints[i];
        result.mean += value / (double)count;
        result.variance += value * value / (double)count;
        result.low = fmin(result.low, value);
        result.high = fmax(result.high, value);
    }
    result.variance -= result.mean * result.mean;
    return result;
}

TEST(random_classification_and_regression_are_standard_normal) {
    tk_dataset *wide = tk_random_classification_dataset(
        tk, &(tk_random_dataset_desc){.shape = TK_SHAPE(100), .classes = 5});
    statistics inputs = measure(tk, wide, "input", TK_DTYPE_F32, TK_SHAPE(100, 100));
    CHECK_NEAR(inputs.mean, 0, 0.04);
    CHECK_NEAR(inputs.variance, 1, 0.06);
    statistics labels = measure(tk, wide, "target", TK_DTYPE_I32, TK_SHAPE(100));
    CHECK(labels.low == 0 && labels.high == 4);

    tk_dataset *plain = tk_random_classification_dataset(tk, NULL);
    measure(tk, plain, "input", TK_DTYPE_F32, TK_SHAPE(100, 1, 1, 1));
    CHECK(measure(tk, plain, "target", TK_DTYPE_I32, TK_SHAPE(100)).high == 1);

    tk_dataset *regression = tk_random_regression_dataset(tk, NULL);
    CHECK_NEAR(measure(tk, regression, "target", TK_DTYPE_F32, TK_SHAPE(100, 1)).variance, 1, 0.5);
    CHECK(tk_item(tk, field_of(tk, regression, 0, "input")) !=
          tk_item(tk, field_of(tk, regression, 0, "target")));
}

TEST(random_images_have_pixels_from_0_to_1) {
    tk_dataset *images = tk_random_image_dataset(tk, &(tk_random_dataset_desc){.size = 4});
    statistics pixels = measure(tk, images, "input", TK_DTYPE_F32, TK_SHAPE(4, 3, 32, 32));
    CHECK(pixels.low >= 0 && pixels.high < 1);
    CHECK_NEAR(pixels.mean, 0.5, 0.01);
    measure(tk, images, "target", TK_DTYPE_I32, TK_SHAPE(4));
    tk_dataset *masks =
        tk_random_segmentation_dataset(tk, &(tk_random_dataset_desc){.size = 4, .classes = 3});
    CHECK_NEAR(measure(tk, masks, "target", TK_DTYPE_I32, TK_SHAPE(4, 32, 32)).mean, 1, 0.05);
}

TEST(random_text_is_labelled_with_the_next_token) {
    tk_dataset *text = tk_random_text_dataset(tk, NULL);
    statistics tokens = measure(tk, text, "input", TK_DTYPE_I32, TK_SHAPE(100, 8));
    CHECK(tokens.low == 0 && tokens.high == 9);
    const int32_t *input = tk_ints(tk, field_of(tk, text, 42, "input"));
    const int32_t *target = tk_ints(tk, field_of(tk, text, 42, "target"));
    CHECK(memcmp(input + 1, target, 7 * sizeof *input) == 0);
}

TEST(argmax_data_is_labelled_rightly_and_follows_its_seed) {
    tk_dataset *dataset = tk_argmax_dataset(tk, NULL);
    CHECK(tk_dataset_size(dataset) == 100);
    for (int i = 0; i < 100; i++)
        CHECK(tk_item(tk, tk_argmax(tk, field_of(tk, dataset, i, "input"), 0)) ==
              tk_item(tk, field_of(tk, dataset, i, "target")));
    tk_tensor input = field_of(tk, dataset, 5, "input");
    CHECK(has_shape(tk, input, TK_SHAPE(10)));
    tk_dataset *longer = tk_argmax_dataset(tk, &(tk_argmax_desc){.size = 200});
    tk_dataset *other = tk_argmax_dataset(tk, &(tk_argmax_desc){.seed = 1});
    CHECK(same_bits(tk, input, field_of(tk, longer, 5, "input")));
    CHECK(!same_bits(tk, input, field_of(tk, other, 5, "input")));
    tk_argmax_dataset(tk, &(tk_argmax_desc){.classes = -1});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "classes is -1");
    tk_argmax_dataset(tk, &(tk_argmax_desc){.size = -1});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the dataset is empty");
}

TEST(named_datasets_hand_their_classes_on) {
    const float inputs[] = {-1, 1, 2, 3};
    const int32_t labels[] = {0, 1, 1, 0};
    tk_dataset *plain = tk_array_dataset(
        tk, &(tk_array_dataset_desc){.size = 4,
                                     .arrays = {{.data = inputs, .shape = TK_SHAPE(1)},
                                                {.data = labels, .dtype = TK_DTYPE_I32}}});
    char name[] = "low";
    tk_dataset *named = tk_named_dataset(plain, (tk_texts){2, (const char *[]){name, "high"}});
    name[0] = 'n';
    CHECK(tk_class_count(plain) == 0 && tk_dataset_size(named) == 4);
    tk_release(plain);
    tk_dataset *part = tk_cached_dataset(tk_stratified_split(named, 0.5, 1).eval, NULL);
    CHECK(tk_class_count(part) == 2 && strcmp(tk_class_name(part, 0), "low") == 0);
    CHECK(!tk_class_name(part, 2) && !tk_class_name(part, -1));
    tk_dataset *renamed = tk_named_dataset(part, (tk_texts){3, (const char *[]){"a", "b", "c"}});
    CHECK(tk_class_count(renamed) == 3 && strcmp(tk_class_names(renamed).items[1], "b") == 0);

    tk_module *sign = tk_linear_layer(tk, &(tk_linear_layer_desc){1, 2, true});
    tk_assign(tk, tk_weight(sign, "weight"), tk_from_floats(tk, inputs, TK_SHAPE(2, 1)));
    const int32_t *counts = tk_ints(tk, tk_confusion_matrix(sign, named));
    CHECK(counts && memcmp(counts, (int32_t[]){1, 1, 0, 2}, 4 * sizeof *counts) == 0);

    CHECK(!tk_named_dataset(named, (tk_texts){0}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the number of classes");
    CHECK(!tk_named_dataset(named, (tk_texts){2, NULL}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the array of names is missing");
    CHECK(!tk_named_dataset(named, (tk_texts){2, (const char *[]){"a", NULL}}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "name 1 is missing");
}

TEST(subsets_nest_and_keep_their_parents_alive) {
    tk_dataset *all = ten_numbers(tk);
    tk_dataset *picked = tk_subset(all, (int64_t[]){9, 2, 2, 5}, 4);
    tk_dataset *first = tk_subset(picked, NULL, 3);
    tk_release(all);
    tk_release(picked);
    CHECK(tk_dataset_size(first) == 3);
    CHECK(number_at(tk, first, 0) == 9 && number_at(tk, first, 2) == 2);
    CHECK(!tk_subset(first, (int64_t[]){0, 3}, 2));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "index 3 is out of range");
    tk_subset(first, NULL, 4);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the dataset has 3 samples");
    tk_subset(first, NULL, 0);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the dataset is empty");
}

// One bit for each number in the dataset.
static int members(tk_context *tk, tk_dataset *dataset) {
    int bits = 0;
    for (int64_t i = 0; i < tk_dataset_size(dataset); i++)
        bits |= 1 << number_at(tk, dataset, i);
    return bits;
}

TEST(splits_deal_each_sample_once) {
    tk_dataset *all = ten_numbers(tk);
    tk_split split = tk_random_split(all, 0.3, 1);
    CHECK(tk_dataset_size(split.train) == 7 && tk_dataset_size(split.eval) == 3);
    CHECK((members(tk, split.train) ^ members(tk, split.eval)) == 1023);
    CHECK(members(tk, tk_random_split(all, 0.3, 1).eval) == members(tk, split.eval));
    CHECK(members(tk, tk_random_split(all, 0.3, 2).eval) != members(tk, split.eval));
    CHECK(tk_dataset_size(tk_random_split(all, 0.001, 0).eval) == 1);
    CHECK(tk_dataset_size(tk_random_split(all, 0.999, 0).train) == 1);
    CHECK(!tk_random_split(all, 1, 0).train);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "between 0 and 1");
    tk_random_split(tk_subset(all, NULL, 1), 0.5, 0);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "one sample cannot be split");
}
