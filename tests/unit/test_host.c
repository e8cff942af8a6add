// What a context takes from the program around it: CPU time, threads, descriptors and memory.
#define _XOPEN_SOURCE 700
#include "check.h"

TEST(flags_and_the_exit_status_print_through_the_host) {
    tk_run_flags run = {0};
    tk_flags_desc desc = {.about = "Trains.", .run = &run, .print = capture_printing};
    CHECK(!tk_parse_flags(2, (char *[]){"demo", "--help"}, &desc, NULL));
    CHECK(strstr(printed(), "Trains.\n\nusage: demo [flags]\n       demo FLAGS.json\n\n  --"));
    CHECK(!tk_parse_flags(2, (char *[]){"demo", "--colour"}, &desc, NULL));
    CHECK(strstr(printed(), "--colour") && strstr(printed(), " (see --help)\n"));
    tk_fail(tk, "out of tea");
    CHECK(tk_exit_status(tk) == 1 && strstr(printed(), "out of tea\n"));
    tk_clear_error(tk);
}

#if defined(__linux__) && !defined(TRAINKIT_NO_THREADS) && !defined(__TINYC__)

#include "busy_run.h"
#include "fake_server.h"

#include <pthread.h>
#include <sys/syscall.h>

static void run_in_turn(void (*job)(void *, int), void *data, int count, void *user) {
    (void)user;
    for (int i = 0; i < count; i++)
        job(data, i);
}

TEST(a_context_with_a_job_system_starts_no_thread) {
    if (!needs_proc())
        return;
    long before = process_status("Threads:");
    tk_context *own = tk_create(&(tk_context_desc){.threads = 8, .job_system = {run_in_turn, 0}});
    CHECK(threaded_work(own) == threaded_work(tk) && tk_threads(own) == 8);
    CHECK(process_status("Threads:") <= before);
    tk_destroy(own);
}

// Adds up the context switches of all other threads, or returns -1 if one of them can run.
static long switches_of_sleepers(void) {
    long switches = 0;
    DIR *threads = opendir("/proc/self/task");
    for (struct dirent *entry; switches >= 0 && (entry = readdir(threads)) != NULL;) {
        char path[300];
        snprintf(path, sizeof path, "/proc/self/task/%s/status", entry->d_name);
        if (entry->d_name[0] == '.' || atoi(entry->d_name) == getpid())
            continue;
        contents status = read_file(path);
        const char *count = strstr(status.bytes, "\nvoluntary_ctxt_switches:");
        bool sleeps = strstr(status.bytes, "State:\tS") && count;
        switches = sleeps ? switches + atol(strchr(count, ':') + 1) : -1;
    }
    closedir(threads);
    return switches;
}

// Whether all other threads come to sleep through 60 ms without waking once.
static bool comes_to_rest(void) {
    for (int attempt = 0; attempt < 300; attempt++) {
        long before = switches_of_sleepers();
        poll(NULL, 0, before < 0 ? 10 : 60);
        if (before >= 0 && switches_of_sleepers() == before)
            return true;
    }
    return false;
}

static tk_trainer *run_with_threads(tk_context *tk, const char *name, const char *duration) {
    tk_trainer_desc desc = small_run(tk, scratch_path(name), duration);
    desc.train.workers = 2;
    desc.train.dataset = tk_cached_dataset(desc.train.dataset, NULL);
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    char bucket[2100];
    snprintf(bucket, sizeof bucket, "file://%s-bucket", scratch_path(name));
    tk_checkpoint_saver_desc saving = {.interval = "8ba", .in_background = true};
    add_file_loggers(tk, trainer);
    tk_add_callback(trainer, tk_checkpoint_saver(tk, &saving));
    tk_add_callback(trainer,
                    tk_remote_uploader(tk, &(tk_remote_uploader_desc){.bucket_uri = bucket}));
    return trainer;
}

TEST(an_idle_context_never_wakes) {
    if (!needs_proc())
        return;
    keep_scratch_in_memory();
    advance_by(run_with_threads(tk, "run", "2ep"), 20);
    threaded_work(tk);
    CHECK(process_status("Threads:") >= 5 && comes_to_rest());
}

