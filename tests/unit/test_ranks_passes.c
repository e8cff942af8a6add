// Evaluation and prediction on several ranks, against one process.
#include "thread_ranks.h"
#include "tiny_run.h"

enum {
    MOST_ROWS = 16,
    BATCH = 3
};

typedef struct pass_case {
    int rows;
    int stages;
    bool has_bad_samples; // every fourth
    // What each rank found. The last place is for one process alone.
    struct findings {
        tk_trainer *trainer;
        double loss;
        double accuracy;
        double samples;
        double skipped;
        int forwards;
        int visited;
        float inputs[MOST_ROWS];
        float outputs[MOST_ROWS];
    } found[MOST_RANKS + 1];
} pass_case;

static void get_sample(tk_context *tk, int64_t index, tk_batch *sample, void *user) {
    if (((const pass_case *)user)->has_bad_samples && index % 4 == 1)
        tk_fail(tk, "sample %d is bad", (int)index);
    tk_put(tk, sample, "input", tk_from_floats(tk, (float[]){(float)index, -1}, TK_SHAPE(2)));
    tk_put(tk, sample, "target", tk_from_ints(tk, (int32_t[]){index % 3 == 0}, (tk_shape){0}));
}

static void count_forward(tk_state *state, tk_event event, void *user) {
    (void)state;
    ((struct findings *)user)->forwards += event == TK_EVENT_PREDICT_AFTER_FORWARD;
}

static void note_rows(tk_context *tk, const tk_batch *batch, const tk_batch *outputs, void *user) {
    struct findings *found = user;
    tk_tensor input = tk_get(tk, batch, "input");
    const float *inputs = tk_floats(tk, input);
    const float *logits = tk_floats(tk, tk_get(tk, outputs, "output"));
    CHECK(tk_trainer_state(found->trainer)->eval_time.sample == found->visited);
    for (int64_t row = 0; logits && row < tk_shape_of(tk, input).dims[0]; row++) {
        if (!CHECK(found->visited < MOST_ROWS))
            return;
        found->inputs[found->visited] = inputs[2 * row];
        found->outputs[found->visited++] = logits[2 * row];
    }
}

static tk_trainer_desc classifier_of(tk_context *tk, pass_case *test) {
    tk_dataset *data = tk_function_dataset(
        tk, &(tk_function_dataset_desc){.size = test->rows, .get = get_sample, .user = test});
    return (tk_trainer_desc){
        .model = tk_mlp(tk, &(tk_mlp_desc){.inputs = 2, .hidden = {4}, .outputs = 2}),
        .eval = {.dataset = data, .batch_size = BATCH, .skip_bad_samples = test->has_bad_samples},
        .progress = TK_PROGRESS_NONE,
        .pipeline_stages = test->stages};
}

static void evaluate_and_predict(tk_context *tk, void *user) {
    pass_case *test = user;
    struct findings *found = &test->found[tk_world_size(tk) > 1 ? tk_rank(tk) : MOST_RANKS];
    tk_trainer_desc desc = classifier_of(tk, test);
    tk_trainer *trainer = found->trainer = tk_trainer_create(tk, &desc);
    add_hook(tk, trainer, count_forward, found);
    tk_evaluate(trainer);
    found->loss = tk_latest(trainer, "eval/loss");
    found->accuracy = tk_latest(trainer, "eval/accuracy");
    found->samples = tk_latest(trainer, "eval/samples");
    found->skipped = test->has_bad_samples ? tk_latest(trainer, "eval/skipped_samples") : 0;
    tk_predict(trainer, &desc.eval, note_rows, found);
}

static void compare_with_one_process(pass_case test, int ranks) {
    if (!run_ranks(1, evaluate_and_predict, &test) ||
        !run_ranks(ranks, evaluate_and_predict, &test))
        return;
    const struct findings *alone = &test.found[MOST_RANKS];
    int per_round = BATCH * ranks / test.stages;
    CHECK(alone->visited + alone->skipped == test.rows);
    for (const struct findings *found = test.found; found < test.found + ranks; found++) {
        CHECK_NEAR(found->loss, alone->loss, 1e-6);
        CHECK(found->loss == test.found[0].loss && found->accuracy == alone->accuracy);
        CHECK(found->samples == alone->samples && found->skipped == alone->skipped);
        CHECK(found->forwards == (test.rows + per_round - 1) / per_round);
        CHECK(found->visited == alone->visited);
        for (int i = 0; i < alone->visited; i++) {
            CHECK(found->inputs[i] == alone->inputs[i]);
            CHECK_NEAR(found->outputs[i], alone->outputs[i], 1e-5);
        }
    }
}

TEST(replicas_share_a_pass_and_all_see_every_batch_once) {
    for (int ranks = 2; ranks <= 3; ranks++) {
        for (int rows = 1; rows <= 13; rows += 2)
            compare_with_one_process((pass_case){.rows = rows, .stages = 1}, ranks);
    }
}

TEST(pipelines_share_a_pass_and_all_see_every_batch_once) {
    compare_with_one_process((pass_case){.rows = 8, .stages = 2}, 2);
    compare_with_one_process((pass_case){.rows = 8, .stages = 2}, 4);
}

TEST(replicas_add_up_the_bad_samples_of_a_pass) {
    compare_with_one_process((pass_case){.rows = 15, .stages = 1, .has_bad_samples = true}, 2);
    compare_with_one_process((pass_case){.rows = 10, .stages = 1, .has_bad_samples = true}, 3);
}

static void predict_in_shuffled_order(tk_context *tk, void *user) {
    pass_case *test = user;
    struct findings *found = &test->found[tk_rank(tk)];
    tk_trainer_desc desc = classifier_of(tk, test);
    found->trainer = tk_trainer_create(tk, &desc);
    desc.eval.shuffle = true;
    tk_predict(found->trainer, &desc.eval, note_rows, found);
    int seen = 0;
    for (int i = 0; i < found->visited; i++)
        seen |= 1 << (int)found->inputs[i];
    CHECK(found->visited == test->rows && seen == (1 << test->rows) - 1);
}

TEST(a_shuffled_prediction_has_every_sample_though_the_ranks_seeds_differ) {
    pass_case test = {.rows = 14};
    tk_context_desc descs[] = {{.seed = 1}, {.seed = 2}, {.seed = 3}};
    run_ranks_with(3, descs, predict_in_shuffled_order, &test);
}

static void fail_on_rank_1(tk_context *tk, const tk_batch *batch, const tk_batch *outputs,
                           void *user) {
    (void)batch, (void)outputs, (void)user;
    if (tk_rank(tk) == 1)
        tk_fail(tk, "the visitor gave up");
}

static void predict_and_fail(tk_context *tk, void *user) {
    tk_trainer_desc desc = classifier_of(tk, user);
    tk_predict(tk_trainer_create(tk, &desc), &desc.eval, fail_on_rank_1, NULL);
    CHECK_THAT(strstr(tk_error(tk), "the visitor gave up"), "%s", tk_error(tk));
    tk_clear_error(tk);
}

TEST(a_pass_that_fails_on_one_rank_ends_on_all) {
    run_ranks(3, predict_and_fail, &(pass_case){.rows = 14});
}
