// Splits a model into stages. Every rank works out the same plan from a dry run, without a word to
// the others, and then frees the weights that its own stage does not need.
#pragma once

#include "base/print.h"
#include "nn/pipeline/balance.h"

#ifdef TRAINKIT_DISTRIBUTED

#ifdef __GLIBC__
#include <malloc.h>
#endif

// A container that is never called itself begins with the first of its layers that is.
TK__PRIVATE int tk__time_of_edge(const tk__dry_run *run, const tk_module *layer) {
    int first = tk__first_call(run, layer);
    for (int time = 0; first < 0 && time < run->count; time++) {
        if (run->moments[time].module && tk__contains(layer, run->moments[time].module))
            first = time;
    }
    if (first < 0)
        tk__raise(run->tk, TK_ERR_STATE, "split_edges: %s does not run when the model is evaluated",
                  tk__name_of_edge(layer).text);
    return first;
}

TK__PRIVATE int tk__stage_at(const tk__cuts *cuts, int time) {
    int stage = 0;
    while (cuts->times[stage + 1] <= time)
        stage++;
    return stage;
}

TK__PRIVATE void tk__cut_at_edges(const tk__dry_run *run, const tk__edges *edges, tk__cuts *cuts) {
    int times[TK__MOST_STAGES];
    for (int i = 0; i < edges->count; i++)
        times[i] = tk__time_of_edge(run, edges->items[i].layer);
    for (int i = 0; i < edges->count && !tk_failed(run->tk); i++) {
        const tk__edge *edge = &edges->items[i];
        int earlier = 0;
        for (int j = 0; j < edges->count; j++) {
            const tk__edge *other = &edges->items[j];
            earlier += times[j] < times[i] || (times[j] == times[i] && j < i);
            if (times[j] < times[i] && other->stage > edge->stage)
                tk__raise(run->tk, TK_ERR_ARGUMENT,
                          "split_edges: %s of stage %d runs before %s of stage %d",
                          tk__name_of_edge(other->layer).text, other->stage,
                          tk__name_of_edge(edge->layer).text, edge->stage);
        }
        int stage = edge->stage == TK__UNNUMBERED ? earlier + 1 : edge->stage;
        cuts->times[stage] = (int)tk__min(cuts->times[stage], times[i]);
    }
}

// The layer at which a stage begins.
TK__PRIVATE tk_module *tk__edge_of(const tk__dry_run *run, const tk__cuts *cuts, int stage) {
    return run->moments[cuts->times[stage]].module;
}

// A stage whose edge is entered during a call of `module`, or zero.
TK__PRIVATE int tk__stage_begun_within(const tk__dry_run *run, const tk__cuts *cuts,
                                       const tk_module *module) {
    for (int stage = 1; stage < cuts->stages; stage++) {
        for (int time = cuts->times[stage]; (time = run->moments[time].caller) >= 0;) {
            if (run->moments[time].module == module)
                return stage;
        }
    }
    return 0;
}

// Opens the calls of the modules around the edges. Each stage must have a call that is not open.
TK__PRIVATE void tk__open_calls(tk__dry_run *run, const tk__cuts *cuts) {
    uint64_t busy = 0;
    for (int time = 0; time < run->count; time++) {
        tk__moment *call = &run->moments[time];
        int stage = call->module && tk__is_in_the_open(run, call)
                        ? tk__stage_begun_within(run, cuts, call->module)
                        : 0;
        call->is_open = stage > 0;
        if (call->is_open && call->module->forward_checkpointed)
            tk__raise(run->tk, TK_ERR_ARGUMENT,
                      "split_edges: %s lies within %s, which has activation checkpointing",
                      tk__name_of_edge(tk__edge_of(run, cuts, stage)).text,
                      tk__name_of_edge(call->module).text);
        if (call->module && !call->is_open)
            busy |= tk__stage_bit(tk__stage_at(cuts, time));
    }
    for (int stage = 0; stage < cuts->stages - 1; stage++) {
        if (!(busy & tk__stage_bit(stage)))
            tk__raise(run->tk, TK_ERR_ARGUMENT,
                      "split_edges: stage %d would be empty, since no layer of it runs before %s",
                      stage, tk__name_of_edge(tk__edge_of(run, cuts, stage + 1)).text);
    }
}

// A module that the dry run did not call, such as one for training only, gets a gate but no stage.
// So it runs once, on the stage that comes to it.
TK__PRIVATE void tk__gate_idle_modules(const tk__dry_run *run, tk_module *module,
                                       tk__forward_wrapper gate) {
    if (tk__first_call(run, module) < 0)
        module->gate = gate;
    TK__FOR_MEMBERS (member, module) {
        if (member->child)
            tk__gate_idle_modules(run, member->child, gate);
    }
}

TK__PRIVATE void tk__assign_stages(const tk__dry_run *run, const tk__cuts *cuts,
                                   tk__forward_wrapper gate) {
    uint64_t all = UINT64_MAX >> (TK__MOST_STAGES - cuts->stages);
    for (int time = 0; time < run->count; time++) {
        const tk__moment *moment = &run->moments[time];
        uint64_t stage = tk__stage_bit(tk__stage_at(cuts, time));
        bool is_in_the_open = tk__is_in_the_open(run, moment);
        if (tk__needs_weight(run, moment))
            run->weights.items[moment->weight].tensor->holders |=
                is_in_the_open ? all & ~(stage - 1) : stage;
        if (moment->module && is_in_the_open) {
            moment->module->gate = gate;
            moment->module->stages |= stage;
            moment->module->is_open = moment->is_open;
        }
    }
    for (int i = 0; i < run->weights.count; i++) {
        if (!run->weights.items[i].tensor->holders)
            run->weights.items[i].tensor->holders = all;
    }
    tk__gate_idle_modules(run, run->moments[0].module, gate);
}

