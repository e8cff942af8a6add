// What each of the host's habits must leave working, as C or C++. Include trainkit.h first.
#pragma once

#include <stdio.h>
#include <string.h>

static void learn_argmax(tk_context *tk) {
    static tk_argmax_desc data;
    data.size = 512;
    data.classes = 4;
    static tk_mlp_desc mlp;
    mlp.inputs = 4;
    mlp.hidden[0] = 16;
    mlp.outputs = 4;
    static tk_trainer_desc desc;
    desc.model = tk_mlp(tk, &mlp);
    desc.train.dataset = tk_argmax_dataset(tk, &data);
    desc.train.batch_size = 16;
    desc.eval.dataset = desc.train.dataset;
    desc.duration = "8ep";
    desc.progress = TK_PROGRESS_NONE;
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_fit(trainer);
    if (tk_latest(trainer, "eval/accuracy") < 0.9)
        tk_fail(tk, "the network does not learn");
}

// By their bits, since this file too may be compiled with -ffast-math.
static bool has_bits(const float *value, uint32_t bits) {
    uint32_t found;
    memcpy(&found, value, sizeof found);
    return found == bits;
}

static void keep_infinity_and_nan(tk_context *tk) {
    const float shares[] = {1, 0, 1};
    tk_tensor masked = tk_log(tk, tk_from_floats(tk, shares, TK_SHAPE(3)));
    const float *logits = tk_floats(tk, masked);
    const float *weights = tk_floats(tk, tk_softmax(tk, masked, 0));
    if (tk_failed(tk))
        return;
    if (!has_bits(&logits[1], 0xff800000) || !has_bits(&weights[1], 0) ||
        !has_bits(&weights[2], 0x3f000000))
        tk_fail(tk, "minus infinity does not mask");
    double e = tk_item(tk, tk_exp(tk, tk_full(tk, TK_SHAPE(1), 1)));
    if (e < 2.71828 || e > 2.71829)
        tk_fail(tk, "exp(1) is %g", e);
    if (tk_failed(tk))
        return;
    tk_set_nan_detection(tk, true);
    tk_log(tk, tk_full(tk, TK_SHAPE(1), -1));
    bool is_detected = tk_error_code_of(tk) == TK_ERR_NUMERIC;
    tk_clear_error(tk);
    if (!is_detected)
        tk_fail(tk, "a NaN goes unnoticed");
}

// On the best instruction set and on the plain one.
static bool trains(void) {
    bool is_well = true;
    for (int isa = TK_ISA_BEST; isa <= TK_ISA_SCALAR; isa++) {
        static tk_context_desc desc;
        desc.max_isa = (tk_isa)isa;
        tk_context *tk = tk_create(&desc);
        learn_argmax(tk);
        keep_infinity_and_nan(tk);
        printf("%s: %s\n", tk_isa_name(tk), tk_failed(tk) ? tk_error(tk) : "ok");
        is_well = is_well && !tk_failed(tk);
        tk_destroy(tk);
    }
    return is_well;
}
