// What the tables of built-in parts are written with. Only the registry refers to them, so a
// program that builds nothing from a config links only the parts that it calls.
#pragma once

#include "api/config.h"
#include "base/platform.h"

// Defines tk__make_NAME, which calls tk_NAME with a desc of the type given.
#define TK__MAKER(name, desc_type)                                                                 \
    TK__PRIVATE void *tk__make_##name(tk_context *tk, const void *desc, void *user) {              \
        (void)user;                                                                                \
        return tk_##name(tk, (const desc_type *)desc);                                             \
    }

// The same for a constructor without a desc.
#define TK__PLAIN_MAKER(name)                                                                      \
    TK__PRIVATE void *tk__make_##name(tk_context *tk, const void *desc, void *user) {              \
        (void)desc;                                                                                \
        (void)user;                                                                                \
        return tk_##name(tk);                                                                      \
    }

// clang-format off
#define TK__ENTRY(kind, title, name, desc_type, fields, help, example) \
    {kind, title, help, example, sizeof(desc_type), fields, tk__make_##name, NULL}
#define TK__PLAIN_ENTRY(kind, title, name, help) \
    {kind, title, help, NULL, 0, NULL, tk__make_##name, NULL}
#define TK__END_ENTRIES {NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL}
// clang-format on

// For a desc with a `monitor` and a `goal`.
#define TK__WATCH_FIELDS(desc)                                                                     \
    TK_FIELD(desc, monitor, TEXT, "the metric to follow, such as eval/loss"),                      \
        TK_CHOICE_FIELD(desc, goal, "auto|min|max", "which way is better")
