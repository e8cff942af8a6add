// The bad samples that a loader has passed over.
#pragma once

#include "data/dataset.h"

typedef struct tk__skips {
    int64_t count;
    char errors[TK_SKIPPED_ERRORS][sizeof(((tk_context *)0)->message)]; // the first; or empty
} tk__skips;

TK__PRIVATE void tk__clear_skips(tk__skips *skips) {
    skips->count = 0;
    for (int i = 0; i < TK_SKIPPED_ERRORS; i++)
        skips->errors[i][0] = 0;
}

// A sample comes up in every epoch, but is named once.
TK__PRIVATE void tk__note_skipped_error(tk__skips *skips, const char *message) {
    for (int i = 0; i < TK_SKIPPED_ERRORS; i++) {
        if (skips->errors[i][0] == 0)
            memcpy(skips->errors[i], message, strlen(message) + 1);
        if (strcmp(skips->errors[i], message) == 0)
            return;
    }
}

TK__PRIVATE void tk__add_skips(tk__skips *total, const tk__skips *more) {
    total->count += more->count;
    for (int i = 0; i < TK_SKIPPED_ERRORS && more->errors[i][0]; i++)
        tk__note_skipped_error(total, more->errors[i]);
}

// If the context's error is a sample's fault, counts and clears it.
TK__PRIVATE bool tk__skip_sample(tk_context *tk, tk__skips *skips) {
    if (!tk__is_fault_of_sample(tk))
        return false;
    skips->count++;
    tk__note_skipped_error(skips, tk->message);
    tk_clear_error(tk);
    return tk__enter(tk, "tk_next_batch");
}
