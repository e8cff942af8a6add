// Lists of names of the form "auto|min|max", and the nearest name to a misspelt one.
#pragma once

#include "base/text.h"

// The rest of the list after its first name, or NULL.
TK__PRIVATE const char *tk__other_names(const char *names) {
    const char *bar = strchr(names, '|');
    return bar ? bar + 1 : NULL;
}

TK__PRIVATE tk__text tk__first_name(const char *names) {
    return tk__format("%.*s", (int)strcspn(names, "|"), names);
}

// The rest of the list from the name at `index` on, or NULL if it has fewer.
TK__PRIVATE const char *tk__names_from(const char *names, int index) {
    for (int i = 0; names && i < index; i++)
        names = tk__other_names(names);
    return names;
}

// The place of `name` in the list, or -1.
TK__PRIVATE int tk__name_index(const char *names, const char *name) {
    size_t length = strlen(name);
    for (int index = 0; names; names = tk__other_names(names), index++) {
        if (strcspn(names, "|") == length && strncmp(names, name, length) == 0)
            return index;
    }
    return -1;
}

TK__PRIVATE bool tk__is_among(const char *name, const char *names) {
    return tk__name_index(names, name) >= 0;
}

// The fewest letters to add, drop or change to turn one text into the other, whatever their case.
TK__PRIVATE int tk__spelling_distance(const char *from, const char *to) {
    tk__text a = tk__lowercase(from);
    tk__text b = tk__lowercase(to);
    int length = (int)strlen(b.text);
    int costs[sizeof b.text] = TK__ZERO; // from the letters of `a` so far to each start of `b`
    for (int k = 0; k <= length; k++)
        costs[k] = k;
    for (const char *letter = a.text; *letter; letter++) {
        int diagonal = costs[0]++;
        for (int k = 1; k <= length; k++) {
            int changed = diagonal + (*letter != b.text[k - 1]);
            diagonal = costs[k];
            costs[k] = (int)tk__min(changed, tk__min(costs[k], costs[k - 1]) + 1);
        }
    }
    return costs[length];
}

// Start with zeros, and show it every list of valid names.
typedef struct tk__nearest_name {
    tk__text hint; // the end of a message, or empty
    double distance;
} tk__nearest_name;

TK__PRIVATE void tk__consider_names(tk__nearest_name *nearest, const char *wrong,
                                    const char *names) {
    for (; names; names = tk__other_names(names)) {
        tk__text name = tk__first_name(names);
        // As a share of the lengths, or short names would be near to everything.
        double distance = tk__spelling_distance(wrong, name.text) /
                          (double)(strlen(wrong) + strlen(name.text) + 1);
        if (nearest->hint.text[0] && distance >= nearest->distance)
            continue;
        nearest->hint = tk__format("; the nearest is \"%s\"", name.text);
        nearest->distance = distance;
    }
}
