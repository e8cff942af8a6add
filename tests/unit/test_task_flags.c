// The flags of Hugging Face's task scripts, and the models that they ask for.
#define _XOPEN_SOURCE 700
#include "files.h"
#include "tiny_run.h"

#include <sys/stat.h>

typedef struct parsed {
    tk_run_flags run;
    tk_task_flags task;
    const char *chars_to_ignore[8];
    const char *source_prefix;
    bool keep_linebreaks;
    double label_smoothing_factor;
    int status;
    contents said; // on both streams
} parsed;

static const tk_field own_fields[] = {
    TK_FIELD(parsed, chars_to_ignore, TEXT, NULL),
    TK_FIELD(parsed, source_prefix, TEXT, NULL),
    TK_FIELD(parsed, keep_linebreaks, BOOL, NULL),
    TK_FIELD(parsed, label_smoothing_factor, DOUBLE, NULL),
    TK_END_FIELDS,
};

// Words are split at spaces, "~" is a space within one, and "@" is the scratch folder. The result
// lasts until the next call.
static const parsed *parse(const char *line) {
    static char words[48][600];
    static tk_flags_desc desc;
    static parsed result;
    char *argv[48] = {"program"};
    int argc = 1;
    for (const char *at = line; *at; at += strspn(at, " "), argc++) {
        int length = (int)strcspn(at, " ");
        int mark = *at == '@';
        argv[argc] = words[argc];
        snprintf(words[argc], sizeof words[0], "%s%.*s", mark ? scratch_path("") : "",
                 length - mark, at + mark);
        for (char *tilde; (tilde = strchr(words[argc], '~'));)
            *tilde = ' ';
        at += length;
    }
    result = (parsed){.keep_linebreaks = true};
    desc = (tk_flags_desc){.run = &result.run, .fields = own_fields, .values = &result};
    tk_add_task_flags(&desc, &result.task);
    int file = open(scratch_path("said"), O_WRONLY | O_CREAT | O_TRUNC, 0600);
    int out = redirect_output(STDOUT_FILENO, file);
    int errors = redirect_output(STDERR_FILENO, file);
    tk_parse_flags(argc, argv, &desc, &result.status);
    restore_output(STDERR_FILENO, errors);
    restore_output(STDOUT_FILENO, out);
    close(file);
    result.said = read_file(scratch_path("said"));
    return &result;
}

#define BASE "--output_dir o --do_train "

static bool says(const parsed *flags, int status, const char *words) {
    return CHECK_THAT(flags->status == status && strstr(flags->said.bytes, words),
                      "wanted \"%s\", got %d: %s", words, flags->status, flags->said.bytes);
}

static void write_text(const char *name, const char *text) {
    write_file(name, text, strlen(text));
}

static bool ends_with(const char *text, const char *end) {
    return text && strlen(text) >= strlen(end) && !strcmp(text + strlen(text) - strlen(end), end);
}

TEST(task_flags_have_the_defaults_of_transformers) {
    const parsed *flags = parse(BASE);
    const tk_run_flags *run = &flags->run;
    CHECK(flags->status == 0 && flags->said.size == 0);
    CHECK(flags->task.do_train && !flags->task.do_eval && !flags->task.do_predict);
    CHECK(run->seed == 42 && run->learning_rate == 5e-5 && run->num_train_epochs == 3);
    CHECK(run->per_device_train_batch_size == 8 && run->per_device_eval_batch_size == 8);
    CHECK(run->max_grad_norm == 1 && run->lr_scheduler_type == TK_LR_LINEAR);
    CHECK(run->evaluation_strategy == TK_STRATEGY_NO && run->transformers_layout);
    CHECK(run->logging_steps == 500 && run->save_steps == 500);
    flags = parse("--output_dir o --do_train False --eval_strategy epoch --max_eval_samples 9");
    CHECK(!flags->task.do_train && flags->task.do_eval && flags->task.max_eval_samples == 9);
    flags = parse(BASE "--train_dir a --validation_dir b --test_dir c");
    CHECK_TEXT(flags->task.train_file, "a");
    CHECK_TEXT(flags->task.validation_file, "b");
    CHECK_TEXT(flags->task.test_file, "c");
    says(parse("--help"), 0, "--model_name_or_path TEXT");
    says(parse("--help"), 0, "step size (5e-05)");
}

