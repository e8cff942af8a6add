// What a pretrained model for images or sound wants as input, and reading what a CTC model gives.
// The preprocessor's config comes with the model, and is saved with it.
#pragma once

#include "api/image_data.h"
#include "api/module.h"

/// The model's own resizing, cropping and normalising, for tk_read_image or
/// tk_image_folder_dataset. For training it is a random resized crop to the same size and a flip,
/// normalised alike.
TK_API tk_image_transform tk_pretrained_image_transform(tk_module *model, bool training);

/// Changes the side of the square that the model's preprocessor gives, also in what is saved. A ViT
/// takes no other size than its config's.
TK_API void tk_set_image_size(tk_module *model, int side);

typedef struct tk_audio_input {
    int sample_rate; ///< this and the next are for tk_read_audio or tk_audio_folder_dataset
    bool normalize;
    bool wants_attention_mask; ///< if not, it was trained on padding, and does better without one
} tk_audio_input;

/// How to prepare recordings for the model.
TK_API tk_audio_input tk_pretrained_audio_input(tk_module *model);

/// Changes that, also in what is saved.
TK_API void tk_set_audio_input(tk_module *model, tk_audio_input input);

/// The frames that a model for sound makes of so many samples. Zero are too few for it to run.
TK_API int64_t tk_frame_count(tk_module *model, int64_t samples);

typedef struct tk_ctc_decode_desc {
    int blank;      ///< the class that stands for no label: the tokenizer's padding id
    tk_tensor mask; ///< integers in the logits' shape without the classes: zero for padding
} tk_ctc_decode_desc;

/// Greedy decoding: takes the best class of each frame, joins repeats, and drops blanks. Logits
/// [frames, classes] give integers [labels]; [N, frames, classes] give [N, the most labels], padded
/// with -100 like a target.
TK_API tk_tensor tk_ctc_decode(tk_context *tk, tk_tensor logits, const tk_ctc_decode_desc *desc);
