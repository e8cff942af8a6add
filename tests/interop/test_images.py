"""Ops and layers over images against PyTorch's, on seeded random shapes."""

import random

import pytest
import torch
from binding import lib, relative_error
from torch import nn

CASES = 60


def paddings(values):
    """A zero width would repeat the height."""
    return [value or -1 for value in values]


def compare(tk, layer, peer, x):
    """Gives `peer` the layer's weights, and compares the outputs and all gradients."""
    weights = {name: handle for name, (handle, _) in tk.weights(layer).items()}
    peer.load_state_dict({name: tk.torch(handle) for name, handle in weights.items()})
    peer.double()
    ours = tk.require_grad(tk.tensor(x))
    theirs = x.double().requires_grad_()
    y, expected = tk.forward(layer, ours), peer(theirs)
    case = f"{peer} on {list(x.shape)}"
    assert relative_error(tk.torch(y), expected) < 1e-5, case
    dy = torch.randn(expected.shape)
    tk.backward(tk.sum(tk.mul(y, tk.tensor(dy))))
    expected.backward(dy.double())
    assert relative_error(tk.torch(tk.grad(ours)), theirs.grad) < 1e-5, case
    for name, parameter in peer.named_parameters():
        assert relative_error(tk.torch(tk.grad(weights[name])), parameter.grad) < 2e-5, case


def random_convolution(rng, axes, transposed):
    """Returns PyTorch's arguments, and an input that fits them."""

    def each(low, high):
        return [rng.randint(low, high) for _ in range(axes)]

    groups = rng.choice([1, 1, 2, 3, 8, 19])
    inputs, outputs = (groups * rng.choice([1, 1, 2, 5, 16]) for _ in range(2))
    kernel, stride, dilation = each(1, 5), each(1, 4), each(1, 3)
    options = {"stride": stride, "padding": each(0, 3), "dilation": dilation, "groups": groups}
    size = [(k - 1) * d + rng.randint(1, 9) for k, d in zip(kernel, dilation, strict=True)]
    if transposed:
        size = each(7, 10)
        limits = map(max, stride, dilation)
        options["output_padding"] = [rng.randrange(limit) for limit in limits]
    return inputs, outputs, kernel, options, torch.randn(rng.randint(1, 3), inputs, *size)


@pytest.mark.parametrize(
    ("name", "peer"),
    [
        ("conv1d", nn.Conv1d),
        ("conv2d", nn.Conv2d),
        ("conv_transpose1d", nn.ConvTranspose1d),
        ("conv_transpose2d", nn.ConvTranspose2d),
    ],
)
def test_convolution(tk, name, peer):
    rng = random.Random(name)
    axes = int(name[-2])
    for case in range(CASES):
        inputs, outputs, kernel, options, x = random_convolution(rng, axes, "transpose" in name)
        desc = {
            key: value if key == "groups" else value[0] if axes == 1 else paddings(value)
            for key, value in (options | {"kernel": kernel}).items()
        }
        no_bias = case % 3 == 0
        layer = getattr(tk, f"{name}_layer")(
            inputs=inputs, outputs=outputs, no_bias=no_bias, **desc
        )
        compare(tk, layer, peer(inputs, outputs, kernel, bias=not no_bias, **options), x)


def test_convolutions_start_as_in_pytorch(tk):
    desc = {"inputs": 600, "outputs": 900, "groups": 3}
    for layer, peer in [
        (tk.conv1d_layer(**desc), nn.Conv1d(600, 900, 3, groups=3)),
        (tk.conv2d_layer(**desc), nn.Conv2d(600, 900, 3, groups=3)),
        (tk.conv_transpose1d_layer(**desc), nn.ConvTranspose1d(600, 900, 3, groups=3)),
        (tk.conv_transpose2d_layer(**desc), nn.ConvTranspose2d(600, 900, 3, groups=3)),
    ]:
        for name, (handle, _) in tk.weights(layer).items():
            bound = peer.state_dict()[name].abs().max().item()
            assert tk.torch(handle).abs().max().item() == pytest.approx(bound, rel=0.02)


def random_images(rng, smallest=1):
    """Whole values, so that maxima tie."""
    size = [rng.randint(smallest, 15) for _ in range(2)]
    return torch.randint(1, 9, (rng.randint(1, 3), rng.choice([1, 3, 8, 21, 32]), *size)).float()


def test_pooling(tk):
    rng = random.Random(0)
    for case in range(CASES):
        x = random_images(rng, 5)
        kernel, stride = ([rng.randint(1, 4) for _ in range(2)] for _ in range(2))
        padding = [rng.randint(0, k // 2) for k in kernel]
        desc = {"kernel": kernel, "stride": stride, "padding": paddings(padding)}
        compare(tk, tk.max_pool2d_layer(**desc), nn.MaxPool2d(kernel, stride, padding), x)
        peer = nn.AvgPool2d(kernel, stride, padding, count_include_pad=case % 2 == 0)
        compare(tk, tk.avg_pool2d_layer(exclude_padding=case % 2 == 1, **desc), peer, x)


def test_adaptive_pooling(tk):
    rng = random.Random(0)
    for _ in range(CASES):
        x, size = random_images(rng), (rng.randint(1, 12), rng.randint(1, 12))
        compare(tk, tk.adaptive_max_pool2d_layer(size=size), nn.AdaptiveMaxPool2d(size), x)
        compare(tk, tk.adaptive_avg_pool2d_layer(size=size), nn.AdaptiveAvgPool2d(size), x)


@pytest.mark.parametrize(
    ("mode", "align"), [("nearest", None), ("bilinear", False), ("bilinear", True)]
)
def test_upsampling(tk, mode, align):
    rng = random.Random(0)
    desc = {"mode": getattr(lib, f"TK_UPSAMPLE_{mode.upper()}"), "align_corners": bool(align)}
    for _ in range(CASES):
        x = random_images(rng)
        size, scale = ((rng.randint(1, most), rng.randint(1, most)) for most in (40, 5))
        peer = nn.Upsample(size, None, mode, align)
        compare(tk, tk.upsample2d_layer(size=size, **desc), peer, x)
        peer = nn.Upsample(None, scale, mode, align)
        compare(tk, tk.upsample2d_layer(scale=scale, **desc), peer, x)


@pytest.mark.parametrize("mean", [0, 1e5])
def test_group_norm(tk, mean):
    rng = random.Random(0)
    for _ in range(CASES):
        groups = rng.choice([1, 2, 7, 32])
        channels = groups * rng.randint(4, 6)
        size = [rng.randint(1, 12) for _ in range(rng.randint(0, 3))]
        x = torch.randn(rng.randint(2, 4), channels, *size) + mean
        layer = tk.group_norm_layer(groups=groups, channels=channels, epsilon=1e-3)
        compare(tk, layer, nn.GroupNorm(groups, channels, 1e-3), x)
