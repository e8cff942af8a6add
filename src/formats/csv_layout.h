// Guessing, from the first rows of a CSV file, its separator, its title and its header.
#pragma once

#include "formats/csv.h"

#define TK__SAMPLE_ROWS 100

// What a guess needs to know of a row that is not blank.
typedef struct tk__row_sketch {
    const char *start;
    int count;
    int filled;
    int numbers;
    int fractions;
    int words;
    bool starts_empty;
    bool follows_blank;
} tk__row_sketch;

typedef struct tk__csv_sample {
    tk__row_sketch rows[TK__SAMPLE_ROWS];
    int count;
    int width;    // the most common number of cells
    int agreeing; // rows of that width
} tk__csv_sample;

TK__PRIVATE tk__row_sketch tk__sketch_csv_row(const tk__csv *csv) {
    tk__row_sketch row = TK__ZERO;
    row.count = csv->count;
    row.starts_empty = csv->cells[0].length == 0;
    for (int i = 0; i < csv->count; i++) {
        row.filled += csv->cells[i].length > 0;
        if (tk__is_missing_cell(csv->cells[i], NULL))
            continue;
        tk__cell_kind kind = tk__kind_of_cell(csv->cells[i]);
        row.words += kind == TK__CELL_WORD;
        row.numbers += kind != TK__CELL_WORD && kind != TK__CELL_GAP;
        row.fractions += kind == TK__CELL_FRACTION;
    }
    return row;
}

// The sample ends at a row that cannot be cut, or that the window cuts off.
TK__PRIVATE void tk__sample_csv(tk__csv *csv, const tk__text_stream *stream, char separator,
                                tk__csv_sample *sample) {
    tk__set_csv_separator(csv, separator);
    memset(sample, 0, sizeof *sample);
    bool follows_blank = false;
    for (const char *at = tk__stream_text(stream); *at && sample->count < TK__SAMPLE_ROWS;
         at = csv->end) {
        if (tk__cut_csv_row(csv, at) != TK__CSV_ROW ||
            (!*csv->end && !stream->is_at_end && sample->count > 0))
            break;
        tk__row_sketch row = tk__sketch_csv_row(csv);
        row.start = at;
        row.follows_blank = follows_blank;
        follows_blank = row.filled == 0;
        if (row.filled > 0)
            sample->rows[sample->count++] = row;
    }
    for (int i = 0; i < sample->count; i++) {
        int agreeing = 0;
        for (int k = 0; k < sample->count; k++)
            agreeing += sample->rows[k].count == sample->rows[i].count;
        // Lines of one cell above a short table are its title.
        if (sample->rows[i].count == 1 && sample->rows[sample->count - 1].count > 1)
            agreeing = (agreeing + 3) / 4;
        if (agreeing > sample->agreeing || (agreeing == sample->agreeing && sample->width == 1)) {
            sample->agreeing = agreeing;
            sample->width = sample->rows[i].count;
        }
    }
}

// The one that cuts the most rows alike. The comma comes late, as it is also part of numbers and
// sentences. Spaces count only between numbers.
TK__PRIVATE char tk__guess_separator(tk__csv *csv, const tk__text_stream *stream,
                                     tk__csv_sample *sample) {
    char best = ',';
    int most = 0;
    for (const char *separator = "\t;|,"; *separator; separator++) {
        tk__sample_csv(csv, stream, *separator, sample);
        int score = 4 * sample->agreeing + (sample->rows[0].count == sample->width) +
                    2 * (sample->rows[tk__max(sample->count - 1, 0)].count == sample->width);
        if (sample->width > 1 && score > most) {
            most = score;
            best = *separator;
        }
    }
    if (most > 0)
        return best;
    tk__sample_csv(csv, stream, ',', sample);
    if (sample->count > 0 && sample->rows[sample->count - 1].numbers > 0)
        return best; // one column, perhaps with spaces between its thousands
    tk__sample_csv(csv, stream, ' ', sample);
    const tk__row_sketch *last = &sample->rows[tk__max(sample->count - 1, 0)];
    bool is_even = sample->agreeing == sample->count && sample->width > 1;
    return is_even && last->numbers > last->words ? ' ' : best;
}

// For a file that starts with its header: among the separators in that, the one that cuts the most
// rows like it. Texts are full of the others.
TK__PRIVATE char tk__separator_of_header(tk__csv *csv, const tk__text_stream *stream,
                                         tk__csv_sample *sample) {
    char best = strstr(stream->input.name, ".tsv") ? '\t' : ',';
    int most = 0;
    for (const char *separator = "\t,;|"; *separator; separator++) {
        tk__sample_csv(csv, stream, *separator, sample);
        int alike = 0;
        for (int i = 0; i < sample->count && sample->rows[0].count > 1; i++)
            alike += sample->rows[i].count == sample->rows[0].count;
        if (alike > most) {
            most = alike;
            best = *separator;
        }
    }
    return best;
}

