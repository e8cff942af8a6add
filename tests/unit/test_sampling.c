// Stratified splits, caches, maps, weights and bad samples.
#include "loading.h"

static tk_dataset *labelled(tk_context *tk, const int32_t *labels, int64_t size) {
    return tk_array_dataset(
        tk, &(tk_array_dataset_desc){size, {{"target", labels, TK_DTYPE_I32, {0}, 0}}});
}

static void count_labels(tk_context *tk, tk_loader_desc desc, int epochs, int counts[4]) {
    tk_loader *loader = tk_loader_create(tk, &desc);
    memset(counts, 0, 4 * sizeof *counts);
    for (int epoch = 0; epoch < epochs; epoch++) {
        for (tk_batch batch; tk_next_batch(loader, &batch);) {
            for (int i = 0; i < tk_real_rows(loader); i++)
                counts[tk_ints(tk, tk_get(tk, &batch, "target"))[i]]++;
        }
    }
}

TEST(sampling_a_stratified_split_keeps_the_proportions) {
    int32_t labels[101];
    for (int i = 0; i < 101; i++)
        labels[i] = i < 70 ? 0 : i < 90 ? 1 : i < 100 ? 2 : 3;
    tk_split split = tk_stratified_split(labelled(tk, labels, 101), 0.2, 1);
    int counts[4];
    count_labels(tk, (tk_loader_desc){.dataset = split.eval}, 1, counts);
    CHECK(memcmp(counts, (int[]){14, 4, 2, 0}, sizeof counts) == 0);
    count_labels(tk, (tk_loader_desc){.dataset = split.train}, 1, counts);
    CHECK(memcmp(counts, (int[]){56, 16, 8, 1}, sizeof counts) == 0);

    split = tk_stratified_split(numbered(tk, 50, NULL), 0.3, 2);
    epoch_seen all =
        read_epoch(tk, tk_loader_create(tk, &(tk_loader_desc){.dataset = split.train}));
    epoch_seen eval =
        read_epoch(tk, tk_loader_create(tk, &(tk_loader_desc){.dataset = split.eval}));
    memcpy(all.ids + all.count, eval.ids, (size_t)eval.count * sizeof *eval.ids);
    all.count += eval.count;
    CHECK(eval.count == 15 && has_each_once(all, 50));

    CHECK(!tk_stratified_split(labelled(tk, labels + 99, 2), 0.5, 0).train);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "a class of its own");
    tk_stratified_split(tk_random_regression_dataset(tk, NULL), 0.5, 0);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "tk_stratified_split: it needs classes");
}

TEST(sampling_follows_the_weights) {
    static const int32_t labels[] = {0, 1, 2, 3};
    double weights[] = {1, 0, 3, 4};
    tk_loader_desc desc = {.dataset = labelled(tk, labels, 4), .weights = weights};
    int counts[4];
    count_labels(tk, desc, 2000, counts);
    for (int i = 0; i < 4; i++)
        CHECK(fabs(counts[i] - 1000 * weights[i]) <= 4 * sqrt(1000 * weights[i]));
    weights[2] = -1;
    CHECK(!tk_loader_create(tk, &desc));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "weight 2 is -1");
    memset(weights, 0, sizeof weights);
    tk_loader_create(tk, &desc);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "add up to 0");

    int32_t skewed[100];
    for (int i = 0; i < 100; i++)
        skewed[i] = i < 90 ? 0 : i < 99 ? 1 : 2;
    desc = (tk_loader_desc){.dataset = labelled(tk, skewed, 100), .balance_classes = true};
    count_labels(tk, desc, 60, counts);
    for (int i = 0; i < 3; i++)
        CHECK(abs(counts[i] - 2000) < 150);
}

