// Putting cells into columns, and finding the columns' types on the way.
//
// A column is taken for numbers until a cell says otherwise. The numbers' spelling is lost by
// then, so the reader keeps that lesson and starts the file again. Most lessons come in the first
// rows, which makes this cheaper than holding the text or always reading twice.
#pragma once

#include "data/table.h"
#include "formats/csv.h"

#define TK__SURELY_NUMERIC 1000   // after so many numbers, a word is a stray one
#define TK__MOST_CATEGORIES 65536 // with more, a column without a rule is text

typedef struct tk__column_lesson {
    bool has_words;
    char mark; // the decimal one, once it is certain
} tk__column_lesson;

// What one pass over the file has seen of a column.
typedef struct tk__column_tally {
    tk__column_lesson lesson;
    bool has_rule;
    bool has_gaps;     // cells that are missing only among numbers
    bool has_nesting;  // JSON's lists and objects
    char doubtful[12]; // a number such as 1,234, whose value depends on the mark
    int64_t doubtful_row;
    int64_t present;
    int64_t kinds[TK__CELL_KINDS];
    int distinct[TK__CELL_KINDS];
    tk__word_set categories;
} tk__column_tally;

typedef struct tk__table_reader {
    tk_context *tk;
    const tk_table_desc *desc;
    bool as_written; // texts under a header in the first line: nothing is trimmed or left out
    tk_table *table;
    tk__text_stream stream;
    tk__csv csv;
    tk__word_set names;
    tk__column_tally *tallies;
    tk__column_tally *earlier; // those of the pass before
    int earlier_count;
    int64_t restart_row; // at which this pass gives up, having learnt something; or zero
} tk__table_reader;

// The pass goes on for a while, since other columns may have lessons too.
TK__PRIVATE void tk__plan_restart(tk__table_reader *reader) {
    if (reader->restart_row == 0)
        reader->restart_row = 2 * reader->table->rows + TK__SURELY_NUMERIC;
}

TK__PRIVATE bool tk__is_time_to_restart(const tk__table_reader *reader) {
    return reader->restart_row > 0 && reader->table->rows >= reader->restart_row;
}

TK__PRIVATE tk_column_type tk__ruled_type(const tk_table_desc *desc, const char *name) {
    tk_column_type type = desc->other_columns;
    for (int i = 0; i < desc->rule_count; i++) {
        if (strcmp(desc->rules[i].name, name) == 0)
            return desc->rules[i].type;
        if (tk__equal_in_any_case(desc->rules[i].name, name))
            type = desc->rules[i].type;
    }
    return type;
}

// Appends a column, whose name has the free `slot` among the names.
TK__PRIVATE bool tk__add_table_column(tk__table_reader *reader, tk__word_slot *slot,
                                      tk__cell name) {
    tk_context *tk = reader->tk;
    tk_table *table = reader->table;
    int index = table->column_count;
    if (index == TK__MAX_COLUMNS)
        return tk__bad_input(tk, table, "has more than %d columns", TK__MAX_COLUMNS);
    void *columns = tk__grow(tk, table->columns, index, sizeof *table->columns);
    table->columns = columns ? (tk__table_column *)columns : table->columns;
    void *tallies = tk__grow(tk, reader->tallies, index, sizeof *reader->tallies);
    reader->tallies = tallies ? (tk__column_tally *)tallies : reader->tallies;
    slot->word = tk__store_word(tk, &table->words, name, index, TK__CELL_WORD);
    if (!columns || !tallies || !slot->word)
        return false;
    reader->names.count++;
    table->column_count++;
    tk__table_column *column =
        (tk__table_column *)memset(&table->columns[index], 0, sizeof *column);
    tk__column_tally *tally = (tk__column_tally *)memset(&reader->tallies[index], 0, sizeof *tally);
    column->about.name = slot->word;
    column->about.type = tk__ruled_type(reader->desc, slot->word);
    tally->has_rule = column->about.type != TK_COLUMN_AUTO;
    if (index < reader->earlier_count)
        tally->lesson = reader->earlier[index].lesson;
    if (reader->desc->format.decimal != TK_DECIMAL_AUTO)
        tally->lesson.mark = reader->desc->format.decimal == TK_DECIMAL_COMMA ? ',' : '.';
    if (!tally->has_rule)
        column->about.type = tally->lesson.has_words ? TK_COLUMN_CATEGORICAL : TK_COLUMN_NUMERIC;
    return column->about.type == TK_COLUMN_IGNORED || tk__extend_column(tk, column, 0, table->room);
}

TK__PRIVATE bool tk__bad_cell(const tk__table_reader *reader, int64_t row, int column,
                              tk__cell cell, const char *cause) {
    const tk_table *table = reader->table;
    return tk__bad_input(reader->tk, table, "has \"%s\" at line %lld, column %d (%s): %s",
                         tk__show_cell(cell).text, (long long)tk_row_line(table, row), column + 1,
                         tk__show_cell(tk__cell_of(table->columns[column].about.name)).text, cause);
}

