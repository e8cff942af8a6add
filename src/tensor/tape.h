// Recording ops, and the backward pass: the tape is walked from the newest node to the oldest,
// and each node whose output has a gradient hands gradients to its inputs.
#pragma once

#include "api/debug.h"
#include "kernels/strided.h"
#include "tensor/graph.h"
#include "tensor/scope.h"

TK_API bool tk_set_grad_enabled(tk_context *tk, bool enabled) {
    if (!tk)
        return false;
    bool before = !tk->no_grad;
    tk->no_grad = !enabled;
    return before;
}

TK_API void tk_set_nan_detection(tk_context *tk, bool enabled) {
    if (tk)
        tk->detect_nan = enabled;
}

TK__PRIVATE bool tk__holds_nan(const float *values, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        if (tk__is_nan(values[i]))
            return true;
    }
    return false;
}

TK__PRIVATE bool tk__will_record(const tk_context *tk, const tk__tensor *input) {
    return input && input->needs_grad && !tk->no_grad;
}

// The same as tk__record, but whether or not an input needs a gradient.
TK__PRIVATE tk__node *tk__add_node(tk_context *tk, void (*backward)(tk_context *, tk__node *),
                                   tk__tensor *output, tk__tensor *const *inputs, int count,
                                   const void *settings, size_t settings_size) {
    tk__node *node = (tk__node *)tk__allocate_zeroed(tk, 1, sizeof *node + settings_size);
    if (!node)
        return NULL;
    tk__copy_or_zero(node + 1, settings, settings_size);
    for (int i = 0; i < count; i++) {
        if (!inputs[i])
            continue;
        node->inputs[i] = inputs[i];
        node->wants_grad[i] = inputs[i]->needs_grad;
        inputs[i]->references++;
    }
    node->op = tk->call;
    node->layer = tk->layer;
    node->backward = backward;
    node->output = output;
    output->references++;
    output->needs_grad = true;
    node->serial = ++tk->tape->serial;
    node->older = tk->tape->newest_node;
    tk->tape->newest_node = node;
    return node;
}

// Puts an op on the tape with a copy of its settings. Returns NULL if no input needs a gradient;
// otherwise the caller saves what `backward` will read. Inputs may be NULL.
TK__PRIVATE tk__node *tk__record(tk_context *tk, void (*backward)(tk_context *, tk__node *),
                                 tk__tensor *output, tk__tensor *const *inputs, int count,
                                 const void *settings, size_t settings_size) {
    bool is_needed = false;
    for (int i = 0; i < count; i++)
        is_needed = is_needed || tk__will_record(tk, inputs[i]);
    if (!output || !is_needed || tk_failed(tk))
        return NULL;
    return tk__add_node(tk, backward, output, inputs, count, settings, settings_size);
}

#define TK__SETTINGS(type, node) ((const type *)(const void *)((node) + 1))

TK__PRIVATE const float *tk__saved(const tk__node *node, int index) {
    return (const float *)node->saved[index];
}

// A block for the gradient of an input, or NULL if it wants none or memory is out.
TK__PRIVATE float *tk__new_gradient(tk_context *tk, const tk__node *node, int input) {
    if (!node->wants_grad[input] || tk_failed(tk))
        return NULL;
    return tk__new_floats(tk, tk__numel(node->inputs[input]));
}

// A block for a gradient that is worked out element by element from the output's: that very
// block if nobody else has it, since it is in the cache.
TK__PRIVATE float *tk__reuse_gradient(tk_context *tk, const tk__node *node) {
    if (!tk__is_shared(node->grad))
        return (float *)tk__share(node->grad);
    return tk__new_floats(tk, tk__numel(node->output));
}

TK__PRIVATE void tk__refuse_spent_tape(tk_context *tk) {
    tk__raise(tk, TK_ERR_STATE,
              "an earlier backward pass has used up this part of the tape: add the losses and "
              "call it once, or detach the shared tensor");
}

