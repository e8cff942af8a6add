// The trainer's loop: units of time, a host's own loop, evaluators, mappings, hooks and closing.
#include "tiny_run.h"

#include <pthread.h>

static void note_batch(tk_state *state, void *user) {
    char count[24];
    snprintf(count, sizeof count, "%d ", (int)state->time.batch);
    append(user, 128, count);
}

static int64_t ten_for_each_sample(tk_context *tk, const tk_batch *batch, void *user) {
    (void)user;
    return 10 * tk_numel(tk, tk_get(tk, batch, "target"));
}

// The tokens come to 20, 40, 50, 70, 90 and 100.
TEST(every_unit_serves_as_a_duration_and_as_an_interval) {
    static const char *const cases[][3] = {
        {"75tok", "45TOK", "3 5 "},  {"2iter", "1iter", "6 12 "},
        {"2ep", "0.3dur", "2 4 6 "}, {"30ba", "0.1dur", "3 6 9 12 15 18 21 24 27 30 "},
        {"10sp", ".5dur", "3 6 "},   {"1iter", "0.5dur", "3 6 "},
        {"1ep", "1h20m30s", "3 "},   {"1ep", "5m", "3 "},
        {"1ep", "90sec", "3 "},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        tk_trainer_desc desc = tiny_run(tk, cases[i][0]);
        desc.eval_interval = cases[i][1];
        desc.iteration_length = "2ep";
        desc.count_tokens = ten_for_each_sample;
        tk_trainer *trainer = tk_trainer_create(tk, &desc);
        char seen[128] = "";
        tk_add_hook(trainer, &(tk_hook_desc){
                                 .event = TK_EVENT_EVAL_END, .function = note_batch, .user = seen});
        tk_fit(trainer);
        CHECK_TEXT(seen, cases[i][2]);
        CHECK(tk_trainer_state(trainer)->fraction_done == 1);
    }
}

