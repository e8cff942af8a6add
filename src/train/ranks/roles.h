// Dividing the ranks into replicas and stages. It needs no word between them.
#pragma once

#include "nn/pipeline/edges.h"
#include "nn/pipeline/stages.h"
#include "train/trainer.h"

TK__PRIVATE int tk__wanted_stages(tk_context *tk, const tk_trainer_desc *desc) {
    tk__edges edges = tk__parse_edges(tk, desc->model, desc->split_edges);
    int ranks = tk_world_size(tk);
    if (edges.count > 0 && desc->pipeline_stages > 0 && edges.stages != desc->pipeline_stages)
        tk__raise(tk, TK_ERR_ARGUMENT, "pipeline_stages is %d, but split_edges makes %d",
                  desc->pipeline_stages, edges.stages);
    if (ranks == 1 || tk_failed(tk))
        return 1;
    if (desc->pipeline_stages > 0 || edges.count > 0)
        return tk__int_or(desc->pipeline_stages, edges.stages);
#ifdef TRAINKIT_DISTRIBUTED
    if (desc->model->pipeline)
        return desc->model->pipeline->stages->size;
#endif
    int replicas = tk__int_or(desc->replication_factor, ranks);
    return ranks % replicas == 0 ? ranks / replicas : 1;
}

// Replicas that have no ranks of their own become accumulation steps in `desc`.
TK__PRIVATE tk__team tk__assign_roles(tk_context *tk, tk_trainer_desc *desc) {
    TK__OPTIONS(tk__team, team, NULL);
    int ranks = tk_world_size(tk);
    if (!tk__check_range(tk, "replication_factor", desc->replication_factor, 0, INT_MAX) ||
        !tk__check_range(tk, "pipeline_stages", desc->pipeline_stages, 0, TK__MOST_STAGES) ||
        !tk__check_range(tk, "execution_strategy", desc->execution_strategy, TK_EXECUTION_PIPELINED,
                         TK_EXECUTION_SHARDED))
        return team;
    team.stages = tk__wanted_stages(tk, desc);
    team.replicas = (int)tk__max(ranks / team.stages, 1);
    team.stage = tk->rank % team.stages;
    team.replica = tk->rank / team.stages;
    int wanted = tk__int_or(desc->replication_factor, team.replicas);
    int turns = wanted / team.replicas;
    if (tk__check_range(tk, "the number of stages", team.stages, 1, TK__MOST_STAGES) &&
        tk__check(tk, ranks % team.stages == 0, TK_ERR_ARGUMENT,
                  "a pipeline of %d stages needs a multiple of that many ranks, not %d",
                  team.stages, ranks) &&
        tk__check(tk, wanted % team.replicas == 0, TK_ERR_ARGUMENT,
                  "replication_factor is %d, but %d ranks make %d replicas of %d stage%s", wanted,
                  ranks, team.replicas, team.stages, team.stages == 1 ? "" : "s") &&
        tk__check(tk, desc->accumulation_steps <= INT_MAX / turns, TK_ERR_ARGUMENT,
                  "replication_factor times accumulation_steps is too large") &&
        tk__check(tk, team.stages == 1 || desc->microbatch_size != TK_AUTO_MICROBATCH,
                  TK_ERR_ARGUMENT,
                  "a pipeline needs a microbatch_size that is fixed, not TK_AUTO_MICROBATCH"))
        desc->accumulation_steps *= turns;
    return team;
}
