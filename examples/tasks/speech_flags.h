// The flags of run_speech_recognition_ctc.c. Include it after trainkit.h.
#pragma once

#define MOST_IGNORED 256

typedef struct options {
    const char *audio_column_name;
    const char *text_column_name;
    const char *chars_to_ignore[MOST_IGNORED];
    enum {
        NO_METRIC,
        WER,
        CER
    } eval_metrics[2];
    double min_duration_in_seconds;
    double max_duration_in_seconds;
    const char *tokenizer_name_or_path;
    bool freeze_feature_encoder;
    // The rest go into the model's config, in place of what the checkpoint has.
    double attention_dropout;
    double activation_dropout;
    double feat_proj_dropout;
    double hidden_dropout;
    double final_dropout;
    double layerdrop;
    double mask_time_prob;
    int mask_time_length;
    double mask_feature_prob;
    int mask_feature_length;
    enum {
        MEAN,
        SUM
    } ctc_loss_reduction;
    bool ctc_zero_infinity;
} options;

static const options default_options = {
    .audio_column_name = "audio",
    .text_column_name = "text",
    .eval_metrics = {WER},
    .max_duration_in_seconds = 20,
    .freeze_feature_encoder = true,
    .mask_time_length = 10,
    .mask_feature_length = 10,
};

static const tk_field option_fields[] = {
    TK_FIELD(options, audio_column_name, TEXT, "the paths, which start at the table's folder"),
    TK_FIELD(options, text_column_name, TEXT, "the transcripts"),
    TK_FIELD(options, chars_to_ignore, TEXT, "characters to take out of the transcripts"),
    TK_CHOICE_FIELD(options, eval_metrics, "none|wer|cer", "error rates of words or characters"),
    TK_RANGE_FIELD(options, min_duration_in_seconds, DOUBLE, 0, 1e9, "keep only longer recordings"),
    TK_POSITIVE_FIELD(options, max_duration_in_seconds, DOUBLE, "keep only shorter ones"),
    TK_FIELD(options, tokenizer_name_or_path, TEXT, "the same as --tokenizer_name"),
    TK_NAMED_FIELD("freeze_feature_encoder|freeze_feature_extractor", options,
                   freeze_feature_encoder, BOOL, "leave the convolutions as they are"),
    TK_RANGE_FIELD(options, attention_dropout, DOUBLE, 0, 1, "of the attention's weights"),
    TK_RANGE_FIELD(options, activation_dropout, DOUBLE, 0, 1, "within each block's MLP"),
    TK_RANGE_FIELD(options, feat_proj_dropout, DOUBLE, 0, 1, "after the convolutions"),
    TK_RANGE_FIELD(options, hidden_dropout, DOUBLE, 0, 1, "of what each layer adds"),
    TK_RANGE_FIELD(options, final_dropout, DOUBLE, 0, 1, "before the head"),
    TK_RANGE_FIELD(options, layerdrop, DOUBLE, 0, 1, "the chance that a step skips a block"),
    TK_RANGE_FIELD(options, mask_time_prob, DOUBLE, 0, 1, "the share of frames to hide"),
    TK_POSITIVE_FIELD(options, mask_time_length, INT, "in spans of this length"),
    TK_RANGE_FIELD(options, mask_feature_prob, DOUBLE, 0, 1, "the share of features to hide"),
    TK_POSITIVE_FIELD(options, mask_feature_length, INT, "in spans of this length"),
    TK_CHOICE_FIELD(options, ctc_loss_reduction, "mean|sum", "over characters and recordings"),
    TK_FIELD(options, ctc_zero_infinity, BOOL, "a transcript too long for its frames has no loss"),
    TK_END_FIELDS,
};

static const char *ignored_characters(tk_context *tk, const options *given) {
    const char *joined = "";
    for (int i = 0; i < MOST_IGNORED && given->chars_to_ignore[i]; i++)
        joined = tk_format_text(tk, "%s%s", joined, given->chars_to_ignore[i]);
    return joined;
}

// --config_overrides comes last, and so has the last word.
static void apply_model_flags(tk_context *tk, const options *given, tk_task_flags *task) {
    if (given->tokenizer_name_or_path)
        task->tokenizer_name = given->tokenizer_name_or_path;
    task->config_overrides = tk_format_text(
        tk,
        "attention_dropout=%g,activation_dropout=%g,feat_proj_dropout=%g,hidden_dropout=%g,"
        "final_dropout=%g,layerdrop=%g,mask_time_prob=%g,mask_time_length=%d,mask_feature_prob=%g,"
        "mask_feature_length=%d,ctc_loss_reduction=%s,ctc_zero_infinity=%d,%s",
        given->attention_dropout, given->activation_dropout, given->feat_proj_dropout,
        given->hidden_dropout, given->final_dropout, given->layerdrop, given->mask_time_prob,
        given->mask_time_length, given->mask_feature_prob, given->mask_feature_length,
        given->ctc_loss_reduction == SUM ? "sum" : "mean", given->ctc_zero_infinity,
        task->config_overrides ? task->config_overrides : "");
}
