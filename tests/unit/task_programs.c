// The table of the task programs, each family's tiny settings, and running a program.
#define _XOPEN_SOURCE 700
#include "task_programs.h"

#include <stdarg.h>
#include <sys/wait.h>

#define FILES                                                                                      \
    "--train_file data/train.jsonl --validation_file data/validation.jsonl "                       \
    "--test_file data/test.jsonl "
#define GENERATION                                                                                 \
    "--max_source_length 16 --max_target_length 8 --source_prefix q~ --num_beams 2 "               \
    "--predict_with_generate "

// clang-format off
const task_program task_programs[TASK_PROGRAMS] = {
    {"run_clm", TK_HEAD_CAUSAL_LM, 48, write_counting,
     FILES "--block_size 16 --validation_split_percentage 10 --keep_linebreaks false",
     NULL, "perplexity", 5, true, 0, NULL},
    {"run_mlm", TK_HEAD_MASKED_LM, 144, write_repeats,
     FILES "--max_seq_length 16 --mlm_probability 0.3 --line_by_line",
     NULL, "eval_accuracy", 0.6, false, 0, NULL},
    {"run_glue", TK_HEAD_SEQUENCE_CLASSIFICATION, 80, write_pair,
     FILES "--task_name mrpc --max_seq_length 16",
     "label", "eval_accuracy", 0.9, false, 1, "predict_results_mrpc.txt"},
    {"run_ner", TK_HEAD_TOKEN_CLASSIFICATION, 32, write_entities,
     FILES "--task_name ner --text_column_name words --label_column_name marks "
           "--label_all_tokens --return_entity_level_metrics false",
     "words", "eval_f1", 0.9, false, 0, "predictions.txt"},
    {"run_swag", TK_HEAD_MULTIPLE_CHOICE, 80, write_choices,
     FILES "--max_seq_length 16",
     "sent1", "eval_accuracy", 0.9, false, 1, "predict_results.txt"},
    {"run_qa", TK_HEAD_QUESTION_ANSWERING, 48, write_question,
     FILES "--max_seq_length 14 --doc_stride 3 --n_best_size 5 --max_answer_length 4 "
           "--version_2_with_negative --null_score_diff_threshold 0.1",
     "question", "eval_f1", 85, false, 2, "predict_predictions.json"},
    {"run_summarization", TK_HEAD_SEQ2SEQ_LM, 80, write_summary,
     FILES GENERATION "--text_column story --summary_column gist",
     "story", "eval_rougeLsum", 70, false, 0, "generated_predictions.txt"},
    {"run_translation", TK_HEAD_SEQ2SEQ_LM, 80, write_translation,
     FILES GENERATION "--source_lang en --target_lang ro",
     "translation", "eval_bleu", 70, false, 0, "generated_predictions.txt"},
    {"run_image_classification", TK_HEAD_IMAGE_CLASSIFICATION, 48, NULL,
     "--train_dir data/train --validation_dir data/validation --test_dir data/test "
     "--train_val_split 0.2 --ignore_mismatched_sizes",
     NULL, "eval_accuracy", 0.9, false, 1, "predict_results.txt"},
    {"run_audio_classification", TK_HEAD_AUDIO_CLASSIFICATION, 48, write_tone,
     FILES "--max_length_seconds 0.03 --attention_mask true --freeze_feature_encoder false",
     "audio", "eval_accuracy", 0.9, false, 1, "predict_results.txt"},
    {"run_speech_recognition_ctc", TK_HEAD_CTC, 96, write_melody,
     FILES "--text_column_name said --chars_to_ignore ? ! --min_duration_in_seconds 0.01 "
           "--max_duration_in_seconds 1 --mask_time_prob 0 --layerdrop 0 --ctc_loss_reduction mean "
           "--freeze_feature_encoder false",
     "audio", "eval_wer", 0.3, true, 1, "predict_results.txt"},
};
// clang-format on

typedef struct tiny_family {
    const char *model_type;
    void (*write_tokenizer)(void); // NULL if it reads no text
    const char *overrides;
} tiny_family;

#define BLOCK "num_hidden_layers=1,num_attention_heads=2,hidden_size=32,intermediate_size=32"
#define WORDS "vocab_size=48,max_position_embeddings=32,"

// Dropout stays on where it is by default, so that resuming has random numbers to get right.
static const tiny_family tiny_families[] = {
    {"bert", write_wordpiece, WORDS BLOCK},
    {"distilbert", write_wordpiece, WORDS "n_layers=1,n_heads=2,dim=32,hidden_dim=32"},
    {"roberta", write_roberta_bpe, WORDS BLOCK},
    {"gpt2", write_gpt2_bpe, WORDS "n_layer=1,n_head=2,n_embd=32,n_inner=32"},
    {"llama", write_gpt2_bpe, WORDS BLOCK},
    {"t5", write_unigram, "vocab_size=48,num_layers=1,num_heads=2,d_model=32,d_kv=16,d_ff=32"},
    {"bart", write_roberta_bpe,
     WORDS "d_model=32,encoder_layers=1,decoder_layers=1,encoder_attention_heads=2,"
           "decoder_attention_heads=2,encoder_ffn_dim=32,decoder_ffn_dim=32"},
    {"vit", NULL, BLOCK ",image_size=8,patch_size=4"},
    {"resnet", NULL, "embedding_size=8,hidden_sizes=[16],depths=[1],layer_type=basic"},
    {"wav2vec2", NULL,
     BLOCK ",conv_dim=[16~16],conv_kernel=[16~4],conv_stride=[16~4],num_conv_pos_embeddings=3,"
           "num_conv_pos_embedding_groups=2,classifier_proj_size=16,feat_extract_norm=layer,"
           "mask_time_prob=0,layerdrop=0"},
};

