// Tokenizers from tokenizer.json.
#define _XOPEN_SOURCE 700
#include "files.h"
#include "quoted_json.h"

#include <pthread.h>

#define SPACE "\xc4\xa0" // as a byte-level vocabulary spells it
#define BAD "\xef\xbf\xbd"

static const char *const bert =
    "{'added_tokens': [{'id': 0, 'content': '[PAD]', 'special': true},"
    "                  {'id': 2, 'content': '[CLS]', 'special': true},"
    "                  {'id': 3, 'content': '[SEP]', 'special': true},"
    "                  {'id': 10, 'content': 'New', 'single_word': true}],"
    " 'normalizer': {'type': 'BertNormalizer'}, 'pre_tokenizer': {'type': 'BertPreTokenizer'},"
    " 'post_processor': {'type': 'TemplateProcessing',"
    "   'single': [{'SpecialToken': {'id': 'c', 'type_id': 0}}, {'Sequence': {'id': 'A', "
    "'type_id': 0}}],"
    "   'pair': [{'Sequence': {'id': 'A', 'type_id': 0}}, {'SpecialToken': {'id': 's', 'type_id': "
    "0}},"
    "            {'Sequence': {'id': 'B', 'type_id': 1}}],"
    "   'special_tokens': {'c': {'ids': [2]}, 's': {'ids': [3]}}},"
    " 'decoder': {'type': 'WordPiece'},"
    " 'model': {'type': 'WordPiece', 'unk_token': '[UNK]', 'vocab': {'[PAD]': 0, '[UNK]': 1,"
    "   '[CLS]': 2, '[SEP]': 3, 'a': 4, 'b': 5, 'c': 6, '##b': 7, 'cafe': 8, '.': 9}}}";

static const char *const roberta =
    "{'added_tokens': [{'id': 8, 'content': '<mask>', 'special': true, 'lstrip': true}],"
    " 'pre_tokenizer': {'type': 'Sequence', 'pretokenizers': [{'type': 'Digits'},"
    "   {'type': 'ByteLevel', 'add_prefix_space': false}]},"
    " 'post_processor': {'type': 'RobertaProcessing', 'cls': ['<s>', 0], 'sep': ['</s>', 1]},"
    " 'decoder': {'type': 'ByteLevel'},"
    " 'model': {'vocab': {'<s>': 0, '</s>': 1, 'a': 2, 'b': 3, '" SPACE "': 4, 'aa': 5,"
    "   '" SPACE "b': 6, 'aaaa': 7}, 'merges': ['a a', ['" SPACE "', 'b'], 'aa aa']}}";

static const char *const llama =
    "{'pre_tokenizer': {'type': 'Metaspace', 'replacement': '_'},"
    " 'decoder': {'type': 'Sequence', 'decoders': [{'type': 'ByteFallback'}, {'type': 'Fuse'},"
    "   {'type': 'Metaspace', 'replacement': '_', 'prepend_scheme': 'never'},"
    "   {'type': 'Strip', 'content': ' ', 'start': 1, 'stop': 0}]},"
    " 'model': {'type': 'BPE', 'unk_token': '?', 'fuse_unk': true, 'byte_fallback': true,"
    "   'vocab': {'?': 0, '_': 1, 'a': 2, '_a': 3, '<0xC3>': 4, '<0xA9>': 5}, 'merges': ['_ a']}}";

static tk_tokenizer *from_json(tk_context *tk, const char *text) {
    quoted_json json = quoted(text);
    return tk_read_tokenizer(tk, TK_MEMORY(json.text, strlen(json.text)));
}

#define TOKENIZE(text, ...) tk_tokenize(tk, tokenizer, text, &(tk_tokenize_desc){__VA_ARGS__})

