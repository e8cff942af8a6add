// Changing the config of a model's preprocessor, and making one for a model that has none.
#pragma once

#include "config/pretrained/preprocessors.h"
#include "config/pretrained/save.h"
#include "formats/json_template.h"

// The model's settings if it is of this family, or else NULL.
TK__PRIVATE const void *tk__family_settings(const tk_module *model, const char *model_type) {
    const tk__pretrained_settings *settings = tk__settings_if_pretrained(model);
    return settings && strcmp(settings->family->model_type, model_type) == 0 ? settings : NULL;
}

typedef struct tk__preprocessor_edit {
    const char *part; // the keys under which a whole processor's file has the object to change
    const char *keys; // that go
    tk__text members; // that come in their place
} tk__preprocessor_edit;

TK__PRIVATE void tk__add_edited_object(tk_context *tk, tk__bytes *json, const tk__input *file,
                                       const tk__json *object, const tk__preprocessor_edit *edit,
                                       bool is_outer) {
    const char *opening = "{\n  ";
    TK__FOR_ITEMS (member, object) {
        if (!is_outer && tk__is_among(member->key, edit->keys))
            continue;
        tk__add_json(tk, json, "%t%s: ", opening, member->key);
        if (is_outer && tk__is_among(member->key, edit->part))
            tk__add_edited_object(tk, json, file, member, edit, false);
        else
            tk__add_json_value(tk, json, file, member);
        opening = ",\n  ";
    }
    tk__add_json(tk, json, "%t%t\n}\n", is_outer ? "" : opening,
                 is_outer ? "" : edit->members.text);
}

// The file must have been read without a failure.
TK__PRIVATE void tk__edit_preprocessor(tk_context *tk, tk_module *model,
                                       const tk__preprocessor_edit *edit) {
    tk__input file = TK__ZERO;
    bool is_whole_processor = !tk__find_kept_file(model, "preprocessor_config.json", &file) &&
                              tk__find_kept_file(model, "processor_config.json", &file);
    tk__json_document document = TK__ZERO;
    tk__bytes json = TK__ZERO;
    if (!tk_failed(tk) && tk__decode_config(tk, &file) &&
        tk__json_parse(tk, &file, 0, file.size, &document))
        tk__add_edited_object(tk, &json, &file, document.values, edit, is_whole_processor);
    tk__input edited = {is_whole_processor ? "processor_config.json" : "preprocessor_config.json",
                        json.data, json.size, TK__ZERO};
    if (!tk_failed(tk))
        tk__keep_file(tk, model, &edited);
    tk__json_free(tk, &document);
    tk__bytes_free(tk, &file.owned);
    tk__bytes_free(tk, &json);
}

TK__PRIVATE void tk__resize_preprocessor(tk_context *tk, tk_module *model, int height, int width) {
    tk__config_reader reader = TK__ZERO;
    reader.tk = tk;
    reader.call = tk->call;
    int kind = tk__image_processor_kind(&reader, model,
                                        tk__open_preprocessor(&reader, model, "image_processor"));
    tk_release(reader.config);
    tk__text size = kind == TK__CONVNEXT_PROCESSOR
                        ? tk__format("\"shortest_edge\": %d", height)
                        : tk__format("\"height\": %d, \"width\": %d", height, width);
    tk__preprocessor_edit edit = {"image_processor", "size|do_resize",
                                  tk__format("\"do_resize\": true, \"size\": {%s}", size.text)};
    tk__edit_preprocessor(tk, model, &edit);
}

TK_API void tk_set_image_size(tk_module *model, int side) {
    tk_context *tk = tk__enter_object(model, __func__);
    if (!tk || !tk__check_range(tk, "the image size", side, 1, TK_MAX_IMAGE_SIDE))
        return;
    const tk__vit_settings *vit = (const tk__vit_settings *)tk__family_settings(model, "vit");
    if (vit && (vit->image[0] != side || vit->image[1] != side))
        tk__raise(tk, TK_ERR_ARGUMENT,
                  "the image size is %d, but this ViT has positions for its config's image_size "
                  "alone, %d x %d",
                  side, vit->image[0], vit->image[1]);
    else
        tk__resize_preprocessor(tk, model, side, side);
}

