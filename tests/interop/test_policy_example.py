"""examples/policy.c: learning in a game loop, without a trainer."""

import json
import re

import safetensors.numpy
from test_examples import run, train


def test_a_million_steps_balance_the_pole_in_flat_memory(tmp_path):
    done = run("policy", "--output_dir", tmp_path, "--threads", 1)
    assert done.returncode == 0, done.stderr
    lines = re.findall(r"step +(\d+):.* (\d+) bytes in use, of (\d+)", done.stderr)
    assert [int(line[0]) for line in lines] == list(range(100_000, 1_000_001, 100_000))
    assert len({line[1:] for line in lines}) == 1
    # Pushing at random holds the pole for about 20 steps.
    assert json.loads((tmp_path / "all_results.json").read_text())["eval_game_length"] > 300


def test_a_resumed_run_ends_with_the_same_bytes(tmp_path):
    train("policy", tmp_path / "whole", "--max_steps", 6000)
    train("policy", tmp_path / "parts", "--max_steps", 2500)
    resumed = run("policy", "--output_dir", tmp_path / "parts", "--max_steps", 6000)
    assert "resuming after step 2500" in resumed.stderr
    for name in ["model.safetensors", "policy.safetensors"]:
        assert (tmp_path / "parts" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
    saved = safetensors.numpy.load_file(tmp_path / "whole/policy.safetensors")
    assert saved["own.memories.field.before"].shape == (6000, 4)
    assert saved["own.optimizer.0.weight.first_moment"].shape == (64, 4)


def test_exit_statuses(tmp_path):
    assert run("policy", "--help").returncode == 0
    assert run("policy", "--no_such_flag").returncode == 2
    missing = run("policy", "--output_dir", tmp_path, "--resume_from_checkpoint", tmp_path / "none")
    assert missing.returncode == 1
    assert "No such file" in missing.stderr
