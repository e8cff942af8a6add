// Exporting the model when a fit ends.
#pragma once

#include "models/export/c_files.h"
#include "models/export/onnx.h"
#include "train/evaluate.h"
#include "train/run_files.h"

typedef struct tk__exporter {
    tk_callback base;
    tk_export_callback_desc desc;           // with copies of all that it points to
    void *copies[6 + 2 * TK_MAX_ONNX_AXES]; // of its texts and arrays
    int copy_count;
    tk_batch sample; // kept
    bool has_rehearsed;
} tk__exporter;

// In the order of tk_export_format.
static const char *const tk__export_endings[] = {"", ".onnx", ".c", ".safetensors"};

TK__PRIVATE void tk__drop_export_sample(tk_context *tk, tk__exporter *self) {
    for (; self->sample.count > 0; self->sample.count--)
        tk_drop(tk, self->sample.tensors[self->sample.count - 1]);
}

TK__PRIVATE void tk__keep_export_sample(tk_context *tk, tk__exporter *self, const tk_batch *batch) {
    if (tk_failed(tk) || !tk__check_batch(tk, batch))
        return;
    self->sample = *batch;
    for (int i = 0; i < batch->count; i++)
        self->sample.tensors[i] = tk_keep(tk, batch->tensors[i]);
    if (tk_failed(tk))
        tk__drop_export_sample(tk, self);
}

// A run that resumes at its very end has seen no batch.
TK__PRIVATE void tk__fetch_export_sample(tk__exporter *self, const tk_state *state) {
    tk_context *tk = state->tk;
    tk_loader *loader = tk__loader_of_recipe(tk, &state->trainer->train_loader->recipe);
    tk__random_state random = tk->random;
    tk_scope scope = tk_scope_begin(tk);
    if (loader) {
        tk_batch batch;
        tk__next_batch(loader, &batch, false);
        tk__apply_mapping(tk, &state->trainer->desc.input_mapping, &batch);
        tk__keep_export_sample(tk, self, &batch);
    }
    tk_scope_end(tk, scope);
    tk->random = random;
    tk_release(loader);
}

// Fails now if no file can be made there.
TK__PRIVATE void tk__try_creating(tk_context *tk, const char *path) {
    tk__output output = TK__ZERO;
    output.path = path;
    if (!tk_failed(tk) && tk__is_plain_or_absent(tk, path) && tk__open_temporary(tk, &output)) {
        tk__fclose(output.file);
        tk__remove(output.temporary);
    }
    tk__free(tk, output.temporary);
}

TK__PRIVATE void tk__rehearse_export(tk__exporter *self, const tk_state *state, const char *path) {
    tk_context *tk = state->tk;
    if (self->desc.format == TK_EXPORT_ONNX)
        tk_export_onnx_to_memory(state->model, &self->sample, NULL, 0, &self->desc.onnx);
    if (self->desc.format == TK_EXPORT_C) {
        TK__OPTIONS(tk__c_export, made, NULL);
        tk__make_c_export(tk, &made, state->model, &self->sample, path, &self->desc.c);
        tk__free_c_export(tk, &made);
    }
    tk__enter(tk, self->base.name);
    tk__try_creating(tk, path);
    self->has_rehearsed = !tk_failed(tk);
}

TK__PRIVATE void tk__export_model(const tk__exporter *self, const tk_state *state,
                                  const char *path) {
    if (self->desc.format == TK_EXPORT_ONNX)
        tk_export_onnx(state->model, &self->sample, path, &self->desc.onnx);
    else if (self->desc.format == TK_EXPORT_C)
        tk_export_c(state->model, &self->sample, path, &self->desc.c);
    else
        tk_save_weights(state->model, path);
    if (!tk_failed(state->tk))
        tk__announce(state->trainer, tk__format("exported the model to %s", path));
}

TK__PRIVATE void tk__exporter_event(tk_state *state, tk_event event, void *user) {
    tk__exporter *self = (tk__exporter *)user;
    tk_context *tk = state->tk;
    bool rehearses = event == TK_EVENT_BATCH_START && !self->has_rehearsed;
    bool is_traced = self->desc.format != TK_EXPORT_SAFETENSORS;
    if (event == TK_EVENT_INIT && is_traced && state->stages > 1)
        tk__raise(tk, TK_ERR_ARGUMENT,
                  "a pipeline can be exported only as .safetensors: load that in one process, and "
                  "export it there");
    if (!rehearses && event != TK_EVENT_AFTER_FIT)
        return;
    if (tk->rank > 0 && (rehearses || is_traced)) // only weights may have to come from it
        return;
    bool lacks_sample = self->sample.count == 0 && is_traced;
    if (lacks_sample && rehearses)
        tk__keep_export_sample(tk, self, &state->batch);
    else if (lacks_sample)
        tk__fetch_export_sample(self, state);
    char *path = tk__enter(tk, self->base.name) ? tk__file_name(state, self->desc.path) : NULL;
    if (path && rehearses)
        tk__rehearse_export(self, state, path);
    else if (path)
        tk__export_model(self, state, path);
    tk__free(tk, path);
}

