// The context: it owns everything, holds the first error and runs the threads.
#pragma once

#include "api/common.h"

/// A context serves one thread at a time. Two contexts share nothing.
typedef struct tk_context tk_context;

typedef enum tk_error_code {
    TK_ERR_NONE,
    TK_ERR_ARGUMENT,   ///< a value out of range, or a name that does not exist
    TK_ERR_SHAPE,      ///< tensors whose shapes or types do not fit
    TK_ERR_STATE,      ///< a call at the wrong time, or an expired tensor
    TK_ERR_MEMORY,     ///< the allocator, the buffer or the memory limit refused
    TK_ERR_FILE,       ///< a file could not be read or written
    TK_ERR_FORMAT,     ///< a file is damaged, cut off or of another kind
    TK_ERR_NUMERIC,    ///< a NaN was detected, or a gradient check failed
    TK_ERR_SYSTEM,     ///< the operating system refused a thread or a lock
    TK_ERR_USER,       ///< raised by tk_fail
    TK_ERR_INTERRUPTED ///< a signal ended the run, after its checkpoint was saved
} tk_error_code;

/// Instruction sets. Their numbers say nothing of their widths.
typedef enum tk_isa {
    TK_ISA_BEST,
    TK_ISA_SCALAR,
    TK_ISA_SIMD128, ///< WebAssembly, compiled with -msimd128
    TK_ISA_NEON,
    TK_ISA_AVX2,
    TK_ISA_AVX512
} tk_isa;

/// A replacement for malloc and free. Give both functions or neither. A loader's workers call
/// them too, but never two threads at once.
typedef struct tk_allocator {
    void *(*allocate)(size_t size, void *user);
    void (*release)(void *memory, size_t size, void *user);
    void *user;
} tk_allocator;

/// The host's own threads, in place of the context's. `run` must call `job(data, index)` once for
/// each index below `count`, and return when all have: in any order, at once or one by one, on any
/// thread. No job waits for another, and `count` is at most the context's `threads`.
typedef struct tk_job_system {
    void (*run)(void (*job)(void *data, int index), void *data, int count, void *user);
    void *user;
} tk_job_system;

typedef struct tk_context_desc {
    int threads;         ///< at most 1024; default: the cores that this process may use
    uint64_t seed;       ///< decides initial weights, dropout and shuffling
    tk_isa max_isa;      ///< the widest set to use; the variable TRAINKIT_ISA caps it too
    size_t memory_limit; ///< bytes held from the allocator at one time; default: no limit
    tk_allocator allocator;
    void (*print)(const char *text, void *user); ///< takes all output; default: stderr or stdout
    void *print_user;
    /// The other ranks; copied. Default: none; but with TRAINKIT_MPI all of MPI_COMM_WORLD, unless
    /// a living context has those already.
    const struct tk_collectives *collectives;
    bool all_ranks_log; ///< default: only rank 0 prints and logs
    /// Memory of any alignment that holds the context and all that it makes, in the allocator's
    /// place. It must last until tk_destroy, and until the models that borrow from it have gone.
    void *buffer;
    size_t buffer_size;       ///< tk_memory_stats.buffer_needed tells how much
    bool no_spinning;         ///< threads sleep as soon as they wait, which slows small ops down
    tk_job_system job_system; ///< with it, the context starts no threads for ops
} tk_context_desc;

/// Freed blocks wait in a pool for the next step, so `reserved` is more than `in_use`.
typedef struct tk_memory_stats {
    size_t in_use; ///< bytes in live blocks, without those of loaders' workers
    size_t peak_in_use;
    size_t reserved; ///< bytes held from the allocator, the workers' included
    size_t peak_reserved;
    uint64_t allocator_calls; ///< requests that the pool could not serve itself
    /// The `buffer_size` that the calls so far need; zero in a context without a buffer. So a dry
    /// run is a run in a roomy buffer, larger than this figure. It holds for the same calls with
    /// the same threads and instruction set and no loader workers, on 64-bit and 32-bit targets.
    size_t buffer_needed;
} tk_memory_stats;

/// Makes a context. Returns NULL only when memory is out; every function accepts that. In an
/// unoptimised build it prints that it will be slow, unless TRAINKIT_NO_SPEED_WARNING is defined,
/// as a macro or in the environment.
TK_API tk_context *tk_create(const tk_context_desc *desc);

/// Frees the context and all that it made.
TK_API void tk_destroy(tk_context *tk);

/// Frees any handle, such as a module, an optimizer, a dataset or a trainer, before its
/// context goes. One that another object still uses lives on until that object goes.
/// Do not release an object from within its own callback or forward function. A context is not an
/// object: given one, this fails in it.
TK_API void tk_release(void *object);

/// Whether a call has failed. From then on calls do nothing, and return NULL, zero or no tensor.
TK_API bool tk_failed(const tk_context *tk);

/// The message of the first failure, or "" when there is none.
TK_API const char *tk_error(const tk_context *tk);

/// The kind of the first failure.
TK_API tk_error_code tk_error_code_of(const tk_context *tk);

/// Forgets the failure, so that calls work again.
TK_API void tk_clear_error(tk_context *tk);

/// Fails the context from your own code (a hook, a dataset, an op), with a printf-style message.
TK_API void tk_fail(tk_context *tk, const char *format, ...) TK__PRINTF(2, 3);

/// Prints a remark where the library prints its own: of several ranks, only on rank 0. It adds the
/// newline, cuts the line at 399 bytes, and does nothing after a failure.
TK_API void tk_print_line(tk_context *tk, const char *format, ...) TK__PRINTF(2, 3);

/// The number of threads that ops use.
TK_API int tk_threads(const tk_context *tk);

/// The instruction set in use: "scalar", "simd128", "neon", "avx2" or "avx512".
TK_API const char *tk_isa_name(const tk_context *tk);

/// The allocator's counters.
TK_API tk_memory_stats tk_memory(tk_context *tk);

/// Seconds on a steady clock with an arbitrary start. With TRAINKIT_NO_OS it is always zero.
TK_API double tk_seconds(void);
