// From the logits of a model for question answering to its answers. See docs/tasks/questions.md.
#pragma once

#include "api/tokenizers.h"

typedef struct tk_answers_desc {
    int count;       ///< the starts and ends tried in each window, and the answers kept; default 20
    int max_length;  ///< of an answer, in tokens; default 30
    bool allow_none; ///< lists the empty answer too, as in SQuAD 2, even if it is one too many
} tk_answers_desc;

typedef struct tk_answer {
    const char *text;
    int32_t start; ///< this and `end` are bytes within the context
    int32_t end;
    float start_logit;
    float end_logit;
    float probability; ///< among the answers of its list
} tk_answer;

typedef struct tk_answers {
    int count;
    const tk_answer *items; ///< the best first, by the sum of the two logits
    const char *text;       ///< of the best that is not empty, or else ""
    double null_odds;       ///< the empty answer's sum, less that one's
} tk_answers;

/// The best spans of `context`, until the innermost scope ends. `windows` are the tokens of a
/// question with that context as its pair, and `logits` [windows, length, 2] the model's "output"
/// for them. The empty answer has the logits of a window's first token, where their sum is least.
TK_API tk_answers tk_best_answers(tk_context *tk, const char *context, tk_tokens windows,
                                  tk_tensor logits, const tk_answers_desc *desc);
