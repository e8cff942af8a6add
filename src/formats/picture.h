// From an image file to upright pixels with the channels that were asked for.
#pragma once

#include "base/file.h"
#include "formats/exif.h"
#include "formats/pnm.h"

#define TK__PICTURE_SLACK 16 // what a vector may read past the last byte

// An image as bytes [H, W, C], with slack after them, or as floats [C, H, W].
typedef struct tk__picture {
    int64_t channels;
    int64_t height;
    int64_t width;
    bool has_floats;
    void *values;
} tk__picture;

TK__PRIVATE size_t tk__picture_size(const tk__picture *picture) {
    size_t count = (size_t)(picture->channels * picture->height * picture->width);
    return picture->has_floats ? count * sizeof(float) : count + TK__PICTURE_SLACK;
}

TK__PRIVATE bool tk__is_within_image_limits(int64_t height, int64_t width) {
    return tk__min(height, width) >= 1 && tk__max(height, width) <= TK_MAX_IMAGE_SIDE &&
           height * width <= TK_MAX_IMAGE_PIXELS;
}

TK__PRIVATE tk__text tk__past_image_limits(int64_t height, int64_t width) {
    return tk__format(
        "%lld pixels wide and %lld high, but the limits are 1 to %d a side and %d in all",
        (long long)width, (long long)height, TK_MAX_IMAGE_SIDE, TK_MAX_IMAGE_PIXELS);
}

#define TK__NO_IMAGE_DECODER                                                                       \
    "it is not PNM. For PNG, JPEG, BMP, GIF and TGA, get stb_image.h (Debian: libstb-dev) and "    \
    "put `#define STB_IMAGE_IMPLEMENTATION` and `#include <stb/stb_image.h>` before trainkit.h "   \
    "is included; or give a decoder"

TK__PRIVATE tk_image_decoder tk__decoder_of(const tk__input *input, const tk_image_desc *desc) {
    return tk__is_pnm(input->data, input->size) ? tk__decode_pnm : desc->decoder;
}

// Reads the header, and leaves `image` without values.
TK__PRIVATE bool tk__describe_pixels(tk_context *tk, const tk__input *input,
                                     const tk_image_desc *desc, tk_pixels *image) {
    tk_image_decoder decode = tk__decoder_of(input, desc);
    image->channels = desc->channels;
    if (!decode || input->size == 0)
        return tk__bad_input(tk, input, "cannot be decoded: %s",
                             input->size == 0 ? "it is empty" : TK__NO_IMAGE_DECODER);
    const char *problem = decode(input->data, input->size, image, desc->decoder_user);
    if (problem)
        return tk__bad_input(tk, input, "cannot be decoded: %s", problem);
    if (!tk__is_within_image_limits(image->height, image->width))
        return tk__bad_input(tk, input, "is %s",
                             tk__past_image_limits(image->height, image->width).text);
    if (image->channels < 1 || image->channels > 4)
        return tk__bad_input(tk, input, "has %d channels, but must have 1 to 4", image->channels);
    return true;
}

// Discard `image->values` afterwards, also after a failure.
TK__PRIVATE bool tk__decode_pixels(tk_context *tk, const tk__input *input,
                                   const tk_image_desc *desc, tk_pixels *image) {
    if (!tk__describe_pixels(tk, input, desc, image))
        return false;
    int64_t size =
        (int64_t)image->height * image->width * image->channels * (image->is_16_bit ? 2 : 1);
    image->values = tk__allocate(tk, size + TK__PICTURE_SLACK, 1);
    if (!image->values)
        return false;
    memset((char *)image->values + size, 0, TK__PICTURE_SLACK);
    tk_pixels lent = *image;
    const char *problem =
        tk__decoder_of(input, desc)(input->data, input->size, &lent, desc->decoder_user);
    return !problem || tk__bad_input(tk, input, "cannot be decoded: %s", problem);
}

// Pixel number `index`, in as many channels as are wanted.
TK__PRIVATE void tk__convert_pixel(uint32_t pixel[4], int64_t channels, const tk_pixels *image,
                                   int64_t index) {
    uint32_t stored[4] = {0};
    for (int64_t c = 0, at = index * image->channels; c < image->channels; c++, at++)
        stored[c] = image->is_16_bit ? ((const uint16_t *)image->values)[at]
                                     : ((const uint8_t *)image->values)[at];
    bool has_color = image->channels >= 3;
    for (int c = 0; c < 3; c++)
        pixel[c] = stored[has_color ? c : 0];
    if (has_color && channels < 3) // the luma of ITU-R 601, in 65536ths
        pixel[0] = (19595 * stored[0] + 38470 * stored[1] + 7471 * stored[2] + 32768) >> 16;
    uint32_t opaque = image->is_16_bit ? 65535 : 255;
    if (channels % 2 == 0)
        pixel[channels - 1] = image->channels % 2 == 0 ? stored[image->channels - 1] : opaque;
}

// Orientations 2 to 4 mirror or turn the image by half; 5 to 8 do the same and swap its axes.
TK__PRIVATE void tk__arrange_pixels(const tk__picture *picture, const tk_pixels *image,
                                    int orientation) {
    bool from_right = orientation == 2 || orientation == 3 || orientation >= 7;
    bool from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
    int64_t area = picture->height * picture->width;
    int64_t corner = (from_right ? image->width - 1 : 0) + (from_bottom ? area - image->width : 0);
    int64_t along = from_right ? -1 : 1;
    int64_t down = from_bottom ? -image->width : image->width;
    for (int64_t y = 0, place = 0; y < picture->height; y++) {
        for (int64_t x = 0; x < picture->width; x++, place++) {
            uint32_t pixel[4] = {0};
            int64_t step = orientation >= 5 ? x * down + y * along : x * along + y * down;
            tk__convert_pixel(pixel, picture->channels, image, corner + step);
            for (int64_t c = 0; c < picture->channels; c++) {
                if (picture->has_floats)
                    ((float *)picture->values)[c * area + place] = (float)pixel[c] / 65535;
                else
                    ((uint8_t *)picture->values)[place * picture->channels + c] = (uint8_t)pixel[c];
            }
        }
    }
}

// The picture's values are NULL after a failure. Give them to tk__discard: photos come in hundreds
// of sizes, and the pool would keep a block of each.
TK__PRIVATE tk__picture tk__read_picture(tk_context *tk, tk_source source,
                                         const tk_image_desc *desc) {
    tk__input input = TK__ZERO;
    tk_pixels image = TK__ZERO;
    tk__picture picture = TK__ZERO;
    if (tk__input_open(tk, source, &input) && tk__decode_pixels(tk, &input, desc, &image)) {
        int orientation = tk__exif_orientation(input.data, input.size);
        picture.channels = desc->channels;
        picture.height = orientation >= 5 ? image.width : image.height;
        picture.width = orientation >= 5 ? image.height : image.width;
        picture.has_floats = image.is_16_bit;
        bool is_ready = orientation == 1 && image.channels == desc->channels && !image.is_16_bit;
        picture.values =
            is_ready ? image.values : tk__allocate_zeroed(tk, 1, tk__picture_size(&picture));
        if (picture.values && !is_ready)
            tk__arrange_pixels(&picture, &image, orientation);
    }
    tk__bytes_free(tk, &input.owned);
    if (picture.values != image.values)
        tk__discard(tk, image.values);
    return picture;
}
