// An encoder as a JSON file: {"table_encoder": 1, "label": FEATURE, "columns": [FEATURE, ...]}.
#pragma once

#include "data/features/encoder.h"
#include "formats/json.h"
#include "formats/json_write.h"

TK__PRIVATE void tk__add_feature_json(tk_context *tk, tk__bytes *json, const tk__feature *feature) {
    tk__bytes_add_text(tk, json, "{\"name\": ");
    tk__json_add_string(tk, json, feature->name);
    tk__text rest = tk__format(", \"kind\": \"%s\"", tk__feature_kinds[feature->kind]);
    if (feature->has_indicator)
        tk__append(&rest, ", \"missing_indicator\": true");
    if (feature->kind == TK__FEATURE_NUMBER)
        tk__append(&rest, ", \"mean\": %s, \"deviation\": %s", tk__number(feature->mean).text,
                   tk__number(feature->deviation).text);
    if (feature->kind == TK__FEATURE_WORDS)
        tk__append(&rest, ", \"buckets\": %d", feature->width);
    tk__bytes_add_text(tk, json, rest.text);
    for (int i = 0; feature->levels && i < feature->width; i++) {
        tk__bytes_add_text(tk, json, i == 0 ? ", \"values\": [" : ", ");
        tk__json_add_string(tk, json, feature->levels[i]);
    }
    tk__bytes_add_text(tk, json, feature->levels ? "]}" : "}");
}

TK__PRIVATE tk__bytes tk__encoder_json(tk_context *tk, const tk_encoder *encoder) {
    tk__bytes json = TK__ZERO;
    tk__bytes_add_text(tk, &json, "{\n  \"table_encoder\": 1,\n  \"label\": ");
    for (int i = 0; i < encoder->count; i++) {
        if (i > 0)
            tk__bytes_add_text(tk, &json, i == 1 ? ",\n  \"columns\": [\n    " : ",\n    ");
        tk__add_feature_json(tk, &json, &encoder->features[i]);
    }
    tk__bytes_add_text(tk, &json, "\n  ]\n}\n");
    return json;
}

TK_API void tk_save_encoder(const tk_encoder *encoder, const char *path) {
    tk_context *tk = tk__enter_object(encoder, __func__);
    if (!tk)
        return;
    tk__bytes json = tk__encoder_json(tk, encoder);
    tk__write_file(tk, path, &json);
    tk__bytes_free(tk, &json);
}

TK_API size_t tk_save_encoder_to_memory(const tk_encoder *encoder, void *buffer, size_t capacity) {
    tk_context *tk = tk__enter_object(encoder, __func__);
    if (!tk)
        return 0;
    tk__bytes json = tk__encoder_json(tk, encoder);
    size_t size = tk__write_to_memory(tk, buffer, capacity, &json, "the encoder");
    tk__bytes_free(tk, &json);
    return size;
}

TK_API bool tk_same_encoder(const tk_encoder *a, const tk_encoder *b) {
    tk_context *tk = tk__enter_object(a, __func__);
    if (!tk || !tk__check_given(tk, b != NULL, "the second encoder"))
        return false;
    tk__bytes first = tk__encoder_json(tk, a);
    tk__bytes second = tk__encoder_json(tk, b);
    bool is_same = !tk_failed(tk) && first.size == second.size &&
                   memcmp(first.data, second.data, first.size) == 0;
    tk__bytes_free(tk, &first);
    tk__bytes_free(tk, &second);
    return is_same;
}

// They must rise, or they could not be searched. Returns whether they are sound.
TK__PRIVATE bool tk__load_levels(tk_context *tk, const tk__json *list, tk__feature *feature) {
    if (!list || list->count < 1 || list->count > TK__MAX_ENCODED_INPUTS)
        return false;
    feature->levels = TK__NEW(tk, char *, list->count);
    feature->values = TK__NEW(tk, double, list->count);
    TK__FOR_ITEMS (item, list) {
        if (tk_failed(tk) || item->kind != TK__JSON_STRING)
            return false;
        tk__feature_cell cell = {item->text, 0, false};
        if (feature->kind == TK__FEATURE_NUMBERED_CLASSES) {
            cell.text = NULL;
            if (!tk__parse_number(item->text, strlen(item->text), &cell.number))
                return false;
        }
        if (tk__find_level(feature, cell) != -1 - feature->width)
            return false;
        feature->values[feature->width] = cell.number;
        feature->levels[feature->width++] = tk__copy_text(tk, item->text);
    }
    return true;
}

