// Small files that claim huge sizes, names that try to leave their folder, and what fuzzing found.
#define _XOPEN_SOURCE 700
#include "gzip_fixtures.h"
#include "quoted_json.h"
#include "recordings.h"
#include "tiny_run.h"

#include <time.h>

#define CAP ((size_t)1000000000)

// A context without a memory limit, whose allocator notes any request that would pass the cap.
typedef struct capped {
    tk_context *tk;
    size_t live;
    bool has_passed_cap;
    clock_t start; // in CPU time, which a busy machine does not stretch
} capped;

static void *allocate_under_cap(size_t size, void *user) {
    capped *heap = user;
    heap->has_passed_cap = heap->has_passed_cap || size > CAP - heap->live;
    void *memory = heap->has_passed_cap ? NULL : malloc(size);
    heap->live += memory ? size : 0;
    return memory;
}

static void release_under_cap(void *memory, size_t size, void *user) {
    ((capped *)user)->live -= size;
    free(memory);
}

static tk_context *start_capped(capped *heap) {
    *heap = (capped){.start = clock()};
    heap->tk =
        tk_create(&(tk_context_desc){.threads = 1,
                                     .allocator = {allocate_under_cap, release_under_cap, heap},
                                     .print = print_nothing});
    return heap->tk;
}

// The error must hold `words`, unless they are NULL. Returns whether there was one.
static bool end_capped(capped *heap, const char *what, const char *words) {
    const char *error = tk_error(heap->tk);
    bool has_failed = tk_failed(heap->tk);
    CHECK_THAT(!heap->has_passed_cap, "%s: passes 1 GB: %s", what, error);
    CHECK_THAT(clock() - heap->start < 5 * CLOCKS_PER_SEC, "%s: takes over 5 s", what);
    CHECK_THAT(!words || strstr(error, words), "%s: \"%s\" lacks \"%s\"", what, error, words);
    tk_destroy(heap->tk);
    CHECK_THAT(heap->live == 0, "%s: leaks", what);
    return has_failed;
}

typedef void (*reader)(tk_context *tk, tk_source source);

static bool try_reading(reader read, const void *data, size_t size, const char *what,
                        const char *words) {
    capped heap;
    unsigned char *copy = exact_copy(data, size);
    read(start_capped(&heap), TK_MEMORY(copy, size));
    free(copy);
    return end_capped(&heap, what, words);
}

static void refuse_text(reader read, const char *text, const char *words) {
    try_reading(read, text, strlen(text), words, words);
}

static void read_idx(tk_context *tk, tk_source source) {
    tk_idx_dataset(tk, &(tk_idx_dataset_desc){.inputs = source});
}

static void read_npy(tk_context *tk, tk_source source) {
    tk_dataset *dataset = tk_npy_dataset(tk, &(tk_npy_dataset_desc){.inputs = source});
    tk_loader_create(tk, &(tk_loader_desc){dataset, .group_by_length = true});
}

static void read_image(tk_context *tk, tk_source source) {
    tk_read_image(tk, source, NULL);
}

static void read_audio(tk_context *tk, tk_source source) {
    tk_read_audio(tk, source, &(tk_audio_desc){.sample_rate = 16000});
}

static void read_table(tk_context *tk, tk_source source) {
    tk_table *table = tk_read_table(tk, &(tk_table_desc){.source = source});
    tk_cell_list(table, 0, 0, NULL);
}

static void read_checkpoint(tk_context *tk, tk_source source) {
    tk_trainer_desc run = tiny_run(tk, "1ep");
    tk_load_checkpoint(tk_trainer_create(tk, &run), &(tk_checkpoint_desc){.source = source});
}

static void read_weights(tk_context *tk, tk_source source) {
    tk_load_weights(tiny_run(tk, "1ep").model, TK_MEMORY(source.data, source.size), NULL);
}

static void read_tokenizer(tk_context *tk, tk_source source) {
    tk_tokenizer *tokenizer = tk_read_tokenizer(tk, source);
    tk_decode(tk, tokenizer, tk_encode(tk, tokenizer, "a a a"), NULL);
}

