// Image files, folders and transforms. The interop tests compare them with Pillow, through stb.
#define _XOPEN_SOURCE 700
#include "files.h"

#define BYTES(text) (TK_MEMORY((text), sizeof(text) - 1))
#define TRANSFORMED(tk, x, ...) tk_transform_image(tk, x, &(tk_image_transform){__VA_ARGS__})

static tk_tensor read_as(tk_context *tk, tk_source source, int channels) {
    return tk_read_image(tk, source, &(tk_image_desc){.channels = channels});
}

TEST(images_in_each_kind_of_pnm) {
    CHECK_VALUES(tk, read_as(tk, BYTES("P1 # bits\n2 2\n01\n1 0"), 1), 0, 1, 0, 0, 1);
    CHECK_VALUES(tk, read_as(tk, BYTES("P2\r\n2 1\r\n10\r\n5 10"), 1), 1e-4, 0.5, 1);
    CHECK_VALUES(tk, read_as(tk, BYTES("P3 1 1 15 0 3 15"), 4), 1e-6, 0, 0.2, 1, 1);
    CHECK_VALUES(tk, read_as(tk, BYTES("P4 2 2\n\x40\x80"), 1), 0, 1, 0, 0, 1);
    CHECK_VALUES(tk, read_as(tk, BYTES("P5 1 1 255\r\n\x33"), 0), 1e-6, 0.2, 0.2, 0.2);
    CHECK_VALUES(tk, read_as(tk, BYTES("P5 1 1 255\r\x33\n"), 0), 1e-6, 0.2, 0.2, 0.2);
    CHECK_VALUES(tk, read_as(tk, BYTES("P5 1 1 65535\n\x01\x02"), 2), 1e-7, 258 / 65535.0, 1);
    CHECK_VALUES(tk, read_as(tk, BYTES("P6 1 1 255\n\xff\0\0"), 1), 1e-6, 76 / 255.0);
    CHECK(has_shape(tk, tk_read_image(tk, BYTES("P2 2 1 1 0 1"), NULL), TK_SHAPE(3, 1, 2)));
}

TEST(images_that_are_bad_say_why) {
    const char *cases[][2] = {
        {"", "it is empty"},
        {"P5 2 x", "header is damaged"},
        {"P5 1 1 65536 ab", "header is damaged"},
        {"P5 0 1 255 a", "the limits are"},
        {"P6 60000 99999999999 255 abc", "too short"},
        {"P2 2 1 7 1 8", "above the largest"},
        {"P2 2 1 7 1    ", "a value is missing"},
        {"\x89PNG", "#include <stb/stb_image.h>"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        tk_source file = {.path = write_file("bad.png", cases[i][0], strlen(cases[i][0]))};
        tk_read_image(tk, file, NULL);
        CHECK(strstr(tk_error(tk), file.path) != NULL);
        CHECK_ERROR(tk, TK_ERR_FORMAT, cases[i][1]);
    }
    read_as(tk, BYTES("P1 1 1 0"), 5);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "channels is 5");
}

// Describes the image as `user` does, and counts up through its values.
static const char *count_up(const void *data, size_t size, tk_pixels *image, void *user) {
    (void)data;
    (void)size;
    if (!image->values) {
        *image = *(const tk_pixels *)user;
        return NULL;
    }
    for (int i = 0; i < image->height * image->width * image->channels; i++)
        ((uint8_t *)image->values)[i] = (uint8_t)i;
    return NULL;
}

static tk_tensor read_counted(tk_context *tk, tk_source source, tk_pixels pixels) {
    tk_image_desc desc = {1, {.deviation = {1 / 255.0f}}, count_up, &pixels};
    return tk_read_image(tk, source, &desc);
}

