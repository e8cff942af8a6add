// The networks of peer_torch.py, each with one batch of random data.
#pragma once

#include "trainkit.h"

typedef struct workload {
    tk_context *tk;
    int batch; // or 0 for the workload's own
    bool denormal;
    tk_module *model;
    tk_optimizer *optimizer;
    tk_tensor a; // the input, or the left matrix
    tk_tensor b; // the labels, or the right matrix
} workload;

static inline int or_else(int value, int fallback) {
    return value > 0 ? value : fallback;
}

// Sets the model, `a` and `b`, or fails the context if there is no such workload.
void make_workload(workload *work, const char *name);
