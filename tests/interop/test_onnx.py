"""Exports pass onnx.checker, and onnxruntime gives our outputs at other sizes than the sample's."""

import os
import random

import numpy as np
import pytest
import torch
from binding import NONE, ffi, lib, optional, shape

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnx
import onnxruntime

onnxruntime.disable_telemetry_events()
onnxruntime.set_default_logger_severity(4)
END = 2**63 - 1


@pytest.fixture(params=range(int(os.environ.get("ONNX_SEEDS", "6"))))
def pick(request, tk):
    torch.manual_seed(request.param)
    return random.Random(request.param)


def text(tk, value):
    tk.lent.append(ffi.new("char[]", value.encode()))
    return tk.lent[-1]


def dims(tk, x):
    found = tk.shape_of(x)
    return list(found.dims)[: found.rank]


def fields(batch):
    return {ffi.string(batch.names[i]).decode(): batch.tensors[i] for i in range(batch.count)}


def batch_of(tk, inputs):
    batch = ffi.new("tk_batch *")
    for name, x in (inputs if isinstance(inputs, dict) else {"input": inputs}).items():
        tk.put(batch, name, tk.tensor(x))
    return batch


def module_of(tk, function, **children):
    """A user's module. `function` takes the fields, and gives a tensor, a list or a dict."""

    @ffi.callback("void(tk_context *, tk_module *, const tk_batch *, tk_batch *)")
    def forward(_tk, _self, batch, outputs):
        try:
            results = function(*fields(batch).values())
            if isinstance(results, list):
                results = {f"output{i}": y for i, y in enumerate(results)}
            for name, y in (results if isinstance(results, dict) else {"output": results}).items():
                tk.put(outputs, name, y)
        except RuntimeError as error:
            lib.tk_fail(tk.handle, b"%s", text(tk, str(error)))

    tk.lent.append(forward)
    module = tk.module_create(forward_batch=forward)
    for name, child in children.items():
        tk.add_child(module, name, child)
    return module


def export(tk, model, sample, axes=(), **desc):
    axes = [[text(tk, field), axis, text(tk, name)] for field, axis, name in axes]
    batch = batch_of(tk, sample)
    buffer = ffi.new("char[]", 1 << 21)
    size = tk.export_onnx_to_memory(model, batch, buffer, len(buffer), axes=axes, **desc)
    exported = onnx.load_from_string(ffi.buffer(buffer, size)[:])
    onnx.checker.check_model(exported, full_check=True)
    return exported


def runner(exported):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        exported.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )

    def run(inputs):
        inputs = inputs if isinstance(inputs, dict) else {"input": inputs}
        return session.run(None, {x.name: inputs[x.name].numpy() for x in session.get_inputs()})

    return run


def check(tk, model, make, sample=(4,), sizes=((1,), (5,), (11,)), **desc):
    """`make` gives inputs from the sizes of the dynamic axes. `model` may be a function."""
    model = model if isinstance(model, ffi.CData) else module_of(tk, model)
    exported = export(tk, model, make(*sample), **desc)
    run = runner(exported)
    tk.set_training(model, False)
    for size in sizes:
        inputs = make(*size)
        outputs = ffi.new("tk_batch *")
        tk.forward_batch(model, batch_of(tk, inputs), outputs)
        for (name, ours), theirs in zip(fields(outputs).items(), run(inputs), strict=True):
            ours = tk.torch(ours).numpy()
            assert theirs.shape == ours.shape, name
            assert theirs.dtype == (np.float32 if ours.dtype == np.float32 else np.int64)
            np.testing.assert_allclose(theirs, ours, 0, 1e-4, equal_nan=False, err_msg=name)
    return exported


def check_lengths(tk, model, make, names=("input",), sizes=((1, 3), (5, 9), (2, 31))):
    axes = [(name, 1, "length") for name in names]
    return check(tk, model, make, sample=(4, 12), sizes=sizes, axes=axes)


def floats(*sizes):
    return lambda n: torch.randn(n, *sizes)


def weights(tk, *sizes):
    return tk.tensor(torch.randn(sizes) / 2)


def maybe(pick, x):
    return x if pick.random() < 0.6 else NONE


def concat(tk, parts, axis):
    return tk.concat(ffi.new("tk_tensor[]", parts), len(parts), axis)


