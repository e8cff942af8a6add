"""The monitors' numbers against PyTorch, and the memory tools' files against Python's parsers."""

import json
from collections import Counter
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
import torch
from binding import Context, ffi, lib, shape
from torch import nn

MARKUP = "</title><script>f('&amp;\"\\é')</script><!--"


def logged(tk, trainer, start):
    results = tk.all_results(trainer)
    items = (results.items[i] for i in range(results.count))
    values = {ffi.string(item.name).decode(): item.value for item in items}
    return {name: value for name, value in values.items() if name.startswith(start)}


def text(value):
    return ffi.new("char[]", str(value).encode())


def cnn_twins(tk, x, labels, **options):
    """A trainer that takes all of x as each batch, and PyTorch's copy of its model."""
    ours = tk.cnn(image=shape(x.shape[1:]), channels=[5], hidden=7, outputs=3)
    features = [nn.Conv2d(2, 5, 3, padding=1, bias=False), nn.BatchNorm2d(5), nn.ReLU()]
    head = [nn.Flatten(), nn.Linear(5 * 3 * 4, 7), nn.ReLU(), nn.Linear(7, 3)]
    theirs = nn.Sequential(*features, nn.MaxPool2d(2), *head).double()
    theirs.load_state_dict({name: tk.torch(w) for name, (w, _) in tk.weights(ours).items()})
    arrays = [
        {"data": ffi.cast("void *", x.data_ptr()), "shape": shape(x.shape[1:])},
        {"data": ffi.cast("void *", labels.data_ptr()), "dtype": lib.TK_DTYPE_I64},
    ]
    train = {"dataset": tk.array_dataset(size=len(x), arrays=arrays), "batch_size": len(x)}
    return tk.trainer_create(model=ours, train=train, **options), theirs


def test_optimizer_monitor_beside_adamw(tk):
    x, labels = torch.randn(9, 2, 6, 8), torch.randint(3, [9])
    duration = text("3ba")
    ours = tk.adamw(lr=0.01, weight_decay=0.3)
    trainer, theirs = cnn_twins(tk, x, labels, optimizer=ours, duration=duration)
    tk.add_callback(trainer, tk.optimizer_monitor(batch_log_interval=3))
    tk.fit(trainer)
    optimizer = torch.optim.AdamW(theirs.parameters(), lr=0.01, weight_decay=0.3)
    for _ in range(3):
        before = {name: w.detach().clone() for name, w in theirs.named_parameters()}
        optimizer.zero_grad()
        nn.functional.cross_entropy(theirs(x.double()), labels).backward()
        optimizer.step()
    tensors = {"grad/global": torch.cat([w.grad.flatten() for w in theirs.parameters()])}
    for name, w in theirs.named_parameters():
        tensors[f"grad/{name}"] = w.grad
        tensors[f"param/{name}"] = w
        tensors[f"update/{name}"] = w - before[name]
        tensors[f"moment/{name}"] = optimizer.state[w]["exp_avg"]
    expected = {f"l2_norm/{name}": value.norm().item() for name, value in tensors.items()}
    assert logged(tk, trainer, "l2_norm/") == pytest.approx(expected, rel=1e-4)


def test_activation_monitor_beside_forward_hooks(tk):
    x, labels = torch.randn(9, 2, 6, 8), torch.randint(3, [9])
    trainer, theirs = cnn_twins(tk, x, labels)
    tk.add_callback(trainer, tk.activation_monitor())
    tk.fit(trainer)
    names = {module: name for name, module in theirs.named_modules()}
    expected = {}

    def measure(module, inputs, output):
        for side, value in (("input", inputs[0]), ("output", output)):
            gaps = value - value.mean(-1, keepdim=True)
            rows = {
                "l2_norm": value.norm(dim=-1),
                "average": value,
                "max": value.amax(-1),
                "kurtosis": gaps.pow(4).mean(-1) / gaps.pow(2).mean(-1) ** 2,
            }
            for name, row in rows.items():
                expected[f"activations/{name}/{names[module]}_{side}.0"] = row.nanmean().item()

    for module in names:
        module.register_forward_hook(measure)
    theirs(x.double())
    assert logged(tk, trainer, "activations/") == pytest.approx(expected, rel=1e-4, abs=1e-6)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.words = set(), ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        assert not {"src", "href"} & dict(attrs).keys()

    def handle_data(self, data):
        self.words += data


