// JSON in tests is written with single quotes, which need no backslashes in C.
#pragma once

#include "check.h"

typedef struct quoted_json {
    char text[2000];
} quoted_json;

static inline quoted_json quoted(const char *text) {
    quoted_json json;
    snprintf(json.text, sizeof json.text, "%s", text);
    for (char *quote = strchr(json.text, '\''); quote; quote = strchr(quote, '\''))
        *quote = '"';
    return json;
}
