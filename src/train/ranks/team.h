// A trainer's place among the ranks. Without other ranks it is the one stage of the one replica.
#pragma once

#include "base/ranks/job.h"

typedef struct tk__team {
    int stages; // these four are known from tk_trainer_create on
    int stage;
    int replicas;
    int replica;
    const struct tk__layout_of_ranks *groups; // from just before INIT on; NULL without other ranks
    // As all ranks last agreed.
    uint64_t draws; // rank 0's count of random draws, after the last step's gradients
    bool stops;
    bool goes_on; // all are within tk_fit, and none stops
    int signal;   // that any of them had caught by the end of the last batch, or zero
} tk__team;
