"""The task programs for images and sound, beside transformers on tiny checkpoints."""

import csv
import json
import subprocess

import jiwer
import numpy as np
import pytest
import torch
import transformers
from binding import ROOT
from PIL import Image
from scipy.io import wavfile

CLASSES = ["dog", "ant", "cat"]  # in the checkpoints' order, which is not the folders'
TEXTS = ["Bad, cab!", "a-b; DAD", 'ÉCA "dd"?', "add a cab", "zab", "ΑΣ b"]
LETTERS = ["<pad>", "<s>", "</s>", "<unk>", "|", *"ABCDÉ"]
IGNORED = [",", "?", ".", "!", "-", ";", ":", '"']
VIT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
WAV2VEC2 = VIT | {
    "conv_dim": [8, 8],
    "conv_kernel": [10, 8],
    "conv_stride": [5, 8],
    "num_conv_pos_embeddings": 4,
    "num_conv_pos_embedding_groups": 2,
}
RESNET = {"embedding_size": 4, "hidden_sizes": [8, 8], "depths": [1, 1]}
IMAGES, SOUNDS, SPEECH = "image_classification", "audio_classification", "speech_recognition_ctc"


def write_table(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


def overrides(config):
    return ",".join(f"{key}={value}" for key, value in config.items())


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("media")
    rng = np.random.default_rng(0)
    rows = []
    for i, text in enumerate(TEXTS):
        label = sorted(CLASSES)[i // 2]
        for kind in ("pictures", "sounds"):
            (folder / kind / label).mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(0, 40 * (i + 1), (16, 16, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / "pictures" / label / f"{i}.png")
        sound = np.sin(np.arange(900 + 130 * i) * (i + 1) / 3) + rng.normal(size=900 + 130 * i)
        wavfile.write(folder / "sounds" / label / f"{i}.wav", 16000, sound.astype(np.float32) / 5)
        rows.append([f"sounds/{label}/{i}.wav", label, text])
    write_table(folder / "all.csv", [["audio", "label", "text"], *rows])

    torch.manual_seed(0)
    labels = {"id2label": dict(enumerate(CLASSES)), "initializer_range": 0.5}
    config = transformers.ViTConfig(**VIT, image_size=16, patch_size=8, **labels)
    transformers.ViTForImageClassification(config).save_pretrained(folder / "vit")
    processor = {"image_processor_type": "ViTImageProcessor", "size": 16, "image_mean": [0.4] * 3}
    (folder / "vit/preprocessor_config.json").write_text(json.dumps(processor))
    config = transformers.Wav2Vec2Config(**WAV2VEC2, vocab_size=len(LETTERS), **labels)
    transformers.Wav2Vec2ForSequenceClassification(config).save_pretrained(folder / "classifier")
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder / "classifier")
    transformers.Wav2Vec2ForCTC(config).save_pretrained(folder / "ctc")
    (folder / "ctc/vocab.json").write_text(json.dumps({c: i for i, c in enumerate(LETTERS)}))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(str(folder / "ctc/vocab.json"))
    extractor = transformers.Wav2Vec2FeatureExtractor()
    transformers.Wav2Vec2Processor(extractor, tokenizer).save_pretrained(folder / "ctc")
    return folder


@pytest.fixture
def run(files, tmp_path):
    """Runs a program among the files, and gives its results and what it printed."""

    def start(task, flags, *words, status=0):
        command = [ROOT / f"build/run_{task}", "--output_dir", tmp_path / "out", "--threads", "1"]
        command += [*flags.split(), *words]
        done = subprocess.run(command, cwd=files, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        if status:
            assert not (tmp_path / "out/model.safetensors").exists()
            return done.stderr
        return json.loads((tmp_path / "out/all_results.json").read_text()), done.stderr

    return start


def predictions(folder):
    with (folder / "out/predict_results.txt").open(encoding="utf-8") as file:
        return {row["file"]: row["prediction"] for row in csv.DictReader(file, delimiter="\t")}


def paths_in(files, kind):
    return sorted(str(path.relative_to(files)) for path in (files / kind).glob("*/*"))


def hear(files, checkpoint, **options):
    extractor = transformers.AutoFeatureExtractor.from_pretrained(checkpoint, **options)
    sounds = [wavfile.read(files / path)[1] for path in paths_in(files, "sounds")]
    each = extractor(sounds, sampling_rate=16000)["input_values"]  # normalised before the padding
    return extractor.pad({"input_values": each}, return_tensors="pt"), [len(x) for x in sounds]


def check_classes(model, inputs, paths, results, folder):
    labels = torch.tensor([CLASSES.index(path.split("/")[1]) for path in paths])
    output = model(**inputs, labels=labels)
    best = output.logits.argmax(-1)
    assert results["eval_loss"] == pytest.approx(output.loss.item(), rel=1e-4)
    assert results["eval_accuracy"] == pytest.approx((best == labels).float().mean().item())
    assert predictions(folder) == {path: CLASSES[i] for path, i in zip(paths, best, strict=True)}


def test_images_are_scored_as_by_transformers(run, files, tmp_path):
    sets = "--do_eval --validation_dir pictures --do_predict --test_dir pictures"
    results, _ = run(IMAGES, f"--model_name_or_path vit {sets}")
    paths = paths_in(files, "pictures")
    pixels = torch.from_numpy(np.stack([Image.open(files / path) for path in paths])) / 255
    inputs = {"pixel_values": ((pixels - 0.4) / 0.5).permute(0, 3, 1, 2)}
    model = transformers.AutoModelForImageClassification.from_pretrained(files / "vit")
    check_classes(model, inputs, paths, results, tmp_path)


@pytest.mark.parametrize(("source", "mask"), [("sounds", True), ("all.csv", False)])
def test_sounds_are_scored_as_by_transformers(run, files, tmp_path, source, mask):
    sets = f"--do_eval --validation_file {source} --do_predict --test_file {source}"
    flags = f"--attention_mask {mask} --max_length_seconds 0.01"  # which is for training alone
    results, _ = run(SOUNDS, f"--model_name_or_path classifier {sets} {flags}")
    inputs, _ = hear(files, files / "classifier", return_attention_mask=mask)
    model = transformers.AutoModelForAudioClassification.from_pretrained(files / "classifier")
    check_classes(model, inputs, paths_in(files, "sounds"), results, tmp_path)


def check_speech(files, checkpoint, case, results, folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint)
    model = transformers.AutoModelForCTC.from_pretrained(checkpoint, ctc_loss_reduction="mean")
    texts = [case("".join(c for c in text if c not in IGNORED)) + " " for text in TEXTS]
    ids = [tokenizer(text)["input_ids"] for text in texts]
    labels = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, ids)), True, -100)
    inputs, lengths = hear(files, checkpoint)
    output = model(**inputs, labels=labels)
    frames = model._get_feat_extract_output_lengths(torch.tensor(lengths))
    best = output.logits.argmax(-1)
    heard = [tokenizer.decode(row[:count]) for row, count in zip(best, frames, strict=True)]
    said = [tokenizer.decode(row, group_tokens=False) for row in ids]
    assert results["eval_loss"] == pytest.approx(output.loss.item(), rel=1e-4)
    assert predictions(folder) == dict(zip(paths_in(files, "sounds"), heard, strict=True))
    assert results["eval_wer"] == results["predict_wer"] == pytest.approx(jiwer.wer(said, heard))
    assert results["eval_cer"] == pytest.approx(jiwer.cer(said, heard))