def declared(values):
    return {
        x.name: [size.dim_param or size.dim_value for size in x.type.tensor_type.shape.dim]
        for x in values
    }


def test_elementwise_ops(tk, pick):
    sizes = [pick.randint(1, 4) for _ in range(pick.randint(0, 4))]
    other = [pick.choice([1, size]) for size in sizes]
    bounds = {key: optional(v) for key, v in (("min", -0.5), ("max", 0.7)) if pick.random() < 0.7}
    slope, exponent = pick.uniform(-1, 2), pick.uniform(-2, 2)
    activations = ("relu", "relu6", "sigmoid", "tanh", "gelu", "gelu_tanh", "silu")

    def forward(a, b, positive, i, j):
        return [
            concat(tk, [op(a, b) for op in (tk.add, tk.sub, tk.mul, tk.maximum, tk.minimum)], 0),
            tk.cast(tk.abs(a), lib.TK_DTYPE_I32),
            tk.cast(i, lib.TK_DTYPE_F32),
            tk.div(b, positive),
            *(op(positive) for op in (tk.exp, tk.log, tk.sqrt)),
            tk.pow(positive, exponent),
            tk.pow(a, 3),
            tk.leaky_relu(a, slope),
            tk.clamp(a, **bounds),
            tk.where(j, a, b),
            concat(tk, [getattr(tk, name)(tk.scale(a, 5)) for name in activations], 0),
            concat(tk, [tk.compare(a, how, tk.relu(a)) for how in range(6)], 0),
            concat(tk, [tk.compare(i, how, j) for how in range(6)], -1),
            tk.dropout(tk.detach(a), 0),
        ]

    def make(n):
        a, b = torch.randn(n, *sizes), torch.randn(n, *other)
        return {"a": a, "b": b, "positive": a.abs() + 0.5, "i": a.long(), "j": b.round().long()}

    check(tk, forward, make)


def test_ops_along_axes(tk, pick):
    sizes = [pick.randint(2, 5) for _ in range(pick.randint(1, 4))]
    rank = 1 + len(sizes)
    axis = pick.randrange(-rank, rank)
    order = pick.sample(range(rank), rank)
    reduce = {"axes": shape(order[: pick.randint(0, rank)]), "keepdim": pick.random() < 0.5}
    cut = (pick.randint(-3, 1), pick.choice([-1, 2, 7, END]), pick.choice([1, 2, 3, END]))
    border = (pick.randint(0, 2), pick.randint(0, 2), pick.randint(-3, 3))
    inner = pick.randint(1, rank - 1)

    def forward(x, ids, picks):
        return [
            *(op(x, axis) for op in (tk.softmax, tk.log_softmax, tk.argmax)),
            *(op(x, **reduce) for op in (tk.sum, tk.mean, tk.max)),
            *(tk.slice(y, axis, *cut) for y in (x, ids)),
            *(tk.pad(y, axis, *border) for y in (x, ids)),
            *(tk.gather(y, inner, picks) for y in (x, ids)),
            tk.permute(x, shape(order)),
            tk.reshape(ids, shape([sizes[0], -1])),
            concat(tk, [x, tk.relu(x), x], axis),
            concat(tk, [ids], axis),
        ]

    def make(n):
        x = torch.randn(n, *sizes) / 4
        picks = torch.randint(sizes[inner - 1], (n, *(size - 1 for size in sizes)))
        return {"x": x, "ids": (x * 9).long(), "picks": picks}

    check(tk, forward, make)


def test_products(tk, pick):
    m, k, n = (pick.randint(1, 9) for _ in range(3))
    flips = {"transpose_a": pick.random() < 0.5, "transpose_b": pick.random() < 0.5}
    right = weights(tk, 2, *((n, k) if flips["transpose_b"] else (k, n)))
    table, vector, bias = weights(tk, n, k), weights(tk, k), maybe(pick, weights(tk, n))

    def forward(left, rows, ids):
        return [
            tk.matmul(left, right, **flips),
            tk.matmul(rows, vector, transpose_b=True),
            tk.matmul(vector, rows, transpose_a=True, transpose_b=True),
            tk.matmul(rows, rows, transpose_b=True),
            tk.linear(rows, table, bias),
            tk.linear(tk.embedding(ids, table), table, bias),
            tk.linear(tk.sum(rows, axes=shape([0])), table, bias),
        ]

    def make(rows):
        left = torch.randn(rows, 1, *((k, m) if flips["transpose_a"] else (m, k)))
        return {"left": left, "rows": torch.randn(rows, k), "ids": torch.randint(n, (rows, 3))}

    check(tk, forward, make)


