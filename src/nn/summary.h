// The printed table of a model's layers.
#pragma once

#include "base/print.h"
#include "nn/weights.h"

#define TK__SUMMARY_ROW "%-*s%-*s %-16s %12s  %s"
#define TK__SUMMARY_NAME_WIDTH 20

// 1234567 as "1,234,567".
TK__PRIVATE tk__text tk__with_commas(int64_t count) {
    if (count < 1000)
        return tk__format("%d", (int)count);
    return tk__format("%s,%03d", tk__with_commas(count / 1000).text, (int)(count % 1000));
}

TK__PRIVATE void tk__print_layer(tk_context *tk, tk_module *module, const char *name, int indent) {
    tk__text shapes = TK__ZERO;
    TK__FOR_MEMBERS (member, module) {
        if (member->is_parameter)
            tk__append_item(&shapes,
                            tk__format("%s %s%s", member->name, tk__shape_of(member->weight).text,
                                       member->weight->needs_grad ? "" : " frozen")
                                .text);
    }
    int64_t count = tk_parameter_count(module);
    if (tk_failed(tk))
        return;
    int width = (int)tk__max(TK__SUMMARY_NAME_WIDTH - indent, 0);
    tk__text row = tk__format(TK__SUMMARY_ROW, indent, "", width, name, module->type,
                              count > 0 ? tk__with_commas(count).text : "", shapes.text);
    for (size_t end = strlen(row.text); end > 0 && row.text[end - 1] == ' '; end--)
        row.text[end - 1] = 0;
    tk__print_line(tk, row);
    TK__FOR_MEMBERS (member, module) {
        if (member->child)
            tk__print_layer(tk, member->child, member->name, indent + 2);
    }
}

TK_API void tk_print_summary(tk_module *module) {
    tk_context *tk = tk__enter_object(module, __func__);
    if (!tk)
        return;
    tk__print_line(tk, tk__format(TK__SUMMARY_ROW, 0, "", TK__SUMMARY_NAME_WIDTH, "layer", "type",
                                  "parameters", "shapes"));
    tk__print_layer(tk, module, "(model)", 0);
}
