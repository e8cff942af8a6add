// The config of a pretrained model's preprocessor, as the options of our own readers.
#pragma once

#include "api/preprocessors.h"
#include "config/fields.h"
#include "data/audio.h"
#include "data/images.h"
#include "nn/kept_files.h"

// Opens a model's preprocessor config, and returns its object or NULL. A processor that also has a
// tokenizer keeps it under one of `keys` in a file of its own.
TK__PRIVATE const tk__setting *tk__open_preprocessor(tk__config_reader *reader,
                                                     const tk_module *model, const char *keys) {
    static const char *const files[] = {"processor_config.json", "preprocessor_config.json"};
    tk_context *tk = reader->tk;
    for (int i = 0; i < TK__COUNT_OF(files); i++) {
        tk__input file = TK__ZERO;
        if (!tk__find_kept_file(model, files[i], &file))
            continue;
        tk_source source = {NULL, file.data, file.size};
        tk_release(reader->config);
        reader->config = tk_read_config(tk, source);
        if (!tk__enter(tk, reader->call)) {
            tk__extend_error(tk, " (in the model's %s)", files[i]);
            return NULL;
        }
        reader->config->path = files[i];
        const tk__setting *root = reader->config->root;
        const tk__setting *found = i == 0 ? tk__find_setting(root, keys) : root;
        if (found && found->kind != TK__JSON_OBJECT)
            tk__expected_setting(reader, found, "an object");
        if (found)
            return tk_failed(tk) ? NULL : found;
    }
    tk__raise(tk, TK_ERR_STATE, "%s came without a preprocessor_config.json", model->type);
    return NULL;
}

TK__PRIVATE const tk__setting *tk__given_setting(const tk__setting *parent, const char *names) {
    const tk__setting *setting = tk__find_setting(parent, names);
    return setting && setting->kind != TK__JSON_NULL ? setting : NULL;
}

// Keys that are not among `fields` are passed over.
TK__PRIVATE bool tk__read_preprocessor(tk__config_reader *reader, const tk__setting *root,
                                       const tk_field *fields, void *values) {
    for (const tk_field *field = fields; field->name; field++) {
        const tk__setting *setting = tk__given_setting(root, field->name);
        if (setting && setting->kind == TK__JSON_ARRAY && setting->count == 0)
            return tk__refuse_setting(reader, setting, "is an empty list");
        if (setting && !tk__read_field(reader, setting, field, values))
            return false;
    }
    return true;
}

// Which of the classes in `kinds` the config names, without endings such as "Fast". It gives
// `otherwise` if it names none, and -1 after a failure.
TK__PRIVATE int tk__preprocessor_kind(tk__config_reader *reader, const tk__setting *root,
                                      const char *kinds, int otherwise) {
    const tk__setting *type = tk__given_setting(root, "image_processor_type");
    type = type ? type : tk__given_setting(root, "feature_extractor_type");
    if (!type)
        return root ? otherwise : -1;
    const char *name = tk__text_or(type->text, "");
    const char *end = strstr(name, "ImageProcessor");
    end = end ? end : strstr(name, "FeatureExtractor");
    int kind = end ? tk__name_index(kinds, tk__format("%.*s", (int)(end - name), name).text) : -1;
    if (kind < 0)
        (void)tk__refuse_setting(reader, type, "is \"%.80s\", but must be that of %s", name, kinds);
    return kind;
}

enum {
    TK__VIT_PROCESSOR,
    TK__CONVNEXT_PROCESSOR
};

// One of those, or -1 after a failure.
TK__PRIVATE int tk__image_processor_kind(tk__config_reader *reader, const tk_module *model,
                                         const tk__setting *root) {
    int usual = tk__starts_with(model->type, "ResNet") ? TK__CONVNEXT_PROCESSOR : TK__VIT_PROCESSOR;
    return tk__preprocessor_kind(reader, root, "ViT|ConvNext", usual);
}

typedef struct tk__wanted_size {
    int sides[2]; // height and width, or one number
    int height;
    int width;
    int shortest_edge;
} tk__wanted_size;

