"""Exported C, compiled alone: against our own outputs on the host, and linked for a Cortex-M."""

import csv
import ctypes
import random
import re
import shutil
import subprocess

import numpy as np
import pytest
import torch
from binding import BUILD, ffi, lib, optional, shape, to_c

WARNINGS = ["-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Wdouble-promotion", "-pedantic"]
C99 = ["-std=c99", *WARNINGS, "-Werror"]
GUARD = 12345.0


def succeed(*command, cwd=None):
    done = subprocess.run(command, capture_output=True, text=True, check=False, cwd=cwd)
    assert done.returncode == 0, done.stderr
    return done.stdout


def load(*sources):
    library = sources[0].with_suffix(".so")
    succeed("cc", *C99, "-shared", "-fPIC", *sources, "-o", library, "-lm")
    return ctypes.CDLL(str(library))


def sizes_of(source):
    found = re.findall(r"#define \w+_(\w+)_SIZE (\d+)", source.with_suffix(".h").read_text())
    return {name: int(size) for name, size in found}


def run(library, source, sample):
    """Runs on buffers that start as NaN, each with a guard after it."""
    sizes = sizes_of(source)
    given = np.array(sample, np.float32).ravel()
    assert given.size == sizes["INPUT"]
    output, work = (
        np.array([np.nan] * sizes[name] + [GUARD] * 64, np.float32) for name in ("OUTPUT", "WORK")
    )
    getattr(library, f"{source.stem}_run")(given.ctypes, output.ctypes, work.ctypes)
    assert (output[-64:] == GUARD).all()
    assert (work[-64:] == GUARD).all()
    assert (given == np.ravel(sample)).all()
    return output[:-64]


def export(tk, model, x, source, **desc):
    batch = ffi.new("tk_batch *")
    tk.put(batch, "input", tk.tensor(x))
    tk.export_c(model, batch, source, **desc)
    return source


def check(tk, model, library, source, x, prepared=None):
    tk.set_training(model, False)
    ours = tk.torch(tk.forward(model, tk.tensor(x if prepared is None else prepared)))
    theirs = np.stack([run(library, source, sample.numpy()) for sample in x])
    assert ours.std() > 1e-3
    np.testing.assert_allclose(theirs, ours.reshape(len(x), -1), rtol=1e-5, atol=1e-5)


def with_statistics(tk, model):
    """A fresh norm layer does next to nothing, and would hide a mistake in folding it."""
    for name, (weight, _) in tk.weights(model).items():
        if tk.shape_of(weight).rank == 1 and not name.endswith("num_batches_tracked"):
            values = torch.rand(tk.numel(weight)) + (-0.5 if re.search("bias|mean", name) else 0.5)
            tk.assign(weight, tk.tensor(values))
    return model


def sequential(tk, *layers):
    return tk.sequential(list(layers), len(layers))


def own(tk, forward, **children):
    function = ffi.callback(
        "tk_tensor(tk_context *, tk_module *, tk_tensor)", lambda _tk, _self, x: forward(x)
    )
    tk.lent.append(function)
    module = tk.module_create(forward=function)
    for name, child in children.items():
        tk.add_child(module, name, child)
    return module


def last_step(tk, make, **desc):
    rnn = make(inputs=3, hidden=5, **desc)
    head = tk.linear_layer(inputs=10 if desc.get("bidirectional") else 5, outputs=4)

    def forward(x):
        last = tk.slice(tk.forward(rnn, x), 1, -1, 2**63 - 1, 1)
        return tk.forward(head, tk.reshape(last, shape([tk.shape_of(x).dims[0], -1])))

    return own(tk, forward, rnn=rnn, head=head), [7, 3]


