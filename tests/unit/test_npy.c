// NumPy's files. tests/interop/test_npy.py holds them against NumPy itself.
#define _XOPEN_SOURCE 700
#include "files.h"

static const uint8_t pixels[3][4] = {{0, 1, 2, 3}, {4, 5, 6, 7}, {8, 9, 10, 255}};
static const int64_t labels[3] = {2, 0, 1};
static const int32_t zeros[1000];

static tk_source in_memory(const contents *file) {
    return TK_MEMORY(file->bytes, file->size);
}

static contents npy_with(const char *dict, const void *values, size_t size) {
    contents file = {10 + strlen(dict) + size, "\x93NUMPY\1"};
    file.bytes[8] = (char)strlen(dict);
    snprintf(file.bytes + 10, 256, "%s", dict);
    memcpy(file.bytes + 10 + strlen(dict), values, size);
    return file;
}

static contents archive(tk_context *tk, bool compress) {
    tk_array arrays[] = {{"x", pixels, TK_DTYPE_U8, TK_SHAPE(3, 4), 0},
                         {NULL, labels, TK_DTYPE_I64, TK_SHAPE(3), 0}};
    contents file = {0};
    file.size = tk_save_npz_to_memory(tk, arrays, 2, file.bytes, sizeof file.bytes,
                                      &(tk_npz_desc){.compress = compress});
    return file;
}

TEST(npy_keeps_a_tensor_on_disk_and_in_memory) {
    tk_tensor x = tk_normal(tk, TK_SHAPE(2, 3), 0, 1);
    tk_array array = tk_array_of_tensor(tk, NULL, x);
    const char *path = scratch_path("arrays/x.npy");
    tk_save_npy(tk, array, path);
    CHECK(same_bits(tk, x, tk_read_npy_tensor(tk, TK_FILE(path), NULL)));
    char bytes[152];
    CHECK(tk_save_npy_to_memory(tk, array, NULL, 0) == sizeof bytes);
    CHECK(tk_save_npy_to_memory(tk, array, bytes, sizeof bytes) == sizeof bytes);
    CHECK(memcmp(bytes, read_file(path).bytes, sizeof bytes) == 0);
    CHECK(tk_save_npy_to_memory(tk, array, bytes, 151) == 0);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "takes 152 bytes, but the buffer has 151");
    array.dtype = TK_DTYPE_BF16;
    tk_save_npy(tk, array, path);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "NumPy has no BF16");
}

TEST(npy_reads_big_endian_fortran_arrays) {
    contents file = npy_with("{\"shape\":(2L,3L),'fortran_order':True,'descr':'>u2'}\n",
                             "\0\1\0\4\0\2\0\5\0\3\377\377", 12);
    tk_tensor x = tk_read_npy_tensor(tk, in_memory(&file), NULL);
    CHECK(has_shape(tk, x, TK_SHAPE(2, 3)));
    CHECK_VALUES(tk, x, 0, 1, 2, 3, 4, 5, 65535);
}

TEST(npy_says_what_it_refuses) {
    static const char *const cases[][3] = {
        {"'|O'", "(2,)", "Python objects"},
        {"'<U1'", "(2,)", "strings"},
        {"'<c8'", "(1,)", "complex numbers"},
        {"[('a', '<i4')]", "(2,)", "structured"},
        {"'<f16'", "(2,)", "'<f16'"},
        {"'<f4'", "(3,)", "cut off"},
        {"'<f4'", "(1,)", "too long"},
        {"'<f4'", "(-2,)", "bad .npy header"},
        {"'<f4'", "(1 2)", "bad .npy header"},
        {"'<f4'", "(1,1,1,1,1,1,2)", "limit of 6 axes"},
        {"'<f4'", "(99999999999999999999999, 0)", "2^40 elements"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        char dict[120];
        snprintf(dict, sizeof dict, "{'descr': %s, 'fortran_order': False, 'shape': %s}",
                 cases[i][0], cases[i][1]);
        contents file = npy_with(dict, zeros, 8);
        CHECK(!tk_read_npy(tk, in_memory(&file)));
        CHECK_ERROR(tk, TK_ERR_FORMAT, cases[i][2]);
    }
    contents file =
        npy_with("{'descr': '<u4', 'fortran_order': False, 'shape': (1,)}", "\0\0\0\200", 4);
    tk_read_npy_tensor(tk, in_memory(&file), NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "holds 2147483648, which does not fit");
    tk_npy_dataset(
        tk, &(tk_npy_dataset_desc){.inputs.path = write_file("wide.npy", file.bytes, file.size)});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "wide.npy\" holds 2147483648");
}

TEST(npy_archives_list_and_find_their_arrays) {
    contents bytes = archive(tk, true);
    CHECK(bytes.size < archive(tk, false).size);
    tk_npy *file = tk_read_npy(tk, in_memory(&bytes));
    memset(&bytes, 0, sizeof bytes);
    CHECK(file && strcmp(tk_npy_name(file, 1), "arr_1") == 0 && !tk_npy_name(file, 2));
    tk_array x = tk_npy_array(file, "x");
    CHECK(x.dtype == TK_DTYPE_U8 && x.data && memcmp(x.data, pixels, sizeof pixels) == 0);
    CHECK(!tk_npy_array(file, "y").data);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "called \"y\": its names are [\"x\", \"arr_1\"]");
    tk_npy_array(file, NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "one must be named");
    tk_save_npz(tk, (tk_array[]){x, x}, 2, scratch_path("twice/x.npz"), NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "two arrays would be called");
    CHECK(count_files(scratch_path("twice")) == 0);
}

