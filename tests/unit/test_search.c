// The key-value cache, beam search, the rules on tokens, a model's own settings, and strings.
#include "tiny_run.h"

static tk_module *lively_gpt(tk_context *tk, int positions) {
    tk_module *model = tk_gpt(tk, &(tk_gpt_desc){12, positions, 2, 8, 2, 0});
    const char *names[] = {"token.weight",
                           "position.weight",
                           "blocks.0.attention.query.weight",
                           "blocks.0.attention.key.weight",
                           "blocks.0.attention.value.weight",
                           "blocks.0.attention.output.weight",
                           "blocks.1.attention.value.weight",
                           "blocks.1.attention.output.weight"};
    for (int i = 0; i < 8; i++) {
        tk_tensor weight = tk_weight(model, names[i]);
        tk_assign(tk, weight, tk_normal(tk, tk_shape_of(tk, weight), 0, 0.5f));
    }
    return model;
}

static tk_tensor ask_child(tk_context *tk, tk_module *self, tk_tensor ids) {
    (void)tk;
    return tk_forward(tk_child(self, "child"), ids);
}

TEST(search_gives_the_same_with_the_cache_as_without) {
    for (int seed = 0; seed < 24; seed++) {
        tk_module *model = lively_gpt(tk, 12);
        tk_module *uncached = tk_module_create(tk, &(tk_module_desc){.forward = ask_child});
        tk_add_child(uncached, "child", model);
        tk_tensor prompts[] = {INTS(tk, TK_SHAPE(1), seed % 12), INTS(tk, TK_SHAPE(3), 7, 1, 1),
                               INTS(tk, TK_SHAPE(7), 4, 4, 0, 9, 2, seed % 11, 6)};
        tk_generate_desc desc = {.max_new_tokens = 10, .window = seed % 4 ? 12 : 5};
        desc.end_tokens[0] = (tk_optional){.set = seed % 2, .value = 3};
        desc.num_beams = seed % 3 == 0 ? 3 : 1;
        desc.temperature = seed % 3 == 1;
        desc.repetition_penalty = 1.5;
        tk_tensor ours[3], expected[3];
        tk_generate(model, prompts, 3, ours, &desc);
        tk_generate(uncached, prompts, 3, expected, &desc);
        for (int i = 0; i < 3; i++)
            CHECK(same_bits(tk, ours[i], expected[i]));
    }
}

static bool stop_after_three(tk_context *tk, int prompt, int32_t token, void *user) {
    (void)tk;
    (void)token;
    return ++((int *)user)[prompt] < 3 + prompt;
}

TEST(search_can_be_stopped_and_takes_no_room_for_its_limit) {
    tk_context *own = tk_create(&(tk_context_desc){.threads = 1, .memory_limit = 1 << 22});
    tk_tensor prompts[] = {INTS(own, TK_SHAPE(1), 1), INTS(own, TK_SHAPE(2), 5, 2)};
    tk_tensor out[2];
    for (int beams = 1; beams <= 2; beams++) {
        int seen[2] = {0};
        tk_generate_desc desc = {beams == 1 ? INT32_MAX : 8, .num_beams = beams,
                                 .on_token = stop_after_three, .user = seen};
        tk_generate(lively_gpt(own, 12), prompts, 2, out, &desc);
        CHECK(has_shape(own, out[0], TK_SHAPE(3)) && has_shape(own, out[1], TK_SHAPE(4)));
        CHECK(seen[0] == 3 && seen[1] == 4);
    }
    tk_destroy(own);
}

// The next token's probabilities depend on the last one only.
static tk_tensor follow_chain(tk_context *tk, tk_module *self, tk_tensor ids) {
    return tk_embedding(tk, ids, tk_weight(self, "logits"), NULL);
}

static tk_module *chain_of(tk_context *tk, tk_tensor logits) {
    tk_module *model = tk_module_create(tk, &(tk_module_desc){.forward = follow_chain});
    tk_add_buffer(model, "logits", logits);
    return model;
}

// From 0, the likelier first step leads to the less likely pair: 0.5 * 0.4 against 0.4 * 0.9.
static tk_module *chain(tk_context *tk) {
    return chain_of(
        tk, tk_log(tk, FLOATS(tk, TK_SHAPE(4, 4), 0.04f, 0.5f, 0.4f, 0.06f, 0.4f, 0.3f, 0.2f, 0.1f,
                              0.05f, 0.03f, 0.02f, 0.9f, 0.1f, 0.2f, 0.3f, 0.4f)));
}

static tk_tensor from_zero(tk_context *tk, tk_module *model, tk_generate_desc desc) {
    tk_tensor ids = INTS(tk, TK_SHAPE(1), 0);
    tk_generate(model, &ids, 1, &ids, &desc);
    return ids;
}

