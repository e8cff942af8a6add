// Summing the gradients over the replicas, while the step's last backward pass still runs.
//
// The parameters are taken in reverse order, which is about that in which their gradients end. A
// large one is summed where it lies, and small ones are copied into a bucket until it is large. A
// bucket starts once the tape has passed the first use of all its parameters, but never before
// those ahead of it: so all ranks start the same sums in the same order, whatever their batches.
#pragma once

#include "nn/recompute.h"
#include "tensor/parcel.h"
#include "train/trainer.h"

#ifdef TRAINKIT_DISTRIBUTED

#define TK__BUCKET_FLOATS (1 << 17)

typedef struct tk__bucket_of_gradients {
    int first; // of its parameters
    int end;
    int64_t floats;
    uint64_t first_use; // it is ready once the node with this serial number has run
    float *packed;      // NULL if it is summed in place
} tk__bucket_of_gradients;

typedef struct tk__buckets {
    const tk__group *replicas;
    tk__tensor **weights; // bucket by bucket
    float *givers;        // for each, the ranks that have a gradient: an absent one must stay so
    int weight_count;
    tk__bucket_of_gradients *items;
    int count;
    int started;
    bool is_summed;
} tk__buckets;

#define TK__FOR_OPTIMIZED(parameter, state)                                                        \
    for (int optimizer = 0; optimizer < (state)->optimizer_count; optimizer++)                     \
        for (tk__optimized *parameter = (state)->optimizers[optimizer]->parameters,                \
                           *last = parameter + (state)->optimizers[optimizer]->count;              \
             parameter < last; parameter++)

TK__PRIVATE bool tk__is_trained_here(const tk__tensor *weight) {
    return weight->needs_grad && !weight->is_away && !weight->is_copy;
}

TK__PRIVATE bool tk__has_copies(const tk__tensor *weight) {
    return (weight->holders & (weight->holders - 1)) != 0;
}

TK__PRIVATE void tk__close_bucket(tk__buckets *self, tk__tensor *const *weights, int count) {
    tk__bucket_of_gradients *bucket = &self->items[self->count++];
    bucket->first = self->weight_count;
    for (int i = 0; i < count; i++) {
        self->weights[self->weight_count++] = weights[i];
        bucket->floats += tk__numel(weights[i]);
    }
    bucket->end = self->weight_count;
}

// `waiting` has room for all the parameters.
TK__PRIVATE void tk__sort_into_buckets(tk__buckets *self, const tk_state *state,
                                       tk__tensor **waiting) {
    int count = 0;
    int64_t floats = 0;
    for (int i = state->optimizer_count; i-- > 0;) {
        for (int k = state->optimizers[i]->count; k-- > 0;) {
            tk__tensor *weight = state->optimizers[i]->parameters[k].weight;
            if (!tk__is_trained_here(weight))
                continue;
            if (tk__numel(weight) >= TK__BUCKET_FLOATS) {
                tk__close_bucket(self, &weight, 1);
                continue;
            }
            waiting[count++] = weight;
            floats += tk__numel(weight);
            if (floats < TK__BUCKET_FLOATS)
                continue;
            tk__close_bucket(self, waiting, count);
            count = 0;
            floats = 0;
        }
    }
    if (count > 0)
        tk__close_bucket(self, waiting, count);
}

// Anew for each step, since parameters may have been frozen or thawed. One replica has none.
TK__PRIVATE tk__buckets *tk__lay_out_buckets(const tk_trainer *trainer) {
    const tk_state *state = &trainer->state;
    tk_context *tk = state->tk;
    tk__buckets *self = TK__NEW(tk, tk__buckets, 1);
    int most = 0;
    for (int i = 0; i < state->optimizer_count; i++)
        most += state->optimizers[i]->count;
    tk__tensor **waiting = TK__NEW(tk, tk__tensor *, most);
    if (self) {
        self->replicas = &trainer->team.groups->replicas;
        self->weights = TK__NEW(tk, tk__tensor *, most);
        self->givers = TK__NEW(tk, float, most);
        self->items = TK__NEW(tk, tk__bucket_of_gradients, most);
    }
    if (!tk_failed(tk) && trainer->team.replicas > 1)
        tk__sort_into_buckets(self, state, waiting);
    tk__free(tk, waiting);
    tk__share_failure(tk); // without buckets it cannot keep in step
    return self;
}

TK__PRIVATE void tk__free_buckets(tk_context *tk, const tk__buckets *self) {
    tk->job->buckets = NULL;
    if (!self)
        return;
    for (int i = 0; i < self->count; i++)
        tk__free(tk, self->items[i].packed);
    tk__free(tk, self->weights);
    tk__free(tk, self->givers);
    tk__free(tk, self->items);
    tk__free(tk, self);
}

