// A language model continues the prompts greedily, a batch at a time, each by the same number of
// tokens. The rate counts from texts to texts. The peer is generation.py.
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include <stdio.h>

enum {
    MOST_PROMPTS = 64,
    CHECKSUM_MODULUS = 99991
};

typedef struct options {
    const char *model_name_or_path;
    const char *prompts[MOST_PROMPTS];
    int batch_size;
    int new_tokens;
    int threads;
} options;

static const tk_field option_fields[] = {
    TK_FIELD(options, model_name_or_path, TEXT, "a hub name or a folder"),
    TK_FIELD(options, prompts, TEXT, "the texts to go on from"),
    TK_POSITIVE_FIELD(options, batch_size, INT, "prompts at once"),
    TK_POSITIVE_FIELD(options, new_tokens, INT, "for each prompt"),
    TK_FIELD(options, threads, INT, "0 is one for each core"),
    TK_END_FIELDS,
};

int main(int argc, char **argv) {
    options given = {.batch_size = 1, .new_tokens = 128};
    tk_flags_desc flags = {
        .about = "Times greedy generation.",
        .fields = option_fields,
        .values = &given,
    };
    int status;
    if (!tk_parse_flags(argc, argv, &flags, &status))
        return status;
    tk_context *tk = tk_create(&(tk_context_desc){.threads = given.threads});
    tk_pretrained loaded = tk_from_pretrained(tk, given.model_name_or_path, NULL);
    tk_generate_desc desc = {
        .max_new_tokens = given.new_tokens,
        .min_new_tokens = TK_SET(given.new_tokens),
        .greedy = true,
        .batch_size = given.batch_size,
    };

    double start = tk_seconds();
    tk_tensor texts[MOST_PROMPTS];
    int count = 0;
    for (; count < MOST_PROMPTS && given.prompts[count]; count++)
        texts[count] = tk_encode(tk, loaded.tokenizer, given.prompts[count]);
    tk_generate(loaded.model, texts, count, texts, &desc);
    int64_t tokens = 0;
    int checksum = 0;
    for (int prompt = 0; prompt < count && !tk_failed(tk); prompt++) {
        puts(tk_decode(tk, loaded.tokenizer, texts[prompt], NULL));
        const int32_t *ids = tk_ints(tk, texts[prompt]);
        for (int64_t i = 0; ids && i < tk_numel(tk, texts[prompt]); i++, tokens++)
            checksum = (31 * checksum + ids[i]) % CHECKSUM_MODULUS;
    }
    printf("checksum=%d tokens_a_second=%.3f\n", checksum, (double)tokens / (tk_seconds() - start));

    status = tk_exit_status(tk);
    tk_destroy(tk);
    return status;
}
