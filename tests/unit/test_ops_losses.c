// The options of cross-entropy, and the losses besides it and the squared error.
#include "op_checks.h"

#define S TK_SHAPE

static const float weights[] = {0.5f, 2, 1.25f, 3, 0.75f};

// Options: the reduction, the smoothing in tenths, whether classes are weighted. The label 1 is
// ignored.
RUN(entropy) {
    tk_cross_entropy_desc desc = {.reduction = (tk_reduction)test->options[0],
                                  .label_smoothing = (float)test->options[1] / 10};
    if (test->inputs[1] == 'l')
        desc.ignore_label = TK_SET(1);
    if (test->options[2])
        desc.class_weights = tk_from_floats(tk, weights, S(test->shapes[0].dims[1]));
    return tk_cross_entropy(tk, in[0], in[1], &desc);
}

REFERENCE(entropy) {
    bool is_soft = test->inputs[1] != 'l';
    double smoothing = test->options[1] / 10.0;
    array sums = sum_of_exp(in[0], 1);
    array losses = new_array(sums.shape);
    double counted = is_soft ? (double)count_of(sums.shape) : 0;
    EACH (i, in[0]) {
        tk_shape index = index_of(in->shape, i);
        double label = is_soft ? -1 : *at((array){sums.shape, in[1].values}, index);
        if (label == 1)
            continue;
        double weight = test->options[2] ? weights[index.dims[1]] : 1;
        double target = is_soft ? in[1].values[i] : label == (double)index.dims[1];
        counted += is_soft ? 0 : target * weight;
        target = (1 - smoothing) * target + smoothing / (double)in->shape.dims[1];
        *at(losses, index) += weight * target * (log(*at(sums, index)) - in->values[i]);
    }
    free(sums.values);
    losses.shape.rank--;
    for (int axis = 1; axis < losses.shape.rank; axis++)
        losses.shape.dims[axis] = losses.shape.dims[axis + 1];
    return reduce_losses(losses, test->options[0], counted);
}

enum {
    L1,
    HUBER,
    BINARY
};

// Options: the reduction, the loss. The last axis has 5 entries.
RUN(pairwise) {
    tk_reduction reduction = (tk_reduction)test->options[0];
    if (test->options[1] == L1)
        return tk_l1_loss(tk, in[0], in[1], reduction);
    if (test->options[1] == HUBER)
        return tk_huber_loss(tk, in[0], in[1], &(tk_huber_loss_desc){reduction, 1.5f});
    return tk_binary_cross_entropy(
        tk, in[0], in[1],
        &(tk_binary_cross_entropy_desc){reduction, tk_from_floats(tk, weights, S(5))});
}

REFERENCE(pairwise) {
    array losses = new_array(in->shape);
    EACH (i, losses) {
        double target = in[1].values[i];
        double gap = fabs(in->values[i] - target);
        double chance = 1 / (1 + exp(-in->values[i]));
        if (test->options[1] == L1)
            losses.values[i] = gap;
        else if (test->options[1] == HUBER)
            losses.values[i] = gap < 1.5 ? gap * gap / 2 : 1.5 * (gap - 0.75);
        else
            losses.values[i] =
                -weights[i % 5] * target * log(chance) - (1 - target) * log(1 - chance);
    }
    return reduce_losses(losses, test->options[0], (double)count_of(in->shape));
}

// Three samples of at most 5 times and 3 classes. The blank is 0.
static const int32_t ctc_targets[3][3] = {{1, 1, 2}, {2, 1, -1}, {-1, -1, -1}};
static const int32_t ctc_target_lengths[] = {3, 2, 0};
static const int32_t ctc_input_lengths[] = {5, 4, 2};

// Options: the reduction.
RUN(ctc) {
    tk_ctc_loss_desc desc = {.reduction = (tk_reduction)test->options[0],
                             .input_lengths = tk_from_ints(tk, ctc_input_lengths, S(3)),
                             .target_lengths = tk_from_ints(tk, ctc_target_lengths, S(3))};
    return tk_ctc_loss(tk, tk_log_softmax(tk, in[0], 2),
                       tk_from_ints(tk, (const int32_t *)ctc_targets, S(3, 3)), &desc);
}

