"""one_sample.c in PyTorch: eager under inference_mode, or traced and frozen."""

import argparse
import time

import torch
from safetensors.torch import load_file
from torch import nn

INPUTS, CLASSES, SAMPLES = 784, 10, 100


def mlp(first, second):
    linear = [nn.Linear(INPUTS, first), nn.Linear(first, second), nn.Linear(second, CLASSES)]
    return nn.Sequential(linear[0], nn.ReLU(True), linear[1], nn.ReLU(True), linear[2])


@torch.inference_mode()
def mean_score(model, samples):
    return sum(max(model(torch.from_numpy(sample)).tolist()[0]) for sample in samples) / SAMPLES


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", required=True)
    for name in ("--first", "--second", "--threads"):
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--trace", action="store_true")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    values = torch.arange(SAMPLES * INPUTS) % 251 / 25 - 5
    samples = list(values.view(SAMPLES, 1, INPUTS).numpy())

    model = mlp(options.first, options.second).eval()
    model.load_state_dict(load_file(options.weights))
    if options.trace:
        model = torch.jit.freeze(torch.jit.trace(model, torch.from_numpy(samples[0])))
    score = mean_score(model, samples)
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < options.seconds:
        score = mean_score(model, samples)
        count += SAMPLES
    print(f"score={score:.7f} predictions_per_second={count / (time.perf_counter() - start):.1f}")


if __name__ == "__main__":
    main()