def states(tk):
    """Starts one LSTM from the last state of another."""
    first, second = (tk.lstm_layer(inputs=3, hidden=4, layers=2) for _ in range(2))

    def forward(x):
        state = ffi.new("tk_recurrent_state *")
        tk.forward_recurrent(first, x, None, state)
        tk.forward_recurrent(second, x, None, state)
        return tk.permute(tk.concat([state.hidden, state.cell], 2, 0), shape([1, 0, 2]))

    return own(tk, forward, first=first, second=second), [5, 3]


def signal_cnn(tk):
    return sequential(
        tk,
        tk.batch_norm_layer(channels=4),
        tk.conv1d_layer(inputs=4, outputs=6, kernel=5, stride=2, padding=3, dilation=2, groups=2),
        tk.batch_norm_layer(channels=6),
        tk.activation_layer(lib.TK_ACTIVATION_RELU6),
        tk.flatten_layer(),
        tk.linear_layer(inputs=60, outputs=8, no_bias=True),
        tk.batch_norm_layer(channels=8),
        tk.softmax_layer(1),
    ), [4, 21]


def pools(tk):
    window = {"kernel": [3, 2], "stride": [1, 2], "padding": [1, 1]}
    return sequential(
        tk,
        tk.conv2d_layer(
            inputs=2, outputs=4, kernel=[2, 3], stride=[1, 2], padding=[2, 1], dilation=[2, 1]
        ),
        tk.conv2d_layer(inputs=4, outputs=4, kernel=[3], padding=[1], groups=4),
        tk.max_pool2d_layer(**window),
        tk.avg_pool2d_layer(**window),
        tk.avg_pool2d_layer(**window, exclude_padding=True),
        tk.group_norm_layer(channels=4, groups=2),
        tk.adaptive_max_pool2d_layer(size=[7, 3]),
        tk.adaptive_avg_pool2d_layer(size=[3, 2]),
    ), [2, 9, 37]


def shared_result(tk):
    """The convolution's own result is needed too, so its batch norm cannot be folded in."""
    conv = tk.conv1d_layer(inputs=2, outputs=3, kernel=1)
    norm = tk.batch_norm_layer(channels=3)

    def forward(x):
        y = tk.forward(conv, x)
        return tk.add(y, tk.forward(norm, y))

    return own(tk, forward, conv=conv, norm=norm), [2, 5]


def random_ops(tk, seed):
    """Each op of [N, 4, 6] once, in a random order and on random earlier results."""
    matrix, row = tk.tensor(torch.randn(6, 6) / 3), tk.tensor(torch.randn(6))
    layer_norm, rms_norm = tk.layer_norm_layer(width=6), tk.rms_norm_layer(width=6)

    def along(*axes):
        return {"axes": shape(axes), "keepdim": True}

    ops = [
        tk.add,
        tk.sub,
        lambda a, b: tk.mul(a, tk.tanh(b)),
        lambda a, b: tk.div(a, tk.sqrt(tk.exp(tk.clamp(b, min=optional(-1), max=optional(1))))),
        lambda a, b: tk.sub(tk.scale(row, -0.3), tk.log(tk.sigmoid(a))),
        lambda a, b: tk.pow(tk.clamp(tk.relu(a), max=optional(1.5)), 2),
        lambda a, b: tk.scale(tk.relu6(tk.scale(a, 8)), 0.2),
        lambda a, b: tk.add(tk.gelu(a), tk.gelu_tanh(b)),
        lambda a, b: tk.add(tk.silu(a), tk.leaky_relu(b, -0.2)),
        lambda a, b: tk.sub(tk.maximum(a, b), tk.minimum(tk.abs(a), b)),
        lambda a, b: tk.add(tk.softmax(a, 1), tk.log_softmax(b, -1)),
        lambda a, b: tk.sub(tk.mean(a, **along(1)), tk.max(b, **along(2))),
        lambda a, b: tk.add(tk.scale(tk.sum(a, **along(1, 2)), 0.02), b),
        lambda a, b: tk.reshape(tk.permute(a, shape([0, 2, 1])), shape([-1, 4, 6])),
        lambda a, b: tk.reshape(tk.reshape(a, shape([-1, 24])), shape([-1, 4, 6])),
        lambda a, b: tk.concat([tk.slice(a, 2, 1, 6, 2), tk.slice(b, 2, -3, 99, 1)], 2, 2),
        lambda a, b: tk.pad(tk.slice(a, 1, 2, 3, 2**40), 1, 2, 1, 0.5),
        lambda a, b: tk.add(tk.matmul(a, matrix), tk.matmul(b, matrix, transpose_b=True)),
        lambda a, b: tk.add(tk.forward(layer_norm, a), tk.forward(rms_norm, b)),
    ]

    def forward(x):
        rng = random.Random(seed)
        results = [x]
        for op in rng.sample(ops, len(ops)):
            results.append(op(rng.choice(results[-3:]), rng.choice(results)))
        return tk.concat(results, len(results), 1) if seed % 2 else tk.add(*results[-2:])

    return own(tk, forward, layer_norm=layer_norm, rms_norm=rms_norm), [4, 6]