#define WRITE(...) from_zero(tk, model, (tk_generate_desc){.max_new_tokens = __VA_ARGS__})

TEST(search_follows_its_rules) {
    tk_module *model = chain(tk);
    CHECK_VALUES(tk, WRITE(4), 0, 1, 0, 1, 0);
    CHECK_VALUES(tk, WRITE(2, .num_beams = 2), 0, 2, 3);
    CHECK_VALUES(tk, WRITE(9, .num_beams = 2, .end_tokens = {TK_SET(3)}), 0, 2);
    CHECK_VALUES(tk, WRITE(4, .no_repeat_ngram_size = TK_SET(2)), 0, 1, 0, 2, 3);
    CHECK_VALUES(tk, WRITE(3, .repetition_penalty = 2), 0, 1, 2, 3);
    CHECK_VALUES(tk, WRITE(9, .min_new_tokens = TK_SET(2), .end_tokens = {TK_SET(3), TK_SET(0)}), 0,
                 1, 1);
    CHECK_VALUES(tk, WRITE(3, .forced_first_token = TK_SET(2), .forced_last_token = TK_SET(1)), 0,
                 2, 3, 1);
    CHECK_VALUES(tk, WRITE(4, .top_p = 0.35), 0, 1, 0, 1, 0);

    WRITE(9, .num_beams = 2, .no_repeat_ngram_size = TK_SET(1));
    CHECK_ERROR(tk, TK_ERR_NUMERIC, "rule out every token");
    WRITE(2, .num_beams = 2, .top_k = 2);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "beam search does not go with sampling");
    WRITE(2, .forced_last_token = TK_SET(4));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "a forced token is 4");
    WRITE(2, .top_p = 1.5);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "top_p is 1.5");
    model = chain_of(tk, FLOATS(tk, TK_SHAPE(1, 3), 0, NAN, 1));
    for (int beams = 1; beams <= 2; beams++) {
        WRITE(1, .num_beams = beams);
        CHECK_ERROR(tk, TK_ERR_NUMERIC, "hold a NaN");
    }
}

// The vocabulary is large enough for each row to be a task.
TEST(search_gives_each_prompt_of_a_shared_batch_what_it_gets_alone) {
    (void)tk;
    tk_context *own = tk_create(&(tk_context_desc){.threads = 3});
    tk_module *model = tk_gpt(own, &(tk_gpt_desc){9001, 12, 1, 8, 2, 0});
    tk_tensor prompts[] = {INTS(own, TK_SHAPE(1), 9000), INTS(own, TK_SHAPE(1), 7),
                           INTS(own, TK_SHAPE(1), 4000), INTS(own, TK_SHAPE(1), 128)};
    tk_tensor bias = tk_normal(own, TK_SHAPE(9001), 0, 0.1f);
    for (int way = 0; way < 3; way++) {
        tk_generate_desc desc = {4, .repetition_penalty = 1.5, .logit_bias = bias};
        desc.num_beams = way == 1 ? 3 : 1;
        desc.top_k = way == 2 ? 50 : 0;
        tk_tensor together[4], alone[4];
        tk_generate(model, prompts, 4, together, &desc);
        desc.batch_size = 1;
        tk_generate(model, prompts, 4, alone, &desc);
        for (int i = 0; i < 4; i++)
            CHECK(has_shape(own, alone[i], TK_SHAPE(4)) && same_bits(own, together[i], alone[i]));
    }
    tk_destroy(own);
}

TEST(search_finds_the_likely_tokens_anywhere_in_a_large_vocabulary) {
    enum {
        COUNT = 391
    };
    static const int likely[][2] = {{0, 390}, {128, 127}, {383, 384}, {390, 255}};
    for (int i = 0; i < 4; i++) {
        float logits[COUNT];
        for (int token = 0; token < COUNT; token++)
            logits[token] = token == likely[i][0] ? 6.1f : token == likely[i][1] ? 6 : 0;
        tk_tensor row = tk_from_floats(tk, logits, TK_SHAPE(1, COUNT));
        tk_module *model = chain_of(tk, tk_add(tk, tk_full(tk, TK_SHAPE(COUNT, COUNT), 0), row));
        CHECK_VALUES(tk, WRITE(2, .num_beams = 2), 0, likely[i][0], likely[i][0]);
        // The two have 0.36 and 0.33 of the probability.
        tk_tensor draws[] = {WRITE(40, .top_k = 2, .window = 1),
                             WRITE(40, .top_p = 0.6, .window = 1)};
        for (int way = 0; way < 2; way++) {
            const int32_t *tokens = tk_ints(tk, draws[way]);
            int counts[2] = {0};
            for (int t = 0; tokens && t < 40; t++) {
                counts[0] += tokens[t] == likely[i][0];
                counts[1] += tokens[t] == likely[i][1];
            }
            CHECK(counts[0] > 0 && counts[1] > 0 && counts[0] + counts[1] == 40);
        }
    }
}

