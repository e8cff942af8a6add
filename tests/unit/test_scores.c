// The metrics of nn/metrics/: small cases, bad input, and their life in a trainer.
#include "tiny_run.h"

static const char *const tags[] = {"O", "B-PER", "I-PER"};

static double score(tk_context *tk, tk_metric *metric, tk_tensor output, tk_tensor target) {
    tk_batch batch = {0};
    tk_batch outputs = {0};
    tk_put(tk, &batch, "target", target);
    tk_put(tk, &outputs, "output", output);
    tk_metric_update(metric, &batch, &outputs);
    return tk_metric_value(metric, NULL);
}

TEST(scores_of_two_classes_on_paper) {
    tk_tensor logits = FLOATS(tk, TK_SHAPE(5, 2), 0, 2, 0, 1, 0, 1, 0, -1, 0, 9);
    tk_tensor labels = INTS(tk, TK_SHAPE(5), 1, 1, 0, 0, -100);
    tk_metric *f1 = tk_f1(tk, NULL);
    CHECK_NEAR(score(tk, f1, logits, labels), 0.8, 1e-12);
    CHECK_NEAR(tk_metric_value(f1, "precision"), 2 / 3.0, 1e-12);
    CHECK(tk_metric_value(f1, "recall") == 1);
    CHECK(score(tk, tk_roc_auc(tk), logits, labels) == 3.5 / 4);
    CHECK_NEAR(score(tk, tk_matthews(tk, 2), logits, labels), 2 / sqrt(12), 1e-12);
    CHECK(score(tk, tk_top_k_accuracy(tk, 1), logits, labels) == 0.75);
    CHECK(isnan(tk_metric_value(f1, "auc")));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "no \"auc\", only: f1, precision, recall");
}

TEST(scores_of_numbers_on_paper) {
    tk_tensor x = FLOATS(tk, TK_SHAPE(3, 1), 1, 2, 9);
    tk_tensor y = FLOATS(tk, TK_SHAPE(3), 1, 2, 3);
    CHECK(score(tk, tk_mean_squared_error(tk), x, y) == 12);
    CHECK_NEAR(score(tk, tk_pearson(tk), x, y), 8 / sqrt(76), 1e-12);
    CHECK(score(tk, tk_spearman(tk), x, y) == 1);
}

TEST(scores_of_entities_need_both_ends) {
    tk_metric *metric = tk_entity_f1(tk, &(tk_entity_f1_desc){tags, 3, .by_type = true});
    tk_tensor logits = FLOATS(tk, TK_SHAPE(1, 4, 3), 0, 1, 0, 1, 0, 0, 1, 0, 0, 0, 0, 1);
    CHECK(score(tk, metric, logits, INTS(tk, TK_SHAPE(1, 4), 1, 2, 0, 1)) == 0.5);
    CHECK(tk_metric_value(metric, "accuracy") == 0.5);
    CHECK(tk_metric_value(metric, "PER_number") == 2);
}

TEST(scores_of_nothing_of_nan_and_of_overflow) {
    tk_metric *metrics[] = {tk_roc_auc(tk),
                            tk_perplexity(tk),
                            tk_f1(tk, &(tk_f1_desc){.classes = 3}),
                            tk_matthews(tk, 3),
                            tk_top_k_accuracy(tk, 2),
                            tk_entity_f1(tk, &(tk_entity_f1_desc){tags, 3, .by_type = false})};
    tk_tensor logits = FLOATS(tk, TK_SHAPE(1, 4, 3), 1, 0, 0, 0, 1, 0, 0, 0, 1, 0, NAN, 0);
    for (int i = 0; i < COUNT_OF(metrics); i++) {
        double value = score(tk, metrics[i], logits, INTS(tk, TK_SHAPE(1, 4), 0, 1, 2, 1));
        CHECK(i < 2 ? isnan(value) : value == 1);
        tk_metric_reset(metrics[i]);
        tk_tensor ignored = INTS(tk, TK_SHAPE(1, 4), -100, -100, -100, -100);
        CHECK(isnan(score(tk, metrics[i], logits, ignored)));
        CHECK(score(tk, metrics[i], logits, INTS(tk, TK_SHAPE(1, 4), 0, 1, 2, -100)) >= 1);
    }
    CHECK(isnan(tk_metric_value(tk_pearson(tk), NULL)) &&
          isnan(tk_metric_value(tk_spearman(tk), NULL)));
    CHECK(score(tk, tk_perplexity(tk), FLOATS(tk, TK_SHAPE(1, 2), 800, 0),
                INTS(tk, TK_SHAPE(1), 1)) == (double)INFINITY);
}

