// Convolution, plain and transposed, in one and two dimensions. A sequence is an image of one row.
// A transposed convolution is the input gradient of a plain one with the same weight, so the two
// use the same kernels with the roles of input and output swapped.
#pragma once

#include "kernels/conv_gradients.h"
#include "tensor/folded_norm.h"
#include "tensor/linear.h"
#include "tensor/window.h"

// Any of the four descs, with its defaults filled in.
typedef struct tk__conv_options {
    int rank; // of the input and the weight
    bool is_transposed;
    int groups;
    tk__slide slides[2]; // without their sizes
    int output_padding[2];
    bool repeats_padding; // its width was left at zero
    bool repeats_output_padding;
} tk__conv_options;

// `output_padding` is NULL for a plain convolution.
TK__PRIVATE tk__conv_options tk__conv2d_options(const int stride[2], const int padding[2],
                                                const int dilation[2], int groups,
                                                const int *output_padding) {
    tk__conv_options options = TK__ZERO;
    options.rank = 4;
    options.repeats_padding = tk__repeats_padding(padding);
    options.repeats_output_padding = output_padding && tk__repeats_padding(output_padding);
    options.is_transposed = output_padding != NULL;
    options.groups = tk__int_or(groups, 1);
    for (int axis = 0; axis < 2; axis++) {
        options.slides[axis] =
            tk__slide_of(1, tk__from_pair(stride, axis, 1), tk__padding_from_pair(padding, axis),
                         tk__from_pair(dilation, axis, 1));
        if (output_padding)
            options.output_padding[axis] = tk__padding_from_pair(output_padding, axis);
    }
    return options;
}

TK__PRIVATE tk__conv_options tk__conv1d_options(int stride, int padding, int dilation, int groups,
                                                const int *output_padding) {
    tk__conv_options options = TK__ZERO;
    options.rank = 3;
    options.is_transposed = output_padding != NULL;
    options.groups = tk__int_or(groups, 1);
    options.slides[0] = tk__slide_of(1, 1, 0, 1);
    options.slides[1] = tk__slide_of(1, tk__int_or(stride, 1), padding, tk__int_or(dilation, 1));
    options.output_padding[1] = output_padding ? *output_padding : 0;
    return options;
}

TK__PRIVATE bool tk__check_conv_options(tk_context *tk, const tk__conv_options *options) {
    for (int axis = 0; axis < 2; axis++) {
        const tk__slide *slide = &options->slides[axis];
        int64_t step = tk__max(slide->stride, slide->dilation);
        int added = options->output_padding[axis];
        if (!tk__check_slide(tk, slide))
            return false;
        if (axis == 1 && options->repeats_output_padding && added >= step)
            return tk__fail_repeated(tk, "the output padding", added, "the stride", slide->stride);
        if (!tk__check_range(tk, "the output padding", added, 0, (double)step - 1))
            return false;
    }
    return tk__check_positive(tk, "groups", options->groups);
}

// Padding as wide as the kernel makes columns that see no input, so it has to be spelt out.
TK__PRIVATE bool tk__check_repeated_padding(tk_context *tk, const tk__conv_options *options,
                                            int64_t kernel_width) {
    tk__slide slide = options->slides[1];
    slide.kernel = kernel_width;
    return !options->repeats_padding || slide.padding < tk__window_extent(&slide) ||
           tk__fail_repeated(tk, "the padding", slide.padding, "the kernel",
                             tk__window_extent(&slide));
}

