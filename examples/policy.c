// Learning inside a game loop, with no dataset and no trainer: a cart learns to balance a pole.
// A network estimates how much reward each push will bring, and the cart takes the better one
// (double Q-learning). It plays a million steps, in memory that stays the same.
//
//     cc -O2 policy.c -lm -pthread && ./a.out
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include <math.h>
#include <stdio.h>

// What the player sees.
enum {
    POSITION,
    SPEED,
    ANGLE,
    SPIN,
    FEATURES
};

enum {
    ACTIONS = 2,        // a push to the left or to the right
    LONGEST_GAME = 500, // in steps of 20 ms
    STEPS_PER_LESSON = 64,
    STEPS_REMEMBERED = 50000,
    TEST_GAMES = 20
};

typedef struct game {
    double state[FEATURES];
    int64_t length;
} game;

static void start_game(tk_context *tk, game *cart) {
    for (int i = 0; i < FEATURES; i++)
        cart->state[i] = 0.1 * tk_random(tk) - 0.05;
    cart->length = 0;
}

// A pole of 1 m and 0.1 kg stands on a cart of 1 kg, which is pushed with 10 N.
static void push(game *cart, int action) {
    double *state = cart->state;
    double sine = sin(state[ANGLE]);
    double cosine = cos(state[ANGLE]);
    double thrust = ((action ? 10 : -10) + 0.05 * state[SPIN] * state[SPIN] * sine) / 1.1;
    double turning = (9.8 * sine - cosine * thrust) / (2.0 / 3 - cosine * cosine / 22);
    state[POSITION] += 0.02 * state[SPEED];
    state[SPEED] += 0.02 * (thrust - turning * cosine / 22);
    state[ANGLE] += 0.02 * state[SPIN];
    state[SPIN] += 0.02 * turning;
    cart->length++;
}

// Scales the state so that the game is lost where the position or the angle passes 1.
static void observe(const game *cart, float *view) {
    static const double limits[FEATURES] = {2.4, 2, 0.21, 2};
    for (int i = 0; i < FEATURES; i++)
        view[i] = (float)(cart->state[i] / limits[i]);
}

static bool is_standing(const float *view) {
    return fabsf(view[POSITION]) < 1 && fabsf(view[ANGLE]) < 1;
}

typedef struct player {
    tk_context *tk;
    tk_module *model;   // [N, FEATURES] -> the reward to come after each action [N, ACTIONS]
    tk_module *teacher; // trails the model, so that the targets hold still
    tk_optimizer *optimizer;
    tk_ring *memories;
    game cart;
    int64_t step;
} player;

static player new_player(tk_context *tk, const tk_run_flags *run) {
    player self = {.tk = tk};
    self.model =
        tk_mlp(tk, &(tk_mlp_desc){.inputs = FEATURES, .hidden = {64, 32}, .outputs = ACTIONS});
    self.teacher = tk_clone(self.model);
    self.optimizer = tk_adamw(tk, &(tk_adamw_desc){.lr = run->learning_rate,
                                                   .beta1 = run->adam_beta1,
                                                   .beta2 = run->adam_beta2,
                                                   .epsilon = run->adam_epsilon,
                                                   .weight_decay = run->weight_decay,
                                                   .no_decay_on_vectors = true});
    tk_optimize(self.optimizer, self.model, NULL);
    tk_ring_desc memories = {
        .capacity = STEPS_REMEMBERED,
        .fields = {{.name = "before", .shape = TK_SHAPE(FEATURES)},
                   {.name = "action", .shape = TK_SHAPE(1), .dtype = TK_DTYPE_I32},
                   {.name = "reward", .shape = TK_SHAPE(1)},
                   {.name = "after", .shape = TK_SHAPE(FEATURES)},
                   {.name = "stands", .shape = TK_SHAPE(1), .dtype = TK_DTYPE_BOOL}},
    };
    self.memories = tk_ring_create(tk, &memories);
    start_game(tk, &self.cart);
    return self;
}

// Without the scope, each call would leave its tensors behind until tk_destroy.
static int best_action(const player *self, const float *view) {
    tk_context *tk = self->tk;
    tk_scope scope = tk_scope_begin(tk);
    tk_set_grad_enabled(tk, false);
    tk_tensor values = tk_forward(self->model, tk_from_floats(tk, view, TK_SHAPE(1, FEATURES)));
    const int32_t *best = tk_ints(tk, tk_argmax(tk, values, 1));
    int action = best ? best[0] : 0;
    tk_set_grad_enabled(tk, true);
    tk_scope_end(tk, scope);
    return action;
}

// Plays one step and remembers it. To explore, it pushes at random: often at first, rarely later.
static void play(player *self) {
    tk_context *tk = self->tk;
    float before[FEATURES];
    float after[FEATURES];
    observe(&self->cart, before);
    bool explores = tk_random(tk) < fmax(0.1, 1 - (double)self->step / 100000);
    int32_t action = explores ? (int32_t)(tk_random(tk) * ACTIONS) : best_action(self, before);
    push(&self->cart, action);
    observe(&self->cart, after);
    bool stands = is_standing(after);
    float reward = 0.1f * (1 - 0.5f * fabsf(after[POSITION]) - 0.5f * fabsf(after[ANGLE]));
    if (!tk_ring_add(self->memories, (const void *[]){before, &action, &reward, after, &stands}, 1))
        tk_fail(tk, "step %lld holds a NaN", (long long)self->step);
    if (!stands || self->cart.length == LONGEST_GAME)
        start_game(tk, &self->cart);
}

