// The standard cache of hub models, which Python uses too.
#pragma once

#include "base/folder.h"

// The folder of this model's snapshot, or NULL.
TK__PRIVATE char *tk__cached_snapshot(tk_context *tk, const char *name, const char *revision) {
    const char *home = getenv("HF_HOME");
    tk__text model = tk__format(
        "%s%s/hub/models--%s", tk__text_or(home, tk__text_or(getenv("HOME"), "")),
        home ? "" : "/.cache/huggingface", tk__replace_first(name, "/", "--").text);
    tk__text commit = tk__format("%s", revision);
    tk__text ref = tk__format("%s/refs/%s", model.text, revision);
    tk__bytes bytes = TK__ZERO;
    if (tk__file_exists(ref.text) && tk__read_file(tk, ref.text, &bytes))
        commit = tk__format("%.*s", (int)tk__min((int64_t)bytes.size, 40), bytes.data);
    tk__bytes_free(tk, &bytes);
    tk__text snapshot = tk__format("%s/snapshots/%s", model.text, commit.text);
    return tk__is_folder(snapshot.text) ? tk__copy_text(tk, snapshot.text) : NULL;
}
