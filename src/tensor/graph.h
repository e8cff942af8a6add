// A forward pass as plain data, for exports, and how an op tells a tracer about itself.
#pragma once

#include "api/images.h"
#include "api/losses.h"
#include "kernels/arguments/elementwise.h"
#include "tensor/tensor.h"

// Each comment gives the inputs, with ? after optional ones, and the member of the settings.
typedef enum tk__op_kind {
    TK__OP_CONSTANT, // never stays in a graph
    TK__OP_ADD,      // a, b; these four are in the order of tk__arithmetic
    TK__OP_SUB,
    TK__OP_MUL,
    TK__OP_DIV,
    TK__OP_MAXIMUM, // a, b
    TK__OP_MINIMUM,
    TK__OP_CAST,       // x, into the other type
    TK__OP_SCALE,      // x; factor
    TK__OP_FUNCTION,   // x; function, of a kind up to TK__ABS
    TK__OP_ACTIVATION, // x; activation
    TK__OP_COMPARE,    // a, b; comparison
    TK__OP_WHERE,      // condition, a, b
    TK__OP_SOFTMAX,    // x; axis
    TK__OP_LOG_SOFTMAX,
    TK__OP_ARGMAX,
    TK__OP_SUM, // x; reduce
    TK__OP_MEAN,
    TK__OP_MAX,
    TK__OP_RESHAPE,    // x
    TK__OP_PERMUTE,    // x; order
    TK__OP_SLICE,      // x; slice
    TK__OP_CONCAT,     // the parts; axis
    TK__OP_PAD,        // x; pad
    TK__OP_GATHER,     // x, indices; axis
    TK__OP_MATMUL,     // a, b; transposes, which are false for a vector
    TK__OP_LINEAR,     // x, weight, bias?
    TK__OP_EMBEDDING,  // ids, weight
    TK__OP_ATTENTION,  // query, key, value, bias?, mask?; attention
    TK__OP_ROTARY,     // x; rotary
    TK__OP_BATCH_NORM, // x, weight?, bias?, running mean, running variance; norm
    TK__OP_LAYER_NORM, // x, weight?, bias?; norm
    TK__OP_RMS_NORM,
    TK__OP_GROUP_NORM,
    TK__OP_CONV, // x, weight, bias?; window. With x [N, C, L], only entry 1 of each pair counts.
    TK__OP_CONV_TRANSPOSE,
    TK__OP_MAX_POOL, // x; window
    TK__OP_AVG_POOL,
    TK__OP_ADAPTIVE_MAX_POOL, // x
    TK__OP_ADAPTIVE_AVG_POOL,
    TK__OP_UPSAMPLE, // x; upsample
    // A whole layer: x, lengths?, hidden?, cell?, and for each level and direction weight_ih,
    // weight_hh, bias_ih? and bias_hh?; recurrent. It gives the output, hidden? and cell?.
    TK__OP_LSTM,
    TK__OP_GRU,
    TK__OP_MSE, // x, target; loss
    TK__OP_L1,
    TK__OP_HUBER,
    TK__OP_BINARY_CROSS_ENTROPY, // logits, target, pos_weight?; loss
    TK__OP_CROSS_ENTROPY         // logits, labels, class weights?; loss
} tk__op_kind;

// Settings have their defaults filled in, and axes are not negative. None of these structs has
// padding, so they can be compared as bytes.
typedef struct tk__reduce_settings {
    bool is_reduced[TK_MAX_RANK];
    bool keepdim;
} tk__reduce_settings;

typedef struct tk__slice_settings {
    int64_t axis;
    int64_t begin; // as the caller gave them; see tk__clip_index
    int64_t end;
    int64_t step;
} tk__slice_settings;

typedef struct tk__pad_settings {
    int64_t axis;
    int64_t before;
    int64_t after;
    double value;
} tk__pad_settings;

typedef struct tk__attention_settings {
    int heads;
    int causal;
    int query_offset;
    float scale;
} tk__attention_settings;

typedef struct tk__rotary_settings {
    double base;
    int heads;
    int offset;
} tk__rotary_settings;

typedef struct tk__norm_settings {
    double epsilon;
    int64_t groups; // of group norm
} tk__norm_settings;

// Pairs are {height, width}.
typedef struct tk__window_settings {
    int64_t kernel[2];
    int64_t stride[2];
    int64_t padding[2];
    int64_t dilation[2];
    int64_t output_padding[2];
    int64_t groups;
    int64_t excludes_padding;
} tk__window_settings;

typedef struct tk__upsample_settings {
    tk_upsample_mode mode;
    int align_corners;
} tk__upsample_settings;

