// What the gate loops of an LSTM or a GRU work on: one step of one sequence.
#pragma once

#include "base/platform.h"

// A step keeps four vectors for the backward pass. An LSTM's are its gates i, f, g and o. A GRU's
// are its gates r, z and n, and the part of n's argument that r multiplies.
#define TK__KEPT_GATES 4

typedef struct tk__cell_step {
    int64_t width;
    float *gates;             // come as the input's projection, and leave as what is kept
    const float *from_hidden; // the hidden state's projection
    float *hidden;            // updated in place
    float *cell;              // likewise, for an LSTM
} tk__cell_step;

typedef struct tk__cell_gradients {
    int64_t width;
    const float *gates;
    const float *before; // the step: an LSTM's cell state, or a GRU's hidden state
    const float *d_output;
    float *d_hidden;     // in place; leaves without the part that goes through the recurrent weight
    float *d_cell;       // in place, for an LSTM
    float *d_from_input; // may be `gates`, for an LSTM
    float *d_from_hidden; // for a GRU; an LSTM's two projections have the same gradient
} tk__cell_gradients;
