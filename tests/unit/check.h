// The test harness. Each test gets a fresh context `tk` with two threads, whose printing is
// captured. A test fails if it checks nothing, leaves an error in `tk`, or leaks memory.
#pragma once

#include "trainkit.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

void add_test(const char *name, void (*run)(tk_context *tk));

// Adds a test that is made from a row of a table. It copies the name.
void add_case(const char *name, void (*run)(tk_context *tk, int row), int row);

#define TEST(name)                                                                                 \
    static void test_##name(tk_context *tk);                                                       \
    __attribute__((constructor)) static void add_##name(void) {                                    \
        add_test(#name, test_##name);                                                              \
    }                                                                                              \
    static void test_##name(tk_context *tk __attribute__((unused)))

// Each check returns whether it held, and the test goes on either way.
bool check(bool holds, const char *file, int line, const char *format, ...) TK__PRINTF(4, 5);
bool check_near(double value, double expected, double tolerance, const char *file, int line);
bool check_error(tk_context *tk, tk_error_code kind, const char *words, const char *file, int line);
bool check_values(tk_context *tk, tk_tensor x, const double *expected, int64_t count,
                  double tolerance, const char *file, int line);

#define CHECK(condition) check(condition, __FILE__, __LINE__, "%s", #condition)
#define CHECK_THAT(condition, ...) check(condition, __FILE__, __LINE__, __VA_ARGS__)
#define CHECK_NEAR(value, expected, tolerance)                                                     \
    check_near(value, expected, tolerance, __FILE__, __LINE__)

// The context has failed with this kind and a message that holds `words`. Clears the error.
#define CHECK_ERROR(tk, kind, words) check_error(tk, kind, words, __FILE__, __LINE__)

// A tensor of either type holds exactly these values, in row-major order.
#define CHECK_VALUES(tk, x, tolerance, ...)                                                        \
    check_values(tk, x, (double[]){__VA_ARGS__}, COUNT_OF(((double[]){__VA_ARGS__})), tolerance,   \
                 __FILE__, __LINE__)

// Counts the running test as skipped, and says why. Return from the test after it.
void skip_test(const char *reason);

// The same from within a helper, on the test's own thread: it leaves the test at once.
__attribute__((noreturn)) void abandon_test(const char *reason);

#ifdef __EMSCRIPTEN__
#define END_HERE_ON_WEBASSEMBLY(reason) abandon_test(reason)
#else
#define END_HERE_ON_WEBASSEMBLY(reason) ((void)0)
#endif

// What a context has that asked for `count` threads.
#ifdef TRAINKIT_NO_THREADS
#define THREADS_FOR(count) 1
#else
#define THREADS_FOR(count) (count)
#endif

#define FLOATS(tk, shape, ...) tk_from_floats(tk, (float[]){__VA_ARGS__}, shape)
#define INTS(tk, shape, ...) tk_from_ints(tk, (int32_t[]){__VA_ARGS__}, shape)

bool has_shape(tk_context *tk, tk_tensor x, tk_shape shape);

// Whether two tensors have the same shape and the same bits.
bool same_bits(tk_context *tk, tk_tensor a, tk_tensor b);

// An allocator that counts, and refuses every request from number `fail_from` on, if that is set.
typedef struct counted_heap {
    int64_t requests;
    int64_t fail_from;
    int64_t live_bytes;
} counted_heap;

tk_allocator counting_allocator(counted_heap *heap);

// For the `print` of a context of the test's own making.
static inline void print_nothing(const char *text, void *user) {
    (void)text;
    (void)user;
}

// The `print` of the test's own context and of its ranks.
void capture_printing(const char *text, void *user);

// All that went there.
const char *printed(void);

// A path in a folder of this test's own. A thread's last eight results stay valid.
const char *scratch_path(const char *name);

// Moves that folder to /dev/shm, if there is one, for a test that would mostly wait for fsync. Call
// it first.
void keep_scratch_in_memory(void);

// The instruction sets that this build can run here, from the narrowest. Returns their number.
int available_isas(tk_isa isas[4]);

// The family and head in a row of the library's own table, or NULL past its end.
const char *architecture_at(int index, tk_head *head);

// For the `data` that a job system gets: the tasks, and the share of the threads' time that they
// fill if all items cost the same. It is in internals.c.
int64_t count_tasks(const void *data, double *evenness);
