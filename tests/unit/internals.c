// The tests of those private parts that no public call can pin down. Only the parts that are named
// here are compiled again; all other tests link with the copy that the examples use.
#define TRAINKIT_STATIC
#define TRAINKIT_IMPLEMENTATION
#include "check.h"

TEST(wide_registers_need_the_support_of_the_os) {
#ifdef TK__X86
    const unsigned fma_avx_xsave = 1u << 12 | 1u << 27 | 1u << 28;
    const unsigned avx2 = 1u << 5;
    const unsigned avx512 = avx2 | 1u << 16;
    CHECK(tk__x86_isa(fma_avx_xsave, avx512, 0xe7) == TK_ISA_AVX512);
    CHECK(tk__x86_isa(fma_avx_xsave, avx512, 0x07) == TK_ISA_AVX2);
    CHECK(tk__x86_isa(fma_avx_xsave, avx512, 0x03) == TK_ISA_SCALAR);
    CHECK(tk__x86_isa(fma_avx_xsave, avx2, 0xe7) == TK_ISA_AVX2);
    CHECK(tk__x86_isa(fma_avx_xsave, 0, 0x07) == TK_ISA_SCALAR);
    CHECK(tk__x86_isa(fma_avx_xsave & ~(1u << 12), avx2, 0x07) == TK_ISA_SCALAR);
#else
    skip_test("this is no x86 CPU");
#endif
}

#ifdef TRAINKIT_DISTRIBUTED
TEST(ranks_share_cores_only_where_their_affinities_overlap) {
    CHECK(tk__cpu_lists_overlap("\t0-3,8", "\t8-11"));
    CHECK(!tk__cpu_lists_overlap("\t0-3,8", "\t4-7,9"));
    CHECK(tk__cpu_lists_overlap("", ""));
}
#endif

TEST(cores_follow_affinity_lists_and_quotas) {
    CHECK(tk__count_in_cpu_list("\t0-3,8,10-11", -1) == 7);
    CHECK(tk__count_in_cpu_list("0-3,8", 8) == 1);
    CHECK(tk__count_in_cpu_list("0-3,8", 5) == 0);
    CHECK(tk__count_in_cpu_list("", -1) == 0);
    CHECK(tk__cores_in_quota("150000 100000") == 2);
    CHECK(tk__cores_in_quota("50000 100000") == 1);
    CHECK(tk__cores_in_quota("max 100000") == INT_MAX);
    CHECK(tk__cores_in_quota("-1 100000") == INT_MAX);
}

TEST(size_classes_hold_their_sizes_and_waste_little) {
    int last_class = 0;
    for (uint64_t size = 1; size <= TK__MAX_BYTES; size += size / 37 + 1) {
        size_t capacity;
        int size_class = tk__size_class((size_t)size, &capacity);
        CHECK(capacity >= size && capacity <= size + size / 8 + 64);
        CHECK(size_class >= last_class && size_class < TK__SIZE_CLASSES);
        last_class = size_class;
    }
}

static void count_visits(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    for (int64_t i = begin; i < end; i++)
        (*(int *const *)job)[i]++;
}

TEST(the_pool_runs_each_item_once) {
    enum {
        ITEMS = 700
    };
    for (int threads = 2; threads <= 8; threads += 3) {
        tk_context *own = tk_create(&(tk_context_desc){.threads = threads});
        int visits[ITEMS] = {0};
        int *job = visits;
        for (int count = 0; count <= ITEMS; count++)
            tk__parallel(own, count, 1 + count % 9 * 40, count_visits, &job);
        for (int i = 0; i < ITEMS; i++)
            CHECK(visits[i] == ITEMS - i);
        tk_destroy(own);
    }
}

// Most of these jobs have no share for most of the threads, and those that sleep must still wake.
TEST(the_pool_runs_small_and_large_jobs_on_many_threads) {
    for (int spins = 0; spins < 2; spins++) {
        tk_context *own = tk_create(&(tk_context_desc){.threads = 24, .no_spinning = !spins});
        int visits[60] = {0};
        int *job = visits;
        for (int round = 0; round < COUNT_OF(visits); round++)
            tk__parallel(own, 1 + round * 37 % COUNT_OF(visits), 1, count_visits, &job);
        for (int i = 0; i < COUNT_OF(visits); i++)
            CHECK(visits[i] == COUNT_OF(visits) - i);
        tk_destroy(own);
    }
}

