// Reading PNM: "P" and a kind, then the width, the height and the largest value as text, and then
// the values. Kinds 1 to 3 are bits, grey and RGB as text; 4 to 6 are the same as bytes.
#pragma once

#include "api/image_data.h"
#include "base/text.h"

typedef struct tk__pnm {
    const uint8_t *at;
    const uint8_t *end;
    int kind;
    int largest;
} tk__pnm;

TK__PRIVATE bool tk__is_pnm(const uint8_t *data, size_t size) {
    return size >= 2 && data[0] == 'P' && data[1] >= '1' && data[1] <= '6';
}

TK__PRIVATE bool tk__is_pnm_space(int byte) {
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

TK__PRIVATE void tk__skip_pnm_comment(tk__pnm *pnm) {
    if (pnm->at == pnm->end || *pnm->at != '#')
        return;
    while (pnm->at < pnm->end && *pnm->at != '\n' && *pnm->at != '\r')
        pnm->at++;
}

// The next number, or -1. A huge one becomes INT32_MAX. Bits need no space between them.
TK__PRIVATE int tk__pnm_number(tk__pnm *pnm, bool is_bit) {
    for (tk__skip_pnm_comment(pnm); pnm->at < pnm->end && tk__is_pnm_space(*pnm->at);) {
        pnm->at++;
        tk__skip_pnm_comment(pnm);
    }
    int64_t value = -1;
    while (pnm->at < pnm->end && tk__is_digit(*pnm->at) && !(is_bit && value >= 0))
        value = tk__min(tk__max(value, 0) * 10 + (*pnm->at++ - '0'), INT32_MAX);
    return (int)value;
}

TK__PRIVATE const char *tk__read_pnm_header(tk__pnm *pnm, tk_pixels *image) {
    image->channels = pnm->kind % 3 == 0 ? 3 : 1;
    image->width = tk__pnm_number(pnm, false);
    image->height = tk__pnm_number(pnm, false);
    pnm->largest = pnm->kind % 3 == 1 ? 1 : tk__pnm_number(pnm, false);
    tk__skip_pnm_comment(pnm);
    if (image->width < 0 || image->height < 0 || pnm->largest < 1 || pnm->largest > 65535 ||
        pnm->at == pnm->end || !tk__is_pnm_space(*pnm->at++))
        return "its PNM header is damaged";
    image->is_16_bit = 255 % pnm->largest != 0;
    double row_size =
        pnm->kind == 4 ? ceil(image->width / 8.0) : (double)image->width * image->channels;
    double least = row_size * image->height * (pnm->kind > 4 && pnm->largest > 255 ? 2 : 1);
    // Some programs on Windows end the header with two bytes.
    if (pnm->at[-1] == '\r' && (double)(pnm->end - pnm->at) == least + 1 && *pnm->at == '\n')
        pnm->at++;
    return least > (double)(pnm->end - pnm->at) ? "it is too short for the size in its header"
                                                : NULL;
}

// Value number `index`, asked for in order, or -1.
TK__PRIVATE int tk__pnm_value(tk__pnm *pnm, int64_t index, int64_t width) {
    if (pnm->kind <= 3)
        return tk__pnm_number(pnm, pnm->kind == 1);
    if (pnm->kind == 4) { // each row starts a new byte
        int64_t x = index % width;
        return pnm->at[index / width * tk__ceil_div(width, 8) + x / 8] >> (7 - x % 8) & 1;
    }
    return pnm->largest > 255 ? pnm->at[2 * index] << 8 | pnm->at[2 * index + 1] : pnm->at[index];
}

// A tk_image_decoder, for bytes that pass tk__is_pnm.
TK__PRIVATE const char *tk__decode_pnm(const void *data, size_t size, tk_pixels *image,
                                       void *user) {
    const uint8_t *bytes = (const uint8_t *)data;
    tk__pnm pnm = {bytes + 2, bytes + size, bytes[1] - '0', 0};
    const char *problem = tk__read_pnm_header(&pnm, image);
    (void)user;
    if (problem || !image->values)
        return problem;
    int64_t count = (int64_t)image->height * image->width * image->channels;
    if (pnm.kind > 4 && pnm.largest == 255) {
        memcpy(image->values, pnm.at, (size_t)count);
        return NULL;
    }
    for (int64_t i = 0; i < count; i++) {
        int64_t value = tk__pnm_value(&pnm, i, image->width);
        if (value < 0 || value > pnm.largest)
            return "a value is missing, or is above the largest that its header allows";
        if (pnm.kind % 3 == 1) // a set bit is black
            value = 1 - value;
        if (image->is_16_bit)
            ((uint16_t *)image->values)[i] =
                (uint16_t)((value * 65535 + pnm.largest / 2) / pnm.largest);
        else
            ((uint8_t *)image->values)[i] = (uint8_t)(value * 255 / pnm.largest);
    }
    return NULL;
}
