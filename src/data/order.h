// Which sample comes at each position of an epoch: in order, shuffled, drawn by weight, or grouped
// by length.
#pragma once

#include "data/survey.h"

// The most batches whose samples are sorted together. More would save little padding, and make
// the batches less random.
#define TK__POOLED_BATCHES 50

// All that decides a loader's batches, but for the position.
typedef struct tk__recipe {
    tk_loader_desc desc; // without the weights, and with copies of the texts
    uint64_t key;
    int64_t epoch_samples; // without a last round that is dropped; 0 for a stream

    // Tables with an entry for each sample, or NULL.
    double *weight_sums; // of this sample and those before it
    tk__keyed_sample *lengths;
    int64_t *grouped;     // the samples of one epoch, in their order
    uint64_t grouped_key; // that epoch's
} tk__recipe;

// The parts of an epoch's key.
enum {
    TK__KEY_ORDER,
    TK__KEY_SAMPLES,
    TK__KEY_BATCHES,
    TK__KEY_GROUPS
};

TK__PRIVATE uint64_t tk__epoch_key(const tk__recipe *recipe, int64_t epoch, int part) {
    return tk__subkey(tk__subkey(recipe->key, (uint64_t)epoch), (uint64_t)part);
}

// A round is a batch for each shard. Without shards it is one batch.
TK__PRIVATE int tk__round_size(const tk__recipe *recipe) {
    return recipe->desc.batch_size * recipe->desc.shards;
}

// The size of the round at `position`: zero at the end of an epoch. A seek may have left the
// position off the multiples of the round's size.
TK__PRIVATE int tk__samples_at(const tk__recipe *recipe, tk_loader_position position) {
    int64_t left = recipe->desc.dataset->size - position.sample;
    if (left >= tk__round_size(recipe))
        return tk__round_size(recipe);
    return recipe->desc.drop_last ? 0 : (int)left;
}

// Where this shard's batch starts within a round.
TK__PRIVATE int tk__shard_offset(const tk__recipe *recipe) {
    return recipe->desc.shard * recipe->desc.batch_size;
}

// How many samples of a round of `count` are this shard's.
TK__PRIVATE int tk__shard_samples(const tk__recipe *recipe, int count) {
    return (int)tk__min(tk__max(count - tk__shard_offset(recipe), 0), recipe->desc.batch_size);
}

// One over the size of each sample's class. Bad samples, whose class is unknown, get little.
TK__PRIVATE void tk__weigh_by_class(tk_context *tk, const tk_loader_desc *desc, double *weights) {
    int64_t size = desc->dataset->size;
    tk__keyed_sample *samples =
        tk__survey(tk, desc->dataset, TK__SURVEY_LABELS, desc->skip_bad_samples);
    if (!samples)
        return;
    tk__sort_keyed_samples(samples, size);
    for (int64_t first = 0, end; first < size; first = end) {
        end = tk__end_of_key(samples, first, size);
        double peers = (double)(samples[first].key == TK__NO_KEY ? size : end - first);
        for (int64_t i = first; i < end; i++)
            weights[samples[i].index] = 1 / peers;
    }
    tk__discard(tk, samples);
}

TK__PRIVATE double *tk__sum_sample_weights(tk_context *tk, const tk_loader_desc *desc) {
    double *sums = TK__NEW(tk, double, desc->dataset->size);
    if (sums && desc->balance_classes)
        tk__weigh_by_class(tk, desc, sums);
    const double *weights = desc->weights ? desc->weights : sums;
    double total = 0;
    for (int64_t i = 0; !tk_failed(tk) && i < desc->dataset->size; i++) {
        if (!tk__is_finite(weights[i]) || weights[i] < 0)
            tk__raise(tk, TK_ERR_ARGUMENT, "weight %lld is %g, but must be finite and at least 0",
                      (long long)i, weights[i]);
        total += weights[i];
        sums[i] = total;
    }
    if (!tk__is_finite(total) || total < DBL_MIN)
        tk__raise(tk, TK_ERR_ARGUMENT, "the weights add up to %g, but need a finite sum above 0",
                  total);
    return sums;
}

