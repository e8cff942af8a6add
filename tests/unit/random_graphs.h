// Random graphs of ops, with the values that the plain reference gives them.
#pragma once

#include "op_checks.h"

enum {
    MOST_NODES = 64
};

typedef struct node {
    op_case test; // a leaf has no op
    int inputs[MOST_INPUTS];
    int input_count;
    array value;
    bool is_frozen; // a leaf that wants no gradient
    bool is_hidden; // later nodes may not use it, as within a sequence of layers
    bool is_used;
    int layers; // this node and those after it run as a tk_sequential of so many layers, or zero
} node;

typedef struct graph {
    uint64_t random;
    int count;
    node nodes[MOST_NODES]; // each after its inputs
} graph;

// A large graph has enough work for several threads.
void make_graph(graph *g, uint64_t seed, bool is_large);
void free_graph(graph *g);

// Of floats, with a deviation of about `scale`.
array random_values(uint64_t *random, tk_shape shape, double scale);

// The reference's result for a node, given those of the nodes before it.
array evaluate_node(const node *n, const array *values);

extern const op activation_op, adaptive_pool_op, arithmetic_op, attention_op, batch_norm_op,
    batched_matmul_op, concat_op, conv_op, conv_transpose_op, group_norm_op, linear_op, matmul_op,
    mse_op, pad_op, permute_op, pool_op, reduce_op, reshape_op, row_norm_op, slice_op, softmax_op,
    upsample_op;
