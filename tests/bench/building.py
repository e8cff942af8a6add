"""The table of what it costs to build a program with the header, and to start it."""

import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from tabulating import heading, row

ROOT = Path(__file__).resolve().parents[2]
FOLDER = ROOT / "build" / "bench_data" / "building"
STRIPPED = ["-DTRAINKIT_STATIC", "-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections", "-s"]
SMALLEST = ["-Os", "-fno-asynchronous-unwind-tables", "-fno-pie", "-no-pie"]
QUICK_ROUNDS = 21


def childrens_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def seconds_to_compile(compiler, *flags):
    command = [compiler, "-O2", *flags, "-xc", "-c", ROOT / "trainkit.h"]
    before = childrens_seconds()
    subprocess.run([*command, "-o", FOLDER / f"{compiler}.o"], check=True)
    return childrens_seconds() - before


def quickstart(compiler, *flags):
    program = FOLDER / f"{compiler}{flags[0]}"
    sources = [f"-I{ROOT}", ROOT / "examples" / "quickstart.c", "-lm", "-pthread"]
    subprocess.run([compiler, *flags, *STRIPPED, *sources, "-o", program], check=True)
    return program


def seconds_to_first_step(program):
    """From before the process is made until its line about the finished step arrives."""
    flags = ["--max_steps", "1", "--logging_strategy", "steps", "--logging_steps", "1"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        with subprocess.Popen([program, *flags], cwd=folder, **pipes) as process:
            times = [time.perf_counter() for line in process.stdout if "step 1 " in line]
    if process.returncode != 0 or not times:
        sys.exit(f"{program} did not take a step")
    return times[0] - start


def build(options):
    FOLDER.mkdir(parents=True, exist_ok=True)
    heading(
        "compiler",
        "implementation, s",
        "declarations, s",
        "quickstart, kB",
        "at its smallest, kB",
        "first step, ms",
    )
    for compiler in filter(shutil.which, options.only or ["gcc", "clang"]):
        declarations = [seconds_to_compile(compiler) for _ in range(QUICK_ROUNDS)]
        implementation = [
            seconds_to_compile(compiler, "-DTRAINKIT_IMPLEMENTATION") for _ in range(options.rounds)
        ]
        programs = [quickstart(compiler, "-O2"), quickstart(compiler, *SMALLEST)]
        sizes = [program.stat().st_size / 1000 for program in programs]
        starts = [seconds_to_first_step(programs[0]) for _ in range(QUICK_ROUNDS)]
        row(compiler, median(implementation), median(declarations), *sizes, 1000 * median(starts))