static const tk_field tk__wanted_size_fields[] = {
    TK_RANGE_FIELD(tk__wanted_size, height, INT, 1, TK_MAX_IMAGE_SIDE, NULL),
    TK_RANGE_FIELD(tk__wanted_size, width, INT, 1, TK_MAX_IMAGE_SIDE, NULL),
    TK_RANGE_FIELD(tk__wanted_size, shortest_edge, INT, 1, TK_MAX_IMAGE_SIDE, NULL),
    TK_END_FIELDS,
};

// A size is an object, a pair, or one number: a square for ViT, and ConvNext's shorter side.
TK__PRIVATE bool tk__read_wanted_size(tk__config_reader *reader, const tk__setting *setting,
                                      bool is_convnext, tk__wanted_size *size) {
    static const tk_field sides =
        TK_RANGE_FIELD(tk__wanted_size, sides, INT, 1, TK_MAX_IMAGE_SIDE, NULL);
    if (!setting)
        size->sides[0] = is_convnext ? 384 : 224;
    else if (setting->kind == TK__JSON_OBJECT
                 ? !tk__read_form(reader, setting, tk__wanted_size_fields, size)
                 : !tk__read_field(reader, setting, &sides, size))
        return false;
    if (is_convnext && size->sides[0] && !size->sides[1]) {
        size->shortest_edge = size->sides[0];
    } else if (size->sides[0]) {
        size->height = size->sides[0];
        size->width = tk__int_or(size->sides[1], size->height);
    }
    return !setting || size->shortest_edge || (!is_convnext && size->height && size->width) ||
           tk__refuse_setting(reader, setting, "needs a shortest_edge%s",
                              is_convnext ? "" : ", or a height and a width");
}

typedef struct tk__image_processor {
    bool do_resize;
    bool do_rescale;
    bool do_normalize;
    bool do_center_crop;
    bool do_pad;
    int resample; // Pillow's number of a filter: 2 is bilinear, and 3 bicubic
    double rescale_factor;
    double crop_pct;
    double image_mean[4];
    double image_std[4];
} tk__image_processor;

static const tk_field tk__image_processor_fields[] = {
    TK_FIELD(tk__image_processor, do_resize, BOOL, NULL),
    TK_FIELD(tk__image_processor, do_rescale, BOOL, NULL),
    TK_FIELD(tk__image_processor, do_normalize, BOOL, NULL),
    TK_FIELD(tk__image_processor, do_center_crop, BOOL, NULL),
    TK_FIELD(tk__image_processor, do_pad, BOOL, NULL),
    TK_RANGE_FIELD(tk__image_processor, resample, INT, 2, 3, NULL),
    TK_RANGE_FIELD(tk__image_processor, rescale_factor, DOUBLE, 1e-9, 1e9, NULL),
    TK_RANGE_FIELD(tk__image_processor, crop_pct, DOUBLE, 0.01, 100, NULL),
    TK_RANGE_FIELD(tk__image_processor, image_mean, DOUBLE, -1e9, 1e9, NULL),
    TK_RANGE_FIELD(tk__image_processor, image_std, DOUBLE, 1e-9, 1e9, NULL),
    TK_END_FIELDS,
};

TK__PRIVATE void tk__set_resizing(tk_image_transform *transform, const tk__wanted_size *size,
                                  double crop_share, bool is_convnext, bool training) {
    int edge = size->shortest_edge;
    transform->size = tk__int_or(edge, size->height);
    transform->width = edge ? 0 : size->width;
    if (training) {
        transform->crop = TK_CROP_RANDOM_RESIZED;
    } else if (is_convnext && edge < 384) { // larger ones are stretched to a square
        transform->shorter_side = (int)(edge / crop_share);
        transform->crop = TK_CROP_CENTER;
    } else if (!is_convnext && edge) {
        transform->shorter_side = edge;
        transform->size = 0;
    }
}

