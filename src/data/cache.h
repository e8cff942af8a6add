// A dataset that keeps the samples of another, so that each is decoded once.
#pragma once

#include "base/context.h"
#include "data/packed.h"

typedef struct tk__cache {
    tk_dataset base;
    size_t limit;
    tk__guard lock; // guards the rest; a kept sample never changes
    bool has_lock;
    tk_context store; // any thread may allocate from it, on the budget of the dataset's context
    char **samples;
    int *is_whole; // atomic, for each sample; one that is can be read without the lock
} tk__cache;

TK__PRIVATE void tk__destroy_cache(void *object) {
    tk__cache *cache = (tk__cache *)object;
    for (int64_t i = 0; cache->samples && i < cache->base.size; i++)
        tk__discard(&cache->store, cache->samples[i]);
    if (cache->has_lock)
        tk__guard_destroy(&cache->lock);
    tk__free(cache->base.object.tk, cache->samples);
    tk__free(cache->base.object.tk, cache->is_whole);
    tk__stop_using(cache->base.wrapped);
}

// A sample for which there is no room is simply loaded again the next time.
TK__PRIVATE void tk__keep_sample(tk_context *tk, tk__cache *cache, int64_t index,
                                 const tk_batch *sample) {
    size_t size = tk__packed_size(tk, sample);
    if (size == 0)
        return;
    size_t capacity;
    tk__size_class(size, &capacity);
    tk__take_guard_knowing(&cache->lock, &tk->process);
    if (!cache->samples[index] && cache->store.in_use + capacity <= cache->limit) {
        cache->samples[index] = (char *)tk__allocate(&cache->store, 1, size);
        tk_clear_error(&cache->store);
        if (cache->samples[index]) {
            tk__pack_sample(tk, sample, cache->samples[index]);
            tk__atomic_store(&cache->is_whole[index], 1);
        }
    }
    tk__drop_guard(&cache->lock);
}

TK__PRIVATE void tk__get_cached(tk_context *tk, int64_t index, tk_batch *sample, void *user) {
    tk__cache *cache = (tk__cache *)user;
    if (tk__atomic_load(&cache->is_whole[index])) {
        tk__unpack_sample(tk, cache->samples[index], sample);
        return;
    }
    // Whether a sample was kept, and in which epoch, must not show: not even in later draws.
    tk__random_state random = tk->random;
    int64_t inner = index;
    const tk_dataset *source = tk__resolve_sample(cache->base.wrapped, &inner);
    tk__reseed(tk, tk__seed_key(0, TK__USE_DATASET), inner);
    tk__load_sample(tk, source, inner, sample);
    tk->random = random;
    tk__keep_sample(tk, cache, index, sample);
}

TK_API tk_dataset *tk_cached_dataset(tk_dataset *dataset, const tk_cached_dataset_desc *desc) {
    TK__OPTIONS(tk_cached_dataset_desc, options, desc);
    tk_context *tk = tk__enter_object(dataset, __func__);
    if (!tk || !tk__check_numbered(tk, dataset, "a cache") ||
        !tk__check_range(tk, "max_bytes", (double)options.max_bytes, 0, DBL_MAX))
        return NULL;
    tk__cache *cache =
        (tk__cache *)tk__new_dataset(tk, sizeof *cache, tk__destroy_cache, dataset->size);
    if (!cache)
        return NULL;
    size_t budget = tk->heap->limit > 0 ? tk->heap->limit : tk->heap->buffer.size;
    int64_t usual = budget > 0 ? tk__min((int64_t)(budget / 2), 1 << 30) : 1 << 30;
    cache->limit =
        (size_t)tk__min(options.max_bytes > 0 ? options.max_bytes : usual, (int64_t)(SIZE_MAX / 2));
    cache->base.get = tk__get_cached;
    cache->base.user = cache;
    cache->base.wrapped = dataset;
    tk__use(dataset);
    tk__init_worker_context(tk, &cache->store);
    cache->store.call = __func__;
    cache->has_lock =
        tk__check(tk, tk__guard_init(&cache->lock), TK_ERR_SYSTEM, "cannot make a lock");
    cache->samples = TK__NEW(tk, char *, dataset->size);
    cache->is_whole = TK__NEW(tk, int, dataset->size);
    return tk__finish_dataset(tk, &cache->base);
}
