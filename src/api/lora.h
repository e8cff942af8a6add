// LoRA: fine-tuning through small matrices beside frozen linear layers. See docs/lora.md.
#pragma once

#include "api/module.h"
#include "api/tokenizers.h"

typedef struct tk_lora_desc {
    int rank;      ///< default 8
    double alpha;  ///< an adapter's output is multiplied by alpha / rank; default 8
    float dropout; ///< of an adapter's input
    /// The linear layers, between commas: patterns as in tk_set_frozen ("blocks.*.mlp"), or endings
    /// of Hugging Face's names ("q_proj,v_proj"), or "all-linear" for all but a pretrained head.
    /// Default: attention's queries and values, or all if the model has no attention.
    const char *targets;
    const char *trained; ///< layers that are trained in full and saved too, named in the same way
} tk_lora_desc;

/// Adds adapters, which change nothing at first, and freezes all else but a pretrained classifier's
/// head and the layers that its checkpoint lacked. Call it before making a trainer or calling
/// tk_optimize. From now on tk_save_model and tk_save_run write only the adapter, in PEFT's format.
TK_API void tk_add_lora(tk_module *model, const tk_lora_desc *desc);

/// The same with a saved adapter, ours or PEFT's, from a folder or a hub name. After a failure the
/// model is as it was.
TK_API void tk_load_lora(tk_module *model, const char *name_or_path, const tk_hub_desc *desc);

/// Adds the adapters into their layers' weights, removes them and thaws all parameters, which
/// leaves an ordinary model. After a failure the model is as it was.
TK_API void tk_merge_lora(tk_module *model);
