// Streams, whose samples come one after the other. A position in one is reached by reading it
// again from the start, through the same shuffle buffer.
#pragma once

#include "data/collate.h"
#include "data/packed.h"

#define TK__DEFAULT_SHUFFLE_BUFFER 1000
// A stream may have no end, so this many bad samples in a row count as all.
#define TK__MOST_BAD_IN_A_ROW 10000

// A loader's place in its stream.
typedef struct tk__stream_reader {
    int64_t restart; // which of the stream's restarts was its own; 0 while it has no place
    int64_t read;    // samples, good or bad
    int64_t taken;   // out of the buffer
    bool has_ended;
    char **buffer; // packed samples
    int count;
    tk__skips skips; // since the last sample that was taken
} tk__stream_reader;

TK_API tk_dataset *tk_stream_dataset(tk_context *tk, const tk_stream_dataset_desc *desc) {
    TK__OPTIONS(tk_stream_dataset_desc, options, desc);
    if (!tk__enter(tk, __func__) ||
        !tk__check_given(tk, options.next != NULL, "the next function") ||
        !tk__check_given(tk, options.restart != NULL, "the restart function"))
        return NULL;
    tk_dataset *dataset = TK__NEW_OBJECT(tk, tk_dataset, NULL);
    if (dataset)
        dataset->stream = options;
    return dataset;
}

TK__PRIVATE void tk__close_stream_reader(tk_context *tk, tk__stream_reader *reader) {
    for (int i = 0; i < reader->count; i++)
        tk__free(tk, reader->buffer[i]);
    tk__free(tk, reader->buffer);
    memset(reader, 0, sizeof *reader);
}

TK__PRIVATE void tk__buffer_sample(tk_context *tk, tk__stream_reader *reader,
                                   const tk_batch *sample) {
    size_t size = tk__packed_size(tk, sample);
    char **buffer =
        size > 0 ? (char **)tk__grow(tk, reader->buffer, reader->count, sizeof *buffer) : NULL;
    if (!buffer)
        return;
    reader->buffer = buffer;
    buffer[reader->count] = (char *)tk__allocate(tk, 1, size);
    if (buffer[reader->count])
        tk__pack_sample(tk, sample, buffer[reader->count++]);
}

// Reads until the buffer is full or the stream has ended.
TK__PRIVATE void tk__fill_shuffle_buffer(tk_context *tk, const tk__recipe *recipe,
                                         tk__stream_reader *reader, int64_t epoch) {
    const tk_loader_desc *desc = &recipe->desc;
    int bad_in_a_row = 0;
    while (reader->count < desc->shuffle_buffer && !reader->has_ended && !tk_failed(tk)) {
        tk_scope scope = tk_scope_begin(tk);
        tk_batch sample;
        sample.count = 0;
        tk__reseed(tk, tk__epoch_key(recipe, epoch, TK__KEY_SAMPLES), reader->read);
        reader->has_ended = !desc->dataset->stream.next(tk, &sample, desc->dataset->stream.user);
        if (tk__enter(tk, "tk_next_batch") && !reader->has_ended &&
            tk__check(tk, sample.count > 0, TK_ERR_ARGUMENT,
                      "the stream's function put no field: it must call tk_put"))
            tk__buffer_sample(tk, reader, &sample);
        tk__blame_sample(tk, reader->read++);
        bad_in_a_row = tk_failed(tk) ? bad_in_a_row + 1 : 0;
        if (bad_in_a_row == TK__MOST_BAD_IN_A_ROW)
            tk__extend_error(tk, " (the last of %d bad samples in a row)", bad_in_a_row);
        else if (desc->skip_bad_samples && !reader->has_ended)
            tk__skip_sample(tk, &reader->skips);
        tk_scope_end(tk, scope);
    }
}

TK__PRIVATE void tk__pass_on_skips(tk__stream_reader *reader, tk__skips *skips) {
    tk__add_skips(skips, &reader->skips);
    tk__clear_skips(&reader->skips);
}

// A packed sample from a random place in the buffer, for the caller to free; or NULL at the end.
TK__PRIVATE char *tk__take_from_stream(tk_context *tk, const tk__recipe *recipe,
                                       tk__stream_reader *reader, int64_t epoch, tk__skips *skips) {
    tk__fill_shuffle_buffer(tk, recipe, reader, epoch);
    if (reader->count == 0 || tk_failed(tk))
        return NULL;
    tk__pass_on_skips(reader, skips);
    uint64_t key = tk__epoch_key(recipe, epoch, TK__KEY_ORDER);
    char **place = &reader->buffer[tk__random_below(key, reader->taken++, reader->count)];
    char *packed = *place;
    *place = reader->buffer[--reader->count];
    return packed;
}

// It replays also if another loader has read the stream meanwhile.
TK__PRIVATE void tk__seek_in_stream(tk_context *tk, const tk__recipe *recipe,
                                    tk__stream_reader *reader, tk_loader_position position) {
    tk_dataset *source = recipe->desc.dataset;
    while (source->wrapped)
        source = source->wrapped;
    if (reader->restart != 0 && reader->restart == source->restarts)
        return;
    tk__close_stream_reader(tk, reader);
    reader->restart = ++source->restarts;
    tk__reseed(tk, tk__epoch_key(recipe, position.epoch, TK__KEY_SAMPLES), -1);
    source->stream.restart(tk, position.epoch, source->stream.user);
    tk__skips counted_before;
    tk__clear_skips(&counted_before);
    while (reader->taken < position.sample && tk__enter(tk, "tk_next_batch")) {
        char *packed = tk__take_from_stream(tk, recipe, reader, position.epoch, &counted_before);
        if (!packed)
            tk__raise(tk, TK_ERR_STATE,
                      "the stream ended after %lld samples, before the position %lld: a restart "
                      "must give the same samples again",
                      (long long)reader->taken, (long long)position.sample);
        tk__free(tk, packed);
    }
}

// Reads a whole round, and returns its size, which is 0 at the end of the epoch. The round's first
// batch stands in until this shard's own begins.
TK__PRIVATE int tk__make_stream_batch(tk_context *tk, const tk__recipe *recipe,
                                      tk__stream_reader *reader, tk_loader_position position,
                                      tk_batch *batch, tk__skips *skips) {
    tk__random_state callers_random = tk->random;
    bool was_enabled = tk_set_grad_enabled(tk, false);
    tk_batch *samples = NULL;
    int count = 0;
    int first = 0; // the place of samples[0] in the round
    int taken = 0;
    batch->count = 0;
    tk__seek_in_stream(tk, recipe, reader, position);
    for (; taken < tk__round_size(recipe); taken++) {
        char *packed = tk__take_from_stream(tk, recipe, reader, position.epoch, skips);
        if (!packed)
            break;
        if (taken == tk__shard_offset(recipe)) {
            first = taken;
            count = 0;
        }
        bool is_kept = count < recipe->desc.batch_size;
        tk_batch *more = is_kept ? (tk_batch *)tk__grow(tk, samples, count, sizeof *more) : NULL;
        if (more) {
            samples = more;
            tk__unpack_sample(tk, packed, &samples[count++]);
        }
        tk__free(tk, packed);
    }
    if (recipe->desc.drop_last && taken < tk__round_size(recipe))
        taken = count = 0;
    if (taken == 0) // not with a short last batch, since a replay stops before these
        tk__pass_on_skips(reader, skips);
    position.sample += first;
    tk__collate_samples(tk, recipe, position, samples, count, batch);
    tk__free(tk, samples);
    tk_set_grad_enabled(tk, was_enabled);
    tk->random = callers_random;
    return taken;
}
