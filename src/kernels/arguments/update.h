// What an optimizer update works on.
#pragma once

#include "api/ops.h"
#include "base/platform.h"

typedef enum tk__update_rule {
    TK__RULE_SGD,
    TK__RULE_ADAM
} tk__update_rule;

// One parameter's part in an optimizer step.
typedef struct tk__update {
    tk__update_rule rule;
    float *weights;
    const float *gradient;
    float *first_moment; // or SGD's velocity, which is NULL without momentum
    float *second_moment;
    int64_t count;
    float rate;
    float decay;  // added to the gradient, times the weight
    float shrink; // multiplies the weight
    float beta1;  // or SGD's momentum
    float gain1;  // 1 - beta1, worked out in double precision
    float beta2;
    float gain2;
    float epsilon;
    bool nesterov;
} tk__update;
