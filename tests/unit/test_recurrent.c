// LSTM and GRU layers.
#include "op_checks.h"

#define S TK_SHAPE

// The options of a case. Its inputs are x, the hidden state and, for an LSTM, the cell state.
enum {
    IS_LSTM,
    LAYERS,
    DIRECTIONS,
    HAS_LENGTHS,
    RESULT
};
enum {
    OUTPUTS,
    HIDDEN,
    CELL
};

// Element `i` of the layer's weight number `weight`.
static float weight_value(int64_t weight, int64_t i) {
    return (float)((i * 37 + i / 5 + weight * 11) % 23 - 11) / 64;
}

static void fill_weight(tk_context *tk, const char *name, tk_tensor weight, bool is_parameter,
                        void *user) {
    (void)name;
    (void)is_parameter;
    int number = (*(int *)user)++;
    float *values = malloc((size_t)tk_numel(tk, weight) * sizeof *values);
    for (int64_t i = tk_numel(tk, weight); i-- > 0;)
        values[i] = weight_value(number, i);
    tk_assign(tk, weight, tk_from_floats(tk, values, tk_shape_of(tk, weight)));
    free(values);
}

static int32_t length_of(const op_case *test, int64_t sequence) {
    int64_t steps = test->shapes[0].dims[1];
    return (int32_t)(test->options[HAS_LENGTHS] ? steps - sequence % (steps + 1) : steps);
}

RUN(recurrent) {
    tk_recurrent_layer_desc desc = {.inputs = (int)test->shapes[0].dims[2],
                                    .hidden = (int)test->shapes[1].dims[2],
                                    .layers = test->options[LAYERS],
                                    .bidirectional = test->options[DIRECTIONS] == 2};
    tk_module *layer = test->options[IS_LSTM] ? tk_lstm_layer(tk, &desc) : tk_gru_layer(tk, &desc);
    tk_visit_weights(layer, fill_weight, &(int){0});
    int32_t values[16];
    for (int i = 0; i < COUNT_OF(values); i++)
        values[i] = length_of(test, i);
    tk_tensor lengths = test->options[HAS_LENGTHS]
                            ? tk_from_ints(tk, values, S(test->shapes[0].dims[0]))
                            : TK_NO_TENSOR;
    tk_recurrent_state state = {in[1], in[2]};
    tk_tensor y = tk_forward_recurrent(layer, in[0], lengths, &state);
    tk_release(layer);
    return (tk_tensor[]){y, state.hidden, state.cell}[test->options[RESULT]];
}

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

// A row of W x + b. A bias comes two weights after its W.
static double project(int64_t weight, int64_t row, const double *x, int64_t count) {
    double sum = weight_value(weight + 2, row);
    for (int64_t k = 0; k < count; k++)
        sum += weight_value(weight, row * count + k) * x[k];
    return sum;
}

// Writes the next hidden state to `y`. An LSTM's `cell` changes in place; a GRU's is NULL.
static void plain_step(int64_t index, const double *x, int64_t inputs, const double *hidden,
                       double *cell, double *y, int64_t width) {
    for (int64_t j = 0; j < width; j++) {
        double a[4];
        double b[4];
        for (int gate = 0; gate < 4; gate++) {
            a[gate] = project(4 * index, gate * width + j, x, inputs);
            b[gate] = project(4 * index + 1, gate * width + j, hidden, width);
        }
        double first = sigmoid(a[0] + b[0]);
        double second = sigmoid(a[1] + b[1]);
        if (cell) {
            cell[j] = second * cell[j] + first * tanh(a[2] + b[2]);
            y[j] = sigmoid(a[3] + b[3]) * tanh(cell[j]);
        } else {
            y[j] = (1 - second) * tanh(a[2] + first * b[2]) + second * hidden[j];
        }
    }
}

