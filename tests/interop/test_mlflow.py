"""The MLflow logger against a real `mlflow server`, read back with MLflow's own client."""

import importlib
import json
import math
import os
import random
import signal
import ssl
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from binding import BUILD, Context, ffi, lib, optional, to_c
from PIL import Image
from servers import HOST, QUIET_MLFLOW, dead_address, mlflow_server, serving, wait_until


@pytest.fixture(scope="module", autouse=True)
def environment():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
            patch.delenv(name)
        for name, value in QUIET_MLFLOW.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="module")
def server(environment, tmp_path_factory):
    with mlflow_server(tmp_path_factory.mktemp("mlflow")) as address:
        yield address


@pytest.fixture(scope="module")
def client(server):
    return importlib.import_module("mlflow").MlflowClient(server)  # with the telemetry off


class Run:
    """A small trainer with the logger, in a context of its own."""

    def __init__(self, duration="6ba", **options):
        self.lines = []
        self.kept = [ffi.callback("void(const char *, void *)", self.note)]
        self.tk = tk = Context(threads=1, print=self.kept[0])
        data = tk.argmax_dataset(size=64, classes=4)
        self.trainer = tk.trainer_create(
            model=tk.mlp(inputs=4, hidden=[4], outputs=4),
            train={"dataset": data, "batch_size": 8},
            duration=duration,
        )
        for name, value in options.items():
            options[name] = self.texts(value) if isinstance(value, list) else value
        tk.add_callback(self.trainer, tk.mlflow_logger(**options))
        self.memory = tk.in_memory_logger()
        tk.add_callback(self.trainer, self.memory)

    def note(self, text, _user):
        self.lines.append(ffi.string(text).decode(errors="replace"))

    def texts(self, values):
        self.kept.append([ffi.new("char[]", os.fsencode(value)) for value in values])
        return self.kept[-1]

    def log(self, name, kind="METRIC", **fields):
        if "text" in fields:
            fields["text"] = self.texts([fields["text"]])[0]
        kind = getattr(lib, f"TK_RECORD_{kind}")
        self.tk.log_record(self.trainer, kind=kind, name=self.texts([name])[0], **fields)

    def finish(self):
        """Fits and closes. Returns each step's loss."""
        self.tk.fit(self.trainer)
        history = self.tk.metric_history(self.memory, "train/loss")
        losses = [(point.step, point.value) for point in history.points[0 : history.count]]
        self.tk.destroy()
        return losses

    def warnings(self):
        return [line for line in self.lines if "MLflow" in line]


