// What a checkpoint holds of a trainer: each function here both saves and loads its part.
#pragma once

#include "train/bookmark.h"
#include "train/saved_fields.h"

// A parameter goes by its name in the model. One from elsewhere goes by its place, with its values.
TK__PRIVATE void tk__persist_parameter(tk_archive *archive, const tk__weight_list *weights,
                                       tk__optimized *parameter, int place) {
    static const char *const moments[TK__MOMENTS] = {"first_moment", "second_moment",
                                                     "mean_gradient"};
    int named = 0;
    while (named < weights->count && weights->items[named].tensor != parameter->weight)
        named++;
    tk__text outer = archive->prefix;
    tk__append(&archive->prefix, "%s.",
               named < weights->count ? weights->items[named].name : tk__format("#%d", place).text);
    if (named == weights->count && (!archive->file || tk__find_entry(archive, "values")))
        tk__archive_block(archive, "values", parameter->weight, &parameter->weight->data);
    if (tk__archive_array(archive, "steps", TK_DTYPE_I64, &parameter->steps, 1)) {
        for (int i = 0; i < TK__MOMENTS; i++)
            tk__archive_block(archive, moments[i], parameter->weight, &parameter->moments[i]);
        if (archive->file)
            tk__plan_change(archive, &parameter->has_moved, NULL, 0);
    }
    archive->prefix = outer;
}

TK__PRIVATE void tk__persist_optimizer(tk_archive *archive, const tk__weight_list *weights,
                                       tk_optimizer *optimizer) {
    const char *type = tk__optimizer_name(optimizer);
    tk__text saved = tk__format("%s", type);
    tk__archive_text(archive, "type", saved.text, sizeof saved.text);
    if (strcmp(saved.text, type) != 0)
        tk__raise(archive->tk, TK_ERR_SHAPE,
                  "\"%s\" is of another run: it was trained with %.40s, not %s; a trainer's "
                  "ignore_keys can leave out \"optimizer\"",
                  archive->input->name, saved.text, type);
    tk__archive_array(archive, "lr", TK_DTYPE_F64, &optimizer->settings.lr, 1);
    for (int i = 0; i < optimizer->count; i++) {
        const tk__tensor *weight = optimizer->parameters[i].weight;
        if (!weight->is_away && !weight->is_copy)
            tk__persist_parameter(archive, weights, &optimizer->parameters[i], i);
    }
}

TK__PRIVATE void tk__persist_optimizers(tk_archive *archive, const tk_state *state) {
    tk__weight_list weights = tk__list_weights(state->tk, state->model);
    for (int i = 0; i < state->optimizer_count; i++) {
        archive->prefix = tk__format("optimizer.%d.", i);
        tk__persist_optimizer(archive, &weights, state->optimizers[i]);
    }
    tk__free(state->tk, weights.items);
}

// The predictions that a metric of ranks keeps.
TK__PRIVATE void tk__persist_pairs(tk_archive *archive, tk__metric_state *state) {
    static const tk__saved_field fields[] = {
        {"scores", TK_DTYPE_F64, offsetof(tk__score_pair, score)},
        {"targets", TK_DTYPE_F32, offsetof(tk__score_pair, target)},
        {"classes", TK_DTYPE_I32, offsetof(tk__score_pair, note)},
        TK__END_SAVED_FIELDS,
    };
    tk_context *tk = archive->tk;
    tk__bytes pairs = TK__ZERO;
    if (!archive->file) {
        pairs.data = (uint8_t *)state->pairs;
        pairs.size = (size_t)state->pair_count * sizeof *state->pairs;
    }
    if (!tk__archive_rows(archive, fields, &pairs, sizeof *state->pairs) || !archive->file)
        return;
    int64_t count = (int64_t)(pairs.size / sizeof *state->pairs);
    tk__plan_change(archive, &state->pairs, pairs.data, 0);
    tk__plan_change(archive, &state->pair_count, tk__duplicate(tk, &count, sizeof count),
                    sizeof count);
    tk__plan_change(archive, &state->pair_capacity, tk__duplicate(tk, &count, sizeof count),
                    sizeof count);
}

// Leaves the prefix at "random.".
TK__PRIVATE void tk__persist_random(tk_archive *archive) {
    tk_context *tk = archive->tk;
    archive->prefix = tk__format("random.");
    tk__archive_count(archive, "seed", &tk->random.seed);
    tk__archive_count(archive, "weight_draws", &tk->random.draws[TK__STREAM_WEIGHTS]);
    tk__archive_count(archive, "op_draws", &tk->random.draws[TK__STREAM_OPS]);
}