// Takes the block `grad` over. The first gradient of a tensor is moved in; later ones are added.
TK__PRIVATE void tk__accumulate(tk_context *tk, tk__tensor *x, float *grad) {
    if (x->is_spent)
        tk__refuse_spent_tape(tk);
    if (!x->grad && !tk_failed(tk)) {
        x->grad = grad;
        return;
    }
    float *sum = NULL;
    if (!tk_failed(tk))
        sum =
            tk__is_shared(x->grad) ? tk__new_floats(tk, tk__numel(x)) : (float *)tk__share(x->grad);
    if (sum) {
        tk__arithmetic_kernel(tk, TK__ADD, sum, x->grad, grad, tk__numel(x));
        tk__free(tk, x->grad);
        x->grad = sum;
    }
    tk__free(tk, grad);
}

// Hands the block `grad`, which may be NULL, to an input.
TK__PRIVATE void tk__give_gradient(tk_context *tk, const tk__node *node, int input, float *grad) {
    if (!grad)
        return;
    tk__tensor *x = node->inputs[input];
    if (!node->wants_grad[input]) {
        tk__free(tk, grad);
        return;
    }
    if (tk->detect_nan && !tk_failed(tk) && tk__holds_nan(grad, tk__numel(x)))
        tk__raise(tk, TK_ERR_NUMERIC, "%s made a NaN in the gradient of its input %d, %s", node->op,
                  input, tk__shape_of(x).text);
    tk__accumulate(tk, x, grad);
}

// The same with a copy of `values`, which may be part of a block.
TK__PRIVATE void tk__give_copy(tk_context *tk, const tk__node *node, int input,
                               const float *values) {
    float *grad = tk__new_gradient(tk, node, input);
    if (grad)
        memcpy(grad, values, tk__bytes_of(node->inputs[input]));
    tk__give_gradient(tk, node, input, grad);
}

// For kernels that can add to a gradient. If the input has one already, this returns that very
// block, made writable, and sets `adds`; otherwise a new one. Then call tk__finish_gradient.
TK__PRIVATE float *tk__gradient_to_add_to(tk_context *tk, const tk__node *node, int input,
                                          bool *adds) {
    tk__tensor *x = node->inputs[input];
    *adds = node->wants_grad[input] && x->grad && !x->is_spent && !tk_failed(tk);
    if (!*adds)
        return tk__new_gradient(tk, node, input);
    float *grad = (float *)tk__unshared(tk, x->grad, tk__numel(x));
    if (grad)
        x->grad = grad;
    return grad;
}

// After a failure, a gradient that was there before stays where it is.
TK__PRIVATE void tk__finish_gradient(tk_context *tk, const tk__node *node, int input, float *grad,
                                     bool adds) {
    if (adds && (tk_failed(tk) || !tk->detect_nan))
        return;
    if (adds)
        node->inputs[input]->grad = NULL; // to be given again, and so checked
    tk__give_gradient(tk, node, input, grad);
}

TK__PRIVATE void tk__run_node(tk_context *tk, tk__node *node) {
    const char *outer_op = tk->backward_op;
    const char *outer_layer = tk->layer;
    tk->backward_op = node->op;
    tk->layer = node->layer;
    tk__stopwatch stopwatch = TK__ZERO;
    tk__start_stopwatch(tk, &stopwatch);
    node->backward(tk, node);
    tk__stop_stopwatch(tk, &stopwatch, tk__text_or(node->title, node->op), true);
    tk->backward_op = outer_op;
    tk->layer = outer_layer;
}

// Clipping leaves its factor to the optimizer's step, which saves a sweep over the gradients.
// Whatever else reads a parameter's gradient, or adds to it, calls this first.
TK__PRIVATE void tk__settle_gradients(tk_context *tk) {
    if (tk->owing_optimizer)
        tk->settle_gradients(tk);
}

// Runs the nodes since `scope` began that a gradient reaches. Each is freed as soon as it has run.
// After a failure they are still freed, with their half-made gradients.
TK__PRIVATE void tk__walk_tape(tk_context *tk, tk_scope scope) {
    tk__settle_gradients(tk);
    tk__node **link = &tk->tape->newest_node;
    while (*link && (*link)->serial >= scope.first) {
        tk__node *node = *link;
        tk__tensor *output = node->output;
        if (!output->grad) {
            link = &node->older;
            continue;
        }
        *link = node->older;
        node->grad = output->grad;
        output->grad = output->keeps_grad ? (float *)tk__share(node->grad) : NULL;
        output->is_spent = true;
        tk__free(tk, node->remade); // all its readers have run
        node->remade = NULL;
        if (!tk_failed(tk))
            tk__run_node(tk, node);
        uint64_t serial = node->serial;
        tk__free_node(tk, node);
        if (tk->after_node)
            tk->after_node(tk, serial);
    }
}

