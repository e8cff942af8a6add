// Uploads and downloads, against a transport that plays back answers and reaches no network.
#define _XOPEN_SOURCE 700
#include "files.h"
#include "tiny_run.h"

#define OK(body) "HTTP/1.1 200 OK\r\nETag: \"e\"\r\n\r\n" body
#define BEGUN OK("<UploadId>a+b/c</UploadId>")
#define HELLO "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello"

typedef struct script {
    const char *answers[8]; // the last one repeats
    int next;
    char requests[2000];
    char headers[1000]; // of the last request
} script;

static const tk_bucket_desc keys = {.endpoint = "http://127.0.0.1:80/",
                                    .region = "r",
                                    .access_key_id = "id",
                                    .secret_access_key = "hush",
                                    .part_size = 5 << 20,
                                    .num_attempts = 1};

static const char *play(const tk_http_request *request, void *user) {
    script *self = user;
    const char *answer = self->answers[self->next];
    self->next += self->answers[self->next + 1] != NULL;
    append(self->requests, sizeof self->requests, request->method);
    append(self->requests, sizeof self->requests, " ");
    append(self->requests, sizeof self->requests, request->url);
    append(self->requests, sizeof self->requests, "\n");
    self->headers[0] = 0;
    for (const char *const *header = request->headers; *header; header++)
        append(self->headers, sizeof self->headers, *header);
    return request->receive(answer, strlen(answer), request->receiver) ? NULL : "stopped";
}

static script *use(tk_context *tk, script answers) {
    static script current;
    current = answers;
    tk_set_http_transport(tk, (tk_http_transport){play, &current});
    return &current;
}

static void clear_variables(void) {
    static const char *const names[] = {
        "AWS_ACCESS_KEY_ID",  "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN",   "AWS_REGION",
        "AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL",      "AWS_ENDPOINT_URL_S3", "S3_ENDPOINT_URL"};
    for (int i = 0; i < COUNT_OF(names); i++)
        unsetenv(names[i]);
}

static const char *two_parts(void) {
    const char *path = write_file("large", "", 0);
    CHECK(truncate(path, (5 << 20) + 1) == 0);
    return path;
}

static void check_address(tk_context *tk, const char *uri, const char *expected) {
    const script *server = use(tk, (script){.answers = {HELLO}});
    tk_download_file(tk, uri, scratch_path("download"), NULL);
    CHECK_TEXT(server->requests, expected);
}

