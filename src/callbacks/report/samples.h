// Tables and images: what a report keeps of their records, and how it shows that. They may come
// far more often than the page is written, so keeping one is only a copy.
#pragma once

#include "callbacks/report/markup.h"
#include "formats/base64.h"
#include "formats/png_write.h"
#include "tensor/access.h"

#define TK__MOST_TABLE_ROWS 64
#define TK__MOST_TABLE_COLUMNS 16
#define TK__MOST_CELL_BYTES 2000
#define TK__MOST_TABLE_BYTES 65536
#define TK__MOST_IMAGES 16
#define TK__THUMBNAIL_SIDE 96

// Adds the text and a zero. A long one is cut between two characters, and ends in an ellipsis.
TK__PRIVATE void tk__keep_text(tk_context *tk, tk__bytes *kept, const char *text) {
    size_t size = 0;
    while (text[size] && size < TK__MOST_CELL_BYTES)
        size += (size_t)tk__max((int64_t)tk__utf8_length(text + size), 1);
    tk__bytes_add(tk, kept, text, size);
    tk__bytes_add_text(tk, kept, text[size] ? "\xe2\x80\xa6" : "");
    tk__bytes_add(tk, kept, "", 1);
}

// The columns kept, the columns and rows that there were, and then the headings and cells.
TK__PRIVATE void tk__keep_table(tk_context *tk, tk__bytes *kept, const tk_text_table *table) {
    int head[] = {(int)tk__min(table->columns, TK__MOST_TABLE_COLUMNS), table->columns,
                  table->rows};
    tk__bytes_add(tk, kept, head, sizeof head);
    int64_t rows = tk__min(table->rows, TK__MOST_TABLE_ROWS);
    for (int64_t row = -1; row < rows && kept->size < TK__MOST_TABLE_BYTES; row++) {
        for (int column = 0; column < head[0]; column++)
            tk__keep_text(tk, kept,
                          row < 0 ? table->headings[column]
                                  : table->cells[row * table->columns + column]);
    }
}

TK__PRIVATE void tk__show_table(tk__page *page, tk__state_reader kept) {
    int head[3];
    if (!tk__take_state_value(&kept, head, sizeof head) || head[0] <= 0)
        return;
    int count = 0;
    tk__page_markup(page, "<div class='scroll'><table class='texts'>");
    for (const char *cell; (cell = tk__take_state_text(&kept)); count++) {
        tk__page_markup(page, count % head[0] == 0 ? "<tr>" : "");
        tk__page_text(page, count < head[0] ? "<th>" : "<td>", cell,
                      count < head[0] ? "</th>" : "</td>");
        tk__page_markup(page, (count + 1) % head[0] == 0 ? "</tr>\n" : "");
    }
    tk__page_markup(page, "</table></div>");
    if (head[0] < head[1] || count / head[0] <= head[2])
        tk__page_format(page, "<small>The first %d of %d rows, and %d of %d columns.</small>",
                        count / head[0] - 1, head[2], head[0], head[1]);
}

// Class 0 is black, and the others take colours that lie far apart.
TK__PRIVATE uint8_t tk__class_colour(int32_t class_number, int64_t channel) {
    static const uint32_t colours[] = {0x4f8ff7, 0xf59e0b, 0x22c55e, 0xef4444, 0xa78bfa, 0x22d3ee,
                                       0xf472b6, 0xfde047, 0x0f766e, 0x92400e, 0xe5e7eb, 0x4338ca};
    uint32_t colour = class_number > 0 ? colours[(class_number - 1) % TK__COUNT_OF(colours)] : 0;
    return (uint8_t)(colour >> (16 - 8 * channel));
}