// Makes the gradient present, if only as zeros, and this weight's alone.
TK__PRIVATE float *tk__own_gradient(tk_context *tk, tk__tensor *weight) {
    float *gradient = weight->grad ? (float *)tk__unshared(tk, weight->grad, tk__numel(weight))
                                   : TK__NEW(tk, float, tk__numel(weight));
    weight->grad = gradient ? gradient : weight->grad;
    return gradient;
}

// If memory runs out, the bucket has not started, and the job can go on.
TK__PRIVATE void tk__start_next_bucket(tk_context *tk, tk__buckets *self) {
    tk__bucket_of_gradients *bucket = &self->items[self->started];
    for (int i = bucket->first; i < bucket->end; i++)
        self->givers[i] = self->weights[i]->grad != NULL;
    if (bucket->end - bucket->first > 1)
        bucket->packed = tk__new_floats(tk, bucket->floats);
    float *values = bucket->end - bucket->first > 1
                        ? bucket->packed
                        : tk__own_gradient(tk, self->weights[bucket->first]);
    if (!values)
        return;
    float *place = bucket->packed;
    for (int i = bucket->first; place && i < bucket->end; place += tk__numel(self->weights[i++]))
        tk__copy_or_zero(place, self->weights[i]->grad, tk__bytes_of(self->weights[i]));
    tk__start_transfer(tk, TK__SUM_FLOATS, self->replicas, values,
                       (size_t)bucket->floats * sizeof *values, 0);
    self->started++;
}

// The context's `after_node`.
TK__PRIVATE void tk__move_transfers_on(tk_context *tk, uint64_t serial) {
    tk__buckets *self = tk->job->buckets;
    while (self && !tk_failed(tk) && self->started < self->count &&
           self->items[self->started].first_use >= serial)
        tk__start_next_bucket(tk, self);
    tk__poll_transfers(tk, NULL);
}

// A node that runs a module again names its weights only in its settings.
TK__PRIVATE void tk__note_uses(const tk__node *node) {
    const tk__replay *replay =
        node->backward == tk__recompute_backward ? TK__SETTINGS(tk__replay, node) : NULL;
    for (int i = 0; replay && i < replay->count; i++) {
        if (replay->items[i].weight)
            replay->items[i].weight->first_use = node->serial;
    }
    for (int i = 0; i < TK_MAX_OP_INPUTS; i++) {
        if (node->inputs[i])
            node->inputs[i]->first_use = node->serial;
    }
}

// Lets the buckets start during the next backward pass. Other stages add to a tied weight later.
TK__PRIVATE void tk__arm_buckets(tk_context *tk, tk__buckets *self) {
    if (tk_failed(tk))
        return;
    for (int i = 0; i < self->weight_count; i++)
        self->weights[i]->first_use = UINT64_MAX;
    for (const tk__node *node = tk->tape->newest_node; node; node = node->older)
        tk__note_uses(node);
    for (tk__bucket_of_gradients *bucket = self->items; bucket < self->items + self->count;
         bucket++) {
        bucket->first_use = UINT64_MAX;
        for (int i = bucket->first; i < bucket->end; i++) {
            uint64_t use = tk__has_copies(self->weights[i]) ? 0 : self->weights[i]->first_use;
            bucket->first_use = use < bucket->first_use ? use : bucket->first_use;
        }
    }
    tk->job->buckets = self;
}

TK__PRIVATE void tk__unpack_bucket(tk_context *tk, const tk__buckets *self,
                                   const tk__bucket_of_gradients *bucket) {
    int64_t at = 0;
    for (int i = bucket->first; i < bucket->end; at += tk__numel(self->weights[i++])) {
        tk__tensor *weight = self->weights[i];
        if (self->givers[i] == 0) {
            tk__free(tk, weight->grad);
            weight->grad = NULL;
        } else if (bucket->packed && tk__own_gradient(tk, weight)) {
            memcpy(weight->grad, bucket->packed + at, tk__bytes_of(weight));
        }
    }
}

// Starts what is left, and waits for all. Once that has gone well, another call does nothing.
TK__PRIVATE void tk__finish_buckets(tk_context *tk, tk__buckets *self) {
    tk->job->buckets = NULL;
    while (!tk_failed(tk) && self->started < self->count)
        tk__start_next_bucket(tk, self);
    if (tk_failed(tk) || self->is_summed)
        return;
    tk__start_transfer(tk, TK__SUM_FLOATS, self->replicas, self->givers,
                       (size_t)self->weight_count * sizeof *self->givers, 0);
    for (int i = 0; i < self->count; i++) {
        const tk__bucket_of_gradients *bucket = &self->items[i];
        tk__await(tk, bucket->packed ? bucket->packed : self->weights[bucket->first]->grad);
    }
    self->is_summed = tk__await(tk, self->givers);
    for (int i = 0; i < self->count && !tk_failed(tk); i++)
        tk__unpack_bucket(tk, self, &self->items[i]);
}

#endif
