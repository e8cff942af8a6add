// What the programs for images and sound rest on: flat folders, tables of recordings, changed
// preprocessors, and the transcripts and vocabulary of a CTC model.
#define _XOPEN_SOURCE 700

#include "recordings.h"

#define TINY "hidden_size=8,num_hidden_layers=1,num_attention_heads=2,intermediate_size=8,"
#define TINY_VIT TINY "image_size=8,patch_size=4"
#define TINY_WAV2VEC2                                                                              \
    TINY "conv_dim=[4 4],conv_kernel=[4 3],conv_stride=[2 2],num_conv_pos_embeddings=4,"           \
         "num_conv_pos_embedding_groups=2"

static const char *write_text(const char *name, const char *text) {
    return write_file(name, text, strlen(text));
}

static tk_table *table_of(tk_context *tk, const char *text) {
    tk_task_flags task = {.do_train = true, .train_file = write_text("rows.csv", text)};
    return tk_task_table(tk, &task, TK_TASK_TRAIN);
}

static tk_module *new_model(tk_context *tk, const char *family, tk_head head, const char *config) {
    tk_task_flags task = {.model_type = family, .config_overrides = config};
    return tk_pretrained_from_flags(tk, &task, head, 2).model;
}

TEST(a_flat_folder_has_names_and_no_targets) {
    write_ramp(scratch_path("flat/b/inner.wav"), 5);
    tk_audio_folder_dataset_desc desc = {
        .folder = scratch_path("flat"), .sample_rate = 1000, .may_be_flat = true};
    CHECK(tk_class_count(tk_audio_folder_dataset(tk, &desc)) == 1);
    write_ramp(scratch_path("flat/a.wav"), 3);
    desc.folder = scratch_path("flat");
    tk_dataset *set = tk_audio_folder_dataset(tk, &desc);
    tk_batch sample;
    tk_dataset_get(set, 1, &sample);
    CHECK(tk_dataset_size(set) == 2 && tk_class_count(set) == 0 && sample.count == 1);
    tk_dataset *second = tk_subset(set, (int64_t[]){1}, 1);
    CHECK(strstr(tk_sample_name(second, 0), "flat/b/inner.wav") && !tk_sample_name(second, 1));
    CHECK(tk_sample_length(second, 0) == 5);
    tk_dataset *unnamed = tk_argmax_dataset(tk, NULL);
    CHECK(!tk_sample_name(unnamed, 0) && tk_sample_length(unnamed, 0) == 10);
}

TEST(checking_files_names_the_first_bad_one) {
    write_ramp(scratch_path("mixed/good.wav"), 3);
    static char large[20015] = "P5 200 100 255\n"; // longer than what is read of a header
    write_file("mixed/good.pgm", large, sizeof large);
    tk_image_folder_dataset_desc images = {
        .folder = scratch_path("mixed"), .may_be_flat = true, .check_files = true};
    CHECK(tk_dataset_size(tk_image_folder_dataset(tk, &images)) == 1);
    write_file("mixed/short.pgm", large, sizeof large - 1);
    write_text("mixed/song.mp3", "ID3 and then some more");
    images.folder = scratch_path("mixed");
    CHECK(!tk_image_folder_dataset(tk, &images));
    CHECK_ERROR(tk, TK_ERR_FORMAT, "short.pgm");
    tk_audio_folder_dataset_desc sounds = {
        .folder = images.folder, .seconds = 1, .may_be_flat = true, .check_files = true};
    CHECK(!tk_audio_folder_dataset(tk, &sounds));
    CHECK_ERROR(tk, TK_ERR_FORMAT, "song.mp3");
}

