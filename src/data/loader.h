// The loader: a recipe for batches, and a position.
#pragma once

#include "data/prefetch.h"

#define TK__DEFAULT_BATCH_SIZE 32

struct tk_loader {
    tk__object object;
    tk__recipe recipe;
    tk_loader_position position;
    tk__prefetcher *prefetcher; // from the first batch on, if there are workers
};

// They start again at the next batch.
TK__PRIVATE void tk__stop_workers(tk_loader *loader) {
    tk__prefetcher_destroy(loader->object.tk, loader->prefetcher);
    loader->prefetcher = NULL;
}

TK__PRIVATE void tk__destroy_loader(void *object) {
    tk_loader *loader = (tk_loader *)object;
    tk__stop_workers(loader);
    tk__stop_using(loader->recipe.desc.dataset);
}

TK__PRIVATE tk_loader *tk__new_loader(tk_context *tk, const tk_loader_desc *desc,
                                      const char *what) {
    TK__OPTIONS(tk_loader_desc, options, desc);
    options.batch_size = tk__int_or(options.batch_size, TK__DEFAULT_BATCH_SIZE);
    if (tk_failed(tk) || !tk__check_object(tk, options.dataset, what) ||
        !tk__check_positive(tk, "batch_size", options.batch_size) ||
        !tk__check_range(tk, "workers", options.workers, 0, TK__MAX_WORKERS))
        return NULL;
#ifndef TK__THREADS
    options.workers = 0;
#endif
    int64_t size = options.dataset->size;
    tk__recipe recipe = {options,
                         tk__subkey(tk__seed_key(tk->random.seed, TK__USE_LOADER), options.seed),
                         options.drop_last ? size - size % options.batch_size : size};
    if (!tk__check(tk, recipe.epoch_samples > 0, TK_ERR_ARGUMENT,
                   "drop_last leaves no batch: %s has %lld samples, and batch_size is %d", what,
                   (long long)size, options.batch_size))
        return NULL;
    tk_loader *loader = TK__NEW_OBJECT(tk, tk_loader, tk__destroy_loader);
    if (!loader)
        return NULL;
    loader->recipe = recipe;
    tk__use(options.dataset);
    return loader;
}

TK_API tk_loader *tk_loader_create(tk_context *tk, const tk_loader_desc *desc) {
    tk__enter(tk, __func__);
    return tk__new_loader(tk, desc, "the dataset");
}

TK__PRIVATE bool tk__is_at_epoch_end(const tk_loader *loader) {
    return tk__samples_at(&loader->recipe, loader->position) == 0;
}

TK__PRIVATE void tk__start_next_epoch(tk_loader *loader) {
    loader->position.epoch++;
    loader->position.sample = 0;
}

TK_API bool tk_next_batch(tk_loader *loader, tk_batch *batch) {
    if (batch)
        batch->count = 0;
    tk_context *tk = tk__enter_object(loader, __func__);
    if (!tk || !tk__check_batch(tk, batch))
        return false;
    if (tk__is_at_epoch_end(loader)) {
        tk__start_next_epoch(loader);
        return false;
    }
    if (loader->recipe.desc.workers > 0 && !loader->prefetcher)
        loader->prefetcher = tk__prefetcher_create(tk, &loader->recipe, loader->position);
    if (loader->prefetcher)
        tk__prefetcher_take(tk, loader->prefetcher, loader->position, batch);
    else if (!tk_failed(tk))
        tk__make_batch(tk, &loader->recipe, loader->position, batch);
    if (tk_failed(tk)) {
        tk__stop_workers(loader); // the position stays, so the same batch can be tried again
        batch->count = 0;
        return false;
    }
    loader->position.sample += tk__samples_at(&loader->recipe, loader->position);
    return true;
}

TK_API int64_t tk_batch_count(const tk_loader *loader) {
    return loader ? tk__ceil_div(loader->recipe.epoch_samples, loader->recipe.desc.batch_size) : 0;
}

TK_API tk_loader_position tk_loader_tell(const tk_loader *loader) {
    tk_loader_position start = {0, 0};
    return loader ? loader->position : start;
}

TK_API void tk_loader_seek(tk_loader *loader, tk_loader_position position) {
    tk_context *tk = tk__enter_object(loader, __func__);
    if (!tk || !tk__check_range(tk, "the epoch", (double)position.epoch, 0, 1e18) ||
        !tk__check_range(tk, "the sample", (double)position.sample, 0,
                         (double)loader->recipe.desc.dataset->size))
        return;
    if (position.epoch != loader->position.epoch || position.sample != loader->position.sample)
        tk__stop_workers(loader);
    loader->position = position;
}
