"""Builds programs with Open MPI or MPICH, and launches them.

    @pytest.mark.parametrize("mpi", BOTH, ids=str)
    def test_it(mpi):
        done = mpi.run(2, mpi.program("tiny_gpt"), "--max_steps", 2)

A program is an example, a task program or a C file in mpi/. A missing MPI skips the test.
"""

import contextlib
import functools
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


class Mpi:
    def __init__(self, name, options, environment):
        self.name = name
        self.options = options
        self.environment = environment

    def __str__(self):
        return self.name

    def require(self):
        if not (shutil.which(f"mpicc.{self}") and shutil.which(f"mpirun.{self}")):
            pytest.skip(f"needs mpicc.{self} and mpirun.{self}")

    def program(self, name):
        """The path of that program, built with this MPI."""
        self.require()
        return build(self.name, name)

    def command(self, ranks, *words, options=()):
        self.require()
        return [f"mpirun.{self}", *self.options, *map(str, (*options, "-n", ranks, *words))]

    def run(self, ranks, *words, options=(), env=None, **how):
        """Runs a program on that many ranks. `options` are the launcher's."""
        command = self.command(ranks, *words, options=options)
        return launch(command, env={**self.environment, **(env or {})}, **how)

    def check(self, ranks, *words, **how):
        """The same, for a job that must succeed."""
        done = self.run(ranks, *words, **how)
        assert done.returncode == 0, done.stdout + done.stderr
        return done


@functools.cache
def build(mpi, name):
    outside_make = {key: value for key, value in os.environ.items() if key != "MAKEFLAGS"}
    command = ["make", "-s", f"with-{mpi}", f"PROGRAMS={name}"]
    subprocess.run(command, cwd=ROOT, env=outside_make, check=True)
    return ROOT / "build" / mpi / name


def launch(command, env=None, timeout=60, cwd=None):
    """Like subprocess.run, but a job that hangs fails the test, and its process group is ended."""
    with subprocess.Popen(
        list(map(str, command)),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        cwd=cwd,
        env={**os.environ, **(env or {})},
        start_new_session=True,
    ) as job:
        try:
            stdout, stderr = job.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            pytest.fail(f"{command} took over {timeout} s:\n{end(job)}")
        except BaseException:
            end(job)
            raise
    return subprocess.CompletedProcess(command, job.returncode, stdout, stderr)


def end(job):
    """Ranks have groups of their own, so the launcher first gets the chance to end them."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(job.pid, number)
        with contextlib.suppress(subprocess.TimeoutExpired):
            return "".join(job.communicate(timeout=5))
    return ""


# Naming the transports spares each start a search for network cards, and keeps it on this host.
OPEN_MPI = Mpi(
    "openmpi",
    ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"],
    {
        "OMPI_MCA_pml": "ob1",
        "OMPI_MCA_btl": "self,vader",
        "OMPI_MCA_odls_base_sigkill_timeout": "0",
    },
)
MPICH = Mpi("mpich", [], {"UCX_TLS": "self,sm"})
BOTH = [OPEN_MPI, MPICH]
