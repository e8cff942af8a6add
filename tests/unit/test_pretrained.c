// Loading and saving Hugging Face's folders, with tiny GPT-2 models.
#define _XOPEN_SOURCE 700
#include "files.h"
#include "quoted_json.h"

#define FOLDER scratch_path("saved")
#define CONFIG scratch_path("saved/config.json")
#define WEIGHTS scratch_path("saved/model.safetensors")
#define TINY "vocab_size=7,n_positions=4,n_embd=4,n_head=2,n_layer=1"
#define TINY_JSON                                                                                  \
    "'model_type': 'gpt2', 'vocab_size': 7, 'n_positions': 4, 'n_embd': 4, 'n_head': 2, "          \
    "'n_layer': 1"
#define LOAD(...) load(tk, (tk_pretrained_desc){__VA_ARGS__})
#define IDS INTS(tk, TK_SHAPE(1, 3), 4, 0, 2)

static tk_module *load(tk_context *tk, tk_pretrained_desc desc) {
    return tk_from_pretrained(tk, FOLDER, &desc).model;
}

static tk_module *new_gpt2(tk_context *tk, const char *overrides) {
    tk_pretrained_desc desc = {TK_HEAD_CAUSAL_LM, .config_overrides = overrides,
                               .from_scratch = true};
    return tk_from_pretrained(tk, "gpt2", &desc).model;
}

static tk_module *save_tiny(tk_context *tk) {
    tk_module *model = new_gpt2(tk, TINY);
    tk_save_model(model, FOLDER);
    return model;
}

// With ' in place of ".
static void write_json(const char *name, const char *text) {
    write_file(name, quoted(text).text, strlen(text));
}

static bool same_output(tk_context *tk, tk_module *first, tk_module *second) {
    return same_bits(tk, tk_forward(first, IDS), tk_forward(second, IDS));
}

static double deviation_of(tk_context *tk, tk_module *model, const char *name) {
    tk_tensor weight = tk_weight(model, name);
    return sqrt(tk_item(tk, tk_mean(tk, tk_mul(tk, weight, weight), NULL)));
}

TEST(pretrained_from_scratch_starts_as_in_transformers) {
    tk_module *model = new_gpt2(tk, "vocab_size=99,n_embd=48,n_layer=2,initializer_range=0.5");
    CHECK(!tk_is_training(model) && printed()[0] == 0);
    CHECK_NEAR(deviation_of(tk, model, "token.weight"), 0.5, 0.03);
    CHECK_NEAR(deviation_of(tk, model, "blocks.1.mlp.up.weight"), 0.5, 0.03);
    CHECK_NEAR(deviation_of(tk, model, "blocks.1.mlp.down.weight"), 0.25, 0.02);
    CHECK(deviation_of(tk, model, "blocks.0.attention.key.bias") == 0);
    CHECK(deviation_of(tk, model, "norm.weight") == 1);
    CHECK(tk_weight(model, "head.weight").slot == tk_weight(model, "token.weight").slot);
}

TEST(pretrained_clones_save_and_load_with_their_files) {
    tk_module *first = save_tiny(tk);
    write_json("saved/generation_config.json", "{'max_length': 3}");
    tk_pretrained loaded = tk_from_pretrained(tk, FOLDER, NULL);
    CHECK(!loaded.tokenizer && same_output(tk, loaded.model, first) && printed()[0] == 0);
    tk_module *clone = tk_clone(loaded.model);
    tk_release(loaded.model);
    tk_save_run(clone, (tk_results){0}, scratch_path("again"));
    CHECK(count_files(scratch_path("again")) == 4);
    CHECK(strstr(read_file(scratch_path("again/generation_config.json")).bytes, "max_length"));
    CHECK(strcmp(read_file(scratch_path("again/config.json")).bytes, read_file(CONFIG).bytes) == 0);
    CHECK(same_output(tk, tk_from_pretrained(tk, scratch_path("again"), NULL).model, first));
    CHECK(!same_output(tk, LOAD(.from_scratch = true), first));
}

