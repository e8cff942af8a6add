// The events that TensorBoard shows: scalars, images, histograms, text and hyperparameters. The
// numbers are those of the fields in its summary.proto, tensor.proto and plugin_data.proto.
#pragma once

#include "formats/event_file.h"
#include "formats/png_write.h"

#define TK__HISTOGRAM_BUCKETS 64

// In the order of HistogramProto's fields.
enum {
    TK__HISTOGRAM_MIN,
    TK__HISTOGRAM_MAX,
    TK__HISTOGRAM_COUNT,
    TK__HISTOGRAM_SUM,
    TK__HISTOGRAM_SQUARES,
    TK__HISTOGRAM_TOTALS
};

typedef struct tk__histogram {
    double totals[TK__HISTOGRAM_TOTALS];
    int buckets;
    double right_edges[TK__HISTOGRAM_BUCKETS];
    double counts[TK__HISTOGRAM_BUCKETS];
} tk__histogram;

// Where an event's Summary, and the one Value in it, start.
typedef struct tk__open_summary {
    size_t summary;
    size_t value;
} tk__open_summary;

// The tag is `name`, or "name/part". Add the Value's fields to `events->waiting`.
TK__PRIVATE tk__open_summary tk__begin_summary(tk_context *tk, tk__event_file *events,
                                               const char *name, const char *part, int64_t step) {
    tk__bytes *out = tk__begin_event(tk, events, step);
    tk__open_summary open;
    open.summary = tk__proto_begin(tk, out, 5);
    open.value = tk__proto_begin(tk, out, 1);
    size_t tag = tk__proto_begin(tk, out, 1);
    tk__bytes_add_utf8(tk, out, name);
    if (part) {
        tk__bytes_add_text(tk, out, "/");
        tk__bytes_add_utf8(tk, out, part);
    }
    tk__proto_end(tk, out, tag);
    return open;
}

TK__PRIVATE void tk__end_summary(tk_context *tk, tk__event_file *events, tk__open_summary open) {
    tk__proto_end(tk, &events->waiting, open.value);
    tk__proto_end(tk, &events->waiting, open.summary);
    tk__end_event(tk, events);
}

TK__PRIVATE void tk__add_scalar_event(tk_context *tk, tk__event_file *events, const char *name,
                                      const char *part, double value, int64_t step) {
    tk__open_summary open = tk__begin_summary(tk, events, name, part, step);
    tk__proto_float(tk, &events->waiting, 2, (float)value);
    tk__end_summary(tk, events, open);
}

// `image` is [1 or 3, H, W].
TK__PRIVATE void tk__add_image_event(tk_context *tk, tk__event_file *events, const char *name,
                                     const char *part, const float *image, const int64_t dims[3],
                                     int64_t step) {
    tk__bytes *out = &events->waiting;
    tk__open_summary open = tk__begin_summary(tk, events, name, part, step);
    size_t start = tk__proto_begin(tk, out, 4);
    tk__proto_integer(tk, out, 1, dims[1]);
    tk__proto_integer(tk, out, 2, dims[2]);
    tk__proto_integer(tk, out, 3, dims[0]);
    size_t png = tk__proto_begin(tk, out, 4);
    tk__add_png(tk, out, image, dims[0], dims[1], dims[2]);
    tk__proto_end(tk, out, png);
    tk__proto_end(tk, out, start);
    tk__end_summary(tk, events, open);
}

TK__PRIVATE void tk__add_histogram_event(tk_context *tk, tk__event_file *events, const char *name,
                                         const tk__histogram *histogram, int64_t step) {
    tk__bytes *out = &events->waiting;
    size_t size = (size_t)histogram->buckets * sizeof(double);
    tk__open_summary open = tk__begin_summary(tk, events, name, NULL, step);
    size_t start = tk__proto_begin(tk, out, 5);
    for (int i = 0; i < TK__HISTOGRAM_TOTALS; i++)
        tk__proto_double(tk, out, 1 + i, histogram->totals[i]);
    tk__proto_bytes(tk, out, 6, histogram->right_edges, size);
    tk__proto_bytes(tk, out, 7, histogram->counts, size);
    tk__proto_end(tk, out, start);
    tk__end_summary(tk, events, open);
}

