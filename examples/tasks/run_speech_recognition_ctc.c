// Teaches wav2vec2 to write down speech, from a table of recordings and their transcripts. For each
// frame of 20 ms the model gives a character or a blank, and the CTC loss sums over all the ways in
// which those can spell the transcript: nobody has to say when each is spoken. See
// docs/tasks/media.md.
//
//     cc -O2 -I../.. run_speech_recognition_ctc.c -o run_speech_recognition_ctc -lm -pthread
//     ./run_speech_recognition_ctc --model_name_or_path facebook/wav2vec2-base-960h --do_train
//         --train_file train.csv --chars_to_ignore , . ? ! --output_dir runs/speech
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include "recordings.h"
#include "speech_flags.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct speech_set {
    const struct speech *speech;
    source from;
    int text_column;        // -1 without transcripts
    tk_dataset *recordings; // all of them, by row
} speech_set;

typedef struct speech {
    const options *given;
    const char *ignored; // the characters of --chars_to_ignore
    tk_pretrained pretrained;
    tk_audio_input input;
    speech_set sets[TK_TASK_SETS];
    tk_text_tally tallies[2]; // one for each of --eval_metrics
} speech;

static tk_dataset *read_set(tk_context *tk, const speech_set *set) {
    tk_audio_input input = set->speech->input;
    tk_audio_table_dataset_desc desc = {
        .audio_column = set->speech->given->audio_column_name,
        .reading = {.sample_rate = input.sample_rate,
                    .normalize = input.normalize,
                    .may_be_flat = true},
    };
    return find_recordings(tk, set->from, desc);
}

// Only the test set may be without transcripts, and so a folder of recordings.
static void open_set(tk_context *tk, speech_set *set, const tk_task_flags *task, tk_task_set kind) {
    const char *name = set->speech->given->text_column_name;
    set->from = open_source(tk, task, kind);
    const tk_table *table = set->from.table;
    tk_dataset *files = read_set(tk, set); // so that a bad one fails before a download
    if (set->from.folder && (kind != TK_TASK_TEST || tk_class_count(files) > 0))
        tk_fail(tk, "\"%s\" has no transcripts: give a table of paths and texts", set->from.folder);
    tk_release(files);
    int column = !table                 ? -1
                 : kind == TK_TASK_TEST ? tk_find_column(table, name)
                                        : tk_column_index(table, name);
    if (column >= 0 && kind == TK_TASK_TEST &&
        tk_column_at(table, column).missing == tk_row_count(table))
        column = -1;
    set->text_column = column;
    for (int64_t row = 0; column >= 0 && row < tk_row_count(table) && !tk_failed(tk); row++) {
        if (!tk_cell_text(table, row, column))
            tk_fail_at_row(table, row, "the cell of \"%s\" is empty", name);
    }
}

// Case and punctuation cannot be heard. A space follows each word, and is a token like any letter.
static const char *transcript(tk_context *tk, const speech_set *set, int64_t row) {
    const char *text = tk_cell_text(set->from.table, row, set->text_column);
    return tk_clean_transcript(tk, text, set->speech->ignored, set->speech->pretrained.tokenizer);
}

// A new vocabulary has each character of the training and validation sets.
static tk_pretrained load_model(tk_context *tk, const speech *all, tk_task_flags task) {
    int64_t rows[2];
    for (int kind = 0; kind < 2; kind++)
        rows[kind] = all->sets[kind].text_column < 0 ? 0 : tk_row_count(all->sets[kind].from.table);
    const char **texts = (const char **)calloc((size_t)(rows[0] + rows[1] + 1), sizeof *texts);
    if (!texts)
        tk_fail(tk, "out of memory");
    tk_scope scope = tk_scope_begin(tk);
    for (int64_t i = 0; texts && i < rows[0] + rows[1]; i++)
        texts[i] = transcript(tk, &all->sets[i >= rows[0]], i >= rows[0] ? i - rows[0] : i);
    apply_model_flags(tk, all->given, &task);
    tk_pretrained made = tk_ctc_from_flags(tk, &task, texts);
    tk_scope_end(tk, scope);
    free((void *)texts);
    if (all->given->freeze_feature_encoder)
        tk_set_frozen(made.model, "feature_encoder", true);
    return made;
}

