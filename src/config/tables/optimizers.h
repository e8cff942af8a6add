// The registry's entries for the optimizers.
#pragma once

#include "config/tables/entry.h"

// A rate of zero would mean the default, which is not what a config that says so wants.
static const tk_field tk__sgd_fields[] = {
    TK_POSITIVE_FIELD(tk_sgd_desc, lr, DOUBLE, "the learning rate; default 0.1"),
    TK_FIELD(tk_sgd_desc, momentum, DOUBLE, "the decay of the summed gradient"),
    TK_FIELD(tk_sgd_desc, weight_decay, DOUBLE, "added to the gradient"),
    TK_FIELD(tk_sgd_desc, nesterov, BOOL, "needs momentum"),
    TK_END_FIELDS,
};

static const tk_field tk__adam_fields[] = {
    TK_POSITIVE_FIELD(tk_adam_desc, lr, DOUBLE, "the learning rate; default 1e-3"),
    TK_FIELD(tk_adam_desc, beta1, OPTIONAL, "the decay of the mean gradient; default 0.9"),
    TK_FIELD(tk_adam_desc, beta2, OPTIONAL, "the decay of the mean square; default 0.999"),
    TK_POSITIVE_FIELD(tk_adam_desc, epsilon, DOUBLE, "default 1e-8"),
    TK_FIELD(tk_adam_desc, weight_decay, DOUBLE, "default 0"),
    TK_FIELD(tk_adam_desc, no_decay_on_vectors, BOOL, "spare biases and the weights of norms"),
    TK_END_FIELDS,
};

static const tk_field tk__rmsprop_fields[] = {
    TK_POSITIVE_FIELD(tk_rmsprop_desc, lr, DOUBLE, "the learning rate; default 0.01"),
    TK_FIELD(tk_rmsprop_desc, alpha, OPTIONAL, "the decay of the mean square; default 0.99"),
    TK_POSITIVE_FIELD(tk_rmsprop_desc, epsilon, DOUBLE, "default 1e-8"),
    TK_FIELD(tk_rmsprop_desc, momentum, DOUBLE, "the decay of the summed steps"),
    TK_FIELD(tk_rmsprop_desc, weight_decay, DOUBLE, "added to the gradient"),
    TK_FIELD(tk_rmsprop_desc, centered, BOOL, "divide by the gradient's deviation"),
    TK_END_FIELDS,
};

TK__MAKER(sgd, tk_sgd_desc)
TK__MAKER(adam, tk_adam_desc)
TK__MAKER(adamw, tk_adam_desc)
TK__MAKER(rmsprop, tk_rmsprop_desc)

static TK__UNUSED const tk_registration tk__optimizers_entries[] = {
    TK__ENTRY("optimizer", "SGD", sgd, tk_sgd_desc, tk__sgd_fields, "stochastic gradient descent",
              NULL),
    TK__ENTRY("optimizer", "Adam", adam, tk_adam_desc, tk__adam_fields,
              "with the decay added to the gradient", NULL),
    TK__ENTRY("optimizer", "AdamW", adamw, tk_adam_desc, tk__adam_fields,
              "with the decay applied to the weights", NULL),
    TK__ENTRY("optimizer", "RMSprop", rmsprop, tk_rmsprop_desc, tk__rmsprop_fields,
              "divides by the gradient's root mean square", NULL),
    TK__END_ENTRIES,
};
