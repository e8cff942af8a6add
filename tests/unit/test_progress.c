// Progress in logs and on terminals.
#define _XOPEN_SOURCE 700
#include "files.h"
#include "tiny_run.h"

#include <sys/ioctl.h>

// Less than any clock can tell, so that every update shows.
#define ALWAYS 1e-300

static int count_of(const char *text, const char *word) {
    int count = 0;
    for (const char *at = strstr(text, word); at; at = strstr(at + 1, word))
        count++;
    return count;
}

static bool is_plain(const char *text) {
    for (; *text; text++) {
        if ((unsigned char)*text < ' ' && *text != '\n')
            return false;
    }
    return true;
}

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

// Line 1 is the last.
static const char *line_from_end(const char *text, int number) {
    for (int before = count_of(text, "\n") - number; before > 0; before--)
        text = strchr(text, '\n') + 1;
    return text;
}

// Shows half of the work done, then all of it, on stderr.
static void show_a_job(const char *label, int64_t total, const char *note) {
    tk_context *tk = tk_create(&(tk_context_desc){.threads = 1});
    tk_progress *progress =
        tk_progress_create(tk, &(tk_progress_desc){label, total, "rows", ALWAYS});
    tk_progress_update(progress, 50, "%s", note);
    tk_progress_update(progress, 100, NULL);
    tk_progress_finish(progress, "done");
    tk_destroy(tk);
}

// A terminal reports the end of its output as an error.
static contents read_until_closed(int descriptor) {
    contents output = {0};
    for (ssize_t got = 1; got > 0;) {
        got = read(descriptor, output.bytes + output.size, sizeof output.bytes - 1 - output.size);
        output.size += got > 0 ? (size_t)got : 0;
    }
    close(descriptor);
    return output;
}

TEST(progress_in_a_pipe_is_plain_lines) {
    int ends[2];
    CHECK(pipe(ends) == 0);
    int saved = redirect_output(STDERR_FILENO, ends[1]);
    close(ends[1]);
    show_a_job("job\033", 100, "loss\r0.25");
    restore_output(STDERR_FILENO, saved);
    contents output = read_until_closed(ends[0]);
    CHECK(is_plain(output.bytes) && count_of(output.bytes, "\n") == 3);
    CHECK(starts_with(output.bytes, "job    50/100  ") && count_of(output.bytes, " rows/s  ") == 3);
    CHECK(strstr(output.bytes, " left  loss 0.25\n"));
    CHECK(strstr(line_from_end(output.bytes, 1), "100/100") && strstr(output.bytes, "  done\n"));
}

TEST(progress_waits_for_its_interval_and_needs_no_total) {
    tk_progress *progress = tk_progress_create(tk, &(tk_progress_desc){.interval = 1e6});
    for (int done = 1; done <= 1000; done++)
        tk_progress_update(progress, done, "loss %d", done);
    CHECK_TEXT(printed(), "");
    tk_progress_finish(progress, NULL);
    CHECK(starts_with(printed(), "1000  ") && strstr(printed(), " it/s  "));
    CHECK(count_of(printed(), "\n") == 1);
}

typedef struct terminal {
    int width;
    const char *type;
    const char *locale;
    const char *no_color;
} terminal;

static void set_variable(const char *name, const char *value) {
    if (value)
        setenv(name, value, 1);
    else
        unsetenv(name);
}

static void set_variables(terminal settings) {
    set_variable("TERM", settings.type);
    set_variable("LC_ALL", settings.locale);
    set_variable("NO_COLOR", settings.no_color);
}

// Returns what `show` writes to a pseudo-terminal, or nothing if there is none to be had.
static contents on_terminal(terminal settings, void (*show)(void)) {
    int screen = posix_openpt(O_RDWR | O_NOCTTY);
    if (screen < 0 || grantpt(screen) != 0 || unlockpt(screen) != 0)
        return (contents){0};
    int device = open(ptsname(screen), O_RDWR | O_NOCTTY);
    ioctl(device, TIOCSWINSZ, &(struct winsize){.ws_row = 24, .ws_col = settings.width});
    terminal before = {0, getenv("TERM"), getenv("LC_ALL"), getenv("NO_COLOR")};
    int saved = redirect_output(STDERR_FILENO, device);
    close(device);
    set_variables(settings);
    show();
    set_variables(before);
    restore_output(STDERR_FILENO, saved);
    return read_until_closed(screen);
}