TEST(durations_that_cannot_be_measured_are_refused) {
    static const char *const cases[][2] = {
        {"0.5dur", "a fraction of itself"},
        {"2iter", "there is no iteration_length"},
        {"1.5sec", "a whole number"},
        {"20m1h", "a whole number"},
        {"9tok", "the batch has none: give count_tokens"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        tk_trainer_desc desc = tiny_run(tk, cases[i][0]);
        tk_fit(tk_trainer_create(tk, &desc));
        CHECK_ERROR(tk, TK_ERR_ARGUMENT, cases[i][1]);
    }
}

TEST(a_duration_in_seconds_is_measured_by_the_training_time) {
    tk_trainer_desc desc = tiny_run(tk, "1h2m3s");
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    const tk_state *state = tk_trainer_state(trainer);
    CHECK(tk_advance(trainer) && state->total_batches == 0 && state->time.seconds > 0);
    CHECK_NEAR(state->fraction_done * 3723 / state->time.seconds, 1, 1e-12);
    tk_set_duration(trainer, "0sec");
    CHECK(!tk_advance(trainer) && state->time.batch == 1);
}

static void mask_half(tk_context *tk, tk_batch *batch, void *user) {
    (void)user;
    tk_put(tk, batch, "attention_mask", INTS(tk, TK_SHAPE(1, 4), 1, 1, 1, 0));
}

TEST(tokens_are_the_ids_or_the_ones_of_the_mask) {
    for (int masks = 0; masks < 2; masks++) {
        tk_trainer *trainer = tk_trainer_create(
            tk, &(tk_trainer_desc){
                    .model = tk_gpt(tk, &(tk_gpt_desc){10, 4, 1, 4, .heads = 1}),
                    .train = {tk_random_text_dataset(
                                  tk, &(tk_random_dataset_desc){3, .shape = TK_SHAPE(4)}),
                              1},
                    .duration = "4ba",
                    .input_mapping.function = masks ? mask_half : NULL});
        tk_fit(trainer);
        CHECK(tk_trainer_state(trainer)->time.token == (masks ? 12 : 16));
        CHECK(tk_trainer_state(trainer)->time.token_in_epoch == (masks ? 3 : 4));
    }
}

// How: 0 fits, 1 advances and uses the model between, and 2 fits twice, with other evaluations.
static void train_with_dropout(int how, float weights[40]) {
    tk_context *tk = tk_create(&(tk_context_desc){.threads = 1});
    tk_dataset *data = tk_argmax_dataset(tk, &(tk_argmax_desc){.size = 20});
    tk_module *model = tk_mlp(tk, &(tk_mlp_desc){10, {4}, 10, .dropout = 0.5f});
    tk_trainer *trainer =
        tk_trainer_create(tk, &(tk_trainer_desc){.model = model,
                                                 .train = {data, 8, .shuffle = true},
                                                 .eval = {data},
                                                 .optimizer = tk_adam(tk, NULL),
                                                 .duration = how == 2 ? "4ba" : "3ep",
                                                 .eval_interval = how == 2 ? "1ba" : NULL,
                                                 .progress = TK_PROGRESS_NONE});
    int calls = 1;
    for (; how == 1 && tk_advance(trainer); calls++) {
        CHECK(tk_trainer_state(trainer)->time.batch == calls);
        tk_set_training(model, false);
        tk_set_grad_enabled(tk, false);
        tk_forward(model, tk_full(tk, TK_SHAPE(1, 10), 1));
    }
    if (how != 1)
        tk_fit(trainer);
    if (how == 2) {
        tk_set_duration(trainer, "3ep");
        tk_fit(trainer);
    }
    if (CHECK_THAT(!tk_failed(tk) && calls == (how == 1 ? 9 : 1), "%s", tk_error(tk)))
        memcpy(weights, tk_floats(tk, tk_weight(model, "0.weight")), 40 * sizeof(float));
    tk_destroy(tk);
}

TEST(advancing_and_fitting_again_give_the_weights_of_one_fit) {
    uint32_t weights[3][40] = {{0}};
    for (int how = 0; how < 3; how++) {
        float values[40] = {0};
        train_with_dropout(how, values);
        memcpy(weights[how], values, sizeof values);
    }
    CHECK(memcmp(weights[0], weights[1], sizeof weights[0]) == 0);
    CHECK(memcmp(weights[0], weights[2], sizeof weights[0]) == 0);
}

static void *stop_it(void *trainer) {
    tk_stop(trainer);
    return NULL;
}

static void start_stopper(tk_state *state, void *user) {
    CHECK(pthread_create(user, NULL, stop_it, state->trainer) == 0);
}

TEST(another_thread_can_stop_the_run) {
    tk_trainer_desc desc = tiny_run(tk, "1e12ba");
    desc.progress = TK_PROGRESS_NONE;
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    pthread_t thread;
    tk_add_hook(trainer, &(tk_hook_desc){.event = TK_EVENT_BATCH_END,
                                         .function = start_stopper,
                                         .user = &thread,
                                         .once = 5});
    tk_fit(trainer);
    CHECK(tk_trainer_state(trainer)->time.batch >= 5 && pthread_join(thread, NULL) == 0);
    CHECK(tk_latest(trainer, "eval/loss") < 11);
}

static void note_label(tk_state *state, tk_event event, void *user) {
    if (event == TK_EVENT_EVAL_BEFORE_ALL)
        note_batch(state, user);
    if (event == TK_EVENT_EVAL_END)
        append(user, 128, state->label);
    if (event == TK_EVENT_EVAL_END)
        append(user, 128, " ");
}

TEST(evaluators_have_their_own_names_metrics_and_intervals) {
    tk_trainer_desc desc = tiny_run(tk, "1ep");
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_evaluator_desc first = {"first",
                               {.dataset = tk_subset(desc.train.dataset, NULL, 1)},
                               {tk_mean_absolute_error(tk)},
                               "2ba"};
    tk_add_evaluator(trainer, &first);
    tk_add_evaluator(trainer, &(tk_evaluator_desc){"test", desc.eval, .interval = "0ep"});
    char seen[128] = "";
    add_hook(tk, trainer, note_label, seen);
    tk_fit(trainer);
    tk_evaluate(trainer);
    CHECK_TEXT(seen, "2 first 3 eval 3 first 3 eval first test ");
    CHECK_NEAR(tk_latest(trainer, "first/mae"), 0.752, 1e-6);
    CHECK(tk_latest(trainer, "test/loss") == tk_latest(trainer, "eval/loss"));
    tk_add_evaluator(trainer, &(tk_evaluator_desc){"test", .data = desc.eval});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "two evaluators are called \"test\"");
    tk_add_evaluator(trainer, &(tk_evaluator_desc){"train", .data = desc.eval});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "cannot be called \"train\"");
}

TEST(the_sanity_check_fails_before_any_training) {
    tk_trainer_desc desc = tiny_run(tk, "1ep");
    desc.sanity_batches.set = false;
    tk_trainer *sound = tk_trainer_create(tk, &desc);
    char seen[128] = "";
    tk_add_hook(sound, &(tk_hook_desc){
                           .event = TK_EVENT_EVAL_BATCH_END, .function = note_batch, .user = seen});
    desc.eval.dataset = tk_argmax_dataset(tk, NULL);
    tk_fit(tk_trainer_create(tk, &desc));
    CHECK_ERROR(tk, TK_ERR_SHAPE, "(in the sanity check of \"eval\")");
    CHECK(tiny_weight(tk, desc.model) == 0);
    tk_advance(sound);
    CHECK(tk_all_results(sound).count == 1); // train/loss
    tk_fit(sound);
    CHECK_TEXT(seen, "0 0 3 3 3 ");
}

