// Saving a split model. The first stage writes, and fetches one tensor at a time from the others,
// which serve its requests until it dismisses them. So no rank ever holds the whole model.
#pragma once

#include "base/file.h"
#include "nn/pipeline/stages.h"
#include "tensor/access.h"

#ifdef TRAINKIT_DISTRIBUTED

#define TK__DISMISSAL (-1) // any other request is a place in a list

TK__PRIVATE void tk__send_request(tk_context *tk, const tk__group *stages, int stage,
                                  int64_t request) {
    void *block = tk__duplicate(tk, &request, sizeof request);
    tk__start_transfer(tk, TK__SEND, stages, block, sizeof request, stage);
    tk__free(tk, block);
}

// It does nothing without `stages`, or on any stage but the first.
TK__PRIVATE void tk__tell_stages(tk_context *tk, const tk__group *stages, int64_t request) {
    if (!stages || stages->rank > 0)
        return;
    for (int stage = 1; stage < stages->size; stage++)
        tk__send_request(tk, stages, stage, request);
    tk__await(tk, NULL);
}

// The next request, which is below `limit`. A failure counts as a dismissal.
TK__PRIVATE int64_t tk__next_request(tk_context *tk, const tk__group *stages, int64_t limit) {
    int64_t *block = TK__NEW(tk, int64_t, 1);
    bool has_come = tk__transfer_now(tk, TK__RECEIVE, stages, block, sizeof *block, 0) &&
                    tk__check(tk, *block >= TK__DISMISSAL && *block < limit, TK_ERR_STATE,
                              "the stages are out of step: all must save a split model together");
    int64_t request = has_come ? *block : TK__DISMISSAL;
    tk__free(tk, block);
    return request;
}

TK__PRIVATE bool tk__fetch_block(tk_context *tk, const tk__group *stages, int stage, int64_t index,
                                 void *block, size_t size) {
    tk__send_request(tk, stages, stage, index);
    return tk__transfer_now(tk, TK__RECEIVE, stages, block, size, stage);
}

TK__PRIVATE void tk__serve_weights(tk_context *tk, const tk__group *stages,
                                   const tk_module *module) {
    tk__weight_list list = tk__list_weights(tk, module);
    for (int64_t i; (i = tk__next_request(tk, stages, list.count)) != TK__DISMISSAL;) {
        tk_scope scope = tk_scope_begin(tk);
        tk__tensor *weight = list.items[i].tensor;
        const tk__tensor *values =
            tk__check_is_here(tk, weight, list.items[i].name) ? tk__snapshot(tk, weight) : NULL;
        if (values)
            tk__transfer_now(tk, TK__SEND, stages, values->data,
                             (size_t)tk__numel(values) * sizeof(float), 0);
        tk_scope_end(tk, scope);
    }
    tk__free(tk, list.items);
}

TK__PRIVATE tk__tensor *tk__fetch_weight(tk_context *tk, const tk_module *module,
                                         const tk__weight_list *list, const tk__tensor *weight) {
    int index = 0;
    while (list->items[index].tensor != weight)
        index++;
    tk__tensor *x = tk__new_tensor(tk, weight->dtype, weight->shape, TK__ROW_MAJOR);
    if (x)
        tk__fetch_block(tk, tk__stages_of(module), tk__first_stage(weight->holders), index, x->data,
                        (size_t)tk__numel(x) * sizeof(float));
    return tk_failed(tk) ? NULL : x;
}

// Writes to each later stage's output what the first has written to its own, and to its `copy`.
TK__PRIVATE void tk__spread_output(tk_context *tk, const tk__group *stages, tk__output *output) {
    tk__bytes *copy = output->copy;
    output->copy = NULL;
    if (tk__broadcast_message(tk, stages, copy, 0) && stages->rank > 0)
        tk__output_write(tk, output, copy->data, copy->size);
    tk__bytes_free(tk, copy);
}

#endif

// The stages that save a split module to a file, which are the first replica's; or else NULL.
TK__PRIVATE const struct tk__group *tk__saving_stages(const tk_module *module) {
    const struct tk__group *stages = tk__stages_of(module);
    TK__WITH_RANKS(module->object.tk,
                   stages = stages && module->object.tk->rank < stages->size ? stages : NULL);
    return stages;
}

// Whether this rank writes the module's files, and must then call tk__dismiss_stages. Any other
// has done its part on return.
TK__PRIVATE bool tk__leads_saving(tk_context *tk, const tk_module *module) {
    if (tk->rank > 0 && tk__saving_stages(module))
        TK__WITH_RANKS(tk, tk__serve_weights(tk, tk__stages_of(module), module));
    return tk->rank == 0;
}

TK__PRIVATE void tk__dismiss_stages(const tk_module *module) {
    TK__WITH_RANKS(module->object.tk,
                   tk__tell_stages(module->object.tk, tk__stages_of(module), TK__DISMISSAL));
}

// The row-major values of one of the module's weights, which are all in `list`.
TK__PRIVATE tk__tensor *tk__values_to_save(const tk_module *module, const tk__weight_list *list,
                                           const tk__tensor *weight) {
    tk_context *tk = module->object.tk;
    if (weight->is_away)
        TK__WITH_RANKS(tk, return tk__fetch_weight(tk, module, list, weight));
    (void)list;
    return tk__snapshot(tk, weight);
}