static bool lacks_terminals(void) {
    int screen = posix_openpt(O_RDWR | O_NOCTTY);
    if (screen < 0)
        skip_test("no pseudo-terminal can be opened");
    else
        close(screen);
    return screen < 0;
}

// The cells that the widest drawing takes. Four bytes of UTF-8 stand for a wide character here.
static int widest_line(const char *text) {
    int widest = 0;
    for (int cells = 0; *text; text++) {
        if (*text == '\033')
            text += strcspn(text, "mK");
        else if (*text == '\r' || *text == '\n')
            cells = 0;
        else
            cells += ((unsigned char)*text >> 6 != 2) + ((unsigned char)*text >= 0xf0);
        widest = cells > widest ? cells : widest;
    }
    return widest;
}

static void show_a_short_note(void) {
    show_a_job("job", 100, "loss 0.25");
}

static void show_a_long_note(void) {
    show_a_job("job", 100,
               "loss 0.25 \xf0\x9f\x98\x80\xf0\x9f\x98\x80\xf0\x9f\x98\x80 and a note that goes on "
               "for far longer than any of the narrow terminals is wide");
}

TEST(progress_on_a_terminal_is_a_bar) {
    if (lacks_terminals())
        return;
    contents color = on_terminal((terminal){120, "xterm", "C.UTF-8", NULL}, show_a_short_note);
    CHECK(count_of(color.bytes, "\xe2\x94\x81") == 12 + 25 + 25);
    CHECK(count_of(color.bytes, "\033[32m") == 3 && count_of(color.bytes, "\n") == 1);
    CHECK(strstr(color.bytes, " rows/s  ") && strstr(color.bytes, " left  loss 0.25\033[K\r"));

    contents gray = on_terminal((terminal){120, "xterm", "C", "1"}, show_a_short_note);
    CHECK(starts_with(gray.bytes, "\rjob  ############-------------   50/100  "));
    CHECK(count_of(gray.bytes, "\033") == count_of(gray.bytes, "\033[K"));

    contents dumb = on_terminal((terminal){120, "dumb", "C", NULL}, show_a_short_note);
    CHECK(!strchr(dumb.bytes, '\033') && count_of(dumb.bytes, "\n") == 3);
}

TEST(progress_fits_any_width) {
    if (lacks_terminals())
        return;
    for (int width = 1; width <= 100; width += 3) {
        terminal settings = {width, "xterm", "C.UTF-8", NULL};
        contents outputs[] = {on_terminal(settings, show_a_short_note),
                              on_terminal(settings, show_a_long_note)};
        for (int i = 0; i < COUNT_OF(outputs); i++) {
            // The closing line is never redrawn, and so may wrap.
            char *closing = strstr(outputs[i].bytes, "done");
            while (closing && *closing != '\r')
                *closing-- = 0;
            CHECK_THAT(closing && widest_line(outputs[i].bytes) < width, "width %d", width);
            CHECK(width < 30 || strstr(outputs[i].bytes, " left  loss 0.25"));
        }
        CHECK(width < 40 || strstr(outputs[0].bytes, "\xe2\x94\x81\033[0;2m\xe2\x94\x80"));
    }
}

static void fail_in_the_second_epoch(tk_state *state, tk_event event, void *user) {
    (void)user;
    if (event == TK_EVENT_BATCH_END && state->time.epoch == 1)
        tk_fail(state->tk, "failed");
}

static void show_a_failing_run(void) {
    tk_context *tk = tk_create(&(tk_context_desc){.threads = 1});
    tk_trainer_desc desc = tiny_run(tk, "2ep");
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    add_hook(tk, trainer, fail_in_the_second_epoch, NULL);
    tk_fit(trainer);
    tk_destroy(tk);
}