SPEECH_SETS = "--do_eval --validation_file all.csv --do_predict --test_file all.csv"
SPEECH_LISTS = ["--chars_to_ignore", *IGNORED, "--eval_metrics", "wer", "cer"]


def test_speech_keeps_a_trained_head_and_its_case(run, files, tmp_path):
    results, notices = run(SPEECH, f"--model_name_or_path ctc {SPEECH_SETS}", *SPEECH_LISTS)
    assert "all.csv: 3 characters are not in the vocabulary" in notices
    check_speech(files, files / "ctc", str.upper, results, tmp_path)


@pytest.mark.parametrize(
    "model",
    [
        ["--model_name_or_path", "ctc", "--ignore_mismatched_sizes"],
        ["--model_type", "wav2vec2", "--config_overrides", overrides(WAV2VEC2)],
    ],
)
def test_speech_gets_a_new_vocabulary(run, files, tmp_path, model):
    training = "--do_train --train_file all.csv --max_steps 2 --layerdrop 0.25 --ctc_zero_infinity"
    results, _ = run(SPEECH, f"{training} {SPEECH_SETS}", *model, *SPEECH_LISTS)
    vocabulary = json.loads((tmp_path / "out/vocab.json").read_text())
    assert sorted(vocabulary, key=vocabulary.get) == [*"|abcdzéας", "[UNK]", "[PAD]"]
    config = transformers.AutoConfig.from_pretrained(tmp_path / "out")
    assert (config.layerdrop, config.hidden_dropout, config.ctc_zero_infinity) == (0.25, 0, True)
    check_speech(files, tmp_path / "out", str.lower, results, tmp_path)
    pipeline = transformers.pipeline("automatic-speech-recognition", str(tmp_path / "out"))
    assert "text" in pipeline(np.ones(900, np.float32))


