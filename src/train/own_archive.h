// Checkpoints without a trainer, and the parts of a program's own loop that go into them.
#pragma once

#include "data/ring.h"
#include "train/checkpoint.h"
#include "train/checkpoint_loading.h"

TK_API bool tk_archive_optimizer(tk_archive *archive, const char *name, tk_optimizer *optimizer,
                                 tk_module *module) {
    if (!tk__enter_archive(archive, __func__, name, NULL, 0))
        return false;
    tk_context *tk = archive->tk;
    if (!tk__check_object(tk, optimizer, "the optimizer") ||
        !tk__check_object(tk, module, "the module") || !tk__check_has_parameters(tk, optimizer))
        return false;
    tk__text outer = archive->prefix;
    tk__append(&archive->prefix, "%s.", name);
    bool is_there = !archive->file || tk__find_entry(archive, "lr");
    tk__weight_list weights = tk__list_weights(tk, module);
    if (is_there && !tk_failed(tk))
        tk__persist_optimizer(archive, &weights, optimizer);
    tk__free(tk, weights.items);
    archive->prefix = outer;
    return is_there && !tk_failed(tk);
}

// The first `held` slots of one field, [held, ...].
TK__PRIVATE void tk__archive_slots(tk_archive *archive, const tk_ring *ring, int field,
                                   int64_t held) {
    tk_context *tk = archive->tk;
    const tk_array *array = &ring->slots->arrays[field];
    tk__text name = tk__format("field.%s", ring->slots->base.fields[field].name);
    tk_shape shape = tk__insert_axis(array->shape, 0, held);
    const tk__stored_tensor *entry = tk__find_entry(archive, name.text);
    if (!archive->file)
        tk__add_entry(archive, name.text, array->dtype, shape,
                      tk__duplicate(tk, array->data, (size_t)held * tk__ring_step_size(array)));
    else if (!entry)
        tk__raise(tk, TK_ERR_SHAPE, "\"%s\" is of another run: it lacks \"%s\"",
                  archive->input->name, tk__entry_name(archive, name.text).text);
    else if (tk__check_entry(archive, entry, array->dtype, shape))
        tk__read_stored(tk, archive->file, entry, (void *)(uintptr_t)array->data);
}

// A ring that is loaded only in part is left empty, since its fields would not belong together.
TK__PRIVATE bool tk__archive_steps(tk_archive *archive, tk_ring *ring) {
    tk_context *tk = archive->tk;
    const tk_dataset *slots = &ring->slots->base;
    int64_t added = ring->added;
    int64_t capacity = slots->size;
    if (!tk__archive_array(archive, "added", TK_DTYPE_I64, &added, 1) ||
        !tk__archive_array(archive, "capacity", TK_DTYPE_I64, &capacity, 1))
        return false;
    if (capacity != slots->size || added < 0 || added > INT64_MAX / 2)
        return tk__fail(tk, TK_ERR_SHAPE,
                        "\"%s\" is of another run: it has %lld steps in a ring of %lld, not %lld",
                        archive->input->name, (long long)added, (long long)capacity,
                        (long long)slots->size);
    for (int i = 0; i < slots->field_count && !tk_failed(tk); i++)
        tk__archive_slots(archive, ring, i, tk__min(added, capacity));
    if (archive->file)
        ring->added = tk_failed(tk) ? 0 : added;
    return !tk_failed(tk);
}

TK_API bool tk_archive_ring(tk_archive *archive, const char *name, tk_ring *ring) {
    if (!tk__enter_archive(archive, __func__, name, NULL, 0) ||
        !tk__check_object(archive->tk, ring, "the ring"))
        return false;
    tk__text outer = archive->prefix;
    tk__append(&archive->prefix, "%s.", name);
    tk__take_guard(&ring->lock);
    bool is_there = tk__archive_steps(archive, ring);
    tk__drop_guard(&ring->lock);
    archive->prefix = outer;
    return is_there;
}

TK__PRIVATE bool tk__enter_own_archive(tk_context *tk, const char *call,
                                       const tk_archive_desc *desc) {
    return tk__enter(tk, call) && tk__check_given(tk, desc && desc->persist, "persist");
}

TK__PRIVATE void tk__persist_own(tk_archive *archive, const tk_archive_desc *desc) {
    tk_context *tk = archive->tk;
    const char *call = tk->call;
    archive->prefix = tk__format(TK__OWN_PREFIX);
    tk__run_persist(archive, desc->persist, desc->user);
    if (tk__enter(tk, call))
        tk__persist_random(archive);
}

TK_API void tk_save_archive(tk_context *tk, const char *path, const tk_archive_desc *desc) {
    if (!tk__enter_own_archive(tk, __func__, desc) || tk->rank > 0)
        return;
    tk_archive archive = TK__ZERO;
    archive.tk = tk;
    tk__persist_own(&archive, desc);
    tk__write_checkpoint_file(tk, &archive, 0, path);
    tk__free_archive(&archive);
}

TK_API size_t tk_save_archive_to_memory(tk_context *tk, void *buffer, size_t capacity,
                                        const tk_archive_desc *desc) {
    if (!tk__enter_own_archive(tk, __func__, desc))
        return 0;
    tk__output output = tk__memory_output(buffer, capacity);
    tk_archive archive = TK__ZERO;
    archive.tk = tk;
    tk__persist_own(&archive, desc);
    tk__write_checkpoint(tk, &archive, 0, &output);
    tk__free_archive(&archive);
    return tk__finish_memory_output(tk, &output, "the archive");
}

TK__PRIVATE bool tk__check_own_archive(tk_context *tk, const tk__input *input,
                                       const tk__safetensors *file) {
    if (!tk__is_checkpoint(tk, input, file))
        tk__raise(tk, TK_ERR_ARGUMENT, "\"%s\" holds only weights: load it with tk_load_weights",
                  input->name);
    else if (!tk__find_stored(file, "random.seed") || tk__find_stored(file, "time.batch"))
        tk__raise(tk, TK_ERR_ARGUMENT, "\"%s\" is a trainer's: load it with tk_load_checkpoint",
                  input->name);
    return !tk_failed(tk);
}

TK_API void tk_load_archive(tk_context *tk, tk_source source, const tk_archive_desc *desc) {
    if (!tk__enter_own_archive(tk, __func__, desc))
        return;
    tk__input input = TK__ZERO;
    tk__safetensors file = TK__ZERO;
    tk_archive archive = TK__ZERO;
    archive.tk = tk;
    archive.input = &input;
    archive.file = &file;
    if (tk__open_safetensors(tk, source, &input, &file) && tk__check_own_archive(tk, &input, &file))
        tk__persist_own(&archive, desc);
    tk__free_archive(&archive);
    tk__safetensors_free(tk, &file);
    tk__bytes_free(tk, &input.owned);
    tk__trim(tk); // the old weights would otherwise wait in the pool for good
}
