// The trainer's arithmetic: time, losses, metrics and results.
#include "tiny_run.h"

typedef struct history {
    char evaluations[128]; // the batch count at each
    tk_timestamp end;
    int64_t total_batches;
} history;

static void record(tk_state *state, tk_event event, void *user) {
    history *seen = user;
    char count[24];
    snprintf(count, sizeof count, "%d ", (int)state->time.batch);
    if (event == TK_EVENT_EVAL_END)
        append(seen->evaluations, sizeof seen->evaluations, count);
    seen->end = state->time;
    seen->total_batches = state->total_batches;
}

static history run_for(tk_context *tk, const char *duration, const char *eval_interval) {
    tk_trainer_desc desc = tiny_run(tk, duration);
    desc.eval_interval = eval_interval;
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    history seen = {0};
    add_hook(tk, trainer, record, &seen);
    tk_fit(trainer);
    tk_release(trainer);
    return seen;
}

TEST(durations_count_epochs_batches_or_samples) {
    static const struct {
        const char *duration;
        int64_t end[6]; // the first counters of a tk_timestamp
    } cases[] = {
        {NULL, {0, 1, 3, 5, 0, 0}},  {"2", {0, 2, 6, 10, 0, 0}},  {"2EP", {0, 2, 6, 10, 0, 0}},
        {"4ba", {0, 1, 4, 7, 1, 2}}, {"3ba", {0, 1, 3, 5, 0, 0}}, {"1e1ba", {0, 3, 10, 17, 1, 2}},
        {"8sp", {0, 1, 5, 9, 2, 4}}, {"5sp", {0, 1, 3, 5, 0, 0}}, {"1sp", {0, 0, 1, 2, 1, 2}},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        history seen = run_for(tk, cases[i].duration, NULL);
        CHECK_THAT(memcmp(&seen.end, cases[i].end, sizeof cases[i].end) == 0, "case %d", i);
        CHECK(seen.total_batches == cases[i].end[2]);
    }
}

TEST(evaluation_comes_at_each_crossing_and_once_at_the_end) {
    static const char *const cases[][3] = {
        {"2ep", NULL, "3 6 "},      {"3ep", "2ep", "6 9 "}, {"2ep", "2ba", "2 4 6 "},
        {"2ep", "4ba", "4 6 "},     {"4ba", NULL, "3 4 "},  {"2ep", "3ba", "3 6 "},
        {"2ep", "3sp", "2 4 5 6 "}, {"1ep", "100ep", "3 "}, {"2ep", "0ep", ""},
    };
    // The samples come to 2, 4, 5, 7, 9 and 10.
    for (int i = 0; i < COUNT_OF(cases); i++) {
        history seen = run_for(tk, cases[i][0], cases[i][1]);
        CHECK_TEXT(seen.evaluations, cases[i][2]);
    }
}

TEST(trainers_name_bad_options) {
    static const char *const times[] = {"", "ep", "1.5ep", "-1ep", "3 epochs", "1e99ba"};
    for (int i = 0; i < COUNT_OF(times); i++) {
        run_for(tk, times[i], NULL);
        CHECK_ERROR(tk, TK_ERR_ARGUMENT, "must be a whole number with a unit");
    }
    run_for(tk, NULL, "soon");
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "eval_interval is \"soon\"");
    CHECK(!tk_trainer_create(tk, NULL));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the model is missing");
    tk_trainer_desc desc = tiny_run(tk, NULL);
    tk_trainer *without_data = tk_trainer_create(tk, &(tk_trainer_desc){.model = desc.model});
    tk_fit(without_data);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the training set (train.dataset) is missing");
    tk_evaluate(without_data);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the evaluation set (eval.dataset) is missing");
    desc.iteration_length = "2ba";
    tk_trainer_create(tk, &desc);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "must be in epochs");
}

