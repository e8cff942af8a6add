// What an optimizer update works on.
#pragma once

#include "api/ops.h"
#include "base/platform.h"

typedef enum tk__update_rule {
    TK__RULE_SGD,
    TK__RULE_ADAM,
    TK__RULE_RMSPROP,
    TK__RULE_BLEND, // moves `weights` the part `rate` of the way to `gradient`
    TK__RULE_CLIP   // multiplies `weights` by `shrink`, and clamps them to `limit`
} tk__update_rule;

#define TK__RESTING_CHUNK 512

// One parameter's part in an optimizer step.
typedef struct tk__update {
    tk__update_rule rule;
    float *weights;
    const float *gradient;
    float *first_moment; // or the velocity, which is NULL without momentum
    float *second_moment;
    float *mean_gradient; // for centered RMSprop
    bool *has_moved; // optional: for each TK__RESTING_CHUNK, whether its moments have left zero
    int64_t count;
    float scale; // multiplies an optimizer's gradient
    float rate;
    float decay;  // added to the gradient, times the weight
    float shrink; // multiplies the weight
    float beta1;  // or the momentum
    float gain1;  // 1 - beta1, worked out in double precision
    float beta2;
    float gain2;
    float epsilon;
    float limit;
    bool nesterov;
} tk__update;
