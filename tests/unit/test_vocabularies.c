// Tokenizers from their files, from training and from transcripts, and damaged files.
#define _XOPEN_SOURCE 700
#include "files.h"

static void write_text(const char *name, const char *text) {
    write_file(name, text, strlen(text));
}

static tk_tokenizer *load_scratch(tk_context *tk) {
    return tk_load_tokenizer(tk, scratch_path("."), NULL);
}

// With ' for ".
static tk_tokenizer *read_parts(tk_context *tk, const char *normalizer, const char *model) {
    char json[600];
    snprintf(json, sizeof json, "{'normalizer': %s, 'model': {%s}}", normalizer, model);
    for (char *at = json; (at = strchr(at, '\'')) != NULL;)
        *at = '"';
    return tk_read_tokenizer(tk, TK_MEMORY(json, strlen(json)));
}

static const char unigram[] = "'unk_id': 0, 'vocab': [['?', 0], ['a', -2], ['b', -2], ['ab', -3]]";

static tk_tokenizer *read_charsmap(tk_context *tk, const char *base64) {
    char normalizer[200];
    snprintf(normalizer, sizeof normalizer, "{'type': 'Precompiled', 'precompiled_charsmap': '%s'}",
             base64);
    return read_parts(tk, normalizer, unigram);
}

// Four units, by which the byte 1 becomes "ab".
#define CHARSMAP "EAAAAAAAAAABDQAAAAAAgAAAAABhYgA="

TEST(unigram_takes_the_best_path_and_fuses_unknowns) {
    tk_tokenizer *tokenizer = read_charsmap(tk, CHARSMAP);
    tk_tokens tokens = tk_tokenize(tk, tokenizer, "b\1\xc3\xa9xa", NULL);
    CHECK_VALUES(tk, tokens.ids, 0, 2, 3, 0, 1);
    CHECK_VALUES(tk, tokens.offsets, 0, 0, 1, 1, 2, 2, 5, 5, 6);
    tk_encode(tk, read_parts(tk, "null", "'vocab': [['a', 0]]"), "ax");
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "no token for \"x\", and no unk_id");
    CHECK(!read_parts(tk, "null", "'unk_id': 1, 'vocab': [['a', 0]]"));
    CHECK_ERROR(tk, TK_ERR_FORMAT, "has the unk_id 1, but 1 tokens");
    CHECK(
        !read_parts(tk, "{'type': 'Replace', 'pattern': {'Regex': 'a*'}, 'content': ''}", unigram));
    CHECK_ERROR(tk, TK_ERR_FORMAT, "pattern \"a*\", which is not implemented");
}

TEST(a_damaged_charsmap_is_refused_or_harmless) {
    const char *damaged[] = {"",
                             "EA==",
                             "EAAAAAAAAAABDQAAAAAAgAAAAABhYgA*",
                             "/AAAAAAAAAABDQAAAAAAgAAAAABhYgA=",
                             "EAAAAAAAAAABDQAACQAAgAAAAABhYgA=",
                             "EAAAAAAAAAAB/QAAAAAAgAAAAABhYgA="};
    for (int i = 0; i < COUNT_OF(damaged); i++) {
        CHECK(!read_charsmap(tk, damaged[i]));
        CHECK_ERROR(tk, TK_ERR_FORMAT, "damaged precompiled_charsmap");
    }
    for (size_t at = 0; at < strlen(CHARSMAP); at++) {
        for (const char *digit = "ABEQg/"; *digit; digit++) {
            char text[] = CHARSMAP;
            text[at] = *digit;
            tk_tokenizer *tokenizer = read_charsmap(tk, text);
            if (tokenizer)
                CHECK(tk_numel(tk, tk_encode(tk, tokenizer, "\1\2\3a\xcc\x81")) > 0);
            else
                CHECK_ERROR(tk, TK_ERR_FORMAT, "damaged precompiled_charsmap");
            tk_release(tokenizer);
        }
    }
}

static const char words[] =
    "\xef\xbb\xbf[PAD]\r\n[UNK] \r\n[CLS]\r\n[SEP]\r\ncafe\r\n##s\r\n[MASK]";

TEST(vocab_txt_loads_with_its_settings) {
    CHECK(!load_scratch(tk));
    CHECK_ERROR(tk, TK_ERR_FILE, "has no tokenizer.json, vocab.txt or vocab.json");
    write_text("vocab.txt", words);
    tk_tokenizer *tokenizer = load_scratch(tk);
    CHECK_VALUES(tk, tk_encode(tk, tokenizer, "CAF\xc3\x89S [MASK]"), 0, 2, 4, 5, 6, 3);
    CHECK(tk_tokenizer_info_of(tokenizer).pad == 0);
    write_text("tokenizer_config.json", "{\"do_lower_case\": false, \"model_max_length\": 9}");
    write_text("added_tokens.json", "{\"tea\": 7}");
    tokenizer = load_scratch(tk);
    CHECK_VALUES(tk, tk_encode(tk, tokenizer, "Cafe tea"), 0, 2, 1, 7, 3);
    CHECK(tk_tokenizer_info_of(tokenizer).max_length == 9);
}