extern long syscall(long number, ...);
static int yields; // atomic

// Takes the place of the C library's, to count. A thread that spins yields now and then.
int sched_yield(void) {
    __atomic_add_fetch(&yields, 1, __ATOMIC_RELAXED);
    return (int)syscall(SYS_sched_yield);
}

TEST(spinning_can_be_turned_off) {
    if (!needs_proc())
        return;
    for (int spins = 0; spins < 2; spins++) {
        CHECK(comes_to_rest());
        int before = __atomic_load_n(&yields, __ATOMIC_RELAXED);
        tk_context *own = tk_create(&(tk_context_desc){.threads = 3, .no_spinning = !spins});
        for (int i = 0; i < 50; i++)
            threaded_work(own);
        CHECK(comes_to_rest() && (__atomic_load_n(&yields, __ATOMIC_RELAXED) > before) == spins);
        tk_destroy(own);
    }
}

static int count_inheritable_descriptors(void) {
    int count = 0;
    for (int descriptor = 0; descriptor < 256; descriptor++)
        count += fcntl(descriptor, F_GETFD) == 0;
    return count;
}

TEST(the_hosts_children_inherit_none_of_our_files) {
    if (!needs_proc())
        return;
    keep_scratch_in_memory();
    int inheritable = count_inheritable_descriptors();
    int open = count_files("/proc/self/fd");
    tk_trainer *trainer = run_with_threads(tk, "run", "2ep");
    for (int step = 0; step < 20 && tk_advance(trainer); step++)
        CHECK(count_inheritable_descriptors() == inheritable);
    CHECK(count_files("/proc/self/fd") >= open + 8);
    tk_release(trainer);
    CHECK(count_files("/proc/self/fd") == open);
}

// A script stands in for curl, and says whether it has the host's descriptor.
TEST(our_children_inherit_none_of_the_hosts_files) {
    if (!needs_proc())
        return;
    static const char script[] = "#!/bin/sh\n"
                                 "[ -e /proc/$$/fd/77 ] && has=yes || has=no\n"
                                 "echo $has >\"${0%/*}/seen\"\n";
    CHECK(chmod(write_file("curl", script, strlen(script)), 0755) == 0);
    CHECK(dup2(STDOUT_FILENO, 77) == 77);
    const char *hosts_path = getenv("PATH");
    char *path = strdup(hosts_path ? hosts_path : "");
    setenv("PATH", scratch_path(""), 1);
    tk_bucket_desc bucket = {.endpoint = "http://127.0.0.1:1",
                             .access_key_id = "a",
                             .secret_access_key = "b",
                             .num_attempts = 1};
    tk_download_file(tk, "s3://bucket/key", scratch_path("file"), &bucket);
    tk_clear_error(tk);
    setenv("PATH", path, 1);
    free(path);
    close(77);
    CHECK_TEXT(read_file(scratch_path("seen")).bytes, "no\n");
}

typedef struct neighbour {
    pthread_t thread;
    char name[16];
    tk_context *tk;
    tk_module *borrowed;
    const tk_tokenizer *tokenizer;
    double outcome;
} neighbour;

static void *work_beside_others(void *argument) {
    neighbour *self = argument;
    tk_context *tk = self->tk;
    tk_trainer *trainer = run_with_threads(tk, self->name, "2ep");
    while (tk_advance(trainer)) {
        tk_scope scope = tk_scope_begin(tk);
        tk_tensor ids = tk_encode(tk, self->tokenizer, "the thin thread");
        CHECK_TEXT(tk_decode(tk, self->tokenizer, ids, NULL), "the thin thread");
        tk_tensor y = tk_forward(self->borrowed, tk_full(tk, TK_SHAPE(64, 3), 1));
        self->outcome += tk_failed(tk) ? 0 : (double)tk_floats(tk, y)[0];
        tk_scope_end(tk, scope);
    }
    self->outcome += tk_latest(trainer, "eval/loss") + (double)(threaded_work(tk) % 1000);
    CHECK_THAT(!tk_failed(tk), "%s", tk_error(tk));
    tk_load_model(tk, scratch_path("nothing"), NULL);
    CHECK(tk_error_code_of(tk) == TK_ERR_FILE);
    tk_destroy(tk);
    return NULL;
}

