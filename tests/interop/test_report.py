"""The report in HTML, read by Python's parser and held against the CSV log."""

import base64
import csv
import io
import math
import re
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest
import torch
from binding import BUILD, Context, ffi, lib, optional
from PIL import Image

VOID = {"meta", "img"}
TAGS = re.compile(
    "meta|img|html|head|title|style|body|header|footer|script|h1|h2|h3|p|b|i|small|span|div|figure|"
    "figcaption|dl|dt|dd|table|tr|th|td|svg|g|line|text|path|circle"
)
HOSTILE = "</script><img src=//x onerror='a'>\"&amp; <!-- ]]> \u00e9\u4e16\U0001f600"


class Element:
    def __init__(self, tag, attributes, parent):
        self.tag, self.attributes, self.parent, self.text = tag, attributes, parent, ""


class Page(HTMLParser):
    """Refuses tags that do not nest, tags that a report has no use for, and any address."""

    def __init__(self, path):
        super().__init__()
        self.elements, self.open = [], None
        self.source = path.read_text(encoding="utf-8")
        self.feed(self.source)
        assert self.open is None
        (script,) = self.all("script")
        (style,) = self.all("style")
        assert not re.search(r"url\(|@import|//|fetch", script.text + style.text)

    def handle_starttag(self, tag, attributes):
        assert TAGS.fullmatch(tag)
        for name, value in attributes:
            assert not re.match("on|href|xlink|srcset", name)
            assert name != "src" or value.startswith("data:image/png;base64,")
        self.elements.append(Element(tag, dict(attributes), self.open))
        if tag not in VOID:
            self.open = self.elements[-1]

    def handle_endtag(self, tag):
        assert self.open.tag == tag
        self.open = self.open.parent

    def handle_data(self, data):
        if self.open:
            self.open.text += data

    def all(self, tag, parent=None):
        return [e for e in self.elements if e.tag == tag and parent in (None, e.parent)]

    def texts(self, tag):
        return [element.text for element in self.all(tag)]

    def curve(self, name):
        (group,) = [g for g in self.all("g") if g.attributes["data-name"] == name]
        return group

    def points(self, name):
        listed = self.curve(name).attributes["data-points"]
        return [[float(word) for word in point.split()] for point in listed.split(",")]

    def settings(self):
        return dict(zip(self.texts("dt"), self.texts("dd"), strict=True))


def quickstart(folder, *flags):
    command = [BUILD / "quickstart", "--output_dir", folder, *flags]
    subprocess.run(command, capture_output=True, check=True)


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resumed")
    quickstart(folder, "--num_train_epochs", "2")
    quickstart(folder, "--num_train_epochs", "4", "--lr_scheduler_type", "linear")
    with (folder / "metrics.csv").open(newline="") as file:
        return Page(folder / "report.html"), list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("train/loss", "train/loss"),
        ("eval/loss", "eval/loss"),
        ("eval/accuracy", "eval/accuracy"),
        ("learning rate", "lr-AdamW/group0"),
    ],
)
def test_a_resumed_examples_curves_are_those_of_its_csv_log(resumed, name, column):
    page, rows = resumed
    logged = {int(row["step"]): float(row[column]) for row in rows if row[column]}
    before = -1
    for step, mean, *extremes in page.points(name):
        values = [value for at, value in logged.items() if before < at <= step]
        assert mean == pytest.approx(np.mean(values), rel=1e-4)
        assert (extremes or [mean, mean]) == pytest.approx([min(values), max(values)], rel=1e-4)
        before = step
    assert before == max(logged)
    assert len(page.points(name)) >= min(len(logged), 128)


@pytest.mark.parametrize("name", ["train/loss", "eval/accuracy", "learning rate"])
def test_a_line_is_drawn_where_its_axes_say(resumed, name):
    page, _ = resumed
    group = page.curve(name)
    labels = page.all("text", group.parent)
    steps, means = np.array([point[:2] for point in page.points(name)]).T
    line = page.all("path", page.all("svg", group)[0])[-1].attributes["d"]
    drawn = np.array(re.findall(r"[ML](\d+) (\d+)", line), float).T
    is_log = "log scale" in [
        note.text for note in page.all("small", page.all("figcaption", group.parent.parent)[0])
    ]
    for axis, values, places in [("x", steps, drawn[0]), ("y", means, drawn[1])]:
        scale = np.log if is_log and axis == "y" else np.asarray
        ticks = [t for t in labels if t.attributes.get("class", "y") == axis]
        percents = [float(tick.attributes[axis][:-1]) for tick in ticks]
        fit = np.polyfit(scale([float(tick.text) for tick in ticks]), percents, 1)
        assert places == pytest.approx(10 * np.polyval(fit, scale(values)), abs=2)


def test_a_run_from_flags_shows_them_and_shares_a_chart_with_its_evaluation(resumed):
    page, _ = resumed
    assert page.curve("train/loss").parent is page.curve("eval/loss").parent
    assert page.settings()["num_train_epochs"] == "4"
    assert page.settings()["lr_scheduler_type"] == "linear"
    assert page.settings()["duration"] == "4ep"
    assert "Finished" in page.texts("b")
    assert "://" not in page.source


