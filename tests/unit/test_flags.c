// Command-line flags, and the files that a run leaves.
#define _XOPEN_SOURCE 700
#include "files.h"
#include "tiny_run.h"

#include <locale.h>

typedef struct parsed {
    tk_run_flags run;
    int model;
    int depth;
    int widths[3];
    const char *tags[2];
    double noise;
    bool verbose;
    bool goes_on;
    int status;
    contents out;
    contents errors;
} parsed;

static const tk_field own_fields[] = {
    TK_CHOICE_FIELD(parsed, model, "mlp|cnn", "the network"),
    TK_NAMED_FIELD("model_depth|layers", parsed, depth, INT, "how deep"),
    TK_POSITIVE_FIELD(parsed, widths, INT, "of each layer"),
    TK_FIELD(parsed, tags, TEXT, "for the logs"),
    TK_FIELD(parsed, noise, DOUBLE, NULL),
    TK_FIELD(parsed, verbose, BOOL, "say more"),
    TK_END_FIELDS,
};

static int capture_into(int descriptor, const char *name) {
    int file = open(scratch_path(name), O_WRONLY | O_CREAT | O_TRUNC, 0600);
    int saved = redirect_output(descriptor, file);
    close(file);
    return saved;
}

// The result, and the words that it points to, last until the next call.
static const parsed *parse(const char *line) {
    static char words[2400];
    static tk_flags_desc desc;
    static parsed result;
    char *argv[40] = {"program"};
    int argc = 1;
    snprintf(words, sizeof words, "%s", line);
    for (char *word = strtok(words, " "); word; word = strtok(NULL, " "))
        argv[argc++] = word;
    result = (parsed){.run = {.seed = 42}, .depth = 2, .status = -1};
    desc = (tk_flags_desc){
        .about = "Trains a thing.", .run = &result.run, .fields = own_fields, .values = &result};
    int out = capture_into(STDOUT_FILENO, "out");
    int errors = capture_into(STDERR_FILENO, "errors");
    result.goes_on = tk_parse_flags(argc, argv, &desc, &result.status);
    restore_output(STDERR_FILENO, errors);
    restore_output(STDOUT_FILENO, out);
    result.out = read_file(scratch_path("out"));
    result.errors = read_file(scratch_path("errors"));
    return &result;
}

TEST(flags_take_values_prefixes_and_the_last_word) {
    const parsed *flags = parse("--model cnn --model_d=3 --noise -1.5e-1 --verbose --seed 1 --se 7 "
                                "--output_dir=a=b --max_steps 1e3 --do_train --adam_beta1 0");
    CHECK(flags->goes_on && flags->status == 0 && flags->out.size + flags->errors.size == 0);
    CHECK(flags->model == 1);
    CHECK_TEXT(flags->run.output_dir, "a=b");
    CHECK(flags->depth == 3 && flags->noise == -0.15 && flags->verbose);
    CHECK(flags->run.seed == 7 && flags->run.max_steps == 1000);
    CHECK(flags->run.adam_beta1.set && flags->run.adam_beta1.value == 0);
    CHECK(!parse("--verbose --verbose False")->verbose && parse("--verbose=TRUE")->verbose);
    flags = parse("");
    CHECK(flags->goes_on && flags->run.seed == 42 && flags->depth == 2 && !flags->verbose);
}

TEST(flags_print_help_with_the_real_defaults) {
    const parsed *flags = parse("--nonsense -h");
    CHECK(!flags->goes_on && flags->status == 0 && flags->errors.size == 0);
    const char *help = parse("--seed 1 --help")->out.bytes;
    CHECK(strstr(help, "Trains a thing.\n\nusage: program [flags]") == help);
    CHECK(strstr(help, "--model mlp|cnn ") && strstr(help, "the network (mlp)\n"));
    CHECK(strstr(help, "dropout (42)\n") && strstr(help, "step size (0.001)\n"));
    CHECK(strstr(help, "a training batch (32)\n") && strstr(help, "an evaluation batch\n"));
    flags = parse("--help=true");
    CHECK(!flags->goes_on && flags->status == 0 && strstr(flags->out.bytes, "usage: program"));
    flags = parse("--help --layers 5 --help=false");
    CHECK(flags->goes_on && flags->depth == 5 && flags->out.size == 0);
}

