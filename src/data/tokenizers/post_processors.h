// Post-processors, which become templates of special tokens and a rule for offsets.
#pragma once

#include "data/tokenizers/pipeline.h"

TK__PRIVATE void tk__extend_template(tk_context *tk, const tk__input *input,
                                     tk__token_template *form, int sequence, int32_t id,
                                     int32_t type_id) {
    tk__template_item item = {sequence, id, type_id};
    if (form->count == TK__MAX_TEMPLATE)
        (void)tk__bad_input(tk, input, "has a template of more than %d parts", TK__MAX_TEMPLATE);
    else if (id < 0 || type_id < 0)
        (void)tk__bad_input(tk, input, "has a %s without a sound id", "post_processor");
    else
        form->items[form->count++] = item;
}

// {"Sequence": {"id": "A", "type_id": 0}}, or the like with the name of a "SpecialToken".
TK__PRIVATE void tk__read_template_part(tk_context *tk, const tk__input *input,
                                        const tk__json *specials, const tk__json *json,
                                        tk__token_template *form) {
    const tk__json *part = json->count == 1 ? json + 1 : json;
    const char *name = tk__string_or(part, "id", "");
    int32_t type_id = tk__natural_number(tk__json_member(part, "type_id", TK__JSON_NUMBER));
    if (tk__json_member(json, "Sequence", TK__JSON_OBJECT)) {
        tk__extend_template(tk, input, form, strcmp(name, "B") == 0, 0, type_id);
        return;
    }
    const tk__json *token = specials ? tk__json_member(specials, name, TK__JSON_OBJECT) : NULL;
    const tk__json *ids = token ? tk__json_member(token, "ids", TK__JSON_ARRAY) : NULL;
    if (!ids) {
        (void)tk__bad_input(tk, input, "has no ids for \"%.100s\" of its template", name);
        return;
    }
    TK__FOR_ITEMS (id, ids)
        tk__extend_template(tk, input, form, -1, tk__natural_number(id), type_id);
}

TK__PRIVATE void tk__read_template(tk_context *tk, const tk__input *input, const tk__json *json,
                                   bool is_pair, tk__token_template *form) {
    const char *key = is_pair ? "pair" : "single";
    const tk__json *parts = tk__json_member(json, key, TK__JSON_ARRAY);
    const tk__json *specials = tk__json_member(json, "special_tokens", TK__JSON_OBJECT);
    if (parts) {
        TK__FOR_ITEMS (part, parts)
            tk__read_template_part(tk, input, specials, part, form);
    }
    int uses[2] = {0, 0};
    for (int i = 0; i < form->count; i++) {
        if (form->items[i].sequence >= 0)
            uses[form->items[i].sequence]++;
    }
    if (uses[0] != 1 || uses[1] != (int)is_pair)
        (void)tk__bad_input(tk, input, "needs each text once in its template \"%s\"", key);
}

// The id of a member such as "sep": ["[SEP]", 102], or -1.
TK__PRIVATE int32_t tk__id_beside_token(const tk__json *json, const char *key) {
    const tk__json *pair = tk__json_member(json, key, TK__JSON_ARRAY);
    return pair && pair->count == 2 ? tk__natural_number(pair + 2) : -1;
}

// cls A sep B sep. RoBERTa has two sep in the middle, and only type 0.
TK__PRIVATE void tk__read_bert_template(tk_context *tk, const tk__input *input,
                                        const tk__json *json, bool is_pair, bool is_roberta,
                                        tk__token_template *form) {
    int32_t sep = tk__id_beside_token(json, "sep");
    tk__extend_template(tk, input, form, -1, tk__id_beside_token(json, "cls"), 0);
    for (int text = 0; text <= (int)is_pair; text++) {
        if (text == 1 && is_roberta)
            tk__extend_template(tk, input, form, -1, sep, 0);
        tk__extend_template(tk, input, form, text, 0, is_roberta ? 0 : text);
        tk__extend_template(tk, input, form, -1, sep, is_roberta ? 0 : text);
    }
}

TK__PRIVATE void tk__read_post_processor(tk_context *tk, const tk__input *input,
                                         const tk__json *json, tk__text_pipeline *pipeline) {
    const char *type = tk__string_or(json, "type", "");
    const tk__json *members = tk__json_member(json, "processors", TK__JSON_ARRAY);
    bool is_roberta = strcmp(type, "RobertaProcessing") == 0;
    bool is_byte_level = strcmp(type, "ByteLevel") == 0;
    if (members && strcmp(type, "Sequence") == 0) {
        TK__FOR_ITEMS (member, members)
            tk__read_post_processor(tk, input, member, pipeline);
        return;
    }
    if ((is_roberta || is_byte_level) && tk__flag_or(json, "trim_offsets", true)) {
        pipeline->trims_offsets = true;
        pipeline->keeps_first_space = tk__flag_or(json, "add_prefix_space", true);
    }
    for (int pair = 0; pair < 2 && !is_byte_level; pair++) {
        tk__token_template *form = &pipeline->templates[pair];
        if (form->count > 0)
            (void)tk__tokenizer_lacks(tk, input, "second post_processor", type);
        else if (strcmp(type, "TemplateProcessing") == 0)
            tk__read_template(tk, input, json, pair == 1, form);
        else if (is_roberta || strcmp(type, "BertProcessing") == 0)
            tk__read_bert_template(tk, input, json, pair == 1, is_roberta, form);
        else
            (void)tk__tokenizer_lacks(tk, input, "post_processor", type);
    }
}
