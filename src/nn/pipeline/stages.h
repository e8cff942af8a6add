// What a model that has been split into stages knows of itself.
//
// Every rank has the whole tree of modules, but only its own stage's weights. A stage begins where
// the forward pass first enters its edge, a layer. The modules around an edge are open: their calls
// span stages. Those and all that they call directly have a gate, which nn/pipeline/relay.h keeps.
#pragma once

#include "base/ranks/job.h"
#include "nn/weights.h"

#define TK__MOST_STAGES 64 // a set of stages is a bit for each

// One block, which the model owns.
typedef struct tk__pipeline {
    const struct tk__group *stages;          // of this replica; its rank is this stage
    const tk_module *edges[TK__MOST_STAGES]; // where each begins
} tk__pipeline;

// The stages among which the module's weights are divided, or NULL.
TK__PRIVATE const struct tk__group *tk__stages_of(const tk_module *module) {
    while (module->parent && !module->pipeline && !module->cloned_stages)
        module = module->parent;
    return module->pipeline ? module->pipeline->stages : module->cloned_stages;
}

TK__PRIVATE uint64_t tk__stage_bit(int stage) {
    return (uint64_t)1 << stage;
}

// The lowest stage of a set that is not empty. Of a weight's holders, it is the one that trains it.
TK__PRIVATE int tk__first_stage(uint64_t stages) {
    int stage = 0;
    while (!(stages >> stage & 1))
        stage++;
    return stage;
}
