"""Runs one side of a job as a process of its own, and measures it."""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from jobs.job import DATA, FILES, ROOT, Job, reported

MEASURE = ROOT / "build/job_measure"
THREAD_VARIABLES = [f"{name}_NUM_THREADS" for name in ("OMP", "MKL", "OPENBLAS", "RAYON")]


class JobError(Exception):
    pass


def expand(job: Job, command: str, output: Path, options: Namespace) -> list[str]:
    places = {"build": options.programs, "data": DATA, "files": FILES, "output": output}
    values = {name: shlex.quote(str(path)) for name, path in places.items()}
    values |= {name: str(pair[options.trial]) for name, pair in job.sizes.items()}
    python = shlex.join([sys.executable, "tests/bench/jobs/time_imports.py"])
    return shlex.split(command.format(**values, python=python, threads=options.threads))


def descendants(process: int | str) -> list[str]:
    lists = Path(f"/proc/{process}/task").glob("*/children")
    children = [child for path in lists for child in path.read_text().split()]
    return children + [below for child in children for below in descendants(child)]


def megabytes_with_workers(launcher: int) -> float:
    """What a command and its workers hold now, with shared pages counted once. 0 if it has none."""
    with suppress(OSError):  # One of them has just ended.
        if len(processes := descendants(launcher)) > 1:
            text = "".join(Path(f"/proc/{it}/smaps_rollup").read_text() for it in processes)
            return sum(map(int, re.findall(r"^Pss: +(\d+)", text, re.MULTILINE))) / 1024
    return 0


def wait_for(launcher: subprocess.Popen[bytes]) -> float:
    """The kernel keeps only the peak of each process alone, so their sum is sampled."""
    peak = 0.0
    while launcher.poll() is None:
        peak = max(peak, megabytes_with_workers(launcher.pid))
        with suppress(subprocess.TimeoutExpired):
            launcher.wait(0.25)
    return peak


def run(job: Job, command: str, options: Namespace) -> dict[str, float]:
    """The program's own results, with `seconds`, `after_imports` and `peak_mb`."""
    environment = os.environ | dict.fromkeys(THREAD_VARIABLES, str(options.threads))
    environment |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[: options.threads]))
    with tempfile.TemporaryDirectory(dir=ROOT / "build") as folder:
        output, log, costs = (Path(folder, name) for name in ("output", "log", "costs"))
        output.mkdir()
        words = expand(job, command, output, options)
        pinned = ["taskset", "-c", cores, MEASURE, costs, *words]
        with log.open("w") as file:
            launcher = subprocess.Popen(pinned, cwd=ROOT, env=environment, stdout=file, stderr=file)
            with_workers = wait_for(launcher)
        text = log.read_text(errors="replace")
        if launcher.returncode:
            raise JobError(f"status {launcher.returncode} from {shlex.join(words)}\n{text[-2000:]}")
        results = job.read(text)
        if (saved := output / "all_results.json").exists():
            results |= json.loads(saved.read_text())
        results |= reported(costs.read_text())
    for key in filter(None, [job.loss, job.rate]):
        if key not in results:
            raise JobError(f"no {key} from {shlex.join(words)}\n{text[-2000:]}")
    results["peak_mb"] = max(results["peak_mb"], with_workers)
    results["after_imports"] = results["seconds"] - reported(text).get("import_seconds", 0)
    return results
