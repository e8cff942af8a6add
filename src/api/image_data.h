// Image files, folders of them, and the transforms that resize and augment images.
#pragma once

#include "api/data.h"

/// The largest image that is decoded or made.
#define TK_MAX_IMAGE_SIDE 65535
#define TK_MAX_IMAGE_PIXELS (1 << 27)

typedef enum tk_crop {
    TK_CROP_NONE,          ///< the whole image, stretched to the size if there is one
    TK_CROP_CENTER,        ///< the middle; zeros fill what a small image leaves
    TK_CROP_RANDOM,        ///< at a random place in the image and its `padding`
    TK_CROP_RANDOM_RESIZED ///< a box of random area, shape and place, resized to the size
} tk_crop;

/// Both are antialiased, as in Pillow.
typedef enum tk_image_filter {
    TK_FILTER_BILINEAR,
    TK_FILTER_BICUBIC
} tk_image_filter;

/// Steps that are taken in this order: resize, crop, flip, jitter, normalise. Zero leaves one out.
typedef struct tk_image_transform {
    int shorter_side; ///< first resizes so that the shorter side has this length
    int size;         ///< the height of the result, and its width too; default: as they are
    int width;        ///< of a result that is not square
    tk_image_filter filter;
    tk_crop crop;
    int padding;      ///< zeros on each side, for a RANDOM crop
    float min_area;   ///< the share of the image in a RANDOM_RESIZED crop; default 0.08
    float max_area;   ///< default 1
    float max_aspect; ///< the most that one of its sides exceeds the other; default 4 / 3
    bool flip;        ///< mirrors half of the images, left to right
    float brightness; ///< 0.4 draws a factor from 0.6 to 1.4
    float contrast;   ///< likewise
    float saturation; ///< likewise
    float hue;        ///< the largest shift either way, in turns: at most 0.5
    /// Each channel becomes (x - mean) / deviation. Values for the first alone serve them all.
    float mean[4];
    float deviation[4]; ///< default 1
} tk_image_transform;

/// A decoded image: rows from the top, with the channels of each pixel side by side.
typedef struct tk_pixels {
    int height;
    int width;
    int channels;   ///< 1 grey, 2 grey and alpha, 3 RGB, 4 RGBA
    bool is_16_bit; ///< the values are uint16_t, and not uint8_t
    void *values;
} tk_pixels;

/// Decodes a file's bytes, in two calls. In the first, `values` is NULL and `channels` is the
/// number that will be used: describe the image, with whichever channels suit you. If it is within
/// the limits, the second asks you to fill `values`. Returns NULL, or why it cannot. Loader workers
/// call it on several threads at once.
typedef const char *(*tk_image_decoder)(const void *data, size_t size, tk_pixels *image,
                                        void *user);

typedef struct tk_image_desc {
    int channels; ///< 1 grey, 3 RGB (the default), or 2 and 4 for those with alpha
    tk_image_transform transform;
    /// For all formats but PNM. Default: stb_image.h, if the file that makes the call includes it
    /// before trainkit.h.
    tk_image_decoder decoder;
    void *decoder_user;
} tk_image_desc;

/// An image file as floats [C, H, W] from 0 to 1, turned upright as its EXIF data says, and then
/// transformed. The contents decide the format, and not the name.
TK_API tk_tensor tk_read_image(tk_context *tk, tk_source source, const tk_image_desc *desc);

typedef struct tk_image_folder_dataset_desc {
    const char *folder; ///< holds a folder for each class
    int channels;       ///< this and the next three are as in tk_image_desc
    tk_image_transform transform;
    tk_image_decoder decoder;
    void *decoder_user;
    bool cache;             ///< keeps each image once it is decoded, as it is before the transform
    tk_dataset *classes_of; ///< numbers the classes as this does; default: in the order of names
    /// If files lie in the folder itself, takes all below it, without classes or a "target".
    bool may_be_flat;
    bool check_files; ///< reads each file's header at once, and fails with the first bad one
} tk_image_folder_dataset_desc;

/// "input" [C, H, W] and "target" from a folder for each class. Files are read when they are
/// needed.
TK_API tk_dataset *tk_image_folder_dataset(tk_context *tk,
                                           const tk_image_folder_dataset_desc *desc);

/// Transforms one image [C, H, W], with new random choices in each call. Not recorded on the tape.
TK_API tk_tensor tk_transform_image(tk_context *tk, tk_tensor image,
                                    const tk_image_transform *transform);

/// The samples of `dataset`, which it shares, with their "input" transformed.
TK_API tk_dataset *tk_transformed_dataset(tk_dataset *dataset, const tk_image_transform *transform);

#include "api/stb_decoder.h"
