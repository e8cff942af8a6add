// The transforms of Winograd convolution: out = M in M', for a small constant matrix M.
#include "kernels/simd/alone.h"

// The sum of factors[i] * in[i] for i = first, first + step, ... Inlined with constants, a factor
// of 0 costs nothing, and neither does a 1 that comes last.
TK__INLINE tk__vec tk__isa(winograd_sum)(const float *factors, const tk__vec *in, int first,
                                         int step, int count) {
    tk__vec sum = tk__vset(0.0f);
    bool has_term = false;
    TK__UNROLL
    for (int i = count - 1; i >= 0; i--) {
        if (factors[i] == 0 || i % step != first)
            continue;
        if (factors[i] == 1)
            sum = has_term ? tk__vadd(sum, in[i]) : in[i];
        else if (has_term)
            sum = tk__vfma(in[i], tk__vset(factors[i]), sum);
        else
            sum = tk__vmul(in[i], tk__vset(factors[i]));
        has_term = true;
    }
    return sum;
}

// out [6] = M in [side].
TK__INLINE void tk__isa(winograd_spread)(tk__vec *out, const tk__vec *in, int matrix, int side) {
    out[0] = tk__isa(winograd_sum)(tk__winograd_matrices[matrix][0], in, 0, 1, side);
    TK__UNROLL
    for (int pair = 1; pair <= 2; pair++) {
        tk__vec even = tk__isa(winograd_sum)(tk__winograd_matrices[matrix][pair], in, 0, 2, side);
        tk__vec odd = tk__isa(winograd_sum)(tk__winograd_matrices[matrix][pair], in, 1, 2, side);
        out[2 * pair - 1] = tk__vadd(even, odd);
        out[2 * pair] = tk__vsub(even, odd);
    }
    out[5] = tk__isa(winograd_sum)(tk__winograd_matrices[matrix][3], in, 0, 1, side);
}

// out [side] = M' in [6].
TK__INLINE void tk__isa(winograd_gather)(tk__vec *out, const tk__vec *in, int matrix, int side) {
    const float(*m)[TK__WINOGRAD_SIDE] = tk__winograd_matrices[matrix];
    tk__vec even[] = {in[0], tk__vadd(in[1], in[2]), tk__vadd(in[3], in[4]), in[5]};
    tk__vec odd[] = {in[0], tk__vsub(in[1], in[2]), tk__vsub(in[3], in[4]), in[5]};
    TK__UNROLL
    for (int i = 0; i < side; i++) {
        const float factors[] = {m[0][i], m[1][i], m[2][i], m[3][i]};
        out[i] = tk__isa(winograd_sum)(factors, i % 2 ? odd : even, 0, 1, 4);
    }
}

// One vector of each place, `at` floats into it: along the rows, then down the columns.
TK__INLINE void tk__isa(to_planes)(const tk__winograd_square *square, int64_t at, float *planes,
                                   int matrix, int side) {
    int64_t stride = square->plane_stride;
    int64_t ahead = at + square->ahead;
    tk__vec halfway[TK__WINOGRAD_SIDE][TK__WINOGRAD_SIDE];
    tk__vec in[TK__WINOGRAD_SIDE];
    tk__vec out[TK__WINOGRAD_SIDE];
    for (int y = 0; y < side; y++) {
        TK__UNROLL
        for (int x = 0; x < side; x++) {
            in[x] = tk__vload(square->places[y][x] + at);
            tk__prefetch(square->places[y][x] + ahead);
        }
        tk__isa(winograd_spread)(halfway[y], in, matrix, side);
    }
    for (int x = 0; x < TK__WINOGRAD_SIDE; x++) {
        TK__UNROLL
        for (int y = 0; y < side; y++)
            in[y] = halfway[y][x];
        tk__isa(winograd_spread)(out, in, matrix, side);
        TK__UNROLL
        for (int y = 0; y < TK__WINOGRAD_SIDE; y++, planes += stride) {
            tk__vstore(planes, out[y]);
            tk__prefetch(planes + 2 * TK__LINE_FLOATS);
        }
    }
}

TK__INLINE void tk__isa(from_planes)(const tk__winograd_square *square, int64_t at,
                                     const float *planes, int matrix, int side) {
    int64_t stride = square->plane_stride;
    int64_t ahead = at + square->ahead;
    tk__vec halfway[TK__WINOGRAD_SIDE][TK__WINOGRAD_SIDE];
    tk__vec in[TK__WINOGRAD_SIDE];
    tk__vec out[TK__WINOGRAD_SIDE];
    for (int x = 0; x < TK__WINOGRAD_SIDE; x++) {
        TK__UNROLL
        for (int y = 0; y < TK__WINOGRAD_SIDE; y++, planes += stride)
            in[y] = tk__vload(planes);
        tk__isa(winograd_gather)(halfway[x], in, matrix, side);
    }
    bool is_output = matrix == TK__FROM_OUTPUTS;
    bool accumulate = is_output && square->accumulate;
    tk__vec bias = is_output && square->bias ? tk__vload(square->bias + at) : tk__vset(0.0f);
    tk__vec lowest = tk__vset(square->relu ? 0.0f : -INFINITY);
    for (int y = 0; y < side; y++) {
        TK__UNROLL
        for (int x = 0; x < TK__WINOGRAD_SIDE; x++)
            in[x] = halfway[x][y];
        tk__isa(winograd_gather)(out, in, matrix, side);
        TK__UNROLL
        for (int x = 0; x < side; x++) {
            float *place = square->places[y][x];
            if (is_output)
                out[x] =
                    tk__vmax(lowest, tk__vadd(out[x], accumulate ? tk__vload(place + at) : bias));
            tk__vstore(place + at, out[x]);
            tk__prefetch(place + ahead);
        }
    }
}

TK__KERNEL void tk__isa(transform_square)(tk__winograd_transform transform,
                                          const tk__winograd_square *square) {
    for (int64_t row = 0; row < square->rows; row++) {
        for (int64_t c = 0; c < square->columns; c += TK__LANES) {
            int64_t at = row * square->place_row_stride + c;
            float *planes = square->planes + row * square->plane_row_stride + c;
            if (transform == TK__FROM_INPUTS)
                tk__isa(to_planes)(square, at, planes, TK__FROM_INPUTS, TK__WINOGRAD_SIDE);
            else if (transform == TK__FROM_FILTERS)
                tk__isa(to_planes)(square, at, planes, TK__FROM_FILTERS, 3);
            else if (transform == TK__FROM_OUTPUTS)
                tk__isa(to_planes)(square, at, planes, TK__FROM_OUTPUTS, TK__WINOGRAD_TILE);
            else if (transform == TK__TO_FILTERS)
                tk__isa(from_planes)(square, at, planes, TK__FROM_FILTERS, 3);
            else
                tk__isa(from_planes)(square, at, planes, TK__FROM_OUTPUTS, TK__WINOGRAD_TILE);
        }
    }
}
