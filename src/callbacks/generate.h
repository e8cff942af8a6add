// Logs what a language model writes, as it learns.
#pragma once

#include "api/samples.h"
#include "models/generation/text.h"
#include "train/archive.h"
#include "train/clock.h"
#include "train/results.h"

typedef struct tk__generate_callback {
    tk_callback base;
    char *prompts[TK_MAX_PROMPTS];
    int prompt_count;
    tk_tokenizer *tokenizer;
    tk_generate_desc options;
    tk__time interval;
    int64_t done_at;
} tk__generate_callback;

TK__PRIVATE void tk__log_generations(const tk__generate_callback *self, tk_state *state) {
    static const char *const headings[] = {"prompt", "generation"};
    tk_context *tk = state->tk;
    const char *continuations[TK_MAX_PROMPTS];
    const char *cells[2 * TK_MAX_PROMPTS];
    tk_generate_text(state->model, self->tokenizer, (const char *const *)self->prompts,
                     self->prompt_count, continuations, &self->options);
    for (int i = 0; i < self->prompt_count && !tk_failed(tk); i++) {
        cells[2 * i] = tk__repaired_utf8(tk, self->prompts[i], (int64_t)strlen(self->prompts[i]));
        cells[2 * i + 1] = continuations[i];
    }
    tk_text_table table = {2, self->prompt_count, headings, cells};
    TK__OPTIONS(tk_record, record, NULL);
    record.kind = TK_RECORD_TABLE;
    record.name = "generations";
    record.table = table;
    tk_log_record(state->trainer, &record);
    if (tk_failed(tk))
        tk__extend_error(tk, " (in the callback Generate)");
}

TK__PRIVATE void tk__generate_callback_event(tk_state *state, tk_event event, void *user) {
    tk__generate_callback *self = (tk__generate_callback *)user;
    if (!tk__takes_turn(state->trainer, event, self->interval, &self->done_at))
        return;
    tk_scope scope = tk_scope_begin(state->tk);
    tk__log_generations(self, state);
    tk_scope_end(state->tk, scope);
}

TK__PRIVATE void tk__generate_callback_persist(tk_archive *archive, void *user) {
    tk_archive_integers(archive, "done_at", &((tk__generate_callback *)user)->done_at, 1);
}

TK__PRIVATE void tk__generate_callback_destroy(tk_context *tk, void *user) {
    tk__generate_callback *self = (tk__generate_callback *)user;
    for (int i = 0; i < self->prompt_count; i++)
        tk__free(tk, self->prompts[i]);
    tk_drop(tk, self->options.logit_bias);
    tk__stop_using(self->tokenizer);
}

// Each is encoded once here, so that a bad one fails before the training does any work.
TK__PRIVATE void tk__copy_prompts(tk_context *tk, tk__generate_callback *self,
                                  const char *const prompts[TK_MAX_PROMPTS]) {
    tk_scope scope = tk_scope_begin(tk);
    for (int i = 0; i < TK_MAX_PROMPTS && prompts[i]; i++) {
        self->prompts[self->prompt_count++] = tk__copy_text(tk, prompts[i]);
        tk_tensor ids = tk_encode(tk, self->tokenizer, prompts[i]);
        tk__enter(tk, "tk_generate_callback");
        tk__prompt_argument(tk, ids, i);
    }
    tk_scope_end(tk, scope);
}

TK_API tk_callback *tk_generate_callback(tk_context *tk, const tk_generate_callback_desc *desc) {
    TK__OPTIONS(tk_generate_callback_desc, given, desc);
    if (!tk__enter(tk, __func__) || !tk__check_given(tk, given.prompts[0] != NULL, "a prompt") ||
        (given.tokenizer && !tk__check_object(tk, given.tokenizer, "the tokenizer")) ||
        !tk__check_generate_options(tk, &given.options))
        return NULL;
    tk__generate_callback *self = TK__NEW_CALLBACK(tk, tk__generate_callback, "Generate",
                                                   TK__TURN_CALLBACK, tk__generate_callback_event);
    if (!self)
        return NULL;
    self->base.desc.persist = tk__generate_callback_persist;
    self->base.destroy = tk__generate_callback_destroy;
    self->done_at = -1;
    tk__parse_time(tk, "interval", tk__text_or(given.interval, "1ep"), &self->interval);
    self->options = given.options;
    if (given.options.logit_bias.generation != 0)
        self->options.logit_bias = tk_keep(tk, given.options.logit_bias);
    self->tokenizer = given.tokenizer ? given.tokenizer : tk_byte_tokenizer(tk);
    if (given.tokenizer)
        tk__use(self->tokenizer);
    else
        tk__adopt(self->tokenizer);
    tk__copy_prompts(tk, self, given.prompts);
    return (tk_callback *)tk__finish_object(tk, self);
}
