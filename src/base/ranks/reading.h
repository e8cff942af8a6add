// Rank 0 reads files for all, so the others need not see them.
#pragma once

#include "base/file.h"
#include "base/ranks/messages.h"

#ifdef TRAINKIT_DISTRIBUTED

// Gives the others rank 0's `bytes`, or the error that it met in getting them. All then fail alike,
// so the job stays sound, and the program may clear the error. Theirs must be empty.
TK__PRIVATE bool tk__hear_from_rank_0(tk_context *tk, const char *purpose, tk__bytes *bytes) {
    TK__OPTIONS(tk__saved_error, error, NULL);
    if (tk->rank == 0)
        error = tk__set_error_aside(tk);
    tk__exchanged all = tk__exchange(tk, &tk->job->world, purpose, &error,
                                     error.code == TK_ERR_NONE ? 0 : sizeof error);
    if (all.count > 0 && all.envelopes[0].size == sizeof error)
        memcpy(&error, tk__given_by(&all, 0), sizeof error);
    tk__free_exchanged(tk, &all);
    tk__restore_error(tk, &error);
    return !tk_failed(tk) && tk__broadcast_message(tk, &tk->job->world, bytes, 0);
}

TK__PRIVATE void tk__share_input(tk_context *tk, const char *path, tk__input *input) {
    tk__bytes bytes = TK__ZERO;
    input->name = path;
    if (tk->rank == 0)
        tk__read_file(tk, path, &bytes);
    tk__hear_from_rank_0(tk, "the loading of a file", &bytes);
    tk__input_own(tk, input, bytes);
}

#endif

// Like tk__input_open. For a path all ranks must call it, and all get the file of rank 0.
TK__PRIVATE bool tk__input_open_for_all(tk_context *tk, tk_source source, tk__input *input) {
    if (!tk->job || !source.path)
        return tk__input_open(tk, source, input);
    TK__WITH_RANKS(tk, tk__share_input(tk, source.path, input));
    return !tk_failed(tk);
}
