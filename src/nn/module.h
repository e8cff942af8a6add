// Modules: their tree, their names and their forward pass.
#pragma once

#include "api/module.h"
#include "base/object.h"
#include "tensor/batch.h"
#include "tensor/linear.h"

// A child, a parameter or a buffer.
typedef struct tk__member {
    char name[TK_MAX_NAME];
    tk_module *child;
    tk__tensor *weight;
    bool is_parameter;
} tk__member;

// What generation must know of a language model.
typedef struct tk__language_traits {
    int positions;  // the most tokens that it, or its decoder, can take; zero for no limit
    bool can_cache; // its forward pass follows nn/decoding.h
    // It takes "input" and "decoder_input", and also gives the encoder's states as "memory". With
    // "input" alone it gives only those, and it takes them in place of "input".
    bool has_encoder;
    bool cannot_generate; // it has a head for something else, or none
} tk__language_traits;

// Stands in for a module's forward function, or with `takes_batch` for its forward_batch.
typedef void (*tk__forward_wrapper)(tk_context *tk, tk_module *self, bool takes_batch,
                                    const tk_batch *batch, tk_batch *outputs);

struct tk_module {
    tk__object object;
    char type[TK_MAX_NAME];
    tk_tensor (*forward)(tk_context *tk, tk_module *self, tk_tensor input);
    void (*forward_batch)(tk_context *tk, tk_module *self, const tk_batch *batch,
                          tk_batch *outputs);
    tk_loss loss;
    bool is_classifier; // although it has a loss of its own, accuracy suits its outputs
    tk__language_traits language;
    void *settings; // plain data, so that a clone can copy it
    size_t settings_size;
    tk_module *parent; // the first that took it, for naming it in messages
    tk__member *members;
    int member_count;
    bool training;
    bool is_open;    // its calls span stages of a pipeline
    int evaluations; // in progress; they override `training` without forgetting it

    // For pairing neighbours in a sequence: what this layer is, and what it can take on.
    tk__epilogue as_epilogue;
    tk_tensor (*forward_fused)(tk_context *tk, tk_module *self, tk_tensor input,
                               tk__epilogue epilogue);
    bool fuses_only_relu;
    bool is_max_pool;
    tk_tensor (*forward_pooled)(tk_context *tk, tk_module *self, tk_tensor input,
                                tk_module *pool); // with a ReLU between
    // Runs the layer on `*x` with the batch norm `norm`, an optional shortcut and perhaps a ReLU
    // after it. It does nothing and returns false if it cannot, as in training.
    bool (*forward_normed)(tk_context *tk, tk_module *self, tk_tensor *x, const tk_module *norm,
                           bool relu, tk_tensor shortcut);

    int observers;                            // of its output
    tk_tensor observed;                       // its latest output, while it has observers
    tk__forward_wrapper forward_checkpointed; // with activation checkpointing

    // In a model that is split into stages; see nn/pipeline/stages.h.
    struct tk__pipeline *pipeline;         // only the outermost module has it
    const struct tk__group *cloned_stages; // of the split model that this is a clone of
    tk__forward_wrapper gate;              // it comes before `forward_checkpointed`
    uint64_t stages;                       // with a gate: those in which its calls begin

    // For tk_save_model. Clones share the blocks `recipe` and `labels`, which never change.
    void *recipe;                  // the desc that a built-in constructor was given
    uint64_t fingerprint;          // of the module as that constructor left it
    const struct tk_field *fields; // of the settings of a user's type
    const char **labels;
    int label_count;
    const uint8_t *kept_files; // shared too; see nn/kept_files.h
    // Optional: writes the module's files, weights included, in place of the usual ones. Returns
    // why the config was left out, or an empty text.
    tk__text (*save)(tk_context *tk, tk_module *self, const char *folder);
    void (*save_adapter)(tk_context *tk, tk_module *self, const char *folder); // goes before it
};

#define TK__FOR_MEMBERS(member, module)                                                            \
    for (tk__member *member = (module)->members;                                                   \
         (module)->member_count > 0 && member < (module)->members + (module)->member_count;        \
         member++)

// Whether somebody is shown the inputs and outputs of all layers.
TK__PRIVATE bool tk__is_inspected(const tk_context *tk) {
    for (const tk__memory_watcher *watcher = tk->memory_watcher; watcher; watcher = watcher->next) {
        if (watcher->inspect)
            return true;
    }
    return false;
}

// Whether the layer's own output may be skipped. The search for a NaN needs each op on its own.
TK__PRIVATE bool tk__is_unwatched(const tk_module *layer) {
    return !tk__is_inspected(layer->object.tk) && layer->observers == 0 &&
           !layer->forward_checkpointed && !layer->gate && !layer->object.tk->detect_nan;
}

