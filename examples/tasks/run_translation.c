// Teaches a model such as T5 or BART to translate, and scores its translations by BLEU.
//
//     cc -O2 -I../.. run_translation.c -o run_translation -lm -pthread
//     ./run_translation --model_name_or_path google-t5/t5-small --source_lang en --target_lang de
//         --source_prefix "translate English to German: " --train_file train.jsonl --do_train
//         --validation_file validation.jsonl --do_eval --predict_with_generate --output_dir runs/de
//
// This file says where the texts are and what makes a translation good. text_to_text.h does the
// rest.
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include "text_to_text.h"

typedef struct options {
    const char *source_lang;
    const char *target_lang;
    text_options text;
} options;

static const tk_field option_fields[] = {
    TK_FIELD(options, source_lang, TEXT, "the language to translate from, such as en or en_XX"),
    TK_FIELD(options, target_lang, TEXT, "the language to translate into"),
    TEXT_FLAGS,
    TK_END_FIELDS,
};

typedef struct languages {
    tk_context *tk;
    const char *source;
    const char *target;
} languages;

// Multilingual models add a region to a language's name, as in "en_XX". The files have just "en".
static const char *language_key(tk_context *tk, const char *name) {
    return tk_format_text(tk, "%.*s", (int)strcspn(name, "_"), name);
}

// A row is {"translation": {"en": "Good morning", "de": "Guten Morgen"}}. With more languages in
// it, one file serves for every direction.
static const char *text_in(const tk_table *table, int64_t row, const char *language) {
    int column = tk_column_index(table, "translation");
    tk_texts texts = tk_cell_list(table, row, column, &(tk_cell_list_desc){.key = language});
    if (texts.count > 1)
        tk_fail_at_row(table, row, "\"%s\" must be one text, but is a list", language);
    return texts.count == 1 ? texts.items[0] : NULL;
}

// A language that a row does not have is an error, which is forgiven for a test file's targets.
static text_pair read_pair(const tk_table *table, int64_t row, tk_task_set set, void *user) {
    const languages *keys = user;
    text_pair pair = {text_in(table, row, keys->source), NULL};
    if (tk_failed(keys->tk))
        return pair;
    pair.target = text_in(table, row, keys->target);
    if (set == TK_TASK_TEST && tk_error_code_of(keys->tk) == TK_ERR_FORMAT)
        tk_clear_error(keys->tk);
    return pair;
}

// BLEU asks which share of a translation's runs of one to four words its reference has too, and
// takes points off for being too short. The tally pools the counts of all rows before it divides,
// since a single sentence often has no run of four right, and would score zero.
static void score_translation(tk_task_pass *pass, const char *translation, const char *reference) {
    tk_tally_text(pass->tk, &pass->tally, translation, &reference, 1);
}

int main(int argc, char **argv) {
    options given = {.text = default_text_options(1024)};
    tk_run_flags run;
    tk_task_flags common;
    tk_flags_desc flags = {.about = "Trains, evaluates and runs a model that translates.",
                           .run = &run,
                           .fields = option_fields,
                           .values = &given};
    tk_add_task_flags(&flags, &common);
    int status;
    if (!tk_parse_flags(argc, argv, &flags, &status))
        return status;
    if (!given.source_lang || !given.target_lang) {
        fprintf(stderr, "%s: --source_lang and --target_lang are required\n", argv[0]);
        return 2;
    }
    tk_context *tk = tk_create(&(tk_context_desc){.threads = run.threads, .seed = run.seed});

    languages keys = {tk, language_key(tk, given.source_lang), language_key(tk, given.target_lang)};
    text_task task = {
        .tk = tk,
        .flags = &common,
        .options = given.text,
        .read_pair = read_pair,
        .user = &keys,
        .metric = TK_METRIC_BLEU,
        .score = score_translation,
        .t5_prefix = "translate English to German: ",
    };
    read_tables(&task);
    run_text_task(&task, &flags);

    status = tk_exit_status(tk);
    tk_destroy(tk);
    return status;
}
