// The tasks of the GLUE benchmark, as the data set nyu-mll/glue has them.
#pragma once

#include "trainkit.h"
#include <ctype.h>
#include <string.h>

typedef struct glue_task {
    const char *name, *text, *pair, *metrics;
    tk_texts classes; // the files have their numbers; none means regression
} glue_task;

static const char *const glue_grammar[] = {"unacceptable", "acceptable", NULL};
static const char *const glue_sentiment[] = {"negative", "positive", NULL};
static const char *const glue_paraphrase[] = {"not_equivalent", "equivalent", NULL};
static const char *const glue_duplicate[] = {"not_duplicate", "duplicate", NULL};
static const char *const glue_inference[] = {"entailment", "neutral", "contradiction", NULL};
static const char *const glue_entailment[] = {"entailment", "not_entailment", NULL};
static const char *const glue_winograd[] = {"not_entailment", "entailment", NULL};

static const glue_task glue_tasks[] = {
    {"cola", "sentence", NULL, "matthews_correlation", {2, glue_grammar}},
    {"mnli", "premise", "hypothesis", "accuracy", {3, glue_inference}},
    {"mnli-mm", "premise", "hypothesis", "accuracy", {3, glue_inference}},
    {"mrpc", "sentence1", "sentence2", "accuracy,f1", {2, glue_paraphrase}},
    {"qnli", "question", "sentence", "accuracy", {2, glue_entailment}},
    {"qqp", "question1", "question2", "accuracy,f1", {2, glue_duplicate}},
    {"rte", "sentence1", "sentence2", "accuracy", {2, glue_entailment}},
    {"sst2", "sentence", NULL, "accuracy", {2, glue_sentiment}},
    {"stsb", "sentence1", "sentence2", "pearson,spearmanr", {0, NULL}},
    {"wnli", "sentence1", "sentence2", "accuracy", {2, glue_winograd}},
};

// The task of this name, or one of zeros if the name is NULL.
static inline glue_task find_glue_task(tk_context *tk, const char *name) {
    const char *known = "";
    char lowered[16] = ""; // "MRPC" and "CoLA" are as good
    for (size_t i = 0; name && name[i] && i + 1 < sizeof lowered; i++)
        lowered[i] = (char)tolower((unsigned char)name[i]);
    for (size_t i = 0; name && i < sizeof glue_tasks / sizeof *glue_tasks; i++) {
        if (strcmp(glue_tasks[i].name, lowered) == 0)
            return glue_tasks[i];
        known = tk_format_text(tk, "%s %s", known, glue_tasks[i].name);
    }
    if (name)
        tk_fail(tk, "--task_name \"%s\" is none of:%s", name, known);
    return (glue_task){0};
}