TK__PRIVATE void tk__destroy_module(void *object) {
    tk_module *module = (tk_module *)object;
    tk_context *tk = module->object.tk;
    TK__FOR_MEMBERS (member, module) {
        if (member->weight)
            tk__disown(tk, member->weight);
        if (member->child && member->child->parent == module)
            member->child->parent = NULL;
        tk__stop_using(member->child);
    }
    tk__free(tk, module->members);
    tk__free(tk, module->pipeline);
    tk__free(tk, module->settings);
    tk__free(tk, module->kept_files);
    tk__free(tk, module->recipe);
    tk__free(tk, (const void *)module->labels);
}

TK__PRIVATE tk_module *tk__new_module(tk_context *tk, const char *type, const void *settings,
                                      size_t settings_size) {
    tk_module *module = tk_failed(tk) ? NULL : TK__NEW_OBJECT(tk, tk_module, tk__destroy_module);
    if (!module)
        return NULL;
    module->training = true;
    module->settings = tk__duplicate(tk, settings, settings_size);
    module->settings_size = settings_size;
    tk__copy_name(tk, module->type, type);
    return (tk_module *)tk__finish_object(tk, module);
}

// The `forward` of a module whose `forward_batch` needs no other field than "input".
TK__PRIVATE tk_tensor tk__forward_as_batch(tk_context *tk, tk_module *self, tk_tensor x) {
    tk_batch batch = {1, {x}, {"input"}};
    tk_batch outputs;
    outputs.count = 0;
    self->forward_batch(tk, self, &batch, &outputs);
    return tk_get(tk, &outputs, "output");
}

TK_API tk_module *tk_module_create(tk_context *tk, const tk_module_desc *desc) {
    TK__OPTIONS(tk_module_desc, options, desc);
    if (!tk__enter(tk, __func__))
        return NULL;
    tk_module *module = tk__new_module(tk, tk__text_or(options.type, "Module"), options.settings,
                                       options.settings_size);
    if (!module)
        return NULL;
    module->forward = options.forward;
    if (!options.forward && options.forward_batch)
        module->forward = tk__forward_as_batch;
    module->forward_batch = options.forward_batch;
    module->loss = options.loss;
    module->fields = options.fields;
    return module;
}

TK_API void *tk_module_settings(tk_module *module) {
    return module ? module->settings : NULL;
}

TK__PRIVATE tk__member *tk__find_member(const tk_module *module, const char *name, size_t length) {
    TK__FOR_MEMBERS (member, module) {
        if (strncmp(member->name, name, length) == 0 && member->name[length] == 0)
            return member;
    }
    return NULL;
}

// A new, empty member. The caller fills it in at once.
TK__PRIVATE tk__member *tk__add_member(tk_module *module, const char *name) {
    tk_context *tk = module->object.tk;
    tk__member member = TK__ZERO;
    if (!tk__copy_name(tk, member.name, name) ||
        !tk__check(tk, !strchr(name, '.'), TK_ERR_ARGUMENT, "the name \"%s\" has a dot", name) ||
        !tk__check(tk, !tk__find_member(module, name, strlen(name)), TK_ERR_ARGUMENT,
                   "%s has a \"%s\" already", module->type, name))
        return NULL;
    tk__member *members =
        (tk__member *)tk__grow(tk, module->members, module->member_count, sizeof member);
    if (!members)
        return NULL;
    module->members = members;
    members[module->member_count] = member;
    return &members[module->member_count++];
}

// Makes `weight` itself a member, and takes it out of its scope.
TK__PRIVATE tk__tensor *tk__attach_weight(tk_module *module, const char *name, tk__tensor *weight,
                                          bool is_parameter) {
    tk__member *member = weight ? tk__add_member(module, name) : NULL;
    if (!member)
        return NULL;
    member->weight = weight;
    member->is_parameter = is_parameter;
    weight->needs_grad = is_parameter;
    weight->keeps_grad = is_parameter;
    weight->owners++;
    tk__leave_scope(module->object.tk, weight);
    return weight;
}

TK_API tk_tensor tk_add_parameter(tk_module *module, const char *name, tk_tensor initial) {
    tk_context *tk = tk__enter_object(module, __func__);
    return tk__handle(tk__attach_weight(
        module, name, tk__detached(tk, tk__float_argument(tk, initial, "the initial value")),
        true));
}

TK_API tk_tensor tk_add_buffer(tk_module *module, const char *name, tk_tensor initial) {
    tk_context *tk = tk__enter_object(module, __func__);
    return tk__handle(tk__attach_weight(
        module, name, tk__detached(tk, tk__argument(tk, initial, "the initial value")), false));
}

