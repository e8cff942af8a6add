// Logged values: adding them up over batches, looking them up, and saving them.
#pragma once

#include "nn/weight_files.h"
#include "train/trainer.h"

TK__PRIVATE tk_result *tk__find_result(const tk_trainer *trainer, const char *name) {
    for (int i = 0; i < trainer->result_count; i++) {
        if (strcmp(trainer->results[i].name, name) == 0)
            return &trainer->results[i];
    }
    return NULL;
}

TK_API void tk_log_metric(tk_trainer *trainer, const char *name, double value) {
    tk_context *tk = tk__enter_object(trainer, __func__);
    if (!tk || !tk__check_given(tk, name && name[0], "the name"))
        return;
    tk_result *known = tk__find_result(trainer, name);
    if (known) {
        known->value = value;
        return;
    }
    tk_result *results =
        (tk_result *)tk__grow(tk, trainer->results, trainer->result_count, sizeof *results);
    if (!results)
        return;
    trainer->results = results;
    tk_result result = {(const char *)tk__duplicate(tk, name, strlen(name) + 1), value};
    if (result.name)
        results[trainer->result_count++] = result;
}

TK__PRIVATE double tk__latest(tk_context *tk, const tk_trainer *trainer, const char *name) {
    const tk_result *result = tk__find_result(trainer, name);
    if (result)
        return result->value;
    tk__text names = TK__ZERO;
    for (int i = 0; i < trainer->result_count; i++)
        tk__append_item(&names, trainer->results[i].name);
    tk__raise(tk, TK_ERR_ARGUMENT, "\"%s\" has not been logged; these have: %s", name,
              names.text[0] ? names.text : "none");
    return (double)NAN;
}

TK_API double tk_latest(tk_trainer *trainer, const char *name) {
    tk_context *tk = tk__enter_object(trainer, __func__);
    return tk && tk__check_given(tk, name != NULL, "the name") ? tk__latest(tk, trainer, name)
                                                               : (double)NAN;
}

TK_API tk_results tk_all_results(const tk_trainer *trainer) {
    tk_results results = {trainer ? trainer->results : NULL, trainer ? trainer->result_count : 0};
    return results;
}

TK__PRIVATE void tk__log_under(tk_trainer *trainer, const char *label, const char *name,
                               double value) {
    tk_log_metric(trainer, tk__format("%s/%s", label, name).text, value);
}

TK__PRIVATE void tk__log_speed(tk_trainer *trainer, const char *label, const tk_timestamp *done,
                               double seconds) {
    tk__log_under(trainer, label, "runtime", seconds);
    tk__log_under(trainer, label, "samples_per_second", (double)done->sample / seconds);
    tk__log_under(trainer, label, "steps_per_second", (double)done->batch / seconds);
}

TK__PRIVATE void tk__reset_tally(const tk_trainer *trainer, tk__tally *tally) {
    tally->term_count = 0;
    tally->has_metrics = false;
    for (int i = 0; i < trainer->metric_count; i++)
        memset(tally->counts[i], 0, (size_t)trainer->metrics[i]->desc.counts * sizeof(double));
}

TK__PRIVATE void tk__tally_terms(tk_context *tk, tk__tally *tally, const tk_loss_terms *terms) {
    for (const tk_loss_term *term = terms->terms; term < terms->terms + terms->count; term++) {
        tk__term_total *total = tally->terms;
        while (total < tally->terms + tally->term_count && strcmp(total->name, term->name) != 0)
            total++;
        if (total == tally->terms + tally->term_count) {
            if (!tk__check(tk, tally->term_count < TK_MAX_LOSS_TERMS, TK_ERR_ARGUMENT,
                           "the loss's terms have more than %d names", TK_MAX_LOSS_TERMS))
                return;
            memset(total, 0, sizeof *total);
            memcpy(total->name, term->name, strlen(term->name));
            tally->term_count++;
        }
        if (term->denominator > 0)
            total->sum += term->coefficient * tk_item(tk, term->sum);
        total->denominator += term->denominator;
    }
}

TK__PRIVATE void tk__tally_metrics(const tk_trainer *trainer, tk__tally *tally) {
    const tk_state *state = &trainer->state;
    if (trainer->guesses_metrics &&
        !tk__is_classification(state->tk, &state->batch, &state->outputs))
        return;
    tally->has_metrics = true;
    for (int i = 0; i < trainer->metric_count; i++)
        tk__update_counts(trainer->metrics[i], tally->counts[i], &state->batch, &state->outputs);
}

TK__PRIVATE double tk__term_value(const tk__term_total *total) {
    return total->denominator > 0 ? total->sum / total->denominator : 0;
}

TK__PRIVATE double tk__mean_loss(const tk__tally *tally) {
    double loss = 0;
    for (int i = 0; i < tally->term_count; i++)
        loss += tk__term_value(&tally->terms[i]);
    return loss;
}

// Logs the loss as `loss_name`, each of several terms under that, and the metrics.
TK__PRIVATE void tk__log_tally(tk_trainer *trainer, const tk__tally *tally, const char *label,
                               const char *loss_name) {
    tk_log_metric(trainer, loss_name, tk__mean_loss(tally));
    for (int i = 0; tally->term_count > 1 && i < tally->term_count; i++)
        tk__log_under(trainer, loss_name, tally->terms[i].name, tk__term_value(&tally->terms[i]));
    for (int i = 0; tally->has_metrics && i < trainer->metric_count; i++)
        tk__log_under(trainer, label, trainer->metrics[i]->name,
                      tk__value_of_counts(trainer->metrics[i], tally->counts[i]));
}

TK__PRIVATE void tk__add_result_to_json(tk_context *tk, tk__bytes *json, const tk_result *result) {
    char *key = tk__check_given(tk, result->name != NULL, "a result's name")
                    ? tk__concatenate(tk, result->name, "", "")
                    : NULL;
    if (!key)
        return;
    for (char *slash = strchr(key, '/'); slash; slash = strchr(slash, '/'))
        *slash = '_';
    tk__json_add_string(tk, json, key);
    tk__bytes_add_text(tk, json, ": ");
    tk__json_add_number(tk, json, result->value);
    tk__free(tk, key);
}

TK__PRIVATE void tk__save_results(tk_context *tk, tk_results results, const char *path) {
    tk__bytes json = TK__ZERO;
    tk__bytes_add_text(tk, &json, "{");
    for (int i = 0; i < results.count; i++) {
        tk__bytes_add_text(tk, &json, i > 0 ? ",\n    " : "\n    ");
        tk__add_result_to_json(tk, &json, &results.items[i]);
    }
    tk__bytes_add_text(tk, &json, "\n}\n");
    tk__output output = TK__ZERO;
    if (!tk_failed(tk) && tk__output_open(tk, path, &output))
        tk__output_write(tk, &output, json.data, json.size);
    tk__output_close(tk, &output);
    tk__bytes_free(tk, &json);
}

TK_API void tk_save_run(tk_module *model, tk_results results, const char *folder) {
    tk_context *tk = tk__enter_object(model, __func__);
    if (!tk || !tk__check_given(tk, folder && folder[0], "the folder") ||
        !tk__check_given(tk, results.items || results.count <= 0, "the array of results"))
        return;
    char *model_path = tk__concatenate(tk, folder, "/", "model.safetensors");
    char *results_path = tk__concatenate(tk, folder, "/", "all_results.json");
    tk_save_weights(model, model_path);
    if (tk__enter(tk, __func__))
        tk__save_results(tk, results, results_path);
    tk__free(tk, model_path);
    tk__free(tk, results_path);
}
