// A context inside one fixed buffer, and the dry run that sizes it.
#include "check.h"

enum {
    ROOMY = 1 << 24
};

static uint32_t draw(uint32_t *state, uint32_t bound) {
    *state = *state * 1664525u + 1013904223u;
    return (*state >> 8) % bound;
}

// The buffer ends where its allocation does, so ASan sees any step past it.
typedef struct fixed {
    char *memory;
    tk_context *tk;
} fixed;

static fixed open_fixed(size_t size, size_t misalignment, int threads) {
    char *memory = malloc(size + misalignment);
    if (size < ROOMY)
        memset(memory, 0xff, size + misalignment);
    return (fixed){memory, tk_create(&(tk_context_desc){.threads = threads,
                                                        .print = print_nothing,
                                                        .buffer = memory + misalignment,
                                                        .buffer_size = size})};
}

static void close_fixed(fixed context) {
    tk_destroy(context.tk);
    free(context.memory);
}

static tk_trainer *seeded_trainer(tk_context *tk, uint32_t seed, int workers) {
    int classes = 2 + (int)draw(&seed, 30);
    tk_dataset *data = tk_argmax_dataset(tk, &(tk_argmax_desc){.size = 100, .classes = classes});
    tk_mlp_desc model = {.inputs = classes, .outputs = classes};
    for (int layer = (int)draw(&seed, 3); layer >= 0; layer--)
        model.hidden[layer] = 1 + (int)draw(&seed, 90);
    int batch_size = 8 + (int)draw(&seed, 50);
    return tk_trainer_create(tk, &(tk_trainer_desc){.model = tk_mlp(tk, &model),
                                                    .train = {.dataset = data,
                                                              .batch_size = batch_size,
                                                              .shuffle = true,
                                                              .workers = workers},
                                                    .eval = {.dataset = data},
                                                    .optimizer = tk_adam(tk, NULL),
                                                    .duration = "2ep"});
}

static double seeded_loss(tk_context *tk, uint32_t seed, int workers) {
    tk_trainer *trainer = seeded_trainer(tk, seed, workers);
    tk_fit(trainer);
    return tk_latest(trainer, "eval/loss");
}

TEST(the_dry_runs_buffer_is_enough_at_any_alignment_and_not_much_more) {
    for (uint32_t seed = 0; seed < 12; seed++) {
        int threads = 1 + (int)seed % 2;
        fixed dry = open_fixed(ROOMY, 0, threads);
        double loss = seeded_loss(dry.tk, seed, 0);
        tk_memory_stats stats = tk_memory(dry.tk);
        close_fixed(dry);
        CHECK_THAT(stats.buffer_needed < stats.peak_reserved * 5 / 4, "%zu bytes for a peak of %zu",
                   stats.buffer_needed, stats.peak_reserved);

        fixed exact = open_fixed(stats.buffer_needed, 1 + 5 * seed, threads);
        CHECK(seeded_loss(exact.tk, seed, 0) == loss);
        CHECK_THAT(!tk_failed(exact.tk), "%s", tk_error(exact.tk));
        CHECK(tk_memory(exact.tk).buffer_needed == stats.buffer_needed);
        close_fixed(exact);

        fixed small = open_fixed(stats.buffer_needed * 3 / 4, 0, threads);
        seeded_loss(small.tk, seed, 0);
        CHECK_ERROR(small.tk, TK_ERR_MEMORY, "the buffer has no");
        CHECK(tk_memory(small.tk).buffer_needed > stats.buffer_needed * 3 / 4);
        close_fixed(small);
    }
}

TEST(a_buffer_gives_the_bits_of_the_heap_also_with_workers) {
    tk_context *on_heap = tk_create(&(tk_context_desc){.print = print_nothing});
    fixed roomy = open_fixed(ROOMY, 3, 2);
    CHECK(seeded_loss(roomy.tk, 7, 2) == seeded_loss(on_heap, 7, 0));
    CHECK(!tk_failed(roomy.tk) && tk_memory(on_heap).buffer_needed == 0);
    close_fixed(roomy);
    tk_destroy(on_heap);
}

TEST(a_buffer_of_any_size_works_or_says_out_of_memory) {
    bool has_worked = false;
    for (size_t size = 1; !has_worked && CHECK(size < 1 << 20); size += 331) {
        fixed context = open_fixed(size, size % 64, 1);
        seeded_loss(context.tk, 1, 0);
        has_worked = !tk_failed(context.tk);
        if (!has_worked)
            CHECK_ERROR(context.tk, TK_ERR_MEMORY, "out of memory");
        close_fixed(context);
    }
}

