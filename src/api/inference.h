// Pretrained models on texts: a table to fine-tune on, and strings in, labels or embeddings out.
#pragma once

#include "api/pretrained.h"
#include "api/table.h"

#define TK_MAX_TEXT_CLASSES 4096

typedef struct tk_tokenized_dataset_desc {
    tk_source source;       ///< as for tk_read_table
    tk_table_format format; ///< by default it has a header, and only an empty cell is missing
    const tk_tokenizer *tokenizer;
    const char *text_column;      ///< default "text", "sentence", or else the only one that is left
    const char *pair_column;      ///< a second text; optional
    const char *label_column;     ///< default "label", without which there is no "target"
    bool regression;              ///< the labels are numbers to predict, and not classes
    int max_length;               ///< in tokens; default: the tokenizer's, if it has one
    const tk_dataset *classes_of; ///< numbers the classes as this does; default: in sorted order
} tk_tokenized_dataset_desc;

/// A table's texts, tokenized once: "input" [length], for pairs "token_type_ids", and "target". A
/// loader pads them with the tokenizer's pad id, and adds the "attention_mask", without being told.
TK_API tk_dataset *tk_tokenized_dataset(tk_context *tk, const tk_tokenized_dataset_desc *desc);

typedef struct tk_inference_desc {
    const char *const *pairs; ///< a second text for each; optional
    int max_length;           ///< longer texts lose their end; default: the model's limit
    int batch_size;           ///< texts of like length that run together; default 16
} tk_inference_desc;

typedef struct tk_classification {
    int index;         ///< of the likeliest class
    const char *label; ///< its name, or "LABEL_3" if it has none
    float probability;
    int classes;
    const float *probabilities; ///< of all classes
} tk_classification;

/// Classifies `count` texts with a model for sequence classification, in evaluation mode. The
/// probabilities come from softmax; from sigmoid if a text may have several labels, or if there is
/// one class; and for regression they are the plain values. The results are in the order of the
/// texts, and valid until the innermost scope ends. NULL after a failure.
TK_API const tk_classification *tk_classify(tk_pretrained pretrained, const char *const *texts,
                                            int count, const tk_inference_desc *desc);

/// Sentence embeddings [count, width] from a model without a head, pooled and normalised as its
/// files from sentence-transformers say. Without those, each is the mean of its tokens' states.
TK_API tk_tensor tk_embed_texts(tk_pretrained pretrained, const char *const *texts, int count,
                                const tk_inference_desc *desc);
