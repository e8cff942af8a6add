// What each row of the batch proposes as its next token. This is all of a step's work on the
// vocabulary, and threads share it out by rows.
#pragma once

#include "models/generation/choices.h"

typedef struct tk__proposal {
    float best;              // the largest score, or NaN
    int32_t token;           // the choice, unless the row is a beam
    tk__shortlist shortlist; // a beam's best tokens, sorted
} tk__proposal;

typedef struct tk__proposal_job {
    const tk_context *tk;
    const tk__generation *run;
    const tk__tensor *logits;
    const float *bias;         // optional
    tk__proposal *proposals;   // [rows]
    tk__candidate *candidates; // room for the shortlists, one after another
} tk__proposal_job;

// Enough of them go on, even if every end token of every beam is among them.
TK__PRIVATE int64_t tk__wanted_candidates(const tk_generate_desc *options) {
    return options->num_beams > 1 ? (int64_t)(1 + TK_MAX_END_TOKENS) * options->num_beams : 0;
}

// From 0 up to 1. Prompts extend the key with their tokens, so the draws branch off where no token
// does.
TK__PRIVATE double tk__next_draw(const tk__generation *run, const tk__draft *draft) {
    uint64_t draws = tk__subkey(run->requests[draft->request].key, UINT32_MAX + 1ull);
    return (double)(tk__subkey(draws, (uint64_t)draft->length) >> 16) / (1LL << 48);
}

TK__TASK(tk__proposal_task, tk__proposal_job) {
    const tk_context *tk = job->tk;
    const tk_generate_desc *options = &job->run->settings.options;
    int64_t count = job->logits->shape.dims[2];
    int64_t wanted = tk__wanted_candidates(options);
    float *scores = (float *)tk__scratch(tk, thread);
    for (int64_t row = begin; row < end; row++) {
        const tk__draft *draft = &job->run->rows.items[row];
        tk__score_tokens(tk, job->run, row, tk__next_logits(job->run, job->logits, row), job->bias,
                         scores, count);
        float best = tk__simd(tk, largest_or_nan)(scores, count);
        tk__proposal proposal = {
            best, 0, {job->candidates + 2 * wanted * row, wanted, 0, -FLT_MAX}};
        bool has_choice = tk__is_finite((double)best);
        if (has_choice && options->num_beams > 1) {
            tk__offer_tokens(tk, &proposal.shortlist, row, scores, count, draft->score);
            tk__sort_shortlist(&proposal.shortlist);
        } else if (has_choice && options->greedy) {
            proposal.token = tk__best_token(tk, scores, count, best);
        } else if (has_choice) {
            proposal.token =
                tk__draw_token(tk, options, scores, count, best, tk__next_draw(job->run, draft));
        }
        job->proposals[row] = proposal;
    }
}

// Free the result's `proposals` and `candidates`, also after a failure.
TK__PRIVATE tk__proposal_job tk__propose_tokens(tk_context *tk, const tk__generation *run,
                                                const tk__tensor *logits) {
    const tk_generate_desc *options = &run->settings.options;
    int64_t rows = run->rows.count;
    int64_t count = logits->shape.dims[2];
    tk__proposal_job job = {tk, run, logits, NULL, NULL, NULL};
    job.bias = tk__values(tk__optional_vector(tk, options->logit_bias, count, "logit_bias"));
    for (int64_t row = 0; row < rows; row++) {
        int64_t forced = tk__forced_token(run, &run->rows.items[row]);
        if (forced >= 0)
            tk__check_range(tk, "a forced token", (double)forced, 0, (double)count - 1);
    }
    job.proposals = TK__NEW(tk, tk__proposal, rows);
    job.candidates = (tk__candidate *)tk__allocate(
        tk, rows, 2 * (uint64_t)tk__wanted_candidates(options) * sizeof(tk__candidate));
    if (!tk_failed(tk) && tk__reserve_scratch(tk, (uint64_t)count * (sizeof(float) + sizeof(bool))))
        tk__parallel(tk, rows, tk__grain(count), tk__proposal_task, &job);
    return job;
}

// The best candidates of the beams from `first` up to `end`, in the room of their own lists.
TK__PRIVATE tk__shortlist tk__merge_shortlists(const tk__proposal *first, const tk__proposal *end) {
    tk__shortlist all = first->shortlist;
    for (const tk__proposal *beam = first + 1; beam < end; beam++) {
        for (int64_t i = 0; i < beam->shortlist.count; i++) {
            if (beam->shortlist.items[i].score > all.bar)
                all.items[all.count++] = beam->shortlist.items[i];
        }
        tk__sort_shortlist(&all);
    }
    return all;
}