// Names the plugin that shows a Value. Its content is one message, or none if `field` is 0.
TK__PRIVATE void tk__add_plugin_data(tk_context *tk, tk__bytes *out, const char *plugin, int field,
                                     const void *message, size_t size) {
    size_t metadata = tk__proto_begin(tk, out, 9);
    size_t plugin_data = tk__proto_begin(tk, out, 1);
    tk__proto_text(tk, out, 1, plugin);
    size_t content = tk__proto_begin(tk, out, 2);
    if (field != 0)
        tk__proto_bytes(tk, out, field, message, size);
    tk__proto_end(tk, out, content);
    tk__proto_end(tk, out, plugin_data);
    tk__proto_end(tk, out, metadata);
}

// Text is read as Markdown, which leaves a block of HTML alone as long as it is all on one line.
TK__PRIVATE void tk__add_one_line_element(tk_context *tk, tk__bytes *html, const char *before,
                                          const char *text, const char *after) {
    tk__bytes_add_text(tk, html, before);
    while (*text) {
        unsigned char byte = (unsigned char)*text;
        size_t length = tk__utf8_length(text);
        if (byte == '\n')
            tk__bytes_add_text(tk, html, "<br>");
        else if (strchr("&<>\t\r", byte))
            tk__bytes_add_text(tk, html, tk__format("&#%d;", byte).text);
        else if (length == 0 || byte < ' ')
            tk__bytes_add_text(tk, html, tk__format("\\x%02x", byte).text);
        else
            tk__bytes_add(tk, html, text, length);
        text += length > 0 ? length : 1;
    }
    tk__bytes_add_text(tk, html, after);
}

// Frees `html`.
TK__PRIVATE void tk__add_html_event(tk_context *tk, tk__event_file *events, const char *name,
                                    const char *part, tk__bytes *html, int64_t step) {
    tk__bytes *out = &events->waiting;
    tk__open_summary open = tk__begin_summary(tk, events, name, part, step);
    tk__add_plugin_data(tk, out, "text", 0, NULL, 0);
    size_t tensor = tk__proto_begin(tk, out, 8);
    tk__proto_integer(tk, out, 1, 7); // dtype: string
    tk__proto_bytes(tk, out, 8, html->data, html->size);
    tk__proto_end(tk, out, tensor);
    tk__end_summary(tk, events, open);
    tk__bytes_free(tk, html);
}

TK__PRIVATE void tk__add_text_event(tk_context *tk, tk__event_file *events, const char *name,
                                    const char *part, const char *text, int64_t step) {
    tk__bytes html = TK__ZERO;
    tk__add_one_line_element(tk, &html, "<pre><code>", text, "</code></pre>");
    tk__add_html_event(tk, events, name, part, &html, step);
}

// Adds an entry of a SessionStartInfo: `text`, or else `value`.
TK__PRIVATE void tk__add_hparam(tk_context *tk, tk__bytes *out, const char *name, const char *text,
                                double value) {
    size_t entry = tk__proto_begin(tk, out, 1);
    tk__proto_text(tk, out, 1, name);
    size_t start = tk__proto_begin(tk, out, 2);
    if (text)
        tk__proto_text(tk, out, 3, text);
    else
        tk__proto_double(tk, out, 2, value);
    tk__proto_end(tk, out, start);
    tk__proto_end(tk, out, entry);
}

// `info` is a SessionStartInfo or a SessionEndInfo. Readers keep a run's first of each.
TK__PRIVATE void tk__add_session_event(tk_context *tk, tk__event_file *events, bool is_end,
                                       const void *info, size_t size) {
    tk__open_summary open = tk__begin_summary(
        tk, events, "_hparams_", is_end ? "session_end_info" : "session_start_info", 0);
    tk__add_plugin_data(tk, &events->waiting, "hparams", is_end ? 4 : 3, info, size);
    // The tensor that every summary needs: {dtype: float, tensor_shape {dim {size: 0}}}
    tk__proto_bytes(tk, &events->waiting, 8, "\x08\x01\x12\x02\x12\x00", 6);
    tk__end_summary(tk, events, open);
}
