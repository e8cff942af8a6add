// What the text of a table's cell may mean: a number as people write it, or a missing value.
#pragma once

#include "base/text.h"

typedef struct tk__cell {
    const char *text; // not ended by a zero
    size_t length;
} tk__cell;

TK__PRIVATE tk__cell tk__cell_of(const char *text) {
    tk__cell cell = {text, strlen(text)};
    return cell;
}

// The start of a cell, for a message, cut between characters.
TK__PRIVATE tk__text tk__show_cell(tk__cell cell) {
    size_t length = cell.length > 40 ? 40 : cell.length;
    while (length > 0 && length < cell.length && (cell.text[length] & 0xc0) == 0x80)
        length--;
    return tk__format("%.*s%s", (int)length, cell.text, length < cell.length ? "..." : "");
}

// Whether the cell is one of a list such as "NA|null".
TK__PRIVATE bool tk__cell_is_among(tk__cell cell, const char *list) {
    for (;; list++) {
        size_t same = 0;
        while (same < cell.length && list[same] == cell.text[same] && list[same] != '|')
            same++;
        list += same;
        if (same == cell.length && (*list == '|' || !*list))
            return true;
        list = strchr(list, '|');
        if (!list)
            return false;
    }
}

// The length of the member of such a list that the cell starts or ends with, or 0.
TK__PRIVATE size_t tk__cell_affix(tk__cell cell, const char *list, bool at_end) {
    for (size_t length = 1; length <= 3 && length <= cell.length; length++) {
        tk__cell part = {at_end ? cell.text + cell.length - length : cell.text, length};
        if (tk__cell_is_among(part, list))
            return length;
    }
    return 0;
}

TK__PRIVATE tk__cell tk__strip_cell(tk__cell cell, const char *list) {
    for (size_t length; (length = tk__cell_affix(cell, list, false)) > 0; cell.length -= length)
        cell.text += length;
    for (size_t length; (length = tk__cell_affix(cell, list, true)) > 0;)
        cell.length -= length;
    return cell;
}

// Without spaces, tabs and no-break spaces at its ends.
static inline tk__cell tk__trim_cell(tk__cell cell) {
    if (cell.length == 0 ||
        ((signed char)cell.text[0] > ' ' && (signed char)cell.text[cell.length - 1] > ' '))
        return cell;
    return tk__strip_cell(cell, " |\t|\xc2\xa0");
}

// `spellings` replaces the usual ones. An empty cell is always missing.
TK__PRIVATE bool tk__is_missing_cell(tk__cell cell, const char *spellings) {
    if (cell.length == 0 || spellings)
        return cell.length == 0 || tk__cell_is_among(cell, spellings);
    return cell.length <= 4 && strchr("Nn#<?-\\", cell.text[0]) &&
           tk__cell_is_among(cell,
                             "NA|N/A|n/a|NaN|nan|-NaN|-nan|null|NULL|None|#N/A|#NA|<NA>|?|\\N");
}

// These are missing among numbers, but may be categories among words.
TK__PRIVATE bool tk__is_missing_number(tk__cell cell) {
    return tk__cell_is_among(cell, "-|--|.|..|\xe2\x80\x93|\xe2\x80\x94|na|Na|n.a.|N.A.|NAN|Nan|"
                                   "Null|none|NONE|nil|missing|Missing");
}

// Reads a number with a typographic minus, or with its thousands set apart by the other mark,
// apostrophes or spaces. The groups must be of three digits.
TK__PRIVATE bool tk__parse_grouped(tk__cell cell, char mark, double *value) {
    const char *gaps = mark == '.' ? ",|'| |\xc2\xa0|\xe2\x80\xaf|\xe2\x80\x89|\xe2\x80\x99"
                                   : ".|'| |\xc2\xa0|\xe2\x80\xaf|\xe2\x80\x89|\xe2\x80\x99";
    char plain[64];
    if (cell.length >= sizeof plain)
        return false;
    const char *end = cell.text + cell.length;
    const char *at = cell.text + tk__cell_affix(cell, "-|+|\xe2\x88\x92", false);
    char *out = plain;
    *out++ = at > cell.text && cell.text[0] != '+' ? '-' : '+';
    for (bool is_first = true;; is_first = false) {
        const char *group = at;
        while (at < end && tk__is_digit(*at))
            *out++ = *at++;
        tk__cell rest = {at, (size_t)(end - at)};
        size_t gap = at > group ? tk__cell_affix(rest, gaps, false) : 0;
        if (is_first ? at == group || (gap > 0 && (at - group > 3 || *group == '0'))
                     : at - group != 3)
            return false;
        if (gap == 0)
            break;
        at += gap;
    }
    memcpy(out, at, (size_t)(end - at));
    return tk__parse_decimal(plain, out + (end - at), mark, value);
}

static inline bool tk__cell_to_number(tk__cell cell, char mark, double *value) {
    return tk__parse_decimal(cell.text, cell.text + cell.length, mark, value) ||
           tk__parse_grouped(cell, mark, value);
}

// With either decimal mark.
TK__PRIVATE bool tk__cell_is_number(tk__cell cell, double *value) {
    return tk__cell_to_number(cell, '.', value) || tk__cell_to_number(cell, ',', value);
}

// Digits that a number would not keep: with a zero in front, or more than a double holds.
static inline bool tk__cell_is_code(tk__cell cell) {
    if (cell.length < 2 || (cell.text[0] != '0' && cell.length < 16))
        return false;
    uint64_t digits = 0;
    const char *end = cell.text + cell.length;
    return tk__is_digit(cell.text[1]) && tk__take_digits(cell.text, end, &digits) == end &&
           (cell.text[0] == '0' || cell.length > 16 || digits > (uint64_t)1 << 53);
}

// A number and a short unit. A whole number needs a space after it, or it might be 3rd or 12A.
TK__PRIVATE bool tk__is_measurement(const char *text) {
    tk__cell number = {text, strspn(text, "+-0123456789.,")};
    const char *unit = text + number.length + (text[number.length] == ' ');
    double value;
    return *unit && strlen(unit) <= 6 && !strpbrk(unit, " 0145679") &&
           tk__cell_is_number(number, &value) && (unit[-1] == ' ' || strpbrk(text, ".,"));
}

typedef enum tk__cell_kind {
    TK__CELL_WORD,
    TK__CELL_WHOLE,
    TK__CELL_FRACTION,
    TK__CELL_CODE,
    TK__CELL_AMOUNT, // a number with a currency, a per cent sign, brackets or a minus after it
    TK__CELL_GAP,    // see tk__is_missing_number
    TK__CELL_KINDS
} tk__cell_kind;

// Of a cell that is not missing.
TK__PRIVATE tk__cell_kind tk__kind_of_cell(tk__cell cell) {
    double value;
    if (cell.length > 64 || (cell.length > 7 && cell.text[0] >= 'A' && cell.text[0] <= 'z'))
        return TK__CELL_WORD;
    if (tk__cell_is_code(cell))
        return TK__CELL_CODE;
    if (tk__cell_is_number(cell, &value))
        return value == floor(value) ? TK__CELL_WHOLE : TK__CELL_FRACTION;
    if (tk__is_missing_number(cell))
        return TK__CELL_GAP;
    tk__cell bare = tk__strip_cell(cell, "$|%|(|)|-| |\xc2\xa0|\xc2\xa3|\xc2\xa5|\xe2\x82\xac");
    return bare.length < cell.length && tk__cell_is_number(bare, &value) ? TK__CELL_AMOUNT
                                                                         : TK__CELL_WORD;
}
