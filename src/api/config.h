// The registry, and runs built from JSON. One table of fields describes each desc.
#pragma once

#include "api/callback.h"

typedef enum tk_field_type {
    TK_FIELD_BOOL,
    TK_FIELD_INT,
    TK_FIELD_INT64,
    TK_FIELD_UINT64,
    TK_FIELD_FLOAT,
    TK_FIELD_DOUBLE,
    TK_FIELD_OPTIONAL, ///< a tk_optional
    TK_FIELD_TEXT,     ///< a const char *
    TK_FIELD_SHAPE,
    TK_FIELD_CHOICE, ///< an enum; `choices` names its values from zero on, as "auto|min|max"
    TK_FIELD_OBJECT, ///< a handle; `choices` is its kind, such as "dataset"
    TK_FIELD_GROUP   ///< a struct with `fields` of its own
} tk_field_type;

/// One member of a desc. If it is larger than its type, it is an array that takes a list.
typedef struct tk_field {
    const char *name;
    tk_field_type type;
    size_t offset;
    size_t size;
    const char *help;
    const char *choices;
    const struct tk_field *fields;
} tk_field;

// clang-format off
#define TK__MEMBER(desc, member) offsetof(desc, member), sizeof(((desc *)0)->member)
#define TK_FIELD(desc, member, type, help) \
    {#member, TK_FIELD_##type, TK__MEMBER(desc, member), help, NULL, NULL}
#define TK_CHOICE_FIELD(desc, member, choices, help) \
    {#member, TK_FIELD_CHOICE, TK__MEMBER(desc, member), help, choices, NULL}
#define TK_OBJECT_FIELD(desc, member, kind, help) \
    {#member, TK_FIELD_OBJECT, TK__MEMBER(desc, member), help, kind, NULL}
#define TK_GROUP_FIELD(desc, member, fields, help) \
    {#member, TK_FIELD_GROUP, TK__MEMBER(desc, member), help, NULL, fields}
#define TK_END_FIELDS {NULL, TK_FIELD_BOOL, 0, 0, NULL, NULL, NULL}
// clang-format on

/// Something that a config can name as its "type".
typedef struct tk_registration {
    /// "model", "dataset", "optimizer", "metric", "schedule", "algorithm", "callback" or "logger"
    const char *kind;
    const char *name; ///< with any aliases, as "EarlyStopper|EarlyStop"
    const char *help;
    const char *example; ///< a JSON object of just the options that it cannot do without, or NULL
    size_t desc_size;
    const tk_field *fields; ///< ending with TK_END_FIELDS; may be NULL
    void *(*create)(tk_context *tk, const void *desc, void *user);
    void *user;
} tk_registration;
