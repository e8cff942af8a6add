// What the GEMM tile works on.
#pragma once

#include "api/ops.h"
#include "base/platform.h"

#define TK__TILE_ROWS 6
#define TK__LINE_FLOATS (TK__CACHE_LINE / 4)
#define TK__RUN_FLOATS 64 // what a tile fetches ahead at a time

// Fetching ahead takes another copy of the tile, which a build for size does without.
#ifdef __OPTIMIZE_SIZE__
#define TK__MAY_FETCH_AHEAD 0
#else
#define TK__MAY_FETCH_AHEAD 1
#endif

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
    // Optional: the starts of runs that later strips need. AVX-512's tile fetches them as it goes.
    const float **ahead;
    int64_t ahead_count;
} tk__panel;
