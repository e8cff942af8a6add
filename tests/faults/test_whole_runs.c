// Fails each allocation and each file operation of a run in turn, once and from then on. The run
// must name the cause, or else write just what it would have written anyway. STRIDE=n takes only
// every nth, but for the file operations that fail once in a run that sends nothing.
#define _XOPEN_SOURCE 700
#include "../unit/files.h"
#include "faults.h"

#include <errno.h>
#include <ftw.h>

enum {
    MOST_ENTRIES = 128
};

typedef struct entry {
    char path[160];
    int kind;    // FTW_F, FTW_D or FTW_SL
    char *bytes; // or a link's target
    size_t size;
} entry;

// What "out" holds, each folder before its files.
typedef struct tree {
    int count;
    entry entries[MOST_ENTRIES];
} tree;

static tree start;    // after the first half
static tree goal;     // after a run without faults
static tree versions; // all whole files that such a run has at any time
static tree found;
static char trial_name[128];
static bool has_warned;  // of the report
static bool has_lost;    // it has warned that a record or a file will never be sent
static bool has_delayed; // or that it waits for the next run

static void add_entry(tree *files, const char *path, const struct stat *status) {
    if (files->count == MOST_ENTRIES)
        abort();
    entry *added = &files->entries[files->count++];
    int kind = S_ISDIR(status->st_mode) ? FTW_D : S_ISLNK(status->st_mode) ? FTW_SL : FTW_F;
    *added = (entry){.kind = kind, .size = kind == FTW_D ? 0 : (size_t)status->st_size};
    added->bytes = calloc(added->size + 1, 1);
    snprintf(added->path, sizeof added->path, "%s", path);
    // None of these functions is wrapped.
    int file = kind == FTW_F ? open(path, O_RDONLY) : -1;
    if (kind == FTW_SL)
        CHECK(readlinkat(AT_FDCWD, path, added->bytes, added->size) > 0);
    if (file >= 0)
        CHECK(read(file, added->bytes, added->size) == (ssize_t)added->size && close(file) == 0);
}

static void forget(tree *files) {
    while (files->count > 0)
        free(files->entries[--files->count].bytes);
}

static tree *being_read;

static int read_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)kind;
    (void)place;
    add_entry(being_read, path, status);
    return 0;
}

static void read_tree(tree *files) {
    being_read = files;
    nftw("out", read_entry, 8, FTW_PHYS);
}

static void note_version(const char *path) {
    struct stat status;
    if (lstat(path, &status) == 0)
        add_entry(&versions, path, &status);
}

static void go_back_to_start(void) {
    forget(&found);
    read_tree(&found);
    for (int i = found.count; i-- > 0;)
        remove(found.entries[i].path);
    for (const entry *e = start.entries; e < start.entries + start.count; e++) {
        if (e->kind == FTW_F)
            write_file(e->path, e->bytes, e->size);
        else
            CHECK((e->kind == FTW_D ? mkdir(e->path, 0755) : symlink(e->bytes, e->path)) == 0);
    }
}

// An event file has a random part in its name.
static bool is_same_path(const char *a, const char *b) {
    return strcmp(a, b) == 0 || (strstr(a, "tfevents") && strstr(b, "tfevents"));
}

static bool holds(const tree *files, const entry *wanted) {
    for (const entry *e = files->entries; e < files->entries + files->count; e++) {
        if (is_same_path(e->path, wanted->path) && e->kind == wanted->kind &&
            e->size == wanted->size && memcmp(e->bytes, wanted->bytes, e->size) == 0)
            return true;
    }
    return false;
}

// Logs grow, and tell of the failure. That they are left usable shows when the run is resumed.
static bool is_log(const char *path) {
    return strstr(path, "metrics.") || strstr(path, "logs-") || strstr(path, "tfevents") ||
           strstr(path, "report.");
}

static bool is_sent(const char *path) {
    return strstr(path, "out/bucket/") || strstr(path, "logs-of-mlflow");
}

static bool is_outbox(const char *path) {
    return strstr(path, "out/mlflow") || strstr(path, "out/uploads");
}

// What waits to be sent tells of the failure too, and a download goes on where it ended. That both
// are usable shows in the second run.
static bool is_pending(const char *path) {
    return strstr(path, ".item") || strstr(path, ".data") || strstr(path, "/uploads/0") ||
           strstr(path, ".incomplete");
}