MODELS = {
    "mlp": lambda tk: (tk.mlp(inputs=12, hidden=[16, 8], outputs=3, dropout=0.5), [3, 4]),
    "leaky": lambda tk: (tk.activation_layer(lib.TK_ACTIVATION_LEAKY_RELU), [9]),
    "flatten": lambda tk: (tk.flatten_layer(), [2, 3]),
    "cnn": lambda tk: (
        tk.cnn(image=shape([3, 12, 10]), channels=[4, 6], hidden=8, outputs=5),
        [3, 12, 10],
    ),
    "resnet": lambda tk: (tk.resnet(width=2, outputs=5), [3, 40, 36]),
    "signal_cnn": signal_cnn,
    "pools": pools,
    "shared_result": shared_result,
    "gru": lambda tk: last_step(tk, tk.gru_layer),
    "deep_gru": lambda tk: last_step(tk, tk.gru_layer, layers=3, bidirectional=True, no_bias=True),
    "lstm": lambda tk: last_step(tk, tk.lstm_layer, layers=2, bidirectional=True),
    "states": states,
    **{f"ops{seed}": lambda tk, seed=seed: random_ops(tk, seed) for seed in range(6)},
}


@pytest.mark.parametrize("name", MODELS)
def test_same_outputs(tk, tmp_path, name):
    model, dims = MODELS[name](tk)
    x = torch.randn(3, *dims)
    source = export(tk, with_statistics(tk, model), x, tmp_path / f"{name}.c")
    check(tk, model, load(source), source, x)


@pytest.mark.parametrize(("channels", "last"), [(3, False), (4, True), (1, False)])
def test_mean_and_deviation(tk, tmp_path, channels, last):
    model, dims = MODELS["mlp"](tk)
    x = torch.randn(3, *dims)
    mean, deviation = torch.randn(channels), torch.rand(channels) + 0.5
    lists = {"mean": mean, "deviation": deviation}
    lists = {name: ffi.new("float[]", values.tolist()) for name, values in lists.items()}
    source = export(
        tk, model, x, tmp_path / "net.c", channels=channels, channels_last=last, **lists
    )
    if not last:
        mean, deviation = mean[:, None], deviation[:, None]
    check(tk, model, load(source), source, x, (x - mean) / deviation)


def test_weights_keep_their_bits(tk, tmp_path):
    bits = np.random.default_rng(0).integers(0, 2**32, 2000, np.uint32).view(np.float32)
    edges = [0, 1, 1e9, 16777216, 1e-45, 3.4028235e38, np.inf, -np.inf]
    values = np.concatenate([bits[np.isfinite(bits)], np.array(edges, np.float32)])
    weight = tk.tensor(torch.from_numpy(values))
    model = own(tk, lambda x: tk.mul(x, weight))
    source = export(tk, model, torch.ones(1, 1), tmp_path / "net.c")
    assert run(load(source), source, [1]).tobytes() == values.tobytes()


