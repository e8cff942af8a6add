// Average pooling and upsampling over [N, H, W, C]. Each makes an output pixel as a weighted sum
// of input pixels, and a weight is the product of one for the row and one for the column. So a
// table for each axis describes the op, and the transposed tables describe its gradient.
#pragma once

#include "kernels/dispatch.h"

typedef enum tk__blend {
    TK__MEAN_WITH_PADDING,
    TK__MEAN_OF_INPUTS,
    TK__NEAREST,
    TK__LINEAR,
    TK__LINEAR_BETWEEN_CORNERS
} tk__blend;

// The inputs that make one output. The first has a weight of its own.
typedef struct tk__mixture {
    tk__range inputs;
    float first_weight;
    float weight;
} tk__mixture;

// Interpolates at a position that may lie between two inputs.
TK__PRIVATE tk__mixture tk__mixture_at(double position, int64_t inputs) {
    int64_t first = tk__min((int64_t)position, inputs - 1);
    float past = first + 1 < inputs && position > 0 ? (float)(position - (double)first) : 0;
    tk__mixture mixture = {{first, first + 1 + (past > 0)}, 1 - past, past};
    return mixture;
}

TK__PRIVATE tk__mixture tk__mixture_of(tk__blend blend, const tk__slide *slide, int64_t output) {
    double inputs = (double)slide->input;
    double outputs = (double)slide->output;
    if (blend == TK__NEAREST) {
        // In single precision, whose rounding decides which pixel PyTorch takes.
        float scale = (float)(inputs / outputs);
        return tk__mixture_at((double)floorf((float)output * scale), slide->input);
    }
    if (blend == TK__LINEAR)
        return tk__mixture_at(((double)output + 0.5) * inputs / outputs - 0.5, slide->input);
    if (blend == TK__LINEAR_BETWEEN_CORNERS)
        return tk__mixture_at(output > 0 ? (double)output * (inputs - 1) / (outputs - 1) : 0,
                              slide->input);
    tk__range range = tk__inputs_of(slide, output);
    float share =
        1 / (float)(blend == TK__MEAN_OF_INPUTS ? range.end - range.begin : slide->kernel);
    tk__mixture mean = {range, share, share};
    return mean;
}

// Sorts the taps by their target, by counting. Free both arrays, also after a failure.
TK__PRIVATE tk__tap_table tk__list_taps(tk_context *tk, tk__blend blend, const tk__slide *slide,
                                        bool transposed) {
    tk__tap_table table = TK__ZERO;
    table.sources = transposed ? slide->output : slide->input;
    table.targets = transposed ? slide->input : slide->output;
    table.starts = TK__NEW(tk, int64_t, table.targets + 2);
    if (!table.starts)
        return table;
    // next[t] is where the next tap of target t goes. It ends as starts[t + 1].
    int64_t *next = table.starts + 1;
    for (int64_t output = 0; output < slide->output; output++) {
        tk__range inputs = tk__mixture_of(blend, slide, output).inputs;
        for (int64_t input = inputs.begin; input < inputs.end; input++)
            next[(transposed ? input : output) + 1]++;
    }
    for (int64_t target = 0; target < table.targets; target++)
        next[target + 1] += next[target];
    table.taps = TK__NEW(tk, tk__tap, next[table.targets]);
    for (int64_t output = 0; table.taps && output < slide->output; output++) {
        tk__mixture mixture = tk__mixture_of(blend, slide, output);
        for (int64_t input = mixture.inputs.begin; input < mixture.inputs.end; input++) {
            tk__tap *tap = &table.taps[next[transposed ? input : output]++];
            tap->source = transposed ? output : input;
            tap->weight = input == mixture.inputs.begin ? mixture.first_weight : mixture.weight;
        }
    }
    return table;
}

typedef struct tk__resample_job {
    const tk_context *tk;
    tk__tap_table y;
    tk__tap_table x;
    int64_t channels;
    float *target;
    const float *source;
} tk__resample_job;

TK__TASK(tk__resample_task, tk__resample_job) {
    int64_t target_size = job->x.targets * job->channels;
    int64_t source_size = job->x.sources * job->channels;
    for (int64_t row = begin; row < end; row++) {
        float *target = job->target + row * target_size;
        const float *image = job->source + row / job->y.targets * job->y.sources * source_size;
        const int64_t *starts = job->y.starts + row % job->y.targets;
        memset(target, 0, (size_t)target_size * sizeof(float));
        for (int64_t i = starts[0]; i < starts[1]; i++) {
            const float *source = image + job->y.taps[i].source * source_size;
            float weight = job->y.taps[i].weight;
            tk__simd(job->tk, add_resampled_row)(&job->x, target, source, weight, job->channels);
        }
    }
}

// Makes y from x or, `transposed`, dx from dy.
TK__PRIVATE void tk__resample_kernel(tk_context *tk, const tk__window *window, tk__blend blend,
                                     bool transposed, float *target, const float *source) {
    if (window->images * window->channels == 0)
        return;
    tk__resample_job job = {tk,
                            tk__list_taps(tk, blend, &window->y, transposed),
                            tk__list_taps(tk, blend, &window->x, transposed),
                            window->channels,
                            target,
                            source};
    int64_t row_work = tk__max(job.x.sources, job.x.targets) * job.channels *
                       tk__ceil_div(job.y.sources, job.y.targets);
    if (job.y.taps && job.x.taps)
        tk__parallel(tk, window->images * job.y.targets, tk__grain(row_work), tk__resample_task,
                     &job);
    tk__free(tk, job.y.starts);
    tk__free(tk, job.y.taps);
    tk__free(tk, job.x.starts);
    tk__free(tk, job.x.taps);
}
