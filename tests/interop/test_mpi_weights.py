"""Several ranks against one process at the same global batch. pytest -s shows the differences."""

import functools
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest
from mpi import BOTH, OPEN_MPI, ROOT, launch
from safetensors.numpy import load_file

MODELS = ["mlp", "cnn", "gpt"]
CLASSES = 5
# Six batches of 24 and one of 7, in which the later replicas have one sample or none.
TRAIN_SAMPLES = 151
EVAL_SAMPLES = 1001
# For each number of ranks, the stages and their order. One stage means replicas alone.
LAYOUTS = {
    1: [(1, "overlapped")],
    2: [(1, "overlapped"), (2, "overlapped"), (2, "sharded")],
    3: [(1, "overlapped"), (3, "overlapped"), (3, "sharded")],
    4: [(1, "overlapped"), *product([2, 4], ["overlapped", "sharded"])],
}
BATCH_NORM = ("batch_norm", "sgd", 1, "overlapped")


def patterns(rng, count, shape):
    """A noisy picture of each class, the same in training and evaluation."""
    pictures = np.random.default_rng(0).normal(size=(CLASSES, *shape))
    labels = rng.integers(CLASSES, size=count)
    return pictures[labels] + rng.normal(size=(count, *shape)), labels


def texts(rng, count):
    """Mostly counting upwards. Rows lack some labels, so ranks differ in their numbers of them."""
    ids = (1 + (rng.random((count, 5)) < 0.2)).cumsum(1) + rng.integers(CLASSES, size=(count, 1))
    ids %= CLASSES
    is_labelled = np.arange(4) <= rng.integers(4, size=(count, 1))
    return ids[:, :-1], np.where(is_labelled, ids[:, 1:], -100)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(1)
    for part, count in [("train", TRAIN_SAMPLES), ("eval", EVAL_SAMPLES)]:
        sets = {
            "mlp": patterns(rng, count, [12]),
            "cnn": patterns(rng, count, [1, 8, 8]),
            "gpt": texts(rng, count),
            "batch_norm": patterns(rng, 6 * 24, [1, 8, 8]),
        }
        for model, (inputs, targets) in sets.items():
            inputs = inputs.astype(np.int32 if model == "gpt" else np.float32)
            np.savez(folder / f"{model}-{part}.npz", input=inputs, target=targets.astype(np.int32))
    return folder


class Run:
    """What weights.c has left of one case."""

    def __init__(self, folder, ranks, case):
        stem = "-".join(map(str, case))
        self.start_file = folder / f"{stem}-start.safetensors"
        self.weights = load_file(folder / f"{stem}.safetensors")
        logs = {(folder / f"{stem}-rank{rank}.txt").read_text() for rank in range(ranks)}
        assert len(logs) == 1, "the ranks have logged different values"
        self.logged = defaultdict(list)
        for name, value in map(str.split, logs.pop().splitlines()):
            self.logged[name].append(float(value))

    def counts(self):
        """The labels that evaluation got right, and all that it saw."""
        (accuracy,), (labels,) = self.logged["eval/accuracy"], self.logged["eval/labels"]
        return round(accuracy * labels), labels


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory):
    """Starting a job is slow, so one runs all the cases for its number of ranks."""

    @functools.cache
    def job(mpi, ranks):
        folder = tmp_path_factory.mktemp(f"{mpi}{ranks}")
        kinds = product(MODELS, ["sgd", "adamw"], LAYOUTS[ranks])
        cases = [(model, optimizer, *layout) for model, optimizer, layout in kinds]
        cases += [BATCH_NORM] if ranks == 2 else []
        words = [word for case in cases for word in case]
        return folder, mpi.run(ranks, mpi.program("weights"), data, folder, *words, timeout=120)

    def run(mpi, ranks, *case):
        folder, done = job(mpi, ranks)
        assert done.returncode == 0, done.stdout + done.stderr
        return Run(folder, ranks, case)

    return run


def differences(a, b):
    """The largest in each tensor."""
    assert {name: a[name].shape for name in a} == {name: b[name].shape for name in b}
    return {name: np.abs(a[name] - b[name]).max() for name in a}


def largest(values):
    return np.max(list(values))  # unlike max, it keeps a NaN


each_mpi = pytest.mark.parametrize("mpi", BOTH, ids=str)
each_model = pytest.mark.parametrize("model", MODELS)
each_layout = pytest.mark.parametrize(
    ("ranks", "stages", "order"), [(n, *layout) for n in (2, 3, 4) for layout in LAYOUTS[n]]
)


@each_mpi
@each_model
def test_one_process_moves_far_more_than_the_tolerances(trained, data, mpi, model):
    sgd, adamw = (trained(mpi, 1, model, name, *LAYOUTS[1][0]) for name in ("sgd", "adamw"))
    moves = differences(sgd.weights, load_file(sgd.start_file))
    # A softmax ignores the keys' bias, so that has no gradient.
    least = min(move for name, move in moves.items() if not name.endswith("key.bias"))
    print(f"least move {least:.1e}, largest {largest(moves.values()):.1e}")
    assert least > 1e-3
    losses = adamw.logged["train/loss"]
    assert len(losses) == 20
    assert losses[-1] < losses[0] - 0.1
    assert sgd.logged["samples"][-1] == 2 * TRAIN_SAMPLES + 6 * 24
    right, labels = sgd.counts()
    assert 0 < right < labels == (np.load(data / f"{model}-eval.npz")["target"] >= 0).sum()


@each_mpi
@each_model
@each_layout
def test_sgd_gives_the_weights_and_counts_of_one_process(trained, mpi, model, ranks, stages, order):
    alone = trained(mpi, 1, model, "sgd", *LAYOUTS[1][0])
    shared = trained(mpi, ranks, model, "sgd", stages, order)
    difference = largest(differences(shared.weights, alone.weights).values())
    print(f"weights differ by {difference:.1e}")
    assert difference < 1e-5
    assert shared.logged["samples"] == alone.logged["samples"]
    assert shared.counts() == alone.counts()
    assert shared.logged["eval/loss"] == pytest.approx(alone.logged["eval/loss"], abs=1e-5)


@each_mpi
@each_model
@each_layout
def test_adamw_gives_the_losses_of_one_process(trained, mpi, model, ranks, stages, order):
    alone = trained(mpi, 1, model, "adamw", *LAYOUTS[1][0]).logged["train/loss"]
    shared = trained(mpi, ranks, model, "adamw", stages, order).logged["train/loss"]
    difference = largest(abs(a - b) for a, b in zip(shared, alone, strict=True))
    print(f"losses differ by {difference:.1e}")
    assert difference < 1e-4


def test_batch_norm_gives_the_weights_and_buffers_of_pytorch_ddp(trained, data, tmp_path):
    ours = trained(OPEN_MPI, 2, *BATCH_NORM)

    def peer(rank):
        script = ROOT / "tests/interop/mpi/peer_batch_norm.py"
        files = ours.start_file, data / "batch_norm-train.npz", tmp_path
        done = launch([sys.executable, script, rank, *files], {"PYTHONPATH": ROOT / "tests/bench"})
        assert done.returncode == 0, done.stderr
        return load_file(tmp_path / f"rank{rank}.safetensors")

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(peer, range(2))
    difference = largest(differences(ours.weights, first).values())
    print(f"DDP differs by {difference:.1e}")
    assert difference < 1e-5
    assert differences(first, second)["1.running_mean"] > 1e-3  # so it matters whose are kept
    assert min(differences(first, load_file(ours.start_file)).values()) > 1e-3