// The number of rows above the table. Rows are left out only on good evidence; if there is none,
// they are read, and fail if they do not fit.
TK__PRIVATE int tk__count_title_rows(const tk__csv_sample *sample) {
    int fullest = 0;
    for (int i = 0; i < sample->count; i++)
        fullest = (int)tk__max(fullest, sample->rows[i].filled);
    bool is_prose = true; // the rows so far are each a comment, or one cell that reads as a title
    int widest = 0;       // of the rows so far that have the table's width, in filled cells
    for (int i = 0; i < sample->count && sample->width > 1; i++) {
        const tk__row_sketch *row = &sample->rows[i];
        bool fits = row->count == sample->width;
        bool is_full = fits && row->filled + row->starts_empty >= tk__min(fullest, sample->width);
        bool names_all = is_full && row->words == row->filled && row->filled > widest;
        bool is_above_numbers = i + 1 < sample->count && row[1].numbers > 0;
        bool is_set_apart = row->words > 0 || row->follows_blank || *sample->rows[0].start == '#';
        if (is_full && is_prose && (names_all || (widest == 0 && is_set_apart)))
            return i;
        if (names_all && (is_above_numbers || row->follows_blank))
            return i;
        if (is_full || (fits && row->numbers > 1))
            return 0;
        is_prose &= row->start[0] == '#' || (row->count == 1 && sample->width > 2) ||
                    (row->filled == 1 && !row->starts_empty && i + 1 < sample->count &&
                     (row[1].follows_blank || row->start[strcspn(row->start, " \r\n")] == ' '));
        widest = (int)tk__max(widest, fits ? row->filled : 0);
    }
    return 0;
}

// Whether most cells of a row of words come again in their columns, as categories do and names do
// not. A copy of the whole row does not count: files that were joined repeat their header.
TK__PRIVATE bool tk__row_recurs_below(tk__csv *csv, const tk__csv_sample *sample, int first) {
    tk__cell cells[63];
    tk__cut_csv_row(csv, sample->rows[first].start);
    int count = (int)tk__min(csv->count, TK__COUNT_OF(cells));
    memcpy(cells, csv->cells, (size_t)count * sizeof *cells);
    uint64_t recurring = 0; // a bit for each column
    for (int row = first + 1; row < sample->count; row++) {
        tk__cut_csv_row(csv, sample->rows[row].start);
        uint64_t same = 0;
        for (int i = 0; i < count && i < csv->count; i++) {
            if (csv->cells[i].length == cells[i].length &&
                memcmp(csv->cells[i].text, cells[i].text, cells[i].length) == 0)
                same |= (uint64_t)1 << i;
        }
        recurring |= same + 1 == (uint64_t)1 << count ? 0 : same;
    }
    int found = 0;
    for (int i = 0; i < count; i++)
        found += cells[i].length > 0 && (recurring >> i & 1);
    return 2 * found > count;
}

// A row of words is a header. One with numbers is if they count up as names do: years, or 0, 1, 2
// as pandas writes them. Gives AUTO if it cannot tell.
TK__PRIVATE tk_table_header tk__guess_header(tk__csv *csv, const tk__csv_sample *sample,
                                             int first) {
    const tk__row_sketch *row = &sample->rows[first];
    if (first >= sample->count)
        return TK_HEADER_YES;
    if (row->numbers == 0)
        return row->words > 0 && !tk__row_recurs_below(csv, sample, first) ? TK_HEADER_YES
                                                                           : TK_HEADER_NO;
    int fewest_words = INT_MAX;
    int fractions = 0;
    for (int i = first + 1; i < sample->count; i++) {
        if (sample->rows[i].numbers + sample->rows[i].words >= row->numbers + row->words)
            fewest_words = (int)tk__min(fewest_words, sample->rows[i].words);
        fractions += sample->rows[i].fractions;
    }
    tk__cut_csv_row(csv, row->start);
    bool are_years = true;
    bool are_indices = true;
    double previous = -1;
    for (int i = 0; i < csv->count; i++) {
        double value;
        if (!tk__cell_is_number(csv->cells[i], &value))
            continue;
        if (value <= previous || csv->cells[i].length != strlen(tk__format("%.0f", value).text))
            return TK_HEADER_NO;
        are_years &= value >= 1800 && value <= 2200;
        are_indices &= value == previous + 1;
        previous = value;
    }
    if (row->words > fewest_words && (are_years || are_indices || row->words > row->numbers))
        return TK_HEADER_YES;
    if (row->numbers < 2 || !(are_years || are_indices))
        return TK_HEADER_NO;
    bool is_short = are_indices && row->numbers == 2; // "0,1" starts many a table of values
    if (row->starts_empty || (fractions > 0 && !is_short))
        return TK_HEADER_YES;
    return is_short && fractions == 0 ? TK_HEADER_NO : TK_HEADER_AUTO;
}
