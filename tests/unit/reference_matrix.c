#include "reference.h"

// Options: whether to transpose a, and b.
RUN(matmul) {
    return tk_matmul(tk, in[0], in[1], &(tk_matmul_desc){test->options[0], test->options[1]});
}

REFERENCE(matmul) {
    int flips_a = test->options[0];
    int flips_b = test->options[1];
    int64_t rows = in[0].shape.dims[flips_a];
    int64_t depth = in[0].shape.dims[!flips_a];
    int64_t columns = in[1].shape.dims[!flips_b];
    array y = new_array(TK_SHAPE(rows, columns));
    EACH (i, y) {
        int64_t m = i / columns;
        int64_t n = i % columns;
        for (int64_t k = 0; k < depth; k++)
            y.values[i] += in[0].values[flips_a ? k * rows + m : m * depth + k] *
                           in[1].values[flips_b ? n * depth + k : k * columns + n];
    }
    return y;
}

RUN(linear) {
    return tk_linear(tk, in[0], in[1], in[2]);
}

REFERENCE(linear) {
    int64_t outputs = in[1].shape.dims[0];
    int64_t inputs = in[1].shape.dims[1];
    tk_shape shape = in[0].shape;
    shape.dims[shape.rank - 1] = outputs;
    array y = new_array(shape);
    EACH (i, y) {
        y.values[i] = in[2].values ? in[2].values[i % outputs] : 0;
        for (int64_t k = 0; k < inputs; k++)
            y.values[i] +=
                in[0].values[i / outputs * inputs + k] * in[1].values[i % outputs * inputs + k];
    }
    return y;
}

// Options: whether to evaluate, with a running mean of 0.5 and a running variance of 2.
RUN(batch_norm) {
    tk_shape channels = TK_SHAPE(test->shapes[0].dims[1]);
    tk_batch_norm_desc desc = {in[1], in[2], tk_full(tk, channels, 0.5f), tk_full(tk, channels, 2),
                               .eval = test->options[0]};
    return tk_batch_norm(tk, in[0], &desc);
}

REFERENCE(batch_norm) {
    int64_t channels = in->shape.dims[1];
    double share = (double)channels / (double)count_of(in->shape);
    array moments = new_array(TK_SHAPE(channels, 2));
    EACH (i, *in) {
        double *moment = &moments.values[2 * index_of(in->shape, i).dims[1]];
        moment[0] += share * in->values[i];
        moment[1] += share * in->values[i] * in->values[i];
    }
    array y = new_array(in->shape);
    EACH (i, y) {
        int64_t c = index_of(y.shape, i).dims[1];
        double mean = test->options[0] ? 0.5 : moments.values[2 * c];
        double variance = test->options[0] ? 2 : moments.values[2 * c + 1] - mean * mean;
        y.values[i] = (in->values[i] - mean) / sqrt(variance + 1e-5);
        if (in[1].values)
            y.values[i] = y.values[i] * in[1].values[c] + in[2].values[c];
    }
    free(moments.values);
    return y;
}

OP(matmul);
OP(linear);
OP(batch_norm);

// Options: whether to transpose a, and b. Both have the same number of axes, three or more.
RUN(batched_matmul) {
    return run_matmul(tk, in, test);
}

REFERENCE(batched_matmul) {
    int last = in[0].shape.rank - 1;
    tk_shape shape = in[0].shape;
    for (int axis = 0; axis < last - 1; axis++)
        shape.dims[axis] = shape.dims[axis] == 1 ? in[1].shape.dims[axis] : shape.dims[axis];
    int a_depth = last - test->options[0];
    int b_depth = last - !test->options[1];
    shape.dims[last - 1] = in[0].shape.dims[2 * last - 1 - a_depth];
    shape.dims[last] = in[1].shape.dims[2 * last - 1 - b_depth];
    array y = new_array(shape);
    EACH (i, y) {
        tk_shape a = index_of(shape, i);
        tk_shape b = a;
        a.dims[2 * last - 1 - a_depth] = b.dims[last - 1];
        b.dims[2 * last - 1 - b_depth] = b.dims[last];
        for (int64_t k = 0; k < in[0].shape.dims[a_depth]; k++) {
            a.dims[a_depth] = k;
            b.dims[b_depth] = k;
            y.values[i] += *at(in[0], a) * *at(in[1], b);
        }
    }
    return y;
}

// The inputs are a square table and the ids.
RUN(embedding) {
    return tk_embedding(tk, in[1], in[0], NULL);
}

REFERENCE(embedding) {
    int64_t width = in[0].shape.dims[1];
    tk_shape shape = in[1].shape;
    shape.dims[shape.rank++] = width;
    array y = new_array(shape);
    EACH (i, y)
        y.values[i] = in[0].values[(int64_t)in[1].values[i / width] * width + i % width];
    return y;
}