typedef struct tk__stack_settings {
    int layers;
    int directions;
    int hidden;
} tk__stack_settings;

typedef struct tk__loss_settings {
    tk_reduction reduction;
    float parameter; // Huber's delta, or the label smoothing
    int32_t ignored;
} tk__loss_settings;

typedef union tk__op_settings {
    float factor;
    tk__function function;
    tk_activation activation;
    tk_comparison comparison;
    int axis;
    tk__reduce_settings reduce;
    int64_t order[TK_MAX_RANK];
    tk__slice_settings slice;
    tk__pad_settings pad;
    bool transposes[2];
    tk__attention_settings attention;
    tk__rotary_settings rotary;
    tk__norm_settings norm;
    tk__window_settings window;
    tk__upsample_settings upsample;
    tk__stack_settings recurrent;
    tk__loss_settings loss;
} tk__op_settings;

typedef enum tk__value_role {
    TK__VALUE_INPUT,
    TK__VALUE_WEIGHT,
    TK__VALUE_CONSTANT,
    TK__VALUE_RESULT
} tk__value_role;

typedef struct tk__graph_value {
    tk__value_role role;
    char *name; // an input's field, or a weight's first dotted name; otherwise NULL
    tk_dtype dtype;
    tk_shape shape;
    const void *data; // row-major; NULL if, and only if, the value depends on an input
} tk__graph_value;

#define TK__ABSENT (-1)
#define TK__MAX_RESULTS 3

// Values are named by their place in the graph's list, or are TK__ABSENT.
typedef struct tk__graph_node {
    tk__op_kind kind;
    const char *op; // for messages, as "tk_conv2d"
    char *layer;    // the dotted name of the module that ran it; "" for the model itself
    int *inputs;
    int input_count;
    int outputs[TK__MAX_RESULTS];
    tk__op_settings settings;
} tk__graph_node;

// Nodes are in the order in which they ran. Values are in the order of their first use, after the
// inputs, which are in the sample's order. Whatever no output needs is left out, inputs too.
typedef struct tk__graph {
    tk__graph_value *values;
    int value_count;
    tk__graph_node *nodes;
    int node_count;
    int outputs[TK_MAX_FIELDS]; // of any role
    char output_names[TK_MAX_FIELDS][TK_MAX_NAME];
    int output_count;
} tk__graph;

// For messages: `tk_relu in layer "blocks.0"`.
TK__PRIVATE tk__text tk__node_text(const tk__graph_node *node) {
    return node->layer[0] ? tk__format("%s in layer \"%s\"", node->op, node->layer)
                          : tk__format("%s", node->op);
}

// The context has one only during an export, so other programs link none of the code behind it.
typedef struct tk__tracer {
    void (*begin_op)(tk_context *tk, tk__op_kind kind, const void *settings, size_t settings_size,
                     const tk_tensor *inputs, int count);
    // Fails if the op has not told of itself. Results may be NULL.
    void (*end_op)(tk_context *tk, tk__tensor *const *results, int count);
    // The program looks at the values of `x`.
    void (*read)(tk_context *tk, const tk__tensor *x);
} tk__tracer;

static const char tk__no_settings = 0;

// Up to eight. tcc cannot work out the length of an array from a list of structs.
#define TK__COUNT_ARGUMENTS(...) TK__AS_IS(TK__NINTH(__VA_ARGS__, 8, 7, 6, 5, 4, 3, 2, 1, 0))
#define TK__NINTH(a, b, c, d, e, f, g, h, ninth, ...) ninth
#define TK__AS_IS(text) text // MSVC passes __VA_ARGS__ on as one argument without this

// An op calls this between tk__op_begin and tk__op_end, with the handles of its inputs.
#define TK__TRACE(tk, kind, settings, ...)                                                         \
    do {                                                                                           \
        if ((tk) && (tk)->tracer) {                                                                \
            const tk_tensor traced_inputs[TK__COUNT_ARGUMENTS(__VA_ARGS__)] = {__VA_ARGS__};       \
            (tk)->tracer->begin_op(tk, kind, &(settings), sizeof(settings), traced_inputs,         \
                                   TK__COUNT_OF(traced_inputs));                                   \
        }                                                                                          \
    } while (0)

// For an op whose setting is an axis of its one input. One that is out of range fails in the op.
static inline void tk__trace_along(tk_context *tk, tk__op_kind kind, const tk__tensor *x,
                                   int axis) {
    if (x && axis < 0)
        axis += x->shape.rank;
    TK__TRACE(tk, kind, axis, tk__handle(x));
}
