// Learning-rate schedules. The tiny run has three batches an epoch, and a base rate of 0.1.
#include "tiny_run.h"

typedef struct rates {
    int count;
    float factors[32]; // of the base rate, for each batch
} rates;

static void note_rate(tk_state *state, tk_event event, void *user) {
    rates *seen = user;
    if (event == TK_EVENT_BATCH_START && seen->count < COUNT_OF(seen->factors))
        seen->factors[seen->count++] = (float)(tk_lr(state->optimizers[0]) / 0.1);
}

#define CHECK_RATES(tk, seen, ...)                                                                 \
    CHECK_VALUES(tk, tk_from_floats(tk, (seen).factors, TK_SHAPE((seen).count)), 1e-6, __VA_ARGS__)

static tk_trainer *scheduled(tk_context *tk, const char *duration, tk_schedule_desc schedule,
                             rates *seen) {
    tk_trainer_desc desc = tiny_run(tk, duration);
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    if (seen)
        add_hook(tk, trainer, note_rate, seen);
    tk_add_callback(trainer, tk_schedule(tk, &schedule));
    return trainer;
}

#define CHECK_SCHEDULE(tk, duration, schedule, ...)                                                \
    do {                                                                                           \
        rates seen = {0};                                                                          \
        tk_fit(scheduled(tk, duration, schedule, &seen));                                          \
        CHECK_RATES(tk, seen, __VA_ARGS__);                                                        \
    } while (0)

TEST(schedules_follow_their_curves) {
    tk_schedule_desc desc = {.warmup = "2ba"};
    CHECK_SCHEDULE(tk, "2ep", desc, 0, 0.5, 1, 1, 1, 1);
    desc.kind = TK_SCHEDULE_LINEAR;
    CHECK_SCHEDULE(tk, "2ep", desc, 0, 0.5, 1, 0.75, 0.5, 0.25);
    desc.kind = TK_SCHEDULE_POLYNOMIAL;
    desc.power = 2;
    CHECK_SCHEDULE(tk, "2ep", desc, 0, 0.5, 1, 0.5625, 0.25, 0.0625);
    desc = (tk_schedule_desc){.kind = TK_SCHEDULE_COSINE, .length = "1ep"};
    desc.end_factor = TK_SET(0.2);
    CHECK_SCHEDULE(tk, "2ep", desc, 1, 0.8, 0.4, 0.2, 0.2, 0.2);
    desc = (tk_schedule_desc){.kind = TK_SCHEDULE_ONE_CYCLE, .warmup = "0.5dur"};
    CHECK_SCHEDULE(tk, "2ep", desc, 0.04, 0.52, 1, 0.750001, 0.250003, 0.000004);
}

TEST(step_schedules_drop_by_period_or_milestones) {
    tk_schedule_desc desc = {.kind = TK_SCHEDULE_STEP, .period = "1ep"};
    CHECK_SCHEDULE(tk, "7ba", desc, 1, 1, 1, 0.1, 0.1, 0.1, 0.01);
    desc = (tk_schedule_desc){
        .kind = TK_SCHEDULE_STEP, .factor = 0.5, .milestones = {"0.5dur", "3sp", "5ba"}};
    desc.end_factor = TK_SET(0.2);
    CHECK_SCHEDULE(tk, "2ep", desc, 1, 1, 0.5, 0.25, 0.25, 0.2);
}

TEST(a_schedule_resumes_with_a_warm_up_in_another_unit) {
    tk_schedule_desc desc = {.kind = TK_SCHEDULE_LINEAR, .warmup = "4sp"};
    desc.start_factor = TK_SET(0.5);
    rates seen = {0};
    tk_trainer *first = scheduled(tk, "2ep", desc, &seen);
    for (int batch = 0; batch < 3; batch++)
        tk_advance(first);
    tk_trainer *second = scheduled(tk, "2ep", desc, &seen);
    carry_over(first, second);
    tk_fit(second);
    CHECK_RATES(tk, seen, 0.5, 0.75, 1, 0.75, 0.5, 0.25);
}

