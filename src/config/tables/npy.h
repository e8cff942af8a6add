// The registry's entry for NumPy's files.
#pragma once

#include "config/tables/entry.h"
#include "data/npy_read.h"
#include "data/npy_write.h"

static const tk_field tk__npy_dataset_fields[] = {
    TK_NAMED_FIELD("inputs", tk_npy_dataset_desc, inputs.path, TEXT, "an .npy or an .npz file"),
    TK_NAMED_FIELD("targets", tk_npy_dataset_desc, targets.path, TEXT, "another; optional"),
    TK_FIELD(tk_npy_dataset_desc, input_name, TEXT, "the array of inputs in an .npz"),
    TK_FIELD(tk_npy_dataset_desc, target_name, TEXT, "the array of targets in an .npz"),
    TK_FIELD(tk_npy_dataset_desc, scale, FLOAT, "makes the inputs floats, times this"),
    TK_FIELD(tk_npy_dataset_desc, shape, SHAPE, "of one input; default: as stored"),
    TK_END_FIELDS,
};

TK__MAKER(npy_dataset, tk_npy_dataset_desc)

static TK__UNUSED const tk_registration tk__npy_entries[] = {
    TK__ENTRY("dataset", "NpyDataset", npy_dataset, tk_npy_dataset_desc, tk__npy_dataset_fields,
              "arrays from NumPy's .npy and .npz files", "{\"inputs\": \"inputs.npy\"}"),
    TK__END_ENTRIES,
};