TEST(npy_members_never_unpack_past_their_claim) {
    tk_array large = {"x", calloc(1 << 20, 1), TK_DTYPE_U8, TK_SHAPE(1 << 20), 0};
    contents file = {0};
    file.size = tk_save_npz_to_memory(tk, &large, 1, file.bytes, sizeof file.bytes,
                                      &(tk_npz_desc){.compress = true});
    free((void *)large.data);
    static const uint64_t claims[] = {200, 1ull << 27, 1ull << 35};
    static const char *const words[] = {"does not unpack to the 200 bytes", "cannot hold",
                                        "limit of 16 GiB"};
    tk_context *reader = tk_create(&(tk_context_desc){.threads = 1});
    for (int i = 0; i < 3 && CHECK(file.size > 122); i++) {
        memcpy(file.bytes + file.size - 122, &claims[i], 8); // in the directory's ZIP64 field
        tk_read_npy_tensor(reader, in_memory(&file), "x");
        CHECK_ERROR(reader, TK_ERR_FORMAT, words[i]);
    }
    CHECK(tk_memory(reader).peak_in_use < 100000);
    tk_destroy(reader);
}

TEST(npy_datasets_come_from_names_files_or_whole_archives) {
    contents file = archive(tk, true);
    tk_npy_dataset_desc desc = {.inputs = in_memory(&file),
                                .input_name = "x",
                                .target_name = "arr_1",
                                .scale = 0.5f,
                                .shape = TK_SHAPE(1, 2, 2)};
    tk_batch sample;
    tk_dataset_get(tk_npy_dataset(tk, &desc), 2, &sample);
    CHECK(has_shape(tk, tk_get(tk, &sample, "input"), TK_SHAPE(1, 2, 2)));
    CHECK_VALUES(tk, tk_get(tk, &sample, "input"), 0, 4, 4.5, 5, 127.5);
    CHECK_VALUES(tk, tk_get(tk, &sample, "target"), 0, 1);
    desc.target_name = "x";
    tk_dataset_get(tk_npy_dataset(tk, &desc), 1, &sample);
    CHECK_VALUES(tk, tk_get(tk, &sample, "target"), 0, 4, 5, 6, 7);
    tk_dataset_get(tk_npy_dataset(tk, &(tk_npy_dataset_desc){.inputs = desc.inputs}), 0, &sample);
    CHECK_VALUES(tk, tk_get(tk, &sample, "arr_1"), 0, 2);

    desc.target_name = NULL;
    desc.targets.path = scratch_path("short.npy");
    tk_save_npy(tk, (tk_array){NULL, labels, TK_DTYPE_I64, TK_SHAPE(2), 0}, desc.targets.path);
    CHECK(!tk_npy_dataset(tk, &desc));
    CHECK_ERROR(tk, TK_ERR_SHAPE, "short.npy\" has 2 samples, but \"input\" has 3");
    desc.shape = TK_SHAPE(5);
    CHECK(!tk_npy_dataset(tk, &desc));
    CHECK_ERROR(tk, TK_ERR_SHAPE, "are [4], which cannot become [5]");
}

TEST(npy_damage_is_an_error_or_changes_nothing) {
    contents files[] = {
        archive(tk, false), archive(tk, true),
        npy_with("{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }", pixels, 12)};
    for (uint64_t seed = 0; seed < 1500; seed++) {
        const contents *file = &files[seed / 500];
        bool is_cut = seed % 4 == 0;
        bool is_archive = seed < 1000;
        size_t size = is_cut ? seed * 7 % file->size : file->size;
        unsigned char *bytes = exact_copy(file->bytes, size);
        if (!is_cut)
            flip_bytes(bytes, size, seed);
        tk_npy *read = tk_read_npy(tk, TK_MEMORY(bytes, size));
        tk_array x = tk_npy_array(read, is_archive ? "x" : NULL);
        if (tk_failed(tk))
            CHECK_ERROR(tk, TK_ERR_FORMAT, "\"(memory)");
        else
            CHECK(!is_cut && (!is_archive || memcmp(x.data, pixels, sizeof pixels) == 0));
        tk_release(read);
        free(bytes);
    }
}

TEST(npy_leaks_nothing_when_memory_runs_out) {
    contents file = archive(tk, true);
    bool has_failed = true;
    for (int64_t allowed = 1; has_failed; allowed++) {
        counted_heap heap = {0};
        tk_context *poor =
            tk_create(&(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
        heap.fail_from = heap.requests + allowed;
        archive(poor, true);
        tk_release(tk_read_npy(poor, in_memory(&file)));
        tk_npy_dataset(poor, &(tk_npy_dataset_desc){.inputs = in_memory(&file)});
        has_failed = tk_failed(poor);
        CHECK(!has_failed || tk_error_code_of(poor) == TK_ERR_MEMORY);
        tk_destroy(poor);
        CHECK(heap.live_bytes == 0);
    }
}