def test_norms(tk, pick):
    sizes = [12, *(pick.randint(3, 5) for _ in range(pick.randint(0, 3)))]
    epsilon, groups = pick.choice([0, 0.1]), pick.choice([0, 2, 3])
    channels = {key: maybe(pick, weights(tk, 12)) for key in ("weight", "bias")}
    rows = {key: maybe(pick, weights(tk, sizes[-1])) for key in ("weight", "bias")}
    running = {"running_mean": weights(tk, 12), "running_var": tk.exp(weights(tk, 12))}

    def forward(x):
        return [
            tk.batch_norm(x, eval=True, epsilon=epsilon, **channels, **running),
            tk.group_norm(x, groups=groups, epsilon=epsilon, **channels),
            tk.layer_norm(x, epsilon=epsilon, **rows),
            tk.rms_norm(x, epsilon=epsilon, **rows),
        ]

    check(tk, forward, floats(*sizes))


@pytest.mark.parametrize("name", ["conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d"])
def test_convolutions(tk, pick, name):
    def setting(low, high):
        """A pair's zero would repeat the height, so it is given as TK_NO_PADDING."""
        values = [pick.randint(low, high), pick.randint(low, high)]
        return [value or -1 for value in values] if "2d" in name else values[0]

    desc = {"kernel": setting(1, 3), "stride": setting(1, 3), "dilation": setting(1, 2)}
    if "transpose" in name and pick.random() < 0.6:
        desc.update(stride=setting(2, 3), output_padding=setting(0, 1))
    desc.update(padding=setting(0, 2), groups=pick.choice([1, 2, 4]), no_bias=pick.random() < 0.3)
    layer = getattr(tk, f"{name}_layer")(inputs=4, outputs=8, **desc)
    check(tk, layer, floats(4, 7, 9) if "2d" in name else floats(4, 9))


