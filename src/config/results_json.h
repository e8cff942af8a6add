// Results as transformers writes them: a JSON object, in which "eval/loss" is "eval_loss".
#pragma once

#include "api/records.h"
#include "base/file.h"
#include "formats/json_write.h"

// Whether the name is the label, one of the separators and more. The last epoch's loss is left out,
// since transformers has no such key.
TK__PRIVATE bool tk__is_result_of(const char *name, const char *label, const char *separators) {
    return tk__starts_with(name, label) && strspn(name + strlen(label), separators) > 0 &&
           !tk__starts_with(name, "train/epoch_loss");
}

TK__PRIVATE void tk__add_result_to_json(tk_context *tk, tk__bytes *json, const tk_result *result) {
    char *key = tk__check_given(tk, result->name != NULL, "a result's name")
                    ? tk__concatenate(tk, result->name, "", "")
                    : NULL;
    if (!key)
        return;
    for (char *slash = strchr(key, '/'); slash; slash = strchr(slash, '/'))
        *slash = '_';
    tk__json_add_string(tk, json, key);
    tk__bytes_add_text(tk, json, ": ");
    tk__json_add_number(tk, json, result->value);
    tk__free(tk, key);
}

TK__PRIVATE void tk__save_results(tk_context *tk, tk_results results, const char *path) {
    tk__bytes json = TK__ZERO;
    tk__bytes_add_text(tk, &json, "{");
    for (int i = 0; i < results.count; i++) {
        tk__bytes_add_text(tk, &json, i > 0 ? ",\n    " : "\n    ");
        tk__add_result_to_json(tk, &json, &results.items[i]);
    }
    tk__bytes_add_text(tk, &json, "\n}\n");
    tk__write_file(tk, path, &json);
    tk__bytes_free(tk, &json);
}