TEST(word_pieces_know_their_words_and_bytes) {
    tk_tokenizer *tokenizer = from_json(tk, bert);
    tk_tokens tokens = tk_tokenize(tk, tokenizer, "Caf\xc3\xa9 abb. abx NEW", NULL);
    CHECK_VALUES(tk, tokens.ids, 0, 2, 8, 4, 7, 7, 9, 1, 10);
    CHECK_VALUES(tk, tokens.word_ids, 0, -1, 0, 1, 1, 1, 2, 3, 4);
    CHECK_VALUES(tk, tokens.offsets, 0, 0, 0, 0, 5, 6, 7, 7, 8, 8, 9, 9, 10, 11, 14, 15, 18);
    CHECK(has_shape(tk, tokens.offsets, TK_SHAPE(8, 2)));
    tk_tensor ids = tk_encode(tk, tokenizer, "ab c.");
    CHECK(strcmp(tk_decode(tk, tokenizer, ids, NULL), "[CLS] ab c.") == 0);
    CHECK(strcmp(tk_decode(tk, tokenizer, ids, &(tk_decode_desc){.skip_special_tokens = true}),
                 "ab c.") == 0);
    CHECK(strcmp(tk_decode(tk, tokenizer, INTS(tk, TK_SHAPE(3), -100, 4, 99), NULL), "a") == 0);
    tokens = TOKENIZE(NULL, .words = (const char *[]){"a.", "", "cb", NULL});
    CHECK_VALUES(tk, tokens.word_ids, 0, -1, 0, 0, 2, 2);
    CHECK_VALUES(tk, tokens.offsets, 0, 0, 0, 0, 1, 1, 2, 0, 1, 1, 2);
    CHECK(tk_numel(tk, TOKENIZE("", .no_special_tokens = true).ids) == 0);
}

TEST(a_tokenizer_tells_its_vocabulary) {
    tk_tokenizer *tokenizer = from_json(tk, bert);
    tk_tokenizer_info info = tk_tokenizer_info_of(tokenizer);
    CHECK(info.vocabulary == 11 && info.max_length == 0 && info.eos == -1);
    CHECK(info.pad == 0 && info.unk == 1 && info.cls == 2 && info.sep == 3);
    CHECK(tk_token_id(tokenizer, "##b") == 7 && tk_token_id(tokenizer, "New") == 10);
    CHECK(tk_token_id(tokenizer, "x") == -1 && tk_token_id(NULL, "a") == -1);
    CHECK(strcmp(tk_token_text(tokenizer, 8), "cafe") == 0);
    CHECK(!tk_token_text(tokenizer, 11) && !tk_token_text(tokenizer, -1));
}

TEST(a_pair_overflows_into_padded_windows) {
    tk_tokenizer *tokenizer = from_json(tk, bert);
    tk_tokens tokens = TOKENIZE("a", .pair = "a b c .", .max_length = 5, .overflow = true,
                                .stride = 1, .truncation = TK_TRUNCATE_ONLY_SECOND);
    CHECK(has_shape(tk, tokens.offsets, TK_SHAPE(2, 5, 2)));
    CHECK_VALUES(tk, tokens.ids, 0, 4, 3, 4, 5, 6, 4, 3, 6, 9, 0);
    CHECK_VALUES(tk, tokens.type_ids, 0, 0, 0, 1, 1, 1, 0, 0, 1, 1, 0);
    CHECK_VALUES(tk, tokens.attention_mask, 0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0);
    CHECK_VALUES(tk, tokens.special_mask, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 1);
    CHECK_VALUES(tk, tokens.sequence_ids, 0, 0, -1, 1, 1, 1, 0, -1, 1, 1, -1);
    CHECK_VALUES(tk, TOKENIZE("a a a", .pair = "b b", .max_length = 4).ids, 0, 4, 4, 3, 5);
    CHECK_VALUES(tk, TOKENIZE("a", .max_length = 3, .pad = true, .pad_left = true).ids, 0, 0, 2, 4);
}

TEST(tokenizing_refuses_what_cannot_fit) {
    tk_tokenizer *tokenizer = from_json(tk, roberta);
    TOKENIZE("a", .max_length = 1);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "special tokens alone are 2");
    TOKENIZE("a b b", .max_length = 4, .overflow = true, .stride = 2);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "stride is 2");
    TOKENIZE("a b b", .pair = "a", .max_length = 6, .truncation = TK_TRUNCATE_ONLY_SECOND);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the first text, which may not be cut, has 3");
    TOKENIZE("a", .pad = true);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "pad needs a max_length");
    TOKENIZE("a", .stride = -1);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "stride");
    tk_tokenize(tk, tokenizer, NULL, NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "either a text or words");
    tk_encode(tk, from_json(tk, "{'model': {'vocab': {'a': 0}}}"), "b");
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "lacks \"b\"");
    tokenizer = from_json(tk, "{'model': {'vocab': {'a': 0}, 'merges': [], 'unk_token': '?'}}");
    tk_encode(tk, tokenizer, "aca");
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "lacks \"c\"");
}