TK__PRIVATE void tk__free_weights_of_others(tk_context *tk, const tk__weight_list *weights,
                                            int stage) {
    for (int i = 0; i < weights->count; i++) {
        tk__tensor *weight = weights->items[i].tensor;
        weight->is_away = !(weight->holders & tk__stage_bit(stage));
        weight->is_copy = !weight->is_away && tk__first_stage(weight->holders) != stage;
        if (weight->is_away || weight->is_copy) {
            tk__free(tk, weight->grad);
            weight->grad = NULL;
        }
        if (weight->is_away) {
            tk__free(tk, weight->data);
            weight->data = NULL;
        }
    }
    tk__trim(tk);
#ifdef __GLIBC__
    malloc_trim(0); // free keeps the pages of blocks that lie between others
#endif
}

TK__PRIVATE void tk__print_split(const tk__dry_run *run, const tk__cuts *cuts) {
    tk__text edges = TK__ZERO;
    tk__text shares = TK__ZERO;
    for (int stage = 0; stage < cuts->stages; stage++) {
        double held = 0;
        double total = 0;
        for (int i = 0; i < run->weights.count; i++) {
            const tk__named_weight *item = &run->weights.items[i];
            int64_t count = item->is_parameter && !item->is_repeat ? tk__numel(item->tensor) : 0;
            total += (double)count;
            held += item->tensor->holders & tk__stage_bit(stage) ? (double)count : 0;
        }
        tk__append_item(&shares, tk__format("%.0f%%", 100 * held / fmax(total, 1)).text);
        if (stage > 0)
            tk__append(&edges, "%s%s", stage > 1 ? "," : "",
                       tk__name_of_edge(tk__edge_of(run, cuts, stage)).text);
    }
    tk__print_line(run->tk, tk__format("split_edges \"%s\": the stages hold %s of the parameters",
                                       edges.text, shares.text));
}

// The stages in which the module, or else its layers, begin.
TK__PRIVATE uint64_t tk__stages_of_layer(const tk_module *module) {
    uint64_t stages = module->stages;
    TK__FOR_MEMBERS (member, module) {
        if (member->child && !module->stages)
            stages |= tk__stages_of_layer(member->child);
    }
    return stages;
}

// `edges` may leave the choice open.
TK__PRIVATE void tk__check_same_split(tk_context *tk, const tk__pipeline *pipeline,
                                      const tk__edges *edges, int stages) {
    if (!tk__check(tk, pipeline->stages->size == stages, TK_ERR_STATE,
                   "the model has been split into %d stages already, not %d",
                   pipeline->stages->size, stages))
        return;
    for (int stage = 1; edges->count > 0 && stage < stages; stage++) {
        bool is_named = false;
        for (const tk__edge *edge = edges->items; edge < edges->items + edges->count; edge++) {
            if ((edge->stage == stage || edge->stage == TK__UNNUMBERED) &&
                tk__contains(edge->layer, pipeline->edges[stage]) &&
                tk__first_stage(tk__stages_of_layer(edge->layer)) == stage)
                is_named = true;
        }
        if (!is_named)
            tk__raise(tk, TK_ERR_STATE,
                      "split_edges: the model has been split already, with stage %d from %s", stage,
                      tk__name_of_edge(pipeline->edges[stage]).text);
    }
}

TK__PRIVATE void tk__plan_cuts(tk__dry_run *run, const tk__edges *edges, tk__cuts *cuts) {
    for (int stage = 1; stage <= cuts->stages; stage++)
        cuts->times[stage] = run->count;
    if (edges->count > 0)
        tk__cut_at_edges(run, edges, cuts);
    else
        tk__choose_cuts(run, cuts);
    if (!tk_failed(run->tk))
        tk__open_calls(run, cuts);
}

// Without edges it chooses them. `sample` is not read if the model is split already. Everything
// that can fail comes first, so that after a failure the model is as it was.
TK__PRIVATE void tk__split_model(tk_context *tk, tk_module *model, const tk_batch *sample,
                                 const tk__edges *edges, const tk__group *stages,
                                 tk__forward_wrapper gate) {
    if (edges->count > 0 && edges->stages != stages->size)
        tk__raise(tk, TK_ERR_ARGUMENT, "split_edges: they make %d stages, but the pipeline has %d",
                  edges->stages, stages->size);
    if (model->pipeline)
        tk__check_same_split(tk, model->pipeline, edges, stages->size);
    if (tk_failed(tk) || model->pipeline || stages->size == 1 || !tk__check_not_split(tk, model))
        return;
    tk__dry_run run = tk__make_dry_run(tk, model, sample);
    tk__cuts cuts = {stages->size, {0}};
    if (!tk_failed(tk))
        tk__plan_cuts(&run, edges, &cuts);
    model->pipeline = tk_failed(tk) ? NULL : TK__NEW(tk, tk__pipeline, 1);
    if (model->pipeline) {
        model->pipeline->stages = stages;
        for (int stage = 0; stage < cuts.stages; stage++)
            model->pipeline->edges[stage] = tk__edge_of(&run, &cuts, stage);
        tk__assign_stages(&run, &cuts, gate);
        tk__free_weights_of_others(tk, &run.weights, stages->rank);
        if (edges->count == 0 && tk->rank == 0)
            tk__print_split(&run, &cuts);
    }
    tk__free_dry_run(&run);
}

#endif