TEST(bucket_addresses_follow_the_variables) {
    clear_variables();
    const script *server = use(tk, (script){.answers = {HELLO}});
    tk_download_file(tk, "s3://b/k", scratch_path("file"), NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
    CHECK_TEXT(server->requests, "");
    setenv("AWS_ACCESS_KEY_ID", "id", 1);
    setenv("AWS_SECRET_ACCESS_KEY", "hush", 1);
    setenv("AWS_SESSION_TOKEN", "token", 1);
    check_address(tk, "s3://b/a b+/\xc3\xa9?",
                  "GET https://b.s3.us-east-1.amazonaws.com/a%20b%2B/%C3%A9%3F\n");
    CHECK(strstr(server->headers, "x-amz-security-token: token") &&
          !strstr(server->headers, "hush"));
    setenv("AWS_DEFAULT_REGION", "cn-north-1", 1);
    check_address(tk, "s3://b/k", "GET https://b.s3.cn-north-1.amazonaws.com.cn/k\n");
    setenv("AWS_REGION", "eu-west-1", 1);
    check_address(tk, "s3://a.b/k", "GET https://s3.eu-west-1.amazonaws.com/a.b/k\n");
    setenv("S3_ENDPOINT_URL", "http://127.0.0.1:1", 1);
    check_address(tk, "s3://b/k", "GET http://127.0.0.1:1/b/k\n");
    setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:2/", 1);
    check_address(tk, "s3://b/k", "GET http://127.0.0.1:2/b/k\n");
    setenv("AWS_ENDPOINT_URL_S3", "https://LocalHost:443", 1);
    check_address(tk, "s3://b/k", "GET https://localhost/b/k\n");
    tk_download_file(tk, "s3://b/k", scratch_path("file"), &keys);
    CHECK(!strstr(server->headers, "token") && strstr(server->headers, "/r/s3/aws4_request"));
    clear_variables();
}

TEST(bucket_arguments_are_checked_before_any_request) {
    static const struct {
        const char *uri;
        tk_bucket_desc desc;
        const char *words;
    } cases[] = {
        {NULL, {0}, "the URI is missing"},
        {"gs://me:hush@b/k", {0}, "\"gs://b/k\" is neither"},
        {"s3://me:hush@b/k", {0}, "a bucket's name"},
        {"s3://b", {0}, "must end in a file's name"},
        {"s3://b/k/", {0}, "must end in a file's name"},
        {"s3://b/k", {.part_size = 1000}, "from 5 MiB to 5 GiB"},
        {"s3://b/k", {.num_attempts = -1}, "num_attempts"},
        {"s3://b/k", {.endpoint = "127.0.0.1"}, "the endpoint must be"},
        {"s3://b/k", {.endpoint = "http://me:hush@127.0.0.1"}, "the endpoint must be"},
        {"s3://b/k", {.region = "a/b"}, "not the name of a region"},
        {"s3://b/k", {.access_key_id = "id"}, "needs credentials"},
        {"s3://b/k", {.access_key_id = "id", .secret_access_key = "hush\n"}, "a line break"},
    };
    clear_variables();
    const script *server = use(tk, (script){.answers = {HELLO}});
    for (int i = 0; i < COUNT_OF(cases); i++) {
        tk_upload_file(tk, "file", cases[i].uri, &cases[i].desc);
        CHECK(!strstr(tk_error(tk), "hush"));
        CHECK_ERROR(tk, TK_ERR_ARGUMENT, cases[i].words);
    }
    tk_upload_file(tk, scratch_path("absent"), "s3://b/k", &keys);
    CHECK_ERROR(tk, TK_ERR_FILE, "cannot open");
    tk_upload_file(tk, scratch_path("."), "s3://b/k", &keys);
    CHECK_ERROR(tk, TK_ERR_FILE, "not a plain file");
    CHECK_TEXT(server->requests, "");
}

TEST(bucket_in_a_folder_takes_and_gives_files) {
    char uri[1000];
    snprintf(uri, sizeof uri, "file://%s", scratch_path("deep/er/a b+%20"));
    tk_upload_file(tk, write_file("source", "hello", 5), uri, NULL);
    tk_download_file(tk, uri, scratch_path("copy"), NULL);
    CHECK_TEXT(read_file(scratch_path("deep/er/a b+%20")).bytes, "hello");
    CHECK_TEXT(read_file(scratch_path("copy")).bytes, "hello");
}

TEST(bucket_download_replaces_a_file_only_with_a_whole_one) {
    static const char *const faults[][2] = {
        {"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhel", "cut off"},
        {"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhel", "may not be the whole"},
        {"HTTP/1.1 206 OK\r\nContent-Length: 3\r\n\r\nhel", "may not be the whole"},
        {OK("hel"), "may not be the whole"},
        {"HTTP/1.1 404 No\r\n\r\n<Error><Code>NoSuchKey</Code></Error>", "404 (NoSuchKey)"},
    };
    for (int i = 0; i < COUNT_OF(faults); i++) {
        use(tk, (script){.answers = {faults[i][0]}});
        tk_download_file(tk, "s3://b/k", write_file("file", "old", 3), &keys);
        CHECK_ERROR(tk, TK_ERR_FILE, faults[i][1]);
        CHECK(!strcmp(read_file(scratch_path("file")).bytes, "old") &&
              count_files(scratch_path(".")) == 1);
    }
    tk_bucket_desc twice = keys;
    twice.num_attempts = 2;
    use(tk, (script){.answers = {faults[0][0], HELLO}});
    tk_download_file(tk, "s3://b/k", scratch_path("file"), &twice);
    CHECK_TEXT(read_file(scratch_path("file")).bytes, "hello");
}

TEST(bucket_upload_in_parts_is_aborted_after_an_error_within_a_200) {
    const script *server = use(
        tk, (script){.answers = {
                         BEGUN, OK(""), OK(""),
                         OK(" <Error><Code>InternalError</Code><Message>hush</Message></Error>")}});
    tk_upload_file(tk, two_parts(), "s3://b/k", &keys);
    CHECK(!strstr(tk_error(tk), "hush"));
    CHECK_ERROR(tk, TK_ERR_FILE, "200 (InternalError)");
    CHECK_TEXT(server->requests, "POST http://127.0.0.1/b/k?uploads=\n"
                                 "PUT http://127.0.0.1/b/k?partNumber=1&uploadId=a%2Bb%2Fc\n"
                                 "PUT http://127.0.0.1/b/k?partNumber=2&uploadId=a%2Bb%2Fc\n"
                                 "POST http://127.0.0.1/b/k?uploadId=a%2Bb%2Fc\n"
                                 "DELETE http://127.0.0.1/b/k?uploadId=a%2Bb%2Fc\n");
    use(tk, (script){.answers = {BEGUN, OK("  ")}});
    tk_upload_file(tk, two_parts(), "s3://b/k", &keys);
    CHECK_ERROR(tk, TK_ERR_FILE, "has no result");
}

#define PAGE(more) OK("<ListBucketResult><Key>r/notes</Key>" more "</ListBucketResult>")
#define FIRST_PAGE                                                                                 \
    PAGE("<IsTruncated>true</IsTruncated><NextContinuationToken>&lt;&#34;&#x3d;</"                 \
         "NextContinuationToken>")
#define LAST_PAGE PAGE("<Key>r/a&amp;9</Key><Key>r/a&amp;10</Key><Key>r/a&amp;11/x</Key>")

// What is fetched is no checkpoint, so a resume that comes as far as that says so.
static void try_resuming(tk_context *tk) {
    tk_module *model = tk_linear_layer(tk, &(tk_linear_layer_desc){1, 1, true});
    tk_trainer *trainer =
        tk_trainer_create(tk, &(tk_trainer_desc){.model = model, .run_name = "r"});
    remove(scratch_path("saved/a&10"));
    tk_add_callback(trainer, tk_checkpoint_saver(
                                 tk, &(tk_checkpoint_saver_desc){.folder = scratch_path("saved"),
                                                                 .filename = "a&{batch}",
                                                                 .auto_resume = true}));
    tk_add_callback(trainer,
                    tk_remote_uploader(tk, &(tk_remote_uploader_desc){"s3://b/", keys,
                                                                      .upload_staging_folder =
                                                                          scratch_path("staged")}));
    tk_log_metric(trainer, "x", 1);
    tk_release(trainer);
}

TEST(bucket_lists_are_read_to_their_last_page) {
    const script *server = use(tk, (script){.answers = {FIRST_PAGE, LAST_PAGE, HELLO}});
    try_resuming(tk);
    CHECK_ERROR(tk, TK_ERR_FORMAT, "cannot resume");
    CHECK_TEXT(
        server->requests,
        "GET http://127.0.0.1/b?delimiter=%2F&list-type=2&prefix=r%2F\n"
        "GET "
        "http://127.0.0.1/b?continuation-token=%3C%22%3D&delimiter=%2F&list-type=2&prefix=r%2F\n"
        "GET http://127.0.0.1/b/r/a%2610\n");
    use(tk, (script){.answers = {OK("<html>Please log in</html>")}});
    try_resuming(tk);
    CHECK_ERROR(tk, TK_ERR_FILE, "has no list");
    use(tk, (script){.answers = {FIRST_PAGE}});
    try_resuming(tk);
    CHECK_ERROR(tk, TK_ERR_FILE, "over 1000 pages");
}

TEST(bucket_answers_may_be_damaged_anywhere) {
    for (uint64_t seed = 0; seed < 200; seed++) {
        char page[] = FIRST_PAGE;
        flip_bytes((unsigned char *)page, sizeof page - 1, seed);
        use(tk, (script){.answers = {page, PAGE("")}});
        try_resuming(tk);
        CHECK(!tk_failed(tk) || tk_error_code_of(tk) == TK_ERR_FILE);
        tk_clear_error(tk);
    }
}

static void upload_small(tk_context *tk) {
    use(tk, (script){.answers = {OK("")}});
    tk_upload_file(tk, write_file("small", "x", 1), "s3://b/k", &keys);
}

static void begin_parts(tk_context *tk) {
    use(tk, (script){.answers = {OK("<Code>x</Code>")}});
    tk_upload_file(tk, two_parts(), "s3://b/k", &keys);
}

static void list_and_fetch(tk_context *tk) {
    use(tk, (script){.answers = {FIRST_PAGE, LAST_PAGE, "HTTP/1.1 403 No\r\n\r\n"}});
    try_resuming(tk);
}

TEST(bucket_when_any_allocation_fails) {
    void (*const tasks[])(tk_context *) = {upload_small, begin_parts, list_and_fetch};
    for (int i = 0; i < COUNT_OF(tasks); i++) {
        for (int64_t refused = 2, requests = 2; requests >= refused - 1; refused++) {
            counted_heap heap = {.fail_from = refused};
            tk_context *own =
                tk_create(&(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
            tasks[i](own);
            requests = heap.requests;
            CHECK_THAT((tk_error_code_of(own) == TK_ERR_MEMORY) == (requests >= refused), "%s",
                       tk_error(own));
            tk_destroy(own);
            CHECK(heap.live_bytes == 0);
        }
    }
}
