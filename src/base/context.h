// Making and destroying contexts.
#pragma once

#include "base/object.h"
#include "base/pool.h"
#include "base/print.h"
#include "base/ranks/job.h"
#include "base/ranks/mpi_process.h"

static const char *const tk__isa_names[] = {"best", "scalar", "simd128", "neon", "avx2", "avx512"};

#ifdef TRAINKIT_NO_OS
#define tk__system_malloc(size) ((void)(size), (void *)NULL)
#define tk__system_free(memory) ((void)(memory))
#else
#define tk__system_malloc malloc
#define tk__system_free free
#endif

TK__PRIVATE void *tk__malloc(size_t size, void *user) {
    (void)user;
    return tk__system_malloc(size);
}

TK__PRIVATE void tk__malloc_release(void *memory, size_t size, void *user) {
    (void)size;
    (void)user;
    tk__system_free(memory);
}

TK__PRIVATE void tk__choose_isa(tk_context *tk, tk_isa cap) {
    if (!tk__check_range(tk, "max_isa", cap, TK_ISA_BEST, TK_ISA_AVX512))
        return;
    tk->isa = tk__cap_isa(tk__detect_isa(), cap);
    const char *variable = tk__getenv("TRAINKIT_ISA");
    if (!variable || !variable[0])
        return;
    for (int isa = TK_ISA_SCALAR; isa <= TK_ISA_AVX512; isa++) {
        if (strcmp(tk__lowercase(variable).text, tk__isa_names[isa]) == 0) {
            tk->isa = tk__cap_isa(tk->isa, (tk_isa)isa);
            return;
        }
    }
    tk__raise(tk, TK_ERR_ARGUMENT,
              "TRAINKIT_ISA is \"%s\", but must be scalar, simd128, neon, avx2 or avx512",
              variable);
}

TK__PRIVATE void tk__start_threads(tk_context *tk, int threads) {
    if (tk_failed(tk) || !tk__check_range(tk, "threads", threads, 0, TK__MAX_THREADS))
        return;
#ifndef TK__THREADS
    if (!tk->job_system.run)
        return;
#endif
    if (threads == 0)
        threads = (int)tk__min(tk__int_or(tk->cores, tk__available_cores()), TK__MAX_THREADS);
    if (threads > 1)
        tk__pool_create(tk, threads);
}

// A context with one thread and no other ranks, as the library makes for its own use.
TK__PRIVATE tk_context *tk__new_context(const tk_context_desc *desc) {
    TK__OPTIONS(tk_context_desc, options, desc);
    tk_allocator allocator = options.allocator;
    bool is_partial = !allocator.allocate != !allocator.release;
    if (!allocator.allocate || is_partial) {
        allocator.allocate = tk__malloc;
        allocator.release = tk__malloc_release;
    }
    bool has_buffer = options.buffer || options.buffer_size > 0;
    tk__buffer buffer = tk__buffer_within(options.buffer, options.buffer_size);
    tk_context *tk = (tk_context *)(has_buffer ? tk__buffer_take(&buffer, sizeof *tk, TK__RECORDS)
                                               : allocator.allocate(sizeof *tk, allocator.user));
    if (!tk)
        return NULL;
    memset(tk, 0, sizeof *tk);
    tk->heap = &tk->own_heap;
    if (!tk__monitor_init(&tk->heap->lock.monitor)) {
        if (!has_buffer)
            allocator.release(tk, sizeof *tk, allocator.user);
        return NULL;
    }
    tk->heap->allocator = allocator;
    tk->heap->buffer = buffer;
    // Regions are mostly untouched addresses, which a host's allocator may have none to spare of.
    tk->heap->may_carve = sizeof(size_t) >= 8 && allocator.allocate == tk__malloc && !has_buffer;
    tk->heap->limit = options.memory_limit;
    tk->heap->reserved = sizeof *tk;
    tk->heap->peak_reserved = sizeof *tk;
    tk->heap->calls = 1;
    tk->heap->users = 1;
    tk->call = "tk_create";
    tk->isa = TK_ISA_SCALAR;
    tk->threads = 1;
    tk->random.seed = options.seed;
    tk->print = options.print;
    tk->print_user = options.print_user;
    if (is_partial)
        tk__raise(tk, TK_ERR_ARGUMENT, "the allocator needs both allocate and release");
    if (has_buffer && options.allocator.allocate)
        tk__raise(tk, TK_ERR_ARGUMENT, "give an allocator or a buffer, not both");
    tk__choose_isa(tk, options.max_isa);
    return tk;
}