TK__PRIVATE bool tk__stray_word(const tk__table_reader *reader, int64_t row, int column,
                                tk__cell cell) {
    double value;
    if (tk__cell_is_number(cell, &value) && !tk__cell_is_code(cell))
        return tk__bad_cell(reader, row, column, cell,
                            "its decimal mark is not that of the rest of the column");
    return tk__bad_cell(reader, row, column, cell,
                        "not a plain, finite number, in a column of numbers; correct it, list it "
                        "as missing, or make the column categorical");
}

TK__PRIVATE bool tk__put_word(tk__table_reader *reader, int index, tk__cell cell) {
    tk_table *table = reader->table;
    tk__table_column *column = &table->columns[index];
    tk__column_tally *tally = &reader->tallies[index];
    tk__word_slot unlisted = TK__ZERO;
    bool is_listed = column->about.type == TK_COLUMN_CATEGORICAL;
    tk__word_slot *slot =
        is_listed ? tk__find_word(reader->tk, &tally->categories, cell) : &unlisted;
    if (slot && !slot->word) {
        tk__cell_kind kind = is_listed && !tally->has_rule ? tk__kind_of_cell(cell) : TK__CELL_WORD;
        slot->word = tk__store_word(reader->tk, &table->words, cell, tally->categories.count, kind);
        tally->categories.count += is_listed;
        tally->distinct[kind] += is_listed;
        if (!tally->has_rule && tally->categories.count > TK__MOST_CATEGORIES)
            column->about.type = TK_COLUMN_TEXT;
    }
    if (!slot || !slot->word)
        return false;
    tally->kinds[tk__word_tag(slot->word).kind] += is_listed;
    tally->present++;
    tk__table_slot(column, table->rows - 1)->word = slot->word;
    return true;
}

// Reads a number in a column whose decimal mark is open: as with a point, unless only a comma fits.
TK__PRIVATE bool tk__weigh_number(tk__table_reader *reader, tk__column_tally *tally, tk__cell cell,
                                  double *value) {
    bool has_mark = false;
    for (size_t i = 0; i < cell.length; i++)
        has_mark |= cell.text[i] == '.' || cell.text[i] == ',';
    bool fits_point = tk__cell_to_number(cell, '.', value);
    double other;
    if (!has_mark)
        return fits_point;
    if (!tk__cell_to_number(cell, ',', &other)) {
        tally->lesson.mark = fits_point ? '.' : 0;
        return fits_point;
    }
    if (!fits_point) {
        *value = other;
        tally->lesson.mark = ',';
        if (tally->doubtful[0])
            tk__plan_restart(reader);
    } else if (!tally->doubtful[0] ||
               (memchr(cell.text, ',', cell.length) && !strchr(tally->doubtful, ','))) {
        tk__snprintf(tally->doubtful, sizeof tally->doubtful, "%.*s", (int)cell.length, cell.text);
        tally->doubtful_row = reader->table->rows - 1;
    }
    return true;
}

// A column that has been taken for numbers meets something else.
TK__PRIVATE bool tk__put_non_number(tk__table_reader *reader, int index, tk__cell cell) {
    tk__column_tally *tally = &reader->tallies[index];
    const char *spellings = reader->desc->format.missing;
    if (tk__is_missing_cell(cell, spellings))
        return true;
    if (!spellings && tk__is_missing_number(cell)) {
        tally->has_gaps = true;
        return true;
    }
    double value;
    bool is_sure = tally->present >= TK__SURELY_NUMERIC ||
                   (tally->present > 0 && tk__cell_is_number(cell, &value));
    if (tally->has_rule || (is_sure && !tk__cell_is_code(cell)))
        return tk__stray_word(reader, reader->table->rows - 1, index, cell);
    tally->lesson.has_words = true;
    if (tally->present > 0 || tally->has_gaps)
        tk__plan_restart(reader);
    reader->table->columns[index].about.type = TK_COLUMN_CATEGORICAL;
    return tk__put_word(reader, index, cell);
}

static inline void tk__put_number(tk__table_reader *reader, int index, double value) {
    tk__table_slot(&reader->table->columns[index], reader->table->rows - 1)->number = value;
    reader->tallies[index].present++;
}

// Fills one cell of the last row.
static inline bool tk__put_cell(tk__table_reader *reader, int index, tk__cell cell) {
    tk_column_type type = reader->table->columns[index].about.type;
    tk__column_tally *tally = &reader->tallies[index];
    const char *spellings = reader->desc->format.missing;
    if (type == TK_COLUMN_IGNORED ||
        ((spellings || type != TK_COLUMN_NUMERIC) && tk__is_missing_cell(cell, spellings)))
        return true;
    if (type != TK_COLUMN_NUMERIC)
        return tk__put_word(reader, index, cell);
    double value;
    bool is_number = tally->lesson.mark ? tk__cell_to_number(cell, tally->lesson.mark, &value)
                                        : tk__weigh_number(reader, tally, cell, &value);
    if (!is_number || (!tally->has_rule && tk__cell_is_code(cell)))
        return tk__put_non_number(reader, index, cell);
    tk__put_number(reader, index, value);
    return true;
}

