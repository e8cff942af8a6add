"""The offline logs of Weights & Biases, Comet and Neptune, as their vendors' packages read them.
Only readers and validators are called: nothing here logs in or uploads."""

import base64
import csv
import io
import json
import math
import os
import random
import resource
import shutil
import struct
import sys
import threading
import zipfile
from argparse import Namespace
from collections import namedtuple

import numpy as np
import pytest
import torch
from binding import ffi, lib, optional
from PIL import Image

os.environ.update(
    WANDB_MODE="offline",
    WANDB_ERROR_REPORTING="false",
    COMET_ERROR_TRACKING_ENABLE="false",
    COMET_DISABLE_AUTO_LOGGING="1",
)
own_hook = sys.excepthook
from comet_ml import schemas  # noqa: E402
from comet_ml.scripts.comet_offline import ArchivedExperiment  # noqa: E402
from neptune.cli.collect import collect_offline_containers  # noqa: E402
from neptune.core.components.queue.disk_queue import DiskQueue  # noqa: E402
from neptune.internal.operation import Operation  # noqa: E402
from wandb.proto.wandb_internal_pb2 import Record  # noqa: E402
from wandb.sdk.internal.datastore import DataStore  # noqa: E402

sys.excepthook = own_hook  # Comet sets its own

SERVICES = ("wandb", "comet", "neptune")
# `metrics` has (step, name, repr of the value). `more` is whatever else the service has.
Run = namedtuple("Run", "id name metrics settings failed more")
COMET_VALIDATORS = {
    "metric_msg": schemas.get_metric_msg_validator(allow_additional_properties=False),
    "parameter_msg": schemas.get_parameter_msg_validator(allow_additional_properties=False),
    "log_other": schemas.get_log_other_msg_validator(),
    "standard_output": schemas.get_standard_output_msg_validator(),
}


def refuse(constant):
    raise AssertionError(f"{constant} is not JSON")


def scan_wandb(path):
    store = DataStore()
    store.open_for_scan(path)
    payloads = list(iter(store.scan_data, None))
    store.close()
    return payloads


def wandb_items(items):
    assert len({item.key for item in items}) == len(items)
    return {item.key: json.loads(item.value_json) for item in items}


def read_wandb(path):
    records = [Record.FromString(payload) for payload in scan_wandb(path)]
    assert [record.num for record in records] == list(range(1, len(records) + 1))
    kinds = {kind: [] for kind in ("run", "history", "summary", "config", "files", "exit", "final")}
    for record in records:
        kind = record.WhichOneof("record_type")
        kinds[kind].append(getattr(record, kind))
    (run,) = kinds["run"]
    assert records[0].run == run
    assert path.name == f"run-{run.run_id}.wandb"
    assert len(kinds["exit"]) == len(kinds["final"]) <= 1
    rows = [wandb_items(history.item) for history in kinds["history"]]
    steps = [history.step.num for history in kinds["history"]]
    assert [row["_step"] for row in rows] == steps == sorted(set(steps))
    summary = {key: value for row in rows for key, value in row.items()}
    if rows:
        assert repr(sorted(wandb_items(kinds["summary"][-1].update).items())) == repr(
            sorted(summary.items())
        )
    metrics = [
        (row["_step"], name, repr(float(value)))
        for row in rows
        for name, value in row.items()
        if name[0] != "_" and not isinstance(value, dict)
    ]
    settings = {k: v for config in kinds["config"] for k, v in wandb_items(config.update).items()}
    failed = bool(kinds["exit"][0].exit_code) if kinds["exit"] else None
    more = {**kinds, "rows": rows, "path": path}
    return Run(run.run_id, run.display_name, metrics, settings, failed, more)


