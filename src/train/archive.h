// Named values on their way into or out of a checkpoint. The same calls do both, so what is saved
// and what is loaded cannot drift apart.
#pragma once

#include "api/checkpoints.h"
#include "nn/weight_files.h"

// A change that loading will make once nothing can fail any more.
typedef struct tk__change {
    void *target;
    const void *source; // a block, to be copied; or if `size` is 0 to be put there, and maybe NULL
    size_t size;
} tk__change;

// The entries of one module's weights. Loading takes all under their prefix for weights.
typedef struct tk__module_entries {
    tk__text prefix;
    int64_t first;
    int64_t end;
} tk__module_entries;

struct tk_archive {
    tk_context *tk;
    tk__text prefix;
    const char *ignored; // patterns

    // Saving. Blocks are shared, not copied: whoever changes one later copies it first.
    tk__stored_tensor *entries;
    const void **blocks;
    int64_t count;
    const struct tk__group *stages; // of a pipeline; see train/ranks/entries.h
    int64_t away_count;             // so many entries at the end are other stages'
    tk__module_entries *modules;    // of the `persist` function that is running
    int module_count;

    // Loading.
    const tk__input *input;
    const tk__safetensors *file;
    bool defers;
    tk__change *changes;
    int64_t change_count;
};

TK__PRIVATE void tk__free_archive(tk_archive *archive) {
    tk_context *tk = archive->tk;
    for (int64_t i = 0; i < archive->count; i++) {
        tk__free(tk, archive->entries[i].name);
        tk__discard(tk, archive->blocks[i]); // a callback's state may have a new size each time
    }
    for (int64_t i = 0; i < archive->change_count; i++)
        tk__free(tk, archive->changes[i].source);
    tk__free(tk, archive->entries);
    tk__free(tk, archive->blocks);
    tk__free(tk, archive->changes);
    memset(archive, 0, sizeof *archive);
    archive->tk = tk;
}

TK_API bool tk_is_loading(const tk_archive *archive) {
    return archive && archive->file;
}

TK__PRIVATE tk__text tk__entry_name(const tk_archive *archive, const char *name) {
    return tk__format("%s%s", archive->prefix.text, name);
}

TK__PRIVATE size_t tk__entry_size(const tk__stored_tensor *entry) {
    return (size_t)tk__count(&entry->shape) * tk__dtypes[entry->dtype].size;
}

// Takes the row-major block over, even if this fails.
TK__PRIVATE bool tk__add_entry(tk_archive *archive, const char *name, tk_dtype dtype,
                               tk_shape shape, const void *block) {
    tk_context *tk = archive->tk;
    tk__text full = tk__entry_name(archive, name);
    if (!block || tk__any_name_matches(archive->ignored, full.text)) {
        tk__free(tk, block);
        return !tk_failed(tk);
    }
    tk__stored_tensor *entries =
        (tk__stored_tensor *)tk__grow(tk, archive->entries, archive->count, sizeof *entries);
    archive->entries = entries ? entries : archive->entries;
    const void **blocks =
        (const void **)tk__grow(tk, archive->blocks, archive->count, sizeof *blocks);
    archive->blocks = blocks ? blocks : archive->blocks;
    tk__stored_tensor entry = {entries && blocks ? tk__copy_text(tk, full.text) : NULL, dtype,
                               shape, 0, 0};
    if (!entry.name) {
        tk__free(tk, block);
        return false;
    }
    entries[archive->count] = entry;
    blocks[archive->count++] = block;
    return true;
}

// The entry to load, or NULL if there is none, or the archive is being saved.
TK__PRIVATE const tk__stored_tensor *tk__find_entry(const tk_archive *archive, const char *name) {
    tk__text full = tk__entry_name(archive, name);
    if (!archive->file || tk_failed(archive->tk) ||
        tk__any_name_matches(archive->ignored, full.text))
        return NULL;
    return tk__find_stored(archive->file, full.text);
}

TK__PRIVATE void tk__make_change(tk_context *tk, tk__change *change) {
    const void *old = change->source;
    if (change->size > 0) {
        memcpy(change->target, change->source, change->size);
    } else {
        memcpy(&old, change->target, sizeof old);
        memcpy(change->target, &change->source, sizeof old);
    }
    tk__free(tk, old);
    change->source = NULL;
}

// Makes a change now or later. It takes a block over, even if this fails.
TK__PRIVATE bool tk__plan_change(tk_archive *archive, void *target, const void *source,
                                 size_t size) {
    tk_context *tk = archive->tk;
    tk__change change = {target, source, size};
    if (!archive->defers && !tk_failed(tk)) {
        tk__make_change(tk, &change);
        return true;
    }
    tk__change *changes =
        tk_failed(tk)
            ? NULL
            : (tk__change *)tk__grow(tk, archive->changes, archive->change_count, sizeof change);
    if (!changes) {
        tk__free(tk, source);
        return false;
    }
    archive->changes = changes;
    changes[archive->change_count++] = change;
    return true;
}

