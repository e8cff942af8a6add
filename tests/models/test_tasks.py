"""The task programs beside transformers, on real checkpoints and data. See task_runs.py."""

import functools
import json
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tarfile
from importlib.metadata import version
from pathlib import Path

import pytest
from scipy.io import wavfile
from scipy.signal import resample_poly
from task_runs import (
    EVALUATING,
    FILES,
    OUR_RESULTS,
    PEER_RESULTS,
    ROOT,
    TRAINING,
    WAV2VEC2,
    mean,
    points,
    read_results,
)

DATA = ROOT / os.environ.get("DATA", "../shared/data")
OUTPUT = "build/task_runs"
PACKAGES = ("torch", "transformers", "tokenizers", "scikit-learn", "seqeval", "torchmetrics")
PACKAGES += ("rouge-score", "sacrebleu", "jiwer")

# A process inherits its parent's peak memory, and pytest's is large. So a small one measures.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=sys.stderr)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(time.perf_counter() - start, peak / (2**20 if sys.platform == "darwin" else 2**10))
sys.exit(status != 0)
"""


def write_transcripts(folder):
    """digits/train.csv and test.csv: a recording's folder is the word that it says."""
    for split in ("train", "test"):
        paths = sorted((folder / split).glob("*/*.wav"))
        rows = [f"{path.relative_to(folder)},{path.parent.name}\n" for path in paths]
        (folder / f"{split}.csv").write_text("audio,text\n" + "".join(rows))


@functools.cache
def prepare(name):
    """Puts a data set under FILES, so that no command holds a path of this machine."""
    source = DATA / name
    if not source.exists():
        pytest.skip(f"DATA has no {name}")
    folder = ROOT / FILES / name.removesuffix(".tar.gz")
    shutil.rmtree(folder, ignore_errors=True)
    if source.is_dir():
        shutil.copytree(source, folder, copy_function=shutil.copyfile)
        folder.chmod(0o755)
    else:
        with tarfile.open(source) as archive:
            archive.extractall(folder.parent, filter="data")
    if folder.name == "digits":
        write_transcripts(folder)


def processor():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.machine()


def execute(command, folder, by_peer=False):
    """Runs a command in an empty output folder, and gives its scores and what it cost."""
    output = ROOT / OUTPUT / folder
    shutil.rmtree(output, ignore_errors=True)
    output.parent.mkdir(parents=True, exist_ok=True)
    words = [*shlex.split(command), "--output_dir", str(output)]
    if by_peer:
        words = [sys.executable, "tests/models/peer/run.py", *words]
    else:
        words[0] = f"build/{words[0]}"
    log = output.with_suffix(".log")
    with log.open("w") as file:
        measure = [sys.executable, "-c", MEASURE, *words]
        done = subprocess.run(measure, cwd=ROOT, stdout=subprocess.PIPE, stderr=file)
    assert done.returncode == 0, f"{shlex.join(words)}\n{log.read_text(errors='replace')[-2000:]}"
    seconds, peak = map(float, done.stdout.split())
    return {
        "command": command,
        "scores": json.loads((output / "all_results.json").read_text()),
        "seconds": round(seconds, 1),
        "peak_mib": round(peak),
        "cpu": processor(),
    }


def keep(path, key, result):
    """Saves at once, so that a series that is interrupted keeps what it has finished."""
    draft = path.with_suffix(".tmp")
    draft.write_text(
        json.dumps(read_results(path) | {key: result}, indent=2, sort_keys=True) + "\n"
    )
    draft.replace(path)
    return result


def peer_result(run, seed):
    kept = read_results(PEER_RESULTS).get(run.key(seed))
    if kept and kept["command"] == run.command(seed) and os.environ.get("PEER") != "again":
        return kept
    result = execute(run.command(seed), f"{run.name}/peer", by_peer=True)
    result["versions"] = {name: version(name) for name in PACKAGES}
    return keep(PEER_RESULTS, run.key(seed), result)


