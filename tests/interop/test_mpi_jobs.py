"""Jobs under Open MPI and MPICH: how they start, print, fail and cross a network."""

import functools
import gzip
import json
import os
import re
import shutil
import subprocess
import uuid
from pathlib import Path

import pytest
import safetensors.numpy
import tokenizers
from mpi import BOTH, MPICH, OPEN_MPI, launch

on_both = pytest.mark.parametrize("mpi", BOTH, ids=str)
FASHION = Path("/usr/share/datasets/fashion-mnist")


@on_both
def test_the_tables_functions(mpi):
    assert mpi.check(3, mpi.program("table")).stdout.count("is content") == 3


@on_both
def test_two_halves_of_a_hosts_ranks_train_apart(mpi):
    lines = mpi.check(4, mpi.program("host")).stdout.splitlines()
    ranks, together, alone = zip(
        *sorted([*map(float, line.split())] for line in lines), strict=True
    )
    assert ranks == (0, 1, 2, 3)
    assert together[:2] == together[2:]
    assert together == pytest.approx(alone, abs=1e-5)
    assert abs(together[0] - together[1]) > 1e-3


def threads_of(done):
    return [int(count) for count in re.findall(r"(\d+) threads", done.stdout)]


@on_both
def test_ranks_share_the_cores_that_they_both_may_use(mpi):
    program = [mpi.program("faults"), "--log_on_each_node"]
    alone = launch(program, env=mpi.environment)
    assert "rank 0 of 1" in alone.stdout
    (cores,) = threads_of(alone)
    assert threads_of(mpi.check(2, *program)) == [max(cores // 2, 1)] * 2
    assert threads_of(mpi.check(2, *program, "--threads", 3)) == [3, 3]
    first = min(os.sched_getaffinity(0))
    pinned = mpi.check(2, "taskset", "-c", first, *program)
    assert threads_of(pinned) == [1, 1]


@on_both
def test_only_rank_0_prints(mpi):
    program = mpi.program("faults")
    once = mpi.check(2, program)
    assert re.findall(r"rank \d of 2", once.stdout) == ["rank 0 of 2"]
    each = mpi.check(2, program, "--log_on_each_node")
    assert sorted(re.findall(r"rank \d of 2", each.stdout)) == ["rank 0 of 2", "rank 1 of 2"]
    assert each.stderr.count("loss") == 2 * once.stderr.count("loss") > 0
    assert mpi.check(2, program, "--help").stdout.count("usage:") == 1
    refused = mpi.run(2, program, "--no_such_flag")
    assert (refused.returncode, refused.stderr.count("there is no flag")) == (2, 1)


@on_both
def test_a_flag_that_is_wrong_on_one_rank_only_is_named(mpi):
    program = mpi.program("faults")
    done = mpi.run(1, program, ":", "-n", 1, program, "--no_such_flag")
    assert done.returncode != 0
    assert re.search("rank 1 failed: .*there is no flag --no_such_flag", done.stderr)


def run_faults(mpi, stages, folder, *flags):
    program = mpi.program("faults")
    return mpi.run(2, program, "--pipeline_stages", stages, "--output_dir", folder, *flags)


@pytest.fixture(scope="module")
def unbroken_model(tmp_path_factory):
    @functools.cache
    def train(mpi, stages):
        folder = tmp_path_factory.mktemp("unbroken")
        assert "8 batches" in run_faults(mpi, stages, folder).stdout
        return (folder / "model.safetensors").read_bytes()

    return train


@on_both
@pytest.mark.parametrize("stages", [1, 2])
@pytest.mark.parametrize(
    ("fault", "culprit", "cause"),
    [
        ("hook", 1, "rank 1 failed: .*the hook gave up"),
        ("hook", 0, "rank 1: .*rank 0 failed: .*the hook gave up"),
        ("return", 1, "rank 1 has ended"),
        ("exit", 0, "rank 1: .*rank 0 has ended"),
        ("kill", 1, r"signal 9"),  # the launcher's words
    ],
)
def test_a_fault_ends_the_job_and_a_restart_resumes(
    mpi, stages, fault, culprit, cause, unbroken_model, tmp_path
):
    done = run_faults(mpi, stages, tmp_path, "--fault", fault, "--culprit", culprit)
    assert done.returncode != 0
    assert re.search(cause, done.stdout + done.stderr), done.stderr
    assert not (tmp_path / "model.safetensors").exists()
    checkpoints = list(tmp_path.glob("*/*.safetensors"))
    assert checkpoints
    assert all(safetensors.numpy.load_file(path) for path in checkpoints)

    restarted = run_faults(mpi, stages, tmp_path)
    assert restarted.returncode == 0, restarted.stderr
    # A killed job may not have finished writing the checkpoint of batch 4.
    assert re.search(", [46] batches" if fault == "kill" else ", 4 batches", restarted.stdout)
    assert (tmp_path / "model.safetensors").read_bytes() == unbroken_model(mpi, stages)


@on_both
@pytest.mark.parametrize(
    ("fault", "stages", "cause"),
    [
        ("setup", 1, "rank 1 failed: the data is missing"),
        ("setup", 2, "rank 1 failed: the data is missing"),
        ("create", 1, "rank 1 failed: tk_create: threads is -1"),
        ("memory", 1, "rank 1 failed: tk_create: out of memory"),
        ("absent", 1, "rank 1 has ended"),
    ],
)
def test_a_fault_before_the_trainer_strands_nobody(mpi, fault, stages, cause, tmp_path):
    done = run_faults(mpi, stages, tmp_path, "--fault", fault, "--culprit", 1)
    assert done.returncode != 0
    assert cause in done.stderr


def test_a_rank_that_has_failed_does_not_wait_for_ever(tmp_path):
    done = run_faults(MPICH, 1, tmp_path, "--fault", "stall", "--culprit", 1)
    assert done.returncode != 0
    assert re.search("rank 1: .*the hook gave up", done.stderr)


def test_a_prediction_on_one_rank_only_is_an_error(tmp_path):
    done = run_faults(OPEN_MPI, 2, tmp_path, "--fault", "predict", "--culprit", 0)
    assert done.returncode != 0
    assert "all must make the same calls" in done.stderr


def test_ranks_that_wait_for_each_other_give_up(tmp_path):
    done = run_faults(MPICH, 2, tmp_path, "--fault", "forward", "--culprit", 0)
    assert done.returncode != 0
    assert "rank 0 and all others wait for each other" in done.stderr


def test_a_busy_rank_is_waited_for():
    done = OPEN_MPI.check(3, OPEN_MPI.program("faults"), "--fault", "pause", "--culprit", 1)
    assert "8 batches" in done.stdout


def ip(*words):
    return subprocess.run(["ip", *words], capture_output=True, text=True, check=True).stdout


@pytest.fixture(scope="module")
def namespaces():
    """Two network namespaces, with one link between them and none to anywhere else."""
    if not shutil.which("ip"):
        pytest.skip("needs iproute2")
    names = []
    try:
        try:
            for _ in range(2):
                name = f"trainkit-{uuid.uuid4().hex[:12]}"
                ip("netns", "add", name)
                names.append(name)
            peer = ["peer", "name", "wire", "netns", names[1]]
            ip("-n", names[0], "link", "add", "wire", "type", "veth", *peer)
        except subprocess.CalledProcessError as error:
            pytest.skip(f"cannot make network namespaces: {error.stderr.strip()}")
        for number, name in enumerate(names, 1):
            ip("-n", name, "address", "add", f"192.0.2.{number}/24", "dev", "wire")
            ip("-n", name, "link", "set", "wire", "up")
            ip("-n", name, "link", "set", "lo", "up")
        yield names
    finally:
        for name in names:
            ip("netns", "delete", name)


def traffic(namespace):
    """The bytes that have come over the link, and the TCP segments among them."""
    (link,) = json.loads(ip("-n", namespace, "-json", "-stats", "link", "show", "wire"))
    table = ip("netns", "exec", namespace, "grep", "^Tcp:", "/proc/net/snmp").splitlines()
    tcp = dict(zip(*map(str.split, table), strict=True))
    return link["stats64"]["rx"]["bytes"], int(tcp["InSegs"])


def run_across(mpi, namespaces, folder, *words):
    """The launcher takes the two addresses for hosts, and a script stands in for ssh."""
    agent = folder / "enter"
    agent.write_text(
        '#!/bin/sh\nwhile [ "${1#-}" != "$1" ]; do shift; done\n'
        f'[ "$1" = 192.0.2.1 ] && space={namespaces[0]} || space={namespaces[1]}\n'
        f'shift\nmkdir -p "{folder}/$space"\n'
        f'TMPDIR="{folder}/$space" exec ip netns exec $space sh -c "$*"\n'
    )
    agent.chmod(0o755)
    options = ["-host", "192.0.2.1,192.0.2.2"]
    if mpi is OPEN_MPI:
        options += ["--mca", "plm_rsh_agent", agent, "--mca", "btl", "self,tcp"]
        options += ["--mca", "rtc", "^hwloc"]  # two daemons on one machine would share its file
    else:
        options += ["-launcher", "rsh", "-launcher-exec", agent, "-localhost", "192.0.2.1"]
        options += ["-genv", "UCX_TLS", "self,tcp", "-genv", "UCX_NET_DEVICES", "wire"]
    command = mpi.command(2, *words, "--output_dir", folder / "out", options=options)
    done = launch(["ip", "netns", "exec", namespaces[0], *command], env={"OMPI_MCA_pml": "ob1"})
    assert done.returncode == 0, done.stdout + done.stderr


def fashion_flags(folder):
    """The first 32 samples of each of the set's files."""
    if not FASHION.exists():
        pytest.skip("needs dataset-fashion-mnist")
    for path in FASHION.glob("*-ubyte.gz"):
        with gzip.open(path) as file:
            start = file.read(16 + 32 * 784 if "images" in path.name else 8 + 32)
        (folder / path.name).write_bytes(
            gzip.compress(start[:4] + (32).to_bytes(4, "big") + start[8:])
        )
    return ["--model", "mlp", "--data_dir", folder]


def gpt_flags(folder):
    text = folder / "text.txt"
    text.write_text("the quick brown fox jumps over the lazy dog\n" * 20)
    return ["--train_file", text, "--block_size", 8, "--max_new_tokens", 2]


def clm_flags(folder):
    text = gpt_flags(folder)[:4]
    bpe = tokenizers.ByteLevelBPETokenizer()
    bpe.train([str(text[1])], 260, show_progress=False, special_tokens=["<|endoftext|>"])
    bpe.save(str(folder / "tokenizer.json"))
    sizes = (
        "n_embd=32,n_layer=2,n_head=2,n_positions=8,vocab_size=260,bos_token_id=0,eos_token_id=0"
    )
    model = ["--model_type", "gpt2", "--config_overrides", sizes, "--tokenizer_name", folder]
    return [*model, "--do_train", *text]


@on_both
@pytest.mark.parametrize(
    ("name", "flags"),
    [("fashion_mnist", fashion_flags), ("tiny_gpt", gpt_flags), ("run_clm", clm_flags)],
)
def test_programs_train_across_two_networks(mpi, name, flags, namespaces, tmp_path):
    steps = 4
    words = [mpi.program(name), *flags(tmp_path), "--max_steps", steps, "--threads", 1]
    bytes_before, segments_before = traffic(namespaces[1])
    run_across(mpi, namespaces, tmp_path, *words, "--per_device_train_batch_size", 2)
    bytes_after, segments_after = traffic(namespaces[1])
    weights = safetensors.numpy.load_file(tmp_path / "out/model.safetensors")
    size = sum(weight.nbytes for weight in weights.values())
    assert bytes_after - bytes_before > steps * size  # a gradient for each step
    assert segments_after - segments_before > steps
    assert json.loads((tmp_path / "out/all_results.json").read_text())["train_loss"] > 0