// Options: whether it is RMS norm.
RUN(row_norm) {
    return (test->options[0] ? tk_rms_norm : tk_layer_norm)(
        tk, in[0], &(tk_layer_norm_desc){.weight = in[1], .bias = in[2]});
}

REFERENCE(row_norm) {
    int64_t width = in->shape.dims[in->shape.rank - 1];
    array y = new_array(in->shape);
    for (int64_t first = 0; first < count_of(y.shape); first += width) {
        const double *x = in->values + first;
        double mean = 0;
        double variance = 0;
        for (int64_t i = 0; i < width && !test->options[0]; i++)
            mean += x[i] / (double)width;
        for (int64_t i = 0; i < width; i++)
            variance += pow(x[i] - mean, 2) / (double)width;
        for (int64_t i = 0; i < width; i++)
            y.values[first + i] =
                (x[i] - mean) / sqrt(variance + 1e-5) * (in[1].values ? in[1].values[i] : 1) +
                (in[2].values ? in[2].values[i] : 0);
    }
    return y;
}

// Options: the heads, the first position.
RUN(rotary) {
    return tk_rotary(
        tk, in[0],
        &(tk_rotary_desc){.heads = test->options[0], .base = 100, .offset = test->options[1]});
}

REFERENCE(rotary) {
    int64_t half = in->shape.dims[2] / test->options[0] / 2;
    array y = new_array(in->shape);
    EACH (i, y) {
        double angle = (double)(index_of(y.shape, i).dims[1] + test->options[1]) /
                       pow(100, (double)(i % half) / (double)half);
        double partner = i % (2 * half) < half ? -in->values[i + half] : in->values[i - half];
        y.values[i] = in->values[i] * cos(angle) + partner * sin(angle);
    }
    return y;
}

// The mask hides every third key, counted through the whole batch.
static bool is_padding(int64_t key) {
    return key % 3 == 0;
}

// The inputs are the query, the key, the value and perhaps a bias. Options: the heads, whether it
// is causal, the query's offset, whether there is a mask.
RUN(attention) {
    const int64_t *keys = test->shapes[1].dims;
    int32_t mask[1000];
    for (int i = 0; i < COUNT_OF(mask); i++)
        mask[i] = !is_padding(i);
    tk_attention_desc desc = {test->options[0], test->options[1], test->options[2], .bias = in[3]};
    if (test->options[3])
        desc.mask = tk_from_ints(tk, mask, TK_SHAPE(keys[0], keys[1]));
    return tk_attention(tk, in[0], in[1], in[2], &desc);
}

// `place` is the batch, the head, the query and the key.
static double attention_weight(const array *in, const op_case *test, tk_shape place,
                               int64_t key_head) {
    const int64_t *index = place.dims;
    int64_t width = in[0].shape.dims[2] / test->options[0];
    if (test->options[1] && index[3] > index[2] + test->options[2])
        return 0;
    if (test->options[3] && is_padding(index[0] * in[1].shape.dims[1] + index[3]))
        return 0;
    const double *query = at(in[0], TK_SHAPE(index[0], index[2], index[1] * width));
    const double *key = at(in[1], TK_SHAPE(index[0], index[3], key_head * width));
    double score = 0;
    for (int64_t i = 0; i < width; i++)
        score += query[i] * key[i];
    return exp(score / sqrt((double)width) + (in[3].values ? *at(in[3], place) : 0));
}

REFERENCE(attention) {
    int64_t heads = test->options[0];
    int64_t key_heads = heads * in[1].shape.dims[2] / in[0].shape.dims[2];
    int64_t width = in[2].shape.dims[2] / key_heads;
    tk_shape rows = TK_SHAPE(in[0].shape.dims[0], in[0].shape.dims[1], heads);
    array y = new_array(TK_SHAPE(rows.dims[0], rows.dims[1], heads * width));
    for (int64_t row = 0; row < count_of(rows); row++) {
        tk_shape index = index_of(rows, row);
        int64_t key_head = index.dims[2] / (heads / key_heads);
        double sum = 0;
        for (int64_t key = 0; key < in[1].shape.dims[1]; key++) {
            double weight = attention_weight(
                in, test, TK_SHAPE(index.dims[0], index.dims[2], index.dims[1], key), key_head);
            const double *value = at(in[2], TK_SHAPE(index.dims[0], key, key_head * width));
            sum += weight;
            for (int64_t i = 0; i < width; i++)
                y.values[row * width + i] += weight * value[i];
        }
        for (int64_t i = 0; i < width && sum > 0; i++)
            y.values[row * width + i] /= sum;
    }
    return y;
}

OP(batched_matmul);
OP(embedding);
OP(row_norm);
OP(rotary);
OP(attention);
