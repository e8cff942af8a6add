// Tokenizers, tk_generate and the callback Generate.
#include "tiny_run.h"

#define BAD "\xef\xbf\xbd" // U+FFFD

TEST(generation_byte_tokenizer_gives_only_utf8) {
    tk_tokenizer *bytes = tk_byte_tokenizer(tk);
    tk_tensor ids = tk_encode(tk, bytes, "a\xc3\xa9");
    CHECK_VALUES(tk, ids, 0, 97, 0xc3, 0xa9);
    CHECK_TEXT(tk_decode(tk, bytes, ids, NULL), "a\xc3\xa9");
    CHECK_TEXT(tk_decode(tk, bytes, tk_encode(tk, bytes, ""), NULL), "");
    // A stray continuation, a zero, ids that are no bytes, a surrogate, and a character cut short.
    ids = INTS(tk, TK_SHAPE(10), 0xa9, 0, 'x', 256 + 'y', -1, 0xed, 0xa0, 0x80, 'z', 0xc3);
    CHECK_TEXT(tk_decode(tk, bytes, ids, NULL), BAD BAD "x" BAD BAD BAD BAD BAD "z" BAD);

    CHECK_TEXT(tk_decode(tk, bytes, INTS(tk, TK_SHAPE(1, 1), 97), NULL), "");
    CHECK_ERROR(tk, TK_ERR_SHAPE, "[length]");
    tk_encode(tk, NULL, "a");
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the tokenizer is missing");
}

static int64_t encode_digits(tk_context *tk, const char *text, int32_t *ids, int64_t capacity,
                             void *user) {
    int64_t count = (int64_t)strspn(text, "0123456789");
    if (text[count])
        tk_fail(tk, "%c is no digit", text[count]);
    for (int64_t i = 0; i < count && i < capacity; i++)
        ids[i] = text[i] - '0';
    return user ? (*(int64_t *)user)++ : count;
}

static int64_t decode_digits(tk_context *tk, const int32_t *ids, int64_t count, char *text,
                             int64_t capacity, void *user) {
    (void)tk;
    (void)user;
    char all[256] = "";
    for (int64_t i = 0; i < count; i++)
        snprintf(all + strlen(all), sizeof all - strlen(all), "<%d>", ids[i]);
    return snprintf(text, (size_t)capacity, "%s", all);
}

static tk_tokenizer *digit_tokenizer(tk_context *tk, int64_t *false_length) {
    return tk_tokenizer_create(tk,
                               &(tk_tokenizer_desc){encode_digits, decode_digits, false_length});
}

