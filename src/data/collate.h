// Making the batch at a position. It depends on nothing but the recipe and the position, so any
// thread can make any batch, and a saved position is two numbers.
#pragma once

#include "data/gather.h"
#include "data/order.h"
#include "data/padding.h"
#include "data/skips.h"

TK__PRIVATE void tk__fill_batch(tk_context *tk, const tk__recipe *recipe, const tk_dataset *source,
                                tk_loader_position position, int count, tk_batch *batch) {
    void *rows[TK_MAX_FIELDS];
    if (!tk__new_fields(tk, source, count, batch, rows))
        return;
    // The next samples, whose pages are all looked up at once.
    int64_t indices[TK__PERMUTED_AT_ONCE] = {0};
    for (int i = 0; i < count && !tk_failed(tk); i++) {
        int place = i % TK__COUNT_OF(indices);
        int known = (int)tk__min(TK__COUNT_OF(indices), count - (i - place));
        if (place == 0)
            tk__pick_samples(recipe, position, i, indices, known);
        for (int k = 0; place == 0 && k < known; k++) {
            if (source->foresee)
                source->foresee(source, indices[k]);
            else
                tk__foresee_sample(source, indices[k], TK__FORESEEN_BYTES);
        }
        if (place + 1 < known)
            tk__foresee_sample(source, indices[place + 1], TK__CACHE_LINE);
        source->fill(tk, source, indices[place], rows);
        tk__blame_sample_of(tk, source, indices[place]);
        for (int field = 0; field < source->field_count; field++)
            rows[field] = (float *)rows[field] + tk__count(&source->fields[field].shape);
    }
}

// Without samples it leaves the batch empty. It changes the context's random state.
TK__PRIVATE void tk__collate_samples(tk_context *tk, const tk__recipe *recipe,
                                     tk_loader_position position, const tk_batch *samples,
                                     int count, tk_batch *batch) {
    if (count == 0 || tk_failed(tk))
        return;
    tk__reseed(tk, tk__epoch_key(recipe, position.epoch, TK__KEY_BATCHES), position.sample);
    int64_t index = 0;
    const tk_dataset *origin = tk__origin_of_sample(recipe->desc.dataset, &index);
    if (recipe->desc.collate)
        recipe->desc.collate(tk, samples, count, batch, recipe->desc.collate_user);
    else if (recipe->desc.pad)
        tk__pad_samples(tk, samples, count, &recipe->desc.padding,
                        origin->pad_id.set ? origin : NULL, batch);
    else
        tk_stack_samples(tk, samples, count, batch);
    if (tk__enter(tk, "tk_next_batch") && batch->count == 0)
        tk__raise(tk, TK_ERR_ARGUMENT, "the collate function put no field: it must call tk_put");
    for (int field = 0; field < batch->count; field++)
        tk__argument(tk, batch->tensors[field], batch->names[field]);
}

TK__PRIVATE void tk__collate_batch(tk_context *tk, const tk__recipe *recipe,
                                   tk_loader_position position, int count, tk_batch *batch,
                                   tk__skips *skips) {
    tk_batch *samples = (tk_batch *)tk__allocate(tk, count, sizeof *samples);
    tk__random_state callers_random = tk->random;
    int good = 0;
    for (int i = 0; samples && i < count && !tk_failed(tk); i++) {
        int64_t index;
        const tk_dataset *source = tk__pick_sample(recipe, position, i, &index);
        // A sample that is drawn several times gets other random numbers each time.
        tk__reseed(tk, tk__epoch_key(recipe, position.epoch, TK__KEY_SAMPLES),
                   recipe->weight_sums ? position.sample + i : index);
        tk__load_sample(tk, source, index, &samples[good]);
        if (!recipe->desc.skip_bad_samples || !tk__skip_sample(tk, skips))
            good++;
    }
    tk__collate_samples(tk, recipe, position, samples, good, batch);
    tk->random = callers_random;
    tk__free(tk, samples);
}

// The batch of the `count` samples from `position` on. If all are skipped, it has no fields.
TK__PRIVATE void tk__load_batch(tk_context *tk, const tk__recipe *recipe,
                                tk_loader_position position, int count, tk_batch *batch,
                                tk__skips *skips) {
    const tk_loader_desc *desc = &recipe->desc;
    tk_scope scope = tk__op_begin(tk, "tk_next_batch");
    bool was_enabled = tk_set_grad_enabled(tk, false);
    int64_t index = 0;
    const tk_dataset *source = tk__resolve_sample(desc->dataset, &index);
    batch->count = 0;
    if (source->fill && !desc->collate && !desc->pad && !desc->skip_bad_samples)
        tk__fill_batch(tk, recipe, source, position, count, batch);
    else
        tk__collate_batch(tk, recipe, position, count, batch, skips);
    tk_set_grad_enabled(tk, was_enabled);
    tk__drop_temporaries(tk, scope, batch->tensors, batch->count);
}

TK__PRIVATE void tk__refuse_bad_samples(tk_context *tk, const tk__skips *skips) {
    tk__raise(tk, TK_ERR_FORMAT, "all %lld samples are bad; the first: %s", (long long)skips->count,
              skips->errors[0]);
}

// For a shard without samples: the first batch from `position` on, and around the epoch's end, that
// has a good one.
TK__PRIVATE void tk__load_stand_in(tk_context *tk, const tk__recipe *recipe,
                                   tk_loader_position position, tk_batch *batch) {
    tk__skips of_others;
    tk__clear_skips(&of_others);
    while (batch->count == 0 && !tk_failed(tk)) {
        int64_t left = recipe->epoch_samples - tk__max(position.sample, of_others.count);
        int count = (int)tk__min(left, recipe->desc.batch_size);
        tk__load_batch(tk, recipe, position, count, batch, &of_others);
        position.sample = (position.sample + count) % recipe->epoch_samples;
        if (of_others.count == recipe->epoch_samples)
            tk__refuse_bad_samples(tk, &of_others);
    }
}

// Fills `batch` with this shard's part of the round at `position`, in `tk`, which may be a
// worker's. Only a recipe that skips needs `skips`. Only without shards may it leave `batch` empty.
TK__PRIVATE void tk__make_batch(tk_context *tk, const tk__recipe *recipe,
                                tk_loader_position position, tk_batch *batch, tk__skips *skips) {
    tk_loader_position own = {position.epoch, position.sample + tk__shard_offset(recipe)};
    int count = tk__shard_samples(recipe, tk__samples_at(recipe, position));
    batch->count = 0;
    tk->process = TK__ASKS_ONCE; // no fork comes between a batch's samples
    if (count > 0)
        tk__load_batch(tk, recipe, own, count, batch, skips);
    if (recipe->desc.shards > 1)
        tk__load_stand_in(tk, recipe, position, batch);
    tk->process = 0;
}