TEST(clean_text_follows_the_tokenizers_setting) {
    tk_tokenizer *bytes = tk_byte_tokenizer(tk);
    CHECK(strcmp(tk_decode(tk, bytes, tk_encode(tk, bytes, "\n a ,\xc2\xa0"),
                           &(tk_decode_desc){.skip_special_tokens = true, .clean_up = true}),
                 "a ,") == 0);
    CHECK(strcmp(tk_decode(tk, bytes, tk_encode(tk, bytes, "  "),
                           &(tk_decode_desc){.skip_special_tokens = true, .clean_up = true}),
                 "") == 0);
    write_text("tokenizer.json", "{\"model\": {\"type\": \"Unigram\", \"vocab\": [[\"I\", 0], "
                                 "[\"do\", 0], [\"not\", 0], [\"n't\", 0], [\".\", 0]]}}");
    tk_tensor ids = tk_from_ints(tk, (int32_t[]){0, 1, 2, 1, 3, 4}, TK_SHAPE(6));
    CHECK(strcmp(tk_decode(tk, load_scratch(tk), ids,
                           &(tk_decode_desc){.skip_special_tokens = true, .clean_up = true}),
                 "I do not do n't .") == 0);
    write_text("tokenizer_config.json", "{\"clean_up_tokenization_spaces\": true}");
    tk_save_tokenizer(tk, load_scratch(tk), scratch_path("."));
    CHECK(strcmp(tk_decode(tk, load_scratch(tk), ids,
                           &(tk_decode_desc){.skip_special_tokens = true, .clean_up = true}),
                 "I do not don't.") == 0);
    CHECK(strcmp(tk_decode(tk, NULL, ids,
                           &(tk_decode_desc){.skip_special_tokens = true, .clean_up = true}),
                 "") == 0);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the tokenizer");
}

