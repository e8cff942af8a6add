// Runs every test, or those whose names hold the word given.
#define _XOPEN_SOURCE 700
#include "check.h"

#include <ftw.h>
#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <sys/stat.h>

enum {
    MOST_TESTS = 2048
};

typedef struct test {
    char name[128];
    void (*run)(tk_context *tk);
    void (*run_case)(tk_context *tk, int row);
    int row;
} test;

static test tests[MOST_TESTS];
static int test_count;
static char scratch_folder[1024];

static struct {
    const char *name;
    atomic_int checks;
    atomic_int failures;
    bool is_skipped;
    char memory_folder[32]; // empty unless it takes the place of scratch_folder
    char printed[1 << 16];
} current;

// Ranks check and print from threads of their own.
static atomic_flag output_lock = ATOMIC_FLAG_INIT;

static void lock_output(void) {
    while (atomic_flag_test_and_set(&output_lock))
        sched_yield();
}

static void add(const char *name, test entry) {
    if (test_count == MOST_TESTS || strlen(name) >= sizeof entry.name)
        abort();
    snprintf(entry.name, sizeof entry.name, "%s", name);
    tests[test_count++] = entry;
}

void add_test(const char *name, void (*run)(tk_context *tk)) {
    add(name, (test){.run = run});
}

void add_case(const char *name, void (*run)(tk_context *tk, int row), int row) {
    add(name, (test){.run_case = run, .row = row});
}

bool check(bool holds, const char *file, int line, const char *format, ...) {
    current.checks++;
    if (holds || ++current.failures > 10)
        return holds;
    lock_output();
    printf("FAILED %s, %s:%d: ", current.name, file, line);
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    printf("\n");
    atomic_flag_clear(&output_lock);
    return false;
}

static bool is_near(double value, double expected, double tolerance) {
    return value == expected || fabs(value - expected) <= tolerance ||
           (isnan(value) && isnan(expected));
}

bool check_near(double value, double expected, double tolerance, const char *file, int line) {
    return check(is_near(value, expected, tolerance), file, line, "%.9g is not within %g of %.9g",
                 value, tolerance, expected);
}

bool check_error(tk_context *tk, tk_error_code kind, const char *words, const char *file,
                 int line) {
    bool holds = check(tk_error_code_of(tk) == kind && strstr(tk_error(tk), words), file, line,
                       "expected error %d with \"%s\", but got %d: \"%s\"", (int)kind, words,
                       (int)tk_error_code_of(tk), tk_error(tk));
    tk_clear_error(tk);
    return holds;
}

bool check_values(tk_context *tk, tk_tensor x, const double *expected, int64_t count,
                  double tolerance, const char *file, int line) {
    int64_t found = tk_numel(tk, x);
    const float *floats = tk_dtype_of(tk, x) == TK_DTYPE_F32 ? tk_floats(tk, x) : NULL;
    const int32_t *ints = floats ? NULL : tk_ints(tk, x);
    if ((!floats && !ints) || found != count)
        return check(false, file, line, "expected %lld values, but got %lld. %s", (long long)count,
                     (long long)found, tk_error(tk));
    for (int64_t i = 0; i < count; i++) {
        double value = floats ? (double)floats[i] : (double)ints[i];
        if (!is_near(value, expected[i], tolerance))
            return check(false, file, line, "element %lld is %.9g, not %.9g", (long long)i, value,
                         expected[i]);
    }
    return check(true, file, line, "equal");
}

void skip_test(const char *reason) {
    if (!current.is_skipped)
        printf("skipped %s: %s\n", current.name, reason);
    current.is_skipped = true;
}

bool has_shape(tk_context *tk, tk_tensor x, tk_shape shape) {
    tk_shape found = tk_shape_of(tk, x);
    return !tk_failed(tk) && found.rank == shape.rank &&
           memcmp(found.dims, shape.dims, (size_t)shape.rank * sizeof(int64_t)) == 0;
}

static const void *bytes_of(tk_context *tk, tk_tensor x) {
    return tk_dtype_of(tk, x) == TK_DTYPE_F32 ? (const void *)tk_floats(tk, x) : tk_ints(tk, x);
}

bool same_bits(tk_context *tk, tk_tensor a, tk_tensor b) {
    return has_shape(tk, a, tk_shape_of(tk, b)) && tk_dtype_of(tk, a) == tk_dtype_of(tk, b) &&
           memcmp(bytes_of(tk, a), bytes_of(tk, b), (size_t)tk_numel(tk, a) * sizeof(float)) == 0;
}

// New memory is filled with NaNs, so that reading it before writing it shows.
static void *counted_allocate(size_t size, void *user) {
    counted_heap *heap = user;
    heap->requests++;
    void *memory = heap->fail_from > 0 && heap->requests >= heap->fail_from ? NULL : malloc(size);
    if (!memory)
        return NULL;
    heap->live_bytes += (int64_t)size;
    return memset(memory, 0xff, size);
}

