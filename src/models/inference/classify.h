// Strings in, label names and probabilities out.
#pragma once

#include "data/classes.h"
#include "models/inference/texts.h"
#include "nn/labels.h"
#include "tensor/texts.h"

// Room for "LABEL_" and any number.
#define TK__UNNAMED_LABEL_SIZE 20

TK__PRIVATE void tk__keep_logits(const float *output, int64_t length, int64_t width, int index,
                                 void *user) {
    (void)length;
    memcpy((float *)user + index * width, output, (size_t)width * sizeof(float));
}

// As in the pipeline of transformers.
TK__PRIVATE tk_tensor tk__class_probabilities(tk_context *tk,
                                              const tk__pretrained_settings *settings,
                                              tk_tensor logits) {
    if (settings->problem_type == TK__PROBLEM_REGRESSION)
        return logits;
    bool are_independent =
        settings->problem_type == TK__PROBLEM_MULTI_LABEL || settings->labels == 1;
    return are_independent ? tk_sigmoid(tk, logits) : tk_softmax(tk, logits, 1);
}

// The results and their names go with the innermost scope.
TK__PRIVATE const tk_classification *tk__name_classifications(tk_context *tk,
                                                              const tk_module *model,
                                                              const float *probabilities, int count,
                                                              int classes) {
    uint64_t size = (uint64_t)count * sizeof(tk_classification);
    for (int i = 0; i < classes; i++)
        size +=
            tk_label_name(model, i) ? strlen(tk_label_name(model, i)) + 1 : TK__UNNAMED_LABEL_SIZE;
    tk_classification *results = (tk_classification *)tk__allocate_in_scope(tk, size);
    const char **names = results ? TK__NEW(tk, const char *, classes) : NULL;
    if (!names)
        return NULL;
    char *text = (char *)(results + count);
    for (int i = 0; i < classes; i++) {
        tk__text unnamed = tk__format("LABEL_%d", i);
        const char *name = tk__text_or(tk_label_name(model, i), unnamed.text);
        names[i] = (const char *)memcpy(text, name, strlen(name) + 1);
        text += strlen(name) + 1;
    }
    for (int i = 0; i < count; i++) {
        const float *row = probabilities + (int64_t)i * classes;
        int best = tk__index_of_largest(row, classes);
        tk_classification result = {best, names[best], row[best], classes, row};
        results[i] = result;
    }
    tk__free(tk, (const void *)names);
    return results;
}

TK_API const tk_classification *tk_classify(tk_pretrained pretrained, const char *const *texts,
                                            int count, const tk_inference_desc *desc) {
    TK__OPTIONS(tk_inference_desc, options, desc);
    tk_context *tk = tk__enter_object(pretrained.model, __func__);
    tk__text_job job = {pretrained, texts, count, options, false, tk__keep_logits, NULL};
    const tk__pretrained_settings *settings = tk__check_text_job(
        tk, &job, TK_HEAD_SEQUENCE_CLASSIFICATION, "TK_HEAD_SEQUENCE_CLASSIFICATION");
    tk__tensor *logits = settings ? tk__new_tensor(tk, TK_DTYPE_F32,
                                                   TK_SHAPE(count, settings->labels), TK__ROW_MAJOR)
                                  : NULL;
    if (!logits)
        return NULL;
    job.user = logits->data;
    tk__run_on_texts(tk, &job);
    const float *probabilities =
        tk_floats(tk, tk__class_probabilities(tk, settings, logits->handle));
    return tk__enter(tk, __func__) ? tk__name_classifications(tk, pretrained.model, probabilities,
                                                              count, settings->labels)
                                   : NULL;
}
