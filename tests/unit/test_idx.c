// IDX files, plain and gzip.
#define _XOPEN_SOURCE 700
#include "files.h"
#include "gzip_fixtures.h"

#define SOURCE(array) (TK_MEMORY(array, sizeof array))
#define BYTES(...) SOURCE(((const unsigned char[]){__VA_ARGS__}))
// The header of two values of one type.
#define PAIR(type) 0, 0, type, 1, 0, 0, 0, 2

static const struct {
    const unsigned char *data;
    size_t size;
} packings[] = {
    {gzip_stored, sizeof gzip_stored},   {gzip_fixed, sizeof gzip_fixed},
    {gzip_dynamic, sizeof gzip_dynamic}, {gzip_blocks, sizeof gzip_blocks},
    {gzip_members, sizeof gzip_members}, {gzip_fields, sizeof gzip_fields},
};

// The plain file lies within the stored one, between its headers and its checksum.
static const unsigned char *const plain = gzip_stored + 15;
static const size_t plain_size = sizeof gzip_stored - 15 - 8;

// As in make_fixtures.py.
static int pixel(int index) {
    int root = index * index / 7 % 13;
    return index < 300 ? 0 : index < 790 ? root * root : 255 - index % 5;
}

static tk_dataset *open_inputs(tk_context *tk, tk_source inputs) {
    return tk_idx_dataset(tk, &(tk_idx_dataset_desc){.inputs = inputs});
}

static tk_dataset *open_memory(tk_context *tk, const void *data, size_t size) {
    return open_inputs(tk, TK_MEMORY(data, size));
}

static tk_batch all_samples(tk_context *tk, tk_dataset *dataset) {
    tk_loader *loader = tk_loader_create(tk, &(tk_loader_desc){.dataset = dataset});
    tk_batch batch;
    tk_next_batch(loader, &batch);
    tk_release(loader);
    return batch;
}

// Releases the dataset.
static bool holds_the_images(tk_context *tk, tk_dataset *dataset) {
    tk_scope scope = tk_scope_begin(tk);
    tk_batch batch = all_samples(tk, dataset);
    tk_tensor images = tk_get(tk, &batch, "input");
    const float *values = tk_floats(tk, images);
    bool holds = batch.count == 1 && has_shape(tk, images, TK_SHAPE(4, 1, 10, 20));
    for (int i = 0; holds && i < 800; i++)
        holds = fabs(values[i] - pixel(i) / 255.0) < 1e-7;
    tk_scope_end(tk, scope);
    tk_release(dataset);
    return holds;
}

// The same bytes as the inputs, which are always floats, and as the targets, which keep their kind.
static void check_type(tk_context *tk, tk_source source, double scale, tk_dtype target_type,
                       double first, double second) {
    tk_batch batch = all_samples(tk, tk_idx_dataset(tk, &(tk_idx_dataset_desc){source, source}));
    CHECK(tk_dtype_of(tk, tk_get(tk, &batch, "input")) == TK_DTYPE_F32);
    CHECK(tk_dtype_of(tk, tk_get(tk, &batch, "target")) == target_type);
    CHECK_VALUES(tk, tk_get(tk, &batch, "input"), 1e-7, first * scale, second * scale);
    CHECK_VALUES(tk, tk_get(tk, &batch, "target"), 0, first, second);
}

TEST(idx_reads_every_type) {
    check_type(tk, BYTES(PAIR(8), 51, 255), 1 / 255.0, TK_DTYPE_I32, 51, 255);
    check_type(tk, BYTES(PAIR(9), 5, 254), 1, TK_DTYPE_I32, 5, -2);
    check_type(tk, BYTES(PAIR(11), 1, 2, 255, 253), 1, TK_DTYPE_I32, 258, -3);
    check_type(tk, BYTES(PAIR(12), 0, 1, 2, 3, 255, 255, 255, 252), 1, TK_DTYPE_I32, 66051, -4);
    check_type(tk, BYTES(PAIR(13), 0x3f, 0xc0, 0, 0, 0xc0, 0x20, 0, 0), 1, TK_DTYPE_F32, 1.5, -2.5);
    check_type(tk, BYTES(PAIR(14), 0x3f, 0xf8, 0, 0, 0, 0, 0, 0, 0xc0, 0x04, 0, 0, 0, 0, 0, 0), 1,
               TK_DTYPE_F32, 1.5, -2.5);
}

TEST(idx_reads_plain_and_gzip_from_memory_and_files) {
    CHECK(holds_the_images(tk, open_memory(tk, plain, plain_size)));
    tk_source file = {.path = write_file("images", plain, plain_size)};
    CHECK(holds_the_images(tk, open_inputs(tk, file)));
    for (int i = 0; i < COUNT_OF(packings); i++) {
        CHECK(holds_the_images(tk, open_memory(tk, packings[i].data, packings[i].size)));
        file.path = write_file("images", packings[i].data, packings[i].size);
        CHECK(holds_the_images(tk, open_inputs(tk, file)));
    }
}

TEST(idx_reads_long_huffman_codes) {
    tk_batch batch = all_samples(tk, open_inputs(tk, SOURCE(gzip_long_codes)));
    tk_tensor input = tk_get(tk, &batch, "input");
    if (!CHECK(has_shape(tk, input, TK_SHAPE(1, 2582))))
        return;
    const float *values = tk_floats(tk, input);
    CHECK_NEAR(values[0] * 255, 100, 1e-4);
    CHECK_NEAR(values[2] * 255, 101, 1e-4);
    CHECK_NEAR(values[2581] * 255, 114, 1e-4);
}

