// The loader: a recipe for batches, and a position.
#pragma once

#include "data/prefetch.h"
#include "data/stream.h"

#define TK__DEFAULT_BATCH_SIZE 32

// With a stream, or where samples may be skipped, only making the next batch tells whether there
// is one. It waits here until it is asked for.
typedef struct tk__lookahead {
    bool is_made;
    tk_batch batch; // of kept tensors; empty at the end of the epoch
    int samples;    // 0 in a stand-in
    int64_t end;    // the position's sample after it
    tk__skips skips;
    tk__saved_error error;
} tk__lookahead;

struct tk_loader {
    tk__object object;
    tk__recipe recipe;
    tk_loader_position position;
    tk__prefetcher *prefetcher; // from the first batch on, if there are workers
    bool looks_ahead;
    int samples;       // in the last batch; 0 if it was a shard's stand-in
    int64_t real_rows; // of the last batch
    tk__stream_reader reader;
    tk__lookahead ahead;
    tk__skips skips;
    bool has_named_skips; // in a trainer's output
};

TK__PRIVATE bool tk__reads_stream(const tk_loader *loader) {
    return loader && loader->recipe.desc.dataset->stream.next;
}

// They start again at the next batch.
TK__PRIVATE void tk__stop_workers(tk_loader *loader) {
    tk__prefetcher_destroy(loader->object.tk, loader->prefetcher);
    loader->prefetcher = NULL;
}

TK__PRIVATE void tk__drop_lookahead(tk_loader *loader) {
    for (int field = 0; field < loader->ahead.batch.count; field++)
        tk_drop(loader->object.tk, loader->ahead.batch.tensors[field]);
    loader->ahead.batch.count = 0;
    loader->ahead.is_made = false;
}

// Forgets all that was prepared for the batches to come.
TK__PRIVATE void tk__rest_loader(tk_loader *loader) {
    tk__stop_workers(loader);
    tk__drop_lookahead(loader);
    tk__close_stream_reader(loader->object.tk, &loader->reader);
}

TK__PRIVATE void tk__destroy_loader(void *object) {
    tk_loader *loader = (tk_loader *)object;
    tk_context *tk = loader->object.tk;
    tk__rest_loader(loader);
    tk__free(tk, loader->recipe.weight_sums);
    tk__free(tk, loader->recipe.lengths);
    tk__free(tk, loader->recipe.grouped);
    for (int i = 0; i < TK_MAX_FIELDS; i++)
        tk__free(tk, loader->recipe.desc.padding.fields[i]);
    tk__stop_using(loader->recipe.desc.dataset);
}

// The dataset's own pad id gives way to a collate function, and to a value in the desc.
TK__PRIVATE void tk__take_pad_id(tk_loader_desc *desc) {
    int64_t index = 0;
    tk_optional pad_id = tk__origin_of_sample(desc->dataset, &index)->pad_id;
    tk_padding_desc *padding = &desc->padding;
    for (int i = 0; pad_id.set && !desc->collate && i < TK_MAX_FIELDS; i++) {
        if (!padding->fields[i] && padding->values[i] == 0 &&
            tk__find_padding_value(padding, "input") < 0) {
            padding->fields[i] = "input";
            padding->values[i] = pad_id.value;
        }
    }
    if (pad_id.set && !desc->collate)
        padding->axis = tk__int_or(padding->axis, -1);
}

