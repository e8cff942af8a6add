"""Every built-in layer and model trades weights with its twin in torch.nn, in both directions."""

import json
import shutil
import subprocess

import pytest
import torch
import torch.nn.functional as F
from binding import BUILD, ROOT, ffi, lib, optional, relative_error, shape
from safetensors.torch import load_file, load_model, save_file
from torch import nn


def named(forward, **children):
    module = nn.ModuleDict(children)
    module.forward = lambda x: forward(module, x)
    return module


def global_pool():
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())


def block(width, heads, hidden, activation, causal):
    def attend(m, x):
        parts = (m[name](x).unflatten(2, (heads, -1)).transpose(1, 2) for name in names[:3])
        mixed = F.scaled_dot_product_attention(*parts, is_causal=causal)
        return m.output(mixed.transpose(1, 2).flatten(2))

    def forward(m, x):
        x = x + m.attention(m.attention_norm(x))
        return x + m.mlp(m.mlp_norm(x))

    names = ["query", "key", "value", "output"]
    return named(
        forward,
        attention_norm=nn.LayerNorm(width),
        attention=named(attend, **{name: nn.Linear(width, width) for name in names}),
        mlp_norm=nn.LayerNorm(width),
        mlp=named(
            lambda m, x: m.down(activation(m.up(x))),
            up=nn.Linear(width, hidden),
            down=nn.Linear(hidden, width),
        ),
    )


def gpt():
    def forward(m, ids):
        x = m.token(ids) + m.position(torch.arange(ids.shape[1]))
        return F.linear(m.norm(m.blocks(x)), m.token.weight)

    return named(
        forward,
        token=nn.Embedding(7, 8),
        position=nn.Embedding(6, 8),
        blocks=nn.Sequential(*(block(8, 2, 32, nn.GELU("tanh"), True) for _ in range(2))),
        norm=nn.LayerNorm(8),
    )


