// A model's pass over a dataset without a trainer, which shows each sample's outputs to a function.
#pragma once

#include "data/loader.h"
#include "nn/module.h"

// Sees one sample's outputs, and its target of the dataset's type, or NULL if none was asked for.
typedef void (*tk__output_visitor)(const float *outputs, const void *target, void *user);

typedef struct tk__output_pass {
    int width; // of a sample's outputs
    bool has_targets;
    tk_dtype target_dtype;
    tk__output_visitor visit;
    void *user;
} tk__output_pass;

TK__PRIVATE void tk__visit_batch_outputs(tk_context *tk, const tk__output_pass *pass,
                                         tk_module *model, const tk_batch *batch) {
    const char *call = tk->call;
    tk_batch outputs = TK__ZERO;
    tk_forward_batch(model, batch, &outputs);
    tk_tensor output = tk_get(tk, &outputs, "output");
    tk_shape shape = tk_shape_of(tk, output);
    const float *values = tk_floats(tk, output);
    const char *targets = NULL;
    int64_t count = shape.dims[0];
    if (pass->has_targets) {
        tk_tensor target = tk_get(tk, batch, "target");
        count = tk_numel(tk, target);
        targets = pass->target_dtype == TK_DTYPE_I32 ? (const char *)tk_ints(tk, target)
                                                     : (const char *)tk_floats(tk, target);
    }
    if (!tk__enter(tk, call) ||
        !tk__check(tk, shape.rank == 2 && shape.dims[0] == count && shape.dims[1] == pass->width,
                   TK_ERR_SHAPE, "the model's output is %s, but must be [%lld, %d]",
                   tk__shape_text(&shape).text, (long long)count, pass->width))
        return;
    for (int64_t i = 0; i < count * pass->width; i++) {
        if (!tk__check(tk, tk__is_finite((double)values[i]), TK_ERR_NUMERIC,
                       "the model's output is not finite"))
            return;
    }
    for (int64_t i = 0; i < count && !tk_failed(tk); i++)
        pass->visit(values + i * pass->width, targets ? targets + 4 * i : NULL, pass->user);
}

TK__PRIVATE void tk__visit_outputs(tk_context *tk, const tk__output_pass *pass, tk_module *model,
                                   tk_dataset *dataset) {
    if (!tk__check_object(tk, model, "the model") || !tk__check_object(tk, dataset, "the dataset"))
        return;
    const char *call = tk->call;
    tk_loader_desc desc = TK__ZERO;
    desc.dataset = dataset;
    desc.batch_size = 256;
    tk_loader *loader = tk_loader_create(tk, &desc);
    bool was_recording = tk_set_grad_enabled(tk, false);
    tk__count_evaluation(model, 1);
    for (bool more = true; more;) {
        tk_scope scope = tk_scope_begin(tk);
        tk_batch batch;
        more = tk_next_batch(loader, &batch);
        if (more && tk__enter(tk, call))
            tk__visit_batch_outputs(tk, pass, model, &batch);
        tk_scope_end(tk, scope);
    }
    tk__count_evaluation(model, -1);
    tk_set_grad_enabled(tk, was_recording);
    tk_release(loader);
    tk__enter(tk, call);
}