TEST(trainers_draw_the_live_loss_and_leave_no_half_drawn_bar) {
    if (lacks_terminals())
        return;
    contents output = on_terminal((terminal){100, "xterm", "C", "1"}, show_a_failing_run);
    CHECK(starts_with(output.bytes, "\repoch 1/2  ########-----------------  1/3  "));
    CHECK(strstr(output.bytes, " left  loss 2.5000") && count_of(output.bytes, "\n") == 2);
    CHECK(output.size > 4 && strcmp(output.bytes + output.size - 4, "\r\033[K") == 0);
}

static void fit(tk_context *tk, tk_trainer_desc desc) {
    tk_fit(tk_trainer_create(tk, &desc));
}

TEST(a_short_log_shows_every_epoch) {
    fit(tk, tiny_run(tk, "100ep"));
    CHECK(is_plain(printed()) && starts_with(printed(), "epoch   1/100  3/3  "));
    CHECK(strstr(printed(), "  loss 8.4927\neval           3/3  "));
    CHECK(count_of(printed(), "epoch ") == 100 && count_of(printed(), "\neval ") == 100);
}

TEST(a_long_log_shows_some_epochs_and_the_last) {
    fit(tk, tiny_run(tk, "1001ep"));
    int epochs = count_of(printed(), "epoch ");
    CHECK(epochs >= 100 && epochs < 150 && count_of(printed(), "\neval ") == epochs);
    CHECK(strstr(printed(), "epoch   20/1001") && strstr(printed(), "epoch  501/1001"));
    CHECK(starts_with(line_from_end(printed(), 2), "epoch 1001/1001"));
    CHECK(starts_with(line_from_end(printed(), 1), "eval "));
}

TEST(a_log_that_stops_early_ends_with_its_last_epoch) {
    tk_trainer_desc desc = tiny_run(tk, "1e6ep");
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_add_callback(trainer, tk_early_stopper(tk, &(tk_early_stopper_desc){.min_delta = 100,
                                                                           .patience = "50ep"}));
    tk_fit(trainer);
    CHECK(starts_with(line_from_end(printed(), 3), "epoch      52/1000000"));
    CHECK(starts_with(line_from_end(printed(), 2), "eval "));
    CHECK(starts_with(line_from_end(printed(), 1), "stopping early"));
}

TEST(a_log_in_batches_says_when_each_evaluation_was) {
    tk_trainer_desc desc = tiny_run(tk, "5ba");
    desc.eval_interval = "2ba";
    fit(tk, desc);
    CHECK(starts_with(printed(), "eval at 2ba  3/3") && strstr(printed(), "\neval at 4ba  3/3"));
    CHECK(starts_with(line_from_end(printed(), 2), "train  5/5"));
    CHECK(starts_with(line_from_end(printed(), 1), "eval   3/3"));
}

TEST(no_progress_prints_nothing) {
    tk_trainer_desc desc = tiny_run(tk, "2ep");
    desc.progress = TK_PROGRESS_NONE;
    fit(tk, desc);
    CHECK_TEXT(printed(), "");
}

static void show_a_plain_run(void) {
    tk_context *tk = tk_create(&(tk_context_desc){.threads = 1});
    tk_trainer_desc desc = tiny_run(tk, "2ep");
    desc.progress = TK_PROGRESS_PLAIN;
    fit(tk, desc);
    tk_destroy(tk);
}

TEST(plain_progress_is_plain_on_a_terminal) {
    if (lacks_terminals())
        return;
    contents output = on_terminal((terminal){100, "xterm", "C", NULL}, show_a_plain_run);
    CHECK(starts_with(output.bytes, "epoch 1/2  3/3  ") && !strchr(output.bytes, '\033'));
    CHECK(count_of(output.bytes, "\n") == 4);
}

static void show_a_run_with_a_console(void) {
    tk_context *tk = tk_create(&(tk_context_desc){.threads = 1});
    tk_trainer_desc desc = tiny_run(tk, "1ep");
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_add_callback(trainer, tk_console_logger(tk, NULL));
    tk_fit(trainer);
    tk_destroy(tk);
}

TEST(the_console_logger_erases_the_progress_bar_first) {
    if (lacks_terminals())
        return;
    contents output = on_terminal((terminal){100, "xterm", "C", "1"}, show_a_run_with_a_console);
    CHECK(strstr(output.bytes, "loss 2.5000\033[K\r\033[K[epoch=1][batch=1/3]:"));
}