def read_comet(path):
    with zipfile.ZipFile(path) as archive:
        assert archive.testzip() is None
        about = json.loads(archive.read("experiment.json"))
        lines = archive.read("messages.json").splitlines()
    schemas.get_experiment_file_validator(allow_additional_properties=False).validate(about)
    kinds = {kind: [] for kind in COMET_VALIDATORS}
    for line in lines:
        message = json.loads(line, parse_constant=refuse)
        COMET_VALIDATORS[message["type"]].validate(message["payload"])
        kinds[message["type"]].append(message["payload"])
    values = [payload["metric"] for payload in kinds["metric_msg"]]
    metrics = [(x["step"], x["metricName"], repr(float(x["metricValue"]))) for x in values]
    settings = {x["param"]["paramName"]: x["param"]["paramValue"] for x in kinds["parameter_msg"]}
    (name,) = (other["value"] for other in kinds["log_other"] if other["key"] == "Name")
    more = {**kinds, **about, "path": path}
    return Run(about["offline_id"], name, metrics, settings, about["customer_error_reported"], more)


def read_neptune(container_id, folder):
    with DiskQueue(
        folder, lambda op: op.to_dict(), Operation.from_dict, threading.RLock()
    ) as queue:
        elements = list(iter(queue.get, None))
        assert queue.size() >= len(elements) > 0
    assert [element.ver for element in elements] == list(range(1, len(elements) + 1))
    fields, metrics, settings = {}, [], {}
    for operation in (element.obj for element in elements):
        fields["/".join(operation.path)] = operation
        group, name = operation.path[1], "/".join(operation.path[2:])
        if group in ("metrics", "not_finite"):
            (entry,) = operation.values
            assert isinstance(entry.value, str) == (group == "not_finite")
            metrics.append((entry.step, name, repr(float(entry.value))))
        elif group == "hyperparameters":
            settings[name] = operation.value
    name, failed = fields["sys/name"].value, fields["sys/failed"].value
    return Run(container_id, name, metrics, settings, failed, fields)


def read_runs(service, folder):
    if service == "wandb":
        return [read_wandb(path) for path in sorted(folder.glob("wandb/offline-run-*/*.wandb"))]
    if service == "comet":
        return [read_comet(path) for path in sorted(folder.glob("comet/*.zip"))]
    return [
        read_neptune(container.container_id, part.path)
        for container in collect_offline_containers(path=folder / ".neptune")
        for part in sorted(container.execution_dirs, key=lambda part: part.path)
    ]


def text(value):
    return ffi.new("char[]", value if isinstance(value, bytes) else str(value).encode())


def tracked(tk, service, folder, duration="3ep", **options):
    """A trainer with three batches in each epoch, whose weights start the same each time."""
    model = tk.mlp(inputs=3, hidden=[4], outputs=2)
    generator = torch.Generator().manual_seed(0)
    for handle, _ in tk.weights(model).values():
        tk.assign(handle, tk.tensor(torch.randn(tk.torch(handle).shape, generator=generator)))
    data = tk.dataset(torch.randn(6, 3, generator=generator), torch.arange(6) % 2)
    trainer = tk.trainer_create(
        model=model,
        train={"dataset": data, "batch_size": 2},
        eval={"dataset": data},
        duration=duration,
        run_name=folder,
        progress=lib.TK_PROGRESS_NONE,
    )
    tk.add_callback(trainer, getattr(tk, f"{service}_logger")(**options))
    return trainer


def losses(run):
    return sorted(metric for metric in run.metrics if metric[1] in ("train/loss", "eval/loss"))


def set_hyperparameter(tk, trainer, name, value):
    given = {"text": text(value)} if isinstance(value, (str, bytes)) else {"value": value}
    tk.log_record(trainer, kind=lib.TK_RECORD_HYPERPARAMETER, name=text(name), **given)


@pytest.fixture(params=SERVICES)
def service(request):
    return request.param


