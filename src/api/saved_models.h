// Saved models: a folder that holds the weights and the architecture.
#pragma once

#include "api/texts.h"
#include "api/config.h"

/// Writes "model.safetensors" and "config.json" into `folder`. It takes built-in models and layers,
/// sequences of them, and your own types whose desc has `fields`. For any other, or one that was
/// changed after its constructor returned, it writes only the weights and fails with the reason.
/// It does the same rather than replace a config.json that describes no model. Only rank 0
/// writes, but all the stages of a split model must call it.
TK_API void tk_save_model(tk_module *model, const char *folder);

typedef struct tk_load_model_desc {
    const tk_registry *registry; ///< for your own types; default: the built-in models and layers
} tk_load_model_desc;

/// Builds the model that tk_save_model or tk_save_run left in `folder`, in evaluation mode, with
/// its weights, ties, frozen parameters and label names.
TK_API tk_module *tk_load_model(tk_context *tk, const char *folder, const tk_load_model_desc *desc);

/// Names the model's classes, in the order of its outputs. They are copied; a count of 0 removes
/// them.
TK_API void tk_set_label_names(tk_module *model, tk_texts names);

/// The name of a class, or NULL if it has none. It lasts until the names are set again.
TK_API const char *tk_label_name(const tk_module *model, int index);

/// The names of all of a model's classes, in the innermost scope. A pretrained classifier's class
/// that has no name has its number.
TK_API tk_texts tk_label_names(const tk_module *model);

/// The class with this name, exactly or else in any case; or, if no name is a number, with this
/// number. Blanks around it do not count. Otherwise it fails with the known labels, and gives -1.
TK_API int tk_label_index(const tk_module *model, const char *name);