// Gives a sample its "target" [characters]. Batches pad that with -100.
static void add_target(tk_context *tk, tk_batch *sample, void *user) {
    const speech_set *set = (const speech_set *)user;
    const char *text = transcript(tk, set, (int64_t)tk_item(tk, tk_get(tk, sample, "row")));
    tk_put(tk, sample, "target", tk_encode(tk, set->speech->pretrained.tokenizer, text));
}

// Each character takes a frame, and a blank must part two that are the same. With fewer frames
// there is no way to spell the transcript, and its loss is infinite. Returns the unknown
// characters.
static int64_t check_transcript(tk_context *tk, const speech_set *set, int64_t row,
                                int64_t frames) {
    const tk_tokenizer *tokenizer = set->speech->pretrained.tokenizer;
    tk_scope scope = tk_scope_begin(tk);
    tk_tensor target = tk_encode(tk, tokenizer, transcript(tk, set, row));
    const int32_t *ids = tk_ints(tk, target);
    int64_t needed = 0;
    int64_t unknown = 0;
    for (int64_t i = 0; ids && i < tk_numel(tk, target); i++) {
        needed += i > 0 && ids[i] == ids[i - 1] ? 2 : 1;
        unknown += ids[i] == tk_tokenizer_info_of(tokenizer).unk;
    }
    tk_scope_end(tk, scope);
    if (needed > frames && !set->speech->given->ctc_zero_infinity)
        tk_fail(tk,
                "the transcript needs %lld frames, but \"%s\" has %lld; --ctc_zero_infinity "
                "lets such rows pass",
                (long long)needed, tk_sample_name(set->recordings, row), (long long)frames);
    return unknown;
}

// The rows of a fitting duration, with their targets. The test set keeps all of its rows.
static tk_dataset *make_set(tk_context *tk, const speech_set *set, const char *name, bool filters) {
    const speech *all = set->speech;
    int64_t size = tk_dataset_size(set->recordings);
    int64_t *rows = (int64_t *)calloc((size_t)size + 1, sizeof *rows);
    int64_t kept = 0;
    int64_t unknown = 0;
    for (int64_t row = 0; rows && row < size && !tk_failed(tk); row++) {
        double seconds = (double)tk_sample_length(set->recordings, row) / all->input.sample_rate;
        if (filters && (seconds <= all->given->min_duration_in_seconds ||
                        seconds >= all->given->max_duration_in_seconds))
            continue;
        rows[kept++] = row;
        int64_t frames = count_frames(tk, all->pretrained.model, set->recordings, row);
        unknown += set->text_column < 0 ? 0 : check_transcript(tk, set, row, frames);
        if (set->from.table && tk_failed(tk))
            tk_fail_at_row(set->from.table, row, NULL);
    }
    if (kept == 0)
        tk_fail(tk,
                rows ? "the limits of duration leave nothing of \"%s\"" : "no memory for \"%s\"",
                name);
    if (kept < size)
        tk_print_line(tk, "%s: %lld of %lld recordings are left out for their duration", name,
                      (long long)(size - kept), (long long)size);
    if (unknown > 0)
        tk_print_line(tk, "%s: %lld characters are not in the vocabulary; see --chars_to_ignore",
                      name, (long long)unknown);
    tk_dataset *chosen = tk_subset(set->recordings, rows, kept);
    free(rows);
    return set->text_column < 0 ? chosen : tk_mapped_dataset(chosen, add_target, (void *)set);
}

