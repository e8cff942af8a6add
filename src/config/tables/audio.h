// The registry's entry for folders of recordings.
#pragma once

#include "config/tables/entry.h"
#include "data/audio_folder.h"

static const tk_field tk__log_mel_fields[] = {
    TK_POSITIVE_FIELD(tk_log_mel_desc, bands, INT, "default 64"),
    TK_POSITIVE_FIELD(tk_log_mel_desc, window, INT, "in samples; default: 25 ms"),
    TK_POSITIVE_FIELD(tk_log_mel_desc, hop, INT, "in samples; default: 10 ms"),
    TK_POSITIVE_FIELD(tk_log_mel_desc, fft_size, INT, "default: the window"),
    TK_FIELD(tk_log_mel_desc, low_hz, DOUBLE, "where the first band starts"),
    TK_FIELD(tk_log_mel_desc, high_hz, DOUBLE, "default: half the sample rate"),
    TK_CHOICE_FIELD(tk_log_mel_desc, scale, "htk|slaney", "default htk"),
    TK_POSITIVE_FIELD(tk_log_mel_desc, floor, DOUBLE, "the least power; default 1e-10"),
    TK_FIELD(tk_log_mel_desc, time_first, BOOL, "give [frames, bands]"),
    TK_END_FIELDS,
};

static const tk_field tk__audio_folder_fields[] = {
    TK_FIELD(tk_audio_folder_dataset_desc, folder, TEXT, "it holds one folder for each class"),
    TK_POSITIVE_FIELD(tk_audio_folder_dataset_desc, sample_rate, INT, "default 16000"),
    TK_FIELD(tk_audio_folder_dataset_desc, seconds, DOUBLE,
             "to cut or pad to; default: as recorded"),
    TK_FIELD(tk_audio_folder_dataset_desc, random_offset, BOOL,
             "cut and pad at random, for training"),
    TK_CHOICE_FIELD(tk_audio_folder_dataset_desc, features, "waveform|log_mel", "default waveform"),
    TK_GROUP_FIELD(tk_audio_folder_dataset_desc, mel, tk__log_mel_fields, "the options of log_mel"),
    TK_OBJECT_FIELD(tk_audio_folder_dataset_desc, classes_of, "dataset",
                    "number the classes as this one does"),
    TK_FIELD(tk_audio_folder_dataset_desc, normalize, BOOL, "to a mean of 0 and a variance of 1"),
    TK_FIELD(tk_audio_folder_dataset_desc, max_seconds, DOUBLE, "to cut to, without padding"),
    TK_FIELD(tk_audio_folder_dataset_desc, check_files, BOOL,
             "read each file's header at the start"),
    TK_END_FIELDS,
};

TK__MAKER(audio_folder_dataset, tk_audio_folder_dataset_desc)

static TK__UNUSED const tk_registration tk__audio_entries[] = {
    TK__ENTRY("dataset", "AudioFolder", audio_folder_dataset, tk_audio_folder_dataset_desc,
              tk__audio_folder_fields, "recordings in one folder for each class",
              "{\"folder\": \"recordings\"}"),
    TK__END_ENTRIES,
};
