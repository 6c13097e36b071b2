"""What pinwatch adds to copies, kernel launches and a training step, on a real GPU."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

from harness.process import Command, run
from rig import PROGRAMS, REPEATS, Rig, Row


class Timing(NamedTuple):
    whole: float
    excess: float
    """Nanoseconds beyond those of the driver's own function, in the same process."""


def timed(rig: Rig, command: Command) -> Timing:
    with rig.scratch() as cwd:
        lines = run(command, cwd=cwd, timeout=900).expect(0).stdout.splitlines()
    (figures,) = (line for line in lines if not line.startswith("="))
    return Timing(*map(float, figures.split()))


def calls(rig: Rig) -> Iterator[Row]:
    program = Command([rig.builder.compile(Command(["nvcc", "-O2", PROGRAMS / "gpu.cu"]), "gpu")])
    for case, name in (("copy", "`cudaMemcpyAsync`"), ("launch", "a kernel launch")):
        job = program.with_arguments(case, "50000")
        pairs = [(timed(rig, job), timed(rig, rig.pinwatch()(job))) for _ in range(REPEATS)]
        base = median(alone.whole for alone, _ in pairs)
        added = [ours.excess - alone.excess for alone, ours in pairs]
        theirs = timed(rig, program.with_arguments(case, "5000").under("compute-sanitizer")).whole
        figures = (
            f"{median(added):+.0f} ns on {base:.0f} ns (from {min(added):+.0f} to "
            f"{max(added):+.0f}); compute-sanitizer {theirs - base:+.0f} ns"
        )
        yield Row(f"Time added to {name}", figures, 100 * median(added) / base, 5, "%")


KINDS = {
    "same": "The same copy again and again",
    "copies": "Copies whose sizes and offsets vary",
    "long": "The same, with 1,000 between waits in place of 100",
    "launches": "Launches whose arguments vary",
    "mixed": "Uploads, launches and downloads",
    "threads": "The same from four threads",
}


def times(rig: Rig, command: Command) -> dict[str, float]:
    with rig.scratch() as cwd:
        output = run(command, cwd=cwd, timeout=900).expect(0).stdout
    return {name: float(it) for name, it in re.findall(r"^time (\w+) (\S+)$", output, re.MULTILINE)}


def compared(rig: Rig, job: Command, repeats: int) -> dict[str, tuple[str, float]]:
    """For each time that the job prints: its figures, and the percentage that pinwatch adds."""
    pairs = [(times(rig, job), times(rig, rig.pinwatch()(job))) for _ in range(repeats)]

    def result(name: str) -> tuple[str, float]:
        alone, ours = (sorted(pair[side][name] for pair in pairs) for side in (0, 1))
        figures = (
            f"{ours[0] - alone[0]:+,.0f} ns on {alone[0]:,.0f} ns; the slowest untraced run took "
            f"{alone[-1] / alone[0] - 1:.0%} longer than the quickest"
        )
        return figures, 100 * (ours[0] / alone[0] - 1)

    return {name: result(name) for name in pairs[0][0]}


def traffic(rig: Rig) -> Iterator[Row]:
    program = rig.builder.compile(Command(["nvcc", "-O2", PROGRAMS / "varied.cu"]), "varied")
    for kind, added in compared(rig, Command([program]), REPEATS).items():
        yield Row(KINDS[kind], *added, 10 if kind == "threads" else 5, "%")


def training(rig: Rig) -> Iterator[Row]:
    script = Command([sys.executable, PROGRAMS / "training.py"])
    job = script.with_arguments("6", "50")
    yield Row("A PyTorch training step", *compared(rig, job, 3)["step"], 2, "%")
    # compute-sanitizer is too slow for as many steps.
    sanitized = script.with_arguments("1", "5").under("compute-sanitizer")
    alone, ours, theirs = (
        times(rig, it)["step"] for it in (job, rig.pinwatch("--verify")(job), sanitized)
    )
    figures = f"{ours / 1e6:.1f} ms against {alone / 1e6:.1f}; compute-sanitizer {theirs / 1e6:.1f}"
    yield Row("That step with `--verify`, against untraced", figures, ours / alone, 2)