// The same from `root`, whose gradient is the block `seed`.
TK__PRIVATE void tk__run_backward(tk_context *tk, tk_scope scope, tk__tensor *root, float *seed) {
    if (!seed)
        return;
    tk__settle_gradients(tk);
    tk__accumulate(tk, root, seed);
    tk__walk_tape(tk, scope);
}

TK_API void tk_backward(tk_context *tk, tk_tensor loss) {
    if (!tk__enter(tk, __func__))
        return;
    tk__tensor *root = tk__float_argument(tk, loss, "the loss");
    if (!root || !tk__check_form(tk, root, tk__numel(root) == 1, "the loss", "a single value"))
        return;
    if (!tk__check(tk, root->needs_grad, TK_ERR_STATE,
                   "the loss depends on no parameter that is not frozen, or was made with "
                   "gradients disabled"))
        return;
    const float one = 1;
    tk_scope whole_tape = {1};
    tk__run_backward(tk, whole_tape, root, (float *)tk__duplicate(tk, &one, sizeof one));
}

TK_API tk_tensor tk_require_grad(tk_context *tk, tk_tensor x) {
    if (!tk__enter(tk, __func__))
        return TK_NO_TENSOR;
    tk__tensor *tensor = tk__float_argument(tk, x, "the tensor");
    if (!tensor)
        return TK_NO_TENSOR;
    tensor->needs_grad = true;
    tensor->keeps_grad = true;
    return x;
}

TK_API tk_tensor tk_grad(tk_context *tk, tk_tensor x) {
    if (!tk__enter(tk, __func__))
        return TK_NO_TENSOR;
    tk__tensor *tensor = tk__argument(tk, x, "the tensor");
    if (!tensor)
        return TK_NO_TENSOR;
    tk__settle_gradients(tk);
    return tk__handle(
        tk__wrap(tk, tk__share(tensor->grad), TK_DTYPE_F32, tensor->shape, tensor->layout));
}

TK__PRIVATE void tk__pass_through(tk_context *tk, tk__node *node) {
    tk__give_gradient(tk, node, 0, (float *)tk__share(node->grad));
}

// The same stored values, seen in another shape or layout.
TK__PRIVATE tk__tensor *tk__view(tk_context *tk, tk__tensor *x, tk_shape shape, tk__layout layout) {
    tk__tensor *y = tk__wrap(tk, tk__share(x->data), x->dtype, shape, layout);
    tk__record(tk, tk__pass_through, y, &x, 1, NULL, 0);
    return y;
}

// A view that differs from `x` in nothing but its handle.
TK__PRIVATE tk__tensor *tk__plain_view(tk_context *tk, tk__tensor *x) {
    tk__tensor *view = tk__alias(tk, x);
    tk__record(tk, tk__pass_through, view, &x, 1, NULL, 0);
    return view;
}

// A public op runs between these two. Its helpers pass NULL on after a failure, and whatever they
// make but the result is dropped at the end.
TK__PRIVATE tk_scope tk__op_begin(tk_context *tk, const char *name) {
    tk__enter(tk, name);
    tk_scope op = tk_scope_begin(tk);
    tk__watch_forward_op(tk, name, op.first);
    return op;
}

TK__PRIVATE tk_tensor tk__op_end(tk_context *tk, tk_scope op, tk__tensor *result) {
    if (result && result->serial < op.first)
        result = tk__plain_view(tk, result);
    if (result && tk->tracer)
        tk->tracer->end_op(tk, &result, 1);
    if (result && tk->detect_nan && !tk_failed(tk) && result->dtype == TK_DTYPE_F32 &&
        tk__holds_nan(tk__values(result), tk__numel(result)))
        tk__raise(tk, TK_ERR_NUMERIC, "the result %s holds a NaN", tk__shape_of(result).text);
    tk__finish_forward_op(tk, op.first);
    if (tk_failed(tk)) {
        tk_scope_end(tk, op);
        return TK_NO_TENSOR;
    }
    tk_tensor handle = tk__handle(result);
    tk__drop_temporaries(tk, op, &handle, 1);
    tk__leave(tk);
    return handle;
}
