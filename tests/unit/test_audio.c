// Recordings. tests/interop/test_audio.py holds them against SciPy and PyTorch.
#define _XOPEN_SOURCE 700
#include "recordings.h"

static const int16_t stereo[] = {16384, 0, -32768, -32768, 8192, -8192};

static tk_audio read_bytes(tk_context *tk, contents file, const tk_audio_desc *desc) {
    return tk_read_audio(tk, TK_MEMORY(file.bytes, file.size), desc);
}

static tk_audio tone(tk_context *tk, double hz, int rate) {
    float samples[2000];
    for (int i = 0; i < COUNT_OF(samples); i++)
        samples[i] = (float)sin(2 * M_PI * hz * i / rate);
    return (tk_audio){tk_from_floats(tk, samples, TK_SHAPE(COUNT_OF(samples))), rate};
}

TEST(audio_is_scaled_and_mixed) {
    tk_audio audio = read_bytes(tk, wav_file(1, 2, 16, 8000, stereo, sizeof stereo), NULL);
    CHECK(audio.sample_rate == 8000);
    CHECK_VALUES(tk, audio.samples, 0, 0.25, -1, 0);
    CHECK_VALUES(tk, read_bytes(tk, wav_file(1, 1, 8, 8000, "\0\200\300", 3), NULL).samples, 0, -1,
                 0, 0.5);
    CHECK_VALUES(tk, read_bytes(tk, wav_file(1, 1, 24, 8000, "\0\0\300", 3), NULL).samples, 0,
                 -0.5);
    CHECK_VALUES(tk, read_bytes(tk, wav_file(7, 1, 8, 8000, "\0\377", 2), NULL).samples, 0,
                 -32124 / 32768.0, 0);
    CHECK_VALUES(tk, read_bytes(tk, wav_file(6, 1, 8, 8000, "\325\52", 2), NULL).samples, 0,
                 8 / 32768.0, -32256 / 32768.0);
}

TEST(audio_from_a_streaming_recorder_runs_to_the_end) {
    static const uint32_t sizes[] = {0, UINT32_MAX, 0x7ffff000, 0x80000000};
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        contents file = wav_file(1, 2, 16, 8000, stereo, sizeof stereo - 1);
        memcpy(file.bytes + 40, &sizes[i], 4);
        CHECK_VALUES(tk, read_bytes(tk, file, NULL).samples, 0, 0.25, -1);
    }
    contents empty = wav_file(1, 1, 16, 8000, "LIST\4\0\0\0INFO", 12);
    memset(empty.bytes + 40, 0, 4);
    read_bytes(tk, empty, NULL);
    CHECK_ERROR(tk, TK_ERR_FORMAT, "has 0 samples");
}

TEST(audio_says_what_it_refuses) {
    const struct {
        contents file;
        const char *words;
    } cases[] = {
        {wav_file(0x11, 1, 4, 8000, stereo, 12), "is WAV with IMA ADPCM (0x0011): convert it"},
        {{12, "fLaC........"}, "is FLAC: convert it to PCM WAV, or set the desc's `decoder`"},
        {wav_file(1, 0, 16, 8000, stereo, 12), "0 channels"},
        {wav_file(3, 1, 16, 8000, stereo, 12), "of 16 bits"},
        {wav_file(1, 1, 16, 0, stereo, 12), "sample rate of 0 Hz"},
        {wav_file(1, 2, 16, 8000, stereo, 10), "not whole frames"},
        {wav_file(3, 1, 32, 8000, &(float){NAN}, 4), "not finite"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        CHECK(read_bytes(tk, cases[i].file, NULL).sample_rate == 0);
        CHECK_ERROR(tk, TK_ERR_FORMAT, cases[i].words);
    }
    tk_resample_audio(tk, tone(tk, 1, 8000), 0);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the sample rate is 0");
    tk_log_mel(tk, tone(tk, 1, 8000), &(tk_log_mel_desc){.high_hz = 4001});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "high_hz is 4001");
    tk_log_mel(tk, (tk_audio){tk_full(tk, TK_SHAPE(0), 0), 8000}, NULL);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "not empty");
}

