// Large values, which are carved from regions: batches of changing shapes, limits and lent blocks.
#include "tiny_run.h"

#define MIB ((size_t)1 << 20)
#define MIB_OF_FLOATS (1 << 18)

static bool has_regions(void) {
    if (sizeof(size_t) < 8)
        skip_test("a 32-bit program has no regions");
    return sizeof(size_t) >= 8;
}

// The tests' usual context has an allocator of its own, and so no regions.
static tk_context *context_on_malloc(void) {
    return tk_create(&(tk_context_desc){.threads = 1, .print = print_nothing});
}

static int64_t draw(uint32_t *seed, int64_t low, int64_t high) {
    *seed = *seed * 1664525 + 1013904223;
    return low + (int64_t)(*seed >> 8) % (high - low);
}

// Keeps twelve blocks of `rows` x 256 floats for the backward pass.
static void take_step(tk_context *tk, tk_tensor scale, int64_t rows) {
    tk_scope scope = tk_scope_begin(tk);
    tk_tensor x = tk_full(tk, TK_SHAPE(rows, 256), 1);
    for (int layer = 0; layer < 12; layer++)
        x = tk_mul(tk, x, scale);
    tk_backward(tk, tk_mean(tk, x, NULL));
    tk_scope_end(tk, scope);
}

TEST(the_pool_does_not_grow_with_ragged_batches) {
    if (!has_regions())
        return;
    tk_context *own = context_on_malloc();
    tk_full(own, TK_SHAPE(17 * MIB_OF_FLOATS), 0); // stands for the weights
    tk_tensor scale = tk_require_grad(own, tk_full(own, TK_SHAPE(256), 1));
    uint32_t seed = 5;
    for (int step = 0; step < 16; step++)
        take_step(own, scale, draw(&seed, 200, 1200));
    tk_memory_stats ragged = tk_memory(own);
    CHECK_THAT(ragged.peak_reserved < ragged.peak_in_use / 10 * 11, "%zu reserved for %zu in use",
               ragged.peak_reserved, ragged.peak_in_use);
    take_step(own, scale, 500);
    tk_memory_stats first = tk_memory(own);
    take_step(own, scale, 500);
    CHECK(tk_memory(own).allocator_calls == first.allocator_calls);
    CHECK(tk_memory(own).reserved == first.reserved);
    tk_destroy(own);
}

static bool is_filled_with(tk_context *tk, tk_tensor x, float value) {
    tk_scope scope = tk_scope_begin(tk);
    const float *values = tk_floats(tk, x);
    int64_t count = tk_numel(tk, x);
    bool is_filled = values && values[count - 1] == value;
    for (int64_t i = 0; is_filled && i < count; i += 1000)
        is_filled = values[i] == value;
    tk_scope_end(tk, scope);
    return is_filled;
}

// The limit empties the pool again and again, which gives the pages between the blocks back.
TEST(carved_blocks_keep_their_values_and_the_limit) {
    tk_context *own = tk_create(&(tk_context_desc){.threads = 1, .memory_limit = 28 * MIB});
    tk_full(own, TK_SHAPE(17 * MIB_OF_FLOATS), 0);
    tk_tensor kept[24] = {0};
    uint32_t seed = 9;
    int refusals = 0;
    for (int round = 0; round < 400; round++) {
        int slot = (int)draw(&seed, 0, 24);
        if (tk_exists(own, kept[slot])) {
            CHECK(is_filled_with(own, kept[slot], (float)slot + 1));
            tk_drop(own, kept[slot]);
        }
        int64_t count = draw(&seed, 4000, MIB_OF_FLOATS);
        kept[slot] = tk_full(own, TK_SHAPE(count), (float)slot + 1);
        if (tk_failed(own)) {
            CHECK_ERROR(own, TK_ERR_MEMORY, "would pass the memory limit");
            CHECK(tk_memory(own).in_use + 4 * (size_t)count > 26 * MIB);
            refusals++;
        }
    }
    CHECK(refusals > 0 && refusals < 200 && tk_memory(own).peak_reserved <= 28 * MIB);
    tk_destroy(own);
}

static tk_module *wide_layer(tk_context *tk) {
    tk_module *layer = tk_module_create(tk, &(tk_module_desc){.type = "Wide"});
    tk_scope scope = tk_scope_begin(tk);
    tk_add_parameter(layer, "weight", tk_full(tk, TK_SHAPE(17 * MIB_OF_FLOATS), 3));
    tk_scope_end(tk, scope);
    return layer;
}

TEST(a_lent_block_returns_to_its_region_or_outlives_the_context) {
    tk_context *owner = context_on_malloc();
    for (int round = 0; round < 3; round++) {
        tk_module *layer = wide_layer(owner);
        tk_module *borrowed = tk_borrow_model(tk, layer);
        tk_release(layer);
        tk_release(borrowed);
    }
    tk_module *borrowed = tk_borrow_model(tk, wide_layer(owner));
    CHECK(!tk_failed(owner) && tk_memory(owner).peak_reserved < 19 * MIB);
    tk_destroy(owner);
    CHECK(is_filled_with(tk, tk_weight(borrowed, "weight"), 3));
}

// Leaves 24 MiB free after the first batch, and asks for 18 MiB in the second.
static void make_large_tensor(tk_state *state, tk_event event, void *user) {
    (void)user;
    if (event == TK_EVENT_BATCH_START)
        tk_full(state->tk, TK_SHAPE((state->time.batch == 0 ? 24 : 18) * MIB_OF_FLOATS), 0);
}

TEST(memory_monitor_counts_the_free_room_of_regions) {
    if (!has_regions())
        return;
    tk_context *own = context_on_malloc();
    tk_trainer_desc desc = tiny_run(own, "2ba");
    tk_trainer *trainer = tk_trainer_create(own, &desc);
    tk_add_callback(trainer, tk_memory_monitor(own, NULL));
    add_hook(own, trainer, make_large_tensor, NULL);
    tk_fit(trainer);
    CHECK_NEAR(tk_latest(trainer, "memory/current_active_mem") * 1e9 / MIB, 18, 0.3);
    CHECK_NEAR(tk_latest(trainer, "memory/current_inactive_mem") * 1e9 / MIB, 6, 0.3);
    CHECK_NEAR(tk_latest(trainer, "memory/peak_inactive_mem") * 1e9 / MIB, 24, 0.3);
    CHECK_NEAR(tk_latest(trainer, "memory/peak_reserved_mem") * 1e9 / MIB, 24, 0.3);
    tk_destroy(own);
}
