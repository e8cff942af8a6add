// The trainer's events, users' hooks, and early stopping.
#include "tiny_run.h"

#define STARTUP "init before_load after_load "
#define BATCH                                                                                      \
    "before_dataloader after_dataloader batch_start before_train_batch before_forward "            \
    "after_forward before_loss after_loss before_backward after_backward after_train_batch "       \
    "batch_end "
#define EVALUATION                                                                                 \
    "eval_before_all eval_start eval_batch_start eval_before_forward eval_after_forward "          \
    "eval_batch_end eval_end eval_after_all "

typedef struct trace {
    char text[4000];
} trace;

static void note_event(tk_state *state, tk_event event, void *user) {
    (void)state;
    append(((trace *)user)->text, sizeof(trace), tk_event_name(event));
    append(((trace *)user)->text, sizeof(trace), " ");
}

// Evaluations have one batch.
static tk_trainer *traced_trainer(tk_context *tk, tk_trainer_desc desc, trace *events) {
    desc.eval.batch_size = 5;
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    add_hook(tk, trainer, note_event, events);
    return trainer;
}

TEST(events_of_epochs_and_iterations_come_in_order) {
    tk_trainer_desc desc = tiny_run(tk, "3ep");
    desc.train.batch_size = 5;
    desc.iteration_length = "2ep";
    desc.eval_interval = "2ep";
    trace events = {0};
    tk_fit(traced_trainer(tk, desc, &events));
    // clang-format off
    CHECK_TEXT(events.text,
               STARTUP "fit_start iteration_start "
               "epoch_start " BATCH "batch_checkpoint epoch_end epoch_checkpoint "
               "epoch_start " BATCH "batch_checkpoint epoch_end " EVALUATION "epoch_checkpoint "
               "iteration_end iteration_checkpoint iteration_start "
               "epoch_start " BATCH "batch_checkpoint epoch_end epoch_checkpoint "
               "fit_end " EVALUATION "after_fit ");
    // clang-format on
}

TEST(events_of_a_run_that_ends_within_an_epoch_come_in_order) {
    tk_trainer_desc desc = tiny_run(tk, "2ba");
    desc.eval_interval = "2ba";
    trace events = {0};
    tk_fit(traced_trainer(tk, desc, &events));
    CHECK_TEXT(events.text,
               STARTUP "fit_start epoch_start " BATCH "batch_checkpoint " BATCH EVALUATION
                       "batch_checkpoint fit_end after_fit ");
}

TEST(events_of_evaluate_and_predict_come_in_order) {
    tk_trainer_desc desc = tiny_run(tk, NULL);
    trace events = {0};
    tk_trainer *trainer = traced_trainer(tk, desc, &events);
    tk_evaluate(trainer);
    tk_predict(trainer, &desc.eval, NULL, NULL);
    CHECK_TEXT(events.text, STARTUP "eval_standalone_start " EVALUATION "eval_standalone_end "
                                    "predict_start predict_batch_start predict_before_forward "
                                    "predict_after_forward predict_batch_end predict_end ");
    CHECK_TEXT(tk_event_name((tk_event)(TK_EVENT_FAILURE + 1)), "unknown");
    CHECK_TEXT(tk_event_name(TK_EVENT_FAILURE), "failure");
    CHECK_TEXT(tk_event_name(TK_EVENT_NONE), "none");
}

static void check_state(tk_state *state, tk_event event, void *user) {
    (void)user;
    tk_context *tk = state->tk;
    bool in_batch = event >= TK_EVENT_AFTER_DATALOADER && event <= TK_EVENT_BATCH_END;
    bool in_evaluation = event >= TK_EVENT_EVAL_START && event <= TK_EVENT_EVAL_END;
    CHECK_TEXT(state->label, in_evaluation ? "eval" : "train");
    CHECK(tk_is_training(state->model) == !in_evaluation);
    if (event == TK_EVENT_EVAL_END)
        CHECK(state->eval_time.batch == 3 && state->eval_time.sample == 5);
    if (event == TK_EVENT_EPOCH_END)
        CHECK(state->time.batch == 3 * state->time.epoch && state->time.batch_in_epoch == 0);
    if (event == TK_EVENT_BATCH_START)
        CHECK(state->time.sample_in_epoch == 2 * state->time.batch_in_epoch);
    if (event == TK_EVENT_BATCH_END)
        CHECK(state->time.batch_in_epoch > 0);
    if (in_evaluation)
        return;
    CHECK((state->batch.count == 2) == in_batch);
    CHECK((state->outputs.count == 1) == (in_batch && event >= TK_EVENT_AFTER_FORWARD));
    CHECK(tk_exists(tk, state->loss) == (in_batch && event >= TK_EVENT_AFTER_LOSS));
    if (event >= TK_EVENT_BEFORE_FORWARD && event <= TK_EVENT_AFTER_TRAIN_BATCH)
        CHECK(tk_exists(tk, tk_grad(tk, tk_weight(state->model, "weight"))) ==
              (event >= TK_EVENT_AFTER_BACKWARD));
}