def test_two_fits_make_one_run_with_all_that_was_logged(tk, service, tmp_path):
    trainer = tracked(tk, service, tmp_path)
    sent = {}

    def note(_, record):
        if record.kind == lib.TK_RECORD_METRIC:
            sent[int(record.step.value), ffi.string(record.name).decode()] = repr(record.value)

    tk.listen(trainer, on_record=note)
    for duration in ("3ep", "5ep"):
        tk.set_duration(trainer, duration)
        tk.fit(trainer)
        (run,) = read_runs(service, tmp_path)
        assert sorted(run.metrics) == sorted((*key, value) for key, value in sent.items())
        assert (run.name, run.failed, run.settings["batch_size"]) == (str(tmp_path), False, 2)
    assert run.metrics[-1][0] == 15


def test_any_name_and_value_reads_back(tk, service, tmp_path):
    names = {
        name.encode(): name for name in ('a,"b"', "<b>&amp;", "\x1b[m\\", "é😀", "a/b.c", "%s")
    }
    names[b"bad\xff"] = "bad\\xff"
    names[b"two\nlines"] = "two\\nlines" if service == "comet" else "two\nlines"
    names[b"_step"] = "user/_step" if service == "wandb" else "_step"
    names[b"long" * 300] = "long" * 300
    rng = random.Random(0)
    trainer = tracked(tk, service, tmp_path)
    expected = []
    for step in range(60):
        for name in rng.sample(sorted(names), 3):
            ordinary = rng.uniform(-1, 1) * 10.0 ** rng.randint(-300, 300)
            value = rng.choice([ordinary, ordinary, 2.0**53, math.nan, math.inf, -math.inf, 5e-324])
            tk.log_record(trainer, name=text(name), value=value, step=optional(step))
            expected.append((step, names[name], repr(value)))
    for name in names:
        set_hyperparameter(tk, trainer, name, name)
    set_hyperparameter(tk, trainer, "limit", -math.inf)
    tk.close(trainer)
    (run,) = read_runs(service, tmp_path)
    assert sorted(run.metrics) == sorted(expected)
    assert float(run.settings.pop("limit")) == -math.inf
    assert run.settings == {v: k.decode(errors="backslashreplace") for k, v in names.items()}


def test_a_killed_run_reads_and_resumes_like_an_unbroken_one(tk, service, tmp_path):
    unbroken = tracked(tk, service, tmp_path / "unbroken")
    tk.fit(unbroken)
    (whole,) = read_runs(service, tmp_path / "unbroken")
    folder = tmp_path / "run"
    first = tracked(tk, service, folder, flush_interval=1)
    for batch in range(1, 8):
        tk.advance(first)
        (so_far,) = read_runs(service, folder)  # all that a kill would leave
        assert losses(so_far) == losses(whole)[: len(losses(so_far))]
        assert losses(so_far)[-1][0] >= batch - 1
        assert so_far.failed is (None if service == "wandb" else False)
        if batch == 3:
            tk.save_checkpoint(first, tmp_path / "checkpoint")
    tk.close(first)
    second = tracked(tk, service, folder)
    tk.load_checkpoint(second, source={"path": (path := text(tmp_path / "checkpoint"))})
    tk.fit(second)
    (resumed,) = read_runs(service, folder)
    assert resumed.id == so_far.id != whole.id
    assert losses(resumed) == losses(whole)
    assert resumed.settings["batch_size"] == 2

    # Without its file the run keeps its id, and under another name it gets a new one.
    shutil.rmtree(folder)
    for place in (folder, tmp_path / "fork"):
        third = tracked(tk, service, place)
        tk.load_checkpoint(third, source={"path": path})
        tk.fit(third)
        (rest,) = read_runs(service, place)
        assert (rest.id == resumed.id) == (place == folder)
        assert losses(rest)[-6:] == losses(whole)[-6:]


