// Connectionist temporal classification, by the forward-backward algorithm (Graves et al., 2006).
//
// A target of L labels has 2L + 1 states: its labels, with blanks around and between them. At each
// time a path stays in its state, moves to the next, or skips a blank between different labels.
// Probabilities are held as logarithms, and each time's are shifted to a largest of 0, so that a
// long input loses no digits.
#pragma once

#include "kernels/dispatch.h"

// The impossible states on either side of a row, which spare the loops their edge cases.
#define TK__CTC_MARGIN 2

typedef struct tk__ctc_job {
    const tk_context *tk;
    const float *log_probs;        // [times, samples, classes]
    const int32_t *targets;        // [samples, most_labels]
    const int32_t *input_lengths;  // [samples], or NULL
    const int32_t *target_lengths; // likewise
    int64_t times;
    int64_t samples;
    int64_t classes;
    int64_t most_labels;
    int32_t blank;
    bool zero_infinity;
    float *arrivals; // [samples, times, 2 most_labels + 1]: all paths from the start into a state
    float *out;      // the samples' losses, or the gradient
    const float *d_losses;
} tk__ctc_job;

// One sample, and a thread's three rows of states.
typedef struct tk__ctc_lattice {
    const tk__ctc_job *job;
    int64_t sample;
    int64_t times;
    int64_t states;
    float *skips; // 0 where a path may come from two states back, and else minus infinity
    float *front; // the paths up to and including the latest time
    float *spare;
} tk__ctc_lattice;

TK__PRIVATE int64_t tk__ctc_length(const int32_t *lengths, int64_t sample, int64_t most) {
    return lengths ? lengths[sample] : most;
}

TK__PRIVATE int64_t tk__ctc_row_size(const tk__ctc_job *job) {
    return 2 * job->most_labels + 1 + 2 * TK__CTC_MARGIN;
}

TK__PRIVATE int32_t tk__ctc_class(const tk__ctc_lattice *lattice, int64_t state) {
    const tk__ctc_job *job = lattice->job;
    return state % 2 ? job->targets[lattice->sample * job->most_labels + state / 2] : job->blank;
}

// Where the sample's classes at `time` start, in the input and in its gradient.
TK__PRIVATE int64_t tk__ctc_frame(const tk__ctc_lattice *lattice, int64_t time) {
    return (time * lattice->job->samples + lattice->sample) * lattice->job->classes;
}

TK__PRIVATE float *tk__ctc_arrivals(const tk__ctc_lattice *lattice, int64_t time) {
    const tk__ctc_job *job = lattice->job;
    return job->arrivals + (lattice->sample * job->times + time) * (2 * job->most_labels + 1);
}

// The front starts with no path in any state.
TK__PRIVATE tk__ctc_lattice tk__ctc_begin(const tk__ctc_job *job, int64_t sample, int thread) {
    int64_t size = tk__ctc_row_size(job);
    float *rows = (float *)tk__scratch(job->tk, thread);
    for (int64_t i = 0; i < 2 * size; i++)
        rows[i] = -INFINITY;
    rows += TK__CTC_MARGIN;
    int64_t times = tk__ctc_length(job->input_lengths, sample, job->times);
    int64_t states = 2 * tk__ctc_length(job->target_lengths, sample, job->most_labels) + 1;
    tk__ctc_lattice lattice = {job, sample, times, states, rows, rows + size, rows + 2 * size};
    for (int64_t state = 3; state < states; state += 2) {
        if (tk__ctc_class(&lattice, state) != tk__ctc_class(&lattice, state - 2))
            lattice.skips[state] = 0;
    }
    return lattice;
}

