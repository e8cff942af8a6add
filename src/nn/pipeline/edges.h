// Reads `split_edges`: the layers at which a pipeline's stages begin. One process checks them too,
// so that a mistake shows before the job is started on many.
#pragma once

#include "nn/pipeline/stages.h"

#define TK__UNNUMBERED (-1)

typedef struct tk__edge {
    const tk_module *layer;
    int stage; // or TK__UNNUMBERED, for the one after that of the edge that runs before it
} tk__edge;

typedef struct tk__edges {
    int count;  // without those for stage 0
    int stages; // that they imply
    tk__edge items[TK__MOST_STAGES];
} tk__edges;

typedef struct tk__module_list {
    tk_module **items; // for tk__free
    int count;
} tk__module_list;

// Adds a tree in pre-order. As in PyTorch's named_modules, a shared module comes only once.
TK__PRIVATE void tk__list_modules(tk_context *tk, tk__module_list *list, tk_module *module) {
    for (int i = 0; i < list->count; i++) {
        if (list->items[i] == module)
            return;
    }
    void *items = tk__grow(tk, list->items, list->count, sizeof(tk_module *));
    if (!items)
        return;
    list->items = (tk_module **)items;
    list->items[list->count++] = module;
    TK__FOR_MEMBERS (member, module) {
        if (member->child)
            tk__list_modules(tk, list, member->child);
    }
}

// For messages. The model itself has no name, only its index.
TK__PRIVATE tk__text tk__name_of_edge(const tk_module *layer) {
    return layer->parent ? tk__path_of(layer) : tk__format("#0");
}

// A text of digits alone as a number, and any other as -1.
TK__PRIVATE int tk__read_edge_number(const char *text) {
    size_t digits = strspn(text, "0123456789");
    return digits > 0 && digits < 10 && !text[digits] ? (int)strtol(text, NULL, 10) : -1;
}

// The layer "a.b" or "#17", or NULL.
TK__PRIVATE const tk_module *tk__find_layer(const tk__module_list *modules, const char *name) {
    int index = name[0] == '#' ? tk__read_edge_number(name + 1) : -1;
    if (index >= 0)
        return index < modules->count ? modules->items[index] : NULL;
    for (const tk_module *layer = modules->items[0];; name += strcspn(name, ".") + 1) {
        const tk__member *member = tk__find_member(layer, name, strcspn(name, "."));
        layer = member ? member->child : NULL;
        if (!layer || !strchr(name, '.'))
            return layer;
    }
}

TK__PRIVATE tk__text tk__edge_part(const char *start, size_t length) {
    const char *end = start + length;
    while (start < end && (unsigned char)*start <= ' ')
        start++;
    while (end > start && (unsigned char)end[-1] <= ' ')
        end--;
    return tk__format("%.*s", (int)(end - start), start);
}

// Adds "LAYER" or "LAYER=STAGE" to the edges, or to the names that are `unmatched`.
TK__PRIVATE void tk__read_edge(tk_context *tk, const tk__module_list *modules, const char *text,
                               tk__edges *edges, tk__text *unmatched) {
    const char *sign = strchr(text, '=');
    tk__text name = tk__edge_part(text, strcspn(text, "="));
    int stage = sign ? tk__read_edge_number(tk__edge_part(sign + 1, strlen(sign + 1)).text)
                     : TK__UNNUMBERED;
    if (!tk__check(tk, name.text[0] && (!sign || stage >= 0), TK_ERR_ARGUMENT,
                   "split_edges: \"%.200s\" is not LAYER, #INDEX, or either with =STAGE", text) ||
        !tk__check(tk, edges->count < TK__MOST_STAGES, TK_ERR_ARGUMENT,
                   "split_edges: there are more than %d edges", TK__MOST_STAGES))
        return;
    tk__edge edge = {tk__find_layer(modules, name.text), stage};
    if (!edge.layer) {
        tk__append_item(unmatched, name.text);
        return;
    }
    for (int i = 0; i < edges->count; i++) {
        if (edges->items[i].layer == edge.layer)
            tk__raise(tk, TK_ERR_ARGUMENT, "The same layer is referenced twice in split_edges: %s",
                      tk__name_of_edge(edge.layer).text);
    }
    if (edge.layer == modules->items[0] &&
        tk__check(tk, stage <= 0, TK_ERR_ARGUMENT,
                  "split_edges: #0 is the model itself, which begins in stage 0, not %d", stage))
        edge.stage = 0;
    edges->items[edges->count++] = edge;
}

// Drops the edges for stage 0, and counts the stages.
TK__PRIVATE void tk__count_stages(tk_context *tk, tk__edges *edges) {
    int count = 0;
    int unnumbered = 0;
    int last = 0;
    uint64_t named = 1;
    for (int i = 0; i < edges->count; i++) {
        tk__edge edge = edges->items[i];
        if (edge.stage != 0)
            edges->items[count++] = edge;
        unnumbered += edge.stage == TK__UNNUMBERED;
        last = (int)tk__max(tk__max(last, edge.stage), unnumbered);
        if (edge.stage > 0 && edge.stage < TK__MOST_STAGES)
            named |= tk__stage_bit(edge.stage);
    }
    edges->count = count;
    edges->stages = last + 1;
    if (!tk__check(tk, unnumbered == 0 || unnumbered == count, TK_ERR_ARGUMENT,
                   "split_edges: give a stage for all edges, or for none") ||
        !tk__check(tk, last < TK__MOST_STAGES, TK_ERR_ARGUMENT,
                   "split_edges: there can be at most %d stages", TK__MOST_STAGES))
        return;
    for (int stage = 1; unnumbered == 0 && stage < last; stage++) {
        if (!(named & tk__stage_bit(stage)))
            tk__raise(tk, TK_ERR_ARGUMENT,
                      "split_edges: stage %d has an edge, but stage %d has none", last, stage);
    }
}

// `split_edges` may be NULL. After a failure there are no edges, and one stage.
TK__PRIVATE tk__edges tk__parse_edges(tk_context *tk, tk_module *model, const char *split_edges) {
    const char *at = tk__text_or(split_edges, "");
    tk__edges edges = TK__ZERO;
    tk__module_list modules = TK__ZERO;
    tk__text unmatched = TK__ZERO;
    if (!tk_failed(tk) && at[strspn(at, " \t\r\n")])
        tk__list_modules(tk, &modules, model);
    for (bool has_more = modules.count > 0; has_more && !tk_failed(tk); at++) {
        size_t length = strcspn(at, ",");
        tk__read_edge(tk, &modules, tk__edge_part(at, length).text, &edges, &unmatched);
        at += length;
        has_more = *at == ',';
    }
    tk__free(tk, modules.items);
    if (unmatched.text[0])
        tk__raise(tk, TK_ERR_STATE, "split_edges: no layer of %s matches: %s", model->type,
                  unmatched.text);
    if (tk_failed(tk))
        edges.count = 0;
    tk__count_stages(tk, &edges);
    if (tk_failed(tk)) {
        edges.count = 0;
        edges.stages = 1;
    }
    return edges;
}
