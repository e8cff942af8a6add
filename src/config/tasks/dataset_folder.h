// From --dataset_name, a folder, to the files of its splits.
#pragma once

#include "api/tasks.h"
#include "base/folder.h"
#include "config/tasks/foreign_flags.h"

#define TK__SPLIT_ENDINGS ".csv|.tsv|.json|.jsonl|.txt|.csv.gz|.tsv.gz|.json.gz|.jsonl.gz|.txt.gz"

// A split is a file such as "train.csv", or a folder such as "train".
TK__PRIVATE bool tk__is_split(tk_context *tk, const char *path, const char *name,
                              const char *stems) {
    int length = (int)strcspn(name, ".");
    if (!tk__is_among(tk__format("%.*s", length, name).text, stems))
        return false;
    return tk__is_folder(tk, path)
               ? !name[length]
               : tk__is_among(tk__lowercase(name + length).text, TK__SPLIT_ENDINGS);
}

// Copies the path into the flags' desc, which outlives the parser.
TK__PRIVATE void tk__keep_split_path(tk__config_reader *reader, const char *path,
                                     const char **file) {
    TK__OPTIONS(tk__setting, text, NULL);
    tk__set_untyped(&text, path);
    if (tk__check(reader->tk, strlen(path) < reader->room_left, TK_ERR_ARGUMENT,
                  "the path of --dataset_name is too long"))
        tk__read_text_field(reader, &text, file);
}

// Leaves a `file` that is given as it is. A file goes before a folder, which may hold its media.
TK__PRIVATE void tk__find_split(tk__flag_parser *parser, const char *folder, const tk__bytes *names,
                                const char *stems, const char **file) {
    tk_context *tk = parser->reader.tk;
    for (int wants_folder = 0; wants_folder < 2 && !*file; wants_folder++) {
        TK__FOR_TEXTS (name, names) {
            char *path = tk__concatenate(tk, folder, "/", name);
            if (path && tk__is_folder(tk, path) == (wants_folder != 0) &&
                tk__is_split(tk, path, name, stems) &&
                tk__check(tk, !*file, TK_ERR_FILE, "both \"%s\" and \"%s\" could be --%s_file",
                          *file, path, tk__first_name(stems).text))
                tk__keep_split_path(&parser->reader, path, file);
            tk__free(tk, path);
        }
    }
}

TK__PRIVATE bool tk__resolve_dataset(tk__flag_parser *parser, tk_task_flags *task) {
    tk_context *tk = parser->reader.tk;
    const char *name = task->dataset_name;
    const char *part = task->dataset_config_name;
    if (!name)
        return tk__check(tk, !part, TK_ERR_ARGUMENT, "--dataset_config_name needs --dataset_name");
    if (!tk__is_folder(tk, name))
        return tk__fail(tk, TK_ERR_FILE,
                        "--dataset_name \"%.100s\" is no folder, and data sets are not downloaded. "
                        "Export it in Python, and name the FOLDER: for split, rows in "
                        "datasets.load_dataset(NAME%s).items(): "
                        "rows.to_json(f\"FOLDER/{split}.jsonl\")",
                        name, part ? ", CONFIG" : "");
    char *inner = part ? tk__concatenate(tk, name, "/", part) : NULL;
    const char *folder = inner && tk__is_folder(tk, inner) ? inner : name;
    if (inner && folder != inner)
        tk__print_flag_notice(
            parser, tk__format("--dataset_config_name has no effect: \"%s\" is no folder", inner));
    tk__bytes names = TK__ZERO;
    if (tk__list_folder(tk, folder, &names)) {
        tk__find_split(parser, folder, &names, "train", &task->train_file);
        tk__find_split(parser, folder, &names, "validation|valid|val|dev", &task->validation_file);
        tk__find_split(parser, folder, &names, "test", &task->test_file);
    }
    if (!task->train_file && !task->validation_file && !task->test_file)
        tk__raise(tk, TK_ERR_FILE,
                  "--dataset_name \"%s\" has no train, validation or test, as a folder or ending "
                  "in .csv, .tsv, .json, .jsonl or .txt",
                  folder);
    tk__bytes_free(tk, &names);
    tk__free(tk, inner);
    return !tk_failed(tk);
}