TEST(a_table_gives_recordings_that_are_cut_but_not_padded) {
    write_ramp(scratch_path("clips/long.wav"), 7);
    write_ramp(scratch_path("clips/short.wav"), 2);
    tk_table *table =
        table_of(tk, tk_format_text(tk, "audio,label\nclips/long.wav,10\n%s,\" 1 \"\n",
                                    scratch_path("clips/short.wav")));
    tk_audio_table_dataset_desc desc = {.label_column = "label",
                                        .reading = {.sample_rate = 1000, .max_seconds = 0.003}};
    tk_dataset *set = tk_audio_table_dataset(table, &desc);
    desc.reading.random_offset = true;
    tk_dataset *varied = tk_audio_table_dataset(table, &desc);
    tk_release(table);
    tk_batch sample;
    tk_dataset_get(set, 0, &sample);
    CHECK_VALUES(tk, tk_get(tk, &sample, "input"), 0, 3, 4, 5);
    CHECK_VALUES(tk, tk_get(tk, &sample, "target"), 0, 1);
    tk_dataset_get(varied, 1, &sample);
    CHECK_VALUES(tk, tk_get(tk, &sample, "input"), 0, 1, 2);
    CHECK_VALUES(tk, tk_get(tk, &sample, "row"), 0, 1);
    CHECK(tk_sample_length(set, 0) == 3 && tk_sample_length(set, 1) == 2);
    int starts = 0;
    for (int i = 0; i < 100 && !tk_failed(tk); i++) {
        tk_dataset_get(varied, 0, &sample);
        starts |= 1 << (int)tk_floats(tk, tk_get(tk, &sample, "input"))[0];
    }
    CHECK(starts == 0x3e); // each of the five places

    desc.reading.classes_of = set;
    CHECK(!tk_audio_table_dataset(table_of(tk, "audio,label\nclips/long.wav,2\n"), &desc));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "line 2");
    CHECK(
        !tk_audio_table_dataset(table_of(tk, "audio,label\nclips/long.wav,1\ngone.wav,1\n"), NULL));
    CHECK_ERROR(tk, TK_ERR_FILE, "line 3");
}

TEST(a_new_image_size_is_used_and_saved) {
    tk_module *resnet = new_model(tk, "resnet", TK_HEAD_IMAGE_CLASSIFICATION,
                                  "embedding_size=4,hidden_sizes=[8],depths=[1]");
    tk_set_image_size(resnet, 56);
    tk_save_model(resnet, scratch_path("resnet"));
    tk_image_transform saved = tk_pretrained_image_transform(
        tk_from_pretrained(tk, scratch_path("resnet"), NULL).model, false);
    CHECK(saved.size == 56 && saved.shorter_side == 64 && saved.mean[0] == 0.485f);
    tk_module *vit = new_model(tk, "vit", TK_HEAD_IMAGE_CLASSIFICATION, TINY_VIT);
    CHECK(tk_pretrained_image_transform(vit, false).size == 8);
    tk_set_image_size(vit, 12);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "8 x 8");
    tk_frame_count(vit, 100);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "no model for sound");
}

TEST(audio_options_change_within_a_whole_processor) {
    write_text("config.json", "{\"model_type\": \"wav2vec2\"}");
    write_text("processor_config.json",
               "{\"feature_extractor\": {\"sampling_rate\": 100, \"kept\": 1}, \"also\": 2}");
    tk_task_flags task = {.config_name = scratch_path(""), .config_overrides = TINY_WAV2VEC2};
    tk_module *model = tk_pretrained_from_flags(tk, &task, TK_HEAD_AUDIO_CLASSIFICATION, 2).model;
    tk_set_audio_input(model, (tk_audio_input){.sample_rate = 8000, .wants_attention_mask = true});
    tk_audio_input input = tk_pretrained_audio_input(model);
    CHECK(input.sample_rate == 8000 && !input.normalize && input.wants_attention_mask);
    tk_save_model(model, scratch_path("saved"));
    contents file = read_file(scratch_path("saved/processor_config.json"));
    const char *text = tk_format_text(tk, "%.*s", (int)file.size, (const char *)file.bytes);
    CHECK(strstr(text, "\"kept\": 1") && strstr(text, "\"also\": 2") && !strstr(text, "100"));
}

