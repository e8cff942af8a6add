// Chooses a pipeline's edges, among whole blocks, so that the largest stage needs the least memory.
#pragma once

#include "nn/pipeline/dry_run.h"
#include "nn/sequential.h"

#ifdef TRAINKIT_DISTRIBUTED

// Whether all its members are of one type, and are made of layers.
TK__PRIVATE bool tk__is_list_of_blocks(const tk_module *module) {
    TK__FOR_MEMBERS (member, module) {
        if (!member->child || strcmp(member->child->type, module->members[0].child->type) != 0)
            return false;
        bool has_layers = false;
        TK__FOR_MEMBERS (part, member->child) {
            has_layers = has_layers || part->child;
        }
        if (!has_layers)
            return false;
    }
    return module->member_count > 0;
}

TK__PRIVATE bool tk__holds_blocks(const tk_module *module) {
    TK__FOR_MEMBERS (member, module) {
        if (member->child &&
            (tk__is_list_of_blocks(member->child) || tk__holds_blocks(member->child)))
            return true;
    }
    return false;
}

// A sequence, a module that numbers its layers as one does, or a stack such as an encoder.
TK__PRIVATE bool tk__is_container(const tk_module *module) {
    return module->forward == tk__sequential_forward || tk__find_member(module, "0", 1) ||
           tk__holds_blocks(module);
}

// Opens the model and its containers. Lists in `places` the times at which a stage could begin,
// from 0, and then the end. Returns how many pieces lie between those.
TK__PRIVATE int tk__list_places_to_cut(tk__dry_run *run, int *places) {
    int pieces = 0;
    int last_call = 0;
    for (int time = 0; time < run->count; time++) {
        tk__moment *call = &run->moments[time];
        const tk_module *module = call->module;
        if (!module || !tk__is_in_the_open(run, call))
            continue;
        call->is_open = !module->forward_checkpointed && (time == 0 || tk__is_container(module));
        // Before a container's first layer, the cut is that before the container.
        if (call->caller != last_call && tk__first_call(run, module) == time)
            places[pieces++] = time;
        last_call = time;
    }
    places[pieces] = run->count;
    return pieces;
}

// A trained weight comes with a gradient, and on its first holder with two moments, as Adam has.
TK__PRIVATE double tk__cost_of_weight(const tk__tensor *weight, bool is_first_holder) {
    return (double)tk__numel(weight) * (!weight->needs_grad ? 1 : is_first_holder ? 4 : 2);
}

typedef enum tk__weight_use {
    TK__UNUSED_SO_FAR,
    TK__USED_EARLIER,
    TK__USED_HERE
} tk__weight_use;

// The best way so far to make some number of stages of the pieces before some place.
typedef struct tk__division {
    double score; // negative while there is none
    int start;    // the place at which its last stage begins
} tk__division;

typedef struct tk__balancer {
    const tk__dry_run *run;
    int stages;
    int pieces;
    int *places;
    tk__weight_use *uses;    // [weights]
    double *costs;           // [pieces + 1]: of a stage from one place to each later one
    tk__division *divisions; // [stages + 1, pieces + 1]
} tk__balancer;

TK__PRIVATE void tk__cost_stages_from(tk__balancer *balancer, int start) {
    const tk__dry_run *run = balancer->run;
    double cost = 0;
    memset(balancer->uses, 0, (size_t)run->weights.count * sizeof *balancer->uses);
    for (int piece = 0; piece < balancer->pieces; piece++) {
        for (int time = balancer->places[piece]; time < balancer->places[piece + 1]; time++) {
            const tk__moment *moment = &run->moments[time];
            if (!tk__needs_weight(run, moment) || balancer->uses[moment->weight] == TK__USED_HERE)
                continue;
            bool is_here = piece >= start || tk__is_in_the_open(run, moment);
            bool is_first = piece >= start && balancer->uses[moment->weight] == TK__UNUSED_SO_FAR;
            if (is_here)
                cost += tk__cost_of_weight(run->weights.items[moment->weight].tensor, is_first);
            balancer->uses[moment->weight] = is_here ? TK__USED_HERE : TK__USED_EARLIER;
        }
        balancer->costs[piece + 1] = cost;
    }
}

TK__PRIVATE tk__division *tk__division_at(const tk__balancer *balancer, int stages, int place) {
    return &balancer->divisions[(size_t)stages * (size_t)(balancer->pieces + 1) + (size_t)place];
}

// With a negative `limit`, makes the largest cost least and returns it. With that as the limit, it
// evens out the other stages, by the least sum of squares. Of equal cuts the later wins, which
// keeps an activation with the layer before it.
TK__PRIVATE double tk__divide_pieces(tk__balancer *balancer, double limit) {
    tk__division *whole = tk__division_at(balancer, balancer->stages, balancer->pieces);
    for (tk__division *division = balancer->divisions; division <= whole; division++)
        division->score = division == balancer->divisions ? 0 : -1;
    for (int start = 0; start < balancer->pieces; start++) {
        tk__cost_stages_from(balancer, start);
        for (int stage = 0; stage < balancer->stages; stage++) {
            double before = tk__division_at(balancer, stage, start)->score;
            for (int end = start + 1; before >= 0 && end <= balancer->pieces; end++) {
                double cost = balancer->costs[end];
                tk__division tried = {limit < 0 ? fmax(before, cost) : before + cost * cost, start};
                tk__division *best = tk__division_at(balancer, stage + 1, end);
                if ((limit < 0 || cost <= limit) && (best->score < 0 || tried.score <= best->score))
                    *best = tried;
            }
        }
    }
    return whole->score;
}

TK__PRIVATE void tk__choose_cuts(tk__dry_run *run, tk__cuts *cuts) {
    tk_context *tk = run->tk;
    int *places = TK__NEW(tk, int, run->count + 1);
    int pieces = places ? tk__list_places_to_cut(run, places) : 0;
    tk__balancer balancer = {run,
                             cuts->stages,
                             pieces,
                             places,
                             TK__NEW(tk, tk__weight_use, run->weights.count),
                             TK__NEW(tk, double, pieces + 1),
                             TK__NEW(tk, tk__division, (int64_t)(cuts->stages + 1) * (pieces + 1))};
    if (!tk_failed(tk) &&
        tk__check(tk, pieces >= cuts->stages, TK_ERR_ARGUMENT,
                  "%s has too few whole layers and blocks for %d stages, only %d: use fewer "
                  "stages, or name layers within the blocks in split_edges",
                  run->moments[0].module->type, cuts->stages, pieces)) {
        tk__divide_pieces(&balancer, tk__divide_pieces(&balancer, -1));
        for (int stage = cuts->stages - 1, place = pieces; stage > 0; stage--) {
            place = tk__division_at(&balancer, stage + 1, place)->start;
            cuts->times[stage] = places[place];
        }
    }
    tk__free(tk, balancer.divisions);
    tk__free(tk, balancer.costs);
    tk__free(tk, balancer.uses);
    tk__free(tk, places);
}

#endif
