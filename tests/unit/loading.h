// Samples and checks that the tests of the loader's features share.
#pragma once

#include "tiny_run.h"

// The fields "id", "input" [2] with some noise, and a "target" of three classes.
static inline void put_numbered(tk_context *tk, int64_t index, tk_batch *sample) {
    tk_tensor noise = tk_uniform(tk, TK_SHAPE(2), 0, 0.1f);
    tk_put(tk, sample, "input",
           tk_add(tk, FLOATS(tk, TK_SHAPE(2), (float)(index % 3), (float)index / 50), noise));
    tk_put(tk, sample, "target", INTS(tk, (tk_shape){0}, (int32_t)(index % 3)));
    tk_put(tk, sample, "id", INTS(tk, (tk_shape){0}, (int32_t)index));
}

// `user`, if given, is a mask of the bad samples among the first 64.
static inline void get_numbered(tk_context *tk, int64_t index, tk_batch *sample, void *user) {
    if (user && index < 64 && *(const uint64_t *)user >> index & 1)
        tk_fail(tk, "sample %d is broken", (int)index);
    put_numbered(tk, index, sample);
}

static inline tk_dataset *numbered(tk_context *tk, int64_t size, uint64_t *bad) {
    return tk_function_dataset(tk, &(tk_function_dataset_desc){size, get_numbered, bad});
}

typedef struct epoch_seen {
    int count;
    int batches;
    int32_t ids[2000];
    float noise[2000]; // the first value of each input
} epoch_seen;

static inline epoch_seen read_epoch(tk_context *tk, tk_loader *loader) {
    epoch_seen seen = {0};
    tk_scope scope = tk_scope_begin(tk);
    for (tk_batch batch; tk_next_batch(loader, &batch); seen.batches++) {
        tk_tensor input = tk_get(tk, &batch, "input");
        for (int i = 0; i < tk_real_rows(loader); i++, seen.count++) {
            seen.ids[seen.count] = tk_ints(tk, tk_get(tk, &batch, "id"))[i];
            seen.noise[seen.count] = tk_floats(tk, input)[i * tk_shape_of(tk, input).dims[1]];
        }
        tk_scope_end(tk, scope);
    }
    return seen;
}

static inline bool same_epoch(epoch_seen a, epoch_seen b) {
    bool same = a.count > 0 && a.count == b.count && a.batches == b.batches;
    for (int i = 0; same && i < a.count; i++)
        same = a.ids[i] == b.ids[i] && a.noise[i] == b.noise[i];
    return same;
}

static inline bool has_each_once(epoch_seen seen, int count) {
    bool found[2000] = {false};
    int distinct = 0;
    for (int i = 0; i < seen.count; i++) {
        distinct += seen.ids[i] < count && !found[seen.ids[i]];
        found[seen.ids[i]] = true;
    }
    return seen.count == count && distinct == count;
}

static inline tk_trainer_desc classifier_run(tk_context *tk, tk_loader_desc train,
                                             const char *duration) {
    tk_module *model = tk_linear_layer(tk, &(tk_linear_layer_desc){2, 3, true});
    tk_assign(tk, tk_weight(model, "weight"), tk_full(tk, TK_SHAPE(3, 2), 0));
    return (tk_trainer_desc){
        .model = model, .train = train, .duration = duration, .progress = TK_PROGRESS_NONE};
}

static inline bool same_weights(tk_context *tk, tk_trainer *a, tk_trainer *b) {
    return same_bits(tk, tk_weight(tk_trainer_state(a)->model, "weight"),
                     tk_weight(tk_trainer_state(b)->model, "weight"));
}

static inline void stop_at_batch(tk_state *state, tk_event event, void *user) {
    if (event == TK_EVENT_BATCH_END && state->time.batch == *(const int64_t *)user)
        tk_fail(state->tk, "the power is cut");
}

// Cuts a run of two epochs off after each of its batches, and resumes it with other workers.
static inline void check_every_resume(tk_context *tk, tk_loader_desc train, tk_mapping mapping) {
    tk_trainer_desc desc = classifier_run(tk, train, "2ep");
    desc.input_mapping = mapping;
    tk_trainer *whole = tk_trainer_create(tk, &desc);
    tk_fit(whole);
    tk_timestamp end = tk_trainer_state(whole)->time;
    CHECK(end.epoch == 2 && end.batch > 3);
    for (int64_t cut = 1; cut <= end.batch; cut++) {
        tk_trainer *runs[2];
        for (int i = 0; i < 2; i++) {
            train.workers = (int)(cut + i) % 3;
            desc = classifier_run(tk, train, "2ep");
            desc.input_mapping = mapping;
            runs[i] = tk_trainer_create(tk, &desc);
        }
        add_hook(tk, runs[0], stop_at_batch, &cut);
        tk_fit(runs[0]);
        CHECK_ERROR(tk, TK_ERR_USER, "the power is cut");
        carry_over(runs[0], runs[1]);
        for (int i = 0; i < 2; i++) {
            tk_fit(runs[i]);
            tk_timestamp time = tk_trainer_state(runs[i])->time;
            CHECK_THAT(same_weights(tk, whole, runs[i]), "run %d differs after %d", i, (int)cut);
            CHECK(time.batch == end.batch && time.sample == end.sample && time.epoch == 2);
            if (train.skip_bad_samples)
                CHECK(tk_latest(runs[i], "train/skipped_samples") ==
                      tk_latest(whole, "train/skipped_samples"));
            tk_release(runs[i]);
        }
    }
}
