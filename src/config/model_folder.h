// What saving and loading a model agree on: the files, the version and the limits.
#pragma once

#include "base/file.h"

// Every later release must read every earlier version. Options at zero are not written, so changing
// a layer's default, or the name of a type or a field, needs a new version.
#define TK__MODEL_FORMAT 1
#define TK__MODEL_FORMAT_KEY "trainkit_format"
#define TK__MODEL_KEY "trainkit_model"

#define TK__LARGEST_MODEL_CONFIG (4 << 20)
#define TK__MOST_SAVED_WEIGHTS 10000
#define TK__SPARE_VALUES 1e6

// Tied weights are each built before they are tied, so their number of values needs a bound that
// follows from the file.
TK__PRIVATE bool tk__within_saved_limits(int64_t names, double stored_values, double named_values) {
    return names <= TK__MOST_SAVED_WEIGHTS && named_values <= 64 * stored_values + TK__SPARE_VALUES;
}

// Whether the file is missing, or a plain one that is small enough to be read as a model's config.
TK__PRIVATE bool tk__could_be_model_config(tk_context *tk, const char *path) {
    if (!tk__is_plain_or_absent(tk, path))
        return false;
    FILE *file = tk__fopen(path, "rb");
    size_t size = file ? tk__expected_size(file) : 0;
    if (file)
        tk__fclose(file);
    return size <= TK__LARGEST_MODEL_CONFIG;
}