TEST(pretrained_settings_complete_the_options_of_generation) {
    save_tiny(tk);
    write_json("saved/generation_config.json", "{'num_beams': 3, 'length_penalty': 2}");
    tk_generate_desc options = tk_generate_options(LOAD(0), &(tk_generate_desc){.num_beams = 2});
    CHECK(options.num_beams == 2 && options.length_penalty.value == 2);
    CHECK(tk_generate_options(LOAD(0), NULL).num_beams == 3);
    write_json("saved/generation_config.json", "{'suppress_tokens': [1]}");
    CHECK(tk_generate_options(LOAD(0), NULL).num_beams == 0);
    CHECK_ERROR(tk, TK_ERR_FORMAT, "\"suppress_tokens\" is not implemented");
}

TEST(pretrained_models_resume_from_checkpoints) {
    static const int32_t tokens[2][3] = {{1, 2, 3}, {2, 3, 4}};
    tk_array_dataset_desc arrays = {1,
                                    {{NULL, tokens[0], TK_DTYPE_I32, TK_SHAPE(3), 0},
                                     {NULL, tokens[1], TK_DTYPE_I32, TK_SHAPE(3), 0}}};
    tk_trainer_desc desc = {
        save_tiny(tk), {tk_array_dataset(tk, &arrays), .batch_size = 1}, .duration = "2ba"};
    tk_module *trained = desc.model;
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_fit(trainer);
    tk_save_checkpoint(trainer, scratch_path("checkpoint"));
    desc.model = LOAD(0);
    tk_set_training(trained, false);
    CHECK(!same_output(tk, desc.model, trained));
    tk_load_checkpoint(tk_trainer_create(tk, &desc),
                       &(tk_checkpoint_desc){.source.path = scratch_path("checkpoint")});
    tk_set_training(desc.model, false);
    CHECK(same_output(tk, desc.model, trained));
}

TEST(pretrained_configs_keep_their_keys_and_take_overrides) {
    save_tiny(tk);
    write_json("saved/config.json",
               "{" TINY_JSON ", 'factor': 1.0, 'torch_dtype': 'float16', 'use_cache': true,"
               "'nested': {'a': [1, 2]}, 'pruned_heads': {}, 'resid_pdrop': 0.5}");
    tk_save_model(LOAD(.config_overrides = "resid_pdrop=0,num_attention_heads=1,use_cache=False,"
                                           "nested.a.1=x,scale_attn_weights=no,pad_token_id=null"),
                  FOLDER);
    const char *expected[] = {"['GPT2Model']",       "'dtype': 'float32'",
                              "'factor': 1.0",       "'resid_pdrop': 0.0",
                              "'n_head': 1",         "'use_cache': false",
                              "{'a': [1, 'x']}",     "'scale_attn_weights': false",
                              "'pad_token_id': null"};
    contents config = read_file(CONFIG);
    for (int i = 0; i < COUNT_OF(expected); i++)
        CHECK_THAT(strstr(config.bytes, quoted(expected[i]).text), "%s", config.bytes);
    CHECK(!strstr(config.bytes, "float16") && !strstr(config.bytes, "num_attention_heads"));
    CHECK(has_shape(tk, tk_forward(LOAD(0), IDS), TK_SHAPE(1, 3, 4)));
}

