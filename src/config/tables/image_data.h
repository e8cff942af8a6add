// The registry's entries for datasets of images.
#pragma once

#include "config/tables/entry.h"
#include "data/images.h"

static const tk_field tk__image_transform_fields[] = {
    TK_POSITIVE_FIELD(tk_image_transform, shorter_side, INT, "first resizes to this"),
    TK_POSITIVE_FIELD(tk_image_transform, size, INT, "of the result; default: as it is"),
    TK_POSITIVE_FIELD(tk_image_transform, width, INT, "of a result that is not square"),
    TK_CHOICE_FIELD(tk_image_transform, filter, "bilinear|bicubic", "for resizing"),
    TK_CHOICE_FIELD(tk_image_transform, crop, "none|center|random|random_resized",
                    "how to come to the size; none stretches"),
    TK_FIELD(tk_image_transform, padding, INT, "zeros on each side, for a random crop"),
    TK_POSITIVE_FIELD(tk_image_transform, min_area, FLOAT,
                      "of a random resized crop; default 0.08"),
    TK_POSITIVE_FIELD(tk_image_transform, max_area, FLOAT, "default 1"),
    TK_POSITIVE_FIELD(tk_image_transform, max_aspect, FLOAT, "default 4 / 3"),
    TK_FIELD(tk_image_transform, flip, BOOL, "mirrors half of the images"),
    TK_FIELD(tk_image_transform, brightness, FLOAT, "0.4 draws a factor from 0.6 to 1.4"),
    TK_FIELD(tk_image_transform, contrast, FLOAT, "as for brightness"),
    TK_FIELD(tk_image_transform, saturation, FLOAT, "as for brightness"),
    TK_FIELD(tk_image_transform, hue, FLOAT, "the largest shift, up to 0.5 turns"),
    TK_FIELD(tk_image_transform, mean, FLOAT, "to subtract: one, or one for each channel"),
    TK_POSITIVE_FIELD(tk_image_transform, deviation, FLOAT, "to divide by"),
    TK_END_FIELDS,
};

static const tk_field tk__image_folder_fields[] = {
    TK_FIELD(tk_image_folder_dataset_desc, folder, TEXT, "holds a folder for each class"),
    TK_RANGE_FIELD(tk_image_folder_dataset_desc, channels, INT, 1, 4,
                   "default 3; 2 and 4 keep alpha"),
    TK_GROUP_FIELD(tk_image_folder_dataset_desc, transform, tk__image_transform_fields,
                   "for each image"),
    TK_FIELD(tk_image_folder_dataset_desc, cache, BOOL, "keeps the decoded images in memory"),
    TK_OBJECT_FIELD(tk_image_folder_dataset_desc, classes_of, "dataset",
                    "numbers the classes as this does"),
    TK_END_FIELDS,
};

typedef struct tk__transformed_images_desc {
    tk_dataset *dataset;
    tk_image_transform transform;
} tk__transformed_images_desc;

static const tk_field tk__transformed_images_fields[] = {
    TK_OBJECT_FIELD(tk__transformed_images_desc, dataset, "dataset", "whose input is [C, H, W]"),
    TK_GROUP_FIELD(tk__transformed_images_desc, transform, tk__image_transform_fields,
                   "for each image"),
    TK_END_FIELDS,
};

TK__PRIVATE void *tk__make_transformed_images(tk_context *tk, const void *desc, void *user) {
    const tk__transformed_images_desc *options = (const tk__transformed_images_desc *)desc;
    (void)user;
    if (!tk__enter(tk, "tk_transformed_dataset") ||
        !tk__check_given(tk, options->dataset != NULL, "the dataset"))
        return NULL;
    return tk_transformed_dataset(options->dataset, &options->transform);
}

TK__MAKER(image_folder_dataset, tk_image_folder_dataset_desc)

static TK__UNUSED const tk_registration tk__image_data_entries[] = {
    TK__ENTRY("dataset", "ImageFolder", image_folder_dataset, tk_image_folder_dataset_desc,
              tk__image_folder_fields, "image files, in a folder for each class",
              "{\"folder\": \"images\"}"),
    TK__ENTRY("dataset", "TransformedImages", transformed_images, tk__transformed_images_desc,
              tk__transformed_images_fields, "another's images, resized or augmented",
              "{\"dataset\": \"RandomImageDataset\"}"),
    TK__END_ENTRIES,
};