// The random streams, the evaluators and the metrics' sums. Any values will do, so none is checked.
TK__PRIVATE void tk__persist_counters(tk_archive *archive, tk_trainer *trainer) {
    tk__persist_random(archive);
    if (trainer->train_loader)
        tk__archive_count(archive, "loader", &trainer->train_loader->recipe.key);
    archive->prefix = tk__format("trainer.");
    tk__archive_array(archive, "eval_seconds", TK_DTYPE_F64, &trainer->eval_seconds, 1);
    for (int i = 0; i < trainer->evaluator_count; i++) {
        tk__evaluator *evaluator = trainer->evaluators[i];
        archive->prefix = tk__format("evaluator.%s.", evaluator->name);
        tk__archive_count(archive, "evaluated_at", &evaluator->evaluated_at);
        tk__archive_count(archive, "loader", &evaluator->loader->recipe.key);
    }
    tk__tally *tally = &trainer->epoch_tally;
    for (int i = 0; i < tally->metric_count; i++) {
        const tk_metric *metric = tally->metrics[i];
        tk__metric_state *state = &tally->states[i];
        archive->prefix = tk__format("epoch_metric.%s.", metric->name);
        tk__archive_array(archive, "counts", TK_DTYPE_F64, state->counts, metric->desc.counts);
        if (metric->keeps_pairs)
            tk__persist_pairs(archive, state);
    }
}

// What savers and loggers remember is of rank 0's files, so no later stage has a say in it.
TK__PRIVATE bool tk__persists_here(const tk_archive *archive, const tk_callback *callback) {
    bool is_of_files = !archive->file && callback->turn >= TK__TURN_SAVER;
    return callback->desc.persist && !callback->is_closed && !callback->is_muted &&
           !(is_of_files && callback->trainer->team.stage > 0);
}

// Checks that entry `index` can be told from the others from `first` on.
TK__PRIVATE void tk__check_entry_name(const tk_archive *archive, int64_t first, int64_t index) {
    const char *name = archive->entries[index].name;
    for (int64_t other = first; other < archive->count; other++) {
        if (other != index && strcmp(name, archive->entries[other].name) == 0)
            tk__raise(archive->tk, TK_ERR_ARGUMENT, "\"%s\" is archived twice", name);
    }
    for (int i = 0; i < archive->module_count; i++) {
        const tk__module_entries *module = &archive->modules[i];
        bool is_weight = index >= module->first && index < module->end;
        if (!is_weight && tk__starts_with(name, module->prefix.text))
            tk__raise(archive->tk, TK_ERR_ARGUMENT,
                      "\"%s\" is archived among the weights \"%s*\": give it another name", name,
                      module->prefix.text);
    }
}

// Refuses names that clash while `persist` saves them, since that file could never be loaded.
TK__PRIVATE void tk__run_persist(tk_archive *archive, void (*persist)(tk_archive *, void *),
                                 void *user) {
    int64_t first = archive->count;
    persist(archive, user);
    for (int64_t i = first; i < archive->count; i++)
        tk__check_entry_name(archive, first, i);
    tk__free(archive->tk, archive->modules);
    archive->modules = NULL;
    archive->module_count = 0;
}

// Callbacks of one name are told apart by their order.
TK__PRIVATE void tk__persist_callbacks(tk_archive *archive, const tk_trainer *trainer) {
    TK__FOR_CALLBACKS (callback, trainer) {
        int earlier = 0;
        for (const tk_callback *other = trainer->first_callback; other != callback;
             other = other->next)
            earlier += strcmp(other->name, callback->name) == 0;
        archive->prefix = tk__format("callback.%s.%d.", callback->name, earlier);
        if (tk__persists_here(archive, callback) && tk__enter(archive->tk, callback->name))
            tk__run_persist(archive, callback->desc.persist, callback->desc.user);
    }
}

// Fills an archive that has only its context and `ignored`.
TK__PRIVATE void tk__collect_checkpoint(tk_archive *archive, tk_trainer *trainer,
                                        bool weights_only) {
    tk__bookmark bookmark = TK__ZERO;
    tk__fill_bookmark(&bookmark, trainer);
    archive->prefix = tk__format("model.");
    tk__archive_weights(archive, trainer->state.model, NULL, true);
    if (weights_only)
        return;
    tk__persist_optimizers(archive, &trainer->state);
    tk__persist_bookmark(archive, &bookmark);
    tk__persist_counters(archive, trainer);
    tk__persist_callbacks(archive, trainer);
}

// The weights are planned already. Everything else that can fail comes before they change.
TK__PRIVATE void tk__restore_trainer(tk_archive *archive, tk_trainer *trainer) {
    tk__persist_optimizers(archive, &trainer->state);
    tk__persist_counters(archive, trainer);
    archive->defers = false;
    tk__bookmark bookmark = TK__ZERO;
    tk__fill_bookmark(&bookmark, trainer);
    memset(&bookmark.results, 0, sizeof bookmark.results);
    tk__persist_bookmark(archive, &bookmark);
    if (!tk_failed(archive->tk) && tk__check_bookmark(archive, trainer, &bookmark))
        tk__persist_callbacks(archive, trainer);
    if (tk_failed(archive->tk))
        tk__free_results(archive->tk, &bookmark.results);
    else
        tk__take_bookmark(trainer, &bookmark);
}