// The first sample whose sum lies above a random point, which is never one of weight zero.
TK__PRIVATE int64_t tk__draw_by_weight(const double *sums, int64_t count, uint64_t bits) {
    double point = (double)(bits >> 12) / 4503599627370496.0 * sums[count - 1];
    int64_t low = 0;
    for (int64_t high = count - 1; low < high;) {
        int64_t middle = low + (high - low) / 2;
        if (sums[middle] > point)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

// The sample at `place`, before any grouping. `key` is the epoch's TK__KEY_ORDER.
TK__PRIVATE int64_t tk__ungrouped_sample(const tk__recipe *recipe, uint64_t key, int64_t place) {
    int64_t size = recipe->desc.dataset->size;
    if (recipe->weight_sums)
        return tk__draw_by_weight(recipe->weight_sums, size, tk__subkey(key, (uint64_t)place));
    return recipe->desc.shuffle ? tk__permuted(key, place, size) : place;
}

// Cuts the epoch into pools, sorts each by length, and shuffles the full batches that result. A
// short last batch is left as it was drawn, so that drop_last has no bias.
TK__PRIVATE void tk__group_epoch(tk_context *tk, tk__recipe *recipe, int64_t epoch) {
    uint64_t key = tk__epoch_key(recipe, epoch, TK__KEY_ORDER);
    if (recipe->grouped && recipe->grouped_key == key)
        return;
    int64_t size = recipe->desc.dataset->size;
    int64_t batch_size = recipe->desc.batch_size;
    int64_t batches = size / batch_size;
    int64_t in_full_batches = batches * batch_size;
    int64_t pool_size = batch_size * tk__min(tk__max(batches / 4, 4), TK__POOLED_BATCHES);
    if (!recipe->grouped)
        recipe->grouped = TK__NEW(tk, int64_t, size);
    tk__keyed_sample *pool = TK__NEW(tk, tk__keyed_sample, tk__min(pool_size, size));
    uint64_t batch_key = tk__epoch_key(recipe, epoch, TK__KEY_GROUPS);
    for (int64_t first = 0; !tk_failed(tk) && first < in_full_batches; first += pool_size) {
        int64_t count = tk__min(pool_size, in_full_batches - first);
        for (int64_t i = 0; i < count; i++) {
            pool[i].key = recipe->lengths[tk__ungrouped_sample(recipe, key, first + i)].key;
            pool[i].index = first + i; // so that equal lengths stay shuffled
        }
        tk__sort_keyed_samples(pool, count);
        for (int64_t i = 0; i < count; i++) {
            int64_t batch = (first + i) / batch_size;
            if (recipe->desc.shuffle || recipe->weight_sums)
                batch = tk__permuted(batch_key, batch, batches);
            recipe->grouped[batch * batch_size + i % batch_size] =
                tk__ungrouped_sample(recipe, key, pool[i].index);
        }
    }
    for (int64_t place = in_full_batches; !tk_failed(tk) && place < size; place++)
        recipe->grouped[place] = tk__ungrouped_sample(recipe, key, place);
    if (!tk_failed(tk))
        recipe->grouped_key = key;
    tk__free(tk, pool);
}

// Finds the sample that comes `offset` after `position`. Returns the dataset that has it.
TK__PRIVATE const tk_dataset *tk__pick_sample(const tk__recipe *recipe, tk_loader_position position,
                                              int offset, int64_t *index) {
    int64_t place = position.sample + offset;
    uint64_t key = tk__epoch_key(recipe, position.epoch, TK__KEY_ORDER);
    *index = recipe->grouped ? recipe->grouped[place] : tk__ungrouped_sample(recipe, key, place);
    return tk__resolve_sample(recipe->desc.dataset, index);
}

// The indices that tk__pick_sample gives for up to TK__PERMUTED_AT_ONCE offsets, but sooner.
TK__PRIVATE void tk__pick_samples(const tk__recipe *recipe, tk_loader_position position, int offset,
                                  int64_t *indices, int count) {
    if (recipe->grouped || recipe->weight_sums || !recipe->desc.shuffle) {
        for (int i = 0; i < count; i++)
            tk__pick_sample(recipe, position, offset + i, &indices[i]);
        return;
    }
    for (int i = 0; i < count; i++)
        indices[i] = position.sample + offset + i;
    tk__permute(tk__epoch_key(recipe, position.epoch, TK__KEY_ORDER), indices, count,
                recipe->desc.dataset->size);
    for (int i = 0; i < count; i++)
        tk__resolve_sample(recipe->desc.dataset, &indices[i]);
}
