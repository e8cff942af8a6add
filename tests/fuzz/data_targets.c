// The formats of data: CSV, gzip, zip, npy, IDX, PNM and WAV.
#define _GNU_SOURCE
#include "../unit/gzip_fixtures.h"
#include "fuzz.h"

#include <sys/stat.h>

static void use_dataset(tk_context *tk, tk_dataset *dataset) {
    tk_loader *loader = tk_loader_create(tk, &(tk_loader_desc){dataset, 3, .shuffle = true});
    tk_batch batch;
    for (int i = 0; i < 3 && tk_next_batch(loader, &batch); i++) {
        for (int field = 0; field < batch.count; field++)
            touch_tensor(tk, batch.tensors[field]);
    }
    settle(tk);
}

static void use_cell(tk_context *tk, const tk_table *table, int64_t row, int column) {
    tk_cell_number(table, row, column);
    settle(tk);
    touch_text(tk_cell_text(table, row, column));
    settle(tk);
    tk_cell_list(table, row, column, &(tk_cell_list_desc){row % 3 == 2 ? "text" : NULL, " |"});
    settle(tk);
}

void use_table(tk_context *tk, input in) {
    tk_table *table = tk_read_table(tk, &(tk_table_desc){source_of(in)});
    if (!accepted(tk))
        return;
    tk_print_table(table);
    for (int column = 0; column < tk_column_count(table) && column < 8; column++) {
        for (int64_t row = 0; row < tk_row_count(table) && row < 4; row++)
            use_cell(tk, table, row, column);
        tk_column_classes(table, column, NULL);
        settle(tk);
    }
    const char *label = tk_column_at(table, tk_column_count(table) - 1).name;
    tk_encoder *encoder =
        tk_fit_encoder(table, (tk_rows){0}, &(tk_encoder_desc){label, .word_buckets = 8});
    tk_print_encoder(encoder);
    use_dataset(tk, tk_encode_table(encoder, table, (tk_rows){0}, NULL));
}

static const char people[] = "id,age,town,note,label\n1,31.5,Ulm,'a, ''b''',yes\n2,NA,Rom,[1],no\n"
                             "3,1e3,Ulm,'two\nlines',no\n4,-7,,,yes\n";

static void add_csv_seeds(tk_context *tk) {
    (void)tk;
    static const char utf16[] = "\xff\xfe"
                                "a\0,\0b\0\n\0"
                                "1\0,\0\x3d\xd8\0\xde\n";
    add_text_seed("%s", people);
    add_text_seed("\xef\xbb\xbfsep=;\r\na;b;c\r\n1.234,5;12;2020-01-31\r\n2,5;3;2021-02-01\r\n");
    add_text_seed("Report\n# note\n\nx\ty\n1\tcaf\xe9\n2\ttrue\n3\tfalse\n");
    add_text_seed("  1  2.0   3\n  4  5.0   6\n  7  -.5   9\n");
    add_text_seed("a|b\r{'text': ['x', 'y']}|(1, None)\r[True]|x y\r");
    add_seed(utf16, sizeof utf16);
}

static void use_idx(tk_context *tk, input in) {
    tk_dataset *dataset = tk_idx_dataset(tk, &(tk_idx_dataset_desc){source_of(in)});
    if (!accepted(tk))
        return;
    use_dataset(tk, dataset);
    use_dataset(tk, tk_idx_dataset(tk, &(tk_idx_dataset_desc){source_of(in), source_of(in)}));
}

static void add_idx_seeds(tk_context *tk) {
    (void)tk;
    static const uint8_t types[][2] = {{8, 1}, {9, 1}, {11, 2}, {12, 4}, {13, 4}, {14, 8}};
    for (int i = 0; i < COUNT_OF(types); i++) {
        uint8_t rank = (uint8_t)(1 + i % 4);
        uint8_t file[200] = {0, 0, types[i][0], rank};
        for (int axis = 0; axis < rank; axis++)
            file[7 + 4 * axis] = 2;
        add_seed(file, 4 + 4 * (size_t)rank + ((size_t)types[i][1] << rank));
    }
}

// IDX is unpacked whole, and text step by step from a file.
static void use_gzip(tk_context *tk, input in) {
    repair_gzip(in);
    use_idx(tk, in);
    write_file("text.gz", in.data, in.size);
    tk_read_table(tk, &(tk_table_desc){{.path = "text.gz"}});
    accepted(tk);
    use_dataset(tk, tk_text_dataset(tk, &(tk_text_dataset_desc){source_of(in), .block_size = 4}));
}

static void add_gzip_seeds(tk_context *tk) {
    (void)tk;
    const char *text = "a,b\n1,one\n2,one one one\n";
    add_gzip_seed(text, strlen(text));
    add_seed(gzip_stored, sizeof gzip_stored);
    add_seed(gzip_fixed, sizeof gzip_fixed);
    add_seed(gzip_dynamic, sizeof gzip_dynamic);
    add_seed(gzip_blocks, sizeof gzip_blocks);
    add_seed(gzip_members, sizeof gzip_members);
    add_seed(gzip_fields, sizeof gzip_fields);
    add_seed(gzip_long_codes, sizeof gzip_long_codes);
}

static void use_npy(tk_context *tk, input in) {
    tk_npy *file = tk_read_npy(tk, source_of(in));
    if (!settle(tk))
        return;
    for (int i = 0; i < 4 && tk_npy_name(file, i); i++) {
        const char *name = tk_npy_name(file, i);
        tk_array array = tk_npy_array(file, name);
        if (!accepted(tk))
            continue;
        tk_save_npy_to_memory(tk, array, NULL, 0);
        touch_tensor(tk, tk_read_npy_tensor(tk, source_of(in), name));
        settle(tk);
    }
    use_dataset(tk, tk_npy_dataset(tk, &(tk_npy_dataset_desc){source_of(in)}));
}

