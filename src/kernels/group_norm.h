// Group norm over x [samples, rows, channels]. Within a sample it maps each channel as batch norm
// does, so it uses the same loops over the same chunks of rows; only the statistics differ.
#pragma once

#include "kernels/batch_norm.h"

typedef struct tk__group_norm {
    int64_t samples;
    int64_t rows;
    int64_t channels;
    int64_t groups;
    double epsilon;
} tk__group_norm;

// The rows of each sample's table, which have a value for each channel. A float cannot hold a
// large mean closely enough, so what rounding took from it is kept beside it.
enum {
    TK__GROUP_MEAN,
    TK__GROUP_MEAN_REST,
    TK__GROUP_INVERSE, // 1 / sqrt(variance + epsilon)
    TK__GROUP_SCALE,
    TK__GROUP_BIAS,
    TK__GROUP_ROWS
};

typedef struct tk__group_job {
    const tk_context *tk;
    tk__group_norm norm;
    int64_t chunks; // of one sample
    const float *x;
    const float *dy; // NULL in the forward pass
    const float *weight;
    const float *bias;
    const float *tables; // [samples, TK__GROUP_ROWS, channels]
    float *new_tables;   // the same, while they are made
    float *sums;         // [samples, chunks, 2, channels]
    float *totals;       // [samples, 2, channels]
    float *lines;        // [samples, 2, channels]; see channel_input_gradient
    float *out;
} tk__group_job;

typedef struct tk__group_chunk {
    int64_t at; // its offset in x
    int64_t rows;
    tk__channel_map map;
} tk__group_chunk;

TK__PRIVATE tk__group_chunk tk__group_chunk_of(const tk__group_job *job, int64_t item) {
    int64_t channels = job->norm.channels;
    int64_t sample = item / job->chunks;
    int64_t first = item % job->chunks * tk__chunk_rows(channels);
    const float *table = job->tables + sample * TK__GROUP_ROWS * channels;
    tk__group_chunk chunk = TK__ZERO;
    chunk.at = (sample * job->norm.rows + first) * channels;
    chunk.rows = tk__min(tk__chunk_rows(channels), job->norm.rows - first);
    chunk.map.channels = channels;
    chunk.map.mean = table + TK__GROUP_MEAN * channels;
    chunk.map.scale = table + TK__GROUP_SCALE * channels;
    chunk.map.bias = table + TK__GROUP_BIAS * channels;
    return chunk;
}

TK__TASK(tk__group_sums_task, tk__group_job) {
    int64_t channels = job->norm.channels;
    for (int64_t item = begin; item < end; item++) {
        tk__group_chunk chunk = tk__group_chunk_of(job, item);
        const float *x = job->x + chunk.at;
        float *sums = job->sums + 2 * item * channels;
        memset(sums, 0, 2 * (size_t)channels * sizeof(float));
        if (job->dy) {
            const float *dy = job->dy + chunk.at;
            tk__simd(job->tk, channel_gradient_sums)(&chunk.map, sums, x, dy, chunk.rows);
        } else {
            tk__simd(job->tk, channel_moments)(sums, x, chunk.rows, channels);
        }
    }
}

// Each channel of each chunk was measured from its own first value. This moves them all to the
// group's first value, in double precision. Returns the mean.
TK__PRIVATE double tk__group_moments(const tk__group_job *job, int64_t sample, tk__range group,
                                     double *variance) {
    int64_t channels = job->norm.channels;
    double origin = (double)job->x[sample * job->norm.rows * channels + group.begin];
    double sum = 0;
    double squares = 0;
    for (int64_t item = sample * job->chunks; item < (sample + 1) * job->chunks; item++) {
        tk__group_chunk chunk = tk__group_chunk_of(job, item);
        const float *sums = job->sums + 2 * item * channels;
        double rows = (double)chunk.rows;
        for (int64_t c = group.begin; c < group.end; c++) {
            double shift = (double)job->x[chunk.at + c] - origin;
            sum += (double)sums[c] + rows * shift;
            squares += (double)sums[channels + c] + shift * (2 * (double)sums[c] + rows * shift);
        }
    }
    double count = (double)(job->norm.rows * (group.end - group.begin));
    double spread = (squares - sum * sum / count) / count;
    *variance = spread < 0 ? 0 : spread;
    return origin + sum / count;
}

// The channels of an item among [samples, groups].
TK__PRIVATE tk__range tk__group_channels(const tk__group_norm *norm, int64_t item) {
    int64_t size = norm->channels / norm->groups;
    tk__range range = {item % norm->groups * size, (item % norm->groups + 1) * size};
    return range;
}

TK__TASK(tk__group_tables_task, tk__group_job) {
    int64_t channels = job->norm.channels;
    for (int64_t item = begin; item < end; item++) {
        int64_t sample = item / job->norm.groups;
        tk__range group = tk__group_channels(&job->norm, item);
        double variance = 0;
        double mean = tk__group_moments(job, sample, group, &variance);
        float rest = (float)(mean - (double)(float)mean);
        float inverse = (float)(1 / sqrt(variance + job->norm.epsilon));
        float *table = job->new_tables + sample * TK__GROUP_ROWS * channels;
        for (int64_t c = group.begin; c < group.end; c++) {
            float scale = job->weight ? job->weight[c] * inverse : inverse;
            table[TK__GROUP_MEAN * channels + c] = (float)mean;
            table[TK__GROUP_MEAN_REST * channels + c] = rest;
            table[TK__GROUP_INVERSE * channels + c] = inverse;
            table[TK__GROUP_SCALE * channels + c] = scale;
            table[TK__GROUP_BIAS * channels + c] = (job->bias ? job->bias[c] : 0) - rest * scale;
        }
    }
}