static void own_loss(tk_context *tk, tk_module *self, const tk_batch *batch, tk_batch *outputs) {
    tk_tensor guess = tk_forward(tk_child(self, "inner"), tk_get(tk, batch, "x"));
    tk_tensor wanted = tk_reshape(tk, tk_get(tk, batch, "input"), TK_SHAPE(-1, 1));
    tk_put(tk, outputs, "cost", tk_mse_loss(tk, guess, wanted, TK_REDUCE_MEAN));
}

TEST(mappings_rename_batches_and_outputs) {
    tk_trainer_desc desc = tiny_run(tk, "1ep");
    tk_module *inner = desc.model;
    desc.model = tk_module_create(tk, &(tk_module_desc){.forward_batch = own_loss});
    tk_add_child(desc.model, "inner", inner);
    desc.input_mapping.renames = "target=input, input = x,absent=y";
    desc.output_mapping.renames = "cost=loss";
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_fit(trainer);
    CHECK_NEAR(tiny_weight(tk, inner), 1.752, 1e-6);
    CHECK_NEAR(tk_latest(trainer, "eval/loss"), 2 + 1.248 * 1.248, 1e-5);
    desc.input_mapping.renames = "target=input";
    tk_fit(tk_trainer_create(tk, &desc));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "gives two called \"input\"");
    desc.input_mapping.renames = "a=b,c";
    tk_trainer_create(tk, &desc);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "input_mapping has \"c\"");
}

static bool is_square(const tk_state *state, int64_t count, void *user) {
    (void)state;
    (void)user;
    return count == 1 || count == 4 || count == 9;
}

TEST(hooks_filter_their_event_and_count_on_after_a_resume) {
    char seen[4][128] = {""};
    tk_trainer *trainers[2];
    for (int i = 0; i < 2; i++) {
        tk_trainer_desc desc = tiny_run(tk, i ? "9ba" : "5ba");
        trainers[i] = tk_trainer_create(tk, &desc);
        tk_hook_desc hooks[] = {{.every = 0}, {.every = 4}, {.once = 7}, {.when = is_square}};
        for (int k = 0; k < COUNT_OF(hooks); k++) {
            hooks[k].event = k == 0 ? TK_EVENT_EPOCH_END : TK_EVENT_BATCH_END;
            hooks[k].function = note_batch;
            hooks[k].user = seen[k];
            tk_add_hook(trainers[i], &hooks[k]);
        }
        if (i == 1)
            carry_over(trainers[0], trainers[1]);
        tk_fit(trainers[i]);
    }
    CHECK_TEXT(seen[0], "3 6 9 ");
    CHECK_TEXT(seen[1], "4 8 ");
    CHECK_TEXT(seen[2], "7 ");
    CHECK_TEXT(seen[3], "1 4 9 ");
    tk_add_hook(trainers[0], &(tk_hook_desc){.function = note_batch});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "tk_add_hook: the event is missing");
    tk_add_hook(trainers[0],
                &(tk_hook_desc){TK_EVENT_BATCH_END, note_batch, .every = 2, .once = 1});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "only one of every, once and when");
}

typedef struct actor {
    const char *name;
    char *seen;
} actor;

static void act(tk_state *state, tk_event event, void *user) {
    const actor *self = user;
    if (event == TK_EVENT_INIT || event == TK_EVENT_FIT_START || event == TK_EVENT_FAILURE)
        append(self->seen, 128, self->name);
    if (event == TK_EVENT_FAILURE)
        CHECK(strcmp(state->error, "enough") == 0 && !tk_failed(state->tk));
    if (event == TK_EVENT_BATCH_END)
        tk_fail(state->tk, "enough");
}

static void ignore_record(tk_state *state, const tk_record *record, void *user) {
    (void)state;
    (void)record;
    (void)user;
}

static void close_actor(tk_context *tk, void *user) {
    const actor *self = user;
    append(self->seen, 128, self->name);
    if (self->name[0] == 'c')
        tk_fail(tk, "cannot close");
}

