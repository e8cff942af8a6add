// The files of models: safetensors, tokenizers and configs.
#define _GNU_SOURCE
#include "fuzz.h"

#include <sys/stat.h>

static tk_module *tiny_model(tk_context *tk) {
    return tk_mlp(tk, &(tk_mlp_desc){2, {2}, 2});
}

static bool run_model(tk_context *tk, tk_module *model, tk_tensor x) {
    tk_batch batch = {0};
    tk_batch outputs = {0};
    tk_put(tk, &batch, "input", x);
    if (tk_dtype_of(tk, x) == TK_DTYPE_I32)
        tk_put(tk, &batch, "decoder_input_ids", x);
    tk_forward_batch(model, &batch, &outputs);
    for (int i = 0; i < outputs.count; i++)
        touch_tensor(tk, outputs.tensors[i]);
    return settle(tk);
}

// Both readers: one takes the whole file, and that of pretrained models a tensor at a time.
static void use_safetensors(tk_context *tk, input in) {
    static const char config[] = "{\"model_type\": \"gpt2\", \"vocab_size\": 2, \"n_positions\": 2,"
                                 "\"n_embd\": 2, \"n_head\": 1, \"n_layer\": 1, \"n_inner\": 2}";
    tk_module *model = tiny_model(tk);
    tk_load_weights(model, TK_MEMORY(in.data, in.size), NULL);
    if (accepted(tk))
        run_model(tk, model, tk_full(tk, TK_SHAPE(1, 2), 1));
    model = tk_mlp(tk, &(tk_mlp_desc){2, {2, 2}, 2});
    tk_load_weights(model, source_of(in),
                    &(tk_weights_desc){.partial = true, .ignore_keys = "0.bias"});
    if (settle(tk))
        run_model(tk, model, tk_full(tk, TK_SHAPE(1, 2), 1));
    mkdir("model", 0700);
    write_file("model/config.json", config, strlen(config));
    write_file("model/model.safetensors", in.data, in.size);
    tk_pretrained_desc desc = {TK_HEAD_CAUSAL_LM, .ignore_mismatched_sizes = in.size % 2};
    model = tk_from_pretrained(tk, "model", &desc).model;
    if (accepted(tk))
        run_model(tk, model, tk_from_ints(tk, (int32_t[]){0, 1}, TK_SHAPE(1, 2)));
}

// With room in the header for longer numbers.
static void add_weights_seed(tk_module *model) {
    enum {
        ROOM = 24
    };
    char file[4000];
    uint64_t header = 0;
    tk_save_model(model, "model");
    FILE *saved = fopen("model/model.safetensors", "rb");
    require(saved, "the weights were saved");
    size_t size = fread(file, 1, sizeof file - ROOM, saved);
    fclose(saved);
    empty_sandbox();
    memcpy(&header, file, 8);
    memmove(file + 8 + header + ROOM, file + 8 + header, size - 8 - header);
    memset(file + 8 + header, ' ', ROOM);
    header += ROOM;
    memcpy(file, &header, 8);
    add_seed(file, size + ROOM);
}

static void add_safetensors_seeds(tk_context *tk) {
    tk_pretrained_desc desc = {
        TK_HEAD_CAUSAL_LM, .from_scratch = true,
        .config_overrides = "vocab_size=2,n_positions=2,n_embd=2,n_head=1,n_layer=1,n_inner=2"};
    add_weights_seed(tiny_model(tk));
    add_weights_seed(tk_from_pretrained(tk, "gpt2", &desc).model);
}

