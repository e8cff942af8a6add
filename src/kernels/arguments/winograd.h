// The constants of Winograd convolution.
#pragma once

#include "api/ops.h"
#include "base/platform.h"

// The matrices of Winograd convolution, for output tiles of 2 x 2 and of 4 x 4.
typedef enum tk__winograd_matrix {
    TK__INPUT_2,
    TK__FILTER_2,
    TK__OUTPUT_2,
    TK__INPUT_4,
    TK__FILTER_4,
    TK__OUTPUT_4,
    TK__FILTER_4_TRANSPOSED,
    TK__OUTPUT_4_TRANSPOSED
} tk__winograd_matrix;

// Each row evaluates a polynomial at one of the points 0, 1, -1 (and 2, -2) and infinity, or
// interpolates from them. See Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks".
// clang-format off
static const float tk__winograd_matrices[6][6][6] = {
    {{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, 1, 0, -1}},
    {{1, 0, 0}, {0.5f, 0.5f, 0.5f}, {0.5f, -0.5f, 0.5f}, {0, 0, 1}},
    {{1, 1, 1, 0}, {0, 1, -1, -1}},
    {{4, 0, -5, 0, 1, 0}, {0, -4, -4, 1, 1, 0}, {0, 4, -4, -1, 1, 0},
     {0, -2, -1, 2, 1, 0}, {0, 2, -1, -2, 1, 0}, {0, 4, 0, -5, 0, 1}},
    {{0.25f, 0, 0}, {-1 / 6.0f, -1 / 6.0f, -1 / 6.0f}, {-1 / 6.0f, 1 / 6.0f, -1 / 6.0f},
     {1 / 24.0f, 1 / 12.0f, 1 / 6.0f}, {1 / 24.0f, -1 / 12.0f, 1 / 6.0f}, {0, 0, 1}},
    {{1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 1}},
};
// clang-format on