TK__PRIVATE bool tk__check_conv_operands(tk_context *tk, const tk__conv_options *options,
                                         const tk__tensor *x, const tk__tensor *w) {
    static const char *const weight_forms[2][2] = {
        {"[out, in / groups, K]", "[out, in / groups, KH, KW]"},
        {"[in, out / groups, K]", "[in, out / groups, KH, KW]"}};
    bool is_2d = options->rank == 4;
    if (!tk__check_form(tk, x, x->shape.rank == options->rank, "the input",
                        is_2d ? "[N, C, H, W]" : "[N, C, L]") ||
        !tk__check_form(tk, w, w->shape.rank == options->rank, "the weight",
                        weight_forms[options->is_transposed][is_2d]))
        return false;
    int groups = options->groups;
    // With no more groups than filters, the product below cannot overflow.
    if (!tk__check(tk, groups == 1 || (w->shape.dims[0] > 0 && w->shape.dims[0] % groups == 0),
                   TK_ERR_SHAPE, "the first axis of the weight %s does not divide into %d groups",
                   tk__shape_of(w).text, groups))
        return false;
    int64_t channels = options->is_transposed ? w->shape.dims[0] : w->shape.dims[1] * groups;
    return tk__check(tk, x->shape.dims[1] == channels, TK_ERR_SHAPE,
                     "the input %s has %lld channels, but the weight %s takes %lld%s",
                     tk__shape_of(x).text, (long long)x->shape.dims[1], tk__shape_of(w).text,
                     (long long)channels,
                     groups > 1 ? tk__format(" in %d groups", groups).text : "");
}

// `window` and `outputs` always describe the plain convolution.
typedef struct tk__conv {
    tk__window window;
    int64_t outputs;
    bool is_transposed;
    tk__epilogue epilogue;
} tk__conv;

// As tk__fit_window, where `x` has the size of the window's output.
TK__PRIVATE bool tk__fit_transposed_window(tk_context *tk, const tk__tensor *x,
                                           const int output_padding[2], tk__window *window) {
    tk__slide *slides[] = {&window->y, &window->x};
    for (int axis = 0; axis < 2; axis++) {
        tk__slide *slide = slides[axis];
        if (!tk__check_slide(tk, slide))
            return false;
        slide->output = tk__as_image(x->shape).dims[2 + axis];
        slide->input = tk__window_start(slide, slide->output - 1) + tk__window_extent(slide) -
                       slide->padding + output_padding[axis];
        if (!tk__check(tk, slide->output > 0 && slide->input > 0, TK_ERR_SHAPE,
                       "the input %s leaves no output with the padding %lld", tk__shape_of(x).text,
                       (long long)slide->padding))
            return false;
    }
    window->images = x->shape.dims[0];
    return true;
}

TK__PRIVATE bool tk__plan_conv(tk_context *tk, const tk__conv_options *options, const tk__tensor *x,
                               const tk__tensor *w, tk__conv *conv) {
    if (!tk__check_conv_options(tk, options) || !tk__check_conv_operands(tk, options, x, w))
        return false;
    tk_shape filters = tk__as_image(w->shape);
    tk__window *window = &conv->window;
    window->y = options->slides[0];
    window->x = options->slides[1];
    window->y.kernel = filters.dims[2];
    window->x.kernel = filters.dims[3];
    window->groups = options->groups;
    window->channels = filters.dims[1] * options->groups;
    conv->outputs = filters.dims[0];
    conv->is_transposed = options->is_transposed;
    if (conv->is_transposed ? !tk__fit_transposed_window(tk, x, options->output_padding, window)
                            : !tk__fit_window(tk, x, window))
        return false;
    if (!tk__check_repeated_padding(tk, options, window->x.kernel))
        return false;
    // This bounds the padded copies that the kernels make, so none of their offsets overflows.
    tk_shape largest =
        TK_SHAPE(window->images, tk__max(window->channels, conv->outputs),
                 window->y.input + 2 * window->y.padding, window->x.input + 2 * window->x.padding);
    return tk__check_shape(tk, &largest);
}

// The output and each gradient take as many products, by the direct method.
TK__PRIVATE void tk__count_convolution(tk_context *tk, const tk__conv *conv) {
    const tk__window *window = &conv->window;
    int64_t pixels = window->images * window->y.output * window->x.output;
    int64_t patch = window->y.kernel * window->x.kernel * (window->channels / window->groups);
    tk->flops += 2 * (double)pixels * (double)patch * (double)conv->outputs;
    if (tk->op_watcher)
        tk__note_slow_convolution(tk, window, conv->outputs);
}

TK__PRIVATE void tk__give_filter_gradient(tk_context *tk, const tk__node *node) {
    const tk__conv *conv = TK__SETTINGS(tk__conv, node);
    float *d_filters = tk__new_gradient(tk, node, TK__RIGHT);
    if (!d_filters)
        return;
    const float *x = tk__saved_or_remade(tk, node, TK__LEFT);
    tk__count_convolution(tk, conv);
    if (x && conv->is_transposed)
        tk__conv_filter_gradient(tk, &conv->window, d_filters, node->grad, x, conv->outputs);
    else if (x)
        tk__conv_filter_gradient(tk, &conv->window, d_filters, x, node->grad, conv->outputs);
    tk__give_gradient(tk, node, TK__RIGHT, d_filters);
}

