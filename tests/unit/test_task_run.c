// tk_run_task, on a tiny DistilBERT that learns whether a text's first token is odd.
#define _XOPEN_SOURCE 700
#include "files.h"

typedef struct job {
    tk_run_flags run;
    tk_task_flags task;
    tk_flags_desc flags;
    tk_task_desc desc;
    char folder[600];
    int passes;
    int64_t samples;
} job;

enum {
    ROWS = 16
};

static void get_unlabelled(tk_context *tk, int64_t index, tk_batch *sample, void *user) {
    (void)user;
    tk_put(tk, sample, "input", INTS(tk, TK_SHAPE(2), 1 + (int32_t)index % 2, 3));
}

static void get_labelled(tk_context *tk, int64_t index, tk_batch *sample, void *user) {
    get_unlabelled(tk, index, sample, user);
    tk_put(tk, sample, "target", INTS(tk, (tk_shape){0}, (int32_t)index % 2));
}

// Three samples to a row.
static void get_window(tk_context *tk, int64_t index, tk_batch *sample, void *user) {
    get_labelled(tk, index, sample, user);
    tk_put(tk, sample, "row", INTS(tk, (tk_shape){0}, (int32_t)index / 3));
}

static tk_dataset *set_of(tk_context *tk, void (*get)(tk_context *, int64_t, tk_batch *, void *)) {
    return tk_function_dataset(tk, &(tk_function_dataset_desc){ROWS, get, NULL});
}

static tk_pretrained tiny_model(tk_context *tk, tk_head head) {
    tk_pretrained_desc desc = {.head = head, .from_scratch = true};
    desc.config_overrides = "vocab_size=4,dim=8,hidden_dim=8,n_layers=1,n_heads=1,dropout=0,"
                            "max_position_embeddings=6,seq_classif_dropout=0,initializer_range=0.2";
    return tk_from_pretrained(tk, "distilbert", &desc);
}

static job *new_job(tk_context *tk, const char *folder) {
    static job made;
    made = (job){.flags = {.run = &made.run}};
    tk_add_task_flags(&made.flags, &made.task);
    snprintf(made.folder, sizeof made.folder, "%s", scratch_path(folder));
    made.run.output_dir = made.folder;
    made.run.learning_rate = 0.02;
    made.run.num_train_epochs = 15;
    made.run.per_device_eval_batch_size = 5;
    made.task.do_train = made.task.do_eval = made.task.do_predict = true;
    made.desc.pretrained = tiny_model(tk, TK_HEAD_SEQUENCE_CLASSIFICATION);
    made.desc.sets[TK_TASK_TRAIN] = made.desc.sets[TK_TASK_VALIDATION] = set_of(tk, get_labelled);
    made.desc.sets[TK_TASK_TEST] = set_of(tk, get_unlabelled);
    made.desc.user = &made;
    return &made;
}

// NaN if out/all_results.json lacks the key.
static double result(const char *key) {
    char quoted[80];
    snprintf(quoted, sizeof quoted, "\"%s\": ", key);
    contents results = read_file(scratch_path("out/all_results.json"));
    const char *found = strstr(results.bytes, quoted);
    return found ? strtod(found + strlen(quoted), NULL) : NAN;
}

TEST(a_task_trains_evaluates_and_predicts) {
    job *j = new_job(tk, "out");
    j->task.max_predict_samples = 3;
    tk_set_label_names(j->desc.pretrained.model, (tk_texts){2, (const char *[]){"even", "o\tdd"}});
    tk_run_task(tk, &j->flags, &j->desc);
    CHECK(result("eval_accuracy") == 1 && result("eval_samples") == ROWS);
    CHECK(result("train_samples") == ROWS && result("epoch") == 15);
    CHECK(result("predict_samples") == 3 && isnan(result("predict_loss")));
    CHECK(strcmp(read_file(scratch_path("out/predict_results.txt")).bytes,
                 "index\tprediction\n0\teven\n1\t\"o\tdd\"\n2\teven\n") == 0);
    CHECK(strstr(printed(), "eval_accuracy"));
    CHECK(read_file(scratch_path("out/report.html")).size > 0);
    CHECK(read_file(scratch_path("out/trainer_state.json")).size > 0);
    CHECK(tk_from_pretrained(tk, j->folder, NULL).model);
}