// The probability of a path, whose digits in base 3 are its classes, or 0 if it spells another
// target.
static double path_probability(array logits, array sums, int sample, int path) {
    double probability = 1;
    int spelled = 0;
    int previous = 0;
    for (int time = 0; time < ctc_input_lengths[sample]; time++, path /= 3) {
        int label = path % 3;
        probability *= exp(*at(logits, S(time, sample, label))) / *at(sums, S(time, sample, 0));
        if (label != 0 && label != previous) {
            if (spelled == ctc_target_lengths[sample] || ctc_targets[sample][spelled] != label)
                return 0;
            spelled++;
        }
        previous = label;
    }
    return spelled == ctc_target_lengths[sample] ? probability : 0;
}

REFERENCE(ctc) {
    array sums = sum_of_exp(*in, 2);
    array losses = new_array(S(3));
    for (int sample = 0; sample < 3; sample++) {
        double total = 0;
        for (int path = 0; path < pow(3, ctc_input_lengths[sample]); path++)
            total += path_probability(*in, sums, sample, path);
        double divisor =
            test->options[0] == TK_REDUCE_MEAN ? fmax(ctc_target_lengths[sample], 1) : 1;
        losses.values[sample] = -log(total) / divisor;
    }
    free(sums.values);
    return reduce_losses(losses, test->options[0], 3);
}

OP(entropy);
OP(pairwise);
OP(ctc);

TEST(op_loss_options) {
    for (int reduction = TK_REDUCE_MEAN; reduction <= TK_REDUCE_NONE; reduction++) {
        CHECK_OP_CASES({&entropy_op, "nl", {S(9, 5), S(9)}, {reduction, 0, true}},
                       {&entropy_op, "nl", {S(3, 19), S(3)}, {reduction, 1}},
                       {&entropy_op, "nl", {S(2, 3, 2, 3), S(2, 2, 3)}, {reduction, 3, true}},
                       {&entropy_op, "np", {S(3, 7), S(3, 7)}, {reduction}},
                       {&entropy_op, "np", {S(2, 3, 2, 1), S(2, 3, 2, 1)}, {reduction, 2, true}},
                       {&pairwise_op, "sp", {S(3, 5), S(3, 5)}, {reduction, L1}},
                       {&pairwise_op, "nn", {S(7, 5), S(7, 5)}, {reduction, HUBER}},
                       {&pairwise_op, "np", {S(1, 2, 3, 5), S(1, 2, 3, 5)}, {reduction, BINARY}},
                       {&ctc_op, "n", {S(5, 3, 3)}, {reduction}});
    }
}

static void check_huge_logits(tk_context *tk) {
    tk_tensor x = tk_require_grad(tk, FLOATS(tk, S(4), 1e8f, 1e8f, -1e8f, -1e8f));
    tk_binary_cross_entropy_desc each = {.reduction = TK_REDUCE_NONE};
    tk_tensor losses = tk_binary_cross_entropy(tk, x, FLOATS(tk, S(4), 1, 0, 1, 0), &each);
    CHECK_VALUES(tk, losses, 0, 0, 1e8, 1e8, 0);
    tk_backward(tk, tk_sum(tk, losses, NULL));
    CHECK_VALUES(tk, tk_grad(tk, x), 0, 0, 1, -1, 0);
    losses = tk_binary_cross_entropy(tk, FLOATS(tk, S(2), 30, -30), FLOATS(tk, S(2), 1, 0), &each);
    CHECK_VALUES(tk, losses, 1e-19, exp(-30), exp(-30));

    tk_tensor logits = tk_require_grad(tk, FLOATS(tk, S(1, 2), 3e4f, -3e4f));
    tk_tensor loss = tk_cross_entropy(tk, logits, INTS(tk, S(1), 0),
                                      &(tk_cross_entropy_desc){.label_smoothing = 0.5f});
    CHECK_VALUES(tk, loss, 0, 1.5e4);
    tk_backward(tk, loss);
    CHECK_VALUES(tk, tk_grad(tk, logits), 1e-6, 0.25, -0.25);
    CHECK_VALUES(tk, tk_cross_entropy(tk, logits, FLOATS(tk, S(1, 2), 0.5f, 0.5f), NULL), 0, 3e4);
}

