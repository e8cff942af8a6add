// A dataset of recordings that lie in one folder for each class.
#pragma once

#include "data/audio.h"
#include "data/class_folders.h"

// Other formats than WAV are listed even without a decoder, so that none is left out in silence.
#define TK__AUDIO_ENDINGS " wav wave flac mp3 ogg oga opus m4a aac aif aiff au caf wma sph webm "

typedef struct tk__audio_folder {
    tk__folder_dataset folder;
    tk_audio_folder_dataset_desc options;
    int64_t length;   // of every waveform, or 0 if each has its own
    int64_t longest;  // to which those are cut
    int64_t *lengths; // of the whole recordings, where they are known
    tk__mel_plan mel;
} tk__audio_folder;

TK__PRIVATE void tk__destroy_audio_folder(void *object) {
    tk__audio_folder *self = (tk__audio_folder *)object;
    tk__free(self->folder.base.object.tk, self->lengths);
    tk__free_mel_plan(self->folder.base.object.tk, &self->mel);
    tk__free_folder_dataset(object);
}

// Where the excerpt starts in a sound that has `spare` samples too many, or too few if negative.
TK__PRIVATE int64_t tk__excerpt_start(tk_context *tk, int64_t spare, bool is_random) {
    if (!is_random)
        return tk__max(spare, 0) / 2;
    uint64_t places = (uint64_t)tk__max(spare, -spare) + 1;
    return tk__min(spare, 0) + (int64_t)(tk__next_key(tk, TK__STREAM_OPS) % places);
}

TK__PRIVATE int64_t tk__excerpt_length(const tk__audio_folder *self, int64_t whole) {
    return self->length > 0 ? self->length : tk__min(whole, self->longest);
}

TK__PRIVATE tk__tensor *tk__audio_folder_input(tk_context *tk, const tk__audio_folder *self,
                                               const char *path) {
    const tk_audio_folder_dataset_desc *options = &self->options;
    tk_source source = {path, NULL, 0};
    tk_audio_desc reading = {0, options->decoder, options->decoder_user, false};
    int rate = 0;
    tk__tensor *x = tk__read_sound(tk, source, &reading, &rate);
    if (!x)
        return NULL;
    int64_t whole = tk__length_at_rate(tk__numel(x), rate, options->sample_rate);
    int64_t length = tk__excerpt_length(self, whole);
    int64_t first = tk__excerpt_start(tk, whole - length, options->random_offset);
    x = tk__excerpt_at_rate(tk, x, rate, options->sample_rate, first, length, options->normalize);
    if (x && options->features == TK_AUDIO_LOG_MEL) {
        x = tk__log_mel(tk, &self->mel, x);
        if (x && !options->mel.time_first)
            x->shape = tk__insert_axis(x->shape, 0, 1);
    }
    if (!x)
        tk__extend_error(tk, " (for \"%s\")", path);
    return x;
}

TK__PRIVATE void tk__get_recording(tk_context *tk, int64_t index, tk_batch *sample, void *user) {
    const tk__audio_folder *self = (const tk__audio_folder *)user;
    const tk__labelled_file *file = &self->folder.files[index];
    tk_scope op = tk__op_begin(tk, tk->call);
    tk_put(tk, sample, "input", tk__op_end(tk, op, tk__audio_folder_input(tk, self, file->path)));
    tk__put_file_label(tk, sample, file);
}

// The length at `rate` that the first `size` bytes of a file tell, without an error: 0 if they are
// bad, which loading the sample will say, and -1 if only a decoder could tell.
TK__PRIVATE int64_t tk__peek_recording_length(tk_context *tk, const char *path, uint8_t *head,
                                              size_t size, int rate) {
    FILE *file = tk__open_optional(tk, path);
    if (!file)
        return 0;
    tk__input input = {path, head, tk__fread(head, 1, size, file), TK__ZERO};
    size_t file_size = input.size < size
                           ? input.size
                           : (size_t)tk__max((int64_t)tk__expected_size(file), (int64_t)size);
    tk__close_optional(tk, file, path);
    if (!tk__is_wav(&input))
        return input.size < 12 ? 0 : -1;
    tk__wav wav;
    bool is_sound = tk__parse_wav(tk, &input, file_size, &wav);
    if (is_sound && !tk__knows_wav_codec(wav.codec))
        return -1;
    is_sound = is_sound && tk__check_recording(tk, &input, wav.frames, wav.sample_rate);
    tk_clear_error(tk);
    return is_sound ? tk__length_at_rate(wav.frames, wav.sample_rate, rate) : 0;
}

// In samples, or in frames of features.
TK__PRIVATE int64_t tk__length_of_recording(const tk_dataset *dataset, int64_t index) {
    const tk__audio_folder *self = (const tk__audio_folder *)dataset;
    int64_t length = tk__excerpt_length(self, self->lengths ? self->lengths[index] : 0);
    return self->options.features == TK_AUDIO_LOG_MEL ? tk__mel_frames(&self->mel.options, length)
                                                      : length;
}

