// Encoders of tables, the datasets that they make, and scores and predictions.
#define _XOPEN_SOURCE 700
#include "files.h"

static const tk_rows all_rows = {0};
static const char pets[] = "weight,colour,same,kind\n"
                           "1,red,7,cat\n"
                           "3,blue,7,dog\n"
                           ",red,7,cat\n"
                           "2,,7,dog\n"
                           "99,pink,8,\n";

static tk_source from_text(const char *text) {
    return TK_MEMORY(text, strlen(text));
}

static tk_table *table_of(tk_context *tk, const char *text) {
    return tk_read_table(tk, &(tk_table_desc){.source = from_text(text)});
}

static tk_encoder *fit(tk_context *tk, const char *text, tk_encoder_desc desc) {
    return tk_fit_encoder(table_of(tk, text), all_rows, &desc);
}

static tk_tensor field_of(tk_context *tk, tk_dataset *dataset, int64_t index, const char *name) {
    tk_batch sample;
    tk_dataset_get(dataset, index, &sample);
    return tk_get(tk, &sample, name);
}

// Forty rows with three kinds of id; every fourth is of class 10.
static tk_source forty_rows(void) {
    static char text[2048];
    int used = snprintf(text, sizeof text, "number,userId,code,x,y\n");
    for (int i = 0; i < 40; i++)
        used += snprintf(text + used, sizeof text - (size_t)used, "%d,%d,k%d,%d,%d\n", i + 1,
                         900 - 7 * i, i, i * i, i % 4 ? 2 : 10);
    return from_text(text);
}

// A model whose outputs are its first inputs.
static tk_module *passing_model(tk_context *tk, const tk_encoder *encoder) {
    tk_encoder_info info = tk_encoder_info_of(encoder);
    tk_module *model = tk_mlp(tk, &(tk_mlp_desc){.inputs = info.inputs, .outputs = info.outputs});
    float weights[16] = {0};
    for (int i = 0; i < info.outputs; i++)
        weights[i * info.inputs + i] = 1;
    tk_assign(tk, tk_weight(model, "0.weight"),
              tk_from_floats(tk, weights, TK_SHAPE(info.outputs, info.inputs)));
    tk_assign(tk, tk_weight(model, "0.bias"), tk_full(tk, TK_SHAPE(info.outputs), 0));
    return model;
}

TEST(features_are_imputed_standardised_and_one_hot) {
    tk_table *table = table_of(tk, pets);
    tk_encoder *encoder = tk_fit_encoder(table, all_rows, &(tk_encoder_desc){.label = "KIND"});
    tk_dataset *set = tk_encode_table(encoder, table, all_rows, NULL);
    tk_print_encoder(encoder);
    tk_release(table);
    tk_release(encoder);
    CHECK(tk_dataset_size(set) == 4 && strstr(printed(), "1 of 5 rows have no \"kind\""));
    CHECK(strstr(printed(), "left out: constant"));
    CHECK_VALUES(tk, field_of(tk, set, 0, "input"), 1e-6, -sqrt(2), 0, 0, 1, 0);
    CHECK_VALUES(tk, field_of(tk, set, 2, "input"), 0, 0, 1, 0, 1, 0);
    CHECK_VALUES(tk, field_of(tk, set, 3, "input"), 0, 0, 0, 0, 0, 1);
    CHECK_VALUES(tk, field_of(tk, set, 3, "target"), 0, 1);
    CHECK(tk_class_count(set) == 2 && strcmp(tk_class_name(set, 1), "dog") == 0);
}

static void stay_silent(const char *text, void *user) {
    (void)text;
    (void)user;
}

