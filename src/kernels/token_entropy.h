// The cross-entropy of the logits states [rows, width] x weight' + bias, a tile of them at a time.
// A tile turns into its own gradient, and is multiplied out before the next one takes its place.
//
// The states' gradient is a sum over the classes, which can be rescaled whenever a larger logit
// turns up, as in attention. So tiles are narrow and tall, and the weight is packed only once. The
// gradients of the weight and the bias need the finished softmax, and so tiles of whole rows.
#pragma once

#include "kernels/strided.h"
#include "kernels/thin_product.h"

#define TK__NARROW_TILE_CLASSES 1920 // a power of two would put all rows in one set of the cache
#define TK__NARROW_TILE_ROWS 1536
#define TK__WIDE_TILE_ROWS 256

// What the tiles so far tell of a row.
typedef struct tk__token_score {
    float largest;
    float sum;       // of exp(logit - largest)
    float own_logit; // the label's
    float loss;
    int32_t guess; // as tk_argmax would give it
} tk__token_score;

typedef struct tk__token_entropy {
    const tk_context *tk;
    int64_t rows;
    int64_t width;
    int64_t classes;
    const float *states;
    const float *weight; // [classes, width]
    const float *bias;   // optional
    const int32_t *labels;

    // A row's target is its entry in `shares` at the label, plus `spread` [classes] if there is
    // one.
    const float *shares;
    const float *spread;
    float spread_sum;

    // The gradients are those of the losses' sum. Each is optional.
    tk__token_score *scores;
    float *d_states; // zeros at first
    float *d_bias;   // likewise
    float *d_weight; // without the last tile, and so not needed if that is the only one
    bool trains_weight;

    float *tile; // [tile_rows, tile_classes]
    int64_t first_row;
    int64_t tile_rows;
    int64_t first_class;
    int64_t tile_classes;
} tk__token_entropy;

// Each wide tile costs a few passes over the weight, so it may be as large as that.
TK__PRIVATE int64_t tk__most_wide_rows(int64_t width) {
    return tk__max(width, TK__WIDE_TILE_ROWS);
}

// Takes the row's logits in, and leaves their exponentials. Returns the factor by which the earlier
// tiles' exponentials have shrunk.
TK__PRIVATE float tk__run_softmax_on(const tk__token_entropy *job, tk__token_score *score,
                                     float *logits, float *scratch) {
    int64_t count = job->tile_classes;
    float before = score->largest;
    float largest = tk__simd(job->tk, largest_or_nan)(logits, count);
    if (!tk__is_nan(before) && (tk__is_nan(largest) || largest > before)) {
        int64_t at = 0;
        while (at < count - 1 && !tk__is_nan(logits[at]) &&
               (tk__is_nan(largest) || logits[at] < largest))
            at++;
        score->largest = largest;
        score->guess = (int32_t)(job->first_class + at);
    }
    if (job->spread) {
        tk__simd(job->tk, arithmetic)(TK__SUB, scratch, &largest, 0, logits, 1, count);
        tk__simd(job->tk, arithmetic)(TK__MUL, scratch, scratch, 1, job->spread, 1, count);
        score->loss = tk__simd(job->tk, sum)(scratch, count);
    }
    float fading = expf(before - score->largest);
    score->sum = score->sum * fading +
                 tk__simd(job->tk, shifted_exp)(logits, logits, count, score->largest, 1);
    return fading;
}

// At a row's last tile. The logits' gradient is the softmax times the target's sum, less the
// target.
TK__PRIVATE void tk__finish_token(const tk__token_entropy *job, int64_t row, float *values) {
    tk__token_score *score = &job->scores[row];
    int64_t count = job->tile_classes;
    int64_t label = job->labels[row];
    float share = job->shares[row];
    float log_sum = logf(score->sum);
    float factor = (share + job->spread_sum) / score->sum;
    score->loss +=
        share * ((score->largest - score->own_logit) + log_sum) + job->spread_sum * log_sum;
    tk__simd(job->tk, arithmetic)(TK__MUL, values, values, 1, &factor, 0, count);
    if (job->spread)
        tk__simd(job->tk, arithmetic)(TK__SUB, values, values, 1, job->spread, 1, count);
    float passed_share = label < job->first_class ? share : 0;
    if (label >= job->first_class)
        values[label - job->first_class] -= share;
    for (int64_t i = 0; job->d_states && job->first_class > 0 && i < job->width; i++) {
        float *d_state = job->d_states + row * job->width + i;
        *d_state = *d_state * factor - passed_share * job->weight[label * job->width + i];
    }
}

