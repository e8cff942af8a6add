// A model as C source for a small device, and the callback that exports when a fit ends.
#pragma once

#include "api/callback.h"
#include "api/export.h"
#include "api/features.h"

typedef struct tk_c_export_desc {
    const char *name;    ///< starts every name in the header; default: the file's name
    const char *output;  ///< the one to export; default "output"
    tk_encoder *encoder; ///< adds the way from a row's cells, and back to the label
    /// The code first turns each channel into (x - mean) / deviation. Each has `channels` values,
    /// or is NULL. A deviation of zero stands for 1, as in tk_image_transform.
    const float *mean;
    const float *deviation;
    int channels;       ///< default 1: one value serves all channels
    bool channels_last; ///< they are the last axis, as in a series; default: the first of a sample
} tk_c_export_desc;

/// Writes what `model` does in evaluation mode as C99 that needs neither a heap nor trainkit:
/// "out/net.c" or "out/net" gives net.c and net.h. The code takes one sample, shaped like those of
/// the batch `sample`, which may be NULL if there is an encoder. The classes are named by the
/// encoder, or else by the model, if it has a label name for each output. What cannot be exported
/// is an error that names it. Older files are replaced only once both new ones are whole.
TK_API void tk_export_c(tk_module *model, const tk_batch *sample, const char *path,
                        const tk_c_export_desc *desc);

/// Writes the header and then the source to `buffer`, as one text with no zero after it, and
/// returns its size. With a NULL buffer it only counts. The default name is "model".
TK_API size_t tk_export_c_to_memory(tk_module *model, const tk_batch *sample, void *buffer,
                                    size_t capacity, const tk_c_export_desc *desc);

typedef enum tk_export_format {
    TK_EXPORT_AUTO, ///< by the path's ending; ONNX if there is no path
    TK_EXPORT_ONNX,
    TK_EXPORT_C,
    TK_EXPORT_SAFETENSORS
} tk_export_format;

typedef struct tk_export_callback_desc {
    tk_export_format format;
    const char *path;       ///< with placeholders; default "{run_name}/model.onnx", or .c and so on
    const tk_batch *sample; ///< default: the first training batch
    tk_onnx_desc onnx;
    tk_c_export_desc c; ///< its encoder is shared
} tk_export_callback_desc;

/// Exports the model after each fit, with the weights that it ends with: the best ones, or an
/// average. It rehearses at the first batch, so what cannot be exported costs no training.
TK_API tk_callback *tk_export_callback(tk_context *tk, const tk_export_callback_desc *desc);
