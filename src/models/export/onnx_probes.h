// A trace has only numbers where the forward function had formulas. So the model is traced with
// its dynamic axes at several sizes: the ops must be the same each time, and the numbers that
// differ show how they follow those axes.
#pragma once

#include "api/export.h"
#include "formats/onnx.h"
#include "models/export/trace.h"

#define TK__BATCH_LABEL 0
#define TK__FIXED_AXIS (-1)
#define TK__MAX_LABELS (1 + TK_MAX_ONNX_AXES)
#define TK__PROBES_PER_LABEL 4
#define TK__MAX_PROBES (1 + TK__PROBES_PER_LABEL * TK__MAX_LABELS)
#define TK__SHORTEST_DYNAMIC_AXIS 8

// One number, as it was in each trace. Entries past the last trace are 0.
typedef struct tk__sizes {
    int64_t at[TK__MAX_PROBES];
} tk__sizes;

// A label names the dynamic axes that share one size.
typedef struct tk__probes {
    const tk_batch *sample;
    const char *labels[TK__MAX_LABELS];
    int label_count;
    int axis_labels[TK_MAX_FIELDS][TK_MAX_RANK]; // or TK__FIXED_AXIS
    tk__sizes label_sizes[TK__MAX_LABELS];
    tk__graph graphs[TK__MAX_PROBES]; // the sample's own, then those that differ in the batch alone
    int count;
    int batch_probes; // how many those two kinds are
} tk__probes;

TK__PRIVATE void tk__label_axis(tk_context *tk, tk__probes *probes, const tk_onnx_axis *given) {
    int field = tk__find_field(probes->sample, given->input);
    int axis = 0;
    if (!tk__check(tk, field >= 0, TK_ERR_ARGUMENT,
                   "the sample has no field \"%.100s\"; it has: %s", given->input,
                   tk__field_names(probes->sample).text))
        return;
    const tk__tensor *x = tk__argument(tk, probes->sample->tensors[field], given->input);
    if (!x || !tk__resolve_axis(tk, &x->shape, given->axis, &axis))
        return;
    const char *name = given->name && given->name[0] ? given->name : "length";
    int label = 0;
    while (label < probes->label_count && strcmp(probes->labels[label], name) != 0)
        label++;
    if (label == probes->label_count)
        probes->labels[probes->label_count++] = name;
    int64_t size = x->shape.dims[axis];
    int64_t *known = &probes->label_sizes[label].at[0];
    int least = label == TK__BATCH_LABEL ? 1 : TK__SHORTEST_DYNAMIC_AXIS;
    if (tk__check(tk, size >= least, TK_ERR_SHAPE,
                  "axis %d of \"%s\" has %lld entries, but needs at least %d to be dynamic", axis,
                  given->input, (long long)size, least) &&
        tk__check(tk, *known == 0 || *known == size, TK_ERR_SHAPE,
                  "the axes called \"%.100s\" have both %lld and %lld entries", name,
                  (long long)*known, (long long)size))
        *known = size;
    probes->axis_labels[field][axis] = label;
}

// A first axis is the batch's if it has that size, unless the desc says otherwise.
TK__PRIVATE void tk__label_axes(tk_context *tk, tk__probes *probes, const tk_onnx_desc *options) {
    const tk_batch *sample = probes->sample;
    probes->labels[probes->label_count++] = "batch";
    for (int i = 0; i < TK_MAX_FIELDS * TK_MAX_RANK; i++)
        probes->axis_labels[i / TK_MAX_RANK][i % TK_MAX_RANK] = TK__FIXED_AXIS;
    for (int i = 0; i < TK_MAX_ONNX_AXES; i++) {
        if (options->axes[i].input)
            tk__label_axis(tk, probes, &options->axes[i]);
    }
    int64_t *rows = &probes->label_sizes[TK__BATCH_LABEL].at[0];
    if (*rows == 0)
        *rows = tk__rows_of(tk, sample);
    tk__check(tk, *rows > 0, TK_ERR_SHAPE, "the sample is empty");
    for (int field = 0; field < sample->count; field++) {
        const tk__tensor *x = tk__argument(tk, sample->tensors[field], sample->names[field]);
        int *labels = probes->axis_labels[field];
        bool has_rows_first = x && x->shape.rank > 0 && x->shape.dims[0] == *rows;
        for (int axis = 1; axis < TK_MAX_RANK; axis++)
            has_rows_first = has_rows_first && labels[axis] != TK__BATCH_LABEL;
        if (has_rows_first && labels[0] == TK__FIXED_AXIS)
            labels[0] = TK__BATCH_LABEL;
    }
}