@pytest.fixture(autouse=True)
def own_experiment(request, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", request.node.name + " é&?")


@pytest.fixture
def runs(client):
    """The runs of this test's experiment, the oldest first."""

    def find():
        experiment = client.get_experiment_by_name(os.environ["MLFLOW_EXPERIMENT_NAME"])
        return client.search_runs([experiment.experiment_id])[::-1] if experiment else []

    return find


def points(client, run, name="train/loss"):
    return sorted((m.step, m.value) for m in client.get_metric_history(run.info.run_id, name))


def send(*words):
    return subprocess.run(
        [BUILD / "send_logs", *words], capture_output=True, text=True, check=False
    )


def test_a_run_from_the_environment_alone(server, client, runs, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server + "/")
    monkeypatch.setenv("MLFLOW_TAGS", '{"team": "a", "try": 3, "both": "old"}')
    ours = Run("300ba", tags=["both=new=er"])
    losses = ours.finish()
    (run,) = runs()
    assert (run.info.run_name, run.info.status) == ("run", "FINISHED")
    assert len(losses) == 300
    assert points(client, run) == losses
    first = client.get_metric_history(run.info.run_id, "train/loss")[0]
    assert abs(first.timestamp - run.info.start_time) < 600_000
    assert run.info.end_time >= first.timestamp
    assert run.data.params.items() >= {"batch_size": "8", "duration": "300ba"}.items()
    assert run.data.tags.items() >= {"team": "a", "try": "3", "both": "new=er"}.items()
    assert ours.warnings() == []
    assert os.listdir("run/mlflow") == [".lock"]


def test_any_name_and_value_arrives(server, runs):
    rng = random.Random(0)
    plain = ["a b/c-d_e.f", "größe/потеря/損失/손실", ".hidden", "x" * 250]
    odd = ["top@1", "top#1", "/a", "a/", "a//b", "../a", ".", "é" * 200, "é" * 201, "\udcff", "😀"]
    odd += ["".join(rng.choices('a./ é"\\\n<', k=rng.randint(1, 6))) for _ in range(150)]
    odd += ["".join(map(chr, range(at, at + 50))) for at in range(1, 0x3200, 50)]
    names = list(dict.fromkeys(plain + odd))
    ours = Run(tracking_uri=server, run_name='<b>it\'s "é"')
    for number, name in enumerate(names):
        ours.log(name, value=1000 + number)
        ours.log(name, "HYPERPARAMETER", text=name)
    for name, value in {"nan": math.nan, "up": math.inf, "down": -math.inf, "tiny": 5e-324}.items():
        ours.log(name, value=value)
        ours.log(name, "HYPERPARAMETER", value=value)
    for number in range(40):
        ours.log(f"long{number}", "HYPERPARAMETER", text="\x01" * 5999 + "é")
    for value in (1, 2, 3):
        ours.log("changing", "HYPERPARAMETER", value=value)
    ours.finish()
    (run,) = runs()
    metrics, params = run.data.metrics, run.data.params
    assert ours.warnings() == []
    assert run.info.run_name == '<b>it\'s "é"'
    keys = {names[int(value) - 1000]: key for key, value in metrics.items() if 1000 <= value < 2000}
    assert len(keys) == len(names)
    assert [keys[name] for name in plain] == plain
    assert keys["top@1"].startswith("top_1-")
    assert all(params[keys[name]] == name.replace("\udcff", "\\xff") for name in names)
    assert math.isnan(metrics["nan"])
    assert metrics["up"] == -metrics["down"] >= sys.float_info.max
    assert metrics["tiny"] == 5e-324
    assert [params[name] for name in ("nan", "up", "down")] == ["NaN", "Infinity", "-Infinity"]
    assert params["long39"] == "\x01" * 5999
    assert (params["changing"], run.data.tags["changing"]) == ("1", "3")


def test_tables_images_and_checkpoints(server, client, runs, tmp_path):
    ours = Run(tracking_uri=server, upload_files=True)
    tk = ours.tk
    saver = tk.checkpoint_saver(folder="saved", interval="2ba", keep=optional(1))
    tk.add_callback(ours.trainer, saver)
    cells = ['<i>"é"', "a\nb", "", "\\"]
    texts = [ffi.new("char *[]", ours.texts(values)) for values in (["in", "out"], cells)]
    table = {"columns": 2, "rows": 2, "headings": texts[0], "cells": texts[1]}
    ours.log("é samples", "TABLE", table=table, step=optional(5))
    images = torch.randint(256, (2, 3, 4, 5))
    classes = torch.randint(3, (2, 4, 5))
    masks = ffi.new("tk_batch *", {"count": 1, "tensors": [tk.tensor(classes)], "names": [b"true"]})
    ours.log("in/put", "IMAGES", images=tk.tensor(images / 255), masks=masks)
    ours.finish()
    assert ours.warnings() == []
    found = Path(client.download_artifacts(runs()[0].info.run_id, "", tmp_path))
    table = json.loads((found / "tables/é samples/step_00000005.json").read_text())
    assert table == {"columns": ["in", "out"], "data": [cells[:2], cells[2:]]}
    picture = np.array(Image.open(found / "images/in/put/step_00000000_1.png"))
    assert (picture == images[1].permute(1, 2, 0).numpy()).all()
    mask = np.array(Image.open(found / "images/in/put/step_00000000_1_true.png")).reshape(-1, 3)
    pairs = set(zip(classes[1].flatten().tolist(), map(bytes, mask), strict=True))
    assert len(pairs) == len({colour for _, colour in pairs}) == len(classes[1].unique())
    (last,) = [path for path in Path("saved").iterdir() if not path.is_symlink()]
    assert (found / "files" / last.name).read_bytes() == last.read_bytes()
    assert len(os.listdir(found / "files")) == 3


def test_the_final_status(server, runs):
    for action in (
        lambda tk: lib.tk_fail(tk, b"no"),
        lambda _: signal.raise_signal(signal.SIGTERM),
    ):
        ours = Run(tracking_uri=server)
        ours.tk.add_callback(ours.trainer, ours.tk.checkpoint_saver(stop_on_signal=True))

        def act(state, event, action=action):
            if event == lib.TK_EVENT_BATCH_END and state.time.batch == 2:
                action(state.tk)

        ours.tk.listen(ours.trainer, on_event=act)
        with pytest.raises(RuntimeError):
            ours.tk.fit(ours.trainer)
        ours.tk.destroy()
    assert [run.info.status for run in runs()] == ["FAILED", "KILLED"]
    assert runs()[1].data.metrics["time/batch"] == 1


def test_resuming(server, client, runs, monkeypatch):
    name = 'it\'s "100%" \\ é'
    first = Run(tracking_uri=server, run_name=name)
    first.log("rate", "HYPERPARAMETER", value=0.1)
    for _ in range(3):
        first.tk.advance(first.trainer)
    first.tk.save_checkpoint(first.trainer, "half.safetensors")
    first.tk.destroy()
    assert [run.info.status for run in runs()] == ["KILLED"]

    second = Run(tracking_uri=server, folder="another machine")
    second.log("rate", "HYPERPARAMETER", value=0.2)
    path = to_c("half.safetensors")
    second.tk.load_checkpoint(second.trainer, source={"path": path})
    losses = second.finish()
    (run,) = runs()
    assert run.info.status == "FINISHED"
    assert points(client, run) == losses
    assert len(losses) == 6
    assert (run.data.params["rate"], run.data.tags["rate"]) == ("0.1", "0.2")

    Run(tracking_uri=server, run_name=name.replace("%", "0"), resume=True).finish()
    Run("7ba", tracking_uri=server, run_name=name, resume=True).finish()
    assert [run.data.metrics["time/batch"] for run in runs()] == [6, 5]
    monkeypatch.setenv("MLFLOW_RUN_ID", run.info.run_id)
    Run("9ba", tracking_uri=server).finish()
    assert [run.data.metrics["time/batch"] for run in runs()] == [8, 5]

    unknown = Run(tracking_uri=server, run_id="0" * 32)
    unknown.finish()
    (warning,) = unknown.warnings()
    assert "not found" in warning


def test_an_experiment_by_its_id(server, client, monkeypatch):
    monkeypatch.delenv("MLFLOW_EXPERIMENT_NAME")
    Run(tracking_uri=server).finish()
    assert len(client.search_runs(["0"])) == 1
    experiment = client.create_experiment("by id", artifact_location=os.path.abspath("store"))
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", experiment)
    ours = Run(tracking_uri=server)
    ours.log("image", "IMAGES", images=ours.tk.tensor(torch.zeros(1, 1, 2, 2)))
    ours.finish()
    assert [run.info.status for run in client.search_runs([experiment])] == ["FINISHED"]
    (warning,) = ours.warnings()
    assert "does not store this run's artifacts" in warning


FAULTS = {
    "hangs": lambda request: request.hang(),
    "429": lambda request: request.answer(429, headers={"Retry-After": 300}),
    "500": lambda request: request.answer(500),
    "401": lambda request: request.answer(401),
}


@pytest.mark.parametrize("fault", [*FAULTS, "down", "no curl", "no address"])
def test_trouble_costs_a_warning_and_no_record(server, client, runs, monkeypatch, fault):
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "hush-token")
    place = serving(FAULTS[fault]) if fault in FAULTS else dead_address()
    with place as address, monkeypatch.context() as patch:
        if fault == "no curl":
            patch.setenv("PATH", os.getcwd())
        uri = "" if fault == "no address" else address.replace("//", "//me:hush-word@")
        ours = Run("20ba", tracking_uri=uri, close_timeout=0.2)
        losses = ours.finish()
    (warning,) = ours.warnings()
    assert "run/mlflow" in warning
    assert "hush" not in warning
    assert not any(b"hush" in path.read_bytes() for path in Path("run/mlflow").iterdir())
    for _ in range(2):
        assert send("run/mlflow", server).returncode == 0
    (run,) = runs()
    assert (run.info.status, points(client, run)) == ("FINISHED", losses)


