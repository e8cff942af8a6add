// The options of optimum-graphcore's ipu_config.json. Those that decide the batches and the ranks'
// roles go into the run's flags; the rest are checked, and reported as having no effect.
#pragma once

#include "api/tasks.h"
#include "base/folder.h"
#include "config/tasks/foreign_flags.h"

typedef struct tk__device_options {
    int device_iterations;
    int gradient_accumulation_steps;
    int replication_factor;
    int ipus_per_replica;
    int layers_per_ipu[64];
    bool idle_switch; // each of the rest stands for many options
    int idle_count;
    int idle_choice;
    const char *idle_text;
    int idle_counts[64];
    double idle_shares[64];
} tk__device_options;

// clang-format off
#define TK__DEVICE_OPTION(names, member, type, low, high) \
    TK__FIELD(names, tk__device_options, member, TK_FIELD_##type, NULL, NULL, NULL, low, high)
// clang-format on

static const tk_field tk__batch_options[] = {
    TK_RANGE_FIELD(tk__device_options, device_iterations, INT, 1, INT_MAX, NULL),
    TK_RANGE_FIELD(tk__device_options, gradient_accumulation_steps, INT, 1, INT_MAX, NULL),
    TK_RANGE_FIELD(tk__device_options, replication_factor, INT, 1, INT_MAX, NULL),
    TK_RANGE_FIELD(tk__device_options, ipus_per_replica, INT, 1, 64, NULL),
    TK_RANGE_FIELD(tk__device_options, layers_per_ipu, INT, -1, INT_MAX, NULL),
    TK_END_FIELDS,
};

// Here the names of a row are different options of one type.
static const tk_field tk__idle_device_options[] = {
    TK__DEVICE_OPTION("enableExecutableCaching|enable_half_partials|optimizer_state_offchip|"
                      "replicated_tensor_sharding|recompute_checkpoint_every_layer|"
                      "auto_loss_scaling|execute_encoder_on_cpu_for_generation|"
                      "sharded_execution_for_inference",
                      idle_switch, BOOL, 0, 0),
    TK__DEVICE_OPTION("inference_device_iterations|inference_replication_factor|"
                      "inference_ipus_per_replica|embedding_serialization_factor|"
                      "projection_serialization_factor|inference_embedding_serialization_factor|"
                      "inference_projection_serialization_factor",
                      idle_count, INT, 1, INT_MAX),
    TK__DEVICE_OPTION("seed", idle_count, INT, 0, INT_MAX),
    TK__DEVICE_OPTION("executable_cache_dir|output_mode", idle_text, TEXT, 0, 0),
    TK__DEVICE_OPTION("inference_layers_per_ipu", idle_counts, INT, -1, INT_MAX),
    TK__DEVICE_OPTION("availableMemoryProportion|matmul_proportion|inference_matmul_proportion",
                      idle_shares, DOUBLE, 0, 1),
    TK__FIELD("partialsType", tk__device_options, idle_choice, TK_FIELD_CHOICE, NULL, "half|float",
              NULL, 0, 0),
    TK_END_FIELDS,
};

// As upstream, the list's length is the default of ipus_per_replica.
TK__PRIVATE void tk__count_ipus(const tk__flag_parser *parser, const tk__setting *root,
                                tk__device_options *options) {
    const tk__setting *layers = tk__find_setting(root, "layers_per_ipu");
    if (!layers || layers->count < 2)
        return;
    if (!tk__is_flag_given(root, "ipus_per_replica"))
        options->ipus_per_replica = layers->count;
    tk__print_flag_notice(parser, tk__format("layers_per_ipu only counts the stages: they are "
                                             "balanced, unless --split_edges places them"));
}

// Releases the config. A file may have any keys, but an override's must be known.
TK__PRIVATE bool tk__read_device_options(tk__flag_parser *parser, tk_config *config,
                                         const char *flag, tk__device_options *options) {
    tk__config_reader reader = TK__ZERO;
    reader.tk = parser->reader.tk;
    reader.config = config;
    reader.call = parser->reader.call;
    reader.owner = flag;
    tk__form forms[] = {{tk__batch_options, options}, {tk__idle_device_options, options}};
    tk__text idle = TK__ZERO;
    for (const tk__setting *option = config ? config->root->first : NULL;
         option && !tk_failed(reader.tk); option = option->next) {
        const tk_field *active = tk__field_named(tk__batch_options, option->key);
        const tk_field *field =
            active ? active : tk__field_named(tk__idle_device_options, option->key);
        if (!field && !config->path)
            tk__check_key(&reader, option, forms, TK__COUNT_OF(forms));
        if (field && option->kind != TK__JSON_NULL)
            tk__read_field(&reader, option, field, options);
        if (!active)
            tk__append_item(&idle, option->key);
    }
    if (!tk_failed(reader.tk) && config)
        tk__count_ipus(parser, config->root, options);
    if (idle.text[0] && !tk_failed(reader.tk))
        tk__print_flag_notice(parser,
                              tk__format("in %s, these have no effect: %s", flag, idle.text));
    tk_release(config);
    return !tk_failed(reader.tk);
}

TK__PRIVATE tk_config *tk__read_device_file(tk_context *tk, const char *name) {
    char *path = tk__concatenate(tk, name, tk__is_folder(tk, name) ? "/ipu_config.json" : "", "");
    tk_source source = {path, NULL, 0};
    tk_config *config = NULL;
    if (path && tk__check(tk, tk__file_exists(tk, name), TK_ERR_FILE,
                          "--ipu_config_name \"%s\" is no file or folder: download its "
                          "ipu_config.json, or leave the flag out",
                          name))
        config = tk__read_config(tk, source);
    tk__free(tk, path);
    return config;
}

TK__PRIVATE tk_config *tk__read_device_overrides(const tk__flag_parser *parser, const char *text) {
    tk_context *tk = parser->reader.tk;
    tk_config *config = tk__new_config(tk);
    if (!config)
        return NULL;
    config->root->kind = TK__JSON_OBJECT;
    tk_override(config, text);
    if (!tk__enter(tk, parser->reader.call))
        tk__extend_error(tk, " (in --ipu_config_overrides)");
    return config;
}

// --n_ipu counts the ranks that the run was written for.
TK__PRIVATE bool tk__divide_ipus(tk_context *tk, tk_run_flags *run, int ipus) {
    int stages = tk__int_or(run->pipeline_stages, 1);
    run->replication_factor = ipus / stages;
    return tk__check(tk, run->pipeline_stages > 0 || !run->split_edges, TK_ERR_ARGUMENT,
                     "--n_ipu with --split_edges needs --pipeline_stages") &&
           tk__check(tk, ipus % stages == 0, TK_ERR_ARGUMENT,
                     "--n_ipu is %d, which is no multiple of the %d stages of a replica", ipus,
                     stages);
}

// The overrides win over the flags that are given, and those over the file.
TK__PRIVATE bool tk__apply_device_options(tk__flag_parser *parser, const tk_task_flags *task) {
    tk_context *tk = parser->reader.tk;
    tk_run_flags *run = parser->desc->run;
    const tk__setting *given = parser->reader.config->root;
    TK__OPTIONS(tk__device_options, options, NULL);
    if (task->ipu_config_name &&
        !tk__read_device_options(parser, tk__read_device_file(tk, task->ipu_config_name),
                                 "--ipu_config_name", &options))
        return false;
    if (tk__is_flag_given(given, "device_iterations"))
        options.device_iterations = 0;
    if (tk__is_flag_given(given, "gradient_accumulation_steps"))
        options.gradient_accumulation_steps = 0;
    if (tk__is_flag_given(given, "replication_factor") || task->n_ipu > 0)
        options.replication_factor = 0;
    if (tk__is_flag_given(given, "pipeline_stages"))
        options.ipus_per_replica = 0;
    if (task->ipu_config_overrides &&
        !tk__read_device_options(parser,
                                 tk__read_device_overrides(parser, task->ipu_config_overrides),
                                 "--ipu_config_overrides", &options))
        return false;
    run->device_iterations = tk__int_or(options.device_iterations, run->device_iterations);
    run->gradient_accumulation_steps =
        tk__int_or(options.gradient_accumulation_steps, run->gradient_accumulation_steps);
    run->pipeline_stages = tk__int_or(options.ipus_per_replica, run->pipeline_stages);
    run->replication_factor = tk__int_or(options.replication_factor, run->replication_factor);
    return task->n_ipu == 0 || options.replication_factor > 0 ||
           tk__is_flag_given(given, "replication_factor") || tk__divide_ipus(tk, run, task->n_ipu);
}