def residual_block(inputs, width, outputs, stride):
    plan = [(inputs, width, 3, stride), (width, width, 3, 1)]
    if outputs != width:
        plan = [(inputs, width, 1, 1), (width, width, 3, stride), (width, outputs, 1, 1)]
    parts = {}
    for i, (before, after, kernel, step) in enumerate(plan, 1):
        parts[f"conv{i}"] = nn.Conv2d(before, after, kernel, step, kernel // 2, bias=False)
        parts[f"bn{i}"] = nn.BatchNorm2d(after)
    if inputs != outputs or stride != 1:
        conv = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
        parts["downsample"] = nn.Sequential(conv, nn.BatchNorm2d(outputs))

    def forward(m, x):
        shortcut = m.downsample(x) if "downsample" in m else x
        for i in range(1, len(plan) + 1):
            x = m[f"bn{i}"](m[f"conv{i}"](x))
            x = F.relu(x + shortcut if i == len(plan) else x)
        return x

    return named(forward, **parts)


def resnet(counts, expansion):
    model = nn.Sequential()
    model.conv1, model.bn1 = nn.Conv2d(4, 2, 7, 2, 3, bias=False), nn.BatchNorm2d(2)
    model.relu, model.maxpool = nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    inputs = 2
    for number, count in enumerate(counts, 1):
        stage, width = nn.Sequential(), 2**number
        for i in range(count):
            stride = 2 if number > 1 and i == 0 else 1
            stage.append(residual_block(inputs, width, width * expansion, stride))
            inputs = width * expansion
        model.add_module(f"layer{number}", stage)
    model.avgpool, model.fc = global_pool(), nn.Linear(inputs, 3)
    return model


def sequence(tk, *layers):
    return tk.sequential(list(layers), len(layers))


IMAGES, STEPS, IDS = (3, 4, 8, 6), (3, 4, 6), None
CONV = {"inputs": 4, "outputs": 6, "groups": 2}
RNN = {"inputs": 6, "hidden": 5, "layers": 2}
ACTIVATIONS = {
    "RELU": nn.ReLU(),
    "SIGMOID": nn.Sigmoid(),
    "TANH": nn.Tanh(),
    "GELU": nn.GELU(),
    "GELU_TANH": nn.GELU("tanh"),
    "SILU": nn.SiLU(),
    "RELU6": nn.ReLU6(),
    "LEAKY_RELU": nn.LeakyReLU(),
}
# The constructor, its desc, the twin and the input's shape.
TWINS = [
    ("linear_layer", {"inputs": 6, "outputs": 2}, nn.Linear(6, 2), STEPS),
    ("conv1d_layer", CONV | {"dilation": 2}, nn.Conv1d(4, 6, 3, dilation=2, groups=2), STEPS),
    ("conv2d_layer", CONV | {"kernel": [3, 2]}, nn.Conv2d(4, 6, (3, 2), groups=2), IMAGES),
    (
        "conv2d_layer",
        {"inputs": 4, "outputs": 4, "groups": 4},
        nn.Conv2d(4, 4, 3, groups=4),
        IMAGES,
    ),
    (
        "conv_transpose1d_layer",
        CONV | {"stride": 2, "output_padding": 1},
        nn.ConvTranspose1d(4, 6, 3, 2, 0, 1, 2),
        STEPS,
    ),
    (
        "conv_transpose2d_layer",
        CONV | {"kernel": [2, 3], "stride": [2]},
        nn.ConvTranspose2d(4, 6, (2, 3), 2, groups=2),
        IMAGES,
    ),
    ("batch_norm_layer", {"channels": 4}, nn.BatchNorm1d(4), STEPS),
    ("batch_norm_layer", {"channels": 4}, nn.BatchNorm2d(4), IMAGES),
    ("group_norm_layer", {"groups": 2, "channels": 4}, nn.GroupNorm(2, 4), IMAGES),
    ("layer_norm_layer", {"width": 6}, nn.LayerNorm(6), STEPS),
    ("layer_norm_layer", {"width": 6, "no_bias": True}, nn.LayerNorm(6, bias=False), STEPS),
    ("rms_norm_layer", {"width": 6}, nn.RMSNorm(6, 1e-5), STEPS),
    (
        "embedding_layer",
        {"count": 7, "width": 3, "padding_id": optional(1)},
        nn.Embedding(7, 3, 1),
        IDS,
    ),
    *[
        (
            name,
            RNN | {"bidirectional": both, "no_bias": not bias},
            twin(6, 5, 2, bias, True, bidirectional=both),
            STEPS,
        )
        for name, twin in [("lstm_layer", nn.LSTM), ("gru_layer", nn.GRU)]
        for both, bias in [(False, True), (True, True), (True, False)]
    ],
    (
        "transformer_block",
        {"width": 6, "heads": 2, "hidden": 5},
        block(6, 2, 5, F.relu, False),
        STEPS,
    ),
    ("max_pool2d_layer", {}, nn.MaxPool2d(2), IMAGES),
    ("avg_pool2d_layer", {}, nn.AvgPool2d(2), IMAGES),
    ("adaptive_max_pool2d_layer", {"size": [3]}, nn.AdaptiveMaxPool2d(3), IMAGES),
    ("adaptive_avg_pool2d_layer", {"size": [3]}, nn.AdaptiveAvgPool2d(3), IMAGES),
    ("upsample2d_layer", {}, nn.Upsample(scale_factor=2), IMAGES),
    *[
        (
            "mlp",
            {
                "inputs": 6,
                "hidden": [5],
                "outputs": 2,
                "dropout": 0.1,
                "activation": getattr(lib, f"TK_ACTIVATION_{name}"),
            },
            nn.Sequential(nn.Linear(6, 5), twin, nn.Dropout(0.1), nn.Linear(5, 2)),
            (3, 6),
        )
        for name, twin in ACTIVATIONS.items()
    ],
    (
        "cnn",
        {"image": shape(IMAGES[1:]), "channels": [2], "hidden": 5, "outputs": 3, "dropout": 0.1},
        nn.Sequential(
            *[
                nn.Conv2d(4, 2, 3, padding=1, bias=False),
                nn.BatchNorm2d(2),
                nn.ReLU(),
                nn.MaxPool2d(2),
            ],
            *[nn.Flatten(), nn.Linear(24, 5), nn.ReLU(), nn.Dropout(0.1), nn.Linear(5, 3)],
        ),
        IMAGES,
    ),
    (
        "simple_model",
        {"features": 4},
        nn.Sequential(global_pool(), nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2), nn.Softmax(-1)),
        IMAGES,
    ),
    (
        "simple_conv_model",
        {"channels": 4},
        nn.Sequential(
            *[nn.Conv2d(4, 8, 3, 2, 1), nn.Conv2d(8, 4, 3, 2, 1), global_pool()],
            *[nn.Linear(4, 16), nn.Linear(16, 2)],
        ),
        IMAGES,
    ),
    ("resnet", {"channels": 4, "width": 2, "outputs": 3}, resnet([2, 2, 2, 2], 1), IMAGES),
    (
        "resnet",
        {"depth": 50, "channels": 4, "width": 2, "outputs": 3},
        resnet([3, 4, 6, 3], 4),
        IMAGES,
    ),
    ("gpt", {"vocabulary": 7, "positions": 6, "layers": 2, "width": 8, "heads": 2}, gpt(), IDS),
]


def assert_same_function(tk, ours, theirs, x):
    tk.set_training(ours, False)
    expected = theirs.eval()(x)
    expected = expected[0] if isinstance(expected, tuple) else expected
    assert relative_error(tk.torch(tk.forward(ours, tk.tensor(x))), expected) < 1e-5


def shaken(x):
    """Moves a weight off its initial value, so that ones and zeros cannot hide a mix-up."""
    return x + 0.1 * torch.rand(x.shape) if x.is_floating_point() else x + 3


