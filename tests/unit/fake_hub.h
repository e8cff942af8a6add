// A transport that answers as the hub does, from the scratch folder "served".
#pragma once

#include "files.h"

#define COMMIT "0123456789012345678901234567890123456789"

static inline const char *serve_folder(const tk_http_request *request, void *requests) {
    ++*(int *)requests;
    const char *name = strrchr(request->url, '/') + 1;
    char text[600];
    snprintf(text, sizeof text, "served/%s", name);
    FILE *file = fopen(scratch_path(text), "rb");
    static char body[1 << 16];
    size_t size = file ? fread(body, 1, sizeof body, file) : 0;
    snprintf(text, sizeof text,
             "HTTP/1.1 %d\r\nETag: \"%s\"\r\nContent-Length: %zu\r\nX-Repo-Commit: " COMMIT
             "\r\n\r\n",
             file ? 200 : 404, name, size);
    if (file)
        fclose(file);
    if (request->receive(text, strlen(text), request->receiver) && request->method[0] == 'G')
        request->receive(body, size, request->receiver);
    return NULL;
}

static inline void use_own_cache(const char *name) {
    setenv("HF_HOME", scratch_path(name), 1);
    setenv("HF_ENDPOINT", "http://hub.invalid", 1);
    unsetenv("HF_HUB_CACHE");
    unsetenv("HF_HUB_OFFLINE");
}

static inline void publish(tk_context *tk) {
    tk_pretrained_desc desc = {.head = TK_HEAD_CAUSAL_LM,
                               .from_scratch = true,
                               .config_overrides =
                                   "n_layer=1,n_embd=4,n_head=1,vocab_size=5,n_positions=4"};
    tk_save_model(tk_from_pretrained(tk, "gpt2", &desc).model, scratch_path("served"));
}