TEST(images_past_the_limit_are_refused_before_decoding) {
    tk_pixels too_large[] = {{20000, 20000, 3, false, NULL}, {1, 65536, 3, false, NULL}};
    size_t before = tk_memory(tk).peak_reserved;
    for (int i = 0; i < COUNT_OF(too_large); i++) {
        read_counted(tk, BYTES("any"), too_large[i]);
        CHECK_ERROR(tk, TK_ERR_FORMAT, "the limits are 1 to 65535 a side and 134217728 in all");
    }
    CHECK(tk_memory(tk).peak_reserved < before + 10000);
    read_counted(tk, BYTES("any"), (tk_pixels){1, 1, 5, false, NULL});
    CHECK_ERROR(tk, TK_ERR_FORMAT, "has 5 channels");
    TRANSFORMED(tk, tk_full(tk, TK_SHAPE(1, 1, 1), 0), .size = 20000);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "the result would be 20000 pixels wide");
}

#define TURNED_JPEG                                                                                \
    "\xff\xd8\xff\xe1\0\x1e"                                                                       \
    "Exif\0\0MM\0*\0\0\0\x08\0\1\1\x12\0\3\0\0\0\1\0\6\0\0"
#define TURNED_PNG                                                                                 \
    "\x89PNG\r\n\x1a\n\0\0\0\x16"                                                                  \
    "eXIfII*\0\x08\0\0\0\1\0\x12\1\3\0\1\0\0\0\3\0\0\0sums"

TEST(images_are_turned_upright) {
    tk_pixels pixels = {2, 3, 1, false, NULL};
    tk_tensor turned = read_counted(tk, BYTES(TURNED_JPEG), pixels);
    CHECK(has_shape(tk, turned, TK_SHAPE(1, 3, 2)));
    CHECK_VALUES(tk, turned, 1e-5, 3, 0, 4, 1, 5, 2);
    CHECK_VALUES(tk, read_counted(tk, BYTES(TURNED_PNG), pixels), 1e-5, 5, 4, 3, 2, 1, 0);
}

TEST(images_survive_flipped_and_cut_bytes) {
    tk_source files[] = {BYTES(TURNED_JPEG),         BYTES(TURNED_PNG),
                         BYTES("P1 #\n3 2 010101"),  BYTES("P3 1 2 9 1 2 3 4 5 6"),
                         BYTES("P4 9 2\nabcd"),      BYTES("P5 2 1 65000\nabcd"),
                         BYTES("P6 1 2 255\nabcdef")};
    for (uint64_t seed = 0; seed < 4200; seed++) {
        tk_source file = files[seed % COUNT_OF(files)];
        file.size -= seed % 2 ? seed / 14 % file.size : 0;
        unsigned char *bytes = exact_copy(file.data, file.size);
        if (seed % 4 != 1)
            flip_bytes(bytes, file.size, seed);
        file.data = bytes;
        tk_scope scope = tk_scope_begin(tk);
        tk_tensor image = read_counted(tk, file, (tk_pixels){2, 3, 1, false, NULL});
        CHECK(tk_exists(tk, image) || tk_error_code_of(tk) == TK_ERR_FORMAT);
        tk_clear_error(tk);
        tk_scope_end(tk, scope);
        free(bytes);
    }
}

TEST(images_are_resized_cropped_and_normalised) {
    tk_tensor row = FLOATS(tk, TK_SHAPE(1, 1, 4), 0, 0, 1, 1);
    CHECK(same_bits(tk, tk_transform_image(tk, row, NULL), row));
    CHECK_VALUES(tk, TRANSFORMED(tk, row, .size = 1, .width = 2), 1e-6, 1 / 7.0, 6 / 7.0);
    CHECK(has_shape(tk, TRANSFORMED(tk, row, .shorter_side = 3), TK_SHAPE(1, 3, 12)));
    CHECK_VALUES(tk, TRANSFORMED(tk, row, .size = 2, .crop = TK_CROP_CENTER), 0, 0, 1, 0, 0);
    CHECK_VALUES(tk, TRANSFORMED(tk, row, .size = 1, .width = 8, .filter = TK_FILTER_BICUBIC), 1e-6,
                 0, 0, 0, 0.203125, 0.796875, 1, 1, 1);
    tk_tensor pixel = FLOATS(tk, TK_SHAPE(3, 1, 1), 1, 2, 3);
    CHECK_VALUES(tk, TRANSFORMED(tk, pixel, .mean = {1}, .deviation = {2}), 0, 0, 0.5, 1);
    CHECK_VALUES(tk, TRANSFORMED(tk, pixel, .mean = {1, 0, 1}), 0, 0, 2, 2);
    CHECK_VALUES(tk, TRANSFORMED(tk, pixel, .filter = TK_FILTER_BICUBIC), 0, 1, 2, 3);
}

