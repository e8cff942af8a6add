// Checkpoints of a loop without a trainer.
#include "check.h"

typedef struct loop {
    tk_context *tk;
    tk_module *model;
    tk_optimizer *optimizer;
    tk_ring *ring;
    int64_t steps;
    int found; // how many of those four the last archive had
} loop;

static tk_ring *new_ring(tk_context *tk, int64_t capacity, const char *second_field) {
    return tk_ring_create(tk, &(tk_ring_desc){
                                  .capacity = capacity,
                                  .fields = {{.name = "input", .shape = TK_SHAPE(2)},
                                             {.name = second_field, .dtype = TK_DTYPE_U8}},
                              });
}

static loop new_loop(tk_context *tk) {
    loop self = {.tk = tk, .optimizer = tk_adam(tk, NULL), .ring = new_ring(tk, 5, "target")};
    self.model =
        tk_mlp(tk, &(tk_mlp_desc){.inputs = 2, .hidden = {8}, .outputs = 2, .dropout = 0.2f});
    tk_optimize(self.optimizer, self.model, NULL);
    return self;
}

static void run_until(loop *self, int64_t end) {
    tk_context *tk = self->tk;
    for (; self->steps < end; self->steps++) {
        float input[2] = {(float)tk_random(tk), 0.5f};
        uint8_t target = input[0] > input[1];
        tk_ring_add(self->ring, (const void *[]){input, &target}, 1);
        tk_scope scope = tk_scope_begin(tk);
        tk_batch batch;
        tk_ring_sample(self->ring, 4, 0, &batch);
        tk_tensor logits = tk_forward(self->model, tk_get(tk, &batch, "input"));
        tk_zero_grad(self->optimizer);
        tk_backward(tk, tk_cross_entropy(tk, logits, tk_get(tk, &batch, "target"), NULL));
        tk_step(self->optimizer);
        tk_set_lr(self->optimizer, 0.9 * tk_lr(self->optimizer));
        tk_scope_end(tk, scope);
    }
}

static void persist(tk_archive *archive, void *user) {
    loop *self = user;
    self->found = tk_archive_weights(archive, "model", self->model);
    self->found += tk_archive_optimizer(archive, "optimizer", self->optimizer, self->model);
    self->found += tk_archive_ring(archive, "ring", self->ring);
    self->found += tk_archive_integers(archive, "steps", &self->steps, 1);
}

static void persist_steps(tk_archive *archive, void *user) {
    tk_archive_integers(archive, "steps", &((loop *)user)->steps, 1);
}

static void persist_twice(tk_archive *archive, void *user) {
    persist_steps(archive, user);
    persist_steps(archive, user);
}

// The ring is empty, then partly full, then has wrapped around.
TEST(an_own_archive_resumes_to_the_bit) {
    for (int64_t stop = 0; stop <= 8; stop += 4) {
        loop whole = new_loop(tk);
        run_until(&whole, stop);
        tk_save_archive(tk, scratch_path("new/state"), &(tk_archive_desc){persist, &whole});
        run_until(&whole, 12);

        tk_context *other = tk_create(&(tk_context_desc){.seed = 9, .print = print_nothing});
        loop resumed = new_loop(other);
        run_until(&resumed, 2);
        tk_load_archive(other, TK_FILE(scratch_path("new/state")),
                        &(tk_archive_desc){persist, &resumed});
        CHECK(resumed.found == 4 && resumed.steps == stop);
        run_until(&resumed, 12);
        CHECK_THAT(!tk_failed(other), "%s", tk_error(other));
        tk_tensor expected = tk_weight(whole.model, "0.weight");
        const float *values = tk_floats(other, tk_weight(resumed.model, "0.weight"));
        CHECK(same_bits(tk, expected, tk_from_floats(tk, values, tk_shape_of(tk, expected))));
        tk_destroy(other);
    }
}

TEST(an_own_archive_works_in_memory_and_notices_damage) {
    static uint8_t bytes[8192];
    loop self = new_loop(tk);
    tk_archive_desc desc = {persist, &self};
    run_until(&self, 3);
    size_t size = tk_save_archive_to_memory(tk, NULL, 0, &desc);
    tk_save_archive_to_memory(tk, bytes, size - 1, &desc);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "tk_save_archive_to_memory: the archive takes");
    CHECK(tk_save_archive_to_memory(tk, bytes, sizeof bytes, &desc) == size);
    run_until(&self, 4);
    bytes[size - 40] ^= 1;
    tk_load_archive(tk, TK_MEMORY(bytes, size), &desc);
    CHECK_ERROR(tk, TK_ERR_FORMAT, "checksum");
    CHECK(self.steps == 4);
    bytes[size - 40] ^= 1;
    tk_load_archive(tk, TK_MEMORY(bytes, size), &desc);
    CHECK(self.steps == 3 && tk_ring_size(self.ring) == 3);
}

