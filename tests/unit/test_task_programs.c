// What all task programs have in common, on one family and a few steps of each.
#define _XOPEN_SOURCE 700
#include "task_programs.h"

#include <sys/wait.h>
#include <time.h>

#define SMALL                                                                                      \
    "--threads 1 --do_eval --max_eval_samples 6 --per_device_eval_batch_size 4 "                   \
    "--per_device_train_batch_size 4 --max_train_samples 10 --learning_rate 0.01 "

// Trains a new model for six steps, which is two epochs that each end with a short batch.
#define CHECK_TRAINING(run, status, words, format, ...)                                            \
    CHECK_RUN(run, status, words, "%s %s " SMALL "--do_train --max_steps 6 --output_dir " format,  \
              (run)->program->flags, (run)->model, __VA_ARGS__)

static bool train(const task_run *run, const char *folder_and_flags) {
    return CHECK_TRAINING(run, 0, "", "%s", folder_and_flags);
}

static bool exists(const char *name) {
    return access(scratch_path(name), F_OK) == 0;
}

static void resumes_to_the_same_bytes(task_run *run) {
    train(run, "whole --save_steps 2 --save_total_limit 2");
    CHECK(!exists("whole/checkpoint-2") && same_weights("whole", "whole/checkpoint-6"));
    CHECK(!same_weights("whole", "whole/checkpoint-4"));
    CHECK_TRAINING(run, 0, "", "resumed --save_steps 2 --save_total_limit 2 %s",
                   "--resume_from_checkpoint whole/checkpoint-4");
    CHECK(!exists("resumed/checkpoint-4") && same_weights("whole", "resumed"));
    CHECK(result_in("resumed", "train_loss") == result_in("whole", "train_loss"));
    CHECK(result_in("resumed", "eval_loss") == result_in("whole", "eval_loss"));
}

// It asks for the worst score, or the last checkpoint would win whether or not one is chosen.
static void ends_with_the_best_model(task_run *run) {
    const task_program *program = run->program;
    const char *metric = program->score + (strncmp(program->score, "eval_", 5) == 0 ? 5 : 0);
    CHECK_TRAINING(run, 0, "",
                   "best --eval_steps 2 --save_steps 2 --save_total_limit 1 "
                   "--load_best_model_at_end --metric_for_best_model %s --greater_is_better %s",
                   metric, program->lower_is_better ? "true" : "false");
    contents state = read_scratch("best", "trainer_state.json");
    char text[64];
    snprintf(text, sizeof text, "eval_%s", metric);
    double sign = program->lower_is_better ? 1 : -1;
    double best = -INFINITY;
    int best_step = 0;
    const char *row = state.bytes;
    for (int step = 2; step <= 6; step += 2, row = strchr(row, '\n')) {
        row = strstr(row, "{\"eval_");
        if (!CHECK_THAT(row && number_in(row, "step") == step, "%s", state.bytes))
            return;
        best_step = sign * number_in(row, text) > best ? step : best_step;
        best = fmax(best, sign * number_in(row, text));
    }
    CHECK_NEAR(number_in(state.bytes, "best_metric"), sign * best, 0);
    CHECK_NEAR(result_in("best", program->score), sign * best, 0);
    snprintf(text, sizeof text, "best/checkpoint-%d", best_step);
    CHECK(strstr(state.bytes, text) && same_weights("best", text));
}

static void reports_to_loggers(task_run *run) {
    train(run, "logged --report_to csv,tensorboard --logging_steps 2");
    contents table = read_scratch("logged", "metrics.csv");
    CHECK_THAT(strstr(table.bytes, "train/loss") && strstr(table.bytes, "eval/loss"), "%s",
               table.bytes);
    CHECK(count_files(scratch_path("logged/tensorboard")) == 1);
}

static void trains_adapters(task_run *run) {
    train(run, "base");
    CHECK_RUN(run, 0, "",
              "%s " SMALL "--model_name_or_path base --lora_rank 2 --do_train --max_steps 3 "
              "--output_dir adapted",
              run->program->flags);
    CHECK(exists("adapted/adapter_model.safetensors") && !exists("adapted/model.safetensors"));
    CHECK_RUN(run, 0, "", "%s " SMALL "--model_name_or_path adapted --output_dir again",
              run->program->flags);
    double loss = result_in("adapted", "eval_loss");
    CHECK(fabs(loss - result_in("base", "eval_loss")) > 1e-4);
    CHECK_NEAR(result_in("again", "eval_loss"), loss, 1e-5);
}