def test_speech_with_a_named_tokenizer_and_durations(run, files, tmp_path):
    flags = "--model_name_or_path classifier --tokenizer_name_or_path ctc --do_train --max_steps 1"
    flags += " --train_file all.csv --min_duration_in_seconds 0.06 --max_duration_in_seconds 0.09"
    results, notices = run(SPEECH, f"{flags} --do_predict --test_dir sounds/ant")
    assert results["train_samples"] == 4
    assert "2 of 6 recordings are left out" in notices
    assert list(predictions(tmp_path)) == paths_in(files, "sounds")[:2]
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "out").get_vocab()["É"] == 9


@pytest.mark.parametrize(
    ("family", "config"), [("vit", VIT | {"patch_size": 4}), ("resnet", RESNET)]
)
def test_a_new_image_model_works_in_a_pipeline(run, files, tmp_path, family, config):
    flags = f"--model_type {family} --image_size 12 --do_train --do_eval --train_dir pictures"
    flags += " --train_val_split 0.5 --max_steps 2 --do_predict --test_dir pictures/cat"
    results, _ = run(IMAGES, flags, "--config_overrides", overrides(config))
    assert (results["train_samples"], results["eval_samples"]) == (3, 3)
    pipeline = transformers.pipeline("image-classification", str(tmp_path / "out"))
    picture = Image.open(files / "pictures/cat/2.png")
    assert pipeline.image_processor(picture)["pixel_values"][0].shape == (3, 12, 12)
    assert predictions(tmp_path)["pictures/cat/2.png"] == pipeline(picture)[0]["label"]


@pytest.mark.parametrize("augment", [False, True])
def test_only_augmenting_changes_what_training_sees(run, augment):
    flags = "--model_name_or_path vit --do_train --train_dir pictures --validation_dir pictures"
    results, _ = run(
        IMAGES, f"{flags} --do_eval --max_steps 1 --learning_rate 1e-12 --augment {augment}"
    )
    assert (results["train_loss"] != pytest.approx(results["eval_loss"], rel=1e-5)) == augment