TEST(losses_survive_huge_logits) {
    on_each_isa(check_huge_logits);
}

TEST(ignored_labels_have_no_gradient_with_weights_and_smoothing) {
    tk_tensor logits = tk_require_grad(tk, FLOATS(tk, S(1, 2), 1, 2));
    tk_cross_entropy_desc desc = {.class_weights = tk_from_floats(tk, weights, S(2)),
                                  .label_smoothing = 0.1f};
    tk_tensor loss = tk_cross_entropy(tk, logits, INTS(tk, S(1), -100), &desc);
    CHECK(isnan(tk_item(tk, loss))); // as in PyTorch
    tk_backward(tk, loss);
    CHECK_VALUES(tk, tk_grad(tk, logits), 0, 0, 0);
}

TEST(cross_entropy_overwrites_only_logits_that_were_dropped) {
    tk_tensor labels = INTS(tk, S(2), 3, -100);
    tk_tensor values = tk_normal(tk, S(2, 5000), 0, 1);
    tk_tensor grads[2];
    for (int keeps = 0; keeps < 2; keeps++) {
        tk_tensor x = tk_require_grad(tk, tk_detach(tk, values));
        tk_tensor logits = tk_add(tk, x, tk_full(tk, S(1), 0));
        tk_tensor loss = tk_cross_entropy(tk, logits, labels, NULL);
        if (!keeps)
            tk_drop(tk, logits);
        size_t peak = tk_memory(tk).peak_in_use;
        tk_backward(tk, loss);
        if (keeps)
            CHECK(same_bits(tk, logits, values));
        else
            CHECK(tk_memory(tk).peak_in_use < peak + 5000 * sizeof(float));
        grads[keeps] = tk_grad(tk, x);
    }
    CHECK(same_bits(tk, grads[0], grads[1]));
}

// A repeated label needs a blank between, so the first target does not fit two times.
static void check_impossible_target(tk_context *tk) {
    for (int zeroes = 0; zeroes < 2; zeroes++) {
        tk_tensor x = tk_require_grad(tk, tk_full(tk, S(2, 2, 2), logf(0.5f)));
        tk_ctc_loss_desc desc = {.reduction = TK_REDUCE_NONE,
                                 .target_lengths = INTS(tk, S(2), 2, 1),
                                 .zero_infinity = zeroes};
        tk_tensor losses = tk_ctc_loss(tk, x, INTS(tk, S(2, 2), 1, 1, 1, 0), &desc);
        CHECK_VALUES(tk, losses, 1e-6, zeroes ? 0 : INFINITY, -log(0.75));
        tk_backward(tk, tk_sum(tk, losses, NULL));
        double lost = zeroes ? 0 : NAN;
        CHECK_VALUES(tk, tk_grad(tk, x), 1e-6, lost, lost, 1 / 6.0, -1 / 6.0, lost, lost, 1 / 6.0,
                     -1 / 6.0);
    }
    tk_tensor no_times = tk_full(tk, S(0, 1, 2), 0);
    CHECK_VALUES(tk, tk_ctc_loss(tk, no_times, INTS(tk, S(1, 1), 1), NULL), 0, INFINITY);
    CHECK_VALUES(tk, tk_ctc_loss(tk, no_times, tk_from_ints(tk, NULL, S(1, 0)), NULL), 0, 0);
}

TEST(ctc_handles_a_target_too_long_for_its_input) {
    on_each_isa(check_impossible_target);
}