TK__PRIVATE bool tk__contains(const tk_module *module, const tk_module *wanted) {
    TK__FOR_MEMBERS (member, module) {
        if (member->child && tk__contains(member->child, wanted))
            return true;
    }
    return module == wanted;
}

TK__PRIVATE tk_module *tk__attach_child(tk_module *module, const char *name, tk_module *child) {
    tk__member *member = tk__add_member(module, name);
    if (!member)
        return NULL;
    member->child = child;
    if (!child->parent)
        child->parent = module;
    tk__adopt(child);
    return child;
}

TK_API tk_module *tk_add_child(tk_module *module, const char *name, tk_module *child) {
    tk_context *tk = tk__enter_object(module, __func__);
    if (!tk || !tk__check_object(tk, child, "the child") ||
        !tk__check(tk, !tk__contains(child, module), TK_ERR_ARGUMENT,
                   "a module cannot be a part of itself"))
        return NULL;
    return tk__attach_child(module, name, child);
}

// Follows a dotted name to a child or to a weight.
TK__PRIVATE tk__member *tk__look_up(tk_context *tk, const tk_module *module, const char *name,
                                    bool wants_child) {
    if (!tk || !tk__check_given(tk, name != NULL, "the name"))
        return NULL;
    const char *rest = name;
    tk__member *found = tk__find_member(module, rest, strcspn(rest, "."));
    while (found && found->child && strchr(rest, '.')) {
        module = found->child;
        rest = strchr(rest, '.') + 1;
        found = tk__find_member(module, rest, strcspn(rest, "."));
    }
    if (found && !strchr(rest, '.') && (found->child != NULL) == wants_child)
        return found;
    tk__text names = TK__ZERO;
    TK__FOR_MEMBERS (member, module) {
        tk__append_item(&names, tk__format("%.*s%s", (int)(rest - name), name, member->name).text);
    }
    tk__raise(tk, TK_ERR_ARGUMENT, "there is no %s \"%s\"; %s has: %s",
              wants_child ? "child" : "weight", name, module->type,
              names.text[0] ? names.text : "nothing");
    return NULL;
}

TK_API tk_module *tk_child(tk_module *module, const char *name) {
    const tk__member *member = tk__look_up(tk__enter_object(module, __func__), module, name, true);
    return member ? member->child : NULL;
}

TK_API tk_tensor tk_weight(tk_module *module, const char *name) {
    const tk__member *member = tk__look_up(tk__enter_object(module, __func__), module, name, false);
    return tk__handle(member ? member->weight : NULL);
}

TK_API void tk_set_training(tk_module *module, bool training) {
    if (!module)
        return;
    module->training = training;
    TK__FOR_MEMBERS (member, module) {
        tk_set_training(member->child, training);
    }
}

TK_API bool tk_is_training(const tk_module *module) {
    return module && module->training && module->evaluations <= 0;
}

// +1 before an evaluation and -1 after it, which leaves each layer in the mode that it had.
TK__PRIVATE void tk__count_evaluation(tk_module *module, int change) {
    module->evaluations += change;
    TK__FOR_MEMBERS (member, module) {
        if (member->child)
            tk__count_evaluation(member->child, change);
    }
}

// The module's dotted name within the outermost module that holds it.
TK__PRIVATE tk__text tk__path_of(const tk_module *module) {
    tk__text path = TK__ZERO;
    for (; module->parent; module = module->parent) {
        const tk__member *member = module->parent->members;
        while (member->child != module)
            member++;
        path = tk__format("%s%s%s", member->name, path.text[0] ? "." : "", path.text);
    }
    return path;
}

// A module runs between this and tk__leave_module, so that watchers know of it. Returns the name of
// the module around it.
TK__PRIVATE const char *tk__enter_module(tk_context *tk, const tk_module *module,
                                         const tk_tensor *inputs, int count) {
    const char *outer = tk->layer;
    for (const tk__memory_watcher *watcher = tk->memory_watcher; watcher; watcher = watcher->next) {
        if (watcher->keep_name)
            tk->layer = watcher->keep_name(watcher->user, tk__path_of(module).text);
        if (watcher->inspect)
            watcher->inspect(watcher->user, module, "input", inputs, count);
    }
    return outer;
}

TK__PRIVATE void tk__leave_module(tk_context *tk, const tk_module *module, const char *outer,
                                  const tk_tensor *outputs, int count) {
    for (const tk__memory_watcher *watcher = tk->memory_watcher; watcher; watcher = watcher->next) {
        if (watcher->inspect)
            watcher->inspect(watcher->user, module, "output", outputs, count);
    }
    tk->layer = outer;
}

