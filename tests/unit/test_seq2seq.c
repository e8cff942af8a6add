// Llama, T5 and BART from scratch. tests/interop compares their numbers with transformers.
#include "check.h"

#include <stdio.h>
#include <string.h>

#define S TK_SHAPE

typedef struct family {
    const char *name;
    tk_head head;
    const char *sizes;
} family;

static const family llama = {"llama", TK_HEAD_CAUSAL_LM,
                             "vocab_size=12,hidden_size=16,intermediate_size=16,"
                             "num_hidden_layers=1,num_attention_heads=4,num_key_value_heads=2"};
static const family t5 = {"t5", TK_HEAD_SEQ2SEQ_LM,
                          "vocab_size=12,d_model=16,d_kv=4,d_ff=16,num_layers=1,num_heads=2"};
static const family bart = {"bart", TK_HEAD_SEQ2SEQ_LM,
                            "vocab_size=12,d_model=16,max_position_embeddings=4,encoder_layers=1,"
                            "decoder_layers=1,encoder_attention_heads=2,decoder_attention_heads=2,"
                            "encoder_ffn_dim=16,decoder_ffn_dim=16"};
static const family *const families[] = {&llama, &t5, &bart};

// `changes` is empty, or starts with a comma.
static tk_module *new_model(tk_context *tk, const family *kind, const char *changes) {
    char overrides[400];
    snprintf(overrides, sizeof overrides, "%s%s", kind->sizes, changes);
    tk_pretrained_desc desc = {
        .head = kind->head, .config_overrides = overrides, .from_scratch = true};
    return tk_from_pretrained(tk, kind->name, &desc).model;
}

static tk_batch two_pairs(tk_context *tk) {
    tk_batch batch = {0};
    tk_put(tk, &batch, "input", INTS(tk, S(2, 3), 4, 5, 6, 7, 8, 0));
    tk_put(tk, &batch, "attention_mask", INTS(tk, S(2, 3), 1, 1, 1, 1, 1, 0));
    tk_put(tk, &batch, "target", INTS(tk, S(2, 3), 9, 10, 11, 3, -100, -100));
    return batch;
}

static tk_tensor field_of(tk_context *tk, tk_module *model, const tk_batch *batch,
                          const char *name) {
    tk_batch outputs;
    tk_forward_batch(model, batch, &outputs);
    return tk_get(tk, &outputs, name);
}

static tk_tensor loss_of(tk_context *tk, tk_module *model) {
    tk_batch batch = two_pairs(tk);
    tk_tensor rows = tk_reshape(tk, field_of(tk, model, &batch, "output"), S(6, 12));
    return tk_cross_entropy(tk, rows, tk_reshape(tk, tk_get(tk, &batch, "target"), S(6)), NULL);
}

TEST(llama_t5_and_bart_learn_from_scratch) {
    for (int i = 0; i < COUNT_OF(families); i++) {
        tk_module *model = new_model(tk, families[i], "");
        tk_optimizer *optimizer = tk_adamw(tk, &(tk_adamw_desc){.lr = 0.02});
        tk_optimize(optimizer, model, NULL);
        double before = tk_item(tk, loss_of(tk, model));
        tk_set_training(model, true);
        for (int step = 0; step < 60; step++) {
            tk_scope scope = tk_scope_begin(tk);
            tk_backward(tk, loss_of(tk, model));
            tk_step(optimizer);
            tk_zero_grad(optimizer);
            tk_scope_end(tk, scope);
        }
        tk_set_training(model, false);
        double after = tk_item(tk, loss_of(tk, model));
        CHECK_THAT(before > 2 && after < 0.2, "%s went from %g to %g", families[i]->name, before,
                   after);
    }
}

TEST(a_decoder_takes_the_shifted_target_and_a_memory) {
    tk_module *model = new_model(tk, &bart, "");
    tk_batch batch = two_pairs(tk);
    tk_tensor expected = field_of(tk, model, &batch, "output");
    tk_batch source = {0};
    tk_put(tk, &source, "input", tk_get(tk, &batch, "input"));
    tk_put(tk, &source, "attention_mask", tk_get(tk, &batch, "attention_mask"));
    tk_batch rest = {0};
    tk_put(tk, &rest, "memory", field_of(tk, model, &source, "memory"));
    tk_put(tk, &rest, "attention_mask", tk_get(tk, &batch, "attention_mask"));
    tk_put(tk, &rest, "decoder_input", INTS(tk, S(2, 3), 2, 9, 10, 2, 3, 1));
    CHECK(same_bits(tk, field_of(tk, model, &rest, "output"), expected));
}

