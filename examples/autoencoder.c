// An autoencoder that notices faults in a signal, from parts of our own: an op, a module, a loss
// and a callback. It learns to squeeze healthy waves through a few numbers, and so rebuilds a
// faulty one badly.
//
//     cc -O2 autoencoder.c -lm -pthread && ./a.out
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include <math.h>
#include <stdio.h>

enum {
    WAVES = 2000,
    LENGTH = 32,
    HIDDEN = 64,
    CODE = 4
};

// A sine wave of any height, pitch and phase, with a little noise.
static tk_tensor random_wave(tk_context *tk) {
    const float *dice = tk_floats(tk, tk_uniform(tk, TK_SHAPE(3), 0, 1));
    if (!dice)
        return TK_NO_TENSOR;
    float wave[LENGTH];
    for (int t = 0; t < LENGTH; t++) {
        float turns = (1 + dice[1]) * (float)t / LENGTH + dice[2];
        wave[t] = (0.5f + dice[0] / 2) * sinf(6.2832f * turns);
    }
    tk_tensor noise = tk_normal(tk, TK_SHAPE(LENGTH), 0, 0.02f);
    return tk_add(tk, tk_from_floats(tk, wave, TK_SHAPE(LENGTH)), noise);
}

static tk_dataset *waves(tk_context *tk) {
    tk_dataset *list = tk_list_dataset(tk, NULL);
    for (int i = 0; i < WAVES; i++) {
        tk_scope scope = tk_scope_begin(tk);
        tk_batch sample = {0};
        tk_put(tk, &sample, "input", random_wave(tk));
        tk_add_sample(list, &sample);
        tk_scope_end(tk, scope);
    }
    return list;
}

// The op: y = x / (1 + |x|), which keeps the code between -1 and 1.
static void softsign_forward(const tk_op_call *call) {
    for (int64_t i = 0; i < call->output_count; i++)
        call->output[i] = call->inputs[0][i] / (1 + fabsf(call->inputs[0][i]));
}

// dy/dx = (1 - |y|)^2, times the gradient that comes from the ops after this one.
static void softsign_backward(const tk_op_call *call) {
    for (int64_t i = 0; i < call->output_count; i++) {
        float room = 1 - fabsf(call->output[i]);
        call->input_grads[0][i] = call->output_grad[i] * room * room;
    }
}

static tk_tensor softsign(tk_context *tk, tk_tensor x) {
    return tk_custom_op(tk, &(tk_op_desc){.name = "softsign",
                                          .inputs = {x},
                                          .shape = tk_shape_of(tk, x),
                                          .forward = softsign_forward,
                                          .backward = softsign_backward});
}

static tk_tensor softsign_of_first(tk_context *tk, const tk_tensor *inputs, void *user) {
    (void)user;
    return softsign(tk, inputs[0]);
}

// A wrong backward function fails the context here, before it can spoil any training.
static void check_softsign(tk_context *tk) {
    tk_tensor x = tk_from_floats(tk, (float[]){-3, -0.5f, 0.25f, 2}, TK_SHAPE(4));
    tk_gradient_check_desc check = {.function = softsign_of_first, .inputs = {x}};
    tk_print_line(tk, "softsign: gradient error %.1e", tk_check_gradients(tk, &check));
}

// The module: "input" [batch, LENGTH] -> "code" [batch, CODE] -> "output" [batch, LENGTH].
static void autoencoder_forward(tk_context *tk, tk_module *self, const tk_batch *batch,
                                tk_batch *outputs) {
    tk_tensor input = tk_get(tk, batch, "input");
    tk_tensor code = softsign(tk, tk_forward(tk_child(self, "encoder"), input));
    tk_put(tk, outputs, "output", tk_forward(tk_child(self, "decoder"), code));
    tk_put(tk, outputs, "code", code);
}

static tk_module *autoencoder(tk_context *tk) {
    tk_module_desc desc = {.type = "Autoencoder", .forward_batch = autoencoder_forward};
    tk_mlp_desc encoder = {.inputs = LENGTH, .hidden = {HIDDEN}, .outputs = CODE};
    tk_mlp_desc decoder = {.inputs = CODE, .hidden = {HIDDEN}, .outputs = LENGTH};
    tk_module *model = tk_module_create(tk, &desc);
    tk_add_child(model, "encoder", tk_mlp(tk, &encoder));
    tk_add_child(model, "decoder", tk_mlp(tk, &decoder));
    return model;
}

