// Loaders, with and without workers.
#include "check.h"

static const int worker_counts[] = {0, 1, 3};
static const int32_t digits[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9};

static tk_loader *digit_loader(tk_context *tk, tk_loader_desc desc) {
    desc.dataset = tk_array_dataset(
        tk, &(tk_array_dataset_desc){10, {{.data = digits, .dtype = TK_DTYPE_I32}}});
    return tk_loader_create(tk, &desc);
}

typedef struct listing {
    char text[64];
} listing;

// The "input" digits up to the end of the epoch or a failure, with a bar after each batch.
static listing rest_of_epoch(tk_context *tk, tk_loader *loader) {
    listing result = {0};
    char *end = result.text;
    for (tk_batch batch; tk_next_batch(loader, &batch);) {
        tk_tensor input = tk_get(tk, &batch, "input");
        for (int64_t i = 0; i < tk_numel(tk, input); i++)
            *end++ = (char)('0' + tk_ints(tk, input)[i]);
        *end++ = '|';
    }
    return result;
}

static void check_listing(listing found, const char *expected) {
    CHECK_THAT(strcmp(found.text, expected) == 0, "got %s, not %s", found.text, expected);
}

TEST(loaders_keep_or_drop_a_short_last_batch) {
    for (int i = 0; i < COUNT_OF(worker_counts); i++) {
        tk_loader_desc desc = {.batch_size = 4, .workers = worker_counts[i]};
        tk_loader *keeps = digit_loader(tk, desc);
        desc.drop_last = true;
        tk_loader *drops = digit_loader(tk, desc);
        CHECK(tk_batch_count(keeps) == 3 && tk_batch_count(drops) == 2);
        for (int epoch = 0; epoch < 3; epoch++) {
            check_listing(rest_of_epoch(tk, keeps), "0123|4567|89|");
            check_listing(rest_of_epoch(tk, drops), "0123|4567|");
        }
    }
}

TEST(loaders_shuffle_by_epoch_and_seed) {
    tk_loader *loader = digit_loader(tk, (tk_loader_desc){.shuffle = true});
    listing first = rest_of_epoch(tk, loader);
    listing second = rest_of_epoch(tk, loader);
    for (int digit = '0'; digit <= '9'; digit++)
        CHECK(strchr(first.text, digit) && strchr(second.text, digit));
    CHECK(strlen(first.text) == 11 && strcmp(first.text, "0123456789|") != 0);
    CHECK(strcmp(first.text, second.text) != 0);
    check_listing(rest_of_epoch(tk, digit_loader(tk, (tk_loader_desc){.shuffle = true})),
                  first.text);

    loader = digit_loader(tk, (tk_loader_desc){.shuffle = true, .seed = 1});
    CHECK(strcmp(first.text, rest_of_epoch(tk, loader).text) != 0);
    tk_context *other = tk_create(&(tk_context_desc){.threads = 1, .seed = 1});
    loader = digit_loader(other, (tk_loader_desc){.shuffle = true});
    CHECK(strcmp(first.text, rest_of_epoch(other, loader).text) != 0);
    tk_destroy(other);
}

TEST(loaders_go_on_from_a_saved_position) {
    for (int i = 0; i < COUNT_OF(worker_counts); i++) {
        tk_loader_desc desc = {.batch_size = 3, .shuffle = true, .workers = worker_counts[i]};
        tk_loader *loader = digit_loader(tk, desc);
        tk_batch batch;
        rest_of_epoch(tk, loader);
        tk_next_batch(loader, &batch);
        tk_loader_position position = tk_loader_tell(loader);
        CHECK(position.epoch == 1 && position.sample == 3);
        listing rest = rest_of_epoch(tk, loader);
        listing next = rest_of_epoch(tk, loader);

        tk_loader *resumed = digit_loader(tk, desc);
        tk_next_batch(resumed, &batch); // the workers' batches after this one must be forgotten
        tk_loader_seek(resumed, position);
        check_listing(rest_of_epoch(tk, resumed), rest.text);
        check_listing(rest_of_epoch(tk, resumed), next.text);
    }
}