// Adds a probe with the sample's sizes, but for the batch and for one label.
TK__PRIVATE void tk__plan_probe(tk__probes *probes, int64_t rows, int label, int64_t size) {
    for (int other = 0; other < probes->label_count; other++)
        probes->label_sizes[other].at[probes->count] = probes->label_sizes[other].at[0];
    probes->label_sizes[TK__BATCH_LABEL].at[probes->count] = rows;
    probes->label_sizes[label].at[probes->count++] = size;
}

// Other axes than the batch's only shrink, since the model may have a limit.
TK__PRIVATE void tk__plan_probes(tk__probes *probes, bool fixed_batch) {
    static const int64_t batch_sizes[TK__PROBES_PER_LABEL] = {1, 2, 3, 8};
    int64_t rows = probes->label_sizes[TK__BATCH_LABEL].at[0];
    probes->count = 1;
    for (int i = 0; !fixed_batch && i < TK__PROBES_PER_LABEL; i++) {
        if (batch_sizes[i] != rows)
            tk__plan_probe(probes, batch_sizes[i], TK__BATCH_LABEL, batch_sizes[i]);
    }
    probes->batch_probes = probes->count;
    if (fixed_batch) // a second run shows what changes by itself
        tk__plan_probe(probes, rows, TK__BATCH_LABEL, rows);
    for (int label = 1; label < probes->label_count; label++) {
        int64_t size = probes->label_sizes[label].at[0];
        const int64_t sizes[TK__PROBES_PER_LABEL] = {size - 1, size - 2, 2 * size / 3, size / 2};
        for (int i = 0; i < TK__PROBES_PER_LABEL; i++)
            tk__plan_probe(probes, fixed_batch ? rows : 2 + i % 2, label, sizes[i]);
    }
}

// Where element `index` of `shape` lies in a row-major array of the shape `source`, which repeats
// along the axes on which it is shorter.
TK__PRIVATE int64_t tk__wrapped_index(const tk_shape *shape, int64_t index,
                                      const tk_shape *source) {
    int64_t offset = 0;
    int64_t stride = 1;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        offset += index % shape->dims[axis] % source->dims[axis] * stride;
        index /= shape->dims[axis];
        stride *= source->dims[axis];
    }
    return offset;
}

// A block of four-byte values in `shape`: those of `data`, cut or repeated along each axis.
TK__PRIVATE void *tk__resized_block(tk_context *tk, const void *data, const tk_shape *source,
                                    const tk_shape *shape) {
    int64_t count = tk__count(shape);
    char *block = (char *)tk__allocate(tk, count, 4);
    for (int64_t i = 0; block && i < count; i++)
        memcpy(block + 4 * i, (const char *)data + 4 * tk__wrapped_index(shape, i, source), 4);
    return block;
}

TK__PRIVATE tk_batch tk__probe_batch(tk_context *tk, const tk__probes *probes, int probe) {
    tk_batch batch = *probes->sample;
    for (int field = 0; field < batch.count; field++) {
        const tk__tensor *x = tk__snapshot(tk, tk__find(tk, batch.tensors[field]));
        if (!x)
            break;
        tk_shape shape = x->shape;
        for (int axis = 0; axis < shape.rank; axis++) {
            int label = probes->axis_labels[field][axis];
            if (label != TK__FIXED_AXIS)
                shape.dims[axis] = probes->label_sizes[label].at[probe];
        }
        void *block = tk__resized_block(tk, x->data, &x->shape, &shape);
        batch.tensors[field] = tk__handle(tk__wrap(tk, block, x->dtype, shape, TK__ROW_MAJOR));
    }
    return batch;
}

// The settings without those that may follow a dynamic axis.
TK__PRIVATE tk__op_settings tk__fixed_settings(const tk__graph_node *node) {
    tk__op_settings settings;
    memcpy(&settings, &node->settings, sizeof settings);
    if (node->kind == TK__OP_SLICE)
        settings.slice.begin = settings.slice.end = 0;
    if (node->kind == TK__OP_PAD)
        settings.pad.before = settings.pad.after = 0;
    if (node->kind == TK__OP_ATTENTION)
        settings.attention.query_offset = 0;
    if (node->kind == TK__OP_ROTARY)
        settings.rotary.offset = 0;
    return settings;
}

