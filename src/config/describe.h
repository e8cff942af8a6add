// From a module to the JSON that the registry builds it from. This refers to the tables of fields
// but to no constructor, so that a program that saves links only the layers that it uses.
#pragma once

#include "config/fields.h"
#include "config/tables/layers.h"
#include "formats/json_write.h"
#include "nn/recipe.h"

#define TK__DEEPEST_NESTING 30 // each sequence takes two of the JSON reader's levels

typedef struct tk__saved_type {
    const char *names;
    const tk_field *fields;
} tk__saved_type;

static const tk__saved_type tk__saved_types[] = {
    {"MLP", tk__mlp_fields},
    {"CNN", tk__cnn_fields},
    {"SimpleModel", tk__simple_model_fields},
    {"SimpleConvModel", tk__simple_conv_model_fields},
    {"ResNet", tk__resnet_fields},
    {"GPT", tk__gpt_fields},
    {"Linear", tk__linear_layer_fields},
    {"Activation|ReLU", tk__activation_layer_fields},
    {"Dropout", tk__dropout_layer_fields},
    {"Softmax", tk__softmax_layer_fields},
    {"Conv1d", tk__conv1d_layer_fields},
    {"Conv2d", tk__conv2d_layer_fields},
    {"ConvTranspose1d", tk__conv_transpose1d_layer_fields},
    {"ConvTranspose2d", tk__conv_transpose2d_layer_fields},
    {"MaxPool2d|AvgPool2d", tk__pool2d_fields},
    {"AdaptiveMaxPool2d|AdaptiveAvgPool2d", tk__adaptive_pool2d_fields},
    {"Upsample", tk__upsample2d_fields},
    {"BatchNorm", tk__batch_norm_layer_fields},
    {"GroupNorm", tk__group_norm_layer_fields},
    {"LayerNorm|RMSNorm", tk__norm_layer_fields},
    {"Embedding", tk__embedding_layer_fields},
    {"LSTM|GRU", tk__recurrent_layer_fields},
    {"TransformerBlock", tk__transformer_block_fields},
    {"Sequential|GlobalAvgPool|Flatten", NULL},
};

TK__PRIVATE const tk__saved_type *tk__find_saved_type(const char *name) {
    for (int i = 0; i < TK__COUNT_OF(tk__saved_types); i++) {
        if (tk__is_among(name, tk__saved_types[i].names))
            return &tk__saved_types[i];
    }
    return NULL;
}

typedef struct tk__describer {
    tk_context *tk;
    tk__bytes *json;
    const tk_module *module; // whose options are being written
    int depth;
} tk__describer;

TK__PRIVATE void tk__say(const tk__describer *to, const char *text) {
    tk__bytes_add_text(to->tk, to->json, text);
}

TK__PRIVATE bool tk__check_describable(const tk__describer *to, bool holds, const char *reason) {
    if (holds || tk_failed(to->tk))
        return !tk_failed(to->tk);
    tk__text path = tk__path_of(to->module);
    return tk__fail(to->tk, TK_ERR_ARGUMENT, "%s%s%.200s%s %s", to->module->type,
                    path.text[0] ? " (layer \"" : "", path.text, path.text[0] ? "\")" : "", reason);
}

// A field that is not a text, a shape, an object or a group. It is NaN for an optional left unset.
TK__PRIVATE double tk__field_number(const tk_field *field, const void *value) {
    if (tk__is_short_choice(field))
        return *(const unsigned char *)value;
    switch (field->type) {
    case TK_FIELD_BOOL:
        return *(const bool *)value;
    case TK_FIELD_INT64:
        return (double)*(const int64_t *)value;
    case TK_FIELD_UINT64:
        return (double)*(const uint64_t *)value;
    case TK_FIELD_FLOAT: { // 0.1f as 0.1, if that reads back
        float exact = *(const float *)value;
        double brief = tk__strtod(tk__format("%g", (double)exact).text, NULL);
        return (float)brief == exact ? brief : (double)exact;
    }
    case TK_FIELD_DOUBLE:
        return *(const double *)value;
    case TK_FIELD_OPTIONAL:
        return tk__optional_or(*(const tk_optional *)value, (double)NAN);
    default:
        return *(const int *)value;
    }
}

TK__PRIVATE bool tk__is_default_item(const tk_field *field, const void *value) {
    if (field->type == TK_FIELD_TEXT)
        return !*(const char *const *)value;
    if (field->type == TK_FIELD_SHAPE)
        return ((const tk_shape *)value)->rank == 0;
    if (field->type == TK_FIELD_OPTIONAL)
        return !((const tk_optional *)value)->set;
    return field->type != TK_FIELD_GROUP && tk__field_number(field, value) == 0;
}

TK__PRIVATE void tk__describe_number(const tk__describer *to, const tk_field *field,
                                     double number) {
    bool is_choice = field->type == TK_FIELD_CHOICE;
    const char *choice =
        is_choice && number >= 0 ? tk__names_from(field->choices, (int)number) : NULL;
    bool fits = is_choice                   ? choice != NULL
                : tk__is_whole_field(field) ? fabs(number) <= TK__LARGEST_WHOLE_NUMBER
                                            : tk__is_finite(number);
    fits = fits && (field->low == field->high || (number >= field->low && number <= field->high));
    if (!tk__check_describable(to, fits, tk__format("has its %s out of range", field->name).text))
        return;
    if (choice)
        tk__json_add_string(to->tk, to->json, tk__first_name(choice).text);
    else if (tk__is_switch(field))
        tk__say(to, number != 0 ? "true" : "false");
    else
        tk__json_add_number(to->tk, to->json, number);
}

