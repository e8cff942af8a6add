// Giving a pretrained model's weights their values: from the checkpoint, or else new ones.
#pragma once

#include "base/print.h"
#include "config/pretrained/shards.h"
#include "config/pretrained/weight_names.h"
#include "nn/weights.h"
#include "tensor/slicing.h"

// Where a weight's values come from.
typedef struct tk__weight_source {
    const tk__shard *shard;
    const tk__stored_tensor *stored; // NULL if the checkpoint lacks it
    tk__stored_as form;
    bool fits; // it is there, in the right shape
    bool is_read;
} tk__weight_source;

typedef struct tk__weight_loader {
    tk_context *tk;
    tk_module *model;
    const tk__family *family;
    const tk__shards *shards; // NULL if all weights are new
    const char *name;         // of the checkpoint
    tk__weight_list list;
    tk__weight_source *sources; // one for each of the list
} tk__weight_loader;

// Checkpoints that came from TensorFlow call a norm's weight gamma, and its bias beta.
TK__PRIVATE bool tk__find_in_shards(const tk__shards *shards, tk__text name,
                                    tk__weight_source *source) {
    tk__text older = tk__replace_first(name.text, "LayerNorm.weight", "LayerNorm.gamma");
    older = tk__replace_first(older.text, "LayerNorm.bias", "LayerNorm.beta");
    for (int i = 0; i < shards->count && !source->stored; i++) {
        source->shard = &shards->items[i];
        source->stored = tk__find_stored(&source->shard->contents, name.text);
        if (!source->stored)
            source->stored = tk__find_stored(&source->shard->contents, older.text);
    }
    return source->stored != NULL;
}

TK__PRIVATE void tk__find_source(const tk__weight_loader *loader, int index, bool may_differ) {
    const tk__named_weight *weight = &loader->list.items[index];
    tk__weight_source *source = &loader->sources[index];
    tk__name_match match = TK__ZERO;
    const tk__weight_name *row = tk__find_name_row(loader->family, weight->name, &match);
    const char *prefix = tk__text_or(loader->family->prefix, "");
    for (const char *at = row->theirs; at && !source->stored; at = tk__other_names(at)) {
        if (!tk__find_in_shards(loader->shards, tk__fill_weight_name(at, prefix, &match), source))
            tk__find_in_shards(loader->shards, tk__fill_weight_name(at, "", &match), source);
    }
    const tk__stored_tensor *stored = source->stored;
    if (!stored)
        return;
    tk_shape shape = tk__their_shape(weight->tensor->shape, row->form);
    source->form = row->form;
    source->fits = tk__same_shape(&stored->shape, &shape);
    if (tk__dtypes[stored->dtype].is_float != (weight->tensor->dtype == TK_DTYPE_F32))
        tk__raise(loader->tk, TK_ERR_SHAPE, "\"%s\" has \"%s\" as %s, but the model has %s there",
                  loader->name, stored->name, tk__dtypes[stored->dtype].name,
                  tk__kind_of_values(weight->tensor->dtype));
    if (!source->fits && !may_differ)
        tk__raise(loader->tk, TK_ERR_SHAPE,
                  "\"%s\" has \"%s\" as %s, but the model needs %s; ignore_mismatched_sizes would "
                  "start it anew",
                  loader->name, stored->name, tk__shape_text(&stored->shape).text,
                  tk__shape_text(&shape).text);
    // Tied weights may be stored under any of their names.
    if (source->fits && !loader->sources[weight->first].fits) {
        loader->sources[weight->first] = *source;
        source->is_read = true;
    }
}

// A few names, and the number of all.
typedef struct tk__some_names {
    tk__text first;
    int count;
} tk__some_names;

TK__PRIVATE void tk__note_name(tk__some_names *names, const char *name) {
    if (names->count++ < 3)
        tk__append_item(&names->first, tk__format("%.80s", name).text);
}

TK__PRIVATE tk__text tk__some_names_text(const tk__some_names *names) {
    return names->count > 3 ? tk__format("%s and %d more", names->first.text, names->count - 3)
                            : names->first;
}

TK__PRIVATE tk__some_names tk__unused_weights(const tk__weight_loader *loader) {
    tk__some_names unused = TK__ZERO;
    for (int shard = 0; shard < loader->shards->count; shard++) {
        const tk__safetensors *file = &loader->shards->items[shard].contents;
        for (size_t k = 0; k < file->count; k++) {
            bool is_used = tk__is_ignored_weight(loader->family, file->tensors[k].name);
            for (int i = 0; i < loader->list.count && !is_used; i++)
                is_used = loader->sources[i].stored == &file->tensors[k];
            if (!is_used)
                tk__note_name(&unused, file->tensors[k].name);
        }
    }
    return unused;
}

TK__PRIVATE void tk__report_weights(const tk__weight_loader *loader) {
    tk__some_names missing = TK__ZERO;
    int total = 0;
    for (int i = 0; i < loader->list.count; i++) {
        const tk__named_weight *weight = &loader->list.items[i];
        // Older checkpoints do not count a batch norm's batches.
        if (weight->is_repeat || weight->tensor->dtype != TK_DTYPE_F32)
            continue;
        total++;
        tk__text name = tk__their_name(loader->model, weight->name, NULL);
        if (!loader->sources[i].fits && !tk__is_ignored_weight(loader->family, name.text))
            tk__note_name(&missing, name.text);
    }
    if (!tk__check(loader->tk, 2 * missing.count <= total, TK_ERR_SHAPE,
                   "\"%s\" lacks most of the %d weights of this %s: %s", loader->name, total,
                   loader->model->type, tk__some_names_text(&missing).text))
        return;
    tk__some_names unused = tk__unused_weights(loader);
    if (missing.count > 0)
        tk__print_line(loader->tk, tk__format("%.100s: new weights, to be trained: %s",
                                              loader->name, tk__some_names_text(&missing).text));
    if (unused.count > 0)
        tk__print_line(loader->tk, tk__format("%.100s: unused weights: %s", loader->name,
                                              tk__some_names_text(&unused).text));
}