TEST(the_byte_tokenizer_has_windows_and_offsets_too) {
    tk_tokenizer *tokenizer = tk_byte_tokenizer(tk);
    tk_tokens tokens = TOKENIZE("abc", .max_length = 2, .overflow = true);
    CHECK_VALUES(tk, tokens.ids, 0, 'a', 'b', 'c', 0);
    CHECK_VALUES(tk, tokens.offsets, 0, 0, 1, 1, 2, 2, 3, 0, 0);
    CHECK(tk_tokenizer_info_of(tokenizer).vocabulary == 256 && !tk_token_text(tokenizer, 'a'));
    CHECK(strcmp(tk_decode(tk, tokenizer, tk_encode(tk, tokenizer, "ab"),
                           &(tk_decode_desc){.skip_special_tokens = true}),
                 "ab") == 0);
}

TEST(merges_go_by_rank_and_offsets_lose_their_spaces) {
    tk_tokenizer *tokenizer = from_json(tk, roberta);
    tk_tokens tokens = tk_tokenize(tk, tokenizer, "aaaaaaa b <mask>", NULL);
    CHECK_VALUES(tk, tokens.ids, 0, 0, 7, 5, 2, 6, 8, 1);
    CHECK_VALUES(tk, tokens.offsets, 0, 0, 0, 0, 4, 4, 6, 6, 7, 8, 9, 10, 16, 0, 0);
    CHECK(strcmp(tk_decode(tk, tokenizer, tokens.ids, NULL), "<s>aaaaaaa b<mask></s>") == 0);
    tokenizer = from_json(tk, llama);
    tk_tensor ids = tk_encode(tk, tokenizer, "a \xc3\xa9xy");
    CHECK_VALUES(tk, ids, 0, 3, 1, 4, 5, 0);
    CHECK(strcmp(tk_decode(tk, tokenizer, ids, NULL), "a \xc3\xa9?") == 0);
    CHECK(strcmp(tk_decode(tk, tokenizer, INTS(tk, TK_SHAPE(2), 5, 4), NULL), BAD BAD) == 0);
}

TEST(a_word_of_a_megabyte_does_not_hang) {
    enum {
        SIZE = 1 << 20
    };
    char *text = memset(calloc(SIZE + 1, 1), 'a', SIZE);
    CHECK(tk_numel(tk, tk_encode(tk, from_json(tk, roberta), text)) == SIZE / 4 + 2);
    CHECK_VALUES(tk, tk_encode(tk, from_json(tk, bert), text), 0, 2, 1);
    free(text);
}

TEST(a_text_dataset_has_no_special_tokens_between_its_pieces) {
    tk_text_dataset_desc desc = {
        .source = {.data = "a b c", .size = 5}, .tokenizer = from_json(tk, bert), .block_size = 2};
    tk_batch sample = {0};
    tk_dataset_get(tk_text_dataset(tk, &desc), 0, &sample);
    CHECK_VALUES(tk, tk_get(tk, &sample, "input"), 0, 4, 5);
}

#define WITH_MODEL(text) "{'model': {'vocab': {'a': 0}}, " text "}"

