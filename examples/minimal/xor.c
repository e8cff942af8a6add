#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

int main(void) {
    tk_context *tk = tk_create(NULL);
    tk_tensor inputs = tk_from_floats(tk, (float[]){0, 0, 0, 1, 1, 0, 1, 1}, TK_SHAPE(4, 2));
    tk_tensor targets = tk_from_floats(tk, (float[]){0, 1, 1, 0}, TK_SHAPE(4, 1));
    tk_module *model = tk_mlp(tk, &(tk_mlp_desc){.inputs = 2, .hidden = {16}, .outputs = 1});
    tk_optimizer *optimizer = tk_adam(tk, &(tk_adam_desc){.lr = 0.01});
    tk_optimize(optimizer, model, NULL);
    for (int step = 0; step < 100; step++) {
        tk_scope scope = tk_scope_begin(tk);
        tk_zero_grad(optimizer);
        tk_backward(tk, tk_mse_loss(tk, tk_forward(model, inputs), targets, TK_REDUCE_MEAN));
        tk_step(optimizer);
        tk_scope_end(tk, scope);
    }
    tk_print_tensor(tk, tk_forward(model, inputs));
    return tk_exit_status(tk);
}
