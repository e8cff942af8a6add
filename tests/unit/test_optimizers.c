#include "check.h"
#include "expected.h"

#define S TK_SHAPE

// Four steps down the sum of (weight - 0.5)^2.
static tk_tensor descend(tk_context *tk, tk_optimizer *optimizer) {
    tk_module *module = tk_module_create(tk, NULL);
    tk_tensor weights = tk_add_parameter(module, "weights", FLOATS(tk, S(3), 1, -2, 0.25f));
    tk_tensor unused = tk_add_parameter(module, "unused", FLOATS(tk, S(1), 7));
    tk_optimize(optimizer, module, NULL);
    tk_optimize(optimizer, module, NULL); // a parameter is taken only once
    for (int step = 0; step < 4; step++) {
        tk_zero_grad(optimizer);
        tk_backward(tk, tk_mse_loss(tk, weights, tk_full(tk, S(3), 0.5f), TK_REDUCE_SUM));
        tk_step(optimizer);
    }
    CHECK_VALUES(tk, unused, 0, 7);
    return weights;
}

TEST(optimizers_follow_pytorch) {
    tk_isa isas[4];
    for (int i = available_isas(isas); i-- > 0;) {
        tk_context *own = tk_create(&(tk_context_desc){.max_isa = isas[i]});
        tk_sgd_desc momentum = {.momentum = 0.9, .weight_decay = 0.05};
        tk_sgd_desc nesterov = {.momentum = 0.9, .nesterov = true};
        tk_adam_desc adam = {.lr = 0.1, .weight_decay = 0.5};
        tk_adamw_desc adamw = {.lr = 0.1,
                               .weight_decay = 0.5,
                               .beta1 = TK_SET(0),
                               .beta2 = TK_SET(0.9),
                               .epsilon = 0.01};
        CHECK_VALUES(own, descend(own, tk_sgd(own, NULL)), 1e-6, EXPECTED_SGD);
        CHECK_VALUES(own, descend(own, tk_sgd(own, &momentum)), 1e-6, EXPECTED_MOMENTUM);
        CHECK_VALUES(own, descend(own, tk_sgd(own, &nesterov)), 1e-6, EXPECTED_NESTEROV);
        CHECK_VALUES(own, descend(own, tk_adam(own, &adam)), 1e-6, EXPECTED_ADAM);
        CHECK_VALUES(own, descend(own, tk_adamw(own, &adamw)), 1e-6, EXPECTED_ADAMW);
        tk_rmsprop_desc centered = {.alpha = TK_SET(0.9),
                                    .epsilon = 0.01,
                                    .momentum = 0.5,
                                    .weight_decay = 0.1,
                                    .centered = true};
        CHECK_VALUES(own, descend(own, tk_rmsprop(own, NULL)), 1e-6, EXPECTED_RMSPROP);
        CHECK_VALUES(own, descend(own, tk_rmsprop(own, &centered)), 1e-6, EXPECTED_CENTERED);
        tk_destroy(own);
    }
}

TEST(decay_can_spare_vectors_and_steps_leave_copies_alone) {
    tk_module *module = tk_module_create(tk, NULL);
    tk_tensor matrix = tk_add_parameter(module, "matrix", FLOATS(tk, S(1, 1), 1));
    tk_tensor vector = tk_add_parameter(module, "vector", FLOATS(tk, S(1), 1));
    tk_tensor copy = tk_detach(tk, matrix);
    tk_optimizer *optimizer =
        tk_adamw(tk, &(tk_adamw_desc){.weight_decay = 1, .no_decay_on_vectors = true});
    tk_optimize(optimizer, module, NULL);
    CHECK(tk_lr(optimizer) == 1e-3);
    tk_set_lr(optimizer, 0.25);
    tk_backward(tk, tk_scale(tk, tk_add(tk, matrix, vector), 0));
    tk_step(optimizer);
    CHECK_VALUES(tk, matrix, 0, 0.75);
    CHECK_VALUES(tk, vector, 0, 1);
    CHECK_VALUES(tk, copy, 0, 1);
    tk_zero_grad(optimizer);
    CHECK(!tk_exists(tk, tk_grad(tk, matrix)));
}

TEST(bad_optimizer_options_are_named) {
    tk_sgd(tk, &(tk_sgd_desc){.nesterov = true});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "nesterov needs a momentum");
    tk_adam(tk, &(tk_adam_desc){.beta2 = TK_SET(1)});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "beta2 is 1");
    tk_adamw(tk, &(tk_adamw_desc){.lr = NAN});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "lr is nan");
    tk_rmsprop(tk, &(tk_rmsprop_desc){.alpha = TK_SET(2)});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "alpha is 2");
    tk_optimize(tk_sgd(tk, NULL), tk_flatten_layer(tk),
                &(tk_optimize_desc){.lr_scale = TK_SET(-1)});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "lr_scale is -1");
    tk_clip_grad_norm(tk_sgd(tk, NULL), -1);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "max_norm is -1");
    tk_clip_grad_value(tk_sgd(tk, NULL), NAN);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the limit is nan");
    tk_step(tk_sgd(tk, NULL));
    CHECK_ERROR(tk, TK_ERR_STATE, "no parameters");
}
