// The counter-based generator. A random number is a hash of where it is needed (seed, stream,
// draw, sample, element), so threads can make any part of a tensor in any order.
#pragma once

#include "base/state.h"

// The multipliers of the finalisers of MurmurHash3, which the SIMD dropout kernel uses too.
#define TK__HASH_FIRST 0x85ebca6bu
#define TK__HASH_SECOND 0xc2b2ae35u

// The uses of a seed besides the context's streams. One seed may serve them all.
enum {
    TK__USE_DATASET = TK__STREAM_COUNT,
    TK__USE_SPLIT,
    TK__USE_LOADER
};

// A key for one part of what `key` stands for: a step of the SplitMix64 sequence.
TK__PRIVATE uint64_t tk__subkey(uint64_t key, uint64_t part) {
    uint64_t bits = key + (part + 1) * 0x9e3779b97f4a7c15ull;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ull;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebull;
    return bits ^ bits >> 31;
}

// The key of one use of a seed. Hashing the seed first keeps neighbouring seeds unrelated.
TK__PRIVATE uint64_t tk__seed_key(uint64_t seed, uint64_t use) {
    return tk__subkey(tk__subkey(0, seed), use);
}

// The key of the next draw from a stream.
TK__PRIVATE uint64_t tk__next_key(tk_context *tk, tk__stream stream) {
    return tk__subkey(tk__seed_key(tk->random.seed, (uint64_t)stream), tk->random.draws[stream]++);
}

// In [0, 1), in steps of 2^-24.
TK__PRIVATE float tk__random_uniform(uint64_t key, int64_t element) {
    return (float)(tk__subkey(key, (uint64_t)element) >> 40) * (1.0f / 16777216);
}

// The Box-Muller transform of two halves of one hash.
TK__PRIVATE float tk__random_normal(uint64_t key, int64_t element) {
    uint64_t bits = tk__subkey(key, (uint64_t)element);
    float radius = (float)((bits >> 32) + 1) * (1.0f / 4294967296.0f);
    float turn = (float)(bits & 0xffffff) * (1.0f / 16777216);
    return sqrtf(-2 * logf(radius)) * cosf(6.2831853f * turn);
}

TK__PRIVATE int32_t tk__random_below(uint64_t key, int64_t element, int32_t limit) {
    return (int32_t)(tk__subkey(key, (uint64_t)element) % (uint64_t)limit);
}

// The most entries that tk__permute works out at once.
#define TK__PERMUTED_AT_ONCE 64

// Replaces each of `indices` with that entry of a random permutation of 0 .. count-1. There is no
// table: a Feistel network permutes the next power of four, and is applied again until the result
// is in range. Its rounds wait for each other, so all the indices go through each round together.
TK__PRIVATE void tk__permute(uint64_t key, int64_t *indices, int length, int64_t count) {
    int half_bits = 3; // narrower halves mix too slowly
    while ((uint64_t)count > 1ull << 2 * half_bits)
        half_bits++;
    uint64_t mask = (1ull << half_bits) - 1;
    int64_t *open[TK__PERMUTED_AT_ONCE];
    for (int i = 0; i < length; i++)
        open[i] = &indices[i];
    while (length > 0) {
        for (uint64_t round = 0; round < 8; round++) {
            for (int i = 0; i < length; i++) {
                uint64_t right = (uint64_t)*open[i] & mask;
                uint64_t left = (uint64_t)*open[i] >> half_bits;
                *open[i] = (int64_t)(right << half_bits |
                                     ((left + tk__subkey(key, right * 8 + round)) & mask));
            }
        }
        int still_open = 0;
        for (int i = 0; i < length; i++) {
            open[still_open] = open[i];
            still_open += *open[i] >= count;
        }
        length = still_open;
    }
}

TK__PRIVATE int64_t tk__permuted(uint64_t key, int64_t index, int64_t count) {
    tk__permute(key, &index, 1, count);
    return index;
}
