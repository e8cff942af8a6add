"""Arithmetic, activations, reductions and rearranging against PyTorch, on seeded random shapes."""

import math

import pytest
import torch
import torch.nn.functional as F
from binding import lib, shape
from comparing import broadcastable, compare, random_dims

ACTIVATIONS = {
    "relu": F.relu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "silu": F.silu,
}


@pytest.mark.parametrize("name", ["add", "sub", "mul", "div"])
def test_arithmetic(tk, rng, name):
    dims = random_dims(rng)
    a, b = torch.randn(broadcastable(rng, dims)), torch.rand(broadcastable(rng, dims)) + 0.5
    compare(tk, getattr(tk, name), getattr(torch, name), a, b)


def test_activations(tk, rng):
    x = 3 * torch.randn(random_dims(rng))
    for name, theirs in ACTIVATIONS.items():
        compare(tk, getattr(tk, name), theirs, x)
    axis = rng.randrange(-x.dim(), x.dim())
    compare(tk, lambda x: tk.softmax(x, axis), lambda x: x.softmax(axis), x)
    compare(tk, lambda x: tk.scale(x, -1.5), lambda x: -1.5 * x, x)


def test_reductions(tk, rng):
    x = torch.randn(random_dims(rng))
    axes, keep = rng.sample(range(x.dim()), rng.randint(1, x.dim())), rng.random() < 0.5
    options = {"axes": shape(axes), "keepdim": keep}
    compare(tk, lambda x: tk.sum(x, **options), lambda x: x.sum(axes, keep), x)
    compare(tk, lambda x: tk.mean(x, **options), lambda x: x.mean(axes, keep), x)
    assert tk.torch(tk.argmax(tk.tensor(x), axes[0])).equal(x.argmax(axes[0]).int())
    target = torch.randn(x.shape)
    compare(tk, lambda x, y: tk.mse_loss(x, y, lib.TK_REDUCE_MEAN), F.mse_loss, x, target)


def test_rearranging(tk, rng):
    x = torch.randn(random_dims(rng))
    order = rng.sample(range(x.dim()), x.dim())
    compare(tk, lambda x: tk.permute(x, shape(order)), lambda x: x.permute(order), x)
    dims = [math.prod(x.shape[: rng.randint(0, x.dim())]), -1]
    compare(tk, lambda x: tk.reshape(x, shape(dims)), lambda x: x.reshape(dims), x)


def test_random_ops_have_pytorchs_distributions(tk):
    def assert_alike(ours, theirs):
        quantiles = torch.tensor([0.05, 0.25, 0.5, 0.75, 0.95])
        ours, theirs = tk.torch(ours).float(), theirs.float()
        torch.testing.assert_close(ours.mean(), theirs.mean(), atol=0.03, rtol=0)
        torch.testing.assert_close(
            ours.quantile(quantiles), theirs.quantile(quantiles), atol=0.06, rtol=0
        )

    ones = torch.ones(100000)
    logits = torch.tensor([0.0, 1.0, -torch.inf, 0.5]).expand(100000, 4)
    assert_alike(tk.dropout(tk.tensor(ones), 0.4), F.dropout(ones, 0.4))
    assert_alike(
        tk.sample_normal(tk.tensor(ones), tk.tensor(2 * ones)), torch.normal(ones, 2 * ones)
    )
    assert_alike(tk.sample_categorical(tk.tensor(logits)), torch.multinomial(logits.softmax(1), 1))
