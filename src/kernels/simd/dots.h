// Dot products between a few rows and many: the inner loops of thin products and cached attention.
#include "kernels/simd/alone.h"

// Adds `left` more of the depth, a vector at most, from `k` on.
TK__INLINE void tk__isa(dot_step)(tk__vec sums[TK__TILE_VECTORS][TK__TILE_ROWS], const float *x,
                                  const float *const *w, int64_t depth, int64_t k, int64_t left,
                                  int rows) {
    tk__vec inputs[TK__TILE_VECTORS];
    TK__UNROLL
    for (int r = 0; r < rows; r++)
        inputs[r] = tk__vget(x + r * depth + k, left);
    TK__UNROLL
    for (int j = 0; j < TK__TILE_ROWS; j++) {
        tk__vec weight = tk__vget(w[j] + k, left);
        TK__UNROLL
        for (int r = 0; r < rows; r++)
            sums[r][j] = tk__vfma(inputs[r], weight, sums[r][j]);
    }
}

// out[r][j] = x[r] . w[j]. The lanes run along the depth, and are added up at the end.
TK__INLINE void tk__isa(dot_tile)(float *out, const float *x, const float *const *w, int64_t depth,
                                  int rows) {
    tk__vec sums[TK__TILE_VECTORS][TK__TILE_ROWS];
    TK__UNROLL
    for (int r = 0; r < rows; r++) {
        TK__UNROLL
        for (int j = 0; j < TK__TILE_ROWS; j++)
            sums[r][j] = tk__vset(0.0f);
    }
    int64_t k = 0;
    for (; k + TK__LANES <= depth; k += TK__LANES)
        tk__isa(dot_step)(sums, x, w, depth, k, TK__LANES, rows);
    if (k < depth)
        tk__isa(dot_step)(sums, x, w, depth, k, depth - k, rows);
    TK__UNROLL
    for (int r = 0; r < rows; r++) {
        TK__UNROLL
        for (int j = 0; j < TK__TILE_ROWS; j++)
            out[r * TK__TILE_ROWS + j] = tk__vsum(sums[r][j]);
    }
}

// out [rows, TK__TILE_ROWS] = x [rows, depth] times each of the rows `w`.
TK__KERNEL void tk__isa(dot_strip)(float *out, const float *x, const float *const *w, int64_t rows,
                                   int64_t depth) {
    int64_t r = 0;
    for (; r + TK__TILE_VECTORS <= rows; r += TK__TILE_VECTORS)
        tk__isa(dot_tile)(out + r * TK__TILE_ROWS, x + r * depth, w, depth, TK__TILE_VECTORS);
    for (; r < rows; r++)
        tk__isa(dot_tile)(out + r * TK__TILE_ROWS, x + r * depth, w, depth, 1);
}

// sum [count] += each of TK__TILE_ROWS `rows`, from `offset` on, times its factor.
TK__KERNEL void tk__isa(add_strip)(float *sum, const float *const *rows, int64_t offset,
                                   const float *factors, int64_t count) {
    for (int64_t i = 0; i < count; i += TK__LANES) {
        tk__vec total = tk__vget(sum + i, count - i);
        TK__UNROLL
        for (int j = 0; j < TK__TILE_ROWS; j++)
            total =
                tk__vfma(tk__vget(rows[j] + offset + i, count - i), tk__vset(factors[j]), total);
        tk__vput(sum + i, total, count - i);
    }
}
