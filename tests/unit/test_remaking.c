// Wide products do not save the outputs of norms, activations and dropout, but make them again.
#include "op_checks.h"

#define S TK_SHAPE

enum {
    ROWS = 3,
    WIDTH = 259
};

typedef struct chain {
    tk_module *first; // what makes the product's input
    tk_module *product;
    tk_tensor x;
} chain;

enum {
    LAYER_NORM,
    RMS_NORM,
    LONE_GELU,
    FUSED_GELU,
    FUSED_RELU_AND_DROPOUT,
    NORM_AND_DROPOUT,
    CHAINS
};

static tk_module *wide_layer(tk_context *tk) {
    return tk_linear_layer(tk, &(tk_linear_layer_desc){.inputs = WIDTH, .outputs = WIDTH});
}

static tk_module *random_norm(tk_context *tk) {
    tk_module *norm = tk_layer_norm_layer(tk, &(tk_norm_layer_desc){.width = WIDTH});
    tk_assign(tk, tk_weight(norm, "weight"), tk_normal(tk, S(WIDTH), 1, 1));
    tk_assign(tk, tk_weight(norm, "bias"), tk_normal(tk, S(WIDTH), 0, 1));
    return norm;
}

static chain new_chain(tk_context *tk, int kind) {
    tk_module *layers[3];
    int count = 0;
    if (kind == LAYER_NORM || kind == NORM_AND_DROPOUT)
        layers[count++] = random_norm(tk);
    if (kind == RMS_NORM)
        layers[count++] = tk_rms_norm_layer(tk, &(tk_norm_layer_desc){.width = WIDTH});
    if (kind == FUSED_GELU || kind == FUSED_RELU_AND_DROPOUT)
        layers[count++] = wide_layer(tk);
    if (kind >= LONE_GELU && kind <= FUSED_RELU_AND_DROPOUT)
        layers[count++] =
            tk_activation_layer(tk, kind > FUSED_GELU ? TK_ACTIVATION_RELU : TK_ACTIVATION_GELU);
    if (kind >= FUSED_RELU_AND_DROPOUT)
        layers[count++] = tk_dropout_layer(tk, 0.3f);
    chain result = {tk_sequential(tk, layers, count), wide_layer(tk),
                    tk_require_grad(tk, tk_normal(tk, S(ROWS, WIDTH), 0, 1))};
    return result;
}

// Whether a product with the input `hidden`, which is then dropped, gives its weight the gradient
// that a saved copy gives. `freed` gets the bytes that the dropping frees.
static bool has_same_gradient(tk_context *tk, tk_module *product, tk_tensor hidden, size_t *freed) {
    tk_tensor alias = tk_detach(tk, hidden);
    tk_tensor copy = tk_scale(tk, alias, 1);
    tk_drop(tk, alias);
    tk_tensor twin = tk_require_grad(tk, tk_detach(tk, tk_weight(product, "weight")));
    tk_tensor factors = tk_normal(tk, S(ROWS, WIDTH), 0, 1);
    tk_tensor y = tk_add(tk, tk_forward(product, hidden), tk_linear(tk, copy, twin, TK_NO_TENSOR));
    size_t before = tk_memory(tk).in_use;
    tk_drop(tk, hidden);
    *freed = before - tk_memory(tk).in_use;
    tk_backward(tk, tk_sum(tk, tk_mul(tk, y, factors), NULL));
    return !tk_failed(tk) &&
           same_bits(tk, tk_grad(tk, tk_weight(product, "weight")), tk_grad(tk, twin));
}

static void check_chains(tk_context *tk) {
    for (int kind = 0; kind < CHAINS; kind++) {
        chain c = new_chain(tk, kind);
        tk_tensor hidden = tk_forward(c.first, c.x);
        // What it was made from may change in the meantime.
        tk_assign(tk, c.x, tk_full(tk, S(ROWS, WIDTH), 0));
        if (kind == LAYER_NORM)
            tk_assign(tk, tk_weight(c.first, "0.bias"), tk_full(tk, S(WIDTH), 7));
        size_t freed;
        CHECK_THAT(has_same_gradient(tk, c.product, hidden, &freed), "chain %d", kind);
        CHECK_THAT(freed >= sizeof(float[ROWS][WIDTH]), "chain %d frees %zu bytes", kind, freed);
    }
}