@pytest.mark.parametrize("freezes", [True, False])
def test_a_sound_classifier_splits_freezes_and_saves_its_mask(run, files, tmp_path, freezes):
    flags = (
        "--model_name_or_path classifier --do_train --do_eval --train_file all.csv --max_steps 1"
    )
    flags += f" --train_val_split 0.5 --max_length_seconds 0.06 --freeze_feature_encoder {freezes}"
    results, _ = run(SOUNDS, f"{flags} --do_predict --test_dir sounds/dog")
    assert (results["train_samples"], results["eval_samples"]) == (3, 3)
    assert list(predictions(tmp_path)) == paths_in(files, "sounds")[4:]
    pipeline = transformers.pipeline("audio-classification", str(tmp_path / "out"))
    assert pipeline.feature_extractor.return_attention_mask
    before = transformers.AutoModelForAudioClassification.from_pretrained(files / "classifier")
    filters = [
        m.wav2vec2.feature_extractor.conv_layers[0].conv.weight for m in (before, pipeline.model)
    ]
    assert torch.equal(*filters) == freezes


@pytest.mark.parametrize(
    ("task", "row", "words"),
    [
        (SOUNDS, ["gone.wav", "cat", "a"], "gone.wav"),
        (SOUNDS, ["broken.wav", "cat", "a"], "broken.wav"),
        (SOUNDS, ["short.wav", "cat", "a"], "too few for one frame"),
        (SOUNDS, ["", "cat", "a"], '"audio" is empty'),
        (SOUNDS, ["good.wav", "", "a"], '"label" is empty'),
        (SOUNDS, ["good.wav", "eel", "a"], "eel"),
        (SPEECH, ["broken.wav", "cat", "a"], "broken.wav"),
        (SPEECH, ["good.wav", "cat", ""], '"text" is empty'),
        (SPEECH, ["good.wav", "cat", "a" * 12], "needs 24 frames"),
    ],
)
def test_a_bad_row_is_named(run, files, tmp_path, task, row, words):
    good = (files / "sounds/ant/0.wav").read_bytes()
    (tmp_path / "good.wav").write_bytes(good)
    (tmp_path / "broken.wav").write_bytes(good[:200])
    wavfile.write(tmp_path / "short.wav", 16000, np.ones(20, np.float32))
    rows = [["audio", "label", "text"], [files / "sounds/ant/0.wav", "ant", "a"], row]
    model = "classifier" if task == SOUNDS else "ctc"
    flags = (
        f"--model_name_or_path {model} --do_train --train_file all.csv --do_eval --validation_file"
    )
    message = run(task, flags, write_table(tmp_path / "bad.csv", rows), status=1)
    assert words in message
    assert "bad.csv" in message
    assert "line 3" in message


@pytest.mark.parametrize(
    ("task", "flags", "words"),
    [
        (IMAGES, "ctc --train_dir pictures", "has no head image_classification"),
        (IMAGES, "vit --train_dir pictures --image_size 8", "16 x 16"),
        (IMAGES, "vit --train_dir pictures/cat", "a folder for each class"),
        (SOUNDS, "vit --train_dir sounds", "has no head audio_classification"),
        (SOUNDS, "ctc --train_file all.csv --label_column_name kind", "kind"),
        (SPEECH, "vit --train_file all.csv", "has no head ctc"),
        (SPEECH, "ctc --train_file all.csv --text_column_name sentence", "sentence"),
        (SPEECH, "ctc --train_dir sounds", "no transcripts"),
        (SPEECH, "ctc --train_file all.csv --max_duration_in_seconds 0.01", "leave nothing"),
    ],
)
def test_what_does_not_fit_is_refused(run, task, flags, words):
    assert words in run(task, f"--do_train --model_name_or_path {flags}", status=1)


def test_bad_pictures_and_new_classes_are_named_before_training(run, files, tmp_path):
    picture = tmp_path / "other/eel/0.png"
    picture.parent.mkdir(parents=True)
    flags = "--model_name_or_path vit --do_train --train_dir pictures --do_eval --validation_dir"
    picture.write_bytes(b"not a picture")
    assert str(picture) in run(IMAGES, flags, tmp_path / "other", status=1)
    picture.write_bytes((files / "pictures/ant/0.png").read_bytes())
    assert "eel" in run(IMAGES, flags, tmp_path / "other", status=1)