TK__PRIVATE double tk__feature_member(const tk__json *object, const char *key, double fallback) {
    const tk__json *member = tk__json_member(object, key, TK__JSON_NUMBER);
    return member ? member->number : fallback;
}

// Returns whether the object is sound.
TK__PRIVATE bool tk__load_feature(tk_context *tk, const tk__json *object, tk__feature *feature) {
    const tk__json *name = tk__json_member(object, "name", TK__JSON_STRING);
    const tk__json *kind = tk__json_member(object, "kind", TK__JSON_STRING);
    const tk__json *indicator = tk__json_member(object, "missing_indicator", TK__JSON_BOOLEAN);
    int index = 0;
    while (kind && index <= TK__FEATURE_ID && strcmp(kind->text, tk__feature_kinds[index]) != 0)
        index++;
    if (!name || !kind || index > TK__FEATURE_ID)
        return false;
    feature->name = tk__copy_text(tk, name->text);
    feature->kind = (tk__feature_kind)index;
    if (!tk__is_feature_used(feature))
        return true;
    feature->has_indicator = indicator && indicator->number != 0;
    if (feature->kind == TK__FEATURE_NUMBER) {
        feature->width = 1;
        feature->mean = tk__feature_member(object, "mean", (double)NAN);
        feature->deviation = tk__feature_member(object, "deviation", 0);
        return tk__is_finite(feature->mean) && feature->deviation > 0;
    }
    if (feature->kind != TK__FEATURE_WORDS)
        return tk__load_levels(tk, tk__json_member(object, "values", TK__JSON_ARRAY), feature);
    double buckets = tk__feature_member(object, "buckets", 0);
    feature->width = buckets >= 1 && buckets <= 1 << 20 ? (int)buckets : 0;
    return feature->width > 0 && feature->width == buckets;
}

TK__PRIVATE tk_encoder *tk__encoder_from_json(tk_context *tk, const tk__input *input,
                                              const tk__json *root) {
    const tk__json *label = tk__json_member(root, "label", TK__JSON_OBJECT);
    const tk__json *columns = tk__json_member(root, "columns", TK__JSON_ARRAY);
    if (tk__feature_member(root, "table_encoder", 0) != 1 || !label || !columns) {
        tk__raise(tk, TK_ERR_FORMAT, "\"%s\" is not a table encoder of version 1", input->name);
        return NULL;
    }
    tk_encoder *encoder = tk__new_encoder(tk, columns->count + 1);
    if (!encoder)
        return NULL;
    tk__feature *feature = &encoder->features[encoder->count++];
    if (!tk__load_feature(tk, label, feature) || feature->width > TK__MAX_LABEL_CLASSES ||
        !(feature->levels || feature->kind == TK__FEATURE_NUMBER))
        tk__raise(tk, TK_ERR_FORMAT, "\"%s\" is damaged in its label", input->name);
    TK__FOR_ITEMS (item, columns) {
        feature = &encoder->features[encoder->count++];
        if (!tk_failed(tk) &&
            (!tk__load_feature(tk, item, feature) || feature->kind == TK__FEATURE_NUMBERED_CLASSES))
            tk__raise(tk, TK_ERR_FORMAT, "\"%s\" is damaged in its column %d", input->name,
                      encoder->count - 1);
    }
    return tk__finish_encoder(tk, encoder);
}

TK_API tk_encoder *tk_load_encoder(tk_context *tk, tk_source source) {
    if (!tk__enter(tk, __func__))
        return NULL;
    tk__input input = TK__ZERO;
    tk__json_document document = TK__ZERO;
    tk_encoder *encoder = NULL;
    if (tk__input_open(tk, source, &input) && tk__json_parse(tk, &input, 0, input.size, &document))
        encoder = tk__encoder_from_json(tk, &input, document.values);
    tk__json_free(tk, &document);
    tk__bytes_free(tk, &input.owned);
    return encoder;
}
