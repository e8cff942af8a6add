"""Audio classes, and speech recognition with CTC."""

from pathlib import Path

import jiwer
import numpy as np
import transformers
from common import (
    IGNORED,
    fit,
    label_config,
    load_model,
    parse_flags,
    read_classes,
    read_splits,
    read_table,
)
from scipy.io import wavfile
from scipy.signal import resample_poly


def hear(path, extractor):
    """A 16-bit mono WAV file, resampled and normalised for the model."""
    rate, samples = wavfile.read(path)
    samples = resample_poly(samples / 32768, extractor.sampling_rate, rate).astype(np.float32)
    return extractor(samples, sampling_rate=extractor.sampling_rate)["input_values"][0]


def read_recordings(path):
    if Path(path).is_dir():
        return read_classes(path)
    return [row | {"path": Path(path).parent / row["audio"]} for row in read_table(path)]


def run_audio_classification():
    training, task = parse_flags(
        train_dir=str, validation_dir=str, attention_mask=True, config_overrides=""
    )
    task.train_file = task.train_dir or task.train_file
    task.validation_file = task.validation_dir or task.validation_file
    splits = read_splits(training, task, read_recordings)
    labels = label_config(task, [row["label"] for rows in splits for row in rows])
    extractor = transformers.AutoFeatureExtractor.from_pretrained(
        task.model_name_or_path, return_attention_mask=task.attention_mask
    )
    pairs = [pair.split("=") for pair in task.config_overrides.split(",") if pair]
    changes = {key: float(value) for key, value in pairs}
    model = load_model(transformers.AutoModelForAudioClassification, task, **labels, **changes)
    model.freeze_feature_encoder()

    def encode(row):
        label = labels["label2id"][row["label"]]
        return {"input_values": hear(row["path"], extractor), "label": label}

    fit(model, training, *[list(map(encode, rows)) for rows in splits], processing_class=extractor)


def run_speech_recognition_ctc():
    training, task = parse_flags(tokenizer_name_or_path=str, mask_time_prob=0.0, layerdrop=0.0)
    extractor = transformers.AutoFeatureExtractor.from_pretrained(task.model_name_or_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(task.tokenizer_name_or_path)
    # The script has a flag for each dropout, and all are zero unless given.
    dropouts = ("attention", "activation", "feat_proj", "hidden", "final")
    model = load_model(
        transformers.AutoModelForCTC,
        task,
        mask_time_prob=task.mask_time_prob,
        layerdrop=task.layerdrop,
        ctc_loss_reduction="mean",
        **{f"{name}_dropout": 0.0 for name in dropouts},
    )
    model.freeze_feature_encoder()
    in_case = str.upper if "A" in tokenizer.get_vocab() else str.lower

    def encode(row):
        text = in_case(row["text"]) + " "  # The script ends the last word too.
        return hear(row["path"], extractor), tokenizer(text)["input_ids"]

    def collate(rows):
        sounds, texts = zip(*rows, strict=True)
        batch = extractor.pad({"input_values": list(sounds)}, return_tensors="pt")
        text = tokenizer.pad({"input_ids": list(texts)}, return_tensors="pt")
        batch["labels"] = text["input_ids"].masked_fill(text["attention_mask"] == 0, IGNORED)
        return batch

    def decode(ids, **options):
        ids = np.where(ids == IGNORED, tokenizer.pad_token_id, ids)
        return tokenizer.batch_decode(ids, **options)

    def score(result):
        references = decode(result.label_ids, group_tokens=False)
        return {"wer": jiwer.wer(references, decode(result.predictions))}

    splits = [list(map(encode, rows)) for rows in read_splits(training, task, read_recordings)]
    fit(model, training, *splits, score, data_collator=collate, processing_class=extractor)