TEST(loaders_drop_a_short_batch_after_any_seek) {
    for (int i = 0; i < COUNT_OF(worker_counts); i++) {
        tk_loader *loader = digit_loader(
            tk, (tk_loader_desc){.batch_size = 4, .drop_last = true, .workers = worker_counts[i]});
        tk_loader_seek(loader, (tk_loader_position){0, 3});
        check_listing(rest_of_epoch(tk, loader), "3456|");
        tk_loader_seek(loader, (tk_loader_position){0, 10});
        check_listing(rest_of_epoch(tk, loader), "");
        check_listing(rest_of_epoch(tk, loader), "0123|4567|");
    }
}

// `user` points at the index that fails, if any does.
static void get_noisy_digit(tk_context *tk, int64_t index, tk_batch *sample, void *user) {
    if (user && index == *(int *)user)
        tk_fail(tk, "unreadable");
    tk_put(tk, sample, "input", tk_from_ints(tk, &digits[index], (tk_shape){0}));
    tk_put(tk, sample, "noise", tk_dropout(tk, tk_normal(tk, TK_SHAPE(2, 3, 3), 0, 1), 0.2f));
}

static tk_loader *noisy_loader(tk_context *tk, tk_loader_desc desc, int *failing) {
    desc.dataset =
        tk_function_dataset(tk, &(tk_function_dataset_desc){10, get_noisy_digit, failing});
    return tk_loader_create(tk, &desc);
}

// Pooling gives a tensor that is stored channels last.
static void collate_with_noise(tk_context *tk, const tk_batch *samples, int count, tk_batch *batch,
                               void *user) {
    (void)user;
    tk_stack_samples(tk, samples, count, batch);
    tk_put(tk, batch, "pooled", tk_max_pool2d(tk, tk_get(tk, batch, "noise"), NULL));
    tk_put(tk, batch, "mix", tk_uniform(tk, TK_SHAPE(count), 0, 1));
}

static void check_same_epoch(tk_context *tk, tk_loader *loader, tk_loader *reference) {
    tk_batch expected;
    tk_batch batch;
    while (tk_next_batch(reference, &expected)) {
        CHECK(tk_next_batch(loader, &batch) && batch.count == 4);
        for (int i = 0; i < expected.count; i++)
            CHECK(same_bits(tk, tk_get(tk, &batch, expected.names[i]), expected.tensors[i]));
    }
    CHECK(!tk_next_batch(loader, &batch) && batch.count == 0);
}

TEST(loaders_give_the_same_batches_with_any_workers) {
    for (int i = 1; i < COUNT_OF(worker_counts); i++) {
        tk_loader_desc desc = {.batch_size = 3, .shuffle = true, .collate = collate_with_noise};
        tk_loader *reference = noisy_loader(tk, desc, NULL);
        desc.workers = worker_counts[i];
        tk_loader *loader = noisy_loader(tk, desc, NULL);
        for (int epoch = 0; epoch < 5; epoch++)
            check_same_epoch(tk, loader, reference);
    }
}

static tk_tensor noise_at(tk_context *tk, int batch_size, int64_t epoch, int64_t sample) {
    tk_loader *loader = noisy_loader(tk, (tk_loader_desc){.batch_size = batch_size}, NULL);
    tk_loader_seek(loader, (tk_loader_position){epoch, sample});
    tk_batch batch;
    tk_next_batch(loader, &batch);
    return tk_from_floats(tk, tk_floats(tk, tk_get(tk, &batch, "noise")), TK_SHAPE(18));
}

TEST(loaders_draw_by_epoch_and_sample_and_spare_the_callers_stream) {
    tk_tensor noise = noise_at(tk, 1, 0, 4);
    CHECK(same_bits(tk, noise, noise_at(tk, 3, 0, 4)));
    CHECK(!same_bits(tk, noise, noise_at(tk, 1, 1, 4)));
    CHECK(!same_bits(tk, noise, noise_at(tk, 1, 0, 5)));
    tk_context *fresh = tk_create(&(tk_context_desc){.threads = 1});
    CHECK(tk_item(tk, tk_uniform(tk, TK_SHAPE(1), 0, 1)) ==
          tk_item(fresh, tk_uniform(fresh, TK_SHAPE(1), 0, 1)));
    tk_destroy(fresh);
}