TEST(layerdrop_skips_blocks_only_in_training) {
    tk_module *model = new_model(tk, &bart, ",dropout=0,decoder_layerdrop=0.25");
    tk_batch batch = two_pairs(tk);
    tk_tensor whole = field_of(tk, model, &batch, "output");
    int skips[2] = {0};
    for (int run = 0; run < 400; run++) {
        tk_scope scope = tk_scope_begin(tk);
        tk_set_training(model, run % 2);
        skips[run % 2] += !same_bits(tk, field_of(tk, model, &batch, "output"), whole);
        tk_scope_end(tk, scope);
    }
    CHECK_THAT(skips[0] == 0 && skips[1] > 30 && skips[1] < 70, "%d and %d", skips[0], skips[1]);
}

TEST(an_encoder_and_a_decoder_name_what_is_wrong_with_a_batch) {
    tk_module *model = new_model(tk, &bart, "");
    const struct {
        const char *field;
        tk_tensor value;
        tk_error_code kind;
        const char *words;
    } cases[] = {
        {"input", INTS(tk, S(1, 5), 4, 4, 4, 4, 4), TK_ERR_SHAPE,
         "the encoder's input has 5 tokens, but the model has 4 positions"},
        {"decoder_input", INTS(tk, S(1, 5), 4, 4, 4, 4, 4), TK_ERR_SHAPE,
         "the decoder's input has 5 tokens"},
        {"target", INTS(tk, S(2), 4, 4), TK_ERR_SHAPE, "ids [batch, length]"},
        {"target", INTS(tk, S(2, 2), 4, 4, 12, 4), TK_ERR_ARGUMENT, "id 12"},
        {"target", INTS(tk, S(3, 1), 4, 4, 4), TK_ERR_SHAPE, "does not fit"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        tk_batch batch = two_pairs(tk);
        tk_put(tk, &batch, cases[i].field, cases[i].value);
        field_of(tk, model, &batch, "output");
        CHECK_ERROR(tk, cases[i].kind, cases[i].words);
    }
    loss_of(tk, new_model(tk, &t5, ",decoder_start_token_id=null"));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the config has no decoder_start_token_id");
}

TEST(llama_t5_and_bart_survive_every_failed_allocation) {
    (void)tk;
    for (int i = 0; i < COUNT_OF(families); i++) {
        bool failed = true;
        for (int64_t limit = 1; failed; limit++) {
            counted_heap heap = {.fail_from = limit};
            tk_context *own =
                tk_create(&(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
            tk_backward(own, loss_of(own, new_model(own, families[i], "")));
            failed = tk_failed(own);
            bool is_sound = !failed || strstr(tk_error(own), "memory");
            CHECK_THAT(is_sound, "%s", tk_error(own));
            tk_destroy(own);
            if (!CHECK(heap.live_bytes == 0) || !is_sound)
                return;
        }
    }
}

TEST(models_from_scratch_generate_with_their_familys_tokens) {
    for (int i = 0; i < COUNT_OF(families); i++) {
        tk_module *model = new_model(tk, families[i], "");
        tk_tensor prompt = INTS(tk, S(2), 4, 5);
        tk_tensor written;
        tk_generate_desc desc = {.max_new_tokens = 3, .min_new_tokens = TK_SET(2)};
        float bias[12] = {0};
        bias[families[i] == &t5 ? 1 : 2] = 100; // the end token
        desc.logit_bias = tk_from_floats(tk, bias, S(12));
        tk_generate(model, &prompt, 1, &written, &desc);
        CHECK(tk_numel(tk, written) == 2);
    }
}

TEST(hidden_states_are_not_taken_for_logits) {
    family headless = {llama.name, TK_HEAD_AS_SAVED, llama.sizes};
    tk_tensor prompt = INTS(tk, S(2), 4, 5);
    tk_tensor written;
    tk_generate(new_model(tk, &headless, ""), &prompt, 1, &written, NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "LlamaModel does not predict next tokens");
}
