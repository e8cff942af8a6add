// A run that is small enough to work out on paper: the model w * x from w = 0, with x = 1 and the
// targets 1 to 5, in batches of two, two and one.
#pragma once

#include "check.h"

static inline tk_trainer_desc tiny_run(tk_context *tk, const char *duration) {
    static const float inputs[] = {1, 1, 1, 1, 1};
    static const float targets[] = {1, 2, 3, 4, 5};
    tk_dataset *data = tk_array_dataset(
        tk,
        &(tk_array_dataset_desc){5, {{.data = inputs, .shape = TK_SHAPE(1)}, {.data = targets}}});
    tk_module *model = tk_linear_layer(tk, &(tk_linear_layer_desc){1, 1, true});
    tk_assign(tk, tk_weight(model, "weight"), tk_full(tk, TK_SHAPE(1, 1), 0));
    return (tk_trainer_desc){.model = model,
                             .train = {.dataset = data, .batch_size = 2},
                             .eval = {.dataset = data},
                             .duration = duration,
                             .sanity_batches = TK_SET(0)};
}

static inline double tiny_weight(tk_context *tk, tk_module *model) {
    return tk_item(tk, tk_weight(model, "weight"));
}

static inline void add_hook(tk_context *tk, tk_trainer *trainer,
                            void (*on_event)(tk_state *, tk_event, void *), void *user) {
    tk_add_callback(
        trainer, tk_callback_create(tk, &(tk_callback_desc){.on_event = on_event, .user = user}));
}

static inline void append(char *text, size_t capacity, const char *more) {
    size_t used = strlen(text);
    snprintf(text + used, capacity - used, "%s", more);
}

#define CHECK_TEXT(text, expected)                                                                 \
    CHECK_THAT(strcmp(text, expected) == 0, "got \"%s\", not \"%s\"", text, expected)

// Saves one trainer's checkpoint in memory, and loads it into another.
static inline void carry_over(tk_trainer *from, tk_trainer *to) {
    size_t size = tk_save_checkpoint_to_memory(from, NULL, 0);
    void *bytes = malloc(size + 1);
    tk_save_checkpoint_to_memory(from, bytes, size);
    tk_load_checkpoint(to, &(tk_checkpoint_desc){.source = {.data = bytes, .size = size}});
    free(bytes);
}