TEST(events_see_each_part_of_the_state_become_valid) {
    tk_trainer_desc desc = tiny_run(tk, "2ep");
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    add_hook(tk, trainer, check_state, NULL);
    tk_fit(trainer);
}

typedef struct signer {
    const char *name;
    trace *events;
} signer;

static void sign(tk_context *tk, void *user) {
    (void)tk;
    const signer *self = user;
    append(self->events->text, sizeof(trace), self->name);
}

static void sign_startup(tk_state *state, tk_event event, void *user) {
    if (event <= TK_EVENT_BEFORE_LOAD)
        sign(state->tk, user);
}

TEST(callbacks_run_in_order_but_for_init_and_close_once) {
    tk_trainer_desc desc = tiny_run(tk, NULL);
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    trace events = {0};
    signer signers[] = {{"a", &events}, {"b", &events}, {"c", &events}};
    tk_callback *callbacks[3];
    for (int i = 0; i < 3; i++)
        callbacks[i] =
            tk_callback_create(tk, &(tk_callback_desc){sign_startup, &signers[i], .close = sign});
    tk_add_callback(trainer, callbacks[0]);
    tk_add_callback(trainer, callbacks[1]);
    tk_fit(trainer);
    CHECK_TEXT(events.text, "baab");
    tk_add_callback(trainer, callbacks[2]);
    tk_evaluate(trainer);
    CHECK_TEXT(events.text, "baabc");
    tk_add_callback(tk_trainer_create(tk, &desc), callbacks[0]);
    CHECK_ERROR(tk, TK_ERR_STATE, "belongs to a trainer already");
    tk_release(trainer);
    CHECK_TEXT(events.text, "baabcabc");
    CHECK(!tk_callback_create(tk, NULL));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "on_event is missing");
}

static void change_everything(tk_state *state, tk_event event, void *user) {
    (void)user;
    tk_context *tk = state->tk;
    if (event == TK_EVENT_AFTER_DATALOADER)
        tk_put(tk, &state->batch, "target", tk_full(tk, TK_SHAPE(2), 10));
    if (event == TK_EVENT_AFTER_FORWARD)
        tk_put(tk, &state->outputs, "output",
               tk_scale(tk, tk_get(tk, &state->outputs, "output"), 3));
    if (event == TK_EVENT_AFTER_LOSS)
        state->loss = tk_scale(tk, state->loss, 0.5f);
}

TEST(hooks_change_the_batch_the_outputs_and_the_loss) {
    tk_trainer_desc desc = tiny_run(tk, "1ba");
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    add_hook(tk, trainer, change_everything, NULL);
    tk_fit(trainer);
    CHECK_NEAR(tiny_weight(tk, desc.model), 0.1 * 0.5 * 2 * 10 * 3, 1e-6);
    CHECK(tk_latest(trainer, "train/loss") == 50);
}

// Acts once, at the first `event`.
typedef struct trap {
    tk_event event;
    void (*act)(tk_trainer *trainer); // NULL fails the run
    bool has_sprung;
} trap;

static void spring(tk_state *state, tk_event event, void *user) {
    trap *self = user;
    if (event != self->event || self->has_sprung)
        return;
    self->has_sprung = true;
    if (self->act)
        self->act(state->trainer);
    else
        tk_fail(state->tk, "failed at %s", tk_event_name(event));
}

