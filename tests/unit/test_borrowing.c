// Contexts that share one copy of a model's weights.
#include "check.h"

#include <pthread.h>

static tk_module *small_gpt(tk_context *tk, int vocabulary) {
    return tk_gpt(
        tk, &(tk_gpt_desc){.vocabulary = vocabulary, .positions = 4, .layers = 1, .width = 16});
}

static double logit_sum(tk_context *tk, tk_module *model, bool trains) {
    tk_scope scope = tk_scope_begin(tk);
    tk_tensor logits = tk_forward(model, INTS(tk, TK_SHAPE(1, 3), 1, 2, 3));
    tk_tensor sum = tk_sum(tk, tk_mul(tk, logits, logits), NULL);
    double value = tk_item(tk, sum);
    if (trains) {
        tk_optimizer *optimizer = tk_sgd(tk, &(tk_sgd_desc){.lr = 0.01});
        tk_optimize(optimizer, model, NULL);
        tk_backward(tk, sum);
        tk_step(optimizer);
        tk_release(optimizer);
    }
    tk_scope_end(tk, scope);
    return value;
}

TEST(borrowed_weights_take_no_memory) {
    tk_module *model = small_gpt(tk, 20000);
    size_t held = tk_memory(tk).reserved;
    tk_context *other = tk_create(&(tk_context_desc){.threads = 1});
    tk_module *borrowed = tk_borrow_model(other, model);
    CHECK(!tk_is_training(borrowed) && tk_is_training(model));
    CHECK(tk_memory(tk).reserved == held);
    CHECK(tk_memory(other).reserved < 4 * (size_t)tk_parameter_count(model) / 20);
    CHECK(logit_sum(other, borrowed, false) == logit_sum(tk, model, false));
    CHECK(tk_floats(other, tk_weight(borrowed, "blocks.0.mlp.up.weight")) ==
          tk_floats(tk, tk_weight(model, "blocks.0.mlp.up.weight")));
    CHECK(!tk_borrow_model(other, NULL));
    CHECK_ERROR(other, TK_ERR_ARGUMENT, "the model is missing");
    tk_destroy(other);
}

TEST(lender_and_borrowers_change_and_go_in_any_order) {
    for (int first = 0; first < 3; first++) {
        counted_heap heaps[3] = {{0}};
        tk_context *contexts[3];
        tk_module *models[3];
        for (int i = 0; i < 3; i++) {
            contexts[i] = tk_create(
                &(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heaps[i])});
            models[i] = i ? tk_borrow_model(contexts[i], models[i - 1]) : small_gpt(contexts[i], 8);
            if (i == 0)
                tk_set_label_names(models[0], (tk_texts){1, (const char *[]){"cat"}});
        }
        double before = logit_sum(contexts[first], models[first], true);
        CHECK(logit_sum(contexts[first], models[first], false) != before);
        for (int turn = 0; turn < 3; turn++) {
            int i = (first + turn) % 3;
            CHECK(turn == 0 || logit_sum(contexts[i], models[i], false) == before);
            CHECK(strcmp(tk_label_name(models[i], 0), "cat") == 0 && !tk_failed(contexts[i]));
            tk_destroy(contexts[i]);
        }
        CHECK(heaps[0].live_bytes == 0 && heaps[1].live_bytes == 0 && heaps[2].live_bytes == 0);
    }
}

TEST(borrowing_survives_every_failed_allocation) {
    tk_module *model = small_gpt(tk, 8);
    bool succeeded = false;
    for (int64_t fail_from = 2; !succeeded; fail_from++) {
        counted_heap heap = {.fail_from = fail_from};
        tk_context *other =
            tk_create(&(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
        succeeded = tk_borrow_model(other, model) != NULL;
        CHECK(succeeded || tk_error_code_of(other) == TK_ERR_MEMORY);
        tk_destroy(other);
        CHECK(heap.live_bytes == 0);
    }
}

#ifndef TRAINKIT_NO_THREADS
typedef struct server {
    pthread_t thread;
    tk_context *tk;
    tk_module *model;
    double expected;
    int matches;
} server;

static void *serve(void *argument) {
    server *self = argument;
    for (int i = 0; i < 20; i++)
        self->matches += logit_sum(self->tk, self->model, false) == self->expected;
    tk_destroy(self->tk);
    return NULL;
}

TEST(threads_run_borrowed_weights_while_the_lender_trains_and_goes) {
    tk_context *lender = tk_create(&(tk_context_desc){.threads = 1});
    tk_module *model = small_gpt(lender, 50);
    server servers[2];
    memset(servers, 0, sizeof servers);
    for (int i = 0; i < 2; i++) {
        servers[i].expected = logit_sum(lender, model, false);
        servers[i].tk = tk_create(&(tk_context_desc){.threads = 1});
        servers[i].model = tk_borrow_model(servers[i].tk, model);
        CHECK(pthread_create(&servers[i].thread, NULL, serve, &servers[i]) == 0);
    }
    for (int step = 0; step < 3; step++)
        logit_sum(lender, model, true);
    CHECK(!tk_failed(lender));
    tk_destroy(lender);
    for (int i = 0; i < 2; i++)
        CHECK(pthread_join(servers[i].thread, NULL) == 0 && servers[i].matches == 20);
}
#endif
