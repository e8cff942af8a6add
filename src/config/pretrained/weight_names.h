// From our names of weights to those in Hugging Face's files, by a family's table.
#pragma once

#include "config/names.h"
#include "models/families/family.h"

#define TK__MOST_NAME_NUMBERS 4

// The parts of a name that a pattern leaves open.
typedef struct tk__name_match {
    long numbers[TK__MOST_NAME_NUMBERS];
    const char *rest; // empty, or from a dot on
} tk__name_match;

// The pattern ends at a bar, too.
TK__PRIVATE bool tk__match_weight_name(const char *pattern, const char *name,
                                       tk__name_match *match) {
    for (int count = 0; *pattern && *pattern != '|'; pattern++) {
        char *end = NULL;
        if (*pattern == '#' && tk__is_digit(*name) && count < TK__MOST_NAME_NUMBERS)
            match->numbers[count++] = strtol(name, &end, 10);
        else if (*pattern != *name)
            return false;
        name = end ? end : name + 1;
    }
    match->rest = name;
    return *name == 0 || *name == '.';
}

// The row for one of our weights or modules. A name without one is the same on both sides.
TK__PRIVATE const tk__weight_name *tk__find_name_row(const tk__family *family, const char *ours,
                                                     tk__name_match *match) {
    static const tk__weight_name unchanged = {"", "", TK__AS_IT_IS};
    for (const tk__weight_name *row = family->names; row->theirs; row++) {
        if (row->form != TK__IGNORED && tk__match_weight_name(row->ours, ours, match))
            return row;
    }
    match->rest = ours;
    return &unchanged;
}

// Fills in the first of the `patterns`, with `prefix` for a leading ~.
TK__PRIVATE tk__text tk__fill_weight_name(const char *patterns, const char *prefix,
                                          const tk__name_match *match) {
    tk__text name = tk__format("%s", *patterns == '~' ? prefix : "");
    const char *at = patterns + (*patterns == '~');
    for (int count = 0; *at && *at != '|';) {
        int length = (int)strcspn(at, "#|");
        tk__append(&name, "%.*s", length, at);
        at += length;
        if (*at == '#')
            tk__append(&name, "%ld", match->numbers[count++ % TK__MOST_NAME_NUMBERS]);
        at += *at == '#';
    }
    tk__append(&name, "%s", match->rest);
    return name;
}

// The name under which a pretrained model saves one of its weights or modules, and in which form.
TK__PRIVATE tk__text tk__their_name(const tk_module *model, const char *ours, tk__stored_as *form) {
    const tk__pretrained_settings *settings = (const tk__pretrained_settings *)model->settings;
    tk__name_match match = TK__ZERO;
    const tk__weight_name *row = tk__find_name_row(settings->family, ours, &match);
    if (form)
        *form = row->form;
    const char *prefix = settings->head == TK_HEAD_NONE ? "" : settings->family->prefix;
    return tk__fill_weight_name(row->theirs, tk__text_or(prefix, ""), &match);
}

TK__PRIVATE bool tk__is_ignored_weight(const tk__family *family, const char *theirs) {
    const char *prefix = tk__text_or(family->prefix, "");
    const char *bare = theirs + (tk__starts_with(theirs, prefix) ? strlen(prefix) : 0);
    tk__name_match match;
    for (const tk__weight_name *row = family->names; row->theirs; row++) {
        for (const char *at = row->theirs; at && row->form == TK__IGNORED;
             at = tk__other_names(at)) {
            if (tk__match_weight_name(at + (*at == '~'), *at == '~' ? bare : theirs, &match))
                return true;
        }
    }
    return false;
}

// The shape in the file of a weight that has `shape` here.
TK__PRIVATE tk_shape tk__their_shape(tk_shape shape, tk__stored_as form) {
    if (form >= TK__FIRST_THIRD)
        shape.dims[0] *= 3;
    return form != TK__AS_IT_IS && shape.rank == 2 ? TK_SHAPE(shape.dims[1], shape.dims[0]) : shape;
}

// Turns a tensor over as its form says, which works in both directions.
TK__PRIVATE tk__tensor *tk__turn_over(tk_context *tk, tk__tensor *x, tk__stored_as form) {
    bool turns = x && form != TK__AS_IT_IS && x->shape.rank == 2;
    return turns ? tk__rearrange(tk, x, TK_AXES(1, 0), TK__ROW_MAJOR) : x;
}