TEST(sampling_augments_each_draw_anew_and_resumes) {
    tk_loader_desc desc = {
        .dataset = numbered(tk, 3, NULL), .batch_size = 4, .weights = (double[]){0, 1, 0}};
    epoch_seen seen = read_epoch(tk, tk_loader_create(tk, &desc));
    CHECK(seen.ids[0] == 1 && seen.ids[1] == 1 && seen.noise[0] != seen.noise[1]);
    desc = (tk_loader_desc){
        .dataset = numbered(tk, 11, NULL), .batch_size = 4, .balance_classes = true};
    check_every_resume(tk, desc, (tk_mapping){0});
}

static void jitter(tk_context *tk, tk_batch *sample, void *user) {
    tk_tensor noise = tk_uniform(tk, TK_SHAPE(2), 0, 1);
    tk_put(tk, sample, "input", tk_add(tk, tk_get(tk, sample, "input"), noise));
    if (user)
        ++*(int *)user;
}

TEST(sampling_a_cache_loads_once_and_a_map_above_it_varies) {
    int loads = 0;
    tk_dataset *counted = tk_mapped_dataset(numbered(tk, 40, NULL), jitter, &loads);
    tk_loader_desc desc = {.dataset = tk_cached_dataset(counted, NULL), .batch_size = 8};
    tk_loader *loader = tk_loader_create(tk, &desc);
    epoch_seen first = read_epoch(tk, loader);
    CHECK(same_epoch(first, read_epoch(tk, loader)) && loads == 40);
    desc.dataset = tk_cached_dataset(counted, &(tk_cached_dataset_desc){5000});
    loader = tk_loader_create(tk, &desc);
    CHECK(same_epoch(first, read_epoch(tk, loader)) && same_epoch(first, read_epoch(tk, loader)));
    CHECK(loads > 100 && loads < 120);

    desc.dataset = tk_mapped_dataset(tk_cached_dataset(numbered(tk, 40, NULL), NULL), jitter, NULL);
    desc.workers = 3;
    tk_loader *threaded = tk_loader_create(tk, &desc);
    desc.workers = 0;
    loader = tk_loader_create(tk, &desc);
    first = read_epoch(tk, threaded);
    epoch_seen second = read_epoch(tk, threaded);
    CHECK(same_epoch(first, read_epoch(tk, loader)) && same_epoch(second, read_epoch(tk, loader)));
    CHECK(first.noise[0] != second.noise[0] && first.noise[0] != first.noise[3]);
    desc.shuffle = true;
    check_every_resume(tk, desc, (tk_mapping){0});
}

TEST(sampling_a_cache_counts_toward_the_memory_limit) {
    tk_context *small = tk_create(&(tk_context_desc){.threads = 1, .memory_limit = 1 << 20});
    tk_dataset *images = tk_random_image_dataset(small, &(tk_random_dataset_desc){.size = 100});
    tk_dataset *cache = tk_cached_dataset(images, NULL);
    for (int i = 0; i < 100; i++) {
        tk_scope scope = tk_scope_begin(small);
        tk_batch sample;
        tk_dataset_get(cache, i, &sample);
        tk_scope_end(small, scope);
    }
    size_t held = tk_memory(small).reserved;
    CHECK(!tk_failed(small) && held > 500000 && held < 700000);
    tk_release(cache);
    CHECK(tk_memory(small).reserved < held - 500000);
    tk_destroy(small);
}

static void ask_too_much(tk_context *tk, tk_batch *sample, void *user) {
    (void)user;
    tk_put(tk, sample, "input", tk_full(tk, TK_SHAPE(1 << 24), 0));
}