// SGD at 0.1 moves w a fifth of the way to each batch's mean: 0, 0.3, 0.94, 1.752.
TEST(fit_follows_the_steps_worked_out_on_paper) {
    tk_trainer_desc desc = tiny_run(tk, "1ep");
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_fit(trainer);
    CHECK_NEAR(tiny_weight(tk, desc.model), 1.752, 1e-6);
    CHECK_NEAR(tk_latest(trainer, "train/loss"), 4.06 * 4.06, 1e-5);
    CHECK_NEAR(tk_latest(trainer, "train/epoch_loss"),
               (1 + 4 + 2.7 * 2.7 + 3.7 * 3.7 + 4.06 * 4.06) / 5, 1e-5);
    CHECK_NEAR(tk_latest(trainer, "eval/loss"), 2 + 1.248 * 1.248, 1e-5);
    CHECK(tk_latest(trainer, "epoch") == 1);
    CHECK(tk_latest(trainer, "train/samples") == 5 && tk_latest(trainer, "eval/samples") == 5);
    tk_latest(trainer, "eval/accuracy"); // this is no classifier
    CHECK_ERROR(tk, TK_ERR_ARGUMENT,
                "has not been logged; the metrics are: eval/loss, train/loss, ");
    tk_fit(trainer);
    CHECK_ERROR(tk, TK_ERR_STATE, "no time is left: the duration is 1ep");
}

static void three_terms(tk_context *tk, const tk_batch *batch, const tk_batch *outputs,
                        tk_loss_terms *terms, void *user) {
    tk_tensor output = tk_sum(tk, tk_get(tk, outputs, "output"), NULL);
    tk_tensor target = tk_get(tk, batch, "target");
    tk_add_loss_term(tk, terms, "output", output, (double)tk_numel(tk, target), *(double *)user);
    tk_add_loss_term(tk, terms, "target", tk_sum(tk, target, NULL), 1, 0.5);
    tk_add_loss_term(tk, terms, "void", output, 0, 1);
}

TEST(losses_weight_each_term) {
    double coefficient = -2;
    tk_trainer_desc desc = tiny_run(tk, "1ep");
    desc.loss = (tk_loss){three_terms, &coefficient};
    desc.optimizer = tk_sgd(tk, &(tk_sgd_desc){.lr = 0.5});
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_fit(trainer);
    CHECK(tiny_weight(tk, desc.model) == 3);
    CHECK(tk_latest(trainer, "train/loss") == -2 * 2 + 0.5 * 5);
    CHECK_NEAR(tk_latest(trainer, "train/epoch_loss/output"), -2 * (0 + 0 + 1 + 1 + 2) / 5.0, 1e-9);
    CHECK(tk_latest(trainer, "eval/loss/output") == -6);
    CHECK(tk_latest(trainer, "eval/loss/target") == 2.5);
    CHECK(tk_latest(trainer, "eval/loss/void") == 0);
    CHECK(tk_latest(trainer, "eval/loss") == -3.5);
}

// The batches' sums are 3, 7 and 5.
static void changing_term(tk_context *tk, const tk_batch *batch, const tk_batch *outputs,
                          tk_loss_terms *terms, void *user) {
    (void)outputs;
    (void)user;
    tk_tensor sum = tk_sum(tk, tk_get(tk, batch, "target"), NULL);
    tk_add_loss_term(tk, terms, "term", sum, tk_item(tk, sum) != 7, tk_item(tk, sum));
}

TEST(losses_may_change_their_coefficient_and_count_nothing) {
    tk_trainer_desc desc = tiny_run(tk, NULL);
    desc.loss.function = changing_term;
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_evaluate(trainer);
    CHECK(tk_latest(trainer, "eval/loss") == (3 * 3 + 5 * 5) / 2.0);
}

TEST(metrics_cover_each_epoch_and_each_evaluation) {
    tk_trainer_desc desc = tiny_run(tk, "2ep");
    desc.metrics[0] = tk_mean_absolute_error(tk);
    desc.train_metrics = true;
    desc.optimizer = tk_sgd(tk, &(tk_sgd_desc){.lr = 0.5}); // jumps to each batch's mean
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_fit(trainer);
    CHECK_NEAR(tk_latest(trainer, "train/mae"), (4 + 3 + 1.5 + 2.5 + 1.5) / 5, 1e-6);
    CHECK_NEAR(tk_latest(trainer, "eval/mae"), 2, 1e-6);
}