// Scaling by a power of two is exact, and so it must not change a bit. Nor may predicting.
static void takes_device_options(task_run *run) {
    const task_program *program = run->program;
    train(run, "plain --do_predict --max_predict_samples 6");
    CHECK_TRAINING(run, 0, "--fp16 has no effect", "scaled %s", "--loss_scaling 64 --fp16");
    CHECK(same_weights("plain", "scaled"));

    CHECK_RUN(run, 0, "",
              "%s " SMALL "--model_name_or_path plain --pad_on_batch_axis --do_predict "
              "--max_predict_samples 6 --output_dir padded",
              program->flags);
    if (program->predictions) {
        contents plain = read_scratch("plain", program->predictions);
        contents padded = read_scratch("padded", program->predictions);
        CHECK(plain.size > 0 && strcmp(plain.bytes, padded.bytes) == 0);
    }
    CHECK_NEAR(result_in("padded", "predict_samples"), result_in("plain", "predict_samples"), 0);
    CHECK_NEAR(result_in("padded", "eval_loss"), result_in("plain", "eval_loss"), 1e-5);

    train(run, "flag --pad_on_batch_axis --gradient_accumulation_steps 2");
    train(run, "override --pad_on_batch_axis --ipu_config_overrides "
               "gradient_accumulation_steps=2,enable_half_partials=y");
    CHECK(same_weights("flag", "override") && !same_weights("flag", "plain"));
}

// Writes a command line as a JSON object, where a flag with several values has a list.
static void write_flags_as_json(const char *name, char *line) {
    FILE *file = fopen(scratch_path(name), "w");
    if (!CHECK(file))
        return;
    char *word = strtok(line, " ");
    for (char separator = '{'; word; separator = ',') {
        fprintf(file, "%c\"%s\": ", separator, word + 2);
        char *values[8];
        int count = 0;
        while ((word = strtok(NULL, " ")) && strncmp(word, "--", 2) != 0)
            values[count++] = word;
        fputs(count == 0 ? "true" : count > 1 ? "[" : "", file);
        for (int i = 0; i < count; i++) {
            for (char *tilde; (tilde = strchr(values[i], '~'));)
                *tilde = ' ';
            bool is_bare = strspn(values[i], "0123456789.") == strlen(values[i]) ||
                           !strcmp(values[i], "true") || !strcmp(values[i], "false");
            fprintf(file, is_bare ? "%s%s" : "%s\"%s\"", i > 0 ? ", " : "", values[i]);
        }
        fputs(count > 1 ? "]" : "", file);
    }
    CHECK(fputs("}", file) >= 0 && fclose(file) == 0);
}

static void reads_its_flags(task_run *run) {
    char line[LONGEST_LINE];
    snprintf(line, sizeof line, "%s %s " SMALL "--do_train --max_steps 6 --output_dir json",
             run->program->flags, run->model);
    write_flags_as_json("flags.json", line);
    CHECK_RUN(run, 0, "", "flags.json");
    train(run, "line");
    CHECK(same_weights("json", "line"));

    CHECK_TRAINING(run, 2, "nearest is \"learning_rate\"", "misspelt %s", "--lerning_rate 0.1");
    CHECK_RUN(run, 0, "--output_dir", "--help");
    contents help = read_scratch(".", "output");
    snprintf(line, sizeof line, "%s", run->program->flags);
    for (char *word = strtok(line, " "); word; word = strtok(NULL, " "))
        CHECK_THAT(word[0] != '-' || strstr(help.bytes, word + 2), "the help lacks %s", word);
}

static void refuses_bad_input(task_run *run) {
    const task_program *program = run->program;
    static const char other_column[] = "{\"other\": \"b c\"}\n";
    write_file("other_column.jsonl", other_column, strlen(other_column));
    write_file("empty.jsonl", "", 0);
    mkdir(scratch_path("empty"), 0700);
    const char *empty = program->write_row ? "empty.jsonl" : "empty";
    CHECK_TRAINING(run, 1, empty, "refused --train_file %s", empty);
    CHECK_TRAINING(run, 1, empty, "refused --validation_file %s", empty);
    if (program->needed_column)
        CHECK_TRAINING(run, 1, program->needed_column, "refused %s",
                       "--train_file other_column.jsonl");
    CHECK_RUN(run, 1, "config.json", "%s " SMALL "--model_name_or_path empty --output_dir refused",
              program->flags);
    prepare_model(run, first_family(program->head, false));
    CHECK_TRAINING(run, 1, "has no head", "%s", "refused");
    CHECK(!exists("refused/trainer_state.json"));
}