def test_a_file_that_has_gone_another_way_is_left_whole(tk, service, tmp_path):
    def resume(checkpoint):
        trainer = tracked(tk, service, tmp_path)
        path = text(tmp_path / checkpoint)
        tk.load_checkpoint(trainer, source={"path": path})
        return trainer

    first = tracked(tk, service, tmp_path)
    for checkpoint in ("early", "late"):
        tk.advance(first)
        tk.save_checkpoint(first, tmp_path / checkpoint)
    tk.close(first)
    second = resume("early")
    set_hyperparameter(tk, second, "another", "way")
    tk.fit(second)
    tk.fit(resume("late"))
    one, two = read_runs(service, tmp_path)
    assert one.id == two.id
    assert (losses(one)[0][0], losses(one)[-1][0], one.settings["another"]) == (0, 9, "way")
    assert losses(two)[-6:] == losses(one)[-6:]


def test_a_failure_is_marked(tk, service, tmp_path):
    def fail(state, event):
        if event == lib.TK_EVENT_EPOCH_END:
            lib.tk_fail(state.tk, b"broken")

    trainer = tracked(tk, service, tmp_path)
    tk.listen(trainer, on_event=fail)
    with pytest.raises(RuntimeError, match="broken"):
        tk.fit(trainer)
    tk.close(trainer)
    (run,) = read_runs(service, tmp_path)
    assert run.failed
    assert losses(run)


def test_a_full_disk_leaves_a_whole_file(tk, service, tmp_path, capfd):
    trainer = tracked(tk, service, tmp_path, flush_interval=1)
    tk.advance(trainer)
    (before,) = read_runs(service, tmp_path)
    set_hyperparameter(tk, trainer, "large", "x" * 100_000)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        tk.fit(trainer)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert capfd.readouterr().err.count("warning: ") == 1
    assert read_runs(service, tmp_path)[0].metrics == before.metrics
    tk.close(trainer)
    (after,) = read_runs(service, tmp_path)
    assert (len(after.settings["large"]), after.metrics[-1][0]) == (100_000, 9)


def test_wandb_frames_records_as_its_own_writer_does(tk, tmp_path):
    """Each small record starts with 0 to 9 bytes left in its block; the large ones span blocks."""
    trainer = tracked(tk, "wandb", tmp_path)
    set_hyperparameter(tk, trainer, "first", "x")
    room_left = set()
    for room in range(10):
        tk.save_checkpoint(trainer, tmp_path / "checkpoint")  # flushes
        (path,) = tmp_path.glob("wandb/*/*.wandb")
        # Three fragments' heads, and what a record with a text of 64 to 96 KiB has besides.
        size = 3 * 32768 - path.stat().st_size % 32768 - room - 3 * 7 - 20
        set_hyperparameter(tk, trainer, "a", "x" * size)
        tk.save_checkpoint(trainer, tmp_path / "checkpoint")
        room_left.add(-path.stat().st_size % 32768)
        set_hyperparameter(tk, trainer, "b", "y")
    tk.close(trainer)
    assert room_left == set(range(10))
    store = DataStore()
    store.open_for_write(tmp_path / "theirs")
    for payload in scan_wandb(path):
        store._write_data(payload)  # `write` would encode it again, with its fields sorted
    store.close()
    assert (tmp_path / "theirs").read_bytes() == path.read_bytes()


IMAGES = torch.arange(2 * 3 * 4 * 5).reshape(2, 3, 4, 5)
TABLE = [["prompt", 'a "b"'], ["é\n", "<i>"], ["", "\\"]]
ROWS = [dict(zip(TABLE[0], row, strict=True)) for row in TABLE[1:]]


def run_with_media(tk, service, folder, **options):
    tags = [text("é"), text('"b"')]
    trainer = tracked(tk, service, folder, name='<a "run">', tags=tags, **options)
    cells = [text(cell) for row in TABLE for cell in row]
    texts = ffi.new("const char *[]", cells)
    table = {"columns": 2, "rows": 2, "headings": texts, "cells": texts + 2}
    for step in (1, 2):
        at = {"step": optional(step)}
        images = tk.tensor(IMAGES * step / 255)
        tk.log_record(trainer, kind=lib.TK_RECORD_IMAGES, name="../seen", images=images, **at)
        tk.log_record(trainer, kind=lib.TK_RECORD_TABLE, name="said", table=table, **at)
    tk.log_record(trainer, name="loss", value=0.5, step=optional(3))
    tk.log_record(trainer, kind=lib.TK_RECORD_FILE, name="last", text="run/last.safetensors")
    tk.close(trainer)
    (run,) = read_runs(service, folder)
    assert run.name == '<a "run">'
    return run