// Turns the totals of dy * (x - mean) into those of dy * the normalised x. Every input moved its
// group's mean and variance; the lines take those two parts out of dx.
TK__TASK(tk__group_lines_task, tk__group_job) {
    int64_t channels = job->norm.channels;
    for (int64_t item = begin; item < end; item++) {
        int64_t sample = item / job->norm.groups;
        tk__range group = tk__group_channels(&job->norm, item);
        const float *table = job->tables + sample * TK__GROUP_ROWS * channels;
        float rest = table[TK__GROUP_MEAN_REST * channels + group.begin];
        float inverse = table[TK__GROUP_INVERSE * channels + group.begin];
        float *totals = job->totals + 2 * sample * channels;
        double sum = 0;
        double products = 0;
        for (int64_t c = group.begin; c < group.end; c++) {
            double scale = (double)table[TK__GROUP_SCALE * channels + c];
            totals[channels + c] = (totals[channels + c] - rest * totals[c]) * inverse;
            sum += scale * (double)totals[c];
            products += scale * (double)totals[channels + c];
        }
        double count = (double)(job->norm.rows * (group.end - group.begin));
        double slope = -products / count * (double)inverse;
        float *line = job->lines + 2 * sample * channels;
        for (int64_t c = group.begin; c < group.end; c++) {
            line[c] = (float)(-sum / count - slope * (double)rest);
            line[channels + c] = (float)slope;
        }
    }
}

TK__TASK(tk__group_map_task, tk__group_job) {
    for (int64_t item = begin; item < end; item++) {
        tk__group_chunk chunk = tk__group_chunk_of(job, item);
        const float *x = job->x + chunk.at;
        float *out = job->out + chunk.at;
        if (job->dy) {
            const float *line = job->lines + item / job->chunks * 2 * job->norm.channels;
            const float *dy = job->dy + chunk.at;
            tk__simd(job->tk, channel_input_gradient)(&chunk.map, line, out, x, dy, chunk.rows);
        } else {
            tk__simd(job->tk, map_channels)(&chunk.map, out, x, NULL, chunk.rows,
                                            job->norm.channels);
        }
    }
}

// Free its sums afterwards.
TK__PRIVATE tk__group_job tk__new_group_job(tk_context *tk, const tk__group_norm *norm, float *out,
                                            const float *tables, const float *x) {
    tk__group_job job = TK__ZERO;
    job.tk = tk;
    job.norm = *norm;
    job.chunks = tk__ceil_div(norm->rows, tk__chunk_rows(norm->channels));
    job.x = x;
    job.tables = tables;
    job.sums = tk__new_floats(tk, norm->samples * job.chunks * 2 * norm->channels);
    job.out = out;
    return job;
}

TK__PRIVATE void tk__for_each_chunk(tk_context *tk, tk__task task, const tk__group_job *job) {
    int64_t rows = tk__min(job->norm.rows, tk__chunk_rows(job->norm.channels));
    tk__parallel(tk, job->norm.samples * job->chunks, tk__grain(rows * job->norm.channels), task,
                 job);
}

TK__PRIVATE void tk__for_each_group(tk_context *tk, tk__task task, const tk__group_job *job) {
    int64_t work = 8 * job->chunks * (job->norm.channels / job->norm.groups);
    tk__parallel(tk, job->norm.samples * job->norm.groups, tk__grain(work), task, job);
}

// Fills `y` and `tables`. The weight and the bias may be NULL.
TK__PRIVATE void tk__group_norm_kernel(tk_context *tk, const tk__group_norm *norm, float *y,
                                       float *tables, const float *x, const float *weight,
                                       const float *bias) {
    tk__group_job job = tk__new_group_job(tk, norm, y, tables, x);
    if (!job.sums)
        return;
    job.weight = weight;
    job.bias = bias;
    job.new_tables = tables;
    tk__for_each_chunk(tk, tk__group_sums_task, &job);
    tk__for_each_group(tk, tk__group_tables_task, &job);
    tk__for_each_chunk(tk, tk__group_map_task, &job);
    tk__free(tk, job.sums);
}

// d_affine [2, channels] gets the gradients of the bias and the weight. It or `dx` may be NULL.
TK__PRIVATE void tk__group_norm_gradients(tk_context *tk, const tk__group_norm *norm, float *dx,
                                          float *d_affine, const float *tables, const float *x,
                                          const float *dy) {
    int64_t pair = 2 * norm->channels;
    tk__group_job job = tk__new_group_job(tk, norm, dx, tables, x);
    job.dy = dy;
    job.totals = tk__new_floats(tk, norm->samples * pair);
    job.lines = tk__new_floats(tk, norm->samples * pair);
    if (!tk_failed(tk)) {
        tk__for_each_chunk(tk, tk__group_sums_task, &job);
        tk__sum_kernel(tk, job.totals, job.sums, norm->samples, job.chunks, pair);
    }
    if (!tk_failed(tk)) {
        tk__for_each_group(tk, tk__group_lines_task, &job);
        if (dx)
            tk__for_each_chunk(tk, tk__group_map_task, &job);
        if (d_affine)
            tk__sum_kernel(tk, d_affine, job.totals, 1, norm->samples, pair);
    }
    tk__free(tk, job.sums);
    tk__free(tk, job.totals);
    tk__free(tk, job.lines);
}