TEST(flags_refuse_what_is_wrong_with_status_2) {
    static const char *const cases[][2] = {
        {"--nonsense",
         "program: there is no flag --nonsense; the nearest is \"noise\" (see --help)\n"},
        {"--", "there is no flag --"},
        {"stray", "\"stray\" is not a flag"},
        {"--mod cnn", "--mod could be any of --model, --model_depth"},
        {"--model", "--model needs a value"},
        {"--seed --verbose", "--seed needs a value"},
        {"--model ml", "--model must be one of mlp|cnn, not \"ml\""},
        {"--model mlp|cnn", "must be one of"},
        {"--seed 1.5", "--seed takes a whole number, not \"1.5\""},
        {"--seed 12x", "takes a whole number"},
        {"--seed 3000000000", "--seed must be at most 2147483647"},
        {"--noise nan", "--noise takes a number"},
        {"--noise 0,5", "--noise takes a number"},
        {"--widths 4 0", "--widths.1 must be above 0"},
        {"--widths 1 2 3 4", "--widths takes at most 3 items, not 4"},
        {"--lr_sch cosin", "not \"cosin\"; the nearest is \"cosine\""},
        {"--warmup_ratio 1.5", "--warmup_ratio must be at most 1"},
        {"--greater_is_better 2", "takes true or false"},
        {"--save_strategy steps --save_steps -1", "--save_steps must be above 0"},
        {"--load_best --save_steps 4", "to be both epoch or both steps"},
        {"--load_best --save_steps 4 --eval_steps 3", "(4) to be a multiple of --eval_steps (3)"},
        {"none.json", "cannot open \"none.json\""},
        {"--learning_rate -1", "--learning_rate must be above 0"},
        {"--per_device_train_batch_size 0", "must be at least 1, not 0"},
        {"--verbose maybe", "--verbose takes true or false"},
        {"--do_eval false", "cannot be turned off"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const parsed *flags = parse(cases[i][0]);
        CHECK(!flags->goes_on && flags->status == 2 && flags->out.size == 0);
        CHECK_THAT(strstr(flags->errors.bytes, cases[i][1]), "%s", flags->errors.bytes);
    }
}

TEST(flags_take_lists_and_aliases) {
    const parsed *flags = parse("--widths 1 2 3 --widths 8 4 --tags [a,b] --layers 5");
    CHECK(flags->goes_on && flags->depth == 5);
    CHECK(flags->widths[0] == 8 && flags->widths[1] == 4 && flags->widths[2] == 0);
    CHECK(strcmp(flags->tags[0], "a") == 0 && strcmp(flags->tags[1], "b") == 0);
    CHECK_TEXT(parse("--output_dir [x]")->run.output_dir, "[x]");
}

TEST(flags_settle_strategies_and_steps) {
    const tk_run_flags *run = &parse("--eval_strategy steps --logging_steps 7 --save_steps -1 "
                                     "--greater_is_better False --overwrite_output_dir "
                                     "--lr_scheduler_type constant_with_warmup")
                                   ->run;
    CHECK(run->evaluation_strategy == TK_STRATEGY_STEPS && run->eval_steps == 7);
    CHECK(run->logging_strategy == TK_STRATEGY_STEPS && run->save_strategy == TK_STRATEGY_EPOCH);
    CHECK(run->greater_is_better.set && run->greater_is_better.value == 0);
    CHECK(run->overwrite_output_dir && run->lr_scheduler_type == TK_LR_CONSTANT_WITH_WARMUP);
    run = &parse("--evaluation_strategy no --eval_steps 5 --save_strategy steps")->run;
    CHECK(run->evaluation_strategy == TK_STRATEGY_NO && run->eval_steps == 0);
    CHECK(run->save_steps == 500 && !run->greater_is_better.set && !run->overwrite_output_dir);
    CHECK(parse("--load_best_model_at_end --save_steps 6 --eval_steps 3")->goes_on);
}

static const parsed *parse_file(const char *json) {
    return parse(write_file("flags.json", json, strlen(json)));
}

TEST(flags_come_from_a_lone_json_file) {
    const parsed *flags =
        parse_file("{\"output_dir\": \"out\", \"tags\": [\"a b\"], \"seed\": null,"
                   "\"verbose\": true, \"do_train\": true, \"eval_steps\": 3}");
    CHECK(flags->goes_on && flags->verbose && flags->run.seed == 42);
    CHECK(flags->run.evaluation_strategy == TK_STRATEGY_STEPS);
    CHECK(strcmp(flags->run.output_dir, "out") == 0 && strcmp(flags->tags[0], "a b") == 0);
    flags = parse_file("{\n\"sead\": 1}");
    CHECK(flags->status == 2 && strstr(flags->errors.bytes, "flags.json\", line 2)"));
    CHECK(strstr(flags->errors.bytes, "sead is not a valid key; the nearest is \"seed\""));
}

TEST(flags_leave_words_to_a_program_that_takes_them) {
    char *arguments[] = {"program", "--verbose", "a.json", "--noise", "2", "b=1"};
    static parsed own;
    tk_flags_desc desc = {.fields = own_fields, .values = &own, .usage = "FILE..."};
    CHECK(tk_parse_flags(COUNT_OF(arguments), arguments, &desc, NULL));
    CHECK(own.verbose && own.noise == 2);
    CHECK(desc.words[0] == arguments[2] && desc.words[1] == arguments[5] && !desc.words[2]);
}

static void note_batch_count(tk_state *state, void *user) {
    char text[24];
    snprintf(text, sizeof text, "%d/%d ", (int)state->time.batch, (int)state->eval_time.batch);
    append(user, 100, text);
}

static char evaluations[100]; // of the latest run: the batch count, and that of the evaluation

static const tk_state *fitted(tk_context *tk, const char *folder, const char *line) {
    tk_trainer_desc desc = tiny_run(tk, NULL);
    tk_run_flags run = parse(line)->run;
    run.output_dir = folder ? scratch_path(folder) : NULL;
    tk_trainer *trainer = tk_trainer_from_flags(tk, &run, &desc);
    evaluations[0] = 0;
    tk_add_hook(trainer, &(tk_hook_desc){.event = TK_EVENT_EVAL_END,
                                         .function = note_batch_count,
                                         .user = evaluations});
    tk_fit(trainer);
    tk_close(trainer);
    return tk_trainer_state(trainer);
}

TEST(flags_set_the_loaders_and_the_times) {
    fitted(tk, NULL,
           "--per_device_t 2 --per_device_e 3 --dataloader_drop_last --dataloader_num 1 "
           "--eval_steps 2 --num_train_epochs 1.25");
    CHECK_TEXT(evaluations, "2/2 3/2 ");
    fitted(tk, NULL, "--num_train_epochs 3.0 --max_steps -1 --per_device_t 2 --gradient_acc 2");
    CHECK_TEXT(evaluations, "2/3 4/3 6/3 ");
    const tk_state *state =
        fitted(tk, NULL, "--num_train_epochs 3 --max_steps 7 --eval_strategy no");
    CHECK(state->time.batch == 7 && !evaluations[0] && tk_lr(state->optimizers[0]) == 1e-3);
    CHECK(!tk_trainer_from_flags(tk, &(tk_run_flags){.report_to = "csv,paper"}, NULL));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "--report_to has \"csv,paper\"");
    CHECK(tk_exit_status(tk) == 0);
}

