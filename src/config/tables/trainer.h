// The sections of a run's config. They are in the registry for their help.
#pragma once

#include "config/settings.h"
#include "config/tables/entry.h"

#define TK__MOST_LISTED 64

// What "train_cfg" and "eval_cfg" can lay over the top level. The seed is -1 until it is given.
typedef struct tk__shared_options {
    int64_t seed;
    int batch_size;
    int workers;
    int accumulation_steps;
    int device_iterations;
    int replication_factor;
    int pipeline_stages;
    const tk__setting *split_edges;
    tk_execution_strategy execution_strategy;
    // For other hardware.
    int partials_type;
    const char *cache_dir;
    float memory_proportions[TK__MOST_LISTED];
} tk__shared_options;

// The threads and the memory limit are -1 until they are given.
typedef struct tk__run_config {
    tk_trainer_desc trainer;
    int threads;
    int64_t memory_limit;
    const tk__setting *train_cfg;
    const tk__setting *eval_cfg;
    const tk__setting *optimizers;
    const tk__setting *evaluators;
    tk_callback *callbacks[4][TK__MOST_LISTED]; // schedules, algorithms, callbacks and loggers
} tk__run_config;

typedef struct tk__parameter_choice {
    const char *names[TK__MOST_LISTED];
    const tk__setting *groups;
} tk__parameter_choice;

typedef struct tk__split_edge {
    const char *layer_to_call;
    int ipu_id;
    const char *user_id;
} tk__split_edge;

#define TK__SECTION_FIELD(names, desc, member, help)                                               \
    TK__FIELD(names, desc, member, TK__FIELD_SETTING, help, NULL, NULL, 0, 0)
#define TK__COUNT_FIELD(names, desc, member, low, help)                                            \
    TK__FIELD(names, desc, member, TK_FIELD_INT, help, NULL, NULL, low, INT_MAX)