TK__PRIVATE void tk__exporter_destroy(tk_context *tk, void *user) {
    tk__exporter *self = (tk__exporter *)user;
    tk__drop_export_sample(tk, self);
    for (int i = 0; i < self->copy_count; i++)
        tk__free(tk, self->copies[i]);
    tk__stop_using(self->desc.c.encoder);
}

TK__PRIVATE void tk__copy_export_desc(tk_context *tk, tk__exporter *self) {
    tk_export_callback_desc *desc = &self->desc;
    const char **texts[4 + 2 * TK_MAX_ONNX_AXES] = {&desc->path, &desc->onnx.outputs, &desc->c.name,
                                                    &desc->c.output};
    for (int i = 0; i < TK_MAX_ONNX_AXES; i++) {
        texts[4 + 2 * i] = &desc->onnx.axes[i].input;
        texts[5 + 2 * i] = &desc->onnx.axes[i].name;
    }
    for (int i = 0; i < TK__COUNT_OF(texts); i++) {
        self->copies[self->copy_count] = tk__copy_text(tk, *texts[i]);
        *texts[i] = (const char *)self->copies[self->copy_count++];
    }
    const float **arrays[] = {&desc->c.mean, &desc->c.deviation};
    size_t size = (size_t)tk__int_or(desc->c.channels, 1) * sizeof(float);
    for (int i = 0; i < TK__COUNT_OF(arrays); i++) {
        self->copies[self->copy_count] = *arrays[i] ? tk__duplicate(tk, *arrays[i], size) : NULL;
        *arrays[i] = (const float *)self->copies[self->copy_count++];
    }
}

// TK_EXPORT_AUTO if the ending is none of ours.
TK__PRIVATE tk_export_format tk__export_format_of(const char *path) {
    const char *ending = tk__text_or(strrchr(path, '.'), "");
    for (int i = TK_EXPORT_ONNX; i <= TK_EXPORT_SAFETENSORS; i++) {
        if (strcmp(ending, tk__export_endings[i]) == 0)
            return (tk_export_format)i;
    }
    return TK_EXPORT_AUTO;
}

TK__PRIVATE bool tk__check_export_desc(tk_context *tk, const tk_export_callback_desc *desc) {
    const tk_c_export_desc *c = &desc->c;
    bool has_c_options = c->name || c->output || c->encoder || c->mean || c->deviation;
    bool has_onnx_options =
        desc->onnx.outputs || desc->onnx.fixed_batch || desc->onnx.axes[0].input;
    return tk__check_given(tk, !desc->path || desc->path[0], "the path") &&
           tk__check(tk, desc->format != TK_EXPORT_AUTO, TK_ERR_ARGUMENT,
                     "\"%s\" does not end in .onnx, .c or .safetensors: give the format",
                     desc->path) &&
           tk__check_range(tk, "the format", desc->format, TK_EXPORT_ONNX, TK_EXPORT_SAFETENSORS) &&
           tk__check(tk,
                     (!has_c_options || desc->format == TK_EXPORT_C) &&
                         (!has_onnx_options || desc->format == TK_EXPORT_ONNX),
                     TK_ERR_ARGUMENT, "the format is %s, but options for another are given",
                     tk__export_endings[desc->format] + 1) &&
           tk__check_range(tk, "channels", c->channels, 0, TK__C_MAX_WEIGHTS) &&
           (!c->encoder || tk__check_object(tk, c->encoder, "the encoder"));
}

// It has a saver's turn, and so comes after whatever puts the final weights in.
TK_API tk_callback *tk_export_callback(tk_context *tk, const tk_export_callback_desc *desc) {
    TK__OPTIONS(tk_export_callback_desc, options, desc);
    if (options.format == TK_EXPORT_AUTO)
        options.format = options.path ? tk__export_format_of(options.path) : TK_EXPORT_ONNX;
    if (!tk__enter(tk, __func__) || !tk__check_export_desc(tk, &options))
        return NULL;
    tk__exporter *self = TK__NEW_CALLBACK(tk, tk__exporter, "ExportForInference", TK__TURN_SAVER,
                                          tk__exporter_event);
    if (!self)
        return NULL;
    tk__text usual_path = tk__format("{run_name}/model%s", tk__export_endings[options.format]);
    self->base.destroy = tk__exporter_destroy;
    self->base.writes_files = true;
    self->desc = options;
    self->desc.path = tk__text_or(options.path, usual_path.text);
    tk__use(options.c.encoder);
    tk__copy_export_desc(tk, self);
    if (options.sample)
        tk__keep_export_sample(tk, self, options.sample);
    return (tk_callback *)tk__finish_object(tk, self);
}
