// The settings of a generation: the desc, on top of those that came with the model.
#pragma once

#include "api/generation.h"
#include "formats/json.h"
#include "nn/kept_files.h"

typedef struct tk__generate_settings {
    tk_generate_desc options; // a temperature of zero now means no draws
    // transformers' older settings count from the start of the prompt.
    double min_length;
    double max_length;
    bool forces_only_second_token;
} tk__generate_settings;

// -1 stands for no token.
TK__PRIVATE bool tk__check_whole_option(tk_context *tk, const char *name, tk_optional option,
                                        int lowest) {
    double value = tk__optional_or(option, 0);
    return tk__check_range(tk, name, value, lowest, INT32_MAX) &&
           tk__check(tk, value == floor(value), TK_ERR_ARGUMENT,
                     "%s is %s, but must be a whole number", name, tk__number(value).text);
}

TK__PRIVATE bool tk__asks_for_draws(const tk_generate_desc *options) {
    return !options->greedy &&
           (options->temperature > 0 || options->top_k > 0 || options->top_p > 0);
}

TK__PRIVATE bool tk__check_generate_options(tk_context *tk, const tk_generate_desc *options) {
    for (int i = 0; i < TK_MAX_END_TOKENS; i++) {
        if (!tk__check_whole_option(tk, "an end token", options->end_tokens[i], -1))
            return false;
    }
    return tk__check_range(tk, "max_new_tokens", options->max_new_tokens, 0, DBL_MAX) &&
           tk__check_whole_option(tk, "min_new_tokens", options->min_new_tokens, 0) &&
           tk__check_range(tk, "temperature", options->temperature, 0, DBL_MAX) &&
           tk__check_range(tk, "top_k", options->top_k, 0, DBL_MAX) &&
           tk__check_range(tk, "top_p", options->top_p, 0, 1) &&
           tk__check_range(tk, "repetition_penalty", options->repetition_penalty, 0, FLT_MAX) &&
           tk__check_whole_option(tk, "no_repeat_ngram_size", options->no_repeat_ngram_size, 0) &&
           tk__check_range(tk, "num_beams", options->num_beams, 0, 1024) &&
           tk__check_range(tk, "length_penalty", tk__optional_or(options->length_penalty, 1), -10,
                           10) &&
           tk__check_range(tk, "early_stopping", options->early_stopping, 0, TK_BEAM_STOP_NEVER) &&
           tk__check_whole_option(tk, "start_token", options->start_token, 0) &&
           tk__check_whole_option(tk, "forced_first_token", options->forced_first_token, -1) &&
           tk__check_whole_option(tk, "forced_last_token", options->forced_last_token, -1) &&
           tk__check_range(tk, "window", options->window, 0, DBL_MAX) &&
           tk__check_range(tk, "batch_size", options->batch_size, 0, DBL_MAX) &&
           tk__check(tk, options->num_beams <= 1 || !tk__asks_for_draws(options), TK_ERR_ARGUMENT,
                     "num_beams is %d, but beam search does not go with sampling",
                     options->num_beams);
}

// The value of `key`, unless it is left out or null.
TK__PRIVATE const tk__json *tk__model_setting(const tk__json *config, const char *key) {
    TK__FOR_ITEMS (item, config) {
        if (strcmp(item->key, key) == 0 && item->kind != TK__JSON_NULL)
            return item;
    }
    return NULL;
}

// Gives an option that is not set the model's number, boolean, or list of `capacity` at most.
TK__PRIVATE void tk__inherit_numbers(tk_context *tk, const tk__json *config, const char *key,
                                     tk_optional *options, int capacity) {
    const tk__json *value = options[0].set ? NULL : tk__model_setting(config, key);
    if (!value)
        return;
    bool is_list = value->kind == TK__JSON_ARRAY;
    for (int64_t i = 0; i < (is_list ? value->count : 1); i++) {
        const tk__json *item = value + is_list + i;
        bool is_number = item->kind == TK__JSON_NUMBER || item->kind == TK__JSON_BOOLEAN;
        if (!tk__check(tk, is_number && fabs(item->number) <= INT32_MAX, TK_ERR_FORMAT,
                       "\"%s\" must be a number within 32 bits", key) ||
            !tk__check(tk, i < capacity, TK_ERR_FORMAT, "\"%s\" has %lld values, but can have %d",
                       key, (long long)value->count, capacity))
            return;
        options[i] = TK_SET(item->number);
    }
}