TK__PRIVATE void tk__describe_fields(const tk__describer *to, const tk_field *fields,
                                     const char *values, size_t size, const char *separator);
TK__PRIVATE void tk__describe_module(tk__describer to, const tk_module *module);

TK__PRIVATE void tk__describe_item(const tk__describer *to, const tk_field *field,
                                   const void *value) {
    if (field->type == TK_FIELD_TEXT) {
        tk__json_add_string(to->tk, to->json, tk__text_or(*(const char *const *)value, ""));
    } else if (field->type == TK_FIELD_SHAPE) {
        if (tk__check_shape(to->tk, (const tk_shape *)value))
            tk__say(to, tk__shape_text((const tk_shape *)value).text);
    } else if (field->type == TK_FIELD_GROUP) {
        tk__say(to, "{");
        tk__describe_fields(to, field->fields, (const char *)value, field->size, "");
        tk__say(to, "}");
    } else {
        tk__describe_number(to, field, tk__field_number(field, value));
    }
}

// The items before an array's closing zeros. A list that takes no zero ends at the first.
TK__PRIVATE size_t tk__items_in_use(const tk_field *field, const char *value) {
    size_t size = tk__item_size(field);
    size_t count = 0;
    for (size_t i = 0; i < field->size / size; i++) {
        if (!tk__is_default_item(field, value + i * size))
            count = i + 1;
        else if (field->low > 0)
            break;
    }
    return count;
}

// An object is the child that has the field's name, since settings hold no handles.
TK__PRIVATE void tk__describe_fields(const tk__describer *to, const tk_field *fields,
                                     const char *values, size_t size, const char *separator) {
    for (const tk_field *field = fields; field && field->name; field++) {
        tk__text name = tk__first_name(field->name);
        const tk__member *member = tk__find_member(to->module, name.text, strlen(name.text));
        bool is_object = field->type == TK_FIELD_OBJECT;
        bool is_list = !is_object && tk__is_list_field(field);
        bool fits = is_object ? member && member->child
                              : (unsigned)field->type <= TK_FIELD_GROUP && field->size <= size &&
                                    field->offset <= size - field->size;
        if (!tk__check_describable(to, fits,
                                   tk__format("has no %s for its field \"%s\"",
                                              is_object ? "child" : "setting", name.text)
                                       .text))
            return;
        size_t count = is_object ? 1 : tk__items_in_use(field, values + field->offset);
        if (count == 0)
            continue;
        tk__say(to, separator);
        separator = ", ";
        tk__json_add_string(to->tk, to->json, name.text);
        tk__say(to, is_list ? ": [" : ": ");
        if (is_object)
            tk__describe_module(*to, member->child);
        for (size_t i = 0; !is_object && i < count; i++) {
            tk__say(to, i > 0 ? ", " : "");
            tk__describe_item(to, field, values + field->offset + i * tk__item_size(field));
        }
        tk__say(to, is_list ? "]" : "");
    }
}

// One layer to a line. Names are written only if they are not "0", "1" and so on.
TK__PRIVATE void tk__describe_sequence(const tk__describer *to) {
    const tk_module *sequence = to->module;
    bool is_numbered = true;
    tk__check_describable(to, sequence->member_count <= TK__LONGEST_SEQUENCE,
                          tk__format("has more than %d layers", TK__LONGEST_SEQUENCE).text);
    tk__say(to, ", \"layers\": [");
    for (int i = 0; i < sequence->member_count; i++) {
        const tk__member *member = &sequence->members[i];
        if (!tk__check_describable(to, member->child != NULL, "has a weight of its own"))
            return;
        tk__say(to, tk__format("%s\n%*s", i > 0 ? "," : "", 2 * to->depth + 2, "").text);
        tk__describe_module(*to, member->child);
        is_numbered = is_numbered && strcmp(member->name, tk__format("%d", i).text) == 0;
    }
    for (int i = 0; !is_numbered && i < sequence->member_count; i++) {
        tk__say(to, i > 0 ? ", " : "], \"names\": [");
        tk__json_add_string(to->tk, to->json, sequence->members[i].name);
    }
    tk__say(to, "]");
}

// Options at their defaults are left out. A failure of the kind TK_ERR_ARGUMENT says why this
// module could not be built again.
TK__PRIVATE void tk__describe_module(tk__describer to, const tk_module *module) {
    to.module = module;
    const char *name =
        module->as_epilogue.activation != TK_ACTIVATION_RELU ? "Activation" : module->type;
    const tk__saved_type *type = tk__find_saved_type(name);
    bool is_built_in = module->recipe && type;
    if (!tk__check_describable(&to, is_built_in || module->fields,
                               "is no built-in layer or model, and its desc has no fields") ||
        !tk__check_describable(&to, is_built_in || !type, "has the name of a built-in type") ||
        !tk__check_describable(&to, to.depth++ <= TK__DEEPEST_NESTING,
                               tk__format("is nested over %d deep", TK__DEEPEST_NESTING).text))
        return;
    tk__say(&to, "{\"type\": ");
    tk__json_add_string(to.tk, to.json, name);
    if (!is_built_in)
        tk__describe_fields(&to, module->fields, (const char *)module->settings,
                            module->settings_size, ", ");
    else if (strcmp(name, "Sequential") == 0)
        tk__describe_sequence(&to);
    else if (tk__check_describable(&to, tk__structure_hash(module) == module->fingerprint,
                                   "was changed after it was built; to add layers, put it in a "
                                   "tk_sequential with them"))
        tk__describe_fields(&to, type->fields, (const char *)module->recipe, SIZE_MAX, ", ");
    tk__say(&to, "}");
}
