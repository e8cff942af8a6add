// The registry's entries for samples of what a model writes and sees, and for their tokenizer.
#pragma once

#include "callbacks/generate.h"
#include "callbacks/image_visualizer.h"
#include "config/tables/entry.h"

// A config gives the options of generation beside the prompts, not in a group of their own.
// clang-format off
#define TK__GENERATE_FIELD(member, type, help) \
    TK__FIELD(#member, tk_generate_callback_desc, options.member, TK_FIELD_##type, help, NULL, \
              NULL, 0, 0)
// clang-format on

static const tk_field tk__generate_callback_fields[] = {
    TK_FIELD(tk_generate_callback_desc, prompts, TEXT, "the texts to go on from"),
    TK_FIELD(tk_generate_callback_desc, interval, TEXT, "how often; default 1ep"),
    TK_OBJECT_FIELD(tk_generate_callback_desc, tokenizer, "tokenizer", "default: bytes"),
    TK__GENERATE_FIELD(max_new_tokens, INT, "the most tokens to add; default 20"),
    TK__GENERATE_FIELD(min_new_tokens, OPTIONAL, "the fewest tokens to add"),
    TK__GENERATE_FIELD(end_tokens, OPTIONAL, "the ids that end a text"),
    TK__GENERATE_FIELD(temperature, DOUBLE, "above 0, tokens are drawn at random"),
    TK__GENERATE_FIELD(top_k, INT, "draw among this many of the likeliest tokens"),
    TK__GENERATE_FIELD(top_p, DOUBLE, "draw among the likeliest, with this much probability"),
    TK__GENERATE_FIELD(seed, UINT64, "of the draws"),
    TK__GENERATE_FIELD(greedy, BOOL, "never draw, whatever the model's settings"),
    TK__GENERATE_FIELD(num_beams, INT, "above 1, a beam search"),
    TK__GENERATE_FIELD(length_penalty, OPTIONAL, "higher favours longer beams; default 1"),
    TK__FIELD("early_stopping", tk_generate_callback_desc, options.early_stopping, TK_FIELD_CHOICE,
              "when a beam search stops", "default|guess|at_once|never", NULL, 0, 0),
    TK__GENERATE_FIELD(repetition_penalty, DOUBLE, "above 1, repeated tokens are less likely"),
    TK__GENERATE_FIELD(no_repeat_ngram_size, OPTIONAL, "no run of so many tokens comes twice"),
    TK__GENERATE_FIELD(forced_first_token, OPTIONAL, "the id that starts each continuation"),
    TK__GENERATE_FIELD(forced_last_token, OPTIONAL, "the id that ends one at its limit"),
    TK__GENERATE_FIELD(start_token, OPTIONAL, "the id that a decoder starts from"),
    TK__GENERATE_FIELD(ignore_model_settings, BOOL, "take only the model's start and end tokens"),
    TK__GENERATE_FIELD(window, INT, "the most tokens that the model sees"),
    TK__GENERATE_FIELD(batch_size, INT, "the most prompts in one pass; default all"),
    TK_END_FIELDS,
};

static const tk_field tk__image_visualizer_fields[] = {
    TK_FIELD(tk_image_visualizer_desc, interval, TEXT, "for training images; default 100ba"),
    TK_CHOICE_FIELD(tk_image_visualizer_desc, mode, "input|segmentation", "whether to add masks"),
    TK_FIELD(tk_image_visualizer_desc, num_images, INT, "the most from one batch; default 8"),
    TK_FIELD(tk_image_visualizer_desc, channels_last, BOOL, "images are [N, H, W, C]"),
    TK_FIELD(tk_image_visualizer_desc, input_key, TEXT, "the field with the images"),
    TK_FIELD(tk_image_visualizer_desc, target_key, TEXT, "the field with the true classes"),
    TK_FIELD(tk_image_visualizer_desc, output_key, TEXT, "the output with the classes' scores"),
    TK_END_FIELDS,
};

TK__PLAIN_MAKER(byte_tokenizer)
TK__MAKER(generate_callback, tk_generate_callback_desc)
TK__MAKER(image_visualizer, tk_image_visualizer_desc)

static TK__UNUSED const tk_registration tk__samples_entries[] = {
    TK__PLAIN_ENTRY("tokenizer", "ByteTokenizer", byte_tokenizer, "makes each byte a token"),
    TK__ENTRY("callback", "Generate", generate_callback, tk_generate_callback_desc,
              tk__generate_callback_fields, "logs how the model continues some prompts",
              "{\"prompts\": [\"Once\", \"The\", \"A\"]}"),
    TK__ENTRY("callback", "ImageVisualizer", image_visualizer, tk_image_visualizer_desc,
              tk__image_visualizer_fields, "logs input images, and segmentation masks", NULL),
    TK__END_ENTRIES,
};