static const struct {
    const char *name;
    void (*run)(task_run *run);
} behaviours[] = {
    {"resumes_to_the_same_bytes", resumes_to_the_same_bytes},
    {"ends_with_the_best_model", ends_with_the_best_model},
    {"reports_to_loggers", reports_to_loggers},
    {"trains_adapters", trains_adapters},
    {"takes_device_options", takes_device_options},
    {"reads_its_flags", reads_its_flags},
    {"refuses_bad_input", refuses_bad_input},
};

static void check_behaviour(tk_context *tk, int pair) {
    (void)tk;
    const task_program *program = &task_programs[pair % TASK_PROGRAMS];
    task_run run;
    if (prepare_task(&run, program, first_family(program->head, true)))
        behaviours[pair / TASK_PROGRAMS].run(&run);
}

__attribute__((constructor)) static void add_behaviours(void) {
    for (int pair = 0; pair < COUNT_OF(behaviours) * TASK_PROGRAMS; pair++) {
        char name[128];
        snprintf(name, sizeof name, "program_%s_%s", task_programs[pair % TASK_PROGRAMS].name,
                 behaviours[pair / TASK_PROGRAMS].name);
        add_case(name, check_behaviour, pair);
    }
}

static void pause_for(long microseconds) {
    nanosleep(&(struct timespec){.tv_nsec = 1000 * microseconds}, NULL);
}

// The newest checkpoint-N of the folder "killed", whole or not, or zero.
static int newest_step(void) {
    DIR *listing = opendir(scratch_path("killed"));
    int newest = 0;
    for (struct dirent *entry; listing && (entry = readdir(listing));) {
        if (strncmp(entry->d_name, "checkpoint-", 11) == 0)
            newest = (int)fmax(newest, strtod(entry->d_name + 11, NULL));
    }
    if (listing)
        closedir(listing);
    return newest;
}

// Kills it some time after it has begun the folder of `step`. Returns as finish_program does.
static int kill_near_step(const task_run *run, const char *line, int step, long microseconds) {
    pid_t process = start_program(run, line);
    if (process <= 0)
        return 127;
    siginfo_t ended = {0};
    while (newest_step() < step && !ended.si_pid &&
           waitid(P_PID, (id_t)process, &ended, WEXITED | WNOHANG | WNOWAIT) == 0)
        pause_for(50);
    pause_for(microseconds);
    kill(process, SIGKILL);
    return finish_program(process);
}

// Saving takes most of this run's time, so most of the kills fall within a save or a rotation.
TEST(program_killed_at_any_moment_restarts_to_the_same_bytes) {
    task_run run;
    if (!prepare_task(&run, &task_programs[0], first_family(task_programs[0].head, true)))
        return;
    char line[LONGEST_LINE];
    snprintf(line, sizeof line,
             "%s %s " SMALL "--do_train --max_steps 80 --save_steps 1 --save_total_limit 2 "
             "--output_dir killed",
             run.program->flags, run.model);
    CHECK_RUN(&run, 0, "", "%s --output_dir whole --save_steps 80", line);
    int kills = 0;
    for (int round = 0; round < 12; round++) {
        int status = kill_near_step(&run, line, 1 + 3 * round, 130L * round);
        CHECK_THAT(status == -SIGKILL || status == 0, "a restart ended with %d", status);
        kills += status == -SIGKILL;
    }
    CHECK(kills > 0);
    CHECK_RUN(&run, 0, "resuming from", "%s", line);
    CHECK(same_weights("whole", "killed") && same_weights("whole", "killed/checkpoint-80"));
    CHECK(result_in("killed", "train_loss") == result_in("whole", "train_loss"));
    for (int step = 1; step <= 78; step++) {
        snprintf(line, sizeof line, "killed/checkpoint-%d", step);
        CHECK_THAT(!exists(line), "%s is left over", line);
    }
}
