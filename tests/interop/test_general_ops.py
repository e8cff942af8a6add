"""Elementwise ops, slicing and losses against PyTorch, with gradients, on seeded random shapes."""

import pytest
import torch
import torch.nn.functional as F
from binding import lib, optional, shape
from comparing import broadcastable, compare, random_dims, upload

REDUCTIONS = ["mean", "sum", "none"]


def test_functions(tk, rng):
    x = 3 * torch.randn(random_dims(rng))
    compare(tk, tk.exp, torch.exp, x)
    compare(tk, tk.log, torch.log, x)
    compare(tk, tk.sqrt, torch.sqrt, x)
    exponent = rng.choice([-2, -0.5, 0, 0.3, 1, 2, 2.5, 3])
    compare(tk, lambda x: tk.pow(x, exponent), lambda x: x**exponent, x)
    axis = rng.randrange(-x.dim(), x.dim())
    compare(tk, lambda x: tk.log_softmax(x, axis), lambda x: x.log_softmax(axis), x)


def test_kinks_and_ties(tk, rng):
    x = torch.randint(-2, 8, random_dims(rng)).float()
    compare(tk, tk.relu6, F.relu6, x)
    compare(tk, tk.abs, torch.abs, x)
    other = torch.randint(-2, 8, broadcastable(rng, list(x.shape))).float()
    compare(tk, tk.maximum, torch.maximum, x, other)
    compare(tk, tk.minimum, torch.minimum, other, x)
    compare(tk, lambda x: tk.leaky_relu(x, 0.2), lambda x: F.leaky_relu(x, 0.2), x)
    bounds = rng.choice([{"min": 0}, {"max": 3}, {"min": -1, "max": 5}])
    options = {name: optional(bound) for name, bound in bounds.items()}
    compare(tk, lambda x: tk.clamp(x, **options), lambda x: x.clamp(**bounds), x)
    axes = rng.sample(range(x.dim()), rng.randint(1, x.dim()))
    keep = rng.random() < 0.5
    compare(
        tk, lambda x: tk.max(x, axes=shape(axes), keepdim=keep), lambda x: x.amax(axes, keep), x
    )
    compare(tk, lambda x, y: tk.l1_loss(x, y, lib.TK_REDUCE_MEAN), F.l1_loss, x, x.flip(0))


def test_joining_images_of_both_layouts(tk):
    a, b = torch.randn(2, 3, 4, 5), torch.randn(2, 6, 4, 5)
    joined = tk.concat([tk.tensor(a), upload(tk, b)[1]], 2, 1)
    assert torch.equal(tk.torch(joined), torch.cat([a, b], 1))


def test_where(tk, rng):
    dims = random_dims(rng)
    left, right = (torch.randint(3, broadcastable(rng, dims)) for _ in range(2))
    a, b = (torch.randn(broadcastable(rng, dims)) for _ in range(2))
    for kind, relation in enumerate([torch.eq, torch.ne, torch.lt, torch.le, torch.gt, torch.ge]):
        condition = tk.compare(tk.tensor(left), kind, tk.tensor(right))
        assert torch.equal(tk.torch(condition), relation(left, right).int())
    compare(tk, tk.where, lambda c, a, b: torch.where(c != 0, a, b), left, a, b)


def test_slicing(tk, rng):
    x = torch.randn(random_dims(rng))
    axis = rng.randrange(x.dim())
    size = x.shape[axis]
    span = rng.randint(-size - 1, size // 2), rng.randint(-1, size + 2), rng.randint(1, 3)
    index = (slice(None),) * axis + (slice(*span),)
    compare(tk, lambda x: tk.slice(x, axis, *span), lambda x: x[index], x)

    parts = [x.narrow(axis, 0, rng.randint(0, size)) + i for i in range(rng.randint(1, 11))]
    compare(tk, lambda *p: tk.concat(list(p), len(p), axis), lambda *p: torch.cat(p, axis), *parts)

    border = rng.randint(0, 3), rng.randint(0, 3)
    padding = (0, 0) * (x.dim() - 1 - axis) + border
    compare(tk, lambda x: tk.pad(x, axis, *border, -2), lambda x: F.pad(x, padding, value=-2), x)

    dims = [rng.randint(1, 25 if i == axis else n) for i, n in enumerate(x.shape)]
    picks = torch.randint(size, dims)
    compare(tk, lambda x, i: tk.gather(x, axis, i), lambda x, i: x.gather(axis, i), x, picks)


@pytest.mark.parametrize("reduction", range(3))
@pytest.mark.parametrize("kind", ["labels", "ignored", "probabilities"])
def test_cross_entropy(tk, rng, reduction, kind):
    x = 3 * torch.randn(random_dims(rng, 2))
    target = torch.randn(x.shape).softmax(1)
    if kind != "probabilities":
        target = target.argmax(1)
        target[torch.rand(target.shape) < (1 if kind == "ignored" else 0.2)] = -100
    weight = rng.choice([None, torch.rand(x.shape[1]).double() + 0.5])
    smoothing = rng.choice([0, 0.1, 1])
    options = {"class_weights": None if weight is None else tk.tensor(weight)}
    compare(
        tk,
        lambda x, t: tk.cross_entropy(
            x, t, reduction=reduction, label_smoothing=smoothing, **options
        ),
        lambda x, t: F.cross_entropy(
            x, t, weight, reduction=REDUCTIONS[reduction], label_smoothing=smoothing
        ),
        x,
        target,
    )


@pytest.mark.parametrize("reduction", range(3))
def test_pairwise_losses(tk, rng, reduction):
    dims = random_dims(rng)
    x, target = 5 * torch.randn(dims), torch.rand(dims)
    name = REDUCTIONS[reduction]
    weight = 3 * torch.rand(broadcastable(rng, dims)).double()
    compare(
        tk,
        lambda x, t: tk.binary_cross_entropy(
            x, t, reduction=reduction, pos_weight=tk.tensor(weight)
        ),
        lambda x, t: F.binary_cross_entropy_with_logits(x, t, reduction=name, pos_weight=weight),
        x,
        target,
    )
    delta = rng.choice([0, 0.5, 4])
    compare(
        tk,
        lambda x, t: tk.huber_loss(x, t, reduction=reduction, delta=delta),
        lambda x, t: F.huber_loss(x, t, reduction=name, delta=delta or 1),
        x,
        target,
    )


@pytest.mark.parametrize("reduction", range(3))
@pytest.mark.parametrize("zero_infinity", [False, True])
def test_ctc(tk, rng, reduction, zero_infinity):
    times, samples, classes = rng.choice([3, 30, 200]), rng.randint(1, 7), rng.choice([2, 5, 33])
    most, blank = rng.choice([1, 8, 25]), rng.randrange(classes)
    targets = (blank + torch.randint(1, classes, (samples, most))) % classes
    lengths = torch.randint(1, times + 1, (samples,)), torch.randint(most + 1, (samples,))
    options = {"blank": blank, "zero_infinity": zero_infinity}
    ours = {"input_lengths": tk.tensor(lengths[0]), "target_lengths": tk.tensor(lengths[1])}
    compare(
        tk,
        lambda x, t: tk.ctc_loss(x, t, reduction=reduction, **ours, **options),
        lambda x, t: F.ctc_loss(x, t, *lengths, reduction=REDUCTIONS[reduction], **options),
        torch.randn(times, samples, classes).log_softmax(2),
        targets,
    )