TEST(images_refuse_transforms_that_make_no_sense) {
    const struct {
        tk_image_transform transform;
        const char *words;
    } cases[] = {
        {{.size = -1}, "size is -1"},
        {{.crop = TK_CROP_CENTER}, "size is missing"},
        {{.size = 2, .shorter_side = 2}, "shorter_side goes with"},
        {{.padding = 2}, "padding is only"},
        {{.min_area = 0.5f}, "only for the random resized crop"},
        {{.hue = 0.75f}, "hue is 0.75"},
        {{.deviation = {-1}}, "a deviation is -1"},
        {{.contrast = 1}, "needs values from 0 to 1"},
    };
    tk_tensor image = tk_full(tk, TK_SHAPE(1, 2, 2), 2);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        tk_transform_image(tk, image, &cases[i].transform);
        CHECK_ERROR(tk, TK_ERR_ARGUMENT, cases[i].words);
    }
    TRANSFORMED(tk, image, .mean = {1, 2, 3});
    CHECK_ERROR(tk, TK_ERR_SHAPE, "for 3 channels, but the image has 1");
    tk_transform_image(tk, tk_full(tk, TK_SHAPE(2, 2), 0), NULL);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "must be [C, H, W]");
}

static const tk_image_transform everything = {.size = 35,
                                              .width = 19,
                                              .crop = TK_CROP_RANDOM_RESIZED,
                                              .filter = TK_FILTER_BICUBIC,
                                              .flip = true,
                                              .brightness = 0.4f,
                                              .contrast = 0.4f,
                                              .saturation = 0.4f,
                                              .hue = 0.5f,
                                              .mean = {0.5f}};

TEST(images_agree_on_each_instruction_set) {
    tk_isa isas[4];
    tk_tensor plain = TK_NO_TENSOR;
    tk_image_desc desc = {4, everything, count_up, &(tk_pixels){41, 53, 4, false, NULL}};
    for (int i = 0, count = available_isas(isas); i < count; i++) {
        tk_context *other = tk_create(&(tk_context_desc){.threads = 1, .max_isa = isas[i]});
        const float *values = tk_floats(other, tk_read_image(other, BYTES("any"), &desc));
        if (i == 0)
            plain = tk_from_floats(tk, values, TK_SHAPE(4, 35, 19));
        const float *expected = tk_floats(tk, plain);
        for (int at = 0; at < 4 * 35 * 19; at++)
            CHECK_NEAR(values[at], expected[at], 1e-5);
        tk_destroy(other);
    }
}

// Makes the folders on the way too. Each image has the same values, in rows of `width`.
static void write_image(const char *name, int width) {
    char bytes[200];
    for (const char *slash = strchr(name, '/'); slash; slash = strchr(slash + 1, '/')) {
        snprintf(bytes, sizeof bytes, "%.*s", (int)(slash - name), name);
        mkdir(scratch_path(bytes), 0700);
    }
    int header = snprintf(bytes, sizeof bytes, "P6 %d %d 255\n", width, 48 / width);
    for (int i = 0; i < 144; i++)
        bytes[header + i] = (char)(i * 37);
    write_file(name, bytes, (size_t)header + 144);
}

static const char *make_pets(void) {
    const char *names[] = {"pets/dog/b.PPM",     "pets/dog/pups/a.pnm", "pets/dog/wrong.jpg",
                           "pets/cat/a.ppm",     "pets/cat/.DS_Store",  "pets/cat/._a.ppm",
                           "pets/cat/Thumbs.db", "pets/cover.ppm",      "pets/__MACOSX/a.ppm",
                           "pets/.cache/a.ppm"};
    for (int i = 0; i < COUNT_OF(names); i++)
        write_image(names[i], i == 0 ? 6 : 8);
    return scratch_path("pets");
}