TK__PRIVATE void tk__conv_backward(tk_context *tk, tk__node *node) {
    const tk__conv *conv = TK__SETTINGS(tk__conv, node);
    const tk__window *window = &conv->window;
    const tk_shape *shape = &node->output->shape;
    if (!tk__undo_epilogue(tk, node, conv->epilogue, shape->dims[0] * tk__span(shape, 2, 4),
                           shape->dims[1]))
        return;
    tk__give_filter_gradient(tk, node);
    const float *filters = tk__saved(node, TK__RIGHT);
    const float *dy = node->grad;
    // The input of a residual block has the shortcut's gradient already.
    tk__conv_output dx = TK__ZERO;
    dx.product.c = conv->is_transposed || tk__is_depthwise(window)
                       ? tk__new_gradient(tk, node, TK__LEFT)
                       : tk__gradient_to_add_to(tk, node, TK__LEFT, &dx.accumulates);
    if (!dx.product.c)
        return;
    tk__count_convolution(tk, conv);
    if (conv->is_transposed)
        tk__conv_kernel(tk, window, &dx, dy, filters, conv->outputs);
    else
        tk__conv_input_gradient(tk, window, &dx, filters, dy, conv->outputs);
    tk__finish_gradient(tk, node, TK__LEFT, dx.product.c, dx.accumulates);
}

// A sequence or its filters as an image of one row, which is stored alike.
TK__PRIVATE tk__tensor *tk__as_row(tk_context *tk, tk__tensor *x) {
    return x && x->shape.rank == 3 ? tk__view(tk, x, tk__as_image(x->shape), x->layout) : x;
}

TK__PRIVATE void tk__run_convolution(tk_context *tk, const tk__conv *conv,
                                     const tk__conv_output *out, const float *images,
                                     const float *filters) {
    const tk__window *window = &conv->window;
    tk__count_convolution(tk, conv);
    if (!conv->is_transposed) {
        tk__conv_kernel(tk, window, out, images, filters, conv->outputs);
        return;
    }
    tk__conv_output bare = tk__bare_output(out->product.c);
    tk__conv_input_gradient(tk, window, &bare, filters, images, conv->outputs);
    tk__finish_product(tk, &out->product, tk__input_pixels(window), window->channels);
}

// Whether to make an input again rather than keep it. Beside narrow convolutions that pass shows.
TK__PRIVATE bool tk__is_memory_dear(const tk_context *tk) {
    return tk->heap->limit != 0 || tk->heap->buffer.start || tk->in_use > (size_t)256 << 20;
}

TK__PRIVATE tk__tensor *tk__convolve(tk_context *tk, const tk__conv *conv, tk__tensor *x,
                                     tk__tensor *w, tk_tensor bias, const tk__folded_norm *norm) {
    const tk__window *window = &conv->window;
    tk_shape shape =
        conv->is_transposed
            ? TK_SHAPE(window->images, window->channels, window->y.input, window->x.input)
            : TK_SHAPE(window->images, conv->outputs, window->y.output, window->x.output);
    tk__tensor *inputs[] = {tk__in_layout(tk, tk__as_row(tk, x), TK__CHANNELS_LAST),
                            tk__in_layout(tk, tk__as_row(tk, w), TK__FILTER),
                            tk__optional_vector(tk, bias, shape.dims[1], "the bias")};
    tk__tensor *y = tk__new_tensor(tk, TK_DTYPE_F32, shape, TK__CHANNELS_LAST);
    tk__node *node = tk__record(tk, tk__conv_backward, y, inputs, 3, conv, sizeof *conv);
    tk__conv_output out = {tk__prepare_product(tk, node, conv->epilogue, y, inputs), shape.dims[1],
                           false, NULL, NULL};
    if (node && tk__is_memory_dear(tk))
        tk__rely_on_remaking(tk, node, TK__LEFT);
    tk__channel_map map = TK__ZERO;
    float *table = norm ? tk__fold_norm(tk, norm, shape.dims[1], &map) : NULL;
    out.norm = norm ? &map : NULL;
    tk__tensor *added = norm ? tk__find(tk, norm->shortcut) : NULL;
    if (added && tk__check_has_shape(tk, added, &shape, "the shortcut"))
        out.shortcut = tk__values(tk__channels_innermost(tk, added));
    if (!tk_failed(tk))
        tk__run_convolution(tk, conv, &out, tk__values(inputs[TK__LEFT]),
                            tk__values(inputs[TK__RIGHT]));
    tk__free(tk, table);
    return tk_failed(tk) ? NULL : y;
}