// A tied weight that the checkpoint gives values of its own is tied no more, as in transformers.
TK__PRIVATE void tk__untie_if_different(const tk__weight_loader *loader,
                                        const tk__named_weight *weight, tk__tensor *values) {
    tk_context *tk = loader->tk;
    if (memcmp(values->data, weight->tensor->data, (size_t)tk__numel(values) * sizeof(float)) == 0)
        return;
    tk__member *member = tk__look_up(tk, loader->model, weight->name, false);
    if (!member)
        return;
    values->needs_grad = member->is_parameter;
    values->keeps_grad = member->is_parameter;
    values->owners++;
    tk__leave_scope(tk, values);
    tk__disown(tk, member->weight);
    member->weight = values;
}

// Reads the stored tensor of weight `index`, for it and for all that are other parts of it.
TK__PRIVATE void tk__read_weight(const tk__weight_loader *loader, int index) {
    tk_context *tk = loader->tk;
    tk__weight_source wanted = loader->sources[index];
    tk_scope scope = tk_scope_begin(tk);
    if (!loader->list.items[index].is_repeat)
        tk__vacate(tk, loader->list.items[index].tensor);
    tk__tensor *whole = tk__turn_over(
        tk, tk__decode_stored(tk, &wanted.shard->contents, wanted.stored, TK__ROW_MAJOR),
        wanted.form);
    for (int i = index; whole && i < loader->list.count; i++) {
        const tk__named_weight *weight = &loader->list.items[i];
        tk__weight_source *source = &loader->sources[i];
        bool is_part = source->form >= TK__FIRST_THIRD;
        if (i != index && !(is_part && source->stored == wanted.stored && source->fits))
            continue;
        int64_t rows = weight->tensor->shape.dims[0];
        int64_t first = rows * ((int)source->form - TK__FIRST_THIRD);
        tk__tensor *values =
            is_part ? tk__find(tk, tk_slice(tk, whole->handle, 0, first, first + rows, 1)) : whole;
        values = tk__in_layout(tk, values, weight->tensor->layout);
        if (values && weight->is_repeat)
            tk__untie_if_different(loader, weight, values);
        else if (values)
            tk__take_values(tk, weight->tensor, values);
        source->is_read = true;
    }
    tk_scope_end(tk, scope);
    tk__enter(tk, "tk_from_pretrained");
}

// The id of the row that an embedding keeps at zero, if the weight is one's and it has that.
TK__PRIVATE tk_optional tk__padding_row(const tk__weight_loader *loader, const char *name) {
    const char *dot = strrchr(name, '.');
    const tk_module *layer =
        dot ? tk_child(loader->model, tk__format("%.*s", (int)(dot - name), name).text) : NULL;
    tk_optional none = TK__ZERO;
    bool embeds = layer && layer->forward == tk__embedding_forward;
    return embeds ? ((const tk_embedding_desc *)layer->settings)->padding_id : none;
}

// Norms stay as their constructors left them.
TK__PRIVATE void tk__start_weight(const tk__weight_loader *loader, const tk__named_weight *weight) {
    tk_context *tk = loader->tk;
    tk__tensor *x = weight->tensor;
    x->is_new = loader->shards && weight->is_parameter;
    const tk__family *family = loader->family;
    if (!tk__make_writable(tk, x) ||
        (family->initialize && family->initialize(tk, loader->model, weight->name, x)))
        return;
    const char *dot = strrchr(weight->name, '.');
    if (weight->is_parameter && x->shape.rank >= 2) {
        double range =
            ((const tk__pretrained_settings *)loader->model->settings)->initializer_range;
        tk__random_kernel(tk, TK__STREAM_WEIGHTS, tk__random_normal, tk__values(x), tk__numel(x), 0,
                          (float)range);
        tk_optional padding = tk__padding_row(loader, weight->name);
        if (padding.set)
            memset(tk__values(x) + (int64_t)padding.value * x->shape.dims[1], 0,
                   (size_t)x->shape.dims[1] * sizeof(float));
    } else if (strcmp(dot ? dot + 1 : weight->name, "bias") == 0) {
        memset(x->data, 0, (size_t)tk__numel(x) * sizeof(float));
    }
}

// The model's matrices and filters hold no values before this.
TK__PRIVATE void tk__fill_pretrained(tk_context *tk, tk_module *model, const tk__shards *shards,
                                     const char *name, bool ignores_mismatches) {
    const tk__family *family = ((const tk__pretrained_settings *)model->settings)->family;
    tk__weight_loader loader = {tk, model, family, shards, name, tk__list_weights(tk, model), NULL};
    loader.sources = TK__NEW(tk, tk__weight_source, loader.list.count);
    for (int i = 0; shards && !tk_failed(tk) && i < loader.list.count; i++)
        tk__find_source(&loader, i, ignores_mismatches);
    if (shards && !tk_failed(tk))
        tk__report_weights(&loader);
    for (int i = 0; !tk_failed(tk) && i < loader.list.count; i++) {
        if (loader.sources[i].fits && !loader.sources[i].is_read)
            tk__read_weight(&loader, i);
        else if (!loader.sources[i].fits && !loader.list.items[i].is_repeat)
            tk__start_weight(&loader, &loader.list.items[i]);
    }
    tk__free(tk, loader.sources);
    tk__free(tk, loader.list.items);
}
