#define _POSIX_C_SOURCE 200809L
#include "check.h"

#include <float.h>

TEST(the_first_error_sticks_until_it_is_cleared) {
    CHECK(!tk_failed(tk) && tk_error(tk)[0] == 0);
    tk_fail(tk, "sensor %d\033[31m is silent", 7);
    tk_fail(tk, "a later failure");
    CHECK(!tk_exists(tk, tk_full(tk, TK_SHAPE(1), 0)));
    CHECK(tk_mlp(tk, &(tk_mlp_desc){.inputs = 1, .outputs = 1}) == NULL);
    CHECK(strcmp(tk_error(tk), "sensor 7 [31m is silent") == 0);
    CHECK_ERROR(tk, TK_ERR_USER, "sensor 7");
    CHECK(tk_exists(tk, tk_full(tk, TK_SHAPE(1), 0)));
}

TEST(a_context_that_could_not_be_made_is_a_failed_one) {
    counted_heap heap = {.fail_from = 1};
    tk_context *none = tk_create(&(tk_context_desc){.allocator = counting_allocator(&heap)});
    tk_module *model = tk_mlp(none, &(tk_mlp_desc){.inputs = 1, .outputs = 1});
    tk_scope scope = tk_scope_begin(none);
    tk_backward(none, tk_relu(none, tk_forward(model, tk_full(none, TK_SHAPE(1), 0))));
    tk_add_parameter(model, "weight", TK_NO_TENSOR);
    tk_scope_end(none, scope);
    CHECK(none == NULL && tk_parameter_count(model) == 0);
    CHECK_ERROR(none, TK_ERR_MEMORY, "out of memory");
    tk_destroy(none);
}

static void check_refused(tk_context_desc desc, const char *words) {
    tk_context *tk = tk_create(&desc);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, words);
    tk_destroy(tk);
}

TEST(bad_context_options_are_named) {
    check_refused((tk_context_desc){.threads = -1}, "threads is -1");
    check_refused((tk_context_desc){.allocator.release = counting_allocator(NULL).release},
                  "both allocate and release");
    CHECK(tk_threads(tk) == THREADS_FOR(2));
}

TEST(the_environment_caps_the_instruction_set) {
    const char *value = getenv("TRAINKIT_ISA");
    char *before = strdup(value ? value : "");
    setenv("TRAINKIT_ISA", "scalar", 1);
    tk_context *capped = tk_create(NULL);
    CHECK(strcmp(tk_isa_name(capped), "scalar") == 0);
    tk_destroy(capped);
    setenv("TRAINKIT_ISA", "sse9", 1);
    check_refused((tk_context_desc){0}, "TRAINKIT_ISA is \"sse9\"");
    setenv("TRAINKIT_ISA", before, 1);
    free(before);
}

TEST(the_pool_reuses_blocks_and_respects_the_limit) {
    counted_heap heap = {0};
    tk_context *own = tk_create(
        &(tk_context_desc){.memory_limit = 1 << 20, .allocator = counting_allocator(&heap)});
    tk_drop(own, tk_full(own, TK_SHAPE(150000), 0));
    tk_memory_stats first = tk_memory(own);
    CHECK(first.peak_in_use >= 600000 && first.in_use < 10000);
    CHECK((int64_t)first.reserved == heap.live_bytes &&
          (int64_t)first.allocator_calls == heap.requests);
    tk_drop(own, tk_full(own, TK_SHAPE(150000), 0));
    CHECK(tk_memory(own).allocator_calls == first.allocator_calls);

    // This fits only if the waiting block is given back first.
    CHECK(tk_exists(own, tk_full(own, TK_SHAPE(200000), 0)));
    tk_full(own, TK_SHAPE(200000), 0);
    CHECK_ERROR(own, TK_ERR_MEMORY, "would pass the memory limit of 1048576");
    CHECK(tk_exists(own, tk_full(own, TK_SHAPE(100), 0)));
    CHECK(tk_memory(own).peak_reserved <= 1 << 20);
    tk_destroy(own);
    CHECK(heap.live_bytes == 0);
}

TEST(the_clock_runs_forward) {
    double start = tk_seconds();
    int readings = 0;
    while (tk_seconds() == start && readings < 10000000)
        readings++;
    CHECK(tk_seconds() > start);
}

TEST(ops_leave_the_callers_float_mode_alone) {
    volatile float smallest = FLT_MIN;
    tk_relu(tk, tk_full(tk, TK_SHAPE(100000), 1));
    CHECK(smallest / 4 > 0);
}

TEST(a_programs_line_goes_where_the_librarys_do) {
    tk_print_line(tk, "%d rows of \"%s\"", 3, "a\033b");
    tk_fail(tk, "enough");
    tk_print_line(tk, "too late");
    CHECK_ERROR(tk, TK_ERR_USER, "enough");
    CHECK_THAT(strcmp(printed(), "3 rows of \"a b\"\n") == 0, "%s", printed());
}

TEST(releasing_a_context_is_an_error_in_it) {
    tk_release(tk);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "tk_release: this is a context, not an object");
    tk_fail(tk, "%600s", "a long message");
    tk_release(tk);
    CHECK_ERROR(tk, TK_ERR_USER, "a long message");
    CHECK(tk_exists(tk, tk_full(tk, TK_SHAPE(1), 0)));
}