// `given`, unless that is zero; then the model's number, or else `fallback`.
TK__PRIVATE double tk__inherit(tk_context *tk, const tk__json *config, const char *key,
                               double given, double fallback) {
    tk_optional option = {NULL, given != 0, given};
    tk__inherit_numbers(tk, config, key, &option, 1);
    return tk__optional_or(option, fallback);
}

// Draws that the desc asks for win over the model's beams, and its beams over the model's draws.
TK__PRIVATE void tk__inherit_search(tk_context *tk, const tk__json *config,
                                    tk_generate_desc *options) {
    bool draws = tk__asks_for_draws(options);
    bool model_draws = tk__inherit(tk, config, "do_sample", 0, 0) != 0;
    bool may_draw = !options->greedy && options->num_beams <= 1;
    if (!draws)
        options->num_beams = (int)tk__inherit(tk, config, "num_beams", options->num_beams, 1);
    if (draws || (model_draws && may_draw)) {
        options->temperature = tk__inherit(tk, config, "temperature", options->temperature, 1);
        options->top_k = (int)tk__inherit(tk, config, "top_k", options->top_k, 50 * model_draws);
        options->top_p = tk__inherit(tk, config, "top_p", options->top_p, 1);
        options->top_p = options->top_p == 0 ? DBL_MIN : options->top_p; // the likeliest stays
    } else {
        options->temperature = 0;
    }
    options->num_beams = tk__int_or(options->num_beams, 1);
    tk__inherit_numbers(tk, config, "length_penalty", &options->length_penalty, 1);
    const tk__json *word = tk__json_member(config, "early_stopping", TK__JSON_STRING);
    if (options->early_stopping != TK_BEAM_STOP_DEFAULT)
        return;
    if (word && strcmp(word->text, "never") == 0)
        options->early_stopping = TK_BEAM_STOP_NEVER;
    else if (tk__inherit(tk, config, "early_stopping", 0, 0) != 0)
        options->early_stopping = TK_BEAM_STOP_AT_ONCE;
}

TK__PRIVATE void tk__inherit_rules(tk_context *tk, const tk__json *config,
                                   tk__generate_settings *settings) {
    tk_generate_desc *options = &settings->options;
    options->max_new_tokens =
        (int)tk__inherit(tk, config, "max_new_tokens", options->max_new_tokens, 0);
    settings->max_length = tk__inherit(tk, config, "max_length", 0, 0);
    tk__inherit_numbers(tk, config, "min_new_tokens", &options->min_new_tokens, 1);
    settings->min_length = tk__inherit(tk, config, "min_length", 0, 0);
    options->repetition_penalty =
        tk__inherit(tk, config, "repetition_penalty", options->repetition_penalty, 1);
    tk__inherit_numbers(tk, config, "no_repeat_ngram_size", &options->no_repeat_ngram_size, 1);
    settings->forces_only_second_token = !options->forced_first_token.set;
    tk__inherit_numbers(tk, config, "forced_bos_token_id", &options->forced_first_token, 1);
    tk__inherit_numbers(tk, config, "forced_eos_token_id", &options->forced_last_token, 1);
}

