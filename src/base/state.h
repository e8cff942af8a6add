// What a context holds. The other parts of this layer each manage a piece of it.
#pragma once

#include "api/http.h"
#include "base/fork.h"
#include "base/regions.h"

#define TK__SIZE_CLASSES 288

struct tk__block;
struct tk__tensor;

// The allocator and its budget, which a context shares with its loaders' workers.
typedef struct tk__heap {
    tk__guard lock;
    tk_allocator allocator;
    tk__buffer buffer; // stands for the allocator, if it has a start
    size_t limit;
    size_t reserved;
    size_t peak_reserved;
    uint64_t calls;
    int users; // its context, and each block that it has lent
    void (*count_lent)(struct tk__block *block, int change); // see base/lending.h
    struct tk__block *returned; // carved blocks that were lent, until its context collects them
    int has_returned;           // atomic

    // The lock does not guard these, which only its own context uses.
    bool may_carve;
    tk__region *regions;
    size_t idle; // held by the regions, and in no block
} tk__heap;

// Weights draw from their own stream, so that a dropout layer does not change them.
typedef enum tk__stream {
    TK__STREAM_WEIGHTS,
    TK__STREAM_OPS,
    TK__STREAM_COUNT
} tk__stream;

typedef struct tk__random_state {
    uint64_t seed;
    uint64_t draws[TK__STREAM_COUNT];
} tk__random_state;

// What may still be made, while a model is built from a file that cannot be trusted.
typedef struct tk__allowance {
    int64_t tensors;
    double values;
    bool leaves_weights_unset; // matrices and filters get no random values, since others follow
    bool only_counts;          // tensors get no values at all: see config/sizing.h
    const char *excess;        // what it means to pass the limit; default: outgrowing the file
} tk__allowance;

// How the tensors are packed while a stack of transformer blocks runs: see kernels/packing.h.
typedef struct tk__packings {
    const struct tk__packing *rows;   // of what is being worked out; dropout follows it
    const struct tk__packing *input;  // of the block's input, which may have more positions
    const struct tk__packing *memory; // of what cross-attention reads
} tk__packings;

struct tk_context {
    tk_context *owner; // NULL. An object has its context here, so tk_release can tell the two apart
    char message[640];
    const char *call;   // the public function that is running, for messages
    const char *caller; // the one before it, for tk__leave
    bool error_has_layer;
    tk_error_code error;

    tk__heap own_heap;
    tk__heap *heap;
    struct tk__block *free_blocks[TK__SIZE_CLASSES];
    size_t in_use;
    size_t peak_in_use;

    tk_isa isa;
    int threads;
    int cores;          // its share of a host that has other ranks; zero for all
    bool is_background; // it serves a thread of the library's own
    int process;        // known only while it makes a batch: see base/fork.h
    bool no_spinning;
    tk_job_system job_system;
    struct tk__pool *pool;
    char *scratch;
    size_t scratch_per_thread;

    tk__random_state random;
    struct tk__object *newest_object;

    // The tensor layer attaches the tape when it first needs one.
    struct tk__tape *tape;
    void (*destroy_tape)(tk_context *tk);
    bool no_grad;
    bool detect_nan;
    // Optional: the optimizer whose gradients still lack a factor, and what multiplies them by it.
    struct tk_optimizer *owing_optimizer;
    void (*settle_gradients)(tk_context *tk);
    tk__allowance *allowance;      // NULL for no limit
    struct tk__decoding *decoding; // while a model runs with a key-value cache
    tk__packings packed;
    const struct tk_module *unseen_padding; // a model whose caller will not look at its padding

    // For those who watch the context work. All are NULL while nobody does.
    struct tk__op_watcher *op_watcher;
    struct tk__memory_watcher *memory_watcher;
    struct tk__tracer *tracer;
    const char *layer;       // the running module's name, which the memory watcher owns
    const char *backward_op; // the op whose gradient is being worked out; always kept
    double flops;            // of all products so far; always kept

    int rank;
    int world_size;      // zero counts as one
    struct tk__job *job; // NULL without other ranks
    bool is_silent;      // it leaves printing and logging to rank 0
    bool names_rank;     // in each line, since all ranks print
    bool line_is_open;   // a progress bar is on the last line, and the next text must erase it
    // Optional: the backward pass has run the node with this serial number.
    void (*after_node)(tk_context *tk, uint64_t serial);
    // Optional: a call wants the values of a weight that `is_away`. Returns whether it has them.
    bool (*reach_weight)(tk_context *tk, struct tk__tensor *weight);

    void (*print)(const char *text, void *user);
    void *print_user;
    tk_http_transport transport; // zero for curl
};
