"""The jobs with small networks that start from random weights."""

import shlex
from functools import partial
from itertools import pairwise
from pathlib import Path

from jobs.job import DATA, FILES, Job

FASHION = Path("/usr/share/datasets/fashion-mnist")
DIAMONDS = DATA / "tables/diamonds.csv"
PEERS = "{python} tests/bench/jobs"
RUN = "--threads {threads} --max_steps {steps} --output_dir {output}"
DIAMOND_BATCHES = 675  # in an epoch


def split_diamonds() -> None:
    """Every fifth row is held out."""
    header, *rows = DIAMONDS.read_text().splitlines(keepends=True)
    folder = FILES / "diamonds"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "eval.csv").write_text("".join([header, *rows[::5]]))
    del rows[::5]
    (folder / "train.csv").write_text("".join([header, *rows]))


def save_mlp(name: str, widths: list[int]) -> None:
    import numpy as np
    from safetensors.numpy import save_file

    random, weights = np.random.default_rng(0), {}
    for layer, (inputs, outputs) in enumerate(pairwise(widths)):
        for part, shape in (("weight", (outputs, inputs)), ("bias", outputs)):
            values = random.normal(0, inputs**-0.5, shape)
            weights[f"{2 * layer}.{part}"] = values.astype(np.float32)
    FILES.mkdir(parents=True, exist_ok=True)
    save_file(weights, FILES / f"{name}.safetensors")


def network(name: str, data: Path, steps: int, **rest) -> Job:
    flags = f"--model {name} --data {shlex.quote(str(data))} --eval_samples {{held_out}} {RUN}"
    ours = f"{{build}}/job_networks {flags}"
    return Job(
        name,
        ours=ours,
        peers={"PyTorch": f"{PEERS}/peer_small.py {flags}"},
        memory_goal=0.5,
        untrained=f"{ours} --max_steps 1 --learning_rate 1e-30",  # It cannot take no step at all.
        sizes={"steps": (steps, 2), "held_out": (512, 32)},
        needs=(data,),
        **rest,
    )


def prediction(name: str, first: int, second: int) -> Job:
    flags = f"--weights {{files}}/{name}.safetensors --first {first} --second {second}"
    flags += " --threads {threads} --seconds {seconds}"
    peer = f"{PEERS}/peer_one_sample.py {flags}"
    return Job(
        name,
        ours=f"{{build}}/job_one_sample {flags}",
        peers={"PyTorch": peer, "TorchScript": f"{peer} --trace"},
        speed_goal=10,
        memory_goal=0.05,
        loss="score",
        tolerance=1e-4,
        untrained=None,
        rate="predictions_per_second",
        sizes={"seconds": (2, 0.1)},
        prepare=partial(save_mlp, name, [784, first, second, 10]),
    )


JOBS = [
    Job(
        "fashion-mnist",
        ours=f"{{build}}/fashion_mnist --model cnn --data_dir {FASHION} {RUN}",
        peers={"PyTorch": f"{PEERS}/peer_small.py --model cnn --data {FASHION} {RUN}"},
        speed_goal=2.5,
        memory_goal=0.3,
        loss="eval_accuracy",
        tolerance=0.01,
        untrained=0.1,
        at_least=0.91,
        sizes={"steps": (2 * 938, 100)},
        needs=(FASHION,),
    ),
    Job(
        "tabular",
        ours="{build}/tabular --train_file {files}/diamonds/train.csv --label_column price "
        f"--validation_file {{files}}/diamonds/eval.csv {RUN}",
        peers={
            "PyTorch": f"{PEERS}/peer_small.py --model tabular --data {{files}}/diamonds {RUN}",
            "scikit-learn": f"{PEERS}/diamonds.py {{files}}/diamonds {{epochs}} {{output}}",
        },
        speed_goal=5,
        memory_goal=0.2,
        loss="eval_r2",
        tolerance=0.01,
        untrained=0,
        sizes={"steps": (20 * DIAMOND_BATCHES, 2 * DIAMOND_BATCHES), "epochs": (20, 2)},
        needs=(DIAMONDS,),
        prepare=split_diamonds,
    ),
    network("lstm", DATA / "shakespeare.txt", 200, speed_goal=1.2, tolerance=0.05),
    network("mobilenet", FASHION, 150, speed_goal=1.5, tolerance=0.2),
    prediction("predict-small", 64, 32),
    prediction("predict-wide", 1024, 512),
]
