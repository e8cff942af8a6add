// The flags of Hugging Face's scripts that have no counterpart here. Each is accepted with a notice
// or, if going without it would change the result, refused.
#pragma once

#include "config/flags.h"

// A row's help is the reason. Its choices, if it has any, are the only values that are accepted.
// clang-format off
#define TK__FOREIGN(name, type, size, reason, accepted) \
    {name, TK_FIELD_##type, 0, size, 0, 0, reason, accepted, NULL}
#define TK__IDLE_SWITCH(name, reason) TK__FOREIGN(name, BOOL, sizeof(bool), reason, NULL)
#define TK__IDLE_COUNT(name, reason) TK__FOREIGN(name, INT, sizeof(int), reason, NULL)
#define TK__IDLE_TEXT(name, reason) TK__FOREIGN(name, TEXT, sizeof(char *), reason, NULL)
#define TK__MISSING_SWITCH(name) TK__FOREIGN(name, BOOL, sizeof(bool), TK__AS_IT_WORKS, "false")
#define TK__MISSING_TEXT(name, accepted) \
    TK__FOREIGN(name, TEXT, sizeof(char *), TK__AS_IT_WORKS, accepted)
// clang-format on

#define TK__AS_IT_WORKS "that is how it works anyway"
#define TK__IN_FLOATS "training is in 32-bit floats"
#define TK__ON_CPU "training is on CPUs"
#define TK__BY_MPI "mpirun starts the ranks, and MPI connects them"
#define TK__IN_PYTHON "it is an option of the Python libraries"
#define TK__NO_UPLOAD "nothing is sent to the hub"
#define TK__OWN_LOGS "--report_to chooses the logs, which go by --output_dir"
#define TK__FROM_ENVIRONMENT "set HF_TOKEN instead"

static const tk_field tk__foreign_flags[] = {
    TK__IDLE_SWITCH("fp16", TK__IN_FLOATS),
    TK__IDLE_SWITCH("bf16", TK__IN_FLOATS),
    TK__IDLE_SWITCH("tf32", TK__IN_FLOATS),
    TK__IDLE_SWITCH("fp32", TK__IN_FLOATS),
    TK__IDLE_SWITCH("fp16_full_eval", TK__IN_FLOATS),
    TK__IDLE_SWITCH("bf16_full_eval", TK__IN_FLOATS),
    TK__IDLE_TEXT("fp16_opt_level", TK__IN_FLOATS),
    TK__IDLE_TEXT("half_precision_backend", TK__IN_FLOATS),
    TK__IDLE_TEXT("torch_dtype", TK__IN_FLOATS),
    TK__IDLE_TEXT("dtype", TK__IN_FLOATS),
    TK__IDLE_TEXT("fp16_backend", TK__IN_FLOATS),
    TK__IDLE_SWITCH("no_cuda", TK__ON_CPU),
    TK__IDLE_SWITCH("use_cpu", TK__ON_CPU),
    TK__IDLE_SWITCH("use_mps_device", TK__ON_CPU),
    TK__IDLE_SWITCH("use_ipex", TK__ON_CPU),
    TK__IDLE_SWITCH("dataloader_pin_memory", TK__ON_CPU),
    TK__IDLE_SWITCH("ddp_find_unused_parameters", "a step may always leave parameters unused"),
    TK__IDLE_SWITCH("ddp_broadcast_buffers", "buffers are always the first replica's"),
    TK__IDLE_SWITCH("ddp_static_graph", TK__IN_PYTHON),
    TK__IDLE_SWITCH("save_on_each_node", "rank 0 alone saves"),
    TK__IDLE_SWITCH("average_tokens_across_devices",
                    "the loss is always the mean over all replicas"),
    TK__IDLE_SWITCH("eval_use_gather_object", TK__IN_PYTHON),
    TK__IDLE_SWITCH("use_liger_kernel", TK__ON_CPU),
    TK__IDLE_COUNT("ddp_bucket_cap_mb", "the buckets of gradients have a fixed size"),
    TK__IDLE_COUNT("torch_empty_cache_steps", TK__ON_CPU),
    TK__IDLE_TEXT("log_level_replica", "--log_on_each_node says which ranks print"),
    TK__IDLE_TEXT("ddp_backend", TK__BY_MPI),
    TK__IDLE_COUNT("ddp_timeout", "ranks wait for each other without a limit"),
    TK__IDLE_COUNT("local_rank", TK__BY_MPI),
    TK__IDLE_COUNT("tpu_num_cores", TK__ON_CPU),
    TK__IDLE_TEXT("pod_type", TK__ON_CPU),
    TK__IDLE_TEXT("executable_cache_dir", TK__ON_CPU),
    TK__IDLE_COUNT("eval_accumulation_steps", TK__ON_CPU),
    TK__IDLE_SWITCH("torch_compile", TK__IN_PYTHON),
    TK__IDLE_TEXT("torch_compile_backend", TK__IN_PYTHON),
    TK__IDLE_TEXT("torch_compile_mode", TK__IN_PYTHON),
    TK__IDLE_TEXT("attn_implementation", TK__IN_PYTHON),
    TK__IDLE_SWITCH("low_cpu_mem_usage", TK__IN_PYTHON),
    TK__IDLE_SWITCH("overwrite_cache", TK__IN_PYTHON),
    TK__IDLE_COUNT("preprocessing_num_workers", TK__IN_PYTHON),
    TK__IDLE_SWITCH("remove_unused_columns", TK__IN_PYTHON),
    TK__IDLE_SWITCH("trust_remote_code", TK__IN_PYTHON),
    TK__IDLE_SWITCH("use_fast_tokenizer", TK__IN_PYTHON),
    TK__IDLE_SWITCH("pad_to_max_length", TK__IN_PYTHON),
    TK__IDLE_TEXT("length_column_name", TK__IN_PYTHON),
    TK__IDLE_TEXT("dataloader_mode", TK__IN_PYTHON),
    TK__IDLE_SWITCH("dataloader_persistent_workers", TK__IN_PYTHON),
    TK__IDLE_COUNT("dataloader_prefetch_factor", TK__IN_PYTHON),
    TK__IDLE_SWITCH("skip_memory_metrics", TK__IN_PYTHON),
    TK__IDLE_SWITCH("save_safetensors", TK__IN_PYTHON),
    TK__IDLE_SWITCH("disable_tqdm", TK__IN_PYTHON),
    TK__IDLE_SWITCH("full_determinism", TK__IN_PYTHON),
    TK__IDLE_SWITCH("jit_mode_eval", TK__IN_PYTHON),
    TK__IDLE_SWITCH("use_cache", TK__IN_PYTHON),
    TK__IDLE_TEXT("label_names", TK__IN_PYTHON),
    TK__IDLE_TEXT("log_level", TK__IN_PYTHON),
    TK__IDLE_SWITCH("logging_first_step", TK__OWN_LOGS),
    TK__IDLE_TEXT("logging_dir", TK__OWN_LOGS),
    TK__IDLE_TEXT("run_name", TK__OWN_LOGS),
    TK__IDLE_TEXT("cache_dir", "HF_HOME says where models are cached"),
    TK__IDLE_TEXT("hub_model_id", TK__NO_UPLOAD),
    TK__IDLE_TEXT("push_to_hub_model_id", TK__NO_UPLOAD),
    TK__IDLE_TEXT("push_to_hub_organization", TK__NO_UPLOAD),
    TK__IDLE_TEXT("hub_revision", TK__NO_UPLOAD),
    TK__IDLE_TEXT("hub_strategy", TK__NO_UPLOAD),
    TK__IDLE_SWITCH("hub_private_repo", TK__NO_UPLOAD),
    TK__IDLE_TEXT("hub_token", TK__NO_UPLOAD),
    TK__IDLE_TEXT("push_to_hub_token", TK__NO_UPLOAD),
    TK__IDLE_TEXT("token", TK__FROM_ENVIRONMENT),
    TK__IDLE_SWITCH("use_auth_token", TK__FROM_ENVIRONMENT),
    TK__IDLE_TEXT("lang", "no family here has tokens for languages"),
    TK__IDLE_SWITCH("sortish_sampler", "--group_by_length sorts the batches"),
    TK__MISSING_SWITCH("resize_position_embeddings"),
    TK__MISSING_TEXT("generation_config", ""),
    TK__MISSING_SWITCH("push_to_hub"),
    TK__MISSING_SWITCH("adafactor"),
    TK__MISSING_SWITCH("lamb"),
    TK__MISSING_SWITCH("streaming"),
    TK__MISSING_SWITCH("auto_find_batch_size"),
    TK__MISSING_SWITCH("ignore_data_skip"),
    TK__MISSING_SWITCH("save_only_model"),
    TK__MISSING_SWITCH("eval_on_start"),
    TK__MISSING_SWITCH("compile_only"),
    TK__MISSING_TEXT("optim", "adamw_torch|adamw_torch_fused|adamw_hf"),
    TK__MISSING_TEXT("label_smoothing_factor", "0"),
    TK__MISSING_TEXT("train_sampling_strategy", "random|group_by_length"),
    TK__MISSING_TEXT("eval_delay", "0"),
    TK__MISSING_TEXT("optim_args", ""),
    TK__MISSING_TEXT("lr_scheduler_kwargs", ""),
    TK__MISSING_TEXT("neftune_noise_alpha", ""),
    TK__MISSING_TEXT("data_seed", ""),
    TK__MISSING_TEXT("image_processor_name", ""),
    TK__MISSING_TEXT("feature_extractor_name", ""),
    TK__MISSING_TEXT("train_split_name", "train"),
    TK__MISSING_TEXT("eval_split_name", "validation"),
    TK__MISSING_TEXT("unk_token", "[UNK]"),
    TK__MISSING_TEXT("pad_token", "[PAD]"),
    TK__MISSING_TEXT("word_delimiter_token", "|"),
    TK__MISSING_TEXT("phoneme_language", ""),
    TK__MISSING_SWITCH("preprocessing_only"),
    TK__MISSING_SWITCH("add_adapter"),
    TK__MISSING_TEXT("deepspeed", ""),
    TK__MISSING_TEXT("fsdp", ""),
    TK_END_FIELDS,
};

TK__PRIVATE void tk__print_flag_notice(const tk__flag_parser *parser, tk__text notice) {
    tk__blank_control_bytes(notice.text);
    tk__print_flag_trouble(parser, parser->reader.call, ": ", notice.text);
}

// "0.0" is "0", and "False" is "false".
TK__PRIVATE tk__text tk__plain_flag_value(const tk_field *field, const tk__setting *flag) {
    const char *text = tk__text_or(flag->text, "...");
    double number = 0;
    if (tk__is_switch(field))
        return tk__format("%s", tk__truth_of(text) == 0 ? "false" : "true");
    return tk__parse_number(text, strlen(text), &number) ? tk__number(number)
                                                         : tk__format("%s", text);
}

// A secret is not even checked, since a complaint would quote it.
TK__PRIVATE bool tk__judge_foreign_flag(tk__flag_parser *parser, const tk_field *field,
                                        const tk__setting *flag) {
    tk__config_reader reader = parser->reader;
    reader.room = NULL;
    const char *unused = NULL; // as large as any row's value
    tk__text value = tk__plain_flag_value(field, flag);
    if (field->choices && strcmp(value.text, field->choices) != 0 && // which may be a bar
        !tk__is_among(value.text, field->choices))
        return tk__refuse_setting(&reader, flag, "is not implemented%s%s",
                                  field->choices[0] ? ", except as " : "", field->choices);
    if (!field->choices && !tk__is_secret_name(field->name) &&
        !tk__read_field(&reader, flag, field, (void *)&unused))
        return false;
    tk__print_flag_notice(parser, tk__format("--%s has no effect: %s", field->name, field->help));
    return true;
}

// Takes the foreign flags out of the settings, unless the program has its own of that name.
TK__PRIVATE bool tk__sift_foreign_flags(tk__flag_parser *parser) {
    tk__setting *root = parser->reader.config->root;
    for (const tk_field *field = tk__foreign_flags; field->name; field++) {
        const tk__setting *flag = tk__find_setting(root, field->name);
        if (!flag || tk__flag_named(parser, field->name) != field)
            continue;
        if (flag->kind != TK__JSON_NULL && !tk__judge_foreign_flag(parser, field, flag))
            return false;
        for (tk__setting **link = &root->first; *link;) {
            if (strcmp((*link)->key, field->name) == 0)
                *link = (*link)->next;
            else
                link = &(*link)->next;
        }
    }
    return true;
}
