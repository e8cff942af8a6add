// The files of a pretrained model: a folder's, or those of a name on the hub. The cache is asked
// first, and the server only about what the cache does not know.
#pragma once

#include "config/pretrained/hub_download.h"

typedef struct tk__repository {
    const char *name; // as given, for messages
    char *folder;     // the user's, or the snapshot in the cache
    tk__hub hub;      // without a `cache` for a user's folder
    tk__text unknown; // the files that neither the cache nor the server said anything of
} tk__repository;

// Asks for the files that a repository of use to us has one of, until an answer names the commit.
TK__PRIVATE bool tk__confirm_commit(tk_context *tk, tk__hub *hub, const char *revision) {
    static const char *const files[] = {"config.json", "adapter_config.json", "tokenizer.json"};
    for (int i = 0; i < TK__COUNT_OF(files) && !hub->is_confirmed; i++) {
        tk__hub_file about = TK__ZERO;
        tk__ask_about_file(tk, hub, revision, files[i], &about);
        hub->is_confirmed = !hub->trouble.text[0] && tk__is_hex(about.commit.text, 40);
        if (hub->is_confirmed && !hub->commit.text[0])
            hub->commit = about.commit;
    }
    if (!hub->is_confirmed && !hub->trouble.text[0])
        hub->trouble = tk__format("%.100s has no such model or revision: check the spelling",
                                  tk__public_url(tk__hub_endpoint()).text);
    return hub->is_confirmed;
}

// Returns the snapshot's folder.
TK__PRIVATE char *tk__open_hub(tk_context *tk, tk__hub *hub, const char *name,
                               const char *revision) {
    hub->name = name;
    hub->model = tk__format("models--%s", tk__replace_first(name, "/", "--").text);
    hub->cache = tk__path_in_hub_home(tk, "HF_HUB_CACHE", "hub");
    if (!tk__check(tk, hub->cache, TK_ERR_FILE,
                   "\"%s\" is no folder, and there is no place for the hub's cache: set HF_HOME",
                   name))
        return NULL;
    if (tk__is_hub_offline())
        hub->trouble = tk__format("HF_HUB_OFFLINE forbids downloads");
#ifdef TRAINKIT_NO_SERVICES
    hub->trouble = tk__format("TRAINKIT_NO_SERVICES leaves downloads out of this build");
#endif
    tk__recall_commit(tk, hub, revision);
    char *folder = tk__cache_path(tk, hub, tk__format("snapshots/%s", hub->commit.text));
    if (!folder || (hub->commit.text[0] && tk__is_folder(tk, folder)))
        return folder;
    tk__free(tk, folder);
    hub->commit = tk__format("%s", tk__is_hex(revision, 40) ? revision : "");
    if (tk__confirm_commit(tk, hub, revision))
        tk__remember_commit(tk, hub, revision);
    else
        tk__raise(tk, TK_ERR_FILE, "\"%s\" is no folder, the cache has no \"%s\" of it, and %s",
                  name, revision, hub->trouble.text);
    return tk__cache_path(tk, hub, tk__format("snapshots/%s", hub->commit.text));
}

// Fills a zeroed repository. Close it afterwards, also after a failure. `revision` may be NULL.
TK__PRIVATE bool tk__open_repository(tk_context *tk, const char *name, const char *revision,
                                     tk__repository *repository) {
    repository->name = name;
    if (tk_failed(tk) || !tk__check_given(tk, name && name[0], "the name"))
        return false;
    revision = revision && revision[0] ? revision : "main";
    if (tk__is_folder(tk, name))
        repository->folder = tk__copy_text(tk, name);
    else if (tk__file_exists(tk, name))
        tk__raise(tk, TK_ERR_FILE, "\"%s\" is a file: name the folder that holds the model", name);
    else if (!tk__is_hub_name(name))
        tk__raise(tk, TK_ERR_FILE, "\"%.300s\" is no folder, and no hub name like \"owner/model\"",
                  name);
    else if (tk__check(tk, tk__is_hub_path(revision), TK_ERR_ARGUMENT,
                       "the revision \"%.200s\" is no branch, tag or commit", revision))
        repository->folder = tk__open_hub(tk, &repository->hub, name, revision);
    return !tk_failed(tk);
}

// Whether the server has a file that is not in the cache. Where it cannot be asked, the file counts
// as absent, so that a cached model still loads.
TK__PRIVATE bool tk__is_on_hub(tk_context *tk, tk__repository *repository, const char *file,
                               tk__hub_file *about) {
    tk__hub *hub = &repository->hub;
    if (!hub->cache || tk__is_known_absent(tk, hub, file))
        return false;
    bool had_trouble = hub->trouble.text[0] != 0;
    bool is_there = tk__ask_about_file(tk, hub, hub->commit.text, file, about);
    if (is_there || (!hub->trouble.text[0] && tk__is_hex(about->commit.text, 40)))
        hub->is_confirmed = true;
    // A wrong endpoint answers 404 too, and a mark would mislead us and Python for good.
    if (!is_there && !hub->trouble.text[0] && tk__confirm_commit(tk, hub, hub->commit.text))
        tk__mark_absent(tk, hub, file);
    if (hub->trouble.text[0] && !had_trouble && !tk_failed(tk))
        tk__print_line(tk, tk__format("warning: only the cached files of \"%s\" are used, as %s",
                                      hub->name, hub->trouble.text));
    if (hub->trouble.text[0] && !strstr(repository->unknown.text, file))
        tk__append_item(&repository->unknown, file);
    return is_there;
}

// Where the file is or would be, for tk__free. Its name may come from a model's own files.
TK__PRIVATE char *tk__repository_path(tk_context *tk, const tk__repository *repository,
                                      const char *file) {
    if (tk_failed(tk) || !tk__check(tk, tk__is_hub_path(file), TK_ERR_FORMAT,
                                    "the file name \"%.200s\" is too long, or leads out of \"%s\"",
                                    file, repository->name))
        return NULL;
    return tk__concatenate(tk, repository->folder, "/", file);
}

// The path of one of its files, for tk__free. NULL if it has no such file, which is no failure.
TK__PRIVATE char *tk__repository_file(tk_context *tk, tk__repository *repository,
                                      const char *file) {
    char *path = tk__repository_path(tk, repository, file);
    tk__hub_file about = TK__ZERO;
    if (path && !tk__file_exists(tk, path) && tk__is_on_hub(tk, repository, file, &about))
        tk__fetch_hub_file(tk, &repository->hub, file, &about);
    if (path && !tk_failed(tk) && tk__file_exists(tk, path))
        return path;
    tk__free(tk, path);
    return NULL;
}

// Whether it has the file, without fetching it.
TK__PRIVATE bool tk__repository_has(tk_context *tk, tk__repository *repository, const char *file) {
    char *path = tk__repository_path(tk, repository, file);
    tk__hub_file about = TK__ZERO;
    bool has = path && (tk__file_exists(tk, path) || tk__is_on_hub(tk, repository, file, &about));
    tk__free(tk, path);
    return has;
}

// A failure for want of a file learns here that the file may exist after all.
TK__PRIVATE void tk__close_repository(tk_context *tk, tk__repository *repository) {
    if (tk_error_code_of(tk) == TK_ERR_FILE && repository->unknown.text[0])
        tk__extend_error(tk, " (%s, and the cache lacks %s)", repository->hub.trouble.text,
                         repository->unknown.text);
    tk__free(tk, repository->hub.cache);
    tk__free(tk, repository->folder);
}
