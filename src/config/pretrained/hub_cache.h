// The standard cache of hub models, which Python uses too. In "models--<owner>--<name>":
//   refs/<revision>               holds a commit
//   blobs/<etag>                  a file's bytes
//   snapshots/<commit>/<file>     a link to its blob
//   .no_exist/<commit>/<file>     says that the commit has no such file
//   trees/<commit>.json           lists all files of the commit; only Python writes it
#pragma once

#include "base/folder.h"
#include "formats/json.h"

#define TK__ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

// One revision of one model.
typedef struct tk__hub {
    const char *name;
    char *cache;
    tk__text model; // its folder in the cache
    tk__text commit;
    bool is_confirmed; // the server has shown that it knows the commit
    tk__text trouble;  // why the server is not asked, or not any more
} tk__hub;

// Letters, digits and "-_.", with no dot or dash at either end.
TK__PRIVATE bool tk__is_hub_word(const char *word, size_t length) {
    return length > 0 && length <= 96 && strspn(word, TK__ALPHANUMERIC "-_.") == length &&
           !strchr("-.", word[0]) && !strchr("-.", word[length - 1]);
}

// "name" or "owner/name". Two dashes stand for the slash in the cache.
TK__PRIVATE bool tk__is_hub_name(const char *name) {
    size_t first = strcspn(name, "/");
    return tk__is_hub_word(name, first) && !strstr(name, "--") && !strstr(name, "..") &&
           (!name[first] || tk__is_hub_word(name + first + 1, strlen(name + first + 1)));
}

TK__PRIVATE bool tk__is_hex(const char *text, size_t digits) {
    return strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
}

// A file's name or a revision, which becomes a path in the cache.
TK__PRIVATE bool tk__is_hub_path(const char *path) {
    return strlen(path) <= 200 && tk__stays_inside(path);
}

// The folder that an environment variable names, with `rest` after it, for tk__free. NULL if the
// variable is empty or unset.
TK__PRIVATE char *tk__path_from_variable(tk_context *tk, const char *variable, const char *rest) {
    char rooms[2][TK__LONGEST_PATH];
    const char *path = tk__path_variable(variable, rooms[0]);
    const char *home =
        tk__starts_with(path, "~/") ? tk__path_variable(TK__HOME_VARIABLE, rooms[1]) : "";
    if (!path[0] || tk_failed(tk))
        return NULL;
    return tk__concatenate(tk, home, home[0] ? path + 1 : path, rest);
}

// What `variable` names, or else `entry` in Hugging Face's folder. NULL if nothing says where.
TK__PRIVATE char *tk__path_in_hub_home(tk_context *tk, const char *variable, const char *entry) {
    char *path = tk__path_from_variable(tk, variable, "");
    if (!path)
        path = tk__path_from_variable(tk, "HF_HOME", tk__format("/%s", entry).text);
    if (!path)
        path =
            tk__path_from_variable(tk, "XDG_CACHE_HOME", tk__format("/huggingface/%s", entry).text);
    if (!path)
        path = tk__path_from_variable(tk, TK__HOME_VARIABLE,
                                      tk__format("/.cache/huggingface/%s", entry).text);
    return path;
}

// The path of `entry` in the model's folder, for tk__free.
TK__PRIVATE char *tk__cache_path(tk_context *tk, const tk__hub *hub, tk__text entry) {
    tk__text model = tk__format("/%s/", hub->model.text);
    return tk_failed(tk) ? NULL : tk__concatenate(tk, hub->cache, model.text, entry.text);
}

// `part` is "snapshots" or ".no_exist".
TK__PRIVATE char *tk__commit_path(tk_context *tk, const tk__hub *hub, const char *part,
                                  const char *file) {
    return tk__cache_path(tk, hub, tk__format("%s/%s/%s", part, hub->commit.text, file));
}

// The text of a small file without the white space around it, for tk__free. NULL if there is none.
TK__PRIVATE char *tk__read_trimmed(tk_context *tk, const char *path) {
    tk__bytes bytes = TK__ZERO;
    char *text = NULL;
    if (path && tk__file_exists(tk, path) && !tk__is_folder(tk, path) &&
        tk__read_file(tk, path, &bytes)) {
        while (bytes.size > 0 && bytes.data[bytes.size - 1] <= ' ')
            bytes.size--;
        tk__bytes_add(tk, &bytes, "", 1);
        const char *start = tk_failed(tk) ? "" : (const char *)bytes.data;
        text = start[0] ? tk__copy_text(tk, start + strspn(start, " \t\r\n")) : NULL;
    }
    tk__bytes_free(tk, &bytes);
    return text;
}