TEST(pretrained_configs_fail_by_name) {
    static const char *const cases[][3] = {
        {"[]", NULL, "has no \"model_type\""},
        {"{'trainkit_format': 1}", NULL, "it is for tk_load_model"},
        {"{'model_type': 'mamba'}", NULL, "\"mamba\", which is not among these: "},
        {"{" TINY_JSON ", 'n_head': 2}", NULL, "has the key n_head twice"},
        {"{" TINY_JSON ", 'architectures': ['GPT2DoubleHeadsModel']}", NULL, "none, causal_lm"},
        {"{" TINY_JSON ", 'quantization_config': {'bits': 4}}", NULL, "quantization_config is not"},
        {"{" TINY_JSON ", 'pruned_heads': {'0': [1]}}", NULL, "pruned_heads is not implemented"},
        {"{" TINY_JSON ",\n'add_cross_attention': true}", NULL, "config.json\", line 2"},
        {"{" TINY_JSON ", 'activation_function': 'mish'}", NULL, "not \"mish\""},
        {"{" TINY_JSON ", 'n_inner': '8'}", NULL, "n_inner takes a whole number"},
        {"{" TINY_JSON "}", "add_cross_attention=yes", "only as false (in an override)"},
        {"{" TINY_JSON "}", "n_layers=2", "the nearest is \"n_layer\""},
        {"{" TINY_JSON "}", "n_head=null", "n_head takes a whole number, not null"},
        {"{" TINY_JSON "}", "n_layer=0", "n_layer must be at least 1"},
        {"{" TINY_JSON "}", "model_type=bert", "model_type cannot be overridden"},
    };
    save_tiny(tk);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        write_json("saved/config.json", cases[i][0]);
        CHECK(!LOAD(.config_overrides = cases[i][1]));
        CHECK_ERROR(tk, TK_ERR_FORMAT, cases[i][2]);
    }
    LOAD(.config_overrides = "n_head=3");
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "3 heads (in the config of this GPT2Model)");
    LOAD(.head = TK_HEAD_CTC);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "gpt2 has no head ctc; it has: none, causal_lm");
    LOAD(.head = (tk_head)99);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "head is 99");
    tk_from_pretrained(tk, NULL, NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the name is missing");
    tk_load_model(tk, FOLDER, NULL);
    CHECK_ERROR(tk, TK_ERR_FORMAT, "load it with tk_from_pretrained");
    remove(CONFIG);
    LOAD(0);
    CHECK_ERROR(tk, TK_ERR_FILE, "has no config.json");
}

TEST(pretrained_configs_cannot_ask_for_boundless_memory) {
    const char *sizes[] = {"n_layer=2000000000", "vocab_size=2000000000", "n_embd=200000000"};
    save_tiny(tk);
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        LOAD(.config_overrides = sizes[i], .ignore_mismatched_sizes = true);
        CHECK_ERROR(tk, TK_ERR_SHAPE, "far larger than its saved weights");
    }
    LOAD(.config_overrides = sizes[1], .from_scratch = true);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "passes the limit");
    CHECK(tk_memory(tk).peak_reserved < 20000000);
}

TEST(pretrained_weights_that_are_new_or_unused_are_named) {
    tk_module *first = save_tiny(tk);
    LOAD(.config_overrides = "n_positions=5");
    CHECK_ERROR(tk, TK_ERR_SHAPE, "\"transformer.wpe.weight\" as [4, 4], but the model needs [5");
    tk_module *longer = LOAD(.config_overrides = "n_positions=5", .ignore_mismatched_sizes = true);
    CHECK(same_bits(tk, tk_weight(longer, "token.weight"), tk_weight(first, "token.weight")));
    CHECK(strstr(printed(), "new weights, to be trained: transformer.wpe.weight\n"));
    LOAD(.config_overrides = "n_layer=9");
    CHECK_ERROR(tk, TK_ERR_SHAPE, "lacks most of the 148 weights");
    tk_save_model(LOAD(.config_overrides = "tie_word_embeddings=false"), FOLDER);
    CHECK(strstr(printed(), "trained: lm_head.weight\n") && !strstr(printed(), "unused w"));
    LOAD(.head = TK_HEAD_NONE);
    CHECK(strstr(printed(), "unused weights: lm_head.weight\n"));
}

TEST(pretrained_shards_stay_in_their_folder_and_never_win) {
    static const char *const cases[][2] = {
        {"{'weight_map': {'a': '../saved/part'}}", "no file of its own folder"},
        {"{'weight_map': {'a': '/part'}}", "no file of its own folder"},
        {"{'weight_map': {'a': 1}}", "no file of its own folder"},
        {"{'weight_map': {'a': 'config.json'}}", "is not a safetensors file"},
        {"{'weight_map': []}", "has no \"weight_map\""},
    };
    const char *index = "saved/model.safetensors.index.json";
    tk_module *first = save_tiny(tk);
    CHECK(rename(WEIGHTS, scratch_path("saved/part")) == 0);
    LOAD(0);
    CHECK_ERROR(tk, TK_ERR_FILE, "has no model.safetensors");
    write_json("saved/pytorch_model.bin", "PK");
    LOAD(0);
    CHECK_ERROR(tk, TK_ERR_FORMAT, "save_pretrained");
    for (int i = 0; i < COUNT_OF(cases); i++) {
        write_json(index, cases[i][0]);
        LOAD(0);
        CHECK_ERROR(tk, TK_ERR_FORMAT, cases[i][1]);
    }
    write_json(index, "{'weight_map': {'a': 'part', 'b': 'gone'}}");
    LOAD(0);
    CHECK_ERROR(tk, TK_ERR_FILE, "lacks \"gone\"");
    write_json(index, "{'weight_map': {'a': 'part', 'b': 'part'}}");
    CHECK(same_output(tk, LOAD(0), first));
    tk_module *second = save_tiny(tk);
    CHECK(same_output(tk, LOAD(0), second) && read_file(scratch_path(index)).size == 0);
}

