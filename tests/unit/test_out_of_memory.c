// A whole run with each of its allocations refused in turn, and under memory limits.
#define _XOPEN_SOURCE 700
#include "files.h"
#include "gzip_fixtures.h"

static const unsigned char labels[] = {0, 0, 8, 1, 0, 0, 0, 4, 0, 1, 2, 1};

static tk_module *tiny_cnn(tk_context *tk) {
    return tk_cnn(tk, &(tk_cnn_desc){TK_SHAPE(1, 10, 20), {2}, 4, 3, 0.1f});
}

static tk_trainer_desc tiny_job(tk_context *tk, const char *images) {
    tk_dataset *data = tk_idx_dataset(
        tk, &(tk_idx_dataset_desc){{.path = images}, {.data = labels, .size = sizeof labels}});
    tk_split split = tk_random_split(data, 0.25, 0);
    tk_trainer_desc desc = {.model = tiny_cnn(tk),
                            .train = {.dataset = split.train, .shuffle = true},
                            .eval = {.dataset = split.eval},
                            .metrics = {tk_accuracy(tk)}};
    return desc;
}

// Returns whether it got through. Nothing but a lack of memory may stop it.
static bool run_everything(counted_heap *heap, size_t limit, const char *images) {
    tk_context *tk = tk_create(&(tk_context_desc){.threads = 2,
                                                  .memory_limit = limit,
                                                  .allocator = counting_allocator(heap),
                                                  .print = print_nothing});
    tk_trainer_desc desc = tiny_job(tk, images);
    tk_run_flags flags = {.output_dir = scratch_path("starved"),
                          .per_device_train_batch_size = 2,
                          .dataloader_num_workers = 2,
                          .max_grad_norm = 1,
                          .overwrite_output_dir = true,
                          .report_to = "csv"};
    tk_trainer *trainer = tk_trainer_from_flags(tk, &flags, &desc);
    tk_add_callback(trainer, tk_early_stopper(tk, NULL));
    tk_fit(trainer);
    tk_save_run(desc.model, tk_all_results(trainer), scratch_path("starved"));
    tk_load_weights(desc.model, TK_FILE(scratch_path("starved/model.safetensors")), NULL);
    bool succeeded = !tk_failed(tk);
    CHECK(limit == 0 || tk_memory(tk).peak_reserved <= limit);
    if (!succeeded)
        CHECK_ERROR(tk, TK_ERR_MEMORY, limit ? "the memory limit" : "out of memory");
    tk_destroy(tk);
    CHECK(heap->live_bytes == 0);
    return succeeded;
}

// The path outlives those that scratch_path lends.
static const char *write_images(void) {
    static char path[2048];
    snprintf(path, sizeof path, "%s", write_file("images.gz", gzip_members, sizeof gzip_members));
    return path;
}

TEST(a_run_survives_the_refusal_of_any_allocation) {
    const char *images = write_images();
    int64_t refused = 1;
    while (refused < 2000 && !run_everything(&(counted_heap){.fail_from = refused}, 0, images))
        refused++;
    CHECK(refused > 100 && refused < 2000);
    CHECK(count_files(scratch_path("starved")) == 5);
}

TEST(a_run_stays_within_any_memory_limit) {
    const char *images = write_images();
    const size_t least = 8000;
    const size_t most = 8000000;
    size_t limit = least;
    while (limit < most && !run_everything(&(counted_heap){0}, limit, images))
        limit += limit / 16;
    CHECK(limit > least && limit < most);
}

static void get_index(tk_context *tk, int64_t index, tk_batch *sample, void *user) {
    (void)user;
    tk_put(tk, sample, "input", tk_full(tk, TK_SHAPE(3), (float)index));
}

TEST(a_loader_goes_on_once_there_is_memory_again) {
    bool was_refused = true;
    for (int refused = 1; was_refused; refused++) {
        counted_heap heap = {0};
        tk_context *own =
            tk_create(&(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
        tk_dataset *data =
            tk_function_dataset(own, &(tk_function_dataset_desc){2, get_index, NULL});
        tk_loader *loader = tk_loader_create(own, &(tk_loader_desc){.dataset = data, .workers = 1});
        heap.fail_from = heap.requests + refused;
        tk_batch batch;
        was_refused = !tk_next_batch(loader, &batch);
        heap.fail_from = 0;
        if (was_refused) {
            CHECK_ERROR(own, TK_ERR_MEMORY, "out of memory");
            tk_next_batch(loader, &batch);
        }
        CHECK_VALUES(own, tk_get(own, &batch, "input"), 0, 0, 0, 0, 1, 1, 1);
        tk_destroy(own);
        CHECK(heap.live_bytes == 0);
    }
}

TEST(loading_without_memory_leaves_the_model_whole) {
    static char file[16384], before[16384], after[16384];
    size_t size = tk_save_weights_to_memory(tiny_cnn(tk), file, sizeof file);
    bool was_refused = true;
    for (int refused = 1; was_refused; refused++) {
        counted_heap heap = {0};
        tk_context *own = tk_create(
            &(tk_context_desc){.threads = 1, .seed = 1, .allocator = counting_allocator(&heap)});
        tk_module *model = tiny_cnn(own);
        tk_save_weights_to_memory(model, before, sizeof before);
        heap.fail_from = heap.requests + refused;
        tk_load_weights(model, TK_MEMORY(file, size), NULL);
        was_refused = tk_failed(own);
        if (was_refused)
            CHECK_ERROR(own, TK_ERR_MEMORY, "out of memory");
        heap.fail_from = 0;
        tk_save_weights_to_memory(model, after, sizeof after);
        CHECK(memcmp(after, was_refused ? before : file, size) == 0);
        tk_destroy(own);
    }
}
