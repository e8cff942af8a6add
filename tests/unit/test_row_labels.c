// From a table's labels to targets and back, metrics by name, and class weights.
#include "check.h"
#include "examples/tasks/columns.h"

#define ONE "single_label_classification"
#define SEVERAL "multi_label_classification"

static tk_table *table_of(tk_context *tk, const char *text) {
    tk_table_desc desc = {.source = {.data = text, .size = strlen(text)}};
    desc.format = (tk_table_format){.separator = ",", .header = TK_HEADER_YES, .missing = ""};
    desc.other_columns = TK_COLUMN_TEXT;
    return tk_read_table(tk, &desc);
}

// With the classes x, y and z, or the first of them.
static tk_module *classifier(tk_context *tk, const char *problem, int classes) {
    tk_pretrained_desc desc = {TK_HEAD_SEQUENCE_CLASSIFICATION, classes, .from_scratch = true};
    desc.config_overrides = tk_format_text(
        tk,
        "dim=4,hidden_dim=4,n_heads=1,n_layers=1,vocab_size=8,max_position_embeddings=4,"
        "problem_type=%s",
        problem);
    tk_module *model = tk_from_pretrained(tk, "distilbert", &desc).model;
    tk_set_label_names(model, (tk_texts){classes, (const char *[]){"x", "y", "z"}});
    return model;
}

static tk_batch field(tk_context *tk, const char *name, tk_tensor x) {
    tk_batch batch = {0};
    tk_put(tk, &batch, name, x);
    return batch;
}

static double loss_of(tk_context *tk, tk_loss loss, tk_tensor logits, tk_tensor target) {
    tk_batch batch = field(tk, "target", target);
    tk_batch outputs = field(tk, "output", logits);
    tk_loss_terms terms = {0};
    if (loss.function)
        loss.function(tk, &batch, &outputs, &terms, loss.user);
    return tk_item(tk, terms.terms[0].sum) / terms.terms[0].denominator;
}

TEST(a_columns_cells_tell_the_kind_of_its_labels) {
    tk_table *table =
        table_of(tk, "a,b,c,d,e,f\n1,1,[1],[x],-1,\n2,2.5,[],e.g.,-1.0,\n-1,,,1.5,,\n");
    const label_kind kinds[] = {ONE_CLASS, REAL_NUMBER, SEVERAL_CLASSES,
                                ONE_CLASS, REAL_NUMBER, ONE_CLASS};
    for (int i = 0; i < COUNT_OF(kinds); i++) {
        CHECK_THAT(guess_label_kind(table, i) == kinds[i], "column %d", i);
        CHECK_THAT(column_has_labels(table, i) == (i < 4), "column %d", i);
    }
    CHECK(!column_has_labels(table, -1));
    CHECK(guess_label_kind(NULL, -1) == ONE_CLASS);
    CHECK(number_in(" -1e0 ") == -1);
    const char *names[] = {"", " ", "inf", "nan", "0x1", "1e999", "1.5 kg"};
    for (int i = 0; i < COUNT_OF(names); i++)
        CHECK_THAT(isnan(number_in(names[i])), "\"%s\"", names[i]);
}

TEST(cells_are_joined_without_the_missing_ones) {
    tk_table *table = table_of(tk, "a,b,c,\"d,e\",a|f\none,,three,four,five\n");
    CHECK(strcmp(join_cells(tk, table, 0, "c,b,a", " / "), "three / one") == 0);
    CHECK(strcmp(join_cells(tk, table, 0, "d,e", " "), "four") == 0);
    CHECK(strcmp(join_cells(tk, table, 0, "A,D,E", " "), "one four") == 0);
    CHECK(strcmp(join_cells(tk, table, 0, "a|f,c", " "), "five three") == 0);
    join_cells(tk, table, 0, "a,nothing", " ");
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "nothing");
}

