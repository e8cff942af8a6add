// Tensors of more than 2^31 elements. Two at a time take 17 GB, and a file 9 GB of disk.
#define _XOPEN_SOURCE 700
#include "../unit/files.h"

#include <sys/mman.h>

#define S TK_SHAPE
#define ROWS INT64_C(32771) // the last three lie past 2^31
#define COLUMNS INT64_C(65536)
#define COUNT (ROWS * COLUMNS)

// Element [r][c] is r + c % 256 / 256, which a float holds exactly.
static double value_at(int64_t element) {
    int64_t row = element / COLUMNS;
    return (double)row + (double)(element % 256) / 256;
}

static double row_at(int64_t element) {
    return floor(value_at(element));
}

static tk_tensor row_numbers(tk_context *tk) {
    static float rows[ROWS];
    for (int64_t row = 0; row < ROWS; row++)
        rows[row] = (float)row;
    return tk_from_floats(tk, rows, S(ROWS, 1));
}

static tk_tensor make_huge(tk_context *tk) {
    static float columns[COLUMNS];
    for (int64_t column = 0; column < COLUMNS; column++)
        columns[column] = (float)value_at(column);
    return tk_add(tk, row_numbers(tk), tk_from_floats(tk, columns, S(COLUMNS)));
}

// Looks at a few elements of each row, and at all from just before 2^31 on.
static bool holds(tk_context *tk, tk_tensor x, double (*expected)(int64_t), double factor) {
    tk_scope scope = tk_scope_begin(tk);
    const float *values = tk_floats(tk, x);
    bool is_right = values && tk_numel(tk, x) == COUNT;
    for (int64_t i = 0; is_right && i < COUNT; i += i < INT32_MAX - COLUMNS ? 9973 : 1)
        is_right = values[i] == factor * expected(i);
    tk_scope_end(tk, scope);
    return is_right;
}

static double one(int64_t element) {
    (void)element;
    return 1;
}

static double one_in_last_row(int64_t element) {
    return element >= COUNT - COLUMNS;
}

static void check_elementwise(tk_context *tk, tk_tensor x) {
    tk_tensor full = tk_full(tk, S(COUNT), 3);
    CHECK(holds(tk, full, one, 3));
    tk_drop(tk, full);
    tk_tensor doubled = tk_scale(tk, x, 2);
    CHECK(holds(tk, doubled, value_at, 2));
    tk_drop(tk, doubled);
    CHECK(holds(tk, tk_relu(tk, x), value_at, 1));
}

static void check_reductions(tk_context *tk, tk_tensor x) {
    CHECK_NEAR(tk_item(tk, tk_mean(tk, x, NULL)), value_at(COUNT - 1) / 2, 0.02);
    CHECK_NEAR(tk_item(tk, tk_max(tk, x, NULL)), value_at(COUNT - 1), 0);
    CHECK_VALUES(tk, tk_slice(tk, tk_argmax(tk, x, 1), 0, -1, ROWS, 1), 0, 255);
    tk_argmax(tk, tk_reshape(tk, x, S(-1)), 0);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "tk_argmax");
    tk_tensor sums = tk_sum(tk, tk_require_grad(tk, x), &(tk_reduce_desc){TK_AXES(1), true});
    tk_backward(tk, tk_sum(tk, tk_mul(tk, sums, row_numbers(tk)), NULL));
    CHECK(holds(tk, tk_grad(tk, x), row_at, 1));
}

static void check_slices(tk_context *tk, tk_tensor x) {
    tk_tensor flat = tk_reshape(tk, tk_require_grad(tk, x), S(-1));
    CHECK_VALUES(tk, tk_slice(tk, flat, 0, 5, COUNT, COUNT - 6), 0, value_at(5),
                 value_at(COUNT - 1));
    tk_backward(tk, tk_sum(tk, tk_slice(tk, flat, 0, COUNT - COLUMNS, COUNT, 1), NULL));
    CHECK(holds(tk, tk_grad(tk, x), one_in_last_row, 1));
}