static int64_t ten_tokens(tk_context *tk, const tk_batch *batch, void *user) {
    (void)tk;
    (void)batch;
    (void)user;
    return 10;
}

static tk_trainer *token_trainer(tk_context *tk, tk_progress_style style) {
    tk_trainer_desc desc = tiny_run(tk, "50tok");
    desc.count_tokens = ten_tokens;
    desc.progress = style;
    return tk_trainer_create(tk, &desc);
}

static void show_a_resumed_run_in_tokens(void) {
    tk_context *tk = tk_create(&(tk_context_desc){.threads = 1});
    tk_trainer *first = token_trainer(tk, TK_PROGRESS_NONE);
    tk_trainer *second = token_trainer(tk, TK_PROGRESS_BAR);
    tk_advance(first);
    carry_over(first, second);
    tk_fit(second);
    tk_destroy(tk);
}

TEST(progress_in_tokens_has_a_bar_and_the_time_left) {
    if (lacks_terminals())
        return;
    contents output = on_terminal((terminal){100, "xterm", "C", "1"}, show_a_resumed_run_in_tokens);
    CHECK(starts_with(output.bytes, "\rtrain  ##########---------------  2   40%  "));
    CHECK(strstr(output.bytes, "\rtrain  #########################  5  100%  "));
    output.bytes[strcspn(output.bytes, "\033")] = 0;
    CHECK(strstr(output.bytes, " left  loss "));
}

TEST(progress_follows_iterations_seconds_and_a_new_duration) {
    tk_trainer_desc desc = tiny_run(tk, "2iter");
    desc.iteration_length = "2ep";
    fit(tk, desc);
    CHECK(strstr(printed(), "\ntrain  12/12  "));

    desc = tiny_run(tk, "1000h");
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_advance(trainer);
    tk_stop(trainer);
    tk_fit(trainer);
    CHECK(starts_with(line_from_end(printed(), 2), "train  1    0%  "));

    desc = tiny_run(tk, "1ep");
    trainer = tk_trainer_create(tk, &desc);
    tk_advance(trainer);
    tk_set_duration(trainer, "7ba");
    tk_fit(trainer);
    CHECK(starts_with(line_from_end(printed(), 2), "train  7/7  "));
}

TEST(progress_ends_with_the_last_line_of_every_evaluator) {
    tk_trainer_desc desc = tiny_run(tk, "1e6ep");
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_add_evaluator(trainer, &(tk_evaluator_desc){"held_out", desc.eval, {0}, NULL});
    while (tk_trainer_state(trainer)->time.epoch < 30 && tk_advance(trainer))
        continue;
    tk_stop(trainer);
    tk_fit(trainer);
    CHECK(starts_with(line_from_end(printed(), 3), "epoch      30/1000000  3/3"));
    CHECK(starts_with(line_from_end(printed(), 2), "eval                   3/3"));
    CHECK(starts_with(line_from_end(printed(), 1), "held_out               3/3"));
}

static double read_clock(void *seconds) {
    return *(double *)seconds;
}

TEST(progress_rates_are_smoothed) {
    double now = 100;
    tk_rate_tracker_desc desc = {.clock = read_clock, .user = &now};
    tk_rate_tracker *tracker = tk_rate_tracker_create(tk, &desc);
    tk_rate_tracker_add(tracker, 15);
    CHECK(tk_global_rate(tracker) == 0);
    tk_rate_tracker_add(tracker, 5);
    now = 102;
    CHECK(tk_smoothed_rate(tracker) == 10);
    tk_rate_tracker_add(tracker, 60);
    now = 105;
    CHECK_NEAR(tk_smoothed_rate(tracker), 0.6 * 20 + 0.4 * 10, 1e-12);
    CHECK_NEAR(tk_smoothed_rate(tracker), 0.4 * 16, 1e-12);
    CHECK(tk_global_rate(tracker) == 16);
    tk_rate_tracker_add(tracker, -1);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the number of samples");

    setenv("RATE_TRACKER_SMOOTHING", "0.75", 1);
    tracker = tk_rate_tracker_create(tk, &desc);
    CHECK(tk_smoothed_rate(tracker) == 0);
    tk_rate_tracker_add(tracker, 8);
    now++;
    CHECK(tk_smoothed_rate(tracker) == 2);
    setenv("RATE_TRACKER_SMOOTHING", "much", 1);
    CHECK(!tk_rate_tracker_create(tk, NULL));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "RATE_TRACKER_SMOOTHING is \"much\"");
    CHECK(!tk_rate_tracker_create(tk, &(tk_rate_tracker_desc){.smoothing = TK_SET(2)}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "smoothing is 2");
    unsetenv("RATE_TRACKER_SMOOTHING");
}

