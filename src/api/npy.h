// NumPy's files: .npy, which holds one array, and .npz, which holds several by name.
// Here a tk_array is a whole array: its shape includes the first axis, and it has no scale.
#pragma once

#include "api/data.h"

/// The arrays of one .npy or .npz file.
typedef struct tk_npy tk_npy;

/// Reads an .npy or an .npz file, whatever it is called. It keeps a copy, until tk_release.
TK_API tk_npy *tk_read_npy(tk_context *tk, tk_source source);

/// The name of array number `index`, or NULL past the last. That of an .npy file is "".
TK_API const char *tk_npy_name(const tk_npy *file, int index);

/// The array called `name`, or with NULL the only one. It has the file's dtype, but is row-major
/// and in this CPU's byte order. It lasts as long as `file`, and is all zeros after a failure.
TK_API tk_array tk_npy_array(tk_npy *file, const char *name);

/// The same as a tensor, in one call. An integer that does not fit 32 bits is an error.
TK_API tk_tensor tk_read_npy_tensor(tk_context *tk, tk_source source, const char *name);

/// A tensor's values as an array to save, valid until the innermost scope ends.
TK_API tk_array tk_array_of_tensor(tk_context *tk, const char *name, tk_tensor x);

/// Writes an .npy file. Missing folders are made, and an older file is replaced atomically.
TK_API void tk_save_npy(tk_context *tk, tk_array array, const char *path);

/// Writes the same bytes to `buffer`, and returns their number. With a NULL buffer it only counts.
TK_API size_t tk_save_npy_to_memory(tk_context *tk, tk_array array, void *buffer, size_t capacity);

typedef struct tk_npz_desc {
    bool compress; ///< deflates each array that becomes smaller by it
} tk_npz_desc;

/// Writes an .npz file, as tk_save_npy does. Arrays without a name are "arr_0", "arr_1" and so on,
/// by their place.
TK_API void tk_save_npz(tk_context *tk, const tk_array *arrays, int count, const char *path,
                        const tk_npz_desc *desc);

/// Writes the same bytes to `buffer`, and returns their number. With a NULL buffer it only counts.
TK_API size_t tk_save_npz_to_memory(tk_context *tk, const tk_array *arrays, int count, void *buffer,
                                    size_t capacity, const tk_npz_desc *desc);

typedef struct tk_npy_dataset_desc {
    tk_source inputs;        ///< an .npy or an .npz file
    tk_source targets;       ///< optional; default: `inputs`, if there is a target_name
    const char *input_name;  ///< the array that becomes "input"; default: the only one
    const char *target_name; ///< the array that becomes "target"
    float scale;    ///< if not zero, "input" is floats times this, such as 1 / 255.0f for pixels
    tk_shape shape; ///< gives each "input" this shape, such as [1, 28, 28]; default: as stored
} tk_npy_dataset_desc;

/// A dataset whose samples lie along the first axis of arrays, which it keeps in their own dtypes.
/// Given only an .npz of several arrays and no names, each array is a field with its own name.
TK_API tk_dataset *tk_npy_dataset(tk_context *tk, const tk_npy_dataset_desc *desc);