// Without momentum, a step decays w and adds lr * -g / (|g| + epsilon). Here g is 2 w - 6.
#define PLAIN_STEPS "--adam_beta1 0 --adam_beta2 0 --adam_epsilon 6 --learning_rate 2 "

TEST(flags_set_up_adamw_its_schedule_and_clipping) {
    const tk_state *state = fitted(tk, NULL, PLAIN_STEPS "--weight_decay 0.25 --max_steps 2");
    CHECK_NEAR(tiny_weight(tk, state->model), 1 * 0.5 + 2 * 4 / 10.0, 1e-6);
    state =
        fitted(tk, NULL, PLAIN_STEPS "--max_steps 2 --lr_scheduler_type linear --loss_scaling 8");
    CHECK_NEAR(tiny_weight(tk, state->model), 1 + 1 * 4 / 10.0, 1e-6);
    state = fitted(
        tk, NULL, PLAIN_STEPS "--max_steps 2 --warmup_ratio 1 --max_grad_norm 2 --logging_steps 2");
    CHECK_NEAR(tiny_weight(tk, state->model), 0 + 1 * 2 / 8.0, 1e-6);
    CHECK(strstr(printed(), "step 2  loss 11.0000  learning rate 2\n") &&
          !strstr(printed(), "step 1 "));
}