TEST(a_task_that_only_evaluates_leaves_a_trainings_files_alone) {
    job *j = new_job(tk, "out");
    j->run.report_to = "csv";
    j->run.max_steps = 2;
    tk_run_task(tk, &j->flags, &j->desc);
    const char *names[] = {"out/metrics.csv", "out/report.html", "out/model.safetensors"};
    struct stat before[3];
    for (int i = 0; i < 3; i++)
        CHECK(stat(scratch_path(names[i]), &before[i]) == 0);

    j = new_job(tk, "out");
    j->run.report_to = "csv";
    j->task.do_train = false;
    j->task.max_eval_samples = 7;
    j->desc.sets[TK_TASK_TEST] = set_of(tk, get_labelled);
    tk_run_task(tk, &j->flags, &j->desc);
    CHECK(result("eval_samples") == 7 && result("train_samples") == ROWS);
    CHECK(result("predict_loss") > 0 && result("predict_accuracy") >= 0);
    for (int i = 0; i < 3; i++) {
        struct stat after;
        CHECK(stat(scratch_path(names[i]), &after) == 0 && after.st_ino == before[i].st_ino &&
              after.st_size == before[i].st_size);
    }
}

TEST(a_task_saves_a_new_model_with_adapters_whole) {
    job *j = new_job(tk, "out");
    j->run.max_steps = 4;
    j->task.lora_rank = 2;
    tk_add_lora(j->desc.pretrained.model, &(tk_lora_desc){.rank = 2});
    tk_run_task(tk, &j->flags, &j->desc);
    double loss = result("eval_loss");

    tk_pretrained saved = tk_from_pretrained(tk, j->folder, NULL);
    j = new_job(tk, "out");
    j->task.do_train = false;
    j->desc.pretrained = saved;
    tk_run_task(tk, &j->flags, &j->desc);
    CHECK_NEAR(result("eval_loss"), loss, 1e-6);
}

TEST(a_task_resumes_only_with_the_same_labels) {
    const char *names[][2] = {{"even", "odd"}, {"even", "odd"}, {"ham", "spam"}};
    for (int i = 0; i < 3; i++) {
        CHECK(!tk_failed(tk));
        job *j = new_job(tk, "out");
        j->run.max_steps = 2;
        tk_set_label_names(j->desc.pretrained.model, (tk_texts){2, names[i]});
        tk_run_task(tk, &j->flags, &j->desc);
    }
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "trained on other labels");
    CHECK(strstr(read_file(scratch_path("out/config.json")).bytes, "even"));
}

TEST(a_task_tries_its_folder_before_it_predicts) {
    write_file("taken", "", 0);
    job *j = new_job(tk, "taken");
    j->task.do_train = false;
    tk_run_task(tk, &j->flags, &j->desc);
    CHECK_ERROR(tk, TK_ERR_FILE, "--output_dir must be a folder");
}

// Only the first evaluation, which follows a rehearsal, gets every word right.
static void spell_worse_each_time(tk_task_pass *pass, const tk_batch *batch,
                                  const tk_batch *outputs, void *user) {
    (void)outputs;
    job *j = user;
    CHECK(pass->first == j->samples);
    j->samples += tk_shape_of(pass->tk, tk_get(pass->tk, batch, "input")).dims[0];
    tk_tally_text(pass->tk, &pass->tally, j->passes == 1 ? "a b" : "a c", (const char *[]){"a b"},
                  1);
    tk_pass_print(pass, "firsts.txt", "%s %d,", pass->name, (int)pass->first);
}

static void count_pass(tk_task_pass *pass, void *user) {
    job *j = user;
    CHECK(pass->first == j->samples);
    j->passes++;
    j->samples = 0;
}