ODD = ['a "b" \\', "*/ ??/", "100%s @ $ #0", "Ünï ☃", "two\nlines"]
COLUMNS = ["stamp", "Stamp!", "größe */ \\", "☃", "int", "same"]


class Cell(ctypes.Structure):
    _fields_ = (("number", ctypes.c_double), ("text", ctypes.c_char_p))


def write_table(path, count, categories, gaps):
    rng = random.Random(count)
    words = ["Red", "green", "BLUE42", "größe", "it's", "a-b", "z[0]", "`x@"]
    rows = []
    for _ in range(count):
        size, kind = rng.gauss(0, 1), rng.choice(categories)
        text = " ".join(rng.choices(words, k=rng.randint(1, 6)))
        cells = [1.7e12 + rng.randrange(1000), size, kind, text, rng.choice("xy")]
        cells = ["" if i < gaps and rng.random() < 0.2 else cell for i, cell in enumerate(cells)]
        rows.append([*cells, 7, ODD[(size > 0) + 2 * (kind in ODD[:2])], 1e4 + 50 * size])
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([[*COLUMNS, "class", "price\\"], *rows])
    return [row[:5] for row in rows]


def train_and_export(folder, label, other):
    write_table(folder / "train.csv", 200, ODD, gaps=4)
    rows = write_table(folder / "test.csv", 60, [*ODD, "unseen"], gaps=5)
    tabular = [BUILD / "tabular", "--threads", "1"]
    flags = ["--train_file", "train.csv", "--label_column", label, "--ignore_columns", other]
    flags += ["--text_columns", "☃", "--test_file", "test.csv", "--output_dir", "out"]
    succeed(*tabular, *flags, "--max_steps", "40", "--export_c", "table.c", cwd=folder)
    succeed(*tabular, "--model_name_or_path", "out", "--export_c", "again/table.c", cwd=folder)
    assert (folder / "table.c").read_text() == (folder / "again/table.c").read_text()
    return rows


@pytest.mark.parametrize(("label", "other"), [("class", "price\\"), ("price\\", "class")])
def test_table_from_raw_cells(tk, tmp_path, label, other):
    rows = train_and_export(tmp_path, label, other)
    source = tmp_path / "table.c"
    library = load(source)
    with (tmp_path / "out/predictions.csv").open(newline="") as file:
        predictions = list(csv.DictReader(file))
    assert len({line["prediction"] for line in predictions}) > 1
    paths = [to_c(tmp_path / name) for name in ("out/encoder.json", "test.csv")]
    encoder = tk.load_encoder({"path": paths[0]})
    encoded = tk.encode_file(encoder, {"path": paths[1]}, inputs_only=True)
    info = tk.encoder_info_of(encoder)
    model = tk.mlp(inputs=info.inputs, hidden=[128, 64], outputs=info.outputs, dropout=0.1)
    tk.load_weights(model, tmp_path / "out/model.safetensors")
    tk.set_training(model, False)
    sample = ffi.new("tk_batch *")
    for index, (row, expected) in enumerate(zip(rows, predictions, strict=True)):
        numbers = [Cell(np.nan if cell == "" else cell, None) for cell in row[:2]]
        cells = (Cell * 5)(*numbers, *(Cell(0, cell.encode()) for cell in row[2:]))
        inputs = np.full(sizes_of(source)["INPUT"], np.nan, np.float32)
        library.table_encode(cells, inputs.ctypes)
        output = run(library, source, inputs)
        tk.dataset_get(encoded, index, sample)
        ours = tk.get(sample, "input")
        np.testing.assert_array_equal(inputs, tk.torch(ours))
        np.testing.assert_allclose(output, tk.torch(tk.forward(model, ours)), atol=1e-5)
        if label == "class":
            names = (ctypes.c_char_p * len(output)).in_dll(library, "table_class_names")
            assert names[library.table_class(output.ctypes)].decode() == expected["prediction"]
        else:
            library.table_value.restype = ctypes.c_double
            value = library.table_value(output.ctypes)
            assert value == pytest.approx(float(expected["prediction"]), rel=1e-6)


