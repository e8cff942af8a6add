"""The example programs, run as a user runs them, with Python reading what they write."""

import gzip
import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from binding import BUILD, ROOT
from torch import nn

FASHION = Path("/usr/share/datasets/fashion-mnist")
needs_fashion = pytest.mark.skipif(not FASHION.exists(), reason="needs dataset-fashion-mnist")
SMALL_EXAMPLES = ["quickstart", "quickstart_cpp", "own_loop"]


def run(name, *flags):
    command = [BUILD / name, *map(str, flags)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def train(name, folder, *flags):
    done = run(name, "--output_dir", folder, *flags)
    assert done.returncode == 0, done.stderr
    assert not re.search(r"[\x00-\x09\x0b-\x1f]", done.stdout + done.stderr)
    return json.loads((folder / "all_results.json").read_text())


def test_the_readmes_program_works_in_an_empty_folder(tmp_path):
    program = re.search(r"```c\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    (tmp_path / "first.c").write_text(program.group(1))
    (tmp_path / "trainkit.h").write_bytes((ROOT / "trainkit.h").read_bytes())
    strict = ["-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-pedantic", "-Werror"]
    # This spares the whole header two slow checks that others make: see .ci/run and `make lint`.
    quickly = ["-O0", "-Wno-misleading-indentation"]
    command = ["cc", *strict, *quickly, "first.c", "-lm", "-pthread"]
    subprocess.run(command, cwd=tmp_path, check=True)
    output = subprocess.run(["./a.out"], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert float(output.stdout.split()[-1]) > 0.9


@pytest.mark.parametrize("name", SMALL_EXAMPLES)
def test_small_examples_learn(name, tmp_path):
    assert train(name, tmp_path / "new" / "folder")["eval_accuracy"] > 0.9
    assert "0.weight" in safetensors.torch.load_file(tmp_path / "new/folder/model.safetensors")


@pytest.mark.parametrize("name", [*SMALL_EXAMPLES, "fashion_mnist"])
def test_exit_statuses(name):
    helped = run(name, "--help")
    assert helped.returncode == 0
    assert "--threads" in helped.stdout
    assert run(name, "--no_such_flag").returncode == 2
    assert run(name, "--max_steps", 1, "--output_dir", f"{os.devnull}/out").returncode == 1


def read_idx(name, header):
    return np.frombuffer(gzip.decompress((FASHION / name).read_bytes()), np.uint8)[header:].copy()


@needs_fashion
def test_the_mlp_learns_fashion_and_pytorch_agrees(tmp_path):
    accuracy = train("fashion_mnist", tmp_path, "--model", "mlp")["eval_accuracy"]
    assert accuracy >= 0.88
    model = nn.Sequential(
        nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10)
    )
    model.load_state_dict(safetensors.torch.load_file(tmp_path / "model.safetensors"))
    images = torch.from_numpy(read_idx("t10k-images-idx3-ubyte.gz", 16)).view(-1, 784) / 255
    labels = torch.from_numpy(read_idx("t10k-labels-idx1-ubyte.gz", 8))
    theirs = (model(images).argmax(1) == labels).double().mean().item()
    assert theirs == pytest.approx(accuracy, abs=2e-4)


@needs_fashion
def test_the_cnn_learns_fashion(tmp_path):
    assert train("fashion_mnist", tmp_path, "--num_train_epochs", 2)["eval_accuracy"] >= 0.91


@needs_fashion
def test_the_fashion_config_learns(tmp_path):
    config = ROOT / "examples/configs/fashion_mnist.json"
    assert train("train", tmp_path, config, "duration=500ba")["eval_accuracy"] > 0.8


@needs_fashion
def test_threads_and_workers_do_not_change_the_saved_bytes(tmp_path):
    files = set()
    for threads in [1, 2, 5]:
        flags = ["--threads", threads, "--dataloader_num_workers", threads - 1, "--max_steps", 20]
        train("fashion_mnist", tmp_path, *flags, "--overwrite_output_dir")
        files.add((tmp_path / "model.safetensors").read_bytes())
    assert len(files) == 1


@needs_fashion
def test_missing_and_cut_files_are_named(tmp_path):
    name = "train-images-idx3-ubyte.gz"
    assert f'{name}": No such file' in run("fashion_mnist", "--data_dir", tmp_path).stderr
    (tmp_path / name).write_bytes((FASHION / name).read_bytes()[:1000000])
    assert f'{name}" is cut off' in run("fashion_mnist", "--data_dir", tmp_path).stderr


def test_tiny_gpt_learns_a_text_and_goes_on_with_it(tmp_path):
    text = tmp_path / "text.txt"
    text.write_text("the quick brown fox jumps over the lazy d\u00f6g\n" * 60, encoding="utf-8")
    flags = ["--train_file", text, "--output_dir", tmp_path, "--block_size", 16, "--max_steps", 150]
    done = run("tiny_gpt", *flags, "--prompt", "the quick", "--temperature", 0.1)
    assert done.stdout.startswith("the quick brown fox jumps over the lazy d\u00f6g\nthe quick")
    assert json.loads((tmp_path / "all_results.json").read_text())["perplexity"] < 1.3


def test_tiny_gpt_names_a_bad_file(tmp_path):
    assert run("tiny_gpt").returncode == 2
    assert "No such file" in run("tiny_gpt", "--train_file", tmp_path / "none").stderr
    (tmp_path / "short").write_text("hello")
    assert "has 5 bytes" in run("tiny_gpt", "--train_file", tmp_path / "short").stderr
