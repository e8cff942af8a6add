// A pretrained language model continues a text, or answers it if the model has an encoder.
//
//     cc -O2 generate.c -lm -pthread
//     ./a.out --model_name_or_path distilbert/distilgpt2 --prompt "Once upon a time"
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include <stdio.h>

typedef struct options {
    const char *model_name_or_path;
    const char *prompt;
    int max_new_tokens;
    double temperature;
    int top_k;
    double top_p;
    uint64_t seed;
    int num_beams;
    double repetition_penalty;
    int threads;
} options;

static const tk_field option_fields[] = {
    TK_FIELD(options, model_name_or_path, TEXT, "a hub name or a folder"),
    TK_FIELD(options, prompt, TEXT, "the text to go on from"),
    TK_FIELD(options, max_new_tokens, INT, "the most tokens to write; 0 is the model's own, or 20"),
    TK_FIELD(options, temperature, DOUBLE, "draws at random; lower is more cautious"),
    TK_FIELD(options, top_k, INT, "draws among this many of the likeliest tokens"),
    TK_FIELD(options, top_p, DOUBLE, "draws among the likeliest, with this much probability"),
    TK_FIELD(options, seed, UINT64, "of the draws"),
    TK_FIELD(options, num_beams, INT, "above 1, searches for a likelier text"),
    TK_FIELD(options, repetition_penalty, DOUBLE, "above 1, repeats less"),
    TK_FIELD(options, threads, INT, "0 is one for each core"),
    TK_END_FIELDS,
};

// Gets the text piece by piece. Returning false stops the generation.
static bool print_piece(tk_context *tk, int prompt, const char *text, void *user) {
    (void)tk;
    (void)prompt;
    (void)user;
    return fputs(text, stdout) >= 0 && fflush(stdout) == 0;
}

int main(int argc, char **argv) {
    options options = {.num_beams = 1};
    tk_flags_desc flags = {
        .about = "Prints what a pretrained model writes after a prompt; greedy by default.",
        .fields = option_fields,
        .values = &options,
    };
    int status;
    if (!tk_parse_flags(argc, argv, &flags, &status))
        return status;
    if (!options.model_name_or_path || !options.prompt) {
        fprintf(stderr, "%s: --model_name_or_path and --prompt are needed (see --help)\n", argv[0]);
        return 2;
    }

    tk_context *tk = tk_create(&(tk_context_desc){.threads = options.threads});
    tk_pretrained loaded = tk_from_pretrained(tk, options.model_name_or_path, NULL);
    // What stays zero here comes from the model's own generation_config.json.
    tk_generate_desc desc = {
        .max_new_tokens = options.max_new_tokens,
        .temperature = options.temperature,
        .top_k = options.top_k,
        .top_p = options.top_p,
        .seed = options.seed,
        .greedy = options.temperature == 0 && options.top_k == 0 && options.top_p == 0,
        .num_beams = options.num_beams,
        .repetition_penalty = options.repetition_penalty,
        .on_text = print_piece,
    };
    tk_generate_text(loaded.model, loaded.tokenizer, &options.prompt, 1, NULL, &desc);
    if (!tk_failed(tk))
        putchar('\n');
    status = tk_exit_status(tk);
    tk_destroy(tk);
    return status;
}