TEST(algorithms_callbacks_and_loggers_take_turns_to_the_end) {
    char seen[128] = "";
    actor actors[] = {{"l", seen}, {"c", seen}, {"a", seen}};
    tk_trainer_desc desc = tiny_run(tk, NULL);
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    for (int i = 0; i < 3; i++)
        tk_add_callback(
            trainer, tk_callback_create(
                         tk, &(tk_callback_desc){act, &actors[i], .is_algorithm = i == 2,
                                                 .on_record = i == 0 ? ignore_record : NULL,
                                                 .close = close_actor, .post_close = close_actor}));
    tk_fit(trainer);
    CHECK_TEXT(seen, "lcaaclacl"); // INIT, FIT_START and FAILURE
    seen[0] = 0;
    tk_close(trainer);
    tk_close(trainer);
    CHECK_TEXT(seen, "aclal");
    CHECK_ERROR(tk, TK_ERR_USER, "enough");
    CHECK(tk_latest(trainer, "train/loss") == 2.5);
    tk_fit(trainer);
    CHECK_ERROR(tk, TK_ERR_STATE, "has been closed");
}

static void note_record(tk_state *state, const tk_record *record, void *user) {
    (void)state;
    char line[64];
    snprintf(line, sizeof line, "%s@%g ", record->name, record->step.value);
    if (strstr("train/loss eval/loss time/epoch note", record->name))
        append(user, 128, line);
}

// A batch's loss is logged before the counters advance.
TEST(loggers_get_each_record_with_its_step) {
    char seen[128] = "";
    tk_trainer_desc desc = tiny_run(tk, "2ba");
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_add_callback(trainer, tk_callback_create(
                                 tk, &(tk_callback_desc){.on_record = note_record, .user = seen}));
    tk_log_record(
        trainer, &(tk_record){.kind = TK_RECORD_HYPERPARAMETER, .name = "note", .step = TK_SET(7)});
    tk_fit(trainer);
    CHECK_TEXT(seen, "note@7 time/epoch@0 train/loss@0 train/loss@1 epoch@2 eval/loss@2 ");
    tk_log_record(trainer, &(tk_record){.kind = TK_RECORD_TABLE, .name = "t"});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "a table needs columns");
    tk_log_record(trainer, &(tk_record){.kind = TK_RECORD_IMAGES,
                                        .name = "i",
                                        .images = tk_full(tk, TK_SHAPE(1, 2, 3, 3), 0)});
    CHECK_ERROR(tk, TK_ERR_SHAPE, "[N, 1 or 3, H, W]");
}

// The batches' losses are 2.5, 10.49, 16.48 and 0.31; eval/loss is 3.56 and 2.12 after the epochs.
TEST(threshold_stoppers_stop_strictly_past_their_goal) {
    static const struct {
        tk_threshold_stopper_desc stopper;
        int batches;
    } cases[] = {
        {{.threshold = 3}, 6},
        {{.threshold = 1}, 12},
        {{.threshold = 3, .goal = TK_GOAL_MAXIMIZE}, 3},
        {{"train/loss", .threshold = 2.5, .stop_on_batch = true}, 4},
        {{"train/loss", .threshold = 2.51, .stop_on_batch = true}, 1},
        {{"train/loss", .threshold = 2.51}, 12},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        tk_trainer_desc desc = tiny_run(tk, "4ep");
        tk_trainer *trainer = tk_trainer_create(tk, &desc);
        tk_add_callback(trainer, tk_threshold_stopper(tk, &cases[i].stopper));
        tk_fit(trainer);
        CHECK_NEAR((double)tk_trainer_state(trainer)->time.batch, cases[i].batches, 0);
    }
    CHECK(strstr(printed(), "stopping early: train/loss is 2.5, past 2.51\n"));
}

static void draw_a_number(tk_state *state, void *user) {
    *(float *)user = tk_item(state->tk, tk_uniform(state->tk, TK_SHAPE(1), 0, 1));
}

static void fail_here(tk_state *state, void *user) {
    (void)user;
    tk_fail(state->tk, "a passing fault");
}

TEST(a_fit_after_a_cleared_error_makes_up_for_what_it_cut_short) {
    tk_trainer_desc desc = tiny_run(tk, "2ep");
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    float drawn = 0;
    tk_add_hook(trainer, &(tk_hook_desc){TK_EVENT_BEFORE_FORWARD, draw_a_number, .user = &drawn});
    tk_add_hook(trainer, &(tk_hook_desc){TK_EVENT_AFTER_FORWARD, fail_here, .once = 1});
    tk_add_hook(trainer, &(tk_hook_desc){TK_EVENT_EVAL_START, fail_here, .once = 1});
    tk_fit(trainer);
    tk_clear_error(tk);
    float first = drawn;
    CHECK(tk_advance(trainer) && drawn == first);
    tk_fit(trainer);
    tk_clear_error(tk);
    tk_advance(trainer);
    CHECK(tk_latest(trainer, "eval/samples") == 5);
}