TEST(sampling_bad_samples_fail_or_are_skipped) {
    uint64_t bad = 1 << 1 | 0xf0 | 0x3000; // also a whole batch, and the whole last one
    tk_dataset *data = tk_mapped_dataset(numbered(tk, 14, &bad), jitter, NULL);
    tk_loader_desc desc = {.dataset = data, .batch_size = 4};
    read_epoch(tk, tk_loader_create(tk, &desc));
    CHECK_TEXT(tk_error(tk), "sample 1 is broken (in sample 1)");
    tk_clear_error(tk);
    desc.skip_bad_samples = true;
    for (desc.workers = 0; desc.workers < 4; desc.workers += 3) {
        tk_loader *loader = tk_loader_create(tk, &desc);
        for (int epoch = 1; epoch <= 2; epoch++) {
            epoch_seen seen = read_epoch(tk, loader);
            CHECK(seen.batches == 2 && seen.count == 7 &&
                  memcmp(seen.ids, (int32_t[]){0, 2, 3, 8, 9, 10, 11}, 28) == 0);
            CHECK(tk_skipped_samples(loader).count == 7 * epoch);
        }
        CHECK_TEXT(tk_skipped_samples(loader).errors[2], "sample 5 is broken (in sample 5)");
    }
    desc.workers = 0;
    check_every_resume(tk, desc, (tk_mapping){0});
    desc.shuffle = true;
    check_every_resume(tk, desc, (tk_mapping){0});
    bad = UINT64_MAX;
    read_epoch(tk, tk_loader_create(tk, &desc));
    CHECK_ERROR(tk, TK_ERR_FORMAT, "all 14 samples are bad; the first: sample");

    tk_context *small = tk_create(&(tk_context_desc){.threads = 1, .memory_limit = 1 << 20});
    desc.dataset = tk_mapped_dataset(numbered(small, 4, NULL), ask_too_much, NULL);
    read_epoch(small, tk_loader_create(small, &desc));
    CHECK_ERROR(small, TK_ERR_MEMORY, "out of memory");
    tk_destroy(small);
}

TEST(sampling_the_trainer_logs_and_names_bad_samples) {
    uint64_t bad = 1 << 2 | 1 << 9;
    tk_loader_desc data = {
        .dataset = numbered(tk, 10, &bad), .batch_size = 3, .skip_bad_samples = true};
    tk_trainer_desc desc = classifier_run(tk, data, "3ep");
    desc.eval = data;
    desc.progress = TK_PROGRESS_PLAIN;
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_fit(trainer);
    CHECK(tk_latest(trainer, "train/skipped_samples") == 6);
    CHECK(tk_trainer_state(trainer)->time.sample == 24);
    CHECK(tk_latest(trainer, "eval/skipped_samples") == 2 &&
          tk_latest(trainer, "eval/samples") == 8);
    const char *line = strstr(printed(), "train: skipped 2 bad samples so far");
    CHECK(line && strstr(line, "sample 9 is broken") && !strstr(line + 1, "train: skipped"));
}

TEST(sampling_pixels_gives_the_values_of_single_samples) {
    static uint8_t pixels[70][77];
    static int64_t ids[70];
    for (int i = 0; i < 70 * 77; i++) {
        pixels[i / 77][i % 77] = (uint8_t)(i * 31);
        ids[i / 77] = i / 77;
    }
    tk_dataset *data = tk_array_dataset(
        tk, &(tk_array_dataset_desc){70,
                                     {{"input", pixels, TK_DTYPE_U8, TK_SHAPE(77), 1 / 255.0f},
                                      {.name = "id", .data = ids, .dtype = TK_DTYPE_I64}}});
    tk_loader_desc desc = {.dataset = data, .batch_size = 70, .shuffle = true};
    tk_batch batch;
    CHECK(tk_next_batch(tk_loader_create(tk, &desc), &batch));
    for (int row = 0; row < 70; row++) {
        tk_batch sample;
        tk_dataset_get(data, tk_ints(tk, tk_get(tk, &batch, "id"))[row], &sample);
        tk_tensor ours = tk_slice(tk, tk_get(tk, &batch, "input"), 0, row, row + 1, 1);
        CHECK(same_bits(tk, tk_reshape(tk, ours, TK_SHAPE(77)), tk_get(tk, &sample, "input")));
    }
}
