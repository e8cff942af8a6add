// SHA-256 (FIPS 180-4) of bytes that come piece by piece, and the HMAC over it (RFC 2104).
#pragma once

#include "base/text.h"

typedef struct tk__sha256 {
    uint32_t state[8];
    uint8_t block[64];
    uint64_t size;
} tk__sha256;

typedef struct tk__digest {
    uint8_t bytes[32];
    char hex[65];
} tk__digest;

// The first 32 bits after the point, in the cube roots of the first 64 primes.
static const uint32_t tk__sha256_constants[64] = {
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2};

TK__PRIVATE tk__sha256 tk__sha256_start(void) {
    // Likewise, from the square roots of the first eight.
    tk__sha256 hash = {{0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c,
                        0x1f83d9ab, 0x5be0cd19},
                       {0},
                       0};
    return hash;
}

TK__PRIVATE uint32_t tk__rotate_right(uint32_t word, int bits) {
    return word >> bits | word << (32 - bits);
}

TK__PRIVATE void tk__sha256_schedule(const uint8_t *block, uint32_t words[64]) {
    for (int i = 0; i < 16; i++, block += 4)
        words[i] = (uint32_t)block[0] << 24 | (uint32_t)block[1] << 16 | (uint32_t)block[2] << 8 |
                   block[3];
    for (int i = 16; i < 64; i++) {
        uint32_t early = words[i - 15];
        uint32_t late = words[i - 2];
        words[i] = words[i - 16] + words[i - 7] +
                   (tk__rotate_right(early, 7) ^ tk__rotate_right(early, 18) ^ early >> 3) +
                   (tk__rotate_right(late, 17) ^ tk__rotate_right(late, 19) ^ late >> 10);
    }
}

TK__PRIVATE void tk__sha256_compress(tk__sha256 *hash) {
    uint32_t words[64];
    uint32_t v[8]; // the standard's a to h
    tk__sha256_schedule(hash->block, words);
    memcpy(v, hash->state, sizeof v);
    for (int i = 0; i < 64; i++) {
        uint32_t a = v[0];
        uint32_t e = v[4];
        uint32_t choice = (e & v[5]) ^ (~e & v[6]);
        uint32_t majority = (a & v[1]) ^ (a & v[2]) ^ (v[1] & v[2]);
        uint32_t sum = v[7] + choice + tk__sha256_constants[i] + words[i] +
                       (tk__rotate_right(e, 6) ^ tk__rotate_right(e, 11) ^ tk__rotate_right(e, 25));
        v[7] = v[6];
        v[6] = v[5];
        v[5] = e;
        v[4] = v[3] + sum;
        v[3] = v[2];
        v[2] = v[1];
        v[1] = a;
        v[0] = sum + majority +
               (tk__rotate_right(a, 2) ^ tk__rotate_right(a, 13) ^ tk__rotate_right(a, 22));
    }
    for (int i = 0; i < 8; i++)
        hash->state[i] += v[i];
}

TK__PRIVATE void tk__sha256_add(tk__sha256 *hash, const void *data, size_t size) {
    for (size_t done = 0; done < size;) {
        size_t used = (size_t)(hash->size % 64);
        size_t count = size - done < 64 - used ? size - done : 64 - used;
        memcpy(hash->block + used, (const uint8_t *)data + done, count);
        hash->size += count;
        done += count;
        if (hash->size % 64 == 0)
            tk__sha256_compress(hash);
    }
}

// The digest of all that was added so far.
TK__PRIVATE tk__digest tk__sha256_finish(tk__sha256 hash) {
    uint64_t bits = hash.size * 8;
    tk__sha256_add(&hash, "\x80", 1);
    while (hash.size % 64 != 56)
        tk__sha256_add(&hash, "", 1);
    for (int i = 0; i < 8; i++)
        hash.block[56 + i] = (uint8_t)(bits >> (56 - 8 * i));
    tk__sha256_compress(&hash);
    tk__digest digest;
    for (size_t i = 0; i < sizeof digest.bytes; i++) {
        digest.bytes[i] = (uint8_t)(hash.state[i / 4] >> (24 - 8 * (i % 4)));
        tk__snprintf(digest.hex + 2 * i, 3, "%02x", digest.bytes[i]);
    }
    return digest;
}

TK__PRIVATE tk__digest tk__sha256_of(const void *data, size_t size) {
    tk__sha256 hash = tk__sha256_start();
    tk__sha256_add(&hash, data, size);
    return tk__sha256_finish(hash);
}

TK__PRIVATE tk__digest tk__hash_behind_key(const uint8_t key[64], uint8_t mask, const void *data,
                                           size_t size) {
    tk__sha256 hash = tk__sha256_start();
    for (int i = 0; i < 64; i++) {
        uint8_t masked = key[i] ^ mask;
        tk__sha256_add(&hash, &masked, 1);
    }
    tk__sha256_add(&hash, data, size);
    return tk__sha256_finish(hash);
}

TK__PRIVATE tk__digest tk__hmac_sha256(const void *key, size_t key_size, const char *text) {
    uint8_t block[64] = {0};
    tk__digest short_key = tk__sha256_of(key, key_size);
    if (key_size > sizeof block)
        memcpy(block, short_key.bytes, sizeof short_key.bytes);
    else
        memcpy(block, key, key_size);
    tk__digest inner = tk__hash_behind_key(block, 0x36, text, strlen(text));
    return tk__hash_behind_key(block, 0x5c, inner.bytes, sizeof inner.bytes);
}