TK__PRIVATE void tk__commit_changes(tk_archive *archive) {
    for (int64_t i = 0; !tk_failed(archive->tk) && i < archive->change_count; i++)
        tk__make_change(archive->tk, &archive->changes[i]);
}

TK__PRIVATE bool tk__check_entry(const tk_archive *archive, const tk__stored_tensor *entry,
                                 tk_dtype dtype, tk_shape shape) {
    return tk__check(archive->tk, entry->dtype == dtype && tk__same_shape(&entry->shape, &shape),
                     TK_ERR_SHAPE, "\"%s\" is of another run: it has \"%s\" as %s %s, not %s %s",
                     archive->input->name, entry->name, tk__dtypes[entry->dtype].name,
                     tk__shape_text(&entry->shape).text, tk__dtypes[dtype].name,
                     tk__shape_text(&shape).text);
}

// A block with the entry's bytes, unless the context has failed.
TK__PRIVATE void *tk__read_entry(const tk_archive *archive, const tk__stored_tensor *entry) {
    void *block = tk__allocate(archive->tk, 1, entry->end - entry->begin);
    tk__read_stored(archive->tk, archive->file, entry, block);
    return block;
}

TK__PRIVATE bool tk__archive_array(tk_archive *archive, const char *name, tk_dtype dtype,
                                   void *values, int64_t count) {
    tk_context *tk = archive->tk;
    size_t size = (size_t)count * tk__dtypes[dtype].size;
    if (tk_failed(tk))
        return false;
    if (!archive->file)
        return tk__add_entry(archive, name, dtype, TK_SHAPE(count),
                             tk__duplicate_values(tk, values, size));
    const tk__stored_tensor *entry = tk__find_entry(archive, name);
    return entry && tk__check_entry(archive, entry, dtype, TK_SHAPE(count)) &&
           (size == 0 || tk__plan_change(archive, values, tk__read_entry(archive, entry), size));
}

// An int64_t or a uint64_t.
TK__PRIVATE void tk__archive_count(tk_archive *archive, const char *name, void *count) {
    tk__archive_array(archive, name, TK_DTYPE_I64, count, 1);
}

TK__PRIVATE bool tk__enter_archive(tk_archive *archive, const char *call, const char *name,
                                   const void *values, int64_t count) {
    return archive && tk__enter(archive->tk, call) &&
           tk__check_given(archive->tk, name && name[0], "the name") &&
           tk__check_range(archive->tk, "the count", (double)count, 0, (double)TK__MAX_BYTES / 8) &&
           tk__check_given(archive->tk, values || count == 0, "what to save or load");
}

TK_API bool tk_archive_numbers(tk_archive *archive, const char *name, double *values,
                               int64_t count) {
    return tk__enter_archive(archive, __func__, name, values, count) &&
           tk__archive_array(archive, name, TK_DTYPE_F64, values, count);
}

TK_API bool tk_archive_integers(tk_archive *archive, const char *name, int64_t *values,
                                int64_t count) {
    return tk__enter_archive(archive, __func__, name, values, count) &&
           tk__archive_array(archive, name, TK_DTYPE_I64, values, count);
}

// This and the next are for callbacks, whose changes are not deferred.
TK__PRIVATE bool tk__archive_flag(tk_archive *archive, const char *name, bool *flag) {
    int64_t value = *flag;
    bool is_there = tk_archive_integers(archive, name, &value, 1);
    *flag = value != 0;
    return is_there;
}

// Bytes of any length. Once loaded, a zero follows them that `size` does not count.
TK__PRIVATE bool tk__archive_bytes(tk_archive *archive, const char *name, tk__bytes *bytes) {
    if (!archive->file)
        return tk__archive_array(archive, name, TK_DTYPE_U8, bytes->data, (int64_t)bytes->size);
    const tk__stored_tensor *entry = tk__find_entry(archive, name);
    size_t size = entry ? (size_t)(entry->end - entry->begin) : 0;
    if (!entry || !tk__bytes_reserve(archive->tk, bytes, size + 1) ||
        !tk__read_stored(archive->tk, archive->file, entry, bytes->data))
        return false;
    bytes->data[size] = 0;
    bytes->size = size;
    return true;
}

// A text, without its closing zero. Loading is not deferred, and cuts it to fit.
TK__PRIVATE bool tk__archive_text(tk_archive *archive, const char *name, char *text,
                                  size_t capacity) {
    if (!archive->file)
        return tk__archive_array(archive, name, TK_DTYPE_U8, text, (int64_t)strlen(text));
    tk__bytes loaded = TK__ZERO;
    bool is_there = tk__archive_bytes(archive, name, &loaded);
    if (is_there) {
        size_t length = loaded.size < capacity ? loaded.size : capacity - 1;
        memcpy(text, loaded.data, length);
        text[length] = 0;
    }
    tk__bytes_free(archive->tk, &loaded);
    return is_there;
}