static bool is_temporary(const char *path) {
    return strstr(path, ".tmp") || strstr(path, ".draft") || strstr(path, ".part") ||
           strstr(path, ".request");
}

// The HTML report's failures cost no run, but only a warning. Checkpoints hold its journal.
static bool is_excused(const char *path, bool could_tidy) {
    return (has_warned && (strstr(path, "report.") || strstr(path, "checkpoints/"))) ||
           (!could_tidy && strstr(path, "tfevents")) || // it then purges the file that stays
           strstr(path, "/.no_exist"); // the hub's cache may go without these empty marks
}

static void check_files(const fault *plan, bool has_failed) {
    forget(&found);
    read_tree(&found);
    bool could_tidy = !plan->operation || strcmp(plan->operation, "remove") != 0;
    for (const entry *e = found.entries; e < found.entries + found.count; e++) {
        if (is_temporary(e->path))
            CHECK_THAT(!could_tidy, "%s leaves %s", trial_name, e->path);
        else if (is_excused(e->path, could_tidy))
            continue;
        else if (has_failed || !could_tidy || has_lost || has_delayed)
            CHECK_THAT(is_log(e->path) || is_pending(e->path) || holds(&versions, e),
                       "%s spoils %s", trial_name, e->path);
        else
            CHECK_THAT(holds(&goal, e), "%s goes well, with a wrong %s", trial_name, e->path);
    }
    for (const entry *e = goal.entries; !has_failed && e < goal.entries + goal.count; e++)
        CHECK_THAT(holds(&found, e) || is_excused(e->path, could_tidy) ||
                       ((has_lost || has_delayed) && (is_sent(e->path) || is_outbox(e->path))),
                   "%s goes well, without the right %s", trial_name, e->path);
}

typedef struct failing_heap {
    fault *plan;
    size_t refused; // the size of the last request, if it was refused
    int64_t live_bytes;
} failing_heap;

// The library trims its pool and asks again, so one refusal is of both requests.
static void *allocate(size_t size, void *user) {
    failing_heap *heap = user;
    bool is_retry = heap->refused > 0 && size == heap->refused;
    bool is_refused = !is_retry && strikes(heap->plan, "allocate");
    heap->refused = is_refused ? size : 0;
    if (is_retry || is_refused)
        return NULL;
    heap->live_bytes += (int64_t)size;
    return memset(malloc(size), 0xff, size);
}

static void release(void *memory, size_t size, void *user) {
    ((failing_heap *)user)->live_bytes -= (int64_t)size;
    free(memory);
}

static void note_warning(const char *text, void *cause) {
    has_warned |= strstr(text, "warning: the report") && strstr(text, cause);
    bool is_of_sending =
        strstr(text, "warning") && !strstr(text, "the report") && strstr(text, cause);
    has_delayed |= is_of_sending && strstr(text, "what is not sent waits");
    has_lost |= is_of_sending && instead_of_thread && !strstr(text, "what is not sent waits");
}

static failing_heap *couriers_heap;

static void give_courier_our_heap(void *courier) {
    tk_allocator allocator = {allocate, release, couriers_heap};
    couriers_heap->live_bytes += (int64_t)take_over_courier(courier, allocator, !file_fault);
}

// Returns whether it failed.
static bool run(const whole_run *subject, fault *plan, bool of_files) {
    int descriptors = count_files("/proc/self/fd");
    char *cause = of_files ? strerror(EIO) : "out of memory";
    has_warned = has_lost = has_delayed = false;
    failing_heap heap = {.plan = of_files ? &(fault){0} : plan};
    tk_context *tk = tk_create(&(tk_context_desc){.threads = 1,
                                                  .allocator = {allocate, release, &heap},
                                                  .print = note_warning,
                                                  .print_user = cause});
    if (!of_files)
        bypass_pool(tk);
    file_fault = of_files ? plan : NULL;
    couriers_heap = &heap;
    instead_of_thread = subject->sends ? give_courier_our_heap : NULL;
    subject->finish(tk);
    bool has_failed = tk_failed(tk);
    tk_error_code kind = tk_error_code_of(tk);
    char error[1024];
    snprintf(error, sizeof error, "%s", tk_error(tk));
    tk_destroy(tk);
    file_fault = NULL;
    couriers_heap = NULL;
    instead_of_thread = NULL;
    if (plan->operation)
        snprintf(trial_name, sizeof trial_name, "the %s run with %s failing %s number %lld",
                 subject->name, plan->operation, plan->lasts ? "from" : "as",
                 (long long)plan->first);
    CHECK_THAT(!has_failed ||
                   (plan->operation && kind == (of_files ? TK_ERR_FILE : TK_ERR_MEMORY) &&
                    strstr(error, cause)),
               "%s says: %s", trial_name, error);
    CHECK_THAT(heap.live_bytes == 0, "%s leaks memory", trial_name);
    CHECK_THAT(count_files("/proc/self/fd") == descriptors && mapped_files == 0,
               "%s leaves a file open", trial_name);
    return has_failed;
}

