"""The jobs that train from scratch, in PyTorch: fashion_mnist.c, tabular.c and networks.c.

Batches are sliced from tensors in memory, images are channels-last, and AdamW is fused.
"""

import argparse
import ctypes
import gzip
import math
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn


@dataclass
class Setup:
    model: nn.Module
    train: tuple[torch.Tensor, torch.Tensor]
    eval: tuple[torch.Tensor, torch.Tensor]
    batch: int
    eval_batch: int
    interval: int = 0  # steps between evaluations, each with a checkpoint; 0 is neither
    total_decay: float = 0  # the weight decay times the rate times the steps


def read_idx(path, header):
    data = bytearray(gzip.decompress(path.read_bytes()))
    return torch.frombuffer(data, dtype=torch.uint8, offset=header)


def clothes(folder, part):
    images = read_idx(folder / f"{part}-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28)
    return images, read_idx(folder / f"{part}-labels-idx1-ubyte.gz", 8).long()


def hold_out(tensors, count):
    return tuple(it[count:] for it in tensors), tuple(it[:count] for it in tensors)


class Pixels(nn.Module):
    def forward(self, images):
        return (images / 255).contiguous(memory_format=torch.channels_last)


def unit(inputs, outputs, kernel, stride=1, groups=1):
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return [conv, nn.BatchNorm2d(outputs), nn.ReLU(True)]


def cnn(options):
    stages = [*unit(1, 32, 3), nn.MaxPool2d(2), *unit(32, 64, 3), nn.MaxPool2d(2)]
    head = [nn.Flatten(), nn.Linear(64 * 7 * 7, 128), nn.ReLU(True), nn.Linear(128, 10)]
    model = nn.Sequential(Pixels(), *stages, *head).to(memory_format=torch.channels_last)
    train, test = clothes(options.data, "train"), clothes(options.data, "t10k")
    return Setup(model, train, test, 64, 64, interval=math.ceil(len(train[0]) / 64))


def mobilenet(options):
    widths = [16, 32, 64, 64, 128, 128, 256, 256, 256, 256, 256, 256, 512, 512]
    layers = [Pixels(), nn.Upsample(scale_factor=4), *unit(1, widths[0], 3, 2)]
    for index, (inputs, outputs) in enumerate(pairwise(widths)):
        stride = 2 if index > 0 and outputs > inputs else 1
        layers += [*unit(inputs, inputs, 3, stride, inputs), *unit(inputs, outputs, 1)]
    layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], 10)]
    model = nn.Sequential(*layers).to(memory_format=torch.channels_last)
    return Setup(model, *hold_out(clothes(options.data, "t10k"), options.eval_samples), 32, 32)


class ByteModel(nn.Module):
    """Time is the first axis inside, which is the order that oneDNN's LSTM works in."""

    def __init__(self, width=256):
        super().__init__()
        self.embedding = nn.Embedding(256, width)
        self.lstm = nn.LSTM(width, width, 2)
        self.head = nn.Linear(width, 256)

    def forward(self, ids):
        return self.head(self.lstm(self.embedding(ids.T))[0]).flatten(0, 1)


def lstm(options, length=64):
    text = torch.frombuffer(bytearray(options.data.read_bytes()), dtype=torch.uint8).long()
    size = (len(text) - 1) // length * length
    windows = text[:size].view(-1, length), text[1 : size + 1].view(-1, length)
    return Setup(ByteModel(), *hold_out(windows, options.eval_samples), 32, 32)


def tabular(options):
    from diamonds import encoded

    train, test = (tuple(map(torch.from_numpy, side)) for side in encoded(options.data))
    layers = []
    for inputs, outputs in pairwise([train[0].shape[1], 128, 64]):
        layers += [nn.Linear(inputs, outputs), nn.ReLU(True), nn.Dropout(0.1)]
    model = nn.Sequential(*layers, nn.Linear(64, 1), nn.Flatten(0))
    return Setup(model, train, test, 64, 256, interval=1000, total_decay=3)


def loss_of(outputs, targets):
    if targets.is_floating_point():
        return F.mse_loss(outputs, targets)
    return F.cross_entropy(outputs, targets.t().flatten())


@torch.inference_mode()
def evaluate(setup):
    setup.model.eval()
    loss = right = 0.0
    for inputs, targets in zip(*(it.split(setup.eval_batch) for it in setup.eval), strict=True):
        outputs = setup.model(inputs)
        loss += loss_of(outputs, targets).item() * len(targets)
        if not targets.is_floating_point():
            right += (outputs.argmax(1) == targets.t().flatten()).sum().item()
    setup.model.train()
    targets = setup.eval[1]
    loss /= len(targets)
    if targets.is_floating_point():
        print(f"eval_loss={loss:.6f} eval_r2={1 - loss / targets.var(correction=0):.6f}")
    else:
        print(f"eval_loss={loss:.6f} eval_accuracy={right / targets.numel():.6f}")


def shuffled_batches(setup):
    while True:
        for rows in torch.randperm(len(setup.train[0])).split(setup.batch):
            yield (it.index_select(0, rows) for it in setup.train)


def fit(setup, steps, folder, rate=2e-3):
    parameters = list(setup.model.parameters())
    decay = setup.total_decay / (rate * max(steps, 500))
    groups = [{"params": parameters, "weight_decay": 0}]
    if decay:
        groups[0]["params"] = [it for it in parameters if it.dim() == 1]
        groups += [{"params": [it for it in parameters if it.dim() > 1], "weight_decay": decay}]
    optimizer = torch.optim.AdamW(groups, fused=True)
    for step, (inputs, targets) in enumerate(shuffled_batches(setup), 1):
        for group in optimizer.param_groups:
            group["lr"] = rate * (1 - (step - 1) / steps)
        optimizer.zero_grad()
        loss_of(setup.model(inputs), targets).backward()
        optimizer.step()
        if step == steps or (setup.interval and step % setup.interval == 0):
            evaluate(setup)
            if setup.interval:
                torch.save([setup.model.state_dict(), optimizer.state_dict()], folder / "last.pt")
        if step == steps:
            break
    torch.save(setup.model.state_dict(), folder / "model.pt")


def main():
    setups = {setup.__name__: setup for setup in (cnn, tabular, lstm, mobilenet)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=setups, required=True)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--max_steps", type=int, required=True)
    parser.add_argument("--eval_samples", type=int, default=512)
    options = parser.parse_args()
    libc, trim_threshold, mmap_max = ctypes.CDLL(None), -1, -4
    libc.mallopt(trim_threshold, 2**31 - 1)  # See keep_freed_memory in peer_torch.py.
    libc.mallopt(mmap_max, 0)
    torch.set_num_threads(options.threads)
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    fit(setups[options.model](options), options.max_steps, options.output_dir)


if __name__ == "__main__":
    main()
