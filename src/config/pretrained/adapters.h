// Adding LoRA adapters to a model, and merging them into it.
#pragma once

#include "config/pretrained/adapters_save.h"

TK__PRIVATE bool tk__check_lora(tk_context *tk, const tk_module *model, const tk__lora *lora) {
    return tk__check(tk, !tk__find_lora(model), TK_ERR_STATE,
                     "%s has adapters already: merge them first", model->type) &&
           tk__check_not_split(tk, model) &&
           tk__check_range(tk, "the rank", lora->rank, 1, TK__LARGEST_LORA_RANK) &&
           tk__check_range(tk, "alpha", lora->alpha, 0, FLT_MAX) &&
           tk__check_range(tk, "dropout", lora->dropout, 0, 1);
}

TK__PRIVATE bool tk__ends_in_name(const char *name, const char *ending) {
    size_t rest = strlen(name) - strlen(ending);
    return strlen(name) >= strlen(ending) && strcmp(name + rest, ending) == 0 &&
           (rest == 0 || name[rest - 1] == '.');
}

TK__PRIVATE bool tk__is_named_by(const tk_module *model, const tk__peft_weight *item,
                                 const char *name) {
    if (strcmp(name, "all-linear") == 0)
        return item->is_matrix && !item->is_outside;
    tk__text other = tk__before_last_dot(tk__peft_spelling(model, item->ours, 1).text);
    return tk__name_matches(name, item->ours) || tk__ends_in_name(item->module.text, name) ||
           tk__ends_in_name(other.text, name);
}

// Whether the weight can get an adapter: its layer is linear, and is not trained in full.
TK__PRIVATE bool tk__can_adapt(const tk_module *model, const tk__peft_weight *item) {
    return item->is_matrix && !item->tensor->is_new && !tk__is_in_task_head(model, item);
}

// Chooses the parameters that the comma-separated `names` stand for, or only those that can get
// an adapter. Returns the first name that stands for none, or an empty text.
TK__PRIVATE tk__text tk__choose_by_names(const tk__peft_view *view, const char *names,
                                         bool for_adapters) {
    TK__FOR_PEFT_WEIGHTS(item, view) {
        item->is_chosen = false;
    }
    for (const char *at = names + strspn(names, ", "); *at; at += strspn(at, ", ")) {
        tk__text name = tk__format("%.*s", (int)strcspn(at, ", "), at);
        bool is_used = false;
        TK__FOR_PEFT_WEIGHTS(item, view) {
            if ((for_adapters ? tk__can_adapt(view->model, item) : item->is_parameter) &&
                tk__is_named_by(view->model, item, name.text))
                is_used = item->is_chosen = true;
        }
        if (!is_used)
            return name;
        at += strcspn(at, ", ");
    }
    return tk__format("%s", "");
}

// Adapts the layers of the chosen matrices. Those that are one layer in PEFT get adapters together,
// with one A, which makes them the very same function with the very same gradients.
TK__PRIVATE void tk__adapt_chosen(tk_context *tk, const tk__peft_view *view, tk__lora lora) {
    tk_scope scope = tk_scope_begin(tk);
    TK__FOR_PEFT_WEIGHTS(item, view) {
        if (!item->is_chosen || tk__lora_of(item->layer))
            continue;
        tk__adapt_layer(tk, item->layer, lora, NULL);
        TK__FOR_PEFT_WEIGHTS(other, view) {
            if (other->is_matrix && tk__are_one_layer(item, other) && !tk__lora_of(other->layer))
                tk__adapt_layer(tk, other->layer, lora, item->layer);
        }
    }
    tk_scope_end(tk, scope);
}

// Leaves only the adapters, the new layers and the chosen weights to be trained. It cannot fail.
TK__PRIVATE void tk__freeze_base(tk_context *tk, const tk__peft_view *view) {
    TK__FOR_PEFT_WEIGHTS(item, view) {
        if (item->is_chosen || item->is_adapter || tk__is_in_task_head(view->model, item))
            item->tensor->is_new = true;
    }
    TK__FOR_PEFT_WEIGHTS(item, view) {
        item->tensor->needs_grad = item->is_parameter && item->tensor->is_new;
        tk__free(tk, item->tensor->grad);
        item->tensor->grad = NULL;
    }
    view->model->save_adapter = tk__save_adapter;
}

// A layer that is trained in full needs no adapter.
TK__PRIVATE void tk__choose_lora_targets(tk_context *tk, const tk__peft_view *view,
                                         const tk_lora_desc *options) {
    const char *trained = tk__text_or(options->trained, "");
    tk__text unused = tk__choose_by_names(view, trained, false);
    if (!tk__check(tk, !unused.text[0], TK_ERR_ARGUMENT, "no parameter of %s matches \"%.200s\"",
                   view->model->type, unused.text))
        return;
    TK__FOR_PEFT_WEIGHTS(item, view) {
        item->is_matrix = item->is_matrix && !item->is_chosen;
    }
    unused = tk__choose_by_names(
        view, tk__text_or(options->targets, "*attention.query,*attention.value"), true);
    if (unused.text[0] && !options->targets)
        unused = tk__choose_by_names(view, "all-linear", true);
    bool has_any = false;
    TK__FOR_PEFT_WEIGHTS(item, view) {
        has_any = has_any || item->is_chosen;
    }
    if (unused.text[0] || !has_any)
        tk__raise(
            tk, TK_ERR_ARGUMENT,
            "no linear layer of %s matches \"%.200s\", apart from any that is trained in full",
            view->model->type, unused.text);
}

TK_API void tk_add_lora(tk_module *model, const tk_lora_desc *desc) {
    TK__OPTIONS(tk_lora_desc, options, desc);
    tk_context *tk = tk__enter_object(model, __func__);
    tk__lora lora = {tk__double_or(options.alpha, 8), tk__int_or(options.rank, 8), options.dropout,
                     0};
    if (!tk || !tk__check_lora(tk, model, &lora))
        return;
    tk__peft_view view = tk__view_as_peft(tk, model);
    tk__choose_lora_targets(tk, &view, &options);
    tk__adapt_chosen(tk, &view, lora);
    tk__free_peft_view(tk, &view);
    view = tk__view_as_peft(tk, model);
    tk__choose_by_names(&view, tk__text_or(options.trained, ""), false);
    if (tk_failed(tk))
        tk__remove_adapters(tk, model);
    else
        tk__freeze_base(tk, &view);
    tk__free_peft_view(tk, &view);
}

TK_API void tk_merge_lora(tk_module *model) {
    tk_context *tk = tk__enter_object(model, __func__);
    if (!tk || !tk__check(tk, tk__find_lora(model) || model->save_adapter, TK_ERR_STATE,
                          "%s has no adapters", model->type))
        return;
    tk__merge_adapters(tk, model);
    tk__pretrained_settings *settings = tk__settings_if_pretrained(model);
    if (settings && !tk_failed(tk))
        settings->source[0] = 0; // a later adapter does not fit that checkpoint
}
