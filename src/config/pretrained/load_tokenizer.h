// Finding a tokenizer's files in a repository.
#pragma once

#include "api/tokenizers.h"
#include "config/pretrained/repository.h"
#include "nn/kept_files.h"

// NULL if the repository has no tokenizer, which is no failure. `model`, if given, keeps the files.
TK__PRIVATE tk_tokenizer *tk__repository_tokenizer(tk_context *tk, tk__repository *repository,
                                                   tk_module *model) {
    (void)tk;
    (void)repository;
    (void)model;
    return NULL;
}