static void use_tokenizer_files(tk_context *tk, input in) {
    static const char *const texts[] = {
        "a b ab", " Ab, 12 it's\n\n\tcafe\xcc\x81 \xe4\xb8\xad<s>a[CLS] \xff ", ""};
    unpack_files(in, "tokenizer");
    tk_tokenizer *tokenizer = tk_load_tokenizer(tk, "tokenizer", NULL);
    if (!accepted(tk))
        return;
    for (int i = 0; i < COUNT_OF(texts); i++) {
        touch_text(tk_decode(tk, tokenizer, tk_encode(tk, tokenizer, texts[i]),
                             &(tk_decode_desc){.skip_special_tokens = true, .clean_up = true}));
        settle(tk);
        tk_tokenize_desc pair = {texts[0], .max_length = 9, .overflow = i == 1, .pad = true};
        touch_tensor(tk, tk_tokenize(tk, tokenizer, texts[i], &pair).offsets);
        settle(tk);
    }
    int32_t last = tk_tokenizer_info_of(tokenizer).vocabulary - 1;
    tk_tensor ids = tk_from_ints(tk, (int32_t[]){0, 1, 2, 3, 4, 5, 6, 7, last}, TK_SHAPE(9));
    touch_text(tk_decode(tk, tokenizer, ids, NULL));
    touch_text(tk_token_text(tokenizer, last));
    settle(tk);
    tk_save_tokenizer(tk, tokenizer, "copy");
}

#define TYPE(name, more) "{'type':'" name "'" more "}"
#define STEPS(key, steps) TYPE("Sequence", ",'" key "':[" steps "]")
#define METASPACE TYPE("Metaspace", ",'replacement':'_','prepend_scheme':'first','split':true")
#define VOCABULARY "{'<unk>':0,'<s>':1,'</s>':2,'a':3,'b':4,'ab':5,'_':6,'<0x20>':7,'##b':8}"
#define PIECE(kind, id) "{'" kind "':{'id':'" id "','type_id':0}}"

// clang-format off
static const char *const tokenizer_models[] = {
    TYPE("BPE", ",'unk_token':'<unk>','byte_fallback':true,'fuse_unk':true,'merges':['a b'],'vocab':" VOCABULARY),
    TYPE("WordPiece", ",'unk_token':'<unk>','max_input_chars_per_word':9,'vocab':" VOCABULARY),
    TYPE("Unigram", ",'unk_id':0,'vocab':[['<unk>',0],['<s>',0],['a',-1],['b',-2],['_a',-1.5]]"),
    TYPE("WordLevel", ",'unk_token':'<unk>','vocab':" VOCABULARY)};

// A normaliser, a pre-tokenizer, a post-processor and a decoder.
static const char *const tokenizer_steps[][4] = {
    {TYPE("BertNormalizer", ",'lowercase':true"), TYPE("BertPreTokenizer", ""),
     TYPE("BertProcessing", ",'cls':['<s>',1],'sep':['</s>',2]"), TYPE("WordPiece", ",'prefix':'##'")},
    {TYPE("NFC", ""), TYPE("ByteLevel", ",'add_prefix_space':true"),
     TYPE("RobertaProcessing", ",'cls':['<s>',1],'sep':['</s>',2]"), TYPE("ByteLevel", "")},
    {TYPE("Precompiled", ",'precompiled_charsmap':'DAAAAACAAQAAAACAAAAAAGEA'"), METASPACE,
     TYPE("TemplateProcessing", ",'single':[" PIECE("SpecialToken", "s") "," PIECE("Sequence", "A")
          "],'pair':[" PIECE("Sequence", "A") "," PIECE("Sequence", "B")
          "],'special_tokens':{'s':{'ids':[1]}}"), METASPACE},
    {STEPS("normalizers", TYPE("Prepend", ",'prepend':'_'") "," TYPE("Strip", "") ","
           TYPE("Replace", ",'pattern':{'Regex':' +'},'content':'_'")),
     TYPE("Split", ",'pattern':{'String':'_'},'behavior':'MergedWithNext','invert':false"),
     STEPS("processors", TYPE("ByteLevel", ",'trim_offsets':true")),
     STEPS("decoders", TYPE("Replace", ",'pattern':{'String':'_'},'content':' '") ","
           TYPE("ByteFallback", "") "," TYPE("Fuse", "") ","
           TYPE("Strip", ",'content':' ','start':1,'stop':1"))},
    {STEPS("normalizers", TYPE("NFD", "") "," TYPE("StripAccents", "") "," TYPE("Lowercase", "")),
     STEPS("pretokenizers", TYPE("Whitespace", "") "," TYPE("Digits", "") "," TYPE("Punctuation", "")),
     "null", STEPS("decoders", TYPE("BPEDecoder", ",'suffix':'b'") "," TYPE("CTC", ""))}};
// clang-format on