static tk_audio decode_flac_only(tk_context *tk, const void *data, size_t size, void *user) {
    if (size < 4 || memcmp(data, "fLaC", 4) != 0)
        tk_fail(tk, "no FLAC");
    return (tk_audio){FLOATS(tk, TK_SHAPE(2, 2), 1, 0, -1, 0.5f), *(int *)user};
}

TEST(audio_in_other_formats_goes_to_the_decoder) {
    tk_audio_desc desc = {.decoder = decode_flac_only, .decoder_user = &(int){22050}};
    tk_audio audio = read_bytes(tk, (contents){12, "fLaC........"}, &desc);
    CHECK(audio.sample_rate == 22050);
    CHECK_VALUES(tk, audio.samples, 0, 0.5, -0.25);
    CHECK(read_bytes(tk, wav_file(1, 2, 16, 8000, stereo, 12), &desc).sample_rate == 8000);
    read_bytes(tk, wav_file(2, 1, 4, 8000, stereo, 12), &desc);
    CHECK_ERROR(tk, TK_ERR_USER, "no FLAC (while decoding \"(memory)\")");
}

TEST(audio_damage_never_reads_past_the_end) {
    contents file = wav_file(1, 2, 16, 8000, stereo, sizeof stereo);
    for (uint64_t seed = 0; seed < 1000; seed++) {
        size_t size = seed < file.size ? seed : file.size;
        unsigned char *bytes = exact_copy(file.bytes, size);
        if (size > 0 && size == file.size)
            flip_bytes(bytes, size, seed);
        tk_audio audio = tk_read_audio(tk, TK_MEMORY(bytes, size), NULL);
        if (tk_failed(tk) || size < file.size)
            CHECK_ERROR(tk, TK_ERR_FORMAT,
                        size < file.size ? "\"(memory)\" is cut off" : "\"(memory)\"");
        else
            CHECK(tk_numel(tk, audio.samples) <= 12);
        free(bytes);
    }
}

TEST(audio_resampling_keeps_tones_and_drops_aliases) {
    static const int rates[] = {8000, 11025, 15991, 48000};
    for (int r = 0; r < COUNT_OF(rates); r++) {
        tk_audio audio = tk_resample_audio(tk, tone(tk, 3000, 16000), rates[r]);
        CHECK(has_shape(tk, audio.samples, TK_SHAPE((rates[r] + 7) / 8)));
        const float *samples = tk_floats(tk, audio.samples);
        for (int i = 400; samples && i < 600; i++)
            CHECK_NEAR(samples[i], sin(2 * M_PI * 3000 * i / rates[r]), 1e-4);
    }
    const float *alias = tk_floats(tk, tk_resample_audio(tk, tone(tk, 4100, 16000), 8000).samples);
    for (int i = 400; alias && i < 600; i++)
        CHECK_NEAR(alias[i], 0, 1e-4);
}

// Between the outer centres the triangles add up to 1, so Parseval's theorem gives the sum.
TEST(audio_bands_hold_all_the_power_at_any_window) {
    static const int windows[] = {256, 210, 211};
    for (int w = 0; w < COUNT_OF(windows); w++) {
        tk_tensor x = tk_log_mel(
            tk, tone(tk, 1000, 8000),
            &(tk_log_mel_desc){.bands = 14, .window = windows[w], .hop = 300, .time_first = true});
        if (!CHECK(has_shape(tk, x, TK_SHAPE(7, 14))))
            return;
        const float *frame = tk_floats(tk, x) + 14;
        double power = 0;
        for (int band = 0; band < 14; band++) {
            power += exp((double)frame[band]);
            CHECK(frame[band] <= frame[6]); // whose centre is 1001.5 mel
        }
        CHECK_NEAR(power / windows[w] / windows[w], 3 / 32.0, 1e-5);
    }
}

