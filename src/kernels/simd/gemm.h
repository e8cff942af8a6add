// The inner loops of every matrix product and convolution.
#include "kernels/simd/alone.h"

static const int64_t tk__isa(lanes) = TK__LANES;
static const int64_t tk__isa(tile_columns) = (int64_t)TK__LANES * TK__TILE_VECTORS;

// Finishes the columns from `column` on, which fill less than a vector in each row of `sums`.
TK__KERNEL void tk__isa(gemm_edge)(const tk__panel *panel, const float *sums, int64_t column) {
    int64_t count = panel->columns - column;
    tk__vec lowest = tk__vset(panel->relu ? 0.0f : -INFINITY);
    tk__vec bias = panel->bias ? tk__vget(panel->bias + column, count) : tk__vset(0.0f);
    for (int64_t r = 0; r < panel->rows; r++) {
        float *c = panel->c[r] + column;
        tk__vec sum = tk__vadd(tk__vload(sums + r * TK__LANES),
                               panel->accumulate ? tk__vget(c, count) : bias);
        tk__vput(c, tk__vmax(lowest, sum), count);
    }
}

// Finishes one vector's columns in each of `rows` rows, of which only the last may be surplus.
TK__INLINE void tk__isa(gemm_store)(const tk__panel *panel, tk__vec *sums, int64_t column,
                                    int rows) {
    if (panel->accumulate) {
        TK__UNROLL
        for (int r = 0; r < rows; r++)
            sums[r] = tk__vadd(sums[r], tk__vload(panel->c[r] + column));
    } else if (panel->bias) {
        TK__UNROLL
        for (int r = 0; r < rows; r++)
            sums[r] = tk__vadd(sums[r], tk__vload(panel->bias + column));
    }
    if (panel->relu) {
        TK__UNROLL
        for (int r = 0; r < rows; r++)
            sums[r] = tk__vmax(tk__vset(0.0f), sums[r]);
    }
    TK__UNROLL
    for (int r = 0; r < rows; r++) {
        if (r < rows - 1 || panel->rows == rows)
            tk__vstore(panel->c[r] + column, sums[r]);
    }
}

TK__INLINE void tk__isa(fetch_run)(const float *run) {
    TK__UNROLL
    for (int i = 0; i < TK__RUN_FLOATS; i += TK__LINE_FLOATS)
        tk__prefetch_to_l2(run + i);
}

// One tile of C, held in registers while k runs. Each step loads `vectors` vectors of B and
// broadcasts `rows` values of A, for rows * vectors multiply-adds. Both counts are constants
// where this is inlined, so the loops over them unroll and `sums` never touches memory.
TK__INLINE void tk__isa(gemm_tile)(const tk__panel *panel, const float *b, int64_t column, int rows,
                                   int vectors, const float *const *ahead, int64_t fetches) {
    tk__vec sums[TK__TILE_VECTORS][TK__TILE_ROWS];
    const float *a[TK__TILE_ROWS];
    TK__UNROLL
    for (int r = 0; r < rows; r++) {
        a[r] = panel->a[r];
        TK__UNROLL
        for (int v = 0; v < vectors; v++) {
            sums[v][r] = tk__vset(0.0f);
            if (fetches == 0 && v * TK__LANES % TK__LINE_FLOATS == 0)
                tk__prefetch(panel->c[r] + column + v * TK__LANES);
        }
    }

    // The fetches are spread evenly, since a burst would hold up the loads of B behind it.
    const int64_t *end = panel->a_depth + panel->depth;
    int64_t gap = fetches > 0 ? panel->depth / fetches : 0;
    for (const int64_t *offset = panel->a_depth; offset < end; fetches--) {
        const int64_t *stop = fetches > 1 ? offset + gap : end;
        if (fetches > 0)
            tk__isa(fetch_run)(*ahead++);
        for (; offset < stop; offset++) {
            tk__vec b_row[TK__TILE_VECTORS];
            TK__UNROLL
            for (int v = 0; v < vectors; v++)
                b_row[v] = tk__vload(b + v * TK__LANES);
            TK__UNROLL
            for (int r = 0; r < rows; r++) {
                tk__vec a_value = tk__vset(a[r][*offset]);
                TK__UNROLL
                for (int v = 0; v < vectors; v++)
                    sums[v][r] = tk__vfma(a_value, b_row[v], sums[v][r]);
            }
            b += panel->b_depth_stride;
        }
    }

    TK__UNROLL
    for (int v = 0; v < vectors; v++) {
        int64_t at = column + v * TK__LANES;
        if (v < vectors - 1 || at + TK__LANES <= panel->columns) {
            tk__isa(gemm_store)(panel, sums[v], at, rows);
            continue;
        }
        float edge[TK__TILE_ROWS * TK__LANES];
        TK__UNROLL
        for (int r = 0; r < rows; r++)
            tk__vstore(edge + r * TK__LANES, sums[v][r]);
        tk__isa(gemm_edge)(panel, edge, at);
    }
}