// `norm` is optional. It needs a convolution without groups or a depthwise one, not transposed.
TK__PRIVATE tk_tensor tk__fused_conv(tk_context *tk, tk_tensor input, tk_tensor weight,
                                     tk_tensor bias, const tk__conv_options *options,
                                     tk__epilogue epilogue, const tk__folded_norm *norm) {
    static const char *const names[2][2] = {{"tk_conv1d", "tk_conv2d"},
                                            {"tk_conv_transpose1d", "tk_conv_transpose2d"}};
    tk_scope op = tk__op_begin(tk, names[options->is_transposed][options->rank == 4]);
    tk__tensor *x = tk__float_argument(tk, input, "the input");
    tk__tensor *w = tk__float_argument(tk, weight, "the weight");
    tk__conv conv = TK__ZERO;
    conv.epilogue = epilogue;
    if (!x || !w || !tk__plan_conv(tk, options, x, w, &conv))
        return TK_NO_TENSOR;
    tk__window_settings traced = tk__traced_window(&conv.window);
    for (int axis = 0; axis < 2; axis++)
        traced.output_padding[axis] = options->output_padding[axis];
    if (!epilogue.activates)
        TK__TRACE(tk, conv.is_transposed ? TK__OP_CONV_TRANSPOSE : TK__OP_CONV, traced, input,
                  weight, bias);
    tk__tensor *y = tk__convolve(tk, &conv, x, w, bias, norm);
    if (y && options->rank == 3)
        y = tk__reshape(tk, y, tk__remove_axis(y->shape, 2));
    return tk__op_end(tk, op, y);
}

TK_API tk_tensor tk_conv2d(tk_context *tk, tk_tensor x, tk_tensor weight, tk_tensor bias,
                           const tk_conv2d_desc *desc) {
    TK__OPTIONS(tk_conv2d_desc, given, desc);
    tk__conv_options options =
        tk__conv2d_options(given.stride, given.padding, given.dilation, given.groups, NULL);
    return tk__fused_conv(tk, x, weight, bias, &options, tk__no_epilogue, NULL);
}

TK_API tk_tensor tk_conv1d(tk_context *tk, tk_tensor x, tk_tensor weight, tk_tensor bias,
                           const tk_conv1d_desc *desc) {
    TK__OPTIONS(tk_conv1d_desc, given, desc);
    tk__conv_options options =
        tk__conv1d_options(given.stride, given.padding, given.dilation, given.groups, NULL);
    return tk__fused_conv(tk, x, weight, bias, &options, tk__no_epilogue, NULL);
}

TK_API tk_tensor tk_conv_transpose2d(tk_context *tk, tk_tensor x, tk_tensor weight, tk_tensor bias,
                                     const tk_conv_transpose2d_desc *desc) {
    TK__OPTIONS(tk_conv_transpose2d_desc, given, desc);
    tk__conv_options options = tk__conv2d_options(given.stride, given.padding, given.dilation,
                                                  given.groups, given.output_padding);
    return tk__fused_conv(tk, x, weight, bias, &options, tk__no_epilogue, NULL);
}

TK_API tk_tensor tk_conv_transpose1d(tk_context *tk, tk_tensor x, tk_tensor weight, tk_tensor bias,
                                     const tk_conv_transpose1d_desc *desc) {
    TK__OPTIONS(tk_conv_transpose1d_desc, given, desc);
    tk__conv_options options = tk__conv1d_options(given.stride, given.padding, given.dilation,
                                                  given.groups, &given.output_padding);
    return tk__fused_conv(tk, x, weight, bias, &options, tk__no_epilogue, NULL);
}
