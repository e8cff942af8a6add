// Loaders that take an epoch's batches in turns, judged by one that takes them all.
#include "loading.h"

enum {
    MOST_SHARDS = 5
};

typedef struct source {
    int64_t size;
    uint64_t bad;
    bool is_ragged;
    int64_t at;
} source;

static void get_sample(tk_context *tk, int64_t index, tk_batch *sample, void *user) {
    source *self = user;
    if (self->bad >> index & 1)
        tk_fail(tk, "sample %d is broken", (int)index);
    int64_t length = self->is_ragged ? 1 + index * 7 % 5 : 2;
    tk_put(tk, sample, "input", tk_uniform(tk, TK_SHAPE(length), 0, 1));
    tk_put(tk, sample, "id", INTS(tk, (tk_shape){0}, (int32_t)index));
}

static bool next_sample(tk_context *tk, tk_batch *sample, void *user) {
    source *self = user;
    if (self->at == self->size)
        return false;
    get_sample(tk, self->at++, sample, self);
    return true;
}

static void restart(tk_context *tk, int64_t epoch, void *user) {
    (void)tk;
    (void)epoch;
    ((source *)user)->at = 0;
}

static tk_dataset *stream_of(tk_context *tk, source *samples) {
    return tk_stream_dataset(tk, &(tk_stream_dataset_desc){next_sample, restart, samples});
}

static void collate_with_noise(tk_context *tk, const tk_batch *samples, int count, tk_batch *batch,
                               void *user) {
    (void)user;
    tk_pad_samples(tk, samples, count, batch, NULL);
    tk_put(tk, batch, "noise", tk_uniform(tk, TK_SHAPE(count), 0, 1));
}

static int draw(uint64_t *state, int below) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (int)(*state >> 33) % below;
}

static bool same_batch(tk_context *tk, const tk_batch *a, const tk_batch *b) {
    bool same = a->count == b->count;
    for (int i = 0; same && i < a->count; i++)
        same = same_bits(tk, a->tensors[i], b->tensors[i]);
    return same;
}

typedef struct trial {
    source source;
    bool is_stream;
    tk_loader_desc desc;
    tk_loader *whole;
    source streams[MOST_SHARDS];
    tk_loader *shards[MOST_SHARDS];
    int64_t places; // in an epoch
} trial;

static void draw_trial(tk_context *tk, trial *self, uint64_t *state) {
    static const double weights[40] = {1, 2, 0, 3, 1, 1, 5, 1, 0, 2, 1, 1, 4};
    static const float values[40] = {3, 1, 4, 15, 9, 2, 6, 5, 35, 8, 97, 93, 23, 84, 62, 64};
    tk_loader_desc *desc = &self->desc;
    *desc = (tk_loader_desc){.batch_size = 1 + draw(state, 4)};
    desc->shards = 2 + draw(state, MOST_SHARDS - 1);
    desc->shuffle = draw(state, 2);
    desc->workers = draw(state, 3);
    desc->pad_on_batch_axis = draw(state, 2);
    desc->drop_last = draw(state, 4) == 0;
    self->source.size = 1 + draw(state, 20) + desc->drop_last * desc->batch_size * desc->shards;
    self->places = self->source.size;
    self->is_stream = draw(state, 3) == 0;
    if (!self->is_stream && draw(state, 4) == 0) {
        desc->dataset =
            tk_array_dataset(tk, &(tk_array_dataset_desc){self->source.size, {{.data = values}}});
        return;
    }
    desc->pad = self->source.is_ragged = draw(state, 2);
    desc->collate = !desc->pad && draw(state, 2) ? collate_with_noise : NULL;
    desc->skip_bad_samples = !desc->drop_last && draw(state, 2);
    if (desc->skip_bad_samples)
        self->source.bad = (uint64_t)draw(state, 1 << 20) & ~UINT64_C(1);
    if (self->is_stream) {
        desc->dataset = stream_of(tk, &self->source);
        desc->shuffle_buffer = 1 + draw(state, 6);
        self->places -= __builtin_popcountll(self->source.bad % (UINT64_C(1) << self->places));
        return;
    }
    desc->dataset = tk_function_dataset(
        tk, &(tk_function_dataset_desc){self->source.size, get_sample, &self->source});
    desc->weights = !desc->skip_bad_samples && draw(state, 3) == 0 ? weights : NULL;
    desc->group_by_length = draw(state, 3) == 0;
}

// The real rows of the unsharded batch at exactly this position: 0 if it has none.
static int64_t batch_at(trial *self, tk_loader_position at, tk_batch *batch) {
    if (at.sample >= self->places)
        return 0;
    tk_loader_seek(self->whole, at);
    bool is_there = tk_next_batch(self->whole, batch) &&
                    tk_loader_tell(self->whole).sample <= at.sample + self->desc.batch_size;
    return is_there ? tk_real_rows(self->whole) : 0;
}

