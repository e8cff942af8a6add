// The functions that exported C calls, as text. All arrays are row-major in PyTorch's shapes.
#pragma once

#include "base/platform.h"

// In the order of tk__c_kernels. One may use those before it.
typedef enum tk__c_kernel {
    TK__C_WINDOW,
    TK__C_SIGMOID,
    TK__C_DOT,
    TK__C_LINEAR,
    TK__C_CONV,
    TK__C_POOL,
    TK__C_SOFTMAX,
    TK__C_NORM,
    TK__C_GRU,
    TK__C_LSTM,
    TK__C_KERNELS
} tk__c_kernel;

static const char *const tk__c_kernels[TK__C_KERNELS] = {
    "// How a window moves along one axis of an image.\n"
    "typedef struct axis {\n"
    "    int in, out, size, stride, padding, dilation;\n"
    "} axis;\n\n",

    "static float sigmoid(float x) {\n"
    "    return 1 / (1 + expf(-x));\n"
    "}\n\n",

    "// One output of a linear layer. The bias may be NULL.\n"
    "static float dot(const float *x, const float *weight, const float *bias, int inputs, int o) "
    "{\n"
    "    float sum = 0;\n"
    "    for (int i = 0; i < inputs; i++)\n"
    "        sum += x[i] * weight[o * inputs + i];\n"
    "    return bias ? sum + bias[o] : sum;\n"
    "}\n\n",

    "// x [rows, inputs] and weight [outputs, inputs] -> y [rows, outputs].\n"
    "static void linear(float *y, const float *x, const float *weight, const float *bias, int "
    "rows,\n"
    "                   int inputs, int outputs) {\n"
    "    for (int row = 0; row < rows; row++)\n"
    "        for (int o = 0; o < outputs; o++)\n"
    "            *y++ = dot(x + row * inputs, weight, bias, inputs, o);\n"
    "}\n\n",

    "// One filter [channels, h.size, w.size] at one place of the output.\n"
    "static float filter_at(const float *x, const float *filter, int channels, const axis *h,\n"
    "                       const axis *w, int row, int column) {\n"
    "    float sum = 0;\n"
    "    for (int i = 0; i < h->size; i++) {\n"
    "        int r = row * h->stride - h->padding + i * h->dilation;\n"
    "        for (int j = 0; j < w->size; j++) {\n"
    "            int c = column * w->stride - w->padding + j * w->dilation;\n"
    "            if (r < 0 || r >= h->in || c < 0 || c >= w->in)\n"
    "                continue;\n"
    "            for (int k = 0; k < channels; k++)\n"
    "                sum += x[(k * h->in + r) * w->in + c] * filter[(k * h->size + i) * w->size + "
    "j];\n"
    "        }\n"
    "    }\n"
    "    return sum;\n"
    "}\n\n"
    "// x [inputs, h.in, w.in] -> y [outputs, h.out, w.out]. The bias may be NULL.\n"
    "static void conv(float *y, const float *x, const float *weight, const float *bias, int "
    "inputs,\n"
    "                 int outputs, int groups, const axis *window) {\n"
    "    const axis *h = window, *w = window + 1;\n"
    "    int channels = inputs / groups;\n"
    "    for (int o = 0; o < outputs; o++) {\n"
    "        const float *group = x + o / (outputs / groups) * channels * h->in * w->in;\n"
    "        const float *filter = weight + o * channels * h->size * w->size;\n"
    "        for (int row = 0; row < h->out; row++)\n"
    "            for (int column = 0; column < w->out; column++)\n"
    "                *y++ = filter_at(group, filter, channels, h, w, row, column) +\n"
    "                       (bias ? bias[o] : 0);\n"
    "    }\n"
    "}\n\n",

    "typedef enum pooling { POOL_MAX, POOL_MEAN, POOL_MEAN_WITH_PADDING } pooling;\n\n"
    "// Where window number i begins and ends. Windows of size 0 adapt to the output's size.\n"
    "static void window_span(const axis *a, int i, int *begin, int *end) {\n"
    "    int first = a->size ? i * a->stride - a->padding : i * a->in / a->out;\n"
    "    int last = a->size ? first + a->size : ((i + 1) * a->in + a->out - 1) / a->out;\n"
    "    *begin = first < 0 ? 0 : first;\n"
    "    *end = last > a->in ? a->in : last;\n"
    "}\n\n"
    "static float pool_at(const float *x, pooling kind, const axis *h, const axis *w, int row,\n"
    "                     int column) {\n"
    "    int top, bottom, left, right;\n"
    "    window_span(h, row, &top, &bottom);\n"
    "    window_span(w, column, &left, &right);\n"
    "    float sum = 0, largest = -INFINITY;\n"
    "    for (int r = top; r < bottom; r++) {\n"
    "        for (int c = left; c < right; c++) {\n"
    "            float value = x[r * w->in + c];\n"
    "            sum += value;\n"
    "            largest = value > largest || isnan(value) ? value : largest;\n"
    "        }\n"
    "    }\n"
    "    int count = kind == POOL_MEAN ? (bottom - top) * (right - left) : h->size * w->size;\n"
    "    return kind == POOL_MAX ? largest : sum / (float)count;\n"
    "}\n\n"
    "// x [channels, h.in, w.in] -> y [channels, h.out, w.out].\n"
    "static void pool(float *y, const float *x, pooling kind, int channels, const axis *window) {\n"
    "    const axis *h = window, *w = window + 1;\n"
    "    for (int k = 0; k < channels; k++)\n"
    "        for (int row = 0; row < h->out; row++)\n"
    "            for (int column = 0; column < w->out; column++)\n"
    "                *y++ = pool_at(x + k * h->in * w->in, kind, h, w, row, column);\n"
    "}\n\n",

    "// Along the middle axis of [outer, count, inner].\n"
    "static void softmax(float *y, const float *x, int outer, int count, int inner, int as_log) {\n"
    "    for (int line = 0; line < outer * inner; line++) {\n"
    "        int first = line / inner * count * inner + line % inner, end = first + count * "
    "inner;\n"
    "        float largest = -INFINITY, sum = 0;\n"
    "        for (int i = first; i < end; i += inner)\n"
    "            largest = x[i] > largest ? x[i] : largest;\n"
    "        for (int i = first; i < end; i += inner)\n"
    "            sum += expf(x[i] - largest);\n"
    "        for (int i = first; i < end; i += inner)\n"
    "            y[i] = as_log ? x[i] - largest - logf(sum) : expf(x[i] - largest) / sum;\n"
    "    }\n"
    "}\n\n",

    "// Scales each row to a mean square of 1, if `centres` after taking its mean away.\n"
    "static void normalise(float *y, const float *x, int rows, int width, float epsilon,\n"
    "                      int centres) {\n"
    "    for (int row = 0; row < rows; row++, x += width, y += width) {\n"
    "        float sum = 0, squares = 0;\n"
    "        for (int i = 0; centres && i < width; i++)\n"
    "            sum += x[i];\n"
    "        float mean = sum / (float)width;\n"
    "        for (int i = 0; i < width; i++)\n"
    "            squares += (x[i] - mean) * (x[i] - mean);\n"
    "        float scale = 1 / sqrtf(squares / (float)width + epsilon);\n"
    "        for (int i = 0; i < width; i++)\n"
    "            y[i] = (x[i] - mean) * scale;\n"
    "    }\n"
    "}\n\n",

    "// One step: x [inputs] and the state h [width] -> the next state y [width]. The weights are\n"
    "// weight_ih, weight_hh, bias_ih and bias_hh.\n"
    "static void gru_step(float *y, const float *x, const float *h, const float *const *weights,\n"
    "                     int inputs, int width) {\n"
    "    for (int i = 0; i < width; i++) {\n"
    "        float from_x[3], from_h[3];\n"
    "        for (int gate = 0; gate < 3; gate++) {\n"
    "            from_x[gate] = dot(x, weights[0], weights[2], inputs, gate * width + i);\n"
    "            from_h[gate] = dot(h, weights[1], weights[3], width, gate * width + i);\n"
    "        }\n"
    "        float reset = sigmoid(from_x[0] + from_h[0]);\n"
    "        float kept = sigmoid(from_x[1] + from_h[1]);\n"
    "        y[i] = (1 - kept) * tanhf(from_x[2] + reset * from_h[2]) + kept * h[i];\n"
    "    }\n"
    "}\n\n",

    "// One step: x [inputs] and the state h [width] -> the next state y [width]. It updates the\n"
    "// cell. The weights are weight_ih, weight_hh, bias_ih and bias_hh.\n"
    "static void lstm_step(float *y, const float *x, const float *h, const float *const *weights,\n"
    "                      int inputs, int width, float *cell) {\n"
    "    for (int i = 0; i < width; i++) {\n"
    "        float gates[4];\n"
    "        for (int gate = 0; gate < 4; gate++)\n"
    "            gates[gate] = dot(x, weights[0], weights[2], inputs, gate * width + i) +\n"
    "                          dot(h, weights[1], weights[3], width, gate * width + i);\n"
    "        cell[i] = sigmoid(gates[1]) * cell[i] + sigmoid(gates[0]) * tanhf(gates[2]);\n"
    "        y[i] = sigmoid(gates[3]) * tanhf(cell[i]);\n"
    "    }\n"
    "}\n\n",
};
