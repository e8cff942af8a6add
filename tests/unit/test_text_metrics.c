// SQuAD, ROUGE, BLEU, WER and CER on a few texts, and on bad ones.
#include "check.h"

static tk_text_tally tally_of(tk_context *tk, int metric, const char *prediction,
                              const char *reference) {
    tk_text_tally tally = {.metric = (tk_text_metric)metric};
    tk_tally_text(tk, &tally, prediction, &reference, 1);
    return tally;
}

static double score(tk_context *tk, tk_text_tally tally, const char *name) {
    tk_results scores = tk_text_scores(tk, &tally);
    for (int i = 0; i < scores.count; i++) {
        if (strcmp(scores.items[i].name, name) == 0)
            return scores.items[i].value;
    }
    return -1;
}

TEST(squad_takes_the_best_reference) {
    const char *answers[] = {"The Eiffel Tower!", "a tower in Paris"};
    tk_text_tally tally = {.metric = TK_METRIC_SQUAD};
    CHECK(tk_text_scores(tk, &tally).count == 0);
    tk_tally_text(tk, &tally, "eiffel  tower", answers, 2);
    tk_tally_text(tk, &tally, "in Paris", answers, 2);
    CHECK_NEAR(score(tk, tally, "exact_match"), 50, 1e-9);
    CHECK_NEAR(score(tk, tally, "f1"), 90, 1e-9);
    CHECK(score(tk, tally_of(tk, TK_METRIC_SQUAD, "ΟΔΟΣ", "οδος"), "exact_match") == 100);
    CHECK(score(tk, tally_of(tk, TK_METRIC_SQUAD, "", "the"), "f1") == 0);
    CHECK(score(tk, tally_of(tk, TK_METRIC_SQUAD_V2, "", "the"), "f1") == 100);

    tally = tally_of(tk, TK_METRIC_SQUAD_V2, "", "Paris");
    CHECK(score(tk, tally, "NoAns_total") == -1);
    tk_tally_text(tk, &tally, "", NULL, 0);
    CHECK(score(tk, tally, "exact") == 50 && score(tk, tally, "total") == 2);
    CHECK(score(tk, tally, "HasAns_f1") == 0 && score(tk, tally, "NoAns_f1") == 100);
}

TEST(rouge_stems_and_ends_sentences_at_newlines) {
    tk_text_tally tally = tally_of(tk, TK_METRIC_ROUGE, "Dogs barked.\nCats are running",
                                   "The cat runs.\nA dog barks.");
    CHECK_NEAR(score(tk, tally, "rouge1"), 72.7273, 1e-9);
    CHECK_NEAR(score(tk, tally, "rouge2"), 22.2222, 1e-9);
    CHECK_NEAR(score(tk, tally, "rougeL"), 36.3636, 1e-9);
    CHECK_NEAR(score(tk, tally, "rougeLsum"), 72.7273, 1e-9);
}

TEST(bleu_and_error_rates_pool_their_counts) {
    // 4 of 5 tokens, 2 of 4 pairs, 1 of 3 triples and neither of 2 quadruples, against 6 tokens.
    tk_text_tally tally =
        tally_of(tk, TK_METRIC_BLEU, "it costs 3.5 euros.", "it costs 3.5 dollars now.");
    CHECK_NEAR(score(tk, tally, "bleu"), 100 * exp(-0.2) * pow(0.8 / 2 / 3 / 4, 0.25), 1e-9);
    tally = tally_of(tk, TK_METRIC_WER, "a cat sat down", "the cat  sat");
    tk_text_tally other = tally_of(tk, TK_METRIC_WER, "yes", " yes");
    for (int i = 0; i < TK_TEXT_COUNTS; i++)
        tally.counts[i] += other.counts[i];
    CHECK(score(tk, tally, "wer") == 0.5);
    CHECK(score(tk, tally_of(tk, TK_METRIC_CER, "cafe", "café"), "cer") == 0.25);
    CHECK(score(tk, tally_of(tk, TK_METRIC_WER, "a b", ""), "wer") == 2);
}