// Spells "é€!" and then starts a character that it never ends.
static tk_module *speller(tk_context *tk) {
    static const unsigned char text[] = ">\xc3\xa9\xe2\x82\xac!\xf0";
    static float logits[256][256];
    for (int i = 0; text[i]; i++)
        logits[text[i]][text[i + 1]] = 1;
    return chain_of(tk, tk_from_floats(tk, logits[0], TK_SHAPE(256, 256)));
}

static bool note_piece(tk_context *tk, int prompt, const char *text, void *user) {
    (void)tk;
    append(user, 64, text);
    append(user, 64, "|");
    return prompt == 0;
}

TEST(search_streams_whole_characters) {
    char pieces[64] = "";
    const char *prompts[] = {">", "<>"};
    const char *texts[2];
    tk_tokenizer *bytes = tk_byte_tokenizer(tk);
    tk_module *model = speller(tk);
    tk_generate_desc desc = {.end_tokens = {TK_SET(0)}, .on_text = note_piece, .user = pieces};
    tk_generate_text(model, bytes, prompts, 2, texts, &desc);
    CHECK_TEXT(pieces, "é|é|€|!|\xef\xbf\xbd|");
    CHECK_TEXT(texts[0], "é€!\xef\xbf\xbd");
    CHECK_TEXT(texts[1], "é");
    from_zero(tk, model, desc);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "on_text needs tk_generate_text");

    desc.on_text = NULL;
    tk_generate_text(model, bytes, prompts, 2, texts, &desc);
    CHECK_TEXT(texts[1], "é€!\xef\xbf\xbd");
    tk_generate_text(model, NULL, prompts, 2, texts, &desc);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the tokenizer is missing");
    CHECK_TEXT(texts[1], "");
}

static tk_module *tiny_t5(tk_context *tk) {
    tk_pretrained_desc desc = {TK_HEAD_SEQ2SEQ_LM, .from_scratch = true,
                               .config_overrides =
                                   "vocab_size=12,d_model=16,d_kv=8,d_ff=16,num_layers=1,"
                                   "num_heads=2,dropout_rate=0,decoder_start_token_id=0"};
    return tk_from_pretrained(tk, "t5", &desc).model;
}

static void note_generation(tk_state *state, const tk_record *record, void *user) {
    (void)state;
    if (record->kind == TK_RECORD_TABLE)
        append(user, 64, record->table.cells[1]);
}

TEST(search_runs_in_the_callback_for_a_model_with_an_encoder) {
    static const int32_t ids[] = {3, 4, 5, 6, 7, 8};
    tk_array array = {.data = ids, .dtype = TK_DTYPE_I32, .shape = TK_SHAPE(3)};
    tk_dataset *data =
        tk_array_dataset(tk, &(tk_array_dataset_desc){.size = 2, .arrays = {array, array}});
    tk_module *model = tiny_t5(tk);
    tk_trainer *trainer = tk_trainer_create(
        tk, &(tk_trainer_desc){.model = model,
                               .train = {data, 2},
                               .optimizer = tk_adamw(tk, &(tk_adamw_desc){.lr = 0.02}),
                               .duration = "60ba",
                               .progress = TK_PROGRESS_NONE});
    char log[64] = "";
    tk_generate_callback_desc desc = {{"\6\7\10"}, "60ba", .options = {3, .num_beams = 2}};
    tk_add_callback(trainer, tk_generate_callback(tk, &desc));
    tk_add_callback(
        trainer,
        tk_callback_create(tk, &(tk_callback_desc){.on_record = note_generation, .user = log}));
    tk_fit(trainer);
    CHECK_TEXT(log, "\6\7\10"); // it has learnt to copy
}

TEST(search_survives_the_refusal_of_any_allocation) {
    for (int beams = 1; beams <= 2; beams++) {
        bool was_refused = true;
        for (int refused = 1; was_refused; refused++) {
            counted_heap heap = {.fail_from = refused};
            tk_context *own =
                tk_create(&(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
            const char *texts[] = {"\1\2", "\3"};
            tk_generate_desc desc = {4, .top_k = beams == 1 ? 3 : 0, .num_beams = beams,
                                     .repetition_penalty = 2};
            tk_module *model = beams == 1 ? lively_gpt(own, 4) : tiny_t5(own);
            desc.min_new_tokens = TK_SET(4);
            tk_generate_text(model, tk_byte_tokenizer(own), texts, 2, texts, &desc);
            was_refused = tk_failed(own);
            CHECK(was_refused ? tk_error_code_of(own) == TK_ERR_MEMORY : strlen(texts[1]) >= 4);
            tk_destroy(own);
            CHECK(heap.live_bytes == 0);
        }
    }
}
