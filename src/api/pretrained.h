// Hugging Face's models: from a hub name or a folder to a model for the trainer.
// docs/pretrained.md has the families, and the fields that each head takes and gives.
#pragma once

#include "api/generation.h"
#include "api/saved_models.h"

/// What a model does with the hidden states of its family's layers.
typedef enum tk_head {
    TK_HEAD_AS_SAVED, ///< the one that config.json names under "architectures"
    TK_HEAD_NONE,
    TK_HEAD_CAUSAL_LM,
    TK_HEAD_MASKED_LM,
    TK_HEAD_SEQUENCE_CLASSIFICATION,
    TK_HEAD_TOKEN_CLASSIFICATION,
    TK_HEAD_MULTIPLE_CHOICE,
    TK_HEAD_QUESTION_ANSWERING,
    TK_HEAD_SEQ2SEQ_LM,
    TK_HEAD_IMAGE_CLASSIFICATION,
    TK_HEAD_AUDIO_CLASSIFICATION,
    TK_HEAD_CTC
} tk_head;

typedef struct tk_pretrained_desc {
    tk_head head;
    int labels;                   ///< the classes of a classifier; default: as in config.json
    bool ignore_mismatched_sizes; ///< starts a weight of another shape anew, such as an old head
    const char *config_overrides; ///< changes config.json, as "n_layer=2,resid_pdrop=0"
    const char *revision;         ///< of a hub model: a branch, a tag or a commit; default "main"
    bool from_scratch;            ///< new weights; then a family's name, such as "bert", will do
} tk_pretrained_desc;

typedef struct tk_pretrained {
    tk_module *model;        ///< in evaluation mode
    tk_tokenizer *tokenizer; ///< NULL if the checkpoint has none
} tk_pretrained;

/// Loads a folder, or a hub name such as "distilbert/distilgpt2". It prints which weights are new
/// and which were not used. tk_save_model writes a folder that `transformers` loads.
TK_API tk_pretrained tk_from_pretrained(tk_context *tk, const char *name_or_path,
                                        const tk_pretrained_desc *desc);
