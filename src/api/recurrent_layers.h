// Recurrent layers. Sequences are batch-first: [N, T, features].
#pragma once

#include "api/module.h"

typedef struct tk_recurrent_layer_desc {
    int inputs;
    int hidden;
    int layers;    ///< stacked; default 1, at most 1024
    float dropout; ///< between the layers, in training mode
    bool bidirectional;
    bool no_bias;
} tk_recurrent_layer_desc;

/// An LSTM with PyTorch's parameters: "weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0",
/// then "weight_ih_l0_reverse" and so on. tk_forward starts from a state of zeros, and gives the
/// last layer's output at every step: [N, T, inputs] -> [N, T, directions * hidden].
TK_API tk_module *tk_lstm_layer(tk_context *tk, const tk_recurrent_layer_desc *desc);

/// A GRU, likewise.
TK_API tk_module *tk_gru_layer(tk_context *tk, const tk_recurrent_layer_desc *desc);

/// Each is [layers * directions, N, hidden]. No tensor stands for zeros.
typedef struct tk_recurrent_state {
    tk_tensor hidden;
    tk_tensor cell; ///< only an LSTM has one
} tk_recurrent_state;

/// tk_forward for an LSTM or GRU, with two optional extras. `lengths` has N integers from 0 to T:
/// steps past a sequence's length are not read, and give zeros. `state` is the state to start
/// from, and is replaced by that at each sequence's end, which is on the tape like the result.
TK_API tk_tensor tk_forward_recurrent(tk_module *layer, tk_tensor input, tk_tensor lengths,
                                      tk_recurrent_state *state);
