// Renaming the fields of batches and outputs.
#pragma once

#include "api/trainer.h"
#include "tensor/batch.h"

typedef struct tk__renaming {
    char from[TK_MAX_NAME];
    char to[TK_MAX_NAME];
} tk__renaming;

// Reads a name and the spaces round it. Returns false if it is empty or too long.
TK__PRIVATE bool tk__read_field_name(const char **at, char name[TK_MAX_NAME]) {
    *at += strspn(*at, " ");
    size_t length = strcspn(*at, "=,");
    const char *start = *at;
    *at += length;
    while (length > 0 && start[length - 1] == ' ')
        length--;
    if (length == 0 || length >= TK_MAX_NAME)
        return false;
    memcpy(name, start, length);
    name[length] = 0;
    return true;
}

// Reads "from=to" and the comma after it. Returns false at the end, or at anything else.
TK__PRIVATE bool tk__read_rename(const char **at, tk__renaming *rename) {
    const char *next = *at;
    if (!tk__read_field_name(&next, rename->from) || *next++ != '=' ||
        !tk__read_field_name(&next, rename->to) || *next == '=')
        return false;
    *at = next + (*next == ',');
    return true;
}

TK__PRIVATE bool tk__check_mapping(tk_context *tk, const tk_mapping *mapping, const char *what) {
    const char *at = tk__text_or(mapping->renames, "");
    tk__renaming rename;
    while (tk__read_rename(&at, &rename))
        continue;
    return tk__check(tk, *at == 0, TK_ERR_ARGUMENT,
                     "%s has \"%s\", but must rename as in \"pixels=input,label=target\"", what,
                     at);
}

// All renames happen at once, so two fields can swap their names.
TK__PRIVATE void tk__rename_fields(tk_context *tk, const char *renames, tk_batch *fields) {
    tk_batch before = *fields;
    tk__renaming rename;
    while (tk__read_rename(&renames, &rename)) {
        int field = tk__find_field(&before, rename.from);
        if (field >= 0)
            memcpy(fields->names[field], rename.to, strlen(rename.to) + 1);
    }
    for (int field = 0; field < fields->count; field++) {
        if (tk__find_field(fields, fields->names[field]) != field)
            tk__raise(tk, TK_ERR_ARGUMENT, "renaming the fields %s gives two called \"%s\"",
                      tk__field_names(&before).text, fields->names[field]);
    }
}

TK__PRIVATE void tk__apply_mapping(tk_context *tk, const tk_mapping *mapping, tk_batch *fields) {
    if (mapping->renames && tk__enter(tk, "tk_mapping"))
        tk__rename_fields(tk, mapping->renames, fields);
    if (mapping->function && !tk_failed(tk))
        mapping->function(tk, fields, mapping->user);
}
