// What is easily wrong on small systems: sizes that a size_t of 32 bits would wrap around to a few
// bytes, files past 2 GiB, and the stacks of threads.
#define _XOPEN_SOURCE 700
#define _FILE_OFFSET_BITS 64 // for the test's own calls, whatever the library was built with
#include "files.h"

#define FLOATS_PAST_4_GIB ((INT64_C(1) << 30) + 4)

// A program of 64 bits stops at this limit, and one of 32 must get that far too.
static tk_context *modest_context(void) {
    return tk_create(&(tk_context_desc){.threads = 1, .memory_limit = 1 << 24});
}

TEST(sizes_past_4_gib_do_not_wrap_around) {
    tk_context *own = modest_context();
    tk_full(own, TK_SHAPE(FLOATS_PAST_4_GIB), 0);
    CHECK_ERROR(own, TK_ERR_MEMORY, "out of memory");
    tk_ring_create(own, &(tk_ring_desc){.capacity = 2,
                                        .fields[0].name = "state",
                                        .fields[0].shape = TK_SHAPE(FLOATS_PAST_4_GIB)});
    CHECK_ERROR(own, TK_ERR_MEMORY, "out of memory");
    tk_destroy(own);

    // Only the size is asked for, so the values are never read.
    float value = 0;
    tk_array array = {.data = &value, .shape = TK_SHAPE(FLOATS_PAST_4_GIB)};
    uint64_t size = tk_save_npy_to_memory(tk, array, NULL, 0);
    if (sizeof(size_t) == 4)
        CHECK_ERROR(tk, TK_ERR_SHAPE, "cannot be in this program's memory");
    else
        CHECK(size == 128 + 4 * FLOATS_PAST_4_GIB);
}

// Cut to 32 bits, the size of the last file would be that of its sound beginning.
TEST(a_32_bit_program_names_the_files_that_are_too_large) {
    if (sizeof(size_t) > 4) {
        skip_test("this program has 64 bits");
        return;
    }
    const char *path = scratch_path("large.npy");
    tk_save_npy(tk, tk_array_of_tensor(tk, NULL, INTS(tk, TK_SHAPE(2), 1, 2)), path);
    int64_t sizes[] = {INT64_C(3) << 30, (INT64_C(1) << 32) + (int64_t)read_file(path).size};
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        struct stat status;
        if (truncate(path, sizes[i]) != 0 || stat(path, &status) != 0 ||
            status.st_size != sizes[i]) {
            skip_test("this system cannot make so large a file");
            return;
        }
        tk_read_npy_tensor(tk, TK_FILE(path), NULL);
        CHECK_ERROR(tk, TK_ERR_FILE, "too large for a 32-bit program");
        tk_text_dataset(tk, &(tk_text_dataset_desc){.source.path = path});
        CHECK_ERROR(tk, TK_ERR_FILE, "too large for a 32-bit program");
    }
}

static void get_with_deep_stack(tk_context *tk, int64_t index, tk_batch *sample, void *user) {
    (void)user;
    volatile int32_t room[3 << 16]; // 768 KiB; musl gives a thread 128, and macOS 512
    for (int i = COUNT_OF(room) - 1; i >= 0; i--)
        room[i] = (int32_t)index;
    tk_put(tk, sample, "input", INTS(tk, (tk_shape){0}, room[0]));
}

TEST(workers_have_room_on_their_stacks) {
    tk_dataset *dataset =
        tk_function_dataset(tk, &(tk_function_dataset_desc){.size = 8, .get = get_with_deep_stack});
    tk_loader *loader =
        tk_loader_create(tk, &(tk_loader_desc){.dataset = dataset, .batch_size = 2, .workers = 2});
    tk_batch batch;
    for (int first = 0; first < 8 && CHECK(tk_next_batch(loader, &batch)); first += 2)
        CHECK_VALUES(tk, tk_get(tk, &batch, "input"), 0, first, first + 1);
}