def test_pooling_and_upsampling(tk, pick):
    def pair(low, high):
        return [pick.randint(low, high), pick.randint(low, high)]

    kernel = pair(1, 4)
    padding = [pick.randint(0, size // 2) or -1 for size in kernel]
    window = {"kernel": kernel, "stride": pair(1, 3), "padding": padding}
    layers = [
        tk.max_pool2d_layer(**window),
        *(tk.avg_pool2d_layer(exclude_padding=flag, **window) for flag in (False, True)),
        *(tk.adaptive_max_pool2d_layer(size=size) for size in ([1], pair(1, 12))),
        *(tk.adaptive_avg_pool2d_layer(size=size) for size in ([1], pair(1, 12))),
        tk.global_avg_pool_layer(),
        *(
            tk.upsample2d_layer(mode=mode, align_corners=corners, **size)
            for mode, corners in ((0, False), (1, False), (1, True))
            for size in ({"scale": pair(1, 3)}, {"size": pair(1, 20)})
        ),
    ]
    check(tk, lambda x: [tk.forward(layer, x) for layer in layers], floats(3, *pair(4, 11)))


@pytest.mark.parametrize("extras", ["", "mask", "bias", "mask bias"])
def test_attention(tk, pick, extras):
    key_heads, group, width, value_width = (pick.randint(1, 3) for _ in range(4))
    heads, queries, keys = key_heads * group, pick.randint(1, 6), pick.randint(1, 6)
    bias_shape = [pick.choice([1, heads]), pick.choice([1, queries]), keys]
    desc = {"causal": pick.random() < 0.5, "query_offset": pick.randint(0, 2)}
    desc.update(heads=heads, scale=pick.choice([0, 1]))

    def forward(query, key, value, mask, bias):
        given = {name: x for name, x in (("mask", mask), ("bias", bias)) if name in extras}
        return tk.attention(query, key, value, **desc, **given)

    def make(n):
        mask, bias = torch.randint(3, (n, keys)), torch.randn(n, *bias_shape)
        mask[1:2] = 0
        bias[2:3, :, 0] = -torch.inf
        return {
            "query": torch.randn(n, queries, heads * width),
            "key": torch.randn(n, keys, key_heads * width),
            "value": torch.randn(n, keys, key_heads * value_width),
            "mask": mask,
            "bias": bias,
        }

    check(tk, forward, make)


def test_rotary(tk, pick):
    heads, half = pick.randint(1, 3), pick.randint(1, 8)
    desc = {"heads": heads, "base": pick.choice([0, 500]), "offset": pick.choice([0, 3, 100000])}
    check_lengths(tk, lambda x: tk.rotary(x, **desc), lambda *n: torch.randn(*n, 2 * half * heads))


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_recurrent_layers(tk, pick, kind):
    layers, directions, hidden = pick.randint(1, 3), pick.randint(1, 2), pick.randint(1, 6)
    desc = {"layers": layers, "bidirectional": directions == 2, "no_bias": pick.random() < 0.3}
    layer = getattr(tk, f"{kind}_layer")(inputs=3, hidden=hidden, dropout=0.5, **desc)
    names = ["hidden", "cell"] if kind == "lstm" else ["hidden"]
    check_lengths(tk, layer, lambda *n: torch.randn(*n, 3))
    has_lengths, has_state = pick.random() < 0.7, pick.random() < 0.7

    def forward(x, lengths, *states):
        state = ffi.new("tk_recurrent_state *", list(states) if has_state else [])
        y = tk.forward_recurrent(layer, x, lengths if has_lengths else NONE, state)
        return {"output": y, **{name: getattr(state, name) for name in names}}

    def make(n):
        states = {name: torch.randn(layers * directions, n, hidden) for name in names}
        return {"input": torch.randn(n, 5, 3), "lengths": torch.arange(n) % 6, **states}

    axes = [(name, 1, "batch") for name in names]
    check(tk, module_of(tk, forward, rnn=layer), make, axes=axes)


@pytest.mark.parametrize("reduction", range(3))
def test_losses(tk, pick, reduction):
    sizes = [3, 2][: pick.randint(1, 2)]
    entropy = {"class_weights": maybe(pick, tk.exp(weights(tk, 3))), "reduction": reduction}
    entropy.update(label_smoothing=pick.choice([0, 0.2]))
    pos_weight, delta = maybe(pick, tk.exp(weights(tk, sizes[-1]))), pick.choice([0, 0.3])

    def forward(x, target, labels):
        return [
            tk.mse_loss(x, target, reduction),
            tk.l1_loss(x, target, reduction),
            tk.huber_loss(x, target, reduction=reduction, delta=delta),
            tk.binary_cross_entropy(x, target, reduction=reduction, pos_weight=pos_weight),
            tk.cross_entropy(x, target, **entropy),
            tk.cross_entropy(x, labels, **entropy),
        ]

    def make(n):
        labels = torch.randint(3, (n, *sizes[1:]))
        labels[1:2] = -100
        return {"x": torch.randn(n, *sizes), "target": torch.rand(n, *sizes), "labels": labels}

    check(tk, forward, make)


def layer_stack(tk):
    layers = [
        tk.group_norm_layer(groups=3, channels=3),
        *(tk.activation_layer(activation) for activation in (7, 5, 4, 3, 2, 6)),
        tk.dropout_layer(0.5),
        tk.layer_norm_layer(width=12),
        tk.flatten_layer(),
        tk.rms_norm_layer(width=360),
        tk.softmax_layer(-1),
    ]
    return tk.sequential(layers, len(layers))


MODELS = {
    "mlp": lambda tk: tk.mlp(inputs=360, hidden=[16, 8], outputs=3, dropout=0.5),
    "cnn": lambda tk: tk.cnn(image=shape([3, 10, 12]), channels=[4, 8], outputs=3, dropout=0.5),
    "simple_model": lambda tk: tk.simple_model(features=3),
    "simple_conv_model": lambda tk: tk.simple_conv_model(),
    "resnet18": lambda tk: tk.resnet(width=4, outputs=5),
    "resnet50": lambda tk: tk.resnet(depth=50, width=2, outputs=5),
    "layers": layer_stack,
}


@pytest.mark.parametrize("name", MODELS)
def test_models(tk, name):
    model = MODELS[name](tk)
    tk.forward(model, tk.tensor(torch.randn(8, 3, 10, 12) + 1))  # moves the running statistics
    exported = check(tk, model, floats(3, 10, 12))
    assert declared(exported.graph.input) == {"input": ["batch", 3, 10, 12]}
    assert declared(exported.graph.output)["output"][0] == "batch"
    stored = {x.name: onnx.numpy_helper.to_array(x) for x in exported.graph.initializer}
    for key, (weight, _) in tk.weights(model).items():
        if not key.endswith("num_batches_tracked"):
            assert np.array_equal(stored[key], tk.torch(weight).numpy())


def test_gpt_takes_any_length_up_to_its_positions(tk):
    model = tk.gpt(vocabulary=50, positions=32, layers=2, width=16, heads=2, dropout=0.1)
    exported = check_lengths(tk, model, lambda *n: torch.randint(50, n))
    assert declared(exported.graph.output) == {"output": ["batch", "length", 50]}
    assert [x.name for x in exported.graph.initializer if x.dims == [50, 16]] == ["token.weight"]


def test_transformer_blocks(tk, pick):
    flags = ("gated", "rms_norm", "post_norm", "no_bias", "causal", "cross_attention")
    desc = {flag: pick.random() < 0.5 for flag in flags}
    desc.update(key_heads=pick.choice([1, 2, 4]), rotary_base=pick.choice([0, 1000]))
    block = tk.transformer_block(width=16, heads=4, activation=pick.randrange(8), **desc)

    def make(n, length, memory):
        return {
            "input": torch.randn(n, length, 16),
            "mask": torch.randint(2, (n, length)),
            "bias": torch.randn(1, 4, length, length),
            "memory": torch.randn(n, memory, 16),
            "memory_mask": torch.randint(2, (n, memory)),
        }

    axes = [("input", 1, "t"), ("mask", 1, "t"), ("bias", 2, "t"), ("bias", 3, "t")]
    axes += [("memory", 1, "s"), ("memory_mask", 1, "s")]
    check(tk, block, make, sample=(2, 9, 9), sizes=[(1, 1, 20), (5, 17, 2)], axes=axes)


def test_images_of_any_size(tk):
    def make(n, height, width):
        return torch.randn(n, 3, height, width)

    resnet = tk.resnet(width=2, outputs=5)

    def forward(x):
        smaller = tk.max_pool2d(x)
        restored = tk.upsample2d(smaller, size=dims(tk, x)[2:], mode=1)
        return [tk.forward(resnet, x), restored, tk.upsample2d(smaller), tk.adaptive_avg_pool2d(x)]

    model = module_of(tk, forward, resnet=resnet)
    axes = [("input", 2, "height"), ("input", 3, "width")]
    check(tk, model, make, sample=(1, 12, 12), sizes=[(2, 5, 41), (1, 37, 6)], axes=axes)
    for layer in (tk.adaptive_max_pool2d_layer(size=[2]), tk.upsample2d_layer(size=[7])):
        with pytest.raises(RuntimeError, match=r"axis 2 of tk_\w+2d changes"):
            export(tk, layer, make(1, 12, 12), axes)


@pytest.mark.parametrize("rows", [1, 2, 6, 13])
def test_sizes_and_constants_follow_the_batch(tk, rows):
    token = weights(tk, 1, 1, 6)

    def forward(x):
        n = dims(tk, x)[0]
        return [
            tk.reshape(x, shape([2 * n, 3, 2])),
            tk.reshape(tk.matmul(x, tk.reshape(x, shape([n, 1, 6, 2]))), shape([n, 2 * n, 2])),
            tk.slice(x, 0, n - 1, n, 1),
            tk.slice(x, 0, 0, n // 2, 1),
            tk.reshape(tk.slice(x, 0, 1, n, 1), shape([n - 1, 12])),
            tk.pad(x, 0, n, 2 * n + 1, 7),
            concat(tk, [tk.add(tk.full(shape([n, 1, 6]), 0), token), x], 1),
            tk.exp(tk.full(shape([n, n]), 2)),
            tk.tensor(torch.tensor([[1.5, -2, 4]]).repeat(n, 1)),
            tk.tensor(3 * torch.arange(n) + 1),
            x,
            token,
        ]

    check(tk, forward, floats(2, 6), sample=(rows,), sizes=[(1,), (4,), (9,), (20,)])


def test_sizes_and_constants_follow_a_length(tk):
    conv = tk.conv1d_layer(inputs=4, outputs=6, kernel=3, stride=2)

    def forward(x):
        n, length, _ = dims(tk, x)
        frames = tk.forward(conv, tk.permute(x, shape([0, 2, 1])))
        count = dims(tk, frames)[2]
        return [
            tk.reshape(frames, shape([n, 2, 3, count])),
            tk.reshape(tk.reshape(x, shape([n * length, 4])), shape([n, length, 2, 2])),
            tk.reshape(tk.slice(x, 1, 0, length // 2 * 2, 1), shape([n, length // 2, 8])),
            tk.tensor(torch.arange(2.0, count + 2).expand(n, count)),
            tk.full(shape([n * length]), 1),
            tk.attention(tk.slice(x, 1, -1, END, 1), x, x, causal=True, query_offset=length - 2),
            tk.rotary(x, offset=length),
        ]

    model = module_of(tk, forward, conv=conv)
    exported = check_lengths(tk, model, lambda *n: torch.randn(*n, 4))
    assert declared(exported.graph.output)["output0"] == ["batch", 2, 3, "output0_axis_3"]


def test_a_table_reaches_as_far_as_the_sample(tk):
    def forward(x):
        steps = torch.arange(dims(tk, x)[1])
        return tk.matmul(x, tk.tensor((steps[:, None] - steps).abs().log1p()))

    exported = check_lengths(tk, forward, torch.randn, sizes=[(1, 1), (9, 5), (2, 12)])
    with pytest.raises(Exception, match="out of data bounds"):
        runner(exported)(torch.randn(2, 13))


def test_names_ties_and_choices(tk, tmp_path):
    layers = {name: tk.linear_layer(inputs=3, outputs=3) for name in ("één", "b")}

    def forward(state, _unused):
        y = tk.forward(layers["b"], tk.forward(layers["één"], state))
        return {"extra": tk.exp(y), "state": y, ".7": tk.relu(y)}

    model = module_of(tk, forward, **layers)
    tk.tie_weights(model, "b.weight", "één.weight")
    sample = {"state": torch.randn(2, 3), "target": torch.randn(2)}
    graph = export(tk, model, sample, outputs=".7, state", fixed_batch=True).graph
    assert declared(graph.input) == {"state": [2, 3]}
    assert list(declared(graph.output)) == [".7_1", "state_1"]
    assert [x.name for x in graph.initializer] == ["één.weight", "één.bias", "b.bias"]
    assert "Exp" not in {node.op_type for node in graph.node}
    tk.export_onnx(model, batch_of(tk, sample), tmp_path / "new" / "model.onnx")
    assert onnx.load(tmp_path / "new" / "model.onnx") == export(tk, model, sample)


def test_numbers_from_elsewhere_are_not_frozen(tk):
    model = module_of(tk, lambda x: tk.add(x, tk.tensor(torch.randn(3))))
    for fixed in (False, True):
        with pytest.raises(RuntimeError, match="a constant of tk_add"):
            export(tk, model, torch.randn(4, 3), fixed_batch=fixed)


REFUSED = {
    "a setting of tk_scale": lambda tk, x, n: tk.scale(x, 1 / n),
    "a constant of tk_mul": lambda tk, x, n: tk.mul(x, tk.full(shape([]), n)),
    "a constant of tk_add": lambda tk, x, n: tk.add(x, tk.tensor(torch.arange(n)[:, None] ** 0.5)),
    "a constant of an output": lambda tk, x, n: tk.tensor(torch.eye(n)),
    "a size of tk_slice": lambda tk, x, n: tk.slice(x, 0, 0, min(n, 2), 1),
    "from tk_relu on.*batch = 1": lambda tk, x, n: tk.relu(x) if n > 1 else x,
    "tk_reshape.*batch = 1; fixed_batch": lambda tk, x, n: tk.reshape(x, shape([4, 3])),
}


@pytest.mark.parametrize("words", REFUSED)
def test_what_cannot_follow_the_batch_needs_a_fixed_one(tk, words):
    model = module_of(tk, lambda x: REFUSED[words](tk, x, dims(tk, x)[0]))
    with pytest.raises(RuntimeError, match=words):
        export(tk, model, torch.randn(4, 3))
    check(tk, model, floats(3), sizes=[(4,)], fixed_batch=True)