// Under a memory limit, no row is encoded ahead.
TEST(features_are_the_same_whether_or_not_they_are_encoded_ahead) {
    tk_context *limited =
        tk_create(&(tk_context_desc){.threads = 1, .memory_limit = 1 << 26, .print = stay_silent});
    tk_context *contexts[] = {tk, limited};
    const char *labels[] = {"kind", "weight"};
    for (int label = 0; label < COUNT_OF(labels); label++) {
        tk_batch batches[2];
        for (int i = 0; i < 2; i++) {
            tk_table *table = table_of(contexts[i], pets);
            tk_encoder_desc desc = {.label = labels[label], .max_categories = 1};
            desc.problem = label == 0 ? TK_PROBLEM_CLASSIFICATION : TK_PROBLEM_REGRESSION;
            tk_encoder *encoder = tk_fit_encoder(table, all_rows, &desc);
            tk_rows rows = {(int64_t[]){3, 1, 4, 2, 0, 1}, 6};
            tk_loader_desc loader = {.dataset = tk_encode_table(encoder, table, rows, NULL)};
            CHECK(tk_next_batch(tk_loader_create(contexts[i], &loader), &batches[i]));
        }
        for (int field = 0; field < 2; field++) {
            tk_tensor a = batches[0].tensors[field];
            tk_tensor b = batches[1].tensors[field];
            size_t size = (size_t)tk_numel(tk, a) * sizeof(float);
            CHECK(tk_dtype_of(tk, a) == TK_DTYPE_I32
                      ? memcmp(tk_ints(tk, a), tk_ints(limited, b), size) == 0
                      : memcmp(tk_floats(tk, a), tk_floats(limited, b), size) == 0);
        }
    }
    tk_destroy(limited);
}

TEST(features_warn_of_classes_that_look_alike) {
    fit(tk, "x,y\n1,Yes\n2,no\n3,yes\n", (tk_encoder_desc){.label = "y"});
    CHECK(strstr(printed(), "\"yes\" at line 4 is much like \"Yes\""));
}

TEST(features_of_a_new_file_follow_the_fit) {
    const tk_encode_table_desc unlabelled = {.inputs_only = true};
    tk_encoder *encoder = fit(tk, pets, (tk_encoder_desc){.label = "kind", .max_categories = 1});
    tk_dataset *set =
        tk_encode_file(encoder, from_text("Colour,more,WEIGHT\n5,a,3\nred,b,2\n"), &unlabelled);
    CHECK_VALUES(tk, field_of(tk, set, 0, "input"), 1e-6, sqrt(2), 0, 0, 0);
    CHECK_VALUES(tk, field_of(tk, set, 1, "input"), 0, 0, 0, 1, 0);
    CHECK(strstr(printed(), "1 of 2 rows have an unseen or rare \"colour\", such as \"5\""));
    const tk_encode_table_desc by_stars = {.inputs_only = true, .format.separator = "*"};
    set = tk_encode_file(encoder, from_text("colour*weight\nred*2\n"), &by_stars);
    CHECK_VALUES(tk, field_of(tk, set, 0, "input"), 0, 0, 0, 1, 0);
    CHECK(!tk_encode_file(encoder, from_text("weight,kind\n1,cat\n"), NULL));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "\"colour\"");
    tk_encode_file(encoder, from_text("weight,colour,kind\n1,red,cow\n"), NULL);
    CHECK_ERROR(tk, TK_ERR_FORMAT, "line 2: no training row has the class \"cow\"");
    tk_encode_file(encoder, from_text("weight,colour\n1,red\nheavy,red\n"), &unlabelled);
    CHECK_ERROR(tk, TK_ERR_FORMAT, "heavy");
    tk_encode_file(encoder, from_text("weight,colour\n1e35,red\n"), &unlabelled);
    CHECK_ERROR(tk, TK_ERR_FORMAT, "far too large");
    tk_encode_table(encoder, table_of(tk, "weight,colour\n1,2\n"), all_rows, &unlabelled);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "must be read as texts");
}

TEST(features_of_text_are_hashed_words) {
    tk_source source = from_text("say,y\n\"Good, good film\",a\nfilm GOOD good!,b\nbad,a\n");
    tk_table_sets_desc desc = {source, source, .encoder = {.label = "y", .word_buckets = 999},
                               .text = {"say"}};
    tk_dataset *set = tk_read_table_sets(tk, &desc).train;
    tk_tensor first = field_of(tk, set, 0, "input");
    CHECK(has_shape(tk, first, TK_SHAPE(999)));
    CHECK(same_bits(tk, first, field_of(tk, set, 1, "input")));
    CHECK(!same_bits(tk, first, field_of(tk, set, 2, "input")));
    const float *values = tk_floats(tk, first);
    double sum = 0;
    for (int i = 0; values && i < 999; i++)
        sum += values[i];
    CHECK_NEAR(sum, 0.75 / sqrt(5), 1e-6);
}