TEST(remade_inputs_take_no_memory_and_give_the_same_bits) {
    on_each_isa(check_chains);
}

TEST(an_input_that_was_changed_in_place_is_saved) {
    chain c = new_chain(tk, LAYER_NORM);
    tk_tensor hidden = tk_forward(c.first, c.x);
    tk_assign(tk, hidden, tk_normal(tk, S(ROWS, WIDTH), 0, 1));
    size_t freed;
    CHECK(has_same_gradient(tk, c.product, hidden, &freed));
    CHECK(freed == 0);
}

TEST(an_adapter_in_a_wide_model_saves_no_input) {
    tk_tensor x = tk_require_grad(tk, tk_normal(tk, S(ROWS, 768), 0, 1));
    tk_tensor hidden = tk_dropout(tk, tk_layer_norm(tk, x, NULL), 0.1f);
    tk_tensor column_sums =
        tk_sum(tk, tk_detach(tk, tk_scale(tk, hidden, 1)), &(tk_reduce_desc){.axes = TK_AXES(0)});
    tk_tensor a = tk_require_grad(tk, tk_normal(tk, S(1, 768), 0, 1));
    tk_tensor low = tk_linear(tk, hidden, a, TK_NO_TENSOR);
    size_t before = tk_memory(tk).in_use;
    tk_drop(tk, hidden);
    CHECK(before - tk_memory(tk).in_use >= sizeof(float[ROWS][768]));
    tk_backward(tk, tk_sum(tk, low, NULL));
    CHECK(tk_item(tk, tk_mse_loss(tk, tk_reshape(tk, tk_grad(tk, a), S(768)), column_sums,
                                  TK_REDUCE_SUM)) < 1e-9);
}

TEST(remaking_from_a_spent_tape_is_refused) {
    chain c = new_chain(tk, NORM_AND_DROPOUT);
    tk_tensor hidden = tk_forward(c.first, c.x);
    tk_tensor later = tk_sum(tk, tk_forward(c.product, hidden), NULL);
    tk_backward(tk, tk_sum(tk, hidden, NULL));
    tk_backward(tk, later);
    CHECK_ERROR(tk, TK_ERR_STATE, "an earlier backward pass has used up");
}

static tk_tensor norm_beside_shortcut(tk_context *tk, const tk_tensor *inputs, void *user) {
    (void)user;
    tk_tensor normed = tk_layer_norm(tk, inputs[0], NULL);
    return tk_add(tk, inputs[0], tk_add(tk, normed, tk_rms_norm(tk, inputs[0], NULL)));
}

static void check_shortcut(tk_context *tk) {
    tk_gradient_check_desc desc = {.function = norm_beside_shortcut,
                                   .inputs = {tk_normal(tk, S(2, 19), 0, 1)}};
    CHECK(tk_check_gradients(tk, &desc) < 2e-3);
}

TEST(a_norm_adds_to_the_gradient_of_a_shortcut) {
    on_each_isa(check_shortcut);
}

TEST(remaking_survives_the_refusal_of_any_allocation) {
    for (int kind = FUSED_GELU; kind < CHAINS; kind++) {
        bool got_through = false;
        for (int allowed = 0; !got_through && CHECK(allowed < 100); allowed++) {
            counted_heap heap = {0};
            tk_context *own =
                tk_create(&(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
            chain c = new_chain(own, kind);
            tk_tensor y = tk_forward(c.product, tk_forward(c.first, c.x));
            tk_tensor loss = tk_sum(own, tk_add(own, y, c.x), NULL);
            heap.fail_from = heap.requests + 1 + allowed;
            tk_backward(own, loss);
            got_through = !tk_failed(own);
            if (!got_through)
                CHECK_ERROR(own, TK_ERR_MEMORY, "out of memory");
            tk_destroy(own);
            CHECK(heap.live_bytes == 0);
        }
    }
}
