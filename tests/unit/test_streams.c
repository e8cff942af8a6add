// Streams, in a loader and in the trainer.
#include "loading.h"

typedef struct counter {
    int64_t size; // or -1 for no end
    uint64_t bad;
    int64_t at;
    int restarts;
} counter;

static bool next_count(tk_context *tk, tk_batch *sample, void *user) {
    counter *self = user;
    if (self->at == self->size)
        return false;
    get_numbered(tk, self->at++, sample, &self->bad);
    return true;
}

static void restart_count(tk_context *tk, int64_t epoch, void *user) {
    (void)tk;
    (void)epoch;
    ((counter *)user)->at = 0;
    ((counter *)user)->restarts++;
}

static tk_dataset *counting(tk_context *tk, counter *source) {
    return tk_stream_dataset(tk, &(tk_stream_dataset_desc){next_count, restart_count, source});
}

TEST(stream_gives_each_sample_once_through_its_buffer) {
    counter source = {.size = 100};
    tk_loader_desc desc = {.dataset = counting(tk, &source), .batch_size = 8};
    tk_loader *loader = tk_loader_create(tk, &desc);
    epoch_seen seen = read_epoch(tk, loader);
    CHECK(seen.batches == 13 && seen.ids[37] == 37 && tk_batch_count(loader) == 0);
    desc.shuffle_buffer = 10;
    loader = tk_loader_create(tk, &desc);
    seen = read_epoch(tk, loader);
    epoch_seen second = read_epoch(tk, loader);
    CHECK(has_each_once(seen, 100) && has_each_once(second, 100) && source.restarts == 3);
    CHECK(memcmp(seen.ids, second.ids, sizeof seen.ids) != 0);
    for (int i = 0; i < 100; i++)
        CHECK(seen.ids[i] < i + 10);
    tk_loader_seek(loader, (tk_loader_position){1, 43});
    epoch_seen rest = read_epoch(tk, loader);
    CHECK(rest.count == 57 && memcmp(rest.ids, second.ids + 43, 57 * sizeof(int32_t)) == 0);
    CHECK(rest.noise[56] == second.noise[99]);
    tk_loader_seek(loader, (tk_loader_position){0, 101});
    read_epoch(tk, loader);
    CHECK_ERROR(tk, TK_ERR_STATE, "ended after 100 samples");
    desc.drop_last = true;
    CHECK(read_epoch(tk, tk_loader_create(tk, &desc)).count == 96);
}

static void double_input(tk_context *tk, tk_batch *sample, void *user) {
    (void)user;
    tk_put(tk, sample, "input", tk_scale(tk, tk_get(tk, sample, "input"), 2));
}

TEST(stream_resumes_exactly) {
    counter source = {.size = 12};
    tk_dataset *data = tk_mapped_dataset(counting(tk, &source), double_input, NULL);
    tk_loader_desc desc = {.dataset = data, .batch_size = 4};
    CHECK(read_epoch(tk, tk_loader_create(tk, &desc)).noise[2] >= 4);
    desc.shuffle_buffer = 5;
    check_every_resume(tk, desc, (tk_mapping){0});
    source = (counter){.size = 16, .bad = 0xc041};
    desc.skip_bad_samples = true;
    check_every_resume(tk, desc, (tk_mapping){0});
    tk_loader *loader = tk_loader_create(tk, &desc);
    CHECK(read_epoch(tk, loader).count == 12 && tk_skipped_samples(loader).count == 4);
}

TEST(stream_counts_bad_samples_after_a_short_last_batch_once) {
    counter source = {.size = 8, .bad = 0xc0};
    tk_loader_desc desc = {
        .dataset = counting(tk, &source), .batch_size = 4, .skip_bad_samples = true};
    tk_loader *loader = tk_loader_create(tk, &desc);
    tk_batch batch;
    CHECK(tk_next_batch(loader, &batch) && tk_next_batch(loader, &batch));
    read_epoch(tk, tk_loader_create(tk, &desc)); // so that the first must replay
    CHECK(!tk_next_batch(loader, &batch) && tk_skipped_samples(loader).count == 2);
}