def marked_up_trainer(tk):
    """Its hidden layer gives 1 MiB. The name has a byte that is not UTF-8, too."""
    model = tk.sequential(ffi.NULL, 0)
    tk.add_child(model, MARKUP.encode() + b"\xff", tk.mlp(inputs=2, hidden=[1024], outputs=2))
    train = {"dataset": tk.argmax_dataset(size=1024, classes=2), "batch_size": 256}
    name = text("<script>")
    return tk.trainer_create(model=model, train=train, optimizer=tk.adam(), run_name=name)


def read_snapshot(path):
    """The data, with the bytes of each origin's live blocks."""
    data = json.loads(path.read_text())
    data["origins"] = [tuple(origin.values()) for origin in data["origins"]]
    live = Counter()
    for origin, size in data["blocks"]:
        live[data["origins"][origin]] += size
    assert live.total() == data["in_use"]
    rewound = live.copy()
    for origin, change in reversed(data["trace"]):
        rewound[data["origins"][origin]] -= change
        assert rewound[data["origins"][origin]] >= 0
    return data, live


@pytest.mark.parametrize("max_entries", [0, 50])
def test_memory_snapshot_names_blocks_made_before_it(tk, tmp_path, max_entries):
    trainer = marked_up_trainer(tk)
    tk.advance(trainer)
    folder = text(tmp_path)
    tk.add_callback(trainer, tk.memory_snapshot(folder=folder, max_entries=max_entries))
    tk.fit(trainer)
    data, live = read_snapshot(tmp_path / "rank0.4.memory_snapshot.json")
    for purpose, op in [("weights", "weight"), ("optimizer", "weight second moment")]:
        assert live[purpose, f"{MARKUP}?.0", op] == 2 * 1024 * 4
    large = Counter(data["origins"][origin] for origin, size in data["trace"] if size == 1 << 20)
    if max_entries:
        assert len(data["trace"]) == max_entries and data["dropped_entries"] > 0
    else:
        assert large["forward", f"{MARKUP}?.0", "tk_linear"] == 3
        assert large["backward", f"{MARKUP}?.2", "tk_linear"] == 3
    page = Page(tmp_path / "rank0.4.memory_snapshot.html")
    assert MARKUP in page.words and "svg" in page.tags and "script" not in page.tags


def test_oom_observer_shows_the_moment_of_failure(tmp_path):
    tk = Context(threads=1, memory_limit=1_800_000)
    trainer = marked_up_trainer(tk)
    folder = text(tmp_path)
    tk.add_callback(trainer, tk.oom_observer(folder=folder))
    with pytest.raises(RuntimeError, match="memory limit") as failure:
        tk.fit(trainer)
    tk.destroy()
    data, live = read_snapshot(tmp_path / "rank0_oom_snapshot.json")
    origin, size = data["request"]
    assert data["origins"][origin] == ("backward", f"{MARKUP}?.2", "tk_linear")
    assert size >= 1 << 20 and data["reserved"] + size > data["limit"]
    assert live["forward", f"{MARKUP}?.0", "tk_linear"] >= 1 << 20
    assert str(failure.value).startswith(data["error"])
    for name in ("trace", "segment"):
        page = Page(tmp_path / f"rank0_oom_{name}_plot.html")
        assert MARKUP in page.words and "script" not in page.tags
    for name, words in (("memory", MARKUP), ("segment", "1 x 1 MB")):
        graph = ElementTree.parse(tmp_path / f"rank0_oom_{name}_flamegraph.svg")
        assert words in "".join(graph.getroot().itertext())
