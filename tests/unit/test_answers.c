// The best spans of a context.
#include "check.h"

// Each byte is a token, and none is special. So with the question "?", the windows are "?abcd",
// "?cdef" and "?efg" with one place of padding.
#define CONTEXT "abcdefg"

static tk_tokens windows_of(tk_context *tk) {
    tk_tokenize_desc desc = {.pair = CONTEXT, .max_length = 5, .overflow = true, .stride = 2};
    desc.truncation = TK_TRUNCATE_ONLY_SECOND;
    return tk_tokenize(tk, tk_byte_tokenizer(tk), "?", &desc);
}

static tk_answers search(tk_context *tk, tk_answers_desc desc) {
    static const float logits[3][5][2] = {{{9, 9}, {0, 3}, {2, 0}, {0, 1}, {0, 0}},
                                          {{1, 0}, {0, 0}, {4, 0}, {0, 0}, {0, 5}},
                                          {{2, 2}, {0, 0}, {0, 0}, {0, 0}, {50, 50}}};
    tk_tensor x = tk_from_floats(tk, &logits[0][0][0], TK_SHAPE(3, 5, 2));
    return tk_best_answers(tk, CONTEXT, windows_of(tk), x, &desc);
}

TEST(the_best_answer_is_a_span_of_the_context_in_one_window) {
    tk_answers found = search(tk, (tk_answers_desc){0});
    CHECK(found.count == 20 && strcmp(found.text, "def") == 0);
    CHECK(found.items->start == 3 && found.items->end == 6);
    CHECK(found.items->start_logit == 4 && found.items->end_logit == 5);
    CHECK_NEAR(found.null_odds, 1 - 9, 0);
    CHECK(strcmp(search(tk, (tk_answers_desc){.max_length = 2}).text, "ef") == 0);
}

TEST(the_empty_answer_is_listed_if_it_is_allowed) {
    tk_answers found = search(tk, (tk_answers_desc){.count = 1, .allow_none = true});
    CHECK(found.count == 2 && !found.items[1].text[0] && found.items[1].start_logit == 1);
    CHECK_NEAR(found.items[1].probability, 1 / (1 + exp(8)), 1e-6);
    // The question's token takes the only place in each window.
    tk_tensor even = tk_full(tk, TK_SHAPE(3, 5, 2), 1);
    found = tk_best_answers(tk, CONTEXT, windows_of(tk), even, &(tk_answers_desc){.count = 1});
    CHECK(found.count == 0 && !found.text[0]);
}

TEST(answers_are_in_order_and_none_is_better_than_the_first) {
    for (int round = 0; round < 100; round++) {
        tk_tensor logits = tk_normal(tk, TK_SHAPE(3, 5, 2), 0, 3);
        tk_answers_desc desc = {.count = 5 + round % 9, .max_length = 1 + round % 4};
        tk_answers found = tk_best_answers(tk, CONTEXT, windows_of(tk), logits, &desc);
        const float *x = tk_floats(tk, logits);
        float best = -INFINITY;
        for (int first = 0; first < 14; first++) {
            for (int last = first; last % 5 > 0 && last < 14; last++)
                best = last - first < desc.max_length ? fmaxf(best, x[2 * first] + x[2 * last + 1])
                                                      : best;
        }
        CHECK_NEAR(found.items->start_logit + found.items->end_logit, best, 1e-6);
        double sum = 0;
        for (int i = 0; i < found.count; i++) {
            sum += (double)found.items[i].probability;
            CHECK(i == 0 || found.items[i].probability <= found.items[i - 1].probability);
        }
        CHECK_NEAR(sum, 1, 1e-6);
    }
}

TEST(answers_refuse_what_does_not_belong_together) {
    tk_tokens windows = windows_of(tk);
    tk_best_answers(tk, "abc", windows, tk_full(tk, TK_SHAPE(3, 5, 2), 0), NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "outside the context");
    tk_best_answers(tk, CONTEXT, windows, tk_full(tk, TK_SHAPE(2, 5, 2), 0), NULL);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "offsets");
    tk_best_answers(tk, CONTEXT, windows, tk_full(tk, TK_SHAPE(3, 5), 0), NULL);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "[windows, length, 2]");
    tk_best_answers(tk, CONTEXT, windows, tk_full(tk, TK_SHAPE(3, 5, 2), NAN), NULL);
    CHECK_ERROR(tk, TK_ERR_NUMERIC, "NaN");
    CHECK(search(tk, (tk_answers_desc){.count = -1}).count == 0);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "count is -1");
}

TEST(answers_survive_every_failed_allocation) {
    bool was_refused = true;
    for (int refused = 1; was_refused; refused++) {
        counted_heap heap = {0};
        tk_context *own =
            tk_create(&(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
        heap.fail_from = heap.requests + refused;
        tk_answers found = search(own, (tk_answers_desc){.allow_none = true});
        was_refused = tk_failed(own);
        CHECK(strcmp(found.text, was_refused ? "" : "def") == 0);
        tk_destroy(own);
        CHECK(heap.live_bytes == 0);
    }
}