TEST(a_tasks_own_scores_choose_the_best_model) {
    job *j = new_job(tk, "out");
    j->task.do_predict = false;
    j->task.max_eval_samples = 4;
    j->run.num_train_epochs = 3;
    j->run.evaluation_strategy = j->run.save_strategy = TK_STRATEGY_EPOCH;
    j->run.load_best_model_at_end = true;
    j->run.metric_for_best_model = "wer";
    j->run.greater_is_better = TK_SET(0);
    j->desc.sets[TK_TASK_VALIDATION] = set_of(tk, get_window);
    j->desc.text_metric = TK_METRIC_WER;
    j->desc.on_batch = spell_worse_each_time;
    j->desc.on_end = count_pass;
    tk_run_task(tk, &j->flags, &j->desc);
    CHECK(j->passes == 5 && result("eval_wer") == 0.5); // the best weights are evaluated anew
    CHECK(result("eval_samples") == 12);
    CHECK(strstr(read_file(scratch_path("out/trainer_state.json")).bytes, "checkpoint-2\""));
    CHECK(strcmp(read_file(scratch_path("out/firsts.txt")).bytes, "eval 0,eval 5,eval 10,") == 0);
}

TEST(a_task_refuses_an_unknown_score_before_it_trains) {
    job *j = new_job(tk, "out");
    j->run.evaluation_strategy = j->run.save_strategy = TK_STRATEGY_EPOCH;
    j->run.metric_for_best_model = "acuracy";
    tk_run_task(tk, &j->flags, &j->desc);
    CHECK(strstr(tk_error(tk), "--metric_for_best_model") && strstr(tk_error(tk), "eval/accuracy"));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "eval/acuracy");
    CHECK(!strstr(printed(), "train"));

    j->run.metric_for_best_model = "accuracy"; // the folder is still free
    tk_run_task(tk, &j->flags, &j->desc);
    CHECK(result("eval_accuracy") == 1);
}

TEST(a_tasks_table_warns_of_rows_that_stray_quotes_join) {
    const char *files[] = {"text\tlabel\n\"two\nlines\"\t0\nplain\t1\n",
                           "text\tlabel\n\"so it began\t0\nplain\t1\nand ended\"\t0\nlast\t1\n"};
    for (int i = 0; i < 2; i++) {
        tk_task_flags task = {.train_file = write_file("rows.tsv", files[i], strlen(files[i]))};
        CHECK(tk_row_count(tk_task_table(tk, &task, TK_TASK_TRAIN)) == 2);
        CHECK((strstr(printed(), "line 2, has tabs and line ends") != NULL) == i);
    }
}

TEST(a_task_can_score_only_the_loss) {
    job *j = new_job(tk, "out");
    j->task = (tk_task_flags){.do_eval = true, .prediction_loss_only = true};
    j->desc.on_end = count_pass;
    tk_run_task(tk, &j->flags, &j->desc);
    CHECK(result("eval_loss") > 0 && isnan(result("eval_accuracy")) && j->passes == 0);
    CHECK(read_file(scratch_path("out/model.safetensors")).size == 0);
    CHECK(read_file(scratch_path("out/report.html")).size > 0);
}

static void get_masked(tk_context *tk, int64_t index, tk_batch *sample, void *user) {
    get_unlabelled(tk, index, sample, user);
    tk_put(tk, sample, "target", INTS(tk, TK_SHAPE(2), -100, 2));
}

TEST(a_language_task_has_a_perplexity) {
    job *j = new_job(tk, "out");
    j->task = (tk_task_flags){.do_eval = true};
    j->desc.pretrained = tiny_model(tk, TK_HEAD_MASKED_LM);
    j->desc.sets[TK_TASK_VALIDATION] = set_of(tk, get_masked);
    tk_run_task(tk, &j->flags, &j->desc);
    CHECK_NEAR(result("perplexity"), exp(result("eval_loss")), 1e-6);
}

static void write_outside(tk_task_pass *pass, void *user) {
    (void)user;
    tk_pass_print(pass, "kept.txt", "new");
    tk_pass_print(pass, "../outside.txt", "text");
}