TEST(damaged_files_of_tokenizers_are_named) {
    static const char *const cases[][3] = {
        {"vocab.json", "{\"a\": 0, \"b\": 0}", "gives the id 0 to both \"a\" and \"b\""},
        {"vocab.json", "{\"a\": 4000000000}", "vocab.json\" needs an id from 0 to 4194303"},
        {"vocab.json", "{\"a\": -1}", "needs an id"},
        {"vocab.json", "{}", "has no tokens"},
        {"vocab.json", "[]", "needs to be a JSON object"},
        {"merges.txt", "#version: 0.2\na b\nb a\n", "merges.txt\" needs at line 3 two tokens"},
        {"merges.txt", "", "is empty, but vocab.json has \"ab\""},
        {"merges.txt", "ab\n", "at line 1"},
        {"merges.txt", "a b\n\xff\n", "is not UTF-8 text at line 2"},
        {"added_tokens.json", "{\"x\": 1e12}", "added_tokens.json\" needs a token with an id"},
        {"added_tokens.json", "{\"x\": 4000000}", "ends far before the id 4000000"},
        {"added_tokens.json", "{\"x\": 1}", "gives the id 1 to both \"x\" and \"b\""},
        {"added_tokens.json", "{\"x\": 7, \"y\": 7}", "gives the id 7 to both \"y\" and \"x\""},
        {"tokenizer_config.json", "{\"added_tokens_decoder\": {\"x\": {}}}", "a token with an id"},
        {"tokenizer_config.json", "{\"tokenizer_class\": \"CLIPTokenizer\"}", "\"CLIPTokenizer\""},
        {"tokenizer_config.json", "{", "tokenizer_config.json\" has bad JSON"},
        {"tokenizer.json", "{}", "has no model"},
        {"vocab.txt", "a\nb\n", "has no line for the unknown token, [UNK]"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        write_text("vocab.json", "{\"a\": 0, \"b\": 1, \"ab\": 2}");
        write_text("merges.txt", "a b\n");
        CHECK_VALUES(tk, tk_encode(tk, load_scratch(tk), "aba"), 0, 2, 0);
        write_text(cases[i][0], cases[i][1]);
        CHECK(!load_scratch(tk));
        CHECK_ERROR(tk, TK_ERR_FORMAT, cases[i][2]);
        remove(scratch_path(cases[i][0]));
    }
    remove(scratch_path("merges.txt"));
    write_text("config.json", "{\"model_type\": \"gpt2\"}");
    CHECK(!load_scratch(tk));
    CHECK_ERROR(tk, TK_ERR_FORMAT, "it needs merges.txt");
}

static const char *const texts[] = {"low lower lowest", "aaaa \"low\"\n", NULL};

TEST(a_trained_vocabulary_encodes_any_text_and_loads_again) {
    tk_tokenizer *trained = tk_train_bpe(tk, &(tk_bpe_desc){.texts = texts, .vocabulary = 259});
    tk_save_tokenizer(tk, trained, scratch_path("new"));
    tk_tokenizer *loaded = tk_load_tokenizer(tk, scratch_path("new"), NULL);
    CHECK(tk_token_id(loaded, "lo") == 257 && tk_token_id(loaded, "low") == 258);
    CHECK_VALUES(tk, tk_encode(tk, loaded, "low<|endoftext|>"), 0, 258, 0);
    CHECK(tk_tokenizer_info_of(loaded).eos == 0 && tk_tokenizer_info_of(loaded).vocabulary == 259);
    const char *text = "\t\xf0\x9f\x98\x80 \\ slow\x7f";
    CHECK(strcmp(tk_decode(tk, loaded, tk_encode(tk, trained, text), NULL), text) == 0);
}

TEST(training_takes_a_file_of_one_endless_word) {
    static char line[3 << 19];
    memset(line, 'a', sizeof line);
    const char *files[] = {write_file("long.txt", line, sizeof line), NULL};
    tk_tokenizer *tokenizer = tk_train_bpe(tk, &(tk_bpe_desc){.files = files, .vocabulary = 258});
    CHECK(tk_token_id(tokenizer, "aa") == 257);
}

TEST(training_and_saving_refuse_bad_arguments) {
    const char *twice[] = {"x", "x", NULL};
    const char *empty[] = {"", NULL};
    const char *binary[] = {write_file("binary", "ab\nc\0d", 6), NULL};
    CHECK(!tk_train_bpe(tk, NULL));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "texts or files");
    CHECK(!tk_train_bpe(tk, &(tk_bpe_desc){.texts = texts, .vocabulary = 256}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "257");
    CHECK(!tk_train_bpe(tk, &(tk_bpe_desc){.texts = texts, .special_tokens = twice}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "comes twice");
    CHECK(!tk_train_bpe(tk, &(tk_bpe_desc){.texts = empty}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "no text to learn from");
    CHECK(!tk_train_bpe(tk, &(tk_bpe_desc){.files = twice}));
    CHECK_ERROR(tk, TK_ERR_FILE, "cannot open \"x\"");
    CHECK(!tk_train_bpe(tk, &(tk_bpe_desc){.files = binary}));
    CHECK_ERROR(tk, TK_ERR_FORMAT, "is not text at line 2");
    CHECK(!tk_ctc_tokenizer(tk, (const char *[]){"a", "\xff", NULL}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "transcript 1 is not UTF-8");
    tk_save_tokenizer(tk, tk_byte_tokenizer(tk), scratch_path("new"));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "have no files");
}

TEST(characters_for_speech_keep_double_letters) {
    tk_tokenizer *tokenizer = tk_ctc_tokenizer(tk, (const char *[]){"all a", "l|\"", NULL});
    CHECK_VALUES(tk, tk_encode(tk, tokenizer, "all \"x"), 0, 2, 3, 3, 0, 1, 4);
    CHECK(tk_tokenizer_info_of(tokenizer).pad == 5);
    tk_tensor ids = INTS(tk, TK_SHAPE(8), 0, 2, 5, 3, 3, 0, 2, 0);
    CHECK(strcmp(tk_decode(tk, tokenizer, ids, NULL), "all a") == 0);
}

TEST(vocabularies_survive_the_refusal_of_any_allocation) {
    write_text("vocab.txt", words);
    for (int part = 0; part < 4; part++) {
        bool was_refused = true;
        for (int refused = 1; was_refused; refused++) {
            counted_heap heap = {.fail_from = refused};
            tk_context *own =
                tk_create(&(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
            tk_tokenizer *tokenizer = part == 0   ? load_scratch(own)
                                      : part == 1 ? read_charsmap(own, CHARSMAP)
                                      : part == 2
                                          ? tk_ctc_tokenizer(own, texts)
                                          : tk_train_bpe(own, &(tk_bpe_desc){.texts = texts});
            tk_decode(own, tokenizer, tk_encode(own, tokenizer, "low \1e\xcc\x81\xcc\xa3"), NULL);
            if (part == 2)
                tk_save_tokenizer(own, tokenizer, scratch_path("new"));
            was_refused = tk_failed(own);
            CHECK(!was_refused || tk_error_code_of(own) == TK_ERR_MEMORY);
            tk_destroy(own);
            CHECK(heap.live_bytes == 0);
        }
    }
}