TK_API void tk_set_audio_input(tk_module *model, tk_audio_input input) {
    tk_pretrained_audio_input(model);
    tk_context *tk = tk__enter_object(model, __func__);
    if (!tk || !tk__check_sample_rate(tk, input.sample_rate))
        return;
    tk__preprocessor_edit edit = {
        "feature_extractor|audio_processor", "sampling_rate|do_normalize|return_attention_mask",
        tk__format("\"sampling_rate\": %d, \"do_normalize\": %s, \"return_attention_mask\": %s",
                   input.sample_rate, input.normalize ? "true" : "false",
                   input.wants_attention_mask ? "true" : "false")};
    tk__edit_preprocessor(tk, model, &edit);
}

TK_API int64_t tk_frame_count(tk_module *model, int64_t samples) {
    tk_context *tk = tk__enter_object(model, __func__);
    const tk__wav2vec2_settings *settings =
        tk ? (const tk__wav2vec2_settings *)tk__family_settings(model, "wav2vec2") : NULL;
    if (tk && !settings)
        tk__raise(tk, TK_ERR_ARGUMENT, "%s is no model for sound", model->type);
    if (!settings || samples < settings->frame_samples)
        return 0;
    return (samples - settings->frame_samples) / settings->frame_step + 1;
}

// What the family's best-known checkpoints have, or nothing for a model of text.
TK__PRIVATE void tk__add_usual_preprocessor(tk_context *tk, tk__bytes *json, const tk_module *model,
                                            bool is_new) {
    const tk__wav2vec2_settings *wav2vec2 =
        (const tk__wav2vec2_settings *)tk__family_settings(model, "wav2vec2");
    if (wav2vec2) // those with a group norm were trained without a mask
        tk__add_json(tk, json,
                     "{'feature_extractor_type': 'Wav2Vec2FeatureExtractor', 'sampling_rate': "
                     "16000, 'do_normalize': true, 'return_attention_mask': %b}\n",
                     is_new || wav2vec2->norms_each_conv);
    if (tk__family_settings(model, "vit"))
        tk__add_json(tk, json,
                     "{'image_processor_type': 'ViTImageProcessor', 'image_mean': [0.5, 0.5, 0.5], "
                     "'image_std': [0.5, 0.5, 0.5]}\n");
    if (tk__family_settings(model, "resnet"))
        tk__add_json(tk, json,
                     "{'image_processor_type': 'ConvNextImageProcessor', 'size': {'shortest_edge': "
                     "224}, 'crop_pct': 0.875, 'image_mean': [0.485, 0.456, 0.406], 'image_std': "
                     "[0.229, 0.224, 0.225]}\n");
}

TK__PRIVATE void tk__supply_preprocessor(tk_context *tk, tk_module *model, bool is_new,
                                         bool has_new_size) {
    tk__bytes json = TK__ZERO;
    if (!tk__keeps_any(model, TK__PREPROCESSOR_FILES))
        tk__add_usual_preprocessor(tk, &json, model, is_new);
    tk__input file = {"preprocessor_config.json", json.data, json.size, TK__ZERO};
    if (json.size > 0 && !tk_failed(tk))
        tk__keep_file(tk, model, &file);
    if (json.size > 0 && !is_new)
        tk__print_line(tk, tk__format("the checkpoint has no preprocessor_config.json, and gets "
                                      "the usual one of its family"));
    const tk__vit_settings *vit = (const tk__vit_settings *)tk__family_settings(model, "vit");
    if (vit && (json.size > 0 || has_new_size) && !tk_failed(tk))
        tk__resize_preprocessor(tk, model, vit->image[0], vit->image[1]);
    tk__bytes_free(tk, &json);
}
