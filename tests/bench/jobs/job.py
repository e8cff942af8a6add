"""What a whole job is. Each file here whose name ends in `_jobs.py` has a list of them, JOBS."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
DATA = ROOT / os.environ.get("DATA", "../shared/data")
FILES = ROOT / "build/job_data"


def reported(text: str) -> dict[str, float]:
    """The last value of each `key=number` in a program's output."""
    pairs = re.findall(r"(\w+)=(-?(?:\d+\.?\d*(?:e[-+]?\d+)?|nan|inf))(?!\S)", text)
    return {key: float(value) for key, value in pairs}


@dataclass(frozen=True)
class Job:
    """Commands are split as by a shell, and run in the project's folder. They may contain:

    {build}    the folder of our programs, where NAME.c of this folder is job_NAME
    {python}   the peers' Python, which also reports the time of the script's imports
    {data}     DATA
    {files}    FILES, for what `prepare` makes
    {output}   an empty folder for this run alone
    {threads}  the number of threads, and of the cores that a command may use
    {NAME}     an entry of `sizes`

    A run's results are what `read` finds in its output, and any {output}/all_results.json.
    Training must lower `loss` if its name ends in "loss", and otherwise raise it.
    """

    name: str
    ours: str
    peers: dict[str, str]  # by name; the fastest counts for time, and the leanest for memory
    speed_goal: float | None  # times as fast
    memory_goal: float | None  # as a share of the peer's peak
    tolerance: float  # how far each peer's `loss` may be from ours
    untrained: float | str | None  # `loss` before training, or a command for it; None: no training
    loss: str = "eval_loss"  # the result that shows that both sides did the same work
    without_dropout: str = ""  # flags for one untimed run of each side; `tolerance` is for those
    at_least: float | None = None  # what `loss` must reach on every side, if it is a score
    rate: str = ""  # a result such as tokens_per_second, to compare in place of the time
    sizes: dict[str, tuple[object, object]] = field(default_factory=dict)  # (real, with --trial)
    needs: tuple[Path, ...] = ()  # without these files or folders the job is skipped
    checkpoint: str = ""  # and without this one in the hub's cache
    prepare: Callable[[], object] | None = None  # runs once, and is not timed
    read: Callable[[str], dict[str, float]] = reported
