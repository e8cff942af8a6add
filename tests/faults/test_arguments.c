// Every public function, with every combination of good, NULL, zero and empty arguments, in a
// working context and in a failed one. SHOW_CALLS=1 prints each call before it is made.
#define _XOPEN_SOURCE 700
#include "../unit/files.h"
#include "arguments.h"

static const char first_error[] = "an earlier failure";
static const public_function *running;

int choose(trial *t, int answers) {
    if (t->count == MOST_CHOICES)
        abort();
    t->answers[t->count] = t->is_hopeless ? 2 : answers;
    return t->choices[t->count++];
}

// Counts on, as an odometer does. Returns false after the last combination.
static bool choose_next(trial *t) {
    while (t->count > 0 && ++t->choices[t->count - 1] == t->answers[t->count - 1])
        t->choices[--t->count] = 0;
    return t->count > 0;
}

static const char *describe(const trial *t) {
    static char text[256];
    size_t used = (size_t)snprintf(text, sizeof text, "%s with the choices", running->name);
    for (int i = 0; i < t->count; i++)
        used += (size_t)snprintf(text + used, sizeof text - used, " %d", t->choices[i]);
    return text;
}

void before_call(trial *t) {
    if (tk_failed(t->tk))
        CHECK_THAT(false, "%s: no arguments: %s", describe(t), tk_error(t->tk));
    if (t->has_failed)
        tk_fail(t->tk, first_error);
    if (getenv("SHOW_CALLS"))
        fprintf(stderr, "%s\n", describe(t));
}

static const char *refuse_request(const tk_http_request *request, void *user) {
    (void)request;
    (void)user;
    return "this test has no network";
}

static void ignore_event(tk_state *state, tk_event event, void *user) {
    (void)state;
    (void)event;
    (void)user;
}

static void call_with_archive(tk_archive *archive, void *user) {
    trial *t = user;
    t->archive = archive;
    running->call(t);
}

// An archive lives only while a checkpoint is written.
static void call_while_saving(trial *t) {
    tk_trainer *trainer = any_tk_trainer_pointer(&(trial){.tk = t->tk}, "");
    tk_callback_desc desc = {
        .on_event = ignore_event, .user = t, .name = "own", .persist = call_with_archive};
    tk_add_callback(trainer, tk_callback_create(t->tk, &desc));
    tk_save_checkpoint_to_memory(trainer, NULL, 0);
}

static void check_outcome(trial *t) {
    tk_context *tk = t->tk;
    const char *error = tk_error(tk);
    if (t->has_failed && strcmp(running->name, "tk_clear_error") != 0 &&
        strncmp(error, first_error, strlen(first_error)) != 0)
        CHECK_THAT(false, "%s: the first error became \"%s\"", describe(t), error);
    if (tk_failed(tk) && (t->result.slot || t->result.generation))
        CHECK_THAT(false, "%s: a tensor, after \"%s\"", describe(t), error);
    if (strstr(error, "(null)"))
        CHECK_THAT(false, "%s: printed NULL in \"%s\"", describe(t), error);
    if (tk_exists(tk, t->result))
        tk_backward(tk, tk_sum(tk, t->result, NULL));
}

static void run_trial(trial *t) {
    counted_heap heap = {0};
    t->tk = tk_create(&(tk_context_desc){
        .threads = 1, .allocator = counting_allocator(&heap), .print = print_nothing});
    tk_set_http_transport(t->tk, (tk_http_transport){refuse_request, NULL});
    t->is_hopeless = t->has_failed;
    t->count = t->tensors = 0;
    t->result = TK_NO_TENSOR;
    if (strstr(running->declaration, "tk_archive *"))
        call_while_saving(t);
    else
        running->call(t);
    if (strcmp(running->name, "tk_destroy") != 0 || t->choices[0] != 0) {
        check_outcome(t);
        tk_destroy(t->tk);
    }
    if (heap.live_bytes != 0)
        CHECK_THAT(false, "%s: leaks", describe(t));
    for (int i = 0; i < t->count; i++) {
        free(t->blocks[i]);
        t->blocks[i] = NULL;
    }
}

// These two speak to a program's user, past any context.
static bool is_loud(const char *name) {
    return strcmp(name, "tk_parse_flags") == 0 || strcmp(name, "tk_exit_status") == 0;
}

static int run_all_trials(tk_tokenizer *tokenizer) {
    int calls = 0;
    for (int has_failed = 0; has_failed < 2; has_failed++) {
        trial t = {.lent_tokenizer = tokenizer, .has_failed = has_failed};
        do {
            run_trial(&t);
            calls++;
        } while (choose_next(&t));
    }
    return calls;
}

TEST(every_function_survives_null_zero_and_a_failed_context) {
    keep_scratch_in_memory();
    char home[4096];
    if (!CHECK(getcwd(home, sizeof home) && chdir(scratch_path("")) == 0))
        return;
    FILE *complaints = fopen("complaints", "w");
    tk_tokenizer *tokenizer = tk_ctc_tokenizer(tk, (const char *[]){"ab", NULL});
    int calls = 0;
    for (running = public_functions; running->name; running++) {
        int saved = is_loud(running->name) ? redirect_output(2, fileno(complaints)) : -1;
        calls += run_all_trials(tokenizer);
        if (saved >= 0)
            restore_output(2, saved);
    }
    fclose(complaints);
    CHECK(chdir(home) == 0);
    CHECK_THAT(running - public_functions > 300 && calls > 50000, "only %d calls", calls);
}
