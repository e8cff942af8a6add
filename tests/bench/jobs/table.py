"""The table of whole jobs, from command to result."""

import importlib
import shlex
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from jobs.job import Job
from jobs.running import JobError, expand, run
from tabulating import heading, middle, ratios, row

Rounds = list[dict[str, float]]
Sides = tuple[Rounds, dict[str, Rounds]]  # ours, and the peers' by name
GAIN_PER_TOLERANCE = 5  # Training must gain this many tolerances, or agreeing would prove little.
GAIN_WITH_DROPOUT = 0.5  # the least, as a share of the gain without it


def chosen_jobs(names: list[str] | None) -> list[Job]:
    files = sorted(Path(__file__).parent.glob("*_jobs.py"))
    modules = [importlib.import_module(f"jobs.{file.stem}") for file in files]
    known = {job.name: job for module in modules for job in module.JOBS}
    if unknown := set(names or []) - set(known):
        sys.exit(f"no job is called {', '.join(sorted(unknown))}; there are {', '.join(known)}")
    return [known[name] for name in names or known]


def missing_inputs(job: Job) -> list[str]:
    from huggingface_hub import try_to_load_from_cache

    missing = [str(path) for path in job.needs if not path.exists()]
    if job.checkpoint and not try_to_load_from_cache(job.checkpoint, "model.safetensors"):
        missing.append(f"{job.checkpoint} in the hub's cache")
    return missing


def in_turns(job: Job, options: Namespace) -> Sides:
    commands = [job.ours, *job.peers.values()]
    rounds = [[run(job, command, options) for command in commands] for _ in range(options.rounds)]
    ours, *theirs = map(list, zip(*rounds, strict=True))
    return ours, dict(zip(job.peers, theirs, strict=True))


def run_without_dropout(job: Job, options: Namespace) -> Sides:
    name, peer = next(iter(job.peers.items()))
    ours, theirs = (run(job, f"{it} {job.without_dropout}", options) for it in (job.ours, peer))
    return [ours], {f"{name} without dropout": [theirs]}


def tolerance_cell(job: Job, ours: Rounds, peers: dict[str, Rounds]) -> str:
    if not job.without_dropout:
        return f"{job.tolerance:g}"
    losses = (f"{middle(results, job.loss):.5g}" for results in (ours, *peers.values()))
    return f"{job.tolerance:g} without dropout: {' and '.join(losses)}"


def print_row(job: Job, ours: Rounds, peers: dict[str, Rounds], tolerance: str) -> None:
    if job.rate:
        name = max(peers, key=lambda peer: middle(peers[peer], job.rate))
        speeds = [ratios(job.rate, ours, peers[name]), "the same"]
    else:
        name = min(peers, key=lambda peer: middle(peers[peer], "seconds"))
        quickest = min(peers.values(), key=lambda results: middle(results, "after_imports"))
        speeds = [ratios("seconds", peers[name], ours), ratios("after_imports", quickest, ours)]
    key, unit = (job.rate, job.rate.replace("_", " ")) if job.rate else ("seconds", "s")
    our_peak = middle(ours, "peak_mb")
    leanest = min(middle(results, "peak_mb") for results in peers.values())
    our_loss, their_loss = (middle(results, job.loss) for results in (ours, peers[name]))
    start = "" if job.untrained is None else f", from {job.untrained:.5g}"
    row(
        job.name,
        f"{middle(ours, key):.4g} {unit}",
        f"{middle(peers[name], key):.4g} ({name})",
        *speeds,
        f"{job.speed_goal or 'none'}",
        f"{our_peak / leanest:.2g} ({our_peak:.1f} of {leanest:.1f} MB)",
        f"{job.memory_goal or 'none'}",
        f"{job.loss} {our_loss:.5g} and {their_loss:.5g}{start}",
        tolerance,
    )


def check_losses(job: Job, ours: Rounds, peers: dict[str, Rounds]) -> None:
    """The comparisons are written so that a NaN fails."""
    for name, theirs in peers.items():
        for our_run, their_run in zip(ours, theirs, strict=True):
            our, their = our_run[job.loss], their_run[job.loss]
            if not abs(our - their) <= job.tolerance:
                raise JobError(f"{job.loss} is {our:g}, but {their:g} for {name}")


def gain_of(job: Job, rounds: Rounds) -> float:
    rise = middle(rounds, job.loss) - job.untrained
    return -rise if job.loss.endswith("loss") else rise


def check_gain(job: Job, ours: Rounds) -> None:
    if job.untrained is None:
        return
    if not (gain := gain_of(job, ours)) >= GAIN_PER_TOLERANCE * job.tolerance:
        raise JobError(f"training gains {gain:g}, too little for a tolerance of {job.tolerance:g}")


def check_gain_with_dropout(job: Job, sides: dict[str, Rounds], gain_without: float) -> None:
    for name, rounds in sides.items():
        if not (gain := gain_of(job, rounds)) >= GAIN_WITH_DROPOUT * gain_without:
            raise JobError(f"{name} gains {gain:g} with dropout, but {gain_without:g} without")


def check_goal(job: Job, sides: dict[str, Rounds]) -> None:
    for name, rounds in sides.items():
        worst = min(results[job.loss] for results in rounds)
        if job.at_least is not None and not worst >= job.at_least:
            raise JobError(f"{job.loss} is {worst:g} for {name}, short of {job.at_least:g}")


def compare(job: Job, options: Namespace) -> None:
    if job.prepare:
        job.prepare()
    if options.commands:
        for command in [job.ours, *job.peers.values()]:
            print(shlex.join(expand(job, command, Path("build/runs", job.name), options)))
        return
    if isinstance(job.untrained, str):
        job = replace(job, untrained=run(job, job.untrained, options)[job.loss])
    ours, peers = in_turns(job, options)
    our_check, their_checks = (
        run_without_dropout(job, options) if job.without_dropout else (ours, peers)
    )
    print_row(job, ours, peers, tolerance_cell(job, our_check, their_checks))
    check_losses(job, our_check, their_checks)
    if options.trial:
        return
    check_gain(job, our_check)
    check_goal(job, {"trainkit": ours} | peers)
    if job.without_dropout:
        check_gain_with_dropout(job, {"trainkit": ours} | peers, gain_of(job, our_check))


def jobs(options: Namespace) -> bool:
    """True if any job failed."""
    chosen, skipped, failures = chosen_jobs(options.only), 0, []
    speed = ["trainkit", "peer", "times as fast", "after start-up", "goal"]
    if not options.commands:
        heading("job", *speed, "share of memory", "goal", "ours and the peer's", "tolerance")
    for job in chosen:
        if missing := missing_inputs(job):
            row(job.name, f"skipped: it needs {', '.join(missing)}")
            skipped += 1
            continue
        try:
            compare(job, options)
        except JobError as error:
            row(job.name, f"FAILED: {str(error).splitlines()[0]}")
            failures.append(f"{job.name}: {error}")
    print(f"\n{len(chosen)} jobs: {skipped} skipped, {len(failures)} failed", flush=True)
    for failure in failures:
        print(failure, file=sys.stderr)
    return bool(failures)
