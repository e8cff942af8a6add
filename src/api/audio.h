// Sound: reading recordings, resampling, log-mel features, and folders of labelled recordings.
#pragma once

#include "api/data.h"
#include "api/table.h"

/// One channel of sound.
typedef struct tk_audio {
    tk_tensor samples; ///< floats [samples], at full scale from -1 to 1
    int sample_rate;   ///< in Hz
} tk_audio;

/// Decodes what the library cannot: other formats than WAV, and other codecs within it.
/// Returns floats [samples] or [samples, channels], made in the context given, and their rate.
/// For bytes that it cannot read it calls tk_fail. With workers it runs on several threads at once.
typedef tk_audio (*tk_audio_decoder)(tk_context *tk, const void *data, size_t size, void *user);

typedef struct tk_audio_desc {
    int sample_rate;          ///< to resample to; default: the recording's own
    tk_audio_decoder decoder; ///< optional
    void *decoder_user;
    bool normalize; ///< to a mean of 0 and a variance of 1, as wav2vec2 takes it
} tk_audio_desc;

/// Reads a recording, and mixes its channels to their mean.
TK_API tk_audio tk_read_audio(tk_context *tk, tk_source source, const tk_audio_desc *desc);

/// The same sound at another rate, through a windowed-sinc filter. The length is rounded up. It is
/// not recorded on the tape.
TK_API tk_audio tk_resample_audio(tk_context *tk, tk_audio audio, int sample_rate);

typedef enum tk_mel_scale {
    TK_MEL_HTK,   ///< triangles of height 1, as by default in torchaudio
    TK_MEL_SLANEY ///< linear below 1 kHz, and triangles of equal area, as by default in librosa
} tk_mel_scale;

typedef struct tk_log_mel_desc {
    int bands;      ///< default 64
    int window;     ///< samples under the Hann window, any number; default: 25 ms
    int hop;        ///< samples from one frame to the next; default: 10 ms
    int fft_size;   ///< at least the window, which is the default
    double low_hz;  ///< where the first band starts
    double high_hz; ///< where the last one ends; default: half the sample rate
    tk_mel_scale scale;
    double floor;    ///< the least power before the logarithm; default 1e-10
    bool time_first; ///< gives [frames, bands], for sequence models
} tk_log_mel_desc;

/// The natural logarithm of the power in each mel band: [bands, frames]. Frame i is centred on
/// sample i * hop, and the ends are mirrored, as in torch.stft. It is not recorded on the tape.
TK_API tk_tensor tk_log_mel(tk_context *tk, tk_audio audio, const tk_log_mel_desc *desc);

typedef enum tk_audio_features {
    TK_AUDIO_WAVEFORM, ///< [samples]
    TK_AUDIO_LOG_MEL   ///< [1, bands, frames], like an image; [frames, bands] with time_first
} tk_audio_features;

typedef struct tk_audio_folder_dataset_desc {
    const char *folder; ///< it holds one folder for each class
    int sample_rate;    ///< default 16000
    /// A longer recording is cut to its middle, and a shorter one is followed by silence. By
    /// default each keeps its length, for a collator that pads; features then want time_first.
    double seconds;
    bool random_offset; ///< for training: cuts and pads at a random place, anew in each epoch
    tk_audio_features features;
    tk_log_mel_desc mel;
    tk_dataset *classes_of;   ///< numbers the classes as this one does; default: by their names
    tk_audio_decoder decoder; ///< optional
    void *decoder_user;
    bool normalize;     ///< each excerpt, as in tk_audio_desc; silence that is added stays 0
    double max_seconds; ///< in place of `seconds`: cuts as that does, but never pads
    /// If files lie in the folder itself, takes all below it, without classes or a "target".
    bool may_be_flat;
    bool check_files; ///< reads each file's header at once, and fails with the first bad one
} tk_audio_folder_dataset_desc;

/// Recordings as "input", with their folder's label as "target". They are read as they are needed.
TK_API tk_dataset *tk_audio_folder_dataset(tk_context *tk,
                                           const tk_audio_folder_dataset_desc *desc);

typedef struct tk_audio_table_dataset_desc {
    const char *audio_column; ///< of paths, which start at the table's folder; default "audio"
    const char *label_column; ///< optional; its classes are those of tk_column_classes
    tk_audio_folder_dataset_desc reading; ///< without a folder; the files are always checked
} tk_audio_table_dataset_desc;

/// The recording of each row as "input", with any label as "target", and with the row's number as
/// "row". It does not need the table afterwards.
TK_API tk_dataset *tk_audio_table_dataset(const tk_table *table,
                                          const tk_audio_table_dataset_desc *desc);
