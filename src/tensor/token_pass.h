// A product and its cross-entropy as one op, on the labelled rows only. The gradients are worked
// out along with the loss, as those of its sum, and the backward pass has little to do but scale
// them.
#pragma once

#include "kernels/token_entropy.h"
#include "tensor/linear.h"

// One pass over the labelled rows. The next loss or metric often asks for the very same.
typedef struct tk__token_pass {
    tk__token_entropy job; // its states, labels and results are those of the labelled rows
    int64_t *places;       // of those among all rows
    const int32_t *all_labels;
    const float *class_weights;
    float smoothing;
    int32_t ignored;
    double denominator; // of the mean
    float factor;       // in a node: from the losses' sum to its output
    bool has_gradients; // they move to the loss's node
} tk__token_pass;

TK__PRIVATE void tk__free_pass_gradients(tk_context *tk, const tk__token_entropy *job) {
    tk__free(tk, job->states);
    tk__free(tk, job->tile);
    tk__free(tk, job->d_states);
    tk__free(tk, job->d_weight);
    tk__free(tk, job->d_bias);
}

TK__PRIVATE void tk__forget_pass(tk_context *tk, tk__token_pass *pass) {
    if (pass->has_gradients)
        tk__free_pass_gradients(tk, &pass->job);
    tk__free(tk, pass->job.scores);
    tk__free(tk, pass->places);
    tk__free(tk, pass->all_labels);
    tk__free(tk, pass->class_weights);
    memset(pass, 0, sizeof *pass);
}

// Copies the labelled rows' states and labels, and works out their targets.
TK__PRIVATE void tk__gather_labelled(tk__token_pass *pass, const float *all_states, float *states,
                                     int32_t *labels, float *shares, float *spread) {
    const float *weights = pass->class_weights;
    int64_t width = pass->job.width;
    for (int64_t place = 0, row = 0; row < pass->job.rows; place++) {
        if (pass->all_labels[place] == pass->ignored)
            continue;
        memcpy(states + row * width, all_states + place * width, (size_t)width * sizeof(float));
        labels[row] = pass->all_labels[place];
        float weight = weights ? weights[labels[row]] : 1;
        shares[row] = (1 - pass->smoothing) * weight;
        pass->denominator += (double)weight;
        pass->places[row++] = place;
    }
    double sum = 0;
    for (int64_t i = 0; spread && i < pass->job.classes; i++) {
        spread[i] = pass->smoothing / (float)pass->job.classes * (weights ? weights[i] : 1);
        sum += (double)spread[i];
    }
    pass->job.spread_sum = (float)sum;
}

// With the product's `node`, it also works out the gradients that this wants.
TK__PRIVATE void tk__run_token_pass(tk_context *tk, tk__token_pass *pass, const tk__product *p,
                                    const float *const operands[3], int64_t rows,
                                    const tk__node *node) {
    tk__token_entropy *job = &pass->job;
    job->tk = tk;
    job->rows = rows;
    job->width = p->depth;
    job->classes = p->columns;
    job->weight = operands[TK__RIGHT];
    job->bias = operands[TK__BIAS];
    float *states = tk__new_floats(tk, rows * job->width);
    int32_t *labels = TK__NEW(tk, int32_t, rows);
    float *shares = tk__new_floats(tk, rows);
    float *spread = pass->smoothing > 0 ? tk__new_floats(tk, job->classes) : NULL;
    job->states = states;
    job->labels = labels;
    job->shares = shares;
    job->spread = spread;
    job->scores = TK__NEW(tk, tk__token_score, rows);
    pass->places = TK__NEW(tk, int64_t, rows);
    job->trains_weight = node && node->wants_grad[TK__RIGHT];
    if (node && node->wants_grad[TK__LEFT])
        job->d_states = tk__new_zeros(tk, rows * job->width);
    if (node && node->wants_grad[TK__BIAS])
        job->d_bias = tk__new_zeros(tk, job->classes);
    if (!tk_failed(tk)) {
        tk__gather_labelled(pass, operands[TK__LEFT], states, labels, shares, spread);
        tk__token_entropy_kernel(tk, job);
    }
    tk__free(tk, labels);
    tk__free(tk, shares);
    tk__free(tk, spread);
    if (!job->trains_weight) {
        tk__free(tk, job->states);
        tk__free(tk, job->tile);
        job->states = job->tile = NULL;
    }
    pass->has_gradients = node != NULL;
}

TK__PRIVATE bool tk__has_same_labels(const tk__token_pass *pass, const tk__tensor *labels,
                                     int32_t ignored) {
    return pass->all_labels && pass->ignored == ignored &&
           memcmp(pass->all_labels, labels->data, (size_t)tk__numel(labels) * sizeof(int32_t)) == 0;
}

// Gives an input a gradient that the forward pass made, and the node has alone.
TK__PRIVATE void tk__give_scaled(tk_context *tk, const tk__node *node, int input, float *grad,
                                 float factor) {
    if (!grad || tk_failed(tk))
        return;
    tk__scale_kernel(tk, grad, grad, factor, tk__numel(node->inputs[input]));
    tk__give_gradient(tk, node, input, (float *)tk__share(grad));
}

TK__PRIVATE void tk__token_pass_backward(tk_context *tk, tk__node *node) {
    const tk__token_pass *pass = TK__SETTINGS(tk__token_pass, node);
    const tk__token_entropy *job = &pass->job;
    float factor = node->grad[0] * pass->factor;
    float *d_states = job->d_states ? tk__new_zeros(tk, tk__numel(node->inputs[TK__LEFT])) : NULL;
    for (int64_t row = 0; d_states && row < job->rows; row++)
        tk__simd(tk, arithmetic)(TK__MUL, d_states + pass->places[row] * job->width,
                                 job->d_states + row * job->width, 1, &factor, 0, job->width);
    tk__give_gradient(tk, node, TK__LEFT, d_states);
    tk__give_scaled(tk, node, TK__BIAS, job->d_bias, factor);
    float *states = job->trains_weight ? tk__new_floats(tk, job->tile_rows * job->width) : NULL;
    if (!states)
        return;
    tk__scale_kernel(tk, states, job->states + job->first_row * job->width, factor,
                     job->tile_rows * job->width);
    bool adds = job->d_weight != NULL;
    if (job->d_weight) {
        tk__scale_kernel(tk, job->d_weight, job->d_weight, factor, job->classes * job->width);
        tk__tile_weight_gradient(tk, job, states, job->d_weight, adds);
        tk__give_gradient(tk, node, TK__RIGHT, (float *)tk__share(job->d_weight));
    } else {
        float *d_weight = tk__gradient_to_add_to(tk, node, TK__RIGHT, &adds);
        if (d_weight)
            tk__tile_weight_gradient(tk, job, states, d_weight, adds);
        tk__finish_gradient(tk, node, TK__RIGHT, d_weight, adds);
    }
    tk__free(tk, states);
}

TK__PRIVATE void tk__release_token_pass(tk_context *tk, tk__node *node) {
    tk__free_pass_gradients(tk, &TK__SETTINGS(tk__token_pass, node)->job);
}