TEST(stream_trains_and_evaluates_like_numbered_samples) {
    counter source = {.size = 10};
    tk_dataset *sets[] = {numbered(tk, 10, NULL), counting(tk, &source)};
    tk_trainer *runs[2];
    for (int i = 0; i < 2; i++) {
        tk_trainer_desc desc =
            classifier_run(tk, (tk_loader_desc){.dataset = sets[i], .batch_size = 4}, "2ep");
        desc.eval.dataset = sets[i];
        desc.eval_interval = "2ba"; // so the two loaders take turns with one stream
        desc.progress = i ? TK_PROGRESS_PLAIN : TK_PROGRESS_NONE;
        runs[i] = tk_trainer_create(tk, &desc);
        tk_fit(runs[i]);
    }
    CHECK(same_weights(tk, runs[0], runs[1]) && tk_trainer_state(runs[1])->fraction_done == 1);
    CHECK(tk_latest(runs[0], "eval/loss") == tk_latest(runs[1], "eval/loss"));
    CHECK(tk_latest(runs[1], "eval/samples") == 10 && tk_latest(runs[1], "epoch") == 2);
    CHECK_THAT(strstr(printed(), "epoch 2/2") && !strstr(printed(), "nan"), "%s", printed());
}

TEST(stream_says_what_needs_a_length) {
    counter source = {.size = -1};
    tk_loader_desc data = {.dataset = counting(tk, &source), .batch_size = 4};
    for (int in_epochs = 0; in_epochs < 2; in_epochs++) {
        tk_trainer_desc desc = classifier_run(tk, data, in_epochs ? "2ep" : "5ba");
        tk_trainer *trainer = tk_trainer_create(tk, &desc);
        tk_add_callback(trainer, tk_schedule(tk, &(tk_schedule_desc){.kind = TK_SCHEDULE_COSINE,
                                                                     .warmup = "0.2dur"}));
        tk_fit(trainer);
        CHECK(tk_trainer_state(trainer)->time.sample == (in_epochs ? 0 : 20));
    }
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "batches in \"2ep\", but the length of a stream is unknown");
    tk_trainer_desc desc = classifier_run(tk, data, NULL);
    tk_trainer_from_flags(tk, &(tk_run_flags){.num_train_epochs = 1.5}, &desc);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "--max_steps");
    tk_random_split(data.dataset, 0.5, 0);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "a split needs numbered samples");
    tk_cached_dataset(data.dataset, NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "is a stream");
    data.group_by_length = true;
    tk_loader_create(tk, &data);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "group_by_length needs numbered samples");
}

static bool always_fail(tk_context *tk, tk_batch *sample, void *user) {
    (void)sample;
    tk_fail(tk, "no signal");
    return ((counter *)user)->size < 0;
}

TEST(stream_without_good_samples_is_an_error) {
    counter source = {0};
    tk_loader_desc desc = {.dataset = counting(tk, &source), .skip_bad_samples = true};
    tk_loader *loader = tk_loader_create(tk, &desc);
    read_epoch(tk, loader);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "has no samples");
    source = (counter){.size = 3, .bad = 7};
    read_epoch(tk, loader);
    CHECK_ERROR(tk, TK_ERR_FORMAT, "all 3 samples are bad");
    desc.dataset =
        tk_stream_dataset(tk, &(tk_stream_dataset_desc){always_fail, restart_count, &source});
    loader = tk_loader_create(tk, &desc);
    read_epoch(tk, loader);
    CHECK_ERROR(tk, TK_ERR_USER, "no signal (in sample 0)");
    source.size = -1;
    read_epoch(tk, loader);
    CHECK_ERROR(tk, TK_ERR_USER, "10000 bad samples in a row");
}

TEST(stream_and_sampling_survive_each_refused_allocation) {
    bool failed = true;
    for (int64_t limit = 1; failed; limit++) {
        counted_heap heap = {.fail_from = limit};
        tk_context *own =
            tk_create(&(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
        counter source = {.size = 7, .bad = 2};
        tk_loader_desc desc = {.dataset = counting(own, &source),
                               .batch_size = 4,
                               .shuffle = true,
                               .padding = {.fields = {"input"}, .multiple = 4},
                               .pad_on_batch_axis = true,
                               .skip_bad_samples = true};
        for (int kind = 0; kind < 2; kind++) {
            tk_loader *loader = tk_loader_create(own, &desc);
            for (tk_batch batch; tk_next_batch(loader, &batch);)
                continue;
            tk_dataset *part = tk_stratified_split(numbered(own, 9, NULL), 0.3, 0).train;
            desc.dataset = tk_cached_dataset(tk_mapped_dataset(part, double_input, NULL), NULL);
            desc.balance_classes = true;
            desc.group_by_length = true;
        }
        failed = tk_failed(own);
        CHECK_THAT(!failed || tk_error_code_of(own) == TK_ERR_MEMORY, "%s", tk_error(own));
        tk_destroy(own);
        CHECK(heap.live_bytes == 0);
    }
}
