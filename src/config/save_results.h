// The files of results that transformers' scripts leave.
#pragma once

#include "base/folder.h"
#include "config/results_json.h"
#include "formats/json.h"
#include "train/results.h"

// Adds the numbers of an earlier run's file, if there is one.
TK__PRIVATE void tk__read_results(tk_context *tk, const char *path, tk__result_table *table) {
    tk_source source = {path, NULL, 0};
    tk__input input = TK__ZERO;
    tk__json_document file = TK__ZERO;
    if (tk__file_exists(tk, path) && tk__input_open(tk, source, &input) &&
        tk__json_parse(tk, &input, 0, input.size, &file)) {
        TK__FOR_ITEMS (item, file.values) {
            if (item->key && (item->kind == TK__JSON_NUMBER || item->kind == TK__JSON_NULL))
                tk__set_result(tk, table, item->key,
                               item->kind == TK__JSON_NULL ? (double)NAN : item->number);
        }
    }
    tk__json_free(tk, &file);
    tk__bytes_free(tk, &input.owned);
}

TK__PRIVATE void tk__save_result_table(tk_context *tk, const tk__result_table *table,
                                       const char *path) {
    tk_results results = {table->items, table->count};
    tk__save_results(tk, results, path);
}

// Writes nothing if the split has no results.
TK__PRIVATE void tk__save_split(tk_context *tk, tk_results results, const char *split,
                                const char *path) {
    tk__result_table table = TK__ZERO;
    bool has_any = false;
    for (int i = 0; i < results.count && !tk_failed(tk); i++) {
        const tk_result *item = &results.items[i];
        if (!tk__check_given(tk, item->name != NULL, "a result's name"))
            break;
        bool belongs = tk__is_result_of(item->name, split, "/_");
        has_any = has_any || belongs;
        bool is_bare_key = strcmp(item->name, "perplexity") == 0 && strcmp(split, "eval") == 0;
        if (belongs || is_bare_key ||
            (strcmp(item->name, "epoch") == 0 && strcmp(split, "predict") != 0))
            tk__set_result(tk, &table, item->name, item->value);
    }
    if (has_any)
        tk__save_result_table(tk, &table, path);
    tk__free_results(tk, &table);
}

TK_API void tk_save_results(tk_context *tk, tk_results results, const char *folder) {
    static const char *const splits[] = {"train", "eval", "predict"};
    if (!tk__enter(tk, __func__) || !tk__check_given(tk, folder && folder[0], "the folder") ||
        !tk__check_given(tk, results.items || results.count <= 0, "the array of results") ||
        tk->rank > 0)
        return;
    char *paths[TK__COUNT_OF(splits)];
    for (int i = 0; i < TK__COUNT_OF(splits); i++) {
        paths[i] = tk__concatenate(tk, folder, tk__format("/%s", splits[i]).text, "_results.json");
        tk__save_split(tk, results, splits[i], paths[i]);
    }
    tk__result_table all = TK__ZERO;
    for (int i = 0; i < TK__COUNT_OF(splits); i++) {
        if (!tk_failed(tk))
            tk__read_results(tk, paths[i], &all);
        tk__free(tk, paths[i]);
    }
    char *path = tk__concatenate(tk, folder, "/", "all_results.json");
    tk__save_result_table(tk, &all, path);
    tk__free(tk, path);
    tk__free_results(tk, &all);
}
