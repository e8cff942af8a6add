// The hub through a transport that serves a folder. tests/interop/test_hub.py has real sockets.
#define _POSIX_C_SOURCE 200809L
#include "check.h"
#include "fake_hub.h"

TEST(hub_is_asked_only_once) {
    int requests = 0;
    publish(tk);
    use_own_cache("home");
    tk_set_http_transport(tk, (tk_http_transport){serve_folder, &requests});
    CHECK(tk_from_pretrained(tk, "owner/tiny", NULL).model && requests > 0);
    requests = 0;
    CHECK(tk_from_pretrained(tk, "owner/tiny", NULL).model != NULL);
    CHECK(tk_from_pretrained(tk, "owner/tiny", &(tk_pretrained_desc){.revision = COMMIT}).model);
    const char *names[] = {"../tiny", "a/b/c", "a--b", "/no/such", "./no", "a/", "a b", "a/b?c"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        tk_from_pretrained(tk, names[i], NULL);
        CHECK_ERROR(tk, TK_ERR_FILE, "is no folder, and no hub name");
    }
    tk_from_pretrained(tk, "owner/tiny", &(tk_pretrained_desc){.revision = "../../x"});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "is no branch");
    tk_from_pretrained(tk, scratch_path("served/config.json"), NULL);
    CHECK_ERROR(tk, TK_ERR_FILE, "is a file");
    setenv("HF_HUB_OFFLINE", "1", 1);
    tk_from_pretrained(tk, "owner/other", NULL);
    CHECK_ERROR(tk, TK_ERR_FILE, "HF_HUB_OFFLINE");
    CHECK(requests == 0);
}

static const char *serve_only_v2(const tk_http_request *request, void *requests) {
    bool is_known = strstr(request->url, "/v2/") || strstr(request->url, COMMIT);
    return is_known ? serve_folder(request, requests) : "only v2 is served";
}

TEST(hub_tokenizers_and_adapters_take_a_revision) {
    const tk_mlp_desc shape = {.inputs = 3, .outputs = 2};
    tk_module *tuned = tk_mlp(tk, &shape);
    tk_add_lora(tuned, NULL);
    tk_save_model(tuned, scratch_path("served"));
    const char vocabulary[] = "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nword\n";
    write_file("served/vocab.txt", vocabulary, strlen(vocabulary));
    int requests = 0;
    use_own_cache("revisions");
    tk_set_http_transport(tk, (tk_http_transport){serve_only_v2, &requests});
    const tk_hub_desc pinned = {.revision = "v2"};
    CHECK(tk_token_id(tk_load_tokenizer(tk, "owner/words", &pinned), "word") == 5);
    tk_module *model = tk_mlp(tk, &shape);
    tk_load_lora(model, "owner/adapter", &pinned);
    CHECK(same_bits(tk, tk_weight(model, "0.lora_A"), tk_weight(tuned, "0.lora_A")));
    remove(scratch_path("served/vocab.txt"));
    remove(scratch_path("served/adapter_config.json"));
    remove(scratch_path("served/adapter_model.safetensors"));
}

typedef struct bad_answer {
    const char *commit;
    const char *etag;
    const char *location; // makes it a redirect
    int requests;
} bad_answer;

static const char *answer_badly(const tk_http_request *request, void *user) {
    bad_answer *answer = user;
    char text[600];
    answer->requests++;
    snprintf(text, sizeof text,
             "HTTP/1.1 %d\r\nX-Repo-Commit: %s\r\nETag: \"%s\"\r\nLocation: %s\r\n"
             "Content-Length: 0\r\n\r\n",
             answer->location ? 302 : 200, answer->commit, answer->etag,
             answer->location ? answer->location : "/");
    request->receive(text, strlen(text), request->receiver);
    return NULL;
}

TEST(a_hubs_answer_cannot_lead_out_of_the_cache) {
    const char *const names[] = {"../../../../x", "..",  "..\\..\\x", "/x",
                                 "\\x",           "C:x", "C:/x",      "a/b"};
    bad_answer answer = {0};
    use_own_cache("home");
    tk_set_http_transport(tk, (tk_http_transport){answer_badly, &answer});
    for (int i = 0; i < 2 * COUNT_OF(names); i++) {
        answer = (bad_answer){i % 2 ? names[i / 2] : COMMIT, i % 2 ? "abc" : names[i / 2], NULL, 0};
        tk_from_pretrained(tk, "owner/tiny", NULL);
        CHECK_ERROR(tk, TK_ERR_FILE, "lacks a valid commit or etag");
        CHECK(answer.requests == 1);
    }
    for (int i = 0; i < COUNT_OF(names) - 1; i++) {
        tk_from_pretrained(tk, "owner/tiny", &(tk_pretrained_desc){.revision = names[i]});
        CHECK_ERROR(tk, TK_ERR_ARGUMENT, "is no branch");
    }
    const char *const places[] = {"file:///x", "C:\\x", "C:/x", "ftp://hub.invalid/x"};
    for (int i = 0; i < COUNT_OF(places); i++) {
        answer = (bad_answer){COMMIT, "abc", places[i], 0};
        tk_from_pretrained(tk, "owner/tiny", NULL);
        CHECK_ERROR(tk, TK_ERR_FILE, "redirects to an address that is not https");
        CHECK(answer.requests == 1);
    }
    CHECK(count_files(scratch_path("")) == 0);
    setenv("HF_HUB_OFFLINE", "1", 1); // later tests reach no server
}

TEST(hub_survives_every_failed_allocation) {
    publish(tk);
    bool succeeded = false;
    for (int fail_from = 2; !succeeded; fail_from++) {
        int requests = 0;
        char home[32];
        snprintf(home, sizeof home, "home%d", fail_from);
        use_own_cache(home);
        counted_heap heap = {.fail_from = fail_from};
        tk_context *own =
            tk_create(&(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
        tk_set_http_transport(own, (tk_http_transport){serve_folder, &requests});
        succeeded = tk_from_pretrained(own, "owner/tiny", NULL).model != NULL;
        CHECK_THAT(succeeded || tk_error_code_of(own) == TK_ERR_MEMORY, "%s", tk_error(own));
        heap.fail_from = 0;
        tk_clear_error(own);
        CHECK_THAT(tk_from_pretrained(own, "owner/tiny", NULL).model, "%s", tk_error(own));
        tk_destroy(own);
        CHECK(heap.live_bytes == 0);
    }
    setenv("HF_HUB_OFFLINE", "1", 1); // later tests reach no server
}
