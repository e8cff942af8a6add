// Windows over a time series, splits in time order, and the ring buffer.
#include "check.h"

#ifndef TRAINKIT_NO_THREADS
#include <pthread.h>
#endif

static tk_tensor field_of(tk_context *tk, tk_dataset *dataset, int64_t index, const char *name) {
    tk_batch sample;
    tk_dataset_get(dataset, index, &sample);
    return tk_get(tk, &sample, name);
}

TEST(series_windows_slide_over_the_array_itself) {
    double values[8][2] = {{0, 10}, {1, 11}, {2, 12}, {3, 13}, {4, 14}, {5, 15}, {6, 16}, {7, 17}};
    tk_window_dataset_desc desc = {values,        TK_DTYPE_F64,          8,
                                   .features = 2, .window = 2,           .horizon = 3,
                                   .stride = 2,   .targets = (int[]){1}, .target_count = 1};
    tk_dataset *windows = tk_window_dataset(tk, &desc);
    values[3][0] = -3;
    CHECK(tk_dataset_size(windows) == 2);
    CHECK(has_shape(tk, field_of(tk, windows, 1, "target"), TK_SHAPE(3, 1)));
    CHECK_VALUES(tk, field_of(tk, windows, 1, "input"), 0, 2, 12, -3, 13);
    CHECK_VALUES(tk, field_of(tk, windows, 1, "target"), 0, 14, 15, 16);
    values[3][0] = NAN;
    field_of(tk, windows, 1, "input");
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "has gained a NaN");
    tk_window_dataset(tk, &desc);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "feature 0 is nan at step 3");
    desc.skip_missing = true;
    windows = tk_window_dataset(tk, &desc); // in the first window's horizon it is no target
    CHECK(tk_dataset_size(windows) == 1 && tk_extent_of(windows).skipped == 1);
    values[4][1] = INFINITY;
    tk_window_dataset(tk, &desc);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "each of the 2 windows");
    desc.targets = (int[]){2};
    tk_window_dataset(tk, &desc);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "a target feature is 2");
    desc.steps = 4;
    tk_window_dataset(tk, &desc);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "has 4 steps, but a window of 2 and a horizon of 3 need 5");
}

static double last_target(tk_context *tk, tk_dataset *dataset, int64_t index) {
    return tk_item(tk, tk_max(tk, field_of(tk, dataset, index, "target"), NULL));
}

TEST(series_split_hides_every_evaluation_target_and_drops_no_more) {
    float times[80];
    for (int i = 0; i < 80; i++)
        times[i] = i == 9 ? NAN : (float)i;
    for (int kind = 0; kind < 30; kind++) {
        int horizon = 1 + kind % 5;
        int stride = 1 + kind / 5 % 3;
        tk_dataset *whole = tk_window_dataset(tk, &(tk_window_dataset_desc){.data = times,
                                                                            .steps = 80,
                                                                            .window = 4,
                                                                            .horizon = horizon,
                                                                            .stride = stride,
                                                                            .skip_missing = true});
        tk_dataset *given = kind < 15 ? whole : tk_subset(whole, NULL, tk_dataset_size(whole));
        tk_split parts = tk_ordered_split(given, 0.3);
        int64_t kept = tk_dataset_size(parts.train);
        double first_target = last_target(tk, parts.eval, 0) - (horizon - 1);
        CHECK(last_target(tk, whole, kept) >= first_target);
        tk_release(whole);
        CHECK(last_target(tk, parts.train, kept - 1) < first_target);
        if (kind < 15)
            CHECK(tk_extent_of(parts.train).end == first_target &&
                  tk_extent_of(parts.eval).first == first_target - 4);
        tk_split again = tk_ordered_split(parts.eval, 0.2);
        CHECK(last_target(tk, again.train, 0) == last_target(tk, parts.eval, 0));
        CHECK(last_target(tk, again.eval, tk_dataset_size(again.eval) - 1) >= 80 - stride);
    }
}

TEST(series_split_takes_any_dataset_and_refuses_nonsense) {
    static const float values[] = {0, 1, 2, 3, 4, 5, 6, 7};
    tk_dataset *plain = tk_array_dataset(tk, &(tk_array_dataset_desc){8, {{.data = values}}});
    tk_split parts = tk_ordered_split(plain, 0.25);
    CHECK(tk_dataset_size(parts.train) == 6 && tk_dataset_size(parts.eval) == 2);
    CHECK_VALUES(tk, field_of(tk, parts.eval, 0, "input"), 0, 6);
    tk_extent_of(plain);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "not one of text or of windows");
    tk_ordered_split(plain, 1);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "eval_fraction");
    tk_dataset *windows = tk_window_dataset(
        tk, &(tk_window_dataset_desc){.data = values, .steps = 8, .window = 1, .horizon = 4});
    tk_ordered_split(windows, 0.25);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "nothing is left to train on");
    tk_ordered_split(tk_subset(windows, (int64_t[]){2, 0, 1}, 3), 0.25);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "not in time order");
}

// Step n has "input" [n, -n] and "step" n.
static tk_ring *counting_ring(tk_context *tk, int capacity) {
    return tk_ring_create(tk, &(tk_ring_desc){capacity,
                                              {{.name = "input", .shape = TK_SHAPE(2)},
                                               {.name = "step", .dtype = TK_DTYPE_I64}}});
}

