// A tiny run on a machine that has nothing: its model comes from the hub and its checkpoint from a
// bucket, and it sends to that bucket and to MLflow. The servers are one transport, which keeps
// what it gets in "out", where it is compared like any other file.
#define _XOPEN_SOURCE 700
#include "../unit/fake_hub.h"
#include "../unit/fake_server.h"
#include "faults.h"

#include <ftw.h>

#define BUCKET_HOST "http://bucket.invalid"

static void answer(const tk_http_request *request, int status, const char *body, size_t size) {
    char head[64];
    snprintf(head, sizeof head, "HTTP/1.1 %d\r\nContent-Length: %zu\r\n\r\n", status, size);
    if (request->receive(head, strlen(head), request->receiver) && request->method[0] != 'H')
        request->receive(body, size, request->receiver);
}

static void list_bucket(const tk_http_request *request) {
    char list[1000] = "<ListBucketResult>";
    DIR *listing = opendir("out/bucket");
    for (const struct dirent *entry; (entry = readdir(listing)) != NULL;) {
        if (entry->d_name[0] == '.')
            continue;
        append(list, sizeof list, "<Key>out/checkpoints/");
        append(list, sizeof list, entry->d_name);
        append(list, sizeof list, "</Key>");
    }
    closedir(listing);
    append(list, sizeof list, "</ListBucketResult>");
    answer(request, 200, list, strlen(list));
}

// All its objects are in one folder.
static void serve_bucket(const tk_http_request *request) {
    char path[128];
    snprintf(path, sizeof path, "out/bucket%s", strrchr(request->url, '/'));
    contents object = read_file(request->body_path ? request->body_path : path);
    CHECK(object.size < sizeof object.bytes - 1);
    if (strchr(request->url, '?')) {
        list_bucket(request);
    } else if (request->body_path) {
        write_file("in/object", object.bytes, object.size);
        CHECK(rename("in/object", path) == 0);
        answer(request, 200, "", 0);
    } else {
        answer(request, object.size > 0 ? 200 : 404, object.bytes, object.size);
    }
}

static void serve_mlflow(const tk_http_request *request, fake_server *server) {
    server->log[0] = 0;
    answer_fake(request, server);
    FILE *log = fopen("out/logs-of-mlflow", "ab");
    CHECK(log && fputs(server->log, log) >= 0 && fclose(log) == 0);
}

static const char *serve(const tk_http_request *request, void *mlflow) {
    fault *plan = file_fault;
    file_fault = NULL; // the servers' disks are sound
    if (strstr(request->url, FAKE_URI))
        serve_mlflow(request, mlflow);
    else if (strstr(request->url, BUCKET_HOST))
        serve_bucket(request);
    else
        serve_folder(request, &(int){0});
    file_fault = plan;
    return NULL;
}

static void learn_remotely(tk_context *tk, const char *duration) {
    static const int32_t ids[] = {1, 2, 3, 4};
    tk_set_http_transport(tk, (tk_http_transport){serve, serve_fake(tk)});
    tk_module *model = tk_from_pretrained(tk, "owner/tiny", NULL).model;
    tk_array_dataset_desc data = {1,
                                  {{"input", ids, TK_DTYPE_I32, TK_SHAPE(4), 0},
                                   {"target", ids, TK_DTYPE_I32, TK_SHAPE(4), 0}}};
    tk_trainer *trainer =
        tk_trainer_create(tk, &(tk_trainer_desc){.model = model,
                                                 .train.dataset = tk_array_dataset(tk, &data),
                                                 .optimizer = tk_sgd(tk, NULL),
                                                 .duration = duration,
                                                 .run_name = "out"});
    tk_mlflow_logger_desc mlflow = {.tracking_uri = FAKE_URI, .upload_files = true};
    tk_remote_uploader_desc uploader = {
        .bucket_uri = "s3://b", .bucket = {BUCKET_HOST, "r", "id", "hush", .num_attempts = 1}};
    tk_add_callback(trainer, tk_mlflow_logger(tk, &mlflow));
    tk_add_callback(trainer, tk_remote_uploader(tk, &uploader));
    tk_add_callback(trainer,
                    tk_checkpoint_saver(tk, &(tk_checkpoint_saver_desc){.auto_resume = true}));
    tk_fit(trainer);
    tk_close(trainer);
    tk_save_weights(model, "out/model.safetensors");
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status;
    (void)kind;
    (void)place;
    return remove(path);
}

void prepare_remote(tk_context *tk) {
    use_own_cache("out/hub");
    unsetenv("HF_TOKEN");
    unsetenv("HF_TOKEN_PATH");
    publish(tk);
    mkdir("out", 0755);
    mkdir("out/bucket", 0755);
    learn_remotely(tk, "1ep");
    const char *lost[] = {"out/hub", "out/checkpoints", "out/mlflow", "out/uploads"};
    for (int i = 0; i < COUNT_OF(lost); i++)
        CHECK(nftw(lost[i], remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0);
    setenv("HF_HUB_OFFLINE", "1", 1);
}

void finish_remote(tk_context *tk) {
    unsetenv("HF_HUB_OFFLINE");
    learn_remotely(tk, "2ep");
    setenv("HF_HUB_OFFLINE", "1", 1); // without this transport, no server must be reached
}