TEST(pretrained_saving_spoils_nothing_when_it_fails) {
    tk_module *first = save_tiny(tk);
    tk_module *other = new_gpt2(tk, TINY ",n_layer=2");
    rlim_t limit = limit_file_size(2000);
    tk_save_model(other, FOLDER);
    limit_file_size(limit);
    CHECK_ERROR(tk, TK_ERR_FILE, "model.safetensors");
    CHECK(same_output(tk, LOAD(0), first) && count_files(FOLDER) == 2);
    write_json("saved/config.json", "{'duration': 1}");
    tk_save_model(other, FOLDER);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "describes no model");
    CHECK(strstr(read_file(CONFIG).bytes, "duration"));
}

static bool holds(const char *name, const char *text) {
    return strstr(read_file(scratch_path(name)).bytes, text) != NULL;
}

TEST(pretrained_runs_save_their_results_beside_a_foreign_config) {
    tk_module *model = save_tiny(tk);
    write_json("saved/config.json", "{'duration': 1}");
    tk_save_run(model, (tk_results){0}, FOLDER);
    CHECK(!tk_failed(tk) && strstr(printed(), "describes no model"));
    CHECK(holds("saved/all_results.json", "{") && holds("saved/config.json", "duration"));
}

TEST(pretrained_saving_deletes_no_file) {
    save_tiny(tk);
    write_json("saved/vocab.txt", "[UNK]\n[CLS]\n[SEP]\n[PAD]\n[MASK]\na\n");
    write_json("saved/tokenizer_config.json", "{'tokenizer_class': 'BertTokenizer'}");
    tk_pretrained older = tk_from_pretrained(tk, FOLDER, NULL);
    tk_save_tokenizer(tk, older.tokenizer, FOLDER);
    write_json("saved/merges.txt", "mine");
    write_json("saved/special_tokens_map.json", "{}");
    write_json("saved/chat_template.jinja", "chat");
    tk_module *model = LOAD(0);
    tk_save_model(model, FOLDER);
    CHECK(holds("saved/vocab.txt", "[UNK]") && holds("saved/merges.txt", "mine"));
    CHECK(count_files(FOLDER) == 8 && !strstr(printed(), ".old"));
    tk_save_model(model, scratch_path("again"));
    CHECK(holds("again/chat_template.jinja", "chat"));

    write_json("saved/generation_config.json", "{'num_beams': 3}");
    write_json("saved/tokenizer.json.old1", "mine");
    tk_save_model(older.model, FOLDER);
    CHECK(holds("saved/tokenizer.json.old1", "mine") && holds("saved/tokenizer.json.old2", "UNK"));
    CHECK(strstr(printed(), "is now tokenizer.json.old2") && count_files(FOLDER) == 10);
    CHECK(holds("saved/generation_config.json", "num_beams")); // the config is the same
    tk_save_model(new_gpt2(tk, TINY ",n_layer=2"), FOLDER);
    CHECK(holds("saved/generation_config.json.old1", "num_beams") && count_files(FOLDER) == 10);
}

TEST(pretrained_adapters_outlive_the_merged_model_in_their_folder) {
    tk_module *model = save_tiny(tk);
    tk_add_lora(model, NULL);
    tk_save_model(model, FOLDER);
    CHECK(LOAD(0) && strstr(printed(), "also has an adapter"));
    tk_merge_lora(model);
    tk_save_model(model, FOLDER);
    CHECK(holds("saved/adapter_config.json.old1", "LORA") && count_files(FOLDER) == 4);
}

