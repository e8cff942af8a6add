// The transforms of Winograd convolution: out = M in M', for a small constant matrix M.
#include "kernels/simd/alone.h"

// out = M in, for one line of vectors. Inlined with constants, the zeros of M cost nothing.
TK__INLINE void tk__isa(winograd_line)(tk__vec *out, const tk__vec *in, int matrix, bool transposed,
                                       int outputs, int inputs) {
    TK__UNROLL
    for (int o = 0; o < outputs; o++) {
        bool has_term = false;
        TK__UNROLL
        for (int i = 0; i < inputs; i++) {
            float factor = transposed ? tk__winograd_matrices[matrix][i][o]
                                      : tk__winograd_matrices[matrix][o][i];
            if (factor == 0)
                continue;
            if (!has_term)
                out[o] = factor == 1 ? in[i] : tk__vmul(in[i], tk__vset(factor));
            else if (factor == 1)
                out[o] = tk__vadd(out[o], in[i]);
            else if (factor == -1)
                out[o] = tk__vsub(out[o], in[i]);
            else
                out[o] = tk__vfma(in[i], tk__vset(factor), out[o]);
            has_term = true;
        }
    }
}

// Transforms `lines` lines, whose places each point at `count` floats, a whole number of vectors.
TK__INLINE void tk__isa(winograd_lines)(float *const *targets, float *const *sources, int lines,
                                        int64_t count, int matrix, bool transposed, int outputs,
                                        int inputs) {
    for (int line = 0; line < lines; line++, sources += 6, targets += 6) {
        // Local copies, which no store can change.
        float *from[6];
        float *to[6];
        TK__UNROLL
        for (int i = 0; i < 6; i++) {
            from[i] = i < inputs ? sources[i] : NULL;
            to[i] = i < outputs ? targets[i] : NULL;
        }
        for (int64_t c = 0; c < count; c += TK__LANES) {
            tk__vec in[6];
            tk__vec out[6];
            TK__UNROLL
            for (int i = 0; i < inputs; i++)
                in[i] = tk__vload(from[i] + c);
            tk__isa(winograd_line)(out, in, matrix, transposed, outputs, inputs);
            TK__UNROLL
            for (int o = 0; o < outputs; o++)
                tk__vstore(to[o] + c, out[o]);
        }
    }
}

// One side of the transform. `targets` and `sources` are tables [lines][6].
TK__KERNEL void tk__isa(winograd_pass)(tk__winograd_matrix matrix, float *const *targets,
                                       float *const *sources, int lines, int64_t count) {
    switch (matrix) {
    case TK__INPUT_2:
        tk__isa(winograd_lines)(targets, sources, lines, count, TK__INPUT_2, false, 4, 4);
        break;
    case TK__FILTER_2:
        tk__isa(winograd_lines)(targets, sources, lines, count, TK__FILTER_2, false, 4, 3);
        break;
    case TK__OUTPUT_2:
        tk__isa(winograd_lines)(targets, sources, lines, count, TK__OUTPUT_2, false, 2, 4);
        break;
    case TK__INPUT_4:
        tk__isa(winograd_lines)(targets, sources, lines, count, TK__INPUT_4, false, 6, 6);
        break;
    case TK__FILTER_4:
        tk__isa(winograd_lines)(targets, sources, lines, count, TK__FILTER_4, false, 6, 3);
        break;
    case TK__OUTPUT_4:
        tk__isa(winograd_lines)(targets, sources, lines, count, TK__OUTPUT_4, false, 4, 6);
        break;
    case TK__FILTER_4_TRANSPOSED:
        tk__isa(winograd_lines)(targets, sources, lines, count, TK__FILTER_4, true, 3, 6);
        break;
    default:
        tk__isa(winograd_lines)(targets, sources, lines, count, TK__OUTPUT_4, true, 6, 4);
    }
}
