"""examples/gan.c: two models and two optimizers, without a trainer."""

import safetensors.torch
import torch
from test_examples import run, train
from torch import nn


def test_the_generator_draws_the_circle_in_pytorch_too(tmp_path):
    results = train("gan", tmp_path, "--threads", 1)
    assert results["eval_on_circle"] > 0.85
    assert results["eval_sectors"] >= 15
    generator = nn.Sequential(
        nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2)
    )
    generator.load_state_dict(safetensors.torch.load_file(tmp_path / "model.safetensors"))
    points = generator(torch.randn(2000, 8, generator=torch.Generator().manual_seed(0)))
    assert (points.norm(dim=1) - 1).abs().mean() < 0.1
    assert points.mean(0).norm() < 0.3


def test_a_resumed_run_ends_with_the_same_bytes(tmp_path):
    early = train("gan", tmp_path / "parts", "--max_steps", 5)
    assert early["eval_on_circle"] < 0.3
    resumed = run("gan", "--output_dir", tmp_path / "parts", "--max_steps", 60)
    assert "resuming after step 5" in resumed.stderr
    train("gan", tmp_path / "whole", "--max_steps", 60)
    for name in ["model.safetensors", "gan.safetensors"]:
        assert (tmp_path / "parts" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


def test_exit_statuses(tmp_path):
    assert run("gan", "--help").returncode == 0
    assert run("gan", "--no_such_flag").returncode == 2
    (tmp_path / "gan.safetensors").write_text("no archive")
    damaged = run("gan", "--output_dir", tmp_path)
    assert damaged.returncode == 1
    assert "gan.safetensors" in damaged.stderr
