// The warning about two categories of a column that are spelled almost alike.
#pragma once

#include "base/print.h"
#include "data/table.h"

// A hash that is the same whatever the case, the accents, the width and a full stop at the end.
TK__PRIVATE uint64_t tk__loose_hash(const char *word) {
    static const char plain[] = "aaaaaa ceeeeiiii nooooo  uuuuy y"; // from U+00E0 on
    uint64_t hash = 0;
    while (*word && strcmp(word, ".") != 0) {
        long code = tk__take_folded(&word);
        if (code >= 0xff01 && code <= 0xff5e)
            code += (code >= 0xff21 && code <= 0xff3a ? 'a' - 'A' : 0) - 0xfee0;
        if (code >= 0xe0 && code <= 0xff && plain[code - 0xe0] != ' ')
            code = (unsigned char)plain[code - 0xe0];
        if (code < 0x300 || code > 0x36f)
            hash = tk__subkey(hash, (uint64_t)code);
    }
    return hash;
}

// Such categories are kept apart, as "mW" and "MW" must be, but are more often a slip.
TK__PRIVATE void tk__warn_of_twin_categories(const tk_table *table, int column) {
    tk_context *tk = table->object.tk;
    tk__lexicon hashes = TK__ZERO;
    const char **words = TK__NEW(tk, const char *, table->columns[column].about.categories);
    for (int64_t row = 0; words && !tk_failed(tk) && row < table->rows; row++) {
        const char *word = tk_cell_text(table, row, column);
        int known = hashes.set.count;
        if (!word || (int)tk__word_tag(word).number < known)
            continue;
        uint64_t hash = tk__loose_hash(word);
        tk__cell key = {(const char *)&hash, sizeof hash};
        int32_t number = tk__number_word(tk, &hashes, key);
        if (number >= 0 && number < known) {
            const char *twin = words[number];
            tk__print_line(
                tk, tk__format(
                        "Warning: \"%s\" at line %lld is much like \"%s\", but is "
                        "another category of %.100s",
                        tk__show_cell(tk__cell_of(word)).text, (long long)tk_row_line(table, row),
                        tk__show_cell(tk__cell_of(twin)).text, table->columns[column].about.name));
            break;
        }
        words[known] = word;
    }
    tk__discard(tk, words);
    tk__free_lexicon(tk, &hashes);
}
