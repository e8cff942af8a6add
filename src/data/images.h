// Reading an image, and datasets of image files.
#pragma once

#include "data/class_folders.h"
#include "data/image_transform.h"

#define TK__PNM_ENDINGS " pbm pgm pnm ppm "

// Some need a decoder of the user's own. They are listed so that they fail, and do not go missing.
#define TK__IMAGE_ENDINGS                                                                          \
    " avif bmp gif heic heif jfif jpe jpeg jpg png psd tga tif tiff webp" TK__PNM_ENDINGS

// Fills in the default too.
TK__PRIVATE bool tk__check_image_desc(tk_context *tk, tk_image_desc *desc) {
    desc->channels = tk__int_or(desc->channels, 3);
    return tk__check_range(tk, "channels", desc->channels, 1, 4) &&
           tk__check_image_transform(tk, &desc->transform) &&
           tk__check_transform_channels(tk, &desc->transform, desc->channels);
}

// The brackets round the name keep the macro for stb away.
TK_API tk_tensor(tk_read_image)(tk_context *tk, tk_source source, const tk_image_desc *desc) {
    TK__OPTIONS(tk_image_desc, options, desc);
    tk_scope op = tk__op_begin(tk, __func__);
    tk__picture picture = TK__ZERO;
    if (tk__check_image_desc(tk, &options))
        picture = tk__read_picture(tk, source, &options);
    tk__tensor *image = tk__transform_picture(tk, &picture, &options.transform);
    tk__discard(tk, picture.values);
    return tk__op_end(tk, op, image);
}

typedef struct tk__image_folder {
    tk__folder_dataset folder;
    tk_image_desc desc;
    // Optional: a picture for each file. Any worker may add one, so their values come straight from
    // the heap that all share, and its lock guards the table.
    tk__picture *cache;
} tk__image_folder;

TK__PRIVATE void tk__destroy_image_folder(void *object) {
    tk__image_folder *self = (tk__image_folder *)object;
    tk_context *tk = self->folder.base.object.tk;
    for (int64_t i = 0; self->cache && i < self->folder.base.size; i++) {
        if (self->cache[i].values)
            tk__heap_release(tk->heap, tk__block_of(self->cache[i].values), NULL);
    }
    tk__free(tk, self->cache);
    tk__free_folder_dataset(self);
}

// Copies the picture into its slot, unless another worker was faster.
TK__PRIVATE void tk__cache_picture(tk_context *tk, tk__picture *slot, tk__picture picture) {
    size_t size = tk__picture_size(&picture);
    tk__block *block = tk__new_block(tk, size, TK__VALUES);
    if (!block)
        return;
    tk__allow(block + 1, size);
    picture.values = memcpy(block + 1, picture.values, size);
    tk__take_guard_knowing(&tk->heap->lock, &tk->process);
    bool is_first = !slot->values;
    if (is_first)
        memcpy(slot, &picture, offsetof(tk__picture, values));
    tk__drop_guard(&tk->heap->lock);
    // Taken twice, so that a fork never finds values without their sizes.
    tk__take_guard_knowing(&tk->heap->lock, &tk->process);
    is_first = !slot->values;
    if (is_first)
        slot->values = picture.values;
    tk__drop_guard(&tk->heap->lock);
    if (!is_first)
        tk__heap_release(tk->heap, block, &tk->process);
}

TK__PRIVATE void tk__load_image_sample(tk_context *tk, const tk__image_folder *self, int64_t index,
                                       const tk_image_transform *transform, tk_batch *sample) {
    const tk__labelled_file *file = &self->folder.files[index];
    tk__picture picture = TK__ZERO;
    if (self->cache) {
        tk__take_guard_knowing(&tk->heap->lock, &tk->process);
        picture = self->cache[index];
        tk__drop_guard(&tk->heap->lock);
    }
    void *decoded = NULL;
    if (!picture.values) {
        tk_source source = {file->path, NULL, 0};
        picture = tk__read_picture(tk, source, &self->desc);
        decoded = picture.values;
    }
    if (decoded && self->cache)
        tk__cache_picture(tk, &self->cache[index], picture);
    const tk__tensor *image = tk__transform_picture(tk, &picture, transform);
    tk__discard(tk, decoded);
    tk_put(tk, sample, "input", tk__handle(image));
    tk__put_file_label(tk, sample, file);
}

TK__PRIVATE void tk__get_from_image_folder(tk_context *tk, int64_t index, tk_batch *sample,
                                           void *user) {
    const tk__image_folder *self = (const tk__image_folder *)user;
    tk__load_image_sample(tk, self, index, &self->desc.transform, sample);
}

// Without a decoder, it tries the first file that seems to need one: better to fail now than in
// the middle of an epoch.
TK__PRIVATE void tk__check_for_decoder(tk_context *tk, const tk__image_folder *self) {
    for (int64_t i = 0; !self->desc.decoder && i < self->folder.base.size; i++) {
        tk_source source = {self->folder.files[i].path, NULL, 0};
        if (!tk__has_ending(source.path, TK__PNM_ENDINGS)) {
            tk__discard(tk, tk__read_picture(tk, source, &self->desc).values);
            return;
        }
    }
}

// Most headers lie within a file's first bytes. Only if those fail is all of it read.
TK__PRIVATE void tk__check_image_file(tk_context *tk, const char *path, const tk_image_desc *desc) {
    uint8_t head[16384];
    FILE *file = tk__fopen(path, "rb");
    tk__input start = {path, head, file ? tk__fread(head, 1, sizeof head, file) : 0, TK__ZERO};
    if (file)
        tk__fclose(file);
    tk_pixels image = TK__ZERO;
    if (tk__describe_pixels(tk, &start, desc, &image))
        return;
    tk_clear_error(tk);
    tk_source source = {path, NULL, 0};
    tk__input whole = TK__ZERO;
    if (tk__input_open(tk, source, &whole))
        tk__describe_pixels(tk, &whole, desc, &image);
    tk__bytes_free(tk, &whole.owned);
}

TK_API tk_dataset *(tk_image_folder_dataset)(tk_context *tk,
                                             const tk_image_folder_dataset_desc *desc) {
    TK__OPTIONS(tk_image_folder_dataset_desc, options, desc);
    tk_image_desc image = {options.channels, options.transform, options.decoder,
                           options.decoder_user};
    if (!tk__enter(tk, __func__) || !tk__check_image_desc(tk, &image) ||
        !tk__check(tk, !options.classes_of || tk_class_count(options.classes_of) > 0,
                   TK_ERR_ARGUMENT, "classes_of is a dataset whose classes have no names"))
        return NULL;
    tk_dataset *dataset =
        tk__new_dataset(tk, sizeof(tk__image_folder), tk__destroy_image_folder, 1);
    if (!dataset)
        return NULL;
    tk__image_folder *self = (tk__image_folder *)dataset;
    self->desc = image;
    dataset->get = tk__get_from_image_folder;
    dataset->user = self;
    if (tk__scan_class_folders(&self->folder, options.folder, TK__IMAGE_ENDINGS, options.classes_of,
                               options.may_be_flat))
        tk__check_for_decoder(tk, self);
    for (int64_t i = 0; options.check_files && i < dataset->size && !tk_failed(tk); i++)
        tk__check_image_file(tk, self->folder.files[i].path, &image);
    if (options.cache && !tk_failed(tk))
        self->cache = TK__NEW(tk, tk__picture, dataset->size);
    return tk__finish_dataset(tk, dataset);
}
