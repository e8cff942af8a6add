"""Tied and frozen weights, groups, RMSprop and clipping against PyTorch."""

import pytest
import torch
from binding import ffi, optional, relative_error
from safetensors.torch import load_model, save_file, save_model
from torch import nn


def tied_twins(tk):
    theirs = nn.Sequential(
        nn.Linear(37, 37), nn.ReLU(), nn.Linear(37, 37), nn.ReLU(), nn.Linear(37, 5)
    )
    theirs[2].weight = theirs[0].weight
    ours = tk.mlp(inputs=37, hidden=[37, 37], outputs=5)
    tk.tie_weights(ours, "2.weight", "0.weight")
    return ours, theirs


def worst_error(tk, ours, theirs):
    weights = theirs.state_dict()
    return max(
        relative_error(tk.torch(handle), weights[name])
        for name, (handle, _) in tk.weights(ours).items()
    )


@pytest.mark.parametrize("left_out", [None, "0.weight", "2.weight"])
def test_tied_weights_load_under_either_name_or_both(tk, tmp_path, left_out):
    ours, theirs = tied_twins(tk)
    weights = {name: x.clone() for name, x in theirs.state_dict().items() if name != left_out}
    save_file(weights, tmp_path / "weights")
    tk.load_weights(ours, tmp_path / "weights")
    assert worst_error(tk, ours, theirs) == 0


def test_pytorch_loads_tied_weights(tk, tmp_path):
    ours, theirs = tied_twins(tk)
    tk.save_weights(ours, tmp_path / "weights")
    load_model(theirs, tmp_path / "weights", strict=True)
    assert worst_error(tk, ours, theirs) == 0


@pytest.mark.parametrize("centered", [False, True])
@pytest.mark.parametrize("momentum", [0, 0.8])
def test_ten_clipped_steps_of_rmsprop_in_groups(tk, tmp_path, centered, momentum):
    ours, theirs = tied_twins(tk)
    save_model(theirs, str(tmp_path / "weights"))
    tk.load_weights(ours, tmp_path / "weights")
    theirs[2].bias.requires_grad_(False)
    tk.set_frozen(ours, "2.bias", True)
    tk.set_activation_checkpointing(ours, True)
    options = {"lr": 1e-3, "momentum": momentum, "centered": centered, "weight_decay": 0.1}
    groups = [
        {"params": theirs[:4].parameters()},
        {"params": theirs[4].parameters(), "lr": 3e-3, "weight_decay": 0},
    ]
    their_optimizer = torch.optim.RMSprop(groups, eps=1e-4, **options)
    schedule = torch.optim.lr_scheduler.ExponentialLR(their_optimizer, 0.9)
    optimizer = tk.rmsprop(epsilon=1e-4, **options)
    tk.optimize(optimizer, ours)
    name = ffi.new("char[]", b"4")
    tk.optimize(optimizer, ours, names=name, lr_scale=optional(3), weight_decay=optional(0))
    for _ in range(10):
        x, labels = torch.randn(9, 37), torch.randint(5, [9])
        their_optimizer.zero_grad()
        nn.functional.cross_entropy(theirs(x), labels).backward()
        norm = nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        nn.utils.clip_grad_value_(theirs.parameters(), 0.02)
        their_optimizer.step()
        schedule.step()

        tk.zero_grad(optimizer)
        tk.backward(tk.cross_entropy(tk.forward(ours, tk.tensor(x)), tk.tensor(labels)))
        assert tk.clip_grad_norm(optimizer, 0.5) == pytest.approx(norm.item(), rel=1e-5)
        tk.clip_grad_value(optimizer, 0.02)
        tk.step(optimizer)
        tk.set_lr(optimizer, 0.9 * tk.lr(optimizer))
    assert worst_error(tk, ours, theirs) < 1e-5