@pytest.mark.parametrize("twin", TWINS, ids=[twin[0] for twin in TWINS])
def test_weights_go_both_ways(tk, tmp_path, twin):
    name, desc, theirs, size = twin
    ours = getattr(tk, name)(**desc)
    x = torch.randn(size) if size else torch.randint(7, (3, 5))
    path = tmp_path / "model.safetensors"
    for handle, _ in tk.weights(ours).values():
        tk.assign(handle, tk.tensor(shaken(tk.torch(handle))))
    tk.save_model(ours, tmp_path)
    theirs.load_state_dict(load_file(path), strict=True)
    assert list(tk.weights(ours)) == list(theirs.state_dict())
    assert_same_function(tk, ours, theirs, x)

    for dtype in [torch.float32, torch.float16, torch.bfloat16]:
        theirs.load_state_dict({key: shaken(w) for key, w in theirs.state_dict().items()})
        save_file(theirs.to(dtype).state_dict(), path)
        loaded = tk.load_model(tmp_path)
        assert_same_function(tk, loaded, theirs.float(), x)
        for key, (handle, _) in tk.weights(loaded).items():
            assert torch.equal(tk.torch(handle).double(), theirs.state_dict()[key].double())


def test_nested_sequences_with_a_tied_head(tk, tmp_path):
    inner = sequence(tk, tk.layer_norm_layer(width=3), tk.linear_layer(inputs=3, outputs=7))
    ours = sequence(tk, tk.embedding_layer(count=7, width=3), inner)
    tk.tie_weights(ours, "1.1.weight", "0.weight")
    label = ffi.new("char[]", 'q"\\\n\u00e9'.encode())
    tk.set_label_names(ours, {"count": 1, "items": ffi.new("char *[]", [label])})
    tk.save_model(ours, tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    assert config["labels"] == ['q"\\\n\u00e9']
    x = torch.randint(7, (3, 5))

    def twin():
        model = nn.Sequential(nn.Embedding(7, 3), nn.Sequential(nn.LayerNorm(3), nn.Linear(3, 7)))
        model[1][1].weight = model[0].weight
        return model

    theirs = twin()
    load_model(theirs, tmp_path / "model.safetensors", strict=True)
    assert_same_function(tk, ours, theirs, x)
    theirs = twin()
    weights = load_file(tmp_path / "model.safetensors")
    weights |= {name: weights[source] for name, source in config["tied"].items()}
    theirs.load_state_dict(weights, strict=True)
    assert_same_function(tk, ours, theirs, x)


def test_predict_runs_what_quickstart_saved(tmp_path):
    subprocess.run(
        [BUILD / "quickstart", "--output_dir", tmp_path], check=True, capture_output=True
    )

    def predict(text):
        command = [BUILD / "predict", "--model_name_or_path", tmp_path, "--shape", "10"]
        return subprocess.run(command, input=text, text=True, capture_output=True, check=False)

    rows = "\n".join(" ".join(map(str, row)) for row in (3 * torch.eye(10)).tolist())
    assert [int(line.split()[0]) for line in predict(rows).stdout.splitlines()] == list(range(10))
    assert "has 2 of 10 numbers" in predict("1 2").stderr
    assert predict("one").returncode == 1


def test_saving_and_loading_link_no_more_than_they_need(tmp_path):
    compiler = shutil.which("clang") or "cc"  # without optimising, clang takes a third of the time
    build = [compiler, "-ffunction-sections", "-fdata-sections", "-DTRAINKIT_IMPLEMENTATION", "-c"]
    subprocess.run([*build, "-xc", ROOT / "trainkit.h", "-o", tmp_path / "all.o"], check=True)

    def linked(entry, *objects):
        link = ["cc", "-nostartfiles", f"-Wl,--gc-sections,-e,{entry}", "all.o", "-lm", "-pthread"]
        subprocess.run([*link, *objects], cwd=tmp_path, check=True)
        return set(subprocess.check_output(["nm", "a.out"], cwd=tmp_path, text=True).split())

    probes = {"tk_resnet", "tk_linear_layer", "tk_csv_logger", "tk_idx_dataset", "tk_adamw"}
    assert probes <= linked("tk_registry_create")
    assert probes & linked("tk_load_model") == {"tk_resnet", "tk_linear_layer"}
    assert not probes & linked("tk_save_run")

    pretrained = {
        "tk_from_pretrained",
        "tk__gpt2_family",
        "tk__save_pretrained",
        "tk__open_repository",
    }
    assert pretrained <= linked("tk_registry_create")
    quickstart = ["cc", "-DTK__IMPLEMENTED", "-I", ROOT, "-c", ROOT / "examples" / "quickstart.c"]
    subprocess.run(quickstart, cwd=tmp_path, check=True)
    assert not pretrained & (linked("main", "quickstart.o") | linked("tk_load_model"))
