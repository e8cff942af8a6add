// The run function of a C export while it is written: its arrays, and loops over them.
//
// The body only names its arrays. Their places in the working buffer are chosen afterwards, when
// the first and the last node that uses each are known.
#pragma once

#include "models/export/c_kernels.h"
#include "models/export/c_text.h"
#include "tensor/graph.h"

#define TK__C_MAX_WEIGHTS (1 << 24)
#define TK__C_MAX_WORK (1 << 28) // so that its bytes, too, fit a 32-bit int

typedef struct tk__c_slot {
    int number; // in its name
    int first;  // node
    int last;
    int64_t size;
    int64_t offset;
} tk__c_slot;

// What is known of a value of the graph.
typedef struct tk__c_value {
    int slot; // a number, or 0 for the input and for constants
    int uses;
    int last_user;   // a node, or their count for the output
    bool is_written; // as a constant array
} tk__c_value;

typedef struct tk__c_program {
    tk_context *tk;
    const tk__graph *graph;
    tk__c_value *values;
    tk__c_slot *slots;
    int slot_count;
    int node; // the one being written
    bool needs[TK__C_KERNELS];
    tk__c_text constants;
    tk__c_text body;
} tk__c_program;

TK__PRIVATE void tk__c_refuse(const tk__c_program *program, const char *reason) {
    tk__raise(program->tk, TK_ERR_ARGUMENT, "%s cannot be exported to C%s",
              tk__node_text(&program->graph->nodes[program->node]).text, reason);
}

TK__PRIVATE const tk_shape *tk__c_shape(const tk__c_program *program, int value) {
    return &program->graph->values[value].shape;
}

// For printing. No value has more than TK__C_MAX_WORK elements.
TK__PRIVATE int tk__c_count(const tk__c_program *program, int value) {
    return (int)tk__count(tk__c_shape(program, value));
}

// An array for the current node alone. Returns its number, or 0 on failure.
TK__PRIVATE int tk__c_new_slot(tk__c_program *program, int64_t size) {
    tk__c_slot *slots =
        (tk__c_slot *)tk__grow(program->tk, program->slots, program->slot_count, sizeof *slots);
    if (!slots)
        return 0;
    tk__c_slot slot = {program->slot_count + 1, program->node, program->node, size, 0};
    program->slots = slots;
    slots[program->slot_count++] = slot;
    return slot.number;
}

// Keeps `value` in that slot, which then lasts as long as the value is needed.
TK__PRIVATE void tk__c_keep(tk__c_program *program, int value, int slot) {
    if (value == TK__ABSENT || slot == 0)
        return;
    int *last = &program->slots[slot - 1].last;
    *last = (int)tk__max(*last, program->values[value].last_user);
    program->values[value].slot = slot;
}

// The name of a value's array. A constant is written when it is first asked for.
TK__PRIVATE tk__text tk__c_array(tk__c_program *program, int index) {
    if (index == TK__ABSENT)
        return tk__format("NULL");
    const tk__graph_value *value = &program->graph->values[index];
    tk__c_value *known = &program->values[index];
    if (!value->data)
        return known->slot ? tk__format("t%d", known->slot) : tk__format("input");
    const char *title = tk__text_or(value->name, "constant");
    tk__text name = tk__format("w%d_%s", index, tk__c_identifier(title, strlen(title)).text);
    if (!known->is_written) {
        tk__c_print(&program->constants, "// %s\n", tk__shape_text(&value->shape).text);
        tk__c_add_floats(&program->constants, name.text, (const float *)value->data,
                         tk__count(&value->shape));
    }
    known->is_written = true;
    return name;
}

// Gives the current node's result an array, and returns its name. It takes over that of one of the
// first `reusable` inputs, if one is of its size and is not needed again.
TK__PRIVATE tk__text tk__c_result(tk__c_program *program, int reusable) {
    const tk__graph_node *node = &program->graph->nodes[program->node];
    int size = tk__c_count(program, node->outputs[0]);
    int chosen = 0;
    for (int i = 0; i < reusable && chosen == 0; i++) {
        int slot = program->values[node->inputs[i]].slot;
        if (slot && program->slots[slot - 1].last == program->node &&
            program->slots[slot - 1].size == size)
            chosen = slot;
    }
    tk__c_keep(program, node->outputs[0], chosen ? chosen : tk__c_new_slot(program, size));
    return tk__c_array(program, node->outputs[0]);
}

// An array as a loop walks it.
typedef struct tk__c_walk {
    tk__text array;
    tk_shape strides;
    int64_t offset;
} tk__c_walk;

