// Unicode's normal forms NFD and NFC, and where their characters come from.
#pragma once

#include "data/tokenizers/pieces.h"
#include "data/tokenizers/unicode.h"

// Gives the characters from `first` on their places in the original, the way `tokenizers` does.
// Each has in `word` the change that it makes to the length: 1 if it is inserted, and so shares
// the place before it; 0 if it replaces the next character of `in`; -n if n more go with that one.
TK__PRIVATE void tk__align_changes(const tk__piece *in, int64_t count, tk__pieces *out,
                                   int64_t first) {
    int64_t used = 0;
    for (int64_t i = first; i < out->count; i++) {
        tk__piece *piece = &out->items[i];
        int64_t source = tk__min(piece->word > 0 ? used - 1 : used, count - 1);
        piece->start = in[tk__max(source, 0)].start;
        piece->end = source < 0 ? piece->start : in[source].end;
        used += piece->word > 0 ? 0 : 1 - piece->word;
        piece->word = 0;
    }
}

// Sorts the marks from `first` to the end by the combining class that each has in `start`. There
// are few classes, so a pass for each is stable, and linear however many marks there are.
TK__PRIVATE void tk__sort_marks(tk_context *tk, tk__pieces *out, int64_t first) {
    int64_t count = out->count - first;
    if (count < 2 || !tk__reserve_pieces(tk, out, count))
        return;
    tk__piece *marks = out->items + first;
    tk__piece *sorted = marks + count;
    for (int32_t wanted = 0, next = 256; wanted < 256; wanted = next, next = 256) {
        for (int64_t i = 0; i < count; i++) {
            if (marks[i].start == wanted)
                *sorted++ = marks[i];
            else if (marks[i].start > wanted && marks[i].start < next)
                next = marks[i].start;
        }
    }
    memcpy(marks, marks + count, (size_t)count * sizeof *marks);
}

// Adds the NFD of `in`, with the changes in `word` and the combining classes in `start`.
TK__PRIVATE void tk__add_decomposed(tk_context *tk, const tk__piece *in, int64_t count,
                                    tk__pieces *out) {
    int64_t first_mark = out->count;
    for (int64_t i = 0; i < count; i++) {
        long parts[4];
        int length = tk__decompose(in[i].value, parts);
        for (int k = 0; k < length; k++) {
            tk__piece piece = {(int32_t)parts[k], tk__combining_class(parts[k]), 0, k > 0};
            if (piece.start == 0) {
                tk__sort_marks(tk, out, first_mark);
                first_mark = out->count + 1;
            }
            if (!tk__reserve_pieces(tk, out, 1))
                return;
            out->items[out->count++] = piece;
        }
    }
    tk__sort_marks(tk, out, first_mark);
}

// Joins each starter with the characters after it, unless one between them is in the way.
TK__PRIVATE void tk__compose_in_place(tk__pieces *out, int64_t first) {
    tk__piece *starter = NULL;
    int64_t kept = first;
    for (int64_t i = first; i < out->count; i++) {
        tk__piece piece = out->items[i];
        bool reaches = starter && (starter == &out->items[kept - 1] ||
                                   out->items[kept - 1].start < piece.start);
        long joined = reaches ? tk__compose(starter->value, piece.value) : 0;
        if (joined) {
            starter->value = (int32_t)joined;
            starter->word += piece.word - 1;
            continue;
        }
        if (piece.start == 0)
            starter = &out->items[kept];
        out->items[kept++] = piece;
    }
    out->count = kept;
}

TK__PRIVATE void tk__apply_normal_form(tk_context *tk, const tk__text_step *step,
                                       const tk__piece *in, int64_t count, tk__pieces *out) {
    int64_t first = out->count;
    tk__add_decomposed(tk, in, count, out);
    if (step->composes)
        tk__compose_in_place(out, first);
    tk__align_changes(in, count, out, first);
}