@pytest.fixture
def tk():
    context = Context(threads=1)
    yield context
    context.destroy()


def new_trainer(tk, folder, duration):
    trainer = tk.trainer_create(
        model=tk.mlp(inputs=2, outputs=2),
        train={"dataset": tk.argmax_dataset(size=4, classes=2), "batch_size": 1},
        duration=duration,
        run_name=folder,
        progress=lib.TK_PROGRESS_NONE,
    )
    tk.add_callback(trainer, tk.html_logger(ffi.NULL))
    return trainer


def test_a_million_steps_make_a_small_page_and_checkpoint(tk, tmp_path):
    trainer = new_trainer(tk, tmp_path, "1ba")
    name = ffi.new("char[]", b"train/loss")
    record = ffi.new("tk_record *", {"name": name, "step": optional(0)})
    for step in range(10**6):
        record.value, record.step.value = 1e6 if step == 654_321 else 2 + math.sin(step), step
        lib.tk_log_record(trainer, record)
    tk.fit(trainer)
    page = Page(tmp_path / "report.html")
    assert len(page.source) < 100_000
    assert tk.save_checkpoint_to_memory(trainer, ffi.NULL, 0) < 64_000
    assert page.points("train/loss")[-1][0] == 999_999
    (spike,) = [point for point in page.points("train/loss") if point[-1] == 1e6]
    assert 0 <= spike[0] - 654_321 < 4096


def test_hundreds_of_monitored_metrics_stay_small(tk, tmp_path):
    trainer = new_trainer(tk, tmp_path, "1ba")
    record = ffi.new("tk_record *")
    for layer in range(500):
        record.name = name = ffi.new("char[]", f"l2_norm/grad/{layer}.weight".encode())
        for step in range(0, 10**6, 4000):
            record.value, record.step = math.sin(step + layer), optional(step)
            lib.tk_log_record(trainer, record)
    tk.fit(trainer)
    page = Page(tmp_path / "report.html")
    assert ffi.string(name).decode() in page.texts("td")
    assert len(page.source) < 700_000
    assert tk.save_checkpoint_to_memory(trainer, ffi.NULL, 0) < 700_000


def test_any_text_and_any_number_show_as_text(tk, tmp_path):
    folder = tmp_path / "<b>'\"&\u00e9"
    trainer = new_trainer(tk, folder, "1ba")
    values = [1, math.nan, 1e308, -1e308, 5e-324, math.inf, -math.inf]
    for step, value in enumerate(values):
        for name in (f"train/{HOSTILE}", f"other/{HOSTILE}"):
            tk.log_record(trainer, name=name, value=value, step=optional(step))
    tk.log_metric(trainer, "eval/nothing", math.nan)
    tk.log_record(trainer, kind=lib.TK_RECORD_HYPERPARAMETER, name=f"x/{HOSTILE}", text=HOSTILE)
    cells = [ffi.new("char[]", text) for text in (HOSTILE.encode(), b"\xff\x1b\n.")]
    row = ffi.new("char *[]", cells)
    table = {"columns": 2, "rows": 1, "headings": row, "cells": row}
    tk.log_record(trainer, kind=lib.TK_RECORD_TABLE, name=HOSTILE, table=table)
    tk.fit(trainer)
    page = Page(folder / "report.html")
    assert page.texts("h1") == page.texts("title") == [str(folder)]
    assert page.texts("h3").count(HOSTILE) == 2
    assert page.settings()[HOSTILE] == HOSTILE
    assert page.texts("th")[:2] == page.texts("td")[:2] == [HOSTILE, "\\xff\\x1b\n."]
    assert {"NaN", "-Infinity"} <= set(page.texts("b"))
    assert page.texts("small").count("3 not finite") == 2
    assert len(page.points(f"train/{HOSTILE}")) == len(values)
    assert all(re.fullmatch(r"[MLhz\d ]*", path.attributes["d"]) for path in page.all("path"))


def test_images_and_masks_decode_to_what_was_logged(tk, tmp_path):
    trainer = new_trainer(tk, tmp_path, "1ba")
    pixels = torch.randint(256, (2, 3, 5, 100), generator=torch.Generator().manual_seed(0))
    classes = pixels[:, 0] % 3
    masks = ffi.new("tk_batch *")
    tk.put(masks, "truth", tk.tensor(classes))
    images = tk.tensor(pixels / 255)
    tk.log_record(trainer, kind=lib.TK_RECORD_IMAGES, name="seen", images=images, masks=masks)
    tk.fit(trainer)
    sources = [image.attributes["src"] for image in Page(tmp_path / "report.html").all("img")]
    shown = np.stack([Image.open(io.BytesIO(base64.b64decode(s[22:]))) for s in sources])
    assert (shown[:2] == pixels[..., ::2, ::2].permute(0, 2, 3, 1).numpy()).all()
    colours = map(bytes, shown[2:].reshape(-1, 3))
    pairs = set(zip(classes[:, ::2, ::2].flatten().tolist(), colours, strict=True))
    assert len(pairs) == len({colour for _, colour in pairs}) == 3