// Whether a column of words is really one of numbers, with a few cells that spoil it. Returns the
// kinds of those cells as bits, or zero.
TK__PRIVATE int tk__stray_kinds(const tk__column_tally *tally) {
    const int64_t *kinds = tally->kinds;
    bool codes_are_stray = kinds[TK__CELL_FRACTION] > kinds[TK__CELL_CODE];
    if (kinds[TK__CELL_CODE] > 0 && !codes_are_stray)
        return 0;
    int64_t numbers = kinds[TK__CELL_WHOLE] + kinds[TK__CELL_FRACTION] + kinds[TK__CELL_AMOUNT];
    int64_t words = kinds[TK__CELL_WORD];
    bool are_varied = tally->distinct[TK__CELL_WHOLE] + tally->distinct[TK__CELL_FRACTION] > 20;
    bool are_few = tally->distinct[TK__CELL_WORD] <= 3 && (numbers >= words || are_varied);
    if (numbers == 0 || !(are_few || 10 * words <= numbers))
        return 0;
    return 1 << TK__CELL_WORD | 1 << TK__CELL_AMOUNT | 1 << TK__CELL_CODE;
}

// Whether most categories are different numbers with a unit, such as 39.1 mm.
TK__PRIVATE bool tk__are_measurements(const tk__column_tally *tally) {
    const tk__word_set *set = &tally->categories;
    int64_t count = 0;
    for (uint32_t i = 0; i < set->capacity; i++)
        count += set->slots[i].word && tk__is_measurement(set->slots[i].word);
    return 10 * count > 9 * (int64_t)set->count && (count > 20 || 2 * count > tally->present);
}

// After the last row, for a column of words without a rule.
TK__PRIVATE bool tk__settle_words(tk__table_reader *reader, int index) {
    tk__table_column *column = &reader->table->columns[index];
    const tk__column_tally *tally = &reader->tallies[index];
    int strays = tk__are_measurements(tally) ? 1 << TK__CELL_WORD : tk__stray_kinds(tally);
    for (int64_t row = 0; strays != 0 && row < reader->table->rows; row++) {
        const tk__table_value *value = tk__table_slot(column, row);
        if (value->bits != TK__MISSING_BITS && strays >> tk__word_tag(value->word).kind & 1)
            return tk__stray_word(reader, row, index, tk__cell_of(value->word));
    }
    int distinct = tally->categories.count;
    if (tally->has_nesting || (distinct > 20 && distinct > tally->present / 2))
        column->about.type = TK_COLUMN_TEXT;
    return true;
}

// After the last row, for a column all of whose marks could set off thousands. The other columns
// decide. Without them 1.234 is a fraction, except where semicolons hint at a decimal comma.
TK__PRIVATE bool tk__settle_mark(tk__table_reader *reader, int index, bool has_points,
                                 bool has_commas) {
    tk__column_tally *tally = &reader->tallies[index];
    bool shows_comma = strchr(tally->doubtful, ',') != NULL;
    bool has_semicolons = reader->csv.separator == ';';
    if (has_commas && !has_points && (shows_comma || has_semicolons)) {
        tally->lesson.mark = ',';
        tk__plan_restart(reader);
        return true;
    }
    if (!has_commas && (has_points || !(shows_comma || has_semicolons)))
        return true;
    return tk__bad_cell(reader, tally->doubtful_row, index, tk__cell_of(tally->doubtful),
                        "it may be thousands or a fraction; set decimal to point or comma");
}

TK__PRIVATE bool tk__settle_columns(tk__table_reader *reader) {
    tk_table *table = reader->table;
    bool has_points = false;
    bool has_commas = false;
    for (int i = 0; i < table->column_count; i++) {
        bool is_numeric = table->columns[i].about.type == TK_COLUMN_NUMERIC;
        has_points |= is_numeric && reader->tallies[i].lesson.mark == '.';
        has_commas |= is_numeric && reader->tallies[i].lesson.mark == ',';
    }
    for (int i = 0; i < table->column_count; i++) {
        tk_column *about = &table->columns[i].about;
        const tk__column_tally *tally = &reader->tallies[i];
        bool is_doubtful = tally->doubtful[0] && !tally->lesson.mark;
        if (about->type == TK_COLUMN_NUMERIC
                ? is_doubtful && !tk__settle_mark(reader, i, has_points, has_commas)
                : !tally->has_rule && !tk__settle_words(reader, i))
            return false;
        about->missing = table->rows - tally->present;
        about->categories = about->type == TK_COLUMN_CATEGORICAL ? tally->categories.count : 0;
    }
    if (has_commas)
        tk__append_item(&table->how, "decimal commas");
    return true;
}
