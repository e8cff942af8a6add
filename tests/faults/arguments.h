// The arguments of the calls that make_calls.sh writes. Each function here has a few answers, a
// good one first and then NULL or none, and test_arguments.c goes through all their combinations.
#pragma once

#include "../unit/check.h"

enum {
    MOST_CHOICES = 16
};

// One call, in a context of its own.
typedef struct trial {
    tk_context *tk;
    tk_archive *archive;
    tk_tokenizer *lent_tokenizer; // one with a vocabulary, which is slow to make
    bool has_failed;              // the context fails just before the call
    bool is_hopeless; // it has failed, or is not passed: two answers for each argument will do
    int tensors;      // made so far
    tk_tensor result; // if the function gives a tensor
    int count;        // of the choices made so far
    int choices[MOST_CHOICES];
    int answers[MOST_CHOICES]; // how many each had
    void *blocks[MOST_CHOICES];
} trial;

typedef struct public_function {
    const char *name;
    const char *declaration;
    void (*call)(trial *t);
} public_function;

extern const public_function public_functions[];

// Returns a number below `answers`.
int choose(trial *t, int answers);
void before_call(trial *t);

void *zeros_or_null(trial *t, size_t item_size);
int some_integer(trial *t, bool may_be_negative);
double some_number(trial *t);

void *any_void_pointer(trial *t, const char *name);
char *any_char_pointer(trial *t, const char *name);
void *any_char_pointer_pointer(trial *t, const char *name);
tk_shape any_tk_shape(trial *t, const char *name);
tk_axes any_tk_axes(trial *t, const char *name);
tk_source any_tk_source(trial *t, const char *name);
tk_tensor any_tk_tensor(trial *t, const char *name);
tk_tensor *any_tk_tensor_pointer(trial *t, const char *name);
tk_batch *any_tk_batch_pointer(trial *t, const char *name);
tk_audio any_tk_audio(trial *t, const char *name);
tk_array any_tk_array(trial *t, const char *name);
tk_texts any_tk_texts(trial *t, const char *name);
tk_rows any_tk_rows(trial *t, const char *name);
tk_results any_tk_results(trial *t, const char *name);
tk_tokens any_tk_tokens(trial *t, const char *name);
tk_pretrained any_tk_pretrained(trial *t, const char *name);

tk_context *any_tk_context_pointer(trial *t, const char *name);
tk_archive *any_tk_archive_pointer(trial *t, const char *name);
tk_callback *any_tk_callback_pointer(trial *t, const char *name);
tk_config *any_tk_config_pointer(trial *t, const char *name);
tk_dataset *any_tk_dataset_pointer(trial *t, const char *name);
tk_encoder *any_tk_encoder_pointer(trial *t, const char *name);
tk_loader *any_tk_loader_pointer(trial *t, const char *name);
tk_metric *any_tk_metric_pointer(trial *t, const char *name);
tk_module *any_tk_module_pointer(trial *t, const char *name);
tk_npy *any_tk_npy_pointer(trial *t, const char *name);
tk_optimizer *any_tk_optimizer_pointer(trial *t, const char *name);
tk_profile *any_tk_profile_pointer(trial *t, const char *name);
tk_progress *any_tk_progress_pointer(trial *t, const char *name);
tk_rate_tracker *any_tk_rate_tracker_pointer(trial *t, const char *name);
tk_registry *any_tk_registry_pointer(trial *t, const char *name);
tk_ring *any_tk_ring_pointer(trial *t, const char *name);
tk_summary_writer *any_tk_summary_writer_pointer(trial *t, const char *name);
tk_table *any_tk_table_pointer(trial *t, const char *name);
tk_tokenizer *any_tk_tokenizer_pointer(trial *t, const char *name);
tk_trainer *any_tk_trainer_pointer(trial *t, const char *name);