TEST(contexts_on_several_threads_share_only_what_is_lent) {
    keep_scratch_in_memory();
    tk_module *model = tk_mlp(tk, &(tk_mlp_desc){.inputs = 3, .hidden = {512}, .outputs = 2});
    const tk_tokenizer *tokenizer = tk_train_bpe(
        tk, &(tk_bpe_desc){.texts = (const char *[]){"the thin thing", NULL}, .vocabulary = 264});
    neighbour all[3];
    threaded_work(tk);
    for (int i = 0; i < COUNT_OF(all); i++) {
        tk_context_desc desc = {.threads = 2, .print = capture_printing, .no_spinning = i == 1};
        all[i] = (neighbour){.tk = tk_create(&desc), .tokenizer = tokenizer};
        all[i].borrowed = tk_borrow_model(all[i].tk, model);
        snprintf(all[i].name, sizeof all[i].name, "run%d", i);
        CHECK(pthread_create(&all[i].thread, NULL, work_beside_others, &all[i]) == 0);
    }
    tk_release(model);
    for (int i = 0; i < COUNT_OF(all); i++)
        CHECK(pthread_join(all[i].thread, NULL) == 0 && all[i].outcome == all[0].outcome);
}

// Buffers and the report's curves reach their full size in the first half.
// LONG_RUN_STEPS=1000000 makes it long, and prints the figures of each tenth.
TEST(a_long_run_has_flat_memory_and_descriptors) {
    if (!needs_proc())
        return;
    const char *asked = getenv("LONG_RUN_STEPS");
    int64_t tenth = (asked ? atoll(asked) : 6400) / 10;
    if (!asked)
        keep_scratch_in_memory();
    tk_trainer_desc desc = small_run(tk, scratch_path("run"), "1000000000ba");
    desc.train.dataset =
        tk_argmax_dataset(tk, &(tk_argmax_desc){.size = asked ? 4000 : 32, .classes = 3});
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_checkpoint_saver_desc saving = {
        .interval = asked ? "1ep" : "20ep", .keep = TK_SET(2), .top_k = 2};
    add_file_loggers(tk, trainer);
    tk_add_callback(trainer, tk_checkpoint_saver(tk, &saving));
    tk_memory_stats pool[11];
    long resident[11];
    int descriptors[11];
    for (int part = 1; part <= 10; part++) {
        advance_by(trainer, tenth);
        pool[part] = tk_memory(tk);
        resident[part] = process_status("VmRSS:");
        descriptors[part] = count_files("/proc/self/fd");
        if (asked)
            printf("%lld steps: %zu bytes in use, %zu reserved, %ld KB resident, %d descriptors\n",
                   (long long)part * tenth, pool[part].in_use, pool[part].reserved, resident[part],
                   descriptors[part]);
        fflush(stdout);
        CHECK(descriptors[part] == descriptors[1]);
    }
    CHECK(tk_trainer_state(trainer)->time.batch == 10 * tenth);
    // A buffer may still double for a longer line, now and then. A leak shows in every tenth.
    int rises = 0;
    for (int part = 6; part <= 10; part++)
        rises += pool[part].in_use > pool[part - 1].in_use;
    CHECK(rises < 5);
    CHECK_THAT(pool[10].in_use <= pool[5].in_use + 32768 &&
                   pool[10].reserved <= pool[5].reserved * 5 / 4,
               "in use: %zu, then %zu; reserved: %zu, then %zu", pool[5].in_use, pool[10].in_use,
               pool[5].reserved, pool[10].reserved);
#ifndef __SANITIZE_ADDRESS__ // it holds on to freed memory
    CHECK_THAT(resident[10] <= resident[5] + 1024, "%ld KB, then %ld", resident[5], resident[10]);
#endif
}

#else

TEST(what_a_context_takes_from_its_host) {
    skip_test("it needs Linux and threads");
}

#endif