TEST(audio_folders_cut_pad_and_name_bad_files) {
    write_ramp(scratch_path("words/no/long.WAV"), 8);
    write_ramp(scratch_path("words/yes/short.wav"), 2);
    write_file("words/yes/notes.txt", "x", 1);
    write_file("words/yes/torn.wav", wav_file(1, 2, 16, 8000, stereo, 12).bytes, 50);
    char folder[512];
    snprintf(folder, sizeof folder, "%s", scratch_path("words"));
    tk_audio_folder_dataset_desc desc = {.folder = folder, .sample_rate = 1000, .seconds = 0.004};
    tk_dataset *fixed = tk_audio_folder_dataset(tk, &desc);
    CHECK(tk_dataset_size(fixed) == 3 && strcmp(tk_class_name(fixed, 1), "yes") == 0);
    tk_batch sample;
    tk_dataset_get(fixed, 0, &sample);
    CHECK_VALUES(tk, tk_get(tk, &sample, "input"), 0, 3, 4, 5, 6);
    tk_dataset_get(fixed, 1, &sample);
    CHECK_VALUES(tk, tk_get(tk, &sample, "input"), 0, 1, 2, 0, 0);
    CHECK_VALUES(tk, tk_get(tk, &sample, "target"), 0, 1);
    tk_dataset_get(fixed, 2, &sample);
    CHECK_ERROR(tk, TK_ERR_FORMAT, "words/yes/torn.wav\" is cut off: it has 6 of its 12 bytes");

    desc = (tk_audio_folder_dataset_desc){
        .folder = folder, .features = TK_AUDIO_LOG_MEL, .mel.hop = 16};
    tk_dataset_get(tk_audio_folder_dataset(tk, &desc), 0, &sample);
    CHECK(has_shape(tk, tk_get(tk, &sample, "input"), TK_SHAPE(1, 64, 9)));
    desc.features = TK_AUDIO_WAVEFORM;
    CHECK(!tk_audio_folder_dataset(tk, &desc));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "mel has options");

    write_ramp(scratch_path("held_out/yes/a.wav"), 3);
    desc = (tk_audio_folder_dataset_desc){.folder = scratch_path("held_out"), .classes_of = fixed};
    tk_dataset_get(tk_audio_folder_dataset(tk, &desc), 0, &sample);
    CHECK(has_shape(tk, tk_get(tk, &sample, "input"), TK_SHAPE(48)));
    CHECK_VALUES(tk, tk_get(tk, &sample, "target"), 0, 1);
}

TEST(audio_offsets_cover_all_places_at_any_worker_count) {
    write_ramp(scratch_path("offsets/a/long.wav"), 6);
    write_ramp(scratch_path("offsets/a/short.wav"), 2);
    tk_dataset *dataset = tk_audio_folder_dataset(
        tk, &(tk_audio_folder_dataset_desc){.folder = scratch_path("offsets"),
                                            .sample_rate = 1000,
                                            .seconds = 0.004,
                                            .random_offset = true});
    tk_loader *alone = tk_loader_create(tk, &(tk_loader_desc){.dataset = dataset});
    tk_loader *helped = tk_loader_create(tk, &(tk_loader_desc){.dataset = dataset, .workers = 2});
    int seen[2] = {0, 0};
    for (int call = 0; call < 60; call++) {
        tk_batch batches[2];
        bool more = tk_next_batch(alone, &batches[0]);
        if (!tk_next_batch(helped, &batches[1]) || !more)
            continue;
        tk_tensor input = tk_get(tk, &batches[0], "input");
        CHECK(same_bits(tk, input, tk_get(tk, &batches[1], "input")));
        seen[0] |= 1 << (int)tk_floats(tk, input)[0];
        seen[1] |= 1 << (int)tk_floats(tk, input)[5];
    }
    CHECK(seen[0] == 2 + 4 + 8 && seen[1] == 1 + 2 + 4);
}

TEST(audio_leaks_nothing_when_memory_runs_out) {
    write_ramp(scratch_path("poor/a/a.wav"), 20);
    tk_audio_folder_dataset_desc desc = {.folder = scratch_path("poor"),
                                         .sample_rate = 2000,
                                         .features = TK_AUDIO_LOG_MEL,
                                         .mel.window = 67};
    bool has_failed = true;
    for (int64_t allowed = 1; has_failed; allowed++) {
        counted_heap heap = {0};
        tk_context *poor =
            tk_create(&(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
        heap.fail_from = heap.requests + allowed;
        tk_batch sample;
        tk_dataset_get(tk_audio_folder_dataset(poor, &desc), 0, &sample);
        has_failed = tk_failed(poor);
        CHECK(!has_failed || tk_error_code_of(poor) == TK_ERR_MEMORY);
        tk_destroy(poor);
        CHECK(heap.live_bytes == 0);
    }
}
