"""Runs that are killed or interrupted and then resumed, against runs that never were."""

import csv
import json
import random
import re
import signal
import subprocess
import time
import zlib

import pytest
import safetensors
from binding import BUILD, ROOT

KILLS = 50
TIMINGS = re.compile(r"runtime|per_second")
CONFIG = {
    "seed": 3,
    "threads": 2,
    "model": {"type": "MLP", "inputs": 10, "hidden": [256, 256], "outputs": 10, "dropout": 0.1},
    "train": {
        "dataset": {"type": "ArgmaxDataset", "size": 3000, "seed": 1},
        "batch_size": 16,
        "shuffle": True,
        "workers": 2,
    },
    "accumulation_steps": 2,
    "train_metrics": True,
    "eval": {"dataset": {"type": "ArgmaxDataset", "size": 500, "seed": 2}},
    "optimizer": {"type": "AdamW", "lr": 0.001},
    "schedule": {"type": "Cosine", "warmup": "100ba"},
    "algorithms": [{"type": "EMA", "half_life": "20ba"}],
    "callbacks": [
        {"type": "CheckpointSaver", "interval": "13ba", "keep": 3, "auto_resume": True},
        {"type": "EarlyStopper", "min_delta": 10, "patience": "19ep"},
        "LRMonitor",
    ],
    "loggers": [{"type": "CSVLogger", "flush_interval": 3}, {"type": "JSONLLogger"}],
    "duration": "100ep",
}
LAST_BATCH = 21 * 94  # when the stopper's patience ends


def command_for(folder, overrides):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIG))
    return [BUILD / "train", folder / "config.json", "--output_dir", folder, *overrides]


def run(command):
    return subprocess.run(command, capture_output=True, text=True, check=False)


def outcome(folder):
    def timeless(rows):
        return [{k: v for k, v in row.items() if not TIMINGS.search(k)} for row in rows]

    with (folder / "metrics.csv").open(newline="") as file:
        table = timeless(csv.DictReader(file))
    lines = timeless(map(json.loads, (folder / "metrics.jsonl").read_text().splitlines()))
    assert [int(row["step"]) for row in table] == list(range(LAST_BATCH + 1))
    assert [row["step"] for row in lines] == list(range(LAST_BATCH + 1))
    return {
        "weights": (folder / "model.safetensors").read_bytes(),
        "results": timeless([json.loads((folder / "all_results.json").read_text())]),
        "files": sorted(str(path.relative_to(folder)) for path in folder.rglob("*")),
        "table": table,
        "lines": lines,
    }


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    done = run(command_for(folder, []))
    assert "stopping early" in done.stderr
    return folder


def saved_batch(folder):
    names = [path.name for path in folder.glob("checkpoints/ep*.safetensors")]
    return max((int(re.search(r"ba(\d+)", name).group(1)) for name in names), default=0)


def wait_for_batch(process, folder, batch):
    while saved_batch(folder) < batch and process.poll() is None:
        time.sleep(0.001)


@pytest.mark.parametrize("background", ["false", "true"])
def test_a_run_killed_50_times_ends_like_an_unbroken_one(unbroken, tmp_path, background):
    command = command_for(tmp_path, [f"callbacks.0.in_background={background}"])
    dice = random.Random(background)
    # Each kill comes a random while after the run has got somewhere, so that they spread over all
    # of it on any machine. The first ones come as it starts, before any checkpoint.
    places = [0, 0, 0] + sorted(dice.randrange(LAST_BATCH - 300) for _ in range(KILLS - 3))
    for place in places:
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            wait_for_batch(process, tmp_path, place)
            time.sleep(dice.uniform(0, 0.015))
            process.kill()
            errors = process.stderr.read()
        assert process.returncode == -signal.SIGKILL, errors
        assert "skipping" not in errors
    done = run(command)
    assert done.returncode == 0, done.stderr
    assert "resuming from" in done.stderr
    assert outcome(tmp_path) == outcome(unbroken)


def test_python_opens_a_checkpoint_and_agrees_with_its_checksum(unbroken):
    path = unbroken / "checkpoints" / "latest-rank0.safetensors"
    with safetensors.safe_open(path, "pt") as file:
        assert file.metadata()["trainkit_checkpoint"] == "1"
        assert file.get_tensor("time.batch").item() == LAST_BATCH
        assert file.get_tensor("model.0.weight").shape == (256, 10)
        assert file.get_tensor("optimizer.0.0.weight.second_moment").min() > 0
        checksum = bytes(file.get_tensor("checksum").tolist())
    assert int.from_bytes(checksum, "little") == zlib.crc32(path.read_bytes()[:-4])


def test_a_later_format_version_is_refused_by_name(unbroken, tmp_path):
    data = (unbroken / "checkpoints" / "latest-rank0.safetensors").read_bytes()[:-4]
    data = data.replace(b'"trainkit_checkpoint":"1"', b'"trainkit_checkpoint":"2"')
    (tmp_path / "checkpoints").mkdir()
    path = tmp_path / "checkpoints" / "ep1-ba1-rank0.safetensors"
    path.write_bytes(data + zlib.crc32(data).to_bytes(4, "little"))
    done = run(command_for(tmp_path, []))
    assert done.returncode == 1
    assert "has format version 2" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_example_saves_at_a_signal_and_goes_on_exactly(tmp_path, number):
    def command(folder):
        flags = ["--save_steps", "50", "--max_steps", "20000", "--evaluation_strategy", "steps"]
        return [BUILD / "quickstart", *flags, "--eval_steps", "20000", "--output_dir", folder]

    assert run(command(tmp_path / "calm")).returncode == 0
    with subprocess.Popen(command(tmp_path), stderr=subprocess.PIPE, text=True) as process:
        wait_for_batch(process, tmp_path, 50)
        process.send_signal(number)
        assert f"{number.name} came; saved" in process.stderr.read()
    assert process.returncode == 128 + number
    assert not (tmp_path / "model.safetensors").exists()
    assert run(command(tmp_path)).returncode == 0
    weights = (tmp_path / "model.safetensors").read_bytes()
    assert weights == (tmp_path / "calm" / "model.safetensors").read_bytes()


def test_the_sample_configs_run(tmp_path):
    configs = ROOT / "examples" / "configs"
    assert run([BUILD / "train", configs / "argmax.json", "--output_dir", tmp_path]).returncode == 0
    results = json.loads((tmp_path / "all_results.json").read_text())
    assert results["eval_accuracy"] > 0.7
    assert results["eval_loss"] < 0.3
    misspelt = run([BUILD / "train", configs / "argmax.json", "optimizer.lrr=1"])
    assert misspelt.returncode == 2
    assert 'the nearest is "lr"' in misspelt.stderr
