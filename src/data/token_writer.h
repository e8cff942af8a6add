// Writing a shard of token ids.
#pragma once

#include "data/token_files.h"

typedef struct tk__shard_writer {
    const tk_text_dataset_desc *desc;
    tk__output output;
    size_t width; // of an id, in bytes
    int64_t count;
} tk__shard_writer;

// A .npy header whose length does not depend on the count, so that it can be written over.
TK__PRIVATE void tk__write_shard_header(tk_context *tk, tk__shard_writer *writer) {
    if (!tk_failed(tk) && tk__seek(writer->output.file, 0, SEEK_SET) != 0)
        tk__file_error(tk, "seek in", writer->output.path);
    tk__text fields = tk__format("{'descr': '%s', 'fortran_order': False, 'shape': (%lld,), }",
                                 writer->width == 2 ? "<u2" : "<i4", (long long)writer->count);
    tk__output_write(tk, &writer->output, TK__NPY_MARK "\1\0\x76\0", 10); // 0x76 = 118 bytes follow
    tk__output_write(tk, &writer->output, tk__format("%-117s\n", fields.text).text, 118);
}

TK__PRIVATE void tk__write_ids(tk_context *tk, int32_t *ids, int64_t count, void *user) {
    tk__shard_writer *writer = (tk__shard_writer *)user;
    for (int64_t i = 0; writer->width == 2 && i < count; i++)
        memmove((char *)ids + 2 * i, ids + i, 2); // packs the low halves, in place
    tk__output_write(tk, &writer->output, ids, (size_t)count * writer->width);
    writer->count += count;
}

TK__PRIVATE void tk__add_to_shard(tk_context *tk, tk__token_file *file, void *user) {
    tk__shard_writer *writer = (tk__shard_writer *)user;
    // Not sooner, or a shard in the folder that is being read would be listed with its files.
    if (!writer->output.file && tk__output_open(tk, writer->output.path, &writer->output))
        tk__write_shard_header(tk, writer);
    tk__stream_ids(tk, file, writer->desc, tk__write_ids, writer);
}

TK_API int64_t tk_save_tokens(tk_context *tk, const char *path, const tk_text_dataset_desc *desc) {
    TK__OPTIONS(tk_text_dataset_desc, options, desc);
    tk__shard_writer writer = TK__ZERO;
    writer.desc = &options;
    writer.width = options.vocabulary > 0 && options.vocabulary <= 65536 ? 2 : 4;
    if (!tk__enter(tk, __func__) || !tk__check_given(tk, path && path[0], "the path"))
        return 0;
    writer.output.path = path;
    tk__visit_token_files(tk, &options, tk__add_to_shard, &writer);
    tk__write_shard_header(tk, &writer);
    tk__output_close(tk, &writer.output);
    return tk_failed(tk) ? 0 : writer.count;
}