TEST(features_are_fitted_on_the_training_side_without_ids) {
    tk_table_sets_desc desc = {forty_rows(), .encoder.label = "y"};
    tk_table_sets sets = tk_read_table_sets(tk, &desc);
    CHECK(tk_encoder_info_of(sets.encoder).inputs == 1 && tk_dataset_size(sets.eval) == 8);
    CHECK(strcmp(tk_class_name(sets.eval, 1), "10") == 0);
    double inputs = 0;
    double tens = 0;
    for (int i = 0; i < 32; i++) {
        inputs += tk_item(tk, field_of(tk, sets.train, i, "input"));
        tens += tk_item(tk, field_of(tk, sets.train, i, "target"));
    }
    CHECK(fabs(inputs) < 1e-5 && tens == 8);
    desc.seed = 1;
    CHECK(!tk_same_encoder(sets.encoder, tk_read_table_sets(tk, &desc).encoder));
    desc.numeric[0] = "userid";
    desc.encoder.problem = TK_PROBLEM_REGRESSION;
    tk_encoder_info info = tk_encoder_info_of(tk_read_table_sets(tk, &desc).encoder);
    CHECK(info.inputs == 2 && info.outputs == 1 && info.problem == TK_PROBLEM_REGRESSION);
    desc.ignore[0] = "cod";
    CHECK(!tk_read_training_table(tk, &desc));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "\"cod\"");
}

TEST(features_refuse_what_cannot_be_learnt) {
    fit(tk, "x,y\n1,a\n2,a\n", (tk_encoder_desc){.label = "y"});
    CHECK_ERROR(tk, TK_ERR_FORMAT, "nothing to learn");
    fit(tk, "x,y\n1,a\n1,b\n", (tk_encoder_desc){.label = "y"});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "\"x\": constant");
    fit(tk, "x,y\n1,\n2,\n", (tk_encoder_desc){.label = "y"});
    CHECK_ERROR(tk, TK_ERR_FORMAT, "no row with a value");
    fit(tk, pets, (tk_encoder_desc){.label = "kind", .problem = TK_PROBLEM_REGRESSION});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "regression needs numbers");
    tk_fit_encoder(table_of(tk, pets), (tk_rows){(int64_t[]){5}, 1},
                   &(tk_encoder_desc){.label = "kind"});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "a row's number is 5");
    tk_fit_encoder(table_of(tk, pets), all_rows, NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "is missing");
}

TEST(features_survive_saving_and_damage_is_refused) {
    tk_encoder *encoder = fit(tk, pets, (tk_encoder_desc){.label = "kind"});
    tk_save_encoder(encoder, scratch_path("encoder.json"));
    CHECK(tk_same_encoder(encoder, tk_load_encoder(tk, TK_FILE(scratch_path("encoder.json")))));
    char json[1024];
    size_t size = tk_save_encoder_to_memory(encoder, json, sizeof json);
    CHECK(size > 0 && size == tk_save_encoder_to_memory(encoder, NULL, 0));
    tk_save_encoder_to_memory(encoder, json, 9);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the buffer has 9");
    for (uint64_t seed = 0; size > 2 && seed < 2000; seed++) {
        bool is_cut = seed < size - 2;
        size_t kept = is_cut ? seed : size;
        unsigned char *bytes = exact_copy(json, kept);
        if (!is_cut)
            flip_bytes(bytes, size, seed);
        tk_encoder *loaded = tk_load_encoder(tk, TK_MEMORY(bytes, kept));
        CHECK(tk_failed(tk) == !loaded && !(is_cut && loaded));
        tk_dataset *set = tk_encode_file(loaded, from_text(pets), NULL);
        field_of(tk, set, 0, "input");
        tk_clear_error(tk);
        free(bytes);
    }
}

TEST(features_give_a_confusion_matrix_and_predicted_classes) {
    const char *text = "x,y\na,\"p,q\"\na,\"p,q\"\nb,\"p,q\"\nb,r\n";
    tk_encoder *encoder = fit(tk, text, (tk_encoder_desc){.label = "y"});
    tk_dataset *set = tk_encode_file(encoder, from_text(text), NULL);
    tk_module *model = passing_model(tk, encoder);
    tk_tensor matrix = tk_confusion_matrix(model, set);
    CHECK_VALUES(tk, matrix, 0, 2, 1, 0, 1);
    CHECK(tk_is_training(model));
    tk_print_confusion(set, matrix);
    CHECK(strstr(printed(), "1.0000  0.6667  0.8000        3  p,q"));
    tk_save_predictions(encoder, model, set, scratch_path("classes.csv"));
    CHECK(strstr(read_file(scratch_path("classes.csv")).bytes, "2,\"p,q\",0.7311\n3,r,0.7311\n"));
    tk_confusion_matrix(tk_mlp(tk, &(tk_mlp_desc){.inputs = 2, .outputs = 3}), set);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "must be [4, 2]");
}