static bool has_head(const char *family, tk_head wanted) {
    tk_head head;
    const char *name;
    for (int i = 0; (name = architecture_at(i, &head)); i++) {
        if (head == wanted && strcmp(name, family) == 0)
            return true;
    }
    return false;
}

const char *first_family(tk_head wanted, bool has_it) {
    tk_head head;
    const char *name = architecture_at(0, &head);
    for (int i = 1; name && has_head(name, wanted) != has_it; i++)
        name = architecture_at(i, &head);
    return name;
}

bool prepare_model(task_run *run, const char *family) {
    for (const tiny_family *tiny = tiny_families; tiny < tiny_families + COUNT_OF(tiny_families);
         tiny++) {
        if (strcmp(tiny->model_type, family) != 0)
            continue;
        if (tiny->write_tokenizer)
            tiny->write_tokenizer();
        snprintf(run->model, sizeof run->model, "--model_type %s --config_overrides %s%s", family,
                 tiny->overrides, tiny->write_tokenizer ? " --tokenizer_name tokenizer" : "");
        return true;
    }
    return CHECK_THAT(false, "%s has no row in tiny_families", family);
}

bool prepare_task(task_run *run, const task_program *program, const char *family) {
    const char *folder = getenv("TASK_PROGRAMS");
    if (!folder) {
        skip_test("TASK_PROGRAMS names no folder; `make test` sets it, but not for an emulator");
        return false;
    }
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, program->name);
    run->program = program;
    keep_scratch_in_memory();
    write_task_data(program);
    return CHECK_THAT(realpath(path, run->path), "%s has not been built", path) &&
           prepare_model(run, family);
}

pid_t start_program(const task_run *run, const char *line) {
    char words[LONGEST_LINE];
    char *arguments[LONGEST_LINE / 2 + 2] = {(char *)run->path};
    int count = 1;
    snprintf(words, sizeof words, "%s", line);
    for (char *word = strtok(words, " "); word; word = strtok(NULL, " ")) {
        for (char *tilde; (tilde = strchr(word, '~'));)
            *tilde = ' ';
        arguments[count++] = word;
    }
    const char *folder = scratch_path("");
    int output = open(scratch_path("output"), O_WRONLY | O_CREAT | O_TRUNC, 0600);
    pid_t process = output < 0 ? -1 : fork();
    if (process == 0) {
        alarm(300); // ends a program that hangs
        if (chdir(folder) == 0 && dup2(output, STDOUT_FILENO) >= 0 &&
            dup2(output, STDERR_FILENO) >= 0)
            execv(run->path, arguments);
        _exit(127);
    }
    close(output);
    CHECK(process > 0);
    return process;
}

int finish_program(pid_t process) {
    int status = 0;
    if (process <= 0 || waitpid(process, &status, 0) != process)
        return 127;
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

contents read_scratch(const char *folder, const char *name) {
    char path[256];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return read_file(scratch_path(path));
}

// A sanitizer's exit status is that of a refusal, so its report is looked for.
bool check_run(const task_run *run, int status, const char *words, const char *file, int line,
               const char *format, ...) {
    char command[LONGEST_LINE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(command, sizeof command, format, arguments);
    va_end(arguments);
    int found = finish_program(start_program(run, command));
    contents output = read_scratch(".", "output");
    return check(found == status && strstr(output.bytes, words) &&
                     !strstr(output.bytes, "Sanitizer") && !strstr(output.bytes, "runtime error"),
                 file, line, "wanted status %d and \"%s\", but got %d from\n%s %s\n%s", status,
                 words, found, run->program->name, command, output.bytes);
}

double number_in(const char *json, const char *key) {
    char quoted[64];
    int length = snprintf(quoted, sizeof quoted, "\"%s\":", key);
    const char *found = strstr(json, quoted);
    char *end = NULL;
    double number = found ? strtod(found + length, &end) : NAN;
    return found && end > found + length ? number : NAN;
}

double result_in(const char *folder, const char *key) {
    contents results = read_scratch(folder, "all_results.json");
    return number_in(results.bytes, key);
}

bool same_weights(const char *folder, const char *other_folder) {
    FILE *files[2];
    for (int i = 0; i < 2; i++) {
        char name[256];
        snprintf(name, sizeof name, "%s/model.safetensors", i ? other_folder : folder);
        files[i] = fopen(scratch_path(name), "rb");
    }
    bool is_same = CHECK_THAT(files[0] && files[1], "%s or %s has no model", folder, other_folder);
    for (int byte = 0; is_same && byte != EOF;) {
        byte = getc(files[0]);
        is_same = byte == getc(files[1]);
    }
    for (int i = 0; i < 2; i++) {
        if (files[i])
            fclose(files[i]);
    }
    return is_same;
}
