// A config's `split_edges` as the trainer's text. It may be that text, or a list as mmcv has it.
#pragma once

#include "config/fields.h"
#include "config/tables/trainer.h"

// An item is a text, or {"layer_to_call": a name or an index, "ipu_id": a stage}.
TK__PRIVATE bool tk__add_split_edge(tk__config_reader *reader, const tk__setting *item,
                                    tk__bytes *text) {
    tk__split_edge edge = {NULL, -1, NULL};
    const tk__setting *layer = item;
    if (item->kind == TK__JSON_OBJECT) {
        layer = tk__find_setting(item, "layer_to_call");
        if (!tk__read_form(reader, item, tk__split_edge_fields, &edge))
            return false;
        if (!edge.layer_to_call || edge.ipu_id < 0)
            return tk__refuse_setting(reader, item, "needs \"layer_to_call\" and \"ipu_id\"");
    } else if (!tk__read_text_field(reader, item, &edge.layer_to_call)) {
        return false;
    }
    tk__bytes_add_text(reader->tk, text, text->size > 0 ? "," : "");
    tk__bytes_add_text(reader->tk, text, layer->kind == TK__JSON_NUMBER ? "#" : "");
    tk__bytes_add_text(reader->tk, text, edge.layer_to_call);
    if (edge.ipu_id >= 0)
        tk__bytes_add_text(reader->tk, text, tk__format("=%d", edge.ipu_id).text);
    return !tk_failed(reader->tk);
}

// The text goes with the config. NULL if there are no edges.
TK__PRIVATE const char *tk__read_split_edges(tk__config_reader *reader, const tk__setting *list) {
    tk__bytes text = TK__ZERO;
    const tk__setting *item = tk__first_item(list);
    while (item && tk__add_split_edge(reader, item, &text))
        item = tk__next_item(list, item);
    const char *edges =
        text.size > 0 ? tk__config_text(reader->config, (const char *)text.data, text.size) : NULL;
    tk__bytes_free(reader->tk, &text);
    return edges;
}
