// CRC-32, the checksum of gzip, PNG and checkpoints, and CRC-32C, which is TensorBoard's.
#pragma once

#include "base/platform.h"

#ifdef TRAINKIT_NO_OS // a chip's stack has no 8 KiB to spare
#define TK__CRC_TABLES 1
#else
#define TK__CRC_TABLES 8
#endif

// Eight bytes at a time: tables[n] is the effect of a byte that n more follow.
typedef struct tk__crc {
    uint32_t value; // of the bytes so far
    uint32_t tables[TK__CRC_TABLES][256];
} tk__crc;

#define TK__CRC32 0xedb88320u
#define TK__CRC32C 0x82f63b78u

// To start over with the same tables, zero the value.
TK__PRIVATE void tk__crc_start(tk__crc *crc, uint32_t polynomial) {
    crc->value = 0;
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t bits = byte;
        for (int bit = 0; bit < 8; bit++)
            bits = bits >> 1 ^ (bits & 1 ? polynomial : 0);
        crc->tables[0][byte] = bits;
    }
#if TK__CRC_TABLES == 8
    for (int table = 1; table < 8; table++) {
        for (int byte = 0; byte < 256; byte++) {
            uint32_t bits = crc->tables[table - 1][byte];
            crc->tables[table][byte] = bits >> 8 ^ crc->tables[0][bits & 255];
        }
    }
#endif
}

TK__PRIVATE void tk__crc_add(tk__crc *crc, const void *data, size_t size) {
    const uint8_t *bytes = (const uint8_t *)data;
    uint32_t bits = ~crc->value;
#if TK__CRC_TABLES == 8
    for (; size >= 8; size -= 8, bytes += 8) {
        uint32_t first;
        memcpy(&first, bytes, sizeof first);
        first ^= bits;
        bits = crc->tables[7][first & 255] ^ crc->tables[6][first >> 8 & 255] ^
               crc->tables[5][first >> 16 & 255] ^ crc->tables[4][first >> 24] ^
               crc->tables[3][bytes[4]] ^ crc->tables[2][bytes[5]] ^ crc->tables[1][bytes[6]] ^
               crc->tables[0][bytes[7]];
    }
#endif
    for (; size > 0; size--, bytes++)
        bits = bits >> 8 ^ crc->tables[0][(bits ^ *bytes) & 255];
    crc->value = ~bits;
}

TK__PRIVATE uint32_t tk__crc32(const void *data, size_t size) {
    tk__crc crc;
    tk__crc_start(&crc, TK__CRC32);
    tk__crc_add(&crc, data, size);
    return crc.value;
}
