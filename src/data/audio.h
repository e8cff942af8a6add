// Recordings as tensors: decoding, mixing to one channel, and resampling.
#pragma once

#include "data/log_mel.h"
#include "formats/wav.h"
#include "kernels/sinc.h"
#include "tensor/access.h"

#define TK__LOWEST_SAMPLE_RATE 100
#define TK__HIGHEST_SAMPLE_RATE 1000000
#define TK__LONGEST_RECORDING ((int64_t)1 << 30)
#define TK__SHORT_RECORDING ((int64_t)1 << 24)
#define TK__MOST_UPSAMPLING 32 // but for a short recording

TK__PRIVATE bool tk__check_sample_rate(tk_context *tk, int rate) {
    return tk__check_range(tk, "the sample rate", rate, TK__LOWEST_SAMPLE_RATE,
                           TK__HIGHEST_SAMPLE_RATE);
}

TK__PRIVATE bool tk__check_recording(tk_context *tk, const tk__input *input, int64_t length,
                                     int64_t rate) {
    if (rate < TK__LOWEST_SAMPLE_RATE || rate > TK__HIGHEST_SAMPLE_RATE)
        return tk__bad_input(tk, input, "has a sample rate of %lld Hz, but must have from %d to %d",
                             (long long)rate, TK__LOWEST_SAMPLE_RATE, TK__HIGHEST_SAMPLE_RATE);
    return (length > 0 && length <= TK__LONGEST_RECORDING) ||
           tk__bad_input(tk, input, "has %lld samples, but must have from 1 to 2^30",
                         (long long)length);
}

TK__PRIVATE tk__tensor *tk__new_sound(tk_context *tk, int64_t length) {
    return tk__check(tk, length <= TK__LONGEST_RECORDING, TK_ERR_ARGUMENT,
                     "%lld samples would pass the limit of 2^30", (long long)length)
               ? tk__new_tensor(tk, TK_DTYPE_F32, TK_SHAPE(length), TK__ROW_MAJOR)
               : NULL;
}

// What an input that is no WAV seems to be.
TK__PRIVATE const char *tk__guess_audio_format(const tk__input *input) {
    static const char *const marks[][2] = {{"fLaC", "FLAC"}, {"OggS", "Ogg"},
                                           {"ID3", "MP3"},   {"\xff\xfb", "MP3"},
                                           {"FORM", "AIFF"}, {"RIFX", "big-endian WAV"}};
    for (int i = 0; i < TK__COUNT_OF(marks) && input->size >= 4; i++) {
        if (memcmp(input->data, marks[i][0], strlen(marks[i][0])) == 0)
            return marks[i][1];
    }
    return "not WAV";
}

TK__PRIVATE tk__tensor *tk__call_audio_decoder(tk_context *tk, const tk__input *input,
                                               const tk_audio_desc *options, int *rate) {
    const char *call = tk->call;
    tk_audio audio = options->decoder(tk, input->data, input->size, options->decoder_user);
    const tk__tensor *x =
        tk__enter(tk, call) ? tk__float_argument(tk, audio.samples, "the decoder's result") : NULL;
    if (!x ||
        !tk__check_form(tk, x, x->shape.rank == 1 || (x->shape.rank == 2 && x->shape.dims[1] > 0),
                        "the decoder's result", "[samples] or [samples, channels]")) {
        tk__extend_error(tk, " (while decoding \"%s\")", input->name);
        return NULL;
    }
    *rate = audio.sample_rate;
    int64_t length = x->shape.dims[0];
    int64_t channels = tk__span(&x->shape, 1, x->shape.rank);
    tk__tensor *mono =
        tk__check_recording(tk, input, length, *rate) ? tk__new_sound(tk, length) : NULL;
    for (int64_t i = 0; mono && i < length; i++)
        tk__values(mono)[i] =
            tk__simd(tk, sum)(tk__values(x) + i * channels, channels) / (float)channels;
    return mono;
}

TK__PRIVATE tk__tensor *tk__decode_audio(tk_context *tk, const tk__input *input,
                                         const tk_audio_desc *options, int *rate) {
    tk__wav wav = TK__ZERO;
    bool is_wav = tk__is_wav(input);
    if (input->size < 12)
        tk__raise(tk, TK_ERR_FORMAT, "\"%s\" is cut off: it has only %zu bytes", input->name,
                  input->size);
    if (tk_failed(tk) || (is_wav && !tk__parse_wav(tk, input, input->size, &wav)))
        return NULL;
    if (tk__knows_wav_codec(wav.codec)) {
        *rate = (int)tk__min(wav.sample_rate, INT_MAX);
        tk__tensor *mono = tk__check_recording(tk, input, wav.frames, wav.sample_rate)
                               ? tk__new_sound(tk, wav.frames)
                               : NULL;
        if (mono)
            tk__mix_wav(tk__values(mono), input, &wav);
        return mono;
    }
    if (options->decoder)
        return tk__call_audio_decoder(tk, input, options, rate);
    tk__raise(tk, TK_ERR_FORMAT,
              "\"%s\" is %s: convert it to PCM WAV, or set the desc's `decoder` to a function that "
              "calls a library such as miniaudio or libsndfile",
              input->name,
              is_wav ? tk__wav_codec_name(wav.codec).text : tk__guess_audio_format(input));
    return NULL;
}