def test_class_names_of_a_dataset(tk, tmp_path):
    for name in ("cat", 'dog "2"'):
        (tmp_path / "images" / name).mkdir(parents=True)
        (tmp_path / "images" / name / "one.pgm").write_text("P2 1 1 9 7\n")
    images = tk.image_folder_dataset(folder=tmp_path / "images")
    model = tk.mlp(inputs=3, outputs=2)
    tk.set_label_names(model, tk.class_names(images))
    source = export(tk, model, torch.ones(1, 3), tmp_path / "pets.c")
    names = (ctypes.c_char_p * 2).in_dll(load(source), "pets_class_names")
    assert list(names) == [b"cat", b'dog "2"']


@pytest.fixture
def program(tk, tmp_path):
    """The sources of one program that runs several models, and so uses every kernel."""
    names = ["cnn", "pools", "gru", "lstm", "ops1"]
    for name in names:
        model, dims = MODELS[name](tk)
        export(tk, model, torch.ones(1, *dims), tmp_path / f"{name}.c")
    train_and_export(tmp_path, "class", "price\\")
    names.append("table")
    lines = [f'#include "{name}.h"' for name in names]
    lines += ["static float input[1000], output[1000], work[5000];", "int main(void) {"]
    lines += ["static table_cell row[TABLE_COLUMNS];", 'row[TABLE_COLUMN_INT].text = "x";']
    lines += ["table_encode(row, input);", *(f"{name}_run(input, output, work);" for name in names)]
    (tmp_path / "main.c").write_text("\n".join([*lines, "return table_class(output) > 3;", "}\n"]))
    return [tmp_path / f"{name}.c" for name in ["main", *names]]


def test_models_link_together_as_cpp(program, tmp_path):
    compiler = ["c++", "-std=c++11", *WARNINGS, "-Werror", "-xc++"]
    succeed(*compiler, *program, "-o", tmp_path / "program")
    succeed(tmp_path / "program")


@pytest.mark.skipif(not shutil.which("arm-none-eabi-gcc"), reason="needs gcc-arm-none-eabi")
@pytest.mark.parametrize("cpu", ["cortex-m0", "cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16"])
def test_cortex_m_needs_no_heap(program, tmp_path, cpu):
    image = tmp_path / "firmware.elf"
    flags = [*f"-mcpu={cpu}".split(), "-mthumb", "-Os", "--specs=nano.specs"]
    flags += ["-nostartfiles", "-Wl,--entry=main"]  # and no system calls to fall back on
    succeed("arm-none-eabi-gcc", *C99, *flags, *program, "-o", image, "-lm")
    lines = succeed("arm-none-eabi-nm", image).splitlines()
    symbols = {line.split()[-1]: line.split()[-2] for line in lines}
    assert symbols["gru_run"] == symbols["table_encode"] == "T"
    assert not [name for name in symbols if re.search("alloc|sbrk|printf", name)]
    weights = [kind for name, kind in symbols.items() if re.match(r"(w|folded)\d+_", name)]
    assert set(weights) == {"r"}


def test_the_text_in_memory_compiles_alone(tk, tmp_path):
    model, dims = MODELS["gru"](tk)
    x = torch.randn(2, *dims)
    batch = ffi.new("tk_batch *")
    tk.put(batch, "input", tk.tensor(x))
    text = ffi.new("char[]", 1 << 16)
    tk.export_c_to_memory(model, batch, text, len(text), name="net")
    source = tmp_path / "net.c"
    source.write_bytes(ffi.string(text))
    library = load(source)
    shutil.copy(source, source.with_suffix(".h"))  # for its sizes
    check(tk, model, library, source, x)
