"""Runs trainkit and its peers in turns, and prints tables of ratios.

Every measurement is a process of its own. The speed of a shared machine drifts, so a ratio is
taken within each round, and a table gives the median and the range of those.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from building import build
from jobs.table import jobs
from several_ranks import ranks, stages
from tabulating import fields, heading, middle, ratios, row

HERE = Path(__file__).resolve().parent
BUILD = HERE.parents[1] / "build"
OURS = [BUILD / "bench"]
TORCH = [sys.executable, HERE / "peer_torch.py"]
FANN = BUILD / "peer_fann"
OPENBLAS = [BUILD / "openblas/bin/python", HERE / "peer_openblas.py"]

WORKLOADS = ["mlp-small", "mlp-wide", "cnn", "resnet18", "gpt-tiny", "gpt2"]
PRODUCTS = ["gemm:64x64x64", "gemm:32x64x784", "gemm:256x3072x768", "gemm:1024x1024x1024"]
SWEEP = [
    *[f"{name} --batch {batch}" for name in WORKLOADS[:5] for batch in (1, 7, 100)],
    *["gpt2 --batch 1", "gpt2 --batch 7"],
    *["mlp:100", "mlp:255", "mlp:256", "mlp:257", "mlp:1000", "mlp:1024"],
    *["cnn:3", "cnn:48", "gpt:77"],
]


def measure(program, case, options):
    flags = ["--threads", str(options.threads), "--seconds", str(options.seconds)]
    command = [*program, *flags, *case.split()]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return fields(output)


def in_turns(runs, options):
    """For each (program, case), its results of all the rounds."""
    rounds = [[measure(*run, options) for run in runs] for _ in range(options.rounds)]
    if len({result.get("params") for result in rounds[0]}) != 1:
        sys.exit(f"{runs[0][1]}: the sides have different numbers of parameters")
    return list(zip(*rounds, strict=True))


def compare_steps(cases, options, peers):
    heading("workload", "trainkit, ms", *(f"{p}, ms" for p in peers), "times as fast", "peak MB")
    for case in cases:
        ours, *theirs = in_turns([(program, case) for program in [OURS, *peers.values()]], options)
        fastest = min(theirs, key=lambda results: middle(results, "step_ms"))
        leanest = min(middle(results, "peak_mb") for results in theirs)
        times = [middle(results, "step_ms") for results in [ours, *theirs]]
        memory = f"{middle(ours, 'peak_mb'):.0f} against {leanest:.0f}"
        row(case, *times, ratios("step_ms", fastest, ours), memory)


def steps(options):
    peers = {"eager": TORCH, "compiled": [*TORCH, "--compile"]}
    compare_steps(options.only or WORKLOADS, options, peers)


def sweep(options):
    compare_steps(options.only or SWEEP, options, {"eager": TORCH})


def fann(options):
    """FANN has one thread, so we run on one as well. Its peer says how else it differs."""
    if not FANN.exists():
        print("\nThe table fann needs FANN: Debian's libfann-dev.")
        return
    peers = {f"FANN, {name}": [FANN, "--algorithm", name] for name in ("incremental", "batch")}
    ours = [f"trainkit, {options.threads} threads", "trainkit, 1 thread"]
    heading("samples a second", *ours, *peers, "times as fast", "on 1 thread")
    for name, batch in {"mlp-small": 32, "mlp-wide": 256}.items():
        case = f"{name} --batch {batch}"
        runs = [(OURS, case), (OURS, f"{case} --threads 1")]
        sides = in_turns(runs + [(program, case) for program in peers.values()], options)
        fastest = min(sides[2:], key=lambda results: middle(results, "step_ms"))
        speeds = [f"{1e3 * batch / middle(results, 'step_ms'):,.0f}" for results in sides]
        row(name, *speeds, *(ratios("step_ms", fastest, results) for results in sides[:2]))


def gemm(options):
    heading("GFLOP/s", "trainkit", "MKL", "OpenBLAS", "against the faster", "share of the peak")
    for case in options.only or PRODUCTS:
        runs = [(OURS, "peak"), (OURS, case), (TORCH, case), (OPENBLAS, case)]
        peak, ours, *theirs = in_turns(runs, options)
        fastest = max(theirs, key=lambda results: middle(results, "gflops"))
        speeds = [middle(results, "gflops") for results in [ours, *theirs]]
        row(case, *speeds, ratios("gflops", ours, fastest), ratios("gflops", ours, peak))


def scaling(options):
    heading("time against 2 threads", "1 thread", "8 threads", "denormal weights")
    for case in options.only or WORKLOADS:
        variants = ["--threads 2", "--threads 1", "--threads 8", "--threads 2 --denormal"]
        two, *others = in_turns([(OURS, f"{case} {flags}") for flags in variants], options)
        row(case, *(ratios("step_ms", other, two) for other in others))


def tasks(options):
    """How a step would split among many threads; jobs/tasks.c says how it finds out."""
    shares = ["serial", "in too few tasks", "in uneven tasks"]
    bounds = ["speed-up by counts", "by task times"]
    heading("job", "threads", "CPU, ms", "trips", *shares, *bounds, "idle time (serial) in")
    sys.stdout.flush()
    for threads in ("16", "64"):
        subprocess.run([BUILD / "job_tasks", threads, *(options.only or [])], check=True)


def spread_of_ratio(results):
    shares = [result["ratio"] for result in results]
    return f"{median(shares):.3f} ({min(shares):.3f} to {max(shares):.3f})"


def trainer(options):
    heading("mlp-small", "by hand, ms", "the trainer's time against that")
    (results,) = in_turns([(OURS, "trainer")], options)
    row("with a loader", middle(results, "by_hand_ms"), spread_of_ratio(results))


def logging(options):
    """The server's share of the two cores is a part of the cost."""
    sys.path.insert(0, str(HERE.parent / "interop"))
    from servers import mlflow_server  # noqa: PLC0415

    heading("cnn", "without loggers, ms", "with TensorBoard and MLflow, against that")
    with tempfile.TemporaryDirectory() as folder, mlflow_server(Path(folder)) as address:
        program = ["env", "-C", folder, f"MLFLOW_TRACKING_URI={address}", *OURS]
        longer = argparse.Namespace(**vars(options) | {"seconds": 3 * options.seconds})
        (results,) = in_turns([(program, "logging")], longer)
    row("every step", middle(results, "plain_ms"), spread_of_ratio(results))


def data(options):
    """Each script in data/ times a reader beside its peer, and prints its own table."""
    for script in sorted(HERE.glob("data/*.py")):
        if not options.only or script.stem in options.only:
            print(flush=True)
            subprocess.run([sys.executable, script], check=True)


def main():
    usual = [steps, jobs, fann, gemm, trainer, logging, data, ranks, stages, build]
    tables = {table.__name__: table for table in [*usual, sweep, scaling, tasks]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--tables",
        nargs="+",
        choices=tables,
        default=[table.__name__ for table in usual],
    )
    parser.add_argument("--only", nargs="+", help="these cases instead of a table's own")
    parser.add_argument("--trial", action="store_true", help="jobs: only a few steps of each")
    parser.add_argument("--commands", action="store_true", help="jobs: print them, and run none")
    parser.add_argument("--programs", default="build", help="jobs: the folder of our programs")
    options = parser.parse_args()
    if failed := [name for name in options.tables if tables[name](options)]:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
