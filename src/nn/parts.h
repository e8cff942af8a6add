// Helpers for ready-made modules that are built from named parts.
#pragma once

#include "nn/sequential.h"

TK__PRIVATE tk_tensor tk__forward_child(tk_module *self, const char *name, tk_tensor x) {
    return tk_forward(tk_child(self, name), x);
}

// Adds a child that was made for `module`, and releases it if that fails.
TK__PRIVATE void tk__add_part(tk_module *module, const char *name, tk_module *part) {
    if (!tk_add_child(module, name, part))
        tk_release(part);
}

TK__PRIVATE tk_tensor tk__training_dropout(tk_context *tk, const tk_module *self, tk_tensor x,
                                           float probability) {
    return probability > 0 && tk_is_training(self) ? tk_dropout(tk, x, probability) : x;
}

TK__PRIVATE void tk__add_projection(tk_context *tk, tk_module *module, const char *name, int inputs,
                                    int outputs, bool no_bias) {
    tk_linear_layer_desc linear = {inputs, outputs, no_bias};
    tk__add_part(module, name, tk_linear_layer(tk, &linear));
}