TEST(what_a_tokenizer_file_lacks_or_needs_is_named) {
    static const char *const cases[][2] = {
        {"[1]", "is no tokenizer"},
        {"{'model': {'type': 'Magic', 'vocab': {}}}", "model \"Magic\""},
        {"{'model': {'vocab': {'a': 1e9}}}", "needs an id from 0"},
        {"{'model': {'vocab': {'a': 0}, 'merges': ['a a']}}", "merge, number 1"},
        {"{'model': {'vocab': {}, 'merges': [], 'dropout': 0.1}}", "dropout"},
        {WITH_MODEL("'normalizer': {'type': 'Magic'}"), "normalizer \"Magic\""},
        {WITH_MODEL("'pre_tokenizer': {'type': 'UnicodeScripts'}"), "\"UnicodeScripts\""},
        {WITH_MODEL("'pre_tokenizer': {'type': 'Split', 'pattern': {'Regex': 'x+'}}"), "\"x+\""},
        {WITH_MODEL("'decoder': {'type': 'Magic'}"), "decoder \"Magic\""},
        {WITH_MODEL("'post_processor': {'type': 'Magic'}"), "post_processor \"Magic\""},
        {WITH_MODEL("'post_processor': {'type': 'BertProcessing'}"), "without a sound id"},
        {WITH_MODEL("'post_processor': {'type': 'TemplateProcessing'}"), "each text once"},
        {WITH_MODEL("'added_tokens': [{'content': 'b'}]"), "a content and an id"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        CHECK(!from_json(tk, cases[i][0]));
        CHECK_ERROR(tk, TK_ERR_FORMAT, cases[i][1]);
    }
    tk_read_tokenizer(tk, TK_FILE(scratch_path("absent.json")));
    CHECK_ERROR(tk, TK_ERR_FILE, "absent.json");
}

// Tokenizes `text` in windows, and decodes it. Returns whether all offsets lie within it.
static bool stays_within(tk_context *tk, const tk_tokenizer *tokenizer, const char *text) {
    tk_tokens tokens =
        TOKENIZE(text, .pair = text, .max_length = 12, .overflow = true, .stride = 1);
    const int32_t *offsets = tk_ints(tk, tokens.offsets);
    bool fits = true;
    for (int64_t i = 0; i < tk_numel(tk, tokens.offsets); i += 2)
        fits &=
            offsets[i] >= 0 && offsets[i] <= offsets[i + 1] && offsets[i + 1] <= (int)strlen(text);
    tk_decode(tk, tokenizer, tk_encode(tk, tokenizer, text), NULL);
    return fits;
}

#define MIXED_TEXT                                                                                 \
    "aa b <mask>[SEP] new 12 caf\xc3\xa9 \xe4\xb8\xad\xf0\x9f\x98\x80 e\xcc\x81's\t\n"

TEST(bad_utf8_is_a_replacement_character) {
    tk_tokenizer *tokenizer = from_json(tk, "{'model': {'vocab': {'" BAD "': 0}, 'merges': []}}");
    CHECK_VALUES(tk, TOKENIZE("\xff\xe4\xb8\xc0\xf0\x9f", 0).offsets, 0, 0, 1, 1, 3, 3, 4, 4, 6);
    const tk_tokenizer *all[] = {from_json(tk, bert), from_json(tk, roberta), from_json(tk, llama)};
    for (uint64_t seed = 0; seed < 1500; seed++) {
        tk_scope scope = tk_scope_begin(tk);
        size_t size = 1 + seed / 3 % (sizeof MIXED_TEXT - 1);
        unsigned char *text = exact_copy(MIXED_TEXT, size + 1);
        for (uint64_t round = 0; round <= seed % 7; round++)
            flip_bytes(text, size, 8 * seed + round);
        text[size] = 0;
        CHECK_THAT(stays_within(tk, all[seed % 3], (char *)text), "seed %d", (int)seed);
        free(text);
        tk_scope_end(tk, scope);
    }
}

TEST(a_damaged_tokenizer_file_is_refused_or_works) {
    const char *const all[] = {bert, roberta, llama};
    int accepted = 0;
    for (uint64_t seed = 0; seed < 4500; seed++) {
        tk_scope scope = tk_scope_begin(tk);
        quoted_json json = quoted(all[seed / 3 % 3]);
        size_t size = strlen(json.text);
        flip_bytes((unsigned char *)json.text, size, seed);
        tk_tokenizer *tokenizer = tk_read_tokenizer(tk, TK_MEMORY(json.text, size));
        CHECK(tokenizer || tk_error_code_of(tk) == TK_ERR_FORMAT);
        accepted += tokenizer != NULL;
        CHECK(stays_within(tk, tokenizer, MIXED_TEXT));
        tk_clear_error(tk);
        tk_release(tokenizer);
        tk_scope_end(tk, scope);
    }
    CHECK(accepted > 100);
}

TEST(tokenizing_survives_the_refusal_of_any_allocation) {
    const char *const all[] = {bert, roberta, llama};
    for (int kind = 0; kind < 3; kind++) {
        bool was_refused = true;
        for (int refused = 1; was_refused; refused++) {
            counted_heap heap = {.fail_from = refused};
            tk_context *own =
                tk_create(&(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
            CHECK(stays_within(own, from_json(own, all[kind]), MIXED_TEXT MIXED_TEXT));
            was_refused = tk_failed(own);
            CHECK(!was_refused || tk_error_code_of(own) == TK_ERR_MEMORY);
            tk_destroy(own);
            CHECK(heap.live_bytes == 0);
        }
    }
}

static void *encode_often(void *tokenizer) {
    tk_context *tk = tk_create(&(tk_context_desc){.threads = 1});
    bool is_same = true;
    for (int i = 0; i < 300; i++)
        is_same &= !strcmp(tk_decode(tk, tokenizer, tk_encode(tk, tokenizer, "AB c"),
                                     &(tk_decode_desc){.skip_special_tokens = true}),
                           "ab c");
    tk_destroy(tk);
    return is_same ? tokenizer : NULL;
}

TEST(contexts_on_two_threads_share_a_tokenizer) {
    tk_tokenizer *tokenizer = from_json(tk, bert);
    pthread_t thread;
    void *result = NULL;
    if (CHECK(pthread_create(&thread, NULL, encode_often, tokenizer) == 0))
        CHECK(encode_often(tokenizer) && pthread_join(thread, &result) == 0 && result);
}