TEST(an_own_archive_leaves_alone_what_it_lacks) {
    loop self = new_loop(tk);
    tk_save_archive(tk, scratch_path("state"), &(tk_archive_desc){persist_steps, &self});
    run_until(&self, 3);
    double lr = tk_lr(self.optimizer);
    tk_load_archive(tk, TK_FILE(scratch_path("state")), &(tk_archive_desc){persist, &self});
    CHECK(self.found == 1 && self.steps == 0);
    CHECK(tk_lr(self.optimizer) == lr && tk_ring_size(self.ring) == 3);
}

TEST(an_own_archive_names_what_does_not_fit) {
    loop self = new_loop(tk);
    tk_archive_desc desc = {persist, &self};
    const char *path = scratch_path("state");
    run_until(&self, 3);
    tk_save_archive(tk, path, NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "persist");
    tk_save_archive(tk, path, &(tk_archive_desc){persist_twice, &self});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "own.steps");
    tk_save_archive(tk, path, &desc);

    self.ring = new_ring(tk, 6, "target");
    tk_load_archive(tk, TK_FILE(path), &desc);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "3 steps in a ring of 5, not 6");
    self.ring = new_ring(tk, 5, "reward");
    tk_load_archive(tk, TK_FILE(path), &desc);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "it lacks \"own.ring.field.reward\"");
    CHECK(tk_ring_size(self.ring) == 0);

    self.optimizer = tk_sgd(tk, NULL);
    tk_load_archive(tk, TK_FILE(path), &desc);
    CHECK_ERROR(tk, TK_ERR_STATE, "the optimizer has no parameters");
    tk_optimize(self.optimizer, self.model, NULL);
    tk_load_archive(tk, TK_FILE(path), &desc);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "trained with Adam, not SGD");

    tk_save_weights(self.model, path);
    tk_load_archive(tk, TK_FILE(path), &desc);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "load it with tk_load_weights");
    tk_trainer *trainer = tk_trainer_create(tk, &(tk_trainer_desc){.model = self.model});
    tk_save_checkpoint(trainer, path);
    tk_load_archive(tk, TK_FILE(path), &desc);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "load it with tk_load_checkpoint");
}

TEST(a_trainer_refuses_an_own_archive) {
    loop self = new_loop(tk);
    const char *path = scratch_path("state");
    tk_save_archive(tk, path, &(tk_archive_desc){persist, &self});
    tk_trainer *trainer = tk_trainer_create(tk, &(tk_trainer_desc){.model = self.model});
    for (int is_lax = 0; is_lax < 2; is_lax++) {
        tk_checkpoint_desc load = {TK_FILE(path), .weights_only = is_lax, .partial = is_lax};
        tk_load_checkpoint(trainer, &load);
        CHECK_ERROR(tk, TK_ERR_ARGUMENT, "load it with tk_load_archive");
    }
}

typedef struct naming {
    loop *parts;
    const char *optimizer;
    bool weights_come_first;
} naming;

static void persist_by_names(tk_archive *archive, void *user) {
    const naming *self = user;
    if (self->weights_come_first)
        tk_archive_weights(archive, "actor", self->parts->model);
    tk_archive_optimizer(archive, self->optimizer, self->parts->optimizer, self->parts->model);
    if (!self->weights_come_first)
        tk_archive_weights(archive, "actor", self->parts->model);
}

TEST(an_own_archive_keeps_other_names_out_of_the_weights) {
    loop self = new_loop(tk);
    const char *path = scratch_path("state");
    for (int first = 0; first < 2; first++) {
        naming names = {&self, "actor", first};
        tk_archive_desc desc = {persist_by_names, &names};
        tk_save_archive(tk, path, &desc);
        CHECK_ERROR(tk, TK_ERR_ARGUMENT, "\"own.actor.type\" is archived among the weights");
        names.optimizer = "actor.adam";
        tk_save_archive(tk, path, &desc);
        CHECK_ERROR(tk, TK_ERR_ARGUMENT, "among the weights \"own.actor.*\"");
        names.optimizer = "actor_adam";
        tk_save_archive(tk, path, &desc);
        tk_load_archive(tk, TK_FILE(path), &desc);
        CHECK_THAT(!tk_failed(tk), "%s", tk_error(tk));
    }
}

TEST(a_callback_cannot_archive_a_name_twice) {
    loop self = new_loop(tk);
    tk_trainer *trainer = tk_trainer_create(tk, &(tk_trainer_desc){.model = self.model});
    tk_callback_desc twice = {.persist = persist_twice, .user = &self};
    tk_add_callback(trainer, tk_callback_create(tk, &twice));
    tk_save_checkpoint_to_memory(trainer, NULL, 0);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "\"callback.Callback.0.steps\" is archived twice");
}
