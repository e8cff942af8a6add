// What saves sweeps over the weights, and copies of them: clipping that is left to the step,
// rows that Adam passes over, gradients that go with their batch, and files that are read a tensor
// at a time.
#define _XOPEN_SOURCE 700
#include "files.h"
#include "tiny_run.h"

// A module of one parameter, whose gradient is `gradient`.
static tk_module *with_gradient(tk_context *tk, tk_tensor gradient) {
    tk_module *model = tk_module_create(tk, NULL);
    tk_tensor weight = tk_add_parameter(model, "w", tk_full(tk, tk_shape_of(tk, gradient), 1));
    tk_backward(tk, tk_sum(tk, tk_mul(tk, weight, gradient), NULL));
    return model;
}

static tk_optimizer *optimizer_for(tk_context *tk, int rule, tk_module *model) {
    tk_optimizer *optimizer =
        rule == 0   ? tk_sgd(tk, &(tk_sgd_desc){.lr = 1})
        : rule == 1 ? tk_adam(tk, &(tk_adam_desc){.epsilon = 0.1, .weight_decay = 0.25})
                    : tk_rmsprop(tk, &(tk_rmsprop_desc){.epsilon = 0.1, .centered = true});
    tk_optimize(optimizer, model, NULL);
    return optimizer;
}

TEST(a_step_clips_to_the_same_bits_whether_or_not_the_gradient_is_read) {
    tk_isa isas[4];
    for (int i = available_isas(isas); i-- > 0;) {
        tk_context *own = tk_create(&(tk_context_desc){.threads = 2, .max_isa = isas[i]});
        tk_tensor gradient = tk_uniform(own, TK_SHAPE(20003), -1, 1);
        for (int rule = 0; rule < 3; rule++) {
            tk_tensor weights[3]; // clipped, clipped and read, and not clipped
            for (int way = 0; way < 3; way++) {
                tk_module *model = with_gradient(own, gradient);
                tk_optimizer *optimizer = optimizer_for(own, rule, model);
                weights[way] = tk_weight(model, "w");
                tk_clip_grad_norm(optimizer, way < 2 ? 7 : INFINITY);
                if (way == 1)
                    tk_grad(own, weights[way]);
                tk_step(optimizer);
                tk_step(optimizer);
            }
            CHECK(same_bits(own, weights[0], weights[1]));
            CHECK(!same_bits(own, weights[0], weights[2]));
        }
        tk_destroy(own);
    }
}

TEST(a_clipped_gradient_is_clipped_for_all_who_use_it) {
    for (int use = 0; use < 5; use++) {
        tk_module *model = with_gradient(tk, FLOATS(tk, TK_SHAPE(2), 30, 40));
        tk_tensor weight = tk_weight(model, "w");
        tk_optimizer *clipper = optimizer_for(tk, 0, model);
        tk_optimizer *other = optimizer_for(tk, 0, model);
        tk_clip_grad_norm(clipper, 5);
        if (use == 0)
            tk_release(clipper);
        if (use == 1)
            tk_backward(tk, tk_sum(tk, weight, NULL)); // adds 1
        if (use == 2)
            tk_clip_grad_value(clipper, 4.5);
        if (use == 3) { // a new gradient owes nothing
            tk_zero_grad(other);
            tk_backward(tk, tk_sum(tk, tk_mul(tk, weight, FLOATS(tk, TK_SHAPE(2), 3, 4)), NULL));
        }
        tk_step(use == 0 || use == 4 ? other : clipper);
        CHECK_VALUES(tk, weight, 1e-5, use == 1 ? -3 : -2, use == 1 ? -4 : -3);
    }
}

TEST(monitors_see_clipped_gradients_which_then_go_with_their_batch) {
    tk_trainer_desc desc = tiny_run(tk, "1ba");
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_add_callback(trainer,
                    tk_gradient_clipping(tk, &(tk_gradient_clipping_desc){.threshold = 0.5}));
    tk_add_callback(
        trainer, tk_optimizer_monitor(tk, &(tk_optimizer_monitor_desc){.batch_log_interval = 1}));
    tk_fit(trainer);
    CHECK_NEAR(tk_latest(trainer, "train/grad_norm"), 3, 1e-6);
    CHECK_NEAR(tk_latest(trainer, "l2_norm/grad/global"), 0.5, 1e-6);
    CHECK(!tk_exists(tk, tk_grad(tk, tk_weight(desc.model, "weight"))));
}

enum {
    ROWS = 700,
    WIDTH = 101,
    STEPS = 4
};

// Row 699 ends in a short chunk. Row 0 has a gradient only once, and must go on moving.
static const int32_t looked_up[STEPS][2] = {{0, 350}, {350, 5}, {699, 351}, {5, 20}};

static tk_module *stepped_table(tk_context *tk, bool decouples, double decay) {
    tk_module *model = tk_module_create(tk, NULL);
    tk_tensor table = tk_add_parameter(model, "w", tk_full(tk, TK_SHAPE(ROWS, WIDTH), 1));
    tk_adam_desc desc = {.lr = 0.1, .weight_decay = decay};
    tk_optimizer *optimizer = decouples ? tk_adamw(tk, &desc) : tk_adam(tk, &desc);
    tk_optimize(optimizer, model, NULL);
    for (int step = 0; step < STEPS; step++) {
        tk_tensor ids = tk_from_ints(tk, looked_up[step], TK_SHAPE(2));
        tk_zero_grad(optimizer);
        tk_backward(tk, tk_sum(tk, tk_embedding(tk, ids, table, NULL), NULL));
        tk_step(optimizer);
    }
    return model;
}