TEST(generation_takes_the_users_tokenizer) {
    tk_tokenizer *digits = digit_tokenizer(tk, NULL);
    CHECK_TEXT(tk_decode(tk, digits, tk_encode(tk, digits, "407"), NULL), "<4><0><7>");
    tk_context *other = tk_create(&(tk_context_desc){.threads = 1});
    CHECK_VALUES(other, tk_encode(other, digits, "12"), 0, 1, 2);
    tk_destroy(other);

    tk_encode(tk, digits, "4x");
    CHECK_ERROR(tk, TK_ERR_USER, "x is no digit");
    tk_encode(tk, digit_tokenizer(tk, &(int64_t){-1}), "4");
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the length from the tokenizer is -1");
    tk_encode(tk, digit_tokenizer(tk, &(int64_t){1}), "4");
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the length 1, and then 2");
    CHECK(!tk_tokenizer_create(tk, &(tk_tokenizer_desc){.encode = encode_digits}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "decode is missing");
}

// A causal model of ten tokens: the next is the last digit of the sum of those that it sees.
static tk_tensor add_up(tk_context *tk, tk_module *self, tk_tensor input) {
    CHECK(!tk_is_training(self));
    tk_uniform(tk, TK_SHAPE(1), 0, 1);
    tk_shape shape = tk_shape_of(tk, input);
    const int32_t *ids = tk_ints(tk, input);
    float logits[4 * 32][10] = {{0}};
    for (int64_t i = 0, sum = 0; ids && i < shape.dims[0] * shape.dims[1]; i++) {
        sum = (i % shape.dims[1] ? sum : 0) + ids[i];
        logits[i][sum % 10] = 1;
    }
    return tk_from_floats(tk, logits[0], TK_SHAPE(shape.dims[0], shape.dims[1], 10));
}

static tk_module *adder(tk_context *tk) {
    return tk_module_create(tk, &(tk_module_desc){.forward = add_up});
}

static bool note_token(tk_context *tk, int prompt, int32_t token, void *user) {
    (void)tk;
    append(user, 64, (char[]){(char)('a' + prompt), (char)('0' + token), 0});
    return true;
}

TEST(generation_is_greedy_within_its_window_up_to_the_end_token) {
    tk_module *model = adder(tk);
    tk_tensor prompts[] = {INTS(tk, TK_SHAPE(1), 1), INTS(tk, TK_SHAPE(3), 7, 1, 1),
                           INTS(tk, TK_SHAPE(2), 4, 4)};
    tk_tensor out[3];
    tk_generate(model, prompts, 3, out, &(tk_generate_desc){.max_new_tokens = 5});
    CHECK_VALUES(tk, out[0], 0, 1, 2, 4, 8, 6);
    CHECK_VALUES(tk, out[1], 0, 9, 8, 6, 2, 4);
    tk_generate(model, prompts, 1, out, NULL);
    CHECK(has_shape(tk, out[0], TK_SHAPE(20)));

    char seen[64] = ""; // a window of two gives Fibonacci's numbers
    tk_generate_desc desc = {.window = 2, .end_tokens = {TK_SET(8)}, .on_token = note_token};
    desc.user = seen;
    tk_generate(model, prompts, 3, out, &desc);
    CHECK_VALUES(tk, out[0], 0, 1, 2, 3, 5);
    CHECK_VALUES(tk, out[1], 0, 2, 3, 5);
    CHECK(has_shape(tk, out[2], TK_SHAPE(0)));
    CHECK_TEXT(seen, "a1b2a2b3a3b5a5");
}

TEST(generation_leaves_modes_and_random_streams_alone) {
    tk_module *model = adder(tk);
    tk_module *child = tk_add_child(model, "child", adder(tk));
    tk_set_training(child, false);
    tk_tensor prompt = INTS(tk, TK_SHAPE(1), 1);
    tk_tensor out;
    tk_generate(model, &prompt, 1, &out, &(tk_generate_desc){.temperature = 1});
    CHECK(tk_is_training(model) && !tk_is_training(child) && tk_set_grad_enabled(tk, true));
    tk_context *fresh = tk_create(&(tk_context_desc){.threads = 1});
    CHECK(tk_item(tk, tk_uniform(tk, TK_SHAPE(1), 0, 1)) ==
          tk_item(fresh, tk_uniform(fresh, TK_SHAPE(1), 0, 1)));
    tk_destroy(fresh);

    tk_generate(model, &prompt, 1, &out,
                &(tk_generate_desc){.logit_bias = tk_full(tk, TK_SHAPE(10), -INFINITY)});
    CHECK_ERROR(tk, TK_ERR_NUMERIC, "rule out every token");
    CHECK(tk_is_training(model) && tk_set_grad_enabled(tk, true) && !tk_exists(tk, out));
}

static tk_tensor no_opinion(tk_context *tk, tk_module *self, tk_tensor input) {
    (void)self;
    tk_shape shape = tk_shape_of(tk, input);
    return tk_full(tk, TK_SHAPE(shape.dims[0], shape.dims[1], 4), 0);
}

static void check_shares(tk_context *tk, tk_generate_desc desc, const double shares[4]) {
    tk_module *model = tk_module_create(tk, &(tk_module_desc){.forward = no_opinion});
    tk_tensor prompt = INTS(tk, TK_SHAPE(1), 0);
    tk_tensor out;
    desc.max_new_tokens = 4000;
    desc.window = 1;
    desc.logit_bias = FLOATS(tk, TK_SHAPE(4), logf(2), logf(4), -INFINITY, logf(1));
    tk_generate(model, &prompt, 1, &out, &desc);
    const int32_t *tokens = tk_ints(tk, out);
    double counts[4] = {0};
    for (int i = 0; tokens && i < 4000; i++)
        counts[tokens[i]]++;
    for (int i = 0; i < 4; i++) // within four standard deviations
        CHECK(fabs(counts[i] - 4000 * shares[i]) <= 4 * sqrt(4000 * shares[i] * (1 - shares[i])));
}

TEST(generation_draws_from_the_tempered_softmax) {
    check_shares(tk, (tk_generate_desc){.temperature = 1}, (double[]){2. / 7, 4. / 7, 0, 1. / 7});
    check_shares(tk, (tk_generate_desc){.temperature = 0.5},
                 (double[]){4. / 21, 16. / 21, 0, 1. / 21});
    check_shares(tk, (tk_generate_desc){.top_k = 2}, (double[]){1. / 3, 2. / 3, 0, 0});
    check_shares(tk, (tk_generate_desc){.temperature = 1e-300}, (double[]){0, 1, 0, 0});
}

static tk_module *small_gpt(tk_context *tk, int vocabulary) {
    tk_module *model = tk_gpt(tk, &(tk_gpt_desc){vocabulary, 8, 1, 8, 2, 0.5f});
    // Large weights make the choice depend on the whole window.
    tk_assign(tk, tk_weight(model, "position.weight"), tk_normal(tk, TK_SHAPE(8, 8), 0, 0.5f));
    tk_assign(tk, tk_weight(model, "token.weight"),
              tk_normal(tk, TK_SHAPE(vocabulary, 8), 0, 0.3f));
    return model;
}

TEST(generation_in_batches_equals_one_at_a_time) {
    tk_module *model = small_gpt(tk, 10);
    tk_tokenizer *digits = digit_tokenizer(tk, NULL);
    tk_tensor prompts[] = {tk_encode(tk, digits, "3"), tk_encode(tk, digits, "14159265358"),
                           tk_encode(tk, digits, "2718"), tk_encode(tk, digits, "3")};
    tk_tensor together[4], alone;
    for (int variant = 0; variant < 4; variant++) {
        tk_generate_desc desc = {.temperature = variant >= 2, .batch_size = variant % 2 * 2};
        desc.end_tokens[0] = (tk_optional){.set = variant == 2, .value = 5};
        tk_generate(model, prompts, 4, together, &desc);
        for (int i = 0; i < 3; i++) {
            tk_generate(model, &prompts[i], 1, &alone, &desc);
            CHECK(same_bits(tk, together[i], alone));
        }
        CHECK(same_bits(tk, together[0], together[3]) == (desc.temperature == 0));
    }
    tk_generate(model, prompts, 1, &alone, &(tk_generate_desc){.temperature = 1, .seed = 1});
    CHECK(!same_bits(tk, together[0], alone));
}

TEST(generation_names_what_is_wrong) {
    tk_module *model = small_gpt(tk, 10);
    tk_tensor prompts[] = {INTS(tk, TK_SHAPE(1), 1), tk_encode(tk, tk_byte_tokenizer(tk), "")};
    tk_tensor out[2];
    tk_generate(model, prompts, 2, out, NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "prompt 1 is empty");
    tk_generate(model, prompts, 1, out, &(tk_generate_desc){.temperature = -1});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "temperature is -1");
    tk_generate(model, prompts, 1, out, &(tk_generate_desc){.end_tokens = {TK_SET(0.5)}});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "end token is 0.5");
    tk_generate(model, prompts, 1, out, &(tk_generate_desc){.window = 9});
    CHECK_ERROR(tk, TK_ERR_SHAPE, "the model has 8 positions");
    tk_generate(model, prompts, 1, out,
                &(tk_generate_desc){.logit_bias = tk_full(tk, TK_SHAPE(9), 0)});
    CHECK_ERROR(tk, TK_ERR_SHAPE, "logit_bias");
    tk_generate(tk_sequential(tk, NULL, 0), prompts, 1, out, NULL);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "the model's output");

    CHECK(!tk_generate_callback(tk, NULL));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "a prompt is missing");
    CHECK(!tk_generate_callback(tk, &(tk_generate_callback_desc){.prompts = {"a", ""}}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "tk_generate_callback: prompt 1 is empty");
}

