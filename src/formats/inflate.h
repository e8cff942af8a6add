// Decompression of DEFLATE (RFC 1951).
#pragma once

#include "base/bytes.h"
#include "formats/dtype.h"

#define TK__LONGEST_CODE 15
#define TK__QUICK_BITS 10
#define TK__MOST_SYMBOLS 288
#define TK__LONGEST_MATCH 258
#define TK__FARTHEST_MATCH 32768
#define TK__MATCH_OVERRUN 8

// The most that is written between two checks: literals of one bit each, and then a match.
#define TK__MATCH_ROOM (64 + TK__LONGEST_MATCH + TK__MATCH_OVERRUN)

// A step writes about this much at most, and so reads less than three times as much.
#define TK__INFLATE_STEP ((size_t)1 << 16)

// A canonical Huffman code. Short codes, the frequent ones, are found in one look-up.
typedef struct tk__huffman {
    uint16_t quick[1 << TK__QUICK_BITS]; // symbol * 16 + length, or 0 for a longer code
    uint16_t counts[TK__LONGEST_CODE + 1];
    uint16_t symbols[TK__MOST_SYMBOLS]; // by length, then by value
} tk__huffman;

typedef struct tk__inflater {
    tk_context *tk;
    const uint8_t *data;
    size_t size;
    size_t position; // in bits; it may pass the end, where the input reads as zeros
    tk__bytes *out;
    size_t start; // of this stream in `out`
    bool is_within_block;
    bool is_last_block;
    tk__huffman literals;
    tk__huffman distances;
} tk__inflater;

TK__PRIVATE bool tk__ran_out(const tk__inflater *in) {
    return (in->position + 7) / 8 > in->size;
}

// The 57 bits or more from `position` on, or zeros past the end.
static inline uint64_t tk__peek_bits(const uint8_t *data, size_t size, size_t position) {
    size_t byte = position / 8;
    uint64_t bits = 0;
    if (byte + 8 <= size)
        memcpy(&bits, data + byte, 8);
    else if (byte < size)
        bits = tk__little_endian(data + byte, size - byte);
    return bits >> position % 8;
}

TK__PRIVATE int tk__take_bits(tk__inflater *in, int count) {
    uint64_t bits = tk__peek_bits(in->data, in->size, in->position);
    in->position += (size_t)count;
    return (int)(bits & ((1u << count) - 1));
}

// Returns false if the lengths promise more codes than exist.
TK__PRIVATE bool tk__build_huffman(tk__huffman *huffman, const uint8_t *lengths, int count) {
    memset(huffman, 0, sizeof *huffman);
    unsigned code = 0;
    int placed = 0;
    for (int length = 1; length <= TK__LONGEST_CODE; length++, code *= 2) {
        for (int symbol = 0; symbol < count; symbol++) {
            if (lengths[symbol] != length)
                continue;
            if (code >> length)
                return false;
            huffman->counts[length]++;
            huffman->symbols[placed++] = (uint16_t)symbol;
            unsigned reversed = 0; // codes arrive with their highest bit first
            for (int bit = 0; bit < length; bit++)
                reversed |= (code >> bit & 1) << (length - 1 - bit);
            for (; length <= TK__QUICK_BITS && reversed < 1 << TK__QUICK_BITS;
                 reversed += 1u << length)
                huffman->quick[reversed] = (uint16_t)(symbol * 16 + length);
            code++;
        }
    }
    return true;
}

TK__PRIVATE unsigned tk__find_long_code(const tk__huffman *huffman, uint64_t bits) {
    unsigned rank = 0; // of the bits so far among the codes of their length
    unsigned shorter = 0;
    for (unsigned length = 1; length <= TK__LONGEST_CODE; length++, bits /= 2) {
        rank = 2 * rank + (unsigned)(bits % 2);
        if (rank < huffman->counts[length])
            return huffman->symbols[shorter + rank] * 16u + length;
        rank -= huffman->counts[length];
        shorter += huffman->counts[length];
    }
    return TK__MOST_SYMBOLS * 16 + TK__LONGEST_CODE;
}

// The code that `bits` start with, as symbol * 16 + length. If none, the symbol is
// TK__MOST_SYMBOLS.
static inline unsigned tk__find_code(const tk__huffman *huffman, uint64_t bits) {
    unsigned code = huffman->quick[bits % (1u << TK__QUICK_BITS)];
    return code != 0 ? code : tk__find_long_code(huffman, bits);
}

// Lengths and distances are coded alike: after the first 2 * `group` symbols, each `group` more
// cover ranges twice as wide, and extra bits pick the value. `used` counts those of `bits`.
static inline size_t tk__take_in_range(uint64_t bits, unsigned *used, unsigned symbol,
                                       unsigned group) {
    unsigned extra = symbol / group - (symbol >= group);
    size_t offset = (size_t)(bits >> *used) & ((1u << extra) - 1);
    *used += extra;
    return ((symbol - extra * group) << extra) + offset;
}

// The copy may overlap what it writes. It may write up to TK__MATCH_OVERRUN bytes too many.
static inline void tk__copy_match(uint8_t *target, size_t distance, size_t length) {
    const uint8_t *source = target - distance;
    if (distance >= TK__MATCH_OVERRUN) {
        for (size_t i = 0; i < length; i += TK__MATCH_OVERRUN)
            memcpy(target + i, source + i, TK__MATCH_OVERRUN);
    } else if (distance == 1) {
        memset(target, *source, length);
    } else {
        for (size_t i = 0; i < length; i++)
            target[i] = source[i];
    }
}