// A row of images [N, C, H, W] or of masks [N, H, W]: its caption, its shape, and a byte for each
// value. A large image keeps only every few pixels.
TK__PRIVATE void tk__keep_image_row(tk_context *tk, tk__bytes *kept, const char *caption,
                                    tk_tensor handle) {
    const tk__tensor *x = tk__snapshot(tk, tk__argument(tk, handle, "the images"));
    if (!x || tk__numel(x) == 0)
        return;
    bool is_mask = x->shape.rank == 3;
    int64_t height = x->shape.dims[x->shape.rank - 2];
    int64_t width = x->shape.dims[x->shape.rank - 1];
    int64_t stride = (tk__max(height, width) - 1) / TK__THUMBNAIL_SIDE + 1;
    uint8_t dims[] = {(uint8_t)tk__min(x->shape.dims[0], TK__MOST_IMAGES),
                      (uint8_t)(is_mask ? 3 : x->shape.dims[1]),
                      (uint8_t)((height - 1) / stride + 1), (uint8_t)((width - 1) / stride + 1)};
    tk__keep_text(tk, kept, caption);
    tk__bytes_add(tk, kept, dims, sizeof dims);
    if (tk_failed(tk) ||
        !tk__bytes_reserve(tk, kept, (size_t)dims[0] * dims[1] * dims[2] * dims[3]))
        return;
    for (int64_t line = 0; line < (int64_t)dims[0] * dims[1] * dims[2]; line++) {
        int64_t plane = line / dims[2];
        int64_t first = ((is_mask ? plane / 3 : plane) * height + line % dims[2] * stride) * width;
        for (int64_t at = first; at < first + width; at += stride) {
            float value = is_mask ? 0 : tk__values(x)[at];
            value = tk__is_nan(value) || value < 0 ? 0 : value > 1 ? 1 : value;
            kept->data[kept->size++] =
                is_mask ? tk__class_colour(((const int32_t *)x->data)[at], plane % 3)
                        : (uint8_t)lrintf(255 * value);
        }
    }
}

TK__PRIVATE void tk__keep_images(tk_context *tk, tk__bytes *kept, const tk_record *record) {
    tk_scope scope = tk_scope_begin(tk);
    tk__keep_image_row(tk, kept, "", record->images);
    for (int i = 0; record->masks && i < record->masks->count; i++)
        tk__keep_image_row(tk, kept, record->masks->names[i], record->masks->tensors[i]);
    tk_scope_end(tk, scope);
}

// Takes one image [C, H, W] from `kept`, if it is all there.
TK__PRIVATE void tk__show_image(tk__page *page, tk__state_reader *kept, const uint8_t dims[3]) {
    tk_context *tk = page->tk;
    size_t size = (size_t)dims[0] * dims[1] * dims[2];
    bool is_whole = (dims[0] == 1 || dims[0] == 3) && size > 0 && size <= kept->left;
    float *values = is_whole ? TK__NEW(tk, float, (int64_t)size) : NULL;
    if (!values)
        return;
    for (size_t i = 0; i < size; i++)
        values[i] = (float)(uint8_t)*kept->at++ / 255;
    kept->left -= size;
    tk__bytes png = TK__ZERO;
    tk__add_png(tk, &png, values, dims[0], dims[1], dims[2]);
    tk__page_markup(page, "<img alt='sample' src='data:image/png;base64,");
    tk__add_base64(tk, &page->html, png.data, png.size);
    tk__page_markup(page, "'>");
    tk__bytes_free(tk, &png);
    tk__free(tk, values);
}

TK__PRIVATE void tk__show_images(tk__page *page, tk__state_reader kept) {
    uint8_t dims[4];
    for (const char *caption;
         (caption = tk__take_state_text(&kept)) && tk__take_state_value(&kept, dims, 4);) {
        if (*caption)
            tk__page_text(page, "<small>", caption, "</small>");
        tk__page_markup(page, "<div class='images'>");
        for (int i = 0; i < dims[0]; i++)
            tk__show_image(page, &kept, dims + 1);
        tk__page_markup(page, "</div>\n");
    }
}

// All exhibits of one kind, tables or images, under a heading.
TK__PRIVATE void tk__show_samples(tk__page *page, tk_record_kind kind, const char *start) {
    for (int i = 0; i < page->journal->exhibit_count; i++) {
        const tk__exhibit *exhibit = &page->journal->exhibits[i];
        tk__state_reader kept = {(const char *)exhibit->bytes.data, exhibit->bytes.size - 1};
        if (exhibit->kind != kind)
            continue;
        tk__page_markup(page, start);
        start = "";
        tk__page_text(page, "<figure class='card'><figcaption><h3>", exhibit->name, "</h3>");
        tk__page_format(page, "<small>step %s</small></figcaption>",
                        tk__grouped_count(exhibit->step).text);
        (kind == TK_RECORD_TABLE ? tk__show_table : tk__show_images)(page, kept);
        tk__page_markup(page, "</figure>\n");
    }
    tk__page_markup(page, *start ? "" : "</div>\n");
}
