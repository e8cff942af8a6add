// Telling which settings must not be shown. Loggers write to files and servers that others read.
#pragma once

#include "base/text.h"

// Whether `text` starts with one of `words`, which are in lower case and each end in a bar.
// Returns the length of that word, or 0.
TK__PRIVATE size_t tk__leading_word(const char *text, const char *words) {
    for (; *words; words = strchr(words, '|') + 1) {
        size_t i = 0;
        while (words[i] != '|' && words[i] == text[i] + (text[i] >= 'A' && text[i] <= 'Z' ? 32 : 0))
            i++;
        if (words[i] == '|')
            return i;
    }
    return 0;
}

// "hub_token" is one, but "tokenizer", "max_new_tokens" and a vocabulary's "end_token" are not.
TK__PRIVATE bool tk__is_secret_name(const char *name) {
    for (const char *start = name; *name; name++) {
        bool starts_part = name == start || name[-1] == '/' || name[-1] == '.';
        if (starts_part &&
            tk__leading_word(name, "end_token|bos_token|eos_token|pad_token|unk_token|"))
            name += strlen("end_"); // and then past the "t"
        else if (tk__leading_word(name, "password|passwd|secret|credential|authorization|apikey|"
                                        "api_key|api-key|access_key|private_key|") ||
                 (tk__leading_word(name, "token|") && (!name[5] || name[5] == '.')))
            return true;
    }
    return false;
}

// A URL with a user or with a key in its query, or a long word that starts as known tokens do.
TK__PRIVATE bool tk__holds_secret(const char *text) {
    for (const char *at = text; *at; at++) {
        bool starts_word = at == text || strchr(" \"'=:,", at[-1]);
        if ((tk__starts_with(at, "://") && at[3 + strcspn(at + 3, "@/ ")] == '@') ||
            (strchr("?&_-", *at) &&
             tk__leading_word(at + 1, "token=|key=|secret=|password=|sig=|signature=|")))
            return true;
        size_t prefix =
            starts_word ? tk__leading_word(at, "hf_|ghp_|github_pat_|sk-|akia|eyj|bearer |") : 0;
        if (prefix > 0 && strcspn(at + prefix, " /.") >= 16)
            return true;
    }
    return false;
}

// What to show for the setting `name`.
TK__PRIVATE const char *tk__unless_secret(const char *name, const char *text) {
    return tk__is_secret_name(name) || tk__holds_secret(text) ? "(hidden)" : text;
}
