// Before a trainer's first event: the ranks check that they are alike, take rank 0's weights and
// seeds, and split the model.
#pragma once

#include "base/print.h"
#include "nn/pipeline/relay.h"
#include "nn/pipeline/split.h"
#include "nn/recipe.h"
#include "train/mapping.h"
#include "train/ranks/buckets.h"

#ifdef TRAINKIT_DISTRIBUTED

static const char *const tk__alike_parts[] = {
    "model",    "parameters to train", "training set", "batch size or accumulation",
    "pipeline", "evaluators",          "duration"};

#define TK__MIX_IN(hash, value) ((hash) = tk__subkey(hash, (uint64_t)(value)))

// A hash of each of those parts, in their order.
TK__PRIVATE void tk__hash_trainer(const tk_trainer *trainer, const tk__weight_list *weights,
                                  uint64_t *hashes) {
    enum {
        MODEL,
        PARAMETERS,
        DATASET,
        BATCHES,
        PIPELINE,
        EVALUATORS,
        DURATION
    };
    const tk_trainer_desc *desc = &trainer->desc;
    const tk_loader *loader = trainer->train_loader;
    for (int i = 0; i < weights->count; i++)
        TK__MIX_IN(hashes[MODEL], tk__numel(weights->items[i].tensor));
    TK__FOR_OPTIMIZED (parameter, &trainer->state) {
        TK__MIX_IN(hashes[PARAMETERS],
                   parameter->weight->needs_grad ? tk__numel(parameter->weight) : 0);
    }
    TK__MIX_IN(hashes[DATASET], loader ? loader->recipe.desc.dataset->size : -1);
    TK__MIX_IN(hashes[BATCHES], loader ? loader->recipe.desc.batch_size : 0);
    TK__MIX_IN(hashes[DATASET], desc->train.shuffle + 2 * desc->train.drop_last);
    TK__MIX_IN(hashes[BATCHES], desc->device_iterations);
    const char *edges = tk__text_or(desc->split_edges, "");
    hashes[PIPELINE] = tk__mix_in((uint64_t)trainer->team.stages, edges, strlen(edges));
    TK__MIX_IN(hashes[PIPELINE], trainer->team.stages > 1 ? trainer->state.microbatch_size : 0);
    for (int i = 0; i < trainer->evaluator_count; i++) {
        const tk__evaluator *evaluator = trainer->evaluators[i];
        TK__MIX_IN(hashes[EVALUATORS], evaluator->loader->recipe.desc.dataset->size);
        TK__MIX_IN(hashes[EVALUATORS], evaluator->loader->recipe.desc.batch_size);
        TK__MIX_IN(hashes[EVALUATORS], evaluator->tally.metric_count);
    }
    hashes[DURATION] = tk__mix_in(trainer->duration.unit, &trainer->duration.count, sizeof(double));
}

// Ranks that differ would hang, or learn nonsense.
TK__PRIVATE void tk__check_ranks_alike(const tk_trainer *trainer, const tk__weight_list *weights) {
    tk_context *tk = trainer->object.tk;
    uint64_t hashes[TK__COUNT_OF(tk__alike_parts)] = {0};
    tk__hash_trainer(trainer, weights, hashes);
    tk__exchanged all =
        tk__exchange(tk, &tk->job->world, "a trainer's first use", hashes, sizeof hashes);
    for (int rank = 1; rank < all.count; rank++) {
        for (int i = 0; i < TK__COUNT_OF(hashes); i++) {
            if (((const uint64_t *)tk__given_by(&all, rank))[i] !=
                ((const uint64_t *)tk__given_by(&all, 0))[i])
                tk__raise(tk, TK_ERR_ARGUMENT, "rank %d differs from rank 0 in its %s", rank,
                          tk__alike_parts[i]);
        }
    }
    tk__free_exchanged(tk, &all);
}

TK__PRIVATE void tk__take_value_of_rank_0(tk_context *tk, void *value, size_t size) {
    void *block = tk__duplicate(tk, value, size);
    if (tk__transfer_now(tk, TK__BROADCAST, &tk->job->world, block, size, 0))
        memcpy(value, block, size);
    tk__free(tk, block);
}

TK__PRIVATE void tk__share_seeds(tk_trainer *trainer) {
    tk_context *tk = trainer->object.tk;
    tk__take_value_of_rank_0(tk, &tk->random, sizeof tk->random);
    if (trainer->train_loader)
        tk__take_value_of_rank_0(tk, &trainer->train_loader->recipe.key, sizeof(uint64_t));
    for (int i = 0; i < trainer->evaluator_count; i++)
        tk__take_value_of_rank_0(tk, &trainer->evaluators[i]->loader->recipe.key, sizeof(uint64_t));
}