static void plain_direction(const op_case *test, int64_t index, array x, array results[3]) {
    int64_t width = results[HIDDEN].shape.dims[2];
    int64_t direction = index % test->options[DIRECTIONS];
    for (int64_t n = 0; n < x.shape.dims[0]; n++) {
        double *hidden = at(results[HIDDEN], S(index, n, 0));
        double *cell = test->options[IS_LSTM] ? at(results[CELL], S(index, n, 0)) : NULL;
        for (int64_t step = 0; step < length_of(test, n); step++) {
            int64_t t = direction ? length_of(test, n) - 1 - step : step;
            double *y = at(results[OUTPUTS], S(n, t, direction * width));
            plain_step(index, at(x, S(n, t, 0)), x.shape.dims[2], hidden, cell, y, width);
            memcpy(hidden, y, (size_t)width * sizeof *y);
        }
    }
}

static array copy_of(array x) {
    array copy = new_array(x.shape);
    EACH (i, x)
        copy.values[i] = x.values[i];
    return copy;
}

REFERENCE(recurrent) {
    int directions = test->options[DIRECTIONS];
    array results[] = {copy_of(in[0]), copy_of(in[1]), copy_of(in[test->options[IS_LSTM] ? 2 : 1])};
    for (int level = 0; level < test->options[LAYERS]; level++) {
        array x = results[OUTPUTS];
        results[OUTPUTS] =
            new_array(S(x.shape.dims[0], x.shape.dims[1], directions * in[1].shape.dims[2]));
        for (int direction = 0; direction < directions; direction++)
            plain_direction(test, level * directions + direction, x, results);
        free(x.values);
    }
    for (int i = 0; i < COUNT_OF(results); i++) {
        if (i != test->options[RESULT])
            free(results[i].values);
    }
    return results[test->options[RESULT]];
}

OP(recurrent);

TEST(op_recurrent) {
    for (int lstm = 0; lstm < 2; lstm++) {
        const char *inputs = lstm ? "nnn" : "nn";
        CHECK_OP_CASES(
            {&recurrent_op, inputs, {S(1, 1, 1), S(1, 1, 1), S(1, 1, 1)}, {lstm, 1, 1}},
            {&recurrent_op, inputs, {S(2, 3, 2), S(2, 2, 3), S(2, 2, 3)}, {lstm, 2, 1}},
            {&recurrent_op, inputs, {S(7, 4, 5), S(4, 7, 19), S(4, 7, 19)}, {lstm, 2, 2, 1}},
            {&recurrent_op,
             inputs,
             {S(7, 4, 5), S(4, 7, 17), S(4, 7, 17)},
             {lstm, 2, 2, 1, HIDDEN}},
            {&recurrent_op,
             inputs,
             {S(5, 2, 3), S(1, 5, 101), S(1, 5, 101)},
             {lstm, 1, 1, 1, lstm ? CELL : HIDDEN}},
            {&recurrent_op, inputs, {S(2, 0, 3), S(1, 2, 2), S(1, 2, 2)}, {lstm, 1, 1, 0, HIDDEN}},
            {&recurrent_op, inputs, {S(0, 2, 3), S(1, 0, 2), S(1, 0, 2)}, {lstm, 1, 1, 1}});
    }
}

static tk_tensor squares(tk_context *tk, tk_tensor y) {
    return tk_sum(tk, tk_mul(tk, y, y), NULL);
}

static double loss_with(tk_context *tk, tk_module *model, tk_tensor x, tk_tensor weight,
                        tk_tensor values) {
    tk_tensor before = tk_detach(tk, weight);
    tk_assign(tk, weight, values);
    double loss = tk_item(tk, squares(tk, tk_forward(model, x)));
    tk_assign(tk, weight, before);
    return loss;
}

