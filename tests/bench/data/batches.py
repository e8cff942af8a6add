"""Shuffled batches from arrays in memory, against PyTorch's DataLoader over a TensorDataset."""

import statistics
import subprocess
import time
from pathlib import Path

import torch
from torch.utils.data import DataLoader, TensorDataset

PROGRAM = Path(__file__).resolve().parents[3] / "build" / "bench_batches"
SAMPLES = 50_000
SECONDS = 1.5
CASES = {"floats": "784 floats, batch 32", "bytes": "3 x 32 x 32 bytes to floats, batch 64"}


def ours(case):
    return float(subprocess.check_output([PROGRAM, case, str(SECONDS)]))


def peer(case):
    """Without workers, which only slow this down. Bytes are scaled a batch at a time, as ours."""
    has_bytes = case == "bytes"
    shape, dtype = ((3, 32, 32), torch.uint8) if has_bytes else ((784,), torch.float32)
    data = TensorDataset(torch.ones(SAMPLES, *shape, dtype=dtype), torch.zeros(SAMPLES).long())
    loader = DataLoader(data, batch_size=64 if has_bytes else 32, shuffle=True)
    batches = 0
    first_tick = time.process_time()
    start = time.perf_counter()
    while True:
        for inputs, _ in loader:
            if has_bytes:
                inputs.float().mul_(1 / 255)
            batches += 1
            if time.perf_counter() - start > SECONDS:
                return batches / (time.process_time() - first_tick)


def main():
    torch.set_num_threads(1)
    print("| Shuffled batches a CPU second | trainkit | DataLoader | Ratio |")
    print("|---|---|---|---|")
    for case, title in CASES.items():
        rounds = [(ours(case), peer(case)) for _ in range(3)]
        mine, theirs = (statistics.median(rates) for rates in zip(*rounds, strict=True))
        print(f"| {title} | {mine:.0f} | {theirs:.0f} | {mine / theirs:.1f} |")


if __name__ == "__main__":
    main()
