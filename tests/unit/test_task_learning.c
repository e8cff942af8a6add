// A test for each row of the library's table of families and heads, and each program for that head:
// a tiny new model learns the task.
#define _XOPEN_SOURCE 700
#include "task_programs.h"

// With the programs' own, these are all flags that the scripts' users are promised.
#define TRAINING                                                                                   \
    "--do_train --per_device_train_batch_size 8 --gradient_accumulation_steps 1 "                  \
    "--learning_rate 0.01 --weight_decay 0.01 --adam_beta1 0.9 --adam_beta2 0.98 "                 \
    "--adam_epsilon 1e-7 --max_grad_norm 1 --num_train_epochs 0.5 --lr_scheduler_type linear "     \
    "--warmup_ratio 0.9 --warmup_steps 8 --evaluation_strategy no --eval_steps 1000 "              \
    "--logging_strategy steps --logging_steps 16 --save_strategy no --save_steps -1 "              \
    "--dataloader_drop_last --dataloader_num_workers 0 --prediction_loss_only False "              \
    "--report_to none --max_train_samples 120 --preprocessing_num_workers 1 --do_predict"
#define EVALUATION "--do_eval --per_device_eval_batch_size 8 --max_eval_samples 32 --threads 1"

static bool passes(const task_program *program, double score) {
    return program->lower_is_better ? score < program->threshold : score > program->threshold;
}

static int count_lines(const char *text) {
    int count = 0;
    for (const char *at = text; *at; at++)
        count += *at == '\n';
    return count;
}

static void check_files(const task_program *program) {
    static const char *const keys[] = {"epoch",        "train_loss", "train_runtime",
                                       "eval_runtime", "eval_loss",  "eval_samples_per_second"};
    for (int i = 0; i < COUNT_OF(keys); i++)
        CHECK_THAT(result_in("trained", keys[i]) >= 0, "all_results.json lacks %s", keys[i]);
    if (program->head != TK_HEAD_QUESTION_ANSWERING) { // which counts windows
        CHECK_NEAR(result_in("trained", "train_samples"), 120, 0);
        CHECK_NEAR(result_in("trained", "eval_samples"), 32, 0);
    }
    contents file = read_scratch("trained", "trainer_state.json");
    CHECK_NEAR(number_in(file.bytes, "global_step"), program->steps, 0);
    file = read_scratch("trained", "report.html");
    CHECK(strstr(file.bytes, "<html"));
    if (!program->predictions) {
        CHECK_NEAR(result_in("trained", "predict_samples"), 10, 0);
        CHECK(result_in("trained", "predict_loss") < result_in("new", "eval_loss") / 2);
        return;
    }
    file = read_scratch("trained", program->predictions);
    CHECK_THAT(count_lines(file.bytes) == 10 + program->other_lines, "%s is\n%s",
               program->predictions, file.bytes);
}

static void learn(tk_context *tk, int pair) {
    (void)tk;
    const task_program *program = &task_programs[pair % TASK_PROGRAMS];
    tk_head head;
    const char *family = architecture_at(pair / TASK_PROGRAMS, &head);
    if (IS_SANITIZED && strcmp(family, first_family(head, true)) != 0) {
        skip_test("under the sanitizers, each program trains only one family");
        return;
    }
    task_run run;
    const char *seed = getenv("TASK_SEED"); // for trying a threshold's room
    seed = seed ? seed : "42";
    if (!prepare_task(&run, program, family) ||
        !CHECK_RUN(&run, 0, "", "%s %s " EVALUATION " --seed %s --output_dir new", program->flags,
                   run.model, seed) ||
        !CHECK_RUN(&run, 0, "",
                   "%s %s " EVALUATION " --seed %s --output_dir trained " TRAINING
                   " --max_steps %d --max_predict_samples 10",
                   program->flags, run.model, seed, program->steps))
        return;
    double before = result_in("new", program->score);
    double after = result_in("trained", program->score);
    CHECK_THAT(!isnan(before) && !passes(program, before) && passes(program, after),
               "%s went from %g to %g, and should cross %g", program->score, before, after,
               program->threshold);
    if (getenv("TASK_SEED"))
        printf("%s %s: %s from %g to %g\n", program->name, family, program->score, before, after);
    check_files(program);
    CHECK_RUN(&run, 0, "",
              "%s --model_name_or_path trained " EVALUATION " --seed %s --output_dir again",
              program->flags, seed);
    CHECK(result_in("again", program->score) == after);
    CHECK_NEAR(result_in("again", "eval_loss"), result_in("trained", "eval_loss"), 1e-6);
}

__attribute__((constructor)) static void add_pairs(void) {
    tk_head head;
    const char *family;
    for (int row = 0; (family = architecture_at(row, &head)); row++) {
        for (int i = 0; i < TASK_PROGRAMS; i++) {
            char name[128];
            snprintf(name, sizeof name, "program_%s_teaches_%s", task_programs[i].name, family);
            if (task_programs[i].head == head)
                add_case(name, learn, row * TASK_PROGRAMS + i);
        }
    }
}

TEST(every_head_has_a_task_program) {
    tk_head head;
    for (int row = 0; architecture_at(row, &head); row++) {
        bool has_program = head == TK_HEAD_NONE;
        for (int i = 0; i < TASK_PROGRAMS; i++)
            has_program = has_program || task_programs[i].head == head;
        CHECK_THAT(has_program, "no program trains head %d", (int)head);
    }
}
