// The C export: what it checks, what stands around the run function, and the two files.
#pragma once

#include "base/file.h"
#include "models/export/c_encoder.h"
#include "models/export/c_run.h"
#include "models/export/trace.h"

typedef struct tk__c_export {
    tk_c_export_desc desc;
    tk__text name;
    char *stem; // the path without its ending; NULL for memory
    tk__c_text header;
    tk__c_text source;
} tk__c_export;

TK__PRIVATE const char *tk__c_file_name(const tk__c_export *self) {
    return self->stem + tk__folder_length(self->stem);
}

// An #include has no escapes, so some names of files cannot stand in one.
TK__PRIVATE bool tk__take_c_path(tk_context *tk, tk__c_export *self, const char *path) {
    self->stem = tk__copy_text(tk, path);
    if (!self->stem)
        return false;
    char *ending = strrchr(self->stem, '.');
    if (ending && (strcmp(ending, ".c") == 0 || strcmp(ending, ".h") == 0))
        *ending = 0;
    const char *file = tk__c_file_name(self);
    bool is_plain = file[0] && !strpbrk(file, "\"'\\?") && tk__is_utf8(file);
    for (const char *at = file; *at; at++)
        is_plain = is_plain && (unsigned char)*at >= ' ';
    return tk__check(tk, is_plain, TK_ERR_ARGUMENT,
                     "\"%s\" must end in a file's name that an #include can hold: UTF-8 without "
                     "quotes, backslashes, question marks or control characters",
                     path);
}

TK__PRIVATE bool tk__choose_c_name(tk_context *tk, tk__c_export *self) {
    const char *given = self->desc.name;
    const char *from = given ? given : self->stem ? tk__c_file_name(self) : "";
    tk__text name = tk__c_identifier(from, strlen(from));
    bool is_name = tk__is_c_letter(name.text[0]);
    self->name = is_name ? name : tk__format("model%s%s", name.text[0] ? "_" : "", name.text);
    return tk__check(tk, !given || (is_name && strcmp(given, name.text) == 0), TK_ERR_ARGUMENT,
                     "the name \"%.100s\" must be at most %d ASCII letters and digits, a letter "
                     "first, with single underscores between them",
                     given, TK__C_NAME_SIZE - 2);
}

// Traces the model on the first sample alone.
TK__PRIVATE bool tk__trace_for_c(tk_context *tk, tk_module *model, const tk_batch *sample,
                                 const tk_c_export_desc *desc, tk__graph *graph) {
    const char *call = tk->call;
    if (!(sample ? tk__check_batch(tk, sample)
                 : tk__check_given(tk, desc->encoder != NULL, "the sample")))
        return false;
    tk_scope scope = tk_scope_begin(tk);
    TK__OPTIONS(tk_batch, one, sample);
    if (!sample)
        tk_put(tk, &one, "input", tk_full(tk, TK_SHAPE(1, desc->encoder->inputs), 0));
    for (int i = 0; i < one.count && tk__enter(tk, call); i++) {
        const tk__tensor *field = tk__argument(tk, one.tensors[i], one.names[i]);
        if (field && field->shape.rank > 0)
            one.tensors[i] = tk_slice(tk, one.tensors[i], 0, 0, 1, 1);
    }
    if (tk__enter(tk, call))
        tk__trace_module(tk, model, &one, tk__text_or(desc->output, "output"), graph);
    if (tk_error_code_of(tk) == TK_ERR_SHAPE)
        tk__extend_error(tk, " (the sample is taken for a batch, and cut to its first row)");
    tk_scope_end(tk, scope);
    return !tk_failed(tk);
}

TK__PRIVATE bool tk__check_c_graph(tk_context *tk, const tk__graph *graph,
                                   const tk_c_export_desc *desc) {
    int inputs = 0;
    while (inputs < graph->value_count && graph->values[inputs].role == TK__VALUE_INPUT)
        inputs++;
    if (!tk__check(tk, inputs == 1 && graph->output_count == 1, TK_ERR_ARGUMENT,
                   "exported C has one input and one output, but the model has %d and %d", inputs,
                   graph->output_count))
        return false;
    long long taken = tk__count(&graph->values[0].shape);
    long long given = tk__count(&graph->values[graph->outputs[0]].shape);
    tk_encoder_info info = tk_encoder_info_of(desc->encoder);
    return tk__check(tk, taken > 0 && taken <= TK__C_MAX_WORK, TK_ERR_SHAPE,
                     "a sample has %lld values, but must have from 1 to 2^28", taken) &&
           tk__check(tk, graph->node_count > 0 || graph->values[0].dtype == TK_DTYPE_F32,
                     TK_ERR_ARGUMENT, "exported C takes floats, but the input has integers") &&
           tk__check(tk, !desc->encoder || (taken == info.inputs && given == info.outputs),
                     TK_ERR_SHAPE,
                     "the encoder is for %d inputs and %d outputs, but the model has %lld and %lld",
                     info.inputs, info.outputs, taken, given);
}

TK__PRIVATE void tk__write_c_size(tk__c_text *header, const char *what, tk_shape shape) {
    tk__c_print(header, "#define $_%s_SIZE %lld", what, (long long)tk__count(&shape));
    if (shape.rank > 2 && shape.dims[0] == 1) {
        shape = tk__remove_axis(shape, 0);
        tk__c_print(header, " // %s, row-major", tk__shape_text(&shape).text);
    }
    tk__c_add(header, "\n");
}

