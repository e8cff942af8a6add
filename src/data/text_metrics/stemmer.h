// Porter's stemmer (1980), with the departures that rouge-score's stems show.
#pragma once

#include "base/platform.h"

// Small ASCII letters and digits, changed in place. A stem is never longer than its word.
typedef struct tk__stem {
    char *letters;
    size_t length;
} tk__stem;

// What the rules ask about the start of a word.
typedef struct tk__stem_form {
    int measure;     // how often a consonant follows a vowel
    unsigned vowels; // a bit for each of the last letters, the very last lowest
    bool has_vowel;
} tk__stem_form;

TK__PRIVATE tk__stem_form tk__form_of(const tk__stem *word, size_t length) {
    tk__stem_form form = {0, 0, false};
    for (size_t i = 0; i < length; i++) {
        bool follows_vowel = form.vowels & 1;
        char letter = word->letters[i];
        bool is_vowel = letter == 'y' ? i > 0 && !follows_vowel : strchr("aeiou", letter) != NULL;
        form.measure += follows_vowel && !is_vowel;
        form.vowels = (form.vowels & 3) << 1 | (unsigned)is_vowel;
        form.has_vowel = form.has_vowel || is_vowel;
    }
    return form;
}

// Whether the start is one short syllable, such as "hop" or "ag", which keeps an "e" after it.
TK__PRIVATE bool tk__is_short_stem(const tk__stem *word, size_t length) {
    tk__stem_form form = tk__form_of(word, length);
    return form.measure == 1 && form.vowels == 2 &&
           (length == 2 || !strchr("wxy", word->letters[length - 1]));
}

TK__PRIVATE bool tk__stem_ends(const tk__stem *word, const char *ending) {
    size_t size = strlen(ending);
    return size <= word->length && memcmp(word->letters + word->length - size, ending, size) == 0;
}

// The rules read "ending>replacement ...", and only the first whose ending fits is tried. It needs
// a measure of `least` before the ending; -1 asks for the whole word. Returns whether it applied.
TK__PRIVATE bool tk__apply_stem_rules(tk__stem *word, int least, const char *rules) {
    for (; *rules; rules = strchr(rules, ' ') + 1) {
        size_t size = strcspn(rules, ">");
        if (size > word->length || (least < 0 && size < word->length) ||
            memcmp(word->letters + word->length - size, rules, size) != 0)
            continue;
        if (tk__form_of(word, word->length - size).measure < least)
            return false;
        word->length -= size;
        for (rules += size + 1; *rules != ' '; rules++)
            word->letters[word->length++] = *rules;
        return true;
    }
    return false;
}

// Takes off "ed" or "ing", and mends what is left: "hopping" gives "hop", and "hoping" "hope".
TK__PRIVATE void tk__strip_participle(tk__stem *word) {
    if (tk__apply_stem_rules(word, 0, word->length == 4 ? "ied>ie " : "ied>i "))
        return;
    if (tk__stem_ends(word, "eed")) {
        tk__apply_stem_rules(word, 1, "eed>ee ");
        return;
    }
    size_t size = tk__stem_ends(word, "ed") ? 2 : tk__stem_ends(word, "ing") ? 3 : 0;
    tk__stem_form form = tk__form_of(word, word->length - size);
    if (size == 0 || !form.has_vowel)
        return;
    word->length -= size;
    const char *last = word->letters + word->length - 1;
    if (word->length > 1 && last[0] == last[-1] && !(form.vowels & 1))
        word->length -= strchr("lsz", *last) ? 0 : 1;
    else if (tk__stem_ends(word, "at") || tk__stem_ends(word, "bl") || tk__stem_ends(word, "iz") ||
             tk__is_short_stem(word, word->length))
        word->letters[word->length++] = 'e';
}

// Steps 2 to 4 of the algorithm.
TK__PRIVATE void tk__strip_suffixes(tk__stem *word) {
    tk__apply_stem_rules(word, 1, "alli>al ");
    // The "l" of "logi" counts towards the measure.
    tk__apply_stem_rules(word, 1,
                         tk__stem_ends(word, "logi")
                             ? "ogi>og "
                             : "ational>ate tional>tion enci>ence anci>ance izer>ize bli>ble "
                               "entli>ent eli>e ousli>ous fulli>ful ization>ize ation>ate ator>ate "
                               "alism>al iveness>ive fulness>ful ousness>ous aliti>al iviti>ive "
                               "biliti>ble ");
    tk__apply_stem_rules(word, 1, "icate>ic ative> alize>al iciti>ic ical>ic ful> ness> ");
    tk__apply_stem_rules(word, 2,
                         tk__stem_ends(word, "sion") || tk__stem_ends(word, "tion")
                             ? "ion> "
                             : "al> ance> ence> er> ic> able> ible> ant> ement> ment> ent> ou> "
                               "ism> ate> iti> ous> ive> ize> ");
}

// Words of up to three letters stay as they are.
TK__PRIVATE void tk__stem_word(tk__stem *word) {
    const char *irregular = "skies>sky dying>die lying>lie tying>tie news>news howe>howe "
                            "inning>inning innings>inning outing>outing outings>outing "
                            "canning>canning cannings>canning proceed>proceed exceed>exceed "
                            "succeed>succeed ";
    if (word->length <= 3 || tk__apply_stem_rules(word, -1, irregular))
        return;
    tk__apply_stem_rules(word, 0,
                         word->length == 4 ? "sses>ss ss>ss s> " : "sses>ss ies>i ss>ss s> ");
    tk__strip_participle(word);
    if (word->length > 2 && tk__stem_ends(word, "y") &&
        !(tk__form_of(word, word->length - 1).vowels & 1))
        word->letters[word->length - 1] = 'i';
    tk__strip_suffixes(word);
    if (tk__stem_ends(word, "e") && !tk__is_short_stem(word, word->length - 1))
        tk__apply_stem_rules(word, 1, "e> ");
    if (tk__stem_ends(word, "ll"))
        tk__apply_stem_rules(word, 2, "l> ");
}