TEST(task_flags_take_lists_as_argparse_does) {
    const parsed *flags = parse(BASE "--chars_to_ignore [x] , ? - --report_to csv html --lora_r 2 "
                                     "--lora_target_modules q v --no_keep_linebreaks "
                                     "--source_prefix= --label_sm 0.1");
    CHECK(flags->status == 0 && flags->said.size == 0 && !flags->keep_linebreaks);
    CHECK_TEXT(flags->chars_to_ignore[0], "[x]");
    CHECK_TEXT(flags->chars_to_ignore[1], ",");
    CHECK_TEXT(flags->chars_to_ignore[3], "-");
    CHECK_TEXT(flags->run.report_to, "csv,html");
    CHECK_TEXT(flags->task.lora_targets, "q,v");
    CHECK_TEXT(flags->source_prefix, "");
    CHECK(flags->label_smoothing_factor == 0.1); // the program's own goes before a foreign one
    write_text("a.json",
               "{\"output_dir\": \"o\", \"do_eval\": true, \"fp16\": true, \"fsdp\": null,"
               "\"report_to\": [\"csv\", \"file\"], \"push_to_hub\": false}");
    flags = parse("@a.json");
    says(flags, 0, "--fp16 has no effect");
    CHECK_TEXT(flags->run.report_to, "csv,file");
}

TEST(task_flags_for_other_hardware_get_a_line_each) {
    const parsed *flags = parse(BASE "--fp16 --bf16 False --local_rank 0 --cache_dir c --fp16 "
                                     "--no_use_fast_tokenizer --no_cuda --optim adamw_torch");
    says(flags, 0, "program: --fp16 has no effect: training is in 32-bit floats\n");
    int lines = 0;
    for (const char *at = flags->said.bytes; *at; at++)
        lines += *at == '\n';
    CHECK(lines == 7);
}

TEST(task_flags_take_the_spellings_of_other_versions) {
    const parsed *flags =
        parse(BASE "--warmup_steps 7 --warmup_steps 0.25 --train_sampling_strategy random "
                   "--train_sampling_strategy group_by_length");
    CHECK(flags->run.warmup_ratio == 0.25 && flags->run.warmup_steps == 0);
    CHECK(flags->run.group_by_length);
    flags = parse(BASE "--warmup_steps 1 --train_sampling_strategy random");
    CHECK(flags->run.warmup_steps == 1 && !flags->run.group_by_length);
    says(parse(BASE "--train_sampling_strategy sequential"), 2, "is not implemented");
    says(parse(BASE "--push_to_hub_model_id beans --ddp_bucket_cap_mb 25 --use_liger_kernel "
                    "--ipu_config_overrides sharded_execution_for_inference=True"),
         0, "--push_to_hub_model_id has no effect");
}

