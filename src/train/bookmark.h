// How far a run has come, as a checkpoint holds it. Loading reads this into a copy, and checks that
// before the trainer takes it.
#pragma once

#include "base/folder.h"
#include "train/clock.h"
#include "train/results.h"
#include "train/saved_fields.h"

typedef struct tk__bookmark {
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
} tk__bookmark;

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

TK__PRIVATE int64_t tk__training_set_size(const tk_trainer *trainer) {
    return trainer->train_loader ? trainer->train_loader->recipe.desc.dataset->size : 0;
}

// It fills a zeroed bookmark in place, since a copy would be a fifth of a small chip's stack.
TK__PRIVATE void tk__fill_bookmark(tk__bookmark *bookmark, const tk_trainer *trainer) {
    const tk_loader *loader = trainer->train_loader;
    bookmark->time = trainer->state.time;
    bookmark->duration = tk__time_text(trainer->duration);
    bookmark->stops = tk__atomic_load(&trainer->stops);
    bookmark->microbatch_size = trainer->state.microbatch_size;
    bookmark->counts_first = trainer->counts_first;
    bookmark->dataset_size = tk__training_set_size(trainer);
    bookmark->epoch = trainer->epoch_tally;
    bookmark->results = trainer->results;
    bookmark->passed_over = trainer->passed_over;
    bookmark->skips.count = trainer->skipped;
    for (int i = 0; loader && i < TK_SKIPPED_ERRORS; i++)
        tk__note_skipped_error(&bookmark->skips, loader->skips.errors[i]);
}

// Only a run that has skipped samples has these entries.
TK__PRIVATE void tk__persist_skips(tk_archive *archive, tk__bookmark *bookmark) {
    tk__skips *skips = &bookmark->skips;
    if (!archive->file && skips->count == 0)
        return;
    if (archive->file) {
        bookmark->passed_over = 0;
        tk__clear_skips(skips);
    }
    archive->prefix = tk__format("time.");
    tk__archive_count(archive, "passed_over", &bookmark->passed_over);
    archive->prefix = tk__format("trainer.");
    tk__archive_count(archive, "skipped", &skips->count);
    for (int i = 0; i < TK_SKIPPED_ERRORS && (archive->file || skips->errors[i][0]); i++) {
        tk__archive_text(archive, tk__format("skipped_error.%d", i).text, skips->errors[i],
                         sizeof skips->errors[i]);
        tk__blank_control_bytes(skips->errors[i]);
    }
}

TK__PRIVATE void tk__persist_bookmark(tk_archive *archive, tk__bookmark *bookmark) {
    archive->prefix = tk__format("time.");
    tk__archive_struct(archive, tk__saved_timestamp, &bookmark->time);
    archive->prefix = tk__format("trainer.");
    tk__archive_text(archive, "duration", bookmark->duration.text, sizeof bookmark->duration.text);
    tk__archive_count(archive, "stops", &bookmark->stops);
    tk__archive_count(archive, "microbatch_size", &bookmark->microbatch_size);
    tk__archive_count(archive, "counts_first", &bookmark->counts_first);
    tk__archive_count(archive, "dataset_size", &bookmark->dataset_size);
    tk__persist_skips(archive, bookmark);
    tk__persist_terms(archive, &bookmark->epoch);
    tk__persist_results(archive, &bookmark->results);
}

// A place within an epoch means nothing in a set of another size.
TK__PRIVATE bool tk__check_bookmark(const tk_archive *archive, const tk_trainer *trainer,
                                    const tk__bookmark *loaded) {
    const tk_timestamp *time = &loaded->time;
    int64_t counts[] = {time->iteration,       time->epoch,          time->batch,
                        time->sample,          time->token,          time->batch_in_epoch,
                        time->sample_in_epoch, time->token_in_epoch, loaded->microbatch_size - 1,
                        loaded->passed_over,   loaded->skips.count};
    bool is_sound = time->seconds >= 0 && time->seconds < 1e15;
    for (int i = 0; i < TK__COUNT_OF(counts); i++)
        is_sound = is_sound && counts[i] >= 0 && counts[i] < INT64_MAX / 2;
    int64_t size = tk__training_set_size(trainer);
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
TK__PRIVATE void tk__take_bookmark(tk_trainer *trainer, const tk__bookmark *loaded) {
    tk_state *state = &trainer->state;
    state->time = loaded->time;
    trainer->previous = loaded->time;
    trainer->has_ended = false;
    trainer->owed_event = TK_EVENT_NONE;
    trainer->counts_first = loaded->counts_first != 0;
    trainer->team.stops =
        loaded->stops && strcmp(loaded->duration.text, tk__time_text(trainer->duration).text) == 0;
    tk__atomic_store(&trainer->stops, trainer->team.stops);
    if (trainer->desc.microbatch_size == TK_AUTO_MICROBATCH)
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
