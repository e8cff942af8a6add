// Callbacks that log samples of a run: what the model writes, and the images that it sees.
#pragma once

#include "api/generation.h"
#include "api/stoppers.h"
#include "api/system_reports.h"

#define TK_MAX_PROMPTS 32

typedef struct tk_generate_callback_desc {
    const char *prompts[TK_MAX_PROMPTS]; ///< up to the first NULL
    const char *interval;                ///< default "1ep". The run's end counts too.
    tk_tokenizer *tokenizer;             ///< shared; default: the byte tokenizer
    tk_generate_desc options;
} tk_generate_callback_desc;

/// Logs the table "generations", with the columns "prompt" and "generation".
TK_API tk_callback *tk_generate_callback(tk_context *tk, const tk_generate_callback_desc *desc);

typedef enum tk_visualizer_mode {
    TK_VISUALIZE_INPUT,
    TK_VISUALIZE_SEGMENTATION ///< adds the masks "prediction" and "ground_truth"
} tk_visualizer_mode;

typedef struct tk_image_visualizer_desc {
    const char *interval; ///< for training images; default "100ba"; a bare number is batches
    tk_visualizer_mode mode;
    int num_images;         ///< the most from one batch; default 8
    bool channels_last;     ///< inputs, outputs and one-hot targets are [N, H, W, C]
    const char *input_key;  ///< default "input"
    const char *target_key; ///< default "target"
    const char *output_key; ///< default "output"
} tk_image_visualizer_desc;

/// Logs "Images/Train" as each interval begins, and "Images/Eval" from the first batch of each
/// evaluation. Inputs that are no images are skipped; those outside 0 to 1 are rescaled.
TK_API tk_callback *tk_image_visualizer(tk_context *tk, const tk_image_visualizer_desc *desc);