// Moves the front on to `time`, in the direction 1 or -1. `arrivals` gets the paths into each
// state, before the state's class is scored. Returns the shift that was taken off the front.
TK__PRIVATE float tk__ctc_advance(const tk__ctc_lattice *lattice, int64_t time, int direction,
                                  float *arrivals) {
    const tk_context *tk = lattice->job->tk;
    const float *scores = lattice->job->log_probs + tk__ctc_frame(lattice, time);
    const float *skips = direction > 0 ? lattice->skips : lattice->skips + 2;
    float *front = lattice->front;
    tk__simd(tk, log_add_neighbours)(arrivals, front, -direction, skips, lattice->states);
    for (int64_t state = 0; state < lattice->states; state++)
        front[state] = arrivals[state] + scores[tk__ctc_class(lattice, state)];
    float shift = fmaxf(tk__simd(tk, largest)(front, lattice->states), -FLT_MAX);
    tk__simd(tk, arithmetic)(TK__SUB, front, front, 1, &shift, 0, lattice->states);
    return shift;
}

TK__TASK(tk__ctc_task, tk__ctc_job) {
    for (int64_t sample = begin; sample < end; sample++) {
        tk__ctc_lattice lattice = tk__ctc_begin(job, sample, thread);
        lattice.front[0] = 0;
        double shifts = 0;
        for (int64_t time = 0; time < lattice.times; time++) {
            float *arrivals = job->arrivals ? tk__ctc_arrivals(&lattice, time) : lattice.spare;
            shifts += (double)tk__ctc_advance(&lattice, time, 1, arrivals);
        }
        // A path ends in the last label or the last blank: those that could enter that blank next.
        int64_t last = lattice.states - 1;
        float ending;
        tk__simd(job->tk, log_add_neighbours)(&ending, lattice.front + last, -1,
                                              lattice.skips + last, 1);
        bool is_zeroed = job->zero_infinity && ending == -INFINITY;
        job->out[sample] = is_zeroed ? 0 : (float)-(shifts + (double)ending);
    }
}

// The gradient at one time is each class's probability, less the share of the paths that use it.
// The front holds the paths from this time to the end.
TK__PRIVATE void tk__ctc_frame_gradient(const tk__ctc_lattice *lattice, int64_t time) {
    const tk__ctc_job *job = lattice->job;
    const tk_context *tk = job->tk;
    int64_t frame = tk__ctc_frame(lattice, time);
    int64_t states = lattice->states;
    float *out = job->out + frame;
    float *paths = lattice->spare;
    tk__simd(tk, arithmetic)(TK__ADD, paths, tk__ctc_arrivals(lattice, time), 1, lattice->front, 1,
                             states);
    float largest = tk__simd(tk, largest_or_nan)(paths, states);
    if (largest == -INFINITY) {
        for (int64_t c = 0; c < job->classes; c++)
            out[c] = job->zero_infinity ? 0 : NAN;
        return;
    }
    float grad = job->d_losses[lattice->sample];
    float share = grad / tk__simd(tk, shifted_exp)(paths, paths, states, largest, 1);
    tk__simd(tk, shifted_exp)(out, job->log_probs + frame, job->classes, 0, grad);
    for (int64_t state = 0; state < states; state++)
        out[tk__ctc_class(lattice, state)] -= share * paths[state];
}

TK__TASK(tk__ctc_backward_task, tk__ctc_job) {
    for (int64_t sample = begin; sample < end; sample++) {
        tk__ctc_lattice lattice = tk__ctc_begin(job, sample, thread);
        lattice.front[lattice.states - 1] = 0;
        for (int64_t time = lattice.times; time < job->times; time++)
            memset(job->out + tk__ctc_frame(&lattice, time), 0,
                   (size_t)job->classes * sizeof(float));
        for (int64_t time = lattice.times - 1; time >= 0; time--) {
            tk__ctc_advance(&lattice, time, -1, lattice.spare);
            tk__ctc_frame_gradient(&lattice, time);
        }
    }
}

// Without `d_losses`, the losses; `arrivals` may then be NULL. With it, the gradient.
TK__PRIVATE void tk__ctc_kernel(tk_context *tk, const tk__ctc_job *job) {
    int64_t size = tk__ctc_row_size(job);
    if (job->samples == 0 || !tk__reserve_scratch(tk, 3 * (uint64_t)size * sizeof(float)))
        return;
    int64_t sample_size = 16 * tk__min(job->times, TK__GRAIN) * size;
    tk__parallel(tk, job->samples, tk__grain(sample_size),
                 job->d_losses ? tk__ctc_backward_task : tk__ctc_task, job);
}