// What each remembered action was worth [N, 1]: its reward and, if the pole still stood, most of
// what the teacher expects from the model's next choice.
static tk_tensor targets_of(const player *self, const tk_batch *batch) {
    tk_context *tk = self->tk;
    tk_set_grad_enabled(tk, false);
    tk_tensor after = tk_get(tk, batch, "after");
    tk_tensor choices = tk_argmax(tk, tk_forward(self->model, after), 1);
    tk_tensor future = tk_gather(tk, tk_forward(self->teacher, after), 1,
                                 tk_reshape(tk, choices, TK_SHAPE(-1, 1)));
    future = tk_mul(tk, future, tk_cast(tk, tk_get(tk, batch, "stands"), TK_DTYPE_F32));
    tk_set_grad_enabled(tk, true);
    return tk_add(tk, tk_get(tk, batch, "reward"), tk_scale(tk, future, 0.98f));
}

static void learn(player *self, const tk_run_flags *run) {
    tk_context *tk = self->tk;
    tk_scope scope = tk_scope_begin(tk);
    tk_batch batch;
    tk_ring_sample(self->memories, run->per_device_train_batch_size, 0, &batch);
    tk_tensor values = tk_forward(self->model, tk_get(tk, &batch, "before")); // [N, ACTIONS]
    tk_tensor expected = tk_gather(tk, values, 1, tk_get(tk, &batch, "action"));
    tk_zero_grad(self->optimizer);
    tk_backward(tk, tk_huber_loss(tk, expected, targets_of(self, &batch), NULL));
    if (run->max_grad_norm > 0)
        tk_clip_grad_norm(self->optimizer, run->max_grad_norm);
    tk_step(self->optimizer);
    tk_blend_weights(self->teacher, self->model, 0.02);
    tk_scope_end(tk, scope);
}

// The mean length of some games without exploring.
static double evaluate(const player *self) {
    int64_t steps = 0;
    for (int i = 0; i < TEST_GAMES; i++) {
        game cart;
        float view[FEATURES];
        start_game(self->tk, &cart);
        for (observe(&cart, view); is_standing(view) && cart.length < LONGEST_GAME;) {
            push(&cart, best_action(self, view));
            observe(&cart, view);
        }
        steps += cart.length;
    }
    return (double)steps / TEST_GAMES;
}

static void report(const player *self) {
    double length = evaluate(self);
    tk_memory_stats memory = tk_memory(self->tk);
    tk_print_line(self->tk, "step %7lld: games last %3.0f steps; %zu bytes in use, of %zu",
                  (long long)self->step, length, memory.in_use, memory.reserved);
}

// All that a run needs to go on as if it had never stopped. This both saves and loads.
static void persist(tk_archive *archive, void *user) {
    player *self = user;
    tk_archive_weights(archive, "model", self->model);
    tk_archive_weights(archive, "teacher", self->teacher);
    tk_archive_optimizer(archive, "optimizer", self->optimizer, self->model);
    tk_archive_ring(archive, "memories", self->memories);
    tk_archive_numbers(archive, "cart", self->cart.state, FEATURES);
    tk_archive_integers(archive, "length", &self->cart.length, 1);
    tk_archive_integers(archive, "step", &self->step, 1);
}

static bool exists(const char *path) {
    FILE *file = fopen(path, "rb");
    return file && fclose(file) == 0;
}

static void train(tk_context *tk, const tk_run_flags *run) {
    player self = new_player(tk, run);
    tk_archive_desc archive = {.persist = persist, .user = &self};
    char path[4096];
    if (snprintf(path, sizeof path, "%s/policy.safetensors", run->output_dir) >= (int)sizeof path)
        tk_fail(tk, "--output_dir is too long");
    if (run->resume_from_checkpoint)
        tk_load_archive(tk, TK_FILE(run->resume_from_checkpoint), &archive);
    else if (exists(path) && !run->overwrite_output_dir)
        tk_load_archive(tk, TK_FILE(path), &archive);
    if (self.step > 0)
        tk_print_line(tk, "resuming after step %lld", (long long)self.step);

    while (self.step < run->max_steps && !tk_failed(tk)) {
        play(&self);
        self.step++;
        if (self.step % STEPS_PER_LESSON == 0)
            learn(&self, run);
        if (run->eval_steps > 0 && self.step % run->eval_steps == 0)
            report(&self);
        if (self.step == run->max_steps ||
            (run->save_steps > 0 && self.step % run->save_steps == 0))
            tk_save_archive(tk, path, &archive);
    }
    tk_result results[] = {{"eval/game_length", evaluate(&self)}};
    tk_save_run(self.model, (tk_results){results, 1}, run->output_dir);
}

int main(int argc, char **argv) {
    tk_run_flags run = {
        .output_dir = "runs/policy",
        .per_device_train_batch_size = 64,
        .max_steps = 1000000,
        .eval_steps = 100000,
        .learning_rate = 1e-3,
    };
    tk_flags_desc flags = {
        .about = "Learns to balance a pole. Steps are the game's. Flags for epochs, accumulation, "
                 "schedules, loggers and ranks need a trainer, and do nothing here.",
        .run = &run,
    };
    int status;
    if (!tk_parse_flags(argc, argv, &flags, &status))
        return status;
    tk_context *tk = tk_create(&(tk_context_desc){.threads = run.threads, .seed = run.seed});
    train(tk, &run);
    status = tk_exit_status(tk); // prints the error, if there is one
    tk_destroy(tk);
    return status;
}
