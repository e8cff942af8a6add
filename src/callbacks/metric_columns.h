// The metrics that a logger has seen, in the order of their first coming, each with a value that is
// waiting to be written. A hash table finds a name, since a monitor may log hundreds at each step.
#pragma once

#include "train/results.h"

typedef struct tk__metric_column {
    char *name;
    double value;
    bool is_set;
} tk__metric_column;

typedef struct tk__metric_columns {
    tk__metric_column *items;
    int count;
    int set_count;
    int *slots;     // one more than an index into `items`, or zero; never more than half full
    int slot_count; // a power of two
} tk__metric_columns;

TK__PRIVATE void tk__free_metric_columns(tk_context *tk, tk__metric_columns *columns) {
    for (int i = 0; i < columns->count; i++)
        tk__free(tk, columns->items[i].name);
    tk__free(tk, columns->items);
    tk__free(tk, columns->slots);
    memset(columns, 0, sizeof *columns);
}

// The slot that holds the name, or the free one where it belongs. The product spreads the hashes of
// names such as "layer1" and "layer2", which are neighbours.
TK__PRIVATE int *tk__metric_slot(const tk__metric_columns *columns, const char *name) {
    uint64_t mask = (uint64_t)columns->slot_count - 1;
    uint64_t at = tk__name_hash(name) * UINT64_C(0x9e3779b97f4a7c15) >> 32 & mask;
    while (columns->slots[at] && strcmp(columns->items[columns->slots[at] - 1].name, name) != 0)
        at = (at + 1) & mask;
    return &columns->slots[at];
}

// The index of the name, or -1.
TK__PRIVATE int tk__find_metric_column(const tk__metric_columns *columns, const char *name) {
    return columns->slots ? *tk__metric_slot(columns, name) - 1 : -1;
}

TK__PRIVATE bool tk__grow_metric_slots(tk_context *tk, tk__metric_columns *columns) {
    int slot_count = tk__int_or(2 * columns->slot_count, 32);
    int *slots = TK__NEW(tk, int, slot_count);
    if (!slots)
        return false;
    tk__free(tk, columns->slots);
    columns->slots = slots;
    columns->slot_count = slot_count;
    for (int i = 0; i < columns->count; i++)
        *tk__metric_slot(columns, columns->items[i].name) = i + 1;
    return true;
}

// The index of the name, which is added if it is new; or -1 if memory is out.
TK__PRIVATE int tk__metric_column_for(tk_context *tk, tk__metric_columns *columns,
                                      const char *name) {
    int index = tk__find_metric_column(columns, name);
    if (index >= 0 ||
        (2 * columns->count >= columns->slot_count && !tk__grow_metric_slots(tk, columns)))
        return index;
    tk__metric_column *items =
        (tk__metric_column *)tk__grow(tk, columns->items, columns->count, sizeof *items);
    columns->items = items ? items : columns->items;
    tk__metric_column column = {items ? tk__copy_text(tk, name) : NULL, 0, false};
    if (!column.name)
        return -1;
    items[columns->count] = column;
    *tk__metric_slot(columns, name) = columns->count + 1;
    return columns->count++;
}

TK__PRIVATE void tk__set_metric_column(tk_context *tk, tk__metric_columns *columns,
                                       const char *name, double value) {
    int index = tk__metric_column_for(tk, columns, name);
    if (index < 0)
        return;
    columns->set_count += !columns->items[index].is_set;
    columns->items[index].is_set = true;
    columns->items[index].value = value;
}

TK__PRIVATE void tk__clear_metric_columns(tk__metric_columns *columns) {
    for (int i = 0; i < columns->count; i++)
        columns->items[i].is_set = false;
    columns->set_count = 0;
}