static void counted_release(void *memory, size_t size, void *user) {
    ((counted_heap *)user)->live_bytes -= (int64_t)size;
    free(memory);
}

tk_allocator counting_allocator(counted_heap *heap) {
    return (tk_allocator){counted_allocate, counted_release, heap};
}

void capture_printing(const char *text, void *user) {
    (void)user;
    lock_output();
    size_t used = strlen(current.printed);
    snprintf(current.printed + used, sizeof current.printed - used, "%s", text);
    atomic_flag_clear(&output_lock);
}

const char *printed(void) {
    return current.printed;
}

const char *scratch_path(const char *name) {
    static _Thread_local char paths[8][2048];
    static _Thread_local int next;
    char *path = paths[next++ % 8];
    const char *folder = current.memory_folder[0] ? current.memory_folder : scratch_folder;
    snprintf(path, sizeof paths[0], "%s/%s/", folder, current.name);
    mkdir(path, 0755);
    snprintf(path, sizeof paths[0], "%s/%s/%s", folder, current.name, name);
    return path;
}

void keep_scratch_in_memory(void) {
    snprintf(current.memory_folder, sizeof current.memory_folder, "/dev/shm/trainkit-XXXXXX");
    if (!mkdtemp(current.memory_folder))
        current.memory_folder[0] = 0;
}

int available_isas(tk_isa isas[4]) {
    static const char *const names[] = {"", "scalar", "simd128", "neon", "avx2", "avx512"};
    int count = 0;
    for (tk_isa isa = TK_ISA_SCALAR; isa <= TK_ISA_AVX512; isa++) {
        tk_context *tk = tk_create(&(tk_context_desc){.threads = 1, .max_isa = isa});
        if (strcmp(tk_isa_name(tk), names[isa]) == 0)
            isas[count++] = isa;
        tk_destroy(tk);
    }
    return count;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status;
    (void)kind;
    (void)place;
    return remove(path);
}

static jmp_buf end_of_test;

void abandon_test(const char *reason) {
    skip_test(reason);
    longjmp(end_of_test, 1);
}

static void call_test(const test *test, tk_context *tk) {
    if (setjmp(end_of_test))
        return;
    if (test->run)
        test->run(tk);
    else
        test->run_case(tk, test->row);
}

static void run_test(const test *test) {
    memset(&current, 0, sizeof current);
    current.name = test->name;
    counted_heap heap = {0};
    tk_context *tk = tk_create(&(tk_context_desc){
        .threads = 2, .allocator = counting_allocator(&heap), .print = capture_printing});
    call_test(test, tk);
    CHECK_THAT(current.checks > 0 || current.is_skipped, "the test checks nothing");
    CHECK_THAT(!tk_failed(tk), "the context has failed: %s", tk_error(tk));
    tk_destroy(tk);
    CHECK_THAT(heap.live_bytes == 0, "%lld bytes leaked", (long long)heap.live_bytes);
    if (current.memory_folder[0])
        nftw(current.memory_folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    fflush(stdout);
}

// A word chooses the tests whose names hold it, and "-word" leaves them out.
static bool is_chosen(const char *name, int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        bool leaves_out = argv[i][0] == '-';
        if ((strstr(name, argv[i] + leaves_out) != NULL) == leaves_out)
            return false;
    }
    return true;
}

int main(int argc, char **argv) {
    unsetenv("MLFLOW_TRACKING_URI"); // no test may reach the server of whoever runs it
    setenv("HF_HUB_OFFLINE", "1", 1);
    setenv("TRAINKIT_NO_SPEED_WARNING", "1", 1); // tests that read the output pass at -O0 too
    const char *temporary = getenv("TMPDIR");
    snprintf(scratch_folder, sizeof scratch_folder, "%s/trainkit-XXXXXX",
             temporary ? temporary : "/tmp");
    if (!mkdtemp(scratch_folder)) {
        perror(scratch_folder);
        return 1;
    }
    tk_context *tk = tk_create(NULL);
    printf("instruction sets up to %s\n", tk_isa_name(tk));
    tk_destroy(tk);

    int passed = 0;
    int failed = 0;
    int skipped = 0;
    for (const test *test = tests; test < tests + test_count; test++) {
        if (!is_chosen(test->name, argc, argv))
            continue;
        run_test(test);
        if (current.failures > 0)
            failed++;
        else if (current.is_skipped)
            skipped++;
        else
            passed++;
    }
    nftw(scratch_folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    if (skipped > 0)
        printf("%d passed, %d failed, %d skipped\n", passed, failed, skipped);
    else
        printf("%d passed, %d failed\n", passed, failed);
    return failed > 0 || passed == 0;
}
