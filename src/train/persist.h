// What a checkpoint holds of a trainer: each function here both saves and loads its part.
#pragma once

#include "base/folder.h"
#include "train/clock.h"
#include "train/results.h"
#include "train/saved_fields.h"

TK__PRIVATE void tk__persist_count(tk_archive *archive, const char *name, void *count) {
    tk__archive_array(archive, name, TK_DTYPE_I64, count, 1);
}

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
                  "\"%s\" is of another run: it was trained with %.40s, not %s; ignore_keys can "
                  "leave out \"optimizer\"",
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

// The part of the trainer that loading checks before it takes it.
typedef struct tk__progress {
    tk_timestamp time;
    tk__text duration;
    int64_t stops;
    int64_t microbatch_size;
    int64_t counts_first;
    int64_t dataset_size;
    tk__tally epoch; // its terms
    tk__result_table results;
    int64_t passed_over;
    tk__skips skips;
} tk__progress;

TK__PRIVATE void tk__persist_terms(tk_archive *archive, tk__tally *tally) {
    int count = archive->file ? TK_MAX_LOSS_TERMS : tally->term_count;
    for (tally->term_count = 0; tally->term_count < count; tally->term_count++) {
        tk__term_total *term = &tally->terms[tally->term_count];
        archive->prefix = tk__format("epoch_loss.%d.", tally->term_count);
        if (!tk__archive_text(archive, "name", term->name, sizeof term->name))
            return;
        tk__archive_array(archive, "sum", TK_DTYPE_F64, &term->sum, 1);
        tk__archive_array(archive, "denominator", TK_DTYPE_F64, &term->denominator, 1);
    }
}

// The names lie back to back, in their order, each with its closing zero.
TK__PRIVATE void tk__persist_results(tk_archive *archive, tk__result_table *table) {
    tk_context *tk = archive->tk;
    tk__bytes names = TK__ZERO;
    archive->prefix = tk__format("results.");
    for (int i = 0; i < table->count; i++)
        tk__bytes_add(tk, &names, table->items[i].name, strlen(table->items[i].name) + 1);
    if (tk__archive_bytes(archive, "names", &names) && archive->file) {
        TK__FOR_TEXTS (name, &names) {
            tk__set_result(tk, table, name, (double)NAN);
        }
    }
    double *values = TK__NEW(tk, double, table->count);
    for (int i = 0; values && i < table->count; i++)
        values[i] = table->items[i].value;
    tk__archive_array(archive, "values", TK_DTYPE_F64, values, table->count);
    for (int i = 0; values && i < table->count; i++)
        table->items[i].value = values[i];
    tk__free(tk, values);
    tk__bytes_free(tk, &names);
}

TK__PRIVATE tk__progress tk__progress_of(const tk_trainer *trainer) {
    const tk_loader *loader = trainer->train_loader;
    tk__progress progress = {trainer->state.time,
                             tk__time_text(trainer->duration),
                             tk__atomic_load(&trainer->stops),
                             trainer->state.microbatch_size,
                             trainer->counts_first,
                             loader ? loader->recipe.desc.dataset->size : 0,
                             trainer->epoch_tally,
                             trainer->results,
                             trainer->passed_over,
                             {trainer->skipped, {""}}};
    for (int i = 0; loader && i < TK_SKIPPED_ERRORS; i++)
        tk__note_skipped_error(&progress.skips, loader->skips.errors[i]);
    return progress;
}

// Only a run that has skipped samples has these entries.
TK__PRIVATE void tk__persist_skips(tk_archive *archive, tk__progress *progress) {
    tk__skips *skips = &progress->skips;
    if (!archive->file && skips->count == 0)
        return;
    if (archive->file) {
        progress->passed_over = 0;
        tk__clear_skips(skips);
    }
    archive->prefix = tk__format("time.");
    tk__persist_count(archive, "passed_over", &progress->passed_over);
    archive->prefix = tk__format("trainer.");
    tk__persist_count(archive, "skipped", &skips->count);
    for (int i = 0; i < TK_SKIPPED_ERRORS && (archive->file || skips->errors[i][0]); i++) {
        tk__archive_text(archive, tk__format("skipped_error.%d", i).text, skips->errors[i],
                         sizeof skips->errors[i]);
        tk__blank_control_bytes(skips->errors[i]);
    }
}