static void add_tokenizer_seeds(tk_context *tk) {
    for (int i = 0; i < COUNT_OF(tokenizer_models) * COUNT_OF(tokenizer_steps); i++) {
        const char *const *steps = tokenizer_steps[i / COUNT_OF(tokenizer_models)];
        add_text_seed(FILE_MARK "tokenizer.json\n{'added_tokens':[{'id':1,'content':'<s>',"
                                "'special':true,'lstrip':true}],'normalizer':%s,'pre_tokenizer':%s,"
                                "'post_processor':%s,'decoder':%s,'model':%s}",
                      steps[0], steps[1], steps[2], steps[3],
                      tokenizer_models[i % COUNT_OF(tokenizer_models)]);
    }
    add_text_seed(FILE_MARK "vocab.txt\n[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\n##b\n" FILE_MARK
                            "tokenizer_config.json\n{'model_max_length':8,'do_lower_case':true,"
                            "'added_tokens_decoder':{'7':{'content':'it','special':false}}}");
    add_text_seed(FILE_MARK
                  "vocab.json\n" VOCABULARY FILE_MARK "merges.txt\n#version: 0.2\na b\n" FILE_MARK
                  "special_tokens_map.json\n{'pad_token':{'content':'_'},"
                  "'additional_special_tokens':['x']}" FILE_MARK
                  "added_tokens.json\n{'y':9}" FILE_MARK "config.json\n{'model_type':'roberta'}");
    tk_save_tokenizer(tk, tk_ctc_tokenizer(tk, (const char *[]){"a b", NULL}), "speech");
    add_folder_seed("speech");
}

// The model takes one of these kinds of input.
static void use_model(tk_context *tk, tk_module *model) {
    tk_tensor ids = tk_from_ints(tk, (int32_t[]){0, 3, 2}, TK_SHAPE(1, 3));
    tk_tensor inputs[] = {ids, tk_full(tk, TK_SHAPE(2, 3, 4, 4), 1),
                          tk_full(tk, TK_SHAPE(1, 32), 1)};
    for (int i = 0; i < COUNT_OF(inputs); i++) {
        tk_set_training(model, false);
        if (!run_model(tk, model, inputs[i]))
            continue;
        tk_set_training(model, true);
        run_model(tk, model, inputs[i]);
    }
    tk_tensor prompt = tk_reshape(tk, ids, TK_SHAPE(3));
    tk_generate(model, &prompt, 1, &ids, &(tk_generate_desc){.max_new_tokens = 2});
    settle(tk);
    tk_image_transform transform = tk_pretrained_image_transform(model, false);
    tk_transform_image(tk, tk_full(tk, TK_SHAPE(3, 5, 4), 1), &transform);
    settle(tk);
    tk_pretrained_audio_input(model);
    tk_frame_count(model, 100);
    settle(tk);
    tk_save_model(model, "copy");
    settle(tk);
}

static void use_model_files(tk_context *tk, input in) {
    unpack_files(in, "model");
    tk_module *model = tk_load_model(tk, "model", NULL);
    for (int from_scratch = 0; from_scratch < 2 && !accepted(tk); from_scratch++)
        model = tk_from_pretrained(tk, "model", &(tk_pretrained_desc){.from_scratch = from_scratch})
                    .model;
    if (!accepted(tk))
        return;
    tk_load_lora(model, "model", NULL);
    settle(tk);
    use_model(tk, model);
}

#define BLOCK "'num_hidden_layers':1,'num_attention_heads':2,'hidden_size':4,'intermediate_size':4"
#define WORDS "'vocab_size':6,'max_position_embeddings':8,'bos_token_id':0,'eos_token_id':2,"
#define LABELS ",'id2label':{'0':'a','1':'b'}"
#define GENERATION FILE_MARK "generation_config.json\n"
#define PREPROCESSOR FILE_MARK "preprocessor_config.json\n"

