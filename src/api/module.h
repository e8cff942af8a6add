// Modules: named weights and a forward function. A model is a module made of others.
#pragma once

#include "api/ops.h"

/// A layer or a model: named weights, children and a forward function.
typedef struct tk_module tk_module;

#define TK_MAX_LOSS_TERMS 8

/// One part of a loss, worth coefficient * sum / denominator. Batches of unequal size can be
/// weighted rightly because the sum and the denominator stay apart.
typedef struct tk_loss_term {
    char name[TK_MAX_NAME];
    tk_tensor sum;
    double denominator;
    double coefficient;
} tk_loss_term;

/// The parts of a loss, which is their sum.
typedef struct tk_loss_terms {
    int count;
    tk_loss_term terms[TK_MAX_LOSS_TERMS];
} tk_loss_terms;

/// A loss: it calls tk_add_loss_term once for each of its parts.
typedef struct tk_loss {
    void (*function)(tk_context *tk, const tk_batch *batch, const tk_batch *outputs,
                     tk_loss_terms *terms, void *user);
    void *user;
} tk_loss;

/// Adds a term whose `sum` has one element. A term with denominator 0 is worth 0.
TK_API void tk_add_loss_term(tk_context *tk, tk_loss_terms *terms, const char *name, tk_tensor sum,
                             double denominator, double coefficient);

typedef struct tk_module_desc {
    const char *type; ///< shown in the summary; default "Module"
    /// Give this or the next. Default: the "output" that forward_batch makes of "input".
    tk_tensor (*forward)(tk_context *tk, tk_module *self, tk_tensor input);
    /// For several inputs or outputs. Default: "output" is forward of "input".
    void (*forward_batch)(tk_context *tk, tk_module *self, const tk_batch *batch,
                          tk_batch *outputs);
    /// Default: the output "loss", a mean over the samples; or else "output" against "target", by
    /// cross-entropy for integers and MSE for floats.
    tk_loss loss;
    const void *settings; ///< copied; see tk_module_settings
    size_t settings_size;
    /// Describes the settings, so that tk_save_model can write them. It must outlive the module.
    const struct tk_field *fields;
} tk_module_desc;

/// Makes your own module, in training mode. Add its weights and children next.
TK_API tk_module *tk_module_create(tk_context *tk, const tk_module_desc *desc);

/// The module's own copy of the settings in its desc.
TK_API void *tk_module_settings(tk_module *module);

/// Adds a weight that is trained, starting from `initial`, and returns it. Names have no dots.
TK_API tk_tensor tk_add_parameter(tk_module *module, const char *name, tk_tensor initial);

/// Adds a weight that is saved but not trained, and returns it.
TK_API tk_tensor tk_add_buffer(tk_module *module, const char *name, tk_tensor initial);

/// Makes `child` a part of `module`, which frees it when it goes itself. Returns `child`.
TK_API tk_module *tk_add_child(tk_module *module, const char *name, tk_module *child);

/// The descendant with a dotted name such as "encoder.0".
TK_API tk_module *tk_child(tk_module *module, const char *name);

/// The parameter or buffer with a dotted name such as "0.weight", in PyTorch's shape. Read it
/// with tk_floats and set it with tk_assign.
TK_API tk_tensor tk_weight(tk_module *module, const char *name);

typedef void (*tk_weight_visitor)(tk_context *tk, const char *name, tk_tensor weight,
                                  bool is_parameter, void *user);

/// Calls `visit` for every parameter and buffer, a module's own before its children's.
TK_API void tk_visit_weights(tk_module *module, tk_weight_visitor visit, void *user);

/// The number of values in the parameters, frozen ones included. Tied ones count once.
TK_API int64_t tk_parameter_count(tk_module *module);

/// Freezes or thaws parameters. Frozen ones get no gradient and no step, but are still saved.
/// `names` is NULL for all, or a dotted name of a parameter or a child in which * stands for any
/// text: "encoder", "blocks.*.norm", "*bias". Matching nothing is an error.
TK_API void tk_set_frozen(tk_module *module, const char *names, bool frozen);