TK__PRIVATE bool tk__complete_loader_options(tk_context *tk, tk_loader_desc *desc) {
    const tk_padding_desc *padding = &desc->padding;
    const tk_dataset *dataset = desc->dataset;
    desc->batch_size = tk__int_or(desc->batch_size, TK__DEFAULT_BATCH_SIZE);
    desc->shards = tk__int_or(desc->shards, 1);
    tk__take_pad_id(desc);
    desc->pad =
        desc->pad || padding->left || padding->multiple || padding->axis || padding->fields[0];
    return (dataset->stream.next || tk__check_dataset_size(tk, dataset->size)) &&
           tk__check_positive(tk, "batch_size", desc->batch_size) &&
           tk__check_positive(tk, "shards", desc->shards) &&
           tk__check_range(tk, "shard", desc->shard, 0, desc->shards - 1) &&
           tk__check_range(tk, "batch_size times shards", (double)desc->batch_size * desc->shards,
                           1, INT_MAX) &&
           tk__check_range(tk, "workers", desc->workers, 0, TK__MAX_WORKERS) &&
           tk__check_range(tk, "shuffle_buffer", desc->shuffle_buffer, 0, INT_MAX) &&
           tk__check(tk, desc->shuffle_buffer == 0 || dataset->stream.next, TK_ERR_ARGUMENT,
                     "shuffle_buffer is for streams: shuffle mixes all of this dataset") &&
           tk__check_padding(tk, padding) &&
           tk__check(tk, !desc->pad || !desc->collate, TK_ERR_ARGUMENT,
                     "give either padding or a collate function, which can call tk_pad_samples") &&
           tk__check(tk, !desc->weights || !desc->balance_classes, TK_ERR_ARGUMENT,
                     "give either weights or balance_classes") &&
           (!(desc->weights || desc->balance_classes) ||
            tk__check_numbered(tk, dataset, "weighted sampling")) &&
           (!desc->group_by_length || tk__check_numbered(tk, dataset, "group_by_length"));
}

// A loader at the start, which shares the recipe's tables and copies its texts.
TK__PRIVATE tk_loader *tk__loader_of_recipe(tk_context *tk, const tk__recipe *recipe) {
    tk_loader *loader = TK__NEW_OBJECT(tk, tk_loader, tk__destroy_loader);
    if (!loader)
        return NULL;
    loader->recipe = *recipe;
    loader->recipe.desc.weights = NULL;
    loader->recipe.grouped = NULL;
    tk__share(recipe->weight_sums);
    tk__share(recipe->lengths);
    for (int i = 0; i < TK_MAX_FIELDS; i++)
        loader->recipe.desc.padding.fields[i] = tk__copy_text(tk, recipe->desc.padding.fields[i]);
    tk__use(recipe->desc.dataset);
    loader->looks_ahead = tk__reads_stream(loader) || recipe->desc.skip_bad_samples;
    return (tk_loader *)tk__finish_object(tk, loader);
}

TK__PRIVATE void tk__refuse_dropping_all(tk_context *tk, const tk_loader_desc *desc,
                                         const char *what, int64_t size) {
    tk__raise(tk, TK_ERR_ARGUMENT,
              "drop_last leaves no batch: %s has %lld samples, and batch_size is %d%s", what,
              (long long)size, desc->batch_size,
              desc->shards > 1 ? tk__format(" for each of %d shards", desc->shards).text : "");
}

TK__PRIVATE tk_loader *tk__new_loader(tk_context *tk, const tk_loader_desc *desc,
                                      const char *what) {
    TK__OPTIONS(tk_loader_desc, options, desc);
    if (tk_failed(tk) || !tk__check_object(tk, options.dataset, what) ||
        !tk__complete_loader_options(tk, &options))
        return NULL;
#ifndef TK__THREADS
    options.workers = 0;
#endif
    options.shuffle_buffer =
        tk__int_or(options.shuffle_buffer, options.shuffle ? TK__DEFAULT_SHUFFLE_BUFFER : 1);
    int64_t size = options.dataset->size;
    tk__recipe recipe = TK__ZERO;
    recipe.desc = options;
    recipe.key = tk__subkey(tk__seed_key(tk->random.seed, TK__USE_LOADER), options.seed);
    recipe.epoch_samples = options.drop_last ? size - size % tk__round_size(&recipe) : size;
    if (recipe.epoch_samples == 0 && !options.dataset->stream.next) {
        tk__refuse_dropping_all(tk, &options, what, size);
        return NULL;
    }
    tk_loader *loader = tk__loader_of_recipe(tk, &recipe);
    if (loader && (options.weights || options.balance_classes))
        loader->recipe.weight_sums = tk__sum_sample_weights(tk, &options);
    if (loader && options.group_by_length)
        loader->recipe.lengths =
            tk__survey(tk, options.dataset, TK__SURVEY_LENGTHS, options.skip_bad_samples);
    return (tk_loader *)tk__finish_object(tk, loader);
}

TK_API tk_loader *tk_loader_create(tk_context *tk, const tk_loader_desc *desc) {
    tk__enter(tk, __func__);
    return tk__new_loader(tk, desc, "the dataset");
}