TK__PRIVATE void tk__persist_progress(tk_archive *archive, tk__progress *progress) {
    archive->prefix = tk__format("time.");
    tk__archive_struct(archive, tk__saved_timestamp, &progress->time);
    archive->prefix = tk__format("trainer.");
    tk__archive_text(archive, "duration", progress->duration.text, sizeof progress->duration.text);
    tk__persist_count(archive, "stops", &progress->stops);
    tk__persist_count(archive, "microbatch_size", &progress->microbatch_size);
    tk__persist_count(archive, "counts_first", &progress->counts_first);
    tk__persist_count(archive, "dataset_size", &progress->dataset_size);
    tk__persist_skips(archive, progress);
    tk__persist_terms(archive, &progress->epoch);
    tk__persist_results(archive, &progress->results);
}

// A place within an epoch means nothing in a set of another size.
TK__PRIVATE bool tk__check_progress(const tk_archive *archive, const tk_trainer *trainer,
                                    const tk__progress *loaded) {
    const tk_timestamp *time = &loaded->time;
    int64_t counts[] = {time->iteration,       time->epoch,          time->batch,
                        time->sample,          time->token,          time->batch_in_epoch,
                        time->sample_in_epoch, time->token_in_epoch, loaded->microbatch_size - 1,
                        loaded->passed_over,   loaded->skips.count};
    bool is_sound = time->seconds >= 0 && time->seconds < 1e15;
    for (int i = 0; i < TK__COUNT_OF(counts); i++)
        is_sound = is_sound && counts[i] >= 0 && counts[i] < INT64_MAX / 2;
    int64_t size = tk__progress_of(trainer).dataset_size;
    return (is_sound || tk__bad_input(archive->tk, archive->input, "is damaged: %s",
                                      "its time is out of range")) &&
           tk__check(archive->tk,
                     !trainer->train_loader || time->sample_in_epoch == 0 ||
                         size == loaded->dataset_size,
                     TK_ERR_SHAPE,
                     "\"%s\" is of another run: it is within an epoch of %lld samples, but the "
                     "training set has %lld",
                     archive->input->name, (long long)loaded->dataset_size, (long long)size);
}

// The run may have had another global batch so far. The epoch's batches are then counted anew, and
// a duration in epochs takes those that were trained and those that are left.
TK__PRIVATE void tk__recount_batches(tk_trainer *trainer) {
    const tk_loader *loader = trainer->train_loader;
    tk_timestamp *time = &trainer->state.time;
    int64_t per_epoch = tk_batch_count(loader);
    trainer->extra_batches = 0;
    if (per_epoch > 0 && trainer->skipped == 0) {
        const tk_loader_desc *desc = &loader->recipe.desc;
        int64_t size = tk__round_size(&loader->recipe);
        int64_t samples = tk__max(desc->dataset->size - time->sample_in_epoch, 0);
        int64_t done = per_epoch - (desc->drop_last ? samples / size : tk__ceil_div(samples, size));
        trainer->extra_batches =
            (double)(time->batch - done) - (double)time->epoch * (double)per_epoch;
        time->batch_in_epoch = tk__max(done, time->sample_in_epoch > 0);
    }
    tk__measure_duration(trainer);
}

