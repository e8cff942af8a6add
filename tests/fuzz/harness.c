// Running one input: in a fresh context with a memory limit, within a temporary folder.
#define _GNU_SOURCE
#include "fuzz.h"

#include <dirent.h>
#include <ftw.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <unistd.h>

#define MEMORY_LIMIT ((size_t)16 << 20)

void (*add_seed)(const void *data, size_t size);

static char sandbox[4096];
static char refusals[2000];
static int complaints = STDERR_FILENO; // libFuzzer closes that one for the targets
static size_t live_bytes;
static bool was_accepted;
static volatile unsigned touched;

const target *target_at(int index) {
    const target *lists[] = {data_targets, model_targets, run_targets};
    for (int i = 0; i < COUNT_OF(lists); i++) {
        for (const target *subject = lists[i]; subject->name; subject++) {
            if (index-- == 0)
                return subject;
        }
    }
    return NULL;
}

void require(bool holds, const char *what) {
    if (holds)
        return;
    dprintf(complaints, "ERROR: this does not hold: %s\n", what);
    abort();
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *place) {
    (void)about;
    (void)kind;
    return place->level > 0 ? remove(path) : 0;
}

void empty_sandbox(void) {
    require(nftw(sandbox, remove_entry, 16, FTW_DEPTH | FTW_PHYS) == 0, "the folder is emptied");
}

static void remove_sandbox(void) {
    empty_sandbox();
    rmdir(sandbox);
}

void enter_sandbox(void) {
    const char *parent = getenv("TMPDIR");
    snprintf(sandbox, sizeof sandbox, "%s/trainkit-fuzz-XXXXXX", parent ? parent : "/tmp");
    require(mkdtemp(sandbox) && chdir(sandbox) == 0 && getcwd(sandbox, sizeof sandbox),
            "there is a temporary folder");
    atexit(remove_sandbox);
    complaints = dup(complaints);
    clearenv();
    setenv("HF_HUB_OFFLINE", "1", 1);
    setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0", 1);
}

// A config can lift the context's limit, so the allocator has one too.
static void *allocate(size_t size, void *user) {
    (void)user;
    void *memory = size <= 2 * MEMORY_LIMIT - live_bytes ? malloc(size) : NULL;
    live_bytes += memory ? size : 0;
    return memory;
}

static void release(void *memory, size_t size, void *user) {
    (void)user;
    live_bytes -= size;
    free(memory);
}

void print_nothing(const char *text, void *user) {
    (void)user;
    touch_text(text);
}

static const char *refuse_request(const tk_http_request *request, void *user) {
    (void)request;
    (void)user;
    return "there is no network";
}

static int lowest_free_descriptor(void) {
    int descriptor = dup(STDERR_FILENO);
    close(descriptor);
    return descriptor;
}

const char *run_input(const target *subject, const uint8_t *data, size_t size) {
    int descriptor = lowest_free_descriptor();
    input in = {memcpy(malloc(size > 0 ? size : 1), data, size), size};
    tk_context *tk = tk_create(&(tk_context_desc){.threads = 1,
                                                  .memory_limit = MEMORY_LIMIT,
                                                  .allocator = {allocate, release},
                                                  .print = print_nothing});
    tk_set_http_transport(tk, (tk_http_transport){.send = refuse_request});
    was_accepted = false;
    refusals[0] = 0;
    subject->run(tk, in);
    settle(tk);
    tk_destroy(tk);
    free(in.data);
    empty_sandbox();
    require(live_bytes == 0, "all memory is given back");
    require(lowest_free_descriptor() == descriptor, "all files are closed");
    return was_accepted ? NULL : refusals;
}

bool settle(tk_context *tk) {
    if (!tk_failed(tk))
        return true;
    const char *cause = strstr(tk_error(tk), ": ");
    require(tk_error_code_of(tk) != TK_ERR_NONE && cause && cause[2], tk_error(tk));
    tk_clear_error(tk);
    return false;
}

bool accepted(tk_context *tk) {
    size_t used = strlen(refusals);
    snprintf(refusals + used, sizeof refusals - used, "\n  %s", tk_error(tk));
    was_accepted = was_accepted || !tk_failed(tk);
    return settle(tk);
}

void touch(const void *data, size_t size) {
    static uint8_t copy[4096];
    for (size_t at = 0; data && at < size; at += sizeof copy) {
        memcpy(copy, (const uint8_t *)data + at, size - at < sizeof copy ? size - at : sizeof copy);
        touched += copy[0];
    }
}

void touch_text(const char *text) {
    touched += text ? (unsigned)strlen(text) : 0;
}

void touch_tensor(tk_context *tk, tk_tensor x) {
    if (!tk_exists(tk, x))
        return;
    bool is_float = tk_dtype_of(tk, x) == TK_DTYPE_F32;
    touch(is_float ? (const void *)tk_floats(tk, x) : tk_ints(tk, x), 4 * (size_t)tk_numel(tk, x));
}

void write_file(const char *path, const void *data, size_t size) {
    FILE *file = fopen(path, "wb");
    require(file && fwrite(data, 1, size, file) == size && fclose(file) == 0, "a file is written");
}

void unpack_files(input in, const char *folder) {
    const size_t mark_size = strlen(FILE_MARK);
    const uint8_t *end = in.data + in.size;
    const uint8_t *mark = memmem(in.data, in.size, FILE_MARK, mark_size);
    mkdir(folder, 0700);
    while (mark) {
        const char *name = (const char *)mark + mark_size;
        const uint8_t *start = memchr(name, '\n', (size_t)(end - mark) - mark_size);
        if (!start)
            return;
        int length = (int)((const char *)start++ - name);
        mark = memmem(start, (size_t)(end - start), FILE_MARK, mark_size);
        char path[200];
        snprintf(path, sizeof path, "%s/%.*s", folder, length, name);
        if (name[0] > '.' && !memchr(name, '/', (size_t)length))
            write_file(path, start, (size_t)((mark ? mark : end) - start));
    }
}

void add_text_seed(const char *format, ...) {
    char text[8192];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    require(length < (int)sizeof text, "the seed fits");
    for (char *quote = strchr(text, '\''); quote; quote = strchr(quote, '\''))
        *quote = '"';
    add_seed(text, (size_t)length);
}

void add_folder_seed(const char *folder) {
    static char bytes[1 << 16];
    size_t size = 0;
    DIR *listing = opendir(folder);
    require(listing, "the seed's folder is there");
    for (struct dirent *entry = readdir(listing); entry; entry = readdir(listing)) {
        char path[400];
        snprintf(path, sizeof path, "%s/%s", folder, entry->d_name);
        FILE *file = entry->d_name[0] == '.' ? NULL : fopen(path, "rb");
        if (!file)
            continue;
        size += (size_t)snprintf(bytes + size, 300, FILE_MARK "%s\n", entry->d_name);
        size += fread(bytes + size, 1, sizeof bytes - 300 - size, file);
        require(feof(file), "the seed fits");
        fclose(file);
    }
    closedir(listing);
    add_seed(bytes, size);
}