TK__INLINE void tk__isa(gemm_tiles)(const tk__panel *panel, int rows) {
    const float *b = panel->b;
    int64_t column = 0;
#if TK__TILE_VECTORS == 4 && TK__MAY_FETCH_AHEAD
    // The whole tiles share the fetches.
    bool fetches_ahead = rows == TK__TILE_ROWS && panel->ahead_count > 0;
    int64_t tiles = fetches_ahead ? panel->columns / tk__isa(tile_columns) : 0;
    for (int64_t done = 0; tiles > 0; tiles--, column += tk__isa(tile_columns)) {
        int64_t fetches = (panel->ahead_count - done) / tiles;
        tk__isa(gemm_tile)(panel, b, column, rows, TK__TILE_VECTORS, panel->ahead + done, fetches);
        done += fetches;
        b += panel->b_tile_stride;
    }
#endif
    for (; column < panel->columns; column += tk__isa(tile_columns)) {
        int64_t left = panel->columns - column;
        if (left > (TK__TILE_VECTORS - 1) * TK__LANES)
            tk__isa(gemm_tile)(panel, b, column, rows, TK__TILE_VECTORS, NULL, 0);
#if TK__TILE_VECTORS == 4
        else if (left > 2 * TK__LANES)
            tk__isa(gemm_tile)(panel, b, column, rows, 3, NULL, 0);
        else if (left > TK__LANES)
            tk__isa(gemm_tile)(panel, b, column, rows, 2, NULL, 0);
#endif
        else
            tk__isa(gemm_tile)(panel, b, column, rows, 1, NULL, 0);
        b += panel->b_tile_stride;
    }
}

TK__KERNEL void tk__isa(gemm_panel)(const tk__panel *panel) {
    if (panel->rows > 4)
        tk__isa(gemm_tiles)(panel, TK__TILE_ROWS);
    else if (panel->rows > 2)
        tk__isa(gemm_tiles)(panel, 4);
    else
        tk__isa(gemm_tiles)(panel, 2);
}

// Copies `depth` rows of B, which start at b[offsets[k]], as [tile][k][tile_columns]. The tiles
// may all fall in one set of the cache, so each gets several rows at a time.
TK__KERNEL void tk__isa(pack_rows)(float *packed, const float *b, const int64_t *offsets,
                                   int64_t depth, int64_t columns) {
    const int64_t width = tk__isa(tile_columns);
    for (int64_t first = 0; first < depth; first += 4) {
        int64_t end = tk__min(first + 4, depth);
        for (int64_t column = 0; column < columns; column += width) {
            for (int64_t k = first; k < end; k++) {
                const float *row = b + offsets[k];
                const float *ahead = b + offsets[tk__min(k + 8, depth - 1)];
                float *target = packed + column * depth + k * width;
                TK__UNROLL
                for (int v = 0; v < TK__TILE_VECTORS; v++) {
                    int64_t at = column + v * TK__LANES;
                    if (at >= columns)
                        continue;
                    if (v * TK__LANES % TK__LINE_FLOATS == 0)
                        tk__prefetch(ahead + at);
                    tk__vstore(target + v * TK__LANES, tk__vget(row + at, columns - at));
                }
            }
        }
    }
}

// target[c][r] = source[r][c]. It moves bits only, so it serves integers too.
TK__KERNEL void tk__isa(transpose)(float *target, int64_t target_stride, const float *source,
                                   int64_t source_stride, int64_t rows, int64_t columns) {
    int64_t square_rows = rows - rows % TK__SQUARE;
    int64_t square_columns = columns - columns % TK__SQUARE;
    for (int64_t r = 0; r < square_rows; r += TK__SQUARE) {
        for (int64_t c = 0; c < square_columns; c += TK__SQUARE)
            tk__vtranspose(target + c * target_stride + r, target_stride,
                           source + r * source_stride + c, source_stride);
    }
    for (int64_t r = square_columns < columns ? 0 : square_rows; r < rows; r++) {
        for (int64_t c = r < square_rows ? square_columns : 0; c < columns; c++)
            memcpy(target + c * target_stride + r, source + r * source_stride + c, sizeof(float));
    }
}
