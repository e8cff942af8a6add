// The CTC loss, for sequences whose alignment with their labels is unknown.
#pragma once

#include "kernels/ctc.h"
#include "tensor/loss.h"

// Optional lengths [samples], each from 0 to `most`. Check tk_failed afterwards.
TK__PRIVATE const int32_t *tk__ctc_lengths_argument(tk_context *tk, tk_tensor handle,
                                                    int64_t samples, int64_t most,
                                                    const char *what) {
    const tk__tensor *lengths =
        handle.generation != 0 ? tk__typed_argument(tk, handle, TK_DTYPE_I32, what) : NULL;
    if (!lengths ||
        !tk__check_form(tk, lengths, lengths->shape.rank == 1 && lengths->shape.dims[0] == samples,
                        what, tk__format("[%lld]", (long long)samples).text))
        return NULL;
    const int32_t *values = (const int32_t *)lengths->data;
    for (int64_t i = 0; i < samples; i++) {
        if (!tk__check(tk, values[i] >= 0 && values[i] <= most, TK_ERR_ARGUMENT,
                       "%s[%lld] is %d, but must be from 0 to %lld", what, (long long)i,
                       (int)values[i], (long long)most))
            return NULL;
    }
    return values;
}

// What lies past a target's length is padding, and may be anything.
TK__PRIVATE bool tk__check_ctc_labels(tk_context *tk, const tk__ctc_job *job) {
    for (int64_t sample = 0; sample < job->samples; sample++) {
        int64_t length = tk__ctc_length(job->target_lengths, sample, job->most_labels);
        for (int64_t i = 0; i < length; i++) {
            int32_t label = job->targets[sample * job->most_labels + i];
            if (!tk__check(
                    tk, label >= 0 && label < job->classes && label != job->blank, TK_ERR_ARGUMENT,
                    "targets[%lld][%lld] is %d, but must be from 0 to %lld and not the blank, %d",
                    (long long)sample, (long long)i, (int)label, (long long)job->classes - 1,
                    (int)job->blank))
                return false;
        }
    }
    return true;
}

// Checks the arguments, and fills in the job's inputs.
TK__PRIVATE bool tk__plan_ctc(tk_context *tk, const tk__tensor *x, const tk__tensor *targets,
                              const tk_ctc_loss_desc *options, tk__ctc_job *job) {
    if (!tk__check_form(tk, x, x->shape.rank == 3, "log_probs", "[T, N, classes]"))
        return false;
    job->tk = tk;
    job->log_probs = tk__values(x);
    job->times = x->shape.dims[0];
    job->samples = x->shape.dims[1];
    job->classes = x->shape.dims[2];
    if (!tk__check_form(
            tk, targets, targets->shape.rank == 2 && targets->shape.dims[0] == job->samples,
            "the targets tensor", tk__format("[%lld, S]", (long long)job->samples).text) ||
        !tk__check_range(tk, "blank", options->blank, 0, (double)job->classes - 1))
        return false;
    job->targets = (const int32_t *)targets->data;
    job->most_labels = targets->shape.dims[1];
    job->blank = options->blank;
    job->zero_infinity = options->zero_infinity;
    job->input_lengths = tk__ctc_lengths_argument(tk, options->input_lengths, job->samples,
                                                  job->times, "input_lengths");
    job->target_lengths = tk__ctc_lengths_argument(tk, options->target_lengths, job->samples,
                                                   job->most_labels, "target_lengths");
    return !tk_failed(tk) && tk__check_ctc_labels(tk, job);
}

TK__PRIVATE void tk__ctc_backward(tk_context *tk, tk__node *node) {
    tk__ctc_job job = *TK__SETTINGS(tk__ctc_job, node);
    job.out = tk__new_gradient(tk, node, 0);
    job.d_losses = node->grad;
    if (job.out)
        tk__ctc_kernel(tk, &job);
    tk__give_gradient(tk, node, 0, job.out);
}

TK__PRIVATE tk__tensor *tk__ctc_losses(tk_context *tk, tk__tensor *x, tk__ctc_job job) {
    if (tk__will_record(tk, x)) {
        tk_shape lattices = TK_SHAPE(job.samples, job.times, 2 * job.most_labels + 1);
        job.arrivals = tk__values(tk__new_tensor(tk, TK_DTYPE_F32, lattices, TK__ROW_MAJOR));
    }
    tk__tensor *losses = tk__new_tensor(tk, TK_DTYPE_F32, TK_SHAPE(job.samples), TK__ROW_MAJOR);
    if (!losses)
        return NULL;
    job.out = tk__values(losses);
    tk__ctc_kernel(tk, &job);
    tk__node *node = tk__record(tk, tk__ctc_backward, losses, &x, 1, &job, sizeof job);
    const void *blocks[] = {job.log_probs, job.targets, job.input_lengths, job.target_lengths,
                            job.arrivals};
    for (int i = 0; node && i < TK__COUNT_OF(blocks); i++)
        node->saved[i] = tk__share(blocks[i]);
    return losses;
}

// Divides each loss by the length of its target, or by 1 for an empty one.
TK__PRIVATE tk__tensor *tk__ctc_per_label(tk_context *tk, tk__tensor *losses,
                                          const tk__ctc_job *job) {
    tk__tensor *lengths = tk__new_like(tk, losses);
    for (int64_t i = 0; lengths && i < job->samples; i++)
        tk__values(lengths)[i] =
            (float)tk__max(tk__ctc_length(job->target_lengths, i, job->most_labels), 1);
    return tk__combine(tk, TK__DIV, losses, lengths);
}

TK_API tk_tensor tk_ctc_loss(tk_context *tk, tk_tensor log_probs, tk_tensor targets,
                             const tk_ctc_loss_desc *desc) {
    TK__OPTIONS(tk_ctc_loss_desc, options, desc);
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *x = tk__row_major(tk, tk__float_argument(tk, log_probs, "log_probs"));
    const tk__tensor *labels = tk__typed_argument(tk, targets, TK_DTYPE_I32, "the targets tensor");
    tk__ctc_job job = TK__ZERO;
    if (!x || !labels || !tk__plan_ctc(tk, x, labels, &options, &job))
        return TK_NO_TENSOR;
    tk__tensor *losses = tk__ctc_losses(tk, x, job);
    if (options.reduction == TK_REDUCE_MEAN)
        losses = tk__ctc_per_label(tk, losses, &job);
    return tk__op_end(tk, op, tk__reduce_each(tk, losses, options.reduction));
}