// The loss: rebuild the input, and keep the code away from the flat ends of softsign.
static void autoencoder_loss(tk_context *tk, const tk_batch *batch, const tk_batch *outputs,
                             tk_loss_terms *terms, void *user) {
    (void)user;
    tk_tensor input = tk_get(tk, batch, "input");
    tk_tensor error = tk_mse_loss(tk, tk_get(tk, outputs, "output"), input, TK_REDUCE_SUM);
    tk_add_loss_term(tk, terms, "error", error, (double)tk_numel(tk, input), 1);

    tk_tensor code = tk_get(tk, outputs, "code");
    tk_tensor size = tk_sum(tk, tk_mul(tk, code, code), NULL);
    tk_add_loss_term(tk, terms, "code", size, (double)tk_numel(tk, code), 0.001);
}

// The largest difference between a value and its rebuilt twin.
static double worst_miss(tk_context *tk, tk_tensor input, tk_tensor output) {
    return tk_item(tk, tk_max(tk, tk_l1_loss(tk, output, input, TK_REDUCE_NONE), NULL));
}

// The callback: a moving average of each batch's worst miss. A wave that is missed by more is
// suspect.
typedef struct alarm_state {
    double level;
} alarm_state;

static void alarm_on_event(tk_state *state, tk_event event, void *user) {
    alarm_state *self = user;
    if (event == TK_EVENT_AFTER_FORWARD) {
        tk_tensor input = tk_get(state->tk, &state->batch, "input");
        tk_tensor output = tk_get(state->tk, &state->outputs, "output");
        self->level += 0.01 * (worst_miss(state->tk, input, output) - self->level);
    } else if (event == TK_EVENT_EPOCH_END) {
        tk_log_metric(state->trainer, "alarm/level", self->level);
    }
}

// Saves the level in each checkpoint, and loads it when the run resumes.
static void alarm_persist(tk_archive *archive, void *user) {
    alarm_state *self = user;
    tk_archive_numbers(archive, "level", &self->level, 1);
}

static void inspect(tk_context *tk, tk_module *model, const char *name, tk_tensor wave,
                    double level) {
    tk_tensor input = tk_reshape(tk, wave, TK_SHAPE(1, LENGTH));
    double miss = worst_miss(tk, input, tk_forward(model, input));
    if (!tk_failed(tk))
        printf("%s: missed by %.3f, level %.3f: %s\n", name, miss, level,
               miss > level ? "ALARM" : "fine");
}

static void train_and_inspect(tk_context *tk, const tk_run_flags *run) {
    check_softsign(tk);
    tk_split data = tk_random_split(waves(tk), 0.1, 1);
    tk_tensor wave = random_wave(tk);
    tk_trainer_desc desc = {
        .model = autoencoder(tk),
        .loss = {.function = autoencoder_loss},
        .train = {.dataset = data.train, .shuffle = true},
        .eval = {.dataset = data.eval},
    };
    tk_trainer *trainer = tk_trainer_from_flags(tk, run, &desc);

    alarm_state alarm = {0};
    tk_callback_desc callback = {
        .name = "Alarm", .on_event = alarm_on_event, .persist = alarm_persist, .user = &alarm};
    tk_add_callback(trainer, tk_callback_create(tk, &callback));
    tk_fit(trainer);
    tk_save_run(desc.model, tk_all_results(trainer), run->output_dir);
    tk_close(trainer); // it points to `alarm`, which ends with this function

    tk_set_training(desc.model, false);
    tk_set_grad_enabled(tk, false);
    tk_tensor spike = tk_from_floats(tk, (float[LENGTH]){[10] = 0.5f}, TK_SHAPE(LENGTH));
    inspect(tk, desc.model, "a new wave", wave, alarm.level);
    inspect(tk, desc.model, "with a spike", tk_add(tk, wave, spike), alarm.level);
}

int main(int argc, char **argv) {
    tk_run_flags run = {
        .output_dir = "runs/autoencoder",
        .per_device_train_batch_size = 32,
        .per_device_eval_batch_size = 200,
        .num_train_epochs = 20,
        .learning_rate = 3e-3,
        .save_total_limit = 2,
        .report_to = "csv,html",
    };
    tk_flags_desc flags = {.about = "Learns to notice faults in waves.", .run = &run};
    int status;
    if (!tk_parse_flags(argc, argv, &flags, &status))
        return status;

    tk_context *tk = tk_create(&(tk_context_desc){.threads = run.threads, .seed = run.seed});
    train_and_inspect(tk, &run);
    status = tk_exit_status(tk); // prints the error, if there is one
    tk_destroy(tk);
    return status;
}