TEST(sentences_do_not_end_at_titles_or_initials) {
    const char *split = tk_split_sentences(
        tk, "Dr. J. Ng paid 3.5 in the U.S. today. \"Why?\" It's Al's. ok . (Yes!) No.\nÉ. Zola.");
    CHECK(!strcmp(split, "Dr. J. Ng paid 3.5 in the U.S. today.\n\"Why?\"\nIt's Al's.\nok .\n"
                         "(Yes!)\nNo.\nÉ. Zola."));
    CHECK(!*tk_split_sentences(tk, "") && !*tk_split_sentences(tk, NULL));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the text is missing");
}

TEST(any_bytes_match_themselves) {
    const char bytes[] = "aeysid.-1 \n\t&\xc3\xa9\xc4\xb0\xe2\x80\xf0\x9f\xed\xff";
    uint32_t state = 1;
    for (int round = 0; round < 600; round++) {
        char text[64] = "w x y z ";
        for (int i = 8; i < 8 + round % 53; i++) {
            state = state * 1664525 + 1013904223;
            text[i] = bytes[(state >> 16) % (sizeof bytes - 1)];
        }
        int metric = TK_METRIC_SQUAD + round % 6;
        tk_text_tally tally = tally_of(tk, metric, text, text);
        tk_results scores = tk_text_scores(tk, &tally);
        CHECK_NEAR(scores.count > 0 ? scores.items[0].value : -1, metric < TK_METRIC_WER ? 100 : 0,
                   1e-9);
        CHECK(strlen(tk_split_sentences(tk, text)) == strlen(text));
    }
}

TEST(text_metrics_refuse_bad_and_long_input) {
    tk_text_scores(tk, NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the tally is missing");
    tally_of(tk, 0, "a", "a");
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the tally's metric");
    tally_of(tk, TK_METRIC_BLEU, NULL, "a");
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the prediction is missing");
    tally_of(tk, TK_METRIC_BLEU, "a", NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "a reference is missing");
    tk_tally_text(tk, &(tk_text_tally){.metric = TK_METRIC_WER}, "a", (const char *[]){"a", "b"},
                  2);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the number of references");
    tk_tally_text(tk, &(tk_text_tally){.metric = TK_METRIC_SQUAD}, "a", NULL, 0);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the number of references");

    static char text[(1 << 20) + 2];
    memset(text, 'y', sizeof text - 1);
    tally_of(tk, TK_METRIC_ROUGE, "a", text);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "a reference has 1048577 bytes");
    CHECK(score(tk, tally_of(tk, TK_METRIC_ROUGE, "a", text + 1), "rouge1") == 0);
    text[2 * 32769] = 0;
    for (int i = 0; i < 32769; i++)
        text[2 * i] = ' ';
    for (int metric = TK_METRIC_ROUGE; metric <= TK_METRIC_WER; metric += 2) {
        CHECK(tally_of(tk, metric, text, text).counts[0] == 0);
        CHECK_ERROR(tk, TK_ERR_ARGUMENT, "32769 and 32769 tokens are too long to align");
    }
}

TEST(text_metrics_survive_every_failed_allocation) {
    for (int metric = TK_METRIC_SQUAD; metric <= TK_METRIC_CER; metric++) {
        bool was_refused = true;
        for (int refused = 1; was_refused; refused++) {
            counted_heap heap = {0};
            tk_context *own =
                tk_create(&(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
            heap.fail_from = heap.requests + refused;
            const char *text = tk_split_sentences(own, "One cat ran. Two dogs sat on it.");
            tk_text_tally tally = tally_of(own, metric, text, "Two cats ran.\nOne dog sat.");
            CHECK(tally.counts[0] == !tk_failed(own));
            int scores = tk_text_scores(own, &tally).count;
            was_refused = tk_failed(own);
            CHECK(was_refused ? tk_error_code_of(own) == TK_ERR_MEMORY : refused > 3);
            CHECK((scores == 0) == was_refused);
            tk_destroy(own);
            CHECK(heap.live_bytes == 0);
        }
    }
}
