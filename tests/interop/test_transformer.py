"""Products, norms, attention and the transformer block against PyTorch, on seeded random shapes."""

import random

import pytest
import torch
import torch.nn.functional as F
from binding import ffi, lib, optional, relative_error
from torch import nn

seeds = pytest.mark.parametrize("seed", range(12))


def randn(*shape):
    return torch.randn(shape, requires_grad=True)


def assert_close(ours, theirs):
    assert ours.shape == theirs.shape
    assert (ours - theirs).norm() <= 2e-5 * theirs.norm() + 2e-6


def compare(tk, ours, theirs, *inputs):
    """Both functions give the same result, and the same gradient for each input."""
    handles = [tk.tensor(x) for x in inputs]
    our_result, their_result = ours(*handles), theirs(*inputs)
    assert_close(tk.torch(our_result), their_result)
    grad = torch.randn(their_result.shape)
    their_result.backward(grad)
    tk.backward(tk.sum(tk.mul(our_result, tk.tensor(grad))))
    for handle, x in zip(handles, inputs, strict=True):
        if x.requires_grad:
            assert_close(tk.torch(tk.grad(handle)), x.grad)


@seeds
def test_matmul(tk, seed):
    pick = random.Random(seed)
    batch = [pick.randint(1, 4) for _ in range(3)]
    m, n, k = (pick.randint(1, 70) for _ in range(3))

    def operand(rows, columns):
        axes = [pick.choice([1, size]) for size in batch[pick.randint(0, 3) :]]
        return randn(k) if pick.random() < 0.2 else randn(*axes, rows, columns)

    compare(tk, tk.matmul, torch.matmul, operand(m, k), operand(k, n))


@seeds
def test_linear_and_embedding(tk, seed):
    pick = random.Random(seed)
    rows, inputs, outputs = (pick.randint(2, 400) for _ in range(3))
    compare(tk, tk.linear, F.linear, randn(2, rows, inputs), randn(outputs, inputs), randn(outputs))
    compare(
        tk,
        lambda ids, table: tk.embedding(ids, table, padding_id=optional(1)),
        lambda ids, table: F.embedding(ids, table, padding_idx=1),
        torch.randint(inputs, (3, rows)),
        randn(inputs, outputs),
    )


@seeds
def test_norms(tk, seed):
    pick = random.Random(seed)
    shape = [pick.randint(3, 30) for _ in range(pick.randint(2, 4))]
    width, channels = shape[-1], shape[1]
    compare(
        tk,
        lambda x, w, b: tk.layer_norm(x, weight=w, bias=b, epsilon=1e-3),
        lambda x, w, b: F.layer_norm(x, [width], w, b, 1e-3),
        *[randn(*shape), randn(width), randn(width)],
    )
    compare(
        tk,
        lambda x, w: tk.rms_norm(x, weight=w),
        lambda x, w: F.rms_norm(x, [width], w, 1e-5),
        *[randn(*shape), randn(width)],
    )
    compare(
        tk,
        lambda x, w, b: tk.batch_norm(x, weight=w, bias=b),
        lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True),
        *[randn(*shape), randn(channels), randn(channels)],
    )


def split_heads(x, heads):
    return x.unflatten(2, (heads, -1)).transpose(1, 2)


def rotary(x, base, offset=0):
    """Llama's rotation of x [B, heads, T, D]."""
    half = x.shape[3] // 2
    angles = (torch.arange(x.shape[2]) + offset)[:, None] / base ** (
        torch.arange(half).double() / half
    )
    pairs = torch.complex(x[..., :half].double(), x[..., half:].double()) * torch.exp(1j * angles)
    return torch.cat([pairs.real, pairs.imag], 3).float()


@seeds
def test_rotary(tk, seed):
    pick = random.Random(seed)
    heads, offset = pick.randint(1, 4), pick.randint(0, 5000)
    compare(
        tk,
        lambda x: tk.rotary(x, heads=heads, offset=offset),
        lambda x: rotary(split_heads(x, heads), 10000, offset).transpose(1, 2).flatten(2),
        randn(2, pick.randint(1, 300), heads * 2 * pick.randint(1, 33)),
    )


