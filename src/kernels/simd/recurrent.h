// The gates of an LSTM and a GRU, and their gradients, for one step of one sequence.
#include "kernels/simd/alone.h"

// gates = sigmoid(gates + from_hidden).
TK__KERNEL void tk__isa(open_gates)(float *gates, const float *from_hidden, int64_t count) {
    for (int64_t i = 0; i < count; i += TK__LANES) {
        tk__vec sum =
            tk__vadd(tk__vget(gates + i, count - i), tk__vget(from_hidden + i, count - i));
        tk__vput(gates + i, tk__vsigmoid(sum), count - i);
    }
}

// The gradients behind a sigmoid and a tanh, from their results.
TK__INLINE tk__vec tk__isa(behind_sigmoid)(tk__vec grad, tk__vec y) {
    return tk__vmul(grad, tk__vmul(y, tk__vsub(tk__vset(1.0f), y)));
}

TK__INLINE tk__vec tk__isa(behind_tanh)(tk__vec grad, tk__vec y) {
    return tk__vmul(grad, tk__vsub(tk__vset(1.0f), tk__vmul(y, y)));
}

// cell = f * cell + i * g, and hidden = o * tanh(cell).
TK__KERNEL void tk__isa(lstm_step)(tk__cell_step step) {
    int64_t width = step.width;
    tk__isa(open_gates)(step.gates, step.from_hidden, 2 * width);
    tk__isa(open_gates)(step.gates + 3 * width, step.from_hidden + 3 * width, width);
    for (int64_t at = 0; at < width; at += TK__LANES) {
        int64_t left = width - at;
        float *gates = step.gates + at;
        tk__vec g = tk__vtanh(tk__vadd(tk__vget(gates + 2 * width, left),
                                       tk__vget(step.from_hidden + 2 * width + at, left)));
        tk__vec kept = tk__vmul(tk__vget(gates + width, left), tk__vget(step.cell + at, left));
        tk__vec cell = tk__vfma(tk__vget(gates, left), g, kept);
        tk__vput(gates + 2 * width, g, left);
        tk__vput(step.cell + at, cell, left);
        tk__vput(step.hidden + at, tk__vmul(tk__vget(gates + 3 * width, left), tk__vtanh(cell)),
                 left);
    }
}

TK__KERNEL void tk__isa(lstm_step_backward)(tk__cell_gradients step) {
    int64_t width = step.width;
    for (int64_t at = 0; at < width; at += TK__LANES) {
        int64_t left = width - at;
        tk__vec i = tk__vget(step.gates + at, left);
        tk__vec f = tk__vget(step.gates + width + at, left);
        tk__vec g = tk__vget(step.gates + 2 * width + at, left);
        tk__vec o = tk__vget(step.gates + 3 * width + at, left);
        tk__vec before = tk__vget(step.before + at, left);
        tk__vec squashed = tk__vtanh(tk__vfma(i, g, tk__vmul(f, before)));
        tk__vec d_hidden =
            tk__vadd(tk__vget(step.d_hidden + at, left), tk__vget(step.d_output + at, left));
        tk__vec d_cell = tk__vadd(tk__vget(step.d_cell + at, left),
                                  tk__isa(behind_tanh)(tk__vmul(d_hidden, o), squashed));
        float *d_gates = step.d_from_input + at;
        tk__vput(d_gates, tk__isa(behind_sigmoid)(tk__vmul(d_cell, g), i), left);
        tk__vput(d_gates + width, tk__isa(behind_sigmoid)(tk__vmul(d_cell, before), f), left);
        tk__vput(d_gates + 2 * width, tk__isa(behind_tanh)(tk__vmul(d_cell, i), g), left);
        tk__vput(d_gates + 3 * width, tk__isa(behind_sigmoid)(tk__vmul(d_hidden, squashed), o),
                 left);
        tk__vput(step.d_cell + at, tk__vmul(d_cell, f), left);
        tk__vput(step.d_hidden + at, tk__vset(0.0f), left);
    }
}

// n = tanh(the input's part + r * the hidden state's part), and hidden = n + z * (hidden - n).
TK__KERNEL void tk__isa(gru_step)(tk__cell_step step) {
    int64_t width = step.width;
    tk__isa(open_gates)(step.gates, step.from_hidden, 2 * width);
    for (int64_t at = 0; at < width; at += TK__LANES) {
        int64_t left = width - at;
        float *gates = step.gates + at;
        tk__vec recalled = tk__vget(step.from_hidden + 2 * width + at, left);
        tk__vec n =
            tk__vtanh(tk__vfma(tk__vget(gates, left), recalled, tk__vget(gates + 2 * width, left)));
        tk__vec gap = tk__vsub(tk__vget(step.hidden + at, left), n);
        tk__vput(gates + 2 * width, n, left);
        tk__vput(gates + 3 * width, recalled, left);
        tk__vput(step.hidden + at, tk__vfma(tk__vget(gates + width, left), gap, n), left);
    }
}

TK__KERNEL void tk__isa(gru_step_backward)(tk__cell_gradients step) {
    int64_t width = step.width;
    for (int64_t at = 0; at < width; at += TK__LANES) {
        int64_t left = width - at;
        tk__vec r = tk__vget(step.gates + at, left);
        tk__vec z = tk__vget(step.gates + width + at, left);
        tk__vec n = tk__vget(step.gates + 2 * width + at, left);
        tk__vec recalled = tk__vget(step.gates + 3 * width + at, left);
        tk__vec gap = tk__vsub(tk__vget(step.before + at, left), n);
        tk__vec d_hidden =
            tk__vadd(tk__vget(step.d_hidden + at, left), tk__vget(step.d_output + at, left));
        tk__vec d_n = tk__isa(behind_tanh)(tk__vmul(d_hidden, tk__vsub(tk__vset(1.0f), z)), n);
        tk__vput(step.d_from_input + at, tk__isa(behind_sigmoid)(tk__vmul(d_n, recalled), r), left);
        tk__vput(step.d_from_input + width + at,
                 tk__isa(behind_sigmoid)(tk__vmul(d_hidden, gap), z), left);
        tk__vput(step.d_from_input + 2 * width + at, d_n, left);
        tk__vput(step.d_from_hidden + 2 * width + at, tk__vmul(d_n, r), left);
        tk__vput(step.d_hidden + at, tk__vmul(d_hidden, z), left);
    }
    memcpy(step.d_from_hidden, step.d_from_input, (size_t)(2 * width) * sizeof(float));
}
