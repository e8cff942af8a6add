"""The tables for several ranks. Every process has one thread, and rank n is pinned to core n."""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tabulating import fields, heading, middle, ratios, row

HERE = Path(__file__).resolve().parent
OURS = HERE.parents[1] / "build" / "bench_ranks"
MPIRUN = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
TORCH = [sys.executable, HERE / "peer_ddp.py"]
BATCHES = {"cnn": 64, "gpt-tiny": 16}
CORES = sorted(os.sched_getaffinity(0))
LONGEST_RUN = 300  # seconds


def needs_open_mpi(table):
    @functools.wraps(table)
    def guarded(options):
        if shutil.which(MPIRUN[0]) and OURS.exists() and len(CORES) >= 2:
            table(options)
        else:
            print(f"\nThe table {table.__name__} needs two cores, and Debian's Open MPI.")

    return guarded


def pinned(rank, *command):
    return ["taskset", "-c", str(CORES[rank]), *command]


def run_together(commands):
    """The fields of all lines that the commands print."""
    limited = [["timeout", "--foreground", str(LONGEST_RUN), *command] for command in commands]
    processes = [subprocess.Popen(c, stdout=subprocess.PIPE, text=True) for c in limited]
    lines = [line for process in processes for line in process.communicate()[0].splitlines()]
    for process in processes:
        if process.returncode != 0:
            raise subprocess.CalledProcessError(process.returncode, process.args)
    return [fields(line) for line in lines]


def mpi_job(ranks, flags):
    parts = [word for rank in ranks for word in [":", "-n", "1", *pinned(rank, OURS, *flags)]]
    return [*MPIRUN, *parts[1:]]


def ours(count, flags):
    return run_together([mpi_job(range(count), flags)])[0]


def theirs(count, flags):
    with tempfile.TemporaryDirectory() as folder:
        command = [*TORCH, *flags, f"--ranks={count}", f"--meeting-file={folder}/ranks"]
        return run_together([pinned(n, *command, f"--rank={n}") for n in range(count)])[0]


def independent(count, flags):
    """Jobs of one rank, all at once: what the machine allows when nobody waits for another."""
    jobs = run_together([mpi_job([core], flags) for core in range(count)])
    samples = sum(job["samples"] for job in jobs)
    rate = sum(job["samples"] / job["step_ms"] for job in jobs)
    return jobs[0] | {"samples": samples, "step_ms": samples / rate}


def in_turns(runs, workload, options):
    """For each (side, ranks, batch), its results of all the rounds, with samples a second."""
    results = {run: [] for run in runs}
    for _ in range(options.rounds):
        for side, count, batch in runs:
            result = side(count, [f"--seconds={options.seconds}", f"--batch={batch}", workload])
            if result["samples"] != count * batch:
                sys.exit(f"{workload}: a step of {count} x {batch} took {result['samples']:g}")
            rate = 1e3 * result["samples"] / result["step_ms"]
            results[side, count, batch].append(result | {"rate": rate})
    if len({rounds[0]["params"] for rounds in results.values()}) != 1:
        sys.exit(f"{workload}: the sides have different numbers of parameters")
    return results


def gradient_megabytes(result):
    return 4e-6 * result["params"]


def compare_replicas(workload, options):
    batch = BATCHES[workload]
    layouts = [(1, batch), (2, batch), (2, batch // 2)]
    runs = [(side, *layout) for layout in layouts for side in (ours, theirs)]
    results = in_turns([*runs, (independent, 2, batch)], workload, options)

    def speed(side, layout, alone):
        rounds = results[side, *layout]
        return f"{middle(rounds, 'rate'):.0f}", ratios("rate", rounds, results[alone, 1, batch])

    for count, size in layouts:
        we, they = results[ours, count, size], results[theirs, count, size]
        row(
            f"{workload}, {count} x {size}",
            *speed(ours, (count, size), ours),
            *speed(theirs, (count, size), theirs),
            ratios("rate", we, they),
            middle(we, "step_ms"),
            gradient_megabytes(we[0]),
        )
    row(f"{workload}, 2 independent", *speed(independent, (2, batch), ours), *[""] * 5)


@needs_open_mpi
def ranks(options):
    sides = ["trainkit, samples/s", "speed-up", "DDP, samples/s", "speed-up"]
    heading("ranks x batch", *sides, "times as fast", "our step, ms", "gradient, MB")
    for workload in options.only or BATCHES:
        if workload not in BATCHES:
            sys.exit(f"the table for ranks has only {' and '.join(BATCHES)}")
        compare_replicas(workload, options)


def compare_stages(label, flags, orders):
    flags = [*flags, "--seconds=0", "--microbatch=1", "gpt2"]
    whole = ours(1, flags)
    row(f"one process{label}", f"{whole['first_mb']:.0f}", "1", f"{whole['step_ms']:.0f}")
    for order in orders:
        split = ours(2, ["--stages=2", f"--order={order}", *flags])
        parts = split["first_mb"], split["last_mb"]
        peaks = " and ".join(f"{part:.0f}" for part in parts)
        shares = " and ".join(f"{part / whole['first_mb']:.2f}" for part in parts)
        row(f"two stages, {order}{label}", peaks, shares, f"{split['step_ms']:.0f}")


@needs_open_mpi
def stages(options):
    """One round, since memory hardly varies. The last table is for estimates of scaling."""
    heading("gpt2 in 4 microbatches", "peak MB", "share of one process", "step, ms")
    compare_stages("", [], ["overlapped", "sharded"])
    with tempfile.TemporaryDirectory() as folder:
        compare_stages(", saved", [f"--checkpoint={folder}/gpt2.safetensors"], ["overlapped"])

    heading("one thread", "batch", "step, ms", "gradient, MB")
    for workload in ["resnet18", "gpt2"]:
        result = ours(1, [f"--seconds={options.seconds}", workload])
        row(workload, result["samples"], result["step_ms"], gradient_megabytes(result))