// The model's type, its class, the rest of its config, and other files.
static const char *const configs[][4] = {
    {"bert", "BertForMaskedLM", WORDS BLOCK ",'type_vocab_size':2,'hidden_act':'gelu'", ""},
    {"roberta", "RobertaForTokenClassification", WORDS BLOCK LABELS ",'pad_token_id':1", ""},
    {"distilbert", "DistilBertForQuestionAnswering",
     WORDS "'n_layers':1,'n_heads':2,'dim':4,'hidden_dim':4,'sinusoidal_pos_embds':true", ""},
    {"gpt2", "GPT2LMHeadModel", WORDS "'n_layer':1,'n_head':2,'n_embd':4,'n_inner':4",
     GENERATION "{'do_sample':true,'top_k':2,'top_p':0.9,'eos_token_id':[1,2]}"},
    {"llama", "LlamaForCausalLM",
     WORDS BLOCK ",'num_key_value_heads':1,'head_dim':2,'rope_theta':9", ""},
    {"t5", "T5ForConditionalGeneration",
     "'vocab_size':6,'num_layers':1,'num_heads':2,'d_model':4,'d_kv':2,'d_ff':4,"
     "'relative_attention_num_buckets':4,'relative_attention_max_distance':8,"
     "'decoder_start_token_id':0",
     ""},
    {"bart", "BartForConditionalGeneration",
     WORDS "'d_model':4,'encoder_layers':1,'decoder_layers':1,'encoder_attention_heads':2,"
           "'decoder_attention_heads':2,'encoder_ffn_dim':4,'decoder_ffn_dim':4",
     GENERATION "{'num_beams':2,'no_repeat_ngram_size':2,'forced_bos_token_id':0,'min_length':1}"},
    {"vit", "ViTForImageClassification", BLOCK LABELS ",'image_size':4,'patch_size':2",
     PREPROCESSOR "{'size':{'height':4,'width':4},'resample':2,'image_mean':[0.5,0.5,0.5]}"},
    {"resnet", "ResNetForImageClassification",
     "'embedding_size':4,'hidden_sizes':[4],'depths':[1],'layer_type':'bottleneck'",
     PREPROCESSOR "{'size':{'shortest_edge':4},'crop_pct':0.8}"},
    {"wav2vec2", "Wav2Vec2ForCTC",
     BLOCK ",'vocab_size':6,'conv_dim':[4,4],'conv_kernel':[4,2],'conv_stride':[2,2],"
           "'num_conv_pos_embeddings':3,'num_conv_pos_embedding_groups':2,'mask_time_length':2,"
           "'mask_time_prob':0.3,'mask_time_min_masks':1",
     PREPROCESSOR "{'sampling_rate':16000,'do_normalize':true}"}};

static void add_config_seeds(tk_context *tk) {
    for (int i = 0; i < COUNT_OF(configs); i++)
        add_text_seed(FILE_MARK "config.json\n{'model_type':'%s','architectures':['%s'],%s}%s",
                      configs[i][0], configs[i][1], configs[i][2], configs[i][3]);
    tk_save_model(tk_cnn(tk, &(tk_cnn_desc){TK_SHAPE(3, 4, 4), {1}, 2, 2}), "cnn");
    add_folder_seed("cnn");
    tk_save_model(tk_gpt(tk, &(tk_gpt_desc){4, 4, 1, 2, 1}), "gpt");
    add_folder_seed("gpt");

    static const char index[] = "{\"weight_map\": {\"a\": \"1.safetensors\"}}";
    tk_pretrained_desc desc = {
        TK_HEAD_CAUSAL_LM, .from_scratch = true,
        .config_overrides = "vocab_size=4,n_positions=8,n_embd=2,n_head=1,n_layer=1,n_inner=2"};
    tk_save_model(tk_from_pretrained(tk, "gpt2", &desc).model, "shards");
    rename("shards/model.safetensors", "shards/1.safetensors");
    write_file("shards/model.safetensors.index.json", index, strlen(index));
    add_folder_seed("shards");
    tk_module *adapted = tk_from_pretrained(tk, "shards", NULL).model;
    tk_add_lora(adapted, &(tk_lora_desc){.rank = 1});
    tk_save_model(adapted, "shards");
    add_folder_seed("shards");
}

const target model_targets[] = {
    {"safetensors", use_safetensors, add_safetensors_seeds},
    {"tokenizer", use_tokenizer_files, add_tokenizer_seeds},
    {"config", use_model_files, add_config_seeds},
    {0},
};