TEST(task_flags_refuse_by_name) {
    static const char *const cases[][2] = {
        {"--do_train", "--output_dir is required"},
        {"--output_dir o", "nothing to do"},
        {"--do_train --output_dir=", "--output_dir needs a value"},
        {BASE "--push_to_hub", "--push_to_hub is not implemented"},
        {BASE "--deepspeed ds.json", "--deepspeed is not implemented"},
        {BASE "--optim sgd", "--optim is not implemented, except as adamw_torch"},
        {BASE "--fp16 maybe", "--fp16 takes true or false"},
        {BASE "--n_ipu many", "--n_ipu takes a whole number"},
        {BASE "--fp61", "there is no flag --fp61; the nearest"},
        {BASE "--report_to csv paper", "--report_to has \"csv,paper\""},
        {BASE "--lora_alpha 4", "--lora_alpha needs --lora_rank"},
        {BASE "--max_train_samples 0", "must be at least 1"},
        {BASE "--dataset_name nyu-mll/glue --dataset_config mrpc", "{split}.jsonl\")"},
        {BASE "--dataset_config_name mrpc", "needs --dataset_name"},
        {BASE "--dataset_name @", "has no train, validation or test"},
        {BASE "--ipu_config_name Graphcore/gpt2-small-ipu", "is no file or folder"},
        {BASE "--ipu_config_name @", "ipu_config.json"},
        {BASE "--ipu_config_overrides device_iteration=2", "nearest is \"device_iterations\""},
        {BASE "--ipu_config_overrides device_iterations=0", "must be at least 1"},
        {BASE "--ipu_config_overrides device_iterations", "(in --ipu_config_overrides)"},
        {BASE "--ipu_config_overrides matmul_proportion=[0.1~2]", "must be at most 1"},
        {BASE "--ipu_config_overrides partialsType=double", "must be one of half|float"},
        {BASE "--n_ipu 6 --pipeline_stages 4", "no multiple of the 4 stages"},
        {BASE "--n_ipu 4 --split_edges a", "needs --pipeline_stages"},
        {BASE "--execution_strategy fast", "must be one of pipelined|sharded"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        says(parse(cases[i][0]), 2, cases[i][1]);
}

#define SECRET "hf_notarealtokennotarealtoken"

TEST(task_flags_never_show_a_token) {
    static const char *const lines[] = {
        BASE "--token " SECRET,      BASE "--hub_token=" SECRET, BASE "--use_auth_token " SECRET,
        BASE "--token [" SECRET "]", BASE "--tokn=" SECRET,      BASE "--token a " SECRET,
        BASE "-token=" SECRET,       BASE "--token~" SECRET,     "@secret.json"};
    write_text("secret.json", "{\"token\": \"" SECRET "\", \"hub_tokn\": \"" SECRET "\"}");
    for (int i = 0; i < COUNT_OF(lines); i++) {
        const parsed *flags = parse(lines[i]);
        CHECK(flags->status == (i < 4 ? 0 : 2) && flags->said.size > 0);
        CHECK_THAT(!strstr(flags->said.bytes, "notareal"), "%s", flags->said.bytes);
    }
}

TEST(task_flags_find_the_splits_of_a_folder) {
    mkdir(scratch_path("set"), 0700);
    mkdir(scratch_path("set/part"), 0700);
    mkdir(scratch_path("set/part/test"), 0700);
    mkdir(scratch_path("set/train"), 0700);
    write_text("set/train.csv", "");
    write_text("set/train.py", "");
    write_text("set/dev.jsonl.gz", "");
    const tk_task_flags *task = &parse(BASE "--dataset_name @set")->task;
    CHECK(ends_with(task->train_file, "set/train.csv") && !task->test_file);
    CHECK(ends_with(task->validation_file, "set/dev.jsonl.gz"));
    task = &parse(BASE "--dataset_name @set --dataset_config_name part")->task;
    CHECK(!task->train_file && ends_with(task->test_file, "set/part/test"));
    says(parse(BASE "--dataset_name @set --dataset_config_name other"), 0, "has no effect");
    write_text("set/train.txt", "");
    says(parse(BASE "--dataset_name @set"), 2, "could be --train_file");
    CHECK_TEXT(parse(BASE "--dataset_name @set --train_file mine")->task.train_file, "mine");
}

TEST(task_flags_apply_the_device_options) {
    write_text("ipu_config.json",
               "{\"device_iterations\": 2, \"gradient_accumulation_steps\": 16, "
               "\"layers_per_ipu\": [0, 4], \"seed\": null, \"version\": \"1\"}");
    const parsed *flags = parse(BASE "--ipu_config_name @");
    says(flags, 0, "no effect: seed, version\n");
    says(flags, 0, "layers_per_ipu only counts the stages");
    CHECK(flags->run.pipeline_stages == 2 && flags->run.replication_factor == 0);
    CHECK(flags->run.device_iterations == 2 && flags->run.gradient_accumulation_steps == 16);
    flags = parse(BASE "--ipu_config_name @ipu_config.json --gradient_accumulation_steps 3 "
                       "--device_iterations 4 --ipu_config_overrides device_iterations=5,"
                       "replication_factor=2,enable_half_partials=n,matmul_proportion=[0.1~0.2]");
    says(flags, 0, "no effect: enable_half_partials, matmul_proportion\n");
    CHECK(flags->run.device_iterations == 5 && flags->run.gradient_accumulation_steps == 3);
    CHECK(flags->run.replication_factor == 2);
}

TEST(task_flags_divide_the_ipus_into_replicas_and_stages) {
    static const struct {
        const char *line;
        int replicas;
        int stages;
    } cases[] = {
        {BASE "--ipu_config_name @", 3, 4},
        {BASE "--ipu_config_name @ --n_ipu 8", 2, 4},
        {BASE "--ipu_config_name @ --n_ipu 8 --pipeline_stages 2", 4, 2},
        {BASE "--ipu_config_name @ --n_ipu 8 --replication_factor 5", 5, 4},
        {BASE "--n_ipu 8 --pipeline_stages 2 --ipu_config_overrides ipus_per_replica=8", 1, 8},
        {BASE "--n_ipu 4", 4, 0},
    };
    write_text("ipu_config.json", "{\"replication_factor\": 3, \"ipus_per_replica\": 4}");
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const tk_run_flags *run = &parse(cases[i].line)->run;
        CHECK_THAT(run->replication_factor == cases[i].replicas &&
                       run->pipeline_stages == cases[i].stages,
                   "%s", cases[i].line);
    }
    const parsed *flags = parse(BASE "--split_edges a.1 b --execution_strategy sharded");
    CHECK_TEXT(flags->run.split_edges, "a.1,b");
    CHECK(flags->run.execution_strategy == TK_EXECUTION_SHARDED);
}

#define GPT2 "--model_type gpt2 --config_overrides n_layer=2,n_embd=8,n_head=2,vocab_size=260"
#define BLOCKS "num_hidden_layers=1,num_attention_heads=2,hidden_size=8,intermediate_size=8"
#define WITH_TOKENIZER " --tokenizer_name @tokenizer "

static void save_tokenizer(tk_context *tk, const char *folder, int size) {
    tk_bpe_desc desc = {.texts = (const char *[]){"abcd abcd abcd", NULL}, .vocabulary = size};
    tk_save_tokenizer(tk, tk_train_bpe(tk, &desc), scratch_path(folder));
}

static tk_pretrained make(tk_context *tk, const char *line, tk_head head, int labels) {
    const parsed *flags = parse(line);
    CHECK_THAT(flags->status == 0, "%s", flags->said.bytes);
    return tk_pretrained_from_flags(tk, &flags->task, head, labels);
}

static tk_batch run_model(tk_context *tk, tk_module *model) {
    tk_batch batch = {0};
    tk_batch outputs = {0};
    tk_put(tk, &batch, "input", INTS(tk, TK_SHAPE(1, 3), 5, 6, 7));
    tk_forward_batch(model, &batch, &outputs);
    return outputs;
}

static tk_tensor output_of(tk_context *tk, tk_module *model) {
    tk_batch outputs = run_model(tk, model);
    return tk_get(tk, &outputs, "output");
}

TEST(task_flags_make_a_model_from_scratch_or_from_a_checkpoint) {
    save_tokenizer(tk, "tokenizer", 259);
    tk_pretrained first = make(tk, BASE GPT2 WITH_TOKENIZER, TK_HEAD_CAUSAL_LM, 0);
    CHECK(!tk_is_training(first.model));
    tk_save_model(first.model, scratch_path("saved"));
    tk_pretrained again = make(tk, BASE "--model_name_or_path @saved", TK_HEAD_CAUSAL_LM, 0);
    CHECK(tk_tokenizer_info_of(again.tokenizer).vocabulary == 259);
    CHECK(same_bits(tk, output_of(tk, first.model), output_of(tk, again.model)));
    again = make(tk, BASE "--config_name @saved", TK_HEAD_CAUSAL_LM, 0);
    CHECK(tk_parameter_count(again.model) == tk_parameter_count(first.model));
    CHECK(!same_bits(tk, output_of(tk, first.model), output_of(tk, again.model)));

    save_tokenizer(tk, "other", 258);
    again = make(tk, BASE "--model_name @saved --tokenizer_name @other", TK_HEAD_CAUSAL_LM, 0);
    tk_save_model(again.model, scratch_path("resaved"));
    CHECK(tk_tokenizer_info_of(tk_load_tokenizer(tk, scratch_path("resaved"), NULL)).vocabulary ==
          258);

    again = make(tk, BASE "--model_name @saved --lora_rank 3", TK_HEAD_CAUSAL_LM, 0);
    tk_save_model(again.model, scratch_path("adapter"));
    CHECK(strstr(read_file(scratch_path("adapter/adapter_config.json")).bytes, "\"r\": 3"));

    again =
        make(tk, BASE WITH_TOKENIZER "--model_type bert --config_overrides vocab_size=259," BLOCKS,
             TK_HEAD_SEQUENCE_CLASSIFICATION, 5);
    CHECK(has_shape(tk, output_of(tk, again.model), TK_SHAPE(1, 5)));

    again = make(tk,
                 BASE "--model_type wav2vec2 --config_overrides conv_dim=[8],conv_kernel=[4],"
                      "conv_stride=[2],num_conv_pos_embedding_groups=2," BLOCKS,
                 TK_HEAD_CTC, 7);
    tk_save_model(again.model, scratch_path("ctc"));
    contents config = read_file(scratch_path("ctc/config.json"));
    CHECK(strstr(config.bytes, "\"vocab_size\": 7") && strstr(config.bytes, "\"pad_token_id\": 6"));
}

TEST(task_flags_turn_on_activation_checkpointing) {
    save_tokenizer(tk, "tokenizer", 259);
    const char *lines[] = {BASE GPT2 WITH_TOKENIZER,
                           BASE GPT2 WITH_TOKENIZER "--gradient_checkpointing"};
    int64_t kept[2];
    for (int i = 0; i < 2; i++) {
        tk_module *model = make(tk, lines[i], TK_HEAD_CAUSAL_LM, 0).model;
        tk_set_training(model, true);
        int64_t before = (int64_t)tk_memory(tk).in_use;
        run_model(tk, model);
        kept[i] = (int64_t)tk_memory(tk).in_use - before;
    }
    CHECK_THAT(kept[1] < kept[0], "%lld and %lld", (long long)kept[0], (long long)kept[1]);
}

TEST(task_flags_refuse_a_model_that_does_not_fit) {
    static const char *const cases[][2] = {
        {BASE, "give --model_name_or_path"},
        {BASE "--model_type gpt3", "one of these: bert"},
        {BASE "--model_type vit", "vit has no head causal_lm"},
        {BASE GPT2, "give --tokenizer_name"},
        {BASE GPT2 ",vocab_size=99" WITH_TOKENIZER, "has 259 tokens, but the model only 99"},
        {BASE "--model_name @saved --model_type bert", "is of the family gpt2"},
        {BASE "--model_name @saved --config_name other", "cannot replace the config"},
    };
    save_tokenizer(tk, "tokenizer", 259);
    tk_save_model(make(tk, BASE GPT2 WITH_TOKENIZER, TK_HEAD_CAUSAL_LM, 0).model,
                  scratch_path("saved"));
    for (int i = 0; i < COUNT_OF(cases); i++) {
        tk_pretrained made = make(tk, cases[i][0], TK_HEAD_CAUSAL_LM, 0);
        CHECK(!made.model && !made.tokenizer);
        CHECK_ERROR(tk, TK_ERR_ARGUMENT, cases[i][1]);
    }
    make(tk, BASE "--model_name @saved", TK_HEAD_MASKED_LM, 0);
    CHECK(strstr(tk_error(tk), "saved\")"));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "gpt2 has no head masked_lm");
    make(tk, BASE GPT2 " --tokenizer_name @", TK_HEAD_CAUSAL_LM, 0);
    CHECK_ERROR(tk, TK_ERR_FILE, "has no tokenizer");
    make(tk,
         BASE "--gradient_checkpointing --model_type resnet --config_overrides "
              "embedding_size=8,hidden_sizes=[8],depths=[1]",
         TK_HEAD_IMAGE_CLASSIFICATION, 2);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "--gradient_checkpointing is not implemented");
}

TEST(task_models_survive_running_out_of_memory) {
    save_tokenizer(tk, "tokenizer", 259);
    const parsed *flags = parse(BASE GPT2 ",n_layer=1" WITH_TOKENIZER "--lora_r 1");
    bool has_failed = true;
    for (int64_t fail_from = 2; has_failed; fail_from++) {
        counted_heap heap = {.fail_from = fail_from};
        tk_context *small =
            tk_create(&(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
        tk_pretrained made = tk_pretrained_from_flags(small, &flags->task, TK_HEAD_CAUSAL_LM, 0);
        has_failed = tk_failed(small);
        bool is_sound = has_failed ? tk_error_code_of(small) == TK_ERR_MEMORY && !made.model
                                   : made.model && made.tokenizer;
        has_failed = CHECK_THAT(is_sound, "%s", tk_error(small)) && has_failed;
        tk_destroy(small);
        CHECK(heap.live_bytes == 0);
    }
}