// Sets the commit, if the revision is one or the cache knows it. A damaged entry counts as none.
TK__PRIVATE void tk__recall_commit(tk_context *tk, tk__hub *hub, const char *revision) {
    char *path = tk__cache_path(tk, hub, tk__format("refs/%s", revision));
    char *saved = tk__read_trimmed(tk, path);
    const char *commit = tk__text_or(saved, revision);
    if (tk__is_hex(commit, 40))
        hub->commit = tk__format("%s", commit);
    tk__free(tk, saved);
    tk__free(tk, path);
}

// To Python a revision without a snapshot folder is a damaged cache, so the folder comes first.
TK__PRIVATE void tk__remember_commit(tk_context *tk, const tk__hub *hub, const char *revision) {
    char *snapshot = tk__commit_path(tk, hub, "snapshots", "");
    char *path = tk__cache_path(tk, hub, tk__format("refs/%s", revision));
    tk__bytes commit = TK__ZERO;
    tk__bytes_add_text(tk, &commit, hub->commit.text);
    if (snapshot)
        tk__make_parent_folders(snapshot);
    if (path && !tk__is_hex(revision, 40))
        tk__write_file(tk, path, &commit);
    tk__bytes_free(tk, &commit);
    tk__free(tk, path);
    tk__free(tk, snapshot);
}

// Whether the commit's listing is there and lacks the file. A damaged one says nothing.
TK__PRIVATE bool tk__is_unlisted(tk_context *tk, const tk__hub *hub, const char *file) {
    char *path = tk__cache_path(tk, hub, tk__format("trees/%s.json", hub->commit.text));
    tk_source source = {path, NULL, 0};
    tk__input input = TK__ZERO;
    tk__json_document tree = TK__ZERO;
    bool is_unlisted = false;
    if (path && tk__file_exists(tk, path)) {
        if (tk__input_open(tk, source, &input) &&
            tk__json_parse(tk, &input, 0, input.size, &tree)) {
            const tk__json *files = tk__json_member(tree.values, "files", TK__JSON_OBJECT);
            is_unlisted =
                files && files->count > 0 && !tk__json_member(files, file, TK__JSON_OBJECT);
        } else if (tk->error != TK_ERR_MEMORY) {
            tk_clear_error(tk);
        }
    }
    tk__json_free(tk, &tree);
    tk__bytes_free(tk, &input.owned);
    tk__free(tk, path);
    return is_unlisted;
}

TK__PRIVATE bool tk__is_known_absent(tk_context *tk, const tk__hub *hub, const char *file) {
    char *mark = tk__commit_path(tk, hub, ".no_exist", file);
    bool is_marked = mark && tk__file_exists(tk, mark) && !tk__is_folder(tk, mark);
    tk__free(tk, mark);
    return is_marked || tk__is_unlisted(tk, hub, file);
}

// A cache that cannot be written to goes without the mark.
TK__PRIVATE void tk__mark_absent(tk_context *tk, const tk__hub *hub, const char *file) {
    char *path = tk__commit_path(tk, hub, ".no_exist", file);
    FILE *mark = path ? tk__open_with_folders(path, "ab") : NULL;
    if (mark)
        tk__fclose(mark);
    tk__free(tk, path);
}

// Puts the blob into the snapshot: as a link, or where there are no links, the file itself.
TK__PRIVATE void tk__link_blob(tk_context *tk, const tk__hub *hub, const char *file,
                               const char *blob) {
    tk__bytes target = TK__ZERO;
    for (const char *slash = strchr(file, '/'); slash; slash = strchr(slash + 1, '/'))
        tk__bytes_add_text(tk, &target, "../");
    tk__bytes_add_text(tk, &target, tk__format("../../blobs%s", strrchr(blob, '/')).text);
    tk__bytes_add(tk, &target, "", 1);
    char *path = tk__commit_path(tk, hub, "snapshots", file);
    if (path) {
        tk__replace_link(tk, path, (const char *)target.data);
        if (!tk_failed(tk) && !tk__file_exists(tk, path) && !tk_failed(tk) &&
            tk__rename(blob, path) != 0)
            tk__file_error(tk, "create", path);
    }
    tk__free(tk, path);
    tk__bytes_free(tk, &target);
}
