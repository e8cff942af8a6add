// Small files that came with a model, and are saved with it again: its tokenizer's, for one.
#pragma once

#include "base/file.h"
#include "nn/module.h"

// One block holds them back to back: this head, the name with its zero, and the bytes. A head of
// zeros ends it. Clones share the block, so it is replaced and never changed.
typedef struct tk__kept_file_head {
    uint64_t name_size;
    uint64_t size;
} tk__kept_file_head;

// Points `file` to the one at `*at`, which starts as the module's block, and moves on.
TK__PRIVATE bool tk__next_kept_file(const uint8_t **at, tk__input *file) {
    tk__kept_file_head head;
    tk__copy_or_zero(&head, *at, sizeof head);
    if (head.name_size == 0)
        return false;
    file->name = (const char *)*at + sizeof head;
    file->data = *at + sizeof head + head.name_size;
    file->size = (size_t)head.size;
    *at = file->data + file->size;
    return true;
}

TK__PRIVATE bool tk__find_kept_file(const tk_module *model, const char *name, tk__input *file) {
    for (const uint8_t *at = model->kept_files; tk__next_kept_file(&at, file);) {
        if (strcmp(file->name, name) == 0)
            return true;
    }
    return false;
}

TK__PRIVATE void tk__add_kept_file(tk_context *tk, tk__bytes *block, const tk__input *file) {
    tk__kept_file_head head = {strlen(file->name) + 1, file->size};
    tk__bytes_add(tk, block, &head, sizeof head);
    tk__bytes_add(tk, block, file->name, (size_t)head.name_size);
    if (file->size > 0)
        tk__bytes_add(tk, block, file->data, file->size);
}

// Copies the file, in place of any of its name.
TK__PRIVATE void tk__keep_file(tk_context *tk, tk_module *model, const tk__input *file) {
    tk__bytes block = TK__ZERO;
    tk__input older = TK__ZERO;
    tk__kept_file_head end = TK__ZERO;
    for (const uint8_t *at = model->kept_files; tk__next_kept_file(&at, &older);) {
        if (strcmp(older.name, file->name) != 0)
            tk__add_kept_file(tk, &block, &older);
    }
    tk__add_kept_file(tk, &block, file);
    tk__bytes_add(tk, &block, &end, sizeof end);
    if (tk_failed(tk) || !tk__bytes_fit(tk, &block)) {
        tk__bytes_free(tk, &block);
        return;
    }
    tk__free(tk, model->kept_files);
    model->kept_files = block.data;
}
