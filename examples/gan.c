// Two models and two optimizers: a generative adversarial network. The generator turns noise into
// points, and the critic tells them from real ones, which lie on a circle. Each learns from the
// other's mistakes, until the generator draws the circle, which it has never seen.
//
//     cc -O2 gan.c -lm -pthread && ./a.out
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#define FULL_TURN 6.283185307f

enum {
    NOISE = 8,
    TEST_POINTS = 2000,
    SECTORS = 16,
    PLOT_ROWS = 21,
    PLOT_COLUMNS = 42
};

typedef struct gan {
    tk_context *tk;
    tk_module *generator; // noise [N, NOISE] -> points [N, 2]
    tk_module *critic;    // points [N, 2] -> the logit that each is real [N, 1]
    tk_optimizer *generator_optimizer;
    tk_optimizer *critic_optimizer;
    int64_t step;
} gan;

// An optimizer changes only the parameters that it was given.
static tk_optimizer *optimizer_of(tk_context *tk, tk_module *model, double lr,
                                  const tk_run_flags *run) {
    tk_optimizer *optimizer = tk_adamw(tk, &(tk_adamw_desc){.lr = lr,
                                                            .beta1 = run->adam_beta1,
                                                            .beta2 = run->adam_beta2,
                                                            .epsilon = run->adam_epsilon,
                                                            .weight_decay = run->weight_decay,
                                                            .no_decay_on_vectors = true});
    tk_optimize(optimizer, model, NULL);
    return optimizer;
}

static gan new_gan(tk_context *tk, const tk_run_flags *run) {
    gan self = {.tk = tk};
    self.generator = tk_mlp(tk, &(tk_mlp_desc){.inputs = NOISE, .hidden = {64, 64}, .outputs = 2});
    self.critic = tk_mlp(tk, &(tk_mlp_desc){.inputs = 2, .hidden = {64, 64}, .outputs = 1});
    // A generator that outruns its critic tends to put all its points in one place.
    self.generator_optimizer = optimizer_of(tk, self.generator, run->learning_rate / 4, run);
    self.critic_optimizer = optimizer_of(tk, self.critic, run->learning_rate, run);
    return self;
}

// Normal noise points in any direction alike, so at length 1 it lies evenly on the circle.
static tk_tensor real_points(tk_context *tk, int count) {
    tk_tensor noise = tk_normal(tk, TK_SHAPE(count, 2), 0, 1);
    tk_reduce_desc each_point = {.axes = TK_AXES(1), .keepdim = true};
    tk_tensor lengths = tk_sqrt(tk, tk_sum(tk, tk_mul(tk, noise, noise), &each_point));
    lengths = tk_clamp(tk, lengths, &(tk_clamp_desc){.min = TK_SET(1e-12)});
    return tk_add(tk, tk_div(tk, noise, lengths), tk_normal(tk, TK_SHAPE(count, 2), 0, 0.03f));
}

static tk_tensor fake_points(const gan *self, int count) {
    return tk_forward(self->generator, tk_normal(self->tk, TK_SHAPE(count, NOISE), 0, 1));
}

// How far the critic is from the verdict 1 (real) or 0 (fake) on all these points. It sees them
// blurred, so that real and fake ones overlap, and its gradient leads from one kind to the other.
static tk_tensor loss_of_verdict(const gan *self, tk_tensor points, float verdict) {
    tk_context *tk = self->tk;
    tk_tensor blur = tk_normal(tk, tk_shape_of(tk, points), 0, 0.15f);
    tk_tensor logits = tk_forward(self->critic, tk_add(tk, points, blur));
    return tk_binary_cross_entropy(tk, logits, tk_full(tk, tk_shape_of(tk, logits), verdict), NULL);
}

static void descend(tk_context *tk, tk_optimizer *optimizer, tk_tensor loss, double max_norm) {
    tk_zero_grad(optimizer);
    tk_backward(tk, loss);
    if (max_norm > 0)
        tk_clip_grad_norm(optimizer, max_norm);
    tk_step(optimizer);
}

// Each model holds still while the other learns, in one of the two ways that there are.
static void train_step(gan *self, const tk_run_flags *run) {
    tk_context *tk = self->tk;
    tk_scope scope = tk_scope_begin(tk);
    tk_tensor real = real_points(tk, run->per_device_train_batch_size);
    tk_tensor fake = fake_points(self, run->per_device_train_batch_size);

    // Gradients stop at a detached tensor, so these never reach the generator.
    tk_tensor loss =
        tk_add(tk, loss_of_verdict(self, real, 1), loss_of_verdict(self, tk_detach(tk, fake), 0));
    descend(tk, self->critic_optimizer, loss, run->max_grad_norm);

    // They pass through a frozen model, whose own weights get none.
    tk_set_frozen(self->critic, NULL, true);
    descend(tk, self->generator_optimizer, loss_of_verdict(self, fake, 1), run->max_grad_norm);
    tk_set_frozen(self->critic, NULL, false);
    tk_scope_end(tk, scope);
}