// Goes on to the end of the block, or for one step. It works on copies of the positions, since for
// all that the compiler knows, each byte that it writes could change the originals.
TK__PRIVATE bool tk__inflate_symbols(tk__inflater *in) {
    if (!tk__bytes_reserve(in->tk, in->out, TK__MATCH_ROOM))
        return false;
    const uint8_t *data = in->data;
    size_t size = in->size;
    size_t position = in->position;
    uint8_t *out = in->out->data;
    size_t at = in->out->size;
    size_t last = (size_t)tk__min((int64_t)(at + TK__INFLATE_STEP),
                                  (int64_t)(in->out->capacity - TK__MATCH_ROOM));
    unsigned symbol = 0;
    while (at <= last && position / 8 <= size) {
        uint64_t bits = tk__peek_bits(data, size, position);
        unsigned code = tk__find_code(&in->literals, bits);
        // Literals need no new look at the input while a whole code is left.
        unsigned used = code % 16;
        for (; code < 256 * 16 && used <= 57 - TK__LONGEST_CODE; used += code % 16) {
            out[at++] = (uint8_t)(code / 16);
            code = tk__find_code(&in->literals, bits >> used);
        }
        position += used;
        symbol = code / 16;
        if (symbol < 256) {
            out[at++] = (uint8_t)symbol;
            continue;
        }
        if (symbol == 256 || symbol > 285)
            break;
        bits = tk__peek_bits(data, size, position);
        used = 0;
        size_t length =
            symbol == 285 ? TK__LONGEST_MATCH : 3 + tk__take_in_range(bits, &used, symbol - 257, 4);
        code = tk__find_code(&in->distances, bits >> used);
        used += code % 16;
        size_t distance =
            code / 16 < 30 ? 1 + tk__take_in_range(bits, &used, code / 16, 2) : SIZE_MAX;
        position += used;
        if (distance > at - in->start) {
            symbol = TK__MOST_SYMBOLS;
            break;
        }
        tk__copy_match(out + at, distance, length);
        at += length;
    }
    in->position = position;
    in->out->size = at;
    in->is_within_block = symbol != 256;
    return symbol <= 285;
}

TK__PRIVATE bool tk__use_fixed_codes(tk__inflater *in) {
    uint8_t lengths[TK__MOST_SYMBOLS];
    for (int symbol = 0; symbol < TK__MOST_SYMBOLS; symbol++)
        lengths[symbol] = symbol < 144 || symbol >= 280 ? 8 : symbol < 256 ? 9 : 7;
    tk__build_huffman(&in->literals, lengths, TK__MOST_SYMBOLS);
    memset(lengths, 5, 32);
    return tk__build_huffman(&in->distances, lengths, 32);
}

// The code lengths of a dynamic block are themselves Huffman coded, with runs.
TK__PRIVATE bool tk__read_codes(tk__inflater *in) {
    static const uint8_t order[19] = {16, 17, 18, 0, 8,  7, 9,  6, 10, 5,
                                      11, 4,  12, 3, 13, 2, 14, 1, 15};
    uint8_t lengths[TK__MOST_SYMBOLS + 32] = {0};
    int literals = 257 + tk__take_bits(in, 5);
    int total = literals + 1 + tk__take_bits(in, 5);
    int listed = 4 + tk__take_bits(in, 4);
    for (int i = 0; i < listed; i++)
        lengths[order[i]] = (uint8_t)tk__take_bits(in, 3);
    if (!tk__build_huffman(&in->literals, lengths, 19))
        return false;
    for (int done = 0; done < total;) {
        unsigned code =
            tk__find_code(&in->literals, tk__peek_bits(in->data, in->size, in->position));
        in->position += code % 16;
        int symbol = (int)(code / 16);
        if (symbol == TK__MOST_SYMBOLS || (symbol == 16 && done == 0))
            return false;
        int value = symbol < 16 ? symbol : symbol == 16 ? lengths[done - 1] : 0;
        int run = symbol < 16   ? 1
                  : symbol < 18 ? 3 + tk__take_bits(in, symbol - 14)
                                : 11 + tk__take_bits(in, 7);
        if (done + run > total)
            return false;
        memset(lengths + done, value, (size_t)run);
        done += run;
    }
    return tk__build_huffman(&in->literals, lengths, literals) &&
           tk__build_huffman(&in->distances, lengths + literals, total - literals);
}

TK__PRIVATE bool tk__copy_stored_block(tk__inflater *in) {
    in->position = (in->position + 7) / 8 * 8;
    size_t length = (size_t)tk__take_bits(in, 16);
    if ((length ^ (size_t)tk__take_bits(in, 16)) != 0xffff)
        return false;
    in->position += 8 * length;
    if (tk__ran_out(in))
        return false;
    tk__bytes_add(in->tk, in->out, in->data + in->position / 8 - length, length);
    return !tk_failed(in->tk);
}

// Unpacks a block, or a part of one. Between steps a caller may move the input and the output.
TK__PRIVATE bool tk__inflate_step(tk__inflater *in) {
    if (!in->is_within_block) {
        in->is_last_block = tk__take_bits(in, 1) != 0;
        int kind = tk__take_bits(in, 2);
        if (kind == 0)
            return tk__copy_stored_block(in);
        if (kind == 3 || !(kind == 1 ? tk__use_fixed_codes(in) : tk__read_codes(in)))
            return false;
        in->is_within_block = true;
    }
    return tk__inflate_symbols(in) && !tk__ran_out(in);
}

TK__PRIVATE bool tk__is_inflated(const tk__inflater *in) {
    return in->is_last_block && !in->is_within_block;
}