static void read_run(tk_context *tk, tk_source source) {
    tk_build_trainer(tk_registry_create(tk), tk_read_config(tk, source));
}

// Whichever of the first `count` bytes start a size, it is tried with each huge value.
static void inflate_fields(reader read, const void *data, size_t size, size_t count,
                           const char *what) {
    static const char *const values[] = {"\xff\xff", "\xff\xff\xff\x7f", "\x7f\xff\xff\xff",
                                         "\xff\xff\xff\xff", "\xff\xff\xff\xff\xff\xff\xff\x7f"};
    int refusals = 0;
    CHECK_THAT(!try_reading(read, data, size, what, NULL), "%s is refused as it is", what);
    for (size_t at = 0; at < count; at++) {
        for (int i = 0; i < COUNT_OF(values) && at + strlen(values[i]) <= size; i++) {
            unsigned char *copy = exact_copy(data, size);
            memcpy(copy + at, values[i], strlen(values[i]));
            refusals += try_reading(read, copy, size, what, NULL);
            free(copy);
        }
    }
    CHECK_THAT(refusals >= 10, "%s is refused only %d times", what, refusals);
}

TEST(no_binary_size_field_is_believed) {
    static const unsigned char idx[] = {0, 0, 8, 2, 0, 0, 0, 2, 0, 0, 0, 1, 5, 6};
    static const float zeros[64];
    tk_array array = {"input", zeros, TK_DTYPE_F32, TK_SHAPE(8, 8), 0};
    contents wav = wav_file(1, 1, 16, 16000, zeros, 16);
    char file[1000];
    inflate_fields(read_idx, idx, sizeof idx, sizeof idx, "IDX");
    inflate_fields(read_idx, gzip_fields, sizeof gzip_fields, sizeof gzip_fields, "gzip");
    inflate_fields(read_audio, wav.bytes, wav.size, 44, "WAV");
    inflate_fields(read_npy, file, tk_save_npy_to_memory(tk, array, file, sizeof file), 12, "npy");
    for (int compress = 0; compress < 2; compress++) {
        size_t size = tk_save_npz_to_memory(tk, &array, 1, file, sizeof file,
                                            &(tk_npz_desc){.compress = compress});
        inflate_fields(read_npy, file, size, size, "zip");
    }
    size_t size = tk_save_weights_to_memory(tiny_run(tk, "1ep").model, file, sizeof file);
    inflate_fields(read_weights, file, size, 8, "safetensors");
}

static void refuse_npy_shape(const char *shape, const char *words) {
    char file[128] = "\x93NUMPY\1\0\166";
    snprintf(file + 10, 118, "{'descr': '<f8', 'fortran_order': True, 'shape': %-66s}", shape);
    file[127] = '\n';
    memset(strchr(file + 10, '}') + 1, ' ', (size_t)(file + 127 - strchr(file + 10, '}') - 1));
    try_reading(read_npy, file, sizeof file, shape, words);
}

// A safetensors file of a header alone.
static contents stored_tensor(const char *shape, const char *end) {
    contents file = {0};
    int size =
        snprintf(file.bytes + 8, 200,
                 "{\"w\":{\"dtype\":\"F32\",\"shape\":%s,\"data_offsets\":[0,%s]}}", shape, end);
    file.bytes[0] = (char)size;
    file.size = 8 + (size_t)size;
    return file;
}

TEST(no_written_size_is_believed) {
    refuse_npy_shape("(1000000000,)", "cut off");
    refuse_npy_shape("(4294967296, 4294967296)", "limit");
    refuse_npy_shape("(99999999999999999999999,)", "limit");
    refuse_npy_shape("(1000000000000, 0)", "no values");
    refuse_text(read_image, "P6 10000 10000 255 abc", "too short");
    refuse_text(read_image, "P1 2147483647 2147483647 1", "too short");
    refuse_text(read_image, "P4 99999999999999999999 1 a", "too short");
    refuse_text(read_tokenizer,
                quoted("{'model': {'vocab': {'a': 2147483647}, 'merges': []}}").text,
                "an id from 0 to");
    static const char *const tensors[][3] = {{"[1000000000]", "4000000000", "cut off"},
                                             {"[1000000000]", "0", "data_offsets"},
                                             {"[4294967296,4294967296]", "0", "damaged"},
                                             {"[9e15,9e15,0]", "0", "2^40 elements"},
                                             {"[1e300]", "4e300", "damaged"}};
    for (int i = 0; i < COUNT_OF(tensors); i++) {
        contents file = stored_tensor(tensors[i][0], tensors[i][1]);
        try_reading(read_weights, file.bytes, file.size, tensors[i][0], tensors[i][2]);
        try_reading(read_checkpoint, file.bytes, file.size, tensors[i][0], tensors[i][2]);
    }
}

