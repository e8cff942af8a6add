// Which family serves which head.
#pragma once

#include "config/names.h"
#include "models/families/bart.h"
#include "models/families/distilbert.h"
#include "models/families/gpt2.h"
#include "models/families/llama.h"
#include "models/families/resnet.h"
#include "models/families/roberta.h"
#include "models/families/t5.h"
#include "models/families/vit.h"
#include "models/families/wav2vec2.h"

typedef struct tk__architecture {
    const tk__family *family;
    tk_head head;
    const char *suffix; // of the class in transformers, with any other names after bars
} tk__architecture;

// A family's rows stand together.
static const tk__architecture tk__architectures[] = {
    {&tk__bert_family, TK_HEAD_NONE, "Model"},
    {&tk__bert_family, TK_HEAD_MASKED_LM, "ForMaskedLM|ForPreTraining"},
    {&tk__bert_family, TK_HEAD_SEQUENCE_CLASSIFICATION, "ForSequenceClassification"},
    {&tk__bert_family, TK_HEAD_TOKEN_CLASSIFICATION, "ForTokenClassification"},
    {&tk__bert_family, TK_HEAD_MULTIPLE_CHOICE, "ForMultipleChoice"},
    {&tk__bert_family, TK_HEAD_QUESTION_ANSWERING, "ForQuestionAnswering"},
    {&tk__distilbert_family, TK_HEAD_NONE, "Model"},
    {&tk__distilbert_family, TK_HEAD_MASKED_LM, "ForMaskedLM"},
    {&tk__distilbert_family, TK_HEAD_SEQUENCE_CLASSIFICATION, "ForSequenceClassification"},
    {&tk__distilbert_family, TK_HEAD_TOKEN_CLASSIFICATION, "ForTokenClassification"},
    {&tk__distilbert_family, TK_HEAD_MULTIPLE_CHOICE, "ForMultipleChoice"},
    {&tk__distilbert_family, TK_HEAD_QUESTION_ANSWERING, "ForQuestionAnswering"},
    {&tk__roberta_family, TK_HEAD_NONE, "Model"},
    {&tk__roberta_family, TK_HEAD_MASKED_LM, "ForMaskedLM"},
    {&tk__roberta_family, TK_HEAD_SEQUENCE_CLASSIFICATION, "ForSequenceClassification"},
    {&tk__roberta_family, TK_HEAD_TOKEN_CLASSIFICATION, "ForTokenClassification"},
    {&tk__roberta_family, TK_HEAD_MULTIPLE_CHOICE, "ForMultipleChoice"},
    {&tk__roberta_family, TK_HEAD_QUESTION_ANSWERING, "ForQuestionAnswering"},
    {&tk__gpt2_family, TK_HEAD_NONE, "Model"},
    {&tk__gpt2_family, TK_HEAD_CAUSAL_LM, "LMHeadModel"},
    {&tk__vit_family, TK_HEAD_NONE, "Model"},
    {&tk__vit_family, TK_HEAD_IMAGE_CLASSIFICATION, "ForImageClassification"},
    {&tk__resnet_family, TK_HEAD_NONE, "Model"},
    {&tk__resnet_family, TK_HEAD_IMAGE_CLASSIFICATION, "ForImageClassification"},
    {&tk__wav2vec2_family, TK_HEAD_NONE, "Model"},
    {&tk__wav2vec2_family, TK_HEAD_CTC, "ForCTC"},
    {&tk__wav2vec2_family, TK_HEAD_AUDIO_CLASSIFICATION, "ForSequenceClassification"},
    {&tk__llama_family, TK_HEAD_NONE, "Model"},
    {&tk__llama_family, TK_HEAD_CAUSAL_LM, "ForCausalLM"},
    {&tk__t5_family, TK_HEAD_NONE, "Model"},
    {&tk__t5_family, TK_HEAD_SEQ2SEQ_LM, "ForConditionalGeneration|WithLMHeadModel"},
    {&tk__bart_family, TK_HEAD_NONE, "Model"},
    {&tk__bart_family, TK_HEAD_SEQ2SEQ_LM, "ForConditionalGeneration"},
};

#define TK__FOR_ARCHITECTURES(row)                                                                 \
    for (const tk__architecture *row = tk__architectures;                                          \
         row < tk__architectures + TK__COUNT_OF(tk__architectures); row++)

// In the order of tk_head.
#define TK__HEAD_CHOICES                                                                           \
    "as_saved|none|causal_lm|masked_lm|sequence_classification|token_classification|"              \
    "multiple_choice|question_answering|seq2seq_lm|image_classification|audio_classification|ctc"

TK__PRIVATE tk__text tk__head_name(tk_head head) {
    return tk__first_name(tk__names_from(TK__HEAD_CHOICES, (int)head));
}

TK__PRIVATE const tk__family *tk__find_family(const char *model_type) {
    TK__FOR_ARCHITECTURES(row) {
        if (strcmp(row->family->model_type, model_type) == 0)
            return row->family;
    }
    return NULL;
}

TK__PRIVATE const tk__architecture *tk__find_architecture(const tk__family *family, tk_head head) {
    TK__FOR_ARCHITECTURES(row) {
        if (row->head == head && strcmp(row->family->model_type, family->model_type) == 0)
            return row;
    }
    return NULL;
}

// The row of a class such as "GPT2LMHeadModel", or NULL.
TK__PRIVATE const tk__architecture *tk__find_class(const tk__family *family, const char *name) {
    TK__FOR_ARCHITECTURES(row) {
        if (row->family == family && tk__starts_with(name, family->class_prefix) &&
            tk__is_among(name + strlen(family->class_prefix), row->suffix))
            return row;
    }
    return NULL;
}

TK__PRIVATE tk__text tk__class_name(const tk__pretrained_settings *settings) {
    const tk__architecture *row = tk__find_architecture(settings->family, settings->head);
    return tk__format("%s%s", settings->family->class_prefix, tk__first_name(row->suffix).text);
}

TK__PRIVATE tk__text tk__list_of_families(void) {
    tk__text list = TK__ZERO;
    TK__FOR_ARCHITECTURES(row) {
        if (row == tk__architectures || row->family != row[-1].family)
            tk__append_item(&list, row->family->model_type);
    }
    return list;
}

TK__PRIVATE tk__text tk__list_of_heads(const tk__family *family) {
    tk__text list = TK__ZERO;
    TK__FOR_ARCHITECTURES(row) {
        if (row->family == family)
            tk__append_item(&list, tk__head_name(row->head).text);
    }
    return list;
}

// Whether the head's outputs are classes that config.json names.
TK__PRIVATE bool tk__has_labels(tk_head head) {
    return head == TK_HEAD_SEQUENCE_CLASSIFICATION || head == TK_HEAD_TOKEN_CLASSIFICATION ||
           head == TK_HEAD_IMAGE_CLASSIFICATION || head == TK_HEAD_AUDIO_CLASSIFICATION;
}