// Each layer is filled with its slot's number, which a block that overlaps it would spoil.
TEST(a_long_run_of_changing_sizes_leaves_the_buffer_whole) {
    enum {
        SIZE = 1 << 18,
        SLOTS = 24
    };
    fixed context = open_fixed(SIZE, 17, 1);
    tk_context *own = context.tk;
    tk_module *layers[SLOTS] = {NULL};
    uint32_t seed = 5;
    int refusals = 0;
    for (int turn = 0; turn < 6000; turn++) {
        int slot = (int)draw(&seed, SLOTS);
        tk_scope scope = tk_scope_begin(own);
        tk_tensor weight = layers[slot] ? tk_weight(layers[slot], "weight") : (tk_tensor){0};
        int64_t count = layers[slot] ? tk_numel(own, weight) : 0;
        const float *values = count > 0 ? tk_floats(own, weight) : NULL;
        int64_t intact = 0;
        while (values && intact < count && values[intact] == (float)slot)
            intact++;
        CHECK(intact == count || tk_failed(own));
        tk_release(layers[slot]);
        int size = 1 + (int)draw(&seed, 2u << draw(&seed, 14));
        layers[slot] = tk_linear_layer(own, &(tk_linear_layer_desc){size, 1, true});
        tk_assign(own, tk_weight(layers[slot], "weight"),
                  tk_full(own, TK_SHAPE(1, size), (float)slot));
        if (tk_failed(own)) {
            refusals++;
            CHECK_ERROR(own, TK_ERR_MEMORY, "free bytes in a row");
            tk_release(layers[slot]);
            layers[slot] = NULL;
        }
        tk_scope_end(own, scope);
    }
    CHECK_THAT(refusals > 0 && refusals < 600, "%d requests were refused", refusals);
    for (int slot = 0; slot < SLOTS; slot++)
        tk_release(layers[slot]);
    tk_full(own, TK_SHAPE(SIZE * 3 / 4 / 4), 1);
    CHECK_THAT(!tk_failed(own), "%s", tk_error(own));
    close_fixed(context);
}

TEST(steps_of_changing_shapes_need_little_more_than_the_largest) {
    fixed context = open_fixed(ROOMY, 0, 1);
    tk_context *own = context.tk;
    tk_module *model = tk_mlp(own, &(tk_mlp_desc){.inputs = 8, .hidden = {16, 24}, .outputs = 4});
    tk_optimizer *optimizer = tk_adam(own, NULL);
    tk_optimize(optimizer, model, NULL);
    uint32_t seed = 9;
    size_t for_largest = 0;
    for (int step = 0; step < 500; step++) {
        tk_scope scope = tk_scope_begin(own);
        int rows = step < 2 ? 200 : 1 + (int)draw(&seed, 200);
        tk_tensor outputs = tk_forward(model, tk_full(own, TK_SHAPE(rows, 8), 1));
        tk_zero_grad(optimizer);
        tk_backward(own, tk_mse_loss(own, outputs, tk_full(own, TK_SHAPE(rows, 4), 2), 0));
        tk_step(optimizer);
        tk_scope_end(own, scope);
        for_largest = step < 2 ? tk_memory(own).buffer_needed : for_largest;
    }
    CHECK_THAT(!tk_failed(own), "%s", tk_error(own));
    CHECK(tk_memory(own).buffer_needed < for_largest * 5 / 4);
    close_fixed(context);
}

TEST(a_memory_snapshot_keeps_its_ledger_in_the_buffer) {
    size_t needed[2];
    for (int watches = 0; watches < 2; watches++) {
        fixed context = open_fixed(ROOMY, 0, 1);
        tk_trainer *trainer = seeded_trainer(context.tk, 1, 0);
        tk_memory_snapshot_desc snapshot = {.folder = scratch_path("traces"), .max_entries = 10000};
        if (watches)
            tk_add_callback(trainer, tk_memory_snapshot(context.tk, &snapshot));
        tk_fit(trainer);
        CHECK_THAT(!tk_failed(context.tk), "%s", tk_error(context.tk));
        needed[watches] = tk_memory(context.tk).buffer_needed;
        close_fixed(context);
    }
    CHECK(needed[1] > needed[0] + 100000);
}

TEST(weights_lent_from_a_buffer_outlive_their_context) {
    fixed lender = open_fixed(1 << 16, 1, 1);
    tk_module *model = tk_linear_layer(lender.tk, &(tk_linear_layer_desc){2, 1, true});
    tk_assign(lender.tk, tk_weight(model, "weight"), FLOATS(lender.tk, TK_SHAPE(1, 2), 3, 4));
    tk_module *borrowed = tk_borrow_model(tk, model);
    tk_destroy(lender.tk);
    tk_scope scope = tk_scope_begin(tk);
    CHECK_VALUES(tk, tk_weight(borrowed, "weight"), 0, 3, 4);
    tk_scope_end(tk, scope);
    tk_release(borrowed);
    memset(lender.memory, 0, 1 << 16); // it is the program's again, also for ASan
    free(lender.memory);
}

TEST(a_buffer_needs_its_size_and_no_allocator) {
    static char memory[1 << 14];
    counted_heap heap = {0};
    CHECK(!tk_create(&(tk_context_desc){.buffer = memory}));
    CHECK(!tk_create(&(tk_context_desc){.buffer_size = sizeof memory}));
    tk_context *both = tk_create(&(tk_context_desc){
        .allocator = counting_allocator(&heap), .buffer = memory, .buffer_size = sizeof memory});
    CHECK_ERROR(both, TK_ERR_ARGUMENT, "not both");
    tk_destroy(both);
    CHECK(heap.requests == 0);
}