// A run that was stopped stays so, unless it has a new duration.
TK__PRIVATE void tk__take_progress(tk_trainer *trainer, const tk__progress *loaded) {
    tk_state *state = &trainer->state;
    state->time = loaded->time;
    trainer->previous = loaded->time;
    trainer->has_ended = false;
    trainer->owed_event = TK_EVENT_INIT;
    trainer->counts_first = loaded->counts_first != 0;
    trainer->team.stops =
        loaded->stops && strcmp(loaded->duration.text, tk__time_text(trainer->duration).text) == 0;
    tk__atomic_store(&trainer->stops, trainer->team.stops);
    if (trainer->desc.microbatch_size == TK_AUTO)
        state->microbatch_size =
            (int)tk__min(loaded->microbatch_size, trainer->desc.train.batch_size);
    trainer->skipped = loaded->skips.count;
    trainer->passed_over = loaded->passed_over;
    if (trainer->train_loader) {
        tk__rest_loader(trainer->train_loader); // what it has made ahead may be of another seed
        trainer->train_loader->skips = loaded->skips;
    }
    trainer->epoch_tally = loaded->epoch;
    tk__free_results(state->tk, &trainer->results);
    trainer->results = loaded->results;
    tk__recount_batches(trainer);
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

// All that any value will do for.
TK__PRIVATE void tk__persist_counters(tk_archive *archive, tk_trainer *trainer) {
    tk_context *tk = archive->tk;
    archive->prefix = tk__format("random.");
    tk__persist_count(archive, "seed", &tk->random.seed);
    tk__persist_count(archive, "weight_draws", &tk->random.draws[TK__STREAM_WEIGHTS]);
    tk__persist_count(archive, "op_draws", &tk->random.draws[TK__STREAM_OPS]);
    if (trainer->train_loader)
        tk__persist_count(archive, "loader", &trainer->train_loader->recipe.key);
    archive->prefix = tk__format("trainer.");
    tk__archive_array(archive, "eval_seconds", TK_DTYPE_F64, &trainer->eval_seconds, 1);
    for (int i = 0; i < trainer->evaluator_count; i++) {
        tk__evaluator *evaluator = trainer->evaluators[i];
        archive->prefix = tk__format("evaluator.%s.", evaluator->name);
        tk__persist_count(archive, "evaluated_at", &evaluator->evaluated_at);
        tk__persist_count(archive, "loader", &evaluator->loader->recipe.key);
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

// Callbacks of one name are told apart by their order.
TK__PRIVATE void tk__persist_callbacks(tk_archive *archive, const tk_trainer *trainer) {
    TK__FOR_CALLBACKS (callback, trainer) {
        int earlier = 0;
        for (const tk_callback *other = trainer->first_callback; other != callback;
             other = other->next)
            earlier += strcmp(other->name, callback->name) == 0;
        archive->prefix = tk__format("callback.%s.%d.", callback->name, earlier);
        if (tk__persists_here(archive, callback) && tk__enter(archive->tk, callback->name))
            callback->desc.persist(archive, callback->desc.user);
    }
}

// Fills an archive that has only its context and `ignored`.
TK__PRIVATE void tk__collect_checkpoint(tk_archive *archive, tk_trainer *trainer,
                                        bool weights_only) {
    tk__progress progress = tk__progress_of(trainer);
    archive->prefix = tk__format("model.");
    tk__archive_weights(archive, trainer->state.model, NULL, true);
    if (weights_only)
        return;
    tk__persist_optimizers(archive, &trainer->state);
    tk__persist_progress(archive, &progress);
    tk__persist_counters(archive, trainer);
    tk__persist_callbacks(archive, trainer);
}

// The weights are planned already. Everything else that can fail comes before they change.
TK__PRIVATE void tk__restore_trainer(tk_archive *archive, tk_trainer *trainer) {
    tk__persist_optimizers(archive, &trainer->state);
    tk__persist_counters(archive, trainer);
    archive->defers = false;
    tk__progress progress = tk__progress_of(trainer);
    memset(&progress.results, 0, sizeof progress.results);
    tk__persist_progress(archive, &progress);
    if (!tk_failed(archive->tk) && tk__check_progress(archive, trainer, &progress))
        tk__persist_callbacks(archive, trainer);
    if (tk_failed(archive->tk))
        tk__free_results(archive->tk, &progress.results);
    else
        tk__take_progress(trainer, &progress);
}