// A second try, with nothing in its way, must end with the same weights and the same metrics, and
// send all that waits. A checkpoint does not wait if its run failed before it could be staged.
static void check_recovery(const whole_run *subject, bool has_failed) {
    bool fills_bucket = !has_lost && !has_failed;
    stopped_clock.tv_sec++;
    run(subject, &(fault){0}, true);
    stopped_clock.tv_sec--;
    forget(&found);
    read_tree(&found);
    for (const entry *e = goal.entries; e < goal.entries + goal.count; e++) {
        if (strstr(e->path, "/model.") || strstr(e->path, "/net.") ||
            strstr(e->path, "/metrics.") || (fills_bucket && strstr(e->path, "out/bucket/")))
            CHECK_THAT(holds(&found, e), "after %s, a second one has a wrong %s", trial_name,
                       e->path);
    }
    for (const entry *e = found.entries; e < found.entries + found.count; e++)
        CHECK_THAT(!strstr(e->path, ".item") && !strstr(e->path, ".refused"),
                   "after %s, a second one leaves %s", trial_name, e->path);
}

// Returns the number of operations.
static int64_t rehearse(tk_context *tk, const whole_run *subject, bool of_files) {
    snprintf(trial_name, sizeof trial_name, "the %s run", subject->name);
    mkdir("in", 0755);
    subject->prepare(tk);
    stopped_clock.tv_sec++; // an event file is named after the time
    read_tree(&start);
    read_tree(&versions);
    fault none = {0};
    after_rename = note_version;
    run(subject, &none, of_files);
    after_rename = NULL;
    read_tree(&goal);
    read_tree(&versions);
    return none.count;
}

// The bits of `row` are: whether the fault lasts, whether it is of files, and then the run.
static void fail_in_turn(tk_context *tk, int row) {
    const whole_run *subject = &whole_runs[row >> 2];
    bool of_files = row & 2;
    bool lasts = row & 1;
    keep_scratch_in_memory();
    if (!CHECK(chdir(scratch_path("")) == 0))
        return;
    int64_t operations = rehearse(tk, subject, of_files);
    const char *stride = of_files && !lasts && !subject->sends ? NULL : getenv("STRIDE");
    int64_t step = stride ? strtol(stride, NULL, 10) : 1;
    int trials = 0;
    int failures = 0;
    for (int64_t first = 1; first <= operations && !tk_failed(tk); first += step) {
        fault plan = {.first = first, .lasts = lasts};
        go_back_to_start();
        bool has_failed = run(subject, &plan, of_files);
        check_files(&plan, has_failed);
        if ((has_failed || has_delayed) && !plan.lasts)
            check_recovery(subject, has_failed);
        trials++;
        failures += has_failed;
    }
    printf("%s: %d of %lld %s failed %s, and %d of those runs gave an error\n", subject->name,
           trials, (long long)operations, of_files ? "file operations" : "allocations",
           lasts ? "for good" : "once", failures);
    CHECK(operations > 50 && failures > trials / 4);
    forget(&start);
    forget(&goal);
    forget(&versions);
    forget(&found);
}

__attribute__((constructor)) static void add_cases(void) {
    for (int row = 0; row < 4 * COUNT_OF(whole_runs); row++) {
        char name[128];
        snprintf(name, sizeof name, "the_%s_run_survives_%s_that_fail_%s",
                 whole_runs[row >> 2].name, row & 2 ? "files" : "allocations",
                 row & 1 ? "for_good" : "once");
        add_case(name, fail_in_turn, row);
    }
}
