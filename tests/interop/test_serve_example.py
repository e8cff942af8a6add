"""The C++ example that fine-tunes a classifier and serves it from two threads, on a tiny model."""

import json
import random
import subprocess

import pytest
import torch
import transformers
from binding import BUILD
from test_inference import WORDS, save_tiny

LABELS = {"good": "praise", "bad": "blame"}


def serve(texts, **flags):
    command = [BUILD / "serve", *(f"--{name}={value}" for name, value in flags.items())]
    lines = "".join(f"{text}\n" for text in texts)
    return subprocess.run(command, input=lines, capture_output=True, text=True, check=False)


def test_each_line_gets_one_answer_which_is_that_of_transformers(tmp_path):
    torch.manual_seed(0)
    rng = random.Random(0)
    save_tiny(tmp_path / "base", "ForMaskedLM")
    texts = [" ".join([*rng.sample(WORDS[:3], rng.randint(0, 3)), word]) for word in [*LABELS] * 90]
    labels = [*LABELS.values()] * 90
    rows = "".join(f"{text},{label}\n" for text, label in zip(texts, labels, strict=True))
    (tmp_path / "train.csv").write_text(f"text,label\n{rows}")
    requests = [*texts * 3, "", "very " * 40]
    done = serve(
        requests,
        model_name_or_path=tmp_path / "base",
        train_file=tmp_path / "train.csv",
        output_dir=tmp_path / "out",
        learning_rate=0.01,
        num_train_epochs=10,
        threads=1,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "out/all_results.json").read_text())["eval_accuracy"] > 0.9

    answers = sorted(
        (line.split("\t") for line in done.stdout.splitlines()), key=lambda a: int(a[0])
    )
    assert [int(number) for number, _, _ in answers] == list(range(1, len(requests) + 1))
    assert [label for _, label, _ in answers[: len(labels)]] == labels
    pipeline = transformers.pipeline("text-classification", tmp_path / "out")
    expected = {text: pipeline(text, truncation=True, max_length=16)[0] for text in set(requests)}
    for text, (_, label, probability) in zip(requests, answers, strict=True):
        assert label == expected[text]["label"]
        assert float(probability) == pytest.approx(expected[text]["score"], abs=1e-4)


def test_exit_statuses(tmp_path):
    assert "--train_file" in subprocess.check_output([BUILD / "serve", "--help"], text=True)
    assert serve([], no_such_flag=1).returncode == 2
    failed = serve(["good"], model_name_or_path=tmp_path, output_dir=tmp_path / "out")
    assert (failed.returncode, failed.stdout) == (1, "")
    assert str(tmp_path) in failed.stderr
