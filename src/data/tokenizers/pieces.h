// Text on its way to tokens, and what works on it: steps, and then a model.
#pragma once

#include "formats/json.h"

// A character or a token, with the bytes of the original text that it stands for.
typedef struct tk__piece {
    int32_t value; // a code point, or an id
    int32_t start;
    int32_t end;
    int32_t word; // of a character: 1 if it starts a word; of a token: the number of its word
} tk__piece;

typedef struct tk__pieces {
    tk__piece *items; // for tk__free
    int64_t count;
    int64_t capacity;
    int64_t limit; // on the count, while steps work on a text; otherwise 0
} tk__pieces;

// Steps that each replace a letter with several could make gigabytes of a word.
#define TK__MOST_TEXT_GROWTH 32

TK__PRIVATE bool tk__check_growth(tk_context *tk, const tk__pieces *pieces) {
    return tk__check(tk, pieces->limit == 0 || pieces->count <= pieces->limit, TK_ERR_FORMAT,
                     "the tokenizer's steps make a text over %d times as long",
                     TK__MOST_TEXT_GROWTH);
}

TK__PRIVATE bool tk__reserve_pieces(tk_context *tk, tk__pieces *pieces, int64_t extra) {
    if (pieces->items && extra <= pieces->capacity - pieces->count)
        return true;
    int64_t capacity = tk__max(pieces->count + extra, 2 * pieces->capacity + 64);
    if (tk_failed(tk) || !tk__check_growth(tk, pieces))
        return false;
    tk__piece *items = (tk__piece *)tk__allocate(tk, capacity, sizeof *items);
    if (!items)
        return false;
    if (pieces->items)
        memcpy(items, pieces->items, (size_t)pieces->count * sizeof *items);
    tk__free(tk, pieces->items);
    pieces->items = items;
    pieces->capacity = capacity;
    return true;
}

// Adds nothing if memory runs out, so a caller checks the context once, at its end.
static inline void tk__add_piece(tk_context *tk, tk__pieces *pieces, int32_t value, int32_t start,
                                 int32_t end) {
    tk__piece piece = {value, start, end, 0};
    if (pieces->count < pieces->capacity || tk__reserve_pieces(tk, pieces, 1))
        pieces->items[pieces->count++] = piece;
}

// Reads the character at `*at`. The longest start of one that is not completed counts as U+FFFD.
static inline int32_t tk__take_character(const char *text, size_t size, size_t *at) {
    int32_t lead = (unsigned char)text[(*at)++];
    if (lead < 0x80)
        return lead;
    if (lead < 0xc2 || lead > 0xf4)
        return 0xfffd;
    int more = lead < 0xe0 ? 1 : lead < 0xf0 ? 2 : 3;
    int low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    int high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    int32_t code = lead & 0x3f >> more;
    for (; more > 0; more--, low = 0x80, high = 0xbf) {
        if (*at == size || (unsigned char)text[*at] < low || (unsigned char)text[*at] > high)
            return 0xfffd;
        code = code << 6 | (text[(*at)++] & 63);
    }
    return code;
}

// Adds the characters of `text`, which all stand for the original's bytes from `start` to `end`.
TK__PRIVATE void tk__add_characters(tk_context *tk, tk__pieces *pieces, const char *text,
                                    int32_t start, int32_t end) {
    for (size_t at = 0, size = tk_failed(tk) ? 0 : strlen(text); at < size;)
        tk__add_piece(tk, pieces, tk__take_character(text, size, &at), start, end);
}

// Where the word that starts at `at` ends.
static inline int64_t tk__end_of_word(const tk__piece *in, int64_t at, int64_t count) {
    do
        at++;
    while (at < count && !in[at].word);
    return at;
}

TK__PRIVATE void tk__copy_characters(tk_context *tk, const tk__piece *in, int64_t count,
                                     tk__pieces *out) {
    for (int64_t i = 0; i < count; i++)
        tk__add_piece(tk, out, in[i].value, in[i].start, in[i].end);
}

// Makes a word of what was added since there were `first` characters.
static inline void tk__mark_word(tk__pieces *out, int64_t first) {
    if (first < out->count)
        out->items[first].word = 1;
}

// A normaliser, a pre-tokenizer or a decoder. `apply` adds to `out` what `count` characters, at
// least one, become. A normaliser gets a stretch between added tokens, and may ignore `word`. A
// pre-tokenizer gets a word, and marks where new ones start. A decoder gets each token as a word.
typedef struct tk__text_step {
    void (*apply)(tk_context *tk, const struct tk__text_step *step, const tk__piece *in,
                  int64_t count, tk__pieces *out);
    bool takes_all_words; // at once, marks and all, and sets the marks of `out` itself
    void *table;          // one block, which the tokenizer frees; optional

    // Each kind of step reads a few of the rest. Texts lie in the tokenizer's JSON.
    const char *text; // that it looks for or adds: a pattern, a prefix, a suffix, or CTC's blank
    bool lowers;

    // Normalisers.
    bool cleans; // drops control characters, and makes all white space plain
    bool spaces_ideographs;
    bool strips_accents;
    bool composes; // NFC, and otherwise NFD
    bool strips_left;
    bool strips_right;
    const char *replacement;
    int fewest_spaces;    // unless 0, a run of so many is replaced, and not the `text`
    bool any_white_space; // counts for such a run

    // Pre-tokenizers.
    int pattern;      // a TK__MATCH_ constant
    int behavior;     // what becomes of a match
    bool is_inverted; // the behaviour is for what does not match
    bool adds_prefix_space;
    bool uses_gpt2_pattern;
    int32_t mark;       // that stands for a space
    int prepend_scheme; // when a text starts with one
    bool mark_starts_word;

    // Decoders.
    bool tidies;
    const char *word_delimiter;
    int32_t stripped; // a character, of which so many may go:
    int most_at_start;
    int most_at_end;
} tk__text_step;

// Fills in a zeroed step from its object in tokenizer.json. It leaves `apply` NULL for a "type"
// that it does not know, which the caller reports. Sequences are the caller's too.
typedef void (*tk__step_reader)(tk_context *tk, const tk__input *input, const tk__json *json,
                                const char *type, tk__text_step *step);

TK__PRIVATE bool tk__flag_or(const tk__json *object, const char *key, bool otherwise) {
    const tk__json *flag = tk__json_member(object, key, TK__JSON_BOOLEAN);
    return flag ? flag->number != 0 : otherwise;
}

TK__PRIVATE const char *tk__string_or(const tk__json *object, const char *key,
                                      const char *otherwise) {
    const tk__json *string = tk__json_member(object, key, TK__JSON_STRING);
    return string ? string->text : otherwise;
}

// -1 for all but a whole number from 0 to INT32_MAX.
TK__PRIVATE int32_t tk__natural_number(const tk__json *json) {
    bool fits = json && json->kind == TK__JSON_NUMBER && json->number >= 0 &&
                json->number <= INT32_MAX && json->number == floor(json->number);
    return fits ? (int32_t)json->number : -1;
}

#define tk__tokenizer_lacks(tk, input, what, name)                                                 \
    tk__bad_input(tk, input, "needs the %s \"%.100s\", which is not implemented", what, name)
