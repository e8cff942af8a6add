"""Event files, as TensorBoard reads them: EventAccumulator, and its server with either loader."""

import io
import json
import math
import os
import re
import subprocess
import sys
import time
import urllib.parse
import urllib.request
from html.parser import HTMLParser

import numpy as np
import pytest
import torch
from binding import Context, ffi, lib, optional
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import (
    STORE_EVERYTHING_SIZE_GUIDANCE,
    EventAccumulator,
)

# Each text as it is logged, and as it must show.
TEXTS = {
    b"*a* _b_ `c` [d](e) # f | g \\* &amp; \"h\" 'i'": None,
    b"<script>alert(1)</script><img src=x></code></pre><!-- a -->": None,
    b"\n```\ncode\n```\n\n    indented\n\t- item\r\n===\n": None,
    "é 漢字 😀".encode(): None,
    b"bad\xff\x02": "bad\\xff\\x02",
    b"": None,
}
SHOWN = [shown or text.decode() for text, shown in TEXTS.items()]
ODD_NAME = '<b>"é"</b> 😀'
ODD_VALUES = [1.5, math.nan, math.inf, -math.inf]


def accumulate(folder):
    return EventAccumulator(str(folder), STORE_EVERYTHING_SIZE_GUIDANCE).Reload()


def pixels(png):
    return torch.from_numpy(np.atleast_3d(np.array(Image.open(io.BytesIO(png))))).permute(2, 0, 1)


def write_by_hand(tk, folder):
    writer = tk.summary_writer_create(log_dir=folder)
    for step, value in enumerate(ODD_VALUES):
        tk.write_summary(writer, name=ODD_NAME, value=value, step=optional(step))
    texts = [ffi.new("char[]", text) for text in TEXTS]
    for step, text in enumerate(texts):
        tk.write_text_summary(writer, "notes", text, step)
    cells = ffi.new("char *[]", texts)
    table = {"columns": len(texts), "rows": 1, "headings": cells, "cells": cells}
    tk.write_summary(writer, kind=lib.TK_RECORD_TABLE, name="table", table=table)
    setting = lib.TK_RECORD_HYPERPARAMETER
    tk.write_summary(writer, kind=setting, name="lr", value=1)
    tk.write_summary(writer, kind=setting, name="lr", value=0.1)
    tk.write_summary(writer, kind=setting, name="limit", value=math.inf)
    tk.write_summary(writer, kind=setting, name=ODD_NAME, text=ODD_NAME)
    images = tk.tensor(torch.ones(2, 3, 4, 5))
    tk.write_summary(writer, kind=lib.TK_RECORD_IMAGES, name="white", images=images)
    tk.write_histogram_summary(writer, "same", tk.tensor(torch.tensor([2, 2, math.nan])), 0)
    tk.release(writer)


def trainer_in(tk, folder, duration):
    torch.manual_seed(0)
    data = tk.dataset(torch.randn(16, 3), torch.randint(2, (16,)))
    model = tk.mlp(inputs=3, hidden=[4], outputs=2)
    trainer = tk.trainer_create(
        model=model,
        train={"dataset": data, "batch_size": 4},
        eval={"dataset": data},
        duration=duration,
        run_name=folder,
        progress=lib.TK_PROGRESS_NONE,
    )
    tk.add_callback(trainer, tk.tensorboard_logger(histogram_interval=2))
    tk.add_callback(trainer, tk.profiler(no_files=True, log_tags=True))
    return trainer, model


def train(folder, duration, resumes=False):
    """Three epochs have twelve batches. There is a checkpoint after the fourth."""
    tk = Context(threads=1)
    trainer, _ = trainer_in(tk, folder, duration)
    path = ffi.new("char[]", bytes(folder / "checkpoint"))
    if resumes:
        tk.load_checkpoint(trainer, source={"path": path})
    else:
        for _ in range(4):
            tk.advance(trainer)
        tk.save_checkpoint(trainer, path)
    tk.fit(trainer)
    tk.destroy()


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    tk = Context(threads=1)
    write_by_hand(tk, folder / "by_hand")
    tk.destroy()
    train(folder / "unbroken", "3ep")
    train(folder / "resumed", "4ep")
    train(folder / "resumed", "3ep", resumes=True)
    return folder


class Server:
    def __init__(self, url):
        self.url = url
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def read(self, route, **query):
        url = f"{self.url}/data/{route}?{urllib.parse.urlencode(query)}"
        with self.opener.open(url, timeout=60) as answer:
            return answer.read()

    def plugin(self, route, **query):
        return json.loads(self.read(f"plugin/{route}", **query))

    def sessions(self):
        statuses = ["STATUS_UNKNOWN", "STATUS_SUCCESS", "STATUS_FAILURE"]
        request = json.dumps({"allowedStatuses": statuses, "sliceSize": 9})
        groups = self.plugin("hparams/session_groups", request=request)["sessionGroups"]
        return {group["name"]: group for group in groups}


