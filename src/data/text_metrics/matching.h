// What two rows of terms have in common: n-grams, subsequences and the distance in edits.
#pragma once

#include "data/text_metrics/terms.h"

// The n-grams of a text, as terms of another lexicon.
TK__PRIVATE tk__terms tk__ngrams(tk_context *tk, tk__lexicon *lexicon, const tk__terms *terms,
                                 int n) {
    tk__terms grams = tk__new_terms(tk, lexicon, terms->count);
    for (int i = 0; i + n <= terms->count; i++)
        tk__add_term(tk, &grams, (const char *)&terms->ids[i], (const char *)&terms->ids[i + n]);
    return grams;
}

// How many n-grams of the prediction are matched. Each counts at most as often as one reference
// has it.
TK__PRIVATE int tk__shared_ngrams(tk_context *tk, const tk__terms *prediction,
                                  const tk__terms *references, int count, int n) {
    bool *is_matched = TK__NEW(tk, bool, prediction->count);
    int shared = 0;
    for (int r = 0; is_matched && r < count && !tk_failed(tk); r++) {
        tk__lexicon lexicon = TK__ZERO;
        tk__terms ours = tk__ngrams(tk, &lexicon, prediction, n);
        tk__terms theirs = tk__ngrams(tk, &lexicon, &references[r], n);
        int *unused = TK__NEW(tk, int, lexicon.set.count);
        for (int i = 0; unused && i < theirs.count; i++)
            unused[theirs.ids[i]]++;
        for (int i = 0; unused && i < ours.count; i++) {
            if (unused[ours.ids[i]]-- > 0 && !is_matched[i]) {
                is_matched[i] = true;
                shared++;
            }
        }
        tk__free(tk, unused);
        tk__free_terms(tk, &ours);
        tk__free_terms(tk, &theirs);
        tk__free_lexicon(tk, &lexicon);
    }
    tk__free(tk, is_matched);
    return shared;
}

// The work below grows with the product of the lengths.
TK__PRIVATE bool tk__check_alignable(tk_context *tk, const tk__terms *prediction,
                                     const tk__terms *reference) {
    return tk__check(tk, (int64_t)prediction->count * reference->count <= 1 << 30, TK_ERR_ARGUMENT,
                     "texts of %d and %d tokens are too long to align: the product may be 2^30",
                     prediction->count, reference->count);
}

// The fewest insertions, deletions and substitutions that turn one text into the other.
TK__PRIVATE int tk__term_edits(tk_context *tk, const tk__terms *a, const tk__terms *b) {
    int *row = tk__check_alignable(tk, a, b) ? TK__NEW(tk, int, b->count + 1) : NULL;
    if (!row)
        return 0;
    for (int j = 0; j <= b->count; j++)
        row[j] = j;
    for (int i = 0; i < a->count; i++) {
        int diagonal = row[0]++;
        for (int j = 0; j < b->count; j++) {
            int substituted = diagonal + (a->ids[i] != b->ids[j]);
            diagonal = row[j + 1];
            row[j + 1] = (int)tk__min(substituted, tk__min(diagonal, row[j]) + 1);
        }
    }
    int edits = row[b->count];
    tk__free(tk, row);
    return edits;
}

// The length of the longest common subsequence of a [rows] and b [columns], with `row` [columns +
// 1] to work in. If given, `turns` gets a bit for each pair: whether the way back goes along b.
TK__PRIVATE int tk__common_length(const int32_t *a, int rows, const int32_t *b, int columns,
                                  int *row, uint8_t *turns) {
    memset(row, 0, (size_t)(columns + 1) * sizeof *row);
    if (turns)
        memset(turns, 0, (size_t)rows * (size_t)columns / 8 + 1);
    for (int i = 0, pair = 0; i < rows; i++) {
        for (int j = 0, diagonal = 0; j < columns; j++, pair++) {
            int above = row[j + 1];
            if (turns && row[j] > above)
                turns[pair / 8] |= (uint8_t)(1 << pair % 8);
            row[j + 1] = a[i] == b[j] ? diagonal + 1 : (int)tk__max(above, row[j]);
            diagonal = above;
        }
    }
    return row[columns];
}

// Sets `is_common` [rows] for the terms of one longest common subsequence.
TK__PRIVATE void tk__mark_common(const int32_t *a, int rows, const int32_t *b, int columns,
                                 int *row, uint8_t *turns, bool *is_common) {
    tk__common_length(a, rows, b, columns, row, turns);
    for (int i = rows - 1, j = columns - 1; i >= 0 && j >= 0;) {
        int pair = i * columns + j;
        if (a[i] == b[j]) {
            is_common[i--] = true;
            j--;
        } else if (turns[pair / 8] >> pair % 8 & 1) {
            j--;
        } else {
            i--;
        }
    }
}

TK__PRIVATE int tk__terms_in_line(const tk__terms *terms, int start) {
    int last = start;
    while (!terms->ends_line[last])
        last++;
    return last + 1 - start;
}

// The matches of ROUGE-L, and of ROUGE-Lsum: there a term of the reference counts if its line has
// it in common with any predicted line, but no more often than it was predicted.
TK__PRIVATE void tk__subsequence_matches(tk_context *tk, const tk__terms *prediction,
                                         const tk__terms *reference, int matches[2]) {
    if (!tk__check_alignable(tk, prediction, reference))
        return;
    int *row = TK__NEW(tk, int, prediction->count + 1);
    uint8_t *turns = TK__NEW(tk, uint8_t, prediction->count * reference->count / 8 + 1);
    bool *is_common = TK__NEW(tk, bool, reference->count);
    tk__terms common = tk__new_terms(tk, reference->lexicon, reference->count);
    if (row && turns && is_common && common.ids) {
        const int32_t *a = reference->ids;
        const int32_t *b = prediction->ids;
        matches[0] = tk__common_length(a, reference->count, b, prediction->count, row, NULL);
        for (int i = 0, rows = 0; i < reference->count; i += rows) {
            rows = tk__terms_in_line(reference, i);
            for (int j = 0, columns = 0; j < prediction->count; j += columns) {
                columns = tk__terms_in_line(prediction, j);
                tk__mark_common(a + i, rows, b + j, columns, row, turns, is_common + i);
            }
        }
        for (int i = 0; i < reference->count; i++) {
            if (is_common[i])
                common.ids[common.count++] = a[i];
        }
        matches[1] = tk__shared_ngrams(tk, prediction, &common, 1, 1);
    }
    tk__free(tk, row);
    tk__free(tk, turns);
    tk__free(tk, is_common);
    tk__free_terms(tk, &common);
}
