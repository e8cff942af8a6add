// What training and evaluation both do with a batch: fetch it, count it, and run the model on it.
#pragma once

#include "train/mapping.h"
#include "train/padded_forward.h"
#include "train/report.h"
#include "train/results.h"

// Fills the state's batch, and returns the number of its samples.
TK__PRIVATE int64_t tk__fetch_batch(tk_trainer *trainer, tk_loader *loader) {
    tk__next_batch(loader, &trainer->state.batch, false);
    tk__apply_mapping(trainer->object.tk, &trainer->desc.input_mapping, &trainer->state.batch);
    return loader->samples;
}

// Logs the count, and names the first few once: at an end, or as soon as they are known.
TK__PRIVATE void tk__report_skips(tk_trainer *trainer, tk_loader *loader, const char *label,
                                  bool is_end) {
    if (!loader->recipe.desc.skip_bad_samples || tk_failed(trainer->object.tk))
        return;
    tk_skipped skipped = tk_skipped_samples(loader);
    tk__log_under(trainer, label, "skipped_samples", (double)skipped.count);
    if (loader->has_named_skips || !skipped.errors[is_end ? 0 : TK_SKIPPED_ERRORS - 1])
        return;
    loader->has_named_skips = true;
    tk__announce(trainer, tk__format("%s: skipped %lld bad sample%s so far, starting with:", label,
                                     (long long)skipped.count, skipped.count == 1 ? "" : "s"));
    for (int i = 0; i < TK_SKIPPED_ERRORS && skipped.errors[i]; i++)
        tk__announce(trainer, tk__format("  %s", skipped.errors[i]));
}

TK__PRIVATE int64_t tk__count_tokens(const tk_trainer *trainer) {
    tk_context *tk = trainer->object.tk;
    const tk_batch *batch = &trainer->state.batch;
    if (trainer->desc.count_tokens && !tk_failed(tk))
        return tk__max(trainer->desc.count_tokens(tk, batch, trainer->desc.count_tokens_user), 0);
    const tk__tensor *mask = tk__peek(tk, batch, "attention_mask");
    const tk__tensor *ids = tk__peek(tk, batch, "input");
    if (!ids)
        ids = tk__peek(tk, batch, "input_ids");
    if (!mask)
        return ids && ids->dtype == TK_DTYPE_I32 ? tk__numel(ids) : 0;
    int64_t tokens = 0;
    for (int64_t i = tk__numel(mask); i-- > 0;)
        tokens += tk__element(mask, i) != 0;
    return tokens;
}

// Whether the outputs go only to the model's own loss, and to metrics that need a label.
TK__PRIVATE bool tk__overlooks_padding(const tk_trainer *trainer, const tk__tally *tally) {
    const tk_trainer_desc *desc = &trainer->desc;
    for (int i = 0; i < tally->metric_count; i++) {
        if (tally->metrics[i]->sees_padding)
            return false;
    }
    return desc->loss.function && desc->loss.function == trainer->state.model->loss.function &&
           !desc->output_mapping.renames && !desc->output_mapping.function;
}

// `size` is the number of rows in a full batch or microbatch of this loader's. `tally` is what the
// outputs are for, or NULL if a visitor sees them.
TK__PRIVATE void tk__run_model(tk_trainer *trainer, const tk_loader *loader, int64_t size,
                               const tk__tally *tally) {
    tk_state *state = &trainer->state;
    state->tk->unseen_padding =
        tally && tk__overlooks_padding(trainer, tally) ? state->model : NULL;
    if (loader->recipe.desc.pad_on_batch_axis)
        tk__forward_padded(state->tk, state->model, &state->batch, size,
                           loader == trainer->train_loader, &state->outputs);
    else
        tk_forward_batch(state->model, &state->batch, &state->outputs);
    state->tk->unseen_padding = NULL;
    tk__apply_mapping(state->tk, &trainer->desc.output_mapping, &state->outputs);
}