@pytest.mark.parametrize("seed", range(24))
def test_attention(tk, seed):
    pick = random.Random(seed)
    batch, key_heads, group = (pick.randint(1, 3) for _ in range(3))
    heads = key_heads * group
    queries, keys = pick.randint(1, 150), pick.randint(2, 250)
    width, value_width = pick.randint(1, 70), pick.randint(1, 70)
    causal, offset, scale = seed % 2 == 0, pick.choice([0, 7]), pick.choice([None, 0.3])
    mask = torch.rand(batch, keys) < pick.choice([0.6, 1])
    mask[0] &= seed % 3 != 0  # sometimes a whole sample is padding
    visible = torch.ones(queries, keys, dtype=torch.bool).tril(offset if causal else keys)

    def ours(q, k, v, bias):
        options = {"causal": causal, "query_offset": offset, "scale": scale or 0}
        return tk.attention(q, k, v, heads=heads, mask=tk.tensor(mask), bias=bias, **options)

    def theirs(q, k, v, bias):
        bias = bias.masked_fill(~(visible & mask[:, None, None]), -torch.inf)
        q, k, v = split_heads(q, heads), split_heads(k, key_heads), split_heads(v, key_heads)
        mixed = F.scaled_dot_product_attention(q, k, v, bias, scale=scale, enable_gqa=True)
        return mixed.transpose(1, 2).flatten(2)

    compare(
        tk,
        ours,
        theirs,
        randn(batch, queries, heads * width),
        randn(batch, keys, key_heads * width),
        randn(batch, keys, key_heads * value_width),
        randn(*(pick.choice([1, size]) for size in (batch, heads, queries)), keys),
    )


def run_block(tk, block, **fields):
    batch, outputs = ffi.new("tk_batch *"), ffi.new("tk_batch *")
    for name, x in fields.items():
        tk.put(batch, name, x)
    tk.forward_batch(block, batch, outputs)
    return tk.get(outputs, "output")


def copy_layers(tk, block, layers):
    for name, (weight, bias) in layers.items():
        nn.init.normal_(weight, std=0.3)
        tk.assign(tk.weight(block, f"{name}.weight"), tk.tensor(weight.detach()))
        tk.assign(tk.weight(block, f"{name}.bias"), tk.tensor(bias.detach()))


def attention_layers(name, attention):
    parts = zip(
        attention.in_proj_weight.detach().chunk(3), attention.in_proj_bias.chunk(3), strict=True
    )
    layers = dict(zip([f"{name}.query", f"{name}.key", f"{name}.value"], parts, strict=True))
    return layers | {f"{name}.output": tuple(attention.out_proj.parameters())}


@pytest.mark.parametrize("post_norm", [False, True])
def test_block_is_pytorchs_decoder_layer(tk, post_norm):
    theirs = nn.TransformerDecoderLayer(
        12, 3, 20, 0, "gelu", batch_first=True, norm_first=not post_norm
    )
    options = {"post_norm": post_norm, "causal": True, "cross_attention": True}
    ours = tk.transformer_block(
        width=12, heads=3, hidden=20, activation=lib.TK_ACTIVATION_GELU, **options
    )
    names = ["mlp.up", "mlp.down", "attention_norm", "cross_attention_norm", "mlp_norm"]
    layers = [theirs.linear1, theirs.linear2, theirs.norm1, theirs.norm2, theirs.norm3]
    copy_layers(tk, ours, {n: tuple(p.parameters()) for n, p in zip(names, layers, strict=True)})
    copy_layers(tk, ours, attention_layers("attention", theirs.self_attn))
    copy_layers(tk, ours, attention_layers("cross_attention", theirs.multihead_attn))
    mask = torch.tensor([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
    memory_mask = torch.tensor([[1, 0, 1], [1, 1, 1]])
    masks = {"mask": tk.tensor(mask), "memory_mask": tk.tensor(memory_mask)}
    future = torch.ones(5, 5, dtype=torch.bool).triu(1)
    compare(
        tk,
        lambda x, memory: run_block(tk, ours, input=x, memory=memory, **masks),
        lambda x, memory: theirs(x, memory, future, None, mask == 0, memory_mask == 0),
        *[randn(2, 5, 12), randn(2, 3, 12)],
    )


def test_block_in_llamas_style(tk):
    options = {"gated": True, "rms_norm": True, "no_bias": True, "causal": True, "rotary_base": 500}
    ours = tk.transformer_block(
        width=24, heads=4, key_heads=2, activation=lib.TK_ACTIVATION_SILU, **options
    )
    handles = {name: handle for name, (handle, _) in tk.weights(ours).items()}
    w = {name.removesuffix(".weight"): tk.torch(h).requires_grad_() for name, h in handles.items()}

    def theirs(x):
        h = F.rms_norm(x, [24], w["attention_norm"], 1e-5)
        q = rotary(split_heads(F.linear(h, w["attention.query"]), 4), 500)
        k = rotary(split_heads(F.linear(h, w["attention.key"]), 2), 500)
        v = split_heads(F.linear(h, w["attention.value"]), 2)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + F.linear(mixed.transpose(1, 2).flatten(2), w["attention.output"])
        h = F.rms_norm(x, [24], w["mlp_norm"], 1e-5)
        h = F.silu(F.linear(h, w["mlp.gate"])) * F.linear(h, w["mlp.up"])
        return x + F.linear(h, w["mlp.down"])

    compare(tk, lambda x: tk.forward(ours, x), theirs, randn(2, 9, 24))
    for handle, weight in zip(handles.values(), w.values(), strict=True):
        assert relative_error(tk.torch(tk.grad(handle)), weight.grad) < 1e-5
