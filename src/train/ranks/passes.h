// Evaluation and prediction on several replicas. In each round every replica takes one batch, and
// they need not hear of each other until the end, unless a visitor wants to see all batches.
#pragma once

#include "train/ranks/tallies.h"
#include "train/trainer.h"

#ifdef TRAINKIT_DISTRIBUTED

// Shows `visit` the batch that this replica has in its state, and then counts its samples.
TK__PRIVATE void tk__visit_batch_of(tk_trainer *trainer, int replica, int64_t samples,
                                    tk_prediction_visitor visit, void *user) {
    tk_context *tk = trainer->object.tk;
    const tk__group *replicas = &trainer->team.groups->replicas;
    tk_batch batch = trainer->state.batch;
    tk_batch outputs = trainer->state.outputs;
    tk_scope scope = tk_scope_begin(tk);
    tk__bytes message = TK__ZERO;
    if (replica == replicas->rank && samples > 0) {
        TK__PACK(tk, &message, samples);
        tk__pack_batch(tk, &message, &batch);
        tk__pack_batch(tk, &message, &outputs);
    }
    tk__broadcast_message(tk, replicas, &message, replica);
    bool is_real = message.size > 0; // a stand-in is not sent
    tk__parcel parcel = {message.data, message.size};
    if (is_real && replica != replicas->rank) {
        TK__UNPACK(tk, &parcel, samples);
        tk__unpack_batch(tk, &parcel, &batch);
        tk__unpack_batch(tk, &parcel, &outputs);
    }
    tk__bytes_free(tk, &message);
    if (is_real && !tk_failed(tk)) {
        visit(tk, &batch, &outputs, user);
        trainer->state.eval_time.sample += samples;
    }
    tk_scope_end(tk, scope);
}

// Every rank sees all batches of the round, in the set's order. The pass's count of samples is that
// of all replicas meanwhile; `shown` keeps it from round to round.
TK__PRIVATE void tk__visit_round(tk_trainer *trainer, int64_t samples, int64_t *shown,
                                 tk_prediction_visitor visit, void *user) {
    tk_timestamp *time = &trainer->state.eval_time;
    int64_t own = time->sample;
    time->sample = *shown;
    if (!tk_failed(trainer->object.tk))
        tk__meet(trainer->object.tk, &trainer->team.groups->replicas, "a batch of predictions");
    for (int replica = 0; replica < trainer->team.replicas && !tk_failed(trainer->object.tk);
         replica++)
        tk__visit_batch_of(trainer, replica, samples, visit, user);
    *shown = time->sample;
    time->sample = own;
}

TK__PRIVATE void tk__sum_skips(tk_context *tk, const tk__group *replicas, tk__skips *skips) {
    tk__exchanged all = tk__exchange(tk, replicas, "a pass's bad samples", skips, sizeof *skips);
    tk__clear_skips(skips);
    for (int rank = 0; rank < all.count; rank++)
        tk__add_skips(skips, (const tk__skips *)tk__given_by(&all, rank));
    tk__free_exchanged(tk, &all);
}

// Makes the counts and the tally, if any, those of all replicas, and the seconds rank 0's.
TK__PRIVATE void tk__sum_pass(tk_trainer *trainer, tk_loader *loader, tk__tally *tally) {
    tk_context *tk = trainer->object.tk;
    tk_timestamp *time = &trainer->state.eval_time;
    if (tk_failed(tk))
        return;
    bool counts = trainer->team.stage == 0;
    double sums[] = {counts ? (double)time->sample : 0, counts ? (double)time->token : 0,
                     tk->rank == 0 ? time->seconds : 0};
    tk__sum_doubles(tk, &tk->job->world, "the end of a pass", sums, TK__COUNT_OF(sums));
    time->sample = time->sample_in_epoch = (int64_t)sums[0];
    time->token = time->token_in_epoch = (int64_t)sums[1];
    time->seconds = sums[2];
    if (tally)
        tk__sum_tally(tk, &trainer->team.groups->replicas, tally);
    if (loader->recipe.desc.skip_bad_samples)
        tk__sum_skips(tk, &trainer->team.groups->replicas, &loader->skips);
}

#endif