// Through an array of `shape` in order, repeating it to fill `rank` axes.
TK__PRIVATE tk__c_walk tk__c_walk_of(tk__text array, const tk_shape *shape, int rank) {
    tk_shape padded = tk__with_rank(*shape, rank);
    tk__c_walk walk = {array, tk__strides(&padded), 0};
    return walk;
}

// Through an array with one value for each place along `axis`.
TK__PRIVATE tk__c_walk tk__c_walk_along(tk__text array, int axis) {
    tk__c_walk walk = {array, TK__ZERO, 0};
    walk.strides.dims[axis] = 1;
    return walk;
}

// Drops the axes of size 1, and joins neighbours that every walk passes as one.
TK__PRIVATE tk_shape tk__c_fewest_axes(const tk_shape *shape, tk__c_walk *walks, int count) {
    tk_shape loops = TK__ZERO;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t size = shape->dims[axis];
        if (size == 1)
            continue;
        bool joins = loops.rank > 0;
        for (int i = 0; i < count && joins; i++)
            joins = walks[i].strides.dims[loops.rank - 1] == size * walks[i].strides.dims[axis];
        if (joins)
            loops.dims[loops.rank - 1] *= size;
        else
            loops.dims[loops.rank++] = size;
        for (int i = 0; i < count; i++)
            walks[i].strides.dims[loops.rank - 1] = walks[i].strides.dims[axis];
    }
    return loops;
}

TK__PRIVATE tk__text tk__c_element(const tk__c_walk *walk, int rank) {
    tk__text index = TK__ZERO;
    for (int axis = 0; axis < rank; axis++) {
        int stride = (int)walk->strides.dims[axis];
        if (stride != 0)
            tk__append(&index, stride > 1 ? "%s%c * %d" : "%s%c", index.text[0] ? " + " : "",
                       'i' + axis, stride);
    }
    if (walk->offset != 0 || !index.text[0])
        tk__append(&index, "%s%d", index.text[0] ? " + " : "", (int)walk->offset);
    return tk__format("%s[%s]", walk->array.text, index.text);
}

// Writes loops over `shape` around a statement, in which #0, #1 and so on stand for the elements of
// the walks.
TK__PRIVATE void tk__c_loop(tk__c_program *program, const tk_shape *shape, const char *statement,
                            const tk__c_walk *given, int count) {
    tk__c_walk walks[4];
    memcpy(walks, given, (size_t)count * sizeof *walks);
    tk_shape loops = tk__c_fewest_axes(shape, walks, count);
    for (int axis = 0; axis < loops.rank; axis++)
        tk__c_print(&program->body, "%*sfor (int %c = 0; %c < %d; %c++)\n", 4 + 4 * axis, "",
                    'i' + axis, 'i' + axis, (int)loops.dims[axis], 'i' + axis);
    tk__c_print(&program->body, "%*s", 4 + 4 * loops.rank, "");
    for (const char *mark; (mark = strchr(statement, '#')) != NULL; statement = mark + 2) {
        tk__c_print(&program->body, "%.*s", (int)(mark - statement), statement);
        tk__c_add(&program->body, tk__c_element(&walks[mark[1] - '0'], loops.rank).text);
    }
    tk__c_print(&program->body, "%s;\n", statement);
}

// The same for each of the first `size` elements of one array.
TK__PRIVATE void tk__c_each(tk__c_program *program, tk__text array, int64_t size,
                            const char *statement) {
    tk_shape shape = TK_SHAPE(size);
    tk__c_walk walk = tk__c_walk_along(array, 0);
    tk__c_loop(program, &shape, statement, &walk, 1);
}

// The largest first.
TK__PRIVATE int tk__compare_c_slots(const void *first, const void *second) {
    const tk__c_slot *a = (const tk__c_slot *)first;
    const tk__c_slot *b = (const tk__c_slot *)second;
    return a->size != b->size ? (a->size < b->size) - (a->size > b->size) : a->number - b->number;
}

// Puts each slot at the lowest place that is free during its life, and returns the buffer's size.
// Those that have been placed are kept in the order of their offsets.
TK__PRIVATE int64_t tk__place_c_slots(tk__c_slot *slots, int count) {
    int64_t size = 1;
    qsort(slots, (size_t)count, sizeof *slots, tk__compare_c_slots);
    for (int placed = 0; placed < count; placed++) {
        tk__c_slot slot = slots[placed];
        for (int i = 0; i < placed && slots[i].offset < slot.offset + slot.size; i++) {
            if (slots[i].first <= slot.last && slot.first <= slots[i].last)
                slot.offset = tk__max(slot.offset, slots[i].offset + slots[i].size);
        }
        int at = placed;
        for (; at > 0 && slots[at - 1].offset > slot.offset; at--)
            slots[at] = slots[at - 1];
        slots[at] = slot;
        size = tk__max(size, slot.offset + slot.size);
    }
    return size;
}