TK__TASK(tk__token_entropy_task, tk__token_entropy) {
    float *scratch = job->spread ? (float *)tk__scratch(job->tk, thread) : NULL;
    for (int64_t row = job->first_row + begin; row < job->first_row + end; row++) {
        float *values = job->tile + (row - job->first_row) * job->tile_classes;
        tk__token_score *score = &job->scores[row];
        int64_t label = job->labels[row] - job->first_class;
        if (job->first_class == 0)
            score->largest = -FLT_MAX; // finite, since a whole tile may be minus infinity
        if (label >= 0 && label < job->tile_classes)
            score->own_logit = values[label];
        float fading = tk__run_softmax_on(job, score, values, scratch);
        if (job->d_states && fading != 1) {
            float *d_state = job->d_states + row * job->width;
            tk__simd(job->tk, arithmetic)(TK__MUL, d_state, d_state, 1, &fading, 0, job->width);
        }
        if (job->first_class + job->tile_classes == job->classes)
            tk__finish_token(job, row, values);
    }
}

// A wide tile's part of the weight's gradient, given the states of its rows.
TK__PRIVATE void tk__tile_weight_gradient(tk_context *tk, const tk__token_entropy *job,
                                          const float *states, float *d_weight, bool adds) {
    tk__gemm gemm = tk__matrix_product(d_weight, job->tile, true, states, false, job->classes,
                                       job->width, job->tile_rows);
    gemm.accumulates = adds;
    tk__counted_gemm(tk, &gemm);
}

TK__PRIVATE void tk__add_tile_to_bias(tk_context *tk, const tk__token_entropy *job) {
    float *sums = tk__new_floats(tk, job->classes);
    if (!sums)
        return;
    tk__sum_kernel(tk, sums, job->tile, 1, job->tile_rows, job->classes);
    if (!tk_failed(tk))
        tk__arithmetic_kernel(tk, TK__ADD, job->d_bias, job->d_bias, sums, job->classes);
    tk__free(tk, sums);
}

TK__PRIVATE void tk__run_entropy_tile(tk_context *tk, const tk__token_entropy *job) {
    const float *states = job->states + job->first_row * job->width;
    const float *weight = job->weight + job->first_class * job->width;
    tk__product_output out = {job->tile, job->bias ? job->bias + job->first_class : NULL, NULL,
                              TK_ACTIVATION_RELU};
    tk__thin_product logits = {tk,        states, weight, out, job->tile_rows, job->tile_classes,
                               job->width};
    tk__linear_kernel(tk, &logits);
    if (tk_failed(tk) ||
        (job->spread && !tk__reserve_scratch(tk, (uint64_t)job->classes * sizeof(float))))
        return;
    tk__parallel(tk, job->tile_rows, tk__grain(4 * job->tile_classes), tk__token_entropy_task, job);
    if (job->d_bias)
        tk__add_tile_to_bias(tk, job);
    if (job->d_states) {
        tk__gemm gemm =
            tk__matrix_product(job->d_states + job->first_row * job->width, job->tile, false,
                               weight, false, job->tile_rows, job->width, job->tile_classes);
        gemm.accumulates = true;
        tk__counted_gemm(tk, &gemm);
    }
    if (job->trains_weight && job->first_row + job->tile_rows < job->rows)
        tk__tile_weight_gradient(tk, job, states, job->d_weight, job->first_row > 0);
}

// There is at least one row, and the scores are zeros. It makes `tile` and `d_weight`, which the
// caller frees. The job is left at the last tile, whose part of the weight's gradient can then be
// added straight to one that exists already.
TK__PRIVATE void tk__token_entropy_kernel(tk_context *tk, tk__token_entropy *job) {
    bool is_wide = job->trains_weight || job->d_bias || job->spread;
    int64_t most_rows = is_wide ? tk__most_wide_rows(job->width) : TK__NARROW_TILE_ROWS;
    int64_t rows = tk__ceil_div(job->rows, tk__ceil_div(job->rows, most_rows));
    int64_t classes = is_wide ? job->classes : TK__NARROW_TILE_CLASSES;
    job->tile = tk__new_floats(tk, rows * classes);
    if (job->trains_weight && rows < job->rows)
        job->d_weight = tk__new_floats(tk, job->classes * job->width);
    for (int64_t row = 0; row < job->rows; row += rows) {
        for (int64_t first = 0; first < job->classes && !tk_failed(tk); first += classes) {
            job->first_row = row;
            job->tile_rows = tk__min(rows, job->rows - row);
            job->first_class = first;
            job->tile_classes = tk__min(classes, job->classes - first);
            tk__run_entropy_tile(tk, job);
        }
    }
}