// Fails for a setting that is not implemented, and would change the result of this search.
TK__PRIVATE void tk__refuse_other_settings(tk_context *tk, const tk__json *config,
                                           const tk_generate_desc *options) {
    enum {
        ALWAYS,
        IN_DRAWS,
        IN_BEAMS
    };
    static const struct {
        const char *key;
        int neutral; // the number that turns it off
        int matters;
    } others[] = {
        {"bad_words_ids", 0, ALWAYS},
        {"begin_suppress_tokens", 0, ALWAYS},
        {"constraints", 0, ALWAYS},
        {"dola_layers", 0, ALWAYS},
        {"encoder_no_repeat_ngram_size", 0, ALWAYS},
        {"encoder_repetition_penalty", 1, ALWAYS},
        {"exponential_decay_length_penalty", 0, ALWAYS},
        {"force_words_ids", 0, ALWAYS},
        {"forced_decoder_ids", 0, ALWAYS},
        {"guidance_scale", 1, ALWAYS},
        {"max_time", 0, ALWAYS},
        {"num_return_sequences", 1, ALWAYS},
        {"penalty_alpha", 0, ALWAYS},
        {"sequence_bias", 0, ALWAYS},
        {"stop_strings", 0, ALWAYS},
        {"suppress_tokens", 0, ALWAYS},
        {"token_healing", 0, ALWAYS},
        {"watermarking_config", 0, ALWAYS},
        {"epsilon_cutoff", 0, IN_DRAWS},
        {"eta_cutoff", 0, IN_DRAWS},
        {"min_p", 0, IN_DRAWS},
        {"top_h", 0, IN_DRAWS},
        {"typical_p", 1, IN_DRAWS},
        {"num_beam_groups", 1, IN_BEAMS},
        {"renormalize_logits", 0, IN_BEAMS},
    };
    bool applies[] = {true, options->temperature > 0, options->num_beams > 1};
    for (int i = 0; i < TK__COUNT_OF(others); i++) {
        const tk__json *value = tk__model_setting(config, others[i].key);
        bool is_off = !value || (value->kind != TK__JSON_STRING && value->count == 0 &&
                                 value->number == others[i].neutral);
        if (!is_off && applies[others[i].matters])
            tk__raise(tk, TK_ERR_FORMAT,
                      "\"%s\" is not implemented; ignore_model_settings goes on without it",
                      others[i].key);
    }
}

// Completes `settings->options`, which starts as the user's desc.
TK__PRIVATE bool tk__complete_generate_settings(tk_context *tk, const tk_module *model,
                                                tk__generate_settings *settings) {
    tk_generate_desc *options = &settings->options;
    if (!tk__check_generate_options(tk, options) ||
        !tk__check(tk, !model->language.cannot_generate, TK_ERR_ARGUMENT,
                   "%s does not predict next tokens: that takes the head TK_HEAD_CAUSAL_LM or "
                   "TK_HEAD_SEQ2SEQ_LM",
                   model->type))
        return false;
    const tk__json nothing = {TK__JSON_OBJECT, NULL, NULL, 0, 0, 1, 0, 0};
    const tk__json *config = &nothing;
    tk__json_document document = TK__ZERO;
    tk__input file = TK__ZERO;
    bool has_file = tk__find_kept_file(model, "generation_config.json", &file) ||
                    tk__find_kept_file(model, "config.json", &file);
    if (has_file && tk__json_parse(tk, &file, 0, file.size, &document) &&
        tk__check(tk, document.values->kind == TK__JSON_OBJECT, TK_ERR_FORMAT,
                  "the settings must be a JSON object"))
        config = document.values;
    tk__inherit_numbers(tk, config, "eos_token_id", options->end_tokens, TK_MAX_END_TOKENS);
    if (model->language.has_encoder) {
        tk__inherit_numbers(tk, config, "decoder_start_token_id", &options->start_token, 1);
        tk__inherit_numbers(tk, config, "bos_token_id", &options->start_token, 1);
    }
    config = options->ignore_model_settings ? &nothing : config;
    tk__inherit_search(tk, config, options);
    tk__inherit_rules(tk, config, settings);
    options->greedy = options->temperature == 0;
    tk__refuse_other_settings(tk, config, options);
    tk__check_generate_options(tk, options);
    if (has_file && tk_failed(tk))
        tk__extend_error(tk, " (in the model's %s)", file.name);
    tk__json_free(tk, &document);
    return !tk_failed(tk);
}
