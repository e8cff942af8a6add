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
STRIPPED = [
    "-DTRAINKIT_STATIC",
    "-ffunction-sections",
    "-fdata-sections",
    "-Wl,--gc-sections",
    "-s",
]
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
    program = FOLDER / "quickstart"
    source = ROOT / "examples" / "quickstart.c"
    command = [compiler, f"-I{ROOT}", source, *flags, "-lm", "-pthread", "-o", program]
    subprocess.run(command, check=True)
    return program


def kilobytes(compiler, *flags):
    return quickstart(compiler, *flags, *STRIPPED).stat().st_size / 1000


def talking_quickstart(compiler):
    """It uses the implementation that was compiled last."""
    prelude = ["-DTK__IMPLEMENTED", "-include", ROOT / "tests" / "bench" / "first_step.h"]
    return quickstart(compiler, "-O2", *prelude, FOLDER / f"{compiler}.o")


def seconds_to_first_step(program):
    """From before the process is made, in an empty folder."""
    flags = ["--max_steps", "1"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        with subprocess.Popen([program, *flags], cwd=folder, **pipes) as process:
            times = [time.perf_counter() for line in process.stdout if "first step" in line]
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
        sizes = [kilobytes(compiler, "-O2"), kilobytes(compiler, *SMALLEST)]
        program = talking_quickstart(compiler)
        starts = [seconds_to_first_step(program) for _ in range(QUICK_ROUNDS)]
        row(compiler, median(implementation), median(declarations), *sizes, 1000 * median(starts))