TEST(hooks_stop_the_run_and_the_last_evaluation_still_happens) {
    tk_trainer_desc desc = tiny_run(tk, "1ep");
    trace events = {0};
    tk_trainer *trainer = traced_trainer(tk, desc, &events);
    add_hook(tk, trainer, spring, &(trap){.event = TK_EVENT_FIT_START, .act = tk_stop});
    add_hook(tk, trainer, spring, &(trap){.event = TK_EVENT_AFTER_LOSS, .act = tk_stop});
    tk_fit(trainer);
    CHECK_TEXT(events.text, STARTUP "fit_start fit_end " EVALUATION "after_fit ");
    tk_fit(trainer);
    CHECK_ERROR(tk, TK_ERR_STATE, "no time is left: the run was stopped before 1ep");
    events.text[0] = 0;
    tk_set_duration(trainer, "1ep");
    tk_fit(trainer);
    CHECK_TEXT(events.text,
               "fit_start epoch_start " BATCH "batch_checkpoint fit_end " EVALUATION "after_fit ");
    events.text[0] = 0;
    tk_set_duration(trainer, "1ep");
    tk_fit(trainer);
    CHECK(strncmp(events.text, "fit_start before_dataloader", 27) == 0);
    CHECK_NEAR(tiny_weight(tk, desc.model), 1.752, 1e-6);
}

// The weight after two epochs, each of which takes w to 0.512 w + 1.752.
#define UNDISTURBED_WEIGHT (1.752 * 1.512)

TEST(fit_goes_on_after_a_failure_at_any_event) {
    for (tk_event event = TK_EVENT_INIT; event <= TK_EVENT_EVAL_AFTER_ALL; event++) {
        if (event == TK_EVENT_FIT_END || event == TK_EVENT_EVAL_STANDALONE_START)
            continue;
        tk_trainer_desc desc = tiny_run(tk, "2ep");
        desc.iteration_length = "1ep";
        desc.train.workers = event % 2;
        tk_trainer *trainer = tk_trainer_create(tk, &desc);
        add_hook(tk, trainer, spring, &(trap){.event = event});
        tk_fit(trainer);
        CHECK_ERROR(tk, TK_ERR_USER, tk_event_name(event));
        CHECK(tk_is_training(desc.model));
        tk_fit(trainer);
        CHECK_NEAR(tiny_weight(tk, desc.model), UNDISTURBED_WEIGHT, 1e-6);
    }
}

TEST(a_failure_at_init_cheats_no_callback_of_it) {
    trace events = {0};
    tk_trainer *trainer = traced_trainer(tk, tiny_run(tk, NULL), &events);
    add_hook(tk, trainer, spring, &(trap){.event = TK_EVENT_INIT});
    tk_evaluate(trainer);
    CHECK_ERROR(tk, TK_ERR_USER, "failed at init");
    tk_evaluate(trainer);
    CHECK_TEXT(events.text, STARTUP "eval_standalone_start " EVALUATION "eval_standalone_end ");
}

TEST(hooks_may_evaluate_within_a_batch_but_not_fit) {
    tk_trainer_desc desc = tiny_run(tk, "2ep");
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    add_hook(tk, trainer, spring, &(trap){.event = TK_EVENT_AFTER_LOSS, .act = tk_evaluate});
    add_hook(tk, trainer, spring, &(trap){.event = TK_EVENT_EPOCH_END, .act = tk_fit});
    tk_fit(trainer);
    CHECK_ERROR(tk, TK_ERR_STATE, "running already");
    CHECK(tk_latest(trainer, "eval/loss") == 11);
    tk_fit(trainer);
    CHECK_NEAR(tiny_weight(tk, desc.model), UNDISTURBED_WEIGHT, 1e-6);
    add_hook(tk, trainer, spring, &(trap){.event = TK_EVENT_EVAL_END, .act = tk_evaluate});
    tk_evaluate(trainer);
    CHECK_ERROR(tk, TK_ERR_STATE, "evaluating or predicting already");
}

// Logs the next of its values at each `event`, and then the last again.
typedef struct script {
    tk_event event;
    double values[6];
    const char *name;
    int next;
    int64_t batches;
} script;

static void log_script(tk_state *state, tk_event event, void *user) {
    script *self = user;
    self->batches = state->time.batch;
    if (event == self->event)
        tk_log_metric(state->trainer, self->name, self->values[self->next < 5 ? self->next++ : 5]);
}

// Out of 30, in epochs of 3.
static int64_t batches_until_stopped(tk_context *tk, tk_early_stopper_desc stopper, script values) {
    tk_trainer_desc desc = tiny_run(tk, "10ep");
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    values.name = stopper.monitor ? stopper.monitor : "eval/loss";
    add_hook(tk, trainer, log_script, &values);
    tk_add_callback(trainer, tk_early_stopper(tk, &stopper));
    tk_fit(trainer);
    tk_release(trainer);
    return values.batches;
}