static bool add_steps(tk_ring *ring, int first, int count) {
    float inputs[32][2];
    int64_t steps[32];
    for (int i = 0; i < count; i++) {
        steps[i] = first + i;
        inputs[i][0] = (float)steps[i];
        inputs[i][1] = (float)-steps[i];
    }
    return tk_ring_add(ring, (const void *[]){inputs, steps}, count);
}

// Whether 64 runs are each of whole, consecutive steps. `hits` counts their starts, modulo 32.
static bool runs_are_whole(tk_context *tk, tk_ring *ring, int window, int hits[32]) {
    tk_scope scope = tk_scope_begin(tk);
    tk_batch batch;
    tk_ring_sample(ring, 64, window, &batch);
    const float *inputs = tk_floats(tk, tk_get(tk, &batch, "input"));
    const int32_t *steps = tk_ints(tk, tk_get(tk, &batch, "step"));
    bool is_whole = inputs && steps;
    int length = window > 0 ? window : 1;
    for (int64_t i = 0; is_whole && i < 64LL * length; i++) {
        is_whole =
            steps[i] == steps[i - i % length] + i % length && inputs[2 * i + 1] == (float)-steps[i];
        hits[steps[i] % 32] += i % length == 0;
    }
    tk_scope_end(tk, scope);
    return is_whole;
}

TEST(ring_draws_evenly_from_the_latest_steps_without_allocating) {
    tk_ring *ring = counting_ring(tk, 8);
    CHECK(add_steps(ring, 0, 1) && tk_ring_size(ring) == 1);
    CHECK(add_steps(ring, 1, 20) && tk_ring_size(ring) == 8);
    for (int window = 0; window <= 8; window += 4) {
        int hits[32] = {0};
        int starts = window > 0 ? 9 - window : 8;
        uint64_t calls = 0;
        for (int round = 0; round < 100; round++) {
            CHECK(add_steps(ring, 13, 8) && runs_are_whole(tk, ring, window, hits));
            calls = round == 0 ? tk_memory(tk).allocator_calls : calls;
        }
        CHECK(tk_memory(tk).allocator_calls == calls);
        for (int step = 0; step < 32; step++)
            CHECK(step >= 13 && step < 13 + starts ? abs(hits[step] - 6400 / starts) < 150
                                                   : hits[step] == 0);
    }
}

TEST(ring_repeats_from_the_seed) {
    int hits[3][32] = {{0}};
    for (int i = 0; i < 3; i++) {
        tk_context *own = tk_create(&(tk_context_desc){.threads = 1, .seed = i / 2});
        tk_ring *ring = counting_ring(own, 30);
        CHECK(add_steps(ring, 0, 32) && runs_are_whole(own, ring, 2, hits[i]));
        tk_destroy(own);
    }
    CHECK(memcmp(hits[0], hits[1], sizeof *hits) == 0 &&
          memcmp(hits[0], hits[2], sizeof *hits) != 0);
}

TEST(ring_refuses_what_it_cannot_hold_or_give) {
    tk_ring *ring = counting_ring(tk, 4);
    CHECK(!tk_ring_add(ring, (const void *[]){(float[]){0, NAN}, (int64_t[]){0}}, 1));
    CHECK(!tk_ring_add(ring, (const void *[]){(float[]){0, 0}, NULL}, 1));
    CHECK(!tk_ring_add(NULL, NULL, 1) && tk_ring_size(ring) == 0);
    tk_batch batch;
    add_steps(ring, 0, 2);
    tk_ring_sample(ring, 1, 3, &batch);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "holds 2 steps, but a sample needs 3");
    tk_ring_dataset(ring, 10, 5);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the window is 5");
    tk_ring_create(tk, &(tk_ring_desc){.capacity = 4});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "a field's name is missing");
    tk_ring_create(tk, NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "capacity");
}

#ifndef TRAINKIT_NO_THREADS
static void *keep_adding(void *ring) {
    for (int step = 4; step < 150000; step += 3)
        add_steps(ring, step, 3);
    return NULL;
}

TEST(ring_is_filled_from_another_thread) {
    tk_ring *ring = counting_ring(tk, 16);
    add_steps(ring, 0, 4);
    pthread_t writer;
    if (!CHECK(pthread_create(&writer, NULL, keep_adding, ring) == 0))
        return;
    int hits[32] = {0};
    for (int round = 0; round < 300; round++)
        CHECK(runs_are_whole(tk, ring, 4, hits));
    pthread_join(writer, NULL);
}
#endif

TEST(ring_feeds_a_trainer_that_follows_a_change) {
    tk_ring *ring = tk_ring_create(tk, &(tk_ring_desc){32,
                                                       {{.name = "input", .shape = TK_SHAPE(1)},
                                                        {.name = "target", .shape = TK_SHAPE(1)}}});
    tk_module *model = tk_linear_layer(tk, &(tk_linear_layer_desc){.inputs = 1, .outputs = 1});
    tk_trainer *trainer = tk_trainer_create(
        tk, &(tk_trainer_desc){.model = model,
                               .train = {.dataset = tk_ring_dataset(ring, 80, 0), .batch_size = 8},
                               .duration = "1000ba"});
    for (int slope = 2; slope >= -2; slope -= 4) {
        for (int step = 0; step < 150; step++) {
            float x = sinf((float)step);
            float y = (float)slope * x;
            CHECK(tk_ring_add(ring, (const void *[]){&x, &y}, 1) && tk_advance(trainer));
        }
        CHECK_VALUES(tk, tk_weight(model, "weight"), 0.01, slope);
    }
}
