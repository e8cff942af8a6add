// One step of the search for a prompt's continuation: a single choice, or transformers' beam
// search.
#pragma once

#include "models/generation/proposals.h"

TK__PRIVATE tk__draft tk__extended_draft(const tk__generation *run, tk__candidate next) {
    tk__draft draft = run->rows.items[next.row];
    draft.addition = tk__is_end_token(&run->settings.options, next.token) ? -1 : next.token;
    draft.parent = next.row;
    draft.score = next.score;
    return draft;
}

TK__PRIVATE bool tk__has_ended(const tk__request *request, const tk__draft *draft) {
    return draft->addition < 0 || draft->length + 1 == request->max_length;
}

TK__PRIVATE void tk__keep_result(tk_context *tk, tk__request *request, const tk__draft *draft) {
    tk__share(draft->tokens);
    tk__free(tk, request->result.tokens);
    request->result = *draft;
    tk__settle_draft(tk, &request->result);
}

// Returns whether the continuation is to go on.
TK__PRIVATE bool tk__announce_token(tk_context *tk, const tk__generation *run, int index,
                                    int32_t token) {
    const tk_generate_desc *options = &run->settings.options;
    bool goes_on = !tk_failed(tk) &&
                   (!options->on_token || options->on_token(tk, index, token, options->user));
    return tk__enter(tk, "tk_generate") && goes_on;
}

TK__PRIVATE bool tk__check_has_choice(tk_context *tk, bool has_choice, int index) {
    return !tk_failed(tk) &&
           tk__check(tk, has_choice, TK_ERR_NUMERIC,
                     "the logits and options rule out every token for prompt %d", index);
}

TK__PRIVATE void tk__choose_token(tk_context *tk, tk__generation *run, int32_t row,
                                  const tk__proposal *proposal) {
    int index = run->rows.items[row].request;
    tk__request *request = &run->requests[index];
    if (!tk__check_has_choice(tk, proposal->best >= -FLT_MAX, index))
        return;
    tk__candidate next = {proposal->best, row, proposal->token};
    tk__draft draft = tk__extended_draft(run, next);
    if (draft.addition >= 0 && tk__announce_token(tk, run, draft.request, next.token) &&
        !tk__has_ended(request, &draft))
        tk__add_draft(tk, &run->next_rows, &draft);
    else
        tk__keep_result(tk, request, &draft);
}

// What beams are compared by once they end, at a total `length`.
TK__PRIVATE float tk__final_score(const tk_generate_desc *options, const tk__request *request,
                                  float score, int64_t length) {
    return score / (float)pow((double)(length - request->first_length),
                              tk__optional_or(options->length_penalty, 1));
}

TK__PRIVATE void tk__end_beam(tk_context *tk, const tk_generate_desc *options, tk__request *request,
                              const tk__draft *beam) {
    float score = tk__final_score(options, request, beam->score, beam->length + 1);
    int rank = request->ended;
    for (; rank > 0 && request->ended_scores[rank - 1] < score; rank--)
        request->ended_scores[rank] = request->ended_scores[rank - 1];
    request->ended_scores[rank] = score;
    request->ended += request->ended < options->num_beams;
    if (rank == 0)
        tk__keep_result(tk, request, beam);
}

// Whether it is worth going on, when `best` is the best beam that has not ended.
TK__PRIVATE bool tk__may_improve(const tk_generate_desc *options, const tk__request *request,
                                 const tk__draft *best) {
    if (request->ended < options->num_beams)
        return true;
    bool gains_by_length = options->early_stopping == TK_BEAM_STOP_NEVER &&
                           tk__optional_or(options->length_penalty, 1) > 0;
    int64_t length = gains_by_length ? request->max_length : best->length + 1;
    return options->early_stopping != TK_BEAM_STOP_AT_ONCE &&
           tk__final_score(options, request, best->score, length) >
               request->ended_scores[options->num_beams - 1];
}

// No token of a beam is certain before the search is over.
TK__PRIVATE void tk__announce_best_beam(tk_context *tk, tk__generation *run, int index) {
    tk__draft *result = &run->requests[index].result;
    if (!tk__check_has_choice(tk, result->tokens != NULL, index))
        return;
    for (int64_t t = run->requests[index].first_length; t < result->length; t++) {
        if (!tk__announce_token(tk, run, index, result->tokens[t]))
            result->length = t + 1;
    }
}

// Extends the beams of prompt number `index` with the best of their candidates.
TK__PRIVATE void tk__extend_beams(tk_context *tk, tk__generation *run, int index,
                                  tk__shortlist best) {
    const tk_generate_desc *options = &run->settings.options;
    tk__request *request = &run->requests[index];
    for (int64_t i = 0; i < tk__min(best.count, options->num_beams); i++) {
        tk__draft beam = tk__extended_draft(run, best.items[i]);
        if (tk__has_ended(request, &beam))
            tk__end_beam(tk, options, request, &beam);
    }
    int kept = 0;
    for (int64_t i = 0; i < best.count && kept < options->num_beams; i++) {
        tk__draft beam = tk__extended_draft(run, best.items[i]);
        if (tk__has_ended(request, &beam))
            continue;
        if (kept == 0 && !tk__may_improve(options, request, &beam))
            break;
        tk__add_draft(tk, &run->next_rows, &beam);
        kept++;
    }
    if (kept == 0)
        tk__announce_best_beam(tk, run, index);
}

// Takes the prompts in order, each with the proposals of its rows.
TK__PRIVATE void tk__follow_proposals(tk_context *tk, tk__generation *run,
                                      const tk__proposal *proposals) {
    const tk__draft *rows = run->rows.items;
    for (int32_t first = 0, end = 0; first < run->rows.count && !tk_failed(tk); first = end) {
        int index = rows[first].request;
        for (; end < run->rows.count && rows[end].request == index; end++) {
            if (!tk__check(tk, !tk__is_nan(proposals[end].best) && proposals[end].best <= FLT_MAX,
                           TK_ERR_NUMERIC, "the logits for prompt %d hold a NaN or infinity",
                           index))
                return;
        }
        if (run->settings.options.num_beams > 1)
            tk__extend_beams(tk, run, index,
                             tk__merge_shortlists(proposals + first, proposals + end));
        else
            tk__choose_token(tk, run, first, proposals + first);
    }
}

// Replaces the rows with those that go on, each one token longer.
TK__PRIVATE void tk__extend_drafts(tk_context *tk, tk__generation *run) {
    const tk__tensor *logits = tk__draft_logits(tk, run);
    if (logits) {
        tk__proposal_job job = tk__propose_tokens(tk, run, logits);
        tk__follow_proposals(tk, run, job.proposals);
        tk__free(tk, job.candidates);
        tk__free(tk, job.proposals);
    }
    tk__clear_drafts(tk, &run->rows);
    run->rows = run->next_rows;
    memset(&run->next_rows, 0, sizeof run->next_rows);
    for (int64_t row = 0; row < run->rows.count; row++)
        tk__settle_draft(tk, &run->rows.items[row]);
}