TEST(frames_are_counted_as_the_model_makes_them) {
    tk_module *model = new_model(tk, "wav2vec2", TK_HEAD_CTC, TINY_WAV2VEC2);
    CHECK(tk_frame_count(model, 7) == 0);
    for (int64_t samples = 8; samples < 21; samples++) {
        tk_batch batch = {0}, outputs;
        tk_put(tk, &batch, "input", tk_full(tk, TK_SHAPE(1, samples), 1));
        tk_forward_batch(model, &batch, &outputs);
        CHECK(tk_shape_of(tk, tk_get(tk, &outputs, "output")).dims[1] ==
              tk_frame_count(model, samples));
    }
}

TEST(transcripts_are_cleaned_and_put_in_the_vocabularys_case) {
    CHECK(!strcmp(tk_clean_transcript(tk, " ÉTÉ,\t“ΟΔΟΣ” - Я2", ",-“”", NULL), "été οδος я2 "));
    CHECK(!strcmp(tk_clean_transcript(tk, " ? ", "?", NULL), ""));
    tk_tokenizer *mixed = tk_ctc_tokenizer(tk, (const char *[]){"ÉΣaAB", NULL});
    CHECK(!strcmp(tk_clean_transcript(tk, "éAbςZ", NULL, mixed), "ÉaBΣz "));
    tk_clean_transcript(tk, "\xff", NULL, NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "UTF-8");
}

TEST(a_ctc_model_keeps_its_vocabulary_unless_asked) {
    const char *first[] = {"abc", NULL};
    const char *second[] = {"xy", NULL};
    tk_task_flags task = {.model_type = "wav2vec2", .config_overrides = TINY_WAV2VEC2};
    tk_ctc_from_flags(tk, &task, NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "no transcripts");
    tk_pretrained made = tk_ctc_from_flags(tk, &task, first);
    const char *folder = tk_format_text(tk, "%s", scratch_path("ctc"));
    tk_save_model(made.model, folder);
    tk_save_tokenizer(tk, made.tokenizer, folder);
    task.tokenizer_name = folder;
    CHECK(tk_token_id(tk_ctc_from_flags(tk, &task, second).tokenizer, "c") == 3);
    task = (tk_task_flags){.model_name_or_path = folder};
    CHECK(tk_token_id(tk_ctc_from_flags(tk, &task, second).tokenizer, "c") == 3);
    task.ignore_mismatched_sizes = true;
    made = tk_ctc_from_flags(tk, &task, second);
    CHECK(tk_token_id(made.tokenizer, "y") == 2);
    CHECK(has_shape(tk, tk_weight(made.model, "ctc_head.bias"), TK_SHAPE(5)));
}

TEST(media_tasks_survive_each_failed_allocation) {
    write_ramp(scratch_path("clips/a.wav"), 7);
    bool was_refused = true;
    for (int refused = 1; was_refused; refused++) {
        counted_heap heap = {.fail_from = refused};
        tk_context *own =
            tk_create(&(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
        tk_audio_table_dataset(table_of(own, "audio,label\nclips/a.wav,x\n"),
                               &(tk_audio_table_dataset_desc){.label_column = "label"});
        tk_task_flags task = {.model_type = "wav2vec2", .config_overrides = TINY_WAV2VEC2};
        const char *texts[] = {tk_clean_transcript(own, "A b", NULL, NULL), NULL};
        tk_set_audio_input(tk_ctc_from_flags(own, &task, texts).model,
                           (tk_audio_input){.sample_rate = 8000});
        was_refused = tk_failed(own);
        bool is_sound =
            CHECK_THAT(!was_refused || tk_error_code_of(own) == TK_ERR_MEMORY, "%s", tk_error(own));
        tk_destroy(own);
        CHECK(heap.live_bytes == 0);
        was_refused = was_refused && is_sound;
    }
    (void)tk;
}
