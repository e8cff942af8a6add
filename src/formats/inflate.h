// Decompression of DEFLATE (RFC 1951).
#pragma once

#include "base/bytes.h"

#define TK__LONGEST_CODE 15
#define TK__QUICK_BITS 10
#define TK__MOST_SYMBOLS 288
#define TK__LONGEST_MATCH 258
#define TK__FARTHEST_MATCH 32768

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

// The next 25 bits or more.
static inline uint32_t tk__peek_bits(const tk__inflater *in) {
    size_t byte = in->position / 8;
    uint32_t bits = 0;
    if (byte + 4 <= in->size)
        memcpy(&bits, in->data + byte, 4);
    else if (byte < in->size)
        memcpy(&bits, in->data + byte, in->size - byte);
    return bits >> in->position % 8;
}

static inline int tk__take_bits(tk__inflater *in, int count) {
    uint32_t bits = tk__peek_bits(in) & ((1u << count) - 1);
    in->position += (size_t)count;
    return (int)bits;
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

// The next symbol, or -1 for bits that are no code.
static inline int tk__take_symbol(tk__inflater *in, const tk__huffman *huffman) {
    int entry = huffman->quick[tk__peek_bits(in) % (1u << TK__QUICK_BITS)];
    if (entry != 0) {
        in->position += (size_t)(entry % 16);
        return entry / 16;
    }
    int rank = 0; // of the bits so far among the codes of their length
    int shorter = 0;
    for (int length = 1; length <= TK__LONGEST_CODE; length++) {
        rank = 2 * rank + tk__take_bits(in, 1);
        if (rank < huffman->counts[length])
            return huffman->symbols[shorter + rank];
        rank -= huffman->counts[length];
        shorter += huffman->counts[length];
    }
    return -1;
}

// Lengths and distances are coded alike: after the first 2 * `group` symbols, each `group` more
// cover ranges twice as wide, and extra bits pick the value.
static inline int tk__take_in_range(tk__inflater *in, int symbol, int group) {
    if (symbol < 2 * group)
        return symbol;
    int extra = symbol / group - 1;
    return ((group + symbol % group) << extra) + tk__take_bits(in, extra);
}

// Goes on to the end of the block, or for one step.
TK__PRIVATE bool tk__inflate_symbols(tk__inflater *in) {
    tk__bytes *out = in->out;
    size_t pause = out->size + TK__INFLATE_STEP;
    while (!tk__ran_out(in)) {
        if (out->size >= pause)
            return true;
        if (out->capacity - out->size < TK__LONGEST_MATCH &&
            !tk__bytes_reserve(in->tk, out, TK__LONGEST_MATCH))
            return false;
        int symbol = tk__take_symbol(in, &in->literals);
        if (symbol < 0 || symbol == 256 || symbol > 285) {
            in->is_within_block = false;
            return symbol == 256;
        }
        if (symbol < 256) {
            out->data[out->size++] = (uint8_t)symbol;
            continue;
        }
        int length = symbol == 285 ? TK__LONGEST_MATCH : 3 + tk__take_in_range(in, symbol - 257, 4);
        symbol = tk__take_symbol(in, &in->distances);
        if (symbol < 0 || symbol > 29)
            return false;
        int distance = 1 + tk__take_in_range(in, symbol, 2);
        if ((size_t)distance > out->size - in->start)
            return false;
        uint8_t *target = out->data + out->size;
        for (int i = 0; i < length; i++)
            target[i] = target[i - distance]; // the copy may overlap what it writes
        out->size += (size_t)length;
    }
    return false;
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
        int symbol = tk__take_symbol(in, &in->literals);
        if (symbol < 0 || (symbol == 16 && done == 0))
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