// Whether the values that two lists name play the same parts in their graphs.
TK__PRIVATE bool tk__same_wiring(const tk__graph *a, const int *in_a, const tk__graph *b,
                                 const int *in_b, int count) {
    for (int i = 0; i < count; i++) {
        if (in_a[i] != in_b[i])
            return false;
        if (in_a[i] == TK__ABSENT)
            continue;
        const tk__graph_value *x = &a->values[in_a[i]];
        const tk__graph_value *y = &b->values[in_a[i]];
        if (x->role != y->role || x->dtype != y->dtype || x->shape.rank != y->shape.rank ||
            (x->name && strcmp(x->name, y->name) != 0))
            return false;
    }
    return true;
}

TK__PRIVATE void tk__compare_graphs(tk_context *tk, const tk__graph *a, const tk__graph *b) {
    for (int n = 0; n < tk__max(a->node_count, b->node_count) && !tk_failed(tk); n++) {
        const tk__graph_node *x = n < a->node_count ? &a->nodes[n] : &b->nodes[n];
        const tk__graph_node *y = n < b->node_count ? &b->nodes[n] : x;
        tk__op_settings settings[2] = {tk__fixed_settings(x), tk__fixed_settings(y)};
        const void *bytes[] = {&settings[0], &settings[1]};
        if (tk__check(tk,
                      x != y && x->kind == y->kind && x->input_count == y->input_count &&
                          tk__same_wiring(a, x->inputs, b, y->inputs, x->input_count) &&
                          tk__same_wiring(a, x->outputs, b, y->outputs, TK__MAX_RESULTS),
                      TK_ERR_ARGUMENT, "the ops depend on the input's shape, from %s on",
                      tk__node_text(x).text))
            tk__check(tk, memcmp(bytes[0], bytes[1], sizeof *settings) == 0, TK_ERR_ARGUMENT,
                      "a setting of %s changes with the input's shape, or from run to run",
                      tk__node_text(x).text);
    }
    bool has_same_outputs = a->output_count == b->output_count &&
                            tk__same_wiring(a, a->outputs, b, b->outputs, a->output_count);
    for (int i = 0; has_same_outputs && i < a->output_count; i++)
        has_same_outputs = strcmp(a->output_names[i], b->output_names[i]) == 0;
    tk__check(tk, has_same_outputs, TK_ERR_ARGUMENT, "the outputs depend on the input's shape");
}

TK__PRIVATE void tk__run_probe(tk_context *tk, tk__probes *probes, int probe, tk_module *model,
                               const char *outputs) {
    tk_scope scope = tk_scope_begin(tk);
    tk_batch batch = tk__probe_batch(tk, probes, probe);
    if (tk__trace_module(tk, model, &batch, outputs, &probes->graphs[probe]))
        tk__compare_graphs(tk, &probes->graphs[0], &probes->graphs[probe]);
    tk_scope_end(tk, scope);
    if (!tk_failed(tk))
        return;
    tk__text sizes = TK__ZERO;
    for (int label = 0; label < probes->label_count; label++)
        tk__append_item(&sizes, tk__format("%.40s = %lld", probes->labels[label],
                                           (long long)probes->label_sizes[label].at[probe])
                                    .text);
    tk__extend_error(tk, " (tried with %s%s)", sizes.text,
                     probe < probes->batch_probes ? "; fixed_batch keeps the sample's size" : "");
}

// Fills zeroed probes. Free all their graphs afterwards, also after a failure.
TK__PRIVATE bool tk__run_probes(tk_context *tk, tk__probes *probes, tk_module *model,
                                const tk_batch *sample, const tk_onnx_desc *options) {
    probes->sample = sample;
    tk__label_axes(tk, probes, options);
    tk__plan_probes(probes, options->fixed_batch);
    const tk__graph *graph = &probes->graphs[0];
    if (!tk__trace_module(tk, model, sample, options->outputs, &probes->graphs[0]))
        return false;
    double weight_bytes = 0;
    for (int i = 0; i < graph->value_count; i++) {
        if (graph->values[i].role == TK__VALUE_WEIGHT)
            weight_bytes += 4 * (double)tk__count(&graph->values[i].shape);
    }
    tk__onnx_check_size(tk, weight_bytes);
    for (int probe = 1; probe < probes->count && !tk_failed(tk); probe++)
        tk__run_probe(tk, probes, probe, model, options->outputs);
    return !tk_failed(tk);
}
