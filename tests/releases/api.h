// Today's public API as lines of text, of which each release keeps a copy in its api.txt.
#pragma once

#include "trainkit.h"

// From declarations.sh. It ends with NULL.
extern const char *const declarations[];

// A private table of the library, and the words that start its lines.
typedef struct private_table {
    const char *start;
    const tk_field *fields;
} private_table;

// The flags, from internals.c. It ends with a NULL start.
extern const private_table private_tables[];

typedef void (*line_visitor)(const char *line, void *user);

// Shows `visit` the declarations, the flags, and the registry's types and keys.
void visit_api(tk_context *tk, line_visitor visit, void *user);