int64_t count_tasks(const void *data, double *evenness) {
    const tk__pool *pool = data;
    int64_t tasks = tk__ceil_div(pool->count, pool->items_per_task);
    int64_t room = tk__round_up(tasks, pool->threads) * pool->items_per_task;
    *evenness = (double)pool->count / (double)room;
    return tasks;
}

TEST(permutations_are_complete_and_even) {
    for (int count = 1; count < 300; count += 7) {
        int seen[300] = {0};
        for (int i = 0; i < count; i++)
            seen[tk__permuted((uint64_t)count, i, count)]++;
        for (int i = 0; i < count; i++)
            CHECK(seen[i] == 1);
    }
    // The six orders of three items: each should come 1000 +- 29 times.
    int orders[3][3] = {{0}};
    for (uint64_t seed = 0; seed < 6000; seed++)
        orders[tk__permuted(tk__seed_key(seed, 0), 0, 3)]
              [tk__permuted(tk__seed_key(seed, 0), 1, 3)]++;
    for (int first = 0; first < 3; first++) {
        for (int second = 0; second < 3; second++)
            CHECK_NEAR(orders[first][second], first == second ? 0 : 1000, 120);
    }
}

// The expected values are those of Python's hashlib, hmac and time.
TEST(sha256_is_the_same_for_any_length_and_any_cut) {
    char text[301] = "";
    tk__sha256 of_all = tk__sha256_start();
    for (size_t size = 0; size < 300; size++) {
        tk__sha256 hash = tk__sha256_start();
        tk__sha256_add(&hash, text, size / 3);
        tk__sha256_add(&hash, text + size / 3, size - size / 3);
        tk__sha256_add(&of_all, tk__sha256_finish(hash).bytes, 32);
        tk__sha256_add(&of_all, tk__hmac_sha256(text, size, text).hex, 64);
        text[size] = (char)(1 + size * 7 % 255);
    }
    CHECK(!strcmp(tk__sha256_finish(of_all).hex,
                  "155703e56b659b13ca16fc8dda0c180380b43cbcb9e7b6a66df3786ec554b8df"));
}

TEST(dates_for_signatures_know_leap_years) {
    tk__sha256 of_all = tk__sha256_start();
    for (int64_t seconds = 0; seconds < 4200000000; seconds += 1000003)
        tk__sha256_add(&of_all, tk__compact_utc(seconds).text, 16);
    CHECK(!strcmp(tk__sha256_finish(of_all).hex,
                  "518f3144c4aad3b4bc4ce8791e87f9cb9278ed77813366ab7394ccb30870f0fa"));
    CHECK(!strcmp(tk__compact_utc(951868799).text, "20000229T235959Z"));
}

TEST(an_error_between_ops_has_the_name_of_the_forward_pass) {
    tk_batch batch = {0};
    tk_tensor x = tk_full(tk, TK_SHAPE(2), 1);
    for (int last = 0; last < 4; last++) {
        tk__enter(tk, "tk_forward");
        tk_put(tk, &batch, "input", x);
        if (last == 1)
            tk_get(tk, &batch, "input");
        if (last == 2)
            tk_relu(tk, x);
        if (last == 3)
            tk_shape_of(tk, x);
        tk__check_given(tk, false, "the mask");
        CHECK_ERROR(tk, TK_ERR_ARGUMENT, "tk_forward: the mask is missing");
    }
}

// Checkpoints and outboxes hold these as they are. With their sizes the sums of their fields', none
// has padding, and so each has one layout on all targets.
TEST(structs_in_files_have_the_same_size_everywhere) {
    CHECK(sizeof(tk__score_pair) == 16);
    CHECK(sizeof(tk__kept_checkpoint) == 280);
    CHECK(sizeof(tk_history_point) == 88);
    CHECK(sizeof(tk__offline_place) == 96);
    CHECK(sizeof(tk__mlflow_point) == 24);
    CHECK(sizeof(tk__curve_head) == 16);
    CHECK(sizeof(tk__curve_bucket) == 32);
}