TK__PRIVATE void tk__write_c_texts(tk__c_export *self, const tk_module *model,
                                   const tk__graph *graph) {
    tk__c_text *header = &self->header;
    tk__c_text *source = &self->source;
    tk__c_text declarations = *header;
    tk__c_add(source, "// The weights and the code of @, written by trainkit.\n");
    if (self->stem) {
        const char *file = tk__c_file_name(self);
        tk__c_add(source, "#include \"");
        tk__bytes_add_text(source->tk, &source->bytes, file);
        tk__c_add(source, ".h\"\n");
    }
    tk__c_add(source, "\n#include <math.h>\n#include <stdint.h>\n#include <string.h>\n\n");
    int64_t outputs = tk__count(&graph->values[graph->outputs[0]].shape);
    if (self->desc.encoder)
        tk__write_c_encoder(&declarations, source, self->desc.encoder);
    else if (model->label_count > 0 && model->label_count == outputs)
        tk__write_c_classes(&declarations, source, model->labels, outputs);
    int64_t work = tk__write_c_run(source, graph, &self->desc);
    tk__c_print(source,
                "\n#if $_INPUT_SIZE != %lld || $_OUTPUT_SIZE != %lld || $_WORK_SIZE != %lld\n"
                "#error \"the header is from another export\"\n#endif\n",
                (long long)tk__count(&graph->values[0].shape), (long long)outputs, (long long)work);

    tk__c_add(header, "// The model @, written by trainkit. It needs no heap and keeps no state.\n"
                      "#ifndef $_EXPORT_H\n#define $_EXPORT_H\n\n"
                      "// Sizes are counted in floats.\n");
    tk__write_c_size(header, "INPUT", graph->values[0].shape);
    tk__write_c_size(header, "OUTPUT", graph->values[graph->outputs[0]].shape);
    tk__write_c_size(header, "WORK", TK_SHAPE(work));
    tk__c_add(
        header,
        "\n#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n"
        "// Runs the model on one sample. The three arrays must not overlap. `work` may hold\n"
        "// anything before, and is free for other uses after.\n"
        "void @_run(const float *input, float *output, float *work);\n\n");
    tk__c_add_part(header, &declarations);
    tk__c_add(header, "#ifdef __cplusplus\n}\n#endif\n\n#endif\n");
    tk__bytes_free(header->tk, &declarations.bytes);
}

// Fills a zeroed export. `path` is NULL for memory. Call tk__free_c_export afterwards.
TK__PRIVATE bool tk__make_c_export(tk_context *tk, tk__c_export *self, tk_module *model,
                                   const tk_batch *sample, const char *path,
                                   const tk_c_export_desc *given) {
    const tk_c_export_desc *desc = &self->desc;
    tk__c_text empty = {tk, self->name.text, TK__ZERO};
    tk__graph graph = TK__ZERO;
    tk__copy_or_zero(&self->desc, given, sizeof self->desc);
    self->header = empty;
    self->source = empty;
    if ((!path || tk__take_c_path(tk, self, path)) && tk__choose_c_name(tk, self) &&
        tk__trace_for_c(tk, model, sample, desc, &graph) && tk__check_c_graph(tk, &graph, desc))
        tk__write_c_texts(self, model, &graph);
    tk__free_graph(tk, &graph);
    return !tk_failed(tk);
}

TK__PRIVATE void tk__free_c_export(tk_context *tk, tk__c_export *self) {
    tk__bytes_free(tk, &self->header.bytes);
    tk__bytes_free(tk, &self->source.bytes);
    tk__free(tk, self->stem);
}

// Neither gets its name until both are on the disk.
TK__PRIVATE void tk__save_c_export(tk_context *tk, const tk__c_export *self) {
    const tk__bytes *texts[] = {&self->source.bytes, &self->header.bytes};
    char *paths[] = {tk__concatenate(tk, self->stem, ".c", ""),
                     tk__concatenate(tk, self->stem, ".h", "")};
    tk__output outputs[2];
    memset(outputs, 0, sizeof outputs);
    for (int i = 0; i < 2 && !tk_failed(tk) && tk__output_open(tk, paths[i], &outputs[i]); i++) {
        tk__output_write(tk, &outputs[i], texts[i]->data, texts[i]->size);
        if (!tk__flush_to_disk(outputs[i].file))
            tk__file_error(tk, "write", paths[i]);
    }
    for (int i = 0; i < 2; i++) {
        tk__output_close(tk, &outputs[i]);
        tk__free(tk, paths[i]);
    }
}

TK_API void tk_export_c(tk_module *model, const tk_batch *sample, const char *path,
                        const tk_c_export_desc *desc) {
    tk_context *tk = tk__enter_object(model, __func__);
    if (!tk || !tk__check_given(tk, path && path[0], "the path") || tk->rank > 0)
        return;
    TK__OPTIONS(tk__c_export, made, NULL);
    if (tk__make_c_export(tk, &made, model, sample, path, desc))
        tk__save_c_export(tk, &made);
    tk__free_c_export(tk, &made);
}

TK_API size_t tk_export_c_to_memory(tk_module *model, const tk_batch *sample, void *buffer,
                                    size_t capacity, const tk_c_export_desc *desc) {
    tk_context *tk = tk__enter_object(model, __func__);
    if (!tk)
        return 0;
    TK__OPTIONS(tk__c_export, made, NULL);
    if (tk__make_c_export(tk, &made, model, sample, NULL, desc))
        tk__c_add_part(&made.header, &made.source);
    size_t size = tk__write_to_memory(tk, buffer, capacity, &made.header.bytes, "the export");
    tk__free_c_export(tk, &made);
    return size;
}