static void note_table(tk_state *state, const tk_record *record, void *user) {
    (void)state;
    if (record->kind != TK_RECORD_TABLE)
        return;
    const tk_text_table *table = &record->table;
    CHECK_TEXT(record->name, "generations");
    CHECK(table->columns == 2 && strcmp(table->headings[0], "prompt") == 0 &&
          strcmp(table->headings[1], "generation") == 0);
    append(user, 256, (char[]){'@', (char)('0' + record->step.value), 0});
    for (int i = 0; i < 2 * table->rows; i++) {
        append(user, 256, i % 2 ? "=" : " ");
        append(user, 256, table->cells[i]);
    }
}

static tk_trainer *writing_run(tk_context *tk, const char *duration, tk_callback *callback,
                               char log[256]) {
    tk_dataset *data = tk_random_text_dataset(tk, &(tk_random_dataset_desc){.size = 4});
    tk_trainer *trainer = tk_trainer_create(tk, &(tk_trainer_desc){.model = small_gpt(tk, 256),
                                                                   .train = {data, 2},
                                                                   .duration = duration,
                                                                   .progress = TK_PROGRESS_NONE});
    tk_add_callback(trainer, callback);
    tk_add_callback(
        trainer, tk_callback_create(tk, &(tk_callback_desc){.on_record = note_table, .user = log}));
    return trainer;
}

