// Looking rows up in a table [count, width], and adding gradients back to them.
#pragma once

#include "kernels/dispatch.h"

typedef struct tk__embedding_job {
    const tk_context *tk;
    const int32_t *ids;
    int64_t id_count;
    int64_t width;
    int64_t padding_id;
    float *target;
    const float *source;
    bool adds; // to a gradient that is there already
} tk__embedding_job;

TK__TASK(tk__look_up_task, tk__embedding_job) {
    for (int64_t i = begin; i < end; i++)
        memcpy(job->target + i * job->width, job->source + job->ids[i] * job->width,
               (size_t)job->width * sizeof(float));
}

TK__PRIVATE void tk__embedding_kernel(tk_context *tk, const tk__embedding_job *job) {
    tk__parallel(tk, job->id_count, tk__grain(job->width), tk__look_up_task, job);
}

// A task owns a range of the table's rows, so a repeated id is added up by one thread, in order.
TK__TASK(tk__add_to_rows_task, tk__embedding_job) {
    int64_t width = job->width;
    if (!job->adds)
        memset(job->target + begin * width, 0, (size_t)((end - begin) * width) * sizeof(float));
    for (int64_t i = 0; width > 0 && i < job->id_count; i++) {
        int64_t id = job->ids[i];
        if (id < begin || id >= end || id == job->padding_id)
            continue;
        float *row = job->target + id * width;
        tk__simd(job->tk, arithmetic)(TK__ADD, row, row, 1, job->source + i * width, 1, width);
    }
}

TK__PRIVATE void tk__embedding_backward_kernel(tk_context *tk, const tk__embedding_job *job,
                                               int64_t rows) {
    int64_t work_per_row = job->width * (1 + job->id_count / tk__max(rows, 1));
    tk__parallel(tk, rows, tk__grain(work_per_row / 4), tk__add_to_rows_task, job);
}