TEST(recurrent_weights_get_their_slopes_in_a_sequence) {
    const char *names[] = {"0.weight_ih_l0", "0.weight_hh_l0_reverse", "0.bias_hh_l0",
                           "1.weight_hh_l0", "1.bias_ih_l0",           "1.bias_hh_l0"};
    tk_module *lstm = tk_lstm_layer(tk, &(tk_recurrent_layer_desc){2, 3, .bidirectional = true});
    tk_module *gru = tk_gru_layer(tk, &(tk_recurrent_layer_desc){.inputs = 6, .hidden = 2});
    tk_module *model = tk_sequential(tk, (tk_module *[]){lstm, gru}, 2);
    tk_tensor x = tk_normal(tk, S(3, 4, 2), 0, 1);
    tk_backward(tk, squares(tk, tk_forward(model, x)));
    for (int i = 0; i < COUNT_OF(names); i++) {
        tk_tensor weight = tk_weight(model, names[i]);
        tk_tensor step = tk_normal(tk, tk_shape_of(tk, weight), 0, 0.003f);
        double rise = loss_with(tk, model, x, weight, tk_add(tk, weight, step)) -
                      loss_with(tk, model, x, weight, tk_sub(tk, weight, step));
        CHECK_NEAR(rise / 2, tk_item(tk, tk_sum(tk, tk_mul(tk, tk_grad(tk, weight), step), NULL)),
                   2e-6);
    }
}

// Up to seven sequences are too few for three threads, which therefore share out each step.
static tk_tensor output_and_gradients(tk_context *tk, bool is_lstm, int batch) {
    tk_recurrent_layer_desc desc = {.inputs = 3, .hidden = 213, .bidirectional = true};
    tk_module *layer = is_lstm ? tk_lstm_layer(tk, &desc) : tk_gru_layer(tk, &desc);
    tk_tensor x = tk_require_grad(tk, tk_normal(tk, S(batch, 3, 3), 0, 1));
    tk_tensor first = tk_require_grad(tk, tk_normal(tk, S(2, batch, desc.hidden), 0, 1));
    tk_tensor lengths = tk_from_ints(tk, (int32_t[]){3, 2, 0, 3, 1, 3, 2}, S(batch));
    tk_tensor y = tk_forward_recurrent(layer, x, lengths, &(tk_recurrent_state){.hidden = first});
    tk_backward(tk, squares(tk, y));
    tk_tensor parts[] = {y, tk_grad(tk, x), tk_grad(tk, first),
                         tk_grad(tk, tk_weight(layer, "weight_hh_l0_reverse"))};
    for (int i = 0; i < COUNT_OF(parts); i++)
        parts[i] = tk_reshape(tk, parts[i], S(-1));
    return tk_concat(tk, parts, COUNT_OF(parts), 0);
}

TEST(recurrent_steps_that_threads_share_give_the_same_bits) {
    (void)tk;
    for (int variant = 0; variant < 4; variant++) {
        tk_context *one = tk_create(&(tk_context_desc){.threads = 1});
        tk_context *three = tk_create(&(tk_context_desc){.threads = 3});
        tk_tensor alone = output_and_gradients(one, variant % 2, variant < 2 ? 1 : 7);
        tk_tensor shared = output_and_gradients(three, variant % 2, variant < 2 ? 1 : 7);
        const float *expected = tk_floats(one, alone);
        const float *found = tk_floats(three, shared);
        CHECK(expected && found &&
              memcmp(expected, found, (size_t)tk_numel(one, alone) * sizeof(float)) == 0);
        tk_destroy(three);
        tk_destroy(one);
    }
}

