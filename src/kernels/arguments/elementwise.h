// The kinds of elementwise loops.
#pragma once

#include "api/ops.h"
#include "base/platform.h"

typedef enum tk__arithmetic {
    TK__ADD,
    TK__SUB,
    TK__MUL,
    TK__DIV,
    TK__LARGER,     // the larger of a and b; NaN if either is
    TK__EQUAL,      // 1 where a == b, and 0 elsewhere
    TK__KEEP_IF,    // a where b is not 0, and 0 elsewhere; unlike a product, this stops a NaN
    TK__KEEP_UNLESS // a where b is 0, and 0 elsewhere
} tk__arithmetic;

#define TK__LEAKY_SLOPE 0.01f

typedef enum tk__function_kind {
    TK__EXP,
    TK__LOG,
    TK__SQRT,
    TK__POW,        // x to the power `parameter`
    TK__CLAMP,      // from `parameter` to `upper_bound`
    TK__LEAKY_RELU, // with the slope `parameter`
    TK__ABS,
    TK__HUBER,   // with the threshold `parameter`
    TK__SOFTPLUS // log(1 + exp(parameter * x))
} tk__function_kind;

// A function of one value. Unlike an activation it may have parameters, and no layer fuses it.
typedef struct tk__function {
    tk__function_kind kind;
    float parameter;
    float upper_bound;
} tk__function;

// What dropout multiplies the values by that it keeps.
static inline float tk__dropout_gain(float probability) {
    return probability < 1 ? 1 / (1 - probability) : 0.0f;
}

// The dropout of a tile of attention's weights [keys, queries].
typedef struct tk__tile_dropout {
    float probability;
    const uint64_t *row_keys;
    int64_t first_query;
} tk__tile_dropout;
