"""Runs trainkit and PyTorch in turns, and prints a table of ratios.

Every measurement is a process of its own. The speed of a shared machine drifts, so each round's
ratio is taken between neighbouring runs, and the table gives the median and range of those.
"""

import argparse
import statistics
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
OURS = [str(HERE.parents[1] / "build" / "bench")]
PEER = [sys.executable, str(HERE / "peer_torch.py")]
WORKLOADS = ["mlp-small", "mlp-wide", "cnn"]
PRODUCTS = ["gemm:64x64x64", "gemm:32x64x784", "gemm:256x3072x768", "gemm:1024x1024x1024"]


def measure(program, name, options):
    flags = ["--threads", str(options.threads), "--seconds", str(options.seconds)]
    output = subprocess.run([*program, *flags, name], capture_output=True, text=True, check=True)
    fields = (field.split("=") for field in output.stdout.split()[1:])
    return {key: float(value) for key, value in fields}


def speed(result):
    return result["gflops"] if "gflops" in result else 1 / result["step_ms"]


def summary(results):
    if "gflops" in results[0]:
        return f"{statistics.median(r['gflops'] for r in results):.1f} GFLOP/s"
    step_ms = statistics.median(r["step_ms"] for r in results)
    return f"{step_ms:.3g} ms, {max(r['peak_mb'] for r in results):.0f} MB"


def compare(name, options):
    rounds = [
        (measure(OURS, name, options), measure(PEER, name, options)) for _ in range(options.rounds)
    ]
    ours, theirs = zip(*rounds, strict=True)
    if ours[0].get("params") != theirs[0].get("params"):
        sys.exit(f"{name}: the two sides have different numbers of parameters")
    ratios = [speed(a) / speed(b) for a, b in rounds]
    ratio = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    print(f"| {name} | {summary(ours)} | {summary(theirs)} | {ratio} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS + PRODUCTS)
    options = parser.parse_args()
    print("| workload | trainkit | PyTorch | times as fast |\n|---|---|---|---|")
    for name in options.workloads:
        compare(name, options)


if __name__ == "__main__":
    main()