@pytest.fixture(scope="module", params=["rust", "python"])
def server(request, logs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    command = [sys.executable, "-m", "tensorboard.main", f"--logdir={logs}", "--host=127.0.0.1"]
    # To load only once, the Python loader does so before it serves.
    options = ["--load_fast=false", "--reload_task=blocking", "--reload_interval=0"]
    if request.param == "rust":
        options = ["--load_fast=true", "--extra_data_server_flags=--checksum"]
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    with open(folder / "output", "w") as output:
        process = subprocess.Popen(
            [*command, "--port=0", *options],
            stdout=output,
            stderr=output,
            env={**environment, "TMPDIR": str(folder)},
        )
    try:
        deadline = time.monotonic() + 120
        while True:
            said = (folder / "output").read_text()
            url = re.search(r"http://127.0.0.1:\d+(?=/)", said)
            if url and len(Server(url[0]).plugin("scalars/tags")) == 3:
                break
            assert process.poll() is None and time.monotonic() < deadline, said
            time.sleep(0.1)
        yield Server(url[0])
    finally:
        process.terminate()
        process.wait()


class Shown(HTMLParser):
    """The elements of a piece of HTML, and the text of each `code` and table cell."""

    def __init__(self, html):
        super().__init__()
        self.elements, self.texts, self.is_within = set(), [], False
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        if tag == "br":
            self.handle_data("\n")
            return
        self.elements.add(tag)
        self.is_within = tag in ("code", "th", "td")
        self.texts += [""] * self.is_within

    def handle_endtag(self, tag):
        self.is_within = False

    def handle_data(self, data):
        if self.is_within:
            self.texts[-1] += data


@pytest.mark.parametrize("markdown", ["true", "false"])
def test_text_stays_text(server, markdown):
    notes = server.plugin("text/text", run="by_hand", tag="notes", markdown=markdown)
    pieces = [Shown(note["text"]) for note in notes]
    assert [piece.texts for piece in pieces] == [[text] for text in SHOWN]
    assert all(piece.elements == {"pre", "code"} for piece in pieces)
    (table,) = server.plugin("text/text", run="by_hand", tag="table", markdown=markdown)
    assert Shown(table["text"]).texts == SHOWN * 2


def test_the_server_shows_scalars_images_and_histograms(server):
    points = server.plugin("scalars/scalars", run="by_hand", tag=ODD_NAME)
    assert repr([float(value) for _, _, value in points]) == repr(ODD_VALUES)
    (image,) = server.plugin("images/images", run="by_hand", tag="white", sample=0)
    png = server.read(
        "plugin/images/individualImage", **dict(urllib.parse.parse_qsl(image["query"]))
    )
    assert pixels(png).equal(torch.full((3, 4, 10), 255))
    ((_, _, buckets),) = server.plugin("histograms/histograms", run="by_hand", tag="same")
    assert buckets == [[2, 2, 2]]
    assert server.plugin("scalars/scalars", run="by_hand", tag="same/non_finite")[0][2] == 1


def test_the_hparams_tab_has_settings_metrics_and_status(server, logs):
    sessions = server.sessions()
    assert sessions["by_hand"]["hparams"] == {"lr": 0.1, "limit": "Infinity", ODD_NAME: ODD_NAME}
    for run in ("unbroken/tensorboard", "resumed/tensorboard"):
        assert sessions[run]["hparams"]["batch_size"] == 4
        assert sessions[run]["sessions"][0]["status"] == "STATUS_SUCCESS"
        metrics = {value["name"]["tag"]: value["value"] for value in sessions[run]["metricValues"]}
        last = accumulate(logs / run).Scalars("eval/loss")[-1]
        assert metrics["eval/loss"] == pytest.approx(last.value)


def test_the_server_shows_one_curve_for_a_resumed_run(server):
    def curve(route, run, tag):
        return [point[1:] for point in server.plugin(route, run=f"{run}/tensorboard", tag=tag)]

    for tag, steps in (("train/loss", range(12)), ("eval/loss", [4, 8, 12])):
        resumed = curve("scalars/scalars", "resumed", tag)
        assert [step for step, _ in resumed] == list(steps)
        assert resumed == curve("scalars/scalars", "unbroken", tag)
    for tag in server.plugin("histograms/tags")["unbroken/tensorboard"]:
        route = "histograms/histograms"
        assert curve(route, "resumed", tag) == curve(route, "unbroken", tag)
    reports = server.plugin("text/text", run="resumed/tensorboard", tag="op_report")
    assert [report["step"] for report in reports] == [4, 8, 12]
    assert "Metric: op/linear" in reports[0]["text"]


def test_every_scalar_of_a_resumed_run_has_the_unbroken_ones_steps(logs):
    unbroken, resumed = (accumulate(logs / run / "tensorboard") for run in ("unbroken", "resumed"))
    tags = set(unbroken.Tags()["scalars"]) - {"TensorboardStartTimestamp"}
    assert {"examples/sec", "average_examples/sec", "aten_ops_sum", "time/epoch"} <= tags
    for tag in tags:
        assert [p.step for p in resumed.Scalars(tag)] == [p.step for p in unbroken.Scalars(tag)]
    average = unbroken.Scalars("average_examples/sec")[-1].value
    assert average == pytest.approx(unbroken.Scalars("train/samples_per_second")[-1].value)
    seconds = sum(4 / point.value for point in unbroken.Scalars("examples/sec"))
    assert 48 / seconds == pytest.approx(average)


def test_a_writer_purges_and_stamps_its_start(tk, tmp_path):
    before = np.float32(time.time())
    for steps, purge in ((range(5), {}), (range(2, 4), {"purge_step": optional(2)})):
        writer = tk.summary_writer_create(log_dir=tmp_path, **purge)
        for step in steps:
            tk.write_rate_summary(writer, step=step, rate=len(steps), global_rate=7)
        tk.flush_summaries(writer)
    events = accumulate(tmp_path)
    assert [point.value for point in events.Scalars("examples/sec")] == [5, 5, 2, 2]
    assert [point.value for point in events.Scalars("average_examples/sec")] == [7] * 4
    stamp = events.Scalars("TensorboardStartTimestamp")[0]
    assert stamp.step == 0 and before <= stamp.value <= np.float32(time.time())


def check_histogram(found, x):
    values = x.double().flatten().numpy()
    counts, edges = np.histogram(values, 64)
    assert (found.min, found.max, found.num) == (values.min(), values.max(), len(values))
    assert (found.sum, found.sum_squares) == pytest.approx((values.sum(), values @ values))
    assert found.bucket == counts.tolist()
    assert found.bucket_limit == pytest.approx(edges[1:].tolist())


def test_histograms_are_numpys_and_images_are_a_grid(tk, tmp_path, rng):
    count, channels, height, width = rng.randint(1, 20), rng.choice([1, 3]), 3, rng.randint(2, 6)
    images = torch.randint(256, (count, channels, height, width))
    labels = torch.randint(-1, 4, (count, height, width))
    x = torch.randn(rng.randint(2, 999)) * 10.0 ** rng.randint(-30, 30)
    masks = ffi.new("tk_batch *")
    tk.put(masks, "truth", tk.tensor(labels))
    writer = tk.summary_writer_create(log_dir=tmp_path)
    tk.write_histogram_summary(writer, "x", tk.tensor(x), 3)
    kind = lib.TK_RECORD_IMAGES
    tk.write_summary(writer, kind=kind, name="seen", images=tk.tensor(images / 255), masks=masks)
    tk.release(writer)

    events = accumulate(tmp_path)
    check_histogram(events.Histograms("x")[0].histogram_value, x)

    def tiles(tag):
        grid = pixels(events.Images(tag)[0].encoded_image_string).long()
        assert grid.shape[1:] == (-(-count // 8) * height, min(count, 8) * width)
        return torch.stack([t for row in grid.split(height, 1) for t in row.split(width, 2)])[
            :count
        ]

    assert tiles("seen").equal(images)
    tinted = tiles("seen/truth").permute(0, 2, 3, 1)
    plain = images.expand(-1, 3, -1, -1).permute(0, 2, 3, 1)
    assert tinted[labels < 0].equal(plain[labels < 0])
    colours = [(2 * tinted - plain)[labels == label] for label in labels.unique() if label >= 0]
    assert all((colour - colour[0]).abs().max() <= 2 for colour in colours)
    assert all((a[0] - b[0]).abs().max() > 50 for i, a in enumerate(colours) for b in colours[:i])


def test_the_logger_has_histograms_of_the_weights_and_gradients(tk, tmp_path):
    trainer, model = trainer_in(tk, tmp_path, "2ba")
    expected = {}

    def look(_state, event):
        for name, (weight, _) in (
            tk.weights(model).items() if event == lib.TK_EVENT_BATCH_END else ()
        ):
            expected[f"weights/{name}"] = tk.torch(weight)
            expected[f"gradients/{name}"] = tk.torch(tk.grad(weight))

    tk.listen(trainer, on_event=look)
    tk.fit(trainer)
    events = accumulate(tmp_path / "tensorboard")
    assert set(events.Tags()["histograms"]) == set(expected) and len(expected) == 8
    for tag, x in expected.items():
        (found,) = events.Histograms(tag)
        check_histogram(found.histogram_value, x)