TEST(report_to_names_the_services_as_transformers_does) {
    unsetenv("MLFLOW_TRACKING_URI");
    fitted(tk, "run", "--report_to tensorboard,mlflow,wandb,comet_ml,neptune");
    const char *folders[] = {"run/tensorboard", "run/mlflow", "run/wandb", "run/comet",
                             "run/.neptune"};
    for (int i = 0; i < COUNT_OF(folders); i++)
        CHECK_THAT(count_files(scratch_path(folders[i])) > 0, "%s is empty", folders[i]);
}

TEST(flags_resume_a_folder_unless_told_otherwise) {
    fitted(tk, "flagged", "--num_train_epochs 2 --report_to csv,jsonl");
    fitted(tk, "flagged", "--num_train_epochs 3 --save_total_limit 2 --report_to csv");
    CHECK_TEXT(evaluations, "3/1 ");
    CHECK(count_files(scratch_path("flagged/checkpoints")) == 3 &&
          count_files(scratch_path("flagged")) == 3);
    CHECK(strstr(read_file(scratch_path("flagged/metrics.csv")).bytes, "lr-AdamW/group0"));
    char line[300];
    snprintf(line, sizeof line, "--num_train_epochs 4 --resume_from_checkpoint %s",
             scratch_path("flagged/checkpoints/ep2-ba2-rank0.safetensors"));
    fitted(tk, "flagged", line);
    CHECK_TEXT(evaluations, "3/1 4/1 ");
    snprintf(line, sizeof line, "--num_train_epochs 5 --resume_from_checkpoint %s",
             scratch_path("flagged"));
    fitted(tk, "branched", line);
    CHECK_TEXT(evaluations, "5/1 ");
    CHECK(strstr(printed(), "the checkpoint's seed and learning rate hold"));
    const tk_state *state =
        fitted(tk, "flagged",
               "--num_train_epochs 2 --overwrite_output_dir --load_best_model_at_end "
               "--metric_for_best_model eval_loss --greater_is_better true");
    CHECK_TEXT(evaluations, "1/1 2/1 ");
    CHECK(tk_latest(state->trainer, "best/batch") == 1);
}

static void check_saved_run(tk_context *tk, const char *folder) {
    const tk_result items[] = {{"eval/loss/mse", 0.1}, {"epoch", 3}, {"a\"b", NAN}, {"c", -1.5e-7}};
    tk_module *model = tiny_run(tk, NULL).model;
    tk_save_run(model, (tk_results){items, COUNT_OF(items)}, folder);
    char path[2100];
    snprintf(path, sizeof path, "%s/all_results.json", folder);
    contents json = read_file(path);
    CHECK_TEXT(json.bytes, "{\n    \"eval_loss_mse\": 0.1,\n    \"epoch\": 3,\n"
                           "    \"a\\u0022b\": null,\n    \"c\": -1.5e-07\n}\n");
    snprintf(path, sizeof path, "%s/model.safetensors", folder);
    tk_load_weights(model, TK_FILE(path), NULL);
    CHECK(count_files(folder) == 3);
}

