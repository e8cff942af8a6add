// What blocks of text and windows of a series have in common, and splitting them in time order.
#pragma once

#include "api/sequences.h"
#include "data/dataset.h"

// A dataset whose samples are runs of steps. The sides of a split are copies of it with a
// narrower extent, so they need no table of indices.
typedef struct tk__sequence {
    tk_dataset base;
    void *steps; // the object that has the values; shared
    tk_extent extent;
    int64_t stride;
    int64_t *starts;      // of all samples of the whole, if they are not evenly spaced; shared
    int64_t first_sample; // among those of the whole
    int64_t span;         // the steps of a sample, input and target together
    int64_t target_lag;   // from its first step to its first target
    int32_t most_shift;
    // Writes the fields of the sample that starts at step `start`.
    void (*cut)(tk_context *tk, const struct tk__sequence *self, int64_t start, void *const *rows);
} tk__sequence;

TK__PRIVATE void tk__destroy_sequence(void *object) {
    tk__sequence *self = (tk__sequence *)object;
    tk__free(self->base.object.tk, self->starts);
    tk__stop_using(self->steps);
}

// NULL for any other kind of dataset.
TK__PRIVATE const tk__sequence *tk__as_sequence(const tk_dataset *dataset) {
    return dataset->object.destroy == tk__destroy_sequence ? (const tk__sequence *)dataset : NULL;
}

TK__PRIVATE int64_t tk__first_step(const tk__sequence *self, int64_t index) {
    index += self->first_sample;
    return self->starts ? self->starts[index] : index * self->stride;
}

TK__PRIVATE void tk__fill_from_sequence(tk_context *tk, const tk_dataset *dataset, int64_t index,
                                        void *const *rows) {
    const tk__sequence *self = (const tk__sequence *)dataset;
    self->cut(tk, self, tk__first_step(self, index), rows);
}

TK__PRIVATE void tk__get_shifted(tk_context *tk, int64_t index, tk_batch *sample, void *user) {
    const tk__sequence *self = (const tk__sequence *)user;
    int64_t start = tk__first_step(self, index);
    int64_t room = tk__min(self->most_shift, self->extent.end - self->span - start);
    start += tk__random_below(tk__next_key(tk, TK__STREAM_OPS), 0, (int32_t)room + 1);
    void *rows[TK_MAX_FIELDS];
    if (tk__new_fields(tk, &self->base, 0, sample, rows))
        self->cut(tk, self, start, rows);
}

// Only `get` has random numbers that are keyed by the sample, and `fill` is quicker.
TK__PRIVATE void tk__set_most_shift(tk__sequence *self, int32_t most_shift) {
    self->most_shift = most_shift;
    self->base.fill = most_shift > 0 ? NULL : tk__fill_from_sequence;
    self->base.get = most_shift > 0 ? tk__get_shifted : NULL;
    self->base.user = self;
}

// All the samples that fit into `length` steps, which are at least `span`.
TK__PRIVATE tk__sequence *tk__new_sequence(tk_context *tk, void *steps, int64_t length,
                                           int64_t span, int64_t stride) {
    tk__sequence *self = (tk__sequence *)tk__new_dataset(tk, sizeof *self, tk__destroy_sequence,
                                                         (length - span) / stride + 1);
    if (!self)
        return NULL;
    tk__use(steps);
    self->steps = steps;
    self->extent.end = length;
    self->span = span;
    self->stride = stride;
    tk__set_most_shift(self, 0);
    return self;
}

TK_API tk_extent tk_extent_of(const tk_dataset *dataset) {
    tk_extent none = TK__ZERO;
    tk_context *tk = tk__enter_object(dataset, __func__);
    if (!tk || !tk__check(tk, tk__as_sequence(dataset) != NULL, TK_ERR_ARGUMENT,
                          "the dataset is not one of text or of windows"))
        return none;
    return tk__as_sequence(dataset)->extent;
}

// `size` samples from `first` on, which read no step from `end` on.
TK__PRIVATE tk_dataset *tk__part_of_sequence(tk_context *tk, const tk__sequence *whole,
                                             int64_t first, int64_t size, int64_t end) {
    tk__sequence *part = TK__NEW_OBJECT(tk, tk__sequence, tk__destroy_sequence);
    if (!part)
        return NULL;
    tk__object object = part->base.object;
    *part = *whole;
    part->base.object = object;
    part->base.size = size;
    part->first_sample += first;
    part->extent.first = tk__first_step(whole, first);
    part->extent.end = end;
    tk__use(part->steps);
    tk__share(part->starts);
    tk__set_most_shift(part, first == 0 ? whole->most_shift : 0);
    return &part->base;
}

// Where a sample starts, in the sequence that lies under any subsets and wrappers.
TK__PRIVATE int64_t tk__origin_step(const tk_dataset *dataset, int64_t index) {
    const tk__sequence *origin = tk__as_sequence(tk__origin_of_sample(dataset, &index));
    return tk__first_step(origin, index);
}

// How many of the samples before `first_eval` read none of its targets. 0 after a failure.
TK__PRIVATE int64_t tk__samples_clear_of(tk_context *tk, const tk_dataset *dataset,
                                         const tk__sequence *origin, int64_t first_eval) {
    bool is_direct = dataset == &origin->base;
    for (int64_t i = 1; !is_direct && i < dataset->size; i++) {
        if (!tk__check(tk, tk__origin_step(dataset, i - 1) <= tk__origin_step(dataset, i),
                       TK_ERR_ARGUMENT, "sample %lld is not in time order: split before shuffling",
                       (long long)i))
            return 0;
    }
    int64_t first_target = tk__origin_step(dataset, first_eval) + origin->target_lag;
    // A part of the sequence itself keeps its shifts within its extent, but a subset cannot.
    int64_t reach = origin->span + (is_direct ? 0 : origin->most_shift);
    int64_t count = first_eval;
    while (count > 0 && tk__origin_step(dataset, count - 1) + reach > first_target)
        count--;
    if (count == 0)
        tk__raise(tk, TK_ERR_ARGUMENT,
                  "nothing is left to train on: all %lld samples before the evaluation set "
                  "overlap its targets",
                  (long long)first_eval);
    return count;
}

TK_API tk_split tk_ordered_split(tk_dataset *dataset, double eval_fraction) {
    tk_split split = {NULL, NULL};
    tk_context *tk = tk__enter_object(dataset, __func__);
    int64_t held_out = tk ? tk__samples_to_hold_out(tk, dataset, eval_fraction) : 0;
    if (held_out == 0)
        return split;
    int64_t first_eval = dataset->size - held_out;
    int64_t index = 0;
    const tk__sequence *origin = tk__as_sequence(tk__origin_of_sample(dataset, &index));
    int64_t kept = origin ? tk__samples_clear_of(tk, dataset, origin, first_eval) : first_eval;
    if (kept == 0)
        return split;
    if (tk__as_sequence(dataset)) {
        int64_t first_target = tk__origin_step(dataset, first_eval) + origin->target_lag;
        split.train = tk__part_of_sequence(tk, origin, 0, kept, first_target);
        split.eval = tk__part_of_sequence(tk, origin, first_eval, held_out, origin->extent.end);
    } else {
        split.train = tk__new_subset(tk, dataset, kept, false);
        split.eval = tk__new_subset(tk, dataset, held_out, true);
        for (int64_t i = 0; split.eval && i < held_out; i++)
            split.eval->indices[i] = first_eval + i;
    }
    split.train = tk__finish_dataset(tk, split.train);
    split.eval = tk__finish_dataset(tk, split.eval);
    return split;
}