TEST(features_give_errors_in_the_labels_units) {
    tk_encoder *encoder = fit(tk, "x,y\n1,100\n3,120\n",
                              (tk_encoder_desc){.label = "y", .problem = TK_PROBLEM_REGRESSION});
    tk_dataset *set = tk_encode_file(encoder, from_text("x,y\n2,114\n4,130\n"), NULL);
    tk_module *model = passing_model(tk, encoder);
    tk_regression_scores scores = tk_score_regression(encoder, model, set);
    CHECK_NEAR(scores.mse, 8, 1e-5);
    CHECK_NEAR(scores.mae, 2, 1e-5);
    CHECK_NEAR(scores.r2, 1 - 16.0 / 128, 1e-5);
    tk_save_predictions(encoder, model, set, scratch_path("numbers.csv"));
    CHECK(strcmp(read_file(scratch_path("numbers.csv")).bytes, "row,prediction\n1,110\n2,130\n") ==
          0);
}

TEST(features_in_a_config_encode_evaluation_by_the_training_fit) {
    const char *json = "{\"type\": \"TableDataset\", \"contents\": \"x,y\\n1,a\\n3,b\\n\", "
                       "\"label\": \"y\", \"part\": \"eval\"}";
    char defaults[1024];
    snprintf(defaults, sizeof defaults, "{\"eval_file\": \"%s\"}",
             write_file("eval.csv", "y,x\nb,7\n", 8));
    tk_dataset *set = tk_build(tk_registry_create(tk), "dataset", json, defaults);
    CHECK_VALUES(tk, field_of(tk, set, 0, "input"), 0, 5);
    CHECK_VALUES(tk, field_of(tk, set, 0, "target"), 0, 1);
}

TEST(features_leak_nothing_when_memory_runs_out) {
    bool has_failed = true;
    for (int64_t request = 2; has_failed; request++) {
        counted_heap heap = {.fail_from = request};
        tk_context *own = tk_create(&(tk_context_desc){
            .threads = 1, .allocator = counting_allocator(&heap), .print = print_nothing});
        tk_table_sets sets =
            tk_read_table_sets(own, &(tk_table_sets_desc){forty_rows(), .encoder.label = "y",
                                                          .categorical = {"code"}});
        char json[2048];
        size_t size = tk_save_encoder_to_memory(sets.encoder, json, sizeof json);
        tk_encoder *loaded = tk_load_encoder(own, TK_MEMORY(json, size));
        tk_confusion_matrix(tk_mlp(own, &(tk_mlp_desc){.inputs = 33, .outputs = 2}),
                            tk_encode_file(loaded, forty_rows(), NULL));
        has_failed = tk_error_code_of(own) == TK_ERR_MEMORY;
        CHECK_THAT(has_failed || !tk_failed(own), "%s", tk_error(own));
        tk_destroy(own);
        CHECK(heap.live_bytes == 0);
    }
}

TEST(rows_without_numbers_are_the_first_ones) {
    tk_table *table = table_of(tk, "x,y\n1,a\n3,b\n50,c\n");
    tk_encoder_desc desc = {.label = "y"};
    tk_encoder *encoder = tk_fit_encoder(table, (tk_rows){NULL, 2}, &desc);
    tk_dataset *first = tk_encode_table(encoder, table, (tk_rows){NULL, 2}, false);
    CHECK(tk_dataset_size(first) == 2 && !strstr(printed(), " rows"));
    CHECK_NEAR(tk_item(tk, field_of(tk, first, 0, "input")), -1, 1e-6);
    CHECK_NEAR(tk_item(tk, field_of(tk, first, 1, "input")), 1, 1e-6);
    tk_fit_encoder(table, (tk_rows){NULL, 4}, &desc);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the first 4 rows are asked for, but the table has 3");
    tk_fit_encoder(table, (tk_rows){NULL, -1}, &desc);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the number of rows");
}
