// The registry's entry for exports.
#pragma once

#include "callbacks/exporter.h"
#include "config/tables/entry.h"

static const tk_field tk__onnx_export_fields[] = {
    TK_FIELD(tk_onnx_desc, outputs, TEXT, "their names, with commas between; default: all"),
    TK_FIELD(tk_onnx_desc, fixed_batch, BOOL, "keep the first batch's size"),
    TK_END_FIELDS,
};

static const tk_field tk__c_export_fields[] = {
    TK_FIELD(tk_c_export_desc, name, TEXT, "starts every name; default: the file's name"),
    TK_FIELD(tk_c_export_desc, output, TEXT, "the one to export; default output"),
    TK_END_FIELDS,
};

static const tk_field tk__export_callback_fields[] = {
    TK_CHOICE_FIELD(tk_export_callback_desc, format, "auto|onnx|c|safetensors",
                    "auto: by the path's ending"),
    TK_FIELD(tk_export_callback_desc, path, TEXT, "default {run_name}/model.onnx, and so on"),
    TK_GROUP_FIELD(tk_export_callback_desc, onnx, tk__onnx_export_fields, "options for ONNX"),
    TK_GROUP_FIELD(tk_export_callback_desc, c, tk__c_export_fields, "options for C"),
    TK_END_FIELDS,
};

TK__MAKER(export_callback, tk_export_callback_desc)

static TK__UNUSED const tk_registration tk__export_entries[] = {
    TK__ENTRY("callback", "ExportForInference", export_callback, tk_export_callback_desc,
              tk__export_callback_fields, "exports the final model as ONNX, C or safetensors",
              "{\"format\": \"c\"}"),
    TK__END_ENTRIES,
};
