"""The load against psutil's readings, and the MLPerf files against MLCommons' own checkers."""

import shutil
import time

import psutil
import pytest
import torch
from binding import ffi, lib, optional
from mlperf_logging.compliance_checker import mlp_compliance, mlp_parser
from mlperf_logging.system_desc_checker.system_desc_checker import check_system_desc

RULES = "2.1.0"
on_linux = pytest.mark.skipif(not psutil.LINUX, reason="it reads Linux's /proc")


def small_trainer(tk, duration):
    inputs = torch.randn(64, 3)
    labels = inputs.argmax(1)
    labels[0] = (labels[0] + 1) % 3  # the checker refuses an accuracy of 1
    data = {"dataset": tk.dataset(inputs, labels), "batch_size": 8}
    model = tk.mlp(inputs=3, outputs=3)
    return tk.trainer_create(
        model=model, train=data, eval=data, duration=duration, progress=lib.TK_PROGRESS_NONE
    )


def our_load(tk, trainer):
    results = tk.all_results(trainer)
    items = (results.items[i] for i in range(results.count))
    values = {ffi.string(item.name).decode(): item.value for item in items}
    return {name: value for name, value in values.items() if "/" not in name}


def psutil_load():
    groups = {
        "cpu_memory": psutil.virtual_memory(),
        "disk_memory": psutil.disk_usage("/"),
        "network": psutil.net_io_counters(nowrap=False),
    }
    load = {
        f"{group}_{name}": value
        for group, values in groups.items()
        for name, value in values._asdict().items()
    }
    return load | {"cpu_percentage": psutil.cpu_percent()}


@on_linux
def test_system_metrics_equal_psutils_from_the_same_files(tk, tmp_path, monkeypatch):
    def copy_proc():
        for name in ("stat", "meminfo", "net/dev"):
            shutil.copyfile(f"/proc/{name}", tmp_path / name)

    (tmp_path / "net").mkdir()
    monkeypatch.setattr(psutil, "PROCFS_PATH", str(tmp_path))
    trainer = small_trainer(tk, "1ep")
    tk.add_callback(trainer, tk.system_metrics_monitor(proc_folder=tmp_path))
    for _ in range(2):  # the CPUs' load is that between two readings
        time.sleep(0.1)
        copy_proc()
        tk.advance(trainer)
        ours, theirs = our_load(tk, trainer), psutil_load()

    assert ours.keys() == theirs.keys()
    for name, value in theirs.items():
        if name.startswith("disk"):  # it cannot be copied, and others write to it
            slack = 0.005 * (100 if "percent" in name else theirs["disk_memory_total"])
        else:
            slack = 0.051 if "percent" in name else 0  # psutil rounds those
        assert ours[name] == pytest.approx(value, abs=slack, rel=0), name


@on_linux
def test_system_metrics_are_this_machines_by_default(tk):
    trainer = small_trainer(tk, "1ep")
    tk.add_callback(trainer, tk.system_metrics_monitor())
    before = psutil_load()
    tk.advance(trainer)
    ours, after = our_load(tk, trainer), psutil_load()
    assert ours.keys() == after.keys()
    assert ours["cpu_memory_total"] == after["cpu_memory_total"]
    assert before["network_bytes_recv"] <= ours["network_bytes_recv"] <= after["network_bytes_recv"]


@pytest.mark.parametrize("benchmark_name", ["resnet", "bert"])
@pytest.mark.parametrize("target", [0.8, 1.0])
def test_mlperf_files_pass_the_checkers(tk, tmp_path, benchmark_name, target):
    submitter = 'The "A\\B" lab'
    trainer = small_trainer(tk, "30ep")
    callback = tk.mlperf_callback(
        root_folder=tmp_path,
        benchmark=benchmark_name,
        target=optional(target),
        submitter=submitter,
        cache_cleared=True,
        exit_at_target=True,
    )
    tk.add_callback(trainer, callback)
    start = time.time()
    tk.fit(trainer)
    (system,) = tmp_path.glob("systems/*.json")
    log = tmp_path / "results" / system.stem / benchmark_name / "result_0.txt"

    lines, errors = mlp_parser.parse_file(log, ruleset=RULES)
    assert not errors and len(lines) == len(log.read_text().splitlines())
    last = {line.key: line.value["value"] for line in lines}
    assert last["submission_org"] == submitter
    assert last["eval_accuracy"] == tk.latest(trainer, "eval/accuracy")
    assert start - 1 <= lines[0].timestamp / 1000 <= lines[-1].timestamp / 1000 <= time.time()

    assert check_system_desc(str(system), "training", RULES)[0]
    checker = mlp_compliance.make_checker("training", RULES, quiet=True, werror=True)
    complies = checker.check_file(str(log), f"training_{RULES}/common.yaml")
    assert bool(complies) == (target < 1)  # a run that misses its target has no run_stop