static void put_number(unsigned char *place, uint64_t value, size_t size) {
    memcpy(place, &value, size);
}

// A DEFLATE block with the fixed code: a zero, and then a match of 258 in every thirteen bits.
static size_t write_bomb(unsigned char *bytes, size_t size) {
    memset(bytes, 0, size);
    put_number(bytes, 3 | 0x0c << 3, 2);
    for (size_t bit = 11; bit / 8 + 4 < size; bit += 13) {
        bytes[bit / 8] |= (unsigned char)(0xa3 << bit % 8);
        bytes[bit / 8 + 1] |= (unsigned char)(0xa3 << bit % 8 >> 8);
    }
    return size;
}

TEST(deflate_bombs_are_refused) {
    enum {
        PACKED = 1200000
    };
    unsigned char *file = calloc(PACKED + 200, 1);
    put_number(file, 0x088b1f, 4);
    try_reading(read_idx, file, 10 + write_bomb(file + 10, PACKED), "gzip", "unpacks to more than");

    memset(file, 0, 30);
    put_number(file, 0x04034b50, 4);
    unsigned char *entry = file + 30 + write_bomb(file + 30, PACKED);
    put_number(entry, 0x02014b50, 4);
    put_number(entry + 10, 8, 2);
    put_number(entry + 20, PACKED, 4);
    put_number(entry + 24, 1000 * (uint64_t)PACKED, 4);
    put_number(entry + 46, 0x06054b50, 4);
    put_number(entry + 56, 1, 2);
    put_number(entry + 58, 46, 4);
    put_number(entry + 62, 30 + PACKED, 4);
    try_reading(read_npy, file, 30 + PACKED + 46 + 22, "zip", "unpacks to more than");
    free(file);
}

TEST(a_recording_with_an_absurd_rate_is_refused) {
    enum {
        SAMPLES = 2000000
    };
    static const struct {
        int rate;
        const char *words;
    } cases[] = {{1, "sample rate of 1 Hz"}, {INT32_MAX, "sample rate"}, {100, "times as many"}};
    unsigned char *file = calloc(44 + SAMPLES, 1);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        memcpy(file, wav_file(1, 1, 8, cases[i].rate, "", 0).bytes, 44);
        put_number(file + 40, SAMPLES, 4);
        try_reading(read_audio, file, 44 + SAMPLES, "WAV", cases[i].words);
    }
    free(file);
}

// The head, `count` times the part, and the tail. For free().
static char *repeated(const char *head, const char *part, int count, const char *tail) {
    size_t size = strlen(head) + (size_t)count * strlen(part) + strlen(tail) + 1;
    char *text = malloc(size);
    size_t used = (size_t)snprintf(text, size, "%s", head);
    for (int i = 0; i < count; i++, used += strlen(part))
        memcpy(text + used, part, strlen(part) + 1);
    snprintf(text + used, size - used, "%s", tail);
    return text;
}

static void read_override(tk_context *tk, tk_source source) {
    char *text = memcpy(calloc(source.size + 1, 1), source.data, source.size);
    tk_config *config = tk_read_config(tk, (tk_source){.data = "{}", .size = 2});
    tk_override(config, text);
    tk_build_trainer(tk_registry_create(tk), config);
    free(text);
}

