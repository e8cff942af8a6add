// What the transforms of Winograd convolution work on.
#pragma once

#include "api/ops.h"
#include "base/platform.h"

#define TK__WINOGRAD_TILE 4 // the side of a tile of outputs
#define TK__WINOGRAD_SIDE 6 // of the inputs that it needs, and of every transformed square
#define TK__WINOGRAD_PLANES 36

// The first three go to the transformed space. The last two come back, by the transposed matrix.
typedef enum tk__winograd_transform {
    TK__FROM_INPUTS,
    TK__FROM_FILTERS,
    TK__FROM_OUTPUTS,
    TK__TO_FILTERS,
    TK__TO_OUTPUTS
} tk__winograd_transform;

// The rows belong to the points 0, a, -a, b, -b and infinity; see Lavin and Gray, "Fast Algorithms
// for Convolutional Neural Networks". The rows of -a and -b are left out: they are those before
// them with the odd columns negated. With a = 11/16 and b = 3/2, in place of the usual 1 and 2, the
// rounding error is halved, to about twice that of the direct method.
// clang-format off
static const float tk__winograd_matrices[3][4][TK__WINOGRAD_SIDE] = {
    {{1089 / 1024.0f, 0, -697 / 256.0f, 0, 1, 0},
     {0, -99 / 64.0f, -9 / 4.0f, 11 / 16.0f, 1, 0},
     {0, -363 / 512.0f, -121 / 256.0f, 3 / 2.0f, 1, 0},
     {0, 1089 / 1024.0f, 0, -697 / 256.0f, 0, 1}},
    {{1024 / 1089.0f, 0, 0},
     {-32768 / 55055.0f, -2048 / 5005.0f, -128 / 455.0f},
     {512 / 4095.0f, 256 / 1365.0f, 128 / 455.0f},
     {0, 0, 1}},
    {{1, 0, 0, 0},
     {1, 11 / 16.0f, 121 / 256.0f, 1331 / 4096.0f},
     {1, 3 / 2.0f, 9 / 4.0f, 27 / 8.0f},
     {0, 0, 0, 1}},
};
// clang-format on

// A square of pixels or of a filter's taps, and its transform. Each place of either holds `rows`
// rows of `columns` floats, a whole number of vectors.
typedef struct tk__winograd_square {
    float *places[TK__WINOGRAD_SIDE][TK__WINOGRAD_SIDE];
    int64_t place_row_stride;
    int64_t ahead; // from a place to memory that a later square will use
    float *planes;
    int64_t plane_stride;
    int64_t plane_row_stride;
    int64_t rows;
    int64_t columns;
    // For TK__TO_OUTPUTS, as in a tk__panel.
    const float *bias;
    bool accumulate;
    bool relu;
} tk__winograd_square;
