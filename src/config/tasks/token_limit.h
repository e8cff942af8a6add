// How many tokens a pretrained model takes.
#pragma once

#include "api/task_data.h"
#include "base/print.h"
#include "nn/module.h"

TK_API int tk_token_limit(tk_pretrained pretrained, int wanted, const char *flag) {
    tk_context *tk = tk__enter_object(pretrained.model, __func__);
    if (!tk || !tk__check_range(tk, tk__text_or(flag, "the length"), wanted, 0, INT_MAX))
        return 0;
    // A model without a table of positions, such as T5, takes more than its tokenizer says.
    int most = pretrained.model->language.positions;
    int trained_on =
        pretrained.tokenizer ? tk_tokenizer_info_of(pretrained.tokenizer).max_length : 0;
    if (trained_on > 0 && (most > 0 ? trained_on < most : wanted == 0))
        most = trained_on;
    if (most == 0 || (wanted > 0 && wanted <= most))
        return wanted;
    if (wanted > 0 && flag)
        tk__print_line(tk, tk__format("%s is %d, but the model takes at most %d tokens: using that",
                                      flag, wanted, most));
    return most;
}