def test_lost_answers_make_no_duplicates(server, client, runs, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "0")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "9")
    seen = []

    def lose_each_first_answer(request):
        reply = request.ask(server)
        seen.append((request.path, request.body))
        if seen.count(seen[-1]) > 1:
            request.answer(*reply)

    with serving(lose_each_first_answer) as address:
        losses = Run(tracking_uri=address).finish()
    (run,) = runs()
    assert (run.info.status, points(client, run)) == ("FINISHED", losses)


def test_sending_catches_up_while_the_run_goes_on(server, runs, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "0")
    statuses = [503, 429]

    def recover(request):
        request.answer(*((statuses.pop(),) if statuses else request.ask(server)))

    with serving(recover) as address:
        ours = Run(tracking_uri=address, flush_interval=1e-9)
        ours.tk.advance(ours.trainer)
        wait_until(lambda: any("train/loss" in run.data.metrics for run in runs()))
        assert runs()[0].info.status == "RUNNING"
        assert ours.warnings() == []  # only the training thread prints
        ours.tk.advance(ours.trainer)
        assert len(ours.warnings()) == 1
        ours.finish()
    assert len(ours.warnings()) == 1


def test_tls_and_credentials(server, runs, monkeypatch):
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    make += f" -addext subjectAltName=IP:{HOST} -keyout key.pem -out cert.pem"
    subprocess.run(make.split(), check=True, capture_output=True)
    Path("both.pem").write_text(Path("cert.pem").read_text() + Path("key.pem").read_text())
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile="cert.pem")
    tls.load_cert_chain("both.pem")
    tls.verify_mode = ssl.CERT_REQUIRED
    seen = set()

    def note(request):
        seen.add(request.headers["Authorization"])
        request.answer(*request.ask(server))

    def send_with(**variables):
        Run("1ba").finish()
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(f"MLFLOW_TRACKING_{name}", value)
            return send("run/mlflow", address)

    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setenv("MLFLOW_TRACKING_CLIENT_CERT_PATH", "both.pem")
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "hush")
    with serving(note, tls) as address:
        refused = send_with()
        assert (refused.returncode, seen) == (1, set())
        assert "TLS failed" in refused.stderr
        assert send_with(SERVER_CERT_PATH="cert.pem").returncode == 0
        assert send_with(INSECURE_TLS="True", USERNAME="me", PASSWORD="hush").returncode == 0
    assert seen == {"Bearer hush", "Basic bWU6aHVzaA=="}
    assert len(runs()) == 3