TEST(save_run_writes_the_model_and_json) {
    check_saved_run(tk, scratch_path("runs/first"));
    tk_module *model = tiny_run(tk, NULL).model;
    tk_save_run(model, (tk_results){0}, scratch_path("runs/first"));
    contents json = read_file(scratch_path("runs/first/all_results.json"));
    CHECK_TEXT(json.bytes, "{\n}\n");
    tk_save_run(model, (tk_results){0}, NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the folder is missing");
}

TEST(numbers_keep_their_point_under_a_comma_locale) {
    if (!setlocale(LC_NUMERIC, "de_DE.UTF-8") && !setlocale(LC_NUMERIC, "fr_FR.UTF-8")) {
        skip_test("no locale with a decimal comma is installed");
        return;
    }
    check_saved_run(tk, scratch_path("runs/comma"));
    CHECK(parse("--noise 0.5")->noise == 0.5);
    tk_trainer_desc desc = tiny_run(tk, "0.2e1ep");
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_fit(trainer);
    CHECK(tk_latest(trainer, "epoch") == 2);
    setlocale(LC_NUMERIC, "C");
}

TEST(flags_let_given_epochs_beat_default_steps) {
    char *arguments[] = {"program", "--num_train_epochs=2", "--max_steps=7"};
    const int expected_steps[] = {500, 0, 7};
    for (int count = 1; count <= 3; count++) {
        tk_run_flags run = {.max_steps = 500};
        CHECK(tk_parse_flags(count, arguments, &(tk_flags_desc){.run = &run}, NULL));
        CHECK(run.max_steps == expected_steps[count - 1]);
    }
}

// TK_FIELD asserts this condition while compiling.
TEST(flags_fields_have_only_the_type_of_their_member) {
    typedef struct members {
        double rate;
        double rates[2];
        float pair[2];
        int count;
        int64_t large;
        bool on;
        char letters[sizeof(char *)];
        const char *names[2];
        float *pointer;
        tk_goal goal;
        tk_metric *metrics[2];
        tk_rows rows;
    } members;
#define HAS(member, type) TK__HAS_TYPE(members, member, TK_FIELD_##type)
    CHECK(HAS(rate, DOUBLE) && !HAS(rate, FLOAT) && !HAS(rate, INT64) && !HAS(rate, OBJECT));
    CHECK(HAS(rates, DOUBLE) && !HAS(rates, FLOAT) && !HAS(rates, OPTIONAL));
    CHECK(HAS(pair, FLOAT) && !HAS(pair, DOUBLE) && !HAS(pointer, FLOAT));
    CHECK(HAS(count, INT) && !HAS(count, BOOL) && !HAS(count, FLOAT) && !HAS(count, INT64));
    CHECK(HAS(large, INT64) && !HAS(large, INT) && !HAS(large, CHOICE));
    CHECK(HAS(on, BOOL) && !HAS(on, INT) && HAS(goal, CHOICE));
    CHECK(HAS(names, TEXT) && !HAS(letters, TEXT));
    CHECK(HAS(metrics, OBJECT) && HAS(rows, GROUP) && !HAS(rows, OBJECT));
#undef HAS
}

static void log_rising_score(tk_state *state, void *name) {
    tk_log_metric(state->trainer, name, (double)state->time.batch);
}

TEST(flags_choose_the_best_model_by_the_name_of_its_metric) {
    static const struct {
        const char *name;
        int greater_is_better; // -1: not given
        int best;
    } cases[] = {{"eval/wer", -1, 1}, {"eval/mse", -1, 1}, {"eval/perplexity", -1, 1},
                 {"eval/f1", -1, 2},  {"eval/wer", 1, 2},  {"eval/f1", 0, 1}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        tk_run_flags run = parse("--num_train_epochs 2 --load_best_model_at_end")->run;
        run.metric_for_best_model = cases[i].name + strlen("eval/");
        if (cases[i].greater_is_better >= 0)
            run.greater_is_better = TK_SET(cases[i].greater_is_better);
        tk_trainer_desc desc = tiny_run(tk, NULL);
        tk_trainer *trainer = tk_trainer_from_flags(tk, &run, &desc);
        tk_add_hook(trainer, &(tk_hook_desc){TK_EVENT_EVAL_BATCH_END, log_rising_score,
                                             .user = (void *)cases[i].name});
        tk_fit(trainer);
        CHECK_THAT(tk_latest(trainer, "best/batch") == cases[i].best, "case %d: %s", i,
                   tk_error(tk));
    }
}

// On bare ARM an enum is one byte.
TEST(flags_fill_a_choice_of_one_byte_and_not_its_neighbours) {
    struct small {
        unsigned char shade;
        unsigned char neighbours[3];
    } values = {0, {7, 7, 7}};
    const tk_field fields[] = {TK_CHOICE_FIELD(struct small, shade, "dark|light", ""),
                               TK_END_FIELDS};
    tk_flags_desc desc = {.fields = fields, .values = &values};
    CHECK(tk_parse_flags(2, (char *[]){"program", "--shade=light"}, &desc, NULL));
    CHECK(values.shade == 1 && values.neighbours[0] == 7);
}