#define TK__RUN_FIELD(member, type, help)                                                          \
    TK__FIELD(#member, tk__run_config, trainer.member, TK_FIELD_##type, help, NULL, NULL, 0, 0)
#define TK__RUN_PART(names, member, type, choices, fields, help)                                   \
    TK__FIELD(names, tk__run_config, member, TK_FIELD_##type, help, choices, fields, 0, 0)

static const tk_field tk__loader_padding_fields[] = {
    TK_FIELD(tk_padding_desc, fields, TEXT, "those that are padded with values"),
    TK_FIELD(tk_padding_desc, values, DOUBLE, "default 0, and -100 for an integer target"),
    TK_FIELD(tk_padding_desc, left, BOOL, "put the padding before the values"),
    TK_RANGE_FIELD(tk_padding_desc, multiple, INT, 1, 1 << 20, "round the length up to this"),
    TK_FIELD(tk_padding_desc, axis, INT, "of a sample; -1 is the last"),
    TK_END_FIELDS,
};

static const tk_field tk__loader_fields[] = {
    TK_OBJECT_FIELD(tk_loader_desc, dataset, "dataset", "the samples"),
    TK_RANGE_FIELD(tk_loader_desc, batch_size, INT, 1, INT_MAX, "samples in a batch"),
    TK_FIELD(tk_loader_desc, shuffle, BOOL, "use a new order each epoch"),
    TK_FIELD(tk_loader_desc, drop_last, BOOL, "leave out a short last batch"),
    TK_FIELD(tk_loader_desc, seed, UINT64, "joins the run's seed"),
    TK_RANGE_FIELD(tk_loader_desc, workers, INT, 0, 64, "threads that prepare batches ahead"),
    TK_FIELD(tk_loader_desc, pad, BOOL, "pad samples to the longest, and add an attention_mask"),
    TK_GROUP_FIELD(tk_loader_desc, padding, tk__loader_padding_fields, "how; it implies pad"),
    TK_FIELD(tk_loader_desc, group_by_length, BOOL, "put samples of like length in a batch"),
    TK_FIELD(tk_loader_desc, pad_on_batch_axis, BOOL, "fill short batches, for the model alone"),
    TK_FIELD(tk_loader_desc, balance_classes, BOOL, "draw every class equally often"),
    TK_RANGE_FIELD(tk_loader_desc, shuffle_buffer, INT, 1, INT_MAX, "for a stream; default 1000"),
    TK_FIELD(tk_loader_desc, skip_bad_samples, BOOL, "leave out and count those that fail"),
    TK_RANGE_FIELD(tk_loader_desc, shards, INT, 1, INT_MAX,
                   "loaders that take turns; a trainer sets it"),
    TK_RANGE_FIELD(tk_loader_desc, shard, INT, 0, INT_MAX, "this one's turn; a trainer sets it"),
    TK_END_FIELDS,
};

static const tk_field tk__evaluator_fields[] = {
    TK_FIELD(tk_evaluator_desc, name, TEXT, "its values are logged as NAME/METRIC"),
    TK_GROUP_FIELD(tk_evaluator_desc, data, tk__loader_fields, "its loader"),
    TK_OBJECT_FIELD(tk_evaluator_desc, metrics, "metric", "default: the trainer's"),
    TK_FIELD(tk_evaluator_desc, interval, TEXT, "default: the trainer's eval_interval"),
    TK_END_FIELDS,
};

static const tk_field tk__parameter_choice_fields[] = {
    TK_FIELD(tk__parameter_choice, names, TEXT, "its parameters, with * for any text; default all"),
    TK__SECTION_FIELD("groups", tk__parameter_choice, groups, "a list; see ParameterGroup"),
    TK_END_FIELDS,
};

static const tk_field tk__parameter_group_fields[] = {
    TK_FIELD(tk_optimize_desc, names, TEXT, "its parameters, with * for any text"),
    TK_FIELD(tk_optimize_desc, lr_scale, OPTIONAL, "multiplies the rate; default 1"),
    TK_FIELD(tk_optimize_desc, weight_decay, OPTIONAL, "default: the optimizer's"),
    TK_END_FIELDS,
};

static const tk_field tk__split_edge_fields[] = {
    TK_FIELD(tk__split_edge, layer_to_call, TEXT, "a layer's name, or as a number its index"),
    TK_RANGE_FIELD(tk__split_edge, ipu_id, INT, 0, 63, "the stage that begins there"),
    TK_FIELD(tk__split_edge, user_id, TEXT, "a name for the stage; no effect"),
    TK_END_FIELDS,
};

// It describes the one int of accumulation_steps.
static const tk_field tk__training_block_fields[] = {
    {"gradientAccumulation", TK_FIELD_INT, 0, sizeof(int), 1, INT_MAX,
     "the same as accumulation_steps", NULL, NULL},
    TK_END_FIELDS,
};

#define TK__FIRST_IDLE_OPTION "partialsType"

static const tk_field tk__shared_option_fields[] = {
    TK__FIELD("seed|randomSeed", tk__shared_options, seed, TK_FIELD_INT64,
              "decides the weights, shuffling and dropout", NULL, NULL, 0, DBL_MAX),
    TK__COUNT_FIELD("batch_size", tk__shared_options, batch_size, 1,
                    "for loaders that give none; default 32"),
    TK_RANGE_FIELD(tk__shared_options, workers, INT, 0, 64, "for loaders that give none"),
    {"Training", TK_FIELD_GROUP, offsetof(tk__shared_options, accumulation_steps), sizeof(int), 0,
     0, "as in PopTorch's options", NULL, tk__training_block_fields},
    TK__COUNT_FIELD("accumulation_steps|Training.gradientAccumulation", tk__shared_options,
                    accumulation_steps, 1, "batches for one optimizer step"),
    TK__COUNT_FIELD("device_iterations|deviceIterations", tk__shared_options, device_iterations, 1,
                    "steps in each batch, which grows by this factor"),
    TK__COUNT_FIELD("replication_factor|replicationFactor", tk__shared_options, replication_factor,
                    1, "copies of the model; default: as the ranks allow"),
    TK_RANGE_FIELD(tk__shared_options, pipeline_stages, INT, 1, 64,
                   "the ranks that share one copy"),
    TK__SECTION_FIELD("split_edges", tk__shared_options, split_edges,
                      "the layers that begin stages: a text, or a list; see SplitEdge"),
    TK__FIELD("executionStrategy", tk__shared_options, execution_strategy, TK_FIELD_CHOICE,
              "execution_strategy in PopTorch's words", "SameAsIpu|ShardedExecution", NULL, 0, 0),
    TK_CHOICE_FIELD(tk__shared_options, execution_strategy, "pipelined|sharded",
                    "whether a pipeline's microbatches overlap"),
    // From here on, they have no effect.
    TK__FIELD(TK__FIRST_IDLE_OPTION, tk__shared_options, partials_type, TK_FIELD_CHOICE,
              "no effect", "float|half|float32|float16", NULL, 0, 0),
    TK_NAMED_FIELD("enableExecutableCaching|executable_cache_dir", tk__shared_options, cache_dir,
                   TEXT, "no effect"),
    TK__FIELD("availableMemoryProportion", tk__shared_options, memory_proportions, TK_FIELD_FLOAT,
              "no effect", NULL, NULL, 0, 1),
    TK_END_FIELDS,
};

static const tk_field tk__run_config_fields[] = {
    TK__RUN_PART("model", trainer.model, OBJECT, "model|layer", NULL, "what is trained"),
    TK__RUN_PART("train", trainer.train, GROUP, NULL, tk__loader_fields, "the training set"),
    TK__RUN_PART("eval", trainer.eval, GROUP, NULL, tk__loader_fields, "the evaluator \"eval\""),
    TK__SECTION_FIELD("evaluators", tk__run_config, evaluators, "a list of more; see Evaluator"),
    TK__SECTION_FIELD("optimizer|optimizers", tk__run_config, optimizers,
                      "one or a list; default SGD; see Parameters"),
    TK__RUN_PART("metrics", trainer.metrics, OBJECT, "metric", NULL,
                 "default: accuracy, for a classifier"),
    TK__RUN_PART("schedule|schedules", callbacks[0], OBJECT, "schedule", NULL,
                 "changes the learning rate"),
    TK__RUN_PART("algorithms", callbacks[1], OBJECT, "algorithm", NULL, "change the training"),
    TK__RUN_PART("callbacks", callbacks[2], OBJECT, "callback", NULL, "watch, save or stop it"),
    TK__RUN_PART("loggers", callbacks[3], OBJECT, "logger", NULL, "write down what is logged"),
    TK__RUN_FIELD(duration, TEXT, "such as 10ep or 500ba; default 1ep"),
    TK__RUN_FIELD(eval_interval, TEXT, "default 1ep; 0ep is never"),
    TK__RUN_FIELD(iteration_length, TEXT, "in epochs; turns on the iteration events"),
    TK__RUN_FIELD(run_name, TEXT, "stands for {run_name} in the names of files; default run"),
    TK__RUN_FIELD(train_metrics, BOOL, "also log the metrics of training"),
    TK__RUN_PART("progress", trainer.progress, CHOICE, "bar|plain|xla|none", NULL,
                 "how to show progress"),
    TK__FIELD("microbatch_size", tk__run_config, trainer.microbatch_size, TK_FIELD_INT,
              "the most samples in one forward pass; default: a batch", "auto", NULL, 1, INT_MAX),
    TK__RUN_FIELD(loss_scale, DOUBLE, "multiplies the loss for the backward pass"),
    TK__RUN_FIELD(sanity_batches, OPTIONAL, "evaluated before training; default 2"),
    TK__RUN_PART("input_mapping", trainer.input_mapping.renames, TEXT, NULL, NULL,
                 "renames a batch's fields, as pixels=input,label=target"),
    TK__RUN_PART("output_mapping", trainer.output_mapping.renames, TEXT, NULL, NULL,
                 "renames the model's outputs"),
    TK_RANGE_FIELD(tk__run_config, threads, INT, 0, 1024, "0 is one for each core"),
    TK_RANGE_FIELD(tk__run_config, memory_limit, INT64, 0, DBL_MAX, "in bytes; can only lower it"),
    TK__SECTION_FIELD("train_cfg", tk__run_config, train_cfg, "for training only; see Options"),
    TK__SECTION_FIELD("eval_cfg", tk__run_config, eval_cfg, "for evaluation only; see Options"),
    TK_END_FIELDS,
};

TK__MAKER(loader_create, tk_loader_desc)

// clang-format off
#define TK__SECTION(name, desc_type, fields, help) \
    {"section", name, help, NULL, sizeof(desc_type), fields, NULL, NULL}
// clang-format on

static TK__UNUSED const tk_registration tk__trainer_entries[] = {
    TK__SECTION("Trainer", tk__run_config, tk__run_config_fields, "the top level of a config"),
    TK__SECTION("Options", tk__shared_options, tk__shared_option_fields,
                "at the top level, in train_cfg or in eval_cfg"),
    TK__SECTION("Evaluator", tk_evaluator_desc, tk__evaluator_fields, "an item of evaluators"),
    TK__SECTION("Parameters", tk__parameter_choice, tk__parameter_choice_fields,
                "further keys of a run's optimizers"),
    TK__SECTION("ParameterGroup", tk_optimize_desc, tk__parameter_group_fields,
                "an item of an optimizer's groups"),
    TK__SECTION("SplitEdge", tk__split_edge, tk__split_edge_fields, "an item of split_edges"),
    TK__ENTRY("loader", "Loader", loader_create, tk_loader_desc, tk__loader_fields,
              "batches of a dataset", "{\"dataset\": \"ArgmaxDataset\"}"),
    TK__END_ENTRIES,
};
