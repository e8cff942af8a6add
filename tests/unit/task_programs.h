// The programs of examples/tasks, each with data that a tiny model can learn, and a way to run
// them. Define _XOPEN_SOURCE as 700 before any include.
#pragma once

#include "files.h"

#include <limits.h>

#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define IS_SANITIZED true
#endif
#endif
#if !defined(IS_SANITIZED) && defined(__SANITIZE_ADDRESS__)
#define IS_SANITIZED true
#elif !defined(IS_SANITIZED)
#define IS_SANITIZED false
#endif

enum {
    TASK_PROGRAMS = 11,
    TRAIN_ROWS = 128,
    VALIDATION_ROWS = 36,
    TEST_ROWS = 12,
    LONGEST_LINE = 4096
};

typedef struct task_program {
    const char *name;
    tk_head head;
    int steps;                              // that it takes to learn
    void (*write_row)(FILE *file, int row); // as a line of JSON; NULL for folders of images
    const char *flags;                      // all of its own
    const char *needed_column;              // NULL if it takes any
    const char *score;                      // a key of all_results.json
    double threshold;                       // that a trained model passes, and a new one does not
    bool lower_is_better;
    int other_lines;         // of the predictions, beside one for each row
    const char *predictions; // the file that --do_predict writes; NULL if it only scores
} task_program;

extern const task_program task_programs[TASK_PROGRAMS];

// ----- task_samples.c

void write_counting(FILE *file, int row);
void write_repeats(FILE *file, int row);
void write_pair(FILE *file, int row);
void write_entities(FILE *file, int row);
void write_choices(FILE *file, int row);
void write_question(FILE *file, int row);
void write_summary(FILE *file, int row);
void write_translation(FILE *file, int row);
void write_tone(FILE *file, int row);
void write_melody(FILE *file, int row);

// The three sets, in the scratch folder "data".
void write_task_data(const task_program *program);

// Each writes the scratch folder "tokenizer", with its family's special ids and under 48 tokens.
void write_wordpiece(void);
void write_roberta_bpe(void);
void write_gpt2_bpe(void);
void write_unigram(void);

// ----- task_programs.c

typedef struct task_run {
    const task_program *program;
    char path[PATH_MAX];
    char model[512]; // flags for a new tiny model
} task_run;

// Writes the data and the tokenizer. Returns false if the test has failed or is skipped.
bool prepare_task(task_run *run, const task_program *program, const char *family);

// Changes the family.
bool prepare_model(task_run *run, const char *family);

// The first family in the library's table that has this head, or that lacks it.
const char *first_family(tk_head head, bool has_it);

// Starts the program in the scratch folder, where the file "output" takes both its streams. The
// line is split at spaces, and "~" is a space within a word.
pid_t start_program(const task_run *run, const char *line);

// Waits for it. Returns its exit status, or minus the signal that ended it.
int finish_program(pid_t process);

// Runs it, and checks that it ends with `status` and has printed `words`.
#define CHECK_RUN(run, status, words, ...)                                                         \
    check_run(run, status, words, __FILE__, __LINE__, __VA_ARGS__)
bool check_run(const task_run *run, int status, const char *words, const char *file, int line,
               const char *format, ...) __attribute__((format(printf, 6, 7)));

// The first number under this key, or NaN.
double number_in(const char *json, const char *key);

// These take folders within the scratch folder.
contents read_scratch(const char *folder, const char *name);
double result_in(const char *folder, const char *key); // from all_results.json
bool same_weights(const char *folder, const char *other_folder);