TEST(images_in_a_folder_for_each_class) {
    tk_dataset *pets =
        tk_image_folder_dataset(tk, &(tk_image_folder_dataset_desc){.folder = make_pets()});
    CHECK(tk_dataset_size(pets) == 4 && tk_class_count(pets) == 2);
    CHECK(strcmp(tk_class_name(pets, 0), "cat") == 0 && strcmp(tk_class_name(pets, 1), "dog") == 0);
    tk_batch sample;
    for (int i = 0; i < 4; i++) {
        tk_dataset_get(pets, i, &sample);
        CHECK_VALUES(tk, tk_get(tk, &sample, "target"), 0, i > 0);
        CHECK(has_shape(tk, tk_get(tk, &sample, "input"),
                        i == 1 ? TK_SHAPE(3, 8, 6) : TK_SHAPE(3, 6, 8)));
    }
    write_image("dogs/dog/a.ppm", 8);
    tk_image_folder_dataset_desc dogs = {.folder = scratch_path("dogs"),
                                         .classes_of = tk_transformed_dataset(pets, NULL)};
    tk_dataset_get(tk_image_folder_dataset(tk, &dogs), 0, &sample);
    CHECK_VALUES(tk, tk_get(tk, &sample, "target"), 0, 1);
    write_image("dogs/fox/a.ppm", 8);
    CHECK(!tk_image_folder_dataset(tk, &dogs));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "fox\" is a class that the other dataset does not have");
}

TEST(images_in_a_bad_folder_name_the_culprit) {
    tk_image_folder_dataset(tk, NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the folder is missing");
    char folder[1024];
    snprintf(folder, sizeof folder, "%s", scratch_path("odd"));
    tk_image_folder_dataset_desc desc = {.folder = folder};
    tk_image_folder_dataset(tk, &desc);
    CHECK_ERROR(tk, TK_ERR_FILE, "there is no folder");
    write_image("odd/a.ppm", 8);
    tk_image_folder_dataset(tk, &desc);
    CHECK_ERROR(tk, TK_ERR_FILE, "must hold a folder for each class");
    write_image("odd/cat/notes.txt", 8);
    tk_image_folder_dataset(tk, &desc);
    CHECK_ERROR(tk, TK_ERR_FILE, "cat\" has no file");
    write_file("odd/cat/cut.ppm", "P6 9 9 255 ", 11);
    tk_loader_desc loading = {.dataset = tk_image_folder_dataset(tk, &desc), .workers = 1};
    tk_batch batch;
    CHECK(!tk_next_batch(tk_loader_create(tk, &loading), &batch));
    CHECK_ERROR(tk, TK_ERR_FORMAT, "odd/cat/cut.ppm\" cannot be decoded");
    write_file("odd/cat/photo.jpg", "\xff\xd8", 2);
    CHECK(!tk_image_folder_dataset(tk, &desc));
    CHECK_ERROR(tk, TK_ERR_FORMAT, "photo.jpg\" cannot be decoded: it is not PNM");
    CHECK(symlink(".", scratch_path("odd/cat/loop")) == 0);
    tk_image_folder_dataset(tk, &desc);
    CHECK_ERROR(tk, TK_ERR_FILE, "in a circle");
    CHECK(remove(scratch_path("odd/cat/loop")) == 0);
}

// Four samples in each of two epochs.
static void read_two_epochs(tk_context *tk, tk_dataset *dataset, int workers, tk_tensor images[8]) {
    tk_loader *loader = tk_loader_create(
        tk, &(tk_loader_desc){.dataset = dataset, .batch_size = 1, .workers = workers});
    tk_batch batch;
    for (int i = 0; i < 8; i++) {
        CHECK(i != 4 || !tk_next_batch(loader, &batch));
        CHECK(tk_next_batch(loader, &batch));
        images[i] = tk_get(tk, &batch, "input");
    }
    tk_release(loader);
}

TEST(images_vary_by_sample_and_epoch_but_not_by_workers_or_cache) {
    tk_tensor expected[8];
    tk_tensor images[8];
    tk_image_folder_dataset_desc desc = {.folder = make_pets(), .transform = everything};
    read_two_epochs(tk, tk_image_folder_dataset(tk, &desc), 0, expected);
    for (int i = 0; i < 64; i++)
        CHECK(same_bits(tk, expected[i / 8], expected[i % 8]) == (i / 8 == i % 8));
    for (int way = 0; way < 12; way++) {
        bool is_wrapped = way >= 6;
        desc.cache = way % 2;
        desc.transform = is_wrapped ? (tk_image_transform){0} : everything;
        tk_dataset *pets = tk_image_folder_dataset(tk, &desc);
        if (is_wrapped)
            pets = tk_transformed_dataset(tk_subset(pets, NULL, 4), &everything);
        read_two_epochs(tk, pets, (int[]){0, 1, 3}[way % 3], images);
        for (int i = 0; i < 8; i++)
            CHECK(same_bits(tk, images[i], expected[i]));
    }
}

TEST(images_in_the_cache_need_no_file) {
    write_image("once/cat/a.ppm", 8);
    tk_dataset *once = tk_image_folder_dataset(
        tk, &(tk_image_folder_dataset_desc){.folder = scratch_path("once"), .cache = true});
    tk_batch first;
    tk_batch second;
    tk_dataset_get(once, 0, &first);
    CHECK(remove(scratch_path("once/cat/a.ppm")) == 0);
    tk_dataset_get(once, 0, &second);
    CHECK(same_bits(tk, first.tensors[0], second.tensors[0]));
}

TEST(images_of_any_dataset_can_be_transformed) {
    tk_image_folder_dataset_desc resized = {.folder = make_pets(), .transform.size = 5};
    tk_dataset *datasets[] = {tk_random_image_dataset(tk, NULL),
                              tk_image_folder_dataset(tk, &resized)};
    tk_image_transform transform = {.size = 3, .crop = TK_CROP_CENTER, .mean = {1}};
    for (int i = 0; i < COUNT_OF(datasets); i++) {
        tk_dataset *half = tk_random_split(datasets[i], 0.5, 1).train;
        tk_batch plain;
        tk_batch cropped;
        tk_dataset_get(half, 1, &plain);
        tk_dataset *wrapper = tk_transformed_dataset(half, &transform);
        tk_release(half);
        tk_dataset_get(wrapper, 1, &cropped);
        CHECK(same_bits(tk, cropped.tensors[0],
                        tk_transform_image(tk, plain.tensors[0], &transform)));
        CHECK(same_bits(tk, cropped.tensors[1], plain.tensors[1]));
    }
    tk_batch sample;
    tk_dataset_get(tk_transformed_dataset(tk_argmax_dataset(tk, NULL), NULL), 0, &sample);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "\"input\" is [10], but must be [C, H, W]");
}

