// Text files and token shards.
#define _XOPEN_SOURCE 700
#include "files.h"

static tk_dataset *blocks_of(tk_context *tk, const char *path, tk_token_format format, int size) {
    return tk_text_dataset(
        tk, &(tk_text_dataset_desc){.source.path = path, .format = format, .block_size = size});
}

static tk_tensor field_of(tk_context *tk, tk_dataset *dataset, int64_t index, const char *name) {
    tk_batch sample;
    tk_dataset_get(dataset, index, &sample);
    return tk_get(tk, &sample, name);
}

// Each word is a token: its length.
static int64_t encode_lengths(tk_context *tk, const char *text, int32_t *ids, int64_t capacity,
                              void *user) {
    (void)user;
    if (strchr(text, '!'))
        tk_fail(tk, "no shouting");
    int64_t count = 0;
    for (text += strspn(text, " \n"); *text; text += strspn(text, " \n"), count++) {
        size_t length = strcspn(text, " \n");
        if (count < capacity)
            ids[count] = (int32_t)length;
        text += length;
    }
    return count;
}

static int64_t decode_nothing(tk_context *tk, const int32_t *ids, int64_t count, char *text,
                              int64_t capacity, void *user) {
    (void)tk, (void)ids, (void)count, (void)user;
    if (capacity > 0)
        text[0] = 0;
    return 0;
}

static tk_tokenizer *length_tokenizer(tk_context *tk) {
    return tk_tokenizer_create(tk, &(tk_tokenizer_desc){encode_lengths, decode_nothing, NULL});
}

TEST(text_blocks_run_on_through_files_without_their_marks) {
    mkdir(scratch_path("books"), 0777);
    write_file("books/b.md",
               "\xef\xbb\xbf"
               "d",
               4);
    write_file("books/a.txt", "abc", 3);
    write_file("books/.DS_Store", "\0", 1);
    const char *more[] = {write_file("last.txt", "efg\xff", 4), NULL};
    tk_dataset *text = tk_text_dataset(
        tk, &(tk_text_dataset_desc){
                .source.path = scratch_path("books"), .paths = more, .block_size = 2});
    CHECK(tk_dataset_size(text) == 3 && tk_extent_of(text).end == 8);
    CHECK_VALUES(tk, field_of(tk, text, 1, "input"), 0, 'c', 'd');
    CHECK_VALUES(tk, field_of(tk, text, 1, "target"), 0, 'd', 'e');
    CHECK_VALUES(tk, field_of(tk, text, 2, "target"), 0, 'f', 'g');
}

TEST(text_shards_of_each_width_come_from_memory_too) {
    static const unsigned char bytes[] = {1, 2, 0, 0, 3, 0, 1, 0};
    tk_text_dataset_desc desc = {.source = {NULL, bytes, sizeof bytes}, .block_size = 1};
    const int expected[][2] = {{1, 2}, {0x201, 0}, {0x201, 0x10003}};
    for (int i = 0; i < 3; i++) {
        desc.format = (tk_token_format)(TK_TOKENS_UINT8 + i);
        tk_dataset *shard = tk_text_dataset(tk, &desc);
        CHECK(tk_dataset_size(shard) == (8 >> i) - 1);
        CHECK_VALUES(tk, field_of(tk, shard, 0, "input"), 0, expected[i][0]);
        CHECK_VALUES(tk, field_of(tk, shard, 0, "target"), 0, expected[i][1]);
    }
}

