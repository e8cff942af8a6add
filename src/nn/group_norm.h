// The group norm layer.
#pragma once

#include "nn/layers.h"
#include "tensor/group_norm.h"

TK__PRIVATE tk_tensor tk__group_norm_forward(tk_context *tk, tk_module *self, tk_tensor input) {
    const tk_group_norm_layer_desc *settings = (const tk_group_norm_layer_desc *)self->settings;
    tk_group_norm_desc op = {settings->groups, tk__own_weight(self, 0), tk__own_weight(self, 1),
                             settings->epsilon};
    return tk_group_norm(tk, input, &op);
}

TK_API tk_module *tk_group_norm_layer(tk_context *tk, const tk_group_norm_layer_desc *desc) {
    TK__OPTIONS(tk_group_norm_layer_desc, options, desc);
    if (!tk__enter(tk, __func__) || !tk__check_positive(tk, "channels", options.channels) ||
        !tk__check_group_norm_options(tk, options.channels, tk__int_or(options.groups, 1),
                                      options.epsilon))
        return NULL;
    tk_module *layer =
        tk__new_layer(tk, "GroupNorm", tk__group_norm_forward, &options, sizeof options);
    if (!layer)
        return NULL;
    tk__attach_weight(layer, "weight", tk__full(tk, TK_SHAPE(options.channels), 1), true);
    tk__attach_weight(layer, "bias", tk__full(tk, TK_SHAPE(options.channels), 0), true);
    return tk__seal(tk, layer, &options, sizeof options);
}