// All that a run needs to go on as if it had never stopped. This both saves and loads.
static void persist(tk_archive *archive, void *user) {
    gan *self = user;
    tk_archive_weights(archive, "generator", self->generator);
    tk_archive_weights(archive, "critic", self->critic);
    tk_archive_optimizer(archive, "generator_optimizer", self->generator_optimizer,
                         self->generator);
    tk_archive_optimizer(archive, "critic_optimizer", self->critic_optimizer, self->critic);
    tk_archive_integers(archive, "step", &self->step, 1);
}

static void plot(const float *points) {
    char rows[PLOT_ROWS][PLOT_COLUMNS];
    memset(rows, ' ', sizeof rows);
    for (const float *point = points; point < points + 2 * TEST_POINTS; point += 2) {
        float column = (0.5f + point[0] / 2.6f) * PLOT_COLUMNS;
        float row = (0.5f - point[1] / 2.6f) * PLOT_ROWS;
        if (column >= 0 && column < PLOT_COLUMNS && row >= 0 && row < PLOT_ROWS) {
            char *cell = &rows[(int)row][(int)column];
            *cell = *cell == ' ' ? '.' : '*';
        }
    }
    for (int row = 0; row < PLOT_ROWS; row++)
        printf("%.*s\n", PLOT_COLUMNS, rows[row]);
}

// The losses of a GAN say little, so this measures its points: are they on the circle, and all
// around it?
static void evaluate_and_save(const gan *self, const char *folder) {
    const float *points = tk_floats(self->tk, fake_points(self, TEST_POINTS));
    if (!points)
        return;
    int in_sector[SECTORS] = {0};
    double on_circle = 0;
    for (const float *point = points; point < points + 2 * TEST_POINTS; point += 2) {
        if (fabsf(hypotf(point[0], point[1]) - 1) < 0.15f) {
            in_sector[(int)((atan2f(point[1], point[0]) / FULL_TURN + 1) * SECTORS) % SECTORS]++;
            on_circle += 1.0 / TEST_POINTS;
        }
    }
    int covered = 0;
    for (int i = 0; i < SECTORS; i++)
        covered += in_sector[i] > TEST_POINTS / SECTORS / 4;
    plot(points);
    printf("%.0f%% of the points are on the circle, and cover %d of its %d sectors\n",
           100 * on_circle, covered, SECTORS);
    tk_result results[] = {{"eval/on_circle", on_circle}, {"eval/sectors", covered}};
    tk_save_run(self->generator, (tk_results){results, 2}, folder);
}

static bool exists(const char *path) {
    FILE *file = fopen(path, "rb");
    return file && fclose(file) == 0;
}

static void train(tk_context *tk, const tk_run_flags *run) {
    gan self = new_gan(tk, run);
    tk_archive_desc archive = {.persist = persist, .user = &self};
    char path[4096];
    if (snprintf(path, sizeof path, "%s/gan.safetensors", run->output_dir) >= (int)sizeof path)
        tk_fail(tk, "--output_dir is too long");
    if (run->resume_from_checkpoint)
        tk_load_archive(tk, TK_FILE(run->resume_from_checkpoint), &archive);
    else if (exists(path) && !run->overwrite_output_dir)
        tk_load_archive(tk, TK_FILE(path), &archive);
    if (self.step > 0)
        tk_print_line(tk, "resuming after step %lld", (long long)self.step);

    while (self.step < run->max_steps && !tk_failed(tk)) {
        train_step(&self, run);
        self.step++;
        if (self.step == run->max_steps ||
            (run->save_steps > 0 && self.step % run->save_steps == 0))
            tk_save_archive(tk, path, &archive);
    }
    evaluate_and_save(&self, run->output_dir);
}

int main(int argc, char **argv) {
    tk_run_flags run = {
        .output_dir = "runs/gan",
        .per_device_train_batch_size = 128,
        .max_steps = 4000,
        .learning_rate = 1e-3,
        .adam_beta1 = TK_SET(0.5), // less momentum than usual, since the opponent moves
    };
    tk_flags_desc flags = {
        .about = "Learns to draw a circle. Flags for epochs, accumulation, evaluation, schedules, "
                 "loggers and ranks need a trainer, and do nothing here.",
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