static const double zeros[64];

static void add_npy_seeds(tk_context *tk) {
    static const char *const headers[] = {
        "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3, 2), }\n",
        "{\"shape\": (3L,), \"fortran_order\": False, \"descr\": \"=f8\"}\n"};
    char file[1000];
    for (int dtype = 0; dtype <= TK_DTYPE_BOOL; dtype++) {
        tk_array array = {.data = zeros, .dtype = (tk_dtype)dtype, .shape = {dtype % 4, {3, 2, 1}}};
        if (dtype != TK_DTYPE_BF16)
            add_seed(file, tk_save_npy_to_memory(tk, array, file, sizeof file));
    }
    for (int i = 0; i < COUNT_OF(headers); i++) {
        memset(file, 0, sizeof file);
        int length = (int)strlen(headers[i]);
        snprintf(file, sizeof file, "\x93NUMPY%c%c%c%c%c%c%s", 2 + i, 0, length, 0, 0, 0,
                 headers[i]);
        add_seed(file, 12 + (size_t)length + 24);
    }
}

static void use_zip(tk_context *tk, input in) {
    repair_zip(in);
    use_npy(tk, in);
}

static void add_zip_seeds(tk_context *tk) {
    const tk_array arrays[] = {{"input", zeros, TK_DTYPE_F32, TK_SHAPE(4, 8)},
                               {"target", zeros, TK_DTYPE_I64, TK_SHAPE(4)}};
    char file[2000];
    for (int i = 0; i < 4; i++) {
        tk_npz_desc desc = {.compress = i % 2};
        add_seed(file, tk_save_npz_to_memory(tk, arrays, 1 + i / 2, file, sizeof file, &desc));
    }
}

static void use_pnm(tk_context *tk, input in) {
    touch_tensor(tk, tk_read_image(tk, source_of(in), NULL));
    if (accepted(tk)) {
        tk_image_desc small = {1 + (int)(in.size % 4), {5, 4, .crop = TK_CROP_CENTER}};
        touch_tensor(tk, tk_read_image(tk, source_of(in), &small));
        settle(tk);
    }
    mkdir("images", 0700);
    write_file("images/a.ppm", in.data, in.size);
    tk_image_folder_dataset(
        tk, &(tk_image_folder_dataset_desc){"images", .may_be_flat = true, .check_files = true});
}

static void add_pnm_seeds(tk_context *tk) {
    (void)tk;
    static const char *const files[] = {"P1\n3 2\n101 0 1 0\n",    "P2 # note\n2 2\n9\n1 2 3 9\n",
                                        "P3\n1 1\n300\n1 2 300\n", "P4\n9 1\nab",
                                        "P5\n2 1\n65535\nabcd",    "P6\r\n2 1\r\n255\nabcdef"};
    for (int i = 0; i < COUNT_OF(files); i++)
        add_text_seed("%s", files[i]);
}

static void use_wav(tk_context *tk, input in) {
    touch_tensor(tk, tk_read_audio(tk, source_of(in), NULL).samples);
    if (accepted(tk)) {
        tk_audio audio =
            tk_read_audio(tk, source_of(in), &(tk_audio_desc){4000, .normalize = true});
        touch_tensor(tk,
                     tk_log_mel(tk, audio, &(tk_log_mel_desc){.bands = 2, .window = 8, .hop = 64}));
        settle(tk);
    }
    mkdir("sounds", 0700);
    write_file("sounds/a.wav", in.data, in.size);
    use_dataset(tk, tk_audio_folder_dataset(
                        tk, &(tk_audio_folder_dataset_desc){
                                "sounds", 8000, 0.002, .may_be_flat = true, .check_files = true}));
}

static void add_wav_seeds(tk_context *tk) {
    (void)tk;
    static const uint32_t codecs[][2] = {{1, 8},  {1, 16}, {1, 24}, {1, 32},
                                         {3, 32}, {3, 64}, {6, 8},  {7, 8}};
    for (uint32_t i = 0; i < COUNT_OF(codecs); i++) {
        uint32_t channels = 1 + i % 2;
        uint32_t frame = channels * codecs[i][1] / 8;
        bool is_wide = i % 4 == 1; // RF64, with the extensible format
        uint32_t format[] = {(is_wide ? 0xfffe : codecs[i][0]) | channels << 16,
                             8000,
                             8000 * frame,
                             frame | codecs[i][1] << 16,
                             22,
                             0,
                             codecs[i][0]};
        uint32_t size = is_wide ? UINT32_MAX : 96;
        char file[188] = "RIFF\264\0\0\0WAVEds64\20\0\0\0........\140\0\0\0\0\0\0\0fmt \50";
        memcpy(file, is_wide ? "RF64\264" : "RIFF\264", 6);
        memcpy(file + 44, format, sizeof format);
        snprintf(file + 84, 5, "data");
        memcpy(file + 88, &size, 4);
        add_seed(file, sizeof file);
    }
}

const target data_targets[] = {
    {"csv", use_table, add_csv_seeds}, {"gzip", use_gzip, add_gzip_seeds},
    {"zip", use_zip, add_zip_seeds},   {"npy", use_npy, add_npy_seeds},
    {"idx", use_idx, add_idx_seeds},   {"pnm", use_pnm, add_pnm_seeds},
    {"wav", use_wav, add_wav_seeds},   {0},
};
