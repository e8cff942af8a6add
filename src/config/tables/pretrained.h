// The registry's entries for pretrained models and tokenizers. They stand apart from the other
// models, which tk_load_model links.
#pragma once

#include "config/pretrained/families.h"
#include "config/pretrained/load_tokenizer.h"
#include "config/tables/entry.h"

typedef struct tk__pretrained_choice {
    const char *name;
    tk_pretrained_desc desc;
} tk__pretrained_choice;

// clang-format off
#define TK__PRETRAINED_FIELD(member, type, help, choices) \
    TK__FIELD(#member, tk__pretrained_choice, desc.member, TK_FIELD_##type, help, choices, NULL, 0, 0)
// clang-format on

static const tk_field tk__pretrained_fields[] = {
    TK_NAMED_FIELD("name|model_name_or_path", tk__pretrained_choice, name, TEXT,
                   "a folder, or a name on the hub"),
    TK__PRETRAINED_FIELD(head, CHOICE, "default: the one that was saved", TK__HEAD_CHOICES),
    TK__PRETRAINED_FIELD(labels, INT, "the classes of a classifier", NULL),
    TK__PRETRAINED_FIELD(ignore_mismatched_sizes, BOOL, "starts a weight of another shape anew",
                         NULL),
    TK__PRETRAINED_FIELD(config_overrides, TEXT, "changes config.json, as n_layer=2", NULL),
    TK__PRETRAINED_FIELD(revision, TEXT, "a branch, a tag or a commit; default main", NULL),
    TK__PRETRAINED_FIELD(from_scratch, BOOL, "new weights; the name may be a family's", NULL),
    TK_END_FIELDS,
};

TK__PRIVATE void *tk__make_pretrained(tk_context *tk, const void *desc, void *user) {
    const tk__pretrained_choice *choice = (const tk__pretrained_choice *)desc;
    (void)user;
    if (tk__only_counts(tk) && !choice->desc.from_scratch)
        return tk_sequential(tk, NULL, 0); // counts as nothing, since its checkpoint bounds it
    tk_pretrained loaded = tk_from_pretrained(tk, choice->name, &choice->desc);
    tk_release(loaded.tokenizer);
    return loaded.model;
}

typedef struct tk__pretrained_tokenizer_desc {
    const char *name;
} tk__pretrained_tokenizer_desc;

static const tk_field tk__pretrained_tokenizer_fields[] = {
    TK_FIELD(tk__pretrained_tokenizer_desc, name, TEXT, "a folder, or a name on the hub"),
    TK_END_FIELDS,
};

TK__PRIVATE void *tk__make_pretrained_tokenizer(tk_context *tk, const void *desc, void *user) {
    (void)user;
    return tk_load_tokenizer(tk, ((const tk__pretrained_tokenizer_desc *)desc)->name, NULL);
}

static TK__UNUSED const tk_registration tk__pretrained_entries[] = {
    TK__ENTRY("model", "Pretrained", pretrained, tk__pretrained_choice, tk__pretrained_fields,
              "a model of Hugging Face's",
              "{\"name\": \"gpt2\", \"from_scratch\": true, "
              "\"config_overrides\": \"vocab_size=256,n_embd=24,n_layer=1\"}"),
    TK__ENTRY("tokenizer", "PretrainedTokenizer", pretrained_tokenizer,
              tk__pretrained_tokenizer_desc, tk__pretrained_tokenizer_fields,
              "a tokenizer in Hugging Face's files", "{\"name\": \".\"}"),
    TK__END_ENTRIES,
};