// Theirs starts from values up to 255, and ours from values up to 1.
TK__PRIVATE void tk__set_normalizing(tk_image_transform *transform,
                                     const tk__image_processor *processor,
                                     const tk__setting *root) {
    const tk__setting *given = tk__given_setting(root, "image_mean");
    int means = given && given->count > 1 ? given->count : 1;
    given = tk__given_setting(root, "image_std");
    int deviations = given && given->count > 1 ? given->count : 1;
    double scale = 255 * (processor->do_rescale ? processor->rescale_factor : 1);
    transform->deviation[0] = (float)(1 / scale);
    for (int c = 0; processor->do_normalize && c < tk__max(means, deviations); c++) {
        transform->mean[c] = (float)(processor->image_mean[means > 1 ? c : 0] / scale);
        transform->deviation[c] = (float)(processor->image_std[deviations > 1 ? c : 0] / scale);
    }
}

TK__PRIVATE void tk__read_image_processor(tk__config_reader *reader, const tk_module *model,
                                          bool training, tk_image_transform *transform) {
    const tk__setting *root = tk__open_preprocessor(reader, model, "image_processor");
    int kind = tk__image_processor_kind(reader, model, root);
    bool is_convnext = kind == TK__CONVNEXT_PROCESSOR;
    tk__image_processor processor = {true,      true,  true,  false, false, is_convnext ? 3 : 2,
                                     1.0 / 255, 0.875, {0.5}, {0.5}};
    tk__wanted_size size = TK__ZERO;
    if (kind < 0 || !tk__read_preprocessor(reader, root, tk__image_processor_fields, &processor) ||
        !tk__read_wanted_size(reader, tk__given_setting(root, "size"), is_convnext, &size))
        return;
    const char *lacking = processor.do_pad ? "do_pad" : "do_center_crop";
    if (processor.do_pad || processor.do_center_crop)
        (void)tk__refuse_setting(reader, tk__find_setting(root, lacking), "is not implemented");
    transform->filter = processor.resample == 3 ? TK_FILTER_BICUBIC : TK_FILTER_BILINEAR;
    transform->flip = training;
    if (processor.do_resize)
        tk__set_resizing(transform, &size, processor.crop_pct, is_convnext, training);
    tk__set_normalizing(transform, &processor, root);
}

TK_API tk_image_transform tk_pretrained_image_transform(tk_module *model, bool training) {
    tk_image_transform transform = TK__ZERO;
    tk_image_transform none = TK__ZERO;
    tk__config_reader reader = TK__ZERO;
    reader.tk = tk__enter_object(model, __func__);
    reader.call = __func__;
    if (!reader.tk)
        return none;
    tk__read_image_processor(&reader, model, training, &transform);
    tk_release(reader.config);
    return tk_failed(reader.tk) ? none : transform;
}

static const tk_field tk__audio_input_fields[] = {
    TK__FIELD("sampling_rate", tk_audio_input, sample_rate, TK_FIELD_INT, NULL, NULL, NULL,
              TK__LOWEST_SAMPLE_RATE, TK__HIGHEST_SAMPLE_RATE),
    TK_NAMED_FIELD("do_normalize", tk_audio_input, normalize, BOOL, NULL),
    TK_NAMED_FIELD("return_attention_mask", tk_audio_input, wants_attention_mask, BOOL, NULL),
    TK_END_FIELDS,
};

TK_API tk_audio_input tk_pretrained_audio_input(tk_module *model) {
    tk_audio_input input = {16000, true, false};
    tk_audio_input none = TK__ZERO;
    tk__config_reader reader = TK__ZERO;
    reader.tk = tk__enter_object(model, __func__);
    reader.call = __func__;
    if (!reader.tk)
        return none;
    const tk__setting *root =
        tk__open_preprocessor(&reader, model, "feature_extractor|audio_processor");
    if (tk__preprocessor_kind(&reader, root, "Wav2Vec2", 0) == 0)
        tk__read_preprocessor(&reader, root, tk__audio_input_fields, &input);
    tk_release(reader.config);
    return tk_failed(reader.tk) ? none : input;
}