TEST(pretrained_saving_leaves_the_cache_alone) {
    END_HERE_ON_WEBASSEMBLY("Emscripten takes \"..\" out of a path before it follows links");
    tk_module *model = new_gpt2(tk, TINY);
    tk_save_model(model, scratch_path("cached/snapshots/abc"));
    tk_save_model(model, scratch_path("cached/blobs"));
    tk_save_model(model, scratch_path("cached/others/abc"));
    CHECK(!tk_failed(tk) && symlink("cached/snapshots/abc", FOLDER) == 0);
    write_json("saved/vocab.txt", "[UNK]\n[CLS]\n[SEP]\n[PAD]\n[MASK]\n");
    write_json("saved/tokenizer_config.json", "{'tokenizer_class': 'BertTokenizer'}");
    tk_module *other = new_gpt2(tk, TINY);
    tk_save_model(other, FOLDER);
    CHECK_ERROR(tk, TK_ERR_FILE, "is a snapshot in the hub's cache");
    tk_add_lora(other, NULL);
    tk_save_model(other, FOLDER);
    CHECK_ERROR(tk, TK_ERR_FILE, "is a snapshot in the hub's cache");
    tk_save_tokenizer(tk, tk_load_tokenizer(tk, FOLDER, NULL), FOLDER);
    CHECK_ERROR(tk, TK_ERR_FILE, "is a snapshot in the hub's cache");
    CHECK(same_output(tk, LOAD(0), model) && count_files(FOLDER) == 4);
}

TEST(pretrained_losses_do_not_name_another_model) {
    static const int32_t tokens[] = {1, 2, 3};
    tk_array_dataset_desc arrays = {1,
                                    {{NULL, tokens, TK_DTYPE_I32, TK_SHAPE(3), 0},
                                     {NULL, tokens, TK_DTYPE_I32, TK_SHAPE(2), 0}}};
    tk_trainer_desc desc = {
        new_gpt2(tk, TINY), {tk_array_dataset(tk, &arrays), .batch_size = 1}, .duration = "1ba"};
    tk_fit(tk_trainer_create(tk, &desc));
    CHECK_ERROR(tk, TK_ERR_SHAPE, "the loss over tokens: the target");
}

TEST(pretrained_files_with_flipped_bytes_load_or_fail) {
    save_tiny(tk);
    const char *names[] = {"saved/config.json", "saved/model.safetensors"};
    int failures = 0;
    for (uint64_t seed = 0; seed < 300; seed++) {
        const char *name = names[seed % 2];
        contents sound = read_file(scratch_path(name));
        contents spoilt = sound;
        if (sound.size == 0)
            break;
        flip_bytes((unsigned char *)spoilt.bytes, sound.size, seed);
        write_file(name, spoilt.bytes, seed % 10 < 2 ? seed % sound.size : sound.size);
        tk_module *model = LOAD(0);
        CHECK(!model == tk_failed(tk) && tk_error_code_of(tk) != TK_ERR_MEMORY);
        failures += !model;
        tk_clear_error(tk);
        tk_release(model);
        write_file(name, sound.bytes, sound.size);
    }
    CHECK(failures > 150 && failures < 300);
}

TEST(pretrained_models_survive_the_refusal_of_any_allocation) {
    tk_save_model(new_gpt2(tk, TINY ",tie_word_embeddings=false"), FOLDER);
    write_json("saved/generation_config.json", "{}");
    bool was_refused = true;
    for (int refused = 1; was_refused; refused++) {
        counted_heap heap = {0};
        tk_context *own = tk_create(&(tk_context_desc){
            .threads = 1, .allocator = counting_allocator(&heap), .print = print_nothing});
        heap.fail_from = heap.requests + refused;
        tk_pretrained_desc desc = {.config_overrides = "tie_word_embeddings=true,n_positions=5",
                                   .ignore_mismatched_sizes = true};
        tk_save_model(tk_from_pretrained(own, FOLDER, &desc).model, scratch_path("again"));
        was_refused = tk_failed(own);
        if (was_refused)
            CHECK_ERROR(own, TK_ERR_MEMORY, "out of memory");
        tk_destroy(own);
        CHECK(heap.live_bytes == 0);
    }
}
