// Exporting a model to ONNX.
#pragma once

#include "api/module.h"

#define TK_MAX_ONNX_AXES 8

/// An axis of an input that may have any size, such as a sequence's length.
typedef struct tk_onnx_axis {
    const char *input; ///< a field of the sample
    int axis;          ///< with at least 8 entries in the sample, unless it is the batch's
    /// Axes of one name have one size. Default "length"; "batch" marks a batch axis that is not
    /// first.
    const char *name;
} tk_onnx_axis;

typedef struct tk_onnx_desc {
    const char *outputs; ///< the names of those to export, with commas between; default: all
    bool fixed_batch;    ///< keeps the sample's batch size
    tk_onnx_axis axes[TK_MAX_ONNX_AXES];
} tk_onnx_desc;

/// Writes what `model` does in evaluation mode as an ONNX file (opset 17), by running it on
/// `sample`. The fields that it uses become inputs, with a first axis of any size; integers are
/// int64. What cannot be exported is an error that names it, and then no file is written.
TK_API void tk_export_onnx(tk_module *model, const tk_batch *sample, const char *path,
                           const tk_onnx_desc *desc);

/// Writes the same bytes to `buffer`, and returns their number. With a NULL buffer it only counts.
TK_API size_t tk_export_onnx_to_memory(tk_module *model, const tk_batch *sample, void *buffer,
                                       size_t capacity, const tk_onnx_desc *desc);