TEST(one_class_goes_to_a_target_and_back) {
    tk_module *model = classifier(tk, ONE, 3);
    tk_table *table = table_of(tk, "a,b\nz,0\n,w\n");
    tk_label_desc numbered = {.numbered = {2, (const char *[]){"Y", "X", NULL}}};
    CHECK_VALUES(tk, tk_cell_target(model, table, 0, 0, NULL), 0, 2);
    CHECK_VALUES(tk, tk_cell_target(model, table, 0, 1, &numbered), 0, 1);
    tk_cell_target(model, table, 1, 0, NULL);
    CHECK_ERROR(tk, TK_ERR_FORMAT, "the label is missing");
    tk_tensor logits = FLOATS(tk, TK_SHAPE(2, 3), 0, 0, 1, 0, 2, 1);
    CHECK(strcmp(tk_predicted_label(model, logits, 0, NULL), "z") == 0);
    CHECK(strcmp(tk_predicted_label(model, logits, 1, &numbered), "Y") == 0);
    tk_predicted_label(model, logits, 2, NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the row");
    tk_predicted_label(model, tk_full(tk, TK_SHAPE(2, 2), 0), 0, NULL);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "the model's classes");
    CHECK(strcmp(tk_label_names(model).items[2], "z") == 0);
    tk_set_label_names(model, (tk_texts){0, NULL});
    CHECK(tk_label_names(model).count == 3 && strcmp(tk_label_names(model).items[2], "2") == 0);
}

TEST(several_classes_and_numbers_go_to_targets_and_back) {
    tk_module *model = classifier(tk, SEVERAL, 3);
    tk_table *table = table_of(tk, "a,b,c\n\"['z', 'x']\",y;z,2.5\n,,1e39\n");
    tk_label_desc cut = {.separators = ";"};
    CHECK_VALUES(tk, tk_cell_target(model, table, 0, 0, NULL), 0, 1, 0, 1);
    CHECK_VALUES(tk, tk_cell_target(model, table, 0, 1, &cut), 0, 0, 1, 1);
    CHECK_VALUES(tk, tk_cell_target(model, table, 1, 1, &cut), 0, 0, 0, 0);
    tk_tensor logits = FLOATS(tk, TK_SHAPE(2, 3), 1, 0, 1, -1, -1, -1);
    CHECK(strcmp(tk_predicted_label(model, logits, 0, NULL), "[\"x\", \"z\"]") == 0);
    CHECK(strcmp(tk_predicted_label(model, logits, 0, &cut), "x;z") == 0);
    CHECK(strcmp(tk_predicted_label(model, logits, 1, NULL), "[]") == 0);

    model = classifier(tk, "regression", 1);
    CHECK_VALUES(tk, tk_cell_target(model, table, 0, 2, NULL), 0, 2.5);
    CHECK(strcmp(tk_predicted_label(model, tk_full(tk, TK_SHAPE(1, 1), 0.25f), 0, NULL), "0.250") ==
          0);
    tk_cell_target(model, table, 1, 2, NULL);
    CHECK_ERROR(tk, TK_ERR_FORMAT, "\"1e39\" is no number");
}

TEST(labels_need_a_classifier_that_can_learn_them) {
    tk_named_metrics(tk_mlp(tk, &(tk_mlp_desc){.inputs = 1, .outputs = 2}), NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "must be a pretrained classifier");
    tk_named_metrics(classifier(tk, ONE, 1), NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "at least two classes");
    tk_named_metrics(classifier(tk, "regression", 2), NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "predicts 2 numbers");
}

TEST(named_metrics_equal_their_parts_and_add_their_mean) {
    tk_module *model = classifier(tk, ONE, 3);
    const char *names[] = {"recall", "roc_auc", "accuracy", "matthews_correlation"};
    tk_metric *metrics[] = {
        tk_f1(tk, &(tk_f1_desc){.classes = 3}), tk_roc_auc(tk), tk_accuracy(tk), tk_matthews(tk, 3),
        tk_named_metrics(model, "recall,roc_auc, accuracy,matthews_correlation")};
    for (int round = 0; round < 3; round++) {
        tk_batch outputs = field(tk, "output", tk_normal(tk, TK_SHAPE(20, 3), 0, 1));
        tk_batch batch =
            field(tk, "target", tk_argmax(tk, tk_normal(tk, TK_SHAPE(20, 3), 0, 1), 1));
        for (int i = 0; i < COUNT_OF(metrics); i++)
            tk_metric_update(metrics[i], &batch, &outputs);
    }
    double sum = 0;
    for (int i = 0; i < COUNT_OF(names); i++) {
        sum += tk_metric_value(metrics[i], names[i]);
        CHECK(tk_metric_value(metrics[4], names[i]) == tk_metric_value(metrics[i], names[i]));
    }
    CHECK_NEAR(tk_metric_value(metrics[4], "combined_score"), sum / 4, 1e-12);
    tk_metric_value(tk_named_metrics(model, NULL), "combined_score");
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "only: accuracy");
    CHECK(!tk_named_metrics(model, "f1,mse"));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "\"mse\" is none of those for these labels: accuracy, f1");
    CHECK(!tk_named_metrics(model, "f1,f1"));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "named twice");
}

