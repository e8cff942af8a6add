"""The example with an op, a module, a loss and a callback of its own."""

import csv
import json
import os
import subprocess

import pytest
from binding import BUILD


def run(*flags):
    command = [BUILD / "autoencoder", "--threads=1", *map(str, flags)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def train(folder, *flags):
    done = run("--output_dir", folder, *flags)
    assert done.returncode == 0, done.stderr
    return done


def logged_levels(folder):
    with (folder / "metrics.csv").open() as file:
        return [row["alarm/level"] for row in csv.DictReader(file) if row["alarm/level"]]


def test_it_rebuilds_healthy_waves_and_notices_a_spike(tmp_path):
    healthy, faulty = train(tmp_path).stdout.splitlines()
    assert healthy.endswith(": fine")
    assert faulty.endswith(": ALARM")
    results = json.loads((tmp_path / "all_results.json").read_text())
    assert results["eval_loss_error"] < 0.003  # an output of zeros gives 0.29
    terms = results["eval_loss_error"] + results["eval_loss_code"]
    assert results["eval_loss"] == pytest.approx(terms)


def test_its_callback_survives_a_resume(tmp_path):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    unbroken = train(whole, "--num_train_epochs", 4)
    train(broken, "--num_train_epochs", 2)
    resumed = train(broken, "--num_train_epochs", 4)
    assert "resuming from" in resumed.stderr
    assert resumed.stdout == unbroken.stdout
    assert len(logged_levels(whole)) == 4
    assert logged_levels(broken) == logged_levels(whole)
    # A run that has ended trains no more, so its level comes from the checkpoint alone.
    assert train(broken, "--num_train_epochs", 4).stdout == unbroken.stdout


def test_exit_statuses():
    assert "--threads" in run("--help").stdout
    assert run("--no_such_flag").returncode == 2
    assert run("--output_dir", f"{os.devnull}/out").returncode == 1