TEST(text_files_that_cannot_be_used_are_named) {
    static const struct {
        const char *name;
        const char *bytes;
        size_t size;
        tk_token_format format;
        const char *words;
    } cases[] = {
        {"t.txt", "", 0, TK_TOKENS_TEXT, "t.txt\" is empty"},
        {"t.txt", "\xef\xbb\xbf", 3, TK_TOKENS_TEXT, "t.txt\" is empty"},
        {"t.txt", "abcd", 4, TK_TOKENS_TEXT, "t.txt\" has 4 bytes, but a block of 4 needs 5"},
        {"t.txt", "\xff\xfe-N-N-N", 8, TK_TOKENS_TEXT, "t.txt\" is UTF-16"},
        {"t.txt", "a\0b\0c\0", 6, TK_TOKENS_TEXT, "t.txt\" has a zero byte"},
        {"t.gz", "\x1f\x8b\x08\0abcdefg", 11, TK_TOKENS_TEXT, "t.gz\" is"},
        {"t.bin", "abcdefgh", 8, TK_TOKENS_TEXT, "give the format"},
        {"t.bin", "abc", 3, TK_TOKENS_UINT16, "no whole number of 16-bit ids"},
        {"t.bin", "\xff\xff\xff\xff", 4, TK_TOKENS_UINT32, "the id 4294967295 at token 0"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        CHECK(!blocks_of(tk, write_file(cases[i].name, cases[i].bytes, cases[i].size),
                         cases[i].format, 4));
        CHECK_ERROR(tk, TK_ERR_FORMAT, cases[i].words);
    }
    blocks_of(tk, scratch_path("absent"), TK_TOKENS_TEXT, 4);
    CHECK_ERROR(tk, TK_ERR_FILE, "absent");
    mkdir(scratch_path("shards"), 0777);
    blocks_of(tk, scratch_path("shards"), TK_TOKENS_UINT8, 4);
    CHECK_ERROR(tk, TK_ERR_FILE, "has no files");
    write_file("shards/0.bin", "abcdef", 6);
    write_file("shards/meta.json", "{}", 2);
    blocks_of(tk, scratch_path("shards"), TK_TOKENS_UINT8, 4);
    CHECK_ERROR(tk, TK_ERR_FORMAT, "meta.json\" is another kind of file");
    tk_text_dataset(tk, NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the path or the data");
}

TEST(text_ids_outside_the_vocabulary_are_named_when_read) {
    static uint16_t ids[6001] = {[5000] = 300};
    tk_text_dataset_desc desc = {.source.path = write_file("ids.bin", ids, sizeof ids),
                                 .format = TK_TOKENS_UINT16,
                                 .vocabulary = 300,
                                 .block_size = 1000};
    tk_dataset *shard = tk_text_dataset(tk, &desc);
    CHECK(tk_exists(tk, field_of(tk, shard, 3, "target")));
    field_of(tk, shard, 4, "target");
    CHECK_ERROR(tk, TK_ERR_FORMAT, "ids.bin\" has the id 300 at token 5000");
}

// The first input of each of the first eight blocks, in two epochs.
static void first_ids(tk_context *tk, tk_dataset *dataset, int workers, int32_t starts[2][8]) {
    tk_loader *loader = tk_loader_create(
        tk, &(tk_loader_desc){.dataset = dataset, .batch_size = 8, .workers = workers});
    for (int epoch = 0; epoch < 2; epoch++) {
        tk_batch batch;
        tk_loader_seek(loader, (tk_loader_position){epoch, 0});
        const int32_t *ids =
            tk_next_batch(loader, &batch) ? tk_ints(tk, tk_get(tk, &batch, "input")) : NULL;
        for (size_t i = 0; ids && i < 8; i++)
            starts[epoch][i] = ids[10 * i];
    }
    tk_release(loader);
}

TEST(text_shifts_differ_by_epoch_and_never_reach_the_evaluation_targets) {
    uint8_t ids[165];
    for (int i = 0; i < COUNT_OF(ids); i++)
        ids[i] = (uint8_t)i;
    tk_text_dataset_desc desc = {.source = {NULL, ids, sizeof ids},
                                 .format = TK_TOKENS_UINT8,
                                 .block_size = 10,
                                 .random_shift = true};
    tk_dataset *text = tk_text_dataset(tk, &desc);
    tk_split parts = tk_ordered_split(text, 0.5);
    int32_t alone[2][8] = {{0}};
    int32_t helped[2][8] = {{0}};
    first_ids(tk, parts.train, 0, alone);
    first_ids(tk, parts.train, 2, helped);
    CHECK(memcmp(alone, helped, sizeof alone) == 0 &&
          memcmp(alone[0], alone[1], sizeof *alone) != 0);
    for (int i = 0; i < 16; i++)
        CHECK(alone[i / 8][i % 8] / 10 == i % 8 && alone[i / 8][i % 8] + 10 < 81);
    first_ids(tk, parts.eval, 0, alone);
    for (int i = 0; i < 16; i++)
        CHECK(alone[i / 8][i % 8] == 80 + i % 8 * 10);
    // A subset cannot stop the shifts, so the block before the boundary goes.
    CHECK(tk_dataset_size(tk_ordered_split(tk_subset(text, NULL, 16), 0.5).train) == 7);
    for (int i = 0; i < 50; i++)
        CHECK(tk_ints(tk, field_of(tk, text, 15, "target"))[9] <= 164);
}

#ifdef TRAINKIT_NO_MMAP
static const bool maps_files = false;
#else
static const bool maps_files = true;
#endif

TEST(text_beyond_memory_and_32_bits_is_mapped) {
    if (!maps_files) {
        skip_test("TRAINKIT_NO_MMAP would read all 10 GB");
        return;
    }
    const int64_t tokens = (5LL << 30) + 1;
    const char *path = write_file("huge.bin", "", 0);
    int file = open(path, O_WRONLY);
    bool is_made =
        sizeof(size_t) == 8 && pwrite(file, "\7\0\11\0", 4, (off_t)(2 * tokens - 4)) == 4;
    close(file);
    if (!is_made) {
        skip_test("no sparse file of 10 GB can be made or mapped here");
        return;
    }
    tk_context *small = tk_create(&(tk_context_desc){.threads = 1, .memory_limit = 1 << 20});
    tk_dataset *shard = blocks_of(small, path, TK_TOKENS_UINT16, 1);
    remove(path); // the mapping keeps it
    tk_split parts = tk_ordered_split(shard, 0.1);
    int64_t last = tk_dataset_size(parts.eval) - 1;
    CHECK(tk_dataset_size(parts.train) + last + 2 == tokens);
    CHECK_VALUES(small, field_of(small, parts.eval, last, "input"), 0, 7);
    CHECK_VALUES(small, field_of(small, parts.eval, last, "target"), 0, 9);
    tk_batch batch;
    CHECK(tk_next_batch(
        tk_loader_create(
            small, &(tk_loader_desc){.dataset = parts.train, .batch_size = 4, .shuffle = true}),
        &batch));
    CHECK_THAT(!tk_failed(small), "%s", tk_error(small));
    tk_destroy(small);
}

TEST(text_becomes_a_shard_in_bounded_memory_with_no_word_cut) {
    enum {
        LINES = 400000
    };
    const char *path = scratch_path("words.txt");
    FILE *file = fopen(path, "wb");
    for (int i = 0; file && i < LINES; i++)
        fputs(i < LINES / 2 ? "abc defghij\n" : "abc defghij ", file);
    CHECK(file && fclose(file) == 0);
    size_t limit = (2 << 20) + (maps_files ? 0 : 14 * LINES); // then it holds the text, but no ids
    tk_context *small = tk_create(&(tk_context_desc){.threads = 1, .memory_limit = limit});
    tk_text_dataset_desc desc = {.source.path = path,
                                 .tokenizer = length_tokenizer(tk),
                                 .vocabulary = 8,
                                 .block_size = 2 * LINES - 1};
    const char *shard_path = scratch_path("words.npy");
    CHECK(tk_save_tokens(small, shard_path, &desc) == 2LL * LINES);
    tk_destroy(small);
    tk_dataset *shard = blocks_of(tk, shard_path, TK_TOKENS_TEXT, desc.block_size);
    tk_tensor direct = field_of(tk, tk_text_dataset(tk, &desc), 0, "input");
    const int32_t *ids = tk_ints(tk, direct);
    int wrong = 0;
    for (int i = 0; ids && i < desc.block_size; i++)
        wrong += ids[i] != (i % 2 ? 7 : 3);
    CHECK(ids && wrong == 0);
    // Writing it anew does not disturb those who have it open.
    CHECK(tk_save_tokens(tk, shard_path, &(tk_text_dataset_desc){.source = {NULL, "ab", 2}}) == 2);
    CHECK(same_bits(tk, direct, field_of(tk, shard, 0, "input")));
}

TEST(text_shard_is_left_alone_by_a_failed_write) {
    mkdir(scratch_path("kept"), 0777);
    const char *path = write_file("kept/old.npy", "old", 3);
    tk_text_dataset_desc desc = {
        .source = {NULL, "a bcd", 5}, .tokenizer = length_tokenizer(tk), .vocabulary = 3};
    CHECK(tk_save_tokens(tk, path, &desc) == 0);
    CHECK_ERROR(tk, TK_ERR_FORMAT, "the id 3 for token 1");
    desc.source.data = "a bc!";
    tk_save_tokens(tk, path, &desc);
    CHECK_ERROR(tk, TK_ERR_USER, "no shouting (in \"(memory)\"");
    desc.source.data = "a b c";
    rlim_t limit = limit_file_size(100);
    tk_save_tokens(tk, path, &desc);
    limit_file_size(limit);
    CHECK_ERROR(tk, TK_ERR_FILE, "old.npy");
    CHECK(strcmp(read_file(path).bytes, "old") == 0 && count_files(scratch_path("kept")) == 1);
}

TEST(text_shards_survive_flipped_and_cut_bytes) {
    const char *path = scratch_path("small.npy");
    tk_save_tokens(tk, path, &(tk_text_dataset_desc){.source = {NULL, "a few bytes", 11}});
    contents whole = read_file(path);
    int refused = 0;
    for (size_t seed = 0; seed < 600; seed++) {
        size_t size = seed < whole.size ? seed : whole.size;
        unsigned char *bytes = exact_copy(whole.bytes, size);
        if (size > 0 && size == whole.size)
            flip_bytes(bytes, size, seed);
        tk_dataset *shard = tk_text_dataset(
            tk, &(tk_text_dataset_desc){.source = {NULL, bytes, size}, .block_size = 10});
        CHECK(shard ? tk_exists(tk, field_of(tk, shard, 0, "target"))
                    : tk_error_code_of(tk) == TK_ERR_FORMAT);
        refused += !shard;
        tk_clear_error(tk);
        tk_release(shard);
        free(bytes);
    }
    CHECK(refused > (int)whole.size);
}

TEST(text_is_built_from_json) {
    char json[1200];
    const char *path = write_file("json.txt", "abcdefgh", 8);
    snprintf(json, sizeof json,
             "{\"type\": \"OrderedSplit\", \"part\": \"eval\", \"dataset\": {\"type\": "
             "\"TextDataset\", \"path\": [\"%s\", \"%s\"], \"block_size\": 3}}",
             path, path);
    tk_dataset *part = tk_build(tk_registry_create(tk), "dataset", json, NULL);
    CHECK(tk_dataset_size(part) == 1);
    CHECK_VALUES(tk, field_of(tk, part, 0, "input"), 0, 'e', 'f', 'g');
}

TEST(text_and_series_leak_nothing_when_memory_runs_out) {
    static const float series[] = {0, 1, 2, NAN, 4, 5, 6, 7, 8, 9};
    bool has_failed = true;
    for (int64_t request = 2; has_failed; request++) {
        counted_heap heap = {.fail_from = request};
        tk_context *tight =
            tk_create(&(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
        tk_text_dataset_desc desc = {.source.path = write_file("oom.txt", "a bc d ef g", 11),
                                     .tokenizer = length_tokenizer(tk),
                                     .block_size = 1};
        tk_ordered_split(tk_text_dataset(tight, &desc), 0.5);
        tk_save_tokens(tight, scratch_path("oom.npy"), &desc);
        tk_window_dataset_desc windows = {
            .data = series, .steps = 10, .window = 2, .skip_missing = true};
        tk_ordered_split(tk_window_dataset(tight, &windows), 0.5);
        tk_ring_dataset(tk_ring_create(tight, &(tk_ring_desc){4, {{.name = "x"}, {.name = "y"}}}),
                        4, 0);
        has_failed = tk_failed(tight);
        CHECK(!has_failed || tk_error_code_of(tight) == TK_ERR_MEMORY);
        tk_destroy(tight);
        CHECK(heap.live_bytes == 0);
    }
}
