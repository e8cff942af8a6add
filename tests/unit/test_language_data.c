// Lines of text, and hidden tokens.
#include "check.h"
#include "quoted_json.h"

static tk_texts lines_of(tk_context *tk, const char *text, bool keep_ends) {
    return tk_read_lines(tk, TK_MEMORY(text, strlen(text)), keep_ends);
}

static bool are_lines(tk_texts lines, const char *expected) {
    char joined[100] = "";
    for (int i = 0; i < lines.count; i++)
        snprintf(joined + strlen(joined), sizeof joined - strlen(joined), "%s|", lines.items[i]);
    return strcmp(joined, expected) == 0 && !lines.items[lines.count];
}

TEST(lines_end_in_three_ways_and_keep_their_blanks) {
    const char *text = "\xef\xbb\xbf a \r\n\nb\rc";
    CHECK(are_lines(lines_of(tk, text, true), " a \n|\n|b\n|c|"));
    CHECK(are_lines(lines_of(tk, text, false), " a ||b|c|"));
    CHECK(are_lines(lines_of(tk, "caf\xe9\n", false), "caf\xc3\xa9|"));
    CHECK(are_lines(lines_of(tk, "", false), ""));
    CHECK_ERROR(tk, TK_ERR_FORMAT, "is empty");
    tk_read_lines(tk, TK_FILE(scratch_path("absent.txt")), false);
    CHECK_ERROR(tk, TK_ERR_FILE, "absent.txt");
}

TEST(lines_are_counted_alike_wherever_a_chunk_ends) {
    enum {
        LINES = 200000
    };
    static char text[3 * LINES + 6];
    for (size_t shift = 0; shift < 3; shift++) {
        memset(text, 'x', sizeof text - 1);
        for (size_t i = 0; i < LINES; i++)
            memcpy(text + shift + 3 * i + 1, (char[]){'\r', '\n'}, 2);
        CHECK(lines_of(tk, text, true).count == LINES + 1);
        memset(text + sizeof text - 3, 0x81, 2);
        lines_of(tk, text, true);
        CHECK_ERROR(tk, TK_ERR_FORMAT, "line 200001");
    }
}

// The ids 0 to 2 are special, and 3 to 9 are words.
static tk_tokenizer *masking_tokenizer(tk_context *tk) {
    quoted_json json = quoted(
        "{'added_tokens': [{'id': 0, 'content': '[PAD]', 'special': true},"
        " {'id': 1, 'content': '[MASK]', 'special': true},"
        " {'id': 2, 'content': '<own>', 'special': true}],"
        " 'model': {'type': 'BPE', 'merges': [], 'vocab': {'[PAD]': 0, '[MASK]': 1, '<own>': 2,"
        " 'a': 3, 'b': 4, 'c': 5, 'd': 6, 'e': 7, 'f': 8, 'g': 9}}}");
    return tk_read_tokenizer(tk, TK_MEMORY(json.text, strlen(json.text)));
}

enum {
    TOKENS = 100000
};

static tk_batch masked(tk_context *tk, tk_masking_desc desc) {
    static int32_t ids[TOKENS];
    for (int i = 0; i < TOKENS; i++)
        ids[i] = i % 10;
    tk_batch batch = {0};
    tk_put(tk, &batch, "input", tk_from_ints(tk, ids, TK_SHAPE(2, TOKENS / 2)));
    tk_mask_tokens(tk, &batch, &desc);
    return batch;
}

TEST(masking_hides_swaps_and_keeps_in_berts_shares) {
    tk_masking_desc desc = {.tokenizer = masking_tokenizer(tk)};
    tk_batch batch = masked(tk, desc);
    const int32_t *input = tk_ints(tk, tk_get(tk, &batch, "input"));
    const int32_t *target = tk_ints(tk, tk_get(tk, &batch, "target"));
    double chosen = 0, hidden = 0, kept = 0, wrong = 0;
    for (int i = 0; input && target && i < TOKENS; i++) {
        bool is_chosen = target[i] != -100;
        wrong += is_chosen ? target[i] != i % 10 || i % 10 < 3 || input[i] > 9 : input[i] != i % 10;
        chosen += is_chosen;
        hidden += is_chosen && input[i] == 1;
        kept += is_chosen && input[i] == target[i];
    }
    CHECK(wrong == 0);
    CHECK_NEAR(chosen / (0.7 * TOKENS), 0.15, 0.005);
    CHECK_NEAR(hidden / chosen, 0.81, 0.015); // a random token is the mask once in ten,
    CHECK_NEAR(kept / chosen, 0.11, 0.012);   // and as often the token itself
    tk_batch next = masked(tk, desc);
    CHECK(!same_bits(tk, tk_get(tk, &batch, "target"), tk_get(tk, &next, "target")));
}

TEST(masking_needs_a_mask_token_and_a_probability) {
    masked(tk, (tk_masking_desc){.tokenizer = tk_byte_tokenizer(tk)});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "no mask token");
    masked(tk, (tk_masking_desc){.tokenizer = masking_tokenizer(tk), .probability = 15});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "probability is 15");
}

TEST(lines_and_masking_survive_every_failed_allocation) {
    const tk_tokenizer *tokenizer = masking_tokenizer(tk);
    bool was_refused = true;
    for (int refused = 1; was_refused; refused++) {
        counted_heap heap = {0};
        tk_context *own =
            tk_create(&(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
        heap.fail_from = heap.requests + refused;
        tk_texts lines = lines_of(own, "a\nb", true);
        CHECK(are_lines(lines, tk_failed(own) ? "" : "a\n|b|"));
        tk_batch batch = masked(own, (tk_masking_desc){.tokenizer = tokenizer});
        was_refused = tk_failed(own);
        CHECK(was_refused ? tk_error_code_of(own) == TK_ERR_MEMORY : batch.count == 2);
        tk_destroy(own);
        CHECK(heap.live_bytes == 0);
    }
}
