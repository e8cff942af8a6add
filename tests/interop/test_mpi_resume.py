"""Checkpoints and saved models under real MPI. Each rank has a folder of its own."""

import re

import numpy as np
import pytest
from mpi import MPICH, OPEN_MPI
from safetensors.numpy import load_file

TINY = "vocab_size=31,n_positions=8,n_embd=8,n_head=2,n_layer=2"
STEADY = TINY + ",resid_pdrop=0,embd_pdrop=0,attn_pdrop=0"
LATEST = "0/checkpoints/latest-rank0.safetensors"


def train(mpi, folder, ranks, stages=1, model=STEADY, signal_after=0, batch=6):
    return mpi.run(ranks, mpi.program("resume"), folder, stages, batch, signal_after, model)


def finish(mpi, folder, *how, **more):
    done = train(mpi, folder, *how, **more)
    assert done.returncode == 0, done.stdout + done.stderr
    assert [path.name for path in folder.iterdir()] == ["0"]
    return done


def interrupt(mpi, folder, ranks, *how, **more):
    done = train(mpi, folder, ranks, *how, signal_after=3, **more)
    assert done.returncode == 143, done.stdout + done.stderr
    assert re.findall(r"status (\d+)", done.stdout) == ["143"] * ranks
    assert load_file(folder / LATEST)["time.batch"] == 3


def assert_close(path, expected_path):
    tensors, expected = load_file(path), load_file(expected_path)
    assert tensors.keys() == expected.keys()
    for name in expected:
        assert tensors[name].shape == expected[name].shape or name.startswith("callback."), name
        if expected[name].dtype == np.float32:
            np.testing.assert_allclose(tensors[name], expected[name], 0, 1e-5, err_msg=name)


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    finish(OPEN_MPI, folder, 1)
    return folder


@pytest.mark.parametrize(("mpi", "stages"), [(OPEN_MPI, 1), (MPICH, 2)], ids=str)
def test_a_signal_to_one_rank_costs_no_bit(mpi, stages, tmp_path):
    finish(mpi, tmp_path / "whole", 2, stages, TINY)
    interrupt(mpi, tmp_path / "cut", 2, stages, TINY)
    assert "rank 1 is at batch 4" in finish(mpi, tmp_path / "cut", 2, stages, TINY).stdout
    whole, cut = (tmp_path / name / "0/model.safetensors" for name in ("whole", "cut"))
    assert cut.read_bytes() == whole.read_bytes()


@pytest.mark.parametrize(("first", "then"), [((2, 1), (3, 1)), ((2, 2), (1, 1))], ids=str)
def test_other_ranks_go_on(first, then, alone, tmp_path):
    interrupt(OPEN_MPI, tmp_path, *first)
    assert "rank 0 is at batch 4" in finish(OPEN_MPI, tmp_path, *then).stdout
    assert_close(tmp_path / "0/model.safetensors", alone / "0/model.safetensors")


def test_a_pipelines_files_are_those_of_one_process(alone, tmp_path):
    import torch
    from transformers import AutoModelForCausalLM

    finish(OPEN_MPI, tmp_path, 4, 2)
    assert_close(tmp_path / LATEST, alone / LATEST)
    logits = []
    for folder in (tmp_path, alone):
        model, report = AutoModelForCausalLM.from_pretrained(folder / "0", output_loading_info=True)
        assert not any(report.values())
        logits.append(model(torch.arange(8)[None]).logits)
    torch.testing.assert_close(*logits, rtol=0, atol=1e-4)


def test_no_stage_holds_the_whole_model_to_save_it(tmp_path):
    model = "vocab_size=31,n_positions=8,n_embd=64,n_head=2,n_layer=8"
    peaks = []
    for ranks in (1, 2):
        done = finish(OPEN_MPI, tmp_path / str(ranks), ranks, ranks, model, batch=24)
        peaks.append(max(map(int, re.findall(r"peak (\d+)", done.stdout))))
    assert peaks[1] < 0.7 * peaks[0]