TEST(xla_progress_lines_have_their_fields_in_order) {
    tk_print_training_update(tk, &(tk_training_update){20, 0.3125, 10, 12.5, TK_SET(0), TK_SET(3)});
    tk_print_training_update(tk, NULL);
    tk_print_test_update(tk, &(tk_test_update){TK_SET(20), TK_SET(0), TK_SET(97.5), {0}});
    tk_print_test_update(tk, NULL);
    CHECK(starts_with(printed(), "| Training Device=CPU/3 Epoch=0 Step=20 Loss=0.31250 Rate=10.00 "
                                 "GlobalRate=12.50 Time="));
    CHECK(strstr(printed(), "\n| Training Device=CPU Step=0 Loss=0.00000 "));
    CHECK(strstr(printed(), "\n| Test Device=CPU Step=20 Epoch=0 Accuracy=97.50 Time="));
    const char *last = line_from_end(printed(), 1);
    CHECK(starts_with(last, "| Test Device=CPU Time=") && strlen(last) == 32);
    CHECK(last[25] == ':' && last[28] == ':');
}

TEST(xla_progress_goes_to_stdout) {
    int ends[2];
    CHECK(pipe(ends) == 0);
    int saved = redirect_output(STDOUT_FILENO, ends[1]);
    close(ends[1]);
    tk_context *own = tk_create(&(tk_context_desc){.threads = 1});
    tk_trainer_desc desc = tiny_run(own, "2ep");
    desc.progress = TK_PROGRESS_XLA;
    fit(own, desc);
    tk_destroy(own);
    restore_output(STDOUT_FILENO, saved);
    contents output = read_until_closed(ends[0]);
    CHECK(starts_with(output.bytes, "| Training Device=CPU Epoch=1 Step=3 Loss=8.4927"));
    CHECK(starts_with(line_from_end(output.bytes, 1), "| Test Device=CPU Step=6 Epoch=2 Time="));
    CHECK(count_of(output.bytes, "\n") == 4);
}

TEST(xla_progress_has_the_accuracy_and_the_whole_runs_rate) {
    // With no input and no bias the outputs are equal, so class 0 wins: it is right three times in
    // four.
    static const float inputs[4] = {0};
    static const int32_t classes[] = {0, 0, 1, 0};
    tk_dataset *data =
        tk_array_dataset(tk, &(tk_array_dataset_desc){4,
                                                      {{.data = inputs, .shape = TK_SHAPE(1)},
                                                       {.data = classes, .dtype = TK_DTYPE_I32}}});
    tk_trainer_desc desc = {.model = tk_linear_layer(tk, &(tk_linear_layer_desc){1, 2, true}),
                            .train = {.dataset = data, .batch_size = 2},
                            .eval = {.dataset = data},
                            .progress = TK_PROGRESS_XLA};
    tk_trainer *first = tk_trainer_create(tk, &desc);
    tk_trainer *second = tk_trainer_create(tk, &desc);
    tk_add_evaluator(second, &(tk_evaluator_desc){"other", desc.eval, {0}, NULL});
    tk_advance(first);
    carry_over(first, second);
    tk_fit(second);
    char rate[64];
    snprintf(rate, sizeof rate, " GlobalRate=%.2f ", 4 / tk_trainer_state(second)->time.seconds);
    CHECK(strstr(printed(), "Step=2 Loss=0.69315 ") && strstr(printed(), rate));
    CHECK(count_of(printed(), "| Test Device=CPU Step=2 Epoch=1 Accuracy=75.00 ") == 2);
    CHECK(strstr(printed(), " Evaluator=eval\n") && strstr(printed(), " Evaluator=other\n"));
}