TEST(idx_reads_from_a_pipe) {
#ifdef _WIN32
    abandon_test("Windows has no /dev/fd");
#endif
    int ends[2];
    CHECK(pipe(ends) == 0 && write(ends[1], plain, plain_size) == (ssize_t)plain_size);
    close(ends[1]);
    char path[32];
    snprintf(path, sizeof path, "/dev/fd/%d", ends[0]);
    CHECK(holds_the_images(tk, open_inputs(tk, TK_FILE(path))));
    close(ends[0]);
}

TEST(idx_keeps_its_own_copy_of_memory) {
    unsigned char *copy = exact_copy(plain, plain_size);
    tk_dataset *dataset = open_memory(tk, copy, plain_size);
    CHECK(memcmp(copy, plain, plain_size) == 0);
    memset(copy, 7, plain_size);
    CHECK(holds_the_images(tk, dataset));
    free(copy);
}

TEST(idx_names_what_is_wrong) {
    CHECK(!open_inputs(tk, TK_FILE(scratch_path("absent"))));
    CHECK_ERROR(tk, TK_ERR_FILE, "absent\": No such file");
    open_inputs(tk, TK_FILE(scratch_path("")));
    CHECK_ERROR(tk, TK_ERR_FILE, "Is a directory");
    open_inputs(tk, (tk_source){.path = write_file("empty", "", 0)});
    CHECK_ERROR(tk, TK_ERR_FORMAT, "empty\" is cut off: its 0 bytes");
    tk_idx_dataset(tk, NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the path or the data is missing");
    open_inputs(tk, SOURCE("<html>"));
    CHECK_ERROR(tk, TK_ERR_FORMAT, "not an IDX file: it starts with 3c 68 74 6d");
    open_inputs(tk, BYTES(PAIR(10), 1, 2));
    CHECK_ERROR(tk, TK_ERR_FORMAT, "not an IDX file");
    open_inputs(tk, BYTES(0, 0, 8, 7));
    CHECK_ERROR(tk, TK_ERR_FORMAT, "has 7 axes");
    open_inputs(tk, BYTES(PAIR(8), 1, 2, 3));
    CHECK_ERROR(tk, TK_ERR_FORMAT, "too long: the shape [2] needs 2 bytes, but it holds 3");
    open_inputs(tk, BYTES(0, 0, 8, 1, 0, 0, 0, 0));
    CHECK_ERROR(tk, TK_ERR_FORMAT, "is empty");
    // 2^64 bytes, which would wrap around to none.
    open_inputs(tk, BYTES(0, 0, 12, 2, 128, 0, 0, 0, 128, 0, 0, 0));
    CHECK_ERROR(tk, TK_ERR_FORMAT, "cut off");
    tk_idx_dataset(tk, &(tk_idx_dataset_desc){SOURCE(gzip_fixed), BYTES(PAIR(8), 1, 2)});
    CHECK_ERROR(tk, TK_ERR_SHAPE, "has 4 samples, but \"(memory)\" has 2");
}

TEST(idx_checks_the_frame_of_gzip) {
    unsigned char bytes[sizeof gzip_stored + 4] = {0};
    memcpy(bytes, gzip_stored, sizeof gzip_stored);
    CHECK(holds_the_images(tk, open_inputs(tk, SOURCE(bytes))));
    bytes[sizeof bytes - 1] = 1;
    open_inputs(tk, SOURCE(bytes));
    CHECK_ERROR(tk, TK_ERR_FORMAT, "other data follows");
    bytes[100] ^= 1;
    open_inputs(tk, SOURCE(bytes));
    CHECK_ERROR(tk, TK_ERR_FORMAT, "checksum");
    bytes[2] = 7;
    open_inputs(tk, SOURCE(bytes));
    CHECK_ERROR(tk, TK_ERR_FORMAT, "bad gzip header");
}

static void check_prefixes(tk_context *tk, const unsigned char *data, size_t size) {
    for (size_t length = 0; length < size; length++) {
        unsigned char *prefix = exact_copy(data, length);
        CHECK(!open_memory(tk, prefix, length));
        CHECK_ERROR(tk, TK_ERR_FORMAT, "is cut off");
        free(prefix);
    }
}

TEST(idx_calls_every_prefix_cut_off) {
    check_prefixes(tk, plain, plain_size);
    for (int i = 0; i < COUNT_OF(packings); i++)
        check_prefixes(tk, packings[i].data, packings[i].size);
}

// A flip may land on a byte that means nothing, such as the time, but must never change a pixel.
TEST(idx_refuses_or_survives_flipped_bytes) {
    for (int trial = 0; trial < 1800; trial++) {
        size_t size = packings[trial / 300].size;
        unsigned char *bytes = exact_copy(packings[trial / 300].data, size);
        flip_bytes(bytes, size, (uint64_t)trial);
        tk_dataset *dataset = open_memory(tk, bytes, size);
        if (dataset)
            CHECK(holds_the_images(tk, dataset));
        else
            CHECK_ERROR(tk, TK_ERR_FORMAT, "(memory)");
        free(bytes);
    }
}

TEST(idx_refuses_a_flipped_header) {
    for (size_t bit = 0; bit < 16 * 8; bit++) {
        unsigned char *bytes = exact_copy(plain, plain_size);
        bytes[bit / 8] ^= (unsigned char)(1 << bit % 8);
        bool makes_bytes_signed = bit == 16;
        CHECK(!open_memory(tk, bytes, plain_size) || makes_bytes_signed);
        if (!makes_bytes_signed)
            CHECK_ERROR(tk, TK_ERR_FORMAT, "(memory)");
        free(bytes);
    }
}