TK__PRIVATE bool tk__add_tensor_entry(tk_archive *archive, const char *name, const tk__tensor *x) {
    tk_scope scope = tk_scope_begin(archive->tk);
    const tk__tensor *values = tk__snapshot(archive->tk, x);
    bool is_added =
        values && tk__add_entry(archive, name, x->dtype, x->shape, tk__share(values->data));
    tk_scope_end(archive->tk, scope);
    return is_added;
}

TK_API bool tk_archive_tensor(tk_archive *archive, const char *name, tk_tensor *x) {
    if (!tk__enter_archive(archive, __func__, name, x, 1))
        return false;
    tk_context *tk = archive->tk;
    if (!archive->file)
        return x->generation == 0 ||
               tk__add_tensor_entry(archive, name, tk__argument(tk, *x, name));
    tk__tensor *loaded =
        tk__decode_stored(tk, archive->file, tk__find_entry(archive, name), TK__ROW_MAJOR);
    if (!loaded)
        return false;
    tk__leave_scope(tk, loaded);
    tk_drop(tk, *x);
    *x = loaded->handle;
    return true;
}

// The pointer at `place` is a block with the shape and layout of `like`, or NULL for none.
TK__PRIVATE void tk__archive_block(tk_archive *archive, const char *name, const tk__tensor *like,
                                   void *place) {
    tk_context *tk = archive->tk;
    if (like->is_away)
        return;
    tk__tensor view = *like;
    memcpy(&view.data, place, sizeof view.data);
    if (!archive->file) {
        if (view.data)
            tk__add_tensor_entry(archive, name, &view);
        return;
    }
    const tk__stored_tensor *entry = tk__find_entry(archive, name);
    if (entry && !tk__check_entry(archive, entry, like->dtype, like->shape))
        return;
    tk_scope scope = tk_scope_begin(tk);
    const tk__tensor *loaded = tk__decode_stored(tk, archive->file, entry, like->layout);
    tk__plan_change(archive, place, loaded ? tk__share(loaded->data) : NULL, 0);
    tk_scope_end(tk, scope);
}

TK__PRIVATE void tk__plan_weights(tk_archive *archive, const tk__safetensors *part,
                                  const tk__weight_list *list, const char *optional) {
    tk_context *tk = archive->tk;
    if (tk_failed(tk) ||
        !tk__check_weights_match(tk, archive->input, part, list, archive->prefix.text, optional))
        return;
    tk_scope scope = tk_scope_begin(tk);
    tk_tensor *decoded = tk__decode_weights(tk, part, list);
    for (int i = 0; decoded && i < list->count; i++) {
        const tk__tensor *values = tk__find(tk, decoded[i]);
        if (values)
            tk__plan_change(archive, &list->items[i].tensor->data, tk__share(values->data), 0);
    }
    tk__free(tk, decoded);
    tk_scope_end(tk, scope);
}

// The weights go under the archive's prefix. Those that `optional` matches may be missing; without
// `is_required`, so may all together.
TK__PRIVATE bool tk__archive_weights(tk_archive *archive, const tk_module *module,
                                     const char *optional, bool is_required) {
    tk_context *tk = archive->tk;
    tk__weight_list list = tk__list_weights(tk, module);
    tk__safetensors part = TK__ZERO;
    if (archive->file)
        part = tk__entries_within(tk, archive->file, archive->prefix.text, archive->ignored);
    if (archive->file && (is_required || part.count > 0))
        tk__plan_weights(archive, &part, &list, optional);
    for (int i = 0; !archive->file && i < list.count; i++) {
        if (!list.items[i].is_repeat && !list.items[i].tensor->is_away)
            tk__add_tensor_entry(archive, list.items[i].name, list.items[i].tensor);
    }
    tk__free(tk, part.tensors);
    tk__free(tk, list.items);
    return !tk_failed(tk) && (!archive->file || part.count > 0);
}

// Notes that the entries from `first` on are the weights under the archive's prefix.
TK__PRIVATE void tk__note_module_entries(tk_archive *archive, int64_t first) {
    tk__module_entries noted = {archive->prefix, first, archive->count};
    tk__module_entries *modules = (tk__module_entries *)tk__grow(
        archive->tk, archive->modules, archive->module_count, sizeof noted);
    if (!modules)
        return;
    archive->modules = modules;
    modules[archive->module_count++] = noted;
}

TK_API bool tk_archive_weights(tk_archive *archive, const char *name, tk_module *module) {
    if (!tk__enter_archive(archive, __func__, name, module, 1) ||
        !tk__check_object(archive->tk, module, "the module"))
        return false;
    tk__text outer = archive->prefix;
    tk__append(&archive->prefix, "%s.", name);
    int64_t first = archive->count;
    bool is_there = tk__archive_weights(archive, module, archive->ignored, false);
    if (is_there && !archive->file)
        tk__note_module_entries(archive, first);
    archive->prefix = outer;
    return is_there && !tk_failed(archive->tk);
}
