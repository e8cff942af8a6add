"""Prints expected.h: where PyTorch's optimizers take three weights in four steps."""

import torch

OPTIMIZERS = {
    "SGD": lambda w: torch.optim.SGD(w, lr=0.1),
    "MOMENTUM": lambda w: torch.optim.SGD(w, lr=0.1, momentum=0.9, weight_decay=0.05),
    "NESTEROV": lambda w: torch.optim.SGD(w, lr=0.1, momentum=0.9, nesterov=True),
    "ADAM": lambda w: torch.optim.Adam(w, lr=0.1, weight_decay=0.5),
    "ADAMW": lambda w: torch.optim.AdamW(w, lr=0.1, weight_decay=0.5, betas=(0.0, 0.9), eps=0.01),
    "RMSPROP": lambda w: torch.optim.RMSprop(w),
    "CENTERED": lambda w: torch.optim.RMSprop(
        w, alpha=0.9, eps=0.01, momentum=0.5, weight_decay=0.1, centered=True
    ),
}

print("// Made by make_expected.py with PyTorch.\n#pragma once\n")
for name, make in OPTIMIZERS.items():
    weights = torch.tensor([1.0, -2.0, 0.25], dtype=torch.float64, requires_grad=True)
    optimizer = make([weights])
    for _ in range(4):
        optimizer.zero_grad()
        ((weights - 0.5) ** 2).sum().backward()
        optimizer.step()
    print(f"#define EXPECTED_{name}", ", ".join(f"{value:.8f}" for value in weights.tolist()))