TEST(deep_nesting_is_refused) {
    static const struct {
        reader read;
        const char *head, *part, *tail;
    } cases[] = {{read_run, "", "{\"model\":", ""},
                 {read_tokenizer, "", "[", ""},
                 {read_table, "{\"a\":", "[", "\n"},
                 {read_override, "model=", "[", ""},
                 {read_override, "", "model.", "a=1"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        char *text = repeated(cases[i].head, cases[i].part, 100000, cases[i].tail);
        CHECK_THAT(try_reading(cases[i].read, text, strlen(text), cases[i].part, NULL), "case %d",
                   i);
        free(text);
    }
    char *cell = repeated("a,b\n", "[", 100000, "'x'],1\n"); // is no list, and so one item
    CHECK(!try_reading(read_table, cell, strlen(cell), "a cell", NULL));
    free(cell);
}

// Each step makes eight letters of one: 8^15 in all.
TEST(a_tokenizer_cannot_multiply_a_text) {
    static const char *const heads[] = {"{'normalizer': {'type': 'Sequence', 'normalizers': [",
                                        "{'decoder': {'type': 'Sequence', 'decoders': ["};
    for (int i = 0; i < COUNT_OF(heads); i++) {
        char *text = repeated(
            heads[i], "{'type': 'Replace', 'pattern': {'String': 'a'}, 'content': 'aaaaaaaa'},", 15,
            "{'type': 'Strip', 'content': ' '}]}, 'model': {'vocab': {'a': 0, ' ': 1}, 'merges': "
            "[]}}");
        refuse_text(read_tokenizer, quoted(text).text, "times as long");
        free(text);
    }
}

typedef void (*folder_reader)(tk_context *tk, const char *folder);

static void load_pretrained(tk_context *tk, const char *folder) {
    tk_from_pretrained(tk, folder, NULL);
}

static void load_saved(tk_context *tk, const char *folder) {
    tk_load_model(tk, folder, NULL);
}

// Saves the model, and loads it with each whole number of its config in turn made huge.
static void inflate_config(tk_module *model, folder_reader load) {
    tk_save_model(model, scratch_path("model"));
    contents config = read_file(scratch_path("model/config.json"));
    int refusals = 0;
    for (const char *at = config.bytes + 1; *at; at++) {
        size_t digits = strchr(" [", at[-1]) ? strspn(at, "0123456789") : 0;
        for (int i = 0; i < 2 && digits > 0 && !strchr(".e", at[digits]); i++) {
            char text[sizeof config.bytes + 20];
            int head = (int)(at - config.bytes);
            snprintf(text, sizeof text, "%.*s%d%s", head, config.bytes, i ? INT32_MAX : 100000000,
                     at + digits);
            write_file("model/config.json", text, strlen(text));
            capped heap;
            load(start_capped(&heap), scratch_path("model"));
            text[head + 10] = 0;
            refusals += end_capped(&heap, text + (head > 40 ? head - 40 : 0), NULL);
        }
    }
    CHECK(refusals >= 4);
    CHECK(remove(scratch_path("model/config.json")) == 0);
}

#define BLOCK "num_hidden_layers=1,num_attention_heads=2,hidden_size=4,intermediate_size=4"
#define WORDS "vocab_size=6,max_position_embeddings=8,"

TEST(a_config_cannot_ask_for_more_than_its_weights_hold) {
    static const char *const families[][2] = {
        {"bert", WORDS BLOCK},
        {"roberta", WORDS BLOCK},
        {"llama", WORDS BLOCK},
        {"distilbert", WORDS "n_layers=1,n_heads=2,dim=4,hidden_dim=4"},
        {"gpt2", WORDS "n_layer=1,n_head=2,n_embd=4,n_inner=4"},
        {"t5", "vocab_size=6,num_layers=1,num_heads=2,d_model=4,d_kv=2,d_ff=4"},
        {"bart", WORDS "d_model=4,encoder_layers=1,decoder_layers=1,encoder_attention_heads=2,"
                       "decoder_attention_heads=2,encoder_ffn_dim=4,decoder_ffn_dim=4"},
        {"vit", BLOCK ",image_size=4,patch_size=2"},
        {"resnet", "embedding_size=4,hidden_sizes=[4],depths=[1]"},
        {"wav2vec2", BLOCK ",conv_dim=[4],conv_kernel=[4],conv_stride=[2],"
                           "num_conv_pos_embeddings=3,num_conv_pos_embedding_groups=2"}};
    keep_scratch_in_memory();
    for (int i = 0; i < COUNT_OF(families); i++) {
        tk_pretrained_desc desc = {TK_HEAD_NONE, .config_overrides = families[i][1],
                                   .from_scratch = true};
        inflate_config(tk_from_pretrained(tk, families[i][0], &desc).model, load_pretrained);
    }
    inflate_config(tk_mlp(tk, &(tk_mlp_desc){2, {2}, .outputs = 2}), load_saved);
    inflate_config(tk_cnn(tk, &(tk_cnn_desc){TK_SHAPE(1, 4, 4), {2}, 2, 2, 0}), load_saved);
    inflate_config(tk_gpt(tk, &(tk_gpt_desc){4, 4, 1, 2, 1, 0}), load_saved);
}

#define NEW_FAMILY(name, overrides)                                                                \
    "{'type': 'Pretrained', 'name': '" name "', 'from_scratch': true,"                             \
    " 'config_overrides': '" overrides "'}"
#define GPT2_XL NEW_FAMILY("gpt2", "n_layer=48,n_embd=1600,n_head=25")
#define WIDE_LAYER "{'type': 'Linear', 'inputs': 30000, 'outputs': 30000}"

// In most of these, each tensor alone is within the limit.
TEST(a_new_model_that_is_too_large_is_refused_before_it_is_made) {
    static const char *const models[][2] = {
        {"{'type': 'MLP', 'inputs': 30000, 'hidden': [30000, 30000], 'outputs': 30000}"},
        {"{'type': 'MLP', 'inputs': 2147483647, 'outputs': 2147483647}", "2^40 elements"},
        {"{'type': 'Sequential', 'layers': [" WIDE_LAYER "," WIDE_LAYER "," WIDE_LAYER "]}"},
        {"{'type': 'Sequential', 'layers': [{'type': 'BatchNorm', 'channels': 1000000000}]}"},
        {"{'type': 'ResNet', 'depth': 152, 'width': 2048, 'outputs': 2}"},
        {"{'type': 'GPT', 'vocabulary': 9, 'positions': 9, 'layers': 999, 'width': 4096}"},
        {"{'type': 'GPT', 'vocabulary': 9, 'positions': 9, 'layers': 2147483647, 'width': 1}",
         "from 1 to 1000"},
        {NEW_FAMILY("bert", "vocab_size=100000000")},
        {NEW_FAMILY("gpt2", "n_layer=1000,n_embd=12000")},
        {NEW_FAMILY("gpt2", "n_layer=1000000000")},
        {NEW_FAMILY("llama", "")},
        {"{'type': 'Sequential', 'layers': [" GPT2_XL "," GPT2_XL "]}"},
        {NEW_FAMILY("t5", "d_ff=1000000")},
        {NEW_FAMILY("wav2vec2", "intermediate_size=1000000")}};
    for (int i = 0; i < COUNT_OF(models); i++) {
        capped heap;
        tk_build(tk_registry_create(start_capped(&heap)), "model", quoted(models[i][0]).text, NULL);
        CHECK(tk_memory(heap.tk).peak_reserved < 50000000);
        end_capped(&heap, models[i][0], models[i][1] ? models[i][1] : "limit of 2 billion values");
    }
}

static void build_small_run(tk_context *tk, const char *overrides) {
    tk_config *config = tk_read_config(tk, (tk_source){.data = "{}", .size = 2});
    tk_override(config, "model=SimpleModel,optimizer=SGD,duration=1ba,"
                        "train.dataset=RandomClassificationDataset");
    tk_override(config, overrides);
    tk_build_trainer(tk_registry_create(tk), config);
}

TEST(a_run_cannot_claim_absurd_sizes) {
    static const char *const claims[][2] = {
        {"threads=1000000000", "1024"},
        {"train.workers=1000000000", "at most 64"},
        {"train.dataset.size=2000000000,train.balance_classes=true", "size is 2"},
        {"train.dataset.shape=[30000 30000]", "values in a sample"},
        {"memory_limit=9e8,model.hidden=100000000",
         "1600000008 bytes, with"}}; // the first weight and bias would fit
    for (int i = 0; i < COUNT_OF(claims); i++) {
        capped heap;
        build_small_run(start_capped(&heap), claims[i][0]);
        CHECK(tk_memory(heap.tk).peak_reserved < 50000000);
        end_capped(&heap, claims[i][0], claims[i][1]);
    }
}

// Only memory stands in the way of GPT-2 XL, with its 1,557,611,200 parameters.
TEST(a_new_model_is_compared_with_the_memory_limit) {
    tk_context *own = tk_create(&(tk_context_desc){.threads = 1, .memory_limit = CAP});
    tk_pretrained_desc desc = {TK_HEAD_CAUSAL_LM, .from_scratch = true,
                               .config_overrides = "n_layer=48,n_embd=1600,n_head=25"};
    CHECK(!tk_from_pretrained(own, "gpt2", &desc).model);
    CHECK(strstr(tk_error(own), "the model's 6230444800 bytes"));
    CHECK_ERROR(own, TK_ERR_MEMORY, "the memory limit of 1000000000");
    CHECK(tk_memory(own).peak_reserved < 50000000);
    tk_destroy(own);
}

TEST(sizing_a_model_changes_none_of_its_weights) {
    tk_context *twins[2];
    for (int i = 0; i < 2; i++)
        twins[i] = tk_create(&(tk_context_desc){.threads = 1, .seed = 5});
    const char *json = "{\"type\": \"MLP\", \"inputs\": 3, \"outputs\": 2}";
    tk_module *sized = tk_build(tk_registry_create(twins[0]), "model", json, NULL);
    tk_module *plain = tk_mlp(twins[1], &(tk_mlp_desc){3, .outputs = 2});
    const float *ours = tk_floats(twins[0], tk_weight(sized, "0.weight"));
    const float *theirs = tk_floats(twins[1], tk_weight(plain, "0.weight"));
    for (int i = 0; i < 6; i++)
        CHECK(ours && theirs && ours[i] == theirs[i]);
    for (int i = 0; i < 2; i++)
        tk_destroy(twins[i]);
}

TEST(a_config_can_only_lower_the_memory_limit) {
    static const char *const limits[][2] = {{"memory_limit=0", "limit of 8000000"},
                                            {"memory_limit=1e12", "limit of 8000000"},
                                            {"memory_limit=4e6", "limit of 4000000"}};
    for (int i = 0; i < COUNT_OF(limits); i++) {
        tk_context *own = tk_create(
            &(tk_context_desc){.threads = 1, .memory_limit = 8000000, .print = print_nothing});
        build_small_run(own, limits[i][0]);
        CHECK_THAT(!tk_failed(own), "%s", tk_error(own));
        tk_full(own, TK_SHAPE(3000000), 0);
        CHECK_ERROR(own, TK_ERR_MEMORY, limits[i][1]);
        tk_destroy(own);
    }
}

static const char *const escapes[] = {"../victim", "a/../../victim", "..\\victim", "/victim",
                                      "\\victim",  "C:victim",       "C:/victim",  ".."};

TEST(a_shard_index_names_only_files_beside_it) {
    tk_pretrained_desc desc = {TK_HEAD_NONE, .config_overrides = WORDS BLOCK, .from_scratch = true};
    tk_save_model(tk_from_pretrained(tk, "bert", &desc).model, scratch_path("model"));
    CHECK(rename(scratch_path("model/model.safetensors"), scratch_path("victim")) == 0);
    for (int i = 0; i < COUNT_OF(escapes); i++) {
        char index[100];
        snprintf(index, sizeof index, "{\"weight_map\": {\"a\": %s}}",
                 tk_quote(tk, escapes[i], TK_QUOTE_JSON));
        write_file("model/model.safetensors.index.json", index, strlen(index));
        tk_from_pretrained(tk, scratch_path("model"), NULL);
        CHECK_ERROR(tk, TK_ERR_FORMAT, "no file of its own folder");
    }
}

// Nothing is ever unpacked to the disk, so a member's name is only a name.
TEST(an_archives_names_are_never_paths) {
    static const float one = 1;
    for (int i = 0; i < COUNT_OF(escapes); i++) {
        char name[40] = "";
        char file[1000];
        size_t length = strlen(escapes[i]);
        memset(name, '#', length);
        tk_array array = {.name = name, .data = &one};
        size_t size = tk_save_npz_to_memory(tk, &array, 1, file, sizeof file,
                                            &(tk_npz_desc){.compress = false});
        for (size_t at = 0; at + length <= size; at++) {
            if (memcmp(file + at, name, length) == 0)
                memcpy(file + at, escapes[i], length);
        }
        tk_source source = {.path = write_file("arrays.npz", file, size)};
        CHECK_VALUES(tk, tk_read_npy_tensor(tk, source, escapes[i]), 0, 1);
        CHECK(count_files(scratch_path("")) == 1);
    }
}

static uint32_t crc_32(const unsigned char *bytes, size_t size) {
    uint32_t crc = UINT32_MAX;
    for (size_t bit = 0; bit < 8 * size; bit++)
        crc = crc >> 1 ^ ((crc ^ (uint32_t)bytes[bit / 8] >> bit % 8) & 1 ? 0xedb88320 : 0);
    return ~crc;
}

// Its saver and its profiler each remember their files, and delete the older ones.
static tk_trainer *tidy_trainer(tk_context *tk, const char *duration) {
    tk_trainer_desc run = tiny_run(tk, duration);
    run.run_name = scratch_path("run");
    tk_trainer *trainer = tk_trainer_create(tk, &run);
    tk_checkpoint_saver_desc saver = {.folder = "{run_name}/files",
                                      .filename = "saved-at-{batch}",
                                      .interval = "1ba",
                                      .keep = TK_SET(1),
                                      .overwrite = true};
    tk_add_callback(trainer, tk_checkpoint_saver(tk, &saver));
    tk_profiler_desc profiler = {{.warmup = TK_SET(0), .active = 1, .repeat = TK_SET(0)},
                                 "{run_name}/traces",
                                 "saved-at-{batch}.json",
                                 true,
                                 .num_traces_to_keep = TK_SET(1)};
    tk_add_callback(trainer, tk_profiler(tk, &profiler));
    return trainer;
}

TEST(a_checkpoints_lists_delete_nothing_outside_their_folders) {
    static unsigned char file[8000];
    keep_scratch_in_memory();
    tk_trainer *first = tidy_trainer(tk, "1ba");
    tk_fit(first);
    size_t size = tk_save_checkpoint_to_memory(first, file, sizeof file);
    tk_release(first);
    // On Windows the second is the first. Elsewhere it shows whether that name would be deleted.
    const char *const victims[] = {"run/victim", "run/traces/..\\victim", "run/files/..\\victim"};
    for (int i = 0; i < COUNT_OF(escapes) && size > 0; i++) {
        unsigned char *copy = exact_copy(file, size);
        int names = 0;
        for (size_t at = 0; at + 16 < size; at++) {
            if (memcmp(copy + at, "saved-at-", 9) == 0)
                names += snprintf((char *)copy + at, 16, "%s", escapes[i]) > 0;
        }
        put_number(copy + size - 4, crc_32(copy, size - 4), 4);
        for (int k = 0; k < COUNT_OF(victims); k++)
            write_file(victims[k], "kept", 4);
        tk_trainer *trainer = tidy_trainer(tk, "4ba");
        tk_load_checkpoint(trainer, &(tk_checkpoint_desc){.source = {.data = copy, .size = size}});
        tk_fit(trainer);
        tk_release(trainer);
        free(copy);
        CHECK_THAT(names == 2 && !tk_failed(tk), "%s: %d names; %s", escapes[i], names,
                   tk_error(tk));
        for (int k = 0; k < COUNT_OF(victims); k++)
            CHECK_THAT(read_file(scratch_path(victims[k])).size == 4, "%s deletes", escapes[i]);
    }
}