/// Makes the parameter `name` the very tensor that `source_name` is, of the same shape. It then
/// has one gradient and one optimizer state. Tie before calling tk_optimize.
TK_API void tk_tie_weights(tk_module *module, const char *name, const char *source_name);

/// A deep copy, with the same modes, frozen parameters, ties and shared children, but without
/// gradients or observers. Settings are copied byte for byte, so keep no handles in them.
TK_API tk_module *tk_clone(tk_module *module);

/// A clone in `tk`, in evaluation mode, of another context's model, which shares its weights'
/// memory. No other thread may use either context during the call. After it they are independent:
/// whoever changes a weight gets a copy of it first, and they can be destroyed in any order.
TK_API tk_module *tk_borrow_model(tk_context *tk, tk_module *model);

/// Moves each parameter of `target` the part `share` of the way to that of `source`, and copies
/// the buffers. A share of 1 copies all exactly; 0.001 keeps a moving average with decay 0.999.
/// Names and shapes must match. After a failure the target is as it was.
TK_API void tk_blend_weights(tk_module *target, tk_module *source, double share);

/// Runs the module. Only the result stays in the caller's scope.
TK_API tk_tensor tk_forward(tk_module *module, tk_tensor input);

/// Runs the module on named inputs, and fills `outputs`.
TK_API void tk_forward_batch(tk_module *module, const tk_batch *batch, tk_batch *outputs);

/// Makes the module remember its output (its first, if it has several), also from deep within a
/// model (see tk_child). An observed layer is not fused with its neighbours.
TK_API void tk_set_observed(tk_module *module, bool observed);

/// The latest output of an observed module, which lasts as long as the scope of that pass. It can
/// be a part of a loss, and if it is on the tape, tk_grad has its gradient after tk_backward.
TK_API tk_tensor tk_observed_output(tk_module *module);

/// Trades time for memory: the forward pass keeps only the module's inputs, and tk_backward runs
/// the module again, with the random numbers, modes and weights of the first run. Buffers change
/// only once. Use it on each block of a deep model. A block with an observed layer inside, or with
/// several outputs that have gradients, keeps all.
TK_API void tk_set_activation_checkpointing(tk_module *module, bool enabled);

/// Switches the module and its children between training and evaluation, which dropout and
/// batch norm tell apart. Recording on the tape is separate: see tk_set_grad_enabled.
TK_API void tk_set_training(tk_module *module, bool training);

/// Whether the module is in training mode.
TK_API bool tk_is_training(const tk_module *module);

/// Prints a table of the layers, their weights' shapes and their parameter counts.
TK_API void tk_print_summary(tk_module *module);

/// Writes all weights as a safetensors file. Missing folders are made, and an older file is
/// replaced only once the new one is whole. A tied weight is stored under its first name only. Only
/// rank 0 writes, but all the stages of a split model must call it.
TK_API void tk_save_weights(tk_module *module, const char *path);

/// Writes the same bytes to `buffer`, and returns their number. With a NULL buffer it only counts.
TK_API size_t tk_save_weights_to_memory(tk_module *module, void *buffer, size_t capacity);

typedef struct tk_weights_desc {
    bool partial; ///< lets weights be missing from the file or from the module, but not all
    /// Weights to leave as they are, whatever the file has: patterns as in tk_set_frozen, between
    /// commas, such as "head,blocks.*.norm". A tied weight is left only if all its names match.
    const char *ignore_keys;
} tk_weights_desc;

/// Reads the weights from a safetensors file, converting their types. Names and shapes must
/// match the module's, both ways; a tied weight needs one of its names, or equal values under
/// several. After a failure the module is as it was. With a path, all ranks must call it, and get
/// rank 0's file.
TK_API void tk_load_weights(tk_module *module, tk_source source, const tk_weights_desc *desc);