TEST(images_from_json) {
    char json[2048];
    snprintf(json, sizeof json,
             "{\"type\": \"TransformedImages\", \"dataset\": {\"type\": \"ImageFolder\", "
             "\"folder\": \"%s\", \"channels\": 1},"
             "\"transform\": {\"size\": 4, \"crop\": \"random_resized\", \"mean\": 0.5, "
             "\"deviation\": [2]}}",
             make_pets());
    tk_batch sample;
    tk_dataset_get(tk_build(tk_registry_create(tk), "dataset", json, NULL), 0, &sample);
    CHECK(has_shape(tk, tk_get(tk, &sample, "input"), TK_SHAPE(1, 4, 4)));
}

TEST(images_leak_nothing_when_memory_runs_out) {
    tk_image_folder_dataset_desc desc = {.folder = make_pets(), .channels = 4, .cache = true};
    for (int64_t fail_from = 1, is_done = false; !is_done; fail_from++) {
        counted_heap heap = {.fail_from = fail_from};
        tk_context *other =
            tk_create(&(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
        tk_batch sample;
        tk_dataset_get(tk_transformed_dataset(tk_image_folder_dataset(other, &desc), &everything),
                       0, &sample);
        is_done = tk_error_code_of(other) != TK_ERR_MEMORY;
        CHECK(!is_done || !tk_failed(other));
        tk_destroy(other);
        CHECK(heap.live_bytes == 0);
    }
}