// Lets the model write nothing but one byte.
static tk_callback *stammerer(tk_context *tk, int byte) {
    float bias[256] = {0};
    bias[byte] = 1e6f;
    tk_scope scope = tk_scope_begin(tk);
    tk_generate_callback_desc desc = {
        .prompts = {"Hi", "\xff!"},
        .interval = "2ba",
        .options = {.max_new_tokens = 2, .logit_bias = tk_from_floats(tk, bias, TK_SHAPE(256))}};
    tk_callback *callback = tk_generate_callback(tk, &desc);
    tk_scope_end(tk, scope);
    return callback;
}

TEST(generation_callback_logs_at_intervals_and_once_at_the_end) {
    char log[256] = "";
    tk_trainer *first = writing_run(tk, "3ba", stammerer(tk, 0x80), log);
    tk_fit(first);
    CHECK_TEXT(log, "@2 Hi=" BAD BAD " " BAD "!=" BAD BAD "@3 Hi=" BAD BAD " " BAD "!=" BAD BAD);

    log[0] = 0;
    tk_trainer *second = writing_run(tk, "3ba", stammerer(tk, 'o'), log);
    carry_over(first, second);
    tk_fit(second);
    tk_set_duration(second, "2ep");
    tk_fit(second);
    CHECK_TEXT(log, "@4 Hi=oo " BAD "!=oo");
}

TEST(generation_callback_shares_its_tokenizer_and_leaves_the_training_alone) {
    double losses[2];
    char log[256] = "";
    for (int writes = 0; writes < 2; writes++) {
        tk_context *own = tk_create(&(tk_context_desc){.threads = 1});
        tk_generate_callback_desc desc = {.prompts = {"12"},
                                          .interval = writes ? "1ba" : "0ba",
                                          .tokenizer = digit_tokenizer(own, NULL),
                                          .options = {.max_new_tokens = 1, .temperature = 1}};
        tk_trainer *trainer = writing_run(own, "2ep", tk_generate_callback(own, &desc), log);
        tk_release(desc.tokenizer);
        tk_fit(trainer);
        losses[writes] = tk_latest(trainer, "train/loss");
        CHECK(writes ? strstr(log, ">@4 12=<") != NULL : log[0] == 0);
        tk_destroy(own);
    }
    CHECK(losses[0] == losses[1]);
}

TEST(generation_survives_the_refusal_of_any_allocation) {
    bool was_refused = true;
    for (int refused = 1; was_refused; refused++) {
        counted_heap heap = {.fail_from = refused};
        char log[256] = "";
        tk_context *own =
            tk_create(&(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
        tk_fit(writing_run(own, "1ba", stammerer(own, 'o'), log));
        was_refused = tk_failed(own);
        CHECK(was_refused ? tk_error_code_of(own) == TK_ERR_MEMORY : log[0] != 0);
        tk_destroy(own);
        CHECK(heap.live_bytes == 0);
    }
}