static double expected_in_row(int row, bool decouples, double decay) {
    double weight = 1;
    double first = 0;
    double second = 0;
    for (int step = 0; step < STEPS; step++) {
        double gradient = looked_up[step][0] == row || looked_up[step][1] == row;
        gradient += decouples ? 0 : decay * weight;
        weight *= decouples ? 1 - 0.1 * decay : 1;
        first = 0.9 * first + 0.1 * gradient;
        second = 0.999 * second + 0.001 * gradient * gradient;
        weight -= 0.1 * first / (1 - pow(0.9, step + 1)) /
                  (sqrt(second / (1 - pow(0.999, step + 1))) + 1e-8);
    }
    return weight;
}

TEST(adam_treats_rows_without_gradients_like_all_others) {
    tk_isa isas[4];
    for (int i = available_isas(isas); i-- > 0;) {
        for (int way = 0; way < 3; way++) {
            tk_context *own = tk_create(&(tk_context_desc){.threads = 3, .max_isa = isas[i]});
            bool decouples = way < 2;
            double decay = way > 0 ? 0.5 : 0;
            const float *values =
                tk_floats(own, tk_weight(stepped_table(own, decouples, decay), "w"));
            int wrong = !values;
            for (int row = 0; values && row < ROWS; row++) {
                double expected = expected_in_row(row, decouples, decay);
                for (int column = 0; column < WIDTH; column++)
                    wrong += !(fabs(values[row * WIDTH + column] - expected) < 1e-5);
            }
            CHECK_THAT(wrong == 0, "way %d has %d wrong values", way, wrong);
            tk_destroy(own);
        }
    }
}

static tk_trainer *table_trainer(tk_context *tk, const int32_t ids[2]) {
    static const float targets[2][WIDTH];
    tk_array_dataset_desc data = {
        2, {{.data = ids, .dtype = TK_DTYPE_I32}, {.data = targets, .shape = TK_SHAPE(WIDTH)}}};
    tk_trainer_desc desc = {
        .model = tk_embedding_layer(tk, &(tk_embedding_layer_desc){.count = ROWS, .width = WIDTH}),
        .train = {tk_array_dataset(tk, &data), 1},
        .optimizer = tk_adam(tk, NULL),
        .duration = "1ba"};
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_fit(trainer);
    return trainer;
}

TEST(a_checkpoint_brings_moments_to_rows_that_had_none) {
    static const int32_t ids[2][2] = {{0, 300}, {600, 300}};
    tk_trainer *trainers[] = {table_trainer(tk, ids[0]), table_trainer(tk, ids[1])};
    carry_over(trainers[0], trainers[1]);
    tk_tensor tables[2];
    for (int i = 0; i < 2; i++) {
        tk_set_duration(trainers[i], "2ba");
        tk_fit(trainers[i]);
        tables[i] = tk_weight(tk_trainer_state(trainers[i])->model, "weight");
    }
    CHECK(same_bits(tk, tables[0], tables[1]));
}

#define MODEL_BYTES (3 * 256 * 256 * 4)

static tk_module *square_mlp(tk_context *tk) {
    return tk_mlp(tk, &(tk_mlp_desc){.inputs = 256, .hidden = {256, 256}, .outputs = 256});
}

static tk_trainer *square_trainer(tk_context *tk, tk_module *model) {
    tk_trainer_desc desc = {.model = model,
                            .train = {tk_argmax_dataset(tk, &(tk_argmax_desc){2, 256, 0}), 2},
                            .optimizer = tk_adam(tk, NULL),
                            .duration = "1ba"};
    return tk_trainer_create(tk, &desc);
}

TEST(loading_never_holds_a_whole_file) {
    tk_module *model = square_mlp(tk);
    tk_trainer *trainer = square_trainer(tk, model);
    tk_fit(trainer);
    tk_save_model(model, scratch_path("square"));
    tk_save_checkpoint(trainer, scratch_path("square.checkpoint"));
    const float *expected = tk_floats(tk, tk_weight(model, "4.weight"));
    // The new model; the old and the new weights; those and two moments.
    static const double copies[] = {1, 2, 4};
    for (int way = 0; way < 3; way++) {
        tk_context *own = tk_create(&(tk_context_desc){.threads = 1, .seed = 7});
        tk_module *copy =
            way == 0 ? tk_load_model(own, scratch_path("square"), NULL) : square_mlp(own);
        if (way == 1)
            tk_load_weights(copy, TK_FILE(scratch_path("square/model.safetensors")), NULL);
        if (way == 2)
            tk_load_checkpoint(
                square_trainer(own, copy),
                &(tk_checkpoint_desc){.source = {scratch_path("square.checkpoint")}});
        double held = (double)tk_memory(own).peak_in_use / MODEL_BYTES;
        CHECK_THAT(held < copies[way] + 0.3, "way %d holds %g models", way, held);
        const float *values = tk_floats(own, tk_weight(copy, "4.weight"));
        CHECK(values && expected && values[0] == expected[0] && values[65535] == expected[65535]);
        tk_destroy(own);
    }
}