TEST(a_task_refuses_what_it_cannot_do) {
    job *j = new_job(tk, "out");
    tk_run_task(tk, &(tk_flags_desc){.run = &j->run}, &j->desc);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "tk_add_task_flags");
    j->desc.sets[TK_TASK_TEST] = NULL;
    tk_run_task(tk, &j->flags, &j->desc);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "--do_predict needs --test_file");
    CHECK(count_files(scratch_path("")) == 0);

    j->task.do_predict = false;
    j->run.max_steps = 1;
    j->desc.on_end = write_outside;
    tk_run_task(tk, &j->flags, &j->desc);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "not a plain name");
    CHECK(read_file(scratch_path("out/kept.txt")).size == 0);
    CHECK(read_file(scratch_path("out/model.safetensors")).size > 0);
}

TEST(a_task_numbers_a_sets_classes_as_the_model_does) {
    const char rows[] = "text,label\n\1,a\n\2,b\n";
    tk_tokenized_dataset_desc table = {.source = {.data = rows, .size = sizeof rows - 1}};
    table.tokenizer = tk_byte_tokenizer(tk);
    double losses[2];
    job *j = new_job(tk, "out");
    j->task = (tk_task_flags){.do_eval = true, .max_eval_samples = 1};
    j->desc.sets[TK_TASK_VALIDATION] = tk_tokenized_dataset(tk, &table);
    for (int i = 0; i < 2; i++) {
        tk_set_label_names(j->desc.pretrained.model,
                           (tk_texts){2, (const char *[]){"a", "b", "a"} + i});
        tk_run_task(tk, &j->flags, &j->desc);
        losses[i] = result("eval_loss");
    }
    CHECK_NEAR(exp(-losses[0]) + exp(-losses[1]), 1, 1e-5); // the probabilities of both classes
    CHECK(losses[0] != losses[1]);

    tk_set_label_names(j->desc.pretrained.model, (tk_texts){2, (const char *[]){"a", "c"}});
    tk_run_task(tk, &j->flags, &j->desc);
    CHECK(strstr(tk_error(tk), "\"b\"") && strstr(tk_error(tk), "validation set"));
    tk_clear_error(tk);

    const char more[] = "text,label\n\1,a\n\2,b\n\3,c\n";
    table.source = TK_MEMORY(more, sizeof more - 1);
    j->desc.sets[TK_TASK_VALIDATION] = tk_tokenized_dataset(tk, &table);
    tk_set_label_names(j->desc.pretrained.model, (tk_texts){0, NULL});
    tk_run_task(tk, &j->flags, &j->desc);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "2 classes without names, but the data has 3");
}

TEST(the_token_limit_is_the_models) {
    tk_pretrained tiny = tiny_model(tk, TK_HEAD_NONE);
    CHECK(tk_token_limit(tiny, 0, "--length") == 6 && tk_token_limit(tiny, 5, "--length") == 5);
    CHECK(tk_token_limit(tiny, 9, NULL) == 6 && !strstr(printed(), "at most"));
    CHECK(tk_token_limit(tiny, 9, "--length") == 6 && strstr(printed(), "--length is 9"));
}

TEST(a_task_survives_any_failing_allocation) {
    (void)tk;
    bool has_failed = true;
    for (int refused = 1; has_failed; refused += 7) {
        counted_heap heap = {0};
        tk_context *own = tk_create(&(tk_context_desc){
            .threads = 1, .allocator = counting_allocator(&heap), .print = print_nothing});
        job *j = new_job(own, "out");
        j->run.max_steps = 1;
        j->run.overwrite_output_dir = true;
        heap.fail_from = heap.requests + refused;
        tk_run_task(own, &j->flags, &j->desc);
        has_failed = tk_failed(own);
        CHECK_THAT(!has_failed || tk_error_code_of(own) == TK_ERR_MEMORY, "%s", tk_error(own));
        tk_destroy(own);
        CHECK(heap.live_bytes == 0);
    }
}