TEST(a_refused_desc_can_be_mended_and_used_again) {
    tk_trainer_desc desc = tiny_run(tk, NULL);
    desc.metrics[0] = tk_mean_absolute_error(tk);
    desc.metrics[1] = tk_mean_absolute_error(tk);
    CHECK(!tk_trainer_create(tk, &desc));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "two metrics are called \"mae\"");
    desc.metrics[1] = NULL;
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_evaluate(trainer);
    CHECK(tk_latest(trainer, "eval/mae") == 3);
}

TEST(a_bad_label_fails_its_batch_and_fit_goes_on_from_there) {
    const float inputs[] = {1, 2, 3, 4};
    int32_t labels[] = {0, 1, 1, 2};
    tk_dataset *data =
        tk_array_dataset(tk, &(tk_array_dataset_desc){4,
                                                      {{.data = inputs, .shape = TK_SHAPE(1)},
                                                       {.data = labels, .dtype = TK_DTYPE_I32}}});
    tk_tensor weights[2];
    for (int run = 0; run < 2; run++) {
        tk_module *model = tk_linear_layer(tk, &(tk_linear_layer_desc){1, 2, true});
        weights[run] = tk_weight(model, "weight");
        tk_assign(tk, weights[run], tk_full(tk, TK_SHAPE(2, 1), 0));
        tk_trainer *trainer = tk_trainer_create(
            tk, &(tk_trainer_desc){
                    .model = model, .train = {data, 2, .workers = 1}, .duration = "2ep"});
        tk_fit(trainer);
        if (run == 1)
            break;
        CHECK_ERROR(tk, TK_ERR_ARGUMENT, "label 2 at position 1 is out of range");
        labels[3] = 0;
        tk_fit(trainer);
    }
    CHECK(same_bits(tk, weights[0], weights[1]));
}

static void add_outputs(tk_context *tk, const tk_batch *batch, const tk_batch *outputs,
                        void *user) {
    tk_tensor products = tk_mul(tk, tk_get(tk, outputs, "output"), tk_get(tk, batch, "input"));
    *(double *)user += tk_item(tk, tk_sum(tk, products, NULL));
}

TEST(predict_runs_in_evaluation_mode_and_puts_the_mode_back) {
    tk_trainer_desc desc = tiny_run(tk, NULL);
    tk_assign(tk, tk_weight(desc.model, "weight"), tk_full(tk, TK_SHAPE(1, 1), 3));
    desc.model = tk_sequential(tk, (tk_module *[]){desc.model, tk_dropout_layer(tk, 0.5f)}, 2);
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    double total = 0;
    tk_predict(trainer, &desc.train, add_outputs, &total);
    CHECK(total == 15);
    size_t in_use = tk_memory(tk).in_use; // the table of handles has grown by now
    tk_predict(trainer, &desc.train, add_outputs, &total);
    CHECK(total == 30 && tk_memory(tk).in_use == in_use);
    CHECK(tk_is_training(desc.model) && tk_set_grad_enabled(tk, true));
    tk_predict(trainer, NULL, add_outputs, &total);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the dataset is missing");
}

TEST(results_hold_the_last_value_of_each_name) {
    tk_trainer_desc desc = tiny_run(tk, NULL);
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    char name[] = "train/a";
    tk_log_metric(trainer, name, 1);
    name[6] = 'b';
    tk_log_metric(trainer, name, 2);
    tk_log_metric(trainer, "train/a", 3);
    tk_results results = tk_all_results(trainer);
    if (!CHECK(results.count == 2))
        return;
    CHECK_TEXT(results.items[0].name, "train/a");
    CHECK(results.items[0].value == 3 && results.items[1].value == 2);
    CHECK(isnan(tk_latest(trainer, "train/c")));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "are: eval/loss, train/a, train/b");
}

TEST(trainers_outlive_what_the_program_releases) {
    tk_trainer_desc desc = tiny_run(tk, "4ba");
    desc.optimizer = tk_adam(tk, NULL);
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_release(desc.model);
    tk_release(desc.optimizer);
    tk_release(desc.train.dataset);
    tk_fit(trainer);
    CHECK_NEAR(tk_latest(trainer, "epoch"), 4 / 3.0, 1e-12);
}
