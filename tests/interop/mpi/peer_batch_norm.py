"""One rank of weights.c's network with batch norm, under PyTorch's DistributedDataParallel.

usage: peer_batch_norm.py RANK START_WEIGHTS SAMPLES FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from peer_ddp import gloo_group
from safetensors.torch import load_file, save_file
from torch import nn

RANKS, GLOBAL_BATCH, STEPS = 2, 24, 20


def stage(inputs, outputs):
    conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return conv, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)


def train(model, rank, samples):
    inputs, targets = torch.from_numpy(samples["input"]), torch.from_numpy(samples["target"]).long()
    replica = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    batches = torch.arange(len(inputs)).view(-1, RANKS, GLOBAL_BATCH // RANKS)
    for step in range(STEPS):
        rows = batches[step % len(batches), rank]
        optimizer.zero_grad()
        F.cross_entropy(replica(inputs[rows]), targets[rows]).backward()
        optimizer.step()


def main(rank, start, samples, folder):
    head = nn.Flatten(), nn.Linear(24, 12), nn.ReLU(), nn.Linear(12, 5)
    model = nn.Sequential(*stage(1, 4), *stage(4, 6), *head)
    model.load_state_dict(load_file(start))
    with gloo_group(int(rank), RANKS, Path(folder, "ranks")):
        train(model, int(rank), np.load(samples))
    save_file(model.state_dict(), Path(folder, f"rank{rank}.safetensors"))


if __name__ == "__main__":
    main(*sys.argv[1:])
