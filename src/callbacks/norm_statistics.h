// Measuring batch norm's statistics anew, for weights that were never trained with.
#pragma once

#include "nn/norm_layers.h"
#include "train/step.h"

typedef struct tk__borrowed_momentum {
    const tk_module *layer;
    tk_optional *place; // in its settings
    tk_optional value;
} tk__borrowed_momentum;

typedef struct tk__statistics_pass {
    tk__borrowed_momentum *momenta;
    int count;
    int64_t rows; // so far
} tk__statistics_pass;

TK__PRIVATE void tk__borrow_momenta(tk_context *tk, tk__statistics_pass *pass, tk_module *module) {
    TK__FOR_MEMBERS (member, module) {
        if (member->child)
            tk__borrow_momenta(tk, pass, member->child);
    }
    if (module->forward_fused != tk__batch_norm_forward)
        return;
    tk_optional *place = &((tk_batch_norm_layer_desc *)module->settings)->momentum;
    tk__borrowed_momentum *momenta =
        (tk__borrowed_momentum *)tk__grow(tk, pass->momenta, pass->count, sizeof *momenta);
    if (!momenta)
        return;
    momenta[pass->count].layer = module;
    momenta[pass->count].place = place;
    memcpy(&momenta[pass->count++].value, place, sizeof *place);
    pass->momenta = momenta;
}

// With each microbatch's share of all rows so far as the momentum, a running value is their mean.
TK__PRIVATE void tk__measure_batch(const tk_state *state, tk__statistics_pass *pass,
                                   const tk_batch *batch, int64_t samples) {
    tk_context *tk = state->tk;
    int64_t rows = tk__rows_of(tk, batch);
    int64_t size = samples <= state->microbatch_size ? rows : state->microbatch_size;
    for (int64_t first = 0; first < rows && !tk_failed(tk); first += size) {
        int64_t count = tk__min(size, rows - first);
        pass->rows += count;
        for (int i = 0; i < pass->count; i++)
            *pass->momenta[i].place = TK_SET((double)count / (double)pass->rows);
        tk_scope scope = tk_scope_begin(tk);
        tk_batch part;
        tk_batch outputs;
        tk__slice_batch(tk, batch, first, first + count, &part);
        tk_forward_batch(state->model, &part, &outputs);
        tk_scope_end(tk, scope);
    }
}

#ifdef TRAINKIT_DISTRIBUTED
// Each replica has the means over its own rows. They become those over the rows of all.
TK__PRIVATE void tk__pool_statistics(const tk_state *state, const tk__statistics_pass *pass) {
    tk_context *tk = state->tk;
    const tk__group *replicas = &state->trainer->team.groups->replicas;
    double rows = (double)pass->rows;
    tk__sum_doubles(tk, replicas, "batch norm's new statistics", &rows, 1);
    for (int i = 0; rows > 0 && i < pass->count; i++) {
        TK__FOR_MEMBERS (member, pass->momenta[i].layer) {
            tk__tensor *x = member->is_parameter ? NULL : member->weight;
            if (!x || x->is_away || x->dtype != TK_DTYPE_F32 || !tk__make_writable(tk, x))
                continue;
            for (int64_t k = 0; k < tk__numel(x); k++)
                tk__values(x)[k] *= (float)((double)pass->rows / rows);
            tk__transfer_now(tk, TK__SUM_FLOATS, replicas, x->data, tk__bytes_of(x), 0);
        }
    }
    tk__share_buffers(tk, state->model, replicas);
}
#endif

// One epoch forward, in training mode and without events. A model without batch norm is spared it.
TK__PRIVATE void tk__measure_norm_statistics(const tk_state *state) {
    tk_context *tk = state->tk;
    const tk_trainer *trainer = state->trainer;
    tk__statistics_pass pass = TK__ZERO;
    tk__borrow_momenta(tk, &pass, state->model);
    // The training loader stays where it is, but its workers must not read the set meanwhile.
    tk_loader *loader = NULL;
    if (pass.count > 0) {
        tk__stop_workers(trainer->train_loader);
        loader = tk__loader_of_recipe(tk, &trainer->train_loader->recipe);
    }
    tk__random_state random = tk->random;
    bool was_enabled = tk_set_grad_enabled(tk, false);
    // A stream may have no end, so it gives no more samples than the run has trained on.
    int64_t most = tk__reads_stream(loader) ? state->time.sample : INT64_MAX;
    while (loader && !tk_failed(tk) && loader->position.sample < most &&
           !tk__is_at_epoch_end(loader)) {
        tk_scope scope = tk_scope_begin(tk);
        tk_batch batch;
        tk__next_batch(loader, &batch, false);
        tk__apply_mapping(tk, &trainer->desc.input_mapping, &batch);
        if (loader->samples > 0) // else other replicas have the epoch's last ones
            tk__measure_batch(state, &pass, &batch, loader->samples);
        tk_scope_end(tk, scope);
    }
    if (pass.count > 0 && trainer->team.replicas > 1)
        TK__WITH_RANKS(tk, tk__pool_statistics(state, &pass));
    tk_set_grad_enabled(tk, was_enabled);
    tk->random = random;
    tk_release(loader);
    for (int i = 0; i < pass.count; i++) // padding too, since tk__structure_hash reads it
        memcpy(pass.momenta[i].place, &pass.momenta[i].value, sizeof(tk_optional));
    tk__free(tk, pass.momenta);
}