// A recording as one channel, at its own rate.
TK__PRIVATE tk__tensor *tk__read_sound(tk_context *tk, tk_source source,
                                       const tk_audio_desc *options, int *rate) {
    tk__input input = TK__ZERO;
    tk__tensor *sound =
        tk__input_open(tk, source, &input) ? tk__decode_audio(tk, &input, options, rate) : NULL;
    // The pool keeps the file's block, since the next recording may well fit it.
    tk__free(tk, input.owned.data);
    if (sound && !tk__is_finite((double)tk__simd(tk, sum)(tk__values(sound), tk__numel(sound))))
        tk__raise(tk, TK_ERR_FORMAT, "\"%s\" is damaged: it has samples that are not finite",
                  input.name);
    return tk_failed(tk) ? NULL : sound;
}

// To a mean of 0 and a variance of 1. The epsilon, which keeps silence finite, is wav2vec2's.
TK__PRIVATE void tk__normalize_samples(float *samples, int64_t count) {
    double mean = 0;
    double squares = 0;
    for (int64_t i = 0; i < count; i++)
        mean += (double)samples[i];
    mean /= (double)count;
    for (int64_t i = 0; i < count; i++)
        squares += ((double)samples[i] - mean) * ((double)samples[i] - mean);
    double scale = 1 / sqrt(squares / (double)count + 1e-7);
    for (int64_t i = 0; i < count; i++)
        samples[i] = (float)(((double)samples[i] - mean) * scale);
}

// `length` samples of `sound` at another rate, from number `first` on. That may be negative: there
// is silence before and after the sound, but the two must overlap.
TK__PRIVATE tk__tensor *tk__excerpt_at_rate(tk_context *tk, const tk__tensor *sound, int from_rate,
                                            int to_rate, int64_t first, int64_t length,
                                            bool normalize) {
    // A low rate in its header must not turn a small file into gigabytes.
    if (length > TK__SHORT_RECORDING && length <= TK__LONGEST_RECORDING &&
        to_rate > TK__MOST_UPSAMPLING * from_rate)
        tk__raise(tk, TK_ERR_ARGUMENT,
                  "from %d Hz to %d Hz makes over %d times as many samples, which is allowed only "
                  "up to 2^24 of them",
                  from_rate, to_rate, TK__MOST_UPSAMPLING);
    tk__tensor *excerpt = tk__new_sound(tk, length);
    if (!excerpt)
        return NULL;
    int64_t start = tk__max(first, 0);
    int64_t end = tk__min(first + length, tk__length_at_rate(tk__numel(sound), from_rate, to_rate));
    memset(excerpt->data, 0, (size_t)length * sizeof(float));
    tk__sinc_resample(tk, tk__values(excerpt) + (start - first), start, end - start,
                      tk__values(sound), tk__numel(sound), from_rate, to_rate);
    if (normalize && !tk_failed(tk))
        tk__normalize_samples(tk__values(excerpt) + (start - first), end - start);
    return excerpt;
}

// Ends a public function with all of `sound`, which may be NULL, at `to_rate`.
TK__PRIVATE tk_audio tk__end_with_audio(tk_context *tk, tk_scope op, tk__tensor *sound,
                                        int from_rate, int to_rate, bool normalize) {
    if (sound && (from_rate != to_rate || normalize))
        sound = tk__excerpt_at_rate(tk, sound, from_rate, to_rate, 0,
                                    tk__length_at_rate(tk__numel(sound), from_rate, to_rate),
                                    normalize);
    tk_audio audio = {tk__op_end(tk, op, sound), 0};
    audio.sample_rate = tk_failed(tk) ? 0 : to_rate;
    return audio;
}

TK_API tk_audio tk_read_audio(tk_context *tk, tk_source source, const tk_audio_desc *desc) {
    TK__OPTIONS(tk_audio_desc, options, desc);
    tk_scope op = tk__op_begin(tk, __func__);
    int rate = 0;
    tk__tensor *sound = NULL;
    if (!tk_failed(tk) &&
        (options.sample_rate == 0 || tk__check_sample_rate(tk, options.sample_rate)))
        sound = tk__read_sound(tk, source, &options, &rate);
    return tk__end_with_audio(tk, op, sound, rate, tk__int_or(options.sample_rate, rate),
                              options.normalize);
}

// The samples, off the tape.
TK__PRIVATE tk__tensor *tk__audio_argument(tk_context *tk, tk_audio audio) {
    const tk__tensor *x = tk__float_argument(tk, audio.samples, "the sound");
    return x && tk__check_sample_rate(tk, audio.sample_rate) &&
                   tk__check_form(tk, x, x->shape.rank == 1 && tk__numel(x) > 0, "the sound",
                                  "[samples], and not empty")
               ? tk__detached(tk, x)
               : NULL;
}

TK_API tk_audio tk_resample_audio(tk_context *tk, tk_audio audio, int sample_rate) {
    tk_scope op = tk__op_begin(tk, __func__);
    tk__tensor *sound =
        tk__check_sample_rate(tk, sample_rate) ? tk__audio_argument(tk, audio) : NULL;
    return tk__end_with_audio(tk, op, sound, audio.sample_rate, sample_rate, false);
}

TK_API tk_tensor tk_log_mel(tk_context *tk, tk_audio audio, const tk_log_mel_desc *desc) {
    tk_scope op = tk__op_begin(tk, __func__);
    TK__OPTIONS(tk__mel_plan, plan, NULL);
    const tk__tensor *sound = tk__audio_argument(tk, audio);
    tk__tensor *features = sound && tk__plan_mel(tk, desc, audio.sample_rate, &plan)
                               ? tk__log_mel(tk, &plan, sound)
                               : NULL;
    tk__free_mel_plan(tk, &plan);
    return tk__op_end(tk, op, features);
}