#define SCRIPT(at, ...) ((script){.event = TK_EVENT_##at, .values = {__VA_ARGS__}})

TEST(early_stopping_waits_out_its_patience) {
    static const struct {
        tk_early_stopper_desc stopper;
        int epochs;
    } cases[] = {
        {{.monitor = NULL}, 5},          {{.patience = "0ep"}, 4},
        {{.patience = "3ep"}, 7},        {{.patience = "6ba"}, 6},
        {{.patience = "9sp"}, 5},        {{.min_delta = 1}, 4},
        {{.monitor = "eval/score"}, 3},  {{.monitor = "eval/RMSE"}, 5},
        {{.monitor = "eval/wer"}, 5},    {{.monitor = "eval/CER_clean"}, 5},
        {{.monitor = "eval/answer"}, 3}, {{.monitor = "eval/certainty"}, 3},
        {{.goal = TK_GOAL_MAXIMIZE}, 3}, {{.monitor = "eval/score", .goal = TK_GOAL_MINIMIZE}, 5},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        CHECK_NEAR(
            (double)batches_until_stopped(tk, cases[i].stopper, SCRIPT(EVAL_END, 9, 7, 6, 6, 8, 8)),
            3 * cases[i].epochs, 0);
    CHECK(strstr(printed(), "stopping early: eval/loss has not improved for 2ep\n"));
}

TEST(early_stopping_never_takes_nan_for_the_best) {
    tk_early_stopper_desc stopper = {0};
    CHECK(batches_until_stopped(tk, stopper, SCRIPT(EVAL_END, NAN, 5, NAN, NAN, 1, 1)) == 12);
}

TEST(early_stopping_checks_a_training_value_as_often_as_it_is_logged) {
    tk_early_stopper_desc stopper = {.monitor = "train/score", .patience = "1ba"};
    CHECK(batches_until_stopped(tk, stopper, SCRIPT(BATCH_END, 1, 2, 3, 3, 3, 9)) == 5);
    CHECK(batches_until_stopped(tk, stopper, SCRIPT(EPOCH_END, 1, 2, 3, 3, 3, 9)) == 12);
}

TEST(early_stopping_is_silent_when_the_run_is_over_anyway) {
    tk_early_stopper_desc stopper = {.patience = "8ep"};
    CHECK(batches_until_stopped(tk, stopper, SCRIPT(EVAL_END, 0)) == 30);
    CHECK(!strstr(printed(), "stopping early"));
}

TEST(early_stopping_names_what_it_cannot_watch) {
    batches_until_stopped(tk, (tk_early_stopper_desc){.monitor = "eval/los"}, SCRIPT(FIT_END, 0));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "\"eval/los\" has not been logged");
    CHECK(!tk_early_stopper(tk, &(tk_early_stopper_desc){.patience = "long"}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "patience is \"long\"");
    tk_trainer_desc desc = tiny_run(tk, NULL);
    desc.eval.dataset = NULL;
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_add_callback(trainer, tk_early_stopper(tk, NULL));
    tk_fit(trainer);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the trainer does not evaluate");
}

static void read_input(tk_state *state, void *user) {
    (void)user;
    tk_get(state->tk, &state->batch, "input");
}

static void read_input_too_late(tk_state *state, tk_event event, void *user) {
    if (event == TK_EVENT_EPOCH_END)
        read_input(state, user);
}

TEST(a_failed_call_in_own_code_names_the_callback_and_the_event) {
    tk_trainer_desc desc = tiny_run(tk, "1ep");
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_callback_desc late = {.name = "Late", .on_event = read_input_too_late};
    tk_add_callback(trainer, tk_callback_create(tk, &late));
    tk_fit(trainer);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "it has: none (in Late, at epoch_end)");

    desc = tiny_run(tk, "1ep");
    trainer = tk_trainer_create(tk, &desc);
    tk_add_hook(trainer, &(tk_hook_desc){.event = TK_EVENT_FIT_START, .function = read_input});
    tk_fit(trainer);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "it has: none (in Hook, at fit_start)");
}

TEST(a_batch_without_a_target_names_the_default_loss) {
    tk_trainer_desc desc = tiny_run(tk, "1ep");
    desc.input_mapping.renames = "target=label";
    tk_fit(tk_trainer_create(tk, &desc));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "it has: input, label (the default loss compares");
}