TK__PRIVATE void tk__share_weight(tk_context *tk, const tk__group *group, tk__tensor *weight) {
    if (!weight->is_away && !tk_failed(tk) && (group->rank == 0 || tk__make_writable(tk, weight)))
        tk__transfer_now(tk, TK__BROADCAST, group, weight->data, tk__bytes_of(weight), 0);
}

// An optimizer may also have parameters that are not the model's, such as those of a loss.
TK__PRIVATE void tk__share_weights(tk_trainer *trainer, const tk__weight_list *weights) {
    tk_context *tk = trainer->object.tk;
    const tk__group *group =
        trainer->state.model->pipeline ? &trainer->team.groups->replicas : &tk->job->world;
    for (int i = 0; i < weights->count; i++) {
        if (!weights->items[i].is_repeat)
            tk__share_weight(tk, group, weights->items[i].tensor);
    }
    TK__FOR_OPTIMIZED (parameter, &trainer->state) {
        int named = 0;
        while (named < weights->count && weights->items[named].tensor != parameter->weight)
            named++;
        if (named == weights->count &&
            tk__check(tk, trainer->team.stages == 1, TK_ERR_ARGUMENT,
                      "a pipeline trains only the model, but an optimizer has other parameters"))
            tk__share_weight(tk, group, parameter->weight);
    }
}

// The first two samples, the same on every rank, from a loader of their own.
TK__PRIVATE void tk__fetch_sample_batch(tk_trainer *trainer, const tk_loader *source,
                                        tk_batch *sample) {
    tk_context *tk = trainer->object.tk;
    tk__recipe recipe = source->recipe;
    recipe.desc.batch_size = (int)tk__min(recipe.desc.batch_size, 2);
    recipe.desc.workers = 0;
    recipe.desc.shards = 1;
    recipe.desc.shard = 0;
    recipe.lengths = NULL;
    tk_loader *loader = tk__loader_of_recipe(tk, &recipe);
    tk__next_batch(loader, sample, false);
    tk_release(loader);
    tk__apply_mapping(tk, &trainer->desc.input_mapping, sample);
}

// A trainer that only predicts has no sample yet. Its stages then each run the model whole.
TK__PRIVATE void tk__split_trainers_model(tk_trainer *trainer) {
    tk_context *tk = trainer->object.tk;
    const tk_trainer_desc *desc = &trainer->desc;
    const tk_loader *source = trainer->train_loader;
    if (!source && trainer->evaluator_count > 0)
        source = trainer->evaluators[0]->loader;
    if (!source || tk_failed(tk))
        return;
    tk_scope scope = tk_scope_begin(tk);
    tk_batch sample = TK__ZERO;
    if (!desc->model->pipeline)
        tk__fetch_sample_batch(trainer, source, &sample);
    tk__enter(tk, "the pipeline");
    tk__edges edges = tk__parse_edges(tk, desc->model, desc->split_edges);
    if (!tk_failed(tk))
        tk__split_model(tk, desc->model, &sample, &edges, &trainer->team.groups->stages,
                        tk__pass_gate);
    tk_scope_end(tk, scope);
    if (trainer->train_loader && !tk_failed(tk) && desc->accumulation_steps == 1 &&
        trainer->state.microbatch_size >= desc->train.batch_size)
        tk__print_line(tk, tk__format("a step has one microbatch, so the stages take turns: "
                                      "accumulation steps would let them work at once"));
}

TK__PRIVATE void tk__start_team(tk_trainer *trainer) {
    tk_context *tk = trainer->object.tk;
    const tk__pipeline *pipeline = trainer->state.model->pipeline;
    if (trainer->team.groups || tk_failed(tk))
        return;
    if (pipeline && pipeline->stages->size != trainer->team.stages)
        tk__raise(tk, TK_ERR_STATE, "the model has been split into %d stages already, not %d",
                  pipeline->stages->size, trainer->team.stages);
    tk__weight_list weights = tk__list_weights(tk, trainer->state.model);
    tk__check_ranks_alike(trainer, &weights);
    if (!tk_failed(tk))
        trainer->team.groups = tk__lay_out_ranks(tk, trainer->team.stages);
    if (trainer->team.groups) {
        tk->after_node = tk__move_transfers_on;
        tk__share_seeds(trainer);
        tk__share_weights(trainer, &weights);
    }
    tk__free(tk, weights.items);
    if (trainer->team.stages > 1)
        tk__split_trainers_model(trainer);
    tk__share_failure(tk);
}

#endif