static void check_embedding(tk_context *tk, tk_tensor x) {
    tk_tensor ids = INTS(tk, S(2), ROWS - 1, ROWS - 1);
    tk_tensor rows = tk_embedding(tk, ids, tk_require_grad(tk, x), NULL);
    CHECK_VALUES(tk, tk_slice(tk, rows, 1, -1, COLUMNS, 1), 0, value_at(COUNT - 1),
                 value_at(COUNT - 1));
    tk_backward(tk, tk_sum(tk, rows, NULL));
    CHECK(holds(tk, tk_grad(tk, x), one_in_last_row, 2));
}

// The product picks the last column. Its gradient is a product with a huge result.
static void check_product(tk_context *tk, tk_tensor x) {
    tk_tensor picker = tk_pad(tk, tk_full(tk, S(1, 1), 1), 0, COLUMNS - 1, 0, 0);
    tk_tensor column = tk_matmul(tk, tk_require_grad(tk, x), tk_require_grad(tk, picker), NULL);
    CHECK_VALUES(tk, tk_slice(tk, column, 0, 0, ROWS, ROWS - 1), 0, value_at(COLUMNS - 1),
                 value_at(COUNT - 1));
    tk_backward(tk, tk_sum(tk, tk_slice(tk, column, 0, -1, ROWS, 1), NULL));
    CHECK_VALUES(tk, tk_slice(tk, tk_grad(tk, picker), 0, -1, COLUMNS, 1), 0, value_at(COUNT - 1));
    tk_tensor grad = tk_reshape(tk, tk_grad(tk, x), S(-1));
    CHECK_NEAR(tk_item(tk, tk_sum(tk, grad, NULL)), 1, 0);
    CHECK_VALUES(tk, tk_slice(tk, grad, 0, -2, COUNT, 1), 0, 0, 1);
}

// Loading by path would hold the file beside the old weights and the new, so the file is mapped.
static void check_weight_file(tk_context *tk, tk_tensor x) {
    const char *path = scratch_path("huge.safetensors");
    tk_module *model = tk_module_create(tk, NULL);
    tk_tensor weight = tk_add_parameter(model, "weight", x);
    tk_drop(tk, x);
    tk_save_weights(model, path);
    tk_tensor zeros = tk_full(tk, S(ROWS, COLUMNS), 0);
    tk_assign(tk, weight, zeros);
    tk_drop(tk, zeros);
    int file = open(path, O_RDONLY);
    size_t size = (size_t)lseek(file, 0, SEEK_END);
    void *bytes = mmap(NULL, size, PROT_READ, MAP_SHARED, file, 0);
    if (CHECK(bytes != MAP_FAILED)) {
        tk_load_weights(model, TK_MEMORY(bytes, size), NULL);
        CHECK(holds(tk, weight, value_at, 1));
        munmap(bytes, size);
    }
    close(file);
    remove(path);
    tk_release(model);
}

static void check_npy_file(tk_context *tk, tk_tensor x) {
    const char *path = scratch_path("huge.npy");
    tk_scope scope = tk_scope_begin(tk);
    tk_save_npy(tk, tk_array_of_tensor(tk, NULL, x), path);
    tk_scope_end(tk, scope);
    tk_drop(tk, x);
    CHECK(holds(tk, tk_read_npy_tensor(tk, TK_FILE(path), NULL), value_at, 1));
    remove(path);
}

TEST(tensors_of_more_than_2_to_the_31_elements_work) {
    void (*const checks[])(tk_context *, tk_tensor) = {
        check_elementwise, check_reductions,  check_slices,  check_embedding,
        check_product,     check_weight_file, check_npy_file};
    tk_context *own = tk_create(&(tk_context_desc){.threads = 2, .memory_limit = (size_t)19.6e9});
    for (int i = 0; i < COUNT_OF(checks); i++) {
        tk_scope scope = tk_scope_begin(own);
        checks[i](own, make_huge(own));
        CHECK_THAT(!tk_failed(own), "check %d: %s", i, tk_error(own));
        tk_clear_error(own);
        tk_scope_end(own, scope);
    }
    tk_destroy(own);
}