TEST(losses_name_wrong_arguments) {
    tk_tensor x = tk_full(tk, S(2, 3), 0);
    tk_cross_entropy(tk, x, x, &(tk_cross_entropy_desc){.label_smoothing = 2});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "label_smoothing is 2");
    tk_cross_entropy(tk, x, x, &(tk_cross_entropy_desc){.class_weights = x});
    CHECK_ERROR(tk, TK_ERR_SHAPE, "class_weights is [2, 3], but must be [3]");
    tk_cross_entropy(tk, x, x, &(tk_cross_entropy_desc){.ignore_label = TK_SET(0)});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the labels are probabilities");
    tk_cross_entropy(tk, x, tk_full(tk, S(2), 0), NULL);
    CHECK_ERROR(tk, TK_ERR_SHAPE,
                "the prediction is [2, 3], but the target is [2] and holds floats: class labels "
                "must be integers");
    tk_binary_cross_entropy(
        tk, x, x, &(tk_binary_cross_entropy_desc){.pos_weight = tk_full(tk, S(4, 1, 1), 1)});
    CHECK_ERROR(tk, TK_ERR_SHAPE, "pos_weight [4, 1, 1] does not broadcast");
    tk_huber_loss(tk, x, x, &(tk_huber_loss_desc){.delta = -1});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "delta is -1");

    tk_tensor frames = tk_full(tk, S(4, 1, 3), 0);
    tk_tensor target = INTS(tk, S(1, 2), 1, 2);
    tk_ctc_loss(tk, x, target, NULL);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "must be [T, N, classes]");
    tk_ctc_loss(tk, frames, target, &(tk_ctc_loss_desc){.blank = 2});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "targets[0][1] is 2");
    tk_ctc_loss(tk, frames, target, &(tk_ctc_loss_desc){.blank = 3});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "blank is 3");
    tk_ctc_loss(tk, frames, target, &(tk_ctc_loss_desc){.input_lengths = INTS(tk, S(1), 5)});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "input_lengths[0] is 5, but must be from 0 to 4");
    tk_ctc_loss(tk, frames, target, &(tk_ctc_loss_desc){.target_lengths = target});
    CHECK_ERROR(tk, TK_ERR_SHAPE, "target_lengths is [1, 2], but must be [1]");
}

// Goes through most ops on its way to the losses.
static void run_all_losses(tk_context *tk) {
    tk_tensor x = tk_require_grad(tk, tk_normal(tk, S(2, 3), 0, 1));
    tk_tensor labels = INTS(tk, S(2, 1), 1, 2);
    tk_tensor noisy = tk_sample_normal(tk, x, tk_exp(tk, tk_gather(tk, x, 1, labels)));
    tk_tensor y = tk_where(tk, tk_compare(tk, x, TK_COMPARE_LESS, noisy), x, noisy);
    y = tk_slice(tk, tk_pad(tk, y, 1, 1, 1, 0), 1, 0, 5, 2);
    tk_cross_entropy_desc desc = {.class_weights = tk_from_floats(tk, weights, S(3)),
                                  .label_smoothing = 0.1f};
    tk_binary_cross_entropy_desc binary = {.pos_weight = desc.class_weights};
    tk_tensor total = tk_cross_entropy(tk, y, tk_sample_categorical(tk, y), &desc);
    total = tk_add(tk, total, tk_cross_entropy(tk, y, x, &desc));
    total = tk_add(tk, total, tk_binary_cross_entropy(tk, y, x, &binary));
    total = tk_add(tk, total, tk_huber_loss(tk, y, x, NULL));
    total = tk_add(tk, total, tk_ctc_loss(tk, tk_reshape(tk, y, S(1, 2, 3)), labels, NULL));
    tk_backward(tk, tk_add(tk, total, tk_max(tk, y, NULL)));
}

TEST(losses_survive_the_refusal_of_any_allocation) {
    run_all_losses(NULL);
    bool was_refused = true;
    for (int refused = 1; was_refused; refused++) {
        counted_heap heap = {.fail_from = refused};
        tk_context *own =
            tk_create(&(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
        run_all_losses(own);
        was_refused = tk_error_code_of(own) == TK_ERR_MEMORY;
        CHECK_THAT(was_refused || !tk_failed(own), "%s", tk_error(own));
        tk_destroy(own);
        CHECK(heap.live_bytes == 0);
    }
}