// The batch of numbered samples at `position`, from a worker if there are any.
TK__PRIVATE void tk__produce_batch(tk_loader *loader, tk_loader_position position, tk_batch *batch,
                                   tk__skips *skips) {
    tk_context *tk = loader->object.tk;
    if (loader->prefetcher && tk__is_inherited(loader->prefetcher->process))
        tk__stop_workers(loader);
    if (loader->recipe.lengths)
        tk__group_epoch(tk, &loader->recipe, position.epoch); // between epochs no worker reads it
    if (loader->recipe.desc.workers > 0 && !loader->prefetcher && !tk_failed(tk))
        loader->prefetcher = tk__prefetcher_create(tk, &loader->recipe, position);
    if (tk_failed(tk))
        return;
    if (loader->prefetcher)
        tk__prefetcher_take(tk, loader->prefetcher, position, batch, skips);
    else
        tk__make_batch(tk, &loader->recipe, position, batch, skips);
}

// Goes on past batches in which every sample is bad. A shard cannot know that of a whole round, and
// gets a stand-in.
TK__PRIVATE void tk__find_next_batch(tk_loader *loader, tk_batch *batch) {
    tk_context *tk = loader->object.tk;
    tk__lookahead *ahead = &loader->ahead;
    tk_loader_position position = loader->position;
    ahead->samples = 0;
    if (tk__reads_stream(loader)) {
        int count = tk__make_stream_batch(tk, &loader->recipe, &loader->reader, position, batch,
                                          &ahead->skips);
        ahead->samples = tk__shard_samples(&loader->recipe, count);
        ahead->end = position.sample + count;
        return;
    }
    while (batch->count == 0 && !tk_failed(tk) && tk__samples_at(&loader->recipe, position) > 0) {
        int count = tk__samples_at(&loader->recipe, position);
        int64_t before = ahead->skips.count;
        tk__produce_batch(loader, position, batch, &ahead->skips);
        ahead->samples =
            tk__shard_samples(&loader->recipe, count) - (int)(ahead->skips.count - before);
        position.sample += count;
    }
    ahead->end = position.sample;
}

TK__PRIVATE void tk__refuse_empty_epoch(tk_context *tk, const tk_loader *loader) {
    const tk__skips *skips = &loader->ahead.skips;
    if (loader->reader.taken > 0)
        tk__refuse_dropping_all(tk, &loader->recipe.desc, "the stream", loader->reader.taken);
    else if (skips->count > 0)
        tk__refuse_bad_samples(tk, skips);
    else
        tk__raise(tk, TK_ERR_ARGUMENT, "the stream has no samples in epoch %lld",
                  (long long)loader->position.epoch);
}

// An error, too, waits until its batch is asked for.
TK__PRIVATE void tk__look_ahead(tk_loader *loader) {
    tk_context *tk = loader->object.tk;
    tk__lookahead *ahead = &loader->ahead;
    const char *call = tk->call;
    if (ahead->is_made || !tk__enter(tk, "tk_next_batch"))
        return;
    tk_scope scope = tk_scope_begin(tk);
    tk_batch batch = TK__ZERO;
    tk__clear_skips(&ahead->skips);
    tk__find_next_batch(loader, &batch);
    if (batch.count == 0 && loader->position.sample == 0 && tk__enter(tk, "tk_next_batch"))
        tk__refuse_empty_epoch(tk, loader);
    ahead->batch = batch;
    for (int field = 0; field < batch.count; field++)
        ahead->batch.tensors[field] = tk_keep(tk, batch.tensors[field]);
    tk_scope_end(tk, scope);
    ahead->error = tk__set_error_aside(tk);
    ahead->is_made = true;
    tk->call = call;
}

TK__PRIVATE bool tk__is_at_epoch_end(tk_loader *loader) {
    if (!loader->looks_ahead)
        return tk__samples_at(&loader->recipe, loader->position) == 0;
    tk__look_ahead(loader);
    const tk__lookahead *ahead = &loader->ahead;
    return ahead->is_made && ahead->batch.count == 0 && ahead->error.code == TK_ERR_NONE;
}

