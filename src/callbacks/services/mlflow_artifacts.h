// Tables and images as the files that MLflow keeps.
#pragma once

#include "formats/json_write.h"
#include "formats/png_write.h"
#include "train/results.h"

// As MLflow's own log_table writes it.
TK__PRIVATE void tk__add_mlflow_table(tk_context *tk, tk__bytes *json, const tk_text_table *table) {
    for (int64_t row = -1; row < table->rows; row++) {
        const char *const *cells = row < 0 ? table->headings : table->cells + row * table->columns;
        tk__bytes_add_text(tk, json, row < 0 ? "{\"columns\": [" : row == 0 ? "[" : ", [");
        for (int column = 0; column < table->columns; column++) {
            tk__bytes_add_text(tk, json, column > 0 ? ", " : "");
            tk__json_add_quoted(tk, json, cells[column]);
        }
        tk__bytes_add_text(tk, json, row < 0 ? "], \"data\": [" : "]");
    }
    tk__bytes_add_text(tk, json, "]}\n");
}

// `classes` [H, W] as a PNG with a colour for each class. Class 0 is black.
TK__PRIVATE void tk__add_mask_png(tk_context *tk, tk__bytes *png, const int32_t *classes,
                                  int64_t height, int64_t width) {
    int64_t pixels = height * width;
    float *image = tk__new_floats(tk, 3 * pixels);
    for (int64_t i = 0; image && i < 3 * pixels; i++) {
        uint32_t label = (uint32_t)classes[i % pixels];
        image[i] = label ? 0.2f + 0.8f * tk__random_uniform(tk__seed_key(label, 0), i / pixels) : 0;
    }
    tk__add_png(tk, png, image, 3, height, width);
    tk__free(tk, image);
}

// Image number `index` of a record, or one of its masks if `mask` is not negative.
TK__PRIVATE void tk__add_record_png(tk_context *tk, tk__bytes *png, const tk_record *record,
                                    int64_t index, int mask) {
    tk_scope scope = tk_scope_begin(tk);
    tk_shape shape = tk_shape_of(tk, record->images); // [N, C, H, W]
    int64_t pixels = shape.dims[2] * shape.dims[3];
    const float *images = mask < 0 ? tk_floats(tk, record->images) : NULL;
    const int32_t *classes = mask < 0 ? NULL : tk_ints(tk, record->masks->tensors[mask]);
    if (images)
        tk__add_png(tk, png, images + index * shape.dims[1] * pixels, shape.dims[1], shape.dims[2],
                    shape.dims[3]);
    if (classes)
        tk__add_mask_png(tk, png, classes + index * pixels, shape.dims[2], shape.dims[3]);
    tk_scope_end(tk, scope);
}