// With a state, even an empty one, the layer takes the path that has a reference above.
TEST(recurrent_layers_give_the_same_without_a_state) {
    for (int variant = 0; variant < 4; variant++) {
        tk_recurrent_layer_desc desc = {3, 19, 2, .bidirectional = variant >= 2};
        tk_module *layer = variant % 2 ? tk_lstm_layer(tk, &desc) : tk_gru_layer(tk, &desc);
        tk_tensor values = tk_normal(tk, S(3, 4, 3), 0, 1);
        tk_recurrent_state state = {0};
        tk_tensor x[2];
        tk_tensor y[2];
        for (int i = 0; i < 2; i++) {
            x[i] = tk_require_grad(tk, tk_detach(tk, values));
            y[i] = tk_forward_recurrent(layer, x[i], INTS(tk, S(3), 4, 0, 2), i ? &state : NULL);
            tk_backward(tk, squares(tk, y[i]));
        }
        CHECK(same_bits(tk, y[0], y[1]));
        CHECK(same_bits(tk, tk_grad(tk, x[0]), tk_grad(tk, x[1])));
    }
}

TEST(recurrent_padding_is_never_read_and_gates_saturate) {
    tk_module *layer = tk_lstm_layer(tk, &(tk_recurrent_layer_desc){1, 2, .bidirectional = true});
    tk_tensor x = tk_require_grad(tk, FLOATS(tk, S(2, 2, 1), 1e30f, -1e30f, 1, NAN));
    tk_tensor loss = squares(tk, tk_forward_recurrent(layer, x, INTS(tk, S(2), 2, 1), NULL));
    tk_backward(tk, loss);
    CHECK(isfinite(tk_item(tk, loss)));
    CHECK(isfinite(tk_item(tk, squares(tk, tk_grad(tk, tk_weight(layer, "weight_ih_l0"))))));
    CHECK(tk_floats(tk, tk_grad(tk, x))[3] == 0);
}

TEST(recurrent_dropout_acts_between_layers_in_training) {
    tk_module *layer = tk_gru_layer(tk, &(tk_recurrent_layer_desc){2, 9, 2, 0.5f, .no_bias = true});
    tk_tensor x = tk_normal(tk, S(2, 3, 2), 0, 1);
    CHECK(!same_bits(tk, tk_forward(layer, x), tk_forward(layer, x)));
    tk_set_training(layer, false);
    CHECK(same_bits(tk, tk_forward(layer, x), tk_forward(layer, x)));
    tk_module *single = tk_gru_layer(tk, &(tk_recurrent_layer_desc){2, 9, .dropout = 0.5f});
    CHECK(same_bits(tk, tk_forward(single, x), tk_forward(single, x)));
}

TEST(mistakes_with_recurrent_layers_are_named) {
    tk_lstm_layer(tk, &(tk_recurrent_layer_desc){.inputs = 2});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "tk_lstm_layer: hidden is 0");
    tk_lstm_layer(tk, &(tk_recurrent_layer_desc){.inputs = INT32_MAX, .hidden = INT32_MAX});
    CHECK_ERROR(tk, TK_ERR_SHAPE, "more than 2^40 elements");
    tk_module *gru = tk_gru_layer(tk, &(tk_recurrent_layer_desc){.inputs = 2, .hidden = 3});
    tk_tensor x = tk_full(tk, S(1, 4, 2), 0);
    tk_forward(gru, tk_full(tk, S(4, 2), 0));
    CHECK_ERROR(tk, TK_ERR_SHAPE, "the input is [4, 2], but must be [N, T, 2]");
    tk_forward_recurrent(gru, x, INTS(tk, S(1), 5), NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "a length is 5, but must be from 0 to 4");
    tk_forward_recurrent(gru, x, INTS(tk, S(2), 1, 1), NULL);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "lengths is [2], but must be [1]");
    tk_forward_recurrent(gru, x, TK_NO_TENSOR, &(tk_recurrent_state){.hidden = x});
    CHECK_ERROR(tk, TK_ERR_SHAPE, "the hidden state is [1, 4, 2], but must be [1, 1, 3]");
    tk_forward_recurrent(gru, x, TK_NO_TENSOR, &(tk_recurrent_state){.cell = x});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "a GRU has no cell state");
    tk_forward_recurrent(tk_flatten_layer(tk), x, TK_NO_TENSOR, NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "is a Flatten, but must be an LSTM or a GRU");
}