def our_result(run, seed):
    result = execute(run.command(seed), f"{run.name}/ours")
    if run.is_scored_by_peer:
        saved = f"{run.command(seed, train=False)} --model_name_or_path {OUTPUT}/{run.name}/ours"
        result["own_scores"] = result["scores"]
        result["scores"] = result["scores"] | execute(saved, f"{run.name}/scored", True)["scores"]
    return keep(OUR_RESULTS, run.key(seed), result)


def both_sides(run, seeds):
    pairs = [(our_result(run, seed), peer_result(run, seed)) for seed in seeds]
    ours, theirs = zip(*pairs, strict=True)
    if run.program != "run_qa":  # There a sample may mean a question or a window.
        for count in ("train_samples", "eval_samples") if run.training else ("eval_samples",):
            assert mean(ours, count) == mean(theirs, count), count
    return ours, theirs


@pytest.mark.parametrize("run", EVALUATING, ids=lambda run: run.program)
def test_evaluating(run):
    prepare(run.data)
    ours, theirs = both_sides(run, run.seeds)
    for metric in run.metrics:
        assert points(ours, metric) == pytest.approx(points(theirs, metric), abs=0.1), metric


@pytest.mark.parametrize("run", TRAINING, ids=lambda run: run.program)
def test_training(run):
    prepare(run.data)
    seeds = [int(seed) for seed in os.environ.get("SEEDS", "").split(",") if seed] or run.seeds
    untrained = run.command(seeds[0], train=False)
    before = execute(untrained, f"{run.name}/before", by_peer=run.is_scored_by_peer)
    keep(OUR_RESULTS, run.key("before"), before)
    ours, theirs = both_sides(run, seeds)
    for metric in run.metrics:
        margin = {"rel": 0.03} if metric == "perplexity" else {"abs": 3}
        expected = pytest.approx(points(theirs, metric), **margin)
        assert points(ours, metric) == expected, f"{metric}: tell noise from a fault with SEEDS="
    if run.is_scored_by_peer:  # With 3,700 masks on each side, chance moves the gap by about 0.07.
        for result in ours:
            expected = pytest.approx(result["scores"]["eval_loss"], abs=0.25)
            assert result["own_scores"]["eval_loss"] == expected
    metric = run.metrics[0]
    sign = -1 if metric in ("perplexity", "eval_wer") else 1
    if run.must_improve:
        assert sign * mean(ours, metric) > sign * mean([before], metric), "no better than before"
    if run.goal:
        assert sign * mean(ours, metric) > sign * run.goal


def test_speech_training_without_chance():
    """One batch for all steps, no dropout and no resampling leave the two sides nothing to draw."""
    prepare("digits.tar.gz")
    folder = ROOT / FILES / "digits"
    rows = (folder / "train.csv").read_text().splitlines()[1::53]
    for number, row in enumerate(rows):
        rate, samples = wavfile.read(folder / row.partition(",")[0])
        resampled = resample_poly(samples / 2, 16000, rate).astype("int16")
        wavfile.write(folder / f"{number}.wav", 16000, resampled)
    lines = [f"{number}.wav,{row.partition(',')[2]}\n" for number, row in enumerate(rows)]
    (folder / "few.csv").write_text("audio,text\n" + "".join(lines))
    command = f"""run_speech_recognition_ctc --model_name_or_path {WAV2VEC2} --do_train --do_eval
        --tokenizer_name_or_path {WAV2VEC2} --mask_time_prob 0 --layerdrop 0 --max_steps 8
        --train_file {FILES}/digits/few.csv --validation_file {FILES}/digits/few.csv
        --per_device_eval_batch_size 1 --learning_rate 5e-5 --warmup_steps 2 --save_strategy no
        --threads 2"""
    ours, theirs = (execute(command, f"chance/{peer}", peer)["scores"] for peer in (False, True))
    for metric in ("train_loss", "eval_loss", "eval_wer"):
        assert ours[metric] == pytest.approx(theirs[metric], rel=0.01), metric