TEST(loaders_fail_at_the_batch_of_the_bad_sample_and_can_retry_it) {
    for (int i = 0; i < COUNT_OF(worker_counts); i++) {
        int failing = 5;
        tk_loader *loader = noisy_loader(
            tk, (tk_loader_desc){.batch_size = 2, .workers = worker_counts[i]}, &failing);
        check_listing(rest_of_epoch(tk, loader), "01|23|");
        CHECK_ERROR(tk, TK_ERR_USER, "unreadable (in sample 5)");
        CHECK(tk_loader_tell(loader).sample == 4);
        failing = -1;
        check_listing(rest_of_epoch(tk, loader), "45|67|89|");
    }
}

TEST(loaders_name_the_sample_whose_integer_is_too_large) {
    const int64_t ids[] = {1, INT64_C(1) << 32, 3};
    tk_dataset *dataset =
        tk_array_dataset(tk, &(tk_array_dataset_desc){3, {{.data = ids, .dtype = TK_DTYPE_I64}}});
    rest_of_epoch(tk, tk_loader_create(tk, &(tk_loader_desc){.dataset = dataset}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "does not fit a 32-bit integer (in sample 1)");
}

static void collate_last_only(tk_context *tk, const tk_batch *samples, int count, tk_batch *batch,
                              void *user) {
    if (*(bool *)user)
        tk_stack_samples(tk, samples + count - 1, 1, batch);
}

TEST(loaders_let_collate_make_the_batch) {
    bool puts = true;
    tk_loader *loader = digit_loader(
        tk, (tk_loader_desc){.batch_size = 4, .collate = collate_last_only, .collate_user = &puts});
    check_listing(rest_of_epoch(tk, loader), "3|7|9|");
    puts = false;
    rest_of_epoch(tk, loader);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the collate function put no field");
}

TEST(stacking_matches_fields_by_name) {
    tk_batch samples[2] = {{0}};
    tk_put(tk, &samples[0], "a", FLOATS(tk, TK_SHAPE(2), 1, 2));
    tk_put(tk, &samples[0], "b", INTS(tk, TK_SHAPE(1), 5));
    tk_put(tk, &samples[1], "b", INTS(tk, TK_SHAPE(1), 6));
    tk_batch batch;
    tk_stack_samples(tk, samples, 2, &batch);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "sample 1 of the batch has the fields b, but the first has a, b");
    tk_put(tk, &samples[1], "a", FLOATS(tk, TK_SHAPE(1), 3));
    tk_stack_samples(tk, samples, 2, &batch);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "\"a\" is floats [1] in sample 1 of the batch, but floats [2]");
    tk_put(tk, &samples[1], "a", FLOATS(tk, TK_SHAPE(2), 3, 4));
    tk_stack_samples(tk, samples, 2, &batch);
    CHECK(has_shape(tk, tk_get(tk, &batch, "a"), TK_SHAPE(2, 2)));
    CHECK_VALUES(tk, tk_get(tk, &batch, "a"), 0, 1, 2, 3, 4);
    CHECK_VALUES(tk, tk_get(tk, &batch, "b"), 0, 5, 6);
}

TEST(loaders_name_bad_options) {
    CHECK(!tk_loader_create(tk, NULL));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the dataset is missing");
    digit_loader(tk, (tk_loader_desc){.batch_size = -1});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "batch_size is -1");
    digit_loader(tk, (tk_loader_desc){.workers = 65});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "workers is 65");
    digit_loader(tk, (tk_loader_desc){.drop_last = true});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "has 10 samples, and batch_size is 32");
    tk_loader_seek(digit_loader(tk, (tk_loader_desc){0}), (tk_loader_position){0, 11});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the sample is 11");
}