// Returns the real rows of all shards.
static int64_t check_round(tk_context *tk, trial *self, tk_loader_position at, int64_t end) {
    tk_batch first = {0};
    int64_t first_rows = batch_at(self, at, &first);
    int64_t total = 0;
    for (int shard = 0; shard < self->desc.shards; shard++) {
        tk_loader *loader = self->shards[shard];
        tk_batch batch = {0};
        tk_batch expected = {0};
        tk_loader_position own = {at.epoch, at.sample + shard * self->desc.batch_size};
        int64_t rows = batch_at(self, own, &expected);
        CHECK(tk_next_batch(loader, &batch) && batch.count > 0);
        CHECK(tk_real_rows(loader) == rows && tk_loader_tell(loader).sample == end);
        if (rows > 0 || first_rows > 0)
            CHECK(same_batch(tk, &batch, rows > 0 ? &expected : &first));
        total += tk_real_rows(loader);
    }
    return total;
}

static void check_epoch(tk_context *tk, trial *self, tk_loader_position at) {
    int round = self->desc.batch_size * self->desc.shards;
    bool is_whole = at.sample == 0;
    int64_t seen = 0;
    int64_t rounds = 0;
    for (int shard = 0; shard < self->desc.shards; shard++)
        seen -= tk_skipped_samples(self->shards[shard]).count;
    for (; self->places - at.sample >= (self->desc.drop_last ? round : 1); rounds++) {
        tk_scope scope = tk_scope_begin(tk);
        int64_t end = at.sample + round < self->places ? at.sample + round : self->places;
        seen += check_round(tk, self, at, end);
        at.sample = end;
        tk_scope_end(tk, scope);
    }
    for (int shard = 0; shard < self->desc.shards; shard++) {
        tk_loader *loader = self->shards[shard];
        CHECK(!tk_next_batch(loader, &(tk_batch){0}) &&
              tk_loader_tell(loader).epoch == at.epoch + 1);
        seen += tk_skipped_samples(loader).count;
    }
    int64_t size = self->source.size;
    CHECK(!is_whole || seen == size - (self->desc.drop_last ? size % round : 0));
    CHECK(!is_whole || tk_batch_count(self->shards[1]) == (self->is_stream ? 0 : rounds));
}

TEST(shards_give_the_batches_of_one_loader_in_turns) {
    uint64_t state = 9;
    for (int i = 0; i < 200 && !tk_failed(tk); i++) {
        trial self = {0};
        draw_trial(tk, &self, &state);
        tk_loader_desc desc = self.desc;
        for (desc.shard = 0; desc.shard < desc.shards; desc.shard++) {
            self.streams[desc.shard] = self.source;
            if (self.is_stream)
                desc.dataset = stream_of(tk, &self.streams[desc.shard]);
            self.shards[desc.shard] = tk_loader_create(tk, &desc);
        }
        desc = self.desc;
        desc.shards = desc.workers = 0;
        self.whole = tk_loader_create(tk, &desc);
        check_epoch(tk, &self, (tk_loader_position){0, 0});
        check_epoch(tk, &self, (tk_loader_position){1, 0});
        tk_loader_position anywhere = {4, draw(&state, (int)self.places + 1)};
        for (int shard = 0; shard < self.desc.shards; shard++)
            tk_loader_seek(self.shards[shard], anywhere);
        check_epoch(tk, &self, anywhere);
        for (int shard = 0; shard < self.desc.shards; shard++)
            tk_release(self.shards[shard]);
        tk_release(self.whole);
    }
}

TEST(shards_refuse_what_cannot_be) {
    uint64_t all_bad = UINT64_MAX;
    tk_dataset *data = numbered(tk, 7, &all_bad);
    tk_loader_create(tk, &(tk_loader_desc){data, .shards = -1});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "shards");
    tk_loader_create(tk, &(tk_loader_desc){data, .shards = 2, .shard = 2});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "shard");
    tk_loader_create(tk, &(tk_loader_desc){data, 1 << 16, .shards = 1 << 15});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "batch_size times shards");
    tk_loader_create(tk, &(tk_loader_desc){data, 4, .drop_last = true, .shards = 2});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "has 7 samples, and batch_size is 4 for each of 2 shards");
    for (int shard = 0; shard < 3; shard++) {
        tk_loader_desc desc = {data, 3, .skip_bad_samples = true, .shards = 3, .shard = shard};
        tk_loader *loader = tk_loader_create(tk, &desc);
        tk_loader_seek(loader, (tk_loader_position){0, shard});
        CHECK(!tk_next_batch(loader, &(tk_batch){0}));
        CHECK_ERROR(tk, TK_ERR_FORMAT, "all 7 samples are bad");
    }
}