TEST(scores_refuse_what_does_not_fit) {
    tk_tensor logits = FLOATS(tk, TK_SHAPE(1, 3), 1, 0, 0);
    score(tk, tk_f1(tk, NULL), logits, INTS(tk, TK_SHAPE(1), 2));
    CHECK_ERROR(tk, TK_ERR_SHAPE, "the logits have 3 classes, but the metric was made for 2");
    score(tk, tk_roc_auc(tk), logits, INTS(tk, TK_SHAPE(1), 3));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "label 3 at position 0 is out of range");
    score(tk, tk_roc_auc(tk), logits, FLOATS(tk, TK_SHAPE(1, 3), 0, 0.5f, 1));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "position 1 is not 0, 1 or -100");
    score(tk, tk_matthews(tk, 3), logits, logits);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "several labels a row");
    score(tk, tk_spearman(tk), logits, FLOATS(tk, TK_SHAPE(1), 0));
    CHECK_ERROR(tk, TK_ERR_SHAPE, "(in the metric \"spearmanr\")");
    CHECK(!tk_f1(tk, &(tk_f1_desc){.classes = 3, .average = TK_AVERAGE_BINARY}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "needs 2 classes, not 3");
    CHECK(!tk_f1(tk, &(tk_f1_desc){.prefix = "a_prefix_that_leaves_room_for_f1_alone____"}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "longer than");
    CHECK(!tk_top_k_accuracy(tk, 0));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "k is 0");
    CHECK(!tk_entity_f1(tk, &(tk_entity_f1_desc){(const char *[]){"O", "PER"}, .classes = 2}));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "tag 1 is \"PER\"");
    tk_trainer_desc desc = tiny_run(tk, "1ep");
    desc.metrics[0] = tk_accuracy(tk);
    desc.metrics[1] = tk_entity_f1(tk, &(tk_entity_f1_desc){tags, 3, .by_type = false});
    CHECK(!tk_trainer_create(tk, &desc));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "two metrics are called \"accuracy\"");
}

// The model hardly moves, so an epoch of training must score like the evaluation.
static tk_trainer *still_run(tk_context *tk, int microbatch_size, bool pads) {
    tk_loader_desc data = {
        .dataset = tk_argmax_dataset(tk, &(tk_argmax_desc){.size = 30, .classes = 3, .seed = 1}),
        .batch_size = 8,
        .pad_on_batch_axis = pads};
    tk_f1_desc weighted = {3, TK_AVERAGE_WEIGHTED, "weighted_"};
    return tk_trainer_create(
        tk, &(tk_trainer_desc){.model = tk_linear_layer(tk, &(tk_linear_layer_desc){3, 3, false}),
                               .train = data,
                               .eval = data,
                               .optimizer = tk_sgd(tk, &(tk_sgd_desc){.lr = 1e-30}),
                               .metrics = {tk_roc_auc(tk), tk_f1(tk, &weighted)},
                               .train_metrics = true,
                               .microbatch_size = microbatch_size,
                               .duration = "2ep"});
}

static void check_epoch_scores(tk_trainer *trainer) {
    CHECK(tk_latest(trainer, "train/roc_auc") == tk_latest(trainer, "eval/roc_auc"));
    CHECK(tk_latest(trainer, "train/weighted_recall") ==
          tk_latest(trainer, "eval/weighted_recall"));
}

TEST(scores_survive_microbatches_padding_and_checkpoints) {
    for (int stop = 0; stop < 8; stop++) {
        tk_trainer *first = still_run(tk, 3, stop % 2);
        tk_trainer *second = still_run(tk, 8, false);
        for (int i = 0; i < stop; i++)
            tk_advance(first);
        tk_fit(second); // pairs that loading must replace
        carry_over(first, second);
        tk_fit(first);
        tk_fit(second);
        check_epoch_scores(first);
        check_epoch_scores(second);
        CHECK(tk_latest(first, "eval/roc_auc") == tk_latest(second, "eval/roc_auc"));
    }
}

static void starve_once(tk_state *state, tk_event event, void *user) {
    if (event == TK_EVENT_AFTER_LOSS && state->time.batch == 6 && (*(int *)user)++ == 0)
        tk_full(state->tk, TK_SHAPE(1 << 20, 1 << 10), 0);
}

TEST(scores_count_a_retried_batch_once) {
    tk_context *own = tk_create(
        &(tk_context_desc){.threads = 1, .memory_limit = 1 << 26, .print = print_nothing});
    tk_trainer *trainer = still_run(own, TK_AUTO_MICROBATCH, false);
    int tries = 0;
    add_hook(own, trainer, starve_once, &tries);
    tk_fit(trainer);
    CHECK(tries == 3);
    check_epoch_scores(trainer);
    tk_destroy(own);
}

TEST(scores_survive_the_refusal_of_any_allocation) {
    bool was_refused = true;
    for (int refused = 1; was_refused && refused < 1000; refused++) {
        counted_heap heap = {.fail_from = refused};
        tk_context *own = tk_create(&(tk_context_desc){
            .threads = 1, .allocator = counting_allocator(&heap), .print = print_nothing});
        tk_entity_f1(own, &(tk_entity_f1_desc){tags, 3, .by_type = true});
        tk_trainer *trainer = still_run(own, 8, false);
        tk_trainer *resumed = still_run(own, 8, false);
        tk_advance(trainer);
        carry_over(trainer, resumed);
        tk_fit(resumed);
        was_refused = tk_failed(own);
        if (was_refused)
            CHECK_ERROR(own, TK_ERR_MEMORY, "out of memory");
        tk_destroy(own);
        CHECK(heap.live_bytes == 0);
    }
    CHECK(!was_refused);
}
