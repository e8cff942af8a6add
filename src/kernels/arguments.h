// The arguments of those SIMD loops that take more than a few.
#pragma once

#include "api/ops.h"

#define TK__TILE_ROWS 6

// A strip of C, TK__TILE_ROWS high at most: C[r][j] (+)= sum over k of A[r][k] * B[k][j].
typedef struct tk__panel {
    const float *a[TK__TILE_ROWS]; // surplus rows repeat a real one
    const int64_t *a_depth;        // A[r][k] is a[r][a_depth[k]]
    const float *b;                // may be read up to a whole vector past the last column
    int64_t b_depth_stride;
    int64_t b_tile_stride; // from one tile's columns to the next's
    float *c[TK__TILE_ROWS];
    int64_t rows;
    int64_t columns;
    int64_t depth;
    const float *bias; // for each column; optional
    bool accumulate;
    bool relu;
} tk__panel;

typedef enum tk__arithmetic {
    TK__ADD,
    TK__SUB,
    TK__MUL,
    TK__DIV
} tk__arithmetic;

// y = (x - mean) * scale + bias for each channel, and then perhaps ReLU.
typedef struct tk__channel_map {
    int64_t channels;
    const float *mean;
    const float *scale;
    const float *bias;
    bool relu;
} tk__channel_map;

// How a window slides along one axis of an image.
typedef struct tk__slide {
    int64_t input;
    int64_t output;
    int64_t kernel;
    int64_t stride;
    int64_t padding;
} tk__slide;

// A window over images stored as [N, H, W, C].
typedef struct tk__window {
    int64_t images;
    int64_t channels;
    tk__slide y;
    tk__slide x;
} tk__window;

typedef struct tk__range {
    int64_t begin;
    int64_t end;
} tk__range;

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

typedef enum tk__update_rule {
    TK__RULE_SGD,
    TK__RULE_ADAM
} tk__update_rule;

// One parameter's part in an optimizer step.
typedef struct tk__update {
    tk__update_rule rule;
    float *weights;
    const float *gradient;
    float *first_moment; // or SGD's velocity, which is NULL without momentum
    float *second_moment;
    int64_t count;
    float rate;
    float decay;  // added to the gradient, times the weight
    float shrink; // multiplies the weight
    float beta1;  // or SGD's momentum
    float gain1;  // 1 - beta1, worked out in double precision
    float beta2;
    float gain2;
    float epsilon;
    bool nesterov;
} tk__update;
