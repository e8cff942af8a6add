// Small WAV files for tests. Define _XOPEN_SOURCE as 700 before any include.
#pragma once

#include "files.h"

// The size of the samples is at byte 40, and they start at 44.
static inline contents wav_file(int codec, int channels, int bits, int rate, const void *samples,
                                size_t size) {
    contents file = {44 + size, "RIFF....WAVEfmt \20\0\0\0................data"};
    int frame_size = channels * bits / 8;
    const int fields[][3] = {
        {4, 4, 36 + (int)size},     {20, 2, codec},      {22, 2, channels}, {24, 4, rate},
        {28, 4, rate * frame_size}, {32, 2, frame_size}, {34, 2, bits},     {40, 4, (int)size}};
    for (int i = 0; i < COUNT_OF(fields); i++)
        memcpy(file.bytes + fields[i][0], &fields[i][2], (size_t)fields[i][1]);
    memcpy(file.bytes + 44, samples, size);
    return file;
}

// Writes the samples 1, 2, 3 and so on, at 1000 Hz, and makes the file's folders.
static inline void write_ramp(const char *path, int length) {
    float ramp[1000];
    for (int i = 0; i < length; i++)
        ramp[i] = (float)(i + 1);
    for (const char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        char folder[512];
        snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
        mkdir(folder, 0700);
    }
    contents wav = wav_file(3, 1, 32, 1000, ramp, (size_t)length * sizeof(float));
    FILE *file = fopen(path, "wb");
    CHECK(file && fwrite(wav.bytes, wav.size, 1, file) == 1 && fclose(file) == 0);
}