def pixels(png):
    return torch.from_numpy(np.array(Image.open(io.BytesIO(png)))).permute(2, 0, 1).long()


def test_wandb_options_and_media(tk, tmp_path):
    more = run_with_media(tk, "wandb", tmp_path, project="p", entity="e", group="g").more
    run = more["run"][0]
    assert (run.project, run.entity, run.run_group, run.tags) == ("p", "e", "g", ["é", '"b"'])
    files = more["path"].parent / "files"
    listed = {files / file.path for record in more["files"] for file in record.files}
    assert listed == {path for path in files.rglob("*") if path.is_file()}
    assert ["said" in row for row in more["rows"]] == [True, True, False]
    for step, row in enumerate(more["rows"][:2], 1):
        images, table = row["../seen"], row["said"]
        assert [images[key] for key in ("count", "height", "width")] == [2, 4, 5]
        found = [pixels((files / name).read_bytes()) for name in images["filenames"]]
        assert torch.equal(torch.stack(found), IMAGES * step)
        contents = (files / table["path"]).read_bytes()
        assert json.loads(contents) == {"columns": TABLE[0], "data": TABLE[1:]}
        assert (table["ncols"], table["nrows"], table["size"]) == (2, 2, len(contents))


def test_wandb_takes_back_the_mark_of_a_synced_run_that_goes_on(tk, tmp_path):
    trainer = tracked(tk, "wandb", tmp_path)
    tk.fit(trainer)
    marker = next(tmp_path.glob("wandb/*/*.wandb")).with_suffix(".wandb.synced")
    marker.touch()
    tk.set_duration(trainer, "4ep")
    tk.fit(trainer)
    assert not marker.exists()


def test_comet_options_and_its_own_listing(tk, tmp_path, capsys):
    more = run_with_media(tk, "comet", tmp_path, workspace="w", project_name="p").more
    assert (more["workspace"], more["project_name"], more["tags"]) == ("w", "p", ["é", '"b"'])
    assert json.loads(more["standard_output"][0]["output"].removeprefix("[table]: said: ")) == ROWS
    unset = dict.fromkeys(("output", "level", "section", "name", "raw_size"))
    ArchivedExperiment(more["path"], Namespace(csv=True, header=False, **unset))
    rows = list(csv.reader(io.StringIO(capsys.readouterr().out)))
    assert ["w", "p", more["offline_id"], "detail", "metric", "loss", "0.5"] in rows
    # A reader that streams finds the checksum and the sizes after the first member.
    with zipfile.ZipFile(more["path"]) as archive:
        first, second = archive.infolist()
    after = more["path"].read_bytes()[second.header_offset - 24 : second.header_offset]
    assert struct.unpack("<4sIQQ", after) == (b"PK\7\10", first.CRC, *[first.file_size] * 2)


def test_neptune_options_and_media(tk, tmp_path):
    options = {"base_namespace": "base", "upload_checkpoints": True}
    fields = run_with_media(tk, "neptune", tmp_path, **options).more
    assert fields["sys/tags"].values == {"é", '"b"'}
    for index in range(2):
        (entry,) = fields[f"base/images/../seen/{index}"].values
        assert entry.step == 2
        assert torch.equal(pixels(base64.b64decode(entry.value.data)), IMAGES[index] * 2)
    assert json.loads(base64.b64decode(fields["base/tables/said/1"].file_content)) == ROWS
    file = fields["base/files/last"]
    assert (file.ext, file.file_path) == ("safetensors", os.path.abspath("run/last.safetensors"))
    assert "training/files/last" not in run_with_media(tk, "neptune", tmp_path / "plain").more
