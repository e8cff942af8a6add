// Teaches wav2vec2 to tell the class of a recording: a word, a speaker, a language. Each set is a
// folder with a folder for each class, or a table of paths and labels. See docs/tasks/media.md.
//
//     cc -O2 -I../.. run_audio_classification.c -o run_audio_classification -lm -pthread
//     ./run_audio_classification --model_name_or_path facebook/wav2vec2-base-960h
//         --train_dir words --do_train --do_eval --output_dir runs/words
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include "recordings.h"

typedef struct options {
    const char *audio_column_name;
    const char *label_column_name;
    double train_val_split;
    double max_length_seconds;
    bool attention_mask;
    bool freeze_feature_encoder;
} options;

static const tk_field option_fields[] = {
    TK_FIELD(options, audio_column_name, TEXT, "a table's paths, which start at its folder"),
    TK_FIELD(options, label_column_name, TEXT, "a table's classes"),
    TK_RANGE_FIELD(options, train_val_split, DOUBLE, 0, 0.99,
                   "the share of the training set to evaluate on, without a validation set"),
    TK_POSITIVE_FIELD(options, max_length_seconds, DOUBLE, "train on random parts of this length"),
    TK_FIELD(options, attention_mask, BOOL, "tell the model which samples are padding"),
    TK_NAMED_FIELD("freeze_feature_encoder|freeze_feature_extractor", options,
                   freeze_feature_encoder, BOOL, "leave the convolutions as they are"),
    TK_END_FIELDS,
};

// Each sample is "input" [samples] and a "target", which the test set may lack.
static tk_dataset *make_set(tk_context *tk, const options *given, source from, tk_task_set set,
                            tk_audio_input input) {
    tk_audio_table_dataset_desc desc = {
        .audio_column = given->audio_column_name,
        .label_column = given->label_column_name,
        .reading = {.sample_rate = input.sample_rate, .normalize = input.normalize},
    };
    if (set == TK_TASK_TRAIN) { // attention costs the square of the length
        desc.reading.max_seconds = given->max_length_seconds;
        desc.reading.random_offset = true;
    } else if (set == TK_TASK_TEST) {
        desc.reading.may_be_flat = true;
        int column = from.table ? tk_find_column(from.table, desc.label_column) : -1;
        if (column < 0 || tk_column_at(from.table, column).missing == tk_row_count(from.table))
            desc.label_column = NULL;
    }
    return find_recordings(tk, from, desc);
}

// Each recording must be long enough for the model, and a table's label one that it knows.
static void check_set(tk_context *tk, const options *given, tk_module *model, tk_dataset *set,
                      const tk_table *table) {
    bool has_labels = table && tk_class_count(set) > 0;
    int column = has_labels ? tk_column_index(table, given->label_column_name) : -1;
    for (int64_t row = 0; row < tk_dataset_size(set) && !tk_failed(tk); row++) {
        count_frames(tk, model, set, row);
        if (has_labels)
            tk_label_index(model, tk_cell_text(table, row, column));
        if (table && tk_failed(tk))
            tk_fail_at_row(table, row, NULL);
    }
}

// The files come first, so that a bad one fails before a download.
static tk_pretrained load_model(tk_context *tk, const options *given, tk_task_flags task,
                                const source *sources) {
    tk_texts classes = {0};
    for (int set = 0; set < TK_TASK_SETS; set++) {
        tk_dataset *files =
            make_set(tk, given, sources[set], (tk_task_set)set, (tk_audio_input){0});
        if (set == TK_TASK_TRAIN)
            classes = tk_class_names(files);
    }
    if (!task.model_name_or_path && !task.model_type && !task.config_name)
        task.model_name_or_path = "facebook/wav2vec2-base";
    tk_pretrained made = tk_classifier_from_flags(tk, &task, TK_HEAD_AUDIO_CLASSIFICATION, classes);
    // The convolutions see the most positions and so cost the most, but they know their job.
    if (given->freeze_feature_encoder)
        tk_set_frozen(made.model, "feature_encoder", true);
    return made;
}

static void classify(tk_context *tk, const tk_flags_desc *flags, const tk_task_flags *task) {
    const options *given = (const options *)flags->values;
    source sources[TK_TASK_SETS];
    for (int set = 0; set < TK_TASK_SETS; set++)
        sources[set] = open_source(tk, task, (tk_task_set)set);
    tk_pretrained pretrained = load_model(tk, given, *task, sources);

    // The head averages the frames [B, T, width] of a recording. With a mask, only the real ones.
    tk_audio_input input = tk_pretrained_audio_input(pretrained.model);
    input.wants_attention_mask = given->attention_mask;
    tk_set_audio_input(pretrained.model, input);

    bool splits = task->do_eval && !task->validation_file && given->train_val_split > 0;
    if (splits)
        sources[TK_TASK_VALIDATION] = sources[TK_TASK_TRAIN];
    tk_task_desc desc = {
        .pretrained = pretrained,
        .cap_at_random = true, // the first recordings may all be of one class
        .batches = {.collate = pad_recordings, .collate_user = &input},
    };
    for (int set = 0; set < TK_TASK_SETS; set++) {
        desc.sets[set] = make_set(tk, given, sources[set], (tk_task_set)set, input);
        check_set(tk, given, pretrained.model, desc.sets[set], sources[set].table);
    }
    if (splits) { // one seed deals the cut recordings and the whole ones alike
        tk_dataset **sets = desc.sets;
        double share = given->train_val_split;
        uint64_t seed = (uint64_t)flags->run->seed;
        sets[TK_TASK_TRAIN] = tk_stratified_split(sets[TK_TASK_TRAIN], share, seed).train;
        sets[TK_TASK_VALIDATION] = tk_stratified_split(sets[TK_TASK_VALIDATION], share, seed).eval;
    }
    tk_run_task(tk, flags, &desc);
}

int main(int argc, char **argv) {
    options given = {
        .audio_column_name = "audio",
        .label_column_name = "label",
        .train_val_split = 0.15,
        .max_length_seconds = 20,
        .attention_mask = true,
        .freeze_feature_encoder = true,
    };
    tk_run_flags run;
    tk_task_flags task;
    tk_flags_desc flags = {
        .about = "Trains, evaluates and runs a classifier of recordings.",
        .run = &run,
        .fields = option_fields,
        .values = &given,
    };
    tk_add_task_flags(&flags, &task);
    int status;
    if (!tk_parse_flags(argc, argv, &flags, &status))
        return status;

    tk_context *tk = tk_create(&(tk_context_desc){.threads = run.threads, .seed = run.seed});
    classify(tk, &flags, &task);
    status = tk_exit_status(tk);
    tk_destroy(tk);
    return status;
}