// The innermost module that a failure passes adds its name to the message.
TK__PRIVATE void tk__blame(tk_context *tk, const tk_module *module) {
    if (!tk_failed(tk) || tk->error_has_layer)
        return;
    tk->error_has_layer = true;
    if (module->parent)
        tk__extend_error(tk, " (in layer \"%s\", %s)", tk__path_of(module).text, module->type);
    else
        tk__extend_error(tk, " (in %s)", module->type);
}

TK__PRIVATE bool tk__check_has_forward(tk_context *tk, const tk_module *module) {
    return tk__check(tk, module->forward != NULL, TK_ERR_ARGUMENT, "%s has no forward function",
                     module->type);
}

TK_API void tk_set_observed(tk_module *module, bool observed) {
    tk_context *tk = tk__enter_object(module, __func__);
    if (!tk || (!module->forward_batch && !tk__check_has_forward(tk, module)))
        return;
    module->observers = observed;
    module->observed = TK_NO_TENSOR;
}

TK_API tk_tensor tk_observed_output(tk_module *module) {
    tk_context *tk = tk__enter_object(module, __func__);
    if (!tk ||
        !tk__check(tk, module->observed.generation != 0, TK_ERR_STATE,
                   "%s has not run while observed: call tk_set_observed first", module->type))
        return TK_NO_TENSOR;
    return tk__handle(tk__argument(tk, module->observed, "the output"));
}

// Every output of a module passes through this. An observed one goes on as a view that keeps its
// gradient, and so also outlives the temporaries of the modules around it.
TK__PRIVATE tk_tensor tk__show_observers(tk_context *tk, tk_module *module, tk_tensor output) {
    tk__tensor *y = module->observers > 0 ? tk__find(tk, output) : NULL;
    tk__tensor *view = y ? tk__plain_view(tk, y) : NULL;
    if (!view)
        return output;
    view->keeps_grad = true;
    view->has_classes_last = y->has_classes_last;
    module->observed = view->handle;
    return view->handle;
}

TK__PRIVATE tk__forward_wrapper tk__wrapper_of(const tk_module *module) {
    return module->gate ? module->gate : module->forward_checkpointed;
}

TK__PRIVATE tk_tensor tk__forward_wrapped(tk_context *tk, tk_module *module, tk_tensor input) {
    tk_batch batch = {1, {input}, {"input"}};
    tk_batch outputs;
    tk__wrapper_of(module)(tk, module, false, &batch, &outputs);
    return outputs.count > 0 ? outputs.tensors[0] : TK_NO_TENSOR;
}

TK_API tk_tensor tk_forward(tk_module *module, tk_tensor input) {
    tk_context *tk = tk__enter_object(module, __func__);
    if (!tk || !tk__check_has_forward(tk, module))
        return TK_NO_TENSOR;
    tk_scope scope = tk_scope_begin(tk);
    const char *outer = tk__enter_module(tk, module, &input, 1);
    tk_tensor output = tk__wrapper_of(module) ? tk__forward_wrapped(tk, module, input)
                                              : module->forward(tk, module, input);
    if (tk__enter(tk, __func__))
        tk__passed_argument(tk, output, "the result of the forward function");
    output = tk__show_observers(tk, module, output);
    tk__leave_module(tk, module, outer, &output, 1);
    tk__blame(tk, module);
    if (tk_failed(tk))
        output = TK_NO_TENSOR;
    tk__drop_temporaries(tk, scope, &output, 1);
    return output;
}

TK_API void tk_forward_batch(tk_module *module, const tk_batch *batch, tk_batch *outputs) {
    if (outputs)
        outputs->count = 0;
    tk_context *tk = tk__enter_object(module, __func__);
    if (!tk || !tk__check_batch(tk, batch) ||
        !tk__check_given(tk, outputs != NULL, "the place for the outputs"))
        return;
    if (!module->forward_batch) {
        tk_put(tk, outputs, "output", tk_forward(module, tk_get(tk, batch, "input")));
        return;
    }
    tk_scope scope = tk_scope_begin(tk);
    const char *outer = tk__enter_module(tk, module, batch->tensors, batch->count);
    if (tk__wrapper_of(module))
        tk__wrapper_of(module)(tk, module, true, batch, outputs);
    else
        module->forward_batch(tk, module, batch, outputs);
    if (outputs->count > 0)
        outputs->tensors[0] = tk__show_observers(tk, module, outputs->tensors[0]);
    tk__leave_module(tk, module, outer, outputs->tensors, outputs->count);
    tk__blame(tk, module);
    tk__drop_temporaries(tk, scope, outputs->tensors, outputs->count);
}