// All shards meet the same bad samples in a stream, and the first counts them.
TK__PRIVATE void tk__count_skips(tk_loader *loader) {
    if (!tk__reads_stream(loader) || loader->recipe.desc.shard == 0)
        tk__add_skips(&loader->skips, &loader->ahead.skips);
}

TK__PRIVATE void tk__start_next_epoch(tk_loader *loader) {
    if (loader->ahead.is_made)
        tk__count_skips(loader); // those after the last good sample
    tk__drop_lookahead(loader);
    tk__close_stream_reader(loader->object.tk, &loader->reader);
    loader->position.epoch++;
    loader->position.sample = 0;
}

TK__PRIVATE void tk__hand_out_lookahead(tk_loader *loader, tk_batch *batch) {
    tk_context *tk = loader->object.tk;
    const tk__lookahead *ahead = &loader->ahead;
    tk__restore_error(tk, &ahead->error);
    *batch = ahead->batch;
    for (int field = 0; field < batch->count && !tk_failed(tk); field++)
        batch->tensors[field] = tk__handle(tk__detached(tk, tk__find(tk, batch->tensors[field])));
    tk__drop_lookahead(loader);
}

// Only `pads` on the batch axis if told to: a trainer does that itself, just for the model.
TK__PRIVATE bool tk__next_batch(tk_loader *loader, tk_batch *batch, bool pads) {
    if (batch)
        batch->count = 0;
    tk_context *tk = tk__enter_object(loader, "tk_next_batch");
    if (!tk || !tk__check_batch(tk, batch))
        return false;
    loader->samples = 0;
    loader->real_rows = 0;
    if (tk__is_at_epoch_end(loader)) {
        tk__start_next_epoch(loader);
        return false;
    }
    if (loader->looks_ahead)
        tk__hand_out_lookahead(loader, batch);
    else
        tk__produce_batch(loader, loader->position, batch, NULL);
    int64_t rows = tk__rows_of(tk, batch);
    if (pads)
        tk__cycle_rows(tk, batch, loader->recipe.desc.batch_size);
    if (tk_failed(tk)) {
        tk__rest_loader(loader); // the position stays, so the same batch can be tried again
        batch->count = 0;
        return false;
    }
    if (loader->looks_ahead) {
        tk__count_skips(loader);
        loader->samples = loader->ahead.samples;
        loader->position.sample = loader->ahead.end;
    } else {
        int count = tk__samples_at(&loader->recipe, loader->position);
        loader->samples = tk__shard_samples(&loader->recipe, count);
        loader->position.sample += count;
    }
    loader->real_rows = loader->samples > 0 ? rows : 0;
    return true;
}

TK_API bool tk_next_batch(tk_loader *loader, tk_batch *batch) {
    return tk__next_batch(loader, batch, loader && loader->recipe.desc.pad_on_batch_axis);
}

TK_API int64_t tk_real_rows(const tk_loader *loader) {
    return loader ? loader->real_rows : 0;
}

TK_API tk_skipped tk_skipped_samples(const tk_loader *loader) {
    tk_skipped skipped = TK__ZERO;
    skipped.count = loader ? loader->skips.count : 0;
    for (int i = 0; loader && i < TK_SKIPPED_ERRORS && loader->skips.errors[i][0]; i++)
        skipped.errors[i] = loader->skips.errors[i];
    return skipped;
}

TK_API int64_t tk_batch_count(const tk_loader *loader) {
    return loader ? tk__ceil_div(loader->recipe.epoch_samples, tk__round_size(&loader->recipe)) : 0;
}

TK_API tk_loader_position tk_loader_tell(const tk_loader *loader) {
    tk_loader_position start = {0, 0};
    return loader ? loader->position : start;
}

TK_API void tk_loader_seek(tk_loader *loader, tk_loader_position position) {
    tk_context *tk = tk__enter_object(loader, __func__);
    if (!tk || !tk__check_range(tk, "the epoch", (double)position.epoch, 0, 1e18) ||
        !tk__check_range(tk, "the sample", (double)position.sample, 0,
                         tk__reads_stream(loader) ? 1e18
                                                  : (double)loader->recipe.desc.dataset->size))
        return;
    if (position.epoch != loader->position.epoch || position.sample != loader->position.sample)
        tk__rest_loader(loader);
    loader->position = position;
}
