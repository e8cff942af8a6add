// One request through curl: METHOD BODY_PATH, with the address and a header in the environment.
// Prints the status or the problem, and then the body.
#include "base/context.h"
#include "formats/net/http.h"

int main(int argc, char **argv) {
    const char *headers[] = {getenv("HEADER"), NULL};
    tk_context *tk = tk_create(&(tk_context_desc){.threads = 1});
    tk__http_call call = {.request = {argv[1], getenv("URL"), headers, argc > 2 ? argv[2] : NULL,
                                      .timeout = getenv("IMPATIENT") ? 1 : 60}};
    tk__http_send(tk, &call);
    printf("%s\n", tk__http_outcome(&call).text);
    if (call.body.data)
        fwrite(call.body.data, 1, call.body.size, stdout);
    tk__http_free(tk, &call);
    tk_destroy(tk);
    return 0;
}