TK__PRIVATE void *tk__take_from_heap(size_t size, void *heap) {
    return tk__heap_allocate((tk__heap *)heap, size, TK__RECORDS, NULL);
}

TK__PRIVATE void tk__return_to_heap(void *memory, size_t size, void *heap) {
    tk__heap_give_back((tk__heap *)heap, memory, size, NULL);
}

// A context for work beside that of `tk`, which must outlive it. It is on malloc and counts against
// no limit, unless there is no malloc or `tk` has a fixed buffer.
TK__PRIVATE tk_context *tk__new_side_context(const tk_context *tk) {
    TK__OPTIONS(tk_context_desc, options, NULL);
    tk_allocator from_parent = {tk__take_from_heap, tk__return_to_heap, tk->heap};
#ifndef TRAINKIT_NO_OS
    if (!tk->heap->buffer.start)
        return tk__new_context(NULL);
#endif
    options.allocator = from_parent;
    tk__share_guard(&tk->heap->lock);
    return tk__new_context(&options);
}

// Contexts share nothing, so each that the program makes says it once. MSVC does not tell whether
// it optimises, but its debug builds do not.
TK__PRIVATE void tk__warn_if_slow(tk_context *tk TK__UNUSED) {
#if !defined(__OPTIMIZE__) && !defined(TRAINKIT_NO_SPEED_WARNING) &&                               \
    (defined(__GNUC__) || defined(__clang__) || defined(__TINYC__) || defined(_DEBUG))
    if (!tk_failed(tk) && !tk__getenv("TRAINKIT_NO_SPEED_WARNING"))
        tk__print_raw(tk, "trainkit.h was compiled without optimisation, so it will be slow\n");
#endif
}

TK_API tk_context *tk_create(const tk_context_desc *desc) {
    TK__OPTIONS(tk_context_desc, options, desc);
    tk_context *tk = tk__new_context(&options);
    const tk_collectives *table = options.collectives ? options.collectives : tk__claim_mpi_world();
    if (table)
        tk__join_job(tk, table);
    if (!tk)
        return NULL;
    tk->is_silent = tk->rank > 0 && !options.all_ranks_log;
    tk->names_rank = tk->job && options.all_ranks_log;
    tk->no_spinning = options.no_spinning;
    tk->job_system = options.job_system;
    tk__start_threads(tk, options.threads);
    TK__WITH_RANKS(tk, tk__share_failure(tk));
    tk__warn_if_slow(tk);
    return tk;
}

// Makes a zeroed `worker` a one-thread context that draws on the budget of `tk`.
TK__PRIVATE void tk__init_worker_context(const tk_context *tk, tk_context *worker) {
    if (!tk->heap->buffer.start) // no new lock could mend a buffer that a fork caught in a change
        tk__share_guard(&tk->heap->lock);
    worker->heap = tk->heap;
    worker->isa = tk->isa;
    worker->threads = 1;
    worker->is_background = true;
    worker->detect_nan = tk->detect_nan;
    worker->rank = tk->rank;
    worker->world_size = tk->world_size;
    worker->is_silent = tk->is_silent;
    worker->names_rank = tk->names_rank;
    worker->print = tk->print;
    worker->print_user = tk->print_user;
    worker->transport = tk->transport;
}

// Frees all that a context holds, but not the context.
TK__PRIVATE void tk__empty_context(tk_context *tk) {
    while (tk->newest_object)
        tk_release(tk->newest_object);
    if (tk->tape)
        tk->destroy_tape(tk);
    TK__WITH_RANKS(tk, tk__leave_job(tk));
    tk__pool_destroy(tk);
    tk__free(tk, tk->scratch);
    tk__trim(tk);
}

TK_API void tk_destroy(tk_context *tk) {
    if (!tk)
        return;
    tk__empty_context(tk);
    tk__leave_heap(tk->heap);
}

TK_API int tk_threads(const tk_context *tk) {
    return tk ? tk->threads : 0;
}

TK_API const char *tk_isa_name(const tk_context *tk) {
    return tk__isa_names[tk ? tk->isa : TK_ISA_SCALAR];
}