// "output" is [B, frames, vocabulary]. Decoding takes the best token of each frame, joins repeats
// and drops blanks. The frames of the padding are left out, whatever the model made of them.
static void transcribe(tk_task_pass *pass, const tk_batch *batch, const tk_batch *outputs,
                       void *user) {
    tk_context *tk = pass->tk;
    speech *all = (speech *)user;
    const speech_set *set = &all->sets[pass->set];
    const tk_tokenizer *tokenizer = all->pretrained.tokenizer;
    tk_ctc_decode_desc decoding = {.blank = tk_tokenizer_info_of(tokenizer).pad};
    tk_tensor logits = tk_get(tk, outputs, "output");
    tk_shape shape = tk_shape_of(tk, logits);
    const int32_t *rows = set->from.table ? tk_ints(tk, tk_get(tk, batch, "row")) : NULL;
    for (int64_t i = 0; i < shape.dims[0] && !tk_failed(tk); i++) {
        int64_t row = rows ? rows[i] : pass->first + i;
        int64_t frames = count_frames(tk, all->pretrained.model, set->recordings, row);
        tk_tensor real = tk_slice(tk, tk_slice(tk, logits, 0, i, i + 1, 1), 1, 0, frames, 1);
        real = tk_reshape(tk, real, TK_SHAPE(frames, shape.dims[2]));
        const char *heard = tk_decode(tk, tokenizer, tk_ctc_decode(tk, real, &decoding), NULL);
        if (pass->set == TK_TASK_TEST)
            tk_pass_print(pass, "predict_results.txt", "%s%lld\t%s\t%s\n",
                          pass->first + i == 0 ? "index\tfile\tprediction\n" : "", (long long)row,
                          tk_quote(tk, tk_sample_name(set->recordings, row), TK_QUOTE_CELL),
                          tk_quote(tk, heard, TK_QUOTE_CELL));
        if (set->text_column < 0 || !all->tallies[0].metric)
            continue;
        const char *said =
            tk_decode(tk, tokenizer, tk_encode(tk, tokenizer, transcript(tk, set, row)), NULL);
        for (int k = 0; k < 2 && all->tallies[k].metric; k++)
            tk_tally_text(tk, &all->tallies[k], heard, &said, 1);
    }
}

// Errors are summed over the whole set, and only then divided by its words or characters.
static void log_error_rates(tk_task_pass *pass, void *user) {
    speech *all = (speech *)user;
    for (int k = 0; k < 2; k++) {
        tk_results scores = tk_text_scores(pass->tk, &all->tallies[k]);
        if (scores.count > 0)
            tk_log_metric(pass->trainer,
                          tk_format_text(pass->tk, "%s/%s", pass->name, scores.items[0].name),
                          scores.items[0].value);
        all->tallies[k] = (tk_text_tally){.metric = all->tallies[k].metric};
    }
}

static void recognize(tk_context *tk, const tk_flags_desc *flags, const tk_task_flags *task) {
    speech all = {.given = (const options *)flags->values};
    all.ignored = ignored_characters(tk, all.given);
    for (int k = 0; k < 2 && all.given->eval_metrics[k] && !task->prediction_loss_only; k++)
        all.tallies[k].metric = all.given->eval_metrics[k] == WER ? TK_METRIC_WER : TK_METRIC_CER;
    for (int kind = 0; kind < TK_TASK_SETS; kind++) {
        all.sets[kind].speech = &all;
        open_set(tk, &all.sets[kind], task, (tk_task_set)kind);
    }
    all.pretrained = load_model(tk, &all, *task);
    all.input = tk_pretrained_audio_input(all.pretrained.model);
    tk_task_desc desc = {
        .pretrained = all.pretrained,
        .batches = {.collate = pad_recordings, .collate_user = &all.input},
        .on_batch = transcribe,
        .on_end = log_error_rates,
        .user = &all,
    };
    for (int kind = task->do_train ? 0 : 1; kind < TK_TASK_SETS; kind++) {
        const char *name = tk_task_file(tk, task, (tk_task_set)kind);
        all.sets[kind].recordings = read_set(tk, &all.sets[kind]);
        desc.sets[kind] = name ? make_set(tk, &all.sets[kind], name, kind != TK_TASK_TEST) : NULL;
    }
    tk_run_task(tk, flags, &desc);
}

int main(int argc, char **argv) {
    options given = default_options;
    tk_run_flags run;
    tk_task_flags task;
    tk_flags_desc flags = {
        .about = "Trains, evaluates and runs a speech recognizer with the CTC loss.",
        .run = &run,
        .fields = option_fields,
        .values = &given,
    };
    tk_add_task_flags(&flags, &task);
    int status;
    if (!tk_parse_flags(argc, argv, &flags, &status))
        return status;

    tk_context *tk = tk_create(&(tk_context_desc){.threads = run.threads, .seed = run.seed});
    recognize(tk, &flags, &task);
    status = tk_exit_status(tk);
    tk_destroy(tk);
    return status;
}
