// What the ranks settle after each step and each batch, so that all go on in the same way.
#pragma once

#include "base/signals.h"
#include "train/microbatch.h"
#include "train/ranks/tallies.h"

#ifdef TRAINKIT_DISTRIBUTED

// The most that any rank gives.
TK__PRIVATE int64_t tk__most_of_ranks(tk_context *tk, const char *purpose, int64_t value) {
    tk__exchanged all = tk__exchange(tk, &tk->job->world, purpose, &value, sizeof value);
    for (int rank = 0; rank < all.count; rank++)
        value = tk__max(value, *(const int64_t *)tk__given_by(&all, rank));
    tk__free_exchanged(tk, &all);
    return value;
}

// A rank that can try a smaller microbatch forgets its failure, until the others know of it.
TK__PRIVATE bool tk__puts_off_shortage(tk_trainer *trainer, tk__step *step) {
    tk_context *tk = trainer->object.tk;
    if (tk->error != TK_ERR_MEMORY || trainer->desc.microbatch_size != TK_AUTO_MICROBATCH ||
        step->size == 1 || tk->job->is_broken)
        return false;
    tk_clear_error(tk);
    tk__end_batch_scope(&trainer->state, step->microbatch_scope);
    return true;
}

// Makes the step's gradients, tally and weights those of all ranks. If one must do the step again,
// all then look as if they had had its trouble.
TK__PRIVATE void tk__agree_on_step(tk_trainer *trainer, tk__step *step) {
    enum {
        WEIGHTS,
        LOSS,
        ROWS,
        UNEVEN,
        SHORT,
        DRAWS,
        COUNT
    };
    tk_context *tk = trainer->object.tk;
    bool is_short = tk__puts_off_shortage(trainer, step);
    if (!tk__enter(tk, "tk_fit"))
        return;
    if (!step->only_counts)
        tk__finish_buckets(tk, step->buckets);
    if (step->stands_in)
        tk__reset_tally(&trainer->step_tally);
    bool has_rows = !step->stands_in && trainer->team.stage == 0;
    double sums[COUNT] = {
        step->weights,           step->weighted_loss, has_rows ? (double)step->rows : 0,
        (double)step->is_uneven, (double)is_short,    0};
    sums[DRAWS] = tk->rank == 0 ? (double)tk->random.draws[TK__STREAM_OPS] : 0;
    bool is_even = tk__sum_tally_and_numbers(tk, &tk->job->world, "the end of a step",
                                             &trainer->step_tally, sums, COUNT);
    trainer->team.draws = (uint64_t)sums[DRAWS];
    step->weights = sums[WEIGHTS];
    step->weighted_loss = sums[LOSS];
    step->is_uneven = !trainer->counts_first && (sums[UNEVEN] > 0 || !is_even);
    if (step->only_counts)
        step->all_rows = tk__double_or(sums[ROWS], 1);
    if (sums[SHORT] == 0 || tk_failed(tk))
        return;
    step->size = -tk__most_of_ranks(tk, "a smaller microbatch", is_short ? -step->size : INT64_MIN);
    tk__raise(tk, TK_ERR_MEMORY, "out of memory on %g of the ranks", sums[SHORT]);
}

// Within a batch each replica draws from a part of the stream of its own: its dropout differs.
TK__PRIVATE uint64_t tk__draws_of_replica(const tk_trainer *trainer) {
    return (uint64_t)trainer->team.replica << 48;
}

TK__PRIVATE void tk__visit_buffers(tk_context *tk, const tk_module *module, tk__bytes *packed,
                                   tk__parcel *parcel) {
    TK__FOR_MEMBERS (member, module) {
        tk__tensor *x = member->is_parameter ? NULL : member->weight;
        if (member->child)
            tk__visit_buffers(tk, member->child, packed, parcel);
        if (!x || x->is_away)
            continue;
        const void *theirs = parcel ? tk__take_bytes(tk, parcel, tk__bytes_of(x)) : NULL;
        if (packed)
            tk__bytes_add(tk, packed, x->data, tk__bytes_of(x));
        else if (theirs && tk__make_writable(tk, x))
            memcpy(x->data, theirs, tk__bytes_of(x));
    }
}

