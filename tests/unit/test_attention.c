// How attention is cut into tiles and tasks, and its dropout.
#include "op_checks.h"

#define S TK_SHAPE

extern const op attention_op;

// The settings are the heads, whether it is causal, the queries' offset, and whether it has a mask.
TEST(op_attention_in_half_tiles_and_groups) {
    CHECK_OP_CASES(
        // The last keys are seen by the later half of a block of queries, or by none.
        {&attention_op, "nnn", {S(1, 17, 6), S(1, 17, 3), S(1, 17, 5)}, {2, true}},
        {&attention_op, "nnnn", {S(1, 53, 4), S(1, 70, 4), S(1, 70, 2), S(53, 70)}, {2, true, 9}},
        {&attention_op, "nnn", {S(2, 60, 2), S(2, 41, 2), S(2, 41, 2)}, {1, true, 0, true}},
        // Groups of batches with a copy each of the bias's gradient, and of queries with the keys'.
        {&attention_op, "nnnn", {S(11, 3, 4), S(11, 5, 4), S(11, 5, 4), S(2, 3, 5)}, {2}},
        {&attention_op, "nnn", {S(1, 257, 2), S(1, 270, 1), S(1, 270, 3)}, {2, true, 2}},
        {&attention_op, "nnnn", {S(2, 390, 2), S(2, 9, 2), S(2, 9, 2), S(390, 9)}, {2}},
        {&attention_op, "nnnn", {S(1, 260, 2), S(1, 9, 2), S(1, 9, 2), S(9)}, {1}});
}

enum {
    TEXTS = 2,
    HEADS = 2,
    LENGTH = 101,
    WEIGHTS = TEXTS * LENGTH * HEADS * LENGTH
};

// The weights [TEXTS, queries, HEADS, keys] after dropout, by way of values that are unit vectors.
// `column_sums` gets the values' gradient under an output's gradient of ones.
static const float *dropped_weights(tk_context *tk, bool causal, const float **column_sums) {
    static float units[TEXTS][LENGTH][HEADS][LENGTH];
    for (int i = 0; i < TEXTS * LENGTH * HEADS; i++)
        units[i / HEADS / LENGTH][i / HEADS % LENGTH][i % HEADS][i / HEADS % LENGTH] = 1;
    tk_tensor zeros = tk_full(tk, S(TEXTS, LENGTH, HEADS), 0);
    tk_tensor values = tk_require_grad(
        tk, tk_from_floats(tk, &units[0][0][0][0], S(TEXTS, LENGTH, HEADS * LENGTH)));
    tk_attention_desc desc = {.heads = HEADS, .causal = causal, .dropout = 0.25f};
    tk_tensor y = tk_attention(tk, zeros, zeros, values, &desc);
    tk_backward(tk, tk_sum(tk, y, NULL));
    *column_sums = tk_floats(tk, tk_grad(tk, values));
    return tk_floats(tk, y);
}

// A quarter goes, and a sixteenth of the pairs along the keys, heads, queries and texts.
TEST(attention_drops_its_weights_independently) {
    const float *sums;
    const float *weights = dropped_weights(tk, false, &sums);
    const int steps[] = {0, 1, LENGTH, HEADS * LENGTH, LENGTH * HEADS * LENGTH};
    for (int axis = 0; axis < COUNT_OF(steps); axis++) {
        int both = 0;
        for (int i = 0; i < WEIGHTS; i++)
            both += weights[i] == 0 && weights[(i + steps[axis]) % WEIGHTS] == 0;
        CHECK_NEAR((double)both / WEIGHTS, axis == 0 ? 0.25 : 0.0625, 0.008);
    }
}

static void check_causal_mask(tk_context *tk) {
    tk_context *plain = tk_create(&(tk_context_desc){.threads = 1, .max_isa = TK_ISA_SCALAR});
    const float *sums;
    const float *uncut = dropped_weights(plain, false, &sums);
    const float *weights = dropped_weights(tk, true, &sums);
    double expected_sums[TEXTS][LENGTH][HEADS] = {0};
    int wrong = 0;
    for (int i = 0; i < WEIGHTS; i++) {
        int key = i % LENGTH;
        int query = i / LENGTH / HEADS % LENGTH;
        double expected = key <= query && uncut[i] != 0 ? 1 / 0.75 / (query + 1) : 0;
        wrong += !(fabs(weights[i] - expected) < 1e-6);
        expected_sums[i / LENGTH / HEADS / LENGTH][key][i / LENGTH % HEADS] += expected;
    }
    for (int i = 0; i < TEXTS * LENGTH * HEADS; i++) {
        double expected = expected_sums[i / HEADS / LENGTH][i / HEADS % LENGTH][i % HEADS];
        wrong += !(fabs(sums[i * LENGTH] - expected) < 1e-5);
    }
    CHECK(wrong == 0);
    tk_destroy(plain);
}

TEST(attention_has_one_mask_for_all_tiles_both_passes_and_each_instruction_set) {
    on_each_isa(check_causal_mask);
}

// Tiles are padded with whatever the block before them left.
static void check_isolation(tk_context *tk) {
    tk_tensor clean = tk_normal(tk, S(1, 37, 6), 0, 1);
    tk_tensor texts[] = {tk_full(tk, S(1, 37, 6), NAN), clean};
    tk_tensor both = tk_require_grad(tk, tk_concat(tk, texts, 2, 0));
    tk_tensor alone = tk_require_grad(tk, clean);
    tk_attention_desc desc = {.heads = 2, .causal = true};
    tk_backward(tk, tk_sum(tk, tk_attention(tk, both, both, both, &desc), NULL));
    tk_backward(tk, tk_sum(tk, tk_attention(tk, alone, alone, alone, &desc), NULL));
    const float *expected = tk_floats(tk, tk_grad(tk, alone));
    const float *found = tk_floats(tk, tk_grad(tk, both)) + 37 * 6;
    for (int i = 0; i < 37 * 6; i++)
        CHECK(found[i] == expected[i]);
}

TEST(a_nan_in_one_text_reaches_no_other) {
    on_each_isa(check_isolation);
}

TEST(attention_in_groups_survives_the_refusal_of_any_allocation) {
    bool got_through = false;
    for (int allowed = 0; !got_through && CHECK(allowed < 100); allowed++) {
        counted_heap heap = {0};
        tk_context *own =
            tk_create(&(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
        tk_tensor keys = tk_require_grad(own, tk_full(own, S(2, 9, 2), 1));
        tk_attention_desc desc = {.bias = tk_require_grad(own, tk_full(own, S(256, 9), 0))};
        tk_tensor y = tk_attention(own, tk_full(own, S(2, 256, 2), 1), keys, keys, &desc);
        tk_tensor loss = tk_sum(own, y, NULL);
        heap.fail_from = heap.requests + 1 + allowed;
        tk_backward(own, loss);
        got_through = !tk_failed(own);
        if (!got_through)
            CHECK_ERROR(own, TK_ERR_MEMORY, "out of memory");
        tk_destroy(own);
        CHECK(heap.live_bytes == 0);
    }
}
