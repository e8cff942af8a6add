"""One one-thread rank of a workload under PyTorch's DistributedDataParallel, on gloo.

Rank 0 prints `NAME params=P samples=GLOBAL_BATCH step_ms=MEAN`. A lone rank trains the bare model,
so that the speed-up is against the best that one process does.
"""

import argparse
import os
import time
from contextlib import contextmanager

import torch
import torch.distributed as dist
import torch.nn.functional as F
from peer_torch import keep_freed_memory, make_workload
from torch.nn.parallel import DistributedDataParallel

WARM_UP_STEPS = 4  # DDP rebuilds its buckets in the first ones


@contextmanager
def gloo_group(rank, ranks, meeting_file):
    """The ranks find each other through a new file, and talk over the loopback interface."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    store = dist.FileStore(str(meeting_file), ranks)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=ranks)
    yield
    dist.barrier()
    dist.destroy_process_group()


def seconds_a_step(step, steps):
    """The mean over the steps and the ranks, which so agree on it."""
    start = time.perf_counter()
    for _ in range(steps):
        step()
    seconds = torch.tensor(time.perf_counter() - start)
    dist.all_reduce(seconds)
    return seconds.item() / dist.get_world_size() / steps


def time_training(args):
    model, x, y = make_workload(args.workload, args.batch)
    if args.ranks > 1:
        model = DistributedDataParallel(model, gradient_as_bucket_view=True, static_graph=True)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)

    def step():
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()

    for _ in range(WARM_UP_STEPS):
        seconds = seconds_a_step(step, 1)
    seconds = seconds_a_step(step, 2 + int(args.seconds / seconds))
    params = sum(p.numel() for p in model.parameters())
    sizes = f"params={params} samples={len(x) * args.ranks}"
    if args.rank == 0:
        print(f"{args.workload} {sizes} step_ms={1e3 * seconds:.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rank", type=int, required=True)
    parser.add_argument("--ranks", type=int, required=True)
    parser.add_argument("--meeting-file", required=True)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--batch", type=int)
    parser.add_argument("workload")
    args = parser.parse_args()
    keep_freed_memory()
    torch.set_flush_denormal(True)
    with gloo_group(args.rank, args.ranks, args.meeting_file):
        time_training(args)


if __name__ == "__main__":
    main()