TEST(entity_scores_take_a_prefix) {
    tk_entity_f1_desc desc = {(const char *[]){"O", "B-X"}, 2, true, "all_"};
    tk_metric_value(tk_entity_f1(tk, &desc), "f1");
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "all_f1, all_precision, all_recall, all_accuracy, X_f1");
}

static tk_dataset *three_x_and_a_y(tk_context *tk) {
    static const int32_t labels[] = {0, 0, 0, 1};
    tk_array_dataset_desc desc = {4, {{"target", labels, .dtype = TK_DTYPE_I32}}};
    return tk_array_dataset(tk, &desc);
}

TEST(class_weights_scale_each_rows_loss) {
    tk_module *model = classifier(tk, ONE, 2);
    tk_tensor logits = FLOATS(tk, TK_SHAPE(3, 2), 0, 0, logf(3), 0, 5, 0); // y has 1/4 in row 1
    tk_tensor target = INTS(tk, TK_SHAPE(3), 0, 1, -100);
    double expected = (log(2) + 3 * log(4)) / 4;
    CHECK_NEAR(loss_of(tk, tk_weighted_loss(model, NULL, "y=3"), logits, target), expected, 1e-6);
    tk_loss balanced = tk_weighted_loss(model, three_x_and_a_y(tk), "balanced");
    CHECK_NEAR(loss_of(tk, balanced, logits, target), expected, 1e-6);
    CHECK(!tk_weighted_loss(model, NULL, NULL).function);
    tk_loss present = tk_weighted_loss(classifier(tk, SEVERAL, 2), NULL, "x=2, y=7");
    CHECK_NEAR(
        loss_of(tk, present, tk_full(tk, TK_SHAPE(1, 2), 0), FLOATS(tk, TK_SHAPE(1, 2), 1, 0)),
        1.5 * log(2), 1e-6);

    const char *bad[] = {"", "x", "x=", "x=-1", "x=1,", "x=nan"};
    for (int i = 0; i < COUNT_OF(bad); i++) {
        CHECK(!tk_weighted_loss(model, NULL, bad[i]).function);
        CHECK_ERROR(tk, TK_ERR_ARGUMENT, "pairs such as spam=5");
    }
    tk_weighted_loss(model, NULL, "balanced");
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "need a training set");
    tk_weighted_loss(classifier(tk, "regression", 1), NULL, "balanced");
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "no classes to weigh");
}

static void use_labels(tk_context *tk) {
    tk_module *model = classifier(tk, SEVERAL, 3);
    tk_table *table = table_of(tk, "a,b\n\"['z', 'x']\",y\n");
    tk_label_names(model);
    tk_predicted_label(
        model, tk_reshape(tk, tk_cell_target(model, table, 0, 0, NULL), TK_SHAPE(1, 3)), 0, NULL);
    tk_named_metrics(model, "f1,roc_auc");
    tk_weighted_loss(classifier(tk, ONE, 2), three_x_and_a_y(tk), "balanced");
}

TEST(labels_survive_every_failed_allocation) {
    bool has_failed = true;
    for (int64_t first = 1; has_failed; first++) {
        counted_heap heap = {.fail_from = first};
        tk_context *own = tk_create(&(tk_context_desc){
            .threads = 1, .allocator = counting_allocator(&heap), .print = print_nothing});
        use_labels(own);
        has_failed = tk_failed(own);
        CHECK_THAT(!has_failed || tk_error_code_of(own) == TK_ERR_MEMORY, "%s", tk_error(own));
        tk_destroy(own);
        CHECK(heap.live_bytes == 0);
    }
}