// Batch norm's running statistics are those of the first replica, as in PyTorch.
TK__PRIVATE void tk__share_buffers(tk_context *tk, const tk_module *model,
                                   const tk__group *replicas) {
    tk__bytes packed = TK__ZERO;
    if (replicas->size > 1)
        tk__visit_buffers(tk, model, &packed, NULL);
    tk__parcel parcel = {packed.data, packed.size};
    if (packed.size > 0 &&
        tk__transfer_now(tk, TK__BROADCAST, replicas, packed.data, packed.size, 0) &&
        replicas->rank > 0)
        tk__visit_buffers(tk, model, NULL, &parcel);
    tk__free(tk, packed.data);
}

// What a batch adds to the trainer's time.
typedef struct tk__batch_account {
    int64_t samples;
    int64_t tokens;
    double seconds;
    uint64_t draws;
    int signal;
} tk__batch_account;

// Samples and tokens are those of all replicas, and the seconds are rank 0's.
TK__PRIVATE void tk__agree_on_batch(tk_trainer *trainer, int64_t *samples, int64_t *tokens,
                                    double *seconds) {
    tk_context *tk = trainer->object.tk;
    uint64_t *draws = &tk->random.draws[TK__STREAM_OPS];
    TK__OPTIONS(tk__batch_account, own, NULL);
    own.samples = trainer->team.stage == 0 ? *samples : 0;
    own.tokens = own.samples > 0 ? *tokens : 0;
    own.seconds = *seconds;
    own.draws = *draws - tk__draws_of_replica(trainer);
    own.signal = tk__atomic_load(&tk__caught_signal);
    tk__share_buffers(tk, trainer->state.model, &trainer->team.groups->replicas);
    tk__exchanged all = tk__exchange(tk, &tk->job->world, "the end of a batch", &own, sizeof own);
    *samples = 0;
    *tokens = 0;
    *draws = own.draws;
    trainer->team.signal = 0;
    for (int rank = all.count; rank-- > 0;) {
        tk__batch_account theirs;
        memcpy(&theirs, tk__given_by(&all, rank), sizeof theirs);
        *samples += theirs.samples;
        *tokens += theirs.tokens;
        *seconds = theirs.seconds;
        *draws = theirs.draws > *draws ? theirs.draws : *draws;
        trainer->team.signal = tk__int_or(theirs.signal, trainer->team.signal);
    }
    tk__free_exchanged(tk, &all);
}

// Each replica has counted the bad samples of its own since the last time.
TK__PRIVATE void tk__agree_on_skips(tk_trainer *trainer) {
    tk_loader *loader = trainer->train_loader;
    double news = (double)(loader->skips.count - trainer->skipped);
    if (!loader->recipe.desc.skip_bad_samples)
        return;
    tk__sum_doubles(trainer->object.tk, &trainer->team.groups->replicas, "the count of bad samples",
                    &news, 1);
    loader->skips.count = trainer->skipped + (int64_t)news;
}

// Between two batches. `returns_to_host` says that this rank's program gets a turn before the next,
// and so may yet call tk_stop. If no rank's does, they need not ask each other again.
TK__PRIVATE void tk__agree_on_stop(tk_trainer *trainer, bool returns_to_host) {
    enum {
        GOES_ON,
        MAY_STOP,
        STOPS
    };
    int own = tk__atomic_load(&trainer->stops) ? STOPS : returns_to_host ? MAY_STOP : GOES_ON;
    int64_t most = tk__most_of_ranks(trainer->object.tk, "the start of a batch", own);
    trainer->team.stops = most == STOPS;
    trainer->team.goes_on = most == GOES_ON;
    if (trainer->team.stops)
        tk__atomic_store(&trainer->stops, 1);
}

#endif
