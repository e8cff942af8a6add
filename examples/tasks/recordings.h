// What the two programs for sound share. Include it after trainkit.h.
#pragma once

#include <sys/stat.h>

// A set of recordings: a folder, or a table of paths. Neither if the run has no use for it.
typedef struct source {
    const char *folder;
    tk_table *table;
} source;

static source open_source(tk_context *tk, const tk_task_flags *task, tk_task_set set) {
    const char *path = tk_task_file(tk, task, set);
    struct stat about;
    if (path && stat(path, &about) == 0 && S_ISDIR(about.st_mode))
        return (source){.folder = path};
    return (source){.table = tk_task_table(tk, task, set)};
}

// A recording is read whenever a batch needs it. But each header is read now, for its length, and
// so that a bad file does not end the run an hour later.
static tk_dataset *find_recordings(tk_context *tk, source from, tk_audio_table_dataset_desc desc) {
    if (!from.folder)
        return from.table ? tk_audio_table_dataset(from.table, &desc) : NULL;
    desc.reading.folder = from.folder;
    desc.reading.check_files = true;
    return tk_audio_folder_dataset(tk, &desc.reading);
}

// The model's convolutions make a frame of each 25 ms or so, and can do nothing with less.
static int64_t count_frames(tk_context *tk, tk_module *model, tk_dataset *set, int64_t index) {
    int64_t samples = tk_sample_length(set, index);
    int64_t frames = tk_frame_count(model, samples);
    if (frames == 0)
        tk_fail(tk, "\"%s\" gives %lld samples, which are too few for one frame of the model",
                tk_sample_name(set, index), (long long)samples);
    return frames;
}

// Silence follows each recording, up to the longest: "input" [B, L]. The "attention_mask" [B, L]
// tells the model where that starts, but one that was pretrained without it does better so.
static void pad_recordings(tk_context *tk, const tk_batch *samples, int count, tk_batch *batch,
                           void *user) {
    const tk_audio_input *input = (const tk_audio_input *)user;
    tk_pad_samples(tk, samples, count, batch, NULL);
    if (!input->wants_attention_mask && !tk_failed(tk))
        batch->count--; // the mask is the last field
}
