// A model's weights as PEFT sees them.
#pragma once

#include "config/pretrained/save.h"
#include "nn/lora.h"

#define TK__PEFT_PREFIX "base_model.model."
#define TK__PEFT_SPELLINGS 4
#define TK__LARGEST_LORA_RANK 4096

typedef struct tk__peft_weight {
    const char *ours;
    tk__tensor *tensor;
    tk_module *layer; // that holds it
    bool is_parameter;
    bool is_matrix;     // the weight of a linear layer, with or without an adapter
    bool is_adapter;    // an A or a B
    bool is_outside;    // of the family's base model: in the head
    tk__stored_as form; // of the layer's own weight, for an adapter
    tk__text module;    // the name of the layer there
    bool is_chosen;     // for the job at hand
    tk_tensor values;   // likewise
} tk__peft_weight;

typedef struct tk__peft_view {
    tk_module *model;
    tk__weight_list list;
    tk__peft_weight *items; // one for each of the list
} tk__peft_view;

#define TK__FOR_PEFT_WEIGHTS(item, view)                                                           \
    for (tk__peft_weight *item = (view)->items; item && item < (view)->items + (view)->list.count; \
         item++)

TK__PRIVATE tk__text tk__before_last_dot(const char *name) {
    const char *dot = strrchr(name, '.');
    return tk__format("%.*s", dot ? (int)(dot - name) : 0, name);
}

// PEFT names modules as they are in memory, where transformers 5 has the second of ViT's names.
// Spelling 0 is the one to write. The others have the row's other name, or the other use of the
// prefix, as an adapter from an older version or for a model without a head does.
TK__PRIVATE tk__text tk__peft_spelling(const tk_module *model, const char *ours, int spelling) {
    const tk__pretrained_settings *settings = tk__settings_if_pretrained(model);
    if (!settings)
        return tk__format("%s", ours);
    tk__name_match match = TK__ZERO;
    const char *names = tk__find_name_row(settings->family, ours, &match)->theirs;
    if ((strcmp(settings->family->model_type, "vit") == 0) != (spelling % 2 == 1))
        names = tk__text_or(tk__other_names(names), names);
    bool has_prefix = (settings->head != TK_HEAD_NONE) != (spelling >= 2);
    return tk__fill_weight_name(names, has_prefix ? tk__text_or(settings->family->prefix, "") : "",
                                &match);
}

// An adapter goes by the name of its layer's weight.
TK__PRIVATE tk__text tk__name_to_translate(const tk__peft_weight *item) {
    int kept = (int)(strlen(item->ours) - (item->is_adapter ? strlen("lora_A") : 0));
    return tk__format("%.*s%s", kept, item->ours, item->is_adapter ? "weight" : "");
}

// Its name in adapter_model.safetensors.
TK__PRIVATE tk__text tk__peft_key(const tk_module *model, const tk__peft_weight *item,
                                  int spelling) {
    tk__text name = tk__peft_spelling(model, tk__name_to_translate(item).text, spelling);
    const char *dot = strrchr(name.text, '.');
    const char *last = dot ? dot + 1 : name.text;
    tk__text key = tk__format(TK__PEFT_PREFIX "%.*s", (int)(last - name.text), name.text);
    if (item->is_adapter)
        tk__append(&key, "lora_%c.weight", item->ours[strlen(item->ours) - 1]);
    else
        tk__append(&key, "%s%s", tk__lora_of(item->layer) ? "base_layer." : "", last);
    return key;
}

TK__PRIVATE tk__peft_weight tk__see_as_peft(tk_module *model, const tk__named_weight *weight) {
    tk__peft_weight item = TK__ZERO;
    item.ours = weight->name;
    item.tensor = weight->tensor;
    item.is_parameter = weight->is_parameter;
    item.layer = tk__holder_of(model, weight->name);
    const tk__lora *lora = tk__lora_of(item.layer);
    item.is_matrix = (lora || item.layer->forward_fused == tk__linear_forward) &&
                     item.tensor == item.layer->members[0].weight;
    item.is_adapter = lora && (item.tensor == item.layer->members[lora->first].weight ||
                               item.tensor == item.layer->members[lora->first + 1].weight);
    tk__text name = tk__name_to_translate(&item);
    item.module = tk__before_last_dot(tk__peft_spelling(model, name.text, 0).text);
    const tk__pretrained_settings *settings = tk__settings_if_pretrained(model);
    if (settings) {
        tk__name_match match = TK__ZERO;
        const tk__weight_name *row = tk__find_name_row(settings->family, name.text, &match);
        bool has_prefix = tk__text_or(settings->family->prefix, "")[0] != 0;
        item.form = row->form;
        item.is_outside = has_prefix ? row->theirs[0] != '~' : !strchr(item.module.text, '.');
    }
    return item;
}

// After a failure the view is empty.
TK__PRIVATE tk__peft_view tk__view_as_peft(tk_context *tk, tk_module *model) {
    tk__peft_view view = {model, tk__list_weights(tk, model), NULL};
    view.items = tk_failed(tk) ? NULL : TK__NEW(tk, tk__peft_weight, view.list.count);
    for (int i = 0; view.items && i < view.list.count; i++)
        view.items[i] = tk__see_as_peft(model, &view.list.items[i]);
    return view;
}

TK__PRIVATE void tk__free_peft_view(tk_context *tk, const tk__peft_view *view) {
    tk__free(tk, view->items);
    tk__free(tk, view->list.items);
}

// Whether it is in a head that is trained in full. One that predicts tokens is not.
TK__PRIVATE bool tk__is_in_task_head(const tk_module *model, const tk__peft_weight *item) {
    const tk__pretrained_settings *settings = tk__settings_if_pretrained(model);
    return settings && item->is_outside && item->module.text[0] && settings->head != TK_HEAD_NONE &&
           settings->head != TK_HEAD_CAUSAL_LM && settings->head != TK_HEAD_MASKED_LM &&
           settings->head != TK_HEAD_SEQ2SEQ_LM;
}

// GPT-2's query, key and value are one layer in PEFT.
TK__PRIVATE bool tk__are_one_layer(const tk__peft_weight *item, const tk__peft_weight *other) {
    return item->form >= TK__FIRST_THIRD && strcmp(item->module.text, other->module.text) == 0;
}