TEST(a_schedule_keeps_its_base_rate_for_a_longer_duration) {
    rates seen = {0};
    tk_trainer *trainer =
        scheduled(tk, "2ba", (tk_schedule_desc){.kind = TK_SCHEDULE_LINEAR}, &seen);
    tk_fit(trainer);
    tk_set_duration(trainer, "4ba");
    tk_fit(trainer);
    CHECK_RATES(tk, seen, 1, 0.5, 0.5, 0.25);

    tk_trainer_desc desc = tiny_run(tk, "1ba");
    desc.optimizer = tk_trainer_state(trainer)->optimizers[0];
    trainer = tk_trainer_create(tk, &desc);
    tk_add_callback(trainer, tk_schedule(tk, NULL));
    tk_fit(trainer);
    CHECK_ERROR(tk, TK_ERR_STATE, "optimizer 0 has a rate of 0");
}

TEST(schedules_multiply_and_choose_their_optimizer) {
    tk_schedule_desc halving = {.kind = TK_SCHEDULE_STEP, .period = "1ba", .factor = 0.5};
    tk_trainer *trainer = scheduled(tk, "2ba", halving, NULL);
    tk_optimizer *second = tk_sgd(tk, &(tk_sgd_desc){.lr = 8});
    tk_optimize(second, tk_linear_layer(tk, &(tk_linear_layer_desc){1, 1, true}), NULL);
    tk_add_optimizer(trainer, second);
    tk_add_callback(trainer,
                    tk_schedule(tk, &(tk_schedule_desc){.warmup = "4ba", .optimizer = TK_SET(1)}));
    tk_fit(trainer);
    CHECK_NEAR(tk_lr(tk_trainer_state(trainer)->optimizers[0]), 0.025, 1e-12);
    CHECK_NEAR(tk_lr(second), 1, 1e-12);
}

static void log_score(tk_state *state, tk_event event, void *user) {
    static const double scores[] = {5, 4, 4, 4, 4, 4, 4, 3, 3};
    (void)user;
    if (event == TK_EVENT_BATCH_START)
        tk_log_metric(state->trainer, "error", scores[state->time.batch]);
}

TEST(a_plateau_schedule_waits_cools_down_and_resumes) {
    tk_schedule_desc desc = {.kind = TK_SCHEDULE_PLATEAU,
                             .monitor = "error",
                             .patience = "1ba",
                             .cooldown = "1ba",
                             .factor = 0.5};
    for (int pause = 0; pause < 9; pause++) {
        rates seen = {0};
        tk_trainer *first = scheduled(tk, "3ep", desc, &seen);
        tk_trainer *second = scheduled(tk, "3ep", desc, &seen);
        add_hook(tk, first, log_score, NULL);
        add_hook(tk, second, log_score, NULL);
        for (int batch = 0; batch < pause; batch++)
            tk_advance(first);
        carry_over(first, second);
        tk_fit(second);
        CHECK_RATES(tk, seen, 1, 1, 1, 1, 0.5, 0.5, 0.5, 0.25, 0.25);
    }
}

TEST(a_plateau_schedule_reads_evaluations) {
    // The loss falls, so to maximise it is never to improve.
    tk_schedule_desc desc = {
        .kind = TK_SCHEDULE_PLATEAU, .goal = TK_GOAL_MAXIMIZE, .patience = "0ep"};
    CHECK_SCHEDULE(tk, "7ba", desc, 1, 1, 1, 1, 1, 1, 0.1);
}

TEST(schedules_refuse_bad_options) {
    const struct {
        tk_schedule_desc desc;
        const char *words;
    } cases[] = {
        {{.kind = (tk_schedule_kind)7}, "the kind"},
        {{.warmup = "soon"}, "warmup is \"soon\""},
        {{.length = "0ep"}, "above zero"},
        {{.end_factor = {.set = true, .value = -1}}, "end_factor"},
        {{.power = 2}, "only a polynomial"},
        {{.factor = 2}, "factor is 2"},
        {{.period = "1ep"}, "other kinds neither"},
        {{.kind = TK_SCHEDULE_STEP}, "either a period or milestones"},
        {{.patience = "1ep"}, "only a plateau"},
        {{.kind = TK_SCHEDULE_PLATEAU, .cooldown = "2ba"}, "the patience's unit"},
        {{.kind = TK_SCHEDULE_PLATEAU, .monitor = "eval/los"}, "has not been logged"},
        {{.optimizer = {.set = true, .value = 0.5}}, "whole number"},
        {{.optimizer = {.set = true, .value = 1}}, "the trainer's last is 0"},
        {{.warmup = "1iter"}, "no iteration_length"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        tk_fit(scheduled(tk, "1ep", cases[i].desc, NULL));
        CHECK_ERROR(tk, TK_ERR_ARGUMENT, cases[i].words);
    }
}
