// Reading WAV: after a short header come chunks, each a tag, a size and bytes. The chunk "fmt "
// describes the samples in the chunk "data", which has a frame of all channels for each moment.
#pragma once

#include "base/file.h"
#include "formats/dtype.h"

enum {
    TK__WAV_PCM = 1,
    TK__WAV_FLOAT = 3,
    TK__WAV_A_LAW = 6,
    TK__WAV_MU_LAW = 7,
    TK__WAV_EXTENSIBLE = 0xfffe // the real codec comes later in the chunk
};

typedef struct tk__wav {
    int codec;
    int channels;
    int64_t sample_rate;
    size_t frame_size;
    size_t width;  // of one channel's sample, in bytes
    size_t offset; // of the first frame
    int64_t frames;
} tk__wav;

// RF64 is WAV whose sizes may pass 32 bits.
TK__PRIVATE bool tk__is_wav(const tk__input *input) {
    return input->size >= 12 && memcmp(input->data + 8, "WAVE", 4) == 0 &&
           (memcmp(input->data, "RIFF", 4) == 0 || memcmp(input->data, "RF64", 4) == 0);
}

TK__PRIVATE bool tk__knows_wav_codec(int codec) {
    return codec == TK__WAV_PCM || codec == TK__WAV_FLOAT || codec == TK__WAV_A_LAW ||
           codec == TK__WAV_MU_LAW;
}

TK__PRIVATE tk__text tk__wav_codec_name(int codec) {
    const char *name = codec == 0x02   ? "Microsoft ADPCM"
                       : codec == 0x11 ? "IMA ADPCM"
                       : codec == 0x31 ? "GSM"
                       : codec == 0x55 ? "MP3"
                                       : "another codec";
    return tk__format("WAV with %s (0x%04x)", name, (unsigned)codec);
}

TK__PRIVATE bool tk__parse_wav_format(tk_context *tk, const tk__input *input, const uint8_t *chunk,
                                      uint64_t size, tk__wav *wav) {
    bool is_extensible = size >= 2 && tk__little_endian(chunk, 2) == TK__WAV_EXTENSIBLE;
    if (size < (is_extensible ? 40u : 16u))
        return tk__bad_input(tk, input, "is damaged: its format chunk has only %d bytes",
                             (int)size);
    wav->codec = (int)tk__little_endian(chunk + (is_extensible ? 24 : 0), 2);
    wav->channels = (int)tk__little_endian(chunk + 2, 2);
    wav->sample_rate = (int64_t)tk__little_endian(chunk + 4, 4);
    wav->frame_size = (size_t)tk__little_endian(chunk + 12, 2);
    // Bits that do not fill their bytes are the top ones, so only the width matters.
    int bits = (int)tk__little_endian(chunk + 14, 2);
    wav->width = (size_t)(bits + 7) / 8;
    bool is_sound = wav->codec == TK__WAV_PCM     ? bits <= 32
                    : wav->codec == TK__WAV_FLOAT ? bits == 32 || bits == 64
                                                  : bits == 8;
    return !tk__knows_wav_codec(wav->codec) ||
           (is_sound && wav->frame_size > 0 &&
            wav->frame_size == wav->width * (size_t)wav->channels) ||
           tk__bad_input(tk, input,
                         "cannot be read: it claims %d channels of %d bits in frames of %zu bytes",
                         wav->channels, bits, wav->frame_size);
}

// A recorder that writes to a pipe, or is killed, cannot go back to fill in the size. It leaves
// zero, or a number near 2^31 or 2^32. Zero is true if a chunk follows in a finished file.
TK__PRIVATE bool tk__is_wav_size_open(const tk__input *input, uint64_t file_size, size_t start,
                                      uint64_t size) {
    if (size > 0)
        return size > file_size - start &&
               (size == UINT32_MAX || (size >= 0x7ffff000 - 64 && size <= 0x80000000));
    return tk__little_endian(input->data + 4, 4) + 8 != file_size || start + 8 > input->size ||
           tk__little_endian(input->data + start + 4, 4) > file_size - start - 8 ||
           input->data[start] < 'A' || input->data[start] > 'z';
}