// Reads all of a recording, which raises the error if it is bad.
TK__PRIVATE int64_t tk__decoded_length(tk_context *tk, const tk_audio_folder_dataset_desc *options,
                                       const char *path) {
    tk_source source = {path, NULL, 0};
    tk_audio_desc reading = {0, options->decoder, options->decoder_user, false};
    int rate = 0;
    tk_scope scope = tk_scope_begin(tk);
    const tk__tensor *x = tk__read_sound(tk, source, &reading, &rate);
    int64_t length = x ? tk__length_at_rate(tk__numel(x), rate, options->sample_rate) : -1;
    tk_scope_end(tk, scope);
    return length;
}

// Returns the number of the first recording whose length cannot be told, or else their count.
TK__PRIVATE int64_t tk__measure_recordings(tk_context *tk, tk__audio_folder *self) {
    enum {
        usual_header = 4096,
        longest_header = 1 << 20
    };
    int rate = self->options.sample_rate;
    self->lengths = TK__NEW(tk, int64_t, self->folder.base.size);
    uint8_t *head = (uint8_t *)tk__allocate(tk, longest_header, 1);
    int64_t i = 0;
    for (; self->lengths && head && i < self->folder.base.size; i++) {
        const char *path = self->folder.files[i].path;
        self->lengths[i] = tk__peek_recording_length(tk, path, head, usual_header, rate);
        if (self->lengths[i] == 0)
            self->lengths[i] = tk__peek_recording_length(tk, path, head, longest_header, rate);
        if (self->lengths[i] <= 0 && self->options.check_files)
            self->lengths[i] = tk__decoded_length(tk, &self->options, path);
        if (self->lengths[i] < 0)
            break;
    }
    tk__discard(tk, head);
    return i;
}

TK__PRIVATE bool tk__check_audio_folder(tk_context *tk,
                                        const tk_audio_folder_dataset_desc *options) {
    double rate = options->sample_rate;
    const tk_log_mel_desc *mel = &options->mel;
    bool has_mel_options = mel->bands || mel->window || mel->hop || mel->fft_size ||
                           mel->low_hz != 0 || mel->high_hz != 0 || mel->scale || mel->floor != 0 ||
                           mel->time_first;
    return tk__check_sample_rate(tk, options->sample_rate) &&
           (options->seconds == 0 || tk__check_range(tk, "seconds", options->seconds, 1 / rate,
                                                     (double)TK__LONGEST_RECORDING / rate)) &&
           (options->max_seconds == 0 ||
            tk__check_range(tk, "max_seconds", options->max_seconds, 1 / rate, 1e9)) &&
           tk__check(tk, options->seconds == 0 || options->max_seconds == 0, TK_ERR_ARGUMENT,
                     "give seconds or max_seconds, not both") &&
           tk__check(tk, !options->random_offset || options->seconds + options->max_seconds > 0,
                     TK_ERR_ARGUMENT, "random_offset needs a length in seconds") &&
           tk__check_range(tk, "features", options->features, TK_AUDIO_WAVEFORM,
                           TK_AUDIO_LOG_MEL) &&
           tk__check(tk, !has_mel_options || options->features == TK_AUDIO_LOG_MEL, TK_ERR_ARGUMENT,
                     "mel has options, but the features are waveforms") &&
           tk__check(tk, !options->classes_of || tk_class_count(options->classes_of) > 0,
                     TK_ERR_ARGUMENT, "classes_of is a dataset without named classes");
}

// A dataset without files yet, or NULL after a failure.
TK__PRIVATE tk__audio_folder *tk__new_recordings(tk_context *tk,
                                                 tk_audio_folder_dataset_desc options) {
    options.sample_rate = tk__int_or(options.sample_rate, 16000);
    tk__audio_folder *self = tk__check_audio_folder(tk, &options)
                                 ? TK__NEW_OBJECT(tk, tk__audio_folder, tk__destroy_audio_folder)
                                 : NULL;
    if (!self)
        return NULL;
    self->options = options; // its folder and classes_of do not last
    self->length = (int64_t)llround(options.seconds * options.sample_rate);
    self->longest = options.max_seconds > 0
                        ? (int64_t)llround(options.max_seconds * options.sample_rate)
                        : INT64_MAX;
    self->folder.base.get = tk__get_recording;
    self->folder.base.user = self;
    if (options.features == TK_AUDIO_LOG_MEL)
        tk__plan_mel(tk, &options.mel, options.sample_rate, &self->mel);
    return (tk__audio_folder *)tk__finish_object(tk, self);
}

TK_API tk_dataset *tk_audio_folder_dataset(tk_context *tk,
                                           const tk_audio_folder_dataset_desc *desc) {
    TK__OPTIONS(tk_audio_folder_dataset_desc, options, desc);
    tk__audio_folder *self = tk__enter(tk, __func__) ? tk__new_recordings(tk, options) : NULL;
    if (!self)
        return NULL;
    tk_dataset *dataset = &self->folder.base;
    if (tk__scan_class_folders(&self->folder, options.folder, TK__AUDIO_ENDINGS, options.classes_of,
                               options.may_be_flat) &&
        ((self->length > 0 && !options.check_files) ||
         tk__measure_recordings(tk, self) == dataset->size))
        dataset->length_of = tk__length_of_recording;
    return tk__finish_dataset(tk, dataset);
}