// `stated` is the size of the samples, which start at the offset.
TK__PRIVATE bool tk__count_wav_frames(tk_context *tk, const tk__input *input, uint64_t file_size,
                                      uint64_t stated, tk__wav *wav) {
    uint64_t left = file_size - wav->offset;
    bool is_open = tk__is_wav_size_open(input, file_size, wav->offset, stated);
    if (!is_open && stated > left)
        return tk__bad_input(tk, input, "is cut off: it has %llu of its %llu bytes of samples",
                             (unsigned long long)left, (unsigned long long)stated);
    wav->frames = (int64_t)((is_open ? left : stated) / wav->frame_size);
    // Some writers count the byte that pads a chunk of odd size.
    return is_open || stated % wav->frame_size <= (wav->frame_size % 2) * (1 - stated % 2) ||
           tk__bad_input(tk, input, "is damaged: %llu bytes of samples are not whole frames of %zu",
                         (unsigned long long)stated, wav->frame_size);
}

// Reads the header of a WAV input, which may be just the start of a file of `file_size` bytes.
// At a codec that we do not know, it stops with success.
TK__PRIVATE bool tk__parse_wav(tk_context *tk, const tk__input *input, uint64_t file_size,
                               tk__wav *wav) {
    memset(wav, 0, sizeof *wav);
    bool has_format = false;
    uint64_t stated = 0;
    uint64_t wide_size = UINT32_MAX;
    for (uint64_t at = 12; at + 8 <= input->size && !(has_format && wav->offset > 0);) {
        const uint8_t *chunk = input->data + at;
        uint64_t size = tk__little_endian(chunk + 4, 4);
        bool is_whole = at + 8 + size <= input->size;
        if (memcmp(chunk, "data", 4) == 0) {
            wav->offset = (size_t)at + 8;
            stated = size == UINT32_MAX ? wide_size : size;
        } else if (memcmp(chunk, "ds64", 4) == 0 && is_whole && size >= 16) {
            wide_size = tk__little_endian(chunk + 16, 8);
        } else if (memcmp(chunk, "fmt ", 4) == 0 && is_whole) {
            has_format = tk__parse_wav_format(tk, input, chunk + 8, size, wav);
            if (!has_format || !tk__knows_wav_codec(wav->codec))
                return has_format;
        }
        at += 8 + size + size % 2;
    }
    if (!has_format || wav->offset == 0)
        return tk__bad_input(tk, input, "is cut off or damaged: it has no %s chunk",
                             has_format ? "data" : "format");
    return tk__count_wav_frames(tk, input, file_size, stated, wav);
}

// G.711 packs a sample into a sign, three bits of exponent and four of fraction.
TK__PRIVATE float tk__from_g711(int byte, bool is_a_law) {
    int bits = byte ^ (is_a_law ? 0xd5 : 0xff);
    int exponent = bits >> 4 & 7;
    int middle = 2 * (bits & 15) + 1; // of the step
    int size = !is_a_law      ? 4 * (((32 + middle) << exponent) - 33)
               : exponent > 0 ? 4 * ((32 + middle) << exponent)
                              : 8 * middle;
    return (float)(bits & 128 ? -size : size) / 32768;
}

static inline float tk__wav_sample(const tk__wav *wav, const uint8_t *bytes) {
    if (wav->codec == TK__WAV_FLOAT)
        return (float)tk__decode(bytes, wav->width == 4 ? TK_DTYPE_F32 : TK_DTYPE_F64);
    if (wav->codec != TK__WAV_PCM)
        return tk__from_g711(bytes[0], wav->codec == TK__WAV_A_LAW);
    if (wav->width == 1)
        return (float)(bytes[0] - 128) / 128; // only these have no sign
    uint32_t bits = 0;
    for (size_t i = 0; i < wav->width; i++)
        bits = bits >> 8 | (uint32_t)bytes[i] << 24;
    return (float)(int32_t)bits / 2147483648.0f;
}

// out [frames] = the mean of the channels.
TK__PRIVATE void tk__mix_wav(float *out, const tk__input *input, const tk__wav *wav) {
    const uint8_t *bytes = input->data + wav->offset;
    for (int64_t frame = 0; frame < wav->frames; frame++) {
        float sum = 0;
        for (int channel = 0; channel < wav->channels; channel++, bytes += wav->width)
            sum += tk__wav_sample(wav, bytes);
        out[frame] = sum / (float)wav->channels;
    }
}
